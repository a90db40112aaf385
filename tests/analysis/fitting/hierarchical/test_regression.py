import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.multitest import multipletests

from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.regression import adjust_p_values, regress_visit_values

PEOPLE = np.arange(20)
DESIGN = Design(["Intercept", "group", "age"], np.column_stack([np.ones(20), PEOPLE % 2, PEOPLE - 9.5]))
VALUES = np.random.default_rng(0).normal(PEOPLE % 2, 1 + PEOPLE % 2)


def test_single_visits_match_statsmodels_hc3():
    expected = sm.OLS(VALUES, DESIGN.matrix).fit(cov_type="HC3")
    rows = pd.DataFrame(regress_visit_values(VALUES, DESIGN, PEOPLE))
    assert rows["estimate"].tolist() == pytest.approx(expected.params[1:])
    assert rows["se"].tolist() == pytest.approx(expected.bse[1:] * np.sqrt(19 / 20))


def test_equal_groups_have_students_degrees_of_freedom():
    (row,) = regress_visit_values(VALUES, Design(DESIGN.terms[:2], DESIGN.matrix[:, :2]), PEOPLE)
    assert row["df"] == pytest.approx(18)


def test_change_within_one_group_has_the_paired_tests_degrees_of_freedom():
    participants, is_second = np.arange(36) // 2, np.arange(36) % 2
    is_patient = participants >= 6
    matrix = np.column_stack([np.ones(36), is_second, is_patient, is_second * is_patient])
    values = np.random.default_rng(0).normal(size=36)
    rows = regress_visit_values(
        values, Design(["Intercept", "visit", "group", "group:visit"], matrix), participants
    )
    assert rows[0]["df"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("patient_count", "control_count", "patient_sd"), [(2, 10, 1), (3, 15, 1), (4, 14, 3)]
)
def test_false_positive_rate_with_a_small_group_is_within_five_percent(
    patient_count, control_count, patient_sd
):
    is_patient = np.repeat([1, 0], [patient_count, control_count])
    design = Design(["Intercept", "group"], np.column_stack([np.ones(len(is_patient)), is_patient]))
    studies = np.random.default_rng(0).normal(0, np.where(is_patient, patient_sd, 1), (600, len(is_patient)))
    p_values = [regress_visit_values(values, design, np.arange(len(values)))[0]["p"] for values in studies]
    assert np.mean(np.less(p_values, 0.05)) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / len(studies))


def test_repeating_each_visit_adds_no_precision():
    repeated = regress_visit_values(
        VALUES.repeat(2), Design(DESIGN.terms, DESIGN.matrix.repeat(2, 0)), PEOPLE.repeat(2)
    )
    assert repeated[0]["p"] == pytest.approx(regress_visit_values(VALUES, DESIGN, PEOPLE)[0]["p"])


@pytest.mark.parametrize("values", [np.where(PEOPLE % 2, np.nan, VALUES), np.ones(20), np.full(20, np.nan)])
def test_inestimable_effects_give_no_rows(values):
    assert regress_visit_values(values, DESIGN, PEOPLE) == []


def test_adjusted_p_values_match_statsmodels_holm():
    p_values = pd.Series([0.04, 0.001, 0.03, 0.6])
    assert adjust_p_values(p_values).tolist() == pytest.approx(multipletests(p_values, method="holm")[1])


def test_standardized_numeric_effect_is_independent_of_its_unit():
    results = []
    for unit in (1, 12):
        matrix = DESIGN.matrix * [1, 1, unit]
        design = DESIGN._replace(matrix=matrix, term_scales=(1, 1, matrix[:, 2].std()))
        results.append([row["standardised"] for row in regress_visit_values(VALUES, design, PEOPLE)])
    assert results[0] == pytest.approx(results[1])


@pytest.mark.parametrize("other_terms", ["+ age", "* age", "* visit"])
def test_pair_without_the_reference_equals_the_fit_with_that_reference(other_terms):
    participants, rng = np.arange(54) // 3, np.random.default_rng(0)
    visits = pd.DataFrame({"participant": participants.astype(str), "visit": [1, 2, 3] * 18})
    covariates = Covariates.from_sources(
        visits.assign(group=np.array(list("abc"))[participants % 3], age=20 + participants)
    )
    values, tables = rng.normal(size=54), []
    for reference in "ab":
        design = Formula(f"C(group, ref='{reference}') {other_terms}", covariates).build_design_matrix(visits)
        table = pd.DataFrame(regress_visit_values(values, design, participants))
        tables.append(table[table["term"].str.startswith("group[c - b]")].set_index("term"))
    assert len(tables[0]) == {"+ age": 1, "* age": 2, "* visit": 4}[other_terms]
    pd.testing.assert_frame_equal(*tables)
