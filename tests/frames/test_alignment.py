"""The default and the paper's alignment, on inputs with known output."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme import Events, Video
from kineme.frames.alignment import SignedChangeAlignment, TwoScaleAlignment, apply_st_core
from kineme.io.recordings import Box


def compute_views(alignment, recording):
    return alignment.align_recording(recording, Box(0, 0, *recording.size)).views


def make_moving_block_video(rate_hz):
    frames = np.full((2 * rate_hz + 1, 120, 160), 40, np.uint8)
    for index, frame in enumerate(frames):
        left = round(60 * index / rate_hz)
        frame[10:30, left : left + 20] = 220
    return Video.from_array(frames, rate_hz)


def test_slow_fade_sets_departure_but_not_changes():
    frames = np.full((6, 96, 96), 100, np.uint8)
    frames[:, 10:20, 50:70] += 4 * np.arange(6, dtype=np.uint8)[:, None, None]
    views = compute_views(SignedChangeAlignment(), Video.from_array(frames, 15))
    assert not views["changes"].any()
    np.testing.assert_array_equal(views["departure"], frames[1:] > 115)


@given(st.integers(0, 99), st.sampled_from([(3, 2, 3, 2), (1, 1, 2, 2), (2, 3, 4, 1)]))
def test_st_core_matches_equations_7_and_8(seed, core):
    window, spatial_threshold, temporal_window, temporal_threshold = core
    frames = (np.random.default_rng(seed).random((6, 6, 12)) < 0.3).astype(np.uint8)
    output = apply_st_core(frames, *core)
    for t, y, x in np.ndindex(output.shape):
        region = frames[max(0, t - temporal_window + 1) : t + 1, y * window :, x * window :]
        is_active = region[:, :window, :window].sum(axis=(1, 2)) >= spatial_threshold
        assert output[t, y, x] == (is_active.sum() >= temporal_threshold)


def test_two_scale_views_are_independent_of_frame_rate():
    views_15_hz = compute_views(TwoScaleAlignment(), make_moving_block_video(15))
    views_60_hz = compute_views(TwoScaleAlignment(), make_moving_block_video(60))
    assert views_15_hz["coarse"].shape == (31, 42, 42)
    assert views_15_hz["fine"][:, 24:40].any()
    assert not views_15_hz["fine"][:, 42:].any()
    np.testing.assert_equal(views_15_hz, views_60_hz)


def test_two_scale_views_are_empty_for_static_noisy_video():
    noise = np.random.default_rng(0).normal(120, 2, (20, 240, 320)).astype(np.uint8)
    views = compute_views(TwoScaleAlignment(), Video.from_array(noise, 15))
    assert not views["coarse"].any()
    assert not views["fine"].any()


@pytest.mark.parametrize("scale", [1, 4])
def test_two_scale_cells_are_independent_of_sensor_size(scale):
    grid = np.mgrid[:500_000:10_000, 10 * scale : 16 * scale, 91 * scale : 100 * scale]
    t, y, x = grid.reshape(3, -1)
    events = Events.from_arrays(t, x, y, t % 2, (128 * scale, 128 * scale))
    coarse = compute_views(TwoScaleAlignment(), events)["coarse"]
    assert np.argwhere(coarse[-1]).tolist() == [[y, x] for y in (3, 4) for x in (30, 31, 32)]
