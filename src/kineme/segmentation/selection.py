"""Selection among candidate segments without a model, where there are no clear cycles to align.

The candidates are those that a `Watcher` would classify. In place of a training example, the
stream's own most typical candidate is the template. The constants were chosen on the development
data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.segmentation.proposals import CandidateSegment
from kineme.segmentation.trajectories import compute_speeds, trim_rests
from kineme.segmentation.warping import compute_warped_distances

_SMOOTHING_S = 0.15
_MOVING_FRACTION = 0.15
"""How far from the lowest to the peak speed a signal must be to count as moving."""
_MAX_FLOOR_RATIO = 0.3
"""A signal whose lowest speeds exceed this fraction of its peak never rests."""
_MIN_PAUSE_S = 0.15
"""A shorter pause does not separate a movement from its way back."""
_MAX_CLOSURE = 0.45
"""How far from its start, over its amplitude, a movement that returns may end."""
_MIN_PATH_FRACTION, _MIN_OPEN_PATH_FRACTION = 0.6, 0.95
"""The part of all motion that one movement must make up: if it returns, and if it does not."""

_MAX_EDGE_RATIO = 0.5
"""Of a candidate's peak energy. With more motion at its start or its end, it is not whole."""
_MAX_TEMPLATE_COUNT = 60
_UNRELATED_DISTANCE = 0.55
"""The warped distance at which a candidate adds nothing to the score of a template."""
_MAX_MEDIAN_DISTANCE = 0.2
"""Segments that are further from their template are different movements."""
# Each of these lowers the logarithm of a candidate's score.
_EDGE_WEIGHT = 1.0
"""Per unit of motion at its start or its end, over its peak."""
_PACE_WEIGHT = 0.7
"""Per squared log ratio of its duration to the template's."""
_DURATION_WEIGHT = 0.4
"""Per unit of log duration. Without it, two repetitions would serve as well as one."""
_MIN_MOTION_RATIO = 0.3
"""Of the template's motion. A candidate with less is fidgeting."""


class Trajectory(NamedTuple):
    """A signal from which disturbances such as flicker have been removed.

    Parameters
    ----------
    positions
        Shape (time, channels).
    start_s, rate_hz
        The stream time of the first position, and the sample rate.
    min_amplitude
        The least distance from its start that a movement reaches, in the units of `positions`.
    """

    positions: Floats
    start_s: float
    rate_hz: float
    min_amplitude: float

    def get_limits(self, candidates: Sequence[CandidateSegment]) -> Integers:
        """Return the first and last index (candidates, 2) of the core of each candidate."""
        times_s = np.array([(item.core_start_s, item.core_end_s) for item in candidates])
        indices = np.round((times_s.reshape(-1, 2) - self.start_s) * self.rate_hz)
        return np.asarray(indices.clip(0, len(self.positions) - 1), np.int64)

    def compute_speeds(self) -> Floats:
        """Return the smoothed distance per sample, shape (time - 1,)."""
        return compute_speeds(self.positions, _SMOOTHING_S * self.rate_hz)

    def compute_distances(self, start: int, end: int) -> Floats:
        """Return the distance from the position at `start` of each position up to `end`."""
        offsets = self.positions[start : end + 1] - self.positions[start]
        return np.asarray(np.linalg.norm(offsets, axis=1))


def select_similar_segments(
    candidates: Sequence[CandidateSegment], trajectory: Trajectory
) -> list[CandidateSegment]:
    """Return the matches of the candidate that explains the most motion as its own repetitions.

    They are disjoint and in time order, and there are none or at least two.

    Parameters
    ----------
    candidates
        Candidates from a `MotionMinimumSegmenter`.
    trajectory
        The signal in which their amplitudes are checked.
    """
    candidates = [
        item
        for item, limits in zip(candidates, trajectory.get_limits(candidates), strict=True)
        if max(item.start_motion_ratio, item.end_motion_ratio) < _MAX_EDGE_RATIO
        and trajectory.compute_distances(*limits).max() >= trajectory.min_amplitude
    ]
    if len(candidates) < 2:
        return []
    candidates.sort(key=lambda item: item.core_end_s)
    starts_s, ends_s, edge_ratios, motions = np.array(
        [
            (
                item.core_start_s,
                item.core_end_s,
                item.start_motion_ratio + item.end_motion_ratio,
                sum(s.energy**0.5 for s in item.samples if s.time_s <= item.core_end_s),
            )
            for item in candidates
        ]
    ).T
    log_durations = np.log(ends_s - starts_s)
    templates = np.argsort(edge_ratios + _DURATION_WEIGHT * log_durations)[:_MAX_TEMPLATE_COUNT]
    sequences = np.array([item.sequence for item in candidates])
    distances = compute_warped_distances(sequences, sequences[templates])
    # A template is as good as its best other match, or else the whole take would explain itself.
    overlaps = (starts_s[:, None] < ends_s[templates]) & (ends_s[:, None] > starts_s[templates])
    distances[overlaps] = np.inf
    distances[templates, np.arange(len(templates))] = distances.min(axis=0)
    costs = _PACE_WEIGHT * (log_durations[:, None] - log_durations[templates]) ** 2
    costs += (_EDGE_WEIGHT * edge_ratios + _DURATION_WEIGHT * log_durations)[:, None]
    scores = motions[:, None] * np.exp(-costs) * np.maximum(0, 1 - distances / _UNRELATED_DISTANCE)
    scores *= motions[:, None] >= _MIN_MOTION_RATIO * motions[templates]
    rows, column = _schedule_intervals(starts_s, ends_s, scores)
    if len(rows) < 2 or np.median(distances[rows, column]) > _MAX_MEDIAN_DISTANCE:
        return []
    return [candidates[row] for row in rows]


def select_dominant_segment(
    candidates: Sequence[CandidateSegment], trajectory: Trajectory, *, must_return: bool
) -> tuple[float, float] | None:
    """Return the first and last index of the one movement that dominates a signal, if any.

    Parameters
    ----------
    candidates, trajectory
        Candidates from any `Segmenter`, and the signal that they refer to.
    must_return
        Whether the movement must end near its first position.
    """
    speeds = trajectory.compute_speeds()
    floor, peak = np.quantile(speeds, 0.05), speeds.max()
    if floor >= _MAX_FLOOR_RATIO * peak:
        return None
    path = np.r_[0, np.cumsum(speeds * (speeds > floor + _MOVING_FRACTION * (peak - floor)))]
    best_fraction, best_limits = _MIN_PATH_FRACTION, None
    for start, end in trajectory.get_limits(candidates).tolist():
        if (fraction := (path[end] - path[start]) / path[-1]) > best_fraction:
            distances = trajectory.compute_distances(start, end)
            returns = distances[-1] <= _MAX_CLOSURE * distances.max()
            is_whole = returns or (not must_return and fraction >= _MIN_OPEN_PATH_FRACTION)
            if is_whole and distances.max() >= trajectory.min_amplitude:
                best_fraction, best_limits = fraction, (start, end)
    return None if best_limits is None else trim_rests(speeds, *best_limits)


def drop_return(trajectory: Trajectory, start: float, end: float) -> tuple[float, float]:
    """Return the indices `start` and `end` of a repetition, less a way back that follows a rest."""
    first, last = int(start), min(round(end), len(trajectory.positions) - 1)
    distances, speeds = trajectory.compute_distances(first, last), trajectory.compute_speeds()
    turn = first + int(distances.argmax())
    if distances[-1] > _MAX_CLOSURE * distances.max() or not first < turn < last:
        return start, end
    outward, back = trim_rests(speeds, start, turn), trim_rests(speeds, turn, end)
    return outward if back[0] - outward[1] >= _MIN_PAUSE_S * trajectory.rate_hz else (start, end)


def _schedule_intervals(starts_s: Floats, ends_s: Floats, scores: Floats) -> tuple[list[int], int]:
    """Return the disjoint intervals with the highest total in any column, and that column.

    The intervals are sorted by `ends_s`, and `scores` has shape (intervals, columns).

    Examples
    --------
    >>> scores = np.array([[2, 1], [3, 1], [2, 1]])
    >>> _schedule_intervals(np.array([0, 1, 2]), np.array([2, 3, 4]), scores)
    ([0, 2], 0)
    """
    earlier_counts = ends_s.searchsorted(starts_s, "right")
    totals = np.zeros((len(scores) + 1, scores.shape[1]))
    for row, earlier_count in enumerate(earlier_counts):
        totals[row + 1] = np.maximum(totals[row], totals[earlier_count] + scores[row])
    column, count = int(totals[-1].argmax()), len(scores)
    rows: list[int] = []
    while count := int(totals[:, column].searchsorted(totals[count, column])):
        rows.insert(0, count - 1)
        count = earlier_counts[count - 1]
    return rows, column
