"""Enrollment of a participant, and updates of their table columns and settings."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from experiment.log.index import LogIndex, load_participant_index
from experiment.log.records import (
    COLUMN_PREFIX,
    SETTING_PREFIX,
    Record,
    build_record,
    generate_random_id,
    list_distinct_current_values,
    write_record,
)
from experiment.planning.order_assignment import OrderAssigner, find_logged_order, is_number
from experiment.planning.participant_settings import (
    build_participant_settings,
    find_enrollment_id,
    parse_participant_settings,
)
from experiment.planning.participant_table import (
    ID_COLUMN,
    MISSING_VALUE_MARKERS,
    VISIT_COLUMN,
    ParticipantTable,
)
from experiment.planning.participants import load_participants_table, load_visits_table, validate_new_id
from experiment.planning.study_directory import ensure_name_file_and_gitignore, is_practice_computer_copy
from experiment.study.table_editing import sanitize_spreadsheet_cell, upsert_rows_and_save
from params.errors import InputError
from params.formula import map_formula_columns_to_is_categorical
from params.study import StudyConfig
from params.utils.locks import lock_path

_EMPTY: Mapping[str, Any] = MappingProxyType({})


def enroll_or_update_participant(
    study: StudyConfig,
    participant: str,
    column_values: Mapping[str, str | None] = _EMPTY,
    settings: Mapping[str, Any] = _EMPTY,
    visit: int | None = None,
) -> None:
    """Add `participant` to the table if new, store the given values, and assign an order when possible.

    Parameters
    ----------
    column_values
        Cells of `participants.tsv` or, with `visit`, of `visits.tsv`. None or `n/a` empties a cell.
    settings
        As for `parse_participant_settings`. `mode` applies to `visit`.
    """
    if visit is not None and not 1 <= visit <= study.settings.visits:
        raise InputError(f"`visit` is {visit}, but the study has visits 1 to {study.settings.visits}.")
    with lock_path(study.participants_file):
        index = load_participant_index(study.data_directory, participant)
        participants_table, visits_table = load_participants_table(study), load_visits_table(study)
        is_new = participant not in participants_table.participants
        if is_new or participant in index.withdrawn:
            validate_new_id(index, participant, participants_table.participants)
        participant_cells, visit_cells = _parse_participant_and_visit_cells(
            column_values, participants_table, visits_table, visit
        )
        values = _parse_settings_by_key_and_visit(study, index, participant, settings, visit)
        for cells, row_visit in ((participant_cells, None), (visit_cells, visit)):
            values |= {(COLUMN_PREFIX + name.lower(), row_visit): text for name, text in cells.items()}
        ensure_name_file_and_gitignore(study)
        # A study with an empty table accepts any ID. A setting for a participant with logs keeps it empty.
        is_row_needed = participants_table.values or not (
            settings and index.get_participant_attempts(participant)
        )
        if (is_new and is_row_needed) or participant_cells:
            upsert_rows_and_save(participants_table, {(participant, None): participant_cells})
        if visit_cells:
            upsert_rows_and_save(visits_table, {(participant, visit): visit_cells})
        for record in _iter_records_for_changed_values(index, participant, values):
            write_record(record, study.data_directory / f"sub-{participant}")
        if not is_practice_computer_copy(study) and (
            assigner := OrderAssigner(study)
        ).has_all_balance_column_values(participant):
            assigner.write_missing_order_records(
                load_participant_index(study.data_directory, participant), participant
            )


def list_required_columns(study: StudyConfig, for_visit: bool = False) -> list[str]:
    """List the columns that the formula and `balance_by` need, per participant or else `for_visit`."""
    name_by_key = {
        name.lower(): name
        for name in (
            *map_formula_columns_to_is_categorical(study.settings.formula),
            *(study.settings.balance_by or ()),
        )
        if name.lower() not in (rating.name for rating in study.settings.ratings)
    }
    visit_columns = {name.lower() for name in load_visits_table(study).columns}
    if not for_visit:
        name_by_key |= {
            name: name for name in OrderAssigner(study).balance_columns if name not in name_by_key
        }
    return [name for key, name in name_by_key.items() if (key in visit_columns) == for_visit]


def list_empty_required_columns(study: StudyConfig, participant: str, visit: int | None = None) -> list[str]:
    """List the required columns in which the participant, or their `visit`, has no value."""
    table = load_visits_table(study) if visit else load_participants_table(study)
    values = table.get_nonempty_row_cells(participant, visit)
    return [
        name for name in list_required_columns(study, for_visit=bool(visit)) if name.lower() not in values
    ]


def _parse_participant_and_visit_cells(
    column_values: Mapping[str, str | None],
    participants_table: ParticipantTable,
    visits_table: ParticipantTable,
    visit: int | None,
) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """Validate `column_values`, and return the cells for the participants table and for the visits table.

    A new column goes to the visits table if `visit` is given.
    """
    participant_cells: dict[str, str | None] = {}
    visit_cells: dict[str, str | None] = {}
    for raw_name, raw_text in column_values.items():
        is_missing = (raw_text or "").strip().lower() in MISSING_VALUE_MARKERS
        name, text = (
            sanitize_spreadsheet_cell(raw_name),
            sanitize_spreadsheet_cell("" if is_missing else raw_text or ""),
        )
        if name.lower() in ("", ID_COLUMN, VISIT_COLUMN):
            raise InputError(f"{raw_name!r} cannot be the name of a column. Choose another.")
        is_visit_column = name.lower() in map(str.lower, visits_table.columns)
        if is_visit_column and visit is None:
            raise InputError(
                f"`{name}` is a column of {visits_table.file}. Specify which visit the value is for."
            )
        is_participant_column = name.lower() in map(str.lower, participants_table.columns)
        table = (
            participants_table
            if visit is None or (is_participant_column and not is_visit_column)
            else visits_table
        )
        cells = participant_cells if table is participants_table else visit_cells
        _reject_non_number_in_numeric_column(table, name, text)
        cells[name] = _match_case_of_existing_value(table, name, text) if text else None
    return participant_cells, visit_cells


def list_distinct_column_values(table: ParticipantTable, column: str) -> list[str]:
    """List the distinct values of `column`, sorted."""
    return sorted(
        {text for key in table.values if (text := table.get_nonempty_row_cells(*key).get(column.lower()))}
    )


def _reject_non_number_in_numeric_column(table: ParticipantTable, column: str, text: str) -> None:
    """Raise `InputError` if `column` has only numbers so far and `text` is not a number."""
    levels = list_distinct_column_values(table, column)
    if levels and all(map(is_number, levels)) and text and not is_number(text):
        raise InputError(f"{column} is a number for everyone else, such as {levels[0]}. Type a number.")


def _match_case_of_existing_value(table: ParticipantTable, column: str, text: str) -> str:
    """Return `text` in the letter case that the column already has for it."""
    return next(
        (level for level in list_distinct_column_values(table, column) if level.lower() == text.lower()), text
    )


def _parse_settings_by_key_and_visit(
    study: StudyConfig, index: LogIndex, participant: str, raw_settings: Mapping[str, Any], visit: int | None
) -> dict[tuple[str, int | None], Any]:
    """Validate `raw_settings`, and return their values by record key and visit."""
    settings = (
        parse_participant_settings(study, raw_settings, build_participant_settings(index, participant))
        if raw_settings
        else {}
    )
    if "mode" in settings and visit is None and study.settings.visits > 1:
        raise InputError("`mode` belongs to a visit. Specify which visit it is for.")
    for key, logged_value in find_logged_order(index, participant)._asdict().items():
        if logged_value and settings.get(key, logged_value) != logged_value:
            raise InputError(f"sub-{participant} has begun with {logged_value}, so `{key}` cannot change.")
    return {
        (SETTING_PREFIX + key, (visit or 1) if key == "mode" else None): value
        for key, value in settings.items()
    }


def _iter_records_for_changed_values(
    index: LogIndex, participant: str, values: Mapping[tuple[str, int | None], Any]
) -> Iterator[Record]:
    """Yield a record for each of `values`, by record key and visit, that differs from the current one."""
    enrollment_id = find_enrollment_id(index, participant) or generate_random_id()
    for (key, visit), value in values.items():
        previous_records = [
            record
            for record in index.get_participant_record_history(participant)
            if (record.key, record.visit) == (key, visit)
        ]
        is_blank_cell = value is None and key.startswith(COLUMN_PREFIX) and not previous_records
        # A reset is always recorded, because it is also the operator's decision to drop a deviation.
        is_reset = value is None and key.startswith(SETTING_PREFIX)
        if is_reset or not (is_blank_cell or list_distinct_current_values(previous_records) == [value]):
            yield build_record(
                "visit" if visit else "participant",
                participant,
                key,
                value,
                visit=visit,
                supersedes=previous_records,
                enrollment_id=enrollment_id,
            )
