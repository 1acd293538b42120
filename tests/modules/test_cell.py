"""The compiled cell and its tiled form, against equation 1 and the PyTorch cell."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kineme import InputError
from kineme.modules.module import Module
from kineme.modules.tiling import run_tiled
from kineme.training.cell import run_cell


def build_random_module(rng, input_count, unit_count=16):
    weights = {
        "input": rng.normal(0, 0.3, (input_count, unit_count)),
        "recurrent": rng.normal(0, 0.2, (unit_count, unit_count)),
    }
    return Module.from_arrays(weights, {"rest_after": 2})


def run_pytorch_cell(module, pixels, active_mask=None):
    """Return the reference states for `pixels` (time, sequences, inputs)."""
    initial_states = torch.zeros(pixels.shape[1], len(module.recurrent_weights))
    weights = map(torch.tensor, (module.input_weights, module.recurrent_weights))
    return run_cell(torch.tensor(pixels).float(), initial_states, *weights, active_mask).numpy()


@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([0, 0.05, 0.9]))
def test_compiled_cell_equals_pytorch_cell(seed, sequence_count, density):
    rng = np.random.default_rng(seed)
    module = build_random_module(rng, 35)
    frames = rng.random((sequence_count, 12, 5, 7)) < density
    expected = run_pytorch_cell(module, frames.reshape(sequence_count, 12, -1).swapaxes(0, 1))
    np.testing.assert_allclose(module.compute_states(frames), expected.swapaxes(0, 1), atol=2e-4)


def test_single_step_equals_equation_1():
    rng = np.random.default_rng(0)
    module = build_random_module(rng, 6)
    frame, state = rng.random((2, 3)) < 0.5, rng.normal(size=16)
    drive = module.recurrent_weights @ state + frame.ravel() @ module.input_weights
    unnormalized = state / 2 + np.maximum(drive, 0) / 2
    expected = (unnormalized - unnormalized.mean()) / np.sqrt(unnormalized.var() + 1e-5)
    actual = module.compute_states(frame[None, None], state)[0, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("split_index", [1, 7])
def test_initial_states_continue_an_earlier_run(split_index):
    rng = np.random.default_rng(1)
    module, frames = build_random_module(rng, 35), rng.random((2, 12, 5, 7)) < 0.2
    last_states = module.compute_states(frames[:, :split_index])[:, -1]
    continued_states = module.compute_states(frames[:, split_index:], last_states)
    np.testing.assert_array_equal(continued_states, module.compute_states(frames)[:, split_index:])


@given(st.integers(0, 99), st.sampled_from([4, 7, 10, 12, 16]), st.sampled_from([0.004, 0.7]))
def test_tiles_equal_pytorch_cell_per_patch_and_reset_when_idle(seed, size, density):
    rng = np.random.default_rng(seed)
    module = build_random_module(rng, 2 * size**2, rng.choice([10, 16, 70]))
    frames = (rng.random((15, 2, 17, 26)) < density).view(np.uint8)
    padding = (size - 4) // 2, size
    padded = np.pad(frames, [(0, 0), (0, 0), padding, padding])
    corners = [(y, x) for y in range(0, 16, 4) for x in range(0, 24, 4)]
    patches = np.stack([padded[..., y : y + size, x : x + size] for y, x in corners], 1)
    has_input = patches.any(axis=(2, 3, 4))
    active_mask = torch.tensor(has_input | np.vstack([has_input[:1], has_input[:-1]])).float()
    expected_states = run_pytorch_cell(module, patches.reshape(15, 24, -1), active_mask)
    expected_counts = frames[..., :16, :24].reshape(15, 2, 4, 4, 6, 4).sum(axis=(1, 3, 5))

    tiles = run_tiled(module, frames)
    np.testing.assert_array_equal(tiles.active_pixel_count, expected_counts)
    is_reported = expected_counts.reshape(15, 24) > 0
    np.testing.assert_allclose(tiles.states, expected_states[is_reported], atol=2e-4)


def test_mismatched_shapes_are_rejected_with_both_sizes():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="15 units, which is an odd number"):
        build_random_module(rng, 6, unit_count=15)
    with pytest.raises(InputError, match=r"'readout.x' weights have shape \(3, 5\).* 4 units"):
        Module(np.zeros((6, 4)), np.zeros((4, 4)), {"x": np.zeros((3, 5))})
    with pytest.raises(InputError, match="35 pixels, but the module has 6 inputs"):
        build_random_module(rng, 6).compute_states(np.zeros((1, 2, 5, 7), np.uint8))
