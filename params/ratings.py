"""The schema of a rating: one `[[ratings]]` table of `study.toml`."""

import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from params.files import CaseInsensitive, Schema
from params.task_registry import TaskName

MAX_POINT_COUNT = 11  # these three limits keep the text on the screen at a legible size
MAX_QUESTION_LENGTH = 150
MAX_LABEL_LENGTH = 45
RESERVED_NAMES = ("participant", "participant_id", "visit")


def _validate_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or name in RESERVED_NAMES:
        raise ValueError(
            "expected ASCII letters, digits and underscores, with no digit first, and none of "
            + ", ".join(RESERVED_NAMES)
        )
    return name


def _validate_scale(scale: Any) -> Any:
    match scale:
        case [int(low), int(high)] if 0 < high - low < MAX_POINT_COUNT and abs(low) < MAX_POINT_COUNT:
            return scale
    raise ValueError(
        f"expected the lowest and the highest integer of 2 to {MAX_POINT_COUNT} points, such as [1, 7], "
        "[0, 10] or [-3, 3]"
    )


def _normalize_text(text: str) -> str:
    """Return `text` on one line, in the composed form that fonts have glyphs for."""
    if not (text := " ".join(unicodedata.normalize("NFC", text).split())):
        raise ValueError("the text is empty")
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError("the text has a control character. Write a backslash as \\\\")
    return text


def _require_table_by_language(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("append the language to the key, as in `question.en` and `labels.en`")
    return value


Question = Annotated[str, Field(max_length=MAX_QUESTION_LENGTH), AfterValidator(_normalize_text)]
Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH), AfterValidator(_normalize_text)]
_ByLanguage = BeforeValidator(_require_table_by_language)


class Rating(Schema):
    """A question that is answered on a scale of integers. Logs store it with each answer."""

    name: Annotated[str, Field(max_length=40), CaseInsensitive, AfterValidator(_validate_name)]
    after: Annotated[Literal["run", "task", "visit"], CaseInsensitive] = "run"
    task: Annotated[TaskName, CaseInsensitive] | None = None  # None for every task
    scale: Annotated[tuple[int, int], BeforeValidator(_validate_scale)]  # the lowest and the highest value
    question: Annotated[dict[str, Question], _ByLanguage, Field(min_length=1)]
    labels: Annotated[dict[str, tuple[Label, ...]], _ByLanguage]  # evenly spaced, from the lowest value

    @property
    def values(self) -> range:
        """The values of the scale's points, in ascending order."""
        return range(self.scale[0], self.scale[1] + 1)

    def map_values_to_labels(self, language: str) -> dict[int, str]:
        """Map the value of each point that has a label to that label in `language`."""
        labels = self.labels[language]
        return dict(zip(self.values[:: (len(self.values) - 1) // (len(labels) - 1)], labels, strict=True))

    def get_debrief_key(self, task: str) -> tuple[str, str] | None:
        """Return a debrief's key within a visit, when asked after `task`. A per-run rating has none."""
        return None if self.after == "run" else (self.name, task if self.after == "task" else "")

    def has_same_scale(self, other: Rating) -> bool:
        """Return whether both have the same values, and the same labels in each language that they share."""
        return self.scale == other.scale and all(
            self.labels[language] == other.labels[language] for language in self.labels.keys() & other.labels
        )

    @model_validator(mode="after")
    def _validate_labels_and_task(self) -> Self:
        point_count = len(self.values)
        if languages := self.question.keys() ^ self.labels.keys():
            raise ValueError(f"give both `question.{min(languages)}` and `labels.{min(languages)}`")
        allowed_counts = [
            count for count in range(2, point_count + 1) if (point_count - 1) % (count - 1) == 0
        ]
        for language, labels in self.labels.items():
            if len(labels) not in allowed_counts:
                raise ValueError(
                    f"`labels.{language}` has a length of {len(labels)}. Labels are spread evenly over the "
                    f"{point_count} points, so expected {' or '.join(map(str, allowed_counts))}"
                )
        if len({len(labels) for labels in self.labels.values()}) > 1:
            raise ValueError("`labels` differs in length between languages. Label the same points in each")
        if self.after == "visit" and self.task:
            raise ValueError('`task` cannot be combined with `after` = "visit". Remove it, or write "task"')
        return self
