"""The source of a merge: a study, a data directory, a participant's directory, or a drive that holds them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from experiment.log.records import RECORD_FILE_NAME, TOMBSTONE_FILE_NAME
from experiment.study.checksums import CHECKSUM_FILE, read_checksum_manifest
from experiment.transfer.files import ChecksumCache, list_relative_file_paths
from experiment.transfer.log_files import (
    LogFileSet,
    complete_logs_lacking_meta_from_original,
    split_into_log_sets_and_other_paths,
)
from experiment.transfer.practice_file import is_practice_results_file
from experiment.transfer.result import TransferResult
from params.errors import InputError
from params.study import STUDY_FILE, StudyConfig, load_study_config
from params.utils.formatting import format_noun_list


class MergeSource:
    """The `logs`, `studies` and `results_files` at or below `path`, outside the merge's `data_directory`."""

    def __init__(self, path: Path, data_directory: Path, checksums: ChecksumCache) -> None:
        self.root, self.checksums = (path if path.is_dir() else path.parent).resolve(), checksums
        names = list_relative_file_paths(self.root, excluded_directory=data_directory)
        logs, other_names = split_into_log_sets_and_other_paths(self.root, names)
        results_names = {name for name in other_names if self._is_results_file_name(name)}
        self.results_files = [self.root / name for name in sorted(results_names)]
        self._other_names = [name for name in other_names if name not in results_names]
        self._lowercase_names = {name.lower() for name in names}
        self.logs = complete_logs_lacking_meta_from_original(logs)
        # A study or backup may be below the root, or the root may be inside its data directory.
        descendants = {
            (self.root / name).parent
            for name in self._other_names
            if name.endswith((STUDY_FILE, CHECKSUM_FILE))
        }
        ancestors = {
            directory.parent for directory in (self.root, *self.root.parents) if directory.name == "data"
        }
        self.studies: dict[str, StudyConfig] = {}  # by the normalized path of their data directory
        self._recorded_checksums: dict[str, list[str]] = {}  # from backup manifests, by normalized path
        for directory in sorted(descendants | ancestors):
            if (directory / "data").resolve() == data_directory.resolve():
                continue
            with suppress(InputError):  # the meta files of its logs still name the study
                if study := load_study_config(directory):
                    self.studies[_normalize_slashes_and_case(f"{directory}/data/")] = study
            if manifest := read_checksum_manifest(directory):
                self._recorded_checksums |= {
                    _normalize_slashes_and_case(f"{directory}/{name}"): values
                    for name, values in manifest.files.items()
                }

    def _is_results_file_name(self, name: str) -> bool:
        """Return whether `name` is a results file of the practice page. Mail may have appended `.txt`."""
        is_candidate = name.lower().endswith((".json", ".txt")) and "_record-" not in name
        return is_candidate and is_practice_results_file(self.root / name)

    def find_study_containing_log(self, log: LogFileSet) -> StudyConfig | None:
        """Return the one of `studies` whose data directory contains `log`, if any."""
        directory = _normalize_slashes_and_case(f"{self.root}/{log.directory}")
        return next((study for prefix, study in self.studies.items() if directory.startswith(prefix)), None)

    def has_manifest_checksum_mismatch(self, file: Path | str) -> bool:
        """Return whether `file` is part of a backup and does not match the checksum in its manifest."""
        expected_checksums = self._recorded_checksums.get(_normalize_slashes_and_case(str(file)))
        return bool(expected_checksums and self.checksums[str(file)] not in expected_checksums)

    def select_intact_logs_and_report_corruption(
        self, logs: list[LogFileSet], result: TransferResult
    ) -> list[LogFileSet]:
        """Return the `logs` whose files are all intact, and report the others to `result`.

        An attempt's files must stay together, so one damaged file excludes its log, unless it is a plot.
        """
        self.checksums.preload_checksums(path for log in logs for path in log.files.values())
        prefix = _normalize_slashes_and_case(f"{self.root}/")
        expected_names = (
            path.removeprefix(prefix) for path in self._recorded_checksums if path.startswith(prefix)
        )
        if missing_names := [
            name for name in expected_names if name not in self._lowercase_names and not name.endswith(".bak")
        ]:
            result.add_failure_finding(
                "incomplete-backup",
                f"This backup was interrupted or has lost files. It lacks "
                f"{format_noun_list('file', missing_names)}. Merge from another copy too.",
            )
        intact_logs = []
        for log in logs:
            bad_endings = {
                ending for ending, path in log.files.items() if not self._is_readable_and_undamaged(path)
            }
            if required_endings := sorted(ending for ending in bad_endings if not ending.endswith(".png")):
                result.add_failure_finding(
                    "damaged-source",
                    f"{log.files[required_endings[0]]} is damaged or cannot be read, so its log was skipped. "
                    "Check the drive and merge again, or merge from another copy. If there is none, copy the "
                    "log's files by hand.",
                )
            else:
                log.files = {ending: path for ending, path in log.files.items() if ending not in bad_endings}
                intact_logs.append(log)
        return intact_logs

    def _is_readable_and_undamaged(self, path: str) -> bool:
        return bool(self.checksums[path]) and not self.has_manifest_checksum_mismatch(path)

    def iter_non_log_copies_and_report_skips(
        self, logs: list[LogFileSet], studies: list[StudyConfig], result: TransferResult
    ) -> Iterator[tuple[str, str]]:
        """Yield `(source_path, destination_name)` for the records, notes and other files that are no logs.

        These are the files in the directories of the participants of `logs`, and in the data of `studies`.
        """
        # For each source directory that is copied, its name in the destination.
        destinations = {
            log.directory: f"sub-{log.participant}/" for log in logs if self._is_in_participant_directory(log)
        }
        log_directories = {log.directory for log in logs} | set(
            map(_get_parent_directory_prefix, destinations)
        )
        for study in studies:
            if self.root.is_relative_to(study.data_directory.resolve()):  # its records apply without a log
                log_directories.add("")
            if study.data_directory.is_relative_to(self.root):
                destinations[
                    f"{study.data_directory.relative_to(self.root).as_posix()}/".removeprefix("./")
                ] = ""
        skipped_names = []
        for name in self._other_names:
            if name.endswith((".bak", ".gitignore", STUDY_FILE, CHECKSUM_FILE)):
                continue
            directory = parent = _get_parent_directory_prefix(name)
            while directory and directory not in destinations:
                directory = _get_parent_directory_prefix(directory)
            is_near_log = parent in log_directories or _get_parent_directory_prefix(
                parent
            ) in log_directories - {""}
            new_name = (
                destinations[directory] + name.removeprefix(directory) if directory in destinations else None
            )
            if new_name or is_near_log or _get_parent_directory_prefix(parent) in log_directories:
                new_name = _get_record_or_tombstone_destination(name.removeprefix(parent)) or new_name
            if not new_name:
                skipped_names += [name] if is_near_log else []
            elif self._is_readable_and_undamaged(path := f"{self.root}/{name}"):
                yield path, new_name
            else:
                result.add_failure_finding(
                    "damaged-source", f"{path} is damaged or cannot be read. Take it from another copy."
                )
        if skipped_names:
            result.notes.append(
                "Left out, as they belong to no participant's logs: "
                f"{format_noun_list('file', skipped_names)}."
            )

    def _is_in_participant_directory(self, log: LogFileSet) -> bool:
        name = log.directory.removeprefix(_get_parent_directory_prefix(log.directory)) or self.root.name
        return name.lower().startswith(f"sub-{log.participant.lower()}")


def _get_record_or_tombstone_destination(file_name: str) -> str | None:
    """Return where a record or a tombstone belongs in the data directory, without any copy suffix."""
    if match := RECORD_FILE_NAME.fullmatch(file_name):
        return f"sub-{match[1]}/sub-{match[1]}_record-{match[2]}-{match[3]}.json"
    if match := TOMBSTONE_FILE_NAME.fullmatch(file_name):
        return f"sub-{match[1]}_withdrawn.json"
    return None


def _get_parent_directory_prefix(relative_path: str) -> str:
    """Return the parent directory with a trailing slash, or an empty string for the root."""
    return relative_path[: relative_path.rstrip("/").rfind("/") + 1]


def _normalize_slashes_and_case(path: str) -> str:
    """Return `path` with forward slashes and in lowercase, as a backup's drive may be case-insensitive."""
    return path.replace("\\", "/").replace("//", "/").lower()
