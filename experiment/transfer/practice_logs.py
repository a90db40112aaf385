"""Rebuilding the logs in a results file from validated values.

The file is untrusted. A value is regenerated from the study where possible. Otherwise it is validated or
sanitized, and one that practice does not need, such as a path or a record's ID, is dropped.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from experiment.core.run_spec import build_run_spec
from experiment.core.task import Task
from experiment.core.timeline import plan_timeline
from experiment.log.attempt_files import Attempt, hash_to_id
from experiment.log.file_endings import (
    CORE_ENDINGS,
    END_ENDING,
    INPUTS_ENDING,
    INTRO_ENDING,
    META_ENDING,
    TRIALS_ENDING,
)
from experiment.log.format import AttemptEnd, AttemptMeta, IntroductionLog, parse_log_name
from experiment.log.practice_results import BROWSER_KEY, PracticeResults
from experiment.transfer.practice_file import (
    MAX_LOG_FILE_COUNT,
    InvalidResultsError,
    parse_json_object,
    validate_untrusted_values,
)
from experiment.transfer.practice_tables import replay_and_validate_trials, validate_inputs
from params.errors import InputError
from params.files import Schema, format_short_repr
from params.site import KEY_ROLES, load_site
from params.study import StudyConfig

MAX_JSON_CHARACTERS = 100_000  # of one meta, end or intro file
MAX_TRIAL_COUNT = 1000  # per run, unless the study's own practice is longer
MAX_TEXT_LENGTH, MAX_MAGNITUDE = 200, 1e9
_SITE_KEYS = {*(f"{role}_keys" for role in KEY_ROLES), "window_size", "holds", "tap_step", "pointer"}
_END_KEYS = {
    "status",
    "detail",
    "time",
    "reached_time_zero",
    "armed",
    "frames",
    "dropped_frames",
    "focus_lost",
}
_UNSAFE_CHARACTERS = re.compile(r"^[\W_]+|[^\w .,:;()'/-]")


@dataclass(frozen=True)
class PracticeLog:
    """The validated content of one attempt's files."""

    attempt: Attempt  # as named in the results file; it has no directory
    meta: AttemptMeta
    trial_lines: list[list[str]]  # the cells of the header and of each row
    inputs_text: str
    introduction: IntroductionLog | None
    end: AttemptEnd

    def format_files(self, participant: str) -> dict[str, str]:
        """Format the files as logs of `participant`, by ending, in the order in which to write them.

        If that is not the ID in the results file, the seeds stay those that were played.
        """
        meta, (header, *rows) = self.meta, self.trial_lines
        if participant != self.attempt.participant:
            spec = meta.spec.model_copy(update={"participant": participant})
            reason = f"played in a browser under the ID {self.attempt.participant}"
            meta = meta.model_copy(update={"spec": spec, "deviation": reason})
        lines = [header, *([f"sub-{participant}", *row[1:]] for row in rows)]
        return {
            META_ENDING: _format_json(meta),
            **({INTRO_ENDING: _format_json(self.introduction)} if self.introduction else {}),
            INPUTS_ENDING: self.inputs_text,
            TRIALS_ENDING: "".join(f"{','.join(cells)}\n" for cells in lines),
            END_ENDING: _format_json(self.end),
        }


def rebuild_practice_logs(results: PracticeResults, study: StudyConfig) -> list[PracticeLog]:
    """Validate and rebuild every attempt in `results`, raising `InvalidResultsError` at the first error."""
    texts_by_run: dict[str, dict[Attempt, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for name, text in results.files.items():
        attempt, ending = _parse_practice_file_name(name, results)
        texts_by_run[attempt.run_name][attempt][ending] = text
    logs = []
    for texts_by_attempt in texts_by_run.values():
        replay = _RunReplay(study)
        for attempt, texts in sorted(texts_by_attempt.items()):
            try:
                logs.append(replay.rebuild_next_log(attempt, texts))
            except (InputError, ArithmeticError, ValueError) as error:
                raise InvalidResultsError(
                    f"{attempt.stem} cannot be regenerated ({format_short_repr(str(error))[1:-1]})"
                ) from None
    return logs


def _parse_practice_file_name(name: str, results: PracticeResults) -> tuple[Attempt, str]:
    """Return the attempt and the ending of a file `name`, which must be exactly what a log would have."""
    stem, _, ending = name.rpartition("_")
    parts = parse_log_name(f"{stem}_{META_ENDING}") if len(name) <= MAX_TEXT_LENGTH else None
    attempt = Attempt.from_name_parts(parts, Path()) if parts else None
    if not attempt or attempt.stem != stem or ending not in (*CORE_ENDINGS, INTRO_ENDING):
        raise InvalidResultsError(f"{format_short_repr(name)} is not the name of a log file")
    if attempt.mode != "practice":
        raise InvalidResultsError(f"{name} is of mode {attempt.mode}, and only practice is accepted this way")
    if (attempt.participant, attempt.visit) != (results.participant, results.visit):
        raise InvalidResultsError(f"{name} is not a log of sub-{results.participant}, visit {results.visit}")
    return attempt, ending


class _RunReplay:
    """The replay of one run's attempts in order. A resume continues the task of the previous attempt."""

    def __init__(self, study: StudyConfig) -> None:
        self._study = study
        self._attempt_count = self._start_count = 0
        self._task: Task | None = None
        self._previous_attempt_id: str | None = None

    def rebuild_next_log(self, attempt: Attempt, texts: dict[str, str]) -> PracticeLog:
        """Validate and rebuild the run's next `attempt` from the `texts` of its files, by ending."""
        self._attempt_count += 1
        if attempt.number != self._attempt_count:
            raise InvalidResultsError(f"it lacks attempt {self._attempt_count} of {attempt.run_name}")
        if missing_endings := [ending for ending in CORE_ENDINGS if ending not in texts]:
            raise InvalidResultsError(f"it lacks {attempt.stem}_{missing_endings[0]}")
        logged_meta = _parse_json_file(AttemptMeta, attempt, META_ENDING, texts)
        task = self._task = self._start_or_resume_task(attempt, logged_meta)
        meta = self._rebuild_meta(attempt, logged_meta, task)
        self._previous_attempt_id = meta.attempt_id
        trial_lines = replay_and_validate_trials(
            texts[TRIALS_ENDING], attempt, task, meta.resumes is not None
        )
        validate_inputs(texts[INPUTS_ENDING], attempt, meta.site.key_roles)
        end, row_count = _parse_json_file(AttemptEnd, attempt, END_ENDING, texts), len(trial_lines) - 1
        expected_count = meta.total_trials - meta.first_trial + 1 if end.status == "completed" else row_count
        if (end.trial_count, expected_count) != (row_count, row_count):
            raise InvalidResultsError(
                f"{attempt.stem}_{TRIALS_ENDING} has {row_count} rows, but its end file has `status` "
                f"{end.status} and `trial_count` {end.trial_count}"
            )
        introduction = None
        if INTRO_ENDING in texts:
            values = _parse_json_file(IntroductionLog, attempt, INTRO_ENDING, texts).model_dump()
            introduction = IntroductionLog(**_sanitize_values(values, f"{attempt.stem}_{INTRO_ENDING}"))
        end_values = _sanitize_values(end.model_dump(include=_END_KEYS), f"{attempt.stem}_{END_ENDING}")
        end = AttemptEnd(**end_values, trial_count=row_count)
        return PracticeLog(attempt, meta, trial_lines, texts[INPUTS_ENDING], introduction, end)

    def _start_or_resume_task(self, attempt: Attempt, logged_meta: AttemptMeta) -> Task:
        """Return the task in its state before `attempt`, with the seeds that the study gives that run."""
        protocol, study_protocol = logged_meta.protocol, self._study.get_protocol(attempt.task)
        if logged_meta.resumes is not None:
            if not self._task or self._task.protocol != protocol:
                raise InvalidResultsError(f"{attempt.stem} resumes no attempt that had its protocol")
            return self._task
        if (protocol.task, protocol.study) != (attempt.task, study_protocol.study):
            raise InvalidResultsError(f"{attempt.stem} has the protocol of another study or task")
        spec = build_run_spec(
            protocol,
            attempt.participant,
            "practice",
            attempt.run,
            visit=attempt.visit,
            restarts=self._start_count,
        )
        self._start_count += 1
        task_class = Task.for_task(attempt.task)
        task = task_class(protocol, spec)
        study_task = task_class(study_protocol, spec.model_copy(update={"run": 1}))
        if task.total_trial_count > (limit := max(MAX_TRIAL_COUNT, study_task.total_trial_count)):
            raise InvalidResultsError(
                f"{attempt.stem} has a protocol of {task.total_trial_count} trials, and the limit is {limit}"
            )
        return task

    def _rebuild_meta(self, attempt: Attempt, logged_meta: AttemptMeta, task: Task) -> AttemptMeta:
        """Build the meta file for the next trials of `task`, and compare `logged_meta` with it."""
        file_name, is_resume = f"{attempt.stem}_{META_ENDING}", logged_meta.resumes is not None
        language = _sanitize_text(re.split(r"[/\\]", logged_meta.site.language)[-1]) or "unknown"
        site = load_site(**logged_meta.site.model_dump(include=_SITE_KEYS), language=language)
        regenerated_values: dict[str, Any] = {
            "spec": task.spec,
            "seed": task.spec.seed,
            "attempt": attempt.number,
            "resumes": attempt.number - 1 if is_resume else None,
            "first_trial": task.trial,
            "total_trials": task.total_trial_count,
        }
        for key, expected in regenerated_values.items():
            if getattr(logged_meta, key) != expected:
                raise InvalidResultsError(f"`{key}` in {file_name} is not what this study gives that run")
        if not 1 <= logged_meta.sequence_number <= MAX_LOG_FILE_COUNT:
            raise InvalidResultsError(
                f"`sequence_number` in {file_name} is not from 1 to {MAX_LOG_FILE_COUNT}"
            )
        try:
            start_time = datetime.fromisoformat(logged_meta.started)
        except ValueError:
            raise InvalidResultsError(f"`started` in {file_name} is not a date and time") from None
        reported_values = logged_meta.model_dump(include={"refresh_rate", "vsync", "autopilot", "software"})
        reported_values["software"].setdefault(BROWSER_KEY, "unknown")
        return AttemptMeta(
            **regenerated_values,
            **_sanitize_values(reported_values, file_name),
            # Hashed, so that no file can claim the ID of another attempt or of a lab's computer.
            attempt_id=hash_to_id(BROWSER_KEY, attempt.stem, logged_meta.attempt_id),
            computer_id=hash_to_id(BROWSER_KEY, attempt.participant, logged_meta.computer_id),
            resumed_attempt_id=self._previous_attempt_id if is_resume else None,
            sequence_number=logged_meta.sequence_number,
            study_name=self._study.settings.name,
            timeline=plan_timeline(task, task.protocol, site, is_scanner_synced=False),
            protocol=task.protocol,
            site=site,
            started=start_time.isoformat(timespec="seconds"),
        )


def _parse_json_file[S: Schema](schema: type[S], attempt: Attempt, ending: str, texts: dict[str, str]) -> S:
    file_name = f"{attempt.stem}_{ending}"
    if len(texts[ending]) > MAX_JSON_CHARACTERS:
        raise InvalidResultsError(f"{file_name} is longer than {MAX_JSON_CHARACTERS:,} characters")
    return validate_untrusted_values(schema, parse_json_object(texts[ending], file_name), file_name)


def _sanitize_values(value: Any, file_name: str) -> Any:
    """Sanitize every string and key in `value`, and reject a number above `MAX_MAGNITUDE`."""
    match value:
        case str():
            return _sanitize_text(value)
        case dict():
            return {_sanitize_text(key): _sanitize_values(item, file_name) for key, item in value.items()}
        case list() | tuple():
            return [_sanitize_values(item, file_name) for item in value]
        case int() | float() if abs(value) > MAX_MAGNITUDE:
            raise InvalidResultsError(f"{file_name} has a number beyond the limit of {MAX_MAGNITUDE:g}")
    return value


def _sanitize_text(text: str) -> str:
    """Truncate `text`, and remove the characters that start a formula, markup or a terminal's command."""
    return _UNSAFE_CHARACTERS.sub("", text[:MAX_TEXT_LENGTH])


def _format_json(content: Schema) -> str:
    return f"{content.model_dump_json(indent=1)}\n"
