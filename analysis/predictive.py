"""Responses simulated from each visit's fit, for comparison with the observed ones."""

import random
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba.extending import register_jitable

from analysis.models import Model, compiled
from analysis.models.jit import compile_inline, compile_kernel
from analysis.models.response import ResponseModel, compute_stay_weight, parse_response_model
from analysis.models.series import VISIT_COLUMNS, iter_visit_series
from params.protocol import Protocol

MIN_REPLICATE_COUNT, MAX_REPLICATE_COUNT, MAX_RESPONSE_COUNT = 5, 20, 600_000
STATISTIC_LABELS = {
    "at_end": "Responses at an end of the slider",
    "unmoved": "Trials with the slider unmoved",
    "move": "Mean size of a move",
    "gap": "Mean distance from the prediction",
    "spread": "SD of a visit's responses",
}

register_jitable(compute_stay_weight)  # `sample_response` calls it
_sample_response = compile_inline(ResponseModel.sample_response)


class SimulatedResponses(NamedTuple):
    """Observed and simulated slider positions on scored trials, rounded to the slider's steps.

    The positions have shape (replicate, trial). Replicate 0 is the observed data.
    """

    start_positions: np.ndarray
    end_positions: np.ndarray
    predicted: np.ndarray  # shape (trial,)
    visit_indices: np.ndarray  # shape (trial,)
    slider_range: tuple[float, float]

    def compute_statistics(self) -> pd.DataFrame:
        """Return each statistic's observed value (`real`), and its mean and range over the simulations."""
        moves, (low, high) = np.abs(self.end_positions - self.start_positions), self.slider_range
        is_at_end = np.isclose(self.end_positions, low) | np.isclose(self.end_positions, high)
        values = {
            "at_end": is_at_end.mean(axis=1),
            "unmoved": (moves == 0).mean(axis=1),
            "move": moves.sum(axis=1) / np.maximum((moves > 0).sum(axis=1), 1),
            "gap": np.abs(self.end_positions - self.predicted).mean(axis=1),
            "spread": pd.DataFrame(self.end_positions.T).groupby(self.visit_indices).std().mean().to_numpy(),
        }
        rows = [
            (name, observed, np.mean(simulated), min(simulated), max(simulated))
            for name, (observed, *simulated) in values.items()
        ]
        return pd.DataFrame(rows, columns=["statistic", "real", "simulated", "lowest", "highest"])


def simulate_responses_from_fits(
    trials: pd.DataFrame, model: Model, fits: pd.DataFrame, protocol: Protocol
) -> SimulatedResponses | None:
    """Simulate replicates of each fitted visit, or return None if `model` has no fit.

    The model learns from the observed trials. Each simulated response starts from the previous simulated one.
    """
    fits_by_visit = (
        fits[fits["model"] == model.name].dropna(subset="nll").set_index(VISIT_COLUMNS).to_dict("index")
    )
    visits = [
        (fits_by_visit[key], series)
        for key, _, series in iter_visit_series(trials, protocol)
        if key in fits_by_visit
    ]
    if not visits:
        return None
    replicate_count = int(
        np.clip(
            MAX_RESPONSE_COUNT // sum(fit["n"] for fit, _ in visits), MIN_REPLICATE_COUNT, MAX_REPLICATE_COUNT
        )
    )
    trial_counts = [int(series.is_scored.sum()) for _, series in visits]
    visit_indices, (low, high) = np.arange(len(visits)).repeat(trial_counts), protocol.response_range
    visit_slices = [slice(*bounds) for bounds in pairwise(accumulate(trial_counts, initial=0))]
    positions = np.empty((2, 1 + replicate_count, len(visit_indices)))
    predicted = np.empty(len(visit_indices))
    for visit_index, (fit, series) in enumerate(visits):
        values = np.array([[[fit[name] for name in model.parameter_names]]])
        visit_predicted = compiled.BatchPredictor(model, [series]).predict_scored_trials(values)[0, 0]
        response_model = ResponseModel(*map(float, parse_response_model(fit)))
        steps = np.empty((2, 1 + replicate_count, len(visit_predicted)))
        steps[:, 0] = series.to_step_indices(
            np.array([series.previous, series.responses])[:, series.is_scored]
        )
        _simulate_steps_inplace(
            steps,
            response_model,
            response_model.compute_target(visit_predicted, series.response_range),
            ~series.is_after_scored[series.is_scored],
            series.response_range,
            series.step_count,
            float(series.max_move),
            visit_index,
        )
        positions[..., visit_slices[visit_index]] = low + (high - low) / series.step_count * steps
        predicted[visit_slices[visit_index]] = visit_predicted
    return SimulatedResponses(positions[0], positions[1], predicted, visit_indices, (low, high))


@compile_kernel
def _simulate_steps_inplace(
    steps: np.ndarray,
    response_model: ResponseModel,
    targets: np.ndarray,
    is_reset: np.ndarray,
    response_range: tuple[float, float],
    step_count: int,
    max_move: float,
    seed: int,
) -> None:
    """Fill `steps`, the slider's start and end steps by replicate and trial, except the observed replicate 0.

    Where `is_reset`, as at the start of a run, the simulated slider starts from the observed position.
    """
    random.seed(seed)  # numba has its own generator, so this leaves Python's unchanged
    low, step_size = response_range[0], (response_range[1] - response_range[0]) / step_count
    for replicate in range(1, steps.shape[1]):
        step, noise = 0.0, 0.0
        for trial in range(len(targets)):
            start, noise = (steps[0, 0, trial], 0.0) if is_reset[trial] else (step, noise)
            position = low + start * step_size
            response, noise = _sample_response(
                response_model, position, targets[trial], noise, response_range, random
            )
            response = min(max(response, position - max_move), position + max_move)
            step = min(max(np.rint((response - low) / step_size), 0), step_count)
            steps[0, replicate, trial], steps[1, replicate, trial] = start, step
