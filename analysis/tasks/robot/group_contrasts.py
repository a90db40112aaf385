"""Effects of a formula on the robot task's model-free measures, by treatment and trial type."""

from functools import partial

import pandas as pd

from analysis.behaviour import TRIAL_LEVELS, get_post_outlier_trial_type
from analysis.figures.illustrated import IllustratedPage
from analysis.figures.robot_groups import plot_rates_by_group
from analysis.fitting.hierarchical.effect_text import (
    format_participant_count_range,
    format_term_with_condition,
)
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.regression import (
    EFFECT_COLUMNS,
    SIGNIFICANCE_LEVEL,
    adjust_p_values,
    regress_visit_values,
)
from analysis.models.series import VISIT_COLUMNS
from analysis.output.page import ListItem, format_cell
from analysis.report.effects import REGRESSION_FORMATS, build_regression_columns

MEASURES = ("learning_rate", "error", "deliberation_time")
DIFFERENCE = "transitory - fundamental"
TRIAL_TYPE_LABELS = {"after": "post-outlier or reversal", "post_outlier": "post-outlier"}


def compute_group_contrasts(measures: pd.DataFrame, formula: Formula) -> pd.DataFrame:
    """Regress each visit's mean of each measure on the terms of `formula`, in each treatment and trial type.

    The treatment `DIFFERENCE` tests each term's interaction with the treatment. `p_adjusted` has Holm's
    correction over all rows of one measure and `factor`.
    """
    visits = formula.select_complete_rows(measures[VISIT_COLUMNS].drop_duplicates())
    design, participants = formula.build_design_matrix(visits), visits["participant"].to_numpy()
    means, rows = measures.groupby([*VISIT_COLUMNS, "level", "treatment"])[list(MEASURES)].mean(), []
    for measure in MEASURES:
        cells = means[measure].unstack(["level", "treatment"]).reindex(pd.MultiIndex.from_frame(visits))
        for level in (level for level in TRIAL_LEVELS if level in cells):
            by_treatment = cells[level].sort_index(axis="columns")
            if {"transitory", "fundamental"} <= set(by_treatment):
                by_treatment[DIFFERENCE] = by_treatment["transitory"] - by_treatment["fundamental"]
            for treatment, values in by_treatment.items():
                trial_type = (
                    get_post_outlier_trial_type(treatment)
                    if level == "after" and treatment != DIFFERENCE
                    else level
                )
                labels = {"measure": measure, "treatment": treatment, "trial_type": trial_type}
                rows += [
                    labels | row for row in regress_visit_values(values.to_numpy(float), design, participants)
                ]
    table = pd.DataFrame(rows, columns=["measure", "treatment", "trial_type", *EFFECT_COLUMNS])
    p_values = table["p"].astype(float).groupby([table["measure"], table["factor"]])
    return table.assign(p_adjusted=p_values.transform(adjust_p_values))


def compute_rates_by_group(measures: pd.DataFrame, formula: Formula) -> pd.DataFrame:
    """Return each participant's mean learning rate by `group`, `treatment` and `level`, with `DIFFERENCE`.

    The group is the formula's first between-participant factor. Without one, the table is empty.
    """
    visits = formula.select_complete_rows(measures[VISIT_COLUMNS].drop_duplicates())
    if (groups := formula.build_design_matrix(visits).participant_groups) is None:
        return pd.DataFrame()
    rates = measures.groupby([*VISIT_COLUMNS, "level", "treatment"])["learning_rate"].mean().unstack()
    if {"transitory", "fundamental"} <= set(rates):
        rates[DIFFERENCE] = rates["transitory"] - rates["fundamental"]
    table = rates.stack().rename("learning_rate").reset_index().merge(visits.assign(group=groups.to_numpy()))
    means = table.dropna().groupby(["group", "participant", "treatment", "level"])["learning_rate"].mean()
    return means.reset_index()


def summarize_group_contrasts(contrasts: pd.DataFrame) -> list[ListItem]:
    """Return an item that names the cells in which a term changes the mean learning rate, if tested."""
    if (rates := contrasts[contrasts["measure"] == "learning_rate"]).empty:
        return []
    findings = []
    for term, rows in rates[rates["p_adjusted"] < SIGNIFICANCE_LEVEL].groupby("term", sort=False):
        clauses = []
        for treatment, cells in rows.groupby("treatment"):
            location = "between the treatments" if treatment == DIFFERENCE else f"in {treatment}"
            trial_types = (
                f"{TRIAL_TYPE_LABELS.get(name, name)} trials ({format_cell(estimate, '.2g')})"
                for name, estimate in zip(cells["trial_type"], cells["estimate"], strict=True)
            )
            clauses.append(f"{location} on {', '.join(trial_types)}")
        label = format_term_with_condition(f"`{term}`", rows["conditional_on"].iloc[0])
        interactions = rates[(rates["term"] == term) & (rates["treatment"] == DIFFERENCE)]
        interaction_text = (
            f"; its difference between the treatments is not significant (lowest Holm's p = {lowest_p:.3f})"
            if (lowest_p := interactions["p_adjusted"].min()) >= SIGNIFICANCE_LEVEL
            else ""
        )
        findings.append(f"{label} differs {'; and '.join(clauses)}{interaction_text}")
    criterion = f"({format_participant_count_range(rates)}; Holm's p < {SIGNIFICANCE_LEVEL})"
    text = (
        f"These effects {criterion} may also come from a response gain or bias:"
        if findings
        else f"No term differs from 0 in any treatment or trial type {criterion}."
    )
    return [ListItem("Mean learning rate, with no model", text, findings)]


def add_group_contrast_section(
    page: IllustratedPage, contrasts: pd.DataFrame, rates_by_group: pd.DataFrame
) -> None:
    """Add the figure and table of effects on the mean learning rate, if `contrasts` has any."""
    if (rates := contrasts[contrasts["measure"] == "learning_rate"]).empty:
        return
    page.add_subheading("Effects by treatment, with no model")
    if len(rates_by_group):
        page.add_and_save_figure(
            "robot_groups",
            partial(plot_rates_by_group, rates_by_group),
            "Learning rate by group and treatment",
            "Dots are participants, averaged over their visits, and black marks are means ±1 SE, not "
            "adjusted for covariates. Groups that differ in the difference between treatments have a "
            "treatment-specific effect, which the table tests.",
        )
    columns = build_regression_columns(rates)
    table = {
        "Term": columns.pop("Term"),
        "Treatment": rates["treatment"],
        "Trial type": rates["trial_type"].replace(TRIAL_TYPE_LABELS),
        **columns,
    }
    page.add_table(
        pd.DataFrame(table).sort_values(["Term", "Treatment"], kind="stable", key=_build_sort_keys),
        f"Effects on each visit's mean learning rate, in n participants. Rows of `{DIFFERENCE}` test whether "
        "an effect differs between the treatments. Holm's correction is over all rows of one term of the "
        "formula. Response styles also change these means. `group_contrasts_robot.csv` adds errors and "
        "deliberation times.",
        REGRESSION_FORMATS,
    )


def _build_sort_keys(column: pd.Series) -> pd.Series:
    """Return `column` with `DIFFERENCE` replaced by a key that sorts last."""
    return column.replace(DIFFERENCE, "~")
