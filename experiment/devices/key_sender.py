"""Synthetic keystrokes, injected through the operating system."""

import ctypes
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager

from experiment.core.pulse_train import PULSE_WIDTH_S
from params.errors import InputError
from params.key_names import SHIFTED_KEY_NAMES, normalize_key_name

KeyEventInjector = Callable[[int, bool], None]  # takes a Psychtoolbox key code, and true for a press
MAX_SLEEP_S = 0.05  # a sleep can overshoot in proportion to its length


class KeySender:
    """A sender of keystrokes by the key names of a site profile. Create one with `open_key_sender`."""

    def __init__(self, inject_key_event: KeyEventInjector) -> None:
        from experiment.devices.key_codes import build_key_name_table

        self._inject_key_event = inject_key_event
        self._codes = {f"code_{code}": [code] for code in range(10, 255)}
        self._codes |= {name: [code] for code, name in reversed(build_key_name_table().items())}
        self._codes |= {
            symbol: self._codes["lshift"] + self._codes[key] for key, symbol in SHIFTED_KEY_NAMES.items()
        }

    def press_and_release_key(self, key: str, hold_duration_s: float = PULSE_WIDTH_S) -> None:
        """Hold `key` for `hold_duration_s` seconds, and release it even if the wait is interrupted."""
        codes = self.get_key_codes_with_modifier(key)
        try:
            for code in codes:
                self._inject_key_event(code, True)
            time.sleep(hold_duration_s)
        finally:
            for code in reversed(codes):
                self._inject_key_event(code, False)

    def press_key_on_schedule_and_yield_lag(
        self, key: str, offsets_s: Iterable[float], hold_duration_s: float = PULSE_WIDTH_S
    ) -> Iterator[float]:
        """Press `key` at each of `offsets_s` from now, and yield each press's delay in seconds."""
        start_time = time.perf_counter()
        for offset in offsets_s:
            while (remaining_time := start_time + offset - time.perf_counter()) > 0:
                time.sleep(min(remaining_time, MAX_SLEEP_S))
            self.press_and_release_key(key, hold_duration_s)
            yield -remaining_time

    def get_key_codes_with_modifier(self, key: str) -> list[int]:
        """Return the codes to press for `key`, starting with Shift if it needs that."""
        try:
            return self._codes[normalize_key_name(key)]
        except ValueError, KeyError:
            raise InputError(f'Cannot send the key {key!r}. Name one like "5", "t" or "num_5".') from None


def open_key_sender(x_display: str | None = None) -> AbstractContextManager[KeySender]:
    """Open a key sender for this system. On Linux, `x_display` overrides the variable DISPLAY."""
    if sys.platform == "darwin":
        raise InputError(
            "On macOS the task reads the keyboards directly, and cannot receive a program's keystrokes. "
            "Rehearse with `run --mode emulate`, which generates its own pulses."
        )
    return _open_windows_sender() if sys.platform == "win32" else _open_x11_sender(x_display)


@contextmanager
def _open_x11_sender(x_display: str | None) -> Iterator[KeySender]:
    from Xlib import X
    from Xlib.display import Display
    from Xlib.error import DisplayError, XauthError

    try:
        connection = Display(x_display)
    except (DisplayError, XauthError, OSError) as error:
        raise InputError(
            f"No X display to send keys to ({error}). Use a terminal on the desktop where the task runs."
        ) from None

    def inject_key_event(code: int, is_down: bool) -> None:
        connection.xtest_fake_input(X.KeyPress if is_down else X.KeyRelease, code - 1)
        connection.sync()

    # A signal raises in the main thread only. Inside Xlib, that would make its next call loop forever.
    with closing(connection), ThreadPoolExecutor(1) as executor:
        yield KeySender(lambda code, is_down: executor.submit(inject_key_event, code, is_down).result())


@contextmanager
def _open_windows_sender() -> Iterator[KeySender]:
    user32 = ctypes.windll.user32  # type: ignore[attr-defined]
    numpad_scan_codes = dict(enumerate((82, 79, 80, 81, 75, 76, 77, 71, 72, 73), start=96))
    extended_key_flag, key_up_flag = 1, 2

    def inject_key_event(code: int, is_down: bool) -> None:
        # Without the extended flag, an arrow key arrives as the number pad's key with the same scan code.
        flags = extended_key_flag if 33 <= code <= 46 or code in (111, 163) else 0
        user32.keybd_event(
            code,
            numpad_scan_codes.get(code) or user32.MapVirtualKeyW(code, 0),
            flags if is_down else flags | key_up_flag,
            0,
        )

    yield KeySender(inject_key_event)
