"""`risklearn enroll`."""

from typing import Annotated

from cyclopts import Parameter

from params.errors import InputError
from risklearn.options.common import StudyDirectoryOption, require_study


def enroll(
    participant: str,
    /,
    *columns: str,
    settings: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    visit: int | None = None,
    study: StudyDirectoryOption = None,
) -> None:
    """Add a participant to the study, or change their stored values.

    Parameters
    ----------
    participant
        The participant ID: letters and digits, such as 007.
    columns
        COLUMN=VALUE sets a cell of participants.tsv or, with --visit, of visits.tsv. n/a clears it.
    settings
        KEY=VALUE sets the participant's language, first_task or first_treatment, a visit's mode, or a
        protocol key as an accommodation. The value `default` removes it. Can be repeated.
    visit
        The visit that the columns and the mode apply to.
    """
    from experiment.log.index import load_participant_index
    from experiment.planning.order_assignment import find_logged_or_stored_order, is_number
    from experiment.planning.participant_table import MISSING_VALUE_MARKERS
    from experiment.planning.participants import load_participants_table
    from experiment.study.enrollment import (
        enroll_or_update_participant,
        list_distinct_column_values,
        list_empty_required_columns,
    )
    from params.files import parse_key_value_arguments
    from params.utils.formatting import format_noun_list

    study_config, participant = require_study(study), participant.removeprefix("sub-")
    cells = _parse_column_assignments(columns)
    if (visit_text := cells.pop("visit", None)) is not None:
        if not visit_text.isdecimal() or len(visit_text) > 3 or visit not in (None, int(visit_text)):
            raise InputError(f"visit={visit_text}: pass the visit once, as a number from 1.")
        visit = int(visit_text)
    table = load_participants_table(study_config)
    is_new = participant not in table.participants
    enroll_or_update_participant(
        study_config, participant, cells, parse_key_value_arguments(settings, "--set"), visit
    )
    print(f"{'Enrolled' if is_new else 'Updated'} sub-{participant}.")
    for name, text in cells.items():
        levels = list_distinct_column_values(table, name)
        known_values = (*MISSING_VALUE_MARKERS, *map(str.lower, levels))
        if not all(map(is_number, levels)) and text.lower() not in known_values:
            print(f"{text!r} is a new value of {name}. So far it had {format_noun_list('value', levels)}.")
    order = find_logged_or_stored_order(
        load_participant_index(study_config.data_directory, participant), participant
    )
    if len(study_config.settings.tasks) == 1:
        order = order._replace(first_task=None)
    if first_items := [item for item in order if item]:
        print(f"Order: {' and '.join(first_items)} first.")
    if missing_columns := list_empty_required_columns(study_config, participant):
        print(f"The study still needs their {', '.join(missing_columns)}. Pass each as COLUMN=VALUE.")


def _parse_column_assignments(assignments: tuple[str, ...]) -> dict[str, str]:
    """Parse COLUMN=VALUE assignments. A value stays text, so that 007 keeps its zeros."""
    cells: dict[str, str] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(
                f"{assignment!r}: write a column's value as COLUMN=VALUE, such as group=patient."
            )
        if name.lower() in map(str.lower, cells):
            raise InputError(f"The column `{name}` is given twice. Pass it once.")
        cells[name.lower() if name.lower() == "visit" else name] = text
    return cells
