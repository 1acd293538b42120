"""Permutation tests with effect sizes, and the step-down correction for a family of tests."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from kineme.arrays import Floats

PERMUTATION_COUNT = 4999
"""Random relabellings, where there are more in all. It gives p = 0.05 a standard error of 0.003."""

_UPPER_QUANTILE = 0.975
"""Of a two-sided 95% interval."""
_MIN_VARIANCE = 1e-10
"""Of values scaled to a unit range. It keeps t finite where a rank, say, is constant."""
_STATISTIC_DIGITS = 7
"""Statistics are compared at this many decimals of their arctangent, so that ties stay ties."""


class Effect(NamedTuple):
    """A difference of means and its standardized size, with 95% intervals that are not corrected.

    Attributes
    ----------
    difference, low, high
        In the unit of the measure. The interval is Welch's, or the paired t interval.
    size, size_low, size_high
        Hedges' g, with a normal interval; for pairs, in standard deviations of their differences.
        NaN if the measure does not vary.
    """

    difference: float
    low: float
    high: float
    size: float
    size_low: float
    size_high: float


def draw_group_labels(first_count: int, second_count: int, seed: int) -> Floats:
    """Return relabellings of two groups, shape (relabelling, subject), with 1 for the first group.

    Parameters
    ----------
    first_count, second_count
        The sizes of the groups. Row 0 is the observed labelling, with the first group first.
    seed
        The seed of the draws, if there are too many relabellings to list.
    """
    observed = np.repeat([1.0, 0.0], [first_count, second_count])
    if math.comb(len(observed), first_count) > PERMUTATION_COUNT + 1:
        rows = np.tile(observed, (PERMUTATION_COUNT, 1))
        return np.vstack([observed, np.random.default_rng(seed).permuted(rows, axis=1)])
    indices = np.array(list(itertools.combinations(range(len(observed)), first_count)))
    labels = np.zeros((len(indices), len(observed)))
    np.put_along_axis(labels, indices, 1, axis=1)
    return labels


def draw_signs(pair_count: int, seed: int) -> Floats:
    """Return sign flips of `pair_count` differences, drawn with `seed`. Row 0 flips none."""
    if 2**pair_count <= PERMUTATION_COUNT + 1:
        return np.array(list(itertools.product([1.0, -1.0], repeat=pair_count)))
    signs = np.random.default_rng(seed).choice([1.0, -1.0], (PERMUTATION_COUNT, pair_count))
    return np.vstack([np.ones(pair_count), signs])


def compute_welch_statistics(values: Floats, labels: Floats) -> Floats:
    """Return Welch's t for each relabelling, or 0 where a group has fewer than two values.

    Parameters
    ----------
    values
        Shape (subject,), or (relabelling, subject) if they depend on the labels. NaN is missing.
    labels
        From `draw_group_labels`.
    """
    is_observed = np.isfinite(values)
    scaled = np.nan_to_num((values - np.nanmean(values)) / (np.ptp(values[is_observed]) or 1))
    powers = np.stack([is_observed, scaled, scaled**2])
    first = powers @ labels.T if values.ndim == 1 else np.einsum("krs,rs->kr", powers, labels)
    second = powers.sum(axis=-1).reshape(3, -1) - first
    counts, sums, squares = np.stack([first, second], axis=1)
    is_defined = (counts >= 2).all(axis=0)
    counts = np.maximum(counts, 2)
    means = sums / counts
    variances = (squares - sums * means) / (counts - 1)
    errors = np.sqrt(np.maximum((variances / counts).sum(axis=0), _MIN_VARIANCE))
    return np.where(is_defined, (means[0] - means[1]) / errors, 0)


def compute_paired_statistics(differences: Floats, signs: Floats) -> Floats:
    """Return the sum of `differences` under each row of `signs`, which ranks as paired t does."""
    sums: Floats = signs @ np.nan_to_num(differences) / (np.nansum(np.abs(differences)) or 1)
    return sums


def compute_p_values(statistics: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return two-sided p-values, raw and corrected by step-down min-P (Westfall and Young 1993).

    Parameters
    ----------
    statistics
        For each test of a family, its statistic under the same relabellings, the observed first.
    """
    keys = -np.arctan(np.abs(statistics)).round(_STATISTIC_DIGITS)
    p_values = np.empty(keys.shape)  # Of every relabelling, as if it had been observed.
    for row, test_keys in enumerate(keys):
        _, inverse, counts = np.unique(test_keys, return_inverse=True, return_counts=True)
        p_values[row] = counts.cumsum()[inverse] / len(test_keys)
    order = np.argsort(p_values[:, 0], kind="stable")
    minima = np.minimum.accumulate(p_values[order[::-1]])[::-1]
    corrected = np.empty(len(keys))
    corrected[order] = np.maximum.accumulate((minima <= p_values[order, :1]).mean(axis=1))
    return p_values[:, 0], corrected


def estimate_group_effect(first: Floats, second: Floats) -> Effect:
    """Return the mean of `first` minus that of `second`, each of at least two finite values."""
    counts = np.array([len(first), len(second)])
    variances = np.array([first.var(ddof=1), second.var(ddof=1)])
    squared_errors = variances / counts
    welch_dof = squared_errors.sum() ** 2 / ((squared_errors**2 / (counts - 1)).sum() or 1)
    return _build_effect(
        float(first.mean() - second.mean()),
        error=math.sqrt(squared_errors.sum()),
        error_dof=max(1, welch_dof),
        deviation=math.sqrt(np.average(variances, weights=counts - 1)),
        counts=counts.tolist(),
    )


def estimate_paired_effect(differences: Floats) -> Effect:
    """Return the mean of at least two finite `differences`."""
    count, deviation = len(differences), float(differences.std(ddof=1))
    return _build_effect(
        float(differences.mean()), deviation / count**0.5, count - 1, deviation, [count]
    )


def _build_effect(
    difference: float, error: float, error_dof: float, deviation: float, counts: Sequence[int]
) -> Effect:
    """Add the intervals and Hedges' small-sample correction to a difference of means."""
    half_width = float(stdtrit(error_dof, _UPPER_QUANTILE)) * error
    correction = 1 - 3 / (4 * (sum(counts) - len(counts)) - 1)
    has_variance = deviation > _MIN_VARIANCE * abs(difference)
    size = correction * difference / deviation if has_variance and correction else math.nan
    size_error = math.sqrt(sum(1 / count for count in counts) + size**2 / (2 * sum(counts)))
    margin = float(ndtri(_UPPER_QUANTILE)) * size_error
    return Effect(
        difference,
        difference - half_width,
        difference + half_width,
        size,
        size - margin,
        size + margin,
    )
