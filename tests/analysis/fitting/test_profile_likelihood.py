"""Profile-likelihood intervals against constrained optimization by SciPy."""

import numpy as np
import pytest
from scipy.optimize import minimize

from analysis.fitting.estimates import fit_series
from analysis.fitting.likelihood import Likelihood
from analysis.models import get_model
from analysis.models.series import TrialSeries
from tools.response_simulators import ROBOT, simulate_participants

MODEL = get_model("reduced_bayes")


@pytest.mark.parametrize("number", [1, 2, 3])
def test_interval_of_drift_reaches_the_profile_likelihood_ends(number):
    """`drift` trades off with the readout along a curved ridge, which sampling alone partly misses."""
    specification = {"number": number, "hazard": 0.2, "drift": 0.25, "sensitivity": 0.7, "gain": 0.8}
    series = TrialSeries.from_trials(simulate_participants("robot", [specification]), ROBOT)
    row, likelihood = fit_series(MODEL, series), Likelihood(MODEL, [series])
    names = [*MODEL.parameter_names, *(parameter.name for parameter in likelihood.response_parameters)]
    best_values = np.array([row[name] for name in names])
    for end in (row["drift_lower"], row["drift_upper"]):
        start = likelihood.scale.to_unit_cube(np.where(np.equal(names, "drift"), end, best_values))
        result = minimize(
            lambda point: likelihood(likelihood.scale.from_unit_cube(point)[None, None]).item(),
            start,
            bounds=[
                (value, value) if name == "drift" else (0, 1)
                for name, value in zip(names, start, strict=True)
            ],
        )
        assert 1.8 < result.fun - row["nll"] < 4
