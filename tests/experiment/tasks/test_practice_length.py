"""The length of practice runs and refreshers, and the notice that ends the observation trials."""

import json

import pytest

from experiment.core.run_spec import build_run_spec, get_planned_run_count
from experiment.core.task import Task
from experiment.instructions.presentation import TaskPresentation
from experiment.instructions.sequence import select_instruction_kind_from_logs
from experiment.log.attempts import find_attempts
from experiment.planning.progress import load_progress
from experiment.planning.run_plan import plan_run
from params.errors import InputError
from params.protocol import load_protocol
from params.site import load_site
from stimuli.texts.catalog import load_texts
from tests.fixtures.instruction_records import write_instruction_record
from tests.fixtures.virtual_participant import list_texts
from tools.virtual_runs import simulate_attempt


@pytest.mark.parametrize(
    ("task", "settings", "mode", "visit", "run_count", "trial_count"),
    [
        ("portfolio", [], "practice", 1, 3, 84),
        ("portfolio", ["trials=100"], "practice", 1, 3, 100),
        ("portfolio", ["practice_trials=30"], "practice", 1, 3, 30),
        ("portfolio", ["practice_trials=30"], "lab", 2, 3, 84),
        ("portfolio", [], "practice", 2, 1, 24),
        ("portfolio", ["practice_trials=5"], "practice", 2, 1, 5),
        ("portfolio", ["refresher_trials=0"], "practice", 2, 3, 84),
        ("robot", [], "practice", 1, 1, 20),
        ("robot", ["demo_trials=9"], "practice", 1, 1, 9),
        ("robot", ["practice_trials=40"], "practice", 1, 1, 40),
        ("robot", [], "practice", 2, 1, 12),
    ],
)
def test_run_and_trial_counts_follow_protocol_mode_and_visit(
    task, settings, mode, visit, run_count, trial_count
):
    protocol = load_protocol(task, settings=settings)
    rules = Task.for_task(task)(protocol, build_run_spec(protocol, "001", mode, 1, visit=visit))
    assert get_planned_run_count(protocol, mode, visit) == run_count
    assert len(rules.remaining_timed_trials) == trial_count
    assert rules.compute_total_duration_s(rules.remaining_timed_trials) > 0


@pytest.mark.parametrize("value", ["0", "many", "2.5"])
def test_invalid_practice_trials_error_names_the_allowed_values(value):
    with pytest.raises(InputError, match=r'`practice_trials`.*from 1 to 10000, or "auto"'):
        load_protocol("robot", settings=[f"practice_trials={value}"])


def test_refresher_completes_practice_and_its_repeat_has_full_instructions(tmp_path):
    attempt = simulate_attempt(tmp_path, "portfolio", mode="practice", visit=2)
    write_instruction_record(attempt, errors=(), kind="refresher")
    blocks = load_progress(tmp_path, "001", None).build_visit_task_blocks("001", 2)
    block = next(block for block in blocks if block.is_practice and block.task == "portfolio")
    assert (block.planned_run_count, block.next_run_number) == (1, None)
    arguments = load_protocol("portfolio"), load_site(), tmp_path, "001"
    with pytest.raises(InputError, match="has finished run 1, the last"):
        plan_run(*arguments, "practice")
    assert select_instruction_kind_from_logs(plan_run(*arguments, "lab")) == "reminder"
    assert select_instruction_kind_from_logs(plan_run(*arguments, "practice", run=1)) == "full"


def test_later_visit_logged_without_the_practice_keys_resumes_at_full_length(tmp_path):
    attempt = simulate_attempt(
        tmp_path, "portfolio", "refresher_trials=0", mode="practice", visit=2, stop_at=700
    )
    meta = json.loads(attempt.get_path("meta.json").read_text())
    del (
        meta["protocol"]["practice_trials"],
        meta["protocol"]["refresher_trials"],
        meta["spec"]["is_refresher"],
    )
    attempt.get_path("meta.json").write_text(json.dumps(meta))
    assert find_attempts(tmp_path)[0].meta.protocol == load_protocol("portfolio")
    resumed = simulate_attempt(tmp_path, "portfolio", mode="practice", resume=True)
    assert resumed.trials["trial"].iloc[-1] == 104


def test_choice_notice_follows_only_the_last_observation_trial():
    protocol = load_protocol("portfolio")
    spec = build_run_spec(protocol, "001", "scanner", 1)
    task = Task.for_task("portfolio")(protocol, spec)
    assert [trial for trial in range(1, 105) if task.list_screens(trial)[-1].name == "choice_notice"] == [20]
    view = TaskPresentation.for_task(protocol, load_site(), load_texts("en")).build_view(spec)
    scene = view("choice_notice", task.stimulus, 0.5, 0)
    assert "From now on, you set the mix" in list_texts(scene)[0] and scene in view.build_preload_scenes()
