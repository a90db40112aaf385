"""Whether groups differ in which models their members follow (Rigoux et al., 2014)."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, digamma, expit, softmax

from analysis.comparison.random_effects import fit_model_frequencies, run_random_effects_selection
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.regression import SIGNIFICANCE_LEVEL
from analysis.fitting.optimum import INTERVAL_QUANTILES
from analysis.fitting.screening import select_included_fits
from analysis.models.series import VISIT_COLUMNS

MAX_PROBABILITY_EQUAL = 0.25  # a Bayes factor of 3
PERMUTATION_COUNT = 1999


def compare_models_by_group(fits: pd.DataFrame, formula: Formula) -> pd.DataFrame:
    """Compare one task's models in each level of the formula's first between-participant factor.

    As in `compare`, a visit needs a finite BIC under every model. The table is empty without such a factor,
    or with fewer than two models.
    """
    fits = formula.select_complete_rows(select_included_fits(fits)).dropna(subset="bic")
    if fits["model"].nunique() < 2:
        return pd.DataFrame()
    bics = fits.pivot(index=VISIT_COLUMNS, columns="model", values="bic")[fits["model"].unique()]
    if (groups := formula.build_design_matrix(bics.index.to_frame(index=False)).participant_groups) is None:
        return pd.DataFrame()
    bics = bics.set_index(pd.Index(groups, name="group"), append=True).dropna()
    log_evidence = -bics.groupby(["group", "participant"]).sum() / 2
    return compare_model_frequencies_by_group(log_evidence) if len(log_evidence) else pd.DataFrame()


def compare_model_frequencies_by_group(log_evidence: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each group and model. `log_evidence` has a row per participant, indexed by `group`.

    `probability_equal` is the posterior probability, at even prior odds, that all groups share one set of
    model frequencies. It has too many false positives if several models are common, so a value below
    `MAX_PROBABILITY_EQUAL` is confirmed by `p_permutation`. That is NaN otherwise, because on its own it
    would also detect a group whose evidence is merely less decisive.
    """
    log_evidence = log_evidence.sub(log_evidence.max(axis="columns"), axis="index")
    pooled_counts, log_odds = fit_model_frequencies(log_evidence.to_numpy())
    tables = []
    for group, rows in log_evidence.groupby("group"):
        selection = run_random_effects_selection(rows)
        counts, free_energy = fit_model_frequencies(rows.to_numpy())
        log_odds -= free_energy
        lower, upper = betaincinv(counts, counts.sum() - counts, np.array(INTERVAL_QUANTILES)[:, None])
        columns = {
            "group": group,
            "model": rows.columns,
            "participants": len(rows),
            "best_for": np.bincount(rows.to_numpy().argmax(axis=1), minlength=len(counts)),
            "frequency": selection.frequency,
            "frequency_lower": lower,
            "frequency_upper": upper,
            "protected_exceedance": selection.protected_exceedance,
        }
        tables.append(pd.DataFrame(columns))
    probability_equal, p_value = expit(log_odds), np.nan
    if probability_equal < MAX_PROBABILITY_EQUAL:
        model_probabilities = softmax(log_evidence.to_numpy() + digamma(pooled_counts), axis=1)
        group_indices = pd.factorize(log_evidence.index.get_level_values("group"))[0]
        p_value = _compute_permutation_p_value(model_probabilities, group_indices)
    table = pd.concat(tables, ignore_index=True)
    return table.assign(probability_equal=probability_equal, p_permutation=p_value)


def _compute_permutation_p_value(model_probabilities: np.ndarray, group_indices: np.ndarray) -> float:
    """Test the between-group sum of squares of `model_probabilities`, which has a row per participant."""
    labels = np.tile(group_indices, (PERMUTATION_COUNT + 1, 1))
    labels[1:] = np.random.default_rng(0).permuted(labels[1:], axis=1)
    statistics = np.sum(
        [
            np.square((labels == index) @ model_probabilities).sum(axis=1) / size
            for index, size in enumerate(np.bincount(group_indices))
        ],
        axis=0,
    )
    return float((statistics >= statistics[0] - 1e-9).mean())  # the tolerance keeps ties


def describe_group_sizes(fits: pd.DataFrame, formula: Formula) -> str:
    """Return a sentence on the sizes of the formula's first between-participant factor, if it has one."""
    visits = formula.select_complete_rows(select_included_fits(fits))[VISIT_COLUMNS].drop_duplicates()
    if visits.empty or (groups := formula.build_design_matrix(visits).participant_groups) is None:
        return ""
    sizes = visits["participant"].groupby(groups.to_numpy()).nunique()
    return (
        f"Participants by `{groups.name}`: {', '.join(f'{size} {level}' for level, size in sizes.items())}."
    )


def has_unequal_frequencies(comparison: pd.DataFrame) -> bool:
    """Return whether a table of `compare_models_by_group` is evidence that the groups differ."""
    return not comparison.empty and bool(comparison["p_permutation"].iloc[0] < SIGNIFICANCE_LEVEL)


def describe_group_comparison(comparison: pd.DataFrame) -> str:
    """Return sentences on a table of `compare_models_by_group`, or an empty string if it is empty."""
    if comparison.empty:
        return ""
    top_models = comparison.loc[comparison.groupby("group")["frequency"].idxmax()]
    clauses = ", ".join(
        f"`{row.model}` in {row.group} (best for {row.best_for} of {row.participants})"
        for row in top_models.itertuples()
    )
    probability, p_value = comparison[["probability_equal", "p_permutation"]].iloc[0]
    probability_text = "below 0.01" if probability < 0.01 else f"{probability:.2f}"
    test_text = "" if np.isnan(p_value) else f" (permutation test: p = {p_value:.2g})"
    verdict = (
        "A group difference in one model's parameters may therefore mean only that it fits one group worse."
        if has_unequal_frequencies(comparison)
        else "This does not show a difference."
    )
    return (
        f"The most frequent model is {clauses}. The probability that the groups have equal model frequencies "
        f"is {probability_text}{test_text}. {verdict}"
    )
