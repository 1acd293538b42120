"""The fixed-length sequence that represents a movement, for `compute_warped_distances`.

A movement is divided into steps of equal progress, not of equal time. So its sequence does not
depend on its pace or on pauses, and only small differences are left to the warping. The constants
were chosen on the development data. The templates of stored models depend on them.
"""

from collections.abc import Sequence

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.segmentation.flow import FLOW_CHANNEL_COUNT, MIRRORED_CHANNELS
from kineme.segmentation.trajectories import interpolate_rows

STEP_COUNT = 16

_GRID_SIDE, _GRID_SPAN_SD = 4, 3.3
"""The cells per side of the grid on the motion, and its span in standard deviations."""
_MIN_POSITION_VARIANCE = 0.5
"""In squared flow cells. It bounds the magnification of motion that is confined to one spot."""
_SOFT_BIN_SD = 0.6
"""The width of the Gaussian that assigns a value to steps or grid cells, in bins."""
_PROGRESS_EXPONENT = 0.6
"""A sample's progress is its total flow to this power."""
_MEAN_STEP_WEIGHT = 0.3
"""A step is divided by a blend of its own total and, with this weight, that of the mean step."""

_HORIZONTAL_WEIGHT = 0.45
"""Of a joint's horizontal position in the image, which depends on the viewpoint."""
_ARM_CHANNELS = slice(6, 18)
"""The elbows, wrists and index fingers of `compute_joint_displacements`."""
_DEAD_BAND_FRACTION = 0.12
"""Of the amplitude. Less displacement is jitter, and adds no progress."""


def compute_flow_histograms(flows: Sequence[Floats]) -> Floats:
    """Return histograms (samples, 4, 4, channels) on a grid that fits the motion of all `flows`."""
    cells = np.concatenate(flows)
    histograms = np.zeros((len(flows), _GRID_SIDE, _GRID_SIDE, FLOW_CHANNEL_COUNT), np.float32)
    if len(cells):
        sample_ends = np.cumsum([len(flow) for flow in flows])
        _accumulate_flow(cells, sample_ends, *_fit_grid(cells), histograms)
    return histograms


def encode_flow(flows: Sequence[Floats]) -> Floats:
    """Return where and in which direction a movement goes, independent of its position and size.

    Parameters
    ----------
    flows
        The `flow` of each sample of a movement.

    Returns
    -------
    Floats
        The square roots of the histograms, shape (`STEP_COUNT`, 80). Zero if nothing changes.
    """
    histograms = compute_flow_histograms(flows)
    progress = histograms.sum(axis=(1, 2, 3)) ** _PROGRESS_EXPONENT + 1e-6
    positions = ((progress.cumsum() - progress / 2) / progress.sum() - 0.5) * STEP_COUNT
    steps = _assign_soft_bins(positions, STEP_COUNT).T @ histograms.reshape(len(flows), -1)
    totals = steps.sum(axis=1, keepdims=True)
    norms = (1 - _MEAN_STEP_WEIGHT) * totals + _MEAN_STEP_WEIGHT * totals.mean() + 1e-9
    return np.asarray(np.sqrt(steps / norms), np.float32)


def mirror_flow_sequences(sequences: Floats) -> Floats:
    """Return the left-right mirror images of results of `encode_flow`, shape (..., steps, 80)."""
    grids = sequences.reshape(*sequences.shape[:-1], _GRID_SIDE, _GRID_SIDE, FLOW_CHANNEL_COUNT)
    return grids[..., ::-1, :][..., MIRRORED_CHANNELS].reshape(sequences.shape)


def encode_path(positions: Floats) -> Floats:
    """Return the shape of the joints' paths, without their mean positions and their amplitude.

    Parameters
    ----------
    positions
        Rightward and downward coordinates of each joint, shape (time, 2 * joints), with time >= 2.

    Returns
    -------
    Floats
        Shape (`STEP_COUNT`, 2 * joints), with a mean squared norm of 1 unless nothing moves.
    """
    padded = np.pad(positions, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    positions = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    positions[:, ::2] *= _HORIZONTAL_WEIGHT
    dead_band = _DEAD_BAND_FRACTION * compute_amplitude(positions)
    path = positions[_select_waypoints(positions, dead_band)]
    progress = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
    indices = np.interp(np.linspace(0, progress[-1], STEP_COUNT), progress, np.arange(len(path)))
    steps = interpolate_rows(path, indices)
    steps -= steps.mean(axis=0)
    return np.asarray(steps / np.sqrt((steps**2).sum() / STEP_COUNT + 1e-12), np.float32)


def mirror_path_sequences(sequences: Floats) -> Floats:
    """Return the left-right mirror images of results of `encode_path`, shape (..., steps, n)."""
    joints = sequences.reshape(*sequences.shape[:-1], -1, 2) * np.array([-1, 1], np.float32)
    # The nose comes first, the body's center last, and between them pairs of left and right.
    order = np.arange(joints.shape[-2])
    order[1:-1] = order[1:-1].reshape(-1, 2)[:, ::-1].ravel()
    return joints[..., order, :].reshape(sequences.shape)


def compute_end_distances(sequences: Floats) -> Floats:
    """Return how far results of `encode_path` end from their start, from 0 to 1 (the farthest)."""
    distances = np.linalg.norm(sequences - sequences[:, :1], axis=2)
    return np.asarray(distances[:, -1] / (distances.max(axis=1) + 1e-9))


def compute_arm_shares(sequences: Floats) -> Floats:
    """Return the fraction of the variance of results of `encode_path` that is in the arms."""
    return np.asarray((sequences[..., _ARM_CHANNELS] ** 2).sum(axis=(1, 2)) / STEP_COUNT)


def compute_amplitude(positions: Floats) -> float:
    """Return the greatest distance of `positions` (time, channels) from the first."""
    return float(np.linalg.norm(positions - positions[0], axis=1).max())


def _assign_soft_bins(positions: Floats, bin_count: int) -> Floats:
    """Return weights (positions, bins) that sum to 1, for positions in bins from the middle."""
    outer_center = (bin_count - 1) / 2
    centers = outer_center + positions.clip(-outer_center, outer_center)
    weights = np.exp(-0.5 * ((centers[:, None] - np.arange(bin_count)) / _SOFT_BIN_SD) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _fit_grid(cells: Floats) -> tuple[Floats, Floats]:
    """Return the soft bins of each column and row, on a grid that fits the motion in `cells`."""
    x, y = cells[:, :2].T.astype(np.intp)
    side = int(max(x.max(), y.max())) + 1
    weights = cells[:, 2:] @ np.ones(FLOW_CHANNEL_COUNT, np.float32)
    # The root keeps a brief excursion from being outweighed by cells that always change.
    roots = np.sqrt(np.bincount(x * side + y, weights, side**2)).reshape(side, side)
    marginals = np.array([roots.sum(axis=1), roots.sum(axis=0)]) / roots.sum()
    offsets = np.arange(side) - (marginals @ np.arange(side))[:, None]
    variance = np.vdot(marginals, offsets**2) / 2
    scale = (_GRID_SIDE - 1) / _GRID_SPAN_SD / np.sqrt(variance + _MIN_POSITION_VARIANCE)
    bins = _assign_soft_bins(scale * offsets.ravel(), _GRID_SIDE)
    return bins[:side], bins[side:]


@jit_compile
def _accumulate_flow(
    cells: Floats, sample_ends: Integers, column_bins: Floats, row_bins: Floats, histograms: Floats
) -> None:
    """Add the rows of `cells` up to each of `sample_ends` to that sample's histogram."""
    sample = 0
    for index in range(len(cells)):
        while index >= sample_ends[sample]:
            sample += 1
        x, y = int(cells[index, 0]), int(cells[index, 1])
        for row in range(_GRID_SIDE):
            for column in range(_GRID_SIDE):
                weight = row_bins[y, row] * column_bins[x, column]
                for channel in range(FLOW_CHANNEL_COUNT):
                    histograms[sample, row, column, channel] += weight * cells[index, 2 + channel]


@jit_compile
def _select_waypoints(positions: Floats, dead_band: float) -> Integers:
    """Return the first and last index, and each that is `dead_band` from the one before."""
    indices, count = np.zeros(len(positions), np.int64), 1
    for index in range(1, len(positions)):
        distance = np.sqrt(((positions[index] - positions[indices[count - 1]]) ** 2).sum())
        if distance > dead_band or index == len(positions) - 1:
            indices[count] = index
            count += 1
    return indices[:count]
