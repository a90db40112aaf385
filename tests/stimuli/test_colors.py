"""Visibility of every meaningful color, including with color vision deficiency."""

import colorsys
import math
from itertools import combinations

import pytest

from stimuli import check_scenes
from stimuli.robot.view import TRACK_COLOR
from stimuli.shapes import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    SKY,
    WHITE,
    YELLOW,
    Arc,
    Box,
    Icon,
    list_visible_shapes,
)
from tests.fixtures.color_vision import VISION_MATRICES, compute_cielab, compute_contrast_ratio
from tests.fixtures.instruction_participant import simulate_instructions
from tests.fixtures.sample_scenes import SCENE_SERIES, SCENES, TEXTS, build_robot_scene


def contains_point(shape, x, y):
    if isinstance(shape, Box):
        return abs(x - shape.x) <= shape.width / 2 and abs(y - shape.y) <= shape.height / 2
    is_solid = isinstance(shape, Icon) and shape.name == "disc"
    return is_solid and math.dist((x, y), (shape.x, shape.y)) <= shape.size / 2


def is_dark_backdrop(shape):
    """Return whether `shape` is a dark panel or outline, which carries no information itself."""
    return max(shape.color) < 100 and (isinstance(shape, Box | Arc) or getattr(shape, "name", "") == "disc")


def iter_color_background_pairs(scene):
    for index, shape in enumerate(scene):
        x, y = shape.x, shape.y
        if isinstance(shape, Arc):
            x, y = x + shape.radius * math.sin(shape.start), y + shape.radius * math.cos(shape.start)
        background = next(
            (
                lower_shape.color
                for lower_shape in reversed(scene[:index])
                if contains_point(lower_shape, x, y)
            ),
            GREY,
        )
        if not is_dark_backdrop(shape) and background != shape.color:
            yield shape.color, background


def test_contrast_ratio_matches_known_values():
    assert compute_contrast_ratio(WHITE, (0, 0, 0), "typical") == pytest.approx(21)
    low_contrasts = [
        round(compute_contrast_ratio((255, 72, 62), (92, 92, 92), vision_type), 1)
        for vision_type in ("typical", "protanopia")
    ]
    assert low_contrasts == [2.0, 1.4]


def test_every_shape_has_contrast_of_3_with_its_background(tmp_path):
    scenes = [
        *SCENES.values(),
        *SCENE_SERIES["outcome"],
        build_robot_scene("slider", 1),
        check_scenes.build_hold_prompt_with_progress_ring("", 0.5),
    ]
    scenes += [check_scenes.build_yes_no_question(TEXTS, "corners") + check_scenes.build_corner_brackets()]
    for task in ("portfolio", "robot"):
        scenes += simulate_instructions(tmp_path, task, mistake_count=1)[1].scenes_by_texts.values()
    pairs = {pair for scene in scenes for pair in iter_color_background_pairs(list_visible_shapes(scene))}
    assert {(RED, GREY), (BLUE, GREY), (YELLOW, GREY)} <= pairs
    # White and red are adjacent on the slider's line, and a dark outline separates the robot from the target.
    pairs -= {(WHITE, RED), (BLUE, RED)}
    assert not [
        (pair, vision_type)
        for pair in pairs
        for vision_type in VISION_MATRICES
        if compute_contrast_ratio(*pair, vision_type) < 3
    ]


@pytest.mark.parametrize("vision_type", VISION_MATRICES)
def test_colors_of_one_screen_are_distinguishable(vision_type):
    for colors in ((RED, BLUE, YELLOW, WHITE, TRACK_COLOR), (SKY, ORANGE, WHITE, GREEN)):
        for first, second in combinations(colors, 2):
            assert math.dist(compute_cielab(first, vision_type), compute_cielab(second, vision_type)) > 20, (
                first,
                second,
            )


def test_red_constant_has_red_hue_and_high_saturation():
    hue, saturation, _ = colorsys.rgb_to_hsv(*RED)
    assert hue * 360 < 10 and saturation > 0.7
