"""Tucker compression of a three-way array, on which the multi-start search is far cheaper.

Each axis in turn is projected onto a randomized basis of its principal subspace (Erichson et al.
2018). The basis vectors are in descending order of energy, so one compression serves every lower
rank by truncation.
"""

from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Floats

NO_BASIS: Floats = np.empty((0, 0))
"""The basis of an axis that is not compressed."""

_SUBSPACE_ITERATIONS = 2


class CompressedArray(NamedTuple):
    """An array as coordinates in one basis per axis.

    Attributes
    ----------
    core
        The coordinates, with three axes.
    bases
        For each axis, orthonormal rows of shape (core length, original length), or `NO_BASIS`.
    """

    core: Floats
    bases: tuple[Floats, ...] = (NO_BASIS, NO_BASIS, NO_BASIS)

    @classmethod
    def from_values(cls, values: Floats, sizes: tuple[int, ...], seed: int) -> Self:
        """Compress an array.

        Parameters
        ----------
        values
            The array, with three axes.
        sizes
            The maximum number of basis vectors per axis, or 0 to leave that axis as it is.
        seed
            The seed of the random projections.
        """
        rng, bases = np.random.default_rng([seed, 1]), [NO_BASIS] * 3
        for axis in (2, 1, 0):  # The last axis comes first, as it needs no copy of `values`.
            if sizes[axis]:
                values = np.moveaxis(values, axis, -1)
                matrix = values.reshape(-1, values.shape[-1])
                bases[axis], coordinates = _compress_columns(matrix, sizes[axis], rng)
                values = np.moveaxis(coordinates.reshape(*values.shape[:-1], -1), -1, axis)
        return cls(values, tuple(bases))

    def truncate_bases(self, sizes: list[int]) -> "CompressedArray":
        """Return a contiguous copy with at most `sizes` basis vectors on each compressed axis."""
        slices = [
            slice(size if len(basis) else None)
            for size, basis in zip(sizes, self.bases, strict=True)
        ]
        bases = tuple(basis[rows] for basis, rows in zip(self.bases, slices, strict=True))
        return CompressedArray(np.ascontiguousarray(self.core[tuple(slices)]), bases)

    @property
    def column_count(self) -> int:
        """The original length of the last axis."""
        return int(self.bases[2].shape[1] or self.core.shape[2])


def _compress_columns(matrix: Floats, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return at most `size` principal directions of the rows of `matrix`, and their coordinates."""
    basis: Floats = np.eye(min(size, matrix.shape[1]))
    coordinates = matrix
    if matrix.shape[1] > size:
        basis = rng.standard_normal((matrix.shape[1], size))
        for _ in range(_SUBSPACE_ITERATIONS):
            basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
        coordinates = matrix @ basis
    rotation = np.linalg.eigh(coordinates.T @ coordinates)[1][:, ::-1]
    return np.ascontiguousarray((basis @ rotation).T), coordinates @ rotation
