"""Set up .venv if needed, then run risklearn: `python launch.py demo`, `python launch.py test`, and so on.

This file needs only the standard library, and any Python from 3.8 on.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()  # the newest for which h5py has wheels
# Unlike pip, uv installs PsychoPy on a newer Python than PsychoPy declares support for.
UV_REQUIREMENT = "uv==0.14.1"
MIN_MACOS_VERSION = 14  # for PsychoPy's display link and PyQt6's wheels
WINDOW_COMMANDS = {"demo", "run", "check", "scanner", "session", "test", "bundle"}

# The parts of an installation, each with its extras and the commands that need it. Each part includes the
# earlier ones. A command that is not listed needs "analysis".
PARTS = {
    "tasks": (
        "lsl",
        "run check scanner session init enroll withdraw status qc correct choose pay merge backup web --help",
    ),
    "demo": ("lsl", "demo"),
    "analysis": ("lsl,fmri,pupil,cluster", ""),
    "test": ("lsl,fmri,pupil,cluster,docs,test", "test"),
}
RUN_SCRIPTS = ("run_portfolio.py", "run_robot.py")
# numba and LSL need Microsoft's C++ runtime. A fresh Windows lacks it, but Qt ships a copy.
CPP_RUNTIME_PTH = (
    "import os, sysconfig; os.path.isdir(qt := sysconfig.get_path('platlib') + '/PyQt6/Qt6/bin') "
    "and os.add_dll_directory(qt)\n"
)

# Shared libraries of the window, the keyboard and the dialog, each with its Debian package.
LIBRARIES = {
    "libGL.so.1": "libgl1",
    "libGLU.so.1": "libglu1-mesa",
    "libEGL.so.1": "libegl1",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libXext.so.6": "libxext6",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libdbus-1.so.3": "libdbus-1-3",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-shape.so.0": "libxcb-shape0",
}
# The programs that the tests of practice in a browser need, each with its Debian package.
BROWSER_PROGRAMS = {
    "chromium": "chromium",
    "chromedriver": "chromium-driver",
    "firefox-esr": "firefox-esr",
    "npm": "npm",
}


def get_venv_python(venv: Path) -> Path:
    """Return the path of the interpreter in the virtual environment `venv`."""
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def run_setup_command(*command: object) -> None:
    """Run `command` in the repository with its output on stderr, and exit with a message if it fails."""
    if subprocess.call([str(argument) for argument in command], cwd=ROOT, stdout=sys.stderr):
        sys.exit(
            f"Set-up failed at: {' '.join(map(str, command))}\nIt needs the network. For a computer without "
            "one, run `launch.py bundle DIR` on a connected computer, and copy that directory."
        )


def can_load_library(file_name: str) -> bool:
    """Return whether the shared library `file_name` can be loaded."""
    try:
        ctypes.CDLL(file_name)
    except OSError:
        return False
    return True


def install_system_packages(packages: list[str]) -> None:
    """Install Debian packages if that needs no password, or else exit with instructions."""
    if not shutil.which("apt-get"):
        sys.exit(f"Install your system's equivalents of these Debian packages: {' '.join(packages)}")
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if sudo and not (
        shutil.which("sudo") and subprocess.call([*sudo, "true"], stderr=subprocess.DEVNULL) == 0
    ):
        command = f"sudo apt-get update && sudo apt-get install -y {' '.join(packages)}"
        sys.exit(f"Some system packages are missing. Run this, then try again:\n\n    {command}")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run_setup_command(*apt, "update")
    run_setup_command(*apt, "install", "-y", "--no-install-recommends", *packages)


def list_missing_window_packages(command: str) -> list[str]:
    """List the Debian packages that `command` needs for a window or a browser, and that are not installed."""
    packages = [package for library, package in LIBRARIES.items() if not can_load_library(library)]
    if command == "test":
        packages += [package for program, package in BROWSER_PROGRAMS.items() if not shutil.which(program)]
    needs_xvfb = command == "test" or (command == "demo" and not os.environ.get("DISPLAY"))
    return [*packages, "xvfb"] if needs_xvfb and not shutil.which("Xvfb") else packages


@contextmanager
def install_temporary_uv() -> Iterator[list[object]]:
    """Install uv in a temporary environment, and yield its command.

    uv finds or downloads the required Python, whichever version runs this file.
    """
    if sys.platform == "linux" and subprocess.call([sys.executable, "-c", "import ensurepip"]):
        install_system_packages(["python3-venv"])
    with tempfile.TemporaryDirectory() as venv:
        python = get_venv_python(Path(venv))
        run_setup_command(sys.executable, "-m", "venv", venv)
        run_setup_command(
            python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", UV_REQUIREMENT
        )
        yield [python, "-m", "uv", "--quiet"]


def read_excluded_packages(part: str) -> str:
    """Return the dependencies that are not installed for the part `part`, one per line."""
    return (ROOT / "unused.txt").read_text() + ("numba\n" if part == "tasks" else "")


def install(uv_command: list[object], python: Path, part: str, *uv_options: str) -> Path:
    """Install risklearn and the dependencies of `part` for `python`, and return its site-packages."""
    if sys.platform == "darwin":
        # An older Python, which may run this file, reports every version from 11 on as 10.16.
        version = subprocess.check_output(["/usr/bin/sw_vers", "-productVersion"], text=True).strip()
        if int(version.split(".")[0]) < MIN_MACOS_VERSION:
            sys.exit(f"This is macOS {version}, but risklearn needs macOS {MIN_MACOS_VERSION} or later.")
    if part != "tasks" and (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        sys.exit("An Intel Mac can run the tasks, but this needs numba, which is no longer built for it.")
    with tempfile.TemporaryDirectory() as directory:
        excludes_file = Path(directory, "excludes.txt")
        excludes_file.write_text(read_excluded_packages(part))
        # The file is passed as a URI, since uv splits this option at spaces.
        options = ["--constraint", "constraints.txt", "--excludes", excludes_file.as_uri(), *uv_options]
        run_setup_command(*uv_command, "pip", "install", "--python", python, *options, f".[{PARTS[part][0]}]")
    site_packages = Path(evaluate_in_python(python, "sysconfig.get_path('purelib')"))
    if sys.platform == "win32":
        (site_packages / "cpp-runtime.pth").write_text(CPP_RUNTIME_PTH)
    return site_packages


def evaluate_in_python(python: Path, path_expression: str) -> str:
    """Evaluate an expression that yields a path in the interpreter `python`, with `sys` and `sysconfig`."""
    code = f"import os, sys, sysconfig; sys.stdout.buffer.write(os.fsencode({path_expression}))"
    return os.fsdecode(subprocess.check_output([str(python), "-I", "-c", code]))


def select_part(arguments: list[str]) -> str:
    """Select the smallest of `PARTS` that can run the command line `arguments`."""
    command = Path(arguments[0]).name
    if command in RUN_SCRIPTS or command in PARTS["tasks"][1].split():
        return "demo" if any(argument.startswith("--autopilot") for argument in arguments) else "tasks"
    if command.endswith(".py"):  # such as a benchmark, which compares with other libraries
        return "test"
    return next((part for part, (_, commands) in PARTS.items() if command in commands.split()), "analysis")


def read_installed_parts(pins_hash: str) -> list[str]:
    """Read the parts in .venv. It has none if it was built from other pins, or for a missing Python."""
    try:
        installed_hash, *parts = (VENV / "built-from").read_text().split()
        lines = (VENV / "pyvenv.cfg").read_text("utf-8").splitlines()
    except (OSError, ValueError):
        return []
    home = next(line.partition("=")[2].strip() for line in lines if line.startswith("home"))
    return (
        parts
        if installed_hash == pins_hash and get_venv_python(VENV).exists() and Path(home).exists()
        else []
    )


def has_other_python_version() -> bool:
    """Return whether .venv exists, and was built for a version other than `PYTHON_VERSION`."""
    config_file = VENV / "pyvenv.cfg"
    return config_file.exists() and f"version_info = {PYTHON_VERSION}" not in config_file.read_text("utf-8")


def ensure_venv(part: str) -> None:
    """Install `part` in .venv if it is missing. The result is relocatable with the repository."""
    pins = b"".join((ROOT / name).read_bytes() for name in ("setup.cfg", "constraints.txt", "unused.txt"))
    pins_hash = hashlib.sha256(pins).hexdigest()
    if part in (installed_parts := read_installed_parts(pins_hash)):
        return
    print(f"Setting up .venv ({part}). This takes about a minute, once.", file=sys.stderr, flush=True)
    with install_temporary_uv() as uv_command:
        if not installed_parts:  # otherwise a run may be using .venv
            # On Windows, the new Python would import the compiled packages of another version.
            mode = "--clear" if has_other_python_version() else "--allow-existing"
            run_setup_command(
                *uv_command, "venv", mode, "--relocatable", "--no-project", "--python", PYTHON_VERSION, VENV
            )
        # Without bytecode, the first window takes over ten seconds.
        site_packages = install(uv_command, get_venv_python(VENV), part, "--compile-bytecode", "--editable")
    (pth_file,) = site_packages.glob("__editable__.risklearn-*.pth")
    pth_file.write_text(os.path.relpath(ROOT, site_packages.resolve()) + "\n")
    (VENV / "built-from").write_text(" ".join([pins_hash, *list(PARTS)[: list(PARTS).index(part) + 1]]))


def find_python_command() -> str:
    """Find the command that starts this interpreter in the user's terminal."""
    for name in ("python", "python3"):
        if (path := shutil.which(name)) and Path(path).samefile(sys.executable):
            return name
    return "py" if shutil.which("py") else sys.executable


def main(arguments: list[str]) -> None:
    """Install what the command needs, then run it with the interpreter in .venv."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    command = arguments[0] if arguments else "--help"
    is_script = command.endswith(".py")  # a run script or a benchmark
    opens_window = is_script or command in WINDOW_COMMANDS
    if sys.platform == "linux" and opens_window and (packages := list_missing_window_packages(command)):
        install_system_packages(packages)
    if command == "bundle":
        from tools import bundle

        bundle.main(arguments[1:])
        return
    ensure_venv(select_part(arguments or [command]))
    # For the commands that risklearn suggests.
    os.environ["RISKLEARN_LAUNCHER"] = f"{find_python_command()}\n{sys.argv[0]}"
    if command == "test":
        os.chdir(ROOT)
        del os.environ["RISKLEARN_LAUNCHER"]
        worker_count = min((os.cpu_count() or 1) + 1, 4)  # one extra, as the window tests mostly wait
        xdist_options = ["--dist", "loadfile", "--no-loadscope-reorder"]
        arguments = ["-m", "pytest", "-q", "-n", str(worker_count), *xdist_options, *arguments[1:]]
    elif not is_script:
        arguments = ["-P", "-m", "risklearn", *arguments]
    command_line = [str(get_venv_python(VENV)), *arguments]
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the run, which must close its log
        sys.exit(subprocess.call(command_line))
    os.execv(command_line[0], command_line)


if __name__ == "__main__":
    main(sys.argv[1:])
