"""The keys of the robot task's protocol."""

from typing import Annotated, Literal, Self, override

from pydantic import Field

from params.errors import InputError
from params.files import CaseInsensitive
from params.identity import parse_trailing_id_number
from params.protocol import (
    MAX_RUNS,
    MAX_TRIALS,
    Duration,
    Fraction,
    NonNegativeNumber,
    NonNegativeTrialCount,
    PositiveNumber,
    Protocol,
    TrialCount,
)

TREATMENTS = ("fundamental", "transitory")
TRIAL_TYPES = ("regular", "outlier", "post_outlier", "reversal")


class RobotProtocol(Protocol):
    """The robot task's protocol. `params/robot.toml` gives the published value of each key."""

    model_keys = ("gaussian_sd", "outlier_sd", "outlier_probability", "outlier_threshold")
    pay_keys = ("paid_trials", "prize", "error_penalty")
    personal_keys = ("sequences", "first_treatment")
    demo_treatment = "demo"

    task: Literal["robot"]
    refresher_trials: NonNegativeTrialCount = 12
    demo_trials: TrialCount
    runs_per_treatment: int = Field(ge=1, le=MAX_RUNS // 2)
    first_treatment: Annotated[Literal["by_id", "fundamental", "transitory"], CaseInsensitive]
    target_duration: Duration
    slider_duration: Duration
    robot_duration: Duration
    switch_every: TrialCount
    switch_duration: Duration
    gaussian_sd: Annotated[float, Field(gt=0, le=10)]
    outlier_sd: Annotated[float, Field(gt=0, le=10)]
    outlier_probability: Fraction
    outlier_threshold: PositiveNumber
    rate_start: Fraction
    rate_step: Annotated[float, Field(ge=0.001, le=1)]
    hold_delay: Duration
    glide_speed: PositiveNumber
    paid_trials: int = Field(ge=0, le=MAX_TRIALS)
    prize: NonNegativeNumber
    error_penalty: NonNegativeNumber

    @property
    @override
    def slot_treatments(self) -> tuple[str, ...]:
        return tuple(treatment for treatment in TREATMENTS for _ in range(self.runs_per_treatment))

    @property
    @override
    def practice_trial_count(self) -> int:
        return min(self.demo_trials, self.trials) if self.practice_trials == "auto" else self.practice_trials

    @property
    @override
    def shortest_screen_duration_s(self) -> float:
        return self.slider_duration

    @property
    @override
    def response_step(self) -> float:
        return self.rate_step

    @property
    @override
    def fixed_first_treatment(self) -> str | None:
        return None if self.first_treatment == "by_id" else self.first_treatment

    @override
    def replace_first_treatment(self, treatment: str | None) -> Self:
        if treatment not in (None, *TREATMENTS):
            raise InputError(f"--order {treatment}: choose {' or '.join(TREATMENTS)}.")
        return self.model_copy(update={"first_treatment": treatment or "by_id"})

    @override
    def list_run_treatments(self, participant: str) -> tuple[str, ...]:
        if not (first_treatment := self.fixed_first_treatment):
            if (number := parse_trailing_id_number(participant)) is None:
                raise InputError(
                    f"Participant ID {participant!r} does not end in digits, which set the order of "
                    "treatments. Add `--order fundamental` or `--order transitory` to name the first."
                )
            first_treatment = TREATMENTS[(number + 1) % 2]
        return self.slot_treatments if first_treatment == TREATMENTS[0] else self.slot_treatments[::-1]
