"""Random moving scenes for pretraining: an articulated figure, or up to three rigid shapes.

A scene is a list of capsules, which are line segments with a radius. The ranges here are plausible
values, and those on which the bundled modules were pretrained.
"""

from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.simulate.skeleton import (
    ANGLE_NAMES,
    JOINT_NAMES,
    SIDES,
    BodyProportions,
    compute_joint_positions,
)
from kineme.simulate.stimuli import compute_displacement

MATERIAL_COUNT = 4
"""Capsules of one material share a gray level and a texture."""

_FIGURE_FRACTION = 0.75
_MIN_FIGURE_HEIGHT = 0.55
"""In frame widths."""
_KEY_POSE_RATE_RANGE = (1 / 40, 1 / 5)
"""Key poses per frame."""
_ANGLE_RANGES_DEG = {
    "arm_raise": (0, 160),
    "arm_plane": (-30, 100),
    "elbow": (0, 150),
    "elbow_turn": (-70, 90),
    "leg_raise": (0, 85),
    "leg_plane": (0, 70),
    "knee": (0, 110),
    "lean_forward": (-5, 65),
    "lean_left": (-15, 15),
    "twist": (-30, 30),
}
_ANGLE_GROUP_PROBABILITIES = (0.6, 0.2, 0.6, 0.2, 0.2)
"""The probability of movement in the left arm, left leg, right arm, right leg and trunk."""
_ANGLE_GROUP_SIZES = (4, 3, 4, 3, 3)
"""The number of consecutive `ANGLE_NAMES` in each of those groups."""
_FINGER_COUNT = 4

_SKIN, _SHIRT, _TROUSERS, _FOREARM = range(MATERIAL_COUNT)
_LEG_PARTS = (
    ("hip", "knee", 0.045, _TROUSERS),
    ("knee", "ankle", 0.033, _TROUSERS),
    ("ankle", "toe", 0.022, _SKIN),
    ("hip", "shoulder", 0.05, _SHIRT),
)
_ARM_PARTS = (
    ("shoulder", "elbow", 0.028, _SHIRT),
    ("elbow", "wrist", 0.021, _FOREARM),
    ("wrist", "palm", 0.023, _SKIN),
    *(("palm", f"finger{index}", 0.007, _SKIN) for index in range(_FINGER_COUNT)),
)
_FIGURE_PARTS = (
    *((f"{s}_{start}", f"{s}_{end}", *rest) for s in SIDES for start, end, *rest in _LEG_PARTS),
    ("pelvis", "neck", 0.06, _SHIRT),
    ("neck", "head", 0.025, _SKIN),
    ("head", "head", 0.058, _SKIN),
    *((f"{s}_{start}", f"{s}_{end}", *rest) for s in SIDES for start, end, *rest in _ARM_PARTS),
)
"""Start joint, end joint, radius in figure heights, and material, from back to front."""
_DISTALITY_BY_JOINT = {
    f"{side}_{joint}": distality
    for side in SIDES
    for joints, distality in (
        (("elbow", "knee"), 1.3),
        (("wrist", "ankle"), 2.6),
        (("toe", "palm", *(f"finger{index}" for index in range(_FINGER_COUNT))), 3.0),
    )
    for joint in joints
}

_SHAPE_COUNT = 3
_CAPSULES_PER_SHAPE = 4
_SHAPE_SPEED_RANGE = (0.004, 0.11)
"""In frame widths per frame."""


class Scenes(NamedTuple):
    """A batch of scenes, with their capsules ordered from back to front.

    Parameters
    ----------
    segments
        In pixels, shape (clips, time, capsules, 4): the column and row of the start, then the end.
    radii
        In pixels, shape (clips, capsules). A capsule of radius zero is absent.
    materials
        Indices below `MATERIAL_COUNT`, shape (clips, capsules).
    distality
        At the start and the end, shape (clips, capsules, 2): from 0 on the trunk to 3 on a hand or
        foot, and NaN for a shape.
    """

    segments: Floats
    radii: Floats
    materials: Integers
    distality: Floats


def draw_scenes(
    rng: np.random.Generator, frame_steps: Floats, size_px: int, max_height: float
) -> Scenes:
    """Draw one random scene per clip.

    Parameters
    ----------
    rng
        The source of all randomness.
    frame_steps
        The time since the previous frame, in nominal frame periods, shape (clips, time).
    size_px
        The width and height of the frame.
    max_height
        The height of the largest figure, in frame widths.
    """
    is_figure = rng.random(len(frame_steps)) < _FIGURE_FRACTION
    figures = _draw_figures(rng, frame_steps[is_figure], max_height)
    shapes = _draw_shapes(rng, frame_steps[~is_figure])
    order = np.argsort(np.argsort(~is_figure, kind="stable"))
    arrays: list[Array] = [
        np.concatenate(pair)[order] for pair in zip(figures, shapes, strict=True)
    ]
    scenes = Scenes(*arrays)
    return scenes._replace(segments=size_px * scenes.segments, radii=size_px * scenes.radii)


def draw_log_uniform(
    rng: np.random.Generator, limits: tuple[float, float], shape: int | tuple[int, ...]
) -> Floats:
    """Draw an array of `shape` from `rng`, with logarithms uniform between those of `limits`."""
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), shape))


def _draw_curves(rng: np.random.Generator, phases: Floats, curve_count: int) -> Floats:
    """Return smooth curves (clips, time, curves) through random keys in [0, 1] at integer phases.

    Curves in step give straight strokes, and curves out of step give arcs. A third of the clips
    alternate between two keys, which gives waves and circles.
    """
    clip_count = len(phases)
    asynchrony = rng.random((clip_count, 1, 1)) < 0.6
    shifted = phases[..., None] + asynchrony * rng.random((clip_count, 1, curve_count))
    key_indices = shifted.astype(np.intp)
    keys = rng.random((clip_count, key_indices.max(initial=0) + 2, curve_count))
    is_periodic = rng.random((clip_count, 1, 1)) < 1 / 3
    keys = np.where(is_periodic, keys[:, np.arange(keys.shape[1]) % 2], keys)
    start, end = (np.take_along_axis(keys, key_indices + step, axis=1) for step in (0, 1))
    fraction = shifted - key_indices
    return np.asarray(start + (end - start) * fraction**2 * (3 - 2 * fraction))


def _draw_poses(rng: np.random.Generator, phases: Floats) -> Floats:
    """Return joint angles in degrees (clips, time, angles). Groups that do not move still sway."""
    clip_count = len(phases)
    low, high = np.array(
        [
            _ANGLE_RANGES_DEG[name.removeprefix("left_").removeprefix("right_")]
            for name in ANGLE_NAMES
        ]
    ).T
    is_moving = rng.random((clip_count, 1, len(_ANGLE_GROUP_SIZES))) < _ANGLE_GROUP_PROBABILITIES
    is_moving[~is_moving.any(axis=(1, 2)), 0, 0] = True
    is_moving = np.repeat(is_moving, _ANGLE_GROUP_SIZES, axis=2)
    curves = _draw_curves(rng, phases, len(ANGLE_NAMES))
    is_symmetric = rng.random(clip_count) < 0.15
    side_count = sum(_ANGLE_GROUP_SIZES[:2])
    for values in (curves, is_moving):
        values[is_symmetric, :, side_count : 2 * side_count] = values[is_symmetric, :, :side_count]

    amplitude = rng.uniform(0.25, 1, (clip_count, 1, 1))
    offset = (1 - amplitude) * rng.random((clip_count, 1, len(ANGLE_NAMES))) ** 2
    moving = low + (high - low) * (offset + amplitude * curves)
    sway = rng.uniform(0, 0.35, (clip_count, 1, 1)) ** 2 * (high - low) * curves
    return np.asarray(np.where(is_moving, moving, (low + high) * 0.05 + sway))


def _draw_figures(rng: np.random.Generator, frame_steps: Floats, max_height: float) -> Scenes:
    """Return figures in random movement, in orthographic projection and in frame widths."""
    clip_count, frame_count = frame_steps.shape
    rates = draw_log_uniform(rng, _KEY_POSE_RATE_RANGE, (clip_count, 1))
    phases = rng.random((clip_count, 1)) + rates * frame_steps.cumsum(axis=1)
    poses = _draw_poses(rng, phases).reshape(-1, len(ANGLE_NAMES))
    positions = compute_joint_positions(BodyProportions.draw_random(rng), poses)
    x, y, z = positions.reshape(clip_count, frame_count, len(JOINT_NAMES), 3).transpose(3, 2, 0, 1)
    yaw = rng.normal(0, 1, (clip_count, 1)) * rng.choice([0.3, 1.0], (clip_count, 1))
    # A point is a complex number: the column plus i times the row.
    joints = dict(zip(JOINT_NAMES, x * np.cos(yaw) + z * np.sin(yaw) - 1j * y, strict=True))
    for side in SIDES:
        wrist, forearm = joints[f"{side}_wrist"], joints[f"{side}_wrist"] - joints[f"{side}_elbow"]
        flexion, spread, extension = _draw_curves(rng, phases, 3).transpose(2, 0, 1)
        hand = forearm / (np.abs(forearm) + 0.03) * np.exp(1.4j * (flexion - 0.5))
        joints[f"{side}_palm"] = wrist + 0.035 * hand
        for index, fan_angle in enumerate(np.linspace(-0.7, 0.7, _FINGER_COUNT)):
            is_flexed = rng.random((clip_count, 1)) < 0.2
            length = 0.085 * np.sqrt(extension) * np.where(is_flexed, 0.3, 1)
            finger = hand * length * np.exp(1j * fan_angle * spread)
            joints[f"{side}_finger{index}"] = joints[f"{side}_palm"] + finger

    starts, ends, radii, materials = zip(*_FIGURE_PARTS, strict=True)
    points = np.array([[joints[name] for name in names] for names in (starts, ends)])
    points = points.transpose(2, 3, 1, 0)  # (clips, time, capsules, 2)
    # The closer the view, the more it is centered on the hands, and not on the pelvis.
    height = draw_log_uniform(rng, (_MIN_FIGURE_HEIGHT, max_height), clip_count)
    wrists = np.array([joints[f"{side}_wrist"] for side in SIDES])
    active_wrist = wrists.mean(axis=2)[wrists.std(axis=2).argmax(axis=0), np.arange(clip_count)]
    pelvis = joints["pelvis"].mean(axis=1)
    center = pelvis + (active_wrist - pelvis) * (height / 2).clip(max=1)
    placement = 0.5 + 0.5j + rng.normal(0, 0.09, (clip_count, 2)) @ [1, 1j]
    sway_amplitude = rng.uniform(0, 0.55, (clip_count, 1)) ** 4
    sway = sway_amplitude * ((_draw_curves(rng, phases, 2) - 0.5) @ [2, 1j])
    points = (points + (sway - center[:, None])[..., None, None]) * height[:, None, None, None]
    points += placement[:, None, None, None]
    girth = rng.uniform(0.75, 1.35, (clip_count, 1))
    distality = [
        [_DISTALITY_BY_JOINT.get(name, 0.0) for name in names]
        for names in zip(starts, ends, strict=True)
    ]
    return Scenes(
        np.ascontiguousarray(points, np.complex64).view(np.float32),
        height[:, None] * girth * np.array(radii),
        np.tile(materials, (clip_count, 1)),
        np.tile(distality, (clip_count, 1, 1)),
    )


def _draw_shapes(rng: np.random.Generator, frame_steps: Floats) -> Scenes:
    """Return rigid, rotating clusters of capsules on curved paths, in frame widths."""
    clip_count, frame_count = frame_steps.shape
    steps = np.repeat(frame_steps, _SHAPE_COUNT, axis=0)
    per_shape = (len(steps), 1)
    is_jump = rng.random(steps.shape) < rng.uniform(0, 0.5, per_shape) ** 2
    turns = rng.normal(0, 0.2, per_shape) * rng.random(per_shape) * steps
    turns += is_jump * rng.uniform(-np.pi, np.pi, steps.shape)
    headings = rng.uniform(0, 2 * np.pi, per_shape) + turns.cumsum(axis=1)
    speed_drift = np.exp(rng.normal(0, 0.08, steps.shape).cumsum(axis=1))
    speeds = draw_log_uniform(rng, _SHAPE_SPEED_RANGE, per_shape) * speed_drift
    paths = rng.random((*per_shape, 2)) + compute_displacement(headings, speeds * steps)
    centers = np.abs((paths + 1) % 2 - 1) @ [1, 1j]  # Reflected at the frame's edges.
    rotations = np.exp(1j * rng.normal(0, 0.2, per_shape) ** 3 * 8 * steps.cumsum(axis=1))

    per_capsule = (len(steps), _CAPSULES_PER_SHAPE)
    extent = draw_log_uniform(rng, (0.04, 0.4), per_shape)
    middles = extent * (rng.normal(0, 0.3, (*per_capsule, 2)) @ [1, 1j])
    half_axes = extent * rng.uniform(0.2, 1, per_capsule)
    half_axes = half_axes * np.exp(2j * np.pi * rng.random(per_capsule))
    local_points = np.stack([middles - half_axes, middles + half_axes], axis=-1)
    points = centers[..., None, None] + rotations[..., None, None] * local_points[:, None]
    radii = draw_log_uniform(rng, (0.015, 0.09), per_shape) * rng.uniform(0.7, 1.3, per_capsule)
    radii *= np.arange(_CAPSULES_PER_SHAPE) <= rng.integers(_CAPSULES_PER_SHAPE, size=per_shape)
    shape_indices = np.tile(np.arange(_SHAPE_COUNT), clip_count)[:, None]
    radii *= (shape_indices == 0) | (rng.random(per_shape) < 0.2)

    # Absent capsules pad the scene to the capsule count of a figure.
    used_count, capsule_count = _SHAPE_COUNT * _CAPSULES_PER_SHAPE, len(_FIGURE_PARTS)
    all_points = np.zeros((clip_count, frame_count, capsule_count, 2), np.complex64)
    points = points.reshape(clip_count, _SHAPE_COUNT, frame_count, _CAPSULES_PER_SHAPE, 2)
    all_points[:, :, :used_count] = points.swapaxes(1, 2).reshape(
        clip_count, frame_count, used_count, 2
    )
    all_radii = np.pad(
        radii.reshape(clip_count, used_count), ((0, 0), (0, capsule_count - used_count))
    )
    materials = np.arange(capsule_count) // _CAPSULES_PER_SHAPE % MATERIAL_COUNT
    return Scenes(
        all_points.view(np.float32),
        all_radii,
        np.tile(materials, (clip_count, 1)),
        np.full((clip_count, capsule_count, 2), np.nan),
    )
