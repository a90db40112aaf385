"""Integrity checks of trials files, and the grouping of copies of one attempt."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.legacy.inference import infer_min_last_trial_from_end_time, is_legacy
from params.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

RESTORE_HINT = "Restore the file as it was written."


def describe_trial_number_error(
    trial_numbers: np.ndarray, first_trial: int, last_trial: int | None = None
) -> str:
    """Describe the first duplicate or gap in the sorted `trial_numbers`, or return an empty string.

    The numbers are expected to run from `first_trial` to `last_trial`, or to any trial if that is None.
    """
    padded = np.concatenate([[min([first_trial, *trial_numbers[:1]]) - 1], trial_numbers])
    steps = np.diff(padded)
    if (steps == 0).any():
        return f"trial {padded[1:][steps == 0][0]} is there twice (duplicated)"
    if (steps > 1).any():
        start, stop = padded[:-1][steps > 1][0] + 1, padded[1:][steps > 1][0] - 1
        return f"trial {start} is missing" if start == stop else f"trials {start} to {stop} are missing"
    if last_trial and padded[-1] != last_trial:
        return f"it ends with trial {padded[-1]:.0f}, but its run's records say {last_trial}"
    return ""


def describe_trials_file_error(attempt: Attempt, resumed_by: Attempt | None = None) -> str:
    """Describe why an attempt's trials file is invalid, with a suggested fix, or return an empty string.

    `resumed_by` is the attempt that continued this one, which determines the expected last trial.
    """
    file, meta = attempt.get_path(TRIALS_ENDING), attempt.meta_if_readable
    if not file.exists():
        return f"{file} is lost, though other files of its attempt are there. Restore it from a backup."
    if copy := attempt.differing_copy:
        return (
            f"{copy} and {file} are logs of the same attempt, but their rows differ. Move the one that was "
            "edited out of the data directory."
        )
    try:
        trials = attempt.trials
    except InputError as error:
        return str(error)
    if "trial" not in trials:
        return f"{file}: no column `trial`. {RESTORE_HINT}"
    last_trial = meta.total_trials if meta and attempt.status == "completed" else None
    last_trial = resumed_by.meta.first_trial - 1 if resumed_by else last_trial
    reason = describe_trial_number_error(
        trials["trial"].to_numpy(), meta.first_trial if meta else 1, last_trial
    ) or _describe_row_count_mismatch(attempt)
    hint = RESTORE_HINT if meta else "A resumed run needs all its files."
    return f"{file}: {reason}. {hint}" if reason else ""


def _describe_row_count_mismatch(attempt: Attempt) -> str:
    """Compare the number of rows with the end record. Return an empty string if they agree."""
    row_count, end = len(attempt.trials), attempt.end_if_readable
    if end and end.trial_count is not None:
        if row_count != end.trial_count:
            return f"it has {row_count} rows, but its end record says that {end.trial_count} were written"
    elif end and is_legacy(attempt) and (last_trial := infer_min_last_trial_from_end_time(attempt)):
        expected_count = last_trial - attempt.meta.first_trial + 1
        if row_count < expected_count:
            return (
                f"rows are lost: it has {row_count}, but the attempt lasted {end.time:.0f} s, in which at "
                f"least {expected_count} trials were finished"
            )
    return ""


def count_trial_rows(attempt: Attempt) -> int:
    """Count the rows of the attempt's trials file. Return -1 if it cannot be read."""
    try:
        return len(attempt.trials)
    except InputError:
        return -1


def group_copies_and_flag_differences(same_name_attempts: Sequence[Attempt]) -> list[list[Attempt]]:
    """Group `same_name_attempts` of one name by attempt ID, with the most complete copy first in each group.

    If another copy has rows that the first lacks, the first gets it as its `differing_copy`.
    """

    def measure_completeness(attempt: Attempt) -> tuple[int, bool, bool]:
        return count_trial_rows(attempt), bool(attempt.meta_if_readable), attempt.status != "incomplete"

    groups: list[list[Attempt]] = []
    for attempt in sorted(sorted(same_name_attempts), key=measure_completeness, reverse=True):
        if group := next(
            (group for group in groups if not _have_conflicting_attempt_ids(attempt, group[0])), None
        ):
            group.append(attempt)
            if not _is_redundant_copy(attempt, group[0]):
                group[0].differing_copy = attempt.get_path(TRIALS_ENDING)
        else:
            groups.append([attempt])
    return groups


def _have_conflicting_attempt_ids(attempt: Attempt, other: Attempt) -> bool:
    """Return whether both have a readable meta file, and these give different IDs."""
    return (
        bool(attempt.meta_if_readable and other.meta_if_readable) and attempt.attempt_id != other.attempt_id
    )


def _is_redundant_copy(copy: Attempt, original: Attempt) -> bool:
    """Return whether `original` has all trials of `copy`, which may have been taken during the run."""
    file = copy.get_path(TRIALS_ENDING)
    if not file.exists() or file == original.get_path(TRIALS_ENDING):
        return True
    return count_trial_rows(copy) >= 0 and is_row_subset(copy.trials, original.trials)


def is_row_subset(copy_trials: pd.DataFrame, original_trials: pd.DataFrame) -> bool:
    """Return whether `original_trials` has each trial of `copy_trials`, at a spreadsheet's precision."""
    if "trial" not in copy_trials or "trial" not in original_trials:
        return False
    columns = copy_trials.select_dtypes("number").columns.intersection(
        original_trials.select_dtypes("number").columns
    )
    aligned = (
        original_trials.drop_duplicates("trial").set_index("trial", drop=False).reindex(copy_trials["trial"])
    )
    return np.allclose(
        copy_trials[columns].to_numpy(float), aligned[columns].to_numpy(float), atol=1e-5, equal_nan=True
    )
