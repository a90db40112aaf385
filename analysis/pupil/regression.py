"""One visit's regression of pupil size on trial variables, at each time after the event.

The variables of the neighbouring trials are covariates, which separates overlapping responses. A
deconvolution of the continuous signal would too, but a baseline covariate would absorb its late lags.
"""

import numpy as np
import pandas as pd

from analysis.pupil.epochs import WINDOW_S

RESPONSE_DURATION_S = 6.0  # after which an earlier trial's response is taken to have ended
MIN_RESIDUAL_DF = 10
ATTEMPT_COLUMNS = ["run", "attempt"]


def build_trial_design(trials: pd.DataFrame, predictors: pd.DataFrame) -> np.ndarray:
    """Build the regressors that are constant within a trial, starting with the columns of `predictors`.

    `trials` has one visit's consecutive trials, with `onset`. Each predictor is z-scored within each attempt,
    with 0 for NaN. Their values on the overlapping trials follow, and then an intercept for each attempt.
    """
    attempts = trials.groupby(ATTEMPT_COLUMNS).ngroup()
    columns = predictors.replace([np.inf, -np.inf], np.nan)
    mean, sd = (columns.groupby(attempts).transform(statistic) for statistic in ("mean", "std"))
    scores = ((columns - mean) / sd.where(sd > 1e-9 * mean.abs())).fillna(0)
    interval_s = np.nan_to_num(trials["onset"].groupby(attempts).diff().median(), nan=RESPONSE_DURATION_S)
    lags = [*range(1, int(RESPONSE_DURATION_S / interval_s) + 1), *range(-int(WINDOW_S / interval_s), 0)]
    neighbors = [scores.groupby(attempts).shift(lag, fill_value=0) for lag in lags]
    return np.column_stack([scores, *neighbors, pd.get_dummies(attempts)]).astype(float)


def fit_time_courses(design: np.ndarray, epochs: np.ndarray, variable_count: int) -> np.ndarray:
    """Return the coefficients of the first `variable_count` columns of `design`, as (variables, bins).

    `epochs` is `RecordingEpochs.values` for the rows of `design`. The baseline and the gaze terms of the
    baseline and of each bin are added as covariates. The coefficients of a constant or collinear variable are
    NaN, as are all if there are too few trials.
    """
    coefficients = np.full((variable_count, epochs.shape[2] - 1), np.nan)
    if len(design) <= MIN_RESIDUAL_DF:
        return coefficients
    channels = np.moveaxis(epochs, 0, -1).astype(float)
    channels -= channels.mean(axis=(0, 1))
    pupil, gaze_terms = channels[..., 0], channels[..., 1:]  # (trials, 1 + bins), and then the terms
    gaze_terms /= np.maximum(gaze_terms.std(axis=(0, 1)), 1)
    design = np.column_stack([design, pupil[:, 0], gaze_terms[:, 0]])
    rank = np.linalg.matrix_rank(design)
    if len(design) - rank - gaze_terms.shape[2] < MIN_RESIDUAL_DF:
        return coefficients
    designs = np.concatenate(
        [np.broadcast_to(design, (coefficients.shape[1], *design.shape)), gaze_terms[:, 1:].swapaxes(0, 1)],
        axis=2,
    )
    inverses = np.linalg.pinv(designs.mT @ designs, rtol=1e-12, hermitian=True)
    solutions = np.matvec(inverses, np.matvec(designs.mT, pupil[:, 1:].T))
    for index in range(variable_count):
        if np.linalg.matrix_rank(np.delete(design, index, axis=1)) < rank:
            coefficients[index] = solutions[:, index]
    return coefficients
