"""The events that a run reports to external recorders."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol


class RunEvent(NamedTuple):
    """One event of a run. It never holds the name of a key.

    "start" is the pulse of time zero, and "pulse" a later one. "screen" is a logged onset. "press" is a
    press of a response button, and "response" the slider's final value in a trial.
    """

    kind: Literal["start", "pulse", "screen", "press", "response"]
    time: float  # on the backend's clock, which is `time.perf_counter` in a window
    trial: int | None = None
    screen: str | None = None
    run: int | None = None
    condition: str | None = None
    side: str | None = None  # of a press
    value: float | None = None  # of a response

    def format_fields(self) -> str:
        """Format the kind and every field that is set, except the time, as `key=value` pairs."""
        fields = zip(self._fields[2:], self[2:], strict=True)
        return " ".join(
            [f"event={self.kind}", *(f"{key}={value}" for key, value in fields if value is not None)]
        )


class EventSink(Protocol):
    """The recorders of one attempt, as a runner and its monitor use them. No member may block."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each recorder."""

    @property
    def eyetracker_file(self) -> str | None:
        """The recording's name on the eye tracker's computer, if an eye tracker records."""

    def send_event(self, event: RunEvent) -> None:
        """Queue `event` for every recorder."""

    def list_failing_recorders(self) -> list[str]:
        """Return the names of the recorders whose latest call failed or hangs."""
