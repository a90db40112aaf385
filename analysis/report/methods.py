"""Methods paragraphs for a paper, with the study's own numbers."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

import pandas as pd

from analysis.comparison.groups import MAX_PROBABILITY_EQUAL
from analysis.fitting.confounds import describe_confounded_parameters
from analysis.fitting.hierarchical.effect_text import format_participant_count_range
from analysis.fitting.hierarchical.priors import EFFECT_SD, INTERCEPT_SD
from analysis.fitting.hierarchical.state import can_pool_response_parameters
from analysis.fitting.predictive_checks import FAMILY_ERROR_RATE, MEAN_Z_MARGIN
from analysis.fitting.screening import select_included_fits
from analysis.logs.inclusion import AT_CHANCE, NO_RESPONSE
from analysis.models import Model
from analysis.models.identifiability import detect_confounded_readout
from analysis.models.response import BIAS, GAIN
from analysis.models.series import VISIT_COLUMNS
from analysis.published import PAPERS
from analysis.report.effects import FormulaFit
from analysis.results import ReportSpec, ResultTables, can_compare_models
from params.protocol import Protocol
from params.utils.formatting import format_count

_COMPARISON_SENTENCE = (
    " We compared models by BIC, by random-effects selection (Stephan et al., 2009; Rigoux et al., 2014), "
    "and by the likelihood of each run under a fit to the others."
)
_GROUP_COMPARISON_SENTENCE = (
    " We repeated the selection in each group, and computed the posterior probability of equal model "
    f"frequencies at even prior odds. A probability below {MAX_PROBABILITY_EQUAL} counted as a difference "
    "only if a permutation test of the groups' mean model probabilities confirmed it."
)
_GROUP_TEST_SENTENCE = (
    " For each term with three or more levels, we made an omnibus test, and compared all pairs of levels "
    "with Holm's correction within each parameter and term. Their p is the fraction of draws further from "
    "the posterior mean than 0 is, by Mahalanobis distance, and cannot fall below 1 / (draws + 1)."
)
REGRESSION_METHOD = (
    "by least squares, comparing all pairs of a factor's levels. The two-sided t tests used standard errors "
    "from a leave-one-participant-out jackknife, and Satterthwaite's degrees of freedom"
)


def iter_methods_paragraphs(
    tables: ResultTables, protocol: Protocol, models: Sequence[Model], formula_fit: FormulaFit | None
) -> Iterator[str]:
    """Yield a paragraph for each analysis that the report has."""
    visits = tables["fits"].groupby(VISIT_COLUMNS)[["n", "left_out"]].max().reset_index()
    included, reasons = select_included_fits(visits), visits["left_out"]
    has_repeat_visits = bool(visits["participant"].duplicated().any())
    unit = "visit" if has_repeat_visits else "participant"
    citation = f" of {PAPERS[protocol.task]}" if protocol.task in PAPERS else ""
    sample_size = format_count(included["participant"].nunique(), "participant") + (
        f" ({len(included)} visits)" if has_repeat_visits else ""
    )
    sample = (
        f"We analysed {sample_size} in the {protocol.task} task{citation}, with a median of "
        f"{included['n'].median():.0f} scored trials for each {unit}, using risklearn {version('risklearn')}."
    )
    if len(included) < len(visits):
        sample += (
            f" Of {format_count(len(visits), unit)}, we had left out "
            f"{reasons.str.startswith(NO_RESPONSE).sum()} for hardly ever moving the slider, and "
            f"{reasons.str.startswith(AT_CHANCE).sum()} for doing no better than chance."
        )
    names = ", ".join(f"`{model.name}`" for model in models)
    yield (
        f"{sample} We fitted {format_count(len(models), 'learning model')} ({names}) to each {unit} by "
        "maximum likelihood, together with a response model of six to eight parameters. In it, the target "
        "is the prediction after a gain and a bias, where the learning model leaves these identifiable. "
        "The slider stays unmoved with a probability that falls with its distance from the target. "
        "Otherwise it lapses to a random step, or moves a fraction of that distance with first-order "
        "autoregressive Gaussian noise, within the slider's steps and ends."
        + (_COMPARISON_SENTENCE if can_compare_models(tables) else "")
        + (_GROUP_COMPARISON_SENTENCE if formula_fit and len(formula_fit.group_comparison) else "")
    )
    if len(checks := tables["checks"]):
        yield _describe_predictive_checks(checks)
    yield from ReportSpec.for_task(protocol.task).list_methods_paragraphs(tables)
    if formula_fit is None:
        return
    if len(converged := formula_fit.hierarchy.convergence.query("converged == True")):
        yield _describe_hierarchical_fit(formula_fit, converged, models)
    if len(response_effects := formula_fit.hierarchy.response_effects):
        yield (
            "We regressed the individual estimates of each response parameter "
            f"({format_participant_count_range(response_effects)}) on the formula's terms "
            f"{REGRESSION_METHOD}, with Holm's correction over all parameters and terms of a model."
        )


def _describe_predictive_checks(checks: pd.DataFrame) -> str:
    results = "; ".join(
        f"`{model}` failed {rows['failed'].sum()} of {len(rows)}"
        for model, rows in checks.groupby("model", sort=False)
    )
    cells = " and ".join(name for name in ("group", "treatment") if checks[name].nunique() > 1)
    return (
        "In predictive checks, we compared each response with its distribution under the individual fit, "
        f"given all earlier trials. Each of {checks['check'].nunique()} statistics gave a z score for each "
        f"visit, which we averaged{f' by {cells}' if cells else ''}. A check failed if the mean's magnitude "
        f"was significantly above {MEAN_Z_MARGIN:g}, at {FAMILY_ERROR_RATE:g} with Bonferroni's correction "
        f"over a model's checks: {results}."
    )


def _describe_hierarchical_fit(
    formula_fit: FormulaFit, converged: pd.DataFrame, models: Sequence[Model]
) -> str:
    """Describe the fits in `converged`, which has rows of the convergence table."""
    participant_count, visit_count = converged[["participants", "visits"]].iloc[0]
    has_repeat_visits = visit_count > participant_count
    terms = formula_fit.hierarchy.effects.query("term != 'Intercept'")["term"].unique()
    convergence_text = "; ".join(
        f"for `{row.model}`, {row.chains} chains of {row.iterations:,} iterations after warm-up gave an "
        f"R-hat of at most {row.rhat:.3f} and an effective sample size of at least {row.ess:.0f}"
        for row in converged.itertuples()
    )
    converged_models = [model for model in models if model.name in set(converged["model"])]
    response_prior_text = " ".join(map(_describe_response_priors, converged_models))
    product_text = "".join(
        f" For `{model.name}`, the product `{first}_{second}` was pooled in place of its factors, and the "
        f"prior of `{first}` was estimated from the data."
        for model in converged_models
        for first, second in model.products
    )
    confounds = [
        describe_confounded_parameters(rows)
        for _, rows in formula_fit.hierarchy.effects.groupby("model", sort=False)
    ]
    limitations = "".join(
        f" {sentence}" for sentence in (*confounds, *formula_fit.hierarchy.notes) if sentence
    )
    terms_text = f", with the terms {', '.join(f'`{term}`' for term in terms)}" if len(terms) else ""
    interaction_text = (
        " A term that enters an interaction is estimated at the reference level or mean of the other "
        "variables in it."
        if any(formula_fit.hierarchy.effects["conditional_on"])
        else ""
    )
    return (
        f"In a hierarchical model of {format_count(participant_count, 'participant')}"
        f"{f' ({visit_count} visits)' if has_repeat_visits else ''}, "
        "the logit of each learning parameter's position in its range was normally "
        f"distributed over participants{', and over the visits of each' if has_repeat_visits else ''}"
        f"{terms_text}. The priors were normal for the intercept (SD {INTERCEPT_SD:g}) "
        f"and for each effect (SD {EFFECT_SD:g}, for two "
        "SDs of its column), and half-normal (scale 1) for the SDs. "
        f"{response_prior_text} "
        "We sampled by multiple-proposal Metropolis within Gibbs, and checked the population's "
        f"coefficients and SDs with arviz-stats {version('arviz-stats')}: {convergence_text}. Effects are "
        "posterior medians with central 95% intervals, on the population mean in each parameter's own units."
        + interaction_text
        + (_GROUP_TEST_SENTENCE if len(formula_fit.hierarchy.group_tests) else "")
        + product_text
        + limitations
    )


def _describe_response_priors(model: Model) -> str:
    pooling = (
        "the movement fraction and the noise's autocorrelation were pooled likewise, and the other"
        if can_pool_response_parameters(model)
        else "the"
    )
    moments = [
        moment
        for name, moment in ((BIAS, "mean"), (GAIN, "SD"))
        if name not in detect_confounded_readout(model)
    ]
    readout = f", with the readout parameterized by the targets' {' and '.join(moments)}" if moments else ""
    return f"For `{model.name}`, {pooling} response parameters had flat priors{readout}."
