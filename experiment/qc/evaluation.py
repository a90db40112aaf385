"""The QC result of an attempt: pass, warn or fail, with its findings."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import LEVELS, Action, ActionKind, Finding, Level
from experiment.log.integrity import describe_trials_file_error
from experiment.log.practice_results import is_browser_attempt
from experiment.qc.browser_findings import iter_findings_for_browser
from experiment.qc.display_checks import check_display_timing_and_incidents
from experiment.qc.metrics import AttemptMetrics
from experiment.qc.recorder_checks import check_recorders
from experiment.qc.response_checks import check_responses
from experiment.qc.scanner_checks import check_scanner_pulses
from params.errors import InputError
from params.utils.formatting import format_count, format_minutes_and_seconds, format_noun_list


@dataclass(frozen=True)
class QCResult:
    """The outcome of all QC checks on one attempt."""

    metrics: AttemptMetrics
    findings: tuple[Finding, ...]  # most severe first
    summary: str
    integrity_error: str = ""  # if set, why none of the attempt's trials can be used
    missed_trials: tuple[int, ...] = ()  # not scored, paid or learned from
    usable_trial_count: int = 0  # trials that were not missed; if a response check failed, answered trials

    @property
    def attempt(self) -> Attempt:
        """The evaluated attempt."""
        return self.metrics.attempt

    @property
    def worst_finding_level(self) -> Level:
        """The severity of the most severe finding, or "pass" if there is none."""
        return self.findings[0].level if self.findings else "pass"

    @property
    def finding_codes(self) -> set[str]:
        """The codes of all findings."""
        return {finding.code for finding in self.findings}

    @property
    def is_readable(self) -> bool:
        """Whether the attempt's log could be read as one consistent run."""
        return not self.finding_codes & {"unreadable", "overlap"}

    def join_finding_messages(self, *levels: Level) -> str:
        """Join the messages of the findings at `levels`, without directories, which may contain a name."""
        text = " ".join(finding.message for finding in self.findings if finding.level in levels)
        paths = (self.attempt.differing_copy, self.attempt.get_path(TRIALS_ENDING))
        for directory in sorted((path.parent for path in paths if path and path.parent.parts), reverse=True):
            text = text.replace(f"{directory}{os.sep}", "")
        return text


def evaluate_attempt(attempt: Attempt, resumed_by: Attempt | None = None) -> QCResult:
    """Run all QC checks on `attempt`. An early stop only warns if the attempt `resumed_by` continued it."""
    metrics = AttemptMetrics(attempt)
    if message := describe_trials_file_error(attempt, resumed_by):
        return _build_unreadable_result(metrics, message, integrity_error=message)
    try:
        findings = list(_check_for_early_stop(attempt, resumed_by))
        if not attempt.end or attempt.end.reached_time_zero:
            findings += [
                *check_scanner_pulses(metrics),
                *check_display_timing_and_incidents(metrics),
                *check_responses(metrics),
            ]
        findings += _check_trials_after_participant_stopped(metrics)
        findings += check_recorders(attempt)
        summary = _format_attempt_statistics_line(metrics)
    except InputError as error:
        return _build_unreadable_result(metrics, str(error), usable_trial_count=len(attempt.trials))
    if is_browser_attempt(attempt.meta):
        findings = list(iter_findings_for_browser(findings))
    findings.sort(key=lambda finding: -LEVELS.index(finding.level))
    missed_trials = tuple(metrics.stalled_or_void_trial_numbers)
    usable_count = len(attempt.trials) - len(missed_trials)
    if any(
        finding.level == "fail" and finding.code in ("dead-buttons", "unanswered") for finding in findings
    ):
        usable_count = int(metrics.answered_timed_trial_mask.sum())
    return QCResult(
        metrics, tuple(findings), summary, missed_trials=missed_trials, usable_trial_count=usable_count
    )


def evaluate_chain(chain: AttemptChain) -> list[QCResult]:
    """Return the QC result of each attempt in `chain`, in order."""
    if chain.is_overlapping:
        message = (
            "It resumed an attempt that was still being played, so its trials are not a run of their own."
        )
        return [
            QCResult(
                AttemptMetrics(attempt),
                (Finding("fail", "overlap", message),),
                "not judged",
                integrity_error=message,
            )
            for attempt in chain.attempts
        ]
    results = [
        evaluate_attempt(attempt, resumed_by)
        for attempt, resumed_by in zip(chain.attempts, (*chain.attempts[1:], None), strict=True)
    ]
    if (meta := chain.first.meta_if_readable) and meta.first_trial > 1:
        message = (
            f"{chain.first.get_path(TRIALS_ENDING)}: trials 1 to {meta.first_trial - 1} are missing. They "
            f"were played in attempt {meta.resumes}, whose files are lost. Restore them from a backup."
        )
        results[0] = _build_unreadable_result(results[0].metrics, message, integrity_error=message)
    return results


def _build_unreadable_result(
    metrics: AttemptMetrics, message: str, integrity_error: str = "", usable_trial_count: int = 0
) -> QCResult:
    return QCResult(
        metrics,
        (Finding("fail", "unreadable", message),),
        "not readable",
        integrity_error,
        usable_trial_count=usable_trial_count,
    )


def _check_for_early_stop(attempt: Attempt, resumed_by: Attempt | None) -> Iterator[Finding]:
    """Yield a finding if `attempt` stopped before its planned end."""
    meta, end = attempt.meta, attempt.end
    if attempt.status == "completed":
        return
    finished_count = meta.first_trial - 1 + len(attempt.trials)
    cause = (end.detail or end.status) if end else "no record of its end: it was killed, or is still running"
    if finished_count >= meta.total_trials:
        yield Finding("warn", "incomplete", f"Stopped after the last trial, so none is lost ({cause}).")
        return
    message = f"Incomplete: {finished_count} of {meta.total_trials} trials were finished ({cause})."
    if end and end.armed is not None and not end.reached_time_zero:
        message += f" No pulse came on the trigger keys ({', '.join(meta.site.trigger_keys)}) after arming."
    values = {"finished_count": finished_count, "total_count": meta.total_trials}
    if resumed_by:
        yield Finding(
            "warn", "incomplete", f"{message} Attempt {resumed_by.number} went on from there.", values=values
        )
    else:
        yield Finding(
            "fail",
            "incomplete",
            message,
            actions=(Action(ActionKind.RESUME, "Resume the run", attempt.get_path(TRIALS_ENDING)),),
            values=values,
        )


def _check_trials_after_participant_stopped(metrics: AttemptMetrics) -> Iterator[Finding]:
    """Yield a finding if trials were presented after the participant had stopped."""
    if void_trials := metrics.trials_after_participant_stopped:
        message = f"Void, and so not scored, paid or learned from: {format_noun_list('trial', void_trials)}."
        if "last_trial" in metrics.attempt.corrections:
            yield Finding(
                "warn", "void", f"The last valid trial is recorded. {message}", values={"trials": void_trials}
            )
        else:
            path = metrics.attempt.get_path(TRIALS_ENDING)
            yield Finding(
                "warn",
                "void",
                f"The task ran on after the pulses and the presses had ended. {message}",
                "If the participant stopped at another trial, record that one.",
                (Action(ActionKind.CORRECT, "Give the last valid trial", path, {"last_trial": None}),),
                {"trials": void_trials},
            )


def _format_attempt_statistics_line(metrics: AttemptMetrics) -> str:
    """Return one line with the attempt's trial, response, pulse and frame statistics."""
    trial_count = len(metrics.timed_trial_numbers)
    parts = ["no timed trial"]
    if trial_count:
        parts = [
            f"{format_count(trial_count, 'trial')} in "
            f"{format_minutes_and_seconds(metrics.duration_from_time_zero_s)}",
            f"{metrics.answered_timed_trial_mask.sum()} answered",
        ]
    if fit := metrics.pulse_fit:
        expected_count = math.ceil(max(fit.last_expected_volume, int(fit.volumes[-1])) / fit.stride)
        parts.append(f"{len(fit.times)} of {format_count(expected_count, 'pulse')}")
        if len(fit.times) > 1:
            parts.append(f"TR {fit.tr:.4f} s")
    if trial_count:
        parts.append(
            f"onsets within {np.abs(metrics.timed_screen_onsets.errors).max(initial=0) * 1000:.1f} ms"
        )
        parts.append(format_count(metrics.dropped_and_total_frame_counts[0], "dropped frame"))
    return ", ".join(parts)
