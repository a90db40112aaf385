"""Running the frame loop's coroutines on a backend whose flips block."""

from collections.abc import Coroutine
from typing import Any


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to its end, and return its result.

    Code that shows frames is asynchronous so that a browser can regain control at each flip. No other
    backend suspends, so no event loop is needed.
    """
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError(f"{coroutine!r} was suspended, but its backend must block at each flip")
