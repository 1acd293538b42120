"""The numba decorator for hot loops, and the disk cache of their machine code.

The cache subclasses numba's, and so depends on private methods; pyproject.toml bounds numba's
version for that reason. `numba.njit(cache=True)` differs in three ways that matter here: it
imports the whole compiler on a cache hit, it misses changes to callees and constants in other
files, and it raises if no cache directory is writable.
"""

# mypy: allow-untyped-calls

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime.nrt import rtsys
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILER_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "nogil": True,
    # Without inlining, a freshly compiled caller and a cached one run different copies of a
    # callee, which round differently.
    "forceinline": True,
    # These flags allow vectorized sums, and preserve the semantics of NaN and infinity.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
# Part of each cache key. Sets are sorted, because their order differs between processes.
_COMPILER_OPTIONS_KEY = tuple(
    (name, tuple(sorted(value)) if isinstance(value, set) else value)
    for name, value in _COMPILER_OPTIONS.items()
)
# numba embeds globals of these types in the machine code.
_CONSTANT_TYPES = (int, float, str, bytes, tuple, np.generic, np.ndarray)
_VECTOR_MODULE_NAME = "kineme.runtime.simd"


def jit_compile(function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk.

    The cache is next to the source file or, if that directory is read-only, in the user's cache
    directory. An entry stays valid until the function's source file, a constant that it uses, or
    a compiled function that it calls changes.

    Parameters
    ----------
    function
        A function that numba can compile in nopython mode.

    Returns
    -------
    The compiled function. It releases the GIL, so threads can run it in parallel.
    """
    # The C wrapper only lets a function be passed as an argument, and takes time to compile.
    options: dict[str, Any] = {**_COMPILER_OPTIONS, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    try:
        dispatcher._cache = _MachineCodeCache(function)
    except RuntimeError:  # numba found no writable cache directory.
        dispatcher._cache = _DisabledCache()
    return cast(Function, dispatcher)


def is_cache_empty(function: Callable[..., Any]) -> bool:
    """Return whether the `jit_compile` `function` has a disk cache, without any machine code."""
    cache = cast(Any, function)._cache
    return isinstance(cache, _MachineCodeCache) and not cache.has_entries()


class _MachineCodeCache(FunctionCache):
    """numba's function cache, with faster loading, a stricter key and tolerance of I/O errors."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method refreshes `target_context`, which imports the whole compiler and takes
        # longer than classifying ten clips. Cached code needs only numba's memory runtime.
        rtsys.initialize(target_context)
        try:
            overload = self._load_overload(sig, target_context)
        except (EOFError, OSError, pickle.UnpicklingError):
            overload = None
            with suppress(OSError):
                self.flush()  # Reset the corrupt index.
        if overload is None:
            _warn_once(
                "Compiling for this machine. It takes some seconds, and is needed only once."
            )
        return overload

    def has_entries(self) -> bool:
        """Return whether any signature is stored for this source file and version of numba."""
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            return bool(self._cache_file._load_index())
        return False

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # After a failed write, the next run compiles again.
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Extend numba's key, which covers only the function's own source file."""
        function_digest = _compute_function_digest(self._py_func)
        return super()._index_key(sig, codegen), function_digest, _COMPILER_OPTIONS_KEY


class _DisabledCache(NullCache):
    """Stores nothing, and reports why every run compiles."""

    def load_overload(self, sig: Any, target_context: Any) -> None:
        _warn_once(
            "Compiling for this machine. Every run does so until NUMBA_CACHE_DIR names a writable "
            "directory."
        )


@functools.cache
def _warn_once(message: str) -> None:
    """Log `message` once per process, to standard error unless logging is configured."""
    logging.getLogger("kineme").warning(message)


def _compute_function_digest(function: Any) -> bytes:
    """Hash the source file of `function`, its global constants and, recursively, its callees."""
    digest = hashlib.sha256(_compute_file_digest(function.__code__.co_filename))
    for name in _list_global_names(function.__code__):
        value = function.__globals__.get(name)
        if is_jitted(value) and value.py_func is not function:
            digest.update(_compute_function_digest(value.py_func))
        elif getattr(value, "__module__", None) == _VECTOR_MODULE_NAME:
            digest.update(_compute_file_digest(value.__wrapped__.__code__.co_filename))
        elif isinstance(value, _CONSTANT_TYPES):
            digest.update(pickle.dumps(value))
    return digest.digest()


def _list_global_names(code: CodeType) -> list[str]:
    """List the names that `code` and the code objects nested in it refer to."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _list_global_names(constant)
    return names


@functools.cache
def _compute_file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
