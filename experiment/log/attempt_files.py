"""One attempt at a run: the paths of its files, and their lazily loaded contents."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experiment.log.file_endings import (
    CONTENT_ENDINGS,
    END_ENDING,
    EYETRACKER_ENDING,
    INPUTS_ENDING,
    META_ENDING,
    TRIALS_ENDING,
    insert_suffix,
)
from experiment.log.format import (
    INPUT_COLUMNS,
    AttemptEnd,
    AttemptMeta,
    NameParts,
    load_json,
    parse_log_name,
    read_versioned_json_object,
)
from params.errors import InputError
from params.files import merge_and_validate_layers

if TYPE_CHECKING:
    import pandas as pd

ID_LENGTH = 16  # hexadecimal digits of an attempt's or a record's ID


def hash_to_id(*parts: object) -> str:
    """Hash the JSON values in `parts` to an ID that is the same on every computer."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:ID_LENGTH]


@dataclass(order=True, unsafe_hash=True)
class Attempt:
    """One start of a run, with its own time zero and its own files.

    The compared fields are those of its file names. `LogIndex` applies the records to the others.
    """

    participant: str  # as logged, without `sub-`
    logged_visit: int = field(default=1, kw_only=True)
    task: str
    mode: str
    run: int
    number: int  # counts the attempts at one run, from 1
    directory: Path
    suffix: str = ""  # a copy suffix such as " (1)", if another attempt has the same name
    differing_copy: Path | None = field(default=None, compare=False)  # a copy's trials file with other rows
    owner: str = field(init=False, compare=False)  # the participant who played it
    visit: int = field(init=False, compare=False)  # `logged_visit`, unless a record corrects it
    corrections: Mapping[str, Any] = field(init=False, compare=False, repr=False)  # by record key

    def __post_init__(self) -> None:
        self.owner, self.visit, self.corrections = self.participant, self.logged_visit, {}

    @classmethod
    def from_path(cls, file: Path) -> Attempt | None:
        """Return the attempt that a trials, inputs, meta or end file is named for, without its records."""
        parts = parse_log_name(file.name)
        return cls.from_name_parts(parts, file.parent) if parts else None

    @classmethod
    def from_name_parts(cls, parts: NameParts, directory: Path) -> Attempt:
        """Return the attempt in `directory` whose file names have these `parts`."""
        participant, visit, task, mode, run, number, suffix = parts
        return cls(participant, task, mode, run, number, directory, suffix, logged_visit=visit)

    @property
    def run_name(self) -> str:
        """The part of the file names that identifies the run, from `sub-` to `run-N`."""
        session = f"_ses-{self.logged_visit}" if self.logged_visit > 1 else ""
        return f"sub-{self.participant}{session}_task-{self.task}_mode-{self.mode}_run-{self.run}"

    @property
    def stem(self) -> str:
        """The common prefix of the attempt's file names, from `sub-` to `attempt-N`."""
        return f"{self.run_name}_attempt-{self.number}"

    @property
    def label(self) -> str:
        """A phrase, such as `attempt 2`, that distinguishes it from the other attempts at its run."""
        logged_id = "" if self.owner == self.participant else f" of sub-{self.participant}"
        logged_visit = "" if self.visit == self.logged_visit else f" logged in visit {self.logged_visit}"
        return f"attempt {self.number}{logged_id}{logged_visit}"

    def get_path(self, file_ending: str) -> Path:
        """Return the path of the attempt's file with this `file_ending`, such as `trials.csv`."""
        original_path = self.directory / f"{self.stem}_{file_ending}"
        if not self.suffix:
            return original_path
        suffixed_path = original_path.with_stem(original_path.stem + self.suffix)
        return suffixed_path if self.has_suffixed_meta_file or suffixed_path.exists() else original_path

    @cached_property
    def has_suffixed_meta_file(self) -> bool:
        """Whether a meta file has its `suffix`. A copy without one shares its original's missing files."""
        return (self.directory / f"{self.stem}_{insert_suffix(META_ENDING, self.suffix)}").exists()

    @cached_property
    def meta(self) -> AttemptMeta:
        """The content of the meta file. A damaged or missing file raises `InputError`."""
        values = read_versioned_json_object(path := self.get_path(META_ENDING))
        if not values.get("attempt_id"):
            values["attempt_id"] = hash_to_id(self.stem, values)
        return merge_and_validate_layers(AttemptMeta, (path, values))

    @cached_property
    def meta_if_readable(self) -> AttemptMeta | None:
        """The content of the meta file, or None if that is damaged or missing."""
        with suppress(InputError):
            return self.meta
        return None

    @cached_property
    def attempt_id(self) -> str:
        """The unique ID. It is a hash of the meta file in formats 1 and 2, or of the name without one."""
        return (self.meta_if_readable and self.meta.attempt_id) or hash_to_id(self.stem, self.suffix)

    @property
    def start_time_text(self) -> str:
        """The start time as `YYYY-MM-DD HH:MM`, or an empty string if the meta file is unreadable."""
        return self.meta.started[:16].replace("T", " ") if self.meta_if_readable else ""

    @property
    def chronological_sort_key(self) -> tuple[int, int, int, int, str]:
        """A key that sorts a participant's attempts chronologically without using a clock."""
        sequence_number = self.meta.sequence_number if self.meta_if_readable else 0
        return self.visit, sequence_number, self.number, self.run, self.attempt_id

    @cached_property
    def end(self) -> AttemptEnd | None:
        """The content of the end file, or None if there is none. A damaged file raises `InputError`."""
        path = self.get_path(END_ENDING)
        return load_json(AttemptEnd, path) if path.exists() else None

    @property
    def end_if_readable(self) -> AttemptEnd | None:
        """The content of the end file, or None if that is damaged or missing."""
        with suppress(InputError):
            return self.end
        return None

    @property
    def status(self) -> str:
        """The end file's `status`; `incomplete` if that file is missing, or `unreadable` if it is damaged."""
        try:
            return self.end.status if self.end else "incomplete"
        except InputError:
            return "unreadable"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials table, sorted by `trial`."""
        return self._read_sorted_table(TRIALS_ENDING, "trial")

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """The table of scanner pulses and key events, sorted by `time`."""
        table = self._read_sorted_table(INPUTS_ENDING, "time")
        if missing_columns := [name for name in INPUT_COLUMNS if name not in table]:
            raise InputError(
                f"{self.get_path(INPUTS_ENDING)}: no column `{missing_columns[0]}`. Restore it from a backup."
            )
        return table

    @cached_property
    def content_hash(self) -> bytes:
        """The SHA-256 digest of its files with `CONTENT_ENDINGS`, and of whether it has an eye recording."""
        digest = hashlib.sha256(bytes([self.get_path(EYETRACKER_ENDING).exists()]))
        for ending in CONTENT_ENDINGS:
            with suppress(OSError), self.get_path(ending).open("rb", buffering=0) as file:
                digest.update(ending.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.digest()

    @cached_property
    def trial_count(self) -> int:
        """The number of trials played, taken from the end file where possible, as rows may have been lost."""
        if (end := self.end_if_readable) and end.trial_count is not None:
            return end.trial_count
        if self.status == "completed" and (meta := self.meta_if_readable):
            return meta.total_trials - meta.first_trial + 1
        with suppress(InputError):
            return len(self.trials)
        return 0

    def _read_sorted_table(self, file_ending: str, sort_column: str) -> pd.DataFrame:
        from experiment.log.tables import read_table  # defers the slow import of pandas

        table = read_table(self.get_path(file_ending))
        if sort_column in table and not table[sort_column].is_monotonic_increasing:  # reordered by a user
            return table.sort_values(sort_column, kind="stable", ignore_index=True)
        return table
