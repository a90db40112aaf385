"""The table of the ratings that an analysis uses, and their means per participant and visit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from analysis.logs.run_key import RUN_KEY_COLUMNS, RunKey
from analysis.logs.selection import SelectedLog
from analysis.models.series import VISIT_COLUMNS
from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.ratings import (
    RATINGS_ENDING,
    RatingResponse,
    is_excluded_as_test_run,
    load_rating_responses,
)
from experiment.selection.run_attempts import RunAttempts
from params.errors import InputError
from params.ratings import Rating

RATINGS_TABLE_COLUMNS = [
    *RUN_KEY_COLUMNS,
    *("attempt", "name", "after", "status", "value", "first_marked", "seconds"),
    *("scale_version", "low", "high", "language", "question", "labels"),
]
type _LoggedResponse = tuple[RunKey, Attempt, RatingResponse]


def load_ratings_table_with_notes(
    runs: Iterable[RunAttempts], selected_logs: Mapping[RunKey, SelectedLog]
) -> tuple[pd.DataFrame, list[str]]:
    """Build `Study.ratings` for the visits of `selected_logs`, with notes on damaged files and edits."""
    rows, notes = [], list[str]()
    scales: dict[str, list[list[Rating]]] = defaultdict(list)  # by name, the definitions of each version
    questions: dict[tuple[str, str], str] = {}
    responses = _iter_responses(runs, selected_logs, notes)
    for key, attempt, response in _select_responses(responses, selected_logs):
        rating, language = response.rating, response.language
        question = rating.question[language]
        if questions.setdefault((rating.name, language), question) != question:
            notes.append(f"The question of the rating `{rating.name}` was reworded: see ratings.csv.")
        rows.append(
            key._asdict()
            | response.model_dump(exclude={"rating"})
            | {
                "attempt": attempt.number,
                "name": rating.name,
                "after": rating.after,
                "scale_version": _register_scale_and_get_version(scales[rating.name], rating),
                "low": rating.scale[0],
                "high": rating.scale[1],
                "question": question,
                "labels": " | ".join(rating.labels[language]),
            }
        )
    dtypes = {"value": "Int64", "first_marked": "Int64", "seconds": "float64"}
    return pd.DataFrame(rows, columns=RATINGS_TABLE_COLUMNS).astype(dtypes), list(dict.fromkeys(notes))


def compute_visit_means(ratings: pd.DataFrame, name: str, task: str) -> pd.Series:
    """Compute the mean answer to the rating `name` by participant and visit, for the analysis of `task`.

    A rating that follows several tasks is averaged over the answers after `task` alone.
    """
    rows = ratings[ratings["name"] == name]
    is_after_task = (rows["task"] == task) | (rows["after"] == "visit")
    rows = (rows[is_after_task] if is_after_task.any() else rows).dropna(subset="value")
    if len(versions := rows.drop_duplicates("scale_version")) > 1:
        scales = " and ".join(
            f"{row.low} to {row.high} ({row.labels}) for {row.participant}"
            for row in versions[:2].itertuples()
        )
        raise InputError(
            f"The rating `{name}` was answered on different scales: {scales}. To pool them, convert the "
            "values in ratings.csv, and add them to visits.tsv under another name."
        )
    return rows.groupby(VISIT_COLUMNS)["value"].mean()


def build_ratings_sidecar_fields(attempt: Attempt) -> dict[str, Any]:
    """Build the BIDS sidecar field `Ratings`, or no field if no rating followed `attempt`."""
    with suppress(InputError):  # the study's notes name a damaged file
        if responses := load_rating_responses(attempt):
            return {"Ratings": [response.model_dump(mode="json") for response in responses]}
    return {}


def _iter_responses(
    runs: Iterable[RunAttempts], selected_logs: Mapping[RunKey, SelectedLog], notes_to_extend: list[str]
) -> Iterator[_LoggedResponse]:
    """Yield the responses after every real attempt in the visits of `selected_logs`, in the order of play."""
    visits = {(key.participant, key.visit) for key in selected_logs if key.mode in REAL_MODES}
    attempts = [
        (key, attempt, run.index)
        for run in runs
        if (key := RunKey.from_attempts(run))[:2] in visits
        for attempt in run.attempts
        if attempt.get_path(RATINGS_ENDING).exists()
    ]
    attempts.sort(key=lambda item: (item[0].build_sort_key()[:2], item[1].chronological_sort_key))
    for key, attempt, index in attempts:
        try:
            if not is_excluded_as_test_run(index, attempt):
                yield from ((key, attempt, response) for response in load_rating_responses(attempt))
        except InputError:
            notes_to_extend.append(
                f"{attempt.get_path(RATINGS_ENDING).name} is damaged, so its answers are missing. Restore it "
                "from a backup."
            )


def _select_responses(
    responses: Iterable[_LoggedResponse], selected_logs: Mapping[RunKey, SelectedLog]
) -> Iterator[_LoggedResponse]:
    """Select the ratings of selected attempts, and each debrief up to its first answer, after any attempt."""
    answered_debriefs = set()
    for key, attempt, response in responses:
        if not (debrief_key := response.rating.get_debrief_key(key.task)):
            if key in selected_logs and attempt in selected_logs[key].chain.attempts:
                yield key, attempt, response
        elif (debrief := (key.participant, key.visit, debrief_key)) not in answered_debriefs:
            yield key, attempt, response
            if response.value is not None:
                answered_debriefs.add(debrief)


def _register_scale_and_get_version(versions: list[list[Rating]], rating: Rating) -> int:
    """Add `rating` to the first of `versions` that has its scale, or as a new one. Return that number."""
    for number, definitions in enumerate(versions, 1):
        if all(map(rating.has_same_scale, definitions)):
            if rating not in definitions:
                definitions.append(rating)
            return number
    versions.append([rating])
    return len(versions)
