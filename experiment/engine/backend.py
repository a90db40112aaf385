"""The display, clock and input devices, as used by the frame loop and the instruction screens."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, Protocol

from experiment.core.slider import Slider
from experiment.engine.pointer import PointerTracker
from experiment.engine.shifted_keys import ShiftedKeyDecoder
from experiment.log.format import EndStatus, ProcessPriority
from params.site import KeyRole, Site, collect_role_and_adjacent_keys
from stimuli.shapes import Scene

ABORT_WINDOW_S = 2.0  # the abort key must be pressed twice within this time
SIDE_DIRECTIONS = {"left": -1, "right": 1}

Clock = Callable[[], float]  # returns the time in seconds


class Keystroke(NamedTuple):
    """A press (`down` is true) or release of a key."""

    time: float
    key: str
    is_down: bool


class InputEvent(NamedTuple):
    """A keystroke of a key that has a role in the site profile."""

    time: float
    key: str
    is_down: bool
    role: KeyRole

    @property
    def logged_kind(self) -> str:
        """The value of the input log's `kind` column: "pulse", "down" or "up"."""
        if self.role == "trigger":
            return "pulse"
        return "down" if self.is_down else "up"


@dataclass(eq=False)
class DeviceOutage:
    """An interval during which a device is disconnected. `end_time` is infinite until it reconnects."""

    device: str
    start_time: float
    end_time: float = math.inf


class SystemConditions(NamedTuple):
    """The window mode, priority and sleep inhibition of a real backend. The field names are log keys."""

    windowed: bool | None = None
    priority: ProcessPriority | None = None
    kept_awake: bool | None = None


class WindowGeometry(NamedTuple):
    """The sizes of a window and of its viewport, in pixels."""

    width: int
    height: int
    viewport_height: float


class Display(Protocol):
    """A real or virtual surface that shows one scene per frame."""

    stage_degrees: float | None  # the viewport's height in degrees of visual angle, if known
    focus_loss_times: list[float]
    refresh_changes: list[tuple[float, float | None]]  # time, and new rate in Hz or None without vsync

    @property
    def frame_period_s(self) -> float:
        """The frame duration in seconds, or 0 if the display has no frames."""

    @property
    def vsync(self) -> bool:
        """Whether a flip waits for the vertical refresh."""

    @property
    def last_scene(self) -> Scene:
        """The scene that was shown last."""

    @property
    def is_closed(self) -> bool:
        """Whether the user has closed the window."""

    def apply_viewport_settings(self, site: Site) -> None:
        """Apply the mirroring, scale and offset of `site`."""

    def set_focus_and_pointer_capture(self, is_captured: bool) -> None:
        """Take the focus and capture any pointer for a run, or release the pointer."""

    def preload_scene(self, scene: Scene) -> None:
        """Cache the resources of `scene`, so that its first frame is not slow."""

    def predict_next_flip(self) -> float:
        """Return the time at which a frame that is drawn now would appear."""

    def show_scene(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Draw `scene` and the photodiode patch, flip, and return the flip time.

        Only a display without vsync can flip exactly at `target_time`.
        """


class InputDevice(Protocol):
    """A source of keystrokes and pointer motion."""

    clock_steps: list[float]  # the times at which the device's clock jumped
    outages: list[DeviceOutage]  # includes those of serial ports
    needs_focus: bool  # true if keys arrive only while the task's window has the focus

    def poll(self) -> list[Keystroke]:
        """Return the keystrokes since the last call."""

    def poll_pointer_motion(self) -> float:
        """Return the rightward pointer motion since the last call, in viewport widths."""


class ReleaseEvidence(Protocol):
    """The letters for which a serial device contradicts the site's `input_releases`."""

    undeclared_releases: str
    unmatched_releases: str


class SerialInput(Protocol):
    """A button box or trigger interface on a serial port."""

    name: str
    received_keys: set[str]

    @property
    def decoder(self) -> ReleaseEvidence:
        """The decoder of the port's bytes."""

    def poll(self) -> list[Keystroke]:
        """Return the keystrokes since the last call."""


class RunStoppedError(Exception):
    """An early end of a run: by the abort key, a closed window, a signal or a stall."""

    def __init__(self, status: EndStatus, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def _sort_by_time(keystrokes: list[Keystroke]) -> list[Keystroke]:
    return sorted(keystrokes, key=itemgetter(0))


class Backend:
    """A display, a clock and one input stream, which is recorded from construction on.

    The stream merges real keystrokes with scheduled ones: emulated pulses and the autopilot's presses.
    """

    def __init__(self, display: Display, input_device: InputDevice, clock: Clock, site: Site) -> None:
        self.display, self.input_device, self.get_time, self.site = display, input_device, clock, site
        self.ports: Sequence[SerialInput] = ()
        self.conditions = SystemConditions()
        # A real window replaces this with its measured sizes.
        self.get_window_geometry = lambda: WindowGeometry(*site.window_size, site.scale * site.window_size[1])
        self.is_learning_keys = False  # if true, shifted keys are named as typed, whatever the site's roles
        self.unlogged_events: list[InputEvent] = []  # the runner drains this once time zero is known
        self.latest_keystrokes: list[Keystroke] = []  # of the last poll, including keys without a role
        self.pointer = PointerTracker()
        self.latest_clicks: list[str] = []  # the hit regions that were pressed in the last poll, by action
        self.held_keys: dict[str, float] = {}  # the press time of each response key that is down
        self.pending_stop: RunStoppedError | None = None  # raised by the next `raise_if_stopped`
        self._scheduled_keystrokes: list[Keystroke] = []  # a heap
        self._last_abort_time = -math.inf
        self._shift_decoder = ShiftedKeyDecoder()

    def clear_display_and_device_incidents(self) -> None:
        """Discard the recorded focus losses, refresh changes, clock steps and outages before a new run."""
        for incidents in (
            self.display.focus_loss_times,
            self.display.refresh_changes,
            self.input_device.clock_steps,
            self.input_device.outages,
        ):
            incidents.clear()

    def schedule_simulated_key_press(self, time: float, key: str, duration: float) -> None:
        """Schedule a press of `key` at `time`, and its release `duration` seconds later."""
        heapq.heappush(self._scheduled_keystrokes, Keystroke(time, key, True))
        heapq.heappush(self._scheduled_keystrokes, Keystroke(time + duration, key, False))

    def cancel_and_release_simulated_keys(self) -> None:
        """Release the scheduled keys that are down, and discard all other scheduled keystrokes."""
        self._scheduled_keystrokes = [
            Keystroke(self.get_time(), key, False)
            for key in {keystroke.key for keystroke in self._scheduled_keystrokes} & self.held_keys.keys()
        ]

    def poll_events_and_update_key_state(self) -> list[InputEvent]:
        """Return the events since the last call, in time order. Keys without a role yield none."""
        if keystrokes := self.input_device.poll():
            assigned_keys = () if self.is_learning_keys else self.site.key_roles
            keystrokes = [
                Keystroke(
                    time,
                    self._shift_decoder.track_shift_and_resolve_key_name(key, is_down, assigned_keys),
                    is_down,
                )
                for time, key, is_down in _sort_by_time(keystrokes)
            ]
        for port in self.ports:
            keystrokes += port.poll()
        keystrokes += self._poll_pointer_and_convert_button_regions()
        now = self.get_time()
        while self._scheduled_keystrokes and self._scheduled_keystrokes[0].time <= now:
            keystrokes.append(heapq.heappop(self._scheduled_keystrokes))
        events, self.latest_keystrokes = [], _sort_by_time(keystrokes)
        for time, key, is_down in self.latest_keystrokes:
            role = self.site.key_roles.get(key)
            if role is None or (role == "trigger" and not is_down):
                continue
            events.append(InputEvent(time, key, is_down, role))
            if role in SIDE_DIRECTIONS and is_down:
                self.held_keys.setdefault(key, time)
            elif role in SIDE_DIRECTIONS:
                self.held_keys.pop(key, None)
            elif role == "abort" and is_down:
                if time - self._last_abort_time < ABORT_WINDOW_S:
                    self.pending_stop = RunStoppedError("aborted", "stopped with the abort key")
                    self._last_abort_time = -math.inf  # another stop needs two more presses
                else:
                    self._last_abort_time = time
        self.unlogged_events += events
        return events

    def _poll_pointer_and_convert_button_regions(self) -> list[Keystroke]:
        """Update `latest_clicks`, and return a keystroke for each event on a "left" or "right" region."""
        events = self.pointer.resolve_pending_events(self.display.last_scene)
        self.latest_clicks = [event.action for event in events if event.is_down]
        return [
            Keystroke(time, getattr(self.site, f"{action}_keys")[0], is_down)
            for time, action, is_down in events
            if action in SIDE_DIRECTIONS
        ]

    def find_latest_non_task_keypress_times(self) -> list[float]:
        """Return the press times of the last poll's non-task keys. Serial line endings are not typing."""
        if not self.latest_keystrokes:
            return []
        task_keys = collect_role_and_adjacent_keys(self.site).union(
            *(port.received_keys for port in self.ports)
        )
        return [time for time, key, is_down in self.latest_keystrokes if is_down and key not in task_keys]

    def raise_if_stopped(self) -> None:
        """Raise `RunStoppedError` if the window was closed or a stop is pending."""
        if self.display.is_closed:
            raise RunStoppedError("closed", "the window was closed")
        if self.pending_stop:
            raise self.pending_stop

    def apply_pointer_to_slider(self, slider: Slider, time: float) -> None:
        """Move `slider` by any relative pointer motion, and to the position of any drag."""
        if motion := self.input_device.poll_pointer_motion():
            slider.drag_if_accepting_input(time, motion * self.site.pointer_gain)
        if self.pointer.slider_fraction is not None:
            slider.move_to_if_accepting_input(time, self.pointer.slider_fraction)

    async def flip(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Show `scene`, and return the flip time. Only a browser's backend suspends here."""
        return self.display.show_scene(scene, target_time, is_photodiode_lit)

    async def show_frame_and_poll_events(self, scene: Scene) -> list[InputEvent]:
        """Show one frame of an untimed screen, and return the input events since the previous frame."""
        await self.flip(scene, self.display.predict_next_flip(), False)
        events = self.poll_events_and_update_key_state()
        self.raise_if_stopped()
        return events
