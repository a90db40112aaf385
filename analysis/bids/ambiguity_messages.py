"""The error message for logs and images that cannot be paired, with the commands that resolve it."""

from analysis.bids.acquisitions import Acquisition, ImageIndex
from analysis.bids.logged_scans import NO_IMAGE, LoggedScan
from analysis.logs import Study
from experiment.log.commands import format_correction_command

MAX_REPORTED_AMBIGUITY_COUNT = 3


def format_ambiguity_with_fix_command(
    logs: list[LoggedScan], images: list[Acquisition], reason: str, example_log: LoggedScan | None = None
) -> str:
    """Format `reason`, the logs and images, and a command that records the image of `example_log`."""
    image_keys = {NO_IMAGE, *(image.bids_name.normalized_name_without_rec for image in images)}
    for log in logs:
        if (
            log.assigned_image_name
            and (log.assigned_acquisition_key or log.assigned_image_name) not in image_keys
        ):
            reason, example_log = (
                f"there is no {log.assigned_image_name}, which is recorded for {log.attempt.stem}",
                log,
            )
    # The record that is most likely to resolve the ambiguity is that of a run which `reason` names.
    named_runs = {image.bids_name.run_index for image in images if image.bids_name.text in reason}
    example_log = example_log or min(
        logs,
        key=lambda log: (
            not log.scan or bool(log.assigned_image_name),
            log.bids_run_number not in named_runs,
        ),
    )
    return "\n".join(
        [
            f"sub-{example_log.attempt.owner}'s {example_log.attempt.task} images are in doubt: {reason}.",
            "  Logs, in chronological order:",
            *(f"    {_format_log_summary(log)}" for log in logs),
            "  Images:",
            *(f"    {_format_image_summary(image)}" for image in images),
            f"  Record the image of a log, or `{NO_IMAGE}` if it has none. The rest may then follow:",
            f"    {format_correction_command(example_log.attempt, 'image', 'NAME')}",
        ]
    )


def _format_log_summary(log: LoggedScan) -> str:
    start = log.first_pulse_and_end_times[0] if log.first_pulse_and_end_times else log.attempt_start_time
    details = _format_scan_details(log.volume_count, log.series_number, f"{start:%Y-%m-%d %H:%M}")
    status = "" if log.scan else ", not analysed"
    record = f", image recorded as {log.assigned_image_name}" if log.assigned_image_name else ""
    return f"{log.attempt.stem}: {details}{status}{record}"


def _format_image_summary(image: Acquisition) -> str:
    day, seconds = image.timestamp
    time = f"{day or ''} {seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}".strip() if seconds else ""
    details = _format_scan_details(
        max(image.reconstruction_volume_counts, default=None), min(image.series_numbers, default=None), time
    )
    return f"{' = '.join(reconstruction.name.text for reconstruction in image.reconstructions)}: {details}"


def _format_scan_details(volume_count: int | None, series_number: int | None, start_time_text: str) -> str:
    length = "length unknown" if volume_count is None else f"{volume_count} volumes"
    series = "" if series_number is None else f", series {series_number}"
    return f"{length}{series}, {start_time_text}" if start_time_text else f"{length}{series}"


def format_pairing_error_with_hints(ambiguities: list[str], study: Study, image_index: ImageIndex) -> str:
    """Format the first of `ambiguities`, followed by the options that may resolve them."""
    paragraphs = ambiguities[:MAX_REPORTED_AMBIGUITY_COUNT]
    if omitted_count := len(ambiguities) - len(paragraphs):
        paragraphs.append(f"The same holds for {omitted_count} more.")
    hints = ["Nothing was written. --exclude omits a participant for now."]
    if not image_index.raw_root:
        hints.append("With --bids DIR, the raw data set's series numbers and times may resolve it.")
    if study.several_visits:
        hints.append(
            "If the sessions are not the visits' numbers, analyse each with --visit N --session LABEL."
        )
    return "\n\n".join([*paragraphs, " ".join(hints)])
