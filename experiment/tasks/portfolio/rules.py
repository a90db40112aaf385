"""The rules of the portfolio task (Wunderlich, Symmonds, Bossaerts and Dolan, 2011).

Two resources, sun and wind, have outputs with correlation `rho`. The participant sets the weight of sun,
`w_sun`, to minimize the variance of the mix `w_sun * sun + (1 - w_sun) * wind`.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, override

from experiment.core.run_spec import RunSpec
from experiment.core.slider import Slider
from experiment.core.task import (
    PaidRun,
    ReceiptItem,
    Screen,
    Task,
    TrialRow,
    build_shuffled_evenly_spaced_durations,
    make_random_stream,
    round_currency,
)
from params.site import Site
from params.tasks.portfolio import PortfolioProtocol, ResourceDistribution

UNIFORM_WIDTH = math.sqrt(12)  # of a uniform distribution with unit variance
WEIGHT_ERROR_TOLERANCE = 0.5  # within this distance of the optimum, leaving the slider unmoved is reasonable
HISTORY_DECAY = 0.75  # the weight of past outcomes on each trial, as for the paper's participants


def compute_min_variance_sun_weight(resources: ResourceDistribution, correlation: float) -> float:
    """Return the weight of sun that minimizes the variance of the mix at correlation `correlation`."""
    covariance = correlation * resources.sd_sun * resources.sd_wind
    return (resources.sd_wind**2 - covariance) / (resources.sd_sun**2 + resources.sd_wind**2 - 2 * covariance)


def compute_portfolio_sd(resources: ResourceDistribution, correlation: float, w_sun: float) -> float:
    """Return the standard deviation of the mix with weight `w_sun` at correlation `correlation`."""
    sun_term, wind_term = w_sun * resources.sd_sun, (1 - w_sun) * resources.sd_wind
    return math.sqrt(sun_term**2 + wind_term**2 + 2 * correlation * sun_term * wind_term)


def get_run_resource_distribution(protocol: PortfolioProtocol, spec: RunSpec) -> ResourceDistribution:
    """Return the mean and standard deviations of sun and wind in the run `spec`."""
    return (protocol.practice_runs if spec.mode == "practice" else protocol.runs)[spec.run - 1]


def compute_max_resource_output_deviation(
    protocol: PortfolioProtocol, resources: ResourceDistribution
) -> float:
    """Return the largest possible distance of a sun or wind output from the mean."""
    wind_scale = max(abs(rho) + math.sqrt(1 - rho**2) for rho in protocol.levels) * resources.sd_wind
    return max(resources.sd_sun, wind_scale) * UNIFORM_WIDTH / 2


def _compute_sample_correlation(pairs: Collection[tuple[float, float]]) -> float:
    # statistics.correlation gives the same result, but would dominate a simulation's run time.
    count = len(pairs)
    sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
    for x, y in pairs:
        sum_x, sum_y = sum_x + x, sum_y + y
        sum_xx, sum_yy, sum_xy = sum_xx + x * x, sum_yy + y * y, sum_xy + x * y
    return (count * sum_xy - sum_x * sum_y) / math.sqrt(
        (count * sum_xx - sum_x * sum_x) * (count * sum_yy - sum_y * sum_y)
    )


class PortfolioTask(Task[PortfolioProtocol]):
    """One run of the portfolio task: observation trials, then choice trials with a changing correlation."""

    column_types = {
        "phase": ("observe", "choice"),
        **dict.fromkeys(("rho", "sun", "wind", "w_sun", "w_optimal", "portfolio"), float),
        "anti_perseveration": int,
    }
    logged_screens = {"choice": 2, "outcome": 3}
    response_screen = prompt_screen = "choice"
    response_column = "w_sun"
    paid_columns = ("rho", "w_sun")
    unanswered_warn_count = 12  # more than the models leave unanswered, even without response noise
    performance_score_description = "The correlation of the slider with the mix that recent outcomes favoured"
    demo_settings = (
        *("observe_trials=4", "observe_duration=0.6", "observe_gap=0.15", "trials=9", "choice_duration=1.3"),
        *("outcome_duration=0.7", "jitter=[0.1,0.2]", "tr=1", "dummy_volumes=1", "tail=0.5"),
        "runs=[{sd_sun=20,sd_wind=10,mean=30}]",
        "sequences=[{slot=1,seed=99,jitter_seed=0}]",  # a sequence in which the correlation changes early
    )

    @staticmethod
    @override
    def round_response(protocol: PortfolioProtocol, response: float) -> float:
        minimum, step = protocol.weight_min, protocol.weight_step
        step_count = round((min(protocol.weight_max, max(minimum, response)) - minimum) / step)
        return round(minimum + step_count * step, 9) + 0.0  # adding zero turns -0.0 into 0.0

    @staticmethod
    @override
    def needs_response(get_column: Callable[[str], Any]) -> Any:
        return abs(get_column("w_sun") - get_column("w_optimal")) > WEIGHT_ERROR_TOLERANCE

    @staticmethod
    @override
    def iter_bonus_items(
        payment_protocol: PortfolioProtocol, runs: Mapping[int, PaidRun]
    ) -> Iterator[ReceiptItem]:
        """Yield each run's score, then the bonus. A trial scores the optimal SD divided by the chosen SD."""
        scores: list[float] = []
        max_bonuses: list[float] = []  # for each score, the `max_bonus` of its run's protocol
        missing_runs = set(range(1, payment_protocol.run_count + 1)) - set(runs)
        played_count, planned_count = 0, payment_protocol.trials * len(missing_runs)
        for run, (protocol, spec, rows) in runs.items():
            resources = get_run_resource_distribution(protocol, spec)
            run_scores = [
                compute_portfolio_sd(
                    resources, row["rho"], compute_min_variance_sun_weight(resources, row["rho"])
                )
                / compute_portfolio_sd(resources, row["rho"], row["w_sun"])
                for row in rows
                if not row["void"]
            ]
            scores += run_scores
            max_bonuses += [protocol.max_bonus] * len(run_scores)
            played_count, planned_count = played_count + len(rows), planned_count + protocol.trials
            score_text = f", score {math.fsum(run_scores) / len(run_scores):.4f}" if run_scores else ""
            void_count = len(rows) - len(run_scores)
            void_text = f" ({void_count} unseen or after a resume, not scored)" if void_count else ""
            yield ReceiptItem(f"Run {run}: {len(rows)} of {protocol.trials} trials{void_text}{score_text}")
        mean_score = math.fsum(scores) / len(scores) if scores else 0.0
        proration_text = (
            f" x {played_count}/{planned_count} trials played" if played_count < planned_count else ""
        )
        max_bonus = max_bonuses[0] if max_bonuses else payment_protocol.max_bonus
        if len(set(max_bonuses)) > 1:
            max_bonus = math.sumprod(max_bonuses, scores) / math.fsum(scores)
        yield ReceiptItem(
            f"Bonus: {round_currency(max_bonus)} x score {mean_score:.4f}{proration_text}",
            round_currency(max_bonus * mean_score * played_count / planned_count),
        )

    def __init__(self, protocol: PortfolioProtocol, spec: RunSpec) -> None:
        super().__init__(protocol, spec)
        self.resources = get_run_resource_distribution(protocol, spec)
        self.response = protocol.weight_start
        self._optimal_weights = {
            rho: compute_min_variance_sun_weight(self.resources, rho) for rho in protocol.levels
        }
        self._draw_uniform = make_random_stream(spec.seed, "outcomes")
        self._recent_z_scores: deque[tuple[float, float]] = deque(maxlen=protocol.gate_trials)
        self._unchanged_trial_count = 0
        self._set_correlation_and_reset_change_gate(self._draw_correlation_level())
        self._update_correlation_and_draw_stimulus(is_forced_change=False)

    @override
    def compute_performance_score(self, rows: Sequence[TrialRow]) -> float:
        """Correlate the responses with the optimal weights estimated from the outcomes shown so far.

        The true optimum is not used, because the participant cannot observe it.
        """
        protocol, weight_pairs = self.protocol, []
        covariance = variance = 0.0  # decaying sums, of (wind - sun) with wind and of (wind - sun)
        for row in rows:
            if "w_sun" in row and variance:
                estimated_weight = min(protocol.weight_max, max(protocol.weight_min, covariance / variance))
                weight_pairs.append((row["w_sun"], round(estimated_weight, 3)))
            difference = row["wind"] - row["sun"]
            covariance = HISTORY_DECAY * covariance + difference * (row["wind"] - self.resources.mean)
            variance = HISTORY_DECAY * variance + difference * difference
        has_variance = weight_pairs and all(
            len(set(weights)) > 1 for weights in zip(*weight_pairs, strict=True)
        )
        return _compute_sample_correlation(weight_pairs) if has_variance else 0.0

    @cached_property
    def _jittered_blank_durations(self) -> list[float]:
        return build_shuffled_evenly_spaced_durations(
            self.protocol.jitter, 2 * self.timed_trial_count, self.spec.jitter_seed
        )

    @override
    def list_screens(self, trial: int) -> list[Screen]:
        protocol = self.protocol
        if trial <= self.untimed_trial_count:
            screens = [Screen("outcome", protocol.observe_duration), Screen("blank", protocol.observe_gap)]
            if trial == self.untimed_trial_count:
                screens.append(Screen("choice_notice", 2 * protocol.observe_duration))
            return screens
        blank_index = 2 * (trial - self.untimed_trial_count - 1)
        return [
            Screen("choice", protocol.choice_duration),
            Screen("blank", self._jittered_blank_durations[blank_index]),
            Screen("outcome", protocol.outcome_duration),
            Screen("blank", self._jittered_blank_durations[blank_index + 1]),
        ]

    @override
    def build_slider(self, site: Site, open_time: float, close_time: float) -> Slider:
        low, high, step = self.protocol.weight_min, self.protocol.weight_max, self.protocol.weight_step
        return Slider(self.response, low, high, step, open_time, close_time, snaps_to_step=True)

    @override
    def submit_response(self, response: float) -> TrialRow:
        row, is_forced_change = self.stimulus, False
        if self.trial > self.untimed_trial_count:
            weight = self.round_response(self.protocol, response)
            row = {**row, "w_sun": weight, "portfolio": weight * row["sun"] + (1 - weight) * row["wind"]}
            is_forced_change = self._switch_correlation_if_perseverating(weight)
            self.response = weight
        self.trial += 1
        self._update_correlation_and_draw_stimulus(is_forced_change)
        return row

    def _switch_correlation_if_perseverating(self, weight: float) -> bool:
        """Penalize a poor `weight` that has stayed unchanged for too long, and return whether it did.

        The correlation switches to the extreme level whose optimum is farthest from `weight`.
        """
        protocol = self.protocol
        self._unchanged_trial_count = self._unchanged_trial_count + 1 if weight == self.response else 0
        if (
            self._unchanged_trial_count < protocol.perseveration_trials
            or abs(weight - self._optimal_weights[self._rho]) <= protocol.perseveration_distance
        ):
            return False
        self._set_correlation_and_reset_change_gate(
            max(
                (min(protocol.levels), max(protocol.levels)),
                key=lambda rho: abs(weight - self._optimal_weights[rho]),
            )
        )
        self._unchanged_trial_count = 0
        return True

    def _draw_correlation_level(self) -> float:
        return self.protocol.levels[int(self._draw_uniform() * len(self.protocol.levels))]

    def _set_correlation_and_reset_change_gate(self, rho: float) -> None:
        self._rho, self._can_change_correlation = rho, False
        self._recent_z_scores.clear()

    def _update_correlation_and_draw_stimulus(self, is_forced_change: bool) -> None:
        """Draw the current trial's outputs, after a possible random change of the correlation."""
        protocol, draw_uniform = self.protocol, self._draw_uniform
        is_choice_trial = self.trial > self.untimed_trial_count
        # Every trial makes four draws, used or not, so that responses never shift the random sequence.
        change_draw, candidate_rho = draw_uniform(), self._draw_correlation_level()
        sun_z, noise_z = (draw_uniform() - 0.5) * UNIFORM_WIDTH, (draw_uniform() - 0.5) * UNIFORM_WIDTH
        if is_choice_trial and self._can_change_correlation and change_draw < protocol.change_probability:
            self._set_correlation_and_reset_change_gate(candidate_rho)
        rho = self._rho
        wind_z = sun_z * rho + noise_z * math.sqrt(1 - rho * rho)
        self._recent_z_scores.append((sun_z, wind_z))
        # A level may change only after the recent outcomes have shown approximately its correlation.
        if not self._can_change_correlation and len(self._recent_z_scores) == protocol.gate_trials:
            self._can_change_correlation = (
                abs(_compute_sample_correlation(self._recent_z_scores) - rho) < protocol.gate_tolerance
            )
        self.stimulus = {
            "run": self.spec.run,
            "trial": self.trial,
            "phase": "choice" if is_choice_trial else "observe",
            "rho": rho,
            "sun": self.resources.mean + self.resources.sd_sun * sun_z,
            "wind": self.resources.mean + self.resources.sd_wind * wind_z,
            "w_optimal": self._optimal_weights[rho],
            "anti_perseveration": int(is_forced_change),
        }
