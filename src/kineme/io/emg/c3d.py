"""C3D files: analog channels and events, in the number formats of Intel, DEC and MIPS.

Markers and subject fields are never decoded.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.io.emg.signals import Channel, Emg, Event, is_valid_rate, make_corrupt_emg_error
from kineme.io.files import decode_text

# Constants of the C3D format.
_BLOCK_BYTES = 512
_MAGIC_BYTE = 0x50
_INTEL, _DEC, _MIPS = 84, 85, 86
_TEXT, _BYTE, _INTEGER, _FLOAT = -1, 1, 2, 4
"""The data types of a parameter. The absolute value is the item size in bytes."""
_MAX_DIMENSION_COUNT = 7
_WORDS_PER_POINT = 4
_MAX_UINT16 = 65535
_MAX_HEADER_EVENTS, _HEADER_LABEL_BYTES = 18, 4

# Byte offsets in the header block.
_COUNTS_OFFSET, _SCALE_OFFSET, _DATA_START_OFFSET, _FRAME_RATE_OFFSET = 2, 12, 16, 20
_EVENT_COUNT_OFFSET, _EVENT_TIMES_OFFSET, _EVENT_LABELS_OFFSET = 300, 304, 396

# Limits that bound the work on a corrupt file.
_MAX_PARAMETER_BYTES = 2**22
_MAX_EVENTS = 2**15


class _Parameter(NamedTuple):
    data_type: int
    dimensions: list[int]
    data: Bytes


@dataclass(frozen=True, eq=False)
class _C3dFile:
    """The bytes of a file, its processor type, and its parameters by `GROUP:NAME`."""

    content: Bytes
    processor: int
    parameters: dict[str, _Parameter] = field(default_factory=dict)

    @property
    def byte_order(self) -> str:
        return ">" if self.processor == _MIPS else "<"

    def read_words(self, offset: int, count: int) -> Integers:
        return self.content[offset : offset + 2 * count].view(f"{self.byte_order}u2")

    def read_floats(self, offset: int, count: int) -> Floats:
        return self.decode_floats(self.content[offset : offset + 4 * count])

    def decode_floats(self, data: Bytes) -> Floats:
        if self.processor != _DEC:
            return data.view(f"{self.byte_order}f4")
        # DEC swaps the two 16-bit halves, and its exponent is higher by two.
        values: Floats = data.view("<u2").reshape(-1, 2)[:, ::-1].ravel().view("<f4") / 4
        return values

    def get_numbers(self, key: str, count: int, default: float) -> Floats:
        """Return the first `count` numbers of parameter `key`, padded with `default`."""
        arrays: list[Array] = []
        for data_type, _, data in self._get_parts(key):
            if data_type == _FLOAT:
                arrays.append(self.decode_floats(data))
            elif data_type == _INTEGER:
                arrays.append(data.view(f"{self.byte_order}i2"))
            elif data_type == _BYTE:
                arrays.append(data)
        return np.concatenate([*arrays, np.full(count, default)])[:count]

    def get_strings(self, key: str, count: int) -> list[str]:
        """Return the first `count` strings of parameter `key`, padded with empty ones."""
        # The format specifies no encoding: newer software writes UTF-8, and older Latin-1.
        strings = [
            decode_text(bytes(entry).strip(b"\0 "), None, ["utf_8", "latin_1"])
            for data_type, dimensions, data in self._get_parts(key)
            if data_type == _TEXT and len(data)
            for entry in data.reshape(-1, dimensions[0] if dimensions else 1)
        ]
        return (strings + [""] * count)[:count]

    def _get_parts(self, key: str) -> list[_Parameter]:
        """Return a parameter and its continuations: after 255 entries, LABELS2 follows LABELS."""
        keys = itertools.chain([key], (f"{key}{suffix}" for suffix in itertools.count(2)))
        present_keys = itertools.takewhile(self.parameters.__contains__, keys)
        return [self.parameters[key] for key in present_keys]


def read_c3d(path: Path) -> Emg:
    """Read the analog channels and events of the C3D file at `path`.

    A truncated file is read up to its last complete frame, with a note.
    """
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    try:
        with np.errstate(all="ignore"):
            return _read_recording(_parse_parameters(content))
    except (ValueError, IndexError, OverflowError) as error:
        raise make_corrupt_emg_error(path, "C3D", error) from error


def _parse_parameters(content: Bytes) -> _C3dFile:
    """Parse the parameter section, a linked list of group and parameter records."""
    start = (int(content[0]) - 1) * _BLOCK_BYTES
    has_header = content[1] == _MAGIC_BYTE and start >= _BLOCK_BYTES
    if not has_header or content[start + 3] not in (_INTEL, _DEC, _MIPS):
        raise ValueError("it has no C3D header")
    file = _C3dFile(content, int(content[start + 3]))
    group_names, records = {}, []
    offset, end = start + 4, min(len(content), start + _MAX_PARAMETER_BYTES)
    while offset < end and content[offset] and content[offset + 1]:
        name_length, group_id = content[offset : offset + 2].view(np.int8).tolist()
        link_offset = offset + 2 + abs(name_length)
        name = bytes(content[offset + 2 : link_offset]).decode("latin-1").upper()
        if group_id < 0:
            group_names[-group_id] = name
        else:
            data_type, rank = content[link_offset + 2 : link_offset + 4].view(np.int8).tolist()
            is_known_type = data_type in (_TEXT, _BYTE, _INTEGER, _FLOAT)
            if not is_known_type or not 0 <= rank <= _MAX_DIMENSION_COUNT:
                break  # Some writers do not terminate the list.
            data_offset = link_offset + 4 + rank
            dimensions = content[link_offset + 4 : data_offset].tolist()
            data = content[data_offset : data_offset + abs(data_type) * math.prod(dimensions)]
            records.append((group_id, name, _Parameter(data_type, dimensions, data)))
        link = int(file.read_words(link_offset, 1)[0])
        offset = link_offset + link if link else end
    for group_id, name, parameter in records:
        file.parameters[f"{group_names.get(group_id)}:{name}"] = parameter
    return file


def _read_recording(file: _C3dFile) -> Emg:
    """Read the data section, in which each frame holds its points and then its analog samples."""
    point_count, analog_count, first_frame, last_frame = file.read_words(_COUNTS_OFFSET, 4).tolist()
    data_block, samples_per_frame = file.read_words(_DATA_START_OFFSET, 2).tolist()
    item_size = 4 if file.read_floats(_SCALE_OFFSET, 1)[0] < 0 else 2
    frame_rate_hz = float(file.read_floats(_FRAME_RATE_OFFSET, 1)[0])
    if not analog_count:
        return Emg((), format="C3D")
    rate_hz = frame_rate_hz * samples_per_frame
    if not is_valid_rate(rate_hz) or analog_count % samples_per_frame or data_block < 2:
        raise ValueError("its header contradicts itself")
    channel_count = analog_count // samples_per_frame
    if file.get_numbers("ANALOG:USED", 1, channel_count)[0] != channel_count:
        raise ValueError("its header and its parameters differ in the number of channels")

    data_offset = (data_block - 1) * _BLOCK_BYTES
    point_bytes = _WORDS_PER_POINT * point_count * item_size
    frame_bytes = point_bytes + analog_count * item_size
    stored_count = max(0, len(file.content) - data_offset) // frame_bytes
    first_frame, declared_count = _find_frame_range(file, first_frame, last_frame, stored_count)
    frame_count = min(declared_count, stored_count)
    if frame_count < 1:
        raise ValueError("it holds no frames")
    frames = file.content[data_offset : data_offset + frame_count * frame_bytes]
    analog_bytes = np.ascontiguousarray(frames.reshape(frame_count, frame_bytes)[:, point_bytes:])
    values = _decode_analog_samples(file, analog_bytes.ravel(), item_size, channel_count)

    names, units, devices = (
        file.get_strings(f"ANALOG:{key}", channel_count)
        for key in ("LABELS", "UNITS", "DESCRIPTIONS")
    )
    rate_hz = float(f"{rate_hz:.7g}")  # The frame rate is stored as float32.
    start_s = (first_frame - 1) / frame_rate_hz
    channels = tuple(
        Channel(name, signal, rate_hz, unit, start_s, device)
        for name, signal, unit, device in zip(names, values, units, devices, strict=True)
    )
    notes = []
    if frame_count < declared_count:
        notes.append(f"The file is cut short: it holds {frame_count} of {declared_count} frames.")
    events = sorted({event for event in _iter_events(file) if math.isfinite(event.time_s)})
    return Emg(channels, tuple(events), "C3D", tuple(notes))


def _decode_analog_samples(
    file: _C3dFile, data: Bytes, item_size: int, channel_count: int
) -> Floats:
    """Convert interleaved samples to physical units, with shape (channel, sample)."""
    is_unsigned = file.get_strings("ANALOG:FORMAT", 1)[0].upper() == "UNSIGNED"
    integer_type = file.byte_order + ("u2" if is_unsigned else "i2")
    samples: Array = file.decode_floats(data) if item_size == 4 else data.view(integer_type)
    values = samples.reshape(-1, channel_count).T.astype(np.float64, order="C")
    offsets = file.get_numbers("ANALOG:OFFSET", channel_count, 0)
    values -= (offsets % 2**16 if is_unsigned else offsets)[:, None]
    gains = file.get_numbers("ANALOG:SCALE", channel_count, 1)
    values *= (gains * file.get_numbers("ANALOG:GEN_SCALE", 1, 1))[:, None]
    values[np.isinf(values)] = np.nan
    return values


def _find_frame_range(
    file: _C3dFile, first_frame: int, last_frame: int, stored_count: int
) -> tuple[int, int]:
    """Return the first frame and the frame count, from the parameters if the header overflows."""
    span = last_frame - first_frame
    if last_frame < _MAX_UINT16 and span >= 0 and stored_count - span < _MAX_UINT16:
        return first_frame, span + 1
    start_frame = _get_uint32(file, "TRIAL:ACTUAL_START_FIELD")
    end_frame = _get_uint32(file, "TRIAL:ACTUAL_END_FIELD")
    if end_frame >= _MAX_UINT16:
        return start_frame, end_frame - start_frame + 1
    return first_frame, int(file.get_numbers("POINT:LONG_FRAMES", 1, stored_count)[0])


def _get_uint32(file: _C3dFile, key: str) -> int:
    """Return a parameter that is stored as a low and a high 16-bit word."""
    low, high = (int(word) % 2**16 for word in file.get_numbers(key, 2, 0))
    return low + 2**16 * high


def _iter_events(file: _C3dFile) -> Iterator[Event]:
    """Yield the events of the EVENT group or, as older software writes them, of the header."""
    count = min(int(file.get_numbers("EVENT:USED", 1, 0)[0]), _MAX_EVENTS)
    if count:
        minutes, seconds = file.get_numbers("EVENT:TIMES", 2 * count, np.nan).reshape(-1, 2).T
        labels = file.get_strings("EVENT:LABELS", count)
        contexts = file.get_strings("EVENT:CONTEXTS", count)
        yield from map(Event, (60 * minutes + seconds).tolist(), labels, contexts)
        return
    count = min(int(file.read_words(_EVENT_COUNT_OFFSET, 1)[0]), _MAX_HEADER_EVENTS)
    for index, time_s in enumerate(file.read_floats(_EVENT_TIMES_OFFSET, count).tolist()):
        offset = _EVENT_LABELS_OFFSET + _HEADER_LABEL_BYTES * index
        label = bytes(file.content[offset : offset + _HEADER_LABEL_BYTES])
        yield Event(time_s, label.decode("latin-1").strip("\0 "))
