"""Grouping files by the attempt that they belong to, using only their names."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from experiment.log.file_endings import CORE_ENDINGS, META_ENDING, insert_suffix

# This accepts any ending, so that files which a later version adds to an attempt stay with it.
_FILE_NAME = re.compile(
    r"((?:.*/)?)(sub-([A-Za-z0-9]+)_(?:ses-\d+_)?task-\w+_mode-([a-z]+)_run-\d+_attempt-\d+)"
    r"_(correction-\d+|[a-z]+)([ (.-][^/]*)?(\.(?!bak$)\w+)"
)


@dataclass
class LogFileSet:
    """The files in one directory that share an attempt's stem and a copy suffix."""

    directory: str  # relative to the root, with a trailing slash; empty for the root itself
    stem: str
    participant: str
    mode: str
    suffix: str
    files: dict[str, str] = field(default_factory=dict)  # by ending, the path to read the content from

    def get_relative_path(self, file_ending: str) -> str:
        """Return the path, relative to the root, of the file with this `file_ending`."""
        return f"{self.directory}{self.stem}_{insert_suffix(file_ending, self.suffix)}"

    def read_meta_or_empty(self) -> dict[str, Any]:
        """Parse the meta file. Return an empty dictionary if it is missing or damaged, which QC reports."""
        try:
            return dict(json.loads(Path(self.files[META_ENDING]).read_bytes()))
        except KeyError, OSError, ValueError, TypeError:
            return {}

    @property
    def has_any_core_file(self) -> bool:
        """Whether it has a meta, inputs, trials or end file, as opposed to only plots and the like."""
        return not self.files.keys().isdisjoint(CORE_ENDINGS)

    @property
    def is_legacy(self) -> bool:
        """Whether it has a meta file of format 1 or 2, which names no predecessor."""
        return META_ENDING in self.files and "attempt_id" not in self.read_meta_or_empty()

    @cached_property
    def study_name_and_software_version(self) -> tuple[str, str]:
        """The study's name and risklearn's version from a meta file of any format, or empty strings."""
        meta = self.read_meta_or_empty()
        try:
            return str(meta["protocol"]["study"]), str(meta["software"].get("risklearn", ""))
        except KeyError, TypeError, AttributeError:
            return "", ""


def split_into_log_sets_and_other_paths(
    root: Path, relative_paths: Iterable[str]
) -> tuple[list[LogFileSet], list[str]]:
    """Group the files below `root` by attempt. Also return the `relative_paths` that belong to no attempt."""
    logs: dict[tuple[str, str, str], LogFileSet] = {}
    other_paths, root_prefix = [], f"{root}/"
    for relative_path in relative_paths:
        if not (match := _FILE_NAME.fullmatch(relative_path)):
            other_paths.append(relative_path)
            continue
        directory, stem, participant, mode, kind, suffix, extension = match.groups("")
        if (key := (directory, stem, suffix)) not in logs:
            logs[key] = LogFileSet(directory, stem, participant, mode, suffix)
        logs[key].files[kind + extension] = root_prefix + relative_path
    return [log for _, log in sorted(logs.items())], other_paths


def complete_logs_lacking_meta_from_original(logs: list[LogFileSet]) -> list[LogFileSet]:
    """Return `logs`, with each copy that has no meta file completed by the files of its original."""
    original_files = {(log.directory, log.stem): log.files for log in logs if not log.suffix}
    return [
        replace(log, files=original_files.get((log.directory, log.stem), {}) | log.files)
        if META_ENDING not in log.files and log.has_any_core_file
        else log
        for log in logs
    ]
