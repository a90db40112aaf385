"""Measure the recovery of effects from simulated studies that share no code with the fitted models.

python benchmarks/ground_truth_effects.py treatment|sensitivity|crossover|three_groups STUDY_COUNT

After each study it prints each effect's true value, its mean estimate so far, the fraction of 95% intervals
that cover the true value, and the fraction of studies that report an effect.
"""

import sys

import numpy as np
import pandas as pd

from analysis.behaviour import robot_measures
from analysis.fitting import fit_hierarchy
from analysis.fitting.hierarchical import build_validated_formula
from analysis.fitting.treatments import split_trials_by_treatment
from analysis.tasks.robot.group_contrasts import SIGNIFICANCE_LEVEL, compute_group_contrasts
from tools.response_simulators import (
    CROSSOVER_EFFECTS,
    SENSITIVITY_DEFICIT,
    SHORT_ROBOT,
    TREATMENT_DEFICIT,
    simulate_crossover,
    simulate_participants,
    simulate_sensitivity_deficit,
    simulate_treatment_deficit,
)

PARTICIPANT_COUNT = 18
FIRST_SEED = 100


def score_interval(label, row, true_value):
    """Return the label, true value, estimate, and whether the interval covers the truth and excludes 0."""
    is_covered = row["lower"] <= true_value <= row["upper"]
    return label, true_value, row["estimate"], is_covered, row["lower"] * row["upper"] > 0


def score_treatment_deficit(seed):
    """Score `fit --by-treatment`, and the model-free contrasts of any trial type after Holm's correction."""
    trials = simulate_treatment_deficit(seed, PARTICIPANT_COUNT)
    formula = build_validated_formula("group", trials, trials, SHORT_ROBOT)
    contrasts = compute_group_contrasts(robot_measures(trials, SHORT_ROBOT), formula)
    rates = contrasts[contrasts["measure"] == "learning_rate"]
    for (_, treatment), treatment_trials in split_trials_by_treatment({"robot": trials}).items():
        true_value = TREATMENT_DEFICIT if treatment == "transitory" else 0
        effects = fit_hierarchy(treatment_trials, "fixed", SHORT_ROBOT, formula="group").effects
        yield score_interval(f"alpha[{treatment}]", effects.iloc[1], true_value)
        is_reported = (rates.loc[rates["treatment"] == treatment, "p_adjusted"] < SIGNIFICANCE_LEVEL).any()
        yield f"model-free, {treatment}", np.nan, np.nan, np.nan, is_reported


def score_sensitivity_deficit(seed):
    """Score every group effect of `fit --by-treatment` with `reduced_bayes` in full-length runs."""
    trials = simulate_sensitivity_deficit(seed, PARTICIPANT_COUNT)
    for (_, treatment), treatment_trials in split_trials_by_treatment({"robot": trials}).items():
        result = fit_hierarchy(treatment_trials, "reduced_bayes", formula="group")
        yield f"converged[{treatment}]", np.nan, np.nan, np.nan, result.convergence["converged"].all()
        yield f"iterations[{treatment}]", np.nan, result.convergence["iterations"].max(), np.nan, np.nan
        for _, row in result.effects.query("term != 'Intercept'").iterrows():
            label = f"{row['parameter']}[{treatment}]"
            yield score_interval(label, row, SENSITIVITY_DEFICIT if label == "sensitivity[transitory]" else 0)


def score_crossover(seed):
    """Score the drug, symptom and visit effects on `alpha_risk` in one simulated crossover study."""
    trials, visits = simulate_crossover(seed, PARTICIPANT_COUNT)
    formula = "C(drug, ref='placebo') + symptom"
    effects = fit_hierarchy(trials, "correlation", formula=formula, participants=visits).effects
    for _, row in effects[
        (effects["parameter"] == "alpha_risk") & (effects["term"] != "Intercept")
    ].iterrows():
        yield score_interval(row["term"], row, CROSSOVER_EFFECTS[row["term"]])


def score_three_groups(seed):
    """Score the omnibus test and the pairwise tests where three groups do not differ."""
    rates = np.random.default_rng(seed).normal(0.6, 0.06, PARTICIPANT_COUNT)
    trials = simulate_participants(
        "robot", [{"a": rate, "s": 0, "noise": 0.15, "protocol": SHORT_ROBOT} for rate in rates], seed
    )
    trials["group"] = np.array(list("abc"))[pd.factorize(trials["participant"])[0] % 3]
    for test, rows in fit_hierarchy(trials, "fixed", formula="group").group_tests.groupby("test"):
        yield test, 0, np.nan, np.nan, (rows["p_adjusted"] < SIGNIFICANCE_LEVEL).any()


SCORERS = {
    "treatment": score_treatment_deficit,
    "sensitivity": score_sensitivity_deficit,
    "crossover": score_crossover,
    "three_groups": score_three_groups,
}


def main(kind, study_count):
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + int(study_count)):
        rows += SCORERS[kind](seed)
        table = pd.DataFrame(rows, columns=["effect", "true", "estimate", "covered", "reported"])
        groups = table.set_index("effect").astype(float).groupby("effect")
        print(groups.mean().assign(studies=groups.size()).round(4).to_string(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
