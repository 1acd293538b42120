"""Readers for AEDAT 2.0, 3.1 and 4, and for Event Stream 2.

AEDAT 2.0 and 3.1 are decoded here. AEDAT 4 and Event Stream are decoded by faery; this module adds
the bounds checks and truncation detection that faery lacks.
"""

import itertools
import mmap
import re
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from kineme.arrays import Array, Bytes, Integers
from kineme.errors import InputError
from kineme.io.events.common import (
    build_batch,
    build_events,
    concatenate_packets,
    decode_columns,
    get_chip_size,
    iter_word_batches,
    map_file,
    release_pages,
    use_faery_decoders,
    view_words,
)
from kineme.io.limits import make_corrupt_file_error, validate_event_count
from kineme.io.recordings import Events
from kineme.runtime.jit import jit_compile

# AEDAT 2.0: header lines that start with "#", then big-endian 32-bit (address, timestamp) pairs.

_AEDAT2_HEADER = re.compile(rb"(#[^\0\n]*\n)++")
_AEDAT2_INCOMPLETE_LINE = re.compile(rb"#[\t\r -~]{7,}+\Z")
_AEDAT2_CHIP_LINE = re.compile(rb"^# *AEChip:(.*)", re.MULTILINE)
_AEDAT2_EVENT_BYTES = 8
_DVS128_SIZE = (128, 128)
# The last entry is the range of the DAVIS address fields, so every file fits one of these.
_DAVIS_SIZES = ((240, 180), (346, 260), (640, 480), (1024, 512))
# Address bits that mark frame, IMU and trigger words.
_DVS128_NON_PIXEL_MASK = 0xFFFF_8000
_DAVIS_NON_PIXEL_MASK = 1 << 31 | 1 << 10
# Heuristics for a clock reset: the timestamp drops by over 1 s, to below 0.1 s, from a value that
# is not close enough to the end of the 31-bit range (2,147 s) to be a wrap.
_MIN_RESET_DROP_US = 1_000_000
_MAX_TIME_AFTER_RESET_US = 100_000
_MAX_TIME_BEFORE_RESET_US = 2_000_000_000


def iter_aedat2(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the pixel events of an AEDAT 2.0 file from a DVS128 or DAVIS camera, in batches.

    Both axes are reversed, which gives the image that jAER displays.

    Parameters
    ----------
    path
        The file. If it names no known chip, the first batch decides the size.
    batch_bytes
        How much of it to decode per batch.
    """
    content = map_file(path)
    header_end = _find_aedat2_header_end(content)
    chip_match = _AEDAT2_CHIP_LINE.search(content[:header_end])
    chip_name = chip_match[1].decode("latin-1") if chip_match else ""
    sensor, is_dvs128 = get_chip_size(chip_name), None
    for pairs, is_truncated in iter_word_batches(content, header_end, "(2,)>u4", batch_bytes):
        validate_event_count(len(pairs))
        addresses, t_us = pairs[:, 0].astype(np.uint32), pairs[:, 1].astype(np.int64)
        if is_dvs128 is None:
            is_dvs128 = _has_dvs128_addresses(addresses, chip_name)
        if is_dvs128:
            sensor = _DVS128_SIZE
            addresses, t_us = _select_pixel_events(addresses, t_us, _DVS128_NON_PIXEL_MASK)
            x, y, p = (addresses >> 1) & 0x7F, addresses >> 8, ~addresses & 1
        else:
            addresses, t_us = _select_pixel_events(addresses, t_us, _DAVIS_NON_PIXEL_MASK)
            x, y, p = (addresses >> 12) & 0x3FF, addresses >> 22, (addresses >> 11) & 1

        notes = []
        if sensor is None:
            max_x, max_y = x.max(initial=0), y.max(initial=0)
            sensor = next(size for size in _DAVIS_SIZES if max_x < size[0] and max_y < size[1])
            notes.append("It declares no known chip, so the smallest DAVIS that fits was assumed.")
        width, height = sensor
        x, y = width - 1 - x.astype(np.int16), height - 1 - y.astype(np.int16)
        _undo_clock_reset(t_us)
        yield from build_batch((t_us, x, y, p.astype(np.uint8)), sensor, is_truncated, notes)


def _has_dvs128_addresses(addresses: Array, chip_name: str) -> bool:
    """Return whether most addresses have 16 bits, and the chip is a DVS128 or is not named."""
    sensor = get_chip_size(chip_name)
    has_16_bit_addresses = bool(2 * np.count_nonzero(addresses >> 16) <= len(addresses))
    if has_16_bit_addresses and sensor is None and chip_name:
        raise InputError(
            f"declares the chip {chip_name.strip()[:80]!r}, which is neither a DVS128 nor a DAVIS",
            "Export its events as text.",
        )
    return has_16_bit_addresses and sensor in (None, _DVS128_SIZE)


def _find_aedat2_header_end(content: mmap.mmap) -> int:
    """Return the byte offset of the first event. The header has no terminator."""
    header = _AEDAT2_HEADER.match(content)
    if header is None or not header.group().startswith(b"#!AER-DAT2"):
        raise InputError("has no AEDAT 2.0, 3.1 or 4 header", "Save it in one of those formats.")
    if _AEDAT2_INCOMPLETE_LINE.match(content, header.end()):
        raise make_corrupt_file_error("is truncated within its header")
    # The first event can start with the byte "#" and contain a line feed, like a header line.
    last_line, last_line_offset = header[1], header.start(1)
    is_event = (
        len(last_line) <= _AEDAT2_EVENT_BYTES
        and (len(content) - last_line_offset) % _AEDAT2_EVENT_BYTES == 0
        and not last_line.endswith(b"\r\n")
    )
    return last_line_offset if is_event else header.end()


def _select_pixel_events(addresses: Array, t_us: Array, non_pixel_mask: int) -> tuple[Array, Array]:
    """Drop the words whose address has a bit of `non_pixel_mask` set."""
    is_pixel = (addresses & non_pixel_mask) == 0
    if is_pixel.all():
        return addresses, t_us
    return addresses[is_pixel], t_us[is_pixel]


def _undo_clock_reset(t_us: Integers) -> None:
    """Make timestamps continue, in place, across one clock reset that jAER made while recording."""
    drop_indices = np.flatnonzero(t_us[1:-1] < t_us[:-2] - _MIN_RESET_DROP_US) + 1
    if len(drop_indices) != 1:  # Several drops indicate unsorted events.
        return
    index = drop_indices[0]
    before_us, after_us = t_us[index - 1], t_us[index + 1]
    if after_us < _MAX_TIME_AFTER_RESET_US and before_us % 2**31 < _MAX_TIME_BEFORE_RESET_US:
        t_us[index:] += before_us


# AEDAT 3.1: a text header, then packets that each contain events of one type from one source.

_AEDAT3_HEADER = re.compile(rb"#!AER-DAT3\.1\r?\n(?:#[^\n]*\n)*?#!END-HEADER\r?\n")
_AEDAT3_PACKET_HEADER_BYTES = 28
_AEDAT3_EVENT_BYTES = 8
_AEDAT3_POLARITY_TYPE = 1
_AEDAT3_COMPRESSED_FLAG = 1 << 15
_STATUS_COMPLETE, _STATUS_TRUNCATED, _STATUS_CORRUPT, _STATUS_PAUSED = range(4)


def iter_aedat3(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the uncompressed polarity packets of an AEDAT 3.1 file, in batches.

    Parameters
    ----------
    path
        The file. If it contains several cameras, the one with the lowest source ID is read.
    batch_bytes
        How much of it to decode per batch.
    """
    content = map_file(path)
    header_match = _AEDAT3_HEADER.match(content)
    if header_match is None:
        raise InputError("has no complete AEDAT 3.1 header", "Save it as AEDAT 2.0, 3.1 or 4.")
    header = header_match.group().decode("latin-1")
    body, _ = view_words(content, header_match.end(), "u1")

    batch_bytes = min(batch_bytes, len(body))
    max_packet_count = batch_bytes // (_AEDAT3_PACKET_HEADER_BYTES + _AEDAT3_EVENT_BYTES) + 1
    buffer = np.empty((max_packet_count, 4), np.int64)
    status, offset, source_id = _STATUS_PAUSED, 0, None
    while status == _STATUS_PAUSED:
        packet_count, status, offset = _index_aedat3_packets(body, offset, batch_bytes, buffer)
        if status == _STATUS_CORRUPT:
            position = header_match.end() + offset
            raise make_corrupt_file_error(f"has a corrupt or compressed packet at byte {position}")
        if not packet_count:
            continue
        packets, notes = buffer[:packet_count], []
        source_ids = packets[:, 3]
        source_id = source_ids.min() if source_id is None else source_id
        if (source_ids != source_id).any():
            packets = packets[source_ids == source_id]
            notes.append(f"It contains several cameras; source {source_id} was read.")
        chip = re.search(rf"#Source {source_id}:(.*)", header)
        chip = chip or re.search(r"#-?Source.*:(.*)", header)
        sensor = get_chip_size(chip[1]) if chip else None
        columns = decode_columns(int(packets[:, 1].sum()), partial(_decode_aedat3, body, packets))
        yield from build_batch(columns, sensor, status == _STATUS_TRUNCATED, notes)
        release_pages(content)


@jit_compile
def _read_uint32(body: Bytes, offset: int) -> int:
    """Read a little-endian 32-bit integer at any alignment."""
    value = 0
    for index in range(4):
        value |= np.int64(body[np.uint64(offset + index)]) << 8 * index  # type: ignore[assignment]
    return value


@jit_compile
def _index_aedat3_packets(
    body: Bytes, start: int, batch_bytes: int, packets: Integers
) -> tuple[int, int, int]:
    """Fill a row of `packets` per polarity packet; return the row count, status and final offset.

    It pauses at the first packet that starts `batch_bytes` or more after `start`.
    A row is (offset of the first event, event count, timestamp overflow count, source ID).
    """
    packet_count, offset = 0, start
    while offset + _AEDAT3_PACKET_HEADER_BYTES <= len(body):
        if offset - start >= batch_bytes:
            return packet_count, _STATUS_PAUSED, offset
        event_type = _read_uint32(body, offset) & 0xFFFF
        source_id = _read_uint32(body, offset) >> 16
        event_bytes = _read_uint32(body, offset + 4)
        overflow_count = _read_uint32(body, offset + 12)
        capacity = _read_uint32(body, offset + 16)
        event_count = _read_uint32(body, offset + 20)
        valid_count = _read_uint32(body, offset + 24)
        if event_type == _AEDAT3_POLARITY_TYPE:
            has_valid_size = event_bytes == _AEDAT3_EVENT_BYTES
        else:
            has_valid_size = 0 < event_bytes < 2**30
        has_valid_counts = valid_count <= event_count <= capacity
        if not has_valid_size or not has_valid_counts or event_type & _AEDAT3_COMPRESSED_FLAG:
            return packet_count, _STATUS_CORRUPT, offset
        offset += _AEDAT3_PACKET_HEADER_BYTES
        available_count = min(event_count, (len(body) - offset) // _AEDAT3_EVENT_BYTES)
        if event_type == _AEDAT3_POLARITY_TYPE and available_count:
            packets[packet_count] = offset, available_count, overflow_count, source_id
            packet_count += 1
        offset += event_bytes * capacity
    return packet_count, _STATUS_COMPLETE if offset == len(body) else _STATUS_TRUNCATED, offset


@jit_compile
def _decode_aedat3(
    body: Bytes, packets: Integers, t_us: Integers, x: Integers, y: Integers, p: Bytes
) -> int:
    """Decode the valid events of the indexed packets into the columns, and return their count."""
    count = 0
    for start, event_count, overflow_count, _ in packets:
        for offset in range(start, start + event_count * _AEDAT3_EVENT_BYTES, _AEDAT3_EVENT_BYTES):
            word = _read_uint32(body, offset)
            t_us[count] = (overflow_count << 31) + _read_uint32(body, offset + 4)
            x[count], y[count], p[count] = word >> 17, (word >> 2) & 0x7FFF, (word >> 1) & 1
            count += (
                word & 1
            )  # Bit 0 is the validity flag. The next event overwrites an invalid one.
    return count


# AEDAT 4: a FlatBuffers header, then packets of several tracks, then an optional index.

_AEDAT4_SIGNATURE = b"#!AER-DAT4.0\r\n"
_AEDAT4_PACKET_HEADER_BYTES = 8
_AEDAT4_PACKETS_PER_RELEASE = 256  # Reading a packet's header maps about 64 KiB around it.


def iter_aedat4(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the events of an AEDAT 4 file, in batches. Requires the extra `events`.

    Parameters
    ----------
    path
        The file. If it contains several event tracks, the one with the lowest ID is read.
    batch_bytes
        The size of the decoded packets from which a batch is complete.
    """
    try:
        packet_count, is_truncated = _count_aedat4_packets(map_file(path))
    except (struct.error, ValueError) as error:
        raise make_corrupt_file_error("has no complete AEDAT 4 header") from error
    with use_faery_decoders("AEDAT 4") as faery, faery.aedat.Decoder(path) as decoder:
        event_tracks = sorted(
            (track.id, track.dimensions)
            for track in decoder.tracks()
            if track.data_type == "events"
        )
        if not event_tracks:
            raise make_corrupt_file_error("has no event track")
        track_id, sensor = event_tracks[0]
        notes = []
        if len(event_tracks) > 1:
            notes.append(f"It contains several cameras; track {track_id} was read.")
        batch: list[Array] = []
        event_count = 0
        for track, packet in itertools.islice(decoder, packet_count):
            if track.id != track_id or not len(packet):
                continue
            if event_count * packet.itemsize >= batch_bytes:
                yield build_events(concatenate_packets(batch, "on"), sensor, False, notes)
                batch, event_count = [], 0
            batch.append(packet)
            event_count += len(packet)
            validate_event_count(event_count)
        yield build_events(concatenate_packets(batch, "on"), sensor, is_truncated, notes)


def _count_aedat4_packets(content: mmap.mmap) -> tuple[int, bool]:
    """Return the number of complete packets, and whether the file is truncated."""
    (header_length,) = struct.unpack_from("<I", content, len(_AEDAT4_SIGNATURE))
    header_start = len(_AEDAT4_SIGNATURE) + 4
    offset = header_start + header_length
    if content[: len(_AEDAT4_SIGNATURE)] != _AEDAT4_SIGNATURE or offset > len(content):
        raise ValueError("wrong signature or header length")
    index_offset = _parse_aedat4_index_offset(content[header_start:offset])
    declared_end = index_offset if index_offset >= 0 else len(content)
    readable_end = min(declared_end, len(content))
    packet_count = 0
    while offset + _AEDAT4_PACKET_HEADER_BYTES <= readable_end:
        (packet_bytes,) = struct.unpack_from("<I", content, offset + 4)
        offset += _AEDAT4_PACKET_HEADER_BYTES + packet_bytes
        if offset <= readable_end:
            packet_count += 1
        if packet_count % _AEDAT4_PACKETS_PER_RELEASE == 0:
            release_pages(content)
    return packet_count, offset != declared_end or declared_end > len(content)


def _parse_aedat4_index_offset(header: bytes) -> int:
    """Return the file offset of the index, which is where the packets end, or -1 if it has none.

    The header table has three fields: compression, index offset and description. faery follows
    their offsets without bounds checks, so all three are validated here.
    """
    (table,) = struct.unpack_from("<I", header)
    vtable = table - struct.unpack_from("<i", header, table)[0]
    vtable_bytes, _, *field_offsets = struct.unpack_from("<5H", header, vtable)
    compression_field, index_field, description_field = (table + n for n in field_offsets)
    struct.unpack_from("<i", header, compression_field)  # Raises if out of bounds.
    description = description_field + struct.unpack_from("<I", header, description_field)[0]
    (description_length,) = struct.unpack_from("<I", header, description)
    description_end = description + 4 + description_length
    if vtable < 0 or vtable_bytes < 10 or description_end > len(header):
        raise ValueError("header field out of bounds")
    header[description + 4 : description_end].decode()  # Raises if not UTF-8.
    if index_field == table:  # A field offset of 0 means that the field is absent.
        return -1
    return int(struct.unpack_from("<q", header, index_field)[0])


# Event Stream 2: a fixed header, then 5-byte events interleaved with 1-byte markers.

_ES_HEADER_BYTES = 20
_ES_EVENT_BYTES = 5
# By event type, the lowest byte value that is an overflow or reset marker.
_ES_MIN_MARKER = {"dvs": 0xFE, "atis": 0xFC}


def read_event_stream(path: Path) -> Events:
    """Read DVS events, or ATIS change events, from an .es file. Requires the extra `events`.

    The y axis is reversed, because it points up in this format.

    Parameters
    ----------
    path
        The file.
    """
    with use_faery_decoders("Event Stream") as faery, faery.es.Decoder(path, 0) as decoder:
        if decoder.event_type == "dvs":
            t_us, x, y, p = concatenate_packets(decoder, "on")
        elif decoder.event_type == "atis":
            change_packets = (packet[~packet["exposure"]] for packet in decoder)
            t_us, x, y, p = concatenate_packets(change_packets, "polarity")
        else:
            raise InputError(f"contains {decoder.event_type} events", "Give DVS or ATIS events.")
        width, height = decoder.dimensions
        min_marker = _ES_MIN_MARKER[decoder.event_type]
    body, _ = view_words(map_file(path), _ES_HEADER_BYTES, "u1")
    columns = t_us, x, height - 1 - y.astype(np.int32), p
    return build_events(columns, (width, height), _is_event_stream_truncated(body, min_marker))


@jit_compile
def _is_event_stream_truncated(body: Bytes, min_marker: int) -> bool:
    """Return whether the last event is incomplete, which faery does not report."""
    offset = 0
    while offset < len(body):
        offset += 1 if body[offset] >= min_marker else _ES_EVENT_BYTES
    return offset > len(body)
