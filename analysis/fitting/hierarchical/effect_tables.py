"""Tables of a hierarchical fit's effects: standardized, and tested jointly and by pairs of levels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from analysis.fitting.confounds import add_confounded_with_column
from analysis.fitting.hierarchical.design import Design, Factor
from analysis.fitting.hierarchical.regression import adjust_p_values
from analysis.fitting.hierarchical.state import ChainDraws
from analysis.fitting.hierarchical.summaries import Posterior
from analysis.fitting.optimum import INTERVAL_QUANTILES
from analysis.models import Model

ESTIMATE_COLUMNS = ("estimate", "lower", "upper")
STANDARDIZED_COLUMNS = ("standardised", "standardised_lower", "standardised_upper")
EFFECT_TABLE_COLUMNS = (
    *("model", "parameter", "term", *ESTIMATE_COLUMNS, "task"),
    *(*STANDARDIZED_COLUMNS, "confounded_with", "conditional_on"),
)
OMNIBUS, PAIRWISE = "omnibus", "pairwise"
GROUP_TEST_COLUMNS = (
    *("model", "parameter", "factor", "test", "term", *ESTIMATE_COLUMNS, *STANDARDIZED_COLUMNS),
    *("p", "p_adjusted", "p_is_upper_bound", "confounded_with", "conditional_on", "task"),
)
_QUANTILES = (0.5, *INTERVAL_QUANTILES)


def tabulate_effects(model: Model, posterior: Posterior, draws: ChainDraws, design: Design) -> pd.DataFrame:
    """Return a row for each parameter and term. The intercept has no standardized value."""
    table = posterior.tabulate_median_and_interval("effect")
    quantiles = np.quantile(_standardize_effects(draws, design), _QUANTILES, axis=0)
    table[list(STANDARDIZED_COLUMNS)] = quantiles.reshape(len(_QUANTILES), -1).T
    table["conditional_on"] = [design.format_condition(design.terms.index(term)) for term in table["term"]]
    return add_confounded_with_column(table, model)


def tabulate_group_tests(
    model: Model, posterior: Posterior, draws: ChainDraws, design: Design
) -> pd.DataFrame:
    """Test each of the design's factors jointly, and each pair of its levels with Holm's correction.

    `p_is_upper_bound` marks a p value that is the smallest one possible with this number of draws.
    """
    standardized = _standardize_effects(draws, design)
    effects = posterior.variables["effect"][1].reshape(standardized.shape)
    tables = []
    for index, parameter in enumerate(posterior.labels["parameter"]):
        for factor in design.factors:
            coefficients = draws.coefficients[..., factor.columns, index].reshape(len(effects), -1)
            p = compute_contour_probability(coefficients)
            omnibus = {"test": OMNIBUS, "term": factor.name, "p": p, "p_adjusted": p}
            pairwise = pd.DataFrame(
                _iter_pairwise_comparisons(factor, effects[:, index], standardized[:, index])
            )
            pairwise = pairwise.assign(test=PAIRWISE, p_adjusted=adjust_p_values(pairwise["p"]))
            condition = design.format_condition(factor.columns[0])
            tables += [
                part.assign(parameter=parameter, factor=factor.name, conditional_on=condition)
                for part in (pd.DataFrame([omnibus]), pairwise)
            ]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    table = table.reindex(columns=GROUP_TEST_COLUMNS)
    return add_confounded_with_column(table.assign(p_is_upper_bound=table["p"] < 1 / len(effects)), model)


def compute_contour_probability(samples: np.ndarray) -> float:
    """Return the fraction of the rows of `samples` that are further from their mean than 0 is.

    The distance is Mahalanobis's. For one column, this is about twice the posterior tail beyond 0.
    The point 0 counts as a row, so the minimum is 1 / (row count + 1).
    """
    points = np.vstack([np.zeros(samples.shape[1]), samples]) - samples.mean(axis=0)
    distances = (points * np.linalg.solve(np.atleast_2d(np.cov(samples.T)), points.T).T).sum(axis=1)
    return float((distances >= distances[0]).mean())


def _iter_pairwise_comparisons(
    factor: Factor, effects: np.ndarray, standardized: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Yield a row for each pair of levels. `effects` and `standardized` are by draw and term."""
    for term, weights in factor.pairs.items():
        difference, scaled = (samples[:, factor.columns] @ weights for samples in (effects, standardized))
        yield {
            "term": term,
            **dict(zip(ESTIMATE_COLUMNS, np.quantile(difference, _QUANTILES), strict=True)),
            **dict(zip(STANDARDIZED_COLUMNS, np.quantile(scaled, _QUANTILES), strict=True)),
            "p": compute_contour_probability(difference[:, None]),
        }


def _standardize_effects(draws: ChainDraws, design: Design) -> np.ndarray:
    """Return each effect on the logit in residual SDs, by draw, parameter and term.

    An effect is that of a level, or of one SD of a numeric variable.
    """
    per_unit = np.append(np.nan, 1 / (2 * design.matrix[:, 1:].std(axis=0))) * design.term_scales
    total_sd = np.hypot.reduce(draws.population_sds, axis=2, keepdims=True)
    effects = (draws.coefficients / total_sd).swapaxes(2, 3) * per_unit
    return effects.reshape(-1, *effects.shape[2:])
