"""Compare onset errors in a real window without any recorder and with all of them.

    python benchmarks/recorders.py [TRIALS] [REPEATS]

Each robot run has TRIALS trials (default 40) and an emulated scanner. The two conditions alternate REPEATS
times (default 3), each in a new process on Xvfb. The recorders, with detailed markers, are a serial port (a
pseudoterminal), PsychoPy's parallel port (on a double of pyparallel), LSL (confined to this computer), the
EyeLink (on a double of pylink) and a lab's class that blocks for a second in each trial, holding its GIL.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

SCREEN_CODES = {"switch": 4, "target": 5, "slider": 6, "robot": 7}
FAKE_PYLINK_DIRECTORY = Path(__file__).resolve().parents[1] / "tools" / "fake_pylink"
LSL_CONFIG = """[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
MachineAddresses = {127.0.0.1}
[log]
level = -2
"""


class BlockingRecorder:
    def prepare(self, attempt) -> None:
        pass

    def start(self) -> None:
        pass

    def event(self, event) -> None:
        if event.screen == "target":
            ctypes.PyDLL(None).sleep(1)  # a PyDLL call keeps the GIL

    def stop(self) -> None:
        pass


def measure_run(trial_count: str, condition: str) -> dict:
    """Run the task in the working directory, and return its errors and latencies in seconds."""
    from experiment.console.run_sequence import run_plans_until_one_is_incomplete
    from experiment.devices.window import open_window_backend
    from experiment.planning.run_plan import plan_run
    from experiment.qc.recorder_checks import check_recorders
    from params.protocol import load_protocol
    from params.site import load_site
    from tools.virtual_runs import respond_randomly

    code_times, runners, site_keys = [], [], {}
    if condition == "all":
        port = SimpleNamespace(setData=lambda code: code_times.append((code, time.perf_counter())))
        sys.modules["parallel"] = SimpleNamespace(Parallel=lambda address: port)
        site_keys = {
            "markers": "detailed",
            "serial_port": os.ttyname(os.openpty()[1]),
            "parallel_port": "double",
            "lsl": True,
            "eyetracker": "eyelink",
            "eyetracker_address": "127.0.0.1",
            "recorders": f"{Path(__file__).resolve()}:BlockingRecorder",
        }
    protocol = load_protocol("robot", settings=[f"trials={trial_count}", "lead_in=1", "tail=1"])
    plan = plan_run(protocol, load_site(**site_keys), Path("data"), "1", "emulate")

    @contextmanager
    def capture_runner(runner):
        runners.append(runner)
        yield

    with open_window_backend(plan.site, windowed=True) as backend:
        run_plans_until_one_is_incomplete(backend, [(plan, respond_randomly)], False, capture_runner)
    attempt, time_zero = plan.attempt, runners[0].progress.time_zero
    onsets = {screen: attempt.trials[f"{screen}_onset"].dropna() for screen in SCREEN_CODES}
    errors = [(times - attempt.trials[f"{screen}_planned"]).dropna() for screen, times in onsets.items()]
    result = {"onset error": [error for series in errors for error in series]}
    if condition == "all":
        lines = [line.split() for line in attempt.get_path("eyetrack.edf").read_text().splitlines()]
        result |= {"parallel code latency": [], "EyeLink message error": []}
        for screen, times in onsets.items():
            write_times = [write_time for code, write_time in code_times if code == SCREEN_CODES[screen]]
            message_times = [
                (float(line[0]) - int(line[2])) / 1000 for line in lines if f"screen={screen}" in line
            ]
            result["parallel code latency"] += list(write_times - (time_zero + times))
            result["EyeLink message error"] += list(message_times - (time_zero + times))
    findings = [finding.message for finding in check_recorders(attempt)]
    return {"times": result, "dropped_frames": attempt.end.dropped_frames, "findings": findings}


def measure_run_in_child(trial_count: str, condition: str, display: str) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory, "lsl_api.cfg")).write_text(LSL_CONFIG)
        search_path = [str(FAKE_PYLINK_DIRECTORY), str(FAKE_PYLINK_DIRECTORY.parents[1])]
        environment = os.environ | {
            "DISPLAY": display,
            "LSLAPICFG": str(config_path),
            "FAKE_EYELINK_HOST": directory,
            "PYTHONPATH": os.pathsep.join(search_path),
        }
        command = [sys.executable, str(Path(__file__).resolve()), trial_count, "1", condition]
        output = subprocess.check_output(command, cwd=directory, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def main(trial_count: str = "40", repeat_count: str = "3", condition: str = "") -> None:
    """Print the comparison or, in a child process, the JSON result of `condition`."""
    if condition:
        print(json.dumps(measure_run(trial_count, condition)))
        return
    import numpy as np

    from experiment.devices.xvfb import start_xvfb

    results = {"none": [], "all": []}
    with start_xvfb() as display:
        for name in [*results] * int(repeat_count):
            results[name].append(measure_run_in_child(trial_count, name, display))
    print(f"{'recorders: absolute value, ms':32} count  median     95%  maximum")
    for name, runs in results.items():
        for label in runs[0]["times"]:
            values = 1000 * np.abs(np.concatenate([run["times"][label] for run in runs]))
            median, upper, maximum = np.percentile(values, [50, 95, 100])
            print(f"{f'{name}: {label}':32} {len(values):5} {median:7.2f} {upper:7.2f} {maximum:8.2f}")
    for name, runs in results.items():
        print(f"{name}: dropped frames {[run['dropped_frames'] for run in runs]}", *runs[-1]["findings"])


if __name__ == "__main__":
    main(*sys.argv[1:])
