"""Missing covariates, covariates of one group, and within and between terms."""

import numpy as np
import pandas as pd
import pytest

from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.pipeline import build_validated_formula
from risklearn import InputError, load_protocol, simulate

VISITS = pd.DataFrame(
    {"participant": np.repeat([f"sub-{number:03}" for number in range(1, 13)], 2), "visit": [1, 2] * 12}
)
IS_PATIENT = np.arange(24) >= 12
GROUPS = np.where(IS_PATIENT, "patient", "control")
DRUGS = ["placebo", "active", "active", "placebo"] * 6
SCORES = np.random.default_rng(0).normal(20, 5, 24)
MEAN_SCORES = SCORES.reshape(-1, 2).mean(axis=1).repeat(2)


def build_formula(text, **columns):
    return Formula(text, Covariates.from_sources(VISITS.assign(group=GROUPS, **columns)), splits_effects=True)


def estimate_effects(design, values):
    return dict(zip(design.terms[1:], np.linalg.lstsq(design.matrix, values)[0][1:], strict=True))


def test_varying_covariate_has_within_and_between_slopes_in_each_group():
    within, between = SCORES - MEAN_SCORES, MEAN_SCORES - SCORES.mean()
    values = -2 * within + 3 * between + IS_PATIENT * (1 + 0.5 * within)
    group = "group[patient - control]"
    expected = {
        **{group: 1, "score (within)": -2, "score (between)": 3, "visit[2 - 1]": 0},
        **{f"{group}:score (within)": 0.5, f"{group}:score (between)": 0},
    }
    design = build_formula("group * score", score=SCORES).build_design_matrix(VISITS)
    assert estimate_effects(design, values) == pytest.approx(expected)


@pytest.mark.parametrize(("dropped_rows", "is_split"), [([], False), ([1], False), ([1, 3], True)])
def test_crossover_has_between_term_only_if_several_participants_inform_it(dropped_rows, is_split):
    terms = build_formula("drug", drug=DRUGS).build_design_matrix(VISITS.drop(dropped_rows)).terms
    assert ("drug[placebo - active] (between)" in terms) == is_split


def test_age_at_each_visit_is_not_split():
    ages = np.repeat(np.arange(20, 68, 4), 2) + np.tile([0, 1, 0, 0], 6)
    assert build_formula("age", age=ages).build_design_matrix(VISITS).terms == [
        "Intercept",
        "age",
        "visit[2 - 1]",
    ]


def test_covariate_of_one_group_leaves_the_group_difference_at_its_mean():
    doses = np.where(IS_PATIENT, np.arange(24) // 2, np.nan)
    formula = build_formula("group + dose", dose=doses)
    values = IS_PATIENT + 0.3 * np.nan_to_num(doses - np.nanmean(doses))
    assert len(formula.select_complete_rows(VISITS)) == 24
    assert estimate_effects(formula.build_design_matrix(VISITS), values) == pytest.approx(
        {"group[patient - control]": 1, "dose": 0.3, "visit[2 - 1]": 0}
    )
    assert (
        "`dose` is not recorded for group control"
        in formula.read_covariates(VISITS).describe_missing_values()[0]
    )


def test_categorical_covariate_of_one_group_is_not_the_grouping():
    medication = np.where(IS_PATIENT, np.where(np.arange(24) < 16, "a", "b"), None)
    design = build_formula("medication + group", medication=medication).build_design_matrix(VISITS)
    assert design.groups.name == design.participant_groups.name == "group"
    effects = estimate_effects(design, IS_PATIENT + 0.6 * (medication == "b"))
    assert effects == pytest.approx(
        {"medication[b - a]": 0.6, "group[patient - control]": 1 + 0.6 * 4 / 6, "visit[2 - 1]": 0}
    )


def test_missing_values_omit_and_name_their_visits():
    scores = np.where(np.isin(np.arange(24), [0, 1, 5]), np.nan, SCORES)
    formula = build_formula("group + score", score=scores)
    assert formula.select_complete_rows(VISITS).index.tolist() == [2, 3, 4, *range(6, 24)]
    assert formula.read_covariates(VISITS).describe_missing_values() == [
        "Effects are estimated without sub-001, sub-003 (visit 2), for whom `score` is missing."
    ]


@pytest.mark.parametrize("marker", ["n.a.", "N.A.", "n.a", "n. a.", "<NA>", "–"])
def test_missing_value_spelling_omits_the_visit(marker):
    formula = build_formula("group + score", score=[marker, *SCORES[1:]])
    assert formula.select_complete_rows(VISITS).index.tolist() == list(range(1, 24))


def test_word_among_numbers_defines_no_unrecorded_group():
    doses = np.where(IS_PATIENT, np.arange(24) // 2, np.nan)
    doses[-2:] = np.nan
    ages = np.repeat(["unknown", *range(21, 32)], 2)
    values = build_formula("group + age + dose", age=ages, dose=doses).read_covariates(VISITS)
    assert values.unrecorded_groups["dose"] == ["group control"]
    assert values.is_missing["dose"].sum() == 2


@pytest.fixture(scope="module")
def robot_trials():
    protocol = load_protocol("robot", settings=["trials=10"])
    return simulate(protocol, "fixed", 6), protocol


@pytest.mark.parametrize(
    ("ages", "ending"),
    [
        ([30, 41, "unknown", 52, 33, 47], "Correct it, or write C(age) for levels."),
        ([30] * 6, "This is without sub-001, for whom `score` is missing."),
    ],
)
def test_formula_error_does_not_say_that_effects_are_estimated(robot_trials, ages, ending):
    participants = pd.DataFrame(
        {"participant": robot_trials[0]["participant"].unique(), "age": ages, "score": [None, 2, 5, 3, 4, 6]}
    )
    with pytest.raises(InputError) as error:
        build_validated_formula("age + score", participants, *robot_trials)
    assert str(error.value).endswith(ending)


@pytest.mark.parametrize("has_participants_table", [False, True])
def test_treatment_term_error_names_the_alternatives(robot_trials, has_participants_table):
    trials, protocol = robot_trials
    source = trials[["participant"]].drop_duplicates() if has_participants_table else trials
    with pytest.raises(InputError, match=r"`fit --by-treatment`.*`analyze`.*group_contrasts_robot\.csv"):
        build_validated_formula("Treatment", source, trials, protocol)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("group + drug", {}),
        (
            "group * C(drug, ref='placebo') + age",
            {"group[patient - control]": "drug = placebo", "drug[active - placebo]": "group = control"},
        ),
        ("group * age", {"group[patient - control]": "age = 42 (mean)", "age": "group = control"}),
        ("poly(age, 2)", {"age": "age = 42 (mean)"}),
        (
            "group * age * visit",
            {
                "group[patient - control]": "age = 42 (mean), visit = 1",
                "age": "group = control, visit = 1",
                "visit[2 - 1]": "group = control, age = 42 (mean)",
                "group[patient - control]:age": "visit = 1",
                "group[patient - control]:visit[2 - 1]": "age = 42 (mean)",
                "age:visit[2 - 1]": "group = control",
            },
        ),
    ],
)
def test_term_in_an_interaction_names_where_it_holds(text, expected):
    formula = build_formula(text, drug=DRUGS, age=np.repeat(np.arange(20, 68, 4), 2))
    contrasts = formula.build_design_matrix(VISITS).list_contrasts()
    assert {item.term: item.conditional_on for item in contrasts if item.conditional_on} == expected


def test_group_without_complete_rows_is_named():
    sites = np.repeat(["north", "south", "west"], 8)
    ages, scores = (np.where(np.arange(24) // 4 == block, np.nan, MEAN_SCORES) for block in (4, 5))
    formula = build_formula("site + age + score", site=sites, age=ages, score=scores)
    assert "This leaves nobody in site west." in formula.read_covariates(VISITS).describe_missing_values()


def test_backtick_in_a_level_is_an_apostrophe():
    diagnoses = np.where(IS_PATIENT, ["Alzheimer`s", "Alzheimer's"] * 12, "healthy")
    design = build_formula("""C(diagnosis, ref="Alzheimer's")""", diagnosis=diagnoses).build_design_matrix(
        VISITS
    )
    assert design.terms[1] == "diagnosis[healthy - Alzheimer's]"
