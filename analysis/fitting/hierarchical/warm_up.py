"""The warm-up of a Markov chain: adaptation of its proposals, and dispersal from the other chains."""

import numpy as np

from analysis.fitting.hierarchical.chain import MarkovChain
from analysis.fitting.hierarchical.priors import INTERCEPT_SD
from analysis.fitting.hierarchical.proposals import (
    CanonicalGaussian,
    MultipleTryMove,
    fit_likelihood_approximation,
)
from analysis.fitting.hierarchical.state import ChainState, Cohort
from analysis.fitting.hierarchical.target_moments import convert_readout_to_moments
from analysis.fitting.likelihood import Likelihood

# The number of moves in each stage, after which the proposals are estimated again.
SMOOTH_STAGES, DISCONTINUOUS_STAGES = (15, 20, 30, 80, 400), (45, 60, 90, 150, 450)
BURN_IN_ITERATIONS = 40
FACTOR_SD_RANGE = (0.5, 2)
# The SD of a stage's prior, as a multiple of the population's SD, and its minimum.
STAGE_PRIOR_SD_FACTOR, MIN_STAGE_PRIOR_SD = 1.3, 0.15


def build_initial_state(cohort: Cohort) -> ChainState:
    """Build a state at the individual fits, with a narrow likelihood approximation around each."""
    likelihood, participant_count = (
        Likelihood(cohort.model, cohort.series),
        cohort.participant_indices[-1] + 1,
    )
    learning, response = np.split(cohort.start_values[:, None], [len(cohort.model.parameters)], axis=2)
    moments = convert_readout_to_moments(likelihood, likelihood.predict(learning, exact=False), response)
    logits = cohort.coordinates.to_logits(np.concatenate([learning, moments], axis=2)[:, 0])
    pooled_count = len(cohort.coordinates.pooled_parameters)
    precisions = np.tile(
        np.diag(np.where(np.arange(logits.shape[1]) < pooled_count, 20.0, 5.0)), (len(logits), 1, 1)
    )
    block_counts = {
        "pooled": len(logits),
        "unpooled": len(logits),
        "participants": participant_count,
        "population": 1,
    }
    block_counts |= {f"parameter {index}": 1 for index in range(pooled_count)}
    return ChainState(
        visit_logits=logits,
        coefficients=np.zeros((cohort.design_matrix.shape[1], pooled_count)),
        population_sds=np.full((cohort.level_count, pooled_count), 0.5),
        participant_deviations=np.zeros((participant_count, pooled_count)),
        factor_priors=np.repeat([[0.0], [INTERCEPT_SD]], len(cohort.model.products), axis=1),
        likelihood_approximation=CanonicalGaussian(precisions, (logits[:, None] @ precisions)[:, 0]),
        moves={name: MultipleTryMove(np.full(count, 0.5)) for name, count in block_counts.items()},
    )


def adapt_proposals(chain: MarkovChain) -> None:
    """Run the warm-up stages, which tune the step sizes and fit each visit's likelihood approximation.

    Each stage samples under a fixed, wide prior, which is then divided out of the approximation.
    """
    state, pooled_count = chain.state, chain.state.population_sds.shape[1]
    stages = SMOOTH_STAGES if chain.cohort.model.smooth else DISCONTINUOUS_STAGES
    for stage, move_count in enumerate(stages):
        for _ in range(10):
            if stage > 1:
                chain.run_iteration(is_tuning=True)
            else:
                chain.update_population_by_gibbs()
        prior_means = chain.cohort.design_matrix @ state.coefficients
        prior_sds = np.maximum(
            STAGE_PRIOR_SD_FACTOR * np.hypot.reduce(state.population_sds), MIN_STAGE_PRIOR_SD
        )
        proposal_pairs = []
        for _ in range(move_count):
            proposal_pairs.append(chain.update_visit_logits(prior_means, prior_sds, is_tuning=True))
            if stage + 1 < len(stages):
                _update_factor_priors(state, pooled_count)
        precisions, information = np.zeros(state.visit_logits.shape[1]), np.zeros(state.visit_logits.shape)
        precisions[:pooled_count], information[:, :pooled_count] = prior_sds**-2, prior_means / prior_sds**2
        candidate_sets = [
            proposal for pair in proposal_pairs[min(10, move_count // 3) :] for proposal in pair
        ]
        chain.set_likelihood_approximation(
            fit_likelihood_approximation(candidate_sets, CanonicalGaussian(np.diag(precisions), information))
        )


def _update_factor_priors(state: ChainState, pooled_count: int) -> None:
    """Take a step of stochastic EM. These priors are so weakly identified that sampling them is too slow."""
    factors = state.visit_logits[:, pooled_count : pooled_count + state.factor_priors.shape[1]]
    moments = [factors.mean(axis=0), factors.std(axis=0).clip(*FACTOR_SD_RANGE)]
    state.factor_priors = (state.factor_priors + moments) / 2


def perturb_and_burn_in(chain: MarkovChain) -> None:
    """Move the chain away from the common start, so that R-hat is informative, and then run its burn-in."""
    state, rng, pooled_count = chain.state, chain.rng, chain.state.population_sds.shape[1]
    state.population_sds = (state.population_sds + 0.02) * rng.lognormal(0, 0.5, state.population_sds.shape)
    shifts = rng.normal(0, 0.3, pooled_count) + rng.normal(0, 0.3, (len(state.visit_logits), 1, pooled_count))
    state.visit_logits = chain.compute_shifted_visit_logits(shifts)[:, 0]
    for _ in range(BURN_IN_ITERATIONS):
        chain.run_iteration(is_tuning=True)
