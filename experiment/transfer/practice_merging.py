"""Merging the results file of practice in a browser: all its new attempts are written, or none."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.index import LogIndex, load_participant_index
from experiment.log.listing import list_directory_or_empty
from experiment.log.practice_results import PracticeResults
from experiment.planning.participant_settings import build_participant_protocol, build_participant_settings
from experiment.planning.study_directory import ensure_name_file_and_gitignore
from experiment.transfer.copying import CopyJob, TargetDirectory
from experiment.transfer.files import ChecksumCache
from experiment.transfer.log_files import LogFileSet, split_into_log_sets_and_other_paths
from experiment.transfer.practice_file import RESEND_HINT, InvalidResultsError, load_practice_results
from experiment.transfer.practice_logs import PracticeLog, rebuild_practice_logs
from experiment.transfer.practice_owner import resolve_practice_owner
from experiment.transfer.result import TransferResult
from params.errors import InputError
from params.files import format_short_repr
from params.study import STUDY_FILE, StudyConfig, find_enclosing_study
from params.utils.formatting import format_count, format_noun_list
from params.utils.locks import lock_participant_or_raise


def merge_practice_results(path: Path, data_directory: Path, participant: str | None) -> TransferResult:
    """Validate the results file at `path`, and write the attempts that `data_directory` lacks.

    `participant` replaces the ID in the file. The caller holds the lock on `data_directory`.
    """
    results = load_practice_results(path)
    if not (study := find_enclosing_study(data_directory)):
        raise InputError(
            f"{path} can only be checked against its study, but no {STUDY_FILE} was found for "
            f"{data_directory}. Add --study with the study's directory."
        )
    logs = _load_logs_of_study(path, results, study)
    index = load_participant_index(
        data_directory,
        results.participant,
        participant or results.participant,
        *_find_ids_with_logs_of_browser(logs, data_directory),
    )
    merged_attempts = {
        log.attempt: attempt
        for log in logs
        if (attempt := index.attempts_by_id.get(str(log.meta.attempt_id)))
    }
    owner = resolve_practice_owner(
        path, study, index, results.participant, list(merged_attempts.values()), participant
    )
    new_logs = [log for log in logs if log.attempt not in merged_attempts]
    notes = list(_iter_protocol_notes(new_logs, study, index, owner))
    with lock_participant_or_raise(data_directory, owner):
        jobs = list(_plan_new_log_files(new_logs, data_directory, owner))
        for log in logs:
            if attempt := merged_attempts.get(log.attempt):
                _raise_if_trials_differ(path, log, attempt)
                jobs += _plan_missing_log_files(log, attempt, data_directory)
        if jobs:
            _write_all_files_or_none(jobs, data_directory, f"sub-{owner}")
            ensure_name_file_and_gitignore(study)
    subject = f"sub-{owner} for visit {results.visit}" if study.settings.visits > 1 else f"sub-{owner}"
    headline = (
        f"Merged {format_count(len(new_logs), 'practice log')} of {subject} from {path.name}."
        if new_logs
        else f"{path.name} has no new practice of {subject}."
    )
    if merged_attempts:
        headline += f" {format_count(len(merged_attempts), 'log')} had been merged before."
    if new_logs and owner != results.participant:
        notes.append(f"The practice of sub-{owner} was played under the ID {results.participant}.")
    return TransferResult(headline, len(jobs), notes)


def _load_logs_of_study(path: Path, results: PracticeResults, study: StudyConfig) -> list[PracticeLog]:
    """Rebuild the logs in `results`, raising `InputError` unless they are valid practice for `study`."""
    settings = study.settings
    if results.study_name != settings.name:
        raise InputError(
            f"{path} is from another study, {format_short_repr(results.study_name)}. This is "
            f"{settings.name!r}. Merge it there, or send the participant this study's practice page."
        )
    if not 1 <= results.visit <= settings.visits:
        raise InputError(
            f"{path} is for visit {format_short_repr(results.visit)}, but {study.file} has `visits` = "
            f"{settings.visits}."
        )
    try:
        logs = rebuild_practice_logs(results, study)
    except InvalidResultsError as error:
        raise error.build_input_error(path) from None
    if not logs:
        raise InputError(f"{path} was saved before the first run, and holds no practice. {RESEND_HINT}")
    if other_tasks := {log.attempt.task for log in logs}.difference(settings.tasks):
        raise InputError(f"{path} has the {min(other_tasks)} task, which `tasks` in {study.file} lacks.")
    return logs


def _find_ids_with_logs_of_browser(logs: Sequence[PracticeLog], data_directory: Path) -> set[str]:
    """Find the IDs under which the browser of `logs` was merged before. Parsing every log would be slow."""
    pattern = re.compile("|".join({str(log.meta.computer_id) for log in logs}).encode())
    meta_files = data_directory.glob("sub-*/*_mode-practice_*_meta*.json")
    return {file.parent.name.removeprefix("sub-") for file in meta_files if pattern.search(file.read_bytes())}


def _iter_protocol_notes(
    logs: Sequence[PracticeLog], study: StudyConfig, index: LogIndex, participant: str
) -> Iterator[str]:
    """Yield a note if `logs` were not played under the participant's current protocol."""
    settings, differing_keys = build_participant_settings(index, participant), set[str]()
    for protocol in {log.meta.protocol for log in logs}:
        current_protocol = build_participant_protocol(study, protocol.task, settings)
        differing_keys.update(
            f"{protocol.task}.{key}"
            for key, value in protocol.get_study_wide_settings()
            if value != getattr(current_protocol, key)
        )
    if differing_keys:
        yield (
            f"The practice page of sub-{participant} differed from their current protocol in "
            f"{format_noun_list('setting', sorted(differing_keys))}. Each run keeps the values that it was "
            "played under. For more practice, save a new page for them."
        )


def _plan_new_log_files(
    logs: Sequence[PracticeLog], data_directory: Path, participant: str
) -> Iterator[CopyJob]:
    """Yield the jobs that write `logs`. One whose name is taken gets a copy suffix, as in any merge."""
    directory = f"sub-{participant}/"
    existing_logs, _ = split_into_log_sets_and_other_paths(
        data_directory, list_directory_or_empty(data_directory / directory)
    )
    used_names = {(log.stem.lower(), log.suffix) for log in existing_logs}
    for log in logs:
        stem = replace(log.attempt, participant=participant).stem
        suffixes = chain([""], (f" ({number})" for number in count(1)))
        suffix = next(suffix for suffix in suffixes if (stem.lower(), suffix) not in used_names)
        destination = LogFileSet(directory, stem, participant, log.attempt.mode, suffix)
        for ending, text in log.format_files(participant).items():
            yield CopyJob(text.encode(), destination.get_relative_path(ending))


def _plan_missing_log_files(log: PracticeLog, attempt: Attempt, data_directory: Path) -> Iterator[CopyJob]:
    """Yield the jobs that complete the merged `attempt`, as after a power failure during its merge."""
    for ending, text in log.format_files(attempt.participant).items():
        if not (path := attempt.get_path(ending)).exists():
            yield CopyJob(text.encode(), path.relative_to(data_directory).as_posix())


def _raise_if_trials_differ(path: Path, log: PracticeLog, attempt: Attempt) -> None:
    """Raise `InputError` if the merged `attempt` has a trials file with other rows than `log`."""
    # Imported here because they load pandas, which only a repeated merge needs.
    from experiment.log.integrity import is_row_subset
    from experiment.log.tables import parse_table

    if not (trials_file := attempt.get_path(TRIALS_ENDING)).exists():
        return
    trials = parse_table(log.format_files(attempt.participant)[TRIALS_ENDING], trials_file)
    if len(trials) != len(attempt.trials) or not is_row_subset(trials, attempt.trials):
        raise InputError(
            f"{path} was not merged: it has other trials than {trials_file}, which was merged before, so one "
            "of them was edited. If that log was, move it out of the study and merge again."
        )


def _write_all_files_or_none(jobs: Sequence[CopyJob], data_directory: Path, directory_name: str) -> None:
    """Write `jobs`, whose files must not exist. After a failure, remove what was written."""
    directory = data_directory / directory_name
    is_new_directory = not directory.exists()
    if not (directory / ".gitignore").exists():
        jobs = [CopyJob(b"*\n", f"{directory_name}/.gitignore"), *jobs]
    data_directory.mkdir(exist_ok=True)
    try:
        TargetDirectory(data_directory, ChecksumCache()).copy_and_verify_files(jobs)
    except BaseException:
        with suppress(OSError):
            for job in reversed(jobs):
                (data_directory / job.name).unlink(missing_ok=True)
            if is_new_directory:
                directory.rmdir()
        raise
