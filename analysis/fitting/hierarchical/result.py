"""The tables and draws of hierarchical fits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from analysis.fitting.hierarchical.effect_tables import EFFECT_TABLE_COLUMNS, GROUP_TEST_COLUMNS
from analysis.fitting.hierarchical.effect_text import format_sample_size
from analysis.fitting.hierarchical.response_effects import RESPONSE_EFFECT_COLUMNS
from analysis.fitting.hierarchical.summaries import Posterior
from analysis.fitting.predictive_checks import CHECK_COLUMNS
from analysis.fitting.tables import concatenate_fits

_COLUMNS_BY_TABLE = {
    "effects": " ".join(EFFECT_TABLE_COLUMNS),
    "reliability": "model parameter icc lower upper across task confounded_with",
    "convergence": "model fit converged rhat ess chains iterations participants visits task",
    "checks": " ".join(CHECK_COLUMNS),
    "response_effects": " ".join(RESPONSE_EFFECT_COLUMNS),
    "response_reliability": "model parameter icc lower upper across task",
    "group_tests": " ".join(GROUP_TEST_COLUMNS),
}


@dataclass(frozen=True)
class HierarchicalResult:
    """The result of `fit_hierarchy`. A model that has not converged has no estimates, effects or draws.

    Attributes
    ----------
    fits, effects, group_tests, reliability, convergence, checks : pandas.DataFrame
        The tables of the CSV files with these names.
    response_effects, response_reliability : pandas.DataFrame
        The effects and reliability of the response parameters.
    draws : dict
        For each model's name, its draws. `draws[name].write(path)` saves them for ArviZ.
    caveats : dict
        For each model's name, sentences on failed predictive checks and on multimodal parameters.
    notes : list of str
        Sentences on missing covariates, which name the participants, and on correlated covariates.
    """

    fits: pd.DataFrame
    effects: pd.DataFrame
    reliability: pd.DataFrame
    convergence: pd.DataFrame
    checks: pd.DataFrame
    response_effects: pd.DataFrame
    response_reliability: pd.DataFrame
    group_tests: pd.DataFrame
    draws: dict[str, Posterior] = field(repr=False)
    caveats: dict[str, list[str]]
    notes: list[str]

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Concatenate the results of several models or tasks."""
        parts = list(parts)
        tables = {
            name: concatenate_result_tables(name, [getattr(part, name) for part in parts])
            for name in _COLUMNS_BY_TABLE
        }
        draws = {name: posterior for part in parts for name, posterior in part.draws.items()}
        caveats = {name: sentences for part in parts for name, sentences in part.caveats.items()}
        fits = concatenate_fits(part.fits for part in parts)
        notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        return cls(fits, **tables, draws=draws, caveats=caveats, notes=notes)

    def get_nonempty_tables(self) -> dict[str, pd.DataFrame]:
        """Return the non-empty tables other than `fits`, by name."""
        return {name: getattr(self, name) for name in _COLUMNS_BY_TABLE if len(getattr(self, name))}

    def write_draws(self, directory: Path, suffix: str = "") -> list[Path]:
        """Write each model's draws to `draws_NAME{suffix}.nc` in `directory`, and return the paths."""
        paths = [directory / f"draws_{name}{suffix}.nc" for name in self.draws]
        for path, posterior in zip(paths, self.draws.values(), strict=True):
            posterior.write(path)
        return paths

    def has_failed_checks(self, model_name: str) -> bool:
        """Return whether one model fails a predictive check, which also discredits its individual fits."""
        return bool(self.checks.loc[self.checks["model"] == model_name, "failed"].any())

    def format_sample_size(self, model_name: str) -> str:
        """Format the numbers of participants and visits in the fit of one model."""
        row = self.convergence[self.convergence["model"] == model_name].iloc[0]
        return format_sample_size(row["participants"], row["visits"])

    def list_convergence_warnings(self) -> list[str]:
        """Return a warning for each fit that has not converged."""
        failed = self.convergence[~self.convergence["converged"].astype(bool)]
        return [
            f"The hierarchical fit of `{row.model}`{' to halves' if row.fit == 'halves' else ''} has not "
            f"converged (R-hat {row.rhat:.3f}, effective sample size {row.ess:.0f}), so it gives no result. "
            "`fit --method hierarchical --effort 4` samples for longer."
            for row in failed.itertuples()
        ]


def concatenate_result_tables(table_name: str, parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate any number of `parts` of the result table `table_name`, with that table's columns."""
    nonempty_parts, columns = [part for part in parts if len(part)], _COLUMNS_BY_TABLE[table_name].split()
    return (
        pd.concat(nonempty_parts, ignore_index=True)[columns]
        if nonempty_parts
        else pd.DataFrame(columns=columns)
    )
