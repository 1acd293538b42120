"""The interface between a synergy model and the code that uses it.

Rank selection, cross-validation, prediction and storage call only the members of `SynergyModel`.
To add a model, implement the protocol in a solver module, as `multilinear` does, and register an
instance in `models.MODELS`. A new kind of parameter also needs a field in `Modules` or
`Decomposition`, and an array name in `result`.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, TypeAlias

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.synergies.envelopes import ScaledEnvelopes

Rank: TypeAlias = int | tuple[int, int]
"""A module count; for space-by-time, the spatial and the temporal count."""

MAX_ITERATIONS = 5000
"""Iterations per optimization stage after which a solver stops and reports no convergence."""


class Precision(IntEnum):
    """How far a solver optimizes its best initialization."""

    COARSE = 0
    """R² is accurate to about four decimals, which suffices to compare ranks."""
    POLISHED = 1
    """R² is accurate to about five decimals."""
    EXACT = 2
    """In addition, the coefficients are optimal for the modules, as `project` computes them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Modules:
    """The parameters that all trials share. A kind that the model does not have is None.

    Attributes
    ----------
    spatial
        Muscle weights, shape (module, muscle).
    temporal
        Activation profiles, shape (module, time).
    spatiotemporal
        The waveform of each muscle from the module's onset, shape (module, muscle, lag).
    """

    spatial: Floats | None = None
    temporal: Floats | None = None
    spatiotemporal: Floats | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Decomposition(Modules):
    """All parameters of a fitted model: the modules, and the coefficients of each trial.

    Attributes
    ----------
    coefficients
        Shape (trial, *coefficient_dims), in the unit of the envelopes.
    delays
        The onset of each spatiotemporal module in samples, shape (trial, module).
    sample_count
        The samples per trial, for a model in which no array has that length.
    """

    coefficients: Floats
    delays: Integers | None = None
    sample_count: int | None = None

    @property
    def parameter_count(self) -> int:
        """The number of fitted values."""
        return sum(array.size for array in vars(self).values() if isinstance(array, np.ndarray))


@dataclass(frozen=True)
class Solution:
    """The output of a solver.

    Attributes
    ----------
    decomposition
        The fitted parameters.
    converged
        Whether the optimization met its tolerance within `MAX_ITERATIONS`.
    agreement
        Mean cosine between these modules and those of the other initializations, if any.
    """

    decomposition: Decomposition
    converged: bool
    agreement: float | None = None


class SynergyModel(Protocol):
    """A decomposition of envelopes into modules and per-trial coefficients.

    Implementations are stateless: their methods are called from several threads at once.
    """

    @property
    def name(self) -> str:
        """The identifier in `MODELS`, output tables and stored files."""

    @property
    def title(self) -> str:
        """The display name in reports."""

    @property
    def is_signed(self) -> bool:
        """Whether the model takes negative values."""

    @property
    def module_kinds(self) -> tuple[str, ...]:
        """The fields of `Modules` that a fit of this model has, such as "spatial"."""

    @property
    def coefficient_dims(self) -> tuple[str, ...]:
        """The dimension names of the coefficients, after the leading trial dimension."""

    def max_rank(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the rank beyond which more modules cannot improve the fit.

        Parameters
        ----------
        shape
            The (muscle, trial, time) shape of the envelopes.

        Returns
        -------
        tuple of int
            One limit, or two for a model whose rank is a pair.
        """

    def fit(
        self, data: ScaledEnvelopes, rank: Rank, *, starts: int, seed: int, precision: Precision
    ) -> Solution:
        """Fit modules and coefficients. The result must not depend on the number of cores.

        Parameters
        ----------
        data
            The envelopes. Missing entries are estimated, not fitted.
        rank
            A rank within `max_rank`.
        starts
            The number of random initializations, at least 1.
        seed
            The seed of every random step.
        precision
            How far to optimize the best initialization.

        Returns
        -------
        Solution
            Modules of unit length, ordered from the earliest activity to the latest.
        """

    def project(self, data: ScaledEnvelopes, rank: Rank, modules: Modules) -> Solution:
        """Fit coefficients to fixed modules.

        Parameters
        ----------
        data
            Envelopes whose muscle and time axes match those that `modules` have.
        rank
            The rank of `modules`.
        modules
            The modules, which the solution holds unchanged.
        """

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """Compute the envelopes that `decomposition` describes, of shape (muscle, trial, time)."""


def format_rank(rank: int | tuple[int, ...]) -> str:
    """Format `rank` as users type it: "4", or "4,3" for a pair."""
    return ",".join(map(str, np.atleast_1d(rank)))
