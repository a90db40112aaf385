import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.effect_tables import (
    compute_contour_probability,
    tabulate_effects,
    tabulate_group_tests,
)
from analysis.fitting.hierarchical.effect_text import format_posterior_p_column
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.response_effects import compute_response_reliability
from analysis.fitting.hierarchical.state import ChainDraws
from analysis.fitting.hierarchical.summaries import Posterior
from analysis.models import get_model

AGES = np.arange(20, 68, 4)
VISITS = pd.DataFrame({"participant": list("abcdefghijkl"), "visit": 1})


@pytest.fixture
def fitted():
    """Build draws in which groups x and y are 0 and 2 SDs above control, and age adds 0.5 SDs for each SD."""
    covariates = Covariates.from_sources(VISITS.assign(group=["control", "x", "y"] * 4, age=AGES))
    design, model, sd = (
        Formula("group + age", covariates).build_design_matrix(VISITS),
        get_model("fixed"),
        0.2,
    )
    per_unit = sd * np.array([0, 0, 2, 0.5 / AGES.std()])
    means = per_unit * 2 * design.matrix.std(axis=0)
    coefficients = np.random.default_rng(0).normal(means[:, None], 0.03, (4, 500, 4, 1))
    draws = ChainDraws(coefficients, np.full((4, 500, 1, 1), sd), np.zeros((4, 500, 12, 1)))
    return model, Posterior.from_draws(model, draws, design, []), draws, design


def test_standardized_effects_are_per_level_and_per_sd(fitted):
    table = tabulate_effects(*fitted)
    assert table["standardised"].tolist() == pytest.approx([np.nan, 0, 2, 0.5], abs=0.02, nan_ok=True)


def test_three_groups_have_an_omnibus_test_and_every_pair(fitted):
    table = tabulate_group_tests(*fitted).set_index("term")
    assert (table["p_adjusted"] < 0.05).to_dict() == {
        "group": True,
        "group[x - control]": False,
        "group[y - control]": True,
        "group[y - x]": True,
    }
    assert table.loc["group[y - x]", "standardised"] == pytest.approx(2, abs=0.02)


def test_p_value_at_the_minimum_for_the_draws_is_shown_as_an_upper_bound(fitted):
    table = tabulate_group_tests(*fitted)
    omnibus, null_pair, *different_pairs = format_posterior_p_column(table)
    assert table["p_is_upper_bound"].tolist() == [True, False, True, True]
    assert (omnibus, different_pairs) == ("< 0.001", ["< 0.002"] * 2)  # 1 and 3 in 2,001
    assert float(null_pair) > 0.5


def test_contour_probability_of_gaussian_draws_is_the_chi_square_tail():
    mean, covariance = np.array([1, -1]), np.array([[1, 0.6], [0.6, 1]])
    samples = np.random.default_rng(0).multivariate_normal(mean, covariance, 50_000)
    expected = stats.chi2.sf(mean @ np.linalg.solve(covariance, mean), 2)
    assert compute_contour_probability(samples) == pytest.approx(expected, abs=0.005)


def test_response_reliability_matches_the_one_way_table_of_shrout_and_fleiss():
    ratings = [9, 2, 5, 8, 6, 1, 3, 2, 8, 4, 6, 8, 7, 1, 2, 6, 10, 5, 6, 9, 6, 2, 4, 7]
    design, people = Design(["Intercept"], np.ones((24, 1))), np.arange(24) // 4
    table = compute_response_reliability(pd.DataFrame({"hand_noise": ratings}), design, people)
    assert table.iloc[0, 1:].tolist() == pytest.approx([0.17, -0.13, 0.72], abs=0.005)


def test_response_reliability_omits_group_and_visit_effects():
    rng, people = np.random.default_rng(0), np.arange(600) // 2
    matrix = np.column_stack([np.ones(600), people % 2, np.arange(600) % 2])
    values = matrix @ [0, 10, 5] + rng.normal(size=300)[people] + rng.normal(size=600)
    estimates = pd.DataFrame({"readout_gain": values, "readout_bias": np.nan})
    (row,) = compute_response_reliability(estimates, Design(list("abc"), matrix), people).itertuples()
    assert 0.35 < row.lower < 0.5 < row.upper < 0.65
