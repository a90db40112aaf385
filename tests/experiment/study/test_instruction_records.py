"""Which instructions a run shows, given the participant's instruction logs."""

import shutil
from pathlib import Path

import pytest

from experiment.instructions.sequence import select_instruction_kind_from_logs
from experiment.log.attempts import find_attempts
from experiment.planning.run_plan import plan_demo_run_if_required, plan_run
from experiment.study.corrections import record_and_apply_corrections
from params.protocol import load_protocol
from params.site import load_site
from tests.fixtures.instruction_records import write_instruction_record
from tools.virtual_runs import simulate_attempt


def build_plan(data_directory, mode="scanner", participant="001", **options):
    return plan_run(
        load_protocol("robot", settings=["trials=3"]),
        load_site(),
        data_directory,
        participant,
        mode,
        **options,
    )


def simulate_robot_attempt(data_directory, mode="practice", **options):
    return simulate_attempt(data_directory, "robot", "trials=3", mode=mode, **options)


@pytest.mark.parametrize(
    ("record_options", "expected_kind"),
    [
        (None, "full"),
        ({"kind": "reminder"}, "full"),
        ({"skipped": ["robot.quiz.a"]}, "full"),
        ({"skipped": ["robot.tutorial.far"]}, "full"),
        ({"skipped": ["buttons.left"]}, "reminder"),
        ({"errors": (4, 4, 4, 4)}, "reminder"),
    ],
)
def test_instruction_kind_is_reminder_only_after_completed_instructions(
    tmp_path, record_options, expected_kind
):
    attempt = simulate_robot_attempt(tmp_path)
    if record_options:
        write_instruction_record(attempt, **record_options)
    assert select_instruction_kind_from_logs(build_plan(tmp_path)) == expected_kind


def test_completed_instructions_still_count_after_later_skips_and_visits(tmp_path):
    write_instruction_record(simulate_robot_attempt(tmp_path))
    write_instruction_record(simulate_robot_attempt(tmp_path, run=1), skipped=["robot.quiz.a"])
    assert select_instruction_kind_from_logs(build_plan(tmp_path, visit=2)) == "reminder"
    assert select_instruction_kind_from_logs(build_plan(tmp_path, "practice", visit=2)) == "refresher"


def test_instruction_kind_with_damaged_record_is_full(tmp_path):
    write_instruction_record(simulate_robot_attempt(tmp_path)).get_path("intro.json").write_text(
        '{"kind": "fu'
    )
    assert select_instruction_kind_from_logs(build_plan(tmp_path)) == "full"


def test_instruction_record_follows_a_relabeling(tmp_path):
    record_and_apply_corrections([write_instruction_record(simulate_robot_attempt(tmp_path))], owner="003")
    assert select_instruction_kind_from_logs(build_plan(tmp_path, participant="001")) == "full"
    assert select_instruction_kind_from_logs(build_plan(tmp_path, participant="003")) == "reminder"


def test_instruction_record_in_a_renamed_copy_counts(tmp_path):
    simulate_robot_attempt(tmp_path / "local")
    write_instruction_record(simulate_robot_attempt(tmp_path / "laptop", seed=5))
    for file in (tmp_path / "laptop" / "sub-001").glob("sub-*"):
        shutil.copy(file, tmp_path / "local" / "sub-001" / f"{file.stem} (2){file.suffix}")
    assert select_instruction_kind_from_logs(build_plan(tmp_path / "local")) == "reminder"


@pytest.mark.parametrize("mode", ["practice", "lab"])
def test_instruction_record_of_attempt_stopped_before_first_trial_counts(tmp_path, mode):
    write_instruction_record(simulate_robot_attempt(tmp_path, mode, stop_at=0))
    assert select_instruction_kind_from_logs(build_plan(tmp_path, mode)) == "reminder"


def test_instruction_kind_on_resume_is_full_only_without_a_record(tmp_path):
    attempt = simulate_robot_attempt(tmp_path, stop_at=5)
    assert select_instruction_kind_from_logs(build_plan(tmp_path, "practice", resume=True)) == "full"
    write_instruction_record(attempt)
    assert select_instruction_kind_from_logs(build_plan(tmp_path, "practice", resume=True)) == "resume"
    assert select_instruction_kind_from_logs(build_plan(tmp_path, "practice", run=1)) == "full"


def test_instruction_kind_after_the_planned_demonstration_is_reminder(tmp_path):
    first_plan = build_plan(tmp_path, "lab")
    assert list(map(select_instruction_kind_from_logs, plan_demo_run_if_required(first_plan, None))) == [
        "full"
    ]
    write_instruction_record(simulate_robot_attempt(tmp_path))
    assert select_instruction_kind_from_logs(first_plan) == "reminder"


def test_instruction_record_in_log_format_1_counts(tmp_path):
    directory = tmp_path / "sub-sim1"
    directory.mkdir()
    for file in (Path(__file__).parents[2] / "released" / "format-1" / "sub-sim1").glob("*robot*"):
        shutil.copy(file, directory / file.name.replace("simulated", "practice"))
    assert select_instruction_kind_from_logs(build_plan(tmp_path, participant="sim1")) == "full"
    record = (
        '{"kind": "full", "language": "en", "shown": [], "quiz_errors": {}, "skipped": [], "seconds": 99}'
    )
    find_attempts(tmp_path)[0].get_path("intro.json").write_text(record)
    assert select_instruction_kind_from_logs(build_plan(tmp_path, participant="sim1")) == "reminder"
