"""Simulated scenes: their true motion against closed forms, and the stimuli made from them."""

import numpy as np
import pytest

from kineme.modules.scene_stimuli import generate_scene_stimuli
from kineme.modules.tile_stimuli import generate_tile_stimuli
from kineme.simulate.scenes import draw_scenes
from kineme.simulate.sensors import Reference, render_changes


@pytest.mark.parametrize("reference", Reference)
def test_moments_equal_the_velocity_of_a_translated_scene(reference):
    rng = np.random.default_rng(0)
    scenes = draw_scenes(rng, np.zeros((6, 4)), 42, 2.0)
    # Rows grow downward, so the scene moves 2 pixels rightward and 1 upward per frame.
    shifts = np.arange(4, dtype=np.float32)[:, None, None] * np.float32([2, -1, 2, -1])
    scenes = scenes._replace(segments=scenes.segments[:, :1] + shifts)
    changes, moments = render_changes(rng, scenes, np.full(6, reference), 42, 14)
    count, rightward, upward, speed = moments.sum(axis=(0, 1, 2, 3))[:4]
    assert count == np.count_nonzero(changes) > 0
    np.testing.assert_allclose(np.r_[rightward, upward] / speed, np.r_[2, 1] / 5**0.5, rtol=1e-3)


def test_scene_targets_follow_the_centroid_of_the_active_pixels():
    stimuli = generate_scene_stimuli(np.random.default_rng(0), 100, 20)
    targets, counts = stimuli.exact_targets, stimuli.frames.sum(axis=(2, 3)) + 1e-9
    for axis, name in ((2, "x"), (3, "y")):
        centroids = stimuli.frames.sum(axis=axis) @ np.arange(42) / counts
        assert np.nanmedian(np.abs(centroids - targets[name])) < 2.5
    steps = np.diff(targets["x"]) - 1j * np.diff(targets["y"])
    directions = targets["direction"][:, 1:]
    is_valid = (directions >= 0) & (np.abs(steps) > 0.3)
    errors_rad = np.angle(steps * np.exp(-1j * directions * np.pi / 6))[is_valid]
    assert np.median(np.abs(errors_rad)) < 0.6  # Chance is 1.57.


def test_tile_stimuli_have_targets_only_where_the_central_cell_is_active():
    stimuli = generate_tile_stimuli(np.random.default_rng(0), 50, 6)
    center = slice(stimuli.frames.shape[-1] // 2 - 2, stimuli.frames.shape[-1] // 2 + 2)
    is_active = stimuli.frames[..., center, center].any(axis=(2, 3, 4))
    assert 0 < is_active.mean() < 1
    np.testing.assert_array_equal(~np.isnan(stimuli.exact_targets["speed"]), is_active)
