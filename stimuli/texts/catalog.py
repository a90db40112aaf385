"""Loading and validation of the participant-facing texts. The English file defines the set of keys."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from params.errors import InputError
from params.files import read_toml_with_lowercase_keys

LANGUAGES = ("en", "de")
# Table names, at any depth. A translation may omit all tables of one name, because it may predate them.
OPTIONAL_GROUPS = ("example", "lesson", "web")
UNUSED_KEY_SUFFIX = ".example.exercise"  # in translations of a released English file
MAX_TEXT_LENGTH = 600  # characters; more than fit on a page at a legible size
_ENGLISH_PATH = Path(__file__).with_name("en.toml")
_PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class TextCatalog:
    """All texts of one language, by dotted key."""

    templates: Mapping[str, str]

    def format_text(self, key: str, **values: object) -> str:
        """Return the text `key` with `{placeholders}` replaced by `values`. Other braces are left as is."""
        return _PLACEHOLDER_PATTERN.sub(
            lambda match: str(values.get(match[1], match[0])), self.templates[key]
        )

    def format_optional_text(self, key: str, **values: object) -> str:
        """Format the text `key` of an optional group, or return "" if the translation omits that group."""
        return self.format_text(key, **values) if key in self.templates else ""

    def has_group(self, group: str) -> bool:
        """Return whether the translation includes `group`, one of `OPTIONAL_GROUPS`."""
        return any(group in _list_table_names(key) for key in self.templates)

    def localize_decimal_mark(self, number_text: str) -> str:
        """Replace the decimal point in `number_text` with this language's decimal mark."""
        return number_text.replace(".", self.templates["decimal_mark"])


def load_texts(language: str) -> TextCatalog:
    """Load the texts of `language`, which is one of `LANGUAGES` or the path of a translated file."""
    language_code = language.strip().lower()
    path = _ENGLISH_PATH.with_stem(language_code) if language_code in LANGUAGES else Path(language)
    if not path.is_file():
        raise InputError(
            f"`language` = {language!r} in the site profile: no such file. Choose {' or '.join(LANGUAGES)}, "
            f"or translate a copy of {_ENGLISH_PATH} and give its path."
        )
    templates = dict(_iter_dotted_keys_and_values(read_toml_with_lowercase_keys(path)))
    templates = {key: text for key, text in templates.items() if not key.endswith(UNUSED_KEY_SUFFIX)}
    if language_code not in LANGUAGES:
        _validate_translation(path, templates, load_texts("en").templates)
    return TextCatalog({key: text.replace("\r\n", "\n").strip() for key, text in templates.items()})


def _list_table_names(dotted_key: str) -> list[str]:
    return dotted_key.split(".")[:-1]


def _iter_dotted_keys_and_values(table: Mapping[str, Any], key_prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of a nested TOML `table`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_dotted_keys_and_values(value, f"{key_prefix}{key}.")
        else:
            yield key_prefix + key, value


def _validate_translation(path: Path, translation: Mapping[str, Any], english: Mapping[str, str]) -> None:
    """Raise `InputError` for an unknown or missing key, an invalid text or a translated placeholder."""
    omitted_groups = {group for group in OPTIONAL_GROUPS if not TextCatalog(translation).has_group(group)}
    missing_keys = [
        key for key in english if key not in translation and omitted_groups.isdisjoint(_list_table_names(key))
    ]
    for key, text in translation.items():
        if key not in english:
            matches = difflib.get_close_matches(key, missing_keys, n=1)
            advice = (
                f"Did you mean `{matches[0]}`?" if matches else "Translate the texts, and leave the keys."
            )
            raise InputError(f"{path}: unknown key `{key}`. {advice}")
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"{path}: `{key}` = {text!r}: write its text in quotes.")
        if len(text) > MAX_TEXT_LENGTH:
            raise InputError(f"{path}: `{key}` is over {MAX_TEXT_LENGTH} characters long. Shorten it.")
        actual, expected = (set(_PLACEHOLDER_PATTERN.findall(template)) for template in (text, english[key]))
        # A placeholder may be omitted, and braces may be literal. Both at once is a translated placeholder.
        if actual - expected and expected - actual:
            raise InputError(
                f"{path}: `{key}` has {{{min(actual - expected)}}} but lacks {{{min(expected - actual)}}}. "
                "Keep the words in braces as they are in the English file."
            )
    if missing_keys:
        count_note = f" (and {len(missing_keys) - 1} more)" if len(missing_keys) > 1 else ""
        raise InputError(
            f"{path}: `{missing_keys[0]}` is missing{count_note}. "
            f"Copy it from {_ENGLISH_PATH} and translate it."
        )
