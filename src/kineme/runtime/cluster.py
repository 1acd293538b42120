"""An ordered map on a Dask cluster, which raises `InputError` when the cluster cannot finish it."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import dask.config
import distributed

from kineme.errors import InputError
from kineme.runtime.digest import compute_source_digest

CONNECT_TIMEOUT_S = 10.0
"""Timeout for the scheduler and its first worker, and the interval between checks for workers."""
_POLL_INTERVAL_S = 0.25
"""The interval between calls of `on_wait`, which bounds the delay of a cancellation."""
_MAX_CHECKS_WITHOUT_WORKERS = 6
"""With `CONNECT_TIMEOUT_S` between checks, this gives a lost worker one minute to restart."""
_TASKS_PER_THREAD = 8
"""Size of each submitted batch, per worker thread. At most two batches are held in memory."""

_SAME_CODE_REMEDY = "Install the same kineme and your own code on every worker, and restart them."


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Callable[..., Generator[Any, None, None]]]:
    """Connect to a Dask scheduler for the duration of the block.

    Parameters
    ----------
    address
        Address of the scheduler, such as "tcp://HOST:8786".

    Yields
    ------
    A generator function `(function, items, on_wait)` that yields the results in the order of
    `items`, and calls `on_wait()` while none is ready.

    Raises
    ------
    InputError
        If the scheduler does not answer, or has no worker, within `CONNECT_TIMEOUT_S`.
    """
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        remedy = "Give the address that `dask scheduler` prints, as tcp://HOST:8786."
        raise InputError("no Dask scheduler answers at this address", remedy, address) from error
    # Module weights are part of the task graph, so the user cannot act on this warning.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
        except TimeoutError as error:
            cause = f"this scheduler has no workers after {CONNECT_TIMEOUT_S:g} s"
            raise InputError(cause, "Start one with `dask worker ADDRESS`.", address) from error
        yield partial(_map_on_cluster, client, address)


def _map_on_cluster(
    client: Any,
    address: str,
    function: Callable[[Any], Any],
    items: Sequence[Any],
    on_wait: Callable[[], None],
) -> Generator[Any, None, None]:
    """Yield the results in order, and convert failures of the cluster to `InputError`."""
    checked_function = partial(_call_with_source_check, compute_source_digest(), function)
    try:
        yield from _iterate_task_results(client, checked_function, items, on_wait)
    except ImportError as error:
        cause = f"a worker cannot import the code of a task ({error})"
        raise InputError(cause, _SAME_CODE_REMEDY, address) from error
    except distributed.KilledWorker as error:
        cause = "one task crashed every worker that ran it"
        raise InputError(cause, "Give the workers more memory.", address) from error
    except (CancelledError, distributed.client.ClosedClientError) as error:
        cause = "the scheduler was lost, or all its workers were"
        raise InputError(cause, "Restart the cluster, and run this again.", address) from error


def _iterate_task_results(
    client: Any, function: Callable[[Any], Any], items: Sequence[Any], on_wait: Callable[[], None]
) -> Generator[Any, None, None]:
    """Submit one task per item, one batch ahead of the results that have been yielded."""

    # Functions and items travel as bytes, and this local function is pickled by value, so the
    # scheduler needs neither kineme nor the user's code.
    def run_task(pickled_item: bytes, pickled_function: bytes) -> Any:
        return pickle.loads(pickled_function)(pickle.loads(pickled_item))

    # As the result of a task, the function is sent to each worker once. Unlike scattered data, it
    # survives the loss of a worker.
    shared_function = client.submit(bytes, cloudpickle.dumps(function), pure=False)
    batch_size = _TASKS_PER_THREAD * max(1, _count_worker_threads(client))
    futures: deque[Any] = deque()
    try:
        for start in range(0, len(items), batch_size):
            batch = [cloudpickle.dumps(item) for item in items[start : start + batch_size]]
            futures += client.map(run_task, batch, pickled_function=shared_function, pure=False)
            while len(futures) > batch_size:
                yield from _pop_finished_results(client, futures, on_wait)
        while futures:
            yield from _pop_finished_results(client, futures, on_wait)
    finally:
        for future in [*futures, shared_function]:
            future.release()  # The scheduler drops the tasks that have not started.


def _pop_finished_results(
    client: Any, futures: deque[Any], on_wait: Callable[[], None]
) -> list[Any]:
    """Wait for the first future, then remove and fetch all leading futures that have finished."""
    _wait_for_task(client, futures[0], on_wait)
    finished = []
    while futures and futures[0].done():
        finished.append(futures.popleft())
    return list(client.gather(finished))


def _wait_for_task(client: Any, future: Any, on_wait: Callable[[], None]) -> None:
    """Wait for `future`. Raise if no worker is left, where Dask itself would wait forever."""
    checks_without_workers, last_check_s = 0, time.monotonic()
    while not future.done():
        try:
            future.exception(timeout=_POLL_INTERVAL_S)  # Waits without fetching the result.
        except TimeoutError:
            on_wait()
            if time.monotonic() - last_check_s < CONNECT_TIMEOUT_S:
                continue
            last_check_s = time.monotonic()
            if _count_worker_threads(client):
                checks_without_workers = 0
            else:
                checks_without_workers += 1
            if checks_without_workers >= _MAX_CHECKS_WITHOUT_WORKERS:
                raise CancelledError from None


def _count_worker_threads(client: Any) -> int:
    """Count the threads of all workers, or return 0 if the scheduler is unreachable."""
    try:
        return int(sum(client.nthreads().values()))
    except OSError:
        return 0


def _call_with_source_check(source_digest: str, function: Callable[[Any], Any], item: Any) -> Any:
    """Compare the worker's source with the client's. Workers can join at any time."""
    if source_digest != compute_source_digest():
        cause = "a worker of the cluster runs another version of kineme"
        raise InputError(cause, _SAME_CODE_REMEDY)
    return function(item)
