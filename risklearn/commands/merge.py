"""`risklearn merge`."""

from pathlib import Path

from risklearn.options.common import StudyLocation


def merge(source: Path, *, participant: str | None = None, location: StudyLocation = StudyLocation()) -> int:
    """Import another computer's logs, records and table rows, or restore a backup. No log is replaced.

    Parameters
    ----------
    source
        A study directory, a data directory, a participant's directory, or a USB drive that contains one. Or
        the results file of practice in a browser, or a directory of such files.
    participant
        Whose practice a results file holds, if the ID in it was mistyped.
    """
    from experiment import transfer

    participant = participant and participant.removeprefix("sub-")
    result = transfer.merge_logs_and_participant_tables(
        source, location.find_study_and_data()[1], participant
    )
    print(result.summary)
    return 0 if result.is_ok else 1
