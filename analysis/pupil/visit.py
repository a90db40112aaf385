"""The results of one visit: a row per recording and per trial, and the time courses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.models.series import VISIT_COLUMNS, mark_response_trials
from analysis.pupil.epochs import BIN_TIMES, RecordingEpochs
from analysis.pupil.regression import ATTEMPT_COLUMNS, build_trial_design, fit_time_courses
from analysis.pupil.spec import PupilSpec, compute_variable
from experiment.log.attempt_files import Attempt

MAX_LOST_FRACTION = 0.5  # of a recording, and of a trial
RESPONSE_WINDOW_S = 0.5, 2.5  # of the column `pupil_response`
MEAN_RESPONSE = "mean_response"  # the time course of the mean change from the baseline


class VisitTables(NamedTuple):
    """The rows that one visit, or the concatenation of several, adds to the result tables."""

    recordings: pd.DataFrame
    trials: pd.DataFrame
    coefficients: pd.DataFrame  # a row per variable and time, without those that cannot be estimated


def analyze_visit(
    replayed: pd.DataFrame,
    recordings: Sequence[tuple[Attempt, RecordingEpochs]],
    spec: PupilSpec,
    variables: list[str],
) -> VisitTables:
    """Join the visit's `replayed` trials with the epochs of its `recordings`, and fit the time courses."""
    trials, values = _join_trials_with_epochs(replayed, recordings)
    is_seen = mark_response_trials(trials)
    is_used = (
        is_seen
        & (trials[["lost_fraction", "recording_lost_fraction"]].to_numpy() <= MAX_LOST_FRACTION).all(axis=1)
        & np.isfinite(values).all(axis=(0, 2))
    )
    predictors = pd.DataFrame(
        {name: compute_variable(trials, name) for name in variables}
        | {f"has_{name}": trials[f"{name}_onset"].notna().astype(int) for name in spec.optional_onsets}
    )
    is_in_window = np.append(False, (RESPONSE_WINDOW_S[0] <= BIN_TIMES) & (RESPONSE_WINDOW_S[1] >= BIN_TIMES))
    pupil, gaze_x, gaze_y = np.where(is_used, values[:3][..., is_in_window].mean(axis=2), np.nan)
    table = trials.filter([*VISIT_COLUMNS, *ATTEMPT_COLUMNS, "trial", "treatment", "trial_type"]).assign(
        onset=trials[f"{spec.event}_onset"],
        used=is_used,
        lost_fraction=trials["lost_fraction"].round(4),
        pupil_baseline=np.where(is_used, values[0, :, 0], np.nan),
        pupil_response=pupil - values[0, :, 0],
        gaze_x=gaze_x,
        gaze_y=gaze_y,
    )
    design = build_trial_design(table, predictors[is_seen].reindex(table.index))
    coefficients = fit_time_courses(design[is_used], values[:, is_used], len(variables))
    time_courses = {
        name: row for name, row in zip(variables, coefficients, strict=True) if np.isfinite(row).all()
    }
    if time_courses:
        changes = values[0, is_used, 1:] - values[0, is_used, :1]
        time_courses = {MEAN_RESPONSE: changes.mean(axis=0, dtype=float)} | time_courses
    visit_cells = replayed.iloc[0][VISIT_COLUMNS].to_dict()
    used_counts = table.groupby(ATTEMPT_COLUMNS)["used"].sum()
    recording_rows = [
        visit_cells
        | _build_recording_cells(attempt, epochs, used_counts.get((attempt.run, attempt.number), 0))
        for attempt, epochs in recordings
    ]
    coefficient_columns = {
        "variable": np.repeat(list(time_courses), len(BIN_TIMES)).astype(str),
        "time": np.tile(BIN_TIMES, len(time_courses)),
        "coefficient": np.ravel(list(time_courses.values())),
    }
    return VisitTables(
        pd.DataFrame(recording_rows),
        table.join(predictors.drop(columns=table.columns, errors="ignore")),
        pd.DataFrame(visit_cells | coefficient_columns),
    )


def _join_trials_with_epochs(
    replayed: pd.DataFrame, recordings: Sequence[tuple[Attempt, RecordingEpochs]]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the trials that have an epoch, with their data loss, and those epochs in the same order."""
    epoch_rows = pd.concat(
        pd.DataFrame({"trial": epochs.trial_numbers, "lost_fraction": epochs.trial_lost_fractions}).assign(
            run=attempt.run, attempt=attempt.number, recording_lost_fraction=epochs.lost_fraction
        )
        for attempt, epochs in recordings
    )
    trials = replayed.merge(
        epoch_rows.assign(epoch_index=range(len(epoch_rows))), on=[*ATTEMPT_COLUMNS, "trial"]
    )
    values = np.concatenate([epochs.values for _, epochs in recordings], axis=1)
    return trials, values[:, trials["epoch_index"]]


def _build_recording_cells(attempt: Attempt, epochs: RecordingEpochs, used_count: int) -> dict[str, Any]:
    return {
        "run": attempt.run,
        "attempt": attempt.number,
        "eye": epochs.eye,
        "sampling_rate": round(epochs.sampling_rate),
        "pupil_measure": epochs.pupil_measure,
        "drift_ppm": round(epochs.clock.drift_ppm, 1),
        "matched_fraction": round(epochs.clock.matched_fraction, 4),
        "max_residual_ms": round(epochs.clock.max_residual_ms, 2),
        "lost_fraction": round(epochs.lost_fraction, 4),
        "trials": len(epochs.trial_numbers),
        "used_trials": used_count,
    }
