"""Conversion of decoded frames to small, upright grayscale images.

For YUV formats the luma plane is block-averaged directly, which costs little more than decoding.
Other formats go through FFmpeg's scaler first.
"""

import functools
import math
import re
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from kineme.arrays import Bytes
from kineme.io.downsampling import average_blocks
from kineme.io.video.decoding import FrameOrientation

# Size limit of a converted frame, in pixels. It bounds the memory of a clip.
_MAX_SHORT_SIDE, _MAX_LONG_SIDE = 480, 1280
# Pixel formats whose first plane is luma. The group is the bit depth, if it is not 8.
_LUMA_PLANE_FORMATS = re.compile(r"gray|nv12|yuv[aj]?4\d\dp(?:(1[02])le)?")
# Black and white levels of 8-bit luma (ITU-R BT.601).
_FULL_RANGE, _LIMITED_RANGE = (0, 255), (16, 235)


class GrayscaleConverter:
    """Converts the frames of one clip to uint8, with at most 480 pixels on the short side.

    Parameters
    ----------
    orientation
        The orientation and size of the clip's frames.
    min_block_size
        The least factor by which frames are scaled down.

    Attributes
    ----------
    shape
        (rows, columns) of a converted frame.
    """

    def __init__(self, orientation: FrameOrientation, min_block_size: int = 1) -> None:
        self._orientation = orientation
        self._reformatter = VideoReformatter()
        short_side, long_side = sorted(orientation.size)
        scale = max(short_side / _MAX_SHORT_SIDE, long_side / _MAX_LONG_SIDE)
        self._block_size = min(short_side, max(math.ceil(scale), min_block_size))
        width, height = orientation.size
        self.shape = (height // self._block_size, width // self._block_size)

    def __call__(self, frame: av.VideoFrame) -> Bytes:
        """Return a converted frame as a new array.

        Parameters
        ----------
        frame
            A decoded frame in any pixel format.
        """
        output = np.empty(self.shape, np.uint8)
        self.convert_into(output, frame)
        return output

    def halve_frames(self, buffer: Bytes, frame_count: int) -> "GrayscaleConverter":
        """Halve the sides of converted frames in place, and return a converter for that size.

        Parameters
        ----------
        buffer
            A flat array that starts with the frames, before and after.
        frame_count
            The number of frames in it.
        """
        converter = GrayscaleConverter(self._orientation, 2 * self._block_size)
        sources, targets = (
            buffer[: frame_count * math.prod(shape)].reshape(frame_count, *shape)
            for shape in (self.shape, converter.shape)
        )
        for source, target in zip(sources, targets, strict=True):
            average_blocks(source.copy(), 2, np.float32(0.25), np.float32(0.5), target)
        return converter

    def convert_into(self, output: Bytes, frame: av.VideoFrame) -> None:
        """Write a converted frame to an existing array.

        Parameters
        ----------
        output
            uint8, with the converter's `shape`.
        frame
            A decoded frame in any pixel format.
        """
        orientation, block_size = self._orientation, self._block_size
        width, height = orientation.width, orientation.height
        encoding = _get_luma_encoding(frame.format.name, frame.color_range, block_size)
        if encoding is None or (frame.width, frame.height) != (width, height):
            frame = self._reformatter.reformat(frame, width, height, "gray", threads=1)
            encoding = _get_luma_encoding("gray", ColorRange.JPEG, block_size)
            assert encoding is not None
        # Rows include FFmpeg's padding, which the output size leaves out.
        luma = np.frombuffer(memoryview(frame.planes[0]), encoding.dtype).reshape(height, -1)
        if orientation.transposed or orientation.flips != (1, 1):
            unoriented = np.empty((height // block_size, width // block_size), np.uint8)
            average_blocks(luma, block_size, encoding.gain, encoding.offset, unoriented)
            output[...] = orientation.orient_image(unoriented)
        else:
            average_blocks(luma, block_size, encoding.gain, encoding.offset, output)


class _LumaEncoding(NamedTuple):
    """The dtype of a luma plane, and the map `sum * gain + offset` from a block's sum to 0-255."""

    dtype: type[np.integer[Any]]
    gain: np.float32
    offset: np.float32


@functools.cache
def _get_luma_encoding(format_name: str, color_range: int, block_size: int) -> _LumaEncoding | None:
    """Return how to read the first plane of a pixel format, or None if that plane is not luma."""
    match = _LUMA_PLANE_FORMATS.fullmatch(format_name)
    if match is None:
        return None
    bit_depth = int(match[1] or 8)
    is_full_range = "j" in format_name or format_name == "gray" or color_range == ColorRange.JPEG
    black, white = _FULL_RANGE if is_full_range else _LIMITED_RANGE
    range_gain = 255 / (white - black)
    return _LumaEncoding(
        dtype=np.uint8 if bit_depth == 8 else np.uint16,
        gain=np.float32(range_gain / 2 ** (bit_depth - 8) / block_size**2),
        offset=np.float32(0.5 - black * range_gain),  # The 0.5 makes truncation round to nearest.
    )
