"""`lane_loop.run_lane_loop` in single precision, for a model whose `step` does not branch on its state.

The parameters, the state and the position are `simd` vectors, which stay in registers from trial to trial.
"""

from collections import namedtuple
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import types
from numba.core import cgutils

from analysis.models.simd import (
    LANE_COUNT,
    SimdVector,
    convert_to_vector,
    emit_conversion,
    store_vector,
    untyped_intrinsic,
)

# Placeholders that `scalar_loop.specialize_loop` replaces.
start = step = build_trial = compute_next_model_position = cast(Any, None)
WIDTH = LANE_COUNT  # each loop in `LOOPS_BY_WIDTH` has its own value


def run_vector_loop(
    parameter_sets: Any,
    stimuli: np.ndarray,
    columns: Any,
    runs: Any,
    indices: Any,
    trace: np.ndarray,
    predictions: np.ndarray,
) -> np.ndarray:
    """Run the model on vectors of `WIDTH` parameter sets, and return each sum of squared errors.

    The arguments are those of `run_scalar_loop`, but `trace` is not written and `predictions` is in single
    precision. The number of sets must be a multiple of `WIDTH`.
    """
    first_stimuli, last_stimuli, slider_starts, positions, responses = columns
    series_indices, scored_indices = indices
    sse, values = np.zeros(parameter_sets.shape[1]), parameter_sets.view(np.float64)
    parameter_count = values.shape[1] // len(sse)
    block, run_sse = np.zeros((parameter_count, WIDTH), np.float32), np.empty(WIDTH)
    params = _load_parameter_vectors(block, parameter_sets, WIDTH)
    like = params[0]
    state = _convert_to_vectors(
        start(params, runs[0], stimuli[runs[0].start_row : runs[0].response_row]), like
    )
    for first_set in range(0, len(sse), WIDTH):
        for run_index, run in enumerate(runs):
            series_index = series_indices[run_index]
            for lane in range(WIDTH):
                for field in range(parameter_count):
                    block[field, lane] = values[series_index, (first_set + lane) * parameter_count + field]
            params = _load_parameter_vectors(block, parameter_sets, WIDTH)
            position, total = convert_to_vector(run.position, like), convert_to_vector(0, like)
            low, high = convert_to_vector(run.low, like), convert_to_vector(run.high, like)
            if run.resets_state:
                state = _convert_to_vectors(
                    start(params, run, stimuli[run.start_row : run.response_row]), like
                )
            for row in range(run.response_row, run.stop_row):
                is_first = row == run.response_row
                trial = build_trial(
                    first_stimuli[row],
                    last_stimuli[row],
                    position,
                    is_first,
                    slider_starts[row],
                    positions[row],
                )
                state, prediction, _ = step(state, params, run, trial)
                prediction = min(max(prediction, low), high)
                position = compute_next_model_position(position, prediction, trial)
                if scored_indices[row] >= 0:
                    total += (responses[row] - prediction) * (responses[row] - prediction)
                    if predictions.size:
                        store_vector(predictions, (series_index, scored_indices[row], first_set), prediction)
            store_vector(run_sse, (0,), total)
            for lane in range(WIDTH):
                sse[first_set + lane] += run_sse[lane]
    return sse


@untyped_intrinsic(prefer_literal=True)
def _load_parameter_vectors(_: Any, block: Any, records: Any, width: Any) -> Any:
    """Return the rows of `block` as a named tuple of vectors, with the field names of `records`."""
    names = tuple(records.dtype.fields)
    result_type = types.NamedUniTuple(
        SimdVector(block.dtype, width.literal_value), len(names), namedtuple("Fields", names)
    )

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(block)(context, builder, arguments[0]).data
        rows = builder.bitcast(data, context.get_value_type(result_type.dtype).as_pointer())
        vectors = [builder.load(cgutils.gep(builder, rows, row), align=1) for row in range(len(names))]
        return context.make_tuple(builder, result_type, vectors)

    return result_type(block, records, width), emit_code


@untyped_intrinsic
def _convert_to_vectors(_: Any, values: Any, like: Any) -> Any:
    """Convert each element of the tuple `values` to the type of the vector `like`."""
    result_type = types.UniTuple(like, len(values))

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, arguments[0]), values, strict=True)
        vectors = [emit_conversion(context, builder, *pair, result_type.dtype) for pair in pairs]
        return context.make_tuple(builder, result_type, vectors)

    return result_type(values, like), emit_code


# Each trial depends on the previous one. A wider vector hides more of that latency.
LOOPS_BY_WIDTH = {
    width: FunctionType(run_vector_loop.__code__, globals() | {"WIDTH": width})
    for width in (LANE_COUNT, 2 * LANE_COUNT, 4 * LANE_COUNT)
}
