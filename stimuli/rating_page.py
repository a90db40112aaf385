"""The page of a rating: its question above a vertical scale."""

from params.ratings import Rating
from stimuli.layouts import build_button_label_footer, build_title
from stimuli.shapes import DARK, LIGHT, SKY, WHITE, YELLOW, Box, Icon, Number, Scene, Shape, Text
from stimuli.texts.catalog import TextCatalog

SCALE_TOP_Y, SCALE_HEIGHT = 0.215, 0.6
MAX_ROW_SPACING = 0.11


def build_rating_page(
    texts: TextCatalog,
    rating: Rating,
    language: str,
    title: str,
    marked_value: int | None,
    is_chosen: bool = False,
) -> Scene:
    """Build a page with a row per point of the scale. Rows are numbered unless all have labels."""
    values, labels = rating.values, rating.map_values_to_labels(language)
    spacing = min(MAX_ROW_SPACING, SCALE_HEIGHT / len(values))
    has_numbers = len(labels) < len(values)
    mark_color = SKY if is_chosen else YELLOW  # not green, which means a correct answer in the quiz
    shapes: list[Shape] = [
        build_title(title),
        Text(rating.question[language], 0, 0.31, 0.052, width=1.24, height=0.17),
    ]
    for index, value in enumerate(values):
        y, is_marked = SCALE_TOP_Y - (index + 0.5) * spacing, value == marked_value
        color = DARK if is_marked else WHITE
        shapes += [
            Box(0, y, 1.2, spacing - 0.005, mark_color if is_marked else DARK),
            Icon("disc" if is_marked else "ring", -0.555, y, 0.034, DARK if is_marked else LIGHT),
        ]
        if has_numbers:
            number = f"+{value}" if values[0] < 0 < value else str(value).replace("-", "−")
            shapes.append(Number(number, -0.475, y, 0.042, color))
        if value in labels:
            x = -0.41 if has_numbers else -0.5
            shapes.append(Text(labels[value], x, y, 0.042, color, 0.59 - x, spacing - 0.005, align="left"))
    actions = ["mark"] if marked_value is None else ["move", "choose"]
    button_labels = [] if is_chosen else [texts.format_text(f"footer.{action}") for action in actions]
    return (*shapes, *build_button_label_footer(*button_labels))
