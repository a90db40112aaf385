"""Pages for practice at home: saving a participant's practice page, and merging its results."""

from functools import partial
from itertools import chain, count
from pathlib import Path

from experiment.gui.context import SessionContext
from experiment.gui.page import Button, Line, OperatorPage, PageAction, build_entry_page
from experiment.gui.transfer_pages import build_merge_results_file_page
from experiment.web.page import write_practice_page
from experiment.web.runtime import DOWNLOAD_NOTICE, is_runtime_installed
from params.errors import InputError


def build_home_practice_menu_page(session: SessionContext) -> OperatorPage:
    """Build the menu that saves the current participant's practice page, or merges its results."""
    participant, leave = session.state.participant, session.sync_presenter_and_build_current_page
    go_back = partial(build_home_practice_menu_page, session)
    choices = [
        Button(
            "Save their practice page",
            partial(_build_download_consent_or_save_page, session, go_back),
            "to send to them",
        ),
        Button(
            "Bring in their results",
            partial(build_merge_results_file_page, session, leave, go_back, participant),
            "the file that they sent back",
        ),
    ]
    line = Line(
        f"sub-{participant} can practise in a browser, on their own computer or tablet. The page is one "
        "file, and works offline."
    )
    return OperatorPage("Practice at home", [line], [Button("Back", leave)], choices=choices)


def _build_download_consent_or_save_page(session: SessionContext, go_back: PageAction) -> OperatorPage:
    build_save_page = partial(_build_output_directory_page, session, go_back)
    if is_runtime_installed():
        return build_save_page()
    return OperatorPage(
        "The first page needs a download",
        [Line(DOWNLOAD_NOTICE.replace("`", ""))],
        [Button("Allow the download", build_save_page), Button("Back", go_back)],
    )


def _build_output_directory_page(session: SessionContext, go_back: PageAction) -> OperatorPage:
    """Build the page that asks for a directory, and writes the practice page there under an unused name."""
    participant, visit = session.state.participant, session.state.visit

    def save_practice_page(directory: str) -> OperatorPage:
        if not (directory and Path(directory).is_dir()):
            raise InputError("Click on a folder first.")
        suffixes = chain([""], (f" ({number})" for number in count(1)))
        paths = (
            Path(directory, f"practice-sub-{participant}-visit-{visit}{suffix}.html") for suffix in suffixes
        )
        output_path = next(path for path in paths if not path.exists())
        write_practice_page(session.study, output_path, participant, visit)
        lines = [
            Line(f"It is in {output_path}"),
            Line(f"Send it to sub-{participant} and nobody else: it has their ID and their settings."),
            Line("They open it in a browser. At the end it saves a results file, which they send back."),
            Line("When that arrives, click on Practice at home, and then on Bring in their results."),
        ]
        buttons = [Button("Go on", session.sync_presenter_and_build_current_page)]
        return OperatorPage("The practice page is saved", lines, buttons, "pass")

    line = Line("Choose a folder or a stick. Saving takes a few seconds.")
    return build_entry_page(
        "Where should the page go?", [line], "directory", "Save", save_practice_page, go_back
    )
