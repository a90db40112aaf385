"""The real backend: a PsychoPy window, the input devices, and the process settings for stable timing."""

import gc
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from signal import SIG_IGN, Signals, signal

from experiment.devices.platform_workarounds import check_macos_version_or_set_dpi_awareness
from experiment.engine.backend import Backend, InputDevice, RunStoppedError, SystemConditions, WindowGeometry
from params.errors import InputError
from params.site import Site
from stimuli.shapes import DIGITS
from stimuli.text_rendering import validate_font_coverage
from stimuli.texts.catalog import load_texts

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGBREAK")
# The longest time for which another thread can hold the GIL while the frame loop waits. On Windows, CPython
# truncates it to whole milliseconds, and a timeout of 0 makes each waiting thread spin and starve the holder.
GIL_SWITCH_INTERVAL_S = 0.001 if sys.platform == "win32" else 0.0005


def has_display() -> bool:
    """Return whether a window can open. Call it before PsychoPy, whose keyboard crashes without one."""
    if sys.platform != "linux":
        return True
    from Xlib import display, error

    try:
        display.Display().close()
    except error.DisplayError, error.ConnectionClosedError, OSError:
        return False
    return True


def require_display() -> None:
    """Raise `InputError` if no window can open."""
    if not has_display():
        raise InputError(
            f"No display (DISPLAY is {os.environ.get('DISPLAY', '')!r}). Start this from a desktop session, "
            "or try it with no screen through `xvfb-run -a`."
        )


def prepare_platform_and_import_psychopy() -> None:
    """Import PsychoPy with its console output silenced, or raise `InputError` if it cannot run here."""
    require_display()
    check_macos_version_or_set_dpi_awareness()
    # Their sources contain invalid escape sequences.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*(pyglet|psychopy)")
    arguments, sys.argv[1:] = sys.argv[1:], []  # PsychoPy parses them on import
    try:
        from psychopy import logging, visual  # noqa: F401
    except (ImportError, OSError) as error:
        raise InputError(
            f"PsychoPy does not start: {error}. It needs a writable home directory and OpenGL; "
            "`python launch.py demo` names any missing system library."
        ) from None
    finally:
        sys.argv[1:] = arguments
    logging.console.setLevel(logging.ERROR)


def require_background_key_capture(input_device: InputDevice) -> None:
    """Raise `InputError` if keys arrive only while the task's window has the focus."""
    if input_device.needs_focus:
        raise InputError(
            "This is a Wayland session, where pulses are lost whenever another window has the focus. "
            "Log out and choose an Xorg (X11) session."
        )


@contextmanager
def open_window_backend(
    site: Site, windowed: bool, needs_background_keys: bool = True, probe_all_ports: bool = False
) -> Iterator[Backend]:
    """Open the window and the input devices, and yield a backend that already records keys.

    A termination signal stops the run at the next frame, so that its log is closed. `needs_background_keys`
    requires that keys arrive without the focus. With `probe_all_ports`, a site without an `input_port` reads
    every port.
    """
    validate_font_coverage(
        site.font, [DIGITS, *load_texts(site.language).templates.values()], f"Texts {site.language!r}"
    )
    prepare_platform_and_import_psychopy()
    from wakepy import keep

    from experiment.devices.display import WindowDisplay
    from experiment.devices.keyboard import Keyboard
    from experiment.devices.priority import elevate_priority
    from experiment.devices.serial_ports import open_serial_key_readers

    with ExitStack() as stack:
        wake_lock = stack.enter_context(keep.presenting(on_fail="pass"))
        priority = stack.enter_context(elevate_priority())
        keyboard = stack.enter_context(closing(Keyboard()))
        if needs_background_keys:
            require_background_key_capture(keyboard)
        ports = stack.enter_context(open_serial_key_readers(site, keyboard.outages, probe_all_ports))
        display = WindowDisplay(site, windowed)
        stack.callback(display.window.close)
        if site.pointer:
            keyboard.attach_pointer(display)
        backend = Backend(display, keyboard, time.perf_counter, site)
        backend.pointer = display.pointer
        backend.ports, backend.conditions = (
            ports,
            SystemConditions(windowed, priority, bool(wake_lock.active)),
        )
        width, height = map(int, display.window.frameBufferSize)
        backend.get_window_geometry = lambda: WindowGeometry(width, height, display.canvas.viewport_height_px)
        backend.clear_display_and_device_incidents()

        def handle_stop_signal(signal_number: int, _frame: object) -> None:
            backend.pending_stop = RunStoppedError("signal", Signals(signal_number).name)

        # `signal` returns the previous handler, which the stack restores.
        for signal_number in Signals:
            if signal_number.name in STOP_SIGNALS:
                stack.callback(signal, signal_number, signal(signal_number, handle_stop_signal))
            elif signal_number.name == "SIGHUP":  # closing the terminal must not end a scan
                stack.callback(signal, signal_number, signal(signal_number, SIG_IGN))
        gc.freeze()  # a full collection of PsychoPy's objects would take six frames
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(700)  # small collections, each far shorter than a frame
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
        yield backend
