"""The sparse motion field that the tiled module gives for a clip.

Vectors are (rightward, upward). The constants belong to the recipe `motion`, which was tuned on the
development data. Stored models depend on their values.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from kineme.arrays import Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.io.recordings import Box
from kineme.modules.module import Module, softmax
from kineme.modules.tiling import TILE_STRIDE_PX, TileStates
from kineme.recognition.field_pooling import TileGroups
from kineme.runtime.jit import jit_compile
from kineme.runtime.simd import add_vector, load_vector, make_zero_vector, store_vector, sum_lanes
from kineme.simulate.patches import PATCH_SPEEDS

RESPONSE_COUNT = 6
"""The number of directions by which a channel encodes a vector."""
_TRANSITION_LAG_FRAMES = 3
_TRANSITION_SD_TILES = 2
_TRANSITION_REGULARIZER = 0.3
"""In active pixels. It keeps a neighborhood with almost no motion from being normalized to one."""

_TRACK_KERNEL = np.exp(-(np.arange(-3, 4) ** 2) / 2)
"""Smooths the tracked position in time, with a standard deviation of one frame."""
_EDGE_REGULARIZER = 0.1
"""In squared gradient units. It keeps an isotropic cell from being normalized to a unit vector."""

_LANE_COUNT = 8
"""The width of a vector, and so the most channels that `sum_neighborhood` takes."""


@dataclass(frozen=True, eq=False)
class MotionField:
    """The direction and speed at every tile and frame that has an active pixel.

    The arrays have one entry per such pair of tile and frame.

    Parameters
    ----------
    shape
        The shape of the dense field: (time, tile rows, tile columns).
    crop_box
        The region that the tiles cover, in fractions of the square around the subject's box.
    frame_index, row, column
        The coordinates of each entry, shape (entries,).
    active_pixel_count
        The number of active pixels in the tile's cell, shape (entries,).
    direction_probabilities
        Shape (entries, direction classes).
    speed_probabilities
        Shape (entries, speed classes), for the speeds `PATCH_SPEEDS`.
    readout_scores
        The scores (classes, entries) of each readout of the tiled module, by name.
    states
        The module's states, shape (entries, units).
    frames
        Its input, shape (time, 2, rows, columns).
    """

    shape: tuple[int, ...]
    crop_box: Box
    frame_index: Integers
    row: Integers
    column: Integers
    active_pixel_count: Floats
    direction_probabilities: Floats
    speed_probabilities: Floats
    readout_scores: Mapping[str, Floats]
    states: Floats
    frames: Bytes

    @classmethod
    def from_tile_states(
        cls, module: Module, frames: Bytes, tiles: TileStates, crop_box: Box
    ) -> Self:
        """Apply the readouts of a tiled module to its states.

        Parameters
        ----------
        module
            A module with the readouts "direction" and "speed".
        frames, tiles
            Its input, and its output from `run_tiled`.
        crop_box
            As in `MotionField`.
        """
        counts = tiles.active_pixel_count
        flat_indices = np.flatnonzero(counts != 0)
        frame_index, row, column = np.unravel_index(flat_indices, counts.shape)
        # With classes as the slow axis in memory, the softmax vectorizes over the entries.
        scores = np.concatenate(list(module.readouts.values())) @ tiles.states.T
        stops = np.cumsum([len(weights) for weights in module.readouts.values()])
        readout_scores = dict(zip(module.readouts, np.split(scores, stops), strict=False))
        return cls(
            shape=counts.shape,
            crop_box=crop_box,
            frame_index=np.ascontiguousarray(frame_index),
            row=np.ascontiguousarray(row),
            column=np.ascontiguousarray(column),
            active_pixel_count=counts.take(flat_indices).astype(np.float32),
            direction_probabilities=_compute_probabilities(readout_scores, "direction"),
            speed_probabilities=_compute_probabilities(readout_scores, "speed"),
            readout_scores=readout_scores,
            states=tiles.states,
            frames=frames,
        )

    @cached_property
    def cell_index(self) -> Integers:
        """The row-major index of each entry's tile, shape (entries,)."""
        return np.asarray(self.row * self.shape[2] + self.column)

    @cached_property
    def tile_groups(self) -> TileGroups:
        """The entries, grouped by `cell_index`."""
        return TileGroups.from_cell_index(self.cell_index, self.shape[1] * self.shape[2])

    @cached_property
    def mean_direction(self) -> Floats:
        """The expected unit vector, shape (entries, 2). An uncertain direction makes it short."""
        direction_vectors = get_direction_vectors(self.direction_probabilities.shape[1])
        return np.asarray(self.direction_probabilities @ direction_vectors)

    @cached_property
    def direction_responses(self) -> Floats:
        """`compute_direction_responses` of `mean_direction`, shape (entries, 6)."""
        return compute_direction_responses(self.mean_direction, RESPONSE_COUNT)

    @cached_property
    def velocity(self) -> Floats:
        """`mean_direction` times the geometric mean speed in pixels per frame: (entries, 2)."""
        speed = np.exp(self.speed_probabilities @ np.log(PATCH_SPEEDS, dtype=np.float32))
        return np.asarray(self.mean_direction * speed[:, None])

    @cached_property
    def motion_magnitude(self) -> Floats:
        """Active pixels times speed, shape (entries,). It favors limbs over a swaying outline."""
        return np.asarray(self.active_pixel_count * compute_norms(self.velocity))

    @cached_property
    def direction_transitions(self) -> Floats:
        """The outer product of the direction here and nearby three frames later: (entries, 36)."""
        current = self.direction_responses
        later = self.sum_neighborhood(
            current * self.active_pixel_count[:, None], _TRANSITION_SD_TILES, _TRANSITION_LAG_FRAMES
        )
        totals = later @ np.ones((RESPONSE_COUNT, 1), np.float32)
        return multiply_pairs(current / (totals + _TRANSITION_REGULARIZER), later)

    @cached_property
    def tracked_cell_index(self) -> Integers:
        """`cell_index` after each frame is centered on its fastest motion, shape (entries,)."""
        weights = self.motion_magnitude * compute_norms(self.velocity)
        sums = [self.sum_by_frame(weights * factor) for factor in (1, self.row, self.column)]
        totals, *moments = (np.convolve(series, _TRACK_KERNEL)[3:-3] for series in sums)
        row, column = (
            np.rint(position - (moment / (totals + 1e-9))[self.frame_index] + (count - 1) / 2)
            .clip(0, count - 1)
            .astype(np.intp)
            for position, moment, count in zip(
                (self.row, self.column), moments, self.shape[1:], strict=True
            )
        )
        return np.asarray(row * self.shape[2] + column)

    @cached_property
    def limb_direction(self) -> Floats:
        """The expected unit vector along the limb toward its end, shape (entries, 2)."""
        probabilities = _compute_probabilities(self.readout_scores, "pointing")
        return np.asarray(probabilities @ get_direction_vectors(probabilities.shape[1]))

    @cached_property
    def edge_orientation(self) -> Floats:
        """The signed changes' gradient at twice its angle, with norm below 1: (entries, 2)."""
        frame_count, _, height, width = self.frames.shape
        signs = np.empty((frame_count, height + 4, width + 4), np.int8)
        signs[:, 2:-2, 2:-2] = (self.frames[:, 0] - self.frames[:, 1]).view(np.int8)
        for outer, inner in ((0, 2), (1, 2), (-2, -3), (-1, -3)):
            signs[:, 2:-2, outer] = signs[:, 2:-2, inner]
        signs[:, :2], signs[:, -2:] = signs[:, 2:3], signs[:, -3:-2]
        tensors = np.empty((len(self.row), 2), np.float32)
        _compute_structure_tensors(signs, self.frame_index, self.row, self.column, tensors)
        return np.asarray(tensors / (compute_norms(tensors)[:, None] + _EDGE_REGULARIZER))

    def to_dense(self, values: Floats) -> Floats:
        """Scatter `values` (entries, channels) into zeros (time, rows, columns, channels)."""
        dense_values = np.zeros((*self.shape, values.shape[1]), np.float32)
        dense_values[self.frame_index, self.row, self.column] = values
        return dense_values

    def sum_neighborhood(self, values: Floats, sd_tiles: float, lag_frames: int = 0) -> Floats:
        """Return a Gaussian-weighted spatial sum of `values` around each entry, in the same shape.

        Parameters
        ----------
        values
            Shape (entries, channels), with at most 8 channels.
        sd_tiles
            The standard deviation of the Gaussian, in tiles.
        lag_frames
            The sum is taken this many frames after the entry, or in the nearest frame of the clip.
        """
        frame_count, row_count, column_count = self.shape
        sums = np.empty((len(values), _LANE_COUNT), np.float32)
        _sum_neighborhoods(
            self.frame_index.searchsorted(np.arange(frame_count + 1)),
            self.row,
            self.column,
            _pad_rows(values),
            values.shape[1],
            lag_frames,
            _get_blur_matrix(row_count, sd_tiles),
            _get_blur_matrix(column_count, sd_tiles),
            np.empty((row_count, column_count, _LANE_COUNT), np.float32),
            sums,
        )
        return sums[:, : values.shape[1]]

    def sum_by_frame(self, weights: Floats) -> Floats:
        """Sum `weights` (entries,) within each frame, giving shape (time,)."""
        return np.bincount(self.frame_index, weights, self.shape[0]).astype(np.float32)


@cache
def get_direction_vectors(direction_count: int) -> Floats:
    """Return evenly spaced unit vectors (`direction_count`, 2), counterclockwise from rightward."""
    angles = 2 * np.pi * np.arange(direction_count) / direction_count
    return np.asarray(np.c_[np.cos(angles), np.sin(angles)], np.float32)


def get_mirrored_directions(direction_count: int) -> Integers:
    """Return the index of each direction's left-right mirror image, for an even `direction_count`.

    Examples
    --------
    >>> get_mirrored_directions(4).tolist()
    [2, 1, 0, 3]
    """
    return (direction_count // 2 - np.arange(direction_count)) % direction_count


def compute_norms(vectors: Floats) -> Floats:
    """Return the Euclidean norms of `vectors` (n, 2). `np.hypot` takes ten times as long."""
    return np.asarray(np.sqrt(vectors[:, 0] ** 2 + vectors[:, 1] ** 2))


def multiply_pairs(left: Floats, right: Floats) -> Floats:
    """Return each row's outer product (n, a * b), of `left` (n, a) and `right` (n, b <= 8)."""
    size = left.size * right.shape[1]
    products = np.empty(size + _LANE_COUNT, np.float32)
    _multiply_pairs(
        np.ascontiguousarray(left, np.float32), _pad_rows(right), right.shape[1], products
    )
    return products[:size].reshape(len(left), left.shape[1] * right.shape[1])


def compute_direction_responses(vectors: Floats, direction_count: int) -> Floats:
    """Project `vectors` (n, 2) on each direction, rectify and square: (n, `direction_count`)."""
    projections = vectors @ get_direction_vectors(direction_count).T
    return np.asarray(np.square(projections.clip(0, np.inf)))


def _compute_probabilities(readout_scores: Mapping[str, Floats], readout: str) -> Floats:
    """Return the class probabilities (entries, classes) of the named `readout`."""
    if readout not in readout_scores:
        raise InputError(
            f"the tiled module has no readout {readout!r}, only {', '.join(readout_scores)}",
            "Use the bundled tile module, or leave out the descriptors that read it.",
        )
    return softmax(readout_scores[readout].T)


def _pad_rows(values: Floats) -> Floats:
    """Flatten `values` (n, at most 8), with zeros after them so that each row loads as a vector."""
    assert values.shape[1] <= _LANE_COUNT
    padded = np.zeros(values.size + _LANE_COUNT, np.float32)
    padded[: values.size].reshape(values.shape)[...] = values
    return padded


@jit_compile
def _multiply_pairs(left: Floats, right: Floats, width: int, products: Floats) -> None:
    """Each store overwrites the surplus lanes of the one before."""
    offset = 0
    for row in range(len(left)):
        vector = load_vector(right, row * width, _LANE_COUNT)
        for column in range(left.shape[1]):
            store_vector(products, offset, vector * left[row, column])
            offset += width


@jit_compile
def _sum_neighborhoods(
    frame_starts: Integers,
    rows: Integers,
    columns: Integers,
    values: Floats,
    channel_count: int,
    lag_frames: int,
    row_weights: Floats,
    column_weights: Floats,
    blurred: Floats,
    sums: Floats,
) -> None:
    """Spread each source entry along its row in `blurred`, then sum along each target's column."""
    row_count, column_count, _ = blurred.shape
    for frame in range(len(frame_starts) - 1):
        source_frame = frame + lag_frames
        if source_frame < 0:
            source_frame = 0
        elif source_frame > len(frame_starts) - 2:
            source_frame = len(frame_starts) - 2
        for offset in range(0, blurred.size, _LANE_COUNT):
            store_vector(blurred, offset, make_zero_vector(_LANE_COUNT))
        for entry in range(frame_starts[source_frame], frame_starts[source_frame + 1]):
            vector = load_vector(values, entry * channel_count, _LANE_COUNT)
            row, source_column = rows[entry], columns[entry]
            for column in range(column_count):
                offset = (row * column_count + column) * _LANE_COUNT
                add_vector(blurred, offset, vector * column_weights[source_column, column])
        for entry in range(frame_starts[frame], frame_starts[frame + 1]):
            total = make_zero_vector(_LANE_COUNT)
            target_row, column = rows[entry], columns[entry]
            for row in range(row_count):
                offset = (row * column_count + column) * _LANE_COUNT
                total += load_vector(blurred, offset, _LANE_COUNT) * row_weights[target_row, row]
            store_vector(sums, entry * _LANE_COUNT, total)


@jit_compile
def _compute_structure_tensors(
    signs: Integers, frame_index: Integers, rows: Integers, columns: Integers, tensors: Floats
) -> None:
    """Write the means of (gx² - gy², 2 gx gy) over each entry's cell, from 5x5 Sobel filters.

    `signs` (time, rows, columns) is padded by two pixels on each side.
    """
    _, height, width = signs.shape
    for entry in range(len(rows)):
        offset = (frame_index[entry] * height + rows[entry] * TILE_STRIDE_PX) * width
        offset += columns[entry] * TILE_STRIDE_PX
        # s and d are the last five rows, smoothed and differentiated along x.
        s0 = s1 = s2 = s3 = d0 = d1 = d2 = d3 = cosines = sines = make_zero_vector(TILE_STRIDE_PX)
        for y in range(TILE_STRIDE_PX + 4):
            a = load_vector(signs, offset, TILE_STRIDE_PX)
            b = load_vector(signs, offset + 1, TILE_STRIDE_PX)
            c = load_vector(signs, offset + 2, TILE_STRIDE_PX)
            d = load_vector(signs, offset + 3, TILE_STRIDE_PX)
            e = load_vector(signs, offset + 4, TILE_STRIDE_PX)
            s4, d4 = a + e + (b + d) * 4 + c * 6, e - a + (d - b) * 2
            if y >= 4:
                gx, gy = d0 + d4 + (d1 + d3) * 4 + d2 * 6, s4 - s0 + (s3 - s1) * 2
                cosines, sines = cosines + gx * gx - gy * gy, sines + gx * gy * 2
            s0, s1, s2, s3, d0, d1, d2, d3 = s1, s2, s3, s4, d1, d2, d3, d4
            offset += width
        # Each filter has the gain 16.
        tensors[entry, 0] = sum_lanes(cosines) / (16 * TILE_STRIDE_PX) ** 2
        tensors[entry, 1] = sum_lanes(sines) / (16 * TILE_STRIDE_PX) ** 2


@cache
def _get_blur_matrix(size: int, sd: float) -> Floats:
    """Return the matrix (size, size) of a zero-padded Gaussian blur along one axis."""
    positions = np.arange(size, dtype=np.float32)
    offsets = np.subtract.outer(positions, positions)
    return np.asarray(np.exp(-((offsets / sd) ** 2) / 2) / np.float32(sd * np.sqrt(2 * np.pi)))
