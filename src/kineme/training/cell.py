"""The recurrent cell in PyTorch, and the choice of device and precision for training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from kineme.errors import InputError
from kineme.modules.cell import LAYER_NORM_EPSILON, TAU

_DEVICE_NAMES = ("auto", "cpu", "cuda")


def run_cell(
    pixels: Tensor,
    initial_states: Tensor,
    input_weights: Tensor,
    recurrent_weights: Tensor,
    active_mask: Tensor | None = None,
) -> Tensor:
    """Run equation 1 differentiably. A test holds it equal to `kineme.modules.cell.run_cell`.

    Parameters
    ----------
    pixels
        Shape (time, sequences, inputs). Unlike in the compiled cell, time is the first axis.
    initial_states
        Shape (sequences, units).
    input_weights
        Shape (inputs, units).
    recurrent_weights
        Shape (units, units).
    active_mask
        Ones and zeros, shape (time, sequences). A zero resets the state, as for an idle tile.

    Returns
    -------
    Tensor
        The state after each frame, shape (time, sequences, units).
    """
    state, states = initial_states, []
    for frame, drive in enumerate(pixels @ input_weights):
        activation = torch.addmm(drive, state, recurrent_weights.T).relu()
        state = state.lerp(activation, 1 / TAU)
        state = functional.layer_norm(state, state.shape[-1:], eps=LAYER_NORM_EPSILON)
        if active_mask is not None:
            state = state * active_mask[frame, :, None]
        states.append(state)
    return torch.stack(states)


def select_device(name: str) -> torch.device:
    """Return the device to train on.

    Parameters
    ----------
    name
        "cpu", "cuda", or "auto" for CUDA where it is available and the CPU otherwise.

    Raises
    ------
    InputError
        If `name` is unknown, or is "cuda" and CUDA is not available.
    """
    if name not in _DEVICE_NAMES:
        raise InputError(f"there is no device {name!r}", f"Use one of {', '.join(_DEVICE_NAMES)}.")
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise InputError("the device 'cuda' is not available to PyTorch", "Use `device='cpu'`.")
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes bfloat16 in hardware.

    There it is three times as fast as float32. Emulated, it is far slower.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def build_seeded_network(build_network: Callable[[], nn.Module], seed: int) -> nn.Module:
    """Build a network on the best available device, and restore the caller's CPU random state.

    Parameters
    ----------
    build_network
        Returns a network with random initial weights.
    seed
        The seed of those weights.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return build_network().to(select_device("auto"))


def get_device(network: nn.Module) -> torch.device:
    """Return the device that holds the parameters of `network`."""
    return next(network.parameters()).device
