"""The rules of the robot task (d'Acremont and Bossaerts, 2016).

A target moves on a circle. The participant sets the learning rate: the fraction of the distance to the target
that the robot then travels. Positions are in radians and are never wrapped.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from statistics import NormalDist, median
from typing import override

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
from params.tasks.robot import TREATMENTS, RobotProtocol

MIN_EFFECTIVE_RATE = 0.1  # at a lower learning rate the robot hardly moves

_compute_normal_quantile = NormalDist().inv_cdf


def compute_win_probability(protocol: RobotProtocol, error_radians: float) -> float:
    """Return the probability that a paid trial wins, given the target's position minus the robot's."""
    return max(0.0, 100 - protocol.error_penalty * math.degrees(error_radians) ** 2) / 100


class RobotTask(Task[RobotProtocol]):
    """One run of the robot task, in which the target's outliers either persist or revert."""

    column_types = {
        "treatment": (*TREATMENTS, "demo", "unknown"),
        **dict.fromkeys(("state", "target", "robot", "learning_rate"), float),
        "slider_reversed": int,
        "deliberation_time": float,
    }
    unlogged_keys = ("previous_target",)
    logged_screens = {"switch": 4, "target": 5, "slider": 6, "robot": 7}
    response_screen, response_column = "slider", "learning_rate"
    prompt_screen, reaction_column = "target", "deliberation_time"
    paid_columns = ("target", "robot")
    demo_settings = (
        *("runs_per_treatment=1", "trials=11", "slider_duration=1.1", "switch_duration=1"),
        *("tr=1", "lead_in=1", "tail=0.5"),
    )

    @staticmethod
    @override
    def describe_misunderstanding(responses: Sequence[float]) -> str:
        """Report learning rates near 0.

        Practice has no outliers, so any intermediate rate does well and there is no performance score.
        """
        message = "The slider mostly stood near 0, where the robot does not follow the target."
        return message if median(responses) < MIN_EFFECTIVE_RATE else ""

    @staticmethod
    @override
    def iter_bonus_items(
        payment_protocol: RobotProtocol, runs: Mapping[int, PaidRun]
    ) -> Iterator[ReceiptItem]:
        """Yield the lottery result of each of the randomly selected paid trials of each run."""
        for run, (protocol, spec, rows) in runs.items():
            row_by_trial = dict(enumerate(rows, start=1))
            # Every planned trial gets a selection rank and a lottery draw, whether or not it was played.
            draw_uniform = make_random_stream(spec.seed, "pay")
            ranked_trials = sorted(
                (draw_uniform(), trial, draw_uniform()) for trial in range(1, protocol.trials + 1)
            )
            eligible_trials = [
                (trial, lottery_draw)
                for _, trial, lottery_draw in ranked_trials
                if not row_by_trial.get(trial, {}).get("void")
            ]
            for trial, lottery_draw in sorted(eligible_trials[: protocol.paid_trials]):
                if trial not in row_by_trial:
                    yield ReceiptItem(f"Run {run}, trial {trial}: not played", round_currency(0))
                    continue
                error = row_by_trial[trial]["target"] - row_by_trial[trial]["robot"]
                probability = compute_win_probability(protocol, error)
                yield ReceiptItem(
                    f"Run {run}, trial {trial}: {abs(math.degrees(error)):.1f} degrees off, chance "
                    f"{probability:.1%}, {'won' if lottery_draw < probability else 'lost'}",
                    round_currency(protocol.prize if lottery_draw < probability else 0),
                )

    def __init__(self, protocol: RobotProtocol, spec: RunSpec) -> None:
        super().__init__(protocol, spec)
        self.response = protocol.rate_start
        self._draw_uniform = make_random_stream(spec.seed, "targets")
        self._draw_next_target_stimulus(previous_state=0.0, previous_target=0.0, robot_position=0.0)

    @cached_property
    def _jittered_rest_screen_durations(self) -> list[float]:
        return build_shuffled_evenly_spaced_durations(
            self.protocol.jitter, self.total_trial_count, self.spec.jitter_seed
        )

    @override
    def list_screens(self, trial: int) -> list[Screen]:
        protocol = self.protocol
        screens = [
            Screen("target", protocol.target_duration),
            Screen("slider", protocol.slider_duration),
            Screen("robot", protocol.robot_duration),
            Screen("rest", self._jittered_rest_screen_durations[trial - 1]),
        ]
        is_reversal_trial = trial > 1 and (trial - 1) % protocol.switch_every == 0
        return [Screen("switch", protocol.switch_duration), *screens] if is_reversal_trial else screens

    @override
    def build_slider(self, site: Site, open_time: float, close_time: float) -> Slider:
        return Slider(
            value=self.response,
            low=0.0,
            high=1.0,
            step=self.protocol.rate_step if site.holds else site.tap_step,
            open_time=open_time,
            close_time=close_time,
            polarity=-1 if self.stimulus["slider_reversed"] else 1,
            hold_delay=self.protocol.hold_delay if site.holds else math.inf,
            glide_speed=self.protocol.glide_speed,
        )

    @override
    def submit_response(self, response: float) -> TrialRow:
        self.response = rate = self.round_response(self.protocol, response)
        row = {**self.stimulus, "learning_rate": rate}
        self.trial += 1
        self._draw_next_target_stimulus(
            row["state"], row["target"], row["robot"] + rate * (row["target"] - row["robot"])
        )
        return row

    def _draw_next_target_stimulus(
        self, previous_state: float, previous_target: float, robot_position: float
    ) -> None:
        """Draw the current trial's state and target.

        The heavy-tailed term is the state's step in the "fundamental" treatment, else the observation noise.
        """
        protocol, draw_uniform, treatment = self.protocol, self._draw_uniform, self.spec.treatment
        is_outlier = draw_uniform() < protocol.outlier_probability and treatment != "demo"
        gaussian = protocol.gaussian_sd * _compute_normal_quantile(draw_uniform())
        mixture_sd = protocol.outlier_sd if is_outlier else protocol.gaussian_sd
        mixture = mixture_sd * _compute_normal_quantile(draw_uniform())
        state_step, noise = (mixture, gaussian) if treatment == "fundamental" else (gaussian, mixture)
        self.stimulus = {
            "run": self.spec.run,
            "trial": self.trial,
            "treatment": treatment,
            "state": previous_state + state_step,
            "target": previous_state + state_step + noise,
            "previous_target": previous_target,
            "robot": robot_position,
            "slider_reversed": (self.trial - 1) // protocol.switch_every % 2,
        }
