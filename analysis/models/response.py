"""The response model, which maps a learning model's prediction to a slider position.

The readout scales the prediction about the slider's centre and adds a bias, which gives the target. The
slider stays unmoved with a probability that falls with its distance from the target. Otherwise the response
is a lapse, which is uniform on the slider, or covers a fraction of that distance plus AR(1) Gaussian noise.
"""

import math
import random
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from analysis.models.base import Parameter

MIN_LAPSE, MAX_STAY = 1e-4, 0.999  # so that no response has a probability of 0
STAY_CURVATURE = 0.189207115  # the fourth root of 2, minus 1


class ResponseModel(NamedTuple):
    """The parameters of the response model. With the defaults, it only adds Gaussian noise."""

    noise: float  # the SD of the noise's innovations
    stay: float = 0  # the probability of no movement when the slider is at the target
    tolerance: float = math.inf  # the distance from the target that halves this probability
    reach: float = 1  # the fraction of that distance that a movement covers
    lapse: float = 0  # the probability that a movement is uniform on the slider
    autocorrelation: float = 0  # of the noise, at a lag of one trial
    bias: float = 0  # in the slider's units
    gain: float = 1  # about the slider's centre

    def compute_target(self, prediction: Any, response_range: tuple[float, float]) -> Any:
        """Apply `gain` and `bias` to one prediction or an array of them."""
        return self.gain * prediction + (1 - self.gain) * sum(response_range) / 2 + self.bias

    def sample_response(
        self,
        slider_start: float,
        target: float,
        previous_noise: float,
        response_range: tuple[float, float],
        rng: random.Random | ModuleType,
    ) -> tuple[float, float]:
        """Draw a response, before rounding and clipping. Return it and the next trial's `previous_noise`.

        `target` is from `compute_target`. Numba also compiles this method, so it must call no other method.
        """
        distance, noise = target - slider_start, self.autocorrelation * previous_noise
        if self.stay and rng.random() < self.stay * compute_stay_weight(distance / self.tolerance):
            return slider_start, noise
        if self.lapse == 1 or (self.lapse and rng.random() < self.lapse):
            return rng.uniform(*response_range), noise
        noise += rng.gauss(0, self.noise)
        return target - (1 - self.reach) * distance + noise, noise


# The columns of `fits.csv`, in the order of the fields of `ResponseModel`.
RESPONSE_PARAMETER_NAMES = (
    *(f"hand_{field}" for field in ResponseModel._fields[:5]),
    *(f"readout_{field}" for field in ResponseModel._fields[5:]),
)
NOISE, STAY, TOLERANCE, REACH, LAPSE, AUTOCORRELATION, BIAS, GAIN = RESPONSE_PARAMETER_NAMES


def compute_stay_weight(distance_in_tolerances: Any) -> Any:
    """Return the factor on `stay`: 1 at a distance of 0 from the target, 0.5 at 1, and near 0 beyond 4."""
    root = 1 + STAY_CURVATURE * distance_in_tolerances * distance_in_tolerances
    return 1 / ((root * root) * (root * root))


@cache
def build_response_parameters(response_range: tuple[float, float]) -> tuple[Parameter, ...]:
    """Build the bounds and defaults of a fit, in the order of `RESPONSE_PARAMETER_NAMES`."""
    length = response_range[1] - response_range[0]
    return (
        Parameter(NOISE, length / 400, length, length / 5, log_above=length / 400),
        Parameter(STAY, 0, MAX_STAY, 0),
        Parameter(TOLERANCE, length / 50, 10 * length, 10 * length, log_above=length / 50),
        Parameter(REACH, 0.02, 1.5, 1),
        Parameter(LAPSE, MIN_LAPSE, 0.5, MIN_LAPSE, log_above=0.01),
        Parameter(AUTOCORRELATION, -0.5, 0.95, 0),
        Parameter(BIAS, -length / 2, length / 2, 0),
        Parameter(GAIN, 0.1, 2.5, 1, log_above=1),
    )


def parse_response_model(fit_row: dict[str, float]) -> ResponseModel:
    """Build the response model of a row of `fits.csv`. An empty or absent parameter has its default."""
    values = zip(
        ResponseModel._fields, (fit_row.get(name, math.nan) for name in RESPONSE_PARAMETER_NAMES), strict=True
    )
    return ResponseModel(0)._replace(**{field: value for field, value in values if not math.isnan(value)})
