"""Which learning parameters a study's protocol leaves undetermined, judged by their intervals."""

import numpy as np
import pandas as pd

from analysis.fitting.screening import select_included_fits
from analysis.models import Model

# The maximum median width of the 95% intervals, relative to the typical range and to the bounds' range.
MAX_WIDTH_PER_TYPICAL_RANGE, MAX_WIDTH_PER_BOUNDS_RANGE = 1.5, 0.5


def list_unrecoverable_parameters(model: Model, fits: pd.DataFrame) -> list[str]:
    """List the factors of a product, and the parameters whose median interval in `fits` is too wide."""
    fits = select_included_fits(fits[fits["model"] == model.name])
    typical, bounds = (
        np.ptp(model.append_parameter_products(np.reshape(ranges, (-1, 2)).T), axis=0)
        for ranges in (
            [parameter.typical or (parameter.low, parameter.high) for parameter in model.parameters],
            [(parameter.low, parameter.high) for parameter in model.parameters],
        )
    )
    max_widths = np.minimum(MAX_WIDTH_PER_TYPICAL_RANGE * typical, MAX_WIDTH_PER_BOUNDS_RANGE * bounds)
    # A fit with too few trials has no interval.
    widths = [(fits[f"{name}_upper"] - fits[f"{name}_lower"]).fillna(np.inf) for name in model.reported_names]
    rows = zip(model.reported_names, widths, max_widths, strict=True)
    return [
        name
        for name, width, max_width in rows
        if name in model.factor_names or not width.quantile(0.5, "lower") <= max_width
    ]


def describe_unrecoverable_parameters(model: Model, fits: pd.DataFrame) -> str:
    """Return a sentence on the unrecoverable parameters, or an empty string.

    The factors of a product are omitted, because they are never interpreted alone.
    """
    names = [
        f"`{name}`" for name in list_unrecoverable_parameters(model, fits) if name not in model.factor_names
    ]
    if not names:
        return ""
    return (
        f"Not recoverable for one person from these data: {', '.join(names)} of `{model.name}`. "
        "The median 95% interval spans most plausible values."
    )
