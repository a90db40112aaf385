"""The search for each selected attempt's recording, which its messages identify."""

import mmap
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from analysis.logs import Study
from analysis.pupil.asc import load_asc
from analysis.pupil.edf import load_edf
from analysis.pupil.recording import EyeRecording
from experiment.log.attempt_files import Attempt
from params.errors import ArgumentError, InputError
from params.utils.formatting import format_count, format_noun_list

SUFFIXES = (".edf", ".asc")
EDF_SIGNATURE = b"SR_RESEARCH"  # EEG files in the European Data Format have the same suffix
# Both formats store messages as plain text, so a file is identified without parsing it.
_START_PATTERN = re.compile(rb"risklearn event=attempt_start id=([\w-]+)")
_END_MESSAGE = b"risklearn event=attempt_end id="


@dataclass(frozen=True)
class RecordingFile:
    """An EDF or ASC file that names an attempt."""

    path: Path
    attempt_id: str
    is_edf: bool
    has_end_message: bool

    @property
    def fingerprint(self) -> tuple[str, int, int]:
        """The file's identity in the result cache, which avoids reading its content."""
        status = self.path.stat()
        return self.attempt_id, status.st_size, status.st_mtime_ns

    def load(self) -> EyeRecording:
        """Load the samples and messages."""
        return load_edf(self.path) if self.is_edf else load_asc(self.path)


def find_recordings_with_notes(
    study: Study, directory: Path | None
) -> tuple[dict[Attempt, RecordingFile], list[str]]:
    """Find the recordings of the selected attempts that have timed trials, in the order of `study.chains`.

    `directory` is searched recursively. If it is None, the files beside the logs are searched, and there
    may be none. `InputError` is raised for a truncated recording, or another attempt's under a missing one's
    name.
    """
    attempts = [
        attempt
        for chain in study.chains
        for attempt in chain.attempts
        if attempt.meta_if_readable
        and len(attempt.trials)
        and attempt.trials["trial"].max() > attempt.meta.protocol.untimed_trial_count
    ]
    paths = _list_candidate_paths(attempts, directory)
    files = [file for path in paths if (file := _identify_file(path))]
    # The last file with an ID is kept: a complete one, and then the original rather than its conversion.
    ranked_files = sorted(files, key=lambda file: (file.has_end_message, file.is_edf, file.fingerprint[1]))
    files_by_id = {file.attempt_id: file for file in ranked_files}
    found, missing_stems = {}, []
    for attempt in attempts:
        if file := files_by_id.get(attempt.attempt_id):
            _raise_if_truncated(file, attempt)
            found[attempt] = file
        else:
            _raise_on_file_named_for_attempt(paths, files, attempt)
            missing_stems.append(attempt.stem)
    if directory and not found:
        raise ArgumentError(
            "recordings",
            str(directory),
            f"no EDF or ASC file there belongs to a selected attempt. Of {format_count(len(paths), 'file')}, "
            f"{len(files)} name another attempt, and the rest have no `attempt_start` message.",
        )
    notes = []
    if found and missing_stems:
        notes.append(f"No eye recording was found for {format_noun_list('attempt', missing_stems)}.")
    if unidentified_count := len(paths) - len(files):
        notes.append(
            f"Skipped {format_count(unidentified_count, 'EDF or ASC file')} without an attempt's ID."
        )
    return found, notes


def _list_candidate_paths(attempts: Iterable[Attempt], directory: Path | None) -> list[Path]:
    if directory and not directory.is_dir():
        raise ArgumentError("recordings", str(directory), "no such directory.")
    log_directories = {attempt.directory for attempt in attempts}
    paths = (
        directory.rglob("*", recurse_symlinks=True)
        if directory
        else (path for parent in log_directories for path in parent.iterdir())
    )
    return sorted(
        path for path in paths if path.suffix.lower() in SUFFIXES and path.name[0] != "." and path.is_file()
    )


def _identify_file(path: Path) -> RecordingFile | None:
    """Return the file with the attempt that its messages name, or None if they name none."""
    if not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_edf = content[: len(EDF_SIGNATURE)] == EDF_SIGNATURE
        match = _START_PATTERN.search(content) if is_edf or path.suffix.lower() == ".asc" else None
        if not match:
            return None
        return RecordingFile(path, match[1].decode(), is_edf, content.rfind(_END_MESSAGE + match[1]) >= 0)


def _raise_if_truncated(file: RecordingFile, attempt: Attempt) -> None:
    """Require the end message, unless the attempt was killed before it could send one."""
    if not file.has_end_message and attempt.status != "incomplete":
        raise InputError(
            f"{file.path}: the recording of {attempt.stem} is truncated: it has no `attempt_end` message. "
            "Copy it from the tracker again, or move it away to go without it."
        )


def _raise_on_file_named_for_attempt(paths: list[Path], files: list[RecordingFile], attempt: Attempt) -> None:
    """Raise `InputError` if a file is named as the recording of `attempt`, although none has its ID."""
    for path in paths:
        if path.name.startswith(f"{attempt.stem}_"):
            other_id = next((file.attempt_id for file in files if file.path == path), None)
            problem = (
                f"it belongs to another attempt, with the ID {other_id}"
                if other_id
                else "it has no `attempt_start` message in plain text, so it is truncated or from elsewhere"
            )
            raise InputError(
                f"{path}: {problem}. The ID of {attempt.stem} is {attempt.attempt_id}. Copy the right file "
                "from the tracker, or move this one away."
            )
