"""The content of the operator's window, as plain data. Each click calls a function that returns a page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from experiment.log.commands import FindingError
from experiment.presenter.channel import Severity
from params.errors import InputError

type PageAction = Callable[[], OperatorPage]  # may change the study or session; returns the page to show next
type EntryKind = Literal["number", "text", "directory", "file"]


class Button(NamedTuple):
    """A clickable label. In a list, it is a row with `detail` on its right."""

    label: str
    action: PageAction
    detail: str = ""
    severity: Severity = "plain"
    is_current: bool = False


class Line(NamedTuple):
    """A paragraph of a page."""

    text: str
    severity: Severity = "plain"
    buttons: tuple[Button, ...] = ()  # suggested fixes or answers, shown below the text


class EntryField(NamedTuple):
    """An input field and its submit button.

    Numbers are entered on an on-screen keypad, because the scanner and the button box type digits.
    """

    kind: EntryKind
    submit_label: str
    value: str
    submit: Callable[[str], OperatorPage]
    is_primary: bool = True  # whether the submit button is highlighted
    is_suggestion: bool = False  # whether `value` starts selected, so that typing replaces it


@dataclass
class OperatorPage:
    """One page of the operator's window."""

    title: str
    lines: Sequence[Line] = ()
    buttons: Sequence[Button] = ()  # the bottom row, with the recommended button first
    severity: Severity = "plain"
    large_text: str = ""
    choices: Sequence[Button] = ()  # a scrolling list to pick from
    records: Sequence[Button] = ()  # rows for the values recorded about an attempt, and for other attempts
    entry: EntryField | None = None
    plot_png: bytes = b""
    receipt: str = ""
    is_live: bool = False  # whether the page shows the presenter's status
    has_main_button: bool = True  # False if the operator must decide, so that no button is highlighted
    # The top bar and the sidebar:
    participant_label: str = ""
    steps: Sequence[Button] = ()
    tools: Sequence[Button] = ()


def build_entry_page(
    title: str,
    lines: Sequence[Line],
    kind: EntryKind,
    submit_label: str,
    submit: Callable[[str], OperatorPage],
    go_back: PageAction,
    value: str = "",
    back_label: str = "Back",
    *,
    is_primary: bool = True,
    is_suggestion: bool = True,
    shows_errors_inline: bool = True,
) -> OperatorPage:
    """Build a page that asks for one value and passes it to `submit`.

    With `shows_errors_inline`, an `InputError` from `submit` appears on the page, and the input is kept.
    """

    def submit_or_show_error(text: str) -> OperatorPage:
        try:
            if kind == "number" and not text:
                raise InputError("Click on the digits first.")
            return submit(text)
        except InputError as error:
            if isinstance(error, FindingError) or not shows_errors_inline:
                raise
            return replace(
                page,
                lines=[*lines, Line(str(error), "fail")],
                entry=entry._replace(value=text, is_suggestion=False),
            )

    entry = EntryField(kind, submit_label, value, submit_or_show_error, is_primary, is_suggestion)
    page = OperatorPage(title, lines, [Button(back_label, go_back)], entry=entry)
    return page


def capitalize_first(text: str) -> str:
    """Convert the first character to upper case. Unlike `str.capitalize`, leave the others unchanged."""
    return text[:1].upper() + text[1:]
