"""Reading of an event file batch by batch, so that memory does not grow with its length."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from kineme.errors import InputError, attach_error_source
from kineme.io.clips import Clip
from kineme.io.event_columns import infer_sensor_size
from kineme.io.events import CAMERA_READERS, import_reader
from kineme.io.files import validate_input_file
from kineme.io.formats import EventFormat, detect_event_format
from kineme.io.recordings import Events

BATCH_BYTES = 2**22
"""The part of a file that is decoded at once. A file of up to this size is read whole."""
_MAX_DISORDER_US = 1_000_000
"""A batch that starts earlier than this before the end of the last is on a restarted clock."""

# As `CAMERA_READERS`. These generators yield nothing for a layout that they cannot read in parts.
_TABLE_READERS = {
    EventFormat.HDF5: ("tabular", "iter_hdf5_events"),
    EventFormat.NUMPY: ("tabular", "iter_numpy_events"),
    EventFormat.TEXT: ("text", "iter_text_events"),
}


def iter_event_batches(path: Path, sensor: tuple[int, int] | None = None) -> Iterator[Events]:
    """Yield the events of a file in time order, on one clock, each batch with `sensor` set.

    A small file is one batch. So is a table that is not in time order, and an Event Stream file.

    Parameters
    ----------
    path
        A file in any `EventFormat`.
    sensor
        (width, height) in pixels, used only if the file declares no size.

    Raises
    ------
    InputError
        If the file is unreadable. If it is truncated, after the last batch.
    """
    with attach_error_source(path):
        validate_input_file(path)
        first_us, last_us, offset_us, is_truncated = None, -math.inf, 0, False
        for events in _iter_unjoined_batches(path, sensor):
            if last_us - (events.t_us[0] + offset_us) > _MAX_DISORDER_US:
                offset_us = int(last_us) - int(events.t_us[0])  # A wrap or a reset of the counter.
            t_us = np.maximum(
                events.t_us + offset_us, int(max(last_us, events.t_us[0] + offset_us))
            )
            first_us = int(t_us[0]) if first_us is None else first_us
            last_us, is_truncated = int(t_us[-1]), events.is_truncated
            yield replace(events, t_us=t_us, is_truncated=False)
        if is_truncated and first_us is not None:
            duration_s = (last_us - first_us) / 1e6
            raise InputError(f"is truncated after {duration_s:.1f} s", "Copy it again.")


def _iter_unjoined_batches(path: Path, sensor: tuple[int, int] | None) -> Iterator[Events]:
    """Yield batches with their sensor size, whose clocks may wrap from one to the next."""
    event_format = detect_event_format(path) or EventFormat.TEXT
    names = (CAMERA_READERS | _TABLE_READERS).get(event_format)
    if names and path.stat().st_size > BATCH_BYTES:
        iter_format = import_reader(*names)
        is_table = event_format in _TABLE_READERS
        if size := _find_sensor_size(iter_format(path, BATCH_BYTES), sensor, is_table):
            yield from (events.with_sensor(size) for events in iter_format(path, BATCH_BYTES))
            return
    events = Clip(path).read_all_events(sensor)
    yield replace(events, sensor=events.size)


def _find_sensor_size(
    batches: Iterator[Events], sensor: tuple[int, int] | None, is_table: bool
) -> tuple[int, int] | None:
    """Return the size for all `batches`, or None if their file has to be read whole.

    A table is scanned to its end, since its order and its time unit are inferred per batch.
    """
    previous, extent = None, (0, 0)
    try:
        for events in batches:
            sensor = events.sensor or sensor
            if sensor and not is_table:
                return sensor
            if previous is not None and is_table:
                is_unsorted = previous.t_us[-1] - events.t_us[0] > _MAX_DISORDER_US / 100
                if is_unsorted or events.notes != previous.notes:
                    return None
            previous = events
            extent = max(extent[0], events.extent[0]), max(extent[1], events.extent[1])
    except InputError:
        return None  # Reading the whole file decides, and gives the right line number.
    return None if previous is None else sensor or infer_sensor_size(extent)
