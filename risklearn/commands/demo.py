"""`risklearn demo`."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

from experiment.log.file_endings import TRIALS_ENDING


def demo(*, data: Path = Path("data/demo")) -> int:
    """Show a model performing short runs of both tasks with an emulated scanner, then analyse the logs.

    Without a display, it runs on Xvfb.

    Parameters
    ----------
    data
        The directory for the simulated logs and their report.
    """
    from analysis.models.spec import ModelingSpec
    from experiment.console.run_sequence import open_window_and_run_plans
    from experiment.core.task import Task
    from experiment.devices.window import has_display
    from experiment.devices.xvfb import start_xvfb
    from experiment.planning.run_plan import plan_run
    from experiment.preflight.computer import check_disk_and_power_or_raise
    from params.protocol import load_protocol
    from params.site import load_site
    from params.task_registry import TASK_NAMES
    from risklearn.commands.run import build_pretrained_model_agent

    check_disk_and_power_or_raise(data, "emulate")
    if not has_display():
        print("No display: running on Xvfb.", flush=True)
        # Use a child process, because a process is killed when its X server exits.
        with start_xvfb() as display:
            command = [sys.executable, "-m", "risklearn", "demo", f"--data={data}"]
            return subprocess.call(command, env=os.environ | {"DISPLAY": display})
    participant = next(
        f"demo{number}" for number in itertools.count(1) if not (data / f"sub-demo{number}").exists()
    )
    runs = []
    for task in TASK_NAMES:
        protocol, learning = (
            load_protocol(task, settings=Task.for_task(task).demo_settings),
            ModelingSpec.for_task(task),
        )
        model, noise = learning.demo_agent or (learning.paper_model, learning.typical_noise)
        for run in range(1, protocol.run_count + 1):
            plan = plan_run(protocol, load_site(), data, participant, "emulate", run=run, simulated=True)
            runs.append((plan, build_pretrained_model_agent(plan, model, noise=noise)))
    open_window_and_run_plans(runs, windowed=True, show_instructions=False)
    if plan.attempt.status != "completed":
        print("The demo was stopped.")
        return 1

    print("Analysing the simulated participant. The first time, the models are compiled.", flush=True)
    from analysis.logs import load_study
    from analysis.report import write_report

    study = load_study(plan.attempt.directory)
    report = write_report(study, data / f"results-{participant}")
    print(*study.notes, sep="\n")
    print("Logs:", *(run_plan.attempt.get_path(TRIALS_ENDING) for run_plan, _ in runs), sep="\n  ")
    print(f"Responses against the model: {report.responses_plot}\nReport: {report.page}")
    return 0
