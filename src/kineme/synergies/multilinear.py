"""The four non-negative multilinear models of Salatiello and Giese (2024), equations 1 to 4.

For muscle m, trial c and time t:

    cp             y[m, c, t] = sum_i   spatial[i, m] * coefficients[c, i] * temporal[i, t]
    spatial        y[m, c, t] = sum_i   spatial[i, m] * coefficients[c, i, t]
    temporal       y[m, c, t] = sum_j   coefficients[c, m, j] * temporal[j, t]
    space-by-time  y[m, c, t] = sum_ij  spatial[i, m] * coefficients[c, i, j] * temporal[j, t]

Each class maps its equation onto the three-block factorization that `solver` optimizes.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.synergies.envelopes import ScaledEnvelopes
from kineme.synergies.metrics import compute_norms
from kineme.synergies.model_protocol import Decomposition, Modules, Precision, Rank, Solution
from kineme.synergies.solver import SAMPLED_COLUMN_COUNT, Block, FactorizationProblem, Factors

_MUSCLE_AXIS, _TRIAL_AXIS, _TIME_AXIS = range(3)


class MultilinearModel(ABC):
    """The part of `SynergyModel` that the four models share.

    Attributes
    ----------
    coefficient_block
        The factor block that holds the coefficients.
    module_blocks
        The factor blocks that hold modules.
    coefficient_support
        The tensor axes along which lie the entries that determine one coefficient.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    is_signed: ClassVar[bool] = False
    module_kinds: tuple[str, ...]
    coefficient_dims: tuple[str, ...]
    coefficient_block: Block
    module_blocks: tuple[Block, ...]
    coefficient_support: tuple[int, ...]

    def max_rank(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `SynergyModel.max_rank`."""
        outer, inner, column = self._get_block_lengths(*shape)
        return (min(outer * inner, outer * column, inner * column),)

    def fit(
        self, data: ScaledEnvelopes, rank: Rank, *, starts: int, seed: int, precision: Precision
    ) -> Solution:
        """See `SynergyModel.fit`."""
        # Module parameters are determined by one muscle, or by one time point, over all trials.
        module_supports = [(_TRIAL_AXIS, _TIME_AXIS), (_MUSCLE_AXIS, _TRIAL_AXIS)]
        problem = self._build_problem(data, [self.coefficient_support, *module_supports])
        factors, converged, agreement = problem.solve(rank, starts, seed, precision)
        coefficients = self._extract_coefficients(factors, data.values.shape) * data.scale
        return Solution(self._build_decomposition(factors, coefficients), converged, agreement)

    def project(self, data: ScaledEnvelopes, rank: Rank, modules: Modules) -> Solution:
        """See `SynergyModel.project`."""
        problem = self._build_problem(data, [self.coefficient_support])
        factors, converged = problem.project(rank, self._assign_modules_to_blocks(modules))
        coefficients = self._extract_coefficients(factors, data.values.shape) * data.scale
        decomposition = Decomposition(
            spatial=modules.spatial, temporal=modules.temporal, coefficients=coefficients
        )
        return Solution(decomposition, converged)

    @abstractmethod
    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""

    @abstractmethod
    def _get_block_lengths(
        self, muscle_count: int, trial_count: int, sample_count: int
    ) -> tuple[int, int, int]:
        """Return the row lengths of the outer, inner and column block."""

    @abstractmethod
    def _assign_modules_to_blocks(self, modules: Modules) -> dict[Block, Floats]:
        """Return the contents of the `module_blocks`."""

    @abstractmethod
    def _extract_coefficients(self, factors: Factors, shape: tuple[int, ...]) -> Floats:
        """Return the coefficient block with the axes (trial, *coefficient_dims)."""

    @abstractmethod
    def _build_decomposition(self, factors: Factors, coefficients: Floats) -> Decomposition:
        """Scale the modules to unit length and sort them by time, adjusting `coefficients`."""

    def _build_problem(
        self, data: ScaledEnvelopes, supports: list[tuple[int, ...]]
    ) -> FactorizationProblem:
        """Unfold `data`; `supports` lists the support axes of each kind of free parameter."""
        return FactorizationProblem(
            data.values,
            find_estimable_entries(data, supports),
            data.total_squares,
            block_lengths=self._get_block_lengths(*data.values.shape),
            coefficient_block=self.coefficient_block,
            module_blocks=self.module_blocks,
            compression_cache=data.compression_cache,
        )


class _SeparableModel(MultilinearModel):
    """A model with spatial and temporal modules: the blocks run over muscle, trial and time."""

    module_kinds = ("spatial", "temporal")
    coefficient_block = Block.INNER
    module_blocks = (Block.COLUMN, Block.OUTER)
    coefficient_support = (_MUSCLE_AXIS, _TIME_AXIS)

    def _get_block_lengths(
        self, muscle_count: int, trial_count: int, sample_count: int
    ) -> tuple[int, int, int]:
        return muscle_count, trial_count, sample_count

    def _assign_modules_to_blocks(self, modules: Modules) -> dict[Block, Floats]:
        return {Block.OUTER: _get_spatial(modules), Block.COLUMN: _get_temporal(modules)}


class CpModel(_SeparableModel):
    """Canonical polyadic decomposition: one gain per trial for each pair of modules."""

    name = "cp"
    title = "Gain-modulated (CP)"
    coefficient_dims = ("module",)

    def fit(
        self, data: ScaledEnvelopes, rank: Rank, *, starts: int, seed: int, precision: Precision
    ) -> Solution:
        """See `SynergyModel.fit`."""
        _, trial_count, sample_count = data.values.shape
        if trial_count > 1 or sample_count <= SAMPLED_COLUMN_COUNT:
            return super().fit(data, rank, starts=starts, seed=seed, precision=precision)
        # CP of one trial is the spatial model, which can search a long recording on a sample.
        solution = SpatialModel().fit(data, rank, starts=starts, seed=seed, precision=precision)
        temporal, gains = _normalize_modules(solution.decomposition.coefficients[0])
        decomposition = replace(solution.decomposition, temporal=temporal, coefficients=gains[None])
        return replace(solution, decomposition=decomposition)

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""
        weights = _get_spatial(decomposition).T[:, None] * decomposition.coefficients
        return np.tensordot(weights, _get_temporal(decomposition), 1)

    def _extract_coefficients(self, factors: Factors, shape: tuple[int, ...]) -> Floats:
        return factors.inner.T

    def _build_decomposition(self, factors: Factors, coefficients: Floats) -> Decomposition:
        spatial, spatial_norms = _normalize_modules(factors.outer)
        temporal, temporal_norms = _normalize_modules(factors.column)
        gains = coefficients * spatial_norms * temporal_norms
        order = _argsort_temporal(factors.column)
        return Decomposition(
            spatial=spatial[order],
            temporal=temporal[order],
            coefficients=np.ascontiguousarray(gains[:, order]),
        )


class SpaceByTimeModel(_SeparableModel):
    """Space-by-time decomposition: one gain per trial for every combination of modules."""

    name = "space-by-time"
    title = "Space-by-time"
    coefficient_dims = ("spatial_module", "temporal_module")

    def max_rank(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the spatial and the temporal limit. See `SynergyModel.max_rank`."""
        muscle_count, trial_count, sample_count = shape
        return (
            min(muscle_count, trial_count * sample_count),
            min(sample_count, muscle_count * trial_count),
        )

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""
        weights = np.tensordot(_get_spatial(decomposition), decomposition.coefficients, (0, 1))
        return np.tensordot(weights, _get_temporal(decomposition), 1)

    def _extract_coefficients(self, factors: Factors, shape: tuple[int, ...]) -> Floats:
        return factors.inner.T.reshape(shape[_TRIAL_AXIS], len(factors.outer), len(factors.column))

    def _build_decomposition(self, factors: Factors, coefficients: Floats) -> Decomposition:
        spatial, spatial_norms = _normalize_modules(factors.outer)
        temporal, temporal_norms = _normalize_modules(factors.column)
        temporal_order = _argsort_temporal(factors.column)
        temporal = temporal[temporal_order]
        gains = (coefficients * spatial_norms[:, None] * temporal_norms)[:, :, temporal_order]
        spatial_order = _argsort_spatial(spatial, gains.sum(axis=0) @ temporal)
        return Decomposition(
            spatial=spatial[spatial_order], temporal=temporal, coefficients=gains[:, spatial_order]
        )


class SpatialModel(MultilinearModel):
    """Classical muscle synergies: NMF of the muscle x (trial, time) matrix."""

    name = "spatial"
    title = "Spatial"
    module_kinds = ("spatial",)
    coefficient_dims = ("module", "time")
    coefficient_block = Block.COLUMN
    module_blocks = (Block.INNER,)
    coefficient_support = (_MUSCLE_AXIS,)

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""
        return np.tensordot(_get_spatial(decomposition), decomposition.coefficients, (0, 1))

    def _get_block_lengths(
        self, muscle_count: int, trial_count: int, sample_count: int
    ) -> tuple[int, int, int]:
        return 1, muscle_count, trial_count * sample_count

    def _assign_modules_to_blocks(self, modules: Modules) -> dict[Block, Floats]:
        return {Block.INNER: _get_spatial(modules)}

    def _extract_coefficients(self, factors: Factors, shape: tuple[int, ...]) -> Floats:
        return factors.column.reshape(-1, shape[_TRIAL_AXIS], shape[_TIME_AXIS]).swapaxes(0, 1)

    def _build_decomposition(self, factors: Factors, coefficients: Floats) -> Decomposition:
        spatial, norms = _normalize_modules(factors.inner)
        activations = coefficients * norms[:, None]
        order = _argsort_spatial(spatial, activations.sum(axis=0))
        return Decomposition(spatial=spatial[order], coefficients=activations[:, order])


class TemporalModel(MultilinearModel):
    """Temporal modules: NMF of the (muscle, trial) x time matrix."""

    name = "temporal"
    title = "Temporal"
    module_kinds = ("temporal",)
    coefficient_dims = ("muscle", "module")
    coefficient_block = Block.INNER
    module_blocks = (Block.COLUMN,)
    coefficient_support = (_TIME_AXIS,)

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""
        weights = decomposition.coefficients.swapaxes(0, 1)
        return np.tensordot(weights, _get_temporal(decomposition), 1)

    def _get_block_lengths(
        self, muscle_count: int, trial_count: int, sample_count: int
    ) -> tuple[int, int, int]:
        return 1, muscle_count * trial_count, sample_count

    def _assign_modules_to_blocks(self, modules: Modules) -> dict[Block, Floats]:
        return {Block.COLUMN: _get_temporal(modules)}

    def _extract_coefficients(self, factors: Factors, shape: tuple[int, ...]) -> Floats:
        return factors.inner.reshape(-1, shape[_MUSCLE_AXIS], shape[_TRIAL_AXIS]).T

    def _build_decomposition(self, factors: Factors, coefficients: Floats) -> Decomposition:
        temporal, norms = _normalize_modules(factors.column)
        order = _argsort_temporal(factors.column)
        weights = coefficients * norms
        return Decomposition(temporal=temporal[order], coefficients=weights[:, :, order])


def _get_spatial(modules: Modules) -> Floats:
    """Return the spatial modules of a model that requires them."""
    if modules.spatial is None:
        raise ValueError("modules.spatial is None, but the model has spatial modules.")
    return modules.spatial


def _get_temporal(modules: Modules) -> Floats:
    """Return the temporal modules of a model that requires them."""
    if modules.temporal is None:
        raise ValueError("modules.temporal is None, but the model has temporal modules.")
    return modules.temporal


def find_estimable_entries(data: ScaledEnvelopes, supports: list[tuple[int, ...]]) -> Integers:
    """Return the flat indices of the missing entries that the observed ones determine.

    Where the whole support of a parameter is missing, the entries keep their imputed means.
    Otherwise that parameter would keep its random initial value.

    Parameters
    ----------
    data
        The envelopes.
    supports
        For each kind of free parameter, the axes along which lie the entries that determine one.
    """
    missing_mask = data.tensor.missing_mask
    is_estimable = missing_mask
    if missing_mask.any():
        for axes in supports:
            is_estimable = is_estimable & ~missing_mask.all(axes, keepdims=True)
    return np.flatnonzero(is_estimable)


def _normalize_modules(modules: Floats) -> tuple[Floats, Floats]:
    """Return the rows scaled to unit length, and their norms, which are 0 for all-zero rows."""
    divisors = compute_norms(modules)
    return modules / divisors, np.where(modules.any(axis=1), divisors[:, 0], 0.0)


def _argsort_temporal(temporal: Floats) -> Integers:
    """Return the order of temporal modules by their centre of activity."""
    return np.argsort(_compute_centroids(temporal), kind="stable")


def _argsort_spatial(spatial: Floats, activations: Floats) -> Integers:
    """Order spatial modules by the centre of `activations` (module, time), then by muscle."""
    # Rounding turns differences that are only floating-point noise into ties.
    time_centroids = _compute_centroids(activations).round(6)
    order: Integers = np.lexsort([_compute_centroids(np.abs(spatial)), time_centroids])
    return order


def _compute_centroids(rows: Floats) -> Floats:
    """Return each row's centre of mass from 0 to 1, or infinity so that a zero row sorts last."""
    totals = rows.sum(axis=1)
    centroids = rows @ np.linspace(0, 1, rows.shape[1]) / np.where(totals > 0, totals, 1)
    return np.where(totals > 0, centroids, np.inf)
