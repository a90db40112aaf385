"""Saving the practice page and merging its results in the operator's window."""

import pytest

from experiment.gui import home_practice_pages
from experiment.log.index import load_index_or_empty
from params.errors import InputError
from tests.fixtures.page_driver import PageDriver
from tests.fixtures.practice_results import SimulatedBrowser, create_short_study
from tests.fixtures.studies import list_participants


@pytest.fixture
def study(tmp_path):
    return create_short_study(tmp_path / "study", "006", "007")


@pytest.fixture
def gui(study):
    return PageDriver(study.directory).enter("Kim").click("sub-007", "Visit 1", "Robot practice")


@pytest.fixture
def written_pages(monkeypatch):
    calls = []

    def write_fake_page(study, output_path, participant=None, visit=1):
        output_path.write_text("page")
        calls.append((output_path.name, participant, visit))

    monkeypatch.setattr(home_practice_pages, "write_practice_page", write_fake_page)
    monkeypatch.setattr(home_practice_pages, "is_runtime_installed", lambda: True)
    return calls


def list_owners(study):
    return {attempt.owner for attempt in load_index_or_empty(study.data_directory).attempts}


def test_home_practice_is_offered_at_practice_but_not_at_later_steps(gui):
    assert "Practice at home" in [button.label for button in gui.page.tools]
    assert "Practice at home" not in [button.label for button in gui.click("Pay").page.tools]


def test_save_page_writes_current_participant_and_visit_under_unused_name(tmp_path, gui, written_pages):
    gui.click("Change participant", "sub-006", "Visit 2")
    for _ in range(2):
        gui.click("Robot practice", "Practice at home", "Save their practice page").enter(tmp_path)
        assert str(tmp_path / written_pages[-1][0]) in gui.text
        gui.click("Go on")
    assert written_pages == [(f"practice-sub-006-visit-2{suffix}.html", "006", 2) for suffix in ("", " (1)")]


def test_save_page_without_runtime_needs_consent_to_download(tmp_path, gui, written_pages, monkeypatch):
    monkeypatch.setattr(home_practice_pages, "is_runtime_installed", lambda: False)
    monkeypatch.setattr(home_practice_pages, "DOWNLOAD_NOTICE", "It downloads 8 MB.")
    gui.click("Practice at home", "Save their practice page")
    assert "It downloads 8 MB." in gui.text and not gui.page.entry and not written_pages
    gui.click("Allow the download").enter(tmp_path)
    assert len(written_pages) == 1


def test_save_page_error_is_shown_beside_the_chooser(tmp_path, gui, written_pages, monkeypatch):
    def raise_input_error(*_):
        raise InputError("npm is missing.")

    monkeypatch.setattr(home_practice_pages, "write_practice_page", raise_input_error)
    gui.click("Practice at home", "Save their practice page").enter(tmp_path)
    assert "npm is missing." in gui.text and gui.page.entry


def test_merge_results_marks_practice_step_done(tmp_path, study, gui):
    gui.click("Practice at home", "Bring in their results")
    assert "Click on the file first." in gui.enter(tmp_path).text
    assert "not a results file" in gui.enter(study.file).text
    gui.enter(SimulatedBrowser(tmp_path / "browser", study).run().save())
    assert gui.page.title == "The practice is here"
    assert {step.label: step.detail for step in gui.click("Go on").page.steps}["Robot practice"] == "done"


def test_merge_results_of_another_id_asks_for_owner(tmp_path, study, gui):
    path = SimulatedBrowser(tmp_path / "browser", study, "006").run().save()
    gui.click("Practice at home", "Bring in their results").enter(path)
    assert "It has the ID 006, not 007." in gui.text and not list_owners(study)
    gui.click("sub-007")
    assert list_owners(study) == {"007"}


def test_transfer_page_lists_similar_id_first_and_can_enroll_a_new_one(tmp_path, study, gui):
    for typed_id in ("7", "009"):
        path = SimulatedBrowser(tmp_path / typed_id, study, typed_id).run().save()
        gui.click("Bring in logs", "Results from home").enter(path)
        assert gui.page.title == "Whose practice is this?"
        gui.click(gui.page.choices[0].label if typed_id == "7" else "Add sub-009 to the list", "Go on")
    assert list_owners(study) == {"007", "009"} and "009" in list_participants(study)
