"""Sensor noise: background events, hot pixels, speckle, exposure changes and noise estimation."""

from dataclasses import replace

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.frames.binning import select_events
from kineme.io.recordings import Events, Video
from kineme.runtime.jit import jit_compile

NOISE_THRESHOLD_FACTOR = 4.5
"""Three standard deviations of Gaussian noise, in multiples of its median magnitude (3 / 0.67)."""
NOISE_SAMPLE_STRIDE = 7
"""Noise is estimated from every seventh row and column, for speed."""

_SUPPORT_RADIUS = 2
"""Pixels. An event is supported by others in its 5x5 neighborhood."""
_HOT_PIXEL_RATIO, _HOT_PIXEL_MARGIN = 3, 8
"""A hot pixel has more events than this ratio times those of its second busiest neighbor, plus
this margin. A moving edge fires at least two neighbors too, and noise stays below the margin."""
_HOT_PIXEL_HALF_LIFE_US = 4_000_000
"""In a stream, counts are halved this often. A pixel that fires at 3 Hz or more is then hot."""
_EXPOSURE_SAMPLE_STRIDE = 5
"""Exposure is estimated from every fifth row and column, for speed."""
_MIN_UNCLIPPED_LEVEL, _MAX_UNCLIPPED_LEVEL = 20, 235
"""Gray levels, exclusive. Pixels nearer to black or white do not scale with the exposure."""
_MIN_UNCLIPPED_FRACTION = 0.4
"""With fewer unclipped pixels, as on a black background, the exposure cannot be estimated."""
_MAX_GAIN = 2
"""The largest factor by which exposure correction brightens or darkens a frame."""


class HotPixelFilter:
    """Remove the events of hot pixels from a stream, whatever the size of its chunks.

    It uses only past events, so about the first eight of each hot pixel pass.

    Parameters
    ----------
    size
        The (width, height) of the sensor, in pixels.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self._counts = np.zeros((size[1] + 2, size[0] + 2), np.int32)
        self._decay_time_us: int | None = None

    def push(self, events: Events) -> Events:
        """Return the next `events` without hot pixels, but with the first and the last event."""
        return select_events(events, self.compute_mask(events)) if len(events.t_us) else events

    def compute_mask(self, events: Events) -> Array:
        """Take the next `events`, which must not be empty, and return which of them to keep."""
        events.with_sensor(self._size)  # The kernel does not check bounds.
        if self._decay_time_us is None:
            self._decay_time_us = int(events.t_us[0]) + _HOT_PIXEL_HALF_LIFE_US
        is_retained = np.empty(len(events.t_us), bool)
        self._decay_time_us = _mark_streamed_events(
            events.t_us, events.x, events.y, self._decay_time_us, self._counts, is_retained
        )
        return is_retained


def remove_isolated_events(
    events: Events, window_s: float, *, removes_hot_pixels: bool = False
) -> Events:
    """Keep the events that follow another pixel's event in their 5x5 neighborhood.

    This removes background activity. The first and last events are always kept.

    Parameters
    ----------
    events
        The events to filter.
    window_s
        The maximum age of the neighboring event, in seconds.
    removes_hot_pixels
        Whether to remove hot pixels first. Otherwise those near each other, or near noise, remain.
    """
    width, height = events.size
    if removes_hot_pixels:
        counts, is_hot = (
            np.zeros((height + 2, width + 2), np.int32),
            np.zeros((height, width), bool),
        )
        _mark_hot_pixels(events.x, events.y, counts, is_hot)
        if is_hot.any():
            events = select_events(events, ~is_hot[events.y, events.x])
    padded_shape = height + 2 * _SUPPORT_RADIUS, width + 2 * _SUPPORT_RADIUS
    expiry_us = np.full(padded_shape, np.iinfo(np.int64).min)
    is_supported = np.empty(len(events.t_us), bool)
    window_us = round(window_s * 1e6)
    _mark_supported_events(events.t_us, events.x, events.y, window_us, expiry_us, is_supported)
    return select_events(events, is_supported)


def despeckle_video(video: Video) -> Video:
    """Clamp each interior pixel to the range of its four neighbors.

    Parameters
    ----------
    video
        The frames to filter. They are overwritten if `video.expendable` is set.
    """
    source = np.ascontiguousarray(video.frames)
    output = source if video.expendable else np.empty_like(source)
    frame_count, height, width = source.shape
    # Each frame is copied to a flat buffer. Its neighbors are then offset views, which vectorize.
    buffer = np.empty(height * width, np.uint8)
    neighbors = buffer, buffer[2 * width :], buffer[width - 1 :], buffer[width + 1 :]
    flat_shape = frame_count, height * width
    _clamp_to_neighbors(source.reshape(flat_shape), width, *neighbors, output.reshape(flat_shape))
    return replace(video, frames=output, expendable=True)


def normalize_exposure(frames: Bytes) -> Integers:
    """Scale each frame to the exposure of the first, assuming that most of the image is static.

    Parameters
    ----------
    frames
        Gray levels (time, rows, columns).

    Returns
    -------
    Integers
        int16 levels from 0 to 510, in the same shape. They are unscaled if the first frame is
        mostly black or white.
    """
    stride = _EXPOSURE_SAMPLE_STRIDE
    sample = frames[:, ::stride, ::stride].reshape(len(frames), -1)
    is_unclipped = (sample[0] > _MIN_UNCLIPPED_LEVEL) & (sample[0] < _MAX_UNCLIPPED_LEVEL)
    unclipped = sample.compress(is_unclipped, axis=1).astype(np.float32)
    if unclipped.size < _MIN_UNCLIPPED_FRACTION * sample.size:
        return frames.astype(np.int16)
    ratios = unclipped[0] / np.maximum(unclipped, 1)
    ratios.sort()  # Much faster than `np.median`.
    gains = _get_sorted_median(ratios).clip(1 / _MAX_GAIN, _MAX_GAIN)
    pixels = frames.reshape(len(frames), -1)
    normalized = np.empty(pixels.shape, np.int16)
    _apply_gains(pixels, gains, normalized)
    return normalized.reshape(frames.shape)


def estimate_noise_threshold(frames: Integers) -> float:
    """Estimate three standard deviations of the frame-to-frame noise, in gray levels.

    Parameters
    ----------
    frames
        The output of `normalize_exposure`, (time, rows, columns). A single frame gives 0.
    """
    sample = frames[:, ::NOISE_SAMPLE_STRIDE, ::NOISE_SAMPLE_STRIDE].astype(np.int32)
    differences = np.abs(sample[1:] - sample[:-1])
    return NOISE_THRESHOLD_FACTOR * compute_median(differences) if len(frames) > 1 else 0.0


def compute_median(values: Array) -> float:
    """Return the median of all `values`. `np.median` is far slower on a small array."""
    return float(_get_sorted_median(np.sort(values, axis=None)))


def _get_sorted_median(values: Array) -> Floats:
    """Return the median of `values`, which are sorted along their last axis."""
    count = values.shape[-1]
    return np.asarray((values[..., (count - 1) // 2] + values[..., count // 2]) / 2)


@jit_compile
def _is_hot_pixel(counts: Integers, row: int, column: int) -> bool:
    """Compare a pixel with its neighbors in `counts`, which is padded by one pixel on each side."""
    excess = counts[row + 1, column + 1] - _HOT_PIXEL_MARGIN
    if excess <= 0:
        return False
    busy_count = 0  # It includes the pixel itself.
    for dy in range(3):
        for dx in range(3):
            count = counts[np.uint64(row + dy), np.uint64(column + dx)]
            busy_count += _HOT_PIXEL_RATIO * count >= excess
    return busy_count <= 2


@jit_compile
def _mark_hot_pixels(x: Integers, y: Integers, counts: Integers, is_hot: Array) -> None:
    """Count all events in `counts`, and then set the hot pixels in `is_hot` (rows, columns)."""
    for event in range(len(x)):
        counts[np.uint64(y[event] + 1), np.uint64(x[event] + 1)] += 1
    for row in range(is_hot.shape[0]):
        for column in range(is_hot.shape[1]):
            if counts[row + 1, column + 1] > _HOT_PIXEL_MARGIN:
                is_hot[row, column] = _is_hot_pixel(counts, row, column)


@jit_compile
def _mark_streamed_events(
    t_us: Integers,
    x: Integers,
    y: Integers,
    decay_time_us: int,
    counts: Integers,
    is_retained: Array,
) -> int:
    """Update `counts` and fill `is_retained`. Return the next time at which counts are halved."""
    for event in range(len(t_us)):
        if t_us[event] >= decay_time_us:
            period_count = (t_us[event] - decay_time_us) // _HOT_PIXEL_HALF_LIFE_US + 1
            counts >>= min(period_count, 31)
            decay_time_us += period_count * _HOT_PIXEL_HALF_LIFE_US
        row, column = int(y[event]), int(x[event])
        counts[row + 1, column + 1] += 1
        is_retained[event] = not _is_hot_pixel(counts, row, column)
    return decay_time_us


@jit_compile
def _mark_supported_events(
    t_us: Integers,
    x: Integers,
    y: Integers,
    window_us: int,
    expiry_us: Integers,
    is_supported: Array,
) -> None:
    """Fill `is_supported`. `expiry_us` holds the time at which each pixel's support ends."""
    radius = np.uint64(_SUPPORT_RADIUS)
    for event in range(len(t_us)):
        row, column = np.uint64(y[event]), np.uint64(x[event])
        center_expiry_us = expiry_us[row + radius, column + radius]
        new_expiry_us = t_us[event] + window_us
        is_supported[event] = center_expiry_us >= t_us[event]
        for dy in range(2 * _SUPPORT_RADIUS + 1):
            for dx in range(2 * _SUPPORT_RADIUS + 1):
                expiry_us[row + np.uint64(dy), column + np.uint64(dx)] = new_expiry_us
        # A pixel does not support itself, so a hot pixel is removed.
        expiry_us[row + radius, column + radius] = center_expiry_us


@jit_compile
def _clamp_to_neighbors(
    source: Bytes, width: int, buffer: Bytes, below: Bytes, left: Bytes, right: Bytes, output: Bytes
) -> None:
    """Despeckle `source` (time, pixels) into `output`, which may be the same array."""
    frame_count, pixel_count = source.shape
    for time in range(frame_count):
        for index in range(pixel_count):
            buffer[index] = source[time, index]
        for index in range(len(below) if width > 2 else 0):
            center = np.uint64(index + width)
            lower = min(min(buffer[index], below[index]), min(left[index], right[index]))
            upper = max(max(buffer[index], below[index]), max(left[index], right[index]))
            output[time, center] = min(max(buffer[center], lower), upper)
        # Restore the border: all of the first and last rows, and both ends of the others.
        for start in range(0, pixel_count, width):
            is_interior = width > 1 and 0 < start < pixel_count - width
            for index in range(start, start + width, width - 1 if is_interior else 1):
                output[time, index] = buffer[index]


@jit_compile
def _apply_gains(frames: Bytes, gains: Floats, output: Integers) -> None:
    """Multiply each of `frames` (time, pixels) by its gain, and round."""
    for time in range(len(frames)):
        gain = gains[time]
        for pixel in range(frames.shape[1]):
            output[time, pixel] = np.int32(np.float32(frames[time, pixel]) * gain + np.float32(0.5))
