"""Parser of `participants.tsv` and `visits.tsv`, which researchers edit in a spreadsheet."""

import csv
import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from params.errors import InputError
from params.files import iter_header_candidates, read_text_and_encoding
from params.identity import ID_PATTERN, MAX_ID_LENGTH, normalize_id_case_and_zeros
from params.study import MAX_VISITS

ID_COLUMN, VISIT_COLUMN = "participant_id", "visit"
MISSING_VALUE = "n/a"  # as written. Any of the markers is read as missing, in any letter case
MISSING_VALUE_MARKERS = {
    *("", "?", "-", "–", "—", ".", "nan", "null"),
    *("na", "n/a", "#n/a", "<na>", "n.a.", "n.a", "n. a."),
}
MAX_TABLE_BYTES = 5_000_000
_ID_HEADER_PATTERN = re.compile(r"(participant|subject|record|study)[\s_.-]*(id)?|id", re.IGNORECASE)
_ID_CELL_PATTERN = re.compile(rf"'?(sub[-‐‑–])?({ID_PATTERN})", re.IGNORECASE)

type RowKey = tuple[str, int | None]  # the participant, and in visits.tsv the visit


class TableRow(NamedTuple):
    """A row's raw text and stripped cells. `key` is None for a header or an empty row."""

    text: str
    cells: list[str]
    key: RowKey | None = None


@dataclass
class ParticipantTable:
    """A table with one row per participant or visit, with the formatting needed to write it back."""

    file: Path
    rows: list[TableRow]  # the header and all rows below it
    encoding: str = "utf_8"
    separator: str = "\t"
    title: str = ""  # the lines above the header
    id_index: int = 0
    visit_index: int | None = None
    values: dict[RowKey, dict[str, str]] = field(default_factory=dict)  # non-empty cells, by column name
    bare_ids: set[str] = field(default_factory=set)  # numbers without `sub-`, which may have lost zeros

    @property
    def header(self) -> list[str]:
        """The cells of the header row."""
        return self.rows[0].cells

    @property
    def columns(self) -> list[str]:
        """The names of the columns other than the ID and the visit."""
        key_indices = (self.id_index, self.visit_index)
        return [name for index, name in enumerate(self.header) if name and index not in key_indices]

    @property
    def participants(self) -> list[str]:
        """The participant IDs in row order, without `sub-`."""
        return list(dict.fromkeys(participant for participant, _ in self.values))

    def get_nonempty_row_cells(self, participant: str, visit: int | None = None) -> dict[str, str]:
        """Return a row's non-empty cells by lower-case column name."""
        return {name.lower(): text for name, text in self.values.get((participant, visit), {}).items()}


def load_participant_or_visit_table(file: Path, has_visits: bool = False) -> ParticipantTable:
    """Load a participants table or, with `has_visits`, a visits table. A missing or blank file is empty."""
    try:
        text, encoding = read_text_and_encoding(file, MAX_TABLE_BYTES) if file.exists() else ("", "")
    except PermissionError:
        raise build_permission_error(file, "read") from None
    if not text.strip():
        header = [ID_COLUMN, VISIT_COLUMN] if has_visits else [ID_COLUMN]
        return ParticipantTable(
            file, [TableRow("\t".join(header) + "\n", header)], visit_index=1 if has_visits else None
        )
    lines = io.StringIO(text, newline="").readlines()
    title_line_count, separator, id_index = _find_header_separator_and_id_index(text, file)
    table = ParticipantTable(file, [], encoding, separator, "".join(lines[:title_line_count]), id_index)
    reader = csv.reader(lines[title_line_count:], delimiter=separator)
    line_numbers, line_index = [], title_line_count
    try:
        for cells in reader:
            row_text = "".join(lines[line_index : title_line_count + reader.line_num])
            if any(re.search("[\r\n]", cell) for cell in cells) and row_text.count('"') % 2:
                raise InputError(
                    f"{file}, line {line_index + 1}: a quotation mark is never closed. "
                    "Remove it, or close it."
                )
            table.rows.append(TableRow(row_text, [cell.strip() for cell in cells]))
            line_numbers.append(line_index + 1)
            line_index = title_line_count + reader.line_num
    except csv.Error:
        raise InputError(
            f"{file}, line {line_index + 1}: a cell never ends. Close its quotation mark."
        ) from None
    _validate_header_and_set_visit_index(table, has_visits, f"{file}, line {line_numbers[0]}")
    _validate_and_index_rows(table, line_numbers)
    return table


def build_permission_error(file: Path, failed_action: str) -> InputError:
    """Build the error for a table `file` that cannot be accessed; `failed_action` is "read" or "changed"."""
    return InputError(
        f"{file} cannot be {failed_action}. If it is open in Excel, close it there and try again. Otherwise, "
        "check its permissions."
    )


def _find_header_separator_and_id_index(text: str, file: Path) -> tuple[int, str, int]:
    """Return the number of lines above the header, its separator, and the index of the ID column."""
    candidates = [
        (
            not re.match("participant.?id", cell.strip().lower()),  # prefer the standard column name,
            len(cells) < 2,  # then a row with several columns, then the first row and column
            line_number - 1,
            column_index,
            separator,
        )
        for line_number, separator, cells in iter_header_candidates(io.StringIO(text, newline=""))
        for column_index, cell in enumerate(cells)
        if _ID_HEADER_PATTERN.fullmatch(cell.strip()) and cell.strip().lower() not in ("study", "record")
    ]
    if not candidates:
        raise InputError(
            f"{file}: found no column `{ID_COLUMN}`. Write that above the IDs, and save the file as "
            "tab-delimited text."
        )
    *_, title_line_count, id_index, separator = min(candidates)
    return title_line_count, separator, id_index


def _validate_header_and_set_visit_index(
    table: ParticipantTable, has_visits: bool, error_location: str
) -> None:
    """Reject duplicate column names and, with `has_visits`, set `table.visit_index`."""
    names = [name.lower() for name in table.header]
    if duplicate := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"{error_location}: two columns are called `{duplicate}`. Rename or remove one.")
    if has_visits:
        if VISIT_COLUMN not in names:
            raise InputError(
                f"{error_location}: found no column `{VISIT_COLUMN}`. Add one, with numbers from 1."
            )
        table.visit_index = names.index(VISIT_COLUMN)


def _validate_and_index_rows(table: ParticipantTable, line_numbers: list[int]) -> None:
    """Validate the data rows, set their keys, and fill `table.values` and `table.bare_ids`."""
    header, columns = table.header, set(table.columns)
    spelling_by_normalized_id: dict[str, str] = {}
    for row_index, row in enumerate(table.rows):
        if row.cells == header or not any(row.cells):
            continue
        location = f"{table.file}, line {line_numbers[row_index]}"
        if any(row.cells[len(header) :]):
            raise InputError(f"{location}: more cells than the header has. Name every column.")
        cells = row.cells + [""] * len(header)
        participant = _parse_participant_id(cells[table.id_index], location)
        if (
            first_spelling := spelling_by_normalized_id.setdefault(
                normalize_id_case_and_zeros(participant), participant
            )
        ) != participant:
            raise InputError(
                f"{location}: {participant} differs from {first_spelling} above it only by case or "
                "leading zeros. Keep one line if they are one person, or give the second an unused ID."
            )
        key = (
            participant,
            None if table.visit_index is None else _parse_visit(cells[table.visit_index], location),
        )
        values = {
            name: text
            for name, text in zip(header, cells, strict=False)
            if name in columns and text.lower() not in MISSING_VALUE_MARKERS
        }
        if table.values.setdefault(key, values) != values:
            unit = "person" if key[1] is None else "visit"
            raise InputError(f"{location}: sub-{participant} is listed twice. Keep one line for each {unit}.")
        table.rows[row_index] = row._replace(key=key)
        if cells[table.id_index].lstrip("'").isdigit():
            table.bare_ids.add(participant)


def _parse_participant_id(cell: str, error_location: str) -> str:
    match = _ID_CELL_PATTERN.fullmatch(cell)
    if not match or (not match[1] and match[2].isalpha()):  # such as a spreadsheet's "Total" row
        raise InputError(
            f"{error_location}: {cell[:40]!r} is not a participant ID. Write `sub-` and then 1 to "
            f"{MAX_ID_LENGTH} letters (A-Z) and digits, such as sub-007, or remove the line."
        )
    return match[2]


def _parse_visit(cell: str, error_location: str) -> int:
    match = re.fullmatch(r"[A-Za-z\s_.-]*?0*(\d{1,3})([.,]0+)?", cell)
    if not match or not 1 <= int(match[1]) <= MAX_VISITS:
        raise InputError(
            f"{error_location}: `{VISIT_COLUMN}` is {cell[:40]!r}. Use a number from 1 to {MAX_VISITS}."
        )
    return int(match[1])
