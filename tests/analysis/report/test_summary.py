"""The summary, forest rows and tables for constructed posterior draws."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from analysis.comparison.groups import compare_model_frequencies_by_group
from analysis.figures.illustrated import IllustratedPage
from analysis.fitting.hierarchical import HierarchicalResult
from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.effect_tables import tabulate_effects, tabulate_group_tests
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.response_effects import compute_response_effects
from analysis.fitting.hierarchical.state import ChainDraws
from analysis.fitting.hierarchical.summaries import Posterior
from analysis.fitting.predictive_checks import tabulate_mean_z_tests
from analysis.models import get_model
from analysis.models.response import RESPONSE_PARAMETER_NAMES
from analysis.output.page import HTMLPage
from analysis.report.effects import FormulaFit, add_effects_section, build_forest_rows
from analysis.report.fits_section import add_predictive_check_table
from analysis.report.summary import iter_model_effect_items

VISITS = pd.DataFrame({"participant": list("abcdefghijkl"), "visit": 1})
GROUPS, SEXES = np.array(["Bipolar", "HC", "MDD"] * 4), np.array(["f", "m"] * 6)
NO_EFFECT = np.zeros(12)
EMPTY_RESULT = HierarchicalResult(*[pd.DataFrame(columns=["model", "failed"])] * 8, {}, {"weight": []}, [])


def build_formula_fit(text, logits=NO_EFFECT, noise_shifts=NO_EFFECT):
    """Build a fit of `weight` whose `alpha` has these mean `logits`, with shifts in `hand_noise`."""
    formula = Formula(text, Covariates.from_sources(VISITS.assign(group=GROUPS, sex=SEXES)))
    design, model, rng = formula.build_design_matrix(VISITS), get_model("weight"), np.random.default_rng(0)
    means = np.linalg.lstsq(design.standardized_matrix, logits)[0]
    coefficients = rng.normal(means[:, None], 0.03, (4, 500, len(means), 1))
    draws = ChainDraws(coefficients, np.full((4, 500, 1, 1), 0.2), np.zeros((4, 500, 12, 1)))
    inputs = model, Posterior.from_draws(model, draws, design, []), draws, design
    labels = {"model": "weight", "task": "portfolio"}
    fits = VISITS.assign(**labels, **dict.fromkeys(RESPONSE_PARAMETER_NAMES, np.nan), nll=1, left_out="")
    fits["hand_noise"] = rng.normal(0.3 + noise_shifts, 0.01)
    hierarchy = replace(
        EMPTY_RESULT,
        effects=tabulate_effects(*inputs).assign(**labels, confounded_with=""),
        group_tests=tabulate_group_tests(*inputs).assign(**labels, confounded_with=""),
        convergence=pd.DataFrame([labels | {"converged": True, "participants": 12, "visits": 23}]),
        response_effects=compute_response_effects(fits, formula),
    )
    return FormulaFit(formula, hierarchy, pd.DataFrame())


def format_summary(formula_fit):
    return "\n".join(item.format_plain_text() for item in iter_model_effect_items(formula_fit))


def test_conditional_effect_names_its_level_and_sample_everywhere(tmp_path):
    formula_fit = build_formula_fit("group * sex", SEXES == "m", 0.6 * (SEXES == "m"))
    summary = format_summary(formula_fit)
    assert "Under `weight` (12 participants, 23 visits), the 95% interval excludes 0 for 1 of 1" in summary
    assert "`sex[m - f]` on `alpha` at group = Bipolar, 0." in summary
    assert "`sex[m - f]` on `hand_noise` at group = Bipolar, 0." in summary
    rows = build_forest_rows(formula_fit, formula_fit.hierarchy.effects).set_index("term")
    assert rows.loc["group[MDD - HC]", "conditional_on"] == "sex = f"
    assert "12 participants, 23 visits" in rows["heading"].iloc[0]
    add_effects_section(page := IllustratedPage("", figure_directory=tmp_path), formula_fit)
    effects, tests, responses = (
        {row[1]: row for row in block["rows"]} for block in page.blocks if block["kind"] == "table"
    )
    assert "sex[m - f] at group = Bipolar" in effects.keys() & responses.keys()
    assert {"group at sex = f", "group[MDD - HC] at sex = f", "group[MDD - HC]:sex[m - f]"} <= tests.keys()
    standardized_cell = effects["sex[m - f] at group = Bipolar"][3]
    assert [float(text.strip("[,]")) for text in standardized_cell.split()] == pytest.approx(
        [5, 4.7, 5.3], abs=0.1
    )


@pytest.mark.parametrize("reference", ["Bipolar", "HC", "MDD"])
def test_three_groups_give_the_same_pairs_with_any_reference(reference):
    formula_fit = build_formula_fit(f"C(group, ref='{reference}')", GROUPS == "MDD")
    (item,) = iter_model_effect_items(formula_fit)
    omnibus, *pairs = item.details
    assert omnibus == "`group` on `alpha`, omnibus p < 0.001"
    assert [("MDD" in pair, pair.endswith("Holm's p < 0.002")) for pair in pairs] == [(True, True)] * 2
    assert len(build_forest_rows(formula_fit, formula_fit.hierarchy.effects)) == 3


def test_no_effect_gives_no_details():
    items = list(iter_model_effect_items(build_formula_fit("group + sex")))
    assert [(item.title, item.details) for item in items] == [("Learning by group", []), ("Learning", [])]


def test_failed_check_withholds_learning_and_response_effects():
    formula_fit = build_formula_fit("sex", SEXES == "m", 0.2 * (SEXES == "m"))
    assert "Response style" in format_summary(formula_fit)
    checks = pd.DataFrame({"model": ["weight"], "failed": True})
    hierarchy = replace(formula_fit.hierarchy, caveats={"weight": ["It fails."]}, checks=checks)
    summary = format_summary(formula_fit._replace(hierarchy=hierarchy))
    assert "claims no effect" in summary and "sex[m - f]" not in summary


def test_bimodal_parameter_withholds_only_learning_effects():
    formula_fit = build_formula_fit("sex", SEXES == "m", 0.2 * (SEXES == "m"))
    hierarchy = replace(formula_fit.hierarchy, caveats={"weight": ["It is bimodal."]})
    summary = format_summary(formula_fit._replace(hierarchy=hierarchy))
    assert "on learning." in summary and "on `alpha`" not in summary and "on `hand_noise`" in summary


@pytest.mark.parametrize(("patient_count", "is_reported"), [(1, True), (7, False)])
def test_unequal_model_frequencies_qualify_the_effects(patient_count, is_reported):
    winners = np.repeat([0, 1], [7 + patient_count, 7 - patient_count])
    index = pd.Index(np.repeat(["control", "patient"], 7), name="group")
    log_evidence = pd.DataFrame(100 * np.eye(2)[winners], index, ["weight", "window"])
    formula_fit = build_formula_fit("sex")._replace(
        group_comparison=compare_model_frequencies_by_group(log_evidence)
    )
    summary = format_summary(formula_fit)
    (heading,) = build_forest_rows(formula_fit, formula_fit.hierarchy.effects)["heading"]
    assert ("(best for 7 of 7), `window` in patient (best for 6 of 7)" in summary) == is_reported
    assert ("fits one group worse" in summary) == ("model frequencies" in heading) == is_reported


def test_check_table_states_the_threshold_that_separates_failures():
    z_scores = pd.DataFrame(
        [(group, "all", "mean", z) for group, z in (("a", 1.14), ("b", 1.16)) for _ in range(7)],
        columns=["group", "treatment", "check", "z"],
    )
    checks = tabulate_mean_z_tests(z_scores).assign(model="weight")
    add_predictive_check_table(page := HTMLPage(""), checks, get_model("weight"))
    assert page.blocks[0]["rows"] == [
        ("the mean response", "1.14", "1.16 (fails)"),
        ("Visits", "7", "7"),
        ("Fails if |z| exceeds", "1.15", "1.15"),
    ]
