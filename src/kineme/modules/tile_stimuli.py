"""The pretraining stimuli of the tile module: patches of simulated scenes.

The constants are those with which the bundled module was pretrained.
"""

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.frames.alignment import SignedChangeAlignment
from kineme.modules.tiling import TILE_STRIDE_PX
from kineme.runtime.jit import jit_compile
from kineme.simulate.patches import PATCH_SPEEDS
from kineme.simulate.scenes import draw_scenes
from kineme.simulate.sensors import Moment, Reference, compute_direction_class, render_changes
from kineme.simulate.stimuli import DIRECTION_COUNT, NOTHING, Stimuli

TILE_PATCH_SIZE_PX = 20
"""The width and height of the input of the bundled tile module."""

_MAX_FIGURE_HEIGHT = 3.2
"""In frame widths."""
_MAX_PATCHES_PER_SCENE = 24
_MIN_SCENE_COUNT = 16
"""A small batch takes fewer patches from each scene, so that it is still varied."""
_MIN_SPEED_PX_PER_FRAME = 0.08
"""Slower motion has no direction target."""
_MIN_COHERENCE = 0.35
"""The mean velocity's norm over the mean speed, below which there is no direction target."""
_MIN_LIMB_VECTOR_NORM = 0.3
"""The summed unit vectors of a cell's limb pixels, below which there is no pointing target."""


def generate_tile_stimuli(rng: np.random.Generator, clip_count: int, frame_count: int) -> Stimuli:
    """Generate patches of scenes, like the view "changes" of `SignedChangeAlignment`.

    The targets "direction" and "speed" are those of the active pixels in the patch's central cell.
    On a figure, "part" runs from 0 at the trunk to 3 at a hand or foot, and "pointing" is the
    direction along the limb toward its end. A frame without such pixels is not trained on, since
    its readouts are never used.

    Parameters
    ----------
    rng
        The source of all randomness.
    clip_count, frame_count
        The number of clips, and of frames per clip.

    Returns
    -------
    Stimuli
        With frames of shape (clips, time, 2, rows, columns). Channel 0 marks the pixels that became
        brighter, and channel 1 those that became darker.
    """
    patches_per_scene = min(_MAX_PATCHES_PER_SCENE, max(1, clip_count // _MIN_SCENE_COUNT))
    scene_count, side = -(-clip_count // patches_per_scene), SignedChangeAlignment().side
    # A quarter of the scenes have an uneven frame rate, with repeated and dropped frames.
    frame_steps = rng.choice([0, 0.5, 1, 1.5, 2], (scene_count, frame_count + 1))
    uneven_rates = rng.uniform(0, 0.6, (scene_count, 1)) * (rng.random((scene_count, 1)) < 0.25)
    frame_steps[rng.random(frame_steps.shape) >= uneven_rates] = 1
    references = rng.choice([Reference.PREVIOUS_FRAME, Reference.LAST_EVENT], scene_count)
    scenes = draw_scenes(rng, frame_steps, side, _MAX_FIGURE_HEIGHT)
    changes, moments = render_changes(rng, scenes, references, side, TILE_STRIDE_PX)

    # A cell is sampled by the square root of its summed speed, and sometimes for its noise alone.
    totals = moments.sum(axis=1)
    cell_weights = np.sqrt(totals[..., Moment.SPEED] + 0.03 * totals[..., Moment.COUNT]) + 1e-6
    race_times = rng.exponential(size=cell_weights.shape) / cell_weights
    cells = race_times.reshape(scene_count, -1).argsort(axis=1)[:, :patches_per_scene]
    rows, columns = np.divmod(cells.ravel()[:clip_count], side // TILE_STRIDE_PX)
    scene_indices = np.arange(clip_count) // patches_per_scene

    frames = np.zeros((clip_count, frame_count, 2, *[TILE_PATCH_SIZE_PX] * 2), np.uint8)
    _crop_patches(changes, scene_indices, rows, columns, frames)
    moments = moments[scene_indices, :, rows, columns]
    direction, speed = _compute_direction_and_speed(moments)
    speed_position = np.log2(speed / PATCH_SPEEDS[0] + 1e-9).clip(-0.5, len(PATCH_SPEEDS) - 0.6)
    is_active = moments[..., Moment.COUNT] > 0
    exact_targets = {
        "direction": np.where(is_active, direction, np.nan),
        "speed": np.where(is_active, speed_position, np.nan),
    }
    distality = moments[..., Moment.DISTALITY] / (moments[..., Moment.COUNT] + 1e-9)
    limb_vector = moments[..., Moment.LIMB_RIGHTWARD], moments[..., Moment.LIMB_UPWARD]
    is_limb = np.hypot(*limb_vector) > _MIN_LIMB_VECTOR_NORM
    pointing = np.where(is_limb, compute_direction_class(*limb_vector), NOTHING)
    exact_targets["part"] = np.where(is_active, distality, np.nan)
    exact_targets["pointing"] = np.where(is_active & ~np.isnan(distality), pointing, np.nan)
    # Scores and analyses use these two alone, since the shapes have no limbs.
    targets = {
        "direction": _round_targets(exact_targets["direction"], DIRECTION_COUNT),
        "speed": _round_targets(exact_targets["speed"], len(PATCH_SPEEDS)),
    }
    return Stimuli(frames, targets, exact_targets)


def _compute_direction_and_speed(moments: Floats) -> tuple[Floats, Floats]:
    """Return the fractional direction class or `NOTHING`, and the mean speed of `moments`."""
    count, rightward, upward, speed_sum = np.moveaxis(moments[..., : Moment.SPEED + 1], -1, 0)
    speed = speed_sum / (count + 1e-9)
    has_direction = (speed > _MIN_SPEED_PX_PER_FRAME) & (
        np.hypot(rightward, upward) > _MIN_COHERENCE * speed_sum
    )
    return np.where(has_direction, compute_direction_class(rightward, upward), NOTHING), speed


def _round_targets(positions: Floats, class_count: int) -> Integers:
    """Return the nearest classes of fractional `positions`, and `NOTHING` where there is none."""
    classes = np.rint(np.nan_to_num(positions)).astype(np.intp) % class_count
    return np.where(positions > NOTHING, classes, NOTHING)


@jit_compile
def _crop_patches(
    changes: Array, scene_indices: Integers, rows: Integers, columns: Integers, patches: Bytes
) -> None:
    """Fill `patches` from the signed `changes` around the cells at `rows` and `columns`."""
    side, patch_size = changes.shape[2], patches.shape[3]
    margin = (patch_size - TILE_STRIDE_PX) // 2
    for clip, frame in np.ndindex(patches.shape[:2]):
        top, left = rows[clip] * TILE_STRIDE_PX - margin, columns[clip] * TILE_STRIDE_PX - margin
        first, last = max(0, -left), min(patch_size, side - left)
        for y in range(max(0, -top), min(patch_size, side - top)):
            signs = changes[scene_indices[clip], frame, top + y, left + first :]
            brighter, darker = (
                patches[clip, frame, 0, y, first:],
                patches[clip, frame, 1, y, first:],
            )
            for x in range(last - first):
                brighter[x], darker[x] = signs[x] > 0, signs[x] < 0
