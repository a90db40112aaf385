"""The covariates of each participant and visit, from all the tables that give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from analysis.fitting.hierarchical.covariate_tables import (
    CovariateTable,
    build_covariate_table,
    load_covariate_tables,
    parse_number_or_casefold,
)
from analysis.models.series import VISIT_COLUMNS, VisitKey, format_visit_label
from experiment.log.format import list_trial_columns
from params.errors import ArgumentError, InputError
from params.study import STUDY_FILE, VISITS_FILE
from params.task_registry import TASK_NAMES
from params.utils.formatting import format_noun_list

_TRIALS_SOURCE = "the trials table"
_DATA_FRAME_SOURCE = "the `participants` DataFrame"
# A participants table may use these names in another sense, such as `treatment` for a drug.
_LOG_COLUMNS = {name for task in TASK_NAMES for name in list_trial_columns(task)} - {"participant", "visit"}
_TREATMENT_HINT = (
    "The robot task's treatment varies within a visit, so it cannot be a term. Without it in the formula, "
    "`fit --by-treatment` estimates the effects in each treatment, and `analyze` tests their interaction "
    "with the treatment, with no model, in group_contrasts_robot.csv."
)


class InsufficientDataError(InputError):
    """The data cannot support the formula yet, as early in a study. Nothing in them is contradictory."""


@dataclass(frozen=True)
class Covariates:
    """Tables of equal rank: a value may come from any of them, and all that give it must agree."""

    tables: tuple[CovariateTable, ...]

    @classmethod
    def from_sources(
        cls,
        table: pd.DataFrame | Path | str,
        trials: pd.DataFrame | None = None,
        study_table: Path | None = None,
    ) -> Self:
        """Load a participants table and any `visits.tsv` beside it.

        `trials` adds its extra columns, and may be `table` itself. `study_table` is the default participants
        table: beside a study file it is the study's record, which `table` adds to and cannot overrule.
        """
        tables, paths = [], []
        if not isinstance(table, pd.DataFrame):
            if not Path(table).is_file():
                raise ArgumentError("participants", str(table), "no such file. Check the path.")
            paths.append(Path(table))
        elif table is not trials:
            tables.append(build_covariate_table(_DATA_FRAME_SOURCE, table))
        if study_table and study_table.with_name(STUDY_FILE).is_file():
            paths.append(study_table)
        paths += [visits_path for path in paths if (visits_path := path.with_name(VISITS_FILE)).is_file()]
        for path in {path.resolve(): path for path in paths}.values():
            tables += load_covariate_tables(path, is_visits_table=path.name == VISITS_FILE)
        if trials is not None and "participant" in trials:
            excluded_columns = _LOG_COLUMNS if tables else set()
            if not tables and "treatment" in trials:
                treatment_counts = trials.groupby(list(trials.filter(VISIT_COLUMNS)))["treatment"].nunique()
                excluded_columns = {"treatment"} if treatment_counts.max() > 1 else set()
            names = [name for name in trials if name not in {*excluded_columns, "participant_id"}]
            tables.append(CovariateTable(_TRIALS_SOURCE, trials[names].rename(columns=str)))
        return cls(tuple(tables))

    def resolve_column_name(self, name: str) -> str:
        """Return `name` as the first table that has the column spells it."""
        for table in self.tables:
            if column := table.find_column(name):
                return column
        descriptions = [
            f"{table.source} has no column `{name}`. "
            + (
                f"It has {format_noun_list('column', table.covariate_columns)}."
                if table.covariate_columns
                else "Add it."
            )
            for table in self.tables
            if table.source != _TRIALS_SOURCE
        ]
        if name.casefold() == "treatment":
            descriptions.append(_TREATMENT_HINT)
        raise InsufficientDataError(
            " ".join(descriptions)
            or f"The formula names `{name}`. Pass --participants a table that has it for each participant."
        )

    def format_sources(self, name: str) -> str:
        """Name the tables that have the column, for a message."""
        return " and ".join(table.source for table in self.tables if table.find_column(name))

    def read_required_cells(self, name: str, visits: Sequence[VisitKey]) -> list[str]:
        """Return the column's text for each of the `visits`, all of which need a value."""
        cells = self.read_available_cells(name, visits)
        if missing := [key for key in visits if key not in cells]:
            raise self.build_missing_value_error(name, missing, visits)
        return [cells[key] for key in visits]

    def read_available_cells(self, name: str, visits: Sequence[VisitKey]) -> dict[VisitKey, str]:
        """Return the column's text for those of the `visits` that have a value."""
        cells: dict[VisitKey, str] = {}
        sources: dict[VisitKey, str] = {}
        for table in self.tables:
            column = table.find_column(name)
            new_cells = table.read_cells(column, visits) if column else {}
            conflicts = [
                key
                for key, cell in new_cells.items()
                if parse_number_or_casefold(cells.get(key, cell)) != parse_number_or_casefold(cell)
            ]
            if conflicts:
                key = conflicts[0]
                participants = ", ".join(dict.fromkeys(participant for participant, _ in conflicts))
                raise InputError(
                    f"{sources[key]} and {table.source} disagree on `{name}` for {participants}. For "
                    f"{format_visit_label(*key)}, the first has {cells[key]!r} and the second "
                    f"{new_cells[key]!r}. Correct the wrong one, or rename one column if they mean "
                    "different things."
                )
            cells = new_cells | cells
            sources = dict.fromkeys(new_cells, table.source) | sources
        return cells

    def build_missing_value_error(
        self, name: str, missing: Sequence[VisitKey], visits: Sequence[VisitKey]
    ) -> InsufficientDataError:
        """Build the error for the `missing` ones of `visits`, which have no value in the column `name`."""
        sources = self.format_sources(name)
        pandas_hint = " pandas reads the level None as missing unless it gets keep_default_na=False."
        return InsufficientDataError(
            f"{sources} gives no `{name}` for "
            f"{format_noun_list('participant', label_visits(missing, visits))}. Fill it in, or exclude them "
            f"with --exclude.{pandas_hint if _DATA_FRAME_SOURCE in sources else ''}"
        )


def label_visits(selected: Sequence[VisitKey], visits: Sequence[VisitKey]) -> list[str]:
    """Label the `selected` ones of `visits`. A participant whose visits are all selected has one label."""
    others = {participant for participant, _ in set(visits) - set(selected)}
    labels = (f"{name} (visit {visit})" if name in others else name for name, visit in selected)
    return list(dict.fromkeys(labels))
