"""Which checks `risklearn check` runs."""

from contextlib import nullcontext

import pytest

from experiment.devices import window
from experiment.engine.virtual import build_virtual_backend
from experiment.preflight import checklist
from risklearn.commands.check import check


@pytest.mark.parametrize(
    ("mode", "task", "expected_tasks"),
    [("scanner", None, ["portfolio", "robot"]), ("lab", None, []), ("lab", "robot", ["robot"])],
)
def test_trigger_is_checked_in_a_lab_study_only_for_a_named_task(
    tmp_path, monkeypatch, mode, task, expected_tasks
):
    (tmp_path / "study.toml").write_text(f'name = "test"\nmode = "{mode}"\n')
    monkeypatch.chdir(tmp_path)
    scanned_tasks = []
    monkeypatch.setattr(
        window, "open_window_backend", lambda site, *_, **__: nullcontext(build_virtual_backend(site))
    )
    monkeypatch.setattr(
        checklist,
        "run_checks_and_yield_findings",
        lambda _, tr_by_task: scanned_tasks.extend(tr_by_task) or [],
    )
    check(task)
    assert scanned_tasks == expected_tasks
