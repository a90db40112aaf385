"""Determining whose practice a results file holds. Its ID may have been typed by the participant."""

from collections.abc import Sequence
from pathlib import Path

from experiment.log.attempt_files import Attempt
from experiment.log.index import LogIndex
from experiment.planning.participants import load_participants_table, validate_new_id
from params.errors import InputError
from params.identity import find_id_differing_by_case_or_zeros, normalize_id_case_and_zeros
from params.study import StudyConfig
from params.utils.formatting import format_risklearn_command


class UnconfirmedOwnerError(InputError):
    """The ID in a results file does not identify a participant, so the operator must name one.

    `problem` names no command or button. `likely_ids` are the participants who may have been meant.
    """

    def __init__(self, path: Path, problem: str, likely_ids: Sequence[str], can_enroll: bool = False) -> None:
        command = format_risklearn_command("merge", path, "--participant", next(iter(likely_ids), "ID"))
        enroll_hint = "If the ID is right, enrol it first. " if can_enroll else ""
        super().__init__(
            f"{path} was not merged. {problem} {enroll_hint}To say whose practice it is, run:\n{command}"
        )
        self.problem, self.likely_ids, self.can_enroll = problem, likely_ids, can_enroll


def list_known_ids(study: StudyConfig, index: LogIndex) -> list[str]:
    """List the IDs that are in the participants table or have logs, and have not withdrawn."""
    return sorted({*load_participants_table(study).participants, *index.participants} - index.withdrawn)


def resolve_practice_owner(
    path: Path,
    study: StudyConfig,
    index: LogIndex,
    file_id: str,
    merged_attempts: Sequence[Attempt],
    requested_id: str | None,
) -> str:
    """Return the participant whose practice the results file at `path` holds, or raise `InputError`.

    `file_id` is the ID in the file, and `merged_attempts` are those of its attempts that `index` has.
    """
    known_ids, merged_owners = (
        list_known_ids(study, index),
        sorted({attempt.owner for attempt in merged_attempts}),
    )
    accepts_any_id = not load_participants_table(study).participants
    if withdrawn_ids := index.withdrawn.intersection(merged_owners):
        raise InputError(f"{path} was not merged: sub-{min(withdrawn_ids)} has withdrawn. Delete the file.")
    if requested_id is not None:
        if requested_id not in known_ids:
            validate_new_id(index, requested_id, known_ids)
            if not accepts_any_id:
                raise InputError(f"sub-{requested_id} is not in {study.participants_file}. Enrol them first.")
        if merged_owners and requested_id not in merged_owners:
            raise InputError(
                f"{path} was merged before as the practice of sub-{merged_owners[0]}. If it is that of "
                f"sub-{requested_id}, correct the ID of those runs, and then merge it again."
            )
        return requested_id
    if len(merged_owners) == 1:
        return merged_owners[0]
    new_owners = {attempt.owner for attempt in index.attempts if attempt.participant == file_id} - {file_id}
    if candidate_ids := merged_owners or sorted(new_owners):
        problem = f"It has the ID {file_id}, and runs with that ID were given to another participant."
        raise UnconfirmedOwnerError(path, problem, candidate_ids)
    if normalize_id_case_and_zeros(file_id) in map(normalize_id_case_and_zeros, index.withdrawn):
        problem = f"It has the ID {file_id}, whose owner has withdrawn. If the file is theirs, delete it."
        raise UnconfirmedOwnerError(path, problem, [])
    if file_id in known_ids:
        return file_id
    if similar_id := find_id_differing_by_case_or_zeros(file_id, known_ids):
        problem = f"It has the ID {file_id}, which differs from {similar_id} only by case or leading zeros."
        raise UnconfirmedOwnerError(path, problem, [similar_id])
    if not accepts_any_id:
        raise UnconfirmedOwnerError(path, f"It has the ID {file_id}, which is not enrolled.", [], True)
    validate_new_id(index, file_id)
    return file_id
