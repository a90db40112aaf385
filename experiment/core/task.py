"""The base class of a task's rules: its interface to the runner, the log, QC and payment."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, ClassVar, NamedTuple

from experiment.core.run_spec import RunSpec
from experiment.core.slider import Slider
from params.protocol import Protocol
from params.site import Site
from params.task_registry import load_task_class

TrialRow = dict[str, Any]
# Called once per trial, in order, with the task's `stimulus`. Returns the intended slider value.
Agent = Callable[[TrialRow], float]


class Screen(NamedTuple):
    """One phase of a trial, with its duration in seconds."""

    name: str
    duration: float


class PaidRun(NamedTuple):
    """The data of one run from which its bonus is computed."""

    protocol: Any
    spec: RunSpec
    # One row per timed trial. `void` is true for a missed trial, and for one partly shown before a resume.
    rows: list[dict[str, Any]]


class ReceiptItem(NamedTuple):
    """One line of a payment receipt."""

    text: str
    amount: Decimal | None = None  # None for an explanatory line


class Task[P: Protocol](ABC):
    """The state and rules of one run.

    `stimulus` describes the current trial. `submit_response` ends that trial and generates the next. Every
    key of the row that it returns is logged, so a new log column needs that key and an entry in
    `column_types`.
    """

    module_template: ClassVar[str] = "experiment.tasks.{}.rules"
    # The columns that readers validate, in log order: `float`, `int`, or a tuple of the allowed strings.
    column_types: ClassVar[dict[str, type | tuple[str, ...]]]
    unlogged_keys: ClassVar[tuple[str, ...]] = ()  # row keys that only the view uses
    # Marker code by screen name, in display order. A trial is complete once the last screen has appeared.
    logged_screens: ClassVar[dict[str, int]]
    response_screen: ClassVar[str]  # the logged screen during which the slider accepts input
    response_column: ClassVar[str]
    prompt_screen: ClassVar[str]  # the reaction time is measured from this screen's onset
    reaction_column: ClassVar[str | None] = None  # the column for the reaction time
    paid_columns: ClassVar[tuple[str, ...]] = ()  # the columns that `iter_bonus_items` reads
    # QC warns about a streak of unanswered trials that includes this many for which `needs_response` holds.
    unanswered_warn_count: ClassVar[int] = 40
    demo_settings: ClassVar[tuple[str, ...]] = ("trials=10",)  # protocol overrides for `risklearn demo`
    # What `compute_performance_score` measures, phrased as the subject of a sentence.
    performance_score_description: ClassVar[str] = "The score"

    trial: int = 1  # the number of the current trial
    stimulus: TrialRow
    response: float  # the slider's value at the start of the current trial

    def __init__(self, protocol: P, spec: RunSpec) -> None:
        self.protocol, self.spec = protocol, spec
        self.untimed_trial_count = protocol.untimed_trial_count
        self.timed_trial_count = protocol.practice_trial_count if spec.mode == "practice" else protocol.trials
        if spec.is_refresher:
            self.timed_trial_count = min(self.timed_trial_count, protocol.refresher_trials)
        self.total_trial_count = self.untimed_trial_count + self.timed_trial_count

    @staticmethod
    def for_task(task_name: str) -> type[Task[Any]]:
        """Return the subclass that implements the task `task_name`."""
        return load_task_class(Task, task_name)

    @staticmethod
    def iter_bonus_items(payment_protocol: Any, runs: Mapping[int, PaidRun]) -> Iterable[ReceiptItem]:
        """Yield the receipt's lines beyond the base pay, given the participant's runs by run number.

        `payment_protocol` supplies the amounts and counts that no run's own protocol does.
        """
        return ()

    @staticmethod
    def needs_response(get_column: Callable[[str], Any]) -> Any:
        """Return whether an attentive participant would move the slider: per timed trial, or for all."""
        return True

    @staticmethod
    def round_response(protocol: Any, response: float) -> float:
        """Return the valid slider value that is nearest to `response`."""
        low, high = protocol.response_range
        return round(min(float(high), max(float(low), response)), 6)

    @staticmethod
    def describe_misunderstanding(responses: Sequence[float]) -> str:
        """Return a message for the operator if practice `responses` alone show a misunderstanding, or ""."""
        return ""

    def compute_performance_score(self, rows: Sequence[TrialRow]) -> float | None:
        """Score a practice run; higher is better. Return None if the task's practice has no such score."""
        return None

    @abstractmethod
    def list_screens(self, trial: int) -> list[Screen]:
        """Return the screens of trial number `trial`, in order. They must not depend on responses."""

    @abstractmethod
    def build_slider(self, site: Site, open_time: float, close_time: float) -> Slider:
        """Build the current trial's slider, which accepts input from `open_time` until `close_time`."""

    @abstractmethod
    def submit_response(self, response: float) -> TrialRow:
        """End the current trial with the valid slider value nearest to `response`, and return its row."""

    @property
    def remaining_untimed_trials(self) -> range:
        """The numbers of the remaining trials before time zero."""
        return range(self.trial, self.untimed_trial_count + 1)

    @property
    def remaining_timed_trials(self) -> range:
        """The numbers of the remaining trials after time zero."""
        return range(max(self.trial, self.untimed_trial_count + 1), self.total_trial_count + 1)

    def compute_total_duration_s(self, trials: range) -> float:
        """Return the total duration of `trials` in seconds."""
        return math.fsum(screen.duration for trial in trials for screen in self.list_screens(trial))

    def play(self, agent: Agent) -> Iterator[TrialRow]:
        """Run the remaining trials without timing, with responses from `agent`, and yield their rows."""
        while self.trial <= self.total_trial_count:
            yield self.submit_response(agent(self.stimulus))


def round_currency(amount: float) -> Decimal:
    """Round `amount` half up to two decimal places."""
    return Decimal(f"{amount:.9f}").quantize(Decimal("0.01"), ROUND_HALF_UP)


def make_random_stream(seed: int, purpose: str) -> Callable[[], float]:
    """Return a function that draws uniformly from [0, 1), with a separate sequence for each `purpose`.

    `Random.random` is the only method whose sequence Python guarantees across versions.
    """
    return random.Random(f"{seed}/{purpose}").random


def build_shuffled_evenly_spaced_durations(bounds: tuple[float, float], count: int, seed: int) -> list[float]:
    """Return `count` evenly spaced durations in random order, so that their sum is the same for any seed."""
    minimum, maximum = bounds
    if count == 1:
        return [(minimum + maximum) / 2]
    draw_uniform = make_random_stream(seed, "jitter")
    return sorted(
        (minimum + (maximum - minimum) * index / (count - 1) for index in range(count)),
        key=lambda _: draw_uniform(),
    )
