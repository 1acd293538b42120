"""Events that a camera driver writes to a pipe, as lines of text or as packed records."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kineme.errors import InputError
from kineme.io.recordings import Events

ASSUMED_MICROSECONDS_NOTE = "Its timestamps were assumed to be microseconds."
EVENT_RECORD_DTYPE = np.dtype([("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")])
"""The packed 13-byte record of a binary event pipe, with `t` in microseconds."""

_PIPE_READ_BYTES = 2**20
_MAX_LINE_BYTES = 1000
_HEADER_LINES = re.compile(rb"(?:[#%a-zA-Z\r][^\n]*\n|\n)*")
_BINARY_MARKER = re.compile(rb"^# *binary\r?\n", re.MULTILINE)
_SENSOR_SIZE = re.compile(rb"sensor (\d+)x(\d+)")


def read_piped_events(file_descriptor: int, sensor: tuple[int, int] | None) -> Iterator[Events]:
    """Yield the events that a driver writes to a pipe, as soon as they arrive.

    Parameters
    ----------
    file_descriptor
        The pipe. It carries lines of `t x y p` or, after a `# binary` line, `EVENT_RECORD_DTYPE`.
    sensor
        The width and height, in pixels, unless a `# sensor WxH` line declares them.

    Raises
    ------
    InputError
        If the sensor size is unknown, or the data is malformed.
    """
    blocks = iter(lambda: os.read(file_descriptor, _PIPE_READ_BYTES), b"")
    header, buffer = _read_pipe_header(blocks)
    is_binary = _BINARY_MARKER.search(header) is not None
    if size_match := _SENSOR_SIZE.search(header):
        sensor = int(size_match[1]), int(size_match[2])
    if sensor is None:
        raise InputError("declares no sensor size", "Give the size with `sensor=`.")
    has_decimal_times = re.match(rb"\s*\d*\.", buffer) is not None
    while True:
        if is_binary:
            complete_size = len(buffer) - len(buffer) % EVENT_RECORD_DTYPE.itemsize
        else:
            complete_size = buffer.rfind(b"\n") + 1
        data, buffer = buffer[:complete_size], buffer[complete_size:]
        if is_binary and data:
            records = np.frombuffer(data, EVENT_RECORD_DTYPE)
            t, x, y, p = (records[name] for name in "txyp")
            yield Events.from_arrays(t, x, y, p, sensor, us_per_unit=1)
        elif data.strip():
            yield _parse_event_lines(data, sensor, has_decimal_times)
        if len(buffer) > _MAX_LINE_BYTES:
            raise InputError(
                f"has a line of over {_MAX_LINE_BYTES} bytes, so it is not text",
                "Send the line `# binary` before packed records.",
            )
        if not (block := next(blocks, b"")):
            break
        buffer += block
    if not is_binary and buffer.strip():
        yield _parse_event_lines(buffer, sensor, has_decimal_times)


def _read_pipe_header(blocks: Iterator[bytes]) -> tuple[bytes, bytes]:
    """Read until the header is complete. Return it, and the data that was read beyond it."""
    buffer = header = b""
    for block in blocks:
        buffer += block
        header_match = _HEADER_LINES.match(buffer)
        assert header_match is not None  # The pattern matches the empty string.
        header = header_match[0]
        if marker := _BINARY_MARKER.search(header):
            header = header[: marker.end()]
            break
        if b"\n" in buffer[len(header) :] or len(buffer) > _MAX_LINE_BYTES:
            break
    return header, buffer[len(header) :]


def _parse_event_lines(lines: bytes, sensor: tuple[int, int], has_decimal_times: bool) -> Events:
    """Parse lines of `t x y p`, with times in decimal seconds or in integer microseconds."""
    dtype = np.float64 if has_decimal_times else np.int64
    try:
        t, x, y, p = np.loadtxt(io.BytesIO(lines.replace(b",", b" ")), dtype, ndmin=2).T
    except ValueError:
        raise InputError(
            "has a line that is not an event", "Write one event per line, as t x y p."
        ) from None
    events = Events.from_arrays(t, x, y, p, sensor, us_per_unit=1e6 if has_decimal_times else 1)
    return events if has_decimal_times else replace(events, notes=(ASSUMED_MICROSECONDS_NOTE,))
