"""Behavior that depends on the operating system, screen or disk. `.ci/windows` runs these under Wine too."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from io import FileIO
from pathlib import Path
from types import SimpleNamespace

import pytest

import launch
from experiment.devices import key_sender, platform_workarounds
from experiment.engine.virtual import build_virtual_backend
from experiment.log import appenders
from experiment.log.attempts import find_attempts
from experiment.planning.run_plan import plan_run
from params.errors import InputError
from params.protocol import load_protocol
from params.site import load_site
from params.utils.atomic import check_writable, write_atomic
from params.utils.formatting import quote_windows_command
from tests.fixtures.live_runs import FAST_SETTINGS
from tests.fixtures.platform_support import linux_only
from tools.virtual_runs import respond_randomly

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
SHORT_RUN_ARGUMENTS = ["run", "robot", "--participant=1", "--mode=emulate", "--skip-intro", "--set=trials=2"]
SHORT_RUN_ARGUMENTS += [
    f"--set={setting}" for setting in ("tr=0.25", "lead_in=0.2", "tail=0.2", *FAST_SETTINGS["robot"])
]
SPECIAL_ARGUMENTS = [
    "007",
    "--set",
    "jitter=[1,2]",
    "a={b='c d'}",
    "C:\\My data\\",
    "R&D (2);x",
    "@home",
    'a" & echo "b',
    "%PATH%",
    'C:\\%%"\\"%',
    "$HOME`s",
    "\\\\pc\\c$\\a",
]


def run_python(screen, directory, code, *arguments, **environment):
    environment = os.environ | {"DISPLAY": screen, **environment}
    command = [sys.executable, "-c", code, *arguments]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_run_does_not_block_on_stalled_disk(tmp_path, monkeypatch):
    run_finished, synced_descriptors = threading.Event(), set()

    class StalledFile(FileIO):
        def write(self, data):
            assert not self.tell() or run_finished.wait(20), "the run waited for a write"
            return super().write(data)

    plan = plan_run(load_protocol("robot", settings=["trials=5"]), load_site(), tmp_path, "1", "emulate")
    monkeypatch.setattr(appenders, "FileIO", StalledFile)
    runner = plan.open_log_and_create_runner(
        build_virtual_backend(plan.site), agent=respond_randomly, durable=True
    )
    write_descriptors = {runner.log._trials_file.fileno(), runner.log._inputs_file.fileno()}
    monkeypatch.setattr(appenders, "os", SimpleNamespace(fsync=synced_descriptors.add))

    def signal_last_screen(screen, *_):
        if screen == "tail":
            run_finished.set()
        return ()

    runner.view = signal_last_screen
    assert runner.run().status == "completed" and len(plan.attempt.trials) == 5
    assert len(synced_descriptors) == 2 and not synced_descriptors & write_descriptors


def test_check_writable_tries_unwritable_directory_once(tmp_path, monkeypatch):
    check_writable(tmp_path)
    assert not list(tmp_path.iterdir())
    opened_paths = []

    def deny_access(path, *_, **__):
        opened_paths.append(path)
        raise PermissionError

    monkeypatch.setattr(Path, "open", deny_access)
    with pytest.raises(PermissionError):
        check_writable(tmp_path)
    assert len(opened_paths) == 1


def test_write_atomic_replaces_file_that_is_open_for_reading(tmp_path):
    (file := tmp_path / "State").write_bytes(b"old")
    threading.Timer(0.1, file.open("rb").close).start()
    write_atomic(file, b"new")
    assert file.read_bytes() == b"new"


def test_quote_windows_command_follows_cmd_or_powershell_rules():
    arguments = ["C:\\Program Files\\python.exe", "-m", "a,b", "x=1.5", "$HOME's"]
    assert (
        quote_windows_command(arguments, False) == '"C:\\Program Files\\python.exe" -m "a,b" x=1.5 "$HOME\'s"'
    )
    assert (
        quote_windows_command(arguments, True)
        == "& 'C:\\Program Files\\python.exe' -m 'a,b' x=1.5 '$HOME''s'"
    )


def test_quote_windows_command_keeps_quotes_variables_and_line_breaks_as_text_in_cmd():
    arguments = ["echo", 'a" & b', "%PATH%", "a\nb\\"]
    assert quote_windows_command(arguments, False) == r'echo "a"" & b" ""%"PATH"%"" "a b\\"'


@pytest.mark.parametrize("shell", ["cmd", "pwsh"])
def test_quoted_command_passes_arguments_unchanged(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (script := tmp_path / "echo me.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = quote_windows_command(
        [sys.executable, str(script), *SPECIAL_ARGUMENTS], powershell=shell == "pwsh"
    )
    command = line if shell == "cmd" else ["pwsh", "-NoProfile", "-Command", line]
    assert json.loads(subprocess.check_output(command, shell=shell == "cmd")) == SPECIAL_ARGUMENTS


def test_find_python_command_returns_interpreter_on_path(monkeypatch):
    for on_path, expected in [
        ({"python3": sys.executable}, "python3"),
        ({"python": __file__, "py": "x"}, "py"),
    ]:
        monkeypatch.setattr(shutil, "which", on_path.get)
        assert launch.find_python_command() == expected


@pytest.mark.window
def test_run_works_in_non_ascii_directory_without_analysis_packages(screen, tmp_path):
    (directory := tmp_path / "実験 Ελλάδα").mkdir()
    blocked_modules = [
        *launch.read_excluded_packages("tasks").replace("-", "_").splitlines()[1:],
        "llvmlite",
        "nibabel",
        "dask",
        "statsmodels",
    ]
    code = f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys({blocked_modules}))
from risklearn.cli import main
import experiment.gui.app, experiment.presenter.process
for command in {launch.PARTS["tasks"][1].split()[:-1]}:
    importlib.import_module("risklearn.commands." + command)
main()"""
    assert "実験 Ελλάδα" in run_python(
        screen, directory, code, *SHORT_RUN_ARGUMENTS, PYTHONIOENCODING="cp1252"
    )
    assert find_attempts(directory / "data")[0].meta.windowed is False


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("session", "tasks"),
        ("experiment/run_robot.py", "tasks"),
        ("run robot --autopilot=fixed", "demo"),
        ("glm", "analysis"),
        ("test", "test"),
    ],
)
def test_select_part_returns_smallest_dependency_set(arguments, part):
    assert launch.select_part(arguments.split()) == part


@pytest.mark.skipif(Path(sys.prefix) != launch.VENV or sys.platform == "win32", reason="links .venv's files")
def test_launcher_in_copied_clone_runs_copied_code_without_setup(tmp_path):
    copy = tmp_path / "moved here"
    packages = Path(pytest.__file__).parents[1]

    def list_ignored_names(directory, names):
        if Path(directory) == packages:
            return [name for name in names if "risklearn" not in name and name != "lazy_loader"]
        hidden = [name for name in names if name.startswith(".") and name not in (".venv", ".python-version")]
        return [*hidden, "data", "docs", "tests"]

    shutil.copytree(launch.ROOT, copy, symlinks=True, ignore=list_ignored_names, copy_function=copy_if_small)
    (copy / "risklearn" / "cli.py").write_text("def main(): print('the copy')")
    result = subprocess.run([sys.executable, copy / "launch.py", "status"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("the copy\n", "")


def copy_if_small(source, target):
    if Path(source).stat().st_size < 1e6:
        shutil.copy(source, target)


@pytest.mark.window
@linux_only
def test_window_opens_on_second_x_screen(tmp_path):
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    command += ["-screen", "0", "800x600x24", "-screen", "1", "640x480x24"]
    code = """
from experiment.devices.window import open_window_backend
from experiment.engine.blocking import run_blocking
from params.site import load_site
from stimuli.shapes import Box
with open_window_backend(load_site(screen=1), windowed=False) as backend:
    run_blocking(backend.show_frame_and_poll_events((Box(0, 0, 0.5, 0.5),)))
    image = backend.display.capture_screenshot()
    print(image.size, image.getpixel((320, 240)))"""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert (
                run_python(f":{server.stdout.readline().strip()}", tmp_path, code)
                == "(640, 480) (255, 255, 255)\n"
            )
        finally:
            server.terminate()


@pytest.mark.window
@linux_only
def test_unprivileged_user_opens_windows_and_gets_accurate_key_timestamps(xvfb, tmp_path):
    code = """
import resource, time
from Xlib import X, display
from experiment.devices.key_sender import open_key_sender
from experiment.devices.window import open_window_backend
from params.site import load_site
grabber = display.Display()
grabber.screen().root.grab_keyboard(False, X.GrabModeAsync, X.GrabModeAsync, X.CurrentTime)
resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
site = load_site(window_size=[320, 240])
for _ in range(4):
    with open_window_backend(site, windowed=True) as backend, open_key_sender() as key_sender:
        before = time.perf_counter()
        key_sender.press_and_release_key("5")
        after = time.perf_counter()
        time.sleep(0.1)  # a timestamp must not wait for the poll
        (pulse,) = backend.poll_events_and_update_key_state()
        print(before - 0.002 < pulse.time < after + 0.002, backend.conditions.priority != "real-time")"""
    drop_privileges = ["setpriv", "--bounding-set=-sys_nice"] if os.geteuid() == 0 else []
    command, environment = [*drop_privileges, sys.executable, "-c", code], os.environ | {"DISPLAY": xvfb}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "True True\n" * 4), result.stderr


@windows_only
@pytest.mark.window
def test_window_on_windows_is_dpi_aware_and_waits_after_swap(screen, tmp_path):
    code = """
import ctypes
from experiment.devices.window import open_window_backend
from params.site import load_site
calls = []
ctypes.windll.dwmapi.DwmFlush = lambda: calls.append("wait")
with open_window_backend(load_site(), windowed=True) as backend:
    context = backend.display.window.winHandle.context
    context.flip = lambda: calls.append("swap")
    calls.clear()
    backend.display.window.flip()
    ctypes.windll.shcore.GetProcessDpiAwareness(None, ctypes.byref(awareness := ctypes.c_int()))
    print(*calls, awareness.value, *backend.conditions)"""
    assert run_python(screen, tmp_path, code).split() == ["swap", "wait", "2", "True", "high", "True"]


@pytest.mark.window
def test_macos_flip_times_out_without_refresh(screen, tmp_path):
    code = """
import faulthandler, types
from experiment.devices import platform_workarounds
from experiment.devices.window import open_window_backend
from params.site import load_site
with open_window_backend(load_site(), windowed=True) as backend:
    window = backend.display.window
    window.backend.refreshEventHandlerMacOS = link = types.SimpleNamespace(frameLock=None)
    platform_workarounds.apply_platform_window_workarounds(window, windowed=False)
    faulthandler.dump_traceback_later(30, exit=True)
    window.flip()
    print(link.frameLock)"""
    assert run_python(screen, tmp_path, code) == "True\n"


def test_macos_frame_lock_is_released_by_refresh():
    frame_lock = platform_workarounds.FrameLockWithTimeout(link := SimpleNamespace())
    frame_lock.frameLock, start_time = True, time.perf_counter()
    assert frame_lock.frameLock or time.perf_counter() - start_time > platform_workarounds.SWAP_TIMEOUT_S / 2
    link.frameLock = False
    assert not frame_lock.frameLock


def test_key_sender_on_macos_suggests_emulate_mode(monkeypatch):
    monkeypatch.setattr(key_sender, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(InputError, match="--mode emulate"):
        key_sender.open_key_sender()
