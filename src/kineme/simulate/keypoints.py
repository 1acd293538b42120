"""Keypoints of a simulated person with known joint angles, seen by a perspective camera.

The body's axes point to its left, up and forward. docs/video.md defines the angles.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.keypoints import KEYPOINT_NAMES, Keypoints, get_keypoint_indices

_SIDE_SIGNS = {"left": 1, "right": -1}
_LIMB_ANGLES = (
    "hip_flexion", "hip_abduction", "knee_flexion", "ankle_flexion", "shoulder_flexion",
    "shoulder_abduction", "elbow_flexion", "forearm_rotation",
)  # fmt: skip
POSTURE_ANGLES = (
    *(f"{side}_{name}" for side in _SIDE_SIGNS for name in _LIMB_ANGLES),
    "trunk_inclination",
    "trunk_side_lean",
)
"""The angles that define a posture. The pelvis follows the inclination, but not the side lean."""

EXERCISES: dict[str, dict[str, tuple[float, float]]] = {
    "squat": {
        "hip_flexion": (0, 105), "knee_flexion": (0, 100), "ankle_flexion": (0, 30),
        "trunk_inclination": (0, 35),
    },
    "knee_flexion": {"{side}_knee_flexion": (0, 90)},
    "hip_abduction": {"{side}_hip_abduction": (0, 35)},
    "shoulder_flexion": {"{side}_shoulder_flexion": (0, 90)},
    "overhead_flexion": {"{side}_shoulder_flexion": (90, 170)},
    "shoulder_abduction": {"{side}_shoulder_abduction": (0, 90)},
    "elbow_flexion": {"{side}_elbow_flexion": (5, 130)},
    "forearm_rotation": {"{side}_elbow_flexion": (90, 90), "{side}_forearm_rotation": (10, 170)},
    "side_lean": {"trunk_side_lean": (0, 25)},
    "push_up": {
        "trunk_inclination": (70, 82), "shoulder_flexion": (70, 15), "elbow_flexion": (5, 100),
        "forearm_rotation": (170, 170),
    },
    "plank": {
        "trunk_inclination": (82, 82), "shoulder_flexion": (82, 82), "elbow_flexion": (90, 90),
    },
}  # fmt: skip
"""The (start, peak) of each angle in degrees. A limb angle without a side applies to both."""

# Offsets in meters (outward, up, forward) from the parent joint, for a person 1.75 m tall.
_HEAD_OFFSETS_M = {
    "eye_inner": (0.015, 0.22, 0.09), "eye": (0.03, 0.22, 0.09), "eye_outer": (0.045, 0.22, 0.08),
    "ear": (0.075, 0.2, 0.0), "mouth": (0.025, 0.15, 0.09),
}  # fmt: skip
_HAND_OFFSETS_M = {
    "index": (0.025, -0.085, 0.0), "pinky": (-0.035, -0.075, 0.0), "thumb": (0.05, -0.05, 0.02),
}  # fmt: skip
_FOOT_OFFSETS_M = {"heel": (0.0, -0.06, -0.05), "toe": (0.0, -0.06, 0.15)}
_REFERENCE_HEIGHT_M = 1.75


class Camera(NamedTuple):
    """A pinhole camera that is aimed at a point 0.9 m above the subject's feet.

    Parameters
    ----------
    azimuth_deg
        Its direction from the subject: 0 is in front, 90 on the subject's left, 180 behind.
    elevation_deg
        How far it looks down.
    distance_m
        Its distance from the point that it is aimed at.
    size
        The (width, height) of its image in pixels.
    focal_length_px
        Its focal length.
    """

    azimuth_deg: float = 40.0
    elevation_deg: float = 0.0
    distance_m: float = 3.5
    size: tuple[int, int] = (1280, 960)
    focal_length_px: float = 1000.0


DEFAULT_CAMERA = Camera()


@dataclass(frozen=True, eq=False)
class SimulatedExercise:
    """An exercise and its ground truth.

    Parameters
    ----------
    keypoints
        What a pose tracker would give.
    angles_deg
        Each of `POSTURE_ANGLES`, shape (time,).
    intervals_s
        The start and end of each repetition, shape (repetition, 2).
    """

    keypoints: Keypoints
    angles_deg: dict[str, Floats]
    intervals_s: Floats


def simulate_exercise(
    name: str = "squat",
    repetition_count: int = 5,
    *,
    side: Literal["left", "right"] = "right",
    extent: float | Sequence[float] = 1.0,
    movement_s: float = 2.0,
    hold_s: float = 0.0,
    rest_s: float = 0.5,
    rate_hz: float = 30.0,
    camera: Camera | None = DEFAULT_CAMERA,
    height_m: float = _REFERENCE_HEIGHT_M,
    noise_m: float = 0.0,
    seed: int = 0,
) -> SimulatedExercise:
    """Simulate repetitions of an exercise, each a minimum-jerk movement out and back.

    Parameters
    ----------
    name
        A key of `EXERCISES`.
    repetition_count
        The number of repetitions.
    side
        The side that moves, in a one-sided exercise.
    extent
        The fraction of the way to the peak, for all repetitions or for each.
    movement_s, hold_s, rest_s
        The time out and back together, the time at the peak, and the pause before and after each
        repetition.
    rate_hz
        The frame rate.
    camera, height_m, noise_m, seed
        As in `simulate_keypoints`.

    Examples
    --------
    >>> exercise = simulate_exercise("squat", 2)
    >>> exercise.intervals_s.tolist(), exercise.keypoints.world_m.shape
    ([[0.5, 2.5], [3.0, 5.0]], (166, 33, 3))
    """
    if name not in EXERCISES:
        raise InputError(f"name is {name!r}", f"Use one of {', '.join(EXERCISES)}.")
    period_s = movement_s + hold_s + rest_s
    times_s = np.arange(round((rest_s + repetition_count * period_s) * rate_hz) + 1) / rate_hz
    starts_s = rest_s + period_s * np.arange(repetition_count)
    intervals_s = np.column_stack([starts_s, starts_s + movement_s + hold_s])
    activation = np.zeros(len(times_s))
    for (start_s, end_s), fraction in zip(
        intervals_s, np.broadcast_to(extent, repetition_count), strict=True
    ):
        phase = (np.minimum(times_s - start_s, end_s - times_s) / (movement_s / 2)).clip(0, 1)
        activation += fraction * phase**3 * (10 - 15 * phase + 6 * phase**2)
    angles_deg: dict[str, Floats] = {angle: np.zeros(len(times_s)) for angle in POSTURE_ANGLES}
    for template, (start_deg, peak_deg) in EXERCISES[name].items():
        for angle in POSTURE_ANGLES:
            if angle.endswith(template.format(side=side)):
                angles_deg[angle] = start_deg + (peak_deg - start_deg) * activation
    keypoints = simulate_keypoints(
        times_s, angles_deg, camera=camera, height_m=height_m, noise_m=noise_m, seed=seed
    )
    return SimulatedExercise(keypoints, angles_deg, intervals_s)


def simulate_keypoints(
    times_s: Floats,
    angles_deg: Mapping[str, Floats | float],
    *,
    camera: Camera | None = DEFAULT_CAMERA,
    height_m: float = _REFERENCE_HEIGHT_M,
    noise_m: float = 0.0,
    seed: int = 0,
) -> Keypoints:
    """Simulate the keypoints of a person whose lower toe stays on one spot of the floor.

    Parameters
    ----------
    times_s
        Increasing frame times, shape (time,).
    angles_deg
        Any of `POSTURE_ANGLES`, each constant or of shape (time,). The others are 0.
    camera
        The viewpoint. None gives motion capture: a fixed origin on the floor, and no image.
    height_m
        The person's height.
    noise_m
        The standard deviation of independent noise on each coordinate, in space and in the image.
    seed
        The seed of that noise.

    Returns
    -------
    Keypoints
        A keypoint outside the image has visibility 0, and any other 1.
    """
    if unknown_names := sorted(angles_deg.keys() - set(POSTURE_ANGLES)):
        raise InputError(f"angles_deg has {unknown_names}", "Use names from POSTURE_ANGLES.")
    angles = {
        name: np.broadcast_to(np.radians(angles_deg.get(name, 0.0)), len(times_s))
        for name in POSTURE_ANGLES
    }
    positions_m, hands_m = (part * height_m / _REFERENCE_HEIGHT_M for part in _pose_body(angles))
    toes_m = positions_m[:, get_keypoint_indices("toe")]
    lower_toe_m = toes_m[np.arange(len(times_s)), toes_m[..., 1].argmin(axis=1)]
    positions_m -= lower_toe_m[:, None] * [0, 1, 1]
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, noise_m, (2, *positions_m.shape))
    visibility = np.ones(positions_m.shape[:2])
    if camera is None:
        return Keypoints(times_s, positions_m * [1, -1, -1] + noise[0], visibility)
    view_angles = [-camera.azimuth_deg, 180 + camera.elevation_deg]
    rotation = Rotation.from_euler("yx", view_angles, degrees=True).as_matrix()
    positions_m = (positions_m - [0, 0.9, 0]) @ rotation.T + [0, 0, camera.distance_m]
    image_px = camera.focal_length_px * (positions_m + noise[1])[..., :2] / positions_m[..., 2:]
    image_px += np.divide(camera.size, 2)
    visibility *= ((image_px >= 0) & (image_px <= camera.size)).all(axis=2)
    hip_center_m = positions_m[:, get_keypoint_indices("hip")].mean(axis=1, keepdims=True)
    return Keypoints(
        times_s,
        positions_m - hip_center_m + noise[0],
        visibility,
        image_px,
        camera.size,
        hands_m @ rotation.T + rng.normal(0, noise_m / 5, hands_m.shape),
        visibility[:, get_keypoint_indices("wrist")],
    )


def _pose_body(angles: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """Return the body (time, 33, 3) about the hips and the hands (time, 2, 21, 3), from radians."""
    pelvis = _make_rotation(x=angles["trunk_inclination"])
    trunk = pelvis * _make_rotation(z=angles["trunk_side_lean"])
    neck_m = trunk.apply([0, 0.5, 0])
    points = {"nose": neck_m + trunk.apply([0, 0.19, 0.11])}
    hands = []
    for side, sign in _SIDE_SIGNS.items():
        limb = {name: angles[f"{side}_{name}"] for name in _LIMB_ANGLES}
        thigh = pelvis * _make_rotation(x=-limb["hip_flexion"], z=sign * limb["hip_abduction"])
        shank = thigh * _make_rotation(x=limb["knee_flexion"])
        foot = shank * _make_rotation(x=-limb["ankle_flexion"])
        arm = trunk * _make_rotation(
            x=-limb["shoulder_flexion"], z=sign * limb["shoulder_abduction"]
        )
        forearm = arm * _make_rotation(x=-limb["elbow_flexion"])
        hand = forearm * _make_rotation(y=-sign * limb["forearm_rotation"])
        points["pelvis"], points["neck"] = np.zeros_like(neck_m), neck_m
        for name, parent, segment, offset_m in (
            ("hip", "pelvis", pelvis, (0.1, 0, 0)),
            ("knee", f"{side}_hip", thigh, (0, -0.43, 0)),
            ("ankle", f"{side}_knee", shank, (0, -0.42, 0)),
            ("shoulder", "neck", trunk, (0.18, 0, 0)),
            ("elbow", f"{side}_shoulder", arm, (0, -0.29, 0)),
            ("wrist", f"{side}_elbow", forearm, (0, -0.26, 0)),
            *((name, "neck", trunk, offset) for name, offset in _HEAD_OFFSETS_M.items()),
            *((name, f"{side}_wrist", hand, offset) for name, offset in _HAND_OFFSETS_M.items()),
            *((name, f"{side}_ankle", foot, offset) for name, offset in _FOOT_OFFSETS_M.items()),
        ):
            offset = segment.apply(np.multiply(offset_m, [sign, 1, 1]))
            points[f"{side}_{name}"] = points[parent] + offset
        hands.append(_build_flat_hand(sign) @ hand.as_matrix().swapaxes(1, 2))
    return np.stack([points[name] for name in KEYPOINT_NAMES], axis=1), np.stack(hands, axis=1)


def _build_flat_hand(sign: int) -> Floats:
    """Return a hanging hand (21, 3) about its center, with the palm forward and straight digits."""
    knuckles = np.linspace(_HAND_OFFSETS_M["index"], _HAND_OFFSETS_M["pinky"], 4)
    thumb = np.outer([0.4, 0.8, 1.2, 1.5], _HAND_OFFSETS_M["thumb"])
    fingers = knuckles[:, None] + np.outer([0, 0.04, 0.065, 0.085], [0, -1, 0])
    hand = np.vstack([np.zeros(3), thumb, *fingers]) * [sign, 1, 1]
    return np.asarray(hand - hand.mean(axis=0))


def _make_rotation(
    x: Floats | float = 0.0, y: Floats | float = 0.0, z: Floats | float = 0.0
) -> Rotation:
    """Return a rotation per frame, from the components of its rotation vector in radians."""
    return Rotation.from_rotvec(np.column_stack(np.broadcast_arrays(x, y, z)))
