"""`risklearn run`, and its Python equivalent."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from params.errors import InputError
from params.task_registry import TaskName
from risklearn.options.common import ModelParams, ProtocolOptions, PulseFaultOptions, SiteFile, StudyLocation

if TYPE_CHECKING:
    from experiment.core.task import Agent
    from experiment.planning.run_plan import RunPlan


def run(
    task: TaskName,
    /,
    *,
    participant: str,
    mode: Literal["practice", "lab", "scanner", "emulate"] | None = None,
    visit: int | None = None,
    run: int | None = None,
    resume: bool = False,
    order: str | None = None,
    changes: ProtocolOptions = ProtocolOptions(),
    reason: str = "",
    site: SiteFile = None,
    location: StudyLocation = StudyLocation(),
    seed: int | None = None,
    windowed: bool = False,
    skip_intro: bool = False,
    calibrate: bool = False,
    autopilot: str | None = None,
    param: ModelParams = (),
    noise: float = 0.0,
    fault: PulseFaultOptions = (),
) -> int:
    """Start the participant's next run. To stop it, press Escape twice.

    Parameters
    ----------
    task
        The task to run.
    participant
        The participant ID: letters and digits, such as 007.
    mode
        practice and lab need no trigger, scanner waits for the trigger, and emulate generates its own pulses.
        Default: the study's mode.
    visit
        The visit number, from 1. Default: the last visit that was started.
    run
        Start this run from trial 1, even if it was run before. Earlier logs are not modified.
    resume
        Resume a stopped run after its last finished trial, with its original protocol.
    order
        The first treatment, such as the robot's fundamental or transitory. Default: the assigned order.
    reason
        Why this real run is repeated, deviates from the study's protocol or mode, or is out of order. A
        repeat with a reason replaces the earlier attempt. The text does not appear in results.
    seed
        Replaces the protocol's `study` name in the run's seed.
    windowed
        For a test run, never a scan: use a window instead of the full screen.
    skip_intro
        Skip the instructions, quiz and button check.
    calibrate
        First calibrate the site's eye tracker.
    autopilot
        A model name or file. That model responds instead of a person. The log's mode is then `simulated`.
    noise
        The SD of the autopilot's response noise.
    """
    attempt = run_task(
        task, participant, mode=mode, visit=visit, run=run, resume=resume, order=order, params=changes.params,
        settings=changes.settings, reason=reason, site=site, study=location.study, data=location.data,
        seed=seed, windowed=windowed, skip_intro=skip_intro, calibrate=calibrate, autopilot=autopilot,
        param=param, noise=noise, fault=fault,
    )  # fmt: skip
    return 0 if attempt.status == "completed" else 1


def run_task(
    task: str,
    participant: str,
    *,
    mode: str | None = None,
    visit: int | None = None,
    run: int | None = None,
    resume: bool = False,
    order: str | None = None,
    params: Path | str | None = None,
    settings: Mapping[str, object] | Iterable[str] = (),
    reason: str = "",
    site: Path | str | None = None,
    study: Path | str | None = None,
    data: Path | str | None = None,
    seed: int | None = None,
    windowed: bool = False,
    skip_intro: bool = False,
    calibrate: bool = False,
    autopilot: str | None = None,
    param: Mapping[str, object] | Iterable[str] = (),
    noise: float = 0.0,
    fault: Iterable[str] = (),
) -> Attempt:
    """Run the participant's next run in a window, exactly as `risklearn run` does, and print its QC result.

    Call it from the main thread, with no PsychoPy window open. Each keyword is that command's option.
    `settings` is `--set`. It and `param` take a dict or `KEY=VALUE` strings.

    Parameters
    ----------
    task : str
        `"portfolio"` or `"robot"`.
    participant : str
        The participant ID, such as `"007"`.

    Returns
    -------
    Attempt
        Its `status` is `"completed"` unless it was stopped. Once it has begun, `trials` is its table.

    Examples
    --------
    >>> import risklearn
    >>> risklearn.run_task("robot", "007", mode="lab").status  # doctest: +SKIP
    'completed'
    """
    from experiment.console.pre_run import iter_pre_run_warnings
    from experiment.console.run_sequence import open_window_and_run_plans
    from experiment.core.pulse_train import parse_pulse_faults
    from experiment.engine.backend import RunStoppedError
    from experiment.planning.request import RunRequest, plan_runs_and_store_assigned_order
    from experiment.preflight.computer import check_disk_and_power_or_raise
    from params.files import merge_and_validate_layers
    from params.site import find_site_file
    from params.utils.locks import lock_participant_or_raise

    if fault and mode != "emulate":
        raise InputError("--fault needs --mode emulate.")
    if (param or noise) and not autopilot:
        raise InputError("--param and --noise need --autopilot MODEL.")
    location = StudyLocation(study=Path(study) if study else None, data=Path(data) if data else None)
    study_config, data_directory = location.find_study_and_data()
    intro = not (skip_intro or autopilot)
    options = {
        "task": task, "participant": participant, "data": data_directory, "study": location.study,
        "mode": mode, "visit": visit, "run": run, "resume": resume, "order": order, "params": params,
        "settings": _list_assignments(settings), "reason": reason, "site": site, "seed": seed,
        "simulated": bool(autopilot), "intro": intro, "calibrate": calibrate,
        "faults": parse_pulse_faults(_list_assignments(fault)),
    }  # fmt: skip
    request = merge_and_validate_layers(RunRequest, ("run_task", options))
    site_file = find_site_file(request.site, study_config.directory if study_config else Path())
    with lock_participant_or_raise(data_directory, participant):
        plans = plan_runs_and_store_assigned_order(request)
        plan, agent = plans[-1], None
        if autopilot:
            agent = build_pretrained_model_agent(plan, autopilot, _list_assignments(param), noise)
        for warning in check_disk_and_power_or_raise(data_directory, plan.spec.mode):
            print(warning)
        for message in iter_pre_run_warnings(plan):
            print(f"WARNING: {message}")
        log_directory = plan.attempt.directory.resolve()
        print(f"Site profile: {site_file or 'the default'}. Logs go to {log_directory}", flush=True)

        try:
            open_window_and_run_plans(
                [(run_plan, agent) for run_plan in plans],
                windowed=windowed,
                show_instructions=intro,
                calibrate=calibrate,
            )
        except RunStoppedError as error:
            print(f"The run had not begun ({error}). Run the same command again to start over.")
        finally:
            _print_qc_and_next_commands(
                [run_plan for run_plan in plans if run_plan.attempt.get_path(TRIALS_ENDING).exists()]
            )
    return plan.attempt


def _list_assignments(values: Mapping[str, object] | Iterable[str]) -> tuple[str, ...]:
    """Convert a dict, one `KEY=VALUE` string or several to the command line's form."""
    if isinstance(values, Mapping):
        return tuple(f"{key}={json.dumps(value, default=str)}" for key, value in values.items())
    return (values,) if isinstance(values, str) else tuple(values)


def build_pretrained_model_agent(
    plan: RunPlan, model_name: str, param_assignments: tuple[str, ...] = (), noise: float = 0.0
) -> Agent:
    """Build an agent for the model `model_name` that has learned from the participant's previous stimuli."""
    from analysis.synthetic.agent import ModelAgent
    from experiment.planning.run_plan import iter_previous_stimuli
    from params.files import parse_key_value_arguments

    values, is_practice = (
        parse_key_value_arguments(param_assignments, "--param"),
        plan.spec.mode == "practice",
    )
    agent = ModelAgent(model_name, plan.protocol, values, noise, plan.spec.seed, is_practice=is_practice)
    for stimulus in iter_previous_stimuli(plan):
        agent(stimulus)
    return agent


def _print_qc_and_next_commands(plans: list[RunPlan]) -> None:
    """Print the QC result of each run, any comprehension check, and the next commands."""
    if not plans:
        return
    from experiment.console.qc_results import evaluate_log_and_print_qc_result
    from experiment.log.commands import format_rerun_command
    from experiment.planning.progress import format_next_commands
    from experiment.study.comprehension import evaluate_comprehension

    _, result = [
        evaluate_log_and_print_qc_result(plan.attempt.get_path(TRIALS_ENDING), write_plot=True)
        for plan in plans
    ][-1]
    attempt = result.attempt
    if result.worst_finding_level == "fail" and attempt.status == "completed":
        print("This run FAILED: first do what the QC result says. If that is to repeat the run:")
        print(f"  {format_rerun_command(attempt, resume=False)}")
    practice = next((plan.attempt for plan in plans if plan.attempt.mode == "practice"), None)
    if practice and (
        comprehension := evaluate_comprehension(
            practice.directory.parent, practice.owner, practice.task, practice.visit
        )
    ):
        print(comprehension)
    if attempt.mode not in ("simulated", "emulate"):
        print(format_next_commands(attempt.directory.parent, attempt.participant, plans[-1].study))
