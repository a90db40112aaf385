"""The search for the learning and response parameters that maximize the likelihood of one series."""

import math
from functools import cached_property

import numpy as np

from analysis.fitting import least_squares, newton, optimizer
from analysis.fitting.coordinates import estimate_values_from_unit_cube
from analysis.fitting.derivatives import AngularLoss
from analysis.fitting.intervals import sample_interval_points
from analysis.fitting.likelihood import Likelihood
from analysis.fitting.optimum import CHI_SQUARE_95, Optimum
from analysis.fitting.profile_likelihood import find_profile_ends
from analysis.models import Model
from analysis.models.response import ResponseModel
from analysis.models.scale import ParameterScale
from analysis.models.series import TrialSeries

LOCAL_MINIMUM_COUNT = 3  # of the scan over the learning parameters, from which Newton's method starts
MIN_MOVED_FRACTION = 0.05  # of the trials; with fewer movements the likelihood is flat
NEGLIGIBLE_LOSS = 0.5  # a difference in log likelihood
MIN_DOF_CORRECTION = 2 / 3
MAX_RESTART_DEFICIT = 8  # in log likelihood behind the best, for a further start
RESTART_LAPSE = 0.3
MAX_THOROUGH_SEARCH_COUNT = 3  # of a discontinuous likelihood


class LikelihoodSearch:
    """The search for one model's maximum likelihood on one series.

    Points are in the unit cube, with the learning parameters first and then the response parameters.
    """

    def __init__(self, model: Model, series: TrialSeries) -> None:
        self._model, self._series, self._learning_count = model, series, len(model.parameters)
        self._likelihood = Likelihood(model, [series])
        self._learning_scale = ParameterScale(model.parameters)
        self._response_scale = ParameterScale(self._likelihood.response_parameters)
        self._failure_count = 0
        self._prediction_cache: dict[bytes, np.ndarray] = {}

    def find_optimum(self, with_intervals: bool, search_budget: int, thorough: bool) -> Optimum:
        """Minimize the loss, and score the result in double precision."""
        if self._learning_count and not self._model.smooth:
            point, loss = self._minimize_discontinuous_loss(search_budget, thorough)
        else:
            point, loss = self._minimize_smooth_loss(search_budget)
        interval_points, count = None, self._learning_count
        if count and math.isfinite(loss):
            point, loss = self._refit_by_least_squares_if_flat(point, loss)
            interval_points = self._find_interval_points(point) if with_intervals else None
        values = self._likelihood.scale.from_unit_cube(point)
        predictions = self._predict_cached(point[:count])
        sse, loss = score_predictions(self._likelihood, self._series, predictions, values[count:])
        names = [parameter.name for parameter in self._likelihood.response_parameters]
        response_values = dict(zip(names, values[count:].tolist(), strict=True))
        return Optimum(
            loss, sse, point, values[:count], interval_points, self._failure_count, response_values
        )

    def _estimate_losses_and_count_failures(
        self, learning_values: np.ndarray, response_values: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        losses = self._likelihood.estimate_losses_in_batches(learning_values, response_values, exact)
        self._failure_count += int(np.isinf(losses).sum())
        return losses

    def _build_conditional_loss(
        self, fixed_response_point: np.ndarray, exact: bool = False
    ) -> optimizer.Loss:
        """Build the loss as a function of the learning parameters alone."""
        response_values = self._response_scale.from_unit_cube(fixed_response_point)[None]
        return lambda points: self._estimate_losses_and_count_failures(
            estimate_values_from_unit_cube(points, self._learning_scale.table), response_values, exact
        )

    def _predict_cached(self, learning_point: np.ndarray) -> np.ndarray:
        """Return the predictions at one point. A repeated point does not run the model again."""
        if (key := learning_point.tobytes()) not in self._prediction_cache:
            values = self._learning_scale.from_unit_cube(learning_point)[None, None]
            self._prediction_cache[key] = self._likelihood.predict(values)[:, :1].copy()
        return self._prediction_cache[key]

    def _convert_to_unit_points(self, *response_models: ResponseModel) -> np.ndarray:
        fitted_count = len(self._likelihood.response_parameters)
        return self._response_scale.to_unit_cube(np.array(response_models)[:, :fitted_count])

    @cached_property
    def _response_start_points(self) -> np.ndarray:
        return self._convert_to_unit_points(*build_initial_response_models(self._series)).clip(0.01, 0.99)

    def _fit_response_parameters(
        self, learning_point: np.ndarray, response_starts: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the best response point at `learning_point`, and its loss. The model runs once."""
        loss = AngularLoss(self._likelihood, self._response_scale, self._predict_cached(learning_point))
        points, losses = newton.minimize_from_starts(loss, response_starts)
        return points[losses.argmin()], float(losses.min())

    def _minimize_smooth_loss(self, search_budget: int) -> tuple[np.ndarray, float]:
        """Run Newton's method from the local minima of a scan, and return the best point and its loss."""
        response_starts = self._response_start_points
        if not self._learning_count:
            return self._fit_response_parameters(np.empty(0), response_starts)
        scan, minimum_count = (
            optimizer.build_scan_points(self._learning_count, search_budget),
            LOCAL_MINIMUM_COUNT * search_budget,
        )
        scan_losses = self._build_conditional_loss(response_starts[0])(scan)
        minima = scan[optimizer.find_local_minimum_indices(scan, scan_losses, minimum_count)]
        starts = np.concatenate(
            [
                _join_points(minima, response_starts[0]),
                _join_points(minima[[0] * len(response_starts[1:])], response_starts[1:]),
            ]
        )
        loss = AngularLoss(self._likelihood, self._likelihood.scale)
        points, losses = newton.minimize_from_starts(loss, starts)
        # At the fitted response parameters, the scan may have other local minima.
        learning_point, response_point = np.split(points[losses.argmin()], [self._learning_count])
        scan_losses = self._build_conditional_loss(response_point)(scan)
        indices = optimizer.find_local_minimum_indices(scan, scan_losses, minimum_count)
        is_distant = np.abs(scan[indices] - learning_point).max(
            axis=1
        ) > optimizer.compute_neighborhood_radius(scan)
        indices = indices[is_distant & (scan_losses[indices] < losses.min() + MAX_RESTART_DEFICIT)]
        starts = _join_points(scan[indices], response_point.clip(0.01, 0.99))
        # Wide noise without lapses and narrow noise with many lapses can be two local minima.
        fitted = ResponseModel(*self._response_scale.from_unit_cube(response_point))
        if fitted.lapse < RESTART_LAPSE / 10:
            narrow_point = self._convert_to_unit_points(
                fitted._replace(noise=fitted.noise / 2, lapse=RESTART_LAPSE)
            )
            starts = np.vstack([starts, _join_points(learning_point[None], narrow_point).clip(0.01, 0.99)])
        if len(starts):
            restart_points, restart_losses = newton.minimize_from_starts(loss, starts, float(losses.min()))
            points, losses = (
                np.concatenate([points, restart_points]),
                np.concatenate([losses, restart_losses]),
            )
        return points[losses.argmin()], float(losses.min())

    def _minimize_discontinuous_loss(self, search_budget: int, thorough: bool) -> tuple[np.ndarray, float]:
        """Alternate global searches and local fits, and return the best point and its loss.

        A global search fixes the response parameters, which trade off with the learning parameters. So a fast
        search comes first, and the thorough one is repeated until the local fit no longer improves on it.
        """
        response_starts, count = self._response_start_points, self._learning_count
        scan = optimizer.build_scan_points(count, 1)
        response_point, _ = self._fit_response_parameters(
            scan[self._build_conditional_loss(response_starts[0])(scan).argmin()], response_starts
        )
        result = self._search_learning_parameters(response_point, optimizer.FAST_NLL_SCHEDULE, search_budget)
        point, loss = self._fit_all_parameters_locally(result.point, response_point)
        for _ in range(MAX_THOROUGH_SEARCH_COUNT if thorough else 0):
            result = self._search_learning_parameters(
                point[count:], optimizer.THOROUGH_NLL_SCHEDULE, search_budget
            )
            if not result.loss < loss:
                break
            point, loss = self._fit_all_parameters_locally(result.point, point[count:])
            if result.loss - loss < NEGLIGIBLE_LOSS:
                break
        return point, loss

    def _search_learning_parameters(
        self, response_point: np.ndarray, schedule: optimizer.EvolutionSchedule, search_budget: int
    ) -> optimizer.OptimizeResult:
        return optimizer.minimize_globally(
            self._build_conditional_loss(response_point, exact=True),
            self._learning_count,
            schedule,
            search_budget,
            approximate_loss=self._build_conditional_loss(response_point),
        )

    def _fit_all_parameters_locally(
        self, learning_point: np.ndarray, response_point: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Refit the response parameters from several starts, and then all parameters from the best one."""
        response_point, _ = self._fit_response_parameters(
            learning_point, np.vstack([response_point, self._response_start_points])
        )
        points, losses = newton.minimize_from_starts(
            AngularLoss(self._likelihood, self._likelihood.scale),
            _join_points(learning_point[None], response_point),
        )
        return points[0], float(losses[0])

    def _refit_by_least_squares_if_flat(self, point: np.ndarray, loss: float) -> tuple[np.ndarray, float]:
        """Use least squares where noiseless responses or rare movements leave the likelihood flat."""
        series, noise = self._series, self._response_scale.from_unit_cube(point[self._learning_count :])[0]
        is_noiseless = noise < (series.response_range[1] - series.response_range[0]) / series.step_count / 2
        if not is_noiseless and series.is_moved.sum() > MIN_MOVED_FRACTION * series.is_scored.sum():
            return point, loss
        learning_point = least_squares.find_optimum(
            self._model, series, with_intervals=False, search_budget=1, thorough=True
        ).point
        noiseless_point = self._convert_to_unit_points(ResponseModel(0)).clip(1e-6, 1 - 1e-6)
        response_point, refit_loss = self._fit_response_parameters(
            learning_point, np.vstack([noiseless_point, point[self._learning_count :]])
        )
        if refit_loss < loss + NEGLIGIBLE_LOSS:
            return np.append(learning_point, response_point), refit_loss
        return point, loss

    def _find_interval_points(self, best_point: np.ndarray) -> np.ndarray:
        """Return rows of the reported parameters that span their posterior and profile intervals."""
        scale, count = self._learning_scale, self._learning_count
        learning_point, response_point = np.split(best_point, [count])
        # The degrees-of-freedom correction: maximum likelihood underestimates the noise variance.
        correction = max(1 - len(best_point) / max(self._series.is_moved.sum(), 1), MIN_DOF_CORRECTION)
        ends = best_point[None]
        if self._model.smooth:
            loss = AngularLoss(self._likelihood, self._likelihood.scale)
            ends = find_profile_ends(loss, best_point, count, CHI_SQUARE_95 / 2 / correction)
        slopes = np.linalg.lstsq(ends[:, :count] - learning_point, ends[:, count:] - response_point)[0]

        def fit_response_point(values: np.ndarray) -> np.ndarray:
            if self._model.smooth:  # the profile's ends already show how the best response point moves
                return response_point + (scale.to_unit_cube(values) - learning_point) @ slopes
            return self._fit_response_parameters(scale.to_unit_cube(values), response_point[None])[0]

        def compute_losses(values: np.ndarray, response_points: np.ndarray) -> np.ndarray:
            response_values = estimate_values_from_unit_cube(response_points, self._response_scale.table)
            return correction * self._estimate_losses_and_count_failures(values, response_values)

        sampled_points = sample_interval_points(
            self._model,
            scale.from_unit_cube(learning_point),
            response_point,
            compute_losses,
            fit_response_point,
        )
        end_values = self._model.append_parameter_products(scale.from_unit_cube(ends[:, :count]))
        return np.vstack([sampled_points, end_values])


def _join_points(learning_points: np.ndarray, response_points: np.ndarray) -> np.ndarray:
    """Stack the two arrays' columns. A single response point is repeated for every row."""
    learning_count = learning_points.shape[1]
    points = np.empty((len(learning_points), learning_count + response_points.shape[-1]))
    points[:, :learning_count], points[:, learning_count:] = learning_points, response_points
    return points


def build_initial_response_models(series: TrialSeries) -> list[ResponseModel]:
    """Build one diffuse starting point for the search, and one near each common local minimum."""
    length, sd = series.response_range[1] - series.response_range[0], float(np.nanstd(series.responses))
    stay = max(0.05, 1 - series.is_moved.sum() / series.is_scored.sum())
    return [
        ResponseModel(0.7 * sd, stay, 3 * length, 0.8, 0.02),
        ResponseModel(0.7 * sd, min(2 * stay, 0.95), length / 12, 0.8, 0.002),
        ResponseModel(0.7 * sd, 0.5, length / 40, 1, 0.002, autocorrelation=0.3),
        ResponseModel(0.2 * sd, stay, length / 2, 0.3, 0.2),
    ]


def score_predictions(
    likelihood: Likelihood, series: TrialSeries, predictions: np.ndarray, response_values: np.ndarray
) -> tuple[float, float]:
    """Return the squared error and negative log likelihood of one parameter set, in double precision."""
    sse = np.square(series.responses[series.is_scored] - predictions).sum()
    return float(sse), float(likelihood.compute_losses(predictions, response_values[None, None])[0, 0])
