"""Simulated EyeLink recordings of logged attempts, written as `edf2asc` writes them.

This shares no code with the analysis, and reads the logs as plain CSV and JSON.
"""

import csv
import json
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SCREEN_SIZE = 1920, 1080
PEAK_LATENCY_S = 0.93  # of Hoeks and Levelt's pupil response function
MODEL_RATE = 100  # in Hz; the slow components are computed at this rate and interpolated
HEADER = """\
** CONVERTED FROM simulated.edf using edfapi 4.2.1 Linux on Fri Jan  8 12:00:00 2027
** DATE: Fri Jan  8 11:00:00 2027
** TYPE: EDF_FILE BINARY EVENT SAMPLE TAGGED
** VERSION: EYELINK II 1
** SOURCE: EYELINK CL
** RECORDED BY a simulation
**

"""


@dataclass(frozen=True)
class SimulatedTracker:
    sampling_rate: int = 250
    eyes: tuple[str, ...] = ("RIGHT",)
    pupil_measure: str = "AREA"
    zero_ms: float = 5_000_000.3  # the timestamp at the log's time zero
    drift_ppm: float = 60.0
    pauses: tuple[tuple[float, float], ...] = ()  # log times between two recording blocks
    dropouts: tuple[tuple[str, float, float], ...] = ()  # an eye, and the log times at which it is lost
    blinks_per_second: float = 0.2
    surprise_effect: float = 1.0  # the response's peak per SD of surprise, in percent of the diameter
    peak_latency_s: float = PEAK_LATENCY_S
    gaze_artifact: float = 4.0  # the apparent constriction at 400 pixels from the centre, in percent
    noise: float = 3.0  # the SD of slow fluctuations, in percent
    seed: int = 0

    def to_timestamps(self, log_times):
        return self.zero_ms + np.asarray(log_times) * 1000 * (1 + self.drift_ppm / 1e6)


def compute_pupil_response(seconds, peak_latency_s=PEAK_LATENCY_S):
    """Return an Erlang function with a peak of 1."""
    ratio = np.maximum(seconds, 0) / peak_latency_s
    return (ratio * np.exp(1 - ratio)) ** 10.1


def read_log(trials_path):
    """Return the attempt's ID, its timed trials, and (trial, screen, time) of all onsets on one clock."""
    meta = json.loads(Path(str(trials_path).replace("_trials.csv", "_meta.json")).read_text("utf-8"))
    with trials_path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    screens = [name.removesuffix("_planned") for name in rows[0] if name.endswith("_planned")]
    observed = [float(row["outcome_onset"]) for row in rows if row.get("phase") == "observe"]
    observation_start = -max(observed, default=0) - 7.7
    onsets = [
        (row["trial"], screen, float(cell) + (observation_start if row.get("phase") == "observe" else 0))
        for row in rows
        for screen in screens
        if (cell := row[f"{screen}_onset"])
    ]
    return meta["attempt_id"], [row for row in rows if row.get("phase") != "observe"], onsets


def compute_outcome_onsets_and_surprise(rows):
    """Return the outcomes' onsets, and the z-scored distance to the target or squared deviation of sun."""

    def read_column(name):
        return np.array([float(row[name]) for row in rows])

    if "target" in rows[0]:
        onsets, surprise = read_column("target_onset"), np.abs(read_column("target") - read_column("robot"))
    else:
        onsets, surprise = read_column("outcome_onset"), (read_column("sun") - read_column("sun").mean()) ** 2
    return onsets, (surprise - surprise.mean()) / (surprise.std() or 1)


def simulate_eye(rows, times, tracker, rng):
    """Return gaze x, gaze y and the apparent relative diameter at the log times `times`."""
    grid = np.arange(times[0], times[-1] + 1, 1 / MODEL_RATE)
    onsets, surprise = compute_outcome_onsets_and_surprise(rows)
    moves = [float(row["movement_onset"]) for row in rows if row["movement_onset"]]
    amplitudes = [
        *(2 + tracker.surprise_effect * surprise + rng.normal(0, 1, len(rows))),
        *[1.0] * len(moves),
    ]
    percent = np.zeros(len(grid))
    for onset, amplitude in zip([*onsets, *moves], amplitudes, strict=True):
        span = slice(*np.searchsorted(grid, [onset, onset + 5 * tracker.peak_latency_s]))
        percent[span] += amplitude * compute_pupil_response(grid[span] - onset, tracker.peak_latency_s)
    frequencies = np.fft.rfftfreq(len(grid), 1 / MODEL_RATE)
    slow = np.fft.irfft(np.fft.rfft(rng.normal(size=len(grid))) / (0.05 + frequencies) ** 1.5, len(grid))
    percent += tracker.noise * (slow - slow.mean()) / slow.std() + 4 * np.linspace(1, -1, len(grid))
    # A surprising outcome draws gaze farther from the centre, so the artefact is confounded with surprise.
    radii = np.clip(200 + 60 * surprise + rng.normal(0, 60, len(rows)), 0, 500)
    fixations = np.append(0, radii * np.exp(2j * np.pi * rng.random(len(rows))))
    gaze = fixations[np.searchsorted(onsets + 0.25, times)]
    foreshortening = 1 - tracker.gaze_artifact / 100 * (np.abs(gaze) ** 2 / 400**2 + gaze.real / 1600)
    diameter = (1 + np.interp(times, grid, percent) / 100) * foreshortening
    jitter = rng.normal(size=(3, len(times))) * [[2], [2], [0.001]]
    return np.array([SCREEN_SIZE[0] / 2 + gaze.real, SCREEN_SIZE[1] / 2 + gaze.imag, diameter]) + jitter


def build_message_lines(attempt_id, onsets, tracker, rng):
    """Return (timestamp, text) of the recorder's messages. Each has an offset, and 2% arrive 40 ms late."""
    times = tracker.to_timestamps([time for *_, time in onsets])
    messages = [
        (times.min() - 2500, f"risklearn event=attempt_start id={attempt_id}"),
        (times.min() - 2500, f"DISPLAY_COORDS 0 0 {SCREEN_SIZE[0] - 1} {SCREEN_SIZE[1] - 1}"),
        (times.max() + 5500, f"risklearn event=attempt_end id={attempt_id}"),
    ]
    for (trial, screen, _), time in zip(onsets, times, strict=True):
        delay, latency = rng.uniform(0, 20), rng.uniform(0.1, 0.6) + (40 if rng.random() < 0.02 else 0)
        text = f"{round(delay)} risklearn event=screen trial={trial} screen={screen} condition=simulated"
        messages += [(time + delay + latency, text), (time + delay + latency, f"TRIALID {trial}")]
    return [(math.floor(time), text) for time, text in messages]


def write_simulated_asc(trials_path, asc_path, tracker=SimulatedTracker()):
    """Write the recording of the attempt whose trials file is `trials_path`, and return `asc_path`."""
    attempt_id, rows, onsets = read_log(trials_path)
    rng = np.random.default_rng([tracker.seed, zlib.crc32(trials_path.name.encode())])
    step, logged_times = 1000 / tracker.sampling_rate, tracker.to_timestamps([time for *_, time in onsets])
    timestamps = np.arange((logged_times.min() - 2000) // 4 * 4, logged_times.max() + 5000, step)
    times = (timestamps - tracker.zero_ms) / 1000 / (1 + tracker.drift_ppm / 1e6)
    x, y, diameter = simulate_eye(rows, times, tracker, rng)
    lines = [
        (time, f"MSG\t{time} {text}\n")
        for time, text in build_message_lines(attempt_id, onsets, tracker, rng)
    ]

    blink_starts = rng.uniform(times[0] + 1, times[-1] - 1, round(tracker.blinks_per_second * np.ptp(times)))
    blinks = [(start, start + rng.uniform(0.08, 0.25)) for start in blink_starts]
    columns = [np.floor(timestamps)]
    for index, eye in enumerate(tracker.eyes):
        size, is_closed = diameter * (1 - 0.07 * index), np.zeros(len(times), bool)
        for start, stop in [*blinks, *(span for name, *span in tracker.dropouts if name == eye)]:
            closing, first, last, reopened = np.searchsorted(times, [start - 0.04, start, stop, stop + 0.12])
            size[closing:first] *= np.linspace(1, 0.6, first - closing)
            size[last:reopened] *= np.linspace(0.6, 1, reopened - last)
            is_closed[first:last] = True
        for first, last in np.flatnonzero(np.diff(is_closed, prepend=False, append=False)).reshape(-1, 2):
            start, stop = int(timestamps[first]), int(timestamps[last - 1])
            if not any(times[first] < end and begin < times[last - 1] for begin, end in tracker.pauses):
                lines += [(start, f"SBLINK {eye[0]} {start}\n")]
                lines += [
                    (stop + 0.9, f"EBLINK {eye[0]} {start}\t{stop}\t{stop - start + math.ceil(step)}\n")
                ]
        size = np.round(1500 * size**2 if tracker.pupil_measure == "AREA" else 5000 * size)
        columns += [*np.where(is_closed, np.nan, [x + 5 * index, y]), np.where(is_closed, 0, size)]

    is_recorded = np.ones(len(times), bool)
    for start, stop in tracker.pauses:
        is_recorded[(times >= start) & (times < stop)] = False
    eyes = "\t".join(tracker.eyes)
    settings = f"GAZE\t{eyes}\tRATE\t{tracker.sampling_rate:7.2f}\tTRACKING\tCR\tFILTER\t2"
    for first, last in np.flatnonzero(np.diff(is_recorded, prepend=False, append=False)).reshape(-1, 2):
        start, stop = timestamps[first], timestamps[last - 1]
        opening = (
            f"START\t{int(start)} \t{eyes}\tSAMPLES\tEVENTS\nPRESCALER\t1\nVPRESCALER\t1\n"
            f"PUPIL\t{tracker.pupil_measure}\nEVENTS\t{settings}\nSAMPLES\t{settings}\n"
        )
        lines += [
            (start, opening),
            (stop + 0.95, f"END\t{int(stop) + 1} \tSAMPLES\tEVENTS\tRES\t  35.00\t  35.00\n"),
        ]

    table, timestamps = np.column_stack(columns)[is_recorded], timestamps[is_recorded]
    row_format = "%d" + "\t%7.1f" * 3 * len(tracker.eyes) + "\t" + "." * (1 + 2 * len(tracker.eyes)) + "\n"
    asc_path.parent.mkdir(parents=True, exist_ok=True)
    with asc_path.open("w", encoding="ascii") as file:
        file.write(HEADER)
        written_count = 0
        for time, line in sorted(lines, key=lambda item: item[0]):
            samples = table[written_count : np.searchsorted(timestamps, time)]
            file.write(
                ((row_format * len(samples)) % tuple(samples.ravel().tolist())).replace("    nan", "   .")
            )
            file.write(line)
            written_count += len(samples)
    return asc_path


def write_simulated_recordings(data_directory, recordings_directory=None, tracker=SimulatedTracker()):
    """Write a recording for every log below `data_directory`, by default beside it, and return the paths."""
    return [
        write_simulated_asc(
            path,
            (recordings_directory or path.parent) / path.name.replace("_trials.csv", "_eyetrack.asc"),
            tracker,
        )
        for path in sorted(data_directory.rglob("*_trials.csv"))
    ]
