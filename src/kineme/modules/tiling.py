"""Tiled inference: one small module applied to overlapping patches of each frame.

The frame is divided into square cells of `TILE_STRIDE_PX` pixels. Each cell has a tile, which is
a copy of the module's state whose input is the patch centered on that cell. A tile whose patch has
been empty for `rest_after` frames is idle: its state is zero, and it is skipped. A tile is
also skipped if its own cell has no active pixel before it next becomes idle, since only the states
of such cells are output.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.modules.cell import sum_input_weights, update_states
from kineme.modules.module import Module
from kineme.runtime.jit import jit_compile
from kineme.runtime.simd import load_vector, store_vector

TILE_STRIDE_PX = 4
"""The distance between neighboring tiles. Stored models depend on this value."""
_COPY_COUNT = 16
"""Pixels are copied in groups of this many, which takes fewer branches than the exact number."""


@dataclass(frozen=True)
class TileStates:
    """The sparse output of a tiled module.

    Parameters
    ----------
    active_pixel_count
        The number of active pixels in each tile's own cell, shape (time, tile rows, tile columns).
    states
        Shape (entries, units): one state per nonzero entry of `active_pixel_count`, in C order.
    """

    active_pixel_count: Integers
    states: Floats


class _PixelLayout(NamedTuple):
    """Where each pixel of a flattened frame belongs.

    Pixels are sorted into square buckets, such that a patch is `patch_span` buckets wide and the
    next one starts `tile_step` buckets further. A row of a patch's buckets is then one interval.
    A pixel's code is its input index for a patch that starts in its row of buckets and in the first
    column. `cell_indices` is the number of tiles for a pixel beyond the last cell.
    """

    bucket_indices: Integers
    codes: Integers
    cell_indices: Integers
    bucket_shape: tuple[int, int]
    patch_span: int
    tile_step: int


def run_tiled(module: Module, frames: Bytes) -> TileStates:
    """Run a module on every tile of one clip.

    Parameters
    ----------
    module
        A module whose input is a square patch of all channels, and whose settings have
        "rest_after".
    frames
        Binary frames, shape (time, channels, rows, columns).
    """
    frame_count, channel_count, height, width = frames.shape
    patch_size = round(math.sqrt(len(module.input_weights) / channel_count))
    layout = _build_pixel_layout(channel_count, height, width, patch_size)
    row_count, column_count = height // TILE_STRIDE_PX, width // TILE_STRIDE_PX
    tile_count = row_count * column_count

    active_indices = np.flatnonzero(frames.astype(np.uint8, copy=False).view(bool))
    sorted_codes = np.zeros(len(active_indices) + _COPY_COUNT, np.int32)
    bucket_starts = np.zeros(frame_count * math.prod(layout.bucket_shape) + 2, np.uint32)
    active_pixel_count = np.zeros((frame_count, row_count, column_count), np.uint8)
    cell_counts = active_pixel_count.reshape(frame_count, tile_count)
    _sort_pixels(active_indices, *layout[:3], bucket_starts, sorted_codes, cell_counts)

    bucket_counts = np.diff(bucket_starts[:-1]).reshape(frame_count, *layout.bucket_shape)
    has_input = _pool_patches(bucket_counts != 0, layout, row_count, column_count)
    is_needed = compute_active_mask(has_input, max(1, module.settings["rest_after"]))
    weights = module.packed_weights
    entry_count = np.count_nonzero(active_pixel_count)
    output_states = np.empty((entry_count, len(module.recurrent_weights)), np.float32)
    _run_tiles(
        bucket_starts,
        sorted_codes,
        (*layout.bucket_shape, layout.patch_span, layout.tile_step, column_count),
        is_needed.reshape(cell_counts.shape),
        cell_counts,
        np.empty(len(module.input_weights) + _COPY_COUNT, np.int32),
        weights.allocate_rows(tile_count),
        np.zeros(tile_count + _COPY_COUNT, np.int64),
        weights.allocate_rows(tile_count),
        *weights,
        output_states,
    )
    return TileStates(active_pixel_count, output_states)


def compute_active_mask(has_input: Array, rest_after: int) -> Array:
    """Return where a tile is not idle, so that training can reset states as inference does.

    Equation 1 maps a zero state and an empty patch to a zero state, so skipping an idle tile
    changes nothing.

    Parameters
    ----------
    has_input
        Whether the tile's patch has an active pixel, as booleans of shape (time, ...).
    rest_after
        The number of consecutive empty frames that makes a tile idle.

    Examples
    --------
    >>> compute_active_mask(np.array([0, 1, 0, 0, 0, 1], bool), 2).astype(int).tolist()
    [0, 1, 1, 0, 0, 1]
    """
    is_active = has_input.copy()
    for lag in range(1, rest_after):
        is_active[lag:] |= has_input[:-lag]
    return is_active


@lru_cache(maxsize=8)
def _build_pixel_layout(
    channel_count: int, height: int, width: int, patch_size: int
) -> _PixelLayout:
    side_px = math.gcd(patch_size, TILE_STRIDE_PX)
    # After this shift, the patch of a tile starts at its index times the stride.
    margin_px = (patch_size - TILE_STRIDE_PX) // 2
    channel, y, x = np.indices((channel_count, height, width)).reshape(3, -1)
    bucket_shape = (height + patch_size) // side_px, (width + patch_size) // side_px
    bucket_row, row_offset = np.divmod(y + margin_px, side_px)
    bucket_indices = bucket_row * bucket_shape[1] + (x + margin_px) // side_px
    codes = (channel * patch_size + row_offset) * patch_size + x + margin_px
    row_count, column_count = height // TILE_STRIDE_PX, width // TILE_STRIDE_PX
    row, column = y // TILE_STRIDE_PX, x // TILE_STRIDE_PX
    is_in_cell = (row < row_count) & (column < column_count)
    cell_indices = np.where(is_in_cell, row * column_count + column, row_count * column_count)
    return _PixelLayout(
        bucket_indices.astype(np.uint32),
        codes.astype(np.uint32),
        cell_indices.astype(np.uint32),
        bucket_shape,
        patch_size // side_px,
        TILE_STRIDE_PX // side_px,
    )


def _pool_patches(is_set: Array, layout: _PixelLayout, row_count: int, column_count: int) -> Array:
    """Return whether any bucket of each tile's patch `is_set`, shape (time, rows, columns)."""
    # In the flat array, a neighbor is at a constant offset, so NumPy makes one long pass for each.
    pooled = is_set.ravel()
    for stride in (1, is_set.shape[2]):
        source, pooled = pooled, pooled.copy()
        for offset in range(stride, layout.patch_span * stride, stride):
            pooled[:-offset] |= source[offset:]
    step = layout.tile_step
    return pooled.reshape(is_set.shape)[:, : row_count * step : step, : column_count * step : step]


@jit_compile
def _sort_pixels(
    active_indices: Integers,
    bucket_indices: Integers,
    codes: Integers,
    cell_indices: Integers,
    bucket_starts: Integers,
    sorted_codes: Integers,
    cell_counts: Bytes,
) -> None:
    """Sort the active pixels' codes by frame and bucket, and count the pixels of each cell."""
    frame_count, tile_count = cell_counts.shape
    frame_size, bucket_count = len(codes), (len(bucket_starts) - 2) // frame_count
    frame = 0
    for index in range(len(active_indices)):
        while active_indices[index] >= (frame + 1) * frame_size:
            frame += 1
        pixel = active_indices[index] - frame * frame_size
        bucket_starts[frame * bucket_count + bucket_indices[pixel] + 2] += 1
        if cell_indices[pixel] < tile_count:
            cell_counts[frame, cell_indices[pixel]] += 1
    total = 0
    for bucket in range(len(bucket_starts)):
        total += bucket_starts[bucket]
        bucket_starts[bucket] = total
    # Each bucket's start is one element late here. Filling the bucket makes it the next one's.
    frame = 0
    for index in range(len(active_indices)):
        while active_indices[index] >= (frame + 1) * frame_size:
            frame += 1
        pixel = active_indices[index] - frame * frame_size
        next_bucket = frame * bucket_count + bucket_indices[pixel] + 1
        sorted_codes[bucket_starts[next_bucket]] = codes[pixel]
        bucket_starts[next_bucket] += 1


@jit_compile
def _run_tiles(
    bucket_starts: Integers,
    sorted_codes: Integers,
    sizes: tuple[int, int, int, int, int],
    is_needed: Array,
    cell_counts: Bytes,
    input_indices: Integers,
    states: Floats,
    queue: Integers,
    drive: Floats,
    input_panels: Floats,
    recurrent_panels: Floats,
    unit_mask: Floats,
    output_states: Floats,
) -> None:
    """Fill `output_states` with one state per nonzero entry of `cell_counts` (time, tiles)."""
    bucket_row_count, bucket_column_count, patch_span, tile_step, column_count = sizes
    (frame_count, tile_count), unit_count = cell_counts.shape, output_states.shape[1]
    codes_per_bucket_row = patch_span * (TILE_STRIDE_PX // tile_step) ** 2
    # End each run of active frames at its last output.
    for frame in range(frame_count - 1, -1, -1):
        next_frame = np.uint64(frame + 1 if frame + 1 < frame_count else frame)
        for tile in range(tile_count):
            is_continued = (frame + 1 < frame_count) & is_needed[next_frame, tile]
            is_needed[frame, tile] &= is_continued | (cell_counts[frame, tile] != 0)

    output_index = 0
    for frame in range(frame_count):
        queue_length = np.int64(0)
        for tile in range(tile_count):
            queue[np.uint64(queue_length)] = tile
            queue_length += is_needed[frame, tile]

        for slot in range(queue_length):
            tile = queue[slot]
            row = tile // column_count
            column = tile - row * column_count
            bucket = (frame * bucket_row_count + row * tile_step) * bucket_column_count
            bucket += column * tile_step
            input_count = np.int64(0)
            for bucket_row in range(patch_span):
                start, stop = bucket_starts[bucket], bucket_starts[bucket + patch_span]
                shift = bucket_row * codes_per_bucket_row - column * TILE_STRIDE_PX
                target = input_count - start
                for group in range(start, stop, _COPY_COUNT):
                    codes = load_vector(sorted_codes, group, _COPY_COUNT)
                    store_vector(input_indices, target + group, codes + shift)
                input_count = target + stop
                bucket += bucket_column_count
            sum_input_weights(input_indices, input_count, input_panels, drive, slot)
            if frame > 0 and not is_needed[frame - 1, tile]:
                for unit in range(unit_count):
                    states[tile, unit] = 0
        update_states(states, queue, queue_length, drive, recurrent_panels, unit_mask)

        for slot in range(queue_length):
            tile = queue[slot]
            if cell_counts[frame, tile]:
                for unit in range(unit_count):
                    output_states[output_index, unit] = states[tile, unit]
                output_index += 1
