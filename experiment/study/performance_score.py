"""A participant's performance score, and its null distribution.

The null distribution scores the same responses on stimulus sequences that the participant never saw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiment.core.run_spec import mix_seed
from experiment.core.task import Task
from experiment.log.chains import AttemptChain
from experiment.log.format import AttemptMeta
from experiment.log.integrity import describe_trials_file_error
from experiment.planning.resume import replay_responses_and_list_stimuli
from experiment.qc.metrics import AttemptMetrics, FloatArray
from params.errors import InputError

NULL_SEQUENCE_COUNT = 60
MAX_SCORED_TRIALS = 300  # per run, which bounds the computing time


class PerformanceScore(NamedTuple):
    """An observed score, with the scores of the same responses on unseen sequences."""

    observed: float
    null_scores: FloatArray  # shape (NULL_SEQUENCE_COUNT,)

    @property
    def z_score(self) -> float:
        """The observed score's distance above the null mean, in standard deviations; 0 without variance."""
        return float((self.observed - self.null_scores.mean()) / (self.null_scores.std(ddof=1) or np.inf))


class PracticeRun(NamedTuple):
    """The responses and score of the timed trials of one practice run."""

    chain: AttemptChain
    responses: FloatArray
    answered_count: int
    move_directions: set[int]  # of the trials' net slider movements on screen: -1 for left, 1 for right
    score: PerformanceScore | None  # None if the task defines no score for this run


def load_and_score_practice_run(chain: AttemptChain) -> PracticeRun:
    """Load and score the responses of `chain`, raising `InputError` if its logs are damaged or edited."""
    for attempt, resumed_by in zip(chain.attempts, (*chain.attempts[1:], None), strict=True):
        if error := describe_trials_file_error(attempt, resumed_by):
            raise InputError(error)
    meta, task_class = chain.first.meta, Task.for_task(chain.first.task)
    attempt_metrics = [AttemptMetrics(attempt) for attempt in chain.attempts]
    responses = np.concatenate(
        [metrics.get_column_for_timed_trials(task_class.response_column) for metrics in attempt_metrics]
    )
    replay_responses_and_list_stimuli(
        task_class(meta.protocol, meta.spec), chain
    )  # raises if the stimuli were edited
    scored_responses = [np.nan] * meta.protocol.untimed_trial_count + responses[:MAX_SCORED_TRIALS].tolist()

    def compute_score(seed: int) -> float | None:
        task = task_class(meta.protocol, meta.spec.model_copy(update={"seed": seed}))
        return task.compute_performance_score(
            [task.submit_response(response) for response in scored_responses]
        )

    score = None
    if len(responses) and (observed_score := compute_score(meta.seed)) is not None:
        score = PerformanceScore(
            observed_score,
            np.array(
                [compute_score(mix_seed(meta.seed, "blind", index)) for index in range(NULL_SEQUENCE_COUNT)]
            ),
        )
    return PracticeRun(
        chain,
        responses,
        sum(int(metrics.answered_timed_trial_mask.sum()) for metrics in attempt_metrics),
        _collect_move_directions(meta, scored_responses),
        score,
    )


def _collect_move_directions(meta: AttemptMeta, responses: Sequence[float]) -> set[int]:
    """Replay `responses`, and return the directions in which the slider moved on screen."""
    task, directions = Task.for_task(meta.protocol.task)(meta.protocol, meta.spec), set()
    for response in responses:
        slider = task.build_slider(meta.site, 0.0, 0.0)
        if abs(distance := (response - slider.value) * slider.polarity) > 1e-6:  # false for NaN
            directions.add(1 if distance > 0 else -1)
        task.submit_response(response)
    return directions


def compute_trial_weighted_mean_score(runs: Sequence[PracticeRun]) -> PerformanceScore | None:
    """Compute the mean score of `runs`, weighted by trial count, or None if none has a score."""
    if not (weighted_scores := [(run.score, len(run.responses)) for run in runs if run.score]):
        return None
    scores, weights = zip(*weighted_scores, strict=True)
    observed_score, null_scores = (
        np.average(values, axis=0, weights=weights) for values in zip(*scores, strict=True)
    )
    return PerformanceScore(float(observed_score), null_scores)
