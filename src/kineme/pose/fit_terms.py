"""The terms of the skeleton fit: what the network saw, and what a human body can do.

Points are in the camera's axes, in meters. The standard deviations are round physical estimates,
checked on two recordings with motion capture and on rendered figures. No angle is corrected.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, minimum_filter1d

from kineme.arrays import Array, Floats, Integers
from kineme.io.keypoints import get_keypoint_indices
from kineme.pose.least_squares import Term

_PART_NAMES = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle", "heel", "toe")
FITTED_KEYPOINTS = get_keypoint_indices(*_PART_NAMES)
"""The keypoints that are fitted. Below, a point is an index into this list."""
POINTS = {name: 2 * index + np.arange(2) for index, name in enumerate(_PART_NAMES)}
"""The left and the right point of each part."""
_POINT_COUNT = len(FITTED_KEYPOINTS)


def _get_bone_ends(first: str, second: str) -> Integers:
    """Return the end points (2, 2) of a bone on the left and on the right."""
    return np.column_stack([POINTS[first], POINTS[second]])


# The end points of the bones that share a length; how far that length varies in meters; and how
# far the network's direction is trusted, in radians. The spine bends and the shoulders slide.
_BONE_TABLE = {
    "upper_arm": (_get_bone_ends("shoulder", "elbow"), 0.015, 0.25),
    "forearm": (_get_bone_ends("elbow", "wrist"), 0.01, 0.25),
    "thigh": (_get_bone_ends("hip", "knee"), 0.005, 0.3),
    "shank": (_get_bone_ends("knee", "ankle"), 0.005, 0.3),
    "hindfoot": (_get_bone_ends("ankle", "heel"), 0.005, 0.6),
    "instep": (_get_bone_ends("ankle", "toe"), 0.005, 0.6),
    "sole": (_get_bone_ends("heel", "toe"), 0.005, 0.6),
    "flank": (_get_bone_ends("shoulder", "hip"), 0.02, 0.3),
    "diagonal": (np.column_stack([POINTS["shoulder"], POINTS["hip"][::-1]]), 0.02, np.inf),
    "shoulders": (POINTS["shoulder"][None], 0.01, 0.2),
    "pelvis": (POINTS["hip"][None], 0.005, 0.2),
}
_BONE_POINTS = np.vstack([points for points, _, _ in _BONE_TABLE.values()])
_LENGTH_INDICES = np.repeat(range(len(_BONE_TABLE)), [len(row[0]) for row in _BONE_TABLE.values()])
_LENGTH_SD_M, _DIRECTION_SD_RAD = np.array([r[1:] for r in _BONE_TABLE.values()])[_LENGTH_INDICES].T
_BONES = {name: np.flatnonzero(index == _LENGTH_INDICES) for index, name in enumerate(_BONE_TABLE)}

_IS_TRUNK = np.isin(range(_POINT_COUNT), [POINTS["shoulder"], POINTS["hip"]])
_IMAGE_SD_M = np.where(_IS_TRUNK, 0.022, 0.015)
"""The error of a keypoint across the line of sight. Hips and shoulders are less distinct."""
_HIDDEN_WEIGHT = 0.02
"""The weight of a hidden keypoint, which only has to keep the problem well posed."""
_REST_ACCELERATION_SD_M_S2 = 3.0
_ACCELERATION_PER_SPEED_HZ = np.where(_IS_TRUNK, 2.0, 7.0)
"""A faster point may accelerate more: by about the angular frequency of a 1 Hz limb movement."""
_FOOT_POINTS = np.concatenate([POINTS["ankle"], POINTS["heel"], POINTS["toe"]])
_CONTACT_WINDOWS_S = (0.2, 2.0)
"""A foot is planted if it rests in the image for the stance of one step, or for much longer."""
_MAX_CONTACT_SPEED_M_S, _MIN_SLIP_SD_M_S = 0.2, 0.005
_KNEE_PLANE_SD_RAD = (0.07, 0.3)
"""How far the thigh leaves the plane of shank and foot, with the knee straight and at 90°."""
_ANGLE_LIMITS_DEG = (
    ("upper_arm", "forearm", 0, 160), ("thigh", "shank", 0, 160), ("shank", "sole", 20, 140),
)  # fmt: skip
"""The range of the angle between the directions of two bones, a little beyond the normal one."""
_MAX_KNEE_HYPEREXTENSION_RAD, _LIMIT_SD = 0.1, 0.05
_END_SIGNS = np.array([[-1.0], [1.0]])
_AXES = np.eye(3)


@dataclass(frozen=True, eq=False)
class Observations:
    """What the terms need to know of each frame. Every field has time as its first axis.

    Parameters
    ----------
    times_s
        The frame times.
    rays
        The position of each point in the image, in focal lengths from its center.
    network_m
        The network's points, placed in front of the camera.
    visibility
        The probability that each point is seen.
    speeds_m_s, foot_speeds_m_s
        Speeds across the line of sight: the highest nearby for each point, and the mean for each
        point of the feet.
    """

    times_s: Floats
    rays: Floats
    network_m: Floats
    visibility: Floats
    speeds_m_s: Floats
    foot_speeds_m_s: Floats

    @classmethod
    def from_rays(
        cls, times_s: Floats, rays: Floats, network_m: Floats, visibility: Floats
    ) -> Self:
        """Add the speeds to the other fields, which are as in the class."""
        interval_s = float(np.median(np.diff(times_s)))
        depths_m = _get_hip_depths(network_m)
        smooth_rays = gaussian_filter1d(rays, 0.05 / interval_s, axis=0, mode="nearest")
        speeds_m_s = np.linalg.norm(np.gradient(smooth_rays, times_s, axis=0), axis=2) * depths_m
        foot_rays, foot_speeds = smooth_rays[:, _FOOT_POINTS], []
        for window_s in _CONTACT_WINDOWS_S:
            size = 2 * max(1, round(window_s / interval_s / 2)) + 1
            extents = maximum_filter1d(foot_rays, size, 0) - minimum_filter1d(foot_rays, size, 0)
            foot_speeds.append(np.linalg.norm(extents, axis=2) / ((size - 1) * interval_s))
        speeds_m_s = maximum_filter1d(speeds_m_s, 2 * round(0.15 / interval_s) + 1, axis=0)
        foot_speeds_m_s = np.min(foot_speeds, axis=0) * depths_m
        return cls(times_s, rays, network_m, visibility, speeds_m_s, foot_speeds_m_s)

    def select_frames(self, selection: slice | Array) -> Self:
        """Return the frames in `selection`: a slice or increasing indices."""
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))

    def estimate_bone_lengths(self) -> Floats:
        """Return the network's median length of each kind of bone in meters, over both sides."""
        _, lengths_m = _measure_bones(self.network_m)
        medians_m = {name: np.median(lengths_m[:, bones]) for name, bones in _BONES.items()}
        # Both are 0.245 of body height (Drillis and Contini 1966); the network's shank is shorter.
        medians_m["thigh"] = medians_m["shank"] = (medians_m["thigh"] + medians_m["shank"]) / 2
        return np.array(list(medians_m.values()))


def build_terms(observations: Observations, points_m: Floats, lengths_m: Floats) -> list[Term]:
    """Evaluate every term of the fit.

    Parameters
    ----------
    observations
        The frames to fit.
    points_m
        The current positions, shape (time, point, 3).
    lengths_m
        The current bone lengths, in the order of `Observations.estimate_bone_lengths`.
    """
    directions, bone_lengths_m = _measure_bones(points_m)
    network_directions, _ = _measure_bones(observations.network_m)
    frame_count = len(points_m)
    projections = _AXES - directions[..., None] * directions[..., None, :]
    bone_visibility = observations.visibility[:, _BONE_POINTS].min(axis=2)
    return [
        _build_reprojection_term(observations, points_m),
        Term(
            (directions - network_directions).reshape(frame_count, -1),
            np.repeat((1 + bone_visibility) / 2 / _DIRECTION_SD_RAD, 3, axis=1),
            np.repeat(_BONE_POINTS, 3, axis=0),
            (projections / bone_lengths_m[..., None]).reshape(frame_count, -1, 1, 3) * _END_SIGNS,
        ),
        Term(
            bone_lengths_m[..., 0] - lengths_m[_LENGTH_INDICES],
            1 / _LENGTH_SD_M,
            _BONE_POINTS,
            directions[:, :, None] * _END_SIGNS,
            _LENGTH_INDICES[:, None],
            -1.0,
        ),
        _build_smoothness_term(observations, points_m),
        _build_contact_term(observations, points_m),
        *_build_joint_terms(directions, bone_lengths_m, network_directions),
    ]


def _build_reprojection_term(observations: Observations, points_m: Floats) -> Term:
    """Each point projects to where the network saw it."""
    inverse_depths = 1 / np.maximum(points_m[..., 2:], 0.1)
    rays = points_m[..., :2] * inverse_depths
    gradients = (_AXES[:2] - rays[..., None] * _AXES[2]) * inverse_depths[..., None]
    weights = (observations.visibility**2 + _HIDDEN_WEIGHT) / _IMAGE_SD_M
    return Term(
        (rays - observations.rays).reshape(len(rays), -1),
        np.repeat(weights * _get_hip_depths(observations.network_m), 2, axis=1),
        np.repeat(np.arange(_POINT_COUNT), 2)[:, None],
        gradients.reshape(len(rays), -1, 1, 3),
    )


def _build_smoothness_term(observations: Observations, points_m: Floats) -> Term:
    """Accelerations are small, unless a point moves fast in the image."""
    intervals_s = np.diff(observations.times_s)
    before_s, after_s = intervals_s[:-1], intervals_s[1:]
    stencil = np.column_stack([1 / before_s, -1 / before_s - 1 / after_s, 1 / after_s])
    stencil *= 2 / (before_s + after_s)[:, None]
    sd_m_s2 = _REST_ACCELERATION_SD_M_S2 + _ACCELERATION_PER_SPEED_HZ * observations.speeds_m_s
    return _build_difference_term(points_m, np.arange(_POINT_COUNT), stencil, 1 / sd_m_s2[1:-1])


def _build_contact_term(observations: Observations, points_m: Floats) -> Term:
    """A point of the foot that rests in the image does not slide along the line of sight."""
    speeds_m_s = observations.foot_speeds_m_s
    contact = observations.visibility[:, _FOOT_POINTS] / (
        1 + (speeds_m_s / _MAX_CONTACT_SPEED_M_S) ** 4
    )
    stencil = np.outer(1 / np.diff(observations.times_s), [-1, 1])
    weights = contact / (_MIN_SLIP_SD_M_S + 2 * speeds_m_s)
    return _build_difference_term(points_m, _FOOT_POINTS, stencil, weights[1:])


def _build_difference_term(
    points_m: Floats, points: Integers, stencil: Floats, weights: Floats
) -> Term:
    """Penalize a finite difference of `points`, whose `stencil` is (row, consecutive frame)."""
    row_count, width = stencil.shape
    windows = np.lib.stride_tricks.sliding_window_view(points_m[:, points], width, axis=0)
    return Term(
        np.einsum("tpxw,tw->tpx", windows, stencil).reshape(row_count, -1),
        np.repeat(weights, 3, axis=1),
        np.repeat(points, 3)[:, None] + _POINT_COUNT * np.arange(width),
        stencil[:, None, :, None] * np.tile(_AXES, (len(points), 1))[:, None],
    )


def _build_joint_terms(directions: Floats, lengths_m: Floats, network: Floats) -> list[Term]:
    """The knee is a hinge that bends one way, and each joint stays within its range."""

    def build_term(residuals: Floats, weights: Floats | float, **gradients: Floats) -> Term:
        """Chain the `gradients` by the direction of each named bone to its end points."""
        point_gradients = []
        for name, gradient in gradients.items():
            direction = directions[:, _BONES[name]]
            tangential = gradient - _compute_dot(gradient, direction) * direction
            point_gradients.append(
                (tangential / lengths_m[:, _BONES[name]])[:, :, None] * _END_SIGNS
            )
        point_indices = np.hstack([_BONE_POINTS[_BONES[name]] for name in gradients])
        return Term(residuals[..., 0], weights, point_indices, np.concatenate(point_gradients, 2))

    thigh, shank, sole = (directions[:, _BONES[name]] for name in ("thigh", "shank", "sole"))
    network_cosine = _compute_dot(network[:, _BONES["thigh"]], network[:, _BONES["shank"]])[..., 0]
    plane_sd_rad = np.interp(
        np.sqrt(1 - network_cosine.clip(0, 1) ** 2), (0, 1), _KNEE_PLANE_SD_RAD
    )
    knee_axis = np.cross(shank, sole)
    forward = sole - _compute_dot(sole, shank) * shank
    hyperextension = np.minimum(_compute_dot(thigh, forward) + _MAX_KNEE_HYPEREXTENSION_RAD, 0)
    is_hyperextended = hyperextension < 0
    terms = [
        build_term(
            _compute_dot(thigh, knee_axis), 1 / plane_sd_rad,
            thigh=knee_axis, shank=np.cross(sole, thigh), sole=np.cross(thigh, shank),
        ),
        build_term(
            hyperextension, 1 / _LIMIT_SD,
            thigh=is_hyperextended * forward,
            shank=is_hyperextended
            * (-_compute_dot(sole, shank) * thigh - _compute_dot(thigh, shank) * sole),
            sole=is_hyperextended * (thigh - _compute_dot(thigh, shank) * shank),
        ),
    ]  # fmt: skip
    for first_name, second_name, min_deg, max_deg in _ANGLE_LIMITS_DEG:
        first, second = directions[:, _BONES[first_name]], directions[:, _BONES[second_name]]
        cosine = _compute_dot(first, second)
        excess = cosine - cosine.clip(*np.cos(np.radians([max_deg, min_deg])))
        gradients = {first_name: (excess != 0) * second, second_name: (excess != 0) * first}
        terms.append(build_term(excess, 1 / _LIMIT_SD, **gradients))
    return terms


def _measure_bones(points_m: Floats) -> tuple[Floats, Floats]:
    """Return each bone's direction (time, bone, 3) and length (time, bone, 1)."""
    vectors_m = points_m[:, _BONE_POINTS[:, 1]] - points_m[:, _BONE_POINTS[:, 0]]
    lengths_m = np.sqrt(_compute_dot(vectors_m, vectors_m) + 1e-8)
    return vectors_m / lengths_m, lengths_m


def _get_hip_depths(points_m: Floats) -> Floats:
    """Return the distance of the hips from the camera, shape (time, 1)."""
    return np.asarray(points_m[:, POINTS["hip"], 2].mean(axis=1, keepdims=True))


def _compute_dot(first: Floats, second: Floats) -> Floats:
    """Return the scalar product over the last axis, which is kept with length 1."""
    return np.asarray(np.vecdot(first, second)[..., None])
