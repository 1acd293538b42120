"""Parallel maps, on the cores of this machine or on a Dask cluster.

Threads suffice for video, because decoders, networks and compiled loops release the GIL. For other
work, see `kineme.runtime.processes`. Imports are deferred, because they take longer than
classifying one clip and `kineme --help` must not load NumPy.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from kineme.errors import InputError, require_extra
from kineme.progress import ProgressCallback

Item = TypeVar("Item")
Result = TypeVar("Result")
ResultIterator = Generator[Result, None, None]
"""Yields results in order. Closing it cancels the tasks that have not started."""

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)  # fmt: skip

_core_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)
_cluster_map: ContextVar[Callable[..., ResultIterator[Any]] | None] = ContextVar(
    "cluster_map", default=None
)


@contextmanager
def spread(jobs: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Limit the local cores, or use a Dask cluster, within the block.

    A numerical library that is first loaded inside the block keeps `jobs` threads after it.

    Parameters
    ----------
    jobs
        Maximum number of cores to use on this machine. None keeps the current limit.
    scheduler
        Address of a Dask scheduler, such as "tcp://HOST:8786". None keeps the current cluster.

    Raises
    ------
    InputError
        If `jobs` is less than 1, or the scheduler is unreachable or has no workers.

    Examples
    --------
    >>> with spread(jobs=1):
    ...     cores()
    1
    """
    with ExitStack() as stack:
        if jobs is not None:
            if jobs < 1:
                raise InputError(f"`jobs={jobs}` is less than 1", "Allow 1 core or more.")
            stack.callback(_core_limit.reset, _core_limit.set(jobs))
            stack.enter_context(_limit_library_threads(min(jobs, _count_available_cores())))
        if scheduler is not None:
            require_extra("cluster", "work on a cluster", "distributed")
            from kineme.runtime.cluster import connect_to_cluster

            cluster_map = stack.enter_context(connect_to_cluster(scheduler))
            stack.callback(_cluster_map.reset, _cluster_map.set(cluster_map))
        yield


def cores() -> int:
    """Return the number of cores that the caller may use.

    In order of precedence, the limit comes from `spread`, `joblib.parallel_config`,
    NUMBA_NUM_THREADS (which joblib sets in its worker processes), or the CPU affinity of this
    process. Inside a parallel map, each task gets an equal part of the cores.
    """
    if core_limit := _core_limit.get():
        return core_limit
    # A program that configured joblib has imported it. Another thread may be importing it now, so
    # the function can be missing.
    get_active_backend = getattr(sys.modules.get("joblib.parallel"), "get_active_backend", None)
    if get_active_backend is not None:
        _, joblib_job_count = get_active_backend()
        if joblib_job_count and joblib_job_count > 0:
            return int(joblib_job_count)
    return int(os.environ.get("NUMBA_NUM_THREADS") or _count_available_cores())


def is_cluster_active() -> bool:
    """Return whether the caller is inside a `spread` block that has a scheduler."""
    return _cluster_map.get() is not None


def map_in_parallel(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    stage: str,
    progress: ProgressCallback,
) -> list[Result]:
    """Apply `function` to each item, on the cluster if one is active and otherwise in threads.

    Parameters
    ----------
    function, items
        Both must be picklable, and any paths in them must be absolute.
    stage
        Name of the stage, passed to `progress`.
    progress
        Called after each result.

    Returns
    -------
    The results, in the order of `items`.
    """
    return collect_with_progress(iterate_results(function, items), len(items), stage, progress)


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    stage: str,
    progress: ProgressCallback,
) -> list[Result]:
    """Apply `function` to each item in local threads, even if a cluster is active.

    Parameters
    ----------
    function
        Must be thread-safe. It runs in parallel only where it releases the GIL.
    items
        One argument per call.
    stage
        Name of the stage, passed to `progress`.
    progress
        Called after each result, in the calling thread.

    Returns
    -------
    The results, in the order of `items`.
    """
    return collect_with_progress(_iterate_in_threads(function, items), len(items), stage, progress)


def iterate_results(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    on_wait: Callable[[], None] = lambda: None,
) -> ResultIterator[Result]:
    """Yield the results of `map_in_parallel` in order, as they become available.

    Parameters
    ----------
    function, items
        As in `map_in_parallel`.
    on_wait
        Called several times a second while a cluster has no result ready. It may raise to cancel.
    """
    if cluster_map := _cluster_map.get():
        return cluster_map(partial(_call_on_one_core, function), items, on_wait)
    return _iterate_in_threads(function, items)


def collect_with_progress(
    results: ResultIterator[Result], total: int, stage: str, progress: ProgressCallback
) -> list[Result]:
    """Collect `results` in a list, and report progress after each.

    Parameters
    ----------
    results
        Closed if `progress` raises, which cancels the pending tasks.
    total
        Expected number of results. With fewer than 2, no progress is reported.
    stage
        Name of the stage, passed to `progress`.
    progress
        Called before the first result and after each one.
    """
    if total < 2:
        return list(results)
    collected: list[Result] = []
    progress(stage, 0, total)
    with closing(results):
        for result in results:
            collected.append(result)
            progress(stage, len(collected), total)
    return collected


def _iterate_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> ResultIterator[Result]:
    """Map on a thread pool. joblib's pool polls every 10 ms, which is longer than many tasks."""
    thread_count = min(cores(), len(items))
    if thread_count < 2:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    from kineme.runtime.blas import limit_blas_threads, limit_openmp_threads

    cores_per_thread = cores() // thread_count

    def initialize_thread() -> None:
        _core_limit.set(cores_per_thread)
        limit_openmp_threads()

    pool = ThreadPoolExecutor(thread_count, initializer=initialize_thread)
    with limit_blas_threads(), _limit_opencv_threads(cores_per_thread):
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)


def _call_on_one_core(function: Callable[[Item], Result], item: Item) -> Result:
    """Run one task of a cluster worker, whose other cores run other tasks."""
    from kineme.runtime.blas import limit_blas_threads, limit_openmp_threads

    with ExitStack() as stack, limit_blas_threads(), limit_openmp_threads():
        stack.callback(_core_limit.reset, _core_limit.set(1))
        return function(item)


def _count_available_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _limit_library_threads(thread_count: int) -> Iterator[None]:
    """Limit the native libraries that are loaded now and, through the environment, later ones."""
    with ExitStack() as stack:
        for name in _THREAD_COUNT_VARIABLES:
            if name in os.environ:
                stack.callback(os.environ.update, {name: os.environ[name]})
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = str(thread_count)
        if "numpy" in sys.modules:
            from kineme.runtime.blas import limit_blas_threads, limit_openmp_threads

            stack.enter_context(limit_blas_threads(thread_count))
            stack.enter_context(limit_openmp_threads(thread_count))
        stack.enter_context(_limit_opencv_threads(thread_count))
        yield


@contextmanager
def _limit_opencv_threads(thread_count: int) -> Iterator[None]:
    """Limit OpenCV's own thread pool, process-wide, if OpenCV is loaded."""
    # Another thread may be importing it now, so the function can be missing.
    cv2: Any = sys.modules.get("cv2")
    previous_count = cv2.getNumThreads() if hasattr(cv2, "setNumThreads") else 0
    if previous_count <= thread_count:
        yield
        return
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)
