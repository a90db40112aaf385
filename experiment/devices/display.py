"""The `Display` implementation on a PsychoPy window."""

import statistics
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Literal

import pyglet
from PIL import Image
from psychopy import visual

from experiment.devices.platform_workarounds import apply_platform_window_workarounds
from experiment.devices.refresh import RefreshTracker, measure_refresh_period
from experiment.engine.pointer import PointerEvent, PointerTracker
from params.errors import InputError
from params.site import Site
from stimuli.canvas import Canvas
from stimuli.geometry import compute_viewport_height
from stimuli.shapes import GREY, Scene

REPAINT_INTERVAL_S = 1.0  # an unchanged scene is redrawn this often, in case another window covered it


def _sleep_until(deadline: float) -> None:
    time.sleep(max(0, deadline - time.perf_counter()))


def _count_screens() -> int:
    count = len(pyglet.canvas.get_display().get_screens())
    if sys.platform == "linux":  # PsychoPy's `screen` may also be the number of a separate X screen
        with suppress(pyglet.canvas.xlib.NoSuchDisplayException):
            while pyglet.canvas.Display(x_screen=count):
                count += 1
    return count


class WindowDisplay:
    """A PsychoPy window that tracks the screen's refresh to predict its next flip."""

    def __init__(self, site: Site, windowed: bool) -> None:
        if site.screen >= (screen_count := _count_screens()):
            raise InputError(
                f"Site profile: `screen` = {site.screen}, but this computer has {screen_count} (counted from "
                "0). Connect and switch on the projector, or change `screen`."
            )
        # A window manager may put a full-screen window on any monitor, so bypass it if there are several.
        pyglet.options["xlib_fullscreen_override_redirect"] = screen_count > 1
        if sys.platform == "linux":
            pyglet.gl.current_context = None  # a window on another X screen cannot share this context
        self.window = visual.Window(
            size=site.window_size,
            fullscr=not windowed,
            screen=site.screen,
            color=GREY,
            colorSpace="rgb255",
            allowGUI=windowed,
            checkTiming=False,
            autoLog=False,
        )
        apply_platform_window_workarounds(self.window, windowed)
        self.stage_degrees: float | None = None
        self.focus_loss_times: list[float] = []
        handle = self.window.winHandle
        handle.set_caption("risklearn")
        handle.set_mouse_visible(windowed)
        self.pointer, self._is_windowed, self._is_mouse_visible = PointerTracker(), windowed, windowed
        handle.on_mouse_press = lambda x, y, button, _: self._queue_mouse_event("down", x, y, button)
        handle.on_mouse_release = lambda x, y, button, _: self._queue_mouse_event("up", x, y, button)
        handle.on_mouse_drag = lambda x, y, _dx, _dy, buttons, _: self._queue_mouse_event(
            "move", x, y, buttons
        )
        # PsychoPy's own handlers would buffer every typed key.
        handle.on_key_press = handle.on_text = handle.on_text_motion = lambda *_: True
        handle.on_deactivate = lambda: self.focus_loss_times.append(time.perf_counter())
        try:
            self.apply_viewport_settings(site)
        except InputError:
            self.window.close()
            raise
        self._has_pointer = site.pointer
        self._last_frame: tuple[Scene, bool] = (), False  # the scene, and whether the patch was lit
        self._flip_durations = deque([0.0], maxlen=15)
        measured_period = measure_refresh_period(self.window.flip, time.sleep, time.perf_counter)
        self.window.flip()
        self._refresh = RefreshTracker(measured_period, time.perf_counter())
        self.refresh_changes = self._refresh.changes

    @property
    def frame_period_s(self) -> float:
        """The frame duration in seconds."""
        return self._refresh.period

    @property
    def vsync(self) -> bool:
        """Whether a flip waits for the vertical refresh."""
        return self._refresh.vsync

    @property
    def is_closed(self) -> bool:
        """Whether the user has closed the window."""
        return bool(self.window.winHandle.has_exit)

    @property
    def last_scene(self) -> Scene:
        """The scene that was shown last."""
        return self._last_frame[0]

    def _queue_mouse_event(self, phase: Literal["down", "move", "up"], x: int, y: int, buttons: int) -> None:
        """Pass an event of the left mouse button, at (`x`, `y`) in points, to an available `pointer`."""
        if self.pointer.is_available and buttons & pyglet.window.mouse.LEFT:
            scale = self.window.getContentScaleFactor()
            position = self.canvas.convert_pixels_to_scene_xy(x * scale, y * scale)
            self.pointer.pending_events.append(PointerEvent(time.perf_counter(), phase, *position))

    def set_focus_and_pointer_capture(self, is_captured: bool) -> None:
        """Take the focus and capture any pointer for a run, or release the pointer."""
        if self._has_pointer:  # an uncaptured pointer would stop at the screen's edge
            self.window.winHandle.set_exclusive_mouse(is_captured)
        if is_captured:
            self.window.winHandle.activate()

    def apply_viewport_settings(self, site: Site) -> None:
        """Apply the mirroring, scale and offset of `site`."""
        width, height = map(int, self.window.frameBufferSize)
        # A Retina screen reports its size in points, which have several pixels each.
        screen_width = self.window.winHandle.screen.width * self.window.getContentScaleFactor()
        viewport_height, self.stage_degrees = compute_viewport_height(site, (width, height), screen_width)
        self.canvas = Canvas((width, height), site, viewport_height)
        self._next_repaint_time = 0.0

    def preload_scene(self, scene: Scene) -> None:
        """Cache the textures of `scene` and draw it off screen, so that its first frame is not slow."""
        self.canvas.preload_scene(scene)
        # Drivers compile their shaders on first use.
        for _ in range(3):
            self.canvas.draw_scene(scene, False)
        pyglet.gl.glFinish()
        self.window.clearBuffer()

    def predict_next_flip(self) -> float:
        """Return the time at which a frame that is drawn now would appear."""
        return self._refresh.predict_next_flip(time.perf_counter())

    def show_scene(self, scene: Scene, target_time: float, is_photodiode_lit: bool) -> float:
        """Draw `scene`, flip, and return the flip time. Without vsync, wait to flip at `target_time`."""
        if self._is_mouse_visible != (self._is_windowed or self.pointer.is_available):
            self._is_mouse_visible = not self._is_mouse_visible
            self.window.winHandle.set_mouse_visible(self._is_mouse_visible)
        is_unchanged = (
            scene,
            is_photodiode_lit,
        ) == self._last_frame and target_time < self._next_repaint_time
        self._last_frame = scene, is_photodiode_lit
        if is_unchanged and not self.vsync:  # with vsync, every flip is needed to track the refresh
            _sleep_until(target_time)
            self.window.winHandle.dispatch_events()
            self._refresh.update_phase_and_rate_from_flip(flip_time := time.perf_counter())
            return flip_time
        self.canvas.draw_scene(scene, is_photodiode_lit)
        if not self.vsync:
            _sleep_until(target_time - statistics.median(self._flip_durations))
        start_time = time.perf_counter()
        self.window.flip()
        self._refresh.update_phase_and_rate_from_flip(flip_time := time.perf_counter())
        self._flip_durations.append(flip_time - start_time)
        self._next_repaint_time = flip_time + REPAINT_INTERVAL_S
        return flip_time

    def capture_screenshot(self) -> Image.Image:
        """Return an image of the scene that was shown last."""
        self.canvas.draw_scene(*self._last_frame)
        image = self.window.getMovieFrame(buffer="back")
        self.window.movieFrames.clear()
        self.window.clearBuffer()
        return image
