"""The behavioural figures of d'Acremont and Bossaerts (2016), from `analysis.behaviour`'s tables."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.behaviour import (
    TRIAL_LEVELS,
    format_second_block_label,
    get_post_outlier_trial_type,
    group_means,
    optimal_response,
    participant_means,
)
from analysis.figures.style import (
    BLACK,
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    add_shared_legend,
    create_figure,
    with_figure_style,
)
from analysis.models.series import VISIT_COLUMNS
from params.tasks.robot import TREATMENTS, RobotProtocol

MEASURE_LABELS = {
    "learning_rate": "Learning rate",
    "error": "Prediction error (rad)",
    "deliberation_time": "Deliberation time (s)",
}
OPTIMAL_COLUMNS = {"learning_rate": "bayes_rate", "error": "bayes_error"}
_RATE_LINE_STYLES = {
    "bayes_rate": ("Bayes-optimal", GREEN),
    "predicted": ("Contrarian, pooled fit", PURPLE),
    "learning_rate": ("Participants", BLACK),
}


def _create_treatment_panels(
    table: pd.DataFrame, y_label: str, sharey: bool = True, **figure_options: Any
) -> tuple[Figure, list[tuple[Axes, str, pd.DataFrame]]]:
    """Return a figure with a panel for each treatment, and each panel's axes, treatment and rows."""
    groups = table.groupby("treatment")
    figure, (axes,) = create_figure(1, groups.ngroups, sharey=sharey, squeeze=False, **figure_options)
    axes[0].set_ylabel(y_label)
    panels = [(ax, str(name), rows) for ax, (name, rows) in zip(axes, groups, strict=True)]
    for ax, name, _ in panels:
        ax.set_title("Treatment not given" if name == "unknown" else name.capitalize())
    return figure, panels


def select_longest_runs(trials: pd.DataFrame) -> pd.DataFrame:
    """Select what `target_paths` plots, so that other participants do not change its cache key."""
    trials = trials.filter([*VISIT_COLUMNS, "treatment", "run", "trial", "trial_type", "target", "robot"])
    longest_runs = []
    for _, rows in trials.groupby("treatment"):
        runs = rows.groupby(list(rows.filter([*VISIT_COLUMNS, "run"])), sort=False)
        longest_runs.append(runs.get_group(runs.size().idxmax()))
    return pd.concat(longest_runs, ignore_index=True)


@with_figure_style
def target_paths(trials: pd.DataFrame) -> Figure:
    """Plot the target's and the robot's path in the longest run of each treatment (Figure 2b).

    Parameters
    ----------
    trials : DataFrame
        Trials with the column `trial_type`, which `replay` adds.

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure, panels = _create_treatment_panels(
        select_longest_runs(trials), "Position (rad)", sharey=False, height=2.4
    )
    for ax, _, run in panels:
        outliers = run[run["trial_type"] == "outlier"]
        ax.plot(run["trial"], run["target"], color=RED, linewidth=1, label="Target")
        ax.plot(run["trial"], run["robot"], color=BLUE, linewidth=0.6, label="Robot")
        ax.plot(outliers["trial"], outliers["target"], "o", color=BLACK, ms=3, mfc="none", label="Outlier")
        ax.set_xlabel("Trial")
        ax.locator_params("x", integer=True)
    return add_shared_legend(figure)


@with_figure_style
def move_distributions(measures: pd.DataFrame, threshold: float) -> Figure:
    """Plot the histogram of target moves against a Gaussian of the same SD (Figure 2c).

    Parameters
    ----------
    measures : DataFrame
        The result of `robot_measures`.
    threshold : float
        The outlier threshold in radians.

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure, panels = _create_treatment_panels(measures[["treatment", "move"]], "Density", height=2.3)
    x_limit = max(measures["move"].abs().quantile(0.995), 1.5 * threshold)
    edges = np.linspace(-x_limit, x_limit, 2 * int(np.clip(len(measures) ** 0.5 / 2, 6, 40)) + 2)
    x = np.linspace(-x_limit, x_limit, 201)
    for ax, _, rows in panels:
        density = np.histogram(rows["move"], edges)[0] / (len(rows) * (edges[1] - edges[0]))
        ax.stairs(density, edges, fill=True, color=BLUE, alpha=0.75, label="Moves")
        if (sd := rows["move"].std()) > 0:
            gaussian = np.exp(-((x / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
            ax.plot(x, gaussian, color=BLACK, linewidth=1, label="Gaussian of the same SD")
        for edge in (-threshold, threshold):
            ax.axvline(edge, color=GRAY, linestyle="--", linewidth=0.8, label="Outlier threshold")
        ax.set_xlabel("Target move (rad)")
    return add_shared_legend(figure)


@with_figure_style
def by_trial_type(measures: pd.DataFrame, measure: str) -> Figure:
    """Plot the mean of a measure by treatment, trial type and run (Figures 3a to 3c).

    Parameters
    ----------
    measures : DataFrame
        The result of `robot_measures`.
    measure : str
        `"learning_rate"`, `"error"` or `"deliberation_time"`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    plotted = measures.filter(
        ["participant", "treatment", "block", "level", measure, OPTIMAL_COLUMNS.get(measure)]
    )
    figure, panels = _create_treatment_panels(plotted, MEASURE_LABELS[measure])
    blocks = sorted(measures["block"].unique())
    bar_styles = {1: ("Run 1", "#F3CF6B"), 2: (format_second_block_label(measures).capitalize(), ORANGE)}
    density = max(1, measures["participant"].nunique() / 40)
    marker_style: dict[str, Any] = {
        "ms": 3.4 / density**0.25,
        "mew": 0.3 / density,
        "alpha": 0.85 / density**0.3,
    }
    width = 0.72 / max(len(blocks), 1.5)
    for ax, treatment, treatment_rows in panels:
        treatment_rows = treatment_rows.assign(
            x=treatment_rows["level"].map({level: x for x, level in enumerate(TRIAL_LEVELS)}).astype(float)
        )
        for index, block in enumerate(blocks):
            offset, rows = (
                (index - (len(blocks) - 1) / 2) * width,
                treatment_rows[treatment_rows["block"] == block],
            )
            bars, individuals = group_means(rows, ["x"], [measure]), participant_means(rows, ["x"], [measure])
            label, color = bar_styles[block]
            ax.bar(bars["x"] + offset, bars[measure], width * 0.94, color=color, label=label)
            jitter = (np.arange(len(individuals)) * 0.618 % 1 - 0.5) * width * 0.75
            ax.plot(
                individuals["x"] + offset + jitter,
                individuals[measure],
                "o",
                color=BLUE,
                mec="white",
                **marker_style,
            )
            low, high = (bars[measure] + sign * bars[f"{measure}_se"] for sign in (-1, 1))
            ax.vlines(bars["x"] + offset, low, high, color=BLACK, linewidth=1.6, zorder=3)
        if measure in OPTIMAL_COLUMNS and treatment_rows[OPTIMAL_COLUMNS[measure]].count():
            optimal = group_means(treatment_rows, ["x"], [OPTIMAL_COLUMNS[measure]])
            x_range = optimal["x"] - 0.42, optimal["x"] + 0.42
            ax.hlines(
                optimal[OPTIMAL_COLUMNS[measure]], *x_range, color=GREEN, linewidth=2, label="Bayes-optimal"
            )
        ax.set_xticks(
            range(3),
            ["Regular", "Outlier", get_post_outlier_trial_type(treatment).replace("_", "-").capitalize()],
        )
        ax.set_xlim(-0.6, 2.6)
    return add_shared_legend(figure)


def _plot_rates_by_treatment(mean_rates: pd.DataFrame, x_column: str, x_label: str, y_label: str) -> Figure:
    """Plot the mean ±1 SE of the observed, optimal and predicted learning rates against `x_column`."""
    figure, panels = _create_treatment_panels(mean_rates, y_label)
    for ax, _, rows in panels:
        for column, (label, color) in _RATE_LINE_STYLES.items():
            if column in rows and rows[column].count():
                mean, se = rows[column], rows[f"{column}_se"]
                ax.fill_between(rows[x_column], mean - se, mean + se, color=color, alpha=0.2, linewidth=0)
                ax.plot(rows[x_column], mean, "o-", color=color, ms=3, label=label)
        ax.set(xlabel=x_label, ylim=(-0.02, 1.02))
        ax.locator_params("x", integer=True)
    return add_shared_legend(figure)


@with_figure_style
def rates_around_outliers(table: pd.DataFrame) -> Figure:
    """Plot the mean learning rate on the trials around an outlier (Figure 3d).

    Parameters
    ----------
    table : DataFrame
        The result of `around_outliers`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _plot_rates_by_treatment(table, "lag", "Trials since the outlier", "Learning rate")


@with_figure_style
def rates_over_treatment(table: pd.DataFrame) -> Figure:
    """Plot the mean learning rate on outliers over the trials of a treatment.

    Parameters
    ----------
    table : DataFrame
        The result of `outlier_course`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _plot_rates_by_treatment(table, "trial", "Trial within the treatment", "Learning rate on outliers")


@with_figure_style
def optimal_curves(protocol: RobotProtocol) -> Figure:
    """Plot the optimal learning rate and the posterior entropy against the size of the error.

    Parameters
    ----------
    protocol : RobotProtocol
        The protocol that defines both treatments.

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure, (rate_ax, entropy_ax) = create_figure(1, 2, height=2.4)
    for treatment, color in zip(TREATMENTS, (BLUE, RED), strict=True):
        curve = optimal_response(protocol, treatment)
        rate_ax.plot(curve["error"], curve["rate"], color=color, label=treatment.capitalize())
        entropy_ax.plot(curve["error"], curve["entropy"], color=color)
    rate_ax.set(xlabel="Size of the error (rad)", ylabel="Optimal learning rate", ylim=(0, 1.02))
    entropy_ax.set(xlabel="Size of the error (rad)", ylabel="Posterior entropy (bits)")
    return add_shared_legend(figure)
