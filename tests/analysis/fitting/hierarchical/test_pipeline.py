"""Hierarchical fits, their formulas, and the files that the commands write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import risklearn
from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical import chain, sampling, warm_up
from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.proposals import choose_candidates_by_weight
from analysis.fitting.hierarchical.state import Cohort
from analysis.models import get_model
from analysis.models.identifiability import select_response_parameters
from analysis.models.series import TrialSeries
from analysis.parallel.workers import SERIAL_WORKERS
from analysis.planning.group_test import compute_probability_second_group_higher
from analysis.synthetic import Population
from risklearn import InputError, fit_hierarchy, simulate
from risklearn.cli import app
from tests.fixtures.disengaged_responses import leave_slider_unmoved
from tests.fixtures.parsed_page import ParsedPage
from tools.response_simulators import PORTFOLIO, SHORT_ROBOT, simulate_participants

SHORT_PROTOCOL = risklearn.load_protocol("portfolio", settings=["trials=30"])
PARTICIPANTS_TSV = "participant_id\tgroup\tage\tsite\n" + "".join(
    f"sub-00{index}\t{'patient' if index % 2 else 'control'}\t{20 + index * index}.5\t{1 + index % 3}\n"
    for index in range(1, 9)
)
VISITS = pd.DataFrame({"participant": [f"sub-00{index}" for index in range(1, 9)], "visit": 1})


def build_design(tmp_path, formula, participants_text=PARTICIPANTS_TSV, visits=VISITS):
    (file := tmp_path / "participants.tsv").write_text(participants_text, encoding="utf-8")
    return Formula(formula, Covariates.from_sources(file)).build_design_matrix(visits)


class AnalyticChain(chain.MarkovChain):
    """A chain whose likelihood is a Gaussian with a step, and whose response parameters correlate with it."""

    MEANS, SDS = np.random.default_rng(0).normal(0.5, 0.5, 12), np.linspace(0.1, 0.8, 12)

    @classmethod
    def compute_log_likelihood(cls, values):
        return -(((values - cls.MEANS[:, None]) / cls.SDS[:, None]) ** 2) / 2 + (values > 0.5)

    def _compute_log_likelihood_with_unpooled_prior(self, visit_logits, cached_indices=None):
        return (
            self.compute_log_likelihood(visit_logits[..., 0])
            - ((visit_logits[..., 1:] - visit_logits[..., :1] / 2) ** 2).sum(axis=2) / 2
        )


@pytest.mark.parametrize("visit_count", [1, 2])
def test_sampler_on_analytic_likelihood_matches_numerical_integration(visit_count, monkeypatch):
    monkeypatch.setattr(sampling, "MarkovChain", AnalyticChain)
    monkeypatch.setattr(sampling, "STRICT_THRESHOLDS", (1.01, 1300))  # so that mode jumps also run
    series, participant_indices = (
        TrialSeries.from_trials(simulate(SHORT_PROTOCOL), SHORT_PROTOCOL),
        np.arange(12) // visit_count,
    )
    cohort = Cohort(
        get_model("weight"), [series] * 12, np.ones((12, 1)), participant_indices, np.full((12, 9), 0.3), ()
    )
    draws = sampling.sample_posterior(cohort, SERIAL_WORKERS).draws

    grid, sds = np.linspace(-5, 6, 276), np.arange(0.03, 2.5, 0.06)
    kernels = softmax(-(((grid[:, None] - grid) / sds[:, None, None]) ** 2) / 2, axis=1)
    evidence = np.exp(AnalyticChain.compute_log_likelihood(grid)) @ kernels  # by SD, visit and mean
    log_prior = -(sds**2) / 2
    if visit_count == 2:
        evidence = (evidence[:, ::2] * evidence[:, 1::2]) @ kernels[:, None]
        log_prior = log_prior + log_prior[:, None]
    posterior = softmax(np.log(evidence + 1e-300).sum(axis=-2) + log_prior[..., None] - (grid / 1.5) ** 2 / 2)
    marginal_draws = [*np.moveaxis(draws.population_sds[..., 0], 2, 0), draws.coefficients]
    for axis, samples in enumerate(marginal_draws):
        weights = np.moveaxis(posterior, axis, 0).reshape(posterior.shape[axis], -1).sum(axis=1)
        values = grid if axis == visit_count else sds
        sd = np.sqrt(weights @ values**2 - (weights @ values) ** 2)
        assert samples.mean() == pytest.approx(weights @ values, abs=0.12 * sd)
        assert samples.std() == pytest.approx(sd, rel=0.12)


def test_candidate_choice_preserves_the_weights_and_avoids_the_current_value():
    rng, probabilities = np.random.default_rng(0), np.array([0.5, 0.3, 0.2, 0])
    orders = (rng.choice(4, (100_000, 1), p=probabilities) + np.arange(4)) % 4
    with np.errstate(divide="ignore"):
        choice = choose_candidates_by_weight(orders, np.log(probabilities)[orders], rng)
    assert np.bincount(choice.chosen_candidates) / len(orders) == pytest.approx(probabilities[:3], abs=0.005)
    assert (choice.chosen_indices == 0).mean() < (probabilities**2).sum() / 2


@pytest.mark.parametrize(
    ("name", "unconverged_indices", "expected_sizes"),
    [("contrarian", (), [1]), ("reduced_bayes", (), [5]), ("reduced_bayes", (2,), [5, 1])],
)
def test_population_moves_follow_smoothness_and_convergence(
    name, unconverged_indices, expected_sizes, monkeypatch
):
    series = TrialSeries.from_trials(simulate_participants("robot", [{"protocol": SHORT_ROBOT}]), SHORT_ROBOT)
    model, block_sizes = get_model(name), []
    start_values = np.full((3, len(model.parameters) + len(select_response_parameters(model, (0, 1)))), 0.3)
    cohort = Cohort(model, [series] * 3, np.ones((3, 1)), np.arange(3), start_values)
    markov_chain = chain.MarkovChain(cohort, warm_up.build_initial_state(cohort), (0,))
    markov_chain.state.unconverged_indices = unconverged_indices
    monkeypatch.setattr(
        markov_chain,
        "_update_population_noncentered",
        lambda _, indices, __: block_sizes.append(len(indices)),
    )
    markov_chain.run_iteration(is_tuning=False)
    assert block_sizes == expected_sizes


def test_power_group_probability_matches_numerical_integration():
    estimates = np.stack([AnalyticChain.MEANS, AnalyticChain.SDS**2], axis=1)[None]
    mean, effect, sd = np.ix_(
        np.linspace(-2, 3, 60), np.linspace(-2.975, 2.975, 120), np.arange(0.02, 3, 0.04)
    )
    log_density = -((mean / 1.5) ** 2 + effect**2 + sd**2) / 2
    for index, (estimate, variance) in enumerate(estimates[0]):
        total = variance + sd**2
        log_density = (
            log_density - ((estimate - mean - effect * (index // 6 - 0.5)) ** 2 / total + np.log(total)) / 2
        )
    expected = softmax(log_density)[:, 60:].sum()
    assert compute_probability_second_group_higher(estimates[:, :6], estimates[:, 6:])[0] == pytest.approx(
        expected, abs=0.003
    )


@pytest.fixture(scope="module")
def ground_truth_study(tmp_path_factory):
    """A study directory and its true parameters.

    Patients learn faster and skip half of their responses. The last participant never responds.
    """
    directory, ages = tmp_path_factory.mktemp("étude"), [25, 30, 70, 60, 45, 75, 55, 35, 65, 50, 40]
    response_rules = ["free", "idle half the time"] * 5 + [leave_slider_unmoved]
    specifications = [
        {
            "number": index + 1,
            "visit": visit + 1,
            "hand": response_rules[index],
        }
        | {
            "alpha_risk": 0.25
            + 0.15 * (index % 2)
            - 0.003 * (age - 50)
            + 0.07 * visit
            + 0.03 * np.sin(index),
            "noise": 0.15,
        }
        for index, age in enumerate(ages)
        for visit in (0, 1)
    ]
    (directory / "data").mkdir()
    protocol = risklearn.load_protocol("portfolio", settings=["trials=60"])
    simulate_participants(
        "portfolio", [specification | {"protocol": protocol} for specification in specifications]
    ).to_csv(directory / "data" / "all.csv", index=False)
    rows = (
        f"sub-{index + 1:03}\t{'Patient' if index % 2 else 'control'}\t{age}\n"
        for index, age in enumerate(ages[:10])
    )
    (directory / "participants.tsv").write_text("participant_id\tgroup\tage\n" + "".join(rows))
    (directory / "study.toml").write_text(
        'name = "x"\nmode = "lab"\nformula = "group + age"\n[portfolio]\ntrials = 60'
    )
    return directory, pd.DataFrame(specifications)


def test_fit_command_recovers_ground_truth_effects_and_writes_arviz_draws(
    ground_truth_study, tmp_path, monkeypatch
):
    directory, truth = ground_truth_study
    monkeypatch.chdir(directory)
    assert not app(["fit", "--method=hierarchical", "--model=correlation", "--jobs=1", f"--out={tmp_path}"])
    effects = pd.read_csv(tmp_path / "effects.csv")
    assert list(effects)[:6] == ["model", "parameter", "term", "estimate", "lower", "upper"]
    risk_effects = effects[effects["parameter"] == "alpha_risk"].set_index("term")
    for term, size in {"group[Patient - control]": 0.15, "age": -0.003, "visit[2 - 1]": 0.07}.items():
        assert risk_effects.loc[term, "lower"] < size < risk_effects.loc[term, "upper"]
        assert risk_effects.loc[term, "lower"] * risk_effects.loc[term, "upper"] > 0
    reliability = pd.read_csv(tmp_path / "reliability.csv")
    assert list(reliability)[:5] == ["model", "parameter", "icc", "lower", "upper"]
    assert reliability["parameter"].tolist() == ["alpha_value", "alpha_risk"]
    fits = pd.read_csv(tmp_path / "fits.csv")
    assert fits["alpha_risk"][:20].to_numpy() == pytest.approx(truth["alpha_risk"][:20].to_numpy(), abs=0.05)
    assert fits["alpha_risk"][20:].isna().all() and fits["left_out"][20:].notna().all()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # ArviZ stores the date of its last warning there
    import arviz

    monkeypatch.chdir(tmp_path)
    summary = arviz.summary(arviz.from_netcdf("draws_correlation.nc"), ["effect"], round_to=4)
    assert summary.loc["effect[alpha_risk, age]", "mean"] == pytest.approx(
        risk_effects.loc["age", "estimate"], abs=2e-4
    )
    assert summary["r_hat"].max() < 1.02


def test_report_with_formula_shows_escaped_effects_and_methods(tmp_path, monkeypatch, brief_sampling):
    monkeypatch.chdir(tmp_path)
    command = (
        "simulate portfolio --model weight --participants 8 --set trials=30 --noise 0.15 --data data --jobs 1"
    )
    app([*command.split(), "--effect", "alpha=0.2", "--effect", "hand_reach=-0.4"])
    participants_file = Path("data/simulated_portfolio_participants.tsv")
    participants_file.write_text(participants_file.read_text().replace("patient", "p<i>$x_$"))
    report = risklearn.write_report("data", "out", models=["weight"], formula="group")
    assert "group[p<i>$x_$ - control] on alpha, 0." in report.summary[-1]
    page = ParsedPage(report.page)
    assert "i" not in page.tags and "for weight, 4 chains of" in page.text
    assert pd.read_csv("out/effects.csv")["estimate"][:2].tolist() == pytest.approx([0.25, 0.2], abs=0.04)
    assert set(pd.read_csv("out/fits_hierarchical.csv")["model"]) == {"weight", "correlation"}


def test_fit_command_without_convergence_writes_no_estimates(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sampling, "DRAWS_PER_ROUND", 20)
    monkeypatch.setattr(sampling, "MAX_ITERATIONS", 40)
    simulate(SHORT_PROTOCOL, "weight", 4).to_csv(table := tmp_path / "trials.csv", index=False)
    output_directory = tmp_path / "out"
    assert (
        app(
            [
                "fit",
                str(table),
                "--model=weight",
                "--method=hierarchical",
                "--jobs=1",
                f"--out={output_directory}",
            ]
        )
        == 1
    )
    assert "has not converged" in capsys.readouterr().out
    fits = pd.read_csv(output_directory / "fits.csv")
    assert fits.filter(like="alpha").isna().all(axis=None) and set(fits["problem"]) == {"not converged"}
    assert {file.name for file in output_directory.glob("[a-z]*")} == {
        "fits.csv",
        "runs.csv",
        "convergence.csv",
        "checks.csv",
    }


@pytest.mark.thorough
def test_custom_discontinuous_model_with_product_recovers_the_product():
    def step_threshold(state, params, run, trial):
        return state, 0.3 + params.gain * params.scale * (abs(trial.error) > params.edge), ()

    parameters = [risklearn.Parameter(name, 0, 1, 0.6) for name in ("gain", "edge", "scale")]
    model = risklearn.Model(
        "steps",
        "robot",
        lambda *_: (0.0,),
        step_threshold,
        parameters,
        smooth=False,
        products=[("gain", "scale")],
    )
    protocol = risklearn.load_protocol("robot", settings=["trials=30", "runs_per_treatment=1"])
    trials = simulate(protocol, model, 12, {"scale": [0.4, 0.8], "edge": [0.2, 0.9]}, noise=0.3)
    result = fit_hierarchy(trials, model)
    effects = result.effects.set_index("parameter")
    assert effects.index.tolist() == ["edge", "gain_scale"]
    assert effects.loc["gain_scale", "lower"] < 0.36 < effects.loc["gain_scale", "upper"]
    converged = result.fits[result.fits["problem"] != "not converged"]
    assert len(converged) >= 10
    assert converged.eval("gain * scale").tolist() == pytest.approx(converged["gain_scale"].tolist())


def test_convergence_table_is_independent_of_worker_count(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ITERATIONS", 1)
    trials = simulate(SHORT_PROTOCOL, "weight", 4, vary=True)
    results = (fit_hierarchy(trials, "weight", workers=risklearn.Workers(jobs)) for jobs in (1, 2))
    pd.testing.assert_frame_equal(*(result.convergence for result in results), check_exact=True)


def test_split_half_reliability_of_stable_participants_is_high(brief_sampling):
    trials = simulate(SHORT_PROTOCOL, "weight", 16, noise=0.1, vary=True)
    (row,) = fit_hierarchy(trials, "weight", halves=True).reliability.itertuples()
    assert row.across == "halves" and row.lower > 0.8


def test_population_with_requested_effects_and_reliability_reproduces_them():
    population = Population.from_model("weight", PORTFOLIO)
    shifted_population = population.copy_with_ground_truth_effects(
        {"visit:alpha": 0.1, "alpha": -0.05}, 2, 0.6
    )
    values = np.array(
        [
            [shifted_population.draw_true_parameters(index, visit)["alpha"] for visit in (1, 2)]
            for index in range(4000)
        ]
    )
    assert np.corrcoef(values[::4].T)[0, 1] == pytest.approx(0.6, abs=0.06)
    assert np.diff(values).mean() == pytest.approx(0.1, abs=0.01)
    assert values[2::4].mean() - values[1::4].mean() == pytest.approx(-0.05, abs=0.02)


def test_coordinates_of_contrarian_pool_the_product_instead_of_theta():
    coordinates, values = LogitCoordinates(get_model("contrarian")), np.array([0.55, 0.59, 1.29, 0.002])
    assert [parameter.name for parameter in coordinates.pooled_parameters] == ["a", "f", "s_theta"]
    assert coordinates.to_values(logits := coordinates.to_logits(values)) == pytest.approx(values)
    assert expit(logits[0]) == pytest.approx(0.55)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("", []),
        ("~ 1 + Group + AGE + group", ["group[patient - control]", "age"]),
        ("age:group", ["age", "group[patient - control]", "age:group[patient - control]"]),
        ("C(site) + visit", ["site[2 - 1]", "site[3 - 1]"]),
    ],
)
def test_valid_formula_gives_expected_terms(tmp_path, formula, terms):
    assert build_design(tmp_path, formula).terms == ["Intercept", *terms]


@pytest.mark.parametrize(
    "table_text",
    [
        PARTICIPANTS_TSV.replace("\t", ";").replace(".5", ",5").replace("\n", "\r\n"),
        "\ufeffOur people\n\n" + PARTICIPANTS_TSV.replace("\t", ",").replace("sub-00", "") + ",,,\n",
        PARTICIPANTS_TSV.replace("3\tpatient", "3\t \uff30ATIENT ").replace(
            "participant_id", "Participant ID"
        ),
    ],
)
def test_participants_table_in_other_formats_gives_same_design(tmp_path, table_text):
    clean, variant = (
        build_design(tmp_path, "group * age", participants_text)
        for participants_text in (PARTICIPANTS_TSV, table_text)
    )
    assert variant.terms == clean.terms
    np.testing.assert_array_equal(variant.matrix, clean.matrix)


@pytest.mark.parametrize(
    ("formula", "old", "new", "message"),
    [
        ("grp", "", "", "no column `grp`. It has columns group, age, site"),
        ("alpha ~ group", "", "", "no left side"),
        ("group + (1 | participant)", "", "", "no random effects"),
        ("__import__('os').getcwd()", "", "", "write columns joined by"),
        ("group +", "", "", "write columns joined by"),
        ("age", "24.5", "n/a", "gives no `age` for participant sub-002"),
        ("age", "24.5", "-999", "-999, which looks like a code for a missing value, for sub-002"),
        ("age", "sub-004", "sub-040", "gives no `age` for participant sub-004"),
        ("age", "24.5", "24 y", "mixes numbers and words, such as '24 y' for sub-002"),
        ("group", "3\tpatient", "3\tpateint", "only one person at level pateint"),
        ("group", "patient", "control", "'control' for every included participant"),
        ("site + C(site)", "", "", "follows from the terms before it"),
        ("group * age + C(site)", "", "", "needs at least 9"),
        ("age + " * 100, "", "", "over 500 characters"),
    ],
)
def test_invalid_formula_or_participants_table_raises_specific_error(tmp_path, formula, old, new, message):
    with pytest.raises(InputError, match=message):
        build_design(tmp_path, formula, PARTICIPANTS_TSV.replace(old, new))


def test_covariate_with_ambiguous_thousands_separator_is_rejected(tmp_path):
    with pytest.raises(InputError, match="mark for thousands, as in '2,100' for sub-001"):
        build_design(
            tmp_path, "site", PARTICIPANTS_TSV.replace("\t2\n", "\t2,100\n").replace("\t3\n", "\t980\n")
        )
    assert (
        build_design(tmp_path, "site", PARTICIPANTS_TSV.replace("\t2\n", "\t2,100\n")).matrix[:, 1].std() < 1
    )


def test_invalid_covariate_from_trials_raises_specific_error():
    trials = simulate_participants(
        "portfolio",
        [{"protocol": SHORT_PROTOCOL}] * 6 + [{"protocol": SHORT_PROTOCOL, "hand": leave_slider_unmoved}],
    )
    trials["group"] = np.where(trials["participant"] > "sub-005", "patient", "control")
    with pytest.raises(
        InputError, match=r"only one person.*without participant sub-007, who did not respond"
    ):
        fit_hierarchy(trials, "weight", formula="group")
    trials.loc[200, "group"] = "patient"
    with pytest.raises(InputError, match="`group` differs between the rows of sub-002"):
        fit_hierarchy(trials, "weight", formula="group")


def test_report_with_too_few_participants_omits_effects(ground_truth_study, tmp_path):
    small_study = risklearn.load_study(ground_truth_study[0], visit=1, exclude=range(3, 12))
    with pytest.raises(InputError, match="only one person"):
        risklearn.write_report(small_study, tmp_path, formula="group")
    summary = risklearn.write_report(small_study, tmp_path, models=["correlation"]).summary
    assert any(
        line.startswith("No effects were estimated") and str(ground_truth_study[0]) not in line
        for line in summary
    )
