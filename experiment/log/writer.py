"""Writing the files of one attempt, so that no finished trial is lost however the run ends."""

import csv
import errno
import os
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

from experiment.core.task import Task, TrialRow
from experiment.log.appenders import Appender, DurableAppender
from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import END_ENDING, INPUTS_ENDING, META_ENDING, TRIALS_ENDING
from experiment.log.format import INPUT_COLUMNS, AttemptEnd, AttemptMeta, list_trial_columns
from params.files import Schema
from params.protocol import Protocol
from params.utils.atomic import write_atomic

_ROW_KEYS: dict[tuple[Protocol, str, str | None], Iterable[str]] = {}  # by protocol, mode and treatment


def write_new_file(path: Path, content: bytes, durable: bool = True) -> None:
    """Write a file atomically, raising `FileExistsError` if `path` exists."""
    if path.exists():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
    write_atomic(path, content, durable)


def write_new_json_file(path: Path, record: Schema, durable: bool = True) -> None:
    """Write `record` to a new JSON file."""
    write_new_file(path, _encode_json(record), durable)


def replace_json_file(path: Path, record: Schema) -> None:
    """Replace the content of a JSON file with `record`, atomically and durably."""
    write_atomic(path, _encode_json(record), durable=True)


def _encode_json(record: Schema) -> bytes:
    return f"{record.model_dump_json(indent=1)}\n".encode()


def make_gitignored_directory(directory: Path) -> None:
    """Create a participant's `directory`, with a `.gitignore` that excludes it from any repository."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (gitignore_file := directory / ".gitignore").exists():
        gitignore_file.write_bytes(b"*\n")


def _find_trial_row_keys_by_simulation(meta: AttemptMeta) -> Iterable[str]:
    """Simulate the run to find the keys of its rows, because the header is written before any row."""
    if (cache_key := (meta.protocol, meta.spec.mode, meta.spec.treatment)) not in _ROW_KEYS:
        task = Task.for_task(meta.protocol.task)(meta.protocol, meta.spec)
        _ROW_KEYS[cache_key] = dict.fromkeys(key for row in task.play(lambda _: task.response) for key in row)
    return _ROW_KEYS[cache_key]


class LogWriter:
    """The writer of one attempt's meta, inputs, trials and end files.

    A `durable` log survives a power failure or a full disk, and its rows are written without blocking.
    """

    def __init__(self, attempt: Attempt, meta: AttemptMeta, durable: bool) -> None:
        self.attempt, self._is_durable, self._trial_count = attempt, durable, 0
        self._columns = list_trial_columns(attempt.task, _find_trial_row_keys_by_simulation(meta))
        self._allowed_keys = {*self._columns, *Task.for_task(attempt.task).unlogged_keys}
        self._identity_values = {
            "participant": f"sub-{attempt.participant}",
            "visit": attempt.logged_visit,
            "task": attempt.task,
            "mode": attempt.mode,
            "attempt": attempt.number,
        }
        # `writerow` returns the result of its file's `write`, which here is the encoded line.
        self._encode_row = csv.writer(SimpleNamespace(write=str.encode), lineterminator="\n").writerow

        make_gitignored_directory(attempt.directory)
        self._appender = DurableAppender(attempt.directory) if durable else Appender()
        write_new_json_file(attempt.get_path(META_ENDING), meta, durable)
        # The trials file is created last, because commands identify an attempt by it.
        self._inputs_file = self._appender.create_file_with_header(
            attempt.get_path(INPUTS_ENDING), self._encode_row(INPUT_COLUMNS)
        )
        self._trials_file = self._appender.create_file_with_header(
            attempt.get_path(TRIALS_ENDING), self._encode_row(self._columns)
        )

    def write_trial(self, row: TrialRow) -> None:
        """Append `row` to the trials file, and raise any error of an earlier background write."""
        row = row | self._identity_values
        self._appender.append_line(self._trials_file, self._encode_row(map(row.get, self._columns)))
        self._trial_count += 1
        if unknown_keys := row.keys() - self._allowed_keys:
            raise KeyError(
                f"the log has no column `{min(unknown_keys)}`: add it to the task's `column_types`"
            )
        if self._appender.error:
            raise self._appender.error

    def write_input(self, time: float, kind: str, key: str) -> None:
        """Append an input event to the inputs file. `time` is in seconds, and `kind` is pulse, down or up."""
        self._appender.append_line(self._inputs_file, f"{time:.6f},{kind},{key}\n".encode())

    def close(self, end: AttemptEnd) -> None:
        """Close the tables and write the end file. Raise a write error that `end` does not yet record."""
        self._appender.close()
        if not self._appender.error:  # after a failed write, the number of rows on disk is unknown
            end = end.model_copy(update={"trial_count": self._trial_count})
        error = self._appender.error if end.status != "error" else None
        if error:  # it occurred too late to stop the run, but the log must not appear complete
            end = end.model_copy(update={"status": "error", "detail": f"{type(error).__name__}: {error}"})
        write_new_json_file(self.attempt.get_path(END_ENDING), end, self._is_durable)
        if error:
            raise error
