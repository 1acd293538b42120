"""Time series of the arms, hands and posture, from which the pose descriptors are pooled.

A signal has shape (time, 2, channels): the left side mirrored onto the right, then the right side.
Pooling over both therefore gives the same features for a movement of either arm. Axes point
right, down and away from the camera. Lengths are in torso lengths.

The constants were chosen on the development data. Stored models depend on their values, and on
the names of the signals.
"""

from collections.abc import Callable
from typing import Final

import numpy as np

from kineme.arrays import Array, Floats, Integers, normalize_vectors
from kineme.io.keypoints import HAND_KEYPOINT_COUNT, MIN_VISIBILITY, Keypoints, get_keypoint_indices

SIGNAL_RATE_HZ = 10.0
BONE_ENDPOINTS: Final = {
    "trunk": ("hip", "shoulder"),
    "upper_arm": ("shoulder", "elbow"),
    "forearm": ("elbow", "wrist"),
    "thigh": ("hip", "knee"),
    "shank": ("knee", "ankle"),
}
"""The proximal and the distal keypoint of each bone that has a signal."""

_TREND_SD_S, _STILLNESS_SD_S, _JITTER_SD_S = 0.3, 0.25, 0.1
"""Standard deviations of the Gaussian filters for a trend, for stillness and against jitter."""
_RESTING_WRIST_DEPTH, _RAISED_WRIST_DEPTH = 0.85, 0.4
"""The depths below the shoulders between which an arm's weight rises from 0 to 1."""
_STROKE_SPEED_PER_S = 0.8
"""The speed of the wrist's trend at which the weight of a held arm has fallen to 1/e."""
_MIN_ARM_WEIGHT, _MIN_HAND_WEIGHT, _MIN_SIDE_WEIGHT = 0.01, 0.15, 0.02
"""A hand that the network doubts is still informative, so no weight reaches zero."""
_HIDDEN_VISIBILITY, _SEEN_VISIBILITY = 0.2, 0.7
"""The visibilities between which a leg goes from being imputed to being taken as estimated."""
_MIN_JOINT_SPEED_PER_S = 0.12
"""The speed above which a joint moves, and does not merely jitter."""
_JOINTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_LAG_FRAMES = 2
_EPSILON = 1e-6


class PoseSignals:
    """The signals of one clip at `SIGNAL_RATE_HZ`. Each is computed once, on first use.

    Frames without the subject are interpolated, or omitted at the start and the end.

    Parameters
    ----------
    keypoints
        The subject. If they are never tracked, every position is zero.
    """

    def __init__(self, keypoints: Keypoints) -> None:
        if keypoints.is_tracked.any():
            keypoints = keypoints.select_frames(keypoints.is_tracked)
        self._source_times_s = keypoints.times_s - keypoints.times_s[0]
        frame_count = max(2, round(keypoints.duration_s * SIGNAL_RATE_HZ) + 1)
        self._times_s = np.linspace(0, keypoints.duration_s, frame_count)
        self._signals: dict[str, Floats] = {}
        self.visibility = self._resample_signal(keypoints.visibility)
        """Shape (time, 33)."""
        world = self._resample_signal(_fill_missing_fingers(keypoints.world_m))
        self._has_image = keypoints.image_px is not None
        if keypoints.image_px is None:
            world = world @ _compute_facing_rotation(world).T
            image: Floats = world[..., :2]
        else:
            image = self._resample_signal(keypoints.image_px)
        torso = _select_pair(world, "shoulder").mean(axis=1) - _select_pair(world, "hip").mean(
            axis=1
        )
        self.world = world / (np.median(_compute_lengths(torso)) + _EPSILON)
        """Positions in space, shape (time, 33, 3)."""
        corners = get_keypoint_indices("shoulder", "hip")
        image_spread = _compute_lengths(image[:, corners].std(axis=1))
        world_spread = _compute_lengths(self.world[:, corners, :2].std(axis=1))
        self.image = image / (np.median(image_spread / (world_spread + _EPSILON)) + _EPSILON)
        """Positions in the image, shape (time, 33, 2). Without one, they are seen from in front."""
        self.hands = np.zeros((frame_count, 2, HAND_KEYPOINT_COUNT, 3))
        """Each hand about its wrist in palm lengths, the left mirrored, or zero if unseen."""
        self.hand_weight = np.zeros((frame_count, 2, 1))
        """The confidence in each of `hands`."""
        if keypoints.hands_m is not None and keypoints.hand_visibility is not None:
            # A hand can turn too far between frames to be interpolated.
            frame_numbers = np.arange(len(keypoints.times_s))
            nearest = np.interp(self._times_s, self._source_times_s, frame_numbers).round()
            hands = np.nan_to_num(keypoints.hands_m[nearest.astype(int)])
            hands = _mirror_left(hands - hands[:, :, :1])
            palm_length = _compute_lengths(hands[:, :, 9])
            self.hands = hands / (palm_length[..., None] + _EPSILON)
            confidence = keypoints.hand_visibility[nearest.astype(int), :, None]
            self.hand_weight = (confidence + _MIN_HAND_WEIGHT) * (palm_length > 0)

    def __getitem__(self, name: str) -> Floats:
        """Return a signal of `_DEFINITIONS`, after any `_FILTERS` that follow it, as in "a.b.c"."""
        if name not in self._signals:
            source, _, last = name.rpartition(".")
            signal = _FILTERS[last](self[source]) if source else _DEFINITIONS[name](self)
            self._signals[name] = signal
        return self._signals[name]

    def count_moving_joints(self) -> Integers:
        """Return the number of visible joints that move in the image, shape (time,)."""
        indices = get_keypoint_indices(*_JOINTS, "index")
        positions = self.image[:, indices] if self._has_image else self.world[:, indices]
        velocity = _FILTERS["velocity"](_smooth_signal(positions, _STILLNESS_SD_S))
        is_moving = _compute_lengths(velocity)[..., 0] > _MIN_JOINT_SPEED_PER_S
        return np.asarray((is_moving & (self.visibility[:, indices] >= MIN_VISIBILITY)).sum(axis=1))

    def _resample_signal(self, values: Array) -> Floats:
        """Interpolate (time, ...) linearly, past any NaN. A value that is never known is zero."""
        columns = values.reshape(len(values), -1).T
        resampled = np.zeros((len(columns), len(self._times_s)))
        for output, column in zip(resampled, columns, strict=True):
            if (is_known := np.isfinite(column)).any():
                output[:] = np.interp(
                    self._times_s, self._source_times_s[is_known], column[is_known]
                )
        return resampled.T.reshape(-1, *values.shape[1:])


def _select_pair(positions: Floats, name: str) -> Floats:
    """Return the left and the right keypoint `name`, shape (time, 2, axes)."""
    return positions[:, get_keypoint_indices(name)]


def _mirror_left(values: Floats) -> Floats:
    """Negate the x axis of the left side of (time, 2, ..., axes)."""
    mirrored = values.astype(np.float64)
    mirrored[:, 0, ..., 0] *= -1
    return mirrored


def _compute_lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors))[..., None])


def _smooth_signal(signal: Floats, sd_s: float) -> Floats:
    """Apply a Gaussian filter along time, repeating the end values."""
    sd_frames = sd_s * SIGNAL_RATE_HZ
    radius = round(3 * sd_frames)
    offsets = np.arange(-radius, radius + 1)
    taps = np.exp(-0.5 * (offsets / sd_frames) ** 2)
    indices = (np.arange(len(signal))[:, None] + offsets).clip(0, len(signal) - 1)
    return np.asarray(np.tensordot(signal[indices], taps / taps.sum(), (1, 0)))


def _rescale_to_unit_interval(values: Floats, start: float, end: float) -> Floats:
    return np.asarray(np.clip((values - start) / (end - start), 0, 1))


def _fill_missing_fingers(world_m: Floats) -> Floats:
    """Put fingers that a marker set lacks on the wrist."""
    filled = world_m.copy()
    for finger in ("index", "pinky"):
        positions = _select_pair(world_m, finger)
        filled[:, get_keypoint_indices(finger)] = np.where(
            np.isfinite(positions), positions, _select_pair(world_m, "wrist")
        )
    return filled


def _compute_facing_rotation(world: Floats) -> Floats:
    """Return the rotation about the vertical after which the subject faces the camera."""
    left, right = (_select_pair(world, "shoulder") + _select_pair(world, "hip")).mean(axis=0)
    angle = np.arctan2(left[2] - right[2], left[0] - right[0])
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])


def _get_position(positions: Floats, *names: str) -> Floats:
    """Return the mean of the keypoints `names`, relative to the center of the shoulders."""
    center = _select_pair(positions, "shoulder").mean(axis=1, keepdims=True)
    return _mirror_left(np.mean([_select_pair(positions, name) for name in names], axis=0) - center)


def _compute_bone(signals: PoseSignals, bone: str) -> Floats:
    """Return a bone's unit direction. Legs that are out of view continue the line of the trunk.

    The network invents hidden legs, and differently in each clip.
    """
    proximal, distal = BONE_ENDPOINTS[bone]
    direction = normalize_vectors(
        _select_pair(signals.world, distal) - _select_pair(signals.world, proximal), _EPSILON
    )
    if bone in ("thigh", "shank"):
        visibility = _select_pair(signals.visibility, "knee").max(axis=1)[:, None, None]
        weight = _rescale_to_unit_interval(visibility, _HIDDEN_VISIBILITY, _SEEN_VISIBILITY)
        direction = normalize_vectors(
            weight * direction - (1 - weight) * _compute_bone(signals, "trunk"), _EPSILON
        )
    return direction


def _compute_body_frame_bones(signals: PoseSignals) -> Floats:
    """Return all bone directions as seen from in front of the subject."""
    rotation = _compute_facing_rotation(signals.world)
    bones = [_mirror_left(_mirror_left(signals[bone]) @ rotation.T) for bone in BONE_ENDPOINTS]
    return np.concatenate(bones, axis=-1)


def _compute_elevations(signals: PoseSignals) -> Floats:
    """Return each bone's angle above the horizontal, in radians."""
    heights = np.stack([-signals[bone][..., 1] for bone in BONE_ENDPOINTS], axis=-1)
    return np.asarray(np.arcsin(heights.clip(-1, 1)))


def _compute_joint_angles(signals: PoseSignals) -> Floats:
    """Return the elbow, shoulder, hip and knee angles in radians, zero when standing at rest."""
    trunk, upper_arm, forearm, thigh, shank = (signals[bone] for bone in BONE_ENDPOINTS)
    pairs = [(upper_arm, forearm), (-trunk, upper_arm), (-trunk, thigh), (thigh, shank)]
    return np.asarray(np.arccos(np.stack([np.vecdot(*pair) for pair in pairs], -1).clip(-1, 1)))


def _compute_finger_extension(signals: PoseSignals) -> Floats:
    """Return each fingertip's distance from the wrist; the thumb's is from the middle finger."""
    extension = _compute_lengths(signals.hands[:, :, 4::4])[..., 0]
    extension[..., :1] = _compute_lengths(signals.hands[:, :, 4] - signals.hands[:, :, 10])
    return extension


def _compute_raised_weight(signals: PoseSignals) -> Floats:
    height = _rescale_to_unit_interval(
        signals["wrist"][..., 1:], _RESTING_WRIST_DEPTH, _RAISED_WRIST_DEPTH
    )
    return height**2 + _MIN_ARM_WEIGHT


def _compute_held_weight(signals: PoseSignals) -> Floats:
    """Weight a raised arm by its stillness, which discounts raising and lowering it."""
    speed = _compute_lengths(_smooth_signal(signals["wrist.velocity"], _STILLNESS_SD_S))
    return np.asarray(signals["raised"] * np.exp(-speed / _STROKE_SPEED_PER_S))


def _compute_visible_weight(signals: PoseSignals) -> Floats:
    visibility = np.mean([_select_pair(signals.visibility, joint) for joint in _JOINTS], axis=0)
    return np.asarray(visibility[..., None] ** 2 + _MIN_SIDE_WEIGHT)


def _define_bone(bone: str) -> Callable[[PoseSignals], Floats]:
    return lambda signals: _mirror_left(_compute_bone(signals, bone))


def _define_hand_axis(start: int, end: int) -> Callable[[PoseSignals], Floats]:
    return lambda signals: normalize_vectors(
        signals.hands[:, :, end] - signals.hands[:, :, start], _EPSILON
    )


_DEFINITIONS: dict[str, Callable[[PoseSignals], Floats]] = {
    # In the image.
    "elbow": lambda s: _get_position(s.image, "elbow"),
    "wrist": lambda s: _get_position(s.image, "wrist"),
    "hand": lambda s: _get_position(s.image, "index", "pinky"),
    "knee": lambda s: _get_position(s.image, "knee"),
    "ankle": lambda s: _get_position(s.image, "ankle"),
    "image_forearm": lambda s: s["wrist"] - s["elbow"],
    "image_palm": lambda s: normalize_vectors(s["hand"] - s["wrist"], _EPSILON),
    # In space.
    **{bone: _define_bone(bone) for bone in BONE_ENDPOINTS},
    "clavicle": lambda s: normalize_vectors(_get_position(s.world, "shoulder"), _EPSILON),
    "palm": lambda s: normalize_vectors(
        _get_position(s.world, "index") - _get_position(s.world, "wrist"), _EPSILON
    ),
    # The same from every side of the subject.
    "bones": _compute_body_frame_bones,
    "elevations": _compute_elevations,
    "joint_angles": _compute_joint_angles,
    # From the hand network.
    "hand_axis": _define_hand_axis(0, 9),
    "thumb": _define_hand_axis(2, 4),
    "index_finger": _define_hand_axis(5, 8),
    "middle_finger": _define_hand_axis(9, 12),
    "hand_normal": lambda s: normalize_vectors(
        np.cross(s.hands[:, :, 5], s.hands[:, :, 17]), _EPSILON
    ),
    "fingertips": lambda s: s.hands[:, :, 4::4].reshape(len(s.hands), 2, -1),
    "finger_extension": _compute_finger_extension,
    # Weights, with one channel.
    "raised": _compute_raised_weight,
    "held": _compute_held_weight,
    "raised_hand": lambda s: s["raised"] * s.hand_weight,
    "held_hand": lambda s: s["held"] * s.hand_weight,
    "visible": _compute_visible_weight,
}

_FILTERS: dict[str, Callable[[Floats], Floats]] = {
    "smoothed": lambda signal: _smooth_signal(signal, _JITTER_SD_S),
    "detrended": lambda signal: signal - _smooth_signal(signal, _TREND_SD_S),
    "centered": lambda signal: signal - signal.mean(axis=0),
    "velocity": lambda signal: np.gradient(signal, 1 / SIGNAL_RATE_HZ, axis=0),
    # A direction that fades out for speeds below 0.5 per second, or for offsets below 0.05.
    "heading": lambda signal: normalize_vectors(
        np.gradient(signal, 1 / SIGNAL_RATE_HZ, axis=0), 0.5
    ),
    "phase": lambda signal: normalize_vectors(signal - _smooth_signal(signal, _TREND_SD_S), 0.05),
    "later": lambda signal: signal[(np.arange(len(signal)) + _LAG_FRAMES).clip(0, len(signal) - 1)],
    "opposite": lambda signal: signal[:, ::-1],
    "unmirrored": _mirror_left,
}
