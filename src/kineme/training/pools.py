"""Pools of pretraining clips, which are generated in the background and trained on repeatedly."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kineme.arrays import Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.modules.scene_stimuli import generate_scene_stimuli
from kineme.modules.tasks import StimulusFunction, Task, get_stimulus_name
from kineme.modules.tiling import compute_active_mask
from kineme.progress import ignore_progress
from kineme.runtime.parallel import map_in_threads

_TRAINING_STREAM = 1
"""Combined with the seed, it gives random numbers that are independent of those of evaluation."""
_CHUNK_CLIP_COUNT = 384
"""The most clips per call of a stimulus function, which bounds the memory of a thread."""


class Pool(NamedTuple):
    """The clips for consecutive optimizer steps. Each clip is padded to whole windows.

    Parameters
    ----------
    packed_frames
        Eight pixels per byte, shape (clips, windows, frames per window, bytes).
    labels
        Shape (clips, windows, frames per window, readouts + 1): the target of each readout as in
        `Stimuli.exact_targets`, and then 0 if the state is reset and 1 if not.
    clip_indices
        The clips of each batch, shape (batches, clips per batch).
    perturbations
        Standard normal noise for the twins of each step, shape (steps, twins, units).
    end_step
        The number of optimizer steps that have been taken once this pool is used up.
    """

    packed_frames: Bytes
    labels: Floats
    clip_indices: Integers
    perturbations: Floats
    end_step: int


def iterate_pools(task: Task, seed: int, first_step: int) -> Iterator[Pool]:
    """Yield the pools of a run, each generated while its predecessor is in use.

    Parameters
    ----------
    task
        The stimuli, and the size and reuse of a pool.
    seed
        With its index, it determines a pool, so a resumed run gets the same batches.
    first_step
        The number of optimizer steps already taken.
    """
    window_count = get_window_count(task)
    needed_batch_count = math.ceil(task.steps / window_count / task.pool_epochs)
    batch_count = max(1, min((task.pool_size or 0) // task.batch, needed_batch_count))
    step_count = batch_count * task.pool_epochs * window_count

    def generate_pool(index: int) -> Pool:
        rng = np.random.default_rng([seed, _TRAINING_STREAM, index])
        clip_count = batch_count * task.batch
        packed_frames, labels = _generate_clips(task, rng, clip_count)
        permutations = [rng.permutation(clip_count) for _ in range(task.pool_epochs)]
        return Pool(
            packed_frames,
            labels,
            np.reshape(permutations, (-1, task.batch)),
            rng.standard_normal((step_count, task.twins, task.units), np.float32),
            min((index + 1) * step_count, task.steps),
        )

    indices = range(first_step // step_count, math.ceil(task.steps / step_count))
    with ThreadPoolExecutor(1) as executor:
        pending = [executor.submit(generate_pool, index) for index in indices[:1]]
        for index in indices[1:]:
            pool = pending.pop().result()
            pending.append(executor.submit(generate_pool, index))
            yield pool
        for future in pending:
            yield future.result()


def get_window_count(task: Task) -> int:
    """Return the number of optimizer steps per batch of `task`."""
    return math.ceil(task.length / task.window)


def _generate_chunk(
    task: Task, generate_stimuli: StimulusFunction, rng: np.random.Generator, clip_count: int
) -> tuple[Bytes, Floats]:
    """Return the `packed_frames` and `labels` of a `Pool`, from one call of `generate_stimuli`."""
    stimuli = generate_stimuli(rng, clip_count, task.length)
    targets = stimuli.targets | stimuli.exact_targets
    if missing_names := sorted(task.readouts.keys() - targets.keys()):
        raise InputError(
            f"the task has the readout {missing_names[0]!r}, but the stimuli "
            f"{get_stimulus_name(generate_stimuli)} have only the targets {', '.join(targets)}",
            "Give the stimuli a target for every readout.",
        )
    packed_frames = np.packbits(stimuli.frames.reshape(clip_count, task.length, -1), axis=2)
    is_active = np.ones((clip_count, task.length), bool)
    if task.rest_after:
        is_active = compute_active_mask(packed_frames.max(axis=2).T != 0, task.rest_after).T
    labels = np.stack([*(targets[name] for name in task.readouts), is_active], -1, dtype=np.float32)

    window_count, window = get_window_count(task), min(task.window, task.length)
    padding = ((0, 0), (0, window_count * window - task.length), (0, 0))
    labels = np.pad(labels, padding, constant_values=np.nan)
    labels[:, task.length :, -1] = 1
    shape = (clip_count, window_count, window, -1)
    return np.pad(packed_frames, padding).reshape(shape), labels.reshape(shape)


def _generate_clips(task: Task, rng: np.random.Generator, clip_count: int) -> tuple[Bytes, Floats]:
    """Generate chunks of clips in parallel, and concatenate them."""
    scene_count = round(task.scene_fraction * clip_count)
    sources = ((task.stimuli, clip_count - scene_count), (generate_scene_stimuli, scene_count))
    requests = [
        (generate_stimuli, rng.spawn(1)[0], min(_CHUNK_CLIP_COUNT, count - start))
        for generate_stimuli, count in sources
        for start in range(0, count, _CHUNK_CLIP_COUNT)
    ]
    chunks = map_in_threads(
        lambda request: _generate_chunk(task, *request), requests, "generating", ignore_progress
    )
    packed_frames, labels = zip(*chunks, strict=True)
    return np.concatenate(packed_frames), np.concatenate(labels)
