"""Inferring a study's settings from the real runs in a data directory."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.attempts import find_attempts
from experiment.log.local_paths import find_local_path
from experiment.selection.protocols import (
    select_attempts_with_majority_protocol,
    select_largest_group_by_trial_count,
)
from params.protocol import Protocol
from params.site import find_site_file
from params.study import StudyConfig


@dataclass
class InferredStudy:
    """The settings that existing logs imply. The defaults apply if there is no real run."""

    protocols: dict[str, Protocol] = field(default_factory=dict)  # by task, the one with most attempts first
    mode: str | None = None
    tasks: list[str] = field(default_factory=list)
    visit_count: int = 1
    participants: list[str] = field(default_factory=list)
    site_file: str | None = None  # the --site of the last run

    def list_inference_messages(self, study: StudyConfig) -> list[str]:
        """List messages on what was inferred for `study`, and on what the user must still check."""
        if not self.protocols:
            return []
        notes = [f"Its name, mode and protocol are those of the real runs in {study.data_directory}."]
        if tasks_without_runs := [task for task in study.settings.tasks if task not in self.protocols]:
            notes.append(
                f"The {tasks_without_runs[0]} task has no real run yet. Check its keys in {study.file}."
            )
        if self.site_file and not find_site_file(None, study.directory):
            site_file = find_local_path(study.data_directory, self.site_file) or "this computer's profile"
            notes.append(f"The last run had --site. Copy {site_file} to {study.directory / 'site.toml'}.")
        return notes


def infer_study_settings_from_logs(data_directory: Path) -> InferredStudy:
    """Infer a study's settings from the logs in `data_directory`.

    Each task gets its majority protocol, by which its runs are also evaluated without a study file.
    """
    attempts = find_attempts(data_directory) if data_directory.is_dir() else []
    real_attempts = [attempt for attempt in attempts if attempt.mode in REAL_MODES]
    if not (
        usable_attempts := [
            attempt for attempt in real_attempts if attempt.meta_if_readable and attempt.trial_count
        ]
    ):
        return InferredStudy()
    tasks = {attempt.task for attempt in usable_attempts}
    majority_groups = [
        select_attempts_with_majority_protocol(attempt for attempt in real_attempts if attempt.task == task)
        for task in sorted(tasks)
    ]
    majority_groups.sort(key=len, reverse=True)
    same_mode_attempts = select_largest_group_by_trial_count(
        (attempt for group in majority_groups for attempt in group), lambda attempt: attempt.mode
    )
    return InferredStudy(
        protocols={
            group[0].task: _infer_shared_protocol_from_participants(group) for group in majority_groups
        },
        mode=same_mode_attempts[0].mode,
        tasks=sorted(tasks | {attempt.task for attempt in attempts if attempt.mode == "practice"}),
        visit_count=max(attempt.visit for attempt in usable_attempts),
        participants=sorted({attempt.owner for attempt in real_attempts if attempt.trial_count}),
        site_file=max(usable_attempts, key=lambda attempt: attempt.meta.started).meta.files.site,
    )


def _infer_shared_protocol_from_participants(attempts: list[Attempt]) -> Protocol:
    """Return the most common protocol among the participants of `attempts`, which differ in personal keys.

    A fixed first treatment is kept only if there are several participants and all have it.
    """
    protocols = list({attempt.owner: attempt.meta.protocol for attempt in attempts}.values())
    has_common_order = (
        len(protocols) > 1 and len({protocol.fixed_first_treatment for protocol in protocols}) == 1
    )
    return statistics.mode(
        protocol if has_common_order else protocol.replace_first_treatment(None) for protocol in protocols
    )
