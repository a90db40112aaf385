"""A request to start a run, from `risklearn run` or the operator's GUI, and its conversion to plans."""

from dataclasses import replace
from pathlib import Path

from experiment.core.pulse_train import PulseFaults
from experiment.core.run_spec import REAL_MODES, Mode
from experiment.log.format import ConfigFiles
from experiment.log.index import load_participant_index
from experiment.planning.deviations import apply_or_require_deviation_reason
from experiment.planning.order_assignment import OrderAssigner
from experiment.planning.participant_settings import build_participant_settings, resolve_language_code_or_file
from experiment.planning.preconditions import raise_on_participant_conflict, validate_run_preconditions
from experiment.planning.ratings import validate_rating_texts
from experiment.planning.run_plan import RunPlan, find_last_started_visit, plan_demo_run_if_required, plan_run
from experiment.planning.study_directory import ensure_name_file_and_gitignore
from params.errors import ArgumentError, InputError
from params.files import Schema, parse_key_value_arguments
from params.identity import validate_participant_id
from params.site import find_site_file, load_site
from params.study import build_study_or_published_protocol, find_study


class RunRequest(Schema):
    """The options of `risklearn run` that determine which run starts and how."""

    task: str
    participant: str
    data: Path
    study: Path | None = None
    mode: Mode | None = None
    visit: int | None = None
    run: int | None = None
    resume: bool = False
    order: str | None = None
    params: Path | None = None
    settings: tuple[str, ...] = ()
    reason: str = ""
    site: Path | None = None
    seed: int | None = None
    simulated: bool = False
    intro: bool = True
    calibrate: bool = False  # calibrate the eye tracker before the instructions
    faults: PulseFaults = PulseFaults()


def plan_requested_and_demo_runs(request: RunRequest) -> list[RunPlan]:
    """Plan the requested run, preceded by a demonstration run if one is required. Nothing is written."""
    study, task, participant = find_study(request.study, request.data), request.task, request.participant
    validate_participant_id(participant)
    index = load_participant_index(request.data, participant)
    settings = build_participant_settings(index, participant)
    visit = (
        find_last_started_visit(index.get_participant_attempts(participant))
        if request.visit is None
        else request.visit
    )
    default_mode = settings.modes.get(visit, study.settings.mode) if study else None
    if not (mode := request.mode or default_mode):
        raise InputError("Add --mode practice, lab, scanner or emulate.")
    is_real = mode in REAL_MODES and not request.simulated
    if is_real:
        raise_on_participant_conflict(index, participant, request.data)
    overrides = settings.accommodations.get(task, {}) | parse_key_value_arguments(request.settings, "--set")
    protocol = build_study_or_published_protocol(study, task, request.params, overrides)
    if request.order:
        protocol = protocol.replace_first_treatment(request.order.lower())
    elif (
        study
        and mode != "practice"
        and any(protocol.slot_treatments)
        and protocol.fixed_first_treatment == study.get_protocol(task).fixed_first_treatment
    ):
        protocol = protocol.replace_first_treatment(
            OrderAssigner(study).find_or_choose_balanced_order(index, participant).first_treatment
        )
    site = load_site(find_site_file(request.site, study.directory if study else Path()))
    if study and settings.language:
        site = site.model_copy(update={"language": resolve_language_code_or_file(study, settings.language)})
    if study and not request.simulated:
        validate_rating_texts(study, site)
    plan = plan_run(
        protocol, site, request.data, participant, mode, visit=request.visit, run=request.run,
        resume=request.resume, simulated=request.simulated, seed=request.seed, study=study,
        keep_protocol=not (request.params or request.settings or request.order),
    )  # fmt: skip
    if request.calibrate and (site.eyetracker == "none" or mode == "practice"):
        raise ArgumentError("calibrate", True, "needs `eyetracker` in the site profile, and no practice run.")
    params_file = str(request.params) if request.params else plan.files.params
    files = ConfigFiles(params=params_file, site=str(request.site) if request.site else None)
    plan = apply_or_require_deviation_reason(
        replace(plan, files=files, faults=request.faults), request.reason
    )
    if study and is_real and not request.reason.strip():
        validate_run_preconditions(plan, study, is_visit_given=request.visit is not None)
    return [*(plan_demo_run_if_required(plan, request.seed) if request.intro else []), plan]


def plan_runs_and_store_assigned_order(request: RunRequest) -> list[RunPlan]:
    """Plan a run that is about to start, storing the participant's order before their first real run."""
    plans = plan_requested_and_demo_runs(request)
    if (study := plans[-1].study) and plans[-1].attempt.mode in REAL_MODES:
        ensure_name_file_and_gitignore(study)
        if OrderAssigner(study).write_missing_order_records(plans[-1].index, request.participant):
            return plan_requested_and_demo_runs(
                request
            )  # plan again, so that the log refers to the new records
    return plans
