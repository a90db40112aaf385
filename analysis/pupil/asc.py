"""A reader of the ASC files that `edf2asc` writes.

MNE's reader drops the messages outside a block, and an unterminated block. Both identify a recording here.
"""

import csv
import io
import re
from pathlib import Path

import pandas as pd

from analysis.pupil.recording import EyeRecording, SampleBlock
from params.errors import InputError

# Each pattern starts with a literal newline, which is searched several times faster than `^`.
_MESSAGE_PATTERN = re.compile(rb"\nMSG\s+(\d+(?:\.\d+)?)[ \t]+([^\r\n]*)")
_BLOCK_START_PATTERN = re.compile(rb"\nSTART\s")
_BLOCK_END_PATTERN = re.compile(rb"\nEND\s")
_SETTINGS_PATTERN = re.compile(rb"\nSAMPLES\s+(\w+)\s+((?:LEFT\s+)?(?:RIGHT\s+)?)[^\n]*RATE\s+(\d+)")
_MEASURE_PATTERN = re.compile(rb"\nPUPIL\s+(AREA|DIAMETER)")
_NON_SAMPLE_LINE_PATTERN = re.compile(rb"\n[^\d\n][^\n]*")


def load_asc(path: Path) -> EyeRecording:
    """Load the samples and messages of an ASC file."""
    content = path.read_bytes()
    messages = [
        (float(timestamp), text.decode("ascii", "replace"))
        for timestamp, text in _MESSAGE_PATTERN.findall(content)
    ]
    blocks = [_parse_block(text, path) for text in _BLOCK_START_PATTERN.split(content)[1:]]
    return EyeRecording.from_blocks(path, [block for block in blocks if block], messages)


def _parse_block(text: bytes, path: Path) -> SampleBlock | None:
    """Parse the text that follows `START`. Return None if it has no samples."""
    end = _BLOCK_END_PATTERN.search(text)
    text = text[text.find(b"\n") : end.start() if end else text.rfind(b"\n")]  # drops an incomplete line
    settings, sample_lines = _SETTINGS_PATTERN.search(text), _NON_SAMPLE_LINE_PATTERN.sub(b"", text)
    if not sample_lines or sample_lines.isspace():
        return None
    if not settings or not (measure := _MEASURE_PATTERN.search(text)):
        raise InputError(f"{path}: a block lacks its SAMPLES or PUPIL line. Convert its EDF file again.")
    if settings[1] != b"GAZE":
        raise InputError(
            f"{path}: its samples are {settings[1].decode()}, not GAZE coordinates. Convert its EDF file "
            "with the default options."
        )
    eyes = settings[2].decode().lower().split()
    try:
        columns = pd.read_csv(
            io.BytesIO(sample_lines.replace(b",", b".")),  # some locales give decimal commas
            sep=r"\s+",
            header=None,
            usecols=range(1 + 3 * len(eyes)),
            na_values=".",
            dtype=float,
            quoting=csv.QUOTE_NONE,
        ).T.to_numpy()
    except ValueError as error:
        raise InputError(f"{path}: a sample is damaged ({error}). Convert its EDF file again.") from None
    samples_by_eye = {eye: columns[1 + 3 * index : 4 + 3 * index] for index, eye in enumerate(eyes)}
    return SampleBlock(float(settings[3]), measure[1].decode().lower(), columns[0], samples_by_eye)
