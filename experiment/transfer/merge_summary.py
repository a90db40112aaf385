"""Formatting the headline and the notes of a merge."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.log.file_endings import CORE_ENDINGS, END_ENDING
from experiment.planning.participants import load_participants_table
from experiment.transfer.log_files import LogFileSet
from params.errors import InputError
from params.identity import normalize_id_case_and_zeros
from params.study import StudyConfig
from params.utils.formatting import format_count, format_noun_list


def format_merge_headline(
    source_root: Path,
    data_directory: Path,
    logs: list[LogFileSet],
    existing_names: set[str],
    written_names: set[str],
) -> str:
    """Format the counts of the new, updated and unchanged `logs`."""
    changed_logs = select_changed_logs(logs, written_names)
    new_logs = [log for log in changed_logs if not _contains_any_core_file_of(existing_names, log)]
    sentences = [
        f"Merged {format_count(len(new_logs), 'log')} of "
        f"{format_noun_list('participant', sorted({log.participant for log in new_logs}))} into "
        f"{data_directory.absolute()}."
        if new_logs
        else f"No new logs were merged from {source_root}."
    ]
    sentences += [
        template.format(format_count(count, noun))
        for template, noun, count in (
            ("Updated {}.", "incomplete log", len(changed_logs) - len(new_logs)),
            ("{} had been merged before.", "log", len(logs) - len(changed_logs)),
            ("{} copied and checked by checksum.", "file", len(written_names)),
        )
        if count
    ]
    return " ".join(sentences)


def select_changed_logs(logs: list[LogFileSet], written_names: set[str]) -> list[LogFileSet]:
    """Select the new and updated `logs`. One that only gained a plot or a correction is unchanged."""
    return [log for log in logs if _contains_any_core_file_of(written_names, log)]


def list_notes_on_unusual_logs(logs: list[LogFileSet], study: StudyConfig | None) -> list[str]:
    """Note the `logs` that have not ended, are not real, or are of another version or an unlisted ID."""
    notes, participant_logs = list[str](), [log for log in logs if log.mode in PARTICIPANT_MODES]
    if unended_stems := [log.stem for log in logs if END_ENDING not in log.files]:
        notes.append(
            f"Not ended: {format_noun_list('log', unended_stems)}. If the run was still going on, merge "
            "again after it."
        )
    if test_count := len(logs) - len(participant_logs):
        notes.append(
            f"{format_count(test_count, 'emulated or simulated log')} came too, and will not count as real."
        )
    local_version = version("risklearn")
    if other_versions := {log.study_name_and_software_version[1] for log in participant_logs} - {
        "",
        local_version,
    }:
        notes.append(
            f"Some logs were written by risklearn {', '.join(sorted(other_versions))}, and this is "
            f"{local_version}. Keep a study's computers on one version."
        )
    with suppress(InputError):  # `merge_tables_and_support_files` has reported an invalid table
        listed_keys = set(
            map(normalize_id_case_and_zeros, load_participants_table(study).participants if study else ())
        )
        unlisted_ids = {
            log.participant
            for log in participant_logs
            if normalize_id_case_and_zeros(log.participant) not in listed_keys
        }
        if listed_keys and unlisted_ids:
            notes.append(
                f"Not in the participants table: {format_noun_list('participant', sorted(unlisted_ids))}."
            )
    return notes


def _contains_any_core_file_of(relative_paths: set[str], log: LogFileSet) -> bool:
    """Return whether `relative_paths` includes the meta, inputs, trials or end file of `log`."""
    return not relative_paths.isdisjoint(map(log.get_relative_path, CORE_ENDINGS))
