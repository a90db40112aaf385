import numpy as np
import pytest

from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical.log_likelihood import compute_trial_log_likelihoods
from analysis.fitting.hierarchical.target_moments import convert_readout_to_moments
from analysis.fitting.likelihood import Likelihood
from analysis.models import get_model
from analysis.models.series import TrialSeries
from risklearn import fit_hierarchy, load_protocol
from tools.response_simulators import SHORT_PORTFOLIO, simulate_participants


@pytest.mark.parametrize("name", ["correlation", "contrarian", "sutton"])
def test_trial_log_likelihoods_sum_to_the_fitted_likelihood(name):
    model = get_model(name)
    series = TrialSeries.from_trials(
        simulate_participants(model.task, [{"hand": "few presses"}]), load_protocol(model.task)
    )
    likelihood = Likelihood(model, [series])
    coordinates = LogitCoordinates(model, likelihood.response_parameters)
    size = len(model.parameters) + len(likelihood.response_parameters)
    values = coordinates.to_values(np.random.default_rng(0).normal(0, 0.7, (1, 5, size)))
    learning_values, response_values = np.split(values, [len(model.parameters)], axis=2)
    moments = convert_readout_to_moments(likelihood, likelihood.predict(learning_values), response_values)
    table = compute_trial_log_likelihoods(
        model, series, np.concatenate([learning_values, moments], axis=2)[0]
    )
    assert table.sum(axis=1) == pytest.approx(-likelihood(values)[0], rel=1e-4)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_loo_prefers_the_generating_model(tmp_path, monkeypatch, brief_sampling):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # ArviZ notes when it last warned
    import arviz

    trials = simulate_participants("portfolio", [{"protocol": SHORT_PORTFOLIO, "noise": 0.2}] * 4)
    result = fit_hierarchy(trials, ["correlation", "weight"], halves=True)
    trees = {path.stem: arviz.from_netcdf(path) for path in result.write_draws(tmp_path)}
    response = trees["draws_correlation"]["log_likelihood"]["response"]
    assert response.shape == (4, 100, 4 * 90)
    assert np.bincount(response["visit_index"]).tolist() == [90] * 4
    loo = arviz.loo(trees["draws_correlation"], pointwise=True)
    assert (loo.pareto_k < 0.7).mean() > 0.95
    # LOO is worse than the in-sample optimum by about the number of parameters.
    fits = result.fits[result.fits["model"] == "correlation"]
    assert 0 < -loo.elpd - fits["nll"].sum() < 1.5 * fits["k"].sum()
    assert arviz.compare(trees).index[0] == "draws_correlation"
    assert set(result.response_reliability["across"]) == {"halves"}
