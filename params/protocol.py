"""The protocol keys that all tasks share, and the loading of protocols.

Each task declares its further keys in `tasks/NAME.py`, and its published values in `NAME.toml`.
"""

import logging
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from params.errors import InputError
from params.files import (
    CaseInsensitive,
    Schema,
    merge_and_validate_layers,
    parse_key_value_arguments,
    read_toml_with_lowercase_keys,
)
from params.task_registry import TASK_NAMES, load_task_class

MAX_TRIALS = 10_000
MAX_RUNS = 20

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
NonNegativeTrialCount = Annotated[int, Field(ge=0, le=MAX_TRIALS)]
Duration = Annotated[float, Field(ge=0.05, le=600)]  # seconds
NonNegativeDuration = Annotated[float, Field(ge=0, le=600)]  # seconds
PositiveNumber = Annotated[float, Field(gt=0, le=1e6)]
NonNegativeNumber = Annotated[float, Field(ge=0, le=1e6)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class SequenceSeeds(Schema):
    """Fixed seeds for one run. Further entries for the same slot are used for its restarts, in order.

    `slot` is the run's 1-based index in `Protocol.slot_treatments`, whatever the participant's order.
    """

    slot: int = Field(ge=1)
    visit: int = Field(default=1, ge=1)
    seed: int = Field(ge=0)
    jitter_seed: int = Field(ge=0)


class Protocol(Schema):
    """The settings of a task that determine what a participant sees and earns. Each task has a subclass."""

    module_template: ClassVar[str] = "params.tasks.{}"
    model_keys: ClassVar[tuple[str, ...]] = ()  # runs that differ in these cannot share a model fit
    pay_keys: ClassVar[tuple[str, ...]] = ()  # those that affect pay, besides `currency` and `base_pay`
    personal_keys: ClassVar[tuple[str, ...]] = ("sequences",)  # may differ between a study's participants
    # The treatment of practice runs, if they are demonstrations that can be repeated without limit.
    demo_treatment: ClassVar[str | None] = None

    study: str = Field(min_length=1, max_length=200, coerce_numbers_to_str=True)
    trials: TrialCount
    practice_trials: Annotated[TrialCount | Literal["auto"], CaseInsensitive] = "auto"
    refresher_trials: NonNegativeTrialCount = 0
    tr: Annotated[float, Field(ge=0.05, le=30)]
    dummy_volumes: int = Field(ge=0, le=100)
    lead_in: NonNegativeDuration
    tail: NonNegativeDuration
    jitter: tuple[NonNegativeDuration, NonNegativeDuration]
    currency: str = Field(pattern=r"^[A-Za-z]{3}$")
    base_pay: NonNegativeNumber
    sequences: tuple[SequenceSeeds, ...]
    task: str

    @staticmethod
    def for_task(task: str) -> type[Protocol]:
        """Return the protocol class of the task with this name."""
        return load_task_class(Protocol, task)

    @property
    def slot_treatments(self) -> tuple[str | None, ...]:
        """The treatment of each run, before counterbalancing."""
        raise NotImplementedError

    @property
    def shortest_screen_duration_s(self) -> float:
        """The shortest duration, in seconds, of a screen that the participant must attend to."""
        raise NotImplementedError

    @property
    def response_range(self) -> tuple[float, float]:
        """The minimum and maximum of the slider."""
        return 0, 1

    @property
    def response_step(self) -> float:
        """The distance by which one key press moves the slider."""
        return 0.01

    @property
    def run_count(self) -> int:
        """The number of real runs per visit."""
        return len(self.slot_treatments)

    @property
    def practice_run_count(self) -> int:
        """The number of practice runs."""
        return 1

    @property
    def practice_trial_count(self) -> int:
        """The number of timed trials in a practice run that is not a refresher."""
        return self.trials if self.practice_trials == "auto" else self.practice_trials

    @property
    def untimed_trial_count(self) -> int:
        """The number of trials that precede time zero and take no response."""
        return 0

    @property
    def fixed_first_treatment(self) -> str | None:
        """The first treatment, or None if the protocol leaves it to counterbalancing."""
        return None

    def replace_first_treatment(self, treatment: str | None) -> Self:
        """Return a copy that starts with `treatment`, or that is counterbalanced if `treatment` is None."""
        if treatment:
            raise InputError(f"--order {treatment}: the {self.task} task has no treatments to put in order.")
        return self

    def list_run_treatments(self, participant: str) -> tuple[str | None, ...]:
        """List the treatment of each of the participant's runs.

        They depend only on the protocol and the ID, so computers agree without shared state.
        """
        return self.slot_treatments

    def get_study_wide_settings(self) -> tuple[tuple[str, Any], ...]:
        """Return the `(key, value)` pairs that should be equal in all runs of a study."""
        return tuple((key, value) for key, value in self if key not in self.personal_keys)

    @field_validator("practice_trials", mode="wrap")
    @classmethod
    def _validate_practice_trials(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Replace the errors of the union's two members with one that names both."""
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f'give a whole number from 1 to {MAX_TRIALS}, or "auto"') from None

    @model_validator(mode="before")
    @classmethod
    def _reject_booleans(cls, values: object) -> object:
        for key, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, bool):  # pydantic would coerce it to 0 or 1
                raise ValueError(f"`{key}` = {value}: give a number or a name")
        return values

    @model_validator(mode="after")
    def _validate_jitter_and_slots(self) -> Self:
        if self.jitter[0] > self.jitter[1]:
            raise ValueError(f"`jitter` = {list(self.jitter)} must be [shortest, longest]")
        if (slot := max((seeds.slot for seeds in self.sequences), default=0)) > self.run_count:
            raise ValueError(f"`sequences` names slot {slot}, beyond the {self.run_count} runs; remove it")
        return self


def load_protocol(task: str, file: Path | str | None = None, settings: Iterable[str] = ()) -> Protocol:
    """Load a task's published protocol, with your changes.

    Parameters
    ----------
    task : str
        `"portfolio"` or `"robot"`.
    file : str or Path, optional
        A protocol file with the keys that differ, as for `--params`.
    settings : dict, or iterable of str
        Values by key, or `KEY=VALUE` strings as for `--set`. They are applied after the file.

    Returns
    -------
    Protocol
        Every key is an attribute.

    Examples
    --------
    >>> import risklearn
    >>> risklearn.load_protocol("robot", settings=["trials=50"]).trials
    50
    """
    return build_protocol(task, file, settings, settings_name="settings")


load_published_protocol = cache(load_protocol)


def build_protocol(
    task: str,
    file: Path | str | None,
    settings: Iterable[str],
    *study_layers: tuple[str, Mapping[str, Any]],
    settings_name: str = "--set",
) -> Protocol:
    """Build a protocol from the published values, overridden by `study_layers`, `file` and `settings`.

    The overrides apply in that order. Each of `study_layers` is a `(source, values)` pair. Messages refer to
    `settings` as `settings_name`.
    """
    schema, defaults_path = Protocol.for_task(task), Path(__file__).with_name(f"{task}.toml")
    file_values = read_toml_with_lowercase_keys(Path(file)) if file else {}
    if (file_task := str(file_values.pop("task", task)).lower()) != task:
        raise InputError(f"{file}: `task` is {file_task!r}, but a file for the {task} task is expected.")
    for key in sorted(file_values.keys() - schema.model_fields.keys()):
        if other_task := next(
            (name for name in TASK_NAMES if key in Protocol.for_task(name).model_fields), None
        ):
            raise InputError(
                f"{file}: `{key}` is a key of the {other_task} task. Give each task its own file."
            )
    if isinstance(settings, Mapping):
        overrides = dict(settings)
    else:  # the last assignment of a key applies, so one that is appended to a suggested command takes effect
        overrides = {
            key: value
            for assignment in ([settings] if isinstance(settings, str) else settings)
            for key, value in parse_key_value_arguments([assignment], settings_name).items()
        }
    protocol = merge_and_validate_layers(
        schema,
        (defaults_path, read_toml_with_lowercase_keys(defaults_path)),
        *study_layers,
        (file, file_values),
        (settings_name, overrides),
    )
    if file_values.get("sequences") and (changed_keys := overrides.keys() - {"study", *schema.personal_keys}):
        logging.getLogger(__name__).warning(
            f"WARNING: the sequences in {file} were chosen for another `{min(changed_keys)}`, so their "
            "efficiency and yoking may not hold. For a real study, run `risklearn design` with that setting."
        )
    return protocol
