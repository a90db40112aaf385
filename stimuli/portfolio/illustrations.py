"""Labeled illustrations for the portfolio task's instructions, in the style of its trial screens."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from stimuli.layouts import MIN_TEXT_SIZE, scale_and_translate_scene
from stimuli.portfolio.view import ELEMENT_COLORS, PortfolioView, compute_weighted_portfolio_output
from stimuli.shapes import (
    DARK,
    GREEN,
    LIGHT,
    SLATE,
    YELLOW,
    Box,
    HitRegion,
    Icon,
    Number,
    Scene,
    Shape,
    Text,
)
from stimuli.texts.catalog import TextCatalog

EXAMPLE_MEAN, EXAMPLE_MAX_DEVIATION = 30, 35
# A panel is one trial's outcome. Its origin is on the target line.
COLUMN_SPACING, COLUMN_WIDTH, BAR_HEIGHT, SCALE_HALF_HEIGHT = 0.118, 0.1, 0.018, 0.095
PANEL_MARGIN, PANEL_GAP, TARGET_LABEL_WIDTH = 0.02, 0.014, 0.14
PANELS_Y, SLIDER_Y = 0.105, -0.2  # within an illustration that has both


class ResourceOutputs(NamedTuple):
    """The outputs of both resources on one example trial."""

    sun: int
    wind: int


class ExampleTrials(NamedTuple):
    """Example trials, with the weight of sun that makes their mix steadiest."""

    w_sun: float
    outputs: tuple[ResourceOutputs, ...]


def _build_example_trials(w_sun: float, *sun_and_wind: tuple[int, int]) -> ExampleTrials:
    return ExampleTrials(w_sun, tuple(ResourceOutputs(*outputs) for outputs in sun_and_wind))


NEGATIVE_OUTPUTS = ResourceOutputs(48, -4)
WORKED_EXAMPLE = _build_example_trials(0.7, (20, 50))
NEGATIVE_WEIGHT_EXAMPLE = _build_example_trials(1.5, (38, 52))
# In these trials wind deviates twice as far as sun, as one of the two resources does in a run.
ANTICORRELATED_TRIALS = _build_example_trials(0.7, (17, 57), (42, 5), (21, 50))
CORRELATED_TRIALS = _build_example_trials(1.8, (43, 58), (18, 4), (39, 50))
EXERCISE_TRIALS = {
    "opposite": _build_example_trials(0.2, (58, 23), (6, 36), (50, 25)),
    "wind_swings": _build_example_trials(1.5, (40, 60), (21, 3), (37, 51)),
    "sun_swings": _build_example_trials(-0.5, (3, 21), (57, 39), (9, 23)),
}


class PortfolioIllustrator:
    """A builder of illustrations. The scale of `view` must be `EXAMPLE_MEAN` ± `EXAMPLE_MAX_DEVIATION`."""

    def __init__(self, view: PortfolioView, texts: TextCatalog) -> None:
        self._view, self._texts = view, texts

    def build_outcome_screen(self, outputs: ResourceOutputs, w_sun: float) -> Scene:
        """Build the whole outcome screen, scaled for a side-by-side page."""
        scene = scale_and_translate_scene(self._view.build_outcome_scene(*outputs, w_sun), 0.64, x=-0.04)
        return tuple(map(_enforce_min_text_size, scene))

    def build_trials_above_slider(self, trials: Sequence[ResourceOutputs], w_sun: float) -> Scene:
        """Build the slider at `w_sun` below the outcomes that it gives on `trials`."""
        headings = [
            self._texts.format_optional_text("portfolio.lesson.labels.trial", number=number)
            for number in range(1, len(trials) + 1)
        ]
        panels = self._build_panel_row(trials, [w_sun] * len(trials), headings if len(trials) > 1 else [""])
        return (
            *scale_and_translate_scene(panels, 1, y=PANELS_Y),
            *scale_and_translate_scene(self._build_flat_slider(w_sun), 1, y=SLIDER_Y),
        )

    def build_correlation_change(self) -> Scene:
        """Build two trials with correlated outputs, followed by two with anticorrelated outputs."""
        trials = (*CORRELATED_TRIALS.outputs[:2], *ANTICORRELATED_TRIALS.outputs[:2])
        scene = self._build_panel_row(trials, [None] * 4, [""] * 4)
        middle_x = TARGET_LABEL_WIDTH / 2
        for side, label in ((-1, "together"), (1, "opposite")):
            scene += (self._build_caption(label, middle_x + side * 0.28, 0.16),)
        return *scene, Box(middle_x, -0.01, 0.008, 0.39, YELLOW)

    def build_steadiness_and_bonus(self) -> Scene:
        """Build the mixes of an unsteady weight with one coin, next to those of a steady one with four."""
        scene: Scene = self._build_target_label(-0.57)
        for center_x, w_sun, coin_count, label in ((-0.22, 0.1, 1, "unsteady"), (0.35, 0.7, 4, "steady")):
            scene += (Box(center_x, 0, 0.52, 0.24, DARK), Box(center_x, 0, 0.52, 0.006, GREEN))
            for index, outputs in enumerate(ANTICORRELATED_TRIALS.outputs):
                mix = compute_weighted_portfolio_output(*outputs, w_sun)
                scene += _build_bar("mix", center_x + (index - 1) * 0.15, mix)
            scene += (self._build_caption(label, center_x, 0.16),)
            scene += tuple(
                Icon("disc", center_x + (index - (coin_count - 1) / 2) * 0.075, -0.17, 0.06, YELLOW)
                for index in range(coin_count)
            )
        return scene

    def format_mix_equation(self, outputs: ResourceOutputs, w_sun: float) -> str:
        """Format the weighted sum that gives the mix, with wind first as on the screen."""
        view, sign = self._view, "−" if w_sun < 0 else "+"
        wind_term = f"{view.format_weight(1 - w_sun)} × {outputs.wind}"
        sun_term = f"{view.format_weight(abs(w_sun))} × {outputs.sun}"
        wind_part, sun_part = (
            self._texts.localize_decimal_mark(f"{part:z.6g}".replace("-", "−"))
            for part in ((1 - w_sun) * outputs.wind, abs(w_sun) * outputs.sun)
        )
        mix = compute_weighted_portfolio_output(*outputs, w_sun)
        result = f"{'=' if abs(mix - round(mix)) < 1e-9 else '≈'} {view.format_resource_output(mix)}"
        return f"{wind_term} {sign} {sun_term} = {wind_part} {sign} {sun_part} {result}"

    def _build_caption(self, label: str, x: float, y: float) -> Text:
        text = self._texts.format_optional_text(f"portfolio.lesson.labels.{label}")
        return Text(text, x, y, 0.044, width=0.54, height=0.06)

    def _build_element_label(self, element: str, x: float, y: float, width: float = 0.135) -> Text:
        text = self._texts.format_text(f"screens.{element}")
        return Text(text, x, y, MIN_TEXT_SIZE, ELEMENT_COLORS[element], width, 0.05)

    def _build_target_label(self, x: float) -> Scene:
        return (
            self._build_element_label("target", x, 0.05),
            Number(self._view.format_resource_output(EXAMPLE_MEAN), x, 0, 0.044, GREEN),
        )

    def _build_panel_row(
        self, trials: Sequence[ResourceOutputs], weights: Sequence[float | None], headings: Sequence[str]
    ) -> Scene:
        """Build the target's label and a panel per trial. A weight of None gives a panel without a mix."""
        panel_width = (2 if weights[0] is None else 3) * COLUMN_SPACING + PANEL_MARGIN
        left = -(TARGET_LABEL_WIDTH + len(trials) * (panel_width + PANEL_GAP)) / 2
        scene = self._build_target_label(left + TARGET_LABEL_WIDTH / 2)
        for index, (outputs, w_sun, heading) in enumerate(zip(trials, weights, headings, strict=True)):
            x = left + TARGET_LABEL_WIDTH + (index + 0.5) * (panel_width + PANEL_GAP)
            panel = self._build_panel(outputs, w_sun, panel_width)
            heading_text = Text(heading, 0, 0.144, MIN_TEXT_SIZE, LIGHT, panel_width, 0.05)
            scene += scale_and_translate_scene((*panel, heading_text), 1, x)
        return scene

    def _build_panel(self, outputs: ResourceOutputs, w_sun: float | None, width: float) -> Scene:
        values: dict[str, float] = {"wind": outputs.wind}
        if w_sun is not None:
            values["mix"] = compute_weighted_portfolio_output(*outputs, w_sun)
        values["sun"] = outputs.sun
        x_by_element = {
            element: (index - (len(values) - 1) / 2) * COLUMN_SPACING for index, element in enumerate(values)
        }
        shapes: list[Shape] = [Box(0, -0.048, width, 0.336, DARK)]
        shapes += [Box(x, 0, COLUMN_WIDTH, 0.225, SLATE) for x in x_by_element.values()]
        shapes.append(Box(0, 0, width, 0.005, GREEN))
        for element, x in x_by_element.items():
            number_text = self._view.format_resource_output(values[element])
            shapes += [
                *_build_bar(element, x, values[element]),
                Number(number_text, x, -0.14, 0.044, ELEMENT_COLORS[element]),
                self._build_element_label(element, x, -0.188),
            ]
        return tuple(shapes)

    def _build_flat_slider(self, w_sun: float) -> Scene:
        """Build the trials' slider, with each resource's icon, name and weight in little height."""
        shapes: list[Shape] = []
        for shape in self._view.build_choice_scene(w_sun):
            side = math.copysign(1, shape.x)
            if isinstance(shape, Text):
                shapes.append(shape._replace(x=side * 0.585, y=0.03, size=MIN_TEXT_SIZE, width=0.135))
            elif isinstance(shape, Number):
                shapes.append(shape._replace(x=side * 0.585, y=-0.025, size=0.052))
            elif isinstance(shape, Icon) and shape.name != "disc":
                shapes.append(shape._replace(x=side * 0.47, y=0, size=0.085))
            else:
                shapes.append(shape._replace(height=0.16) if isinstance(shape, HitRegion) else shape)
        return tuple(shapes)


def _build_bar(element: str, x: float, output: float) -> Scene:
    """Build the bar of `element`, or an arrowhead if `output` is beyond the scale."""
    deviation, color = (output - EXAMPLE_MEAN) / EXAMPLE_MAX_DEVIATION, ELEMENT_COLORS[element]
    if abs(deviation) <= 1:
        bar = Box(x, deviation * SCALE_HALF_HEIGHT, COLUMN_WIDTH, BAR_HEIGHT, color)
        return bar._replace(height=BAR_HEIGHT + 0.006, color=DARK), bar  # outlined against the target line
    y = math.copysign(SCALE_HALF_HEIGHT, deviation)
    return (Icon("above" if deviation > 0 else "below", x, y, COLUMN_WIDTH, color),)


def _enforce_min_text_size(shape: Shape) -> Shape:
    if isinstance(shape, Text):
        shape = shape._replace(height=max(shape.height, MIN_TEXT_SIZE))
    return shape._replace(size=max(shape.size, MIN_TEXT_SIZE)) if isinstance(shape, Text | Number) else shape
