"""Labeled illustrations for the robot task's instructions. None shows an outlier or what follows one."""

import math

from stimuli.layouts import scale_and_translate_scene
from stimuli.robot.view import (
    ARC_WIDTH,
    SLIDER_LENGTH,
    TARGET_SIZE,
    TRACK_COLOR,
    TRACK_RADIUS,
    TRACK_WIDTH,
    build_learning_rate_slider,
    build_robot_icon,
    build_track_with_robot_and_target,
    compute_icon_xy_outside_track,
)
from stimuli.shapes import (
    BLUE,
    DARK,
    GREEN,
    LIGHT,
    MOSS,
    RED,
    WHITE,
    YELLOW,
    Arc,
    Box,
    Color,
    Icon,
    Number,
    Scene,
    Text,
)
from stimuli.texts.catalog import TextCatalog

ROBOT_ANGLE, TARGET_ANGLE = -0.5, 0.4  # radians
TRACK_TOP_HALF_ANGLE = 1.15  # an exercise shows the track up to this angle on either side
DESTINATION_RADIUS = 0.057


def _compute_robot_xy(travelled_fraction: float) -> tuple[float, float]:
    return compute_icon_xy_outside_track(ROBOT_ANGLE + travelled_fraction * (TARGET_ANGLE - ROBOT_ANGLE))


def _build_track_top(travelled_fraction: float) -> Scene:
    """Build the top of the track, with the robot at `travelled_fraction` of the arc to the target."""
    return (
        Arc(0, 0, TRACK_RADIUS, -TRACK_TOP_HALF_ANGLE, ROBOT_ANGLE, TRACK_WIDTH, TRACK_COLOR),
        Arc(0, 0, TRACK_RADIUS, TRACK_TOP_HALF_ANGLE, TARGET_ANGLE, TRACK_WIDTH, TRACK_COLOR),
        Arc(0, 0, TRACK_RADIUS, ROBOT_ANGLE, TARGET_ANGLE, ARC_WIDTH, YELLOW),
        Icon("disc", *_compute_robot_xy(1), TARGET_SIZE, RED),
        *build_robot_icon(*_compute_robot_xy(travelled_fraction)),
    )


class RobotIllustrator:
    """A builder of the illustrations that have labels."""

    def __init__(self, texts: TextCatalog) -> None:
        self._texts = texts

    def _build_label(self, name: str, x: float, y: float, color: Color = WHITE, width: float = 0.4) -> Text:
        text = self._texts.format_optional_text(f"robot.lesson.labels.{name}")
        return Text(text, x, y, 0.044, color, width, 0.06)

    def build_possible_next_targets(self) -> Scene:
        """Build the track with a possible next position of the target on either side of it."""
        scene = build_track_with_robot_and_target(ROBOT_ANGLE - 0.2, TARGET_ANGLE, show_error_arc=False)
        for angle in (TARGET_ANGLE - 0.45, TARGET_ANGLE + 0.45):
            x, y = compute_icon_xy_outside_track(angle)
            scene += (Icon("ring", x, y, TARGET_SIZE, RED), Text("?", x, y, 0.055))
        return (
            *scale_and_translate_scene(scene, 0.8, y=-0.045),
            self._build_label("robot", -0.28, 0.29, BLUE, width=0.22),
            self._build_label("target", 0.17, 0.35, RED, width=0.22),
        )

    def build_learning_rate_examples(self) -> Scene:
        """Build the robot's new position for learning rates of 0, 0.5 and 1."""
        scene: Scene = ()
        for x, rate, label in ((-0.43, 0.0, "stays"), (0, 0.5, "halfway"), (0.43, 1.0, "all_the_way")):
            scene += (
                *scale_and_translate_scene(_build_track_top(rate), 0.54, x, -0.04),
                *scale_and_translate_scene(build_learning_rate_slider(rate), 0.62, x, -0.04),
                self._build_label(label, x, -0.17),
            )
        return scene

    def build_slider_reversal(self) -> Scene:
        """Build the slider at one rate, before and after its direction is reversed."""
        return (
            *scale_and_translate_scene(build_learning_rate_slider(0.8), 1, -0.35, -0.03),
            Icon("right", 0, -0.03, 0.06, YELLOW),
            *scale_and_translate_scene(build_learning_rate_slider(0.8, is_reversed=True), 1, 0.35, -0.03),
            self._build_label("before", -0.35, 0.13),
            self._build_label("after", 0.35, 0.13),
        )

    def build_win_probability_chart(self, probability_by_degrees: dict[int, float]) -> Scene:
        """Build a bar chart of the probability of a prize against the robot's distance from the target."""
        scene: Scene = ()
        for index, (degrees, probability) in enumerate(probability_by_degrees.items()):
            x, height = (index - (len(probability_by_degrees) - 1) / 2) * 0.19 + 0.13, 0.22 * probability
            scene += (
                Box(x, 0.01, 0.13, 0.22, DARK),
                Box(x, -0.1 + height / 2, 0.13, height, YELLOW),
                Number(f"{probability:.0%}", x, 0.16, 0.046, YELLOW),
                Text(f"{degrees}°", x, -0.15, 0.046),
            )
        return (
            *scene,
            self._build_label("chance", -0.49, 0.16, YELLOW, width=0.3),
            self._build_label("distance", -0.49, -0.15, width=0.3),
            Box(-0.49, -0.08, 0.1, 0.008, LIGHT),
            Icon("disc", -0.43, -0.08, 0.055, RED),
            *build_robot_icon(-0.55, -0.08, 0.055),
        )

    def build_trial_with_goal_zone(
        self, is_reversed: bool, goal: float, tolerance: float, rate: float, move_fraction: float
    ) -> Scene:
        """Build a trial with `goal` ± `tolerance` marked on the slider."""
        x, width = (goal - 0.5) * SLIDER_LENGTH * (-1 if is_reversed else 1), 2 * tolerance * SLIDER_LENGTH
        # The zone has a dark fill, because the white slider would lack contrast on its green.
        zone = Box(x, 0, width, 0.13, GREEN), Box(x, 0, width, 0.1, MOSS)
        return self._build_trial(is_reversed, rate, move_fraction, (), zone)

    def build_trial_with_destination(
        self, is_reversed: bool, goal: float, rate: float, move_fraction: float
    ) -> Scene:
        """Build a trial with a ring where the learning rate `goal` takes the robot."""
        ring = Arc(*_compute_robot_xy(goal), DESTINATION_RADIUS, 0, math.tau, 0.008, GREEN)
        return self._build_trial(is_reversed, rate, move_fraction, (ring,), ())

    def _build_trial(
        self, is_reversed: bool, rate: float, move_fraction: float, track_marks: Scene, slider_marks: Scene
    ) -> Scene:
        """Build a trial with the slider at `rate`, after `move_fraction` of the robot's move."""
        labels = [self._build_label("target", 0.33, 0.43, RED, width=0.2)]
        if not move_fraction:
            labels.append(self._build_label("robot", -0.37, 0.42, BLUE, width=0.2))
        return (
            *scale_and_translate_scene(
                (*_build_track_top(move_fraction * rate), *track_marks, *labels), 1, y=-0.225
            ),
            *scale_and_translate_scene(
                (*slider_marks, *build_learning_rate_slider(rate, is_reversed)), 1.1, y=-0.13
            ),
        )
