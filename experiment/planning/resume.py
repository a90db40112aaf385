"""Resuming a stopped run: validation of its settings, and restoration of the task state from its log."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from experiment.core.run_spec import Mode
from experiment.core.task import Task, TrialRow
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import META_ENDING, TRIALS_ENDING
from experiment.selection.protocols import describe_protocol_changes
from params.errors import InputError
from params.protocol import Protocol

# The trial rows of each attempt in a chain. An empty cell is NaN.
type ChainRows = Sequence[Sequence[Mapping[Any, Any]]]
type ChainRowLoader = Callable[[AttemptChain], ChainRows]


def validate_resume_settings(first_attempt: Attempt, protocol: Protocol, mode: Mode) -> None:
    """Raise `InputError` unless `protocol` and `mode` equal those of the run's `first_attempt`."""
    if (original_mode := first_attempt.meta.spec.mode) != mode:
        raise InputError(f"--resume: {first_attempt.stem} began with --mode {original_mode}. Use that mode.")
    if changes := describe_protocol_changes(first_attempt.meta.protocol, protocol):
        raise InputError(
            f"--resume: the protocol differs from {first_attempt.get_path(META_ENDING)}: "
            f"{'; '.join(changes)}. Omit --params and --set to keep it, or start again with "
            f"--run {first_attempt.run}."
        )


def load_chain_rows(chain: AttemptChain) -> ChainRows:
    """Load the rows of `chain` with pandas, which also reads a file that a spreadsheet has saved."""
    return [attempt.trials.to_dict("records") for attempt in chain.attempts]


def load_undamaged_chain_rows(chain: AttemptChain) -> ChainRows:
    """Load the rows of `chain`, but reject a log that has lost rows, as a resume would repeat them."""
    # Imported here because it loads NumPy, which a first run does not need.
    from experiment.log.integrity import describe_trials_file_error

    if error := describe_trials_file_error(chain.last):
        raise InputError(f"{error} If that cannot be done, start run {chain.last.run} again.")
    return load_chain_rows(chain)


def replay_responses_and_list_stimuli(
    task: Task, chain: AttemptChain, load_rows: ChainRowLoader = load_chain_rows
) -> list[TrialRow]:
    """Replay the logged responses of `chain` into a new `task`, and return the stimuli of those trials.

    Raises `InputError` if a logged value differs from the one that the task generates.
    """
    stimuli = []
    for attempt, logged_rows in zip(chain.attempts, load_rows(chain), strict=True):
        for logged_row in logged_rows:
            stimuli.append(task.stimulus)
            row = task.submit_response(logged_row.get(task.response_column, math.nan))
            for column in ("trial", *task.column_types):
                # An older log lacks columns that were added later.
                if (
                    column in row
                    and column in logged_row
                    and not is_equal_within_tolerance(row[column], logged_row[column])
                ):
                    raise InputError(
                        f"{attempt.get_path(TRIALS_ENDING)}: trial {row['trial']} has `{column}` "
                        f"{logged_row[column]}, where its seed gives {row[column]}. Restore the file as it "
                        f"was written, or start again with --run {attempt.run}."
                    )
    return stimuli


def is_equal_within_tolerance(generated_value: str | float | None, logged_value: str | float) -> bool:
    """Return whether a log's cell holds the value that the task generated."""
    if generated_value is None or str(generated_value) == "nan":
        return str(logged_value) in ("", "nan")  # an empty cell
    if isinstance(generated_value, str) or isinstance(logged_value, str):
        return generated_value == logged_value
    return math.isclose(generated_value, logged_value, abs_tol=1e-5)  # a spreadsheet may have dropped digits
