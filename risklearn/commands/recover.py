"""The `risklearn recover` command."""

from pathlib import Path
from typing import Literal

from risklearn.options.common import ProtocolOptions, StudyDirectoryOption
from risklearn.options.models import (
    Noise,
    ParamRanges,
    WorkerOptions,
    load_and_announce_protocol,
    print_table,
)
from risklearn.options.output_lock import wrap_in_output_lock


@wrap_in_output_lock
def recover(
    task: str,
    *,
    out: Path,
    model: tuple[str, ...] = (),
    participants: int = 100,
    method: Literal["individual", "least-squares"] = "individual",
    param: ParamRanges = (),
    noise: Noise = None,
    seed: int = 0,
    study_directory: StudyDirectoryOption = None,
    changes: ProtocolOptions = ProtocolOptions(),
    work: WorkerOptions = WorkerOptions(),
) -> None:
    """Simulate participants under each model and fit them, to test parameter and model recovery.

    Run it again to resume after an interruption.

    Parameters
    ----------
    task
        portfolio or robot.
    out
        The directory for recovery.csv, its summary, the confusion matrix, the figures and the settings.
    model
        A model's name, or a .py file. Can be repeated. Default: every built-in model.
    participants
        The number of participants to simulate under each model.
    method
        individual fits with the response model. least-squares is the papers' method.
    seed
        The same seed gives the same results, on any number of workers.
    """
    from analysis.figures.planning import plot_model_confusion_matrix, plot_parameter_recovery
    from analysis.figures.style import save_figure
    from analysis.models import list_built_in_models
    from analysis.output.directory import OutputSet
    from analysis.output.shareable import write_settings_json
    from analysis.output.tables import write_spreadsheet_safe_csv
    from analysis.planning import recovery
    from analysis.synthetic.population import build_population_per_model
    from params.files import parse_key_value_arguments
    from params.study import find_study
    from params.utils.formatting import format_count

    protocol = load_and_announce_protocol(task, changes, find_study(study_directory))
    workers = work.check_output_and_build_workers(out)
    models, ranges = model or list_built_in_models(protocol.task), parse_key_value_arguments(param, "--param")
    output = OutputSet(out, "recover", is_git_ignored=False)
    figure_names = [
        f"{name}.{extension}" for name in ("recovery", "confusion") for extension in ("png", "svg")
    ]
    table_names = [f"{name}.csv" for name in ("recovery", "recovery_summary", "recovery_bic", "confusion")]
    output.raise_on_conflicts([*table_names, *figure_names, "recovery_settings.json"])
    populations = build_population_per_model(models, protocol, ranges, noise, seed)
    result = recovery.run_recovery_analysis(populations, participants, workers, method)
    summary, confusion = (
        recovery.summarize_parameter_recovery(
            result.parameters, [population.model for population in populations]
        ),
        recovery.compute_model_confusion_fractions(result.bics),
    )
    with output.stage_and_publish() as staging_directory:
        tables = (result.parameters, summary, result.bics, confusion.reset_index())
        for name, table in zip(table_names, tables, strict=True):
            write_spreadsheet_safe_csv(table, staging_directory / name)
        write_settings_json(
            staging_directory / "recovery_settings.json",
            seed=seed,
            participants=participants,
            method=method,
            simulated=[population.to_settings_dict() for population in populations],
            protocol=protocol.model_dump(mode="json"),
        )
        if len(summary):
            title = f"Parameter recovery, {format_count(participants, 'simulated participant')} a model"
            print_table(title, summary)
            save_figure(
                plot_parameter_recovery(result.parameters, summary),
                staging_directory / "recovery",
                ("png", "svg"),
            )
        if len(confusion) > 1:
            print_table("Share of each true model (rows) best fitted by each model", confusion.reset_index())
            save_figure(
                plot_model_confusion_matrix(confusion), staging_directory / "confusion", ("png", "svg")
            )
    workers.prune_cache()
    if problem_count := (result.bics["problem"] != "").sum():
        print(f"{problem_count} fits had a problem: see recovery_bic.csv.")
    print(f"Wrote the results to {out}")
