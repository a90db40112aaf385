"""One table of covariates: a participants table, `visits.tsv`, or the extra columns of trials."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from analysis.logs.visits import find_visit_column
from analysis.models.series import VisitKey
from experiment.log.tables import (
    PARTICIPANT_ALIASES,
    VISIT_HINT,
    TableHeader,
    normalize_column_alias,
    parse_nonempty_rows,
    parse_visit_numbers,
    reject_unsupported_format,
)
from experiment.log.workbooks import is_workbook, read_sheets_as_tsv
from experiment.planning.participant_table import MISSING_VALUE_MARKERS
from params.errors import InputError
from params.files import iter_header_candidates, read_text
from params.identity import normalize_id_case_and_zeros
from params.utils.formatting import format_noun_list

MAX_COVARIATE_TABLE_BYTES = 50_000_000
NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
_PREFERRED_ID_NAMES = ("participantid", "participant")
# A spreadsheet's text marker, the BIDS prefix, and the `.0` of an integer that was stored as a float.
_ID_AFFIXES = re.compile(r"^'?sub[-‐‑–]|^'|(?<=\d)\.0$", re.IGNORECASE)


def normalize_cell(cell: object) -> str:
    """Return a cell's text without the variation that spreadsheets add, or "" if the value is missing.

    A backtick becomes the apostrophe that it usually stands for. In a report's text it would delimit code.
    """
    text = "" if pd.isna(cell) else " ".join(normalize("NFKC", str(cell)).split()).removeprefix("'")
    return "" if text.lower() in MISSING_VALUE_MARKERS else text.replace("`", "'")


def normalize_column_name(name: object) -> str:
    """Return `name` in case-folded NFKC form, with single spaces."""
    return " ".join(normalize("NFKC", str(name)).split()).casefold()


def parse_number_or_casefold(cell: str) -> float | str:
    """Return a value that is equal for `2` and `2,0`, and for `Patient` and `patient`."""
    number = cell.replace("−", "-")
    return float(number.replace(",", ".")) if NUMBER_PATTERN.fullmatch(number) else cell.casefold()


@dataclass(frozen=True, eq=False)
class CovariateTable:
    """Rows of covariates, any number per participant."""

    source: str  # its name in messages
    rows: pd.DataFrame
    is_visits_table: bool = False  # if so, no value carries over to another visit

    @property
    def id_columns(self) -> list[str]:
        """The names of the columns that hold participant IDs."""
        return _find_id_columns(self.rows.columns)

    @property
    def covariate_columns(self) -> list[str]:
        """The names of the named columns other than the ID columns."""
        return [name for name in self.rows if name and name not in self.id_columns]

    def find_column(self, name: str) -> str | None:
        """Return the table's spelling of `name`, which matches in any letter case."""
        matches = [
            column
            for column in self.covariate_columns
            if normalize_column_name(column) == normalize_column_name(name)
        ]
        if len(matches) > 1:
            raise InputError(f"{self.source}: two columns are called `{name}`. Rename or remove one.")
        return matches[0] if matches else None

    def read_cells(self, column: str, visits: Collection[VisitKey]) -> dict[VisitKey, str]:
        """Return the value of `column` for each of the `visits` that has one.

        A column in which no participant has two values holds for all visits, as a REDCap export gives
        demographics in one event only.
        """
        records = self._select_nonempty_records(column, {participant for participant, _ in visits})
        value_counts = records.groupby("participant")["value"].nunique()
        if not self.is_visits_table and not (value_counts > 1).any():
            cells = dict(zip(records["participant"], records["cell"], strict=True))
            return {key: cells[key[0]] for key in visits if key[0] in cells}

        varying_ids = value_counts.index[value_counts > 1].tolist()
        records = records.assign(visit=parse_visit_numbers(records["label"]))
        if records["visit"].hasnans:
            label = records["label"][records["visit"].isna()].iloc[0]
            hint = f"{label!r} is not a visit number. " if label else ""
            raise self._build_inconsistent_values_error(
                column, varying_ids, f"If it varies by visit, add a column `visit`. {hint}{VISIT_HINT}"
            )
        records = records.drop_duplicates(["participant", "visit", "value"])
        if len(repeated := records[records.duplicated(["participant", "visit"])]):
            raise self._build_inconsistent_values_error(
                column, repeated["participant"].unique().tolist(), "Give each visit one value."
            )
        # A category that changes for few repeat participants is more likely an entry error than a design.
        repeat_count = (records.groupby("participant").size() > 1).sum()
        is_categorical = records["value"].nunique() == 2 or any(
            isinstance(value, str) for value in records["value"]
        )
        if not self.is_visits_table and is_categorical and len(varying_ids) <= max(1, repeat_count / 4):
            raise self._build_inconsistent_values_error(
                column, varying_ids, "Correct it. If it does vary by visit, move the column to visits.tsv."
            )
        cells = {(row.participant, int(row.visit)): row.cell for row in records.itertuples()}
        return {key: cells[key] for key in visits if key in cells}

    def _select_nonempty_records(self, column: str, participants: Collection[str]) -> pd.DataFrame:
        """Return the distinct non-empty cells of the `participants`, with their visit labels."""
        label_column = _find_visit_or_event_column(self.rows.columns)
        names = dict.fromkeys([*self.id_columns, column, *([label_column] if label_column else [])])
        rows = self.rows[list(names)].drop_duplicates().reset_index(drop=True)
        cells = [normalize_cell(cell) for cell in rows[column]]
        records = pd.DataFrame(
            {
                "participant": self._match_rows_to_participants(rows, participants),
                "label": [normalize_cell(cell) for cell in rows[label_column]] if label_column else "",
                "cell": cells,
                "value": pd.Series([parse_number_or_casefold(cell) for cell in cells], dtype=object),
            }
        )
        return records[(records["participant"] != "") & (records["cell"] != "")]

    def _match_rows_to_participants(self, rows: pd.DataFrame, participants: Collection[str]) -> list[str]:
        """Return each row's participant, or "". Every ID column that matches anyone must agree."""
        matches = {
            name: self._match_id_cells_to_participants(rows[name], participants) for name in self.id_columns
        }
        matches = {name: matched for name, matched in matches.items() if any(matched)}
        if len(set(map(tuple, matches.values()))) > 1:
            raise InputError(
                f"{self.source}: the {format_noun_list('column', list(matches))} assign the participants to "
                "different rows. Rename the one that has the trials' IDs to `participant_id`."
            )
        return next(iter(matches.values()), [""] * len(rows))

    def _match_id_cells_to_participants(self, cells: pd.Series, participants: Collection[str]) -> list[str]:
        """Match IDs with or without `sub-`, and despite case and leading zeros where that is unambiguous."""
        listed_ids = [_strip_id_affixes(cell) for cell in cells]
        spellings, candidates = defaultdict(set), defaultdict(list)
        for listed_id in listed_ids:
            spellings[normalize_id_case_and_zeros(listed_id)].add(listed_id)
        for participant in participants:
            candidates[normalize_id_case_and_zeros(_strip_id_affixes(participant))].append(participant)
        matches: dict[str, str] = {}
        for key, similar_participants in candidates.items():
            exact_matches = {
                _strip_id_affixes(participant): participant for participant in similar_participants
            }
            if len(spellings[key]) > 1 and not spellings[key] <= exact_matches.keys():
                raise InputError(
                    f"{self.source}: the IDs {' and '.join(sorted(spellings[key]))} differ only by case "
                    "or leading zeros. Use one spelling for one participant, and distinct IDs for two."
                )
            is_unambiguous = len(similar_participants) == 1
            matches |= (
                dict.fromkeys(spellings[key], similar_participants[0]) if is_unambiguous else exact_matches
            )
        return [matches.get(listed_id, "") for listed_id in listed_ids]

    def _build_inconsistent_values_error(
        self, column: str, participants: list[str], suggested_fix: str
    ) -> InputError:
        names = format_noun_list("participant", participants).partition(" ")[2]
        return InputError(f"{self.source}: `{column}` differs between the rows of {names}. {suggested_fix}")


def build_covariate_table(source: str, rows: pd.DataFrame, is_visits_table: bool = False) -> CovariateTable:
    """Validate the ID and visit columns of `rows`, whose index gives the line numbers for messages."""
    rows = rows.rename(columns=str)
    if not (id_columns := _find_id_columns(rows.columns)):
        raise InputError(f"{source} needs a column `participant_id`.")
    label_column = _find_visit_or_event_column(rows.columns)
    for name in (*id_columns, label_column):
        if list(rows).count(name) > 1:
            raise InputError(f"{source}: two columns are called `{name}`. Rename or remove one.")
    # REDCap repeats only its record ID in every row of a record.
    if record_column := next((name for name in rows if normalize_column_alias(name) == "recordid"), None):
        for name in id_columns:
            rows[name] = rows[name].fillna(rows.groupby(record_column)[name].transform("first"))
    if len(unidentified := rows.index[rows[id_columns].isna().all(axis="columns")]):
        raise InputError(
            f"{source}, line {unidentified[0]}: `{id_columns[0]}` is empty. Fill it in, or remove the line."
        )
    if is_visits_table:
        if not label_column:
            raise InputError(f"{source} needs a column `visit`. {VISIT_HINT}")
        labels = rows[label_column].map(normalize_cell)
        if len(invalid := labels[parse_visit_numbers(labels).isna()]):
            raise InputError(
                f"{source}, line {invalid.index[0]}: `{label_column}` is {invalid.iloc[0]!r}. {VISIT_HINT}"
            )
    return CovariateTable(source, rows, is_visits_table)


def load_covariate_tables(path: Path, is_visits_table: bool = False) -> list[CovariateTable]:
    """Load a delimited text file, or each sheet of a workbook that has a column of IDs."""
    reject_unsupported_format(path)
    try:
        texts = (
            read_sheets_as_tsv(path)
            if is_workbook(path)
            else {"": read_text(path, MAX_COVARIATE_TABLE_BYTES)}
        )
    except PermissionError:
        raise InputError(
            f"{path} cannot be read. If it is open in Excel, close it. Otherwise, check its permissions."
        ) from None
    tables = []
    for sheet_name, text in texts.items():
        if header := _find_header_with_id_column(text):
            source = f"{path}, sheet {sheet_name!r}" if len(texts) > 1 else str(path)
            tables.append(
                build_covariate_table(source, _parse_nonblank_rows_as_text(header, path), is_visits_table)
            )
    if not tables and any(text.strip() for text in texts.values()):
        raise InputError(
            f"{path}: found no column `participant_id`, `record_id` or `study_id`. Write one of them above "
            "the IDs."
        )
    return tables or [CovariateTable(str(path), pd.DataFrame(columns=["participant_id"]))]


def _parse_nonblank_rows_as_text(header: TableHeader, path: Path) -> pd.DataFrame:
    """Parse by position, because a REDCap export with labels repeats column names."""
    positions = [str(index) for index in range(len(header.names))]
    rows = parse_nonempty_rows(header._replace(names=positions), path, "str")
    rows = rows.apply(lambda cells: cells.str.strip().replace("", None)).dropna(how="all")
    return rows.set_axis(header.names, axis="columns")


def _find_header_with_id_column(text: str) -> TableHeader | None:
    """Find the first line with an ID column. A title may be `Participant`, so several cells rank first."""
    candidates = [
        (sum(map(bool, cells)) < 2, line_number, separator, [cell.strip() for cell in cells])
        for line_number, separator, cells in iter_header_candidates(io.StringIO(text, newline=None))
        if _find_id_columns(cells)
    ]
    if not candidates:
        return None
    _, line_number, separator, names = min(candidates)
    body = "".join(io.StringIO(text, newline=None).readlines()[line_number:])
    return TableHeader(names, separator, line_number, body)


def _find_id_columns(names: Iterable[str]) -> list[str]:
    """Return `participant_id` or `participant` alone, or else every column whose name may stand for it."""
    by_letters = {normalize_column_alias(name): name for name in names}
    preferred = [by_letters[name] for name in _PREFERRED_ID_NAMES if name in by_letters]
    return preferred[:1] or [by_letters[name] for name in PARTICIPANT_ALIASES if name in by_letters]


def _find_visit_or_event_column(names: Collection[str]) -> str | None:
    return find_visit_column(names) or next(
        (name for name in names if normalize_column_alias(name) == "eventname"), None
    )


def _strip_id_affixes(cell: object) -> str:
    return "" if pd.isna(cell) else _ID_AFFIXES.sub("", str(cell).strip())


def select_majority_spellings(cells: Iterable[str]) -> dict[float | str, str]:
    """Map each level, keyed by `parse_number_or_casefold`, to its most frequent spelling."""
    return {parse_number_or_casefold(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
