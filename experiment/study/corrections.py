"""Records that correct an attempt's log, and records that select or exclude attempts."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.commands import FindingError
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.index import (
    LogIndex,
    find_data_directory,
    get_chain_exclusion_history,
    get_participant_exclusion_history,
    get_selection_record_history,
    is_directory_or_participant_path,
    load_index,
)
from experiment.log.records import ReasonCategory, Record, build_record, write_record
from experiment.qc.pulse_fit import fit_attempt_pulses
from experiment.selection.conflicts import find_shared_id_conflict
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import load_runs_or_raise
from params.errors import InputError
from params.identity import ID_PATTERN

PULSE_KEYS = ("zero_volume", "volumes", "pulses_per_volume")


def record_and_apply_corrections(attempts: Sequence[Attempt], reason: str = "", **values: Any) -> list[Path]:
    """Write a record of each of `values` for each attempt, apply it, and return the files written.

    The keywords are fields of `RecordValues`. Nothing is written unless all values are valid.
    """
    records = []
    for attempt in attempts:
        index = load_index(attempt.get_path(TRIALS_ENDING))
        for key, value in values.items():
            previous_records = index.get_attempt_record_history(attempt, key)
            record = build_record(
                "attempt",
                attempt.participant,
                key,
                value,
                attempts=[attempt],
                supersedes=previous_records,
                reason=reason,
            )
            _validate_correction(attempt, key, record.value)
            records.append((record, attempt))
    files = []
    for record, attempt in records:
        files.append(write_record(record, attempt.directory))
        attempt.corrections = {**attempt.corrections, record.key: record.value}
    return files


def _validate_correction(attempt: Attempt, key: str, value: Any) -> None:
    """Raise `InputError` if `value` is impossible for the correction `key` of `attempt`."""
    if key in PULSE_KEYS and not fit_attempt_pulses(attempt):
        raise InputError(
            f"{attempt.get_path(TRIALS_ENDING)}: no pulse set this attempt's time zero, so there is "
            "nothing to correct."
        )
    if key == "zero_volume" and value > (
        volume_count := round(attempt.meta.timeline.end / attempt.meta.protocol.tr)
    ):
        raise InputError(f"Time zero cannot be volume {value}: use a volume from 1 to {volume_count}.")
    if key == "last_trial":
        min_value = attempt.meta.first_trial - 1
        if not min_value <= value <= (max_value := min_value + attempt.trial_count):
            raise InputError(
                f"The last valid trial cannot be {value}: {attempt.label} holds trials {min_value + 1} to "
                f"{max_value}. Use one of them, or {min_value} for none."
            )


def record_chain_selected_and_included(run: RunAttempts, chain: AttemptChain, reason: str) -> list[Path]:
    """Record that results and pay use `chain` for its run, ending any exclusion of it."""
    if integrity_error := run.evaluate_qc_and_deviations(chain).integrity_error:
        raise InputError(
            f"{chain.last.get_path(TRIALS_ENDING)}: this attempt cannot count. {integrity_error}"
        )
    attempt, index = chain.last, run.index
    exclusions = [
        *get_chain_exclusion_history(index, chain),
        *get_participant_exclusion_history(index, run.participant),
    ]
    selections = get_selection_record_history(index, run.attempts)
    shared_fields: dict[str, Any] = {"attempts": [attempt], "reason": reason}
    records = [
        build_record(
            "attempt", attempt.participant, "excluded", False, supersedes=exclusions, **shared_fields
        ),
        build_record(
            "run", attempt.participant, "selected", attempt.attempt_id, supersedes=selections, **shared_fields
        ),
    ]
    return [write_record(record, attempt.directory) for record in records]


def record_chain_exclusion(
    run: RunAttempts, chain: AttemptChain, reason: str, category: ReasonCategory | None = None
) -> Path:
    """Record the exclusion of `chain` from results, so that another chain of the run can be selected."""
    record = build_record(
        "attempt",
        chain.last.participant,
        "excluded",
        True,
        attempts=[chain.last],
        supersedes=get_chain_exclusion_history(run.index, chain),
        reason=reason,
        category=category,
    )
    return write_record(record, chain.last.directory)


def _record_participant_exclusion_state(
    index: LogIndex,
    directory: Path,
    participant: str,
    is_excluded: bool,
    reason: str,
    category: ReasonCategory | None = None,
) -> Path:
    """Record that a participant, with any logs that arrive later, is excluded or is included again."""
    attempts = index.get_participant_attempts(participant)
    superseded_records: list[Record] = get_participant_exclusion_history(index, participant)
    if is_excluded:  # exclusions of single attempts stay in force, in case this one is undone
        attempt_records = (
            record for attempt in attempts for record in index.get_attempt_record_history(attempt, "excluded")
        )
        superseded_records += [record for record in attempt_records if not record.value]
    record = build_record(
        "participant",
        participant,
        "excluded",
        is_excluded,
        attempts=attempts,
        supersedes=superseded_records,
        reason=reason,
        category=category,
    )
    return write_record(record, directory)


def load_run_chain_and_attempt(log_file: Path) -> tuple[RunAttempts, AttemptChain, Attempt]:
    """Load the run, chain and attempt that the log `log_file` belongs to."""
    run = load_runs_or_raise(log_file)[0]
    attempt = run.index.find_attempt_of_file(log_file)
    assert attempt
    return run, run.find_chain_containing(attempt), attempt


def _parse_id_from_directory_name(directory: Path) -> str:
    """Return the ID in the name of a participant's `directory`, raising `InputError` for any other path."""
    if not (match := re.fullmatch(f"sub-({ID_PATTERN})", directory.resolve().name)):
        raise InputError(f"{directory}: specify one sub-..._trials.csv file, or one participant's directory.")
    return match[1]


def list_participant_directory_attempts(directory: Path) -> list[Attempt]:
    """List the attempts of the participant of `directory` or, if all were relabeled, those logged there."""
    participant, index = _parse_id_from_directory_name(directory), load_index(directory)
    attempts = index.get_participant_attempts(participant) or [
        attempt for attempt in index.attempts if attempt.participant == participant
    ]
    if not attempts:
        raise InputError(f"{directory}: no run of sub-{participant} found. Check the path.")
    if len(owners := sorted({attempt.owner for attempt in attempts})) > 1:
        raise InputError(
            f"{directory}: its logs were relabelled to {', '.join(owners)}. Specify the directory of one."
        )
    return attempts


def resolve_directory_participant(directory: Path) -> str:
    """Return the participant who owns `directory`: the new owner, if all its logs were relabeled."""
    participant, index = _parse_id_from_directory_name(directory), load_index(directory)
    has_logs = any(participant in (attempt.participant, attempt.owner) for attempt in index.attempts)
    if participant in index.participants and not has_logs:
        return participant  # enrolled, but without any run
    return list_participant_directory_attempts(directory)[0].owner


def record_corrections_at_path(path: Path, reason: str, values: Mapping[str, Any]) -> list[Path]:
    """Record `values` for the log at `path`, or `pulses_per_volume` for all scans in a directory."""
    if not is_directory_or_participant_path(path):
        return record_and_apply_corrections([load_run_chain_and_attempt(path)[2]], reason, **values)
    if values.keys() - {"pulses_per_volume"}:
        raise InputError(f"{path}: that is a directory. Specify the sub-..._trials.csv file of one scan.")
    if not (
        scans := [
            attempt for attempt in list_participant_directory_attempts(path) if fit_attempt_pulses(attempt)
        ]
    ):
        raise InputError(f"{path}: specify the directory of one participant's scans.")
    return record_and_apply_corrections(scans, reason, **values)


def record_selection_or_exclusion_at_path(
    path: Path, exclude: bool, reason: str, category: ReasonCategory | None = None
) -> list[Path]:
    """Select or exclude the chain of the log file `path`, or the participant of the directory `path`."""
    if not is_directory_or_participant_path(path):
        run, chain, _ = load_run_chain_and_attempt(path)
        return (
            [record_chain_exclusion(run, chain, reason, category)]
            if exclude
            else record_chain_selected_and_included(run, chain, reason)
        )
    participant, index = resolve_directory_participant(path), load_index(path)
    if exclude and (fork := find_shared_id_conflict(index, participant, find_data_directory(path))):
        raise FindingError(fork)
    directory = find_data_directory(path) / f"sub-{participant}"
    return [_record_participant_exclusion_state(index, directory, participant, exclude, reason, category)]
