"""The loss of one series as a function of angles, with its gradient and Hessian.

A coordinate of the unit cube is the squared sine of its angle, so an optimum at a bound is stationary.
The response model has an analytic gradient, and differences of it give the Hessian. A learning model can be
any function, so its predictions are differentiated numerically.
"""

import math
from functools import cache

import numpy as np

from analysis.fitting.likelihood import Likelihood
from analysis.fitting.response_kernels import (
    DEFAULT_RESPONSE_VALUES,
    TAPE_ROWS,
    run_backward_pass,
    run_forward_pass,
)
from analysis.models.jit import compile_inline, compile_kernel
from analysis.models.scale import ParameterScale
from analysis.models.simd import LANE_COUNT, convert_to_vector, load_vector, store_vector

DIFFERENCE_STEP = 2e-4  # in radians


class AngularLoss:
    """The negative log likelihood as a function of angles that span `scale`.

    `scale` has the learning parameters first. With `fixed_predictions` it has only the response parameters.
    """

    def __init__(
        self, likelihood: Likelihood, scale: ParameterScale, fixed_predictions: np.ndarray | None = None
    ) -> None:
        self._likelihood, self._scale_table, self._fixed_predictions = (
            likelihood,
            scale.table,
            fixed_predictions,
        )
        self._learning_count = likelihood.learning_parameter_count if fixed_predictions is None else 0
        self._offsets, self._stencil_weights = _build_finite_difference_stencil(self._learning_count)

    def compute_losses(self, angles: np.ndarray) -> np.ndarray:
        """Return the loss at each row of `angles`, in single precision."""
        learning, response = _convert_angles_to_values(angles, self._scale_table, self._learning_count)
        predictions = self._predict_unless_fixed(learning, exact=False)
        return self._likelihood.estimate_losses(predictions, response)[0]

    def compute_derivatives(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's loss, gradient and Hessian. Derivatives that are not finite become 0."""
        predictions = self._predict_unless_fixed(
            _compute_stencil_parameter_values(angles, self._offsets, self._scale_table), exact=True
        )[0].T
        return _compute_losses_gradients_and_hessians(
            angles,
            self._scale_table,
            predictions,
            self._stencil_weights,
            self._likelihood.float32_slider_tables[0],
            self._likelihood.slider_center,
        )

    def _predict_unless_fixed(self, learning_values: np.ndarray, exact: bool) -> np.ndarray:
        return (
            self._likelihood.predict(learning_values, exact)
            if self._fixed_predictions is None
            else self._fixed_predictions
        )


@cache
def _build_finite_difference_stencil(learning_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets in steps, and weights by offset that give the Hessian's rows and then the gradient."""
    eye, (rows, columns) = np.eye(learning_count, dtype=int), np.triu_indices(learning_count, 1)
    offsets = np.concatenate([np.zeros((1, learning_count), int), eye, -eye, eye[rows] + eye[columns]])
    squares = (offsets[:, :, None] * offsets[:, None]).reshape(
        len(offsets), learning_count * learning_count
    ) / 2
    terms = np.column_stack([squares, offsets, np.ones(len(offsets))])
    stencil_weights = (
        np.linalg.pinv(terms).T[:, :-1].round(9).reshape(len(offsets), learning_count + 1, learning_count)
    )
    divisors = np.append([DIFFERENCE_STEP**2] * learning_count, DIFFERENCE_STEP)[:, None]
    return offsets, np.ascontiguousarray(stencil_weights / divisors)


@compile_inline
def _compute_parameter_value_and_slope(
    angle: float, scale_table: np.ndarray, parameter_index: int
) -> tuple[float, float]:
    """Return `from_unit_cube` at the squared sine of `angle`, and its derivative by `angle`."""
    low, high, knee, growth = (
        scale_table[0, parameter_index],
        scale_table[1, parameter_index],
        scale_table[2, parameter_index],
        scale_table[3, parameter_index],
    )
    excess = knee * math.expm1(math.sin(angle) ** 2 * growth)
    return min(low + excess, high), (excess + knee) * growth * math.sin(2 * angle)


@compile_kernel
def _convert_angles_to_values(
    angles: np.ndarray, scale_table: np.ndarray, learning_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the learning and the response parameters, each with a leading axis for the series."""
    learning, response = (
        np.empty((1, len(angles), learning_count)),
        np.empty((1, len(angles), angles.shape[1] - learning_count)),
    )
    for row in range(len(angles)):
        for index in range(angles.shape[1]):
            value, _ = _compute_parameter_value_and_slope(angles[row, index], scale_table, index)
            if index < learning_count:
                learning[0, row, index] = value
            else:
                response[0, row, index - learning_count] = value
    return learning, response


@compile_kernel
def _compute_stencil_parameter_values(
    angles: np.ndarray, offsets: np.ndarray, scale_table: np.ndarray
) -> np.ndarray:
    """Compute the learning parameters at each stencil offset from each row of `angles`."""
    offset_count, learning_count = offsets.shape
    values = np.empty((1, len(angles) * offset_count, learning_count))
    for row in range(values.shape[1]):
        for index in range(learning_count):
            angle = angles[row // offset_count, index] + DIFFERENCE_STEP * offsets[row % offset_count, index]
            values[0, row, index], _ = _compute_parameter_value_and_slope(angle, scale_table, index)
    return values


@compile_kernel
def _compute_losses_gradients_and_hessians(
    angles: np.ndarray,
    scale_table: np.ndarray,
    predictions: np.ndarray,
    stencil_weights: np.ndarray,
    slider_table: np.ndarray,
    slider_center: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Evaluate the gradient at each row of `angles` in lane 0, and a step along each angle in a further lane.

    `predictions` is by trial, with adjacent columns for the stencil of each row.
    """
    (row_count, dimension), (offset_count, _, learning_count) = angles.shape, stencil_weights.shape
    losses, gradients = np.empty(row_count), np.empty((row_count, dimension))
    hessians = np.empty((row_count, dimension, dimension))
    lane_count = (dimension + LANE_COUNT) // LANE_COUNT * LANE_COUNT
    lane_gradients, slopes = np.empty((dimension, lane_count)), np.empty((dimension, lane_count))
    values = np.empty((learning_count + len(DEFAULT_RESPONSE_VALUES), lane_count))
    parameters = np.empty((len(DEFAULT_RESPONSE_VALUES), LANE_COUNT), slider_table.dtype)
    by_parameter = np.empty_like(parameters)
    lane_predictions = np.empty((len(slider_table), LANE_COUNT), slider_table.dtype)
    tape, lane_losses = (
        np.empty((len(slider_table), TAPE_ROWS, LANE_COUNT), slider_table.dtype),
        np.empty(LANE_COUNT),
    )
    linear_changes = np.empty(offset_count)  # of the loss at each offset, to first order in the predictions
    for row in range(row_count):
        first_column = row * offset_count if learning_count else 0
        for index in range(learning_count, dimension):
            angle = angles[row, index]
            values[index], slopes[index] = _compute_parameter_value_and_slope(angle, scale_table, index)
            shifted = _compute_parameter_value_and_slope(angle + DIFFERENCE_STEP, scale_table, index)
            values[index, index + 1], slopes[index, index + 1] = shifted
        for index in range(dimension, len(values)):
            values[index] = DEFAULT_RESPONSE_VALUES[index - learning_count]
        for first_lane in range(0, lane_count, LANE_COUNT):
            for index in range(len(DEFAULT_RESPONSE_VALUES)):
                store_vector(
                    parameters, (index, 0), load_vector(values, (learning_count + index, first_lane))
                )
            for trial in range(len(slider_table)):
                store_vector(lane_predictions, (trial, 0), predictions[trial, first_column])
                for lane in range(min(LANE_COUNT, learning_count + 1 - first_lane)):
                    lane_predictions[trial, lane] = predictions[trial, first_column + first_lane + lane]
            store_vector(
                lane_losses,
                (0,),
                run_forward_pass(lane_predictions, 0, parameters, slider_table, slider_center, tape),
            )
            run_backward_pass(lane_predictions, parameters, slider_table, slider_center, tape, by_parameter)
            for index in range(learning_count):
                total = convert_to_vector(0, slider_table)
                for trial in range(len(slider_table)):
                    change = predictions[trial, first_column + 1 + index] - predictions[trial, first_column]
                    total += load_vector(lane_predictions, (trial, 0)) * change
                store_vector(lane_gradients, (index, first_lane), total / DIFFERENCE_STEP)
            for index in range(learning_count, dimension):
                by_angle = load_vector(slopes, (index, first_lane)) * load_vector(
                    by_parameter, (index - learning_count, 0)
                )
                store_vector(lane_gradients, (index, first_lane), by_angle)
            if first_lane == 0:
                losses[row] = math.inf if math.isnan(lane_losses[0]) else lane_losses[0]
                linear_changes[:] = 0
                for trial in range(len(slider_table)):
                    for offset in range(1, offset_count):
                        change = predictions[trial, first_column + offset] - predictions[trial, first_column]
                        linear_changes[offset] += lane_predictions[trial, 0] * change
        _fill_gradient_and_hessian(
            lane_gradients, linear_changes, stencil_weights, gradients[row], hessians[row]
        )
    return losses, gradients, hessians


@compile_inline
def _fill_gradient_and_hessian(
    lane_gradients: np.ndarray,
    linear_changes: np.ndarray,
    stencil_weights: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> None:
    """Fill `gradient` and `hessian`, including the curvature of the predictions."""
    learning_count, total = stencil_weights.shape[2], 0.0
    for i in range(len(gradient)):
        gradient[i] = lane_gradients[i, 0] if i >= learning_count else 0.0
        for j in range(len(gradient)):
            change = lane_gradients[i, j + 1] - lane_gradients[i, 0]
            hessian[i, j] = (change + lane_gradients[j, i + 1] - lane_gradients[j, 0]) / (2 * DIFFERENCE_STEP)
            total += hessian[i, j]
    for offset in range(len(linear_changes)):
        total += linear_changes[offset]
        for i in range(learning_count):
            gradient[i] += stencil_weights[offset, learning_count, i] * linear_changes[offset]
            for j in range(learning_count):
                hessian[i, j] += stencil_weights[offset, i, j] * linear_changes[offset]
    if not math.isfinite(total):
        gradient[:], hessian[:] = 0, 0
