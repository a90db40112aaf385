"""The stages of a hierarchical fit: formula validation, sampling and the result tables."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.fitting.confounds import add_confounded_with_column
from analysis.fitting.estimates import HIERARCHICAL
from analysis.fitting.hierarchical.clusters import iter_bimodality_caveats
from analysis.fitting.hierarchical.collinearity import describe_collinear_terms
from analysis.fitting.hierarchical.covariates import Covariates, InsufficientDataError
from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.effect_tables import tabulate_effects, tabulate_group_tests
from analysis.fitting.hierarchical.formula import Formula
from analysis.fitting.hierarchical.log_likelihood import TrialLikelihood
from analysis.fitting.hierarchical.rating_covariates import add_rating_covariates
from analysis.fitting.hierarchical.response_effects import (
    compute_response_effects,
    compute_response_reliability,
)
from analysis.fitting.hierarchical.result import HierarchicalResult, concatenate_result_tables
from analysis.fitting.hierarchical.sampling import CHAIN_COUNT, SamplingResult, sample_posterior
from analysis.fitting.hierarchical.state import Cohort
from analysis.fitting.hierarchical.summaries import Posterior, tabulate_visit_estimates
from analysis.fitting.hierarchical.target_moments import compute_predictions_and_response_values
from analysis.fitting.likelihood import Likelihood
from analysis.fitting.predictive_checks import describe_failed_checks, run_predictive_checks
from analysis.fitting.screening import map_included_visits_to_rows, select_included_fits
from analysis.logs import Study
from analysis.models import Model
from analysis.models.identifiability import select_response_parameters
from analysis.models.series import VISIT_COLUMNS, TrialSeries, format_visit_label, iter_visit_series
from analysis.parallel.workers import Workers
from params.protocol import Protocol
from params.utils.formatting import format_noun_list

NOT_CONVERGED = "not converged"
MISSING_COVARIATE = "a covariate is missing"


def build_study_formula(
    study: Study, task: str, formula_text: str | None, participants: pd.DataFrame | Path | str | None
) -> Formula:
    """Build and validate the formula for `task`. An argument of None defaults to the study's setting."""
    return build_validated_formula(
        study.formula if formula_text is None else formula_text,
        study.participants_files.get(task, study.trials[task]) if participants is None else participants,
        study.trials[task],
        study.protocols[task],
        study.participants_files.get(task),
        study,
    )


def build_validated_formula(
    formula_text: str,
    covariate_source: pd.DataFrame | Path | str,
    trials: pd.DataFrame,
    protocol: Protocol,
    study_participants_file: Path | None = None,
    study: Study | None = None,
) -> Formula:
    """Build a formula, and raise `InputError` before any fitting if it cannot model the included visits."""
    covariates = Covariates.from_sources(covariate_source, trials, study_participants_file)
    if study:
        covariates = add_rating_covariates(covariates, formula_text, study, protocol.task)
    formula = Formula(formula_text, covariates, splits_effects=True)
    visits = pd.DataFrame(list(map_included_visits_to_rows(trials, protocol)), columns=VISIT_COLUMNS)
    complete_visits = formula.select_complete_rows(visits)
    try:
        # If no visit is complete, the design's error names the missing values.
        formula.build_design_matrix(complete_visits if len(complete_visits) else visits)
    except InsufficientDataError as error:
        omissions = (
            list(formula.read_covariates(visits).iter_omitted_visit_phrases()) if len(complete_visits) else []
        )
        if excluded := sorted(set(trials.get("participant", ())) - set(visits["participant"])):
            omissions.append(
                f"{format_noun_list('participant', excluded)}, "
                "who did not respond or did no better than chance"
            )
        sentences = (f"This is without {omission}." for omission in omissions)
        raise InsufficientDataError(" ".join([str(error), *sentences])) from None
    return formula


def fit_hierarchical_models(
    trials: pd.DataFrame,
    individual_fits: pd.DataFrame,
    models: Iterable[Model],
    protocol: Protocol,
    formula: Formula,
    workers: Workers,
    search_budget: int = 1,
    with_split_half: bool = False,
) -> HierarchicalResult:
    """Sample each model's hierarchical posterior, and run its predictive checks.

    Sampling starts from `individual_fits`, whose response parameters and scores are kept.
    """
    series_by_visit = {key: series for key, _, series in iter_visit_series(trials, protocol)}
    sampler = partial(sample_posterior, workers=workers, search_budget=search_budget)
    results = []
    for model in models:
        fits = individual_fits[individual_fits["model"] == model.name]
        included_fits = formula.select_complete_rows(select_included_fits(fits).dropna(subset="nll"))
        groups = _map_visits_to_group_labels(formula, included_fits)
        checks = run_predictive_checks(trials, included_fits, model, protocol, workers, groups)
        results.append(
            _fit_hierarchical_model(model, fits, series_by_visit, formula, sampler, with_split_half, checks)
        )
    return HierarchicalResult.concatenate(results)


def _map_visits_to_group_labels(formula: Formula, fits: pd.DataFrame) -> dict[tuple[str, int], str]:
    """Map each fitted visit to its level of the formula's first categorical column, if there is one."""
    visits = fits[VISIT_COLUMNS]
    if visits.empty or (levels := formula.build_design_matrix(visits).groups) is None:
        return {}
    keys = visits.itertuples(index=False, name=None)
    return {key: f"{levels.name} {level}" for key, level in zip(keys, levels, strict=True)}


def _fit_hierarchical_model(
    model: Model,
    individual_fits: pd.DataFrame,
    series_by_visit: dict[tuple[str, int], TrialSeries],
    formula: Formula,
    sampler: Callable[[Cohort], SamplingResult],
    with_split_half: bool,
    predictive_checks: pd.DataFrame,
) -> HierarchicalResult:
    """Sample one model's posterior and build its tables. Without convergence they hold no estimates."""
    included_fits = select_included_fits(individual_fits).dropna(subset="nll")
    complete_fits = formula.select_complete_rows(included_fits)
    columns = [f"{name}{suffix}" for name in model.reported_names for suffix in ("", "_lower", "_upper")]
    # The response parameters remain those of the individual fits, so their bounds still apply.
    at_bound = [
        " ".join(name for name in cell.split() if name not in model.parameter_names)
        for cell in individual_fits["at_bound"]
    ]
    fits = individual_fits.assign(method=HIERARCHICAL, at_bound=at_bound, **dict.fromkeys(columns, np.nan))
    fits.loc[included_fits.index.difference(complete_fits.index), "problem"] = MISSING_COVARIATE
    effects, group_tests, reliability, response_reliability, convergence, draws = [], [], [], [], [], {}
    caveats = [caveat] if (caveat := describe_failed_checks(predictive_checks)) else []
    notes = formula.read_covariates(included_fits).describe_missing_values()
    if model.parameters and len(complete_fits):
        # A cohort needs each participant's visits to be adjacent.
        complete_fits = complete_fits.iloc[
            pd.factorize(complete_fits["participant"])[0].argsort(kind="stable")
        ]
        keys, design = (
            list(zip(complete_fits["participant"], complete_fits["visit"], strict=True)),
            formula.build_design_matrix(complete_fits),
        )
        notes += describe_collinear_terms(design)
        cohort = _build_cohort(model, [series_by_visit[key] for key in keys], complete_fits, design)
        result = sampler(cohort)
        convergence.append(_tabulate_convergence(result, complete_fits).assign(fit="whole"))
        fits.loc[complete_fits.index[~result.visit_converged], "problem"] = NOT_CONVERGED
        if cohort.level_count > 1:
            table = compute_response_reliability(complete_fits, design, cohort.participant_indices)
            response_reliability.append(table.assign(across="visits"))
        if result.converged:
            posterior = Posterior.from_draws(
                model, result.draws, design, [format_visit_label(*key) for key in keys]
            )
            likelihood = TrialLikelihood(cohort, result.draws.visit_logits)
            draws[model.name] = posterior._replace(likelihood=likelihood)
            estimates = tabulate_visit_estimates(model, result.draws, posterior).set_axis(complete_fits.index)
            fits.loc[complete_fits.index[result.visit_converged], columns] = estimates.loc[
                result.visit_converged, columns
            ]
            effects.append(tabulate_effects(model, posterior, result.draws, design))
            group_tests.append(tabulate_group_tests(model, posterior, result.draws, design))
            caveats += iter_bimodality_caveats(cohort, result.draws)
            if cohort.level_count > 1:
                reliability.append(
                    posterior.tabulate_median_and_interval("icc", "icc").assign(across="visits")
                )
        if with_split_half:
            cohort, design = _split_runs_into_halves(cohort, design)
            result = sampler(cohort)
            convergence.append(_tabulate_convergence(result, complete_fits).assign(fit="halves"))
            if result.converged:
                posterior = Posterior.from_draws(model, result.draws, design, [])
                reliability.append(
                    posterior.tabulate_median_and_interval("icc", "icc").assign(across="halves")
                )
                estimates = _estimate_response_parameters(cohort, result)
                table = compute_response_reliability(estimates, design, cohort.participant_indices)
                response_reliability.append(table.assign(across="halves"))

    def concatenate_with_model_columns(table_name: str, tables: list[pd.DataFrame]) -> pd.DataFrame:
        return concatenate_result_tables(
            table_name, [table.assign(model=model.name, task=model.task) for table in tables]
        )

    return HierarchicalResult(
        fits,
        concatenate_with_model_columns("effects", effects),
        concatenate_with_model_columns(
            "reliability", [add_confounded_with_column(table, model) for table in reliability]
        ),
        concatenate_with_model_columns("convergence", convergence),
        predictive_checks,
        compute_response_effects(complete_fits, formula),
        concatenate_with_model_columns("response_reliability", response_reliability),
        concatenate_with_model_columns("group_tests", group_tests),
        draws,
        {model.name: caveats},
        notes,
    )


def _estimate_response_parameters(cohort: Cohort, result: SamplingResult) -> pd.DataFrame:
    """Return each visit's response parameters at their posterior mean logits."""
    likelihood = Likelihood(cohort.model, cohort.series)
    logits = result.draws.visit_logits.mean(axis=(0, 1), dtype=float)
    _, values = compute_predictions_and_response_values(
        likelihood, cohort.coordinates.to_values(logits)[:, None]
    )
    return pd.DataFrame(
        values[:, 0], columns=[parameter.name for parameter in likelihood.response_parameters]
    )


def _build_cohort(
    model: Model, series: list[TrialSeries], individual_fits: pd.DataFrame, design: Design
) -> Cohort:
    response_parameters = select_response_parameters(model, series[0].response_range)
    names = [parameter.name for parameter in (*model.parameters, *response_parameters)]
    return Cohort(
        model,
        series,
        design.standardized_matrix,
        pd.factorize(individual_fits["participant"])[0],
        individual_fits[names].to_numpy(float, copy=True),
    )


def _split_runs_into_halves(cohort: Cohort, design: Design) -> tuple[Cohort, Design]:
    """Turn each visit into a participant with two visits: the first halves of its runs, and the second."""
    halves = []
    for series in cohort.series:
        is_first_half = np.zeros(len(series.responses), bool)
        for rows in series.group_scored_rows_by_run().values():
            is_first_half[rows[: len(rows) // 2]] = True
        halves += [series.restrict_scoring(is_first_half), series.restrict_scoring(~is_first_half)]
    visit_indices = np.arange(len(cohort.series)).repeat(2)
    design = Design(
        [*design.terms, "half"],
        np.column_stack([design.matrix[visit_indices], np.arange(len(visit_indices)) % 2]),
    )
    # Pooling would draw the halves' response parameters together, and inflate their reliability.
    return Cohort(
        cohort.model,
        halves,
        design.standardized_matrix,
        visit_indices,
        cohort.start_values[visit_indices],
        pooled_response_names=(),
    ), design


def _tabulate_convergence(result: SamplingResult, fits: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "converged": [result.converged],
            "rhat": result.rhat,
            "ess": result.ess,
            "iterations": result.iterations,
            "chains": CHAIN_COUNT,
            "participants": fits["participant"].nunique(),
            "visits": len(fits),
        }
    )
