"""The ordered list of the checks that need the participant's window."""

from collections.abc import Callable, Iterator

from experiment.log.findings import Finding, build_preflight_finding
from experiment.preflight.buttons import (
    check_or_learn_button_hold_support,
    check_or_learn_button_key,
    check_or_learn_serial_release_codes,
    check_pointer_moves_both_ways,
)
from experiment.preflight.calibration import check_eye_tracker_and_calibrate
from experiment.preflight.context import CheckSkippedError, PreflightContext, ResponseTimeoutError
from experiment.preflight.screen import (
    check_or_learn_screen_mirroring,
    check_priority_and_sleep_inhibition,
    check_smallest_text_legibility,
    check_viewport_visibility_and_refit,
    check_vsync_and_frame_timing,
)
from experiment.preflight.trigger import check_or_learn_scanner_trigger


def run_checks_and_yield_findings(
    context: PreflightContext, tr_by_task: dict[str, float]
) -> Iterator[Finding]:
    """Run the checks in order, and yield the finding of each as it finishes.

    `tr_by_task` holds the TR, in seconds, of each task that may be scanned. It is empty without a scanner.
    """
    if context.backend.conditions.priority:
        yield _run_skippable_check(context, "System", check_priority_and_sleep_inhibition)
    yield _run_skippable_check(context, "Refresh", check_vsync_and_frame_timing)
    # The trigger precedes the buttons, so that pulses of a scan in progress are not mistaken for presses.
    assigned_keys: list[str] = []
    yield _run_skippable_check(context, "Trigger", check_or_learn_scanner_trigger, tr_by_task, assigned_keys)
    skip_reason = ""
    for side in ("left", "right"):
        finding = _run_skippable_check(
            context, f"{side.capitalize()} button", check_or_learn_button_key, side, assigned_keys
        )
        if finding.level == "fail":
            skip_reason = "It needs both buttons."
        yield finding

    interactive_checks = {
        "Mirror": check_or_learn_screen_mirroring,
        "Edges": check_viewport_visibility_and_refit,
        "Legibility": check_smallest_text_legibility,
    }
    interactive_checks |= (
        {"Pointer": check_pointer_moves_both_ways}
        if context.site.pointer
        else {"Holds": check_or_learn_button_hold_support}
    )
    for name, check in interactive_checks.items():
        try:
            if skip_reason:
                yield build_preflight_finding("skip", skip_reason, check_name=name)
            else:
                yield _run_skippable_check(context, name, check)
        except ResponseTimeoutError:
            skip_reason = "The participant is not answering."
            yield build_preflight_finding(
                "fail",
                f"No answer in {context.timeout_s:g} s.",
                "Ask whether the participant sees the screen; --timeout allows more time.",
                name,
            )
    if releases_finding := check_or_learn_serial_release_codes(context):
        yield releases_finding._replace(code="Serial releases")
    if context.site.eyetracker != "none":  # last, because its targets need the mirroring and the edges
        yield _run_skippable_check(context, "Eye tracker", check_eye_tracker_and_calibrate)


def _run_skippable_check(
    context: PreflightContext, name: str, check: Callable[..., Finding], *arguments: object
) -> Finding:
    """Run `check` and label its finding with `name`. If the operator skips it, restore the site."""
    original_site = context.site
    try:
        return check(context, *arguments)._replace(code=name)
    except CheckSkippedError:
        context.update_site_and_viewport(**original_site.model_dump())
        return build_preflight_finding("skip", "Skipped by the operator.", check_name=name)
