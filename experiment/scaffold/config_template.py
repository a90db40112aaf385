"""Building a new `study.toml` from the options of `init` and from the existing runs."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from experiment.scaffold.log_inference import InferredStudy
from params.errors import InputError
from params.files import merge_and_validate_layers, read_toml_with_lowercase_keys
from params.protocol import Protocol, load_protocol, load_published_protocol
from params.study import SEED_NAME_KEY, StudyConfig, StudySettings
from params.task_registry import TASK_NAMES

KEY_COMMENTS = {
    "name": "goes into every random sequence: it cannot be changed",
    "mode": '"scanner" or "lab"',
    "visits": "for each participant",
    "backup": "a directory on another drive, with forward slashes",
    "formula": "for hierarchical fits, over the columns of participants.tsv",
    "balance_by": "orders are balanced within these columns; default: the formula's groups",
    "task_labels": "if the images' names call a task something else",
    "contact": "where participants send their results of practice at home",
}
# The commented-out line for each key that has no value.
EXAMPLE_LINES = {
    "backup": '# backup = "E:/my-study"',
    "formula": '# formula = "group + age"',
    "balance_by": '# balance_by = "group"',
    "task_labels": f'# task_labels.{TASK_NAMES[0]} = "learning"',
    "contact": '# contact = "lab@example.org"',
    "ratings": "# For questions after runs, add [[ratings]] tables at the end: see how-to/ratings.md.",
}


@dataclass(frozen=True)
class InitOptions:
    """The options of `init`. One that is not given is inferred from the logs, or takes its default."""

    name: str | None = None
    mode: str | None = None
    tasks: tuple[str, ...] = ()
    visits: int | None = None
    backup: str | None = None
    params: tuple[Path, ...] = ()  # protocol files

    def get_given_settings(self) -> dict[str, Any]:
        """Return the options that were given, by their key in `study.toml`."""
        values = {key: getattr(self, key, None) for key in StudySettings.model_fields}
        return {key: value for key, value in values.items() if value not in (None, ())}

    def load_protocol_files_by_task(self, tasks: tuple[str, ...]) -> dict[str, Protocol]:
        """Load the files in `params` by task. Each must be for a different one of `tasks`."""
        protocols = {}
        for file in self.params:
            if (task := _infer_task_of_protocol_file(file, tasks)) in protocols:
                raise InputError(f"--params {file}: a second file for the {task} task. Give each task one.")
            protocols[task] = load_protocol(task, file)
        return protocols

    def is_satisfied_by(self, study: StudyConfig) -> bool:
        """Return whether `study` already has all the given settings and protocols."""
        protocols = self.load_protocol_files_by_task(study.settings.tasks)
        return all(
            getattr(study.settings, key) == value for key, value in self.get_given_settings().items()
        ) and all(
            _diff_from_published_protocol(protocol) == _diff_from_published_protocol(study.get_protocol(task))
            for task, protocol in protocols.items()
        )


def build_study_config_and_toml(
    directory: Path, options: InitOptions, inferred: InferredStudy
) -> tuple[StudyConfig, str]:
    """Return a new study and the text of its `study.toml`. The study is parsed from that text."""
    given_protocols = options.load_protocol_files_by_task(options.tasks or TASK_NAMES)
    names = [protocol.study for protocol in inferred.protocols.values()] + [
        protocol.study
        for task, protocol in given_protocols.items()
        if protocol.study != load_published_protocol(task).study
    ]
    defaults = {
        "name": names[0] if names else directory.resolve().name,
        "mode": inferred.mode or "scanner",
        "tasks": sorted({*inferred.tasks, *given_protocols}) if inferred.tasks else TASK_NAMES,
        "visits": inferred.visit_count,
    }
    settings = merge_and_validate_layers(
        StudySettings, (directory, defaults), ("The command's options", options.get_given_settings())
    )
    if inferred.protocols:
        _reject_options_contradicting_logs(directory, settings, given_protocols, inferred)
    task_tables = {
        task: _diff_from_published_protocol(protocol)
        for task, protocol in (given_protocols | inferred.protocols).items()
    }
    for task, protocol in inferred.protocols.items():
        if protocol.study != settings.name:
            task_tables[task] = {SEED_NAME_KEY: protocol.study} | task_tables[task]
    text = _format_study_toml(settings, task_tables)
    return StudyConfig(directory, tomllib.loads(text)), text


def _reject_options_contradicting_logs(
    directory: Path, settings: StudySettings, given_protocols: dict[str, Protocol], inferred: InferredStudy
) -> None:
    """Raise `InputError` for the first option that contradicts the existing real runs."""
    logged = inferred.protocols
    is_conflicting = {
        "--name": settings.name not in (protocol.study for protocol in logged.values()),
        "--mode": settings.mode != inferred.mode,
        "--task": not logged.keys() <= set(settings.tasks),
        "--visits": settings.visits < inferred.visit_count,
        "--params": any(
            _diff_from_published_protocol(given_protocols[task])
            != _diff_from_published_protocol(logged[task])
            for task in given_protocols.keys() & logged.keys()
        ),
    }
    if option := next((option for option in is_conflicting if is_conflicting[option]), None):
        raise InputError(
            f"{option} does not fit the real runs in {directory / 'data'}. Omit it to continue the study "
            "with its existing settings. For a new study, name a new directory."
        )


def _infer_task_of_protocol_file(file: Path, tasks: tuple[str, ...]) -> str:
    """Return the task that a protocol `file` names, or else the one of `tasks` that has most of its keys."""
    values = read_toml_with_lowercase_keys(file)
    if "task" in values:
        if (file_task := str(values["task"]).lower()) not in tasks:
            raise InputError(
                f"--params {file}: it is for the {file_task} task, which the study does not have."
            )
        return file_task
    unknown_counts = {
        task: len(values.keys() - Protocol.for_task(task).model_fields.keys()) for task in tasks
    }
    best_task, *tied_tasks = (task for task in tasks if unknown_counts[task] == min(unknown_counts.values()))
    if tied_tasks:
        load_protocol(best_task, file)  # raises for a misspelled key, which is the likelier cause
        raise InputError(
            f'--params {file}: it could be for any task. Add a first line such as task = "{best_task}", and '
            "give each task a file of its own."
        )
    return best_task


def _diff_from_published_protocol(protocol: Protocol) -> dict[str, Any]:
    """Return the values of `protocol` that differ from the published ones, except the study's name."""
    published = load_published_protocol(protocol.task).model_dump()
    return {
        key: value for key, value in protocol.model_dump(exclude={"study"}).items() if value != published[key]
    }


def _format_study_toml(settings: StudySettings, task_tables: dict[str, dict[str, Any]]) -> str:
    lines = ["# A risklearn study. The manual's page reference/study.md explains each key."]
    for key, value in settings:
        line = " ".join(tomli_w.dumps({key: value}, indent=0).splitlines()) if value else EXAMPLE_LINES[key]
        line = line.replace("[ ", "[").replace(", ]", "]") if key == "tasks" else line
        lines.append(f"{line:<28} # {KEY_COMMENTS[key]}" if key in KEY_COMMENTS else line)
    for task in settings.tasks:
        table_lines = tomli_w.dumps({task: task_tables.get(task, {})}).splitlines()
        lines += ["", "# The keys that differ from the paper's protocol, such as tr = 1.5", *table_lines]
    return "\n".join(lines) + "\n"
