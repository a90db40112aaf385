"""Finding attempts, with their records applied."""

from pathlib import Path

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.index import load_index


def find_attempts(path: Path) -> list[Attempt]:
    """Return the attempt of a log file, or all attempts below a directory, in file name order."""
    index = load_index(path)
    if path.is_dir():
        return [
            attempt
            for attempt in index.attempts
            if any(copy.directory.is_relative_to(path) for copy in index.files.copies[attempt])
        ]
    attempt = index.find_attempt_of_file(path)
    return [attempt] if attempt in index.attempts and attempt else []


def find_attempts_of_same_participant(attempt: Attempt) -> list[Attempt]:
    """Return all attempts of the participant who played `attempt`, including those logged under other IDs."""
    return load_index(attempt.get_path(TRIALS_ENDING)).get_participant_attempts(attempt.owner)
