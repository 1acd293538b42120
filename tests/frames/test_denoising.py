"""The compiled noise filters, against NumPy and SciPy reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from kineme import Events, Video
from kineme.frames.denoising import (
    HotPixelFilter,
    despeckle_video,
    estimate_noise_threshold,
    normalize_exposure,
    remove_isolated_events,
)
from kineme.frames.motion import MOTION_MAP_SIDE, compute_motion_map
from kineme.io.recordings import Box
from kineme.simulate.rendering import simulate_events

SEEDS = st.integers(0, 999)


@pytest.mark.parametrize("shape", [(3, 9, 150), (2, 1, 7), (2, 7, 1), (2, 5, 2), (1, 3, 3)])
def test_despeckle_clamps_to_four_neighbors_and_keeps_border(shape):
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    footprint = np.array([[[0, 1, 0], [1, 0, 1], [0, 1, 0]]], bool)
    lower = ndimage.minimum_filter(frames, footprint=footprint)
    upper = ndimage.maximum_filter(frames, footprint=footprint)
    expected = frames.copy()
    expected[:, 1:-1, 1:-1] = frames.clip(lower, upper)[:, 1:-1, 1:-1]
    video = Video(frames, np.arange(len(frames)) / 10, shape[:0:-1])
    np.testing.assert_array_equal(despeckle_video(video).frames, expected)


def test_despeckle_overwrites_only_expendable_frames():
    frames = np.random.default_rng(0).integers(256, size=(2, 9, 14), dtype=np.uint8)
    shared_video = Video(frames.copy(), np.arange(2), (14, 9))
    expendable_video = Video(frames.copy(), np.arange(2), (14, 9), expendable=True)
    expected = despeckle_video(shared_video).frames
    assert despeckle_video(expendable_video).frames is expendable_video.frames
    np.testing.assert_array_equal(expendable_video.frames, expected)
    np.testing.assert_array_equal(shared_video.frames, frames)


@given(SEEDS, st.integers(2, 5), st.sampled_from([2, 9, 511]))
def test_noise_threshold_is_multiple_of_median_difference(seed, frame_count, level_count):
    rng = np.random.default_rng(seed)
    frames = rng.integers(level_count, size=(frame_count, 15, 20), dtype=np.int16)
    expected = 4.5 * np.median(np.abs(np.diff(frames, axis=0))[:, ::7, ::7])
    assert estimate_noise_threshold(frames) == expected


def test_normalize_exposure_inverts_gain_of_up_to_two():
    scene = np.random.default_rng(0).integers(20, 40, size=(30, 45)) * 4
    frames = np.array([scene, scene * 3 // 2, scene // 2, scene // 4], np.uint8)
    np.testing.assert_array_equal(normalize_exposure(frames), [scene, scene, scene, scene // 2])


@given(SEEDS)
def test_motion_map_ignores_isolated_cells(seed):
    side = MOTION_MAP_SIDE
    changes = np.random.default_rng(seed).random((3, side, side)) < 0.08
    frames = np.concatenate([[np.zeros((side, side))], changes.cumsum(axis=0) % 2 * 200])
    local_counts = ndimage.convolve(changes.astype(int), np.ones((1, 3, 3), int), mode="constant")
    motion_map = compute_motion_map(Video.from_array(frames, 10), Box(0, 0, side, side))
    np.testing.assert_array_equal(motion_map.change_mask, changes & (local_counts > 1))


def add_hot_pixels(pixel_count, rate_hz):
    """Return the events of a moving bar, those with hot pixels added, and the hot pixels' mask."""
    rng = np.random.default_rng(0)
    frames = np.full((160, 96, 128), 200, np.uint8)
    for index, frame in enumerate(frames):
        frame[20:70, abs(index - 80) : abs(index - 80) + 10] = 40
    clean = simulate_events(frames, 80, rng, noise_hz=0)
    y, x = np.divmod(rng.choice(96 * 128, pixel_count, replace=False), 128)
    is_hot = np.zeros((96, 128), bool)
    is_hot[y, x] = True
    indices = rng.integers(pixel_count, size=2 * pixel_count * rate_hz)
    hot_columns = rng.integers(2_000_000, size=len(indices)), x[indices], y[indices], indices % 2
    columns = map(np.append, (clean.t_us, clean.x, clean.y, clean.p), hot_columns)
    return clean, Events.from_arrays(*columns, (128, 96)), is_hot


@pytest.mark.parametrize(("pixel_count", "rate_hz"), [(100, 30), (200, 300)])
def test_hot_pixels_are_removed_and_edges_kept(pixel_count, rate_hz):
    clean, noisy, is_hot = add_hot_pixels(pixel_count, rate_hz)
    filtered = remove_isolated_events(noisy, 0.05, removes_hot_pixels=True)
    assert is_hot[filtered.y, filtered.x].mean() < 0.001
    assert len(filtered.t_us) > 0.97 * len(remove_isolated_events(clean, 0.05).t_us)

    is_kept = HotPixelFilter(noisy.size).compute_mask(noisy)
    assert is_kept[is_hot[noisy.y, noisy.x] & (noisy.t_us > 600_000)].mean() < 0.02
    assert is_kept[~is_hot[noisy.y, noisy.x]].all()
    chunk_filter = HotPixelFilter(noisy.size)
    columns = (np.array_split(column, 7) for column in (noisy.t_us, noisy.x, noisy.y, noisy.p))
    masks = [chunk_filter.compute_mask(chunk) for chunk in map(Events, *columns)]
    np.testing.assert_array_equal(np.concatenate(masks), is_kept)
