"""Recognizing and loading the results file of practice in a browser, whatever it was renamed to."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from experiment.log.format import FORMAT_VERSION
from experiment.log.practice_results import PracticeResults
from params.errors import InputError
from params.files import Schema, format_short_repr, read_text
from params.identity import ID_PATTERN

MAX_RESULTS_BYTES = 5_000_000
MAX_LOG_FILE_COUNT = 1000
RESULTS_KIND = PracticeResults.model_fields["kind"].default
RESEND_HINT = (
    "Ask the participant to save the results again from the practice page, and to send the file unchanged, "
    "as an attachment."
)
_DEFAULT_NAME = re.compile(r"practice-sub-.*\.json", re.IGNORECASE)


class InvalidResultsError(Exception):
    """Content that the practice page cannot have written. The message is a clause without the file's path."""

    def build_input_error(self, path: Path) -> InputError:
        """Build the error for the user, who supplied the file at `path`."""
        return InputError(f"{path} was edited or damaged: {self}. {RESEND_HINT}")


def is_practice_results_file(path: Path) -> bool:
    """Return whether `path` has the default name of a results file, or a JSON object of that `kind`."""
    if _DEFAULT_NAME.fullmatch(path.name):
        return path.is_file()
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                # Dropping null bytes reduces the ASCII characters of UTF-16 to single bytes.
                content = file.read(MAX_RESULTS_BYTES).replace(b"\0", b"")
            return RESULTS_KIND.encode() in content and b"{" in content[:16]
    return False


def load_practice_results(path: Path) -> PracticeResults:
    """Load a results file and verify its checksum. The log files in it are not yet validated."""
    if not is_practice_results_file(path):
        raise InputError(
            f"{path} is not a results file of the practice page, which saves one as "
            "practice-sub-ID-visit-N.json. For logs, name the directory that holds them. A zip file must be "
            "unpacked first."
        )
    try:
        values = parse_json_object(read_text(path, MAX_RESULTS_BYTES), "the file")
        if values.get("kind") != RESULTS_KIND:
            raise InputError(
                f"{path} is from another program: `kind` is {format_short_repr(values.get('kind'))}, not "
                f"{RESULTS_KIND!r}. {RESEND_HINT}"
            )
        if isinstance(version := values.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer risklearn. Update this one.")
        results = validate_untrusted_values(PracticeResults, values, "the file")
        if results.checksum != results.compute_checksum():
            raise InvalidResultsError("its content does not match its `checksum`")
        if not re.fullmatch(ID_PATTERN, results.participant):
            raise InvalidResultsError(f"`participant` is {format_short_repr(results.participant)}, not an ID")
        if len(results.files) > MAX_LOG_FILE_COUNT:
            raise InvalidResultsError(
                f"`files` has {len(results.files)} entries, and the limit is {MAX_LOG_FILE_COUNT}"
            )
    except InvalidResultsError as error:
        raise error.build_input_error(path) from None
    return results


def parse_json_object(text: str, source_label: str) -> dict[str, Any]:
    """Parse `text`, raising an `InvalidResultsError` that names `source_label` unless it is an object."""
    try:
        values = json.loads(text)
    except RecursionError:
        raise InvalidResultsError(f"{source_label} is nested too deeply") from None
    except ValueError:
        raise InvalidResultsError(f"{source_label} is truncated or is not JSON") from None
    if not isinstance(values, dict):
        raise InvalidResultsError(f"{source_label} is not a JSON object")
    return values


def validate_untrusted_values[S: Schema](schema: type[S], values: dict[str, Any], source_label: str) -> S:
    """Validate `values`. The `InvalidResultsError` for an invalid one has no unescaped text of theirs."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
    key, reason = ".".join(map(str, details["loc"])), details["msg"].removeprefix("Value error, ")
    raise InvalidResultsError(
        f"{source_label} has an invalid {format_short_repr(key)} ({format_short_repr(reason)[1:-1]})"
    )
