"""The adapter protocols, and the squared distances on which all adapters operate.

An adapter is the only component that learns from a user's clips. It sees only squared distances
between descriptors, so an evaluation computes them once and slices them for each fold.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.jit import jit_compile

DistanceFunction: TypeAlias = Callable[[Integers, Integers], Floats]
"""Maps two arrays of clip indices to squared distances (descriptors, first, second)."""

_MIN_COMPILED_SIZE = 1_000_000
"""From this many elements, a compiled copy saves more time than it takes to load."""
_MIN_MEAN_DISTANCE = 1e-6
"""Keeps the kernel's gamma finite for a descriptor that is the same in every clip."""


@dataclass(frozen=True)
class ClassifierOutput:
    """The output of an adapter for a batch of clips.

    Parameters
    ----------
    probabilities
        Shape (clips, classes).
    descriptor_probabilities
        The probabilities from each descriptor alone, with shape (descriptors, clips, classes).
    acceptance_margin
        The open-set score minus its threshold, on the scale of a class score, with shape (clips,).
        It is negative for a clip that resembles no training clip.
    threshold_tolerance
        What to add to `acceptance_margin` for a segment of a stream, which is less exactly cut.
    """

    probabilities: Floats
    descriptor_probabilities: Floats
    acceptance_margin: Floats
    threshold_tolerance: float = 0.0

    @property
    def is_in_distribution(self) -> Array:
        """Whether each clip reaches the open-set threshold, with shape (clips,)."""
        return self.acceptance_margin >= 0


class KernelPriors(NamedTuple):
    """What is known of each descriptor's kernel before training. Each has shape (descriptors,).

    Parameters
    ----------
    weights
        The relative weights in a sum of the kernels.
    gate_gammas
        The gammas of an RBF kernel that multiplies that sum. Most are zero.
    typical_distances
        The squared distances between unrelated movements. They set the kernels' widths if the
        training clips, being of one class, cannot.
    """

    weights: Floats
    gate_gammas: Floats
    typical_distances: Floats

    def select_descriptors(self, indices: Integers) -> "KernelPriors":
        """Return the priors of the descriptors at `indices`."""
        return KernelPriors(*(values[indices] for values in self))


class Adapter(Protocol):
    """A classifier on squared distances. It holds settings only; `fit` returns what it learns."""

    def fit(
        self,
        distances: Floats,
        classes: Integers,
        groups: Integers,
        seed: int,
        *,
        groups_are_subjects: bool = False,
        priors: KernelPriors | None = None,
    ) -> dict[str, Array]:
        """Learn the classes of the training clips.

        Parameters
        ----------
        distances
            Squared distances among the training clips, with shape (descriptors, clips, clips).
        classes
            The class index of each clip, from 0, with shape (clips,).
        groups
            Shape (clips,). Clips of one recording have the same value. If all are -1, no clip is
            held out for validation.
        seed
            The seed of the validation folds.
        groups_are_subjects
            Whether all clips of one subject also have the same value in `groups`.
        priors
            Prior knowledge of the descriptors, which an adapter may ignore.

        Returns
        -------
        state
            The learned arrays. Model files store them under these keys.
        """

    def predict_scores(self, state: Mapping[str, Array], distances: Floats) -> ClassifierOutput:
        """Classify a batch of clips.

        Parameters
        ----------
        state
            The result of fitting.
        distances
            Squared distances with shape (descriptors, clips, reference clips), to the clips that
            `get_reference_indices` gives.
        """

    def get_variants(self) -> Mapping[str, "Adapter"]:
        """Return the settings of this adapter that an ablation compares, by title."""


@runtime_checkable
class BatchAdapter(Protocol):
    """An adapter that can also learn without holding all distances in memory."""

    def fit_in_batches(
        self,
        compute_distances: DistanceFunction,
        classes: Integers,
        groups: Integers,
        seed: int,
        *,
        groups_are_subjects: bool = False,
        priors: KernelPriors | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> dict[str, Array]:
        """Return the state that `Adapter.fit` would.

        Parameters
        ----------
        compute_distances
            Gives the squared distances between training clips, for batches of bounded size.
        classes, groups, seed, groups_are_subjects, priors
            As in `Adapter.fit`.
        progress
            Called after each batch of clips, if there are several.
        """


@dataclass(frozen=True)
class LazyDistances:
    """The squared distances (descriptors, clips, clips), computed only where they are indexed.

    Index it with `np.ix_(descriptor_indices, row_indices, column_indices)`.

    Parameters
    ----------
    descriptors
        The features of all clips by descriptor name, each with shape (clips, features).
    """

    descriptors: Mapping[str, Floats]

    def __getitem__(self, mesh: tuple[Integers, ...]) -> Floats:
        descriptor_indices, rows, columns = (indices.ravel() for indices in mesh)
        features = list(self.descriptors.values())
        distances = np.empty((len(descriptor_indices), len(rows), len(columns)), np.float32)
        for output, index in zip(distances, descriptor_indices, strict=True):
            row_features = column_features = gather_rows(features[index], rows)
            if not np.array_equal(rows, columns):
                column_features = gather_rows(features[index], columns)
            _fill_squared_distances(row_features, column_features, output)
        return distances


def select_distances(
    distances: Floats | LazyDistances,
    descriptor_indices: Integers,
    rows: Integers,
    columns: Integers,
) -> Floats:
    """Return `distances[np.ix_(descriptor_indices, rows, columns)]`, faster if it is large."""
    shape = len(descriptor_indices), len(rows), len(columns)
    if isinstance(distances, LazyDistances) or math.prod(shape) < _MIN_COMPILED_SIZE:
        return distances[np.ix_(descriptor_indices, rows, columns)]
    block = np.empty(shape, distances.dtype)
    for output, index in zip(block, descriptor_indices, strict=True):
        _copy_submatrix(distances[index], rows, columns.astype(np.uint64), output)
    return block


def gather_rows(values: Floats, indices: Integers) -> Floats:
    """Return `promote_to_float32(values[indices])`, faster if `values` is large."""
    if values.dtype != np.float16 or len(indices) * values.shape[1] < _MIN_COMPILED_SIZE:
        return promote_to_float32(values[indices])
    # numba has no float16, and NumPy converts it three times slower than a table does.
    rows = np.empty((len(indices), values.shape[1]), np.float32)
    _look_up_rows(_build_float16_table(), values.view(np.uint16), indices, rows)
    return rows


def compute_squared_distances(
    queries: Mapping[str, Floats], references: Mapping[str, Floats]
) -> Floats:
    """Return squared Euclidean distances, with shape (descriptors, queries, references).

    Parameters
    ----------
    queries, references
        Features by descriptor name, each with shape (clips, features).
    """
    query_count = len(next(iter(queries.values())))
    reference_count = len(next(iter(references.values())))
    distances = np.empty((len(queries), query_count, reference_count), np.float32)
    for output, name in zip(distances, queries, strict=True):
        _fill_squared_distances(queries[name], references[name], output)
    return distances


def promote_to_float32(values: Array) -> Floats:
    """Return `values` in at least float32. Features are stored in float16, but not computed in."""
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def compute_mean_distances(distances: Floats) -> Floats:
    """Return the mean of `distances` (descriptors, clips, clips) per descriptor.

    It sets the width of that descriptor's kernel.
    """
    return np.asarray(distances.mean(axis=(1, 2)).clip(_MIN_MEAN_DISTANCE))


def compute_balanced_weights(classes: Integers) -> Floats:
    """Return a weight per clip, with mean one, so that each of `classes` has the same total."""
    class_counts = np.bincount(classes)
    return np.asarray(len(classes) / np.count_nonzero(class_counts) / class_counts[classes])


def _fill_squared_distances(queries: Floats, references: Floats, output: Floats) -> None:
    """Write the squared distances between the rows of one descriptor into `output`."""
    is_symmetric = queries is references  # NumPy then computes only half of the product.
    queries = promote_to_float32(queries)
    references = queries if is_symmetric else promote_to_float32(references)
    products = queries @ references.T
    products *= -2
    products += np.vecdot(queries, queries)[:, None]
    products += np.vecdot(references, references)
    np.maximum(products, 0, out=output)


@functools.cache
def _build_float16_table() -> Floats:
    """Return the value of each bit pattern of a float16, in float32."""
    with np.errstate(invalid="ignore"):  # Some patterns are signalling NaNs.
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@jit_compile
def _look_up_rows(table: Floats, codes: Array, indices: Integers, output: Floats) -> None:
    """Set `output` to `table[codes[indices]]`."""
    for row in range(len(indices)):
        source = codes[indices[row]]
        for column in range(len(source)):
            output[row, column] = table[source[column]]


@jit_compile
def _copy_submatrix(matrix: Floats, rows: Integers, columns: Integers, output: Floats) -> None:
    """Set `output` to `matrix[np.ix_(rows, columns)]`."""
    for row in range(len(rows)):
        source = matrix[rows[row]]
        for column in range(len(columns)):
            output[row, column] = source[columns[column]]
