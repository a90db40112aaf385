"""Parameter recovery and model recovery on simulated participants."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.fitting.estimates import INDIVIDUAL, fit_series
from analysis.models import Model
from analysis.models.series import TrialSeries
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from analysis.planning.chunking import map_in_chunks
from analysis.synthetic.population import Population, format_participant_id, validate_count

MIN_RANK_CORRELATION = 0.5  # of fitted with true values, for a recoverable parameter
PARTICIPANTS_PER_CHUNK = 10


class RecoveryResult(NamedTuple):
    """The tables of a recovery analysis."""

    parameters: pd.DataFrame  # each `true` value beside the `fitted` one and its interval
    bics: pd.DataFrame  # the `bic` of each `fitted` model for each `participant` of each true `model`


def run_recovery_analysis(
    populations: Sequence[Population],
    participant_count: int = 100,
    workers: Workers = SERIAL_WORKERS,
    method: str = INDIVIDUAL,
) -> RecoveryResult:
    """Simulate participants of each population, and fit every population's model to each."""
    validate_count(participant_count, "--participants")
    fit_one = partial(_simulate_and_fit_participant, [population.model for population in populations], method)
    jobs = list(product(populations, range(1, participant_count + 1)))
    results = map_in_chunks(workers, fit_one, jobs, PARTICIPANTS_PER_CHUNK, "Recovering")
    parameter_rows, bic_rows = (list(chain.from_iterable(rows)) for rows in zip(*results, strict=True))
    return RecoveryResult(
        pd.DataFrame(
            parameter_rows,
            columns=["model", "parameter", "true", "fitted", "lower", "upper", "at_bound", "participant"],
        ),
        pd.DataFrame(bic_rows, columns=["model", "participant", "fitted", "bic", "problem"]),
    )


def _simulate_and_fit_participant(
    models: list[Model], method: str, population_and_number: tuple[Population, int]
) -> tuple[list[Any], list[Any]]:
    """Return one participant's rows of `RecoveryResult.parameters` and of `RecoveryResult.bics`."""
    population, number = population_and_number
    series = TrialSeries.from_trials(population.simulate_model_input_columns(number), population.protocol)
    true_model, participant = population.model.name, f"sub-{format_participant_id(number)}"
    fits = {
        model.name: fit_series(model, series, method, with_intervals=model.name == true_model)
        for model in models
    }
    true_fit, parameter_rows = fits[true_model], []
    true_values = population.model.append_parameter_products(
        np.array(list(population.build_agent(number).params.values()))
    )
    for name, true_value in zip(population.model.reported_names, true_values.tolist(), strict=True):
        estimates = true_fit[name], true_fit[f"{name}_lower"], true_fit[f"{name}_upper"]
        parameter_rows.append(
            (true_model, name, true_value, *estimates, int(name in true_fit["at_bound"].split()), participant)
        )
    return parameter_rows, [
        (true_model, participant, name, fit["bic"], fit["problem"]) for name, fit in fits.items()
    ]


def summarize_parameter_recovery(parameters: pd.DataFrame, models: Iterable[Model]) -> pd.DataFrame:
    """Return each parameter's Pearson `r`, `rank_r`, `bias`, `rmse`, `coverage` and fraction `at_bound`.

    A factor of a product is never `recoverable`, because its `rank_r` can come from the product alone.
    """
    summaries = []
    for (model, parameter), rows in parameters.groupby(["model", "parameter"], sort=False):
        pairs = rows[["true", "fitted"]].dropna()
        errors = pairs["fitted"] - pairs["true"]
        correlations = (pairs.corr(method).iloc[0, 1] for method in ("pearson", "spearman"))
        bias, rmse = errors.mean(), np.sqrt((errors**2).mean())
        coverage = rows["true"].between(rows["lower"], rows["upper"]).mean()
        summaries.append(
            (model, parameter, len(pairs), *correlations, bias, rmse, coverage, rows["at_bound"].mean())
        )
    table = pd.DataFrame(
        summaries, columns=["model", "parameter", "n", "r", "rank_r", "bias", "rmse", "coverage", "at_bound"]
    )
    factors = [(model.name, name) for model in models for name in model.factor_names]
    is_factor = pd.MultiIndex.from_frame(table[["model", "parameter"]]).isin(factors)
    is_recoverable = (table["rank_r"] >= MIN_RANK_CORRELATION) & ~is_factor
    # The correlation is undefined for a parameter that was not varied.
    return table.assign(recoverable=is_recoverable.where(table["rank_r"].notna()))


def compute_model_confusion_fractions(bics: pd.DataFrame) -> pd.DataFrame:
    """Return the fraction of each true model's participants (rows) whose lowest BIC is each model's."""
    names = bics["model"].unique()
    best = (
        bics.dropna(subset="bic").sort_values("bic", kind="stable").drop_duplicates(["model", "participant"])
    )
    counts = pd.crosstab(best["model"], best["fitted"]).reindex(index=names, columns=names, fill_value=0)
    return counts.rename_axis(index="model", columns=None) / bics["participant"].nunique()
