"""Text for the effects of a formula, shared by the report and the terminal."""

import math

import pandas as pd

from analysis.output.page import format_cell
from params.utils.formatting import format_count


def format_term_with_condition(term: object, conditional_on: object) -> str:
    """Return `term`, followed by the values at which it holds if it enters an interaction."""
    return f"{term} at {conditional_on}" if conditional_on else str(term)


def format_term_column(effects: pd.DataFrame) -> list[str]:
    """Format each row's `term` with its `conditional_on`."""
    return list(map(format_term_with_condition, effects["term"], effects["conditional_on"], strict=True))


def format_interval_column(
    effects: pd.DataFrame,
    columns: tuple[str, str, str] = ("estimate", "lower", "upper"),
    format_spec: str | None = None,
) -> list[str]:
    """Format the `columns` of each row as `estimate [lower, upper]`, or as a dash without an estimate."""
    cells = []
    for row in effects[list(columns)].to_numpy(float):
        estimate, lower, upper = (format_cell(value, format_spec or _select_format(value)) for value in row)
        cells.append(estimate if math.isnan(row[0]) else f"{estimate} [{lower}, {upper}]")
    return cells


def format_posterior_p_column(group_tests: pd.DataFrame, column: str = "p_adjusted") -> list[str]:
    """Format the p values in `column`. One that the number of draws limits is rounded up, after `<`."""
    return [
        f"< {math.ceil(p * 1000) / 1000:.3f}" if is_upper_bound else format_cell(p, "p")
        for p, is_upper_bound in zip(group_tests[column], group_tests["p_is_upper_bound"], strict=True)
    ]


def format_sample_size(participant_count: int, visit_count: int) -> str:
    """Format the number of participants, and that of visits if it differs."""
    participants = format_count(participant_count, "participant")
    return participants if visit_count == participant_count else f"{participants}, {visit_count} visits"


def format_participant_count_range(effects: pd.DataFrame) -> str:
    """Format the `participants` of regression rows, such as `12 to 14 participants`."""
    low, high = effects["participants"].min(), effects["participants"].max()
    return format_count(high, "participant") if low == high else f"{low} to {high} participants"


def _select_format(value: float) -> str:
    """Return a format with two significant figures below 0.1, and at least three from there."""
    if abs(value) < 0.0995:  # otherwise it would round to 0.10
        return "#.2g"
    return "#.3g" if abs(value) < 99.5 else ".0f"
