"""The stages of `analyze`: fit the models, check them, and write the tables, figures and report."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.console import Console

from analysis.comparison import format_repeated_visit_notes
from analysis.figures.fits import responses_and_model
from analysis.figures.illustrated import IllustratedPage
from analysis.fitting import concatenate_fits
from analysis.fitting.hierarchical import HierarchicalResult
from analysis.fitting.hierarchical.result import concatenate_result_tables
from analysis.fitting.predictive_checks import run_predictive_checks
from analysis.fitting.screening import format_excluded_visit_notes
from analysis.logs import Study, load_study
from analysis.models import Model, ModelSource
from analysis.models.series import VISIT_COLUMNS
from analysis.output.directory import REPORT_FILE_NAME, OutputSet
from analysis.output.tables import write_spreadsheet_safe_csv
from analysis.parallel.workers import SERIAL_WORKERS, Workers, stop_idle_workers
from analysis.report.effects import (
    FormulaFit,
    fit_reported_models_hierarchically,
    resolve_task_formulas,
)
from analysis.report.fits_section import add_fit_sections
from analysis.report.imaging import add_design_section
from analysis.report.models import (
    add_fit_problem_notes,
    replay_representative_run,
)
from analysis.report.orders import add_order_section
from analysis.report.overview import add_study_overview
from analysis.report.participants import add_participant_sections
from analysis.report.runs import add_runs_section
from analysis.report.summary import build_task_summary
from analysis.results import (
    ReportSpec,
    ResultTables,
    choose_models,
    compute_fit_tables,
    select_reported_model,
)
from params.errors import ArgumentError, InputError

FIGURE_FORMATS = ("png", "svg", "pdf")
# These have no file per task.
_INTERMEDIATE_TABLES = ("replayed", "counted", "counted_measures", "rates_by_group", "checks")
_FIT_TABLES = ("fits", "fits_least_squares", "fits_pooled")  # each is one file for all tasks
# The label and the warning of each mode whose runs are not the study's real data.
_MODE_NOTICES = {
    "simulated": ("Simulated data", "A model played these runs. They are simulated, not people's behaviour."),
    "emulate": ("Emulated scanner", "These are test runs with an emulated scanner."),
    "practice": ("Practice runs", "These are practice runs, not the study's own."),
}


class Report(NamedTuple):
    """The main files and results of `write_report`."""

    page: Path
    responses_plot: Path  # a PNG of one run of each task: the responses beside the fitted model
    summary: list[str]  # any warnings, then the main result of each task


def write_report(
    study: Study | Path | str,
    out: Path | str,
    *,
    models: Iterable[ModelSource] = (),
    formula: str | None = None,
    participants: pd.DataFrame | Path | str | None = None,
    formats: Iterable[str] = (),
    workers: Workers = SERIAL_WORKERS,
) -> Report:
    """Write all the tables, figures and the report that `risklearn analyze` writes.

    Parameters
    ----------
    study : Study, str or Path
        From `load_study`, or a path for it. To exclude runs, use `risklearn choose` or `exclude=`.
    out : str or Path
        The directory for the results. They replace those of an earlier call, and no other file.
    models : list of str, Path or Model
        Custom models are added to the comparison. Built-in names restrict it.
    formula, participants : optional
        As for `fit_hierarchy`. With a formula, the report has a hierarchical fit and its effects.
    formats : list of str
        `"svg"` or `"pdf"`, to save each figure in that format besides PNG.
    workers : Workers
        The processes that fit the models. The default is this process.

    Returns
    -------
    Report
        Its `page` is the path of `report.html`, and its `summary` the main results as sentences.

    Examples
    --------
    >>> import risklearn
    >>> study = risklearn.load_study("simulated")
    >>> risklearn.write_report(study, "results", models=["fixed"]).page.name
    'report.html'
    """
    out, formats = Path(out), [name.lower().lstrip(".") for name in formats]
    if unknown_formats := [name for name in formats if name not in FIGURE_FORMATS]:
        raise ArgumentError("formats", unknown_formats[0], f"choose from {', '.join(FIGURE_FORMATS)}.")
    if isinstance(study, pd.DataFrame):
        raise InputError(
            "`study` must be a `Study` or a path, not a DataFrame. Save it with `to_csv`, and pass that path."
        )
    study = study if isinstance(study, Study) else load_study(study)
    _raise_on_removed_runs(study)
    models_by_task = choose_models(study, models)
    formulas, formula_notes = resolve_task_formulas(study, formula, participants)
    output = OutputSet(out, "analyze", supersedes=("fit",))  # it writes every file that `fit` does
    task_tables = [f"{name}_{task}" for name in ("measures", "participants") for task in study.trials]
    output.check_conflicts_and_create_directory(
        [REPORT_FILE_NAME, *(f"{name}.csv" for name in (*study.input_tables, *_FIT_TABLES, *task_tables))]
    )
    tables_by_task = {
        task: compute_fit_tables(trials, study.protocols[task], models_by_task[task], workers)
        for task, trials in study.trials.items()
    }
    formula_fits = {
        task: fit_reported_models_hierarchically(
            tables_by_task[task], models_by_task[task], study.protocols[task], task_formula, workers
        )
        for task, task_formula in formulas.items()
    }
    for task, tables in tables_by_task.items():
        if task in formula_fits:
            tables["checks"] = formula_fits[task].hierarchy.checks
        else:
            model = select_reported_model(tables, models_by_task[task])
            tables["checks"] = run_predictive_checks(
                tables["replayed"], tables["fits"], model, study.protocols[task], workers
            )
    stop_idle_workers()  # the remaining stages are fast, but need the most memory in a large study
    serial_workers = replace(workers, jobs=1, scheduler=None)
    for task, tables in tables_by_task.items():
        spec = ReportSpec.for_task(task)
        tables |= spec.compute_task_tables(
            tables, study.protocols[task], models_by_task[task], serial_workers
        )
        if task in formulas:
            tables |= spec.compute_group_tables(tables, formulas[task])
    with (
        Console(stderr=True, quiet=not workers.progress).status("Writing the report"),
        output.stage_and_publish() as staging_directory,
    ):
        summary = _write_page_figures_and_tables(
            replace(study, notes=(*study.notes, *formula_notes)),
            tables_by_task,
            formula_fits,
            models_by_task,
            staging_directory,
            formats,
            workers.store,
        )
    return Report(out / REPORT_FILE_NAME, out / "figures" / "responses.png", summary)


def _raise_on_removed_runs(study: Study) -> None:
    """Raise `InputError` if `study.trials` lacks runs that `study.runs` marks as used."""
    run_columns = [*VISIT_COLUMNS, "run"]
    for task, trials in study.trials.items():
        used_runs = study.runs[study.runs["used"] & (study.runs["task"] == task)]
        if len(trials.value_counts(run_columns)) < len(used_runs.value_counts(run_columns)):
            raise InputError(
                f"Runs were removed from `study.trials[{task!r}]`. Exclude them with `exclude=` of "
                "`load_study`, or with `risklearn choose --leave-out`."
            )


def _write_page_figures_and_tables(
    study: Study,
    tables_by_task: dict[str, ResultTables],
    formula_fits: dict[str, FormulaFit],
    models_by_task: dict[str, list[Model]],
    output_directory: Path,
    figure_formats: list[str],
    cache_directory: Path | None,
) -> list[str]:
    """Write all of the report's files, and return its notes and task summaries as plain text."""
    mode_label, mode_warning = _MODE_NOTICES.get(study.mode, ("", ""))
    page = IllustratedPage(
        f"Behavioural results: {mode_label.lower()}" if mode_label else "Behavioural results",
        f"Mode `{study.mode}`. The tables and figures are also files beside this page.",
        figure_directory=output_directory / "figures",
        formats=[name for name in figure_formats if name != "png"],
        watermark=mode_label,
        cache_directory=cache_directory,
    )
    reported_models = {
        task: select_reported_model(tables, models_by_task[task]) for task, tables in tables_by_task.items()
    }
    task_summaries = [
        build_task_summary(reported_models[task], tables, formula_fits.get(task))
        for task, tables in tables_by_task.items()
    ]
    page.add_section("Summary")
    add_study_overview(page, study, tables_by_task, formula_fits)
    notes = [
        *(
            note
            for note in (mode_warning, *format_repeated_visit_notes(study.trials.values()), *study.notes)
            if note
        ),
        *(note for tables in tables_by_task.values() for note in format_excluded_visit_notes(tables["fits"])),
        *(note for fit in formula_fits.values() for note in fit.hierarchy.list_convergence_warnings()),
        *dict.fromkeys(note for fit in formula_fits.values() for note in fit.hierarchy.notes),
    ]
    for note in notes:
        page.add_note(note)
    for task_summary in task_summaries:
        page.add_paragraph(task_summary.paragraph)
        page.add_list(task_summary.items)
    example_runs = {
        task: replay_representative_run(reported_models[task], tables, study.protocols[task])
        for task, tables in tables_by_task.items()
    }
    page.add_and_save_figure(
        "responses",
        partial(
            responses_and_model,
            {f"{title}, {reported_models[task].name}": run for task, (title, run) in example_runs.items()},
        ),
        "Responses and the model in one run",
        "Among the participants for whom the model in the title fits best, this one has the median fit. The "
        "model uses this participant's parameters, and the responses should follow it."
        + "".join(ReportSpec.for_task(task).example_caption for task in tables_by_task),
    )
    for task, tables in tables_by_task.items():
        protocol, models = study.protocols[task], models_by_task[task]
        page.task = task
        page.add_section(f"{task.capitalize()} task")
        add_fit_problem_notes(page, tables["fits"])
        ReportSpec.for_task(task).add_behavior_results(page, tables, protocol, models)
        tables |= add_fit_sections(page, tables, protocol, models, formula_fits.get(task))
        tables |= add_design_section(page, study, task, tables["fits"])
    add_participant_sections(page, tables_by_task, study.protocols)
    add_runs_section(page, study.runs)
    add_order_section(page, study)
    _write_tables_and_draws(tables_by_task, formula_fits, study, output_directory)
    page.write(output_directory / REPORT_FILE_NAME)
    texts = (*notes, *(task_summary.format_plain_text() for task_summary in task_summaries))
    return [text.replace("`", "") for text in texts]


def _write_tables_and_draws(
    tables_by_task: dict[str, ResultTables],
    formula_fits: dict[str, FormulaFit],
    study: Study,
    output_directory: Path,
) -> None:
    """Write the CSV files, and the posterior draws of any hierarchical fit."""
    tables_by_stem = {
        name: concatenate_fits(tables[name] for tables in tables_by_task.values()) for name in _FIT_TABLES
    }
    for task, tables in tables_by_task.items():
        tables_by_stem |= {
            f"{name}_{task}": tables[name] for name in tables.keys() - {*_FIT_TABLES, *_INTERMEDIATE_TABLES}
        }
        tables_by_stem[f"measures_{task}"] = tables["measures"].round(6)  # full precision is slow to write
    if formula_fits:
        hierarchy = HierarchicalResult.concatenate(fit.hierarchy for fit in formula_fits.values())
        tables_by_stem |= {"fits_hierarchical": hierarchy.fits, **hierarchy.get_nonempty_tables()}
        hierarchy.write_draws(output_directory)
    tables_by_stem["checks"] = concatenate_result_tables(
        "checks", [tables["checks"] for tables in tables_by_task.values()]
    )
    for stem, table in tables_by_stem.items():
        write_spreadsheet_safe_csv(table.assign(mode=study.mode), output_directory / f"{stem}.csv")
    for stem, table in study.input_tables.items():
        write_spreadsheet_safe_csv(table, output_directory / f"{stem}.csv")
