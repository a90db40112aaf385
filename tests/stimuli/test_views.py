"""The task views' scenes, and their pixels in a real window."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from experiment.core.run_spec import build_run_spec
from experiment.devices.xvfb import start_xvfb
from experiment.engine.blocking import run_blocking
from experiment.tasks.robot.rules import RobotTask
from params.protocol import load_protocol
from stimuli.robot.view import TRACK_COLOR
from stimuli.shapes import GREY, RED, WHITE, YELLOW, Arc, Box, Icon, Number
from tests.fixtures.color_vision import compute_pixel_luminance
from tests.fixtures.sample_scenes import (
    ERROR_ANGLES,
    PORTFOLIO_VIEW,
    ROBOT_VIEW,
    SCENE_SERIES,
    SCENES,
    build_robot_scene,
)

SITE_SETTINGS = {
    "plain": {},
    "horizontal": {"mirror": "horizontal"},
    "vertical": {"mirror": "vertical"},
    "bore": {"scale": 0.5, "offset": [0.1, 0.2]},
    "degrees": {"screen_width_cm": 40, "viewing_distance_cm": 100, "stage_degrees": 10, "offset": [0.1, 0]},
}


def save_screenshots(directory):
    from experiment.devices.window import open_window_backend
    from params.site import load_site

    with open_window_backend(load_site(), windowed=False) as backend:
        for name, scenes in SCENE_SERIES.items():
            for index, scene in enumerate(scenes):
                backend.display.show_scene(scene, 0, False)
                np.save(f"{directory}/{name}-{index}", np.asarray(backend.display.capture_screenshot()))
        for site, settings in SITE_SETTINGS.items():
            backend.display.apply_viewport_settings(load_site(**settings))
            for name, scene in SCENES.items():
                run_blocking(backend.show_frame_and_poll_events(scene))
                np.save(f"{directory}/{site}-{name}", np.asarray(backend.display.capture_screenshot()))
        backend.display.apply_viewport_settings(load_site(photodiode="top_left", mirror="horizontal"))
        for is_lit in (False, True):
            backend.display.canvas.draw_scene((), is_lit)
            np.save(f"{directory}/patch-{is_lit}", np.asarray(backend.display.window.getMovieFrame("back")))


@pytest.fixture(scope="module", params=[(800, 600), (1920, 1080)], ids=str)
def load_screenshot(request, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs Xvfb")
    directory = tmp_path_factory.mktemp("screenshots")
    with start_xvfb(*request.param) as display:
        code = f"from tests.stimuli.test_views import save_screenshots; save_screenshots({str(directory)!r})"
        subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"DISPLAY": display}, check=True, timeout=200
        )
    return lambda site, name: np.load(directory / f"{site}-{name}.npy").astype(np.int16)


def compute_bounding_box(mask):
    return Image.fromarray(mask).getbbox()


@pytest.mark.window
def test_window_pixels_follow_mirroring_scale_offset_and_patch(load_screenshot):
    for name in SCENES:
        plain = load_screenshot("plain", name)
        height, width, _ = plain.shape
        for mirror, axis in [("horizontal", 1), ("vertical", 0)]:
            assert np.abs(load_screenshot(mirror, name) - np.flip(plain, axis)).max() <= 3, (mirror, name)
        left, top, right, bottom = compute_bounding_box((plain != GREY).any(axis=2))
        assert 0 < left < right < width, name
        assert 0 < top < bottom < height, name
    ten_degrees = 2 * 100 * math.tan(math.radians(5)) / 40 * width / height
    for site, scale, x, y in [("plain", 1, 0, 0), ("bore", 0.5, 0.1, 0.2), ("degrees", ten_degrees, 0.1, 0)]:
        left, top, right, bottom = compute_bounding_box(
            (np.abs(load_screenshot(site, "switch") - TRACK_COLOR) < 30).all(axis=2)
        )
        assert right - left == pytest.approx(0.782 * height * scale, abs=3)
        assert (left + right) / 2 == pytest.approx(width / 2 + x * height, abs=1)
        assert bottom == pytest.approx(height / 2 - y * height + (right - left) / 2, abs=2)  # so it is round
    assert [tuple(load_screenshot("patch", is_lit)[2, 2]) for is_lit in (False, True)] == [(0, 0, 0), WHITE]


def crop_to_viewport(image):
    height, width, _ = image.shape
    return image[:, (width - height * 4 // 3) // 2 :][:, : height * 4 // 3]


@pytest.mark.window
@pytest.mark.parametrize("name", ["outcome", "observation"])
def test_outcome_screen_luminance_is_independent_of_outputs(load_screenshot, name):
    luminances = [
        compute_pixel_luminance(crop_to_viewport(load_screenshot(name, index))).mean(axis=0)
        for index in range(len(SCENE_SERIES[name]))
    ]
    width = len(luminances[0])
    thirds = np.split(np.array(luminances), [round(width * 0.4), round(width * 0.6)], axis=1)
    assert np.ptp(np.mean(luminances, axis=1)) < 0.005 * np.mean(luminances)
    assert all(np.ptp(third.mean(axis=1)) < 0.01 * third.mean() for third in thirds)


@pytest.mark.window
def test_error_arc_is_fully_visible_and_barely_changes_luminance(load_screenshot):
    images = [crop_to_viewport(load_screenshot("error", index)) for index in range(len(ERROR_ANGLES))]
    for error, image in zip(ERROR_ANGLES, images, strict=True):
        yellow = np.count_nonzero((np.abs(image - YELLOW) < 90).all(axis=2) & (image[..., 2] < 44))
        assert yellow / len(image) ** 2 == pytest.approx(abs(error) * 0.38 * 0.013, rel=0.2), error
    luminances = [compute_pixel_luminance(image).mean() for image in images]
    assert np.ptp(luminances) < 0.05 * np.mean(luminances)


def compute_covered_arc_fraction(scene):
    """Return the fraction of the error arc that the target or the robot covers."""
    arcs = [shape for shape in scene if isinstance(shape, Arc) and shape.color == YELLOW]
    points = np.concatenate([arc.radius * np.exp(1j * np.linspace(arc.start, arc.end)) for arc in arcs])
    discs = [shape for shape in scene if isinstance(shape, Icon)]
    return np.any([abs(points - complex(disc.y, disc.x)) < disc.size / 2 for disc in discs], axis=0).mean()


def test_error_arc_is_never_covered_by_a_disc():
    protocol, covered_fractions = load_protocol("robot"), []
    for run in (1, 3):
        task = RobotTask(protocol, build_run_spec(protocol, "001", "lab", run))
        for _ in range(protocol.trials):
            covered_fractions += [
                compute_covered_arc_fraction(ROBOT_VIEW(screen, task.stimulus, 0.7, 0.5))
                for screen in ("slider", "robot")
            ]
            task.submit_response(0.7)
    assert max(covered_fractions) == 0


@given(st.floats(-40, 40))
def test_error_arc_length_equals_unwrapped_error(target):
    arcs = [
        shape
        for shape in build_robot_scene("slider", target)
        if isinstance(shape, Arc) and shape.color == YELLOW
    ]
    assert sum(arc.start - arc.end for arc in arcs) == pytest.approx(target)
    assert len({arc.radius for arc in arcs}) == len(arcs)


def test_target_animation_follows_unwrapped_path():
    (target,) = (
        shape
        for shape in build_robot_scene("target", 1.5 * math.tau, 0.5)
        if isinstance(shape, Icon) and shape.color == RED and shape.size > 0.05
    )
    assert (target.x, target.y) == pytest.approx((-0.435, 0))


@given(st.floats(-4.6, 64.6), st.floats(-4.6, 64.6), st.integers(-10, 20))
def test_outcome_overflow_mark_appears_only_beyond_scale(sun, wind, tenths):
    scene, mix = (
        PORTFOLIO_VIEW.build_outcome_scene(sun, wind, tenths / 10),
        tenths / 10 * sun + (1 - tenths / 10) * wind,
    )
    marks = [shape.name for shape in scene if isinstance(shape, Icon) and shape.name in ("above", "below")]
    assert marks == (["above"] if mix > 64.7 else ["below"] if mix < -4.7 else [])
    assert all(abs(shape.y) + shape.height / 2 < 0.5 for shape in scene if isinstance(shape, Box))
    assert "−0" not in [shape.text for shape in scene if isinstance(shape, Number)]
