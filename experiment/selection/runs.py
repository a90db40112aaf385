"""Loading of runs, shared by every command that reads logs."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.chains import group_chains_by_run
from experiment.log.commands import FindingError
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.index import LogIndex, find_data_directory, is_directory_or_participant_path, load_index
from experiment.log.listing import list_files_affecting_participants
from experiment.selection.conflicts import build_similar_id_conflict, find_participant_conflict
from experiment.selection.protocols import ExpectedProtocols, collapse_lab_and_scanner_to_real
from experiment.selection.run_attempts import RunAttempts
from params.errors import InputError
from params.identity import normalize_id_case_and_zeros


def load_runs(path: Path) -> list[RunAttempts]:
    """Load all runs below the directory `path`, or the run that the log file `path` belongs to."""
    index, data_directory = load_index(path), find_data_directory(path)
    is_whole_study = data_directory == path
    runs = group_attempts_into_runs(index, data_directory, is_whole_study)
    if is_whole_study:
        return runs
    if not is_directory_or_participant_path(path):
        attempt = index.find_attempt_of_file(path)
        return [run for run in runs if attempt in run.attempts]
    directory_name = path.resolve().name
    return [
        run
        for run in runs
        if f"sub-{run.participant}" == directory_name
        or any(
            copy.directory.is_relative_to(path)
            for attempt in run.attempts
            for copy in index.files.copies[attempt]
        )
    ]


def load_runs_or_raise(path: Path) -> list[RunAttempts]:
    """Load the runs at a user-supplied `path`, raising `InputError` if there are none."""
    is_log_file_name = Attempt.from_path(path) and path.parent.is_dir()
    runs = (
        load_runs(path) if path.exists() or is_log_file_name or is_directory_or_participant_path(path) else []
    )
    if not (runs or path.exists() or is_log_file_name):
        raise InputError(f"{path}: no such file or directory. Check the path.")
    if not runs:
        raise InputError(
            f"{path}: no run found. Specify a sub-..._trials.csv file, or a directory that contains some."
        )
    return runs


def group_attempts_into_runs(
    index: LogIndex, data_directory: Path, is_whole_study: bool = False
) -> list[RunAttempts]:
    """Group the attempts of `index` into runs.

    Unless `is_whole_study`, the other participants' logs are loaded when a majority protocol is needed.
    """

    def load_all_attempts() -> list[Attempt]:
        return (
            index if is_whole_study else LogIndex(list_files_affecting_participants(data_directory))
        ).attempts

    @cache
    def find_conflict_of_participant(participant: str) -> Finding | None:
        return find_participant_conflict(index, participant, data_directory)

    def find_conflict(run: RunAttempts) -> Finding | None:
        for participant_id in (run.participant, *(attempt.participant for attempt in run.attempts)):
            if error := index.files.participant_errors.get(participant_id):
                return Finding("fail", "unreadable-record", error)
        conflict = find_conflict_of_participant(run.participant) if run.mode in REAL_MODES else None
        return conflict or _find_similar_id_conflict(
            run,
            runs_by_normalized_id[
                normalize_id_case_and_zeros(run.participant), collapse_lab_and_scanner_to_real(run.mode)
            ],
        )

    protocols = ExpectedProtocols(load_all_attempts)
    runs = [
        RunAttempts(*key, chains, index, protocols, find_conflict)
        for key, chains in group_chains_by_run(index.attempts).items()
    ]
    runs_by_normalized_id: dict[tuple[str, str], list[RunAttempts]] = defaultdict(list)
    runs_by_block: dict[tuple[str, int, str, str], list[RunAttempts]] = defaultdict(list)
    for run in runs:
        runs_by_normalized_id[
            normalize_id_case_and_zeros(run.participant), collapse_lab_and_scanner_to_real(run.mode)
        ].append(run)
        runs_by_block[run.participant, run.visit, run.task, run.mode].append(run)
    for block in runs_by_block.values():
        for run in block:
            run.siblings = [other for other in block if other is not run]
    return runs


def _find_similar_id_conflict(run: RunAttempts, runs_with_similar_id: list[RunAttempts]) -> Finding | None:
    """Return a finding if the run's ID differs from an included or withdrawn one only by case or zeros."""
    other_runs = (
        other
        for other in runs_with_similar_id
        if other.participant != run.participant and not other.is_every_chain_excluded
    )
    other_id = next((other.participant for other in other_runs), None)
    withdrawn_ids = (
        participant
        for participant in sorted(run.index.withdrawn)
        if normalize_id_case_and_zeros(participant) == normalize_id_case_and_zeros(run.participant)
    )
    if other_id:
        target_id, source_id = sorted(
            (run.participant, other_id), key=lambda participant: (-len(participant), participant)
        )
    elif withdrawn_id := next(withdrawn_ids, None):
        target_id, source_id = withdrawn_id, run.participant
    else:
        return None
    return (
        None
        if run.is_every_chain_excluded
        else build_similar_id_conflict(run.index.get_participant_attempts(source_id), target_id)
    )


def find_unresolved_conflicts(runs: Iterable[RunAttempts]) -> list[Finding]:
    """Return the distinct conflicts that a person must resolve before `runs` can be analyzed together."""
    RunAttempts.precompute_chain_evaluations(runs := list(runs))
    conflicts = []
    run_by_key: dict[tuple[str, int, str, int], RunAttempts] = {}
    for run in runs:
        if run.conflict:
            conflicts.append(run.conflict)
        elif run.mode in REAL_MODES and run.selected_chain and run.selected_chain.trial_count:
            first_run = run_by_key.setdefault((run.participant, run.visit, run.task, run.number), run)
            if first_run is not run:
                conflicts.append(_build_lab_and_scanner_conflict([first_run, run]))
    return list({conflict.message: conflict for conflict in conflicts}.values())


def _build_lab_and_scanner_conflict(runs: list[RunAttempts]) -> Finding:
    """Build the finding for one run that exists in both lab and scanner mode."""
    actions = tuple(
        Action(
            ActionKind.EXCLUDE,
            f"Leave out the {run.mode} run",
            run.selected_chain.last.get_path(TRIALS_ENDING),
        )
        for run in runs
        if run.selected_chain
    )
    message = f"{runs[0]} was played both in the lab and in the scanner."
    return Finding("fail", "two-modes", message, "Leave one out.", actions)


def raise_on_unresolved_conflicts(runs: Iterable[RunAttempts]) -> None:
    """Raise `FindingError` with the first conflict of `runs`, if they have one."""
    if conflicts := find_unresolved_conflicts(runs):
        count_hint = (
            f"`risklearn qc` lists {len(conflicts) - 1} more to decide." if len(conflicts) > 1 else ""
        )
        mode_hint = (
            "To use one mode, add --mode lab or --mode scanner." if conflicts[0].code == "two-modes" else ""
        )
        raise FindingError(conflicts[0], f"{mode_hint} {count_hint}".strip())
