"""A page whose figures are also saved as files."""

import gc
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from analysis.figures.style import FILE_DPI, PAGE_DPI, STYLE, render_figure, with_figure_style
from analysis.output.page import HTMLPage, format_cell
from analysis.parallel.workers import Workers


@dataclass(kw_only=True)
class IllustratedPage(HTMLPage):
    """An HTML page that also saves each matplotlib figure as image files."""

    figure_directory: Path
    formats: Sequence[str] = ()  # besides PNG
    watermark: str = ""  # drawn on every figure, so that files of simulated data are labeled as such
    task: str = ""  # of the current section
    cache_directory: Path | None = None  # as `Workers.store`

    def add_and_save_figure(self, file_stem: str, plot: partial[Figure], title: str, caption: str) -> None:
        """Add the figure that `plot` returns, and save it as `file_stem` in PNG and each of `formats`.

        The files are cached by the function and the arguments of `plot`, which must have no other input.
        """
        # A matplotlibrc and the installed fonts are inputs too.
        settings = repr({**matplotlib.rcParams.copy(), **STYLE, "backend": 0})
        (images,) = Workers(jobs=1, store=self.cache_directory).map(
            partial(_render_image_files, self.watermark, self.formats, settings), [plot]
        )
        gc.collect(0)  # a figure has reference cycles, which would keep its data and pixels in memory
        self.figure_directory.mkdir(parents=True, exist_ok=True)
        for file_format, image in images.items():
            (self.figure_directory / f"{file_stem}.{file_format}").write_bytes(image)
        self.add_figure(images["png"], caption, title)


@with_figure_style
def _render_image_files(
    watermark: str, formats: Sequence[str], _settings: str, plot: partial[Figure]
) -> dict[str, bytes]:
    """Return the file content by format, for PNG and `formats`. `_settings` only enters the cache key."""
    figure, png_buffer = plot(), io.BytesIO()
    if watermark:
        figure.supxlabel(watermark, x=0.995, ha="right", fontsize=6.5, color="0.4")
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis) if not axis.get_label_text()):
        axis.set_label_coords(0, 0)  # otherwise each pass measures the ticks to position an empty label
    figure.set_dpi(PAGE_DPI)
    # `savefig` would draw the figure twice. The default compression is slower, and saves only 3%.
    FigureCanvasAgg(figure).print_png(png_buffer, pil_kwargs={"compress_level": 4})
    return {"png": png_buffer.getvalue()} | {name: render_figure(figure, name, FILE_DPI) for name in formats}


def format_with_published_values(
    values: pd.Series, published: Mapping[str, Mapping[str, float]], format_spec: str
) -> list[str]:
    """Format each value as `0.74 (0.77)`, with any published value in parentheses.

    `published` is keyed by the index of `values`, then by `values.name`.
    """
    column = pd.DataFrame(published).T[values.name].reindex(values.index)
    return [
        format_cell(value, format_spec)
        + (f" ({format_cell(published_value, format_spec)})" if pd.notna(published_value) else "")
        for value, published_value in zip(values, column, strict=True)
    ]
