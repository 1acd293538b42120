"""What a model keeps of each training clip in order to find that movement in a stream.

A template describes one repetition: a normalized sequence, and three numbers. It holds no pixels
and no keypoint positions. The thresholds were chosen on the development data.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Floats
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import AnyRecording, Box, Video
from kineme.parts import part
from kineme.segmentation.cycles import fit_cycles
from kineme.segmentation.pose_signal import compute_planar_displacements
from kineme.segmentation.proposals import (
    find_core,
    find_moving_interval,
)
from kineme.segmentation.samples import SAMPLE_PERIOD_S
from kineme.segmentation.sampling import SamplingOptions, StreamResampler
from kineme.segmentation.sequences import (
    STEP_COUNT,
    compute_amplitude,
    compute_flow_histograms,
    encode_flow,
    encode_path,
    mirror_flow_sequences,
    mirror_path_sequences,
)
from kineme.segmentation.trajectories import compute_positions

_SCALAR_COUNT = 3
_MIN_REPETITION_S = 0.8
"""Shorter cycles, such as those of waving or clapping, are parts of one movement."""
_MAX_LAG_DISTANCE = 0.35
"""A clip is searched for cycles only if some lag brings it this near to itself. 1 is unrelated."""
_MIN_CYCLE_SIMILARITY = 0.6
_MIN_CYCLE_AMPLITUDE_RATIO = 0.7
"""Of the clip's amplitude. Smaller cycles ride on a larger movement, as on raising the arm."""


class Templates(NamedTuple):
    """The templates of some clips. All fields have one row per clip.

    Parameters
    ----------
    sequences
        The result of `encode_flow` or `encode_path` for one repetition.
    durations_s
        That repetition's `CandidateSegment.core_s`.
    amplitudes
        As `CandidateSegment.amplitude`.
    repetition_counts
        How many such repetitions the clip's movement lasts. It need not be whole.
    """

    sequences: Floats
    durations_s: Floats
    amplitudes: Floats
    repetition_counts: Floats

    @classmethod
    def from_stored(cls, values: Floats) -> Self:
        """Unpack results of `compute_template`, shape (clips, values)."""
        values = values.astype(np.float32)
        sequences = values[:, _SCALAR_COUNT:].reshape(len(values), STEP_COUNT, -1)
        return cls(sequences, *np.expm1(values[:, :_SCALAR_COUNT]).T)


@part("motion-template")
@dataclass(frozen=True)
class MotionTemplate:
    """The template of video or events, from their flow."""

    def compute_template(self, recording: AnyRecording, crop_box: Box | None) -> Floats:
        """Return a vector for `Templates.from_stored`.

        Parameters
        ----------
        recording
            Video or events, without noise and camera motion.
        crop_box
            Not used: the whole frame is sampled, as that of a stream is.
        """
        resampler = StreamResampler(recording, SamplingOptions(is_preprocessed=True))
        samples = [*resampler.push(recording), *resampler.silent_for(2 * SAMPLE_PERIOD_S)]
        padded = np.pad([sample.energy for sample in samples], 1)
        energies = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
        samples = samples[find_core(energies)]
        times_s = np.array([sample.time_s for sample in samples])
        histograms = np.sqrt(compute_flow_histograms([sample.flow for sample in samples]))
        velocities = (histograms[..., :2] - histograms[..., 2:4]).reshape(len(histograms), -1)
        positions = np.cumsum(velocities - velocities.mean(axis=0), axis=0, dtype=np.float64)
        repetition_count = 1.0
        if cycle := _find_typical_cycle(positions, times_s):
            repetition_count = len(samples) / len(samples[cycle])
            samples = samples[cycle][find_core(energies[find_core(energies)][cycle])]
        duration_s = samples[-1].time_s - samples[0].time_s + SAMPLE_PERIOD_S
        sequence = encode_flow([sample.flow for sample in samples])
        return _pack_template(sequence, duration_s, energies.max(), repetition_count)

    def mirror_template(self, values: Floats) -> Floats:
        """Return the template of the mirror image of the clip that gave `values`."""
        sequence = mirror_flow_sequences(values[_SCALAR_COUNT:].reshape(STEP_COUNT, -1))
        return np.append(values[:_SCALAR_COUNT], sequence)


@part("pose-template")
@dataclass(frozen=True)
class PoseTemplate:
    """The template of a tracked subject, from the paths of the joints."""

    def compute_template(self, recording: AnyRecording, crop_box: Box | None) -> Floats:
        """Return a vector for `Templates.from_stored`.

        Parameters
        ----------
        recording
            Keypoints, or video that has them.
        crop_box
            Not used.
        """
        keypoints = recording.keypoints if isinstance(recording, Video) else recording
        assert isinstance(keypoints, Keypoints)
        sample_count = max(3, round(keypoints.duration_s / SAMPLE_PERIOD_S) + 1)
        times_s = keypoints.times_s[0] + SAMPLE_PERIOD_S * np.arange(sample_count)
        moves = compute_planar_displacements(keypoints, times_s)
        positions = np.pad(moves.cumsum(axis=0), ((1, 0), (0, 0)))
        repetition_count = 1.0
        if cycle := _find_typical_cycle(positions, times_s):
            repetition_count = np.ptp(find_moving_interval(positions)) / len(positions[cycle])
            positions = positions[cycle]
        first, last = find_moving_interval(positions)
        sequence, amplitude = encode_path(positions[first : last + 1]), compute_amplitude(positions)
        return _pack_template(
            sequence, (last - first) * SAMPLE_PERIOD_S, amplitude, repetition_count
        )

    def mirror_template(self, values: Floats) -> Floats:
        """Return the template of the mirror image of the clip that gave `values`."""
        sequence = mirror_path_sequences(values[_SCALAR_COUNT:].reshape(STEP_COUNT, -1))
        return np.append(values[:_SCALAR_COUNT], sequence)


def _pack_template(sequence: Floats, *scalars: float) -> Floats:
    """Join the fields of `Templates`. The logarithm keeps the scalars within half precision."""
    return np.append(np.log1p(scalars), sequence)


def _find_typical_cycle(positions: Floats, times_s: Floats) -> slice | None:
    """Return the rows of the most typical repetition, or None if the path is one movement."""
    if not _has_repeating_lag(positions, times_s):
        return None
    rate_hz = (len(times_s) - 1) / float(np.ptp(times_s))
    reduced = compute_positions(np.diff(positions, axis=0))
    fits = fit_cycles(reduced, rate_hz, _MIN_CYCLE_AMPLITUDE_RATIO * compute_amplitude(reduced))
    if not fits or fits[0].similarity < _MIN_CYCLE_SIMILARITY:
        return None
    cycle = max(fits[0].cycles, key=lambda cycle: cycle.similarity)
    if cycle.end - cycle.start < max(2, _MIN_REPETITION_S * rate_hz):
        return None
    return slice(round(cycle.start), round(cycle.end) + 1)


def _has_repeating_lag(positions: Floats, times_s: Floats) -> bool:
    """Test for a period, which takes a hundredth of the time of `fit_cycles`."""
    if np.ptp(times_s) < 2 * _MIN_REPETITION_S:
        return False
    centered = positions - positions.mean(axis=0)
    products, count = centered @ centered.T, len(centered)
    squares = np.r_[0, products.diagonal().cumsum()] + 1e-12
    correlations = [
        2 * products.trace(lag) / (squares[count - lag] + squares[-1] - squares[lag])
        for lag in range(1, round(0.65 * count))
    ]
    has_left = np.minimum.accumulate(correlations) < 0
    return bool((has_left & (np.array(correlations) > 1 - _MAX_LAG_DISTANCE)).any())
