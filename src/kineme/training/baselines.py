"""Training the paper's deep baselines: clip classifiers (A.10) and a frame CNN (figure 3f-h)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kineme.arrays import Bytes, Integers
from kineme.errors import InputError
from kineme.modules.tasks import Task
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.descriptors import average_time_bins
from kineme.simulate.stimuli import NOTHING
from kineme.training.cell import build_seeded_network, get_device, has_bfloat16
from kineme.training.networks import (
    ATTENTION_HEAD_COUNT,
    FRAME_CNN_HISTORY,
    FrameCnn,
    Rnn,
    Vivit,
    build_resnet,
)

ClipClassifier: TypeAlias = Callable[[Sequence[Bytes]], Integers]
"""Maps binary clips, each of shape (time, 42, 42), to their classes."""
FrameClassifier: TypeAlias = Callable[[Bytes], dict[str, Integers]]
"""Maps binary frames (clips, time, 42, 42) to each readout's classes (clips, time)."""

_BATCH_NORM_BATCH_SIZE = 64
"""The maximum number of clips per batch when the batch normalization statistics are recomputed."""

_FRAME_CNN_STEP_COUNT = 1500
_FRAME_CNN_BATCH_SIZE = 24
_FRAME_CNN_PEAK_LEARNING_RATE = 6e-3
_FRAME_CNN_TARGETS_PER_CLIP = 3
"""The number of consecutive frames per clip that enter the loss. More would be near duplicates."""
_FRAME_CNN_INFERENCE_BATCH_SIZE = 4
_FRAME_CNN_STREAM = 3
"""Combined with the seed, it gives random numbers that are independent of pretraining's."""


@dataclass(frozen=True)
class Baseline:
    """The architecture and hyperparameters of a clip classifier that is trained end to end.

    The field names are also the JSON keys of a baseline's settings.

    Parameters
    ----------
    name
        The architecture: "rnn", "resnet10", "resnet50" or "vivit".
    width
        The unit count of the RNN, the initial channel count of a ResNet, or ViViT's token size.
    frames
        The number of equal time bins into which each clip is averaged.
    epochs
        The number of passes over the training clips.
    batch
        The maximum number of clips per batch.
    learning_rate
        The initial learning rate. It halves after one third and two thirds of the epochs.
    weight_decay
        The weight decay of AdamW.

    Raises
    ------
    InputError
        If ViViT's `width` is not a multiple of its attention head count.
    """

    name: str
    width: int
    frames: int = 32
    epochs: int = 30
    batch: int = 16
    learning_rate: float = 1e-4
    weight_decay: float = 1e-5

    def __post_init__(self) -> None:
        if self.name == "vivit" and self.width % ATTENTION_HEAD_COUNT:
            raise InputError(
                f"`width={self.width}` is not divisible by the {ATTENTION_HEAD_COUNT} attention "
                "heads of vivit",
                f"Use a multiple of {ATTENTION_HEAD_COUNT}.",
            )

    def build_network(self, class_count: int) -> nn.Module:
        """Build the network with random weights and `class_count` logits."""
        if self.name == "rnn":
            return Rnn(class_count, self.width)
        if self.name == "vivit":
            return Vivit(class_count, self.width, self.frames)
        if self.name == "resnet50":
            return build_resnet(
                class_count, self.width, block_counts=(3, 4, 6, 3), use_bottleneck=True
            )
        return build_resnet(
            class_count, self.width, block_counts=(1, 1, 1, 1), use_bottleneck=False
        )


BASELINES = {
    "rnn": Baseline("rnn", 512),
    "resnet10": Baseline("resnet10", 64),
    "resnet50": Baseline("resnet50", 64),
    "vivit": Baseline("vivit", 1024, epochs=50, batch=8, learning_rate=5e-5, weight_decay=1e-4),
}
"""The baselines by name. Those of resnet50 and vivit are the paper's hyperparameters (A.10)."""
SMALL_RESNET = Baseline("resnet10", 16, frames=16, epochs=20, learning_rate=1e-3)
"""A ResNet that is small enough for a laptop to train once per fold of an analysis."""


def get_baseline_by_name(name: str) -> Baseline:
    """Return the baseline `name` with its default settings.

    Raises
    ------
    InputError
        If `name` is not a key of `BASELINES`.
    """
    if name not in BASELINES:
        raise InputError(f"there is no baseline {name!r}", f"Use one of {', '.join(BASELINES)}.")
    return BASELINES[name]


def train_baseline(
    baseline: Baseline,
    clips: Sequence[Bytes],
    classes: Integers,
    *,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> ClipClassifier:
    """Train a clip classifier from random weights.

    Parameters
    ----------
    baseline
        The architecture and hyperparameters.
    clips
        Binary clips, each of shape (time, 42, 42).
    classes
        The class of each clip, shape (clips,). The values need not be consecutive.
    seed
        The seed of the initial weights and of the batch order.
    progress
        Called after each epoch.

    Returns
    -------
    ClipClassifier
        It predicts values of `classes`, with the weights of the last epoch.

    Raises
    ------
    InputError
        If the loss is not finite.
    """
    unique_classes, class_indices = np.unique(classes, return_inverse=True)
    network = build_seeded_network(lambda: baseline.build_network(len(unique_classes)), seed)
    device = get_device(network)
    videos, targets = _stack_clips(clips, baseline.frames), torch.tensor(class_indices)
    optimizer = torch.optim.AdamW(
        network.parameters(), baseline.learning_rate, weight_decay=baseline.weight_decay, fused=True
    )
    scheduler = torch.optim.lr_scheduler.StepLR(
        optimizer, step_size=math.ceil(baseline.epochs / 3), gamma=0.5
    )
    rng = np.random.default_rng(seed)
    for epoch in range(baseline.epochs):
        permutation = torch.tensor(rng.permutation(len(clips)))
        # Batches of nearly equal size, since batch normalization fails on a final batch of one.
        for batch_indices in permutation.tensor_split(math.ceil(len(clips) / baseline.batch)):
            # This stays in float32: in bfloat16 on a CPU, PyTorch 2.13 computes wrong gradients
            # for a padded 3D convolution whose input is smaller than its kernel.
            logits = network(videos[batch_indices].to(device))
            loss = functional.cross_entropy(logits, targets[batch_indices].to(device))
            if not loss.isfinite():
                raise InputError(
                    f"training {baseline.name} diverged in epoch {epoch + 1}, with a learning rate "
                    f"of {baseline.learning_rate:g}",
                    "Lower `learning_rate=`.",
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        progress(f"training {baseline.name}", epoch + 1, baseline.epochs)

    # After only a few steps, the running statistics still reflect the initial weights.
    batches = videos[permutation].tensor_split(math.ceil(len(clips) / _BATCH_NORM_BATCH_SIZE))
    torch.optim.swa_utils.update_bn(batches, network, device)
    network.eval()

    def classify_clips(test_clips: Sequence[Bytes]) -> Integers:
        with torch.no_grad():
            test_batches = _stack_clips(test_clips, baseline.frames).split(baseline.batch)
            test_logits = torch.vstack([network(batch.to(device)) for batch in test_batches])
        return np.asarray(unique_classes[test_logits.argmax(1).cpu().numpy()])

    return classify_clips


def train_frame_cnn(
    task: Task,
    *,
    steps: int = _FRAME_CNN_STEP_COUNT,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> FrameClassifier:
    """Train a 3D CNN on a module's pretraining task.

    Parameters
    ----------
    task
        Supplies the stimuli, the readouts' class counts and the clip length.
    steps
        The number of optimizer steps.
    seed
        The seed of the initial weights and of the stimuli.
    progress
        Called after each step.

    Returns
    -------
    FrameClassifier
        Like a module, it classifies every frame and uses no later frame.
    """
    class_counts = [readout.classes for readout in task.readouts.values()]
    network = build_seeded_network(lambda: FrameCnn(class_counts), seed)
    device = get_device(network)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _FRAME_CNN_PEAK_LEARNING_RATE, total_steps=steps
    )
    rng = np.random.default_rng([seed, _FRAME_CNN_STREAM])
    for step in range(steps):
        frames, targets = _draw_frame_windows(rng, task)
        with autocast:
            head_logits = network(torch.tensor(frames, dtype=torch.float32, device=device))
        losses = [
            functional.cross_entropy(
                logits.mT, torch.tensor(targets[name]).to(device), ignore_index=NOTHING
            )
            for name, logits in zip(task.readouts, head_logits, strict=True)
        ]
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()
        scheduler.step()
        progress("training the 3D CNN", step + 1, steps)
    network.eval()

    def classify_frames(test_frames: Bytes) -> dict[str, Integers]:
        padded_frames = torch.tensor(_prepend_blank_frames(test_frames))
        with torch.no_grad(), autocast:
            batches = padded_frames.split(_FRAME_CNN_INFERENCE_BATCH_SIZE)
            outputs = [network(batch.to(device).float()) for batch in batches]
        return {
            name: torch.vstack([output[head_index] for output in outputs]).argmax(2).cpu().numpy()
            for head_index, name in enumerate(task.readouts)
        }

    return classify_frames


def _stack_clips(clips: Sequence[Bytes], frame_count: int) -> Tensor:
    """Average each clip into `frame_count` time bins, and stack the results."""
    return torch.tensor(np.stack([average_time_bins(clip, frame_count) for clip in clips]))


def _draw_frame_windows(rng: np.random.Generator, task: Task) -> tuple[Bytes, dict[str, Integers]]:
    """Return a batch of short random windows with their history, and their targets by readout."""
    stimuli = task.stimuli(rng, _FRAME_CNN_BATCH_SIZE, task.length)
    start_count = max(1, task.length - _FRAME_CNN_TARGETS_PER_CLIP + 1)
    starts = rng.integers(start_count, size=(_FRAME_CNN_BATCH_SIZE, 1))
    clip_indices = np.arange(_FRAME_CNN_BATCH_SIZE)[:, None]
    input_indices = starts + np.arange(FRAME_CNN_HISTORY + _FRAME_CNN_TARGETS_PER_CLIP)
    target_indices = starts + np.arange(_FRAME_CNN_TARGETS_PER_CLIP)
    frames = _prepend_blank_frames(stimuli.frames)[clip_indices, input_indices]
    targets = {name: stimuli.targets[name][clip_indices, target_indices] for name in task.readouts}
    return frames, targets


def _prepend_blank_frames(frames: Bytes) -> Bytes:
    """Pad `frames` (clips, time, rows, columns), so that the first frame has a full history."""
    return np.pad(frames, [(0, 0), (FRAME_CNN_HISTORY, 0), (0, 0), (0, 0)])
