"""The shapes and colors from which scenes are built. A scene is plain data, so it needs no window.

Lengths are in viewport heights. The viewport is 4:3, with (0, 0) at its center, x to the right and y up.
"""

from typing import Literal, NamedTuple

VIEWPORT_WIDTH = 4 / 3
DIGITS = "0123456789.,−+%"  # the characters allowed in a `Number`
SLIDER_ACTION = "slider"

Color = tuple[int, int, int]
GREY: Color = (46, 46, 46)  # the background; on a lighter one, red would lack contrast with protanopia
DARK: Color = (20, 20, 20)
SLATE: Color = (66, 66, 66)
LIGHT: Color = (176, 176, 176)
BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)
RED: Color = (255, 88, 72)
YELLOW: Color = (255, 224, 40)
ORANGE: Color = (255, 172, 48)
BLUE: Color = (64, 150, 255)
SKY: Color = (150, 216, 255)
GREEN: Color = (110, 224, 140)
MOSS: Color = (30, 96, 54)


class Box(NamedTuple):
    """A rectangle centered on (x, y)."""

    x: float
    y: float
    width: float
    height: float
    color: Color = WHITE


class Icon(NamedTuple):
    """An icon from `stimuli.icons.ICONS`, centered on (x, y)."""

    name: str
    x: float
    y: float
    size: float
    color: Color = WHITE


class Arc(NamedTuple):
    """A circular arc around (x, y), from `start` to `end` in radians clockwise from the top."""

    x: float
    y: float
    radius: float
    start: float
    end: float
    width: float
    color: Color = WHITE


class Text(NamedTuple):
    """A text block, wrapped to `width`, shrunk to fit `height`, and vertically centered on `y`.

    Rendering new text takes milliseconds. On timed screens, preload it, and use `Number` for values.
    """

    text: str
    x: float
    y: float
    size: float
    color: Color = WHITE
    width: float = 1.2
    height: float = 0.9
    align: Literal["left", "center", "right"] = "center"  # also the side of the block that lies at `x`


class Number(NamedTuple):
    """A centered number, composed of cached glyphs so that changing it drops no frame."""

    text: str
    x: float
    y: float
    size: float
    color: Color = WHITE


class HitRegion(NamedTuple):
    """An invisible rectangle, centered on (x, y), that responds to a click or a touch.

    The `action` "left" or "right" presses that button. `SLIDER_ACTION` marks a slider's track.
    """

    action: str
    x: float
    y: float
    width: float
    height: float


VisibleShape = Box | Icon | Arc | Text | Number
Shape = VisibleShape | HitRegion
Scene = tuple[Shape, ...]


def list_visible_shapes(scene: Scene) -> list[VisibleShape]:
    """Return the shapes of `scene` that are drawn."""
    return [shape for shape in scene if not isinstance(shape, HitRegion)]
