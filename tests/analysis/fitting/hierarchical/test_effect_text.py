import pandas as pd

from analysis.fitting.hierarchical.effect_text import format_interval_column


def test_value_just_below_a_tenth_has_no_fewer_decimals_than_its_neighbors():
    effects = pd.DataFrame({"estimate": [0.156], "lower": [0.0999], "upper": [0.208]})
    assert format_interval_column(effects) == ["0.156 [0.0999, 0.208]"]
