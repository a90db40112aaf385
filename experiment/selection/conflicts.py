"""Conflicts: contradictory logs or records, which a person must resolve before any result is computed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.index import ATTEMPT_KEYS, TEXT_KEYS, LogIndex
from experiment.log.records import (
    COLUMN_PREFIX,
    ORDER_SETTINGS,
    Record,
    list_distinct_current_values,
    select_unsuperseded_records,
)
from params.identity import suggest_unused_id
from params.utils.formatting import format_count

MAX_DESCRIBED_COLUMNS = 3


def find_participant_conflict(index: LogIndex, participant: str, data_directory: Path) -> Finding | None:
    """Return the first fork or record conflict that affects all of a participant's real runs."""
    if fork := find_shared_id_conflict(index, participant, data_directory):
        return fork
    return next(iter_record_conflicts(index, participant, data_directory), None)


def find_shared_id_conflict(index: LogIndex, participant: str, data_directory: Path) -> Finding | None:
    """Return a finding if the participant's lineage has a fork, as when two people share an ID."""
    if not (branches := index.build_real_attempt_lineage(participant).find_unconfirmed_fork_branches()):
        return None
    unused_id = _find_unused_id(index, participant, data_directory)
    descriptions, relabel_actions = [], []
    for branch_number, branch in enumerate(branches, start=1):
        descriptions.append(f"\nBranch {branch_number}: {_describe_fork_branch(index, branch)}.")
        values = {"participant": unused_id, "branch": True}
        label = f"Branch {branch_number} is someone else"
        relabel_actions.append(Action(ActionKind.RELABEL, label, branch[0].get_path(TRIALS_ENDING), values))
    same_person_action = Action(
        ActionKind.CONFIRM_SAME_PERSON, "They are one person", branches[0][0].get_path(TRIALS_ENDING)
    )
    return Finding(
        "fail",
        "fork",
        f"Two people may share the ID sub-{participant}: its runs were continued separately, as on two "
        f"computers.{''.join(descriptions)}",
        "Check who played each branch. If they are two people, give one of them an unused ID.",
        (*reversed(relabel_actions), same_person_action),
        {
            "participant": participant,
            "branches": [[attempt.attempt_id for attempt in branch] for branch in branches],
        },
    )


def _find_unused_id(index: LogIndex, participant: str, data_directory: Path) -> str:
    directory_ids = (path.name.removeprefix("sub-") for path in data_directory.glob("sub-*/"))
    return suggest_unused_id(participant, {*index.participants, *index.withdrawn, *directory_ids})


def _summarize_current_column_values(records: Iterable[Record]) -> str:
    """Format a participant's current column values among `records`, such as "age 71, group patient"."""
    column_records = [
        record for record in records if record.key.startswith(COLUMN_PREFIX) and not record.visit
    ]
    current_records = sorted(select_unsuperseded_records(column_records), key=lambda record: record.key)
    pairs = [
        f"{record.key.removeprefix(COLUMN_PREFIX)} {record.value}"
        for record in current_records
        if record.value
    ]
    return ", ".join(pairs[:MAX_DESCRIBED_COLUMNS])


def _describe_fork_branch(index: LogIndex, branch: Sequence[Attempt]) -> str:
    """Format a summary by which the operator can identify who ran a branch of a fork."""
    first_attempt = branch[0]
    records = (record for key in first_attempt.meta.record_ids if (record := index.files.records.get(key)))
    columns = f" ({text})" if (text := _summarize_current_column_values(records)) else ""
    operator = f", operator {name}" if (name := first_attempt.corrections.get("operator")) else ""
    return (
        f"{format_count(len(branch), 'attempt')} from {first_attempt.task} run {first_attempt.run}, begun "
        f"{first_attempt.start_time_text} by its computer's clock{operator}{columns}"
    )


def iter_record_conflicts(index: LogIndex, participant: str, data_directory: Path) -> Iterator[Finding]:
    """Yield a finding for each value of a participant or visit on which current records disagree."""
    records_by_key_and_visit: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for record in index.get_participant_record_history(participant):
        if record.key != "payment":
            records_by_key_and_visit[record.key, record.visit or 0].append(record)
    for (key, visit), records in sorted(records_by_key_and_visit.items()):
        if len(values := list_distinct_current_values(records)) < 2:
            continue
        if key in ORDER_SETTINGS and index.build_real_attempt_lineage(participant).attempts:
            continue  # the logs show the actual order
        subject = f"sub-{participant}, visit {visit}" if visit else f"sub-{participant}"
        if key == "excluded":
            yield build_exclusion_conflict(subject, data_directory / f"sub-{participant}")
            continue
        name = key.partition(":")[2]
        argument_name = "columns" if key.startswith(COLUMN_PREFIX) else "settings"
        actions = (
            Action(
                ActionKind.ENROLL,
                f"{name} is {'the default' if value is None else value}",
                data_directory,
                {"participant": participant, "visit": visit or None, argument_name: {name: value}},
            )
            for value in values
        )
        conflict = _build_record_conflict(subject, name, values, tuple(actions))
        if argument_name == "columns" and (
            relabel_actions := _list_enrollment_relabel_actions(index, participant, records, data_directory)
        ):
            advice = (
                "This ID was enrolled on two computers. If they are two people, give one of them an unused "
                "ID. Choose a value only if they are one person."
            )
            conflict = conflict._replace(advice=advice, actions=(*relabel_actions, *conflict.actions))
        yield conflict


def _list_enrollment_relabel_actions(
    index: LogIndex, participant: str, records: list[Record], data_directory: Path
) -> list[Action]:
    """List actions that each give a new ID to one of the separate enrollments among `records`."""
    record_by_enrollment_id = {
        record.enrollment_id: record for record in select_unsuperseded_records(records)
    }
    if len(record_by_enrollment_id) < 2:
        return []
    values = {"participant": _find_unused_id(index, participant, data_directory), "branch": True}
    actions = []
    for enrollment_id, record in record_by_enrollment_id.items():
        enrollment_records = (
            other
            for other in index.get_participant_record_history(participant)
            if other.enrollment_id == enrollment_id
        )
        if enrollment_id:  # a cell that was edited directly in the table has none
            label = f"The one with {_summarize_current_column_values(enrollment_records)} is someone else"
            actions.append(
                Action(ActionKind.RELABEL, label, index.files.record_files[record.record_id][0], values)
            )
    return actions


def find_attempt_record_conflict(index: LogIndex, attempt: Attempt) -> Finding | None:
    """Return a finding for the first key of `attempt` on which current records disagree."""
    for key in ATTEMPT_KEYS:
        if key in TEXT_KEYS or key in attempt.corrections:
            continue
        if values := list_distinct_current_values(index.get_attempt_record_history(attempt, key)):
            kind, name = (ActionKind.RELABEL, "participant") if key == "owner" else (ActionKind.CORRECT, key)
            actions = (
                Action(
                    kind,
                    f"The {name.replace('_', ' ')} is {value}",
                    attempt.get_path(TRIALS_ENDING),
                    {name: value},
                )
                for value in values
            )
            return _build_record_conflict(attempt.stem, name, values, tuple(actions))
    return None


def build_exclusion_conflict(subject: str, path: Path) -> Finding:
    """Build the finding for an attempt or participant that one record excludes and another includes."""
    actions = Action(ActionKind.EXCLUDE, "Exclude it", path), Action(ActionKind.SELECT, "Use it", path)
    return _build_record_conflict(subject, "excluded", [True, False], actions)


def _build_record_conflict(
    subject: str, key_name: str, conflicting_values: list[Any], actions: tuple[Action, ...]
) -> Finding:
    message = (
        f"The records of {subject} disagree on `{key_name}`: {' or '.join(map(str, conflicting_values))}. "
        "Neither was written with knowledge of the other."
    )
    return Finding(
        "fail", "conflicting-records", message, "", actions, {"key": key_name, "values": conflicting_values}
    )


def build_similar_id_conflict(attempts: Collection[Attempt], other_id: str) -> Finding:
    """Build the finding that the owner of `attempts` and `other_id` differ only by case or leading zeros."""
    attempt = min(attempts, key=lambda attempt: (attempt.mode not in PARTICIPANT_MODES, attempt))
    is_in_owner_directory = attempt.directory.resolve().name == f"sub-{attempt.owner}"
    path = attempt.directory if is_in_owner_directory else attempt.get_path(TRIALS_ENDING)
    actions = (
        Action(ActionKind.RELABEL, "They are one person", path, {"participant": other_id}),
        Action(ActionKind.RELABEL, f"sub-{attempt.owner} is someone else", path, {"participant": None}),
    )
    message = f"The IDs {attempt.owner} and {other_id} differ only by case or leading zeros."
    advice = "If they are one person, join them. If they are two, give one an unused ID."
    return Finding(
        "fail", "similar-id", message, advice, actions, {"participants": [attempt.owner, other_id]}
    )


def iter_unerased_withdrawal_warnings(index: LogIndex, data_directory: Path) -> Iterator[Finding]:
    """Yield a warning for each withdrawn participant whose logs are still in `data_directory`."""
    for participant in sorted({attempt.owner for attempt in index.withdrawn_attempts}):
        values = {"participant": participant}
        yield Finding(
            "warn",
            "withdrawn",
            f"sub-{participant} has withdrawn and is in no result, but their logs are still here.",
            "",
            (Action(ActionKind.WITHDRAW, "Erase them", data_directory, values),),
            values,
        )
