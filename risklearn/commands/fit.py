"""The `risklearn fit` command."""

import sys
from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from risklearn.options.models import (
    DEFAULT_LOG_OPTIONS,
    FormulaText,
    LogOptions,
    ParticipantsFile,
    WorkerOptions,
    print_table,
)
from risklearn.options.output_lock import wrap_in_output_lock

if TYPE_CHECKING:
    import pandas as pd

_UNPRINTED_COLUMNS = [
    *("task", "mode", "treatment", "factor", "standardised_lower", "standardised_upper"),
    *("conditional_on", "p_is_upper_bound"),
]


@wrap_in_output_lock
def fit(
    path: Path | None = None,
    *,
    out: Path,
    model: tuple[str, ...] = (),
    method: Literal["individual", "hierarchical", "least-squares"] | None = None,
    formula: FormulaText = None,
    participants: ParticipantsFile = None,
    halves: bool = False,
    by_treatment: bool = False,
    pooled: bool = False,
    effort: int = 1,
    logs: LogOptions = DEFAULT_LOG_OPTIONS,
    work: WorkerOptions = WorkerOptions(),
) -> int:
    """Fit models to each participant and visit, and write fits.csv.

    Run it again to resume after an interruption.

    Parameters
    ----------
    path
        A trials file, or a directory to search for them.
        Default: the study's data.
    out
        The directory for the results. They replace those of an earlier fit.
    model
        A model's name, or a .py file. Can be repeated. Default: every built-in model.
    method
        individual fits each visit separately, with the response model. hierarchical pools participants
        and writes effects.csv. least-squares is the papers' method. Default: individual, or hierarchical if
        one of its options is set.
    halves
        In a hierarchical fit, also estimate the reliability between the halves of the runs.
    by_treatment
        Fit separate parameters in each treatment of the robot task.
    pooled
        Also fit one parameter set to all participants, and write fits_pooled.csv.
    effort
        A multiplier of the optimizer's search budget and of the sampler's maximum iteration count.
    """
    import pandas as pd

    from analysis import fitting
    from analysis.comparison import compare, format_repeated_visit_notes
    from analysis.fitting.estimates import HIERARCHICAL, INDIVIDUAL
    from analysis.fitting.recoverability import describe_unrecoverable_parameters
    from analysis.fitting.treatments import NO_TREATMENT, add_treatment_labels, split_trials_by_treatment
    from analysis.logs.validation import list_missing_previous_run_notes
    from analysis.models import get_model
    from analysis.output.directory import OutputSet
    from analysis.output.tables import write_spreadsheet_safe_csv
    from params.errors import InputError

    hierarchical_options = {"formula": formula, "participants": participants, "halves": halves}
    hierarchical_option = next((name for name, value in hierarchical_options.items() if value), None)
    if hierarchical_option and method not in (None, HIERARCHICAL):
        raise InputError(
            f"--{hierarchical_option} is for a hierarchical fit. Omit either it or --method {method}."
        )
    path = logs.get_path_or_study_directory(path)
    workers = work.check_output_and_build_workers(out)
    requested_models = [get_model(name) for name in model]
    study = logs.load_study_and_register_output(path, out)
    task_models = fitting.select_models_by_task(study.trials, requested_models, path)
    trials_by_task = {task: study.trials[task] for task in task_models}
    unsplit_trials = {(task, NO_TREATMENT): trials for task, trials in trials_by_task.items()}
    trial_subsets = split_trials_by_treatment(trials_by_task) if by_treatment else unsplit_trials
    formulas = {}
    if hierarchical_option or method == HIERARCHICAL:
        from analysis.comparison.groups import (  # slow to import
            compare_models_by_group,
            describe_group_comparison,
            describe_group_sizes,
        )
        from analysis.fitting.confounds import describe_confounded_parameters
        from analysis.fitting.hierarchical import build_study_formula, fit_hierarchical_models

        formulas = {task: build_study_formula(study, task, formula, participants) for task in task_models}
    table_names = [
        "fits",
        *study.input_tables,
        *(["fits_pooled"] if pooled else []),
        *(["effects", "convergence"] if formulas else []),
    ]
    output = OutputSet(out, "fit")
    output.check_conflicts_and_create_directory(
        f"{name}.csv"
        for name in (
            *table_names,
            *(f"comparison_{task}" for task in task_models if len(task_models[task]) > 1),
        )
    )
    cold_start_notes = [
        note
        for task in task_models
        for note in list_missing_previous_run_notes(study.trials[task], study.protocols[task])
    ]
    visit_notes = [] if formulas else format_repeated_visit_notes(study.trials[task] for task in task_models)
    print(
        f"Mode: {study.mode}",
        *visit_notes,
        *study.notes,
        *(cold_start_notes if study.named_run else ()),
        "",
        sep="\n",
    )

    individual_method = INDIVIDUAL if formulas else method or INDIVIDUAL
    fit_task = partial(fitting.fit, method=individual_method, effort=effort, workers=workers)
    table_parts, fits_by_title, hierarchies = defaultdict(list), {}, {}
    caveats: list[str] = []
    warnings: list[str] = []
    for (task, treatment), trials in trial_subsets.items():
        inputs = trials, task_models[task], study.protocols[task]
        prefix = f"In {treatment}: " if treatment else ""
        if treatment:
            print(f"Fitting {treatment}.", file=sys.stderr)
        fits, tables = fit_task(*inputs), {}
        sentences = [describe_unrecoverable_parameters(task_model, fits) for task_model in task_models[task]]
        if (finite_fits := fits.dropna(subset="bic"))["model"].nunique() > 1:
            table_parts[f"comparison_{task}"].append(add_treatment_labels(compare(finite_fits), treatment))
        if pooled:
            tables["fits_pooled"] = fit_task(*inputs, pooled=True)
        if formulas:
            hierarchy = fit_hierarchical_models(
                trials, fits, *inputs[1:], formulas[task], workers, effort, halves
            )
            hierarchies[task, treatment], fits = hierarchy, hierarchy.fits
            tables |= hierarchy.get_nonempty_tables()
            sentences += chain.from_iterable(hierarchy.caveats.values())
            by_model = hierarchy.effects.groupby("model", sort=False)
            sentences += [
                f"The effects of `{name}` use {hierarchy.format_sample_size(name)}."
                for name in hierarchy.effects["model"].unique()
            ]
            sentences.append(describe_group_sizes(fits, formulas[task]))
            sentences += [describe_confounded_parameters(rows) for _, rows in by_model] + hierarchy.notes
            if len(by_group := compare_models_by_group(fits, formulas[task])):
                tables[f"comparison_by_group_{task}"] = by_group
                sentences.append(describe_group_comparison(by_group))
            warnings += [prefix + warning for warning in hierarchy.list_convergence_warnings()]
        caveats += [prefix + sentence for sentence in sentences if sentence]
        fits_by_title[f"{task}, {treatment}" if treatment else task] = fits
        for name, table in {"fits": fits, **tables}.items():
            table_parts[name].append(add_treatment_labels(table, treatment).assign(mode=study.mode))
    if formulas and by_treatment:
        caveats.append(
            "An effect in only one treatment does not show that the two differ. `analyze` tests that."
        )
    tables = {
        name: fitting.concatenate_fits(tables)
        if name.startswith("fits")
        else pd.concat(tables, ignore_index=True)
        for name, tables in table_parts.items()
    }
    with output.stage_and_publish() as staging_directory:
        tables = {"fits": tables["fits"], **study.input_tables} | tables
        written_paths = [
            write_spreadsheet_safe_csv(table, staging_directory / f"{name}.csv")
            for name, table in tables.items()
        ]
        for (_, treatment), hierarchy in hierarchies.items():
            written_paths += hierarchy.write_draws(staging_directory, f"_{treatment}" if treatment else "")
    workers.prune_cache()

    failures = [_print_fit_summary_and_detect_failure(title, fits) for title, fits in fits_by_title.items()]
    for name in ("effects", "group_tests", "reliability"):
        if name in tables:
            _print_estimate_table(f"{name.capitalize().replace('_', ' ')}, with 95% intervals", tables[name])
    print(*caveats, *warnings, f"Wrote {', '.join(str(out / file.name) for file in written_paths)}", sep="\n")
    return int(any(failures) or bool(warnings))


def _print_estimate_table(title: str, table: pd.DataFrame) -> None:
    """Print a table of a hierarchical fit, with the condition of each term, and bounds on p marked."""
    from analysis.fitting.hierarchical.effect_text import format_posterior_p_column, format_term_column

    if "term" in table:
        table = table.assign(term=format_term_column(table))
    if "p" in table:
        table = table.assign(**{name: format_posterior_p_column(table, name) for name in ("p", "p_adjusted")})
    empty_columns = [] if any(table["confounded_with"]) else ["confounded_with"]
    print_table(title, table.drop(columns=[*_UNPRINTED_COLUMNS, *empty_columns], errors="ignore"), "#.3g")


def _print_fit_summary_and_detect_failure(title: str, fits: pd.DataFrame) -> bool:
    """Print one task's medians, exclusions and problems, and return whether any fit had no finite loss."""
    from analysis.fitting import compute_model_medians
    from analysis.fitting.estimates import NO_FINITE_LOSS
    from analysis.fitting.screening import format_excluded_visit_notes, select_included_fits
    from analysis.models.series import format_visit_label
    from params.utils.formatting import format_count, format_noun_list

    if len(finite_fits := fits.dropna(subset="bic")):
        participant_count = select_included_fits(finite_fits)["participant"].nunique()
        print_table(
            f"{title}: medians of {format_count(participant_count, 'participant')}",
            compute_model_medians(finite_fits),
        )
    for note in format_excluded_visit_notes(fits):
        print(note)
    if at_bound_count := (fits["at_bound"] != "").sum():
        print(f"{at_bound_count} of {len(fits)} fits have a parameter at a bound: see the column `at_bound`.")
    for (model, problem), rows in fits[fits["problem"] != ""].groupby(["model", "problem"], sort=False):
        labels = list(map(format_visit_label, rows["participant"], rows["visit"], strict=True))
        print(
            f"Problem: {format_noun_list('participant', labels) if len(labels) > 1 else labels[0]}, "
            f"{model}: {problem}."
        )
    return bool((fits["problem"] == NO_FINITE_LOSS).any())
