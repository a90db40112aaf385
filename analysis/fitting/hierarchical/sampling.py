"""Running Markov chains until they converge by ArviZ's diagnostics, or reach the iteration limit."""

import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from analysis.fitting.hierarchical.chain import MarkovChain
from analysis.fitting.hierarchical.mixture_proposal import MixtureProposal
from analysis.fitting.hierarchical.state import ChainDraws, ChainState, Cohort
from analysis.fitting.hierarchical.warm_up import adapt_proposals, build_initial_state, perturb_and_burn_in
from analysis.parallel.workers import Workers

CHAIN_COUNT = 4
DRAWS_PER_ROUND, MAX_DRAW_COUNT = 300, 1000  # per chain
MAX_ITERATIONS = 10_000  # per chain
MIN_PARALLEL_WARM_UP_S = 1.5  # after a shorter warm-up, starting worker processes costs more than it saves
# The maximum R-hat and the minimum effective sample size: strict for the coefficients, and lenient for the
# population SDs and the visits.
STRICT_THRESHOLDS, LENIENT_THRESHOLDS = (1.01, 400), (1.05, 100)


class SamplingResult(NamedTuple):
    """The draws of all chains, with their convergence diagnostics."""

    draws: ChainDraws  # with a leading axis for the chain
    iterations: int  # per chain
    converged: bool
    rhat: float  # the maximum over the coefficients and the population SDs
    ess: float  # the minimum over the same
    visit_converged: np.ndarray  # a boolean for each visit


def sample_posterior(
    cohort: Cohort, workers: Workers, search_budget: int = 1, seed: int = 0
) -> SamplingResult:
    """Warm up, and then sample in rounds until convergence or `search_budget` times `MAX_ITERATIONS`.

    The result depends on `cohort` and `seed`, and not on `workers`.
    """
    name, start_time = cohort.model.name, time.perf_counter()
    (warm_state,) = workers.map(partial(_run_warm_up, cohort), [(seed,)], f"Pooling {name}: warming up")
    if workers.jobs is None and time.perf_counter() - start_time > MIN_PARALLEL_WARM_UP_S:
        from joblib import cpu_count

        workers = replace(workers, jobs=CHAIN_COUNT if workers.scheduler else min(CHAIN_COUNT, cpu_count()))
    states, draws, mixture, iteration_count, thinning = [warm_state] * CHAIN_COUNT, None, None, 0, 1
    max_iterations = search_budget * MAX_ITERATIONS
    while True:
        jobs = [(state, (seed, chain, iteration_count)) for chain, state in enumerate(states, 1)]
        iteration_count += DRAWS_PER_ROUND * thinning
        label = f"Pooling {name}: {iteration_count:,} iterations of each chain (limit {max_iterations:,})"
        outputs = list(workers.map(partial(_run_chain_round, cohort, mixture, thinning), jobs, label))
        states = [state for state, _ in outputs]
        new_draws = ChainDraws(*map(np.stack, zip(*(chain_draws for _, chain_draws in outputs), strict=True)))
        draws = (
            ChainDraws(*map(_drop_oldest_and_append_draws, draws, new_draws, strict=True))
            if draws
            else new_draws
        )
        result, unconverged_indices = _diagnose_convergence(draws, iteration_count)
        if iteration_count >= max_iterations or (
            result.converged and (result.visit_converged.all() or thinning > 1)
        ):
            return result
        if len(unconverged_indices):
            states = [replace(state, unconverged_indices=tuple(unconverged_indices)) for state in states]
        mixture = MixtureProposal.from_draws(list(draws.visit_logits))
        if draws.visit_logits.shape[1] + DRAWS_PER_ROUND > MAX_DRAW_COUNT:
            draws, thinning = ChainDraws(*(array[:, ::2] for array in draws)), 2 * thinning


def _drop_oldest_and_append_draws(old_draws: np.ndarray, new_draws: np.ndarray) -> np.ndarray:
    """Drop the oldest tenth of `old_draws`, in case a chain's burn-in was long, and append `new_draws`."""
    return np.concatenate([old_draws[:, old_draws.shape[1] // 10 :], new_draws], axis=1)


def _run_warm_up(cohort: Cohort, seed: tuple[int, ...]) -> ChainState:
    adapt_proposals(chain := MarkovChain(cohort, build_initial_state(cohort), seed))
    return chain.state


def _run_chain_round(
    cohort: Cohort,
    mixture: MixtureProposal | None,
    thinning: int,
    state_and_seed: tuple[ChainState, tuple[int, ...]],
) -> tuple[ChainState, ChainDraws]:
    """Sample one round of one chain. The first round, which has no `mixture`, starts with a burn-in."""
    chain = MarkovChain(cohort, *state_and_seed)
    if mixture is None:
        perturb_and_burn_in(chain)
    draws = chain.sample_draws(DRAWS_PER_ROUND, thinning, mixture)
    return chain.state, draws


def _diagnose_convergence(draws: ChainDraws, iteration_count: int) -> tuple[SamplingResult, np.ndarray]:
    """Return the result with its diagnostics, and the indices of the unconverged pooled parameters."""
    from arviz_stats.base import array_stats  # slow to import, and no worker needs it

    axes = {"chain_axis": 0, "draw_axis": 1}
    # The rows are the coefficients and the population SDs, and the columns are the parameters.
    rhats = np.array([array_stats.rhat(array, **axes).max(axis=0) for array in draws[:2]])
    sample_sizes = np.array([array_stats.ess(array, **axes).min(axis=0) for array in draws[:2]])
    max_rhats, min_sample_sizes = np.transpose([STRICT_THRESHOLDS, LENIENT_THRESHOLDS])[..., None]
    unconverged_indices = np.flatnonzero(
        ~((rhats <= max_rhats) & (sample_sizes >= min_sample_sizes)).all(axis=0)
    )
    converged, visit_converged = not len(unconverged_indices), np.zeros(draws.visit_logits.shape[2], bool)
    if converged:
        pooled_logits = draws.visit_logits[..., : draws.population_sds.shape[-1]]
        visit_converged = array_stats.rhat(pooled_logits, **axes).max(axis=1) <= LENIENT_THRESHOLDS[0]
    result = SamplingResult(
        draws, iteration_count, converged, float(rhats.max()), float(sample_sizes.min()), visit_converged
    )
    return result, unconverged_indices
