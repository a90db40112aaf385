"""The figure files of an illustrated page, and their cache."""

import io
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from analysis.figures.illustrated import IllustratedPage
from analysis.figures.style import create_figure, render_figure, with_figure_style

TABLE = pd.DataFrame({"group": ["a", "b"], "rate": [0.2, 0.4]})
plotted_tables = []


@with_figure_style
def plot_rates(table):
    plotted_tables.append(table)
    figure, ax = create_figure(height=1, width=2)
    ax.bar(table["group"], table["rate"])
    return figure


def save_and_read_figure(directory, table, **page_options):
    page = IllustratedPage(
        "", figure_directory=directory / "figures", cache_directory=directory / "cache", **page_options
    )
    page.add_and_save_figure("rates", partial(plot_rates, table), "", "")
    return {path.name: path.read_bytes() for path in page.figure_directory.iterdir()}


def test_png_file_has_the_pixels_of_savefig(tmp_path):
    assert list(save_and_read_figure(tmp_path, TABLE)) == ["rates.png"]
    expected = imread(io.BytesIO(render_figure(plot_rates(TABLE))))
    assert np.array_equal(imread(tmp_path / "figures" / "rates.png"), expected)


def test_figure_with_equal_inputs_is_loaded_from_the_cache(tmp_path):
    files = save_and_read_figure(tmp_path, TABLE, formats=["svg"])
    assert files.keys() == {"rates.png", "rates.svg"}
    plotted_tables.clear()
    assert save_and_read_figure(tmp_path, TABLE.copy(), formats=["svg"]) == files
    assert not plotted_tables


@pytest.mark.parametrize(
    ("table", "watermark", "settings"),
    [
        (TABLE.assign(rate=[0.2, 0.5]), "", {}),
        (TABLE.assign(group=["a", "c"]), "", {}),
        (TABLE, "Simulated data", {}),
        (TABLE, "", {"axes.grid": True}),
    ],
)
def test_figure_is_redrawn_after_any_input_changes(tmp_path, table, watermark, settings):
    original_files = save_and_read_figure(tmp_path, TABLE)
    with matplotlib.rc_context(settings):
        assert save_and_read_figure(tmp_path, table, watermark=watermark) != original_files
