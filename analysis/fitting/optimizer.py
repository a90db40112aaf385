"""Global minimization in the unit cube, of a loss that is cheapest to evaluate on many points at once.

The method is differential evolution with an island model. Each island scans the cube and then evolves
independently, so that islands can converge to different local minima. Each stage drops the worse islands, and
the last one is refined. The result depends only on the loss.

This module does not depend on models or tasks. `benchmarks/custom_kernels.py` compares it with SciPy's
optimizers on the same loss.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from analysis.models.jit import compile_kernel

Loss = Callable[[np.ndarray], np.ndarray]

SCAN_POINTS_PER_ISLAND = 256
POPULATION_SIZE = 32
ELITE_COUNT = 8
MAX_REFINEMENTS = 50
SINGLE_PRECISION_TOLERANCE = 1e-6  # the relative difference that an approximate loss still resolves
PROBE_COUNT = 128
EXPANSION_ROUNDS, CANDIDATES_PER_EXTREME = 20, 16  # of `find_extreme_points`


class EvolutionSchedule(NamedTuple):
    """The size and the stopping rule of a search."""

    islands_per_corner: float  # of the cube
    generations_per_stage: int
    reduction_factor: int  # by which each stage divides the number of islands
    restart_count: int
    tolerance: float  # of the relative range of losses in the last island's elite


SMOOTH_SSE_SCHEDULE, DISCONTINUOUS_SSE_SCHEDULE = (
    EvolutionSchedule(1, 8, 4, 0, 1e-8),
    EvolutionSchedule(4, 12, 2, 2, 1e-8),
)
# A likelihood costs more to evaluate than a sum of squares, so these searches are smaller.
THOROUGH_NLL_SCHEDULE, FAST_NLL_SCHEDULE = (
    EvolutionSchedule(1, 10, 3, 2, 1e-5),
    EvolutionSchedule(0.25, 8, 4, 0, 1e-4),
)


class OptimizeResult(NamedTuple):
    """The best point of a search, and every island's members at the end of each stage."""

    point: np.ndarray
    loss: float
    visited_points: np.ndarray
    visited_losses: np.ndarray


class _Population(NamedTuple):
    """The members of one or more islands."""

    points: np.ndarray  # by island, member and axis
    losses: np.ndarray  # by island and member


def minimize_globally(
    loss: Loss,
    dimension: int,
    schedule: EvolutionSchedule = SMOOTH_SSE_SCHEDULE,
    search_budget: int = 1,
    approximate_loss: Loss | None = None,
) -> OptimizeResult:
    """Minimize `loss` over the unit cube. `search_budget` multiplies the number of islands.

    `approximate_loss` is `loss` in single precision, and replaces it until the best island has converged.
    """
    approximate_loss, rng = approximate_loss or loss, np.random.default_rng(0)
    corner_count = 1 if dimension == 1 else 2 ** min(dimension, 8)
    scan = _build_quasi_random_points(
        search_budget * math.ceil(schedule.islands_per_corner * corner_count), dimension
    )
    starts = _stratify_island_points(scan) if schedule.restart_count else scan
    history = _run_island_tournament(approximate_loss, starts, schedule, rng)
    best = history[-1]
    # Discontinuities create many small local minima. A restart keeps some coordinates near the best point.
    island_count = math.ceil(len(scan) / 4)
    for _ in range(schedule.restart_count):
        offsets = rng.normal(0, 0.05, (island_count, SCAN_POINTS_PER_ISLAND, dimension))
        perturbed = (best.points[0, best.losses.argmin()] + offsets).clip(0, 1)
        starts = np.where(rng.random((island_count, 1, dimension)) < 0.7, perturbed, scan[:island_count])
        history += _run_island_tournament(approximate_loss, starts, schedule, rng)
        best = min(best, history[-1], key=lambda population: population.losses.min())
    best.losses[0] = loss(best.points[0])
    _evolve_until_converged(loss, best, schedule.tolerance, rng)
    return OptimizeResult(
        best.points[0, best.losses.argmin()],
        float(best.losses.min()),
        np.concatenate([population.points.reshape(-1, dimension) for population in history]),
        np.concatenate([population.losses.ravel() for population in history]),
    )


def _run_island_tournament(
    loss: Loss, starts: np.ndarray, schedule: EvolutionSchedule, rng: np.random.Generator
) -> list[_Population]:
    """Evolve the best `starts` of each island, and drop islands until one remains and has converged.

    The result has the population at the end of each stage.
    """
    island_count, _, dimension = starts.shape
    losses = loss(starts.reshape(-1, dimension)).reshape(island_count, -1)
    members = np.arange(island_count)[:, None], losses.argsort(axis=1, kind="stable")[:, :POPULATION_SIZE]
    history = [_Population(starts[members], losses[members])]
    while len((population := history[-1]).points) > 1:
        _evolve_islands_inplace(loss, *population, schedule.generations_per_stage, rng)
        survivor_count = max(1, len(population.points) // schedule.reduction_factor)
        survivors = population.losses.min(axis=1).argsort(kind="stable")[:survivor_count]
        history.append(_Population(population.points[survivors], population.losses[survivors]))
    _evolve_until_converged(loss, population, max(schedule.tolerance, SINGLE_PRECISION_TOLERANCE), rng)
    return history


def _evolve_until_converged(
    loss: Loss, island: _Population, tolerance: float, rng: np.random.Generator
) -> None:
    """Evolve one island in place, until the relative range of its elite's losses is within `tolerance`."""
    for _ in range(MAX_REFINEMENTS):
        sorted_losses = np.sort(island.losses[0])
        if not sorted_losses[ELITE_COUNT] > sorted_losses[0] * (1 + tolerance):
            break
        _evolve_islands_inplace(loss, *island, 4, rng)


@lru_cache(maxsize=8)
def _build_quasi_random_points(island_count: int, dimension: int) -> np.ndarray:
    """Build points by island that fill the cube evenly, as any run of them does (Roberts's sequence)."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (dimension + 1))
    points = (
        0.5
        + np.arange(island_count * SCAN_POINTS_PER_ISLAND)[:, None] * root ** -np.arange(1.0, dimension + 1)
    ) % 1
    # Optima often lie on a face of the cube, so some points are clipped to the faces.
    return (1.04 * points - 0.02).clip(0, 1).reshape(island_count, SCAN_POINTS_PER_ISLAND, dimension)


def _stratify_island_points(points: np.ndarray) -> np.ndarray:
    """Confine each island to its own slice of one coordinate, so that a wide basin cannot attract all."""
    stratified, dimension = points.copy(), points.shape[2]
    for axis in range(dimension):
        coordinates = stratified[axis::dimension, :, axis]
        coordinates[:] = (np.arange(len(coordinates))[:, None] + coordinates) / len(coordinates)
    return stratified


def _evolve_islands_inplace(
    loss: Loss, points: np.ndarray, losses: np.ndarray, generation_count: int, rng: np.random.Generator
) -> None:
    """Run differential evolution, with current-to-pbest mutation and no crossover."""
    uniform_draws = rng.random((4, generation_count, POPULATION_SIZE))
    for generation in range(generation_count):
        candidates = _build_mutant_points(points, losses, uniform_draws, generation)
        _replace_improved_points(points, losses, candidates, loss(candidates))


@compile_kernel
def _build_mutant_points(
    points: np.ndarray, losses: np.ndarray, uniform_draws: np.ndarray, generation: int
) -> np.ndarray:
    """Build a row for each point: a step toward an elite member, plus the difference of two other members.

    All islands use the same `uniform_draws`.
    """
    candidates, elite = np.empty_like(points), np.empty(ELITE_COUNT + 1, np.int64)
    for island in range(len(points)):
        for member in range(POPULATION_SIZE):  # a stable insertion sort that keeps the best
            rank = min(member, ELITE_COUNT)
            while rank and losses[island, member] < losses[island, elite[rank - 1]]:
                elite[rank] = elite[rank - 1]
                rank -= 1
            elite[rank] = member
        for member in range(POPULATION_SIZE):
            target = elite[int(ELITE_COUNT * uniform_draws[0, generation, member])]
            added = int(POPULATION_SIZE * uniform_draws[1, generation, member])
            subtracted = int(POPULATION_SIZE * uniform_draws[2, generation, member])
            factor = 0.3 + 0.7 * uniform_draws[3, generation, member]
            for axis in range(points.shape[2]):
                column = points[island, :, axis]
                step = column[target] - column[member] + column[added] - column[subtracted]
                candidates[island, member, axis] = min(max(column[member] + factor * step, 0.0), 1.0)
    return candidates.reshape(-1, points.shape[2])


@compile_kernel
def _replace_improved_points(
    points: np.ndarray, losses: np.ndarray, candidates: np.ndarray, candidate_losses: np.ndarray
) -> None:
    for row in range(len(candidates)):
        island, member = divmod(row, POPULATION_SIZE)
        if candidate_losses[row] <= losses[island, member]:
            losses[island, member] = candidate_losses[row]
            for axis in range(points.shape[2]):
                points[island, member, axis] = candidates[row, axis]


def build_scan_points(dimension: int, search_budget: int) -> np.ndarray:
    """Build rows of quasi-random points that fill the unit cube. `search_budget` multiplies their number."""
    return _build_quasi_random_points(search_budget * 2 ** min(max(dimension - 2, 0), 6), dimension).reshape(
        -1, dimension
    )


def compute_neighborhood_radius(scan_points: np.ndarray) -> float:
    """Compute the largest distance along an axis between neighboring points of a scan."""
    return 1.5 * len(scan_points) ** (-1 / scan_points.shape[1])


def find_local_minimum_indices(scan_points: np.ndarray, losses: np.ndarray, max_count: int) -> np.ndarray:
    """Find the indices of the best `scan_points` that have no better neighbor, in order of loss."""
    order, radius = losses.argsort(kind="stable")[: 32 * max_count], compute_neighborhood_radius(scan_points)
    is_better_neighbor = np.tri(len(order), k=-1, dtype=bool)
    for column in scan_points[order].T:
        is_better_neighbor &= np.abs(column[:, None] - column) < radius
    return order[~is_better_neighbor.any(axis=1)][:max_count]


def find_extreme_points(
    loss: Loss, feasible_points: np.ndarray, max_loss: float, transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Find the points that minimize and maximize each column of `transform`, subject to `max_loss`.

    They give profile-likelihood intervals. Each round extends the extreme points along differences between
    feasible points. That follows ridges and discontinuities, where the curvature at the optimum is
    uninformative. `feasible_points` starts with the optimum.
    """
    rng, extreme_count = np.random.default_rng(0), 2 * transform(feasible_points[:1]).shape[1]
    # The probes span every scale, because the feasible region may be tiny or the whole cube.
    offsets = (
        rng.normal(size=(PROBE_COUNT, feasible_points.shape[1])) * np.geomspace(1e-4, 1, PROBE_COUNT)[:, None]
    )
    probes = np.concatenate(
        [
            feasible_points[1 :: 1 + len(feasible_points) // PROBE_COUNT],
            (feasible_points[0] + offsets).clip(0, 1),
        ]
    )
    points = np.concatenate([feasible_points[:1], probes[loss(probes) <= max_loss]])

    def find_extreme_indices() -> np.ndarray:
        transformed = transform(points)
        return np.concatenate([transformed.argmin(axis=0), transformed.argmax(axis=0)])

    # Each round takes its differences among the extreme points and equally many random feasible points.
    added, subtracted = rng.integers(
        2 * extreme_count, size=(2, EXPANSION_ROUNDS, extreme_count * CANDIDATES_PER_EXTREME)
    )
    step_sizes = rng.random((EXPANSION_ROUNDS, extreme_count * CANDIDATES_PER_EXTREME, 1)) ** 2
    for index, positions in enumerate(rng.random((EXPANSION_ROUNDS, extreme_count))):
        anchors = points.take(
            np.concatenate([find_extreme_indices(), (positions * len(points)).astype(int)]), 0
        )
        steps = step_sizes[index] * (anchors.take(added[index], 0) - anchors.take(subtracted[index], 0))
        # `clip` has twice the overhead of these two calls.
        candidates = np.minimum(
            np.maximum(anchors[:extreme_count].repeat(CANDIDATES_PER_EXTREME, 0) + steps, 0), 1
        )
        points = np.concatenate([anchors, candidates.compress(loss(candidates) <= max_loss, 0)])
    return points[find_extreme_indices()]
