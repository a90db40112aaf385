"""Relabeling: records that move attempts to another participant or visit. Log files are never changed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain, group_chains_by_run
from experiment.log.commands import FindingError
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.index import (
    LogIndex,
    find_current_exclusion_records,
    find_data_directory,
    is_directory_or_participant_path,
    load_index,
    load_participant_index,
)
from experiment.log.legacy.inference import is_legacy
from experiment.log.records import RECORD_FILE_NAME, RecordScope, build_record, write_record
from experiment.planning.participants import load_participants_table, load_visits_table
from experiment.selection.conflicts import find_shared_id_conflict
from experiment.study.corrections import list_participant_directory_attempts, load_run_chain_and_attempt
from experiment.study.table_records import (
    collect_nonempty_cells,
    derive_cell_changes_from_records,
    group_record_history_by_cell,
    write_cell_changes_to_table_file,
)
from params.errors import InputError
from params.identity import (
    find_id_differing_by_case_or_zeros,
    normalize_id_case_and_zeros,
    validate_participant_id,
)
from params.study import MAX_VISITS, StudyConfig, find_enclosing_study
from params.utils.locks import lock_path


def reassign_attempts_to_participant(
    data_directory: Path,
    attempts: Sequence[Attempt],
    new_id: str,
    reason: str,
    include_future_attempts: bool = False,
) -> list[Path]:
    """Move `attempts` to participant `new_id`, with the payments and exclusions that concern only them.

    With `include_future_attempts`, logs that continue them and arrive later also belong to `new_id`.
    """
    index, attempts = _reload_index_and_attempts(data_directory, attempts, new_id)
    owner = attempts[0].owner
    if (
        include_future_attempts
        and owner != new_id
        and (fork := find_shared_id_conflict(index, owner, data_directory))
    ):
        raise FindingError(fork)
    return _record_reassignment_and_update_tables(
        index,
        data_directory,
        owner,
        attempts,
        new_id,
        reason,
        "participant" if include_future_attempts else "attempt",
    )


def _reassign_fork_branch_to_participant(
    data_directory: Path, attempt: Attempt, new_id: str, reason: str
) -> list[Path]:
    """Move the fork branch that contains `attempt` to participant `new_id`.

    The practice attempts and enrollment records that only this branch refers to move with it.
    """
    index, (attempt,) = _reload_index_and_attempts(data_directory, [attempt], new_id)
    lineage = index.build_real_attempt_lineage(attempt.owner)
    if not (
        branch := next(
            (branch for branch in lineage.find_unconfirmed_fork_branches() if attempt in branch), None
        )
    ):
        raise InputError(
            f"{attempt.stem} is in no branch of a fork. Relabel it alone, or its whole directory."
        )
    if attempt.owner == new_id:
        raise InputError(f"That branch is sub-{new_id}'s already. Use the other person's ID.")
    other_attempts = [other for other in lineage.attempts.values() if other not in branch]

    def collect_referenced_ids(attempts: Collection[Attempt]) -> set[str]:
        return {
            referenced_id
            for other in attempts
            for referenced_id in (*other.meta.record_ids, *other.meta.practice_attempt_ids)
        }

    branch_only_ids = collect_referenced_ids(branch) - collect_referenced_ids(other_attempts)
    branch_only_suffixes = {other.suffix for other in branch if is_legacy(other)} - {
        other.suffix for other in other_attempts
    }
    practice_attempts = [
        other
        for other in index.get_participant_attempts(attempt.owner)
        if other.mode == "practice"
        and (
            other.attempt_id in branch_only_ids or (is_legacy(other) and other.suffix in branch_only_suffixes)
        )
    ]
    record_ids = tuple(sorted(branch_only_ids.intersection(index.files.records)))
    return _record_reassignment_and_update_tables(
        index,
        data_directory,
        attempt.owner,
        [*branch, *practice_attempts],
        new_id,
        reason,
        "participant",
        record_ids,
    )


def _reassign_enrollment_and_attempts(
    data_directory: Path, record_file: Path, new_id: str, reason: str
) -> list[Path]:
    """Move the enrollment that `record_file` is part of, with its attempts, to participant `new_id`."""
    index = load_participant_index(
        data_directory, record_file.name.removeprefix("sub-").partition("_")[0], new_id
    )
    match = RECORD_FILE_NAME.fullmatch(record_file.name)
    if not match or not (record := index.files.records.get(match[3])):
        raise InputError(f"{record_file}: no such record. Check the path.")
    owner = index.resolve_record_participant(record)
    if not record.enrollment_id or owner == new_id:
        raise InputError(f"{record_file} is no enrolment record of anyone but sub-{new_id}.")
    if fork := find_shared_id_conflict(index, owner, data_directory):
        raise FindingError(fork)
    records = index.get_participant_record_history(owner)
    record_ids = {other.record_id for other in records if other.enrollment_id == record.enrollment_id}
    attempts = [
        attempt
        for attempt in index.get_participant_attempts(owner)
        if attempt.meta_if_readable and record_ids.intersection(attempt.meta.record_ids)
    ]
    return _record_reassignment_and_update_tables(
        index, data_directory, owner, attempts, new_id, reason, "participant", tuple(sorted(record_ids))
    )


def record_same_person_confirmation(data_directory: Path, participant: str, reason: str) -> Path:
    """Record that one person ran all current real attempts of `participant`, which resolves a fork."""
    index = load_participant_index(data_directory, participant)
    attempts = index.build_real_attempt_lineage(participant).attempts.values()
    record = build_record("participant", participant, "same_person", True, attempts=attempts, reason=reason)
    return write_record(record, data_directory / f"sub-{participant}")


def reassign_attempts_to_visit(
    data_directory: Path, attempts: Sequence[Attempt], visit: int, reason: str
) -> list[Path]:
    """Record that `attempts` belong to `visit`. A payment that concerns only them moves with them."""
    study = find_enclosing_study(data_directory)
    if not 1 <= visit <= (visit_count := study.settings.visits if study else MAX_VISITS):
        raise InputError(f"The visit cannot be {visit}: use a number from 1 to {visit_count}.")
    index, attempts = _reload_index_and_attempts(data_directory, attempts)
    _raise_if_target_run_has_trials(index, attempts, attempts[0].owner, visit)
    return _write_record_per_attempt_directory(index, attempts, "attempt", "visit", visit, reason)


def _reload_index_and_attempts(
    data_directory: Path, attempts: Sequence[Attempt], *extra_participant_ids: str
) -> tuple[LogIndex, list[Attempt]]:
    """Reload the index, also for `extra_participant_ids`, and return it with its versions of `attempts`."""
    participant_ids = {
        participant for attempt in attempts for participant in (attempt.participant, attempt.owner)
    }
    index = load_participant_index(data_directory, *participant_ids, *extra_participant_ids)
    return index, [index.attempts_by_id.get(attempt.attempt_id, attempt) for attempt in attempts]


def _record_reassignment_and_update_tables(
    index: LogIndex,
    data_directory: Path,
    old_id: str,
    attempts: Sequence[Attempt],
    new_id: str,
    reason: str,
    scope: RecordScope,
    moved_record_ids: tuple[str, ...] = (),
) -> list[Path]:
    """Validate and record a move from `old_id` to `new_id`, update the tables, and return the new files."""
    validate_participant_id(new_id)
    study = find_enclosing_study(data_directory)
    remaining_ids = {attempt.owner for attempt in index.attempts if attempt not in attempts}
    if study:
        remaining_ids |= set(load_participants_table(study).participants) - {old_id}
    if new_id not in remaining_ids and (
        similar_id := find_id_differing_by_case_or_zeros(new_id, remaining_ids)
    ):
        raise InputError(
            f"Participant ID {new_id!r} differs from {similar_id!r} only by case or leading zeros. Use "
            f"{similar_id} for the same person, or another number for someone else."
        )
    existing_attempts = [
        attempt
        for attempt in index.build_real_attempt_lineage(new_id).attempts.values()
        if attempt not in attempts
    ]
    is_move = any(attempt.owner != new_id for attempt in attempts)
    if is_move and existing_attempts and (fork := find_shared_id_conflict(index, new_id, data_directory)):
        raise FindingError(fork)
    if is_move:
        _raise_if_target_run_has_trials(index, attempts, new_id)
    files = _write_record_per_attempt_directory(
        index, attempts, scope, "owner", new_id, reason, moved_record_ids=moved_record_ids
    )
    if not attempts:
        record = build_record(
            scope, old_id, "owner", new_id, reason=reason, moved_record_ids=moved_record_ids
        )
        files.append(write_record(record, data_directory / f"sub-{old_id}"))
    if is_move and existing_attempts:  # the two lineages would otherwise form a fork
        files.append(record_same_person_confirmation(data_directory, new_id, reason))
    if study and new_id not in index.withdrawn:
        _move_table_cells_to_new_id(study, index, old_id, new_id)
    return files


def _write_record_per_attempt_directory(
    index: LogIndex,
    attempts: Sequence[Attempt],
    scope: RecordScope,
    key: str,
    value: Any,
    reason: str,
    **fields: Any,
) -> list[Path]:
    """Write one record of `key` into each directory that contains some of `attempts`."""
    groups: dict[tuple[Path, str], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        groups[attempt.directory, attempt.participant].append(attempt)
    files = []
    for (directory, logged_id), group in groups.items():
        previous_records = [
            record for attempt in group for record in index.get_attempt_record_history(attempt, key)
        ]
        record = build_record(
            scope, logged_id, key, value, attempts=group, supersedes=previous_records, reason=reason, **fields
        )
        files.append(write_record(record, directory))
    return files


def _raise_if_target_run_has_trials(
    index: LogIndex,
    moved_attempts: Sequence[Attempt],
    target_participant: str,
    target_visit: int | None = None,
) -> None:
    """Reject a move of `moved_attempts` into a run in which `target_participant` has included trials."""
    target_runs = {
        (target_visit or attempt.visit, attempt.task, attempt.run)
        for attempt in moved_attempts
        if attempt.mode in REAL_MODES and attempt.trial_count
    }
    existing_attempts = (
        attempt
        for attempt in index.get_participant_attempts(target_participant)
        if attempt not in moved_attempts and attempt.mode in REAL_MODES
    )
    resumed_ids = {attempt.meta.resumed_attempt_id for attempt in moved_attempts if attempt.meta_if_readable}
    for (_, run_visit, task, _, run_number), chains in group_chains_by_run(existing_attempts).items():
        if (run_visit, task, run_number) not in target_runs:
            continue
        for chain in chains:
            is_excluded = any(record.value for record in find_current_exclusion_records(index, chain))
            if chain.trial_count and not is_excluded and chain.last.attempt_id not in resumed_ids:
                action = Action(
                    ActionKind.EXCLUDE, "Leave that attempt out", chain.last.get_path(TRIALS_ENDING)
                )
                raise FindingError(
                    Finding(
                        "fail",
                        "occupied",
                        f"sub-{target_participant} has their own {task} run {run_number} in visit "
                        f"{run_visit}, which this correction would displace. Nothing was recorded.",
                        "Check the ID and the visit. If that run is mislabelled too, correct it first. If it "
                        "was a test, leave it out first.",
                        (action,),
                        {
                            "participant": target_participant,
                            "visit": run_visit,
                            "task": task,
                            "run": run_number,
                        },
                    )
                )


def _move_table_cells_to_new_id(study: StudyConfig, old_index: LogIndex, old_id: str, new_id: str) -> None:
    """Add a row for `new_id`, and move the cells whose records moved with a branch."""
    with lock_path(study.participants_file):
        participants_table, visits_table = load_participants_table(study), load_visits_table(study)
        new_index = load_participant_index(study.data_directory, old_id, new_id)
        old_records, new_records = (
            group_record_history_by_cell(old_index),
            group_record_history_by_cell(new_index),
        )
        moved_keys = {
            key for key in {*old_records, *new_records} if old_records.get(key) != new_records.get(key)
        }
        changes = derive_cell_changes_from_records(
            old_records, new_records, collect_nonempty_cells([participants_table, visits_table])
        )
        changes = {key: text for key, text in changes.items() if key in moved_keys}
        listed_ids = participants_table.participants
        is_unlisted = bool(listed_ids) and normalize_id_case_and_zeros(new_id) not in map(
            normalize_id_case_and_zeros, listed_ids
        )
        write_cell_changes_to_table_file(participants_table, changes, [(new_id, None)] if is_unlisted else [])
        write_cell_changes_to_table_file(visits_table, changes)


def reassign_logs_at_path(
    path: Path, new_participant_id: str, reason: str, move_fork_branch: bool = False
) -> list[Path]:
    """Move the chain or fork branch of the log `path`, or a participant's directory, to `new_participant_id`.

    With `move_fork_branch`, `path` may also be a record file, whose enrollment is then moved.
    """
    data_directory = find_data_directory(path)
    if move_fork_branch and RECORD_FILE_NAME.fullmatch(path.name):
        return _reassign_enrollment_and_attempts(data_directory, path, new_participant_id, reason)
    if not is_directory_or_participant_path(path):
        index = load_index(path)
        if not (attempt := index.find_attempt_of_file(path)) or attempt.owner not in index.withdrawn:
            _, chain, attempt = load_run_chain_and_attempt(path)
        else:  # another person may have run it under the ID of a participant who then withdrew
            chain = AttemptChain((attempt,))
        if move_fork_branch:
            return _reassign_fork_branch_to_participant(data_directory, attempt, new_participant_id, reason)
        return reassign_attempts_to_participant(data_directory, chain.attempts, new_participant_id, reason)
    if move_fork_branch:
        raise InputError(f"{path}: to relabel a branch, specify the trials file of one of its attempts.")
    attempts = list_participant_directory_attempts(path)
    return reassign_attempts_to_participant(
        data_directory, attempts, new_participant_id, reason, include_future_attempts=True
    )


def record_same_person_at_path(path: Path, reason: str) -> Path:
    """Record that the participant of the log file or directory `path` is one person."""
    owner = (
        list_participant_directory_attempts(path)[0].owner
        if is_directory_or_participant_path(path)
        else load_run_chain_and_attempt(path)[2].owner
    )
    return record_same_person_confirmation(find_data_directory(path), owner, reason)


def reassign_logs_at_path_to_visit(path: Path, visit: int, reason: str) -> list[Path]:
    """Move the chain of the log file `path`, or the last visit in the directory `path`, to `visit`."""
    if is_directory_or_participant_path(path):
        attempts = list_participant_directory_attempts(path)
        last_visit = max(attempt.visit for attempt in attempts)
        moved_attempts: Sequence[Attempt] = [attempt for attempt in attempts if attempt.visit == last_visit]
    else:
        moved_attempts = load_run_chain_and_attempt(path)[1].attempts
    return reassign_attempts_to_visit(find_data_directory(path), moved_attempts, visit, reason)
