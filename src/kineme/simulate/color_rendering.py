"""Rendering the articulated figure in color, with a face and shading, so that it can be tracked.

The pose networks do not reliably find the flat, faceless figure of `kineme.simulate.rendering`.
Lengths are in the units of `kineme.simulate.skeleton`, and are plausible values, not measured ones.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Bytes, Floats, normalize_vectors
from kineme.simulate.rendering import CameraView, rasterize_capsules
from kineme.simulate.skeleton import JOINT_NAMES, SIDES, BodyProportions

Color = tuple[float, ...]

_SKIN_COLORS = ((232, 190, 165), (214, 164, 130), (186, 134, 100), (150, 104, 76))
_SHIRT_COLORS = ((190, 45, 45), (40, 95, 180), (40, 135, 75), (125, 60, 150), (215, 150, 30))
_TROUSERS_COLORS = ((45, 60, 100), (50, 50, 56), (95, 80, 60))
_HAIR_COLOR, _SHOE_COLOR, _LIP_COLOR = (55, 40, 30), (35, 35, 38), (150, 70, 70)
_SHADING = ((1.0, 0.72), (0.82, 0.88), (0.55, 1.0))
"""Nested capsules as (fraction of the radius, fraction of the color), which look rounded."""
_FLOOR_FRACTION = 0.78
_FURNITURE_COUNT = 24


@dataclass(frozen=True)
class Appearance:
    """The RGB colors, from 0 to 255, of the figure's `skin`, `shirt` and `trousers`."""

    skin: Color = _SKIN_COLORS[1]
    shirt: Color = _SHIRT_COLORS[0]
    trousers: Color = _TROUSERS_COLORS[0]

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> Self:
        """Draw each color from a small palette, with `rng`."""
        palettes = (_SKIN_COLORS, _SHIRT_COLORS, _TROUSERS_COLORS)
        return cls(*(palette[rng.integers(len(palette))] for palette in palettes))


class _Shape(NamedTuple):
    """A capsule from `start` to `end` (time, xyz), drawn in the depth order of `anchor`."""

    start: Floats
    end: Floats
    radius: float
    color: Color
    anchor: Floats


def render_color_frames(
    joints: Floats,
    body: BodyProportions,
    view: CameraView,
    size: tuple[int, int],
    rng: np.random.Generator,
    *,
    appearance: Appearance | None = None,
    background: Bytes | None = None,
) -> Bytes:
    """Render the figure in a furnished room. The networks track it in frames from 256x192.

    Parameters
    ----------
    joints, body, view, size
        As in `kineme.simulate.rendering.render_frames`.
    rng
        The source of the default appearance and background.
    appearance
        The figure's colors.
    background
        RGB pixels (rows, columns, 3) or (time, rows, columns, 3) to draw over, which are not
        modified. Pass the result of another call to add a second person in front.

    Returns
    -------
    Bytes
        RGB frames, shape (time, rows, columns, 3).
    """
    shapes = _build_shapes(joints, body, appearance or Appearance.draw_random(rng))
    if background is None:
        background = render_room(size, rng)
    starts, ends, anchors = (
        view.project_joints(np.stack([getattr(shape, name) for shape in shapes], axis=1), size)
        for name in ("start", "end", "anchor")
    )
    radii = (starts[..., 2] + ends[..., 2]) / 2 * [shape.radius for shape in shapes]
    depth_order = np.argsort(anchors[..., 2], axis=1, kind="stable")[..., None]
    frames = np.empty((len(joints), size[1], size[0], 3), np.uint8)
    frames[:] = background
    for channel in range(3):
        levels = np.broadcast_to([shape.color[channel] for shape in shapes], radii.shape)
        capsules = np.dstack([starts[..., :2], ends[..., :2], radii, levels])
        rasterize_capsules(frames[..., channel], np.take_along_axis(capsules, depth_order, axis=1))
    return frames


def render_room(size: tuple[int, int], rng: np.random.Generator) -> Bytes:
    """Return a wall with pale rectangles above a floor, as RGB of `size` (width, height)."""
    width, height = size
    room = np.empty((height, width, 3))
    room[:] = rng.uniform(195, 220) + rng.uniform(-8, 8, 3)
    room[round(_FLOOR_FRACTION * height) :] = rng.uniform(0.85, 1.1) * np.array([165, 145, 120])
    for _ in range(_FURNITURE_COUNT):
        left, top = (rng.uniform(-0.05, 0.95, 2) * size).clip(0).astype(int)
        right, bottom = np.add((left, top), rng.uniform(0.05, 0.2, 2) * height).astype(int)
        room[top:bottom, left:right] *= rng.uniform(0.78, 1.12) + rng.uniform(-0.04, 0.04, 3)
    return room.clip(0, 255).astype(np.uint8)


def _build_shapes(joints: Floats, body: BodyProportions, appearance: Appearance) -> list[_Shape]:
    """Return the capsules of the figure. Those with one anchor are drawn in their order here."""
    joint = dict(zip(JOINT_NAMES, joints.swapaxes(0, 1), strict=True))
    up = normalize_vectors(joint["neck"] - joint["pelvis"])
    left = normalize_vectors(joint["left_shoulder"] - joint["right_shoulder"])
    forward = np.cross(left, up)
    skin, shirt, trousers = appearance.skin, appearance.shirt, appearance.trousers
    girth = body.girth**0.5
    shapes: list[_Shape] = []

    def add_part(anchor: Floats, *capsules: tuple[Floats, Floats, float, Color]) -> None:
        for radius_fraction, brightness in _SHADING:
            for start, end, radius, color in capsules:
                shade = tuple(brightness * level for level in color)
                shapes.append(_Shape(start, end, girth * radius * radius_fraction, shade, anchor))

    trunk = (joint["pelvis"] + joint["neck"]) / 2
    add_part(trunk, (joint["neck"], joint["head"], 0.026, skin))
    add_part(trunk, (joint["left_hip"], joint["right_hip"], 0.048, trousers))
    chest = [(joint["pelvis"] + 0.07 * up, joint["neck"] - 0.06 * up, 0.06, shirt)]
    for side, sign in zip(SIDES, (1, -1), strict=True):
        shoulder, elbow, wrist, hip, knee, ankle, toe = (
            joint[name] for name in JOINT_NAMES if name.startswith(side)
        )
        chest.append((hip + 0.06 * up, shoulder - 0.04 * (sign * left + up), 0.045, shirt))
        chest.append((shoulder, joint["neck"] - 0.012 * up, 0.028, shirt))
        add_part(knee - 0.01 * forward, (ankle, toe, 0.022, _SHOE_COLOR))
        add_part(
            knee - 0.01 * forward,
            (hip, (hip + knee) / 2, 0.047, trousers),
            (hip, knee, 0.038, trousers),
            (knee, 0.9 * ankle + 0.1 * knee, 0.029, trousers),
        )
        # The simulated wrist is at the center of the hand.
        along = normalize_vectors(wrist - elbow)
        across = normalize_vectors(np.cross(along, forward + 0.1 * up), softness=1e-9)
        fingers = [
            (wrist + 0.008 * i * across, wrist + 0.06 * along + 0.014 * i * across, 0.006, skin)
            for i in (-1.5, -0.5, 0.5, 1.5)
        ]
        add_part(
            (elbow + wrist) / 2 + 0.01 * forward,
            (elbow, wrist - 0.02 * along, 0.02, skin),
            (wrist - 0.005 * along, wrist + 0.012 * along, 0.021, skin),
            *fingers,
        )
        arm = (shoulder + elbow) / 2 + 0.01 * forward
        add_part(arm, (shoulder, elbow, 0.024, skin))
        add_part(arm, (shoulder, (shoulder + elbow) / 2, 0.031, shirt))
    add_part(trunk, *chest)

    def add_feature(start: Color, end: Color, radius: float, color: Color) -> None:
        """Add a capsule between two offsets (left, up, forward) from the center of the head."""
        start_xyz, end_xyz = (
            joint["head"] + x * left + (y - 0.015) * up + z * forward for x, y, z in (start, end)
        )
        anchor = joint["head"] + 0.02 * forward
        shapes.append(_Shape(start_xyz, end_xyz, radius, color, anchor))

    shadow = tuple(0.75 * level for level in skin)
    add_feature((0, 0.026, -0.008), (0, 0.012, -0.012), 0.053, _HAIR_COLOR)
    add_feature((-0.044, 0, 0), (0.044, 0, 0), 0.011, shadow)
    add_feature((0, 0.006, 0.01), (0, -0.02, 0.014), 0.044, shadow)
    add_feature((0, 0.008, 0.013), (0, -0.02, 0.017), 0.04, skin)
    for sign in (1, -1):
        add_feature((sign * 0.01, 0.019, 0.045), (sign * 0.03, 0.019, 0.038), 0.003, _HAIR_COLOR)
        add_feature((sign * 0.014, 0.007, 0.044), (sign * 0.025, 0.007, 0.04), 0.005, (235,) * 3)
        add_feature((sign * 0.019, 0.007, 0.044), (sign * 0.019, 0.007, 0.044), 0.005, _HAIR_COLOR)
    add_feature((-0.005, -0.017, 0.056), (0.005, -0.017, 0.056), 0.005, shadow)
    add_feature((-0.012, -0.035, 0.046), (0.012, -0.035, 0.046), 0.004, _LIP_COLOR)
    return shapes
