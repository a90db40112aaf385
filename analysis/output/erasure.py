"""Erasure of one participant's data from an output directory, as listed in its manifests."""

import csv
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from analysis.output.directory import (
    ManifestEntry,
    compute_file_checksum,
    delete_file_and_empty_parents,
    format_manifest,
    matches_manifest_checksum,
    read_manifest,
)
from analysis.output.links import is_link
from analysis.output.lock import CACHE_NAME, MANIFEST_PREFIX, STAGING_PREFIX, lock_output_directory
from analysis.output.participants_table import (
    PARTICIPANTS_FILE_NAME,
    load_previously_appended_rows,
    replace_appended_rows_record,
)
from params.identity import normalize_id_case_and_zeros, validate_participant_id
from params.utils.atomic import write_atomic

# `simulate`, `recover` and `power` are omitted: their IDs are those of simulated participants.
_ERASABLE_COMMANDS = ("export", "fit", "analyze", "glm", "pupil", "replay", "phantom")
_BINARY_SUFFIXES = (".gz", ".png", ".pdf")  # compressed, so a match in them would be coincidental
_SUBJECT_PATTERN = re.compile(rb"sub-([A-Za-z0-9]+)")
# The input filter of a BIDS Stats Model, whose IDs have no prefix.
_SUBJECT_FILTER_PATTERN = re.compile(rb'"subject": \[([^\]]*)\]')
_TABLE_MANIFEST = f"{MANIFEST_PREFIX}export/{PARTICIPANTS_FILE_NAME}"


class _ErasurePlan(NamedTuple):
    entries: dict[Path, set[ManifestEntry]]  # by manifest: the files that hold the participant's data
    staging_directories: list[Path]  # of interrupted commands, and the result cache
    erasable_rows: set[bytes]  # the participant's rows in `participants.tsv` that risklearn wrote
    has_user_rows: bool  # the table also has a row of the participant that risklearn did not write


def find_erasable_participant_outputs(directory: Path, participant: str) -> list[Path]:
    """Return the paths that `erase_participant_outputs` would delete or rewrite.

    `participant` has no `sub-` prefix. Letter case and leading zeros are ignored, as in BIDS pairing.
    """
    plan = _build_erasure_plan(directory, participant)
    entries = set().union(*plan.entries.values())
    paths = {directory / entry[1] for entry in entries if matches_manifest_checksum(directory, entry)}
    table_paths = [directory / PARTICIPANTS_FILE_NAME] if plan.erasable_rows else []
    staged_paths = (
        path for parent in plan.staging_directories for path in parent.rglob("*") if path.is_file()
    )
    return sorted({*paths, *staged_paths, *table_paths})


def find_modified_participant_outputs(directory: Path, participant: str) -> list[Path]:
    """Return the participant's outputs that erasure keeps, because a user edited them or made them links."""
    plan = _build_erasure_plan(directory, participant)
    entries = set().union(*plan.entries.values())
    paths = {directory / entry[1] for entry in entries if not matches_manifest_checksum(directory, entry)}
    table_paths = [directory / PARTICIPANTS_FILE_NAME] if plan.has_user_rows else []
    return sorted({*filter(os.path.lexists, paths), *table_paths})


def erase_participant_outputs(directory: Path, participant: str) -> list[Path]:
    """Delete the participant's files and rows and the group results that include them, and return the paths.

    Only unmodified files that a manifest lists are deleted. The command that wrote the directory can then
    be run again there.
    """
    with lock_output_directory(directory):
        erased_paths = find_erasable_participant_outputs(directory, participant)
        plan = _build_erasure_plan(directory, participant)
        for path in plan.staging_directories:
            shutil.rmtree(path)
        if plan.erasable_rows:
            _erase_participants_table_rows(directory, plan.erasable_rows)
        for manifest, entries in plan.entries.items():
            _delete_files_and_update_manifest(
                directory, manifest, entries, normalize_id_case_and_zeros(participant)
            )
        return erased_paths


def _build_erasure_plan(directory: Path, participant: str) -> _ErasurePlan:
    validate_participant_id(participant)
    normalized_id = normalize_id_case_and_zeros(participant)
    entries = {
        manifest: selected
        for manifest in _iter_erasable_manifests(directory)
        if (selected := _select_entries_to_erase(directory, manifest, normalized_id))
        or normalized_id in _parse_normalized_participant_ids(manifest.name)
    }
    staging_directories = [
        path
        for command in _ERASABLE_COMMANDS
        for path in directory.glob(f"{STAGING_PREFIX}{command}*/")
        if not is_link(path)
        and any(
            normalized_id in _find_normalized_ids_in_path_and_text(file, path) for file in path.rglob("*")
        )
    ]
    # Most cached results hold no ID, so the whole cache is deleted if any result includes the participant.
    if (
        (cache := directory / CACHE_NAME).is_dir()
        and not is_link(cache)
        and (
            entries
            or any(
                normalized_id in _find_normalized_ids_in_path_and_text(file, cache)
                for file in cache.iterdir()
            )
        )
    ):
        staging_directories.append(cache)
    table = directory / PARTICIPANTS_FILE_NAME
    is_export = table.is_file() and (directory / f"{MANIFEST_PREFIX}export").is_dir()
    lines = table.read_bytes().splitlines() if is_export else []
    rows = {
        line for line in lines if normalized_id in _parse_normalized_participant_ids(line.partition(b"\t")[0])
    }
    erasable_rows = (
        rows
        if _is_participants_table_unedited_export(directory)
        else rows & load_previously_appended_rows(directory)
    )
    erasable_rows = set() if is_link(table) else erasable_rows
    return _ErasurePlan(entries, staging_directories, erasable_rows, rows != erasable_rows)


def _iter_erasable_manifests(directory: Path) -> Iterator[Path]:
    for command in _ERASABLE_COMMANDS:
        if (path := directory / f"{MANIFEST_PREFIX}{command}").is_file():
            yield path
        elif not is_link(path):
            yield from (child for child in sorted(path.glob("*")) if child != directory / _TABLE_MANIFEST)


def _select_entries_to_erase(directory: Path, manifest: Path, normalized_id: str) -> set[ManifestEntry]:
    """Select the participant's files, and all group-level files if any of the manifest's files has the ID."""
    entries = read_manifest(manifest)
    participant_entries = {
        entry for entry in entries if normalized_id in _parse_normalized_participant_ids(entry[1])
    }
    ids_by_entry = {
        entry: _find_normalized_ids_in_path_and_text(directory / entry[1], directory)
        for entry in entries
        if not _parse_normalized_participant_ids(entry[1])
    }
    if not participant_entries and not any(normalized_id in ids for ids in ids_by_entry.values()):
        return set()
    # The cached steps of other participants are kept, so that `glm` does not repeat their first level.
    return participant_entries | {
        entry
        for entry, ids in ids_by_entry.items()
        if normalized_id in ids or not ids or not entry[1].startswith(".")
    }


def _parse_normalized_participant_ids(text: str | bytes) -> set[str]:
    """Return the normalized ID of each participant whom `text` names."""
    content = text.encode() if isinstance(text, str) else text
    filter_labels = (
        re.findall(rb"[A-Za-z0-9]+", labels) for labels in _SUBJECT_FILTER_PATTERN.findall(content)
    )
    return {
        normalize_id_case_and_zeros(label.decode())
        for label in set(_SUBJECT_PATTERN.findall(content)).union(*filter_labels)
    }


def _find_normalized_ids_in_path_and_text(path: Path, directory: Path) -> set[str]:
    """Return the IDs in the content of `path` and in its name below `directory`."""
    ids = _parse_normalized_participant_ids(path.relative_to(directory).as_posix())
    if not path.is_file() or path.suffix in _BINARY_SUFFIXES:
        return ids
    return (
        ids
        | _parse_normalized_participant_ids(path.read_bytes())
        | (_read_normalized_participant_ids(path) if path.suffix == ".csv" else set())
    )


def _read_normalized_participant_ids(path: Path) -> set[str]:
    """Read the IDs of a result table. Those from an external trials table may lack the `sub-` prefix."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if "participant" not in (rows.fieldnames or ()):
            return set()
        return {normalize_id_case_and_zeros(row["participant"].removeprefix("sub-")) for row in rows}


def _is_participants_table_unedited_export(directory: Path) -> bool:
    """Return whether `export` created the whole `participants.tsv`, and it is unmodified."""
    return any(
        matches_manifest_checksum(directory, entry) for entry in read_manifest(directory / _TABLE_MANIFEST)
    )


def _erase_participants_table_rows(directory: Path, rows: set[bytes]) -> None:
    """Remove `rows` from `participants.tsv`, and update the manifests that cover it."""
    table, is_generated_table = (
        directory / PARTICIPANTS_FILE_NAME,
        _is_participants_table_unedited_export(directory),
    )
    lines = table.read_bytes().splitlines(keepends=True)
    write_atomic(table, b"".join(line for line in lines if line.rstrip(b"\r\n") not in rows), durable=True)
    replace_appended_rows_record(directory, load_previously_appended_rows(directory) - rows)
    if is_generated_table:
        write_atomic(
            directory / _TABLE_MANIFEST,
            format_manifest([(str(compute_file_checksum(table)), PARTICIPANTS_FILE_NAME)]),
        )


def _delete_files_and_update_manifest(
    directory: Path, manifest: Path, entries: set[ManifestEntry], normalized_id: str
) -> None:
    """Delete the unmodified files of `entries`, and rewrite or delete `manifest` to match."""
    # The files with the ID are deleted last, so that an interrupted erasure still finds the group results.
    unmodified_names = [entry[1] for entry in entries if matches_manifest_checksum(directory, entry)]
    for name in sorted(
        unmodified_names,
        key=lambda name: normalized_id in _find_normalized_ids_in_path_and_text(directory / name, directory),
    ):
        delete_file_and_empty_parents(directory, name)
    remaining = read_manifest(manifest) - {
        entry for entry in entries if not os.path.lexists(directory / entry[1])
    }
    if remaining:
        write_atomic(manifest, format_manifest(remaining))
    else:
        manifest.unlink()
