"""Robot models that learn from their own prediction errors alone."""

import math

import numpy as np

from analysis.models.base import Model, Move, Parameter, Params, Run, State, Step, start_stateless
from analysis.models.scalar_math import compute_exp

MIN_VARIANCE = 1e-24  # its power 1.5 is a normal number in single precision


def start_contrarian(params: Params, run: Run, observed: np.ndarray) -> State:
    """Initialize the error variance with 1, and the autocovariance, last error and outlier flag with 0."""
    return 1.0, 0.0, 0.0, 0.0


def step_contrarian(state: State, params: Params, run: Run, trial: Move) -> Step:
    """Update the error statistics, and predict the baseline rate, adjusted by the autocovariance on outliers.

    The flags are the floats 0 and 1, so that the function has no branch on its state and accepts vectors.
    """
    variance, autocovariance, last_error, last_flag = state
    error = trial.error
    follows_outlier = last_flag * (0.0 if trial.first else 1.0)
    autocovariance += follows_outlier * params.theta * (error * last_error - autocovariance)
    variance = variance + params.theta * (error * error - variance) + MIN_VARIANCE
    sd = math.sqrt(variance)
    flag = 1.0 * (abs(error) > params.f * sd)
    rate = params.a + flag * params.s * autocovariance * abs(error) / (variance * sd)
    return (variance, autocovariance, error, flag), rate, (error, variance, autocovariance, flag)


def start_sutton(params: Params, run: Run, observed: np.ndarray) -> State:
    """Initialize `beta` with the logit of the initial rate `alpha`, and the error trace with 0."""
    return math.log(params.alpha / (1 - params.alpha)), 0.0


def step_sutton(state: State, params: Params, run: Run, trial: Move) -> Step:
    """Update `beta` by the product of the error and its trace, and predict the logistic of `beta`."""
    beta, trace = state
    beta += params.mu * trial.error * trace
    rate = 1 / (1 + compute_exp(min(-beta, 700.0)))
    trace = (trace + rate * trial.error) * (1 - rate)
    return (beta, trace), rate, (trial.error, beta, trace)


def step_fixed_rate(state: State, params: Params, run: Run, trial: Move) -> Step:
    """Predict the constant rate `alpha`."""
    return state, params.alpha, (trial.error,)


MODELS = (
    Model(
        "contrarian",
        "robot",
        start_contrarian,
        step_contrarian,
        (
            Parameter("a", 0, 1, 0.55, (0.35, 0.75)),
            Parameter("f", 0, 5, 0.59, (0.3, 1.5), log_above=0.5),
            Parameter("s", 0, 100, 1.29, (0.5, 2.5), log_above=0.5),
            Parameter("theta", 0, 1, 0.002, (0.001, 0.02), log_above=0.0002),
        ),
        ("model_error", "error_variance", "autocovariance", "flagged"),
        "Keeps a baseline rate, and departs from it on outliers as their autocorrelation suggests.",
        smooth=False,
        products=(("s", "theta"),),
        branch_free=True,
    ),
    Model(
        "sutton",
        "robot",
        start_sutton,
        step_sutton,
        (
            Parameter("alpha", 0.001, 0.999, 0.55, (0.35, 0.75)),
            Parameter("mu", 0, 2, 0.05, (0.01, 0.2), log_above=0.001),
        ),
        ("model_error", "beta", "trace"),
        "Sutton's K1: raises the rate while errors keep their sign, and lowers it while they alternate.",
        branch_free=True,
    ),
    Model(
        "fixed",
        "robot",
        start_stateless,
        step_fixed_rate,
        (Parameter("alpha", 0, 1, 0.6, (0.35, 0.75)),),
        ("model_error",),
        "Uses one rate throughout.",
        branch_free=True,
    ),
)
