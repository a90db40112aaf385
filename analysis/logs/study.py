"""The `Study` class, and `load_study`, which builds one in three stages: load, select and concatenate."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from analysis.logs.concatenation import validate_and_concatenate_runs
from analysis.logs.excluded_runs import EXCLUDED_COLUMN, iter_excluded_runs_with_carryover
from analysis.logs.external_tables import (
    find_external_tables_with_notes,
    list_missing_column_assumptions,
    list_similar_id_notes,
    load_table_runs_with_notes,
)
from analysis.logs.missing_runs import iter_missing_and_unused_run_notes
from analysis.logs.ratings import load_ratings_table_with_notes
from analysis.logs.run_key import RunKey
from analysis.logs.selection import StudySelection
from analysis.models.spec import ModelingSpec
from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.planning.study_directory import register_data_copy_directory
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import load_runs, raise_on_unresolved_conflicts
from params.errors import ArgumentError, InputError
from params.protocol import Protocol
from params.study import (
    PARTICIPANTS_FILE,
    StudyConfig,
    find_enclosing_study,
    find_study,
    get_simulated_participants_table_path,
)
from params.task_registry import TASK_NAMES

MAX_ASSUMPTION_NOTE_COUNT = 6


@dataclass(frozen=True)
class Study:
    """The runs that are selected for analysis, as `load_study` returns them.

    Attributes
    ----------
    trials : dict of pandas.DataFrame
        Each task's trials, sorted by participant, visit, run and trial. Resumed attempts are concatenated.
    protocols : dict of Protocol
        Each task's protocol in this study. Runs without a stored protocol get the published one.
    runs : pandas.DataFrame
        One row per attempt found and per missing run: whether it is used, why, and its QC verdict.
    ratings : pandas.DataFrame
        One row per rating that is used: its `name`, `status`, `value`, question and scale.
    mode : str
        Such as `scanner`, `lab+scanner`, `simulated`, or `table` if the file has no `mode` column.
    notes : tuple of str
        Warnings and assumptions that a reader of the results should know.
    chains : list of AttemptChain
        The logs that are used. External tables have none.
    several_visits : bool
        Whether the study file plans a second visit, or any participant has had one.

    Examples
    --------
    >>> import risklearn
    >>> risklearn.load_study("simulated").protocols["robot"].tr
    2.0
    """

    trials: dict[str, pd.DataFrame] = field(repr=False)
    protocols: dict[str, Protocol] = field(repr=False)
    chains: list[AttemptChain] = field(repr=False)
    runs: pd.DataFrame = field(repr=False)
    ratings: pd.DataFrame = field(repr=False)
    mode: str
    notes: tuple[str, ...] = ()
    named_run: RunAttempts | None = field(default=None, repr=False)  # set if `path` was a single log file
    several_visits: bool = False
    visit: int | None = field(default=None, repr=False)  # the `visit` argument of `load_study`
    excluded: tuple[str, ...] = field(default=(), repr=False)  # participant IDs
    formula: str = field(default="", repr=False)  # from the study file
    participants_files: dict[str, Path] = field(default_factory=dict, repr=False)  # by task, if found
    task_labels: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)  # BIDS labels by task
    study_file: StudyConfig | None = field(default=None, repr=False)  # of the study that contains the logs

    @property
    def input_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that accompany every result, by file stem: `runs`, and `ratings` if there are any."""
        return {"runs": self.runs} | ({"ratings": self.ratings} if len(self.ratings) else {})

    def register_output_for_withdrawal(self, directory: Path) -> None:
        """Record in the study that `directory` will contain results, so that a withdrawal erases them."""
        if self.study_file:
            register_data_copy_directory(self.study_file, directory)

    def load_trials_with_sibling_runs(
        self, task: str, run_numbers: Container[int] | None = None
    ) -> tuple[pd.DataFrame, list[str]]:
        """Return the trials of `task` that a model must learn from, and warnings about any added runs.

        A study that was loaded from a single log gains the other selected runs of that visit, or only those
        in `run_numbers`. Any other study already has them.
        """
        siblings = self.named_run.siblings if self.named_run else []
        siblings = [run for run in siblings if run_numbers is None or run.number in run_numbers]
        raise_on_unresolved_conflicts(siblings)
        tables, notes, response_column = [self.trials[task]], [], ModelingSpec.for_task(task).response_column
        used_runs = [
            run
            for run in (self.named_run, *siblings)
            if run and (run is self.named_run or run.selected_chain)
        ]
        for _, chain in iter_excluded_runs_with_carryover(siblings, used_runs):
            excluded_trials = load_study(chain.last.get_path(TRIALS_ENDING)).trials[task]
            tables.append(excluded_trials.assign(**{response_column: float("nan"), EXCLUDED_COLUMN: 1}))
        for run in siblings:
            attempts = run.selected_chain.attempts if run.selected_chain else ()
            if any(attempt.trials.filter([response_column]).count().sum() for attempt in attempts):
                tables.append(load_study(attempts[-1].get_path(TRIALS_ENDING)).trials[task])
                notes += run.list_data_quality_warnings()
        trials = pd.concat(tables, ignore_index=True)
        if EXCLUDED_COLUMN in trials:
            trials[EXCLUDED_COLUMN] = trials[EXCLUDED_COLUMN].fillna(0).astype(int)
        return trials.sort_values("run", kind="stable", ignore_index=True) if siblings else trials, notes


def load_study(
    path: Path | str,
    mode: str | None = None,
    *,
    visit: int | None = None,
    study: Path | str | None = None,
    exclude: Iterable[str] = (),
) -> Study:
    """Load the runs to analyse, with the same attempt selection and validation as the commands.

    Parameters
    ----------
    path : str or Path
        A directory to search for logs and tables, or one file. A log is loaded with the attempts that
        resume it. In a study directory, only `data` is read.
    mode : str, optional
        Load only runs of this mode. The default is scanner and lab runs, or else the only mode found.
    visit : int, optional
        Load only this visit.
    study : str or Path, optional
        The directory of a `study.toml`, if `path` lies outside it. Tables then get that study's protocol.
    exclude : list of str
        IDs of the participants to exclude.

    Returns
    -------
    Study
        Read its `notes`: they say if a failed run is among the trials.

    Examples
    --------
    >>> import risklearn
    >>> study = risklearn.load_study("simulated")
    >>> study.mode, study.trials["robot"]["run"].max().item()
    ('simulated', 4)
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    config = enclosing_config = find_enclosing_study(path)
    if config and config.directory == path and not (path := config.data_directory).is_dir():
        raise InputError(
            f"{path}: no such directory, so the study has no logs yet. Name the logs to analyse."
        )
    logged_runs = list(load_runs(path))
    if study is not None:
        config = _load_config_and_reject_outside_logs(Path(study), path, enclosing_config, logged_runs)
    table_files, unread_notes = find_external_tables_with_notes(path)
    table_runs, visit_notes = load_table_runs_with_notes(table_files)

    selection = StudySelection(path, logged_runs, table_runs, mode, visit, exclude)
    keys = sorted(selection.runs, key=RunKey.build_sort_key)
    notes = [
        *selection.notes,
        *_list_external_table_assumption_notes(selection, visit_notes),
        *unread_notes,
        *list_similar_id_notes(key.participant for key in keys),
    ]

    trials, protocols = {}, {}
    for task in TASK_NAMES:
        if task_keys := [key for key in keys if key.task == task]:
            trials[task], protocols[task], task_notes = validate_and_concatenate_runs(
                task, task_keys, selection, config
            )
            notes += task_notes
    named_run = selection.logs[keys[0]].run if Attempt.from_path(path) else None
    # With a single log, the other runs were not searched for, so they are not reported as missing.
    runs = selection.build_attempt_usage_table({} if named_run else protocols)
    notes += iter_missing_and_unused_run_notes(runs[runs["mode"].isin(selection.modes)])
    ratings, rating_notes = load_ratings_table_with_notes(logged_runs, selection.logs)
    last_visit = max(config.settings.visits if config else 1, *selection.visits)
    return Study(
        trials=trials,
        protocols=protocols,
        chains=[log.chain for log in selection.logs.values()],
        runs=runs,
        ratings=ratings,
        mode="+".join(sorted({key.mode for key in keys})),
        notes=(*notes, *rating_notes),
        named_run=named_run,
        several_visits=last_visit > 1 or _has_later_visit_log_nearby(path, selection.modes),
        visit=visit,
        excluded=selection.excluded_participants,
        formula=config.settings.formula if config else "",
        participants_files=_find_participants_file_by_task(path, config, trials),
        task_labels=config.settings.task_labels if config else {},
        study_file=enclosing_config,
    )


def _list_external_table_assumption_notes(selection: StudySelection, visit_notes: Iterable[str]) -> list[str]:
    """List the first assumptions that were made about the columns of the selected external tables."""
    files = {file for key, run in selection.runs.items() if key not in selection.logs for file in run.files}
    notes = [
        *dict.fromkeys(visit_notes),
        *(note for file in sorted(files) for note in list_missing_column_assumptions(file)),
    ]
    if len(notes) > MAX_ASSUMPTION_NOTE_COUNT:
        notes[MAX_ASSUMPTION_NOTE_COUNT:] = ["Further tables lack columns too."]
    return notes


def _find_participants_file_by_task(
    logs_path: Path, config: StudyConfig | None, trials: dict[str, pd.DataFrame]
) -> dict[str, Path]:
    """Find each task's participants table. The one that `simulate` writes applies to simulated runs only."""
    directory = logs_path if logs_path.is_dir() else logs_path.parent
    default_file = config.participants_file if config else directory / PARTICIPANTS_FILE
    files = {}
    for task, table in trials.items():
        simulated_file = get_simulated_participants_table_path(directory, task)
        is_simulated = table["mode"].iloc[0] == "simulated" and simulated_file.is_file()
        if (file := simulated_file if is_simulated else default_file).is_file():
            files[task] = file
    return files


def _load_config_and_reject_outside_logs(
    study_directory: Path,
    logs_path: Path,
    enclosing_config: StudyConfig | None,
    logged_runs: list[RunAttempts],
) -> StudyConfig | None:
    """Load the study file in `study_directory`, and reject real logs that lie outside that study.

    Attempt selection must not depend on an argument, so real logs follow the study that contains them.
    """
    config = find_study(study_directory)
    contains_logs = config and enclosing_config and config.file.samefile(enclosing_config.file)
    if not contains_logs and any(run.mode in REAL_MODES for run in logged_runs):
        raise ArgumentError(
            "study",
            str(study_directory),
            f"the logs at {logs_path} are not among its data. Import them with `risklearn merge`, or omit "
            "this argument.",
        )
    return config


def _has_later_visit_log_nearby(path: Path, modes: Container[str]) -> bool:
    """Return whether a log of a later visit lies beside `path`, or in a sibling participant directory.

    One log or one participant's directory must get the output names that it would get in the whole study.
    """
    directory = path.resolve() if path.is_dir() else path.resolve().parent
    sibling_files = directory.parent.glob("sub-*/sub-*_ses-*") if directory.name.startswith("sub-") else ()
    adjacent_files = directory.glob("sub-*_ses-*") if Attempt.from_path(path) else ()
    attempts = map(Attempt.from_path, (*sibling_files, *adjacent_files))
    return any(attempt and attempt.mode in modes for attempt in attempts)
