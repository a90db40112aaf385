"""The command table, and the conversion of user errors to messages and exit codes."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from cyclopts import App, Group, Parameter

from _risklearn_shadowing import PACKAGES
from params.errors import InputError
from risklearn import __version__

COMMANDS = {
    "Try and plan": {
        "demo": "Run short versions of both tasks with an emulated scanner, then analyse them.",
        "simulate": "Write the logs of a simulated study, without opening a window.",
        "recover": "Estimate parameter and model recovery for a protocol.",
        "power": "Estimate statistical power by number of participants and trials.",
        "design": "Search for efficient sequences and write them to a protocol file.",
    },
    "Study day": {
        "init": "Create a study directory with a launcher script.",
        "session": "Open the operator's window, which guides each visit.",
        "enroll": "Add a participant, or change their group, language or accommodations.",
        "check": "Test buttons, trigger, screen, disk and power; write the site profile.",
        "run": "Start the participant's next run.",
        "web": "Write a web page on which participants practise at home.",
        "status": "Show each participant's progress and next command.",
        "qc": "Show the QC result of recorded runs: pass, warn or fail.",
        "correct": "Correct a run's volumes, time zero, last valid trial, participant or visit.",
        "choose": "Select an attempt for analysis, or exclude an attempt or a participant.",
        "pay": "Print an itemised receipt.",
        "merge": "Import and verify the logs of another computer.",
        "backup": "Copy the study to another drive, and verify the copy.",
        "withdraw": "Erase a participant from the study, its backups and its results.",
        "scanner": "Emulate the scanner by sending real trigger keystrokes.",
    },
    "Analyse": {
        "replay": "Add a model's predictions and latent variables to a log.",
        "fit": "Fit models to each participant, or to groups and visits.",
        "analyze": "Write both papers' tables, statistics and figures, and a report.",
        "pupil": "Align eye recordings with the logs, and analyse pupil size.",
        "export": "Write events and regressors for BIDS, SPM, FSL or AFNI.",
        "glm": "Fit the papers' imaging models to fMRIPrep derivatives.",
        "phantom": "Write simulated BOLD data with ground-truth effects, for testing glm.",
    },
}

app = App(
    name="risklearn",
    help="Run the portfolio and robot tasks, and analyse their logs.",
    version=__version__,
    default_parameter=Parameter(
        negative=(), show_default=lambda value: None if value in ((), None) else str(value)
    ),
    result_action="return_value",
)
for group_index, (title, summaries) in enumerate(COMMANDS.items()):
    group = Group(title, sort_key=group_index)
    for name, summary in summaries.items():
        app.command(f"risklearn.commands.{name}:{name}", name=name, help=summary, group=group)


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    """Turn invalid input, an interrupt or a file system error into a message and an exit code."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error.format_for_command_line()}")
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to continue.", file=sys.stderr)
        sys.exit(130)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {prefix}{error.strerror or error}. Check the path, its permissions and free space.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with the code that it returns. None means success."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    for stream in (sys.stdout, sys.stderr):
        # On Windows, a pipe's default code page cannot encode most non-Latin names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for package in PACKAGES:  # this handler writes each warning's bare message to stderr
        logging.getLogger(package).addHandler(cast("logging.Handler", logging.lastResort))
    del sys.argv[1:]  # PsychoPy parses any remaining arguments on import
    # The scientific libraries create many objects and little garbage, so frequent collections only cost time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
    with _exit_on_user_error():
        sys.exit(app(arguments))


def run_task_from_script(task: str) -> None:
    """Run `run TASK` with the script's arguments. Without --participant, open a window that asks for it."""
    from experiment.devices.dialog import build_cli_arguments_from_answers, prompt_for_run_options
    from params.study import find_study

    arguments = sys.argv[1:]
    if any(argument.startswith(("--participant", "--help", "-h")) for argument in arguments):
        main(["run", task, *arguments])
    # An editor starts a script in the script's directory; data/ and site.toml belong in its parent.
    if not arguments and Path.cwd() == Path(sys.argv[0]).resolve().parent:
        os.chdir("..")
    error_message, answers = "", None
    with _exit_on_user_error():
        if any(argument.startswith("--study") for argument in arguments) or find_study():
            main(["session", *arguments])
        while answers := prompt_for_run_options(task, error_message, answers):
            try:
                sys.exit(app(["run", task, *build_cli_arguments_from_answers(answers), *arguments]))
            except InputError as error:
                error_message = error.format_for_command_line()
