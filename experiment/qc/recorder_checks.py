"""QC checks of the external recorders. They only warn, because the task's own data are unaffected."""

from collections.abc import Iterator

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import EYETRACKER_ENDING, RECORDER_LOG_ENDING
from experiment.log.findings import Finding
from experiment.log.format import EYETRACKER_NAME, RecorderLog, RecorderReport, load_json
from params.errors import InputError
from params.utils.formatting import format_count

MAX_RECORDER_DELAY_S = 0.1


def check_recorders(attempt: Attempt) -> Iterator[Finding]:
    """Yield a finding for each recorder that was slow, hung or failed, and for a missing eye recording."""
    if not (names := attempt.meta.recorders):
        return
    try:
        reports = load_json(RecorderLog, attempt.get_path(RECORDER_LOG_ENDING)).reports
    except InputError:
        reports = ()
        message = f"There is no readable record that these recorders finished: {', '.join(names)}."
        yield Finding("warn", "recorder", message, "Check their recordings.")
    for report in reports:
        yield from _check_recorder_report(report)
    # A recording that arrived may since have been moved to other storage.
    has_arrived = any(
        report.name == EYETRACKER_NAME and not report.unfinished_call and "stop" not in report.errors
        for report in reports
    )
    path, host_name = attempt.get_path(EYETRACKER_ENDING), attempt.meta.eyetracker_file
    if host_name and not (has_arrived or path.exists()):
        yield Finding(
            "warn",
            "eye-recording",
            "The eye recording was not copied from the tracker.",
            f"Copy {host_name} from the Host PC to the log's directory, and name it {path.name}.",
        )


def _check_recorder_report(report: RecorderReport) -> Iterator[Finding]:
    problems = [f"failed in {' and '.join(report.errors)}"] if report.errors else []
    if report.unfinished_call:
        problems.append(f"hung in {report.unfinished_call}")
    if report.max_delay > MAX_RECORDER_DELAY_S:
        problems.append(f"was slow, by up to {report.max_delay:.2f} s")
    if report.lost_event_count:
        problems.append(f"lost {report.lost_event_count} of {format_count(report.event_count, 'event')}")
    if problems:
        # An error's text may contain a path with a name, so it is in the advice, which results never show.
        errors = [f"{method}: {text.rstrip('.')}." for method, text in report.errors.items()]
        yield Finding(
            "warn",
            "recorder",
            f"The {report.name} recorder {', and '.join(problems)}.",
            " ".join(["Check its recording.", *errors]),
            values={"recorder": report.name},
        )
