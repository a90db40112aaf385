"""Compilation of fixed kernels, with a disk cache that is keyed like every other cached result."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite.binding import newpassmanagers

from analysis.parallel.result_cache import compute_cache_key

_SOURCE_KEY = compute_cache_key()[:16]

# In llvmlite 0.50, a base class's empty destructor hides that of the pass managers. Each compiled function
# would leak 0.6 MB.
for _manager_class in (newpassmanagers.ModulePassManager, newpassmanagers.FunctionPassManager):
    _manager_class._dispose = newpassmanagers.NewPassManager._dispose


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, with a disk cache. Division by zero follows NumPy."""
    # numba checks only the function's source file for changes, so the name must depend on its callees.
    function.__qualname__ = f"{function.__name__}_{_SOURCE_KEY}"
    return numba.njit(cache=True, error_model="numpy")(function)


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` so that each kernel that calls it inlines it."""
    return numba.njit(forceinline=True, error_model="numpy")(function)
