"""Preconditions of a real run, which catch a mistyped participant ID or visit before it starts."""

from datetime import datetime, timedelta
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.commands import FindingError
from experiment.log.file_endings import META_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.index import (
    LogIndex,
    get_participant_exclusion_history,
    get_payment_records,
    load_participant_index,
)
from experiment.log.local_paths import hash_hostname_and_data_directory
from experiment.log.records import list_distinct_current_values
from experiment.planning.participants import load_participants_table
from experiment.planning.progress import load_progress
from experiment.planning.run_plan import RunPlan
from experiment.selection.conflicts import find_participant_conflict
from params.errors import InputError
from params.identity import find_id_differing_by_case_or_zeros
from params.study import StudyConfig

MAX_BREAK_DURATION = timedelta(hours=1)  # between the runs of one session
MAX_RUN_DURATION = timedelta(hours=3)
MAX_VISIT_DURATION = timedelta(days=1)


class ReasonRequiredError(FindingError):
    """A failed precondition that the operator can override by giving a reason."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding, 'If it is intended, add --reason "WHY".')


def raise_on_participant_conflict(index: LogIndex, participant: str, data_directory: Path) -> None:
    """Raise `FindingError` if the participant has a fork or conflicting records. No reason overrides it."""
    if conflict := find_participant_conflict(index, participant, data_directory):
        raise FindingError(conflict)


def validate_run_preconditions(plan: RunPlan, study: StudyConfig, is_visit_given: bool) -> None:
    """Raise `ReasonRequiredError` if the participant or the visit of a real run looks mistaken.

    After a long absence, the visit must have been given explicitly, or `InputError` is raised.
    """
    attempt, index = plan.attempt, plan.index
    participant, visit = attempt.participant, attempt.visit
    real_attempts = list(index.build_real_attempt_lineage(participant).attempts.values())
    if (
        not real_attempts
        and (listed_ids := load_participants_table(study).participants)
        and participant not in listed_ids
    ):
        similar_id = find_id_differing_by_case_or_zeros(participant, listed_ids)
        enroll_action = Action(
            ActionKind.ENROLL, "Enrol them", study.data_directory, {"participant": participant}
        )
        message = f"sub-{participant} is not in {study.participants_file}."
        if similar_id:
            raise ReasonRequiredError(Finding("warn", "not-enrolled", message, f"It lists {similar_id}."))
        raise ReasonRequiredError(Finding("warn", "not-enrolled", message, "", (enroll_action,)))
    if any(list_distinct_current_values(get_participant_exclusion_history(index, participant))):
        include_action = Action(ActionKind.SELECT, "Include them again", attempt.directory)
        message = f"sub-{participant} is left out of all results, and this run would be too."
        raise ReasonRequiredError(Finding("warn", "excluded", message, "", (include_action,)))
    if payments := get_payment_records(index, participant, visit):
        message = f"Visit {visit} is over: it was paid on {payments[-1].recorded[:10]}."
        advice = f"Is this visit {visit + 1}?" if visit < study.settings.visits else ""
        raise ReasonRequiredError(Finding("warn", "paid", message, advice))
    absence = (
        _get_time_since_local_attempt_end(real_attempts[-1], study.data_directory) if real_attempts else None
    )
    is_visit_ambiguous = (
        not is_visit_given
        and visit < study.settings.visits
        and real_attempts
        and real_attempts[-1].visit == visit
    )
    if is_visit_ambiguous and absence is not None and absence > MAX_VISIT_DURATION:
        raise InputError(
            f"sub-{participant} last played on {_estimate_end_time(real_attempts[-1]):%Y-%m-%d}. "
            f"Add --visit {visit} to continue that visit, or --visit {visit + 1} to begin the next."
        )
    # Lab booths may share a data directory and start participants at any time. A scanner has one at a time.
    if attempt.mode == "lab" and (not real_attempts or absence is None or absence < MAX_BREAK_DURATION):
        return
    if (latest_attempt := find_last_attempt_of_ongoing_visit(study)) and latest_attempt.owner != participant:
        raise ReasonRequiredError(
            Finding("warn", "in-progress", format_unfinished_visit_warning(latest_attempt))
        )


def format_unfinished_visit_warning(latest_attempt: Attempt) -> str:
    """Format the warning that the owner of `latest_attempt` has not finished their visit."""
    return (
        f"sub-{latest_attempt.owner} is in the middle of a visit: their last run ended at "
        f"{_estimate_end_time(latest_attempt):%H:%M}, and more are due. Check who is really taking part."
    )


def find_last_attempt_of_ongoing_visit(study: StudyConfig) -> Attempt | None:
    """Return the last real attempt on this computer, if it ended recently and its visit has runs left."""
    # Filtering by directory modification time avoids reading the logs of all earlier participants.
    min_modification_time = (datetime.now() - MAX_BREAK_DURATION - MAX_RUN_DURATION).timestamp()
    recent_ids = [
        path.name.removeprefix("sub-")
        for path in study.data_directory.glob("sub-*/")
        if path.stat().st_mtime > min_modification_time
    ]
    recent_attempts = [
        attempt
        for attempt in load_participant_index(study.data_directory, *recent_ids).attempts
        if attempt.mode in REAL_MODES
        and (age := _get_time_since_local_attempt_end(attempt, study.data_directory)) is not None
        and age <= MAX_BREAK_DURATION
        and attempt.trial_count
    ]
    # Start times have a resolution of one second, so the file's modification time breaks ties.
    latest_attempt = max(
        recent_attempts,
        key=lambda attempt: (_estimate_end_time(attempt), attempt.get_path(META_ENDING).stat().st_mtime),
        default=None,
    )
    if not latest_attempt or load_progress(
        study.data_directory, latest_attempt.owner, study
    ).is_visit_complete(latest_attempt.owner, latest_attempt.visit):
        return None
    return latest_attempt


def find_latest_real_attempt(data_directory: Path, task: str) -> Attempt | None:
    """Return the real attempt at `task` whose meta file was written last in `data_directory`."""
    patterns = (f"sub-*/*_task-{task}_mode-{mode}_*_{META_ENDING}" for mode in REAL_MODES)
    files = (file for pattern in patterns for file in data_directory.glob(pattern))
    attempts = map(
        Attempt.from_path, sorted(files, key=lambda file: (file.stat().st_mtime, file), reverse=True)
    )
    return next((attempt for attempt in attempts if attempt and attempt.meta_if_readable), None)


def _get_time_since_local_attempt_end(attempt: Attempt, data_directory: Path) -> timedelta | None:
    """Return the time since `attempt` ended, or None if another computer ran it or the clock was set back."""
    if not attempt.meta_if_readable or attempt.meta.computer_id != hash_hostname_and_data_directory(
        data_directory
    ):
        return None
    now = datetime.now().astimezone()
    return now - _estimate_end_time(attempt) if datetime.fromisoformat(attempt.meta.started) <= now else None


def _estimate_end_time(attempt: Attempt) -> datetime:
    """Return the time at which `attempt` ended, or its start time if its process was killed."""
    duration_s = end.time - min(end.armed or 0, 0) if (end := attempt.end_if_readable) else 0
    return datetime.fromisoformat(attempt.meta.started).astimezone() + timedelta(seconds=duration_s)
