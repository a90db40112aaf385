"""Helpers that drive a study in this process: simulated scanner attempts, commands and edits to logs."""

import io
import json
import math
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

from experiment.selection.runs import load_runs
from params.errors import InputError
from params.utils.formatting import _is_in_powershell, format_risklearn_command
from risklearn.cli import app
from tools.virtual_runs import respond_randomly, simulate_attempt

SHORT_RUN_SETTINGS = ("trials=20", "tail=6")  # a robot run of 34 volumes at TR 2


def simulate_scanner_attempt(
    data_directory,
    pulses=None,
    *,
    presses=(),
    stall=None,
    task="robot",
    settings=SHORT_RUN_SETTINGS,
    before=None,
    **options,
):
    """Run one attempt in scanner mode, and return its `Attempt`.

    A robot run is armed at 0 on the backend's clock, and every volume sends a pulse from 1 s on.
    `pulses(times)` returns a changed list of those times. `presses` are (time, key, duration), `stall` is
    (time, duration), and `before(backend)` is called before the run.
    """

    def schedule_inputs(backend, plan):
        untimed_trials = plan.task.remaining_untimed_trials
        start = 1 + (2 + plan.task.compute_total_duration_s(untimed_trials) if untimed_trials else 0)
        times = [start + volume * plan.protocol.tr for volume in range(plan.timeline.pulses)]
        for time in pulses(times) if pulses else times:
            if time < options.get("stop_at", math.inf) + 3:  # after an abort, the scanner is soon stopped
                backend.schedule_simulated_key_press(time, backend.site.trigger_keys[0], 0.001)
        for press in presses:
            backend.schedule_simulated_key_press(*press)
        if stall:
            pending_durations = [stall[1]]
            add_frame_hook(
                backend, lambda now: pending_durations.pop() if pending_durations and now >= stall[0] else 0
            )
        if before:
            before(backend)

    return simulate_attempt(
        data_directory, task, *settings, mode="scanner", before=schedule_inputs, **options
    )


def add_frame_hook(backend, hook):
    """Call `hook(now)` before each flip, and stall for the number of seconds that it returns, if any."""
    show_scene = backend.display.show_scene

    def show_scene_after_hook(*arguments):
        backend.display.time += hook(backend.get_time()) or 0
        return show_scene(*arguments)

    backend.display.show_scene = show_scene_after_hook


def build_idle_agent(first_trial, last_trial):
    """Build a random agent that does not move the slider from `first_trial` to `last_trial`."""
    return lambda stimulus: respond_randomly(
        stimulus | {"trial": first_trial - 1} if first_trial <= stimulus["trial"] <= last_trial else stimulus
    )


def list_selected_attempt_numbers(data_directory):
    """List the numbers of each run's selected attempts, or None for a run without any."""
    return [
        run.selected_chain and [attempt.number for attempt in run.selected_chain.attempts]
        for run in load_runs(data_directory)
    ]


def convert_to_format_1(attempt):
    """Rewrite a log as the first release wrote it, with no input after the run's end, and reload it."""
    end = json.loads(attempt.get_path("end.json").read_text())
    del end["scanner_stopped"]
    attempt.get_path("end.json").write_text(json.dumps(end))
    header, *rows = attempt.get_path("inputs.csv").read_text().splitlines(keepends=True)
    rows_during_run = [row for row in rows if float(row.split(",")[0]) <= end["time"]]
    attempt.get_path("inputs.csv").write_text("".join([header, *rows_during_run]))
    return attempt.from_path(attempt.get_path("trials.csv"))


def run_cli(*arguments):
    """Run a risklearn command in this process, and return its exit code and its combined output."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            exit_code = app([str(argument) for argument in arguments]) or 0
        except InputError as error:
            exit_code = 1
            print(f"Error: {error.format_for_command_line()}")
    return exit_code, output.getvalue()


def run_cli_successfully(*arguments):
    """Run a risklearn command in this process, assert that it succeeds, and return its output."""
    exit_code, output = run_cli(*arguments)
    assert exit_code == 0, output
    return output


def parse_suggested_commands(text):
    """Parse the risklearn commands that are on lines of their own in `text` into lists of arguments."""
    lines = (line.strip() for line in text.splitlines())
    return [split_command_line(line) for line in lines if line.startswith(format_risklearn_command())]


def split_command_line(line):
    """Split a suggested command into the arguments that this platform's shell would pass to risklearn."""
    line = line.removeprefix(format_risklearn_command())
    if sys.platform != "win32":
        return shlex.split(line)
    if _is_in_powershell():  # its single quotes work like those of POSIX shells
        return shlex.split(line.replace("\\", "/"))
    script = "import json, sys; print(json.dumps(sys.argv[1:]))"
    return json.loads(subprocess.check_output(f'"{sys.executable}" -I -c "{script}" {line}', shell=True))


def load_qc_results(data_directory):
    """Load the QC result of every attempt."""
    return [result for run in load_runs(data_directory) for _, result in run.list_chain_and_qc_per_attempt()]


def simulate_kill(attempt):
    """Remove the end record, as if the process had been killed, and reload the attempt."""
    attempt.get_path("end.json").unlink()
    return attempt.from_path(attempt.get_path("trials.csv"))
