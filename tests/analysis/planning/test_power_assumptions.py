import pytest

from analysis.planning.power import describe_power_assumptions, estimate_power
from analysis.synthetic import Population
from risklearn import InputError, load_protocol
from risklearn.cli import app


def test_power_prints_the_simulated_ranges_and_the_effect(tmp_path, capsys):
    command = "power robot --model fixed --participants 2 --trials 10 --batches 2 --jobs 1 --effect alpha=0.1"
    app([*command.split(), "--param", "readout_autocorrelation=0.3", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    assert "alpha uniform from 0.35 to 0.75" in output
    assert "hand_noise = 0.3; readout_autocorrelation = 0.3" in output
    assert "differs in alpha by 0.1" in output


@pytest.mark.parametrize(
    "effects", [{"drug:alpha": 0.1}, {"visit:alpha": 0.1}, {"alfa": 0.1}, {"alpha": "x"}]
)
def test_invalid_effect_error_suggests_only_supported_syntax(effects):
    population = Population.from_model("fixed", load_protocol("robot"), {}, None, 0)
    with pytest.raises(InputError, match=r"Use NAME=DIFFERENCE, .* names: alpha, hand_") as error:
        estimate_power(population, effects=effects)
    assert ":NAME" not in str(error.value)


@pytest.mark.parametrize("difference", [0, 0.1])
def test_assumptions_call_the_power_of_a_zero_difference_a_false_positive_rate(difference):
    population = Population.from_model("fixed", load_protocol("robot"), {}, None, 0)
    sentences = describe_power_assumptions(population, {"alpha": difference}, 0.05)
    assert any("false positives" in sentence for sentence in sentences) == (difference == 0)
