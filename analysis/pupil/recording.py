"""An EyeLink recording on a regular time grid, independent of its file format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from params.errors import InputError

MAX_DURATION_S = 6 * 3600  # a longer span of timestamps indicates a damaged file
MISSING_GAZE_THRESHOLD = 1e7  # EDF files store a missing coordinate as 1e8
_DISPLAY_PATTERN = re.compile(r"DISPLAY_COORDS[ =]+(-?\d+)\S* (-?\d+)\S* (\d+)\S* (\d+)")
TimedMessage = tuple[float, str]  # the tracker's timestamp in ms, and the text


class SampleBlock(NamedTuple):
    """The samples between one start and stop of the tracker."""

    sampling_rate: float  # in Hz
    pupil_measure: str  # `area` or `diameter`
    timestamps_ms: np.ndarray
    samples_by_eye: dict[str, np.ndarray]  # rows of gaze x, gaze y and pupil size, for `left` or `right`


@dataclass(frozen=True)
class EyeRecording:
    """All blocks of one file. Missing samples and the gaps between blocks are NaN."""

    path: Path
    start_ms: float  # the tracker's timestamp of the first sample
    sampling_rate: float  # in Hz, on the tracker's clock
    pupil_measure: str
    samples_by_eye: dict[str, np.ndarray]  # with the shape (3, samples)
    messages: Sequence[TimedMessage]

    @classmethod
    def from_blocks(
        cls, path: Path, blocks: Sequence[SampleBlock], messages: Sequence[TimedMessage]
    ) -> EyeRecording:
        """Join `blocks`. Raise `InputError` if they have no samples, or differ in their settings."""
        if not (blocks := [block for block in blocks if len(block.timestamps_ms)]):
            raise InputError(f"{path}: the recording has no samples. Convert its EDF file with samples.")
        settings = sorted({(block.sampling_rate, block.pupil_measure) for block in blocks})
        if len(settings) > 1:
            found = " and ".join(f"{measure} at {rate:g} Hz" for rate, measure in settings)
            raise InputError(f"{path}: its blocks record {found}. Expected one setting for the whole file.")
        sampling_rate, pupil_measure = settings[0]
        times = np.concatenate([block.timestamps_ms for block in blocks])
        times[1:] += 0.5 * (np.diff(times) == 0)  # at 2000 Hz, two samples share each integer timestamp
        if not (np.diff(times) > 0).all() or not times[-1] - times[0] < 1000 * MAX_DURATION_S:
            raise InputError(f"{path}: its timestamps are not one increasing sequence. Restore the file.")
        indices = np.rint((times - times[0]) * sampling_rate / 1000).astype(int)
        eyes = sorted({eye for block in blocks for eye in block.samples_by_eye})
        samples_by_eye = {eye: np.full((3, indices[-1] + 1), np.nan, np.float32) for eye in eyes}
        block_ends = np.cumsum([len(block.timestamps_ms) for block in blocks])
        for block, block_indices in zip(blocks, np.split(indices, block_ends[:-1]), strict=True):
            for eye, samples in block.samples_by_eye.items():
                samples_by_eye[eye][:, block_indices] = samples
        for samples in samples_by_eye.values():
            samples[np.abs(samples) > MISSING_GAZE_THRESHOLD] = np.nan
            samples[2, samples[2] <= 0] = np.nan
        return cls(path, float(times[0]), sampling_rate, pupil_measure, samples_by_eye, messages)

    @property
    def screen_size_px(self) -> tuple[int, int] | None:
        """The width and height in the last `DISPLAY_COORDS` message, or None if there is none."""
        for _, text in reversed(self.messages):
            if match := _DISPLAY_PATTERN.search(text):
                left, top, right, bottom = map(int, match.groups())
                return right - left + 1, bottom - top + 1
        return None
