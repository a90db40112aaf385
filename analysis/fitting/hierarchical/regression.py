"""Least-squares effects of a formula on one value for each visit, with cluster-robust tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.jackknife import compute_jackknife_se_and_df

EFFECT_COLUMNS = (
    *("term", "estimate", "se", "low", "high", "standardised", "t", "df", "p", "participants"),
    *("factor", "conditional_on"),
)
SIGNIFICANCE_LEVEL = 0.05
MIN_DEGREES_OF_FREEDOM = 2


def regress_visit_values(
    values: np.ndarray, design: Design, participants: np.ndarray
) -> list[dict[str, Any]]:
    """Return the `EFFECT_COLUMNS` for each of the design's contrasts, or no rows if they are not estimable.

    `values` and `participants` have an entry for each row of `design`, and NaN values are dropped. Standard
    errors come from leaving out one participant at a time (CR3), so they allow for unequal variances and for
    repeated visits. `standardised` is in residual SDs, for a level or for one SD of a numeric covariate.
    """
    is_known = ~np.isnan(values)
    matrix, values = design.matrix[is_known], values[is_known]
    participant_indices = pd.factorize(participants[is_known])[0]
    term_count, participant_count = matrix.shape[1], len(set(participant_indices))
    between_count = int((pd.DataFrame(matrix).groupby(participant_indices).nunique().max() == 1).sum())
    contrasts = design.list_contrasts()
    if not contrasts or participant_count - between_count < MIN_DEGREES_OF_FREEDOM:
        return []
    terms, factors, conditions, weight_rows, scales = zip(*contrasts, strict=True)
    coefficients, _, rank, _ = np.linalg.lstsq(matrix, values)
    weights, residuals = np.array(weight_rows), values - matrix @ coefficients
    if rank < term_count or residuals @ residuals < 1e-18:
        return []
    se_and_df = compute_jackknife_se_and_df(matrix, residuals, participant_indices, weights)
    if se_and_df is None:
        return []
    (se, df), estimates = se_and_df, weights @ coefficients
    margin, sd = se * stdtrit(df, 0.975), np.sqrt(residuals @ residuals / (len(values) - term_count))
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / se
    columns = (
        *(terms, estimates, se, estimates - margin, estimates + margin, estimates * scales / sd, t, df),
        *(2 * stdtr(df, -np.abs(t)), [participant_count] * len(terms), factors, conditions),
    )
    return [dict(zip(EFFECT_COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]


def adjust_p_values(p_values: pd.Series) -> pd.Series:
    """Apply Holm's correction to one family of tests."""
    ordered = p_values.sort_values(kind="stable")
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
