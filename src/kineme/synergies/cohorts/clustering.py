"""Clustering of spatial modules across subjects, with numbers that all groups share.

A module set is one subject's spatial modules: shape (module, muscle), with rows of unit norm.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.synergies.cohorts.statistics import ConfidenceInterval, compute_bootstrap_interval
from kineme.synergies.cohorts.subjects import (
    SubjectFit,
    average_by_subject,
    build_subject_mask,
    list_subjects,
    unwrap_phase,
)
from kineme.synergies.metrics import compute_norms, match_modules

UNCLUSTERED = -1
"""The cluster label of a module that matches no cluster."""

_CHANCE_QUANTILE = 0.95
"""The conventional 5% significance level."""
_SHUFFLE_COUNT = 4000
"""The number of shuffled pairs from which that quantile is estimated. A heuristic."""
_MAX_MATCH_THRESHOLD = 0.9
"""A cap on the cosine threshold, since chance is close to 1 with few muscles. A heuristic."""
_MIN_EXTRA_CLUSTER_SIZE = 2
"""The number of patients who must share a module that the controls lack, to form a cluster."""
_INITIALIZATION_COUNT = 8
_MAX_ITERATIONS = 50
_OBJECTIVE_DECIMALS = 9
"""k-means objectives that agree to this many decimals are equal, so rounding decides nothing."""


@dataclass(frozen=True, eq=False)
class Cluster:
    """A module that subjects of one group share.

    Its properties are means over those subjects, with bootstrap intervals. A subject's sessions
    and sides are averaged first.

    Attributes
    ----------
    number
        From 1. The same number is the same module in every group.
    modules
        Each fit that has the module, and the module's index in that fit.
    cyclic
        Whether centres of activity are averaged on the circle.
    seed
        The seed of the bootstrap.
    """

    number: int
    modules: list[tuple[SubjectFit, int]]
    cyclic: bool
    seed: int

    @property
    def members(self) -> list[SubjectFit]:
        """The fits that have the module."""
        return [member for member, _ in self.modules]

    @property
    def subject_count(self) -> int:
        """The number of subjects who have the module."""
        return len(list_subjects(self.members))

    @cached_property
    def weights(self) -> ConfidenceInterval:
        """Shape (muscle,)."""
        return self._average_over_subjects(
            [member.weights[index] for member, index in self.modules]
        )

    @cached_property
    def activation(self) -> ConfidenceInterval:
        """Shape (`ACTIVATION_POINT_COUNT`,)."""
        return self._average_over_subjects(
            [member.activations[index] for member, index in self.modules]
        )

    @cached_property
    def centre(self) -> ConfidenceInterval:
        """The centre of activity in percent. For a cycle, the bounds may lie outside 0 to 100."""
        centres = np.array([member.centres[index] for member, index in self.modules])
        return self._average_over_subjects(unwrap_phase(centres) if self.cyclic else centres)

    @cached_property
    def width(self) -> ConfidenceInterval:
        """The width at half maximum in percent."""
        return self._average_over_subjects([member.widths[index] for member, index in self.modules])

    @cached_property
    def similarity(self) -> ConfidenceInterval:
        """Each module's mean cosine with the other subjects' modules in the cluster."""
        weights = np.array([member.weights[index] for member, index in self.modules])
        if self.subject_count == 1:
            return self._average_over_subjects(np.full(len(weights), np.nan))
        cosines = average_by_subject(weights @ weights.T, self.members)
        return self._average_over_subjects(
            cosines.mean(axis=0, where=~build_subject_mask(self.members))
        )

    def _average_over_subjects(self, values: Sequence[Floats] | Floats) -> ConfidenceInterval:
        """Return the mean over subjects of one value or row per module, with its interval."""
        subject_values = average_by_subject(np.array(values), self.members)
        return compute_bootstrap_interval(subject_values, self.seed)


@dataclass(frozen=True, eq=False)
class Group:
    """The subjects of one group, and the clusters of their modules.

    Attributes
    ----------
    name
        "people", "patients" or "controls".
    members
        A fit per subject, session and side, sorted by name.
    clusters
        Those that occur in this group, by ascending `number`.
    labels
        For each member, each module's cluster number minus 1, or `UNCLUSTERED`.
    similarity
        The mean cosine between the matched modules of two members, shape (member, member).
    """

    name: str
    members: list[SubjectFit]
    clusters: list[Cluster]
    labels: list[Integers]
    similarity: Floats

    @property
    def subjects(self) -> list[str]:
        """The distinct subjects of `members`."""
        return list_subjects(self.members)


def compute_chance_similarity(module_sets: Sequence[Floats], seed: int) -> float:
    """Return the 95th percentile of the cosine between two modules with shuffled muscles.

    Parameters
    ----------
    module_sets
        One module set per subject. Pairs are drawn from all of them.
    seed
        The seed of the draws and the shuffles.
    """
    modules, rng = np.vstack(module_sets), np.random.default_rng(seed)

    def draw_shuffled_modules() -> Floats:
        return rng.permuted(modules[rng.integers(len(modules), size=_SHUFFLE_COUNT)], axis=1)

    cosines = np.einsum("nm,nm->n", draw_shuffled_modules(), draw_shuffled_modules())
    return float(np.quantile(cosines, _CHANCE_QUANTILE))


def get_match_threshold(chance_similarity: float) -> float:
    """Return the minimum cosine of two matching modules: `chance_similarity`, up to a cap."""
    return min(chance_similarity, _MAX_MATCH_THRESHOLD)


def build_groups(
    members_by_group: Mapping[str, list[SubjectFit]],
    similarity: Floats,
    cluster_count: int | None,
    min_cosine: float,
    seed: int,
    *,
    cyclic: bool,
) -> list[Group]:
    """Cluster the last group, and assign the modules of any other group to the same clusters.

    Modules that match none of those are clustered among themselves, under the next numbers.

    Parameters
    ----------
    members_by_group
        The fits by group name, with any controls last.
    similarity
        The result of `compute_fit_similarity` for all fits, in that order.
    cluster_count
        The number of k-means centroids. None uses the last group's median rank, rounded up.
    min_cosine
        A module whose cosine with its centroid is lower stays `UNCLUSTERED`.
    seed
        The seed of the initializations and of the bootstrap.
    cyclic
        Whether centres of activity are averaged on the circle.
    """
    reference = list(members_by_group.values())[-1]
    module_sets = [member.weights for member in reference]
    median_rank = int(np.ceil(np.median([len(modules) for modules in module_sets])))
    centroids = _fit_centroids(module_sets, cluster_count or median_rank, seed)
    label_sets = [_assign_labels(modules, centroids, min_cosine) for modules in module_sets]
    order = _sort_clusters(reference, label_sets, 1, cyclic)
    centroids, reference_labels = centroids[order], _renumber_labels(label_sets, order, 0)

    groups, start = [], 0
    for name, members in members_by_group.items():
        label_sets = reference_labels
        if members is not reference:
            label_sets = [
                _assign_labels(member.weights, centroids, min_cosine) for member in members
            ]
            _cluster_remainder(members, label_sets, len(centroids), min_cosine, seed, cyclic)
        clusters = [
            Cluster(label + 1, modules, cyclic, seed)
            for label, modules in _collect_modules(members, label_sets).items()
        ]
        block = slice(start, start + len(members))
        groups.append(Group(name, members, clusters, label_sets, similarity[block, block]))
        start = block.stop
    return groups


def _cluster_remainder(
    members: Sequence[SubjectFit],
    label_sets: Sequence[Integers],
    first_label: int,
    min_cosine: float,
    seed: int,
    cyclic: bool,
) -> None:
    """Label, in place and from `first_label`, the unclustered modules that subjects share."""
    masks = [labels == UNCLUSTERED for labels in label_sets]
    remainders = [member.weights[mask] for member, mask in zip(members, masks, strict=True)]
    if not (module_sets := [modules for modules in remainders if len(modules)]):
        return
    centroids = _fit_centroids(module_sets, max(map(len, module_sets)), seed)
    extra_sets = [np.full(len(mask), UNCLUSTERED) for mask in masks]
    for labels, mask, modules in zip(extra_sets, masks, remainders, strict=True):
        if len(modules):
            labels[mask] = _assign_labels(modules, centroids, min_cosine)
    order = _sort_clusters(members, extra_sets, _MIN_EXTRA_CLUSTER_SIZE, cyclic)
    renumbered = _renumber_labels(extra_sets, order, first_label)
    for labels, extra_labels, mask in zip(label_sets, renumbered, masks, strict=True):
        labels[mask] = extra_labels[mask]


def _collect_modules(
    members: Sequence[SubjectFit], label_sets: Sequence[Integers]
) -> dict[int, list[tuple[SubjectFit, int]]]:
    """Return the (fit, module index) pairs of each cluster, by ascending label."""
    modules_by_label: dict[int, list[tuple[SubjectFit, int]]] = {}
    for member, labels in zip(members, label_sets, strict=True):
        for index, label in enumerate(labels.tolist()):
            modules_by_label.setdefault(label, []).append((member, index))
    return {
        label: modules_by_label[label] for label in sorted(set(modules_by_label) - {UNCLUSTERED})
    }


def _sort_clusters(
    members: Sequence[SubjectFit], label_sets: Sequence[Integers], min_size: int, cyclic: bool
) -> list[int]:
    """Return the labels that at least `min_size` subjects have, by centre of activity."""
    clusters = [
        Cluster(label, modules, cyclic, 0)
        for label, modules in _collect_modules(members, label_sets).items()
    ]
    clusters = [cluster for cluster in clusters if cluster.subject_count >= min_size]
    return [
        cluster.number for cluster in sorted(clusters, key=lambda item: float(item.centre.mean))
    ]


def _renumber_labels(
    label_sets: Sequence[Integers], order: Sequence[int], first_label: int
) -> list[Integers]:
    """Map the labels in `order` to consecutive ones from `first_label`, and others to none."""
    new_labels = {label: index for index, label in enumerate(order, start=first_label)}
    return [
        np.array([new_labels.get(label, UNCLUSTERED) for label in labels.tolist()])
        for labels in label_sets
    ]


def compute_centroids(module_sets: Sequence[Floats], label_sets: Sequence[Integers]) -> Floats:
    """Return the mean module of each cluster, up to the highest label.

    Parameters
    ----------
    module_sets
        One module set per subject.
    label_sets
        For each subject, the cluster label of each module.

    Returns
    -------
    Floats
        The centroids, shape (cluster, muscle), of unit norm unless the cluster is empty.
    """
    labels = np.concatenate(label_sets)
    membership = labels == np.arange(labels.max() + 1)[:, None]
    sums = membership @ np.vstack(module_sets)
    centroids: Floats = sums / compute_norms(sums)
    return centroids


def _fit_centroids(module_sets: Sequence[Floats], cluster_count: int, seed: int) -> Floats:
    """Return the best centroids over several k-means initializations.

    Each initialization takes the modules of one subject whose rank is close to `cluster_count`,
    and adds the modules that are farthest from them until there are enough.
    """
    all_modules = np.vstack(module_sets)
    subject_indices = sorted(
        np.random.default_rng(seed).permutation(len(module_sets)),
        key=lambda index: abs(len(module_sets[index]) - cluster_count),
    )
    results = []
    for subject_index in subject_indices[:_INITIALIZATION_COUNT]:
        centroids = module_sets[subject_index][:cluster_count]
        while len(centroids) < cluster_count:
            farthest_index = (all_modules @ centroids.T).max(axis=1).argmin()
            centroids = np.vstack([centroids, all_modules[farthest_index]])
        results.append(_run_kmeans(module_sets, centroids))
    return max(results, key=lambda result: round(result[0], _OBJECTIVE_DECIMALS))[1]


def _run_kmeans(module_sets: Sequence[Floats], centroids: Floats) -> tuple[float, Floats]:
    """Run spherical k-means in which a subject contributes at most one module to a cluster.

    Return the objective, which is the sum of cosines with the centroids, and the centroids.
    """
    objective = 0.0
    for _ in range(_MAX_ITERATIONS):
        sums = np.zeros_like(centroids)
        for modules in module_sets:
            module_indices, cluster_indices, _ = match_modules(modules, centroids)
            sums[cluster_indices] += modules[module_indices]
        centroids = np.where(sums.any(axis=1, keepdims=True), sums / compute_norms(sums), centroids)
        previous_objective, objective = objective, float(np.linalg.norm(sums, axis=1).sum())
        if objective - previous_objective < 10.0**-_OBJECTIVE_DECIMALS:
            break
    return objective, centroids


def _assign_labels(modules: Floats, centroids: Floats, min_cosine: float) -> Integers:
    """Return each module's one-to-one matching centroid, or `UNCLUSTERED` below `min_cosine`."""
    module_indices, cluster_indices, cosines = match_modules(modules, centroids)
    is_match = cosines >= min_cosine
    labels = np.full(len(modules), UNCLUSTERED)
    labels[module_indices[is_match]] = cluster_indices[is_match]
    return labels


def compute_fit_similarity(module_sets: Sequence[Floats]) -> Floats:
    """Return the mean cosine of matched modules for every pair of `module_sets`."""
    similarity = np.ones((len(module_sets), len(module_sets)))
    for first, second in itertools.combinations(range(len(module_sets)), 2):
        _, _, cosines = match_modules(module_sets[first], module_sets[second])
        similarity[first, second] = similarity[second, first] = cosines.mean()
    return similarity
