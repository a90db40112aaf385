"""The diagnostic figures of fits."""

import pandas as pd

from analysis.figures.checks import plot_parameter_distributions


def test_log_scaled_panel_has_a_margin_above_its_dots_and_no_negative_range():
    fits = pd.DataFrame({"s": [0.3, 1.0, 2.0, 15.0]})
    low, high = plot_parameter_distributions(fits, ["s"], log_scale_names={"s"}).axes[0].get_ylim()
    assert 0 < low < 0.3
    assert high > 17


def test_panel_with_a_single_power_of_ten_has_a_linear_scale():
    fits = pd.DataFrame({"s": [0.002, 0.01, 0.04]})
    assert plot_parameter_distributions(fits, ["s"], log_scale_names={"s"}).axes[0].get_yscale() == "linear"
