"""The writer of result tables as CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from params.errors import InputError

ROWS_PER_CHUNK = 10_000
# A spreadsheet evaluates a cell that starts like this, unless the cell is a plain number.
_FORMULA_PATTERN = r"\s*[=+\-@]|[\t\r]"
_NUMBER_PATTERN = r"[+-]?\d+\.?\d*"
_LOG_NAME_PATTERN = r"sub-.+_attempt-\d+_(trials\.csv|inputs\.csv|.+\.json)"


def write_spreadsheet_safe_csv(table: pd.DataFrame, path: Path) -> Path:
    """Write `table` as UTF-8 CSV without its index, creating the directory, and return `path`.

    Text that a spreadsheet would evaluate gets a leading apostrophe. A log's name raises `InputError`.
    """
    raise_on_log_file_name(path)
    escaped_table = table.set_axis(_escape_spreadsheet_formulas(pd.Series(table.columns)), axis="columns")
    for name, column in escaped_table.items():
        if not pd.api.types.is_numeric_dtype(column):
            escaped_table[name] = _escape_spreadsheet_formulas(column)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Python formats its own floats faster than NumPy does, but they need four times the memory.
    object_dtypes = dict.fromkeys(escaped_table.select_dtypes("float64"), object)
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, max(len(table), 1), ROWS_PER_CHUNK):
            chunk = escaped_table.iloc[start : start + ROWS_PER_CHUNK].astype(object_dtypes)
            chunk.to_csv(file, header=not start, index=False, lineterminator="\n")
    return path


def raise_on_log_file_name(path: Path) -> None:
    """Raise `InputError` if `path` is named like a log, so that no result overwrites or imitates one."""
    if re.fullmatch(_LOG_NAME_PATTERN, path.resolve().name, re.IGNORECASE):
        raise InputError(f"{path}: that is the name of a log. Choose another name for the result.")


def _escape_spreadsheet_formulas(cells: pd.Series) -> pd.Series:
    text = cells.astype("str")
    distinct = text.drop_duplicates()  # a column of trials has few values, and matching is slow
    formulas = distinct[distinct.str.match(_FORMULA_PATTERN) & ~distinct.str.fullmatch(_NUMBER_PATTERN)]
    return text.mask(text.isin(formulas), "'" + text) if len(formulas) else text
