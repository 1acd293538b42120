"""The accuracy, dimensionality and stability of the bundled weights."""

import numpy as np
import pytest
import torch

from kineme.dynamics.corruption import insert_shuffled
from kineme.modules.module import shipped
from kineme.modules.tasks import BUNDLED_STIMULI, TASKS, evaluate_module
from kineme.training.trainer import Trainer


def generate_steady_stimuli(name):
    keywords = {} if name == "salience" else {"hold": 1000, "blank": 0}
    return TASKS[name].stimuli(np.random.default_rng(2027), 120, 50, **keywords)


@pytest.mark.parametrize(
    ("name", "max_participation_ratio"), [("direction", 2.5), ("velocity", 4), ("salience", 4)]
)
def test_module_is_accurate_and_low_dimensional(name, max_participation_ratio):
    scores = evaluate_module(shipped(name), generate_steady_stimuli(name))
    assert scores["participation ratio"] <= max_participation_ratio
    for readout in TASKS[name].readouts:
        if name == "salience":
            assert scores[f"{readout} error"] <= 1
        else:
            assert scores[f"{readout} accuracy"] >= 0.95


@pytest.mark.parametrize("name", ["direction", "velocity", "salience"])
def test_perturbed_state_recovers(name):
    module, frames = shipped(name), generate_steady_stimuli(name).frames[:, :31]
    states = module.compute_states(frames)
    perturbation = np.random.default_rng(0).normal(0, 0.5, states[:, 0].shape)
    perturbed_states = module.compute_states(frames[:, 21:], states[:, 20] + perturbation)
    residual = perturbed_states[:, -1] - states[:, -1]
    assert np.mean(np.linalg.norm(residual, axis=1) / np.linalg.norm(perturbation, axis=1)) < 0.1


def test_independently_drawn_bar_is_classified_as_upward_at_its_speed():
    frames = np.zeros((1, 12, 42, 42), np.uint8)
    for frame in range(12):
        frames[0, frame, 37 - 2 * frame : 40 - 2 * frame, 5:30] = 1
    for name, readout, expected_class in [("direction", "direction", 3), ("velocity", "speed", 1)]:
        module = shipped(name)
        last_state = module.compute_states(frames)[0, -1]
        assert module.compute_probabilities(last_state, readout).argmax() == expected_class


def test_direction_follows_a_circling_disk_through_inserted_noise_frames():
    phases = np.linspace(0, 4 * np.pi, 60)
    rows, columns = np.indices((42, 42))
    centers = 20 + 22j + 9 * np.exp(-1j * phases)  # Anticlockwise, as rows grow downward.
    frames = (np.abs(columns + 1j * rows - centers[:, None, None]) < 3).astype(np.uint8)
    module, noisy_frames = (
        shipped("direction"),
        insert_shuffled(frames, np.random.default_rng(0), 1),
    )
    states = module.compute_states(noisy_frames[None])[0, ::3]
    directions = module.compute_probabilities(states, "direction").argmax(axis=1) * np.pi / 6
    assert np.cos(directions - phases - np.pi / 2)[5:].mean() > 0.7


@pytest.mark.parametrize("name", TASKS)
def test_bundled_module_was_trained_with_the_settings_of_its_task(name):
    settings = Trainer(TASKS[name], 0, torch.device("cpu")).settings
    assert {key: shipped(name).settings[key] for key in settings} == settings


@pytest.mark.parametrize("name", TASKS)
def test_stimulus_name_in_bundled_file_resolves_to_its_function(name):
    assert BUNDLED_STIMULI[shipped(name).settings["stimuli"]] is TASKS[name].stimuli
