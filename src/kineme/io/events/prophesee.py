"""Readers for Prophesee's DAT files, and RAW files in the encodings EVT 2.0, 2.1 and 3.0.

Both start with a text header of `% keyword value` lines. The decoders fill preallocated columns,
and index them with `np.uint64` so that numba emits no check for negative indices.
"""

import mmap
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kineme.arrays import Bytes, Integers
from kineme.errors import InputError
from kineme.io.events.common import (
    build_batch,
    decode_columns,
    get_chip_size,
    iter_word_batches,
    map_file,
)
from kineme.io.recordings import Events
from kineme.runtime.jit import jit_compile

_HEADER = re.compile(rb"(?:% (?!end\r?\n)[^\0-\x08\x0e-\x1f\n]{3,}\n)*+(?:% end\r?\n)?")


class _Header(NamedTuple):
    """A header's text in lower case, its length, and the (width, height) that it declares."""

    text: str
    byte_count: int
    sensor: tuple[int, int] | None


def _parse_header(content: mmap.mmap) -> _Header:
    """Parse the header. A file without one gives an empty header."""
    match = _HEADER.match(content)
    assert match is not None  # The pattern also matches the empty string.
    text = match.group().decode("latin-1").lower()
    return _Header(text, match.end(), _parse_sensor_size(text))


def _parse_sensor_size(text: str) -> tuple[int, int] | None:
    """Return the size from `width` and `height`, else `geometry`, else `plugin_name`."""
    width = re.search(r"\bwidth[ =](\d{1,9})", text)
    height = re.search(r"\bheight[ =](\d{1,9})", text)
    if width and height:
        return int(width[1]), int(height[1])
    if geometry := re.search(r"geometry (\d{1,9})x(\d{1,9})", text):
        return int(geometry[1]), int(geometry[2])
    return get_chip_size(" ".join(re.findall(r"plugin_name .*", text)))


# DAT: the header, one byte each for event type and size, then 32-bit (timestamp, address) pairs.

# Type and size of the two kinds of pixel event: 2D and change detection (CD), both 8 bytes.
_DAT_PIXEL_EVENT_TYPES = (b"\x00\x08", b"\x0c\x08")
# Bit widths of x and y in an address, up to version 1 and from version 2.
_DAT_V1_COORDINATE_BITS, _DAT_V2_COORDINATE_BITS = (9, 8), (14, 14)


def iter_dat(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the events of a Prophesee DAT file of pixel events, in batches.

    Parameters
    ----------
    path
        The file.
    batch_bytes
        How much of it to decode per batch.
    """
    content = map_file(path)
    header = _parse_header(content)
    body_offset = header.byte_count + 2
    event_type = content[header.byte_count : body_offset]
    if not header.byte_count or event_type not in _DAT_PIXEL_EVENT_TYPES:
        raise InputError("is not a Prophesee DAT file of pixel events", "Export the CD events.")
    is_version_1 = re.search(r"% version [01]\b", header.text)
    x_bits, y_bits = _DAT_V1_COORDINATE_BITS if is_version_1 else _DAT_V2_COORDINATE_BITS
    for pairs, is_truncated in iter_word_batches(content, body_offset, "(2,)<u4", batch_bytes):
        columns = decode_columns(len(pairs), partial(_decode_dat, pairs, x_bits, y_bits))
        yield from build_batch(columns, header.sensor, is_truncated)


@jit_compile
def _decode_dat(
    pairs: Integers, x_bits: int, y_bits: int, t_us: Integers, x: Integers, y: Integers, p: Bytes
) -> int:
    """Decode `pairs` of shape (events, 2) into the columns, and return the event count."""
    words = pairs.reshape(-1)
    for index in range(len(pairs)):
        t_us[index], address = words[2 * index], np.int64(words[2 * index + 1])
        x[index] = address & ((1 << x_bits) - 1)
        y[index] = (address >> x_bits) & ((1 << y_bits) - 1)
        p[index] = (address >> (x_bits + y_bits)) & 0xF
    return len(pairs)


# RAW: the header, then words whose top four bits give their type. The type names are Prophesee's.

_EVT_VERSION = re.compile(r"% (?:evt |format evt)(2\.?1|2|3)")
_TIME_HIGH = 8  # In all versions.
_CD_ON = 1  # EVT 2, where type 0 is CD_OFF. The type of these two words is the polarity.
_ADDR_Y, _ADDR_X, _VECT_BASE_X, _VECT_12, _VECT_8, _TIME_LOW = 0, 2, 3, 4, 5, 6  # EVT 3.
# Bit set of the EVT 3 types that the branchless part of `_decode_evt3` does not handle.
_EVT3_BRANCH_TYPES = 1 << _VECT_BASE_X | 1 << _VECT_12 | 1 << _VECT_8 | 1 << _TIME_HIGH
# Caps the running x of vector words, so that corrupt data cannot overflow int16.
_EVT3_MAX_BASE_X = 2**14


def iter_raw(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the events of a Prophesee RAW file, in batches.

    Events before the first TIME_HIGH word have no timestamp, and are dropped.

    Parameters
    ----------
    path
        The file. Its header must declare EVT 2.0, 2.1 or 3.0.
    batch_bytes
        How much of it to decode per batch.
    """
    content = map_file(path)
    header = _parse_header(content)
    version = _EVT_VERSION.search(header.text)
    if version is None:
        raise InputError(
            "does not declare whether it is EVT 2.0, 2.1 or 3.0",
            "Give a Prophesee RAW file with its header.",
        )
    # A 64-bit EVT 2.1 word is an EVT 2.0 word and a pixel mask.
    dtype = {"3": "<u2", "2": "<u4"}.get(version[1], "(2,)<u4")
    is_legacy_order = re.search(r"endianness[ =]legacy", header.text)
    state = np.array([-1, -1, 0, 0, 0])  # TIME_HIGH, row, TIME_LOW, base x and vector polarity.
    for words, is_truncated in iter_word_batches(content, header.byte_count, dtype, batch_bytes):
        if version[1] == "3":
            columns = decode_columns(_count_evt3_events(words), partial(_decode_evt3, words, state))
        elif version[1] == "2":
            columns = decode_columns(len(words), partial(_decode_evt2, words, None, state))
        else:
            evt2_words, masks = words.T if is_legacy_order else words.T[::-1]
            max_count = int(np.bitwise_count(masks).sum())
            columns = decode_columns(max_count, partial(_decode_evt2, evt2_words, masks, state))
        yield from build_batch(columns, header.sensor, is_truncated)


@jit_compile
def _unwrap_time_high(previous: int, value: int, period: int) -> int:
    """Continue the unwrapped `previous` (-1 at first) to `value`, which wraps at `period`."""
    if previous < 0:
        return value
    step = (value - previous) & (period - 1)
    if step > period - period // 256:  # A small step back, rather than almost a full period.
        return max(0, previous + step - period)
    return previous + step


@jit_compile
def _decode_evt2(
    words: Integers,
    masks: Integers | None,
    state: Integers,
    t_us: Integers,
    x: Integers,
    y: Integers,
    p: Bytes,
) -> int:
    """Decode EVT 2 and return the event count. In EVT 2.1, mask bit n is an event at x + n."""
    count, time_high = 0, state[0]
    for index in range(len(words)):
        word = np.int64(words[index])
        word_type = word >> 28
        if word_type == _TIME_HIGH:
            time_high = _unwrap_time_high(time_high, int(word & 0xFFFFFFF), 2**28)
        elif word_type <= _CD_ON and time_high >= 0:
            column = (word >> 11) & 0x7FF
            mask = np.int64(1 if masks is None else masks[index])
            while mask:
                slot = np.uint64(count)
                t_us[slot] = (time_high << 6) | ((word >> 22) & 0x3F)
                x[slot], y[slot], p[slot] = column, word & 0x7FF, word_type
                count, column, mask = count + int(mask & 1), column + 1, mask >> 1
    state[0] = time_high
    return count


@jit_compile
def _get_vector_mask(word: int) -> int:
    """Return the pixel mask of an EVT 3 vector word, or 0 for any other word."""
    word_type = word >> 12
    return word & (0xFFF if word_type == _VECT_12 else 0xFF if word_type == _VECT_8 else 0)


@jit_compile
def _count_evt3_events(words: Integers) -> int:
    """Return an upper bound on the event count. The loop is branchless, so it vectorizes."""
    count = 0
    for index in range(len(words)):
        word = int(words[index])
        mask = _get_vector_mask(word)
        count += (word >> 12) == _ADDR_X
        for bit in range(12):
            count += (mask >> bit) & 1
    return count


@jit_compile
def _decode_evt3(
    words: Integers, state: Integers, t_us: Integers, x: Integers, y: Integers, p: Bytes
) -> int:
    """Decode EVT 3, whose words update a shared time, row and base x; return the event count."""
    count = 0
    time_high, row, time_low, base_x, vector_polarity = state
    for index in range(len(words)):
        word = int(words[index])
        word_type, address, polarity = word >> 12, word & 0x7FF, (word >> 11) & 1

        # The order of ADDR_Y, TIME_LOW and ADDR_X words is unpredictable, so they are handled
        # without branches: every word is written as an event, and only ADDR_X advances `count`.
        row = address if word_type == _ADDR_Y else row
        time_low = word & 0xFFF if word_type == _TIME_LOW else time_low
        has_time_and_row = (time_high | row) >= 0
        slot = np.uint64(count)
        t_us[slot], x[slot], y[slot], p[slot] = (time_high << 12) | time_low, address, row, polarity
        count += has_time_and_row & (word_type == _ADDR_X)
        if not (1 << word_type) & _EVT3_BRANCH_TYPES:
            continue

        if word_type == _TIME_HIGH:
            next_time_high = _unwrap_time_high(time_high, word & 0xFFF, 2**12)
            if next_time_high != time_high:
                time_high, time_low = next_time_high, 0
        elif word_type == _VECT_BASE_X:
            base_x, vector_polarity = address, polarity
        else:
            column = base_x
            mask = _get_vector_mask(word) if has_time_and_row else 0
            while mask:
                slot = np.uint64(count)
                t_us[slot] = (time_high << 12) | time_low
                x[slot], y[slot], p[slot] = column, row, vector_polarity
                count, column, mask = count + (mask & 1), column + 1, mask >> 1
            base_x = min(base_x + (12 if word_type == _VECT_12 else 8), _EVT3_MAX_BASE_X)
    state[0], state[1], state[2] = time_high, row, time_low
    state[3], state[4] = base_x, vector_polarity
    return count
