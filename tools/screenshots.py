"""Regenerate the manual's images from simulated data: xvfb-run -a python tools/screenshots.py"""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

import risklearn
from experiment.core.pulse_train import PulseFaults
from experiment.core.run_spec import build_run_spec
from experiment.core.task import Task
from experiment.devices.window import open_window_backend
from experiment.engine.backend import Backend
from experiment.engine.blocking import run_blocking
from experiment.engine.virtual import build_virtual_backend
from experiment.instructions.exercise import SliderExercise
from experiment.instructions.presentation import TaskPresentation, TaskView
from experiment.planning.run_plan import plan_run
from params.protocol import Protocol
from params.ratings import Rating
from params.site import load_site
from risklearn.cli import app
from risklearn.commands.run import build_pretrained_model_agent
from stimuli import layouts
from stimuli.rating_page import build_rating_page
from stimuli.shapes import Scene
from stimuli.texts.catalog import load_texts

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
WIDTH_PX, HEIGHT_PX, GAP_PX = 560, 420, 10
SITE, TEXTS = load_site(window_size=(WIDTH_PX, HEIGHT_PX)), load_texts("en")
PORTFOLIO, ROBOT = risklearn.load_protocol("portfolio"), risklearn.load_protocol("robot")


def save_image(image: Image.Image, file_name: str) -> None:
    """Save `image` in the manual's image directory."""
    image.convert("RGB").save(IMAGE_DIRECTORY / file_name, optimize=True)


def render_scene_row(backend: Backend, scenes: Sequence[Scene]) -> Image.Image:
    """Render `scenes` side by side in one image."""
    image = Image.new("RGB", (len(scenes) * (WIDTH_PX + GAP_PX) - GAP_PX, HEIGHT_PX), "white")
    for index, scene in enumerate(scenes):
        run_blocking(backend.show_frame_and_poll_events(scene))
        image.paste(backend.display.capture_screenshot(), (index * (WIDTH_PX + GAP_PX), 0))
    return image


def build_task_view(protocol: Protocol) -> TaskView:
    """Return the view of a first lab run of `protocol`."""
    spec = build_run_spec(protocol, "007", "lab", 1)
    return TaskPresentation.for_task(protocol, SITE, TEXTS).build_view(spec)


def build_robot_trial_scenes() -> list[Scene]:
    """Return the target, slider and robot screens of one trial."""
    view = build_task_view(ROBOT)
    stimulus = {"robot": 0.4, "target": 2.1, "previous_target": 0.5, "slider_reversed": 0}
    return [view(screen, stimulus, 0.8, 1) for screen in ("target", "slider", "robot")]


def build_overview_scenes() -> list[Scene]:
    """Return the portfolio's choice and outcome screens, and the robot's slider screen."""
    view = build_task_view(PORTFOLIO)
    _, robot_slider, _ = build_robot_trial_scenes()
    return [view.build_choice_scene(-0.4), view.build_outcome_scene(55, 39, -0.4), robot_slider]


def build_lesson_scenes(protocol: Protocol, *step_names: str) -> list[Scene]:
    """Return the first screen of each of the lesson's steps `step_names`, which omit the task's name."""
    presentation = TaskPresentation.for_task(protocol, SITE, TEXTS)
    task = Task.for_task(protocol.task)(protocol, build_run_spec(protocol, "007", "practice", 1))
    steps = {step.name: step for step in presentation.build_lesson(task.build_slider(SITE, 0, math.inf))}
    scenes = []
    for step in (steps[f"{protocol.task}.{name}"] for name in step_names):
        if isinstance(step, SliderExercise):
            note = f"{presentation.format_control_hint()}\n{TEXTS.format_text('lesson.confirm.buttons')}"
            title, illustration = (
                TEXTS.format_text("tutorial.title"),
                step.build_illustration(step.slider.value, 0),
            )
            scene = layouts.build_exercise_page(title, step.text, note, illustration)
            scenes.append(scene + layouts.build_confirm_footer(TEXTS.format_text("lesson.exercise.check")))
        else:
            labels = (TEXTS.format_text(f"footer.{action}") for action in ("back", "next"))
            scenes.append(step.scene + layouts.build_button_label_footer(*labels))
    return scenes


def build_rating_scenes() -> list[Scene]:
    """Return a rating before and after the first press, and in German once it is chosen."""
    rating = Rating(
        name="sleepiness",
        scale=(1, 7),
        question={
            "en": "How sleepy did you feel during this run?",
            "de": "Wie müde waren Sie in diesem Block?",
        },
        labels={"en": ("Wide awake", "Very sleepy"), "de": ("Hellwach", "Sehr müde")},
    )
    return [
        *(build_rating_page(TEXTS, rating, "en", "Question 1 of 2", value) for value in (None, 5)),
        build_rating_page(load_texts("de"), rating, "de", "Frage 1 von 2", 6, is_chosen=True),
    ]


def render_timing_plot(data_directory: Path) -> Image.Image:
    """Return the QC plot of a simulated run whose emulated scanner drops one pulse."""
    plan = plan_run(ROBOT, SITE, data_directory, "007", "emulate", simulated=True)
    plan.faults = PulseFaults(drop=(120,), jitter=0.001, drift=10)
    agent = build_pretrained_model_agent(plan, "contrarian", noise=0.05)
    plan.open_log_and_create_runner(build_virtual_backend(SITE, 60), agent=agent).run()
    app(["qc", str(plan.attempt.get_path("trials.csv"))])
    return Image.open(plan.attempt.get_path("timing.png"))


def render_learning_rate_figure(data_directory: Path) -> Image.Image:
    """Return the report's learning-rate figure for a simulated robot study."""
    app(["simulate", "robot", "--participants=8", "--vary", f"--data={data_directory}"])
    study = risklearn.load_study(data_directory)
    report = risklearn.write_report(study, data_directory / "results", models=["fixed"])
    return Image.open(report.page.parent / "figures/robot_3a_learning_rate.png")


def save_task_screens() -> None:
    """Save the images of the participant's screens."""
    with open_window_backend(SITE, windowed=True) as backend:
        save_image(render_scene_row(backend, build_overview_scenes()), "tasks.png")
        robot_scenes = build_lesson_scenes(ROBOT, "goal", "slider", "lesson.exercises.most_of_the_way")
        save_image(render_scene_row(backend, robot_scenes), "practice.png")
        portfolio_scenes = build_lesson_scenes(
            PORTFOLIO, "lesson.negative_sum", "together", "lesson.exercises.wind_swings"
        )
        save_image(render_scene_row(backend, portfolio_scenes), "portfolio-lesson.png")
        save_image(render_scene_row(backend, build_robot_trial_scenes()), "robot-trial.png")
        save_image(render_scene_row(backend, build_rating_scenes()), "ratings.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        save_image(render_timing_plot(Path(directory, "scan")), "timing.png")
        save_image(render_learning_rate_figure(Path(directory, "study")), "learning-rates.png")
    save_task_screens()


if __name__ == "__main__":
    main()
