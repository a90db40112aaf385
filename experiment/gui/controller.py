"""Navigation between the operator's pages, and control of the presenter process."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import override

from experiment.core.run_spec import Mode
from experiment.gui import (
    correction_pages,
    finding_pages,
    home_practice_pages,
    run_pages,
    start_pages,
    step_pages,
    transfer_pages,
)
from experiment.gui.context import SessionContext, StepPageBuilder
from experiment.gui.page import Button, Line, OperatorPage, PageAction
from experiment.gui.workflow import SessionState, StepKind, VisitStep, VisitWorkflow
from experiment.log.commands import FindingError
from experiment.planning.preconditions import find_last_attempt_of_ongoing_visit
from experiment.planning.request import RunRequest
from experiment.presenter.channel import IPCChannel, PresenterCommand, PresenterStatus
from experiment.study.withdrawal import OutputEraser
from params.errors import InputError

HEARTBEAT_TIMEOUT_S = 3.0  # a presenter whose status is older than this is reported as not responding
STEP_PAGE_BUILDERS: dict[StepKind, StepPageBuilder] = {
    "check": step_pages.build_preflight_start_or_result_page,
    "practice": run_pages.build_pre_run_or_result_page,
    "run": run_pages.build_pre_run_or_result_page,
    "pay": step_pages.build_payment_page,
    "backup": step_pages.build_backup_page,
}


class SessionController(SessionContext):
    """The logic behind the operator's window, with no dependency on Qt.

    `windowed` and `stays_open` are passed to `IPCChannel.start_presenter`.
    """

    def __init__(
        self, channel: IPCChannel, windowed: bool, stays_open: bool, output_eraser: OutputEraser
    ) -> None:
        super().__init__(channel, output_eraser)
        self._start_presenter = partial(channel.ensure_presenter_running, windowed, stays_open)
        self._presenter_status, self._has_multiple_visits = PresenterStatus(), self.study.settings.visits > 1
        self._change_participant_button = Button("Change participant", self.build_participant_list_page)

    def run_action_or_build_error_page(self, action: PageAction) -> OperatorPage:
        """Call `action` and return its page. An input or file error becomes an error page."""
        # The state is stale if, for example, the window was left open overnight.
        if self.state.has_idle_timeout_expired and not self.state.command_number:
            self.state, action = SessionState(), self.sync_presenter_and_build_current_page
        error_buttons = (
            Button("Back", self.sync_presenter_and_build_current_page),
            self._change_participant_button,
        )
        try:
            page = action()
        except FindingError as error:
            page = finding_pages.build_conflict_resolution_page(self, error.finding, *error_buttons)
        except (InputError, OSError) as error:
            page = OperatorPage("That did not work", [Line(str(error))], error_buttons, "fail")
        participant = self.state.participant
        if page.participant_label not in ("", f"sub-{participant}"):  # another participant is being enrolled
            return page
        visit_suffix = f", visit {self.state.visit}" if self._has_multiple_visits else ""
        return replace(page, participant_label=f"sub-{participant}{visit_suffix}" if participant else "")

    @override
    def sync_presenter_and_build_current_page(self) -> OperatorPage:
        if self.state.command_number:
            return (
                self._build_running_command_page()
                if self.poll_running_command_status()
                else self._finalize_command_and_build_step_page()
            )
        if not self.state.operator:
            return start_pages.build_operator_name_page(self)
        self._start_presenter()
        return self.build_step_page() if self.state.participant else self.build_participant_list_page()

    @override
    def build_participant_list_page(self) -> OperatorPage:
        return start_pages.build_participant_list_page(self)

    @override
    def build_step_page(
        self, step_title: str = "", build_content: StepPageBuilder | None = None
    ) -> OperatorPage:
        workflow, current_step = VisitWorkflow(self.study, self.state), None
        if workflow.participant in workflow.index.withdrawn:  # a merge may have brought in the withdrawal
            self.reset_and_save_visit_state()
            return self.sync_presenter_and_build_current_page()
        if workflow.conflict and not step_title:
            page = finding_pages.build_conflict_resolution_page(
                self, workflow.conflict, self._change_participant_button
            )
        elif current_step := workflow.find_step(step_title) or workflow.next_pending_step:
            build_content = build_content or STEP_PAGE_BUILDERS[current_step.kind]
            page = build_content(self, workflow, current_step)
        else:
            page = step_pages.build_visit_finished_page(self, workflow)
        step_buttons = [
            Button(
                step.title,
                partial(self.build_step_page, step.title),
                step.status,
                step.severity,
                is_current=step == current_step,
            )
            for step in workflow.steps
        ]
        home_practice = Button(
            "Practice at home", partial(home_practice_pages.build_home_practice_menu_page, self)
        )
        return replace(
            page,
            steps=step_buttons,
            tools=[
                *([home_practice] if current_step and current_step.kind in ("practice", "check") else []),
                Button("Bring in logs", partial(transfer_pages.build_merge_logs_page, self)),
                Button("Copy to a stick", partial(transfer_pages.build_copy_participant_to_drive_page, self)),
                Button("Corrections", partial(correction_pages.build_corrections_menu_page, self)),
                self._change_participant_button,
            ],
        )

    @override
    def start_run_or_preflight_in_presenter(
        self, step: VisitStep, request: RunRequest | None, check_mode: Mode | None = None
    ) -> OperatorPage:
        self._start_presenter()
        # The state is saved before the command, so a window that is killed in between still finds the run.
        skipped = tuple(title for title in self.state.skipped if title != step.title)
        self.update_and_save_state(command_number=time.time_ns(), step=step.title, skipped=skipped)
        if request and request.reason:  # a reason applies to one run only
            self.update_and_save_state(reason="")
        self.channel.write_latest_message(
            PresenterCommand(
                number=self.state.command_number,
                request=request,
                operator=self.state.operator,
                check_mode=check_mode,
            )
        )
        return self._build_running_command_page()

    def poll_running_command_status(self) -> PresenterStatus | None:
        """Return the status of the current command, or None once it has ended."""
        is_running = self.channel.is_process_running("presenter")
        status = self._presenter_status = (
            self.channel.read_latest_message(PresenterStatus) or self._presenter_status
        )
        if status.command_number != self.state.command_number:
            is_pending = is_running and self.channel.read_latest_message(PresenterCommand)
            return PresenterStatus(headline="opening the participant's screen") if is_pending else None
        if not (is_running and status.busy):
            return None
        if time.time() - status.time > HEARTBEAT_TIMEOUT_S:
            return status.model_copy(
                update={"alarms": ("the task does not answer. Is the computer frozen?",)}
            )
        return status

    def stop_presenter_if_idle_between_visits(self) -> None:
        """Tell the presenter to exit, unless a command is running or a participant is in mid-visit."""
        with suppress(InputError, OSError):
            if find_last_attempt_of_ongoing_visit(self.study):
                return
        if not (self.state.command_number and self.poll_running_command_status()):
            self.channel.create_signal_file("quit")

    def _build_running_command_page(self) -> OperatorPage:
        """Build the page that shows the current command's progress, with a button to stop it."""

        def stop_command() -> OperatorPage:
            self.channel.create_signal_file(f"stop-{self.state.command_number}")
            return self._build_running_command_page()

        def confirm_stop() -> OperatorPage:
            return OperatorPage(
                f"Stop {self.state.step.lower()}?",
                [],
                [
                    Button("No, go on", self._build_running_command_page),
                    Button("Yes, stop now", stop_command),
                ],
                "warn",
                is_live=True,
            )

        return OperatorPage(self.state.step, buttons=[Button("Stop", confirm_stop)], is_live=True)

    def _finalize_command_and_build_step_page(self) -> OperatorPage:
        """Clear the finished command, and return its step's page with any error at the top."""
        status = self._presenter_status
        error = status.error
        if status.busy or status.command_number != self.state.command_number:  # the presenter exited early
            error = (
                f"The participant's window ended by itself. Any details are in {self.channel.output_path}."
            )
        if status.findings and not error:
            self.update_and_save_state(check_findings=status.findings)
        self.channel.delete_presenter_command_file()
        self._start_presenter()
        try:
            page = self.build_step_page(self.state.step)
        finally:
            self.update_and_save_state(command_number=0, changed=self.state.changed)
        return replace(page, lines=[Line(error, "fail"), *page.lines]) if error else page
