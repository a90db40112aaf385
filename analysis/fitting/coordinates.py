"""The unbounded coordinates in which posteriors are sampled."""

from collections.abc import Container

import numpy as np

from analysis.models import Model, Parameter
from analysis.models.jit import compile_inline, compile_kernel
from analysis.models.scalar_math import compute_exp, compute_log
from analysis.models.scale import ParameterScale

EPSILON = 1e-100  # added to a divisor that can be 0
_compute_exp, _compute_log = compile_inline(compute_exp), compile_inline(compute_log)


class LogitCoordinates:
    """Coordinates that are the logits of the parameters' relative positions in their ranges.

    The `pooled_parameters` come first: the learning parameters, and then any `pooled_response_names`. Where
    two learning parameters trade off, their product is pooled, because the data determine it. The first
    factor then precedes the other `response_parameters`, and the second is the product divided by the first.
    """

    def __init__(
        self,
        model: Model,
        response_parameters: tuple[Parameter, ...] = (),
        pooled_response_names: Container[str] = (),
    ) -> None:
        self._model, parameters = model, [*model.parameters, *response_parameters]
        self._factor_pairs = [tuple(map(model.parameter_names.index, pair)) for pair in model.products]
        for first_index, second_index in self._factor_pairs:
            first, second = parameters[first_index], parameters[second_index]
            knee = (first.log_above or first.high) * (second.log_above or second.high)
            low, high = first.low * second.low, first.high * second.high
            parameters[second_index] = Parameter(
                f"{first.name}_{second.name}", low, high, low, log_above=knee
            )
        factor_indices = [first_index for first_index, _ in self._factor_pairs]
        pooled_indices = [index for index in range(len(model.parameters)) if index not in factor_indices]
        response_indices = range(len(model.parameters), len(parameters))
        pooled_indices += [
            index for index in response_indices if parameters[index].name in pooled_response_names
        ]
        self._order = np.array(list(dict.fromkeys([*pooled_indices, *factor_indices, *response_indices])))
        self.pooled_parameters = tuple(parameters[index] for index in pooled_indices)
        self._scale = ParameterScale([parameters[index] for index in self._order])

    def to_values(self, logits: np.ndarray) -> np.ndarray:
        """Convert `logits` to parameter values, which are in the model's order along the last axis."""
        columns = np.ascontiguousarray(logits.reshape(-1, logits.shape[-1]).T, float)
        values = _convert_logits_to_values(columns, self._scale.table, self._order).T.reshape(logits.shape)
        for first_index, second_index in self._factor_pairs:
            first, second = self._model.parameters[first_index], self._model.parameters[second_index]
            minimum, fraction = _compute_first_factor_range(first, second, values[..., second_index])
            values[..., first_index] = np.minimum(
                minimum + fraction * (values[..., first_index] - first.low), first.high
            )
            values[..., second_index] = np.clip(
                values[..., second_index] / (values[..., first_index] + EPSILON), second.low, second.high
            )
        return values

    def to_logits(self, values: np.ndarray) -> np.ndarray:
        """Convert parameter `values`, which are in the model's order along the last axis, to logits."""
        values = np.array(values, float)
        for first_index, second_index in self._factor_pairs:
            first, second = self._model.parameters[first_index], self._model.parameters[second_index]
            values[..., second_index] *= values[..., first_index]
            minimum, fraction = _compute_first_factor_range(first, second, values[..., second_index])
            values[..., first_index] = first.low + (values[..., first_index] - minimum) / (fraction + EPSILON)
        return self._scale.to_logits(values[..., self._order])


def _compute_first_factor_range(
    first: Parameter, second: Parameter, product: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the minimum of `first` that `product` allows, and the feasible fraction of its range."""
    minimum = np.clip(product / second.high, first.low, first.high)
    maximum = np.clip(product / second.low, minimum, first.high) if second.low else first.high
    return minimum, (maximum - minimum) / (first.high - first.low)


@compile_kernel
def _convert_logits_to_values(
    logits: np.ndarray, scale_table: np.ndarray, output_rows: np.ndarray
) -> np.ndarray:
    """Apply `ParameterScale.from_logits` to each row, and store the results at `output_rows`."""
    values = np.empty_like(logits)
    for index in range(len(logits)):
        low, high, knee, growth = (
            scale_table[0, index],
            scale_table[1, index],
            scale_table[2, index],
            scale_table[3, index],
        )
        source, target = logits[index], values[output_rows[index]]
        for column in range(len(source)):
            target[column] = growth / (1 + _compute_exp(-source[column]))
        for column in range(len(source)):
            target[column] = min(low + knee * (_compute_exp(target[column]) - 1), high)
    return values


@compile_kernel
def estimate_values_from_unit_cube(points: np.ndarray, scale_table: np.ndarray) -> np.ndarray:
    """Apply `ParameterScale.from_unit_cube` to rows of `points`, faster and within 1e-9 of each range."""
    values, column = np.empty(points.shape), np.empty(len(points))
    for index in range(points.shape[1]):
        low, high, knee, growth = scale_table[:, index]
        for row in range(len(points)):
            column[row] = growth * points[row, index]
        for row in range(len(points)):  # contiguous, so that it vectorizes
            column[row] = min(low + knee * (_compute_exp(column[row]) - 1), high)
        for row in range(len(points)):
            values[row, index] = column[row]
    return values


def compute_flat_log_prior(logits: np.ndarray) -> np.ndarray:
    """Compute the log density of each logit under a prior that is uniform on the parameter's scale."""
    return _compute_logistic_log_density(logits.astype(float).ravel()).reshape(logits.shape)


@compile_kernel
def _compute_logistic_log_density(logits: np.ndarray) -> np.ndarray:
    densities = np.empty_like(logits)
    for index in range(len(logits)):
        densities[index] = 1 + _compute_exp(-abs(logits[index]))
    for index in range(len(logits)):
        densities[index] = -abs(logits[index]) - 2 * _compute_log(densities[index])
    return densities
