"""The pupil analysis of the portfolio task."""

from analysis.pupil.spec import PupilSpec


class PortfolioPupilSpec(PupilSpec):
    """The response to the outcome, by the model's correlation and its errors of risk and covariance."""

    event = "outcome"
    variable_labels = {
        "variance_error_sun": "Risk error of sun",
        "variance_error_wind": "Risk error of wind",
        "covariance_error": "Covariance error",
        "rho_estimate": "Estimated correlation",
    }
