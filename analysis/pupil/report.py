"""The report of `pupil`: a summary, and each task's figure, clusters and data loss."""

import math
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from analysis.figures.illustrated import IllustratedPage
from analysis.figures.style import BLACK, BLUE, GRAY, ORANGE, create_figure, with_figure_style
from analysis.output.page import format_cell
from analysis.pupil.epochs import WINDOW_S
from analysis.pupil.group import ALPHA
from analysis.pupil.spec import PupilSpec
from analysis.pupil.visit import MAX_LOST_FRACTION, MEAN_RESPONSE, VisitTables
from params.utils.formatting import format_count

MAX_PANEL_COLUMNS = 3
_CLUSTER_HEADINGS = {
    "variable": "Variable",
    "start": "From (s)",
    "end": "To (s)",
    "peak_time": "Peak (s)",
    "peak_coefficient": "At peak (% per SD)",
    "p": "p",
    "p_corrected": "Corrected p",
}
_RECORDING_HEADINGS = {
    "participant": "Participant",
    "visit": "Visit",
    "run": "Run",
    "attempt": "Attempt",
    "eye": "Eye",
    "sampling_rate": "Hz",
    "drift_ppm": "Drift (ppm)",
    "max_residual_ms": "Residual (ms)",
    "lost_fraction": "Lost",
    "trials": "Trials",
    "used_trials": "Used",
}


class PupilTaskResults(NamedTuple):
    """All results of one task."""

    task: str
    model_name: str
    variables: list[str]
    visits: VisitTables
    time_courses: pd.DataFrame
    clusters: pd.DataFrame

    def get_label(self, variable: str) -> str:
        """Return the title of `variable` in the report."""
        labels = {MEAN_RESPONSE: "Mean response"} | PupilSpec.for_task(self.task).variable_labels
        return labels.get(variable, variable)


def format_pupil_summary(results: PupilTaskResults) -> str:
    """Format a paragraph with one task's sample size, data loss and significant clusters."""
    recordings, clusters = results.visits.recordings, results.clusters
    counts = results.time_courses.groupby("variable")["participants"].first()
    sentences = [
        f"{results.task.capitalize()} task: {format_count(len(recordings), 'recording')}, with a median data "
        f"loss of {recordings['lost_fraction'].median():.0%}; {recordings['used_trials'].sum()} of "
        f"{recordings['trials'].sum()} trials are usable. The group has "
        f"{format_count(counts.get(MEAN_RESPONSE, 0), 'participant')}."
    ]
    # With n participants, the smallest two-sided p value is 2 / 2**n.
    min_count = math.ceil(math.log2(2 * len(results.variables) / ALPHA))
    if counts.get(MEAN_RESPONSE, 0) < min_count:
        return f"{sentences[0]} The group test needs at least {min_count} to reach significance."
    for variable in results.variables:
        significant = clusters[(clusters["variable"] == variable) & (clusters["p_corrected"] <= ALPHA)]
        findings = [
            f"{'dilation' if row.t_sum > 0 else 'constriction'} that peaks at {row.peak_time:.2f} s "
            f"(corrected p {'< 0.001' if row.p_corrected < 0.001 else f'= {row.p_corrected:.3f}'})"
            for row in significant.itertuples()
        ]
        fallback = "no significant cluster" if variable in counts else "not estimable"
        sentences.append(f"{results.get_label(variable)}: {', and '.join(findings) or fallback}.")
    return " ".join(sentences)


def add_pupil_section(page: IllustratedPage, results: PupilTaskResults) -> None:
    """Add one task's time courses, clusters and recordings to `page`."""
    page.add_section(f"{results.task.capitalize()} task")
    event = PupilSpec.for_task(results.task).event
    page.add_paragraph(
        f"Pupil diameter after the {event}'s onset is regressed on "
        f"{', '.join(f'`{name}`' for name in results.variables)}, with the model `{results.model_name}` "
        "fitted to each visit. Covariates account for the baseline, gaze position, slider movement and "
        "overlapping trials."
    )
    if len(results.time_courses):
        labels = {name: results.get_label(name) for name in results.time_courses["variable"].unique()}
        page.add_and_save_figure(
            f"pupil_{results.task}",
            partial(plot_time_courses, results.time_courses, results.clusters, labels, event),
            f"Pupil diameter after the {event}",
            "Group means with 95% confidence intervals, in percent of each recording's median diameter. The "
            "mean response includes overlapping responses and gaze artefacts; the coefficients are adjusted "
            f"for them. Any orange bars mark clusters with a corrected p of at most {ALPHA}.",
        )
    if len(results.clusters):
        clusters = results.clusters.assign(variable=results.clusters["variable"].map(results.get_label))
        page.add_table(
            clusters[list(_CLUSTER_HEADINGS)].rename(columns=_CLUSTER_HEADINGS),
            "Every cluster, with its p value from sign flips, and corrected for the number of variables. A "
            "cluster's limits do not show when an effect starts or ends.",
            dict.fromkeys(_CLUSTER_HEADINGS.values(), ".2f") | {"p": "p", "Corrected p": "p"},
        )
    recordings = results.visits.recordings.sort_values("lost_fraction", ascending=False, kind="stable")
    worst_loss = format_cell(recordings["lost_fraction"].iloc[0], ".0%")
    page.add_collapsible_block(
        f"Alignment and data loss of each recording (at most {worst_loss} lost)"
    ).add_table(
        recordings[list(_RECORDING_HEADINGS)].rename(columns=_RECORDING_HEADINGS),
        "The residual is the largest among the messages that the clock was fitted to. Loss includes the "
        f"margins of blinks. A recording or trial with more than {MAX_LOST_FRACTION:.0%} lost is not used.",
        {"Lost": ".0%", "Drift (ppm)": ".1f", "Residual (ms)": ".1f"},
    )


@with_figure_style
def plot_time_courses(
    time_courses: pd.DataFrame, clusters: pd.DataFrame, labels: dict[str, str], event: str
) -> Figure:
    """Plot a panel for each variable in `labels`. The panels of coefficients share their y limits."""
    row_count = math.ceil(len(labels) / MAX_PANEL_COLUMNS)
    column_count = math.ceil(len(labels) / row_count)
    figure, grid = create_figure(row_count, column_count, height=0.2 + 2.2 * row_count, squeeze=False)
    figure.set_layout_engine("constrained", hspace=0.08, wspace=0.05)
    axes = list(grid.flat)
    for ax in axes[len(labels) :]:
        ax.remove()
    for ax in axes[2 : len(labels)]:
        ax.sharey(axes[1])
    for ax, (variable, label) in zip(axes, labels.items(), strict=False):
        rows, is_mean = time_courses[time_courses["variable"] == variable], variable == MEAN_RESPONSE
        color = BLACK if is_mean else BLUE
        ax.axhline(0, color=GRAY, linewidth=0.6)
        ax.fill_between(rows["time"], rows["lower"], rows["upper"], color=color, alpha=0.2, linewidth=0)
        ax.plot(rows["time"], rows["mean"], color=color)
        for row in clusters[
            (clusters["variable"] == variable) & (clusters["p_corrected"] <= ALPHA)
        ].itertuples():
            ax.axvspan(row.start, row.end, 0.01, 0.035, color=ORANGE, linewidth=0)
        ax.margins(y=0.1)
        ax.set(
            title=label,
            xlim=(0, WINDOW_S),
            xlabel=f"Time from {event} (s)",
            ylabel="Change from baseline (%)" if is_mean else "Coefficient (% per SD)",
        )
    return figure
