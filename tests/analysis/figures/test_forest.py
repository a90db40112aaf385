import pandas as pd

from analysis.figures.forest import MAX_AXIS_LIMIT, plot_forest

EFFECT = {
    **{"heading": "Learning", "parameter": "alpha", "term": "age", "conditional_on": "", "interval": "1"},
    **{"is_interpretable": True, "lower": 0.01, "upper": 2},
    **{"standardised": 1, "standardised_lower": 0.01, "standardised_upper": 2},
}


def plot_effect(**changes):
    return plot_forest(pd.DataFrame([EFFECT | changes])).axes[0]


def test_long_label_is_wrapped_in_full_with_its_condition():
    term = "Group[Patient - Control]:Drug[Ketamine - Placebo]"
    (label,) = plot_effect(term=term, conditional_on="visit = 1").get_yticklabels()
    assert label.get_text() == "Group[Patient - Control]:\nDrug[Ketamine - Placebo]\nat visit = 1"


def test_long_variable_is_wrapped_before_its_levels():
    (label,) = plot_effect(term="diagnostic group[healthy control - bipolar disorder]:age").get_yticklabels()
    assert label.get_text() == "diagnostic group\n[healthy control - bipolar disorder]:age"


def test_interval_ends_at_its_limits():
    assert plot_effect().lines[0].get_solid_capstyle() == "butt"


def test_interval_beyond_the_axis_has_an_arrow_on_that_side():
    _, *markers = plot_effect(standardised_upper=MAX_AXIS_LIMIT + 1).lines
    assert {line.get_marker(): line.get_xdata()[0] for line in markers} == {">": MAX_AXIS_LIMIT, "o": 1}
