"""A formula's terms as regressions over participants' maps."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from analysis.glm.second_level.maps import GroupSample
from analysis.glm.second_level.regression import WeightedRegression
from analysis.glm.second_level.terms import build_group_tests_from_formula
from analysis.glm.settings import MapEffect
from params.errors import InputError

IDS = [f"sub-{number:03}" for number in range(1, 13)]
PARTICIPANTS = pd.DataFrame(
    {"participant_id": IDS, "group": ["ADHD"] * 6 + ["control"] * 6, "age (years)": np.arange(20, 68, 4)}
)
DRUG = "drug[active - placebo]"


def build_visits(visit_count):
    visits = PARTICIPANTS.merge(pd.DataFrame({"visit": range(1, visit_count + 1)}), how="cross")
    is_active = visits["visit"] == visits.index // visit_count % visit_count + 1
    return visits.assign(drug=np.where(is_active, "active", "placebo"))


def build_terms(directory, visits, formula, trial_columns=None, notes=None):
    PARTICIPANTS.to_csv(directory / "participants.tsv", sep="\t", index=False)
    visits.to_csv(directory / "visits.tsv", sep="\t", index=False)
    trials = visits[["participant_id", "visit"]].rename(columns={"participant_id": "participant"})
    study = SimpleNamespace(
        formula=formula,
        ratings=pd.DataFrame({"name": []}),
        study_file=None,
        participants_files={"robot": directory / "participants.tsv"},
        trials={"robot": trials.assign(**trial_columns or {})},
    )
    runs = [
        SimpleNamespace(scan=SimpleNamespace(task="robot", subject=row.participant, visit=row.visit))
        for row in trials.itertuples()
    ]
    return build_group_tests_from_formula(study, runs, None, None, [] if notes is None else notes)


def estimate_effects(group_terms, visits, voxel_values):
    """Regress one voxel per visit as `glm` does: on the mean of the visits, or on their difference."""
    values = visits.assign(value=voxel_values).pivot(index="participant_id", columns="visit", values="value")
    effects = {}
    for group_term in group_terms:
        columns, visit_pair = group_term.columns, group_term.visit_pair
        maps = values[visit_pair[1]] - values[visit_pair[0]] if visit_pair else values.mean(axis="columns")
        tested, nuisance = (
            columns[group_term.term].to_numpy(),
            columns.drop(columns=group_term.term).to_numpy(),
        )
        model = WeightedRegression(np.ones(len(columns)), tested, nuisance)
        assert model.is_estimable
        effects[group_term.term] = model.compute_tested_coefficient(maps[columns.index].to_numpy())
    return effects


def test_crossover_effects_are_recovered(tmp_path):
    visits = build_visits(2)
    is_active, is_patient = visits["drug"] == "active", visits["group"] == "ADHD"
    values = 2 * is_active + is_patient + 0.5 * (visits["visit"] == 2) + 0.4 * (is_active & is_patient)
    group_terms = build_terms(tmp_path, visits, "group * C(drug, ref='placebo')")
    assert estimate_effects(group_terms, visits, values) == pytest.approx(
        {"group[ADHD - control]": 1.2, DRUG: 2, "visit[2 - 1]": 0.5, f"group[ADHD - control]:{DRUG}": 0.4}
    )


def test_conditional_term_adds_note_with_reference_level(tmp_path):
    build_terms(tmp_path, build_visits(2), "group * C(drug, ref='placebo')", notes=(notes := []))
    assert notes == [
        f"Group maps of the robot task: `{DRUG}` enters an interaction, so its maps hold at group = control."
    ]


def test_drug_effect_is_tested_for_each_later_visit(tmp_path):
    visits = build_visits(3)
    group_terms = build_terms(tmp_path, visits, "C(drug, ref='placebo')")
    assert estimate_effects(
        group_terms, visits, 2 * (visits["drug"] == "active") + visits["visit"]
    ) == pytest.approx(
        {f"{DRUG} (visits 1 and 2)": 2, f"{DRUG} (visits 1 and 3)": 2, "visit[2 - 1]": 1, "visit[3 - 1]": 2}
    )


def test_covariate_that_changes_equally_is_tested_between_participants(tmp_path):
    visits = build_visits(2)
    visits["months"] = 12 * visits["age (years)"] + 6 * visits["visit"]
    effects = estimate_effects(build_terms(tmp_path, visits, "months"), visits, 0.1 * visits["months"])
    assert effects == pytest.approx({"months": 0.1, "visit[2 - 1]": 0.6})


def test_quadratic_term_of_quoted_name_is_recovered(tmp_path):
    visits = build_visits(1)
    group_terms = build_terms(tmp_path, visits, "I('age (years)'^2)")
    effects = estimate_effects(group_terms, visits, 0.01 * (visits["age (years)"] - 42) ** 2)
    assert effects == pytest.approx({"age (years)": 0, "age (years)^2": 0.01})


@pytest.mark.parametrize("visit_count", [1, 2])
def test_participant_with_missing_covariate_is_excluded_and_named(tmp_path, visit_count):
    visits, notes = build_visits(visit_count), []
    visits["score"] = (visits.index // visit_count) ** 2 % 7.0
    values = 0.5 * visits["score"] + (visits["group"] == "ADHD")
    visits.loc[2 * visit_count, "score"] = np.nan
    group_terms = build_terms(tmp_path, visits, "group + score", notes=notes)
    effects = estimate_effects(group_terms, visits, values)
    assert [effects["group[ADHD - control]"], effects["score"]] == pytest.approx([1, 0.5])
    assert notes == [
        "Group maps of the robot task: Effects are estimated without sub-003, for whom `score` is missing."
    ]
    effect = MapEffect("basic", "outcome")
    results = {name: {"key": name, "variances": {effect.file_name_entities: 1}} for name in IDS}
    assert list(GroupSample.from_participant_results(effect, results).step_keys) == IDS
    sample = GroupSample.from_participant_results(effect, results, group_terms[0])
    assert list(sample.step_keys) == [name for name in IDS if name != "sub-003"]


def test_conflict_stops_glm_under_study_formula(tmp_path):
    with pytest.raises(InputError, match="disagree on `group` for sub-001"):
        build_terms(tmp_path, build_visits(1), "group", {"group": "control"})
