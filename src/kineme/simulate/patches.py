"""Textured shapes that move across a 12x12 patch, and the textures of all simulated scenes.

Each clip is rendered in grayscale, differenced, thresholded and corrupted with sensor noise. Stored
tile modules whose settings name "patch_stimuli" are analyzed on these clips.
"""

import functools

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.runtime.jit import jit_compile
from kineme.simulate.stimuli import DIRECTION_COUNT, NOTHING, Stimuli, compute_displacement

PATCH_SIZE_PX = 12
"""The width and height of a patch."""
PATCH_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The centers of the speed classes, in pixels per frame."""

_TARGET_MARGIN_PX = 2
"""A frame has a target only if a pixel changes at least this far inside the patch."""

# The direction of motion is a random walk with drift and occasional jumps.
_TURN_DRIFT_SD_RAD = 0.15
_TURN_NOISE_SD_RAD = 0.12
_JUMP_PROBABILITY = 0.05

# The natural logarithm of the speed, in pixels per frame, is a random walk.
_LOG_SPEED_MEAN = 0.2
_LOG_SPEED_SD = 0.8
_LOG_SPEED_STEP_SD = 0.15
_SPEED_LIMITS_PX_PER_FRAME = (0.1, 7)
_JITTER_PROBABILITY = 0.1
"""The probability that a frame's speed is halved or doubled, as at an uneven frame rate."""
_PAUSE_PROBABILITY = 0.1
_PAUSE_FRAME_COUNT = 4
_STATIC_CLIP_PROBABILITY = 0.08

# Appearance, in standard deviations of a texture.
_OUTLINE_LEVEL_RANGE = (-0.5, 1.2)
"""The shape covers the pixels where its outline texture exceeds this level."""
_CONTRAST_RANGE = (0.3, 2)
_CHANGE_THRESHOLD_RANGE = (0.08, 0.5)

# Sensor noise. Each probability is a power of a uniform value, so most clips have little noise.
_MAX_DROPOUT_SQUARE_ROOT = 0.8
_MAX_FALSE_CHANGE_FOURTH_ROOT = 0.4

_TEXTURE_COUNT = 512
_TEXTURE_SIZE_PX = 64
"""A power of two, so that a bit mask wraps coordinates."""


def generate_patch_stimuli(rng: np.random.Generator, clip_count: int, frame_count: int) -> Stimuli:
    """Generate the signed changes in a patch, with the targets "direction" and "speed".

    The shape turns, changes speed and sometimes pauses. Changes are dropped and added at random,
    and some clips hold only noise.

    Parameters
    ----------
    rng
        The source of all randomness.
    clip_count, frame_count
        The number of clips, and of frames per clip.

    Returns
    -------
    Stimuli
        With frames of shape (clips, time, 2, 12, 12). Channel 0 marks the pixels that became
        brighter, and channel 1 those that became darker.
    """
    # Differencing removes one frame.
    angles = _draw_angles(rng, clip_count, frame_count + 1)
    speeds = _draw_speeds(rng, clip_count, frame_count + 1)
    images = _render_patches(rng, compute_displacement(angles, speeds))
    frames, has_motion = _detect_changes(rng, images)

    direction_steps = np.rint(angles[:, 1:] * DIRECTION_COUNT / (2 * np.pi))
    direction_classes = direction_steps.astype(np.intp) % DIRECTION_COUNT
    # The class boundaries are the geometric means of neighboring class centers.
    speed_classes = np.digitize(speeds[:, 1:], np.sqrt(2) * np.array(PATCH_SPEEDS[:-1]))
    targets = {
        "direction": np.where(has_motion, direction_classes, NOTHING),
        "speed": np.where(has_motion, speed_classes, NOTHING),
    }
    return Stimuli(frames, targets)


def _draw_angles(rng: np.random.Generator, clip_count: int, frame_count: int) -> Floats:
    """Return the direction of motion in radians, shape (clips, time)."""
    shape = (clip_count, frame_count)
    is_jump = rng.random(shape) < _JUMP_PROBABILITY
    jumps = np.where(is_jump, rng.uniform(-np.pi, np.pi, shape), 0.0)
    drift = rng.normal(0, _TURN_DRIFT_SD_RAD, (clip_count, 1))
    turns = drift + rng.normal(0, _TURN_NOISE_SD_RAD, shape) + jumps
    return np.asarray(rng.uniform(0, 2 * np.pi, (clip_count, 1)) + turns.cumsum(axis=1))


def _draw_speeds(rng: np.random.Generator, clip_count: int, frame_count: int) -> Floats:
    """Return the speed in pixels per frame, shape (clips, time)."""
    shape = (clip_count, frame_count)
    initial_log_speeds = rng.normal(_LOG_SPEED_MEAN, _LOG_SPEED_SD, (clip_count, 1))
    log_speeds = initial_log_speeds + rng.normal(0, _LOG_SPEED_STEP_SD, shape).cumsum(axis=1)
    jitter = np.where(rng.random(shape) < _JITTER_PROBABILITY, rng.choice([0.5, 2.0], shape), 1)
    speeds = np.exp(log_speeds).clip(*_SPEED_LIMITS_PX_PER_FRAME) * jitter

    block_count = (frame_count - 1) // _PAUSE_FRAME_COUNT + 1
    is_paused_block = rng.random((clip_count, block_count)) < _PAUSE_PROBABILITY
    is_paused = np.repeat(is_paused_block, _PAUSE_FRAME_COUNT, axis=1)[:, :frame_count]
    is_static_clip = rng.random((clip_count, 1)) <= _STATIC_CLIP_PROBABILITY
    return np.where(is_paused | is_static_clip, 0.0, speeds)


def _render_patches(rng: np.random.Generator, displacements: Floats) -> Floats:
    """Render a random shape per clip at `displacements` (clips, time, xy), in grayscale."""
    clip_count, frame_count, _ = displacements.shape
    texture_indices = rng.integers(_TEXTURE_COUNT, size=(clip_count, 3))
    outline_levels = rng.uniform(*_OUTLINE_LEVEL_RANGE, clip_count)
    contrasts = rng.choice([-1, 1], clip_count) * rng.uniform(*_CONTRAST_RANGE, clip_count)
    texture_gains = rng.uniform(0, 1, (clip_count, 2)) ** 2
    appearances = np.column_stack([outline_levels, contrasts, texture_gains])
    positions = displacements + rng.uniform(0, _TEXTURE_SIZE_PX, (clip_count, 1, 2))
    images = np.empty((clip_count, frame_count, PATCH_SIZE_PX, PATCH_SIZE_PX), np.float32)
    _composite_layers(generate_textures(), texture_indices, appearances, positions, images)
    return images


def _detect_changes(rng: np.random.Generator, images: Floats) -> tuple[Bytes, Array]:
    """Return noisy signed changes, and whether each frame's interior changed before the noise."""

    def draw_per_clip(low: float, high: float) -> Floats:
        return rng.uniform(low, high, (len(images), 1, 1, 1)).astype(np.float32)

    changes = np.diff(images, axis=1)
    threshold = draw_per_clip(*_CHANGE_THRESHOLD_RANGE)
    interior = slice(_TARGET_MARGIN_PX, -_TARGET_MARGIN_PX)
    has_motion = (np.abs(changes) > threshold)[..., interior, interior].any(axis=(2, 3))

    # One uniform value per pixel decides both dropout and false changes.
    uniform_noise = rng.random(changes.shape, np.float32)
    is_detected = uniform_noise > draw_per_clip(0, _MAX_DROPOUT_SQUARE_ROOT) ** 2
    false_probability = draw_per_clip(0, _MAX_FALSE_CHANGE_FOURTH_ROOT) ** 4
    brighter = ((changes > threshold) & is_detected) | (uniform_noise < false_probability)
    darker = ((changes < -threshold) & is_detected) | (uniform_noise > 1 - false_probability)
    return np.stack([brighter, darker], axis=2).view(np.uint8), np.asarray(has_motion)


@functools.cache
def generate_textures() -> Floats:
    """Return periodic noise textures of unit variance, blurred by random anisotropic Gaussians."""
    rng = np.random.default_rng(0)
    frequencies = 2 * np.pi * np.fft.fftfreq(_TEXTURE_SIZE_PX)
    x_frequency, y_frequency = np.meshgrid(frequencies, frequencies)
    blur_parameters = rng.uniform([0, -0.2, 0], [np.pi, 1.4, 1.4], (_TEXTURE_COUNT, 3))
    orientation, log_blur_px, log_elongation = blur_parameters.T[..., None, None]
    major_frequency = x_frequency * np.cos(orientation) + y_frequency * np.sin(orientation)
    minor_frequency = y_frequency * np.cos(orientation) - x_frequency * np.sin(orientation)
    squared_frequency = minor_frequency**2 + (major_frequency * np.exp(log_elongation)) ** 2
    transfer_function = np.exp(-np.exp(2 * log_blur_px) * squared_frequency / 2)
    white_noise = rng.normal(size=transfer_function.shape)
    textures = np.fft.ifft2(transfer_function * np.fft.fft2(white_noise)).real
    textures -= textures.mean(axis=(1, 2), keepdims=True)
    return np.asarray(textures / textures.std(axis=(1, 2), keepdims=True), np.float32)


@jit_compile
def _composite_layers(
    textures: Floats,
    texture_indices: Integers,
    appearances: Floats,
    positions: Floats,
    images: Floats,
) -> None:
    """Fill `images` from three textures per clip: moving outline and surface, static background."""
    for clip in range(len(images)):
        outline, surface = textures[texture_indices[clip, 0]], textures[texture_indices[clip, 1]]
        background = textures[texture_indices[clip, 2]]
        outline_level, contrast, surface_gain, background_gain = appearances[clip]
        for frame in range(images.shape[1]):
            for y in range(PATCH_SIZE_PX):
                for x in range(PATCH_SIZE_PX):
                    u, v = x - positions[clip, frame, 0], y - positions[clip, frame, 1]
                    edge_distance = sample_bilinear(outline, u, v) - outline_level
                    opacity = min(1.0, max(0.0, 0.5 + 3 * edge_distance))
                    foreground = contrast + surface_gain * sample_bilinear(surface, u, v)
                    images[clip, frame, y, x] = (
                        opacity * foreground + (1 - opacity) * background_gain * background[y, x]
                    )


@jit_compile
def sample_bilinear(texture: Floats, x: float, y: float) -> float:
    """Interpolate a periodic `texture` at column `x` and row `y`."""
    column, row = int(np.floor(x)), int(np.floor(y))
    x_fraction, y_fraction = x - column, y - row
    mask = _TEXTURE_SIZE_PX - 1
    x0, x1, y0, y1 = column & mask, (column + 1) & mask, row & mask, (row + 1) & mask
    upper = texture[y0, x0] * (1 - x_fraction) + texture[y0, x1] * x_fraction
    lower = texture[y1, x0] * (1 - x_fraction) + texture[y1, x1] * x_fraction
    return float(upper * (1 - y_fraction) + lower * y_fraction)
