"""Counting of repetitions without a trained model, in signals of any length.

The constants were chosen on the development data (docs/measurements/counting.md).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kineme.io.keypoints import Keypoints
from kineme.segmentation.cycles import BoundaryHints, CycleFit, fit_cycles, split_movements
from kineme.segmentation.selection import (
    Trajectory,
    drop_return,
    select_dominant_segment,
    select_similar_segments,
)
from kineme.segmentation.window_signals import SIGNAL_RATE_HZ, ImageMotion, WindowSignals

WINDOW_S, _CONTEXT_S = 60.0, 15.0
"""Signals are analyzed in windows, each with context on both sides of the part that it decides."""

_MIN_POSE_AMPLITUDE_M, _MIN_MOTION_AMPLITUDE = 0.02, 3.0
"""The least amplitude of a cycle, as the norm over all joints, and over all cells of the grid."""
_MIN_SINGLE_POSE_AMPLITUDE_M, _MIN_SINGLE_MOTION_AMPLITUDE = 0.25, 8.0
_CLEAR_POSE_SIMILARITY, _MIN_POSE_SIMILARITY = 0.75, 0.55
"""The similarity from which the joints alone count: beside image motion, and without it."""
_CLEAR_TAKE_SIMILARITY = 0.48
"""In a take with less similar cycles, any similar segments are used in their place."""
_MAX_SEGMENT_S, _MAX_REST_RATIO = 4.5, 0.15
"""So are short segments with at most this fraction of their peak energy at their ends."""
_MAX_SPAN_RATIO = 1.3
"""Image motion that repeats for this much longer than the keypoints shows what tracking missed."""
_MIN_REST_S, _REST_TO_DURATION_RATIO, _REST_TO_PAUSE_RATIO = 3.0, 1.0, 2.5
"""A rest between sets exceeds all of: a time, a repetition, and a multiple of the usual pause."""


@dataclass(frozen=True)
class Repetition:
    """One repetition of a movement.

    Parameters
    ----------
    start_s, end_s
        Its limits, in seconds since the first frame or event.
    set
        The number of its set, from 1. A rest or a change of movement separates two sets.
    """

    start_s: float
    end_s: float
    set: int


@dataclass(frozen=True)
class RepetitionCount:
    """The repetitions in a recording.

    Parameters
    ----------
    repetitions
        All of them, in time order.
    warnings
        Sentences on why nothing was counted, and on the time that could not be assessed.
    duration_s
        The time that was analyzed.
    """

    repetitions: list[Repetition]
    warnings: list[str]
    duration_s: float

    @classmethod
    def from_repetitions(
        cls, repetitions: list[Repetition], duration_s: float, warnings: Sequence[str] = ()
    ) -> Self:
        """Build a count from its fields, with a first warning if nothing repeats."""
        summaries = {0: ["Nothing repeats."], 1: ["One movement was seen, and it does not repeat."]}
        return cls(repetitions, [*summaries.get(len(repetitions), []), *warnings], duration_s)

    @property
    def count(self) -> int:
        """The number of repetitions in all sets."""
        return len(self.repetitions)

    @property
    def sets(self) -> list[list[Repetition]]:
        """The repetitions of each set."""
        numbers = sorted({repetition.set for repetition in self.repetitions})
        return [[r for r in self.repetitions if r.set == number] for number in numbers]


class WindowedCounter:
    """Collects the repetitions of consecutive, overlapping windows of a stream.

    Parameters
    ----------
    expects_movement
        Whether the stream is known to show a movement, as a take does. If it has no clear cycles,
        similar movements between rests then count, or else the dominant one.
    one_way
        Whether a repetition leaves out the way back, where a rest precedes that.

    Attributes
    ----------
    start_s
        The start of the current window. Earlier data is no longer needed.
    """

    def __init__(self, *, expects_movement: bool = False, one_way: bool = False) -> None:
        self.start_s = 0.0
        self._expects_movement, self._one_way = expects_movement, one_way
        self._repetitions: list[Repetition] = []

    def advance_window(self, keypoints: Keypoints | None, motion: ImageMotion | None) -> None:
        """Decide the current window, which must be complete, and move to the next.

        Parameters
        ----------
        keypoints, motion
            The signals, on the stream's clock. They may extend beyond the window.
        """
        end_s = self.start_s + WINDOW_S
        repetitions = self._count_window(keypoints, motion, end_s)
        decided_s = end_s - _CONTEXT_S
        self._repetitions += [r for r in repetitions if r.start_s + r.end_s < 2 * decided_s]
        self.start_s = decided_s - _CONTEXT_S

    def get_repetitions(
        self, keypoints: Keypoints | None, motion: ImageMotion | None, end_s: float
    ) -> list[Repetition]:
        """Return all repetitions, as if the stream ended at `end_s`, within the current window."""
        return self._repetitions + self._count_window(keypoints, motion, end_s)

    def _count_window(
        self, keypoints: Keypoints | None, motion: ImageMotion | None, end_s: float
    ) -> list[Repetition]:
        """Return the repetitions of the current window that follow the decided ones."""
        times_s = np.arange(self.start_s, end_s + 1e-6, 1 / SIGNAL_RATE_HZ)
        if len(times_s) < SIGNAL_RATE_HZ / 3:
            return []
        signals = WindowSignals(keypoints, motion, times_s)
        previous = self._repetitions[-1] if self._repetitions else None
        anchor = None if previous is None else (previous.end_s - self.start_s) * SIGNAL_RATE_HZ
        fits = _select_fits(signals, anchor)
        movements = []
        for fit in fits:
            positions = signals.grid if signals.pose is None else signals.pose
            assert positions is not None
            movements += [
                [c[:2] for c in group] for group in split_movements(fit.cycles, positions)
            ]
        grid = None
        if (self._expects_movement or not fits) and signals.grid is not None:
            grid = Trajectory(
                signals.grid, self.start_s, SIGNAL_RATE_HZ, _MIN_SINGLE_MOTION_AMPLITUDE
            )
        if self._expects_movement and grid and (limits := _select_segments(signals, grid, fits)):
            movements = [limits]
        elif not fits and self.start_s == 0 and end_s < WINDOW_S:
            single = self._find_single_movement(signals, grid)
            movements = [[single]] if single else []
        if self._one_way and grid:
            movements = [[drop_return(grid, *pair) for pair in movement] for movement in movements]
        repetitions = []
        for start_s, stop_s, starts_set in _list_intervals(movements, self.start_s):
            if previous is not None:
                if start_s + stop_s < 2 * previous.end_s:
                    continue
                start_s = max(start_s, previous.end_s)
            set_number = 1 if previous is None else previous.set + starts_set
            previous = Repetition(round(start_s, 3), round(stop_s, 3), set_number)
            repetitions.append(previous)
        return repetitions

    def _find_single_movement(
        self, signals: WindowSignals, grid: Trajectory | None
    ) -> tuple[float, float] | None:
        """Return the limits of a movement that is made once."""
        if signals.pose is not None:
            pose = Trajectory(signals.pose, 0.0, SIGNAL_RATE_HZ, _MIN_SINGLE_POSE_AMPLITUDE_M)
            limits = select_dominant_segment(signals.pose_candidates, pose, must_return=True)
            if limits or not self._expects_movement:
                return limits
        return grid and select_dominant_segment(
            signals.motion_candidates, grid, must_return=not self._expects_movement
        )


def count_repetitions(keypoints: Keypoints) -> list[Repetition]:
    """Return the repetitions of a body movement in time order, or none if nothing repeats.

    Parameters
    ----------
    keypoints
        The subject, from a video or from motion capture.
    """
    keypoints = replace(keypoints, times_s=keypoints.times_s - keypoints.times_s[0])
    counter = WindowedCounter()
    while counter.start_s + WINDOW_S < keypoints.duration_s:
        counter.advance_window(keypoints, None)
    return counter.get_repetitions(keypoints, None, keypoints.duration_s)


def _select_fits(signals: WindowSignals, anchor: float | None) -> list[CycleFit]:
    """Return disjoint fits: those that keypoints show clearly, then those with image motion."""
    hints = BoundaryHints(anchor, signals.boundary_preferences)
    pose_fits, motion_fits = (
        [] if positions is None else fit_cycles(positions, SIGNAL_RATE_HZ, min_amplitude, hints)
        for positions, min_amplitude in (
            (signals.pose, _MIN_POSE_AMPLITUDE_M),
            (signals.combined, _MIN_MOTION_AMPLITUDE),
        )
    )
    min_similarity = (
        _CLEAR_POSE_SIMILARITY if signals.combined is not None else _MIN_POSE_SIMILARITY
    )
    pose_fits = [fit for fit in pose_fits if fit.similarity >= min_similarity]

    def is_outranked(fit: CycleFit, other: CycleFit) -> bool:
        is_clearer = other.similarity > fit.similarity and len(other.cycles) > len(fit.cycles)
        return fit.overlaps(other) and (is_clearer or other.span > _MAX_SPAN_RATIO * fit.span)

    best_fits = [fit for fit in pose_fits if not any(is_outranked(fit, m) for m in motion_fits)]
    selected: list[CycleFit] = []
    for fit in (*best_fits, *motion_fits, *pose_fits):
        if not any(map(fit.overlaps, selected)):
            selected.append(fit)
    return selected


def _select_segments(
    signals: WindowSignals, grid: Trajectory, fits: Sequence[CycleFit]
) -> list[tuple[float, float]]:
    """Return the similar movements between the rests of a take, unless `fits` cut it better."""
    cycle_count = sum(len(fit.cycles) for fit in fits)
    is_clear = any(fit.similarity >= _CLEAR_TAKE_SIMILARITY for fit in fits)
    if is_clear and signals.pose is not None:
        return []
    segments = select_similar_segments(signals.motion_candidates, grid)
    if segments and fits:
        # Long segments are sets, and segments that outnumber the cycles are their halves.
        is_short = np.median([item.core_s for item in segments]) <= _MAX_SEGMENT_S
        is_whole = 2 < len(segments) < 1.5 * cycle_count
        rest_ratio = np.median([item.end_motion_ratio for item in segments])
        if not (is_short and is_whole) or (is_clear and rest_ratio > _MAX_REST_RATIO):
            return []
    times_s = np.array([(item.start_s, item.end_s) for item in segments]).reshape(-1, 2)
    return [(start, end) for start, end in ((times_s - grid.start_s) * grid.rate_hz).tolist()]


def _list_intervals(
    movements: Sequence[Sequence[tuple[float, float]]], origin_s: float
) -> list[tuple[float, float, bool]]:
    """Return the start, the end and whether it starts a set, for each cycle in time order."""
    intervals: list[tuple[float, float, bool]] = []
    for limits in movements:
        starts_s, ends_s = origin_s + np.array(limits).T / SIGNAL_RATE_HZ
        pauses_s = starts_s[1:] - ends_s[:-1]
        min_rest_s = max(
            _MIN_REST_S,
            _REST_TO_DURATION_RATIO * np.median(ends_s - starts_s),
            _REST_TO_PAUSE_RATIO * np.quantile(pauses_s, 0.4) if len(pauses_s) else 0,
        )
        starts_set = [True, *(pauses_s > min_rest_s).tolist()]
        intervals += zip(starts_s.tolist(), ends_s.tolist(), starts_set, strict=True)
    return sorted(intervals)
