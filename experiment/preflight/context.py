"""The state that the checks share: raw key input with a timeout, and site settings that can be changed."""

from collections.abc import Iterable

from experiment.engine.backend import SIDE_DIRECTIONS, Backend, Keystroke
from experiment.engine.blocking import run_blocking
from experiment.instructions.runner import PAGE_DEBOUNCE_S
from params.errors import InputError
from params.files import merge_and_validate_layers
from params.key_names import SHIFT_KEYS
from params.site import BUTTON_BOX_KEYS, Site
from stimuli.shapes import Scene
from stimuli.texts.catalog import TextCatalog


class CheckSkippedError(Exception):
    """The operator pressed the continue key to skip a check."""


class ResponseTimeoutError(Exception):
    """The participant pressed no button before the timeout."""


class PreflightContext:
    """The backend, texts and options of one preflight.

    With `learning`, a check that would fail stores the setting that it detected in `site` instead.
    """

    def __init__(self, backend: Backend, texts: TextCatalog, timeout_s: float, learning: bool) -> None:
        self.backend, self.texts, self.timeout_s = backend, texts, timeout_s
        self.is_learning = backend.is_learning_keys = learning

    @property
    def site(self) -> Site:
        """The site profile, including the changes that the checks have made."""
        return self.backend.site

    def update_site_and_viewport(self, **changes: object) -> None:
        """Validate `changes` to the site profile, and apply them to the backend and its display."""
        self.backend.site = merge_and_validate_layers(
            Site, ("The keys that were learned", self.site.model_dump() | changes)
        )
        self.backend.display.apply_viewport_settings(self.site)

    def reassign_key_and_port_to_role(self, role: str, key: str) -> None:
        """Make `key` the only device key of `role`, and remove it from every other role.

        A button keeps its keyboard keys, such as an arrow, for practice. A role left with no key takes the
        first of this role's previous keys.
        """
        previous_keys = getattr(self.site, f"{role}_keys")
        keys_by_role = {
            other_role: [name for name in getattr(self.site, f"{other_role}_keys") if name != key]
            or previous_keys[:1]
            for other_role in ("trigger", *SIDE_DIRECTIONS)
            if other_role != role
        }
        unavailable_keys = BUTTON_BOX_KEYS.union([key], *keys_by_role.values())
        keyboard_keys = [
            name for name in previous_keys if role in SIDE_DIRECTIONS and name not in unavailable_keys
        ]
        keys_by_role[role] = [key, *keyboard_keys]
        self.update_site_and_viewport(**{f"{name}_keys": keys for name, keys in keys_by_role.items()})
        source_ports = [port for port in self.backend.ports if key in port.received_keys]
        if len(source_ports) > 1:
            raise InputError(
                f"Key `{key}` arrived on {' and '.join(port.name for port in source_ports)}, but only one "
                "serial port is read. Set `input_port` in the profile given with --site."
            )
        if source_ports:
            self.backend.ports = source_ports
            self.update_site_and_viewport(input_port=source_ports[0].name)

    def format_key_with_port(self, key: str) -> str:
        """Format `key` for a message, with the serial port on which it arrived, if any."""
        port_name = next((port.name for port in self.backend.ports if key in port.received_keys), None)
        return f"`{key}` on {port_name}" if port_name else f"`{key}`"

    def show_frame_and_poll_device_keystrokes(self, scene: Scene) -> list[Keystroke]:
        """Show one frame and return its keystrokes, except the operator's keys and a Shift with no role.

        Raise `CheckSkippedError` if the operator pressed the continue key.
        """
        if any(
            event.role == "continue" and event.is_down
            for event in run_blocking(self.backend.show_frame_and_poll_events(scene))
        ):
            raise CheckSkippedError
        roles = dict.fromkeys(SHIFT_KEYS, "shift") | self.site.key_roles
        return [
            keystroke
            for keystroke in self.backend.latest_keystrokes
            if roles.get(keystroke.key) not in ("abort", "continue", "shift")
        ]

    def ask_yes_no(self, scene: Scene) -> bool:
        """Show `scene` until a button is pressed. Return True for the right one and False for the left.

        Raise `ResponseTimeoutError` after `timeout_s`.
        """
        start_time = self.backend.get_time()
        while self.backend.get_time() < start_time + self.timeout_s:
            for time, key, is_down in self.show_frame_and_poll_device_keystrokes(scene):
                role = self.site.key_roles.get(key)
                if is_down and role in SIDE_DIRECTIONS and time >= start_time + PAGE_DEBOUNCE_S:
                    return role == "right"
        raise ResponseTimeoutError


def format_first_distinct_keys(keys: Iterable[str]) -> str:
    """Format the first five distinct `keys` for a message."""
    return ", ".join(f"`{key}`" for key in list(dict.fromkeys(keys))[:5])
