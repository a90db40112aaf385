"""Measure the speed and accuracy of hierarchical fits, on simulated participants.

python benchmarks/pooling.py [numpyro=PYTHON] [nutpie=PYTHON] [scaling] [effects] [robot]

`PYTHON` is an interpreter that has the sampler, and NumPyro. The ratio is the peer's CPU time per effective
draw over risklearn's. `effects=N` and `robot=N` set the number of studies.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from analysis.fitting import fit, fit_hierarchy
from analysis.models import get_model
from analysis.models.scale import ParameterScale
from tools.response_simulators import RESPONSE_RULES, add_alternating_groups, simulate_participants

SEED, RULE_NAMES = 2061, list(RESPONSE_RULES)
CORRELATION = get_model("correlation")
PEER_PARTICIPANT_COUNT = 24
TRUE_EFFECTS = {"group": 0.08, "age": -0.002, "visit": 0.04}  # on `alpha_risk`
TRUE_ICC = 0.8  # from SDs of 0.04 between participants and 0.02 within


def simulate_mixed_response_rules(participant_count):
    rng = np.random.default_rng(SEED)
    specifications = [
        {
            "hand": RULE_NAMES[index // 2 % len(RULE_NAMES)],
            "alpha_value": rng.uniform(0.03, 0.2),
            "alpha_risk": rng.uniform(0.15, 0.35) + index % 2 / 10,
        }
        for index in range(participant_count)
    ]
    return add_alternating_groups(simulate_participants("portfolio", specifications, SEED))


def time_group_fit(trials, model=CORRELATION):
    """Return the hierarchical fit with a group effect, and its CPU seconds."""
    start_time = time.process_time()
    return fit_hierarchy(trials, model, formula="group"), time.process_time() - start_time


def run_peer_sampler(sampler, python, trials):
    """Return the draws that `SAMPLER_peer.py` saves, and its CPU time under the key `seconds`."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "trials.npz"), Path(directory, "draws.npz")
        runs = trials[["sun", "wind", "w_sun"]].to_numpy().reshape(PEER_PARTICIPANT_COUNT, 3, -1, 3)
        np.savez(input_path, runs=runs, group_contrast=np.arange(PEER_PARTICIPANT_COUNT) % 2 - 0.5)
        script_path = Path(__file__).with_name(f"{sampler}_peer.py")
        subprocess.run([python, script_path, input_path, output_path], check=True)
        return dict(np.load(output_path))


def convert_peer_draws(peer):
    """Convert the peer's logit-scale draws to risklearn's variables `effect`, `logit_sd` and `value`."""
    from_logits = ParameterScale(CORRELATION.parameters).from_logits
    mean, effect, logit_sds = (peer[name][..., :2] for name in ("mean", "effect", "logit_sd"))
    group_logits = mean[:, :, None] + effect[:, :, None] * np.array([[-0.5], [0.5]])
    deviations = np.random.default_rng(0).standard_normal((500, 1, 1, 1, 1))
    antithetic_deviations = np.concatenate([deviations, -deviations])
    means = from_logits(group_logits + antithetic_deviations * logit_sds[:, :, None]).mean(axis=0)
    group_indices = np.arange(PEER_PARTICIPANT_COUNT) % 2
    value_logits = group_logits[:, :, group_indices, 0] + logit_sds[..., :1] * peer["value"]
    return {
        "effect": np.stack([means[:, :, 0], means[:, :, 1] - means[:, :, 0]], axis=-1),
        "logit_sd": logit_sds[..., None],
        "value": from_logits(np.stack([value_logits, peer["risk"]], -1)).swapaxes(2, 3),
    }


def compare_with_peer(sampler, python):
    trials = simulate_mixed_response_rules(PEER_PARTICIPANT_COUNT)
    time_group_fit(simulate_mixed_response_rules(6))  # compiles and imports
    result, seconds = time_group_fit(trials)
    peer = run_peer_sampler(sampler, python, trials)
    min_ess = peer_min_ess = np.inf
    for name, peer_draws in convert_peer_draws(peer).items():
        draws = result.draws["correlation"].variables[name][1]
        ess, peer_ess = (array_stats.ess(array, chain_axis=0, draw_axis=1) for array in (draws, peer_draws))
        min_ess, peer_min_ess = min(min_ess, ess.min()), min(peer_min_ess, peer_ess.min())
        differences = np.abs(draws.mean((0, 1)) - peer_draws.mean((0, 1))) / peer_draws.std((0, 1))
        sd_ratios = draws.std((0, 1)) / peer_draws.std((0, 1))
        print(
            f"{name}: means differ by at most {differences.max():.2f} posterior SD "
            f"({(differences / np.sqrt(1 / ess + 1 / peer_ess)).max():.1f} Monte Carlo errors), "
            f"and the ratio of the SDs is {sd_ratios.min():.2f} to {sd_ratios.max():.2f}."
        )
    ratio = (peer["seconds"] / peer_min_ess) / (seconds / min_ess)
    print(
        f"Minimum effective sample size: {min_ess:.0f} in {seconds:.1f} s, against {peer_min_ess:.0f} in "
        f"{peer['seconds']:.0f} s. Ratio {ratio:.1f}.",
        flush=True,
    )


def measure_scaling(participant_count=24):
    """Time a fit of `participant_count` participants, and one of ten times as many."""
    time_group_fit(simulate_mixed_response_rules(6))  # compiles and imports
    for study_size in (participant_count, 10 * participant_count):
        result, seconds = time_group_fit(simulate_mixed_response_rules(study_size))
        convergence = result.convergence.iloc[0]
        print(
            f"{study_size} participants: {seconds:.1f} s, {convergence['iterations']} iterations, "
            f"converged {convergence['converged']}.",
            flush=True,
        )


def simulate_two_visit_study(seed):
    """Return trials and true parameters with `TRUE_EFFECTS`. Patients also have other response rules."""
    rng = np.random.default_rng(seed)
    ages, baselines = rng.uniform(20, 80, 16), rng.normal(0.25, 0.04, 16)
    specifications = [
        {
            "number": index + 1,
            "visit": visit_index + 1,
            "hand": RULE_NAMES[1 + index // 2 % 7] if index % 2 else "free",
            "alpha_value": 0.08,
            "alpha_risk": baselines[index]
            + rng.normal(0, 0.02)
            + np.dot(list(TRUE_EFFECTS.values()), [index % 2, ages[index] - 50, visit_index]),
        }
        for index in range(16)
        for visit_index in (0, 1)
    ]
    trials = add_alternating_groups(simulate_participants("portfolio", specifications, seed))
    trials["age"] = ages[trials["participant"].str[4:].astype(int) - 1]
    return trials, pd.DataFrame(specifications)


def measure_effect_recovery(study_count=24):
    """Print the estimates and coverage of effects and reliability, and each method's RMSE per visit."""
    rows, errors, names = [], [], list(CORRELATION.parameter_names)
    for seed in range(SEED, SEED + study_count):
        trials, truth = simulate_two_visit_study(seed)
        result = fit_hierarchy(trials, CORRELATION, formula="group + age")
        for row in result.effects.query("term != 'Intercept'").itertuples():
            term = row.term.partition("[")[0]
            true_value = TRUE_EFFECTS[term] if row.parameter == "alpha_risk" else 0
            rows.append((row.parameter, term, true_value, row.estimate, row.lower <= true_value <= row.upper))
        for row in result.reliability.query("parameter == 'alpha_risk'").itertuples():
            rows.append((row.parameter, "icc", TRUE_ICC, row.icc, row.lower <= TRUE_ICC <= row.upper))
        is_covered = truth["alpha_risk"].between(
            result.fits["alpha_risk_lower"], result.fits["alpha_risk_upper"]
        )
        rows.append(("alpha_risk", "per visit", np.nan, np.nan, is_covered.mean()))
        fits_by_method = {
            method: fit(trials, CORRELATION, method=method, intervals=False)
            for method in ("least-squares", "individual")
        } | {"hierarchical": result.fits}
        study_errors = {method: fits[names] - truth[names] for method, fits in fits_by_method.items()}
        errors.append(pd.concat(study_errors, axis=1).set_axis(truth["number"] % 2 == 0))
    table = pd.DataFrame(rows, columns=["parameter", "term", "true", "estimate", "covered"])
    groups = table.astype({"covered": float}).groupby(["parameter", "term"])
    print(groups.agg(["mean", "count"]).round(4).to_string())
    squared_errors = pd.concat(errors).rename_axis("is_patient") ** 2
    print(f"RMSE:\n{np.sqrt(squared_errors.mean()).round(4)}")
    print(f"By group:\n{np.sqrt(squared_errors.groupby('is_patient').mean()).round(4).T}", flush=True)


def measure_robot_recovery(study_count=3):
    """Fit `contrarian` to studies whose patients have an `a` higher by 0.1, and idle on half the trials."""
    model, tables = get_model("contrarian"), []
    for seed in range(SEED, SEED + study_count):
        rng = np.random.default_rng(seed)
        specifications = [
            {parameter.name: rng.uniform(*parameter.typical) for parameter in model.parameters}
            for _ in range(24)
        ]
        for index, specification in enumerate(specifications):
            specification.update(hand=RULE_NAMES[index % 2], a=rng.uniform(0.45, 0.6) + index % 2 / 10)
        trials = add_alternating_groups(simulate_participants("robot", specifications, seed))
        result, seconds = time_group_fit(trials, model)
        print(f"{seconds:.0f} s", result.effects.iloc[1::2].to_string(), sep="\n")
        least_squares_fits = fit(trials, model, method="least-squares", intervals=False)
        tables.append(
            (pd.DataFrame(specifications).eval("s_theta = s * theta"), result.fits, least_squares_fits)
        )
    truth, hierarchical_fits, least_squares_fits = (
        pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True)
    )
    for name in ("a", "f", "s_theta"):
        rmse, least_squares_rmse = (
            np.sqrt(((fits[name] - truth[name]) ** 2).mean())
            for fits in (hierarchical_fits, least_squares_fits)
        )
        lower, upper = hierarchical_fits[f"{name}_lower"], hierarchical_fits[f"{name}_upper"]
        print(
            f"{name}: RMSE {rmse:.4f}, against {least_squares_rmse:.4f} by least squares. "
            f"Coverage {truth[name].between(lower, upper).mean():.0%}."
        )


BENCHMARKS = {
    "scaling": measure_scaling,
    "effects": measure_effect_recovery,
    "robot": measure_robot_recovery,
}


def main(arguments):
    for argument in arguments or BENCHMARKS:
        name, _, value = argument.partition("=")
        if name in ("numpyro", "nutpie"):
            compare_with_peer(name, value)
        elif value:
            BENCHMARKS[name](int(value))
        else:
            BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
