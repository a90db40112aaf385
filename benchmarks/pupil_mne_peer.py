"""The default `pupil` analysis of the robot task, as a script on MNE that `benchmarks/pupil.py` times.

python benchmarks/pupil_mne_peer.py DATA_DIRECTORY OUTPUT_DIRECTORY

It takes the model's fit from risklearn, and saves each participant's coefficients for a repeat.
"""

import re
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd

import risklearn

TIMES = np.arange(1, 81) * 0.05


def load_epochs(path, trials):
    """Return diameter and the gaze terms, as (trials, channels, baseline and bins)."""
    raw = mne.io.read_raw_eyelink(path, create_annotations=["blinks", "messages"])
    rate, pattern = raw.info["sfreq"], re.compile(r"(\d+) risklearn event=screen trial=(\d+) screen=target")
    onsets = {
        int(match[2]): onset - int(match[1]) / 1000
        for onset, text in zip(raw.annotations.onset, raw.annotations.description, strict=True)
        if (match := pattern.match(text))
    }
    logged, tracked = trials["target_onset"].to_numpy(), trials["trial"].map(onsets).to_numpy()
    residuals = tracked - np.polyval(np.polyfit(logged, tracked, 1), logged)
    is_prompt = np.abs(residuals - np.median(residuals)) < 0.01
    aligned = np.polyval(np.polyfit(logged[is_prompt], tracked[is_prompt], 1), logged)
    raw.apply_function(lambda area: 100 * np.sqrt(area / np.median(area[area > 0])), picks="pupil")
    products = raw.copy().apply_function(
        lambda data: data[[0, 0, 1]] * data[[0, 1, 1]], "all", channel_wise=False
    )
    for signals in (raw, products):
        mne.preprocessing.eyetracking.interpolate_blinks(signals, buffer=(0.05, 0.2), interpolate_gaze=True)
    channels = np.vstack([raw.get_data()[[2, 0, 1]], products.get_data()])
    windows = np.ceil(aligned * rate).astype(int)[:, None] + np.arange(-int(rate / 4), int(4.025 * rate))
    epochs = channels[:, windows].swapaxes(0, 1)
    baseline, bins = epochs[..., : int(rate / 4)], epochs[..., -int(4 * rate) :]
    return np.dstack([baseline.mean(axis=2), bins.reshape(*bins.shape[:2], len(TIMES), -1).mean(axis=3)])


def fit_participant(directory):
    study = risklearn.load_study(directory)
    trials = risklearn.replay(study, "contrarian", risklearn.fit(study, "contrarian", intervals=False))
    runs = trials.groupby("run")
    epochs = np.vstack([load_epochs(next(directory.glob(f"*run-{run}_*.asc")), rows) for run, rows in runs])
    predictors = trials[["movement_onset", "switch_onset"]].notna().astype(float)
    predictors.insert(0, "surprise", trials["model_error"].abs())
    scores = predictors.groupby(trials["run"]).transform(
        lambda column: (column - column.mean()) / column.std()
    )
    shifted = [scores.fillna(0).groupby(trials["run"]).shift(lag, fill_value=0) for lag in (0, 1, 2, -1)]
    epochs -= epochs.mean(axis=(0, 2), keepdims=True)
    design = np.column_stack([*shifted, pd.get_dummies(trials["run"]), epochs[:, :, 0]])
    return [
        np.linalg.lstsq(np.column_stack([design, epochs[:, 1:, index]]), epochs[:, 0, index])[0][0]
        for index in range(1, len(TIMES) + 1)
    ]


def main(data_directory, output_directory):
    mne.set_log_level("error")
    output_directory.mkdir(exist_ok=True)
    coefficients = []
    for directory in sorted(data_directory.glob("sub-*")):
        if not (path := output_directory / f"{directory.name}.npy").exists():
            np.save(path, fit_participant(directory))
        coefficients.append(np.load(path))
    _, _, p_values, _ = mne.stats.permutation_cluster_1samp_test(np.array(coefficients), n_permutations=5000)
    np.savez(output_directory / "group.npz", coefficients=coefficients, p_values=p_values)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
