"""The phases, speed and smoothness of one movement out and back, from the curve of one angle."""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, make_lsq_spline

from kineme.arrays import Floats

_RESAMPLING_RATE_HZ = 100.0
_MAX_KNOT_INTERVAL_S, _MIN_KNOT_COUNT = 0.25, 13
"""The denoising spline follows up to about 2 Hz, or six cycles of a short repetition."""
_MIN_EXCURSION_DEG = 5.0
"""A smaller movement has no phases: it is within the error of an angle."""
_CORE_FRACTION = 0.1
"""A phase spans at least the excursion from this fraction to its complement."""
_MIN_SPEED_FRACTION = 0.05
"""A phase extends from there while its speed exceeds this conventional fraction of its peak."""
# The parameters that Balasubramanian et al. (2015) give for the spectral arc length.
_SPARC_MAX_HZ, _SPARC_MIN_AMPLITUDE, _SPARC_PADDING_FACTOR = 10.0, 0.05, 16


class Timing(NamedTuple):
    """The course of a movement. A value is NaN if the movement lacks that phase.

    Parameters
    ----------
    out_s, hold_s, back_s
        The time to reach the peak, the time spent there, and the time to return.
    peak_velocity_deg_s
        The highest angular speed.
    smoothness
        The spectral arc length of the speed, averaged over the ways out and back. A minimum-jerk
        movement scores -1.4, and a hesitant one less.
    """

    out_s: float = math.nan
    hold_s: float = math.nan
    back_s: float = math.nan
    peak_velocity_deg_s: float = math.nan
    smoothness: float = math.nan


def compute_timing(times_s: Floats, angle_deg: Floats, *, denoise: bool = False) -> Timing:
    """Divide a movement into its phases.

    Parameters
    ----------
    times_s
        Increasing times, shape (time,).
    angle_deg
        Finite values that rise to a peak and fall again, shape (time,).
    denoise
        Whether to remove the jitter of video, which would read as speed and as hesitation.
    """
    grid_s = np.arange(times_s[0], times_s[-1], 1 / _RESAMPLING_RATE_HZ)
    spline = CubicSpline(times_s, angle_deg)
    duration_s = times_s[-1] - times_s[0]
    knot_count = max(_MIN_KNOT_COUNT, round(duration_s / _MAX_KNOT_INTERVAL_S) + 1)
    if denoise and knot_count + 2 < len(times_s):
        knots_s = np.pad(np.quantile(times_s, np.linspace(0, 1, knot_count)), 3, mode="edge")
        spline = make_lsq_spline(times_s, angle_deg, knots_s)
    values_deg, velocity_deg_s = spline(grid_s), spline(grid_s, 1)
    peak = int(values_deg.argmax())
    out = _find_rise(values_deg[: peak + 1], velocity_deg_s[: peak + 1])
    reversed_back = _find_rise(values_deg[peak:][::-1], -velocity_deg_s[peak:][::-1])
    back = reversed_back and slice(
        *(len(grid_s) - i for i in (reversed_back.stop, reversed_back.start))
    )
    arc_lengths = [
        compute_spectral_arc_length(np.abs(velocity_deg_s[phase]), _RESAMPLING_RATE_HZ)
        for phase in (out, back)
        if phase
    ]
    return Timing(
        (out.stop - out.start) / _RESAMPLING_RATE_HZ if out else math.nan,
        max(0, back.start - out.stop) / _RESAMPLING_RATE_HZ if out and back else math.nan,
        (back.stop - back.start) / _RESAMPLING_RATE_HZ if back else math.nan,
        float(np.abs(velocity_deg_s).max()),
        float(np.mean(arc_lengths)) if arc_lengths else math.nan,
    )


def compute_spectral_arc_length(speed: Floats, rate_hz: float) -> float:
    """Return SPARC, the negative arc length of the normalized magnitude spectrum.

    Parameters
    ----------
    speed
        The speed profile of one movement, in any unit, shape (time,). It must not be all zero.
    rate_hz
        Its sampling rate.
    """
    sample_count = _SPARC_PADDING_FACTOR * 2 ** math.ceil(math.log2(len(speed)))
    magnitudes = np.abs(np.fft.rfft(speed, sample_count))
    magnitudes = magnitudes[np.fft.rfftfreq(sample_count, 1 / rate_hz) <= _SPARC_MAX_HZ]
    magnitudes /= magnitudes.max()
    step_count = max(1, np.flatnonzero(magnitudes >= _SPARC_MIN_AMPLITUDE)[-1])
    return -float(np.hypot(1 / step_count, np.diff(magnitudes[: step_count + 1])).sum())


def _find_rise(values_deg: Floats, velocity_deg_s: Floats) -> slice | None:
    """Return the samples in which a curve rises to its last value, or None if it barely does."""
    excursion_deg = values_deg[-1] - values_deg.min()
    if excursion_deg < _MIN_EXCURSION_DEG:
        return None
    fractions = (values_deg - values_deg.min()) / excursion_deg
    start = np.flatnonzero(fractions <= _CORE_FRACTION)[-1]
    stop = start + np.argmax(fractions[start:] >= 1 - _CORE_FRACTION)
    is_slow = velocity_deg_s < _MIN_SPEED_FRACTION * velocity_deg_s[start : stop + 1].max()
    slow_indices = np.flatnonzero(is_slow)
    return slice(
        int(slow_indices[slow_indices <= start].max(initial=0)),
        int(slow_indices[slow_indices >= stop].min(initial=len(values_deg))),
    )
