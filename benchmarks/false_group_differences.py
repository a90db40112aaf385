"""Measure how often the hierarchical fit separates groups that differ only in response style.

python benchmarks/false_group_differences.py STUDIES STYLE_INDEX [STYLE_INDEX ...]

Each simulated portfolio study has new participants, as in `response_styles.py`, and takes the styles in turn.
The approximate test of `power` runs on the same studies. A z score is the normal quantile of the posterior
probability of a positive effect, so a calibrated test has a mean of 0 and an SD of at most 1. The summary
is printed again after each study.
"""

import sys
from itertools import cycle

import numpy as np
import pandas as pd
from response_styles import ALL_STYLES, GROUP_SIZE, SEED, draw_parameters
from scipy.special import ndtri
from scipy.stats import binomtest

from analysis.fitting import fit
from analysis.fitting.hierarchical import build_validated_formula, fit_hierarchical_models
from analysis.models import get_model
from analysis.parallel.workers import SERIAL_WORKERS
from analysis.planning.group_test import (
    compute_logit_mean_and_variance,
    compute_probability_second_group_higher,
)
from tools.response_simulators import PORTFOLIO, simulate_participants

MODEL = get_model("correlation")


def iter_probabilities_of_positive_effect(style, seed):
    """Simulate one study, and yield each parameter's name with the sampled and approximate probability."""
    parameters = draw_parameters(MODEL, 2 * GROUP_SIZE, seed).to_dict("records")
    specifications = parameters[:GROUP_SIZE] + [row | style for row in parameters[GROUP_SIZE:]]
    trials = simulate_participants("portfolio", specifications, seed)
    trials["group"] = np.where(pd.factorize(trials["participant"])[0] < GROUP_SIZE, "control", "patient")
    fits, formula = fit(trials, MODEL), build_validated_formula("group", trials, trials, PORTFOLIO)
    result = fit_hierarchical_models(trials, fits, [MODEL], PORTFOLIO, formula, SERIAL_WORKERS)
    effect_draws, fit_rows = result.draws[MODEL.name].variables["effect"][1], fits.to_dict("records")
    for index, name in enumerate(MODEL.parameter_names):
        moments = np.array([[compute_logit_mean_and_variance(MODEL, row, name) for row in fit_rows]])
        (approximate,) = compute_probability_second_group_higher(*np.split(moments, 2, axis=1))
        yield name, (effect_draws[:, :, index, 1] > 0).mean(), approximate


def print_summary(rows):
    table = pd.DataFrame(rows, columns=["parameter", "sampled", "approximate"]).set_index("parameter")
    for name, probabilities in table.groupby("parameter"):
        is_rejected, z_scores = (probabilities - 0.5).abs() > 0.475, ndtri(probabilities.clip(0.001, 0.999))
        for method in probabilities:
            lower, upper = binomtest(is_rejected[method].sum(), len(probabilities)).proportion_ci()
            print(
                f"{name}, {method}: {is_rejected[method].mean():.1%} [{lower:.1%}, {upper:.1%}] of studies. "
                f"z has mean {z_scores[method].mean():.2f} and SD {z_scores[method].std():.2f}."
            )
        print(f"{name}: the decisions agree in {(is_rejected.nunique(axis='columns') == 1).mean():.1%}.")


def main(study_count, *style_indices):
    styles, rows = list(ALL_STYLES.values()), []
    for seed, style_index in zip(range(SEED, SEED + study_count), cycle(style_indices)):
        rows += iter_probabilities_of_positive_effect(styles[style_index], seed)
        print(f"After {seed - SEED + 1} of {study_count} studies:", flush=True)
        print_summary(rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
