"""The plan of one attempt, derived from the requested run and the existing logs."""

import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

from experiment.core.pulse_train import PulseFaults
from experiment.core.run_spec import (
    PARTICIPANT_MODES,
    REAL_MODES,
    Mode,
    RunSpec,
    build_run_spec,
    get_logged_mode,
    get_planned_run_count,
)
from experiment.core.task import Agent, Task, TrialRow
from experiment.core.timeline import Timeline, plan_timeline
from experiment.engine.autopilot import Autopilot
from experiment.engine.backend import Backend
from experiment.engine.events import EventSink
from experiment.engine.runner import Runner, SceneBuilder
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain, group_nonoverlapping_chains_by_run
from experiment.log.commands import FindingError
from experiment.log.format import AttemptMeta, ConfigFiles, Provenance
from experiment.log.index import LogIndex, load_participant_index
from experiment.log.local_paths import register_local_paths, select_local_files
from experiment.log.records import generate_random_id
from experiment.log.writer import LogWriter
from experiment.planning.participants import validate_new_id
from experiment.planning.provenance import build_provenance
from experiment.planning.resume import (
    ChainRowLoader,
    load_undamaged_chain_rows,
    replay_responses_and_list_stimuli,
    validate_resume_settings,
)
from experiment.selection.conflicts import build_similar_id_conflict
from params.errors import InputError
from params.identity import find_id_differing_by_case_or_zeros, validate_participant_id
from params.protocol import Protocol
from params.site import Site
from params.study import StudyConfig, find_enclosing_study
from params.utils.formatting import format_count


@dataclass
class RunPlan:
    """One attempt, ready to run. Nothing is written until `open_log_and_create_runner` is called."""

    protocol: Protocol
    site: Site
    spec: RunSpec
    attempt: Attempt
    task: Task
    resumed_attempt_number: int | None = None
    completed_stimuli: list[TrialRow] = field(default_factory=list)  # of the trials before a resume
    previous_attempts: list[Attempt] = field(default_factory=list)  # the participant's, in any task and mode
    files: ConfigFiles = field(default_factory=ConfigFiles)
    faults: PulseFaults = field(default_factory=PulseFaults)
    deviation: str = ""  # the operator's reason for deviating from the protocol
    study: StudyConfig | None = None
    provenance: Provenance = field(default_factory=lambda: Provenance(attempt_id=generate_random_id()))
    index: LogIndex = field(default_factory=lambda: LogIndex({}))  # a snapshot from planning time
    software: dict[str, str] | None = None  # versions by name; by default, those installed

    @property
    def timeline(self) -> Timeline:
        """The planned timing of the attempt."""
        return plan_timeline(self.task, self.protocol, self.site, self.spec.is_scanner_synced)

    @property
    def run_count(self) -> int:
        """The number of runs of this task in this mode."""
        return 1 if self.spec.is_refresher else get_planned_run_count(self.protocol, self.spec.mode)

    def open_log_and_create_runner(
        self,
        backend: Backend,
        build_scene: SceneBuilder = lambda *_: (),
        agent: Agent | None = None,
        recorders: EventSink | None = None,
        durable: bool = False,
    ) -> Runner:
        """Open the attempt's log files, and return a runner for it.

        An `agent` responds in place of a participant, and is logged as `str(agent)`. With `durable`, the
        log is synchronized to disk as it is written.
        """
        meta = AttemptMeta(
            **self.provenance.model_dump(),
            seed=self.spec.seed,
            spec=self.spec,
            attempt=self.attempt.number,
            resumes=self.resumed_attempt_number,
            first_trial=self.task.trial,
            total_trials=self.task.total_trial_count,
            timeline=self.timeline,
            protocol=self.protocol,
            site=self.site,
            files=self.files,
            deviation=self.deviation,
            refresh_rate=1 / backend.display.frame_period_s if backend.display.frame_period_s else None,
            vsync=backend.display.vsync,
            stage_degrees=backend.display.stage_degrees,
            **backend.conditions._asdict(),
            recorders=tuple(recorders.names) if recorders else (),
            eyetracker_file=recorders.eyetracker_file if recorders else None,
            autopilot=str(agent) if agent else None,
            faults=self.faults,
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
            software=self.software or get_software_versions(),
        )
        autopilot = Autopilot(agent, self.spec.seed) if agent else None
        log = LogWriter(self.attempt, meta, durable)
        register_local_paths(self.attempt.directory.parent, self.files)
        return Runner(self.task, meta, backend, log, build_scene, autopilot, recorders)


@cache
def get_software_versions() -> dict[str, str]:
    """Return the versions of Python, the operating system and the packages that affect a run."""
    packages = {name: version(name) for name in ("risklearn", "psychopy-lib", "psychtoolbox", "pyglet")}
    return {"python": platform.python_version(), "system": platform.platform(), **packages}


def plan_run(
    protocol: Protocol,
    site: Site,
    data_directory: Path,
    participant: str,
    mode: Mode,
    *,
    visit: int | None = None,
    run: int | None = None,
    resume: bool = False,
    simulated: bool = False,
    seed: int | None = None,
    keep_protocol: bool = False,
    study: StudyConfig | None = None,
    load_rows: ChainRowLoader = load_undamaged_chain_rows,
) -> RunPlan:
    """Plan one attempt of a participant. Nothing is written.

    Parameters
    ----------
    visit
        By default, the last visit that the participant started.
    run
        The run to start from trial 1, or to resume. By default, the next run or the last stopped one.
    resume
        Continue a stopped run after its last logged trial.
    keep_protocol
        On a resume, use the stopped run's protocol in place of `protocol`.
    study
        By default, the study that contains `data_directory`.
    load_rows
        On a resume, loads the stopped run's trials. The default needs pandas.
    """
    validate_participant_id(participant)
    index = load_participant_index(data_directory, participant)
    _validate_participant_id_and_records(index, participant)
    directory, logged_mode = data_directory / f"sub-{participant}", get_logged_mode(mode, simulated)
    previous_attempts = index.get_participant_attempts(participant)
    visit = find_last_started_visit(previous_attempts, logged_mode) if visit is None else visit
    task_attempts = [other for other in previous_attempts if other.task == protocol.task]
    block_attempts = [other for other in task_attempts if (other.visit, other.mode) == (visit, logged_mode)]
    chains_by_run = group_nonoverlapping_chains_by_run(block_attempts)
    related_modes = REAL_MODES if logged_mode in REAL_MODES else (logged_mode,)
    protocol = _apply_logged_treatment_order(
        protocol, [other for other in task_attempts if other.mode in related_modes]
    )

    resumed_chain = _find_stopped_chain_or_raise(chains_by_run, run, participant) if resume else None
    if resumed_chain:
        protocol = resumed_chain.first.meta.protocol if keep_protocol else protocol
        validate_resume_settings(resumed_chain.first, protocol, mode)
        spec = resumed_chain.first.meta.spec.model_copy(update={"visit": visit})
    else:
        if run is None:
            run_count = get_planned_run_count(protocol, mode, visit)
            run = _find_next_run_number_or_raise(chains_by_run, run_count, participant)
        restarts = len(chains_by_run.get(run, []))
        spec = build_run_spec(
            protocol, participant, mode, run, visit=visit, simulated=simulated, seed=seed, restarts=restarts
        )

    number = 1 + max((other.number for other in block_attempts if other.run == spec.run), default=0)
    attempt = Attempt(
        participant, protocol.task, logged_mode, spec.run, number, directory, logged_visit=visit
    )
    while any(directory.glob(f"{attempt.stem}_*")):  # such as the files of an attempt that was relabeled
        attempt = replace(attempt, number=attempt.number + 1)
    study = study or find_enclosing_study(data_directory)
    provenance = build_provenance(index, attempt, protocol, study, resumed_chain)
    task = Task.for_task(protocol.task)(protocol, spec)
    plan_timeline(
        task, protocol, site, spec.is_scanner_synced
    )  # rejects an overlong run before any window opens
    plan = RunPlan(
        protocol,
        site,
        spec,
        attempt,
        task,
        previous_attempts=previous_attempts,
        study=study,
        provenance=provenance,
        index=index,
    )
    if resumed_chain:
        plan.resumed_attempt_number = resumed_chain.last.number
        plan.files = select_local_files(data_directory, resumed_chain.last.meta.files)
        plan.completed_stimuli = replay_responses_and_list_stimuli(task, resumed_chain, load_rows)
    return plan


def find_last_started_visit(attempts: Iterable[Attempt], additional_mode: str = "practice") -> int:
    """Return the last visit with a trial in a participant mode or in `additional_mode`, or else 1."""
    modes = (*PARTICIPANT_MODES, additional_mode)
    return max(
        (
            attempt.visit
            for attempt in attempts
            if attempt.visit > 1 and attempt.mode in modes and attempt.trial_count
        ),
        default=1,
    )


def _validate_participant_id_and_records(index: LogIndex, participant: str) -> None:
    """Reject an ID that is withdrawn, is similar to another, or has unreadable records."""
    validate_new_id(index, participant)
    if similar_id := find_id_differing_by_case_or_zeros(
        participant, (attempt.owner for attempt in index.attempts)
    ):
        raise FindingError(build_similar_id_conflict(index.get_participant_attempts(similar_id), participant))
    if error := index.files.participant_errors.get(participant):
        raise InputError(error)


def _apply_logged_treatment_order(protocol: Protocol, previous_attempts: list[Attempt]) -> Protocol:
    """Return `protocol` with the participant's treatment order, which their first trial has fixed."""
    started_attempts = (
        attempt
        for attempt in previous_attempts
        if attempt.trial_count
        and attempt.meta_if_readable
        and attempt.meta.spec.treatment != protocol.demo_treatment
    )
    if not (attempt := next(started_attempts, None)):
        return protocol
    first_treatment = attempt.meta.protocol.list_run_treatments(attempt.participant)[0]
    if protocol.fixed_first_treatment not in (None, first_treatment):
        raise InputError(
            f"--order {protocol.fixed_first_treatment}: {attempt.stem} was played with {first_treatment} "
            "first. Omit the option to keep that order."
        )
    # After a relabeling, the new ID might give the other order, so the order must be explicit.
    return protocol.replace_first_treatment(
        attempt.meta.protocol.fixed_first_treatment
        if attempt.participant == attempt.owner
        else first_treatment
    )


def _find_next_run_number_or_raise(
    chains_by_run: dict[int, list[AttemptChain]], run_count: int, participant: str
) -> int:
    """Return the run after the last complete one, raising `InputError` if it is stopped or none is left."""
    last_complete_run = max(
        (run for run, chains in chains_by_run.items() if any(chain.is_complete for chain in chains)),
        default=0,
    )
    for run in sorted(chains_by_run, reverse=True):
        if run > last_complete_run and (trial_count := chains_by_run[run][-1].trial_count):
            raise InputError(
                f"Run {run} of sub-{participant} stopped after {format_count(trial_count, 'trial')}. "
                f"Add --resume to continue it, or --run {run} to start it again with a new sequence."
            )
    if last_complete_run >= run_count:
        raise InputError(
            f"sub-{participant} has finished run {last_complete_run}, the last of this task and mode. "
            "`risklearn status` shows what is next; to repeat a run, add --run N, and to begin a later "
            "visit, add --visit N."
        )
    return last_complete_run + 1


def _find_stopped_chain_or_raise(
    chains_by_run: dict[int, list[AttemptChain]], run: int | None, participant: str
) -> AttemptChain:
    """Return the incomplete chain of `run`, or of the last stopped run, raising `InputError` if none."""
    for run_number in sorted(chains_by_run, reverse=True):
        if run in (None, run_number) and not chains_by_run[run_number][-1].is_complete:
            return chains_by_run[run_number][-1]
    raise InputError(
        f"--resume: sub-{participant} has no stopped run{f' {run}' if run else ''} of this task and mode "
        "in the data directory. `risklearn status` shows what there is, in which mode."
    )


def plan_demo_run_if_required(plan: RunPlan, seed: int | None) -> list[RunPlan]:
    """Plan the task's demonstration run if `plan` starts a lab session without one; else return []."""
    spec = plan.spec
    if not plan.protocol.demo_treatment or spec.mode != "lab" or spec.run > 1 or plan.resumed_attempt_number:
        return []
    if any(
        (attempt.visit, attempt.task, attempt.mode) == (spec.visit, plan.protocol.task, "practice")
        and attempt.status == "completed"
        for attempt in plan.previous_attempts
    ):
        return []
    demonstration = plan_run(
        plan.protocol,
        plan.site,
        plan.attempt.directory.parent,
        spec.participant,
        "practice",
        visit=spec.visit,
        run=1,
        seed=seed,
        study=plan.study,
    )
    return [replace(demonstration, files=plan.files)]


def iter_previous_stimuli(plan: RunPlan) -> Iterator[TrialRow]:
    """Yield the stimuli of the earlier runs of this task, visit and mode, then those before a resume."""
    # Imported here because it loads NumPy, which planning a participant's run does not need.
    from experiment.selection.runs import load_runs

    attempt = plan.attempt
    for run in load_runs(attempt.directory) if attempt.directory.exists() else ():
        is_same_block = (run.visit, run.task, run.mode) == (attempt.visit, attempt.task, attempt.mode)
        if is_same_block and run.number < attempt.run and run.selected_chain:
            meta = run.selected_chain.first.meta
            yield from replay_responses_and_list_stimuli(
                Task.for_task(run.task)(meta.protocol, meta.spec), run.selected_chain
            )
    yield from plan.completed_stimuli
