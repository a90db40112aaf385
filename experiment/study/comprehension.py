"""The comprehension check: whether practice shows that a participant understood a task.

The result only advises the operator, and never excludes anyone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiment.core import thresholds
from experiment.core.run_spec import PARTICIPANT_MODES
from experiment.core.task import Task
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain, group_nonoverlapping_chains_by_run
from experiment.log.findings import LEVELS, Level
from experiment.log.format import IntroductionLog
from experiment.log.index import load_participant_index
from experiment.log.instruction_logs import list_skipped_non_button_steps, load_best_instruction_log
from experiment.log.practice_results import is_browser_attempt
from experiment.qc.response_checks import TEST_BUTTONS_ADVICE
from experiment.study.performance_score import (
    PerformanceScore,
    PracticeRun,
    compute_trial_weighted_mean_score,
    load_and_score_practice_run,
)
from params.errors import InputError
from params.utils.formatting import format_count, format_noun_list

ASK_ADVICE = "Ask them to explain the task in their own words."
REPEAT_INSTRUCTIONS_ADVICE = "If they cannot, repeat practice run 1, which shows the full instructions again."
ONE_BUTTON_HEADLINE = "Only one button may have been used."
MIN_ONE_SIDED_TRIALS = 10  # in a shorter run, a slider may move only one way by chance


@dataclass(frozen=True)
class ComprehensionResult:
    """The outcome of a comprehension check, with one line per observation."""

    level: Level
    headline: str
    lines: tuple[str, ...]
    advice: str  # empty if there is nothing to do

    def __str__(self) -> str:
        lines = (f"Readiness: {self.level.upper()}. {self.headline}", *self.lines, self.advice)
        return "\n      ".join(line for line in lines if line)


class _Observation(NamedTuple):
    """One observation on practice. The most severe one with a headline heads the result."""

    line: str
    level: Level = "pass"
    headline: str = ""
    advice: tuple[str, ...] = ()


def evaluate_comprehension(
    data_directory: Path, participant: str, task: str, visit: int = 1
) -> ComprehensionResult | None:
    """Evaluate a participant's instructions and practice of `task`, or return None without practice.

    A damaged log gives a warning in the result, not an error.
    """
    index = load_participant_index(data_directory, participant)
    attempts = [attempt for attempt in index.get_participant_attempts(participant) if attempt.task == task]
    practice_attempts = [
        attempt for attempt in attempts if (attempt.mode, attempt.visit) == ("practice", visit)
    ]
    if not practice_attempts:
        return None
    record = load_best_instruction_log(
        attempt for attempt in attempts if attempt.mode in PARTICIPANT_MODES and attempt.visit <= visit
    )
    result = _summarize_observations(
        [*_iter_instruction_observations(record), *_iter_practice_observations(practice_attempts)]
    )
    if all(attempt.meta_if_readable and is_browser_attempt(attempt.meta) for attempt in practice_attempts):
        return replace(result, advice=" ".join(result.advice.replace(TEST_BUTTONS_ADVICE, "").split()))
    return result


def _summarize_observations(observations: Sequence[_Observation]) -> ComprehensionResult:
    """Combine `observations` under the level and headline of the last of the most severe ones."""
    worst = max(
        reversed(observations),
        key=lambda observation: (LEVELS.index(observation.level), bool(observation.headline)),
    )
    advice = dict.fromkeys(step for observation in (worst, *observations) for step in observation.advice)
    return ComprehensionResult(
        worst.level, worst.headline, tuple(observation.line for observation in observations), " ".join(advice)
    )


def _format_step_names_as_words(step_names: Sequence[str]) -> str:
    """Format instruction step names such as `quiz.slider_range` as a list of plain words."""
    return ", ".join(step_name.rpartition(".")[2].replace("_", " ") for step_name in step_names)


def _iter_instruction_observations(instruction_log: IntroductionLog | None) -> Iterator[_Observation]:
    """Yield observations on the quiz errors and the skipped steps of the instructions."""
    unfinished_headline = "The instructions were not finished."
    finish_advice = ("Let them finish the instructions, which come again before their next run.",)
    if not instruction_log:
        yield _Observation(
            "There is no record of the instructions or the quiz.", "warn", unfinished_headline, finish_advice
        )
        return
    skipped_steps = list_skipped_non_button_steps(instruction_log)
    errors_by_question = {
        name: error_count
        for name, error_count in instruction_log.quiz_errors.items()
        if error_count or name not in skipped_steps
    }
    if error_count := sum(errors_by_question.values()):
        topics = _format_step_names_as_words(
            [name for name in errors_by_question if errors_by_question[name]]
        )
        line = f"The quiz had {format_count(error_count, 'wrong answer')} (on: {topics})."
        if error_count > thresholds.QUIZ_ERROR_RATE_THRESHOLD * len(instruction_log.quiz_errors):
            yield _Observation(line, "warn", "The quiz took several tries.", (ASK_ADVICE,))
        else:
            yield _Observation(line)
    elif errors_by_question:
        yield _Observation("The quiz had no wrong answer.")
    yield from _iter_exercise_and_unsolved_step_observations(instruction_log)
    skipped_questions = [name for name in skipped_steps if name in instruction_log.quiz_errors]
    skipped_by_kind = {
        "exercise": [name for name in skipped_steps if name not in skipped_questions],
        "quiz question": skipped_questions,
    }
    if summaries := [
        f"{format_count(len(names), kind)} ({_format_step_names_as_words(names)})"
        for kind, names in skipped_by_kind.items()
        if names
    ]:
        yield _Observation(
            f"The operator skipped {' and '.join(summaries)}.", "warn", unfinished_headline, finish_advice
        )
    else:
        yield _Observation("No exercise or question was skipped.")


def _iter_exercise_and_unsolved_step_observations(instruction_log: IntroductionLog) -> Iterator[_Observation]:
    """Yield observations on the errors in exercises, and on the steps that ended without a solution."""
    advice = ASK_ADVICE, REPEAT_INSTRUCTIONS_ADVICE
    errors_by_exercise = {name: count for name, count in instruction_log.exercise_errors.items() if count}
    if error_count := sum(errors_by_exercise.values()):
        topics = _format_step_names_as_words(list(errors_by_exercise))
        line = f"The exercises had {format_count(error_count, 'wrong answer')} (on: {topics})."
        if error_count >= len(instruction_log.exercise_errors):
            yield _Observation(line, "warn", "The exercises took several tries.", advice)
        else:
            yield _Observation(line)
    unpressed_buttons = [name for name in instruction_log.unsolved if name.startswith("buttons.")]
    if revealed_steps := [name for name in instruction_log.unsolved if name not in unpressed_buttons]:
        line = f"The solution had to be shown (on: {_format_step_names_as_words(revealed_steps)})."
        yield _Observation(line, "warn", "An exercise or question was not solved.", advice)
    if unpressed_buttons:
        line = f"The button test got no press of: {_format_step_names_as_words(unpressed_buttons)}."
        yield _Observation(line, "warn", ONE_BUTTON_HEADLINE, (TEST_BUTTONS_ADVICE,))


def _describe_one_sided_movement(run: PracticeRun) -> str:
    """Describe a slider that only moved one way, on most trials or to the end of its range, or return ""."""
    if len(run.move_directions) != 1 or len(run.responses) < MIN_ONE_SIDED_TRIALS:
        return ""
    has_reached_end = np.isin(run.responses, run.chain.first.meta.protocol.response_range).any()
    if not has_reached_end and 2 * run.answered_count < len(run.responses):
        return ""
    side = "right" if 1 in run.move_directions else "left"
    return f"In practice run {run.chain.first.run}, the slider only ever moved to the {side}."


def _iter_practice_observations(practice_attempts: Sequence[Attempt]) -> Iterator[_Observation]:
    """Yield observations on the responses of the latest practice, then on its unreadable logs."""
    runs, read_errors = [], []
    for chain in _select_latest_chains_since_run_one(practice_attempts):
        try:
            runs.append(load_and_score_practice_run(chain))
        except InputError as error:
            read_errors.append(_Observation(str(error), "warn", "A log could not be read.", (ASK_ADVICE,)))
    if runs := [run for run in runs if len(run.responses)]:
        yield from _iter_response_observations(runs)
    elif not read_errors:
        yield _build_too_little_practice_warning("Practice was stopped before the first response.")
    yield from read_errors


def _select_latest_chains_since_run_one(practice_attempts: Sequence[Attempt]) -> list[AttemptChain]:
    """Return the latest chain of each practice run in chronological order, starting at run 1.

    Run 1 repeats the full instructions, so the chains before it no longer show what is understood.
    """
    latest_chains, undated_chains = [], []
    for chains in filter(None, group_nonoverlapping_chains_by_run(practice_attempts).values()):
        if not chains[-1].last.meta_if_readable:  # it cannot be sorted, but its error must be reported
            undated_chains.append(chains[-1])
            continue
        # A repeat that was stopped early does not replace a much longer chain.
        max_trial_count = max(chain.trial_count for chain in chains)
        candidates = (
            chain for chain in chains if chain.is_complete or 2 * chain.trial_count >= max_trial_count
        )
        latest_chains.append(max(candidates, key=lambda chain: chain.last.chronological_sort_key))
    latest_chains.sort(key=lambda chain: chain.last.chronological_sort_key)
    start_index = next((index for index, chain in enumerate(latest_chains) if chain.first.run == 1), 0)
    return undated_chains + latest_chains[start_index:]


def _build_too_little_practice_warning(detail_text: str) -> _Observation:
    return _Observation(
        detail_text, "warn", "There is too little practice to tell.", ("Go on with any remaining practice.",)
    )


def _iter_response_observations(runs: Sequence[PracticeRun]) -> Iterator[_Observation]:
    """Yield observations on how the slider was used in the practice `runs`, and on performance."""
    task_class, last_run = Task.for_task(runs[0].chain.first.task), runs[-1]
    responses = np.concatenate([run.responses for run in runs])
    answered_count, score = sum(run.answered_count for run in runs), compute_trial_weighted_mean_score(runs)
    run_names = format_noun_list("run", [run.chain.first.run for run in runs])
    usage_line = (
        f"The slider was used on {answered_count} of {format_count(len(responses), 'trial')} "
        f"(practice {run_names})."
    )
    if not answered_count:
        level: Level = "fail" if score and len(responses) >= thresholds.CONCLUSIVE_PRACTICE_TRIALS else "warn"
        yield _Observation(
            usage_line, level, "The slider was never moved.", (TEST_BUTTONS_ADVICE, ASK_ADVICE)
        )
        return
    if score or last_run.chain.is_complete:
        yield _Observation(usage_line)
    else:
        yield _build_too_little_practice_warning(f"{usage_line} The run was stopped early.")
    if one_sided_line := _describe_one_sided_movement(last_run):
        yield _Observation(one_sided_line, "warn", ONE_BUTTON_HEADLINE, (TEST_BUTTONS_ADVICE, ASK_ADVICE))
    if misunderstanding := task_class.describe_misunderstanding(last_run.responses.tolist()):
        yield _Observation(misunderstanding, "warn", "The slider may have been misunderstood.", (ASK_ADVICE,))
    is_refresher = (
        len(runs) == 1 and last_run.chain.is_complete and last_run.chain.first.meta.spec.is_refresher
    )
    if score and is_refresher and len(responses) < thresholds.CONCLUSIVE_PRACTICE_TRIALS:
        yield _evaluate_short_refresher_score(score)
    elif score:
        yield _evaluate_score_against_chance(task_class, score, runs)
    else:
        line = "This practice cannot tell good play from poor play, so performance is not judged."
        yield _Observation(line, "pass", "Nothing points to a misunderstanding.")


def _evaluate_short_refresher_score(score: PerformanceScore) -> _Observation:
    """Accept a score at chance level, which is common in so few trials, but not one clearly below it."""
    if score.z_score <= -thresholds.CLEAR_PERFORMANCE_Z:
        line, advice = "They tended to move the wrong way.", (ASK_ADVICE, REPEAT_INSTRUCTIONS_ADVICE)
        return _Observation(line, "warn", "The task may need explaining again.", advice)
    line = "A refresher is too short to judge performance."
    return _Observation(line, "pass", "Nothing points to a misunderstanding.")


def _evaluate_score_against_chance(
    task_class: type[Task], score: PerformanceScore, runs: Sequence[PracticeRun]
) -> _Observation:
    """Compare the pooled `score`, and that of the last run, with their null distributions."""
    trial_count, last_run = sum(len(run.responses) for run in runs), runs[-1]
    if trial_count < thresholds.MIN_PRACTICE_TRIALS:
        return _build_too_little_practice_warning(
            f"Performance cannot be judged from fewer than {thresholds.MIN_PRACTICE_TRIALS} trials."
        )
    chance_limit = score.null_scores.mean() + thresholds.CLEAR_PERFORMANCE_Z * score.null_scores.std(ddof=1)
    line = (
        f"{task_class.performance_score_description} was {score.observed:.2f}. "
        f"A player who makes the same moves without looking rarely gets above {chance_limit:.2f}."
    )
    # A long enough last run is also scored alone, to detect late understanding or a late decline.
    recent_score = (
        last_run.score
        if last_run.score and len(last_run.responses) >= thresholds.CONCLUSIVE_PRACTICE_TRIALS
        else score
    )
    detailed_line = f"{line} In run {last_run.chain.first.run} alone it was {recent_score.observed:.2f}"
    best_z_score, pass_headline = max(score.z_score, recent_score.z_score), "Their play follows the task."
    if score.z_score >= thresholds.CLEAR_PERFORMANCE_Z and recent_score.z_score <= 0:
        return _Observation(
            f"{detailed_line}.",
            "warn",
            "Their play followed the task, but not in the last run.",
            ("Ask whether they are tired, and offer a break.",),
        )
    if score.z_score >= thresholds.CLEAR_PERFORMANCE_Z:
        return _Observation(line, "pass", pass_headline)
    if best_z_score >= thresholds.CLEAR_PERFORMANCE_Z:
        return _Observation(
            f"{detailed_line}, which is clearly better than that player.", "pass", pass_headline
        )
    if best_z_score >= thresholds.WEAK_PERFORMANCE_Z or trial_count < thresholds.CONCLUSIVE_PRACTICE_TRIALS:
        advice = ASK_ADVICE, "Further practice will show more."
        return _Observation(line, "warn", "Practice does not yet show whether they understood.", advice)
    explanation = (
        "They tended to move the wrong way."
        if score.z_score <= -thresholds.CLEAR_PERFORMANCE_Z
        else "A slow learner can get this result too."
    )
    advice = ASK_ADVICE, REPEAT_INSTRUCTIONS_ADVICE
    return _Observation(f"{line} {explanation}", "fail", "The task may need explaining again.", advice)
