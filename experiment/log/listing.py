"""Listing the files that a `LogIndex` is built from."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from experiment.log.format import read_versioned_json_object
from experiment.log.legacy.corrections import read_relabel_target_id
from params.errors import InputError
from params.identity import normalize_id_case_and_zeros

type Listing = dict[Path, list[str]]  # file names by directory


def list_files_by_directory(root: Path) -> Listing:
    """List every file below `root`, except in hidden directories."""
    listing = {}
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        listing[Path(directory)] = names
    return listing


def list_directory_or_empty(directory: Path) -> list[str]:
    """List the names in `directory`, which may be missing or unreadable."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return os.listdir(directory)  # noqa: PTH208
    return []


def list_files_affecting_participants(
    data_directory: Path, participants: Iterable[str] | None = None
) -> Listing:
    """List the top level of `data_directory`, and the directories that concern the `participants`.

    These are their own, those of IDs that differ only by case or leading zeros, and all that are involved
    in a relabelling. With `participants` None, every participant's directory is listed.
    """
    names = list_directory_or_empty(data_directory)
    keys = None if participants is None else set(map(normalize_id_case_and_zeros, participants))
    directories = {
        directory: normalize_id_case_and_zeros(directory.name[4:])
        for directory in data_directory.glob("sub-*/", case_sensitive=True)
    }
    if keys is not None:
        for directory, key in directories.items():
            file_names = list_directory_or_empty(directory)
            owners = _read_relabel_target_ids(directory, file_names)
            # A misplaced choices file may concern any participant.
            if owners or ".toml" in "/".join(file_names).lower():
                keys.update([key, *map(normalize_id_case_and_zeros, owners)])
    listing = {data_directory: names}
    for directory, key in directories.items():
        if keys is None or key in keys:
            listing |= list_files_by_directory(directory)
    return listing


def _read_relabel_target_ids(directory: Path, file_names: list[str]) -> list[str]:
    """Read the IDs to which the records and legacy corrections in `directory` relabel attempts."""
    owners = []
    for name in file_names:
        if "_record-owner-" in name:
            with suppress(InputError):  # the index reports a damaged record
                owners.append(str(read_versioned_json_object(directory / name).get("value")))
        elif "_correction-" in name and (owner := read_relabel_target_id(directory / name)):
            owners.append(owner)
    return owners
