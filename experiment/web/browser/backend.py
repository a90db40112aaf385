"""The backend of a browser, whose flips suspend the frame loop until the next animation frame."""

import statistics
import types
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, override

from experiment.engine.backend import Backend, Keystroke
from experiment.engine.pointer import PointerEvent
from experiment.engine.virtual import NullInputDevice, VirtualDisplay
from experiment.web.browser.drawing import SceneEncoder
from params.site import Site
from stimuli.shapes import Scene

INITIAL_REFRESH_RATE = 60.0  # in Hz, until it is measured
MAX_FRAME_INTERVAL_S = 0.25  # a longer interval is a pause: a hidden tab, or a computer that slept
PERIOD_SAMPLE_COUNT = 30  # the frames between estimates of the frame period


@types.coroutine
def _suspend_until_next_frame() -> Generator[None]:
    yield


class BrowserDisplay(VirtualDisplay):
    """A canvas, and a clock that follows the animation frames and stands still during pauses."""

    def __init__(self, encoder: SceneEncoder, draw: Callable[[str], None]) -> None:
        super().__init__(INITIAL_REFRESH_RATE)
        self._encoder, self._draw = encoder, draw
        self._last_timestamp: float | None = None
        self._intervals: deque[float] = deque()

    @override
    def preload_scene(self, scene: Scene) -> None:
        """Lay out the texts of `scene`."""
        self._encoder.encode_scene(scene)

    @override
    def predict_next_flip(self) -> float:
        """Return the time of the next animation frame."""
        return self.time + self.frame_period_s

    @override
    def show_scene(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Draw `scene`, and return the predicted time of the frame that shows it."""
        if scene != self.last_scene:
            self.last_scene = scene
            self._draw(self._encoder.encode_scene(scene))
        return self.predict_next_flip()

    def advance_clock(self, timestamp: float) -> Callable[[float], float]:
        """Advance to the frame at `timestamp`, and return a converter of its events' timestamps to times."""
        start_time, start_timestamp = self.time, self._last_timestamp or timestamp
        interval, self._last_timestamp = timestamp - start_timestamp, timestamp
        if interval > MAX_FRAME_INTERVAL_S:
            self.focus_loss_times.append(start_time)
            interval = self.frame_period_s
        elif interval > 0:
            self._update_frame_period(interval)
        self.time += interval
        return lambda event_timestamp: start_time + min(interval, event_timestamp - start_timestamp)

    def _update_frame_period(self, interval: float) -> None:
        self._intervals.append(interval)
        if len(self._intervals) == PERIOD_SAMPLE_COUNT:
            # Some browsers round timestamps to a millisecond, which would bias the median itself.
            median = statistics.median_low(self._intervals)
            self.frame_period_s = statistics.fmean(
                sample for sample in self._intervals if abs(sample - median) < median / 2
            )
            self._intervals.clear()


class BrowserInputDevice(NullInputDevice):
    """A queue of the page's keystrokes."""

    def __init__(self) -> None:
        super().__init__()
        self.pending_keystrokes: list[Keystroke] = []

    @override
    def poll(self) -> list[Keystroke]:
        """Return the keystrokes since the last call."""
        keystrokes, self.pending_keystrokes = self.pending_keystrokes, []
        return keystrokes


class BrowserBackend(Backend):
    """A backend that the page advances once per animation frame."""

    def __init__(self, display: BrowserDisplay, site: Site) -> None:
        self._canvas, self._keyboard = display, BrowserInputDevice()
        super().__init__(display, self._keyboard, display.get_time, site)
        self.pointer.is_available = True

    @override
    async def flip(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Draw `scene`, suspend until the next animation frame, and return that frame's time."""
        self.display.show_scene(scene, target_time, is_photodiode_lit)
        await _suspend_until_next_frame()
        return self.get_time()

    def begin_frame(self, timestamp_ms: float, events: Iterable[list[Any]]) -> None:
        """Advance the clock, and queue the `events` that templates/input.js has collected."""
        convert_to_time = self._canvas.advance_clock(timestamp_ms / 1000)
        for kind, event_timestamp_ms, *values in events:
            time = convert_to_time(event_timestamp_ms / 1000)
            if kind == "key":
                self._keyboard.pending_keystrokes.append(Keystroke(time, *values))
            else:
                self.pointer.pending_events.append(PointerEvent(time, *values))
