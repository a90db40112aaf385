"""Measure `pupil` on simulated recordings of the robot task: its speed and memory, or its error rate.

python benchmarks/pupil.py speed [PARTICIPANTS] [TRIALS_PER_RUN]
python benchmarks/pupil.py null [STUDIES]

`speed` compares CPU time and peak memory with `pupil_mne_peer.py`, on two runs per participant at 1000 Hz. It
needs Linux or macOS. `null` analyses studies whose pupils have no surprise effect, but a gaze artefact that
follows surprise.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import risklearn
from tools.eye_recordings import SimulatedTracker, write_simulated_recordings

COMMAND = [sys.executable, "-m", "risklearn"]
PEER_COMMAND = [sys.executable, Path(__file__).with_name("pupil_mne_peer.py")]
NULL_PARTICIPANT_COUNT, NULL_TRIAL_COUNT = 8, 50


def simulate_logs(data_directory, participant_count, trial_count):
    settings = ["--set", f"trials={trial_count}", "--set", "runs_per_treatment=1", "--vary", "--jobs", "1"]
    arguments = ["simulate", "robot", "--participants", str(participant_count), "--data", data_directory]
    subprocess.run([*COMMAND, *arguments, *settings], check=True, capture_output=True)


def measure_process(label, arguments):
    """Run a command, print its CPU time and peak memory, and return the CPU seconds."""
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    seconds = usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{label}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return seconds


def measure_speed(directory, participant_count=30, trial_count=200):
    data, out, peer_out = (directory / name for name in ("data", "out", "peer"))
    simulate_logs(data, participant_count + 1, trial_count)
    write_simulated_recordings(data, tracker=SimulatedTracker(sampling_rate=1000))
    last = max(data.glob("sub-*"))
    held_back = last.rename(directory / "held_back")
    others = ",".join(path.name for path in sorted(data.glob("sub-*"))[5:])
    pupil_command = [*COMMAND, "pupil", data, "--jobs", "1", "--out"]
    for name, label in (("warm-up", "5 participants and any compilation"), ("small", "5 participants")):
        measure_process(f"pupil, {label}", [*pupil_command, directory / name, "--exclude", others])
    for label in (f"{participant_count} participants", "repeat after one more"):
        seconds = measure_process(f"pupil, {label}", [*pupil_command, out])
        peer_seconds = measure_process(f"MNE script, {label}", [*PEER_COMMAND, data, peer_out])
        print(f"Ratio: {peer_seconds / seconds:.1f}", flush=True)
        if held_back.exists():
            held_back.rename(last)
    table = pd.read_csv(out / "coefficients.csv").query("variable == 'model_error_abs'")
    coefficients = table.pivot_table("coefficient", "participant", "time").to_numpy()
    peer = np.load(peer_out / "group.npz")
    print(f"Largest difference of a coefficient: {np.abs(coefficients - peer['coefficients']).max():.3f}")
    print(f"Smallest p of the script: {peer['p_values'].min():.4f}")
    print(pd.read_csv(out / "clusters.csv").to_string(index=False))


def measure_null_error_rate(directory, study_count=100):
    simulate_logs(data := directory / "data", NULL_PARTICIPANT_COUNT, NULL_TRIAL_COUNT)
    study, workers = risklearn.load_study(data), risklearn.Workers(jobs=1, store=directory / "cache")
    rejection_count = 0
    for seed in range(study_count):
        write_simulated_recordings(data, tracker=SimulatedTracker(surprise_effect=0, seed=seed))
        clusters = risklearn.write_pupil_report(study, directory / "out", workers=workers).clusters
        rejection_count += bool((clusters["p_corrected"] <= 0.05).any())
        print(f"Studies with a significant cluster: {rejection_count} of {seed + 1}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure = {"speed": measure_speed, "null": measure_null_error_rate}[sys.argv[1]]
        measure(Path(temporary), *map(int, sys.argv[2:]))
