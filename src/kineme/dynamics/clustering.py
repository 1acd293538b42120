"""Unsupervised clustering of a descriptor, compared with the true classes (A.9, figure 11)."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score

from kineme.arrays import Floats, Integers
from kineme.dynamics.manifold import MIN_NORM

_MAX_SAMPLED_CLIPS = 120
"""A figure of more clips is illegible, and the cost of exact t-SNE grows with their square."""
_MAX_PERPLEXITY = 15
_TSNE_ITERATIONS = 500


@dataclass(frozen=True)
class Clustering:
    """The cluster structure of one descriptor.

    Attributes
    ----------
    sample_classes
        The classes (sample) of a random sample of at most 120 clips, in ascending order.
    distances
        Euclidean distances (sample, sample) between those clips.
    embedding
        Their t-SNE embedding (sample, 2).
    linkage
        The Ward tree of the class means, as a SciPy linkage matrix.
    adjusted_rand_index
        The agreement between the classes and as many Ward clusters of all clips: 1 is identical,
        and 0 is chance.
    """

    sample_classes: Integers
    distances: Floats
    embedding: Floats
    linkage: Floats
    adjusted_rand_index: float


def clustering(features: Floats, true_classes: Integers, seed: int = 0) -> Clustering:
    """Cluster and embed the clips by one descriptor.

    Parameters
    ----------
    features
        The descriptor's values, of shape (clips, features).
    true_classes
        The class index (clips) of each clip. Every index from 0 to the largest must occur.
    seed
        Seed of the sample and of t-SNE.
    """
    class_count = true_classes.max() + 1
    clusters = hierarchy.fcluster(hierarchy.ward(features), class_count, "maxclust")
    class_means = np.stack(
        [features[true_classes == index].mean(axis=0) for index in range(class_count)]
    )
    sample = np.random.default_rng([seed, 9]).permutation(len(features))[:_MAX_SAMPLED_CLIPS]
    sample = sample[np.argsort(true_classes[sample], kind="stable")]
    distances = squareform(pdist(features[sample]))
    tsne = TSNE(
        perplexity=min(_MAX_PERPLEXITY, (len(sample) - 1) / 3),
        metric="precomputed",
        init="random",
        method="exact",
        max_iter=_TSNE_ITERATIONS,
        random_state=seed,
    )
    return Clustering(
        sample_classes=true_classes[sample],
        distances=distances,
        embedding=tsne.fit_transform(distances / max(distances.max(), MIN_NORM)),
        linkage=hierarchy.ward(class_means),
        adjusted_rand_index=float(adjusted_rand_score(true_classes, clusters)),
    )
