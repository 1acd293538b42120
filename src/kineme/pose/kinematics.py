"""Joint angles from keypoints. docs/video.md defines each one with a picture."""

from collections.abc import Iterable

import numpy as np

from kineme.arrays import Floats, normalize_vectors
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints, get_keypoint_indices

SIDES = ("left", "right")
# The keypoints of its own side that must be seen for each angle.
_REQUIRED_PARTS = {
    "knee_flexion": ("hip", "knee", "ankle"),
    "hip_flexion": ("shoulder", "hip", "knee"),
    "hip_extension": ("shoulder", "hip", "knee"),
    "hip_abduction": ("shoulder", "hip", "knee"),
    "ankle_flexion": ("knee", "ankle", "toe"),
    "shoulder_elevation": ("shoulder", "elbow"),
    "shoulder_flexion": ("shoulder", "elbow"),
    "shoulder_abduction": ("shoulder", "elbow"),
    "elbow_flexion": ("shoulder", "elbow", "wrist"),
    "forearm_rotation": ("shoulder", "elbow", "wrist", "index", "pinky"),
}
TRUNK_ANGLES = ("trunk_inclination", "trunk_forward_lean", "trunk_side_lean")
ANGLE_NAMES = (*(f"{side}_{joint}" for joint in _REQUIRED_PARTS for side in SIDES), *TRUNK_ANGLES)

_SIDE_SIGNS = np.array([[1.0], [-1.0]])
_UP = np.array([0.0, -1.0, 0.0])
_ELBOW_AXIS_RANGE_DEG = (15.0, 35.0)
"""Over this range of flexion, the plane of the arm comes to define the axis of the elbow."""
_MAX_FOREARM_EXCURSION_DEG = 135.0
"""A forearm turns about 90° each way from thumb up. Far beyond that, the hand was misread."""
_MIN_HORIZONTAL_FRACTION = 0.5
"""When the line through the hips is steeper than 60°, as in side lying, lean has no direction."""


def compute_angles(keypoints: Keypoints) -> dict[str, Floats]:
    """Compute each of `ANGLE_NAMES` in degrees, 0 in the anatomical position.

    Parameters
    ----------
    keypoints
        With y along gravity, as from `fit_skeleton` or `read_trc`.

    Returns
    -------
    dict
        An array of shape (time,) per angle. It is NaN where a keypoint of the joint was not seen.

    Examples
    --------
    >>> from kineme.simulate.keypoints import simulate_keypoints
    >>> keypoints = simulate_keypoints(np.zeros(1), {"left_knee_flexion": 60})
    >>> compute_angles(keypoints)["left_knee_flexion"].round(3).tolist()
    [60.0]
    """

    def get_pair(name: str) -> Floats:
        return keypoints.world_m[:, get_keypoint_indices(name)].astype(float)

    def compute_direction(proximal: str, distal: str) -> Floats:
        return normalize_vectors(get_pair(distal) - get_pair(proximal))

    def find_seen(names: Iterable[str]) -> Floats:
        visibility = keypoints.visibility[:, [get_keypoint_indices(name) for name in names]]
        return np.asarray(visibility.min(axis=1) >= MIN_VISIBILITY)

    shoulders_m, hips_m = get_pair("shoulder"), get_pair("hip")
    down = normalize_vectors((hips_m - shoulders_m).mean(axis=1, keepdims=True))
    chest_left = _project_on_plane(shoulders_m[:, :1] - shoulders_m[:, 1:], down)
    pelvis_left = normalize_vectors(hips_m[:, :1] - hips_m[:, 1:])
    thigh, shank = compute_direction("hip", "knee"), compute_direction("knee", "ankle")
    arm, forearm = compute_direction("shoulder", "elbow"), compute_direction("elbow", "wrist")
    hip_deg, hip_forward_deg, hip_outward_deg = _resolve_limb(
        thigh, down, _project_on_plane(pelvis_left, down)
    )
    elevation_deg, flexion_deg, abduction_deg = _resolve_limb(arm, down, chest_left)
    limb_angles = {
        "knee_flexion": _compute_angle(thigh, shank),
        "hip_flexion": hip_deg,
        "hip_extension": -hip_forward_deg,
        "hip_abduction": hip_outward_deg,
        "ankle_flexion": _compute_angle(shank, compute_direction("heel", "toe")) - 90,
        "shoulder_elevation": elevation_deg,
        "shoulder_flexion": flexion_deg,
        "shoulder_abduction": abduction_deg,
        "elbow_flexion": _compute_angle(arm, forearm),
        "forearm_rotation": _compute_forearm_rotation(
            arm, forearm, compute_direction("pinky", "index"), down, chest_left
        ),
    }
    angles: dict[str, Floats] = {}
    for joint, parts in _REQUIRED_PARTS.items():
        values_deg = np.where(find_seen(parts), limb_angles[joint], np.nan)
        angles |= {f"{side}_{joint}": values_deg[:, index] for index, side in enumerate(SIDES)}
    is_trunk_seen = find_seen(["shoulder", "hip"]).any(axis=1)
    trunk_angles = _compute_trunk_angles(-down[:, 0], pelvis_left[:, 0])
    for name, values_deg in zip(TRUNK_ANGLES, trunk_angles, strict=True):
        angles[name] = np.where(is_trunk_seen, values_deg, np.nan)
    return angles


def _resolve_limb(limb: Floats, down: Floats, left: Floats) -> tuple[Floats, Floats, Floats]:
    """Return a limb's angle from `down`, and the forward and outward components of that angle."""
    angle_deg = _compute_angle(down, limb)
    azimuth_rad = np.arctan2(
        np.vecdot(limb, left * _SIDE_SIGNS), np.vecdot(limb, np.cross(down, left))
    )
    return angle_deg, angle_deg * np.cos(azimuth_rad), angle_deg * np.sin(azimuth_rad)


def _compute_forearm_rotation(
    arm: Floats, forearm: Floats, thumb_side: Floats, down: Floats, left: Floats
) -> Floats:
    """Return the pronation: the angle from the elbow's axis to `thumb_side`."""
    # A straight arm has no plane. Its axis is then that of an arm that was raised without twisting.
    bisector = normalize_vectors(down + arm)
    untwisted_left = left - 2 * np.vecdot(left, bisector)[..., None] * bisector
    blend = np.interp(_compute_angle(arm, forearm), _ELBOW_AXIS_RANGE_DEG, (0, 1))[..., None]
    elbow_left = np.where(blend > 0, blend * normalize_vectors(np.cross(forearm, arm)), 0)
    elbow_left += np.where(blend < 1, (1 - blend) * untwisted_left, 0)
    elbow_left = _project_on_plane(elbow_left, forearm)
    rotation_rad = np.arctan2(
        np.vecdot(thumb_side, np.cross(forearm, elbow_left)),
        np.vecdot(thumb_side, elbow_left * _SIDE_SIGNS),
    )
    excess_deg = (np.degrees(rotation_rad) + 90) % 360 - 180
    return np.where(np.abs(excess_deg) <= _MAX_FOREARM_EXCURSION_DEG, excess_deg + 90, np.nan)


def _compute_trunk_angles(trunk: Floats, pelvis_left: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the angles in the order of `TRUNK_ANGLES`, from directions of shape (time, 3)."""
    is_level = np.linalg.norm(pelvis_left[:, [0, 2]], axis=1) >= _MIN_HORIZONTAL_FRACTION
    left = np.where(is_level[:, None], _project_on_plane(pelvis_left, _UP), np.nan)
    forward_rad = np.arctan2(np.vecdot(trunk, np.cross(left, _UP)), trunk @ _UP)
    rightward_rad = -np.arcsin(np.vecdot(trunk, left).clip(-1, 1))
    return _compute_angle(trunk, _UP), np.degrees(forward_rad), np.degrees(rightward_rad)


def _compute_angle(first: Floats, second: Floats) -> Floats:
    """Return the angle in degrees between unit vectors."""
    return np.asarray(np.degrees(np.arccos(np.vecdot(first, second).clip(-1, 1))))


def _project_on_plane(vectors: Floats, normal: Floats) -> Floats:
    """Return the direction of `vectors` within the plane that has the unit vector `normal`."""
    return normalize_vectors(vectors - np.vecdot(vectors, normal)[..., None] * normal)
