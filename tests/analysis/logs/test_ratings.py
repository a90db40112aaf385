"""Ratings in a loaded study, in formulas, and in the commands that move or erase logs."""

import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

import risklearn
from analysis.fitting.hierarchical import build_study_formula
from analysis.glm.second_level.terms import build_group_tests_from_formula
from analysis.logs import load_study
from analysis.logs.ratings import compute_visit_means
from experiment.engine.virtual import build_virtual_backend
from params.errors import InputError
from risklearn.commands.run import build_pretrained_model_agent
from tests.fixtures.bids_validator import run_bids_validator
from tests.fixtures.computers import TASKS
from tests.fixtures.ratings import (
    build_value_chooser,
    create_rating_study,
    format_rating_table,
    simulate_rated_attempt,
    simulate_ratings,
)
from tests.fixtures.studies import replace_in_file
from tools.study_driver import run_cli_successfully

DEBRIEF = format_rating_table("strategy", 'after = "visit"')
# The answers after both runs, or None where the operator skips.
ANSWERS = {"1": (1, 2), "2": (2, 2), "3": (4, 3), "4": (None, 5), "5": (7, 6), "6": (None, None)}
FORMULA_QUESTION = "=1+1 <i>"


def list_values(computer, name="effort"):
    ratings = load_study(computer.directory).ratings
    rows = ratings[ratings["name"] == name].dropna(subset="value")
    return list(zip(rows["participant"], rows["run"], rows["value"], strict=True))


def compute_means(computer, name="effort", task="robot"):
    return compute_visit_means(load_study(computer.directory).ratings, name, task).to_dict()


def exclude_attempt(computer, attempt, category):
    computer.run_successfully(
        "choose", attempt.get_path("trials.csv"), "--leave-out", "--category", category, "--reason", "x"
    )


@pytest.fixture(scope="module")
def rated_study_directory(tmp_path_factory):
    """A study in which a model plays for each participant of `ANSWERS`."""
    table = format_rating_table().replace("How much effort?", FORMULA_QUESTION)
    directory = tmp_path_factory.mktemp("ratings") / "study"
    computer = create_rating_study(directory, table, keys='formula = "Effort"', trial_count=40)
    for participant, values in ANSWERS.items():
        for value in values:
            plan = computer.plan(participant)
            agent = build_pretrained_model_agent(plan, "contrarian", noise=0.05)
            plan.open_log_and_create_runner(build_virtual_backend(plan.site), agent=agent).run()
            simulate_ratings(plan, build_value_chooser(value))
    return directory


@pytest.fixture
def study_directory(rated_study_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(rated_study_directory, tmp_path / "study"))
    return tmp_path / "study"


def test_formula_gets_the_mean_of_the_answered_runs(study_directory):
    formula = build_study_formula(load_study(study_directory), "robot", None, None)
    visits = pd.DataFrame({"participant": [f"sub-{name}" for name in ANSWERS], "visit": 1})
    design = formula.build_design_matrix(formula.select_complete_rows(visits))
    assert design.terms == ["Intercept", "effort"]
    assert design.matrix[:, 1] + 3.7 == pytest.approx([1.5, 2, 3.5, 5, 6.5])


def test_glm_group_test_gets_the_same_means(study_directory):
    scans = (SimpleNamespace(task="robot", subject=f"sub-{name}", visit=1) for name in "12345")
    runs = [SimpleNamespace(scan=scan) for scan in scans]
    [group_test] = build_group_tests_from_formula(load_study(study_directory), runs, None, None, [])
    assert (group_test.columns["effort"] + 3.7).tolist() == pytest.approx([1.5, 2, 3.5, 5, 6.5])


def test_analyze_estimates_the_effect_and_writes_ratings(study_directory, brief_sampling):
    output = run_cli_successfully("analyze", "--model", "fixed", "--jobs", 1, "--out", "results")
    assert "Effects are estimated without sub-6, for whom effort is missing" in output
    assert "effort" in set(pd.read_csv("results/effects.csv")["term"])
    ratings = pd.read_csv("results/ratings.csv")
    assert ratings["status"].value_counts().to_dict() == {"answered": 9, "skipped": 3}
    assert set(ratings["question"]) == {f"'{FORMULA_QUESTION}"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("participants.tsv", "participant_id\tEffort\nsub-6\t3\n"),
        ("visits.tsv", "participant_id\tvisit\teffort\n"),
    ],
)
def test_formula_rejects_a_name_that_is_both_rating_and_column(study_directory, file, text):
    (study_directory / "participants.tsv").write_text("participant_id\n")
    (study_directory / file).write_text(text)
    with pytest.raises(InputError, match=f"`effort` is both a rating and a column of .*{file}"):
        risklearn.fit_hierarchy(study_directory, "fixed")


def test_formula_rejects_a_rating_that_no_run_has_asked(study_directory):
    with (study_directory / "study.toml").open("a") as file:
        file.write(DEBRIEF)
    with pytest.raises(InputError, match="the rating `strategy`, but no run here asked it"):
        risklearn.fit_hierarchy(study_directory, "fixed", formula="strategy")


@pytest.mark.parametrize(
    ("old", "new"), [("[1, 7]", "[0, 6]"), ('"Not at all", "Very"', '"Very", "Not at all"')]
)
def test_answers_on_two_scales_are_tabulated_but_not_pooled(tmp_path, old, new):
    computer = create_rating_study(tmp_path / "study")
    simulate_rated_attempt(computer, "1", 2)
    replace_in_file(computer.study.file, old, new)
    simulate_rated_attempt(computer, "2", 2)
    assert load_study(computer.directory).ratings["scale_version"].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"different scales: 1 to 7 \(Not at all \| Very\) for sub-1 and"):
        compute_means(computer)


def test_added_language_and_reworded_question_keep_the_scale(tmp_path):
    computer = create_rating_study(tmp_path / "study")
    simulate_rated_attempt(computer, "1", 2)
    replace_in_file(
        computer.study.file,
        'question.en = "',
        'question.de = "?"\nlabels.de = ["a", "b"]\nquestion.en = "So: ',
    )
    simulate_rated_attempt(computer, "1", 5)
    assert compute_means(computer) == {("sub-1", 1): 3.5}
    assert any("`effort` was reworded" in note for note in load_study(computer.directory).notes)


def test_means_are_per_visit_and_per_task_unless_only_the_other_task_asks(tmp_path):
    tables = format_rating_table(), format_rating_table("mood", 'task = "portfolio"'), DEBRIEF
    computer = create_rating_study(tmp_path / "study", *tables, tasks=TASKS, keys="visits = 2")
    for task, value in [("portfolio", 1), ("portfolio", 2), ("robot", 5), ("robot", 7)]:
        simulate_rated_attempt(computer, "1", value, task, reason="test order")
    simulate_rated_attempt(computer, "1", 3, "robot", visit=2, reason="test order")
    assert compute_means(computer, "effort", "portfolio") == {("sub-1", 1): 1.5}
    assert compute_means(computer, "effort", "robot") == {("sub-1", 1): 6, ("sub-1", 2): 3}
    assert compute_means(computer, "mood", "robot") == {("sub-1", 1): 1.5}
    assert compute_means(computer, "strategy", "portfolio") == {("sub-1", 1): 7}


def test_run_rating_follows_the_selected_attempt_and_debrief_outlives_it(tmp_path):
    computer = create_rating_study(tmp_path / "study", format_rating_table(), DEBRIEF)
    simulate_rated_attempt(computer, "1", 1)
    first = simulate_rated_attempt(computer, "1", 2)
    repeat = simulate_rated_attempt(computer, "1", 3, run=2, reason="slept")
    assert list_values(computer) == [("sub-1", 1, 1), ("sub-1", 2, 3)]
    exclude_attempt(computer, first, "motion")
    exclude_attempt(computer, repeat, "motion")
    assert list_values(computer) == [("sub-1", 1, 1)]
    assert list_values(computer, "strategy") == [("sub-1", 2, 2)]


def test_debrief_of_a_test_run_is_unused_and_asked_again(tmp_path):
    computer = create_rating_study(tmp_path / "study", DEBRIEF)
    simulate_rated_attempt(computer, "1", 1)
    exclude_attempt(computer, simulate_rated_attempt(computer, "1", 2), "test")
    simulate_rated_attempt(computer, "1", 3, run=2, reason="the real one")
    assert list_values(computer, "strategy") == [("sub-1", 2, 3)]


def test_excluded_participant_has_no_rows(study_directory):
    run_cli_successfully("choose", "data/sub-1", "--leave-out", "--reason", "x")
    ratings = load_study(study_directory, exclude=["2"]).ratings
    assert set(ratings["participant"]) == {"sub-3", "sub-4", "sub-5", "sub-6"}


def test_value_outside_the_logged_scale_is_missing_with_a_note(tmp_path):
    computer = create_rating_study(tmp_path / "study")
    path = simulate_rated_attempt(computer, "1", 2).get_path("ratings.json")
    replace_in_file(path, '"value": 2', '"value": 9')
    study = load_study(computer.directory)
    assert study.ratings.empty
    assert any(note.startswith(f"{path.name} is damaged") for note in study.notes)


def test_ratings_follow_merge_relabel_backup_export_and_withdrawal(tmp_path):
    scanner, office = (create_rating_study(tmp_path / name) for name in ("scanner", "office"))
    attempt = simulate_rated_attempt(scanner, "1", 6)
    simulate_rated_attempt(office, "3", 1)
    office.merge(scanner)
    office.run_successfully("correct", office.data / "sub-1", "--participant", "2", "--reason", "typo")
    assert list_values(office) == [("sub-2", 1, 6), ("sub-3", 1, 1)]

    office.run_successfully("backup", tmp_path / "backup")
    office.fit()
    assert pd.read_csv(office.directory / "results/ratings.csv")["value"].tolist() == [6, 1]
    office.run_successfully("export", "--format", "bids", "--out", tmp_path / "bids")
    name = attempt.get_path("ratings.json").name
    assert len(list((tmp_path / "backup").rglob(name))) == 1
    [sidecar] = (tmp_path / "bids/sub-2").rglob("*_beh.json")
    assert [response["value"] for response in json.loads(sidecar.read_bytes())["Ratings"]] == [6]
    assert not run_bids_validator(tmp_path / "bids")

    office.run_successfully("withdraw", "2", "--yes")
    assert list(tmp_path.rglob(name)) == [attempt.get_path("ratings.json")]
    assert not sidecar.exists()
    assert not (office.directory / "results/ratings.csv").exists()
    assert list_values(office) == [("sub-3", 1, 1)]
