"""The report's hierarchical fit: effects of the formula, group tests and reliability."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from analysis.comparison.groups import (
    compare_models_by_group,
    describe_group_comparison,
    has_unequal_frequencies,
)
from analysis.figures.forest import FOREST_CAPTION, MAX_ROW_COUNT, plot_forest
from analysis.figures.illustrated import IllustratedPage
from analysis.fitting.confounds import describe_confounded_parameters, format_readout_names
from analysis.fitting.hierarchical import HierarchicalResult, build_study_formula, fit_hierarchical_models
from analysis.fitting.hierarchical.covariates import InsufficientDataError
from analysis.fitting.hierarchical.effect_tables import OMNIBUS, PAIRWISE, STANDARDIZED_COLUMNS
from analysis.fitting.hierarchical.effect_text import (
    format_interval_column,
    format_posterior_p_column,
    format_term_column,
)
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.regression import SIGNIFICANCE_LEVEL
from analysis.logs import Study
from analysis.models import Model
from analysis.models.spec import ModelingSpec
from analysis.output.shareable import strip_absolute_directories
from analysis.parallel.workers import Workers
from analysis.report.models import CONFOUND_TITLE
from analysis.results import ResultTables, can_compare_models, select_reported_model
from params.errors import ArgumentError
from params.protocol import Protocol

REGRESSION_FORMATS = {"In SDs": ".2f", "p (Holm)": "p"}
_ICC_COLUMNS = "icc", "lower", "upper"


class FormulaFit(NamedTuple):
    """The hierarchical fit of one task, with the formula that it was fitted with."""

    formula: Formula
    hierarchy: HierarchicalResult
    group_comparison: pd.DataFrame  # from `compare_models_by_group`; empty without groups or a comparison


def resolve_task_formulas(
    study: Study, formula_text: str | None, participants: pd.DataFrame | Path | str | None
) -> tuple[dict[str, Formula], list[str]]:
    """Return the formula of each task, and a note for each task that has too little data for it.

    Insufficient data raises only if the caller passed `formula_text` or `participants`, so that a study
    whose data collection has just begun still gets a report.
    """
    if participants is not None and not (formula_text or study.formula):
        raise ArgumentError("formula", None, 'a participants table needs a formula, such as "group + age".')
    formulas, notes = {}, []
    has_formula = bool(study.formula if formula_text is None else formula_text)
    for task in study.trials if has_formula else ():
        try:
            formulas[task] = build_study_formula(study, task, formula_text, participants)
        except InsufficientDataError as error:
            if formula_text or participants is not None:
                raise
            reason = strip_absolute_directories(
                str(error), [], *(file.parent for file in study.participants_files.values())
            )
            notes.append(f"No effects were estimated for the {task} task. {reason}")
    return formulas, notes


def fit_reported_models_hierarchically(
    tables: ResultTables, models: Sequence[Model], protocol: Protocol, formula: Formula, workers: Workers
) -> FormulaFit:
    """Fit the best model, the paper's model and any user-defined models hierarchically."""
    names = [select_reported_model(tables, models).name, ModelingSpec.for_task(protocol.task).paper_model]
    names += [model.name for model in models if model.snapshot]
    selected = [model for name in dict.fromkeys(names) for model in models if model.name == name]
    return FormulaFit(
        formula,
        fit_hierarchical_models(tables["replayed"], tables["fits"], selected, protocol, formula, workers),
        compare_models_by_group(tables["fits"], formula) if can_compare_models(tables) else pd.DataFrame(),
    )


def select_first_model_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the first model in `table`, which is the one that the summary reports."""
    return table[table["model"].isin(table["model"][:1])]


def select_summary_effects(hierarchy: HierarchicalResult) -> pd.DataFrame:
    """Return the effects of the first model that has any, without the intercepts."""
    return select_first_model_rows(hierarchy.effects[hierarchy.effects["term"] != "Intercept"])


def build_forest_rows(formula_fit: FormulaFit, effects: pd.DataFrame) -> pd.DataFrame:
    """Return the input of `plot_forest` for one model's `effects`, with every pair of a factor's levels.

    Confounded effects, and those of a model with caveats, get a heading that says so.
    """
    hierarchy, effects = formula_fit.hierarchy, effects[effects["term"] != "Intercept"]
    if effects.empty:
        return effects
    model, task = effects[["model", "task"]].iloc[0]
    tests = hierarchy.group_tests
    pairs = tests[(tests["model"] == model) & (tests["test"] == PAIRWISE)]
    rows = effects.assign(is_optional=False)
    if len(pairs):
        # Each further pair follows the last term of its factor.
        positions = {term: index for index, term in enumerate(effects["term"].unique())}
        last_positions = pairs["term"].map(positions).groupby(pairs["factor"]).transform("max")
        pairs = pairs.assign(position=last_positions, is_optional=pairs["p_adjusted"] >= SIGNIFICANCE_LEVEL)
        parts = [rows.assign(position=rows["term"].map(positions)), pairs[~pairs["term"].isin(positions)]]
        rows = pd.concat(parts, ignore_index=True).sort_values("position", kind="stable")
    is_confounded, has_caveats = rows["confounded_with"] != "", bool(hierarchy.caveats[model])
    caveat_label = (
        "the model fails a check" if hierarchy.has_failed_checks(model) else "a parameter is bimodal"
    )
    warnings = [
        *([caveat_label] if has_caveats else []),
        *(
            ["the groups differ in model frequencies"]
            if has_unequal_frequencies(formula_fit.group_comparison)
            else []
        ),
    ]
    subjects = is_confounded.map({True: "learning or response style, not separable", False: "learning"})
    prefix = f"{task.capitalize()}, {model} ({hierarchy.format_sample_size(model)}): "
    return rows.assign(
        heading=prefix + subjects + (f" ({'; '.join(warnings)})" if warnings else ""),
        is_interpretable=~is_confounded & (not has_caveats),
        interval=format_interval_column(rows),
    ).iloc[is_confounded.to_numpy().argsort(kind="stable")]


def add_forest_plot(page: IllustratedPage, file_stem: str, title: str, parts: Iterable[pd.DataFrame]) -> None:
    """Add a forest plot of tables from `build_forest_rows`, unless they have no rows or too many.

    Above `MAX_ROW_COUNT` rows, the pairs that are not significant and lack the reference level are dropped.
    """
    rows, caption = pd.concat(parts, ignore_index=True), FOREST_CAPTION
    if len(rows) > MAX_ROW_COUNT:
        rows = rows[~rows["is_optional"].astype(bool)]
        caption += " A pair of levels without the reference is shown only if Holm's test finds a difference."
    if 0 < len(rows) <= MAX_ROW_COUNT:
        page.add_and_save_figure(file_stem, partial(plot_forest, rows), title, caption)


def add_effects_section(page: IllustratedPage, formula_fit: FormulaFit) -> None:
    """Add the section on groups and visits: effects, group tests and reliability."""
    hierarchy = formula_fit.hierarchy
    page.add_subheading("Groups and visits")
    for warning in hierarchy.list_convergence_warnings():
        page.add_note(warning)
    if has_unequal_frequencies(formula_fit.group_comparison):
        page.add_note(describe_group_comparison(formula_fit.group_comparison))
    for model, effects in hierarchy.effects.groupby("model", sort=False):
        for caveat in hierarchy.caveats[str(model)]:
            page.add_note(caveat)
        if confound_note := describe_confounded_parameters(effects):
            page.add_note(confound_note)
        add_forest_plot(
            page,
            f"{page.task}_effects_{model}",
            f"Effects under {model}",
            [build_forest_rows(formula_fit, effects)],
        )
        sample_size = hierarchy.format_sample_size(str(model))
        page.add_table(
            _append_confound_column_if_any(_build_posterior_effect_table(effects), effects),
            f"The hierarchical fit of `{model}` ({sample_size}). The intercept is the mean at each column's "
            "reference level, and at the mean of each numeric covariate, whose estimate is per unit. A term "
            "that enters an interaction holds only at the values that follow it. The intervals are not "
            "corrected for multiple comparisons. In SDs, an effect is that of a level or of one SD of a "
            "covariate. A term marked (within) is per unit above a participant's own mean, and (between) "
            "per unit of that mean.",
        )
        if len(tests := hierarchy.group_tests[hierarchy.group_tests["model"] == model]):
            _add_group_test_table(page, tests, sample_size)
    if len(response_effects := select_first_model_rows(hierarchy.response_effects)):
        model = response_effects["model"].iloc[0]
        caveat = (
            " The model fails a check, so they support no claim."
            if hierarchy.has_failed_checks(model)
            else ""
        )
        page.add_table(
            pd.DataFrame(
                {"Parameter": response_effects["parameter"], **build_regression_columns(response_effects)}
            ),
            f"Effects on the response parameters of `{model}`, by regression "
            "on the individual estimates of n participants. They describe how people use the slider, and not "
            f"how they learn. Holm's correction is over all rows.{caveat}",
            REGRESSION_FORMATS,
        )
    _add_reliability_tables(page, hierarchy)


def build_regression_columns(effects: pd.DataFrame) -> dict[str, Any]:
    """Return the columns of a report table, by title, for rows of `regress_visit_values`."""
    return {
        "Term": format_term_column(effects),
        "n": effects["participants"],
        "Estimate [95% CI]": format_interval_column(effects, ("estimate", "low", "high")),
        "In SDs": effects["standardised"],
        "p (Holm)": effects["p_adjusted"],
    }


def _build_posterior_effect_table(effects: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Parameter": effects["parameter"],
        "Term": format_term_column(effects),
        "Estimate [95% interval]": format_interval_column(effects),
        "In SDs [95% interval]": format_interval_column(effects, STANDARDIZED_COLUMNS, ".2f"),
    }
    return pd.DataFrame(columns)


def _add_group_test_table(page: IllustratedPage, group_tests: pd.DataFrame, sample_size: str) -> None:
    table = _build_posterior_effect_table(group_tests).assign(p=format_posterior_p_column(group_tests))
    table.loc[group_tests["test"] == OMNIBUS, "Estimate [95% interval]"] = "all levels together"
    page.add_table(
        _append_confound_column_if_any(table, group_tests),
        f"Omnibus and pairwise tests ({sample_size}). p is the posterior probability of lying further from "
        "the estimate than 0 does. If no draw lies that far, p is given as an upper bound. Pairwise tests "
        "have Holm's correction within one parameter and factor.",
    )


def _add_reliability_tables(page: IllustratedPage, hierarchy: HierarchicalResult) -> None:
    if len(reliability := hierarchy.reliability):
        columns = {
            "Model": reliability["model"],
            "Parameter": reliability["parameter"],
            "ICC [95% interval]": format_interval_column(reliability, _ICC_COLUMNS),
            "Sample": reliability["model"].map(hierarchy.format_sample_size),
        }
        page.add_table(
            _append_confound_column_if_any(pd.DataFrame(columns), reliability),
            "Reliability across visits: the proportion of a parameter's variance between participants, once "
            "the formula's effects and measurement error are removed.",
        )
    if len(reliability := select_first_model_rows(hierarchy.response_reliability)):
        model, intervals = reliability["model"].iloc[0], format_interval_column(reliability, _ICC_COLUMNS)
        page.add_table(
            pd.DataFrame({"Parameter": reliability["parameter"], "ICC [95% interval]": intervals}),
            f"Reliability across visits of the response parameters of `{model}` "
            f"({hierarchy.format_sample_size(model)}). These are intraclass correlations of the individual "
            "estimates, so measurement error lowers them.",
        )


def _append_confound_column_if_any(table: pd.DataFrame, estimates: pd.DataFrame) -> pd.DataFrame:
    """Return `table`, with a column that names the confounds if any row of `estimates` has one."""
    labels = estimates["confounded_with"].map(format_readout_names)
    return table.assign(**{CONFOUND_TITLE: labels}) if any(labels) else table
