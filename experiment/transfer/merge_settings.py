"""Merging the files beside `study.toml`: participant tables, translations, protocol files and fonts."""

from contextlib import suppress

from experiment.log.index import LogIndex
from experiment.planning.participants import load_participants_table, load_visits_table
from experiment.planning.study_directory import is_practice_computer_copy, list_extra_toml_and_font_files
from experiment.study.table_editing import require_writable
from experiment.transfer.copying import CopyJob, TargetDirectory
from experiment.transfer.merge_source import MergeSource
from experiment.transfer.result import TransferResult
from experiment.transfer.table_merging import (
    load_index_for_column_records,
    merge_tables_and_list_differing_ids,
    report_rows_differing_in_damaged_table,
)
from params.errors import InputError
from params.study import StudyConfig
from params.task_registry import TASK_NAMES
from params.utils.formatting import format_noun_list


def merge_tables_and_support_files(
    study: StudyConfig,
    index_before: LogIndex,
    other_studies: list[StudyConfig],
    source: MergeSource,
    result: TransferResult,
) -> set[str]:
    """Merge the tables and support files of `other_studies`. Return the IDs whose cells differed."""
    differing_ids: set[str] = set()
    for other in (*other_studies,) or (None,):  # without another study, copied records still update cells
        try:
            if other:
                _copy_support_files_and_diff_protocols(study, other, source, result)
            tables = (other.participants_file, other.visits_file) if other else ()
            is_damaged = any(map(source.has_manifest_checksum_mismatch, tables))
            differing_ids |= merge_tables_and_list_differing_ids(
                study, index_before, None if is_damaged else other, result, is_practice_computer_copy(study)
            )
            index_before = load_index_for_column_records(study)
            if other and is_damaged:
                report_rows_differing_in_damaged_table(study, other, result)
        except InputError as error:
            result.add_failure_finding(
                "table", f"The logs were merged, but not the participants table. {error} Then merge again."
            )
    return differing_ids


def _copy_support_files_and_diff_protocols(
    study: StudyConfig, other: StudyConfig, source: MergeSource, result: TransferResult
) -> None:
    """Copy the support files that `study` lacks from `other`, and note protocol keys that differ."""
    differing_keys = [
        f"{task}.{key}"
        for task in TASK_NAMES
        for key, value in study.get_protocol(task)
        if getattr(other.get_protocol(task), key) != value
    ]
    if differing_keys:
        result.notes.append(
            f"{other.file} and {study.file} differ in {format_noun_list('setting', differing_keys)}. "
            "Each run keeps the values that it was played under. The researcher should copy the "
            "current file over the other."
        )
    if jobs := [
        CopyJob(str(other.directory / name), name)
        for name in list_extra_toml_and_font_files(other.directory)
        if not (study.directory / name).exists()
        and not source.has_manifest_checksum_mismatch(other.directory / name)
    ]:
        TargetDirectory(study.directory, source.checksums).copy_and_verify_files(jobs)


def has_writable_tables(study: StudyConfig) -> bool:
    """Return whether both participant tables of `study` are valid and can be saved."""
    with suppress(InputError):
        require_writable(load_participants_table(study))
        require_writable(load_visits_table(study))
        return True
    return False
