"""The Python runtime that a practice page embeds. It is downloaded once, and kept in the installation."""

import gzip
import hashlib
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from experiment.web.archives import build_bytecode_zip, iter_python_sources, iter_zip_members
from params.errors import InputError

PYODIDE_VERSION = "314.0.8"
PYODIDE_PYTHON_VERSION = (3, 14)
WHEEL_PLATFORM = "pyemscripten_2026_0_wasm32"
DOWNLOAD_TIMEOUT_S = 600
DOWNLOAD_NOTICE = (
    "The first practice page needs npm and the network: it downloads 8 MB, Pyodide with npm and "
    "pydantic-core with pip. Later pages need neither. Nothing about the study is sent."
)
PYODIDE_FILES = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "pyodide-lock.json")
PURE_PYTHON_DEPENDENCIES = ("pydantic", "annotated_types", "typing_extensions", "typing_inspection")
# The prefixes of large modules that the page never imports.
UNUSED_MODULE_PREFIXES = (
    *(
        "_pyrepl/",
        "ctypes/",
        "html/",
        "http/",
        "multiprocessing/",
        "unittest/",
        "wsgiref/",
        "xml/",
        "xmlrpc/",
    ),
    *(
        "encodings/cp8",
        "encodings/cp1",
        "encodings/iso",
        "encodings/mac",
        "logging/config",
        "logging/handlers",
    ),
    *("_pydatetime", "_pyio", "argparse", "bdb", "configparser", "doctest", "ftplib", "imaplib", "mailbox"),
    *("optparse", "pdb", "pickletools", "plistlib", "pstats", "pydoc", "smtplib", "urllib/request"),
    *("pydantic/v1/", "pydantic/mypy"),
)


def get_runtime_directory() -> Path:
    """Return the directory of the runtime for this version of the packing code and of its inputs."""
    digest = hashlib.sha256(
        Path(__file__).read_bytes() + Path(__file__).with_name("archives.py").read_bytes()
    )
    digest.update(" ".join(map(version, ("pydantic-core", *PURE_PYTHON_DEPENDENCIES))).encode())
    return Path(sysconfig.get_path("data"), "share", "risklearn", f"web-runtime-{digest.hexdigest()[:12]}")


def is_runtime_installed() -> bool:
    """Return whether a page can be built without the network."""
    return get_runtime_directory().is_dir()


def load_or_download_runtime() -> dict[str, bytes]:
    """Return the runtime's gzip-compressed files by name. Show `DOWNLOAD_NOTICE` first if not installed."""
    if not (directory := get_runtime_directory()).is_dir():
        _download_and_install_runtime(directory)
    return {path.stem: path.read_bytes() for path in sorted(directory.glob("*.gz"))}


def _download_and_install_runtime(directory: Path) -> None:
    if sys.version_info[:2] != PYODIDE_PYTHON_VERSION:
        raise InputError(
            f"A practice page holds bytecode for Pyodide {PYODIDE_VERSION}, which Python "
            f"{sys.version.split()[0]} cannot compile. Use `python launch.py web`."
        )
    if not (npm := shutil.which("npm")):
        raise InputError(
            "npm was not found. Install Node.js, which includes it, or write the page on a computer that "
            "has it. A bundle that was made on such a computer needs no npm."
        )
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        downloads = Path(temporary_directory)
        _run_download_command(downloads, npm, "pack", f"pyodide@{PYODIDE_VERSION}")
        _run_download_command(
            downloads, sys.executable, "-m", "pip", "download", "--disable-pip-version-check", "--no-deps",
            "--only-binary=:all:", f"--platform={WHEEL_PLATFORM}",
            f"pydantic-core=={version('pydantic-core')}",
        )  # fmt: skip
        (staging_directory := downloads / "runtime").mkdir()
        for name, content in _build_runtime_files(downloads).items():
            (staging_directory / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
        with suppress(OSError):  # another process has installed it meanwhile
            staging_directory.rename(directory)
        if not directory.is_dir():
            raise InputError(f"{directory} could not be created. Check its permissions.")


def _run_download_command(working_directory: Path, *command: str) -> None:
    try:
        subprocess.run(
            command, cwd=working_directory, capture_output=True, check=True, timeout=DOWNLOAD_TIMEOUT_S
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        details = (error.stderr or b"").decode(errors="replace").strip()[:400]
        raise InputError(
            f"{command[-1]} could not be downloaded. Check the network, and try again.\n{details}"
        ) from None


def _build_runtime_files(downloads: Path) -> dict[str, bytes]:
    """Build the runtime's files from the npm package and the wheel in `downloads`."""
    (package_path,), (wheel_path,) = downloads.glob("*.tgz"), downloads.glob("*.whl")
    with tarfile.open(package_path) as package:
        package.extractall(downloads, filter="data")
    files = {name: (downloads / "package" / name).read_bytes() for name in PYODIDE_FILES}
    modules = chain(
        iter_zip_members((downloads / "package" / "python_stdlib.zip").read_bytes()),
        iter_python_sources(*PURE_PYTHON_DEPENDENCIES),
    )
    files["python_stdlib.zip"] = build_bytecode_zip(
        (name, content) for name, content in modules if not name.startswith(UNUSED_MODULE_PREFIXES)
    )
    files[wheel_path.name] = build_bytecode_zip(iter_zip_members(wheel_path.read_bytes()))
    return files
