"""Quantities that the QC checks and the timing plot derive from an attempt's files."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from experiment.core.task import Task
from experiment.core.thresholds import (
    MISSED_TRIAL_DELAY_FRACTION,
    MISSED_TRIAL_MIN_DELAY_S,
    compute_pulse_timeout,
)
from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.qc.pulse_fit import FloatArray, PulseFit, fit_attempt_pulses
from params.errors import InputError
from params.protocol import Protocol

if TYPE_CHECKING:
    import pandas as pd


class ScreenOnsets(NamedTuple):
    """Parallel arrays with one element per displayed screen."""

    trials: FloatArray  # trial numbers
    times: FloatArray  # seconds from time zero
    errors: FloatArray  # actual minus planned onset, in seconds


class ButtonPress(NamedTuple):
    """One press of the left or right response button, in seconds from time zero."""

    key: str
    side: str
    press_time: float
    release_time: float

    @property
    def duration(self) -> float:
        """The hold time in seconds."""
        return self.release_time - self.press_time


@dataclass
class AttemptMetrics:
    """Lazily computed measures of an attempt from time zero on.

    "Timed" trials are those after time zero. Observation trials precede it and take no response.
    """

    attempt: Attempt

    @cached_property
    def pulse_fit(self) -> PulseFit | None:
        """The fit of the scanner's pulses, or None if there are none."""
        return fit_attempt_pulses(self.attempt)

    def get_column_for_timed_trials(self, name: str) -> FloatArray:
        """Return the log column `name` for the timed trials."""
        attempt = self.attempt
        if name not in attempt.trials:
            raise InputError(
                f"{attempt.get_path(TRIALS_ENDING)}: no column `{name}`. Restore it from a backup."
            )
        return attempt.trials[name].to_numpy(float)[self._timed_trial_mask]

    @cached_property
    def _timed_trial_mask(self) -> NDArray[np.bool_]:
        return self.attempt.trials["trial"].to_numpy() > self.attempt.meta.protocol.untimed_trial_count

    @cached_property
    def timed_trial_numbers(self) -> FloatArray:
        """The numbers of the timed trials."""
        return self.get_column_for_timed_trials("trial")

    @cached_property
    def stalled_trial_numbers(self) -> list[int]:
        """The numbers of the trials that a stall kept from being seen, including observation trials."""
        is_stalled = compute_stalled_trial_mask(self.attempt.trials, self.attempt.meta.protocol)
        return self.attempt.trials["trial"].to_numpy()[is_stalled].tolist()

    @cached_property
    def trials_after_participant_stopped(self) -> list[int]:
        """The numbers of the trials that were presented after the participant had stopped.

        They follow the recorded `last_trial`. Without that record, they are the trials of an interrupted
        scan whose response window opened after both the pulses and the presses had ended.
        """
        if (last_trial := self.attempt.corrections.get("last_trial")) is not None:
            trial_numbers = self.attempt.trials["trial"].to_numpy()
            return trial_numbers[trial_numbers > last_trial].tolist()
        meta, fit = self.attempt.meta, self.pulse_fit
        if not fit or meta.site.pulses == "first" or len(fit.times) < 2:
            return []
        timeout = compute_pulse_timeout(max(fit.tr, meta.protocol.tr), 1 / fit.stride)
        has_pulse_timeout = (
            fit.detected_volume_count < fit.last_expected_volume
            and self.duration_from_time_zero_s - fit.times[-1] > timeout
        )
        # More acquired than detected volumes mean that only the trigger failed, and the scan continued.
        if not has_pulse_timeout or (fit.acquired_volume_count or 0) > fit.detected_volume_count + 1:
            return []
        open_times = self.get_column_for_timed_trials(
            f"{Task.for_task(self.attempt.task).response_screen}_planned"
        )
        last_answered_trial = self.timed_trial_numbers[self.answered_timed_trial_mask].max(initial=0)
        is_void = (open_times > fit.times[-1]) & (self.timed_trial_numbers > last_answered_trial)
        return self.timed_trial_numbers[is_void].astype(int).tolist()

    @property
    def stalled_or_void_trial_numbers(self) -> list[int]:
        """The numbers of the stalled and void trials, which are not scored, paid or learned from."""
        return sorted({*self.stalled_trial_numbers, *self.trials_after_participant_stopped})

    @cached_property
    def timed_screen_onsets(self) -> ScreenOnsets:
        """The onsets of all logged screens of the timed trials, in display order."""
        screens = Task.for_task(self.attempt.task).logged_screens
        times, planned_times = (
            np.column_stack(
                [self.get_column_for_timed_trials(f"{screen}_{suffix}") for screen in screens]
            ).ravel()
            for suffix in ("onset", "planned")
        )
        errors = times - planned_times
        is_shown = ~np.isnan(errors)
        return ScreenOnsets(
            self.timed_trial_numbers.repeat(len(screens))[is_shown], times[is_shown], errors[is_shown]
        )

    @cached_property
    def duration_from_time_zero_s(self) -> float:
        """Seconds from time zero to the end record or, if the process was killed, to the last log entry."""
        if end := self.attempt.end:
            return end.time
        return float(np.max([0, *self.timed_screen_onsets.times[-1:], *self.attempt.inputs["time"].tail(1)]))

    @cached_property
    def dropped_and_total_frame_counts(self) -> tuple[int, int]:
        """The number of dropped frames, and the total including them."""
        if end := self.attempt.end:
            return end.dropped_frames, end.frames + end.dropped_frames
        total_count = round(self.duration_from_time_zero_s * (self.attempt.meta.refresh_rate or 0))
        return int(np.nansum(self.get_column_for_timed_trials("dropped_frames"))), total_count

    @cached_property
    def button_presses(self) -> list[ButtonPress]:
        """The presses of the response buttons in time order, clipped to the time from time zero on."""
        roles, inputs = self.attempt.meta.site.key_roles, self.attempt.inputs
        press_time_by_held_key: dict[str, float] = {}
        intervals = []
        for time, kind, key in zip(*(inputs[name].tolist() for name in ("time", "kind", "key")), strict=True):
            if kind == "down":
                press_time_by_held_key.setdefault(key, time)
            elif kind == "up" and key in press_time_by_held_key:
                intervals.append((press_time_by_held_key.pop(key), time, key))
        intervals += [
            (time, self.duration_from_time_zero_s, key) for key, time in press_time_by_held_key.items()
        ]
        return [
            ButtonPress(key, roles[key], max(0.0, press_time), release_time)
            for press_time, release_time, key in sorted(intervals)
            if release_time > 0 and roles.get(key) in ("left", "right")
        ]

    @cached_property
    def answered_timed_trial_mask(self) -> NDArray[np.bool_]:
        """For each timed trial, whether a button or the pointer was used."""
        return (self.get_column_for_timed_trials("presses") > 0) | ~np.isnan(
            self.get_column_for_timed_trials("movement_onset")
        )

    def find_trial_number_at_time(self, time: float) -> int:
        """Return the number of the trial on screen at `time`, or of the first trial if `time` is earlier."""
        if not len(self.timed_screen_onsets.times):
            return self.attempt.meta.first_trial
        return int(
            self.timed_screen_onsets.trials[
                max(0, int(np.searchsorted(self.timed_screen_onsets.times, time, "right")) - 1)
            ]
        )


def compute_stalled_trial_mask(trials: pd.DataFrame, protocol: Protocol) -> NDArray[np.bool_]:
    """Return, for each row of `trials`, whether an onset delay used up much of a screen's viewing time."""
    is_stalled = np.zeros(len(trials), bool)
    max_delay = max(
        MISSED_TRIAL_MIN_DELAY_S, MISSED_TRIAL_DELAY_FRACTION * protocol.shortest_screen_duration_s
    )
    for screen in Task.for_task(protocol.task).logged_screens:
        onset_column, planned_column = f"{screen}_onset", f"{screen}_planned"
        if onset_column in trials and planned_column in trials:
            is_stalled |= (
                trials[onset_column].to_numpy(float) - trials[planned_column].to_numpy(float) > max_delay
            )
    return is_stalled
