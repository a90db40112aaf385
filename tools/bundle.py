"""Build a directory with risklearn and its own Python, for a computer with no network."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import launch

IS_WINDOWS = sys.platform == "win32"
# The files of a Python installation, and the shared libraries that conda installs separately.
SHARED_LIBRARIES = (
    "ffi",
    "ssl",
    "crypto",
    "bz2",
    "lzma",
    "sqlite3",
    "expat",
    "z",
    "zlib",
    "zstd",
    "mpdec",
    "uuid",
)
WINDOWS_PYTHON_PATTERNS = ("python*.exe", "*.dll", "DLLs", "Lib", "LICENSE*")
POSIX_PYTHON_PATTERNS = (f"lib*/python{launch.PYTHON_VERSION}", f"lib*/libpython{launch.PYTHON_VERSION}*")
IGNORED_FILES = shutil.ignore_patterns(
    "site-packages", "dist-packages", "test", "idlelib", "config-3*", "EXTERNALLY-MANAGED", "__pycache__",
    "sitecustomize.py", "*.pdb",
)  # fmt: skip
# Thousands of files that would only slow down copying to a USB drive.
UNUSED_PACKAGE_PATTERNS = """
pandas/tests scipy/**/tests numba/tests numba/cuda/tests matplotlib/tests psychopy/demos psychopy/tests
psychopy/app PyQt6/bindings PyQt6/Qt6/qml PyQt6/Qt6/translations PyQt6/Qt6/*/*Quick* PyQt6/Qt6/*/*Qml*
PyQt6/Qt6/*/*Designer* PyQt6/Qt6/*/*ShaderTools* PyQt6/Qt6/*/*avcodec* risklearn-*/direct_url.json
"""
DOWNLOAD_WEB_RUNTIME = "import experiment.web.runtime as runtime; runtime.load_or_download_runtime()"

BATCH_LAUNCHER = r"""@echo off
setlocal DisableDelayedExpansion
if "%~1"=="" goto prompt
if not defined RISKLEARN_LAUNCHER set "RISKLEARN_LAUNCHER=%~f0"
"%~dp0python\python.exe" -m risklearn %*
exit /b %errorlevel%
:prompt
set "PATH=%~dp0;%PATH%"
set RISKLEARN_LAUNCHER=risklearn
pushd "%~dp0"
"%~dp0python\python.exe" -m risklearn --help
cmd /k
"""
BATCH_DEMO_LAUNCHER = r"""@echo off
pushd "%~dp0"
call .\risklearn.cmd demo
set status=%errorlevel%
pause
exit /b %status%
"""
SHELL_LAUNCHER = """#!/bin/sh
unset PYTHONHOME PYTHONPATH
export PYTHONNOUSERSITE=1 RISKLEARN_LAUNCHER="$0"
python="$(dirname -- "$(readlink -f -- "$0")")/python/bin/python"
[ -x "$python" ] || chmod +x "$python" # a USB drive may not keep that permission
exec "$python" -P -m risklearn "$@"
"""
SHELL_DEMO_LAUNCHER = """#!/bin/sh
cd -- "$(dirname -- "$0")" && exec sh ./risklearn demo
"""


def copy_dereferenced(source: Path, destination: Path) -> None:
    """Copy a file or directory, replacing symbolic links with files, which a USB drive can store."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(
            source, destination, ignore=IGNORED_FILES, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
    else:
        shutil.copyfile(source, destination)


def copy_python_installation(python: Path, destination: Path) -> Path:
    """Copy the base installation of the interpreter `python`, and return the path of the new interpreter."""
    prefix = Path(launch.evaluate_in_python(python, "sys.base_prefix"))
    library_patterns = (f"lib/lib{name}.*" for name in SHARED_LIBRARIES)
    patterns = WINDOWS_PYTHON_PATTERNS if IS_WINDOWS else (*POSIX_PYTHON_PATTERNS, *library_patterns)
    for source in (path for pattern in patterns for path in prefix.glob(pattern) if path.suffix != ".a"):
        copy_dereferenced(source, destination / source.relative_to(prefix))
    if IS_WINDOWS:
        for source in (prefix / "Library" / "bin").glob("*.dll"):
            if source.stem.startswith((*SHARED_LIBRARIES, *(f"lib{name}" for name in SHARED_LIBRARIES))):
                copy_dereferenced(source, destination / source.name)
        return destination / "python.exe"
    executable, rpath = python.resolve().read_bytes(), os.fsencode(prefix / "lib") + b"\0"
    if sys.platform == "linux" and len(rpath) > len(relative_rpath := b"$ORIGIN/../lib"):
        # A Python that was built on this computer contains the absolute path of its library directory.
        executable = executable.replace(b"\0" + rpath, b"\0" + relative_rpath.ljust(len(rpath), b"\0"))
    write_executable(destination / "bin" / "python", executable)
    return destination / "bin" / "python"


def write_executable(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and set its execute permission."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)


def build_bundle(directory: Path) -> None:
    """Fill the empty `directory` with Python, risklearn, launcher scripts and the manual."""
    with launch.install_temporary_uv() as uv_command, tempfile.TemporaryDirectory() as temporary_directory:
        venv, build_config = Path(temporary_directory, "venv"), Path(temporary_directory, "build.cfg")
        # Apple's and python.org's builds for macOS are not relocatable.
        options = ["--managed-python"] if sys.platform == "darwin" else []
        launch.run_setup_command(
            *uv_command, "venv", "--no-project", *options, "--python", launch.PYTHON_VERSION, venv
        )
        python = copy_python_installation(launch.get_venv_python(venv), directory / "python")
        # Otherwise the wheel would include whatever an earlier build left in the repository.
        build_config.write_text(f"[build]\nbuild_base = {temporary_directory}/build", "utf-8")
        os.environ["DIST_EXTRA_CONFIG"] = str(build_config)
        site_packages = launch.install(
            uv_command, python, "demo", "--link-mode=copy", "--reinstall-package=risklearn"
        )
        venv_python = launch.get_venv_python(venv)
        site_requirements = ["--constraint", "constraints.txt", "furo", "myst-parser", "sphinx"]
        launch.run_setup_command(*uv_command, "pip", "install", "--python", venv_python, *site_requirements)
        launch.run_setup_command(venv_python, "-m", "tools.manual_site", directory / "manual")
    if shutil.which("npm"):
        launch.run_setup_command(python, "-I", "-c", DOWNLOAD_WEB_RUNTIME)
    else:
        print("npm was not found, so this bundle will not be able to run `web` offline.", file=sys.stderr)
    # Console scripts contain the bundle's absolute path.
    scripts = Path(launch.evaluate_in_python(python, "sysconfig.get_path('scripts')")).iterdir()
    for path in [
        *scripts,
        *(path for pattern in UNUSED_PACKAGE_PATTERNS.split() for path in site_packages.glob(pattern)),
    ]:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != python.name:
            path.unlink(missing_ok=True)
    # The bytecode is validated by hash, since copying changes each file's modification time.
    options = ["-fq", "-j0", "--invalidation-mode", "checked-hash", "-x", "pyglet.(extlibs|media)"]
    launch.run_setup_command(python, "-I", "-W", "ignore", "-m", "compileall", *options, directory / "python")
    if IS_WINDOWS:
        # With this file, Python ignores every other Python and PsychoPy on the computer.
        (directory / "python" / "python._pth").write_text(".\nDLLs\nLib\nimport site\n")
        launchers = {"risklearn.cmd": BATCH_LAUNCHER, "demo.cmd": BATCH_DEMO_LAUNCHER}
    else:
        launchers = {
            "risklearn": SHELL_LAUNCHER,
            "demo.command" if sys.platform == "darwin" else "demo.sh": SHELL_DEMO_LAUNCHER,
        }
    for name, script in launchers.items():
        write_executable(directory / name, script.replace("\n", os.linesep).encode())
    for name in ("docs/examples", "LICENSE"):
        copy_dereferenced(launch.ROOT / name, directory / name)
    launch.run_setup_command(
        python, "-IB", "-c", "import numba, psychtoolbox, sqlite3, ssl, PyQt6.QtWidgets, risklearn.cli"
    )


def main(arguments: list[str]) -> None:
    """Run `python launch.py bundle DIR`."""
    parser = argparse.ArgumentParser(prog="launch.py bundle", description=__doc__)
    parser.add_argument(
        "directory", metavar="DIR", type=Path, help="a new or empty directory, such as on a USB drive"
    )
    directory = parser.parse_args(arguments).directory.resolve()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        sys.exit(f"Error: {directory} is not an empty directory, and nothing is overwritten. Name a new one.")
    if launch.ROOT / "docs" in directory.parents:
        sys.exit(f"Error: {directory} is inside docs, which the bundle includes. Name another directory.")
    print("Making the bundle. This takes a few minutes.", file=sys.stderr, flush=True)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            build_bundle(directory)
        except BaseException:  # an incomplete bundle would not fail until it is used at the scanner
            shutil.rmtree(directory, ignore_errors=True)
            raise
    except OSError as error:
        sys.exit(f"Error: no bundle was made in {directory}: {error}. It needs 1 GB and write permission.")
    size_mb = sum(path.stat().st_size for path in directory.rglob("*")) / 1e6
    print(
        f"Made {directory}, {size_mb:.0f} MB. Copy it whole, and double-click "
        f"{next(directory.glob('demo.*')).name}."
    )
