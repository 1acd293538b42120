"""The distance between real inputs and the pretraining stimuli, in pixel space (figure 6)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA

from kineme.arrays import Array, Floats
from kineme.dynamics.decoding import TIME_BIN_COUNT
from kineme.dynamics.manifold import COMPONENT_COUNT
from kineme.recognition.descriptors import average_time_bins

_MAX_CLIPS_PER_SOURCE = 200
"""Bounds the time and memory of the PCA."""


@dataclass(frozen=True)
class InputGap:
    """A comparison of several sources of clips. Each attribute is a mapping by source.

    Attributes
    ----------
    points
        The clips (clips, 3) in the principal components of all sources together.
    active_fractions
        The mean pixel value, which for binary frames is the fraction of active pixels.
    gaps
        For each source after the first, the distance between its mean point and that of the first,
        divided by their pooled standard deviation.
    """

    points: dict[str, Floats]
    active_fractions: dict[str, float]
    gaps: dict[str, float]


def input_gap(sources: Mapping[str, Sequence[Array]], seed: int = 0) -> InputGap:
    """Compare up to 200 clips of each source, after averaging each clip into 16 time bins.

    Parameters
    ----------
    sources
        The frames (time, ...) of each clip, by source. The first source is the reference.
    seed
        Seed of the sample and of the randomized PCA.
    """
    rng = np.random.default_rng([seed, 8])
    vectors = {}
    for name, clips in sources.items():
        sample = rng.permutation(len(clips))[:_MAX_CLIPS_PER_SOURCE]
        vectors[name] = np.stack(
            [average_time_bins(clips[index], TIME_BIN_COUNT).ravel() for index in sample]
        )
    pca = PCA(COMPONENT_COUNT, svd_solver="randomized", random_state=seed)
    pca.fit(np.vstack(list(vectors.values())))
    points = {name: pca.transform(values) for name, values in vectors.items()}
    reference_name, *other_names = points
    return InputGap(
        points=points,
        active_fractions={name: float(values.mean()) for name, values in vectors.items()},
        gaps={name: _compute_gap(points[reference_name], points[name]) for name in other_names},
    )


def _compute_gap(first: Floats, second: Floats) -> float:
    """Return the distance between the means of two point sets, in pooled standard deviations."""
    pooled_deviation = np.sqrt((first.var(axis=0).sum() + second.var(axis=0).sum()) / 2)
    return float(np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) / pooled_deviation)
