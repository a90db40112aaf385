"""The report's tables and sentences on model comparison and parameter estimates, for any task."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.comparison.groups import describe_group_comparison
from analysis.fitting.confounds import detect_confounded_parameters, format_readout_names
from analysis.fitting.recoverability import list_unrecoverable_parameters
from analysis.fitting.screening import select_included_fits
from analysis.models import Model
from analysis.models.response import RESPONSE_PARAMETER_NAMES, TOLERANCE
from analysis.models.series import VISIT_COLUMNS, format_visit_label, mark_excluded_rows
from analysis.output.page import HTMLPage, format_cell
from analysis.published import PARAMETERS
from analysis.replay import replay
from analysis.results import ReportSpec, ResultTables, can_compare_models
from params.protocol import Protocol
from params.utils.formatting import format_count

DECISIVE_BIC_DIFFERENCE = 6  # in summed BIC: a Bayes factor of 20
MAX_BOUND_FRACTION = 0.25  # of the fits, above which the summary names a response parameter
CONFOUND_TITLE = "Confounded with response"
_GROUP_CAPTION = (
    " Frequency is the expected proportion of participants who use the model, and protected exceedance "
    "the probability that it is the most common one."
)


def describe_best_model(tables: ResultTables) -> str:
    """Return a sentence on the model with the lowest BIC, or on why there is no comparison."""
    if tables["fits"]["model"].nunique() == 1:
        return "One model was fitted."
    if not can_compare_models(tables):
        return "That is too little to compare models."
    (_, best), (_, second) = tables["comparison"].nsmallest(2, "delta_bic").iterrows()
    qualifier = "" if second["delta_bic"] >= DECISIVE_BIC_DIFFERENCE else "only "
    sentence = (
        f"`{best['model']}` has the lowest BIC, {qualifier}{second['delta_bic']:,.1f} below "
        f"`{second['model']}`"
    )
    if best["participants"] == 1:
        return f"{sentence}."
    return (
        f"{sentence} when summed over participants. It is best for {best['best_for']} of "
        f"{best['participants']}, with a protected exceedance probability of "
        f"{best['protected_exceedance']:.2f}."
    )


def replay_representative_run(
    model: Model, tables: ResultTables, protocol: Protocol
) -> tuple[str, pd.DataFrame]:
    """Return a title and the replayed trials of one run of a representative visit.

    That visit has the median r² among those in which `model` has the lowest BIC, or among all if it has none.
    """
    fits, trials, task = select_included_fits(tables["fits"]), tables["replayed"], model.task
    ranked = fits[fits["model"] == model.name].sort_values("r2", kind="stable")
    is_best = ranked["bic"] == fits.groupby(VISIT_COLUMNS)["bic"].transform("min")[ranked.index]
    ranked = ranked[is_best] if is_best.any() else ranked
    median_fit = ranked.iloc[ranked["r2"].count() // 2]
    visit_trials = trials[
        (trials["participant"] == median_fit["participant"]) & (trials["visit"] == median_fit["visit"])
    ]
    visit_trials = replay(visit_trials, model, ranked, protocol)
    run_number = visit_trials.loc[~mark_excluded_rows(visit_trials), "run"].unique()[
        : ReportSpec.for_task(task).example_run
    ][-1]
    return (
        f"{task.capitalize()} task: {_format_participant_and_visit(median_fit)}, run {run_number}",
        visit_trials[visit_trials["run"] == run_number],
    )


def _format_participant_and_visit(fit: pd.Series) -> str:
    name = fit["participant"]
    return format_visit_label(f"participant {name}" if name.isdigit() else name, fit["visit"])


def add_fit_problem_notes(page: HTMLPage, fits: pd.DataFrame) -> None:
    """Add a note for each fitting problem, naming the models and the first visit that have it."""
    models_by_problem = defaultdict(list)
    for model, problem_fits in fits[fits["problem"] != ""].groupby("model", sort=False):
        first_fit = problem_fits.iloc[0]
        remainder = (
            f", and {len(problem_fits) - 1} more (see `problem` in `fits.csv`)"
            if len(problem_fits) > 1
            else ""
        )
        models_by_problem[
            f"{first_fit['problem']} for {_format_participant_and_visit(first_fit)}{remainder}"
        ].append(f"`{model}`")
    for problem, names in models_by_problem.items():
        page.add_note(f"{', '.join(names)} had a problem: {problem}.")


def add_model_comparison_table(page: HTMLPage, comparison: pd.DataFrame, models: Sequence[Model]) -> None:
    """Add the models' scores in order of BIC, unless `comparison` is empty."""
    if comparison.empty:
        return
    column_titles = {
        "model": "Model",
        "delta_bic": "ΔBIC",
        "best_for": "Best for",
        "frequency": "Frequency",
        "protected_exceedance": "Protected exceedance",
        "r2_learning": "Learning r²",
        "held_out_nll": "Held-out loss",
    }
    table = comparison.sort_values("delta_bic")[list(column_titles)].rename(columns=column_titles)
    if (participant_count := comparison["participants"].iloc[0]) == 1:
        table = table.drop(columns=["Best for", "Frequency", "Protected exceedance"])
    table["What it does"] = table["Model"].map({model.name: model.summary for model in models})
    page.add_table(
        table,
        f"Model comparison over {format_count(participant_count, 'participant')} with a fit of "
        "every model. ΔBIC is the summed BIC above the best model's. The held-out loss is the negative log "
        "likelihood per trial in runs that were not fitted; lower is better, and it needs two runs. "
        "Learning r² is the median "
        "gain over a constant response with the same response model; 0 means none."
        + (_GROUP_CAPTION if participant_count > 1 else ""),
        {
            "ΔBIC": ",.1f",
            "Frequency": ".2f",
            "Protected exceedance": ".3f",
            "Learning r²": ".3f",
            "Held-out loss": ".3f",
        },
    )


def add_group_frequency_table(page: HTMLPage, comparison: pd.DataFrame) -> None:
    """Add the model frequencies of each group, from a table of `compare_models_by_group`."""
    if comparison.empty:
        return
    cells = comparison.assign(
        cell=[f"{row.frequency:.2f} (best for {row.best_for})" for row in comparison.itertuples()],
        title=[f"{row.group} (n = {row.participants})" for row in comparison.itertuples()],
    )
    order = comparison.groupby("model")["frequency"].mean().sort_values(ascending=False).index
    table = cells.pivot(index="model", columns="title", values="cell").reindex(order)
    page.add_table(
        table.rename_axis("Model").reset_index(),
        f"Model frequencies by group. {describe_group_comparison(comparison)}",
    )


def describe_response_bounds(model: Model, fits: pd.DataFrame) -> str:
    """Return a sentence on the response parameters that are often at a bound, or an empty string."""
    cells = select_included_fits(fits[fits["model"] == model.name])["at_bound"]
    counts = Counter(name for cell in cells for name in cell.split() if name in RESPONSE_PARAMETER_NAMES)
    frequent = [
        f"`{name}` in {count} of {format_count(len(cells), 'fit')}"
        for name, count in counts.most_common()
        if count > MAX_BOUND_FRACTION * len(cells)
    ]
    return f"Response parameters of `{model.name}` at a bound: {', '.join(frequent)}." if frequent else ""


def add_parameter_summary_table(
    page: HTMLPage, tables: ResultTables, models: Sequence[Model], best_model: Model
) -> None:
    """Add the median and quartiles of each parameter, with response parameters only for `best_model`."""
    rows, fits = [], select_included_fits(tables["fits"])
    for model in sorted(models, key=lambda model: model != best_model):
        model_fits, unrecoverable = (
            fits[fits["model"] == model.name],
            list_unrecoverable_parameters(model, fits),
        )
        confounds = detect_confounded_parameters(model)
        response_names = [
            name for name in RESPONSE_PARAMETER_NAMES if model == best_model and model_fits[name].count()
        ]
        for name in (*model.reported_names, *response_names):
            lower, median, upper = model_fits.groupby("participant")[name].mean().quantile([0.25, 0.5, 0.75])
            at_bound_count = sum(name in bound_names.split() for bound_names in model_fits["at_bound"])
            can_be_bounded = name != TOLERANCE and name in (*model.parameter_names, *response_names)
            recoverable = "" if name in response_names else name not in unrecoverable
            cells = (
                median,
                f"{format_cell(lower)} to {format_cell(upper)}",
                at_bound_count if can_be_bounded else "",
                recoverable,
            )
            rows.append((model.name, name, *cells, format_readout_names(confounds.get(name, ""))))
    titles = ["Model", "Parameter", "Median", "Quartiles", "At a bound", "Recoverable", CONFOUND_TITLE]
    table = pd.DataFrame(rows, columns=titles)
    table = table if any(table[CONFOUND_TITLE]) else table.drop(columns=CONFOUND_TITLE)
    trade_off_text = "".join(
        f" `{first}` and `{second}` of `{model.name}` trade off, so neither is recoverable. "
        f"Interpret only their product `{first}_{second}`."
        for model in models
        for first, second in model.products
    )
    page.add_table(
        table.drop(columns="Quartiles") if fits["participant"].nunique() == 1 else table,
        "Parameters over participants, each fitted alone. An estimate at a bound of its range is not "
        "constrained by the data. A parameter is not recoverable if its median 95% interval spans most "
        f"plausible values.{trade_off_text}",
    )


def add_published_parameter_table(
    page: HTMLPage, estimates: pd.DataFrame, models: Sequence[Model], caption: str
) -> None:
    """Add `estimates`, which has a row for each model, beside the published values, if there are any."""
    values = estimates.set_index("model")
    rows = [
        (model.name, name, values.loc[model.name, name], published_value)
        for model in models
        if model.name in PARAMETERS and model.name in values.index
        for name, published_value in zip(
            model.reported_names,
            model.append_parameter_products(np.array(list(PARAMETERS[model.name].values()))),
            strict=True,
        )
    ]
    if rows:
        page.add_table(pd.DataFrame(rows, columns=["Model", "Parameter", "Here", "Published"]), caption)


def format_parameter_with_interval(fit: Mapping[Any, Any], parameter_name: str) -> str:
    """Format an estimate as `value [lower, upper]`, with an asterisk if it is at a bound."""
    value, lower, upper = (
        format_cell(fit[f"{parameter_name}{suffix}"]) for suffix in ("", "_lower", "_upper")
    )
    marker = "*" if parameter_name in str(fit["at_bound"]).split() else ""
    return f"{value}{marker} [{lower}, {upper}]"
