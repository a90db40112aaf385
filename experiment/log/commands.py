"""Rendering runs, actions and findings as command lines."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.attempts import find_attempts
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.log.format import ConfigFiles
from experiment.log.local_paths import select_local_files
from params.errors import InputError
from params.protocol import Protocol, load_published_protocol
from params.study import build_study_or_published_protocol, find_enclosing_study
from params.utils.formatting import format_risklearn_command


def build_data_option_unless_default(data_directory: Path) -> list[str]:
    """Return the arguments `--data DIR`, or none if `data_directory` is the default."""
    return [] if data_directory.resolve() == Path("data").resolve() else ["--data", str(data_directory)]


def format_run_command(
    data_directory: Path,
    participant: str,
    mode: str,
    protocol: Protocol,
    logged_files: ConfigFiles,
    *options: str,
) -> str:
    """Format a `run` command with the local `logged_files`, and a --set for each other change in `protocol`.

    A site profile that no run on this computer has used becomes a placeholder.
    """
    study, files = find_enclosing_study(data_directory), select_local_files(data_directory, logged_files)
    arguments = ["run", protocol.task, "--participant", participant]
    arguments += [*([] if study and mode == study.settings.mode else ["--mode", mode]), *options]
    base_protocol = study.get_protocol(protocol.task) if study else load_published_protocol(protocol.task)
    if files.params:
        with suppress(InputError):  # if the file is missing, --set gives its values
            base_protocol = build_study_or_published_protocol(study, protocol.task, Path(files.params))
            arguments += ["--params", files.params]
    for (key, value), base_value in zip(
        protocol.model_dump().items(), base_protocol.model_dump().values(), strict=True
    ):
        if value != base_value:
            arguments += ["--set", f"{key}={_format_toml_value(value)}"]
    if logged_files.site:
        arguments += ["--site", files.site or "SITE_FILE"]
    return format_risklearn_command(*arguments, *build_data_option_unless_default(data_directory))


def format_rerun_command(attempt: Attempt, resume: bool) -> str:
    """Format the command that resumes an attempt's run, or starts it again."""
    meta = attempt.meta
    options = ["--run", str(attempt.run), *(["--resume"] if resume else [])]
    if attempt.visit > 1 or any(attempt.directory.glob("sub-*_ses-*")):
        options += ["--visit", str(attempt.visit)]
    if meta.spec.simulated and meta.autopilot:
        model_name = meta.autopilot.partition("(")[0]  # --autopilot would execute a path
        options += ["--autopilot", model_name if re.fullmatch(r"\w+", model_name) else "MODEL"]
    data_directory = attempt.directory.parent if attempt.directory.name else Path("..")
    protocol = meta.protocol
    if (
        meta.expected_values == {}
        and attempt.mode in REAL_MODES
        and (study := find_enclosing_study(data_directory))
    ):
        # The study and the participant's records supply every value, so no --set is needed.
        protocol = study.get_protocol(attempt.task)
    return format_run_command(data_directory, attempt.owner, meta.spec.mode, protocol, meta.files, *options)


def format_action_command(action: Action) -> str:
    """Format the command that performs `action`, with uppercase placeholders for missing values."""
    path, values = action.path or Path("data"), action.values
    match action.kind:
        case ActionKind.CORRECT:
            ((key, value),) = values.items()
            reason = ["--reason", "WHY"] if key == "visit" else []
            return format_risklearn_command(
                "correct", path, f"--{key.replace('_', '-')}", _format_option_value(value), *reason
            )
        case ActionKind.RELABEL:
            branch = ["--branch"] if values.get("branch") else []
            new_id = values["participant"] or "UNUSED_ID"
            return format_risklearn_command(
                "correct", path, "--participant", new_id, *branch, "--reason", "WHY"
            )
        case ActionKind.CONFIRM_SAME_PERSON:
            return format_risklearn_command("correct", path, "--same-person", "--reason", "WHY")
        case ActionKind.SELECT:
            return format_risklearn_command("choose", path, "--reason", "WHY")
        case ActionKind.EXCLUDE:
            return format_risklearn_command("choose", path, "--leave-out", "--reason", "WHY")
        case ActionKind.ENROLL:
            arguments = [f"{name}={text}" for name, text in values.get("columns", {}).items()]
            for key, value in values.get("settings", {}).items():
                arguments += ["--set", f"{key}={_format_option_value(value, placeholder_for_none='default')}"]
            arguments += ["--visit", str(values["visit"])] if values.get("visit") else []
            return format_risklearn_command(
                "enroll", values["participant"], *arguments, *_build_study_or_data_option(path)
            )
        case ActionKind.WITHDRAW:
            return format_risklearn_command(
                "withdraw", values["participant"], *_build_study_or_data_option(path)
            )
        case ActionKind.RESUME | ActionKind.REPEAT:
            return format_rerun_command(find_attempts(path)[0], resume=action.kind == ActionKind.RESUME)
        case ActionKind.CHECK:
            return format_risklearn_command("check")


def format_correction_command(attempt: Attempt, key: str, value: object) -> str:
    """Format the command that records `value` for the attempt's `key`."""
    return format_action_command(
        Action(ActionKind.CORRECT, "", attempt.get_path(TRIALS_ENDING), {key: value})
    )


def format_advice_and_command_lines(finding: Finding) -> list[str]:
    """Format a finding's advice and actions as lines, with each command on a line of its own."""
    lines = [finding.advice] if finding.advice else []
    for action in finding.actions:
        lines += [f"{action.label}:", format_action_command(action)]
    return lines


def format_finding(finding: Finding) -> str:
    """Format a finding for the terminal."""
    return "\n".join([finding.message, *format_advice_and_command_lines(finding)])


class FindingError(InputError):
    """A finding that stops a command. The GUI renders `finding`; the message is for the terminal."""

    def __init__(self, finding: Finding, postscript: str = "") -> None:
        super().__init__(
            f"{format_finding(finding)}\n{postscript}" if postscript else format_finding(finding)
        )
        self.finding = finding

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)  # from a worker process, only the message is needed


def _build_study_or_data_option(data_directory: Path) -> list[str]:
    if not (study := find_enclosing_study(data_directory)):
        return build_data_option_unless_default(data_directory)
    return [] if study.directory.resolve() == Path.cwd() else ["--study", str(study.directory)]


def _format_option_value(value: object, placeholder_for_none: str = "N") -> str:
    if value is None:
        return placeholder_for_none
    return value if isinstance(value, str) else _format_toml_value(value)


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={_format_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_format_toml_value, value))}]"
    if sys.platform == "win32" and isinstance(value, str) and value.isprintable() and "'" not in value:
        return f"'{value}'"  # PowerShell would drop double quotes
    return json.dumps(value, ensure_ascii=False)
