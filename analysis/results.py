"""The result tables of one task: fits, model comparison and task-specific measures."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from analysis.comparison import compare, leave_one_run_out
from analysis.fitting import fit, list_fittable_models
from analysis.fitting.estimates import LEAST_SQUARES
from analysis.fitting.screening import select_included_fits, select_included_trials
from analysis.logs import Study
from analysis.logs.model_inputs import resolve_and_validate_model_inputs
from analysis.logs.visits import copy_with_visit_column
from analysis.models import Model, ModelSource, get_model
from analysis.models.series import POOLED_PARTICIPANT, VISIT_COLUMNS, mark_excluded_rows, mark_response_trials
from analysis.models.spec import ModelingSpec
from analysis.parallel.workers import SERIAL_WORKERS, Workers
from analysis.replay import replay
from params.errors import ArgumentError
from params.protocol import Protocol
from params.task_registry import load_task_class

if TYPE_CHECKING:
    from analysis.figures.illustrated import IllustratedPage
    from analysis.fitting.hierarchical.formula import Formula
    from analysis.output.page import ListItem

ResultTables = dict[str, pd.DataFrame]
MIN_COMPARISON_TRIAL_COUNT = 50


class ReportSpec[P: Protocol]:
    """The task-specific tables, text and figures of `analyze`, beyond the fits and their comparison."""

    module_template: ClassVar[str] = "analysis.tasks.{}.report"
    example_run: ClassVar[int] = 1  # the run that the summary's figure shows
    example_caption: ClassVar[str] = ""  # appended to that figure's caption

    @staticmethod
    def for_task(task: str) -> ReportSpec[Any]:
        """Return the specification that `task` defines, or the default one."""
        return load_task_class(ReportSpec, task, is_required=False)()

    def compute_task_tables(
        self, fit_tables: ResultTables, protocol: P, models: Sequence[Model], workers: Workers
    ) -> ResultTables:
        """Compute further tables from those of `task_results`, including `measures`, with a row per trial."""
        replayed = fit_tables["replayed"]
        return {"measures": replayed.select_dtypes("number").join(replayed["participant"])}

    def compute_group_tables(self, tables: ResultTables, formula: Formula) -> ResultTables:
        """Compute further tables with the effects of `formula` on model-free measures."""
        return {}

    def describe_behavior(self, tables: ResultTables) -> str:
        """Describe the model-free results in sentences for the report's summary."""
        return ""

    def summarize_group_tables(self, tables: ResultTables) -> list[ListItem]:
        """List the findings in the tables of `compute_group_tables`, for the report's summary."""
        return []

    def list_methods_paragraphs(self, tables: ResultTables) -> list[str]:
        """Describe the model-free analyses in paragraphs for the report's methods."""
        return []

    def add_behavior_results(
        self, page: IllustratedPage, tables: ResultTables, protocol: P, models: Sequence[Model]
    ) -> None:
        """Add the task's figures and statistics to the current section of `page`."""

    def add_published_fit_comparison(
        self, page: IllustratedPage, tables: ResultTables, models: Sequence[Model]
    ) -> None:
        """Add the least-squares fits to `page`, beside the paper's values."""

    def build_participant_page_tables(self, tables: ResultTables) -> dict[str, tuple[pd.DataFrame, str]]:
        """Build a table and its caption for each participant's page, by participant ID."""
        return {}


def choose_models(study: Study, names: Iterable[ModelSource] = ()) -> dict[str, list[Model]]:
    """Select the models that `analyze` fits to each task of a study.

    Parameters
    ----------
    study : Study
        From `load_study`.
    names : list of str, Path or Model
        Built-in names restrict a task's list to those models, and model files add to it.

    Returns
    -------
    dict
        The models by task name. The model of the task's paper is always among them.
    """
    requested_models = [get_model(name) for name in names]
    if unusable := next((model for model in requested_models if model.task not in study.trials), None):
        raise ArgumentError(
            "models", unusable.name, f"the data hold no {unusable.task} runs. Omit this model."
        )
    models_by_task = {}
    for task, trials in study.trials.items():
        task_models = [model for model in requested_models if model.task == task]
        default_models = (
            [get_model(ModelingSpec.for_task(task).paper_model)]
            if any(model.file is None for model in task_models)
            else list_fittable_models(trials, task)
        )
        _, models_by_task[task], _ = resolve_and_validate_model_inputs(
            trials, [*default_models, *task_models], study.protocols[task]
        )
    return models_by_task


def task_results(
    trials: pd.DataFrame, protocol: Protocol, models: Sequence[Model], workers: Workers = SERIAL_WORKERS
) -> ResultTables:
    """Compute the tables that `analyze` writes for one task, without writing files.

    Parameters
    ----------
    trials : DataFrame
        The task's trials, as in `Study.trials`.
    protocol : Protocol
        The task's protocol, as in `Study.protocols`.
    models : list of Model
        From `choose_models`. It must include the model of the task's paper.
    workers : Workers
        The processes that fit the models. The default is this process.

    Returns
    -------
    dict of DataFrame
        The tables by name. `replayed` has the trials with the predictions of the paper's model, and `counted`
        has those of its rows that group results include.
    """
    tables = compute_fit_tables(trials, protocol, models, workers)
    return tables | ReportSpec.for_task(protocol.task).compute_task_tables(tables, protocol, models, workers)


def compute_fit_tables(
    trials: pd.DataFrame, protocol: Protocol, models: Sequence[Model], workers: Workers
) -> ResultTables:
    """Compute those tables of `task_results` that every task has."""
    fits = fit(trials, models, protocol, workers=workers)
    # Intervals by least squares are far too narrow, above all for a pooled fit of people who differ.
    fit_least_squares = partial(
        fit, trials, models, protocol, method=LEAST_SQUARES, intervals=False, workers=workers
    )
    least_squares_fits = fit_least_squares()
    if len(fits.value_counts(VISIT_COLUMNS)) == 1:
        pooled_fits = least_squares_fits.assign(participant=POOLED_PARTICIPANT).drop(columns="visit")
    else:
        pooled_fits = fit_least_squares(pooled=True)
    held_out = leave_one_run_out(trials, models, protocol, workers=workers)
    replayed = replay(trials, ModelingSpec.for_task(protocol.task).paper_model, fits, protocol)
    replayed = replayed if "visit" in replayed else copy_with_visit_column(replayed, 1)
    return {
        "fits": fits,
        "fits_least_squares": least_squares_fits,
        "fits_pooled": pooled_fits,
        "held_out": held_out,
        "replayed": replayed,
        "counted": select_included_trials(replayed, protocol),
        "participants": summarize_participants(replayed, fits),
        "comparison": _join_held_out_scores(_compare_fitted_models(fits), fits, held_out),
        "comparison_least_squares": _compare_fitted_models(least_squares_fits),
    }


def select_reported_model(tables: ResultTables, models: Sequence[Model]) -> Model:
    """Select the model with the lowest BIC, or the paper's model if the data allow no comparison."""
    name = ModelingSpec.for_task(models[0].task).paper_model
    if can_compare_models(tables):
        name = tables["comparison"].nsmallest(1, "delta_bic")["model"].item()
    return next(model for model in models if model.name == name)


def can_compare_models(tables: ResultTables) -> bool:
    """Return whether several models were fitted, to a median of `MIN_COMPARISON_TRIAL_COUNT` or more."""
    return (
        len(tables["comparison"]) > 1
        and float(select_included_fits(tables["fits"])["n"].median()) >= MIN_COMPARISON_TRIAL_COUNT
    )


def _compare_fitted_models(fits: pd.DataFrame) -> pd.DataFrame:
    """Compare the models that have any included fit. The result is empty if no visit has all of them."""
    fits = select_included_fits(fits)
    fits = fits[fits.groupby("model")["bic"].transform("count") > 0]
    if not fits.groupby(VISIT_COLUMNS)["bic"].count().eq(fits["model"].nunique()).any():
        return pd.DataFrame({"model": pd.Series(dtype="str")})
    return compare(fits)


def _join_held_out_scores(
    comparison: pd.DataFrame, fits: pd.DataFrame, held_out: pd.DataFrame
) -> pd.DataFrame:
    """Add each model's median held-out RMSE and mean held-out NLL per trial, over the included visits."""
    held_out = held_out.merge(select_included_fits(fits)[VISIT_COLUMNS].drop_duplicates())
    totals = held_out.groupby(["model", "participant"])[["sse", "nll", "n"]].sum(skipna=False).astype(float)
    rmse = np.sqrt(totals["sse"] / totals["n"]).groupby("model").median().rename("held_out_rmse")
    nll = (totals["nll"] / totals["n"]).groupby("model").mean().rename("held_out_nll")
    return comparison.join(rmse, on="model").join(nll, on="model")


def summarize_participants(replayed: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each participant's counts, best model by summed BIC, and R2 of responses on predictions."""
    response_column = ModelingSpec.for_task(fits["task"].iloc[0]).response_column
    trials = replayed.filter(
        [*VISIT_COLUMNS, "run", "movement_onset", "after_resume", response_column, "predicted"]
    )[mark_response_trials(replayed) & ~mark_excluded_rows(replayed)]
    trial_groups = trials.groupby("participant", sort=False)
    run_groups = trials.drop_duplicates([*VISIT_COLUMNS, "run"]).groupby("participant", sort=False)
    summary = pd.DataFrame(
        {"visits": run_groups["visit"].nunique(), "runs": run_groups.size(), "trials": trial_groups.size()}
    )
    summary["scored"] = fits.groupby(VISIT_COLUMNS)["n"].max().groupby("participant").sum()
    if "movement_onset" in trials:
        summary["unmoved"] = trial_groups.size() - trial_groups["movement_onset"].count()
    # Rank by the number of fitted visits first, so that a failed fit does not lower a model's sum.
    bic_groups = fits.dropna(subset="bic").groupby(["participant", "model"], sort=False)["bic"]
    ranking = (
        bic_groups.agg(["size", "sum"]).reset_index().sort_values(["size", "sum"], ascending=[False, True])
    )
    summary["best_model"] = ranking.groupby("participant")["model"].first()
    scored_trials = trials[trials["after_resume"] != 1] if "after_resume" in trials else trials
    correlations = scored_trials.groupby("participant")[[response_column, "predicted"]].corr()
    summary["regression_r2"] = correlations[response_column].xs("predicted", level=1) ** 2
    exclusion_reasons = fits[fits["left_out"] != ""].groupby("participant")["left_out"].first()
    return summary.assign(left_out=exclusion_reasons.reindex(summary.index, fill_value="")).reset_index()
