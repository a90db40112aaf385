"""The probability of each response under a learning model and the response model."""

from collections.abc import Sequence

import numpy as np

from analysis.fitting import response_kernels
from analysis.models import Model, compiled
from analysis.models.identifiability import select_response_parameters
from analysis.models.response import ResponseModel
from analysis.models.scale import ParameterScale
from analysis.models.series import TrialSeries
from analysis.models.simd import LANE_COUNT
from analysis.models.vector_loop import LOOPS_BY_WIDTH

MAX_BATCH_PREDICTIONS = 50_000  # so that a batch stays in the CPU cache


class Likelihood:
    """Negative log likelihoods of one or more series.

    The axes of the arrays are series, candidate parameter set, and then parameter or trial.
    """

    def __init__(self, model: Model, all_series: Sequence[TrialSeries]) -> None:
        self.learning_parameter_count = len(model.parameters)
        self.predictor = compiled.BatchPredictor(model, all_series)
        self.response_parameters = select_response_parameters(model, all_series[0].response_range)
        self.scale = ParameterScale((*model.parameters, *self.response_parameters))
        low, high = all_series[0].response_range
        self.slider_center, self.slider_length = (low + high) / 2, high - low
        self.trial_counts = np.array([series.is_scored.sum() for series in all_series])
        self._slider_tables = np.zeros((len(all_series), self.trial_counts.max(), 6))
        for table, trial_count, series in zip(
            self._slider_tables, self.trial_counts, all_series, strict=True
        ):
            table[:trial_count] = _build_slider_table(series)[series.is_scored]
        self.float32_slider_tables = self._slider_tables.astype(np.float32)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Compute the losses at `values`: the learning parameters and then the `response_parameters`."""
        return self.compute_losses(
            self.predict(values[..., : self.learning_parameter_count]),
            values[..., self.learning_parameter_count :],
        )

    def predict(self, learning_values: np.ndarray, exact: bool = True) -> np.ndarray:
        """Run the learning model for each series and candidate, in double precision if `exact`."""
        return self.predictor.predict_scored_trials(
            learning_values if self.learning_parameter_count else learning_values[:, :1], exact
        )

    def compute_losses(self, predictions: np.ndarray, response_values: np.ndarray) -> np.ndarray:
        """Compute the loss of each candidate, which is infinite where its `predictions` are NaN.

        The predictions of a single candidate are used for every row of `response_values`.
        """
        return self._run_loss_kernel(
            self._slider_tables, predictions, response_values, response_values.shape[1]
        )

    def estimate_losses(self, predictions: np.ndarray, response_values: np.ndarray) -> np.ndarray:
        """Return `compute_losses` in single precision, which is faster and within about 0.001."""
        return self._run_loss_kernel(
            self.float32_slider_tables, predictions, response_values, response_values.shape[1]
        )

    def estimate_losses_in_batches(
        self, learning_values: np.ndarray, response_values: np.ndarray, exact: bool
    ) -> np.ndarray:
        """Return `estimate_losses` for any number of rows, on a single series.

        A single row of `response_values` is used for every row of `learning_values`. `exact` applies to the
        predictions.
        """
        losses = np.empty(len(learning_values))
        width = max(LOOPS_BY_WIDTH)
        batch_size = width * max(1, MAX_BATCH_PREDICTIONS // (width * int(self.trial_counts[0])))
        for start in range(0, len(losses), batch_size):
            rows = slice(start, start + batch_size)
            predictions = self.predict(learning_values[None, rows], exact)
            batch_values = response_values[None, rows] if len(response_values) > 1 else response_values[None]
            losses[rows] = self._run_loss_kernel(
                self.float32_slider_tables, predictions, batch_values, len(losses[rows])
            )[0]
        return losses

    def compute_expected_noise(self, predictions: np.ndarray, response_model: ResponseModel) -> np.ndarray:
        """Compute the expected noise of each scored trial of a single series, given the earlier responses."""
        tape = np.empty((len(predictions), response_kernels.TAPE_ROWS, LANE_COUNT))
        self._run_loss_kernel(
            self._slider_tables, predictions[None, None], np.array([[response_model]], float), 1, tape
        )
        return self._slider_tables[0, :, 5] * response_model.autocorrelation * tape[:, 0, 0]

    def _run_loss_kernel(
        self,
        slider_tables: np.ndarray,
        predictions: np.ndarray,
        response_values: np.ndarray,
        candidate_count: int,
        tape: np.ndarray | None = None,
    ) -> np.ndarray:
        """Pad `predictions` to a multiple of `LANE_COUNT` candidates, and return the kernel's losses."""
        by_trial, padded_count = predictions.swapaxes(1, 2), candidate_count + -candidate_count % LANE_COUNT
        if 1 < by_trial.shape[2] < padded_count:
            by_trial = by_trial.take(np.arange(padded_count), axis=2, mode="clip")
        return response_kernels.compute_losses(
            np.ascontiguousarray(by_trial),
            np.ascontiguousarray(response_values),
            candidate_count,
            slider_tables,
            self.trial_counts,
            self.slider_center,
            tape,
        )


def _build_slider_table(series: TrialSeries) -> np.ndarray:
    """Build the kernel's inputs, with a row for each trial.

    The columns are the start position, the response's two edges relative to it, the response's probability
    under a lapse, whether the slider was unmoved, and whether the previous trial's noise carries over.
    """
    (low, high), (first_step, last_step) = series.response_range, series.compute_step_ranges()
    start, width = series.previous, (high - low) / series.step_count
    # A response at an end of the slider is censored.
    lower = np.where(first_step > 0, low + (first_step - 0.5) * width, low - 100 * (high - low))
    upper = np.where(
        last_step < series.step_count, low + (last_step + 0.5) * width, high + 100 * (high - low)
    )
    uniform = (last_step - first_step + 1) / (series.step_count + 1)
    return np.column_stack(
        [start, lower - start, upper - start, uniform, ~series.is_moved, series.is_after_scored]
    )
