"""An articulated human figure: its proportions, forward kinematics and example movements.

The figure faces the camera along +z, with y up and its left side along +x. The unit of length is
roughly the height of an adult. Dimensions and angles are plausible values, not measured ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy.interpolate import PchipInterpolator

from kineme.arrays import Floats

KeyPoses: TypeAlias = Sequence[Mapping[str, float]]
"""Successive poses, each as degrees by angle name. An absent angle has its resting value."""

SIDES = ("left", "right")
_LIMB_ANGLES = ("arm_raise", "arm_plane", "elbow", "elbow_turn", "leg_raise", "leg_plane", "knee")
_LIMB_JOINTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle", "toe")

ANGLE_NAMES = (
    *(f"{side}_{angle}" for side in SIDES for angle in _LIMB_ANGLES),
    "lean_forward",
    "lean_left",
    "twist",
)
"""The angles of a pose, in degrees.

A limb is raised from the hanging position, in a plane from 0 (forward) to 90 (sideways). With the
arm hanging, the elbow flexes forward, and `elbow_turn` rotates that flexion outward.
"""
JOINT_NAMES = (
    "pelvis",
    "neck",
    "head",
    *(f"{side}_{joint}" for side in SIDES for joint in _LIMB_JOINTS),
)
REST_ANGLES = {"arm_raise": 8, "arm_plane": 80, "elbow": 10, "leg_raise": 2, "leg_plane": 0}
"""The resting pose of both sides, in degrees. All other angles are zero."""

_X_AXIS, _Y_AXIS, _Z_AXIS = range(3)
_TRUNK_LENGTH = 0.30
_NECK_LENGTH = 0.11
_SHOULDER_HALF_WIDTH = 0.105
_SHOULDER_DROP = 0.02
_UPPER_ARM_LENGTH = 0.17
_FOREARM_LENGTH = 0.19
_HIP_HALF_WIDTH = 0.05
_THIGH_LENGTH = _SHIN_LENGTH = 0.245
_LEFT_TOE_OFFSET = (0.02, -0.02, 0.07)
_SUPPORT_SHARPNESS = 100
"""The inverse of the height difference over which support shifts from one foot to the other."""

_AMPLITUDE_SD = 0.05
"""The relative variation of each angle of each key pose."""
_POSTURE_SD_DEG = 1.5
"""The variation of each angle's constant offset."""
_TIMING_FACTOR_RANGE = (0.8, 1.2)
_MIN_TRANSITION_DEG = 10
"""Added to the size of each transition, so that a held pose also takes time."""


@dataclass(frozen=True)
class BodyProportions:
    """Scale factors relative to an average adult.

    Parameters
    ----------
    arms, legs, trunk
        Of the lengths of those parts.
    girth
        Of the thickness of all parts, and the width of the hips and shoulders.
    """

    arms: float = 1.0
    legs: float = 1.0
    trunk: float = 1.0
    girth: float = 1.0

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> Self:
        """Draw the proportions of a random subject from `rng`."""
        arms, legs, trunk = rng.uniform(0.9, 1.1, 3)
        return cls(arms, legs, trunk, girth=rng.uniform(0.8, 1.35))


def compute_joint_positions(body: BodyProportions, poses: Floats) -> Floats:
    """Apply forward kinematics, keeping the lower foot on the floor.

    Parameters
    ----------
    body
        The figure's proportions.
    poses
        Degrees, shape (time, angles), in the order of `ANGLE_NAMES`.

    Returns
    -------
    Floats
        Shape (time, joints, xyz), in the order of `JOINT_NAMES`.
    """
    angles = dict(zip(ANGLE_NAMES, np.radians(poses).T, strict=True))
    # A segment's rotation matrix has the segment's own upward axis as its y column.
    trunk = (
        _build_rotation(_X_AXIS, angles["lean_forward"])
        @ _build_rotation(_Z_AXIS, -angles["lean_left"])
        @ _build_rotation(_Y_AXIS, angles["twist"])
    )
    pelvis = np.zeros((len(poses), 3))
    neck = trunk[..., _Y_AXIS] * _TRUNK_LENGTH * body.trunk
    joints = {"pelvis": pelvis, "neck": neck, "head": neck + trunk[..., _Y_AXIS] * _NECK_LENGTH}

    for side, sign in zip(SIDES, (1, -1), strict=True):
        limb = {name: angles[f"{side}_{name}"] for name in _LIMB_ANGLES}
        upper_arm = trunk @ _build_swing(limb["arm_raise"], sign * limb["arm_plane"])
        forearm = upper_arm @ _build_swing(limb["elbow"], sign * limb["elbow_turn"])
        thigh = _build_swing(limb["leg_raise"], sign * limb["leg_plane"])
        shin = thigh @ _build_rotation(_X_AXIS, limb["knee"])

        shoulder_x = sign * _SHOULDER_HALF_WIDTH * body.girth**0.5
        shoulder = neck + trunk @ [shoulder_x, -_SHOULDER_DROP, 0]
        elbow = shoulder - upper_arm[..., _Y_AXIS] * _UPPER_ARM_LENGTH * body.arms
        wrist = elbow - forearm[..., _Y_AXIS] * _FOREARM_LENGTH * body.arms
        hip = pelvis + np.array([sign * _HIP_HALF_WIDTH * body.girth, 0, 0])
        knee = hip - thigh[..., _Y_AXIS] * _THIGH_LENGTH * body.legs
        ankle = knee - shin[..., _Y_AXIS] * _SHIN_LENGTH * body.legs
        toe = ankle + shin @ np.multiply(_LEFT_TOE_OFFSET, (sign, 1, 1))
        limb_positions = (shoulder, elbow, wrist, hip, knee, ankle, toe)
        for name, position in zip(_LIMB_JOINTS, limb_positions, strict=True):
            joints[f"{side}_{name}"] = position

    # The origin of y and z is a soft minimum over the ankles' heights. x stays at the pelvis.
    ankles = np.stack([joints["left_ankle"], joints["right_ankle"]])
    heights = ankles[..., _Y_AXIS, None]
    weights = np.exp(-_SUPPORT_SHARPNESS * (heights - heights.min(axis=0)))
    origin = (ankles * weights).sum(axis=0) / weights.sum(axis=0) * [0, 1, 1]
    return np.asarray(np.stack([joints[name] for name in JOINT_NAMES], axis=1) - origin[:, None])


def simulate_movement(
    key_poses: KeyPoses,
    rng: np.random.Generator,
    duration_s: float,
    rate_hz: float,
    extent: float = 1.0,
) -> Floats:
    """Interpolate from rest through key poses and back to rest, with random variation.

    Parameters
    ----------
    key_poses
        The movement, such as a value of `MOVEMENTS`.
    rng
        The source of the variation in amplitude, posture and timing.
    duration_s
        The total duration, including the rest at both ends.
    rate_hz
        The number of poses per second.
    extent
        The fraction of each key pose's deviation from rest that is reached.

    Returns
    -------
    Floats
        Degrees, shape (time, angles), in the order of `ANGLE_NAMES`.
    """
    rest_pose = dict.fromkeys(ANGLE_NAMES, 0.0) | _set_both_sides(**REST_ANGLES)
    rest = np.array([rest_pose[name] for name in ANGLE_NAMES])
    poses = np.array(
        [[pose.get(name, rest_pose[name]) for name in ANGLE_NAMES] for pose in key_poses]
    )
    poses = rest + extent * (poses - rest) * rng.normal(1, _AMPLITUDE_SD, poses.shape)
    posture_offsets = rng.normal(0, _POSTURE_SD_DEG, len(ANGLE_NAMES))
    knots = np.vstack([rest, rest, poses, rest, rest]) + posture_offsets

    # A transition takes time in proportion to the square root of its largest angle change.
    changes_deg = np.abs(np.diff(knots, axis=0)).max(axis=1)
    timing_factors = rng.uniform(*_TIMING_FACTOR_RANGE, len(changes_deg))
    intervals = np.sqrt(changes_deg + _MIN_TRANSITION_DEG) * timing_factors
    knot_times_s = np.concatenate([[0], intervals.cumsum()]) * duration_s / intervals.sum()
    return np.asarray(PchipInterpolator(knot_times_s, knots)(np.arange(0, duration_s, 1 / rate_hz)))


def _build_rotation(axis: int, angles_rad: Floats) -> Floats:
    """Return right-handed rotation matrices (time, 3, 3) about a coordinate axis."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrices = np.tile(np.eye(3), (len(angles_rad), 1, 1))
    matrices[:, first, first] = matrices[:, second, second] = np.cos(angles_rad)
    matrices[:, second, first] = np.sin(angles_rad)
    matrices[:, first, second] = -np.sin(angles_rad)
    return matrices


def _build_swing(elevation_rad: Floats, plane_rad: Floats) -> Floats:
    """Return rotations that raise a hanging limb in a vertical plane, without axial twist."""
    return np.asarray(
        _build_rotation(_Y_AXIS, plane_rad)
        @ _build_rotation(_X_AXIS, -elevation_rad)
        @ _build_rotation(_Y_AXIS, -plane_rad)
    )


def _set_both_sides(**angles_deg: float) -> dict[str, float]:
    """Return a pose with the same limb angles on the left and the right."""
    return {f"{side}_{name}": value for side in SIDES for name, value in angles_deg.items()}


def _build_wave(side: str) -> KeyPoses:
    """Return the key poses of waving one forearm with the upper arm raised sideways."""
    raised_arm = {f"{side}_arm_raise": 85, f"{side}_arm_plane": 85, f"{side}_elbow_turn": 90}
    return [raised_arm | {f"{side}_elbow": flexion} for flexion in (110, 55, 110, 55, 110)]


def _build_arm_circle(sign: int) -> KeyPoses:
    """Return the key poses of one and a half circles of the right arm; `sign` 1 is clockwise."""
    return [
        {"right_arm_raise": 90 - 40 * np.cos(phase), "right_arm_plane": 25 + 40 * np.sin(phase)}
        for phase in sign * np.linspace(0, 3 * np.pi, 10)
    ]


MOVEMENTS: dict[str, KeyPoses] = {
    "wave_left": _build_wave("left"),
    "wave_right": _build_wave("right"),
    "circle_clockwise": _build_arm_circle(1),
    "circle_anticlockwise": _build_arm_circle(-1),
    "arms_up": [_set_both_sides(arm_raise=160, arm_plane=85)],
    "squat": [
        _set_both_sides(leg_raise=80, knee=110, arm_raise=90, arm_plane=10) | {"lean_forward": 25}
    ],
}
"""The key poses of the example movements, by label."""
