import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator, RBFInterpolator

from kineme.simulate.reaching import make_grid_targets, make_ring_targets
from kineme.synergies.interpolation import (
    compute_convex_weights,
    compute_smooth_weights,
    detect_extrapolation,
)


@given(st.integers(0, 1000), st.integers(2, 3))
def test_scattered_interpolation_matches_scipy(seed, dimensions):
    rng = np.random.default_rng(seed)
    known = rng.random((12, dimensions))
    new = rng.dirichlet(np.ones(12), 3) @ known
    values = np.sum(known**2, axis=1)
    linear = LinearNDInterpolator(known, values)(new)
    np.testing.assert_allclose(compute_convex_weights(known, new) @ values, linear, atol=2e-3)
    spline = RBFInterpolator(known, values)(new)
    np.testing.assert_allclose(compute_smooth_weights(known, new) @ values, spline, atol=1e-6)


def test_ring_gap_is_interpolated_from_neighbors():
    targets = (12 * make_ring_targets(8) + [30, 5]).round(2)
    known, new = targets[1:], targets[:1]
    np.testing.assert_allclose(
        compute_convex_weights(known, new)[0], [0.5, 0, 0, 0, 0, 0, 0.5], atol=1e-3
    )
    np.testing.assert_allclose(
        6 * compute_smooth_weights(known, new)[0], [4, -1, 0, 0, 0, -1, 4], atol=0.01
    )


@pytest.mark.parametrize(
    ("known", "new", "expected"),
    [
        (make_grid_targets(), [0.5, 0.4], False),
        (make_grid_targets(), [1, 0.75], False),
        (make_grid_targets(), [1.1, 0], True),
        (make_ring_targets(8), make_ring_targets(16)[1], False),
        (make_ring_targets(4), make_ring_targets(8)[1], False),
        (make_ring_targets(8), 1.3 * make_ring_targets(16)[1], True),
        (make_ring_targets(8), [0, 0], True),
        (make_ring_targets(8)[:5], [0, -1], True),
        (np.array([[0.0], [1], [3]]), [2], False),
        (np.array([[0.0], [1], [3]]), [-0.5], True),
        (np.array([[0.0, 0], [1, 0], [2, 0]]), [1, 0.5], True),
    ],
)
def test_detect_extrapolation_classifies_new_target(known, new, expected):
    assert detect_extrapolation(known, np.array([new], dtype=float)).tolist() == [expected]
