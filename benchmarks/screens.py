"""Measure the mean luminance and CPU time of the trial screens, on rendered frames.

xvfb-run -a python benchmarks/screens.py
"""

import random
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from experiment.core.run_spec import build_run_spec
from experiment.core.task import Task, TrialRow
from experiment.devices.window import open_window_backend
from experiment.engine.backend import Backend
from experiment.engine.blocking import run_blocking
from experiment.instructions.presentation import TaskPresentation
from params.protocol import load_protocol
from params.site import load_site
from stimuli.texts.catalog import load_texts

SITE, TEXTS = load_site(), load_texts("en")
SRGB_LEVELS = np.arange(256) / 255
LINEAR_LEVELS = np.where(SRGB_LEVELS <= 0.04045, SRGB_LEVELS / 12.92, ((SRGB_LEVELS + 0.055) / 1.055) ** 2.4)
CHANNEL_WEIGHTS = (0.2126, 0.7152, 0.0722)


class ScreenCase(NamedTuple):
    """A screen, and the trial columns that its luminance might correlate with."""

    task: str
    screen: str
    phase: str | None
    columns: tuple[str, ...]


CASES = {
    "outcome": ScreenCase("portfolio", "outcome", "choice", ("sun", "wind", "portfolio")),
    "observation": ScreenCase("portfolio", "outcome", "observe", ("sun", "wind")),
    "choice": ScreenCase("portfolio", "choice", "choice", ("w_sun",)),
    "robot target": ScreenCase("robot", "target", None, ("error",)),
    "robot slider": ScreenCase("robot", "slider", None, ("error",)),
}


def iter_random_trials(task_name: str) -> Iterator[TrialRow]:
    """Yield the trials of a run whose responses are uniform over the slider's range."""
    protocol, rng = load_protocol(task_name), random.Random(1)
    task = Task.for_task(task_name)(protocol, build_run_spec(protocol, "001", "lab", 1))
    for _ in range(task.total_trial_count):
        row = task.submit_response(rng.uniform(*protocol.response_range))
        yield {**row, "error": abs(row.get("target", 0) - row.get("robot", 0)), "response": task.response}


def compute_mean_luminance(image: Image) -> float:
    """Return the mean relative luminance of an sRGB image, from 0 to 1."""
    histogram = np.reshape(image.histogram(), (3, 256))
    return histogram @ LINEAR_LEVELS @ CHANNEL_WEIGHTS / histogram[0].sum()


def measure_screen(backend: Backend, case: ScreenCase) -> str:
    """Render the screen of `case` for each trial of a run, and summarize its luminance and CPU time."""
    protocol, display = load_protocol(case.task), backend.display
    spec = build_run_spec(protocol, "001", "lab", 1)
    view = TaskPresentation.for_task(protocol, SITE, TEXTS).build_view(spec)
    for scene in view.build_preload_scenes():
        display.preload_scene(scene)
    rows = [row for row in iter_random_trials(case.task) if row.get("phase") == case.phase]
    luminances, first_frame_ms, later_frame_ms = [], [], []
    for row in rows:
        for durations_ms in (first_frame_ms, later_frame_ms):
            start = time.process_time()
            scene = view(case.screen, row, row["response"], 1)
            display.canvas.draw_scene(scene, False)
            display.window.flip()
            durations_ms.append(1000 * (time.process_time() - start))
        run_blocking(backend.show_frame_and_poll_events(scene))
        luminances.append(compute_mean_luminance(display.capture_screenshot()))
    correlations = ", ".join(
        f"{column} {statistics.correlation(luminances, [row[column] for row in rows]):.2f}"
        for column in case.columns
    )
    return (
        f"luminance {min(luminances):.5f} to {max(luminances):.5f}, "
        f"SD {np.std(luminances) / np.mean(luminances):.2%} of the mean; r with {correlations}; CPU "
        f"{np.median(first_frame_ms):.2f} ms for the first frame, then {np.median(later_frame_ms):.2f} ms"
    )


if __name__ == "__main__":
    with open_window_backend(SITE, windowed=False) as backend:
        for label, case in CASES.items():
            print(f"{label}: {measure_screen(backend, case)}")
