"""Calibration of the eye tracker, whose targets are drawn on the participant's screen like any scene."""

import math

from experiment.devices.recorders.eyelink import Target
from experiment.devices.recorders.group import open_recorders
from experiment.devices.recorders.worker import RecorderWorker
from experiment.engine.backend import Backend
from experiment.engine.blocking import run_blocking
from experiment.log.findings import Finding, build_preflight_finding
from experiment.preflight.context import CheckSkippedError, PreflightContext
from params.errors import InputError
from stimuli.shapes import WHITE, Arc, Scene

TARGET_RADIUS, TARGET_LINE_WIDTH = 0.011, 0.014  # a disc with a hole to fixate, in viewport heights


def check_eye_tracker_and_calibrate(context: PreflightContext) -> Finding:
    """Connect to the eye tracker, and let the operator calibrate it."""
    try:
        with open_recorders(context.backend, None) as recorders:
            assert recorders.eyetracker
            return calibrate_eye_tracker(context.backend, recorders.eyetracker)
    except InputError as error:
        return build_preflight_finding("fail", str(error))


def calibrate_eye_tracker(backend: Backend, eyetracker: RecorderWorker) -> Finding:
    """Show the tracker's targets until the operator leaves its setup mode, and report the outcome.

    The continue key raises `CheckSkippedError`. No key is passed to the tracker.
    """
    target: Target = None
    is_active = True

    def show_target(position: Target) -> bool:
        nonlocal target
        target = position
        return is_active

    print("On the EyeLink Host PC, press C to calibrate, V to validate, and Esc when done.", flush=True)
    eyetracker.submit_call("calibrate", show_target)
    try:
        while not eyetracker.is_idle:
            events = run_blocking(backend.show_frame_and_poll_events(build_target_scene(backend, target)))
            if any(event.role == "continue" and event.is_down for event in events):
                raise CheckSkippedError
    finally:
        is_active = False
    if eyetracker.last_error:
        return build_preflight_finding("fail", f"The calibration broke off: {eyetracker.last_error}.")
    if eyetracker.last_result is None:
        return build_preflight_finding("warn", "The tracker is connected, but was not calibrated.")
    if eyetracker.last_result:
        return build_preflight_finding("pass", "Calibrated. The Host PC shows the accuracy.")
    return build_preflight_finding(
        "fail", "The last calibration or validation failed.", "Adjust the camera, and calibrate again."
    )


def build_target_scene(backend: Backend, target: Target) -> Scene:
    """Build the scene of `target`. The display then mirrors it, so gaze is in the participant's view."""
    if target is None:
        return ()
    (width, height, viewport_height), offset = backend.get_window_geometry(), backend.site.offset
    x = (target[0] - width / 2 - offset[0] * height) / viewport_height
    y = (height / 2 - target[1] - offset[1] * height) / viewport_height
    return (Arc(x, y, TARGET_RADIUS, 0, math.tau, TARGET_LINE_WIDTH, WHITE),)
