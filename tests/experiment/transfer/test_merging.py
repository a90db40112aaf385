"""Merging another computer's logs into a study."""

import json
import shutil

import pytest

from experiment.log.attempts import find_attempts
from experiment.study.corrections import record_and_apply_corrections
from experiment.study.enrollment import enroll_or_update_participant
from experiment.transfer import merge_logs_and_participant_tables
from experiment.transfer.merge_conflicts import find_merge_conflicts
from params.errors import InputError
from params.utils.locks import lock_participant_or_raise
from tests.fixtures.studies import (
    create_test_study,
    find_only_attempt,
    list_participants,
    load_participant_rows,
    read_directory_files,
    replace_in_file,
    simulate_practice_attempt,
    simulate_run_in_progress,
)
from tools.study_driver import parse_suggested_commands, run_cli


@pytest.fixture
def desktop(tmp_path):
    return create_test_study(tmp_path / "desktop")


@pytest.fixture
def laptop(tmp_path):
    return create_test_study(tmp_path / "usb/laptop")


def merge_twice(source, study):
    """Return the result of a merge, asserting that it is idempotent and changes no existing content."""
    source_files, files_before = read_directory_files(source), read_directory_files(study.data_directory)
    result = merge_logs_and_participant_tables(source, study.data_directory)
    files_after = read_directory_files(study.directory)
    assert merge_logs_and_participant_tables(source, study.data_directory).written_count == 0
    assert (
        read_directory_files(study.directory) == files_after and read_directory_files(source) == source_files
    )
    assert set(files_before.values()) <= set(files_after.values())
    return result


@pytest.mark.parametrize("source", ["", "laptop", "laptop/data", "laptop/data/sub-007"])
def test_merge_from_any_directory_level_copies_logs_and_table_row(desktop, laptop, tmp_path, source):
    attempt = simulate_practice_attempt(laptop)
    enroll_or_update_participant(laptop, "007", {"age": "31"})
    (attempt.directory / "notes.txt").write_text("left-handed")
    expected_files = read_directory_files(laptop.data_directory)
    for ignored_name in (f"._{attempt.stem}_trials.csv", ".DS_Store", "Thumbs.db", "x.json.12.part"):
        (attempt.directory / ignored_name).write_bytes(b"\0\5")
    (laptop.directory / "bids/sub-007").mkdir(parents=True)
    (laptop.directory / "bids/sub-007/sub-007_task-robot_run-1_events.tsv").touch()
    result = merge_twice(tmp_path / "usb" / source, desktop)
    assert result.is_ok and "1 log of participant 007" in result.summary
    assert read_directory_files(desktop.data_directory) == expected_files
    assert load_participant_rows(desktop) == {"007": {"age": "31"}}


def test_merge_of_loose_files_without_study_creates_participant_directory(laptop, tmp_path, monkeypatch):
    shutil.copytree(simulate_practice_attempt(laptop).directory, tmp_path / "loose")
    monkeypatch.chdir(tmp_path)
    assert run_cli("merge", "loose")[0] == 0
    assert read_directory_files(tmp_path / "data") == read_directory_files(laptop.data_directory)


def test_merge_completes_grown_log_and_ignores_older_copy(desktop, laptop, tmp_path):
    finish_run = simulate_run_in_progress(simulate_practice_attempt(laptop))
    older_copy = shutil.copytree(laptop.directory, tmp_path / "older")
    assert "merge again after it" in merge_twice(laptop.directory, desktop).summary
    record_and_apply_corrections([find_only_attempt(desktop)], "desktop", notes="tired")
    finish_run()
    assert (
        merge_twice(laptop.directory, desktop).is_ok and merge_twice(older_copy, desktop).written_count == 0
    )
    attempt = find_only_attempt(desktop)
    assert (attempt.status, len(attempt.trials), attempt.corrections.get("notes")) == (
        "completed",
        6,
        "tired",
    )
    assert (
        read_directory_files(laptop.data_directory).items()
        <= read_directory_files(desktop.data_directory).items()
    )


@pytest.mark.parametrize("ending", ["timing.png", "timing-3-trials.png", "intro.json"])
def test_merge_does_not_count_known_log_with_added_file_as_new(desktop, laptop, ending):
    known_attempt = simulate_practice_attempt(laptop)
    merge_logs_and_participant_tables(laptop.directory, desktop.data_directory)
    known_attempt.get_path(ending).write_text("{}")
    for participant in ("001", "002", "003", "004"):
        simulate_practice_attempt(laptop, participant)
    headline = merge_twice(laptop.directory, desktop).headline
    assert headline.startswith("Merged 4 logs of participants 001, 002, 003, 004 into")
    assert headline.endswith(". 1 log had been merged before. 17 files copied and checked by checksum.")


def test_merge_counts_grown_log_as_updated(desktop, laptop):
    finish_run = simulate_run_in_progress(simulate_practice_attempt(laptop))
    merge_logs_and_participant_tables(laptop.directory, desktop.data_directory)
    finish_run()
    headline = merge_twice(laptop.directory, desktop).headline
    assert headline.startswith("No new logs")
    assert headline.endswith(". Updated 1 incomplete log. 3 files copied and checked by checksum.")


def test_merge_does_not_count_plot_as_skipped_log(desktop, laptop, tmp_path):
    simulate_practice_attempt(laptop)
    other_attempt = simulate_practice_attempt(create_test_study(tmp_path / "usb/other", "memory"), "001")
    other_attempt.get_path("timing-3-trials.png").touch()
    assert "Left out 1 log of another study" in merge_twice(tmp_path / "usb", desktop).summary


def test_merge_of_two_attempts_with_one_name_keeps_their_files_apart(desktop, laptop):
    simulate_practice_attempt(desktop, mode="lab", stop_at=9)
    laptop_attempt = simulate_practice_attempt(laptop, mode="lab", refresh_rate=60)
    finish_run = simulate_run_in_progress(laptop_attempt)
    assert "started twice" in merge_twice(laptop.directory, desktop).summary
    finish_run()
    record_and_apply_corrections([laptop_attempt], "laptop", notes="laptop")
    laptop_attempt.get_path("intro.json").write_text("{}")
    assert [finding.code for finding in merge_twice(laptop.directory, desktop).findings] == ["fork"]
    first, second = find_attempts(desktop.data_directory)
    assert (first.status, first.corrections, first.get_path("intro.json").exists()) == ("aborted", {}, False)
    assert (second.status, second.corrections.get("notes"), len(second.trials)) == ("completed", "laptop", 6)
    assert second.get_path("intro.json").exists()
    merge_twice(desktop.directory, laptop)
    assert (
        len(find_attempts(laptop.data_directory)) == 2
        and merge_twice(laptop.directory, desktop).written_count == 0
    )


@pytest.mark.parametrize(
    "order", ["desktop laptop", "laptop desktop", "laptop desktop laptop", "desktop laptop desktop"]
)
def test_merge_with_concurrent_corrections_requires_one_decision_for_both_computers(desktop, laptop, order):
    simulate_practice_attempt(laptop)
    merge_logs_and_participant_tables(laptop.directory, desktop.data_directory)
    studies = {"desktop": desktop, "laptop": laptop}
    for number, computer in enumerate(order.split()):
        extra_values = {"operator": computer} if number == 0 else {}
        record_and_apply_corrections(
            [find_only_attempt(studies[computer])], computer, series=number, **extra_values
        )
    (conflict,) = merge_twice(laptop.directory, desktop).findings
    assert sorted(conflict.values["values"]) == [number - 1, number]
    assert "series" not in find_only_attempt(desktop).corrections
    record_and_apply_corrections([find_only_attempt(desktop)], series=9)
    assert (
        merge_twice(desktop.directory, laptop).is_ok
        and merge_twice(laptop.directory, desktop).written_count == 0
    )
    for attempt in map(find_only_attempt, studies.values()):
        assert attempt.corrections == {"series": 9, "operator": order.split()[0]}


def test_merge_of_edited_log_keeps_both_copies_and_reports_it(desktop, laptop):
    attempt = simulate_practice_attempt(laptop)
    merge_logs_and_participant_tables(laptop.directory, desktop.data_directory)
    files_before = read_directory_files(desktop.data_directory)
    replace_in_file(attempt.get_path("trials.csv"), ",0.5,", ",0.9,")
    result = merge_twice(laptop.directory, desktop)
    assert not result.is_ok and "edited or damaged" in result.summary
    assert (
        files_before.items() <= read_directory_files(desktop.data_directory).items()
        and find_only_attempt(desktop).differing_copy
    )


def test_merge_of_differing_choices_file_keeps_local_one_and_reports_it(desktop, laptop):
    attempt = simulate_practice_attempt(laptop)
    merge_logs_and_participant_tables(laptop.directory, desktop.data_directory)
    for number, study in enumerate((desktop, laptop)):
        (study.data_directory / "sub-007/attempts.toml").write_text(f"{attempt.run_name} = {number}")
    assert "attempts.toml differs" in merge_twice(laptop.directory, desktop).summary
    assert (desktop.data_directory / "sub-007/attempts.toml").read_text().endswith("= 0")


@pytest.mark.parametrize(("local_id", "laptop_id"), [("007", "7"), ("P1", "p1")])
def test_merge_of_similar_ids_keeps_them_apart_until_relabelled(desktop, laptop, local_id, laptop_id):
    for study, participant in ((desktop, local_id), (laptop, laptop_id)):
        simulate_practice_attempt(study, participant)
        enroll_or_update_participant(study, participant)
    result = merge_twice(laptop.directory, desktop)
    assert not result.is_ok and list_participants(desktop) == [local_id]
    names = [
        name.lower()
        for name in read_directory_files(desktop.data_directory)
        if not name.endswith(".gitignore")
    ]
    assert len(names) == len(set(names)) == 8
    assert run_cli(*parse_suggested_commands(result.summary)[0])[0] == 0
    assert merge_twice(laptop.directory, desktop).is_ok
    assert {attempt.owner for attempt in find_attempts(desktop.data_directory)} == {local_id}


def test_ids_that_share_a_directory_on_a_case_insensitive_drive_conflict(desktop, laptop):
    simulate_practice_attempt(desktop, "P1")
    simulate_practice_attempt(laptop, "p1", run=2)
    shutil.copytree(laptop.data_directory / "sub-p1", desktop.data_directory / "sub-P1", dirs_exist_ok=True)
    (finding,) = find_merge_conflicts(desktop.data_directory, desktop, set(), {"p1"})
    assert "P1" in finding.message and "p1" in finding.message


def test_merge_suggests_relabelling_to_id_with_leading_zeros(desktop, laptop):
    simulate_practice_attempt(laptop, "007")
    simulate_practice_attempt(desktop, "7")
    assert run_cli(*parse_suggested_commands(merge_twice(laptop.directory, desktop).summary)[0])[0] == 0
    assert merge_twice(laptop.directory, desktop).is_ok
    assert {attempt.owner for attempt in find_attempts(desktop.data_directory)} == {"007"}


def test_merge_skips_logs_of_another_study(desktop, laptop, tmp_path):
    other = create_test_study(tmp_path / "usb/other", "memory")
    other_attempt = simulate_practice_attempt(other, "001")
    enroll_or_update_participant(other, "001")
    loose_directory = shutil.copytree(other_attempt.directory, tmp_path / "sub-001")
    for source in (other.directory, loose_directory):
        with pytest.raises(InputError, match="another study, 'memory'"):
            merge_logs_and_participant_tables(source, desktop.data_directory)
    simulate_practice_attempt(laptop)
    assert merge_twice(tmp_path / "usb", desktop).is_ok
    assert find_only_attempt(desktop).participant == "007" and list_participants(desktop) == []
    desktop.file.unlink()  # the existing logs then identify the study
    with pytest.raises(InputError, match="another study, 'memory'"):
        merge_logs_and_participant_tables(loose_directory, desktop.data_directory)


def test_merge_reports_differences_from_other_computer(desktop, laptop):
    meta_file = simulate_practice_attempt(laptop).get_path("meta.json")
    meta_file.write_text(json.dumps(json.loads(meta_file.read_text()) | {"software": {"risklearn": "0.0.1"}}))
    simulate_practice_attempt(laptop, "sim1", mode="emulate", simulated=True)
    replace_in_file(laptop.file, "[robot]", "[robot]\ntr = 1")
    for study, age in ((desktop, "31"), (laptop, "13")):
        enroll_or_update_participant(study, "008", {"age": age})
    result = merge_twice(laptop.directory, desktop)
    for text in (
        "risklearn 0.0.1",
        "simulated log",
        "differ in setting robot.",
        "sub-008 disagree on `age`",
    ):
        assert text in result.summary
    assert "Not in the participants table: participant 007" in result.summary
    assert not result.is_ok and load_participant_rows(desktop) == {"008": {"age": "31"}}


def test_merge_skips_participant_in_run_and_survives_conflicting_table(desktop, laptop):
    simulate_practice_attempt(laptop)
    simulate_practice_attempt(laptop, "008")
    laptop.participants_file.write_text("participant_id\n7\n")
    with lock_participant_or_raise(desktop.data_directory, "007"):
        summary = merge_logs_and_participant_tables(laptop.directory, desktop.data_directory).summary
    assert "sub-007 is in a run" in summary and "leading zeros" in summary
    assert find_only_attempt(desktop).participant == "008" and list_participants(desktop) == []


def test_merge_from_invalid_source_raises(desktop, tmp_path, monkeypatch):
    simulate_practice_attempt(desktop)
    (tmp_path / "logs.zip").touch()
    expected_messages = {
        "missing": "does not exist",
        "desktop": "itself",
        "desktop/data/sub-007": "itself",
        "logs.zip": "zip",
        "": "no logs",
    }
    for source, message in expected_messages.items():
        with pytest.raises(InputError, match=message):
            merge_logs_and_participant_tables(tmp_path / source, desktop.data_directory)
    monkeypatch.setattr("experiment.transfer.files.MAX_FILE_COUNT", 3)
    with pytest.raises(InputError, match="over 3 files"):
        merge_logs_and_participant_tables(tmp_path, desktop.data_directory)
