"""The pages that precede a run: what to set on the scanner, warnings, and any reason that it needs."""

from collections.abc import Iterator
from functools import partial

from experiment.console.pre_run import (
    format_volume_count_and_tr,
    is_run_already_completed_validly,
    iter_pre_run_warnings,
)
from experiment.gui.attempt_pages import REASON_TEXTS, AttemptPages
from experiment.gui.context import SessionContext
from experiment.gui.finding_pages import build_finding_line_with_fix_buttons
from experiment.gui.page import Button, EntryField, Line, OperatorPage, build_entry_page
from experiment.gui.workflow import VisitStep, VisitWorkflow
from experiment.log.findings import Finding
from experiment.planning.preconditions import ReasonRequiredError
from experiment.planning.request import RunRequest, plan_requested_and_demo_runs
from experiment.planning.run_plan import RunPlan
from experiment.preflight.computer import check_disk_and_power_or_raise
from params.utils.formatting import format_count, format_minutes_and_seconds


def build_pre_run_or_result_page(
    session: SessionContext, workflow: VisitWorkflow, step: VisitStep
) -> OperatorPage:
    """Build the result page of the step's latest attempt, or the pre-run page if it has no attempt."""
    if attempts := workflow.list_step_attempts_with_runs(step):
        _, latest_attempt = attempts[-1]
        return AttemptPages(
            session, workflow, step, latest_attempt, _plan_run_and_build_pre_run_page
        ).save_plot_and_build_qc_result_page()
    return _plan_run_and_build_pre_run_page(session, workflow, step)


def _plan_run_and_build_pre_run_page(
    session: SessionContext,
    workflow: VisitWorkflow,
    step: VisitStep,
    resume: bool = False,
    repeat_reason: str = "",
) -> OperatorPage:
    """Plan the step's run, and build the page with its Start button or one that asks for a reason first."""
    block, study = step.block, workflow.study
    assert block
    block_steps = [other for other in workflow.steps if other.block is block]
    pending_step = next((other for other in block_steps if other.run < step.run and not other.is_done), None)
    if pending_step and not block.is_practice:
        return OperatorPage(
            f"{step.title} comes later",
            [Line(f"The runs of a task are played in order, and {pending_step.title.lower()} is still due.")],
            [Button("Back", session.build_step_page)],
        )
    request = RunRequest(
        task=block.task,
        participant=workflow.participant,
        data=study.data_directory,
        study=study.directory,
        visit=workflow.visit,
        mode="practice" if block.is_practice else None,
        run=step.run,
        resume=resume,
    )
    try:
        plans = plan_requested_and_demo_runs(request)
    except ReasonRequiredError as error:
        if not (reason := session.state.reason.strip()):
            return _build_precondition_override_page(session, step, error.finding, resume)
        plans = plan_requested_and_demo_runs(request := request.model_copy(update={"reason": reason}))
    is_repeat = not (resume or block.is_practice) and any(
        chain.is_complete for chain in block.chains_by_run.get(step.run, ())
    )
    if is_repeat and not request.reason:
        if not repeat_reason and is_run_already_completed_validly(plans[-1]):
            return _build_repeat_reason_page(session, step)
        reason = repeat_reason or "the earlier attempt failed or was left out"
        plans = plan_requested_and_demo_runs(request := request.model_copy(update={"reason": reason}))

    plan = plans[-1]
    lines = list(
        _iter_pre_run_summary_and_warnings(workflow, plan, is_repeat, has_demonstration=len(plans) > 1)
    )
    # Practice may have been on another computer, under another operator.
    is_first_real_run = not (block.is_practice or block.has_complete_or_resumable_run)
    comprehension = workflow.evaluate_comprehension(block.task) if is_first_real_run else None
    if comprehension and comprehension.level != "pass":
        lines.append(Line(f"Practice: {comprehension.headline} {comprehension.advice}", "warn"))
    buttons = [Button("Start", partial(session.start_run_or_preflight_in_presenter, step, request))]
    if plan.site.eyetracker != "none" and not block.is_practice:
        calibrated_request = request.model_copy(update={"calibrate": True})
        buttons.append(
            Button(
                "Calibrate, then start",
                partial(session.start_run_or_preflight_in_presenter, step, calibrated_request),
            )
        )
    has_attempts = bool(workflow.list_step_attempts_with_runs(step))
    if block.is_practice and not block.has_complete_or_resumable_run:
        buttons.append(
            Button(
                "Skip this practice",
                partial(session.skip_steps_and_build_next_page, *(other.title for other in block_steps)),
            )
        )
    elif has_attempts:
        buttons.append(Button("Back", partial(session.build_step_page, step.title)))
    verb = "Resume" if resume else "Repeat"
    return OperatorPage(
        f"{verb} {step.title.lower()}" if has_attempts else step.title,
        lines,
        buttons,
        large_text=f"{plan.timeline.volumes} volumes" if plan.spec.is_scanner_synced else "",
    )


def _iter_pre_run_summary_and_warnings(
    workflow: VisitWorkflow, plan: RunPlan, is_repeat: bool, has_demonstration: bool
) -> Iterator[Line]:
    """Yield the scanner settings, duration, directions and warnings for `plan`, in display order."""
    task = plan.task
    if plan.spec.is_scanner_synced:
        yield Line(
            f"Set the scanner to {format_volume_count_and_tr(plan.protocol, plan.site, plan.timeline)}."
        )
    if plan.resumed_attempt_number:
        yield Line(f"It goes on from trial {task.trial} of {task.total_trial_count}.")
    duration = format_minutes_and_seconds(
        plan.timeline.end + task.compute_total_duration_s(task.remaining_untimed_trials)
    )
    yield Line(
        f"{format_count(len(task.remaining_timed_trials), 'trial')}. The run takes {duration} (min:s)."
    )
    if untimed_count := len(task.remaining_untimed_trials):
        yield Line(
            f"That time includes {format_count(untimed_count, 'observation trial')}, which come first."
        )
    if is_repeat:
        yield Line("If this repeat is completed and does not fail, it replaces the earlier attempt.")
    for key, value in plan.provenance.accommodations.items():
        yield Line(f"They have their own {key.replace('_', ' ')}: {value}.")
    if has_demonstration:
        yield Line("A demonstration comes first.")
    if plan.spec.mode == "practice":
        yield Line("Seat the participant. The screen teaches the task, so stay nearby for questions.")
    if plan.spec.is_scanner_synced:
        yield Line("Click on Start, and have the scanner started only when this window says so.")
    for finding in check_disk_and_power_or_raise(workflow.study.data_directory, plan.spec.mode):
        yield Line(f"{finding.message} {finding.advice}", "warn")
    yield Line(f"You can always stop by pressing {plan.site.abort_keys[0].capitalize()} twice.")
    yield from (Line(warning, "warn") for warning in iter_pre_run_warnings(plan))


def _build_precondition_override_page(
    session: SessionContext, step: VisitStep, finding: Finding, resume: bool
) -> OperatorPage:
    """Build the page for a failed run precondition: its suggested fixes, or a field for a reason."""
    retry = partial(
        session.build_step_page, step.title, partial(_plan_run_and_build_pre_run_page, resume=resume)
    )

    def save_reason(reason: str) -> OperatorPage:
        session.update_and_save_state(reason=reason)
        return retry()

    line = build_finding_line_with_fix_buttons(session, finding, retry)
    buttons = [Button("Choose again", session.build_participant_list_page)]
    if line.buttons:
        return OperatorPage("One question before this run", [line], buttons, "warn", has_main_button=False)
    lines = [line, Line("If you mean to play this run, say why. It is kept in the log.")]
    return OperatorPage(
        "Are the participant and the visit right?",
        lines,
        buttons,
        "warn",
        entry=EntryField("text", "Play it anyway", "", save_reason, is_primary=False),
    )


def _build_repeat_reason_page(session: SessionContext, step: VisitStep) -> OperatorPage:
    """Build the page that asks why a run that did not fail is repeated."""

    def accept_reason(reason: str) -> OperatorPage:
        return session.build_step_page(
            step.title, partial(_plan_run_and_build_pre_run_page, repeat_reason=reason.strip())
        )

    go_back = partial(session.build_step_page, step.title)
    type_reason = partial(
        build_entry_page, "Why is it repeated?", [], "text", "Go on", accept_reason, go_back
    )
    return OperatorPage(
        f"Why is {step.title.lower()} repeated?",
        [Line("This run did not fail. A complete repeat replaces it in the results and in the pay.")],
        [Button("Back", go_back)],
        choices=[
            *(Button(text, partial(accept_reason, text)) for text in REASON_TEXTS.values()),
            Button("Another reason", type_reason),
        ],
    )
