"""The paths that were given to --params and --site on this computer.

A log may come from another computer, and a site profile can name code. A path in a log is therefore only a
key into this computer's own record, a hidden file that no merge or backup copies.
"""

import json
import platform
from contextlib import suppress
from pathlib import Path

from experiment.log.attempt_files import hash_to_id
from experiment.log.format import ConfigFiles
from params.utils.atomic import write_atomic


def hash_hostname_and_data_directory(data_directory: Path) -> str:
    """Compute an ID for this computer's copy of the data. Only logs with the same ID share a clock."""
    return hash_to_id(platform.node(), str(data_directory.resolve()))


def register_local_paths(data_directory: Path, files: ConfigFiles) -> None:
    """Record the absolute paths of `files`, which a run on this computer uses."""
    if new_paths := {path: str(Path(path).absolute()) for _, path in files if path}:
        paths = _load_local_paths(data_directory) | new_paths
        with suppress(OSError):  # a suggested command then lacks the path, which must not prevent the run
            write_atomic(_get_record_path(data_directory), json.dumps(paths).encode())


def find_local_path(data_directory: Path, logged_path: str | None) -> str | None:
    """Return the registered file of `logged_path`, as a path from the working directory, or else None."""
    if not (logged_path and (absolute_path := _load_local_paths(data_directory).get(logged_path))):
        return None
    return logged_path if str(Path(logged_path).absolute()) == absolute_path else absolute_path


def select_local_files(data_directory: Path, logged_files: ConfigFiles) -> ConfigFiles:
    """Apply `find_local_path` to each of `logged_files`."""
    return ConfigFiles(**{key: find_local_path(data_directory, path) for key, path in logged_files})


def _get_record_path(data_directory: Path) -> Path:
    """Return a path with the computer's ID, as a sync service or a manual copy includes hidden files."""
    return data_directory / f".paths-{hash_hostname_and_data_directory(data_directory)}"


def _load_local_paths(data_directory: Path) -> dict[str, str]:
    """Load the absolute paths by logged path. A missing or damaged record is empty."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_get_record_path(data_directory).read_bytes()))
    return {}
