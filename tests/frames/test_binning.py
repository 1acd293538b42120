"""Area resampling, against block means computed with NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kineme.frames.binning import resample_frames
from kineme.io.recordings import Box


def test_resample_equals_block_mean_for_integer_cell_size():
    frames = np.random.default_rng(0).integers(0, 256, (2, 30, 50), dtype=np.uint8)
    expected = frames[:, 3:27, 10:34].reshape(2, 8, 3, 8, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(resample_frames(frames, Box(10, 3, 24, 24), 8), expected, atol=0.51)


@given(st.integers(0, 999), st.integers(4, 30), st.sampled_from([5, 10]))
def test_resample_equals_area_mean_for_fractional_cell_size(seed, box_side, side):
    rng = np.random.default_rng(seed)
    frames, box_side = rng.integers(256, size=(2, 40, 55), dtype=np.uint8), max(box_side, side)
    x, y = rng.integers(55 - box_side), rng.integers(40 - box_side)
    upsampled = frames[:, y : y + box_side, x : x + box_side].repeat(side, 1).repeat(side, 2)
    expected = upsampled.reshape(2, side, box_side, side, box_side).mean(axis=(2, 4))
    actual = resample_frames(frames, Box(x, y, box_side, box_side), side)
    np.testing.assert_allclose(actual, expected, atol=0.501)


def test_resample_keeps_aspect_ratio_and_zeroes_cells_outside_box():
    output = resample_frames(np.full((1, 40, 60), 200, np.uint8), Box(20, 0, 20, 40), 4)
    assert output[0].tolist() == [[0, 200, 200, 0]] * 4
