"""The presenter's main loop, which owns the participant's window and executes commands from the GUI.

Once it has read a command, it needs nothing more from the GUI process.
"""

import gc
import math
import os
import sys
import time
import traceback
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import chain
from pathlib import Path

from experiment.console.run_sequence import run_plans_until_one_is_incomplete
from experiment.core.run_spec import Mode
from experiment.devices.hotplug import get_or_start_hotplug_monitor
from experiment.devices.window import (
    open_window_backend,
    prepare_platform_and_import_psychopy,
    require_background_key_capture,
)
from experiment.engine.backend import Backend, RunStoppedError
from experiment.engine.blocking import run_blocking
from experiment.engine.runner import Runner
from experiment.instructions.sequence import build_break_scene
from experiment.log.commands import FindingError
from experiment.log.findings import format_preflight_finding
from experiment.planning.request import RunRequest, plan_runs_and_store_assigned_order
from experiment.preflight.checklist import run_checks_and_yield_findings
from experiment.preflight.computer import check_disk_and_power, check_disk_and_power_or_raise
from experiment.preflight.context import PreflightContext
from experiment.presenter.channel import IPCChannel, PresenterCommand
from experiment.presenter.reporter import StatusReporter
from experiment.study.corrections import record_and_apply_corrections
from params.errors import InputError
from params.site import Site, find_site_file, load_site
from params.study import find_study
from params.utils.locks import lock_participant_or_raise
from stimuli.shapes import Scene
from stimuli.texts.catalog import load_texts

CHECK_TIMEOUT_S = 60.0
ORPHAN_TIMEOUT_S = 3600.0  # with no GUI process and no run for this long, the presenter exits
TYPING_PAUSE_S = 3.0  # a trigger key this soon after typing is discarded
PULSE_RETENTION_S = 120.0  # so that a scanner that was started too soon is counted from its first pulse


class Presenter:
    """The loop that waits for commands and executes them in the participant's window."""

    def __init__(
        self, channel: IPCChannel, windowed: bool, stays_open: bool, last_command_number: int
    ) -> None:
        self._channel, self._windowed, self._stays_open = channel, windowed, stays_open
        self._reporter, self._window_stack = StatusReporter(channel), ExitStack()
        self.last_command_number, self.needs_restart = last_command_number, False
        self._idle_scene: Scene = ()
        self._hotplug_monitor, self._should_exit, self._last_typing_time = (
            get_or_start_hotplug_monitor(),
            False,
            -math.inf,
        )

    def serve_commands(self) -> None:
        """Execute commands until the process is told to quit, is orphaned, or needs a restart."""
        with self._window_stack:
            with suppress(InputError):
                prepare_platform_and_import_psychopy()
            self._open_idle_window_if_stays_open()
            import experiment.log.tables  # noqa: F401  # preloads pandas, which planning a second run needs

            while command := self._idle_until_command_or_exit():
                with self._reporter.report_command_and_capture_stdout(command):
                    self._execute_command_and_report_errors(command)
                    self._should_exit = self._has_termination_signal()
                    if not self._stays_open:
                        self._close_window()
                    elif backend := self._reporter.backend:
                        backend.unlogged_events.clear()  # such as the pulses of the check

    def _open_idle_window_if_stays_open(self) -> None:
        """Open a blank window if it is to stay open between commands."""
        with suppress(InputError):  # the next command raises the same error, and reports it to the operator
            if self._stays_open:
                self._reset_or_open_backend_and_take_focus(self._load_site())
                self._set_focus_and_pointer_capture(False)

    def _idle_until_command_or_exit(self) -> PresenterCommand | None:
        """Show the idle scene until a new command arrives. Return None if the process should exit."""
        last_gui_seen_time = last_gui_check_time = time.monotonic()
        self._set_focus_and_pointer_capture(False)
        while not (self._should_exit or self._channel.consume_signal_file("quit")):
            if self._hotplug_monitor.needs_restart:
                self.needs_restart = True
                break
            if (
                command := self._channel.read_latest_message(PresenterCommand)
            ) and command.number != self.last_command_number:
                self.last_command_number = command.number
                return command
            is_aborted = self._show_idle_frame_and_detect_abort()
            if is_aborted or time.monotonic() - last_gui_check_time > 1:
                now = last_gui_check_time = time.monotonic()
                if self._channel.is_process_running("operator"):
                    last_gui_seen_time = now
                elif is_aborted or now - last_gui_seen_time > ORPHAN_TIMEOUT_S:
                    break
        return None

    def _show_idle_frame_and_detect_abort(self) -> bool:
        """Show one idle frame, and return whether the abort key was pressed twice."""
        if not (backend := self._reporter.backend):
            time.sleep(0.02)
            return False
        try:
            run_blocking(backend.show_frame_and_poll_events(self._idle_scene))
        except RunStoppedError as stop:
            self._should_exit, backend.pending_stop = self._has_termination_signal(), None
            if stop.status == "closed":
                self._close_window()
                if self._channel.is_process_running("operator"):  # the participant must not see the desktop
                    self._open_idle_window_if_stays_open()
            return stop.status == "aborted"
        finally:
            self._discard_events_except_recent_pulses(backend)
        return False

    def _discard_events_except_recent_pulses(self, backend: Backend) -> None:
        """Keep only recent pulses, so that no log holds what is typed between runs, even a trigger key."""
        if backend.find_latest_non_task_keypress_times():
            self._last_typing_time = backend.get_time()
        cutoff_time = max(backend.get_time() - PULSE_RETENTION_S, self._last_typing_time + TYPING_PAUSE_S)
        backend.unlogged_events = [
            event
            for event in backend.unlogged_events
            if event.logged_kind == "pulse" and event.time > cutoff_time
        ]

    def _has_termination_signal(self) -> bool:
        backend = self._reporter.backend
        return bool(backend and backend.pending_stop and backend.pending_stop.status == "signal")

    def _execute_command_and_report_errors(self, command: PresenterCommand) -> None:
        """Run the request or the preflight check, and store any error in the status for the GUI."""
        try:
            if command.request:
                self._plan_and_present_requested_runs(command.request, command.operator)
            else:
                self._run_preflight_and_report_findings(command.check_mode)
        except RunStoppedError as stop:
            self._reporter.error = (
                f"It was stopped before it had {'begun' if command.request else 'ended'}: {stop}."
            )
        except FindingError as error:  # the run's page shows the suggested fixes
            self._reporter.error = error.finding.message
        except (InputError, OSError) as error:
            self._reporter.error = str(error)
        except Exception as error:
            traceback.print_exc()
            self._reporter.error = (
                f"risklearn failed: {error!r}. The details are in {self._channel.output_path}."
            )
            self._close_window()

    def _plan_and_present_requested_runs(self, request: RunRequest, operator: str) -> None:
        def track_run(runner: Runner) -> AbstractContextManager[None]:
            with suppress(OSError):  # failing to record the operator's name must not stop the run
                record_and_apply_corrections([runner.log.attempt], operator=operator)
            return self._reporter.report_run_progress(runner)

        with lock_participant_or_raise(request.data, request.participant):
            plans = plan_runs_and_store_assigned_order(request)
            check_disk_and_power_or_raise(request.data, mode := plans[-1].spec.mode)
            backend = self._reset_or_open_backend_and_take_focus(plans[0].site)
            self._reporter.is_scan, self._reporter.pending_run_count = mode == "scanner", len(plans)
            if mode == "scanner":
                require_background_key_capture(backend.input_device)
            run_plans_until_one_is_incomplete(
                backend, [(plan, None) for plan in plans], request.intro, track_run, request.calibrate
            )
            self._idle_scene = build_break_scene(plans[-1], load_texts(backend.site.language))

    def _run_preflight_and_report_findings(self, visit_mode: Mode | None) -> None:
        study, site = find_study(self._channel.study_directory), self._load_site()
        assert study
        mode = visit_mode or study.settings.mode
        scanned_tasks = study.settings.tasks if mode == "scanner" else ()
        tr_by_task = {task: study.get_protocol(task).tr for task in scanned_tasks}
        backend = self._reset_or_open_backend_and_take_focus(site)
        if mode == "scanner":
            require_background_key_capture(backend.input_device)
        context = PreflightContext(backend, load_texts(site.language), CHECK_TIMEOUT_S, learning=False)
        for finding in chain(
            check_disk_and_power(study.data_directory, mode),
            run_checks_and_yield_findings(context, tr_by_task),
        ):
            self._reporter.findings.append(finding)
            print(format_preflight_finding(finding))

    def _load_site(self) -> Site:
        return load_site(find_site_file(None, self._channel.study_directory))

    def _reset_or_open_backend_and_take_focus(self, site: Site) -> Backend:
        """Return a backend with no state from the last run, reopened if `site` or the refresh changed."""
        backend = self._reporter.backend
        if (
            not backend
            or backend.site != site
            or backend.display.is_closed
            or backend.display.refresh_changes
        ):
            self._close_window()
            backend = self._window_stack.enter_context(
                open_window_backend(site, self._windowed, needs_background_keys=False)
            )
        backend.pending_stop = None
        backend.cancel_and_release_simulated_keys()
        backend.clear_display_and_device_incidents()
        self._reporter.backend = backend
        self._set_focus_and_pointer_capture(True)
        gc.collect()
        gc.freeze()  # as for a new window, so that no long garbage collection occurs during the run
        return backend

    def _set_focus_and_pointer_capture(self, is_captured: bool) -> None:
        if backend := self._reporter.backend:
            backend.display.set_focus_and_pointer_capture(is_captured)

    def _close_window(self) -> None:
        self._reporter.backend = None
        self._window_stack.close()


def main(study_directory: str, last_command_number: str, *flags: str) -> None:
    """Run the presenter with the arguments from `IPCChannel.build_presenter_argv`."""
    channel = IPCChannel(Path(study_directory))
    with channel.create_process_lock("presenter"):
        presenter = Presenter(
            channel, "--windowed" in flags, "--stay-open" in flags, int(last_command_number)
        )
        presenter.serve_commands()
        if presenter.needs_restart:  # on macOS, only a new process receives keys from a new button box
            os.execv(sys.executable, channel.build_presenter_argv(presenter.last_command_number, *flags))


if __name__ == "__main__":
    main(*sys.argv[1:])
