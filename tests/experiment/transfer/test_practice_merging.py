"""Merging valid results files of the practice page."""

import errno
import os
import shutil

import pytest

from experiment.log.index import load_index
from experiment.planning.progress import load_progress
from experiment.selection.runs import find_unresolved_conflicts, load_runs
from experiment.study.comprehension import evaluate_comprehension
from experiment.study.enrollment import enroll_or_update_participant
from experiment.transfer import merge_logs_and_participant_tables
from params.errors import InputError
from params.utils.locks import lock_participant_or_raise
from tests.fixtures.practice_results import SimulatedBrowser, create_short_study
from tests.fixtures.studies import read_directory_files, replace_in_file, simulate_practice_attempt
from tools.study_driver import load_qc_results, parse_suggested_commands, run_cli, run_cli_successfully


@pytest.fixture
def study(tmp_path):
    return create_short_study(tmp_path / "study", "007", "008")


@pytest.fixture
def browser(tmp_path, study):
    return SimulatedBrowser(tmp_path / "browser", study)


def merge(path, study, participant=None):
    return merge_logs_and_participant_tables(path, study.data_directory, participant)


def list_owners(study):
    return [attempt.owner for attempt in load_index(study.data_directory).attempts]


def test_merge_complete_practice_counts_in_status_qc_and_comprehension(study, browser):
    output = run_cli_successfully("merge", browser.run_all_practice().save(), "--study", study.directory)
    played_files = read_directory_files(browser.directory / "sub-007")
    merged_files = read_directory_files(study.data_directory / "sub-007")
    assert (
        f"Merged {len(load_index(browser.directory).attempts)} practice logs of sub-007 for visit 1" in output
    )
    assert [path.name for path in study.data_directory.iterdir()] == ["sub-007"]
    assert merged_files.keys() == played_files.keys()
    assert all(merged_files[name] == played_files[name] for name in played_files if name.endswith(".csv"))
    assert {result.worst_finding_level for result in load_qc_results(study.data_directory)} == {"pass"}
    assert "Practice is done" in run_cli_successfully(
        "status", "--participant", "007", "--study", study.directory
    )
    for task in study.settings.tasks:
        expected = evaluate_comprehension(browser.directory, "007", task)
        assert evaluate_comprehension(study.data_directory, "007", task) == expected


@pytest.mark.parametrize("task", ["portfolio", "robot"])
def test_merge_reloads_and_restart_in_second_visit_keeps_chains(tmp_path, study, task):
    browser = SimulatedBrowser(tmp_path / "browser", study, visit=2).run(task, close_at_trial=1)
    browser.run(task, resume=True, close_at_trial=4).run(task, resume=True).run(task, run=1)
    merge(browser.save(), study)
    [run] = load_runs(study.data_directory)
    assert run.visit == 2 and all(chain.is_complete for chain in run.chains)
    assert [[attempt.number for attempt in chain.attempts] for chain in run.chains] == [[1, 2, 3], [4]]
    assert all(result.worst_finding_level != "fail" for result in load_qc_results(study.data_directory))


def test_merge_earlier_and_later_files_in_any_order_gives_same_logs(tmp_path, study, browser):
    earlier = browser.run(close_at_trial=4).save(tmp_path / "earlier.json")
    later = browser.run(resume=True).run("portfolio").save(tmp_path / "later.json")
    other = create_short_study(tmp_path / "other", "007")
    merge(earlier, study)
    assert "Merged 2 practice logs" in merge(later, study).headline
    merge(later, other)
    for path in (earlier, later):
        result = merge(path, other)
        assert result.is_ok and result.written_count == 0 and "no new practice" in result.headline
    assert read_directory_files(study.data_directory) == read_directory_files(other.data_directory)


def test_merge_laptop_and_two_browsers_with_same_names_keeps_all_on_both_computers(tmp_path, study, browser):
    laptop = create_short_study(tmp_path / "laptop", "007", "008")
    simulate_practice_attempt(laptop)
    laptop_files = read_directory_files(laptop.data_directory)
    first = browser.run(close_at_trial=3).run(resume=True).save()
    second = SimulatedBrowser(tmp_path / "tablet", study).run(close_at_trial=5).run(resume=True).save()
    for path, target in ((first, laptop), (second, laptop), (second, study), (first, study)):
        assert merge(path, target).is_ok
    assert laptop_files.items() <= read_directory_files(laptop.data_directory).items()
    assert merge(laptop.directory, study).is_ok and merge(study.directory, laptop).is_ok
    for target in (study, laptop):
        assert merge(first, target).written_count == merge(second, target).written_count == 0
        [run] = runs = load_runs(target.data_directory)
        assert find_unresolved_conflicts(runs) == []
        assert len(list(target.data_directory.rglob("*_trials*"))) == 5
        chain_lengths = [[attempt.trial_count for attempt in chain.attempts] for chain in run.chains]
        assert sorted(chain_lengths) == [[2, 6], [4, 4], [6]]


def test_merge_directory_takes_valid_files_and_reports_others(tmp_path, study, browser):
    inbox = tmp_path / "inbox"
    path = browser.run().save(inbox / "practice-sub-007-visit-1.json")
    shutil.copy(path, inbox / "practice-sub-007-visit-1 (1).json")
    SimulatedBrowser(tmp_path / "second", study, "008").run().save(inbox / "mine.json.txt")
    SimulatedBrowser(tmp_path / "third", study, "080").run().save(inbox / "typo.json")
    (inbox / "practice-sub-009-visit-1.json").write_bytes(path.read_bytes()[:500])
    (inbox / "unrelated.json").write_text("{}")
    result = merge(inbox, study)
    assert list_owners(study) == ["007", "008"]
    truncated_message, typo_message = (finding.message for finding in result.findings)
    assert "sub-009" in truncated_message and "truncated" in truncated_message
    assert "typo.json" in typo_message and "not enrolled" in typo_message
    with pytest.raises(InputError, match="one results file"):
        merge(inbox, study, "007")


def test_merge_directory_uses_enrollment_that_arrives_with_it(tmp_path, study):
    laptop = create_short_study(tmp_path / "laptop", "009")
    SimulatedBrowser(tmp_path / "browser", study, "009").run().save(laptop.directory / "results.json")
    assert merge(laptop.directory, study).is_ok and list_owners(study) == ["009"]


def test_merge_directory_on_practice_computer_takes_no_results(tmp_path, study, browser):
    (study.directory / "practice-only.txt").touch()
    result = merge(browser.run().save(tmp_path / "inbox/results.json").parent, study)
    assert "for practice only" in result.summary and not study.data_directory.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_merge_renamed_file_saved_by_windows_editor_is_accepted(tmp_path, study, browser, encoding):
    path = tmp_path / "Übung von Oma"
    path.write_text(browser.run().save().read_text(), encoding, newline="\r\n")
    assert merge(path, study).is_ok and list_owners(study) == ["007"]


def test_merge_page_older_than_protocol_and_accommodation_is_kept_with_note(study, browser):
    path = browser.run(settings=["trials=5"]).save()
    enroll_or_update_participant(study, "007", settings={"robot.slider_duration": 4})
    result = merge(path, study)
    assert result.is_ok and "settings robot.slider_duration, robot.trials." in result.summary
    blocks = load_progress(study.data_directory, "007", study).build_visit_task_blocks("007")
    assert [block.task for block in blocks if block.is_practice and not block.next_run_number] == ["robot"]


def test_merge_page_with_current_accommodation_has_no_note(study, browser):
    enroll_or_update_participant(study, "007", settings={"robot.slider_duration": 4})
    assert merge(browser.run(settings=["slider_duration=4"]).save(), study).notes == []


@pytest.mark.parametrize(("typed_id", "message"), [("7", "leading zeros"), ("070", "not enrolled")])
def test_merge_mistyped_id_needs_participant_once(tmp_path, study, typed_id, message):
    browser = SimulatedBrowser(tmp_path / "browser", study, typed_id).run("portfolio", close_at_trial=5)
    exit_code, output = run_cli("merge", browser.save(), "--study", study.directory)
    assert exit_code == 1 and message in output and not study.data_directory.exists()
    [command] = parse_suggested_commands(output)
    run_cli_successfully(
        *(word if word != "ID" else "sub-007" for word in command), "--study", study.directory
    )
    merge(browser.run("portfolio", resume=True).save(), study)
    assert [path.name for path in study.data_directory.iterdir()] == ["sub-007"]
    [chain] = load_runs(study.data_directory)[0].chains
    assert chain.is_complete and set(chain.last.trials["participant"]) == {"sub-007"}
    expected = evaluate_comprehension(browser.directory, typed_id, "portfolio")
    assert evaluate_comprehension(study.data_directory, "007", "portfolio") == expected
    assert f"under the ID {typed_id}" in run_cli_successfully("qc", study.data_directory)


def test_merge_rejects_requested_id_that_is_invalid_unlisted_or_second_owner(study, browser):
    merge(path := browser.run().save(), study)
    messages = {"../x": "letters", "7": "leading zeros", "009": "Enrol them", "008": "merged before"}
    for participant, message in messages.items():
        with pytest.raises(InputError, match=message):
            merge(path, study, participant)
    assert list_owners(study) == ["007"]


def test_merge_study_without_table_accepts_any_id_but_a_similar_one(tmp_path):
    study = create_short_study(tmp_path / "study")
    merge(SimulatedBrowser(tmp_path / "first", study, "P1").run().save(), study)
    with pytest.raises(InputError, match="differs from P1 only by case"):
        merge(SimulatedBrowser(tmp_path / "second", study, "p1").run().save(), study)
    assert list_owners(study) == ["P1"]


def test_merge_relabeled_id_follows_known_attempts_and_otherwise_asks(tmp_path, study, browser):
    merge(browser.run(close_at_trial=4).save(), study)
    run_cli_successfully(
        "correct", study.data_directory / "sub-007", "--participant", "008", "--reason", "typo"
    )
    merge(browser.run(resume=True).run("portfolio").save(), study)
    assert list_owners(study) == ["008"] * 3
    assert all(run.chains[0].is_complete for run in load_runs(study.data_directory))
    with pytest.raises(InputError, match=r"(?s)given to another participant.*--participant 008"):
        merge(SimulatedBrowser(tmp_path / "tablet", study).run().save(), study)


def test_merge_withdrawn_id_is_rejected_unless_it_was_a_typo(study, browser):
    merge(path := browser.run().save(), study)
    run_cli_successfully("withdraw", "007", "--yes", "--study", study.directory)
    for participant in (None, "007"):
        with pytest.raises(InputError, match="has withdrawn"):
            merge(path, study, participant)
    assert list(read_directory_files(study.data_directory)) == ["sub-007_withdrawn.json"]
    merge(path, study, "008")
    assert list_owners(study) == ["008"] and not (study.data_directory / "sub-007").exists()


def test_merge_during_participants_run_writes_nothing(study, browser):
    path = browser.run().save()
    with lock_participant_or_raise(study.data_directory, "007"), pytest.raises(InputError, match="in a run"):
        merge(path, study)
    assert not study.data_directory.exists()


def test_merge_failing_after_some_renames_leaves_nothing(study, browser, monkeypatch):
    path, rename = browser.run().run("portfolio").save(), os.rename

    def rename_or_fail(source, destination):
        if "task-robot" in destination and len(list(study.data_directory.rglob("sub-*_*"))) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", rename_or_fail)
    with pytest.raises(InputError, match="is full"):
        merge(path, study)
    assert list(study.data_directory.iterdir()) == []


def test_merge_again_completes_log_that_lost_files(study, browser):
    merge(path := browser.run().save(), study)
    expected_files = read_directory_files(study.data_directory)
    for file in [*study.data_directory.rglob("*_trials.csv"), *study.data_directory.rglob("*_end.json")]:
        file.unlink()
    assert merge(path, study).written_count == 2
    assert read_directory_files(study.data_directory) == expected_files


def test_merge_attempt_that_differs_from_merged_copy_writes_nothing(study, browser):
    merge(browser.run().save(), study)
    replace_in_file(next(study.data_directory.rglob("*_trials.csv")), ",0,0\n", ",9,0\n")
    expected_files = read_directory_files(study.data_directory)
    with pytest.raises(InputError, match="one of them was edited"):
        merge(browser.run("portfolio").save(), study)
    assert read_directory_files(study.data_directory) == expected_files


def test_merge_without_study_is_rejected(tmp_path, browser):
    with pytest.raises(InputError, match="checked against its study"):
        merge_logs_and_participant_tables(browser.run().save(), tmp_path / "data")
