"""Reading user-written text and TOML files, and validating their values against a schema."""

import csv
import difflib
import io
import re
import reprlib
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from params.errors import InputError

MAX_SETTINGS_BYTES = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_INTEGER_BITS = 64
# tomllib takes quadratic time and memory in the number of parts of a dotted key.
LONG_DOTTED_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING_DEPTH + 1}}}"""
)
MAX_TITLE_LINES = 50  # lines that may precede a table's header
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
FORWARD_SLASH_HINT = 'Write a path with forward slashes, such as "E:/ageing".'


class Schema(BaseModel):
    """The base class of all file schemas: immutable, with unknown keys rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


# Strips and lowercases a string before it is matched against a `Literal`.
CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def read_text(path: Path, max_bytes: int) -> str:
    """Read a text file in any of the `ENCODINGS` that editors and spreadsheets use."""
    return read_text_and_encoding(path, max_bytes)[0]


def read_text_and_encoding(path: Path, max_bytes: int) -> tuple[str, str]:
    """Read a text file, and return its text and the encoding in which to write it back."""
    from charset_normalizer import from_bytes  # practice in a browser reads no text file, and lacks it

    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / 1e6:g} MB. Is it the right file?")
    candidates = from_bytes(
        path.read_bytes(), cp_isolation=ENCODINGS, threshold=inf, preemptive_behaviour=False
    )
    # cp1252 decodes almost any bytes, so it has the lowest priority.
    decoded = min(candidates, key=lambda candidate: candidate.encoding == "cp1252", default=None)
    if decoded is None:
        raise InputError(f"{path}: not a text file. Save it as UTF-8 text.")
    return str(decoded), "utf_8_sig" if decoded.bom and decoded.encoding == "utf_8" else decoded.encoding


def iter_header_candidates(stream: io.StringIO) -> Iterator[tuple[int, str, list[str]]]:
    """Yield `(line_number, separator, cells)` for each of a table's first lines and each separator in it.

    At each yield, `stream` is positioned at the start of the following line.
    """
    for line_number in range(1, MAX_TITLE_LINES + 2):
        line = stream.readline().rstrip("\r\n")[:100_000]
        for separator in [character for character in "\t,;|" if character in line] or ["\t"]:
            yield line_number, separator, next(csv.reader([line], delimiter=separator))


def read_toml_with_lowercase_keys(path: Path) -> dict[str, Any]:
    """Read a TOML file into a dictionary with lowercase keys."""
    # Text that was pasted from a document may contain no-break spaces.
    text = "\n".join(read_text(path, MAX_SETTINGS_BYTES).replace("\xa0", " ").splitlines())
    try:
        return _lowercase_keys_recursively(parse_toml(text, path), path)
    except tomllib.TOMLDecodeError as error:
        if re.search(r"Unescaped|hex value", str(error)):
            raise InputError(f"{path}: {error}. {FORWARD_SLASH_HINT}") from None
        raise InputError(
            f"{path}: {error}. Write `key = value`, with text in straight quotes and decimals with a point."
        ) from None


def parse_toml(text: str, source_label: object) -> dict[str, Any]:
    """Parse TOML within the limits on nesting and integers. Invalid syntax raises `TOMLDecodeError`."""
    depth_error = InputError(
        f"{source_label}: values are nested deeper than the limit of {MAX_NESTING_DEPTH} levels."
    )
    integer_error = InputError(
        f"{source_label}: an integer is larger than the limit of {MAX_INTEGER_BITS} bits. If it is text, "
        "quote it."
    )
    if LONG_DOTTED_KEY.search(text):
        raise depth_error
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise depth_error from None
    except ValueError:  # Python's limit on the digits of an integer
        raise integer_error from None
    pending: list[tuple[Any, int]] = [(value, 0) for value in document.values()]
    while pending:
        value, depth = pending.pop()
        if depth > MAX_NESTING_DEPTH:
            raise depth_error
        if isinstance(value, dict | list):
            pending += [
                (child, depth + 1) for child in (value.values() if isinstance(value, dict) else value)
            ]
        elif isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise integer_error
    return document


def _lowercase_keys_recursively(value: Any, source_path: Path) -> Any:
    """Lowercase the keys of all tables in `value`, which was parsed from `source_path`."""
    if isinstance(value, list):
        return [_lowercase_keys_recursively(item, source_path) for item in value]
    if not isinstance(value, dict):
        return value
    table = {key.lower(): _lowercase_keys_recursively(item, source_path) for key, item in value.items()}
    if len(table) < len(value):
        duplicate = Counter(map(str.lower, value)).most_common(1)[0][0]
        raise InputError(
            f"{source_path}: the key `{duplicate}` is given twice, in different letter case. Keep one."
        )
    return table


def parse_key_value_arguments(assignments: Iterable[str], option_name: str) -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `option_name`.

    A value that is not valid TOML is taken as a string.
    """
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"{option_name} {assignment}: write it as KEY=VALUE.")
        try:
            value = parse_toml(f"value = {text}", f"{option_name} {key}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        if (previous := values.setdefault(key.lower(), value)) is not value and previous != value:
            raise InputError(
                f"{option_name} {key} is given twice, as {format_short_repr(previous)} and as "
                f"{format_short_repr(value)}. Give one value, or one list."
            )
    return values


def format_short_repr(value: object) -> str:
    """Return the `repr` of a user's value, abbreviated to fit an error message."""
    return reprlib.Repr(maxlevel=3, maxlist=12, maxtuple=12, maxstring=200, maxother=200).repr(value)


def merge_and_validate_layers[S: Schema](schema: type[S], *layers: tuple[object, Mapping[str, Any]]) -> S:
    """Merge `(source, values)` layers, later over earlier, into a validated instance of `schema`.

    An invalid value raises an `InputError` that names the source which set its key.
    """
    merged = {key: value for _, values in layers for key, value in values.items()}
    sources = {key: source for source, values in layers for key in values}
    try:
        return schema.model_validate(merged)
    except ValidationError as error:
        details = error.errors()[0]
    location = [str(part + 1) if isinstance(part, int) else part for part in details["loc"]]
    reason = details["msg"].removeprefix("Value error, ")
    if not location:
        overriding_sources = " and ".join(str(source) for source, values in layers[1:] if values)
        raise InputError(f"{overriding_sources or layers[0][0]}: {reason}.")
    if details["type"] == "extra_forbidden" and len(location) == 1:
        matches = difflib.get_close_matches(location[0], schema.model_fields, n=1)
        hint = (
            f"Did you mean `{matches[0]}`?" if matches else f"The keys are: {', '.join(schema.model_fields)}."
        )
        raise InputError(f"{sources[location[0]]}: unknown key `{location[0]}`. {hint}")
    value_text = "" if details["type"] == "missing" else f" = {format_short_repr(details['input'])}"
    raise InputError(
        f"{sources.get(location[0], layers[-1][0])}: `{'.'.join(location)}`{value_text}: {reason}."
    )
