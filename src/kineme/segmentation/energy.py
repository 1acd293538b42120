"""The motion energy of a stream: image differences, noise-floor removal and local minima.

Energy is measured in multiples of the smallest change of a cell that counts as motion. The
thresholds were tuned on the development data (docs/measurements/counting.md).
"""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats
from kineme.frames.denoising import NOISE_SAMPLE_STRIDE, NOISE_THRESHOLD_FACTOR, compute_median

MAX_MINIMUM_RATIO = 0.6
"""A local minimum can separate two movements only below this fraction of the adjacent peak."""

_MIN_GAIN_LEVEL = 24
"""Gray levels. Darker cells are too noisy to estimate a change of brightness from."""
_POLARITY_IMBALANCE = 0.3
"""The net polarity, as a fraction of a cell's events, that a limb leaves after passing through."""

_NOISE_WINDOW_SAMPLES = 150
_NOISE_PERCENTILE = 10
"""The noise floor is this percentile of the last `_NOISE_WINDOW_SAMPLES` values."""
_EVENT_NOISE_SD_COUNT = 3
"""Poisson standard deviations above the background count at which events indicate motion."""

_MIN_PEAK_ENERGY = 2.0
_NEGLIGIBLE_RATIO = 0.03
"""Energy below this fraction of a peak is treated as no motion."""
_PEAK_DECAY = 0.93
"""The factor per sample by which the previous peak decays. It masks a movement's aftereffects."""
_CONFIRMATION_SAMPLES = 3
"""A minimum is confirmed after this many samples without a lower value."""
_REBOUND_RATIO = 0.4
"""So is one below this fraction of both the peak before it and the newest energy."""
_FADE_RATIO = 0.2
_FADE_WINDOW_SAMPLES, _FADE_SUM_RATIO = 4, 0.5
"""Motion has faded once its energy, and its sum over the window, are below these peak fractions."""


def compute_change_map(previous_image: Array, image: Array, min_change: float) -> Floats:
    """Return the change of each cell between two coarse images, in multiples of `min_change`.

    It is zero unless it exceeds noise, as does that of one of the cell's four neighbors.

    Parameters
    ----------
    previous_image, image
        Mean gray levels (rows, columns), or cumulative event counts (polarity, rows, columns).
    min_change
        The smallest change of a cell that counts, in gray levels or events.
    """
    if image.ndim == 2:
        changes = _compute_intensity_changes(previous_image, image)
    else:
        changes = _compute_event_changes(previous_image, image)
    return _select_connected_changes(changes, min_change)


def compute_event_map(previous_image: Array, image: Array, min_change: float) -> Floats:
    """Like `compute_change_map` for events, but also where the two polarities cancel."""
    darker, brighter = np.subtract(image, previous_image, dtype=np.float32)
    changes = np.maximum(_compute_event_changes(previous_image, image), (darker + brighter) / 2)
    return _select_connected_changes(changes, min_change)


class MotionEnergyEstimator:
    """Computes the motion energy of consecutive samples, less the sensor's noise floor."""

    def __init__(self) -> None:
        self._event_floor = _RollingQuantile(_NOISE_WINDOW_SAMPLES, _NOISE_PERCENTILE)
        self._energy_floor = _RollingQuantile(_NOISE_WINDOW_SAMPLES, _NOISE_PERCENTILE)

    def estimate_energy(self, image_difference: float, event_count: int) -> float:
        """Update the noise floor with the next sample, and return that sample's energy.

        Parameters
        ----------
        image_difference
            The sum of `compute_change_map` against the previous sample.
        event_count
            The events since the previous sample, or 0 for video. An excess of events reveals
            motion that is too slight to change any cell.
        """
        background_count = self._event_floor.update_quantile(event_count)
        noise_margin = _EVENT_NOISE_SD_COUNT * math.sqrt(background_count)
        energy = image_difference + max(0.0, event_count - background_count - noise_margin)
        return max(0.0, energy - self._energy_floor.update_quantile(energy))


class MotionMinimum(NamedTuple):
    """A local minimum of motion energy, at which a movement may have ended.

    Parameters
    ----------
    sample_index
        Its index in the energy sequence.
    peak_energy
        The energy of the peak before it.
    """

    sample_index: int
    peak_energy: float


class MotionMinimumDetector:
    """Causal detection of the local minimum that follows each peak of motion energy."""

    def __init__(self) -> None:
        self._peak = 0.0
        self._decayed_peak = 0.0
        self._samples_since_minimum = 0

    @property
    def is_moving(self) -> bool:
        """Whether there has been a peak whose following minimum is not yet confirmed."""
        return self._peak > 0

    def detect_minimum(self, energies: Sequence[float]) -> MotionMinimum | None:
        """Process the newest energy, and return the minimum that it confirms, if any.

        Parameters
        ----------
        energies
            The smoothed energy per sample. Between calls, exactly one value must be appended, and
            any number may be removed from the start.
        """
        energy, peak = energies[-1], self._peak
        self._decayed_peak *= _PEAK_DECAY
        self._samples_since_minimum += 1
        minimum_index = max(0, len(energies) - 1 - self._samples_since_minimum)
        # Between fast movements, the energy rises again before a minimum can be confirmed.
        if energies[minimum_index] < _REBOUND_RATIO * min(peak, energy) and (
            energy > _FADE_RATIO * peak
        ):
            self._decayed_peak = max(peak, self._decayed_peak)
            self._peak, self._samples_since_minimum = energy, 0
            return MotionMinimum(minimum_index, peak)
        if energy > max(peak, _MIN_PEAK_ENERGY, _NEGLIGIBLE_RATIO * self._decayed_peak):
            self._peak, self._samples_since_minimum = energy, 0
            return None
        if not self.is_moving:
            return None
        if max(energy, _NEGLIGIBLE_RATIO * peak) < energies[minimum_index]:
            minimum_index, self._samples_since_minimum = len(energies) - 1, 0
        is_confirmed = (
            self._samples_since_minimum >= _CONFIRMATION_SAMPLES
            and energies[minimum_index] <= MAX_MINIMUM_RATIO * peak
        )
        # Slowly decaying motion would reach its minimum too late for a timely report.
        max_peak = max(peak, self._decayed_peak)
        has_faded = (
            energy < _FADE_RATIO * peak
            and sum(energies[-_FADE_WINDOW_SAMPLES:]) < _FADE_SUM_RATIO * max_peak
        )
        if not (is_confirmed or has_faded):
            return None
        self._decayed_peak, self._peak = max_peak, 0.0
        return MotionMinimum(minimum_index, peak)


class _RollingQuantile:
    """A percentile, from 0 to 99, of the last `window_size` values."""

    def __init__(self, window_size: int, percentile: int) -> None:
        self._window_size, self._percentile = window_size, percentile
        self._window: deque[float] = deque()
        self._sorted_window: list[float] = []

    def update_quantile(self, value: float) -> float:
        """Add `value` to the window, and return the new quantile."""
        self._window.append(value)
        insort(self._sorted_window, value)
        if len(self._window) > self._window_size:
            del self._sorted_window[bisect_left(self._sorted_window, self._window.popleft())]
        return self._sorted_window[len(self._sorted_window) * self._percentile // 100]


def _compute_intensity_changes(previous_image: Array, image: Array) -> Floats:
    """Return each cell's absolute change, after compensating for a global change of brightness."""
    previous_levels = previous_image[::NOISE_SAMPLE_STRIDE, ::NOISE_SAMPLE_STRIDE].flatten()
    levels = image[::NOISE_SAMPLE_STRIDE, ::NOISE_SAMPLE_STRIDE].flatten()
    is_bright = (previous_levels > _MIN_GAIN_LEVEL) & (levels > _MIN_GAIN_LEVEL)
    ratios = levels[is_bright] / previous_levels[is_bright]
    gain = np.float32(compute_median(ratios) if len(ratios) else 1)
    return np.asarray(np.abs(image - gain * previous_image))


def _compute_event_changes(previous_image: Array, image: Array) -> Floats:
    """Return each cell's absolute net polarity, less the expected imbalance."""
    darker, brighter = (image - previous_image).astype(np.float32, copy=False)
    changes = np.abs(brighter - darker) - _POLARITY_IMBALANCE * (brighter + darker)
    return np.asarray(changes)


def _select_connected_changes(changes: Floats, min_change: float) -> Floats:
    """Scale the `changes` that reach both `min_change` and the noise, as does a 4-neighbor."""
    # Most of the image is static, so the median change measures noise.
    noise = compute_median(changes[::NOISE_SAMPLE_STRIDE, ::NOISE_SAMPLE_STRIDE])
    is_changed = changes >= np.float32(max(min_change, NOISE_THRESHOLD_FACTOR * noise))
    padded = np.zeros((changes.shape[0] + 2, changes.shape[1] + 2), bool)
    padded[1:-1, 1:-1] = is_changed
    is_changed &= padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return np.asarray(changes * np.float32(1 / min_change) * is_changed, np.float32)
