"""Running plans in the participant's window, from the instructions to the end screen."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from experiment.console.live_status import show_live_status_in_background
from experiment.console.pre_run import format_pre_run_summary
from experiment.core.task import Agent
from experiment.devices.recorders.group import open_recorders
from experiment.devices.recorders.interface import AttemptInfo
from experiment.devices.recorders.worker import RecorderWorker
from experiment.devices.window import open_window_backend
from experiment.engine.backend import Backend, RunStoppedError
from experiment.engine.blocking import run_blocking
from experiment.engine.runner import Runner
from experiment.instructions.ratings import ask_and_log_due_ratings
from experiment.instructions.run_setup import introduce_run_and_create_runner
from experiment.instructions.sequence import show_end_screen
from experiment.planning.run_plan import RunPlan
from experiment.preflight.calibration import calibrate_eye_tracker
from experiment.preflight.context import CheckSkippedError
from params.errors import InputError
from stimuli.texts.catalog import load_texts

# Each plan, with the agent that responds in it, or None if a person responds.
type PlannedRuns = Sequence[tuple[RunPlan, Agent | None]]


def open_window_and_run_plans(
    runs: PlannedRuns, *, windowed: bool, show_instructions: bool, calibrate: bool = False
) -> None:
    """Open the participant's window and run each plan, with live status in the terminal.

    `show_instructions` shows the instructions and the end screen.
    """
    for_scan = any(plan.spec.mode == "scanner" for plan, _ in runs)
    with open_window_backend(runs[0][0].site, windowed, for_scan) as backend:
        run_plans_until_one_is_incomplete(
            backend, runs, show_instructions, show_live_status_in_background, calibrate
        )


def run_plans_until_one_is_incomplete(
    backend: Backend,
    runs: PlannedRuns,
    show_instructions: bool,
    track_run: Callable[[Runner], AbstractContextManager[None]],
    calibrate: bool = False,
) -> None:
    """Run each plan on `backend`, inside the context `track_run(runner)`, until one is not completed.

    With `calibrate`, a calibration precedes each run that the eye tracker records. A stop during it or the
    instructions raises `RunStoppedError`, and leaves no log.
    """
    texts = load_texts(backend.site.language)
    if not backend.display.vsync:
        print("This screen has no vsync, so onset times are not exact. The check suggests a fix.")
    for plan, agent in runs:
        print(format_pre_run_summary(plan), flush=True)
        # In a real run, a mouse that the site does not declare is the operator's.
        backend.pointer.is_available = plan.spec.mode == "practice" and not (backend.site.pointer or agent)
        with open_recorders(backend, _build_attempt_info(plan)) as recorders:
            if calibrate and recorders.eyetracker:
                _calibrate_or_raise(backend, recorders.eyetracker)
            runner = run_blocking(
                introduce_run_and_create_runner(
                    backend,
                    plan,
                    texts,
                    show_instructions=show_instructions,
                    agent=agent,
                    recorders=recorders,
                    durable=True,
                )
            )
            recorders.start_recording()
            with track_run(runner):
                if runner.run().status != "completed":
                    return
        run_blocking(ask_and_log_due_ratings(backend, plan, texts))
    if show_instructions:
        run_blocking(show_end_screen(backend, plan, texts))


def _build_attempt_info(plan: RunPlan) -> AttemptInfo:
    attempt, spec = plan.attempt, plan.spec
    assert plan.provenance.attempt_id
    return AttemptInfo(
        plan.provenance.attempt_id, spec.participant, spec.visit, attempt.task, spec.mode, spec.run,
        attempt.directory.resolve(), attempt.stem,
    )  # fmt: skip


def _calibrate_or_raise(backend: Backend, eyetracker: RecorderWorker) -> None:
    """Calibrate the eye tracker. Anything but a success prevents the run, which has not begun."""
    try:
        finding = calibrate_eye_tracker(backend, eyetracker)
    except CheckSkippedError:
        raise RunStoppedError("aborted", "the calibration was cancelled") from None
    if finding.level != "pass":
        raise InputError(f"{finding.message} The run has not begun. {finding.advice}".rstrip())
