"""Verification of time zero, by comparing the detected pulses with the acquired volumes."""

import math
from collections.abc import Iterator

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding, Level
from experiment.qc.pulse_fit import PulseFit
from params.utils.formatting import format_count

MAX_PHASE_ERROR_TRS = 0.1  # early pulses within this distance of the scan's grid are attributed to it


def find_time_zero_ambiguity(attempt: Attempt, fit: PulseFit) -> Finding | None:
    """Return the finding that must be resolved before onsets can be aligned with images or exported."""
    if fit.has_wrong_tr and fit.likely_pulses_per_volume:
        return _build_ambiguous_pulse_rate_finding(attempt, fit, fit.likely_pulses_per_volume)
    if fit.zero_volume:
        return None
    if fit.early_times:
        return _build_pulses_before_arming_finding(attempt, fit)
    if fit.volume_count_missing_at_start_or_end:
        return _build_missing_pulses_finding(attempt, fit)
    # A surplus of one is normal: a scanner that is stopped manually discards the volume in progress.
    if fit.acquired_volume_count and fit.surplus_volume_count > 1:
        return _build_volume_count_finding(
            fit,
            "fail",
            _format_surplus_volumes_message(fit),
            "Ask whether the first volumes were discarded, which `dummies` in the site profile must say.",
            build_enter_volume_count_action(attempt, "Correct the volumes acquired"),
            _build_set_time_zero_volume_action(attempt, 1, "Only the last volumes are missing"),
        )
    return None


def check_time_zero_and_volume_count(attempt: Attempt, fit: PulseFit) -> Iterator[Finding]:
    """Yield the findings on time zero and the number of pulses."""
    if zero_volume := attempt.corrections.get("zero_volume"):
        yield Finding(
            "pass",
            "corrected",
            f"Time zero is recorded as volume {zero_volume}.",
            values={"zero_volume": zero_volume},
        )
    detected_count = fit.detected_volume_count
    volume_count_request = (
        "Read the number of volumes off the scanner.",
        build_enter_volume_count_action(attempt),
    )
    if ambiguity := find_time_zero_ambiguity(attempt, fit):
        yield ambiguity
    elif fit.volume_count_missing_at_start_or_end:
        last_volume = fit.acquired_volume_count or fit.last_expected_volume
        yield Finding(
            "warn",
            "dropped",
            f"The log has no pulse after volume {detected_count} of {last_volume}.",
            values={"volumes": list(range(detected_count + 1, last_volume + 1))},
        )
    elif fit.acquired_volume_count and fit.surplus_volume_count > (0 if fit.is_run_completed else 1):
        yield _build_volume_count_finding(fit, "warn", _format_surplus_volumes_message(fit))
    elif fit.surplus_volume_count and not fit.acquired_volume_count and not fit.has_wrong_tr:
        consequence = "" if fit.zero_volume else ", so a missed first pulse would not show"
        message = (
            f"{detected_count} volumes pulsed where {fit.planned_volume_count} were planned{consequence}."
        )
        yield _build_volume_count_finding(fit, "warn", message, *volume_count_request)
    elif not fit.has_expected_volume_count and fit.could_miss_volumes_before_time_zero(1):
        confirmation_request = (
            "The log ended before the scanner stopped, so no count can settle it.",
            _build_set_time_zero_volume_action(attempt, 1, "I saw the task begin with the first volume"),
        )
        yield _build_volume_count_finding(
            fit,
            "warn",
            "The scan was cut short, so a missed first pulse would not show.",
            *(volume_count_request if fit.is_count_complete else confirmation_request),
        )
    if fit.missing_slice_count and fit.is_run_completed and fit.is_count_complete:
        yield _build_volume_count_finding(
            fit,
            "warn",
            f"The last volume lacks {format_count(fit.missing_slice_count, 'pulse')}. If the first slices "
            "were missed, time zero is late by that many slices.",
        )


def build_enter_volume_count_action(attempt: Attempt, label: str = "Enter the volumes acquired") -> Action:
    """Build the action that asks the operator how many volumes the scanner saved."""
    return Action(ActionKind.CORRECT, label, attempt.get_path(TRIALS_ENDING), {"volumes": None})


def _build_set_time_zero_volume_action(attempt: Attempt, volume: int, label: str) -> Action:
    """Build the action that records `volume` as the volume at time zero."""
    return Action(ActionKind.CORRECT, label, attempt.get_path(TRIALS_ENDING), {"zero_volume": volume})


def _format_surplus_volumes_message(fit: PulseFit) -> str:
    return f"{fit.detected_volume_count} volumes pulsed, but only {fit.acquired_volume_count} were acquired."


def _build_volume_count_finding(
    fit: PulseFit, level: Level, message: str, advice: str = "", *actions: Action, code: str = "count"
) -> Finding:
    """Build a finding whose values are the detected, acquired and planned volume counts."""
    return Finding(
        level,
        code,
        message,
        advice,
        actions,
        {
            "pulsed": fit.detected_volume_count,
            "acquired": fit.acquired_volume_count,
            "planned": fit.planned_volume_count,
        },
    )


def _build_ambiguous_pulse_rate_finding(
    attempt: Attempt, fit: PulseFit, likely_pulses_per_volume: float
) -> Finding:
    """Build the finding that asks whether the TR or the number of pulses per volume was different."""
    rate_phrase = (
        f"{likely_pulses_per_volume:g} times in each TR"
        if likely_pulses_per_volume > 1
        else f"once in {1 / likely_pulses_per_volume:g} TRs"
    )
    tr_by_rate = {
        float(f"{likely_pulses_per_volume:.3g}"): fit.planned_tr,
        1.0: fit.planned_tr / likely_pulses_per_volume,
    }
    return Finding(
        "fail",
        "wrong-tr",
        f"Pulses came {rate_phrase} of {fit.planned_tr:g} s.",
        f"If the scanner's TR was {fit.planned_tr:g} s, also set `pulses_per_volume = "
        f"{likely_pulses_per_volume:.3g}` in the site profile.",
        tuple(
            Action(
                ActionKind.CORRECT,
                f"The scanner's TR was {tr:.3g} s",
                attempt.get_path(TRIALS_ENDING),
                {"pulses_per_volume": rate},
            )
            for rate, tr in tr_by_rate.items()
        ),
        {"pulses_per_volume": likely_pulses_per_volume, "planned_tr": fit.planned_tr},
    )


def _build_pulses_before_arming_finding(attempt: Attempt, fit: PulseFit) -> Finding:
    """Build the finding that asks whether the pulses before arming belong to this scan."""
    lead_trs = float(fit.times[0] - fit.early_times[0]) / fit.tr
    observation = f"{format_count(len(fit.early_times), 'pulse')} came just before arming"
    actions = [_build_set_time_zero_volume_action(attempt, 1, "They were not this scan's pulses")]
    if abs(lead_trs - round(lead_trs)) > MAX_PHASE_ERROR_TRS:
        message = f"{observation}, off this scan's beat, so they were probably another sequence's."
    else:
        zero_volume = 1 + round(lead_trs)
        message = f"The scanner started early: {observation}, so time zero is probably volume {zero_volume}."
        actions.insert(
            0, _build_set_time_zero_volume_action(attempt, zero_volume, "They were this scan's pulses")
        )
    return Finding("fail", "early-start", message, "", tuple(actions), {"times_s": list(fit.early_times)})


def _build_missing_pulses_finding(attempt: Attempt, fit: PulseFit) -> Finding:
    """Build the finding that asks whether pulses were lost at the scan's start or at its end."""
    missed_count = math.ceil(fit.volume_count_missing_at_start_or_end / fit.stride) * fit.stride
    last_volume, total_count = (
        fit.detected_volume_count,
        fit.acquired_volume_count or fit.last_expected_volume,
    )
    actions = [_build_set_time_zero_volume_action(attempt, 1, "The task began with the first volume")]
    if not fit.could_miss_volumes_before_time_zero(missed_count):
        message = (
            f"The last pulse was number {last_volume} of {total_count}. The task had not waited long enough "
            "to miss that many at the start, so they were lost at the end."
        )
        advice = "Confirm that time zero was right."
    elif not fit.is_count_complete and last_volume >= fit.last_expected_volume:
        message = (
            f"The log ended with pulse {last_volume}, while the scanner went on to {total_count} volumes, so "
            "a missed first pulse would not show."
        )
        advice = "Record at which volume the task began. It is 1 if no pulse was missed."
    else:
        delay = "one TR" if missed_count == 1 else f"{missed_count} TRs"
        message = (
            f"The last pulse was number {last_volume} of {total_count}. Either the end was lost, or the "
            f"start was missed and time zero may be {delay} late."
        )
        advice = "The log cannot tell which, so ask the scanner's operator."
        actions.append(
            _build_set_time_zero_volume_action(attempt, 1 + missed_count, f"The task began {delay} late")
        )
    return _build_volume_count_finding(fit, "warn", message, advice, *actions, code="short")
