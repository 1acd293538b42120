"""Rendering the articulated figure as grayscale video, and simulating an event camera.

Lengths are in the units of `kineme.simulate.skeleton`. The constants are plausible values, not
measured ones.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import zoom

from kineme.arrays import Bytes, Floats
from kineme.io.recordings import Events
from kineme.runtime.jit import jit_compile
from kineme.simulate.skeleton import JOINT_NAMES, SIDES, BodyProportions

_CAMERA_DISTANCE = 2.5
_CAMERA_HEIGHT = 0.48
_BACKGROUND_GRID_SHAPE = (5, 6)
"""The rows and columns of random gray levels from which the background is interpolated."""
_BACKGROUND_GRAY_RANGE = (130, 220)
_SKIN, _SHIRT, _TROUSERS = range(3)
_MIN_MATERIAL_GRAYS, _MAX_MATERIAL_GRAYS = (70, 25, 20), (110, 80, 70)

_CONTRAST_THRESHOLD = 0.2
"""The change in the natural logarithm of a pixel's intensity that triggers an event."""
_DARK_LEVEL = 10
"""Added to a gray level before its logarithm is taken."""


class _Capsule(NamedTuple):
    """A body part, drawn as a line between two joints with a radius and round ends."""

    start_joint: str
    end_joint: str
    radius: float
    material: int


_LIMB_CAPSULES = (
    _Capsule("hip", "shoulder", 0.05, _SHIRT),
    _Capsule("shoulder", "elbow", 0.028, _SHIRT),
    _Capsule("elbow", "wrist", 0.022, _SKIN),
    _Capsule("wrist", "wrist", 0.03, _SKIN),
    _Capsule("hip", "knee", 0.045, _TROUSERS),
    _Capsule("knee", "ankle", 0.033, _TROUSERS),
    _Capsule("ankle", "toe", 0.022, _SKIN),
)
_CAPSULES = (
    _Capsule("neck", "head", 0.025, _SKIN),
    _Capsule("head", "head", 0.06, _SKIN),
    *(
        _Capsule(f"{side}_{start_joint}", f"{side}_{end_joint}", radius, material)
        for side in SIDES
        for start_joint, end_joint, radius, material in _LIMB_CAPSULES
    ),
    _Capsule("pelvis", "neck", 0.06, _SHIRT),
)


@dataclass(frozen=True)
class CameraView:
    """The size, position and orientation of the figure in the image.

    Parameters
    ----------
    height_fraction
        The figure's height, as a fraction of the image height.
    center
        The position of the figure's middle, as fractions of the image width and height.
    yaw_deg
        The figure's rotation about the vertical axis. At 0 it faces the camera.
    """

    height_fraction: float = 0.65
    center: tuple[float, float] = (0.5, 0.57)
    yaw_deg: float = 0.0

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> Self:
        """Draw a roughly frontal and centered view from `rng`."""
        center = (rng.uniform(0.42, 0.58), rng.uniform(0.55, 0.6))
        return cls(rng.uniform(0.55, 0.7), center, yaw_deg=rng.uniform(-15, 15))

    def project_joints(self, joints: Floats, size: tuple[int, int]) -> Floats:
        """Apply the perspective projection.

        Parameters
        ----------
        joints
            Positions, shape (..., xyz).
        size
            The image's width and height, in pixels.

        Returns
        -------
        Floats
            Shape (..., 3): the pixel column, the pixel row, and the pixels per unit of length.
        """
        width, height = size
        cos, sin = np.cos(np.radians(self.yaw_deg)), np.sin(np.radians(self.yaw_deg))
        x, y, z = np.moveaxis(joints, -1, 0)
        rotated_x, rotated_z = x * cos + z * sin, z * cos - x * sin
        scale = self.height_fraction * height / (1 - rotated_z / _CAMERA_DISTANCE)
        column = self.center[0] * width + rotated_x * scale
        row = self.center[1] * height - (y - _CAMERA_HEIGHT) * scale
        return np.stack([column, row, scale], axis=-1)


def render_frames(
    joints: Floats,
    body: BodyProportions,
    view: CameraView,
    size: tuple[int, int],
    rng: np.random.Generator,
) -> Bytes:
    """Render the figure in front of a smooth static background.

    Parameters
    ----------
    joints
        Positions from `compute_joint_positions`, shape (time, joints, xyz).
    body
        Its girth scales the thickness of the body parts.
    view
        Where the figure appears.
    size
        The image's width and height, in pixels.
    rng
        The source of the gray levels of the background, skin and clothes.

    Returns
    -------
    Bytes
        Grayscale frames, shape (time, rows, columns).
    """
    width, height = size
    grid_rows, grid_columns = _BACKGROUND_GRID_SHAPE
    background_grid = rng.uniform(*_BACKGROUND_GRAY_RANGE, _BACKGROUND_GRID_SHAPE)
    background = zoom(background_grid, (height / grid_rows, width / grid_columns), order=1)
    frames = np.tile(background.astype(np.uint8), (len(joints), 1, 1))
    material_grays = rng.uniform(_MIN_MATERIAL_GRAYS, _MAX_MATERIAL_GRAYS)
    _draw_figure(frames, view.project_joints(joints, size), body, material_grays)
    return frames


def simulate_events(
    frames: Bytes, rate_hz: float, rng: np.random.Generator, noise_hz: float = 0.1
) -> Events:
    """Emit an event wherever log intensity has changed by a threshold since the pixel's last event.

    Parameters
    ----------
    frames
        Grayscale frames, shape (time, rows, columns).
    rate_hz
        Their frame rate. A pixel emits at most one such event per frame, at a random time in it.
    rng
        The source of the event times and the noise.
    noise_hz
        The rate of additional random events, per pixel.
    """
    log_intensity_by_gray = np.log(np.arange(256, dtype=np.float32) + _DARK_LEVEL)
    reference = log_intensity_by_gray[frames[0]].ravel()
    events_by_frame = []
    for frame_index, frame in enumerate(frames[1:]):
        log_intensity = log_intensity_by_gray[frame].ravel()
        pixels = np.flatnonzero(np.abs(log_intensity - reference) >= _CONTRAST_THRESHOLD)
        polarities = log_intensity[pixels] > reference[pixels]
        reference[pixels] = log_intensity[pixels]

        noise_count = rng.poisson(noise_hz * frame.size / rate_hz)
        pixels = np.append(pixels, rng.integers(frame.size, size=noise_count))
        polarities = np.append(polarities, rng.random(noise_count) < 0.5)
        times_us = (frame_index + rng.random(len(pixels))) * 1e6 / rate_hz
        events_by_frame.append((times_us, pixels, polarities))
    times_us, pixels, polarities = map(np.concatenate, zip(*events_by_frame, strict=True))
    _, height, width = frames.shape
    y, x = np.divmod(pixels, width)
    return Events.from_arrays(times_us.astype(np.int64), x, y, polarities, (width, height))


def _draw_figure(
    frames: Bytes, projected_joints: Floats, body: BodyProportions, material_grays: Floats
) -> None:
    """Draw the body parts onto `frames`, from the farthest to the nearest."""
    starts = projected_joints[:, [JOINT_NAMES.index(capsule.start_joint) for capsule in _CAPSULES]]
    ends = projected_joints[:, [JOINT_NAMES.index(capsule.end_joint) for capsule in _CAPSULES]]
    scales = (starts[..., 2] + ends[..., 2]) / 2
    radii = scales * [capsule.radius * body.girth for capsule in _CAPSULES]
    grays = material_grays[[capsule.material for capsule in _CAPSULES]]
    capsules = np.dstack(
        [starts[..., :2], ends[..., :2], radii, np.broadcast_to(grays, radii.shape)]
    )
    depth_order = np.argsort(scales, axis=1, kind="stable")
    rasterize_capsules(frames, np.take_along_axis(capsules, depth_order[..., None], axis=1))


@jit_compile
def rasterize_capsules(frames: Bytes, capsules: Floats) -> None:
    """Draw antialiased `capsules` (time, parts, 6), each as x0, y0, x1, y1, radius and gray."""
    for frame in range(len(frames)):
        for part in range(capsules.shape[1]):
            x0, y0, x1, y1, radius, gray = capsules[frame, part]
            dx, dy, margin = x1 - x0, y1 - y0, radius + 1
            squared_length = dx * dx + dy * dy + 1e-9
            left = max(0, int(min(x0, x1) - margin))
            right = min(frames.shape[2], int(max(x0, x1) + margin))
            top = max(0, int(min(y0, y1) - margin))
            bottom = min(frames.shape[1], int(max(y0, y1) + margin))
            for y in range(top, bottom):
                for x in range(left, right):
                    px, py = x + 0.5 - x0, y + 0.5 - y0
                    fraction = min(1.0, max(0.0, (px * dx + py * dy) / squared_length))
                    distance = np.sqrt((px - fraction * dx) ** 2 + (py - fraction * dy) ** 2)
                    opacity = min(1.0, max(0.0, radius + 0.5 - distance))
                    frames[frame, y, x] = frames[frame, y, x] * (1 - opacity) + gray * opacity + 0.5
