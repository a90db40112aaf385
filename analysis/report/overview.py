"""The opening of the report: participants, exclusions and drop-outs by group, and the forest plot."""

from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from analysis.figures.illustrated import IllustratedPage
from analysis.fitting.hierarchical.covariate_tables import parse_number_or_casefold, select_majority_spellings
from analysis.fitting.hierarchical.covariates import Covariates
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.screening import select_included_fits
from analysis.logs import Study
from analysis.logs.missing_runs import MISSING_STATUS
from analysis.models.series import VISIT_COLUMNS
from analysis.report.effects import FormulaFit, add_forest_plot, build_forest_rows, select_summary_effects
from analysis.results import ResultTables
from experiment.planning.order_assignment import DEFAULT_GROUP_COLUMN
from experiment.planning.participant_table import load_participant_or_visit_table
from params.errors import InputError
from params.identity import normalize_id_case_and_zeros
from params.utils.formatting import format_noun_list

NO_GROUP = "not recorded"
INCOMPLETE, MISSING_COVARIATE, IN_EFFECTS = "Incomplete", "Missing a covariate", "In effects"
_CAPTION = (
    "Excluded participants have runs, but none in the group results. Among those analysed, the incomplete "
    "lack a run or a visit, as after dropping out."
)
_FORMULA_CAPTION = "The effects omit each visit that lacks a covariate, and keep the person's other visits."


def add_study_overview(
    page: IllustratedPage,
    study: Study,
    results: Mapping[str, ResultTables],
    formula_fits: Mapping[str, FormulaFit],
) -> None:
    """Add the participant counts by task and group, and the forest plot of any hierarchical fits."""
    participants = pd.concat(
        classify_participants(
            study, task, tables["fits"], formula_fits[task].formula if task in formula_fits else None
        )
        for task, tables in results.items()
    )
    counts = participants.groupby(["Task", "Group"], sort=False).sum().reset_index()
    incomplete_ids = sorted(set(participants.index[participants[INCOMPLETE]]))
    caption = f"{_CAPTION} {_FORMULA_CAPTION}" if formula_fits else _CAPTION
    counts = counts if formula_fits else counts.drop(columns=[MISSING_COVARIATE, IN_EFFECTS])
    page.add_table(
        counts.drop(columns="Group") if set(counts["Group"]) == {NO_GROUP} else counts,
        f"{caption} Incomplete: {format_noun_list('participant', incomplete_ids)}."
        if incomplete_ids
        else caption,
    )
    if formula_fits:
        rows = (
            build_forest_rows(fit, select_summary_effects(fit.hierarchy)) for fit in formula_fits.values()
        )
        add_forest_plot(page, "effects", "Effects of the formula", rows)


def classify_participants(
    study: Study, task: str, fits: pd.DataFrame, formula: Formula | None
) -> pd.DataFrame:
    """Return a row for each participant, sorted by group, with flags for their inclusion in `task`."""
    runs = study.runs[(study.runs["task"] == task) & study.runs["mode"].isin(study.mode.split("+"))]
    runs = runs[runs["visit"] == study.visit] if study.visit else runs
    fitted, included = (rows[VISIT_COLUMNS].drop_duplicates() for rows in (fits, select_included_fits(fits)))
    recorded = pd.concat([fitted, runs[VISIT_COLUMNS]]).drop_duplicates()
    absent = pd.DataFrame({"participant": _list_participants_without_runs(study, task, recorded), "visit": 1})
    participants = pd.Index(pd.concat([recorded, absent])["participant"].unique())
    has_runs, is_analyzed = (participants.isin(rows["participant"]) for rows in (recorded, included))

    visit_counts = fitted["participant"].value_counts().reindex(participants, fill_value=0).to_numpy()
    lacks_run = participants.isin(runs.loc[runs["status"] == MISSING_STATUS, "participant"])
    complete = formula.select_complete_rows(included) if formula else included
    flags = {
        "Enrolled": True,
        "No runs": ~has_runs,
        "Excluded": has_runs & ~is_analyzed,
        "Analysed": is_analyzed,
        INCOMPLETE: is_analyzed & (lacks_run | (visit_counts < fitted["visit"].nunique())),
        MISSING_COVARIATE: participants.isin(included.drop(complete.index)["participant"]),
        IN_EFFECTS: participants.isin(complete["participant"] if formula else []),
    }
    groups = _load_group_by_participant(study, task, formula, complete, pd.concat([recorded, absent]))
    labels = {"Task": task.capitalize(), "Group": [groups.get(name, NO_GROUP) for name in participants]}
    table = pd.DataFrame(labels | flags, participants).sort_values(
        "Group", key=lambda names: names.str.casefold()
    )
    return table.sort_values("Group", key=lambda names: names == NO_GROUP, kind="stable")


def _list_participants_without_runs(study: Study, task: str, recorded_visits: pd.DataFrame) -> list[str]:
    """List the IDs in the participants table that are not in `recorded_visits`."""
    if task in study.participants_files:
        with suppress(InputError):  # the fit reports an invalid table if it needs the table
            recorded_ids = {
                normalize_id_case_and_zeros(name.removeprefix("sub-"))
                for name in recorded_visits["participant"]
            }
            names = load_participant_or_visit_table(study.participants_files[task]).participants
            return [f"sub-{name}" for name in names if normalize_id_case_and_zeros(name) not in recorded_ids]
    return []


def _load_group_by_participant(
    study: Study, task: str, formula: Formula | None, complete_visits: pd.DataFrame, visits: pd.DataFrame
) -> dict[str, str]:
    """Map participants to the formula's first between-participant factor, or else to their `group`."""
    levels = formula.build_design_matrix(complete_visits).participant_groups if formula else None
    column, trials = DEFAULT_GROUP_COLUMN if levels is None else str(levels.name), study.trials[task]
    try:
        covariates = (
            formula.covariates
            if formula
            else Covariates.from_sources(study.participants_files.get(task, trials), trials)
        )
        cells = covariates.read_available_cells(column, list(visits.itertuples(index=False, name=None)))
    except InputError:  # the fit reports an invalid table if it needs the table
        return {}
    spellings = select_majority_spellings(cells.values())
    return {
        participant: spellings[parse_number_or_casefold(cell)] for (participant, _), cell in cells.items()
    }
