"""EMG in NumPy's .npy and .npz files, which may also hold video frames or camera events."""

import re
import zipfile
from pathlib import Path

import numpy as np

from kineme.errors import InputError
from kineme.io.emg.arrays import compute_roughness
from kineme.io.emg.signals import MAX_FILE_BYTES
from kineme.io.emg.variables import Variables
from kineme.io.events.tabular import memory_map_array, translate_numpy_errors

_EVENT_COLUMN_COUNT = 4
_MIN_FRAME_SIDE = 24
_MAX_FRAME_ROUGHNESS = 0.2
"""A heuristic threshold: an image is smooth along both of its axes."""
_PROBE_FRAME_COUNT = 4
_HEADER_BYTES = 256


def load_numpy_variables(path: Path) -> Variables:
    """Return the arrays of the file at `path` by name. That of an .npy file is named emg."""
    with translate_numpy_errors():
        if not zipfile.is_zipfile(path):
            return {"emg": np.array(memory_map_array(path))}
        with np.load(path) as archive:
            byte_count = sum(member.file_size for member in archive.zip.infolist())
            if byte_count > MAX_FILE_BYTES:
                cause = f"unpacks to {byte_count:,} bytes, and the limit is {MAX_FILE_BYTES:,}"
                raise InputError(cause, "Split it.")
            return dict(archive)


def contains_emg_arrays(path: Path) -> bool:
    """Return whether the NumPy file at `path` holds neither video frames nor camera events."""
    try:
        with translate_numpy_errors():
            if zipfile.is_zipfile(path):
                return _contains_emg_member(path)
            array = memory_map_array(path)
    except InputError:
        return False
    if array.dtype.kind != "f" or not array.size:
        return False
    if array.ndim != 3:
        return array.ndim == 2 and _EVENT_COLUMN_COUNT not in array.shape
    if min(array.shape[1:]) < _MIN_FRAME_SIDE:
        return True
    roughness = compute_roughness(np.array(array[:_PROBE_FRAME_COUNT], float))[1:]
    return bool(roughness.min() < _MAX_FRAME_ROUGHNESS < roughness.max() < np.inf)


def _contains_emg_member(path: Path) -> bool:
    """Return whether a member of an .npz file is named as EMG, or has three axes of floats."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                header = member.read(_HEADER_BYTES)
            if re.search("emg|envelope|muscle", name, re.IGNORECASE) or re.search(
                rb"'descr': '.f\d+'.*'shape': \(\d+, \d+, \d+\)", header
            ):
                return True
    return False
