"""Posterior summaries of effects, reliabilities and each visit's parameters, and their export for ArviZ."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical.design import Design
from analysis.fitting.hierarchical.log_likelihood import TrialLikelihood
from analysis.fitting.hierarchical.state import ChainDraws
from analysis.fitting.optimum import INTERVAL_QUANTILES
from analysis.models import Model
from analysis.models.scale import ParameterScale

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


class Posterior(NamedTuple):
    """Posterior draws by variable, with the names of the dimensions that follow `chain` and `draw`."""

    variables: dict[str, tuple[tuple[str, ...], np.ndarray]]
    labels: dict[str, list[str]]
    likelihood: TrialLikelihood | None = None

    @classmethod
    def from_draws(cls, model: Model, draws: ChainDraws, design: Design, visit_labels: list[str]) -> Self:
        """Convert the sampler's `draws` to effects, population SDs, parameter values and any ICCs."""
        coordinates, spreads = LogitCoordinates(model), draws.population_sds.swapaxes(2, 3)
        values = model.append_parameter_products(
            coordinates.to_values(draws.visit_logits[..., : len(model.parameters)])
        )
        variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
            "effect": (
                ("parameter", "term"),
                _compute_effects_in_parameter_units(
                    draws, design, ParameterScale(coordinates.pooled_parameters)
                ),
            ),
            "logit_sd": (("parameter", "level"), spreads),
            "value": (("quantity", "visit"), values.swapaxes(2, 3).astype(np.float32)),
        }
        if spreads.shape[3] > 1:
            variables["icc"] = ("parameter",), spreads[..., 0] ** 2 / (spreads**2).sum(axis=3)
        labels = {
            "parameter": [parameter.name for parameter in coordinates.pooled_parameters],
            "term": design.terms,
            "level": ["between people", "within people"][: spreads.shape[3]],
            "quantity": list(model.reported_names),
            "visit": visit_labels,
        }
        return cls(variables, labels)

    def tabulate_median_and_interval(self, variable: str, median_column: str = "estimate") -> pd.DataFrame:
        """Return the median and 95% interval of each element of `variable`."""
        dimensions, draws = self.variables[variable]
        rows = pd.MultiIndex.from_product([self.labels[name] for name in dimensions], names=dimensions)
        quantiles = np.quantile(draws.reshape(-1, len(rows)), (0.5, *INTERVAL_QUANTILES), axis=0)
        return pd.DataFrame(quantiles.T, rows, [median_column, "lower", "upper"]).reset_index()

    def write(self, path: Path) -> None:
        """Write the draws to a netCDF file that `arviz.from_netcdf` opens."""
        import h5netcdf
        import h5py

        chain_count, draw_count = self.variables["effect"][1].shape[:2]
        labels = {name: np.array(values, h5py.string_dtype()) for name, values in self.labels.items()}
        with path.open("w+b") as stream, h5netcdf.File(stream, "w") as file:
            group = file.create_group("posterior")
            group.attrs["inference_library"] = "risklearn"
            for name, values in (
                {"chain": np.arange(chain_count), "draw": np.arange(draw_count)} | labels
            ).items():
                group.dimensions[name] = len(values)
                group.create_variable(name, (name,), values.dtype, values)
            for name, (dimensions, values) in self.variables.items():
                group.create_variable(name, ("chain", "draw", *dimensions), data=values)
            if self.likelihood:
                _write_log_likelihood(file.create_group("log_likelihood"), self.likelihood)


def _write_log_likelihood(group: Any, likelihood: TrialLikelihood) -> None:
    """Write the variable `response`, whose coordinate `visit_index` refers to the posterior's `visit`."""
    counts = [int(series.is_scored.sum()) for series in likelihood.cohort.series]
    coordinates = {
        "chain": np.arange(len(likelihood.logits)),
        "draw": likelihood.draw_indices,
        "trial": np.arange(sum(counts)),
    }
    for name, values in coordinates.items():
        group.dimensions[name] = len(values)
        group.create_variable(name, (name,), data=values)
    group.create_variable("visit_index", ("trial",), data=np.arange(len(counts)).repeat(counts))
    variable = group.create_variable("response", tuple(coordinates), np.float32)
    variable.attrs["coordinates"] = "visit_index"
    for end, values in zip(np.cumsum(counts), likelihood.iter_visit_log_likelihoods(), strict=True):
        variable[:, :, end - values.shape[2] : end] = values


def _compute_effects_in_parameter_units(
    draws: ChainDraws, design: Design, scale: ParameterScale
) -> np.ndarray:
    """Regress each draw's population means of the design rows on the design, in the parameters' own units."""
    rows, row_indices = np.unique(design.standardized_matrix, axis=0, return_inverse=True)
    mean_logits, total_sd = (
        rows @ draws.coefficients,
        np.hypot.reduce(draws.population_sds, axis=2, keepdims=True),
    )
    means = sum(
        weight * scale.from_logits(mean_logits + node * total_sd)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )
    projection = np.linalg.pinv(design.matrix) @ np.eye(len(rows))[row_indices]
    return (projection @ means / _WEIGHTS.sum()).swapaxes(2, 3)


def tabulate_visit_estimates(model: Model, draws: ChainDraws, posterior: Posterior) -> pd.DataFrame:
    """Return each visit's parameter estimates and 95% intervals.

    The estimates are transformed mean logits, so that a product equals the product of its factors.
    """
    logits = draws.visit_logits[..., : len(model.parameters)].mean(axis=(0, 1), dtype=float)
    table = pd.DataFrame(
        model.append_parameter_products(LogitCoordinates(model).to_values(logits)),
        columns=model.reported_names,
    )
    intervals = np.quantile(posterior.variables["value"][1], INTERVAL_QUANTILES, axis=(0, 1)).astype(float)
    for bound_name, values in zip(("lower", "upper"), intervals, strict=True):
        table[[f"{name}_{bound_name}" for name in model.reported_names]] = values.T
    return table
