"""The screens before and after a run."""

import json
import os
import re
import subprocess
import sys
import threading
import time

import pytest

from experiment.devices.key_sender import open_key_sender
from experiment.engine.backend import RunStoppedError
from experiment.engine.blocking import run_blocking
from experiment.instructions.run_setup import introduce_run_and_create_runner
from experiment.instructions.sequence import (
    build_break_scene,
    run_full_instructions_or_reminder,
    show_end_screen,
    show_treatment_change_notice_if_due,
)
from params.site import load_site
from stimuli.shapes import VIEWPORT_WIDTH, Text
from stimuli.text_layout import LINE_HEIGHT, wrap_text
from stimuli.text_rendering import load_font
from stimuli.texts.catalog import load_texts
from tests.fixtures.instruction_participant import prepare_instructions, simulate_instructions
from tests.fixtures.instruction_records import write_instruction_record
from tests.fixtures.virtual_participant import list_texts
from tools.virtual_runs import simulate_attempt


@pytest.mark.parametrize("task", ["portfolio", "robot"])
@pytest.mark.parametrize("site", [{}, {"holds": False}, {"pointer": True}, {"language": "de"}])
def test_full_instructions_complete_with_two_buttons_and_leave_task_unchanged(tmp_path, task, site):
    participant, plan, texts = prepare_instructions(tmp_path, task, site=load_site(**site))
    initial_task_state = plan.task.response, plan.task.trial, dict(plan.task.stimulus)
    log = run_blocking(run_full_instructions_or_reminder(participant.backend, plan, texts))
    assert (log.kind, log.skipped, list(log.quiz_errors.values())) == ("full", [], [0] * 4)
    assert (list(log.exercise_errors.values()), log.unsolved) == ([0] * 5, [])
    assert log.shown[:2] == ["buttons.left", "buttons.right"] and log.shown[4] in log.exercise_errors
    assert (plan.task.response, plan.task.trial, plan.task.stimulus) == initial_task_state
    assert "{" not in participant.displayed_text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["portfolio", "robot"])
@pytest.mark.parametrize("language", ["en", "de"])
def test_every_text_fits_viewport_at_minimum_font_size(tmp_path, task, language):
    site, viewport_height_px = load_site(language=language), 600
    participants = [simulate_instructions(tmp_path, task, site=site, mistake_count=1)[1]]
    participants.append(simulate_instructions(tmp_path, task, site=site, mistake_count=3, uses_touch=True)[1])
    write_instruction_record(simulate_attempt(tmp_path, task, "trials=1", mode="practice"))
    participants.append(simulate_instructions(tmp_path, task, "scanner", site=site, run=2)[1])
    shapes = {
        shape
        for participant in participants
        for scene in participant.scenes_by_texts.values()
        for shape in scene
    }
    for text in (shape for shape in shapes if isinstance(shape, Text)):
        font = load_font("", 24)  # 0.04 of the viewport
        lines = wrap_text(text.text, font.getlength, text.width * viewport_height_px)
        width = max(map(font.getlength, lines)) / viewport_height_px
        assert text.size >= 0.04 and width <= text.width, text
        assert ((len(lines) - 1) * LINE_HEIGHT + 1) * 0.04 <= text.height, text
        assert (
            abs(text.x + {"left": 0.5, "center": 0, "right": -0.5}[text.align] * width) + width / 2
            < VIEWPORT_WIDTH / 2
        )


def test_quiz_wrong_answer_shows_its_page_again(tmp_path):
    log, _ = simulate_instructions(tmp_path, "robot", mistake_count=2)
    first_index = log.shown.index("robot.quiz.goal")
    assert log.shown[first_index : first_index + 6] == [
        *["robot.quiz.goal", "robot.goal"] * 2,
        "robot.quiz.goal",
        "robot.quiz.slider",
    ]
    assert log.quiz_errors["robot.quiz.goal"] == 2


def test_quiz_ignores_right_button_until_marked_and_operator_can_skip(tmp_path, capsys):
    text_history = []

    def respond(participant, scene):
        text_history.append(list_texts(scene))
        participant.press("space" if text_history[-6:] == [list_texts(scene)] * 6 else "2")

    log, _ = simulate_instructions(tmp_path, "portfolio", respond=respond)
    assert [name for name in log.skipped if "quiz" in name] == list(log.quiz_errors)
    assert not any(log.quiz_errors.values())
    output = capsys.readouterr().out
    assert "Skipped portfolio.quiz.goal" in output and "Waiting for the scanner" not in output


def test_pages_left_button_goes_back_and_double_press_advances_once(tmp_path):
    write_instruction_record(simulate_attempt(tmp_path, "robot", "trials=1", mode="lab"))
    participant, plan, texts = prepare_instructions(tmp_path, "robot", "lab", respond=lambda *_: None)
    for press_time, key in ((1, "2"), (1.15, "2"), (2, "1"), (3, "2"), (4, "2"), (5, "2")):
        participant.press(key, at=press_time)
    assert run_blocking(run_full_instructions_or_reminder(participant.backend, plan, texts)).shown == [
        *["rest", "robot.reminder"] * 2,
        "ready",
    ]


def test_instruction_kind_follows_from_local_logs(tmp_path):
    def summarize_instructions(mode, **options):
        log, _ = simulate_instructions(tmp_path, "portfolio", mode, "trials=3", **options)
        return log.kind if log.kind == "full" else (log.kind, log.shown)

    write_instruction_record(simulate_attempt(tmp_path, "portfolio", "trials=3", mode="emulate"))
    write_instruction_record(simulate_attempt(tmp_path, "portfolio", "trials=3", mode="lab", simulated=True))
    write_instruction_record(simulate_attempt(tmp_path, "robot", "trials=3", mode="lab"))
    assert summarize_instructions("scanner", run=2) == "full"
    write_instruction_record(simulate_attempt(tmp_path, "portfolio", "trials=3", mode="practice"))
    assert summarize_instructions("practice", run=1) == "full"
    assert summarize_instructions("practice") == ("reminder", ["rest", "portfolio.reminder", "ready"])
    assert summarize_instructions("scanner") == (
        "reminder",
        ["buttons.left", "buttons.right", "portfolio.reminder", "ready"],
    )
    simulate_attempt(tmp_path, "portfolio", "trials=3", mode="lab", stop_at=30)
    assert summarize_instructions("lab", resume=True) == ("resume", ["portfolio.reminder", "ready"])


def test_instruction_numbers_come_from_protocol(tmp_path):
    settings = "slider_duration=3.5", "switch_every=7", "prize=1.5", "currency=eur", "runs_per_treatment=3"
    _, participant = simulate_instructions(
        tmp_path, "robot", "practice", *settings, site=load_site(language="de")
    )
    for phrase in ("3,5 Sekunden", "Alle 7 Runden", "alle 7 Runden?", "1,50 EUR", "Nach Block 3"):
        assert phrase in participant.displayed_text


def test_pages_that_do_not_apply_to_protocol_are_omitted(tmp_path):
    settings = "weight_min=0", "weight_max=1", "weight_step=0.25", "max_bonus=0", "observe_trials=0"
    log, participant = simulate_instructions(tmp_path, "portfolio", "lab", *settings)
    assert not re.search("together|negative|pay", " ".join(log.shown))
    assert "just watch" not in participant.displayed_text and not log.skipped


def test_texts_do_not_reveal_hypotheses():
    for language in ("en", "de"):
        text = " ".join(load_texts(language).templates.values()).lower()
        assert not re.search("fundamental|transitor|outlier|ausreißer|learning rate|lernrate", text)


@pytest.mark.parametrize(
    ("task", "run", "seconds"), [("robot", 2, 0), ("robot", 3, 7), ("robot", 4, 0), ("portfolio", 3, 0)]
)
def test_change_notice_without_instructions_appears_for_one_run_and_times_out(tmp_path, task, run, seconds):
    participant, plan, texts = prepare_instructions(
        tmp_path, task, "scanner", run=run, respond=lambda *_: None
    )
    run_blocking(show_treatment_change_notice_if_due(participant.backend, plan, texts))
    assert participant.time == pytest.approx(seconds, abs=0.1)
    assert ("From run 3 on" in participant.displayed_text) == bool(seconds)


def test_change_notice_with_instructions_stays_until_acknowledged_and_appears_once(tmp_path):
    write_instruction_record(simulate_attempt(tmp_path, "robot", "trials=1", mode="practice"))
    participant, plan, texts = prepare_instructions(tmp_path, "robot", "lab", run=3)
    follow_instructions, notice_times = participant.respond, []

    def wait_a_minute_on_notice(participant, scene):
        if "The target changes" in list_texts(scene):
            notice_times.append(participant.time)
            if participant.time < 60:
                return
        follow_instructions(participant, scene)

    participant.respond = wait_a_minute_on_notice
    runner = run_blocking(introduce_run_and_create_runner(participant.backend, plan, texts))
    participant.backend.pending_stop = RunStoppedError("aborted", "")
    runner.run()
    assert notice_times[0] < 2 and 60 <= notice_times[-1] < 61
    shown = json.loads(plan.attempt.get_path("intro.json").read_text())["shown"]
    assert shown == ["rest", "robot.notice", "robot.reminder", "ready"]


def test_break_scene_follows_a_run_unless_the_visit_is_over(tmp_path, monkeypatch):
    _, plan, texts = prepare_instructions(tmp_path, "robot", "scanner")
    title, text = list_texts(build_break_scene(plan, texts))
    assert title == "Break" and text.endswith("Please keep lying still.")
    monkeypatch.setattr("experiment.planning.progress.is_visit_complete_without_qc_failure", lambda _: True)
    assert build_break_scene(plan, texts) == ()


def test_change_notice_is_omitted_for_resumed_run(tmp_path):
    simulate_attempt(tmp_path, "robot", mode="lab", run=3, stop_at=20)
    participant, plan, texts = prepare_instructions(tmp_path, "robot", "lab", resume=True)
    run_blocking(show_treatment_change_notice_if_due(participant.backend, plan, texts))
    assert not participant.scenes_by_texts


def test_end_screen_times_out_and_shows_no_score(tmp_path):
    participant, plan, texts = prepare_instructions(
        tmp_path, "portfolio", "scanner", run=3, respond=lambda *_: None
    )
    run_blocking(show_end_screen(participant.backend, plan, texts))
    assert participant.displayed_text == "This run is over.\nPlease keep lying still."
    assert participant.time < 3


def test_instructions_stop_on_abort_key_and_report_early_pulse(tmp_path, capsys):
    participant, plan, texts = prepare_instructions(tmp_path, "robot", "scanner", respond=lambda *_: None)
    for press_time, key in ((1, "5"), (2, "escape"), (2.5, "escape")):
        participant.press(key, at=press_time)
    with pytest.raises(RunStoppedError):
        run_blocking(run_full_instructions_or_reminder(participant.backend, plan, texts))
    assert "the run is not armed" in capsys.readouterr().out


@pytest.mark.window
def test_run_command_completes_full_instructions_in_real_window(tmp_path, screen):
    settings = "trials=1", "observe_trials=0", "choice_duration=0.3", "outcome_duration=0.2", "jitter=[0,0]"
    command = [sys.executable, "-m", "risklearn", "run", "portfolio", "--participant=001", "--mode=practice"]
    command += ["--windowed", *(f"--set={setting}" for setting in settings)]
    (tmp_path / "site.toml").write_text("window_size = [320, 240]")
    environment, has_made_mistake = os.environ | {"DISPLAY": screen}, False
    with (
        subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
        ) as process,
        open_key_sender(screen) as key_sender,
    ):
        watchdog = threading.Timer(240, process.kill)
        watchdog.start()
        for line in process.stdout:
            if answer := re.search(r"number (\d) is right", line):
                answer_number = int(answer[1]) if has_made_mistake else int(answer[1]) + 1
                presses, has_made_mistake = "1" * answer_number + "2", True
            elif steps := re.search(r"(\d+) steps (left|right)", line):
                presses = ("1" if steps[2] == "left" else "2") * int(steps[1])
                time.sleep(0.5)
            elif "for the left button" in line:
                presses = "1"
            else:
                presses = "2" if "for the right button" in line else ""
            for key in presses:
                time.sleep(0.1 if "slider" in line and "rest" in line else 0.5)
                key_sender.press_and_release_key(key, 0.02)
            if "both buttons" in line:
                time.sleep(0.5)
                for key in "12":
                    key_sender.press_and_release_key(key, 0.02)
        watchdog.cancel()
    assert process.returncode == 0
    log = json.loads(next(tmp_path.rglob("*_intro.json")).read_text())
    assert (log["kind"], log["skipped"]) == ("full", [])
    assert log["quiz_errors"]["portfolio.quiz.goal"]
    assert len(next(tmp_path.rglob("*_trials.csv")).read_text().splitlines()) == 2
