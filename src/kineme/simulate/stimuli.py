"""The paper's pretraining stimuli (A.1): moving bars and drifting dot clouds.

The frame wraps around at its edges, so every position is equally likely. A clip consists of
segments of constant motion. Angles run counterclockwise from rightward, as seen on a screen. The
defaults and constants here are those on which the bundled modules were pretrained.
"""

from dataclasses import dataclass, field

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.runtime.jit import jit_compile

SIZE = 42
"""The width and height of a frame in pixels, as in the paper."""
DIRECTION_COUNT = 12
"""The number of direction classes, as in the paper. Class 0 is rightward."""
SPEED_COUNT = 5
"""The number of speed classes of the velocity module. Class k is k + 1 pixels per frame."""
NOTHING = -1
"""The target of a frame that has no correct class, such as one without a stimulus."""

_DIRECTION_STEP_RAD = 2 * np.pi / DIRECTION_COUNT
_BAR_WIDTH_RANGE_PX = (2.0, 4.0)
_SEGMENT_DURATION_RANGE = (0.5, 1.5)
"""A clip's segment duration, as a multiple of `hold`."""


@dataclass(frozen=True)
class Stimuli:
    """A batch of synthetic clips with their targets.

    Parameters
    ----------
    frames
        Binary frames, shape (clips, time, `SIZE`, `SIZE`), or (clips, time, 2, n, n) for patches.
    targets
        By readout name, the correct class of each frame or `NOTHING`, shape (clips, time).
    exact_targets
        Optionally, by readout name, what training uses in place of `targets`: a fractional class,
        `NOTHING`, or NaN for a frame that is not trained on. A readout that is only here is trained
        but not scored.
    """

    frames: Bytes
    targets: dict[str, Integers]
    exact_targets: dict[str, Floats] = field(default_factory=dict)


def generate_direction_stimuli(
    rng: np.random.Generator,
    clip_count: int,
    frame_count: int,
    *,
    speed: tuple[float, float] = (0.5, 2.5),
    hold: float = 40.0,
    bar_length: tuple[float, float] = (12.0, 42.0),
    noise: float = 0.01,
    blank: float = 0.08,
    offset_deg: float = 0.0,
) -> Stimuli:
    """Generate bars that move in one of 12 directions, with the target "direction".

    Parameters
    ----------
    rng
        The source of all randomness.
    clip_count, frame_count
        The number of clips, and of frames per clip.
    speed
        The range of a segment's speed, in pixels per frame.
    hold
        The mean duration of a segment, in frames.
    bar_length
        The range of a bar's length, in pixels.
    noise
        The probability that a pixel is set at random.
    blank
        The fraction of segments that show no bar.
    offset_deg
        The angle between the direction of motion and that of its class, in degrees.
    """
    segment_indices = _draw_segment_indices(rng, clip_count, frame_count, hold)
    speeds = _repeat_per_segment(segment_indices, rng.uniform(*speed, segment_indices.shape))
    return _generate_bars(rng, segment_indices, speeds, bar_length, noise, blank, offset_deg)


def generate_velocity_stimuli(
    rng: np.random.Generator,
    clip_count: int,
    frame_count: int,
    *,
    hold: float = 40.0,
    bar_length: tuple[float, float] = (12.0, 42.0),
    noise: float = 0.01,
    blank: float = 0.08,
    offset: float = 0.0,
) -> Stimuli:
    """Generate bars at 1, 2, 3, 4 or 5 pixels per frame, with the targets "speed" and "direction".

    Parameters
    ----------
    rng, clip_count, frame_count, hold, bar_length, noise, blank
        As in `generate_direction_stimuli`.
    offset
        Added to the speed of each class, in pixels per frame.
    """
    segment_indices = _draw_segment_indices(rng, clip_count, frame_count, hold)
    speed_classes = _repeat_per_segment(
        segment_indices, rng.integers(SPEED_COUNT, size=segment_indices.shape)
    )
    speeds = speed_classes + 1.0 + offset
    bars = _generate_bars(rng, segment_indices, speeds, bar_length, noise, blank)
    speed_targets = np.where(bars.targets["direction"] == NOTHING, NOTHING, speed_classes)
    return Stimuli(bars.frames, {"speed": speed_targets, **bars.targets})


def generate_salience_stimuli(
    rng: np.random.Generator,
    clip_count: int,
    frame_count: int,
    *,
    speed: tuple[float, float] = (0.0, 1.0),
    spread: tuple[float, float] = (2.0, 8.0),
    dots: tuple[int, int] = (15, 150),
    hold: float = 20.0,
) -> Stimuli:
    """Generate Gaussian dot clouds, redrawn in each frame around a drifting center.

    The targets "x" and "y" are the column and row of the center.

    Parameters
    ----------
    rng, clip_count, frame_count, speed, hold
        As in `generate_direction_stimuli`.
    spread
        The range of a cloud's standard deviation, in pixels.
    dots
        The range of a cloud's dot count, excluding the upper bound.
    """
    segment_indices = _draw_segment_indices(rng, clip_count, frame_count, hold)
    angles = _repeat_per_segment(segment_indices, rng.uniform(0, 2 * np.pi, segment_indices.shape))
    speeds = _repeat_per_segment(segment_indices, rng.uniform(*speed, segment_indices.shape))
    return _generate_clouds(rng, _draw_trajectories(rng, angles, speeds), spread, dots)


def generate_position_direction_stimuli(
    rng: np.random.Generator,
    clip_count: int,
    frame_count: int,
    *,
    speed: tuple[float, float] = (0.5, 2.5),
    spread: tuple[float, float] = (2.0, 8.0),
    dots: tuple[int, int] = (15, 150),
    hold: float = 40.0,
) -> Stimuli:
    """Generate dot clouds that move in one of 12 directions, for the paper's control (A.8).

    The targets are "direction", "x" and "y".

    Parameters
    ----------
    rng, clip_count, frame_count, speed, hold
        As in `generate_direction_stimuli`.
    spread, dots
        As in `generate_salience_stimuli`.
    """
    segment_indices = _draw_segment_indices(rng, clip_count, frame_count, hold)
    directions = _repeat_per_segment(
        segment_indices, rng.integers(DIRECTION_COUNT, size=segment_indices.shape)
    )
    speeds = _repeat_per_segment(segment_indices, rng.uniform(*speed, segment_indices.shape))
    centers = _draw_trajectories(rng, directions * _DIRECTION_STEP_RAD, speeds)
    clouds = _generate_clouds(rng, centers, spread, dots)
    return Stimuli(clouds.frames, {"direction": directions, **clouds.targets})


def compute_displacement(angles: Floats, speeds: Floats) -> Floats:
    """Integrate a velocity over time.

    Parameters
    ----------
    angles
        The direction of motion in radians, shape (clips, time).
    speeds
        In pixels per frame, shape (clips, time).

    Returns
    -------
    Floats
        The cumulative displacement in pixels, shape (clips, time, 2): rightward and downward.
    """
    steps = speeds[..., None] * np.stack([np.cos(angles), -np.sin(angles)], axis=-1)
    return np.asarray(steps.cumsum(axis=1))


def _draw_segment_indices(
    rng: np.random.Generator, clip_count: int, frame_count: int, hold: float
) -> Integers:
    """Return the index of the segment that each frame belongs to, shape (clips, time)."""
    durations = np.maximum(1, rng.uniform(*_SEGMENT_DURATION_RANGE, (clip_count, 1)) * hold)
    return (np.arange(frame_count) / durations).astype(np.intp)


def _repeat_per_segment(segment_indices: Integers, values: Array) -> Array:
    """Give every frame of segment k the value `values[clip, k]`."""
    return np.take_along_axis(values, segment_indices, axis=1)


def _draw_trajectories(rng: np.random.Generator, angles: Floats, speeds: Floats) -> Floats:
    """Return wrapped positions (clips, time, xy) from a random start per clip."""
    starts = rng.uniform(0, SIZE, (len(angles), 1, 2))
    return (starts + compute_displacement(angles, speeds)) % SIZE


def _generate_clouds(
    rng: np.random.Generator, centers: Floats, spread: tuple[float, float], dots: tuple[int, int]
) -> Stimuli:
    """Scatter dots around `centers` (clips, time, xy), with one spread and dot count per clip."""
    clip_count, frame_count, _ = centers.shape
    frames = np.zeros((clip_count, frame_count, SIZE, SIZE), np.uint8)
    for clip in range(clip_count):
        spread_px, dot_count = rng.uniform(*spread), rng.integers(*dots)
        offsets = rng.normal(0, spread_px, (dot_count, frame_count, 2))
        pixels = np.floor(centers[clip] + offsets).astype(np.intp) % SIZE
        frames[clip, np.arange(frame_count), pixels[..., 1], pixels[..., 0]] = 1
    center_pixels = centers.astype(np.intp)
    return Stimuli(frames, {"x": center_pixels[..., 0], "y": center_pixels[..., 1]})


def _generate_bars(
    rng: np.random.Generator,
    segment_indices: Integers,
    speeds: Floats,
    bar_length: tuple[float, float],
    noise: float,
    blank: float,
    offset_deg: float = 0.0,
) -> Stimuli:
    """Render one bar per segment at `speeds` (clips, time), and add pixel noise."""
    shape = segment_indices.shape
    directions = _repeat_per_segment(segment_indices, rng.integers(DIRECTION_COUNT, size=shape))
    is_visible = _repeat_per_segment(segment_indices, rng.random(shape) >= blank)
    lengths = _repeat_per_segment(segment_indices, rng.uniform(*bar_length, shape))
    widths = _repeat_per_segment(segment_indices, rng.uniform(*_BAR_WIDTH_RANGE_PX, shape))
    angles = directions * _DIRECTION_STEP_RAD + np.radians(offset_deg)
    centers = _draw_trajectories(rng, angles, speeds)
    frames = np.zeros((*shape, SIZE, SIZE), np.uint8)
    _rasterize_bars(frames, centers, angles, np.where(is_visible, lengths, 0.0), widths)
    noise_pixel_count = rng.binomial(frames.size, noise)
    frames.reshape(-1)[rng.integers(frames.size, size=noise_pixel_count)] = 1
    return Stimuli(frames, {"direction": np.where(is_visible, directions, NOTHING)})


@jit_compile
def _rasterize_bars(
    frames: Bytes, centers: Floats, angles: Floats, lengths: Floats, widths: Floats
) -> None:
    """Draw one bar into each of `frames`, perpendicular to its direction of motion."""
    right_offsets = np.empty(SIZE, np.float32)
    for index in np.ndindex(angles.shape):
        cos, sin = np.float32(np.cos(angles[index])), np.float32(np.sin(angles[index]))
        half_width, half_length = np.float32(widths[index] / 2), np.float32(lengths[index] / 2)
        for x in range(SIZE):
            right_offsets[x] = _wrap_offset(x + 0.5 - centers[index][0])
        for y in range(SIZE):
            up_offset = np.float32(_wrap_offset(centers[index][1] - y - 0.5))
            row = frames[index][y]
            for x in range(SIZE):
                along_motion = right_offsets[x] * cos + up_offset * sin
                across_motion = up_offset * cos - right_offsets[x] * sin
                row[x] = (abs(along_motion) < half_width) & (abs(across_motion) < half_length)


@jit_compile
def _wrap_offset(offset: float) -> float:
    """Return the equivalent offset on the wrapping frame, within `SIZE` / 2 of zero."""
    return float(offset - SIZE * np.rint(offset / SIZE))
