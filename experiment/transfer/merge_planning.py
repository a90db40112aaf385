"""Planning the copies of a merge: the destination of each log, record and note."""

from dataclasses import dataclass
from pathlib import Path

from experiment.log.legacy.corrections import PAYMENT_FILE_NAME
from experiment.log.records import TOMBSTONE_FILE_NAME
from experiment.transfer.copy_planner import CopyPlanner
from experiment.transfer.copying import CopyJob
from experiment.transfer.files import ChecksumCache
from experiment.transfer.legacy_names import (
    allocate_suffixes_for_colliding_logs,
    choose_legacy_payment_file_name,
)
from experiment.transfer.log_files import LogFileSet
from experiment.transfer.result import TransferResult
from params.errors import InputError


@dataclass
class MergePlanner:
    """A builder of the jobs that copy files below `source_root` into `data_directory`."""

    source_root: Path
    data_directory: Path
    existing_names: set[str]  # relative to `data_directory`
    existing_logs: list[LogFileSet]
    checksums: ChecksumCache
    result: TransferResult

    def plan_copy_jobs_and_log_destinations(
        self, logs: list[LogFileSet], other_files: list[tuple[str, str]]
    ) -> tuple[list[CopyJob], list[LogFileSet]]:
        """Return the jobs that copy `other_files` and `logs`, and the distinct destinations of the logs."""
        stems = {log.stem for log in logs}
        existing_paths = [
            path for log in self.existing_logs if log.stem in stems for path in log.files.values()
        ]
        self.checksums.preload_checksums(existing_paths)
        if unreadable_path := next((path for path in existing_paths if not self.checksums[path]), None):
            raise InputError(
                f"{unreadable_path} cannot be read. Close any program that has it open, or move it out of "
                "the study, and merge again."
            )
        planner = CopyPlanner(self.existing_logs, self.checksums, self.result)
        branch_suffixes = allocate_suffixes_for_colliding_logs(logs, planner)
        destinations = [
            planner.plan_copy_and_get_destination(
                log, f"sub-{log.participant}/", branch_suffixes.get((log.directory, log.suffix))
            )
            for log in logs
        ]
        log_jobs = [
            job for job in planner.jobs.values() if job.is_replacement or job.name not in self.existing_names
        ]
        return (
            [*self._plan_non_log_file_copies(other_files, branch_suffixes), *log_jobs],
            list({id(log): log for log in destinations}.values()),
        )

    def _plan_non_log_file_copies(
        self, source_destination_pairs: list[tuple[str, str]], branch_suffixes: dict[tuple[str, str], str]
    ) -> list[CopyJob]:
        """Plan the copies of records, notes and other files, given as source paths and destination names."""
        jobs: dict[str, CopyJob] = {}
        for path, name in source_destination_pairs:
            if payment := PAYMENT_FILE_NAME.fullmatch(Path(name).name):
                source_directory = path.removeprefix(f"{self.source_root}/").removesuffix(Path(path).name)
                suffix = payment[4] or ""
                name = choose_legacy_payment_file_name(
                    name.removesuffix(f"{suffix}.json"),
                    branch_suffixes.get((source_directory, suffix), suffix),
                    self.checksums[path],
                    self.existing_names,
                    lambda other: self.checksums[f"{self.data_directory}/{other}"],
                )
            if name in jobs or name in self.existing_names or (self.data_directory / name).exists():
                existing_path = str(jobs[name].source) if name in jobs else f"{self.data_directory}/{name}"
                if self.checksums[existing_path] == self.checksums[path] or TOMBSTONE_FILE_NAME.fullmatch(
                    name
                ):
                    continue
                original_name, name = name, f"{name}.{self.checksums[path][:8]}.bak"
                if (self.data_directory / name).exists():
                    continue
                self.result.add_failure_finding(
                    "differing-copy",
                    f"{self.data_directory / original_name} differs from the other copy, which is kept "
                    f"beside it as {Path(name).name}. Compare them, and take over what you need.",
                )
            jobs[name] = CopyJob(path, name)
        return list(jobs.values())
