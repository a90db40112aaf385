"""The BIDS files of eye recordings: samples for each eye, and the screen's geometry."""

import gzip
import mmap
import tempfile
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from analysis.export.tables import MISSING_CELL, TextTable
from analysis.export.writer import FileBundle, encode_json
from analysis.imaging.clock import ImageClock
from analysis.pupil.alignment import fit_tracker_clock, read_timed_onsets
from analysis.pupil.discovery import RecordingFile
from analysis.pupil.recording import EyeRecording
from experiment.log.attempt_files import Attempt
from params.site import Site

GZIP_LEVEL = 4
ONSET_COLUMN_DESCRIPTIONS = {"trial_type": {"Description": "The screen that appears."}}


class EyeTrackingExport(NamedTuple):
    """One attempt's eye-tracking files, which lack only the stem of their names."""

    contents_by_ending: FileBundle
    screen_fields: dict[str, Any]  # for `StimulusPresentation` in the events sidecar

    def build_bundle(self, stem: str) -> FileBundle:
        """Return the contents by their path below the dataset's root."""
        return {f"{stem}_{ending}": content for ending, content in self.contents_by_ending.items()}


def build_eye_tracking_exports(
    files: Mapping[Attempt, RecordingFile], scan_clocks: Mapping[Attempt, ImageClock], spool_directory: Path
) -> dict[Attempt, EyeTrackingExport]:
    """Convert each recording. Times follow the attempt's entry in `scan_clocks`, or else its log.

    The contents are views of an anonymous file in `spool_directory`, because a study's can exceed a gigabyte.
    """
    if not files:
        return {}
    exports, keys, offsets = {}, [], [0]
    with tempfile.TemporaryFile(dir=spool_directory) as spool:
        for attempt, file in files.items():
            export = _convert_recording(file.load(), attempt, scan_clocks.get(attempt))
            exports[attempt] = export._replace(contents_by_ending={})
            for ending, content in export.contents_by_ending.items():
                keys.append((attempt, ending))
                offsets.append(offsets[-1] + spool.write(content))
        spool.flush()
        view = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    for (attempt, ending), (start, stop) in zip(keys, pairwise(offsets), strict=True):
        exports[attempt].contents_by_ending[ending] = cast("bytes", view[start:stop])
    return exports


def build_screen_onsets_table(attempt: Attempt) -> TextTable:
    """Build the events of an attempt without a scanner: the onset of each screen of its timed trials."""
    onsets = sorted(read_timed_onsets(attempt).items(), key=lambda item: item[1])
    return {
        "onset": [f"{onset:.4f}" for _, onset in onsets],
        "duration": [MISSING_CELL] * len(onsets),
        "trial_type": [screen for (_, screen), _ in onsets],
        "trial": [str(trial) for (trial, _), _ in onsets],
    }


def _convert_recording(
    recording: EyeRecording, attempt: Attempt, scan_clock: ImageClock | None
) -> EyeTrackingExport:
    """Convert the samples. The header and the messages are omitted, as they hold dates and free text."""
    clock = fit_tracker_clock(recording, read_timed_onsets(attempt))
    first_second = (recording.start_ms + np.array([0, 1000]) - clock.zero_ms) / clock.ms_per_second
    start, end = (scan_clock.to_image_times(first_second) if scan_clock else first_second).tolist()
    screen_fields = _build_screen_fields(attempt.meta.site, recording.screen_size_px)
    sidecar = {
        "PhysioType": "eyetrack",
        "Manufacturer": "SR Research",
        "SamplingFrequency": round(recording.sampling_rate / (end - start), 6),
        "StartTime": round(start, 5),
        # BIDS allows `gaze-on-screen` only with the screen's size and distance.
        "SampleCoordinateSystem": "gaze-on-screen" if "ScreenSize" in screen_fields else "custom",
        "Columns": ["timestamp", "x_coordinate", "y_coordinate", "pupil_size"],
        "timestamp": {"Description": "The tracker's clock.", "Units": "ms", "Origin": "System startup"},
        "x_coordinate": {"Description": "Gaze position from the screen's left edge.", "Units": "pixel"},
        "y_coordinate": {"Description": "Gaze position from the screen's top edge.", "Units": "pixel"},
        "pupil_size": {"Description": f"Pupil {recording.pupil_measure}.", "Units": "arbitrary"},
        "risklearn": {"Log": attempt.stem, "TrackerClockPPM": round(clock.drift_ppm, 1)},
    }
    contents = {}
    for number, (eye, samples) in enumerate(recording.samples_by_eye.items(), 1):
        timestamps = recording.start_ms + np.arange(samples.shape[1]) * 1000 / recording.sampling_rate
        cells = np.column_stack([timestamps, samples.T]).ravel().tolist()
        text = (b"%.1f\t%.1f\t%.1f\t%.1f\n" * len(timestamps)) % tuple(cells)
        text = text.replace(b"nan", MISSING_CELL.encode())
        contents[f"recording-eye{number}_physio.tsv.gz"] = gzip.compress(text, GZIP_LEVEL, mtime=0)
        contents[f"recording-eye{number}_physio.json"] = encode_json({"RecordedEye": eye} | sidecar)
    return EyeTrackingExport(contents, screen_fields)


def _build_screen_fields(site: Site, size_px: tuple[int, int] | None) -> dict[str, Any]:
    """Build the known fields of the screen's geometry, in metres. Pixels are taken to be square."""
    fields: dict[str, Any] = {"ScreenOrigin": ["top", "left"]}
    if size_px:
        fields["ScreenResolution"] = size_px
        if site.screen_width_cm and site.viewing_distance_cm:
            fields["ScreenDistance"] = site.viewing_distance_cm / 100
            fields["ScreenSize"] = [
                round(site.screen_width_cm / 100 * side / size_px[0], 4) for side in size_px
            ]
    return fields
