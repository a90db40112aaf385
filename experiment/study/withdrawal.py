"""Erasure of a withdrawn participant's data. No other code deletes a log."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from experiment.log.attempt_files import Attempt, hash_to_id
from experiment.log.cache import clear_cache
from experiment.log.commands import FindingError
from experiment.log.index import LogIndex
from experiment.log.listing import list_directory_or_empty, list_files_by_directory
from experiment.log.ownership import FileOwners
from experiment.log.records import COLUMN_PREFIX, Record, write_record
from experiment.planning.participant_table import ParticipantTable, load_participant_or_visit_table
from experiment.planning.participants import load_participants_table, load_visits_table
from experiment.planning.study_directory import list_registered_copy_directories
from experiment.selection.conflicts import find_shared_id_conflict
from experiment.study.checksums import (
    encode_study_name_as_json,
    read_checksum_manifest,
    update_checksum_manifest_if_present,
)
from experiment.study.table_editing import remove_participant_rows_and_save
from experiment.study.table_records import collect_nonempty_cells
from params.errors import InputError
from params.identity import (
    find_id_differing_by_case_or_zeros,
    normalize_id_case_and_zeros,
    validate_participant_id,
)
from params.study import StudyConfig
from params.utils.atomic import retry_on_permission_error, write_atomic
from params.utils.formatting import format_count
from params.utils.locks import lock_participant_or_raise, lock_path


class OutputEraser(NamedTuple):
    """Callbacks that take a result directory and a participant ID, supplied by the analysis package."""

    find: Callable[[Path, str], list[Path]]
    erase: Callable[[Path, str], list[Path]]
    find_modified: Callable[[Path, str], list[Path]]  # files that a user edited, which are never erased


@dataclass(frozen=True)
class ErasurePlan:
    """The files and table rows that a withdrawal deletes in one directory."""

    directory: Path
    kind: str  # "study", "copy" or "results"
    files: list[Path]
    tables: list[Path]  # the tables with a row of the participant

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to erase."""
        return not (self.files or self.tables)

    def format_summary(self) -> str:
        """Format the directory and the numbers of files and tables that would be affected."""
        parts = [format_count(len(self.files), "file")] if self.files else []
        parts += [f"rows in {format_count(len(self.tables), 'table')}"] if self.tables else []
        return f"{self.directory.absolute()} holds {' and '.join(parts)} with their data"


class ParticipantEraser:
    """Eraser of one participant's data in a study, its copies and its result directories."""

    def __init__(self, study: StudyConfig, participant: str, output_eraser: OutputEraser) -> None:
        validate_participant_id(participant)
        self._study, self.participant, self._output_eraser = study, participant, output_eraser
        self._eyetracker_files: list[str] = []  # collected before the logs that name them are erased

    def plan_erasure_in_study_directory(self) -> ErasurePlan:
        """Plan the erasure in the study directory, raising `InputError` for an unknown or forked ID."""
        study, participant = self._study, self.participant
        index = self._load_index_merged_with_study(study.directory)
        erasure = self._plan_erasure(study.directory, "study", index)
        listed_ids = load_participant_or_visit_table(study.participants_file).participants
        # A spreadsheet may have dropped an ID's zeros, so the spelling in the logs takes precedence.
        known_ids = [
            *index.participants,
            *(
                listed_id
                for listed_id in listed_ids
                if not find_id_differing_by_case_or_zeros(listed_id, index.participants)
            ),
        ]
        if not erasure.files and participant not in (*known_ids, *index.withdrawn):
            hint = (
                f" Is it sub-{similar_id}?"
                if (similar_id := find_id_differing_by_case_or_zeros(participant, known_ids))
                else ""
            )
            raise InputError(f"The study has no participant sub-{participant}.{hint}")
        self._eyetracker_files = [
            attempt.meta.eyetracker_file
            for attempt in index.get_participant_attempts(participant)
            if attempt.meta_if_readable and attempt.meta.eyetracker_file
        ]
        return erasure

    def plan_erasure_in_backups_and_results(
        self, extra_directories: tuple[Path, ...] = ()
    ) -> list[ErasurePlan]:
        """Plan the erasure in each accessible backup, USB drive and result directory that has their data."""
        erasures = []
        for directory in filter(Path.is_dir, self._list_backup_and_result_directories(extra_directories)):
            checksums = read_checksum_manifest(directory)
            if checksums and checksums.encoded_study_name == encode_study_name_as_json(
                self._study.settings.name
            ):
                erasures.append(
                    self._plan_erasure(directory, "copy", self._load_index_merged_with_study(directory))
                )
            elif not checksums:
                erasures.append(
                    ErasurePlan(
                        directory, "results", self._output_eraser.find(directory, self.participant), []
                    )
                )
        return [erasure for erasure in erasures if not erasure.is_empty]

    def list_manual_erasure_instructions(self) -> list[str]:
        """List instructions for the operator on the data that cannot be erased automatically."""
        steps = [
            f"{directory} was not found, and may hold their data. If it still exists, plug its drive in and "
            "withdraw them again."
            for directory in list_registered_copy_directories(self._study)
            if not directory.is_dir()
            and not list_directory_or_empty(directory.parent)  # otherwise it was deleted
        ]
        steps += [
            f"{file} holds their data, but was changed after risklearn wrote it. Erase them from it yourself."
            for directory in filter(Path.is_dir, self._list_backup_and_result_directories(()))
            for file in self._output_eraser.find_modified(directory, self.participant)
        ]
        listed_ids = load_participant_or_visit_table(self._study.participants_file).participants
        steps += [
            f"They played under sub-{former_id} by mistake. If the row of sub-{former_id} describes them, "
            "correct it or withdraw that ID too."
            for former_id in sorted(
                self._find_former_participant_ids(self._load_index_merged_with_study(self._study.directory))
            )
            if former_id in listed_ids
        ]
        if self._eyetracker_files:
            steps.append(f"Delete these from the EyeLink Host PC: {', '.join(self._eyetracker_files)}.")
        return [
            *steps,
            "Erase their images, forms and any results file from practice in a browser yourself. The study's "
            "other computers learn of the withdrawal when they merge any new copy or backup from this one.",
        ]

    def execute_erasure_plan(self, erasure: ErasurePlan) -> None:
        """Execute `erasure`. The tombstone is written first, so an interrupted erasure still excludes."""
        if erasure.kind == "results":
            self._output_eraser.erase(erasure.directory, self.participant)
            return
        data_directory = erasure.directory / "data"
        with (
            lock_participant_or_raise(data_directory, self.participant),
            lock_path(data_directory if erasure.kind == "study" else erasure.directory),
        ):
            data_directory.mkdir(exist_ok=True)
            if not (tombstone := data_directory / f"sub-{self.participant}_withdrawn.json").exists():
                write_atomic(
                    tombstone, json.dumps({"participant": self.participant}).encode() + b"\n", durable=True
                )
            written_files = [tombstone, *self._write_redacted_relabel_records(erasure.directory)]
            index = self._load_index_merged_with_study(erasure.directory)
            current_plan = self._plan_erasure(erasure.directory, erasure.kind, index)
            for file in current_plan.tables:
                table = _load_table_inferring_kind_from_name(file)
                remove_participant_rows_and_save(table, self._find_row_ids_to_erase(table, index))
            # Files that identify the logs' owner are deleted last, so that an interrupted erasure can resume.
            for file in sorted(
                current_plan.files, key=lambda file: ("_meta" in file.name, "_record-" in file.name)
            ):
                retry_on_permission_error(file.unlink)
            pruned_files = []
            for directory in sorted({file.parent for file in current_plan.files}, reverse=True):
                clear_cache(directory)
                pruned_files += _prune_empty_directory_and_parents(directory, data_directory)
            update_checksum_manifest_if_present(
                erasure.directory, [*written_files, *current_plan.files, *current_plan.tables, *pruned_files]
            )

    def _list_backup_and_result_directories(self, extra_directories: tuple[Path, ...]) -> list[Path]:
        """List the backups, registered copies and result directories, whether or not they exist."""
        study = self._study
        manifests = study.directory.glob("*/**/.written-by-*")
        directories = [
            *extra_directories,
            *list_registered_copy_directories(study),
            *(path.parent for path in manifests),
        ]
        return sorted(
            {directory.resolve() for directory in (study.backup_directory, *directories) if directory}
        )

    def _load_index_merged_with_study(self, directory: Path) -> LogIndex:
        """Load the index of `directory` with the study's records, as a copy may predate a relabeling."""
        return LogIndex(
            list_files_by_directory(self._study.data_directory) | list_files_by_directory(directory / "data")
        )

    def _plan_erasure(self, directory: Path, directory_kind: str, index: LogIndex) -> ErasurePlan:
        data_directory = directory / "data"
        if fork := find_shared_id_conflict(index, self.participant, self._study.data_directory):
            raise FindingError(fork)
        owners = FileOwners(index)
        paths = (
            parent / name
            for parent, names in list_files_by_directory(data_directory).items()
            for name in names
        )
        files = sorted(path for path in paths if owners.find_owning_participant(path) == self.participant)
        return ErasurePlan(
            directory,
            directory_kind,
            files,
            list(self._iter_table_files_with_rows_to_erase(directory, index)),
        )

    def _iter_table_files_with_rows_to_erase(self, directory: Path, index: LogIndex) -> Iterator[Path]:
        """Yield the table files with rows to erase, including old versions and sync conflict copies."""
        for file in sorted({*directory.glob("*participants*.tsv*"), *directory.glob("*visits*.tsv*")}):
            if not file.name.startswith((".", "~$")) and self._find_row_ids_to_erase(
                _load_table_inferring_kind_from_name(file), index
            ):
                yield file

    def _find_row_ids_to_erase(self, table: ParticipantTable, index: LogIndex) -> set[str]:
        """Return the IDs whose rows in `table` may describe the participant.

        These are the participant's ID, also without leading zeros, and any former ID whose values in
        `table` differ from the study's current ones.
        """
        matching_ids = {
            listed_id
            for listed_id in table.participants
            if normalize_id_case_and_zeros(listed_id) == normalize_id_case_and_zeros(self.participant)
            and (listed_id == self.participant or listed_id not in index.participants)
        }
        if not (former_ids := self._find_former_participant_ids(index)):
            return matching_ids
        current_cells = collect_nonempty_cells(
            (load_participants_table(self._study), load_visits_table(self._study))
        )
        return matching_ids | {
            key[0]
            for key, text in collect_nonempty_cells([table]).items()
            if key[0] in former_ids and current_cells.get(key) != text
        }

    def _find_former_participant_ids(self, index: LogIndex) -> set[str]:
        """Return the IDs from which logs or records were relabeled to the participant."""
        records = index.files.records.values()
        relabelings = (
            record for record in records if record.key == "owner" and record.value == self.participant
        )
        return {record.participant for record in relabelings} - {self.participant}

    def _write_redacted_relabel_records(self, directory: Path) -> list[Path]:
        """Replace the records that relabeled logs to the participant with records that contain only IDs.

        Without them, a merge would restore those logs under the ID that they were logged with.
        """
        index = self._load_index_merged_with_study(directory)
        owners = FileOwners(index)
        attempts_by_logged_id: dict[str, list[Attempt]] = defaultdict(list)
        for attempt in index.get_participant_attempts(self.participant):
            records = index.get_attempt_record_history(attempt, "owner")
            if records and not any(map(owners.is_redacted_relabel_record, records)):
                attempts_by_logged_id[attempt.participant].append(attempt)
        records = [
            self._build_redacted_relabel_record(index, logged_id, attempts)
            for logged_id, attempts in attempts_by_logged_id.items()
        ]
        records += [
            record for record in index.files.records.values() if owners.is_redacted_relabel_record(record)
        ]
        records_and_directories = (
            (record, directory / "data" / f"sub-{record.participant}") for record in records
        )
        return [
            write_record(record, path)
            for record, path in records_and_directories
            if not (path / record.file_name).exists()
        ]

    def _build_redacted_relabel_record(
        self, index: LogIndex, logged_id: str, attempts: list[Attempt]
    ) -> Record:
        """Build a deterministic record, with no reason or operator, that the participant owns `attempts`."""
        owner_records = {
            record.record_id: record
            for attempt in attempts
            for record in index.get_attempt_record_history(attempt, "owner")
        }
        stem_by_attempt_id = {attempt.attempt_id: attempt.stem for attempt in attempts}
        # Column values that were current during `attempts` and since replaced may be the participant's.
        replaced_ids = {
            record_id
            for record in index.get_participant_record_history(logged_id)
            if record.key.startswith(COLUMN_PREFIX)
            for record_id in record.supersedes
        }.intersection(
            record_id
            for attempt in attempts
            if attempt.meta_if_readable
            for record_id in attempt.meta.record_ids
        )
        has_participant_scope = any(record.scope == "participant" for record in owner_records.values())
        return Record(
            record_id=hash_to_id(self.participant, stem_by_attempt_id, sorted(owner_records)),
            scope="participant" if has_participant_scope else "attempt",
            participant=logged_id,
            attempts=stem_by_attempt_id,
            key="owner",
            value=self.participant,
            supersedes=tuple(sorted(owner_records)),
            moved_record_ids=tuple(
                sorted(replaced_ids.union(*(record.moved_record_ids for record in owner_records.values())))
            ),
        )


def _load_table_inferring_kind_from_name(file: Path) -> ParticipantTable:
    """Load `file` as a participants table or a visits table, according to its name."""
    return load_participant_or_visit_table(file, has_visits="participants" not in file.name)


def _prune_empty_directory_and_parents(directory: Path, data_directory: Path) -> list[Path]:
    """Remove `directory` and its parents below `data_directory` while they contain only a `.gitignore`.

    Return the paths of those `.gitignore` files.
    """
    gitignore_files = []
    while directory != data_directory and directory.is_dir():
        if any(path.name != ".gitignore" for path in directory.iterdir()):
            break
        gitignore_files.append(directory / ".gitignore")
        gitignore_files[-1].unlink(missing_ok=True)
        directory.rmdir()
        directory = directory.parent
    return gitignore_files
