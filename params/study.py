"""A study's `study.toml`, which declares its name, mode, tasks, visits and protocols."""

import json
import os
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from params.errors import InputError
from params.files import (
    FORWARD_SLASH_HINT,
    CaseInsensitive,
    Schema,
    merge_and_validate_layers,
    read_toml_with_lowercase_keys,
)
from params.protocol import Protocol, build_protocol
from params.ratings import Rating
from params.task_registry import TASK_NAMES, TaskName

STUDY_FILE = "study.toml"
PARTICIPANTS_FILE, VISITS_FILE = "participants.tsv", "visits.tsv"
NAME_FILE = ".study-name"  # holds the name that the study was created with
SEED_NAME_KEY = "seed_name"  # in the table of a task whose seeds use another name than the study's
MAX_VISITS = 50

_StringAsList = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
TaskNames = Annotated[
    tuple[Annotated[TaskName, CaseInsensitive], ...],
    _StringAsList,
    AfterValidator(lambda tasks: tuple(dict.fromkeys(tasks))),
    Field(min_length=1),
]
BIDSLabels = Annotated[tuple[Annotated[str, Field(pattern="^[A-Za-z0-9+]+$")], ...], _StringAsList]


def _strip_and_reject_control_characters(path: str) -> str:
    if any(character < " " for character in path):  # TOML parses the \b of "E:\backup" as a backspace
        raise ValueError(FORWARD_SLASH_HINT.removesuffix("."))
    return path.strip()


def _validate_unique_labels(labels_by_task: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    all_labels = [label for labels in labels_by_task.values() for label in set(map(str.lower, labels))]
    if len(set(all_labels)) < len(all_labels):
        raise ValueError("give each label to one task only")
    return labels_by_task


class StudySettings(Schema):
    """The top-level keys of `study.toml`."""

    name: str = Field(
        min_length=1,
        max_length=200,
        coerce_numbers_to_str=True,
        description="Mixed into every seed, and identifies the study's logs. It cannot be changed.",
    )
    mode: Annotated[Literal["scanner", "lab"], CaseInsensitive] = Field(
        description='The mode of real runs: "scanner" or "lab".'
    )
    tasks: TaskNames = Field(default=TASK_NAMES, description="The tasks that each participant plays.")
    visits: int = Field(
        default=1, ge=1, le=MAX_VISITS, description=f"Visits per participant, up to {MAX_VISITS}."
    )
    backup: Annotated[str, AfterValidator(_strip_and_reject_control_characters)] = Field(
        default="", description="The backup directory, with forward slashes on every system."
    )
    formula: str = Field(default="", description='The terms of group analyses, such as "group + age".')
    balance_by: Annotated[tuple[str, ...], _StringAsList] | None = Field(
        default=None,
        description="The columns within whose levels orders are balanced: by default the formula's "
        "categorical columns, or else group. With [], the ID decides.",
    )
    task_labels: Annotated[dict[TaskName, BIDSLabels], AfterValidator(_validate_unique_labels)] = Field(
        default={},
        description="Each task's labels in the names of BIDS images, if they differ from its name.",
    )
    contact: str = Field(
        default="",
        max_length=300,
        description="The study team's address, for the [practice page](../how-to/home-practice.md).",
    )
    ratings: tuple[Rating, ...] = Field(
        default=(),
        description="[Questions after runs](../how-to/ratings.md), each below its own heading `[[ratings]]`.",
    )


def _parse_rating_tables(file: Path, tables: Any) -> list[Rating]:
    """Validate each of the `[[ratings]]` tables by itself, so that an error names its position."""
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{file}: start each rating with a line [[ratings]], in double brackets.")
    ratings: dict[str, Rating] = {}
    for number, table in enumerate(tables, 1):
        source = f"{file}, [[ratings]] number {number}"
        rating = merge_and_validate_layers(Rating, (source, table))
        if ratings.setdefault(rating.name, rating) is not rating:
            raise InputError(f"{source}: `name` = {rating.name!r} is taken by an earlier rating. Rename one.")
    return list(ratings.values())


class StudyConfig:
    """A study's paths, settings and protocols, from the parsed `values` of its `study.toml`.

    All protocols are validated on construction, so that an error appears before a participant is waiting.
    """

    def __init__(self, directory: Path, values: dict[str, Any]) -> None:
        self.directory, self.file = directory, directory / STUDY_FILE
        self.data_directory = directory / "data"
        self.participants_file, self.visits_file = directory / PARTICIPANTS_FILE, directory / VISITS_FILE
        self._task_tables = {task: values.pop(task, {}) for task in TASK_NAMES}
        for key in sorted(values.keys() - StudySettings.model_fields.keys()):
            if headings := [
                f"[{task}]" for task in TASK_NAMES if key in Protocol.for_task(task).model_fields
            ]:
                raise InputError(
                    f"{self.file}: `{key}` is a protocol key. Move it below {' or '.join(headings)}."
                )
        values["ratings"] = _parse_rating_tables(self.file, values.get("ratings", []))
        self.settings = merge_and_validate_layers(StudySettings, (self.file, values))
        for rating in self.settings.ratings:
            if rating.task not in (None, *self.settings.tasks):
                raise InputError(
                    f"{self.file}, rating `{rating.name}`: `task` = {rating.task!r} is not among the "
                    f"study's `tasks`: {', '.join(self.settings.tasks)}."
                )
        for task, table in self._task_tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{self.file}: write [{task}] on a line of its own, with its keys below.")
            if misplaced_keys := table.keys() & {"study", *StudySettings.model_fields}:
                raise InputError(
                    f"{self.file}: `{min(misplaced_keys)}` is below [{task}]. The study's own keys "
                    f"({', '.join(StudySettings.model_fields)}) belong above the first [heading]."
                )
        self._protocols = {task: self.build_task_protocol(task) for task in TASK_NAMES}

    def get_protocol(self, task: str) -> Protocol:
        """Return the study's protocol for `task`."""
        return self._protocols[task]

    def build_task_protocol(self, task: str, file: Path | None = None, settings: Any = ()) -> Protocol:
        """Build the study's protocol for `task`, overridden by a protocol `file` and then by `settings`."""
        table = dict(self._task_tables[task])
        table["study"] = table.pop(SEED_NAME_KEY, self.settings.name)
        return build_protocol(task, file, settings, (f"{self.file}, [{task}]", table))

    @property
    def backup_directory(self) -> Path | None:
        """The directory that the key `backup` names, or None if that is not set."""
        return self.directory / Path(self.settings.backup).expanduser() if self.settings.backup else None


def get_simulated_participants_table_path(data_directory: Path, task: str) -> Path:
    """Return the path of the table of groups and ages that a simulation with effects writes."""
    return data_directory / f"simulated_{task}_participants.tsv"


def build_study_or_published_protocol(
    study: StudyConfig | None, task: str, file: Path | None = None, settings: Any = ()
) -> Protocol:
    """Build the protocol of `study`, or else the published one, overridden by `file` and then `settings`."""
    return study.build_task_protocol(task, file, settings) if study else build_protocol(task, file, settings)


def load_study_config(directory: Path) -> StudyConfig | None:
    """Load `study.toml` from `directory`. Return None if it is absent, or is a protocol file of that name."""
    if not (file := directory / STUDY_FILE).is_file():
        return None
    values = read_toml_with_lowercase_keys(file)
    if not values:
        raise InputError(f"{file} is empty. Restore it from a backup, or remove it.")
    if not values.keys() & {*StudySettings.model_fields, *TASK_NAMES}:
        return None
    study = StudyConfig(directory, values)
    if (original_name := _find_original_name_if_renamed(study)) is not None:
        raise InputError(
            f"{file}: `name` was {original_name!r} and is now {study.settings.name!r}. The name is part of "
            "every seed, and distinguishes this study's logs and backups from another's. Change it back to "
            f"{original_name!r}. For a new study, run `risklearn init` on a new directory."
        )
    return study


def _find_original_name_if_renamed(study: StudyConfig) -> str | None:
    """Return the name that the study was created with, if that differs from its current `name`."""
    if (name_file := study.directory / NAME_FILE).is_file():
        name = name_file.read_text("utf-8", "replace")
        return name if name != study.settings.name else None
    # In a study directory of an earlier release, only the real logs record the name.
    original_name = None
    for task in TASK_NAMES:
        files = (
            study.data_directory.glob(f"sub-*/*_task-{task}_mode-{mode}_*_meta.json")
            for mode in ("scanner", "lab")
        )
        for file in chain.from_iterable(files):
            with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
                logged_name = str(json.loads(file.read_bytes())["protocol"]["study"])
                if logged_name == study.get_protocol(task).study:
                    return None
                original_name = logged_name
    return original_name


def find_enclosing_study(path: Path) -> StudyConfig | None:
    """Load the study whose directory is `path`, or whose `data` directory contains `path`, if any."""
    if study := load_study_config(path):
        return study
    # Symbolic links are not resolved, because `data` may link to another drive.
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100
    for directory in (absolute_path, *absolute_path.parents):
        if directory.name.lower() == "data" and (study := load_study_config(directory.parent)):
            return study
    return None


def find_study(study_directory: Path | None = None, data_directory: Path | None = None) -> StudyConfig | None:
    """Load the study in `study_directory`, else the one that encloses `data_directory` or the working one."""
    if study_directory is None:
        study = find_enclosing_study(data_directory) if data_directory else None
        return study or find_enclosing_study(Path())
    is_study_file = study_directory.name.lower() == STUDY_FILE
    if study := load_study_config(study_directory.parent if is_study_file else study_directory):
        return study
    raise InputError(
        f"--study {study_directory}: there is no {STUDY_FILE} in it. `risklearn init` writes one."
    )
