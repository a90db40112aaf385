"""A small copy of the participant's screen. It is redrawn from shapes, as reading pixels stalls a run."""

import math
from functools import lru_cache
from typing import Any, override

from PIL import Image
from PIL.ImageQt import ImageQt
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QImage, QPainter, QPaintEvent, QPen
from PyQt6.QtWidgets import QWidget

from stimuli import shapes
from stimuli.icons import render_icon_mask
from stimuli.shapes import GREY, VIEWPORT_WIDTH, Arc, Box, Icon, Text, VisibleShape
from stimuli.text_layout import ALIGNMENT_FRACTIONS
from stimuli.text_rendering import render_fitted_text_alpha_mask

HEIGHT_PX = 360
SUPERSAMPLING = 2  # text wraps as on the real screen only if it is rendered at about the same size


class ScreenPreview(QWidget):
    """A widget that shows the scene as the participant sees it, so never mirrored."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(round(HEIGHT_PX * VIEWPORT_WIDTH), HEIGHT_PX)
        self._font_file = ""
        self._scene: list[VisibleShape] = []

    def show_scene(self, serialized_shapes: tuple[tuple[str, tuple[Any, ...]], ...], font_file: str) -> None:
        """Show the shapes, each given as its class name and field values. Repaint only if they changed."""
        self._font_file = font_file
        parsed_shapes = (getattr(shapes, class_name)(*fields) for class_name, fields in serialized_shapes)
        # JSON turns each color into a list, which the image cache cannot hash.
        scene = [shape._replace(color=tuple(shape.color)) for shape in parsed_shapes]
        if scene != self._scene:
            self._scene = scene
            self.update()

    @override
    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(*GREY))
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            painter.translate(self.width() / 2, self.height() / 2)
            for shape in self._scene:
                self._draw_shape(painter, shape)

    def _draw_shape(self, painter: QPainter, shape: VisibleShape) -> None:
        color, center = QColor(*shape.color), QPointF(shape.x, -shape.y) * HEIGHT_PX
        if isinstance(shape, Box):
            painter.fillRect(
                _build_centered_rect(center, shape.width * HEIGHT_PX, shape.height * HEIGHT_PX), color
            )
        elif isinstance(shape, Arc):
            painter.setPen(QPen(color, shape.width * HEIGHT_PX, cap=Qt.PenCapStyle.FlatCap))
            diameter_px = 2 * shape.radius * HEIGHT_PX
            # Qt takes the start and the span in 1/16 degree, counterclockwise from 3 o'clock.
            start, span = (
                round(16 * math.degrees(angle))
                for angle in (math.pi / 2 - shape.start, shape.start - shape.end)
            )
            painter.drawArc(_build_centered_rect(center, diameter_px, diameter_px), start, span)
        else:
            image = _render_icon_or_text_image(shape._replace(x=0, y=0), self._font_file)
            rect = _build_centered_rect(center, image.width() / SUPERSAMPLING, image.height() / SUPERSAMPLING)
            anchor = ALIGNMENT_FRACTIONS[shape.align] if isinstance(shape, Text) else 0.5
            painter.drawImage(rect.translated((0.5 - anchor) * rect.width(), 0), image)


def _build_centered_rect(center: QPointF, width: float, height: float) -> QRectF:
    return QRectF(center.x() - width / 2, center.y() - height / 2, width, height)


@lru_cache(maxsize=256, typed=True)
def _render_icon_or_text_image(shape: Any, font_file: str) -> QImage:
    """Render an `Icon`, `Text` or `Number` at `SUPERSAMPLING` times its size in the preview."""
    unit_px = HEIGHT_PX * SUPERSAMPLING
    size_px = max(1, round(shape.size * unit_px))
    if isinstance(shape, Icon):
        mask = render_icon_mask(shape.name, size_px)
    elif isinstance(shape, Text):
        mask = render_fitted_text_alpha_mask(
            shape.text, font_file, size_px, shape.width * unit_px, shape.height * unit_px, shape.align
        )
    else:
        mask = render_fitted_text_alpha_mask(shape.text, font_file, size_px)
    image = Image.new("RGBA", mask.size, shape.color)
    image.putalpha(mask)
    return ImageQt(image).copy()
