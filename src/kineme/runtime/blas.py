"""Thread limits of the native BLAS and OpenMP libraries.

After each matrix product, idle BLAS threads busy-wait. For small products this doubles the CPU
time and saves no wall time, so code that computes many of them limits BLAS to one thread.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy  # noqa: F401  (loads NumPy's BLAS, so that the scan below finds it)
import threadpoolctl


class _LibraryLimits:
    """The loaded native libraries, and the BLAS limits that are active in this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_limits: list[int] = []
        self._original_thread_counts: dict[str, int] = {}  # By library path.
        self._controller: Any = None
        self._module_count_at_scan = 0

    def add_blas_limit(self, thread_count: int) -> None:
        with self._lock:
            if not self._active_limits or thread_count < min(self._active_limits):
                self._scan_libraries()
                for library in self._list_blas_libraries():
                    self._original_thread_counts.setdefault(library.filepath, library.num_threads)
                    library.set_num_threads(thread_count)
            self._active_limits.append(thread_count)

    def remove_blas_limit(self, thread_count: int) -> None:
        with self._lock:
            self._active_limits.remove(thread_count)
            next_limit = min(self._active_limits, default=None)
            if next_limit is not None and next_limit <= thread_count:
                return
            for library in self._list_blas_libraries():
                library.set_num_threads(
                    next_limit or self._original_thread_counts[library.filepath]
                )
            if next_limit is None:
                self._original_thread_counts.clear()

    def select_openmp_libraries(self) -> Any:
        """Return a threadpoolctl controller of the OpenMP libraries."""
        with self._lock:
            # Under a BLAS limit, the libraries must stay those that the limit was applied to.
            if not self._active_limits:
                self._scan_libraries()
            return self._controller.select(user_api="openmp")

    def _scan_libraries(self) -> None:
        """Find the loaded libraries. A scan takes milliseconds, so repeat it only after imports."""
        if len(sys.modules) != self._module_count_at_scan:
            self._module_count_at_scan = len(sys.modules)
            self._controller = threadpoolctl.ThreadpoolController()

    def _list_blas_libraries(self) -> list[Any]:
        libraries = self._controller.lib_controllers
        return [library for library in libraries if library.user_api == "blas"]


_library_limits = _LibraryLimits()


@contextmanager
def limit_blas_threads(thread_count: int = 1) -> Iterator[None]:
    """Limit the threads of every loaded BLAS library, process-wide, within the block.

    Blocks may overlap in any order and in any thread. The smallest active limit applies, and the
    previous thread counts are restored when the last block exits.

    Parameters
    ----------
    thread_count
        Maximum number of threads per BLAS call.
    """
    _library_limits.add_blas_limit(thread_count)
    try:
        yield
    finally:
        _library_limits.remove_blas_limit(thread_count)


def limit_openmp_threads(thread_count: int = 1) -> AbstractContextManager[object]:
    """Limit the threads of every loaded OpenMP library, for the calling thread only.

    Parameters
    ----------
    thread_count
        Maximum number of threads per parallel region.

    Returns
    -------
    A context manager that restores the previous limits on exit. The limit applies at once, so a
    worker thread that keeps it for life can discard the result.
    """
    libraries = _library_limits.select_openmp_libraries()
    limit: AbstractContextManager[object] = libraries.limit(limits=thread_count)
    return limit
