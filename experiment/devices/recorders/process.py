"""Running a recorder in a child process, where it can neither hold the frame loop's GIL nor crash the run.

`multiprocessing` is not used, because its child would execute the script that called `run_task` again.
"""

import faulthandler
import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from experiment.devices.recorders.interface import STOP_TIMEOUT_S
from params.errors import InputError

RECORDER_METHODS = ("prepare", "start", "event", "stop")
ORPHAN_TIMEOUT_S = 2 * STOP_TIMEOUT_S  # after this, a hung child exits even if its parent has been killed


def describe_error(error: BaseException) -> str:
    """Return the message of an `InputError`, or the type and message of any other exception."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _send_message(pipe: IO[bytes], *message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class RecorderProcess:
    """A proxy for the class `FILE.py:CLASS` or `MODULE:CLASS`, which is constructed with `arguments`."""

    def __init__(self, class_path: str, *arguments: object) -> None:
        # In its own process group, the child survives Ctrl+C and can save its recording.
        detach: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            detach = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **detach
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        _send_message(self._requests, class_path, arguments)

    def call_method(self, method: str, *arguments: Any) -> Any:
        """Call `method` in the child, and return its result. A failure raises `InputError`.

        The argument of "calibrate" is a callback, which stays in this process.
        """
        try:
            _send_message(self._requests, method, () if method == "calibrate" else arguments)
            while (reply := pickle.load(self._replies))[0] == "callback":
                _send_message(self._requests, arguments[0](reply[1]))
        except EOFError, OSError, pickle.UnpicklingError:
            raise InputError(f"its process ended with exit code {self._process.wait()}") from None
        if reply[0] == "error":
            raise InputError(reply[1])
        return reply[1]

    def kill(self) -> None:
        """End the child at once. A call in progress then fails."""
        self._process.kill()

    def close(self) -> None:
        """Close the pipes, and wait for the child to exit. Only the thread that calls methods may do so."""
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        self._process.wait()


def _load_recorder_class(class_path: str) -> Any:
    location, _, class_name = class_path.rpartition(":")
    if spec := location.endswith(".py") and importlib.util.spec_from_file_location("lab_recorder", location):
        assert spec.loader
        sys.path.append(str(Path(location).parent))  # for the file's own helper modules
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(location)
    if not (recorder_class := getattr(module, class_name, None)):
        raise InputError(f"{location} defines no class {class_name}")
    if missing_methods := [name for name in RECORDER_METHODS if not hasattr(recorder_class, name)]:
        raise InputError(f"it has no method `{missing_methods[0]}`, but needs {', '.join(RECORDER_METHODS)}")
    return recorder_class


def _serve_calls(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Execute the parent's calls. If the parent is killed, still stop the recorder, so that it saves."""
    class_path, constructor_arguments = pickle.load(requests)
    recorder, needs_stop = None, False

    def call_parent(value: object) -> object:
        with suppress(EOFError, OSError):
            _send_message(replies, "callback", value)
            return pickle.load(requests)[0]
        return None

    def call_recorder(method: str, *arguments: object) -> object:
        nonlocal recorder
        if recorder is None:
            recorder = _load_recorder_class(class_path)(*constructor_arguments)
        function: Callable[..., object] = getattr(recorder, method)
        if method == "calibrate":  # it lasts as long as the operator needs
            return function(call_parent)
        faulthandler.dump_traceback_later(ORPHAN_TIMEOUT_S, exit=True, file=1)
        try:
            function(*arguments)
        finally:
            faulthandler.cancel_dump_traceback_later()
        return None

    with suppress(EOFError, OSError):
        while True:
            method, arguments = pickle.load(requests)
            needs_stop = needs_stop and method != "stop"
            try:
                reply = "result", call_recorder(method, *arguments)
                needs_stop = needs_stop or method == "prepare"
            except Exception as error:
                reply = "error", describe_error(error)
            _send_message(replies, *reply)
    if needs_stop:
        call_recorder("stop")


def main() -> None:
    """Serve the parent on the standard streams, which are first taken out of the recorder's reach."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if sys.platform == "linux":  # the child must not inherit the frame loop's real-time priority
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    _serve_calls(requests, replies)


if __name__ == "__main__":
    main()
