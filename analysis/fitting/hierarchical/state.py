"""The input, the state and the output of a Markov chain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical.proposals import CanonicalGaussian, MultipleTryMove
from analysis.models import Model
from analysis.models.identifiability import select_response_parameters
from analysis.models.response import AUTOCORRELATION, REACH
from analysis.models.series import TrialSeries


def can_pool_response_parameters(model: Model) -> bool:
    """Return whether all learning parameters are pooled, and smooth enough for joint population moves."""
    return model.smooth and not model.products


@dataclass(frozen=True)
class Cohort:
    """The data of one hierarchical fit.

    `series` and the arrays have a row for each visit, and a participant's visits are adjacent.
    """

    model: Model
    series: list[TrialSeries]
    design_matrix: np.ndarray  # the intercept, then standardized columns
    participant_indices: np.ndarray  # consecutive from 0
    start_values: np.ndarray  # the learning and then the response parameters
    # One visit barely separates these two from each other and from a learning rate. Under flat priors, each
    # visit would add the same small-sample bias to its group's mean.
    pooled_response_names: tuple[str, ...] = (REACH, AUTOCORRELATION)

    @property
    def coordinates(self) -> LogitCoordinates:
        """The coordinates of a visit's logits: first the learning parameters, then the response parameters.

        The readout is parameterized by its target moments.
        """
        return LogitCoordinates(
            self.model,
            select_response_parameters(self.model, self.series[0].response_range),
            self.pooled_response_names if can_pool_response_parameters(self.model) else (),
        )

    @property
    def level_count(self) -> int:
        """The number of random-effect levels: 2 if a participant has several visits, and otherwise 1."""
        return 2 if self.participant_indices[-1] + 1 < len(self.participant_indices) else 1


class ChainDraws(NamedTuple):
    """Posterior draws, with the draw as the first axis and the parameter as the last.

    The population's draws omit the pooled response parameters.
    """

    coefficients: np.ndarray
    population_sds: np.ndarray  # between participants, then between a participant's visits
    visit_logits: np.ndarray  # with the response parameters


@dataclass
class ChainState:
    """Everything that a chain needs to continue, in any process."""

    visit_logits: np.ndarray
    coefficients: np.ndarray
    population_sds: np.ndarray
    participant_deviations: np.ndarray  # zeros if no participant has several visits
    factor_priors: np.ndarray  # rows of the means and SDs of products' first factors, fixed after the warm-up
    likelihood_approximation: CanonicalGaussian  # for each visit, including its unpooled parameters' prior
    moves: dict[str, MultipleTryMove]
    unconverged_indices: tuple[int, ...] = ()  # of the pooled parameters; empty in the first round
