"""Pretraining a module on synthetic stimuli, by truncated backpropagation through time (A.1)."""

import dataclasses
import time
from pathlib import Path

import numpy as np

from kineme.modules.module import Module
from kineme.modules.tasks import Task, evaluate_module
from kineme.progress import ProgressCallback, ignore_progress
from kineme.training.cell import select_device
from kineme.training.pools import iterate_pools
from kineme.training.trainer import Trainer

_EVALUATION_CLIP_COUNT = 200
_EVALUATION_STREAM = 2
"""Combined with the seed, it gives random numbers that are independent of those of training."""


def pretrain(
    task: Task,
    *,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Path | None = None,
    checkpoint_every_s: float = 30.0,
    progress: ProgressCallback = ignore_progress,
) -> Module:
    """Train a module from random weights.

    Parameters
    ----------
    task
        The stimuli, readouts and hyperparameters.
    seed
        The seed of the initial weights and of all stimuli.
    device
        "auto", "cpu" or "cuda".
    checkpoint
        A file in which to save the training state. If it exists, training resumes from it and
        gives the same weights as an uninterrupted run.
    checkpoint_every_s
        The minimum time between two saves of `checkpoint`, in seconds.
    progress
        Called after each batch, with the number of optimizer steps.

    Returns
    -------
    Module
        Its `settings` hold the task, the seed and, under "scores", the result of `evaluate_module`
        on new stimuli.

    Raises
    ------
    InputError
        If `device` is not available, or `checkpoint` belongs to another task or seed.
    """
    trainer = Trainer(task, seed, select_device(device))
    if checkpoint is not None and checkpoint.exists():
        trainer.load_checkpoint(checkpoint)
    last_save_s = time.monotonic()
    for pool in iterate_pools(task, seed, trainer.step):
        trainer.load_pool(pool)
        while trainer.step < pool.end_step:
            trainer.train_batch()
            if checkpoint is not None and time.monotonic() - last_save_s >= checkpoint_every_s:
                trainer.save_checkpoint(checkpoint)
                last_save_s = time.monotonic()
            progress("pretraining", trainer.step, task.steps)

    module = trainer.export_module()
    rng = np.random.default_rng([seed, _EVALUATION_STREAM])
    scores = evaluate_module(module, task.stimuli(rng, _EVALUATION_CLIP_COUNT, task.length))
    return dataclasses.replace(module, settings={**trainer.settings, "scores": scores})
