"""The trial screens of the robot task. Angles are radians clockwise from the top, and are never wrapped."""

import math
from collections.abc import Mapping
from typing import Any

from stimuli.layouts import FIXATION_CROSS, build_centered_text_scene
from stimuli.luminance import compute_luminance, find_gray_nearest_to_luminance
from stimuli.shapes import (
    BLUE,
    DARK,
    GREY,
    LIGHT,
    RED,
    SLIDER_ACTION,
    WHITE,
    YELLOW,
    Arc,
    Box,
    HitRegion,
    Icon,
    Number,
    Scene,
    Text,
)
from stimuli.texts.catalog import TextCatalog

TRACK_RADIUS = 0.38
ARC_WIDTH, TRACK_WIDTH = 0.013, 0.022
# The error arc replaces part of the track at the same total luminance, so a large error is no brighter.
TRACK_COLOR = find_gray_nearest_to_luminance(
    compute_luminance(GREY) + (compute_luminance(YELLOW) - compute_luminance(GREY)) * ARC_WIDTH / TRACK_WIDTH
)
TARGET_SIZE, ROBOT_SIZE = 0.088, 0.072
# The target and the robot move outside the track, so that they never cover the error arc.
DISC_ORBIT_RADIUS = TRACK_RADIUS + (TRACK_WIDTH + TARGET_SIZE) / 2
# An error of more than one turn is drawn as nested arcs, which must not reach the slider.
MAX_TURN_SPACING, MAX_NESTING_DEPTH = 0.032, 0.1
SLIDER_LENGTH = 0.44


def compute_icon_xy_outside_track(angle: float) -> tuple[float, float]:
    """Return the (x, y) center of the target or the robot at `angle`."""
    return DISC_ORBIT_RADIUS * math.sin(angle), DISC_ORBIT_RADIUS * math.cos(angle)


def build_robot_icon(x: float, y: float, size: float = ROBOT_SIZE) -> Scene:
    """Build the robot, with a dark outline that separates it from the target."""
    return Icon("disc", x, y, 0.92 * size, BLUE), Icon("robot", x, y, size, DARK)


def build_track_with_robot_and_target(robot_angle: float, target_angle: float, show_error_arc: bool) -> Scene:
    """Build the circular track with the target, the robot and optionally the unwrapped arc between them."""
    arcs = (
        _build_track_and_error_arcs(robot_angle, target_angle)
        if show_error_arc
        else (Arc(0, 0, TRACK_RADIUS, 0, math.tau, TRACK_WIDTH, TRACK_COLOR),)
    )
    return (
        *arcs,
        # The target is larger than the robot, so that it is never completely covered.
        Icon("disc", *compute_icon_xy_outside_track(target_angle), TARGET_SIZE, RED),
        *build_robot_icon(*compute_icon_xy_outside_track(robot_angle)),
    )


def _build_track_and_error_arcs(robot_angle: float, target_angle: float) -> Scene:
    """Build one arc per started turn from the target to the robot, and any remainder of the track."""
    turns = abs(target_angle - robot_angle) / math.tau
    signed_turn = math.copysign(math.tau, robot_angle - target_angle)
    spacing = min(MAX_TURN_SPACING, MAX_NESTING_DEPTH / max(1, int(turns)))
    width = min(ARC_WIDTH, 0.6 * spacing)
    arcs = []
    if turns < 1:
        arcs.append(
            Arc(0, 0, TRACK_RADIUS, robot_angle, target_angle + signed_turn, TRACK_WIDTH, TRACK_COLOR)
        )
    for turn in range(math.ceil(turns)):
        end_angle = target_angle + signed_turn * min(1, turns - turn)
        arcs.append(Arc(0, 0, TRACK_RADIUS - turn * spacing, target_angle, end_angle, width, YELLOW))
    return tuple(arcs)


def build_learning_rate_slider(rate: float, is_reversed: bool = False, is_active: bool = True) -> Scene:
    """Build the slider from 0 (the robot stays) to 1 (it moves to the target). It is white while active."""
    end_x = SLIDER_LENGTH / 2 * (-1 if is_reversed else 1)
    color = WHITE if is_active else LIGHT
    return (
        Icon("disc", -end_x, 0.075, 0.04, BLUE),
        Icon("disc", end_x, 0.075, 0.04, RED),
        Number("0", -end_x, -0.085, 0.065, color),
        Number("1", end_x, -0.085, 0.065, color),
        HitRegion(SLIDER_ACTION, 0, 0, SLIDER_LENGTH, 0.24),
        Box(0, 0, SLIDER_LENGTH, 0.008, color),
        *(Box(x, 0, 0.006, 0.036, color) for x in (-end_x, end_x)),
        Box((2 * rate - 1) * end_x, 0, 0.036, 0.084, DARK),
        Box((2 * rate - 1) * end_x, 0, 0.026, 0.074, color),
    )


class RobotView:
    """A builder of the robot task's scenes."""

    def __init__(self, texts: TextCatalog) -> None:
        self._templates = texts.templates

    def __call__(
        self, screen_name: str, stimulus: Mapping[str, Any], rate: float, elapsed_fraction: float
    ) -> Scene:
        """Build the scene of `screen_name`. `elapsed_fraction` animates the target and the robot."""
        robot, target, previous_target = stimulus["robot"], stimulus["target"], stimulus["previous_target"]
        slider = build_learning_rate_slider(
            rate, bool(stimulus["slider_reversed"]), is_active=screen_name == "slider"
        )
        match screen_name:
            case "target":
                moving_target = previous_target + elapsed_fraction * (target - previous_target)
                return build_track_with_robot_and_target(robot, moving_target, show_error_arc=False) + slider
            case "slider":
                return build_track_with_robot_and_target(robot, target, show_error_arc=True) + slider
            case "robot":
                moving_robot = robot + elapsed_fraction * rate * (target - robot)
                return build_track_with_robot_and_target(moving_robot, target, show_error_arc=True) + slider
            case "tail":
                return FIXATION_CROSS
            case "rest":
                return (
                    build_track_with_robot_and_target(
                        robot + rate * (target - robot), target, show_error_arc=False
                    )
                    + slider
                )
            case "switch":
                return (
                    *build_track_with_robot_and_target(robot, previous_target, show_error_arc=False),
                    *slider,
                    Text(self._templates["screens.switch"], 0, 0.19, 0.05, YELLOW, width=0.52, height=0.16),
                )
            case "waiting":
                return build_centered_text_scene(self._templates["screens.waiting"])
        return build_track_with_robot_and_target(robot, previous_target, show_error_arc=False) + slider

    def build_preload_scenes(self) -> list[Scene]:
        """Return scenes that contain every text and icon, to be cached before timing starts."""
        stimulus = {"robot": 0, "target": 1, "previous_target": 0, "slider_reversed": 0}
        return [self(screen_name, stimulus, 0.5, 0) for screen_name in ("slider", "switch", "waiting")]
