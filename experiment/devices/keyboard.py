"""The `InputDevice` implementation for all attached keyboards and a pointer.

PsychoPy's `getKeys` is not used. By default it reports a key only on release. With `waitRelease=False` it
drops a key that is released before the poll, as a scanner's pulse is.
"""

import sys
import time

from pyglet.window import mouse

from experiment.devices.display import WindowDisplay
from experiment.devices.hotplug import get_or_start_hotplug_monitor
from experiment.devices.key_codes import build_key_name_table
from experiment.engine.backend import Keystroke
from stimuli.shapes import VIEWPORT_WIDTH

if sys.platform == "linux":
    from experiment.devices.x11_keys import X11KeyReader as PlatformKeyReader
else:
    from experiment.devices.psychtoolbox_keys import PsychtoolboxKeyReader as PlatformKeyReader

MOUSE_BUTTON_NAMES = {mouse.LEFT: "mouse_left", mouse.RIGHT: "mouse_right"}


class Keyboard:
    """The merged keystrokes of all keyboards and, after `attach_pointer`, a pointer's clicks and motion."""

    def __init__(self) -> None:
        self._reader, self._key_names = PlatformKeyReader(), build_key_name_table()
        self.needs_focus, self.clock_steps = self._reader.needs_focus, self._reader.clock_steps
        self.outages = get_or_start_hotplug_monitor().outages
        self._pending_clicks: list[Keystroke] = []
        self._pending_motion = 0.0

    def poll(self) -> list[Keystroke]:
        """Return the keystrokes and clicks since the last call."""
        keystrokes, self._pending_clicks = self._pending_clicks, []
        for timestamp, code, is_down in self._reader.read_key_events():
            keystrokes.append(Keystroke(timestamp, self._key_names.get(code, f"code_{code}"), is_down))
        return keystrokes

    def poll_pointer_motion(self) -> float:
        """Return the rightward pointer motion since the last call, in viewport widths."""
        motion, self._pending_motion = self._pending_motion, 0.0
        return motion

    def attach_pointer(self, display: WindowDisplay) -> None:
        """Capture the motion and clicks of a mouse or trackball. They are timestamped once per frame."""

        def handle_motion(_x: int, _y: int, dx: int, dy: int, *_: int) -> None:
            height_px = display.canvas.viewport_height_px
            self._pending_motion += dx / (height_px * VIEWPORT_WIDTH)
            display.pointer.move_cursor_if_enabled(dx / height_px, dy / height_px)

        def handle_button(button: int, is_down: bool) -> None:
            now, is_left_press = time.perf_counter(), button == mouse.LEFT and is_down
            if is_left_press and display.pointer.click_region_under_cursor(display.last_scene, now):
                return
            if button in MOUSE_BUTTON_NAMES:
                self._pending_clicks.append(Keystroke(now, MOUSE_BUTTON_NAMES[button], is_down))

        handle = display.window.winHandle
        display.set_focus_and_pointer_capture(True)
        handle.on_mouse_motion = handle.on_mouse_drag = handle_motion
        handle.on_mouse_press = lambda _x, _y, button, _modifiers: handle_button(button, True)
        handle.on_mouse_release = lambda _x, _y, button, _modifiers: handle_button(button, False)

    def close(self) -> None:
        """Stop reading keys."""
        self._reader.close()
