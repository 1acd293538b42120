"""The signal in which any movement is counted: a coarse grid of the tile module's velocities.

Video and events both become frames of polarities, as from a small event camera. The constants
were chosen on the development data (docs/measurements/counting.md).
"""

import math

import cv2
import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.io.recordings import Box
from kineme.modules.module import shipped, softmax
from kineme.modules.tiling import TILE_STRIDE_PX, run_tiled
from kineme.segmentation.samples import SAMPLE_PERIOD_S, StreamSample
from kineme.simulate.patches import PATCH_SPEEDS

FRAMES_PER_SAMPLE = 2
"""The most polarity frames per sample of the stream."""
STABILIZED_SIDE_PX = 320
"""The long side, within the box, from which more pixels of a video are of no use."""

_IMAGE_SIDE_PX = 160
"""The long side of a polarity frame."""
_GRID_CELL_COUNT = 144
_CELL_WIDTH = 0.6
"""The standard deviation of a grid cell's Gaussian window, in cells."""
_BLOCK_FRAME_COUNT, _WARM_UP_FRAME_COUNT = 15, 4
"""The module runs on blocks of frames, each preceded by a few that restore its state."""
_RETENTION = 0.8
"""The fraction of a change below the threshold that carries over, so that slow motion adds up."""
_MIN_GRAY_CHANGE, _NOISE_FACTOR = 3.0, 3.0
"""A video pixel fires above this many gray levels, and above this multiple of the median change."""
_WHITE_LEVEL = 255
_FLICKER_WINDOW_PX = 9
_MIN_STRUCTURE_FRACTION = 0.15
"""The part of a window's change that no gain and offset explain, below which it is flicker."""
_AREA_WINDOW_PX = 15
_MIN_UNIFORMITY = 0.6
"""The part of a window's squared change that its mean explains, from which it is flicker."""
_SUPPORT_WINDOW_PX, _MIN_SUPPORT_COUNT = 5, 3
"""A pixel that fires is noise unless its window has this many that fire."""


class MotionGrid:
    """Converts the samples of one stream to displacements on a grid.

    Parameters
    ----------
    size
        The (width, height) of the source in pixels.
    box
        The region to analyze, in source pixels and within the frame.
    is_events
        Whether the stream is of events.

    Attributes
    ----------
    cell_centers_px
        The (x, y) of each cell in the source, shape (cells, 2).
    """

    def __init__(self, size: tuple[int, int], box: Box, *, is_events: bool) -> None:
        self._size, self._box, self._is_events = size, box, is_events
        scale = min(1.0, _IMAGE_SIDE_PX / max(box.width, box.height))
        rows, columns = (max(4, round(scale * side / TILE_STRIDE_PX)) for side in box[:1:-1])
        self._shape = rows * TILE_STRIDE_PX, columns * TILE_STRIDE_PX
        cells_per_tile = min(1.0, math.sqrt(_GRID_CELL_COUNT / (rows * columns)))
        self._row_weights = _compute_pooling_weights(rows, cells_per_tile)
        self._column_weights = _compute_pooling_weights(columns, cells_per_tile)
        grid_shape = len(self._row_weights), len(self._column_weights)
        fractions = (np.indices(grid_shape).reshape(2, -1).T + 0.5) / grid_shape
        self.cell_centers_px: Floats = fractions[:, ::-1] * box[2:] + box[:2]
        self._previous_image: Floats | None = None
        self._changes = np.zeros(self._shape, np.float32)
        self._frames: list[Bytes] = []
        self._pending_times_s: list[float] = []

    @property
    def is_block_complete(self) -> bool:
        """Whether enough frames are pending for `take_displacements` to be efficient."""
        return len(self._pending_times_s) >= _BLOCK_FRAME_COUNT

    def push_sample(self, sample: StreamSample) -> None:
        """Add the frames or events of the next `sample`."""
        if self._is_events:
            self._push_events(sample)
        for time_s, frame in sample.frames:
            self._push_frame(time_s, frame)

    def _push_frame(self, time_s: float, frame: Bytes) -> None:
        """Add a video frame: gray levels (rows, columns) of the whole view, at any scale."""
        scale = frame.shape[1] / self._size[0]
        left, top, width, height = (scale * value for value in self._box)
        region = frame[int(top) : math.ceil(top + height), int(left) : math.ceil(left + width)]
        resized = cv2.resize(region.astype("f4"), self._shape[::-1], interpolation=cv2.INTER_AREA)
        image = np.asarray(resized, np.float32)
        previous_image = image if self._previous_image is None else self._previous_image
        self._previous_image = image
        gain = np.median((image[::4, ::4] + 1) / (previous_image[::4, ::4] + 1))
        difference = image - np.minimum(gain * (previous_image + 1) - 1, _WHITE_LEVEL)
        noise = float(np.median(np.abs(difference[::4, ::4])))
        threshold = max(_MIN_GRAY_CHANGE, _NOISE_FACTOR * noise)
        is_flicker = _detect_area_change(image - previous_image, threshold)
        is_flicker |= _detect_contrast_change(previous_image, image)
        self._changes += difference * ~is_flicker
        self._emit_frame(time_s, threshold)

    def _push_events(self, sample: StreamSample) -> None:
        """Add the net polarity per pixel in each part of the period that ends at `sample`."""
        period_s = SAMPLE_PERIOD_S / FRAMES_PER_SAMPLE
        ends_s = sample.time_s - period_s * np.arange(FRAMES_PER_SAMPLE)[::-1]
        net_counts = np.zeros((FRAMES_PER_SAMPLE, *self._shape))
        box, (row_count, column_count) = self._box, self._shape
        for t_us, x, y, p in sample.event_batches:
            indices = (
                ends_s[:-1].searchsorted(t_us / 1e6),
                np.floor((y + 0.5 - box.y) * row_count / box.height).astype(np.int64),
                np.floor((x + 0.5 - box.x) * column_count / box.width).astype(np.int64),
            )
            is_inside = (indices[1] >= 0) & (indices[1] < row_count)
            is_inside &= (indices[2] >= 0) & (indices[2] < column_count)
            pixels = np.ravel_multi_index(indices, net_counts.shape, "clip")
            signs = np.where(p, 1.0, -1.0) * is_inside
            net_counts += np.bincount(pixels, signs, net_counts.size).reshape(net_counts.shape)
        # An edge that crosses a pixel fires a whole row of the sensor's pixels in it.
        threshold = 0.5 * max(1.0, box.width / column_count)
        for end_s, counts in zip(ends_s.tolist(), net_counts.astype(np.float32), strict=True):
            self._changes += counts * ~_detect_area_change(counts, threshold)
            self._emit_frame(end_s, threshold)

    def take_displacements(self) -> tuple[Floats, Floats]:
        """Run the module on the pending frames.

        Returns
        -------
        times_s
            The time of each frame, shape (time,).
        displacements
            The motion since the frame before, right and up, shape (time, cells, 2).
        """
        times_s, self._pending_times_s = np.array(self._pending_times_s), []
        if not len(times_s):
            return times_s, np.zeros((0, len(self.cell_centers_px), 2), np.float32)
        velocities = _compute_tile_velocities(np.stack(self._frames))[-len(times_s) :]
        self._frames = self._frames[-_WARM_UP_FRAME_COUNT:]
        pooled = self._row_weights @ np.moveaxis(velocities, 3, 1) @ self._column_weights.T
        return times_s, pooled.reshape(len(times_s), 2, -1).swapaxes(1, 2)

    def _emit_frame(self, time_s: float, threshold: float) -> None:
        """Queue the polarities of the accumulated changes beyond `threshold`, and reset those."""
        is_firing = np.abs(self._changes) > threshold
        window = _SUPPORT_WINDOW_PX, _SUPPORT_WINDOW_PX
        support_counts = cv2.boxFilter(is_firing.view(np.uint8), -1, window, normalize=False)
        is_supported = is_firing & (support_counts >= _MIN_SUPPORT_COUNT)
        polarities = np.stack([self._changes > 0, self._changes < 0]) & is_supported
        self._frames.append(polarities.view(np.uint8))
        self._pending_times_s.append(time_s)
        self._changes *= np.float32(_RETENTION) * ~is_firing


def _compute_pooling_weights(tile_count: int, cells_per_tile: float) -> Floats:
    """Return the weights (cells, tiles) that average tiles along one axis."""
    cell_count = max(1, round(tile_count * cells_per_tile))
    tile_positions = (np.arange(tile_count) + 0.5) * cell_count / tile_count
    offsets = tile_positions - (np.arange(cell_count) + 0.5)[:, None]
    weights = np.exp(-((offsets / _CELL_WIDTH) ** 2) / 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _detect_area_change(changes: Floats, threshold: float) -> Array:
    """Return a mask of the areas that change alike throughout. A moving edge changes a band."""
    window = _AREA_WINDOW_PX, _AREA_WINDOW_PX
    means, squares = cv2.blur(changes, window), cv2.blur(changes**2, window)
    is_center = (means**2 > _MIN_UNIFORMITY * squares) & (np.abs(means) > threshold / 4)
    kernel = np.ones((_AREA_WINDOW_PX + 2, _AREA_WINDOW_PX + 2), np.uint8)
    return np.asarray(cv2.dilate(is_center.view(np.uint8), kernel), bool)


def _detect_contrast_change(previous_image: Floats, image: Floats) -> Array:
    """Return a mask of the pixels around which only brightness and contrast changed."""
    window = _FLICKER_WINDOW_PX, _FLICKER_WINDOW_PX
    old, new, old_old, new_new, old_new = (
        cv2.blur(values, window)
        for values in (previous_image, image, previous_image**2, image**2, previous_image * image)
    )
    old_variance, new_variance = old_old - old**2, new_new - new**2
    covariance = old_new - old * new
    # The smaller of the residuals from regressing either image on the other.
    residual = (old_variance * new_variance - covariance**2) / (
        np.maximum(old_variance, new_variance) + 0.1
    )
    return np.asarray(residual < _MIN_STRUCTURE_FRACTION * (old_old + new_new - 2 * old_new))


def _compute_tile_velocities(frames: Bytes) -> Floats:
    """Return pixels per frame (time, rows, columns, 2) from polarities (time, 2, height, width)."""
    module = shipped("tile")
    tiles = run_tiled(module, frames)
    directions, speeds = (
        softmax((module.readouts[name] @ tiles.states.T).T) for name in ("direction", "speed")
    )
    angles = 2 * np.pi * np.arange(directions.shape[1]) / directions.shape[1]
    velocities = np.zeros((*tiles.active_pixel_count.shape, 2), np.float32)
    velocities[tiles.active_pixel_count != 0] = (
        directions @ np.c_[np.cos(angles), np.sin(angles)]
    ) * np.exp(speeds @ np.log(PATCH_SPEEDS))[:, None]
    return velocities
