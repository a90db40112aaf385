import numpy as np
import pandas as pd
import pytest
from scipy.special import betaln, expit
from scipy.stats import fisher_exact

from analysis.comparison.groups import (
    compare_model_frequencies_by_group,
    describe_group_comparison,
    has_unequal_frequencies,
)


@pytest.mark.parametrize("counts", [[(9, 3), (8, 4)], [(11, 1), (2, 10)], [(6, 0), (5, 1), (0, 6)]])
def test_decisive_evidence_gives_the_beta_binomial_probability(counts):
    winners = np.concatenate([np.repeat([0, 1], each) for each in counts])
    index = pd.Index(np.repeat(range(len(counts)), np.sum(counts, axis=1)), name="group")
    table = compare_model_frequencies_by_group(
        pd.DataFrame(100 * np.eye(2)[winners] - 500, index, ["first", "second"])
    )
    log_odds = betaln(*np.sum(counts, axis=0) + 1) - sum(betaln(a + 1, b + 1) for a, b in counts)
    assert table["probability_equal"].tolist() == pytest.approx([expit(log_odds)] * len(table))
    assert table["best_for"].tolist() == np.ravel(counts).tolist()
    assert table["frequency"].between(table["frequency_lower"], table["frequency_upper"]).all()


def compare_decisive_winners(winners, groups, model_count):
    evidence = pd.DataFrame(100 * np.eye(model_count)[winners], pd.Index(groups, name="group"))
    return compare_model_frequencies_by_group(evidence)


def test_permutation_p_value_of_two_models_matches_fishers_exact_test():
    table = compare_decisive_winners(np.repeat([0, 1, 0, 1], [10, 2, 4, 8]), np.repeat([0, 1], 12), 2)
    # The tolerance is three Monte Carlo standard errors.
    assert table["p_permutation"][0] == pytest.approx(fisher_exact([[10, 2], [4, 8]]).pvalue, abs=0.013)


def test_clearly_different_frequencies_are_reported():
    winners = np.repeat([0, 1, 0, 1], [11, 1, 2, 10])
    assert has_unequal_frequencies(compare_decisive_winners(winners, np.repeat([0, 1], 12), 6))


def test_false_positive_rate_with_equally_common_models_is_within_seven_percent():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], 12)
    tables = [compare_decisive_winners(rng.integers(6, size=36), groups, 6) for _ in range(200)]
    assert np.mean([table["probability_equal"][0] < 0.25 for table in tables]) > 0.1
    assert np.mean([has_unequal_frequencies(table) for table in tables]) <= 0.07


def test_less_decisive_evidence_in_one_group_gets_no_permutation_p_value():
    evidence = np.outer(np.repeat([30, 1], 8), np.eye(6)[0])
    table = compare_model_frequencies_by_group(
        pd.DataFrame(evidence, pd.Index(np.repeat([0, 1], 8), name="group"))
    )
    assert table["p_permutation"].isna().all()
    assert describe_group_comparison(table).endswith("This does not show a difference.")
