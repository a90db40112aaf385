"""The pages that follow a run: its QC result and plot, the values to record, and the ways to continue."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from experiment.gui.context import SessionContext
from experiment.gui.finding_pages import build_finding_line_with_fix_buttons
from experiment.gui.page import Button, EntryKind, Line, OperatorPage, build_entry_page, capitalize_first
from experiment.gui.workflow import VisitStep, VisitWorkflow
from experiment.log.attempt_files import Attempt
from experiment.log.findings import LEVELS, Finding
from experiment.log.ratings import iter_rating_summaries
from experiment.log.records import ReasonCategory
from experiment.presenter.channel import Severity
from experiment.qc.timing_plot import render_timing_panels_png, write_timing_plot_if_missing
from experiment.study.corrections import (
    record_and_apply_corrections,
    record_chain_exclusion,
    record_chain_selected_and_included,
)


class RecordPrompt(NamedTuple):
    """How the operator is asked for one recorded value of an attempt."""

    label: str
    kind: EntryKind
    question: str


LEVEL_TEXTS = {"pass": "passed", "warn": "has warnings", "fail": "FAILED"}
RECORD_PROMPTS = {
    "volumes": RecordPrompt(
        "Volumes acquired", "number", "How many volumes did the scanner save? Read it off the scanner."
    ),
    "series": RecordPrompt("Series number", "number", "Which number did the scanner give this series?"),
    "notes": RecordPrompt(
        "Notes", "text", "What should the researcher know? Leave out the participant's name."
    ),
    "last_trial": RecordPrompt(
        "Last valid trial",
        "number",
        "If the task ran on after the participant had stopped, which was their last trial? "
        "Later ones are void.",
    ),
    "zero_volume": RecordPrompt(
        "Correct time zero",
        "number",
        "With which volume did the task begin? It is 1 if time zero was right, 2 if the first pulse was "
        "missed, and 4 if three pulses came before the task was waiting for them.",
    ),
}
REASON_TEXTS: dict[ReasonCategory, str] = {
    "inattention": "They slept or did not attend",
    "motion": "They moved their head",
    "technical": "The equipment failed",
    "test": "It was only a test",
}


class AttemptPages:
    """The pages about one attempt at a step.

    `build_start_page` is a `StepPageBuilder` for repeating the run, or for resuming it with `resume=True`.
    """

    def __init__(
        self,
        session: SessionContext,
        workflow: VisitWorkflow,
        step: VisitStep,
        attempt: Attempt,
        build_start_page: Callable[..., OperatorPage],
    ) -> None:
        self._session, self._workflow, self._step = session, workflow, step
        self._build_start_page = build_start_page
        step_attempts = workflow.list_step_attempts_with_runs(step)
        self._results_by_attempt = {
            result.attempt: (run, chain, result)
            for run, _ in step_attempts
            for chain, result in run.list_chain_and_qc_per_attempt()
        }
        self._run, self._chain, self._result = self._results_by_attempt[attempt]
        self._attempt, self._is_latest = self._result.attempt, attempt == step_attempts[-1][1]

    def save_plot_and_build_qc_result_page(self) -> OperatorPage:
        """Build the page with the attempt's QC result, preceded by any comprehension result."""
        step, result = self._step, self._result
        assert step.block
        page = self._build_qc_summary_page()
        if (
            self._is_latest
            and self._chain.is_complete
            and (
                comprehension := self._workflow.evaluate_comprehension_if_last_practice(step.block, step.run)
            )
        ):
            # A slow learner can also fail the comprehension check, so it is at most a warning.
            severity: Severity = "pass" if comprehension.level == "pass" else "warn"
            advice = [Line(comprehension.advice, severity)] if comprehension.advice else []
            page = OperatorPage(
                comprehension.headline.removesuffix("."),
                [*advice, *map(Line, comprehension.lines), *page.lines],
                severity=severity,
            )
        is_scan = result.is_readable and bool(result.metrics.pulse_fit)
        page.records = [
            *self._build_correction_entry_buttons(is_scan, result.is_readable),
            *self._build_other_recent_attempt_buttons(),
        ]
        has_failed = page.severity == "fail" and not step.block.is_practice
        page.buttons = self._build_next_action_buttons(is_scan, has_failed)
        if result.is_readable:
            with suppress(OSError):
                write_timing_plot_if_missing(result)
            page.plot_png = render_timing_panels_png(result.metrics)
        return page

    def _reload_logs_and_plot_for_qc_page(self, attempt: Attempt | None = None) -> OperatorPage:
        """Reload the logs, and build the result page of `attempt`, or of this attempt."""
        return self._session.build_step_page(
            self._step.title,
            lambda session, workflow, step: AttemptPages(
                session, workflow, step, attempt or self._attempt, self._build_start_page
            ).save_plot_and_build_qc_result_page(),
        )

    def _build_page_with_step_sidebar(self, page: OperatorPage) -> OperatorPage:
        return self._session.build_step_page(self._step.title, lambda *_: page)

    def _build_qc_summary_page(self) -> OperatorPage:
        """Build a page with the findings and whether the attempt is selected, but without buttons."""
        session, run, chain, result = self._session, self._run, self._chain, self._result
        lines = [Line(f"{capitalize_first(result.summary)}.")]
        # A resumed run takes the worst level of its attempts.
        chain_results = run.evaluate_qc_and_deviations(chain).qc_results if self._is_latest else [result]
        lines += [
            Line(
                f"Its {other.attempt.label} failed. {other.join_finding_messages('fail')}",
                "fail",
            )
            for other in chain_results
            if other is not result and other.worst_finding_level == "fail"
        ]
        lines += [
            build_finding_line_with_fix_buttons(session, finding, self._reload_logs_and_plot_for_qc_page)
            for finding in result.findings
        ]
        is_real, is_selected = run.mode != "practice", chain is run.selected_chain
        if run.conflict:
            conflict = run.conflict._replace(message=f"This run cannot be used yet. {run.conflict.message}")
            lines.append(
                build_finding_line_with_fix_buttons(
                    session, conflict, session.sync_presenter_and_build_current_page
                )
            )
        elif is_real and not is_selected and (chain.is_complete or run.get_exclusion_record(chain)):
            lines.append(
                Line(
                    f"This attempt is not used: {run.format_unused_reason(chain)}.",
                    "warn",
                    (Button("Use this attempt", self._select_attempt_and_reload_page),),
                )
            )
        elif is_real and is_selected and chain.is_complete and len(run.chains) > 1:
            lines.append(
                Line(f"This attempt is the one that is analysed and paid: it is {run.selection_reason}.")
            )
        lines += [
            Line(text, "plain" if is_answered else "warn")
            for text, is_answered in iter_rating_summaries(self._attempt)
        ]
        level = max((chain_result.worst_finding_level for chain_result in chain_results), key=LEVELS.index)
        subject = self._step.title if self._is_latest else f"{self._step.title}, {self._attempt.label}"
        return OperatorPage(
            f"{subject} {LEVEL_TEXTS[level] if chain.is_complete else 'was stopped'}", lines, severity=level
        )

    def _build_correction_entry_buttons(self, is_scan: bool, is_readable: bool) -> list[Button]:
        """Build a row for each value that the operator can record about this attempt."""
        keys = ["volumes", "series"] if is_scan else []
        if is_readable and self._run.mode != "practice" and self._attempt.trial_count:
            keys.append("last_trial")
        buttons = []
        for key in (*keys, "notes"):
            value = self._attempt.corrections.get(key)
            placeholder = "only if it ran on" if key == "last_trial" else "click to enter"
            buttons.append(
                Button(
                    RECORD_PROMPTS[key].label,
                    partial(self._build_correction_entry_page, key),
                    placeholder if value in (None, "") else str(value),
                )
            )
        return buttons

    def _build_other_recent_attempt_buttons(self) -> list[Button]:
        """Build a link to each of the step's last three attempts, except this one."""
        return [
            Button(
                f"See {attempt.label}",
                partial(self._reload_logs_and_plot_for_qc_page, attempt),
                LEVEL_TEXTS[result.worst_finding_level],
                result.worst_finding_level,
            )
            for attempt, (_, _, result) in list(self._results_by_attempt.items())[-3:]
            if attempt != self._attempt
        ]

    def _build_next_action_buttons(self, is_scan: bool, has_failed: bool) -> list[Button]:
        """Build the bottom row of buttons, with the recommended one first."""
        session, step, chain = self._session, self._step, self._chain
        open_step = partial(session.build_step_page, step.title)
        repeat = Button(
            "Repeat" if chain.is_complete else "Start again", partial(open_step, self._build_start_page)
        )
        skip = Button("Go on anyway", partial(session.skip_steps_and_build_next_page, step.title))
        if not self._is_latest:
            buttons = [Button("Back", open_step)]
        elif chain.is_complete and step.is_done and not has_failed:
            buttons = [Button("Go on", session.build_step_page), repeat]
        elif chain.is_complete or not (chain.trial_count and chain.last.meta_if_readable):
            buttons = [repeat, skip]
        else:
            buttons = [
                Button("Resume", partial(open_step, partial(self._build_start_page, resume=True))),
                repeat,
                skip,
            ]
        if is_scan:
            needs_time_zero = self._list_blocking_time_zero_findings() and len(
                self._result.metrics.timed_trial_numbers
            )
            correct_time_zero = Button(
                "Correct time zero", partial(self._build_correction_entry_page, "zero_volume")
            )
            buttons.insert(0 if needs_time_zero else len(buttons), correct_time_zero)
            if "volumes" not in self._attempt.corrections:
                buttons.insert(
                    0,
                    Button(
                        "Enter the volumes acquired", partial(self._build_correction_entry_page, "volumes")
                    ),
                )
        if self._run.mode != "practice" and chain is self._run.selected_chain and chain.is_complete:
            buttons.append(Button("Leave out", self._build_exclusion_reason_page))
        return buttons

    def _list_blocking_time_zero_findings(self) -> list[Finding]:
        """List the findings that keep the run from being used until time zero is recorded."""
        return [
            finding
            for finding in self._result.findings
            if (finding.level == "fail" or finding.code == "short")
            and any("zero_volume" in action.values for action in finding.actions)
        ]

    def _select_attempt_and_reload_page(self) -> OperatorPage:
        record_chain_selected_and_included(self._run, self._chain, self._session.operator_attribution_text)
        return self._reload_logs_and_plot_for_qc_page()

    def _build_exclusion_reason_page(self) -> OperatorPage:
        """Build the page that asks why the attempt is excluded from analysis."""

        def exclude_attempt(category: ReasonCategory) -> OperatorPage:
            record_chain_exclusion(self._run, self._chain, self._session.operator_attribution_text, category)
            return self._reload_logs_and_plot_for_qc_page()

        reasons: dict[ReasonCategory, str] = {**REASON_TEXTS, "other": "Another reason"}
        choices = [Button(text, partial(exclude_attempt, category)) for category, text in reasons.items()]
        line = Line("The analysis will not use this attempt. It is still paid, and you can undo this.")
        return self._build_page_with_step_sidebar(
            OperatorPage(
                "Why is it left out?",
                [line],
                [Button("Back", self._reload_logs_and_plot_for_qc_page)],
                choices=choices,
            )
        )

    def _build_correction_entry_page(self, correction_key: str) -> OperatorPage:
        """Build the page that asks for the value of `correction_key`, one of `RECORD_PROMPTS`."""
        prompt, attempt = RECORD_PROMPTS[correction_key], self._attempt

        def record_value(text: str) -> OperatorPage:
            record_and_apply_corrections([attempt], **{correction_key: text})
            # The scanner's console shows the series number beside the volume count.
            if correction_key == "volumes" and "series" not in attempt.corrections:
                return self._build_correction_entry_page("series")
            return self._reload_logs_and_plot_for_qc_page()

        def record_or_confirm_value(text: str) -> OperatorPage:
            if prompt.kind == "text" or not (
                warning := self._describe_implausible_volumes_or_series(correction_key, int(text))
            ):
                return record_value(text)
            lines = [Line(warning), Line("Look at the scanner once more.")]
            return self._build_page_with_step_sidebar(
                OperatorPage(
                    f"Is {text} right?",
                    lines,
                    [
                        Button("Enter it again", partial(self._build_correction_entry_page, correction_key)),
                        Button(f"{text} is right", partial(record_value, text)),
                    ],
                    "warn",
                )
            )

        findings = self._list_blocking_time_zero_findings() if correction_key == "zero_volume" else []
        page = build_entry_page(
            f"{self._step.title}: {prompt.label.lower()}",
            [
                Line(prompt.question),
                *(
                    build_finding_line_with_fix_buttons(
                        self._session, finding, self._reload_logs_and_plot_for_qc_page
                    )
                    for finding in findings
                ),
            ],
            prompt.kind,
            "Save",
            record_or_confirm_value,
            go_back=self._reload_logs_and_plot_for_qc_page,
            value=attempt.corrections.get(correction_key, "") if prompt.kind == "text" else "",
            back_label="Not now" if correction_key == "series" else "Back",
            is_suggestion=False,
        )
        return self._build_page_with_step_sidebar(page)

    def _describe_implausible_volumes_or_series(self, key: str, value: int) -> str:
        """Return why `value` for `key` may have been mistyped, or an empty string if it is plausible."""
        attempt, fit = self._attempt, self._result.metrics.pulse_fit
        if key == "volumes" and fit:
            planned = attempt.meta.timeline.volumes
            detected = fit.detected_volume_count - attempt.meta.unsaved_dummy_count
            if value not in (planned, detected, detected - 1, detected + len(fit.early_times)):
                return f"The run was planned for {planned} volumes, and the pulses show {detected}."
        if key == "series":
            for other in (other for run in self._workflow.real_runs for other in run.attempts):
                if other != attempt and other.corrections.get(key) == value:
                    return f"That is already the series of {other.task} run {other.run}, {other.label}."
        return ""
