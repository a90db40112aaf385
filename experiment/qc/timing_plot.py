"""The one-page timing plot of an attempt."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from experiment.log.attempt_files import hash_to_id
from experiment.log.file_endings import TIMING_PLOT_ENDING, insert_suffix
from experiment.log.records import TIMING_KEYS
from experiment.log.writer import write_new_file
from experiment.qc.display_checks import compute_onset_error_tolerance_s
from experiment.qc.evaluation import QCResult
from experiment.qc.metrics import AttemptMetrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, GREY = "#0072B2", "#8A8A8A"
LEVEL_COLORS = {"pass": "#007A59", "warn": "#B36B00", "fail": "#C0392B"}
A4_SIZE_INCHES = (8.27, 11.69)
MAX_TEXT_LINE_COUNT = 12
MATPLOTLIB_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": True,
    "text.parse_math": False,
}


def write_timing_plot_if_missing(result: QCResult) -> Path:
    """Write the plot next to the attempt's log, unless it exists, and return its path.

    The file name includes the trial count of an unfinished log and a hash of any timing corrections, so an
    existing plot is never stale.
    """
    attempt = result.attempt
    progress_suffix = "" if attempt.end else f"-{len(attempt.trials)}-trials"
    corrections = {key: attempt.corrections[key] for key in TIMING_KEYS if key in attempt.corrections}
    correction_suffix = f"-corrected-{hash_to_id(corrections)[:6]}" if corrections else ""
    path = attempt.get_path(insert_suffix(TIMING_PLOT_ENDING, progress_suffix + correction_suffix))
    if not path.exists():
        write_new_file(path, _render_timing_report_png(result))
    return path


def _render_timing_report_png(result: QCResult) -> bytes:
    """Return a PNG of an A4 page with the QC level, summary and findings above the panels."""
    import matplotlib
    from matplotlib.figure import Figure

    lines = [(line, "black") for line in textwrap.wrap(result.summary + ".", 115)]
    for finding in result.findings:
        lines += [
            (line, LEVEL_COLORS[finding.level])
            for line in textwrap.wrap(f"• {finding.message}", 115, subsequent_indent="   ")
        ]
    if len(lines) > MAX_TEXT_LINE_COUNT:
        lines[MAX_TEXT_LINE_COUNT - 1 :] = [("`risklearn qc` lists the rest.", "black")]
    with matplotlib.rc_context(MATPLOTLIB_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=A4_SIZE_INCHES)
        figure.text(
            0.05,
            0.96,
            result.worst_finding_level.upper(),
            color=LEVEL_COLORS[result.worst_finding_level],
            size=20,
            weight="bold",
        )
        figure.text(0.19, 0.963, result.attempt.stem, size=10)
        for index, (line, color) in enumerate(lines):
            figure.text(0.05, 0.935 - 0.016 * index, line, color=color, size=8.5)
        figure.subplots_adjust(
            left=0.11, right=0.96, bottom=0.055, top=0.895 - 0.016 * len(lines), hspace=0.3
        )
        return _add_panels_and_encode_png(figure, result.metrics, dpi=110)


def render_timing_panels_png(metrics: AttemptMetrics) -> bytes:
    """Return a PNG of the plot's panels without the text, for the operator's window."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(MATPLOTLIB_STYLE | {"axes.labelsize": 8}):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.4, 6.4))
        figure.subplots_adjust(left=0.125, right=0.98, bottom=0.08, top=0.95, hspace=0.42)
        return _add_panels_and_encode_png(figure, metrics, dpi=150)


def _add_panels_and_encode_png(figure: Figure, metrics: AttemptMetrics, dpi: int) -> bytes:
    plotters = [
        _plot_onset_errors,
        _plot_dropped_frames_and_focus_losses,
        _plot_presses_and_unanswered_trials,
    ]
    if metrics.attempt.meta.spec.is_scanner_synced:
        plotters.insert(0, _plot_pulse_errors_and_anomalies)
    for axes, plot_panel in zip(figure.subplots(len(plotters), sharex=True), plotters, strict=True):
        plot_panel(axes, metrics)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=5, fontsize=8, fancybox=False)
    fit = metrics.pulse_fit
    start_time = fit.early_times[0] if fit and fit.early_times else 0
    end_time = max(metrics.duration_from_time_zero_s, fit.times[-1] if fit else 0, 1)
    axes.set(xlim=(start_time - end_time / 100, end_time * 1.01), xlabel="Seconds from time zero")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def _expand_y_limits(axes: Axes, min_abs_limit: float) -> None:
    """Make the y axis cover at least ±`min_abs_limit`, so that negligible errors look small."""
    bottom, top = axes.get_ylim()
    axes.set_ylim(min(bottom, -min_abs_limit), max(top, min_abs_limit))


def _plot_event_markers(
    axes: Axes, times: Sequence[float], height_fraction: float, label: str, marker: str, color: str
) -> None:
    """Plot a row of markers at `times`, at `height_fraction` of the axes' height."""
    if times:
        axes.plot(
            times,
            [height_fraction] * len(times),
            marker,
            color=color,
            label=label,
            transform=axes.get_xaxis_transform(),
            ms=6,
        )


def _plot_pulse_errors_and_anomalies(axes: Axes, metrics: AttemptMetrics) -> None:
    axes.set(title="Pulses", ylabel="ms after the plan")
    if fit := metrics.pulse_fit:
        planned_times = (
            fit.compute_volume_onset(fit.volumes[0]) + (fit.volumes - fit.volumes[0]) * fit.planned_tr
        )
        axes.plot(fit.times, (fit.times - fit.residuals - planned_times) * 1000, color=GREY, lw=0.8)
        axes.plot(fit.times, (fit.times - planned_times) * 1000, ".", color=BLUE, ms=3)
        final_volumes = (
            fit.detected_volume_count + 1 + index for index in range(fit.volume_count_missing_at_start_or_end)
        )
        _plot_event_markers(
            axes,
            [
                fit.compute_volume_onset(volume)
                for volume in (*fit.interior_volumes_without_pulse, *final_volumes)
            ],
            0.05,
            "missing",
            "x",
            LEVEL_COLORS["fail"],
        )
        _plot_event_markers(
            axes,
            [fit.compute_volume_onset(volume) for volume in fit.doubled_volumes],
            0.11,
            "doubled",
            "^",
            LEVEL_COLORS["warn"],
        )
        _plot_event_markers(axes, fit.stray_times, 0.17, "stray", "+", "black")
        _plot_event_markers(axes, fit.early_times, 0.05, "before arming", "<", LEVEL_COLORS["fail"])
    _expand_y_limits(axes, 10)


def _plot_onset_errors(axes: Axes, metrics: AttemptMetrics) -> None:
    onsets, tolerance = metrics.timed_screen_onsets, compute_onset_error_tolerance_s(metrics)
    is_late = np.abs(onsets.errors) > tolerance
    axes.axhspan(-tolerance * 1000, tolerance * 1000, color="#E8F1F7", label="tolerated")
    axes.plot(onsets.times[~is_late], onsets.errors[~is_late] * 1000, ".", color=BLUE, ms=3)
    axes.plot(onsets.times[is_late], onsets.errors[is_late] * 1000, "o", color=LEVEL_COLORS["fail"], ms=4)
    axes.set(title="Onsets", ylabel="ms after the plan")
    _expand_y_limits(axes, tolerance * 1200)


def _plot_dropped_frames_and_focus_losses(axes: Axes, metrics: AttemptMetrics) -> None:
    onsets, counts = (
        metrics.timed_screen_onsets,
        np.nan_to_num(metrics.get_column_for_timed_trials("dropped_frames")),
    )
    if len(onsets.times):
        last_onset_times = onsets.times[
            np.searchsorted(onsets.trials, metrics.timed_trial_numbers, "right") - 1
        ]
        axes.vlines(last_onset_times, 0, counts, color=BLUE)
    axes.set(title="Dropped frames", ylabel="per trial", ylim=(0, max(5, counts.max(initial=0) * 1.15)))
    if end := metrics.attempt.end:
        _plot_event_markers(
            axes,
            [time for time in end.focus_lost if time >= 0],
            0.95,
            "focus lost",
            "v",
            LEVEL_COLORS["warn"],
        )


def _plot_presses_and_unanswered_trials(axes: Axes, metrics: AttemptMetrics) -> None:
    for y, side in enumerate(("left", "right"), start=1):
        intervals = [
            (press.press_time, press.release_time) for press in metrics.button_presses if press.side == side
        ]
        press_times, release_times = np.array(intervals).reshape(-1, 2).T
        axes.plot(press_times, np.full(len(press_times), y), "|", color=BLUE, ms=14, mew=0.5)
        axes.hlines(np.full(len(press_times), y), press_times, release_times, color=BLUE, lw=7)
    unanswered_indices = np.searchsorted(
        metrics.timed_screen_onsets.trials, metrics.timed_trial_numbers[~metrics.answered_timed_trial_mask]
    )
    axes.plot(
        metrics.timed_screen_onsets.times[unanswered_indices],
        np.zeros(len(unanswered_indices)),
        "|",
        color=GREY,
        ms=14,
    )
    if end := metrics.attempt.end:
        _plot_event_markers(
            axes, [time for time in end.typing if time >= 0], 0.95, "typing", "v", LEVEL_COLORS["warn"]
        )
    axes.set(title="Buttons, and trials with no press", ylim=(-0.6, 2.6))
    axes.set_yticks(range(3), ["none", "left", "right"])
