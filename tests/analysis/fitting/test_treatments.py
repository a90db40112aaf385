import numpy as np
import pandas as pd
import pytest

from analysis.fitting.treatments import split_trials_by_treatment
from analysis.tasks.robot.learning import RobotModelingSpec
from risklearn import InputError, load_protocol, simulate, write_report
from risklearn.cli import app

SHORT = load_protocol("robot", settings=["trials=50"])


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    """Write 14 constant-rate participants; the patients' rate is 0.2 lower in Transitory only."""
    trials = simulate(SHORT, "fixed", 14, {"alpha": [0.5, 0.6]}, noise=0.1, effects={"alpha": 0})
    trials["learning_rate"] -= 0.2 * ((trials["group"] == "patient") & (trials["treatment"] == "transitory"))
    trials["learning_rate"] = trials["learning_rate"].clip(0, 1)
    path = tmp_path_factory.mktemp("study") / "trials.csv"
    trials[["participant", "group", "run", "trial", "treatment", "target", "learning_rate"]].to_csv(
        path, index=False
    )
    return path


def test_fit_by_treatment_reports_a_deficit_in_its_treatment_only(
    table_path, tmp_path, brief_sampling, capsys
):
    options = ["--model", "fixed", "--formula", "group", "--by-treatment", "--jobs", "1"]
    app(["fit", str(table_path), *options, "--out", str(tmp_path)])
    effects = pd.read_csv(tmp_path / "effects.csv").query("term != 'Intercept'").set_index("parameter")
    assert effects.loc["alpha[transitory]", "lower"] < -0.2 < effects.loc["alpha[transitory]", "upper"] < -0.1
    assert effects.loc["alpha[fundamental]", "lower"] < 0 < effects.loc["alpha[fundamental]", "upper"]
    assert pd.read_csv(tmp_path / "fits.csv")["treatment"].value_counts().tolist() == [14, 14]
    assert (tmp_path / "draws_fixed_transitory.nc").exists()
    output = capsys.readouterr().out
    assert "In transitory: `fixed` cannot separate `alpha` from a response gain or bias" in output
    assert "In transitory: Participants by `group`: 7 control, 7 patient." in output
    assert "An effect in only one treatment does not show that the two differ." in output


def test_report_locates_the_deficit_and_claims_no_general_effect(
    table_path, tmp_path, brief_sampling, monkeypatch
):
    monkeypatch.setattr(RobotModelingSpec, "paper_model", "fixed")  # so that `contrarian` is not sampled
    summary = write_report(table_path, tmp_path, models=["fixed", "contrarian"], formula="group").summary[-1]
    assert "differs in transitory on regular trials" in summary and "in fundamental on" not in summary
    assert "predictive checks" in summary and "claims no effect" in summary
    contrasts = pd.read_csv(tmp_path / "group_contrasts_robot.csv")
    regular = contrasts.query("measure == 'learning_rate' and trial_type == 'regular'")
    expected = {"fundamental": 0, "transitory": -0.2, "transitory - fundamental": -0.2}
    assert dict(zip(regular["treatment"], regular["estimate"], strict=True)) == pytest.approx(
        expected, abs=0.04
    )


def test_split_without_treatments_names_the_column():
    with pytest.raises(InputError, match=r"--by-treatment: .* `treatment` column"):
        split_trials_by_treatment({"portfolio": pd.DataFrame({"sun": np.ones(3)})})
