"""QC and the comprehension check of practice that was merged from a browser."""

from experiment.study.comprehension import evaluate_comprehension
from experiment.transfer import merge_logs_and_participant_tables
from tests.fixtures.computers import update_json
from tests.fixtures.practice_results import SimulatedBrowser, create_short_study
from tools.study_driver import add_frame_hook, load_qc_results


def merge_run_and_load_findings(tmp_path, **options):
    study = create_short_study(tmp_path / "study")
    path = SimulatedBrowser(tmp_path / "browser", study).run(**options).save()
    merge_logs_and_participant_tables(path, study.data_directory)
    [result] = load_qc_results(study.data_directory)
    return {finding.code: finding for finding in result.findings}


def test_qc_hidden_tab_is_only_a_note(tmp_path):
    findings = merge_run_and_load_findings(
        tmp_path, before=lambda backend: backend.display.focus_loss_times.append(9)
    )
    assert [finding[:4] for finding in findings.values()] == [
        ("pass", "focus", "The page was hidden 1 time, which paused it.", "")
    ]


def test_qc_idle_and_stalled_browser_gets_no_hardware_advice(tmp_path):
    stalls = [1.2]
    findings = merge_run_and_load_findings(
        tmp_path,
        agent=None,
        before=lambda backend: add_frame_hook(backend, lambda now: stalls.pop() if stalls and now > 8 else 0),
    )
    assert {"dead-buttons", "onsets"} <= findings.keys()
    assert not any(
        finding.advice or finding.actions or "button" in finding.message for finding in findings.values()
    )
    comprehension = evaluate_comprehension(tmp_path / "study/data", "007", "robot")
    assert comprehension.headline == "The slider was never moved." and "button" not in comprehension.advice


def test_qc_reloaded_attempt_without_frame_count_or_last_inputs_only_warns(tmp_path):
    study = create_short_study(tmp_path / "study")
    browser = SimulatedBrowser(tmp_path / "browser", study).run(close_at_trial=4)
    update_json(next(browser.directory.rglob("*_end.json")), frames=0)
    inputs_file = next(browser.directory.rglob("*_inputs.csv"))
    inputs_file.write_bytes(b"".join(inputs_file.read_bytes().splitlines(keepends=True)[:-3]))
    merge_logs_and_participant_tables(browser.run(resume=True).save(), study.data_directory)
    findings = [finding for result in load_qc_results(study.data_directory) for finding in result.findings]
    assert [finding[:2] for finding in findings] == [("warn", "incomplete")]


def test_qc_dragged_slider_without_key_events_has_no_finding(tmp_path):
    def drag_slider(backend):
        backend.input_device.poll_pointer_motion = lambda: 0.01

    assert merge_run_and_load_findings(tmp_path, agent=None, before=drag_slider) == {}
