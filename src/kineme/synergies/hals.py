"""Compiled hierarchical alternating least squares (HALS) for the four multilinear models.

The data is a matrix whose rows run over an outer index p and an inner index q. The model is

    data[(p, q), n] = sum over k of outer[i_k, p] * inner[k, q] * column[j_k, n]

where `term_indices` lists the pair (i_k, j_k) of each term k. Pairs of equal indices give CP, all
combinations give space-by-time, and an outer index of length 1 gives NMF. The loops below use the
index names of this equation.

Each block is extrapolated after its update, with a restart when the error rises (Ang, Cohen,
Gillis and Hien 2021). Missing entries are re-estimated from the model in every iteration.
"""

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.runtime.jit import jit_compile

_OUTER, _INNER, _COLUMN = range(3)
# Consecutive iterations within the tolerance. With momentum the error is not monotonic, so a
# single small change does not show convergence.
CONVERGED_ITERATIONS = 2
# Squared norm below which a Gram diagonal entry counts as zero, for data with a mean of 1.
_MIN_GRAM_DIAGONAL = 1e-30
# Columns updated together: 2 KiB per row, so that a tile of a factor stays in the CPU cache.
_TILE_WIDTH = 256
# Passes over the rows per block update. The second costs little, and saves whole iterations.
_ROW_PASSES = 2
# Parameters of the adaptive momentum scheme: the initial value, the divisor at a restart,
# and the factors per successful iteration of the momentum and of its upper bound.
INITIAL_MOMENTUM = 0.5
_MOMENTUM_DECAY = 1.5
_MOMENTUM_GROWTH = 1.05
_MAX_MOMENTUM_GROWTH = 1.01


@jit_compile
def run_hals(
    data: Floats,
    bases: tuple[Floats, ...],
    missing_indices: Integers,
    term_indices: Integers,
    outer: Floats,
    inner: Floats,
    column: Floats,
    is_free: Array,
    tolerance: float,
    imputation_weight: float,
    warm_start: bool,
    max_iterations: int,
) -> tuple[float, bool]:
    """Minimize the squared error over non-negative factors, in place.

    Parameters
    ----------
    data
        Shape (p x q, n), where a compressed index runs over the vectors of its basis.
    bases
        For p, q and n, orthonormal rows of shape (basis vector, index); empty if not compressed.
    missing_indices
        Flat indices of the entries of `data` that hold imputed values. They are overwritten.
    term_indices
        The outer and the column module of each term, shape (2, term).
    outer, inner, column
        The factors, of shapes (outer module, p), (term, q) and (column module, n).
    is_free
        Whether `outer`, `inner` and `column` are updated, shape (3,).
    tolerance
        The change in squared error per iteration that counts as converged.
    imputation_weight
        The weight of an imputed entry in the error, from 0 to 1. Observed entries have 1.
    warm_start
        Whether to re-estimate the missing entries already in the first iteration.
    max_iterations
        The iteration limit.

    Returns
    -------
    squared_error, converged
    """
    # Each helper is called from as few places as possible, since every call is compiled inline.
    outer_indices, column_indices = term_indices[0], term_indices[1]
    has_missing = len(missing_indices) > 0
    is_data_reread = has_missing or is_free[_OUTER] or is_free[_COLUMN]
    factors, previous_factors = (outer, inner, column), (outer.copy(), inner.copy(), column.copy())
    grams, coordinates, is_stale = [outer] * 3, [outer] * 3, [True] * 3

    imputed_values, observed_energy = split_energy(data, missing_indices)
    energy = observed_energy
    for value in imputed_values:
        energy += value * value

    momentum, max_momentum = INITIAL_MOMENTUM, 1.0
    error = np.inf
    converged_count = 0
    row_factors: Floats = np.zeros((len(column), len(data)))
    projections = target = gram = row_factors  # Placeholders, which fix the types.
    for iteration in range(1, max_iterations + 1):
        for block in (_COLUMN, _OUTER, _INNER):
            for index in range(3):
                if is_stale[index]:
                    factor, basis, is_stale[index] = factors[index], bases[index], False
                    grams[index] = compute_gram(factor)
                    coordinates[index] = np.dot(factor, basis.T) if len(basis) else factor

            if block == _COLUMN and (has_missing or is_free[_COLUMN]):
                _fill_row_factors(
                    coordinates[_OUTER], coordinates[_INNER], term_indices, row_factors
                )
                if has_missing and (iteration > 1 or warm_start):
                    energy = observed_energy + estimate_missing_entries(
                        data,
                        missing_indices,
                        imputed_values,
                        imputation_weight,
                        row_factors,
                        column,
                    )
            elif block == _OUTER and (iteration == 1 or is_data_reread):
                projections = np.dot(coordinates[_COLUMN], data.T)

            if block == _INNER:  # The error needs these even if the block is fixed.
                if iteration == 1 or is_data_reread:
                    target = _compute_inner_target(projections, coordinates[_OUTER], term_indices)
                    gram = _compute_term_gram(grams[_OUTER], grams[_COLUMN], term_indices)
            elif not is_free[block]:
                continue
            else:
                if block == _COLUMN:
                    target = np.dot(row_factors, data)
                    fixed_gram, fixed_indices, indices = (
                        grams[_OUTER],
                        outer_indices,
                        column_indices,
                    )
                else:
                    target = _compute_outer_target(
                        projections, coordinates[_INNER], term_indices, len(outer)
                    )
                    fixed_gram, fixed_indices, indices = (
                        grams[_COLUMN],
                        column_indices,
                        outer_indices,
                    )
                gram = _compute_module_gram(
                    grams[_INNER], fixed_gram, fixed_indices, indices, len(factors[block])
                )
            if len(bases[block]) and (iteration == 1 or is_data_reread):
                target = np.dot(target, bases[block])
            if is_free[block]:
                update_rows(factors[block], target, gram)
                if block != _INNER:
                    _extrapolate_factor(factors[block], previous_factors[block], momentum)
                    is_stale[block] = True

        # |data - model|² = |data|² - 2 <data, model> + |model|², without forming the model.
        previous_error = error
        error = (
            energy
            - 2 * compute_inner_product(target, inner)
            + compute_inner_product(gram, compute_gram(inner))
        )
        converged_count = converged_count + 1 if abs(previous_error - error) <= tolerance else 0
        if converged_count == CONVERGED_ITERATIONS:
            return error, True
        if iteration == max_iterations:
            break

        is_restart = error > previous_error
        if is_free[_INNER]:  # Extrapolation clips at zero, and a fixed block may be signed.
            _extrapolate_factor(inner, previous_factors[_INNER], 0.0 if is_restart else momentum)
            is_stale[_INNER] = is_data_reread
        if is_restart:  # Return to the factors before extrapolation.
            for block in (_OUTER, _COLUMN):
                _copy_matrix(previous_factors[block], factors[block])
            is_stale[_OUTER] = True
        momentum, max_momentum = adapt_momentum(momentum, max_momentum, is_restart)
    return error, False


@jit_compile
def adapt_momentum(momentum: float, max_momentum: float, is_restart: bool) -> tuple[float, float]:
    """Return the next `momentum` and `max_momentum`: lower if `is_restart`, otherwise higher."""
    if is_restart:
        return momentum / _MOMENTUM_DECAY, momentum
    return (
        min(max_momentum, momentum * _MOMENTUM_GROWTH),
        min(1.0, max_momentum * _MAX_MOMENTUM_GROWTH),
    )


@jit_compile
def split_energy(data: Floats, missing_indices: Integers) -> tuple[Floats, float]:
    """Return the entries of `data` at `missing_indices`, and the sum of squares of the others."""
    imputed_values = np.empty(len(missing_indices))
    observed_energy = compute_inner_product(data, data)
    for index in range(len(missing_indices)):
        offset, width = missing_indices[index], data.shape[1]
        imputed_values[index] = data[offset // width, offset % width]
        observed_energy -= imputed_values[index] * imputed_values[index]
    return imputed_values, observed_energy


@jit_compile
def update_rows(factor: Floats, target: Floats, gram: Floats) -> None:
    """Run non-negative coordinate descent on `gram @ factor = target`, one row at a time."""
    row_count, column_count = factor.shape
    residual = np.empty(_TILE_WIDTH)
    unrolled_count = row_count - row_count % 4
    for tile_offset in range(0, column_count, _TILE_WIDTH):  # Columns are independent.
        # Unsigned indices remove numba's check for negative ones, which prevents vectorization.
        start = np.uint64(tile_offset)
        width = np.uint64(min(_TILE_WIDTH, column_count - tile_offset))
        for step in range(_ROW_PASSES * row_count):
            k = step % row_count
            if gram[k, k] < _MIN_GRAM_DIAGONAL:
                continue  # The term is zero in another block. Keeping this row lets it recover.
            for n in range(width):
                residual[n], factor[k, start + n] = target[k, start + n], 0.0
            for m in range(0, unrolled_count, 4):  # Unrolled, to load and store `residual` less.
                a, b, c, d = gram[k, m], gram[k, m + 1], gram[k, m + 2], gram[k, m + 3]
                for n in range(width):
                    index = start + n
                    partial_sum = a * factor[m, index] + b * factor[m + 1, index]
                    residual[n] -= partial_sum + c * factor[m + 2, index] + d * factor[m + 3, index]
            for m in range(unrolled_count, row_count):
                a = gram[k, m]
                for n in range(width):
                    residual[n] -= a * factor[m, start + n]
            scale = 1 / gram[k, k]
            for n in range(width):
                value = residual[n] * scale
                factor[k, start + n] = value if value > 0 else 0.0


@jit_compile
def _extrapolate_factor(factor: Floats, previous: Floats, momentum: float) -> None:
    """Move `factor` further along its last step, and store its old value in `previous`."""
    for k in range(factor.shape[0]):
        for n in range(factor.shape[1]):
            value = factor[k, n] + momentum * (factor[k, n] - previous[k, n])
            previous[k, n] = factor[k, n]
            factor[k, n] = value if value > 0 else 0.0


@jit_compile
def _copy_matrix(source: Floats, destination: Floats) -> None:
    """Copy `source` into `destination`, which has the same shape."""
    for k in range(source.shape[0]):
        for n in range(source.shape[1]):
            destination[k, n] = source[k, n]


@jit_compile
def compute_gram(factor: Floats) -> Floats:
    """Return `factor @ factor.T`."""
    row_count, column_count = factor.shape
    gram = np.empty((row_count, row_count))
    for k in range(row_count):
        for m in range(k + 1):
            total = 0.0
            for n in range(column_count):
                total += factor[k, n] * factor[m, n]
            gram[k, m] = gram[m, k] = total
    return gram


@jit_compile
def compute_inner_product(first: Floats, second: Floats) -> float:
    """Return the Frobenius inner product of two matrices."""
    total = 0.0
    for k in range(first.shape[0]):
        for n in range(first.shape[1]):
            total += first[k, n] * second[k, n]
    return total


@jit_compile
def _compute_module_gram(
    inner_gram: Floats,
    fixed_gram: Floats,
    fixed_indices: Integers,
    module_indices: Integers,
    module_count: int,
) -> Floats:
    """Return the normal matrix for updating the outer or column block, with the other one fixed.

    Term k uses row `fixed_indices[k]` of the fixed block and row `module_indices[k]` of the
    updated block. Terms that share a row of the updated block are summed.
    """
    gram = np.zeros((module_count, module_count))
    for k in range(len(module_indices)):
        gram_row, weights = gram[module_indices[k]], fixed_gram[fixed_indices[k]]
        for m in range(len(module_indices)):
            weight = weights[np.uint64(fixed_indices[m])]
            gram_row[np.uint64(module_indices[m])] += inner_gram[k, m] * weight
    return gram


@jit_compile
def _compute_term_gram(outer_gram: Floats, column_gram: Floats, term_indices: Integers) -> Floats:
    """Return the normal matrix for updating the inner block, of shape (term, term)."""
    term_count = term_indices.shape[1]
    gram = np.empty((term_count, term_count))
    for k in range(term_count):
        outer_row, column_row = outer_gram[term_indices[0, k]], column_gram[term_indices[1, k]]
        for m in range(term_count):
            i, j = np.uint64(term_indices[0, m]), np.uint64(term_indices[1, m])
            gram[k, m] = outer_row[i] * column_row[j]
    return gram


@jit_compile
def _fill_row_factors(
    outer: Floats, inner: Floats, term_indices: Integers, row_factors: Floats
) -> None:
    """Fill `row_factors` (column module, p x q) so that the model is `row_factors.T @ column`."""
    row_factors.fill(0.0)
    folded = row_factors.reshape(len(row_factors), outer.shape[1], inner.shape[1])
    for k in range(len(inner)):
        i, j = term_indices[0, k], term_indices[1, k]
        for p in range(outer.shape[1]):
            weight = outer[i, p]
            for q in range(inner.shape[1]):
                folded[j, p, q] += weight * inner[k, q]


@jit_compile
def _compute_outer_target(
    projections: Floats, inner: Floats, term_indices: Integers, module_count: int
) -> Floats:
    """Return the right-hand side for the outer block, from `projections = column @ data.T`."""
    folded = projections.reshape(len(projections), -1, inner.shape[1])
    target = np.zeros((module_count, folded.shape[1]))
    for k in range(len(inner)):
        i, j = term_indices[0, k], term_indices[1, k]
        for p in range(folded.shape[1]):
            total = 0.0
            for q in range(inner.shape[1]):
                total += folded[j, p, q] * inner[k, q]
            target[i, p] += total
    return target


@jit_compile
def _compute_inner_target(projections: Floats, outer: Floats, term_indices: Integers) -> Floats:
    """Return the right-hand side for the inner block, from `projections = column @ data.T`."""
    folded = projections.reshape(len(projections), outer.shape[1], -1)
    target = np.zeros((term_indices.shape[1], folded.shape[2]))
    for k in range(len(target)):
        i, j = term_indices[0, k], term_indices[1, k]
        for p in range(outer.shape[1]):
            weight = outer[i, p]
            for q in range(folded.shape[2]):
                target[k, q] += weight * folded[j, p, q]
    return target


@jit_compile
def estimate_missing_entries(
    data: Floats,
    missing_indices: Integers,
    imputed_values: Floats,
    weight: float,
    row_factors: Floats,
    column: Floats,
) -> float:
    """Set each missing entry to `weight * imputed + (1 - weight) * model`.

    Returns their contribution to the energy, including the term that makes the squared error
    count each imputed value with `weight`.
    """
    model, flat_data = np.dot(row_factors.T, column).ravel(), data.ravel()
    energy = 0.0
    for index in range(len(missing_indices)):
        offset = missing_indices[index]
        residual = imputed_values[index] - model[offset]
        flat_data[offset] = imputed_values[index] - (1 - weight) * residual
        energy += flat_data[offset] ** 2 + weight * (1 - weight) * residual**2
    return energy
