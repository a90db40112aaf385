"""The shared Matplotlib style, and functions that create, render and save figures."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, weight_dict

# Okabe and Ito's palette, which is distinguishable with any common colour vision deficiency.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY_BLUE, BLACK, GRAY = "#CC79A7", "#56B4E9", "#1A1A1A", "#999999"
PAGE_WIDTH_INCHES = 7.1  # two columns of a journal
PAGE_DPI, FILE_DPI = 200, 300  # of the images in a report, and of `save_figure`
# System fonts for Chinese, Japanese and Korean labels, whose characters DejaVu Sans lacks.
CJK_FONT_FAMILIES = (
    *("Microsoft YaHei", "Malgun Gothic"),  # Windows
    *("Songti SC", "Apple SD Gothic Neo"),  # macOS
    "Noto Sans CJK JP",  # Linux
)


def list_font_families() -> list[str]:
    """List DejaVu Sans and the installed CJK families. Matplotlib warns about any without a bold face."""
    bold_families = {font.name for font in fontManager.ttflist if font.weight == weight_dict["bold"]}
    return ["DejaVu Sans", *(family for family in CJK_FONT_FAMILIES if family in bold_families)]


STYLE: dict[Any, Any] = {
    "font.family": list_font_families(),
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.prop_cycle": cycler(color=(BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE, BLACK, GRAY)),
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "text.hinting": "no_hinting",  # hinting is slow, and has no benefit at these resolutions
    "text.parse_math": False,  # a $ in an ID stays a $, so log axes need a plain formatter
    # Text stays editable in vector files, and their content is reproducible.
    "svg.fonttype": "none",
    "svg.hashsalt": "risklearn",
    "pdf.fonttype": 42,
}
_REPRODUCIBLE_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}

# A decorator for plotting functions, so that the style never affects a user's own plots.
with_figure_style = matplotlib.rc_context(STYLE)


def create_figure(
    rows: int = 1,
    columns: int = 1,
    height: float = 2.6,
    width: float = PAGE_WIDTH_INCHES,
    **subplot_options: Any,
) -> tuple[Figure, Any]:
    """Create a figure and its axes, as `pyplot.subplots` does but without a window.

    `height` and `width` are in inches. Call it under `@with_figure_style`.
    """
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots(rows, columns, **subplot_options)
    for ax in figure.axes:
        # Measuring a spine recomputes its ticks, and the tick labels already reserve that space.
        ax.spines[:].set_in_layout(False)
    return figure, axes


def add_shared_legend(figure: Figure) -> Figure:
    """Add one legend above `figure` for the labelled artists of all its axes, and return `figure`."""
    handles_by_label = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside upper right",
        ncols=max(len(handles_by_label), 1),
    )
    return figure


@with_figure_style
def render_figure(figure: Figure, file_format: str = "png", dpi: int = PAGE_DPI) -> bytes:
    """Return the content of an image file of `figure`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=dpi, metadata=_REPRODUCIBLE_METADATA.get(file_format))
    return buffer.getvalue()


def save_figure(figure: Figure, stem: Path, formats: Iterable[str] = ("png",)) -> list[Path]:
    """Save a figure in one or more formats, at 300 dpi.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The figure to save.
    stem : Path
        The path without an extension. Its directory is created if necessary.
    formats : list of str
        Any of `"png"`, `"svg"` and `"pdf"`.

    Returns
    -------
    list of Path
        The written files.
    """
    stem.parent.mkdir(parents=True, exist_ok=True)
    paths = [stem.with_name(f"{stem.name}.{file_format}") for file_format in formats]
    for path in paths:
        path.write_bytes(render_figure(figure, path.suffix[1:], FILE_DPI))
    return paths
