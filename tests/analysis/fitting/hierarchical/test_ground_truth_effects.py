"""One study of each kind in benchmarks/ground_truth_effects.py, through `fit`."""

import numpy as np
import pandas as pd

from risklearn.cli import app
from tools.response_simulators import (
    CROSSOVER_EFFECTS,
    SENSITIVITY_DEFICIT,
    SHORT_ROBOT,
    TREATMENT_DEFICIT,
    simulate_crossover,
    simulate_sensitivity_deficit,
    simulate_treatment_deficit,
)


def run_fit(directory, trials, *options):
    trials.to_csv(directory / "trials.csv", index=False)
    assert not app(["fit", str(directory / "trials.csv"), *options, "--jobs=1", f"--out={directory / 'out'}"])
    return pd.read_csv(directory / "out" / "effects.csv").query("term != 'Intercept'")


def test_deficit_is_reported_in_its_treatment_alone(tmp_path, brief_sampling):
    trials = simulate_treatment_deficit(0, 14)
    trials["run"] = 2 * trials["run"] - 1  # where each treatment starts in the published protocol
    effects = run_fit(tmp_path, trials, "--model=fixed", "--formula=group", "--by-treatment")
    fundamental, transitory = effects.sort_values("parameter").itertuples()
    assert fundamental.lower < 0 < fundamental.upper
    assert transitory.lower < TREATMENT_DEFICIT < transitory.upper < 0
    assert set(effects["confounded_with"]) == {"readout_gain readout_bias"}


def test_sensitivity_deficit_is_separated_from_a_gain_in_each_treatment(tmp_path, brief_sampling):
    trials = simulate_sensitivity_deficit(0, 18, protocol=SHORT_ROBOT, noise=0.15)
    trials["run"] = 2 * trials["run"] - 1
    effects = run_fit(tmp_path, trials, "--model=reduced_bayes", "--formula=group", "--by-treatment")
    fundamental, transitory = effects[effects["parameter"].str.startswith("sensitivity")].itertuples()
    assert fundamental.lower < 0 < fundamental.upper
    assert transitory.lower < SENSITIVITY_DEFICIT < transitory.upper < 0
    assert effects["confounded_with"].isna().all()


def test_drug_effect_and_symptom_slopes_are_recovered_despite_missing_value(tmp_path, brief_sampling, capsys):
    trials, visits = simulate_crossover(0, 22)
    visits.assign(symptom=np.append(visits["symptom"][:-1], np.nan)).to_csv(
        tmp_path / "visits.tsv", sep="\t", index=False
    )
    visits[["participant"]].drop_duplicates().to_csv(tmp_path / "participants.tsv", index=False)
    effects = run_fit(tmp_path, trials, "--model=correlation", "--formula=C(drug, ref='placebo') + symptom")
    effects = effects[effects["parameter"] == "alpha_risk"].set_index("term")
    assert pd.Series(CROSSOVER_EFFECTS)[effects.index].between(effects["lower"], effects["upper"]).all()
    assert effects.loc["drug[active - placebo]", "lower"] > 0 > effects.loc["symptom (within)", "upper"]
    assert "without sub-022 (visit 2), for whom `symptom` is missing" in capsys.readouterr().out
    problems = pd.read_csv(tmp_path / "out" / "fits.csv")["problem"].dropna()
    assert problems.to_dict() == {43: "a covariate is missing"}
