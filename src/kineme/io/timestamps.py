"""Timestamps: those of events as int64 microseconds without wraps, and frame selection by time."""

import math

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.io.limits import MAX_CLIP_S, MAX_RECORDING_S

UNIT_NAMES = {1e6: "seconds", 1e3: "milliseconds", 1: "microseconds", 1e-3: "nanoseconds"}
"""Name of each time unit, keyed by its length in microseconds."""
MAX_TIMESTAMP_US = 2**61
"""Largest magnitude of a timestamp. Sums and differences of two still fit in int64."""

# Cameras count microseconds in 32 bits, signed or unsigned.
_WRAP_PERIODS_US = (2**32, 2**31)
# A jump counts as a wrap if it is within this many microseconds of a full period.
_WRAP_TOLERANCE_US = 60_000_000
# Nanoseconds since 1970 have been above this value since 2001.
_MIN_EPOCH_NS = 1e18
# Heuristic: a long recording with a lower mean event rate is assumed to be in the wrong unit.
_MIN_EVENT_RATE_HZ = 1000
# Approximate number of timestamps from which the unit is inferred.
_SAMPLE_SIZE = 1000
# The fraction by which a frame may be early and count as on time. Containers round timestamps to
# milliseconds, which is 4% of a period at 40 Hz.
_FRAME_TIME_TOLERANCE = 0.08


class FrameSelector:
    """Thin the frames of a video or stream to about `rate_hz` per second at most.

    Parameters
    ----------
    rate_hz
        The frame rate to reach. A slower source keeps every frame.
    uniform
        If True, keep every n-th frame, for the smallest n that does not exceed `rate_hz`.
        Otherwise keep the frames nearest to a grid of `rate_hz` times per second.

    Examples
    --------
    >>> selector = FrameSelector(10, uniform=True)
    >>> [index for index in range(10) if selector.is_due(index / 25)]
    [0, 3, 6, 9]
    """

    def __init__(self, rate_hz: float, *, uniform: bool = False) -> None:
        self._period_s, self._uniform = 1 / rate_hz, uniform
        self._due_s = self._previous_s = -math.inf

    def is_due(self, time_s: float) -> bool:
        """Return whether to use the frame at `time_s`. Call this for every frame, in order."""
        interval_s, self._previous_s = min(time_s - self._previous_s, self._period_s), time_s
        tolerance_s = _FRAME_TIME_TOLERANCE * self._period_s if self._uniform else interval_s / 2
        if time_s + tolerance_s <= self._due_s + 1e-6:
            return False
        restarts_grid = self._uniform or time_s > self._due_s + self._period_s
        self._due_s = (time_s if restarts_grid else self._due_s) + self._period_s
        return True

    def select_indices(self, times_s: Floats) -> Integers:
        """Call `is_due` for each of `times_s`, and return the indices of the frames to use."""
        is_used = np.array([self.is_due(time_s) for time_s in times_s.tolist()], bool)
        return np.asarray(np.flatnonzero(is_used), np.intp)


def select_nearest_frames(times_s: Floats, period_s: float) -> Integers:
    """Return the index of the frame nearest to each multiple of `period_s` after the first frame.

    Parameters
    ----------
    times_s
        Increasing frame times, shape (time,).
    period_s
        The sampling period.

    Examples
    --------
    >>> select_nearest_frames(np.arange(7) / 30, 0.1).tolist()
    [0, 3, 6]
    """
    sample_count = int((times_s[-1] - times_s[0]) / period_s + 1e-6) + 1
    sample_times_s = times_s[0] + np.arange(sample_count) * period_s
    midpoints_s = (times_s[1:] + times_s[:-1]) / 2
    return np.asarray(np.searchsorted(midpoints_s, sample_times_s - 1e-6))


def infer_time_unit(t: Array) -> float:
    """Infer the unit of timestamps from their values.

    Whole numbers are microseconds and fractions are seconds, unless their magnitude or range rules
    that out. docs/files.md states the rules.

    Parameters
    ----------
    t
        Timestamps in any order, shape (events,).

    Returns
    -------
    Microseconds per unit, a key of `UNIT_NAMES`.

    Examples
    --------
    >>> [infer_time_unit(np.array(t)) for t in ([5, 9], [0.5, 0.9], [1.7e18], [0.5, 2e6])]
    [1, 1000000.0, 0.001, 1]
    """
    sample = np.sort(t[:: max(1, len(t) // _SAMPLE_SIZE)])
    trim_count = len(sample) // 100  # Ignore 1% at each end, so that no outlier decides.
    first, last = float(sample[trim_count]), float(sample[-1 - trim_count])
    if first > _MIN_EPOCH_NS:
        return 1e-3
    span = last - first
    if t.dtype.kind != "f" or span > MAX_RECORDING_S or np.array_equal(np.floor(sample), sample):
        return 1
    # tonic stores DVS128 Gesture in milliseconds. As seconds, a clip would be long and sparse.
    is_sparse_as_seconds = span > max(MAX_CLIP_S, len(t) / _MIN_EVENT_RATE_HZ)
    if is_sparse_as_seconds and trim_count > 0 and np.array_equal(sample.round(3), sample):
        return 1e3
    return 1e6


def convert_to_microseconds(t: Array, us_per_unit: float) -> Integers:
    """Return timestamps as contiguous int64 microseconds, rounded to the nearest.

    Parameters
    ----------
    t
        Timestamps, shape (events,).
    us_per_unit
        Microseconds per unit of `t`.
    """
    if t.dtype.kind == "f" or us_per_unit != 1:
        validate_timestamp_range(float(t.min()) * us_per_unit, float(t.max()) * us_per_unit)
        t = np.rint(np.multiply(t, us_per_unit, dtype=np.float64))
    return np.ascontiguousarray(t, np.int64)


def validate_timestamp_range(min_us: float, max_us: float) -> None:
    """Raise `InputError` if a timestamp exceeds `MAX_TIMESTAMP_US` in magnitude.

    Parameters
    ----------
    min_us, max_us
        Smallest and largest timestamp, in microseconds.
    """
    magnitude_us = max(-min_us, max_us)
    if magnitude_us > MAX_TIMESTAMP_US:
        raise InputError(
            f"has a timestamp of magnitude {magnitude_us:.3g} microseconds, "
            f"and the limit is {MAX_TIMESTAMP_US:.3g}",
            "Check its time unit.",
        )


def unwrap_timestamps(t_us: Integers) -> Integers:
    """Undo the overflows of a 31-bit or 32-bit counter, even among events that are out of order.

    Parameters
    ----------
    t_us
        Timestamps in microseconds, in file order, shape (events,).

    Examples
    --------
    >>> (unwrap_timestamps(np.array([2**32 - 2, 1, 2**32 - 1, 3])) - 2**32).tolist()
    [-2, 1, -1, 3]
    """
    span_us = int(t_us.max()) - int(t_us.min())
    for period_us in _WRAP_PERIODS_US:
        min_jump_us = period_us - _WRAP_TOLERANCE_US
        if min_jump_us < span_us < period_us:
            steps_us = np.diff(t_us, prepend=t_us[0])
            wrap_directions = np.where(np.abs(steps_us) > min_jump_us, np.sign(steps_us), 0)
            return np.asarray(t_us - period_us * wrap_directions.cumsum())
    return t_us
