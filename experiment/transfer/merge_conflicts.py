"""Finding the conflicts that a merge has brought into a study."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.log.findings import Finding
from experiment.log.index import load_participant_index
from experiment.planning.participants import list_participant_directory_ids, load_participants_table
from experiment.selection.conflicts import (
    build_similar_id_conflict,
    find_participant_conflict,
    iter_unerased_withdrawal_warnings,
)
from experiment.selection.runs import group_attempts_into_runs
from params.errors import InputError
from params.identity import normalize_id_case_and_zeros
from params.study import StudyConfig


def find_merge_conflicts(
    data_directory: Path, study: StudyConfig | None, suspect_ids: set[str], merged_ids: set[str]
) -> list[Finding]:
    """Find the conflicts of `suspect_ids`, pending withdrawals, and IDs similar to one of `merged_ids`."""
    spellings: dict[str, set[str]] = defaultdict(set)
    with suppress(InputError):
        for participant in load_participants_table(study).participants if study else ():
            spellings[normalize_id_case_and_zeros(participant)].add(participant)
    listed_ids = {participant for group in spellings.values() for participant in group}
    # On a case-insensitive drive, a merged ID can share the directory of another spelling.
    for participant in (*list_participant_directory_ids(data_directory), *merged_ids):
        spellings[normalize_id_case_and_zeros(participant)].add(participant)
    similar_groups = [
        spellings[key]
        for key in sorted(set(map(normalize_id_case_and_zeros, merged_ids)))
        if len(spellings[key]) > 1
    ]
    withdrawn_ids = [file.name[4:].partition("_")[0] for file in data_directory.glob("sub-*_withdrawn*.json")]
    index = load_participant_index(data_directory, *suspect_ids, *map(min, similar_groups), *withdrawn_ids)
    # A relabelling can join runs from two directories under an ID that has neither.
    suspects = sorted(
        suspect_ids | {attempt.owner for attempt in index.attempts if attempt.owner != attempt.participant}
    )
    conflicts = (
        find_participant_conflict(index, participant, data_directory)
        for participant in suspects
        if participant not in index.withdrawn
    )
    runs = (run for run in group_attempts_into_runs(index, data_directory) if run.participant in suspects)
    record_conflicts = (run.find_record_conflict() for run in runs)
    findings = [
        *(finding for finding in (*conflicts, *record_conflicts) if finding),
        *iter_unerased_withdrawal_warnings(index, data_directory),
    ]
    for group in similar_groups:
        owners = [
            participant
            for participant in sorted(group)
            if any(
                attempt.mode in PARTICIPANT_MODES for attempt in index.get_participant_attempts(participant)
            )
        ]
        preferred_id = max(group & listed_ids or owners, key=len, default="")
        if other_id := next((owner for owner in owners if owner != preferred_id), None):
            findings.append(build_similar_id_conflict(index.get_participant_attempts(other_id), preferred_id))
    return findings
