"""The portfolio instructions use the trials' own display, and their arithmetic is correct."""

import re
from importlib.resources import files

import pytest

from experiment.core.run_spec import build_run_spec
from experiment.instructions.presentation import TaskPresentation
from experiment.tasks.portfolio.rules import PortfolioTask
from params.protocol import load_protocol
from params.site import load_site
from stimuli.texts.catalog import load_texts
from tests.fixtures.instruction_participant import TO_ASCII_MATH, read_trial_outputs, simulate_instructions
from tests.fixtures.virtual_participant import list_numbers, list_texts


def build_steps_by_topic(*settings, language="en"):
    protocol, site = load_protocol("portfolio", settings=settings), load_site()
    presentation = TaskPresentation.for_task(protocol, site, load_texts(language))
    slider = PortfolioTask(protocol, build_run_spec(protocol, "001", "practice", 1)).build_slider(site, 0, 1)
    return {step.name.removeprefix("portfolio."): step for step in presentation.build_lesson(slider)}


def assert_equation_matches_illustration(scene):
    """Assert that the sum on a page is correct and matches its picture, and return its weights."""
    equation = re.search(
        r"(\S+) \* (\d+) ([+-]) (\S+) \* (\d+) = (\S+) \3 (\S+) ([=≈]) (\d+)",
        list_texts(scene)[-1].translate(TO_ASCII_MATH),
    )
    w_wind, wind, sign, w_sun, sun, wind_part, sun_part, equals, mix = equation.groups()
    weights = [float(w_wind), float(sign + w_sun)]
    parts = [weights[0] * int(wind), weights[1] * int(sun)]
    assert [float(wind_part), float(sign + sun_part)] == pytest.approx(parts)
    assert abs(sum(parts) - int(mix)) <= (1e-9 if equals == "=" else 0.5)
    assert read_trial_outputs(scene) == [(int(wind), int(sun), int(mix))]
    assert [float(text.translate(TO_ASCII_MATH)) for text in list_numbers(scene)[-2:]] == weights
    return weights


@pytest.mark.parametrize("language", ["en", "de"])
@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("weight_step=0.25",),
        ("weight_min=-1", "weight_max=-0.5", "weight_start=-1"),
        ("weight_min=1.5", "weight_start=2"),
    ],
)
def test_worked_example_is_correct_and_matches_illustration(settings, language):
    scene = build_steps_by_topic(*settings, language=language)["example"].scene
    assert sum(assert_equation_matches_illustration(scene)) == pytest.approx(1)


@pytest.mark.parametrize("language", ["en", "de"])
def test_negative_weight_has_a_correct_worked_sum(language):
    scene = build_steps_by_topic(language=language)["lesson.negative_sum"].scene
    assert assert_equation_matches_illustration(scene) == [-0.5, 1.5]


@pytest.mark.parametrize(("topic", "sign"), [("opposite", -1), ("together", 1)])
def test_hedge_page_shows_labeled_correlated_outputs_and_stable_mix(topic, sign):
    scene = build_steps_by_topic()[topic].scene
    trials = read_trial_outputs(scene)
    assert len(trials) == list_texts(scene).count("Mix") == 3
    assert {"Wind", "Sun", "Target", "Trial 3"} <= set(list_texts(scene))
    for wind, sun, mix in trials:
        assert sign * (wind - 30) * (sun - 30) > 0 and abs(mix - 30) < abs(sun - 30) / 3


@pytest.mark.parametrize(("topic", "goal"), [("opposite", 0.2), ("wind_swings", 1.5), ("sun_swings", -0.5)])
def test_exercise_shows_mix_of_each_weight_with_minimum_at_unstated_goal(topic, goal):
    exercise, error_by_weight = build_steps_by_topic()[f"lesson.exercises.{topic}"], {}
    for weight in (tenths / 10 for tenths in range(-10, 21)):
        trials = read_trial_outputs(exercise.build_illustration(weight, 0))
        assert [mix for *_, mix in trials] == pytest.approx(
            [weight * sun + (1 - weight) * wind for wind, sun, _ in trials], abs=0.51
        )
        error_by_weight[weight] = sum(abs(mix - 30) for *_, mix in trials)
    assert min(error_by_weight, key=error_by_weight.get) == exercise.goal == goal
    assert not exercise.is_guided and not re.search(r"\d", exercise.text)


def test_translation_without_example_omits_that_page(tmp_path):
    german = files("stimuli.texts").joinpath("de.toml").read_text(encoding="utf-8")
    (tmp_path / "ours.toml").write_text(re.sub(r"\[portfolio\.example\][^[]*", "", german), encoding="utf-8")
    log, _ = simulate_instructions(
        tmp_path, "portfolio", site=load_site(language=str(tmp_path / "ours.toml"))
    )
    assert "portfolio.example" not in log.shown and not log.skipped
