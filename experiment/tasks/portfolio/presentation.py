"""The screens, instruction pages and exercises of the portfolio task.

As in the paper, they teach how to set the weights for a known correlation, and never how to learn one.
"""

from functools import cached_property
from typing import override

from experiment.core.run_spec import RunSpec
from experiment.core.slider import Slider
from experiment.instructions.exercise import SliderExercise
from experiment.instructions.presentation import LessonStep, TaskPresentation
from experiment.instructions.runner import InstructionPage
from experiment.tasks.portfolio.rules import (
    PortfolioTask,
    compute_max_resource_output_deviation,
    get_run_resource_distribution,
)
from params.tasks.portfolio import PortfolioProtocol
from stimuli.layouts import build_run_progress_diagram, build_side_by_side_page, build_tall_illustration_page
from stimuli.portfolio.illustrations import (
    ANTICORRELATED_TRIALS,
    CORRELATED_TRIALS,
    EXAMPLE_MAX_DEVIATION,
    EXAMPLE_MEAN,
    EXERCISE_TRIALS,
    NEGATIVE_OUTPUTS,
    NEGATIVE_WEIGHT_EXAMPLE,
    WORKED_EXAMPLE,
    ExampleTrials,
    PortfolioIllustrator,
    ResourceOutputs,
)
from stimuli.portfolio.view import PortfolioView

EXERCISE_WEIGHT_TOLERANCE = 0.1


class PortfolioPresentation(TaskPresentation[PortfolioProtocol]):
    """The participant-facing content of the portfolio task."""

    quiz_topics = ("goal", "opposite", "together", "changes")
    refresher_steps = ("opposite", "lesson.exercises.opposite", "together", "lesson.exercises.wind_swings")

    @override
    def build_view(self, spec: RunSpec) -> PortfolioView:
        resources = get_run_resource_distribution(self.protocol, spec)
        return PortfolioView(
            self.protocol,
            resources.mean,
            compute_max_resource_output_deviation(self.protocol, resources),
            self.texts,
            self.site.font,
        )

    @cached_property
    def _example_view(self) -> PortfolioView:
        """The view for the instructions, whose scale does not depend on the run."""
        return PortfolioView(self.protocol, EXAMPLE_MEAN, EXAMPLE_MAX_DEVIATION, self.texts, self.site.font)

    @cached_property
    def _illustrator(self) -> PortfolioIllustrator:
        return PortfolioIllustrator(self._example_view, self.texts)

    def _round_weight(self, weight: float) -> float:
        return PortfolioTask.round_response(self.protocol, weight)

    @override
    def format_control_hint(self) -> str:
        return self.format_task_catalog_text("tutorial.pointer" if self.site.pointer else "tutorial.buttons")

    @override
    def build_lesson(self, slider: Slider) -> list[LessonStep]:
        protocol = self.protocol
        steps: list[LessonStep] = [
            self._build_outcome_page("goal", ANTICORRELATED_TRIALS.outputs[0], ANTICORRELATED_TRIALS.w_sun),
            self._build_slider_page("slider"),
            self._build_guided_exercise("more_sun", slider, 0.8),
            self._build_outcome_page("outcome", WORKED_EXAMPLE.outputs[0], protocol.weight_start),
            self._build_worked_example_page("example", WORKED_EXAMPLE),
            self._build_example_trials_page("opposite", ANTICORRELATED_TRIALS),
            *self._build_steadiest_mix_exercises(slider, "opposite"),
        ]
        if self._round_weight(-0.2) < 0:
            steps.append(self._build_slider_page("lesson.red_parts", self._round_weight(1.5)))
            steps.append(self._build_guided_exercise("negative", slider, -0.2))
        if protocol.weight_min < 0 and protocol.weight_max > 1:
            steps += [
                self._build_worked_example_page("lesson.negative_sum", NEGATIVE_WEIGHT_EXAMPLE),
                self._build_example_trials_page("together", CORRELATED_TRIALS),
                *self._build_steadiest_mix_exercises(slider, "wind_swings", "sun_swings"),
            ]
        observation_text = self.format_task_catalog_text("runs.observe", trials=protocol.observe_trials)
        steps += [
            self.build_and_register_topic_page("changes", self._illustrator.build_correlation_change()),
            self._build_outcome_page("lesson.below_zero", NEGATIVE_OUTPUTS, 0.5),
            self._build_slider_page("lesson.timing"),
            self.build_and_register_topic_page(
                "runs",
                build_run_progress_diagram(protocol.run_count),
                observation_text if protocol.observe_trials else "",
                trials=protocol.trials,
            ),
        ]
        if protocol.max_bonus:
            steps.append(
                self.build_and_register_payment_page(
                    self._illustrator.build_steadiness_and_bonus(), {"bonus": protocol.max_bonus}
                )
            )
        return steps

    @override
    def build_reminder_pages(self) -> list[InstructionPage]:
        return [self._build_slider_page("reminder")]

    def _build_slider_page(self, topic: str, w_sun: float | None = None) -> InstructionPage:
        scene = self._example_view.build_choice_scene(self.protocol.weight_start if w_sun is None else w_sun)
        return self.build_and_register_topic_page(topic, scene, seconds=self.protocol.choice_duration)

    def _build_outcome_page(self, topic: str, outputs: ResourceOutputs, w_sun: float) -> InstructionPage:
        illustration = self._illustrator.build_outcome_screen(outputs, self._round_weight(w_sun))
        return self.build_and_register_topic_page(topic, illustration, layout=build_side_by_side_page)

    def _build_example_trials_page(
        self, topic: str, example: ExampleTrials, **values: object
    ) -> InstructionPage:
        illustration = self._illustrator.build_trials_above_slider(
            example.outputs, self._round_weight(example.w_sun)
        )
        return self.build_and_register_topic_page(
            topic, illustration, layout=build_tall_illustration_page, **values
        )

    def _build_worked_example_page(self, topic: str, example: ExampleTrials) -> InstructionPage:
        (outputs,), w_sun = example.outputs, self._round_weight(example.w_sun)
        return self._build_example_trials_page(
            topic,
            example,
            w_sun=self._example_view.format_weight(w_sun),
            w_wind=self._example_view.format_weight(1 - w_sun),
            working=self._illustrator.format_mix_equation(outputs, w_sun),
            target=EXAMPLE_MEAN,
            sun=outputs.sun,
            wind=outputs.wind,
        )

    def _build_guided_exercise(self, topic: str, slider: Slider, w_sun: float) -> SliderExercise:
        """Build an exercise that names the weight to set, and shows only the slider."""
        goal, view = self._round_weight(w_sun), self._example_view
        return SliderExercise(
            f"portfolio.tutorial.{topic}",
            self.format_task_catalog_text(f"tutorial.{topic}", weight=view.format_weight(goal)),
            slider,
            goal,
            slider.step / 2,
            lambda value, _: view.build_choice_scene(value),
            is_guided=True,
        )

    def _build_steadiest_mix_exercises(self, slider: Slider, *topics: str) -> list[SliderExercise]:
        """Build an exercise for each of `topics` whose steadiest mix the slider can reach."""
        return [
            self._build_steadiest_mix_exercise(topic, slider)
            for topic in topics
            if slider.low <= EXERCISE_TRIALS[topic].w_sun <= slider.high
        ]

    def _build_steadiest_mix_exercise(self, topic: str, slider: Slider) -> SliderExercise:
        example, format_text = EXERCISE_TRIALS[topic], self.format_task_catalog_text
        return SliderExercise(
            f"portfolio.lesson.exercises.{topic}",
            f"{format_text(f'lesson.exercises.{topic}.text')}\n{format_text('lesson.exercises.goal')}",
            slider,
            self._round_weight(example.w_sun),
            EXERCISE_WEIGHT_TOLERANCE,
            lambda value, _: self._illustrator.build_trials_above_slider(example.outputs, value),
            explanation=format_text(f"lesson.exercises.{topic}.explanation"),
            too_low_hint=format_text("lesson.exercises.more_sun"),
            too_high_hint=format_text("lesson.exercises.more_wind"),
        )
