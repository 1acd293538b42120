"""Reading of video files, directories of numbered images, and NumPy files of frames."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np

from kineme.arrays import Bytes, Floats, Integers
from kineme.errors import InputError, attach_error_source
from kineme.io.events.tabular import memory_map_array, translate_numpy_errors
from kineme.io.files import list_clip_files, validate_input_file
from kineme.io.formats import is_frame_array
from kineme.io.frame_arrays import (
    convert_to_rgb,
    iter_grayscale_frames,
    measure_white_level,
    validate_frames,
)
from kineme.io.limits import (
    MAX_CLIP_S,
    make_corrupt_file_error,
    make_empty_interval_error,
    validate_duration,
)
from kineme.io.recordings import DEFAULT_RATE_HZ, Video
from kineme.io.timestamps import FrameSelector, select_nearest_frames
from kineme.io.video.color import FileColorSource
from kineme.io.video.decoding import (
    DecodedFrame,
    FrameOrientation,
    FrameSelection,
    decode_video_file,
    open_video_stream,
)

MAX_FRAME_RATE_HZ = 40
"""Faster video is thinned, which bounds memory: 30 Hz is unchanged, and 50 or 60 Hz is halved."""
MAX_CLIP_BYTES = 180_000_000
"""The most memory for the frames of a clip: 19 s at 640x480 and 30 Hz. Longer clips are reduced."""
_LONG_CLIP_RATE_HZ = 15
"""The rate at which the alignments sample video, so that thinning to it loses least."""
_MIN_CAPACITY = 16


def read_video(
    path: Path,
    start_s: float = 0.0,
    end_s: float = math.inf,
    rate_hz: float | None = None,
    on_frame: Callable[[DecodedFrame], None] | None = None,
    sample_periods_s: Sequence[float] = (),
) -> Video:
    """Decode a clip to grayscale, at up to 40 frames per second and 480 pixels on the short side.

    Frames that would exceed `MAX_CLIP_BYTES` are thinned to 15 per second, then halved in size.

    Parameters
    ----------
    path, start_s, end_s, rate_hz
        As in `iter_frames`.
    on_frame
        Called with up to 40 frames per second, in color and at full resolution.
    sample_periods_s
        If given without `on_frame`, the caller uses only the last frame and those that
        `select_nearest_frames` gives for these periods. The others may be left out.

    Raises
    ------
    InputError
        If the interval is empty, longer than `MAX_CLIP_S`, truncated or corrupt.
    """
    selector = FrameSelector(MAX_FRAME_RATE_HZ, uniform=True)
    select_frames = None if on_frame else functools.partial(_select_used_frames, sample_periods_s)
    all_frames = iter_frames(path, start_s, end_s, MAX_CLIP_S, rate_hz, select_frames)
    frames = (frame for frame in all_frames if selector.is_due(frame.time_s))
    first_frame = next(frames)
    buffer = _FrameBuffer(first_frame)
    for frame in itertools.chain([first_frame], frames):
        buffer.append(frame)
        if on_frame:
            on_frame(frame)
    size, color = first_frame.orientation.size, FileColorSource(path.absolute(), rate_hz)
    return Video(buffer.finish(), np.array(buffer.times_s), size, color=color)


def _select_used_frames(
    sample_periods_s: Sequence[float], times_s: Floats, orientation: FrameOrientation
) -> Integers:
    """Return the indices of the frames that `read_video` would keep and its caller use."""
    from kineme.io.video.grayscale import GrayscaleConverter

    indices = FrameSelector(MAX_FRAME_RATE_HZ, uniform=True).select_indices(times_s)
    times_s = times_s[indices]
    if len(indices) * math.prod(GrayscaleConverter(orientation).shape) > MAX_CLIP_BYTES:
        return indices[FrameSelector(_LONG_CLIP_RATE_HZ).select_indices(times_s)]
    if not sample_periods_s:
        return indices
    samples = [select_nearest_frames(times_s, period_s) for period_s in sample_periods_s]
    return np.asarray(indices[np.concatenate([*samples, [-1]])])


class _FrameBuffer:
    """The grayscale frames of a clip, in one flat array of at most `MAX_CLIP_BYTES`."""

    def __init__(self, first_frame: DecodedFrame) -> None:
        # This import loads numba, which callers of `iter_frames` alone do not need.
        from kineme.io.video.grayscale import GrayscaleConverter

        self.times_s: list[float] = []
        self._converter = GrayscaleConverter(first_frame.orientation)
        self._selector: FrameSelector | None = None
        # Overestimating is harmless: pages that are never written use no physical memory.
        capacity = max(first_frame.expected_count + 2, _MIN_CAPACITY)
        self._pixels = np.empty(min(self._count_bytes(capacity), MAX_CLIP_BYTES), np.uint8)

    def append(self, frame: DecodedFrame) -> None:
        while self._count_bytes(len(self.times_s) + 1) > MAX_CLIP_BYTES:
            self._reduce_frames()
        if self._selector and not self._selector.is_due(frame.time_s):
            return
        self.times_s.append(frame.time_s)
        if (byte_count := self._count_bytes(len(self.times_s))) > len(self._pixels):
            self._pixels.resize(min(byte_count * 9 // 8, MAX_CLIP_BYTES), refcheck=False)
        self._converter.convert_into(self._get_frames()[-1], frame.image)

    def finish(self) -> Bytes:
        # Only a reduction leaves pages that were written. A block of its first size is reused by
        # the allocator for the next clip, without page faults.
        if self._selector:
            self._pixels.resize(self._count_bytes(len(self.times_s)), refcheck=False)
        return self._get_frames()

    def _reduce_frames(self) -> None:
        """Thin the frames on the first call, and halve their sides on each later one."""
        if self._selector:
            self._converter = self._converter.halve_frames(self._pixels, len(self.times_s))
            return
        self._selector, frames = FrameSelector(_LONG_CLIP_RATE_HZ), self._get_frames()
        indices = self._selector.select_indices(np.array(self.times_s))
        for new_index, old_index in enumerate(indices):
            frames[new_index] = frames[old_index]
        self.times_s = [self.times_s[index] for index in indices]

    def _get_frames(self) -> Bytes:
        byte_count = self._count_bytes(len(self.times_s))
        return self._pixels[:byte_count].reshape(-1, *self._converter.shape)

    def _count_bytes(self, frame_count: int) -> int:
        return frame_count * math.prod(self._converter.shape)


def iter_frames(
    path: Path,
    start_s: float,
    end_s: float,
    max_duration_s: float,
    rate_hz: float | None = None,
    select_frames: FrameSelection | None = None,
) -> Iterator[DecodedFrame]:
    """Iterate over every frame of an interval at full resolution. There is at least one.

    Parameters
    ----------
    path
        A video file, a directory of numbered images, or a .npy file of frames.
    start_s, end_s
        The interval, in seconds from the first frame. `end_s` is exclusive, and may be infinite.
    max_duration_s
        Limit on the interval's duration, in seconds. It may be infinite.
    rate_hz
        Frame rate of images or an array, which have no timestamps. `DEFAULT_RATE_HZ` if None.
    select_frames
        As in `decode_video_file`. Other sources give every frame.

    Raises
    ------
    InputError
        At once if the file is missing. During iteration if the interval is empty, longer than
        `max_duration_s`, truncated or corrupt.
    """
    rate_hz = rate_hz or DEFAULT_RATE_HZ
    if path.is_dir():
        return _iter_image_frames(path, start_s, end_s, max_duration_s, rate_hz)
    validate_input_file(path)
    if is_frame_array(path):
        return _iter_array_frames(path, start_s, end_s, max_duration_s, rate_hz)
    return decode_video_file(path, start_s, end_s, max_duration_s, select_frames)


def _iter_image_frames(
    directory: Path, start_s: float, end_s: float, max_duration_s: float, rate_hz: float
) -> Iterator[DecodedFrame]:
    """Decode the numbered images of a directory, which must all have the same size."""
    paths = list_clip_files(directory)
    if not paths:
        raise InputError("is a directory with no numbered images", "Give one video or event file.")
    orientation = None
    for index in _select_frame_indices(len(paths), start_s, end_s, max_duration_s, rate_hz):
        path = paths[index]
        with attach_error_source(path), open_video_stream(path) as (container, stream):
            stream.codec_context.options = {"err_detect": "explode"}  # Raise on a corrupt image.
            image = next(container.decode(stream), None)
            if image is None:
                raise make_corrupt_file_error("contains no image")
            if orientation is None:
                orientation = FrameOrientation.from_frame(image)
            if (image.width, image.height) != (orientation.width, orientation.height):
                raise InputError(
                    f"is {image.width}x{image.height} pixels, "
                    f"but the preceding images are {orientation.width}x{orientation.height}",
                    "Remove it.",
                )
        yield DecodedFrame(index / rate_hz, image, orientation)


def _iter_array_frames(
    path: Path, start_s: float, end_s: float, max_duration_s: float, rate_hz: float
) -> Iterator[DecodedFrame]:
    """Convert the frames of a memory-mapped .npy file to grayscale, one at a time."""
    with translate_numpy_errors():
        array = validate_frames(memory_map_array(path))
    indices = _select_frame_indices(len(array), start_s, end_s, max_duration_s, rate_hz)
    frames = array[indices.start : indices.stop]
    white_level, has_color = measure_white_level(frames), frames.shape[3:] >= (3,)
    for index, pixels in zip(indices, iter_grayscale_frames(frames, white_level), strict=True):
        image = av.VideoFrame.from_ndarray(pixels, "gray")
        rgb = functools.partial(convert_to_rgb, array[index], white_level) if has_color else None
        yield DecodedFrame(index / rate_hz, image, FrameOrientation.from_frame(image), rgb=rgb)


def _select_frame_indices(
    frame_count: int, start_s: float, end_s: float, max_duration_s: float, rate_hz: float
) -> range:
    """Return the indices in an interval of constant-rate video, and validate its duration."""
    tolerance = 1e-6  # In frames: rounding must not move a frame that lies on a boundary.
    start = math.ceil(min(frame_count, start_s * rate_hz) - tolerance)
    stop = math.ceil(min(frame_count, end_s * rate_hz) - tolerance)
    if start >= stop:
        raise make_empty_interval_error("frames", start_s, end_s, frame_count / rate_hz)
    validate_duration((stop - start - 1) / rate_hz, max_duration_s)
    return range(start, stop)
