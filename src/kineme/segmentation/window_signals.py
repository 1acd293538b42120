"""The signals of one window of a stream, from its keypoints and its image motion.

The constants were chosen on the development data (docs/measurements/counting.md).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.io.keypoints import Keypoints
from kineme.segmentation.pose_signal import (
    compute_joint_displacements,
    compute_limb_extension,
    compute_subject_weights,
)
from kineme.segmentation.proposals import (
    CandidateSegment,
    MotionMinimumSegmenter,
    TurningPointSegmenter,
    list_candidates,
)
from kineme.segmentation.samples import SAMPLE_PERIOD_S, StreamSample
from kineme.segmentation.trajectories import (
    compute_positions,
    compute_speeds,
    compute_typical_value,
    resample_displacements,
    suppress_jitter,
)

SIGNAL_RATE_HZ = 30.0

_MIN_TRACKED_FRACTION = 0.3
_MAX_CANDIDATE_S = 15.0
_LINEAR_SPEED_PX = 0.02
"""Per sample. Above it, a cell holds the root of its speed, so that no one object dominates."""
_POSE_WEIGHT = 0.5
"""The typical speed of the joints over that of the grid, in the signal that holds both."""
_PREFERENCE_PER_M = 4.0
"""How much straight limbs favor a boundary, as most exercises start with them."""


class ImageMotion(NamedTuple):
    """Motion on a grid, as `kineme.segmentation.motion_signal.MotionGrid` measures it.

    Parameters
    ----------
    times_s
        Increasing times, shape (time,).
    displacements
        The motion since the time before, shape (time, cells, 2).
    cell_centers_px
        The (x, y) of each cell in the source, shape (cells, 2).
    samples
        The samples of the same time. They need hold no frames or events.
    """

    times_s: Floats
    displacements: Floats
    cell_centers_px: Floats
    samples: Sequence[StreamSample]


class WindowSignals:
    """Positions (time, channels) at `SIGNAL_RATE_HZ`. Each is None if its source shows nothing.

    Parameters
    ----------
    keypoints, motion
        The sources, on one clock. They may extend beyond the window.
    times_s
        The times of the window's samples.
    """

    def __init__(
        self, keypoints: Keypoints | None, motion: ImageMotion | None, times_s: Floats
    ) -> None:
        if keypoints is not None:
            keypoints = keypoints.select_frames(_find_covering_slice(keypoints.times_s, times_s))
            if keypoints.is_tracked.mean() <= _MIN_TRACKED_FRACTION:
                keypoints = None
        self._keypoints, self._motion, self._times_s = keypoints, motion, times_s

    @cached_property
    def pose(self) -> Floats | None:
        """The joints, in meters."""
        return None if self._joints is None else suppress_jitter(self._joints)

    @cached_property
    def grid(self) -> Floats | None:
        """The image motion at the subject, in pixels. It shows rests best."""
        return self._integrate_cells(0.0)

    @cached_property
    def combined(self) -> Floats | None:
        """The compressed image motion together with the joints. It shows weak cycles best."""
        positions = self._integrate_cells(0.5)
        if positions is None or self._joints is None:
            return positions
        grid_speed, pose_speed = (
            compute_typical_value(compute_speeds(signal, SIGNAL_RATE_HZ / 10))
            for signal in (positions, self._joints)
        )
        positions = np.c_[positions, _POSE_WEIGHT * grid_speed / pose_speed * self._joints]
        return compute_positions(np.diff(positions, axis=0))

    @cached_property
    def pose_candidates(self) -> list[CandidateSegment]:
        """The segments between the turning points of `pose`."""
        if self.pose is None:
            return []
        stride = round(SIGNAL_RATE_HZ * SAMPLE_PERIOD_S)
        rows = zip(self._times_s[::stride].tolist(), self.pose[::stride], strict=True)
        samples = [StreamSample(time_s, (0, 0), joint_positions=row) for time_s, row in rows]
        return list_candidates(TurningPointSegmenter(_MAX_CANDIDATE_S), samples)

    @cached_property
    def motion_candidates(self) -> list[CandidateSegment]:
        """The segments between the minima of the motion energy."""
        if self._motion is None:
            return []
        start_s, end_s = self._times_s[0], self._times_s[-1] + SAMPLE_PERIOD_S
        samples = [sample for sample in self._motion.samples if start_s <= sample.time_s <= end_s]
        return list_candidates(MotionMinimumSegmenter(_MAX_CANDIDATE_S), samples)

    @property
    def boundary_preferences(self) -> Floats | None:
        """How well each sample suits the start of a repetition, shape (time,)."""
        if self._keypoints is None:
            return None
        extension_m = compute_limb_extension(self._keypoints, self._times_s)
        return np.asarray(np.tanh(_PREFERENCE_PER_M * (extension_m - extension_m.mean())))

    @cached_property
    def _joints(self) -> Floats | None:
        if self._keypoints is None:
            return None
        displacements = compute_joint_displacements(self._keypoints, self._times_s)
        return np.pad(np.cumsum(displacements, axis=0), ((1, 0), (0, 0)))

    def _integrate_cells(self, compression: float) -> Floats | None:
        """Integrate the grid, with each cell divided by its speed to the power `compression`."""
        if (motion := self._motion) is None:
            return None
        part = _find_covering_slice(motion.times_s, self._times_s)
        displacements = motion.displacements[part][1:]
        if not displacements.any():
            return None
        flat = displacements.reshape(len(displacements), -1)
        flat = resample_displacements(flat, motion.times_s[part], self._times_s)
        cells = flat.reshape(len(flat), -1, 2)
        weights = (np.linalg.norm(cells, axis=2) + _LINEAR_SPEED_PX) ** -compression
        if (keypoints := self._keypoints) is not None:
            weights *= compute_subject_weights(keypoints, motion.cell_centers_px, self._times_s[1:])
        return compute_positions(
            _remove_steady_flow((cells * weights[..., None]).reshape(flat.shape))
        )


def _find_covering_slice(frame_times_s: Floats, times_s: Floats) -> slice:
    """Return the frames within `times_s`, and one more on each side."""
    start, stop = frame_times_s.searchsorted(times_s[[0, -1]])
    return slice(max(0, start - 1), stop + 1)


def _remove_steady_flow(displacements: Floats) -> Floats:
    """Subtract from each channel what its mean and median share, as a fan or water adds."""
    medians = np.median(displacements[::3], axis=0)
    return np.asarray(displacements - np.median([medians, displacements.mean(0), 0 * medians], 0))
