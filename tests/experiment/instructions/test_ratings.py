"""Asking, logging and displaying ratings."""

import shutil
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from experiment.console.run_sequence import run_plans_until_one_is_incomplete
from experiment.instructions.ratings import SCANNER_TIMEOUT_S
from experiment.log.ratings import load_rating_responses
from experiment.planning.ratings import list_due_ratings
from experiment.study.enrollment import list_required_columns
from params.errors import InputError
from stimuli.texts import catalog
from tests.fixtures.computers import TASKS, simulate_plan
from tests.fixtures.page_driver import PageDriver
from tests.fixtures.ratings import (
    build_value_chooser,
    create_rating_study,
    find_marked_value,
    format_rating_table,
    simulate_rated_attempt,
    simulate_ratings,
)
from tests.fixtures.studies import read_directory_files, replace_in_file
from tests.fixtures.virtual_participant import VirtualParticipant, list_texts

GERMAN_KEYS = 'question.de = "Wie müde?"\nlabels.de = ["Gar nicht", "Sehr"]'
TWO_RATINGS = format_rating_table("effort"), format_rating_table("mood")


def list_outcomes(attempt):
    return [(item.rating.name, item.status, item.value) for item in load_rating_responses(attempt)]


def simulate_completed_plan(directory, *rating_tables, **options):
    plan = create_rating_study(directory / "study", *rating_tables, **options).plan("001")
    simulate_plan(plan)
    return plan


def simulate_run_sequence(plan, respond):
    backend = VirtualParticipant(plan.site, respond).backend
    run_plans_until_one_is_incomplete(backend, [(plan, None)], False, lambda _: nullcontext())


def test_run_sequence_asks_ratings_after_the_log_is_closed(tmp_path, capsys):
    plan = create_rating_study(tmp_path / "study", trial_count=3).plan("001")
    log_snapshots = []

    def copy_log_and_choose(participant, scene):
        if "How much effort?" in list_texts(scene):
            log_snapshots.append(read_directory_files(plan.attempt.directory))
            build_value_chooser(6)(participant, scene)

    simulate_run_sequence(plan, copy_log_and_choose)
    files = read_directory_files(plan.attempt.directory)
    ratings_name = f"{plan.attempt.stem}_ratings.json"
    assert files.pop(ratings_name) != log_snapshots[0].pop(ratings_name)
    assert files == log_snapshots[0]
    assert plan.attempt.status == "completed"
    assert list_outcomes(plan.attempt) == [("effort", "answered", 6)]
    assert "effort: 6, from 1 (Not at all) to 7 (Very)" in capsys.readouterr().out


def test_stopped_run_has_no_ratings_and_its_resume_has(tmp_path):
    computer = create_rating_study(tmp_path / "study")
    plan = computer.plan("001")

    def stop_after_first_trials(participant, scene):
        if participant.time > 15:
            participant.press("escape")

    simulate_run_sequence(plan, stop_after_first_trials)
    assert (plan.attempt.status, list_outcomes(plan.attempt)) == ("aborted", [])
    resumed = simulate_rated_attempt(computer, "001", 2, resume=True)
    assert list_outcomes(resumed) == [("effort", "answered", 2)]


def test_right_button_and_pulses_give_no_answer_and_scanner_times_out(tmp_path, capsys):
    plan = simulate_completed_plan(tmp_path, mode="scanner")

    def press_right_then_send_pulses(participant, scene):
        assert find_marked_value(scene) is None
        participant.press("2" if participant.time < 3 else "5")

    participant = simulate_ratings(plan, press_right_then_send_pulses)
    assert list_outcomes(plan.attempt) == [("effort", "timeout", None)]
    assert participant.time == pytest.approx(SCANNER_TIMEOUT_S + 3, abs=1)
    assert capsys.readouterr().out.count("WARNING: a scanner pulse") == 1


def test_lab_rating_waits_beyond_the_scanner_timeout(tmp_path):
    plan = simulate_completed_plan(tmp_path)

    def choose_after_delay(participant, scene):
        if participant.time > 2 * SCANNER_TIMEOUT_S:
            build_value_chooser(1)(participant, scene)

    simulate_ratings(plan, choose_after_delay)
    assert list_outcomes(plan.attempt) == [("effort", "answered", 1)]


def test_presses_from_before_the_question_are_ignored(tmp_path):
    plan = simulate_completed_plan(tmp_path, mode="scanner")

    def queue_early_presses(participant, scene):
        if participant.time < 0.6:
            participant.press("1", at=0.1)
            participant.press("2", at=0.3)

    simulate_ratings(plan, queue_early_presses)
    assert list_outcomes(plan.attempt) == [("effort", "timeout", None)]


def test_first_mark_is_uniform_over_the_scale(tmp_path):
    plan, counts = simulate_completed_plan(tmp_path), Counter()
    for number in range(140):
        plan = replace(plan, provenance=plan.provenance.model_copy(update={"attempt_id": str(number)}))
        simulate_ratings(plan, lambda person, scene: person.press("2" if find_marked_value(scene) else "1"))
        [response] = load_rating_responses(plan.attempt)
        assert response.value == response.first_marked
        counts[response.value] += 1
        plan.attempt.get_path("ratings.json").unlink()
    assert all(8 <= counts[value] <= 32 for value in range(1, 8))  # 20 ± 3 SD


@pytest.mark.parametrize(("key", "status"), [("space", "skipped"), ("escape", "stopped")])
def test_operator_key_keeps_earlier_answers_and_discards_the_mark(tmp_path, key, status):
    plan = simulate_completed_plan(tmp_path, *TWO_RATINGS)

    def choose_then_press_key(participant, scene):
        if "How much effort?" in list_texts(scene):
            build_value_chooser(7)(participant, scene)
        else:
            participant.press(key if find_marked_value(scene) else "1")

    simulate_ratings(plan, choose_then_press_key)
    assert list_outcomes(plan.attempt) == [("effort", "answered", 7), ("mood", status, None)]


def test_each_answer_is_on_disk_from_the_frame_that_confirms_it(tmp_path):
    plan, frame_outcomes = simulate_completed_plan(tmp_path, *TWO_RATINGS), []

    def read_file_and_choose(participant, scene):
        frame_outcomes.append(("How much mood?" in list_texts(scene), *list_outcomes(plan.attempt)))
        build_value_chooser(7)(participant, scene)

    simulate_ratings(plan, read_file_and_choose)
    assert list(dict.fromkeys(frame_outcomes)) == [
        (False, ("effort", "stopped", None), ("mood", "stopped", None)),
        (False, ("effort", "answered", 7), ("mood", "stopped", None)),
        (True, ("effort", "answered", 7), ("mood", "stopped", None)),
        (True, ("effort", "answered", 7), ("mood", "answered", 7)),
    ]


def test_backup_and_merge_during_ratings_are_completed_later_and_never_reverted(tmp_path):
    scanner, office = (create_rating_study(tmp_path / name, *TWO_RATINGS) for name in ("scanner", "office"))
    attempt = simulate_plan(plan := scanner.plan("001"))
    backup, stale_backup = tmp_path / "backup", tmp_path / "stale"

    def copy_once_and_choose(participant, scene):
        if "How much mood?" in list_texts(scene) and not backup.exists():
            for directory in (backup, stale_backup):
                scanner.run_successfully("backup", directory)
            office.merge(scanner)
        build_value_chooser(7)(participant, scene)

    simulate_ratings(plan, copy_once_and_choose)
    scanner.run_successfully("backup", backup)
    office.merge(scanner)
    for computer in (scanner, office):
        computer.run_successfully("merge", stale_backup)
    for directory in (scanner.directory, office.directory, backup):
        copy = replace(attempt, directory=directory / "data/sub-001")
        assert list_outcomes(copy) == [("effort", "answered", 7), ("mood", "answered", 7)]
    assert not list(scanner.data.rglob("*.bak"))


@pytest.mark.parametrize("replacement", ['"value": 6', "damaged"])
def test_merge_keeps_an_edited_ratings_file_beside_the_original(tmp_path, replacement):
    scanner, office = (create_rating_study(tmp_path / name) for name in ("scanner", "office"))
    attempt = simulate_rated_attempt(scanner, "001", 7)
    office.merge(scanner)
    replace_in_file(attempt.get_path("ratings.json"), '"value": 7', replacement)
    office.merge(scanner)
    assert list_outcomes(replace(attempt, directory=office.data / "sub-001")) == [("effort", "answered", 7)]
    assert len(list(office.data.rglob("*_ratings.json.*.bak"))) == 1


@pytest.mark.parametrize("options", [{"mode": "practice"}, {"mode": "emulate"}, {"simulated": True}])
def test_no_rating_is_due_unless_the_run_is_real(tmp_path, options):
    assert list_due_ratings(create_rating_study(tmp_path / "study").plan("001", **options)) == []


def test_debriefs_follow_the_last_runs_and_only_unanswered_ones_follow_a_repeat(tmp_path):
    tables = (
        format_rating_table("overall", 'after = "visit"'),
        format_rating_table("strategy", 'after = "task"'),
        format_rating_table("effort", 'task = "robot"'),
    )
    computer = create_rating_study(tmp_path / "study", *tables, tasks=TASKS)
    computer.run_successfully("enroll", "001", "--set", "first_task=portfolio")

    def list_asked_names(task, value, **options):
        attempt = simulate_rated_attempt(computer, "001", value, task, **options)
        return [name for name, _, _ in list_outcomes(attempt)]

    assert list_asked_names("portfolio", 1) == []
    assert list_asked_names("portfolio", 1) == ["strategy"]
    assert list_asked_names("robot", 1) == ["effort"]
    assert list_asked_names("robot", None) == ["effort", "strategy", "overall"]
    assert list_asked_names("robot", 1, run=2, reason="slept") == ["effort", "strategy", "overall"]
    assert list_asked_names("robot", 1, run=2, reason="slept") == ["effort"]


def test_rating_uses_the_participant_language(tmp_path):
    computer = create_rating_study(tmp_path / "study", format_rating_table(keys=GERMAN_KEYS))
    computer.run_successfully("enroll", "001", "--set", "language=de")
    simulate_plan(plan := computer.plan("001"))
    displayed_texts = set(simulate_ratings(plan, build_value_chooser(3)).displayed_text.splitlines())
    assert {"Wie müde?", "Gar nicht", "Sehr", "Auswählen"} <= displayed_texts
    assert load_rating_responses(plan.attempt)[0].language == "de"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "Add `question.ja` and `labels.ja`"),
        ('question.ja = "眠い"\nlabels.ja = ["1", "7"]', "rating `effort`: the default font lacks 2"),
    ],
)
@pytest.mark.parametrize("mode", ["practice", "lab"])
def test_missing_text_or_glyph_is_rejected_before_any_run(tmp_path, keys, message, mode):
    computer = create_rating_study(tmp_path / "study", format_rating_table(keys=f'after = "visit"\n{keys}'))
    shutil.copy(Path(catalog.__file__).with_name("en.toml"), computer.directory / "JA.toml")
    computer.run_successfully("enroll", "001", "--set", "language=JA.toml")
    with pytest.raises(InputError, match=message):
        computer.plan("001", mode=mode)


def test_enrollment_does_not_require_a_rating_of_the_formula(tmp_path):
    computer = create_rating_study(tmp_path / "study", keys='formula = "age + Effort"')
    assert list_required_columns(computer.study) == ["age"]


def test_qc_and_result_page_show_answers_and_survive_a_damaged_file(tmp_path):
    computer = create_rating_study(tmp_path / "study", format_rating_table().replace("Very", "<b>Very</b>"))
    attempt = simulate_rated_attempt(computer, "001", 4)

    def list_operator_outputs():
        driver = PageDriver(computer.directory)
        driver.controller.update_and_save_state(operator="Kim", participant="001")
        page = driver.controller.build_step_page("Robot run 1")
        return computer.run("qc")[1], "\n".join(line.text for line in page.lines)

    for output in list_operator_outputs():
        assert "Rating effort: 4, from 1 (Not at all) to 7 (<b>Very</b>)" in output
    attempt.get_path("ratings.json").write_text("{")
    for output in list_operator_outputs():
        assert "_ratings.json: damaged" in output
