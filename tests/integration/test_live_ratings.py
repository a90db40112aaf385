"""Ratings after the `run` command in a real window, answered by operating-system keystrokes."""

import signal
import time

import pytest

from experiment.devices.key_sender import open_key_sender
from experiment.instructions.ratings import ONSET_DELAY_S
from experiment.log.attempts import find_attempts
from experiment.log.ratings import load_rating_responses
from tests.fixtures.live_runs import FAST_SETTINGS, start_armed_run
from tests.fixtures.ratings import create_rating_study, format_rating_table

pytestmark = pytest.mark.window


def read_output_until(process, text):
    assert any(text in line for line in process.stdout), f"the output lacks {text!r}"


@pytest.mark.parametrize("is_killed", [False, True])
def test_termination_during_second_rating_keeps_the_first_answer_and_the_run(xvfb, tmp_path, is_killed):
    tables = format_rating_table("effort"), format_rating_table("mood")
    data_directory = create_rating_study(tmp_path / "study", *tables, mode="scanner").data
    settings, options = ["trials=3", *FAST_SETTINGS["robot"]], ["--reason", "short run"]
    with (
        open_key_sender(xvfb) as key_sender,
        start_armed_run(xvfb, data_directory, "robot", *settings, options=options) as process,
    ):
        key_sender.press_and_release_key("5")
        read_output_until(process, "waiting for effort")
        for key in "112":
            time.sleep(2 * ONSET_DELAY_S)
            key_sender.press_and_release_key(key)
        read_output_until(process, "waiting for mood")
        if is_killed:
            process.kill()
        else:
            process.send_signal(signal.SIGTERM)
            read_output_until(process, "Rating mood: no answer (stopped)")
    [attempt] = find_attempts(data_directory)
    effort, mood = load_rating_responses(attempt)
    assert mood.status == "stopped"
    assert (attempt.status, effort.value) == ("completed", effort.first_marked % 7 + 1)
