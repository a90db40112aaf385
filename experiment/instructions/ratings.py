"""Asking ratings after a run. As in the quiz, the left button moves a mark and the right one chooses."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, dropwhile

from experiment.core.run_spec import mix_seed
from experiment.engine.backend import Backend, InputEvent, RunStoppedError
from experiment.instructions.runner import print_operator_message
from experiment.log.file_endings import RATINGS_ENDING
from experiment.log.ratings import RatingResponse, RatingsLog
from experiment.log.writer import replace_json_file, write_new_json_file
from experiment.planning.ratings import get_rating_language_key, list_due_ratings
from experiment.planning.run_plan import RunPlan
from params.ratings import Rating
from stimuli.rating_page import build_rating_page
from stimuli.shapes import Scene
from stimuli.texts.catalog import TextCatalog

ONSET_DELAY_S = 0.5  # a press this soon after a question's onset was meant for the previous screen
DEBOUNCE_S = 0.08
CONFIRMATION_S = 0.5
SCANNER_TIMEOUT_S = 45.0  # without a press; outside the scanner, a question waits indefinitely


async def ask_and_log_due_ratings(backend: Backend, completed_plan: RunPlan, texts: TextCatalog) -> None:
    """Ask the ratings that follow a run whose log is closed, and write the responses beside that log.

    A stop ends the ratings. It stays pending in `backend`, and is not raised, as the run is complete.
    """
    if not (ratings := list_due_ratings(completed_plan)):
        return
    with suppress(RunStoppedError):
        await _RatingRunner(backend, completed_plan, texts).ask_and_log_ratings(ratings)


class _RatingRunner:
    """A runner that shows ratings to one participant, and logs each outcome."""

    def __init__(self, backend: Backend, plan: RunPlan, texts: TextCatalog) -> None:
        self._language, self._path = get_rating_language_key(plan.site), plan.attempt.get_path(RATINGS_ENDING)
        self._backend, self._texts, self._attempt_id = backend, texts, plan.provenance.attempt_id
        self._timeout_s = SCANNER_TIMEOUT_S if plan.spec.is_scanner_synced else math.inf
        self._has_reported_pulse = False

    async def ask_and_log_ratings(self, ratings: Sequence[Rating]) -> None:
        """Ask each of `ratings`, and write its outcome to disk before confirming it on screen.

        A rating is `stopped` until it has an outcome, so the file is valid however the process ends.
        """
        responses = [
            RatingResponse(rating=rating, language=self._language, status="stopped") for rating in ratings
        ]
        write_new_json_file(self._path, RatingsLog(responses=tuple(responses)))
        skip_key = self._backend.site.continue_keys[0]
        print_operator_message(f"The run is saved. Ratings follow, and the `{skip_key}` key skips one.")
        for number, rating in enumerate(ratings, 1):
            print_operator_message(f"  Rating {number} of {len(ratings)}: waiting for {rating.name}.")
            title = self._texts.format_text("quiz.title", number=number, count=len(ratings))
            build_page = partial(build_rating_page, self._texts, rating, self._language, title)
            responses[number - 1] = response = await self._ask_rating(rating, build_page)
            replace_json_file(self._path, RatingsLog(responses=tuple(responses)))
            print_operator_message(f"  {response}")
            end_time = self._backend.get_time() + CONFIRMATION_S
            while response.value is not None and self._backend.get_time() < end_time:
                await self._show_frame_and_list_presses(build_page(response.value, is_chosen=True))

    async def _ask_rating(self, rating: Rating, build_page: Callable[[int | None], Scene]) -> RatingResponse:
        """Show `rating` until it is answered, skipped or timed out. `build_page` takes the marked value.

        Nothing is marked at first, so no answer arises without a choice. The first mark is random, so
        that no part of the scale takes fewer presses on average.
        """
        first_value = random.Random(mix_seed(self._attempt_id, rating.name)).choice(rating.values)
        next_values = dropwhile(lambda value: value != first_value, cycle(rating.values))
        build_response = partial(RatingResponse, rating=rating, language=self._language)
        marked_value: int | None = None
        onset_time = last_press_time = self._backend.get_time()
        earliest_press_time = onset_time + ONSET_DELAY_S
        while self._backend.get_time() - last_press_time < self._timeout_s:
            for press in await self._show_frame_and_list_presses(build_page(marked_value)):
                if press.time < earliest_press_time:
                    continue
                if press.role == "continue":
                    return build_response(status="skipped")
                if press.role == "left":
                    marked_value = next(next_values)
                elif marked_value is not None:
                    seconds = round(press.time - onset_time, 3)
                    return build_response(
                        status="answered", value=marked_value, first_marked=first_value, seconds=seconds
                    )
                last_press_time, earliest_press_time = press.time, press.time + DEBOUNCE_S
        return build_response(status="timeout")

    async def _show_frame_and_list_presses(self, scene: Scene) -> list[InputEvent]:
        """Show one frame, and list the presses of both buttons and the operator's key."""
        events = await self._backend.show_frame_and_poll_events(scene)
        if not self._has_reported_pulse and any(event.role == "trigger" for event in events):
            self._has_reported_pulse = True
            print_operator_message("WARNING: a scanner pulse arrived, but no run is armed.")
        return [event for event in events if event.is_down and event.role in ("left", "right", "continue")]
