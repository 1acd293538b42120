"""The targets of the pretraining stimuli, against motion measured from their pixels."""

import numpy as np

from kineme.simulate.stimuli import (
    generate_direction_stimuli,
    generate_position_direction_stimuli,
    generate_salience_stimuli,
    generate_velocity_stimuli,
)

STEADY_BARS = {"hold": 1000, "bar_length": (12, 14), "noise": 0, "blank": 0}


def compute_centroids(frames):
    """Return the circular mean (..., xy) of the active pixels."""
    phases = np.exp(2j * np.pi * (np.arange(42) + 0.5) / 42)
    sums = np.stack([frames.sum(axis=-2) @ phases, frames.sum(axis=-1) @ phases], axis=-1)
    return np.angle(sums) * 42 / (2 * np.pi)


def wrap_offset(offset):
    return (offset + 21) % 42 - 21


def compute_velocity(positions):
    """Return each clip's mean step of `positions` (clips, time, xy), as rightward + 1j * upward."""
    return wrap_offset(np.diff(positions, axis=1)).mean(axis=1) @ [1, -1j]


def get_target_positions(stimuli):
    return np.stack([stimuli.targets["x"], stimuli.targets["y"]], axis=-1) + 0.5


def test_bar_velocity_matches_targets():
    stimuli = generate_velocity_stimuli(np.random.default_rng(0), 40, 20, **STEADY_BARS)
    speed, direction = stimuli.targets["speed"][:, 0] + 1, stimuli.targets["direction"][:, 0]
    expected = speed * np.exp(2j * np.pi * direction / 12)
    velocity = compute_velocity(compute_centroids(stimuli.frames))
    np.testing.assert_allclose(velocity, expected, atol=0.1)


def test_cloud_centroids_match_targets():
    rng = np.random.default_rng(0)
    stimuli = generate_salience_stimuli(rng, 10, 20, spread=(2, 3), dots=(100, 101))
    errors = wrap_offset(compute_centroids(stimuli.frames) - get_target_positions(stimuli))
    assert np.abs(errors).mean() < 0.5


def test_control_cloud_position_and_direction_match_targets():
    stimuli = generate_position_direction_stimuli(
        np.random.default_rng(0), 20, 30, speed=(2, 2), spread=(2, 3), hold=1000
    )
    positions = get_target_positions(stimuli)
    assert np.abs(wrap_offset(compute_centroids(stimuli.frames) - positions)).mean() < 0.6
    expected = 2 * np.exp(2j * np.pi * stimuli.targets["direction"][:, 0] / 12)
    np.testing.assert_allclose(compute_velocity(positions), expected, atol=0.1)


def test_speed_offset_is_added_to_class_speed():
    stimuli = generate_velocity_stimuli(np.random.default_rng(0), 10, 20, offset=0.4, **STEADY_BARS)
    speed = np.abs(compute_velocity(compute_centroids(stimuli.frames)))
    np.testing.assert_allclose(speed, stimuli.targets["speed"][:, 0] + 1.4, atol=0.1)


def test_angle_offset_is_added_to_class_direction():
    rng = np.random.default_rng(0)
    stimuli = generate_direction_stimuli(rng, 10, 20, offset_deg=15, **STEADY_BARS)
    angle_deg = np.angle(compute_velocity(compute_centroids(stimuli.frames)), deg=True) % 360
    np.testing.assert_allclose(angle_deg, 30 * stimuli.targets["direction"][:, 0] + 15, atol=4)
