import numpy as np
import pytest

from analysis.fitting.hierarchical.target_moments import (
    compute_predictions_and_response_values,
    convert_readout_to_moments,
)
from analysis.fitting.likelihood import Likelihood
from analysis.models import get_model
from analysis.models.response import ResponseModel
from analysis.models.series import TrialSeries
from tools.response_simulators import SHORT_ROBOT, simulate_participants


@pytest.fixture(scope="module")
def likelihood():
    """The likelihood of two visits with unequal trial counts."""
    trials = simulate_participants("robot", [{"protocol": SHORT_ROBOT}])
    series = [TrialSeries.from_trials(rows, SHORT_ROBOT) for rows in (trials, trials[:70])]
    return Likelihood(get_model("reduced_bayes"), series)


def build_sampled_values(*learning_values):
    """Build rows whose targets have a mean of 0.6 and an SD of 0.1."""
    return np.array([[(*row, *ResponseModel(0.2, bias=0.1, gain=0.5)) for row in learning_values]] * 2)


def test_target_moments_do_not_depend_on_learning_parameters(likelihood):
    sampled_values = build_sampled_values((0.15, 0.25, 1), (0.5, 0.1, 0.3), (0.02, 0.5, 2))
    predictions, response_values = compute_predictions_and_response_values(likelihood, sampled_values)
    for rows, values, trial_count in zip(predictions, response_values, (120, 70), strict=True):
        targets = ResponseModel(*values.T[..., None]).compute_target(rows[:, :trial_count], (0, 1))
        assert targets.mean(axis=1) == pytest.approx([0.6] * 3)
        assert targets.std(axis=1) == pytest.approx([0.1] * 3, rel=1e-3)
    moments = convert_readout_to_moments(likelihood, predictions, response_values)
    assert moments == pytest.approx(sampled_values[..., 3:])


def test_constant_predictions_have_finite_moments(likelihood):
    response_values = build_sampled_values(())
    moments = convert_readout_to_moments(likelihood, np.full((2, 1, 120), 0.7), response_values)
    assert moments[:, 0, -2:] == pytest.approx(np.array([[0.2, 0.0025]] * 2))
