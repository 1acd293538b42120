"""Event-camera recordings as columns of t, x, y and p: NumPy arrays, NumPy files and HDF5."""

import contextlib
import errno
import io
import itertools
import math
import re
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from kineme.arrays import Array
from kineme.errors import InputError, make_missing_extra_error
from kineme.io.files import read_first_bytes
from kineme.io.limits import (
    MAX_EVENT_FILE_BYTES,
    MAX_SENSOR_SIDE,
    make_corrupt_file_error,
    make_out_of_memory_error,
    validate_event_count,
)
from kineme.io.recordings import Events

_TIME_NAME = re.compile(r"(?:t|ts|time|times|time_?stamps?)(?:[\W_]+(s|sec|ms|us|μs|ns)\W*)?")
_COLUMN_NAMES = (
    _TIME_NAME,
    re.compile(r"xs?|x_?(?:pos|addr)|x_px"),
    re.compile(r"ys?|y_?(?:pos|addr)|y_px"),
    re.compile(r"p|ps|on|pols?|polarity|polarities"),
)
"""The case-folded names of t, x, y and p."""
_COLUMN_COUNT = len(_COLUMN_NAMES)
_MICROSECONDS_PER_UNIT = {"s": 1e6, "sec": 1e6, "ms": 1e3, "us": 1, "μs": 1, "ns": 1e-3}
_NAMING_REMEDY = "Name the columns t, x, y and p."

_VALUE_SAMPLE_COUNT = 2000
"""Rows sampled to identify unnamed columns."""
_TREND_SAMPLE_COUNT = 200
_MIN_TREND_FRACTION = 0.9
"""A time column's net increase, as a fraction of its total variation. A coordinate's is near 0."""

_NUMPY_ERRORS = (
    EOFError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError,
    ValueError, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_VECTOR_HEADER = re.compile(
    rb"(?s)\x93NUMPY\x01\x00..\{'descr': '([<|][biuf][1248])', 'fortran_order': False, "
    rb"'shape': \((\d+),\), \} *\n"
)
"""The header that NumPy writes for a one-dimensional array of plain numbers."""
# NumPy parses file headers with `ast`, which is not thread-safe in Python 3.11.
_NUMPY_LOAD_LOCK = threading.Lock()

_EVENT_BYTES = 16
"""The nominal size of an event, which turns a batch size in bytes into rows."""
_PROPHESEE_FILTER_ID = 0x8ECF
_MAX_EVENT_BYTES = 64
"""A larger HDF5 item counts as several events against the event limit."""
_SIZE_ATTRIBUTES = ("geometry", "sensor_size", "sensor_resolution", "width", "height")


def match_event_columns(names: Iterable[str]) -> list[str] | None:
    """Return those of `names` that denote t, x, y and p, in that order, or None if one is missing.

    Examples
    --------
    >>> match_event_columns(["index", "Y", "X", "polarity", "t_ms"])
    ['t_ms', 'X', 'Y', 'polarity']
    """
    name_by_key = {str(name).strip().casefold(): name for name in names}
    matches = [
        next((name for key, name in name_by_key.items() if pattern.fullmatch(key)), "")
        for pattern in _COLUMN_NAMES
    ]
    return matches if all(matches) else None


def convert_named_columns(columns: Mapping[str, Array]) -> Events:
    """Build events from `columns` of shape (event,), with names such as `t_ms` and `polarity`."""
    names = match_event_columns(columns)
    if names is None:
        cause = f"holds {', '.join(columns)[:200] or 'nothing'}, not events"
        raise InputError(cause, _NAMING_REMEDY)
    time_match = _TIME_NAME.fullmatch(names[0].strip().casefold())
    us_per_unit = _MICROSECONDS_PER_UNIT.get(time_match[1] if time_match else "")
    # MATLAB stores a vector as a matrix with one row or one column.
    t, x, y, p = (np.atleast_1d(np.squeeze(columns[name])) for name in names)
    return Events.from_arrays(t, x, y, p, us_per_unit=us_per_unit)


def convert_unnamed_columns(columns: Sequence[Array]) -> Events:
    """Build events from four `columns` of shape (event,), in any order in which x precedes y.

    Time and polarity are identified by their values.
    """
    samples = [
        column[:: max(1, len(column) // _VALUE_SAMPLE_COUNT)].astype(np.float64)
        for column in columns
    ]
    if not all(np.isfinite(sample).all() for sample in samples):
        raise InputError("holds values that are not numbers", "Export it again.")
    indices = range(len(columns))
    polarity_indices = [index for index in indices if np.isin(samples[index], (-1, 0, 1)).all()]
    other_indices = [index for index in indices if index not in polarity_indices]
    time_indices = [index for index in other_indices if not _could_be_coordinate(samples[index])]
    if len(time_indices) != 1:
        time_indices = [index for index in other_indices if _is_mostly_increasing(samples[index])]
    if len(columns) != _COLUMN_COUNT or len(polarity_indices) != 1 or len(time_indices) != 1:
        raise InputError("its columns have no names and cannot be told apart", _NAMING_REMEDY)
    x, y = (columns[index] for index in other_indices if index not in time_indices)
    return Events.from_arrays(columns[time_indices[0]], x, y, columns[polarity_indices[0]])


def convert_array_to_events(array: Array) -> Events:
    """Build events from a structured `array`, or from one of shape (event, 4) or (4, event)."""
    if array.dtype.names:
        return convert_named_columns({name: array[name] for name in array.dtype.names})
    is_table = array.ndim == 2 and _COLUMN_COUNT in array.shape
    if not is_table or array.dtype.kind not in "iuf" or not array.size:
        cause = f"holds an array of shape {array.shape}, not events"
        raise InputError(cause, "Give one row per event, with the columns t, x, y and p.")
    columns = array.T if array.shape[1] == _COLUMN_COUNT else array
    return convert_unnamed_columns(list(np.ascontiguousarray(columns)))


def _could_be_coordinate(sample: Array) -> bool:
    """Return whether at least half of the values are integers below `MAX_SENSOR_SIDE`."""
    return bool(np.mean((sample < MAX_SENSOR_SIDE) & (sample == np.floor(sample))) >= 0.5)


def _is_mostly_increasing(sample: Array) -> bool:
    """Return whether the values increase like timestamps, which may be locally out of order."""
    steps = np.diff(sample[:: max(1, len(sample) // _TREND_SAMPLE_COUNT)])
    return bool(steps.sum() > _MIN_TREND_FRACTION * np.abs(steps).sum())


def read_numpy_events(path: Path) -> Events:
    """Read the events in the .npy or .npz file at `path`."""
    with translate_numpy_errors():
        if read_first_bytes(path).startswith(b"PK"):
            return _convert_npz_arrays(_read_npz_arrays(path))
        array = memory_map_array(path)
        validate_event_count(max(array.shape, default=0))
        return convert_array_to_events(np.array(array))


def iter_numpy_events(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the events at `path` in batches of about `batch_bytes`."""
    with translate_numpy_errors(), contextlib.ExitStack() as stack:
        if not read_first_bytes(path).startswith(b"PK"):
            parts = _iter_array_parts(stack.enter_context(path.open("rb")), batch_bytes)
            yield from map(convert_array_to_events, parts)
            return
        archive = stack.enter_context(zipfile.ZipFile(path))
        parts_by_name = {
            name.removesuffix(".npy"): _iter_array_parts(
                stack.enter_context(archive.open(name)), batch_bytes
            )
            for name in archive.namelist()
        }
        arrays = {name: next(parts, np.empty(0)) for name, parts in parts_by_name.items()}
        names = match_event_columns(arrays) or [max(arrays, key=lambda name: arrays[name].size)]
        yield _convert_npz_arrays(arrays)
        for columns in zip(*(parts_by_name[name] for name in names), strict=True):
            yield _convert_npz_arrays(arrays | dict(zip(names, columns, strict=True)))


def _iter_array_parts(file: IO[bytes], batch_bytes: int) -> Iterator[Array]:
    """Read a .npy stream in parts along its first axis. A small array is one part."""
    with _NUMPY_LOAD_LOCK:
        np.lib.format.read_magic(file)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    row_size = math.prod(shape[1:])
    if (is_fortran_order and row_size > 1) or row_size > _COLUMN_COUNT:
        raise InputError("is not stored event by event", "Read it whole.")
    for rows in _split_rows(shape[0] if shape else 1, batch_bytes):
        content = file.read((rows.stop - rows.start) * row_size * dtype.itemsize)
        yield np.frombuffer(content, dtype).reshape(rows.stop - rows.start, *shape[1:])


def _split_rows(row_count: int, batch_bytes: int) -> list[slice]:
    """Split rows into equal batches, as a short last one would give too little to infer from."""
    batch_count = max(1, row_count * _EVENT_BYTES // batch_bytes)
    edges = [row_count * index // batch_count for index in range(batch_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def memory_map_array(path: Path) -> Array:
    """Memory-map the .npy file at `path`, read-only. It is safe to call from several threads."""
    with _NUMPY_LOAD_LOCK:
        array: Array = np.load(path, mmap_mode="r")
    return array


@contextlib.contextmanager
def translate_numpy_errors() -> Iterator[None]:
    """Convert the exceptions that NumPy raises on a corrupt file to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (MemoryError, *_NUMPY_ERRORS) as error:
        # A corrupt header can declare an array that no file within the limit could hold.
        is_plausible = math.prod(getattr(error, "shape", ())) <= MAX_EVENT_FILE_BYTES
        is_out_of_memory = isinstance(error, MemoryError) and is_plausible
        if is_out_of_memory or getattr(error, "errno", None) == errno.ENOMEM:
            raise make_out_of_memory_error() from error
        cause = "is truncated, corrupt, or not a NumPy file of plain numbers"
        raise make_corrupt_file_error(cause) from error


def _read_npz_arrays(path: Path) -> dict[str, Array]:
    """Load every member of an .npz file, decompressing outside `_NUMPY_LOAD_LOCK`."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_EVENT_FILE_BYTES:
            limit = f"the limit of {MAX_EVENT_FILE_BYTES // 2**30} GiB"
            raise InputError(f"unpacks to {byte_count:,} bytes, more than {limit}", "Split it.")
        for name in archive.namelist():
            content = archive.read(name)
            array: Array | bytes
            if match := _VECTOR_HEADER.match(content):
                # NumPy's parser takes as long for a header as zlib for a clip's column.
                dtype, length = match[1].decode(), int(match[2])
                array = np.frombuffer(content, dtype, length, match.end()).copy()
            elif content.startswith(np.lib.format.MAGIC_PREFIX):
                with _NUMPY_LOAD_LOCK:
                    array = np.load(io.BytesIO(content))
            else:
                array = content
            arrays[name.removesuffix(".npy")] = np.asarray(array)
    return arrays


def _convert_npz_arrays(arrays: Mapping[str, Array]) -> Events:
    """Build events from named columns or from a single table, and apply any sensor size."""
    tables = [array for array in arrays.values() if array.size >= _COLUMN_COUNT]
    if len(tables) == 1 and match_event_columns(arrays) is None:
        events = convert_array_to_events(tables[0])
    else:
        events = convert_named_columns(arrays)
    width_and_height = [arrays[name].max() for name in ("width", "height") if name in arrays]
    size = np.ravel(arrays.get("sensor_size", width_and_height))
    return events.with_sensor((int(size[0]), int(size[1]))) if len(size) >= 2 else events


def read_hdf5_events(path: Path) -> Events:
    """Read the first group of t, x, y and p, or table of events, in the HDF5 file at `path`."""
    with _open_event_nodes(path) as nodes:
        return _read_first_node(nodes, slice(None))


def iter_hdf5_events(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the result of `read_hdf5_events` for `path` in batches of about `batch_bytes`."""
    with _open_event_nodes(path) as nodes:
        dataset = nodes[0]
        if hasattr(dataset, "keys"):
            dataset = dataset[(match_event_columns(dataset) or [])[0]]
        if dataset.shape and dataset.shape[0] == max(dataset.shape):
            for rows in _split_rows(len(dataset), batch_bytes):
                yield _read_first_node(nodes, rows)


@contextlib.contextmanager
def _open_event_nodes(path: Path) -> Iterator[list[Any]]:
    """Yield the nodes of an HDF5 file that hold events, and convert h5py's errors in the block."""
    try:
        import h5py
    except ImportError as error:
        raise make_missing_extra_error("events", "reading HDF5") from error
    try:
        with h5py.File(path, "r", locking=False) as file:
            nodes = [file]
            file.visititems(lambda _, node: nodes.append(node))
            if not (nodes := list(filter(_is_event_node, nodes))):
                raise InputError(
                    "has no events in a known layout",
                    "Store t, x, y and p in one group, or as the columns of a table named events.",
                )
            yield nodes
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise make_corrupt_file_error("is truncated, corrupt, or not HDF5") from error


def _is_event_node(node: Any) -> bool:
    """Return whether an HDF5 group or dataset holds events."""
    if hasattr(node, "keys"):
        return match_event_columns(node.keys()) is not None
    if not hasattr(node, "shape"):
        return False
    if node.dtype.names:
        return match_event_columns(node.dtype.names) is not None
    is_table = node.ndim == 2 and _COLUMN_COUNT in node.shape
    is_only_node = node.parent.name == "/" and len(node.parent) == 1
    return is_table and (is_only_node or "event" in node.name.lower())


def _read_first_node(nodes: list[Any], rows: slice) -> Events:
    """Read `rows` of the first of the HDF5 `nodes`, with a note if there are more nodes."""
    node = nodes[0]
    if hasattr(node, "keys"):
        names = match_event_columns(node) or ()
        events = convert_named_columns({name: _load_dataset(node[name], rows) for name in names})
    else:
        events = convert_array_to_events(_load_dataset(node, rows))
    if len(nodes) > 1:
        note = f"It holds {len(nodes)} streams of events; {node.name} was read."
        events = replace(events, notes=(*events.notes, note))
    sensor = _read_sensor_size(node)
    return events.with_sensor(sensor) if sensor else events


def _load_dataset(dataset: Any, rows: slice) -> Array:
    """Load an HDF5 dataset, after checking its size, compression filters and shape."""
    import h5py

    events_per_item = 1 + dataset.dtype.itemsize // _MAX_EVENT_BYTES
    row_count = len(range(max(dataset.shape, default=0))[rows])
    validate_event_count(row_count * events_per_item)
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        filter_id = properties.get_filter(index)[0]
        if not h5py.h5z.filter_avail(filter_id):
            with contextlib.suppress(ImportError):
                __import__("hdf5plugin")  # Registers Blosc, LZ4, Zstandard and others.
        if not h5py.h5z.filter_avail(filter_id):
            remedy = "Run: pip install hdf5plugin"
            if filter_id == _PROPHESEE_FILTER_ID:
                remedy = "Set HDF5_PLUGIN_PATH to Prophesee's ECF plugin, or give the RAW file."
            raise InputError(f"needs the HDF5 compression filter {filter_id}", remedy)
    if dataset.ndim > 2 or (dataset.ndim == 2 and min(dataset.shape) > _COLUMN_COUNT):
        raise InputError(f"holds an array of shape {dataset.shape}, not events", "Check the file.")
    return np.asarray(dataset[rows if dataset.ndim else ()])


def _read_sensor_size(node: Any) -> tuple[int, int] | None:
    """Return (width, height) from the attributes of a node, its parent or the file, if stated."""
    integers: dict[str, list[int]] = {name: [] for name in _SIZE_ATTRIBUTES}
    for owner in (node.file, node.parent, node):
        for name in _SIZE_ATTRIBUTES:
            if name in owner.attrs:
                text = " ".join(np.ravel(owner.attrs[name]).astype(str))
                integers[name] = [int(digits) for digits in re.findall(r"(?<![.\d])\d+", text)]
    candidates = (
        integers["width"] + integers["height"],
        integers["geometry"],
        integers["sensor_size"],
        integers["sensor_resolution"][::-1],  # Stored as (height, width).
    )
    return next(((size[0], size[1]) for size in candidates if len(size) >= 2), None)
