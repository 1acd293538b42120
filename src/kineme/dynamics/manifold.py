"""The manifold of a network's states: its principal components and its ridge (A.5, A.6)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from kineme.arrays import Array, Floats, Integers
from kineme.dynamics.stepping import SETTLING_FRAMES, Targets, compute_settled_mask
from kineme.errors import InputError
from kineme.modules.tasks import compute_participation_ratio

COMPONENT_COUNT = 3
"""Principal components that states are projected onto, as in the paper."""
MIN_NORM = 1e-12
"""Lower bound of a norm that is used as a divisor."""
_MAX_RIDGE_POINTS = 220
"""The cost of the persistent homology of voids grows with the fourth power of this."""


@dataclass(frozen=True)
class Ridge:
    """The mean state of each combination of classes. Many classes are merged with their neighbors.

    Attributes
    ----------
    points
        The mean states, of shape (points, units).
    classes
        For each readout, the class (points) at the center of each point's merged classes.
    """

    points: Floats
    classes: dict[str, Integers]

    def find_nearest_points(self, states: Floats) -> Integers:
        """Return the index (...) of the ridge point that is nearest to each state.

        Parameters
        ----------
        states
            Shape (..., units).
        """
        # The negative squared distance, without the term that is equal for all points.
        similarity = 2 * states @ self.points.T - np.square(self.points).sum(axis=1)
        return np.asarray(similarity.argmax(axis=-1))

    def find_class_points(self, classes: Integers) -> Integers:
        """Return the index (count) of the point that represents each class.

        Parameters
        ----------
        classes
            Classes (count) of the ridge's readout. The ridge must have exactly one readout.
        """
        (point_classes,) = self.classes.values()
        return np.asarray(np.abs(classes[:, None] - point_classes).argmin(axis=1))

    def compute_offsets(self, states: Floats) -> Floats:
        """Return the outward vector (..., units) from the nearest ridge point to each state.

        Parameters
        ----------
        states
            Shape (..., units).
        """
        return np.asarray(states - self.points[self.find_nearest_points(states)])


@dataclass(frozen=True)
class Manifold:
    """The geometry of a set of states.

    Attributes
    ----------
    mean
        The mean state (units).
    axes
        The first principal components, of shape (3, units).
    spectrum
        The variance (units) along each principal component, in descending order.
    participation_ratio
        The effective dimension of the states (equation 22).
    ridge
        The ridge of all readouts together.
    curves
        The ridge of each readout alone.
    explained_variance
        For each readout, the fraction of the settled states' variance that lies between the points
        of its curve.
    """

    mean: Floats
    axes: Floats
    spectrum: Floats
    participation_ratio: float
    ridge: Ridge
    curves: dict[str, Ridge]
    explained_variance: dict[str, float]

    @property
    def radius(self) -> float:
        """The root mean square distance of a state from the mean. It is the unit of distances."""
        return float(np.sqrt(self.spectrum.sum()))

    def project_states(self, states: Floats) -> Floats:
        """Return the coordinates (..., 3) of states in the first principal components.

        Parameters
        ----------
        states
            Shape (..., units).
        """
        return np.asarray((states - self.mean) @ self.axes.T)

    def compute_ridge_distances(self, states: Floats) -> Floats:
        """Return the distance (...) of each state from the nearest ridge point, in radii.

        Parameters
        ----------
        states
            Shape (..., units).
        """
        return compute_norms(self.ridge.compute_offsets(states)) / self.radius


def fit_manifold(states: Floats, targets: Targets) -> Manifold:
    """Fit principal components to all states, and ridges to the settled ones.

    Parameters
    ----------
    states
        Shape (clips, time, units).
    targets
        The classes (clips, time) of each readout.

    Raises
    ------
    InputError
        If no frame is settled.
    """
    settled_mask = compute_settled_mask(targets)
    if not settled_mask.any():
        cause = f"no class in `targets` lasts for {SETTLING_FRAMES + 1} consecutive frames"
        raise InputError(cause, "Hold each class for longer.")
    flat_states = states.reshape(-1, states.shape[-1])
    mean = flat_states.mean(axis=0, dtype=np.float64).astype(flat_states.dtype)
    centered = flat_states - mean
    variances, eigenvectors = np.linalg.eigh(centered.T @ centered / len(flat_states))

    settled_states = states[settled_mask]
    settled_classes = {name: classes[settled_mask] for name, classes in targets.items()}
    total_variance = settled_states.var(axis=0, dtype=np.float64).sum()
    curves, explained_variance = {}, {}
    for name, classes in settled_classes.items():
        curves[name] = _fit_ridge(settled_states, {name: classes})
        between_variance = _compute_between_class_variance(curves[name], classes)
        explained_variance[name] = float(between_variance / total_variance)
    return Manifold(
        mean=mean,
        axes=eigenvectors[:, ::-1][:, :COMPONENT_COUNT].T,
        spectrum=variances[::-1].clip(0),
        participation_ratio=compute_participation_ratio(states),
        ridge=_fit_ridge(settled_states, settled_classes),
        curves=curves,
        explained_variance=explained_variance,
    )


def compute_norms(vectors: Array) -> Floats:
    """Return the Euclidean norm (...) of each vector.

    Parameters
    ----------
    vectors
        Shape (..., dimensions).
    """
    return np.asarray(np.linalg.norm(vectors, axis=-1))


def normalize_vectors(vectors: Array) -> Floats:
    """Scale each vector to unit norm. A zero vector stays zero.

    Parameters
    ----------
    vectors
        Shape (..., dimensions).
    """
    return np.asarray(vectors / compute_norms(vectors).clip(MIN_NORM)[..., None])


def compute_cosines(first: Array, second: Array) -> Floats:
    """Return the cosine (...) of the angle between corresponding vectors.

    Parameters
    ----------
    first, second
        Shape (..., dimensions).
    """
    products = normalize_vectors(first) * normalize_vectors(second)
    return np.asarray(products.sum(axis=-1).clip(-1, 1))


def _fit_ridge(states: Floats, classes: Mapping[str, Integers]) -> Ridge:
    """Average `states` (count, units) over a grid of each readout's binned `classes` (count)."""
    class_counts = np.array([values.max() + 1 for values in classes.values()])
    bin_counts = class_counts.copy()
    while bin_counts.prod() > _MAX_RIDGE_POINTS:
        bin_counts[bin_counts.argmax()] -= 1
    bin_indices = np.array(list(classes.values())) * bin_counts[:, None] // class_counts[:, None]
    cells, point_indices = np.unique(
        np.ravel_multi_index(tuple(bin_indices), bin_counts), return_inverse=True
    )
    state_indices = np.arange(len(states))
    membership = coo_array((np.ones(len(states), states.dtype), (point_indices, state_indices)))
    points = membership @ states / np.bincount(point_indices)[:, None].astype(states.dtype)
    bin_widths = class_counts / bin_counts
    center_classes = (np.array(np.unravel_index(cells, bin_counts)) + 0.5) * bin_widths[:, None]
    return Ridge(points, dict(zip(classes, center_classes.astype(int), strict=True)))


def _compute_between_class_variance(curve: Ridge, classes: Integers) -> float:
    """Return the variance of the points of `curve`, weighted by their frequency in `classes`."""
    weights = np.bincount(curve.find_class_points(classes), minlength=len(curve.points))
    center = np.average(curve.points, axis=0, weights=weights)
    return float(np.average(compute_norms(curve.points - center) ** 2, weights=weights))
