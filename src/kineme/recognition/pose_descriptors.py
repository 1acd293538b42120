"""Descriptors that pool the `PoseSignals` of a clip of any length into a fixed-length vector.

Pooling over time makes them independent of the pace and of the number of repetitions.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from kineme.arrays import Floats
from kineme.parts import part
from kineme.recognition.module_outputs import ModuleRunSpec
from kineme.recognition.pose_signals import PoseSignals

# These constants were chosen on the development data. Stored models depend on their values.
_FREQUENCY_COUNT = 256
_PHASE_SD = 0.6
"""The standard deviation of a phase's window, in phases."""
_EMBEDDING_REGULARIZER = 0.1
"""The total weight below which an embedding fades to zero, in frames of weight one."""
_MOMENT_REGULARIZER = 1.0
"""The same for a matrix of second moments."""
_NORM_REGULARIZER = 0.01
"""The norm below which a normalized matrix fades to zero: that of a joint that only jitters."""


@dataclass(frozen=True)
class PoseDescriptor(ABC):
    """A feature extractor on keypoints. The field names are keys of model files.

    Parameters
    ----------
    scales
        The signals to pool, by their names in `PoseSignals`, each with the factor applied to it.
    weighting
        The name of the signal that weights each frame and side.
    """

    scales: Mapping[str, float]
    weighting: str

    @property
    def runs(self) -> tuple[ModuleRunSpec, ...]:
        """No module runs."""
        return ()

    def compute_features(self, signals: PoseSignals) -> Floats:
        """Return a float16 vector of the same length for the `signals` of any clip."""
        channels = [signals[name] * self.scales[name] for name in sorted(self.scales)]
        features = self._aggregate_frames(
            np.concatenate(channels, axis=-1), signals[self.weighting][..., 0]
        )
        return features.ravel().astype(np.float16)

    @abstractmethod
    def _aggregate_frames(self, values: Floats, weights: Floats) -> Floats:
        """Reduce `values` (time, 2, channels) with `weights` (time, 2)."""


@part("pose-embedding")
@dataclass(frozen=True)
class PoseEmbedding(PoseDescriptor):
    """The kernel mean embedding of the signals' joint distribution, by random Fourier features.

    The kernel is a Gaussian of standard deviation one, so it acts as a soft histogram.

    Parameters
    ----------
    scales, weighting
        As in `PoseDescriptor`.
    phase_count
        The number of overlapping phases of equal weight, which are pooled separately.
    """

    phase_count: int = 1

    def _aggregate_frames(self, values: Floats, weights: Floats) -> Floats:
        angles = values.astype(np.float32) @ _get_frequencies(values.shape[-1])
        fourier_features = np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
        frame_features = (weights.astype(np.float32)[:, None] @ fourier_features)[:, 0]
        windows = np.ones((1, len(values)))
        if self.phase_count > 1:
            frame_weights = weights.sum(axis=1)
            elapsed = (frame_weights.cumsum() - frame_weights / 2) / (frame_weights.sum() + 1e-9)
            offsets = self.phase_count * elapsed - np.arange(self.phase_count)[:, None] - 0.5
            windows = np.exp(-0.5 * (offsets / _PHASE_SD) ** 2)
        embedding = windows @ frame_features / np.sqrt(_FREQUENCY_COUNT)
        return np.asarray(embedding / (np.linalg.norm(embedding) + _EMBEDDING_REGULARIZER))


@part("pose-moments")
@dataclass(frozen=True)
class PoseMoments(PoseDescriptor):
    """A matrix power of the signals' second moments: which channels vary together, and how much.

    Parameters
    ----------
    scales, weighting
        As in `PoseDescriptor`.
    power
        The exponent of the eigenvalues. Below 0.5, it emphasizes small movements.
    normalize
        Whether the matrix is scaled to unit norm, so that the extent of a movement does not matter.
    """

    power: float = 0.5
    normalize: bool = False

    def _aggregate_frames(self, values: Floats, weights: Floats) -> Floats:
        samples = values.reshape(weights.size, -1)
        moments = samples.T * weights.ravel() @ samples / (weights.sum() + _MOMENT_REGULARIZER)
        eigenvalues, eigenvectors = np.linalg.eigh(moments)
        matrix = eigenvectors * eigenvalues.clip(0) ** self.power @ eigenvectors.T
        if self.normalize:
            matrix /= np.linalg.norm(matrix) + _NORM_REGULARIZER
        return np.asarray(matrix)


@part("pose-statistics")
@dataclass(frozen=True)
class PoseStatistics(PoseDescriptor):
    """The mean and the standard deviation of each channel over time.

    Parameters
    ----------
    scales, weighting
        As in `PoseDescriptor`. Only the mean weight of each side matters.
    mean_scale, sd_scale
        The factors on the two statistics.
    keep_sides
        Whether the two sides stay apart. Otherwise they are averaged.
    """

    mean_scale: float = 1.0
    sd_scale: float = 1.0
    keep_sides: bool = False

    def _aggregate_frames(self, values: Floats, weights: Floats) -> Floats:
        statistics = np.hstack(
            [self.mean_scale * values.mean(axis=0), self.sd_scale * values.std(axis=0)]
        )
        if self.keep_sides:
            return statistics
        return np.asarray(np.average(statistics, axis=0, weights=weights.mean(axis=0)))


@cache
def _get_frequencies(channel_count: int) -> Floats:
    """Return fixed standard normal values, shape (channels, frequencies).

    They come from SHAKE-256 by the Box-Muller transform, since NumPy does not promise that a
    seeded generator gives the same values in later versions.
    """
    digest = hashlib.shake_256(b"kineme").digest(8 * channel_count * _FREQUENCY_COUNT)
    uniform = (np.frombuffer(digest, "<u4").reshape(channel_count, 2, -1) + 0.5) / 2**32
    normal = np.sqrt(-2 * np.log(uniform[:, 0])) * np.cos(2 * np.pi * uniform[:, 1])
    return np.asarray(normal, np.float32)
