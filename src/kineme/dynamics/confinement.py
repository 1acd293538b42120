"""Whether states under new inputs stay on the pretraining manifold (section 4.3)."""

from dataclasses import dataclass

import numpy as np

from kineme.arrays import Floats
from kineme.dynamics.manifold import Manifold, compute_norms, normalize_vectors


@dataclass(frozen=True)
class Confinement:
    """How closely a set of state transitions follows a manifold.

    Attributes
    ----------
    fraction_in_components
        The fraction of the squared distance from the manifold's mean that lies in its first three
        components.
    ridge_distances
        The distance (count) of each state from the ridge, in radii.
    alignment
        The cosine (count) between each transition and the tangent space at its start.
    chance_alignment
        The same cosine (count), with the tangent space at a random other state.
    """

    fraction_in_components: float
    ridge_distances: Floats
    alignment: Floats
    chance_alignment: Floats


def confinement(manifold: Manifold, before: Floats, after: Floats, seed: int = 0) -> Confinement:
    """Measure the distance of states from a manifold, and the alignment of their steps with it.

    Parameters
    ----------
    manifold
        The result of `fit_manifold`.
    before, after
        The states (count, units) at the start and at the end of each transition.
    seed
        Seed of the permutation that gives the chance level.
    """
    projected_sum_of_squares = np.square(manifold.project_states(before)).sum()
    total_sum_of_squares = np.square(before - manifold.mean).sum()
    directions = normalize_vectors(after - before)
    bases = _compute_tangent_bases(manifold, before)
    shuffled_bases = np.random.default_rng([seed, 7]).permutation(bases)
    return Confinement(
        fraction_in_components=float(projected_sum_of_squares / total_sum_of_squares),
        ridge_distances=manifold.compute_ridge_distances(before),
        alignment=_compute_subspace_cosines(directions, bases),
        chance_alignment=_compute_subspace_cosines(directions, shuffled_bases),
    )


def _compute_tangent_bases(manifold: Manifold, states: Floats) -> Floats:
    """Return orthonormal bases (count, units, readouts) of the curves' tangents near each state."""
    tangents = [
        np.gradient(curve.points, axis=0)[curve.find_nearest_points(states)]
        for curve in manifold.curves.values()
    ]
    return np.asarray(np.linalg.qr(np.stack(tangents, axis=-1))[0])


def _compute_subspace_cosines(directions: Floats, bases: Floats) -> Floats:
    """Return the cosine between each unit vector (count, units) and the span of its basis."""
    return compute_norms(np.einsum("su,sut->st", directions, bases))
