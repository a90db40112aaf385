"""Merging the logs, records and participant tables of another computer, a USB drive or a backup."""

import re
from contextlib import suppress
from pathlib import Path

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.log.index import LogIndex
from experiment.planning.study_directory import ensure_name_file_and_gitignore, is_practice_computer_copy
from experiment.transfer.copying import CopyJob, TargetDirectory, reraise_os_errors_as_input_errors
from experiment.transfer.files import ChecksumCache, list_relative_file_paths
from experiment.transfer.log_files import split_into_log_sets_and_other_paths
from experiment.transfer.merge_conflicts import find_merge_conflicts
from experiment.transfer.merge_planning import MergePlanner
from experiment.transfer.merge_selection import MergeSelector
from experiment.transfer.merge_settings import has_writable_tables, merge_tables_and_support_files
from experiment.transfer.merge_source import MergeSource
from experiment.transfer.merge_summary import (
    format_merge_headline,
    list_notes_on_unusual_logs,
    select_changed_logs,
)
from experiment.transfer.practice_merging import merge_practice_results
from experiment.transfer.practice_owner import UnconfirmedOwnerError
from experiment.transfer.result import TransferResult
from experiment.transfer.table_merging import load_index_for_column_records
from params.errors import ArgumentError, InputError
from params.study import STUDY_FILE, find_enclosing_study
from params.utils.formatting import format_count
from params.utils.locks import lock_participant_or_raise, lock_path


def merge_logs_and_participant_tables(
    source: Path, data_directory: Path, participant: str | None = None
) -> TransferResult:
    """Copy the logs at or below `source` into `data_directory`, and update its study's participant tables.

    `source` may also be a results file of the practice page. `participant` then replaces the ID in it.
    """
    with reraise_os_errors_as_input_errors("merge", data_directory):
        for path in (source, data_directory.parent):
            if not path.exists():
                raise InputError(f"{path} does not exist. Plug the drive in, or check the path.")
        if not source.is_dir() and source.name.lower() != STUDY_FILE:
            with lock_path(data_directory):
                return merge_practice_results(source, data_directory, participant)
        if participant is not None:
            raise ArgumentError("participant", participant, f"it needs one results file, not {source}.")
        resolved_data = data_directory.resolve()
        if source.resolve().is_relative_to(resolved_data) or (source / "data").resolve() == resolved_data:
            raise InputError(f"{source} is this study itself. Name the other computer's directory.")
        with lock_path(data_directory):
            return _MergeOperation(source, data_directory).run_merge()


class _MergeOperation:
    """One merge of `source` into `data_directory`. A `name` is a path relative to `data_directory`."""

    def __init__(self, source: Path, data_directory: Path) -> None:
        self.data_directory, self.study = data_directory, find_enclosing_study(data_directory)
        self.result, self.checksums = TransferResult(), ChecksumCache()
        self.source = MergeSource(source, data_directory, self.checksums)
        self.existing_names = set(list_relative_file_paths(data_directory))
        self.existing_logs, _ = split_into_log_sets_and_other_paths(
            data_directory, sorted(self.existing_names)
        )

    def run_merge(self) -> TransferResult:
        """Merge the logs and then the results files, which may need an enrollment that the logs bring."""
        self._merge_logs_and_tables()
        self._merge_results_files()
        return self.result

    def _merge_results_files(self) -> None:
        """Merge each results file of the practice page, and report those that are rejected."""
        result, paths = self.result, self.source.results_files
        if not paths:
            return
        if self.study and is_practice_computer_copy(self.study):
            result.headline = result.headline or "No results file was merged."
            result.notes.append(
                f"Left out {format_count(len(paths), 'results file')}. This computer is for practice only."
            )
            return
        headlines = [result.headline] if result.headline else []
        for path in paths:
            try:
                file_result = merge_practice_results(path, self.data_directory, None)
            except UnconfirmedOwnerError as error:
                result.add_failure_finding(
                    "results-file",
                    f"{path} was not merged. {error.problem} Merge that file alone, to say whose it is.",
                )
            except InputError as error:
                result.add_failure_finding("results-file", str(error))
            else:
                headlines.append(file_result.headline)
                result.written_count += file_result.written_count
                result.notes += file_result.notes
        result.headline = "\n".join(headlines) or "No results file was merged."

    def _merge_logs_and_tables(self) -> None:
        """Select and copy the files, merge the participant tables, and report any conflicts."""
        selector = MergeSelector(
            self.source, self.data_directory, self.study, self.existing_names, self.existing_logs, self.result
        )
        logs = selector.select_study_logs_and_report_others(self.source.logs)
        studies = [
            other for other in self.source.studies.values() if selector.is_same_study_or_no_local_study(other)
        ]
        if not logs and not studies:
            if self.source.results_files:
                return
            raise InputError(
                " ".join([*(finding.message for finding in self.result.findings), *self.result.notes])
                or f"{self.source.root} holds no logs. Name a study's directory, its data directory, or a "
                "participant's directory. A zip file must be unpacked first."
            )
        logs = self.source.select_intact_logs_and_report_corruption(logs, self.result)
        other_files = list(self.source.iter_non_log_copies_and_report_skips(logs, studies, self.result))
        logs, other_files = selector.drop_withdrawn_and_nonpractice_files(logs, other_files)
        if self.study and not has_writable_tables(self.study):
            # If column records were copied without updating the cells, the next merge would take the
            # outdated cells for edits.
            other_files = [(path, name) for path, name in other_files if "_record-column-" not in name]
        index_before = load_index_for_column_records(self.study) if self.study else LogIndex({})
        planner = MergePlanner(
            self.source.root,
            self.data_directory,
            self.existing_names,
            self.existing_logs,
            self.checksums,
            self.result,
        )
        jobs, destinations = planner.plan_copy_jobs_and_log_destinations(logs, other_files)
        directories = {job.name.partition("/")[0] for job in jobs if re.match("sub-[^/]+/", job.name)}
        locked_prefixes = tuple(
            f"{name}/" for name in sorted(directories) if self._detect_and_report_active_run(name)
        )
        jobs = [job for job in jobs if not job.name.startswith(locked_prefixes)]
        gitignore_jobs = [
            CopyJob(b"*\n", name)
            for name in sorted(f"{directory}/.gitignore" for directory in directories)
            if not name.startswith(locked_prefixes) and not (self.data_directory / name).exists()
        ]
        self.data_directory.mkdir(exist_ok=True)
        TargetDirectory(self.data_directory, self.checksums).copy_and_verify_files([*gitignore_jobs, *jobs])
        destinations = [
            log for log in destinations if log.has_any_core_file and log.directory not in locked_prefixes
        ]
        # Only a participant who had files here before, or whose cells differ, can have a new conflict.
        existing_directories = {name.partition("/")[0] for name in self.existing_names}
        suspect_ids = {directory.removeprefix("sub-") for directory in directories & existing_directories}
        if self.study:
            ensure_name_file_and_gitignore(self.study)
            suspect_ids |= merge_tables_and_support_files(
                self.study, index_before, studies, self.source, self.result
            )
        elif studies:
            self.result.notes.append(
                f"There is no study here, so only logs were merged. To continue that study, copy "
                f"{studies[0].file} and any site.toml to {self.data_directory.resolve().parent}, and merge "
                "again."
            )
        written_names = {job.name for job in jobs}
        self.result.written_count = len(written_names)
        self.result.headline = format_merge_headline(
            self.source.root, self.data_directory, destinations, self.existing_names, written_names
        )
        self.result.notes += list_notes_on_unusual_logs(
            select_changed_logs(destinations, written_names), self.study
        )
        merged_ids = {log.participant for log in destinations if log.mode in PARTICIPANT_MODES}
        self.result.findings += find_merge_conflicts(self.data_directory, self.study, suspect_ids, merged_ids)

    def _detect_and_report_active_run(self, participant_directory_name: str) -> bool:
        """Return whether the directory's participant is in a run, and report it if so.

        A run chooses its file names some time before it writes them, so a merge could take those names.
        """
        with (
            suppress(InputError),
            lock_participant_or_raise(self.data_directory, participant_directory_name.removeprefix("sub-")),
        ):
            return False
        self.result.add_failure_finding(
            "in-run", f"{participant_directory_name} is in a run, and was left out. Merge again after it."
        )
        return True
