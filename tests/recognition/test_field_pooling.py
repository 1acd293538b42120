"""The compiled pooling and neighborhood sums, against their definitions in NumPy."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kineme.recognition.field_pooling import TileGroups, pool_entries
from kineme.recognition.motion_field import MotionField, multiply_pairs

SHAPE = 7, 5, 9


def draw_entries(rng):
    return map(np.ascontiguousarray, np.nonzero(rng.random(SHAPE) < rng.choice([0, 0.1, 0.9])))


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 9))
def test_pooling_equals_sum_over_entries(seed, channel_count, phase_count):
    rng = np.random.default_rng(seed)
    frames, rows, columns = draw_entries(rng)
    values = rng.normal(size=(len(rows), channel_count))
    weights, phases, row_bins, column_bins = (
        rng.uniform(0.1, 1, shape).astype(np.float32)
        for shape in (len(rows), (phase_count, 7), (3, 5), (4, 9))
    )
    factors = weights, phases[:, frames], row_bins[:, rows], column_bins[:, columns], values.clip(0)
    groups = TileGroups.from_cell_index(9 * rows + columns, 45)
    actual = pool_entries(groups, frames, weights, values, phases, row_bins, column_bins)
    np.testing.assert_allclose(actual, np.einsum("e,pe,ye,xe,ec->pyxc", *factors), atol=1e-4)


@given(st.integers(0, 99), st.integers(1, 8), st.integers(-2, 3))
def test_neighborhood_sum_equals_gaussian_over_pairs(seed, channel_count, lag_frames):
    rng = np.random.default_rng(seed)
    frames, rows, columns = draw_entries(rng)
    values = rng.random((len(rows), channel_count), np.float32)
    field = SimpleNamespace(shape=SHAPE, frame_index=frames, row=rows, column=columns)
    squares = np.subtract.outer(rows, rows) ** 2 + np.subtract.outer(columns, columns) ** 2
    is_source = np.equal.outer((frames + lag_frames).clip(0, 6), frames)
    expected = is_source * np.exp(-squares / 8) / (8 * np.pi) @ values
    actual = MotionField.sum_neighborhood(field, values, 2, lag_frames)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    products = (values[:, :, None] * actual[:, None]).reshape(len(rows), channel_count**2)
    np.testing.assert_array_equal(multiply_pairs(values, actual), products)
