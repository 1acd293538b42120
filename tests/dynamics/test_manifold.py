"""Manifolds of known shape, embedded in 20 dimensions with noise."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from kineme import InputError
from kineme.dynamics.confinement import confinement
from kineme.dynamics.manifold import fit_manifold
from kineme.dynamics.perturbations import shift_alignment
from kineme.dynamics.topology import holes, topology

BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0]


def map_to_circle(classes, class_count):
    angles = 2 * np.pi * classes / class_count
    return [np.cos(angles), np.sin(angles)]


def embed_coordinates(coordinates, noise=0.02):
    points = np.stack(coordinates, axis=-1) @ BASIS[: len(coordinates)] + 3
    return points + np.random.default_rng(1).normal(0, noise, points.shape)


def draw_steady_classes(class_count, seed):
    return np.random.default_rng(seed).integers(class_count, size=(1500, 1)).repeat(4, axis=1)


A, B, LEVEL = draw_steady_classes(12, 2), draw_steady_classes(10, 3), draw_steady_classes(5, 4)
SHAPES = {
    "ring": (map_to_circle(A, 12), {"a": A}),
    "arc": (map_to_circle(A, 24), {"a": A}),
    "cylinder": ([*map_to_circle(A, 12), 0.4 * LEVEL], {"a": A, "level": LEVEL}),
    "torus": ([*map_to_circle(A, 12), *map_to_circle(B, 10)], {"a": A, "b": B}),
    "sheet": ([0.2 * A, 0.4 * LEVEL], {"a": A, "level": LEVEL}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_topology_identifies_known_shape(shape):
    coordinates, targets = SHAPES[shape]
    states = embed_coordinates(coordinates)
    assert topology(fit_manifold(states, targets), states[:60, -1]).shape == shape


def test_readout_without_variance_adds_no_dimension():
    states = embed_coordinates(map_to_circle(A, 12))
    result = topology(fit_manifold(states, {"a": A, "level": LEVEL}), states[:60, -1])
    assert (result.shape, result.states.counts, result.is_closed["a"]) == ("ring", (1, 0), True)


@pytest.mark.parametrize("dimensions", [2, 3, 50])
def test_gaussian_cloud_has_no_holes(dimensions):
    assert holes(np.random.default_rng(5).normal(size=(100, dimensions))).counts == (0, 0)


def test_components_match_pca_and_variances_match_closed_form():
    coordinates, targets = SHAPES["cylinder"]
    states = embed_coordinates([1.3 * coordinates[0], *coordinates[1:]], noise=0)
    manifold, pca = fit_manifold(states, targets), PCA(3).fit(states.reshape(-1, 20))
    np.testing.assert_allclose(np.abs(manifold.axes @ pca.components_.T), np.eye(3), atol=1e-6)
    variances = np.array([1.3**2 / 2, 1 / 2, 0.4**2 * 2])
    expected_fraction = variances[2] / variances.sum()
    assert manifold.explained_variance["level"] == pytest.approx(expected_fraction, abs=0.02)
    expected_ratio = variances.sum() ** 2 / np.square(variances).sum()
    assert manifold.participation_ratio == pytest.approx(expected_ratio, abs=0.05)


def test_targets_without_settled_frames_are_rejected():
    with pytest.raises(InputError, match="Hold each"):
        fit_manifold(np.ones((1, 6, 4)), {"a": np.array([[0, 1, 0, 1, 0, 1]])})


def test_confinement_separates_tangential_from_orthogonal_steps():
    manifold = fit_manifold(embed_coordinates(map_to_circle(A, 12)), {"a": A})
    before = embed_coordinates(map_to_circle(A[:, 0], 12), noise=0)
    after = embed_coordinates(map_to_circle(A[:, 0] + 0.1, 12), noise=0)
    tangential = confinement(manifold, before, after)
    assert np.median(tangential.alignment) > 0.98
    assert tangential.chance_alignment.mean() == pytest.approx(2 / np.pi, abs=0.05)
    assert tangential.fraction_in_components > 0.99
    displaced = before + BASIS[7]
    orthogonal = confinement(manifold, displaced, displaced + BASIS[8])
    assert orthogonal.alignment.max() < 0.05
    assert np.median(orthogonal.ridge_distances) == pytest.approx(1, abs=0.05)


def test_shift_alignment_scores_only_shifts_of_one_class():
    initial, shifts = A[:300, :1], np.resize([1, -1, 4], (300, 1))
    targets = {"a": np.hstack([initial.repeat(4, 1), ((initial + shifts) % 12).repeat(3, 1)])}
    states = embed_coordinates(map_to_circle(targets["a"], 12), noise=0)
    manifold = fit_manifold(states, targets)
    cosines = shift_alignment(manifold, states, targets, {"a": 12})["a"]
    np.testing.assert_allclose(cosines, np.ones(200), atol=1e-6)
    assert shift_alignment(manifold, -states, targets, {"a": 12})["a"].max() < -0.99
