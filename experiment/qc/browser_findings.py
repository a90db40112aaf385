"""QC findings of practice in a browser, which has no operator, button box or lab display."""

from collections.abc import Iterable, Iterator

from experiment.log.findings import CHECK_ACTION, Finding
from params.utils.formatting import format_count

# These concern a lab's hardware. In a browser, a drag replaces either button, and a key's release is lost
# when the tab is hidden.
_HARDWARE_CODES = ("no-vsync", "stuck", "one-button")


def iter_findings_for_browser(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the `findings` that apply to a browser, without advice on a computer that is out of reach."""
    for finding in findings:
        level, message, values = finding.level, finding.message, finding.values
        match finding.code:
            case code if code in _HARDWARE_CODES:
                continue
            case "focus":
                level = "pass"
                message = (
                    f"The page was hidden {format_count(len(values['times_s']), 'time')}, which paused it."
                )
            case "dead-buttons":
                message = f"The slider was not used in any of the {values['trial_count']} trials."
            case "unanswered":
                spans = ", ".join(f"{first}-{last}" for first, last in values["trial_spans"])
                message = f"Trials {spans} went unanswered."
            case "unseen" | "onsets" | "frames":
                message = f"In the participant's browser: {message}"
            case _:
                yield finding
                continue
        actions = tuple(action for action in finding.actions if action != CHECK_ACTION)
        yield Finding(level, finding.code, message, "", actions, values)
