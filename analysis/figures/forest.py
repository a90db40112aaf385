"""The forest plot of hierarchical effects."""

import re
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.figures.style import BLACK, BLUE, GRAY, create_figure, with_figure_style

MAX_ROW_COUNT = 80
MAX_AXIS_LIMIT = 6  # in SDs; an interval is far wider if the SD between participants is near 0
MAX_LABEL_LINE_LENGTH, MAX_HEADING_LINE_LENGTH = 46, 95
LINE_HEIGHT_INCHES, ROW_GAP_INCHES = 0.135, 0.065
FOREST_CAPTION = (
    "Medians and 95% intervals, not corrected for multiple comparisons. The axis is in residual SDs, per "
    f"level or per SD of a numeric covariate; an arrow marks an interval that passes ±{MAX_AXIS_LIMIT}. The "
    "values on the right are in each parameter's own units, and an effect is blue if their interval excludes "
    "0. Open markers support no claim about learning, for the reason in their heading."
)


@with_figure_style
def plot_forest(effects: pd.DataFrame) -> Figure:
    """Plot rows of `effects.csv` by `heading` and `parameter`, with the text `interval` beside each.

    Rows for which `is_interpretable` is false get open markers.
    """
    figure, ax = create_figure()
    extent = effects[["standardised_lower", "standardised_upper"]].abs().max(axis=None)
    limit, top = float(np.clip(1.08 * extent, 1, MAX_AXIS_LIMIT)), 0.0
    ticks: dict[float, tuple[str, str]] = {}

    def allocate_row(text: str) -> float:
        """Return the center of a new row for `text`, in inches from the top."""
        nonlocal top
        height = LINE_HEIGHT_INCHES * len(text.splitlines()) + ROW_GAP_INCHES
        top += height
        return top - height / 2

    def add_heading(text: str, **font: Any) -> None:
        position = 0.005, allocate_row(text)
        annotation = ax.annotate(text, position, xycoords=("figure fraction", "data"), va="center", **font)
        annotation.set_in_layout(False)

    for heading, heading_rows in effects.groupby("heading", sort=False):
        top += LINE_HEIGHT_INCHES if ticks else 0
        add_heading(textwrap.fill(str(heading), MAX_HEADING_LINE_LENGTH), fontweight="bold")
        first_top = top + LINE_HEIGHT_INCHES
        for parameter, rows in heading_rows.groupby("parameter", sort=False):
            add_heading(f"Effects on {parameter}", fontstyle="italic")
            for row in rows.to_dict("records"):
                label = _wrap_term_label(row["term"], row["conditional_on"])
                ticks[y := allocate_row(label)] = label, row["interval"]
                _plot_interval(ax, row, y, limit)
        ax.vlines(0, first_top, top, color=BLACK, linewidth=0.7, zorder=1)
    labels, intervals = zip(*ticks.values(), strict=True)
    figure.set_figheight(top + 0.7)
    ax.set(xlim=(-limit, limit), ylim=(top, 0), xlabel="Standardised effect")
    ax.set_yticks(list(ticks), labels)
    interval_ax = ax.secondary_yaxis("right")
    interval_ax.set_yticks(list(ticks), intervals)
    for axes, side in ((ax, "left"), (interval_ax, "right")):
        axes.spines[side].set_visible(False)
        axes.tick_params("y", length=0, pad=8)
    return figure


def _plot_interval(ax: Axes, effect: dict[Any, Any], y: float, limit: float) -> None:
    """Plot a standardized effect at height `y`, with an arrow wherever its interval passes ±`limit`."""
    color = BLUE if effect["is_interpretable"] and effect["lower"] * effect["upper"] > 0 else GRAY
    lower, upper = effect["standardised_lower"], effect["standardised_upper"]
    ax.plot([lower, upper], [y, y], color=color, linewidth=2, solid_capstyle="butt")
    markers = (
        (-limit, "<", lower < -limit),
        (limit, ">", upper > limit),
        (effect["standardised"], "o", abs(effect["standardised"]) < limit),
    )
    face_color = color if effect["is_interpretable"] else "white"
    for x, marker, is_shown in markers:
        if is_shown:
            ax.plot(x, y, marker, color=color, mfc=face_color, ms=5, clip_on=False)


def _wrap_term_label(term: str, conditional_on: str) -> str:
    """Wrap `term` between its variables or before their levels, and put its condition on further lines."""
    lines = [""]
    for variable in re.split("(?<=:)", term):
        for part in re.split(r"(?=\[)", variable) if len(variable) > MAX_LABEL_LINE_LENGTH else [variable]:
            if lines[-1] and len(lines[-1] + part) > MAX_LABEL_LINE_LENGTH:
                lines.append("")
            lines[-1] += part
    lines += [f"at {conditional_on}"] if conditional_on else []
    return "\n".join(textwrap.fill(line, MAX_LABEL_LINE_LENGTH) for line in lines)
