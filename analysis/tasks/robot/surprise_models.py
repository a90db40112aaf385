"""Robot models from other papers, whose learning rate depends on surprise."""

import math

import numpy as np

from analysis.models.base import Model, Move, Parameter, Params, Run, State, Step
from analysis.models.scalar_math import compute_exp, compute_log

OUTLIER_RANGE_RAD = 2 * math.pi  # an outlier is assumed to be uniform on the circle


def start_reduced_bayes(params: Params, run: Run, observed: np.ndarray) -> State:
    """Initialize the variance of the belief with the noise variance."""
    return (run.gaussian_sd * run.gaussian_sd,)


def step_reduced_bayes(state: State, params: Params, run: Run, trial: Move) -> Step:
    """Predict the rate of a single Gaussian belief, and update its variance.

    Outliers are changepoints in the Fundamental treatment and oddballs in the Transitory treatment. The flags
    are the floats 0 and 1, so that the function has no branch on its state and accepts vectors.
    """
    noise_variance, error = run.gaussian_sd * run.gaussian_sd, trial.error
    is_first, is_fundamental = 1.0 if trial.first else 0.0, 1.0 if run.fundamental else 0.0
    variance = is_first * noise_variance + (1 - is_first) * state[0]
    precision = 1 / (variance + noise_variance)
    uncertainty = variance * precision
    # The log likelihood ratio of an outlier against a regular trial.
    log_ratio = (error * error * precision - compute_log(precision * OUTLIER_RANGE_RAD)) / 2
    surprise = params.hazard / (
        params.hazard + (1 - params.hazard) * compute_exp(-params.sensitivity * log_ratio)
    )
    rate_if_outlier = is_fundamental
    variance_if_outlier = is_fundamental * noise_variance + (1 - is_fundamental) * variance
    mean_difference = (rate_if_outlier - uncertainty) * error
    between_variance = surprise * (1 - surprise) * (mean_difference * mean_difference)
    variance = (
        surprise * variance_if_outlier + (1 - surprise) * uncertainty * noise_variance + between_variance
    )
    rate = surprise * rate_if_outlier + (1 - surprise) * uncertainty
    return (variance + params.drift * params.drift,), rate, (error, surprise, uncertainty)


def start_pearce_hall(params: Params, run: Run, observed: np.ndarray) -> State:
    """Initialize the associability with 1."""
    return (1.0,)


def step_pearce_hall(state: State, params: Params, run: Run, trial: Move) -> Step:
    """Predict a rate in proportion to the associability, and move that toward the absolute error.

    The rate depends only on earlier errors, so it responds to an outlier one trial late.
    """
    associability = state[0]
    next_associability = associability + params.eta * (abs(trial.error) - associability)
    return (next_associability,), params.kappa * associability, (trial.error, associability)


MODELS = (
    Model(
        "reduced_bayes",
        "robot",
        start_reduced_bayes,
        step_reduced_bayes,
        (
            Parameter("hazard", 0.001, 0.999, 0.15, (0.05, 0.4), log_above=0.1),
            Parameter("drift", 0, 2, 0.25, (0.1, 0.4), log_above=0.1),
            Parameter("sensitivity", 0, 5, 1, (0.3, 1.2), log_above=0.2),
        ),
        ("model_error", "outlier_belief", "relative_uncertainty"),
        "Weighs each error by its uncertainty, and by the chance of a changepoint or an oddball.",
        needs=("treatment",),
        branch_free=True,
    ),
    Model(
        "pearce_hall",
        "robot",
        start_pearce_hall,
        step_pearce_hall,
        (
            Parameter("kappa", 0, 3, 0.8, (0.5, 1), log_above=1),
            Parameter("eta", 0, 1, 0.2, (0.05, 0.4), log_above=0.01),
        ),
        ("model_error", "associability"),
        "Raises the rate after large errors, and lowers it after small ones.",
        branch_free=True,
    ),
)
