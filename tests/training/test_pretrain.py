"""Pretraining: initial weights, learning, stored settings and checkpoints."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from kineme import InputError
from kineme.modules.tasks import CONTROL_TASKS, TASKS, Readout, Task, get_stimulus_name
from kineme.simulate.stimuli import NOTHING, Stimuli
from kineme.training.initialization import initialize_module
from kineme.training.losses import compute_thinness_loss
from kineme.training.muon import orthogonalize_matrix
from kineme.training.pools import iterate_pools
from kineme.training.pretrain import pretrain
from kineme.training.sharing import WeightSharing

SMALL_TASK = replace(TASKS["velocity"], steps=8, batch=8, units=16, length=10, window=5)


def test_initial_recurrent_weights_are_sparse_and_mostly_positive():
    weights = initialize_module(TASKS["direction"]).recurrent_weights
    assert (weights != 0).mean() == pytest.approx(0.1, abs=0.01)
    assert (weights[weights != 0] > 0).mean() == pytest.approx(0.8, abs=0.01)


def test_pretraining_reduces_position_error():
    task = replace(TASKS["salience"], steps=150, batch=16, units=32, length=8, scene_fraction=0.0)
    assert pretrain(task).settings["scores"]["x error"] < 2  # Chance is 10.5.


def test_bundled_stimuli_keep_their_released_stored_names():
    tasks = TASKS | CONTROL_TASKS
    assert {name: get_stimulus_name(task.stimuli) for name, task in tasks.items()} == {
        "direction": "direction_stimuli",
        "velocity": "velocity_stimuli",
        "salience": "salience_stimuli",
        "tile": "tile_stimuli",
        "position-direction": "position_direction_stimuli",
    }
    assert pretrain(SMALL_TASK).settings["stimuli"] == "velocity_stimuli"


def test_custom_stimulus_function_is_stored_by_its_python_name():
    def generate_custom_stimuli(rng, clip_count, frame_count):
        return SMALL_TASK.stimuli(rng, clip_count, frame_count)

    module = pretrain(replace(SMALL_TASK, stimuli=generate_custom_stimuli))
    assert module.settings["stimuli"] == "generate_custom_stimuli"


@pytest.mark.parametrize(
    "task", [SMALL_TASK, replace(TASKS["tile"], steps=8, batch=4, pool_size=12, pool_epochs=2)]
)
def test_interrupted_run_resumes_to_identical_weights(tmp_path, task):
    def interrupt_at_step_4(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    checkpoint, steps = tmp_path / "run.checkpoint", []
    with pytest.raises(KeyboardInterrupt):
        pretrain(task, checkpoint=checkpoint, checkpoint_every_s=0, progress=interrupt_at_step_4)
    with pytest.raises(InputError, match=r"another run \(seed is 0 there and 1 here\)"):
        pretrain(task, seed=1, checkpoint=checkpoint)
    resumed = pretrain(task, checkpoint=checkpoint, progress=lambda _, done, __: steps.append(done))
    assert min(steps) > 4
    np.testing.assert_equal(resumed.to_arrays(), pretrain(task).to_arrays())
    assert not np.array_equal(resumed.recurrent_weights, pretrain(task, seed=1).recurrent_weights)


@pytest.mark.parametrize(
    "transform", [partial(np.rot90, axes=(2, 3)), partial(np.flip, axis=3)], ids=["turn", "mirror"]
)
def test_symmetric_module_permutes_its_units_when_the_frames_are_transformed(transform):
    frames = SMALL_TASK.stimuli(np.random.default_rng(0), 1, 10).frames

    def compute_difference(task):
        module = pretrain(task)
        states, transformed = (
            module.compute_states(frames),
            module.compute_states(transform(frames)),
        )
        assert not np.allclose(states, transformed, atol=0.1)
        return np.abs(np.sort(states) - np.sort(transformed)).max()

    assert compute_difference(SMALL_TASK) < 1e-4
    assert compute_difference(replace(SMALL_TASK, is_symmetric=False)) > 0.1


def test_exported_weights_give_the_states_of_the_shared_parameters():
    generator = torch.Generator().manual_seed(0)
    task = replace(SMALL_TASK, is_symmetric=False, input_block_px=3)
    sharing = WeightSharing(task, (2, 6, 9), torch.device("cpu"))
    pixels, weights = (torch.rand(shape, generator=generator) for shape in ((5, 108), (12, 16)))
    torch.testing.assert_close(
        pixels @ sharing.expand_blocks(weights), sharing.sum_blocks(pixels) @ weights
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"input_block_px": 4}, "does not divide frames of 42x42"), ({"units": 20}, "and 20 units")],
)
def test_impossible_weight_sharing_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        pretrain(replace(SMALL_TASK, **settings))


def test_thinness_loss_is_zero_on_a_circle_and_has_a_closed_form_off_it():
    targets = torch.tensor([*range(12), NOTHING], dtype=torch.float32)
    angles, has_target = targets * torch.pi / 6, targets != NOTHING
    harmonics = (
        torch.stack([angles.cos(), angles.sin(), (2 * angles).cos()], 1) * has_target[:, None]
    )
    axes = torch.linalg.qr(torch.randn(7, 3, generator=torch.Generator().manual_seed(0)))[0].T

    def compute_loss(amplitudes):
        states = 5 + (harmonics * torch.tensor(amplitudes)) @ axes
        return compute_thinness_loss(states, targets[:, None], [Readout(12, 1)]).item()

    assert compute_loss([3, 3, 0]) == pytest.approx(0, abs=1e-5)
    assert compute_loss([3, 3, 3]) == pytest.approx(1 - (2 / 3) ** 0.5, abs=1e-5)


def test_readout_decay_shrinks_the_readouts():
    task = replace(SMALL_TASK, steps=30, thinness=0.0, readout_scale=10)
    free, penalized = (pretrain(replace(task, readout_decay=decay)) for decay in (0, 100))
    assert np.linalg.norm(penalized.readouts["speed"]) < 0.8 * np.linalg.norm(
        free.readouts["speed"]
    )


def test_scene_fraction_is_the_fraction_of_clips_with_fractional_targets():
    task = replace(SMALL_TASK, steps=40, batch=20, pool_size=40, scene_fraction=0.25)
    speeds = next(iterate_pools(task, 0, 0)).labels[..., 0].reshape(40, -1)
    is_fractional = (speeds % 1 != 0).any(axis=1)
    assert not is_fractional[:30].any()
    assert is_fractional[30:].sum() >= 8


def test_orthogonalization_keeps_singular_vectors_and_equalizes_values():
    matrix = np.random.default_rng(0).normal(size=(20, 6)) * [1, 2, 3, 5, 8, 13]
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    rotated = left.T @ orthogonalize_matrix(torch.tensor(matrix)).numpy() @ right.T
    np.testing.assert_allclose(rotated, np.diag(np.diag(rotated)), atol=1e-5)
    np.testing.assert_allclose(np.diag(rotated), 1, atol=0.35)


def test_pools_repeat_each_clip_per_epoch_and_pad_the_last_window():
    def generate_numbered_stimuli(rng, clip_count, frame_count):
        targets = np.arange(clip_count)[:, None].repeat(frame_count, axis=1)
        return Stimuli(np.ones((clip_count, frame_count, 3, 4), np.uint8), {"index": targets})

    task = Task(generate_numbered_stimuli, {"index": Readout(8, 1)}, 20, 5, window=3, batch=4)
    pools = list(iterate_pools(replace(task, pool_size=8, pool_epochs=2), 0, 0))
    assert [pool.end_step for pool in pools] == [8, 16, 20]
    assert np.bincount(pools[0].clip_indices.ravel()).tolist() == [2] * 8
    targets = pools[0].labels[..., 0].reshape(8, 6)
    assert targets[:, 0].tolist() == list(range(8))
    assert np.isnan(targets).all(axis=0).tolist() == [False] * 5 + [True]
    with pytest.raises(InputError, match="has the readout 'other'"):
        next(iterate_pools(replace(task, readouts={"other": Readout(2, 1)}), 0, 0))
