"""A reader of EDF files. SR Research's library runs in a subprocess, as damaged files crash or hang it."""

import pickle
import subprocess
import sys
from pathlib import Path

from analysis.pupil.pupil_extra import require_pupil_extra
from analysis.pupil.recording import EyeRecording, SampleBlock
from params.errors import InputError

BASE_TIMEOUT_S, TIMEOUT_S_PER_MB = 60, 10  # far above the time for an intact file
_DUMP_SCRIPT = Path(__file__).with_name("edf_dump.py")


def load_edf(path: Path) -> EyeRecording:
    """Load the samples and messages of an EDF file."""
    require_pupil_extra("eyelinkio")
    command = [sys.executable, "-P", str(_DUMP_SCRIPT), str(path)]
    timeout_s = BASE_TIMEOUT_S + TIMEOUT_S_PER_MB * path.stat().st_size / 1e6
    try:
        result = subprocess.run(command, capture_output=True, check=False, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise _build_unreadable_file_error(path, f"no result after {timeout_s:.0f} s") from None
    if result.returncode:
        last_line = result.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise _build_unreadable_file_error(path, last_line or f"exit code {result.returncode}")
    blocks, messages = pickle.loads(result.stdout)
    return EyeRecording.from_blocks(path, [SampleBlock(*fields) for fields in blocks], messages)


def _build_unreadable_file_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path}: the EDF library cannot read it ({reason}). If it is truncated or damaged, copy it from the "
        "tracker again, or move it away to go without it."
    )
