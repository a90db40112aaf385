"""The keys of the portfolio task's protocol."""

from typing import Annotated, Literal, Self, override

from pydantic import Field, model_validator

from params.files import Schema
from params.protocol import (
    MAX_RUNS,
    MAX_TRIALS,
    Duration,
    Fraction,
    NonNegativeDuration,
    NonNegativeNumber,
    NonNegativeTrialCount,
    PositiveNumber,
    Protocol,
    TrialCount,
)

Weight = Annotated[float, Field(ge=-10, le=10)]


class ResourceDistribution(Schema):
    """The standard deviations and the common mean of the two resources in one portfolio run."""

    sd_sun: PositiveNumber
    sd_wind: PositiveNumber
    mean: Annotated[float, Field(ge=-1e6, le=1e6)]


class PortfolioProtocol(Protocol):
    """The portfolio task's protocol. `params/portfolio.toml` gives the published value of each key."""

    model_keys = ("levels", "weight_min", "weight_max")
    pay_keys = ("max_bonus",)

    task: Literal["portfolio"]
    refresher_trials: NonNegativeTrialCount = 24
    observe_trials: NonNegativeTrialCount
    choice_duration: Duration
    outcome_duration: Duration
    observe_duration: Duration
    observe_gap: NonNegativeDuration
    levels: tuple[Annotated[float, Field(gt=-1, lt=1)], ...] = Field(min_length=1, max_length=100)
    change_probability: Fraction
    gate_trials: int = Field(ge=2, le=MAX_TRIALS)
    gate_tolerance: PositiveNumber
    perseveration_trials: TrialCount
    perseveration_distance: NonNegativeNumber
    weight_min: Weight
    weight_max: Weight
    weight_step: Annotated[float, Field(ge=0.01)]
    weight_start: Weight
    max_bonus: NonNegativeNumber
    runs: tuple[ResourceDistribution, ...] = Field(min_length=1, max_length=MAX_RUNS)
    practice_runs: tuple[ResourceDistribution, ...] = Field(min_length=1, max_length=MAX_RUNS)

    @property
    @override
    def slot_treatments(self) -> tuple[None, ...]:
        return (None,) * len(self.runs)

    @property
    @override
    def practice_run_count(self) -> int:
        return len(self.practice_runs)

    @property
    @override
    def untimed_trial_count(self) -> int:
        return self.observe_trials

    @property
    @override
    def response_range(self) -> tuple[float, float]:
        return self.weight_min, self.weight_max

    @property
    @override
    def response_step(self) -> float:
        return self.weight_step

    @property
    @override
    def shortest_screen_duration_s(self) -> float:
        return min(self.choice_duration, self.outcome_duration, self.observe_duration)

    @model_validator(mode="after")
    def _validate_slider_steps(self) -> Self:
        if self.weight_min >= self.weight_max or not self.weight_min <= self.weight_start <= self.weight_max:
            raise ValueError("`weight_start` must lie between `weight_min` and a larger `weight_max`")
        for name in ("weight_start", "weight_max"):
            steps = (getattr(self, name) - self.weight_min) / self.weight_step
            if abs(steps - round(steps)) > 1e-6:
                raise ValueError(f"`{name}` must be a whole number of `weight_step`s from `weight_min`")
        return self
