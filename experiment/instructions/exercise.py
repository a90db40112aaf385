"""Running a slider exercise: the answer, the feedback, and the solution after repeated errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from experiment.core.slider import Slider
from experiment.engine.backend import SIDE_DIRECTIONS, InputEvent
from experiment.instructions.runner import MAX_ERROR_COUNT, PAGE_DEBOUNCE_S, InstructionRunner
from stimuli import layouts
from stimuli.shapes import GREEN, ORANGE, WHITE, YELLOW, Color, Scene

GOAL_DWELL_S = 0.7  # resting on a guided exercise's goal for this long solves it
CHORD_WINDOW_S = 0.3  # presses of both buttons within this time confirm an answer
IDLE_TIMEOUT_S = 15.0  # after input, a slider that is motionless for this long may be the answer
ANIMATION_DURATION_S = 0.5


@dataclass(frozen=True)
class SliderExercise:
    """An untimed exercise whose answer is a slider value within `tolerance` of `goal`."""

    name: str
    text: str
    slider: Slider  # in its initial state
    goal: float
    tolerance: float
    # Takes the slider's value, and the completed fraction of the animation that follows an answer.
    build_illustration: Callable[[float, float], Scene]
    # A guided exercise shows its goal, and ends when the slider rests there. Any other must be confirmed.
    is_guided: bool = False
    explanation: str = ""  # shown with the right answer
    too_low_hint: str = ""
    too_high_hint: str = ""

    def is_solved_by(self, value: float) -> bool:
        """Return whether the slider's `value` is a right answer."""
        return abs(value - self.goal) <= self.tolerance + 1e-9


class ExerciseRunner:
    """The state of one exercise. `control_hint` says how the slider is moved."""

    def __init__(self, runner: InstructionRunner, exercise: SliderExercise, control_hint: str) -> None:
        self._runner, self._backend, self._texts = runner, runner.backend, runner.texts
        self._exercise, self._control_hint = exercise, control_hint
        self._slider = replace(exercise.slider)
        self._build_illustration = lru_cache(maxsize=1)(exercise.build_illustration)
        # The latest button press, with the slider's value before it.
        self._last_press: tuple[InputEvent, float] | None = None

    async def run(self) -> None:
        """Take answers until one is right, `MAX_ERROR_COUNT` are wrong, or the operator skips."""
        runner, exercise, texts = self._runner, self._exercise, self._texts
        error_counts = runner.log.exercise_errors
        error_counts[exercise.name] = 0
        while error_counts[exercise.name] < MAX_ERROR_COUNT:
            if (value := await self._wait_for_answer()) is None:
                runner.record_skipped_step(exercise.name)
                return
            if exercise.is_solved_by(value):
                await self._show_feedback(
                    value, texts.format_text("tutorial.done"), exercise.explanation, GREEN
                )
                return
            error_counts[exercise.name] += 1
            hint = exercise.too_low_hint if value < exercise.goal else exercise.too_high_hint
            can_retry = error_counts[exercise.name] < MAX_ERROR_COUNT
            wrong_text = texts.format_optional_text("lesson.exercise.wrong")
            note = (hint or exercise.text) if can_retry else ""
            await self._show_feedback(value, wrong_text, note, ORANGE, can_retry)
        runner.record_unsolved_step(exercise.name)
        await self._show_feedback(
            exercise.goal,
            texts.format_optional_text("lesson.solution"),
            exercise.explanation or exercise.text,
            YELLOW,
        )

    async def _wait_for_answer(self) -> float | None:
        """Return the value that the participant submits, or None if the operator skips the exercise."""
        runner, exercise, format_text = self._runner, self._exercise, self._texts.format_text
        runner.log.shown.append(exercise.name)
        idle_timeout_s = IDLE_TIMEOUT_S
        while True:
            outcome = await self._move_slider_until_confirmed_or_idle(idle_timeout_s)
            self._slider.commit_and_stop_glide(now := self._backend.get_time())
            value = self._slider.compute_value_at(now)
            if outcome == "idle" and not exercise.is_guided:
                # One button is enough to answer this, for a participant who cannot press both at once.
                runner.notify_operator(f"{exercise.name}.confirm", "the right button, to submit the answer")
                scene = self._build_scene(
                    value, 0.0, format_text("lesson.exercise.ask"), exercise.text, YELLOW
                )
                footer = layouts.build_button_label_footer(
                    format_text("lesson.exercise.not_yet"), format_text("lesson.exercise.check")
                )
                outcome = await runner.wait_for_action(
                    scene + footer, (*SIDE_DIRECTIONS, layouts.CONFIRM_ACTION)
                )
            if outcome != "left":
                return None if outcome == "continue" else value
            idle_timeout_s *= 2

    async def _move_slider_until_confirmed_or_idle(self, idle_timeout_s: float) -> str:
        """Let the participant move the slider, and return `CONFIRM_ACTION`, "idle" or "continue"."""
        runner, backend, exercise, slider = self._runner, self._backend, self._exercise, self._slider
        runner.notify_operator(exercise.name, self._describe_expected_input())
        backend.input_device.poll_pointer_motion()  # discard motion from before this screen
        start_time = backend.get_time()
        earliest_confirm_time = start_time + PAGE_DEBOUNCE_S
        # A hint is dismissed by moving the slider, so that movement must count.
        slider.open_time = start_time if runner.log.exercise_errors[exercise.name] else earliest_confirm_time
        slider.press_count, self._last_press = 0, None
        backend.apply_pointer_to_slider(slider, start_time)
        note, footer = self._build_note_and_footer()
        previous_value, idle_start_time, goal_entry_time = (
            slider.compute_value_at(start_time),
            math.inf,
            start_time,
        )
        while True:
            value = slider.compute_value_at(now := backend.get_time())
            # The timeout starts with the first input, so that reading takes any time.
            if value != previous_value or (slider.press_count and idle_start_time == math.inf):
                previous_value, idle_start_time = value, now
            if not exercise.is_solved_by(value):
                goal_entry_time = now
            elif exercise.is_guided and now - goal_entry_time >= GOAL_DWELL_S:
                return layouts.CONFIRM_ACTION
            if now - idle_start_time >= idle_timeout_s:
                return "idle"
            scene = self._build_scene(value, 0.0, exercise.text, note) + footer
            for event in await runner.show_frame_and_warn_of_first_pulse(scene):
                if event.role == "continue" and event.is_down:
                    return "continue"
                if event.role in SIDE_DIRECTIONS and self._apply_button_and_detect_confirmation(event):
                    return layouts.CONFIRM_ACTION
            backend.apply_pointer_to_slider(slider, now := backend.get_time())
            can_confirm = not exercise.is_guided and now >= earliest_confirm_time
            if can_confirm and layouts.CONFIRM_ACTION in runner.list_non_button_actions():
                return layouts.CONFIRM_ACTION

    def _apply_button_and_detect_confirmation(self, event: InputEvent) -> bool:
        """Move the slider, unless `event` is a mouse click or completes a press of both buttons."""
        slider, direction = self._slider, SIDE_DIRECTIONS[event.role]
        if not event.is_down:
            slider.stop_glide_on_release(event.time, direction)
            return False
        if not self._exercise.is_guided and event.time >= slider.open_time:
            if event.key.startswith("mouse_"):
                return True
            if self._last_press:
                last_event, value_before_press = self._last_press
                if last_event.role != event.role and event.time - last_event.time <= CHORD_WINDOW_S:
                    slider.commit_and_stop_glide(event.time)
                    slider.value = value_before_press
                    return True
            self._last_press = event, slider.compute_value_at(event.time)
        slider.step_and_begin_hold(event.time, direction)
        return False

    def _build_note_and_footer(self) -> tuple[str, Scene]:
        """Return the hint on the controls, and any confirm button."""
        if self._exercise.is_guided:
            return self._control_hint, ()
        backend, format_text = self._backend, self._texts.format_text
        device = "mouse" if backend.site.pointer else "touch" if backend.pointer.is_available else "buttons"
        return (
            f"{self._control_hint}\n{format_text(f'lesson.confirm.{device}')}",
            layouts.build_confirm_footer(format_text("lesson.exercise.check")),
        )

    def _describe_expected_input(self) -> str:
        exercise, slider = self._exercise, self._slider
        step_count = round((exercise.goal - slider.value) * slider.polarity / slider.step)
        description = (
            f"the slider to rest at {exercise.goal:g} "
            f"({abs(step_count)} steps {'left' if step_count < 0 else 'right'})"
        )
        return description if exercise.is_guided else f"{description}, then both buttons"

    async def _show_feedback(
        self, value: float, text: str, note: str, color: Color, can_retry: bool = False
    ) -> None:
        """Animate the result of `value`, and keep it on screen until the participant goes on."""
        icon, start_time = layouts.build_correctness_icon(color != ORANGE), self._backend.get_time()
        while (fraction := (self._backend.get_time() - start_time) / ANIMATION_DURATION_S) < 1:
            await self._runner.show_frame_and_warn_of_first_pulse(
                self._build_scene(value, fraction, text, note, color) + icon
            )
        await self._runner.wait_for_next_button(
            self._build_scene(value, 1.0, text, note, color) + icon, self._exercise.name, can_retry
        )

    def _build_scene(
        self, value: float, fraction: float, text: str, note: str, color: Color = WHITE
    ) -> Scene:
        title = self._texts.format_text("tutorial.title")
        return layouts.build_exercise_page(
            title, text, note, self._build_illustration(value, fraction), color
        )
