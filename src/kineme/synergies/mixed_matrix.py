"""Mixed-matrix factorization (Scano, Mira and d'Avella 2022): signed spatial modules.

    y[m, c, t] = sum_i spatial[i, m] * coefficients[c, i, t],    coefficients >= 0

The modules span a cone that contains the samples, and any wider cone fits as well. The published
algorithm narrows it with a penalty on the weights. Here the modules have unit length, and a small
L1 penalty on the coefficients has that role. The coefficients are then refitted without it.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.runtime.blas import limit_blas_threads
from kineme.runtime.jit import jit_compile
from kineme.synergies import hals, solver
from kineme.synergies.envelopes import ScaledEnvelopes
from kineme.synergies.metrics import compute_agreement, compute_norms
from kineme.synergies.model_protocol import MAX_ITERATIONS, Decomposition, Precision, Rank, Solution
from kineme.synergies.multilinear import SpatialModel, find_estimable_entries

# The L1 penalty, in root mean square norms of a sample, is this factor times the relative noise
# level, within these bounds. Chosen on simulations with 0 to 30% noise.
_PENALTY_PER_NOISE, _MIN_PENALTY, _MAX_PENALTY = 0.04, 0.0005, 0.008
# Updates of the coefficients of all samples before modules that were fitted to a subset may move.
_WARM_START_UPDATES = 10


class _Candidate(NamedTuple):
    """The factors of one initialization: shapes (module, channel) and (module, sample)."""

    spatial: Floats
    coefficients: Floats


@dataclass(frozen=True)
class MixedMatrixModel(SpatialModel):
    """The spatial model with signed data and weights, whose projection it shares.

    Attributes
    ----------
    non_negative
        The channels whose weights must not be negative.
    """

    name: ClassVar[str] = "mixed-matrix"
    title: ClassVar[str] = "Mixed-matrix"
    is_signed: ClassVar[bool] = True

    non_negative: tuple[str, ...] = ()

    def fit(
        self, data: ScaledEnvelopes, rank: Rank, *, starts: int, seed: int, precision: Precision
    ) -> Solution:
        """See `SynergyModel.fit`."""
        assert isinstance(rank, int)
        values = data.values.reshape(len(data.values), -1)
        missing_indices = find_estimable_entries(data, [(0,), (1, 2)])
        is_signed = ~np.isin(data.tensor.labels.muscles, self.non_negative)
        rng = np.random.default_rng(seed)
        sample = values
        if not len(missing_indices) and values.shape[1] > solver.SAMPLED_COLUMN_COUNT:
            columns = rng.choice(values.shape[1], solver.SAMPLED_COLUMN_COUNT, replace=False)
            sample = np.ascontiguousarray(values[:, columns])

        def run_stage(matrix: Floats, stage: solver.Stage, start: _Candidate) -> tuple[float, bool]:
            return _run_descent(
                matrix.copy() if len(missing_indices) else matrix,
                missing_indices,
                *start,
                is_signed,
                penalty,
                stage.tolerance * data.total_squares * matrix.size / values.size,
                stage.imputation_weight,
                stage.warm_start,
            )

        with limit_blas_threads():
            penalty = _compute_penalty(sample, rank)
            initializations = [
                _Candidate(_draw_modules(sample, rng.random(rank)), np.zeros((rank, len(sample.T))))
                for _ in range(starts)
            ]
            run_all = partial(solver.map_initializations, problem_size=sample.size * rank)
            results = run_all(partial(run_stage, sample, solver.SCREENING), initializations)
            ranking = sorted(range(starts), key=results.__getitem__)[: solver.REFINED_COUNT]
            finalists = [initializations[index] for index in ranking]
            results = run_all(partial(run_stage, sample, solver.REFINEMENT), finalists)
            (_, converged), best_index = min(zip(results, ranking, strict=True))
            best = initializations.pop(best_index)
            if precision >= Precision.POLISHED:
                if sample is not values:
                    best = best._replace(coefficients=np.zeros((rank, values.shape[1])))
                    target, gram = best.spatial @ values - penalty, best.spatial @ best.spatial.T
                    for _ in range(_WARM_START_UPDATES):
                        hals.update_rows(best.coefficients, target, gram)
                _, converged = run_stage(values, solver.POLISHING, best)
            decomposition = self._solve_coefficients(data, best.spatial, precision)
        others = np.array([candidate.spatial for candidate in initializations])
        agreement = compute_agreement(best.spatial, others) if starts > 1 else None
        return Solution(decomposition, converged, agreement)

    def _solve_coefficients(
        self, data: ScaledEnvelopes, spatial: Floats, precision: Precision
    ) -> Decomposition:
        """Refit the coefficients without the penalty, and sort the modules by time."""
        problem = self._build_problem(data, [self.coefficient_support])
        stage = solver.EXACT_COEFFICIENTS if precision == Precision.EXACT else solver.POLISHING
        factors, _ = problem.project(len(spatial), {solver.Block.INNER: spatial}, stage)
        coefficients = self._extract_coefficients(factors, data.values.shape) * data.scale
        return self._build_decomposition(factors, coefficients)


def _compute_penalty(values: Floats, rank: int) -> float:
    """Return the L1 penalty, with the noise estimated from the eigenvalues beyond `rank`."""
    variances = np.linalg.eigvalsh(values @ values.T / values.shape[1]).clip(0)
    if not variances.any():
        return 0.0
    noise_level = np.sqrt(variances[: max(1, len(values) - rank)].mean() / variances.mean())
    relative_penalty = np.clip(_PENALTY_PER_NOISE * noise_level, _MIN_PENALTY, _MAX_PENALTY)
    return float(relative_penalty * np.sqrt(variances.sum()))


def _draw_modules(values: Floats, quantiles: Floats) -> Floats:
    """Choose one column of `values` per quantile as a unit module, by k-means++ on directions.

    The initial cone then lies inside the data, and the descent widens it only as far as needed.
    """
    energies = np.einsum("mn,mn->n", values, values)
    residual_energies = energies
    modules = []
    for quantile in quantiles:
        cumulative = np.cumsum(residual_energies**2)
        column = values[:, np.searchsorted(cumulative, quantile * cumulative[-1])]
        modules.append(column / compute_norms(column))
        explained = np.maximum(0, modules[-1] @ values) ** 2
        residual_energies = np.minimum(residual_energies, energies - explained)
    return np.array(modules)


@jit_compile
def _run_descent(
    data: Floats,
    missing_indices: Integers,
    spatial: Floats,
    coefficients: Floats,
    is_signed: Array,
    penalty: float,
    tolerance: float,
    imputation_weight: float,
    warm_start: bool,
) -> tuple[float, bool]:
    """Minimize SSE + 2 `penalty` sum(`coefficients`) in place; return it and whether it converged.

    `data` has the shape (channel, sample). Momentum and missing entries are handled as in
    `hals.run_hals`, except that only `spatial` is extrapolated.
    """
    imputed_values, observed_energy = hals.split_energy(data, missing_indices)
    energy = hals.compute_inner_product(data, data)
    previous_spatial = spatial.copy()
    momentum, max_momentum = hals.INITIAL_MOMENTUM, 1.0
    loss, converged_count = np.inf, 0
    for iteration in range(MAX_ITERATIONS):
        if len(missing_indices) and (iteration or warm_start):
            energy = observed_energy + hals.estimate_missing_entries(
                data, missing_indices, imputed_values, imputation_weight, spatial, coefficients
            )
        target = np.dot(spatial, data)
        for k in range(target.shape[0]):
            for n in range(target.shape[1]):
                target[k, n] -= penalty
        spatial_gram = hals.compute_gram(spatial)
        hals.update_rows(coefficients, target, spatial_gram)
        gram = hals.compute_gram(coefficients)

        previous_loss = loss
        loss = (
            energy
            - 2 * hals.compute_inner_product(target, coefficients)
            + hals.compute_inner_product(spatial_gram, gram)
        )
        converged_count = converged_count + 1 if abs(previous_loss - loss) <= tolerance else 0
        if converged_count == hals.CONVERGED_ITERATIONS:
            return loss, True
        is_restart = loss > previous_loss
        momentum, max_momentum = hals.adapt_momentum(momentum, max_momentum, is_restart)
        _update_modules(spatial, np.dot(coefficients, data.T), gram, is_signed)
        for k in range(len(spatial)):
            for m in range(spatial.shape[1]):
                step = 0.0 if is_restart else spatial[k, m] - previous_spatial[k, m]
                previous_spatial[k, m] = spatial[k, m]
                spatial[k, m] += momentum * step
            _project_module(spatial[k], is_signed)
    return loss, False


@jit_compile
def _update_modules(spatial: Floats, target: Floats, gram: Floats, is_signed: Array) -> None:
    """Run one pass of block coordinate descent on `gram @ spatial = target`, for unit rows."""
    for k in range(len(spatial)):
        if gram[k, k] == 0:
            continue  # The module is unused. Keeping it lets it recover.
        for m in range(spatial.shape[1]):
            spatial[k, m] = 0.0
            total = target[k, m]
            for other in range(len(spatial)):
                total -= gram[k, other] * spatial[other, m]
            spatial[k, m] = total
        _project_module(spatial[k], is_signed)


@jit_compile
def _project_module(module: Floats, is_signed: Array) -> None:
    """Clip the weights that are not signed at zero, and scale `module` to unit length."""
    squared_norm = 0.0
    for m in range(len(module)):
        if module[m] < 0 and not is_signed[m]:
            module[m] = 0.0
        squared_norm += module[m] ** 2
    if squared_norm > 0:
        for m in range(len(module)):
            module[m] /= np.sqrt(squared_norm)
