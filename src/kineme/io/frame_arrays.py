"""Arrays of frames in any dtype and number of channels: validation, and conversion to bytes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.errors import InputError
from kineme.io.limits import MAX_VIDEO_SIDE

MIN_IMAGE_SIDE = 8
"""Smallest width or height of a video frame or a parsed box, in pixels."""
# ITU-R BT.601 luma weights by channel count: grayscale, RGB, RGBA.
_LUMA_WEIGHTS = {1: (1.0,), 3: (0.299, 0.587, 0.114), 4: (0.299, 0.587, 0.114, 0.0)}


@dataclass(frozen=True, eq=False)
class ArrayColorSource:
    """The caller's own RGB or RGBA `frames`, at `rate_hz` frames per second from time 0."""

    frames: Array
    rate_hz: float

    def iter_images(self, times_s: Floats) -> Iterator[Bytes]:
        """Yield the RGB frame at each of `times_s`."""
        indices = np.rint(times_s * self.rate_hz).astype(int).clip(0, len(self.frames) - 1)
        white_level = measure_white_level(self.frames)
        return (convert_to_rgb(self.frames[index], white_level) for index in indices)


def validate_frames(frames: Array) -> Array:
    """Return `frames` unchanged, or raise `InputError` if its dtype or shape is not a video's.

    Parameters
    ----------
    frames
        Expected shape (time, rows, columns) or (time, rows, columns, channels).
    """
    has_valid_axes = frames.ndim == 3 or (frames.ndim == 4 and frames.shape[3] in _LUMA_WEIGHTS)
    has_valid_size = all(MIN_IMAGE_SIDE <= side <= MAX_VIDEO_SIDE for side in frames.shape[1:3])
    if not (frames.dtype.kind in "biuf" and has_valid_axes and has_valid_size and frames.size):
        raise InputError(
            f"{frames.dtype} frames of shape {frames.shape} are not a video",
            "Give numbers of shape (time, rows, columns[, channels]), with 1, 3 or 4 channels "
            f"and {MIN_IMAGE_SIDE} to {MAX_VIDEO_SIDE} rows and columns.",
        )
    return frames


def iter_grayscale_frames(frames: Array, white_level: float) -> Iterator[Bytes]:
    """Yield each frame as uint8 grayscale, shape (rows, columns).

    Parameters
    ----------
    frames
        An array that passes `validate_frames`.
    white_level
        The result of `measure_white_level`.
    """
    for frame in frames:
        if frames.dtype == np.uint8 and frame.ndim == 2:
            yield np.ascontiguousarray(frame)
        else:
            channels = np.atleast_3d(frame).astype(np.float32)
            weights = np.array(_LUMA_WEIGHTS[channels.shape[2]], np.float32) * (255 / white_level)
            yield np.rint(channels @ weights).astype(np.uint8)


def convert_to_rgb(frame: Array, white_level: float) -> Bytes:
    """Return `frame` (rows, columns, 3 or 4) as uint8 RGB, with `white_level` scaled to 255."""
    image = frame[..., :3]
    is_scaled = frame.dtype != np.uint8
    return np.ascontiguousarray(np.rint(image * (255 / white_level)) if is_scaled else image, "u1")


def measure_white_level(frames: Array) -> float:
    """Return the value in `frames` that stands for white.

    For uint8 it is 255. For other dtypes it is 1 if all values are below 2 and 255 otherwise, or
    the maximum value if that is larger.

    Raises
    ------
    InputError
        If a value is negative, infinite or NaN.
    """
    if frames.dtype == np.uint8:
        return 255.0
    minimum, maximum = float(frames.min()), float(frames.max())
    if not 0 <= minimum <= maximum < np.inf:
        raise InputError(
            f"its frames contain negative or non-finite values ({minimum:g} to {maximum:g})",
            "Scale them to 0-255.",
        )
    # Resizing or noise can push values on a 0-1 scale slightly above 1.
    return max(1.0 if maximum < 2 else 255.0, maximum)
