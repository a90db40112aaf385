"""QC results of simulated attempts with scanner, display and response faults."""

import tempfile
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiment.console.qc_results import evaluate_log_and_print_qc_result
from experiment.core.pulse_train import PulseFaults
from experiment.log.commands import format_finding
from experiment.qc.evaluation import evaluate_attempt
from experiment.qc.timing_plot import write_timing_plot_if_missing
from experiment.study.corrections import record_and_apply_corrections
from params.errors import InputError
from params.site import load_site
from risklearn.commands.correct import correct
from risklearn.commands.qc import qc
from tools.study_driver import (
    SHORT_RUN_SETTINGS,
    add_frame_hook,
    build_idle_agent,
    list_selected_attempt_numbers,
    load_qc_results,
    simulate_kill,
    simulate_scanner_attempt,
)
from tools.virtual_runs import simulate_attempt


def evaluate_level_and_codes(attempt):
    result = evaluate_attempt(attempt)
    return result.worst_finding_level, result.finding_codes


def format_findings(attempt):
    return " ".join(map(format_finding, evaluate_attempt(attempt).findings))


@pytest.mark.parametrize("task", ["portfolio", "robot"])
@pytest.mark.parametrize(
    ("faults", "level", "code", "expected_text"),
    [
        ({"drop": (1,)}, "warn", "short", "time zero may be one TR late"),
        ({"drop": (1, 2)}, "warn", "short", "--zero-volume 3"),
        ({"drop": (7,)}, "warn", "dropped", "volume 7."),
        ({"drop": tuple(range(2, 120))}, "fail", "dropped", "volumes 2, 3, 4"),
        ({"drop": tuple(range(100, 500))}, "fail", "no-images", "ended with volume 99"),
        ({"double": (1, 5)}, "warn", "doubled", "volumes 1, 5."),
        ({"jitter": 0.02}, "warn", "jitter", "ms (SD)"),
        ({"drift": 100}, "warn", "drift", "+100 ppm"),
        ({"drift": -300}, "warn", "drift", "-300 ppm"),
        ({"drift": 50_000}, "fail", "wrong-tr", "`tr` to "),
    ],
)
def test_qc_each_scanner_fault_gets_expected_level_and_code(
    tmp_path, task, faults, level, code, expected_text
):
    attempt = simulate_attempt(tmp_path, task, faults=PulseFaults(**faults))
    assert evaluate_level_and_codes(attempt) == (level, {code, "short"} if code == "no-images" else {code})
    assert expected_text in format_findings(attempt)


def test_qc_clean_runs_pass_without_findings(tmp_path):
    for number in range(12):
        task, mode = ("portfolio", "robot")[number % 2], ("emulate", "lab", "practice")[number % 3]
        rate = (59.94, 60, 75, 144)[number % 4]
        settings = ["trials=2", "observe_trials=1"] if task == "portfolio" else ["trials=11"]
        faults = PulseFaults(jitter=0.001, drift=30)
        attempt = simulate_attempt(
            tmp_path, task, *settings, participant=str(number), mode=mode, refresh_rate=rate, faults=faults
        )
        assert evaluate_level_and_codes(attempt) == ("pass", set())


@pytest.mark.parametrize("key", ["5", "num_5", "t", "=", "s"])
def test_qc_any_trigger_key_passes_even_with_five_as_button(tmp_path, key):
    site = load_site(trigger_keys=key, left_keys="1" if key == "5" else "5")
    assert evaluate_level_and_codes(simulate_scanner_attempt(tmp_path, site=site)) == ("pass", set())


@pytest.mark.parametrize("dummies", ["saved", "unsaved", "silent"])
def test_qc_each_dummy_volume_mode_passes(tmp_path, dummies):
    assert evaluate_level_and_codes(
        simulate_scanner_attempt(tmp_path, site=load_site(dummies=dummies, dummy_volumes=3))
    ) == (
        "pass",
        set(),
    )


def test_qc_single_pulse_scanner_passes_only_with_site_setting(tmp_path):
    assert evaluate_level_and_codes(simulate_scanner_attempt(tmp_path, site=load_site(pulses="first"))) == (
        "pass",
        set(),
    )
    attempt = simulate_scanner_attempt(tmp_path, lambda times: times[:1])
    assert evaluate_level_and_codes(attempt) == ("fail", {"no-images", "short"})
    assert 'pulses = "first"' in format_findings(attempt)


def test_qc_early_start_fails_until_corrected(tmp_path, risklearn):
    attempt = simulate_scanner_attempt(tmp_path, lambda times: [time - 4 for time in times])
    trials = attempt.get_path("trials.csv")
    qc_process = risklearn("qc", trials)
    assert (qc_process.returncode, "--zero-volume 3" in qc_process.stdout) == (1, True)
    original_contents = {path: path.read_bytes() for path in attempt.directory.iterdir()}
    correct_process = risklearn("correct", trials, "--zero-volume", 3, "--reason", "[red]late $arming$")
    assert "PASS" in correct_process.stdout
    assert "as volume 3" in correct_process.stdout and "[red]late $arming$" in correct_process.stdout
    assert qc(tmp_path) == 0
    assert all(path.read_bytes() == content for path, content in original_contents.items())
    assert len(list(attempt.directory.glob("*.png"))) == 2


def test_correction_latest_applies_and_invalid_writes_nothing(tmp_path):
    attempt = simulate_scanner_attempt(tmp_path, lambda times: times[1:])
    trials = attempt.get_path("trials.csv")
    lab_path = simulate_attempt(tmp_path, "robot", *SHORT_RUN_SETTINGS, mode="lab").get_path("trials.csv")
    for path, volume in ((trials, 0), (trials, 35), (lab_path, 2), (tmp_path, 2)):
        with pytest.raises(InputError):
            correct(path, zero_volume=volume)
    assert not attempt.corrections
    record_and_apply_corrections([attempt], zero_volume=1)
    assert evaluate_level_and_codes(attempt) == ("warn", {"corrected", "dropped"})
    record_and_apply_corrections([attempt], zero_volume=2)
    assert evaluate_level_and_codes(attempt) == ("pass", {"corrected"})


def test_qc_test_pulses_minutes_before_arming_are_not_early_start(tmp_path):
    assert evaluate_level_and_codes(
        simulate_scanner_attempt(tmp_path, lambda times: [-124, -122, -120, *times])
    ) == (
        "pass",
        set(),
    )


@pytest.mark.parametrize(("lead", "level"), [(1.1, "warn"), (11, "fail")])
def test_qc_stray_key_as_time_zero_reports_false_start(tmp_path, lead, level):
    result = evaluate_attempt(
        simulate_scanner_attempt(tmp_path, lambda times: [1, *(time + lead for time in times)])
    )
    assert (result.worst_finding_level, "false-start" in result.finding_codes) == (level, True)


@pytest.mark.parametrize("pause", [5, 4.5, 21.3])
def test_qc_restarted_scanner_fails(tmp_path, pause):
    attempt = simulate_scanner_attempt(
        tmp_path, lambda times: times[:12] + [time + pause for time in times[12:]]
    )
    assert evaluate_level_and_codes(attempt)[0] == "fail"


def test_qc_one_pulse_per_slice_fails_and_suggests_setting(tmp_path):
    attempt = simulate_scanner_attempt(tmp_path, lambda _: [1 + 0.05 * pulse for pulse in range(34 * 40)])
    assert evaluate_level_and_codes(attempt)[0] == "fail"
    assert "`pulses_per_volume = 40`" in format_findings(attempt)


@given(
    gaps=st.lists(st.sampled_from([0, 0.012, 2, 2, 4]) | st.floats(0, 9), max_size=30),
    start=st.floats(-8, 2),
    pulses=st.sampled_from(["every", "first"]),
    zero_volume=st.none() | st.integers(1, 9),
    killed=st.booleans(),
)
def test_qc_arbitrary_pulses_give_result_with_finite_numbers(gaps, start, pulses, zero_volume, killed):
    times = [3, *accumulate(gaps, initial=start)]
    with tempfile.TemporaryDirectory() as data:
        attempt = simulate_scanner_attempt(
            Path(data), lambda _: times, settings=("trials=4", "tail=4"), site=load_site(pulses=pulses)
        )
        if zero_volume:
            record_and_apply_corrections([attempt], zero_volume=zero_volume)
        result = evaluate_attempt(simulate_kill(attempt) if killed else attempt)
    text = " ".join([result.summary, *(finding.message for finding in result.findings)])
    assert "unreadable" not in result.finding_codes
    assert not {"nan", "inf"} & set(text.split())


def test_qc_single_stall_names_trial_and_repeated_stalls_fail(tmp_path):
    attempt = simulate_scanner_attempt(tmp_path, stall=(1 + 4 + 2 * 2.75 - 0.05, 0.2), refresh_rate=60)
    assert evaluate_level_and_codes(attempt) == ("warn", {"onsets"})
    assert "trial 3." in format_findings(attempt)
    slow_attempt = simulate_scanner_attempt(
        tmp_path, refresh_rate=60, before=lambda backend: add_frame_hook(backend, lambda _: 0.3)
    )
    assert evaluate_level_and_codes(slow_attempt) == ("fail", {"onsets", "frames", "unseen"})


def test_qc_no_vsync_focus_loss_and_clock_step_warn(tmp_path):
    def inject_incidents(backend):
        backend.display.vsync = False
        backend.display.focus_loss_times += [-50, 31]
        backend.input_device.clock_steps.append(40)

    attempt = simulate_scanner_attempt(tmp_path, refresh_rate=30, before=inject_incidents)
    assert evaluate_level_and_codes(attempt) == ("warn", {"no-vsync", "focus", "clock-step"})
    assert "1 time, first at 0:30" in format_findings(attempt)


def test_qc_presses_between_trials_and_hold_across_reversal_pass(tmp_path):
    assert evaluate_level_and_codes(
        simulate_scanner_attempt(tmp_path, presses=[(2, "left", 0.1), (31, "right", 5)])
    ) == (
        "pass",
        set(),
    )


@pytest.mark.parametrize("duration", [12, 9999])
def test_qc_stuck_button_warns_with_key_and_trial(tmp_path, duration):
    attempt = simulate_scanner_attempt(tmp_path, presses=[(20, "left", duration)])
    assert evaluate_level_and_codes(attempt) == ("warn", {"stuck"})
    assert "left button (key left)" in format_findings(attempt)
    assert "trial 6." in format_findings(attempt)


def test_qc_no_presses_or_one_sided_presses_are_reported(tmp_path):
    assert evaluate_level_and_codes(simulate_attempt(tmp_path, "portfolio", agent=None)) == (
        "fail",
        {"dead-buttons"},
    )
    assert evaluate_level_and_codes(simulate_scanner_attempt(tmp_path, agent=None)) == (
        "warn",
        {"dead-buttons"},
    )
    right_presses = [(5.5 + 0.9 * press, "2", 0.1) for press in range(60)]
    assert evaluate_level_and_codes(
        simulate_scanner_attempt(tmp_path, agent=None, presses=right_presses)
    ) == (
        "warn",
        {"one-button"},
    )


@pytest.mark.parametrize(
    ("task", "first", "last", "level"),
    [("portfolio", 41, 65, "warn"), ("portfolio", 41, 104, "fail"), ("robot", 51, 90, "warn")],
)
def test_qc_unanswered_streak_is_reported_with_trial_range(tmp_path, task, first, last, level):
    attempt = simulate_attempt(tmp_path, task, agent=build_idle_agent(first, last))
    assert evaluate_level_and_codes(attempt) == (level, {"unanswered"})
    assert f"Trials {first}-{last}" in format_findings(attempt)


@pytest.mark.parametrize(
    ("task", "trials", "first", "last"),
    [("robot", 20, 5, 20), ("robot", 50, 8, 42), ("portfolio", 12, 24, 32)],
)
def test_qc_short_run_mostly_unanswered_warns(tmp_path, task, trials, first, last):
    attempt = simulate_attempt(tmp_path, task, f"trials={trials}", agent=build_idle_agent(first, last))
    assert evaluate_level_and_codes(attempt) == ("warn", {"unanswered"})
    assert f"Trials {first}-{last}" in format_findings(attempt)


def test_qc_resumed_attempt_mostly_unanswered_warns(tmp_path):
    simulate_attempt(tmp_path, mode="lab", stop_at=505)
    assert evaluate_level_and_codes(
        simulate_attempt(tmp_path, mode="lab", resume=True, agent=build_idle_agent(176, 200))
    ) == (
        "warn",
        {"unanswered"},
    )


def test_qc_short_run_with_attentive_pauses_passes(tmp_path):
    def choose_rarely_changing_rate(trial):
        if trial["trial"] < 6:
            return 0.8
        return 0.3 if trial["trial"] < 25 else 0.6

    def choose_optimal_weight(trial):
        return trial["w_optimal"]

    for agent in (build_idle_agent(10, 22), choose_rarely_changing_rate, lambda _: 0.7):
        assert evaluate_level_and_codes(
            simulate_attempt(tmp_path, "robot", "trials=30", agent=agent, run=1)
        ) == (
            "pass",
            set(),
        )
    steady = simulate_attempt(
        tmp_path, "portfolio", "trials=20", "change_probability=0", agent=choose_optimal_weight
    )
    assert evaluate_level_and_codes(steady) == ("pass", set())


def test_qc_unmoved_slider_near_optimum_passes(tmp_path):
    attempt = simulate_attempt(
        tmp_path, "portfolio", "change_probability=0.02", agent=lambda trial: trial["w_optimal"]
    )
    assert (attempt.trials["presses"] == 0).sum() > 70
    assert evaluate_level_and_codes(attempt) == ("pass", set())
    assert evaluate_level_and_codes(
        simulate_attempt(tmp_path, "robot", simulated=True, agent=lambda _: 0.5)
    ) == (
        "pass",
        set(),
    )


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("stop_at", [0, 9, 16.5, 19, 46])
def test_qc_stop_at_any_time_reports_only_incomplete(tmp_path, stop_at, killed):
    attempt = simulate_attempt(
        tmp_path, "portfolio", "observe_trials=2", "trials=4", stop_at=stop_at, refresh_rate=20
    )
    attempt = simulate_kill(attempt) if killed else attempt
    assert evaluate_level_and_codes(attempt) == (
        "fail",
        {"incomplete", "count"} if killed and stop_at > 17 else {"incomplete"},
    )
    assert "--run 1 --resume --set trials=4 --set observe_trials=2" in format_findings(attempt)
    if stop_at in (0, 46):
        assert write_timing_plot_if_missing(evaluate_attempt(attempt)).read_bytes().startswith(b"\x89PNG")


def test_qc_stop_during_tail_only_warns(tmp_path):
    assert evaluate_level_and_codes(simulate_scanner_attempt(tmp_path, stop_at=63, refresh_rate=20)) == (
        "warn",
        {"incomplete"},
    )


def test_qc_command_resumed_or_replaced_attempt_no_longer_fails_directory(tmp_path):
    for participant, repeat_options in (("1", {"resume": True}), ("2", {"run": 1})):
        stopped = simulate_scanner_attempt(tmp_path, participant=participant, stop_at=20)
        assert qc(tmp_path, no_plots=True) == 1
        simulate_scanner_attempt(tmp_path, participant=participant, **repeat_options)
        assert qc(tmp_path, no_plots=True) == 0
        assert qc(stopped.get_path("trials.csv"), no_plots=True) == ("run" in repeat_options)
    simulate_attempt(tmp_path, "robot", participant="1", mode="practice", stop_at=10)
    assert qc(tmp_path, no_plots=True) == 0


def test_selection_failed_complete_attempt_is_used_until_repeated(tmp_path):
    simulate_scanner_attempt(tmp_path, lambda times: [1.25 * time for time in times])
    assert (qc(tmp_path, no_plots=True), list_selected_attempt_numbers(tmp_path)) == (1, [[1]])
    simulate_scanner_attempt(tmp_path, run=1)
    assert (qc(tmp_path, no_plots=True), list_selected_attempt_numbers(tmp_path)) == (0, [[2]])


def test_qc_damaged_logs_fail_and_other_attempts_are_still_evaluated(tmp_path):
    truncated, without_inputs, missing_column, _ = (simulate_scanner_attempt(tmp_path) for _ in range(4))
    missing_column.get_path("inputs.csv").write_text("time,kind\n0,pulse\n")
    lines = truncated.get_path("trials.csv").read_text().splitlines(keepends=True)
    truncated.get_path("trials.csv").write_text("".join(lines[:5] + lines[6:]))
    without_inputs.get_path("inputs.csv").unlink()
    assert [result.finding_codes for result in load_qc_results(tmp_path)] == [{"unreadable"}] * 3 + [set()]


def test_post_run_report_existing_plot_is_not_overwritten(tmp_path, capsys):
    attempt = simulate_scanner_attempt(tmp_path)
    attempt.get_path("timing.png").write_text("mine")
    assert (
        evaluate_log_and_print_qc_result(attempt.get_path("trials.csv"), write_plot=True)[
            1
        ].worst_finding_level
        == "pass"
    )
    assert "34 of 34 pulses, TR 2.0000 s" in capsys.readouterr().out
    assert attempt.get_path("timing.png").read_text() == "mine"


def test_qc_command_path_without_runs_is_rejected(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError, match=r"no such file|no run found"):
            qc(path)
