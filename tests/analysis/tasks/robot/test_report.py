"""The report's count of replicated effects credits only agents that adapt their learning rate."""

import re

import numpy as np
import pytest

from analysis.behaviour import robot_measures
from analysis.contrasts import robot_contrasts
from analysis.synthetic import simulate
from analysis.tasks.robot.report_sections import describe_replicated_effects
from params.protocol import SequenceSeeds, load_protocol

PROTOCOL = load_protocol("robot")


def simulate_contrasts(model, params=None, noise=0.2, seed=0, protocol=PROTOCOL):
    trials = simulate(protocol, model, 12, params, noise, seed)
    trials["deliberation_time"] = np.random.default_rng(seed).uniform(0.4, 1, len(trials))
    return robot_contrasts(robot_measures(trials, protocol))


def count_replicated_effects(contrasts):
    return tuple(
        map(int, re.search(r"(\d+) of (\d+) appear", describe_replicated_effects(contrasts)).groups())
    )


def test_replicated_effects_for_constant_rates_are_at_chance():
    rates = [0.1, 0.3, 0.5, 0.7, 0.9, [0.2, 0.9]]
    counts = [
        count_replicated_effects(simulate_contrasts("fixed", {"alpha": rate}, seed=seed))
        for seed, rate in enumerate(rates)
    ]
    replicated, tested = zip(*counts, strict=True)
    assert set(tested) == {11}
    assert sum(replicated) <= 5  # 66 tests at 2.5% each give more in under 1% of studies


def test_replicated_effects_with_shared_sequences_are_at_chance():
    studies = []
    for seed in range(4):
        sequences = tuple(
            SequenceSeeds(slot=slot, seed=10 * seed + slot, jitter_seed=0) for slot in range(1, 5)
        )
        protocol = PROTOCOL.model_copy(update={"sequences": sequences})
        studies.append(simulate_contrasts("fixed", seed=seed, protocol=protocol))
    run_effect_query = "measure == 'error' and trials_used == 'after' and p < 0.05 and estimate < 0"
    assert (
        sum(len(study.query(run_effect_query)) for study in studies) >= 3
    )  # the sequences alone mimic learning
    assert sum(count_replicated_effects(study)[0] for study in studies) <= 4  # as above, for 44 tests


@pytest.mark.parametrize("model", ["contrarian", "bayes"])
def test_replicated_effects_for_adaptive_models_include_all_trial_type_effects(model):
    contrasts = simulate_contrasts(model)
    assert count_replicated_effects(
        contrasts.query("measure == 'learning_rate' and trials_used == 'all'")
    ) == (4, 4)
    assert count_replicated_effects(contrasts)[0] >= 4


def test_replicated_effects_exclude_unconverged_fits():
    contrasts = simulate_contrasts("bayes")
    contrasts.loc[contrasts["measure"] == "learning_rate", "status"] = "not converged"
    assert count_replicated_effects(contrasts)[1] == 5


def test_summary_for_zero_variance_names_the_cause():
    trials = simulate(PROTOCOL, "fixed", 4, noise=0)
    assert "do not vary" in describe_replicated_effects(robot_contrasts(robot_measures(trials, PROTOCOL)))
