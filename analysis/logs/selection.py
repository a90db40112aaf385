"""Selection of the runs to analyse, with a record of why each attempt or table is used or not."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis.logs.excluded_runs import iter_excluded_runs_with_carryover
from analysis.logs.external_tables import TableRuns, require_task_columns
from analysis.logs.missing_runs import (
    MISSING_STATUS,
    NO_FILES_REASON,
    NO_RESPONSE_REASON,
    iter_expected_but_missing_run_keys,
)
from analysis.logs.run_key import RUN_KEY_COLUMNS, RunKey
from analysis.logs.validation import sort_validate_and_infer_run_columns
from analysis.logs.visits import copy_with_visit_column, find_visit_column
from analysis.models.spec import ModelingSpec
from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.batch_loading import preload_tables
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import LEVELS
from experiment.log.integrity import count_trial_rows, is_row_subset
from experiment.log.tables import read_canonical_column_names
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import raise_on_unresolved_conflicts
from params.errors import ArgumentError, InputError
from params.identity import find_matching_id
from params.protocol import Protocol
from params.task_registry import TASK_NAMES
from params.utils.formatting import format_noun_list

EXCLUDED_PARTICIPANT_REASON = "the participant is excluded"
OTHER_MODE_REASON = "another mode; select the mode `{}` to analyse it"
RUNS_TABLE_COLUMNS = [
    *RUN_KEY_COLUMNS,
    "attempt",
    "trials",
    "status",
    "used",
    "reason",
    "file",
    "verdict",
    "findings",
]


class SelectedRun(NamedTuple):
    """The normalized trials of one selected run, and the files that they come from."""

    trials: pd.DataFrame
    location: str  # identifies the run in error messages
    files: list[Path]


class SelectedLog(NamedTuple):
    """A logged run, and the chain of its attempts that is used."""

    run: RunAttempts
    chain: AttemptChain


class StudySelection:
    """The runs to analyse, selected from the logs and external tables at `path`.

    Attributes
    ----------
    runs : dict
        Every selected run.
    logs : dict
        The logs of the selected runs that are scored.
    excluded_logs : dict
        The logs of excluded runs, which are in `runs` only for the models to learn from.
    """

    def __init__(
        self,
        path: Path,
        logged_runs: list[RunAttempts],
        table_runs: TableRuns,
        mode: str | None,
        visit: int | None,
        exclude: Iterable[str],
    ) -> None:
        self.runs: dict[RunKey, SelectedRun] = {}
        self.logs: dict[RunKey, SelectedLog] = {}
        self.excluded_logs: dict[RunKey, SelectedLog] = {}
        self._rows: list[dict[str, Any]] = []  # for `build_attempt_usage_table`
        runs = {RunKey.from_attempts(run): run for run in logged_runs}
        self.modes = _select_run_modes_to_analyze({key.mode for key in (*runs, *table_runs)}, mode, path)
        _reject_session_column_equal_to_run(table_runs)
        self.visits = sorted({key.visit for key in (*runs, *table_runs) if key.mode in self.modes})
        if visit is not None and visit not in self.visits:
            raise ArgumentError(
                "visit", visit, f"{path} holds only {format_noun_list('visit', self.visits)}."
            )
        runs = {key: run for key, run in runs.items() if visit in (None, key.visit)}
        first_trials = {
            key: number
            for key, number in _infer_expected_first_trial_numbers(table_runs).items()
            if visit in (None, key.visit)
        }
        participants = {key.participant for key in (*runs, *table_runs)}
        self.excluded_participants = _resolve_excluded_ids(exclude, participants, path)
        self.notes = [f"{participant} is excluded." for participant in self.excluded_participants]
        for key in [key for key in (*runs, *first_trials) if key.participant in self.excluded_participants]:
            for attempt in runs.pop(key).attempts if key in runs else ():
                self._append_attempt_usage_row(key, attempt, None, reason=EXCLUDED_PARTICIPANT_REASON)
            if first_trials.pop(key, None) is not None:
                self._rows += [
                    {"key": key, "reason": EXCLUDED_PARTICIPANT_REASON, "file": file.name}
                    for file in table_runs[key]
                ]

        self._add_selected_and_carryover_runs(runs, path)
        # A copy of a log has the participant ID and visit that were logged, even after a correction.
        runs_by_logged_key = {
            key._replace(participant=f"sub-{attempt.participant}", visit=attempt.logged_visit): run
            for key, run in runs.items()
            for attempt in run.attempts
        }
        for key, first_trial in first_trials.items():
            self._add_table_run_unless_log_copy(
                key, table_runs[key], first_trial, runs.get(key) or runs_by_logged_key.get(key)
            )
        if not self.runs:
            raise InputError(f"{path}: no selected run has a response, so there is nothing to analyse.")
        for key in sorted(self.runs, key=RunKey.build_sort_key):
            if key.mode == "lab" and key._replace(mode="scanner") in self.runs:
                raise ArgumentError(
                    "mode", None, f"{key} in {path} was run both in the lab and in the scanner."
                )

    def build_attempt_usage_table(self, protocols: dict[str, Protocol]) -> pd.DataFrame:
        """Build `Study.runs`: a row per attempt or table, and per missing run of the tasks in `protocols`."""
        existing_keys = [row["key"] for row in self._rows if row["key"].mode in self.modes]
        attempts = [log.chain.first for log in self.logs.values() if log.chain.first.meta_if_readable]
        participant_tasks = {(key.participant, key.task) for key in self.runs}
        rows = self._rows + [
            {"key": key, "status": MISSING_STATUS, "reason": NO_FILES_REASON}
            for key in iter_expected_but_missing_run_keys(existing_keys, protocols, attempts)
            if (key.participant, key.task) in participant_tasks
        ]
        rows.sort(key=lambda row: (row["key"].build_sort_key()[:2], row["key"]))
        defaults = {"status": "", "used": False, "file": ""}
        table = pd.DataFrame(
            [row["key"]._asdict() | defaults | row for row in rows], columns=RUNS_TABLE_COLUMNS
        )
        return table.astype({"attempt": "Int64", "trials": "Int64", "verdict": "str", "findings": "str"})

    def _add_selected_and_carryover_runs(self, runs: dict[RunKey, RunAttempts], path: Path) -> None:
        """Add each run's selected chain, or that of the file `path`, and the excluded runs to learn from."""
        runs_in_modes = [run for run in runs.values() if run.mode in self.modes]
        if is_directory := path.is_dir():
            raise_on_unresolved_conflicts(runs_in_modes)
        preload_tables((attempt for run in runs_in_modes for attempt in run.attempts), "trials")
        for key, run in runs.items():
            if key.mode not in self.modes:
                for attempt in run.attempts:
                    self._append_attempt_usage_row(
                        key, attempt, None, reason=OTHER_MODE_REASON.format(key.mode)
                    )
            elif is_directory:
                self._add_logged_run_and_record_attempts(key, run, run.selected_chain, run.selection_reason)
            else:
                self._add_logged_run_and_record_attempts(
                    key,
                    run,
                    self._find_file_chain_and_note_if_unselected(run, path),
                    "the file that was named",
                )
        used_runs = {log.run for log in self.logs.values()}
        for run, chain in iter_excluded_runs_with_carryover(runs.values() if is_directory else (), used_runs):
            if self._add_chain_if_has_responses(key := RunKey.from_attempts(run), chain):
                self.excluded_logs[key] = SelectedLog(run, chain)
                self.notes.append(f"{run} is not scored, but models learn from it, as it was seen.")

    def _find_file_chain_and_note_if_unselected(self, run: RunAttempts, file: Path) -> AttemptChain:
        """Find the chain that contains the log `file`, and add a note if another chain is selected."""
        attempt = run.index.find_attempt_of_file(file)
        assert attempt
        chain = run.find_chain_containing(attempt)
        if message := run.evaluate_qc_and_deviations(chain).integrity_error:
            raise InputError(message)
        if chain is not run.selected_chain:
            self.notes.append(f"{file.name} is not the selected attempt: {run.format_unused_reason(chain)}.")
        return chain

    def _add_logged_run_and_record_attempts(
        self, key: RunKey, run: RunAttempts, selected_chain: AttemptChain | None, reason: str
    ) -> None:
        """Add `selected_chain` if it has a response, and record every attempt of `run`."""
        if selected_chain and self._add_chain_if_has_responses(key, selected_chain):
            self.logs[key] = SelectedLog(run, selected_chain)
            self.notes += run.list_data_quality_warnings(selected_chain)
        else:
            reason = NO_RESPONSE_REASON
        for chain, result in run.list_chain_and_qc_per_attempt():
            is_selected = selected_chain is not None and result.attempt in selected_chain.attempts
            cells = {
                "used": is_selected and key in self.logs,
                "reason": reason if is_selected else run.format_unused_reason(chain),
            }
            if result.attempt.meta_if_readable:
                cells |= {
                    "verdict": result.worst_finding_level,
                    "findings": result.join_finding_messages(*LEVELS),
                }
            self._append_attempt_usage_row(key, result.attempt, count_trial_rows(result.attempt), **cells)

    def _add_table_run_unless_log_copy(
        self, key: RunKey, tables: dict[Path, pd.DataFrame], first_trial: int, logged_run: RunAttempts | None
    ) -> None:
        """Add a run from external tables unless it is a copy of `logged_run`, and record each file."""
        if key.mode not in self.modes:
            is_used, reason = False, OTHER_MODE_REASON.format(key.mode)
        elif logged_run:
            _validate_tables_are_subsets_of_logs(tables, logged_run)
            is_used, reason = False, "a copy of a run that has its own log"
        else:
            location = f"{' and '.join(map(str, tables))}: {key}"
            is_used = self._add_run_if_has_responses(
                key, list(tables.values()), location, list(tables), first_trial
            )
            reason = "read from a table" if is_used else NO_RESPONSE_REASON
        self._rows += [
            {
                "key": key,
                "used": is_used,
                "reason": reason,
                "attempt": table["attempt"].iloc[0],
                "trials": len(table),
                "file": file.name,
            }
            for file, table in tables.items()
        ]

    def _add_chain_if_has_responses(self, key: RunKey, chain: AttemptChain) -> bool:
        """Add the trials of `chain` to `runs`, and return False if they have no response."""
        tables = [
            _load_validate_and_relabel_trials(attempt, key)
            for attempt in chain.attempts
            if len(attempt.trials)
        ]
        files = [attempt.get_path(TRIALS_ENDING) for attempt in chain.attempts]
        return bool(tables) and self._add_run_if_has_responses(
            key, tables, " and ".join(map(str, files)), files, 1
        )

    def _add_run_if_has_responses(
        self, key: RunKey, tables: list[pd.DataFrame], error_prefix: str, files: list[Path], first_trial: int
    ) -> bool:
        """Add `tables` to `runs` as one run, and return False if they have no response."""
        trials = sort_validate_and_infer_run_columns(
            pd.concat(tables) if len(tables) > 1 else tables[0], key.task, error_prefix, first_trial
        )
        if trials[ModelingSpec.for_task(key.task).response_column].count():
            self.runs[key] = SelectedRun(trials, error_prefix, files)
        return key in self.runs

    def _append_attempt_usage_row(
        self, key: RunKey, attempt: Attempt, trial_count: int | None, **cells: Any
    ) -> None:
        """Add a row for `attempt` to the runs table. A `trial_count` of -1 marks an unreadable log."""
        cells |= (
            {"status": "unreadable"}
            if trial_count == -1
            else {"status": attempt.status, "trials": trial_count}
        )
        self._rows.append(
            {"key": key, "attempt": attempt.number, "file": attempt.get_path(TRIALS_ENDING).name, **cells}
        )


def _validate_tables_are_subsets_of_logs(tables: dict[Path, pd.DataFrame], run: RunAttempts) -> None:
    """Raise `InputError` unless every attempt in `tables` is a subset of the rows of a log of `run`."""
    chains = [
        [attempt.trials for attempt in chain.attempts if count_trial_rows(attempt) > 0]
        for chain in run.chains
    ]
    for file, table in tables.items():
        for _, rows in table.groupby("attempt"):
            if not any(
                is_row_subset(rows.drop(columns="attempt"), pd.concat(logs)) for logs in chains if logs
            ):
                raise InputError(
                    f"{file} contains {run}, but differs from the run's own log in "
                    f"{run.attempts[0].directory}. Move the table out of the data directory, or analyse it "
                    "alone by passing its path."
                )


def _reject_session_column_equal_to_run(table_runs: TableRuns) -> None:
    """Reject a `session` column that equals `run` in every table, as it may number runs and not visits.

    With one file per run, only all files together show this.
    """
    if any(key.visit != key.run for key in table_runs) or len({key.visit for key in table_runs}) < 2:
        return
    for file, table in (item for tables in table_runs.values() for item in tables.items()):
        alias = find_visit_column(table.columns.drop("visit"))
        if alias and alias.startswith("ses") and "visit" not in read_canonical_column_names(file):
            raise InputError(
                f"{file}: here and in the other tables, `{alias}` equals `run`. If those were separate "
                "visits, rename that column `visit`. If not, remove it."
            )


def _select_run_modes_to_analyze(
    available_modes: set[str], requested_mode: str | None, logs_path: Path
) -> set[str]:
    """Select the requested mode, or else the real modes, or else the only available mode."""
    mode_list = ", ".join(sorted(available_modes))
    if not available_modes:
        raise InputError(
            f"{logs_path}: found no trials. Name a `*_trials.csv` file, or a directory that contains some."
        )
    if requested_mode:
        if requested_mode.lower() not in available_modes:
            raise ArgumentError(
                "mode", requested_mode, f"{logs_path} holds no such runs. Its modes are: {mode_list}."
            )
        return {requested_mode.lower()}
    if available_modes.isdisjoint(REAL_MODES) and len(available_modes) > 1:
        raise ArgumentError("mode", None, f"{logs_path} holds runs of several modes ({mode_list}).")
    return available_modes.intersection(REAL_MODES) or available_modes


def _resolve_excluded_ids(
    requested_ids: Iterable[str], known_ids: set[str], logs_path: Path
) -> tuple[str, ...]:
    """Match each ID in `requested_ids`, whose items may be comma-separated lists, to one of `known_ids`."""
    items = [requested_ids] if isinstance(requested_ids, str) else map(str, requested_ids)
    ids = (text.strip() for item in items for text in ([item] if item in known_ids else item.split(",")))
    matches = {text: find_matching_id(text, known_ids) for text in ids if text}
    if unknown_ids := [text for text, participant in matches.items() if participant is None]:
        raise ArgumentError(
            "exclude",
            unknown_ids[0],
            f"no such participant. {logs_path} holds {format_noun_list('participant', sorted(known_ids))}.",
        )
    if known_ids == set(matches.values()):
        raise ArgumentError("exclude", ",".join(matches), "this leaves nobody. Exclude fewer participants.")
    return tuple(sorted(set(map(str, matches.values()))))


def _infer_expected_first_trial_numbers(table_runs: TableRuns) -> dict[RunKey, int]:
    """Infer the trial number at which each run must start.

    An external table may start from any number, and may continue its numbering from run to run.
    """
    trial_numbers = {key: [table["trial"] for table in tables.values()] for key, tables in table_runs.items()}
    starts = {key: min(column.min() for column in columns) for key, columns in trial_numbers.items()}
    lowest_starts = {
        task: min((start for key, start in starts.items() if key.task == task), default=1)
        for task in TASK_NAMES
    }
    last_runs_by_visit = {key[:-1]: key for key in sorted(table_runs)}
    first_trials = {}
    for key, start in starts.items():
        previous_run = key._replace(run=key.run - 1)
        previous_visit_end = last_runs_by_visit.get(key._replace(visit=key.visit - 1)[:-1], previous_run)
        previous_numbers = trial_numbers.get(previous_run) or trial_numbers.get(previous_visit_end, [])
        if any(column.max() + 1 == start for column in previous_numbers):
            first_trials[key] = start
        else:
            is_log_copy = any("after_resume" in table for table in table_runs[key].values())
            first_trials[key] = 1 if is_log_copy else lowest_starts[key.task]
    return first_trials


def _load_validate_and_relabel_trials(attempt: Attempt, key: RunKey) -> pd.DataFrame:
    """Load a log's rows, validate them against its file name, and apply any corrected visit or ID."""
    trials, file = attempt.trials, attempt.get_path(TRIALS_ENDING)
    require_task_columns(trials, key.task, file)
    expected_values = key._asdict() | {
        "participant": f"sub-{attempt.participant}",
        "visit": attempt.logged_visit,
        "attempt": attempt.number,
    }
    for column, expected in expected_values.items():
        values = list(trials[column].array.unique()) if column in trials else []
        if mismatches := [value for value in values if str(value).lower() != str(expected).lower()]:
            raise InputError(
                f"{file}: `{column}` is {mismatches[0]} in its rows but {expected} in its name. Restore the "
                "name or the rows as they were written."
            )
        if values != [expected]:
            trials = (
                copy_with_visit_column(trials, expected)
                if column == "visit"
                else trials.assign(**{column: expected})
            )
    trials = (
        trials if attempt.visit == attempt.logged_visit else copy_with_visit_column(trials, attempt.visit)
    )
    return trials if attempt.owner == attempt.participant else trials.assign(participant=key.participant)
