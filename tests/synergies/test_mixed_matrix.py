import numpy as np
import pytest
from scipy.optimize import nnls

from kineme import synergies
from kineme.errors import InputError
from kineme.simulate.reaching import make_ring_targets, simulate_signed_trials
from kineme.synergies import solver

TRUTH = simulate_signed_trials(modules=3, muscles=7, samples=40, repeats=2)
EMG = TRUTH.envelopes


@pytest.mark.parametrize(("missing", "column_limit"), [(0, 5000), (0.2, 5000), (0, 300)])
def test_fit_recovers_signed_modules_in_time_order(missing, column_limit, monkeypatch):
    monkeypatch.setattr(solver, "SAMPLED_COLUMN_COUNT", column_limit)
    is_observed = np.random.default_rng(1).random(EMG.shape) >= missing
    fit = synergies.fit(EMG.where(is_observed), "mixed-matrix", 3)
    assert np.sum(fit.spatial.values * TRUTH.modules, axis=1).min() > 0.97
    assert fit.coefficients.min() >= 0
    assert fit.converged


def test_coefficients_are_nnls_and_reach_the_svd_bound():
    fit = synergies.fit(EMG * 1e-5, "mixed-matrix", 3)
    expected = [nnls(fit.spatial.values.T, sample)[0] for sample in EMG.values[:, 4].T]
    np.testing.assert_allclose(fit.coefficients[4].T * 1e5, expected, atol=1e-4)
    energies = np.linalg.svd(EMG.values.reshape(7, -1), compute_uv=False) ** 2
    assert fit.vaf == pytest.approx(energies[:3].sum() / energies.sum(), abs=2e-3)


@pytest.mark.parametrize("rule", ["elbow", "cv"])
def test_rule_selects_ground_truth_rank(rule):
    assert synergies.fit(EMG, "mixed-matrix", rule, starts=3, max_rank=6).rank == 3


def test_named_channels_keep_non_negative_weights():
    names = EMG["muscle"].values[:3].tolist()
    fit = synergies.fit(EMG, "mixed-matrix", 3, non_negative=names)
    assert TRUTH.modules[:, :3].min() < 0 <= fit.spatial.sel(muscle=names).min()
    assert fit.spatial.min() < 0
    with pytest.raises(InputError, match="names knee"):
        synergies.fit(EMG, "mixed-matrix", 3, non_negative=["knee"])


def test_channels_in_two_units_require_a_choice_and_normalise():
    mixed = EMG * np.array([100, 100, 100, 1, 1, 1, 1])[:, None, None]
    with pytest.raises(InputError, match="another unit"):
        synergies.fit(mixed, "mixed-matrix", 3)
    angles = mixed.assign_coords(muscle=[f"joint{index}_flexion" for index in range(7)])
    assert synergies.fit(angles, "mixed-matrix", 3).channel_scales is None
    fit, expected = (synergies.fit(x, "mixed-matrix", 3, normalise="peak") for x in (mixed, EMG))
    np.testing.assert_allclose(fit.spatial, expected.spatial, atol=1e-6)
    np.testing.assert_allclose(
        fit.project(mixed[:, :2]).coefficients, fit.coefficients[:2], atol=1e-4
    )


def test_zero_shot_keeps_negative_values():
    targets = {f"t{index + 1}": point for index, point in enumerate(make_ring_targets())}
    methods = ["baseline/linear", "mixed-matrix/rbf"]
    for score in synergies.zero_shot(EMG, targets, methods=methods, rank=3, starts=2):
        assert score.predicted.min() < 0.5 * EMG.min()
        assert score.r2 > 0.9
