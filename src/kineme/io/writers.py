"""Output of recordings as H.264 video and event files, and of CSV tables row by row."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from kineme.arrays import Bytes
from kineme.errors import translate_write_errors
from kineme.io.files import write_atomically
from kineme.io.recordings import Events
from kineme.io.table import format_csv, write_table
from kineme.io.video.decoding import DecodedFrame

_TIME_BASE = Fraction(1, 1000)
"""Seconds per timestamp unit of a `VideoWriter`."""
_NOMINAL_RATE_HZ = 30
"""The rate that a `VideoWriter` declares. Each frame has its own timestamp."""
_FRAGMENTED_MP4_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "500000",
    "flush_packets": "1",
}
"""Each half second is written out as a fragment that plays without the rest of the file."""


def write_video(path: Path, frames: Bytes, rate_hz: int) -> None:
    """Write frames as H.264, atomically.

    Parameters
    ----------
    path
        The file to create or replace. Its suffix selects the container.
    frames
        Gray levels (time, rows, columns), or RGB pixels (time, rows, columns, 3).
    rate_hz
        The frame rate.
    """
    with write_atomically(path) as temporary_path, av.open(temporary_path, "w") as container:
        stream = container.add_stream("h264", rate_hz, {"crf": "20", "preset": "veryfast"})
        stream.height, stream.width = frames.shape[1:3]
        stream.thread_count = 1
        pixel_format = "gray" if frames.ndim == 3 else "rgb24"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pixel_format)))
        container.mux(stream.encode())


def write_events(path: Path, events: Events) -> None:
    """Write a compressed .npz file with `t_us`, `x`, `y`, `p` and `sensor_size`, atomically.

    Parameters
    ----------
    path
        The file to create or replace.
    events
        The events. If their sensor size is unknown, the inferred one is stored.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        arrays = {"t_us": events.t_us, "x": events.x, "y": events.y, "p": events.p}
        np.savez_compressed(file, sensor_size=events.size, allow_pickle=False, **arrays)


class VideoWriter:
    """Encodes color frames upright, timed from the first, and without the source's metadata.

    Parameters
    ----------
    container
        The open output. `open_video_writer` creates it.
    is_immediate
        Whether to encode each frame at once, at the cost of a larger file.
    """

    def __init__(self, container: OutputContainer, *, is_immediate: bool = False) -> None:
        self._container = container
        options = {"crf": "18", "preset": "veryfast"}
        if is_immediate:
            options |= {"preset": "ultrafast", "tune": "zerolatency", "g": "60"}
        self._stream = container.add_stream("h264", _NOMINAL_RATE_HZ, options)
        self._stream.codec_context.time_base = self._stream.time_base = _TIME_BASE
        self._origin_s: float | None = None
        self._last_time_ms = -1

    def write_frame(self, frame: DecodedFrame) -> None:
        """Append a decoded `frame` at its own size."""
        orientation = frame.orientation
        if frame.rgb is not None:
            image = frame.rgb()
        else:
            stored = frame.image.reformat(orientation.width, orientation.height, "rgb24")
            image = orientation.orient_image(np.asarray(stored.to_ndarray(), np.uint8))
        self.write_image(frame.time_s, image)

    def write_image(self, time_s: float, image: Bytes) -> None:
        """Append one frame.

        Parameters
        ----------
        time_s
            Its time, on any clock.
        image
            Upright RGB pixels (rows, columns, 3). An odd width or height loses one pixel, as H.264
            needs even ones.
        """
        height, width = (length - length % 2 for length in image.shape[:2])
        image = np.ascontiguousarray(image[:height, :width])
        if self._origin_s is None:
            self._origin_s, self._stream.width, self._stream.height = time_s, width, height
        time_ms = round(1000 * (time_s - self._origin_s))
        self._last_time_ms = max(self._last_time_ms + 1, time_ms)  # Timestamps must increase.
        output_frame = av.VideoFrame.from_ndarray(image, "rgb24")
        output_frame.pts, output_frame.time_base = self._last_time_ms, _TIME_BASE
        self._container.mux(self._stream.encode(output_frame))

    def flush_encoder(self) -> None:
        """Write the frames that the encoder still buffers. No frame may follow."""
        if self._origin_s is not None:
            self._container.mux(self._stream.encode())


@contextmanager
def open_video_writer(path: Path, *, durable: bool = False) -> Iterator[VideoWriter]:
    """Yield a writer of an MP4 file.

    Parameters
    ----------
    path
        The file to create or replace.
    durable
        If False, `path` is replaced only if the block ends without an error. If True, it is
        written in place from the first frame on, and plays up to its last half second even if the
        process is killed.
    """
    with ExitStack() as stack:
        if durable:
            stack.enter_context(translate_write_errors(path))
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            path = stack.enter_context(write_atomically(path))
        options = _FRAGMENTED_MP4_OPTIONS if durable else {}
        container = stack.enter_context(
            av.open(path.absolute(), "w", "mp4", container_options=options)
        )
        writer = VideoWriter(container, is_immediate=durable)
        yield writer
        writer.flush_encoder()


class CsvAppender:
    """Writes a CSV table that is complete after every call, so that a crash loses no row.

    Parameters
    ----------
    path
        The file. An existing one is replaced by the first `append_rows`, and not before.
    header
        The column names.
    """

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        self._path, self._header = path, header
        self._has_header = False

    def append_rows(self, rows: Sequence[Sequence[object]]) -> None:
        """Append `rows`, which may be empty, after writing the header if this is the first call."""
        if not self._has_header:
            write_table(self._path, self._header, [])
            self._has_header = True
        if rows:
            with translate_write_errors(self._path):
                size = self._path.stat().st_size
                try:
                    with self._path.open("ab") as file:
                        file.write(format_csv(rows).encode())
                except OSError:
                    os.truncate(self._path, size)  # Remove a row that was written in part.
                    raise
