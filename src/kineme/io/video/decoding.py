"""Decoding of video files with PyAV: timestamps, seeking, orientation and corruption checks."""

import itertools
import math
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream

from kineme.arrays import Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.io.files import read_first_bytes
from kineme.io.limits import (
    MAX_VIDEO_SIDE,
    make_corrupt_file_error,
    make_empty_interval_error,
    make_out_of_memory_error,
    validate_duration,
)
from kineme.runtime.parallel import cores

# Absorbs floating-point error when a frame lies exactly on an interval boundary.
_TIME_TOLERANCE_S = 1e-6
# Heuristic: a file is truncated if its packets end this long before its declared duration.
_MAX_MISSING_S = 0.5
# Frame rate of a stream that declares none. FFmpeg uses the same default.
_FALLBACK_RATE_HZ = 25
# Decoder threads were measured to cost a sixth more CPU time, and to save 0.1 s on a 1080p clip.
# They are therefore used above 1080p for a clip, and above 720p for a whole recording.
_MIN_THREADED_CLIP_PIXELS = 3_000_000
_MIN_THREADED_RECORDING_PIXELS = 1_000_000
# The limit that FFmpeg applies when it selects the thread count itself.
_MAX_DECODER_THREADS = 16
# Packets are read ahead for their timestamps up to this size, which is a minute of typical 720p.
_MAX_READ_AHEAD_BYTES = 2**25
# No frame is stored this long after one that is shown later.
_MAX_REORDERING_S = 1.0
# Containers in which each packet is one frame, with its presentation time.
_TIMESTAMPED_CONTAINERS = ("mov", "matroska")


@dataclass(frozen=True)
class FrameOrientation:
    """The transform from a stored frame to the displayed one: rescale, transpose, then flip.

    Attributes
    ----------
    width, height
        Size in pixels after rescaling to square pixels, and before transposing.
    transposed
        Whether rows and columns are swapped.
    flips
        Slice step (1 or -1) along rows and along columns, applied after transposing.
    """

    width: int
    height: int
    transposed: bool
    flips: tuple[int, int]

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Self:
        """Read the orientation from a frame's display matrix.

        Parameters
        ----------
        frame
            A decoded frame.
        pixel_aspect
            Width of a stored pixel divided by its height.

        Raises
        ------
        InputError
            If the rescaled frame exceeds `MAX_VIDEO_SIDE`.
        """
        # `frame.rotation` cannot be used: it reports a mirror image as a 180 degree rotation.
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The matrix is 3x3 in row-major order, and [[a, b], [c, d]] is its linear part.
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else memoryview(matrix).cast("i")[:5]
        transposed = abs(b) > abs(a)
        row_scale, column_scale = (b, c) if transposed else (d, a)
        flips = (-1 if row_scale < 0 else 1, -1 if column_scale < 0 else 1)
        width = max(1, round(frame.width * pixel_aspect))
        _validate_frame_size(width, frame.height)
        return cls(width, frame.height, transposed, flips)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) of the displayed frame, in pixels."""
        return (self.height, self.width) if self.transposed else (self.width, self.height)

    def orient_image(self, image: Bytes) -> Bytes:
        """Return a transposed and flipped view of `image`.

        Parameters
        ----------
        image
            Pixels in stored orientation, already rescaled, shape (rows, columns[, channels]).
        """
        if self.transposed:
            image = image.swapaxes(0, 1)
        return image[:: self.flips[0], :: self.flips[1]]


class DecodedFrame(NamedTuple):
    """A frame as the decoder produced it.

    Attributes
    ----------
    time_s
        Seconds from the start of the recording.
    image
        The frame, in its stored pixel format and orientation.
    orientation
        How to make `image` upright. It is the same for all frames of a clip.
    expected_count
        Approximate frame count of the requested interval according to the file's metadata, for
        preallocation. Zero or less if unknown.
    rgb
        Returns the colors (rows, columns, 3), if `image` is a grayscale copy of them.
    """

    time_s: float
    image: av.VideoFrame
    orientation: FrameOrientation
    expected_count: int = 0
    rgb: Callable[[], Bytes] | None = None


FrameSelection: TypeAlias = Callable[[Floats, FrameOrientation], Integers]
"""Maps the times of all frames of an interval, and their size, to the indices of those in use."""


def decode_video_file(
    path: Path,
    start_s: float,
    end_s: float,
    max_duration_s: float,
    select_frames: FrameSelection | None = None,
) -> Iterator[DecodedFrame]:
    """Yield the frames of an interval of a video file. Corruption after `end_s` is not an error.

    Parameters
    ----------
    path
        A file that PyAV can decode.
    start_s, end_s
        The interval, in seconds from the first frame. `end_s` is exclusive, and may be infinite.
    max_duration_s
        Limit on the interval's duration, in seconds. Infinite when reading a whole recording.
    select_frames
        Where the times are known in advance, the frames that this does not select are left out.
        They are not even decoded, if no other frame depends on them.

    Raises
    ------
    InputError
        If the interval is empty, longer than `max_duration_s`, truncated or corrupt.
    """
    is_long_read, is_mp4 = max_duration_s == math.inf, read_first_bytes(path)[4:8] == b"ftyp"
    with open_video_stream(path, is_long_read=is_long_read, probes_frames=not is_mp4) as (
        container,
        stream,
    ):
        to_seconds = _make_time_converter(stream)
        stream_start_s = to_seconds(stream.start_time)
        declared_s = to_seconds(stream.duration) or _get_duration_s(container) - stream_start_s
        if _is_unfinished_avi(path):
            declared_s = 0.0
        interval_s = min(declared_s, end_s) - start_s
        validate_duration(interval_s, max_duration_s)
        expected_count = round(interval_s * float(stream.average_rate or 0))

        # The time origin is the first decoded frame, since `stream.start_time` is wrong for AVI
        # with B-frames. That frame is therefore decoded even if a seek follows.
        seek_s, unused_timestamps = min(start_s, declared_s), set[int]()
        if container.format.name.partition(",")[0] not in _TIMESTAMPED_CONTAINERS:
            select_frames = None
        read_ahead_s = stream_start_s + end_s + _MAX_REORDERING_S
        packets: Iterator[Any] = container.demux()
        timestamps: list[int] = []
        if select_frames and seek_s <= 0:
            packets, timestamps = _read_timestamps(packets, stream, read_ahead_s)
        frames = _decode_packets(path, container, stream, packets, unused_timestamps)
        first_frame = next(frames, None)
        if first_frame is None:
            raise make_corrupt_file_error("contains no frames")
        origin_s = first_frame[0]
        if seek_s > 0:
            packets = _seek_keyframe(container, stream, stream_start_s + seek_s, stream_start_s)
            if select_frames:
                packets, timestamps = _read_timestamps(packets, stream, read_ahead_s)
            frames = _decode_packets(path, container, stream, packets, unused_timestamps)
        else:
            frames = itertools.chain([first_frame], frames)

        orientation = None
        for stream_time_s, image in frames:
            time_s = stream_time_s - origin_s
            if time_s >= end_s - _TIME_TOLERANCE_S:
                break
            if time_s < start_s - _TIME_TOLERANCE_S:
                continue
            if image.is_corrupt:
                raise make_corrupt_file_error(f"is truncated or corrupt at {time_s:.1f} s")
            validate_duration(time_s - start_s, max_duration_s)
            if orientation is None:
                pixel_aspect = (
                    stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
                )
                orientation = FrameOrientation.from_frame(image, float(pixel_aspect or 1))
                if select_frames and image.pts in timestamps:
                    timestamps = timestamps[timestamps.index(image.pts) :]
                    times_s = np.array(list(map(to_seconds, timestamps))) - origin_s
                    times_s = times_s[times_s < end_s - _TIME_TOLERANCE_S]
                    used_indices = select_frames(times_s, orientation)
                    unused_timestamps.update(timestamps[: len(times_s)])
                    unused_timestamps -= {timestamps[index] for index in used_indices.tolist()}
            yield DecodedFrame(time_s, image, orientation, expected_count)
        if orientation is None:
            raise make_empty_interval_error("frames", start_s, end_s)


@contextmanager
def open_video_stream(
    path: Path, *, is_long_read: bool = False, probes_frames: bool = True
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open a file's main video stream, and convert FFmpeg errors in the block to `InputError`.

    Parameters
    ----------
    path
        A video or image file.
    is_long_read
        Whether more than a clip will be decoded, which makes decoder threads worthwhile at a
        smaller frame size.
    probes_frames
        Whether FFmpeg decodes some frames to complete the stream's parameters, such as its pixel
        format. An MP4 file declares all that decoding needs, and this is a tenth of a clip's time.
    """
    # Without this option, FFmpeg expands "%d" in a file name to an image sequence.
    options = {"pattern_type": "none"}
    try:
        with av.open(
            path.absolute(),
            options={} if probes_frames else {"skip_frame": "all"},
            container_options=options,
            metadata_errors="ignore",
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise make_corrupt_file_error("contains no video stream that can be decoded")
            _validate_frame_size(stream.width, stream.height)
            stream.thread_count = _select_thread_count(stream.width * stream.height, is_long_read)
            stream.thread_type = "AUTO"
            yield container, stream
    except MemoryError as error:
        raise make_out_of_memory_error() from error
    except av.FFmpegError as error:
        cause = f"is truncated, corrupt, or not a video ({error.strerror})"
        raise make_corrupt_file_error(cause) from error


def _validate_frame_size(width: int, height: int) -> None:
    """Raise `InputError` if `width` or `height` exceeds `MAX_VIDEO_SIDE`."""
    if max(width, height) > MAX_VIDEO_SIDE:
        raise InputError(
            f"is {width}x{height} pixels, and the limit is {MAX_VIDEO_SIDE} per side",
            "Scale it down.",
        )


def _select_thread_count(pixel_count: int, is_long_read: bool) -> int:
    """Return the decoder's thread count: 1 in a worker thread, or if frames are small."""
    min_pixels = _MIN_THREADED_RECORDING_PIXELS if is_long_read else _MIN_THREADED_CLIP_PIXELS
    if pixel_count > min_pixels and threading.current_thread() is threading.main_thread():
        return min(cores(), _MAX_DECODER_THREADS)
    return 1


def _make_time_converter(stream: Stream) -> Callable[[int | None], float]:
    """Return a function from timestamps to seconds. It caches `time_base`, a slow property."""
    numerator, denominator = (stream.time_base or 0).as_integer_ratio()
    return lambda timestamp: (timestamp or 0) * numerator / denominator


def _get_duration_s(container: InputContainer) -> float:
    """Return the duration that the container declares, or 0."""
    return (container.duration or 0) / av.time_base


def _seek_keyframe(
    container: InputContainer, stream: av.VideoStream, target_s: float, stream_start_s: float
) -> Iterator[Any]:
    """Return the packets from a keyframe at or before `target_s`, on the stream's clock.

    In a file without an index a seek can overshoot, so it is retried from ever further back.
    """
    to_seconds = _make_time_converter(stream)
    backoff_s = 0.0
    while True:
        seek_s = target_s - backoff_s
        container.seek(int(seek_s * av.time_base))
        is_before_start = seek_s < stream_start_s - 1
        packets = container.demux()
        keyframe = next((p for p in packets if p.stream is stream and p.is_keyframe), None)
        if keyframe is not None and (to_seconds(keyframe.pts) <= target_s or is_before_start):
            return itertools.chain([keyframe], packets)
        if is_before_start:
            raise make_corrupt_file_error("has no keyframe to decode from")
        backoff_s = 2 * backoff_s + 1


def _read_timestamps(
    packets: Iterator[Any], stream: av.VideoStream, end_s: float
) -> tuple[Iterator[Any], list[int]]:
    """Return the same packets, and the sorted timestamps up to `end_s`, or [] if too far."""
    to_seconds = _make_time_converter(stream)
    buffered_packets, timestamps, byte_count = [], list[int](), 0
    try:
        for packet in packets:
            buffered_packets.append(packet)
            if (byte_count := byte_count + packet.size) > _MAX_READ_AHEAD_BYTES:
                timestamps = []
                break
            if packet.stream is stream and packet.pts is not None and not packet.is_discard:
                timestamps.append(packet.pts)
                if to_seconds(packet.pts) > end_s:
                    break
    except av.FFmpegError as error:  # It may lie beyond the last packet that will be decoded.
        packets, timestamps = _raise_on_iteration(error), []
    return itertools.chain(buffered_packets, packets), sorted(timestamps)


def _raise_on_iteration(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _decode_packets(
    path: Path,
    container: InputContainer,
    stream: av.VideoStream,
    packets: Iterator[Any],
    unused_timestamps: set[int],
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield (seconds on the stream's clock, frame). At the end, check the file for truncation."""
    to_seconds = _make_time_converter(stream)
    period_s = 1 / float(stream.guessed_rate or _FALLBACK_RATE_HZ)
    has_only_dts = container.format.name == "avi"  # AVI stores no presentation timestamps.
    # In HEVC, a frame that is marked as no reference may still be one for a higher temporal layer.
    codec_context = stream.codec_context
    can_skip = codec_context.name == "h264"
    packets_end_s, time_s = 0.0, -math.inf
    for packet in packets:
        is_video = packet.stream is stream
        # The declared duration covers all streams, and audio can outlast the video.
        if packet.pts is not None:
            convert = to_seconds if is_video else _make_time_converter(packet.stream)
            packets_end_s = max(packets_end_s, convert(packet.pts + (packet.duration or 0)))
        if not is_video:
            continue
        if packet.is_corrupt:
            raise make_corrupt_file_error(f"is truncated or corrupt near {max(0, time_s):.1f} s")
        if can_skip and unused_timestamps:
            codec_context.skip_frame = "NONREF" if packet.pts in unused_timestamps else "DEFAULT"
        for image in stream.decode(packet):
            timestamp = image.dts if has_only_dts else image.pts
            # An elementary stream has no timestamps at all.
            time_s = max(0, time_s + period_s) if timestamp is None else to_seconds(timestamp)
            if timestamp not in unused_timestamps:
                yield time_s, image
    # In MP4, an edit list or a chapter track can make the declared duration exceed the packets.
    is_duration_reliable = packets_end_s > 0 and "mp4" not in container.format.name
    is_duration_reliable &= not _is_unfinished_avi(path)
    is_short = is_duration_reliable and packets_end_s < _get_duration_s(container) - _MAX_MISSING_S
    if is_short or _is_container_truncated(path, container.format.name):
        raise make_corrupt_file_error(f"is truncated near {max(0, time_s):.1f} s")


# Truncation checks. FFmpeg treats a truncated file as a shorter video, and reports no error.

_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
# Chunk lengths written by encoders that cannot seek back to fill in the real one.
_UNKNOWN_RIFF_LENGTHS = (0, 0xFFFF_FFFF)
# MPEG transport stream packets: plain, with a timecode (M2TS), and with error correction.
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


def _is_container_truncated(path: Path, format_name: str) -> bool:
    """Check the file against its container structure. Formats without a check give False."""
    checks = {
        "mov": _is_mp4_truncated,
        "matroska": _is_matroska_truncated,
        "avi": _is_avi_truncated,
        "gif": _is_gif_truncated,
        "mpegts": _is_transport_stream_truncated,
    }
    is_truncated = checks.get(format_name.partition(",")[0])
    if is_truncated is None:
        return False
    with path.open("rb") as file:
        return is_truncated(file, file.seek(0, os.SEEK_END))


def _is_unfinished_avi(path: Path) -> bool:
    """Return whether an AVI's header was never completed, so that its duration is arbitrary."""
    header = read_first_bytes(path)
    length = int.from_bytes(header[4:8], "little")
    return header.startswith(b"RIFF") and length in _UNKNOWN_RIFF_LENGTHS


def _read_padded(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Read `byte_count` bytes at `offset`, padded with zeros past the end of the file."""
    file.seek(offset)
    return file.read(byte_count).ljust(byte_count, b"\0")


def _is_mp4_truncated(file: BinaryIO, file_size: int) -> bool:
    """Walk the top-level boxes, and check the last one."""
    offset, box_type = 0, b""
    while offset + 8 <= file_size:
        length, box_type, extended_length = struct.unpack(">I4sQ", _read_padded(file, offset, 16))
        if length == 1:
            length = extended_length
        if length < 8:
            return False
        offset += length
    if box_type == b"moof":  # A fragment header without its media data.
        return True
    # Some phones append a trailer that is not a box, so only known box types count.
    return offset > file_size and box_type in (b"mdat", b"moov")


def _is_matroska_truncated(file: BinaryIO, file_size: int) -> bool:
    """Walk the EBML elements, descending into those of unknown length (from live recorders)."""
    offset = 0
    while offset < file_size:
        header = _read_padded(file, offset, 17)
        # The leading zeros of an ID or length field give its width in bytes.
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4:
            return False
        length_bytes = min(8, 9 - header[id_bytes].bit_length())
        length_mask = 2 ** (7 * length_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + length_bytes]) & length_mask
        offset += id_bytes + length_bytes
        if length != length_mask:  # All ones means unknown.
            offset += length
            if header.startswith(_MATROSKA_SEGMENT_ID):
                break  # The segment contains the whole video.
    return offset > file_size


def _is_avi_truncated(file: BinaryIO, file_size: int) -> bool:
    """Walk the top-level RIFF chunks."""
    offset = 0
    while (header := _read_padded(file, offset, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length in _UNKNOWN_RIFF_LENGTHS:
            return False
        offset += 8 + length
    return offset > file_size


def _is_gif_truncated(file: BinaryIO, file_size: int) -> bool:
    """Check for the final block terminator. Some encoders omit the ";" that should follow it."""
    last_bytes = _read_padded(file, max(0, file_size - 16), min(file_size, 16))
    return not last_bytes.rstrip(b"\r\n").endswith((b"\0;", b"\0"))


def _is_transport_stream_truncated(file: BinaryIO, file_size: int) -> bool:
    """Check that the file size is a multiple of a packet size."""
    return all(file_size % packet_bytes != 0 for packet_bytes in _TRANSPORT_PACKET_BYTES)
