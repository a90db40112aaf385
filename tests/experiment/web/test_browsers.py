"""The page in real browsers, opened from disk."""

import functools
import http.server
import json
import sys
import threading

import pandas as pd
import pytest

from experiment.engine.virtual import build_virtual_backend
from experiment.planning.run_plan import plan_run
from experiment.selection.runs import load_runs
from experiment.web.page import write_practice_page
from params.site import load_site
from params.study import load_study_config
from tests.fixtures.home_participant import BrowserPage, HomeParticipant
from tools.browser_driver import BROWSERS, open_browser

pytestmark = [pytest.mark.browser, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

# They depend on when and how a response was made, or on the reload.
TIME_AND_INPUT_COLUMNS = (
    "_onset|_planned|movement_|deliberation_time|dropped_frames|presses|attempt|after_resume"
)


@pytest.fixture
def page_path(study, tmp_path):
    write_practice_page(study, tmp_path / "practice.html")
    return tmp_path / "practice.html"


def hide_and_show_tab(page):
    browser, tab = page.browser, page.browser.tab
    browser.open_tab()
    browser.activate_tab(tab)
    page.wait_for_state("paused")
    browser.evaluate("advanceFrames(2000)")
    page.click("#continue")
    page.wait_for_state("running")


def wait_until_stored(browser):
    """Wait for the page's pending transactions, which precede a new one."""
    browser.evaluate(
        """new Promise((resolve) => (indexedDB.open("risklearn").onsuccess = ({ target }) => {
            target.result.transaction("practice", "readwrite").oncomplete = () => resolve();
        }))"""
    )


def play_on_desktop(run, study, data_directory, table):
    """Return the trials of the same run on the desktop's runner, with the responses of `table`."""
    plan = plan_run(
        study.get_protocol(run.task), load_site(), data_directory, "001", "practice", run=run.number
    )
    responses = iter(table[plan.task.response_column].fillna(0))
    plan.open_log_and_create_runner(
        build_virtual_backend(plan.site, 60), agent=lambda _: next(responses)
    ).run()
    return plan.attempt.trials


@pytest.mark.parametrize("uses_touch", [False, True], ids=["keys", "touch"])
@pytest.mark.parametrize("browser_name", BROWSERS)
def test_both_tasks_with_hidden_tab_and_reload_merge_and_equal_the_desktop(
    browser_name, uses_touch, study, page_path, tmp_path, risklearn
):
    with open_browser(browser_name, tmp_path / "browser") as browser:
        if uses_touch:
            browser.set_viewport(768, 1024)
        page = BrowserPage(browser, page_path, "touch" if uses_touch else "mouse")
        participant = HomeParticipant(page, uses_touch)
        page.start("001")
        participant.play(until_response_count=1)
        hide_and_show_tab(page)
        participant.play(until_response_count=8)
        browser.reload()
        browser.wait_until("document.body.innerText.includes('Welcome back')")
        page.start()
        participant.play()
        page.click("#save")
        first_file, second_file = browser.wait_for_downloads(2)
    assert first_file.name == "practice-sub-001-visit-1.json"
    assert first_file.read_bytes() == second_file.read_bytes()
    assert participant.response_count == 12

    result = risklearn("merge", first_file, "--study", study.directory)
    assert result.returncode == 0, result.stdout + result.stderr
    runs = load_runs(study.data_directory)
    assert [(run.task, len(run.selected_chain.attempts)) for run in runs] == [
        ("portfolio", 1),
        ("portfolio", 1),
        ("robot", 2),
    ]
    assert runs[0].selected_chain.last.end.focus_lost
    tables = [
        pd.concat([attempt.trials for attempt in run.selected_chain.attempts], ignore_index=True)
        for run in runs
    ]
    assert list(tables[0]["w_sun"].dropna()) == ([-0.4, 1.4, 0.8] if uses_touch else [0.4, 0.5, 0.6])
    expected_rates = [0.2, 0.8, 0.6, 0.2, 0.2, 0.4] if uses_touch else [0.55, 0.6, 0.55, 0.5, 0.55, 0.5]
    assert list(tables[2]["learning_rate"]) == pytest.approx(expected_rates, abs=0.005)
    for run, table in zip(runs, tables, strict=True):
        desktop_table = play_on_desktop(run, study, tmp_path / "desktop", table)
        columns = table.columns[~table.columns.str.contains(TIME_AND_INPUT_COLUMNS)]
        assert list(table) == list(desktop_table)
        pd.testing.assert_frame_equal(table[columns], desktop_table[columns], rtol=1e-12)


@pytest.mark.parametrize("browser_name", BROWSERS)
def test_crash_loses_no_finished_trial_and_only_the_newest_tab_continues(browser_name, study, tmp_path):
    write_practice_page(study, path := tmp_path / "practice.html", "001", visit=2)
    with open_browser(browser_name, tmp_path / "browser") as browser:
        page = BrowserPage(browser, path)
        page.start()
        HomeParticipant(page, uses_touch=False).play(until_response_count=1)
        wait_until_stored(browser)
        browser.kill()
    with open_browser(browser_name, tmp_path / "browser") as browser:
        old_tab, page = browser.tab, BrowserPage(browser, path)
        page.start()
        new_tab = browser.open_tab()
        browser.navigate(path.as_uri())
        page.start()
        browser.activate_tab(old_tab)
        page.click("#continue")
        page.wait_for_state("superseded")
        browser.activate_tab(new_tab)
        page.click("#continue")
        HomeParticipant(page, uses_touch=False).play()
        files = json.loads(browser.wait_for_downloads(1)[0].read_text())["files"]
    ends = [json.loads(files[name]) for name in sorted(files) if name.endswith("end.json")]
    assert [(end["status"], end["trial_count"]) for end in ends] == [
        ("closed", 3),
        ("completed", 1),
        ("completed", 3),
    ]


def test_end_screen_shows_the_contact_as_text(study, tmp_path):
    contact = "Jürgen <lab@example.org>\n</address><b>{{ 1 + 1 }} &amp;"
    study.file.write_text(f"contact = {json.dumps(contact)}\n{study.file.read_text()}")
    write_practice_page(load_study_config(study.directory), path := tmp_path / "practice.html", "001", 2)
    with open_browser("chromium", tmp_path / "browser") as browser:
        page = BrowserPage(browser, path)
        page.start()
        HomeParticipant(page, uses_touch=False).play()
        page.wait_for_state("finished")
        assert f"Contact:\n{contact}" in browser.evaluate("document.body.innerText")


def test_served_page_makes_no_further_request_and_takes_a_held_screen_button(page_path, tmp_path):
    requested_paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        open_browser("chromium", tmp_path / "browser") as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.navigate(f"http://127.0.0.1:{server.server_port}/practice.html")
        browser.wait_until("!document.getElementById('start').disabled")
        for key in ("7", "!", "enter"):
            browser.send_key(key)
        assert "letters and digits" in browser.evaluate("document.body.innerText")
        for key in ("\ue003", "enter"):  # backspace
            browser.send_key(key)
        browser.wait_until("document.body.dataset.state === 'running'")
        browser.click_element("#left", "mouse", "Down")
        browser.wait_until("session.backend.held_keys.has('left')")
        browser.send_key("escape")
        browser.click_element("#continue", "touch")
        browser.wait_until("!session.backend.held_keys.has('left')")  # although no release arrived
        is_blocked = browser.evaluate(
            "new Promise((resolve) => Object.assign(new Image(), "
            "{ onload: () => resolve(false), onerror: () => resolve(true), src: '/probe.png' }))"
        )
        server.shutdown()
    assert is_blocked
    assert requested_paths == ["/practice.html"]


@pytest.mark.parametrize(
    "downgrade_script",
    ["delete window.DecompressionStream", "WebAssembly.validate = () => false"],
    ids=["api", "wasm"],
)
def test_unsuitable_browser_shows_only_a_message(downgrade_script, page_path, tmp_path):
    with open_browser("chromium", tmp_path / "browser") as browser:
        browser.add_preload_script(downgrade_script)
        browser.navigate(page_path.as_uri())
        browser.wait_until("document.body.innerText.includes('cannot run here')")
        assert not browser.get_element_rectangle("#start")["width"]
