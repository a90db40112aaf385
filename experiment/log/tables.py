"""The reader of trials and inputs tables, as the runner writes them or as a spreadsheet saves them again."""

import io
import math
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiment.core.task import Task
from experiment.log.format import INPUT_COLUMNS, list_trial_columns, parse_log_name
from experiment.log.workbooks import is_workbook, read_sheets_as_tsv
from params.errors import InputError
from params.files import MAX_TITLE_LINES, iter_header_candidates, read_text
from params.study import MAX_VISITS
from params.task_registry import TASK_NAMES

MAX_TABLE_BYTES = 200_000_000
UNSUPPORTED_SUFFIXES = (
    *(".xlsb", ".xls", ".ods", ".numbers"),
    *(".sav", ".dta", ".sas7bdat", ".mat", ".rds", ".rdata", ".jasp", ".omv", ".parquet", ".feather"),
    *(f".{text}.{compression}" for text in ("csv", "tsv", "txt") for compression in ("gz", "bz2", "xz")),
    ".zip",
)
# Column aliases are in the form that `normalize_column_alias` returns, in order of precedence.
_ALIAS_SUFFIXES = ("", "id", "nr", "no", "num", "number", "code")
PARTICIPANT_ALIASES = (
    *(stem + suffix for stem in ("participant", "subject", "subj", "sub") for suffix in _ALIAS_SUFFIXES),
    *("ppt", "pid", "sid", "person", "id", "recordid", "studyid"),
)
VISIT_ALIASES = (
    *(stem + suffix for stem in ("visit", "session", "sess", "ses") for suffix in _ALIAS_SUFFIXES),
    "redcapeventname",
)
RUN_ALIASES = tuple(stem + suffix for stem in ("run", "block") for suffix in _ALIAS_SUFFIXES)
VISIT_HINT = f"Number each person's visits in order, from 1 to at most {MAX_VISITS}."
_VISIT_LABEL = re.compile(
    r"(?:(?:v|visit|s|ses|sess|session|t|tp|time|timepoint|wave)[\s_.-]*)?(\d{1,9})(?:[.,]0+)?"
)
_REDCAP_ARM = re.compile(r"_arm_\d+$| \(arm \d+:.*\)$")
_VISIT_LABEL_PAIRS = (("pre", "post"), ("pretest", "posttest"), ("test", "retest"), ("baseline", "followup"))

_TASK_COLUMN_TYPES = {
    name: column_type for task in TASK_NAMES for name, column_type in Task.for_task(task).column_types.items()
}
ALLOWED_VALUES = {
    "task": TASK_NAMES,
    "mode": ("scanner", "lab", "practice", "emulate", "simulated", "table"),
    "kind": ("pulse", "down", "up"),
    **{name: values for name, values in _TASK_COLUMN_TYPES.items() if isinstance(values, tuple)},
}
_KNOWN_COLUMNS = {
    *INPUT_COLUMNS,
    "unseen",
    *(name for task in TASK_NAMES for name in list_trial_columns(task)),
}
_COLUMNS_BY_ALIAS = {name.replace("_", ""): name for name in _KNOWN_COLUMNS}
_TEXT_COLUMNS = {"participant", "key", *ALLOWED_VALUES}
_FLAG_COLUMNS = {"after_resume", "unseen"}
_INTEGER_COLUMNS = {
    *("run", "attempt", "trial", "presses", "dropped_frames"),
    *_FLAG_COLUMNS,
    *(name for name, column_type in _TASK_COLUMN_TYPES.items() if column_type is int),
}
_NON_NULL_COLUMNS = {"participant", "task", "mode", "time", "kind", "run", "trial"}
_OVERFLOW_COLUMN = "\0overflow"  # receives a cell beyond the header's last column

_NUMBER_KEYWORDS = {"true": 1, "false": 0} | dict.fromkeys(
    ("", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"), math.nan
)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([., '’])\d{3}(\1\d{3})*(?!\1)[.,]\d+")  # such as 1.234,5
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # such as 1.234


class NoHeaderError(InputError):
    """A text file has no header with the columns of a trials or inputs table."""


class MultipleSheetsError(InputError):
    """A workbook has trials on several sheets."""


class TableHeader(NamedTuple):
    """A table's column names and separator, the header's 1-based line number, and the text below it."""

    names: list[str]
    separator: str
    line: int
    body: str


def read_table(
    path: Path, index_by_line: bool = False, content_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Read a trials or inputs table, with validated values and lowercase column names.

    Empty rows and anything above the header are skipped, as is a log's last line if it is truncated.
    With `index_by_line`, the index is each row's line number in the file. A row that is empty in all the
    `content_columns` is skipped too.
    """
    reject_unsupported_format(path)
    return parse_table(_read_text_file_or_trials_sheet(path), path, index_by_line, content_columns)


def parse_table(
    text: str, source_path: Path, index_by_line: bool = False, content_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Parse the `text` of the file at `source_path`, as `read_table` does."""
    text = text.rstrip("\0")  # a power failure can leave trailing null bytes, or an empty log
    if not text and (name_parts := parse_log_name(source_path.name)):
        text = ",".join(INPUT_COLUMNS if "_inputs" in source_path.name else list_trial_columns(name_parts[2]))
    header = _split_header_and_body(text, source_path)
    if duplicate := next((name for name in header.names if name and header.names.count(name) > 1), None):
        raise InputError(
            f"{source_path}, line {header.line}: two columns are called `{duplicate}`. Remove one."
        )
    text_columns = [
        name
        for name in header.names
        if name in _TEXT_COLUMNS or normalize_column_alias(name) in PARTICIPANT_ALIASES
    ]
    table = parse_nonempty_rows(header, source_path, dict.fromkeys(text_columns, "str"))
    numeric_columns = [
        name
        for name in header.names
        if name in _KNOWN_COLUMNS and name not in _TEXT_COLUMNS and name != "visit"
    ]
    dtypes = dict(zip(table.columns, table.dtypes, strict=True))
    if len(table) and any(dtypes[name].kind not in "if" for name in numeric_columns):
        table = _parse_rows_with_lenient_numbers(header, numeric_columns, source_path)
    table = _validate_and_convert_known_columns(drop_empty_rows(table, content_columns), source_path)
    if not index_by_line:
        table.index = pd.RangeIndex(len(table))
    return table


def read_canonical_column_names(path: Path) -> list[str]:
    """Read a table's normalized column names, without parsing its rows."""
    return _split_header_and_body(_read_text_file_or_trials_sheet(path), path).names


def reject_unsupported_format(path: Path) -> None:
    """Raise `InputError` if the name of `path` ends in one of the `UNSUPPORTED_SUFFIXES`."""
    if path.name.lower().endswith(UNSUPPORTED_SUFFIXES):
        raise InputError(
            f"{path}: this format cannot be read. Save the table as CSV, uncompressed, or as .xlsx."
        )


def drop_empty_rows(table: pd.DataFrame, content_columns: Collection[str]) -> pd.DataFrame:
    """Drop the rows that have no value in any of the `content_columns`, such as a row that ends a loop."""
    if not (names := [name for name in content_columns if name in table]):
        return table
    is_empty = np.logical_and.reduce([table[name].isna().to_numpy() for name in names])
    return table[~is_empty] if is_empty.any() else table


def _read_text_file_or_trials_sheet(path: Path) -> str:
    """Return a text file's content, or that of the workbook's one sheet of trials."""
    if not is_workbook(path):
        return read_text(path, MAX_TABLE_BYTES)
    sheets = read_sheets_as_tsv(path)
    task_column_counts = {}
    for name, text in sheets.items():
        with suppress(NoHeaderError):
            task_column_counts[name] = sum(
                _TASK_COLUMN_TYPES.get(column) is float for column in _split_header_and_body(text, path).names
            )
    if len(trial_sheets := [name for name, count in task_column_counts.items() if count > 1]) > 1:
        raise MultipleSheetsError(
            f"{path}: the sheets {', '.join(map(repr, trial_sheets))} all hold trials. Combine them in one "
            "sheet with the columns `participant` and `run`, or save each as a file of its own."
        )
    return sheets[max(task_column_counts, key=task_column_counts.__getitem__)] if task_column_counts else ""


def normalize_column_alias(name: str) -> str:
    """Lowercase `name` and remove its separators: `learning_rate` and `Learning.Rate` give one result."""
    return re.sub(r"[\s_.-]", "", name.lower())


def parse_visit_numbers(cells: pd.Series) -> pd.Series:
    """Parse visit labels such as 2, `ses-02` or `V2`, or a pair such as `pre` and `post`.

    An unrecognized cell gives NaN. If all cells are valid integers, `cells` itself is returned.
    """
    if cells.dtype == "int64" and all(1 <= number <= MAX_VISITS for number in pd.unique(cells.to_numpy())):
        return cells
    labels = {cell: _REDCAP_ARM.sub("", str(cell).strip().lower()) for cell in cells.dropna().unique()}
    aliases = {cell: normalize_column_alias(label) for cell, label in labels.items()}
    if pair := next((pair for pair in _VISIT_LABEL_PAIRS if set(aliases.values()) <= set(pair)), None):
        return cells.map({cell: pair.index(alias) + 1 for cell, alias in aliases.items()}).astype(float)
    visits = {
        cell: int(match[1]) for cell, label in labels.items() if (match := _VISIT_LABEL.fullmatch(label))
    }
    return cells.map({cell: visit for cell, visit in visits.items() if 1 <= visit <= MAX_VISITS}).astype(
        float
    )


@lru_cache(maxsize=1024)
def _canonicalize_column_name(header_cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", header_cell.strip().strip('"').strip().lower())
    return _COLUMNS_BY_ALIAS.get(normalize_column_alias(name), name)


def _split_header_and_body(text: str, source_path: Path) -> TableHeader:
    """Find the first line that, split at some separator, names at least two known columns."""
    stream = io.StringIO(text, newline=None)
    for line_number, separator, cells in iter_header_candidates(stream):
        names = [_canonicalize_column_name(cell) for cell in cells]
        if len(_KNOWN_COLUMNS.intersection(names)) >= 2:
            return TableHeader(
                names, separator, line_number, _drop_last_line_if_truncated(stream.read(), names, separator)
            )
    raise NoHeaderError(
        f"{source_path}: found no header that names columns such as `trial`, `target` or `sun` in its first "
        f"{MAX_TITLE_LINES + 1} lines. Is it a trials table, saved as CSV? See docs/reference/tables.md."
    )


def _drop_last_line_if_truncated(body: str, column_names: list[str], separator: str) -> str:
    """Drop the last line of a log's `body` if it lacks the last column, which a log never leaves empty."""
    if column_names[-1] not in (INPUT_COLUMNS[-1], "after_resume"):
        return body
    earlier_lines, _, last_line = body.rstrip(f"\n {separator}").rpartition("\n")
    return body if last_line.count(separator) >= len(column_names) - 1 else earlier_lines


def parse_nonempty_rows(header: TableHeader, source_path: Path, dtype: Any) -> pd.DataFrame:
    """Parse the non-empty rows below `header`, indexed by line number. `dtype` is as in `pandas.read_csv`."""
    names = [name or f"\0{index}" for index, name in enumerate(header.names)]
    try:
        table = pd.read_csv(
            io.StringIO(header.body),
            sep=header.separator,
            names=[*names, _OVERFLOW_COLUMN],
            dtype=dtype,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise _build_extra_cells_error(source_path, header.line + int(match[1])) from None
        raise InputError(
            f"{source_path}: a quotation mark is never closed. Remove it, or close it."
        ) from None
    if not isinstance(table.index, pd.RangeIndex):  # pandas takes the first row's extra cells as an index
        raise _build_extra_cells_error(source_path, header.line + 1)
    table.index += header.line + 1
    if not table[_OVERFLOW_COLUMN].array.isna().all():
        raise _build_extra_cells_error(source_path, table[_OVERFLOW_COLUMN].first_valid_index())
    table = table[[name for name in header.names if name]] if "" in header.names else table.iloc[:, :-1]
    return table.dropna(how="all") if table.iloc[:, 0].hasnans else table


def _build_extra_cells_error(path: Path, line_number: object) -> InputError:
    return InputError(
        f"{path}, line {line_number}: more cells than the header has. If commas mark both decimals and "
        "columns, save it with decimal points or with semicolons."
    )


def _parse_rows_with_lenient_numbers(
    header: TableHeader, numeric_columns: list[str], source_path: Path
) -> pd.DataFrame:
    """Parse the rows on the slow path, for decimal commas, `NA`, repeated headers and invalid numbers."""
    table = parse_nonempty_rows(header, source_path, "str").apply(
        lambda cells: cells.str.strip().replace("", None)
    )
    table = table[table[numeric_columns[0]].str.lower() != numeric_columns[0]].dropna(how="all")
    numeric_text = "".join(table[name].str.cat() for name in numeric_columns)
    decimal_mark = max(".,", key=numeric_text.count)
    for name in numeric_columns:
        values = {}
        for cell in table[name].dropna().unique().tolist():
            try:
                values[cell] = _parse_spreadsheet_number(cell, decimal_mark)
            except ValueError as error:
                raise _build_first_invalid_cell_error(
                    source_path, table[name], table[name].isin([cell]), str(error)
                ) from None
        table[name] = table[name].map(values).astype(float)
    return table


def _parse_spreadsheet_number(cell: str, decimal_mark: str) -> float:
    """Parse a number as spreadsheets write it. The message of a `ValueError` is the suggested fix."""
    cell = re.sub(r"\s", " ", cell).lower().replace("−", "-").removeprefix("'")
    if cell in _NUMBER_KEYWORDS:
        return _NUMBER_KEYWORDS[cell]
    if match := _GROUPED_NUMBER.fullmatch(cell):
        cell = cell.replace(match[1], "")
    elif (match := _AMBIGUOUS_NUMBER.fullmatch(cell)) and match[1] != decimal_mark:
        raise ValueError("That could be a thousand or a fraction. Save it without thousands separators.")
    if not _PLAIN_NUMBER.fullmatch(cell):
        raise ValueError("Write a plain number there.")
    return float(cell.replace(",", "."))


def _validate_and_convert_known_columns(table: pd.DataFrame, source_path: Path) -> pd.DataFrame:
    """Validate the known columns of `table`, and convert them in place to their canonical form."""
    for name, cells in list(table.items()):
        if name not in _KNOWN_COLUMNS:
            continue
        if name in _NON_NULL_COLUMNS and cells.array.isna().any():
            raise _build_first_invalid_cell_error(
                source_path, cells, cells.isna(), "Fill it in, or remove the line if it is no trial."
            )
        if name in _TEXT_COLUMNS:
            converted = _validate_and_normalize_text_column(cells, source_path)
        elif name == "visit":
            converted = _validate_and_parse_visit_column(cells, source_path)
        else:
            converted = _validate_and_cast_numeric_column(cells, source_path)
        if converted is not cells:
            table[name] = converted
    return table


def _validate_and_normalize_text_column(cells: pd.Series, source_path: Path) -> pd.Series:
    """Return `cells` stripped, and lowercased if the column has `ALLOWED_VALUES`."""
    allowed_values, values = ALLOWED_VALUES.get(str(cells.name)), set(cells.array.unique())
    if allowed_values is None:
        return cells.str.strip() if any(str(value) != str(value).strip() for value in values) else cells
    if values.issubset(allowed_values):
        return cells
    normalized = cells.str.strip().str.lower()
    if not (is_valid := normalized.isin(allowed_values) | normalized.isna()).all():
        raise _build_first_invalid_cell_error(
            source_path, cells, ~is_valid, f"Write one of: {', '.join(allowed_values)}."
        )
    return normalized


def _validate_and_parse_visit_column(cells: pd.Series, source_path: Path) -> pd.Series:
    """Return `cells` as integer visit numbers, unless all are empty."""
    if (visits := parse_visit_numbers(cells)) is cells or cells.isna().all():
        return cells
    if visits.hasnans:
        raise _build_first_invalid_cell_error(source_path, cells, visits.isna(), VISIT_HINT)
    return visits.astype("int64")


def _validate_and_cast_numeric_column(cells: pd.Series, source_path: Path) -> pd.Series:
    """Return one of `_INTEGER_COLUMNS` without empty cells as integers, and any other column as floats."""
    values = cells.to_numpy(float)
    if (is_too_large := np.abs(values) > 1e15).any():
        raise _build_first_invalid_cell_error(
            source_path,
            cells,
            is_too_large,
            "No task gives such a number. Restore the file as it was written.",
        )
    if cells.name in _INTEGER_COLUMNS:
        if (is_fractional := values % 1 > 0).any():
            raise _build_first_invalid_cell_error(
                source_path, cells, is_fractional, "Write a whole number there."
            )
        if cells.name in _FLAG_COLUMNS and (is_out_of_range := (values < 0) | (values > 1)).any():
            raise _build_first_invalid_cell_error(source_path, cells, is_out_of_range, "Write 0 or 1 there.")
        if not np.isnan(values).any():
            return cells if cells.dtype == "int64" else cells.astype("int64")
    return cells if cells.dtype == float else cells.astype(float)


def _build_first_invalid_cell_error(path: Path, cells: pd.Series, invalid_mask: Any, hint: str) -> InputError:
    """Build the error for the first of the `cells` that the mask `invalid_mask` selects."""
    line_number, value = next(cells[invalid_mask].items())
    value_text = "empty" if pd.isna(value) else repr(str(value)[:40])
    return InputError(f"{path}, line {line_number}: `{cells.name}` is {value_text}. {hint}")
