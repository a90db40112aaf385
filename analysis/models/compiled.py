"""Model evaluation through numba, with a fallback to plain Python for a model that numba cannot compile."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from analysis.models import interpreted, lane_loop, scalar_loop, vector_loop
from analysis.models.base import Model, State, build_model_code_error
from analysis.models.registry import get_model
from analysis.models.scalar_loop import NO_PREDICTIONS, BoundLoop, run_scalar_loop
from analysis.models.series import TrialSeries
from analysis.models.simd import LANE_COUNT, SimdVector
from analysis.models.snapshot import pickle_by_value
from analysis.models.vector_math import VECTOR_VERSIONS
from analysis.parallel.result_cache import compute_cache_key
from analysis.parallel.sources import find_imported_editable_modules, is_project_module
from analysis.parallel.workers import mark_result_uncacheable

# With NumPy's error model, a division by zero gives a non-finite loss, which a fit then reports.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy"}


def compute_trace(model: Model, series: TrialSeries, params: Mapping[str, float]) -> np.ndarray:
    """Run `model` over `series`, and return its prediction and latent variables on each trial.

    The result has the shape (trials, 1 + latents), and is NaN on observation trials and missed trials.
    """
    model = get_model(model)
    _compute_first_two_states(model, series)  # raises readable errors
    trace = scalar_loop.allocate_trace(model, series)
    if (loop := _compile_and_bind_loop(run_scalar_loop, model, [series], trace)) is None:
        return interpreted.compute_trace(model, series, params)
    loop(np.array([[list(params.values()) or [0.0]]]), NO_PREDICTIONS)
    return trace


class BatchPredictor:
    """An evaluator of one model on one or more series, for many parameter sets per call.

    A method that is called with `exact=False` may compute in single precision.
    """

    def __init__(self, model: Model, series_list: Sequence[TrialSeries]) -> None:
        model, trial_count = get_model(model), sum(len(series.stimuli) for series in series_list)
        self._loop_inputs = model, series_list, np.empty((trial_count, 1))
        self._supports_vectors = model.branch_free and not model.snapshot
        supports_lanes = self._supports_vectors or (
            _has_float_tuple_state(model, series_list[0]) and model.parameters
        )
        loop = _compile_and_bind_loop(lane_loop.run_lane_loop, *self._loop_inputs) if supports_lanes else None
        self._lane_count = LANE_COUNT if loop else 1
        self._exact_loop = (
            loop
            or _compile_and_bind_loop(run_scalar_loop, *self._loop_inputs)
            or interpreted.build_batch_loop(model, series_list)
        )
        self._vector_loops_by_width: dict[int, BoundLoop | None] = {}
        self._max_scored_count = max(int(series.is_scored.sum()) for series in series_list)
        self._prediction_buffer = np.empty(0)

    def compute_sse(self, parameter_sets: np.ndarray, exact: bool = True) -> np.ndarray:
        """Compute the sum of squared errors for each row of `parameter_sets`, on a single series."""
        padded_sets = self._pad_to_lane_multiple(parameter_sets[None])
        loop, dtype = self._get_fastest_loop_and_dtype(padded_sets.shape[1], exact)
        return loop(padded_sets, NO_PREDICTIONS.view(dtype))[: len(parameter_sets)]

    def predict_scored_trials(self, parameter_sets: np.ndarray, exact: bool = True) -> np.ndarray:
        """Predict the scored responses for `parameter_sets` of the shape (series, sets, parameters).

        The result has the shape (series, sets, scored trials), and may have padding after the last set. It
        is a view of a buffer that the next call overwrites.
        """
        parameter_sets = self._pad_to_lane_multiple(parameter_sets)
        series_count, set_count, _ = parameter_sets.shape
        size = series_count * set_count * self._max_scored_count
        if len(self._prediction_buffer) < size:  # an allocation would cost as much as the model
            self._prediction_buffer = np.empty(size)
        loop, dtype = self._get_fastest_loop_and_dtype(set_count, exact)
        predictions: np.ndarray = self._prediction_buffer.view(dtype)[:size].reshape(
            series_count, self._max_scored_count, set_count
        )
        loop(parameter_sets, predictions)
        return predictions.swapaxes(1, 2)

    def _get_fastest_loop_and_dtype(self, set_count: int, exact: bool) -> tuple[BoundLoop, type]:
        """Return the widest single-precision loop if it is allowed, or else the double-precision loop."""
        if exact or not self._supports_vectors:
            return self._exact_loop, np.float64
        width = max(width for width in vector_loop.LOOPS_BY_WIDTH if set_count % width == 0)
        if width not in self._vector_loops_by_width:
            self._vector_loops_by_width[width] = _compile_and_bind_loop(
                vector_loop.LOOPS_BY_WIDTH[width], *self._loop_inputs
            )
        loop = self._vector_loops_by_width[width]
        return (loop, np.float32) if loop else (self._exact_loop, np.float64)

    def _pad_to_lane_multiple(self, parameter_sets: np.ndarray) -> np.ndarray:
        """Repeat the first set to fill all lanes. A model without parameters gets a placeholder one."""
        if not parameter_sets.shape[2]:
            return np.zeros((*parameter_sets.shape[:2], 1))
        if padding_count := -parameter_sets.shape[1] % self._lane_count:
            return np.concatenate([parameter_sets, parameter_sets[:, :1].repeat(padding_count, 1)], axis=1)
        return parameter_sets


def _compute_first_two_states(model: Model, series: TrialSeries) -> tuple[State, State]:
    """Run `start` and one `step` at the defaults, interpreted, so that an error in them is easy to read."""
    run = interpreted.convert_record_to_dict(series.runs[0])
    learner = interpreted.OnlineLearner(model, model.resolve_params())
    learner.begin_run(run, series.stimuli[run["start_row"] : run["response_row"]], resets_state=True)
    initial_state, row = learner.state, min(run["response_row"], len(series.stimuli) - 1)
    learner.step(series.stimuli[row].tolist(), float(series.previous[row]), float(series.positions[row]))
    return initial_state, learner.state


def _has_float_tuple_state(model: Model, series: TrialSeries) -> bool:
    """Return whether the state is a plain tuple of floats of one length, before and after the first step."""
    states = _compute_first_two_states(model, series)
    return all(
        type(state) is tuple and len(state) == len(states[0]) and all(isinstance(x, float) for x in state)
        for state in states
    )


def _compile_and_bind_loop(
    loop_template: Any, model: Model, series_list: Sequence[TrialSeries], trace: np.ndarray
) -> BoundLoop | None:
    """Compile a loop for `model` and bind its trial arguments, or return None if numba rejects the model.

    If numba rejects even the scalar loop, the user is notified and results are no longer cached.
    """
    params_dtype = np.dtype([(name, float) for name in model.parameter_names or ("_",)])
    arguments = *scalar_loop.pack_loop_arguments(series_list), trace
    loop = _compile_loop(loop_template, model, params_dtype, series_list[0].runs.dtype)
    if isinstance(loop, str):
        if loop_template is run_scalar_loop:
            # Interpreted code can read files at any time, so no cache key covers all of its inputs.
            mark_result_uncacheable(
                f"{model.label}: numba cannot compile this model ({loop}). It runs as plain Python, so fits "
                "take far longer, and an interrupted fit cannot be resumed."
            )
        return None

    def run_bound_loop(parameter_sets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        try:
            records = parameter_sets.ravel().view(params_dtype).reshape(parameter_sets.shape[:2])
            return loop(records, *arguments, predictions)
        except Exception as error:
            raise build_model_code_error(model.label, error) from error

    return run_bound_loop


@lru_cache(maxsize=128)
def _compile_loop(
    loop_template: FunctionType, model: Model, params_dtype: np.dtype, runs_dtype: np.dtype
) -> Callable[..., Any] | str:
    """Return the loop compiled for `model`, or numba's error message if it rejects a custom model.

    Only the loops of built-in models are cached on disk.
    """
    column, matrix, indices = np.empty(1), np.empty((1, 1)), (np.empty(1, int),) * 2
    params, runs = np.empty((1, 1), params_dtype), np.empty(1, runs_dtype)
    predictions = NO_PREDICTIONS.view(
        np.float32 if loop_template in vector_loop.LOOPS_BY_WIDTH.values() else np.float64
    )
    signature = tuple(map(numba.typeof, (params, matrix, (column,) * 5, runs, indices, matrix, predictions)))
    loop = scalar_loop.specialize_loop(loop_template, model)
    for function in _collect_transitive_callees(loop, set()):
        _register_with_numba(function)
    if model.snapshot:
        try:
            return numba.njit(signature, **_JIT_OPTIONS)(loop)
        except Exception as error:  # numba's compilation errors have no common base class
            innermost_message = re.split(r"Failed in .*\n", str(error))[-1].strip().partition("\n")[0]
            return re.sub(r" at 0x\w+", "", innermost_message).strip(".:")  # addresses differ between workers
    # numba checks only the loop's source file for changes, so the name must depend on all inlined code.
    inlined_code = pickle_by_value((loop, _register_with_numba), find_imported_editable_modules().values())
    loop.__qualname__ = f"{loop_template.__name__}_{model.name}_{compute_cache_key(inlined_code)[:16]}"
    return numba.njit(signature, cache=True, **_JIT_OPTIONS)(loop)


def _collect_transitive_callees(function: FunctionType, callees: set[FunctionType]) -> set[FunctionType]:
    """Add the Python functions that `function` calls, directly or indirectly, to `callees`, and return it.

    NumPy's functions are skipped, because numba has its own implementations.
    """
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    namespace = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    for callee in _iter_named_functions(namespace, _list_referenced_names(function.__code__), set()):
        if callee not in callees and not (callee.__module__ or "").startswith("numpy"):
            callees.add(callee)
            _collect_transitive_callees(callee, callees)
    return callees


def _iter_named_functions(
    namespace: Mapping[str, Any], names: list[str], visited_modules: set[ModuleType]
) -> Iterator[FunctionType]:
    """Yield the functions with `names`, in `namespace` and in its snapshot modules, which have no spec."""
    for value in map(namespace.get, names):
        if isinstance(value, FunctionType):
            yield value
        elif isinstance(value, ModuleType) and value.__spec__ is None and value not in visited_modules:
            yield from _iter_named_functions(vars(value), names, visited_modules | {value})


def _list_referenced_names(code: CodeType) -> list[str]:
    """List the global, attribute and closure names in `code` and in the code that is nested in it."""
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    nested_names = (name for constant in nested_code for name in _list_referenced_names(constant))
    return [*code.co_names, *code.co_freevars, *nested_names]


@cache
def _register_with_numba(function: FunctionType) -> None:
    """Let compiled code inline `function`, or its entry in `VECTOR_VERSIONS` for a vector argument."""
    if function in VECTOR_VERSIONS:
        options: Any = {"forceinline": True, **_JIT_OPTIONS}
        overload(function, options, strict=False)(
            lambda value: VECTOR_VERSIONS[function] if isinstance(value, SimdVector) else function
        )
    else:
        # Without a bounds check, an invalid index in a custom model would read arbitrary memory.
        boundscheck = not is_project_module(function.__module__ or "")
        register_jitable(forceinline=True, boundscheck=boundscheck, **_JIT_OPTIONS)(function)
