import numpy as np
import pytest

from kineme.simulate.reaching import make_grid_targets, simulate_reaching


def test_noise_has_requested_standard_deviation():
    clean, noisy = (simulate_reaching(noise=noise).envelopes.values for noise in (0, 0.1))
    unclipped = clean > 0.5 * clean.std()
    assert np.std((noisy - clean)[unclipped]) == pytest.approx(0.1 * clean.std(), rel=0.05)


def test_ground_truth_is_independent_of_other_targets():
    all_targets, single_target = (
        simulate_reaching(noise=0),
        simulate_reaching(make_grid_targets()[[5]], noise=0),
    )
    np.testing.assert_allclose(single_target.envelopes[:, 0], all_targets.envelopes[:, 5])
