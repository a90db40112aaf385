"""The summary of a recovery analysis."""

import pandas as pd

from analysis.fitting.recoverability import list_unrecoverable_parameters
from analysis.models import get_model
from analysis.planning.recovery import summarize_parameter_recovery

CONTRARIAN = get_model("contrarian")


def test_factors_of_a_product_with_perfect_estimates_are_not_recoverable():
    parameters = pd.DataFrame(
        {"model": "contrarian", "parameter": name, "at_bound": 0}
        | dict.fromkeys(("true", "fitted", "lower", "upper"), value)
        for name in CONTRARIAN.reported_names
        for value in (0.1, 0.2, 0.3)
    )
    summary = summarize_parameter_recovery(parameters, [CONTRARIAN])
    assert summary.loc[summary["recoverable"], "parameter"].tolist() == ["a", "f", "s_theta"]
    intervals = {f"{name}_{end}": [0.1] for name in CONTRARIAN.reported_names for end in ("lower", "upper")}
    fits = pd.DataFrame({"model": "contrarian"} | intervals)
    assert list_unrecoverable_parameters(CONTRARIAN, fits) == ["s", "theta"]
