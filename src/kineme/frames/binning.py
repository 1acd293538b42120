"""Cropping and masking of recordings, and binning onto a square grid at a fixed frame period.

The grid covers the smallest square around the crop box. The aspect ratio is preserved, and cells
outside the box are zero.
"""

from dataclasses import replace

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.io.recordings import Box, Events, Recording, Video
from kineme.io.timestamps import select_nearest_frames
from kineme.runtime.jit import jit_compile
from kineme.runtime.simd import load_vector, make_zero_vector, prefetch, store_vector, sum_lanes

_MAX_EVENT_COUNT = 127
"""Events per cell and polarity. The sum of both polarities then fits in one byte."""
_ROW_LANE_COUNT, _TAP_LANE_COUNT = 32, 8
"""The vector widths of the vertical filter, in pixels, and of the horizontal one, in taps."""


def bin_events(events: Events, box: Box, side: int, period_s: float) -> Bytes:
    """Count events per time bin, polarity and grid cell.

    Parameters
    ----------
    events
        The events to count. The first time bin starts at the first event.
    box
        The region to keep, in sensor pixels.
    side
        The number of cells along each side of the grid.
    period_s
        The length of a time bin, in seconds.

    Returns
    -------
    Bytes
        Counts (time, polarity, side, side), saturating at 127.
    """
    square = box.to_square()
    if square.width < side - 1:
        # Cells smaller than a pixel would leave gaps, so bin at sensor resolution and upsample.
        pixel_count = int(np.ceil(square.width))
        source_indices = (2 * np.arange(side) + 1) * pixel_count // (2 * side)
        pixel_counts = bin_events(events, box, pixel_count, period_s)
        counts = np.zeros((len(pixel_counts), 2, side, side), np.uint8)
        planes = pixel_counts.reshape(-1, pixel_count, pixel_count)
        _upsample_nearest(planes, source_indices.astype(np.uint32), counts.reshape(-1, side, side))
        return counts
    period_us = round(period_s * 1e6)
    frame_count = (events.t_us[-1] - events.t_us[0]) // period_us + 1
    counts = np.zeros((frame_count, 2, side, side), np.uint8)
    width, height = events.size
    columns = _map_pixels_to_cells(width, box.x, box.width, square.x, side / square.width)
    rows = _map_pixels_to_cells(height, box.y, box.height, square.y, side / square.width)
    _accumulate_events(events.t_us, events.x, events.y, events.p, period_us, columns, rows, counts)
    return counts


def bin_video(
    video: Video, box: Box, side: int, period_s: float, *, repeat_frames: bool = True
) -> Bytes:
    """Select the frame nearest to each multiple of `period_s`, and average it over grid cells.

    Parameters
    ----------
    video
        The source frames. Sampling starts at the first.
    box
        The region to keep, in the pixels of `video.size`.
    side
        The number of cells along each side of the grid.
    period_s
        The sampling period, in seconds.
    repeat_frames
        If False, a video with a longer frame period contributes each of its frames only once.

    Returns
    -------
    Bytes
        Gray levels (time, side, side).
    """
    frame_indices = select_nearest_frames(video.times_s, period_s)
    if not repeat_frames:
        frame_indices = np.unique(frame_indices)
    scale = video.frames.shape[2] / video.size[0]
    scaled_box = Box(*(scale * value for value in box))
    return resample_frames(video.frames, scaled_box, side, frame_indices)


def resample_frames(
    frames: Bytes, box: Box, side: int, frame_indices: Integers | None = None
) -> Bytes:
    """Resample a region of each frame by area averaging, or by interpolation when enlarging.

    Parameters
    ----------
    frames
        Gray levels (time, rows, columns).
    box
        The region to keep, in the pixels of `frames`. Its edges need not be integers.
    side
        The number of cells along each side of the grid.
    frame_indices
        The frames to resample, by default all.

    Returns
    -------
    Bytes
        Gray levels (len(frame_indices), side, side).
    """
    if frame_indices is None:
        frame_indices = np.arange(len(frames))
    square = box.to_square()
    cell_size = square.width / side
    _, height, width = frames.shape
    first_rows, row_weights = _compute_filter_taps(
        height, box.y, box.height, square.y, cell_size, side, 1
    )
    first_columns, column_weights = _compute_filter_taps(
        width, box.x, box.width, square.x, cell_size, side, _TAP_LANE_COUNT
    )
    if width < _ROW_LANE_COUNT:
        frames = np.pad(frames, [(0, 0), (0, 0), (0, _ROW_LANE_COUNT - width)])
    output = np.zeros((len(frame_indices), side, side), np.uint8)
    _resample_separably(
        np.ascontiguousarray(frames),
        frame_indices,
        np.flatnonzero(row_weights.any(axis=1)),
        first_rows,
        row_weights,
        first_columns,
        column_weights,
        np.zeros(frames.shape[2] + column_weights.shape[1], np.float32),
        output,
    )
    return output


def mask_outside_box(recording: Recording, box: Box) -> Recording:
    """Remove everything outside a box, so that no later crop can include a second person.

    Parameters
    ----------
    recording
        The recording to mask. The frames of an `expendable` video are overwritten.
    box
        The region to keep, in the pixels of `recording.size`.

    Raises
    ------
    InputError
        If less than half of the box's width or height lies inside the frame.
    """
    size = np.array(recording.size)
    lower, upper = np.maximum(box[:2], 0), np.minimum(np.add(box[:2], box[2:]), size)
    if (upper - lower < np.divide(box[2:], 2)).any():
        box_text = ",".join(f"{value:g}" for value in box)
        raise InputError(
            f"the box {box_text} lies outside its {size[0]}x{size[1]} frame",
            "Give X,Y,W,H in pixels of this frame.",
        )
    if isinstance(recording, Events):
        x, y = recording.x, recording.y
        is_inside = (x >= lower[0]) & (x < upper[0]) & (y >= lower[1]) & (y < upper[1])
        return select_events(recording, is_inside)
    scale = recording.frames.shape[2] / size[0]
    (left, top), (right, bottom) = np.rint(scale * np.array([lower, upper])).astype(int)
    is_inside = np.zeros(recording.frames.shape[1:], bool)
    is_inside[top:bottom, left:right] = True
    return mask_video(recording, is_inside)


def mask_video(video: Video, is_retained: Array) -> Video:
    """Set the pixels outside a mask to black in every frame.

    Parameters
    ----------
    video
        Its frames are overwritten if it is `expendable`.
    is_retained
        Booleans in the shape of one frame.
    """
    output = video.frames if video.expendable else None
    frames = np.bitwise_and(video.frames, np.uint8(255) * is_retained, out=output)
    return replace(video, frames=frames, expendable=True)


def select_events(events: Events, mask: Array) -> Events:
    """Return the selected events, plus the first and last so that the duration is preserved.

    Parameters
    ----------
    events
        The events to select from.
    mask
        One boolean per event. Its first and last elements are set in place.
    """
    mask[[0, -1]] = True
    indices = np.flatnonzero(mask)
    t_us, x, y = (column.take(indices) for column in (events.t_us, events.x, events.y))
    return Events(t_us, x, y, events.p.take(indices), events.size)


def _map_pixels_to_cells(
    pixel_count: int, box_start: float, box_length: float, grid_start: float, cells_per_pixel: float
) -> Integers:
    """Return the cell index of each pixel along one axis, or -1 for a pixel outside the box."""
    centers = np.arange(pixel_count) + 0.5
    is_inside = (centers >= box_start) & (centers < box_start + box_length - 1e-6)
    cell_positions = np.maximum(0, (centers - grid_start) * cells_per_pixel)
    return np.where(is_inside, cell_positions, -1).astype(np.int64)


@jit_compile
def _accumulate_events(
    t_us: Integers,
    x: Integers,
    y: Integers,
    p: Bytes,
    period_us: int,
    columns: Integers,
    rows: Integers,
    counts: Bytes,
) -> None:
    """Add each event to `counts`. `columns` and `rows` come from `_map_pixels_to_cells`."""
    frame, frame_end_us = 0, t_us[0] + period_us
    for event in range(len(t_us)):
        while t_us[event] >= frame_end_us:
            frame, frame_end_us = frame + 1, frame_end_us + period_us
        row, column = rows[np.uint64(y[event])], columns[np.uint64(x[event])]
        if row >= 0 and column >= 0:
            index = np.uint64(frame), p[event], np.uint64(row), np.uint64(column)
            counts[index] += counts[index] < _MAX_EVENT_COUNT


@jit_compile
def _upsample_nearest(planes: Bytes, source_indices: Integers, output: Bytes) -> None:
    """Index both spatial axes of `planes` (planes, n, n) with `source_indices`, into zeros."""
    for plane in range(len(planes)):
        for y in range(len(source_indices)):
            source_y, total = source_indices[y], np.uint8(0)
            for x in range(planes.shape[2]):
                total = np.uint8(total | planes[plane, source_y, x])
            if total:
                for x in range(len(source_indices)):
                    output[plane, y, x] = planes[plane, source_y, source_indices[x]]


def _compute_filter_taps(
    pixel_count: int,
    box_start: float,
    box_length: float,
    grid_start: float,
    cell_size: float,
    side: int,
    tap_multiple: int,
) -> tuple[Integers, Floats]:
    """Return the first pixel (side,) and the box-filter weights (side, taps) of one axis' cells."""
    filter_width = max(cell_size, 1.0)  # A one-pixel box filter is linear interpolation.
    starts = grid_start + (np.arange(side)[:, None] + 0.5) * cell_size - filter_width / 2
    tap_count = int((np.ceil(starts + filter_width) - np.floor(starts)).max())
    first_pixels = np.floor(starts).clip(0, pixel_count - 1)
    pixels = first_pixels + np.arange(tap_count + -tap_count % tap_multiple)
    overlaps = np.minimum(pixels + 1, starts + filter_width) - np.maximum(pixels, starts)
    centers = pixels + 0.5
    is_inside = (centers >= box_start) & (centers < min(box_start + box_length, pixel_count))
    weights = np.maximum(overlaps, 0) * is_inside / filter_width
    return first_pixels.ravel().astype(np.int64), weights.astype(np.float32)


@jit_compile
def _resample_separably(
    frames: Bytes,
    frame_indices: Integers,
    output_rows: Integers,
    first_rows: Integers,
    row_weights: Floats,
    first_columns: Integers,
    column_weights: Floats,
    line: Floats,
    output: Bytes,
) -> None:
    """For each of `output_rows`, filter vertically into `line`, and then horizontally."""
    (_, height, width), (side, column_tap_count) = frames.shape, column_weights.shape
    for time in range(len(frame_indices)):
        for index in range(len(output_rows)):
            y = np.uint64(output_rows[index])
            row_offset = (frame_indices[time] * height + first_rows[y]) * width
            row_tap_count = min(row_weights.shape[1], height - first_rows[y])
            stop = min(width, first_columns[side - 1] + column_tap_count)
            for start in range(first_columns[0], stop, _ROW_LANE_COUNT):
                x, pixels = min(start, width - _ROW_LANE_COUNT), make_zero_vector(_ROW_LANE_COUNT)
                for tap in range(row_tap_count):
                    offset = row_offset + tap * width + x
                    prefetch(frames, offset + row_tap_count * width)
                    pixels += load_vector(frames, offset, _ROW_LANE_COUNT) * row_weights[y, tap]
                store_vector(line, x, pixels)
            for x in range(side):
                first_column, offset = first_columns[x], x * column_tap_count
                sums = load_vector(line, first_column, _TAP_LANE_COUNT)
                sums *= load_vector(column_weights, offset, _TAP_LANE_COUNT)
                for tap in range(_TAP_LANE_COUNT, column_tap_count, _TAP_LANE_COUNT):
                    weights = load_vector(column_weights, offset + tap, _TAP_LANE_COUNT)
                    sums += load_vector(line, first_column + tap, _TAP_LANE_COUNT) * weights
                output[time, y, x] = np.int32(sum_lanes(sums) + np.float32(0.5))
