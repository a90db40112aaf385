"""Untimed screens that wait for a button, a key or a click, and their record for the log and the operator."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

from experiment.engine.backend import SIDE_DIRECTIONS, Backend, InputEvent
from experiment.log.format import IntroductionLog
from stimuli import layouts
from stimuli.shapes import SLIDER_ACTION, Scene
from stimuli.texts.catalog import TextCatalog

PRESS_DEBOUNCE_S = 0.08  # a press this soon after a screen appears is a repeat of the previous press
PAGE_DEBOUNCE_S = 0.3  # longer for a new page, so that a double press turns only one page
MAX_ERROR_COUNT = 3  # after this many wrong answers to one exercise or question, its solution is shown
MAX_IGNORED_PRESS_COUNT = 8  # after this many presses of the wrong button, a screen stops waiting
# The keys that a participant at a computer expects to work, if the site gives them no other role.
ACTIONS_BY_KEY = {"return": layouts.CONFIRM_ACTION, "up": "up", "down": "down"}


class InstructionPage(NamedTuple):
    """One page of instructions, with the name under which it is logged."""

    name: str
    scene: Scene


def print_operator_message(message: str) -> None:
    """Print `message` immediately. The GUI also displays it, because the presenter captures stdout."""
    print(message, flush=True)


async def show_timed_scene(backend: Backend, scene: Scene, seconds: float) -> None:
    """Show `scene` for a fixed duration."""
    deadline = backend.get_time() + seconds
    while backend.get_time() < deadline:
        await backend.show_frame_and_poll_events(scene)


class InstructionRunner:
    """A runner that shows untimed screens to one participant and records them in `log`."""

    def __init__(self, backend: Backend, texts: TextCatalog, log: IntroductionLog) -> None:
        self.backend, self.texts, self.log = backend, texts, log
        self._has_reported_pulse = False

    async def show_pages_with_button_navigation(
        self,
        steps: Sequence[InstructionPage | Callable[[], Awaitable[None]]],
        last_page_starts_run: bool = False,
    ) -> None:
        """Show `steps` in order. The right button advances, and the left button goes back a page.

        A step that is not a page, such as an exercise, is awaited once. With `last_page_starts_run`, the last
        page says that advancing starts the run.
        """
        format_text, index, finished_indices = self.texts.format_text, 0, set[int]()
        page_indices = [index for index, step in enumerate(steps) if isinstance(step, InstructionPage)]
        while index < len(steps):
            if not isinstance(step := steps[index], InstructionPage):
                if index not in finished_indices:
                    await step()
                    finished_indices.add(index)
                index += 1
                continue
            earlier_indices = page_indices[: page_indices.index(index)]
            is_start_page = last_page_starts_run and index == len(steps) - 1
            footer = layouts.build_button_label_footer(
                format_text("footer.back") if earlier_indices else "",
                format_text("footer.start" if is_start_page else "footer.next"),
            )
            position = "which starts the run" if is_start_page else f"on page {index + 1} of {len(steps)}"
            self.record_shown_step(step.name, f"the right button, {position}")
            action = await self.wait_for_action(
                step.scene + footer + layouts.build_progress_bar(index, len(steps)),
                ("right", layouts.CONFIRM_ACTION, *(["left"] if earlier_indices else [])),
            )
            index = earlier_indices[-1] if action == "left" else index + 1

    async def wait_for_action(
        self, scene: Scene, accepted_actions: Collection[str], debounce_s: float = PAGE_DEBOUNCE_S
    ) -> str:
        """Show `scene` until one of `accepted_actions` or the operator's "continue", and return that.

        An action is a button's side, the action of a hit region, or a value of `ACTIONS_BY_KEY`.
        """
        backend, pointer = self.backend, self.backend.pointer
        earliest_press_time = backend.get_time() + debounce_s
        pointer.is_cursor_enabled = True
        try:
            while True:
                cursor = layouts.build_cursor(*pointer.cursor_xy) if pointer.cursor_xy else ()
                events = await self.show_frame_and_warn_of_first_pulse(scene + cursor)
                presses: list[tuple[float, str]] = [
                    (event.time, event.role) for event in events if event.is_down
                ]
                presses += [(backend.get_time(), action) for action in self.list_non_button_actions()]
                for time, action in presses:
                    if action == "continue" or (action in accepted_actions and time >= earliest_press_time):
                        return action
        finally:
            pointer.is_cursor_enabled = False

    async def wait_for_next_button(self, scene: Scene, name: str, can_retry: bool = False) -> None:
        """Show `scene`, the feedback on the step `name`, until its right button is pressed.

        With `can_retry`, the feedback asks to move a slider, so any attempt at that ends it too.
        """
        self.notify_operator(f"{name}.feedback", "the right button")
        retry_label = self.texts.format_optional_text("lesson.exercise.retry") if can_retry else ""
        footer = layouts.build_button_label_footer(right=retry_label or self.texts.format_text("footer.next"))
        slider_actions = ("left", SLIDER_ACTION) if can_retry else ()
        await self.wait_for_action(scene + footer, ("right", layouts.CONFIRM_ACTION, *slider_actions))

    def list_non_button_actions(self) -> list[str]:
        """List the actions of the last poll that are not presses of the left or right button."""
        backend = self.backend
        actions = [action for action in backend.latest_clicks if action not in SIDE_DIRECTIONS]
        if backend.pointer.is_available:  # otherwise the keyboard may be the operator's
            actions += [
                ACTIONS_BY_KEY[key]
                for _, key, is_down in backend.latest_keystrokes
                if is_down and key in ACTIONS_BY_KEY and key not in backend.site.key_roles
            ]
        return actions

    async def show_frame_and_warn_of_first_pulse(self, scene: Scene) -> list[InputEvent]:
        """Show one frame and return its input events. Warn the operator of the first scanner pulse."""
        events = await self.backend.show_frame_and_poll_events(scene)
        pulse = next((event for event in events if event.role == "trigger"), None)
        if pulse and not self._has_reported_pulse:
            self._has_reported_pulse = True
            print_operator_message(
                f"  Trigger key `{pulse.key}` arrived, but the run is not armed. Do not scan yet."
            )
        return events

    def notify_operator(self, screen_name: str, expected_input: str) -> None:
        """Tell the operator which input the screen `screen_name` waits for."""
        print_operator_message(f"  Screen {screen_name}: waiting for {expected_input}.")

    def record_shown_step(self, name: str, expected_input: str) -> None:
        """Log that the step `name` is shown, and tell the operator."""
        self.log.shown.append(name)
        self.notify_operator(name, expected_input)

    def record_skipped_step(self, name: str) -> None:
        """Log that the operator skipped the step `name`."""
        self.log.skipped.append(name)
        print_operator_message(f"  Skipped {name}; this is recorded.")

    def record_unsolved_step(self, name: str) -> None:
        """Log that the step `name` ends without the right response."""
        self.log.unsolved.append(name)
        print_operator_message(f"  Going on, although {name} was not solved; this is recorded.")
