"""The exceptions for errors that a user can fix."""

# The command-line option of each Python parameter whose name differs by more than hyphens.
IRREGULAR_OPTION_NAMES = {
    "excluded_runs": "exclude-run",
    "confounds": "confound",
    "models": "model",
    "effects": "effect",
    "params": "param",
    "variables": "variable",
}


class InputError(Exception):
    """Invalid input or set-up. The message names the file, the field and a suggested fix.

    Examples
    --------
    >>> try:
    ...     risklearn.load_protocol("robots")
    ... except risklearn.InputError as error:
    ...     print("portfolio" in str(error))
    True
    """

    def format_for_command_line(self) -> str:
        """Format the message for a user of the command line."""
        return str(self)


class ArgumentError(InputError):
    """An invalid or missing argument of a Python function whose parameters are also command-line options.

    Its `args` are the parameter's name, the value found (None if it is missing) and the problem.
    """

    def __str__(self) -> str:
        parameter, value, problem = self.args
        return (
            f"`{parameter}` is required: {problem}" if value is None else f"{parameter}={value!r}: {problem}"
        )

    def format_for_command_line(self) -> str:
        """Format the message with the command-line option in place of the Python parameter."""
        parameter, value, problem = self.args
        option = IRREGULAR_OPTION_NAMES.get(parameter, parameter.replace("_", "-"))
        return f"--{option} {'is required' if value is None else value}: {problem}"
