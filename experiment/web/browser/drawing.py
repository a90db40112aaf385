"""Conversion of scenes to the commands that templates/canvas.js draws."""

import json
import math
from collections.abc import Callable
from functools import lru_cache

from stimuli.shapes import Arc, Box, HitRegion, Icon, Number, Scene, Shape
from stimuli.text_layout import ALIGNMENT_FRACTIONS, RIGHT_TO_LEFT_PATTERN, fit_text

VIEWPORT_HEIGHT = 1000  # in the commands' units, whose origin is the viewport's center, with y down


class SceneEncoder:
    """An encoder of scenes as JSON. `measure_width` takes a font size and a string."""

    def __init__(self, measure_width: Callable[[int, str], float]) -> None:
        self._measure_width = measure_width
        self._encode_shape = lru_cache(maxsize=1024, typed=True)(
            lambda shape: [json.dumps(command) for command in self._build_commands(shape)]
        )

    def encode_scene(self, scene: Scene) -> str:
        """Return a JSON array of commands, each with a name, a CSS color, x, y and further arguments."""
        return f"[{','.join(command for shape in scene for command in self._encode_shape(shape))}]"

    def _build_commands(self, shape: Shape) -> list[tuple[object, ...]]:
        if isinstance(shape, HitRegion):
            return []
        scale, color = VIEWPORT_HEIGHT, f"#{bytes(shape.color).hex()}"
        x, y = shape.x * scale, -shape.y * scale
        if isinstance(shape, Box):
            return [("box", color, x, y, shape.width * scale, shape.height * scale)]
        if isinstance(shape, Arc):
            start, end = sorted(angle - math.pi / 2 for angle in (shape.start, shape.end))
            return [("arc", color, x, y, shape.radius * scale, start, end, shape.width * scale)]
        size = round(shape.size * scale)
        if isinstance(shape, Icon):
            return [("icon", color, x, y, shape.name, size)]
        if isinstance(shape, Number):
            return [
                ("text", color, x - self._measure_width(size, shape.text) / 2, y, shape.text, size, "ltr")
            ]
        layout = fit_text(
            shape.text, self._measure_width, size, shape.width * scale, shape.height * scale, shape.align
        )
        left = x - ALIGNMENT_FRACTIONS[shape.align] * layout.width
        direction = "rtl" if RIGHT_TO_LEFT_PATTERN.search(shape.text) else "ltr"
        return [
            (
                "text",
                color,
                left + (layout.width - line_width) * layout.line_alignment,
                y + (index - (len(layout.lines) - 1) / 2) * layout.line_height,
                line,
                layout.font_size,
                direction,
            )
            for index, (line, line_width) in enumerate(zip(layout.lines, layout.line_widths, strict=True))
        ]
