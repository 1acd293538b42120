"""Time-varying synergies (d'Avella, Saltiel and Bizzi 2003), with an onset delay in each trial.

    y[m, c, t] = sum_i coefficients[c, i] * spatiotemporal[i, m, t - delays[c, i]]

A module is zero outside its duration. Delays are whole samples, and may put up to half of a module
outside the trial. This module holds the multi-start search, and `shifted_descent` the loops.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.synergies import solver
from kineme.synergies.envelopes import ScaledEnvelopes
from kineme.synergies.metrics import align_modules, compute_norms
from kineme.synergies.model_protocol import Decomposition, Modules, Precision, Rank, Solution
from kineme.synergies.multilinear import find_estimable_entries
from kineme.synergies.shifted_descent import initialize_modules, run_descent, run_projection

DEFAULT_DURATION = 0.5
"""The duration of a module as a fraction of the trial. A conventional value."""
MIN_SAMPLES, MAX_SAMPLES = 4, 1000
"""Input limits on the samples per trial. The search for a delay is quadratic in their number."""

# The tolerances of the three stages, in R² per iteration. They are wider than those of `solver`,
# because an iteration costs more. Chosen on the development data and the simulator.
_SCREENING = solver.SCREENING._replace(tolerance=1e-3)
_REFINEMENT = solver.REFINEMENT._replace(tolerance=2e-5)
_POLISHING = solver.POLISHING._replace(tolerance=1e-6)


class _Candidate(NamedTuple):
    """The parameters of one initialization, in the layout of `shifted_descent`."""

    modules: Floats
    amplitudes: Floats
    delays: Integers


@dataclass(frozen=True)
class TimeVaryingModel:
    """Non-negative spatiotemporal modules, each scaled and shifted once per trial.

    Attributes
    ----------
    duration
        The duration of a module as a fraction of the trial, above 0 and up to 1.
    """

    name: ClassVar[str] = "time-varying"
    title: ClassVar[str] = "Time-varying"
    is_signed: ClassVar[bool] = False
    module_kinds: ClassVar[tuple[str, ...]] = ("spatiotemporal",)
    coefficient_dims: ClassVar[tuple[str, ...]] = ("module",)

    duration: float = DEFAULT_DURATION

    def max_rank(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """See `SynergyModel.max_rank`. At this rank, each trial can have modules of its own."""
        return (shape[1] * int(np.ceil(1 / self.duration)),)

    def fit(
        self, data: ScaledEnvelopes, rank: Rank, *, starts: int, seed: int, precision: Precision
    ) -> Solution:
        """See `SynergyModel.fit`."""
        assert isinstance(rank, int)
        values, is_missing = _arrange_trials(data)
        lag_count = max(1, round(self.duration * values.shape[1]))

        def run_stage(stage: solver.Stage, candidate: _Candidate) -> tuple[float, bool]:
            tolerance = stage.tolerance * data.total_squares
            return run_descent(values, is_missing, *candidate, tolerance, stage.imputation_weight)

        initializations = [
            _Candidate(*initialize_modules(values, lag_count, quantiles))
            for quantiles in np.random.default_rng(seed).random((starts, rank))
        ]
        run_all = partial(solver.map_initializations, problem_size=values.size * rank * lag_count)
        results = run_all(partial(run_stage, _SCREENING), initializations)
        ranking = sorted(range(starts), key=results.__getitem__)[: solver.REFINED_COUNT]
        finalists = [initializations[index] for index in ranking]
        results = run_all(partial(run_stage, _REFINEMENT), finalists)
        (_, converged), best_index = min(zip(results, ranking, strict=True))
        best = initializations.pop(best_index)
        if precision >= Precision.POLISHED:
            _, converged = run_stage(_POLISHING, best)

        decomposition = _build_decomposition(best, data)
        if precision == Precision.EXACT:
            decomposition = self.project(data, rank, decomposition).decomposition
        modules = best.modules.swapaxes(1, 2)
        cosines = [
            align_modules(modules, other.modules.swapaxes(1, 2))[1] for other in initializations
        ]
        agreement = min(1.0, float(np.mean(cosines))) if cosines else None
        return Solution(decomposition, converged, agreement)

    def project(self, data: ScaledEnvelopes, rank: Rank, modules: Modules) -> Solution:
        """See `SynergyModel.project`."""
        assert modules.spatiotemporal is not None
        amplitudes, delays = run_projection(
            *_arrange_trials(data),
            np.ascontiguousarray(modules.spatiotemporal.swapaxes(1, 2)),
            _POLISHING.imputation_weight,
        )
        decomposition = Decomposition(
            spatiotemporal=modules.spatiotemporal,
            coefficients=amplitudes * data.scale,
            delays=_fill_unused_delays(delays, amplitudes),
            sample_count=data.values.shape[2],
        )
        return Solution(decomposition, converged=True)

    def reconstruct(self, decomposition: Decomposition) -> Floats:
        """See `SynergyModel.reconstruct`."""
        modules, delays = decomposition.spatiotemporal, decomposition.delays
        sample_count = decomposition.sample_count
        assert modules is not None
        assert delays is not None
        assert sample_count is not None
        lag_count = modules.shape[2]
        envelopes = np.zeros((modules.shape[1], len(delays), sample_count))
        for module, amplitudes, module_delays in zip(
            modules, decomposition.coefficients.T, delays.T, strict=True
        ):
            # Lags outside the module index the zero that is appended to it.
            lags = (np.arange(sample_count) - module_delays[:, None]).clip(-1, lag_count)
            envelopes += amplitudes[:, None] * np.pad(module, ((0, 0), (0, 1)))[:, lags]
        return envelopes


def _arrange_trials(data: ScaledEnvelopes) -> tuple[Floats, Array]:
    """Return the values and the mask of the entries to estimate, as (trial, time, muscle)."""
    sample_count = data.values.shape[2]
    if not MIN_SAMPLES <= sample_count <= MAX_SAMPLES:
        raise InputError(
            f"the trials have {sample_count} samples, and the time-varying model takes "
            f"{MIN_SAMPLES} to {MAX_SAMPLES}",
            "Resample them with `samples=`, or cut a long recording with `window=`.",
            data.tensor.source,
        )
    is_missing = np.zeros(data.values.shape, dtype=bool)
    is_missing.flat[find_estimable_entries(data, [(0, 2), (1, 2)])] = True
    return (
        np.ascontiguousarray(data.values.transpose(1, 2, 0)),
        np.ascontiguousarray(is_missing.transpose(1, 2, 0)),
    )


def _build_decomposition(candidate: _Candidate, data: ScaledEnvelopes) -> Decomposition:
    """Scale the modules to unit length, and sort them by their amplitude-weighted mean delay."""
    modules, amplitudes, delays = candidate
    norms = compute_norms(modules.reshape(len(modules), -1))[:, 0]
    amplitudes = amplitudes * norms * data.scale
    order = np.argsort(_compute_mean_delays(delays, amplitudes), kind="stable")
    return Decomposition(
        spatiotemporal=np.ascontiguousarray((modules / norms[:, None, None])[order].swapaxes(1, 2)),
        coefficients=amplitudes[:, order],
        delays=_fill_unused_delays(delays, amplitudes)[:, order],
        sample_count=data.values.shape[2],
    )


def _compute_mean_delays(delays: Integers, amplitudes: Floats) -> Floats:
    """Return each module's mean delay, weighted by amplitude; 0 for an unused module."""
    totals = amplitudes.sum(axis=0)
    means: Floats = np.sum(delays * amplitudes, axis=0) / np.where(totals > 0, totals, 1)
    return means


def _fill_unused_delays(delays: Integers, amplitudes: Floats) -> Integers:
    """Replace the delay of each zero amplitude, which is arbitrary, with its module's mean."""
    mean_delays = _compute_mean_delays(delays, amplitudes).round().astype(np.int64)
    return np.where(amplitudes > 0, delays, mean_delays)
