"""Complete visits in the operator's window, with real clicks and keystrokes."""

import json
import os
import random
import shutil
import time
from pathlib import Path

import psutil
import pytest

from analysis.logs import load_study
from experiment.devices.key_sender import open_key_sender
from experiment.log.attempts import find_attempts
from experiment.presenter.channel import PresenterStatus
from stimuli.shapes import GREY
from tools.gui_driver import (
    DESKTOP_SIZE,
    SimulatedOperator,
    SimulatedScanner,
    add_virtual_keyboard,
    open_two_screen_display,
    simulate_participant,
    wait_until,
)
from tools.study_driver import run_cli

pytestmark = pytest.mark.window

TR = 0.25
FAST_TIMING = f"tr = {TR}\ndummy_volumes = 0\nlead_in = 0.3\ntail = 0.3\njitter = [0.02, 0.03]\n"
FAST_PROTOCOLS = {
    "portfolio": """trials = 6
observe_trials = 0
choice_duration = 0.4
outcome_duration = 0.1
runs = [{ sd_sun = 12, sd_wind = 24, mean = 45 }]
practice_runs = [{ sd_sun = 12, sd_wind = 24, mean = 45 }]
""",
    "robot": """trials = 12
demo_trials = 3
runs_per_treatment = 1
paid_trials = 2
target_duration = 0.05
slider_duration = 0.4
robot_duration = 0.05
switch_duration = 0.1
""",
}
SCREENSHOT_DIRECTORY = (
    Path(os.environ["SESSION_SCREENSHOTS"]) if "SESSION_SCREENSHOTS" in os.environ else None
)


def initialize_fast_study(directory, *options, tasks=FAST_PROTOCOLS):
    for task, protocol_toml in tasks.items():
        options += ("--task", task, "--params", file := directory.parent / f"{task}.toml")
        file.write_text(f'task = "{task}"\n{FAST_TIMING}{protocol_toml}')
    exit_code, output = run_cli("init", directory, *options)
    assert not exit_code, output
    return directory


def is_projector_grey(operator):
    image = operator.capture_screen()
    return image.crop((DESKTOP_SIZE[0], 0, image.width, 300)).getcolors() == [(400 * 300, GREY)]


def start_scan(operator, volume_fraction=1):
    volumes = operator.read_volume_count()
    operator.click("Start")
    operator.wait_for_text("Start the scanner now")
    return SimulatedScanner(operator.display, round(volumes * volume_fraction), TR)


def enter_scan_details(operator, scanner, expected_title, is_last_run=False):
    scanner.join()
    assert operator.wait_for_text(expected_title)["main_button"] == "Enter the volumes acquired"
    wait_until(lambda: is_projector_grey(operator) == is_last_run)  # otherwise it shows the break screen
    operator.click("Enter the volumes acquired")
    operator.enter_number(scanner.acquired_volume_count)
    operator.save_screenshot("keypad")
    operator.enter_number(len(list(operator.study_directory.glob("data/*/*scanner*_meta.json"))))


def test_two_visits_complete_through_gui_alone(tmp_path):
    (usb_drive := tmp_path / "usb").mkdir()
    (backup_drive := tmp_path / "backup").mkdir()
    study = initialize_fast_study(
        tmp_path / "ageing 2027", "--visits", "2", "--backup", backup_drive / "ageing"
    )
    laptop = Path(shutil.copytree(study, tmp_path / "laptop" / study.name))
    (laptop / "site.toml").write_text("holds = false\nscreen = 1")
    (study / "site.toml").write_text("holds = false\nscreen = 1")

    with open_two_screen_display() as display:
        with (
            SimulatedOperator(display, laptop, screenshot_directory=SCREENSHOT_DIRECTORY) as operator,
            simulate_participant(operator),
        ):
            operator.type_text("Sam")
            operator.save_screenshot("operator")
            operator.click("Go on", "Add a participant")
            operator.type_text("001")
            operator.save_screenshot("add")
            operator.click("Add", "Visit 1")
            for task in ("portfolio", "robot"):
                assert operator.wait_for_text()["title"] == f"{task.capitalize()} practice"
                operator.save_screenshot("practice")
                operator.click("Start")
                operator.wait_for_text("quiz.")
                operator.save_screenshot(f"instructions-{task}")
                operator.wait_for_text("Notes")
                operator.save_screenshot(f"ready-{task}")
                operator.click("Go on")
            operator.click("Copy to a stick")
            operator.type_text(str(usb_drive))
            operator.save_screenshot("stick")
            operator.click("Copy")
            operator.wait_for_text("The copy is verified")

        with (
            SimulatedOperator(display, study, screenshot_directory=SCREENSHOT_DIRECTORY) as operator,
            simulate_participant(operator),
        ):
            operator.type_text("Kim")
            operator.click("Go on", "Bring in logs")
            operator.type_text(str(usb_drive))
            operator.click("Bring in")
            operator.save_screenshot("merged")
            operator.click("Go on")
            operator.save_screenshot("choose")
            operator.click("sub-001", "Visit 1")
            assert operator.wait_for_text()["main_button"] == "Start the check"
            operator.save_screenshot("check")
            operator.click("Start the check")
            operator.wait_for_text("Start a scan")
            SimulatedScanner(display, 6, TR).join()
            with open_key_sender(display) as key_sender:
                wait_until(
                    lambda: (
                        key_sender.press_and_release_key("space")
                        or time.sleep(0.2)
                        or not operator.channel.read_latest_message(PresenterStatus).busy
                    )
                )
            assert "Trigger: " in operator.wait_for_text("No check failed")["text"]
            operator.save_screenshot("checked")
            operator.click("Go on")

            operator.save_screenshot("before")
            enter_scan_details(
                operator, start_scan(operator), "Portfolio run has warnings"
            )  # Xvfb has no vsync
            operator.click("Notes")
            operator.type_text("<b>moved</b> 5 mm")
            operator.click("Save")
            operator.wait_for_text("<b>moved</b> 5 mm")
            operator.save_screenshot("verdict")
            operator.click("Go on")

            scanner = start_scan(operator)
            operator.wait_for_text("2/12")
            operator.save_screenshot("live")
            operator.click("Stop")
            operator.save_screenshot("stop")
            operator.click("Yes, stop now")
            operator.wait_for_text("have the scanner stopped")
            scanner.stop()
            enter_scan_details(operator, scanner, "Robot run 1 was stopped")
            operator.save_screenshot("stopped")
            operator.click("Resume")
            operator.save_screenshot("resume")
            enter_scan_details(operator, start_scan(operator), "Robot run 1 has warnings")
            operator.click("Go on")

            scanner = start_scan(operator, volume_fraction=0.3)  # the scanner fails midway
            operator.wait_for_text("No pulse for")
            operator.save_screenshot("alarm")
            enter_scan_details(operator, scanner, "Robot run 2 FAILED")
            assert operator.wait_for_text()["main_button"] == "Repeat"
            operator.save_screenshot("failed")
            operator.click("Repeat")
            enter_scan_details(operator, start_scan(operator), "Robot run 2 has warnings", is_last_run=True)

            operator.click("Go on")
            payment_text = operator.wait_for_text("Pay the participant")["text"]
            operator.save_screenshot("pay")
            operator.click("Record as paid")
            operator.save_screenshot("backup")
            operator.click("Back up now")
            operator.wait_for_text("The backup is verified")
            operator.click("Go on")
            operator.wait_for_text("The visit is over")
            operator.save_screenshot("over")

            operator.click("Next participant", "sub-001")
            operator.save_screenshot("visit")
            operator.click("Visit 2", "Skip this practice", "Skip this practice", "Skip")
            enter_scan_details(operator, start_scan(operator), "Portfolio run has warnings")
            operator.wait_for_text("sub-001, visit 2")
            assert len(operator.list_presenter_processes()) == 1

    trials = load_study(study).trials
    assert trials["robot"].groupby("run")["trial"].apply(list).tolist() == [list(range(1, 13))] * 2
    assert trials["robot"].groupby("run")["attempt"].unique().map(list).tolist() == [[1, 2], [2]]
    first, second = (rows["sun"].tolist() for _, rows in trials["portfolio"].groupby("visit"))
    assert len(first) == len(second) == 6 and not set(first) & set(second)
    assert load_study(backup_drive / "ageing").trials["robot"].equals(trials["robot"])

    attempts = find_attempts(study)
    scan = next(
        attempt
        for attempt in attempts
        if (attempt.visit, attempt.task, attempt.mode) == (1, "portfolio", "scanner")
    )
    records = [scan.corrections.get(key) for key in ("operator", "series", "volumes", "notes")]
    assert records == ["Kim", 1, scan.meta.timeline.volumes, "<b>moved</b> 5 mm"]
    assert json.loads(scan.get_path("intro.json").read_text())["kind"] == "reminder"
    practice_attempts = [attempt for attempt in attempts if attempt.mode == "practice"]
    assert {attempt.corrections.get("operator") for attempt in practice_attempts} == {"Sam"}
    for line in run_cli("pay", "--study", study, "--visit", "1")[1].splitlines():
        assert not line.startswith("  Total") or line.split()[-2] in payment_text


@pytest.mark.thorough
def test_run_survives_ten_window_kills_and_window_ignores_keys(tmp_path):
    protocol_toml = FAST_PROTOCOLS["robot"].replace("trials = 12", "trials = 90")
    study = initialize_fast_study(tmp_path / "study", tasks={"robot": protocol_toml})
    (study / "site.toml").write_text("holds = false\nscreen = 1")
    rng = random.Random(0)
    with open_two_screen_display() as display, SimulatedOperator(display, study) as operator:
        operator.type_text("Kim")
        operator.click("Go on", "Add a participant", "Add", "Skip this practice", "Skip")
        initial_text = operator.wait_for_text("Robot run 1")["text"]
        with open_key_sender(display) as key_sender:
            for key in ("5", "t", "1", "2", "tab", "space", "return", "right", "return", "escape", "escape"):
                key_sender.press_and_release_key(key, 0.01)
            time.sleep(0.5)
            assert operator.wait_for_text()["text"] == initial_text and not find_attempts(study)

            wait_until(lambda: is_projector_grey(operator))
            add_virtual_keyboard(display)

            volumes = operator.read_volume_count()
            operator.click("Start")
            wait_until(
                lambda: (
                    key_sender.press_and_release_key("space", 0.01)
                    or time.sleep(0.3)
                    or operator.channel.read_latest_message(PresenterStatus).counters
                )
            )
            operator.wait_for_text("Start the scanner now")
            scanner = SimulatedScanner(display, volumes, TR)
            wait_until(lambda: scanner.acquired_volume_count)
            for kill_index in range(10):
                key_sender.press_and_release_key("12"[kill_index % 2], 0.02)
                operator.kill_window()
                operator.open_window()
                if kill_index % 2:
                    operator.wait_for_text(" left")
                    processes = [
                        psutil.Process(operator.wait_for_text()["pid"]),
                        *operator.list_presenter_processes(),
                    ]
                    assert not any(process.net_connections("inet") for process in processes)
                else:
                    time.sleep(rng.uniform(0.1, 1.5))  # the next kill comes during start-up
                assert scanner.is_alive()
            operator.kill_window()
        scanner.join()
        wait_until(lambda: not operator.channel.read_latest_message(PresenterStatus).busy)
        operator.open_window()
        assert operator.wait_for_text("Robot run 1")["main_button"] == "Enter the volumes acquired"

    (attempt,) = find_attempts(study)
    kinds = attempt.inputs[attempt.inputs["time"] >= 0]["kind"].value_counts()
    assert (attempt.status, len(attempt.trials)) == ("completed", 90)
    assert (kinds["pulse"], kinds["down"], kinds["up"]) == (volumes, 10, 10)
