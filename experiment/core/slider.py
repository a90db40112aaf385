"""The response slider. Its value depends on input timestamps only, not on frame times."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Slider:
    """A slider from `low` to `high` that accepts input from `open_time` until `close_time`.

    Input must arrive in time order. A press moves the value by `step`. A button that is held for longer
    than `hold_delay` seconds moves it continuously ("glides") at `glide_speed` units per second.
    """

    value: float
    low: float
    high: float
    step: float
    open_time: float
    close_time: float
    polarity: int = 1  # -1 if the scale is reversed
    hold_delay: float = math.inf
    glide_speed: float = 0.0
    snaps_to_step: bool = False

    press_count: int = 0
    first_move_time: float | None = None
    last_move_time: float | None = None
    _held_direction: int = 0
    _glide_start_time: float = math.inf

    def step_and_begin_hold(self, time: float, direction: int) -> None:
        """Move one step left (`direction` -1) or right (1). The button overrides any other that is held."""
        if self.open_time <= time < self.close_time:
            self.commit_and_stop_glide(time)
            self.press_count += 1
            self._held_direction, self._glide_start_time = direction, time + self.hold_delay
            self._move_and_record_times(direction * self.step, time, time)

    def stop_glide_on_release(self, time: float, direction: int) -> None:
        """Stop the glide if the released button is the one that drives it."""
        if direction == self._held_direction:
            self.commit_and_stop_glide(time)

    def drag_if_accepting_input(self, time: float, range_fraction: float) -> None:
        """Move right by `range_fraction` of the slider's range, in response to pointer motion."""
        if self.open_time <= time < self.close_time:
            self._move_and_record_times(range_fraction * (self.high - self.low), time, time)

    def move_to_if_accepting_input(self, time: float, range_fraction: float) -> None:
        """Move to `range_fraction` of the slider's length from its left end, in response to a touch."""
        current_fraction = 0.5 + self.polarity * ((self.value - self.low) / (self.high - self.low) - 0.5)
        self.drag_if_accepting_input(time, range_fraction - current_fraction)

    def compute_value_at(self, time: float) -> float:
        """Return the value at `time`, assuming no further input."""
        value = self._compute_clamped_value_after_move(self._compute_glide_distance(time))
        return self.low + round((value - self.low) / self.step) * self.step if self.snaps_to_step else value

    def commit_and_stop_glide(self, time: float) -> None:
        """End any glide at `time`, and add its distance to `value`."""
        if distance := self._compute_glide_distance(time):
            duration = abs(self._compute_clamped_value_after_move(distance) - self.value) / self.glide_speed
            self._move_and_record_times(distance, self._glide_start_time, self._glide_start_time + duration)
        self._held_direction, self._glide_start_time = 0, math.inf

    def _compute_glide_distance(self, time: float) -> float:
        velocity = self._held_direction * self.glide_speed
        return velocity * max(0.0, min(time, self.close_time) - self._glide_start_time)

    def _compute_clamped_value_after_move(self, distance: float) -> float:
        """Return the value after a rightward move of `distance`, clamped to the range."""
        return min(self.high, max(self.low, round(self.value + self.polarity * distance, 9)))

    def _move_and_record_times(self, distance: float, start_time: float, end_time: float) -> None:
        value = self._compute_clamped_value_after_move(distance)
        if value != self.value:
            self.value, self.last_move_time = value, end_time
            if self.first_move_time is None:
                self.first_move_time = start_time
