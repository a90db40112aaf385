"""The report's collapsible section for each participant."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from analysis.figures.style import BLACK, BLUE, RED
from analysis.models.series import VISIT_COLUMNS
from analysis.models.spec import ModelingSpec
from analysis.output.page import HTMLPage, load_jinja_template
from analysis.report.models import format_parameter_with_interval
from analysis.results import ReportSpec, ResultTables
from params.protocol import Protocol

STRIP_WIDTH_PX, STRIP_HEIGHT_PX = 900, 80  # of the plot of one run


def add_participant_sections(
    page: HTMLPage, results: dict[str, ResultTables], protocols: dict[str, Protocol]
) -> None:
    """Add a collapsible section for each participant, with their responses and fits."""
    page.add_section("Participants")
    page.add_paragraph(
        "Open a participant to see each trial and fit. Look for constant responses, and runs that the "
        "model fits poorly."
    )
    for task, tables in results.items():
        page.add_subheading(f"{task.capitalize()} task")
        row_indices = tables["replayed"].groupby(VISIT_COLUMNS).indices
        fits_by_participant: dict[str, dict[int, list[dict[Any, Any]]]] = defaultdict(dict)
        for fit in tables["fits"].sort_values(["visit", "bic"], kind="stable").to_dict("records"):
            fits_by_participant[fit["participant"]].setdefault(fit["visit"], []).append(fit)
        has_repeat_visits = tables["fits"]["visit"].max() > 1
        participant_tables = ReportSpec.for_task(task).build_participant_page_tables(tables)
        for summary in tables["participants"].to_dict("records"):
            participant = summary["participant"]
            section = page.add_collapsible_block(_format_participant_heading(summary))
            for visit, visit_fits in fits_by_participant[participant].items():
                visit_prefix = f"Visit {visit}. " if has_repeat_visits else ""
                section.add_figure(
                    render_visit_runs_svg(
                        tables["replayed"].iloc[row_indices[participant, visit]], protocols[task]
                    ),
                    f"{visit_prefix}Responses, and `{ModelingSpec.for_task(task).paper_model}` as fitted to "
                    "them.",
                )
                section.add_table(
                    _build_fit_table(visit_fits),
                    f"{visit_prefix}Best first, with 95% intervals. * marks an estimate "
                    "at a bound of its range.",
                    {"BIC": ".1f", "r²": ".2f"},
                )
            if participant in participant_tables:
                section.add_table(
                    *participant_tables[participant], dict.fromkeys(participant_tables[participant][0], ".2f")
                )


def _format_participant_heading(participant_summary: dict[str, Any]) -> str:
    facts = [f"{participant_summary['scored']} of {participant_summary['trials']} trials scored"]
    if participant_summary["visits"] > 1:
        facts.insert(0, f"{participant_summary['visits']} visits")
    if "unmoved" in participant_summary:
        facts.append(
            f"slider unmoved on {participant_summary['unmoved'] / participant_summary['trials']:.0%}"
        )
    if pd.notna(participant_summary["best_model"]):
        facts.append(f"best model {participant_summary['best_model']}")
    exclusion = f". LEFT OUT, {participant_summary['left_out']}" if participant_summary["left_out"] else ""
    return f"{participant_summary['participant']}: {', '.join(facts)}{exclusion}"


def _build_fit_table(visit_fits: list[dict[Any, Any]]) -> pd.DataFrame:
    """Return the BIC, r² and formatted parameter estimates of each model fitted to one visit."""
    names = [name.removesuffix("_lower") for name in visit_fits[0] if name.endswith("_lower")]
    rows = []
    for fit in visit_fits:
        values = [
            f"{name} {format_parameter_with_interval(fit, name)}" for name in names if pd.notna(fit[name])
        ]
        text = "; ".join(part for part in (*values, fit["problem"]) if part)
        rows.append((fit["model"], fit["bic"], fit["r2"], text))
    return pd.DataFrame(rows, columns=["Model", "BIC", "r²", "Parameters"])


def render_visit_runs_svg(replayed_trials: pd.DataFrame, protocol: Protocol) -> bytes:
    """Render the responses and predictions in each run of one visit as SVG.

    This uses a template, because matplotlib is too slow for hundreds of visits.
    """
    (low, high), spec = protocol.response_range, ModelingSpec.for_task(protocol.task)
    line_styles = {"predicted": ("Model", RED), spec.response_column: ("Response", BLUE)}
    if spec.optimal_response_column and spec.optimal_response_column in replayed_trials:
        line_styles = {spec.optimal_response_column: ("Optimal", BLACK)} | line_styles
    columns = {
        name: cells.to_numpy()
        for name, cells in replayed_trials.filter(
            [*line_styles, "run", "trial", "phase", "treatment"]
        ).items()
    }
    is_choice = columns["phase"] == "choice" if "phase" in columns else True
    strips = []
    for run_number in np.unique(columns["run"]):
        rows = np.flatnonzero((columns["run"] == run_number) & is_choice)
        x = np.linspace(0, STRIP_WIDTH_PX, len(rows))
        lines = []
        for name, (label, color) in line_styles.items():
            points = np.column_stack(
                [x, STRIP_HEIGHT_PX * np.clip((high - columns[name][rows]) / (high - low), 0, 1)]
            )
            coordinates = points[~np.isnan(points[:, 1])].round().astype(int).ravel().tolist()
            lines.append({"label": label, "colour": color, "points": " ".join(map(str, coordinates))})
        treatment = f", {columns['treatment'][rows[0]]}" if "treatment" in columns else ""
        first, last = columns["trial"][rows[[0, -1]]]
        strips.append({"title": f"Run {run_number}{treatment}: trials {first} to {last}", "lines": lines})
    svg = load_jinja_template("strips.svg.j2").render(
        strips=strips, low=low, high=high, width=STRIP_WIDTH_PX, height=STRIP_HEIGHT_PX
    )
    return svg.encode()
