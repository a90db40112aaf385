"""Status text and alarms for a run in progress."""

import math
from bisect import bisect_left
from itertools import pairwise

from experiment.console.pre_run import format_volume_count_and_tr
from experiment.core import thresholds
from experiment.engine.runner import Runner
from params.utils.formatting import format_count, format_minutes_and_seconds

WARNING_PREFIX = "WARNING"  # the GUI highlights messages that start with it
SCANNER_EARLY_ALARM = "SCANNER EARLY"
RECENT_PULSE_COUNT = 10
TYPING_ALARM_DURATION_S = 5.0
FALSE_START_WINDOW_S = 1.5  # typing this close to time zero may have included a trigger key


class RunMonitor:
    """A read-only observer of a `Runner`, polled from another thread. Each call takes microseconds.

    `alarms` maps the name of each alarm that was active at the last poll to its text.
    """

    def __init__(self, runner: Runner) -> None:
        self.progress, self._backend, self._meta = runner.progress, runner.backend, runner.meta
        self._recorders = runner.recorders
        self._reported_events: set[str] = set()
        self.alarms: dict[str, str] = {}
        self._focus_loss_count = len(runner.backend.display.focus_loss_times)

    @property
    def has_reported_early_scanner_start(self) -> bool:
        """Whether an alarm has reported that the scanner started before the run was armed."""
        return "early" in self._reported_events

    def update_alarms_and_get_new_messages(self) -> list[str]:
        """Update `alarms`, and return the messages for the operator that are new since the last call."""
        events = self._build_scan_milestone_messages()
        messages = [text for name, text in events.items() if name not in self._reported_events]
        self._reported_events.update(events)
        if (focus_loss_count := len(self._backend.display.focus_loss_times)) > self._focus_loss_count:
            self._focus_loss_count = focus_loss_count
            messages.append(f"{WARNING_PREFIX}: another window took the focus. Click on the task's window.")
        if not self.progress.end_record:
            now, previous_alarms = self._backend.get_time(), self.alarms
            self.alarms = (
                self._detect_unplugged_device_alarm()
                | self._detect_recorder_alarm()
                | self._detect_scanner_alarms(now)
                | self._detect_button_and_typing_alarms(now)
            )
            messages += [
                f"{WARNING_PREFIX}: {text}"
                for name, text in self.alarms.items()
                if name not in previous_alarms
            ]
            messages += [
                f"The {name} warning is over." for name in previous_alarms if name not in self.alarms
            ]
        return messages

    def format_status_line(self) -> str:
        """Format the alarms and progress as one line, which never reveals the participant's performance."""
        counters = self.format_progress_counters()
        parts = [*self.alarms, f"trial {counters['trial']}", self.format_phase_or_time_remaining()]
        if self.progress.time_zero is not None and "pulses" in counters:
            parts.append(f"pulses {counters['pulses']}")
        return " | ".join([*parts, f"dropped frames {counters['dropped frames']}"])

    def format_phase_or_time_remaining(self) -> str:
        """Format the current phase of the run, or the time that remains."""
        progress, meta, now = self.progress, self._meta, self._backend.get_time()
        if (time_zero := progress.time_zero) is not None:
            remaining_s = time_zero + meta.timeline.end - now
            return "trials over" if progress.end_record else f"{format_minutes_and_seconds(remaining_s)} left"
        if progress.armed_time is not None:
            return f"armed for {format_minutes_and_seconds(now - progress.armed_time)}, no pulse yet"
        return "do not start the scanner yet" if meta.spec.is_scanner_synced else "observing"

    def format_progress_counters(self) -> dict[str, str]:
        """Format the counts of trials, pulses (received/expected), dropped frames and presses, by label."""
        progress, meta, now = self.progress, self._meta, self._backend.get_time()
        counters = {"trial": f"{max(progress.trial, meta.first_trial)}/{meta.total_trials}"}
        if meta.spec.is_scanner_synced:
            counters["pulses"] = "0"
        if (time_zero := progress.time_zero) is not None and meta.spec.is_scanner_synced:
            received_count = len(progress.pulse_times) - bisect_left(progress.pulse_times, time_zero)
            interval_s = meta.protocol.tr / meta.site.pulses_per_volume
            elapsed_s = now - time_zero - min(thresholds.PULSE_DEBOUNCE_S, interval_s / 2)
            expected_count = math.floor(elapsed_s / interval_s) + 1
            if progress.pulse_times[-1] > time_zero + (expected_count - 0.5) * interval_s:
                expected_count += 1  # a pulse that has only just arrived is not an extra one
            planned_count = math.ceil(meta.timeline.pulses * meta.site.pulses_per_volume)
            counters["pulses"] = f"{received_count}/{min(max(expected_count, 1), planned_count)}"
        counters["dropped frames"] = str(progress.dropped_frame_count)
        return counters | {f"{side} presses": str(count) for side, count in progress.press_counts.items()}

    def _build_scan_milestone_messages(self) -> dict[str, str]:
        """Return the text, by event name, of the events that are reported once per run."""
        progress, meta, events = self.progress, self._meta, {}
        if (armed_time := progress.armed_time) is None:
            return {}
        if "armed" not in self._reported_events:
            settings = format_volume_count_and_tr(meta.protocol, meta.site, meta.timeline)
            keys = " or ".join(meta.site.trigger_keys)
            source = "emulated" if meta.spec.mode == "emulate" else f"key {keys}"
            events["armed"] = f"Waiting for the scanner ({source}): {settings}."
        # Until the first pulse after arming, a pulse from just before arming may still be in the queue.
        is_undecided = not self._reported_events & {"early", "started"}
        if is_undecided and thresholds.find_pulse_train_before_arming(
            progress.pulse_times, armed_time, meta.protocol.tr
        ):
            events["early"] = (
                f"{WARNING_PREFIX}: the scanner started before arming, so its volumes will run out too soon. "
                "Stop both and start again. Only if it is a volume or two early, go on, "
                "and correct time zero afterwards."
            )
        if progress.time_zero is not None:
            events["started"] = "First pulse received."
            end = progress.end_record
            if (
                end
                and progress.is_counting_final_pulses
                and (end.detail or progress.pulse_times[-1] - progress.time_zero > end.time)
            ):
                events["counting"] = (
                    f"The run is over ({end.detail or end.status}). Stop the scanner: its pulses are counted "
                    f"until it does. To quit without that count, press {meta.site.abort_keys[0]} twice."
                )
        return events

    def _detect_unplugged_device_alarm(self) -> dict[str, str]:
        unplugged_devices = dict.fromkeys(
            outage.device for outage in self._backend.input_device.outages if outage.end_time == math.inf
        )
        if not unplugged_devices:
            return {}
        return {
            "UNPLUGGED": f"{' and '.join(unplugged_devices)} was unplugged. Plug it in again. "
            "If its pulses or presses do not come back, stop the run and resume it."
        }

    def _detect_recorder_alarm(self) -> dict[str, str]:
        if not (self._recorders and (names := self._recorders.list_failing_recorders())):
            return {}
        return {"RECORDER": f"{' and '.join(names)} failed or is not responding. The task goes on."}

    def _detect_scanner_alarms(self, now: float) -> dict[str, str]:
        progress, meta, tr = self.progress, self._meta, self._meta.protocol.tr
        if not meta.spec.is_scanner_synced or not (pulse_times := progress.pulse_times[-RECENT_PULSE_COUNT:]):
            return {}
        has_timed_out = now - pulse_times[-1] > thresholds.compute_pulse_timeout(
            tr, meta.site.pulses_per_volume
        )
        if progress.armed_time is None and not has_timed_out:
            return {
                SCANNER_EARLY_ALARM: "the scanner is pulsing before the run is armed. Have it stopped now."
            }
        if (time_zero := progress.time_zero) is None or meta.site.pulses == "first":
            return {}
        if has_timed_out:
            return {"NO PULSES": f"no pulse for {now - pulse_times[-1]:.0f} s. Is the scanner still running?"}
        if meta.site.pulses_per_volume != 1:  # slice pulses need not be evenly spaced
            return {}
        intervals = sorted(
            later - earlier
            for earlier, later in pairwise(pulse_times)
            if earlier >= time_zero and later - earlier > min(thresholds.PULSE_DEBOUNCE_S, tr / 4)
        )
        # Every interval must differ from the TR, because a lost or stray pulse changes only one or two.
        tolerance_s = max(thresholds.TR_MISMATCH_FAIL_FRACTION * tr, 0.02)
        if (
            len(intervals) >= thresholds.MIN_PATTERN_COUNT
            and not intervals[0] - tolerance_s <= tr <= intervals[-1] + tolerance_s
        ):
            median_s = intervals[len(intervals) // 2]
            return {"WRONG TR": f"pulses come every {median_s:.3f} s, but the protocol's TR is {tr:g} s."}
        return {}

    def _detect_button_and_typing_alarms(self, now: float) -> dict[str, str]:
        """Detect a stuck button, typing on the keyboard, and a streak of trials without a press."""
        progress, meta, alarms = self.progress, self._meta, {}
        for key, press_time in self._backend.held_keys.copy().items():
            if now - press_time >= thresholds.STUCK_BUTTON_S:
                alarms["BUTTON STUCK"] = f"the {meta.site.key_roles[key]} button (key {key}) is stuck down."
        if progress.typing_times and now - progress.typing_times[-1] < TYPING_ALARM_DURATION_S:
            alarms["TYPING"] = "someone is typing on this computer, and the task hears every key."
        time_zero = progress.time_zero if meta.spec.is_scanner_synced else None
        if time_zero is not None and any(
            abs(time - time_zero) < FALSE_START_WINDOW_S for time in progress.typing_times
        ):
            alarms["FALSE START"] = (
                "typing may have started this run before the scanner. If so, stop and start again."
            )
        streak = progress.unanswered_streak
        if streak >= thresholds.UNANSWERED_WARN_COUNT and not meta.spec.simulated:
            alarms["NO PRESSES"] = (
                f"no press for {format_count(streak, 'trial')}. The slider may be where they want it; "
                "if it goes on, check that they are awake and the button box is on."
            )
        return alarms
