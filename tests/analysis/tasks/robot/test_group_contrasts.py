import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from analysis.figures.robot_groups import plot_rates_by_group
from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.formula import Formula
from analysis.tasks.robot.group_contrasts import (
    DIFFERENCE,
    compute_group_contrasts,
    compute_rates_by_group,
    summarize_group_contrasts,
)

VISITS = pd.DataFrame(
    {
        "participant": list("abcdefghijklmno"),
        "visit": 1,
        "group": ["control", "x", "y"] * 5,
        "age": range(20, 35),
    }
)


@pytest.fixture
def measures():
    """Build regular trials in which group y has a rate that is 0.2 lower, in Transitory only."""
    table = VISITS.merge(pd.DataFrame({"treatment": ["fundamental", "transitory"]}), how="cross")
    has_deficit = (table["group"] == "y") & (table["treatment"] == "transitory")
    rates = np.random.default_rng(0).normal(0.6 - 0.2 * has_deficit, 0.01)
    return table.assign(level="regular", learning_rate=rates, error=np.nan, deliberation_time=np.nan)


def test_three_groups_have_every_pair_in_one_holm_family(measures):
    contrasts = compute_group_contrasts(measures, Formula("group * age", Covariates.from_sources(VISITS)))
    family = contrasts[contrasts["factor"] == "group"]
    assert len(family) == 9
    assert family["p_adjusted"].tolist() == pytest.approx(multipletests(family["p"], method="holm")[1])
    (item,) = summarize_group_contrasts(contrasts)
    assert "15 participants" in item.text
    assert [detail.partition(" differs in transitory")[0] for detail in item.details] == [
        "`group[y - control]` at age = 27 (mean)",
        "`group[y - x]` at age = 27 (mean)",
    ]


@pytest.mark.parametrize(("interaction_p", "is_mentioned"), [(0.057, True), (0.01, False)])
def test_effect_in_one_treatment_reports_a_nonsignificant_interaction(measures, interaction_p, is_mentioned):
    contrasts = compute_group_contrasts(measures, Formula("group", Covariates.from_sources(VISITS)))
    contrasts.loc[contrasts["treatment"] == DIFFERENCE, "p_adjusted"] = interaction_p
    (item,) = summarize_group_contrasts(contrasts)
    assert ("is not significant (lowest Holm's p = 0.057)" in item.format_plain_text()) == is_mentioned


def test_group_figure_has_each_treatment_and_their_difference(measures):
    rates = compute_rates_by_group(measures, Formula("group", Covariates.from_sources(VISITS)))
    differences = rates[rates["treatment"] == DIFFERENCE].groupby("group")["learning_rate"].mean()
    assert differences.to_dict() == pytest.approx({"control": 0, "x": 0, "y": -0.2}, abs=0.02)
    titles = [ax.get_title("left") for ax in plot_rates_by_group(rates).axes]
    assert titles == ["Fundamental", "Transitory", "Transitory − Fundamental"]


def test_formula_without_a_group_has_no_rates_by_group(measures):
    assert compute_rates_by_group(measures, Formula("age", Covariates.from_sources(VISITS))).empty
