"""The multiple-choice quiz that ends the full instructions."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from experiment.engine.backend import SIDE_DIRECTIONS
from experiment.instructions.runner import (
    MAX_ERROR_COUNT,
    MAX_IGNORED_PRESS_COUNT,
    PRESS_DEBOUNCE_S,
    InstructionPage,
    InstructionRunner,
    print_operator_message,
)
from stimuli import layouts
from stimuli.shapes import GREEN, ORANGE


class QuizQuestion(NamedTuple):
    """A multiple-choice question about one instruction page."""

    name: str
    text: str
    answers: tuple[str, ...]  # the correct answer first
    page: InstructionPage  # shown again after a wrong answer


async def run_quiz(
    runner: InstructionRunner, questions: Sequence[QuizQuestion], answer_order_seed: int
) -> None:
    """Ask each of `questions`. `answer_order_seed` determines the order of the answers."""
    rng = random.Random(answer_order_seed)
    for number, question in enumerate(questions, 1):
        heading = runner.texts.format_text("quiz.title", number=number, count=len(questions))
        await _ask_question_until_solved_or_revealed(runner, heading, question, rng)


async def _ask_question_until_solved_or_revealed(
    runner: InstructionRunner, heading: str, question: QuizQuestion, rng: random.Random
) -> None:
    """Repeat the question's page after a wrong answer, and show the solution after `MAX_ERROR_COUNT`."""
    texts, error_counts = runner.texts, runner.log.quiz_errors
    error_counts[question.name] = 0
    while True:
        answers = rng.sample(question.answers, len(question.answers))
        correct_index = answers.index(question.answers[0])
        runner.record_shown_step(question.name, f"an answer (number {correct_index + 1} is right)")
        action, marked_index = await _wait_for_answer(runner, heading, question.text, answers)
        if action == "continue":
            runner.record_skipped_step(question.name)
            return
        is_correct, note = marked_index == correct_index, texts.format_text("quiz.right")
        if not is_correct:
            error_counts[question.name] += 1
            note = texts.format_text("quiz.wrong")
            print_operator_message(f"  Wrong answer ({error_counts[question.name]} to this question).")
        if is_revealed := error_counts[question.name] == MAX_ERROR_COUNT:
            runner.record_unsolved_step(question.name)
            marked_index, note = correct_index, texts.format_optional_text("lesson.solution")
        is_finished = is_correct or is_revealed
        scene = layouts.build_multiple_choice_page(
            heading, question.text, answers, marked_index, note, GREEN if is_finished else ORANGE
        )
        await runner.wait_for_next_button(scene + layouts.build_correctness_icon(is_finished), question.name)
        if is_finished:
            return
        await runner.show_pages_with_button_navigation([question.page])


async def _wait_for_answer(
    runner: InstructionRunner, heading: str, question_text: str, answers: Sequence[str]
) -> tuple[str, int | None]:
    """Return the action that ended the question, and the index of the marked answer, if any."""
    backend, texts = runner.backend, runner.texts
    devices = (
        ("pointer", "buttons")
        if backend.pointer.is_available
        else ("pointer" if backend.site.pointer else "buttons",)
    )
    note = "\n".join(texts.format_optional_text(f"lesson.quiz.{device}") for device in devices)
    answer_actions = [f"{layouts.ANSWER_ACTION_PREFIX}{index}" for index in range(len(answers))]
    accepted_actions = (*SIDE_DIRECTIONS, *answer_actions, "up", "down", layouts.CONFIRM_ACTION)
    # No answer is marked at first, so a press that was meant to turn a page cannot choose one.
    marked_index, ignored_press_count = None, 0
    while True:
        labels = {"left": "mark"} if marked_index is None else {"left": "move", "right": "choose"}
        footer = layouts.build_button_label_footer(
            **{side: texts.format_text(f"footer.{label}") for side, label in labels.items()}
        )
        scene = layouts.build_multiple_choice_page(heading, question_text, answers, marked_index, note)
        action = await runner.wait_for_action(scene + footer, accepted_actions, PRESS_DEBOUNCE_S)
        if action in answer_actions:
            marked_index = answer_actions.index(action)
        elif action in ("left", "down"):
            marked_index = 0 if marked_index is None else (marked_index + 1) % len(answers)
        elif action == "up":
            marked_index = ((marked_index or 0) - 1) % len(answers)
        else:
            ignored_press_count += 1
            if (
                action == "continue"
                or marked_index is not None
                or ignored_press_count == MAX_IGNORED_PRESS_COUNT
            ):
                return action, marked_index
