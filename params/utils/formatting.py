"""Formatting of durations, counts, lists and command lines for messages."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

MAX_LISTED_COUNT = 6
_SAFE_ARGUMENT = re.compile(r"[\w./\\:=+-]+")  # needs no quotes in cmd.exe or PowerShell


def format_minutes_and_seconds(seconds: float) -> str:
    """Format a duration as `M:SS`. A negative one gives `0:00`."""
    rounded_seconds = max(0, round(seconds))
    return f"{rounded_seconds // 60}:{rounded_seconds % 60:02}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, such as `3 runs`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_noun_list(noun: str, items: Sequence[object]) -> str:
    """Format `noun` followed by up to `MAX_LISTED_COUNT` of the `items`, such as `volumes 3, 7`."""
    remainder = f" and {len(items) - MAX_LISTED_COUNT} more" if len(items) > MAX_LISTED_COUNT else ""
    return (
        f"{noun}{'' if len(items) == 1 else 's'} {', '.join(map(str, items[:MAX_LISTED_COUNT]))}{remainder}"
    )


def format_risklearn_command(*arguments: object) -> str:
    """Format a risklearn command with `arguments`, quoted for pasting into the user's shell."""
    argv = [*_find_risklearn_launch_argv(), *map(str, arguments)]
    return quote_windows_command(argv, _is_in_powershell()) if sys.platform == "win32" else shlex.join(argv)


def quote_windows_command(argv: Sequence[str], powershell: bool) -> str:
    """Join `argv` into a command line for PowerShell, or for cmd.exe if `powershell` is false."""

    def quote_argument(argument: str) -> str:
        if powershell:
            return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"
        # cmd.exe ends a quotation at \" but not at "", and the command at a line break. Quotation marks
        # around % keep it from naming a variable. Backslashes before one are doubled for the C runtime.
        text = re.sub(r'(\\+)(?=["%]|$)', r"\1\1", " ".join(argument.splitlines()))
        return '"' + text.replace('"', '""').replace("%", '"%"') + '"'

    line = " ".join(
        argument if _SAFE_ARGUMENT.fullmatch(argument) else quote_argument(argument) for argument in argv
    )
    # Without the call operator, PowerShell parses a quoted program name as a string.
    return f"& {line}" if line.startswith("'") else line


@cache
def _is_in_powershell() -> bool:
    """Return whether the nearest interactive shell is PowerShell. A launcher script's `cmd /c` is skipped."""
    import psutil

    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if (name := parent.name().lower()) in ("powershell.exe", "pwsh.exe"):
                return True
            if name == "cmd.exe" and "/c" not in map(str.lower, parent.cmdline()):
                break
    return False


def _find_risklearn_launch_argv() -> list[str]:
    """Return the arguments that start risklearn, which is not on PATH under launch.py or in a bundle."""
    if launcher := os.environ.get("RISKLEARN_LAUNCHER"):
        return launcher.split("\n")
    return ["risklearn"] if shutil.which("risklearn") else [sys.executable, "-m", "risklearn"]
