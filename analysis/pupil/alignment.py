"""The linear mapping from a log's clock to the tracker's, fitted to the messages of logged onsets."""

import re
from typing import NamedTuple

import numpy as np

from analysis.pupil.recording import EyeRecording
from experiment.core.task import Task
from experiment.log.attempt_files import Attempt
from params.errors import InputError

MAX_RESIDUAL_MS = 3.0  # a message farther from the line was delayed, and is not fitted
MIN_MATCHED_FRACTION = 0.8
MAX_DRIFT_PPM = 1000
_MESSAGE_PATTERN = re.compile(r"(?:(-?\d+)\s+)?risklearn\s+(.*)")
ScreenOnsets = dict[tuple[int, str], float]  # by trial number and screen name


class TrackerClock(NamedTuple):
    """The tracker's timestamp as a linear function of the log's time."""

    zero_ms: float  # the timestamp at the log's time zero
    ms_per_second: float
    matched_fraction: float  # of the logged onsets, whose message is on the line
    max_residual_ms: float  # among those

    @property
    def drift_ppm(self) -> float:
        """How much faster the tracker's clock runs, in parts per million."""
        return (self.ms_per_second / 1000 - 1) * 1e6

    def to_sample_indices(self, recording: EyeRecording, log_times: np.ndarray) -> np.ndarray:
        """Return the index of the first sample at or after each time. It may lie outside the recording."""
        elapsed_ms = self.zero_ms + self.ms_per_second * log_times - recording.start_ms
        return np.ceil(elapsed_ms * recording.sampling_rate / 1000).astype(int)


def read_timed_onsets(attempt: Attempt) -> ScreenOnsets:
    """Read the logged onsets in seconds. Untimed trials are omitted, as they have another time origin."""
    trials = attempt.trials[attempt.trials["trial"] > attempt.meta.protocol.untimed_trial_count]
    return {
        (int(trial), screen): onset
        for screen in Task.for_task(attempt.task).logged_screens
        for trial, onset in zip(trials["trial"].tolist(), trials[f"{screen}_onset"].tolist(), strict=True)
        if not np.isnan(onset)
    }


def fit_tracker_clock(recording: EyeRecording, logged_onsets: ScreenOnsets) -> TrackerClock:
    """Fit the offset and drift. Raise `InputError` if the messages do not agree with `logged_onsets`."""
    timestamps = _parse_onset_timestamps(recording)
    pairs = sorted((onset, timestamps[key]) for key, onset in logged_onsets.items() if key in timestamps)
    min_count = max(2, MIN_MATCHED_FRACTION * len(logged_onsets))
    if len(pairs) < min_count:
        raise InputError(
            f"{recording.path}: it has messages for only {len(pairs)} of the {len(logged_onsets)} logged "
            "onsets, so it is incomplete. Copy it from the tracker again, or move it away to go without it."
        )
    seconds, tracker_ms = np.array(pairs).T
    # Medians give a first line that delayed messages do not affect.
    half = len(pairs) // 2
    slope = np.median((tracker_ms[half:] - tracker_ms[:-half]) / (seconds[half:] - seconds[:-half]))
    offsets = tracker_ms - slope * seconds
    is_inlier = np.abs(offsets - np.median(offsets)) <= MAX_RESIDUAL_MS
    max_drift_ms = MAX_RESIDUAL_MS + np.ptp(seconds) * MAX_DRIFT_PPM / 1000
    if is_inlier.sum() < min_count or abs(slope - 1000) * np.ptp(seconds) > max_drift_ms:
        raise InputError(
            f"{recording.path}: its messages do not follow the log's clock: {is_inlier.sum()} of "
            f"{len(logged_onsets)} onsets are within {MAX_RESIDUAL_MS:g} ms of a line, whose drift is "
            f"{(slope - 1000) * 1000:z.0f} ppm. Expected at least {MIN_MATCHED_FRACTION:.0%}, and at most "
            f"{MAX_DRIFT_PPM} ppm. Restore both files, or move the recording away to go without it."
        )
    slope, zero_ms = np.polyfit(seconds[is_inlier], tracker_ms[is_inlier], 1)
    residuals = (tracker_ms - zero_ms - slope * seconds)[is_inlier]
    return TrackerClock(
        float(zero_ms), float(slope), len(residuals) / len(logged_onsets), float(np.abs(residuals).max())
    )


def _parse_onset_timestamps(recording: EyeRecording) -> ScreenOnsets:
    """Return the tracker's time of each screen's onset, in ms."""
    timestamps, attempt_ids = {}, set()
    for timestamp, text in recording.messages:
        if match := _MESSAGE_PATTERN.match(text):
            fields = dict(field.partition("=")[::2] for field in match[2].split())
            if fields.get("event") == "attempt_start":
                attempt_ids.add(fields.get("id"))
            elif fields.get("event") == "screen" and fields.get("trial", "").isdecimal():
                timestamps[int(fields["trial"]), fields.get("screen", "")] = timestamp - int(match[1] or 0)
    if len(attempt_ids) > 1:
        raise InputError(f"{recording.path}: it holds {len(attempt_ids)} attempts. Expected a file for each.")
    return timestamps
