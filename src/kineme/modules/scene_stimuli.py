"""Whole frames of simulated scenes, on which the paper's modules are pretrained beside its stimuli.

The constants are those with which the bundled modules were pretrained.
"""

import numpy as np

from kineme.arrays import Bytes, Integers
from kineme.frames.alignment import TwoScaleAlignment, apply_st_core
from kineme.runtime.jit import jit_compile
from kineme.simulate.scenes import draw_scenes
from kineme.simulate.sensors import Moment, Reference, compute_direction_class, render_changes
from kineme.simulate.stimuli import NOTHING, SIZE, SPEED_COUNT, Stimuli

_VIEW_REFERENCES = (
    Reference.LAST_EVENT,
    Reference.LAST_EVENT,
    Reference.FIRST_FRAME,
    Reference.BACKGROUND,
)
"""Coarse events, fine events, video, and silhouettes."""
_VIEW_PROBABILITIES = (0.45, 0.15, 0.3, 0.1)
_MAX_FIGURE_HEIGHT = 2.0
"""In frame widths."""
_TIME_SCALE_RANGE = (0.4, 1.1)

_DROPOUT_PROBABILITY = 0.2
_MAX_DROP_RATE = 0.7
_INSERTION_PROBABILITY = 0.25
_INSERTED_FRAME_COUNTS = (1, 2, 2, 2, 3, 4)

_MIN_SPEED_PX_PER_FRAME = 0.03
"""Slower motion has no target."""
_DIRECTION_THRESHOLD_RANGE_PX_PER_FRAME = (0.03, 0.35)
"""A frame has a direction if its mean velocity exceeds a random threshold in this range.

A module therefore learns to respond in proportion to faint or incoherent motion.
"""
_STATIC_PIXEL_COUNT = 8
"""Added to the active pixels in that mean, so that a few pixels are faint motion."""


def generate_scene_stimuli(rng: np.random.Generator, clip_count: int, frame_count: int) -> Stimuli:
    """Generate figures and shapes as the views of `TwoScaleAlignment` show them.

    "direction" is that of the mean velocity of the active pixels, and "speed" is their mean speed.
    "x" and "y" are the column and row of their centroid, weighted by speed. Some clips have dropped
    frames, or inserted frames of random pixels, during which the targets stay the same.

    Parameters
    ----------
    rng
        The source of all randomness.
    clip_count, frame_count
        The number of clips, and of frames per clip.

    Returns
    -------
    Stimuli
        With `exact_targets` only.
    """
    per_clip = (clip_count, 1)
    drop_rates = rng.uniform(0, _MAX_DROP_RATE, per_clip)
    drop_rates *= rng.random(per_clip) < _DROPOUT_PROBABILITY
    frame_steps = rng.geometric(1 - drop_rates, (clip_count, frame_count + 1))
    time_scales = rng.uniform(*_TIME_SCALE_RANGE, per_clip)
    views = rng.choice(len(_VIEW_REFERENCES), clip_count, p=_VIEW_PROBABILITIES)
    scenes = draw_scenes(rng, frame_steps * time_scales, SIZE, _MAX_FIGURE_HEIGHT)
    changes, moments = render_changes(rng, scenes, np.array(_VIEW_REFERENCES)[views], SIZE, SIZE)
    frames, moments = (changes != 0).view(np.uint8), moments[:, :, 0, 0]

    # The scenes are rendered at the size of the view, so only the temporal part of a core applies.
    alignment = TwoScaleAlignment()
    for view, core in enumerate((alignment.coarse_core, alignment.fine_core)):
        for clip in np.flatnonzero(views == view):
            frames[clip] = apply_st_core(frames[clip], 1, 1, *core[2:])
            moments[clip, 1:] += moments[clip, :-1]
    # The recipe `paper` also runs its modules backward, and its video refers to the last frame.
    is_reversed = rng.random(clip_count) < 0.5
    frames[is_reversed] = frames[is_reversed, ::-1]
    moments[is_reversed] = np.roll(moments[is_reversed, ::-1], 1, axis=1)
    moments[is_reversed, :, Moment.RIGHTWARD : Moment.UPWARD + 1] *= -1

    source_indices = _draw_source_indices(rng, clip_count, frame_count)
    frames = _insert_noise_frames(rng, frames, source_indices)
    sums = np.take_along_axis(moments, source_indices[..., None], axis=1).transpose(2, 0, 1)
    count, rightward, upward = sums[Moment.COUNT], sums[Moment.RIGHTWARD], sums[Moment.UPWARD]
    speed = sums[Moment.SPEED] / (count + 1e-9)
    is_moving = (speed > _MIN_SPEED_PX_PER_FRAME) & frames.any(axis=(2, 3))
    thresholds = rng.uniform(*_DIRECTION_THRESHOLD_RANGE_PX_PER_FRAME, speed.shape)
    has_direction = np.hypot(rightward, upward) > thresholds * (count + _STATIC_PIXEL_COUNT)
    x, y = sums[Moment.COLUMN : Moment.ROW + 1] / (sums[Moment.SPEED] + 1e-9) - 0.5
    direction = compute_direction_class(rightward, upward)
    exact_targets = {
        "direction": np.where(is_moving & has_direction, direction, NOTHING),
        "speed": np.where(is_moving, (speed - 1).clip(-0.9, SPEED_COUNT - 0.6), NOTHING),
        "x": np.where(is_moving, x, np.nan),
        "y": np.where(is_moving, y, np.nan),
    }
    return Stimuli(frames, {}, exact_targets)


def _draw_source_indices(rng: np.random.Generator, clip_count: int, frame_count: int) -> Integers:
    """Return the source frame of each output frame (clips, time). A repeat marks an insertion."""
    per_clip = (clip_count, 1)
    periods = 1 + rng.choice(_INSERTED_FRAME_COUNTS, per_clip)
    is_source = np.where(
        rng.random(per_clip) < 0.7,
        np.arange(frame_count) % periods == 0,
        rng.random((clip_count, frame_count)) < 0.6,
    )
    is_source |= rng.random(per_clip) >= _INSERTION_PROBABILITY
    is_source[:, 0] = True
    return np.asarray(is_source.cumsum(axis=1) - 1)


@jit_compile
def _insert_noise_frames(
    rng: np.random.Generator, frames: Bytes, source_indices: Integers
) -> Bytes:
    """Index `frames` by `source_indices`, and scatter the active pixels of a repeat at random."""
    output = np.zeros_like(frames)
    for clip, frame in np.ndindex(source_indices.shape):
        source_index = source_indices[clip, frame]
        source, target = frames[clip, source_index].ravel(), output[clip, frame].ravel()
        is_repeat = frame > 0 and source_index == source_indices[clip, frame - 1]
        for pixel in range(len(source)):
            if source[pixel]:
                target[int(rng.random() * len(target)) if is_repeat else pixel] = 1
    return output
