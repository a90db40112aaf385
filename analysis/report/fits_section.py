"""The report's sections on a task's fits: model comparison, predictive checks, effects and methods."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from analysis.figures.checks import (
    plot_parameter_distributions,
    plot_parameter_trade_offs,
    plot_simulated_against_observed,
)
from analysis.figures.fits import model_scores
from analysis.figures.illustrated import IllustratedPage
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.predictive_checks import CHECK_LABELS, FAMILY_ERROR_RATE, MEAN_Z_MARGIN, UNGROUPED_LABEL
from analysis.fitting.screening import select_included_fits
from analysis.models import Model
from analysis.models.response import AUTOCORRELATION, BIAS, GAIN, LAPSE, NOISE, REACH, STAY
from analysis.models.spec import ModelingSpec
from analysis.output.page import HTMLPage, format_cell
from analysis.predictive import STATISTIC_LABELS, simulate_responses_from_fits
from analysis.report.effects import FormulaFit, add_effects_section
from analysis.report.methods import iter_methods_paragraphs
from analysis.report.models import (
    add_group_frequency_table,
    add_model_comparison_table,
    add_parameter_summary_table,
)
from analysis.results import ReportSpec, ResultTables, can_compare_models, select_reported_model
from params.protocol import Protocol

MIN_PLOTTED_FIT_COUNT, MAX_TRADE_OFF_PARAMETER_COUNT = 4, 6


def add_fit_sections(
    page: IllustratedPage,
    tables: ResultTables,
    protocol: Protocol,
    models: Sequence[Model],
    formula_fit: FormulaFit | None,
) -> ResultTables:
    """Add the sections on models, effects, published fits and methods, and return new tables by name."""
    best_model = select_reported_model(tables, models)
    page.add_subheading("Models")
    page.add_paragraph(
        "Each model is fitted together with a response model. It allows for autocorrelated noise, "
        "lapses, leaving the slider unmoved, and partial adjustment. It also allows for a gain "
        "and a bias, where the learning model leaves them identifiable."
    )
    if can_compare_models(tables):
        page.add_and_save_figure(
            f"{page.task}_models",
            partial(model_scores, tables["fits"], reference=best_model.name),
            "Model fit with the response model",
            "Bars and r² are medians; dots are participants. Learning r² is the gain over a constant "
            "response with the same response model, so a model that learns nothing scores 0 at most.",
        )
    add_model_comparison_table(page, tables["comparison"], models)
    group_comparison = formula_fit.group_comparison if formula_fit else pd.DataFrame()
    add_group_frequency_table(page, group_comparison)
    add_parameter_summary_table(page, tables, models, best_model)
    _add_parameter_figures(page, tables, best_model, formula_fit)
    predictive_tables = _add_simulated_response_section(page, tables, protocol, best_model)
    add_predictive_check_table(page, tables["checks"], best_model)
    if formula_fit:
        add_effects_section(page, formula_fit)
    page.add_subheading("Beside the paper, by least squares")
    page.add_paragraph(
        "These fits follow the paper, and have no response model. Use them only for this comparison."
    )
    ReportSpec.for_task(protocol.task).add_published_fit_comparison(page, tables, models)
    page.add_subheading("Methods")
    for paragraph in iter_methods_paragraphs(tables, protocol, models, formula_fit):
        page.add_paragraph(paragraph)
    return predictive_tables | ({"comparison_by_group": group_comparison} if len(group_comparison) else {})


def _get_group_of_each_fit(formula: Formula, fits: pd.DataFrame) -> pd.Series | None:
    """Return each fit's level of the formula's first categorical column; NaN if a covariate is missing."""
    complete = formula.select_complete_rows(fits)
    levels = formula.build_design_matrix(complete).groups
    return None if levels is None else levels.set_axis(complete.index).reindex(fits.index)


def _add_parameter_figures(
    page: IllustratedPage, tables: ResultTables, model: Model, formula_fit: FormulaFit | None
) -> None:
    """Add the distributions and trade-offs of the estimates, unless there are few fits or `model` guesses."""
    fits = select_included_fits(tables["fits"][tables["fits"]["model"] == model.name]).dropna(subset="nll")
    if len(fits) < MIN_PLOTTED_FIT_COUNT or model.guesses:
        return
    groups = _get_group_of_each_fit(formula_fit.formula, fits) if formula_fit else None
    shown_count = len(fits) if groups is None else groups.count()
    sample_text = (
        f"All {len(fits)} analysed visits are shown."
        if shown_count == len(fits)
        else f"{shown_count} of {len(fits)} analysed visits are shown; the others lack a covariate."
    )
    log_scale_names = {name for pair in model.products for name in (*pair, "_".join(pair))}
    response_estimates = fits[[NOISE, STAY, REACH, LAPSE, AUTOCORRELATION, BIAS, GAIN]].dropna(axis="columns")
    page.add_and_save_figure(
        f"{page.task}_parameters",
        partial(
            plot_parameter_distributions,
            fits,
            [*model.reported_names, *response_estimates],
            groups,
            log_scale_names,
        ),
        f"Parameters of {model.name}, and of the response model",
        f"{sample_text} Each dot is a visit, fitted alone, and each line a median. "
        "`hand_noise` is the residual SD, "
        "`hand_stay` the probability of not moving a slider that is at the prediction, `hand_reach` the "
        "fraction of the distance that a move covers, and `hand_lapse` the probability of a random response. "
        "`readout_gain` scales the prediction about the slider's centre, `readout_bias` shifts it, and "
        "`readout_autocorrelation` is the fraction of a residual that carries over to the next trial.",
    )
    if model.parameters:
        page.add_and_save_figure(
            f"{page.task}_trade_offs",
            partial(
                plot_parameter_trade_offs,
                fits,
                [*model.parameter_names[:MAX_TRADE_OFF_PARAMETER_COUNT], REACH],
                log_scale_names,
            ),
            "Trade-offs",
            "Each pair of estimates, with its rank correlation. A tight band may mean that the data identify "
            "only a combination of the two, though the true values can also be correlated.",
        )


def add_predictive_check_table(page: HTMLPage, checks: pd.DataFrame, model: Model) -> None:
    """Add the z score of each predictive check by group and treatment, if `model` has any checks."""
    if (checks := checks[checks["model"] == model.name]).empty:
        return
    cells = [
        format_cell(z, ".2f") + (" (fails)" if failed else "")
        for z, failed in zip(checks["mean_z"], checks["failed"], strict=True)
    ]
    titles = [
        ", ".join(name for name in cell if name != UNGROUPED_LABEL) or "Everyone"
        for cell in zip(checks["group"], checks["treatment"], strict=True)
    ]
    critical_z = -ndtri(FAMILY_ERROR_RATE / (2 * len(checks)))
    checks = checks.assign(
        cell=cells,
        title=titles,
        threshold=MEAN_Z_MARGIN + critical_z / np.sqrt(checks["visits"].astype(float)),
    )
    table = checks.pivot(index="check", columns="title", values="cell")
    table = table.reindex([name for name in CHECK_LABELS if name in table.index]).rename(index=CHECK_LABELS)
    for label, column, format_spec in (
        ("Visits", "visits", "d"),
        ("Fails if |z| exceeds", "threshold", ".2f"),
    ):
        table.loc[label] = {
            title: " to ".join(
                dict.fromkeys(format(value, format_spec) for value in (values.min(), values.max()))
            )
            for title, values in checks.groupby("title")[column]
        }
    page.add_table(
        table.rename_axis("Does the fit predict").reset_index(),
        f"Predictive checks of `{model.name}`: the mean z score of observed against predicted responses over "
        f"visits. A correct model gives about 0. A check fails if |z| exceeds {MEAN_Z_MARGIN:g} + "
        f"{critical_z:.2f} / √visits: a margin for the bias of fitting, plus a two-sided test with "
        f"Bonferroni's correction for {len(checks)} checks. A correct model then fails any check in under "
        f"{FAMILY_ERROR_RATE:.0%} of studies.",
    )


def _add_simulated_response_section(
    page: IllustratedPage, tables: ResultTables, protocol: Protocol, model: Model
) -> ResultTables:
    """Simulate responses from the fits, add their figure and statistics, and return the latter by name."""
    if (
        responses := simulate_responses_from_fits(tables["counted"], model, tables["fits"], protocol)
    ) is None:
        return {}
    page.add_subheading("Do the fits behave like the participants?")
    page.add_and_save_figure(
        f"{page.task}_predictive",
        partial(
            plot_simulated_against_observed, responses, ModelingSpec.for_task(protocol.task).response_label
        ),
        f"Responses simulated from {model.name}",
        f"Each participant's trials were simulated {len(responses.end_positions) - 1} times from their "
        "fit. Bars and dots are the observed data. The red marks are the simulated mean and range, which "
        "should cover them.",
    )
    statistics, rows = responses.compute_statistics(), []
    for name, *values in statistics.itertuples(index=False):
        observed, *simulated = (
            format_cell(value, ".1%" if name in ("at_end", "unmoved") else ".3f") for value in values
        )
        rows.append((STATISTIC_LABELS[name], observed, "{} [{}, {}]".format(*simulated)))
    page.add_table(pd.DataFrame(rows, columns=["Over all trials", "Observed", "Simulated [range]"]))
    return {"predictive": statistics.assign(model=model.name)}
