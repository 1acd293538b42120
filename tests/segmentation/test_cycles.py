"""`fit_cycles` and time warping, on signals with known cycles, and on noise."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from kineme.segmentation.cycles import Cycle, fit_cycles, split_movements
from kineme.segmentation.warping import compute_warped_distances

RATE_HZ = 30


def make_signal(phases, seed=0, noise=0.02):
    """Return a closed curve in six channels at `phases`, in cycles."""
    rng, angles = np.random.default_rng(seed), 2 * np.pi * np.asarray(phases)
    curve = np.c_[np.cos(angles), np.sin(angles), 0.4 * np.cos(2 * angles + 1)]
    return curve @ rng.normal(size=(3, 6)) + rng.normal(0, noise, (len(curve), 6))


def count_cycles(positions):
    return [len(fit.cycles) for fit in fit_cycles(positions, RATE_HZ, 0.1)]


@pytest.mark.parametrize(("period_s", "count"), [(0.25, 30), (1.1, 7), (9, 3), (2, 2)])
def test_steady_cycles_are_counted_at_any_period(period_s, count):
    phases = np.linspace(0, count, round(count * period_s * RATE_HZ))
    assert count_cycles(make_signal(phases)) == [count]


def test_boundaries_follow_a_changing_pace():
    times = np.linspace(0, 1, 600)
    phases = 12 * (times + times**2) / 2
    (fit,) = fit_cycles(make_signal(phases), RATE_HZ, 0.1)
    end_phases = np.interp([cycle.end for cycle in fit.cycles], np.arange(600), phases)
    assert end_phases == pytest.approx(np.arange(1, 13), abs=1 / 3)


def test_two_movements_are_fitted_separately():
    first, second = (make_signal(np.linspace(0, n, 300), seed=n) for n in (4, 13))
    rest = first[-1:].repeat(RATE_HZ, axis=0)
    assert sorted(count_cycles(np.r_[first, rest, second - second[0] + first[-1]])) == [4, 13]


def test_incomplete_last_cycle_is_not_counted():
    assert count_cycles(make_signal(np.linspace(0, 5.5, 330))) == [5]


def test_warped_distance_tolerates_pace_but_not_order_or_count():
    steps = np.linspace(0, 1, 16)
    phases = steps, steps + 0.08 * np.sin(np.pi * steps), steps[::-1], 2 * steps
    sequences = np.array([make_signal(item, noise=0) for item in phases], np.float32)
    same, uneven, backward, twice = compute_warped_distances(sequences, sequences[:1])[:, 0]
    assert same == pytest.approx(0, abs=1e-4)
    assert uneven < np.square(sequences[1] - sequences[0]).sum(axis=1).mean() / 2
    assert min(backward, twice) > 5 * uneven


@pytest.mark.parametrize(
    ("channels", "expected_counts"),
    [([0, 0, 0, 0, 1, 1], [4, 2]), ([0, 0, 0, 1], [3]), ([0, 1] * 3, [6]), ([0, 0, 1, 0, 0], [5])],
)
def test_cycles_are_split_where_other_channels_take_over(channels, expected_counts):
    positions = np.vstack([np.outer(np.hanning(30), np.eye(3)[index]) for index in channels])
    cycles = [Cycle(start, start + 29, 1, 1, 0) for start in range(0, len(positions), 30)]
    assert list(map(len, split_movements(cycles, positions))) == expected_counts


def test_steady_drift_is_not_counted():
    assert count_cycles(np.linspace(0, [5, -3, 1], 400)) == []


@pytest.mark.parametrize("seed", range(4))
def test_random_walk_is_not_counted(seed):
    steps = np.random.default_rng(seed).normal(size=(600, 12))
    assert count_cycles(gaussian_filter1d(steps.cumsum(axis=0), 1 + 2 * seed, axis=0)) == []
