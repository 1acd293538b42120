import numpy as np
import pytest

from kineme import synergies
from kineme.simulate.reaching import make_grid_targets, simulate_reaching
from kineme.synergies.recruitment import predict_coefficients


@pytest.mark.parametrize("dimensions", [2, 3])
def test_only_interaction_model_fits_product_term(dimensions):
    known, new = np.random.default_rng(0).uniform(1, 3, (2, 15, dimensions))

    def compute_gain(points):
        return 1 + points[:, :1] * points[:, -1:] + 2 * points[:, :1]

    np.testing.assert_allclose(
        predict_coefficients("linear+interaction", known, compute_gain(known), new),
        compute_gain(new),
    )
    plane = np.linalg.lstsq(np.c_[known, np.ones(15)], compute_gain(known))[0]
    np.testing.assert_allclose(
        predict_coefficients("linear", known, compute_gain(known), new),
        np.c_[new, np.ones(15)] @ plane,
    )


@pytest.mark.parametrize("name", ["rbf", "rbf+interaction"])
def test_rbf_network_fits_gaussian_in_any_unit(name):
    known, new = make_grid_targets(5, 4), np.array([[0.2, 0.1], [-0.7, 0.4]])
    values, expected = (np.exp(-np.sum((p - [0.3, 0]) ** 2, axis=1))[:, None] for p in (known, new))
    predicted = predict_coefficients(name, known, values, new)
    np.testing.assert_allclose(predicted, expected, atol=0.03)
    np.testing.assert_allclose(
        predict_coefficients(name, 300 * known + 50, values, 300 * new + 50), predicted
    )


@pytest.mark.parametrize("model", list(synergies.MODELS))
def test_recruitment_scores_true_targets_above_shuffled_targets(model):
    ground_truth = simulate_reaching(modules=3, samples=30, repeats=2, tuning_width=1.2)
    fit = synergies.fit(ground_truth.envelopes, model, 3)
    shuffled = ground_truth.targets.copy(
        data=ground_truth.targets.values[[4, 8, 1, 5, 0, 6, 2, 3, 7]]
    )
    true_results, shuffled_results = (
        synergies.fit_recruitment(fit, targets) for targets in (ground_truth.targets, shuffled)
    )
    for true_result, shuffled_result in zip(true_results, shuffled_results, strict=True):
        assert true_result.r2 > true_result.held_out_r2 > shuffled_result.held_out_r2 + 0.1
