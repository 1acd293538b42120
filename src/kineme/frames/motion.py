"""A coarse map of where and when a recording changes, and the scene checks computed from it.

Recognition assumes one moving subject and a static camera. `check_scene` reports violations.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kineme.arrays import Array, Floats, Integers
from kineme.frames.binning import bin_events, bin_video
from kineme.frames.denoising import estimate_noise_threshold, normalize_exposure
from kineme.io.recordings import Box, Events, Recording

MULTIPLE_SUBJECTS_WARNING = "a second person or object seems to move; pick the person with a box"
MOVING_CAMERA_WARNING = "the whole picture changes, so the camera moves or the light flickers"
NO_PERSON_WARNING = "no person was found"
EMPTY_BOX_WARNING = "nothing moves in the box, but something moves outside it"
TOO_DARK_WARNING = "the picture is too dark to show movement"

MOTION_MAP_SIDE = 80
"""Cells along each side of a motion map."""
MOTION_MAP_PERIOD_S = 0.1
MOTION_TRIM_FRACTION = 0.02
"""A movement lasts, by definition, from 2% to 98% of its cumulative motion."""

# The thresholds below are empirical. docs/measurements/recognition.md reports how they perform.
MIN_CHANGE_COUNT = 8
"""Changed cells, summed over time. A clip with fewer shows no movement."""
_MIN_SUBJECT_CHANGE_COUNT = 60
"""Changed cells, summed over time, that indicate a moving subject and not noise."""
_MIN_INTENSITY_CHANGE = 10
"""Gray levels that a video cell's change must exceed."""
_MIN_EVENT_COUNT = 2
"""Events per cell and period that make a change."""
_MIN_PEAK_INTENSITY = 40
"""Gray levels. A clip whose brightest cell is darker is too dark."""

_BORDER_GRID_SIDE = 6
"""Blocks along each side of the region, for measuring change at its border."""
_MIN_BLOCK_CHANGE_COUNT = 4
"""Changed cells that make a block active in one frame."""
_BORDER_FRAME_QUANTILE = 0.75
"""The quantile over frames of the fraction of border blocks that are active."""
_MAX_BORDER_FRACTION = 0.45
"""Above this fraction of active border blocks, the camera moves or the light flickers."""

_MIN_SHADED_FRACTION = 0.25
"""The fraction of cells that must be static and have a gradient, to estimate a background shift."""
_MIN_SHIFT_CELLS = 0.25
_MIN_SHIFT_R2 = 0.4
"""A frame is shifted if a translation over `_MIN_SHIFT_CELLS` explains this much variance."""
_MAX_SHIFTED_FRAME_FRACTION = 0.25

_MIN_SIDE_MOTION_FRACTION = 0.1
"""The fraction of all motion that must lie on each side of a gap between two subjects."""
_MAX_GAP_MOTION_FRACTION = 0.02
"""The motion in a column of that gap, as a fraction of the largest column's."""
_MIN_SYNCHRONY_CORRELATION = 0.7
_MAX_SYNCHRONOUS_GAP_RATIO, _MAX_ASYNCHRONOUS_GAP_RATIO = 0.7, 0.2
"""The widest gap within one subject, over the motion's height. Two arms move in synchrony."""


@dataclass(frozen=True)
class MotionMap:
    """The cells that change in each period, on a grid over the square around `region`.

    Parameters
    ----------
    region
        The mapped part of the recording, in source pixels.
    change_mask
        Booleans (time, 80, 80).
    frames
        For video, the exposure-normalized gray levels (time + 1, 80, 80) that were differenced.
    """

    region: Box
    change_mask: Array
    frames: Array | None = None

    @cached_property
    def change_counts(self) -> Integers:
        """The number of periods in which each cell changes, (80, 80)."""
        dtype = np.min_scalar_type(len(self.change_mask))
        return np.asarray(self.change_mask.view(np.uint8).sum(axis=0, dtype=dtype), np.int64)

    def get_cell_slices(self, box: Box) -> tuple[slice, slice]:
        """Return the rows and columns of the grid that `box`, in source pixels, covers."""
        square = self.region.to_square()

        def get_slice(start: float, length: float, origin: float) -> slice:
            edges = (start - origin, start + length - origin)
            return slice(*(max(0, round(edge * MOTION_MAP_SIDE / square.width)) for edge in edges))

        return get_slice(box.y, box.height, square.y), get_slice(box.x, box.width, square.x)

    def compute_bounding_box(self, trim_fraction: float) -> Box | None:
        """Return the box around the motion in source pixels, or None if nothing changes.

        Parameters
        ----------
        trim_fraction
            The fraction of the motion to leave outside each edge of the box.
        """
        # The square root keeps a brief excursion from being outweighed by cells that always change.
        weights = np.sqrt(self.change_counts)
        if not weights.any():
            return None
        square = self.region.to_square()
        column_edges = compute_trimmed_interval(weights.sum(axis=0), trim_fraction)
        row_edges = compute_trimmed_interval(weights.sum(axis=1), trim_fraction)
        left, right = square.x + column_edges * square.width / MOTION_MAP_SIDE
        top, bottom = square.y + row_edges * square.width / MOTION_MAP_SIDE
        return Box(float(left), float(top), float(right - left), float(bottom - top))


class MotionTiming(NamedTuple):
    """The three phases of a clip, in seconds.

    Parameters
    ----------
    before_s
        The idle time before the movement.
    moving_s
        The time from 2% to 98% of the cumulative motion.
    after_s
        The idle time after the movement.
    """

    before_s: float
    moving_s: float
    after_s: float


@dataclass(frozen=True)
class SceneDiagnostics:
    """The amount and timing of a clip's motion, and any reason to distrust a prediction on it.

    Parameters
    ----------
    change_count
        The changed cells of the subject's motion map, summed over time.
    timing
        When that motion occurs.
    warnings
        At most one of this module's `*_WARNING` messages.
    """

    change_count: int
    timing: MotionTiming
    warnings: tuple[str, ...] = ()


def compute_motion_map(recording: Recording, region: Box) -> MotionMap:
    """Mark the cells that change by more than noise, together with at least one neighbor.

    Parameters
    ----------
    recording
        Video or events.
    region
        The part to map, in source pixels.
    """
    if isinstance(recording, Events):
        counts = bin_events(recording, region, MOTION_MAP_SIDE, MOTION_MAP_PERIOD_S)
        # An edge that crosses a cell fires a whole row of its pixels.
        min_count = max(_MIN_EVENT_COUNT, round(region.to_square().width / MOTION_MAP_SIDE))
        return MotionMap(region, _remove_isolated_cells(counts[:, 0] + counts[:, 1] >= min_count))
    frames = normalize_exposure(
        bin_video(recording, region, MOTION_MAP_SIDE, MOTION_MAP_PERIOD_S, repeat_frames=False)
    )
    threshold = max(_MIN_INTENSITY_CHANGE, int(estimate_noise_threshold(frames)))
    change_mask = _remove_isolated_cells(np.abs(frames[1:] - frames[:-1]) > threshold)
    return MotionMap(region, change_mask, frames)


def compute_trimmed_interval(profile: Floats, trim_fraction: float) -> Floats:
    """Return the two fractional bin edges that enclose the central part of a histogram.

    Parameters
    ----------
    profile
        Non-negative weights (bins,) with a positive sum.
    trim_fraction
        The fraction of the sum to leave outside each edge.

    Examples
    --------
    >>> compute_trimmed_interval(np.array([0.0, 1.0, 1.0]), 0.25).tolist()
    [1.5, 2.5]
    """
    cumulative = np.concatenate([[0], profile.cumsum()]) / profile.sum()
    quantiles = [trim_fraction, 1 - trim_fraction]
    return np.asarray(np.interp(quantiles, cumulative, np.arange(len(cumulative))))


def compute_quantiles(values: Floats, fractions: ArrayLike) -> Floats:
    """Return `np.quantile(values, fractions)` for `values` (n,), in a tenth of its time."""
    indices = np.arange(len(values))
    return np.asarray(np.interp(np.multiply(fractions, indices[-1]), indices, np.sort(values)))


def check_scene(
    frame_map: MotionMap, subject_map: MotionMap, locator_warnings: tuple[str, ...]
) -> SceneDiagnostics:
    """Measure the subject's motion, and check the assumptions of recognition.

    Parameters
    ----------
    frame_map
        The motion map of the whole frame.
    subject_map
        The motion map of the user's box, in which all motion is attributed to one subject.
        Without a box, the same object as `frame_map`.
    locator_warnings
        The locator's warnings. They are returned unless a more basic fault is detected.
    """
    words = subject_map.change_mask.reshape(-1, MOTION_MAP_SIDE**2).view(np.uint64)
    frame_counts = np.bitwise_count(words).sum(axis=1, dtype=np.int64)
    change_count = int(frame_counts.sum())
    warnings = locator_warnings
    if subject_map.frames is not None and subject_map.frames.max() < _MIN_PEAK_INTENSITY:
        warnings = (TOO_DARK_WARNING,)
    elif change_count < MIN_CHANGE_COUNT:
        cells = frame_map.get_cell_slices(frame_map.region)
        if frame_map.change_counts[cells].sum() >= _MIN_SUBJECT_CHANGE_COUNT:
            warnings = (EMPTY_BOX_WARNING,)
    elif _has_border_motion(frame_map) or _has_background_shift(frame_map):
        warnings = (MOVING_CAMERA_WARNING,)
    elif subject_map is frame_map and not warnings and _has_multiple_subjects(frame_map):
        warnings = (MULTIPLE_SUBJECTS_WARNING,)
    return SceneDiagnostics(change_count, compute_motion_timing(frame_counts), warnings)


def compute_motion_timing(frame_counts: Integers) -> MotionTiming:
    """Split a clip into idle and moving time, from the motion `frame_counts` of each 0.1 s."""
    start, end = 0.0, 0.0
    if frame_counts.any():
        start, end = compute_trimmed_interval(frame_counts.astype(float), MOTION_TRIM_FRACTION)
    durations_s = np.diff([0, start, end, len(frame_counts)]) * MOTION_MAP_PERIOD_S
    return MotionTiming(*durations_s.round(2).tolist())


def _has_border_motion(frame_map: MotionMap) -> bool:
    """Return whether much of the top, left and right border changes in the most active frames."""
    cells = frame_map.get_cell_slices(frame_map.region)
    rows, columns = (_get_block_matrix(*axis.indices(MOTION_MAP_SIDE)[:2]) for axis in cells)
    block_counts = rows @ frame_map.change_mask.astype(np.float32) @ columns.T
    is_active = block_counts >= _MIN_BLOCK_CHANGE_COUNT
    border = np.hstack([is_active[:, 0], is_active[:, 1:, 0], is_active[:, 1:, -1]])
    return bool(
        compute_quantiles(border.mean(axis=1), _BORDER_FRAME_QUANTILE) > _MAX_BORDER_FRACTION
    )


def _has_background_shift(frame_map: MotionMap) -> bool:
    """Detect camera motion before a plain wall, as a global translation of its faint shading."""
    if frame_map.frames is None:
        return False
    cells = frame_map.get_cell_slices(frame_map.region)
    frames = frame_map.frames[:, *cells]
    is_static = frame_map.change_counts[cells][2:-2, 2:-2] == 0
    first_frame = frames[0].astype(np.float32)
    gradient_y = (first_frame[3:-1, 2:-2] - first_frame[1:-3, 2:-2]) / 2
    gradient_x = (first_frame[2:-2, 3:-1] - first_frame[2:-2, 1:-3]) / 2
    gradients = np.where(is_static, [gradient_y, gradient_x], 0).reshape(2, -1)
    if np.count_nonzero(gradients.any(axis=0)) <= _MIN_SHADED_FRACTION * is_static.size:
        return False
    differences = (frames[1:, 2:-2, 2:-2] - frames[0, 2:-2, 2:-2]).reshape(len(frames) - 1, -1)
    differences = differences.astype(np.float32)
    weights, static_count = is_static.ravel().astype(np.float32), np.count_nonzero(is_static)
    differences *= weights
    # Lucas-Kanade: regress each frame's mean-centered difference on the two gradients.
    means = differences @ weights / static_count
    projections = differences @ gradients.T - np.outer(means, gradients.sum(axis=1))
    shifts = np.linalg.lstsq(gradients @ gradients.T, projections.T)[0]
    total_squares = np.vecdot(differences, differences) - static_count * means**2
    is_explained = np.vecdot(shifts.T, projections) > _MIN_SHIFT_R2 * total_squares
    is_shifted = is_explained & (np.hypot(*shifts) > _MIN_SHIFT_CELLS)
    return bool(np.mean(is_shifted) > _MAX_SHIFTED_FRAME_FRACTION)


def _has_multiple_subjects(frame_map: MotionMap) -> bool:
    """Detect two vertical bands of motion that are too far apart to belong to one person."""
    cells = frame_map.get_cell_slices(frame_map.region)
    change_mask, change_counts = frame_map.change_mask[:, *cells], frame_map.change_counts[cells]
    profile = change_counts.sum(axis=0)
    cumulative = profile.cumsum() / profile.sum()
    gap_columns = np.flatnonzero(
        (cumulative > _MIN_SIDE_MOTION_FRACTION)
        & (cumulative < 1 - _MIN_SIDE_MOTION_FRACTION)
        & (profile <= _MAX_GAP_MOTION_FRACTION * profile.max())
    )
    if len(gap_columns) < 2:
        return False
    split_column = gap_columns[len(gap_columns) // 2]
    left = change_mask[..., :split_column].sum(axis=(1, 2)).astype(float)
    right = change_mask[..., split_column:].sum(axis=(1, 2)).astype(float)
    if min(left.sum(), right.sum()) < _MIN_SUBJECT_CHANGE_COUNT:
        return False
    motion_height = max(
        np.ptp(compute_trimmed_interval(band.sum(axis=1), MOTION_TRIM_FRACTION))
        for band in np.hsplit(change_counts, [split_column])
    )
    covariance = np.mean((left - left.mean()) * (right - right.mean()))
    is_synchronous = covariance > _MIN_SYNCHRONY_CORRELATION * left.std() * right.std()
    max_gap_ratio = _MAX_SYNCHRONOUS_GAP_RATIO if is_synchronous else _MAX_ASYNCHRONOUS_GAP_RATIO
    return bool(len(gap_columns) > max_gap_ratio * motion_height)


def _remove_isolated_cells(mask: Array) -> Array:
    """Clear the cells of `mask` (time, rows, columns) that have none of their 8 neighbors set."""
    frame_count, row_count, column_count = mask.shape
    # In a flat, zero-padded array each neighbor is at a constant offset.
    stride = column_count + 1
    size = frame_count * (row_count + 1) * stride
    padded = np.zeros(size + 2 * stride + 2, bool)
    shape, cells = (frame_count, row_count + 1, stride), np.s_[:, :-1, :-1]
    padded[stride + 1 : -stride - 1].reshape(shape)[cells] = mask
    sides = padded[:-2] | padded[2:]
    triples = sides | padded[1:-1]
    has_neighbor = triples[:size] | sides[stride:-stride] | triples[2 * stride :]
    has_neighbor &= padded[stride + 1 : -stride - 1]
    return np.ascontiguousarray(has_neighbor.reshape(shape)[cells])


@lru_cache(maxsize=16)
def _get_block_matrix(start: int, stop: int) -> Floats:
    """Return the matrix (blocks, 80) that sums the cells from `start` to `stop` in equal blocks."""
    edges = start + np.arange(_BORDER_GRID_SIDE + 1)[:, None] * (stop - start) // _BORDER_GRID_SIDE
    cells = np.arange(MOTION_MAP_SIDE)
    return np.asarray((cells >= edges[:-1]) & (cells < edges[1:]), np.float32)
