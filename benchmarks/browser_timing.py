"""Compare the practice page with jsPsych in the same browser: onset errors, file size and loading time.

    python launch.py benchmarks/browser_timing.py [TRIALS [BROWSER]]

Both play one robot run in real time. jsPsych runs twice: with each screen's duration, as its plugins do, and
with durations that compensate for drift. An onset is the animation frame after a screen's first drawing.
"""

import csv
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

import numpy as np

from experiment.core.run_spec import build_run_spec
from experiment.core.task import Task
from experiment.web.page import write_practice_page
from params.study import StudyConfig
from tools.browser_driver import Browser, open_browser

FRAME_MS = 1000 / 60
LOAD_COUNT = 3
SKIP_INSTRUCTIONS = """
import functools, experiment.web.browser.session as module
module.introduce_run_and_create_runner = functools.partial(
    module.introduce_run_and_create_runner, show_instructions=False
)
"""


def measure_loading(browser: Browser, page_path: Path) -> list[float]:
    """Return the seconds to the first paint and to an enabled start button."""
    browser.navigate(page_path.as_uri())
    browser.wait_until("!document.getElementById('start').disabled")
    return [
        time_ms / 1000
        for time_ms in browser.evaluate(
            "[performance.getEntriesByName('first-contentful-paint')[0].startTime, performance.now()]"
        )
    ]


def press_keys_until(browser: Browser, expression: str) -> None:
    while not browser.evaluate(expression):
        for key in ("left", "right"):
            time.sleep(0.7)
            browser.send_key(key)


def measure_page_onset_errors(browser: Browser, logged_screens: list[str]) -> np.ndarray:
    browser.evaluate(f"pyodide.runPython({json.dumps(SKIP_INSTRUCTIONS)})")
    browser.click_element("#start")
    press_keys_until(browser, "document.body.dataset.state === 'finished'")
    files = json.loads(browser.wait_for_downloads(1)[0].read_text())["files"]
    (table,) = (text for name, text in files.items() if name.endswith("trials.csv"))
    return 1000 * np.array(
        [
            float(row[f"{screen}_onset"]) - float(row[f"{screen}_planned"])
            for row in csv.DictReader(table.splitlines())
            for screen in logged_screens
            if row[f"{screen}_onset"]
        ]
    )


def write_jspsych_page(directory: Path) -> Path:
    subprocess.run([shutil.which("npm"), "install", "--silent", "--prefix", directory, "jspsych"], check=True)
    scripts = (
        directory / "node_modules/jspsych/dist/index.browser.min.js",
        Path(__file__).with_name("jspsych_robot.js"),
    )
    tags = "".join(f'<script src="{script.resolve().as_uri()}"></script>' for script in scripts)
    (path := directory / "jspsych.html").write_text(f"<!doctype html><body>{tags}")
    return path


def measure_jspsych_onset_errors(
    browser: Browser, page_path: Path, task: Task, compensates: bool
) -> np.ndarray:
    screens = [
        screen
        for trial in task.remaining_timed_trials
        for screen in task.list_screens(trial)
        if screen.duration
    ]
    starts = list(accumulate((1000 * screen.duration for screen in screens), initial=0))[:-1]
    schedule = [
        (name, start, 1000 * duration) for (name, duration), start in zip(screens, starts, strict=True)
    ]
    browser.navigate(page_path.as_uri())
    browser.evaluate(f"void runRobot({json.dumps(schedule)}, {json.dumps(compensates)})")
    press_keys_until(browser, "window.finishedOnsets")
    onsets = np.array(browser.evaluate("finishedOnsets"))
    return onsets - onsets[0] - starts


def main(trial_count: str = "40", browser_name: str = "chromium") -> None:
    directory = Path(tempfile.mkdtemp())
    settings = {"practice_trials": int(trial_count)}
    study = StudyConfig(directory, {"name": "timing", "mode": "lab", "tasks": ["robot"], "robot": settings})
    write_practice_page(study, page_path := directory / "practice.html", "001")
    protocol = study.get_protocol("robot")
    task = Task.for_task("robot")(protocol, build_run_spec(protocol, "001", "practice", 1))
    load_times = []
    for index in range(LOAD_COUNT):  # a new profile each time, so that nothing is cached
        with open_browser(browser_name, directory / str(index)) as browser:
            time.sleep(3)  # the browser's own start-up
            load_times.append(measure_loading(browser, page_path))
    print(f"{len(gzip.compress(page_path.read_bytes(), 6)) / 1e6:.2f} MB gzipped", end="; ")
    print(
        "first page after {:.2f} s; ready after {:.2f} s".format(*np.median(load_times, axis=0)), flush=True
    )

    with open_browser(browser_name, directory / "timing") as browser:
        measure_loading(browser, page_path)
        errors = {"risklearn": measure_page_onset_errors(browser, list(task.logged_screens))}
        jspsych_path = write_jspsych_page(directory)
        for name, compensates in (("jsPsych", False), ("jsPsych, compensated", True)):
            errors[name] = measure_jspsych_onset_errors(browser, jspsych_path, task, compensates)
    print(
        f"{'Onset error, ms':22} onsets  at the end  mean absolute  largest  within a frame  risklearn / this"
    )
    for name, values in errors.items():
        magnitudes = np.abs(values)
        print(
            f"{name:22} {len(values):6} {values[-1]:11.1f} {magnitudes.mean():14.1f} {magnitudes.max():8.1f} "
            f"{np.mean(magnitudes <= FRAME_MS + 0.5):15.1%} "
            f"{np.abs(errors['risklearn']).mean() / magnitudes.mean():17.3f}"
        )
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
