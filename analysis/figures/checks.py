"""Diagnostic figures of fits: simulated against observed responses, estimates and their trade-offs."""

import math
from collections.abc import Container, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from analysis.figures.style import (
    BLACK,
    BLUE,
    GRAY,
    PAGE_WIDTH_INCHES,
    RED,
    SKY_BLUE,
    add_shared_legend,
    create_figure,
    with_figure_style,
)
from analysis.predictive import SimulatedResponses

MIN_TRIALS_PER_BIN = 20
MAX_COLUMN_COUNT = 4
LOG_AXIS_DECADE_COUNT = 3
MAX_LABEL_LENGTH = 17  # the characters that fit below a panel


@with_figure_style
def plot_simulated_against_observed(responses: SimulatedResponses, response_label: str) -> Figure:
    """Plot the distribution of responses, the probability of not moving, and the mean move."""
    figure, (histogram_ax, stay_ax, move_ax) = create_figure(1, 3, height=2.5)
    (low, high), distances, moves = (
        responses.slider_range,
        responses.predicted - responses.start_positions,
        responses.end_positions - responses.start_positions,
    )
    # Each end of the slider has its own bin. The offset keeps the slider's steps off the bin edges.
    inner_edges = np.linspace(low, high, 11) + (high - low) * 1e-6 * np.array([*[1] * 10, -1])
    proportions = np.array(
        [
            np.histogram(replicate, [-np.inf, *inner_edges, np.inf])[0] / len(replicate)
            for replicate in responses.end_positions
        ]
    )
    centers = np.linspace(low, high, 21)[1::2]
    centers = np.array([2 * centers[0] - centers[1], *centers, 2 * centers[-1] - centers[-2]])
    histogram_ax.bar(centers, proportions[0], 0.085 * (high - low), color=SKY_BLUE)
    simulated = proportions[1:].mean(axis=0)
    histogram_ax.errorbar(
        centers,
        simulated,
        np.abs([proportions[1:].min(axis=0), proportions[1:].max(axis=0)] - simulated),
        fmt="_",
        color=RED,
    )
    histogram_ax.set_xticks(
        [*centers[[0, -1]].tolist(), (low + high) / 2],
        [f"{low:g} (end)".replace("-", "−"), f"{high:g} (end)", f"{(low + high) / 2:g}"],
    )
    histogram_ax.set(title="Responses", xlabel=response_label, ylabel="Proportion of trials")
    max_distance = np.quantile(np.abs(distances[0]), 0.99) + 1e-9
    _plot_binned_means(stay_ax, np.abs(distances), moves == 0, np.linspace(0, max_distance, 9))
    stay_ax.set(
        title="Slider unmoved",
        xlabel="Distance to the prediction",
        ylabel="Proportion of trials",
        ylim=(0, None),
    )
    move_ax.axline((0, 0), slope=1, color=GRAY, linestyle=":", linewidth=0.8)
    _plot_binned_means(move_ax, distances, moves, np.linspace(-max_distance, max_distance, 12))
    move_ax.set(title="Adjustment", xlabel="Prediction minus start", ylabel="Mean move")
    for ax in (histogram_ax, stay_ax):
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.locator_params("y", steps=[1, 2, 5, 10], nbins=6)
    return add_shared_legend(figure)


def _plot_binned_means(ax: Any, x: np.ndarray, y: np.ndarray, bin_edges: np.ndarray) -> None:
    """Plot the mean of `y` in bins of `x`, omitting bins with few trials.

    Both have shape (replicate, trial). Row 0 is observed and drawn as dots; the simulated rows form a band.
    """
    counts = np.array([np.histogram(x_row, bin_edges)[0] for x_row in x])
    sums = np.array(
        [
            np.histogram(x_row, bin_edges, weights=y_row.astype(float))[0]
            for x_row, y_row in zip(x, y, strict=True)
        ]
    )
    is_shown = counts.min(axis=0) >= min(MIN_TRIALS_PER_BIN, max(1, x.shape[1] // 30))
    means, centers = sums[:, is_shown] / counts[:, is_shown], (bin_edges[1:] + bin_edges[:-1])[is_shown] / 2
    ax.fill_between(centers, means[1:].min(axis=0), means[1:].max(axis=0), color=RED, alpha=0.25, linewidth=0)
    ax.plot(centers, means[1:].mean(axis=0), color=RED, label="Simulated from the fits")
    ax.plot(centers, means[0], "o", color=BLUE, label="Observed")


@with_figure_style
def plot_parameter_distributions(
    fits: pd.DataFrame,
    parameter_names: Sequence[str],
    groups: pd.Series | None = None,
    log_scale_names: Container[str] = (),
) -> Figure:
    """Plot a panel for each parameter, with a dot for each of one model's fits and each group's median."""
    figure, axes = _create_panel_grid(len(parameter_names), 1.75)
    levels = pd.Series("", fits.index) if groups is None else groups.set_axis(fits.index)
    for ax, name in zip(axes, parameter_names, strict=True):
        # The scale comes first, because `hlines` fixes the margins in the current one.
        _set_log_or_linear_scale(ax.yaxis, ax.set_yscale, fits[name], log_scale_names)
        grouped = fits[name].groupby(levels)
        for index, (_, values) in enumerate(grouped):
            ax.plot(
                index + (np.arange(len(values)) * 0.618 + 0.5) % 1 * 0.5 - 0.25,
                values,
                "o",
                ms=3,
                alpha=0.7,
                mew=0,
            )
            ax.hlines(values.median(), index - 0.35, index + 0.35, BLACK, linewidth=1.2, zorder=3)
        labels = [_abbreviate_label(str(level)) for level in grouped.groups]
        is_crowded = len(labels) * max(map(len, labels)) > MAX_LABEL_LENGTH
        ax.set_xticks(range(len(labels)), labels, **({"rotation": 35, "ha": "right"} if is_crowded else {}))
        ax.set(title=name, xlim=(-0.6, len(grouped) - 0.4))
        ax.tick_params("x", length=0)
    return figure


@with_figure_style
def plot_parameter_trade_offs(
    fits: pd.DataFrame, parameter_names: Sequence[str], log_scale_names: Container[str] = ()
) -> Figure:
    """Plot a scatter panel for each pair of parameters, with Spearman's correlation."""
    pairs, correlations = list(combinations(parameter_names, 2)), fits[list(parameter_names)].corr("spearman")
    figure, axes = _create_panel_grid(len(pairs), 1.8)
    for ax, (x_name, y_name) in zip(axes, pairs, strict=True):
        ax.plot(fits[x_name], fits[y_name], "o", color=BLUE, ms=3, alpha=0.7, mew=0)
        ax.set(xlabel=x_name, ylabel=y_name)
        ax.set_title(
            f"ρ = {correlations.loc[x_name, y_name]:z.2f}".replace("-", "−").replace("nan", "–"),
            fontweight="normal",
        )
        _set_log_or_linear_scale(ax.xaxis, ax.set_xscale, fits[x_name], log_scale_names)
        _set_log_or_linear_scale(ax.yaxis, ax.set_yscale, fits[y_name], log_scale_names)
    return figure


def _abbreviate_label(label: str) -> str:
    """Replace the middle of a `label` that exceeds `MAX_LABEL_LENGTH` with an ellipsis."""
    half_length = MAX_LABEL_LENGTH // 2
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half_length]}…{label[-half_length:]}"


def _create_panel_grid(panel_count: int, row_height_inches: float) -> tuple[Figure, list[Any]]:
    row_count = math.ceil(panel_count / MAX_COLUMN_COUNT)
    column_count = math.ceil(panel_count / row_count)
    figure, axes = create_figure(
        row_count, max(column_count, 2), row_height_inches * row_count + 0.2, PAGE_WIDTH_INCHES, squeeze=False
    )
    figure.set_layout_engine("tight", pad=0.5)  # it measures each panel once, and the default twice
    for ax in axes.flat[panel_count:]:
        ax.set_visible(False)
    return figure, list(axes.flat[:panel_count])


def _set_log_or_linear_scale(
    axis: Any, set_scale: Any, values: pd.Series, log_scale_names: Container[str]
) -> None:
    """Use a symmetric log scale for widely spread `values` in `log_scale_names`, else a linear one.

    The log scale is linear near 0, which is often a parameter's bound.
    """
    has_two_decade_ticks = values.max() > 0 and values.min() <= 10 ** (np.floor(np.log10(values.max())) - 1)
    if values.name not in log_scale_names or not has_two_decade_ticks:
        axis.get_major_locator().set_params(nbins=4)
        return
    set_scale("symlog", linthresh=10 ** np.ceil(np.log10(values.max()) - LOG_AXIS_DECADE_COUNT), linscale=0.6)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
