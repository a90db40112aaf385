import numpy as np
import pytest

from analysis.fitting.hierarchical.clusters import compute_upper_cluster_mask, iter_bimodality_caveats
from analysis.fitting.hierarchical.state import ChainDraws, Cohort
from analysis.models import get_model
from risklearn import fit_hierarchy
from tools.response_simulators import simulate_participants


def test_normal_and_uniform_samples_are_rarely_split():
    rng = np.random.default_rng(1)
    assert sum(compute_upper_cluster_mask(rng.normal(size=24)).any() for _ in range(50)) <= 1
    assert not compute_upper_cluster_mask(rng.uniform(size=300)).any()
    assert not compute_upper_cluster_mask(np.zeros(5)).any()


def test_hierarchical_fit_names_a_bimodal_parameter(brief_sampling):
    trials = simulate_participants("portfolio", [{"alpha_risk": 0.12}] * 7 + [{"alpha_risk": 0.7}] * 4)
    (caveat,) = fit_hierarchy(trials, "correlation").caveats["correlation"]
    assert caveat.startswith("`alpha_risk` of `correlation` falls into two clusters (7 people around 0.1")


@pytest.mark.parametrize(("posterior_sd", "expected_count"), [(0.05, 1), (0.3, 0)])
def test_clusters_within_posterior_uncertainty_get_no_caveat(posterior_sd, expected_count):
    means = np.repeat([-0.6, -0.3], [2, 6])[:, None]
    draws = ChainDraws(None, None, np.random.default_rng(0).normal(means, posterior_sd, (4, 500, 8, 1)))
    cohort = Cohort(get_model("fixed"), [], np.ones((8, 1)), np.arange(8), np.empty((8, 0)))
    assert len(list(iter_bimodality_caveats(cohort, draws))) == expected_count
