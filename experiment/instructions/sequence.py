"""The sequence of screens that a participant sees before and after a run."""

import math
from contextlib import suppress
from itertools import takewhile
from typing import Any

from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.core.task import Task
from experiment.engine.backend import Backend, RunStoppedError
from experiment.instructions.button_test import run_button_test
from experiment.instructions.exercise import ExerciseRunner, SliderExercise
from experiment.instructions.presentation import TaskPresentation
from experiment.instructions.quiz import run_quiz
from experiment.instructions.runner import (
    InstructionPage,
    InstructionRunner,
    print_operator_message,
    show_timed_scene,
)
from experiment.log.format import IntroductionKind, IntroductionLog
from experiment.log.index import load_participant_index
from experiment.log.instruction_logs import has_completed_instructions
from experiment.planning.run_plan import RunPlan
from stimuli import layouts
from stimuli.shapes import Scene
from stimuli.texts.catalog import TextCatalog

CHANGE_NOTICE_S = 7.0
END_SCREEN_S = 2.0
KIND_DESCRIPTIONS = {"full": "Instructions, exercises and quiz", "refresher": "A refresher, with exercises"}


async def run_full_instructions_or_reminder(
    backend: Backend, plan: RunPlan, texts: TextCatalog
) -> IntroductionLog:
    """Show the full instructions, a refresher or a reminder, and return their log once they end."""
    spec, start_time = plan.spec, backend.get_time()
    log = IntroductionLog(kind=select_instruction_kind_from_logs(plan), language=plan.site.language)
    runner = InstructionRunner(backend, texts, log)
    presentation = TaskPresentation.for_task(plan.protocol, plan.site, texts)
    has_lesson = log.kind in ("full", "refresher")
    print_operator_message(
        f"{KIND_DESCRIPTIONS.get(log.kind, 'A short reminder')}. "
        f"The `{plan.site.continue_keys[0]}` key goes on from any screen that waits."
    )
    # Practice may have been done with a mouse or a finger, so the first real run tests the buttons.
    if has_lesson or spec.is_scanner_synced or (spec.mode, spec.run, log.kind) == ("lab", 1, "reminder"):
        await run_button_test(runner, show_key_names=spec.mode != "scanner" and not plan.site.pointer)
    if has_lesson:
        await _run_lesson(runner, presentation, plan)
    pages = [] if has_lesson else presentation.build_reminder_pages()
    if notice := _build_treatment_change_notice_if_due(plan, texts):
        pages.insert(0, InstructionPage(f"{plan.protocol.task}.notice", notice))
    if log.kind == "reminder" and spec.run > 1 and not _is_demonstration_practice_run(plan):
        pages.insert(0, _build_rest_page(plan, texts))
    await runner.show_pages_with_button_navigation(
        [*pages, _build_ready_page(plan, texts, backend.pointer.is_available)], last_page_starts_run=True
    )
    return log.model_copy(update={"seconds": round(backend.get_time() - start_time, 1)})


async def _run_lesson(runner: InstructionRunner, presentation: TaskPresentation[Any], plan: RunPlan) -> None:
    """Run the pages and exercises of a refresher, or those of the full instructions and their quiz."""
    texts, is_full = runner.texts, runner.log.kind == "full"
    if not texts.has_group("lesson"):
        print_operator_message(
            f"  {plan.site.language} has no `lesson` tables, so some pages and exercises are omitted. "
            "Copy them from en.toml and translate them."
        )
    control_hint = presentation.format_control_hint()
    if runner.backend.pointer.is_available:
        control_hint = texts.format_optional_text("lesson.controls.touch") or control_hint
    slider = Task.for_task(plan.protocol.task)(plan.protocol, plan.spec).build_slider(
        plan.site, 0.0, math.inf
    )
    steps = presentation.build_translated_lesson(slider) if is_full else presentation.build_refresher(slider)
    await runner.show_pages_with_button_navigation(
        [
            ExerciseRunner(runner, step, control_hint).run if isinstance(step, SliderExercise) else step
            for step in steps
        ]
    )
    if is_full:
        await run_quiz(runner, presentation.build_quiz_questions(), plan.spec.seed)


def _build_treatment_change_notice_if_due(plan: RunPlan, texts: TextCatalog) -> Scene | None:
    """Build the task's change notice, if the run has one and none of its trials is completed yet."""
    presentation = TaskPresentation.for_task(plan.protocol, plan.site, texts)
    return None if plan.completed_stimuli else presentation.build_treatment_change_notice(plan.spec)


async def show_treatment_change_notice_if_due(backend: Backend, plan: RunPlan, texts: TextCatalog) -> None:
    """Show any change notice for a fixed time, before a run without instructions, which may be unattended."""
    if scene := _build_treatment_change_notice_if_due(plan, texts):
        print_operator_message(
            f"  Screen {plan.protocol.task}.notice: the task changes. It goes on after {CHANGE_NOTICE_S:g} s."
        )
        await show_timed_scene(backend, scene, CHANGE_NOTICE_S)


async def show_end_screen(backend: Backend, plan: RunPlan, texts: TextCatalog) -> None:
    """Show the screen that follows a run. The log is complete by then, so a stop request only ends it."""
    if _is_last_real_run(plan):
        keys = ["last"]
    else:
        keys = ["practice" if plan.spec.mode == "practice" and plan.spec.run >= plan.run_count else "run"]
    if plan.spec.is_scanner_synced:
        keys.append("scanner")
    text = "\n".join(texts.format_text(f"farewell.{key}") for key in keys)
    with suppress(RunStoppedError):
        await show_timed_scene(backend, layouts.build_centered_text_scene(text), END_SCREEN_S)


def build_break_scene(previous_plan: RunPlan, texts: TextCatalog) -> Scene:
    """Build the screen that stays until the operator starts a run. It is blank once the visit is over."""
    if _is_last_real_run(previous_plan):
        return ()
    lines = [texts.format_optional_text("lesson.pause")]
    if previous_plan.spec.is_scanner_synced:
        lines.append(texts.format_text("farewell.scanner"))
    return layouts.build_illustration_above_text_page(texts.format_text("rest.title"), "\n".join(lines))


def _is_last_real_run(finished_plan: RunPlan) -> bool:
    if finished_plan.spec.mode == "practice":
        return False
    # Imported here because it loads NumPy, which practice in a browser lacks.
    from experiment.planning.progress import is_visit_complete_without_qc_failure

    return is_visit_complete_without_qc_failure(finished_plan)


def select_instruction_kind_from_logs(plan: RunPlan) -> IntroductionKind:
    """Select the full instructions, a refresher, a reminder, or the reminder for a resumed run.

    Computers share no state, so only a log in this data directory shows that the instructions were
    completed. A refresher needs no log, and repeating it shows the full instructions.
    """
    spec, participant = plan.spec, plan.attempt.owner
    # The index is reloaded, because a demonstration may have been run since the plan was made.
    index = load_participant_index(plan.attempt.directory.parent, participant)
    attempts = [
        attempt
        for attempt in index.get_participant_attempts(participant)
        if attempt.task == plan.protocol.task and attempt.mode in (*PARTICIPANT_MODES, spec.logged_mode)
    ]
    is_repeat = plan.resumed_attempt_number is None and any(
        attempt.trial_count and (attempt.visit, attempt.mode) == (spec.visit, spec.logged_mode)
        for attempt in attempts
    )
    if plan.resumed_attempt_number is None and (spec.mode, spec.run) == ("practice", 1):
        # The first practice run repeats the instructions, unless they were just completed for an attempt
        # that ended without a trial.
        latest_first = sorted(
            (attempt for attempt in attempts if attempt.visit == spec.visit),
            key=lambda attempt: attempt.chronological_sort_key,
            reverse=True,
        )
        attempts = list(takewhile(lambda attempt: not attempt.trial_count, latest_first))
    if not has_completed_instructions(attempts):
        return "refresher" if spec.is_refresher and not is_repeat else "full"
    return "reminder" if plan.resumed_attempt_number is None else "resume"


def _is_demonstration_practice_run(plan: RunPlan) -> bool:
    return bool(plan.protocol.demo_treatment) and plan.spec.mode == "practice"


def _build_rest_page(plan: RunPlan, texts: TextCatalog) -> InstructionPage:
    text = texts.format_text("rest.scanner" if plan.spec.is_scanner_synced else "rest.lab")
    return InstructionPage(
        "rest",
        layouts.build_illustrated_large_text_page(
            texts.format_text("rest.title"),
            text,
            layouts.build_run_progress_diagram(plan.run_count, plan.spec.run),
        ),
    )


def _build_ready_page(plan: RunPlan, texts: TextCatalog, can_click: bool) -> InstructionPage:
    """Build the last page before a run, which gives its number, pay and duration."""
    spec, task = plan.spec, plan.task
    title_key, pay_key = ("practice", "unpaid") if spec.mode == "practice" else ("run", "paid")
    keys = (
        "demo" if _is_demonstration_practice_run(plan) else title_key,
        pay_key if plan.resumed_attempt_number is None else "resume",
        "length",
        "scanner" if spec.is_scanner_synced else "lab",
    )
    duration_s = plan.timeline.end + task.compute_total_duration_s(task.remaining_untimed_trials)
    values = {"run": spec.run, "runs": plan.run_count, "minutes": max(1, round(duration_s / 60))}
    title, *paragraphs = (texts.format_text(f"ready.{key}", **values) for key in keys)
    if can_click:
        paragraphs[-1] = texts.format_optional_text("lesson.controls.start") or paragraphs[-1]
    return InstructionPage(
        "ready", layouts.build_illustration_above_text_page(title, "\n\n".join(paragraphs))
    )
