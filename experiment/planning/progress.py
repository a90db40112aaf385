"""Each participant's progress through the runs of a visit, and the command to run next."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from experiment.core.run_spec import REAL_MODES, get_planned_run_count
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain, group_nonoverlapping_chains_by_run
from experiment.log.commands import build_data_option_unless_default, format_rerun_command, format_run_command
from experiment.log.format import ConfigFiles
from experiment.log.index import LogIndex, load_index_or_empty, load_participant_index
from experiment.log.local_paths import find_local_path
from experiment.planning.order_assignment import (
    OrderAssigner,
    ParticipantOrder,
    find_logged_or_stored_order,
    get_counterbalanced_task_order,
)
from experiment.planning.participant_settings import build_participant_protocol, build_participant_settings
from experiment.planning.run_plan import RunPlan, find_last_started_visit
from experiment.selection.protocols import find_last_attempt_of_majority_protocol
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import load_runs
from params.errors import InputError
from params.identity import (
    find_id_differing_by_case_or_zeros,
    parse_trailing_id_number,
    validate_participant_id,
)
from params.protocol import Protocol, load_published_protocol
from params.study import StudyConfig
from params.task_registry import TASK_NAMES
from params.utils.formatting import format_risklearn_command


def load_index_and_resolve_id(data_directory: Path, raw_id: str | None) -> tuple[LogIndex, str | None]:
    """Load the log index, and return it with the participant ID `raw_id` as the logs spell it."""
    index = load_index_or_empty(data_directory)
    if raw_id is None:
        return index, None
    participant = raw_id.removeprefix("sub-")
    validate_participant_id(participant)
    if participant not in (known_ids := [*index.participants, *index.withdrawn]):
        participant = find_id_differing_by_case_or_zeros(participant, known_ids) or participant
    if participant in index.withdrawn:
        raise InputError(f"sub-{participant} has withdrawn.")
    return index, participant


@dataclass(frozen=True)
class TaskBlock:
    """A participant's runs of one task in one visit: either the practice runs or the real runs."""

    visit: int
    task: str
    is_practice: bool
    mode: str
    protocol: Protocol
    reference_attempt: Attempt | None  # the attempt whose settings the next run should repeat
    chains_by_run: dict[int, list[AttemptChain]]

    @property
    def planned_run_count(self) -> int:
        """The number of runs in a complete block, including any practice run started after a refresher."""
        if not self.is_practice:
            return self.protocol.run_count
        last_started_run = min(max(self.chains_by_run, default=0), self.protocol.practice_run_count)
        return max(get_planned_run_count(self.protocol, "practice", self.visit), last_started_run)

    def is_run_complete(self, run: int) -> bool:
        """Return whether any attempt chain completed run number `run`."""
        return any(chain.is_complete for chain in self.chains_by_run.get(run, []))

    def find_resumable_chain(self, run: int) -> AttemptChain | None:
        """Return the latest chain of an incomplete `run`, if it has trials to resume from."""
        chains = self.chains_by_run.get(run)
        if not chains or self.is_run_complete(run):
            return None
        return chains[-1] if chains[-1].trial_count and chains[-1].last.meta_if_readable else None

    def format_run_status(self, run_number: int, real_runs: Sequence[RunAttempts]) -> str:
        """Format a run's status in a few words, given all `real_runs` of the participant."""
        matching_runs = [
            run
            for run in real_runs
            if not self.is_practice
            and (run.visit, run.task, run.number) == (self.visit, self.task, run_number)
        ]
        if any(run.conflict for run in matching_runs):
            return "NEEDS A DECISION"
        if chain := self.find_resumable_chain(run_number):
            return f"stopped after trial {chain.trial_count} of {chain.first.meta.total_trials}"
        if not self.is_run_complete(run_number):
            return "to do"
        if self.is_practice:
            return "done"
        for run in matching_runs:
            if run.selected_chain:
                details = f", {run.selected_chain.first.label}" if len(run.chains) > 1 else ""
                details += f", in {run.mode} mode" if run.mode != self.mode else ""
                return (
                    f"FAILED (see qc{details})"
                    if run.selected_qc_level == "fail"
                    else f"done ({run.selected_qc_level}{details})"
                )
        return "done (left out)"

    @cached_property
    def has_complete_or_resumable_run(self) -> bool:
        """Whether any run is complete or resumable."""
        return any(self.is_run_complete(run) or self.find_resumable_chain(run) for run in self.chains_by_run)

    @cached_property
    def next_run_number(self) -> int | None:
        """The run number that `risklearn run` would choose, or None if the block is complete.

        A resumable run after the last complete one takes precedence over the next in sequence.
        """
        last_complete_run = max(filter(self.is_run_complete, self.chains_by_run), default=0)
        return max(
            (run for run in self.chains_by_run if run > last_complete_run and self.find_resumable_chain(run)),
            default=last_complete_run + 1 if last_complete_run < self.planned_run_count else None,
        )


class NextCommand(NamedTuple):
    """A command line for the operator, with a description of its purpose."""

    description: str
    command: str


class ParticipantProgress:
    """The progress of the participants in a log index.

    `mode` and `tasks` override the values from `study` or, without one, from the logs and the ID.
    """

    def __init__(
        self,
        data_directory: Path,
        index: LogIndex,
        mode: str | None = None,
        tasks: Sequence[str] = (),
        study: StudyConfig | None = None,
    ) -> None:
        self.study, self.index = study, index
        self._assigner = OrderAssigner(study) if study else None
        self.data_directory, self.mode, self._tasks = data_directory, mode, tuple(dict.fromkeys(tasks))
        self.attempts_by_participant: dict[str, list[Attempt]] = {}
        # Keyed by task and is_practice. Without a study, the majority protocol is the reference.
        attempts_by_block: dict[tuple[str, bool], list[Attempt]] = {}
        for attempt in sorted(
            index.attempts, key=lambda attempt: (parse_trailing_id_number(attempt.owner) or 0, attempt)
        ):
            self.attempts_by_participant.setdefault(attempt.owner, []).append(attempt)
            if not study and self._is_practice_or_requested_mode(attempt) and attempt.meta_if_readable:
                attempts_by_block.setdefault((attempt.task, attempt.mode == "practice"), []).append(attempt)
        self._majority_attempts = {
            block_key: find_last_attempt_of_majority_protocol(attempts)
            for block_key, attempts in attempts_by_block.items()
        }

    def _is_practice_or_requested_mode(self, attempt: Attempt) -> bool:
        """Return whether `attempt` is practice, or is in the requested mode (by default any real mode)."""
        return attempt.mode == "practice" or attempt.mode in ((self.mode,) if self.mode else REAL_MODES)

    def list_started_visits(self, participant: str) -> range:
        """List the numbers of the visits that the participant has started, always including visit 1."""
        return range(1, find_last_started_visit(self.attempts_by_participant.get(participant, [])) + 1)

    def is_visit_complete(self, participant: str, visit: int) -> bool:
        """Return whether the participant has no real run left in `visit`."""
        return not any(
            block.next_run_number
            for block in self.build_visit_task_blocks(participant, visit)
            if not block.is_practice
        )

    def build_visit_task_blocks(self, participant: str, visit: int = 1) -> list[TaskBlock]:
        """Build a visit's blocks in order: all practice, then the real runs, with a started task first."""
        study_tasks = self.study.settings.tasks if self.study else TASK_NAMES
        attempts = self.attempts_by_participant.get(participant, [])
        logged_tasks = {attempt.task for attempt in attempts if attempt.mode in REAL_MODES}
        order = self.find_or_choose_order(participant)
        tasks = self._tasks or [
            task
            for task in get_counterbalanced_task_order(participant, order.first_task)
            if task in (*study_tasks, *logged_tasks)
        ]
        real_blocks = [
            self._build_task_block(participant, visit, task, order, is_practice=False) for task in tasks
        ]
        if not self._tasks:
            real_blocks.sort(key=lambda block: not block.has_complete_or_resumable_run)
        return [
            *(
                self._build_task_block(participant, visit, block.task, order, is_practice=True)
                for block in real_blocks
            ),
            *real_blocks,
        ]

    def find_or_choose_order(self, participant: str) -> ParticipantOrder:
        """Return the participant's order, or in a study the one that they would be assigned now."""
        if self._assigner:
            return self._assigner.find_or_choose_balanced_order(self.index, participant)
        return find_logged_or_stored_order(self.index, participant)

    def _build_task_block(
        self, participant: str, visit: int, task: str, order: ParticipantOrder, is_practice: bool
    ) -> TaskBlock:
        """Build one block, with the mode and protocol from the study or, without one, from the logs."""
        attempts = list(
            filter(self._is_practice_or_requested_mode, self.attempts_by_participant.get(participant, []))
        )
        block_attempts = [
            attempt
            for attempt in attempts
            if attempt.task == task and (attempt.mode == "practice") == is_practice
        ]
        visit_attempts = [attempt for attempt in block_attempts if attempt.visit == visit]
        if self.study:
            settings = build_participant_settings(self.index, participant)
            reference, protocol = None, build_participant_protocol(self.study, task, settings)
            if any(protocol.slot_treatments):
                protocol = protocol.replace_first_treatment(order.first_treatment)
            real_mode: str = self.mode or settings.modes.get(visit, self.study.settings.mode)
        else:
            reference = _find_highest_numbered_readable_attempt(
                block_attempts
            ) or self._majority_attempts.get((task, is_practice))
            protocol = reference.meta.protocol if reference else load_published_protocol(task)
            if not block_attempts:  # an explicit order belongs to one participant, in practice and real runs
                order_source = _find_highest_numbered_readable_attempt(
                    attempt for attempt in attempts if attempt.task == task
                )
                protocol = protocol.replace_first_treatment(
                    order_source.meta.protocol.fixed_first_treatment if order_source else None
                )
            elif reference and reference.participant != participant:  # relabeled: the logged ID set the order
                protocol = protocol.replace_first_treatment(
                    protocol.list_run_treatments(reference.participant)[0]
                )
            mode_source = (
                _find_highest_numbered_readable_attempt(block_attempts)
                or _find_highest_numbered_readable_attempt(
                    attempt for attempt in attempts if attempt.mode in REAL_MODES
                )
                or reference
            )
            real_mode = self.mode or (mode_source.mode if mode_source else "scanner")
        mode = "practice" if is_practice else real_mode
        block = TaskBlock(
            visit,
            task,
            is_practice,
            mode,
            protocol,
            reference,
            group_nonoverlapping_chains_by_run(visit_attempts),
        )
        # A protocol amendment does not reopen a block that was complete under the earlier protocol.
        if (
            self.study
            and (latest := _find_highest_numbered_readable_attempt(visit_attempts))
            and not latest.meta.expected_values
        ):
            logged_protocol = latest.meta.protocol.replace_first_treatment(protocol.fixed_first_treatment)
            if not (logged_block := replace(block, protocol=logged_protocol)).next_run_number:
                return logged_block
        return block

    def list_next_commands(self, participant: str) -> list[NextCommand]:
        """List the participant's next command, followed by an alternative where there is one.

        The alternative to the first practice run is the first real run, for practice that was done on
        another computer. Payment is followed by the first run of the next visit.
        """
        visit = self.list_started_visits(participant)[-1]
        blocks = self.build_visit_task_blocks(participant, visit)
        started_tasks = {
            block.task for block in blocks if block.has_complete_or_resumable_run and not block.is_practice
        }
        pending_blocks = [
            block
            for block in blocks
            if block.next_run_number and not (block.is_practice and block.task in started_tasks)
        ]
        if not pending_blocks:
            pay_command = format_risklearn_command(
                "pay", "--participant", participant, *build_data_option_unless_default(self.data_directory)
            )
            commands = [NextCommand("All runs are done; pay", pay_command)]
            if self.study and visit < self.study.settings.visits:
                first_block = self.build_visit_task_blocks(participant, visit + 1)[0]
                commands.append(self._build_next_command(participant, first_block, "On the next visit, "))
            return commands
        real_blocks = [block for block in pending_blocks if not block.is_practice]
        next_block = next(
            (block for block in real_blocks if block.has_complete_or_resumable_run), pending_blocks[0]
        )
        has_practiced = any(block.is_practice and block.has_complete_or_resumable_run for block in blocks)
        if has_practiced and not started_tasks and not next_block.is_practice:
            prefix = (
                "If the real runs are on another computer, `merge` these logs there. Then "
                if self.study
                else f"Copy {self.data_directory / f'sub-{participant}'} to the computer of the real runs, "
                "and there "
            )
            return [self._build_next_command(participant, next_block, f"Practice is done. {prefix}")]
        commands = [self._build_next_command(participant, next_block)]
        if next_block.is_practice and not has_practiced and real_blocks:
            commands.append(
                self._build_next_command(participant, real_blocks[0], "If practice was done elsewhere, ")
            )
        return commands

    def _build_next_command(
        self, participant: str, block: TaskBlock, description_prefix: str = ""
    ) -> NextCommand:
        """Build the command for the next run of `block`, with `description_prefix` before its description."""
        run_kind = "practice run" if block.is_practice else "run"
        run_name = f"{block.task} {run_kind} {block.next_run_number} of {block.planned_run_count}"
        if chain := block.find_resumable_chain(block.next_run_number or 0):
            description = (
                f"{description_prefix}resume {run_name}" if description_prefix else f"Resume {run_name}"
            )
            return NextCommand(description, format_rerun_command(chain.last, resume=True))
        options = ["--visit", str(block.visit)] if block.visit > 1 else []
        # `risklearn run` counts runs within one mode, so it would miss those in the other real mode.
        if any(chain.first.mode != block.mode for chains in block.chains_by_run.values() for chain in chains):
            options += ["--run", str(block.next_run_number)]
        treatments = dict.fromkeys(block.protocol.slot_treatments)
        if not block.is_practice and any(treatments) and not get_first_treatment(block, participant):
            options += ["--order", "_OR_".join(map(str, treatments)).upper()]
        files = block.reference_attempt.meta.files if block.reference_attempt else ConfigFiles()
        protocol = self.study.get_protocol(block.task) if self.study else block.protocol
        # The --params file of practice also applies to real runs; a --set may have been for practice only.
        practice_attempt = _find_highest_numbered_readable_attempt(
            attempt
            for attempt in self.attempts_by_participant.get(participant, [])
            if (attempt.task, attempt.mode) == (block.task, "practice")
        )
        if (
            not (block.reference_attempt or self.study)
            and practice_attempt
            and practice_attempt.meta.files.params
        ):
            params_file = find_local_path(self.data_directory, practice_attempt.meta.files.params)
            options += ["--params", params_file or "PARAMS_FILE"]
        command = format_run_command(self.data_directory, participant, block.mode, protocol, files, *options)
        return NextCommand(
            f"{description_prefix}play {run_name}" if description_prefix else f"Play {run_name}", command
        )


def get_first_treatment(block: TaskBlock, participant: str) -> str | None:
    """Return the block's first treatment, or None if the task has none or the ID does not determine it."""
    try:
        return block.protocol.list_run_treatments(participant)[0]
    except InputError:
        return None


def load_progress(data_directory: Path, participant: str, study: StudyConfig | None) -> ParticipantProgress:
    """Load the progress of one participant, without reading the other participants' logs."""
    return ParticipantProgress(
        data_directory, load_participant_index(data_directory, participant), study=study
    )


def is_visit_complete_without_qc_failure(finished_plan: RunPlan) -> bool:
    """Return whether the finished run of `finished_plan` leaves no run to start or repeat in its visit."""
    attempt = finished_plan.attempt
    if attempt.mode not in REAL_MODES:
        return False
    progress = load_progress(attempt.directory.parent, attempt.participant, finished_plan.study)
    return progress.is_visit_complete(attempt.participant, attempt.visit) and all(
        run.selected_qc_level != "fail"
        for run in load_runs(attempt.directory)
        if run.visit == attempt.visit and run.mode in REAL_MODES
    )


def format_next_commands(data_directory: Path, participant: str, study: StudyConfig | None = None) -> str:
    """Format the participant's next commands, one per line, each after its description."""
    commands = load_progress(data_directory, participant, study).list_next_commands(participant)
    return "\n".join(f"{description}: {command}" for description, command in commands)


def _find_highest_numbered_readable_attempt(attempts: Iterable[Attempt]) -> Attempt | None:
    """Return the readable attempt with the highest run and attempt number."""
    readable_attempts = (attempt for attempt in attempts if attempt.meta_if_readable)
    return max(readable_attempts, key=lambda attempt: (attempt.run, attempt.number), default=None)
