"""Line breaking and font fitting, for any renderer that can measure a string."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

LINE_HEIGHT = 1.36  # as a multiple of the font size
MIN_FONT_SIZE_PX = 6
ALIGNMENT_FRACTIONS = {"left": 0, "center": 0.5, "right": 1}  # the anchor's position along the text's width
RIGHT_TO_LEFT_PATTERN = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")  # with joined forms
# Chinese and Japanese have no spaces: a line may break before any character, but not before punctuation.
_LINE_BREAK_PATTERN = re.compile(r"(?= )|(?<! )(?=[\u3041-\u30fb\u3400-\u9fff])")


class TextLayout(NamedTuple):
    """A block of wrapped text. All lengths are in pixels."""

    font_size: int
    line_height: int
    width: float
    lines: list[str]
    line_widths: list[float]
    line_alignment: float  # the fraction of a line's unused width that lies to its left


def wrap_text(text: str, measure_width: Callable[[str], float], max_width_px: float) -> list[str]:
    """Break `text` into lines that are at most `max_width_px` wide, unless a single word is wider."""
    lines = []
    for paragraph in text.split("\n"):
        line, *segments = _LINE_BREAK_PATTERN.split(paragraph)
        for segment in segments:
            if line and measure_width(line + segment) > max_width_px:
                lines.append(line)
                line = segment.removeprefix(" ")
            else:
                line += segment
        lines.append(line)
    return lines


def fit_text(
    text: str,
    measure_width: Callable[[int, str], float],
    max_size_px: int,
    max_width_px: float,
    max_height_px: float,
    align: str,
) -> TextLayout:
    """Wrap `text` at the largest font size up to `max_size_px` that fits.

    `measure_width` takes a font size and a string.
    """
    for size in range(max(max_size_px, MIN_FONT_SIZE_PX), MIN_FONT_SIZE_PX - 1, -1):
        lines = wrap_text(text, partial(measure_width, size), max_width_px)
        line_widths, line_height = [measure_width(size, line) for line in lines], round(size * LINE_HEIGHT)
        if max(line_widths) <= max_width_px and (len(lines) - 1) * line_height + size <= max_height_px:
            break
    is_right_to_left = RIGHT_TO_LEFT_PATTERN.search(text)
    line_alignment = ALIGNMENT_FRACTIONS["right" if align == "left" and is_right_to_left else align]
    return TextLayout(size, line_height, max(line_widths), lines, line_widths, line_alignment)
