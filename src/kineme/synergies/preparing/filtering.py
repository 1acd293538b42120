"""The envelope of one channel: zero-phase filtering, rectification and smoothing."""

import math
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.emg.signals import Channel, is_valid_rate
from kineme.synergies.preparing.iir import (
    Band,
    design_butterworth,
    design_notches,
    filter_zero_phase,
)
from kineme.synergies.preparing.settings import Settings

_NOTCH_WIDTH_HZ = 2.0
"""The -3 dB bandwidth of each notch. A conventional value."""
_NOTCH_HARMONIC_COUNT = 5
"""The number of notches, including the fundamental. A heuristic."""
_PADDING_PERIODS = 3
"""The padding in which a Butterworth filter settles, in periods of its cut-off. A heuristic."""
_MIN_SAMPLE_COUNT = 100
"""Shorter channels are rejected as incomplete exports. A heuristic."""
_MIN_RELATIVE_CUTOFF = 1e-7
"""As a fraction of the sampling rate. Near 1e-9, a filter's poles round to 1 in float64."""
_MIN_OBSERVED_WEIGHT = 0.5
"""An envelope sample is missing unless observed samples carry most of the smoothing kernel."""


def compute_envelope(channel: Channel, settings: Settings, *, rectified: bool = False) -> Channel:
    """Centre, high-pass filter, rectify and smooth a channel, without delaying it.

    Smoothing is a normalised convolution over the observed samples. A gap shorter than the
    smoothing kernel is therefore interpolated, and a longer one stays NaN.

    Parameters
    ----------
    channel
        Raw EMG, with NaN for missing samples.
    settings
        The cut-offs and the filter order.
    rectified
        Whether `channel` is already rectified. If so, it is only smoothed.

    Returns
    -------
    Channel
        The non-negative envelope, at the rate and in the unit of `channel`.

    Raises
    ------
    InputError
        If the channel has no rate or is too short, or its rate does not allow a cut-off.
    """
    _validate_channel(channel, settings, rectified)
    rate_hz = channel.rate_hz
    values: Floats = np.asarray(channel.values, dtype=np.float64)
    is_observed = np.isfinite(values)
    has_gaps = not is_observed.all()
    if has_gaps:
        values = _interpolate_gaps(values, is_observed)
    if not rectified:
        values = values - values.mean()
        if settings.high_pass_hz:
            values = _apply_butterworth(
                values, "highpass", settings.order, settings.high_pass_hz, rate_hz
            )
        if settings.notch_hz:
            values = _apply_notches(values, settings.notch_hz, rate_hz)
        np.abs(values, out=values)

    def smooth_series(series: Floats) -> Floats:
        return _apply_butterworth(series, "lowpass", settings.order, settings.low_pass_hz, rate_hz)

    if has_gaps:
        values[~is_observed] = 0
        observed_weight = smooth_series(is_observed.astype(np.float64))
        observed_weight[observed_weight <= _MIN_OBSERVED_WEIGHT] = np.nan
        envelope: Floats = smooth_series(values) / observed_weight
    else:
        envelope = smooth_series(values)
    return replace(channel, values=np.maximum(envelope, 0, out=envelope))


def _validate_channel(channel: Channel, settings: Settings, rectified: bool) -> None:
    """Raise `InputError` unless the filters of `settings` can run on `channel`."""
    if not is_valid_rate(channel.rate_hz):
        remedy = "Select the other channels with `channels=`."
        raise InputError(f"{channel.name!r} has no sampling rate", remedy)
    if len(channel.values) < _MIN_SAMPLE_COUNT:
        cause = (
            f"{channel.name!r} has only {len(channel.values)} samples but filtering needs "
            f"{_MIN_SAMPLE_COUNT}"
        )
        raise InputError(cause, "Export the whole recording.")
    nyquist_hz = channel.rate_hz / 2
    parameters = ["low_pass_hz"] if rectified else ["high_pass_hz", "notch_hz", "low_pass_hz"]
    for parameter in parameters:
        cutoff_hz = getattr(settings, parameter)
        if cutoff_hz >= nyquist_hz:
            raise InputError(
                f"`{parameter}={cutoff_hz:g}` is not below the Nyquist frequency of "
                f"{channel.name!r}, which is sampled at {channel.rate_hz:g} Hz",
                f"Give a cut-off below {nyquist_hz:g} Hz, or check the unit of time.",
            )
        if 0 < cutoff_hz / channel.rate_hz < _MIN_RELATIVE_CUTOFF:
            raise InputError(
                f"`{parameter}={cutoff_hz:g}` is too low to filter {channel.name!r}, which is "
                f"sampled at {channel.rate_hz:g} Hz",
                f"Give a cut-off above {_MIN_RELATIVE_CUTOFF * channel.rate_hz:g} Hz.",
            )


def _interpolate_gaps(values: Floats, is_observed: np.ndarray) -> Floats:
    """Return a copy of `values` with the missing samples interpolated linearly."""
    missing_indices, observed_indices = np.flatnonzero(~is_observed), np.flatnonzero(is_observed)
    filled = values.copy()
    filled[missing_indices] = np.interp(missing_indices, observed_indices, values[observed_indices])
    return filled


def _apply_butterworth(
    values: Floats, band: Band, order: int, cutoff_hz: float, rate_hz: float
) -> Floats:
    """Return `values` after a zero-phase Butterworth filter."""
    sections = design_butterworth(band, order, cutoff_hz / rate_hz)
    return filter_zero_phase(sections, values, math.ceil(_PADDING_PERIODS * rate_hz / cutoff_hz))


def _apply_notches(values: Floats, mains_hz: float, rate_hz: float) -> Floats:
    """Return `values` without `mains_hz` and its harmonics below the Nyquist frequency."""
    harmonics_hz = mains_hz * np.arange(1, _NOTCH_HARMONIC_COUNT + 1)
    frequencies = harmonics_hz[harmonics_hz < rate_hz / 2] / rate_hz
    sections = design_notches(frequencies, _NOTCH_WIDTH_HZ / rate_hz)
    return filter_zero_phase(sections, values, math.ceil(rate_hz / _NOTCH_WIDTH_HZ))
