"""Mapping a function over items: in this process, in a process pool, or on a Dask cluster."""

import logging
import pickle
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from analysis.parallel import result_cache, sources
from analysis.parallel.progress import track_progress
from params.errors import ArgumentError, InputError

PARALLEL_THRESHOLD_S = 4.0  # the remaining serial time above which a process pool is faster
IDLE_TIMEOUT_S = 5  # after which an idle worker process exits and frees its memory
CONNECT_TIMEOUT_S = 10
QUEUED_TASKS_PER_THREAD = 4
MAX_JOB_COUNT = 1024

# Why the result that is being computed must not be cached.
_uncacheable_reasons: ContextVar[set[str]] = ContextVar("uncacheable_reasons")


@dataclass(frozen=True)
class Workers:
    """The processes or the cluster that run an analysis, and the cache of their results.

    Results are returned in the order of the inputs, whichever worker computed them.

    Parameters
    ----------
    jobs
        The number of processes. By default, work starts in this process and moves to all cores if it is slow.
    scheduler
        The address of a Dask scheduler, to work on a cluster.
    progress
        Show a progress bar on a terminal, and otherwise print a line every 10 seconds.
    store
        A directory that caches each result, so that an interrupted or repeated job reuses it.

    Examples
    --------
    >>> fits = risklearn.fit("simulated", "fixed", workers=risklearn.Workers(jobs=2))
    """

    jobs: int | None = None
    scheduler: str | None = None
    progress: bool = False
    store: Path | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOB_COUNT:
            raise ArgumentError(
                "jobs", self.jobs, f"must be from 1 to {MAX_JOB_COUNT}. Omit it to use all cores."
            )

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], progress_label: str = ""
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items` in order, from the cache where possible.

        `function` must be importable, or a `partial` of such a function, and depend only on its arguments.
        """
        paths = (
            result_cache.register_cache_paths(self.store, function, items)
            if self.store
            else [None] * len(items)
        )
        cache_hits = [path is not None and path.exists() for path in paths]
        pending_items = [item for item, is_cached in zip(items, cache_hits, strict=True) if not is_cached]
        run_task = partial(_verify_source_and_run_task, sources.SOURCE_HASH, function)
        computed_results = self._map_without_cache(run_task, pending_items)
        if any(cache_hits) and pending_items and self.progress:
            print(f"{progress_label}: {sum(cache_hits)} of {len(items)} results are cached.", file=sys.stderr)
        tasks = list(zip(items, paths, cache_hits, strict=True))
        for item, path, is_cached in track_progress(tasks, progress_label) if self.progress else tasks:
            if path and is_cached:
                try:
                    cached_result = result_cache.load_result(path)
                except OSError, pickle.UnpicklingError:
                    result, uncacheable_reasons = run_task(item)
                else:
                    yield cached_result
                    continue
            else:
                result, uncacheable_reasons = next(computed_results)
            for reason in uncacheable_reasons:
                _warn_once(reason)
            if path and not uncacheable_reasons:
                result_cache.save_result(result, path)
            yield result
        next(computed_results, None)  # ends the generator, which closes the pool or the connection

    def clear_cache(self) -> None:
        """Delete all cached results. Call it once the job's output files are written."""
        if self.store and self.store.exists():
            result_cache.delete_cached_results(self.store)

    def prune_cache(self) -> None:
        """Delete the cached results that this job did not use, such as those of a withdrawn participant."""
        if self.store and self.store.exists():
            result_cache.delete_unrequested_results(self.store)

    def _map_without_cache[Item, Result](
        self, function: Callable[[Item], Result], items: list[Item]
    ) -> Iterator[Result]:
        """Yield the results from the cluster, or serially until a process pool is requested or faster."""
        if self.scheduler and items:
            yield from _map_on_dask_cluster(function, items, self.scheduler)
            return
        remaining_count, previous_s = len(items), 0.0
        while remaining_count and (self.jobs in (None, 1) or len(items) == 1):
            start_time = time.perf_counter()
            result = function(items[-remaining_count])
            remaining_count, elapsed_s = remaining_count - 1, time.perf_counter() - start_time
            yield result
            # The time of a single slow item may be that of compilation.
            per_item_s = elapsed_s if elapsed_s > PARALLEL_THRESHOLD_S else min(elapsed_s, previous_s)
            previous_s = elapsed_s
            if (
                self.jobs is None
                and remaining_count > 1
                and per_item_s * remaining_count > PARALLEL_THRESHOLD_S
            ):
                break
        if remaining_count:
            from joblib import Parallel, cpu_count, delayed

            # joblib warns when one process times out while another is still running. No result is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
            process_count = min(self.jobs or cpu_count(), remaining_count)
            pool = Parallel(process_count, return_as="generator", idle_worker_timeout=IDLE_TIMEOUT_S)
            yield from pool(delayed(function)(item) for item in items[-remaining_count:])


SERIAL_WORKERS = Workers(jobs=1)


def stop_idle_workers() -> None:
    """End joblib's processes now, rather than after `IDLE_TIMEOUT_S`."""
    import multiprocessing

    if any(child.name.startswith("LokyProcess") for child in multiprocessing.active_children()):
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown()


def mark_result_uncacheable(reason: str) -> None:
    """Exclude the result being computed from the cache, and log `reason` once across all workers."""
    if (reasons := _uncacheable_reasons.get(None)) is None:
        _warn_once(reason)
    else:
        reasons.add(reason)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _verify_source_and_run_task[Item, Result](
    expected_source_hash: str, function: Callable[[Item], Result], item: Item
) -> tuple[Result, set[str]]:
    """Return `function(item)`, and the reasons that it passed to `mark_result_uncacheable`."""
    if expected_source_hash != sources.SOURCE_HASH:
        raise InputError(
            "A worker runs other code than this job: risklearn was edited or updated after one of them "
            "started. Restart Python or the command, and any cluster workers, from the same source."
        )
    with _uncacheable_reasons.set(set()):
        return function(item), _uncacheable_reasons.get()


def _map_on_dask_cluster[Item, Result](
    function: Callable[[Item], Result], items: list[Item], scheduler_address: str
) -> Iterator[Result]:
    # joblib's Dask backend scatters arguments, which are lost with a worker. Submitted ones are sent again.
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError:
        raise ArgumentError(
            "scheduler",
            scheduler_address,
            "this needs Dask, from the `cluster` extra. `python launch.py` installs it.",
        ) from None
    try:
        client = Client(scheduler_address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(
            "scheduler",
            scheduler_address,
            f"{error}. Use the address that `dask scheduler` prints, as tcp://HOST:PORT.",
        ) from None
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning(f"Waiting for a worker to join {scheduler_address}.")
        futures: deque[Any] = deque()
        try:
            for item in items:
                # Dask would search an argument for tasks, and rebuild its containers.
                futures.append(client.submit(partial(function, item), pure=False))
                if len(futures) > QUEUED_TASKS_PER_THREAD * max(4, sum(client.nthreads().values())):
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except (CancelledError, CommClosedError, KilledWorker) as error:
            raise ArgumentError(
                "scheduler", scheduler_address, f"the cluster failed ({error}). Run the job again to resume."
            ) from None
