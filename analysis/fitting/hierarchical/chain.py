"""One Markov chain over the parameters of every visit and of the population.

A visit's learning parameters, as logits, are its row of the design matrix times the `coefficients`, plus a
normal deviation for the participant and, if anyone has several visits, another for the visit. So are any
pooled response parameters, with their own coefficients, so that groups may differ in response style. No
update needs a gradient, so any learning model can be sampled.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from analysis.fitting.coordinates import compute_flat_log_prior
from analysis.fitting.hierarchical.mixture_proposal import MixtureProposal
from analysis.fitting.hierarchical.priors import build_coefficient_prior_precisions, compute_sd_log_prior
from analysis.fitting.hierarchical.proposals import CandidateSet, CanonicalGaussian
from analysis.fitting.hierarchical.state import ChainDraws, ChainState, Cohort
from analysis.fitting.hierarchical.target_moments import convert_moments_to_readout
from analysis.fitting.likelihood import Likelihood
from analysis.fitting.optimum import MAX_LOSS

WIDE_PROPOSAL_PROBABILITY, MODE_JUMP_PROBABILITY = 0.2, 0.3  # per iteration
UNPOOLED_UPDATE_PROBABILITY = 0.5  # per iteration; under a smooth likelihood, these parameters mix quickly


class MarkovChain:
    """A Metropolis-within-Gibbs sampler, which updates its `state` in place."""

    def __init__(self, cohort: Cohort, state: ChainState, seed: tuple[int, ...]) -> None:
        self.cohort, self.state, self.rng = cohort, deepcopy(state), np.random.default_rng(seed)
        self._likelihood = Likelihood(cohort.model, cohort.series)
        self._coordinates = cohort.coordinates
        self._pooled_count = len(self._coordinates.pooled_parameters)
        self._pooled_learning_count = len(cohort.model.parameters) - len(cohort.model.products)
        self._first_visit_indices = np.flatnonzero(np.diff(cohort.participant_indices, prepend=-1))
        self._prior_precisions = build_coefficient_prior_precisions(cohort.design_matrix.shape[1])
        self._cached_predictions = np.empty((0, 0, 0))  # of the candidates that were last evaluated
        self.set_likelihood_approximation(state.likelihood_approximation)

    def set_likelihood_approximation(self, approximation: CanonicalGaussian) -> None:
        """Set the Gaussian that proposals are based on.

        It also gives the slopes by which the unpooled parameters follow a change of the pooled ones, and the
        marginal approximation for the pooled parameters.
        """
        self.state.likelihood_approximation = approximation
        (precision, information), count = approximation, self._pooled_count
        slopes = -np.linalg.solve(precision[:, count:, count:], precision[:, count:, :count]).swapaxes(1, 2)
        self._slopes = np.concatenate(
            [np.broadcast_to(np.eye(count), (len(slopes), count, count)), slopes], axis=2
        )
        self._pooled_approximation = CanonicalGaussian(
            self._slopes @ precision @ self._slopes.swapaxes(1, 2),
            (self._slopes @ information[..., None])[..., 0],
        )

    def sample_draws(self, draw_count: int, thinning: int, mixture: MixtureProposal | None) -> ChainDraws:
        """Advance the chain by `thinning` iterations per draw, with mode jumps if there is a `mixture`."""
        state, draws, learning_count = self.state, [], self._pooled_learning_count
        for _ in range(draw_count):
            for _ in range(thinning):
                self.run_iteration(is_tuning=False)
                if mixture and self.rng.random() < MODE_JUMP_PROBABILITY:
                    log_density = self._build_visit_log_density(
                        self._compute_visit_prior_means(), state.population_sds[-1]
                    )
                    self._accept_chosen_candidates(
                        mixture.propose_mode_jump(state.visit_logits, log_density, self.rng)
                    )
            population = (array[:, :learning_count] for array in (state.coefficients, state.population_sds))
            draws.append((*population, state.visit_logits.astype(np.float32)))
        return ChainDraws(*map(np.array, zip(*draws, strict=True)))

    def run_iteration(self, is_tuning: bool) -> None:
        """Update the population and the visits.

        Centered updates mix well where each visit is informative, and non-centered ones where it is not.
        """
        state, is_smooth = self.state, self.cohort.model.smooth
        self.update_population_by_gibbs()
        visit_prior = self._compute_visit_prior_means(), state.population_sds[-1]
        if is_tuning or not is_smooth or self.rng.random() < UNPOOLED_UPDATE_PROBABILITY:
            self.update_visit_logits(*visit_prior, is_tuning)
        else:
            self._update_pooled_logits(*visit_prior, is_tuning)
        if self.cohort.level_count > 1:
            self._update_participant_deviations(is_tuning)
        if is_smooth:
            self._update_population_noncentered("population", np.arange(self._pooled_count), is_tuning)
        if is_tuning or not is_smooth or state.unconverged_indices:
            # A single parameter can still take large steps where another's likelihood blocks the joint move.
            index = self.rng.choice(state.unconverged_indices or range(self._pooled_learning_count))
            self._update_population_noncentered(f"parameter {index}", np.array([index]), is_tuning)

    def _compute_log_likelihood_with_unpooled_prior(
        self, visit_logits: np.ndarray, cached_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the log likelihood plus the log prior of the unpooled parameters, by visit and candidate.

        With `cached_indices`, each visit reuses the predictions of that candidate of the previous call.
        """
        values, count = self._coordinates.to_values(visit_logits), self._likelihood.learning_parameter_count
        if cached_indices is None:
            predictions = self._cached_predictions = self._likelihood.predict(
                values[..., :count], exact=False
            )
        else:
            predictions = self._cached_predictions[np.arange(len(cached_indices)), cached_indices, None]
        losses = self._likelihood.estimate_losses(
            predictions, convert_moments_to_readout(self._likelihood, predictions, values[..., count:])
        )
        mean, sd = self.state.factor_priors
        factors, response_logits = np.split(visit_logits[..., self._pooled_count :], [len(mean)], axis=2)
        log_prior = (
            compute_flat_log_prior(response_logits).sum(axis=2) - (((factors - mean) / sd) ** 2).sum(2) / 2
        )
        return log_prior - np.minimum(losses, MAX_LOSS)

    def update_population_by_gibbs(self) -> None:
        """Draw the coefficients, the participants' deviations and the SDs, given the visits' logits.

        The draw of the coefficients integrates out the participants' deviations.
        """
        state, rng, design = self.state, self.rng, self.cohort.design_matrix
        logits = state.visit_logits[:, : self._pooled_count]
        visit_counts = np.bincount(self.cohort.participant_indices)[:, None]
        between_variance = state.population_sds[0] ** 2 * (self.cohort.level_count - 1)
        within_variance = state.population_sds[-1] ** 2
        shrinkage = between_variance / (within_variance + visit_counts * between_variance)
        design_sums, logit_sums = (
            np.add.reduceat(array, self._first_visit_indices) for array in (design, logits)
        )
        precision = (
            design.T @ design - (design_sums.T * shrinkage.T[:, None]) @ design_sums
        ) / within_variance[:, None, None]
        information = ((design.T @ logits - design_sums.T @ (shrinkage * logit_sums)) / within_variance).T
        inverse_cholesky = np.linalg.inv(np.linalg.cholesky(precision + np.diag(self._prior_precisions)))
        whitened = (
            information[:, None] @ inverse_cholesky.swapaxes(1, 2)
            + rng.standard_normal(information.shape)[:, None]
        )
        state.coefficients = (whitened @ inverse_cholesky)[:, 0].T
        noise = rng.standard_normal(shrinkage.shape) * np.sqrt(shrinkage * within_variance)
        state.participant_deviations = shrinkage * (logit_sums - design_sums @ state.coefficients) + noise

        deviations = [state.participant_deviations, logits - self._compute_visit_prior_means()]
        proposed_sds = np.sqrt(
            [
                (level * level).sum(0) / rng.chisquare(len(level) - 1, self._pooled_count)
                for level in deviations[-self.cohort.level_count :]
            ]
        )
        log_prior_drop = compute_sd_log_prior(state.population_sds) - compute_sd_log_prior(proposed_sds)
        state.population_sds = np.where(
            log_prior_drop < rng.exponential(size=proposed_sds.shape), proposed_sds, state.population_sds
        )

    def _compute_visit_prior_means(self) -> np.ndarray:
        return (
            self.cohort.design_matrix @ self.state.coefficients
            + self.state.participant_deviations[self.cohort.participant_indices]
        )

    def _build_visit_log_density(
        self, prior_means: np.ndarray, prior_sds: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Build the log posterior of the visits' logits, given a normal prior on the pooled ones."""
        return lambda visit_logits: (
            self._compute_log_likelihood_with_unpooled_prior(visit_logits)
            - (((visit_logits[..., : self._pooled_count] - prior_means[:, None]) / prior_sds) ** 2).sum(2) / 2
        )

    def update_visit_logits(
        self, prior_means: np.ndarray, prior_sds: np.ndarray, is_tuning: bool
    ) -> tuple[CandidateSet, CandidateSet]:
        """Update the pooled and then the unpooled parameters, and return the candidates of both moves."""
        proposal = self._update_pooled_logits(prior_means, prior_sds, is_tuning)
        # The first factor of a product is unpooled but changes the predictions, so the cache is then invalid.
        cached_indices = None if self.cohort.model.products else proposal.chosen_indices
        return proposal, self._update_unpooled_logits(cached_indices, is_tuning)

    def _update_pooled_logits(
        self, prior_means: np.ndarray, prior_sds: np.ndarray, is_tuning: bool
    ) -> CandidateSet:
        state, (precision, information) = self.state, self._pooled_approximation
        current = state.visit_logits[:, : self._pooled_count]
        log_density = self._build_visit_log_density(prior_means, prior_sds)

        def expand_to_visit_logits(pooled_logits: np.ndarray) -> np.ndarray:
            return self.compute_shifted_visit_logits(pooled_logits - current[:, None])

        # Some proposals give the approximation little weight, in case it has missed a mode.
        weight = np.where(
            self.rng.random((len(information), 1)) < WIDE_PROPOSAL_PROBABILITY, self.rng.uniform(0.02, 0.3), 1
        )
        approximation = CanonicalGaussian(
            weight[..., None] * precision + np.diag(prior_sds**-2),
            weight * information + prior_means / prior_sds**2,
        )
        proposal = state.moves["pooled"](
            current,
            approximation,
            lambda logits: log_density(expand_to_visit_logits(logits)),
            self.rng,
            is_tuning,
        )
        return self._accept_chosen_candidates(
            proposal._replace(candidates=expand_to_visit_logits(proposal.candidates))
        )

    def _update_unpooled_logits(self, cached_indices: np.ndarray | None, is_tuning: bool) -> CandidateSet:
        (precision, information), count = self.state.likelihood_approximation, self._pooled_count
        pooled_logits = self.state.visit_logits[:, None, :count]

        def prepend_pooled_logits(unpooled_logits: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [pooled_logits.repeat(unpooled_logits.shape[1], axis=1), unpooled_logits], axis=2
            )

        approximation = CanonicalGaussian(
            precision[:, count:, count:],
            information[:, count:] - (pooled_logits @ precision[:, :count, count:])[:, 0],
        )
        proposal = self.state.moves["unpooled"](
            self.state.visit_logits[:, count:],
            approximation,
            lambda logits: self._compute_log_likelihood_with_unpooled_prior(
                prepend_pooled_logits(logits), cached_indices
            ),
            self.rng,
            is_tuning,
        )
        return self._accept_chosen_candidates(
            proposal._replace(candidates=prepend_pooled_logits(proposal.candidates))
        )

    def _accept_chosen_candidates(self, proposal: CandidateSet) -> CandidateSet:
        """Store the chosen candidates as the visits' logits, and return `proposal`."""
        self.state.visit_logits = proposal.chosen_candidates
        return proposal

    def compute_shifted_visit_logits(self, pooled_shifts: np.ndarray) -> np.ndarray:
        """Compute the visits' logits after each candidate shift. The unpooled parameters follow linearly."""
        return self.state.visit_logits[:, None] + pooled_shifts @ self._slopes

    def _update_participant_deviations(self, is_tuning: bool) -> None:
        """Update each participant's deviation, and shift all their visits with it."""
        state, participants = self.state, self.cohort.participant_indices
        precision, information = self._pooled_approximation
        residuals = state.visit_logits[:, : self._pooled_count] - state.participant_deviations[participants]
        approximation = CanonicalGaussian(
            np.add.reduceat(precision, self._first_visit_indices) + np.diag(state.population_sds[0] ** -2),
            np.add.reduceat(information - (residuals[:, None] @ precision)[:, 0], self._first_visit_indices),
        )

        def compute_visit_logits(deviations: np.ndarray) -> np.ndarray:
            return self.compute_shifted_visit_logits(
                (deviations - state.participant_deviations[:, None])[participants]
            )

        def compute_log_density(deviations: np.ndarray) -> np.ndarray:
            log_likelihood = self._compute_log_likelihood_with_unpooled_prior(
                compute_visit_logits(deviations)
            )
            return -((deviations / state.population_sds[0]) ** 2).sum(axis=2) / 2 + np.add.reduceat(
                log_likelihood, self._first_visit_indices
            )

        chosen = state.moves["participants"](
            state.participant_deviations, approximation, compute_log_density, self.rng, is_tuning
        ).chosen_candidates
        state.visit_logits, state.participant_deviations = compute_visit_logits(chosen[:, None])[:, 0], chosen

    def _update_population_noncentered(
        self, move_name: str, parameter_indices: np.ndarray, is_tuning: bool
    ) -> None:
        """Update the coefficients and SDs of some pooled parameters, at fixed standardized deviations."""
        state, cohort, parameter_count = self.state, self.cohort, len(parameter_indices)
        precision, information = self._pooled_approximation
        logits = state.visit_logits[:, : self._pooled_count]
        fixed_logits = logits.copy()
        fixed_logits[:, parameter_indices] = 0
        information = (information - (fixed_logits[:, None] @ precision)[:, 0])[:, parameter_indices]
        precision = precision[:, parameter_indices[:, None], parameter_indices]
        slopes = self._slopes[:, parameter_indices]
        deviations = [
            state.participant_deviations[cohort.participant_indices],
            logits - self._compute_visit_prior_means(),
        ]
        standardized = (np.stack(deviations[-cohort.level_count :], axis=1) / state.population_sds)[
            ..., parameter_indices
        ]
        loadings = np.concatenate(
            [cohort.design_matrix[:, :, None].repeat(parameter_count, axis=2), standardized], axis=1
        )
        population = np.concatenate([state.coefficients, state.population_sds])
        current, sd_start = population[:, parameter_indices], len(state.coefficients) * parameter_count
        prior_precisions = np.append(self._prior_precisions, [1] * cohort.level_count).repeat(parameter_count)
        joint_precision = np.einsum("vai,vij,vbj->aibj", loadings, precision, loadings).reshape(
            current.size, -1
        )
        approximation = CanonicalGaussian(
            (joint_precision + np.diag(prior_precisions))[None],
            (loadings * information[:, None]).sum(0).reshape(1, -1),
        )

        def compute_visit_logits(candidates: np.ndarray) -> np.ndarray:
            changes = candidates.reshape(-1, *current.shape) - current
            return (
                state.visit_logits[:, None]
                + (loadings.transpose(2, 0, 1) @ changes.T).transpose(1, 2, 0) @ slopes
            )

        def compute_log_density(candidates: np.ndarray) -> np.ndarray:
            return (
                compute_sd_log_prior(candidates[..., sd_start:]).sum(axis=2)
                - candidates[..., :sd_start] ** 2 @ prior_precisions[:sd_start] / 2
                + self._compute_log_likelihood_with_unpooled_prior(compute_visit_logits(candidates)).sum(0)
            )

        chosen = state.moves[move_name](
            current.reshape(1, -1), approximation, compute_log_density, self.rng, is_tuning
        ).chosen_candidates
        state.visit_logits, population[:, parameter_indices] = (
            compute_visit_logits(chosen)[:, 0],
            chosen.reshape(current.shape),
        )
        state.coefficients, sds = population[: -cohort.level_count], population[-cohort.level_count :]
        # A negative SD flips the signs of its deviations, whose prior is symmetric.
        state.participant_deviations, state.population_sds = (
            state.participant_deviations * sds[0] / state.population_sds[0],
            np.abs(sds),
        )
