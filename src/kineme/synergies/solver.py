"""Multi-start search for the three-block non-negative factorization that `hals` defines.

All initializations run the screening stage, the best `REFINED_COUNT` the refinement stage, and only
the best one is polished. On large data the stages use a compressed copy, and a last
one corrects the solution on the full data.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (numba's BLAS must be loaded before it is limited)

from kineme.arrays import Floats, Integers
from kineme.progress import ignore_progress
from kineme.runtime.blas import limit_blas_threads
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.compression import CompressedArray
from kineme.synergies.hals import run_hals
from kineme.synergies.metrics import compute_agreement, select_distinct_sets
from kineme.synergies.model_protocol import MAX_ITERATIONS, Precision, Rank

Start = TypeVar("Start")
Result = TypeVar("Result")

# The constants and stages below were tuned on the development data and the simulator.
# benchmarks/synergies_speed.py measures their effect on time and R².
REFINED_COUNT = 3
"""Initializations that continue after the screening stage."""
MIN_COMPRESSED_SIZE = 5000
"""Entries from which the search runs on compressed data."""
MIN_THREADED_SIZE = 100_000
"""Entries x terms from which initializations run in threads; below, thread startup dominates."""
SAMPLED_COLUMN_COUNT = 5000
"""Samples on which a model with coefficients for each sample is searched."""
_SCREENED_COLUMN_COUNT = 1000
"""Those of the samples on which the initializations are screened."""
# A compressed axis has this many more basis vectors than its block has rows.
_SCREENING_OVERSAMPLING, _REFINEMENT_OVERSAMPLING = 2, 10
_BASIS_SIZE_STEP = 20
"""Basis sizes are rounded up to a multiple of this, so that many ranks share one compression."""


class Stage(NamedTuple):
    """The settings of one call of `run_hals`."""

    tolerance: float
    """The change in R² per iteration at which to stop."""
    imputation_weight: float
    """Weight of a missing entry's imputed mean. At 0 a module can diverge inside a gap."""
    warm_start: bool
    """Whether the factors already fit well enough to estimate missing entries."""


SCREENING = Stage(tolerance=1e-4, imputation_weight=0.15, warm_start=False)
REFINEMENT = Stage(tolerance=1e-6, imputation_weight=0.15, warm_start=True)
POLISHING = Stage(tolerance=1e-7, imputation_weight=0.01, warm_start=True)
_DECOMPRESSION = POLISHING._replace(tolerance=2e-6)
EXACT_COEFFICIENTS = Stage(tolerance=1e-13, imputation_weight=0.01, warm_start=True)


class Block(IntEnum):
    """The index of a block in `Factors`."""

    OUTER = 0
    INNER = 1
    COLUMN = 2


class Factors(NamedTuple):
    """The three blocks that `run_hals` optimizes in place.

    Attributes
    ----------
    outer
        Shape (outer module, outer index).
    inner
        Shape (term, inner index).
    column
        Shape (column module, column index).
    """

    outer: Floats
    inner: Floats
    column: Floats


class _StageResult(NamedTuple):
    """The result of one stage for one initialization. Better results sort first."""

    squared_error: float
    converged: bool


class FactorizationProblem:
    """An array to factorize, and the role of each factor block.

    Parameters
    ----------
    values
        Non-negative values with a mean near 1, whose size is the product of `block_lengths`.
    missing_indices
        Flat indices of the entries of `values` that are imputed, and are to be re-estimated.
    total_squares
        Sum of squares of `values` about their mean, which converts tolerances from R² to SSE.
    block_lengths
        The lengths of the outer, inner and column index. An outer block of length 1 stays at 1.
    coefficient_block
        The block that `project` solves for.
    module_blocks
        The blocks that are compared between initializations to compute the agreement.
    compression_cache
        Compressions of `values`, which the problems of other ranks share.
    """

    def __init__(
        self,
        values: Floats,
        missing_indices: Integers,
        total_squares: float,
        *,
        block_lengths: tuple[int, int, int],
        coefficient_block: Block,
        module_blocks: Sequence[Block],
        compression_cache: dict[Hashable, CompressedArray],
    ) -> None:
        self._full_data = CompressedArray(values.reshape(block_lengths))
        self._compression_cache = compression_cache
        self._missing_indices = missing_indices
        self._total_squares = total_squares
        self._block_lengths = block_lengths
        self._coefficient_block = coefficient_block
        self._module_blocks = module_blocks
        self._free_blocks = [Block.INNER, Block.COLUMN]
        if block_lengths[Block.OUTER] > 1:
            self._free_blocks.append(Block.OUTER)

    def solve(
        self, rank: Rank, starts: int, seed: int, precision: Precision
    ) -> tuple[Factors, bool, float | None]:
        """Optimize all blocks from random initializations, and return the best solution.

        BLAS is limited to one thread, so the result is the same on any number of cores.

        Parameters
        ----------
        rank
            The number of terms, or a pair of outer and column module counts.
        starts
            The number of initializations.
        seed
            The seed of the initializations and of the compression.
        precision
            Which stages follow the refinement stage.

        Returns
        -------
        factors, converged, agreement
            The agreement is None for a single initialization.
        """
        term_indices = get_term_indices(rank)
        run_stage = partial(self._run_stage, term_indices)
        term_count = term_indices.shape[1]
        coefficients_only = [self._coefficient_block]
        with limit_blas_threads():
            screening_data, search_data = self._compress_data(rank, seed)
            is_sampled = search_data.column_count < self._full_data.column_count
            problem_size = search_data.core.size * term_count
            stacked = self._initialize_factors(rank, starts, screening_data.column_count, seed)
            # These are views, so `stacked` holds the optimized factors afterwards.
            initializations = [Factors(*blocks) for blocks in zip(*stacked, strict=True)]

            screen = partial(run_stage, screening_data, self._free_blocks, SCREENING)
            results = map_initializations(
                screen, initializations, screening_data.core.size * term_count
            )
            ranking = sorted(range(starts), key=results.__getitem__)
            if screening_data.column_count < self._full_data.column_count:
                # A sample can misorder optima with similar errors, so distinct optima continue
                # and are compared on more of the data below.
                ranking = select_distinct_sets(stacked.inner, ranking, REFINED_COUNT)

            candidates = [initializations[index] for index in ranking[:REFINED_COUNT]]
            candidates = [_resize_columns(factors, search_data) for factors in candidates]
            refine = partial(run_stage, search_data, self._free_blocks, REFINEMENT)
            results = map_initializations(refine, candidates, problem_size)
            if is_sampled:
                candidates = [_resize_columns(factors, self._full_data) for factors in candidates]
                evaluate = partial(run_stage, self._full_data, coefficients_only, SCREENING)
                results = map_initializations(evaluate, candidates, problem_size)

            best_index = results.index(min(results))
            best, converged = candidates[best_index], results[best_index].converged
            if precision >= Precision.POLISHED:
                stage = POLISHING
                if len(search_data.bases[Block.COLUMN]):
                    # The slow convergence happens within the bases. What remains outside them is
                    # a small correction, and then noise that a surplus module would go on fitting.
                    run_stage(search_data, self._free_blocks, POLISHING, best)
                    stage = _DECOMPRESSION
                _, converged = run_stage(self._full_data, self._free_blocks, stage, best)
            if precision == Precision.EXACT:
                run_stage(self._full_data, coefficients_only, EXACT_COEFFICIENTS, best)
        return best, converged, self._compute_agreement(stacked, ranking[best_index])

    def project(
        self, rank: Rank, fixed_blocks: Mapping[Block, Floats], stage: Stage = EXACT_COEFFICIENTS
    ) -> tuple[Factors, bool]:
        """Optimize only the coefficient block, starting from zero.

        Parameters
        ----------
        rank
            As in `solve`.
        fixed_blocks
            The values of the module blocks, which are copied. Any other block is all ones.
        stage
            The final stage, which sets the tolerance.

        Returns
        -------
        factors, converged
        """
        shapes = self._get_block_shapes(rank, self._full_data.column_count)
        factors = Factors(*map(np.ones, shapes))
        for block, values in fixed_blocks.items():
            factors[block][:] = values
        factors[self._coefficient_block].fill(0)
        run_stage = partial(
            self._run_stage, get_term_indices(rank), self._full_data, [self._coefficient_block]
        )
        run_stage(SCREENING, factors)
        return factors, run_stage(stage, factors).converged

    def _run_stage(
        self,
        term_indices: Integers,
        data: CompressedArray,
        free_blocks: Collection[Block],
        stage: Stage,
        factors: Factors,
    ) -> _StageResult:
        """Optimize the `free_blocks` of `factors` in place, to the tolerance of `stage`."""
        # run_hals overwrites the missing entries.
        values = data.core.copy() if len(self._missing_indices) else data.core
        sampled_fraction = data.column_count / self._full_data.column_count
        squared_error, converged = run_hals(
            values.reshape(-1, values.shape[2]),
            data.bases,
            self._missing_indices,
            term_indices,
            *factors,
            np.array([block in free_blocks for block in range(len(factors))]),
            stage.tolerance * self._total_squares * sampled_fraction,
            stage.imputation_weight,
            stage.warm_start,
            MAX_ITERATIONS,
        )
        return _StageResult(squared_error, converged)

    def _get_block_shapes(self, rank: Rank, column_count: int) -> list[tuple[int, int]]:
        """Return the shapes of the outer, inner and column block."""
        if isinstance(rank, tuple):
            row_counts = (rank[0], rank[0] * rank[1], rank[1])
        else:
            row_counts = (rank, rank, rank)
        outer_length, inner_length, _ = self._block_lengths
        return list(zip(row_counts, (outer_length, inner_length, column_count), strict=True))

    def _initialize_factors(self, rank: Rank, starts: int, column_count: int, seed: int) -> Factors:
        """Draw blocks with a leading initialization axis, such that the model's mean is 1."""
        rng = np.random.default_rng(seed)
        # The square of a uniform variable has mean 1/3.
        outer, inner, column = (
            3 * rng.random((starts, *shape)) ** 2
            for shape in self._get_block_shapes(rank, column_count)
        )
        if Block.OUTER not in self._free_blocks:
            outer = np.ones_like(outer)
        term_count = inner.shape[1]
        return Factors(outer, inner / term_count, column)

    def _compress_data(self, rank: Rank, seed: int) -> tuple[CompressedArray, CompressedArray]:
        """Return the data for the screening stage, and for the refinement stage.

        Compression saves nothing where each column has its own coefficients, so those models use a
        sample of columns.
        """
        values = self._full_data.core
        if len(self._missing_indices) or values.size < MIN_COMPRESSED_SIZE:
            return self._full_data, self._full_data
        if self._coefficient_block == Block.COLUMN:
            permutation = np.random.default_rng([seed, 1]).permutation(values.shape[2])
            screening_data, refinement_data = (
                CompressedArray(values.take(np.sort(permutation[:count]), axis=2))
                for count in (_SCREENED_COLUMN_COUNT, SAMPLED_COLUMN_COUNT)
            )
            return screening_data, refinement_data
        row_counts = [row_count for row_count, _ in self._get_block_shapes(rank, 0)]
        sizes = [
            _BASIS_SIZE_STEP * math.ceil((row_count + _REFINEMENT_OVERSAMPLING) / _BASIS_SIZE_STEP)
            for row_count in row_counts
        ]
        if Block.OUTER not in self._free_blocks:  # A matrix gains only from one compressed axis.
            sizes[Block.OUTER] = sizes[Block.INNER] = 0
        key = (values.shape, *sizes, seed)
        if key not in self._compression_cache:
            self._compression_cache[key] = CompressedArray.from_values(values, tuple(sizes), seed)
        screening_data, refinement_data = (
            self._compression_cache[key].truncate_bases([count + margin for count in row_counts])
            for margin in (_SCREENING_OVERSAMPLING, _REFINEMENT_OVERSAMPLING)
        )
        return screening_data, refinement_data

    def _compute_agreement(self, stacked: Factors, best_index: int) -> float | None:
        """Return the mean cosine between the best initialization's modules and the others'."""
        start_count = len(stacked.outer)
        if start_count == 1:
            return None
        is_other = np.arange(start_count) != best_index
        agreements = [
            compute_agreement(stacked[block][best_index], stacked[block][is_other])
            for block in self._module_blocks
        ]
        return sum(agreements) / len(agreements)


def _resize_columns(factors: Factors, data: CompressedArray) -> Factors:
    """Return `factors`, with a zero column block if theirs does not fit `data`."""
    if factors.column.shape[1] == data.column_count:
        return factors
    return factors._replace(column=np.zeros((len(factors.column), data.column_count)))


def get_term_indices(rank: Rank) -> Integers:
    """Return the outer and the column module of each term, as an array of shape (2, term).

    Parameters
    ----------
    rank
        A number links modules of equal index. A pair links every combination.
    """
    if isinstance(rank, tuple):
        return np.indices(rank).reshape(2, -1)
    return np.array([np.arange(rank), np.arange(rank)])


def map_initializations(
    function: Callable[[Start], Result], initializations: list[Start], problem_size: int
) -> list[Result]:
    """Apply `function` to each of `initializations`, in threads if `problem_size` is large."""
    if problem_size >= MIN_THREADED_SIZE:
        return map_in_threads(function, initializations, "", ignore_progress)
    return [function(factors) for factors in initializations]
