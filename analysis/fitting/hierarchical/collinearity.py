"""Detection of formula terms whose intervals are widened by their correlation with other variables."""

import numpy as np

from analysis.fitting.hierarchical.design import Design

MIN_VARIANCE_INFLATION = 4  # which doubles an interval's width


def compute_variance_inflation_by_term(design: Design) -> dict[str, float]:
    """Compute each main effect's least-squares variance, relative to that with its variable alone.

    Interactions and a variable's own columns are not counted, because their correlation depends on coding.
    """
    indices = np.flatnonzero([len(variables) == 1 for variables in design.term_variables])
    columns, variables = design.standardized_matrix[:, indices], np.array(design.term_variables)[indices]
    products = columns.T @ columns
    own_products = products * (variables[:, None] == variables)
    inflation = np.diag(np.linalg.inv(products)) / np.diag(np.linalg.inv(own_products))
    return {design.terms[index]: float(value) for index, value in zip(indices, inflation, strict=True)}


def describe_collinear_terms(design: Design) -> list[str]:
    """Return a note on the terms that reach `MIN_VARIANCE_INFLATION`, if there are any."""
    phrases = [
        f"`{term}` ({inflation**0.5:.1f} times)"
        for term, inflation in compute_variance_inflation_by_term(design).items()
        if inflation >= MIN_VARIANCE_INFLATION
    ]
    note = (
        f"Correlated covariates widen the intervals of {', '.join(phrases)}. Each effect is adjusted for the "
        "others, so an interval that includes 0 can hide a real unadjusted difference."
    )
    return [note] if phrases else []
