"""The base class for what a task displays: its trial screens, instruction pages, exercises and quiz."""

import typing
from collections.abc import Callable
from typing import Any, ClassVar

from experiment.core.run_spec import RunSpec
from experiment.core.slider import Slider
from experiment.core.task import TrialRow
from experiment.instructions.exercise import SliderExercise
from experiment.instructions.quiz import QuizQuestion
from experiment.instructions.runner import InstructionPage
from params.protocol import Protocol
from params.site import Site
from params.task_registry import load_task_class
from stimuli.layouts import build_illustration_above_text_page
from stimuli.shapes import Scene
from stimuli.texts.catalog import TextCatalog

ANSWER_KEYS = ("right", "wrong_1", "wrong_2")  # in the text catalog, with the correct answer first

type LessonStep = InstructionPage | SliderExercise
type PageLayout = Callable[[str, str, Scene], Scene]  # takes the title, the text and the illustration


class TaskView(typing.Protocol):
    """A callable that builds the scene for each frame of a task's trials."""

    def __call__(self, screen: str, stimulus: TrialRow, response: float, progress: float, /) -> Scene:
        """Build the scene of the named `screen`, of which the fraction `progress` has elapsed."""

    def build_preload_scenes(self) -> list[Scene]:
        """Build scenes that contain every text and icon, to be rendered before timing starts."""


class TaskPresentation[P: Protocol]:
    """What one task displays. A subclass must implement `build_view`; the instructions are optional."""

    module_template: ClassVar[str] = "experiment.tasks.{}.presentation"
    quiz_topics: ClassVar[tuple[str, ...]] = ()
    refresher_steps: ClassVar[tuple[str, ...]] = ()  # the names of the lesson's steps, without the task's

    def __init__(self, protocol: P, site: Site, texts: TextCatalog) -> None:
        self.protocol, self.site, self.texts = protocol, site, texts
        # Each page built so far, with the values of its text placeholders.
        self._pages_by_topic: dict[str, tuple[InstructionPage, dict[str, object]]] = {}

    @staticmethod
    def for_task(protocol: P, site: Site, texts: TextCatalog) -> TaskPresentation[Any]:
        """Instantiate the subclass that belongs to the task of `protocol`."""
        return load_task_class(TaskPresentation, protocol.task)(protocol, site, texts)

    def build_view(self, spec: RunSpec) -> TaskView:
        """Build the view that draws the trials of the run `spec`."""
        raise NotImplementedError

    def build_lesson(self, slider: Slider) -> list[LessonStep]:
        """Build the pages and exercises of the full instructions. `slider` is that of a first trial."""
        return []

    def build_translated_lesson(self, slider: Slider) -> list[LessonStep]:
        """Build the lesson, without the steps whose optional texts the translation omits."""
        return [
            step
            for step in self.build_lesson(slider)
            if any(f"{step.name}{suffix}" in self.texts.templates for suffix in ("", ".text"))
        ]

    def build_refresher(self, slider: Slider) -> list[LessonStep]:
        """Build the brief instructions of a later visit: the reminder, then `refresher_steps`."""
        names = {f"{self.protocol.task}.{name}" for name in self.refresher_steps}
        steps = [step for step in self.build_translated_lesson(slider) if step.name in names]
        return [*self.build_reminder_pages(), *steps]

    def build_reminder_pages(self) -> list[InstructionPage]:
        """Build the pages for a participant who has already completed the full instructions."""
        return []

    def format_control_hint(self) -> str:
        """Format the sentence that says how this site's buttons or pointer move the slider."""
        return ""

    def build_treatment_change_notice(self, spec: RunSpec) -> Scene | None:
        """Build the notice, if any, that precedes the run `spec` even when instructions are skipped."""
        return None

    def build_quiz_questions(self) -> list[QuizQuestion]:
        """Build a question for each of `quiz_topics` whose page `build_lesson` has built.

        A question is formatted with the same placeholder values as its page.
        """
        questions = []
        for topic in (topic for topic in self.quiz_topics if topic in self._pages_by_topic):
            page, values = self._pages_by_topic[topic]
            text, *answers = (
                self.format_task_catalog_text(f"quiz.{topic}.{key}", **values)
                for key in ("question", *ANSWER_KEYS)
            )
            questions.append(QuizQuestion(f"{self.protocol.task}.quiz.{topic}", text, tuple(answers), page))
        return questions

    def format_task_catalog_text(self, key: str, **values: object) -> str:
        """Format the text `TASK.key` with the language's decimal mark. An omitted optional text is empty."""
        for name, value in values.items():
            if isinstance(value, float):
                values[name] = self.texts.localize_decimal_mark(f"{value:.10g}")
        return self.texts.format_optional_text(f"{self.protocol.task}.{key}", **values)

    def build_and_register_topic_page(
        self,
        topic: str,
        illustration: Scene,
        *extra_paragraphs: str,
        layout: PageLayout = build_illustration_above_text_page,
        **values: object,
    ) -> InstructionPage:
        """Build a page from the catalog's title and text for `topic`, and register it for the quiz."""
        text = "\n".join(
            filter(None, [self.format_task_catalog_text(f"{topic}.text", **values), *extra_paragraphs])
        )
        page = InstructionPage(
            f"{self.protocol.task}.{topic}",
            layout(self.format_task_catalog_text(f"{topic}.title"), text, illustration),
        )
        self._pages_by_topic[topic] = page, values
        return page

    def build_and_register_payment_page(
        self, illustration: Scene, amounts: dict[str, float], **values: Any
    ) -> InstructionPage:
        """Build the page that explains pay. `amounts` maps text placeholders to sums of money."""
        for name, amount in (amounts | {"base": self.protocol.base_pay}).items():
            values[name] = self.texts.localize_decimal_mark(f"{amount:.2f}".removesuffix(".00"))
        return self.build_and_register_topic_page(
            "pay", illustration, currency=self.protocol.currency.upper(), **values
        )
