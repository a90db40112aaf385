"""The robot task's part of the report: its result tables, methods text and order of sections."""

from collections.abc import Sequence
from typing import override

import numpy as np
import pandas as pd

from analysis import behaviour, published
from analysis.behaviour import group_means
from analysis.contrasts import robot_contrasts
from analysis.figures.illustrated import IllustratedPage
from analysis.fitting.hierarchical.formula import Formula
from analysis.models import Model, get_model
from analysis.models.series import find_missing_column
from analysis.output.page import ListItem
from analysis.parallel.workers import Workers
from analysis.replay import replay
from analysis.report.methods import REGRESSION_METHOD
from analysis.report.models import add_published_parameter_table
from analysis.results import ReportSpec, ResultTables
from analysis.tasks.robot.group_contrasts import (
    add_group_contrast_section,
    compute_group_contrasts,
    compute_rates_by_group,
    summarize_group_contrasts,
)
from analysis.tasks.robot.report_sections import (
    add_outlier_time_course_section,
    add_pooled_bic_table,
    add_stimulus_section,
    add_tracking_error_table,
    add_trial_type_section,
    describe_replicated_effects,
)
from analysis.tasks.robot.tracking import compute_tracking_errors
from params.tasks.robot import TRIAL_TYPES, RobotProtocol

RATE_COLUMNS = ("learning_rate", "bayes_rate", "predicted")
_MIXED_MODEL_METHOD = (
    "We compared trial types, treatments and runs with linear mixed models of single trials, fitted by REML. "
    "Every effect varied over participants, and each cell had its own residual variance. The t tests used "
    "standard errors from a leave-one-participant-out jackknife and participants − 1 degrees of freedom, and "
    "were two-sided and uncorrected."
)
_GROUP_CONTRAST_METHOD = (
    "With no learning model, we took each visit's mean learning rate, prediction error and deliberation "
    "time, where recorded, in each treatment and trial type, and the differences between treatments. We "
    f"regressed these on the formula's terms {REGRESSION_METHOD}, with Holm's correction over all tests of "
    "one measure and term."
)


class RobotReportSpec(ReportSpec[RobotProtocol]):
    """The robot task's tables, figures and published values in the report."""

    example_run = 2  # the model starts untrained, so its second run is more representative

    @override
    def compute_task_tables(
        self, fit_tables: ResultTables, protocol: RobotProtocol, models: Sequence[Model], workers: Workers
    ) -> ResultTables:
        trials = fit_tables["replayed"]
        all_measures = behaviour.robot_measures(trials, protocol)
        # As in the paper's Figure 3d, the model has one set of parameters for everyone.
        model = get_model("contrarian")
        params = fit_tables["fits_pooled"].set_index("model").loc[model.name, list(model.parameter_names)]
        all_measures["predicted"] = (
            replay(trials, model, params.to_dict(), protocol)["predicted"] if params.notna().all() else np.nan
        )
        is_included = all_measures.index.isin(fit_tables["counted"].index)
        measures = all_measures if is_included.all() else all_measures[is_included]  # a selection is a copy
        cell_columns = ["treatment", "block", "trial_type"]
        has_state = (
            "state" in trials
            and trials["state"].notna().any()
            and not find_missing_column(trials, get_model("bayes"))
        )
        tracking = {"tracking": compute_tracking_errors(trials, protocol)} if has_state else {}
        return tracking | {
            "measures": all_measures,
            "counted_measures": measures,
            "moves": behaviour.move_statistics(measures),
            "participant_means": behaviour.participant_means(measures, cell_columns, behaviour.MEASURES),
            "group_means": group_means(measures, cell_columns, behaviour.MEASURES),
            "contrasts": robot_contrasts(measures),
            "around_outliers": behaviour.around_outliers(measures, RATE_COLUMNS),
            "outlier_course": behaviour.outlier_course(measures, RATE_COLUMNS),
        }

    @override
    def describe_behavior(self, tables: ResultTables) -> str:
        return describe_replicated_effects(tables["contrasts"])

    @override
    def compute_group_tables(self, tables: ResultTables, formula: Formula) -> ResultTables:
        return {
            "group_contrasts": compute_group_contrasts(tables["counted_measures"], formula),
            "rates_by_group": compute_rates_by_group(tables["counted_measures"], formula),
        }

    @override
    def summarize_group_tables(self, tables: ResultTables) -> list[ListItem]:
        return summarize_group_contrasts(tables["group_contrasts"])

    @override
    def list_methods_paragraphs(self, tables: ResultTables) -> list[str]:
        return [
            *([_MIXED_MODEL_METHOD] if tables["contrasts"]["p"].count() else []),
            *([_GROUP_CONTRAST_METHOD] if len(tables.get("group_contrasts", ())) else []),
        ]

    @override
    def build_participant_page_tables(self, tables: ResultTables) -> dict[str, tuple[pd.DataFrame, str]]:
        means = tables["measures"].groupby(["participant", "treatment", "trial_type"])["learning_rate"].mean()
        rates = means.unstack().filter(TRIAL_TYPES).reset_index("treatment")
        return {
            str(participant): (participant_rates, "Mean learning rate by trial type.")
            for participant, participant_rates in rates.groupby("participant")
        }

    @override
    def add_behavior_results(
        self, page: IllustratedPage, tables: ResultTables, protocol: RobotProtocol, models: Sequence[Model]
    ) -> None:
        page.add_paragraph(
            f"Figure numbers and published values are those of {published.PAPERS['robot']}, "
            "with 31 participants."
        )
        add_stimulus_section(page, tables, protocol)
        add_trial_type_section(page, tables)
        if "group_contrasts" in tables:
            add_group_contrast_section(page, tables["group_contrasts"], tables["rates_by_group"])
        add_outlier_time_course_section(page, tables)

    @override
    def add_published_fit_comparison(
        self, page: IllustratedPage, tables: ResultTables, models: Sequence[Model]
    ) -> None:
        add_pooled_bic_table(page, tables["fits_pooled"])
        add_published_parameter_table(
            page,
            tables["fits_pooled"],
            models,
            "One set of parameters for everyone. The published ones belong to the authors' equations, of "
            "which ours are a reconstruction.",
        )
        if "tracking" in tables:
            add_tracking_error_table(page, tables["tracking"])
