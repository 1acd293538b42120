"""Candidate segments of a stream: every interval from an earlier boundary to the latest one.

Boundaries are generous, and say nothing about what a movement is. That is left to the comparison
with training examples, or of the candidates with each other. The thresholds were chosen on the
development data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile

import numpy as np

from kineme.arrays import Floats
from kineme.frames.motion import compute_trimmed_interval
from kineme.segmentation.energy import MAX_MINIMUM_RATIO, MotionMinimumDetector
from kineme.segmentation.samples import SAMPLE_PERIOD_S, StreamSample
from kineme.segmentation.sequences import compute_amplitude, encode_flow, encode_path

_MIN_SEGMENT_SAMPLES = 4
_EDGE_SAMPLES = 4
"""The samples next to a segment's start or end that are examined for cuts and prior motion."""
_MAX_MARGIN_FRACTION = 0.5
"""The most faint motion on each side of a segment's core, over the duration of the core."""
_TRIM_FRACTION = 0.01
"""The part of the summed roots of a segment's energies that its limits omit on each side."""

# Fractions of a segment's peak energy.
_FLOOR_RATIO = 0.01
"""Lower energies are treated as equal, so that noise creates no minima."""
_CORE_RATIO = 0.08
"""The core of a segment spans the samples above this. Its margins are the adjacent ones below."""
_DISCONTINUITY_FACTOR = 1.5
"""A cut in the video exceeds the energy of both adjacent samples by at least this factor."""

# Distances between the positions of all joints, as one vector.
MIN_STROKE_M = 0.1
"""Less displacement from the last turning point is tracking jitter or sway."""
_MIN_ADVANCE_FRACTION = 0.03
"""A stroke has ended once it grows by less than this fraction within `_STALL_SAMPLES`."""
_STALL_SAMPLES = 4
_REVERSAL_FRACTION = 0.15
"""It has also ended once the body has come back by this fraction of it."""
_REST_DISTANCE_FRACTION = 0.06
"""Of the amplitude. A movement begins and ends this far from its first and last position."""


@dataclass(frozen=True)
class CandidateSegment:
    """An interval of a stream that may hold one complete movement.

    Parameters
    ----------
    samples
        The samples of the interval, with a short margin on each side.
    start_s, end_s
        The limits of its motion, in seconds since the start of the stream.
    core_start_s, core_end_s
        The limits of its main motion, which faint motion before or after it does not change.
    boundary_index
        The index in the stream of the earliest sample at which the next movement may start.
    compute_sequence
        Returns `sequence`. Most candidates are ruled out before it is needed.
    amplitude
        The result of `compute_amplitude` in meters for keypoints, and otherwise the peak energy.
    start_motion_ratio, end_motion_ratio
        The energy just before the start, and just after the end, over the peak. At most 1, and 0
        for keypoints. The motion of an accepted segment is excluded.
    """

    samples: Sequence[StreamSample]
    start_s: float
    end_s: float
    core_start_s: float
    core_end_s: float
    boundary_index: int
    compute_sequence: Callable[[], Floats]
    amplitude: float
    start_motion_ratio: float = 0.0
    end_motion_ratio: float = 0.0

    @property
    def duration_s(self) -> float:
        """The time from `start_s` to `end_s`."""
        return self.end_s - self.start_s

    @property
    def core_s(self) -> float:
        """The time from `core_start_s` to `core_end_s`."""
        return self.core_end_s - self.core_start_s

    @cached_property
    def sequence(self) -> Floats:
        """The result of `encode_flow` or `encode_path`."""
        return self.compute_sequence()


class Segmenter(ABC):
    """A causal source of candidate segments. The caller decides which ones are movements.

    Until a segment is accepted its samples stay available, so a movement may pause midway.

    Parameters
    ----------
    max_duration_s
        Samples older than this many seconds are discarded.
    """

    def __init__(self, max_duration_s: float) -> None:
        self._max_sample_count = round(max_duration_s / SAMPLE_PERIOD_S)
        self._first_index = 0
        self._samples: list[StreamSample] = []

    @property
    @abstractmethod
    def is_moving(self) -> bool:
        """Whether a movement appears to be in progress."""

    def push(self, sample: StreamSample) -> list[CandidateSegment]:
        """Process the next `sample`, and return alternative segments that have just ended."""
        self._discard_samples(len(self._samples) - self._max_sample_count)
        self._samples.append(sample)
        return list(self._propose_segments(sample))

    def accept(self, segment: CandidateSegment) -> None:
        """Commit a `segment` from the last `push`, so that no later candidate overlaps it."""
        self._discard_samples(segment.boundary_index - self._first_index)

    def _discard_samples(self, count: int) -> None:
        """Remove the oldest `count` samples, if `count` is positive."""
        if count > 0:
            for history in (self._samples, *self._get_histories()):
                del history[:count]
            self._first_index += count

    def _interpolate_time_s(self, position: float) -> float:
        """Return the time at a fractional index into `_samples`."""
        index = min(int(position), len(self._samples) - 2)
        before_s, after_s = self._samples[index].time_s, self._samples[index + 1].time_s
        return float(before_s + (position - index) * (after_s - before_s))

    @abstractmethod
    def _get_histories(self) -> Sequence[list[float] | list[Floats] | list[bool]]:
        """Return the lists that are aligned with `_samples`."""

    @abstractmethod
    def _propose_segments(self, sample: StreamSample) -> Iterator[CandidateSegment]:
        """Yield the segments, shortest first, that end at a boundary which `sample` confirms."""


class MotionMinimumSegmenter(Segmenter):
    """A `Segmenter` for video and events, whose boundaries are the minima of motion energy."""

    def __init__(self, max_duration_s: float) -> None:
        super().__init__(max_duration_s)
        self._detector = MotionMinimumDetector()
        self._raw_energies: list[float] = []
        self._energies = [0.0]  # Median-filtered, and so without the latest sample.

    @property
    def is_moving(self) -> bool:
        """Whether the motion energy has risen, and the next minimum is not yet confirmed."""
        return self._detector.is_moving

    def _get_histories(self) -> Sequence[list[float]]:
        return self._raw_energies, self._energies

    def _propose_segments(self, sample: StreamSample) -> Iterator[CandidateSegment]:
        self._raw_energies.append(sample.energy)
        if len(self._samples) < 3:
            return
        # A three-point median filter suppresses a cut or a flash, at a delay of one sample.
        self._energies.append(sorted(self._raw_energies[-3:])[1])
        if (minimum := self._detector.detect_minimum(self._energies)) is None:
            return
        boundary, energies = minimum.sample_index, np.array(self._energies)
        cuts = self._find_cuts(boundary - _EDGE_SAMPLES + 1, boundary + 1, minimum.peak_energy)
        end = cuts[0] - 1 if cuts else boundary
        end_energy = energies[boundary:].max()
        previous_first = None
        for onset, peak in self._iter_onsets(end):
            cuts = self._find_cuts(onset + 1, min(end, onset + 1 + _EDGE_SAMPLES), peak)
            start = (cuts[-1] if cuts else onset) + 1
            if not energies[start : end + 1].any():
                continue
            core = find_core(energies[start : end + 1])
            first, stop = start + core.start, start + core.stop
            if first == previous_first or stop - first < _MIN_SEGMENT_SAMPLES:
                continue
            previous_first = first
            start, last = self._find_margins(first, stop - 1, peak)
            profile = np.sqrt(np.minimum(self._raw_energies[start + 1 : last + 1], peak))
            start_offset, end_offset = compute_trimmed_interval(profile, _TRIM_FRACTION)
            prior_energies = energies[max(1, onset - _EDGE_SAMPLES) : onset + 1]
            start_energy = prior_energies.mean() if len(prior_energies) > 2 else 0.0
            # The next movement cannot start within the fading end of this one.
            tail_start = max(boundary, last - _EDGE_SAMPLES)
            tail = self._raw_energies[tail_start : max(boundary, last) + 1]
            yield CandidateSegment(
                samples=self._samples[start : last + 1],
                start_s=self._interpolate_time_s(start + start_offset),
                end_s=self._interpolate_time_s(start + end_offset),
                core_start_s=self._samples[first - 1].time_s,
                core_end_s=self._samples[stop - 1].time_s,
                boundary_index=self._first_index + tail_start + int(np.argmin(tail)),
                compute_sequence=partial(encode_flow, [s.flow for s in self._samples[first:stop]]),
                amplitude=peak,
                start_motion_ratio=min(1.0, float(start_energy / peak)),
                end_motion_ratio=min(1.0, float(end_energy / peak)),
            )

    def _iter_onsets(self, end: int) -> Iterator[tuple[int, float]]:
        """Yield, backward from `end`, each minimum's index and the peak between it and `end`."""
        energies, peak = self._energies, 0.0
        for index in range(end - 1, 0, -1):
            following = energies[index + 1]
            peak = max(peak, following)
            preceding = max(energies[index - 1], _FLOOR_RATIO * peak)
            current = max(energies[index], _FLOOR_RATIO * peak)
            if preceding >= current and current < min(following, MAX_MINIMUM_RATIO * peak):
                yield index, peak
        if peak > 0:
            yield 0, max(peak, energies[1])

    def _find_cuts(self, start: int, stop: int, peak: float) -> list[int]:
        """Return the indices from `start` to before `stop` at which the image is discontinuous."""
        energies = self._raw_energies
        return [
            index
            for index in range(max(1, start), stop)
            if energies[index]
            > _DISCONTINUITY_FACTOR * max(energies[index - 1], energies[index + 1])
            + _CORE_RATIO * peak
        ]

    def _find_margins(self, first: int, last: int, peak: float) -> tuple[int, int]:
        """Extend a core over the adjacent faint motion, which a classifier detects too."""
        energies = self._raw_energies
        max_count = max(_EDGE_SAMPLES, round(_MAX_MARGIN_FRACTION * (last - first)))

        def count_faint_samples(values: Sequence[float]) -> int:
            faint = takewhile(lambda energy: energy < _CORE_RATIO * peak, values[:max_count])
            return len(list(faint))

        start = first - 1 - count_faint_samples(energies[1:first][::-1])
        return start, last + count_faint_samples(energies[last + 1 :])


class TurningPointSegmenter(Segmenter):
    """A `Segmenter` for keypoints, whose boundaries are where the body stops or turns back.

    They are found from positions, as the speed of a slow movement is below the tracker's jitter.
    """

    def __init__(self, max_duration_s: float) -> None:
        super().__init__(max_duration_s)
        self._positions: list[Floats] = []
        self._is_boundary: list[bool] = []
        self._anchor: Floats | None = None
        self._stroke_m: list[float] = []  # The distance from `_anchor` since the last boundary.

    @property
    def is_moving(self) -> bool:
        """Whether the body has left the last boundary, and has not stopped or turned since."""
        return max(self._stroke_m, default=0) >= MIN_STROKE_M

    def _get_histories(self) -> Sequence[list[Floats] | list[bool]]:
        return self._positions, self._is_boundary

    def _propose_segments(self, sample: StreamSample) -> Iterator[CandidateSegment]:
        position = sample.joint_positions
        if position is None and self._positions:
            position = self._positions[-1]
        if position is None:
            del self._samples[:]  # The subject has not been seen yet.
            self._first_index += 1
            return
        self._positions.append(position)
        self._is_boundary.append(False)
        if self._anchor is None:
            self._anchor = position
        self._stroke_m.append(float(np.linalg.norm(position - self._anchor)))
        del self._stroke_m[: -len(self._positions)]
        stroke_m = np.array(self._stroke_m)
        peak_m = stroke_m.max()
        is_reached = stroke_m >= (1 - _MIN_ADVANCE_FRACTION) * peak_m
        has_stalled = is_reached[:-_STALL_SAMPLES].any()
        has_reversed = stroke_m[-1] < (1 - _REVERSAL_FRACTION) * peak_m
        if peak_m < MIN_STROKE_M or not (has_stalled or has_reversed):
            return
        end = len(self._positions) - len(stroke_m) + int(stroke_m.argmax())
        positions = np.array(self._positions)
        self._anchor, self._is_boundary[end] = positions[end], True
        self._stroke_m = np.linalg.norm(positions[end:] - positions[end], axis=1).tolist()
        for start in range(end - _MIN_SEGMENT_SAMPLES, -1, -1):
            if start == 0 or self._is_boundary[start]:
                yield self._build_segment(positions, start, end)

    def _build_segment(self, positions: Floats, start: int, end: int) -> CandidateSegment:
        """Describe the interval between two boundaries, without the rests at its ends."""
        path = positions[start : end + 1]
        first, last = (start + offset for offset in find_moving_interval(path))
        margin_start = max(start, first - _EDGE_SAMPLES)
        return CandidateSegment(
            samples=self._samples[margin_start : min(end, last + _EDGE_SAMPLES) + 1],
            start_s=self._samples[first].time_s,
            end_s=self._samples[last].time_s,
            core_start_s=self._samples[first].time_s,
            core_end_s=self._samples[last].time_s,
            boundary_index=self._first_index + end,
            compute_sequence=partial(encode_path, positions[first : last + 1]),
            amplitude=compute_amplitude(path),
        )


def list_candidates(
    segmenter: Segmenter, samples: Sequence[StreamSample]
) -> list[CandidateSegment]:
    """Return every candidate that a new `segmenter` proposes in `samples`, and in a final rest."""
    if not samples:
        return []
    last = samples[-1]
    rest_times_s = last.time_s + SAMPLE_PERIOD_S * np.arange(1, 2 * _EDGE_SAMPLES)
    rest = [StreamSample(time_s, last.source_size) for time_s in rest_times_s.tolist()]
    return [candidate for sample in (*samples, *rest) for candidate in segmenter.push(sample)]


def find_moving_interval(positions: Floats) -> tuple[int, int]:
    """Return the indices at which a path (time, channels) leaves its start and reaches its end."""
    amplitude = compute_amplitude(positions)

    def count_resting_samples(path: Floats) -> int:
        distances = np.linalg.norm(path - path[0], axis=1)
        # A rest may drift, so search back from where the movement is well under way.
        approach = distances[: max(1, int(np.argmax(distances > amplitude / 3)))]
        level = (
            approach[-round(1.5 / SAMPLE_PERIOD_S) :].min() + _REST_DISTANCE_FRACTION * amplitude
        )
        return int(np.flatnonzero(approach <= level)[-1])

    first = count_resting_samples(positions)
    last = len(positions) - 1 - count_resting_samples(positions[::-1])
    return (first, last) if first < last else (0, len(positions) - 1)


def find_core(energies: Floats) -> slice:
    """Return the span of the `energies` that are a notable fraction of their maximum."""
    indices = np.flatnonzero(energies >= _CORE_RATIO * energies.max())
    return slice(int(indices[0]), int(indices[-1]) + 1)
