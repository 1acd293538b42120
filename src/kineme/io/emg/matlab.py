"""MATLAB files up to v7.3, loaded as the variables that `kineme.io.emg.variables` describes."""

import atexit
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kineme.errors import make_missing_extra_error
from kineme.io.emg.signals import make_corrupt_emg_error
from kineme.io.emg.variables import Variables

_BASE_TIMEOUT_S, _TIMEOUT_S_PER_MB = 60, 1
_WORKER_IDLE_TIMEOUT_S = 10
_HDF5_VERSION = 2
"""The major version that scipy reports for a v7.3 file."""

# A corrupt file kills the worker, which would fail a concurrent read too.
_WORKER_LOCK = threading.Lock()


def load_matlab_variables(path: Path) -> Variables:
    """Return the variables of the MATLAB file at `path`, without axes of length 1."""
    with _WORKER_LOCK:
        try:
            timeout_s = _BASE_TIMEOUT_S + _TIMEOUT_S_PER_MB * path.stat().st_size / 1e6
            variables: Variables = (
                _get_worker().submit(_load_file, str(path.resolve())).result(timeout_s)
            )
        except ImportError as error:
            raise make_missing_extra_error("lab", "reading a MATLAB v7.3 file") from error
        except MemoryError:
            raise
        except Exception as error:  # scipy and h5py raise many exception types on a corrupt file.
            _get_worker().shutdown(kill_workers=True)
            _get_worker.cache_clear()
            raise make_corrupt_emg_error(path, "a MATLAB file", type(error).__name__) from error
    return {key: value for key, value in variables.items() if not key.startswith("__")}


@cache
def _get_worker() -> Any:
    """Return a one-process executor, since a corrupt file can crash scipy's compiled reader."""
    from joblib.externals.loky import ProcessPoolExecutor

    atexit.register(_get_worker.cache_clear)  # If it is collected later, it prints an error.
    environment = {"PYTHONFAULTHANDLER": "", "PYTHONWARNINGS": "ignore"}
    return ProcessPoolExecutor(1, timeout=_WORKER_IDLE_TIMEOUT_S, env=environment)


def _load_file(path: str) -> Any:
    """Load a file in the worker. pymatreader would drop elements of a 2-D struct array."""
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == _HDF5_VERSION:
        from pymatreader import read_mat

        return read_mat(path)
    return {
        key: _convert_value(value) for key, value in matlab.loadmat(path, squeeze_me=True).items()
    }


def _convert_value(value: Any) -> Any:
    """Convert scipy's structs to dictionaries, and its cell arrays to lists in row order."""
    if not isinstance(value, np.ndarray):
        return value
    if type(value) is not np.ndarray:  # A function handle or an object, such as a table.
        return None
    if value.dtype.names:
        return {name: _convert_value(value[name]) for name in value.dtype.names}
    if value.dtype.kind != "O":
        return value
    items = [_convert_value(item) for item in value.ravel()]
    return items if value.ndim else items[0]
