"""The stages of `pupil`: find recordings, fit and replay models, regress, test the group, and write."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from analysis.figures.illustrated import IllustratedPage
from analysis.fitting import fit
from analysis.fitting.screening import format_excluded_visit_notes, select_included_fits
from analysis.logs import Study, load_study
from analysis.models import Model, ModelSource, get_model
from analysis.models.series import VISIT_COLUMNS, VisitKey, format_visit_label
from analysis.models.spec import ModelingSpec
from analysis.output.directory import REPORT_FILE_NAME, OutputSet
from analysis.output.shareable import strip_absolute_directories, write_settings_json
from analysis.output.tables import write_spreadsheet_safe_csv
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from analysis.pupil.alignment import read_timed_onsets
from analysis.pupil.discovery import RecordingFile, find_recordings_with_notes
from analysis.pupil.epochs import EpochJob, extract_epochs
from analysis.pupil.group import compute_group_tables
from analysis.pupil.pupil_extra import require_pupil_extra
from analysis.pupil.report import PupilTaskResults, add_pupil_section, format_pupil_summary
from analysis.pupil.spec import PupilSpec
from analysis.pupil.visit import MAX_LOST_FRACTION, VisitTables, analyze_visit
from analysis.replay import replay
from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from params.errors import ArgumentError
from params.utils.formatting import format_noun_list

_SHARED_TABLES = ("recordings", "coefficients", "time_courses", "clusters")  # each is one file for all tasks


class PupilReport(NamedTuple):
    """The main results of `write_pupil_report`."""

    page: Path
    clusters: pd.DataFrame
    summary: list[str]  # any warnings, then the main result of each task


def write_pupil_report(
    study: Study | Path | str,
    out: Path | str,
    *,
    recordings: Path | str | None = None,
    model: ModelSource | None = None,
    variables: Iterable[str] = (),
    workers: Workers = SERIAL_WORKERS,
) -> PupilReport:
    """Write the tables, figures and report that `risklearn pupil` writes. It needs the `pupil` extra.

    Parameters
    ----------
    study : Study, str or Path
        From `load_study`, or a path for it.
    out : str or Path
        The directory for the results. They replace those of an earlier call, and no other file.
    recordings : str or Path, optional
        A directory that is searched for EDF and ASC files. The default is the files beside the logs.
    model : str, Path or Model, optional
        A learning model of either task. The default is each paper's model.
    variables : list of str
        Latent variables or numeric log columns to regress on. `NAME_abs` is the absolute value of `NAME`.
    workers : Workers
        The processes that read the recordings and fit the model. The default is this process.

    Returns
    -------
    PupilReport
        Its `page` is the path of `report.html`, `clusters` the group tests, and `summary` the main results.

    Examples
    --------
    >>> import risklearn
    >>> risklearn.write_pupil_report("simulated", "pupil", recordings="recordings").page.name
    'report.html'
    """
    require_pupil_extra("mne")
    out, study = Path(out), study if isinstance(study, Study) else load_study(study)
    files, notes = find_recordings_with_notes(study, None if recordings is None else Path(recordings))
    if not files:
        raise ArgumentError(
            "recordings", None, "no EDF or ASC file beside the logs names a selected attempt."
        )
    models = _select_model_by_task([*dict.fromkeys(attempt.task for attempt in files)], model)
    variables_by_task = _select_variables_by_task(
        study, models, [variables] if isinstance(variables, str) else list(variables)
    )
    output = OutputSet(out, "pupil")
    output.check_conflicts_and_create_directory(
        [REPORT_FILE_NAME, *(f"{name}.csv" for name in _SHARED_TABLES)]
    )
    notes, all_results = [*study.notes, *notes], []
    for task, task_model in models.items():
        task_files = {attempt: file for attempt, file in files.items() if attempt.task == task}
        results, task_notes = _analyze_task(study, task_files, task_model, variables_by_task[task], workers)
        all_results.append(results)
        notes += task_notes
    notes = [strip_absolute_directories(note, study.chains) for note in notes]
    with output.stage_and_publish() as staging_directory:
        clusters = _write_tables(all_results, study.mode, staging_directory)
        summary = _write_page(all_results, notes, study.mode, staging_directory, workers.store)
    return PupilReport(out / REPORT_FILE_NAME, clusters, summary)


def _select_model_by_task(tasks: list[str], requested_model: ModelSource | None) -> dict[str, Model]:
    models = {task: get_model(ModelingSpec.for_task(task).paper_model) for task in tasks}
    if requested_model is not None:
        if (model := get_model(requested_model)).task not in tasks:
            raise ArgumentError(
                "model", model.name, f"it is a model of the {model.task} task, which has no recording here."
            )
        models[model.task] = model
    return models


def _select_variables_by_task(
    study: Study, models: dict[str, Model], names: list[str]
) -> dict[str, list[str]]:
    variables = {
        task: PupilSpec.for_task(task).select_variables(
            model, study.trials[task].select_dtypes("number"), names
        )
        for task, model in models.items()
    }
    for name in names:
        if not any(name in selected for selected in variables.values()):
            latents = dict.fromkeys(latent for model in models.values() for latent in model.latents)
            raise ArgumentError(
                "variables",
                name,
                f"choose a numeric log column or one of {', '.join(['predicted', *latents])}. Append `_abs` "
                "for its absolute value.",
            )
    return variables


def _get_visit_key(attempt: Attempt) -> VisitKey:
    return f"sub-{attempt.owner}", attempt.visit


def _analyze_task(
    study: Study, files: dict[Attempt, RecordingFile], model: Model, variables: list[str], workers: Workers
) -> tuple[PupilTaskResults, list[str]]:
    """Fit `model` to the visits that have recordings, and return the task's results and notes."""
    (trials, notes), protocol = study.load_trials_with_sibling_runs(model.task), study.protocols[model.task]
    is_recorded = pd.MultiIndex.from_frame(trials[VISIT_COLUMNS]).isin(set(map(_get_visit_key, files)))
    trials = trials[is_recorded].reset_index(drop=True)
    fits = fit(trials, model, protocol, intervals=False, workers=workers)
    visit_tables = _iter_visit_tables(trials, fits, files, model, variables, study, workers)
    reasons = fits[[*VISIT_COLUMNS, "left_out"]]
    visits = VisitTables(
        *(pd.concat(tables).merge(reasons, how="left") for tables in zip(*visit_tables, strict=True))
    )
    included_coefficients = visits.coefficients.merge(select_included_fits(fits)[VISIT_COLUMNS])
    results = PupilTaskResults(
        model.task, model.name, variables, visits, *compute_group_tables(included_coefficients)
    )
    return results, [*notes, *format_excluded_visit_notes(fits), *_iter_data_loss_notes(results)]


def _iter_visit_tables(
    trials: pd.DataFrame,
    fits: pd.DataFrame,
    files: dict[Attempt, RecordingFile],
    model: Model,
    variables: list[str],
    study: Study,
    workers: Workers,
) -> Iterator[VisitTables]:
    """Yield the tables of each visit. Only one visit's epochs are in memory at a time."""
    spec, replayed = PupilSpec.for_task(model.task), replay(trials, model, fits, study.protocols[model.task])
    rows_by_visit = replayed.groupby(VISIT_COLUMNS).indices
    attempts = sorted(files, key=lambda attempt: rows_by_visit[_get_visit_key(attempt)][0])
    jobs = [
        EpochJob(files[attempt], attempt.stem, read_timed_onsets(attempt), spec.event) for attempt in attempts
    ]
    all_epochs = zip(
        attempts, workers.map(extract_epochs, jobs, f"Reading {model.task} recordings"), strict=True
    )
    for visit, recordings in groupby(all_epochs, lambda pair: _get_visit_key(pair[0])):
        yield analyze_visit(replayed.iloc[rows_by_visit[visit]], list(recordings), spec, variables)


def _iter_data_loss_notes(results: PupilTaskResults) -> Iterator[str]:
    """Name the recordings that are mostly lost, and the visits without an estimate."""
    recordings, coefficients = results.visits.recordings, results.visits.coefficients
    lost_runs = [
        f"{format_visit_label(row.participant, row.visit)} run {row.run} ({row.lost_fraction:.0%})"
        for row in recordings[recordings["lost_fraction"] > MAX_LOST_FRACTION].itertuples()
    ]
    if lost_runs:
        yield f"Mostly lost, and not used: {format_noun_list(f'{results.task} recording', lost_runs)}."
    visits = dict.fromkeys(recordings[VISIT_COLUMNS].itertuples(index=False, name=None))
    estimated = set(
        coefficients[["variable", *VISIT_COLUMNS]].drop_duplicates().itertuples(index=False, name=None)
    )
    variables_by_labels: dict[tuple[str, ...], list[str]] = {}
    for name in results.variables:
        if labels := tuple(format_visit_label(*visit) for visit in visits if (name, *visit) not in estimated):
            variables_by_labels.setdefault(labels, []).append(f"`{name}`")
    for labels, names in variables_by_labels.items():
        yield (
            f"The {results.task} task has no estimate of {', '.join(names)} for "
            f"{format_noun_list('participant', labels)}: too few trials are usable, or the variable is "
            "constant or collinear."
        )


def _write_tables(all_results: list[PupilTaskResults], mode: str, directory: Path) -> pd.DataFrame:
    """Write the CSV files and the settings, and return the clusters of all tasks."""
    tables = {f"trials_{results.task}": results.visits.trials for results in all_results}
    for name in _SHARED_TABLES:
        tables_by_task = {
            results.task: (results._asdict() | results.visits._asdict())[name] for results in all_results
        }
        tables[name] = pd.concat(tables_by_task, names=["task"]).reset_index("task").reset_index(drop=True)
    for name, table in tables.items():
        write_spreadsheet_safe_csv(table.assign(mode=mode), directory / f"{name}.csv")
    write_settings_json(
        directory / "settings.json",
        **{
            results.task: {"model": results.model_name, "variables": results.variables}
            for results in all_results
        },
    )
    return tables["clusters"]


def _write_page(
    all_results: list[PupilTaskResults],
    notes: list[str],
    mode: str,
    directory: Path,
    cache_directory: Path | None,
) -> list[str]:
    """Write the report and its figures, and return its notes and summaries as plain text."""
    mode_label = "" if set(mode.split("+")) <= set(REAL_MODES) else f"{mode.capitalize()} runs"
    page = IllustratedPage(
        "Pupil results",
        f"Mode `{mode}`. The tables and figures are also files beside this page.",
        figure_directory=directory / "figures",
        watermark=mode_label,
        cache_directory=cache_directory,
    )
    notes = (
        [f"These are runs of the mode `{mode}`, not a study's real data.", *notes] if mode_label else notes
    )
    summaries = [format_pupil_summary(results) for results in all_results]
    page.add_section("Summary")
    for note in notes:
        page.add_note(note)
    for summary in summaries:
        page.add_paragraph(summary)
    for results in all_results:
        add_pupil_section(page, results)
    page.write(directory / REPORT_FILE_NAME)
    return [line.replace("`", "") for line in (*notes, *summaries)]
