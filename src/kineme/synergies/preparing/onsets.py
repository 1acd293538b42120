"""Event detection for recordings without events: from a trigger, EMG bursts or a joint angle."""

import itertools
from collections.abc import Sequence

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.errors import InputError
from kineme.io.emg.signals import Channel, Event, find_runs

ONSET_LABEL, END_LABEL = "onset", "end"

# The thresholds are heuristics, tested on simulated reaches.
ONSET_THRESHOLD = 0.1
"""A burst lasts while activity exceeds this fraction of the range from rest to peak."""
_BURST_THRESHOLD = 0.35
"""A burst must reach this fraction of the same range."""
_MAX_PAUSE_S = 0.25
"""Bursts that are separated by no more than this are merged."""
_MIN_BURST_S = 0.1
"""Shorter bursts are ignored."""
_MIN_SINGLE_CHANNEL_RANGE = 0.6
"""Noise alone has a smaller range from rest to peak, as a fraction of one channel's peak."""
_ACTIVITY_RATE_HZ = 200
"""The common rate at which envelopes are summed."""
_SMOOTHING_SAMPLE_COUNT = 10
"""The moving average of the summed envelopes: 50 ms at `_ACTIVITY_RATE_HZ`."""
_CHANNEL_QUANTILES = (0.1, 0.99)
"""The rest and peak levels of one envelope."""
_ACTIVITY_QUANTILES = (0.15, 0.99)
"""The rest and peak levels of the summed envelopes."""
_DEBOUNCE_S = 0.05
"""Trigger pulses that are separated by no more than this are merged."""
_MIN_MOVEMENT_S = 0.15
"""If the median pulse is shorter, the pulses mark only onsets."""
_KINEMATIC_SMOOTHING_S = 0.05
"""The moving average of a kinematic channel."""
_RANGE_QUANTILES = (0.02, 0.98)
"""The range of a kinematic channel, without its spikes."""
_MIN_PROMINENCE = 0.4
"""A cycle rises and falls by this fraction of that range. The knee's stance peak has about 0.25."""
_PLATEAU_TOLERANCE = 0.05
"""An extremum lies midway in the time spent within this fraction of that range from its value."""
_MIN_WRAP_JUMP = 0.8
"""An angle that changes by this fraction of that range in one sample has wrapped around."""
_MIN_SMOOTHED_RANGE = 0.6
"""Smoothing leaves noise less than this fraction of its range, and a movement more."""


def detect_trigger_events(trigger: Channel) -> list[Event]:
    """Return an onset for each pulse of a trigger channel, and an end if the pulses are long.

    Parameters
    ----------
    trigger
        A two-level signal. It is active high, unless it both starts and ends high.

    Raises
    ------
    InputError
        If `trigger` is constant.
    """
    values = trigger.values[np.isfinite(trigger.values)]
    if not len(values) or values.max() == values.min():
        raise InputError(f"the trigger {trigger.name!r} never changes", "Name another channel.")
    threshold = (values.max() + values.min()) / 2
    is_active_low = values[0] > threshold and values[-1] > threshold
    is_active = trigger.values < threshold if is_active_low else trigger.values > threshold
    start_indices, stop_indices = find_runs(is_active)
    starts_s, stops_s = _merge_intervals(
        start_indices / trigger.rate_hz, stop_indices / trigger.rate_hz, _DEBOUNCE_S
    )
    if np.median(stops_s - starts_s) < _MIN_MOVEMENT_S:
        stops_s = stops_s[:0]
    return _build_events(
        trigger.start_s, starts_s[starts_s > 0], stops_s[stops_s < trigger.duration_s]
    )


def detect_onsets(envelopes: Sequence[Channel]) -> list[Event]:
    """Return the onset and the end of each complete burst of the summed envelopes.

    Parameters
    ----------
    envelopes
        One or more envelopes. Each is divided by its own peak before the sum.

    Raises
    ------
    InputError
        If no burst exceeds the noise.
    """
    offset_s = max(envelope.start_s for envelope in envelopes)
    activity = _compute_mean_activity(envelopes, offset_s)
    rest, peak = np.quantile(activity, _ACTIVITY_QUANTILES)
    level = (activity - rest) / ((peak - rest) or 1)
    start_indices, stop_indices = find_runs(level > ONSET_THRESHOLD)
    run_peaks = [
        level[start:stop].max() for start, stop in zip(start_indices, stop_indices, strict=True)
    ]
    is_burst = np.array(run_peaks) > _BURST_THRESHOLD
    starts_s, stops_s = _merge_intervals(
        start_indices[is_burst] / _ACTIVITY_RATE_HZ,
        stop_indices[is_burst] / _ACTIVITY_RATE_HZ,
        _MAX_PAUSE_S,
    )
    duration_s = len(activity) / _ACTIVITY_RATE_HZ
    is_complete = (stops_s - starts_s > _MIN_BURST_S) & (starts_s > 0) & (stops_s < duration_s)
    # Independent noise averages out with the square root of the channel count.
    if peak - rest < _MIN_SINGLE_CHANNEL_RANGE / np.sqrt(len(envelopes)) or not is_complete.any():
        remedy = "Give a table of events with `events=`, or a channel with `trigger=`."
        raise InputError("no burst of activity stands out from rest", remedy)
    return _build_events(offset_s, starts_s[is_complete], stops_s[is_complete])


def detect_kinematic_cycles(channel: Channel) -> list[Event]:
    """Return an onset at each minimum of a periodic signal, and an end at each maximum.

    An angle that wraps around, as a crank's does, has only onsets, one at each wrap.

    Parameters
    ----------
    channel
        A joint angle, a position or a similar signal.

    Raises
    ------
    InputError
        If `channel` has no complete cycle.
    """
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import find_peaks

    remedy = "Give a joint angle or a position with `cycles_from=`."
    error = InputError(f"the channel {channel.name!r} shows no cycles", remedy)
    indices = np.flatnonzero(np.isfinite(channel.values))
    if not len(indices):
        raise error
    values = np.interp(np.arange(len(channel.values)), indices, channel.values[indices])
    smoothed = uniform_filter1d(values, 1 + 2 * int(_KINEMATIC_SMOOTHING_S * channel.rate_hz / 2))
    raw_range, value_range = np.ptp(np.quantile([values, smoothed], _RANGE_QUANTILES, axis=1), 0)
    if value_range <= _MIN_SMOOTHED_RANGE * raw_range:
        raise error
    steps = np.diff(values)
    wraps = np.flatnonzero(np.abs(steps) > _MIN_WRAP_JUMP * raw_range)
    if len(wraps) > 1 and np.ptp(np.sign(steps[wraps])) == 0:
        return _build_events(channel.start_s, (wraps + 1) / channel.rate_hz, np.empty(0))

    tolerance = _PLATEAU_TOLERANCE * value_range
    peaks = find_peaks(smoothed, prominence=_MIN_PROMINENCE * value_range)[0]
    if len(peaks) < 2:
        raise error
    troughs = _find_plateaus(-smoothed, np.r_[0, peaks, len(smoothed)], tolerance)
    minima = troughs.mean(axis=1)
    maxima = _find_plateaus(smoothed, minima.astype(int), tolerance).mean(axis=1)
    # The recording may begin or end in a long rest, or partway through a cycle.
    half_width = np.median(np.ptp(troughs[1:-1], axis=1)) / 2
    minima[[0, -1]] = troughs[0, 1] - half_width, troughs[-1, 0] + half_width
    levels = smoothed[troughs[:, 0]]
    is_complete = levels <= levels[1:-1].max() + tolerance
    is_complete &= (minima > -half_width / 2) & (minima < len(smoothed) + half_width / 2)
    minima = minima[is_complete].clip(0, len(smoothed))
    return _build_events(channel.start_s, minima / channel.rate_hz, maxima / channel.rate_hz)


def _find_plateaus(values: Floats, edges: Integers, tolerance: float) -> Integers:
    """Return the first and last index within `tolerance` of the maximum between two `edges`."""
    return np.array(
        [
            start
            + np.flatnonzero(values[start:stop] >= values[start:stop].max() - tolerance)[[0, -1]]
            for start, stop in itertools.pairwise(edges)
        ]
    )


def _compute_mean_activity(envelopes: Sequence[Channel], start_s: float) -> Floats:
    """Average the peak-normalised envelopes at `_ACTIVITY_RATE_HZ` from `start_s`, and smooth."""
    duration_s = min(envelope.end_s for envelope in envelopes) - start_s
    times_s = np.arange(0, duration_s, 1 / _ACTIVITY_RATE_HZ)
    total = np.zeros(len(times_s))
    for envelope in envelopes:
        indices = ((times_s + start_s - envelope.start_s) * envelope.rate_hz).astype(np.int64)
        values = envelope.values[indices.clip(max=len(envelope.values) - 1)]
        if np.isfinite(values).any():
            rest, peak = np.nanquantile(values, _CHANNEL_QUANTILES)
            total += np.nan_to_num(values - rest) / (peak or 1)
    width = min(len(total), _SMOOTHING_SAMPLE_COUNT)
    return np.convolve(total, np.ones(width) / width, "same") / len(envelopes)


def _merge_intervals(starts_s: Floats, stops_s: Floats, max_gap_s: float) -> tuple[Floats, Floats]:
    """Merge consecutive intervals whose gap is at most `max_gap_s`."""
    if not len(starts_s):
        return starts_s, stops_s
    is_separate = starts_s[1:] - stops_s[:-1] > max_gap_s
    return starts_s[np.r_[True, is_separate]], stops_s[np.r_[is_separate, True]]


def _build_events(offset_s: float, onsets_s: Floats, ends_s: Floats) -> list[Event]:
    """Return onset and end events at times relative to `offset_s`."""
    return [
        *(Event(offset_s + time_s, ONSET_LABEL) for time_s in onsets_s.tolist()),
        *(Event(offset_s + time_s, END_LABEL) for time_s in ends_s.tolist()),
    ]
