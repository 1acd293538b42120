"""Reader for the .bin files of N-MNIST and N-Caltech101 (Orchard et al. 2015).

There is no header. An event has 5 bytes: x, y, then a polarity bit and 23 bits of microseconds.
"""

from pathlib import Path

import numpy as np

from kineme.io.events.common import build_events, map_file, view_words
from kineme.io.limits import validate_event_count
from kineme.io.recordings import Events

_OVERFLOW_ROW, _OVERFLOW_PERIOD_US = 240, 2**13
"""A record with this y is no event, and advances all later timestamps by this period."""
_NMNIST_SENSOR = (34, 34)


def read_nmnist(path: Path) -> Events:
    """Read the events in the .bin file at `path`. The size is 34x34 if they all lie within that."""
    records, is_truncated = view_words(map_file(path), 0, "(5,)u1")
    validate_event_count(len(records))
    is_event = records[:, 1] != _OVERFLOW_ROW
    x, y, high, middle, low = records[is_event].T.astype(np.int32)
    t_us = _OVERFLOW_PERIOD_US * np.cumsum(~is_event)[is_event]
    t_us += (high & 0x7F) << 16 | middle << 8 | low
    events = build_events((t_us, x, y, (high >> 7).astype(np.uint8)), None, is_truncated)
    is_nmnist = max(events.extent) <= max(_NMNIST_SENSOR)
    return events.with_sensor(_NMNIST_SENSOR) if is_nmnist else events
