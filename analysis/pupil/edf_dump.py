"""A script that writes the blocks and messages of the EDF file in its argument to stdout, as a pickle.

It calls eyelinkio's bindings directly. `eyelinkio.read_edf` discards the timestamps and closes the gaps
between blocks, which would shift the samples against the log's clock.
"""

import ctypes
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

_SAMPLE, _MESSAGE, _RECORDING_INFO = 200, 24, 30  # element types of the EDF Access API
_EYE_BITS = {"left": 1, "right": 2}


def read_blocks_and_messages(path: Path) -> tuple[list[tuple[Any, ...]], list[tuple[float, str]]]:
    """Return the fields of each `SampleBlock`, and each message with its timestamp."""
    from eyelinkio.edf import _edf2py as api

    os.chdir(path.parent)  # on Windows, the library cannot open a path with non-ASCII directories
    error_code = ctypes.c_int()
    file = api.edf_open_file(os.fsencode(path.name), 2, 1, 1, ctypes.byref(error_code))
    if not file or error_code.value:
        sys.exit(f"edf_open_file returned {error_code.value}")
    sample_size = api.FSAMPLE.rx.offset  # the leading fields, which include gaze and pupil size
    raw_blocks, messages, buffer = [], [], bytearray()
    while element_type := api.edf_get_next_data(file):
        element = api.edf_get_float_data(file)
        if element_type == _SAMPLE:
            buffer += ctypes.string_at(element, sample_size)
        elif element_type == _MESSAGE:
            event = element.contents.fe
            string = event.message.contents
            text = ctypes.string_at(ctypes.addressof(string) + api.LSTRING.c.offset, string.len)
            messages.append((float(event.sttime), text.decode("ascii", "replace").strip("\0\n ")))
        elif element_type == _RECORDING_INFO and (info := element.contents.rec).state:
            buffer = bytearray()
            raw_blocks.append((info.sample_rate, ("area", "diameter")[info.pupil_type], info.eye, buffer))
    sample_type = np.dtype(
        {
            "names": ["time", "gx", "gy", "pa"],
            "formats": ["u4", "2f4", "2f4", "2f4"],  # each pair has the left eye first
            "offsets": [getattr(api.FSAMPLE, name).offset for name in ("time", "gx", "gy", "pa")],
            "itemsize": sample_size,
        }
    )
    blocks = []
    for sampling_rate, pupil_measure, eye_bits, buffer in raw_blocks:
        samples = np.frombuffer(buffer, sample_type)
        samples_by_eye = {
            eye: np.array([samples[name][:, index] for name in ("gx", "gy", "pa")])
            for index, (eye, bit) in enumerate(_EYE_BITS.items())
            if eye_bits & bit
        }
        blocks.append((sampling_rate, pupil_measure, samples["time"].astype(float), samples_by_eye))
    return blocks, messages


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as result_stream, open(os.devnull, "wb") as null_stream:  # noqa: PTH123
        os.dup2(null_stream.fileno(), 1)  # the library prints its progress
        pickle.dump(read_blocks_and_messages(Path(sys.argv[1])), result_stream)
