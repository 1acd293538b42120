"""The optimizer step of pretraining, and its checkpoint.

The constants are those with which the bundled modules were pretrained.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kineme.arrays import Array
from kineme.errors import InputError
from kineme.io.archive import read_archive, write_archive
from kineme.modules.module import Module, select_by_prefix
from kineme.modules.tasks import Readout, Task, get_stimulus_name
from kineme.parts import encode_fields
from kineme.training.cell import has_bfloat16, run_cell
from kineme.training.initialization import initialize_module
from kineme.training.losses import compute_task_loss
from kineme.training.muon import Muon
from kineme.training.pools import Pool, get_window_count
from kineme.training.sharing import WeightSharing

_CHECKPOINT_FORMAT_VERSION = 1
_OPTIONAL_SETTINGS = (
    "concentration",
    "readout_scale",
    "readout_decay",
    "pool_size",
    "pool_epochs",
    "use_muon",
    "scene_fraction",
    "input_block_px",
    "is_symmetric",
)
"""Settings that the first checkpoints lack. They are not stored at their defaults."""

_ADAM_BETAS = (0.9, 0.99)
_MAX_GRADIENT_NORM = 1.0
_WARMUP_STEP_COUNT = 100
_DECAY_FRACTION = 0.6
"""The learning rates fall linearly to zero over this final fraction of the steps."""

_PERTURBATION_SD = 0.5
"""The noise added to each unit of a perturbed state, whose own standard deviation is 1."""
_RECOVERY_FRAMES = slice(3, 12)
"""The frames after a perturbation in which the state should have recovered."""
_RECOVERY_LOSS_WEIGHT = 25.0


class Trainer:
    """The weights, optimizer state and step counter of one pretraining run.

    Parameters
    ----------
    task
        The readouts and hyperparameters.
    seed
        The seed of the initial weights.
    device
        Where to train.
    """

    def __init__(self, task: Task, seed: int, device: torch.device) -> None:
        self.task, self.step = task, 0
        self.settings = _encode_task(task) | {"seed": seed}
        self._device = device
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32

        initial = initialize_module(task, seed)
        frame_shape = task.stimuli(np.random.default_rng(seed), 1, 1).frames.shape[2:]
        self._sharing = WeightSharing(task, frame_shape, device)
        self._pixel_count = len(initial.input_weights)
        # The keys are the array names of module files and checkpoints.
        weights = {
            name: torch.tensor(array, device=device)
            for name, array in initial.get_named_weights().items()
        }
        weights["input"], weights["recurrent"] = self._sharing.reduce_weights(
            weights["input"], weights["recurrent"]
        )
        self._weights = {name: value.clone().requires_grad_() for name, value in weights.items()}
        self._readouts = [self._weights[f"readout.{name}"] for name in task.readouts]
        self._optimizers = self._build_optimizers()
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
        self._bits_by_byte = torch.tensor(bits, dtype=self._dtype, device=device)
        self._pool: list[Tensor] = []

    def load_pool(self, pool: Pool) -> None:
        """Copy `pool` to the device, for the next calls of `train_batch`."""
        arrays = (pool.packed_frames, pool.labels, pool.clip_indices, pool.perturbations)
        self._pool = [torch.from_numpy(array).to(self._device) for array in arrays]

    def train_batch(self) -> None:
        """Take one optimizer step per window of the pool's next batch of clips.

        The state carries over from one window to the next, but its gradient does not.
        """
        task, window_count = self.task, get_window_count(self.task)
        packed_frames, labels, clip_indices, _ = self._pool
        clips = clip_indices[self.step // window_count % len(clip_indices)]
        state = torch.zeros(task.batch, task.units, dtype=self._dtype, device=self._device)
        for window in range(min(window_count, task.steps - self.step)):
            window_bytes = packed_frames[clips, window].transpose(0, 1).int()
            pixels = functional.embedding(window_bytes, self._bits_by_byte).flatten(2)
            window_labels = labels[clips, window].transpose(0, 1)
            states, perturbed_states = self._run_window(
                self._sharing.sum_blocks(pixels[..., : self._pixel_count]),
                window_labels[..., -1].to(self._dtype),
                state,
            )
            state = states[-1].detach().to(self._dtype)
            loss = compute_task_loss(
                task,
                self._readouts,
                states.flatten(0, 1),
                window_labels.flatten(0, 1),
                self.step / task.steps,
            )
            if task.twins:
                deviations = (perturbed_states - states[:, : task.twins])[_RECOVERY_FRAMES]
                loss = loss + _RECOVERY_LOSS_WEIGHT * deviations.float().square().mean()
            self._update_weights(loss)

    def export_module(self) -> Module:
        """Return the current weights as a `Module`."""
        input_weights, recurrent_weights = self._expand_weights()
        cell = {"input": self._sharing.expand_blocks(input_weights), "recurrent": recurrent_weights}
        return Module.from_arrays(_to_arrays(self._weights | cell), self.settings)

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights, the optimizer state and the step counter to `path`."""
        tensors = dict(self._weights)
        for name, weights in self._weights.items():
            for key, value in self._get_optimizer(name).state[weights].items():
                tensors[f"{name}.{key}"] = value
        header = {"step": self.step, "settings": self.settings}
        arrays = _to_arrays(tensors)
        write_archive(path, "checkpoint", _CHECKPOINT_FORMAT_VERSION, header, arrays)

    def load_checkpoint(self, path: Path) -> None:
        """Restore what `save_checkpoint` wrote to `path`.

        Raises
        ------
        InputError
            If the checkpoint's settings differ from those of this run.
        """
        header, arrays = read_archive(path, "checkpoint", _CHECKPOINT_FORMAT_VERSION)
        stored_settings = header["settings"]
        differences = [
            f"{key} is {stored_settings.get(key)!r} there and {self.settings.get(key)!r} here"
            for key in sorted({*stored_settings, *self.settings})
            if stored_settings.get(key) != self.settings.get(key)
        ]
        if differences:
            cause = f"is a checkpoint of another run ({'; '.join(differences)})"
            raise InputError(cause, "Use its settings, or delete it to start again.", path)
        self.step = header["step"]
        for name, weights in self._weights.items():
            weights.data.copy_(torch.tensor(arrays[name]))
            self._get_optimizer(name).state[weights] = {
                key: torch.tensor(value).to(self._device)
                for key, value in select_by_prefix(name, arrays).items()
            }

    def _build_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimizer of the cell's weights, and then that of the readouts."""
        task = self.task
        *cell_groups, readout_group = (
            {"params": weights, "peak_lr": rate, "lr": rate}
            for weights, rate in (
                ([self._weights["input"]], task.input_learning_rate),
                ([self._weights["recurrent"]], task.learning_rate),
                (self._readouts, task.learning_rate * task.readout_scale),
            )
        )
        build_adamw = partial(
            torch.optim.AdamW,
            betas=_ADAM_BETAS,
            weight_decay=task.weight_decay,
            fused=True,
        )
        return [
            Muon(cell_groups, task.weight_decay) if task.use_muon else build_adamw(cell_groups),
            build_adamw([readout_group]),
        ]

    def _get_optimizer(self, array_name: str) -> torch.optim.Optimizer:
        return self._optimizers[array_name.startswith("readout.")]

    def _update_weights(self, loss: Tensor) -> None:
        """Take one optimizer step on `loss`, at the scheduled learning rates."""
        warmup_factor = (self.step + 1) / _WARMUP_STEP_COUNT
        decay_factor = (1 - self.step / self.task.steps) / _DECAY_FRACTION
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights.values(), _MAX_GRADIENT_NORM)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * min(warmup_factor, 1.0, decay_factor)
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1

    def _expand_weights(self) -> list[Tensor]:
        return self._sharing.expand_weights(self._weights["input"], self._weights["recurrent"])

    def _run_window(
        self, pixels: Tensor, active_mask: Tensor, initial_states: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the states (time, clips, units) of the batch, and of its perturbed copies."""
        task = self.task
        if task.twins:
            # The first `twins` clips are appended again, and start from a perturbed state.
            perturbations = self._pool[-1]
            noise = perturbations[self.step % len(perturbations)]
            perturbed = initial_states[: task.twins] + _PERTURBATION_SD * noise.to(self._dtype)
            initial_states = torch.vstack([initial_states, perturbed])
            pixels = torch.hstack([pixels, pixels[:, : task.twins]])
            active_mask = torch.hstack([active_mask, active_mask[:, : task.twins]])
        input_weights, recurrent_weights = self._expand_weights()
        states = run_cell(
            pixels,
            initial_states,
            input_weights.to(self._dtype),
            recurrent_weights.to(self._dtype),
            active_mask if task.rest_after else None,
        )
        return states[:, : task.batch], states[:, task.batch :]


def _to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """Convert named tensors on any device to NumPy arrays."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _encode_task(task: Task) -> dict[str, Any]:
    """Return `task` as JSON values, with each stimulus function by its name."""

    def encode_values(instance: Task | Readout) -> dict[str, Any]:
        defaults = {field.name: field.default for field in dataclasses.fields(instance)}
        return {
            key: get_stimulus_name(value) if callable(value) else value
            for key, value in encode_fields(instance).items()
            if key not in _OPTIONAL_SETTINGS or value != defaults[key]
        }

    readouts = {name: encode_values(readout) for name, readout in task.readouts.items()}
    return encode_values(task) | {"readouts": readouts}
