"""Simulated raw EMG with ground-truth synergies: Gaussian noise modulated by known envelopes.

The constants are chosen to resemble surface EMG. None is fitted to recorded data.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Floats
from kineme.io.emg.signals import Channel, Emg, Event
from kineme.simulate.reaching import SimulatedReaching

LEG_MUSCLES = (
    "gluteus", "vastus_medialis", "vastus_lateralis", "rectus_femoris", "soleus",
    "gastrocnemius", "peroneus", "tibialis", "semitendinosus", "biceps_femoris",
)  # fmt: skip
WALKING_MODULES = np.array(
    [
        [0.8, 1.0, 0.9, 0.6, 0.0, 0.0, 0.1, 0.1, 0.0, 0.1],
        [0.0, 0.0, 0.0, 0.0, 1.0, 0.9, 0.7, 0.0, 0.0, 0.0],
        [0.1, 0.0, 0.0, 0.5, 0.0, 0.0, 0.3, 1.0, 0.0, 0.0],
        [0.1, 0.1, 0.0, 0.0, 0.0, 0.1, 0.0, 0.2, 1.0, 0.9],
    ]
)
"""Weight acceptance, propulsion, early swing and late swing, shape (module, muscle)."""
WALKING_PEAKS = (0.08, 0.36, 0.64, 0.9)
"""The phase of each module's peak, in a cycle of 1 in which stance and swing each take half."""
_FRACTION_WEIGHTS = np.array([0, 0, 0, 0, 1, 0, 0.8, 0, 0, 0])
"""How much of each muscle goes to the first of the two fractions of propulsion."""
PATIENT_WALKS = {
    "intact": (WALKING_MODULES, WALKING_PEAKS),
    "merged": (np.vstack([WALKING_MODULES[:2].sum(axis=0), WALKING_MODULES[2:]]), (0.2, 0.64, 0.9)),
    "fractionated": (
        np.vstack(
            [
                WALKING_MODULES[[0, 2, 3]],
                WALKING_MODULES[1] * [_FRACTION_WEIGHTS, 1 - _FRACTION_WEIGHTS],
            ]
        ),
        (0.05, 0.64, 0.85, 0.25, 0.45),
    ),
}
"""Modules and peaks. Weight acceptance merges with propulsion, or propulsion splits in two."""

_CYCLE_S, _CYCLE_DEVIATION_S = 1.1, 0.03
_STANCE_FRACTION = 0.62
_PADDING_CYCLE_COUNT = 2
"""Unmarked cycles that continue the gait before the first and after the last touchdown."""
_MARGIN_S = 1.0
"""The recorded time before the first and after the last event, and the rest between reaches."""
_BURST_CONCENTRATION = 9
"""The von Mises concentration of a burst, which gives a width at half maximum of 12.6%."""
_CYCLE_GAIN_DEVIATION = 0.1
"""The standard deviation of the logarithm of a module's gain across cycles."""
_CYCLE_POINT_COUNT = 200
_REACH_DURATION_RANGE_S = (0.9, 1.1)
_NOISE_FLOOR = 0.03
"""As a fraction of the peak envelope."""
_MEDIAN_PEAK_UV = 200
_SENSOR_GAIN_DEVIATION = 0.4
"""The standard deviation of the logarithm of the peak envelope across muscles."""


@dataclass(frozen=True)
class SimulatedWalk:
    """A simulated walk and its ground truth, in which each muscle's mean envelope peaks at 1.

    Attributes
    ----------
    recording
        Raw EMG of `LEG_MUSCLES` in microvolts, with touchdown and liftoff events.
    spatial
        The subject's modules, shape (module, muscle).
    envelopes
        The mean cycle, shape (muscle, 200).
    """

    recording: Emg
    spatial: Floats
    envelopes: Floats


def simulate_walk(
    modules: Floats = WALKING_MODULES,
    peaks: Sequence[float] = WALKING_PEAKS,
    *,
    cycles: int = 12,
    rate_hz: float = 1000.0,
    variation: float = 0.15,
    seed: int = 0,
) -> SimulatedWalk:
    """Simulate one subject's walk.

    Parameters
    ----------
    modules
        The population's weights on `LEG_MUSCLES`, shape (module, muscle).
    peaks
        The phase of each module's peak, from 0 to 1. Liftoff is at 0.5.
    cycles
        The number of complete gait cycles.
    rate_hz
        The sampling rate.
    variation
        The standard deviation of the logarithm of the subject's weights relative to `modules`.
    seed
        The seed of the subject's weights and of the noise.
    """
    rng = np.random.default_rng(seed)
    weights = modules * rng.lognormal(0, variation, modules.shape)
    durations_s = rng.normal(_CYCLE_S, _CYCLE_DEVIATION_S, cycles)
    touchdowns_s = _MARGIN_S + np.r_[0, np.cumsum(durations_s)]
    liftoffs_s = touchdowns_s[:-1] + _STANCE_FRACTION * np.diff(touchdowns_s)

    # The phase, in cycles, is piecewise linear in time and advances by 0.5 at each event.
    padding_s = _PADDING_CYCLE_COUNT * _CYCLE_S
    knots_s = np.sort(
        np.r_[touchdowns_s[0] - padding_s, touchdowns_s, liftoffs_s, touchdowns_s[-1] + padding_s]
    )
    knot_phases = np.r_[
        -_PADDING_CYCLE_COUNT, np.arange(2 * cycles + 1) / 2, cycles + _PADDING_CYCLE_COUNT
    ]
    times_s = np.arange(0, touchdowns_s[-1] + _MARGIN_S, 1 / rate_hz)
    phases = np.interp(times_s, knots_s, knot_phases)

    gain_shape = (len(modules), cycles + 2 * _PADDING_CYCLE_COUNT)
    cycle_gains = rng.lognormal(0, _CYCLE_GAIN_DEVIATION, gain_shape)
    cycle_indices = (phases + _PADDING_CYCLE_COUNT).astype(int)
    activations = _compute_bursts(phases, peaks) * cycle_gains[:, cycle_indices]
    cycle_phases = np.arange(_CYCLE_POINT_COUNT) / _CYCLE_POINT_COUNT
    mean_cycle = weights.T @ _compute_bursts(cycle_phases, peaks)
    muscle_peaks = mean_cycle.max(axis=1)
    envelopes = weights.T @ activations / muscle_peaks[:, None]

    events = [Event(time_s, "touchdown") for time_s in touchdowns_s]
    events += [Event(time_s, "liftoff") for time_s in liftoffs_s]
    recording = _modulate_noise(envelopes, LEG_MUSCLES, rate_hz, events, rng)
    return SimulatedWalk(recording, weights / muscle_peaks, mean_cycle / muscle_peaks[:, None])


def simulate_reaching_emg(
    ground_truth: SimulatedReaching, *, rate_hz: float = 1000.0, seed: int = 0
) -> Emg:
    """Simulate one raw recording of consecutive reaches, with onset and end events.

    Parameters
    ----------
    ground_truth
        The envelopes and the condition of each trial, from `simulate_reaching`.
    rate_hz
        The sampling rate.
    seed
        The seed of the trial durations and of the noise.
    """
    rng = np.random.default_rng(seed)
    trials = ground_truth.envelopes
    durations_s = rng.uniform(*_REACH_DURATION_RANGE_S, trials.sizes["trial"])
    ends_s = np.cumsum(durations_s + _MARGIN_S)
    onsets_s = ends_s - durations_s
    times_s = np.arange(0, ends_s[-1] + _MARGIN_S, 1 / rate_hz)
    point_times_s = np.linspace(onsets_s, ends_s, trials.sizes["time"], axis=1).ravel()
    envelopes = np.array(
        [np.interp(times_s, point_times_s, muscle.ravel()) for muscle in trials.values]
    )
    trial_indices = np.searchsorted(ends_s, times_s).clip(max=len(ends_s) - 1)
    is_moving = (times_s >= onsets_s[trial_indices]) & (times_s <= ends_s[trial_indices])
    envelopes *= np.where(is_moving, 1 / envelopes.max(), 0)

    conditions = trials["condition"].values.tolist()
    events = [
        Event(time_s, label, condition=condition)
        for label, event_times_s in (("onset", onsets_s), ("end", ends_s))
        for time_s, condition in zip(event_times_s.tolist(), conditions, strict=True)
    ]
    return _modulate_noise(envelopes, trials["muscle"].values.tolist(), rate_hz, events, rng)


def _compute_bursts(phases: Floats, peaks: Sequence[float]) -> Floats:
    """Return a periodic burst of height 1 at each of `peaks`, shape (module, phase)."""
    angles = 2 * np.pi * (phases - np.array(peaks)[:, None])
    return np.asarray(np.exp(_BURST_CONCENTRATION * (np.cos(angles) - 1)))


def _modulate_noise(
    envelopes: Floats,
    muscles: Sequence[str],
    rate_hz: float,
    events: list[Event],
    rng: np.random.Generator,
) -> Emg:
    """Return white noise whose standard deviation follows `envelopes`, shape (muscle, sample)."""
    values = np.hypot(envelopes, _NOISE_FLOOR) * rng.standard_normal(envelopes.shape)
    values *= _MEDIAN_PEAK_UV * rng.lognormal(0, _SENSOR_GAIN_DEVIATION, (len(envelopes), 1))
    channels = tuple(
        Channel(name, row, rate_hz, "uV") for name, row in zip(muscles, values, strict=False)
    )
    return Emg(channels, tuple(sorted(events)))
