"""The group's mean time courses, and their cluster permutation tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from analysis.pupil.epochs import BIN_TIMES
from analysis.pupil.visit import MEAN_RESPONSE

ALPHA = 0.05  # two-sided; it is also MNE's cluster-forming threshold
PERMUTATION_COUNT = 5000
CLUSTER_COLUMNS = ["variable", "start", "end", "peak_time", "peak_coefficient", "t_sum", "p", "p_corrected"]
TIME_COURSE_COLUMNS = ["variable", "time", "participants", "mean", "lower", "upper"]


def compute_group_tables(coefficients: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the mean time courses with 95% intervals, and the clusters of each variable.

    A participant's visits are averaged first. `p_corrected` is Bonferroni's, over the tested variables.
    """
    time_courses, clusters = [], []
    tested_count = coefficients.loc[coefficients["variable"] != MEAN_RESPONSE, "variable"].nunique()
    for variable, rows in coefficients.groupby("variable", sort=False):
        values = rows.pivot_table("coefficient", "participant", "time")
        half_width = special.stdtrit(len(values) - 1, 1 - ALPHA / 2) * values.sem()
        mean = values.mean()
        time_courses += [
            (variable, time, len(values), *cells)
            for time, *cells in zip(BIN_TIMES, mean, mean - half_width, mean + half_width, strict=True)
        ]
        if variable != MEAN_RESPONSE and len(values) > 1:
            clusters += [
                cluster | {"variable": variable, "p_corrected": min(1.0, cluster["p"] * tested_count)}
                for cluster in run_temporal_cluster_test(values.to_numpy())
            ]
    return pd.DataFrame(time_courses, columns=TIME_COURSE_COLUMNS), pd.DataFrame(
        clusters, columns=CLUSTER_COLUMNS
    )


def run_temporal_cluster_test(values: np.ndarray) -> list[dict[str, Any]]:
    """Test `values` (participants by bins) against 0 by sign flips, and return the clusters in time order."""
    from mne.stats import cluster_test

    table = pd.DataFrame({"value": list(values[:, None]), "term": "mean", "participant": range(len(values))})
    result = cluster_test(
        table,
        "value ~ term",
        within_id="participant",
        n_permutations=PERMUTATION_COUNT,
        rng=0,
        verbose="error",
    )
    mean, rows = values.mean(axis=0), []
    for (bins,), p in zip(result.clusters, result.cluster_p_values, strict=True):
        peak = bins[np.abs(mean[bins]).argmax()]
        rows.append(
            {
                "start": BIN_TIMES[bins.min()],
                "end": BIN_TIMES[bins.max()],
                "peak_time": BIN_TIMES[peak],
                "peak_coefficient": mean[peak],
                "t_sum": result.stat_obs[bins].sum(),
                "p": p,
            }
        )
    return sorted(rows, key=lambda row: row["start"])
