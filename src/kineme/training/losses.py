"""The loss of pretraining: cross-entropy, a penalty on the readouts, and the shaping loss."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from kineme.modules.tasks import Readout, Task
from kineme.simulate.stimuli import NOTHING

_RAMP_FRACTION = 0.5
"""The thinness loss and the readout penalty reach full weight after this fraction of the steps.

At full weight from the first step, either would suppress the units that detect motion.
"""


def compute_task_loss(
    task: Task, readout_weights: list[Tensor], states: Tensor, labels: Tensor, progress: float
) -> Tensor:
    """Return the cross-entropy (equation 6), plus the terms that `task` gives a weight.

    Parameters
    ----------
    task
        The readouts, and the weights of the terms.
    readout_weights
        The class vectors (classes, units) of each readout.
    states
        Shape (frames, units).
    labels
        Shape (frames, at least readouts): a fractional class, `NOTHING` or NaN per readout.
    progress
        The fraction of the optimizer steps that have been taken.
    """
    readouts = task.readouts.values()
    logits = (states @ torch.vstack(readout_weights).to(states.dtype).T).float()
    readout_logits = logits.split([readout.classes for readout in readouts], dim=1)
    ramp = min(1.0, progress / _RAMP_FRACTION)
    penalties = [weights.square().sum() / len(weights) for weights in readout_weights]
    loss = task.readout_decay * ramp**2 * torch.stack(penalties).sum()
    for column, readout in enumerate(readouts):
        targets = labels[:, column, None]
        # A frame whose target is NOTHING is trained toward uniform probabilities.
        probabilities = _encode_targets(targets, readout) + (targets == NOTHING) / readout.classes
        loss = loss + functional.cross_entropy(readout_logits[column], probabilities)
    if task.thinness:
        loss = loss + task.thinness * ramp * compute_thinness_loss(states, labels, readouts)
    return loss


def compute_thinness_loss(states: Tensor, labels: Tensor, readouts: Iterable[Readout]) -> Tensor:
    """Return one minus the correlation of the states with their targets' points on circles.

    Each readout has its own circle, in the plane of the state space that fits best. A frame without
    a target belongs at the center.

    Parameters
    ----------
    states, labels
        As in `compute_task_loss`.
    readouts
        The readout of each column of `labels`.
    """
    coordinates = []
    for targets, readout in zip(labels.T, readouts, strict=False):
        angles = targets.nan_to_num() * (2 * math.pi * readout.turn / readout.classes)
        coordinates += [angles.cos() * (targets > NOTHING), angles.sin() * (targets > NOTHING)]
    ideal_states, states = torch.stack(coordinates), states.float()
    ideal_states = ideal_states - ideal_states.mean(1, keepdim=True)
    states = states - states.mean(0)
    covariance = (ideal_states @ states).norm(dim=1).sum()
    loss: Tensor = 1 - covariance / (states.norm() * ideal_states.norm() + 1e-6)
    return loss


def _encode_targets(targets: Tensor, readout: Readout) -> Tensor:
    """Convert fractional classes (n, 1) to labels (n, classes). `NOTHING` and NaN give zeros."""
    classes = torch.arange(readout.classes, device=targets.device)
    offsets = classes - targets.nan_to_num()
    if readout.concentration is None:
        if readout.turn == 1:
            offsets = (offsets + readout.classes / 2) % readout.classes - readout.classes / 2
        code = (classes == offsets.abs().argmin(1, keepdim=True)).float()
    else:
        angles = offsets * (2 * math.pi * readout.turn / readout.classes)
        code = (readout.concentration * angles.cos()).softmax(1)
    return code * (targets > NOTHING)
