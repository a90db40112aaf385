"""A backend with a virtual clock, on which a whole run takes a fraction of a second."""

import math

from experiment.engine.backend import Backend, DeviceOutage, Keystroke
from params.site import Site
from stimuli.shapes import Scene


class VirtualDisplay:
    """A display that draws nothing and advances its own clock with each flip.

    It flips at `refresh_rate` in Hz. If that is None, the clock jumps from each onset to the next.
    """

    def __init__(self, refresh_rate: float | None) -> None:
        self.frame_period_s, self.vsync = (
            (1 / refresh_rate if refresh_rate else 0.0),
            refresh_rate is not None,
        )
        self.is_closed = False
        self.last_scene: Scene = ()
        self.stage_degrees: float | None = None
        self.focus_loss_times: list[float] = []
        self.refresh_changes: list[tuple[float, float | None]] = []
        self.time = 0.0  # increase it to simulate a stall

    def get_time(self) -> float:
        """Return the virtual time in seconds."""
        return self.time

    def apply_viewport_settings(self, site: Site) -> None:
        """Do nothing: there is no image to transform."""

    def set_focus_and_pointer_capture(self, is_captured: bool) -> None:
        """Do nothing: there is no focus or pointer."""

    def preload_scene(self, scene: Scene) -> None:
        """Do nothing: no scene is drawn."""

    def predict_next_flip(self) -> float:
        """Return the time of the next refresh, or infinity if there is no refresh rate."""
        return (
            (math.floor(self.time / self.frame_period_s + 1e-6) + 1) * self.frame_period_s
            if self.frame_period_s
            else math.inf
        )

    def show_scene(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Advance the clock to the flip, and return its time. A flip with no target takes one second."""
        self.last_scene = scene
        if self.frame_period_s:
            self.time = self.predict_next_flip()
        else:
            self.time = self.time + 1 if target_time == math.inf else max(self.time, target_time)
        return self.time


class NullInputDevice:
    """An input device without input, for runs whose keys all come from `Backend.schedule_key_press`."""

    def __init__(self) -> None:
        self.clock_steps: list[float] = []
        self.outages: list[DeviceOutage] = []
        self.needs_focus = False

    def poll(self) -> list[Keystroke]:
        """Return no keystrokes."""
        return []

    def poll_pointer_motion(self) -> float:
        """Return zero motion."""
        return 0.0


def build_virtual_backend(site: Site, refresh_rate: float | None = None) -> Backend:
    """Build a backend from a `VirtualDisplay` at `refresh_rate` and a `NullInputDevice`."""
    display = VirtualDisplay(refresh_rate)
    return Backend(display, NullInputDevice(), display.get_time, site)
