"""Quality checks: faulty channels, and epochs that differ from the others of their condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from kineme.arrays import Array, Floats
from kineme.io.emg.signals import VOLTS_PER_UNIT, Channel
from kineme.parts import stored_keys

DEAD, IDLE, ARTEFACT = "dead", "idle", "artefact"
"""The values of `QualityIssue.kind` that later steps act on."""

# The thresholds are heuristics, tested on simulated faults, and listed in docs/methods.md.
# "Amplitude" is a channel's mean envelope relative to the median channel's. "Modulation" is the
# ratio of the envelope's maximum to its baseline.
_MAX_DEAD_AMPLITUDE = 0.01
_MAX_DEAD_MODULATION = 3
MAX_WEAK_AMPLITUDE = 0.05
"""A weaker channel is idle unless its modulation reaches `_MAX_DEAD_MODULATION`."""
_SUSTAINED_QUANTILE, _SUSTAINED_BLOCK_COUNT = 0.95, 5
"""A sustained peak is that quantile of the block means, or a running median of that length."""
_MAX_IDLE_AMPLITUDE = 1 / 3
_MIN_BURST_MODULATION = 1.6
_MAX_AMPLITUDE = 10
_BLOCK_RATE_HZ = 10
"""Modulation is measured on block means at this rate."""
_BASELINE_QUANTILE = 0.3
_MIN_CLIPPED_FRACTION = 0.001
_MIN_CLIPPED_COUNT = 10
_MAINS_FREQUENCIES_HZ = {50, 60}
_MAINS_HARMONICS = (1, 2, 3)
_MAX_MAINS_FRACTION = 0.15
"""Of the power above `_MIN_EMG_FREQUENCY_HZ`."""
_MIN_EMG_FREQUENCY_HZ = 20
_MIN_LINE_RATIO = 8
"""A spectral line has at least this multiple of the mean power of its neighbourhood."""
_NEIGHBOURHOOD_WIDTH_RATIO = 8
"""The width of that neighbourhood, relative to the width of the line."""
_SPECTRUM_WINDOW_S = 2
_MIN_CONDITION_TRIAL_COUNT = 3
"""The number of trials that a condition needs before they are compared."""
_ARTEFACT_RATIO = 4.0
"""An artefact exceeds this multiple of the `_TYPICAL_PEAK_QUANTILE` of its condition's peaks."""
_TYPICAL_PEAK_QUANTILE = 0.9
_SPIKE_RATIO = 8.0
"""A spike exceeds this multiple of the muscle's second highest peak."""
_OUTLIER_DEVIATIONS = 6.0
"""An outlier's distance exceeds the median distance by this many robust standard deviations."""
_MIN_OUTLIER_RATIO = 2.0
"""It also exceeds this multiple of the median distance."""
_MEDIAN_TRIAL_LIMIT = 200
"""A condition's median trial is computed from at most this many trials, for speed."""

_MAD_TO_STANDARD_DEVIATION = 1.4826
"""The ratio of standard deviation to median absolute deviation in a normal distribution."""


@stored_keys(item="what", kind="kind", reason="why", dropped="dropped")
@dataclass(frozen=True)
class QualityIssue:
    """A fault of a channel or an epoch.

    Attributes
    ----------
    item
        What is affected, such as "soleus", "cycle 3" or "soleus in cycle 3".
    kind
        The category, such as "dead" or "clipped". docs/methods.md lists them.
    reason
        The evidence, as a phrase. Output files hold it, so it names no parameter or option.
    dropped
        Whether `item` was removed from the envelopes, as opposed to only flagged.
    """

    item: str
    kind: str
    reason: str
    dropped: bool = False

    def __str__(self) -> str:
        outcome = "dropped" if self.dropped else "flagged"
        return f"{self.item} {outcome} ({self.kind}): {self.reason}"


def get_volts_per_unit(channel: Channel) -> float:
    """Return the factor that converts `channel` to volts, or 1 if its unit is unknown."""
    return VOLTS_PER_UNIT.get(channel.unit.casefold(), 1.0)


def check_channels(
    raw_channels: Sequence[Channel], envelopes: Sequence[Channel], notch_hz: float
) -> tuple[list[QualityIssue], dict[str, float]]:
    """Find channels that are dead, idle, clipped, too large, or have mains hum or gaps.

    Parameters
    ----------
    raw_channels
        The channels of one recording, before filtering.
    envelopes
        The envelope of each of `raw_channels`.
    notch_hz
        The mains frequency that was filtered out, and is therefore not reported; or 0.

    Returns
    -------
    list[QualityIssue]
        In channel order. Only dead channels are marked as dropped.
    dict[str, float]
        The amplitude of each channel without its spikes, relative to the median channel, by name.
    """
    measurements = [_measure_envelope(envelope) for envelope in envelopes]
    median_amplitude = float(np.median([amplitude for amplitude, *_ in measurements])) or 1.0
    issues, amplitudes = [], {}
    for channel, (mean, modulation, sustained_modulation) in zip(
        raw_channels, measurements, strict=True
    ):
        amplitude = amplitudes[channel.name] = mean / median_amplitude
        comparison = f"{amplitude:.2g} times the size of the other channels"
        is_noise = amplitude < MAX_WEAK_AMPLITUDE and sustained_modulation < _MAX_DEAD_MODULATION
        if is_noise and amplitude < _MAX_DEAD_AMPLITUDE:
            issues.append(QualityIssue(channel.name, DEAD, f"only noise, {comparison}", True))
            continue
        issues += _check_raw_channel(channel, notch_hz)
        if is_noise or modulation < _MIN_BURST_MODULATION:
            kind = IDLE if amplitude < _MAX_IDLE_AMPLITUDE else "steady"
            reason = "its envelope never rises above its baseline"
            issues.append(QualityIssue(channel.name, kind, reason))
        if amplitude > _MAX_AMPLITUDE:
            issues.append(QualityIssue(channel.name, "outlying", comparison))
    return issues, amplitudes


def detect_artefacts(values: Floats, conditions: Array) -> Array:
    """Find peaks that far exceed the typical peak of the same muscle and condition.

    One impact on a sensor would otherwise set that muscle's scale, and shrink all its activity.

    Parameters
    ----------
    values
        Envelopes of shape (muscle, trial, time), with NaN for missing entries.
    conditions
        The condition of each trial, shape (trial,).

    Returns
    -------
    Array
        A boolean mask of shape (muscle, trial).
    """
    peaks = _compute_trial_peaks(values)
    is_artefact = np.zeros(peaks.shape, bool)
    for trial_mask in _iterate_condition_masks(conditions):
        condition_peaks = peaks[:, trial_mask]
        typical_peaks = np.quantile(
            condition_peaks, _TYPICAL_PEAK_QUANTILE, axis=1, method="lower", keepdims=True
        )
        exceeds_limit = condition_peaks > _ARTEFACT_RATIO * typical_peaks
        is_artefact[:, trial_mask] = exceeds_limit & (typical_peaks > 0)
    return is_artefact


def detect_spikes(values: Floats) -> Array:
    """Find peaks that far exceed all other peaks of their muscle, as sharp tuning also can.

    Parameters
    ----------
    values
        Envelopes of shape (muscle, trial, time), with NaN for missing entries.

    Returns
    -------
    Array
        A boolean mask of shape (muscle, trial).
    """
    peaks = _compute_trial_peaks(values)
    # With a single trial, this is the highest peak itself.
    second_highest = np.sort(peaks, axis=1)[:, -2:][:, :1]
    is_spike: Array = (peaks > _SPIKE_RATIO * second_highest) & (second_highest > 0)
    return is_spike


def detect_outlier_trials(values: Floats, conditions: Array) -> Array:
    """Find trials far from the median trial of their condition, weighting all muscles equally.

    Parameters
    ----------
    values
        Envelopes of shape (muscle, trial, time), with NaN for missing entries.
    conditions
        The condition of each trial, shape (trial,).

    Returns
    -------
    Array
        A boolean mask of shape (trial,).
    """
    muscle_means = np.nan_to_num(values).mean(axis=(1, 2), keepdims=True)
    is_outlier = np.zeros(values.shape[1], bool)
    for trial_mask in _iterate_condition_masks(conditions):
        trial_count = trial_mask.sum()
        if trial_count == _MIN_CONDITION_TRIAL_COUNT:
            continue  # Too few distances to estimate their spread.
        trials = values[:, trial_mask] / np.where(muscle_means > 0, muscle_means, 1)
        stride = 1 + trial_count // _MEDIAN_TRIAL_LIMIT
        median_trial = np.median(np.nan_to_num(trials[:, ::stride]), axis=1, keepdims=True)
        distances = np.nan_to_num(np.abs(trials - median_trial)).mean(axis=(0, 2))
        median_distance = np.median(distances)
        deviation = _MAD_TO_STANDARD_DEVIATION * np.median(np.abs(distances - median_distance))
        is_outlier[trial_mask] = distances > max(
            median_distance + _OUTLIER_DEVIATIONS * deviation, _MIN_OUTLIER_RATIO * median_distance
        )
    return is_outlier


def _measure_envelope(envelope: Channel) -> tuple[float, float, float]:
    """Return the mean in volts without spikes, and the peak and sustained peak over baseline."""
    sample_count = len(envelope.values)
    block_size = min(sample_count, max(1, round(envelope.rate_hz / _BLOCK_RATE_HZ)))
    blocks = envelope.values[: sample_count // block_size * block_size].reshape(-1, block_size)
    block_means = blocks.mean(axis=1)
    block_means = block_means[np.isfinite(block_means)]
    if not block_means.any():
        return 0.0, 1.0, 1.0
    peak = block_means.max()
    baseline = max(np.quantile(block_means, _BASELINE_QUANTILE), 1e-6 * peak)  # Never zero.
    sustained_peak = max(
        np.quantile(block_means, _SUSTAINED_QUANTILE, method="lower"),
        scipy.ndimage.median_filter(block_means, _SUSTAINED_BLOCK_COUNT, mode="constant").max(),
    )
    mean = np.minimum(block_means, sustained_peak).mean() * get_volts_per_unit(envelope)
    return float(mean), float(peak / baseline), float(sustained_peak / baseline)


def _check_raw_channel(channel: Channel, notch_hz: float) -> Iterator[QualityIssue]:
    """Yield an issue each for clipping, mains hum other than `notch_hz`, and gaps."""
    values = channel.get_finite_samples()
    if not len(values):
        return
    # A limit of zero is the floor of a rectified signal, not clipping.
    limits = {values.min(), values.max()} - {0}
    clipped_count = sum(np.sum(values == limit) for limit in limits)
    if clipped_count >= max(_MIN_CLIPPED_COUNT, _MIN_CLIPPED_FRACTION * len(values)):
        reason = f"{clipped_count / len(values):.1%} of its samples lie at its limits"
        yield QualityIssue(channel.name, "clipped", reason)
    frequencies_hz, power = _compute_power_spectrum(channel, values.mean())
    for mains_hz in _MAINS_FREQUENCIES_HZ - {notch_hz}:
        mains_fraction = _compute_mains_fraction(frequencies_hz, power, mains_hz)
        if mains_fraction > _MAX_MAINS_FRACTION:
            reason = f"{mains_fraction:.0%} of its power is hum; set the notch to {mains_hz} Hz"
            yield QualityIssue(channel.name, "mains", reason)
    if missing_fraction := np.isnan(channel.values).mean():
        missing_s = missing_fraction * channel.duration_s
        reason = f"{missing_s:.3g} s are missing ({missing_fraction:.1%})"
        yield QualityIssue(channel.name, "gaps", reason)


def _compute_power_spectrum(channel: Channel, mean: float) -> tuple[Floats, Floats]:
    """Return frequencies in Hz and the power, averaged over Hann windows of the excerpts."""
    excerpts = channel.get_excerpts()
    window_size = min(excerpts.shape[1], round(_SPECTRUM_WINDOW_S * channel.rate_hz))
    windows = excerpts[:, : excerpts.shape[1] // window_size * window_size].reshape(-1, window_size)
    windows = np.nan_to_num(windows - mean)
    power = (np.abs(np.fft.rfft(windows * np.hanning(window_size))) ** 2).mean(axis=0)
    return np.fft.rfftfreq(window_size, 1 / channel.rate_hz), power


def _compute_mains_fraction(frequencies_hz: Floats, power: Floats, mains_hz: float) -> float:
    """Return the fraction of EMG-band power in those harmonics of `mains_hz` that form lines."""
    half_width_hz = max(1.0, 1.5 * frequencies_hz[1])  # At least 1 Hz, and at least 1.5 bins.
    hum_power = 0.0
    for harmonic in _MAINS_HARMONICS:
        distances_hz = np.abs(frequencies_hz - harmonic * mains_hz)
        is_line = distances_hz <= half_width_hz
        is_neighbour = ~is_line & (distances_hz <= _NEIGHBOURHOOD_WIDTH_RATIO * half_width_hz)
        line, neighbours = power[is_line], power[is_neighbour]
        if len(line) and len(neighbours) and line.mean() > _MIN_LINE_RATIO * neighbours.mean():
            hum_power += line.sum()
    return float(hum_power / (power[frequencies_hz > _MIN_EMG_FREQUENCY_HZ].sum() or 1))


def _compute_trial_peaks(values: Floats) -> Floats:
    """Return the peaks of shape (muscle, trial), with 0 where a whole trial is missing."""
    peaks: Floats = np.nan_to_num(np.fmax.reduce(values, axis=2))
    return peaks


def _iterate_condition_masks(conditions: Array) -> Iterator[Array]:
    """Yield the trial mask of each condition that has enough trials to compare."""
    for condition in np.unique(conditions):
        trial_mask = conditions == condition
        if trial_mask.sum() >= _MIN_CONDITION_TRIAL_COUNT:
            yield trial_mask
