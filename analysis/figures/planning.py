"""Figures of parameter recovery, model recovery and power."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis.figures.style import BLACK, BLUE, GRAY, PAGE_WIDTH_INCHES, create_figure, with_figure_style

MAX_COLUMN_COUNT = 4


@with_figure_style
def plot_parameter_recovery(estimates: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Plot fitted against true values, with a panel for each parameter in `summary`."""
    column_count = min(MAX_COLUMN_COUNT, len(summary))
    row_count = math.ceil(len(summary) / column_count)
    width = PAGE_WIDTH_INCHES * max(column_count, 2) / MAX_COLUMN_COUNT
    figure, axes = create_figure(row_count, column_count, 1.85 * row_count + 0.4, width, squeeze=False)
    groups = estimates.groupby(["model", "parameter"], sort=False)
    for ax, row in zip(axes.flat, summary.itertuples(), strict=False):
        rows = groups.get_group((row.model, row.parameter))
        opacity = min(0.7, 6 / math.sqrt(len(rows)))
        ax.scatter(
            rows["true"], rows["fitted"], 7, BLUE, alpha=opacity, linewidths=0, rasterized=len(rows) > 2000
        )
        true_range = rows["true"].min(), rows["true"].max()
        ax.plot(true_range, true_range, color=BLACK, linewidth=0.7)
        ax.set_title(f"{row.model}: {row.parameter}", fontsize=7.5)
        correlation = "" if math.isnan(row.r) else f"r = {row.r:.2f}, "
        ax.set_xlabel(f"True\n{correlation}{row.coverage:.0%} covered")
        ax.locator_params(nbins=4)
    for ax in axes[:, 0]:
        ax.set_ylabel("Fitted")
    for ax in axes.flat[len(summary) :]:
        ax.set_visible(False)
    figure.suptitle("Parameter recovery in simulated participants")
    return figure


@with_figure_style
def plot_model_confusion_matrix(confusion_matrix: pd.DataFrame) -> Figure:
    """Plot how often each model has the lowest BIC, for each true model, as a heat map."""
    side_inches = 2.2 + 0.33 * len(confusion_matrix)
    figure, ax = create_figure(height=side_inches, width=side_inches + 0.3)
    ax.imshow(confusion_matrix, cmap="Blues", vmin=0, vmax=1)
    for (row, column), proportion in np.ndenumerate(confusion_matrix.to_numpy()):
        dark_color = BLACK if proportion >= 0.005 else GRAY
        color = "white" if proportion > 0.55 else dark_color
        ax.text(column, row, f"{100 * proportion:.0f}", ha="center", va="center", color=color)
    ax.set_xticks(range(len(confusion_matrix)), confusion_matrix.columns, rotation=40, ha="right")
    ax.set_yticks(range(len(confusion_matrix)), confusion_matrix.index)
    ax.set(xlabel="Model with the lowest BIC", ylabel="True model", title="Simulated participants, %")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return figure


@with_figure_style
def plot_power_curves(power_table: pd.DataFrame) -> Figure:
    """Plot power against sample size, with a panel for each question and a line for each run length."""
    questions = power_table.groupby("question", sort=False)
    column_count = 2 if len(questions) == 4 else min(len(questions), 3)
    row_count = math.ceil(len(questions) / column_count)
    width = min(PAGE_WIDTH_INCHES, 3.2 * column_count)
    figure, axes = create_figure(
        row_count, column_count, 2.4 * row_count + 0.6, width, squeeze=False, sharey=True
    )
    for ax, (question, rows) in zip(axes.flat, questions, strict=False):
        ax.axhline(0.8, color=GRAY, linestyle=":", linewidth=0.8)
        for trial_count, curve in rows.groupby("trials"):
            error_bars = np.minimum(2 * curve["mc_error"].to_numpy(), [curve["power"], 1 - curve["power"]])
            ax.errorbar(
                curve["participants"],
                curve["power"],
                error_bars,
                marker="o",
                elinewidth=0.8,
                label=f"{trial_count} trials a run",
            )
        ax.set(xticks=rows["participants"].unique(), ylim=(-0.03, 1.03))
        ax.set_xlabel("Participants in each group" if question.startswith("groups") else "Participants")
        title = question[0].upper() + question[1:].replace(" by ", " by\N{NO-BREAK SPACE}")
        ax.set_title(textwrap.fill(title, 30), fontsize=8)
    for ax in axes[:, 0]:
        ax.set_ylabel("Proportion of simulated studies")
    for ax in axes.flat[len(questions) :]:
        ax.set_visible(False)
    legend = figure.legend(
        *axes[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=min(4, 2 * column_count),
        title="Bars: ±2 Monte Carlo standard errors, cut at 0 and 1.\nDotted line: 80% power.",
        title_fontsize=7.5,
    )
    legend.get_title().set_multialignment("center")
    return figure
