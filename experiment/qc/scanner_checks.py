"""QC checks of the scanner's pulses."""

from collections.abc import Iterator

import numpy as np

from experiment.core import thresholds
from experiment.log.file_endings import INPUTS_ENDING
from experiment.log.findings import Action, Finding
from experiment.qc.metrics import AttemptMetrics
from experiment.qc.pulse_fit import PulseFit
from experiment.qc.time_zero import build_enter_volume_count_action, check_time_zero_and_volume_count
from params.utils.formatting import format_count, format_minutes_and_seconds, format_noun_list

CHECK_TRIGGER_ADVICE = "Onsets are not affected. Check the trigger cable and interface before the next run."


def check_scanner_pulses(metrics: AttemptMetrics) -> Iterator[Finding]:
    """Yield findings on time zero, the TR, image coverage and individual pulses."""
    if fit := metrics.pulse_fit:
        yield from check_time_zero_and_volume_count(metrics.attempt, fit)
        # Until the number of pulses per volume is recorded, no pulse can be assigned to a volume.
        if fit.has_wrong_tr and fit.likely_pulses_per_volume:
            return
        if fit.has_stray_pulse_at_time_zero:
            yield from _iter_stray_time_zero_findings(metrics, fit)
        yield from _check_trials_after_last_volume(metrics, fit)
        yield from _check_tr_mismatch_or_clock_drift(fit)
        yield from _check_pulse_regularity(fit)
    elif metrics.attempt.meta.spec.is_scanner_synced and len(metrics.timed_trial_numbers):
        yield Finding(
            "fail",
            "no-pulses",
            "The inputs file holds no pulse, though the trials began on one.",
            f"Restore {metrics.attempt.get_path(INPUTS_ENDING).name} from a backup.",
        )


def _iter_stray_time_zero_findings(metrics: AttemptMetrics, fit: PulseFit) -> Iterator[Finding]:
    """Yield the finding that a stray key set time zero, and one if trials began before the first image."""
    yield Finding(
        "warn",
        "false-start",
        f"Time zero was set by a stray trigger key, {fit.times[0]:.2f} s before the first real pulse.",
        "Exports count from the scanner's pulse. Keep hands off the trigger keys once the run is armed.",
        values={"lead_s": float(fit.times[0])},
    )
    first_image_time = fit.compute_volume_onset(1 + metrics.attempt.meta.unsaved_dummy_count)
    if unimaged_count := np.unique(
        metrics.timed_screen_onsets.trials[metrics.timed_screen_onsets.times < first_image_time]
    ).size:
        yield Finding(
            "fail",
            "no-images",
            f"{format_count(unimaged_count, 'trial')} began before the first saved volume.",
            "Repeat the run if there is time.",
        )


def _check_trials_after_last_volume(metrics: AttemptMetrics, fit: PulseFit) -> Iterator[Finding]:
    """Yield a finding if trials were presented after the scan's last volume."""
    last_volume, onsets = fit.detected_volume_count, metrics.timed_screen_onsets
    is_nearly_complete = fit.is_run_completed and fit.volume_count_missing_at_start_or_end <= 2
    volume_count = fit.acquired_volume_count or max(
        last_volume, fit.planned_volume_count if is_nearly_complete else 0
    )
    unimaged_trials = np.unique(onsets.trials[onsets.times > fit.compute_volume_onset(volume_count + 1)])
    if not unimaged_trials.size or metrics.attempt.meta.site.pulses == "first":
        return
    actions: tuple[Action, ...] = ()
    if fit.acquired_volume_count:
        advice = "Repeat the run if there is time."
    elif last_volume >= fit.planned_volume_count and not fit.has_wrong_tr:
        advice = "The scanner started early, so its volumes ran out. Repeat the run if there is time."
    else:
        hint = ' If this scanner sends only its first pulse, set `pulses = "first"` in the site profile.'
        advice = (
            f"If the scanner stopped, repeat the run.{hint if len(fit.times) == 1 else ''} If it went "
            "on, the trigger failed: record its number of volumes."
        )
        actions = (build_enter_volume_count_action(metrics.attempt),)
    yield Finding(
        "fail" if fit.is_run_completed and unimaged_trials.size > 1 else "warn",
        "no-images",
        f"The pulses ended with volume {last_volume}, at {format_minutes_and_seconds(fit.times[-1])}. From "
        f"trial {unimaged_trials[0]:.0f} on, there may be no images.",
        advice,
        actions,
        {"last_volume": last_volume, "first_trial": int(unimaged_trials[0])},
    )


def _check_tr_mismatch_or_clock_drift(fit: PulseFit) -> Iterator[Finding]:
    """Yield a finding if the fitted TR differs from the planned one, or the clocks drift."""
    cumulative_drift = abs(fit.tr - fit.planned_tr) * (fit.volumes[-1] - fit.volumes[0])
    drift_uncertainty = thresholds.TR_STANDARD_ERROR_COUNT * fit.tr_standard_error / fit.planned_tr
    if fit.has_wrong_tr:
        yield Finding(
            "fail"
            if (
                abs(fit.relative_tr_error) > thresholds.TR_MISMATCH_FAIL_FRACTION
                or cumulative_drift > thresholds.CUMULATIVE_DRIFT_FAIL_S
            )
            else "warn",
            "wrong-tr",
            f"The scanner's TR was {fit.tr:.4f} s, and the protocol's is {fit.planned_tr:g} s.",
            f"Before the next run, correct the scanner's sequence, or set the protocol's `tr` to "
            f"{round(fit.tr, 3):g}. Exports use the measured TR.",
            values={"tr": fit.tr, "planned_tr": fit.planned_tr},
        )
    elif abs(fit.relative_tr_error) > thresholds.DRIFT_WARN_FRACTION + drift_uncertainty:
        yield Finding(
            "warn",
            "drift",
            f"The scanner's clock drifts from this computer's by {fit.relative_tr_error * 1e6:+.0f} ppm, "
            f"{cumulative_drift * 1000:.0f} ms over the run.",
            "Exports correct for it. Check that the protocol's `tr` has all of the sequence's digits.",
            values={"drift": fit.relative_tr_error},
        )


def _check_pulse_regularity(fit: PulseFit) -> Iterator[Finding]:
    """Yield findings on dropped, doubled, stray and jittered pulses."""
    fail_count = max(thresholds.MIN_PATTERN_COUNT, thresholds.BAD_PULSE_FAIL_FRACTION * fit.volumes[-1])
    if volumes := fit.interior_volumes_without_pulse:
        yield Finding(
            "fail" if len(volumes) >= fail_count else "warn",
            "dropped",
            f"{format_count(len(volumes), 'pulse')} dropped: {format_noun_list('volume', volumes)}.",
            CHECK_TRIGGER_ADVICE,
            values={"volumes": list(volumes)},
        )
    if volumes := fit.doubled_volumes:
        yield Finding(
            "warn",
            "doubled",
            f"{format_count(len(volumes), 'pulse')} doubled: {format_noun_list('volume', volumes)}.",
            CHECK_TRIGGER_ADVICE,
            values={"volumes": list(volumes)},
        )
    # The stray that caused a false start has its own finding.
    if stray_times := fit.stray_times[1:] if fit.has_stray_pulse_at_time_zero else fit.stray_times:
        yield Finding(
            "fail" if len(stray_times) >= fail_count else "warn",
            "stray",
            f"{format_count(len(stray_times), 'pulse')} fell between volumes, the first at "
            f"{format_minutes_and_seconds(stray_times[0])}.",
            "Check that the scanner was not restarted, and that no button or typing sends a trigger key.",
            values={"times_s": list(stray_times)},
        )
    jitter = fit.residuals.std()
    if len(fit.times) >= thresholds.MIN_PATTERN_COUNT and jitter > thresholds.JITTER_WARN_S:
        yield Finding(
            "fail" if jitter > thresholds.JITTER_FAIL_S else "warn",
            "jitter",
            f"The pulses jitter by {jitter * 1000:.1f} ms (SD).",
            "Exports use the line through all of them. Plug the trigger interface in directly, with no hub.",
            values={"sd_s": float(jitter)},
        )
