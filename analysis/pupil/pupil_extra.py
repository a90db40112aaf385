"""The check for the optional dependencies of the `pupil` extra."""

from importlib.util import find_spec

from params.errors import InputError


def require_pupil_extra(package: str) -> None:
    """Raise `InputError` if `package` is not installed."""
    if find_spec(package) is None:
        raise InputError(
            f"Working with eye recordings needs {package}, from the `pupil` extra. Run the command through "
            "`python launch.py`, which installs it."
        )
