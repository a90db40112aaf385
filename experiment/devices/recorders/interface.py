"""The interface of a recorder. A recorder's own process imports this, so it needs no library."""

from pathlib import Path
from typing import NamedTuple, Protocol

from experiment.engine.events import RunEvent
from experiment.log.file_endings import RESERVED_ENDINGS

PREPARE_TIMEOUT_S = 30.0
STOP_TIMEOUT_S = 180.0  # long enough to transfer a recording
HANG_TIMEOUT_S = 5.0  # of `start` and `event`
RESERVED_FILE_STEMS = tuple(ending.rpartition(".")[0] for ending in RESERVED_ENDINGS)


class AttemptInfo(NamedTuple):
    """The attempt that a recorder records. `directory` exists from `Recorder.start` on."""

    attempt_id: str
    participant: str
    visit: int
    task: str
    mode: str
    run: int
    directory: Path
    stem: str

    def get_path(self, file_ending: str) -> Path:
        """Return the path of a recorder's file beside the log, such as `eyetrack.edf`."""
        if file_ending.lower().rpartition(".")[0] in RESERVED_FILE_STEMS:
            raise ValueError(
                f"`get_path` got {file_ending!r}, but these names are the log's own: "
                f"{', '.join(RESERVED_FILE_STEMS)}"
            )
        return self.directory / f"{self.stem}_{file_ending}"


class Recorder(Protocol):
    """A recorder of one attempt. Its methods are called in order, one at a time, and may block."""

    def prepare(self, attempt: AttemptInfo) -> None:
        """Connect, before the instructions. An exception prevents the run."""

    def start(self) -> None:
        """Begin to record, once the log is open."""

    def event(self, event: RunEvent) -> None:
        """Record one event."""

    def stop(self) -> None:
        """Save and disconnect. This follows every successful `prepare`, even without `start`."""
