"""Concatenation of one task's runs into one table, under one protocol."""

from itertools import accumulate

import numpy as np
import pandas as pd

from analysis.logs.excluded_runs import EXCLUDED_COLUMN
from analysis.logs.run_key import RunKey
from analysis.logs.selection import SelectedLog, StudySelection
from analysis.logs.validation import mark_validated_and_attach_protocol, validate_run_values
from analysis.models.series import mark_missed_trials
from analysis.models.spec import ModelingSpec
from experiment.log.attempt_files import Attempt
from experiment.log.commands import format_action_command
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind
from experiment.qc.metrics import compute_stalled_trial_mask
from params.errors import InputError
from params.protocol import Protocol, load_protocol
from params.study import STUDY_FILE, StudyConfig


def validate_and_concatenate_runs(
    task: str, keys: list[RunKey], selection: StudySelection, config: StudyConfig | None
) -> tuple[pd.DataFrame, Protocol, list[str]]:
    """Validate and concatenate the selected runs `keys`, and return their trials, protocol and notes."""
    all_logs = selection.logs | selection.excluded_logs
    logs = {key: all_logs[key] for key in keys if key in all_logs}
    protocol, notes = _select_common_protocol_with_notes(task, list(logs.values()), len(keys), config)
    run_tables, missed_masks = [], []
    for key in keys:
        trials, location, files = selection.runs[key]
        validate_run_values(trials, protocol, location, files)
        run_tables.append(trials)
        missed_masks.append(_compute_missed_trial_mask(trials, logs.get(key), protocol))
        if not (key in logs and logs[key].chain.first.meta_if_readable) and missed_masks[-1].any():
            notes.append(
                f"{key}: {missed_masks[-1].sum()} trials came too late to be seen, and are excluded."
            )
    table = _concatenate_and_rechunk_tables(run_tables)
    _replace_cached_trials_with_views(table, run_tables, [log.chain.first for log in logs.values()])
    # A missed trial keeps its row, but the slider's position during it is not a response.
    is_missed, response_column = (
        np.concatenate(missed_masks) | mark_missed_trials(table),
        ModelingSpec.for_task(task).response_column,
    )
    is_excluded = np.repeat([key in selection.excluded_logs for key in keys], list(map(len, run_tables)))
    table = table.assign(
        unseen=is_missed.astype(int),
        **{response_column: table[response_column].mask(is_missed | is_excluded)},
    )
    if is_excluded.any():
        table[EXCLUDED_COLUMN] = is_excluded.astype(int)
    return mark_validated_and_attach_protocol(table, protocol), protocol, notes


def _compute_missed_trial_mask(
    trials: pd.DataFrame, log: SelectedLog | None, protocol: Protocol
) -> np.ndarray:
    """Compute a mask of one run's missed trials: from its QC results or, without those, from its onsets."""
    if not log or not (meta := log.chain.first.meta_if_readable):
        return compute_stalled_trial_mask(trials, protocol)
    candidate = log.run.evaluate_qc_and_deviations(log.chain)
    is_missed = (
        compute_stalled_trial_mask(trials, meta.protocol)
        if candidate.has_unreadable_log
        else np.zeros(len(trials), bool)
    )
    if missed_trials := [trial for result in candidate.qc_results for trial in result.missed_trials]:
        is_missed |= np.isin(trials["trial"].to_numpy(), missed_trials)
    return is_missed


def _concatenate_and_rechunk_tables(run_tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(run_tables, ignore_index=True)
    # Arrow keeps a text column in one chunk per run, and would combine the chunks in every row selection.
    all_rows = np.arange(len(table))
    return table.assign(**{name: table[name].array.take(all_rows) for name in table.select_dtypes("str")})


def _replace_cached_trials_with_views(
    table: pd.DataFrame, run_tables: list[pd.DataFrame], attempts: list[Attempt]
) -> None:
    """Replace each cached `Attempt.trials` with an equal view of `table`, to hold a study in memory once."""
    attempts_by_table_id = {id(attempt.trials): attempt for attempt in attempts}
    for trials, end in zip(run_tables, accumulate(map(len, run_tables)), strict=True):
        if (attempt := attempts_by_table_id.get(id(trials))) and trials.dtypes.equals(table.dtypes):
            vars(attempt)["trials"] = table.iloc[end - len(trials) : end].reset_index(drop=True)


def _select_common_protocol_with_notes(
    task: str, logs: list[SelectedLog], run_count: int, config: StudyConfig | None
) -> tuple[Protocol, list[str]]:
    """Select the protocol for all runs, and return it with a note on any runs that store none.

    Logs that follow the study's protocol take precedence. All logs must agree on the keys that models use.
    """
    readable_logs = [log for log in logs if log.chain.first.meta_if_readable]
    readable_logs.sort(key=lambda log: bool(log.run.evaluate_qc_and_deviations(log.chain).expected_values))
    if attempts := [log.chain.first for log in readable_logs]:
        protocol, protocol_source = attempts[0].meta.protocol, "that of the other runs"
    elif config:
        protocol, protocol_source = config.get_protocol(task), f"that of {STUDY_FILE}"
    else:
        protocol, protocol_source = load_protocol(task), "the published one"
    for attempt in attempts:
        for key in protocol.model_keys:
            if (value := getattr(attempt.meta.protocol, key)) != (expected := getattr(protocol, key)):
                command = format_action_command(
                    Action(ActionKind.EXCLUDE, "", attempt.get_path(TRIALS_ENDING))
                )
                raise InputError(
                    f"`{key}` is {expected} in {attempts[0].stem} but {value} in {attempt.stem}, and the "
                    "models depend on it. Analyse each protocol's runs from a separate directory, or exclude "
                    f"this run:\n{command}"
                )
    if len(attempts) == run_count:
        return protocol, []
    return protocol, [
        f"{run_count - len(attempts)} of {run_count} {task} runs came without a protocol, and could not be "
        f"checked. The models assume {protocol_source}."
    ]
