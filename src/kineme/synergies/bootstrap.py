"""Percentile bootstrap intervals on the modules of a fit."""

from dataclasses import dataclass, replace

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.progress import ProgressCallback
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.envelopes import EnvelopeTensor, ScaledEnvelopes
from kineme.synergies.metrics import align_modules
from kineme.synergies.model_protocol import Modules, Precision, Rank, SynergyModel

CONFIDENCE = 0.95
MIN_RESAMPLES, MAX_RESAMPLES = 40, 10_000
"""Input limits. With fewer resamples, none would lie outside the interval."""

_MIN_TRIAL_COUNT = 5  # Fewer trials have too few distinct resamples. A heuristic.
# Blocks per trial, where time is resampled. A block is about as long as a burst, because the
# samples of an envelope are correlated.
_TIME_BLOCK_COUNT = 10
_BOOTSTRAP_STARTS = 3


@dataclass(frozen=True, eq=False)
class ModuleIntervals:
    """Pointwise 95% intervals on modules of unit length.

    Attributes
    ----------
    bounds
        For each module kind, such as "spatial", the lower and the upper bound: shape (2, ...).
    resample_count
        The number of refits.
    unit
        What was resampled: "trials", "trials within conditions" or "blocks of time".
    """

    bounds: dict[str, Floats]
    resample_count: int
    unit: str


def choose_resampling_unit(model: SynergyModel, tensor: EnvelopeTensor, resample_count: int) -> str:
    """Return the `ModuleIntervals.unit` for fitting `model` to `tensor`.

    Raises
    ------
    InputError
        If `resample_count` is out of range, or there is too little to resample.
    """
    if not MIN_RESAMPLES <= resample_count <= MAX_RESAMPLES:
        remedy = f"Choose {MIN_RESAMPLES} to {MAX_RESAMPLES}, such as `bootstrap=200`."
        raise InputError(f"`bootstrap={resample_count}` is out of range", remedy)
    _, trial_count, sample_count = tensor.values.shape
    counts = np.unique(tensor.labels.conditions, return_counts=True)[1]
    if len(counts) > 1 and counts.min() >= _MIN_TRIAL_COUNT:
        return "trials within conditions"
    if trial_count >= _MIN_TRIAL_COUNT:
        return "trials"
    if model.module_kinds == ("spatial",) and sample_count >= _TIME_BLOCK_COUNT:
        return "blocks of time"
    raise InputError(
        f"bootstrapping the {model.name} model needs {_MIN_TRIAL_COUNT} trials, and the envelopes "
        f"have {trial_count}",
        "Give single trials instead of their mean, or use `model='spatial'`.",
        tensor.source,
    )


def bootstrap_modules(
    model: SynergyModel,
    tensor: EnvelopeTensor,
    rank: Rank,
    modules: Modules,
    resample_count: int,
    seed: int,
    progress: ProgressCallback,
) -> ModuleIntervals:
    """Refit resampled envelopes from random initializations, and match each result to `modules`.

    Parameters
    ----------
    model, tensor, rank
        What `modules` were fitted with.
    modules
        The point estimate.
    resample_count
        The number of refits.
    seed
        The seed of the resamples and the fits.
    progress
        Called after each refit.
    """
    unit = choose_resampling_unit(model, tensor, resample_count)

    def refit(index: int) -> list[Floats]:
        rng = np.random.default_rng([seed, index])
        data = ScaledEnvelopes(_resample_tensor(tensor, unit, rng))
        fitted = model.fit(
            data, rank, starts=_BOOTSTRAP_STARTS, seed=seed + index, precision=Precision.POLISHED
        ).decomposition
        return [
            align_modules(getattr(modules, kind), getattr(fitted, kind))[0]
            for kind in model.module_kinds
        ]

    refits = map_in_threads(refit, range(resample_count), f"Bootstrapping {model.name}", progress)
    quantiles = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    bounds = {
        kind: np.quantile([refit[index] for refit in refits], quantiles, axis=0)
        for index, kind in enumerate(model.module_kinds)
    }
    return ModuleIntervals(bounds, resample_count, unit)


def _resample_tensor(tensor: EnvelopeTensor, unit: str, rng: np.random.Generator) -> EnvelopeTensor:
    """Draw each `unit` of `tensor` with replacement."""
    _, trial_count, sample_count = tensor.values.shape
    if unit == "blocks of time":
        onsets = rng.integers(sample_count, size=(_TIME_BLOCK_COUNT, 1))
        samples = (onsets + np.arange(-(-sample_count // _TIME_BLOCK_COUNT))).ravel() % sample_count
        return replace(tensor, values=tensor.values.take(samples[:sample_count], axis=2))
    strata = np.zeros(trial_count) if unit == "trials" else tensor.labels.conditions
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    return tensor.select_trials(np.concatenate([rng.choice(rows, len(rows)) for rows in members]))
