"""The steps between a run's plan and its first trial, which are the same in a window and in a browser."""

from experiment.core.task import Agent
from experiment.engine.backend import Backend
from experiment.engine.events import EventSink
from experiment.engine.runner import Runner
from experiment.instructions.presentation import TaskPresentation
from experiment.instructions.sequence import (
    run_full_instructions_or_reminder,
    show_treatment_change_notice_if_due,
)
from experiment.log.file_endings import INTRO_ENDING
from experiment.log.writer import write_new_json_file
from experiment.planning.run_plan import RunPlan
from stimuli.texts.catalog import TextCatalog


async def introduce_run_and_create_runner(
    backend: Backend,
    plan: RunPlan,
    texts: TextCatalog,
    *,
    show_instructions: bool = True,
    agent: Agent | None = None,
    recorders: EventSink | None = None,
    durable: bool = False,
) -> Runner:
    """Show what precedes the run, open its log, and return its runner.

    A stop during the instructions raises `RunStoppedError`, and leaves no log.
    """
    instruction_log = (
        await run_full_instructions_or_reminder(backend, plan, texts) if show_instructions else None
    )
    if not show_instructions:  # the instructions include the notice
        await show_treatment_change_notice_if_due(backend, plan, texts)
    view = TaskPresentation.for_task(plan.protocol, plan.site, texts).build_view(plan.spec)
    for scene in view.build_preload_scenes():
        backend.display.preload_scene(scene)
    runner = plan.open_log_and_create_runner(backend, view, agent, recorders, durable)
    if instruction_log:
        write_new_json_file(plan.attempt.get_path(INTRO_ENDING), instruction_log)
    return runner
