"""Fits in panels, with the limits lowered to suit small data sets."""

import tempfile
import tracemalloc

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge as OracleRidge

from kineme import InputError, Recognizer, evaluate, read_dataset
from kineme.recognition.adapters import cholesky, ridge
from kineme.recognition.adapters.base import (
    LazyDistances,
    compute_squared_distances,
    gather_rows,
    select_distances,
)
from kineme.recognition.adapters.ridge import KernelRidge, compute_kernel, solve_ridge
from kineme.recognition.adapters.scaling import select_sample


def use_small_panels(monkeypatch, size):
    monkeypatch.setattr(cholesky, "PANEL_SIZE", size)
    monkeypatch.setattr(cholesky, "MAX_RESIDENT_BYTES", 0)


def simulate_subjects(rng, count, subject_classes):
    classes = np.tile(subject_classes, count)
    groups = np.arange(count).repeat(len(subject_classes))
    subject_offsets = rng.normal(0, 0.7, (count, 4, 6))[groups, classes]
    values = 2 * np.eye(6)[classes] + subject_offsets + rng.normal(0, 0.2, (len(classes), 6))
    return {"only": values.round()}, classes, groups  # Rounding makes some clips equal.


def fit_lazily(features, classes, groups):
    distances = LazyDistances(features)
    return KernelRidge().fit_in_batches(
        lambda rows, columns: distances[np.ix_([0], rows, columns)],
        classes,
        groups,
        0,
        groups_are_subjects=True,
    )


@pytest.mark.parametrize("panel_size", [7, 150])
def test_solver_matches_scikit_learn_refitted_per_fold(monkeypatch, panel_size):
    use_small_panels(monkeypatch, panel_size)
    rng = np.random.default_rng(0)
    values, targets = rng.normal(size=(150, 5)), rng.normal(size=(150, 2))
    penalties, folds = rng.uniform(0.02, 0.5, 150), np.arange(150) % 4 - 1
    kernel = np.exp(-0.3 * compute_squared_distances({"a": values}, {"a": values})[0])
    matrix = (kernel + np.diag(penalties)).astype(np.float32)
    with cholesky.InverseCholesky() as factor:
        for start in range(0, 150, panel_size):
            factor.append_rows(matrix[start : start + panel_size, : start + panel_size])
        weights, held_out_scores = solve_ridge(factor, targets, folds)

    def predict_with_oracle(mask):
        oracle = OracleRidge(kernel="rbf", gamma=0.3)
        return oracle.fit(values[mask], targets[mask], 1 / penalties[mask]).predict(values)

    np.testing.assert_allclose(kernel @ weights, predict_with_oracle(folds > -2), atol=1e-4)
    for fold in range(3):
        expected = predict_with_oracle(folds != fold)[folds == fold]
        np.testing.assert_allclose(held_out_scores[folds == fold], expected, atol=1e-4)


def test_fits_with_and_without_outliers_solve_their_systems_for_any_panel_size(monkeypatch):
    features, classes, groups = simulate_subjects(np.random.default_rng(1), 5, [0, 1, 2] * 6)
    features["only"][[3, 40], 4] += [9, -9]
    expected = fit_lazily(features, classes, groups)
    use_small_panels(monkeypatch, 7)
    state = fit_lazily(features, classes, groups)
    assert {3, 40} <= set(state["outliers"])
    for key, values in expected.items():
        np.testing.assert_allclose(state[key], values, atol=2e-3, err_msg=key)
    matrix = compute_kernel(state, compute_squared_distances(features, features))
    matrix += 0.02 * np.eye(90)
    targets, inliers = np.eye(3)[classes] - 1 / 3, np.delete(np.arange(90), state["outliers"])
    np.testing.assert_allclose(matrix @ state["weights"], targets, atol=1e-3)
    inlier_scores = matrix[np.ix_(inliers, inliers)] @ state["inlier_weights"]
    np.testing.assert_allclose(inlier_scores, targets[inliers], atol=1e-3)


def test_large_fit_is_calibrated_and_never_holds_the_whole_kernel(monkeypatch):
    use_small_panels(monkeypatch, 50)
    monkeypatch.setattr(ridge, "KERNEL_SAMPLE_SIZE", 120)
    rng = np.random.default_rng(0)
    features, classes, groups = simulate_subjects(rng, 60, [0] * 30 + [1, 2, 3])
    test_features, test_classes, _ = simulate_subjects(rng, 500, range(4))
    tracemalloc.start()
    state = fit_lazily(features, classes, groups)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * len(classes) ** 2  # One triangle in float32.

    def predict_scores(queries):
        return KernelRidge().predict_scores(state, compute_squared_distances(queries, features))

    output = predict_scores(test_features)
    is_correct = output.probabilities.argmax(axis=1) == test_classes
    assert min(is_correct[test_classes == k].mean() for k in range(4)) > 0.7
    assert output.probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.06)
    assert output.is_in_distribution.mean() > 0.85
    outliers = {"only": test_features["only"] + 8 * np.eye(6)[5]}
    assert predict_scores(outliers).is_in_distribution.mean() < 0.1


def test_singular_matrix_gives_a_finite_factor():
    assert np.isfinite(cholesky.invert_cholesky(np.ones((100, 100), np.float32))).all()


def test_unwritable_temporary_directory_is_named(monkeypatch, tmp_path):
    use_small_panels(monkeypatch, 7)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"(?s)absent.*TMPDIR"):
        fit_lazily(*simulate_subjects(np.random.default_rng(0), 5, range(4)))


def test_sample_of_many_classes_has_several_clips_per_class():
    classes = np.arange(5000) % 1000
    assert set(np.bincount(classes[select_sample(classes, 800, 0)])) == {0, 4}


def test_compiled_copies_match_numpy():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 900, 1500)).astype(np.float32)
    rows, columns = rng.permutation(900)[:700], rng.permutation(1500)[:1450]
    expected = values[np.ix_([1], rows, columns)]
    np.testing.assert_array_equal(select_distances(values, [1], rows, columns), expected)
    half_values = (values[0] * 10.0 ** rng.integers(-8, 4, 1500)).astype(np.float16)
    np.testing.assert_array_equal(gather_rows(half_values, rows), half_values[rows])


def test_large_model_is_trained_updated_and_evaluated(simulated_clips, tmp_path, monkeypatch):
    use_small_panels(monkeypatch, 5)
    monkeypatch.setattr(ridge, "KERNEL_SAMPLE_SIZE", 12)
    data, test = (read_dataset(simulated_clips / "events" / name) for name in ("taught", "new"))
    columns = list(zip(*((e.clip, e.label, e.subject) for e in data.examples), strict=True))
    clips, labels = [e.clip for e in test.examples], [e.label for e in test.examples]
    model = Recognizer().fit(*columns)
    assert model.score(clips, labels) == 1
    expected = model.predict_proba(clips)
    for module in ("model", "evaluation"):
        monkeypatch.setattr(f"kineme.recognition.{module}.MAX_DENSE_CLIPS", 8)
    Recognizer().fit(*(column[:2:-1] for column in columns)).save(tmp_path / "model")
    updated = Recognizer.load(tmp_path / "model").partial_fit(*(column[:3] for column in columns))
    np.testing.assert_array_equal(updated.predict_proba(clips), expected)
    evaluation = evaluate(data, test)
    assert isinstance(evaluation.distances, LazyDistances)
    assert evaluation.result(None).accuracy == 1
    assert evaluation.result(2, descriptors=["velocity", "outline"]).accuracy > 0.9


@pytest.mark.parametrize(("recipe", "limit"), [("paper", 5000), ("default", 50_000)])
def test_too_many_clips_are_rejected_before_extraction(simulated_clips, monkeypatch, recipe, limit):
    monkeypatch.setattr("kineme.recognition.extraction.extract_features_batch", None)
    clip = read_dataset(simulated_clips / "events/new").examples[0].clip
    with pytest.raises(InputError, match=f"limit of {limit}"):
        Recognizer(recipe).fit([clip] * (limit + 1), np.arange(limit + 1) % 2)
