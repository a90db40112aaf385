"""Measure whether learning parameters are recovered under response styles that share no code with the fit.

python benchmarks/response_styles.py MODEL PARTICIPANTS [STYLE_INDEX ...]

For each style it prints each parameter's bias, the coverage of its 95% intervals, and the rate of false group
differences: the fraction of 2,000 studies of 16 participants with that style against 16 plain responders in
which the test of `power` rejects at 0.05. Both pools have the same learning parameters and seeds. It also
prints the fraction of 200 such studies in which a predictive check fails.
"""

import sys

import numpy as np
import pandas as pd

from analysis.fitting import fit
from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.predictive_checks import compute_z_scores_by_visit, tabulate_mean_z_tests
from analysis.models import get_model
from analysis.parallel.workers import SERIAL_WORKERS
from analysis.planning.group_test import (
    compute_logit_mean_and_variance,
    compute_probability_second_group_higher,
)
from params.protocol import load_protocol
from tools.response_simulators import STYLES, UNMODELED_STYLES, simulate_participants

SEED, STUDY_COUNT, GROUP_SIZE = 2052, 2000, 16
ALL_STYLES = STYLES | UNMODELED_STYLES
# A narrow range makes a false group difference more likely than the typical range does.
NARROW_RANGES = {"alpha_risk": (0.18, 0.32), "a": (0.55, 0.7)}


def draw_parameters(model, participant_count, seed=SEED):
    rng = np.random.default_rng(seed)
    ranges = {p.name: NARROW_RANGES.get(p.name, p.typical) for p in model.parameters}
    return pd.DataFrame({name: rng.uniform(*bounds, participant_count) for name, bounds in ranges.items()})


def simulate_and_fit_style(model, truth, style):
    """Return the fits and the predictive checks' z scores for participants with the parameters `truth`."""
    if model.task == "robot" and "bias" in style:  # the same fraction of its shorter slider
        style = style | {"bias": style["bias"] / 3}
    trials = simulate_participants(model.task, [row | style for row in truth.to_dict("records")], SEED)
    fits = fit(trials, model)
    return fits, compute_z_scores_by_visit(trials, fits, model, load_protocol(model.task), SERIAL_WORKERS)


def compute_flagged_rate(control_scores, style_scores):
    """Return the fraction of resampled two-group studies in which any predictive check fails."""
    rng, flags = np.random.default_rng(SEED), []
    for _ in range(STUDY_COUNT // 10):
        groups = rng.permutation(control_scores["participant"].unique())[: 2 * GROUP_SIZE].reshape(2, -1)
        parts = [
            scores[scores["participant"].isin(members)].assign(group=index)
            for index, (scores, members) in enumerate(
                zip((control_scores, style_scores), groups, strict=True)
            )
        ]
        flags.append(tabulate_mean_z_tests(pd.concat(parts))["failed"].any())
    return np.mean(flags)


def compute_false_positive_rate(model, name, control_fits, style_fits):
    """Return the fraction of resampled studies in which the groups differ in the parameter `name`."""
    order = np.random.default_rng(SEED).permuted(
        np.tile(np.arange(len(style_fits)), (STUDY_COUNT, 1)), axis=1
    )
    controls, patients = (
        np.array([compute_logit_mean_and_variance(model, row, name) for row in fits.to_dict("records")])
        for fits in (control_fits, style_fits)
    )
    probability = compute_probability_second_group_higher(
        controls[order[:, :GROUP_SIZE]], patients[order[:, GROUP_SIZE : 2 * GROUP_SIZE]]
    )
    return (np.abs(probability - 0.5) > 0.475).mean()


def main(model_name, participant_count, *style_indices):
    model = get_model(model_name)
    parameters = draw_parameters(model, int(participant_count))
    truth = pd.DataFrame(model.append_parameter_products(parameters.to_numpy()), columns=model.reported_names)
    control_fits, control_scores = simulate_and_fit_style(model, parameters, {})
    print("style, then for each parameter: bias, SD of the error, coverage, false group differences")
    for index in map(int, style_indices or range(len(ALL_STYLES))):
        label, style = list(ALL_STYLES.items())[index]
        fits, scores = (
            simulate_and_fit_style(model, parameters, style) if index else (control_fits, control_scores)
        )
        cells = [f"flagged {compute_flagged_rate(control_scores, scores):.1%}"]
        for name in (parameter.name for parameter in LogitCoordinates(model).pooled_parameters):
            error = fits[name] - truth[name]
            coverage = truth[name].between(fits[f"{name}_lower"], fits[f"{name}_upper"]).mean()
            rate = compute_false_positive_rate(model, name, control_fits, fits)
            cells.append(f"{name} {error.mean():+.4f} {error.std():.3f} {coverage:.1%} {rate:.1%}")
        print(f"{label:28}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
