"""Classification of the robot task's trials into its four types."""

import numpy as np

from analysis.models.series import compute_trial_changes, mark_missed_trials, mark_segment_starts
from analysis.models.spec import TrialColumns
from params.tasks.robot import TRIAL_TYPES, RobotProtocol


def classify_trial_types(trials: TrialColumns, protocol: RobotProtocol) -> np.ndarray:
    """Return one of `TRIAL_TYPES`, or `unseen` for a missed trial, for each row.

    `trials` may hold several participants and runs, each in order of presentation.
    """
    moves = compute_trial_changes(trials, "target", "robot")
    is_large = np.abs(moves) > protocol.outlier_threshold
    has_previous = ~mark_segment_starts(trials)
    is_outlier = is_large.copy()
    # Sequential, because a move that reverses a reversal is an outlier again.
    for row in np.flatnonzero(is_large & has_previous & (moves * np.roll(moves, 1) < 0)):
        is_outlier[row] = not is_outlier[row - 1]
    follows_outlier = has_previous & np.roll(is_outlier, 1)
    cases = [mark_missed_trials(trials), is_outlier, is_large, follows_outlier]
    # With the dtype `object`, a table's rows share five strings.
    return np.array((*TRIAL_TYPES, "unseen"), object)[np.select(cases, [4, 1, 3, 2], 0)]
