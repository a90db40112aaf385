"""Selecting the files of a merge's source that belong in this study."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.log.index import LogIndex
from experiment.log.listing import list_files_by_directory
from experiment.log.ownership import FileOwners
from experiment.log.records import TOMBSTONE_FILE_NAME
from experiment.planning.study_directory import is_practice_computer_copy, register_data_copy_directory
from experiment.study.checksums import read_checksum_manifest
from experiment.transfer.backups import build_unerased_copy_finding
from experiment.transfer.log_files import LogFileSet
from experiment.transfer.merge_source import MergeSource
from experiment.transfer.partial_copy import is_participant_setting_record
from experiment.transfer.result import TransferResult
from params.study import StudyConfig
from params.task_registry import TASK_NAMES
from params.utils.formatting import format_count


@dataclass
class MergeSelector:
    """A filter of the files in `source`, which reports to `result` what it excludes."""

    source: MergeSource
    data_directory: Path
    study: StudyConfig | None
    existing_names: set[str]  # relative to `data_directory`
    existing_logs: list[LogFileSet]
    result: TransferResult

    def is_same_study_or_no_local_study(self, other: StudyConfig) -> bool:
        """Return whether the logs and tables of `other` may be merged."""
        return not self.study or other.settings.name == self.study.settings.name

    @cached_property
    def _study_names_in_existing_logs(self) -> set[str]:
        return {
            log.study_name_and_software_version[0]
            for log in self.existing_logs
            if log.mode in PARTICIPANT_MODES
        } - {""}

    def select_study_logs_and_report_others(self, logs: list[LogFileSet]) -> list[LogFileSet]:
        """Select by the name of the study that contains each log, or else by the name in its meta file."""
        seed_names = {self.study.get_protocol(task).study for task in TASK_NAMES} if self.study else set()
        selected_logs, foreign_counts = [], Counter[tuple[str, bool]]()
        for log in logs:
            log_study = self.source.find_study_containing_log(log) if self.study else None
            if log_study:
                name, is_selected = log_study.settings.name, self.is_same_study_or_no_local_study(log_study)
            else:
                name = log.study_name_and_software_version[0]
                is_selected = (
                    not name
                    or name in seed_names
                    or name in self._study_names_in_existing_logs
                    or not (seed_names or self._study_names_in_existing_logs)
                )
            if is_selected:
                selected_logs.append(log)
            elif log.has_any_core_file:
                foreign_counts[name, log.mode in PARTICIPANT_MODES and not log_study] += 1
        for (name, may_be_misnamed), log_count in foreign_counts.items():
            message = f"Left out {format_count(log_count, 'log')} of another study, {name!r}."
            if may_be_misnamed or not selected_logs:
                self.result.add_failure_finding(
                    "other-study",
                    f"{message} If they do belong to this study, copy the files into {self.data_directory} "
                    "by hand, and give the other computer a copy of this study's settings.",
                )
            else:
                self.result.notes.append(message)
        return selected_logs

    def drop_withdrawn_and_nonpractice_files(
        self, logs: list[LogFileSet], other_files: list[tuple[str, str]]
    ) -> tuple[list[LogFileSet], list[tuple[str, str]]]:
        """Drop the files of withdrawn participants and, on a practice computer, all that it does not need."""
        is_practice = bool(self.study and is_practice_computer_copy(self.study))
        new_names = (name for _, name in other_files)
        if not is_practice and not any(
            map(TOMBSTONE_FILE_NAME.fullmatch, (*self.existing_names, *new_names))
        ):
            return logs, other_files
        listing = list_files_by_directory(self.data_directory)
        for path in map(
            Path, (*(path for log in logs for path in log.files.values()), *(path for path, _ in other_files))
        ):
            listing.setdefault(path.parent, []).append(path.name)
        index = LogIndex(listing)
        owners = FileOwners(index)

        def is_permitted(path: Path) -> bool:
            is_needed = TOMBSTONE_FILE_NAME.fullmatch(path.name) or is_participant_setting_record(
                owners.find_record_in_file(path)
            )
            return owners.find_owning_participant(path) not in index.withdrawn and bool(
                is_needed or not is_practice
            )

        permitted_logs = [log for log in logs if all(is_permitted(Path(path)) for path in log.files.values())]
        if dropped_count := sum(log.has_any_core_file for log in logs) - sum(
            log.has_any_core_file for log in permitted_logs
        ):
            cause = (
                "This computer is for practice only" if is_practice else "Their participants have withdrawn"
            )
            self.result.notes.append(f"Left out {format_count(dropped_count, 'log')}. {cause}.")
        for log in logs:
            owner = owners.find_owning_participant(Path(next(iter(log.files.values()))))
            if (
                self.study
                and owner in index.withdrawn
                and (log_study := self.source.find_study_containing_log(log))
            ):
                self._register_and_report_unerased_backup(self.study, log_study.directory, owner)
        return permitted_logs, [(path, name) for path, name in other_files if is_permitted(Path(path))]

    def _register_and_report_unerased_backup(
        self, study: StudyConfig, directory: Path, participant: str
    ) -> None:
        """Offer to erase a withdrawn participant from `directory`, if that is a backup or a copy."""
        finding = build_unerased_copy_finding(study, directory, participant)
        if finding not in self.result.findings and read_checksum_manifest(directory):
            register_data_copy_directory(study, directory)
            self.result.findings.append(finding)
