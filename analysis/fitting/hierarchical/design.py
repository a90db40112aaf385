"""The design matrix of a formula, and its contrasts."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Factor(NamedTuple):
    """A formula term that has several design columns because of its categorical variables."""

    name: str  # such as `group` or `group:visit`
    columns: list[int]  # their indices in the design
    pairs: dict[str, np.ndarray]  # for each comparison of two levels, by label: the weights of `columns`


class Contrast(NamedTuple):
    """A linear combination of a design's coefficients: one of them, or a difference between levels."""

    term: str
    factor: str  # the name of its `Factor`, or else `term`
    conditional_on: str
    weights: np.ndarray  # of each design column
    scale: float


class Design(NamedTuple):
    """A design matrix with a row for each visit.

    The first column is the intercept. Numeric variables are centered, and levels are coded 0 or 1.
    """

    terms: list[str]
    matrix: np.ndarray
    groups: pd.Series | None = None  # of the first column with levels, for figures
    term_variables: tuple[frozenset[str], ...] = ()  # the case-folded names that each term multiplies
    term_scales: tuple[float, ...] = ()  # the product of the SDs of each term's numeric variables
    factors: tuple[Factor, ...] = ()
    participant_groups: pd.Series | None = None  # as `groups`, of a column that is constant in a participant
    # For each term, by each variable that it interacts with: where it holds, such as `group = control`.
    term_conditions: tuple[dict[str, str], ...] = ()

    @property
    def standardized_matrix(self) -> np.ndarray:
        """The matrix with each column but the intercept centered and divided by two SDs.

        One prior then suits every column, whatever its unit.
        """
        predictors = self.matrix[:, 1:]
        return np.column_stack(
            [self.matrix[:, 0], (predictors - predictors.mean(axis=0)) / (2 * predictors.std(axis=0))]
        )

    def format_condition(self, index: int) -> str:
        """Format the values at which the term with this index holds; empty if it enters no interaction."""
        return ", ".join(self.term_conditions[index].values()) if self.term_conditions else ""

    def list_contrasts(self) -> list[Contrast]:
        """List each term but the intercept, with all pairs of a factor's levels in place of its columns."""
        identity, contrasts = np.eye(len(self.terms)), []
        factors = {column: factor for factor in self.factors for column in factor.columns}
        for index, term in enumerate(self.terms[1:], 1):
            factor = factors.get(index, Factor(term, [index], {term: np.ones(1)}))
            condition = self.format_condition(index)
            scale = self.term_scales[index] if self.term_scales else 1
            if index == factor.columns[0]:
                contrasts += [
                    Contrast(label, factor.name, condition, weights @ identity[factor.columns], scale)
                    for label, weights in factor.pairs.items()
                ]
        return contrasts
