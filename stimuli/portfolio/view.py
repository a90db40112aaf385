"""The trial screens of the portfolio task."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from params.tasks.portfolio import PortfolioProtocol
from stimuli.layouts import FIXATION_CROSS, build_centered_text_scene
from stimuli.luminance import (
    compute_area_luminance_added_by_number,
    compute_luminance,
    find_gray_nearest_to_luminance,
)
from stimuli.shapes import (
    DARK,
    DIGITS,
    GREEN,
    ORANGE,
    RED,
    SKY,
    SLATE,
    SLIDER_ACTION,
    WHITE,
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

SLIDER_LENGTH = 0.78
SLIDER_ICON_X = 0.54
COLUMN_X, COLUMN_WIDTH, COLUMN_TOP, COLUMN_HEIGHT = 0.26, 0.18, 0.45, 0.76
BAR_HEIGHT = COLUMN_WIDTH / 6  # gives the bar the area of the arrowhead that replaces it off the scale
TARGET_Y, NUMBER_Y = 0.125, -0.248
SCALE_HALF_HEIGHT = 0.275  # from the target line to either end of the outcome scale
TARGET_LINE_LENGTH = 0.82
ELEMENT_COLORS = {"wind": SKY, "sun": ORANGE, "mix": WHITE, "target": GREEN}


def compute_weighted_portfolio_output(sun: float, wind: float, w_sun: float) -> float:
    """Return the portfolio's output, with weight `w_sun` on sun and the remainder on wind."""
    return w_sun * sun + (1 - w_sun) * wind


class PortfolioView:
    """A builder of the portfolio task's scenes. The outcome scale covers `mean` ± `max_deviation`."""

    def __init__(
        self,
        protocol: PortfolioProtocol,
        mean: float,
        max_deviation: float,
        texts: TextCatalog,
        font_path: str = "",
    ) -> None:
        self._protocol, self._mean, self._max_deviation = protocol, mean, max_deviation
        self._texts, self._font_path = texts, font_path
        self._weight_decimals = 1 if round(protocol.weight_step, 1) == protocol.weight_step else 2
        self._output_decimals = 0 if max_deviation >= 10 else 2
        # Consecutive frames usually show the same scene.
        self.build_choice_scene = lru_cache(maxsize=1)(self._build_weight_slider_scene)
        self.build_outcome_scene = lru_cache(maxsize=1)(self._build_outcome_scene)

    def __call__(
        self, screen_name: str, stimulus: Mapping[str, Any], w_sun: float, elapsed_fraction: float
    ) -> Scene:
        """Build the scene of `screen_name` with the slider at `w_sun`. A blank screen has no shapes."""
        match screen_name:
            case "choice":
                return self.build_choice_scene(w_sun)
            case "outcome":
                return self.build_outcome_scene(
                    stimulus["sun"], stimulus["wind"], w_sun if stimulus["phase"] == "choice" else None
                )
            case "observe" | "waiting":
                return build_centered_text_scene(self._texts.templates[f"screens.{screen_name}"])
            case "choice_notice":
                return build_centered_text_scene(
                    self._texts.format_optional_text("portfolio.lesson.choice_notice")
                    or self._texts.format_text("portfolio.slider.title")
                )
            case "lead_in" | "tail":
                return FIXATION_CROSS
        return ()

    def build_preload_scenes(self) -> list[Scene]:
        """Return scenes that contain every text and icon, to be cached before timing starts."""
        for color in ELEMENT_COLORS.values():  # fills a cache; measuring a digit takes a millisecond
            compute_area_luminance_added_by_number(Number(DIGITS, 0, 0, 1, color), self._font_path, SLATE)
        return [
            self.build_choice_scene(self._protocol.weight_start),
            self.build_outcome_scene(
                self._mean - 2 * self._max_deviation, self._mean + 2 * self._max_deviation, 0.5
            ),
            *(self(screen_name, {}, 0, 0) for screen_name in ("observe", "choice_notice", "waiting")),
        ]

    def format_localized_number(self, value: float, decimals: int) -> str:
        """Format `value` with the language's decimal mark, a legible minus sign and no negative zero."""
        return self._texts.localize_decimal_mark(f"{value:z.{decimals}f}".replace("-", "−"))

    def format_weight(self, weight: float) -> str:
        """Format `weight` with the precision of the slider's step."""
        return self.format_localized_number(weight, self._weight_decimals)

    def format_resource_output(self, output: float) -> str:
        """Format the `output` of a resource or of the mix."""
        return self.format_localized_number(output, self._output_decimals)

    def _build_translated_element_label(
        self, element: str, x: float, y: float, size: float, width: float, height: float
    ) -> Text:
        """Build the translated name of `element`, a key of `ELEMENT_COLORS`, in its color."""
        return Text(
            self._texts.templates[f"screens.{element}"], x, y, size, ELEMENT_COLORS[element], width, height
        )

    def _build_weight_slider_scene(self, w_sun: float) -> Scene:
        """Build the slider, which is red where either weight is negative, with both weights at its ends."""
        minimum, maximum = self._protocol.weight_min, self._protocol.weight_max

        def compute_x(weight: float) -> float:
            return (
                (min(maximum, max(minimum, weight)) - minimum) / (maximum - minimum) - 0.5
            ) * SLIDER_LENGTH

        def build_slider_end(resource: str, x: float, weight: float) -> Scene:
            return (
                Icon(resource, x, 0.02, 0.18, ELEMENT_COLORS[resource]),
                self._build_translated_element_label(resource, x, 0.165, 0.05, width=0.22, height=0.07),
                Number(self.format_weight(weight), x, -0.14, 0.085),
            )

        return (
            HitRegion(SLIDER_ACTION, 0, 0, SLIDER_LENGTH, 0.2),
            Box(0, 0, SLIDER_LENGTH, 0.018, RED),
            Box((compute_x(0) + compute_x(1)) / 2, 0, compute_x(1) - compute_x(0), 0.018, WHITE),
            Icon("disc", compute_x(w_sun), 0, 0.072, DARK),
            Icon("disc", compute_x(w_sun), 0, 0.06, YELLOW),
            *build_slider_end("wind", -SLIDER_ICON_X, 1 - w_sun),
            *build_slider_end("sun", SLIDER_ICON_X, w_sun),
        )

    def _build_outcome_scene(self, sun: float, wind: float, w_sun: float | None) -> Scene:
        """Build the output columns, with wind on the left as on the slider.

        `w_sun` is None on observation trials, which show no mix.
        """
        columns = [("wind", -COLUMN_X, wind), ("sun", COLUMN_X, sun)]
        if w_sun is not None:
            columns.append(("mix", 0.0, compute_weighted_portfolio_output(sun, wind, w_sun)))
        return (
            # The line is behind the columns, so that its visible area does not depend on the bars.
            Box(0, TARGET_Y, TARGET_LINE_LENGTH, 0.01, GREEN),
            self._build_translated_element_label(
                "target", 0.43, TARGET_Y, 0.05, width=0.22, height=0.13
            )._replace(align="left"),
            Number(self.format_resource_output(self._mean), -0.48, TARGET_Y, 0.055, GREEN),
            *(shape for column in columns for shape in self._build_isoluminant_output_column(*column)),
        )

    def _build_isoluminant_output_column(self, element: str, x: float, output: float) -> Scene:
        """Build a column whose total luminance is independent of `output`, so as not to confound imaging.

        The bar moves but keeps its area, and the column's grey compensates for the luminance of the digits.
        """
        color, deviation = ELEMENT_COLORS[element], (output - self._mean) / self._max_deviation
        bar: Shape = Box(x, TARGET_Y + deviation * SCALE_HALF_HEIGHT, COLUMN_WIDTH, BAR_HEIGHT, color)
        if abs(deviation) > 1:
            y = TARGET_Y + math.copysign(SCALE_HALF_HEIGHT + BAR_HEIGHT / 2, deviation)
            bar = Icon("above" if deviation > 0 else "below", x, y, COLUMN_WIDTH, color)
        number = Number(self.format_resource_output(output), x, NUMBER_Y, 0.075, color)
        mean_number = number._replace(text=self.format_resource_output(self._mean))
        number_luminance = compute_area_luminance_added_by_number(number, self._font_path, SLATE)
        excess_luminance = number_luminance - compute_area_luminance_added_by_number(
            mean_number, self._font_path, SLATE
        )
        background = find_gray_nearest_to_luminance(
            compute_luminance(SLATE) - excess_luminance / (COLUMN_WIDTH * (COLUMN_HEIGHT - BAR_HEIGHT))
        )
        return (
            Box(x, COLUMN_TOP - COLUMN_HEIGHT / 2, COLUMN_WIDTH, COLUMN_HEIGHT, background),
            bar,
            number,
            Icon(element, x, -0.375, 0.1, color),
            self._build_translated_element_label(element, x, -0.46, 0.044, width=0.25, height=0.06),
        )
