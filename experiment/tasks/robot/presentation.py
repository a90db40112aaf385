"""The screens, instruction pages and exercises of the robot task. None of them reveals a treatment."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import override

from experiment.core.run_spec import RunSpec
from experiment.core.slider import Slider
from experiment.instructions.exercise import SliderExercise
from experiment.instructions.presentation import LessonStep, TaskPresentation
from experiment.instructions.runner import InstructionPage
from experiment.tasks.robot.rules import compute_win_probability
from params.tasks.robot import RobotProtocol
from stimuli.layouts import (
    build_illustrated_large_text_page,
    build_run_progress_diagram,
    build_side_by_side_page,
    scale_and_translate_scene,
)
from stimuli.robot.illustrations import RobotIllustrator
from stimuli.robot.view import RobotView, build_learning_rate_slider
from stimuli.shapes import Scene

GUIDED_RATE_TOLERANCE, UNGUIDED_RATE_TOLERANCE = 0.06, 0.15


class RobotPresentation(TaskPresentation[RobotProtocol]):
    """The participant-facing content of the robot task."""

    quiz_topics = ("goal", "slider", "switch", "runs")
    refresher_steps = ("lesson.exercises.all_the_way", "switch", "lesson.exercises.most_of_the_way", "runs")

    @override
    def build_view(self, spec: RunSpec) -> RobotView:
        return RobotView(self.texts)

    @cached_property
    def _illustrator(self) -> RobotIllustrator:
        return RobotIllustrator(self.texts)

    @override
    def format_control_hint(self) -> str:
        key = "pointer" if self.site.pointer else "holds" if self.site.holds else "taps"
        return self.format_task_catalog_text(f"controls.{key}")

    @override
    def build_lesson(self, slider: Slider) -> list[LessonStep]:
        protocol, illustrator = self.protocol, self._illustrator
        # Each exercise starts in the middle, so that the unguided ones need both buttons.
        slider = replace(slider, value=0.5)
        reversed_slider = replace(slider, polarity=-1)
        hold_keys = ("holds", "hold_ends") if self.site.holds and not self.site.pointer else ()
        steps: list[LessonStep] = [
            self.build_and_register_topic_page(
                "goal", illustrator.build_possible_next_targets(), layout=build_side_by_side_page
            ),
            self.build_and_register_topic_page(
                "slider", illustrator.build_learning_rate_examples(), half=0.5
            ),
            self._build_guided_exercise("far", slider, 0.8),
            self._build_unguided_exercise("all_the_way", slider, 1.0),
            self._build_unguided_exercise("stay", slider, 0.0),
            self.build_and_register_topic_page(
                "switch", illustrator.build_slider_reversal(), trials=protocol.switch_every
            ),
            self._build_guided_exercise("reversed", reversed_slider, 0.3),
            self._build_unguided_exercise("most_of_the_way", reversed_slider, 0.7),
            self.build_and_register_topic_page(
                "lesson.moves", illustrator.build_possible_next_targets(), layout=build_side_by_side_page
            ),
            self.build_and_register_topic_page(
                "controls",
                scale_and_translate_scene(build_learning_rate_slider(0.5), 1.4),
                *(self.format_task_catalog_text(f"controls.{key}") for key in hold_keys),
                seconds=protocol.slider_duration,
            ),
            self.build_and_register_topic_page(
                "runs",
                build_run_progress_diagram(protocol.run_count, divider_after_run=protocol.runs_per_treatment),
                trials=protocol.trials,
                run=protocol.runs_per_treatment,
            ),
        ]
        if protocol.paid_trials and protocol.prize and protocol.error_penalty:
            max_error_degrees = math.sqrt(100 / protocol.error_penalty)  # where the win probability reaches 0
            errors_degrees = (round(max_error_degrees * fraction) for fraction in (0, 0.2, 0.5, 0.8, 1))
            chart = illustrator.build_win_probability_chart(
                {error: compute_win_probability(protocol, math.radians(error)) for error in errors_degrees}
            )
            steps.append(
                self.build_and_register_payment_page(
                    chart, {"prize": protocol.prize}, trials=min(protocol.paid_trials, protocol.trials)
                )
            )
        return steps

    @override
    def build_reminder_pages(self) -> list[InstructionPage]:
        return [
            self.build_and_register_topic_page("reminder", self._illustrator.build_learning_rate_examples())
        ]

    @override
    def build_treatment_change_notice(self, spec: RunSpec) -> Scene | None:
        """Build the notice that the target's behavior changes, for the second treatment's first run."""
        if spec.treatment == "demo" or spec.run != self.protocol.runs_per_treatment + 1:
            return None
        return build_illustrated_large_text_page(
            self.format_task_catalog_text("notice.title"),
            self.format_task_catalog_text("notice.text", run=spec.run),
            build_run_progress_diagram(self.protocol.run_count, spec.run, divider_after_run=spec.run - 1),
        )

    def _build_guided_exercise(self, topic: str, slider: Slider, goal: float) -> SliderExercise:
        """Build an exercise that marks `goal` on the slider."""
        tolerance = max(GUIDED_RATE_TOLERANCE, slider.step / 2)
        return SliderExercise(
            f"robot.tutorial.{topic}",
            self.format_task_catalog_text(f"tutorial.{topic}"),
            slider,
            goal,
            tolerance,
            partial(self._illustrator.build_trial_with_goal_zone, slider.polarity < 0, goal, tolerance),
            is_guided=True,
        )

    def _build_unguided_exercise(self, topic: str, slider: Slider, goal: float) -> SliderExercise:
        """Build an exercise that marks only the robot's destination, from which `goal` must be inferred."""
        format_text = self.format_task_catalog_text
        return SliderExercise(
            f"robot.lesson.exercises.{topic}",
            format_text(f"lesson.exercises.{topic}.text"),
            slider,
            goal,
            max(UNGUIDED_RATE_TOLERANCE, slider.step / 2),
            partial(self._illustrator.build_trial_with_destination, slider.polarity < 0, goal),
            explanation=format_text(f"lesson.exercises.{topic}.explanation"),
            too_low_hint=format_text("lesson.exercises.too_short"),
            too_high_hint=format_text("lesson.exercises.too_far"),
        )
