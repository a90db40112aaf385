"""The design columns of each variable in a formula: centered numbers, or indicators of levels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.fitting.hierarchical.covariate_tables import parse_number_or_casefold, select_majority_spellings
from analysis.fitting.hierarchical.covariate_values import CovariateValues
from analysis.fitting.hierarchical.covariates import Covariates, InsufficientDataError
from analysis.fitting.hierarchical.numeric_covariates import parse_and_validate_numbers
from params.formula import (
    VISIT_COLUMN,
    FormulaVariable,
    build_formula_error,
)
from params.utils.formatting import format_noun_list

DEFAULT_REFERENCE_LEVELS = ("control", "controls")


class Encoding(NamedTuple):
    """A variable's design columns by name, and each row's level if it is categorical."""

    columns: dict[str, np.ndarray]
    baseline: str  # the value at which all `columns` are 0
    levels: pd.Series | None = None
    labels: tuple[str, ...] = ()  # the reference level, then the level of each column
    scale: float = 1  # the SD of a numeric variable

    @property
    def name(self) -> str:
        """The variable's name."""
        return next(iter(self.columns)) if self.levels is None else str(self.levels.name)


@dataclass(frozen=True)
class VariableEncoder:
    """The encoder of one formula's variables. `formula_text` and `covariates` are named in its errors."""

    formula_text: str
    variables: dict[str, FormulaVariable]  # by case-folded name
    covariates: Covariates

    def encode_variables(self, keys: list[str], values: CovariateValues) -> dict[str, Encoding]:
        """Encode every variable before reporting insufficient data, which must not hide a conflict."""
        encodings, errors = {}, []
        for key in keys:
            try:
                encodings[key] = self._encode_variable(key, values)
            except InsufficientDataError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return encodings

    def _encode_variable(self, key: str, values: CovariateValues) -> Encoding:
        """Encode one variable. If only some groups have it, it is centered in those and 0 elsewhere."""
        keys = values.cells.index.tolist()
        if key == VISIT_COLUMN:
            variable = replace(
                self.variables.get(VISIT_COLUMN, FormulaVariable(VISIT_COLUMN)),
                name=VISIT_COLUMN,
            )
            return self._encode_levels(variable, [str(visit) for _, visit in keys])
        variable, cells = values.variables[key], values.cells[key]
        if missing := cells.index[values.is_missing[key]].tolist():
            raise self.covariates.build_missing_value_error(variable.name, missing, keys)
        recorded = cells.dropna()
        participants = recorded.index.get_level_values("participant").tolist()
        encoding = self._validate_and_encode_cells(variable, recorded.tolist(), participants)
        if len(recorded) == len(cells):
            return encoding
        columns = {name: np.zeros(len(cells)) for name in encoding.columns}
        for name, column in encoding.columns.items():
            columns[name][cells.notna()] = column - column.mean()
        baseline = encoding.baseline if encoding.levels is None else "average of its levels"
        return encoding._replace(columns=columns, baseline=baseline)

    def _validate_and_encode_cells(
        self, variable: FormulaVariable, cells: list[str], participants: list[str]
    ) -> Encoding:
        name, source = variable.name, self.covariates.format_sources(variable.name)
        numbers = parse_and_validate_numbers(variable, cells, participants, source)
        if len(set(map(parse_number_or_casefold, cells))) < 2:
            finding = f"is {cells[0]!r} for every included participant" if cells else "has no values"
            raise build_insufficient_data_error(
                self.formula_text, f"`{name}` {finding}, so it has no effect to estimate."
            )
        if numbers is not None and not variable.is_categorical:
            mean = numbers.mean()
            baseline = np.format_float_positional(round(mean, 12), 4, fractional=False, trim="-")
            return Encoding({name: numbers - mean}, f"{baseline} (mean)", scale=float(numbers.std()))
        if numbers is not None and variable.has_plain_use:
            raise build_formula_error(
                self.formula_text,
                f"`{name}` is used both as a number and as levels, so one use follows from the terms before "
                "it. Write it the same way in every term.",
            )
        encoding = self._encode_levels(variable, cells)
        counts = pd.Series(participants).groupby(encoding.levels).nunique()
        if single_levels := sorted(counts.index[counts < 2]):
            raise InsufficientDataError(
                f"{source}: `{name}` has only one person at {format_noun_list('level', single_levels)}. "
                "A level needs two. Check its spelling and any missing covariates, or use --exclude."
            )
        return encoding

    def _encode_levels(self, variable: FormulaVariable, cells: list[str]) -> Encoding:
        """Compare each level with the reference: the chosen one, or else control, or else the first."""
        keys = [parse_number_or_casefold(cell) for cell in cells]
        labels = select_majority_spellings(cells)
        ordered_keys = sorted(labels, key=lambda key: (isinstance(key, str), key))
        reference = next((key for key in ordered_keys if key in DEFAULT_REFERENCE_LEVELS), ordered_keys[0])
        if (
            variable.reference_level
            and (reference := parse_number_or_casefold(variable.reference_level)) not in labels
        ):
            raise build_insufficient_data_error(
                self.formula_text,
                f"no included participant has the reference level {variable.reference_level!r}. "
                f"`{variable.name}` has {format_noun_list('level', [labels[key] for key in ordered_keys])}.",
            )
        levels = pd.Series([labels[key] for key in keys], name=variable.name)
        columns = {
            f"{variable.name}[{labels[key]} - {labels[reference]}]": (levels == labels[key]).to_numpy()
            for key in ordered_keys
            if key != reference
        }
        other_labels = (labels[key] for key in ordered_keys if key != reference)
        return Encoding(columns, labels[reference], levels, (labels[reference], *other_labels))


def build_insufficient_data_error(formula_text: str, reason: str) -> InsufficientDataError:
    """Build the error for a valid formula that the included participants cannot support."""
    return InsufficientDataError(str(build_formula_error(formula_text, reason)))
