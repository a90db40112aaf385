"""The robot report's figures and tables, beside the published results."""

from functools import partial

import numpy as np
import pandas as pd

from analysis import published
from analysis.behaviour import format_second_block_label, get_post_outlier_trial_type, group_means
from analysis.figures import robot as figures
from analysis.figures.illustrated import IllustratedPage, format_with_published_values
from analysis.fitting.hierarchical.regression import SIGNIFICANCE_LEVEL
from analysis.output.page import format_cell
from analysis.results import ResultTables
from params.tasks.robot import TRIAL_TYPES, RobotProtocol

# The measures that a participant controls. Errors and distances from `bayes` also depend on the target.
_SUMMARY_MEASURES = ("learning_rate", "deliberation_time")
_SUMMARY_EXPLANATION = (
    "The summary counts the paper's effects on learning rate and deliberation time. It leaves out the "
    "contrasts of errors and those against `bayes`, because they also appear in someone who never changes "
    "their rate. Such a person's error peaks on an outlier and shrinks after it, differs between the "
    "treatments, and differs between runs where everyone meets the same sequences. Any intermediate rate "
    "lies below that of `bayes` on Fundamental outliers, and above it on Transitory ones."
)
_BAR_CAPTION = "Bars are means of participants' means (±1 SE), and dots are participants."
_MEASURE_FIGURES = {
    "learning_rate": (
        "robot_3a_learning_rate",
        "Learning rate (Figure 3a)",
        "On outliers it should rise in Fundamental and fall in Transitory. In the paper both changes fell "
        "short of the optimal ones, and the fall grew in run 2.",
    ),
    "error": (
        "robot_3b_error",
        "Prediction error (Figure 3b)",
        "The error is larger on outliers by construction. On the trial after one, a large error is the "
        "cost of having ignored a fundamental move, or followed a transitory one.",
    ),
    "deliberation_time": (
        "robot_3c_deliberation",
        "Deliberation time (Figure 3c)",
        "Only trials on which the slider moved count. In the paper outliers took longer than regular "
        "trials, and reversals longer still.",
    ),
}


def describe_replicated_effects(contrasts: pd.DataFrame) -> str:
    """Return a sentence on how many of the paper's testable effects are significant in the same direction."""
    effects = contrasts[_is_counted_in_summary(contrasts)]
    subject = "the paper's effects on learning rate and deliberation time"
    if effects.empty:
        return f"None of {subject} could be tested: the data are too few, or do not vary."
    replicated_count = (_classify_effect_directions(effects) == effects["published_direction"]).sum()
    return (
        f"Of {subject} that could be tested, {replicated_count} of {len(effects)} appear (p < "
        f"{SIGNIFICANCE_LEVEL})."
    )


def _is_counted_in_summary(contrasts: pd.DataFrame) -> pd.Series:
    """Return a mask of the converged contrasts of `_SUMMARY_MEASURES` that have a published direction."""
    is_tested = contrasts["p"].notna() & (contrasts["status"] != "not converged")
    has_direction = contrasts["published_direction"].isin(["higher", "lower"])
    return is_tested & has_direction & contrasts["measure"].isin(_SUMMARY_MEASURES)


def _classify_effect_directions(contrasts: pd.DataFrame) -> np.ndarray:
    """Label each contrast as `higher`, `lower`, `n.s.` or `not tested`."""
    cases = [contrasts["p"].isna(), contrasts["p"] >= SIGNIFICANCE_LEVEL, contrasts["estimate"] > 0]
    return np.select(cases, ["not tested", "n.s.", "higher"], "lower")


def add_stimulus_section(page: IllustratedPage, tables: ResultTables, protocol: RobotProtocol) -> None:
    """Add the target's paths, the statistics of its moves, and the optimal response."""
    page.add_subheading("What participants saw")
    page.add_and_save_figure(
        "robot_2b_paths",
        partial(figures.target_paths, figures.select_longest_runs(tables["replayed"])),
        "The target's path in one run (Figure 2b)",
        "In Fundamental the target stays where an outlier took it; in Transitory it comes straight back. "
        "Positions are not wrapped: a full circle is 6.28 rad. Each panel has its own scale.",
    )
    page.add_and_save_figure(
        "robot_2c_moves",
        partial(figures.move_distributions, tables["counted_measures"], protocol.outlier_threshold),
        "Target moves (Figure 2c)",
        "Both treatments should be more peaked, and have longer tails, than the Gaussian.",
    )
    moves = tables["moves"].set_index("treatment")
    table = (
        moves[["trials", *TRIAL_TYPES]]
        .rename(columns=_format_column_title)
        .rename_axis("Treatment")
        .reset_index()
    )
    table.insert(2, "SD of moves", format_with_published_values(moves["sd"], published.ROBOT_MOVES, ".2f"))
    table.insert(3, "Kurtosis", format_with_published_values(moves["kurtosis"], published.ROBOT_MOVES, ".0f"))
    page.add_table(
        table,
        "Target moves, with the published values in brackets, and the proportion of each trial type. "
        f"An outlier is a move of more than {protocol.outlier_threshold:g} rad that does not reverse one.",
        dict.fromkeys(map(_format_column_title, TRIAL_TYPES), ".1%"),
    )
    page.add_and_save_figure(
        "robot_optimal",
        partial(figures.optimal_curves, protocol),
        "The optimal response to one error",
        "From the protocol, not the data. A large error calls for a high rate in Fundamental and a low one "
        "in Transitory. The observer is most uncertain where the entropy peaks.",
    )


def add_trial_type_section(page: IllustratedPage, tables: ResultTables) -> None:
    """Add the figure and the contrasts of each measure by trial type."""
    measures, contrasts = tables["counted_measures"], tables["contrasts"]
    page.add_subheading("Responses by trial type")
    page.add_paragraph(
        "The contrasts come from linear mixed models, fitted by REML, in which every effect varies over "
        "participants. Each cell has its own residual variance, and the standard errors come from leaving "
        "out one participant at a time. The t tests have participants − 1 degrees of freedom; p is two-sided "
        "and, as in the paper, uncorrected (n.s.: 0.05 or more). A singular fit puts some of that variation "
        "on the boundary: a variance of zero, or effects that are perfectly correlated (±1) over "
        "participants, alone or in combination. Its contrasts can be used; those of a fit that has not "
        "converged cannot."
    )
    page.add_paragraph(_SUMMARY_EXPLANATION)
    for measure, (file_stem, title, caption) in _MEASURE_FIGURES.items():
        if not measures[measure].count():
            page.add_paragraph(f"{title} is left out: the data hold no such values.")
            continue
        page.add_and_save_figure(
            file_stem, partial(figures.by_trial_type, measures, measure), title, f"{_BAR_CAPTION} {caption}"
        )
        relative_measure = {"learning_rate": "relative_rate", "error": "relative_error"}.get(measure)
        if len(measure_contrasts := contrasts[contrasts["measure"].isin([measure, relative_measure])]):
            _add_contrast_table(
                page, measure_contrasts, figures.MEASURE_LABELS[measure], format_second_block_label(measures)
            )
        if measure == "error":
            _add_post_outlier_error_table(page, measures)


def _add_contrast_table(
    page: IllustratedPage, contrasts: pd.DataFrame, measure_label: str, second_block_label: str
) -> None:
    rows = []
    for row in contrasts.assign(
        here=_classify_effect_directions(contrasts), counted=_is_counted_in_summary(contrasts)
    ).to_dict("records"):
        after_label = (
            "post_outlier or reversal"
            if row["treatment"] == "both"
            else get_post_outlier_trial_type(row["treatment"])
        )
        trial_suffix = {"all": "", "after": f", on {after_label}"}.get(
            row["trials_used"], f", on {row['trials_used']}"
        )
        baseline_suffix = ", beyond bayes" if row["measure"] == "relative_error" else ""
        interval = f" [{format_cell(row['low'], '.3f')}, {format_cell(row['high'], '.3f')}]"
        name = f"{row['contrast'].replace('run 2', second_block_label)}{trial_suffix}{baseline_suffix}"
        published_result = f"{row['published_direction']} ({row['published_p']})"
        rows.append(
            {
                "Treatment": row["treatment"],
                "Contrast": name.replace("_", "-").replace(" x ", " × "),
                "Estimate [95% CI]": format_cell(row["estimate"], ".3f")
                + (interval if pd.notna(row["p"]) else ""),
                "t": row["t"],
                "p": row["p"],
                "Here": row["here"],
                "Published (p)": published_result if pd.notna(row["published_p"]) else None,
                "Counted": "yes" if row["counted"] else "no",
                "Fit": row["status"],
            }
        )
    page.add_table(
        pd.DataFrame(rows),
        f"{measure_label}: the first term minus the second. Treatment × run is the change from run 1 to "
        f"{second_block_label} in Transitory minus that in Fundamental. Runs are counted "
        "within a treatment.",
        {"t": ".1f", "p": "p"},
    )


def _add_post_outlier_error_table(page: IllustratedPage, measures: pd.DataFrame) -> None:
    after = measures[measures["level"] == "after"]
    if after.empty:
        return
    by_run = group_means(after, ["treatment", "block"], ["error"]).set_index(["treatment", "block"])
    mean_errors = (
        by_run["error"].unstack().reindex(columns=[1, 2]).set_axis(["run 1", "run 2"], axis="columns")
    )
    mean_errors["beyond bayes"] = group_means(after, ["treatment"], ["relative_error"]).set_index(
        "treatment"
    )["relative_error"]
    cells = {
        _format_column_title(name): format_with_published_values(
            mean_errors[name], published.ROBOT_ERRORS, ".3f"
        )
        for name in mean_errors
    }
    column_titles = {"Run 2": _format_column_title(format_second_block_label(measures))}
    page.add_table(
        pd.DataFrame({"Treatment": mean_errors.index, **cells}).rename(columns=column_titles),
        "Mean error in radians on post-outlier (Fundamental) and reversal (Transitory) trials, and how far "
        "it exceeds that of `bayes`. The published values are in brackets.",
    )


def add_outlier_time_course_section(page: IllustratedPage, tables: ResultTables) -> None:
    """Add the figures of the learning rate around an outlier, and on outliers over a treatment."""
    page.add_subheading("Outliers over time")
    if tables["around_outliers"].empty:
        page.add_paragraph("The data hold no outlier, so Figure 3d and the course of learning are left out.")
        return
    page.add_and_save_figure(
        "robot_3d_around_outliers",
        partial(figures.rates_around_outliers, tables["around_outliers"]),
        "Learning rate around an outlier (Figure 3d)",
        "Means ±1 SE over participants. In the paper, participants moved the optimal way at 0 but by less, "
        "and `contrarian` followed them more closely than `bayes` did.",
    )
    page.add_and_save_figure(
        "robot_outlier_course",
        partial(figures.rates_over_treatment, tables["outlier_course"]),
        "Learning rate on outliers over a treatment",
        "Means ±1 SE over participants, through all runs of a treatment. In the paper the rate settled "
        "after about 80 trials in Fundamental, but took several hundred in Transitory.",
    )


def add_pooled_bic_table(page: IllustratedPage, pooled_fits: pd.DataFrame) -> None:
    """Add the models' scores with one parameter set for all participants, beside the published ones."""
    fits = pooled_fits.set_index("model").sort_values("bic")
    published_bic = pd.Series(published.ROBOT_POOLED_BIC)
    table = {
        "Model": fits.index,
        "RMSE": np.sqrt(fits["sse"] / fits["n"]),
        "r²": fits["r2"],
        "BIC": fits["bic"],
        "ΔBIC": fits["bic"] - fits["bic"].min(),
        "Published ΔBIC": (published_bic - published_bic.min()).reindex(fits.index),
    }
    page.add_table(
        pd.DataFrame(table),
        "One set of parameters for everyone, as in the paper. Differences in BIC grow with the number of "
        "trials, so compare the order of the models.",
        {"RMSE": ".3f", "r²": ".2f"} | dict.fromkeys(("BIC", "ΔBIC", "Published ΔBIC"), ",.0f"),
    )


def add_tracking_error_table(page: IllustratedPage, tracking_errors: pd.DataFrame) -> None:
    """Add each model's excess error over `bayes`, by treatment."""
    alternatives = tracking_errors[tracking_errors["model"] != "bayes"]
    table = alternatives.pivot_table("excess", "model", "treatment", sort=False).rename(
        columns=_format_column_title
    )
    page.add_table(
        table.rename_axis("Model").reset_index(),
        "How far each model's RMSE to the next hidden state exceeds that of `bayes`, on this study's targets "
        "and at the model's default parameters. The paper finds `contrarian` marginally worse than `bayes`, "
        "and much better than the other two.",
        dict.fromkeys(table, ".0%"),
    )


def _format_column_title(column_name: str) -> str:
    return column_name.replace("_", "-").capitalize()
