"""Exact solutions of large positive definite systems, a panel of rows at a time.

The matrix is never held whole. Each panel extends the inverse W of its Cholesky factor, so that
the inverse of the matrix, or of its leading rows and columns, is `W.T @ W`. Nearly all the work is
matrix products in the precision of the panels, whereas `numpy.linalg` always takes float64.
"""

import tempfile
from collections.abc import Iterator
from typing import IO, Self

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.errors import InputError

PANEL_SIZE = 500
"""Rows per panel. Fewer make the matrix products inefficient, and more the diagonal blocks slow."""
MAX_RESIDENT_BYTES = 500_000_000
"""The memory for panels, enough for 15,000 rows in float32. Later panels go to a temporary file."""

_MAX_DIRECT_SIZE = 64
"""Above this size, recursion on halves inverts a block faster than `numpy.linalg` does."""
_MIN_EIGENVALUE = 1e-4
"""Replaces the smaller eigenvalues of a block that rounding has made indefinite."""


class InverseCholesky:
    """The inverse Cholesky factor of a growing matrix. Use it as a context manager.

    Examples
    --------
    >>> with InverseCholesky() as factor:
    ...     factor.append_rows(np.array([[4.0]]))
    ...     factor.append_rows(np.array([[2.0, 2.0]]))
    ...     factor.solve(np.array([[8.0], [6.0]])).tolist()
    [[1.0], [2.0]]
    """

    def __init__(self) -> None:
        self._resident_panels: list[Floats] = []
        self._spilled_shapes: list[tuple[int, ...]] = []
        self._spill_file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._spill_file:
            self._spill_file.close()

    def append_rows(self, rows: Floats) -> None:
        """Extend the matrix.

        Parameters
        ----------
        rows
            The next rows up to the end of their diagonal block, with shape (new rows, all rows).

        Raises
        ------
        InputError
            If the temporary file cannot be written.
        """
        offset = rows.shape[1] - len(rows)
        schur_complement = rows[:, offset:].astype(np.float64)
        solution = np.zeros((len(rows), offset), rows.dtype)
        for panel in self._iterate_panels(offset):
            factor_block = rows[:, : panel.shape[1]] @ panel.T
            schur_complement -= factor_block @ factor_block.T
            solution[:, : panel.shape[1]] -= factor_block @ panel
        diagonal_block = invert_cholesky(schur_complement).astype(rows.dtype)
        self._store_panel(np.hstack([diagonal_block @ solution, diagonal_block]))

    def solve(self, right_side: Floats) -> Floats:
        """Solve the system of the first `len(right_side)` rows, which must end a panel."""
        solution = np.zeros(right_side.shape)
        for panel in self._iterate_panels(len(right_side)):
            projection = panel @ right_side[: panel.shape[1]].astype(panel.dtype)
            solution[: panel.shape[1]] += panel.T @ projection
        return solution

    def solve_inverse_block(self, size: int, indices: Integers, right_side: Floats) -> Floats:
        """Solve `inverse[indices][:, indices] @ x = right_side`.

        Parameters
        ----------
        size
            `inverse` is that of this many leading rows and columns, which must end a panel.
        indices
            Ascending row indices.
        right_side
            Shape (indices, columns).
        """
        if len(indices) <= PANEL_SIZE:
            rows = self._compute_inverse_rows(size, indices, 0)
            return np.asarray(np.linalg.solve(rows, right_side))
        with InverseCholesky() as block_factor:
            for start in range(0, len(indices), PANEL_SIZE):
                rows = self._compute_inverse_rows(size, indices[: start + PANEL_SIZE], start)
                block_factor.append_rows(rows)
            return block_factor.solve(right_side)

    def _compute_inverse_rows(self, size: int, indices: Integers, start: int) -> Floats:
        """Return `inverse[indices[start:]][:, indices]`, in float64 as it is solved again."""
        rows = np.zeros((len(indices) - start, len(indices)))
        for panel in self._iterate_panels(size):
            count = np.searchsorted(indices, panel.shape[1])  # The other columns are zero.
            if count > start:
                columns = panel.take(indices[:count], axis=1).astype(np.float64)
                rows[: count - start, :count] += columns[:, start:].T @ columns
        return rows

    def _store_panel(self, panel: Floats) -> None:
        resident_bytes = sum(resident.nbytes for resident in self._resident_panels)
        if not self._spill_file and (not resident_bytes or resident_bytes < MAX_RESIDENT_BYTES):
            self._resident_panels.append(panel)
            return
        try:
            # Unbuffered, so that closing it after a failed write does not raise again.
            self._spill_file = self._spill_file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._spill_file.seek(0, 2)
            panel.tofile(self._spill_file)
        except OSError as error:
            raise InputError(
                f"has no room for the temporary file of a fit this large ({error})",
                "Free some gigabytes, or set TMPDIR to another directory.",
                tempfile.gettempdir(),
            ) from error
        self._spilled_shapes.append(panel.shape)

    def _iterate_panels(self, size: int) -> Iterator[Floats]:
        """Yield the panels of the first `size` rows, without the zeros right of the diagonal."""
        yield from (panel for panel in self._resident_panels if panel.shape[1] <= size)
        if self._spill_file:
            self._spill_file.seek(0)
            dtype = self._resident_panels[0].dtype
            for height, width in self._spilled_shapes:
                if width <= size:
                    yield np.fromfile(self._spill_file, dtype, height * width).reshape(height, -1)


def invert_cholesky(matrix: Floats) -> Floats:
    """Return a matrix W, in the precision of `matrix`, such that `W.T @ W` is its inverse.

    Parameters
    ----------
    matrix
        Symmetric, and positive definite but for rounding.
    """
    if len(matrix) <= _MAX_DIRECT_SIZE:
        try:
            return np.linalg.inv(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            eigenvalues, eigenvectors = np.linalg.eigh(matrix)
            return np.asarray((eigenvectors / np.abs(eigenvalues).clip(_MIN_EIGENVALUE) ** 0.5).T)
    half = len(matrix) // 2
    result = np.zeros_like(matrix)
    first = result[:half, :half] = invert_cholesky(matrix[:half, :half])
    factor_block = matrix[half:, :half] @ first.T
    second = invert_cholesky(matrix[half:, half:] - factor_block @ factor_block.T)
    result[half:, half:] = second
    result[half:, :half] = -second @ (factor_block @ first)
    return result
