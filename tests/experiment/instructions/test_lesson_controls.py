"""The lesson with touch, two buttons and a mouse, and for a participant who cannot solve it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from experiment.engine.blocking import run_blocking
from experiment.instructions.sequence import build_break_scene, run_full_instructions_or_reminder
from params.site import load_site
from stimuli.layouts import build_cursor
from stimuli.shapes import HitRegion
from tests.fixtures.instruction_participant import (
    find_regions,
    locate_goal_and_handle,
    prepare_instructions,
    read_trial_outputs,
    simulate_instructions,
)
from tests.fixtures.virtual_participant import list_texts

TASKS = ["portfolio", "robot"]


def simulate_with_override(directory, task, override, **options):
    """Follow the instructions, except on the scenes for which `override(participant, scene)` is true."""
    participant, plan, texts = prepare_instructions(directory, task, **options)
    follow = participant.respond
    participant.respond = lambda participant, scene: (
        override(participant, scene) or follow(participant, scene)
    )
    return run_blocking(run_full_instructions_or_reminder(participant.backend, plan, texts)), participant


@pytest.mark.parametrize("task", TASKS)
def test_lesson_completes_by_touch_alone_with_large_regions(tmp_path, task):
    log, participant = simulate_instructions(tmp_path, task, uses_touch=True)
    assert list(log.exercise_errors.values()) == [0] * 5 and list(log.quiz_errors.values()) == [0] * 4
    assert not log.unsolved and "Drag the slider" in participant.displayed_text
    shapes = [shape for scene in participant.scenes_by_texts.values() for shape in scene]
    assert min(shape.height for shape in shapes if isinstance(shape, HitRegion)) >= 0.08


def test_robot_lesson_with_only_the_right_button_ends_and_logs_unsolved_steps(tmp_path):
    log, participant = simulate_instructions(
        tmp_path, "robot", respond=lambda participant, _: participant.press("2")
    )
    assert {
        "buttons.left",
        "robot.lesson.exercises.stay",
        "robot.lesson.exercises.most_of_the_way",
        *log.quiz_errors,
    } <= set(log.unsolved)
    assert log.shown[-1] == "ready" and "here is the right answer." in participant.displayed_text


def test_exercise_with_only_the_left_button_is_unsolved(tmp_path):
    def press_left_in_exercise(participant, scene):
        return "confirm" in find_regions(scene) and not participant.press("1")

    log, _ = simulate_with_override(tmp_path, "robot", press_left_in_exercise)
    assert "robot.lesson.exercises.all_the_way" in log.unsolved


def test_exercise_waits_for_a_slow_reader_and_can_be_confirmed_with_one_button(tmp_path):
    def wait_instead_of_confirming(participant, scene):
        if "confirm" not in find_regions(scene):
            return False
        return participant.time < 120 or {mix for *_, mix in read_trial_outputs(scene)} == {30}

    log, participant = simulate_with_override(tmp_path, "portfolio", wait_instead_of_confirming)
    assert list(log.exercise_errors.values()) == [0] * 5
    assert "Are you ready to check your answer?" in participant.displayed_text


def test_wrong_answer_gives_a_direction_and_a_second_try(tmp_path):
    def confirm_once_without_moving(participant, scene):
        if "confirm" in (regions := find_regions(scene)) and "Not quite." not in participant.displayed_text:
            participant.tap(regions["confirm"].x, regions["confirm"].y)
            return True
        return False

    log, participant = simulate_with_override(
        tmp_path, "portfolio", confirm_once_without_moving, uses_touch=True
    )
    assert log.exercise_errors["portfolio.lesson.exercises.opposite"] == 1 and not log.unsolved
    assert "Try more wind" in participant.displayed_text


def test_quiz_shows_the_solution_after_three_wrong_answers(tmp_path):
    log, _ = simulate_instructions(tmp_path, "robot", mistake_count=3)
    assert list(log.quiz_errors.values()) == [3, 0, 0, 0] and log.unsolved == ["robot.quiz.goal"]


def test_quiz_accepts_down_and_return_keys_only_with_an_available_pointer(tmp_path):
    def answer_with_keys(participant, scene):
        regions = find_regions(scene)
        return "answer_0" in regions and not participant.press("return" if "right" in regions else "down")

    log, _ = simulate_with_override(tmp_path, "robot", answer_with_keys, uses_touch=True)
    assert len(log.quiz_errors) == 4
    with pytest.raises(AssertionError, match=r"timed out on \['Question 1"):
        simulate_with_override(tmp_path, "robot", answer_with_keys)


def test_captured_mouse_moves_a_drawn_cursor_and_clicks_the_region_under_it(tmp_path):
    cursor_scenes = []

    def click_next_with_cursor(participant, scene):
        pointer, regions = participant.backend.pointer, find_regions(scene)
        if "Next" not in list_texts(scene):
            return False
        x, y = pointer.cursor_xy or (0, 0)
        if pointer.cursor_xy:
            cursor_scenes.append(scene[-3:] == build_cursor(x, y))
        pointer.move_cursor_if_enabled(regions["right"].x - x, regions["right"].y - y)
        return pointer.click_region_under_cursor(scene, participant.time)

    log, participant = simulate_with_override(
        tmp_path, "robot", click_next_with_cursor, site=load_site(pointer=True)
    )
    assert not log.unsolved and cursor_scenes and all(cursor_scenes)
    assert not participant.backend.pointer.click_region_under_cursor(participant.last_scene, 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", [{"mistake_count": 3}, {"uses_touch": True}, {"visit": 2}])
def test_released_translation_gives_a_complete_lesson_without_english(tmp_path, capsys, task, options):
    site = load_site(language=str(Path(__file__).parents[2] / "released" / "texts-de.toml"))
    participant, plan, texts = prepare_instructions(tmp_path, task, site=site, **options)
    log = run_blocking(run_full_instructions_or_reminder(participant.backend, plan, texts))
    assert log.shown[-1] == "ready" and not any("lesson" in name for name in log.shown)
    assert len(log.quiz_errors) == (0 if "visit" in options else 4)
    shown_text = "\n".join([participant.displayed_text, *list_texts(build_break_scene(plan, texts))])
    known_words = set(re.findall(r"[^\W\d]+", " ".join([*texts.templates.values(), "GBP USD"])))
    assert set(re.findall(r"[^\W\d]+", shown_text)) <= known_words
    assert "has no `lesson` tables" in capsys.readouterr().out


@pytest.mark.parametrize("task", TASKS)
def test_refresher_has_exercises_but_no_quiz(tmp_path, task):
    log, _ = simulate_instructions(tmp_path, task, visit=2)
    assert (log.kind, list(log.exercise_errors.values()), log.quiz_errors) == ("refresher", [0, 0], {})
    assert len(log.shown) == 8


def test_instruction_modules_do_not_import_numpy_or_pandas():
    code = (
        "import sys, experiment.instructions.sequence, experiment.tasks.robot.presentation, "
        "experiment.tasks.portfolio.presentation; print({'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_tap_on_the_slider_dismisses_a_hint_and_moves_the_slider(tmp_path):
    handle_positions = []

    def submit_wrong_answer_then_tap_slider(participant, scene):
        regions = find_regions(scene)
        if len(handle_positions) == 2:
            return False
        if "Try again" in list_texts(scene):
            handle_positions.append(regions["slider"].x - regions["slider"].width / 2)
            participant.tap(handle_positions[0], regions["slider"].y)
        elif "confirm" in regions and handle_positions:
            handle_positions.append(locate_goal_and_handle(scene)[1])
        elif "confirm" in regions:
            participant.tap(regions["confirm"].x, regions["confirm"].y)
        else:
            return False
        return True

    simulate_with_override(tmp_path, "robot", submit_wrong_answer_then_tap_slider, uses_touch=True)
    assert handle_positions[1] == pytest.approx(handle_positions[0])
