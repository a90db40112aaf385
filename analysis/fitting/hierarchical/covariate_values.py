"""A formula's covariates for each visit, with missing values distinguished from those that a group lacks."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from analysis.fitting.hierarchical.covariate_tables import parse_number_or_casefold
from analysis.fitting.hierarchical.covariates import Covariates, label_visits
from analysis.models.series import VISIT_COLUMNS
from params.formula import FormulaVariable


class CovariateValues(NamedTuple):
    """Tables of covariates, with a row per participant and visit and a column per key of `variables`."""

    variables: dict[str, FormulaVariable]
    cells: pd.DataFrame  # text, or NaN
    is_missing: pd.DataFrame  # false for an empty cell in one of the `unrecorded_groups`
    unrecorded_groups: dict[str, list[str]]  # in which nobody has a value, such as `group control`
    levels: dict[str, pd.Series]  # of the categorical variables, without differences in letter case

    def iter_omitted_visit_phrases(self) -> Iterator[str]:
        """Yield, for each variable with missing values, a phrase that names it and the visits without it."""
        for key, variable in self.variables.items():
            if missing := self.cells.index[self.is_missing[key]].tolist():
                labels = ", ".join(label_visits(missing, self.cells.index.tolist()))
                yield f"{labels}, for whom `{variable.name}` is missing"

    def describe_missing_values(self) -> list[str]:
        """Return a sentence for each variable with missing values, and for each that a group lacks."""
        sentences = [f"Effects are estimated without {text}." for text in self.iter_omitted_visit_phrases()]
        sentences += [
            f"This leaves nobody in {self.variables[key].name} {self.cells.loc[is_omitted.index[0], key]}."
            for key, levels in self.levels.items()
            for _, is_omitted in self.is_missing.any(axis="columns").groupby(levels, sort=False)
            if is_omitted.all()
        ]
        for key, variable in self.variables.items():
            if groups := self.unrecorded_groups[key]:
                sentences.append(
                    f"`{variable.name}` is not recorded for {' or '.join(groups)}, so its effect holds among "
                    "the others. The comparison with that group is not adjusted for it."
                )
        return sentences


def read_covariate_values(
    covariates: Covariates, variables: dict[str, FormulaVariable], visits: pd.DataFrame
) -> CovariateValues:
    """Read `variables` for rows of `participant` and `visit`."""
    index = pd.MultiIndex.from_frame(visits[VISIT_COLUMNS])
    keys, cells = index.tolist(), pd.DataFrame(index=index)
    for key, variable in variables.items():
        recorded_cells = covariates.read_available_cells(variable.name, keys)
        cells[key] = pd.Series([recorded_cells.get(visit) for visit in keys], index, object)
    levels = {key: cells[key].map(parse_number_or_casefold, na_action="ignore") for key in variables}
    # A word among numbers is an entry error, and must not turn each number into a group.
    categorical_keys = [
        key
        for key, variable in variables.items()
        if variable.is_categorical
        or 2 * sum(isinstance(level, str) for level in levels[key]) > cells[key].count()
    ]
    is_missing, unrecorded_groups = cells.isna(), {}
    for key in variables:
        groups = unrecorded_groups[key] = list[str]()
        for group_key in categorical_keys if cells[key].count() else ():
            value_counts = cells[key].groupby(levels[group_key].to_numpy(), sort=False).count()
            is_unrecorded = levels[group_key].isin(value_counts.index[value_counts == 0])
            if (is_unrecorded & is_missing[key]).any():
                is_missing[key] &= ~is_unrecorded
                labels = cells[group_key][is_unrecorded].groupby(levels[group_key], sort=False).first()
                groups += [f"{variables[group_key].name} {label}" for label in labels]
    return CovariateValues(
        variables, cells, is_missing, unrecorded_groups, {key: levels[key] for key in categorical_keys}
    )
