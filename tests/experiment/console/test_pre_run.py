"""The summary that is printed before a run."""

import pytest

from experiment.console.pre_run import format_pre_run_summary
from experiment.planning.run_plan import plan_run
from params.protocol import load_protocol
from params.site import load_site


@pytest.mark.parametrize(
    ("dummies", "setting"),
    [
        ("saved", "415 volumes at TR 3.128 s, including 5 dummy volumes"),
        ("unsaved", "410 volumes at TR 3.128 s, after 5 dummy volumes"),
        ("silent", "410 volumes at TR 3.128 s."),
    ],
)
def test_summary_of_scan_gives_scanner_settings(tmp_path, dummies, setting):
    text = format_pre_run_summary(
        plan_run(load_protocol("portfolio"), load_site(dummies=dummies), tmp_path, "1", "scanner")
    )
    assert setting in text
    assert "20 observation trials, 1:26" in text
    assert "Waiting for the scanner" not in text


def test_summary_of_lab_run_omits_scanner(tmp_path):
    text = format_pre_run_summary(plan_run(load_protocol("robot"), load_site(), tmp_path, "1", "lab"))
    assert "200 trials, 9:48" in text
    assert "scanner" not in text
