"""What keypoints give a segmentation: the paths of the joints, and the subject's region."""

import numpy as np

from kineme.arrays import Floats
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints, get_keypoint_indices
from kineme.segmentation.samples import concatenate_keypoints
from kineme.segmentation.trajectories import resample_displacements

_JOINTS = get_keypoint_indices(
    "nose", "shoulder", "elbow", "wrist", "index", "hip", "knee", "ankle", "toe"
)
_LIMB_ROOTS = get_keypoint_indices("shoulder", "hip")
_LIMB_ENDS = get_keypoint_indices("wrist", "ankle")
_MAX_GAP_S = 0.6
"""Joints are interpolated across a gap in tracking of up to this duration."""
_MAX_JOINT_SPEED_M_PER_S = 6.0
"""Faster displacements are mostly tracking errors, and are shortened to this speed."""

# The values below were chosen on the development data (docs/measurements/counting.md).
_TORSO = get_keypoint_indices("nose", "shoulder", "hip")
_MIN_SEEN_FRACTION = 0.3
_BODY_MARGIN, _FRAME_MARGIN = 0.15, 0.03
"""The margin around the subject, for what it holds: fractions of its size and of the frame's."""
_MASK_TIME_S = 2.0
_BACKGROUND_WEIGHT = 0.1
"""The weight away from a doubtful subject, which may be a false detection."""


def compute_joint_displacements(keypoints: Keypoints, times_s: Floats) -> Floats:
    """Return how far each joint moves, about the body's center, between consecutive times.

    Keypoints from video give their positions in the image, which are steadier than their depths.
    The center's own displacement counts as one more joint, so a shaking camera has little effect.
    Models store templates of this signal, so its channels and units are fixed.

    Parameters
    ----------
    keypoints
        The subject.
    times_s
        Increasing times on the clock of `keypoints`, shape (time + 1,).

    Returns
    -------
    Floats
        Meters, weighted by visibility and zero where a joint is not seen, shape (time, channels).
    """
    points = keypoints.world_m if keypoints.image_px is None else keypoints.image_px
    points = points[:, _JOINTS].astype(np.float64)
    is_tracked = np.isfinite(points).any(axis=(1, 2))
    if is_tracked.sum() < 2:
        return np.zeros((len(times_s) - 1, (len(_JOINTS) + 1) * points.shape[2]))
    tracked_s, points = keypoints.times_s[is_tracked], points[is_tracked]
    visibility = keypoints.visibility[is_tracked][:, _JOINTS] * np.isfinite(points).all(axis=2)
    if keypoints.image_px is not None:
        world_spread, image_spread = (
            np.nanstd(values, axis=1).sum(axis=1)
            for values in (keypoints.world_m[is_tracked][:, _JOINTS, :2], points)
        )
        points *= np.nanmedian(world_spread / (image_spread + 1e-9))
    intervals_s = np.diff(tracked_s)[:, None, None]
    weights = np.minimum(visibility[1:], visibility[:-1])[..., None] * (intervals_s <= _MAX_GAP_S)
    moves = np.nan_to_num(np.diff(points, axis=0))
    speeds = np.linalg.norm(moves, axis=2, keepdims=True) / intervals_s
    moves /= np.maximum(1, speeds / _MAX_JOINT_SPEED_M_PER_S)
    center = (weights * moves).sum(1, keepdims=True) / (weights.sum(1, keepdims=True) + 1e-9)
    moves = np.concatenate([weights * (moves - center), center], axis=1)
    return resample_displacements(moves.reshape(len(moves), -1), tracked_s, times_s)


def compute_planar_displacements(keypoints: Keypoints, times_s: Floats) -> Floats:
    """Return `compute_joint_displacements` without the depth that motion capture has."""
    moves = compute_joint_displacements(keypoints, times_s)
    axis_count = 3 if keypoints.image_px is None else 2
    return moves.reshape(len(moves), -1, axis_count)[..., :2].reshape(len(moves), -1)


class JointPath:
    """Integrates `compute_planar_displacements` over the frames of a stream.

    Attributes
    ----------
    position
        In meters, shape (2 * joints,), or None before the second frame.
    """

    def __init__(self) -> None:
        self.position: Floats | None = None
        self._previous: Keypoints | None = None

    def advance(self, pose: Keypoints) -> None:
        """Update `position` with the one frame of `pose`."""
        if self._previous is not None:
            pair = concatenate_keypoints([self._previous, pose])
            move = compute_planar_displacements(pair, pair.times_s)[0]
            self.position = move if self.position is None else self.position + move
        self._previous = pose


def compute_limb_extension(keypoints: Keypoints, times_s: Floats) -> Floats:
    """Return the summed reach of the arms and legs in meters at `times_s`, highest when straight.

    Parameters
    ----------
    keypoints
        The subject.
    times_s
        Times on the clock of `keypoints`, shape (time,).
    """
    reaches = np.linalg.norm(
        keypoints.world_m[:, _LIMB_ENDS] - keypoints.world_m[:, _LIMB_ROOTS], axis=2
    )
    extension = np.zeros(len(times_s))
    for reach, is_seen in zip(reaches.T, np.isfinite(reaches.T), strict=True):
        if is_seen.any():
            extension += np.interp(times_s, keypoints.times_s[is_seen], reach[is_seen])
    return extension


def compute_subject_weights(keypoints: Keypoints, points_px: Floats, times_s: Floats) -> Floats:
    """Return how much the motion at each point of the image is the subject's, from 0 to 1.

    Parameters
    ----------
    keypoints
        The subject. If it is seldom seen, all weights are 1.
    points_px
        Positions (x, y) in the source video, shape (points, 2).
    times_s
        Times on the clock of `keypoints`, shape (time,).

    Returns
    -------
    Floats
        Shape (time, points). They change slowly, so that they add no rhythm of their own.
    """
    is_seen = keypoints.visibility[:, _TORSO].mean(axis=1) > MIN_VISIBILITY
    if keypoints.image_px is None or keypoints.size is None or is_seen.mean() < _MIN_SEEN_FRACTION:
        return np.ones((len(times_s), len(points_px)))
    lower, upper = keypoints.image_px[is_seen].min(axis=1), keypoints.image_px[is_seen].max(axis=1)
    margins = _BODY_MARGIN * (upper - lower).max(axis=1) + _FRAME_MARGIN * max(keypoints.size)
    lower, upper = lower - margins[:, None], upper + margins[:, None]
    is_inside = ((points_px > lower[:, None]) & (points_px < upper[:, None])).all(axis=2)
    kernel = np.exp(-np.abs(times_s[:, None] - keypoints.times_s[is_seen]) / _MASK_TIME_S) + 1e-9
    occupancy = kernel @ is_inside / kernel.sum(axis=1, keepdims=True)
    is_certain = is_seen.mean() > 0.9 and keypoints.visibility[:, _JOINTS].mean() > 0.7
    floor = 0.0 if is_certain else _BACKGROUND_WEIGHT
    return np.asarray(floor + (1 - floor) * np.minimum(1, 2 * occupancy))
