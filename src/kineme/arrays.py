"""Array type aliases for signatures, and vector normalization. Docstrings give the shapes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Bytes: TypeAlias = NDArray[np.uint8]

_MIN_VECTOR_LENGTH = 1e-9
"""Below this length, rounding errors determine the direction of a vector in metres."""


def normalize_vectors(vectors: Floats, softness: float = 0.0) -> Floats:
    """Scale vectors to unit length.

    Parameters
    ----------
    vectors
        Shape (..., dimensions).
    softness
        If positive, vectors that are not much longer than this stay shorter than 1, and a zero
        vector stays zero. Otherwise a zero vector, which has no direction, gives NaN.

    Examples
    --------
    >>> normalize_vectors(np.array([[3.0, 4.0], [0.0, 0.0]])).tolist()
    [[0.6, 0.8], [nan, nan]]
    >>> normalize_vectors(np.array([[0.0, 3.0], [0.0, 0.0]]), softness=4).tolist()
    [[0.0, 0.6], [0.0, 0.0]]
    """
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    if softness:
        return np.asarray(vectors / np.hypot(lengths, softness))
    return np.asarray(vectors / np.where(lengths > _MIN_VECTOR_LENGTH, lengths, np.nan))
