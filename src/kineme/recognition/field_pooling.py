"""Soft pooling of a motion field over the phases of a movement and a spatial grid.

The constants were tuned on the development data, and stored models depend on their values.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.runtime.simd import add_vector, load_vector, make_zero_vector, rectify_vector

_SOFT_BIN_SD = 0.6
"""The width of a soft bin's Gaussian, in bins."""
_MIN_PHASE_WEIGHT = 1e-3
"""A frame is left out of a phase in which its weight is no more than this."""
_MIN_MOTION_VARIANCE = 5e-4
"""In squared frame widths. It bounds the magnification of motion that is confined to one spot."""
_LANE_COUNT, _PHASE_BLOCK_SIZE = 8, 4
"""The channels and the phases whose sums `_pool_columns` keeps in registers."""
_PADDING = np.zeros(_LANE_COUNT, np.float32)


class TileGroups(NamedTuple):
    """The entries of a motion field, grouped by tile.

    Parameters
    ----------
    order
        The indices of the entries, sorted by tile.
    stops
        For each tile in row-major order, the end of its entries in `order`.
    """

    order: Integers
    stops: Integers

    @classmethod
    def from_cell_index(cls, cell_index: Integers, tile_count: int) -> Self:
        """Group entries by `cell_index` (entries,), whose values are below `tile_count`."""
        # NumPy sorts 16-bit keys by radix, in linear time.
        order = cell_index.astype(np.min_scalar_type(tile_count)).argsort(kind="stable")
        return cls(order, np.bincount(cell_index, minlength=tile_count).cumsum())


def pool_entries(
    groups: TileGroups,
    frame_index: Integers,
    weights: Floats,
    values: Floats,
    phase_weights: Floats,
    row_bins: Floats,
    column_bins: Floats,
) -> Floats:
    """Sum the weighted values of a motion field by phase and grid cell.

    Parameters
    ----------
    groups, frame_index, weights
        The tile, the frame and the weight of each entry.
    values
        Shape (entries, channels). A negative value counts as zero.
    phase_weights
        Shape (phases, time), from `compute_phase_weights`.
    row_bins, column_bins
        Shapes (grid rows, tile rows) and (grid columns, tile columns), from `compute_soft_bins`.

    Returns
    -------
    Floats
        Shape (phases, grid rows, grid columns, channels).
    """
    phase_count, channel_count = len(phase_weights), values.shape[1]
    flat_values = values.astype(np.float32, copy=False).ravel()
    if channel_count % _LANE_COUNT:  # The last vector of the last entry extends past it.
        flat_values = np.concatenate([flat_values, _PADDING])
    padded_phase_count = phase_count + -phase_count % _PHASE_BLOCK_SIZE
    shape = padded_phase_count, len(column_bins), channel_count + -channel_count % _LANE_COUNT
    row_sums = np.zeros((row_bins.shape[1], *shape), np.float32)
    _pool_columns(
        *groups,
        frame_index,
        weights.astype(np.float32, copy=False),
        flat_values,
        channel_count,
        phase_weights,
        column_bins,
        np.zeros((padded_phase_count, len(weights)), np.float32),
        row_sums,
    )
    sums = (row_bins @ row_sums.reshape(len(row_sums), -1)).reshape(len(row_bins), *shape)
    return np.ascontiguousarray(sums[:, :phase_count, :, :channel_count].swapaxes(0, 1))


def compute_soft_bins(positions: Floats, bin_count: int) -> Floats:
    """Assign positions to bins with Gaussian weights.

    Parameters
    ----------
    positions
        Shape (n,), in bins from the middle. A position beyond an outer bin's center is clamped.
    bin_count
        The number of bins.

    Returns
    -------
    Floats
        Shape (`bin_count`, n). Each column sums to one.
    """
    weights = np.empty((bin_count, len(positions)), np.float32)
    _fill_soft_bins(positions, weights)
    return weights


def compute_phase_weights(
    frame_index: Integers,
    weights: Floats,
    frame_count: int,
    motion_time_weight: float,
    phase_count: int,
) -> Floats:
    """Assign frames softly to consecutive phases of a movement.

    Parameters
    ----------
    frame_index, weights
        The frame and the weight of each entry of a motion field, shape (entries,).
    frame_count
        The length of the clip.
    motion_time_weight
        A frame counts as its summed `weights` to this power. With 1 every phase holds equal motion,
        and with 0 equal time.
    phase_count
        The number of phases.

    Returns
    -------
    Floats
        Shape (`phase_count`, `frame_count`). Each column sums to one.
    """
    positions = np.zeros(frame_count)
    weights = weights.astype(np.float32, copy=False)
    _fill_phase_positions(frame_index, weights, motion_time_weight, phase_count, positions)
    return compute_soft_bins(positions, phase_count)


def compute_motion_coordinates(
    cell_index: Integers, weights: Floats, row_count: int, column_count: int
) -> Floats:
    """Standardize tile positions by the center and spread of the motion.

    Parameters
    ----------
    cell_index, weights
        The tile and the weight of each entry of a motion field, shape (entries,). A tile counts as
        the square root of its summed weights.
    row_count, column_count
        The size of the tile grid.

    Returns
    -------
    Floats
        The coordinates of the columns and then of the rows, shape (`column_count` + `row_count`,),
        in a standard deviation that is pooled over both axes.
    """
    cell_weights = np.bincount(cell_index, weights, row_count * column_count)
    roots = np.sqrt(cell_weights + 1e-9).reshape(row_count, column_count)
    coordinates = np.zeros(column_count + row_count)
    _standardize_axes(roots, np.zeros(len(coordinates)), coordinates)
    return coordinates


@jit_compile
def _fill_soft_bins(positions: Floats, weights: Floats) -> None:
    outer_center = (len(weights) - 1) / 2
    for index in range(len(positions)):
        position, total = min(max(positions[index], -outer_center), outer_center), 0.0
        for bin_index in range(len(weights)):
            z_score = (position + outer_center - bin_index) / _SOFT_BIN_SD
            weights[bin_index, index] = math.exp(-z_score * z_score / 2)
            total += weights[bin_index, index]
        for bin_index in range(len(weights)):
            weights[bin_index, index] /= total


@jit_compile
def _fill_phase_positions(
    frame_index: Integers, weights: Floats, exponent: float, phase_count: int, positions: Floats
) -> None:
    """`positions` starts as zeros, and first holds the motion of each frame."""
    for entry in range(len(frame_index)):
        positions[frame_index[entry]] += weights[entry]
    total = 0.0
    for frame in range(len(positions)):
        step = (positions[frame] + 1e-6) ** exponent
        positions[frame] = total + step / 2
        total += step
    for frame in range(len(positions)):
        positions[frame] = (positions[frame] / total - 0.5) * phase_count


@jit_compile
def _standardize_axes(weights: Floats, marginals: Floats, coordinates: Floats) -> None:
    """Fill `coordinates` from `weights` (rows, columns). `marginals` starts as zeros."""
    row_count, column_count = weights.shape
    total = variance_sum = 0.0
    for row in range(row_count):
        for column in range(column_count):
            marginals[column] += weights[row, column]
            marginals[column_count + row] += weights[row, column]
            total += weights[row, column]
    for axis in range(2):
        offset, count, center = axis * column_count, weights.shape[1 - axis], 0.0
        for index in range(count):
            center += index * marginals[offset + index] / total
        for index in range(count):
            coordinate = coordinates[offset + index] = (index - center) / count
            variance_sum += coordinate * coordinate * marginals[offset + index] / total
    for index in range(len(coordinates)):
        coordinates[index] /= math.sqrt(variance_sum / 2 + _MIN_MOTION_VARIANCE)


@jit_compile
def _pool_columns(
    order: Integers,
    stops: Integers,
    frame_index: Integers,
    weights: Floats,
    values: Floats,
    channel_count: int,
    phase_weights: Floats,
    column_bins: Floats,
    entry_weights: Floats,
    row_sums: Floats,
) -> None:
    """Add to `row_sums` (tile rows, phases, grid columns, channels), using `entry_weights`."""
    _, padded_phase_count, grid_size, padded_channel_count = row_sums.shape
    phase_stride = grid_size * padded_channel_count
    for phase in range(len(phase_weights)):
        for entry in range(len(order)):
            phase_weight = phase_weights[phase, np.uint64(frame_index[entry])]
            is_included = np.float32(phase_weight > _MIN_PHASE_WEIGHT)
            entry_weights[phase, entry] = is_included * phase_weight * weights[entry]
    start = 0
    for tile in range(len(stops)):
        stop = stops[tile]
        if start == stop:
            continue
        row = tile // column_bins.shape[1]
        column = tile - row * column_bins.shape[1]
        for phase in range(0, padded_phase_count, _PHASE_BLOCK_SIZE):
            for channel in range(0, channel_count, _LANE_COUNT):
                sum0 = sum1 = sum2 = sum3 = make_zero_vector(_LANE_COUNT)
                for index in range(start, stop):
                    entry = order[index]
                    offset = entry * channel_count + channel
                    vector = rectify_vector(load_vector(values, offset, _LANE_COUNT))
                    sum0 += vector * entry_weights[phase, entry]
                    sum1 += vector * entry_weights[phase + 1, entry]
                    sum2 += vector * entry_weights[phase + 2, entry]
                    sum3 += vector * entry_weights[phase + 3, entry]
                offset = (row * padded_phase_count + phase) * phase_stride + channel
                for grid_column in range(grid_size):
                    weight = column_bins[grid_column, column]
                    add_vector(row_sums, offset, sum0 * weight)
                    add_vector(row_sums, offset + phase_stride, sum1 * weight)
                    add_vector(row_sums, offset + 2 * phase_stride, sum2 * weight)
                    add_vector(row_sums, offset + 3 * phase_stride, sum3 * weight)
                    offset += padded_channel_count
        start = stop
