"""Pages for merging logs from another computer or a browser, and for copying data to a USB drive."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from experiment.gui.context import SessionContext
from experiment.gui.finding_pages import build_finding_line_with_fix_buttons
from experiment.gui.page import Button, Line, OperatorPage, PageAction, build_entry_page
from experiment.log.index import load_index_or_empty
from experiment.study.enrollment import enroll_or_update_participant
from experiment.transfer import (
    TransferResult,
    UnconfirmedOwnerError,
    copy_settings_and_ids_for_practice,
    copy_study_with_selected_participants,
    list_known_ids,
    load_practice_results,
    merge_logs_and_participant_tables,
)
from params.errors import InputError
from params.study import STUDY_FILE, StudyConfig


def build_merge_logs_page(session: SessionContext) -> OperatorPage:
    """Build the page that asks for a directory and merges its logs into the study."""

    def merge_directory(directory: str) -> OperatorPage:
        result = merge_logs_and_participant_tables(Path(directory), session.study.data_directory)
        # The logs may belong to another participant or visit, so the list of participants follows.
        return build_transfer_result_page(
            session, "The logs are here", result, session.build_participant_list_page
        )

    page = build_entry_page(
        "Bring in logs",
        [
            Line("Choose the stick, or the folder on it, that holds the other computer's logs."),
            Line("For a file that a participant sent, click on Results from home."),
        ],
        "directory",
        "Bring in",
        merge_directory,
        go_back=session.sync_presenter_and_build_current_page,
        shows_errors_inline=False,
    )
    choose_results_file = partial(
        build_merge_results_file_page, session, session.build_participant_list_page, lambda: page
    )
    page.buttons = [*page.buttons, Button("Results from home", choose_results_file)]
    return page


def build_merge_results_file_page(
    session: SessionContext, on_done: PageAction, go_back: PageAction, expected_id: str | None = None
) -> OperatorPage:
    """Build the page that asks for a results file of the practice page, and merges it.

    If the file's ID is unknown or is not `expected_id`, the operator is asked whose practice it is.
    """

    def merge_file(path: Path, participant: str | None) -> OperatorPage:
        result = merge_logs_and_participant_tables(path, session.study.data_directory, participant)
        return build_transfer_result_page(session, "The practice is here", result, on_done)

    def enroll_and_merge_file(path: Path, participant: str) -> OperatorPage:
        enroll_or_update_participant(session.study, participant)
        return merge_file(path, participant)

    def merge_file_or_ask_for_owner(text: str) -> OperatorPage:
        if not (path := Path(text)).is_file():
            raise InputError("Click on the file first.")
        file_id, buttons = load_practice_results(path).participant, [Button("Back", lambda: page)]
        if expected_id in (None, file_id):
            try:
                return merge_file(path, None)
            except UnconfirmedOwnerError as error:
                problem, likely_ids = error.problem, list(error.likely_ids)
                if error.can_enroll:
                    buttons.append(
                        Button(
                            f"Add sub-{file_id} to the list", partial(enroll_and_merge_file, path, file_id)
                        )
                    )
        else:
            problem, likely_ids = f"It has the ID {file_id}, not {expected_id}.", [str(expected_id), file_id]
        known_ids = list_known_ids(session.study, load_index_or_empty(session.study.data_directory))
        choices = [
            Button(
                f"sub-{participant}",
                partial(merge_file, path, participant),
                "the ID in the file" if participant == file_id else "",
            )
            for participant in sorted(known_ids, key=lambda participant: participant not in likely_ids)
        ]
        lines = [
            Line(f"{path.name} is not merged yet. {problem}", "warn"),
            Line("Check who sent it, and click on that participant."),
        ]
        return OperatorPage("Whose practice is this?", lines, buttons, "warn", choices=choices)

    page = build_entry_page(
        "Bring in results from home",
        [Line("Choose the file that the participant sent. If it is in an email, save it from there first.")],
        "file",
        "Bring in",
        merge_file_or_ask_for_owner,
        go_back,
    )
    return page


def build_copy_participant_to_drive_page(session: SessionContext) -> OperatorPage:
    """Build the page that copies the current participant's data, and nobody else's, to a drive."""
    participant = session.state.participant
    return _build_copy_to_drive_page(
        session,
        "Copy to a stick",
        f"Choose the stick. Only the data of sub-{participant} is copied, into a folder of its own there.",
        directory_suffix=f"-sub-{participant}",
        copy_files=lambda target_directory: copy_study_with_selected_participants(
            session.study, target_directory, [participant]
        ),
        success_text="Eject the stick. On the other computer, click on Bring in logs.",
    )


def build_copy_practice_setup_to_drive_page(session: SessionContext) -> OperatorPage:
    """Build the page that copies the files that a practice computer needs to a drive."""
    return _build_copy_to_drive_page(
        session,
        "Set up a practice computer",
        "Choose the stick. It gets the study's settings and the IDs, and no logs, groups or diagnoses.",
        directory_suffix="-practice",
        copy_files=partial(copy_settings_and_ids_for_practice, session.study),
        success_text="Eject the stick. If the practice computer has the study already, click on Bring in "
        "logs there. Otherwise, have the researcher install that folder on it.",
    )


def _build_copy_to_drive_page(
    session: SessionContext,
    title: str,
    explanation: str,
    directory_suffix: str,
    copy_files: Callable[[Path], TransferResult],
    success_text: str,
) -> OperatorPage:
    def copy_to_drive(drive: str) -> OperatorPage:
        if Path(drive) == Path.home():  # the directory chooser's initial selection
            raise InputError("Click on the stick first. Is it plugged in?")
        target_directory = resolve_study_directory_on_drive(Path(drive), session.study, directory_suffix)
        page = build_transfer_result_page(
            session,
            "The copy is verified",
            copy_files(target_directory),
            session.sync_presenter_and_build_current_page,
            target_directory,
        )
        if page.severity == "pass":
            page.lines = [*page.lines, Line(success_text)]
        return page

    return build_entry_page(
        title,
        [Line(explanation)],
        "directory",
        "Copy",
        copy_to_drive,
        session.sync_presenter_and_build_current_page,
    )


def resolve_study_directory_on_drive(drive: Path, study: StudyConfig, suffix: str = "") -> Path:
    """Return the directory for a copy of `study` on `drive`. `suffix` keeps the kinds of copy apart."""
    if (drive / STUDY_FILE).exists():
        if not suffix or drive.name.endswith(suffix):
            return drive
        drive = drive.parent  # the operator selected a copy of another kind
    return drive / f"{study.directory.resolve().name}{suffix}"


def build_transfer_result_page(
    session: SessionContext,
    success_title: str,
    result: TransferResult,
    on_done: PageAction,
    target_directory: Path | None = None,
) -> OperatorPage:
    """Build the page that reports a transfer. It warns if `target_directory` is on the study's disk."""
    finding_lines = (
        build_finding_line_with_fix_buttons(session, finding, on_done) for finding in result.findings
    )
    lines = [Line(result.headline), *finding_lines, *map(Line, result.truncated_unique_notes)]
    buttons = [Button("Go on", on_done)]
    if not result.is_ok:
        has_fixes = any(line.buttons for line in lines)
        return OperatorPage("The copy needs attention", lines, buttons, "fail", has_main_button=not has_fixes)
    if target_directory and target_directory.stat().st_dev == session.study.directory.stat().st_dev:
        return OperatorPage(f"{success_title}, but is on this computer's own disk", lines, buttons, "warn")
    return OperatorPage(success_title, lines, buttons, "pass")
