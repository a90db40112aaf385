"""The page's Python code, on CPython."""

import csv
import json
import random

import pytest

from experiment.selection.runs import load_runs
from experiment.transfer import merge_logs_and_participant_tables
from experiment.web.browser.backend import BrowserDisplay
from experiment.web.browser.drawing import SceneEncoder
from experiment.web.page import build_page_config_and_find_font
from params.errors import InputError
from stimuli.shapes import RED, Arc, HitRegion, Text
from tests.fixtures.home_participant import HomeParticipant, InProcessPage


@pytest.fixture
def page(study, tmp_path):
    return InProcessPage(build_page_config_and_find_font(study, None, 1, None)[0], tmp_path)


def list_stored_rows(page, task):
    return [
        row
        for name, text in sorted(page.stored_files.items())
        if f"task-{task}" in name and name.endswith("trials.csv")
        for row in csv.DictReader(text.splitlines())
    ]


def merge_results(page, study):
    (path := study.directory.parent / "results.json").write_text(page.session.build_results_json())
    result = merge_logs_and_participant_tables(path, study.data_directory)
    assert result.is_ok, result.summary
    return load_runs(study.data_directory)


@pytest.mark.parametrize("seed", range(4))
def test_reloads_at_any_time_lose_and_repeat_no_finished_trial(page, study, seed):
    rng, participant = random.Random(seed), HomeParticipant(page, uses_touch=seed % 2 == 0)
    for response_count in sorted(rng.sample(range(11), 6)):
        participant.play(until_response_count=response_count)
        page.advance(rng.uniform(0.05, 4))
        page.reload()
    participant.play()
    assert [row["trial"] for row in list_stored_rows(page, "portfolio")] == list("1234512345")
    assert [row["trial"] for row in list_stored_rows(page, "robot")] == list("123456")
    assert [run.selected_chain.is_complete for run in merge_results(page, study)] == [True] * 3


def test_reload_during_observation_resumes_with_the_next_observation_trial(page):
    def stop_after_first_trial(_scene):
        if list_stored_rows(page, "portfolio"):
            raise InterruptedError

    participant = HomeParticipant(page, uses_touch=False)
    with pytest.raises(InterruptedError):
        participant.play(observe=stop_after_first_trial)
    page.reload()
    participant.play(until_response_count=1)
    assert [(row["attempt"], row["trial"]) for row in list_stored_rows(page, "portfolio")] == [
        ("1", "1"),
        ("2", "2"),
        ("2", "3"),
    ]


def test_reload_rejects_a_stored_trial_that_its_seed_does_not_give(page):
    HomeParticipant(page, uses_touch=False).play(until_response_count=2)
    [name] = (name for name in page.stored_files if name.endswith("trials.csv"))
    first_row = list_stored_rows(page, "portfolio")[0]
    page.stored_files[name] = page.stored_files[name].replace(f",{first_row['sun']},", ",-999,", 1)
    with pytest.raises(InputError, match="trial 1 has `sun` -999"):
        page.reload()
        page.advance(0.1)


def test_finished_practice_is_not_repeated_on_reload_but_on_request(page, study):
    participant = HomeParticipant(page, uses_touch=False)
    participant.play()
    page.reload()
    assert page.advance(0.1) is None
    page.repeat()
    participant.play(until_response_count=participant.response_count + 4)
    page.reload()
    participant.play()
    targets = [row["target"] for row in list_stored_rows(page, "robot")]
    assert page.session.build_results_file_name() == "practice-sub-001-visit-1-round-2.json"
    assert len(targets) == 12
    assert targets[:6] != targets[6:]
    assert len(merge_results(page, study)) == 3


def test_unfinished_results_hold_only_ended_runs(page, study):
    assert not page.session.has_results
    HomeParticipant(page, uses_touch=False).play(until_response_count=4)
    assert page.session.has_results
    assert page.session.build_results_file_name() == "practice-sub-001-visit-1-unfinished.json"
    assert [(run.task, run.number) for run in merge_results(page, study)] == [("portfolio", 1)]


def test_later_visit_has_one_refresher_run_per_task(study, tmp_path):
    page = InProcessPage(build_page_config_and_find_font(study, None, 2, None)[0], tmp_path)
    HomeParticipant(page, uses_touch=True).play()
    kinds = [json.loads(text)["kind"] for name, text in page.stored_files.items() if "intro" in name]
    assert kinds == ["refresher", "refresher"]
    assert len(list_stored_rows(page, "robot")) == 3
    assert {run.visit for run in merge_results(page, study)} == {2}


def test_pause_is_logged_and_moves_no_onset(page):
    participant = HomeParticipant(page, uses_touch=False)
    participant.play(until_response_count=1)
    page.time_ms += 3_600_000
    participant.play(until_response_count=3)
    (end,) = (json.loads(text) for name, text in page.stored_files.items() if name.endswith("end.json"))
    assert (end["status"], len(end["focus_lost"])) == ("completed", 1)
    last_row = list_stored_rows(page, "portfolio")[4]
    assert float(last_row["outcome_onset"]) == pytest.approx(float(last_row["outcome_planned"]), abs=0.026)


@pytest.mark.parametrize("refresh_rate", [30, 60, 144])
def test_frame_period_is_measured_from_timestamps_rounded_to_a_millisecond(refresh_rate):
    display = BrowserDisplay(SceneEncoder(lambda *_: 0), print)
    for frame in (frame for frame in range(1, 200) if frame % 17):  # with dropped frames
        display.advance_clock(round(frame / refresh_rate, 3))
    assert display.frame_period_s == pytest.approx(1 / refresh_rate, rel=0.02)


def test_encoder_flips_y_orders_arc_angles_and_wraps_text():
    scene = (
        HitRegion("left", 0, 0, 1, 1),
        Arc(0, 0.1, 0.2, 2, 1, 0.01, RED),
        Text("aaa bb", 0, 0, 0.1, RED, width=0.4),
    )
    arc, *lines = json.loads(SceneEncoder(lambda size, text: size * len(text)).encode_scene(scene))
    assert arc[:2] == ["arc", "#ff5848"]
    assert arc[2:] == pytest.approx([0, -100, 200, -0.5708, 0.4292, 10], abs=1e-4)
    assert [line[2:5] for line in lines] == [[-150, -68, "aaa"], [-100, 68, "bb"]]
