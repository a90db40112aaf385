"""The searches of `contrarian`, whose loss is discontinuous."""

from functools import partial

import numpy as np
import pytest

from analysis.fitting import least_squares, optimizer
from analysis.fitting.coordinates import estimate_values_from_unit_cube
from analysis.fitting.estimates import LEAST_SQUARES, fit_series
from analysis.fitting.likelihood import Likelihood
from analysis.models import get_model
from analysis.models.response import MIN_LAPSE, ResponseModel
from analysis.models.scale import ParameterScale
from analysis.models.series import TrialSeries
from tools.response_simulators import ROBOT, simulate_participants

CONTRARIAN = get_model("contrarian")


# With the response parameters fixed after the scan, these fits end 21 and 4 above the loss at the truth.
@pytest.mark.parametrize(
    ("number", "values"), [(33, (0.6405, 1.2973, 1.3607, 0.01208)), (36, (0.645, 0.5452, 0.8239, 0.00482))]
)
def test_individual_fit_of_partial_movements_is_at_least_as_likely_as_the_truth(number, values):
    specification = dict(zip(CONTRARIAN.parameter_names, values, strict=True))
    trials = simulate_participants(
        "robot", [specification | {"number": number, "hand": "goes half way"}], 901
    )
    series = TrialSeries.from_trials(trials, ROBOT)
    response_model = ResponseModel(noise=0.15, tolerance=1, reach=0.5, lapse=MIN_LAPSE)
    true_nll = Likelihood(CONTRARIAN, [series])(np.array([[[*values, *response_model]]])).item()
    assert fit_series(CONTRARIAN, series, with_intervals=False)["nll"] < true_nll


def test_pooled_fit_with_fewer_islands_matches_the_full_search():
    specifications = [{"a": 0.5 + index / 100, "f": 0.9, "s": 2, "theta": 0.015} for index in range(16)]
    series = TrialSeries.from_trials(simulate_participants("robot", specifications), ROBOT)
    full_search = optimizer.minimize_globally(
        partial(least_squares.SquaredErrorLoss(CONTRARIAN, series), exact=False),
        4,
        optimizer.DISCONTINUOUS_SSE_SCHEDULE,
    )
    row = fit_series(CONTRARIAN, series, LEAST_SQUARES, with_intervals=False)
    assert row["nll"] < least_squares.compute_gaussian_nll(full_search.loss, row["n"]) + 0.5


def test_estimated_values_match_the_scale_and_stay_within_bounds():
    scale, points = ParameterScale(CONTRARIAN.parameters), optimizer.build_scan_points(4, 1)
    values = estimate_values_from_unit_cube(points, scale.table)
    assert values == pytest.approx(scale.from_unit_cube(points), rel=1e-9, abs=1e-9)
    assert ((values >= scale.table[0]) & (values <= scale.table[1])).all()
