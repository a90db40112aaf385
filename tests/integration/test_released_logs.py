"""Simulated logs of every released format. Never edit those files: they represent users' existing logs."""

import json
import shutil
from pathlib import Path

import pytest

from analysis.logs import load_study
from experiment.planning.request import RunRequest, plan_runs_and_store_assigned_order
from experiment.planning.resume import replay_responses_and_list_stimuli
from experiment.selection.runs import load_runs
from experiment.study.payments import record_payment_of_amounts_due
from experiment.study.receipts import compute_receipts
from experiment.tasks import make_task
from tests.fixtures.computers import simulate_plan
from tests.fixtures.studies import read_directory_files
from tools.study_driver import load_qc_results, run_cli_successfully

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
# The results that the release which wrote format 2 computed from these files.
EXPECTED = json.loads((RELEASED_DIRECTORY / "format-2/expected.json").read_text())


@pytest.fixture
def format_2_study(tmp_path):
    return shutil.copytree(RELEASED_DIRECTORY / "format-2", tmp_path / "study")


@pytest.mark.parametrize(
    ("name", "row_counts"),
    [("format-1", {"portfolio": 7, "robot": 12}), ("format-2", {"portfolio": 6, "robot": 36})],
)
def test_released_logs_load_completely_and_seeds_reproduce_their_trials(name, row_counts):
    study = load_study(RELEASED_DIRECTORY / name)
    assert {task: len(trials) for task, trials in study.trials.items()} == row_counts
    for chain in study.chains:
        meta = chain.first.meta
        assert (
            len(replay_responses_and_list_stimuli(make_task(meta.protocol, meta.spec), chain))
            == meta.total_trials
        )


def test_format_1_keeps_its_qc_results():
    assert [
        qc_result.worst_finding_level for qc_result in load_qc_results(RELEASED_DIRECTORY / "format-1")
    ] == [
        "pass",
        "warn",
        "pass",
    ]


def test_format_2_keeps_its_selections_receipts_and_payments(format_2_study):
    runs = load_runs(data_directory := format_2_study / "data")
    assert {str(run): [attempt.stem for attempt in run.selected_chain.attempts] for run in runs} == EXPECTED[
        "selected"
    ]
    receipts = compute_receipts(runs, final=True)
    assert {f"{receipt.participant} {receipt.task}": str(receipt.total) for receipt in receipts} == EXPECTED[
        "receipts"
    ]
    for participant in ("001", "080"):  # 080 was paid as 008
        assert not record_payment_of_amounts_due(
            data_directory, [receipt for receipt in receipts if receipt.participant == participant], "Kim"
        )


def test_format_2_study_continues_with_same_order_and_seeds_and_unchanged_files(format_2_study):
    files_before = read_directory_files(data_directory := format_2_study / "data")
    for name, expected_spec in EXPECTED["next_runs"].items():
        participant, task = name.split()
        (plan,) = plan_runs_and_store_assigned_order(
            RunRequest(task=task, participant=participant, data=data_directory, intro=False, reason="test")
        )
        assert plan.spec.model_dump() == expected_spec | {"is_refresher": False}
        simulate_plan(plan)
    for arguments in (
        ["status"],
        ["qc", "--no-plots"],
        ["pay"],
        ["backup", format_2_study.with_name("backup")],
    ):
        run_cli_successfully(*arguments, "--study", format_2_study)
    assert files_before.items() <= read_directory_files(data_directory).items()
