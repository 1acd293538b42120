"""Goodness of fit (R², VAF) and similarity of modules, shared by all synergy models.

Missing entries (NaN) are never scored. The order and scale of modules are arbitrary, so sets of
modules are compared by cosine similarity after an optimal one-to-one assignment.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from kineme.arrays import Floats, Integers

# Cosine similarity from which two modules count as the same solution. It only removes duplicates
# from the multi-start search, so it is stricter than any threshold for physiological similarity.
_DUPLICATE_COSINE = 0.95


@dataclass(frozen=True, eq=False)
class Scores:
    """1 - SSE / SST for several definitions of SST. A score whose SST is zero is NaN.

    Attributes
    ----------
    r2
        SST about the grand mean.
    vaf
        Variance accounted for: SST about zero.
    r2_about_muscle_means
        SST about the mean of each muscle.
    vaf_by_muscle
        VAF per muscle, shape (muscle,).
    """

    r2: float
    vaf: float
    r2_about_muscle_means: float
    vaf_by_muscle: Floats


class Scorer:
    """Score any number of estimates of one array, computing the totals only once.

    Parameters
    ----------
    observed
        Shape (muscle, ...), with NaN for missing entries.

    Attributes
    ----------
    total_squares
        Sum of squares of `observed` about its grand mean.
    """

    def __init__(self, observed: Floats) -> None:
        muscle_count = len(observed)
        self._observed = observed.reshape(muscle_count, -1)
        self._missing_indices = np.nonzero(np.isnan(self._observed))
        missing_counts = np.bincount(self._missing_indices[0], minlength=muscle_count)
        observed_counts = self._observed.shape[1] - missing_counts
        muscle_sums = np.nansum(self._observed, axis=1)
        muscle_means = muscle_sums / observed_counts.clip(1)
        grand_mean = muscle_sums.sum() / max(observed_counts.sum(), 1)
        self._squares_about_zero = self._sum_squared_errors(0.0)
        self._squares_about_muscle_means = self._sum_squared_errors(muscle_means[:, None]).sum()
        self.total_squares = float(self._sum_squared_errors(grand_mean).sum())

    def compute_scores(self, estimate: Floats) -> Scores:
        """Score one estimate.

        Parameters
        ----------
        estimate
            Same shape and unit as `observed`.
        """
        muscle_errors = self._sum_squared_errors(estimate.reshape(self._observed.shape))
        totals = np.array(
            [self.total_squares, self._squares_about_zero.sum(), self._squares_about_muscle_means]
        )
        r2, vaf, r2_about_muscle_means = _compute_explained(muscle_errors.sum(), totals).tolist()
        vaf_by_muscle = _compute_explained(muscle_errors, self._squares_about_zero)
        return Scores(r2, vaf, r2_about_muscle_means, vaf_by_muscle)

    def _sum_squared_errors(self, estimate: Floats | float) -> Floats:
        """Return the SSE over the observed entries of each muscle."""
        residual = self._observed - estimate
        residual[self._missing_indices] = 0
        muscle_errors: Floats = np.einsum("mn,mn->m", residual, residual)
        return muscle_errors


def compute_r2(observed: Floats, estimate: Floats) -> float:
    """Compute 1 - SSE / SST about the grand mean.

    Parameters
    ----------
    observed
        Any shape, with NaN for missing entries.
    estimate
        Same shape and unit as `observed`.

    Examples
    --------
    >>> compute_r2(np.array([0.0, 2.0, np.nan]), np.array([0.5, 1.5, 9.0]))
    0.75
    """
    return Scorer(observed).compute_scores(estimate).r2


def _compute_explained(squared_errors: Floats, total_squares: Floats) -> Floats:
    """Return 1 - SSE / SST, or NaN where SST is zero."""
    explained: Floats = 1 - squared_errors / np.where(total_squares > 0, total_squares, np.nan)
    return explained


def compute_norms(modules: Floats) -> Floats:
    """Compute the divisor that scales each module to unit length.

    Parameters
    ----------
    modules
        Shape (..., feature).

    Returns
    -------
    Floats
        Shape (..., 1): the Euclidean norm, or 1 for an all-zero module.
    """
    norms = np.sqrt(np.einsum("...n,...n->...", modules, modules))[..., None]
    return np.where(norms > 0, norms, 1.0)


def match_modules(first: Floats, second: Floats) -> tuple[Integers, Integers, Floats]:
    """Pair two sets of modules one-to-one, maximizing the total cosine similarity.

    Parameters
    ----------
    first, second
        Shape (module, feature). The module counts may differ.

    Returns
    -------
    first_indices, second_indices, cosines
        One item per pair, as many as the smaller set has modules.

    Examples
    --------
    >>> match_modules(np.array([[1.0, 0], [0, 2]]), np.array([[0, 5.0], [4, 3]]))
    (array([0, 1]), array([1, 0]), array([0.8, 1. ]))
    """
    cosines = _compute_cosines(np.asarray(first), np.asarray(second))
    first_indices, second_indices = scipy.optimize.linear_sum_assignment(cosines, maximize=True)
    return first_indices, second_indices, cosines[first_indices, second_indices]


def compute_agreement(modules: Floats, other_sets: Floats) -> float:
    """Compute the mean cosine between `modules` and their matches in each of `other_sets`.

    Parameters
    ----------
    modules
        Shape (module, feature).
    other_sets
        Shape (set, module, feature).
    """
    matched_cosines = [
        cosines[scipy.optimize.linear_sum_assignment(cosines, maximize=True)]
        for cosines in _compute_cosines(modules, other_sets)
    ]
    return min(1.0, float(np.mean(matched_cosines)))


def align_modules(reference: Floats, modules: Floats) -> tuple[Floats, Floats]:
    """Reorder `modules` to match `reference`, and shift spatiotemporal ones to the best lag.

    Parameters
    ----------
    reference, modules
        Equal shapes: (module, feature), or (module, muscle, lag).

    Returns
    -------
    aligned, cosines
        `modules` in the order of `reference`, and the cosine of each pair.
    """
    if reference.ndim == 2:
        _, indices, cosines = match_modules(reference, modules)
        return modules[indices], cosines
    module_count, _, lag_count = reference.shape
    # Zero padding makes the circular cross-correlation a linear one.
    spectra = [np.fft.rfft(array, 2 * lag_count) for array in (reference, modules)]
    products = np.fft.irfft(np.einsum("imf,jmf->ijf", spectra[0].conj(), spectra[1]))
    norms = [compute_norms(array.reshape(module_count, -1)) for array in (reference, modules)]
    all_cosines = products.max(axis=2) / (norms[0] * norms[1].T)
    pairs = scipy.optimize.linear_sum_assignment(all_cosines, maximize=True)
    padded = np.pad(modules[pairs[1]], ((0, 0), (0, 0), (0, lag_count)))
    lags = (np.arange(lag_count) + products[pairs].argmax(axis=1)[:, None]) % (2 * lag_count)
    return np.take_along_axis(padded, lags[:, None], axis=2), all_cosines[pairs]


def select_distinct_sets(module_sets: Floats, order: list[int], count: int) -> list[int]:
    """Return the first sets of modules in `order` that duplicate no earlier one.

    Parameters
    ----------
    module_sets
        Shape (set, module, feature).
    order
        Indices into `module_sets`, highest priority first.
    count
        The maximum number of sets to return.
    """

    def is_duplicate(index: int, other_index: int) -> bool:
        _, _, cosines = match_modules(module_sets[index], module_sets[other_index])
        return bool(cosines.min() >= _DUPLICATE_COSINE)

    selected_indices: list[int] = []
    for index in order:
        if not any(is_duplicate(index, other_index) for other_index in selected_indices):
            selected_indices.append(index)
        if len(selected_indices) == count:
            break
    return selected_indices


def _compute_cosines(first: Floats, second: Floats) -> Floats:
    """Return the cosines of all pairs of rows; `second` may have leading batch axes."""
    return (first / compute_norms(first)) @ (second / compute_norms(second)).swapaxes(-1, -2)
