"""Building blocks of the binary event readers: buffers, sensor sizes and faery's decoders."""

import mmap
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kineme.arrays import Array, Bytes, Integers
from kineme.errors import InputError, make_missing_extra_error
from kineme.io.limits import make_corrupt_file_error, validate_event_count
from kineme.io.recordings import Events

EventColumns: TypeAlias = tuple[Integers, Integers, Integers, Bytes]
"""t in microseconds, x, y and p, each of shape (events,)."""

# (width, height) by a regular expression for the lower-case chip name. The first match applies.
_CHIP_SIZES = {
    r"dvs_?128|tmpdiff128|davis128": (128, 128),
    r"davis_?240|sbret10": (240, 180),
    r"davis_?208": (208, 192),
    r"davis_?346": (346, 260),
    r"dvxplorer_?lite": (320, 240),
    r"davis_?640|dvs640|dvxplorer|gen3": (640, 480),
    r"genx320": (320, 320),
    r"gen4|imx636|imx646": (1280, 720),
}


def get_chip_size(name: str) -> tuple[int, int] | None:
    """Return the (width, height) of a sensor chip, or None if it is unknown.

    Parameters
    ----------
    name
        Header text that contains the chip's name, in any letter case.

    Examples
    --------
    >>> get_chip_size("eu.seebetter.ini.chips.davis.Davis346red"), get_chip_size("hal_plugin")
    ((346, 260), None)
    """
    for pattern, size in _CHIP_SIZES.items():
        if re.search(pattern, name.lower()):
            return size
    return None


def map_file(path: Path) -> mmap.mmap:
    """Memory-map a file, read-only.

    Parameters
    ----------
    path
        A file that is not empty.
    """
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def view_words(content: mmap.mmap, offset: int, dtype: str) -> tuple[Array, bool]:
    """View the rest of a file as fixed-size words, without copying.

    Parameters
    ----------
    content
        The mapped file.
    offset
        Byte offset of the first word.
    dtype
        NumPy dtype of one word. A subarray dtype such as "(2,)>u4" adds an axis.

    Returns
    -------
    The complete words, and whether an incomplete word follows them.
    """
    word_count, remainder = divmod(len(content) - offset, np.dtype(dtype).itemsize)
    return np.frombuffer(content, dtype, word_count, offset), remainder > 0


def iter_word_batches(
    content: mmap.mmap, offset: int, dtype: str, batch_bytes: int
) -> Iterator[tuple[Array, bool]]:
    """Yield the result of `view_words` in parts of `batch_bytes`, releasing each after its use.

    There is at least one part. Only the last can be followed by an incomplete word.
    """
    words, is_truncated = view_words(content, offset, dtype)
    batch_size = batch_bytes // np.dtype(dtype).itemsize
    for start in range(0, max(1, len(words)), batch_size):
        yield words[start : start + batch_size], is_truncated and start + batch_size >= len(words)
        release_pages(content)


def release_pages(content: mmap.mmap) -> None:
    """Take the pages of `content` that were read out of this process's resident memory."""
    if sys.platform != "win32":
        content.madvise(mmap.MADV_DONTNEED)


def decode_columns(
    max_event_count: int, decode: Callable[[Integers, Integers, Integers, Bytes], int]
) -> EventColumns:
    """Allocate event columns, run a decoder on them, and return the filled part.

    Parameters
    ----------
    max_event_count
        Upper bound on the number of events. One more slot is allocated, because branchless
        decoders write each candidate event before they decide whether to count it.
    decode
        Fills its arguments t_us, x, y and p from index 0, and returns the event count.
    """
    validate_event_count(max_event_count)
    capacity = max_event_count + 1
    t_us, p = np.empty(capacity, np.int64), np.empty(capacity, np.uint8)
    x, y = np.empty((2, capacity), np.int16)
    event_count = decode(t_us, x, y, p)
    return t_us[:event_count], x[:event_count], y[:event_count], p[:event_count]


def build_batch(
    columns: EventColumns,
    sensor: tuple[int, int] | None,
    is_truncated: bool,
    notes: Sequence[str] = (),
) -> list[Events]:
    """Return the result of `build_events` in a list, which is empty if `columns` are."""
    return [build_events(columns, sensor, is_truncated, notes)] if len(columns[0]) else []


def build_events(
    columns: EventColumns,
    sensor: tuple[int, int] | None,
    is_truncated: bool,
    notes: Sequence[str] = (),
) -> Events:
    """Validate and sort decoded columns.

    Parameters
    ----------
    columns
        The events in file order, with the origin at the top left.
    sensor, is_truncated, notes
        The `Events` attributes of the same names.
    """
    events = Events.from_arrays(*columns, sensor, us_per_unit=1)
    return replace(events, is_truncated=is_truncated, notes=tuple(notes))


@contextmanager
def use_faery_decoders(format_name: str) -> Iterator[Any]:
    """Yield the module `faery.extension`, and convert any failure in the block to `InputError`.

    Parameters
    ----------
    format_name
        What is being read, for error messages.

    Raises
    ------
    InputError
        Also if faery, which is part of the extra `events`, is not installed.
    """
    try:
        from faery import extension  # type: ignore[import-untyped, unused-ignore]
    except ImportError as error:
        raise make_missing_extra_error("events", f"reading {format_name}") from error
    try:
        yield extension
    except (GeneratorExit, InputError, KeyboardInterrupt, MemoryError, SystemExit):
        raise
    except BaseException as error:  # A Rust panic does not derive from `Exception`.
        reason = str(error).partition("\n")[0][:100]
        raise make_corrupt_file_error(f"is corrupt, or not {format_name} ({reason})") from error


def concatenate_packets(packets: Iterable[Array], polarity_field: str) -> EventColumns:
    """Concatenate faery's event packets, checking the event limit after each.

    Parameters
    ----------
    packets
        Structured arrays with the fields t (in microseconds), x, y and `polarity_field`.
    polarity_field
        Name of the polarity field.
    """
    packet_list, event_count = [], 0
    for packet in packets:
        event_count += len(packet)
        validate_event_count(event_count)
        packet_list.append(packet)
    if event_count == 0:
        raise make_corrupt_file_error("contains no events")
    dtypes = {"t": np.int64, "x": np.int16, "y": np.int16, polarity_field: np.uint8}
    t_us, x, y, p = (
        np.concatenate([packet[field] for packet in packet_list], dtype=dtype, casting="unsafe")
        for field, dtype in dtypes.items()
    )
    return t_us, x, y, p
