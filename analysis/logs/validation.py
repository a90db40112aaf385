"""Validation of the order, numbering and values of trials before a model receives them."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.logs.external_tables import iter_validated_runs_in_table
from analysis.logs.run_key import RUN_KEY_COLUMNS
from analysis.models.series import RUN_COLUMNS, format_visit_label, list_model_input_columns, mark_run_starts
from analysis.models.spec import ModelingSpec
from analysis.models.validation import iter_invalid_values
from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import META_ENDING
from experiment.log.integrity import describe_trial_number_error
from params.errors import InputError
from params.protocol import Protocol

DATA_FRAME_LOCATION = "The trials"  # takes the place of a file name in messages about a table in memory
_GAP_HINT = (
    "A model cannot learn across a gap, so restore the rows. "
    "To leave a trial unscored, empty only its response."
)
_validated_hashes: set[int] = set()
# pandas drops a table's `attrs` in a merge, so each run's protocol is also stored by task and first stimulus.
_protocols_by_first_stimulus: dict[tuple[str, float], set[str]] = {}


def sort_validate_and_infer_run_columns(
    trials: pd.DataFrame, task: str, error_prefix: str, first_trial: int
) -> pd.DataFrame:
    """Sort one run by trial number, reject gaps and empty stimuli, and add the columns that can be inferred.

    `error_prefix` starts each error message.
    """
    if not trials["trial"].is_monotonic_increasing:
        trials = trials.sort_values("trial", kind="stable")
    trial_numbers = trials["trial"].to_numpy()
    if problem := describe_trial_number_error(trial_numbers, first_trial):
        hint = (
            "Remove the copy, or distinguish the runs in columns named `participant`, `visit` and `run`. "
            "If the table has a row per screen, keep one row per trial."
            if (np.diff(trial_numbers) == 0).any()
            else _GAP_HINT
        )
        raise InputError(f"{error_prefix}: {problem}. {hint}")
    for column in (*ModelingSpec.for_task(task).stimulus_columns, "phase", "treatment"):
        if column in trials and (is_empty := pd.isna(trials[column].array)).any():
            raise InputError(
                f"{error_prefix}: trial {trial_numbers[is_empty][0]} has no `{column}`. The models need it: "
                "fill it in. A trial's stimuli and its response belong in one row."
            )
    return ModelingSpec.for_task(task).infer_missing_columns(trials, error_prefix)


def validate_run_values(
    trials: pd.DataFrame, protocol: Protocol, location: str, files: Sequence[Path]
) -> None:
    """Reject values in one run that `protocol` cannot produce, and name the line in the run's `files`."""
    is_logged = any((log := Attempt.from_path(file)) and log.get_path(META_ENDING).exists() for file in files)
    for column, message, row in iter_invalid_values(trials, protocol, is_logged):
        if row is None:
            raise InputError(f"{location}: `{column}` {message}")
        trial = trials.iloc[row]
        location = _find_trial_file_and_line_label(trial, files) or f"{location}, trial {trial['trial']}"
        raise InputError(f"{location}: `{column}` is {trial[column]:.10g}, {message}")


def validate_trials_and_list_cold_starts(trials: pd.DataFrame, protocol: Protocol) -> list[str]:
    """Validate a table in memory, which may have been filtered, like a file. Return its cold-start notes."""
    if (trials_hash := _hash_validation_inputs(trials, protocol)) in _validated_hashes:
        return []
    table = {name: np.asarray(trials[name]) for name in _list_columns_to_validate(trials, protocol)}
    is_from_risklearn = "after_resume" in table or "simulated" in list(table.get("mode", ())[:1])
    starts, trial_numbers = np.flatnonzero(mark_run_starts(table)), table.get("trial")
    if (
        trials.filter(RUN_COLUMNS).iloc[starts].duplicated().any()
        or _has_interleaved_visits(table, starts)
        or (trial_numbers is not None and (np.diff(trial_numbers) < 0)[~mark_run_starts(table)[1:]].any())
    ):
        raise InputError(
            "The rows are out of order. They need the columns `participant`, `run` and `trial`, with `visit` "
            "before `run` if there are several, and must be sorted by them."
        )
    for start, end in pairwise([*starts, len(trials)]):
        run = {name: column[start:end] for name, column in table.items()}
        labels = [
            f"{name} {run[name][0]}"
            for name in ("participant", "visit", "run")
            if name in run and (name, run[name][0]) != ("visit", 1)
        ]
        location = ", ".join(labels) or DATA_FRAME_LOCATION
        if trial_numbers is not None:
            # An external table may start from any number, and may continue its numbering from run to run.
            allowed_starts = trials.attrs.get("first_trials") or [
                1 if is_from_risklearn else trial_numbers[starts].min()
            ]
            if start and trial_numbers[start - 1] + 1 == trial_numbers[start]:
                allowed_starts = [trial_numbers[start]]
            first_trial = max(
                (number for number in allowed_starts if number <= trial_numbers[start]),
                default=allowed_starts[0],
            )
            if problem := describe_trial_number_error(run["trial"], first_trial):
                raise InputError(
                    f"{location}: {problem}. {_GAP_HINT if 'missing' in problem else ''}".strip()
                )
        for column, message, row in iter_invalid_values(run, protocol, is_logged=is_from_risklearn):
            value = "" if row is None else f"is {run[column][row]:.10g} in row {start + row + 1}, "
            raise InputError(f"{location}: `{column}` {value}{message}")
    _validated_hashes.add(trials_hash)
    return list_missing_previous_run_notes(trials, protocol)


def mark_validated_and_attach_protocol(trials: pd.DataFrame, protocol: Protocol) -> pd.DataFrame:
    """Mark this table as validated, and store what is needed to validate a subset or a changed copy."""
    first_trials = trials["trial"][mark_run_starts(trials)]
    trials.attrs = {"protocol": protocol.model_dump_json(), "first_trials": tuple(sorted(set(first_trials)))}
    for key in _list_task_and_first_stimulus_per_run(trials, protocol.task):
        _protocols_by_first_stimulus.setdefault(key, set()).add(trials.attrs["protocol"])
    _validated_hashes.add(_hash_validation_inputs(trials, protocol))
    return trials


def find_source_protocol_jsons(trials: pd.DataFrame, task: str) -> set[str]:
    """Find the protocols that `trials` were loaded or simulated with, as JSON."""
    if "protocol" in trials.attrs:
        return {trials.attrs["protocol"]}
    return {
        protocol
        for key in _list_task_and_first_stimulus_per_run(trials, task)
        for protocol in _protocols_by_first_stimulus.get(key, ())
    }


def list_missing_previous_run_notes(trials: pd.DataFrame, protocol: Protocol) -> list[str]:
    """List a note for each run that is not preceded by the run from which its learning carries over."""
    runs: list[dict] = trials.filter(["participant", "visit", "mode", "run"])[
        mark_run_starts(trials)
    ].to_dict("records")
    return [
        f"{format_visit_label(run.get('participant', 'The'), run.get('visit', 1))} run {run['run']} comes "
        f"without run {earlier_runs[-1]}, so models start it from their initial state. To score one run "
        "alone, keep the others and empty their responses."
        for previous_run, run in pairwise([{}, *runs])
        if (
            earlier_runs := ModelingSpec.for_task(protocol.task).list_carryover_runs(
                int(run.get("run", 1)), protocol
            )
        )
        and previous_run != run | {"run": earlier_runs[-1]}
    ]


def _list_task_and_first_stimulus_per_run(trials: pd.DataFrame, task: str) -> list[tuple[str, float]]:
    """List the task and first stimulus of each run, which identify the run in a copy of the table."""
    values = np.asarray(trials[ModelingSpec.for_task(task).stimulus_columns[0]], float)[
        mark_run_starts(trials)
    ]
    return [(task, value) for value in values.round(6)]


def _has_interleaved_visits(table: dict[str, np.ndarray], run_start_rows: np.ndarray) -> bool:
    """Return whether a participant's visit continues after another has started, as in rows sorted by run."""
    if "visit" not in table:
        return False
    participants = (
        table["participant"][run_start_rows] if "participant" in table else [""] * len(run_start_rows)
    )
    visits_by_participant: dict[object, list[int]] = {}
    for participant, visit in zip(participants, table["visit"][run_start_rows], strict=True):
        if visit in (visits := visits_by_participant.setdefault(participant, [])) and visit != visits[-1]:
            return True
        visits.append(visit)
    return False


def _list_columns_to_validate(trials: pd.DataFrame, protocol: Protocol) -> list[str]:
    return sorted(
        {*RUN_COLUMNS, "trial", *list_model_input_columns(protocol.task)}.intersection(trials.columns)
    )


def _hash_validation_inputs(trials: pd.DataFrame, protocol: Protocol) -> int:
    """Hash everything that the result of `validate_trials_and_list_cold_starts` depends on."""
    parts = [protocol.model_dump_json(), trials.attrs.get("first_trials")]
    for name in _list_columns_to_validate(trials, protocol):
        cells = trials[name].array
        numbers, labels = (np.asarray(cells, float), ()) if cells.dtype.kind in "iuf" else cells.factorize()
        parts.append(hash((name, numbers.tobytes(), *labels)))
    return hash(tuple(parts))


def _find_trial_file_and_line_label(trial: pd.Series, files: Sequence[Path]) -> str | None:
    """Return "FILE, line N" for the row `trial`, or None if no file contains it."""
    for file in files:
        for key, rows in iter_validated_runs_in_table(file):
            is_same_run = list(key) == trial[RUN_KEY_COLUMNS].tolist() or Attempt.from_path(file)
            if is_same_run and len(lines := rows.index[rows["trial"] == trial["trial"]]):
                return f"{file}, line {lines[0]}"
    return None
