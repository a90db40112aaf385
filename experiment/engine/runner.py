"""The frame loop of every task. Deadlines are absolute, and each onset is shown on its nearest flip."""

import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from experiment.core.pulse_train import PULSE_WIDTH_S, simulate_pulse_times
from experiment.core.task import Task, TrialRow
from experiment.core.thresholds import (
    MAX_STALL_S,
    MAX_TYPING_TIMESTAMPS,
    TYPING_RESOLUTION_S,
    compute_pulse_timeout,
)
from experiment.engine.autopilot import Autopilot
from experiment.engine.backend import SIDE_DIRECTIONS, Backend, RunStoppedError
from experiment.engine.blocking import run_blocking
from experiment.engine.events import EventSink, RunEvent
from experiment.log.format import AttemptEnd, AttemptMeta, DeviceDisconnection, EndStatus
from experiment.log.writer import LogWriter
from stimuli.shapes import Scene

READY_DURATION_S = 2.0  # the pause before a phase that no scanner pulse starts
EMULATOR_DELAY_S = 1.0  # from arming to the first emulated pulse
PATCH_DURATION_S = 0.1  # how long the photodiode patch is lit after a logged onset

# Takes the screen's name, the trial's stimulus, the slider's value and the screen's elapsed fraction.
SceneBuilder = Callable[[str, TrialRow, float, float], Scene]


class ConditionColumn(NamedTuple):
    """The log column that gives the condition of a trial's events, and its possible values."""

    name: str
    levels: tuple[str, ...]


def find_condition_column(task_class: type[Task[Any]]) -> ConditionColumn | None:
    """Return the task's first categorical column, or None if it has none."""
    columns = task_class.column_types.items()
    return next((ConditionColumn(name, kind) for name, kind in columns if isinstance(kind, tuple)), None)


@dataclass
class RunProgress:
    """The live state of a run, which other threads read for the operator. Times use the backend's clock."""

    trial: int = 0
    armed_time: float | None = None  # when the runner began to wait for the first pulse
    time_zero: float | None = None
    end_record: AttemptEnd | None = None  # set once the trials are over
    is_counting_final_pulses: bool = False
    pulse_times: list[float] = field(default_factory=list)  # includes pulses before time zero
    typing_times: list[float] = field(default_factory=list)  # the typed keys are never recorded
    press_counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SIDE_DIRECTIONS, 0))
    unanswered_streak: int = 0  # consecutive trials without a response
    frame_count: int = 0
    dropped_frame_count: int = 0


@dataclass(eq=False)
class Runner:
    """The frame loop that presents and logs the remaining trials of a task, as one attempt."""

    task: Task
    meta: AttemptMeta
    backend: Backend
    log: LogWriter
    view: SceneBuilder
    autopilot: Autopilot | None = None
    recorders: EventSink | None = None

    def __post_init__(self) -> None:
        self.progress = RunProgress(
            pulse_times=[event.time for event in self.backend.unlogged_events if event.logged_kind == "pulse"]
        )
        self._stimulus, self._condition_column = self.task.stimulus, find_condition_column(type(self.task))
        self._slider = self.task.build_slider(self.backend.site, 0.0, 0.0)
        self._last_flip_time, self._last_poll_time = math.inf, -math.inf
        self._logged_dropped_frame_count, self._is_in_trial = 0, False
        # The input queue may hold keys from before this attempt, which are not logged as typing.
        self._start_time = self._min_typing_time = self.backend.get_time()

    def run(self) -> AttemptEnd:
        """Call `run_async` on a backend whose flips block."""
        return run_blocking(self.run_async())

    async def run_async(self) -> AttemptEnd:
        """Run until the end or until stopped. In every case, close the log with the reason for the end."""
        try:
            await self._run_untimed_and_timed_phases()
        except RunStoppedError as stop:
            return await self._count_final_pulses_and_close_log(stop.status, str(stop))
        except BaseException as error:
            await self._count_final_pulses_and_close_log("error", f"{type(error).__name__}: {error}")
            raise
        return await self._count_final_pulses_and_close_log("completed", "")

    async def _run_untimed_and_timed_phases(self) -> None:
        """Run the untimed trials, the wait for time zero, the lead-in, the timed trials and the tail."""
        task, timeline = self.task, self.meta.timeline
        if task.trial <= task.untimed_trial_count:
            start_time = self.backend.get_time() + READY_DURATION_S
            await self._show_screen_until("observe", start_time)
            await self._run_trials(task.untimed_trial_count, start_time, 0.0)
        self._stimulus = task.stimulus
        if self.meta.spec.is_scanner_synced:
            time_zero = await self._arm_and_wait_for_first_pulse()
        else:
            time_zero = self.progress.time_zero = self.backend.get_time() + READY_DURATION_S
        await self._show_screen_until("lead_in", time_zero + timeline.first_onset)
        await self._run_trials(task.total_trial_count, time_zero, timeline.first_onset)
        await self._show_screen_until("tail", time_zero + timeline.end)
        await self._show_frame_and_process_input("tail", time_zero + timeline.end, 1.0)

    async def _arm_and_wait_for_first_pulse(self) -> float:
        """Arm the run, start any emulated scanner, and return the time of the first pulse."""
        backend, progress, meta = self.backend, self.progress, self.meta
        progress.armed_time = backend.get_time()
        if meta.spec.mode == "emulate":
            for time in simulate_pulse_times(
                meta.protocol.tr, meta.timeline.pulses, meta.faults, meta.seed, meta.site.pulses_per_volume
            ):
                backend.schedule_simulated_key_press(
                    progress.armed_time + EMULATOR_DELAY_S + time,
                    backend.site.trigger_keys[0],
                    PULSE_WIDTH_S,
                )
        while progress.time_zero is None:
            await self._show_frame_and_process_input("waiting", backend.display.predict_next_flip(), 0.0)
            backend.raise_if_stopped()
        return progress.time_zero

    async def _run_trials(self, last_trial: int, time_origin: float, first_planned_onset: float) -> None:
        """Run the trials up to `last_trial`.

        The first starts `first_planned_onset` seconds after `time_origin`.
        """
        self._is_in_trial = True
        try:
            while self.task.trial <= last_trial:
                first_planned_onset = await self._run_trial_and_get_next_onset(
                    time_origin, first_planned_onset
                )
        finally:
            self._is_in_trial = False

    async def _run_trial_and_get_next_onset(self, time_origin: float, planned_onset: float) -> float:
        """Run the current trial, and return the planned onset of the next, in seconds from `time_origin`."""
        task, site = self.task, self.backend.site
        self.progress.trial = task.trial
        screens = [screen for screen in task.list_screens(task.trial) if screen.duration]
        boundaries = list(accumulate((screen.duration for screen in screens), initial=planned_onset))
        schedule = [
            (screen.name, time_origin + start, time_origin + end)
            for screen, (start, end) in zip(screens, pairwise(boundaries), strict=True)
        ]
        open_time, close_time = next(
            ((start, end) for name, start, end in schedule if name == task.response_screen),
            (time_origin, time_origin),
        )
        self._stimulus, self._slider = task.stimulus, task.build_slider(site, open_time, close_time)
        if self.autopilot:
            self.autopilot.schedule_presses_for_agent_response(self.backend, self._stimulus, self._slider)

        times: TrialRow = {}
        *_, last_logged_screen = task.logged_screens
        for name, start_time, end_time in schedule:
            is_logged, is_write_pending = name in task.logged_screens, name == last_logged_screen
            is_first_frame = True
            async for flip_time in self._show_screen_and_yield_flip_times(
                name, start_time, end_time, is_logged
            ):
                if is_first_frame:
                    is_first_frame = False
                    if (delay := flip_time - start_time) > max(MAX_STALL_S, boundaries[-1] - planned_onset):
                        # Catching up with the schedule would show whole trials for a few frames each.
                        raise RunStoppedError(
                            "stalled", f"the computer froze, and a screen came {delay:.0f} s late"
                        )
                    if is_logged:
                        times[f"{name}_onset"] = flip_time - time_origin
                        times[f"{name}_planned"] = start_time - time_origin
                # The nearest flip can precede `close_time`, so a valid press may not have been polled yet.
                if is_write_pending and self._last_poll_time >= close_time:
                    self._submit_and_log_trial(time_origin, times)
                    is_write_pending = False
            if is_write_pending:
                self._submit_and_log_trial(time_origin, times)
        return boundaries[-1]

    def _submit_and_log_trial(self, time_origin: float, onset_columns: TrialRow) -> None:
        """Submit the slider's value, and log the trial with `onset_columns` and movement times."""
        task, slider, progress = self.task, self._slider, self.progress
        slider.commit_and_stop_glide(slider.close_time)
        row: TrialRow = {
            "dropped_frames": progress.dropped_frame_count - self._logged_dropped_frame_count,
            "after_resume": int(self.meta.resumes is not None and task.trial == self.meta.first_trial),
        }
        self._logged_dropped_frame_count = progress.dropped_frame_count
        if slider.first_move_time is not None and slider.last_move_time is not None:
            onset_columns["movement_onset"] = slider.first_move_time - time_origin
            onset_columns["movement_duration"] = slider.last_move_time - slider.first_move_time
            if task.reaction_column:
                onset_columns[task.reaction_column] = (
                    onset_columns["movement_onset"] - onset_columns[f"{task.prompt_screen}_onset"]
                )
        if task.trial > task.untimed_trial_count:
            progress.unanswered_streak = (
                0 if slider.press_count or slider.first_move_time else progress.unanswered_streak + 1
            )
            row |= {"presses": slider.press_count, "slider_start": task.response}
        row |= {column: f"{time:.6f}" for column, time in onset_columns.items()}
        row |= task.submit_response(slider.value)
        if progress.trial > task.untimed_trial_count:
            self._send_trial_event(RunEvent("response", slider.close_time, value=row[task.response_column]))
        self.log.write_trial(row)

    def _send_trial_event(self, event: RunEvent) -> None:
        """Send `event` to any recorders, with the current run, trial and condition."""
        if self.recorders:
            condition = self._stimulus.get(self._condition_column.name) if self._condition_column else None
            self.recorders.send_event(
                event._replace(run=self.meta.spec.run, trial=self.progress.trial, condition=condition)
            )

    async def _show_screen_until(self, screen_name: str, end_time: float) -> None:
        """Show a screen that has no onset of its own until `end_time`."""
        display = self.backend.display
        while (target_time := display.predict_next_flip()) < end_time - display.frame_period_s / 2:
            await self._show_frame_and_process_input(screen_name, target_time, 1.0)
            self.backend.raise_if_stopped()

    async def _show_screen_and_yield_flip_times(
        self, screen_name: str, start_time: float, end_time: float, is_logged: bool
    ) -> AsyncIterator[float]:
        """Show a screen from the flip nearest to `start_time`, at least once, and yield each flip time."""
        display = self.backend.display
        yield await self._show_frame_and_process_input(
            screen_name, start_time, 0.0, is_photodiode_lit=is_logged, is_logged_onset=is_logged
        )
        self.backend.raise_if_stopped()
        while (target_time := display.predict_next_flip()) < end_time - display.frame_period_s / 2:
            # One frame ahead, so that an animation is complete on the screen's last frame.
            elapsed_fraction = min(
                1.0, (target_time + display.frame_period_s - start_time) / (end_time - start_time)
            )
            yield await self._show_frame_and_process_input(
                screen_name,
                target_time,
                elapsed_fraction,
                is_photodiode_lit=is_logged and target_time - start_time < PATCH_DURATION_S,
            )
            self.backend.raise_if_stopped()

    async def _show_frame_and_process_input(
        self,
        screen_name: str,
        target_time: float,
        elapsed_fraction: float,
        is_photodiode_lit: bool = False,
        is_logged_onset: bool = False,
    ) -> float:
        """Show one frame, count any dropped frames before it, process input, and return the flip time."""
        display = self.backend.display
        scene = self.view(
            screen_name, self._stimulus, self._slider.compute_value_at(target_time), elapsed_fraction
        )
        flip_time = await self.backend.flip(scene, target_time, is_photodiode_lit)
        if is_logged_onset:
            self._send_trial_event(RunEvent("screen", flip_time, screen=screen_name))
        if display.frame_period_s and screen_name != "waiting":
            next_refresh_time = self._last_flip_time + display.frame_period_s
            expected_time = max(
                next_refresh_time, min(target_time, next_refresh_time + display.frame_period_s / 2)
            )
            if flip_time > expected_time:
                self.progress.dropped_frame_count += round(
                    (flip_time - expected_time) / display.frame_period_s
                )
        self.progress.frame_count += 1
        self._last_flip_time = flip_time
        self._poll_apply_and_log_input()
        return flip_time

    def _poll_apply_and_log_input(self) -> None:
        """Poll the backend, apply pulses, presses and pointer motion, and log the events."""
        backend, progress = self.backend, self.progress
        self._last_poll_time = backend.get_time()
        for event in backend.poll_events_and_update_key_state():
            if event.role == "trigger":
                progress.pulse_times.append(event.time)
                if (
                    progress.time_zero is None
                    and progress.armed_time is not None
                    and event.time >= progress.armed_time
                ):
                    progress.time_zero = event.time
                    if self.recorders:
                        self.recorders.send_event(RunEvent("start", event.time, run=self.meta.spec.run))
                elif self.recorders and progress.time_zero is not None:
                    self.recorders.send_event(RunEvent("pulse", event.time, run=self.meta.spec.run))
            elif event.role in SIDE_DIRECTIONS:
                if event.is_down:
                    progress.press_counts[event.role] += 1
                    self._slider.step_and_begin_hold(event.time, SIDE_DIRECTIONS[event.role])
                    if self._is_in_trial:
                        self._send_trial_event(RunEvent("press", event.time, side=event.role))
                else:
                    self._slider.stop_glide_on_release(event.time, SIDE_DIRECTIONS[event.role])
        for time in backend.find_latest_non_task_keypress_times():
            if time >= self._min_typing_time and len(progress.typing_times) < MAX_TYPING_TIMESTAMPS:
                progress.typing_times.append(time)
                self._min_typing_time = time + TYPING_RESOLUTION_S
        backend.apply_pointer_to_slider(self._slider, self._last_poll_time)
        if progress.time_zero is not None:
            self._flush_input_events_to_log(progress.time_zero)

    def _flush_input_events_to_log(self, time_zero: float) -> None:
        events, self.backend.unlogged_events = self.backend.unlogged_events, []
        for event in events:
            self.log.write_input(event.time - time_zero, event.logged_kind, event.key)

    async def _count_final_pulses_and_close_log(self, status: EndStatus, detail: str) -> AttemptEnd:
        """Build the end record, count the scanner's final pulses, and close the log."""
        backend, progress, now = self.backend, self.progress, self.backend.get_time()
        time_zero = now if progress.time_zero is None else progress.time_zero
        end_record = progress.end_record = AttemptEnd(
            status=status,
            detail=detail,
            time=round(now - time_zero, 6),
            reached_time_zero=progress.time_zero is not None,
            armed=None if progress.armed_time is None else round(progress.armed_time - time_zero, 6),
            frames=progress.frame_count,
            dropped_frames=progress.dropped_frame_count,
            focus_lost=tuple(round(time - time_zero, 3) for time in backend.display.focus_loss_times),
            clock_steps=tuple(round(time - time_zero, 3) for time in backend.input_device.clock_steps),
            refresh_changes=tuple(
                (round(time - time_zero, 3), rate)
                for time, rate in backend.display.refresh_changes
                if time >= self._start_time
            ),
            unplugged=tuple(
                DeviceDisconnection(
                    device=outage.device,
                    time=round(outage.start_time - time_zero, 3),
                    back=round(outage.end_time - time_zero, 3) if outage.end_time < math.inf else None,
                )
                for outage in backend.input_device.outages
            ),
            typing=tuple(round(time - time_zero, 1) for time in progress.typing_times),
            undeclared_releases="".join(port.decoder.undeclared_releases for port in backend.ports),
        )
        try:
            expects_pulses = self.meta.spec.is_scanner_synced and self.meta.site.pulses == "every"
            if (
                expects_pulses
                and end_record.reached_time_zero
                and status in ("completed", "aborted", "stalled")
            ):
                end_record = end_record.model_copy(
                    update={"scanner_stopped": await self._log_pulses_until_scanner_stops(status)}
                )
            backend.poll_events_and_update_key_state()
            self._flush_input_events_to_log(time_zero)
        finally:
            progress.is_counting_final_pulses = False
            self.log.close(end_record)
        return end_record

    async def _log_pulses_until_scanner_stops(self, status: EndStatus) -> bool:
        """Log pulses until they stop, because only a complete count can reveal a missed first pulse.

        Return False if the operator interrupts the wait.
        """
        backend, progress, meta = self.backend, self.progress, self.meta
        progress.is_counting_final_pulses, backend.pending_stop = True, None
        if meta.spec.mode == "emulate" and status != "completed":
            backend.cancel_and_release_simulated_keys()
        timeout = compute_pulse_timeout(meta.protocol.tr, meta.site.pulses_per_volume)
        self._poll_apply_and_log_input()
        while self._last_poll_time - progress.pulse_times[-1] <= timeout:
            if backend.pending_stop or backend.display.is_closed:
                return False
            await backend.flip(
                self.view("tail", self._stimulus, 0.0, 1.0), backend.display.predict_next_flip(), False
            )
            self._poll_apply_and_log_input()
        return True
