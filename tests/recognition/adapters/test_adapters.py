"""Both adapters and their calibration, against scikit-learn and known ground truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from kineme.recognition.adapters.base import compute_squared_distances
from kineme.recognition.adapters.calibration import fit_platt_scaling, fit_temperature
from kineme.recognition.adapters.ridge import KernelRidge
from kineme.recognition.adapters.svm import SvmFusion, compute_hebbian_weights, fit_one_vs_rest

ADAPTERS = [SvmFusion("static", top_k=2), SvmFusion("hebbian", top_k=2), KernelRidge()]


def simulate_features(rng, classes):
    """Return two descriptors that separate the classes, and four of pure noise."""
    centers = 4 * np.eye(6)[classes]
    noise = [0.6 * rng.normal(size=centers.shape) for _ in range(6)]
    return {str(k): centers + noise[k] if k < 2 else noise[k] for k in range(6)}


def fit_without_groups(adapter, features, classes):
    distances = compute_squared_distances(features, features)
    return adapter.fit(distances, classes, np.arange(len(classes)), 0)


@given(st.integers(0, 99), st.sampled_from([0.3, 10.0]))
def test_svm_decision_values_match_scikit_learn(seed, regularization_c):
    rng = np.random.default_rng(seed)
    classes = np.arange(45) % 3
    kernel = rbf_kernel(rng.normal(size=(45, 4)) + classes[:, None])
    is_training = rng.random(45) < 0.8
    weights, offsets = fit_one_vs_rest(kernel, classes, np.where(is_training, regularization_c, 0))
    for class_index in range(3):
        oracle = SVC(C=regularization_c, kernel="precomputed")
        oracle.fit(kernel[is_training][:, is_training], classes[is_training] == class_index)
        expected = oracle.decision_function(kernel[:, is_training])
        actual = kernel @ weights[:, class_index] + offsets[class_index]
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_calibration_recovers_ground_truth_slopes():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(30_000, 3))
    classes = (2.0 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_temperature(scores, classes, 5.0) == pytest.approx(2.0, rel=0.03)
    classes = (scores * [1.5, 2.0, 2.5] + rng.gumbel(size=scores.shape)).argmax(axis=1)
    slopes, _ = fit_platt_scaling(scores, classes, 4.0, 1.0)
    np.testing.assert_allclose(slopes, [1.5, 2.0, 2.5], rtol=0.06)


def test_hebbian_weights_match_iterated_paper_update():
    rng = np.random.default_rng(0)
    probabilities = softmax(rng.normal(size=(2, 40, 3)), axis=2)
    classes = rng.integers(3, size=40)
    weights = np.tile(5e-3 * np.eye(3), (2, 1, 1))
    for clip_index, class_index in enumerate(classes):
        predicted = np.eye(3)[probabilities[:, clip_index].argmax(axis=1)]
        weights += 1e-3 * predicted[:, :, None] * np.eye(3)[class_index] - 1e-5 * weights
    expected = weights / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(compute_hebbian_weights(probabilities, classes, 5), expected)


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("class_sizes", [(1, 1), (1, 1, 1), (2, 2, 2), (1, 4, 30), (8, 8, 8)])
def test_adapter_learns_from_any_class_sizes(adapter, class_sizes):
    rng = np.random.default_rng(0)
    class_count = len(class_sizes)
    classes, test_classes = np.repeat(range(class_count), class_sizes), np.arange(90) % class_count
    features = simulate_features(rng, classes)
    state = fit_without_groups(adapter, features, classes)
    distances = compute_squared_distances(simulate_features(rng, test_classes), features)
    probabilities = adapter.predict_scores(state, distances).probabilities
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    for class_index in range(class_count):
        predicted_classes = probabilities.argmax(axis=1)[test_classes == class_index]
        assert (predicted_classes == class_index).mean() >= 0.8


def test_fusion_selects_informative_descriptors():
    classes = np.arange(30) % 3
    features = simulate_features(np.random.default_rng(0), classes)
    assert sorted(fit_without_groups(ADAPTERS[0], features, classes)["kept"]) == [0, 1]


def test_kernel_weights_favor_informative_descriptors():
    classes = np.arange(30) % 3
    features = simulate_features(np.random.default_rng(0), classes)
    kernel_weights = fit_without_groups(KernelRidge(), features, classes)["trust"]
    assert kernel_weights[:2].min() > 2 * kernel_weights[2:].max()


def test_ridge_is_calibrated_for_unseen_subjects():
    rng = np.random.default_rng(0)

    def simulate_subjects(count):
        classes, groups = np.arange(20 * count) % 4, np.arange(20 * count) // 20
        subject_offsets = rng.normal(0, 1, (count, 4, 6))[groups, classes]
        noise = rng.normal(0, 0.2, subject_offsets.shape)
        return {"only": 2 * np.eye(6)[classes] + subject_offsets + noise}, classes, groups

    features, classes, groups = simulate_subjects(15)
    test_features, test_classes, _ = simulate_subjects(200)
    distances = compute_squared_distances(features, features)
    state = KernelRidge().fit(distances, classes, groups, 0, groups_are_subjects=True)
    output = KernelRidge().predict_scores(state, compute_squared_distances(test_features, features))
    accuracy = np.mean(output.probabilities.argmax(axis=1) == test_classes)
    assert output.probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)
    assert output.is_in_distribution.mean() == pytest.approx(0.9, abs=0.07)
