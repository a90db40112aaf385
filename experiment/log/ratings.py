"""The format of an attempt's `*_ratings.json`, and its summary for the operator."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import RATINGS_ENDING
from experiment.log.format import FORMAT_VERSION, load_json
from experiment.log.index import LogIndex, find_current_exclusion_records
from params.errors import InputError
from params.files import Schema
from params.ratings import Rating

RatingStatus = Literal["answered", "skipped", "timeout", "stopped"]


class RatingResponse(Schema):
    """The outcome of one rating, with the rating as it was declared then."""

    rating: Rating
    language: str
    status: RatingStatus
    value: int | None = None  # only if answered
    first_marked: int | None = None  # the random value that the first press marked
    seconds: float | None = None  # from the question's onset to the answer

    @model_validator(mode="after")
    def _validate_value_and_language(self) -> Self:
        if self.value not in (self.rating.values if self.status == "answered" else [None]):
            raise ValueError(f"`value` = {self.value} contradicts `status` or `scale`")
        if self.language not in self.rating.question:
            raise ValueError(f"`question` lacks the `language` {self.language!r}")
        return self

    def __str__(self) -> str:
        rating = self.rating
        if self.value is None:
            return f"{rating.name}: no answer ({self.status})"
        labels = rating.map_values_to_labels("en" if "en" in rating.labels else self.language)
        if len(labels) == len(rating.values):
            return f"{rating.name}: {self.value} ({labels[self.value]})"
        low, high = rating.scale
        return f"{rating.name}: {self.value}, from {low} ({labels[low]}) to {high} ({labels[high]})"


class RatingsLog(Schema):
    """The content of `*_ratings.json`, which follows the end file, and is replaced after each rating."""

    format: int = FORMAT_VERSION
    responses: tuple[RatingResponse, ...]


def load_rating_responses(attempt: Attempt) -> tuple[RatingResponse, ...]:
    """Load the responses that followed `attempt`, if any. A damaged file raises `InputError`."""
    path = attempt.get_path(RATINGS_ENDING)
    return load_json(RatingsLog, path).responses if path.exists() else ()


def is_earlier_ratings_snapshot(path: Path, later_path: Path) -> bool:
    """Return whether the ratings file `path` equals `later_path`, except for ratings not yet finished."""
    try:
        earlier, later = (load_json(RatingsLog, file).responses for file in (path, later_path))
    except InputError, OSError:
        return False
    return len(earlier) == len(later) and all(
        old == new or (old.status == "stopped" and old.rating == new.rating)
        for old, new in zip(earlier, later, strict=True)
    )


def iter_rating_summaries(attempt: Attempt) -> Iterator[tuple[str, bool]]:
    """Yield a line for the operator about each rating of `attempt`, and whether it has an answer."""
    try:
        for response in load_rating_responses(attempt):
            yield f"Rating {response}", response.value is not None
    except InputError as error:
        yield str(error), False


def is_excluded_as_test_run(index: LogIndex, attempt: Attempt) -> bool:
    """Return whether `attempt` is excluded as a test run, whose answers are not the participant's."""
    records = find_current_exclusion_records(index, AttemptChain((attempt,)))
    return any(record.value and record.category == "test" for record in records)
