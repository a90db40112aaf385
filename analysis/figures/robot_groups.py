"""The figure of the robot task's learning rates by group and treatment."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis.behaviour import TRIAL_LEVELS
from analysis.figures.style import BLACK, add_shared_legend, create_figure, with_figure_style

_AFTER_LABELS = {"fundamental": "Post-\noutlier", "transitory": "Reversal"}


@with_figure_style
def plot_rates_by_group(rates: pd.DataFrame) -> Figure:
    """Plot a panel for each `treatment`, with each participant's `learning_rate` by `level` and `group`.

    A treatment named `a - b` is a difference, and has its own axis.
    """
    panels, group_sizes = rates.groupby("treatment"), rates.groupby("group")["participant"].nunique()
    figure, (axes,) = create_figure(1, panels.ngroups, height=2.9, squeeze=False)
    width = 0.8 / len(group_sizes)
    axes[0].set_ylabel("Mean learning rate")
    for ax, (treatment, panel_rates) in zip(axes, panels, strict=True):
        for index, (group, size) in enumerate(group_sizes.items()):
            for level, values in panel_rates[panel_rates["group"] == group].groupby("level")["learning_rate"]:
                x = TRIAL_LEVELS.index(str(level)) + (index + 0.5) * width - 0.4
                jitter = (np.arange(len(values)) * 0.618 % 1 - 0.5) * width * 0.7
                label = f"{group} (n = {size})"
                ax.plot(x + jitter, values, "o", color=f"C{index}", ms=3.2, alpha=0.7, mew=0, label=label)
                ax.errorbar(x, values.mean(), values.sem(), fmt="_", color=BLACK, ms=28 * width, elinewidth=1)
        if " - " in str(treatment):
            ax.axhline(0, color=BLACK, linewidth=0.7, zorder=1)
            ax.set_ylabel("Difference in learning rate")
        else:
            ax.set_ylim(-0.02, 1.02)
        ax.set_title(
            "Treatment not given" if treatment == "unknown" else str(treatment).title().replace("-", "−")
        )
        ax.set_xticks(
            range(3), ["Regular", "Outlier", _AFTER_LABELS.get(str(treatment), "After an\noutlier")]
        )
        ax.set_xlim(-0.55, 2.55)
    return add_shared_legend(figure)
