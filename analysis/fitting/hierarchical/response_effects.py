"""Effects of a formula on the response parameters, and their reliability, without pooling."""

import numpy as np
import pandas as pd
from scipy.special import fdtri

from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.regression import (
    EFFECT_COLUMNS,
    MIN_DEGREES_OF_FREEDOM,
    adjust_p_values,
    regress_visit_values,
)
from analysis.fitting.optimum import INTERVAL_QUANTILES
from analysis.fitting.screening import select_included_fits
from analysis.models.response import RESPONSE_PARAMETER_NAMES, TOLERANCE

RESPONSE_EFFECT_COLUMNS = ("model", "parameter", *EFFECT_COLUMNS, "p_adjusted", "task")


def compute_response_effects(fits: pd.DataFrame, formula: Formula) -> pd.DataFrame:
    """Regress the response parameters in one model's individual `fits` on the terms of `formula`.

    `TOLERANCE` is omitted, because it is undefined for a participant who always moves the slider.
    """
    fits, rows = select_included_fits(fits).dropna(subset="nll"), []
    if len(fits):
        design, labels = formula.build_design_matrix(fits), fits[["model", "task"]].iloc[0].to_dict()
        for name in (name for name in RESPONSE_PARAMETER_NAMES if name != TOLERANCE):
            effects = regress_visit_values(fits[name].to_numpy(float), design, fits["participant"].to_numpy())
            rows += [{**labels, "parameter": name, **effect} for effect in effects]
    table = pd.DataFrame(rows, columns=RESPONSE_EFFECT_COLUMNS)
    return table.assign(p_adjusted=adjust_p_values(table["p"].astype(float)))


def compute_response_reliability(
    estimates: pd.DataFrame, design: Design, participant_indices: np.ndarray
) -> pd.DataFrame:
    """Return the intraclass correlation of each response parameter among the columns of `estimates`.

    `estimates` and `participant_indices` have an entry for each row of `design`, whose effects are removed.
    This is the one-way analysis of variance, with Henderson's method III for unequal visit counts and
    an F interval.
    """
    indicators = pd.get_dummies(participant_indices).to_numpy(float)
    matrix, rows = design.standardized_matrix, []
    full = np.column_stack([matrix, indicators])
    rank = int(np.linalg.matrix_rank(full))
    between_df, within_df = rank - matrix.shape[1], len(full) - rank
    for name in (name for name in RESPONSE_PARAMETER_NAMES if name != TOLERANCE and name in estimates):
        values = estimates[name].to_numpy(float)
        if min(between_df, within_df) < MIN_DEGREES_OF_FREEDOM or not np.ptp(values) > 0:
            continue
        total, within = (
            _compute_residual_sum_of_squares(regressors, values) for regressors in (matrix, full)
        )
        ratio = (total - within) / between_df / max(within / within_df, 1e-300)
        ratios = ratio / np.array([1, *fdtri(between_df, within_df, INTERVAL_QUANTILES[::-1])])
        visit_count = _compute_residual_sum_of_squares(matrix, indicators) / between_df
        rows.append((name, *((ratios - 1) / (ratios + visit_count - 1))))
    return pd.DataFrame(rows, columns=["parameter", "icc", "lower", "upper"])


def _compute_residual_sum_of_squares(matrix: np.ndarray, values: np.ndarray) -> float:
    return float(((values - matrix @ np.linalg.lstsq(matrix, values)[0]) ** 2).sum())
