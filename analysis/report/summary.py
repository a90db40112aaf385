"""The summary of one task: a paragraph on its sample and models, and a list of the formula's effects."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from analysis.comparison.groups import describe_group_comparison, has_unequal_frequencies
from analysis.fitting.confounds import describe_confounded_parameters
from analysis.fitting.hierarchical import HierarchicalResult
from analysis.fitting.hierarchical.effect_tables import OMNIBUS, PAIRWISE
from analysis.fitting.hierarchical.effect_text import (
    format_interval_column,
    format_participant_count_range,
    format_posterior_p_column,
    format_term_with_condition,
)
from analysis.fitting.hierarchical.regression import SIGNIFICANCE_LEVEL
from analysis.fitting.predictive_checks import describe_failed_checks
from analysis.fitting.recoverability import describe_unrecoverable_parameters
from analysis.models import Model
from analysis.output.page import ListItem, format_cell
from analysis.report.effects import FormulaFit, select_first_model_rows, select_summary_effects
from analysis.report.models import describe_best_model, describe_response_bounds
from analysis.results import ReportSpec, ResultTables
from params.utils.formatting import format_count


class TaskSummary(NamedTuple):
    """The summary of one task. Without a formula it has no `items`."""

    paragraph: str
    items: list[ListItem]

    def format_plain_text(self) -> str:
        """Format the summary as lines for a terminal."""
        return "\n".join([self.paragraph, *(item.format_plain_text() for item in self.items)])


def build_task_summary(model: Model, tables: ResultTables, formula_fit: FormulaFit | None) -> TaskSummary:
    """Summarize one task's sample size, main results and caveats. `model` is the reported one."""
    participants, checks, spec = tables["participants"], tables["checks"], ReportSpec.for_task(model.task)
    counts = {
        "participant": len(participants),
        "run": participants["runs"].sum(),
        "scored trial": participants["scored"].sum(),
    }
    sample_size = ", ".join(format_count(count, noun) for noun, count in counts.items())
    items = (
        [*spec.summarize_group_tables(tables), *iter_model_effect_items(formula_fit)] if formula_fit else []
    )
    failed_checks_text = describe_failed_checks(checks[checks["model"] == model.name])
    sentences = (
        f"{model.task.capitalize()} task: {sample_size}.",
        describe_best_model(tables),
        spec.describe_behavior(tables),
        describe_unrecoverable_parameters(model, tables["fits"]),
        describe_response_bounds(model, tables["fits"]),
        "" if any(failed_checks_text in item.text for item in items) else failed_checks_text,
    )
    return TaskSummary(" ".join(sentence for sentence in sentences if sentence), items)


def iter_model_effect_items(formula_fit: FormulaFit) -> Iterator[ListItem]:
    """Yield the findings on model frequencies, learning parameters and response parameters.

    A model's caveats replace its pooled estimates. A failed check also withholds its response effects.
    """
    hierarchy = formula_fit.hierarchy
    if has_unequal_frequencies(formula_fit.group_comparison):
        yield ListItem("Model frequencies differ", describe_group_comparison(formula_fit.group_comparison))
    if len(effects := select_summary_effects(hierarchy)):
        model = effects["model"].iloc[0]
        if caveats := hierarchy.caveats[model]:
            scope = "learning or on response style" if hierarchy.has_failed_checks(model) else "learning"
            yield ListItem(
                "Model parameters",
                f"{' '.join(caveats)} For this reason the summary claims no effect under `{model}`, on "
                f"{scope}. The estimates are under Groups and visits.",
            )
        else:
            yield from _iter_learning_items(hierarchy, effects)
    response_effects = select_first_model_rows(hierarchy.response_effects)
    significant = response_effects[response_effects["p_adjusted"] < SIGNIFICANCE_LEVEL]
    if len(significant) and not hierarchy.has_failed_checks(model := significant["model"].iloc[0]):
        yield ListItem(
            "Response style",
            f"Under `{model}` ({format_participant_count_range(significant)}), Holm's p is below "
            f"{SIGNIFICANCE_LEVEL} for {len(significant)} of {format_count(len(response_effects), 'effect')} "
            "on response parameters:",
            _format_effects(
                significant.rename(columns={"low": "lower", "high": "upper"}),
                [format_cell(p, "p") for p in significant["p_adjusted"]],
            ),
        )


def _iter_learning_items(hierarchy: HierarchicalResult, effects: pd.DataFrame) -> Iterator[ListItem]:
    """Yield the findings among one model's `effects`, without quoting a confounded parameter's estimate.

    A factor with several columns is reported by its tests, which do not depend on its reference level.
    """
    model = effects["model"].iloc[0]
    opening = f"Under `{model}` ({hierarchy.format_sample_size(model)})"
    tests = hierarchy.group_tests[hierarchy.group_tests["model"] == model]
    single_terms = effects[~effects["term"].isin(tests["term"])]
    excludes_zero = single_terms["lower"] * single_terms["upper"] > 0
    is_identified = single_terms["confounded_with"] == ""
    identified_tests = tests[tests["confounded_with"] == ""]
    for factor, factor_tests in identified_tests.groupby("factor", sort=False):
        parameter_lines = [
            _format_factor_tests(rows)
            for _, rows in factor_tests.groupby("parameter", sort=False)
            if (rows["p_adjusted"] < SIGNIFICANCE_LEVEL).any()
        ]
        label = format_term_with_condition(f"`{factor}`", factor_tests["conditional_on"].iloc[0])
        yield ListItem(
            f"Learning by {factor}",
            f"{opening}, an omnibus or Holm-corrected pairwise test of {label} has p < {SIGNIFICANCE_LEVEL} "
            f"for {len(parameter_lines)} of {format_count(factor_tests['parameter'].nunique(), 'parameter')}"
            f"{':' if parameter_lines else '.'}",
            [line for lines in parameter_lines for line in lines],
        )
    if is_identified.any():
        details = _format_effects(single_terms[is_identified & excludes_zero])
        noun = "other effect" if len(identified_tests) else "effect"
        yield ListItem(
            "Learning",
            f"{opening}, the 95% interval excludes 0 for {len(details)} of "
            f"{format_count(is_identified.sum(), noun)}{':' if details else '.'}",
            details,
        )
    if confound_text := describe_confounded_parameters(effects):
        names = [
            *_format_effect_names(
                tests[(tests["confounded_with"] != "") & (tests["p_adjusted"] < SIGNIFICANCE_LEVEL)]
            ),
            *_format_effect_names(single_terms[~is_identified & excludes_zero]),
        ]
        introduction = (
            f" These differences ({hierarchy.format_sample_size(model)}) may be in learning or in "
            "response style:"
            if names
            else ""
        )
        yield ListItem("Confounded parameters", confound_text + introduction, names)


def _format_factor_tests(tests: pd.DataFrame) -> list[str]:
    """Format the omnibus test of one factor and parameter, and its significant pairs."""
    omnibus = tests[tests["test"] == OMNIBUS]
    pairs = tests[(tests["test"] == PAIRWISE) & (tests["p_adjusted"] < SIGNIFICANCE_LEVEL)]
    (name,), (p_text,) = _format_effect_names(omnibus), format_posterior_p_column(omnibus)
    return [
        f"{name}, omnibus {_format_p_statement(p_text)}",
        *_format_effects(pairs, format_posterior_p_column(pairs)),
    ]


def _format_effects(effects: pd.DataFrame, p_texts: list[str] | None = None) -> list[str]:
    """Format each row's name, estimate and interval, with any corrected p value in `p_texts`."""
    suffixes = (
        [f", Holm's {_format_p_statement(text)}" for text in p_texts] if p_texts else [""] * len(effects)
    )
    parts = zip(_format_effect_names(effects), format_interval_column(effects), suffixes, strict=True)
    return [f"{name}, {interval}{suffix}" for name, interval, suffix in parts]


def _format_effect_names(effects: pd.DataFrame) -> list[str]:
    return [
        format_term_with_condition(f"`{row.term}` on `{row.parameter}`", row.conditional_on)
        for row in effects.itertuples()
    ]


def _format_p_statement(p_text: str) -> str:
    return f"p {p_text}" if p_text.startswith("<") else f"p = {p_text}"
