import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.outliers_influence import variance_inflation_factor

from analysis.fitting.hierarchical.collinearity import (
    compute_variance_inflation_by_term,
    describe_collinear_terms,
)
from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.formula import Formula

VISITS = pd.DataFrame({"participant": [f"sub-{number}" for number in range(24)], "visit": 1})
IS_PATIENT = np.arange(24) >= 12


def build_design(formula_text):
    rng = np.random.default_rng(0)
    table = VISITS.assign(
        group=np.where(IS_PATIENT, "patient", "control"),
        symptom=rng.normal(5 + 20 * IS_PATIENT, 3),
        age=rng.lognormal(3.5, 0.6, 24),
        site=["a"] * 2 + ["b", "c"] * 11,
    )
    return Formula(formula_text, Covariates.from_sources(table)).build_design_matrix(VISITS)


def test_inflation_of_single_column_variables_matches_statsmodels():
    design = build_design("group + symptom + age")
    expected = [variance_inflation_factor(design.matrix, index) for index in (1, 2, 3)]
    assert list(compute_variance_inflation_by_term(design).values()) == pytest.approx(expected)


def test_note_names_a_covariate_that_tracks_the_group_and_no_other():
    (note,) = describe_collinear_terms(build_design("group + symptom + age"))
    assert "`group[patient - control]` (" in note
    assert "`symptom` (" in note
    assert "`age`" not in note


@pytest.mark.parametrize("formula_text", ["1", "site", "group * age", "age + age:age"])
def test_correlation_due_to_coding_gives_no_note(formula_text):
    assert describe_collinear_terms(build_design(formula_text)) == []
