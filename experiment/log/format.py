"""The format of an attempt's files: their names, their schemas and the loading of their JSON.

Field names are the keys that are stored.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue, SerializeAsAny, field_validator

from experiment.core.pulse_train import PulseFaults
from experiment.core.run_spec import RunSpec
from experiment.core.task import Task
from experiment.core.timeline import Timeline
from experiment.log.file_endings import CORE_ENDINGS
from params.errors import InputError
from params.files import MAX_SETTINGS_BYTES, Schema, merge_and_validate_layers
from params.protocol import Protocol
from params.site import Site
from params.task_registry import TASK_NAMES

MAX_REASON_LENGTH = 1000
FORMAT_VERSION = 3
INPUT_COLUMNS = ("time", "kind", "key")
EYETRACKER_NAME = "EyeLink"  # as a recorder
EndStatus = Literal["completed", "aborted", "closed", "signal", "stalled", "error"]
IntroductionKind = Literal["full", "refresher", "reminder", "resume"]
ProcessPriority = Literal["real-time", "high", "short turns", "normal"]
COPY_SUFFIX = r"([ (.-].*)?"  # what file managers and sync services append to a name, such as " (1)"
_CORE_ENDING_PATTERN = "|".join(ending.replace(".", rf"{COPY_SUFFIX}\.") for ending in CORE_ENDINGS)
_FILE_NAME = re.compile(
    r"sub-([A-Za-z0-9]+)(?:_ses-([2-9]|[1-9]\d))?"
    rf"_task-({'|'.join(TASK_NAMES)})_mode-([a-z]+)_run-(\d+)_attempt-(\d+)"
    rf"_(?:{_CORE_ENDING_PATTERN})"
)

# The participant, visit, task, mode, run, attempt number and copy suffix.
type NameParts = tuple[str, int, str, str, int, int, str]


def list_trial_columns(task_name: str, extra_columns: Iterable[str] = ()) -> tuple[str, ...]:
    """List the columns of a task's trials file, including any `extra_columns` that its rows have."""
    task = Task.for_task(task_name)
    names = (
        *("participant", "visit", "task", "mode", "run", "attempt", "trial"),
        *task.column_types,
        *(name for name in extra_columns if name not in task.unlogged_keys),
        *("presses", "slider_start", "movement_onset", "movement_duration"),
        *(f"{screen}_{measure}" for screen in task.logged_screens for measure in ("onset", "planned")),
        "dropped_frames",
        # One character and never empty, so any truncated row lacks it.
        "after_resume",
    )
    return tuple(dict.fromkeys(names))


def validate_and_normalize_reason(reason: str) -> str:
    """Collapse the whitespace in an operator's `reason`, raising `InputError` if it is too long."""
    if len(reason) > MAX_REASON_LENGTH:
        raise InputError(
            f"The reason has {len(reason)} characters, which is longer than {MAX_REASON_LENGTH}. Shorten it."
        )
    return " ".join(reason.split())


class ConfigFiles(Schema):
    """The paths given to --params and --site, which only `find_local_path` may resolve."""

    params: str | None = None
    site: str | None = None


class Provenance(Schema):
    """What the computer knew of the participant and the study when an attempt began."""

    format: int = FORMAT_VERSION
    attempt_id: str | None = None  # random; None in formats 1 and 2
    previous_attempt_id: str | None = None  # the participant's preceding real attempt
    resumed_attempt_id: str | None = None
    replaced_attempt_ids: tuple[str, ...] = ()  # the earlier starts that a repeat with a reason replaces
    practice_attempt_ids: tuple[str, ...] = ()
    record_ids: tuple[str, ...] = ()  # the participant's enrolment records
    sequence_number: int = 0  # greater than that of each earlier attempt of the participant
    computer_id: str | None = None
    study_name: str | None = None
    # The study's value of each protocol key in which this attempt deviates. None outside a study.
    expected_values: dict[str, JsonValue] | None = None
    accommodations: dict[str, JsonValue] = {}  # the participant's own protocol values


class AttemptMeta(Provenance):
    """The content of `*_meta.json`, which is written before the run waits for the scanner."""

    seed: int
    spec: RunSpec
    attempt: int
    resumes: int | None = None  # the number of the attempt that this one continues
    first_trial: int = 1
    total_trials: int
    timeline: Timeline
    protocol: SerializeAsAny[Protocol]
    site: Site
    files: ConfigFiles = ConfigFiles()
    deviation: str = ""  # the operator's reason for a repeat, or for a deviation from the study
    refresh_rate: float | None  # in Hz; None without a window
    vsync: bool
    stage_degrees: float | None = None  # the viewport's height in degrees of visual angle, if known
    # These three are None if there was no window, or in older logs.
    windowed: bool | None = None
    priority: ProcessPriority | None = None
    kept_awake: bool | None = None
    recorders: tuple[str, ...] = ()  # by name
    eyetracker_file: str | None = None  # the recording's name on the tracker's own computer
    autopilot: str | None = None
    faults: PulseFaults = PulseFaults()
    started: str
    software: dict[str, str]

    @property
    def unsaved_dummy_count(self) -> int:
        """The number of volumes that send a pulse before the first volume of the image file."""
        return self.timeline.dummy_pulses if self.site.dummies == "unsaved" else 0

    @field_validator("protocol", mode="before")
    @classmethod
    def _parse_task_protocol(cls, values: Any) -> Any:
        return Protocol.for_task(str(values.get("task")))(**values) if isinstance(values, dict) else values


class IntroductionLog(Schema):
    """The content of `*_intro.json`: the instructions shown before a run, and the quiz results.

    Steps and questions are identified by their keys in the text file.
    """

    kind: IntroductionKind
    language: str
    shown: list[str] = []  # in order, with repeats
    quiz_errors: dict[str, int] = {}  # wrong answers to each question that was asked
    exercise_errors: dict[str, int] = {}  # wrong answers to each exercise that was shown
    unsolved: list[str] = []  # the steps that ended without the right response, after repeated errors
    skipped: list[str] = []  # the steps that the operator skipped
    seconds: float = 0.0


class DeviceDisconnection(Schema):
    """A period in which an input device was unplugged, in seconds from time zero."""

    device: str
    time: float
    back: float | None  # when it was detected again


class AttemptEnd(Schema):
    """The content of `*_end.json`. An attempt without that file is incomplete. Times are in seconds."""

    status: EndStatus
    detail: str = ""
    time: float
    reached_time_zero: bool  # if not, input times are relative to the end
    armed: float | None  # when the wait for the scanner began
    frames: int
    dropped_frames: int
    focus_lost: tuple[float, ...] = ()
    clock_steps: tuple[float, ...] = ()  # when the computer's wall clock jumped; logged times do not
    # The time and new rate in Hz whenever the measured rate differed from `refresh_rate`; None for no vsync.
    refresh_changes: tuple[tuple[float, float | None], ...] = ()
    unplugged: tuple[DeviceDisconnection, ...] = ()
    typing: tuple[float, ...] = ()  # when keys without a role were pressed; the keys are not stored
    undeclared_releases: str | None = None  # serial release bytes not in `input_releases`; None in older logs
    scanner_stopped: bool = False  # pulses were counted until the scanner stopped
    trial_count: int | None = None  # rows written to the trials file; None in formats 1 and 2


class RecorderReport(Schema):
    """How one external recorder performed during an attempt."""

    name: str
    event_count: int
    lost_event_count: int
    max_delay: float  # in seconds, from queuing an event until the recorder had handled it
    errors: dict[str, str]  # the first error of each method
    unfinished_call: str | None  # the method that had not returned when the wait for it ended


class RecorderLog(Schema):
    """The content of `*_recorders.json`, which is written after the end file, once the recorders stop."""

    reports: tuple[RecorderReport, ...]


def parse_log_name(name: str) -> NameParts | None:
    """Parse the name of a trials, inputs, meta or end file. Return None for any other name."""
    if not (match := _FILE_NAME.fullmatch(name)):
        return None
    participant, visit, task, mode, run, number, *suffixes = match.groups("")
    return participant, int(visit or 1), task, mode, int(run), int(number), max(suffixes)


def read_versioned_json_object(path: Path) -> dict[str, Any]:
    """Parse a JSON object, raising `InputError` if it is missing, damaged or of a later format."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Restore it from a backup.") from None
    if len(content) > MAX_SETTINGS_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_SETTINGS_BYTES / 1e6:g} MB.")
    try:
        values = dict(json.loads(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: damaged ({str(error)[:80]}). Restore it from a backup.") from None
    version = values.get("format", FORMAT_VERSION)
    if type(version) is not int:
        raise InputError(
            f"{path}: damaged (`format` is {str(version)[:20]!r}, not an integer). Restore it from a backup."
        )
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: written by a newer risklearn. Update this one.")
    return values


def load_json[S: Schema](schema: type[S], path: Path) -> S:
    """Load a JSON file as an instance of `schema`."""
    return merge_and_validate_layers(schema, (path, read_versioned_json_object(path)))
