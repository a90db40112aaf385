"""Page layouts of the instruction screens, and the diagrams that all tasks share."""

from collections.abc import Sequence

from stimuli.shapes import (
    DARK,
    GREEN,
    LIGHT,
    ORANGE,
    SLATE,
    WHITE,
    YELLOW,
    Box,
    Color,
    HitRegion,
    Icon,
    Scene,
    Shape,
    Text,
)

# An illustration is centered on the origin, at most 1.26 wide and 0.42 high, and a page moves it to this y.
ILLUSTRATION_Y = 0.165
FOOTER_Y, BUTTON_WIDTH, BUTTON_HEIGHT = -0.448, 0.48, 0.084
CONFIRM_ACTION, ANSWER_ACTION_PREFIX = "confirm", "answer_"
MIN_TEXT_SIZE = 0.04  # of any text or number
FIXATION_CROSS: Scene = (Box(0, 0, 0.05, 0.006), Box(0, 0, 0.006, 0.05))


def scale_and_translate_scene(scene: Scene, scale: float, x: float = 0.0, y: float = 0.0) -> Scene:
    """Scale `scene` about its origin, then move that origin to (`x`, `y`)."""

    def transform_shape(shape: Shape) -> Shape:
        lengths = {
            field: getattr(shape, field) * scale
            for field in {"width", "height", "size", "radius"}.intersection(shape._fields)
        }
        return shape._replace(x=x + shape.x * scale, y=y + shape.y * scale, **lengths)

    return tuple(map(transform_shape, scene))


def build_title(text: str) -> Text:
    """Build the title at the top of a page."""
    return Text(text, 0, 0.44, 0.06, YELLOW, width=1.24, height=0.08)


def build_illustration_above_text_page(title: str, text: str, illustration: Scene = ()) -> Scene:
    """Build a page with any `illustration` above its text."""
    if not illustration:
        return build_title(title), Text(text, 0, 0, 0.055, width=1.16, height=0.7)
    return (
        build_title(title),
        *scale_and_translate_scene(illustration, 1, y=ILLUSTRATION_Y),
        Text(text, -0.61, -0.235, 0.044, width=1.22, height=0.33, align="left"),
    )


def build_side_by_side_page(title: str, text: str, illustration: Scene) -> Scene:
    """Build a page with an `illustration` of up to 0.76 by 0.76 to the left of its text."""
    return (
        build_title(title),
        *scale_and_translate_scene(illustration, 1, -0.255, -0.01),
        Text(text.replace("\n", "\n\n"), 0.15, -0.01, 0.044, width=0.47, height=0.78, align="left"),
    )


def build_illustrated_large_text_page(title: str, text: str, illustration: Scene) -> Scene:
    """Build a page with an `illustration` above a short text in large type."""
    return (
        build_title(title),
        *scale_and_translate_scene(illustration, 1, y=ILLUSTRATION_Y),
        Text(text, 0, -0.22, 0.055, width=1.2, height=0.32),
    )


def build_tall_illustration_page(title: str, text: str, illustration: Scene) -> Scene:
    """Build a page with an `illustration` of height up to 0.54 above four lines of text."""
    return (
        build_title(title),
        *scale_and_translate_scene(illustration, 1, y=0.12),
        Text(text, -0.62, -0.275, 0.044, width=1.24, height=0.23, align="left"),
    )


def build_exercise_page(title: str, text: str, note: str, illustration: Scene, color: Color = WHITE) -> Scene:
    """Build an `illustration` of height up to 0.54 above two lines of `text` and two of `note`."""
    return (
        build_title(title),
        *scale_and_translate_scene(illustration, 1, y=0.12),
        Text(text, 0, -0.215, 0.046, color, width=1.26, height=0.11),
        Text(note, 0, -0.335, 0.042, LIGHT if color == WHITE else WHITE, width=1.26, height=0.11),
    )


def build_centered_text_scene(text: str) -> Scene:
    """Build a scene with only `text`, centered."""
    return (Text(text, 0, 0, 0.055),)


def _build_footer_button(action: str, x: float, label: str, color: Color) -> Scene:
    """Build an outlined button. An arrow shows the physical button, if any, that also presses it."""
    arrow_offset = {"left": -1, "right": 1}.get(action, 0) * (BUTTON_WIDTH / 2 - 0.036)
    return (
        HitRegion(action, x, FOOTER_Y, BUTTON_WIDTH + 0.02, BUTTON_HEIGHT + 0.02),
        Box(x, FOOTER_Y, BUTTON_WIDTH, BUTTON_HEIGHT, color),
        Box(x, FOOTER_Y, BUTTON_WIDTH - 0.01, BUTTON_HEIGHT - 0.01, DARK),
        *([Icon(action, x + arrow_offset, FOOTER_Y, 0.04, color)] if arrow_offset else []),
        Text(label, x - 0.12 * arrow_offset, FOOTER_Y, 0.044, width=BUTTON_WIDTH - 0.08, height=0.06),
    )


def build_button_label_footer(left: str = "", right: str = "") -> Scene:
    """Build a clickable button for each of the labels `left` and `right`, on its own side."""
    return (
        *(_build_footer_button("left", -0.41, left, LIGHT) if left else ()),
        *(_build_footer_button("right", 0.41, right, YELLOW) if right else ()),
    )


def build_confirm_footer(label: str) -> Scene:
    """Build the button that submits the answer to an exercise."""
    return _build_footer_button(CONFIRM_ACTION, 0, label, YELLOW)


def build_progress_bar(current_index: int, step_count: int) -> Scene:
    """Build a bar between the footer's buttons, filled up to the current step. A single step has none."""
    if step_count == 1:
        return ()
    width = 0.26
    filled_width = width * (current_index + 1) / step_count
    return (
        Box(0, FOOTER_Y, width, 0.014, SLATE),
        Box((filled_width - width) / 2, FOOTER_Y, filled_width, 0.014, LIGHT),
    )


def build_correctness_icon(is_correct: bool) -> Scene:
    """Build a check mark or a cross in the middle of the footer."""
    icon_name, color = ("tick", GREEN) if is_correct else ("cross", ORANGE)
    return (Icon(icon_name, 0, FOOTER_Y, 0.07, color),)


def build_cursor(x: float, y: float) -> Scene:
    """Build an outlined cursor that is centered on (`x`, `y`)."""
    return Icon("disc", x, y, 0.05, DARK), Icon("ring", x, y, 0.042), Icon("disc", x, y, 0.012)


def build_multiple_choice_page(
    title: str,
    question: str,
    answers: Sequence[str],
    selected_index: int | None,
    note: str = "",
    feedback_color: Color | None = None,
) -> Scene:
    """Build a multiple-choice question above a `note`. Without a `feedback_color`, answers are clickable."""
    color = feedback_color or YELLOW
    shapes: list[Shape] = [build_title(title), Text(question, 0, 0.28, 0.052, width=1.2, height=0.2)]
    for index, answer in enumerate(answers):
        y, is_selected = 0.09 - 0.145 * index, index == selected_index
        if not feedback_color:
            shapes.append(HitRegion(f"{ANSWER_ACTION_PREFIX}{index}", 0, y, 1.16, 0.14))
        if is_selected:
            shapes.append(Box(0, y, 1.156, 0.136, color))
        shapes += [
            Box(0, y, 1.14, 0.12, DARK),
            Icon("disc" if is_selected else "ring", -0.51, y, 0.048, color if is_selected else LIGHT),
            Text(answer, -0.45, y, 0.048, color if is_selected else WHITE, 0.99, 0.11, align="left"),
        ]
    return *shapes, Text(note, 0, -0.335, 0.044, feedback_color or LIGHT, width=1.26, height=0.11)


def build_button_diagram(requested_side: str, confirmed_sides: Sequence[str]) -> Scene:
    """Build a diagram of both buttons that highlights the requested one and checks the confirmed ones."""
    shapes: list[Shape] = [Box(0, 0, 0.7, 0.32, DARK)]
    for side, x in (("left", -0.17), ("right", 0.17)):
        if side in confirmed_sides:
            icon_name, color = "tick", GREEN
        else:
            icon_name, color = side, YELLOW if side == requested_side else LIGHT
        shapes += [
            HitRegion(side, x, 0, 0.3, 0.3),
            Icon("disc", x, 0, 0.22, color),
            Icon(icon_name, x, 0, 0.1, DARK),
        ]
    return tuple(shapes)


def build_run_progress_diagram(run_count: int, current_run: int = 0, divider_after_run: int = 0) -> Scene:
    """Build a row of runs, with check marks before `current_run` and a bar after `divider_after_run`."""
    spacing = min(0.26, 1.2 / run_count)
    shapes: list[Shape] = []
    for run in range(1, run_count + 1):
        x, size = (run - (run_count + 1) / 2) * spacing, 0.72 * spacing
        shapes.append(Box(x, 0, size, size, YELLOW if run == current_run else DARK))
        if run < current_run:
            shapes.append(Icon("tick", x, 0, size / 2, GREEN))
        else:
            shapes.append(Text(str(run), x, 0, size / 2, DARK if run == current_run else WHITE))
        if run == divider_after_run:
            shapes.append(Box(x + spacing / 2, 0, 0.012, 0.32, ORANGE))
    return tuple(shapes)
