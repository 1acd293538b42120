"""Trajectories: multichannel signals as positions over time, with their speeds and rests.

The constants were chosen on the development data (docs/measurements/counting.md).
"""

import numpy as np

from kineme.arrays import Floats

_MAX_CHANNEL_COUNT = 32
"""Signals are reduced to this many principal components."""
_MAX_PLATEAU_RATIO, _MIN_PEAK_RATIO = 1.5, 2.2
_JITTER_VARIANCE_RATIO = 10.0
"""A component with this multiple of a common variance is halved."""
_REST_FRACTION = 0.12
"""How far from its lowest to its peak speed a movement is when it starts or ends."""


def compute_positions(displacements: Floats) -> Floats:
    """Integrate `displacements` (time, channels) to positions (time + 1, principal components)."""
    if displacements.shape[1] > _MAX_CHANNEL_COUNT:
        # Weighting keeps a few fast samples, such as a cut, from taking all the components.
        norms = np.linalg.norm(displacements, axis=1, keepdims=True)
        weighted = displacements / np.sqrt(norms + 1e-12)
        components = np.linalg.eigh(weighted.T @ weighted)[1][:, -_MAX_CHANNEL_COUNT:]
        displacements = displacements @ components
    return np.pad(np.cumsum(displacements, axis=0, dtype=np.float64), ((1, 0), (0, 0)))


def interpolate_rows(rows: Floats, indices: Floats) -> Floats:
    """Interpolate `rows` (time, channels) linearly at fractional `indices`, clipped to range."""
    indices = np.clip(indices, 0, len(rows) - 1)
    lower = np.minimum(indices.astype(int), len(rows) - 2)
    return np.asarray(rows[lower] + (indices - lower)[..., None] * (rows[lower + 1] - rows[lower]))


def resample_displacements(displacements: Floats, times_s: Floats, new_times_s: Floats) -> Floats:
    """Return the displacements between consecutive `new_times_s`, which are zero outside the data.

    Parameters
    ----------
    displacements
        Those between consecutive `times_s`, shape (time, channels).
    times_s, new_times_s
        Increasing times.
    """
    positions = np.pad(np.cumsum(displacements, axis=0, dtype=np.float64), ((1, 0), (0, 0)))
    indices = np.interp(new_times_s, times_s, np.arange(len(times_s)))
    return np.diff(interpolate_rows(positions, indices), axis=0)


def compute_speeds(positions: Floats, half_width: float) -> Floats:
    """Return the distance per sample (time,), over `half_width` samples to either side."""
    centers, half_width = np.arange(len(positions) - 1) + 0.5, max(half_width, 0.5)
    moves = interpolate_rows(positions, centers + half_width)
    moves -= interpolate_rows(positions, centers - half_width)
    return np.asarray(np.linalg.norm(moves, axis=1) / (2 * half_width))


def compute_typical_value(values: Floats) -> float:
    """Return the median of `values` weighted by their roots, which long rests hardly lower."""
    ordered = np.sort(values)
    totals = np.cumsum(np.sqrt(ordered))
    return float(ordered[totals.searchsorted(totals[-1] / 2)]) + 1e-12


def remove_noise_floor(speeds: Floats) -> Floats:
    """Subtract the speed of jitter, if long rests show as a plateau of the lowest `speeds`."""
    lowest, low, high = np.quantile(speeds, [0.05, 0.3, 0.95])
    is_plateau = low < _MAX_PLATEAU_RATIO * lowest and high > _MIN_PEAK_RATIO * low
    return np.asarray(np.maximum(speeds - _MAX_PLATEAU_RATIO * low, 0)) if is_plateau else speeds


def suppress_jitter(positions: Floats) -> Floats:
    """Attenuate the principal components of `positions` that vary little more than most do."""
    centered = positions - positions.mean(axis=0)
    variances, components = np.linalg.eigh(centered.T @ centered)
    jitter = _JITTER_VARIANCE_RATIO * np.quantile(variances[variances >= 1e-9 * variances[-1]], 0.4)
    return np.asarray(centered @ components * (variances / (variances + jitter + 1e-12)))


def trim_rests(speeds: Floats, start: float, end: float) -> tuple[float, float]:
    """Return the indices `start` and `end` into `speeds`, moved inward past any rest.

    Motion at either end that a rest separates from the main part is trimmed too, if it is slight.
    """
    first = int(start)
    part = speeds[first : max(first + 1, round(end))]
    if len(part) < 3:
        return start, end
    floor = np.quantile(part, 0.1)
    excess = np.maximum(part - floor - _REST_FRACTION * (part.max() - floor), 0)
    totals = np.cumsum(excess)
    core_start, core_end = totals.searchsorted([0.03 * totals[-1], 0.97 * totals[-1]])
    is_resting = excess == 0
    before, after = np.flatnonzero(is_resting[:core_start]), np.flatnonzero(is_resting[core_end:])
    # The slow ends of a movement lie below the threshold.
    margin = 1 + 0.04 * (core_end - core_start)
    return (
        max(start, first + before[-1] + 1 - margin) if len(before) else start,
        min(end, first + core_end + after[0] + margin) if len(after) else end,
    )
