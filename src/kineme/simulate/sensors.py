"""Rendering scenes as the signed changes that a noisy sensor reports, with their true motion.

Intensities are in units of a typical contrast between a subject and its background. The ranges here
are plausible values, and those on which the bundled modules were pretrained.
"""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.simulate.patches import generate_textures, sample_bilinear
from kineme.simulate.scenes import MATERIAL_COUNT, Scenes, draw_log_uniform
from kineme.simulate.stimuli import DIRECTION_COUNT

_NOISE_TABLE_LENGTH = 2**20
_MAX_HOT_PIXEL_COUNT = 10


class Reference(IntEnum):
    """What each pixel of a frame is compared with."""

    PREVIOUS_FRAME = 0
    """As in video."""
    LAST_EVENT = 1
    """The pixel's level when it last changed, as in an event camera."""
    FIRST_FRAME = 2
    """One fixed frame of the clip, as in the paper's alignment of video."""
    BACKGROUND = 3
    """The empty scene, which gives silhouettes."""


class Moment(IntEnum):
    """The indices of the sums over changed pixels. A background pixel adds only to the first."""

    COUNT = 0
    RIGHTWARD = 1
    UPWARD = 2
    """The velocity, in pixels per frame."""
    SPEED = 3
    COLUMN = 4
    ROW = 5
    """The position in pixels, times the speed."""
    DISTALITY = 6
    """As in `Scenes`."""
    LIMB_RIGHTWARD = 7
    LIMB_UPWARD = 8
    """The unit vector along a limb, toward its end."""


class SensorOutput(NamedTuple):
    """The changes in a batch of clips, and sums of the true motion over the changed pixels.

    Parameters
    ----------
    changes
        1 where a pixel is brighter than its reference, -1 where it is darker, and otherwise 0, with
        shape (clips, time, rows, columns).
    moments
        Shape (clips, time, cell rows, cell columns, moments), in the order of `Moment`.
    """

    changes: Array
    moments: Floats


def render_changes(
    rng: np.random.Generator, scenes: Scenes, references: Integers, size_px: int, cell_px: int
) -> SensorOutput:
    """Render scenes with random textures, and threshold their changes.

    A clip may have pixel noise, missed changes, background events, hot pixels, and the flickering
    outline of a depth camera.

    Parameters
    ----------
    rng
        The source of all randomness.
    scenes
        The scenes. Their first frame only serves as a reference, so the output has one frame less.
    references
        A `Reference` per clip, shape (clips,).
    size_px
        The width and height of the frame.
    cell_px
        The width and height of the cells in which the motion is summed. It must divide `size_px`.
    """
    clip_count, frame_count = scenes.segments.shape[:2]
    textures = generate_textures()
    per_clip, per_material = (clip_count, 1), (clip_count, MATERIAL_COUNT)
    # The materials of a clip range from one uniform silhouette to unrelated gray levels.
    grays = rng.choice([-1, 1], per_clip) * rng.uniform(0.5, 1.5, per_clip)
    grays = grays + rng.normal(0, 1, per_material) * rng.uniform(0, 1, per_clip)
    texture_gains = rng.uniform(0, 0.8, per_clip) ** 2 * rng.uniform(0, 1, per_material)
    texture_scales = draw_log_uniform(rng, (0.4, 1.5), per_material)
    texture_indices = rng.integers(len(textures), size=(clip_count, MATERIAL_COUNT + 2))
    background_gains = rng.uniform(0, 0.8, clip_count) ** 3
    flicker_px = (rng.random(clip_count) < 0.3) * rng.uniform(0, 0.004 * size_px, clip_count)
    # A coarse pixel fires when a small part of it changes, so the threshold grows with resolution.
    thresholds = draw_log_uniform(rng, (0.06, 0.5), clip_count) * (size_px / 96) ** 0.7
    noise_sds = thresholds * rng.uniform(0, 0.33, clip_count)
    gain_sds = rng.uniform(0, 0.9, clip_count) ** 2
    false_rates = rng.uniform(0, 0.3, clip_count) ** 4 * (rng.random(clip_count) < 0.5)

    changes = np.empty((clip_count, frame_count - 1, size_px, size_px), np.int8)
    cell_count = size_px // cell_px
    moments = np.zeros(
        (clip_count, frame_count - 1, cell_count, cell_count, len(Moment)), np.float32
    )
    _render_clips(
        rng,
        *scenes,
        np.stack([grays, texture_gains, texture_scales], axis=-1),
        textures,
        texture_indices,
        np.c_[background_gains, flicker_px, thresholds, noise_sds, gain_sds, false_rates],
        references,
        _generate_noise_table(),
        changes,
        moments,
    )
    return SensorOutput(changes, moments)


def compute_direction_class(rightward: Floats, upward: Floats) -> Floats:
    """Return the angle of the vectors (`rightward`, `upward`), in fractional direction classes."""
    angles = np.arctan2(upward, rightward)
    return np.asarray(angles * DIRECTION_COUNT / (2 * np.pi) % DIRECTION_COUNT)


@functools.cache
def _generate_noise_table() -> Floats:
    """Return standard normal values. A random slice is much cheaper than new values per pixel."""
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE_LENGTH, np.float32)


@jit_compile
def _render_clips(
    rng: np.random.Generator,
    segments: Floats,
    radii: Floats,
    materials: Integers,
    distality: Floats,
    appearances: Floats,
    textures: Floats,
    texture_indices: Integers,
    clip_settings: Floats,
    references: Integers,
    noise_table: Floats,
    changes: Array,
    moments: Floats,
) -> None:
    """Fill `changes` and `moments`, from the arrays that `render_changes` draws."""
    size = changes.shape[2]
    pixel_count = size * size
    background = np.empty((size, size), np.float32)
    for clip in range(len(segments)):
        background_gain, flicker_px, threshold, noise_sd, gain_sd, false_rate = clip_settings[clip]
        for y, x in np.ndindex(size, size):
            level = sample_bilinear(textures[texture_indices[clip, -1]], 0.6 * x, 0.6 * y)
            background[y, x] = background_gain * level
        reference = background.copy().ravel()
        owners = np.full((size, size), -1, np.int8)
        hot_count = int(rng.random() * _MAX_HOT_PIXEL_COUNT) if rng.random() < 0.2 else 0
        hot_pixels = (rng.random(hot_count) * pixel_count).astype(np.int64)
        for frame in range(segments.shape[1]):
            image, previous_owners = background.copy(), owners
            owners = np.full((size, size), -1, np.int8)
            for capsule in range(radii.shape[1]):
                if radii[clip, capsule] > 0:
                    material = materials[clip, capsule]
                    _draw_capsule(
                        segments[clip, frame, capsule],
                        radii[clip, capsule],
                        appearances[clip, material],
                        textures[texture_indices[clip, material]],
                        noise_table[int(rng.random() * (len(noise_table) - pixel_count)) :],
                        flicker_px,
                        capsule,
                        image,
                        owners,
                    )
            if frame == 0:
                if references[clip] != Reference.BACKGROUND:
                    reference = image.ravel()
                continue
            signs = changes[clip, frame - 1].ravel()
            noise = noise_table[int(rng.random() * (len(noise_table) - 2 * pixel_count)) :]
            _detect_changes(
                image.ravel(),
                reference,
                references[clip],
                threshold,
                noise_sd,
                gain_sd,
                noise,
                signs,
            )
            for _ in range(int(false_rate * pixel_count + rng.random())):
                signs[int(rng.random() * pixel_count)] = 1 if rng.random() < 0.5 else -1
            for pixel in hot_pixels:
                signs[pixel] = 1
            _sum_moments(
                changes[clip, frame - 1],
                np.maximum(owners, previous_owners),
                segments[clip, frame - 1 : frame + 1],
                distality[clip],
                moments[clip, frame - 1],
            )


@jit_compile
def _draw_capsule(
    segment: Floats,
    radius: float,
    appearance: Floats,
    texture: Floats,
    noise: Floats,
    flicker_px: float,
    capsule_index: int,
    image: Floats,
    owners: Array,
) -> None:
    """Draw one textured, antialiased capsule on `image`, and write its index to `owners`."""
    x0, y0, x1, y1 = segment
    gray, texture_gain, texture_scale = appearance
    size, dx, dy = len(image), x1 - x0, y1 - y0
    length = np.sqrt(dx * dx + dy * dy)
    cos, sin = (dx / length, dy / length) if length > 1e-3 else (1.0, 0.0)
    margin = radius + 1 + 2 * flicker_px
    for y in range(max(0, int(min(y0, y1) - margin)), min(size, int(max(y0, y1) + margin) + 1)):
        for x in range(max(0, int(min(x0, x1) - margin)), min(size, int(max(x0, x1) + margin) + 1)):
            along = (x + 0.5 - x0) * cos + (y + 0.5 - y0) * sin
            across = (y + 0.5 - y0) * cos - (x + 0.5 - x0) * sin
            overhang = along - min(max(along, 0.0), length)
            squared_distance = overhang * overhang + across * across
            if squared_distance < margin * margin:
                edge = radius + flicker_px * noise[y // 2 * size + x // 2]
                opacity = min(1.0, 2 * radius, edge + 0.5 - np.sqrt(squared_distance))
                if opacity > 0:
                    # The texture is fixed to the middle of the segment.
                    u = (along - length / 2) * texture_scale + 7 * capsule_index
                    level = gray + texture_gain * sample_bilinear(
                        texture, u, across * texture_scale
                    )
                    image[y, x] += opacity * (level - image[y, x])
                    owners[y, x] = capsule_index


@jit_compile
def _detect_changes(
    levels: Floats,
    reference: Floats,
    reference_kind: int,
    threshold: float,
    noise_sd: float,
    gain_sd: float,
    noise: Floats,
    signs: Array,
) -> None:
    """Fill `signs` with the thresholded difference of `levels`, and update `reference`."""
    gain_noise = noise[len(levels) :]
    follows_frames = reference_kind == Reference.PREVIOUS_FRAME
    follows_events = reference_kind == Reference.LAST_EVENT
    for pixel in range(len(levels)):
        gain = max(np.float32(0), np.float32(1) + np.float32(gain_sd) * gain_noise[pixel])
        difference = (levels[pixel] - reference[pixel]) * gain + np.float32(noise_sd) * noise[pixel]
        is_changed = abs(difference) > np.float32(threshold)
        signs[pixel] = (1 if difference > 0 else -1) * is_changed
        is_updated = follows_frames | (follows_events & is_changed)
        reference[pixel] = levels[pixel] if is_updated else reference[pixel]


@jit_compile
def _sum_moments(
    signs: Array, owners: Array, segments: Floats, distality: Floats, moments: Floats
) -> None:
    """Add the motion of each changed pixel's capsule, between the two frames of `segments`."""
    cell_px = len(signs) // len(moments)
    for y in range(len(signs)):
        for x in range(len(signs)):
            if signs[y, x] == 0:
                continue
            sums, capsule = moments[y // cell_px, x // cell_px], owners[y, x]
            sums[Moment.COUNT.value] += 1
            if capsule < 0:
                continue
            x0, y0, x1, y1 = segments[1, capsule]
            old_x0, old_y0, old_x1, old_y1 = segments[0, capsule]
            dx, dy = x1 - x0, y1 - y0
            fraction = ((x + 0.5 - x0) * dx + (y + 0.5 - y0) * dy) / (dx * dx + dy * dy + 1e-6)
            fraction = min(max(fraction, 0.0), 1.0)
            rightward = (1 - fraction) * (x0 - old_x0) + fraction * (x1 - old_x1)
            upward = (1 - fraction) * (old_y0 - y0) + fraction * (old_y1 - y1)
            speed = np.sqrt(rightward * rightward + upward * upward)
            sums[Moment.RIGHTWARD.value] += rightward
            sums[Moment.UPWARD.value] += upward
            sums[Moment.SPEED.value] += speed
            sums[Moment.COLUMN.value] += speed * (x + 0.5)
            sums[Moment.ROW.value] += speed * (y + 0.5)
            start_distality, end_distality = distality[capsule]
            sums[Moment.DISTALITY.value] += (1 - fraction) * start_distality
            sums[Moment.DISTALITY.value] += fraction * end_distality
            if end_distality > 0:
                norm = np.sqrt(dx * dx + dy * dy) + 1e-6
                sums[Moment.LIMB_RIGHTWARD.value] += dx / norm
                sums[Moment.LIMB_UPWARD.value] -= dy / norm
