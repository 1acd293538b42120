import numpy as np
import pytest

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import simulate_reaching


def test_interval_matches_sampling_distribution_of_a_weight():
    """At rank 1, with a second muscle of 1 + noise, the weight is that of the mean direction."""
    values = np.ones((2, 200, 1)) * np.random.default_rng(1).normal(1, 0.01, (200, 1))
    values[1, :, 0] *= np.random.default_rng(0).normal(1, 0.1, 200)
    fit = synergies.fit(values, "spatial", 1, bootstrap=200, axes="muscle,trial,time")
    lower, upper = fit.get_interval().values[:, 0, 1]
    slope = 2**-1.5  # Of x / sqrt(1 + x²) at x = 1.
    assert upper - lower == pytest.approx(2 * 1.96 * slope * 0.1 / np.sqrt(200), rel=0.2)
    assert lower < fit.spatial[0, 1] < upper


def test_refits_are_matched_to_the_modules():
    ground_truth = simulate_reaching(modules=3, muscles=6, samples=20, repeats=5)
    fit = synergies.fit(ground_truth.envelopes, rank=3, bootstrap=40)
    assert fit.intervals.unit == "trials within conditions"
    for kind in ("spatial", "temporal"):
        assert np.abs(fit.get_interval(kind) - getattr(ground_truth, kind)).max() < 0.05


def test_single_trial_resamples_time_or_is_rejected():
    emg = simulate_reaching(modules=2, muscles=6, samples=40).envelopes[:, :1]
    assert synergies.fit(emg, "spatial", 2, bootstrap=40).intervals.unit == "blocks of time"
    with pytest.raises(InputError, match="needs 5 trials"):
        synergies.fit(emg, "cp", 2, bootstrap=40)
