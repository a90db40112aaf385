"""Validating the trials and inputs tables of a results file, cell by cell.

A valid cell is a plain number or a word that this program generated, so none is a spreadsheet formula.
"""

import math
import re
from collections.abc import Collection

from experiment.core.task import Task, TrialRow
from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import INPUTS_ENDING, TRIALS_ENDING
from experiment.log.format import INPUT_COLUMNS, list_trial_columns
from experiment.planning.resume import is_equal_within_tolerance
from experiment.transfer.practice_file import InvalidResultsError
from params.files import format_short_repr

_NUMBER = re.compile(r"-?[0-9]{1,9}(\.[0-9]{1,24})?(e-[0-9]{1,3})?")
_COUNT = re.compile(r"[0-9]{1,9}")
_COLUMN_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")


def replay_and_validate_trials(text: str, attempt: Attempt, task: Task, is_resume: bool) -> list[list[str]]:
    """Submit the responses in the trials table `text` to `task`, and compare each row with the task's.

    Return the table's lines as lists of cells, starting with the header.
    """
    file_name, required_columns = f"{attempt.stem}_{TRIALS_ENDING}", list_trial_columns(attempt.task)
    header, *rows = _split_table(text, file_name)
    extra_columns = [name for name in header if name not in required_columns and _COLUMN_NAME.fullmatch(name)]
    if tuple(header) != list_trial_columns(attempt.task, extra_columns):
        raise InvalidResultsError(f"{file_name} does not have the columns of the {attempt.task} task")
    if len(rows) > (remaining_count := task.total_trial_count - task.trial + 1):
        raise InvalidResultsError(f"{file_name} has {len(rows)} trials, but the run had {remaining_count}")
    constant_values: TrialRow = {
        **dict.fromkeys(task.column_types.keys() - {task.reaction_column}),  # empty unless generated
        "participant": f"sub-{attempt.participant}",
        "visit": attempt.logged_visit,
        "task": attempt.task,
        "mode": attempt.mode,
        "attempt": attempt.number,
    }
    for row_index, row in enumerate(rows):
        cells, trial = dict(zip(header, row, strict=True)), task.trial
        response = cells[task.response_column]
        expected_values = {
            **constant_values,
            "after_resume": int(is_resume and not row_index),
            "slider_start": task.response if trial > task.untimed_trial_count else None,
            **task.submit_response(float(response) if _NUMBER.fullmatch(response) else math.nan),
        }
        for column, cell in cells.items():
            if expectation := _describe_unmet_expectation(column, cell, expected_values):
                raise InvalidResultsError(
                    f"trial {trial} of {file_name} has `{column}` {format_short_repr(cell)}, {expectation}"
                )
    return [header, *rows]


def _describe_unmet_expectation(column: str, cell: str, expected_values: TrialRow) -> str:
    """Describe what `cell` should have been, or return an empty string if it is valid."""
    if column not in expected_values:  # a measurement, which cannot be regenerated
        pattern = _COUNT if column in ("presses", "dropped_frames") else _NUMBER
        return "not a valid number" if cell and not pattern.fullmatch(cell) else ""
    expected = expected_values[column]
    if isinstance(expected, float) and _NUMBER.fullmatch(cell):
        is_equal = is_equal_within_tolerance(expected, float(cell))
    else:
        is_equal = cell == ("" if expected is None else str(expected))
    return "" if is_equal else f"where its seed gives {'nothing' if expected is None else expected}"


def validate_inputs(text: str, attempt: Attempt, allowed_keys: Collection[str]) -> None:
    """Raise `InvalidResultsError` unless each row of the inputs table `text` is an event of a known key."""
    file_name = f"{attempt.stem}_{INPUTS_ENDING}"
    header, *rows = _split_table(text, file_name)
    if tuple(header) != INPUT_COLUMNS:
        raise InvalidResultsError(f"{file_name} does not have the columns {', '.join(INPUT_COLUMNS)}")
    for line_number, (time, kind, key) in enumerate(rows, start=2):
        if not (_NUMBER.fullmatch(time) and kind in ("pulse", "down", "up") and key in allowed_keys):
            raise InvalidResultsError(
                f"line {line_number} of {file_name} is {format_short_repr(f'{time},{kind},{key}')}, not an "
                "event of one of the task's keys"
            )


def _split_table(text: str, file_name: str) -> list[list[str]]:
    """Split a table as `LogWriter` writes it, which quotes no cell, into lines of equally many cells."""
    lines = [line.split(",") for line in text.removesuffix("\n").split("\n")]
    for line_number, cells in enumerate(lines, start=1):
        if len(cells) != len(lines[0]):
            raise InvalidResultsError(
                f"line {line_number} of {file_name} has {len(cells)} cells, and the header {len(lines[0])}"
            )
    return lines
