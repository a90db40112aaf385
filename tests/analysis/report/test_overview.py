import pandas as pd
import pytest

from analysis.report.overview import classify_participants
from analysis.tasks.robot.learning import RobotModelingSpec
from risklearn import fit, load_study, write_report
from tools.response_simulators import SHORT_ROBOT, simulate_participants


@pytest.fixture
def study_directory(tmp_path):
    """Write three groups that learn alike. Group y has a response bias, and sub-013 has no runs."""
    parameter_sets = [
        {"a": 0.5 + 0.005 * index, "s": 0, "noise": 0.15, "bias": 0.15 * (index % 3 == 2)}
        for index in range(12)
    ]
    trials = simulate_participants(
        "robot", [parameters | {"protocol": SHORT_ROBOT} for parameters in parameter_sets]
    ).drop(columns="mode")
    trials.loc[trials["participant"] == "sub-001", "learning_rate"] = 0.5
    trials[(trials["participant"] != "sub-002") | (trials["run"] == 1)].to_csv(
        tmp_path / "trials.csv", index=False
    )
    table = {
        "participant_id": [f"sub-{number:03}" for number in range(1, 14)],
        "group": ["control", "x", "y"] * 4 + ["Control"],
        "age": [30, 41, 25, 52, None, 33, 47, 28, 39, 55, 22, 36, 44],
    }
    pd.DataFrame(table).to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    return tmp_path


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_classify_participants_without_formula_counts_by_group(study_directory):
    loaded = load_study(study_directory / "trials.csv", exclude=["sub-003"])
    participants = classify_participants(loaded, "robot", fit(loaded, "fixed", intervals=False), None)
    assert participants.groupby("Group").sum().loc[:, "Enrolled":"Incomplete"].T.to_dict("list") == {
        "control": [5, 1, 1, 3, 0],
        "x": [4, 0, 0, 4, 1],
        "y": [4, 0, 1, 3, 0],
    }


def test_report_with_response_bias_claims_no_learning_effect(study_directory, brief_sampling, monkeypatch):
    monkeypatch.setattr(RobotModelingSpec, "paper_model", "fixed")  # so that `contrarian` is not sampled
    output_directory = study_directory / "out"
    report = write_report(
        study_directory / "trials.csv",
        output_directory,
        models=["fixed", "contrarian"],
        formula="group + age",
    )
    assert "Effects are estimated without sub-005, for whom age is missing." in report.summary
    summary, html = report.summary[-1], report.page.read_text(encoding="utf-8")
    assert "fixed cannot separate alpha from a response gain or bias" in summary
    differences = summary.partition("(10 participants) may be in learning or in response style:")[2]
    assert differences.split("\n  - ")[1:] == [
        f"{term} on alpha" for term in ("group", "group[y - control]", "group[y - x]")
    ]
    assert "interval excludes 0" not in summary
    assert html.index("Enrolled") < html.index("Effects of the formula") < html.index("lowest BIC")
    for phrase in (
        "10 of 11 analysed visits are shown",
        "In effects",
        "Learning rate by group and treatment",
        "In predictive checks, we",
        "with linear mixed models of single trials",
        "With no learning model, we",
        "we made an omnibus test",
        "We regressed the individual estimates",
    ):
        assert phrase in html
    tests = pd.read_csv(output_directory / "group_tests.csv").set_index("term")
    assert tests.index[tests["p_adjusted"] < 0.05].tolist() == ["group", "group[y - control]", "group[y - x]"]
    frequencies = pd.read_csv(output_directory / "comparison_by_group_robot.csv").query("model == 'fixed'")
    assert frequencies["best_for"].tolist() == [3, 3, 4]
