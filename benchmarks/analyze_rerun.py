"""Time `analyze` from scratch and after one more participant, who did both tasks, at the papers' sizes.

python benchmarks/analyze_rerun.py [BASELINE_CHECKOUT]

It also verifies that the rerun's report, tables and figures equal those of the fresh run. CPU times include
child processes. Other load on the computer changes even those, so the commands alternate in time slices.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from analyze_scaling import COMMAND, PARTICIPANTS, simulate

ADDED_PARTICIPANT = f"sub-{min(PARTICIPANTS.values()):03}"  # the last one who did both tasks


class AnalyzeRun:
    """One `analyze` command, from `checkout` or else from this one, which runs only when it is resumed."""

    def __init__(self, data_directory, output_directory, checkout=None, time_slice_s=4):
        environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
        arguments = [*COMMAND, "analyze", data_directory, "--out", output_directory, "--jobs", "1"]
        self.process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, cwd=checkout, env=environment)
        self.process.suspend()
        self.time_slice_s, self.wall_s, self.cpu_s = time_slice_s, 0, 0

    def run_time_slice(self):
        """Resume the command for `time_slice_s`, and return whether it has finished."""
        start = os.times()
        self.process.resume()
        try:
            exit_code = self.process.wait(self.time_slice_s)
        except psutil.TimeoutExpired:
            self.process.suspend()
            exit_code = None
        end = os.times()
        self.wall_s += end.elapsed - start.elapsed
        self.cpu_s += sum(end[2:4]) - sum(start[2:4])  # of the command and its children, once it has exited
        if exit_code:
            sys.exit("analyze failed")
        return exit_code is not None


def run_interleaved(*runs):
    while runs:
        runs = [run for run in runs if not run.run_time_slice()]


def list_differing_files(first_directory, second_directory):
    patterns = ("report.html", "*.csv", "figures/*.png")
    names = {
        path.relative_to(directory)
        for directory in (first_directory, second_directory)
        for pattern in patterns
        for path in directory.glob(pattern)
    }
    return [
        str(name)
        for name in sorted(names)
        if (first_directory / name).read_bytes() != (second_directory / name).read_bytes()
    ]


def main(baseline_checkout=None):
    with tempfile.TemporaryDirectory() as temporary:
        data, growing_data, fresh, rerun = (
            Path(temporary, name) for name in ("data", "growing_data", "fresh", "rerun")
        )
        simulate(data, 1)
        # QC results are cached by the logs' directory, so the fresh run needs one that was never analysed.
        shutil.copytree(data, growing_data, ignore=shutil.ignore_patterns(ADDED_PARTICIPANT))
        run_interleaved(AnalyzeRun(growing_data, rerun))  # this also compiles the models
        shutil.copytree(data / ADDED_PARTICIPANT, growing_data / ADDED_PARTICIPANT)
        runs = {}
        if baseline_checkout:
            simulate(small_data := Path(temporary, "small_data"), 0.1)
            run_interleaved(AnalyzeRun(small_data, Path(temporary, "compiled"), baseline_checkout))
            runs["Baseline"] = AnalyzeRun(data, Path(temporary, "baseline"), baseline_checkout, 8)
        # The time slices are about proportional to the durations, so that the runs end together. Each one
        # starts with cold CPU caches, so much shorter slices would inflate the time of the shortest run.
        runs["From scratch"] = AnalyzeRun(data, fresh, time_slice_s=4)
        runs["After one more participant"] = AnalyzeRun(growing_data, rerun, time_slice_s=1.6)
        run_interleaved(*runs.values())
        for label, run in runs.items():
            ratio = f", CPU ratio {runs['Baseline'].cpu_s / run.cpu_s:.2f}" if baseline_checkout else ""
            print(f"{label}: {run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s{ratio}")
        print(f"Files that differ: {list_differing_files(fresh, rerun) or 'none'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
