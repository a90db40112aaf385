"""The scores by which models are compared: BIC, forecast R² and the error on held-out runs."""

from collections.abc import Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.fitting import compute_model_medians
from analysis.fitting.estimates import INDIVIDUAL, LEAST_SQUARES, compute_held_out_sse_and_nll, fit_series
from analysis.fitting.screening import select_included_fits
from analysis.logs.model_inputs import (
    TrialsSource,
    load_fits_with_default_visit,
    resolve_and_validate_model_inputs,
)
from analysis.models import Model, ModelSource
from analysis.models.series import (
    VISIT_COLUMNS,
    TrialSeries,
    iter_visit_series,
    mark_response_trials,
    mark_segment_starts,
)
from analysis.models.spec import ModelingSpec
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from params.errors import InputError
from params.protocol import Protocol
from params.utils.formatting import format_count


def compare(fits: pd.DataFrame | Path | str) -> pd.DataFrame:
    """Compare models across participants, as in Table 1 of the portfolio paper.

    Parameters
    ----------
    fits : pandas.DataFrame or path
        One task's fits of each participant, from `fit`. A visit is included if every model has a finite BIC
        in it and it is not `left_out`. A participant counts once: their visits' BICs are summed, and their
        other values are averaged.

    Returns
    -------
    pandas.DataFrame
        A row for each model, with the columns of `comparison_TASK.csv`.

    Examples
    --------
    >>> import risklearn
    >>> trials = risklearn.simulate("robot", "sutton", participants=3)
    >>> table = risklearn.compare(risklearn.fit(trials, ["sutton", "fixed"]))
    >>> table["best_for"].tolist()
    [3, 0]
    """
    from analysis.comparison.random_effects import (
        tabulate_random_effects_selection,  # SciPy is slow to import
    )

    fits = load_fits_with_default_visit(fits)
    if fits["task"].nunique() > 1:
        raise InputError(
            "`fits` has several values of `task`, which cannot be compared. Pass one task's rows."
        )
    if "method" in fits and (fits["method"] == LEAST_SQUARES).nunique() > 1:
        raise InputError(
            "`fits` mixes least squares with another method, so its BICs cannot be compared. "
            "Fit all models by one method."
        )
    if "treatment" in fits and fits["treatment"].nunique() > 1:
        raise InputError("`fits` has several values of `treatment`. Pass one treatment's rows.")
    fits = select_included_fits(fits)
    if fits.groupby(VISIT_COLUMNS)["n"].nunique().max() > 1:
        raise InputError(
            "The models in `fits` were fitted to different trials, as `n` shows. Fit all to one table."
        )
    visit_bics = fits.pivot(index=VISIT_COLUMNS, columns="model", values="bic")[
        fits["model"].unique()
    ].dropna()
    if visit_bics.empty:
        raise InputError("No participant has a finite BIC under every model. See `problem` in the fits.")
    bics = visit_bics.groupby("participant").sum()
    table = compute_model_medians(
        fits[pd.MultiIndex.from_frame(fits[VISIT_COLUMNS]).isin(visit_bics.index)]
    ).set_index("model")
    table["bic_sum"] = bics.sum()
    table["delta_bic"] = table["bic_sum"] - table["bic_sum"].min()
    table["best_for"] = bics.idxmin(axis="columns").value_counts().reindex(table.index, fill_value=0)
    table["participants"], table["visits"] = len(bics), len(visit_bics)
    return table.reset_index().merge(
        tabulate_random_effects_selection(-bics / 2).drop(columns="counts"), on="model"
    )


def format_repeated_visit_notes(trial_tables: Iterable[pd.DataFrame]) -> list[str]:
    """Format one note on how repeated visits are combined, or none if no participant has several visits."""
    counts = (
        pd.concat(table[VISIT_COLUMNS].drop_duplicates() for table in trial_tables)
        .groupby("participant")
        .nunique()
    )
    if not (returning_count := int((counts["visit"] > 1).sum())):
        return []
    return [
        f"{returning_count} of {format_count(len(counts), 'participant')} came for several visits. Each "
        "visit is fitted on its own. Outside the hierarchical fit, a person counts once: their visits' "
        "BICs are summed, their parameters are averaged, and their trials are taken together. `--visit N` "
        "takes one visit alone."
    ]


def forecast_r2(
    trials: TrialsSource,
    models: ModelSource | Iterable[ModelSource],
    protocol: Protocol | None = None,
    *,
    after_outcome: bool = False,
    workers: Workers = SERIAL_WORKERS,
) -> pd.Series:
    """Compute each model's R² when it is fitted by least squares to all participants' optimal responses.

    Parameters
    ----------
    trials, models, protocol, workers
        As for `fit`. The trials need the task's column of optimal responses, such as `w_optimal`.
    after_outcome : bool
        Compare a trial's optimal response with the estimate from after its outcome, instead of before it.
        That estimate is the next trial's prediction, so the last trial of a run is then not scored.

    Returns
    -------
    pandas.Series
        The R² of each model, indexed by its name.
    """
    trials, loaded_models, protocol = resolve_and_validate_model_inputs(trials, models, protocol)
    spec = ModelingSpec.for_task(protocol.task)
    if spec.optimal_response_column not in trials:
        raise InputError(
            "Forecast r2 needs `trials` with a column of optimal responses, such as `w_optimal`."
        )
    optimal_responses = trials[spec.optimal_response_column].where(mark_response_trials(trials))
    if after_outcome:
        optimal_responses = optimal_responses.shift().mask(mark_segment_starts(trials))
    series = TrialSeries.from_trials(
        trials.assign(**{spec.response_column: optimal_responses}, after_resume=0), protocol
    )
    fit_model = partial(fit_series, series=series, method=LEAST_SQUARES, with_intervals=False)
    return pd.Series(
        [row["r2"] for row in workers.map(fit_model, loaded_models, "Forecast r2")],
        pd.Index([model.name for model in loaded_models], name="model"),
        name="forecast_r2_after" if after_outcome else "forecast_r2",
    )


def leave_one_run_out(
    trials: TrialsSource,
    models: ModelSource | Iterable[ModelSource],
    protocol: Protocol | None = None,
    *,
    method: str = INDIVIDUAL,
    workers: Workers = SERIAL_WORKERS,
) -> pd.DataFrame:
    """Cross-validate models: score each run with parameters that were fitted to the other runs of its visit.

    Parameters
    ----------
    trials, models, protocol, workers
        As for `fit`.
    method : str
        `"individual"` or `"least-squares"`, as for `fit`.

    Returns
    -------
    pandas.DataFrame
        The columns `participant`, `visit`, `task`, `model`, `run`, `n`, `sse`, `nll` and `mse`. A visit with
        a single run has no row.
    """
    trials, loaded_models, protocol = resolve_and_validate_model_inputs(trials, models, protocol)
    jobs = [
        (visit_key, loaded_models, series) for visit_key, _, series in iter_visit_series(trials, protocol)
    ]
    results = workers.map(partial(_cross_validate_visit, method), jobs, "Leaving out each run")
    table = pd.DataFrame(
        [row for rows in results for row in rows],
        columns=[*VISIT_COLUMNS, "task", "model", "run", "n", "sse", "nll"],
    )
    return table.assign(mse=table["sse"] / table["n"])


def _cross_validate_visit(
    method: str, job: tuple[tuple[str, int], list[Model], TrialSeries]
) -> list[tuple[Any, ...]]:
    """Return a row of held-out scores for each model and run of one visit."""
    visit_key, models, series = job
    rows, run_rows, folds = [], series.group_scored_rows_by_run(), {}
    for run in run_rows if len(run_rows) > 1 else ():
        is_held_out = np.isin(np.arange(len(series.responses)), run_rows[run])
        folds[run] = series.restrict_scoring(~is_held_out), series.restrict_scoring(is_held_out)
    for model, (run, (training_series, held_out_series)) in product(models, folds.items()):
        fit_row = fit_series(model, training_series, method, with_intervals=False, thorough=False)
        scores = compute_held_out_sse_and_nll(model, held_out_series, fit_row)
        rows.append((*visit_key, model.task, model.name, run, len(run_rows[run]), *scores))
    return rows
