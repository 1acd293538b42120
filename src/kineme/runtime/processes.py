"""Work in other processes of this machine, for Python code that threads would run in turn."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from kineme.runtime.parallel import Item, Result, ResultIterator, spread

_worker_functions: list[Callable[[Any], Any]] = []
"""In a forked worker, the function that it maps."""
_MAX_CHUNK_SIZE = 16
"""Items per message. Each message costs the parent about a millisecond."""


def can_fork() -> bool:
    """Return whether a fork is safe: on Linux, if no other thread can hold a lock that it needs.

    The thread of a progress bar holds only the locks of its console, which workers do not use.
    """
    other_threads = set(threading.enumerate()) - {threading.current_thread()}
    return (
        sys.platform == "linux"
        and not multiprocessing.current_process().daemon
        and all(type(thread).__module__.startswith("rich.") for thread in other_threads)
    )


def iterate_in_forks(
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> ResultIterator[Result]:
    """Yield the results of `function` in order, from forks of this process. It needs `can_fork()`.

    Parameters
    ----------
    function
        It is inherited, with all that is loaded and compiled. Its side effects on memory are lost.
    items
        One argument per call. They and the results are pickled.
    worker_count
        The number of processes, each of which uses one core.

    Raises
    ------
    MemoryError
        If a worker is killed, as the system does when memory runs out.
    """
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,))
    try:
        with spread(jobs=1):  # The thread pools of native libraries do not survive a fork.
            results = pool.map(_call_worker_function, _split_items(items, worker_count))
        for chunk_results in results:
            yield from chunk_results
    except BrokenProcessPool as error:
        raise MemoryError("a worker process was killed") from error
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def run_in_background(function: Callable[[], object]) -> Iterator[Callable[[], object]]:
    """Call a function in a new interpreter, for what it leaves on disk. A failure is ignored.

    Parameters
    ----------
    function
        A module-level function without parameters.

    Yields
    ------
    A function that waits for the process. The end of the block kills it, if it still runs.
    """
    script = (
        f"import gc, os, sys; gc.set_threshold(100_000); sys.path[:] = {sys.path!r}\n"
        f"import {function.__module__} as module; module.{function.__name__}(); os._exit(0)"
    )
    null = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-c", script], stdout=null, stderr=null) as process:
        try:
            yield process.wait
        finally:
            process.kill()


def _split_items(items: Sequence[Item], worker_count: int) -> Iterator[Sequence[Item]]:
    """Yield chunks that shrink towards the end, so that the workers finish together."""
    start = 0
    while start < len(items):
        size = min(_MAX_CHUNK_SIZE, 1 + (len(items) - start) // (3 * worker_count))
        yield items[start : start + size]
        start += size


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    """Leave interruptions to the parent, and exit with it even if it is killed."""
    _worker_functions.append(function)
    gc.freeze()  # A collection would write to every inherited object, and so copy its page.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _call_worker_function(items: Sequence[Any]) -> list[Any]:
    return list(map(_worker_functions[-1], items))
