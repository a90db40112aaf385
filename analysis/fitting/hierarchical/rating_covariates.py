"""A study's ratings as covariates of a formula."""

from analysis.fitting.hierarchical.covariate_tables import CovariateTable
from analysis.fitting.hierarchical.covariates import Covariates, InsufficientDataError
from analysis.logs import Study
from analysis.logs.ratings import compute_visit_means
from params.errors import InputError
from params.formula import parse_formula


def add_rating_covariates(covariates: Covariates, formula_text: str, study: Study, task: str) -> Covariates:
    """Return `covariates` with a table of visit means for each rating that `formula_text` names."""
    logged_names = set(study.ratings["name"])
    declared_names = {rating.name for rating in study.study_file.settings.ratings} if study.study_file else ()
    tables = []
    for name in parse_formula(formula_text).variables:
        sources = covariates.format_sources(name)
        if name in logged_names and sources:
            raise InputError(
                f"`{name}` is both a rating and a column of {sources}. Rename that column, so that the "
                "formula is unambiguous."
            )
        if name in logged_names:
            means = compute_visit_means(study.ratings, name, task).rename(name).reset_index()
            tables.append(CovariateTable("the ratings table", means, is_visits_table=True))
        elif name in declared_names and not sources:
            raise InsufficientDataError(f"The formula names the rating `{name}`, but no run here asked it.")
    return Covariates((*covariates.tables, *tables))
