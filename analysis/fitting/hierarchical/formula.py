"""From a formula such as `group * visit + age` to a design matrix."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.fitting.hierarchical.covariate_values import CovariateValues, read_covariate_values
from analysis.fitting.hierarchical.covariates import Covariates, InsufficientDataError
from analysis.fitting.hierarchical.design import Design, Factor
from analysis.fitting.hierarchical.encoding import Encoding, VariableEncoder, build_insufficient_data_error
from analysis.fitting.hierarchical.within_between import (
    can_add_between_column,
    compute_participant_mean_deviations,
    has_visit_variation,
)
from analysis.models.series import VISIT_COLUMNS
from params.formula import (
    MAX_TERM_COUNT,
    VISIT_COLUMN,
    ParsedFormula,
    Term,
    build_formula_error,
    parse_formula,
)
from params.utils.formatting import format_count

MIN_RESIDUAL_PARTICIPANTS = 3  # beyond one for each between-participant term


class _Column(NamedTuple):
    name: str
    term: Term
    values: np.ndarray
    scale: float = 1
    # The part of `values` that is due to the participant's mean of a varying covariate.
    between_part: np.ndarray | None = None
    is_between: bool = False


@dataclass(frozen=True)
class Formula:
    """A formula with the tables of its covariates.

    With `splits_effects`, a covariate that varies by visit has a within and a between term.
    """

    text: str
    covariates: Covariates
    splits_effects: bool = False

    def __post_init__(self) -> None:
        for key, variable in self._parsed_formula.variables.items():
            if key != VISIT_COLUMN:
                self.covariates.resolve_column_name(variable.name)

    @cached_property
    def _parsed_formula(self) -> ParsedFormula:
        return parse_formula(self.text)

    def select_complete_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` whose `participant` and `visit` have every value that they need."""
        visits = table[VISIT_COLUMNS].drop_duplicates()
        incomplete = self.read_covariates(visits).is_missing.any(axis="columns")
        return table[~pd.MultiIndex.from_frame(table[VISIT_COLUMNS]).isin(incomplete.index[incomplete])]

    def read_covariates(self, visits: pd.DataFrame) -> CovariateValues:
        """Read the formula's columns for rows of `participant` and `visit`."""
        variables = {
            key: replace(variable, name=self.covariates.resolve_column_name(variable.name))
            for key, variable in self._parsed_formula.variables.items()
            if key != VISIT_COLUMN
        }
        return read_covariate_values(self.covariates, variables, visits)

    def build_design_matrix(self, visits: pd.DataFrame) -> Design:
        """Build the design for rows of `participant` and `visit`. Several visits always add a term."""
        terms, participants = self._parsed_formula.terms, visits["participant"].to_numpy()
        if visits["visit"].nunique() > 1:
            terms = list(dict.fromkeys([*terms, (VISIT_COLUMN,)]))
        else:
            terms = [term for term in terms if VISIT_COLUMN not in term]
        encoder = VariableEncoder(self.text, self._parsed_formula.variables, self.covariates)
        keys = list(dict.fromkeys(key for term in terms for key in term))
        encodings = encoder.encode_variables(keys, self.read_covariates(visits))
        if sum(prod(len(encodings[key].columns) for key in set(term)) for term in terms) > MAX_TERM_COUNT:
            raise build_formula_error(
                self.text, f"it has over {MAX_TERM_COUNT} terms. Does a column hold names, dates or notes?"
            )
        varying_keys = {
            key
            for key, encoding in encodings.items()
            if self.splits_effects and has_visit_variation(encoding.columns.values(), visits)
        }
        columns = [_Column("Intercept", (), np.ones(len(visits)))]
        for term in terms:
            columns += self._iter_term_columns(term, encodings, varying_keys, participants)
        self._validate_estimability(columns, visits["participant"])
        columns = _split_within_between_columns(columns, participants)
        levels = [encoding.levels for encoding in encodings.values() if encoding.levels is not None]
        constant_levels = (
            level
            for level in levels
            if len(level) == len(visits) and level.groupby(participants).nunique().max() == 1
        )
        return Design(
            [column.name for column in columns],
            np.column_stack([column.values for column in columns]),
            next((level for level in levels if len(level) == len(visits)), None),
            tuple(frozenset(column.term) for column in columns),
            tuple(column.scale for column in columns),
            tuple(self._iter_multicolumn_factors(terms, encodings, columns)),
            next(constant_levels, None),
            tuple(_format_term_conditions(column.term, terms, encodings) for column in columns),
        )

    def _iter_term_columns(
        self, term: Term, encodings: dict[str, Encoding], varying_keys: set[str], participants: np.ndarray
    ) -> Iterator[_Column]:
        """Yield the term's columns. They can be split only if exactly one factor changes between visits."""
        powers = Counter(term)
        factors = [self._raise_columns_to_power(encodings[key], power) for key, power in powers.items()]
        scale = prod(encodings[key].scale for key in term)
        changing_keys = [key for key in term if key in varying_keys or key == VISIT_COLUMN]
        can_split = len(changing_keys) == 1 and VISIT_COLUMN not in term
        for parts in product(*(factor.items() for factor in factors)):
            names, values = zip(*parts, strict=True)
            between_part = None
            if can_split:
                means = [
                    compute_participant_mean_deviations(column, participants)
                    if key in varying_keys
                    else column
                    for key, column in zip(powers, values, strict=True)
                ]
                between_part = np.prod(means, axis=0)
            yield _Column(":".join(names), term, np.prod(values, axis=0), scale, between_part)

    def _iter_multicolumn_factors(
        self, terms: list[Term], encodings: dict[str, Encoding], columns: list[_Column]
    ) -> Iterator[Factor]:
        for term in terms:
            indices = [
                index for index, column in enumerate(columns) if column.term == term and not column.is_between
            ]
            if len(indices) < 2:
                continue
            name = ":".join(encodings[key].name for key in term)
            is_split = any(column.term == term and column.is_between for column in columns)
            pairs = {}
            variable_pairs = (
                self._build_pair_weights(encodings[key], power).items()
                for key, power in Counter(term).items()
            )
            for parts in product(*variable_pairs):
                labels, variable_weights = zip(*parts, strict=True)
                weights = reduce(np.kron, variable_weights)
                if np.count_nonzero(weights) == 1:
                    pairs[columns[indices[weights.argmax()]].name] = weights
                else:
                    pairs[":".join(labels) + (" (within)" if is_split else "")] = weights
            yield Factor(name, indices, pairs)

    def _build_pair_weights(self, encoding: Encoding, power: int) -> dict[str, np.ndarray]:
        """Return the weights of a variable's columns for each pair of its levels, or for its one slope."""
        if encoding.levels is None:
            return dict.fromkeys(self._raise_columns_to_power(encoding, power), np.ones(1))
        codes = zip(encoding.labels, np.eye(len(encoding.labels))[:, 1:], strict=True)
        return {
            f"{encoding.levels.name}[{second} - {first}]": second_code - first_code
            for (first, first_code), (second, second_code) in combinations(codes, 2)
        }

    def _raise_columns_to_power(self, encoding: Encoding, power: int) -> dict[str, np.ndarray]:
        if power == 1:
            return encoding.columns
        if encoding.levels is not None:
            raise build_formula_error(
                self.text, f"`{encoding.levels.name}` has levels, so it cannot be multiplied by itself."
            )
        return {f"{name}^{power}": values**power for name, values in encoding.columns.items()}

    def _validate_estimability(self, columns: list[_Column], participants: pd.Series) -> None:
        name, count = Counter(column.name for column in columns).most_common(1)[0]
        if count > 1:
            raise build_formula_error(self.text, f"two terms are called `{name}`. Rename that column.")
        table = pd.DataFrame({column.name: column.values for column in columns}).astype(float)
        scaled = (table / np.sqrt((table**2).sum()).clip(lower=1e-300)).to_numpy()
        for count, term in enumerate(table, 1):
            if not table[term].any():
                raise build_insufficient_data_error(
                    self.text, f"nobody has the combination `{term}`. Leave that interaction out."
                )
            if np.linalg.matrix_rank(scaled[:, :count], tol=1e-8) < count:
                raise build_insufficient_data_error(
                    self.text, f"`{term}` follows from the terms before it. Leave one out."
                )
        between_count = int((table.groupby(participants.to_numpy()).nunique().max() == 1).sum())
        if (participant_count := participants.nunique()) < between_count + MIN_RESIDUAL_PARTICIPANTS:
            condition = " with this formula" if between_count > 1 else ""
            raise InsufficientDataError(
                f"Pooling {format_count(participant_count, 'participant')} is not possible: it needs at "
                f"least {between_count + MIN_RESIDUAL_PARTICIPANTS} included participants{condition}."
            )


def _format_term_conditions(term: Term, terms: list[Term], encodings: dict[str, Encoding]) -> dict[str, str]:
    """Name the baseline of each variable that multiplies `term` in another of `terms`."""
    keys = dict.fromkeys(
        key
        for other in terms
        if term and Counter(term) < Counter(other)
        for key in Counter(other) - Counter(term)
    )
    return {key: f"{encodings[key].name} = {encodings[key].baseline}" for key in keys}


def _split_within_between_columns(columns: list[_Column], participants: np.ndarray) -> list[_Column]:
    """Split each column that has a `between_part` in two, if the data can estimate both effects."""
    result = list(columns)
    for column in columns:
        if (part := column.between_part) is None:
            continue
        matrix = np.column_stack([other.values for other in result])
        if can_add_between_column(matrix, part, participants, MIN_RESIDUAL_PARTICIPANTS):
            index = [other.name for other in result].index(column.name)
            result[index : index + 1] = [
                column._replace(name=f"{column.name} (within)", values=column.values - part),
                column._replace(name=f"{column.name} (between)", values=part, is_between=True),
            ]
    return result
