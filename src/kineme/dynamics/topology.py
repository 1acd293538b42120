"""The shape of a manifold (ring, cylinder, torus), from persistent homology computed by Ripser."""

from dataclasses import dataclass

import numpy as np
from ripser import ripser  # type: ignore[import-untyped]
from scipy.spatial.distance import pdist, squareform

from kineme.arrays import Floats
from kineme.dynamics.manifold import MIN_NORM, Manifold

MIN_PERSISTENCE = 0.5
"""A hole counts if its persistence exceeds this, in radii of the points. The tests check that
noisy rings, cylinders and tori pass it, and that Gaussian clouds do not."""
_MIN_EXPLAINED_VARIANCE = 0.05
"""A readout adds a dimension to the manifold if it explains this fraction of the variance."""
_SHAPE_NAMES = {  # By dimension, loop count and void count.
    (1, 0, 0): "arc",
    (1, 1, 0): "ring",
    (2, 0, 0): "sheet",
    (2, 0, 1): "sphere",
    (2, 1, 0): "cylinder",
    (2, 2, 1): "torus",
}


@dataclass(frozen=True)
class Holes:
    """The persistence barcodes of a point cloud.

    Attributes
    ----------
    loop_bars, void_bars
        Birth and death (bars, 2) of each loop and each void, in radii, with the longest bar first.
    """

    loop_bars: Floats
    void_bars: Floats

    @property
    def counts(self) -> tuple[int, int]:
        """The first and second Betti numbers: loops and voids that exceed `MIN_PERSISTENCE`."""
        loop_count = int((np.diff(self.loop_bars) > MIN_PERSISTENCE).sum())
        void_count = int((np.diff(self.void_bars) > MIN_PERSISTENCE).sum())
        return loop_count, void_count


@dataclass(frozen=True)
class Topology:
    """The shape of a manifold.

    Attributes
    ----------
    shape
        The ridge's shape: "arc", "ring", "sheet", "sphere", "cylinder", "torus" or "other".
    ridge
        The holes of the ridge.
    states
        The holes of single states. Class means can form a ring inside a cloud that has no hole.
    is_closed
        For each readout, whether its curve is a loop.
    """

    shape: str
    ridge: Holes
    states: Holes
    is_closed: dict[str, bool]


def holes(points: Floats) -> Holes:
    """Compute the persistent homology of the Vietoris-Rips complex of a point cloud.

    Parameters
    ----------
    points
        Shape (count, units). Use a few hundred at most: the cost grows with the fourth power.

    Examples
    --------
    >>> angle = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    >>> holes(np.c_[np.cos(angle), np.sin(angle)]).counts
    (1, 0)
    """
    radius = max(np.sqrt(points.var(axis=0).sum()), MIN_NORM)
    distances = squareform(pdist(points)) / radius
    _, loop_bars, void_bars = ripser(distances, maxdim=2, distance_matrix=True)["dgms"]
    return Holes(_sort_by_persistence(loop_bars), _sort_by_persistence(void_bars))


def topology(manifold: Manifold, states: Floats) -> Topology:
    """Classify the shape of a manifold by its holes and its dimension.

    A cylinder and a ring have the same homology, so the dimension is needed too. It is the number
    of readouts that explain at least 5% of the variance.

    Parameters
    ----------
    manifold
        The result of `fit_manifold`.
    states
        Single states (count, units), a few hundred at most.
    """
    ridge_holes = holes(manifold.ridge.points)
    dimension = sum(
        fraction >= _MIN_EXPLAINED_VARIANCE for fraction in manifold.explained_variance.values()
    )
    return Topology(
        shape=_SHAPE_NAMES.get((dimension, *ridge_holes.counts), "other"),
        ridge=ridge_holes,
        states=holes(states),
        is_closed={
            name: holes(curve.points).counts[0] > 0 for name, curve in manifold.curves.items()
        },
    )


def _sort_by_persistence(bars: Floats) -> Floats:
    """Sort `bars` (bars, 2) of birth and death, longest first."""
    return np.asarray(bars[np.argsort(bars[:, 0] - bars[:, 1])])
