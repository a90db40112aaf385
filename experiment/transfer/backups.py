"""Copying a study to another drive, where the copy opens as a study."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from experiment.log.file_endings import CORE_ENDINGS, END_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.index import LogIndex
from experiment.log.listing import list_files_by_directory
from experiment.log.ownership import FileOwners
from experiment.planning.participant_table import load_participant_or_visit_table
from experiment.planning.study_directory import (
    IGNORE_PATTERNS,
    PRACTICE_FILE,
    ensure_name_file_and_gitignore,
    list_extra_toml_and_font_files,
    list_site_language_and_font_files,
    list_site_recorder_files,
    register_data_copy_directory,
)
from experiment.study.checksums import (
    CHECKSUM_FILE,
    ChecksumManifest,
    encode_study_name_as_json,
    read_checksum_manifest,
    write_checksum_manifest_if_changed,
)
from experiment.transfer.copy_planner import CopyPlanner
from experiment.transfer.copying import (
    CopyJob,
    TargetDirectory,
    fsync_directory,
    reraise_os_errors_as_input_errors,
)
from experiment.transfer.drives import record_backup_mount_point, validate_backup_target
from experiment.transfer.files import ChecksumCache, compute_checksum_and_size, list_relative_file_paths
from experiment.transfer.log_files import (
    LogFileSet,
    complete_logs_lacking_meta_from_original,
    split_into_log_sets_and_other_paths,
)
from experiment.transfer.result import TransferResult
from params.errors import InputError
from params.site import SITE_FILE
from params.study import PARTICIPANTS_FILE, STUDY_FILE, VISITS_FILE, StudyConfig, load_study_config
from params.utils.formatting import format_count, format_noun_list
from params.utils.locks import lock_path

SETTINGS_FILES = (STUDY_FILE, SITE_FILE.name, PARTICIPANTS_FILE, VISITS_FILE, PRACTICE_FILE)
GITIGNORE_CONTENT = "".join(f"{pattern}\n" for pattern in IGNORE_PATTERNS).encode()


def back_up_study(study: StudyConfig, target: Path | None = None) -> TransferResult:
    """Copy new and changed files to `target`, by default the study's `backup`, and verify all files there."""
    if not (target := target or study.backup_directory):
        raise InputError(
            'No directory for the backup. Name one, or add a line such as backup = "E:/ageing" to '
            f"{study.file}."
        )
    if (target / PRACTICE_FILE).exists() and not (study.directory / PRACTICE_FILE).exists():
        raise InputError(
            f"{target} is a practice copy, which must hold no other data. Name another directory."
        )
    result = copy_study_and_register_target(study, target, study.directory)
    result.notes += [
        f"{file} lies outside the study, and is not in the backup. Move it into {study.directory.absolute()}."
        for file in list_site_language_and_font_files(study.directory)
        if not file.resolve().is_relative_to(study.directory.resolve())
    ]
    return result


def copy_study_and_register_target(
    study: StudyConfig, target_directory: Path, source_directory: Path
) -> TransferResult:
    """Copy `source_directory`, the study's directory or a selection from it, to `target_directory`."""
    target_directory = target_directory.resolve()
    with reraise_os_errors_as_input_errors("backup", target_directory):
        validate_backup_target(study, target_directory)
        with lock_path(target_directory):
            operation = _BackupOperation(study, target_directory, source_directory)
            ensure_name_file_and_gitignore(study)
            register_data_copy_directory(study, target_directory)
            return operation.run_backup()


def is_backup_up_to_date(study: StudyConfig, target: Path | None = None) -> bool:
    """Return whether the last backup succeeded, and neither side has changed since. No log is read."""
    target = target or study.backup_directory
    with suppress(OSError, InputError):
        if target and (manifest := read_checksum_manifest(target)):
            source_stats = _serialize_file_sizes_and_mtimes(
                study.directory, _list_relative_paths_to_back_up(study.directory)
            )
            return manifest.state == _hash_source_stats_and_target_sizes(source_stats, target, manifest.files)
    return False


def build_unerased_copy_finding(study: StudyConfig, path: Path, participant: str) -> Finding:
    """Build the finding that `path` holds data of a withdrawn `participant`."""
    values = {"participant": participant}
    action = Action(ActionKind.WITHDRAW, "Erase them", study.data_directory, values)
    message = f"sub-{participant} has withdrawn, but {path} still holds their data."
    return Finding("warn", "withdrawn", message, "", (action,), values)


def _list_relative_paths_to_back_up(directory: Path) -> list[str]:
    """List the files of a study `directory` that a backup includes, as relative paths."""
    return [
        *(name for name in SETTINGS_FILES if (directory / name).is_file()),
        *list_extra_toml_and_font_files(directory),
        *list_site_recorder_files(directory),  # which no merge copies, because they are executed
        *(f"data/{name}" for name in list_relative_file_paths(directory / "data")),
    ]


def _serialize_file_sizes_and_mtimes(directory: Path, names: list[str]) -> str:
    """Serialize the name, size and modification time of each of the files `names` in `directory`."""
    stats = []
    for name in names:
        with suppress(FileNotFoundError):
            stat = os.stat(f"{directory}/{name}")
            stats.append((name, stat.st_size, stat.st_mtime_ns))
    return ascii(stats)


def _hash_source_stats_and_target_sizes(
    source_stats: str, target: Path, relative_paths: Iterable[str]
) -> str:
    """Hash `source_stats` with the sizes of the files `relative_paths` in `target`.

    The target's modification times are omitted: on a USB drive they are coarse and depend on the time zone.
    """
    sizes = [os.stat(f"{target}/{name}").st_size for name in sorted(relative_paths)]
    return compute_checksum_and_size([f"{source_stats}{sizes}".encode()])[0]


class _BackupOperation:
    """One copy of `source` to `target`. A `name` is a path relative to either of them."""

    def __init__(self, study: StudyConfig, target: Path, source: Path) -> None:
        self.study, self.target, self.source = study, target, source
        self.result, self.checksums = TransferResult(), ChecksumCache()
        self.manifest = self._validate_target_and_load_manifest()

    def _validate_target_and_load_manifest(self) -> ChecksumManifest:
        """Load the target's manifest. Reject a target whose conflicting files are no backup of this study."""
        manifest, study_name = read_checksum_manifest(self.target), self.study.settings.name
        if manifest and manifest.encoded_study_name == encode_study_name_as_json(study_name):
            return manifest
        target_study = None
        with suppress(InputError):
            target_study = load_study_config(self.target)
        if manifest and target_study and target_study.settings.name == study_name:
            return manifest
        if target_study and target_study.settings.name != study_name:
            content = f"another study, {target_study.settings.name!r}"
        elif names := [
            name for name in (*SETTINGS_FILES, "data", CHECKSUM_FILE) if (self.target / name).exists()
        ]:
            content = f"{names[0]}, but is no backup of this study"
        else:
            return ChecksumManifest()
        raise InputError(f"{self.target} holds {content}. Name a new directory for the backup.")

    def run_backup(self) -> TransferResult:
        """Verify the target's files, copy those that are new, changed or damaged, and update the manifest."""
        data_directory, study_name = self.study.data_directory, self.study.settings.name
        if not data_directory.is_dir() and data_directory.is_symlink():
            raise InputError(f"{data_directory} links to a directory that does not exist. Connect its drive.")
        # Files are listed before any is read, so a log whose end file is listed is complete.
        source_names = _list_relative_paths_to_back_up(self.source)
        source_stats = _serialize_file_sizes_and_mtimes(self.source, source_names)
        source_names = self._drop_and_report_withdrawn_files(source_names)
        self.target.mkdir(exist_ok=True)
        writer, target_names = (
            TargetDirectory(self.target, self.checksums),
            _list_relative_paths_to_back_up(self.target),
        )
        self.checksums.preload_checksums(f"{self.source}/{name}" for name in source_names)
        self.checksums.preload_checksums(
            (f"{self.target}/{name}" for name in target_names), bypass_cache=True
        )
        existing_checksums = {name: self.checksums[f"{self.target}/{name}"] for name in target_names}
        writer.raise_if_drive_disconnected()
        # On a case-insensitive drive, the files of sub-p1 may be in the directory sub-P1.
        spellings = {name.lower(): name for name in target_names}
        self.manifest.files = {
            spellings.get(name.lower(), name): checksums for name, checksums in self.manifest.files.items()
        }
        damaged_names = {
            name
            for name, checksum in existing_checksums.items()
            if not checksum or self.manifest.has_different_checksum(name, checksum)
        }
        jobs = self._plan_copy_jobs_and_report_problems(
            source_names, existing_checksums.keys() - damaged_names, damaged_names
        )

        # The manifest is written before the files, so that an interrupted backup is recognized as this
        # study's and its new files are not reported as damaged.
        old_entries = [
            (name, checksum) for name, checksums in self.manifest.files.items() for checksum in checksums
        ]
        if written_checksums := {job.name: self.checksums[str(job.source)] for job in jobs}:
            write_checksum_manifest_if_changed(
                self.target, study_name, [*old_entries, *written_checksums.items()]
            )
        if not (self.target / ".gitignore").exists():
            jobs.insert(0, CopyJob(GITIGNORE_CONTENT, ".gitignore"))
        writer.copy_and_verify_files(jobs)
        (self.target / "data").mkdir(exist_ok=True)
        renamed_checksums = {
            new_name: existing_checksums[name]
            for name, new_name in writer.renamed_files.items()
            if existing_checksums.get(name)
        }
        final_checksums = existing_checksums | renamed_checksums | written_checksums
        self._add_notes_and_headline_to_result(
            writer.renamed_files, written_checksums, damaged_names, final_checksums
        )
        unrepaired_names = damaged_names - written_checksums.keys()
        entries = [
            (name, checksum) for name, checksum in final_checksums.items() if name not in unrepaired_names
        ]
        entries += [(name, checksum) for name, checksum in old_entries if name in unrepaired_names]
        state = _hash_source_stats_and_target_sizes(source_stats, self.target, final_checksums)
        write_checksum_manifest_if_changed(
            self.target, study_name, entries, state if self.result.is_ok else ""
        )
        fsync_directory(self.target)
        writer.raise_if_drive_disconnected()
        record_backup_mount_point(self.study, self.target)
        return self.result

    def _drop_and_report_withdrawn_files(self, names: list[str]) -> list[str]:
        """Return `names` without withdrawn participants' files, and report those that the target holds."""
        if not any(self.study.data_directory.glob("sub-*_withdrawn*.json")):
            return names
        target_listing = list_files_by_directory(self.target / "data")
        index = LogIndex(
            list_files_by_directory(self.study.data_directory)
            | list_files_by_directory(self.source / "data")
            | target_listing
        )
        owners = FileOwners(index)
        copied_ids = {
            owners.find_owning_participant(directory / name)
            for directory, file_names in target_listing.items()
            for name in file_names
        }
        for participant in sorted(index.withdrawn & copied_ids):
            self.result.findings.append(build_unerased_copy_finding(self.study, self.target, participant))
        for table_name in {PARTICIPANTS_FILE, VISITS_FILE}.intersection(names):
            listed_ids = []
            with suppress(InputError):  # an invalid table is still copied
                listed_ids = load_participant_or_visit_table(
                    self.source / table_name, table_name == VISITS_FILE
                ).participants
            for participant in sorted(index.withdrawn.intersection(listed_ids)):
                finding = build_unerased_copy_finding(self.study, self.source / table_name, participant)
                advice = "It was not copied. Erase them, and then run the backup again."
                self.result.findings.append(finding._replace(advice=advice))
                names = [name for name in names if name != table_name]
        return [
            name
            for name in names
            if not name.startswith("data/")
            or owners.find_owning_participant(self.source / name) not in index.withdrawn
        ]

    def _plan_copy_jobs_and_report_problems(
        self, source_names: list[str], intact_names: set[str], damaged_names: set[str]
    ) -> list[CopyJob]:
        """Plan the copies of `source_names`, given which of the target's files are intact or damaged."""
        unreadable_paths = {
            path for name in source_names if not self.checksums[path := f"{self.source}/{name}"]
        }
        for path in sorted(unreadable_paths):
            self.result.add_failure_finding(
                "unreadable-source",
                f"{path} cannot be read, so neither it nor any log that it belongs to was copied. Close any "
                "program that has it open, or move it out of the study.",
            )
        logs, other_names = split_into_log_sets_and_other_paths(self.source, source_names)
        logs = [log for log in logs if unreadable_paths.isdisjoint(log.files.values())]
        other_names = [name for name in other_names if f"{self.source}/{name}" not in unreadable_paths]
        existing_logs, _ = split_into_log_sets_and_other_paths(self.target, sorted(intact_names))
        jobs = []
        paths_by_lowercase_name: dict[str, str] = {}  # the target may be case-insensitive
        for name in other_names:
            path = f"{self.source}/{name}"
            if (first_path := paths_by_lowercase_name.setdefault(name.lower(), path)) != path:
                if self.checksums[first_path] == self.checksums[path]:
                    continue
                name = f"{name}.{self.checksums[path][:8]}.bak"
            if name in damaged_names or self.checksums[path] != self.checksums[f"{self.target}/{name}"]:
                jobs.append(CopyJob(path, name, is_replacement=True))
        planner = CopyPlanner(existing_logs, self.checksums, self.result)
        destinations = [
            planner.plan_copy_and_get_destination(log, log.directory)
            for log in complete_logs_lacking_meta_from_original(logs)
        ]
        self._report_unended_and_backup_only_logs(logs, existing_logs, destinations, planner)
        return jobs + [
            job._replace(is_replacement=job.is_replacement or job.name in damaged_names)
            for job in planner.jobs.values()
            if job.is_replacement or job.name not in intact_names
        ]

    def _report_unended_and_backup_only_logs(
        self,
        logs: list[LogFileSet],
        existing_logs: list[LogFileSet],
        destinations: list[LogFileSet],
        planner: CopyPlanner,
    ) -> None:
        """Note the copied logs that have no end file, and the target's logs whose files the study lacks."""
        if unended_stems := {
            log.stem
            for log in destinations
            if END_ENDING not in log.files
            and any(log.get_relative_path(ending) in planner.jobs for ending in CORE_ENDINGS)
        }:
            self.result.notes.append(
                "Not ended, and copied as far as it goes: "
                f"{format_noun_list('log', sorted(unended_stems))}. If a run is still going on, run the "
                "backup again after it."
            )
        matched_names = {
            destination.get_relative_path(ending)
            for log, destination in zip(logs, destinations, strict=True)
            for ending in log.files
        }
        unmatched_stems = [
            log.stem
            for log in existing_logs
            if not matched_names.issuperset(map(log.get_relative_path, log.files.keys() & CORE_ENDINGS))
        ]
        if unmatched_stems and self.result.is_ok and self.source == self.study.directory:
            self.result.notes.append(
                f"The backup has files that the study lacks, of {format_noun_list('log', unmatched_stems)}. "
                "A merge from the backup would restore them."
            )

    def _add_notes_and_headline_to_result(
        self,
        renamed_files: dict[str, str],
        written_checksums: dict[str, str],
        damaged_names: set[str],
        final_checksums: dict[str, str],
    ) -> None:
        """Add the notes and the headline to `result`. All arguments are keyed by name in the target."""
        result = self.result
        for name, new_name in renamed_files.items():
            if name in damaged_names:
                result.notes.append(
                    f"{name} had been damaged or changed in the backup, and was copied again. The drive may "
                    f"be failing. The old file is kept as {Path(new_name).name}."
                )
            elif name in SETTINGS_FILES:
                result.notes.append(f"{name} has changed. The older one is kept beside it as {new_name}.")
        for name in sorted(damaged_names - written_checksums.keys()):
            result.add_failure_finding(
                "damaged-backup",
                f"{self.target / name} is damaged, and the study has no file to replace it with. Restore it "
                "from another backup, or move it out of this one.",
            )
        if lost_names := [
            name for name in self.manifest.files if name not in final_checksums and not name.endswith(".bak")
        ]:
            result.notes.append(
                f"No longer in the study, nor in the backup: {format_noun_list('file', lost_names)}."
            )
        is_full_backup = self.source == self.study.directory
        if is_full_backup and self.target.stat().st_dev == self.study.directory.stat().st_dev:
            result.notes.append("This backup is on the study's own disk, and would be lost with it.")
        result.written_count = len(written_checksums)
        result.headline = (
            f"{'Backed up' if is_full_backup else 'Copied'} to {self.target}: "
            f"{format_count(len(written_checksums), 'file')} copied, and all {len(final_checksums)} there "
            "checked by checksum."
        )
