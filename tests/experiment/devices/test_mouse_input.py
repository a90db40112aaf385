"""A real mouse on the hit regions of a real window."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.window, pytest.mark.skipif(sys.platform != "linux", reason="needs XTest")]


def print_actions_of_clicks(site_settings, is_available):
    """Click to the right of the center, with a region on each half of the scene."""
    from Xlib import X, display
    from Xlib.ext.xtest import fake_input

    from experiment.devices.window import open_window_backend
    from experiment.engine.blocking import run_blocking
    from params.site import load_site
    from stimuli.shapes import HitRegion

    scene = HitRegion("west", -0.35, 0, 0.6, 1), HitRegion("east", 0.35, 0, 0.6, 1)
    actions, server = [], display.Display()

    def send_and_show_frames(*event, **position):
        fake_input(server, *event, **position)
        server.sync()
        for _ in range(10):
            events = run_blocking(backend.show_frame_and_poll_events(scene))
            actions.extend([*backend.latest_clicks, *(event.key for event in events if event.is_down)])

    with open_window_backend(load_site(**site_settings), windowed=False) as backend:
        backend.pointer.is_available, backend.pointer.is_cursor_enabled = is_available, True
        width, height = server.screen().width_in_pixels, server.screen().height_in_pixels
        send_and_show_frames(X.MotionNotify, x=width // 2, y=height // 2)
        backend.pointer.cursor_xy = None
        for _ in range(3):  # pyglet reports no distance for the first motion in a window
            send_and_show_frames(X.MotionNotify, detail=True, x=height // 9, y=0)
        send_and_show_frames(X.ButtonPress, 1)
        send_and_show_frames(X.ButtonRelease, 1)
    print(json.dumps(actions))


@pytest.mark.parametrize(
    ("site_settings", "is_available", "expected_actions"),
    [
        ({}, False, []),
        ({"mirror": "horizontal"}, True, ["west"]),
        ({"pointer": True, "mirror": "horizontal"}, False, ["east"]),  # the drawn cursor is mirrored too
    ],
)
def test_click_reaches_the_region_under_the_visible_cursor(
    screen, site_settings, is_available, expected_actions
):
    code = f"from {__name__} import print_actions_of_clicks as f; f({site_settings}, {is_available})"
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"DISPLAY": screen}, text=True, timeout=120
    )
    assert json.loads(output.splitlines()[-1]) == expected_actions
