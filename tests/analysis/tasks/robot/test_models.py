import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from analysis.fitting import fit
from analysis.models import compiled, get_model
from analysis.models.series import TrialSeries
from analysis.replay import replay
from analysis.synthetic import simulate
from analysis.tasks.robot.trial_types import TRIAL_TYPES, classify_trial_types
from benchmarks import reference_models
from experiment.core.run_spec import build_run_spec
from experiment.tasks.robot.rules import RobotTask, compute_win_probability
from params.errors import InputError
from params.protocol import load_protocol
from tools.response_simulators import simulate_participants

PROTOCOL = load_protocol("robot")
SHORT_TRIALS = simulate(load_protocol("robot", settings=["trials=40"]), "fixed", seed=2)
# For each treatment: the trial types' shares, bayes on regular and outlier trials, contrarian on outliers,
# the RMSE to the state of bayes and of the best contrarian and fixed rate, and the bonus of bayes.
REFERENCE_VALUES = {
    "fundamental": ((0.84, 0.083, 0.075, 0.004), (0.65, 0.96), 0.68, (0.21, 0.28, 0.37), 17.0),
    "transitory": ((0.82, 0.093, 0.026, 0.065), (0.59, 0.16), 0.47, (0.26, 0.37, 0.54), 16.7),
}


@pytest.fixture(scope="module")
def single_runs():
    """124 runs per treatment, each with its own participant ID, so that no state carries over."""
    trials = simulate(PROTOCOL, "fixed", 62, seed=1)
    return trials.assign(participant=trials["participant"] + trials["run"].astype(str))


def compute_next_robot_position(table):
    return table["target"] - (1 - table["predicted"]) * table["model_error"]


def compute_state_rmse(table):
    return np.sqrt(((compute_next_robot_position(table) - table["state"]) ** 2).mean())


@pytest.mark.parametrize("treatment", REFERENCE_VALUES)
def test_bayes_and_contrarian_per_treatment_match_reference_values(single_runs, treatment):
    shares, bayes_rates, contrarian_rate, rmse_values, bonus = REFERENCE_VALUES[treatment]
    trials = single_runs[single_runs["treatment"] == treatment]
    bayes, contrarian = replay(trials, "bayes"), replay(trials, "contrarian")
    observed_shares = bayes["trial_type"].value_counts(normalize=True)
    assert observed_shares["regular"] == pytest.approx(
        shares[0], abs=0.02
    )  # Transitory's reference shares sum to 1.004
    assert observed_shares[list(TRIAL_TYPES[1:])].tolist() == pytest.approx(shares[1:], abs=0.01)
    means = bayes.groupby("trial_type")["predicted"].mean()
    assert means[["regular", "outlier"]].tolist() == pytest.approx(bayes_rates, abs=0.03)
    assert contrarian.query("trial_type == 'outlier'")["predicted"].mean() == pytest.approx(
        contrarian_rate, abs=0.03
    )
    assert 24 * np.mean(
        [compute_win_probability(PROTOCOL, error) for error in bayes["model_error"]]
    ) == pytest.approx(bonus, abs=0.3)

    assert compute_state_rmse(bayes) == pytest.approx(rmse_values[0], abs=0.015)


@pytest.mark.parametrize(("model", "rmse_index"), [("contrarian", 1), ("fixed", 2)])
def test_model_optimized_for_both_treatments_matches_reference_rmse(single_runs, model, rmse_index):
    series = TrialSeries.from_trials(single_runs, PROTOCOL)
    model, state = get_model(model), single_runs["state"].to_numpy()
    is_fundamental = (single_runs["treatment"] == "fundamental").to_numpy()

    def compute_squared_errors(values):
        table = compiled.compute_trace(model, series, dict(zip(model.parameter_names, values, strict=True)))
        return (series.stimuli[:, 0] - (1 - table[:, 0]) * table[:, 1] - state) ** 2

    bounds = [(parameter.low, parameter.high) for parameter in model.parameters]
    result = minimize(
        lambda values: compute_squared_errors(values).mean(),
        list(model.resolve_params().values()),
        method="Nelder-Mead",
        bounds=bounds,
    )
    rmse_by_treatment = [
        np.sqrt(compute_squared_errors(result.x)[rows].mean()) for rows in (is_fundamental, ~is_fundamental)
    ]
    assert rmse_by_treatment == pytest.approx(
        [reference[3][rmse_index] for reference in REFERENCE_VALUES.values()], abs=0.03
    )


def test_bayes_belief_on_simulated_runs_matches_grid_posterior(single_runs):
    for _, run in single_runs[:1600].groupby("participant"):
        grid = reference_models.compute_grid_beliefs(run["target"].tolist(), run["treatment"].iloc[0], 0.05)
        np.testing.assert_allclose(replay(run, "bayes")["belief"], grid, atol=0.002)


@pytest.mark.parametrize("treatment", ["fundamental", "transitory", "demo"])
def test_bayes_at_extreme_positions_is_shift_invariant_and_finite(treatment):
    run = SHORT_TRIALS[:40].assign(treatment=treatment)
    shifted = replay(run.assign(target=run["target"] + 1e4, robot=run["robot"] + 1e4), "bayes")
    np.testing.assert_allclose(shifted["belief"] - 1e4, replay(run, "bayes")["belief"], atol=1e-6)
    # `replay` would reject such large moves, so the model is run directly.
    extreme_series = TrialSeries.from_trials(run.assign(target=np.repeat([0, 500, -900, 0], 10)), PROTOCOL)
    assert np.isfinite(compiled.compute_trace(get_model("bayes"), extreme_series, {})).all()


def test_bayes_in_demo_treatment_matches_kalman_filter():
    task = RobotTask(PROTOCOL, build_run_spec(PROTOCOL, "1", "practice", 1))
    rates = replay(pd.DataFrame(task.play(lambda _: 0.5)), "bayes")["predicted"]
    assert [rates.iloc[0], rates.iloc[-1]] == pytest.approx([0.5, (5**0.5 - 1) / 2])


def test_bayes_uses_protocol_and_rejects_unknown_treatment():
    protocol_without_outliers = load_protocol("robot", settings=["outlier_probability=0"])
    assert (
        replay(SHORT_TRIALS, "bayes", protocol=protocol_without_outliers)["predicted"]
        .between(0.49, 0.62)
        .all()
    )
    with pytest.raises(InputError, match="`treatment`"):
        replay(SHORT_TRIALS.assign(treatment="unknown"), "bayes")


@given(st.floats(0, 1), st.floats(0, 3), st.floats(0, 3), st.floats(0, 0.2))
def test_contrarian_across_runs_of_a_treatment_matches_reference_implementation(a, f, s, theta):
    expected = [
        reference_models.compute_contrarian_rates(runs, a, f, s, theta)
        for runs in reference_models.group_runs_by_treatment(SHORT_TRIALS)
    ]
    replayed = replay(SHORT_TRIALS, "contrarian", {"a": a, "f": f, "s": s, "theta": theta})
    np.testing.assert_allclose(replayed["predicted"], np.concatenate(expected), atol=1e-6)


def test_sutton_on_two_trials_matches_manual_calculation():
    table = replay(pd.DataFrame({"target": [1.0, 2.5]}), "sutton", {"alpha": 0.5, "mu": 0.4})
    # After the first trial the robot is at 0.5 and the trace is 0.25, so beta gains 0.4 * 2 * 0.25.
    assert table["predicted"].tolist() == pytest.approx([0.5, 1 / (1 + np.exp(-0.2))])


def test_prediction_with_changed_participant_robot_is_unchanged():
    moved = SHORT_TRIALS.assign(
        robot=SHORT_TRIALS["robot"].where(SHORT_TRIALS["trial"] == 1, 9.0), learning_rate=0.1
    )
    assert replay(moved, "contrarian")["predicted"].equals(replay(SHORT_TRIALS, "contrarian")["predicted"])


def test_fit_to_noiseless_responses_has_finite_likelihood():
    row = fit(simulate(PROTOCOL, "fixed", params={"alpha": 0.5}, noise=0), "fixed").iloc[0]
    assert row["alpha"] == pytest.approx(0.5, abs=1e-6)
    assert np.isfinite(row[["nll", "bic"]].astype(float)).all()


def test_classify_trial_types_on_two_runs_matches_expected_labels():
    trials = {"run": [1] * 7 + [2] * 2, "robot": [0] * 7 + [5, 5], "target": [2, 0, 2, 4, 4.1, 4, 6, 5.1, 3]}
    expected = "outlier reversal outlier outlier post_outlier regular outlier regular outlier"
    assert classify_trial_types(trials, PROTOCOL).tolist() == expected.split()


def test_reduced_bayes_in_both_treatments_matches_manual_calculation():
    """From the equations of Nassar, Bruckner and Frank (2019), with a noise variance of 1/16."""
    values = {"hazard": 0.1, "drift": 0.25, "sensitivity": 1}
    regular, outlier = 0.9 * np.exp(-1 / (2 / 8)) / np.sqrt(2 * np.pi / 8), 0.1 / (2 * np.pi)
    surprise = outlier / (regular + outlier)
    for treatment, rate in (("fundamental", (1 + surprise) / 2), ("transitory", (1 - surprise) / 2)):
        trials = SHORT_TRIALS[:2].assign(treatment=treatment, robot=0.0, target=1.0)
        table = replay(trials, "reduced_bayes", values)
        variance = (surprise + (1 - surprise) / 2) / 16 + surprise * (1 - surprise) / 4 + 1 / 16
        assert (table["outlier_belief"][0], table["predicted"][0]) == pytest.approx((surprise, rate))
        assert table["relative_uncertainty"][1] == pytest.approx(variance / (variance + 1 / 16))


def test_reduced_bayes_over_a_visit_matches_an_independent_simulator():
    values = {"hazard": 0.2, "drift": 0.15, "sensitivity": 0.6}
    trials = simulate_participants("robot", [values | {"noise": 0}])
    errors = replay(trials, "reduced_bayes", values).eval("predicted - learning_rate")
    assert errors.abs().max() <= PROTOCOL.response_step / 2 + 1e-9


def test_pearce_hall_on_three_trials_matches_manual_calculation():
    table = replay(
        SHORT_TRIALS[:3].assign(robot=0.0, target=[2, 1, 1.0]), "pearce_hall", {"kappa": 0.5, "eta": 0.5}
    )
    assert table["predicted"].tolist() == pytest.approx([0.5, 0.75, 0.375])
