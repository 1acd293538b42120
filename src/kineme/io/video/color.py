"""Decoded frames as upright RGB images, for the pose networks."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from kineme.arrays import Bytes, Floats
from kineme.errors import InputError
from kineme.io.video.decoding import DecodedFrame

MAX_COLOR_SHORT_SIDE_PX = 1080
"""Larger frames are scaled down: the networks' inputs have at most 256 pixels per side."""


class ColorConverter:
    """Convert the frames of one video, reusing FFmpeg's conversion context."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def convert(self, frame: DecodedFrame) -> Bytes:
        """Return `frame` as upright RGB with square pixels, shape (rows, columns, 3)."""
        if frame.rgb is not None:
            return frame.rgb()
        stored_size = frame.orientation.width, frame.orientation.height
        scale = min(1.0, MAX_COLOR_SHORT_SIDE_PX / min(stored_size))
        width, height = (round(scale * side) for side in stored_size)
        image = self._reformatter.reformat(frame.image, width, height, "rgb24", threads=1)
        pixels = np.asarray(image.to_ndarray(), np.uint8)
        return np.ascontiguousarray(frame.orientation.orient_image(pixels))


@dataclass(frozen=True)
class FileColorSource:
    """The colors of a video at `path`, decoded again on request. `rate_hz` is for images."""

    path: Path
    rate_hz: float | None = None

    def iter_images(self, times_s: Floats) -> Iterator[Bytes]:
        """Yield the RGB frame at each of the increasing `times_s`."""
        from kineme.io.video.reader import iter_frames

        converter, tolerance_s = ColorConverter(), 1e-4
        frames = iter_frames(self.path, max(0, times_s[0] - tolerance_s), inf, inf, self.rate_hz)
        for time_s in times_s:
            frame = next((frame for frame in frames if frame.time_s > time_s - tolerance_s), None)
            if frame is None:
                raise InputError("changed after it was read", "Read it again.", self.path)
            yield converter.convert(frame)
