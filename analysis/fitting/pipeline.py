"""The public fitting functions, which validate their inputs and distribute the fits to workers."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from analysis.fitting.estimates import HIERARCHICAL, INDIVIDUAL, METHODS, fit_models_to_series
from analysis.fitting.screening import select_included_trials
from analysis.fitting.tables import concatenate_fits
from analysis.logs import Study, load_study
from analysis.logs.inclusion import NO_RESPONSE, compute_visit_exclusion_reason
from analysis.logs.model_inputs import TrialsSource, resolve_and_validate_model_inputs
from analysis.models import Model, ModelSource, list_built_in_models
from analysis.models.series import POOLED_PARTICIPANT, TrialSeries, find_missing_column, iter_visit_series
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from params.errors import ArgumentError, InputError
from params.protocol import Protocol

if TYPE_CHECKING:
    from analysis.fitting.hierarchical import HierarchicalResult

MAX_SEARCH_BUDGET = 100
_FitJob = tuple[
    dict[str, Any], list[Model], TrialSeries
]  # the dictionary holds the key columns of the job's rows


def list_fittable_models(trials: pd.DataFrame, task: str) -> list[Model]:
    """List the built-in models of `task` for which `trials` has every required column."""
    return [model for model in list_built_in_models(task) if not find_missing_column(trials, model)]


def select_models_by_task(
    trials_by_task: dict[str, pd.DataFrame], requested_models: list[Model], study_path: Path
) -> dict[str, list[Model]]:
    """Map each task to its `requested_models`, or to all its fittable models if none is requested."""
    if not requested_models:
        return {task: list_fittable_models(trials, task) for task, trials in trials_by_task.items()}
    for model in requested_models:
        if model.task not in trials_by_task:
            names = [built_in.name for task in trials_by_task for built_in in list_built_in_models(task)]
            raise InputError(
                f"{model.name} is a model of the {model.task} task, and {study_path} holds no such runs. "
                f"Choose from {', '.join(names)}."
            )
    return {
        task: resolve_and_validate_model_inputs(trials, models, None)[1]
        for task, trials in trials_by_task.items()
        if (models := [model for model in requested_models if model.task == task])
    }


def fit(
    trials: TrialsSource,
    model: ModelSource | Iterable[ModelSource],
    protocol: Protocol | None = None,
    *,
    method: str = INDIVIDUAL,
    pooled: bool = False,
    intervals: bool = True,
    effort: int = 1,
    workers: Workers = SERIAL_WORKERS,
) -> pd.DataFrame:
    """Fit models to each visit of each participant, as `risklearn fit` does.

    Parameters
    ----------
    trials : Study, str, Path or pandas.DataFrame
        A study, its path, or its trials in presentation order. A run that lacks rows at its start or in its
        middle is rejected, because a model cannot learn across a gap. A response of NaN leaves a trial
        unscored.
    model : str, Path, Model or a list of them
        Names of built-in models, `.py` files or models, all of one task.
    protocol : Protocol, optional
        The default is the protocol that the trials were loaded or simulated with, or else the paper's.
    method : str
        `"individual"` fits each visit separately, with the response model. `"least-squares"` is the papers'
        method. `"hierarchical"` returns the fits of `fit_hierarchy`.
    pooled : bool
        Fit one parameter set to all included participants, and report it as participant `pooled`.
    intervals : bool
        Also compute each learning parameter's 95% interval.
    effort : int
        The search budget, from 1 to 100. It multiplies the size of the search.
    workers : Workers
        Where the fits run. The default is this process.

    Returns
    -------
    pandas.DataFrame
        A row for each participant, visit and model, with the columns of `fits.csv`.

    Examples
    --------
    >>> import risklearn
    >>> trials = risklearn.simulate("robot", "fixed", params={"alpha": 0.4}, noise=0.05)
    >>> risklearn.fit(trials, "fixed")["alpha"].round(1).tolist()
    [0.4]
    """
    if method not in METHODS:
        raise ArgumentError("method", method, f"choose from {', '.join(METHODS)}.")
    if not 1 <= effort <= MAX_SEARCH_BUDGET:
        raise ArgumentError("effort", effort, f"expected an integer from 1 to {MAX_SEARCH_BUDGET}.")
    if method == HIERARCHICAL and not pooled:
        return fit_hierarchy(trials, model, protocol, effort=effort, workers=workers).fits
    trials, models, protocol = resolve_and_validate_model_inputs(trials, model, protocol)
    method = INDIVIDUAL if method == HIERARCHICAL else method
    if pooled:
        series = TrialSeries.from_trials(select_included_trials(trials, protocol), protocol)
        jobs: list[_FitJob] = [({"participant": POOLED_PARTICIPANT}, [model], series) for model in models]
    else:
        jobs = [
            ({"participant": participant, "visit": visit}, models, series)
            for (participant, visit), _, series in iter_visit_series(trials, protocol)
        ]
    run_job = partial(_run_fit_job, method=method, with_intervals=intervals, search_budget=effort)
    results = workers.map(run_job, jobs, f"Fitting {protocol.task} models ({'pooled' if pooled else method})")
    return concatenate_fits([pd.DataFrame([row for rows in results for row in rows])])


def fit_hierarchy(
    trials: TrialsSource,
    model: ModelSource | Iterable[ModelSource],
    protocol: Protocol | None = None,
    *,
    formula: str | None = None,
    participants: pd.DataFrame | Path | str | None = None,
    halves: bool = False,
    effort: int = 1,
    workers: Workers = SERIAL_WORKERS,
) -> "HierarchicalResult":  # noqa: UP037 (so that `inspect.signature` needs no import)
    """Fit all participants jointly by partial pooling, as `risklearn fit --method hierarchical` does.

    Parameters
    ----------
    trials, model, protocol, workers
        As for `fit`.
    formula : str, optional
        The columns whose effects are estimated, such as `"group + age"` or `"group * visit"`. The default is
        the study's formula.
    participants : pandas.DataFrame or path, optional
        A table with `participant_id` and those columns. The default is the study's, or else the trials.
    halves : bool
        Also estimate the reliability between the first and the second halves of the runs.
    effort : int
        The search budget, from 1 to 100. It multiplies the size of the search and the maximum number of
        sampling iterations.

    Returns
    -------
    HierarchicalResult
        The tables `fits`, `effects`, `reliability`, `convergence` and `checks`, and the `draws`.

    Examples
    --------
    >>> import risklearn
    >>> trials = risklearn.simulate("portfolio", "weight", participants=8, effects={"alpha": 0.2})
    >>> effects = risklearn.fit_hierarchy(trials, "weight", formula="group").effects
    >>> effects["term"].tolist(), effects["estimate"].round(1).tolist()[1]
    (['Intercept', 'group[patient - control]'], 0.2)
    """
    # This imports SciPy, which is slow to load and which individual fits do not need.
    from analysis.fitting.hierarchical import build_validated_formula, fit_hierarchical_models

    source = trials if isinstance(trials, pd.DataFrame | Study) else load_study(trials)
    trials, models, protocol = resolve_and_validate_model_inputs(source, model, protocol)
    if isinstance(source, Study) and formula is None:
        formula = source.formula
    participants_file = source.participants_files.get(protocol.task) if isinstance(source, Study) else None
    covariate_source = (participants_file or trials) if participants is None else participants
    study = source if isinstance(source, Study) else None
    validated_formula = build_validated_formula(
        formula or "", covariate_source, trials, protocol, participants_file, study
    )
    fits = fit(trials, models, protocol, effort=effort, workers=workers)
    return fit_hierarchical_models(trials, fits, models, protocol, validated_formula, workers, effort, halves)


def _run_fit_job(job: _FitJob, method: str, with_intervals: bool, search_budget: int) -> list[dict[str, Any]]:
    """Fit the job's models to its series, and return their rows of `fits.csv`."""
    row_keys, models, series = job
    reason = compute_visit_exclusion_reason(series, models[0].task) if "visit" in row_keys else ""
    overrides: dict[str, Any] = {"left_out": reason, "method": method}
    if reason.startswith(NO_RESPONSE):
        # Without responses, R² would only measure how rarely the slider moved.
        overrides |= {"r2": math.nan, "r2_learning": math.nan}
    rows = fit_models_to_series(models, series, method, with_intervals, search_budget)
    return [
        {**row_keys, "task": model.task, "model": model.name, **row, **overrides}
        for model, row in zip(models, rows, strict=True)
    ]
