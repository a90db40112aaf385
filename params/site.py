"""The schema of a site profile: what differs between one lab's hardware and another's."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from params.errors import InputError
from params.files import CaseInsensitive, Schema, merge_and_validate_layers, read_toml_with_lowercase_keys
from params.key_names import SHIFT_KEYS, SHIFTED_KEY_NAMES, normalize_key_name

KeyRole = Literal["trigger", "left", "right", "abort", "continue"]
KEY_ROLES: tuple[KeyRole, ...] = get_args(KeyRole)
SITE_FILE = Path("site.toml")
ARROW_KEYS = {"left", "right", "up", "down"}
# Each group is sent by one button box, or lies under one hand on a keyboard.
BUTTON_GROUPS = (
    *map(set, ("1234", "6789", "bygr")),
    *({f"num_{digit}" for digit in digits} for digits in ("1234", "6789")),
    ARROW_KEYS,
)
BUTTON_BOX_KEYS = {key for group in BUTTON_GROUPS for key in group} - ARROW_KEYS


def _snap_to_integer_or_reciprocal(pulses: float) -> float:
    """Round `pulses` per volume to an integer or the reciprocal of one, if it is close to that."""
    ratio = max(pulses, 1 / pulses)
    if abs(ratio - round(ratio)) > 0.05:
        raise ValueError("give the pulses in a volume, such as 12, or 0.5 for one in every second volume")
    return float(round(ratio)) if pulses >= 1 else 1 / round(ratio)


def _validate_release_letters(letters: str) -> str:
    if not re.fullmatch("[A-Za-z]*", letters) or len(set(letters.lower())) < len(letters):
        raise ValueError('list each letter that the device sends on release once, in one case, such as "abc"')
    return letters


def _validate_class_path(class_path: str) -> str:
    location, _, class_name = class_path.rpartition(":")
    if not (location and class_name.isidentifier()):
        raise ValueError('expected "FILE.py:CLASS" or "MODULE:CLASS", such as "skin.py:SkinRecorder"')
    return class_path


def _format_integer_address(address: object) -> object:
    """Convert an unquoted 0x378, which TOML reads as an integer, to text."""
    return hex(address) if type(address) is int else address


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


PulsesPerVolume = Annotated[float, Field(ge=0.05, le=500), AfterValidator(_snap_to_integer_or_reciprocal)]
KeyNames = Annotated[
    tuple[Annotated[str, BeforeValidator(normalize_key_name)], ...],
    BeforeValidator(_wrap_in_list),
    Field(min_length=1),
]
Pixels = Annotated[int, Field(ge=200, le=16_384)]
Centimetres = Annotated[float, Field(ge=5, le=2000)]
ScreenOffset = Annotated[float, Field(ge=-0.5, le=0.5)]


class Site(Schema):
    """A lab's display, input, scanner and recorder settings. This package's `site.toml` explains each key."""

    screen: int = Field(ge=0)
    window_size: tuple[Pixels, Pixels]
    mirror: Annotated[Literal["none", "horizontal", "vertical", "both"], CaseInsensitive]
    scale: float = Field(ge=0.2, le=1)
    offset: tuple[ScreenOffset, ScreenOffset]
    screen_width_cm: Centimetres | None = None
    viewing_distance_cm: Centimetres | None = None
    stage_degrees: float | None = Field(default=None, ge=2, le=90)
    language: str = Field(min_length=1)
    font: str

    trigger_keys: KeyNames
    left_keys: KeyNames
    right_keys: KeyNames
    abort_keys: KeyNames
    continue_keys: KeyNames
    input_port: str = ""
    input_baud: int = Field(default=115_200, gt=0)
    input_releases: Annotated[str, AfterValidator(_validate_release_letters)] = ""
    holds: bool
    tap_step: float = Field(ge=0.001, le=1)
    pointer: bool
    pointer_gain: float = Field(gt=0, le=100)

    pulses: Annotated[Literal["every", "first"], CaseInsensitive]
    pulses_per_volume: PulsesPerVolume = 1.0
    dummies: Annotated[Literal["saved", "unsaved", "silent"], CaseInsensitive]
    dummy_volumes: int | None = Field(default=None, ge=0, le=100)

    photodiode: Annotated[
        Literal["none", "top_left", "top_right", "bottom_left", "bottom_right"], CaseInsensitive
    ]
    photodiode_size: float = Field(gt=0, le=0.3)
    serial_port: str
    serial_baud: int = Field(gt=0)
    lsl: bool
    parallel_port: Annotated[str, BeforeValidator(_format_integer_address)] = ""
    markers: Annotated[Literal["basic", "detailed"], CaseInsensitive] = "basic"
    eyetracker: Annotated[Literal["none", "eyelink"], CaseInsensitive] = "none"
    eyetracker_address: str = Field(default="100.1.1.1", min_length=1)
    # These are imported as code. The copy in a log is only a record, and must never configure a run.
    recorders: Annotated[
        tuple[Annotated[str, AfterValidator(_validate_class_path)], ...], BeforeValidator(_wrap_in_list)
    ] = ()

    @cached_property
    def key_roles(self) -> dict[str, KeyRole]:
        """The role of each key, by key name. No other key is ever logged."""
        mouse_roles: dict[str, KeyRole] = (
            {"mouse_left": "left", "mouse_right": "right"} if self.pointer else {}
        )
        return {key: role for role in KEY_ROLES for key in getattr(self, f"{role}_keys")} | mouse_roles

    @model_validator(mode="after")
    def _validate_one_role_per_key(self) -> Self:
        for role in KEY_ROLES:
            for key in getattr(self, f"{role}_keys"):
                if self.key_roles[key] != role:
                    raise ValueError(
                        f"key {key!r} is in both `{role}_keys` and `{self.key_roles[key]}_keys`. "
                        "Give it one role; a list that you leave out keeps its default keys"
                    )
        return self

    @model_validator(mode="after")
    def _validate_viewing_geometry(self) -> Self:
        lengths = self.screen_width_cm, self.viewing_distance_cm
        if (any(lengths) or self.stage_degrees) and not all(lengths):
            raise ValueError("sizes in degrees need both `screen_width_cm` and `viewing_distance_cm`")
        return self


def find_site_file(file: Path | None, directory: Path = Path()) -> Path | None:
    """Return `file` if it is given, else `site.toml` in `directory` if that exists, else None."""
    return file or (directory / SITE_FILE if (directory / SITE_FILE).is_file() else None)


def load_site(file: Path | None = None, **overrides: object) -> Site:
    """Load the default site profile, overridden by a lab's `file` and then by `overrides`."""
    defaults_path = Path(__file__).with_name("site.toml")
    file_values = read_toml_with_lowercase_keys(file) if file else {}
    # A relative path is resolved against the profile's directory, or else the working directory.
    for key in ("language", "font"):
        if file and (path := file.parent / str(file_values.get(key, ""))).is_file():
            file_values[key] = str(path)
    site = merge_and_validate_layers(
        Site,
        (defaults_path, read_toml_with_lowercase_keys(defaults_path)),
        (file, file_values),
        ("site", overrides),
    )
    # These checks are not in the schema, because that also validates the profiles in old logs.
    if SHIFT_KEYS.intersection(site.trigger_keys):
        raise InputError(
            f"{file or 'Site profile'}: Shift cannot be in `trigger_keys`, as each capital would be a pulse. "
            'Name the symbol that the scanner types, such as "^", or let `check --learn` find it.'
        )
    if site.input_port and site.input_port == site.serial_port and site.input_baud != site.serial_baud:
        raise InputError(
            f"{file or 'Site profile'}: `input_baud` = {site.input_baud} differs from `serial_baud` = "
            f"{site.serial_baud}, but one port has one speed. Set both to the same value."
        )
    directory = (file.parent if file else Path()).resolve()
    class_paths = (str(directory / path) if ".py:" in path else path for path in site.recorders)
    return site.model_copy(update={"recorders": tuple(class_paths)})


def collect_role_and_adjacent_keys(site: Site) -> set[str]:
    """Return the keys that have a role at `site`, and the unused buttons next to its response buttons.

    Keys are captured from every window, so any other key counts as typing.
    """
    response_keys = {*site.left_keys, *site.right_keys}
    adjacent_keys = {key for group in BUTTON_GROUPS if group & response_keys for key in group}
    # A device holds Shift to send a capital or a symbol, and a button press may coincide with that.
    return {
        *site.key_roles,
        *adjacent_keys,
        *SHIFT_KEYS,
        *(SHIFTED_KEY_NAMES[key] for key in adjacent_keys & SHIFTED_KEY_NAMES.keys()),
    }
