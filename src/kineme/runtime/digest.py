"""SHA-256 digests of arrays and of kineme's source code, for checksums and cache keys."""

import hashlib
import importlib.util
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

import kineme
from kineme.arrays import Array

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_EXCLUDED_DIRECTORIES = {"__pycache__", "cli", "report", "training"}
"""Code in these directories affects no cached result and no task of a cluster."""
_LIBRARY_NAMES = ("ai_edge_litert", "av", "cv2", "faery", "h5py", "numba", "numpy", "scipy")
"""The libraries whose reinstallation can change a cached result."""


def compute_array_digest(text: str, arrays: Mapping[str, Array]) -> str:
    """Hash a text and named arrays. Stored files hold this checksum, so it must never change.

    Parameters
    ----------
    text
        Any text, such as a JSON header.
    arrays
        Each is hashed with its name, dtype and shape. The order of the mapping has no effect.

    Returns
    -------
    The SHA-256 digest, in hexadecimal.
    """
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {_format_dtype(array.dtype)} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


@cache
def compute_source_digest() -> str:
    """Hash every source file that can affect a result. The version number misses local edits."""
    digest = hashlib.sha256()
    for path in _list_source_files():
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (Path takes twice as long)
            digest.update(file.read())
    return digest.hexdigest()


def get_library_stamps() -> list[tuple[str, int]]:
    """Return each library's path and modification time, far cheaper to get than its version."""
    specs = [importlib.util.find_spec(name) for name in _LIBRARY_NAMES]
    paths = [spec.origin for spec in specs if spec and spec.origin]
    return [(path, Path(path).stat().st_mtime_ns) for path in paths]


def is_source_unchanged() -> bool:
    """Return whether no source file was modified since kineme was imported.

    After an edit, this process may run either version of a file, so `compute_source_digest` no
    longer identifies its results.
    """
    try:
        file_stats = [os.stat(path) for path in _list_source_files()]  # noqa: PTH116  (as above)
    except OSError:
        return False
    if not file_stats:
        return False
    return max(max(stat.st_mtime, stat.st_ctime) for stat in file_stats) < kineme._IMPORT_TIME_S


@cache
def _format_dtype(dtype: np.dtype[np.generic]) -> str:
    """Return `str(dtype)`, which without caching takes longer than hashing a small array."""
    return str(dtype)


@cache
def _list_source_files() -> list[str]:
    paths = []
    for directory, subdirectories, file_names in os.walk(_PACKAGE_DIRECTORY):
        subdirectories[:] = sorted(set(subdirectories) - _EXCLUDED_DIRECTORIES)
        for name in sorted(file_names):
            if name.endswith(".py") and not name.startswith("."):
                paths.append(f"{directory}/{name}")
    return paths
