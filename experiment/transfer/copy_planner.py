"""Planning the copy of logs into a directory that may hold some of them, or other logs of the same name."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.file_endings import CORE_ENDINGS, END_ENDING, META_ENDING, RATINGS_ENDING, TABLE_ENDINGS
from experiment.log.ratings import is_earlier_ratings_snapshot
from experiment.transfer.copying import CopyJob
from experiment.transfer.files import ChecksumCache
from experiment.transfer.log_files import LogFileSet
from experiment.transfer.result import TransferResult


class CopyPlanner:
    """A builder of the `jobs` that copy logs into a target directory, by destination name.

    The `existing_logs` of the target are updated with each planned job, so a source may hold a log twice.
    """

    def __init__(
        self, existing_logs: Iterable[LogFileSet], checksums: ChecksumCache, result: TransferResult
    ) -> None:
        self.jobs: dict[str, CopyJob] = {}
        self._checksums, self._result = checksums, result
        # Keyed by lowercase directory and stem, because USB drives and most laptops are case-insensitive.
        self._logs_by_name: dict[str, list[LogFileSet]] = defaultdict(list)
        self._used_suffixes: dict[str, set[str]] = defaultdict(set)  # by directory
        for log in existing_logs:
            self._logs_by_name[(log.directory + log.stem).lower()].append(log)
            self._used_suffixes[log.directory].add(log.suffix)

    def allocate_legacy_collision_suffix(self, logs: list[LogFileSet], directory: str) -> str | None:
        """Return the suffix for one source's legacy `logs` of a participant, if they are a second branch.

        Formats 1 and 2 name no predecessor, so only a common suffix shows which logs belong together.
        """
        has_collision = False
        for log in logs:
            same_name = self._list_target_logs_with_same_stem(log, directory)
            if not (same_name and log.mode in REAL_MODES and log.is_legacy):
                continue
            if not (
                destination := next(
                    (other for other in same_name if self._is_same_log_allowing_truncation(log, other)), None
                )
            ):
                has_collision = True
            elif destination.suffix != log.suffix:
                return destination.suffix
        if not has_collision:
            return None
        numbered_suffixes = (f" ({number})" for number in count(1))
        free_suffix = next(
            suffix for suffix in numbered_suffixes if suffix not in self._used_suffixes[directory]
        )
        self._used_suffixes[directory].add(free_suffix)
        return free_suffix

    def plan_copy_and_get_destination(
        self, log: LogFileSet, target_subdirectory: str, branch_suffix: str | None = None
    ) -> LogFileSet:
        """Add the jobs that copy `log` into `target_subdirectory`, and return its file set there."""
        colliding_logs = self._logs_by_name[(target_subdirectory + log.stem).lower()]
        same_name = self._list_target_logs_with_same_stem(log, target_subdirectory)
        if not (
            destination := next(
                (other for other in same_name if self._is_same_log_allowing_truncation(log, other)), None
            )
        ):
            used_suffixes = {other.suffix.lower() for other in colliding_logs}
            suffixes = chain([branch_suffix or log.suffix], (f" ({number})" for number in count(1)))
            free_suffix = next(suffix for suffix in suffixes if suffix.lower() not in used_suffixes)
            destination = replace(log, directory=target_subdirectory, suffix=free_suffix, files={})
            if same_name and free_suffix != log.suffix:
                self._report_name_collision(log, free_suffix, same_name)
            colliding_logs.append(destination)
        self._plan_missing_or_differing_file_copies(log, destination)
        self._plan_legacy_correction_file_copies(log, destination, same_name)
        return destination

    def _list_target_logs_with_same_stem(self, log: LogFileSet, directory: str) -> list[LogFileSet]:
        """List the target's logs in `directory` that have the stem of `log`, the likeliest match first."""
        return sorted(
            (other for other in self._logs_by_name[(directory + log.stem).lower()] if other.stem == log.stem),
            key=lambda other: (META_ENDING not in other.files, other.suffix != log.suffix),
        )

    def _is_same_log_allowing_truncation(self, log: LogFileSet, other: LogFileSet) -> bool:
        """Return whether both are copies of one log, possibly taken at different times."""
        return all(
            self._has_same_file_checksum(log, other, ending)
            or (
                ending in TABLE_ENDINGS
                and (
                    self._is_unfinished_content_prefix(other, log, ending)
                    or self._is_unfinished_content_prefix(log, other, ending)
                )
            )
            for ending in CORE_ENDINGS
            if ending in log.files and ending in other.files
        )

    def _has_same_file_checksum(self, log: LogFileSet, other: LogFileSet, file_ending: str) -> bool:
        return self._checksums[log.files[file_ending]] == self._checksums[other.files[file_ending]]

    def _is_unfinished_content_prefix(self, earlier: LogFileSet, later: LogFileSet, file_ending: str) -> bool:
        """Return whether `earlier` has not ended, and its `file_ending` file is a prefix of `later`'s."""
        earlier_path, later_path = earlier.files[file_ending], later.files[file_ending]
        if END_ENDING in earlier.files or not (self._checksums[earlier_path] and self._checksums[later_path]):
            return False
        # A power failure can leave trailing null bytes.
        return Path(later_path).read_bytes().startswith(Path(earlier_path).read_bytes().rstrip(b"\0"))

    def _plan_missing_or_differing_file_copies(self, log: LogFileSet, destination: LogFileSet) -> None:
        """Plan the files that `destination` lacks or has only in part. A differing one becomes a `*.bak`."""
        new_files = {}
        for ending, path in log.files.items():
            if ending.startswith("correction-"):
                continue
            if ending not in destination.files:
                new_files[ending] = path
            elif self._has_same_file_checksum(log, destination, ending):
                continue
            elif ending in TABLE_ENDINGS:
                if self._is_unfinished_content_prefix(destination, log, ending):
                    new_files[ending] = path
            elif _has_earlier_ratings(log, destination, ending):
                continue
            elif _has_earlier_ratings(destination, log, ending):
                new_files[ending] = path
            elif not ending.endswith(".png"):  # a plot is regenerated after each correction
                name = f"{destination.get_relative_path(ending)}.{self._checksums[path][:8]}.bak"
                self.jobs[name] = CopyJob(path, name)
        # The meta file is first, as it identifies the attempt. The end file is last, as it marks completion.
        for ending in sorted(new_files, key=lambda ending: (ending != META_ENDING, ending == END_ENDING)):
            name = destination.get_relative_path(ending)
            is_replacement = (
                self.jobs[name].is_replacement if name in self.jobs else ending in destination.files
            )
            self.jobs[name] = CopyJob(new_files[ending], name, is_replacement)
            destination.files[ending] = new_files[ending]

    def _report_name_collision(
        self, log: LogFileSet, new_suffix: str, same_name_logs: list[LogFileSet]
    ) -> None:
        meta = log.read_meta_or_empty()
        if meta and all(other.read_meta_or_empty() not in ({}, meta) for other in same_name_logs):
            self._result.notes.append(
                f"{log.stem} was started twice, as on two computers. Both are kept, the second with"
                f"{new_suffix} in its names."
            )
        else:
            self._result.add_failure_finding(
                "differing-copy",
                f"The two copies of {log.stem} differ, so one was edited or damaged. Both are kept, the "
                f"second with{new_suffix} in its names. Move the changed one's files out of the data "
                "directory.",
            )

    def _plan_legacy_correction_file_copies(
        self, log: LogFileSet, destination: LogFileSet, same_name_logs: list[LogFileSet]
    ) -> None:
        """Plan the `correction-N.json` files. One whose number is taken becomes a conflict copy."""
        for ending, path in log.files.items():
            is_known = any(
                self._has_same_file_checksum(log, other, ending)
                for other in same_name_logs
                if ending in other.files
            )
            if ending.startswith("correction-") and not is_known:
                if ending in destination.files:
                    suffix = f"{destination.suffix} ({self._checksums[path][:8]})"
                    name = replace(destination, suffix=suffix).get_relative_path(ending)
                else:
                    name, destination.files[ending] = destination.get_relative_path(ending), path
                self.jobs[name] = CopyJob(path, name)


def _has_earlier_ratings(earlier: LogFileSet, later: LogFileSet, file_ending: str) -> bool:
    """Return whether `file_ending` is the ratings file's, and `earlier` was copied during the ratings."""
    return file_ending == RATINGS_ENDING and is_earlier_ratings_snapshot(
        Path(earlier.files[file_ending]), Path(later.files[file_ending])
    )
