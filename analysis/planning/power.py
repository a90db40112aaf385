"""Statistical power of a study, estimated by simulation.

Fitting is the slow part, so each batch of simulated participants serves many studies. A study draws from one
batch without replacement, which makes it a true random sample. Batches are independent, so the variation
between them gives the Monte Carlo error.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.comparison.random_effects import run_random_effects_selection
from analysis.fitting.confounds import add_confounded_with_column, describe_confounded_parameters
from analysis.fitting.estimates import fit_series
from analysis.logs.inclusion import compute_visit_exclusion_reason
from analysis.mixed import CellStatistics, fit_mixed_model
from analysis.models import Model, ModelSource, get_models
from analysis.models.response import NOISE, RESPONSE_PARAMETER_NAMES
from analysis.models.series import TrialSeries
from analysis.models.spec import ModelingSpec
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from analysis.planning.chunking import map_in_chunks
from analysis.planning.group_test import (
    compute_logit_mean_and_variance,
    compute_probability_second_group_higher,
)
from analysis.planning.recovery import PARTICIPANTS_PER_CHUNK
from analysis.synthetic.population import MAX_PARTICIPANTS, Population, validate_count
from experiment.core.run_spec import mix_seed
from params.errors import InputError
from params.files import merge_and_validate_layers

STUDIES_PER_BATCH = 1_000
SLOW_TEST_STUDIES_PER_BATCH = 50  # for random-effects selection and mixed models


def estimate_power(
    population: Population,
    sample_sizes: Sequence[int] = (8, 16, 32),
    trial_counts: Sequence[int] = (),
    *,
    alternative_models: Sequence[ModelSource] = (),
    effects: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    batches: int = 10,
    workers: Workers = SERIAL_WORKERS,
) -> pd.DataFrame:
    """Estimate the power of each test at each sample size and run length.

    The tests are whether the population's model is preferred to the `alternative_models`; for each of
    `effects`, whether a second group whose parameter is that much higher is detected; and the task's own
    effects. The columns are `question`, `trials` (per run), `participants` (per group), `power` and
    `mc_error`.
    """
    for sample_size in sample_sizes:
        validate_count(sample_size, "--participants", minimum=2)
    validate_count(batches, "--batches", minimum=2)
    if not 0 < alpha < 0.5:
        raise InputError(f"--alpha {alpha}: expected a level between 0 and 0.5, such as 0.05.")
    simulated_count = batches * 2 * max(sample_sizes)
    if simulated_count > MAX_PARTICIPANTS:
        raise InputError(
            f"This needs {simulated_count:,} simulated participants, and the maximum is "
            f"{MAX_PARTICIPANTS:,}. Lower --participants or --batches."
        )
    protocol, models = population.protocol, get_models([population.model, *alternative_models])
    shifted_populations = _build_shifted_populations(population, effects or {})
    if not (
        shifted_populations
        or len(models) > 1
        or _simulate_and_fit_power_test_inputs(population, models, {}, 1)
    ):
        raise InputError(
            "There is no question to answer. Add --rival MODEL or --effect PARAMETER=DIFFERENCE."
        )
    base_layer = "--params", protocol.model_dump()
    protocols = {
        trial_count: merge_and_validate_layers(
            type(protocol), base_layer, ("--trials", {"trials": trial_count})
        )
        for trial_count in sorted(set(trial_counts or [protocol.trials]))
    }

    rows = []
    for trial_count, resized_protocol in protocols.items():
        simulate_one = partial(
            _simulate_and_fit_power_test_inputs,
            replace(population, protocol=resized_protocol),
            models,
            shifted_populations,
        )
        test_inputs = list(
            map_in_chunks(
                workers,
                simulate_one,
                range(1, simulated_count + 1),
                PARTICIPANTS_PER_CHUNK,
                f"Simulating runs of {trial_count} trials",
            )
        )
        batches_by_test = {
            test: np.split(np.array([inputs[test] for inputs in test_inputs]), batches)
            for test in test_inputs[0]
        }
        for sample_size in sorted(set(sample_sizes)):
            for batch_index in range(batches):
                rng = np.random.default_rng(mix_seed(population.seed, trial_count, sample_size, batch_index))
                batch = {test: values[batch_index] for test, values in batches_by_test.items()}
                rows += [
                    (question, trial_count, sample_size, is_significant.mean())
                    for question, is_significant in _iter_resampled_test_outcomes(
                        batch, sample_size, alpha, rng
                    )
                ]
    table = pd.DataFrame(rows, columns=["question", "trials", "participants", "power"])
    return (
        table.groupby(["question", "trials", "participants"])["power"]
        .agg(power="mean", mc_error="sem")
        .reset_index()
    )


def describe_power_assumptions(population: Population, effects: Mapping[str, Any], alpha: float) -> list[str]:
    """Return the assumptions of a power estimate, as sentences."""
    ranges = {NOISE: (population.noise, population.noise)} | population.ranges
    descriptions = {
        name: f"{name} = {low:g}" if low == high else f"{name} uniform from {low:g} to {high:g}"
        for name, (low, high) in ranges.items()
    }
    learning = "; ".join(text for name, text in descriptions.items() if name not in RESPONSE_PARAMETER_NAMES)
    response = "; ".join(text for name, text in descriptions.items() if name in RESPONSE_PARAMETER_NAMES)
    differences = "; ".join(f"{name} by {size:g}" for name, size in effects.items())
    model = population.model
    product_names = {name: "_".join(pair) for pair in model.products for name in pair}
    tested_names = [product_names.get(name, name) for name in effects if name in model.parameter_names]
    tested_parameters = pd.DataFrame({"model": model.name, "parameter": tested_names})
    sentences = (
        f"Everyone follows {model.name} exactly, in one visit.",
        f"Learning parameters, drawn independently: {learning}. Change them with --param."
        if learning
        else "",
        f"Response parameters: {response}. Any other one is at its neutral value.",
        f"The second group is equally large, and differs in {differences}." if effects else "",
        "For a parameter that differs by 0, `power` is the rate of false positives."
        if any(effects.get(name) == 0 for name in model.parameter_names)
        else "",
        describe_confounded_parameters(add_confounded_with_column(tested_parameters, model)),
        f"Tests are two-sided at {alpha:g}, with no correction for their number, and nobody drops out.",
    )
    return [sentence for sentence in sentences if sentence]


def _build_shifted_populations(population: Population, effects: Mapping[str, Any]) -> dict[str, Population]:
    """Return the second group for each learning parameter in `effects`, with all response effects applied."""
    names = (*population.model.parameter_names, *RESPONSE_PARAMETER_NAMES)
    for key, size in effects.items():
        if key.removeprefix("group:") not in names or type(size) not in (int, float):
            raise InputError(
                f"--effect {key}={size}: power compares two groups in one visit. Use NAME=DIFFERENCE, with a "
                f"number and one of these names: {', '.join(names)}."
            )
    with_effects = population.copy_with_ground_truth_effects(effects)
    shifted_ranges = {
        name: (with_effects.ranges[name][0] + shift, with_effects.ranges[name][1] + shift)
        for (_, name), shift in with_effects.effects.items()
    }
    response_ranges = {
        name: shifted_ranges.pop(name) for name in RESPONSE_PARAMETER_NAMES if name in shifted_ranges
    }
    if response_ranges and not shifted_ranges:
        raise InputError(
            f"--effect {min(response_ranges)}: response parameters are not tested. Add the learning "
            "parameter to test, with a difference of 0 to see the false positives."
        )
    return {
        name: replace(population, ranges=population.ranges | response_ranges | {name: shifted_range})
        for name, shifted_range in shifted_ranges.items()
    }


def _simulate_and_fit_power_test_inputs(
    population: Population,
    models: list[Model],
    shifted_populations: dict[str, Population],
    participant_number: int,
) -> dict[tuple[str, str], Any]:
    """Simulate and fit one participant, and return their input to each test, by test type and question.

    The inputs of an excluded participant are NaN.
    """
    protocol, model = population.protocol, population.model
    trial_columns = population.simulate_model_input_columns(participant_number)
    series = TrialSeries.from_trials(trial_columns, protocol)
    fits = [
        fit_series(candidate, series, with_intervals=bool(shifted_populations) and candidate is models[0])
        for candidate in models
        if len(models) > 1 or shifted_populations
    ]
    inputs: dict[tuple[str, str], Any] = (
        {("models", ""): [fit["bic"] for fit in fits]} if len(models) > 1 else {}
    )
    for question, conditions in (
        ModelingSpec.for_task(protocol.task).extract_power_contrasts(trial_columns, protocol).items()
    ):
        cell_indices = np.repeat([0, 1], list(map(len, conditions)))
        inputs["mixed", question] = np.array(
            CellStatistics.from_trials(
                np.concatenate(conditions), cell_indices, np.zeros_like(cell_indices), (1, 2)
            )
        )[:, 0]
    inclusion_factor = np.nan if compute_visit_exclusion_reason(series, protocol.task) else 1.0
    inputs = {test: inclusion_factor * np.array(values) for test, values in inputs.items()}
    for name, shifted in shifted_populations.items():
        # Reusing the participant with one parameter shifted has far less Monte Carlo error than a new sample.
        shifted_series = TrialSeries.from_trials(
            replace(shifted, protocol=protocol).simulate_model_input_columns(participant_number), protocol
        )
        shifted_moments = (
            (np.nan, np.nan)
            if compute_visit_exclusion_reason(shifted_series, protocol.task)
            else compute_logit_mean_and_variance(model, fit_series(model, shifted_series), name)
        )
        shift = shifted.ranges[name][0] - population.ranges[name][0]
        inputs["groups", f"groups differ in {name} by {shift:g}"] = (
            inclusion_factor * np.array(compute_logit_mean_and_variance(model, fits[0], name)),
            shifted_moments,
        )
    return inputs


def _iter_resampled_test_outcomes(
    batch: dict[tuple[str, str], np.ndarray], sample_size: int, alpha: float, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Draw studies from `batch`, and yield each question with whether each study's test is positive.

    Each array of `batch` has a row per participant.
    """
    participant_count = len(next(iter(batch.values())))
    permutations = rng.permuted(np.tile(np.arange(participant_count), (STUDIES_PER_BATCH, 1)), axis=1)
    first_group, second_group = permutations[:, :sample_size], permutations[:, sample_size : 2 * sample_size]
    for (test_type, question), values in batch.items():
        if test_type == "models":
            # As in `compare`, only participants with a BIC under every model are included.
            bics = np.where(np.isnan(values).any(axis=1, keepdims=True), 0, values)[first_group]
            totals = bics.sum(axis=1)
            yield "model has the least total BIC", totals[:, 0] < totals[:, 1:].min(axis=1)
            studies = (study[study.any(axis=1)] for study in bics[:SLOW_TEST_STUDIES_PER_BATCH])
            exceedances = [
                run_random_effects_selection(-study / 2).protected_exceedance[0] if len(study) else 0
                for study in studies
            ]
            yield f"model has a protected exceedance over {1 - alpha:g}", np.array(exceedances) > 1 - alpha
        elif test_type == "mixed":
            fits = (
                fit_mixed_model(CellStatistics(*study.swapaxes(0, 1)), (0, 1))
                for study in np.nan_to_num(values)[first_group[:SLOW_TEST_STUDIES_PER_BATCH]]
            )
            yield question, np.array([fit.contrast({0: 1, 1: -1})["p"] < alpha for fit in fits])
        else:
            probabilities = compute_probability_second_group_higher(
                values[first_group, 0], values[second_group, 1]
            )
            yield question, np.abs(probabilities - 0.5) > (1 - alpha) / 2
