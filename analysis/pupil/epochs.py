"""Preprocessing of one recording: alignment, blink interpolation, and binning around each trial's event."""

from typing import NamedTuple

import numpy as np

from analysis.pupil.alignment import ScreenOnsets, TrackerClock, fit_tracker_clock
from analysis.pupil.discovery import RecordingFile

BLINK_MARGINS_S = 0.05, 0.2  # before and after missing samples, while the eyelid covers part of the pupil
MAX_INTERPOLATED_GAP_S = 1.0  # including the margins
PLAUSIBLE_DIAMETER_RANGE = 0.5, 2.0  # relative to the recording's median
BIN_WIDTH_S, WINDOW_S, BASELINE_S = 0.05, 4.0, 0.25
BIN_TIMES = np.round(np.arange(1, round(WINDOW_S / BIN_WIDTH_S) + 1) * BIN_WIDTH_S, 3)  # the bins' centres
_EDGE_TIMES = np.array([-BASELINE_S, 0, *(BIN_TIMES - BIN_WIDTH_S / 2), WINDOW_S + BIN_WIDTH_S / 2])


class EpochJob(NamedTuple):
    """The inputs of `extract_epochs`, which are its key in the result cache."""

    file: RecordingFile
    log_stem: str
    logged_onsets: ScreenOnsets
    event: str  # the screen at whose onset the epochs start


class RecordingEpochs(NamedTuple):
    """One attempt's epochs, and the quality of its recording."""

    log_stem: str  # lets a withdrawal find this result in the cache
    eye: str
    sampling_rate: float
    pupil_measure: str
    clock: TrackerClock
    lost_fraction: float  # of the samples during the timed trials, including the blink margins
    trial_numbers: np.ndarray
    # The means of the channels of `interpolate_blinks`, with the shape (channels, trials, 1 + bins).
    # The first bin is the baseline. A bin that overlaps a long gap is NaN.
    values: np.ndarray
    trial_lost_fractions: np.ndarray


def extract_epochs(job: EpochJob) -> RecordingEpochs:
    """Load and align a recording, and bin the eye with less data loss around each onset of `job.event`."""
    recording = job.file.load()
    clock = fit_tracker_clock(recording, job.logged_onsets)
    task_times = np.array([min(job.logged_onsets.values()), max(job.logged_onsets.values())])
    task_span = clock.to_sample_indices(recording, task_times)
    cleaned = {
        eye: interpolate_blinks(samples, recording.sampling_rate, recording.pupil_measure)
        for eye, samples in recording.samples_by_eye.items()
    }
    lost_fractions = {eye: _compute_lost_fractions(cleaned[eye][1], task_span).item() for eye in cleaned}
    eye = min(lost_fractions, key=lost_fractions.__getitem__)
    samples, is_lost = cleaned[eye]
    onsets = {trial: onset for (trial, screen), onset in job.logged_onsets.items() if screen == job.event}
    edges = clock.to_sample_indices(recording, np.add.outer(list(onsets.values()), _EDGE_TIMES))
    means = _average_between_edges(samples, edges)
    return RecordingEpochs(
        job.log_stem,
        eye,
        recording.sampling_rate,
        recording.pupil_measure,
        clock,
        lost_fractions[eye],
        np.array(list(onsets), int),
        np.delete(means, 1, axis=2).astype(np.float32),  # without the interval after the baseline
        _compute_lost_fractions(is_lost, edges[:, [0, -1]])[:, 0],
    )


def interpolate_blinks(
    samples: np.ndarray, sampling_rate: float, pupil_measure: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the channels with short gaps interpolated, and a mask of the lost samples.

    `samples` has the rows gaze x, gaze y and pupil size. The channels are the diameter in percent of its
    median, x, y, x², xy and y². The products precede any averaging, so that they remain proportional to the
    gaze artefact across a saccade. Long gaps, and those at either end, are NaN.
    """
    (x, y, size), is_missing = samples, np.isnan(samples).any(axis=0)
    diameter = np.sqrt(size) if pupil_measure == "area" else size
    diameter = diameter / (np.nan if is_missing.all() else np.median(diameter[~is_missing]))
    is_missing |= (diameter < PLAUSIBLE_DIAMETER_RANGE[0]) | (diameter > PLAUSIBLE_DIAMETER_RANGE[1])
    samples = np.array([100 * diameter, x, y, x * x, x * y, y * y])
    before, after = (round(margin * sampling_rate) for margin in BLINK_MARGINS_S)
    is_lost = is_missing.copy()
    for start, stop in _find_true_intervals(is_missing):
        is_lost[max(start - before, 0) : stop + after] = True
    for start, stop in _find_true_intervals(is_lost):
        if start and stop < len(is_lost) and stop - start <= MAX_INTERPOLATED_GAP_S * sampling_rate:
            line = np.linspace(samples[:, start - 1], samples[:, stop], stop - start + 2, axis=1)
            samples[:, start - 1 : stop + 1] = line
        else:
            samples[:, start:stop] = np.nan
    return samples, is_lost


def _find_true_intervals(mask: np.ndarray) -> list[list[int]]:
    """Return the start and stop index of each stretch of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _sum_between_edges(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum `values` between consecutive `edges`, which may lie outside it."""
    totals = np.cumulative_sum(values, dtype=float, include_initial=True)
    return np.diff(totals.take(edges, mode="clip"))


def _compute_lost_fractions(is_lost: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute the lost fraction between consecutive `edges`. Samples outside the recording are lost."""
    return 1 - _sum_between_edges(~is_lost, edges) / np.diff(edges)


def _average_between_edges(samples: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average each row between consecutive `edges`, with NaN where any sample is NaN or absent."""
    is_nan = np.isnan(samples[0])
    sums = np.array([_sum_between_edges(np.where(is_nan, 0, row), edges) for row in samples])
    return np.where(_compute_lost_fractions(is_nan, edges) > 0, np.nan, sums / np.diff(edges))
