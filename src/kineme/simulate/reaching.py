"""Reaching EMG with ground-truth synergies, whose gains are tuned to the target."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from kineme.arrays import Floats, Integers
from kineme.io.envelopes import label_envelopes
from kineme.io.targets import label_targets

_ARM_MUSCLES = (
    "trapezius", "deltoid_anterior", "deltoid_medial", "deltoid_posterior", "pectoralis",
    "infraspinatus", "latissimus", "biceps", "triceps_long", "triceps_lateral",
    "brachioradialis", "pronator_teres",
)  # fmt: skip


@dataclass(frozen=True)
class SimulatedReaching:
    """Simulated envelopes and their ground truth.

    Attributes
    ----------
    envelopes
        Shape (muscle, trial, time).
    targets
        Shape (condition, coordinate).
    spatial
        Modules of unit length, shape (module, muscle).
    temporal
        Modules of unit length, shape (module, time).
    gains
        Shape (trial, module).
    """

    envelopes: xr.DataArray
    targets: xr.DataArray
    spatial: Floats
    temporal: Floats
    gains: Floats


def make_grid_targets(column_count: int = 3, row_count: int = 3) -> Floats:
    """Return `column_count` x `row_count` targets, 2 wide and 1.5 high, of shape (target, 2)."""
    return np.array(
        [
            (x, y)
            for y in np.linspace(0.75, -0.75, row_count)
            for x in np.linspace(-1, 1, column_count)
        ]
    )


def make_ring_targets(target_count: int = 8) -> Floats:
    """Return `target_count` centre-out targets on the unit circle, of shape (target, 2)."""
    angles = np.arange(target_count) * 2 * np.pi / target_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def simulate_reaching(
    targets: Floats | None = None,
    *,
    modules: int = 4,
    muscles: int = 12,
    samples: int = 80,
    repeats: int = 1,
    tuning_width: float = 0.9,
    noise: float = 0.1,
    seed: int = 0,
) -> SimulatedReaching:
    """Simulate the EMG envelopes of one-second reaches, from a CP model with tuned gains.

    Each module is one burst that drives its own group of muscles strongly and the others weakly.
    For one seed, the modules and the tuning do not depend on the targets, so a second call gives
    the ground truth at new targets.

    Parameters
    ----------
    targets
        Shape (target, coordinate). By default a 3 x 3 grid.
    modules, muscles, samples
        The number of modules, of muscles, and of samples per trial.
    repeats
        Trials per target. With more than one, the gains vary by 10% between trials.
    tuning_width
        Standard deviation, in the unit of `targets`, of the Gaussian by which a gain falls off
        from its preferred point at distance 1 from the origin.
    noise
        Standard deviation of added white noise, relative to that of the signal. The sum is
        clipped at zero.
    seed
        The seed of the modules, the tuning and the noise.

    Examples
    --------
    >>> simulate_reaching(repeats=2).envelopes.shape
    (12, 18, 80)
    """
    positions = make_grid_targets() if targets is None else np.asarray(targets, dtype=float)
    rng = np.random.default_rng(seed)
    spatial = 0.4 * rng.random((modules, muscles)) ** 3
    spatial[rng.permutation(muscles) % modules, np.arange(muscles)] += rng.uniform(0.5, 1, muscles)
    time = np.linspace(0, 1, samples)
    peaks = (np.arange(modules) + 1 + rng.uniform(-0.2, 0.2, modules)) / (modules + 1)
    widths = rng.uniform(0.35, 0.55, modules) / (modules + 1)
    temporal = np.exp(-0.5 * ((time - peaks[:, None]) / widths[:, None]) ** 2)
    spatial, temporal = (m / np.linalg.norm(m, axis=1, keepdims=True) for m in (spatial, temporal))

    preferred_turns = (
        rng.random() + (rng.permutation(modules) + 0.4 * rng.random(modules)) / modules
    )
    axes = np.arange(positions.shape[1])
    preferred = np.cos(2 * np.pi * preferred_turns[:, None] - axes * np.pi / max(2, len(axes)))
    preferred /= np.sqrt(max(1, len(axes) / 2))
    distances = np.linalg.norm(positions[:, None] - preferred, axis=2)
    gains = np.repeat(0.2 + 4 * np.exp(-0.5 * (distances / tuning_width) ** 2), repeats, axis=0)
    if repeats > 1:
        gains *= rng.lognormal(0, 0.1, gains.shape)

    clean = np.einsum("rm,cr,rt->mct", spatial, gains, temporal)
    values = np.maximum(0, clean + noise * clean.std() * rng.standard_normal(clean.shape))
    conditions = [f"t{index + 1}" for index in range(len(positions))]
    names = [*_ARM_MUSCLES, *(f"muscle{n + 1}" for n in range(len(_ARM_MUSCLES), muscles))]
    envelopes = label_envelopes(values, names[:muscles], np.repeat(conditions, repeats), time)
    return SimulatedReaching(
        envelopes, label_targets(positions, conditions), spatial, temporal, gains
    )


@dataclass(frozen=True)
class SimulatedTrials:
    """Simulated trials of the mixed-matrix or the time-varying model, and their ground truth.

    Attributes
    ----------
    envelopes
        Shape (muscle, trial, time), with one condition per target of a ring of 8.
    modules
        Of unit length: shape (module, muscle) if signed, and (module, muscle, lag) if delayed.
    delays
        The onset of each delayed module in samples, shape (trial, module).
    """

    envelopes: xr.DataArray
    modules: Floats
    delays: Integers | None = None


def simulate_signed_trials(
    *,
    modules: int = 4,
    muscles: int = 12,
    samples: int = 80,
    repeats: int = 3,
    noise: float = 0.1,
    seed: int = 0,
) -> SimulatedTrials:
    """Simulate phasic EMG or joint angles: the bursts of `simulate_reaching`, with signed weights.

    Parameters
    ----------
    modules, muscles, samples, repeats, noise, seed
        As in `simulate_reaching`. The weights are standard normal, and nothing is clipped.
    """
    truth = simulate_reaching(
        make_ring_targets(),
        modules=modules,
        muscles=muscles,
        samples=samples,
        repeats=repeats,
        seed=seed,
    )
    rng = np.random.default_rng([seed, 1])
    weights = rng.standard_normal((modules, muscles))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    clean = np.einsum("rm,cr,rt->mct", weights, truth.gains, truth.temporal)
    values = clean + noise * clean.std() * rng.standard_normal(clean.shape)
    return SimulatedTrials(truth.envelopes.copy(data=values), weights)


def simulate_delayed_trials(
    *,
    modules: int = 3,
    muscles: int = 12,
    samples: int = 80,
    repeats: int = 3,
    duration: float = 0.5,
    noise: float = 0.1,
    seed: int = 0,
) -> SimulatedTrials:
    """Simulate time-varying synergies, in which each muscle has a burst with its own timing.

    Gains are those of `simulate_reaching`. Onsets are uniform over all that keep a module within
    the trial, so modules overlap and change their order.

    Parameters
    ----------
    modules, muscles, samples, repeats, noise, seed
        As in `simulate_reaching`.
    duration
        The duration of a module as a fraction of the trial.
    """
    truth = simulate_reaching(
        make_ring_targets(),
        modules=modules,
        muscles=muscles,
        samples=samples,
        repeats=repeats,
        seed=seed,
    )
    rng = np.random.default_rng([seed, 1])
    lag_count, shape = round(duration * samples), (modules, muscles, 1)
    offsets = np.linspace(0, 1, lag_count) - rng.uniform(0.25, 0.75, shape)
    waveforms = rng.random(shape) * np.exp(-0.5 * (offsets / rng.uniform(0.07, 0.15, shape)) ** 2)
    waveforms /= np.linalg.norm(waveforms, axis=(1, 2), keepdims=True)
    delays = rng.integers(samples - lag_count + 1, size=truth.gains.shape)
    clean = np.zeros(truth.envelopes.shape)
    for (trial, module), delay in np.ndenumerate(delays):
        clean[:, trial, delay : delay + lag_count] += truth.gains[trial, module] * waveforms[module]
    values = np.maximum(0, clean + noise * clean.std() * rng.standard_normal(clean.shape))
    return SimulatedTrials(truth.envelopes.copy(data=values), waveforms, delays)
