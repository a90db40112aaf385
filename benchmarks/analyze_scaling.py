"""Time `analyze` as a whole command, on simulated studies of the papers' sizes and of ten times those.

python benchmarks/analyze_scaling.py

The large study runs first, with an empty numba cache, because compilation raises the peak memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PARTICIPANTS = {"portfolio": 16, "robot": 31}
COMMAND = [sys.executable, "-m", "risklearn"]


def simulate(data: Path, scale: float) -> None:
    for task, count in PARTICIPANTS.items():
        options = ["--participants", str(round(count * scale)), "--vary", "--data", str(data)]
        subprocess.run([*COMMAND, "simulate", task, *options], check=True, stdout=subprocess.DEVNULL)


def measure_memory(process: psutil.Process) -> int:
    """Return the bytes in use. Where the system reports PSS, shared libraries count once."""
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


def measure_analyze(data: Path) -> tuple[float, float, float]:
    """Return the seconds, CPU seconds and peak megabytes of the command and its worker processes."""
    start_time, peak, cpu = time.perf_counter(), 0, {}
    command = psutil.Popen([*COMMAND, "analyze", data, "--out", f"{data}-out"], stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with suppress(psutil.Error):
            processes = [command, *command.children(recursive=True)]
            peak = max(peak, sum(map(measure_memory, processes)))
            cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
        time.sleep(0.2)
    if command.returncode:
        sys.exit("analyze failed")
    return time.perf_counter() - start_time, sum(cpu.values()), peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NUMBA_CACHE_DIR"] = str(Path(directory) / "numba")
        for scale in (10, 1):
            simulate(data := Path(directory) / f"x{scale}", scale)
            wall_s, cpu_s, peak_mb = measure_analyze(data)
            print(
                f"{scale} x the papers' sizes: {wall_s:.1f} s, {cpu_s:.1f} CPU s, {peak_mb:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
