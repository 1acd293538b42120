"""Patients against controls: merging and fractionation (Cheung et al. 2012), and walk-DMC."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from kineme.arrays import Floats
from kineme.synergies.cohorts.clustering import Group, compute_centroids
from kineme.synergies.cohorts.subjects import SubjectFit, average_by_subject, list_subjects
from kineme.synergies.fitting import project_modules
from kineme.synergies.metrics import compute_norms, match_modules
from kineme.synergies.result import SynergyFit

CHANGE_KINDS = ("preserved", "merged", "fractionated", "new")
TESTED_CHANGES = ("merged", "fractionated")

_RATE_DECIMALS = 9
"""Rates that agree to this many decimals are tied."""
_MIN_COMPONENT_WEIGHT = 0.2
"""A component counts in a mixture above this weight, after Cheung et al. (2012)."""
_MAX_RESIDUAL_RATIO = 0.5
"""A mixture leaves under this fraction of the best single module's squared error. A heuristic."""
_MIN_RARE_CLUSTER_SIZE = 2
"""The number of other controls who must have a rare cluster for it to be a reference module."""


@dataclass(frozen=True)
class ModuleChange:
    """The relation of one of a subject's modules to the reference modules.

    Attributes
    ----------
    module
        The index of the subject's module, from 0.
    kind
        One of `CHANGE_KINDS`.
    references
        The indices of the reference modules involved. For a new module, the closest one.
    cosine
        Between a mixture and the module that it approximates, or else between the two modules.
    """

    module: int
    kind: str
    references: tuple[int, ...]
    cosine: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """One fit against the controls. A control is compared with the other control subjects.

    Attributes
    ----------
    group
        The name of the subject's group.
    member
        The subject.
    changes
        One per module. Their `references` index the clusters of the controls.
    reference
        The reference modules, shape (module, muscle).
    walk_dmc
        The dynamic motor control index; see `compute_walk_dmc`.
    """

    group: str
    member: SubjectFit
    changes: list[ModuleChange]
    reference: Floats
    walk_dmc: float

    @property
    def r2(self) -> float:
        """The R² of the subject's envelopes, reconstructed from the reference modules."""
        return self._projection.r2

    @property
    def vaf(self) -> float:
        """The VAF of the same reconstruction."""
        return self._projection.vaf

    @cached_property
    def _projection(self) -> SynergyFit:
        modules = self.reference
        return project_modules(self.member.envelopes, "spatial", len(modules), spatial=modules)

    def get_change_rate(self, kind: str) -> float:
        """Return the fraction of the modules whose change is of `kind`."""
        return self.count_changes(kind) / len(self.changes)

    def count_changes(self, kind: str) -> int:
        """Return the number of modules whose change is of `kind`, one of `CHANGE_KINDS`."""
        return sum(change.kind == kind for change in self.changes)


@dataclass(frozen=True)
class ChangeRate:
    """How often one patient's modules merge or fractionate, beside the controls' own rate.

    Attributes
    ----------
    subject
        The patient.
    kind
        One of `TESTED_CHANGES`.
    rate
        The fraction of the patient's modules, averaged over sessions and sides.
    control_rate
        The mean of the same among the controls, each compared with the others.
    controls_as_high, control_count
        The number of controls whose rate is at least `rate`, and the number of all controls.
    """

    subject: str
    kind: str
    rate: float
    control_rate: float
    controls_as_high: int
    control_count: int

    @property
    def p(self) -> float:
        """The probability that a healthy subject ranks as high, uncorrected."""
        return (1 + self.controls_as_high) / (1 + self.control_count)


def compare_with_controls(patients: Group, controls: Group, min_cosine: float) -> list[Comparison]:
    """Compare each patient with all controls, and then each control with the other controls.

    The reference modules are the centroids of the controls' clusters. A cluster is rare if fewer
    than half of the controls have it.

    Parameters
    ----------
    patients, controls
        The two groups, on the same muscles.
    min_cosine
        The cosine from which two modules match.
    """
    control_indices = list(range(len(controls.members)))
    common_clusters = [
        index
        for index, cluster in enumerate(controls.clusters)
        if 2 * cluster.subject_count >= len(controls.subjects)
    ] or list(range(len(controls.clusters)))
    vafs = np.array([member.one_synergy_vaf for member in controls.members])
    control_vafs = average_by_subject(vafs, controls.members).tolist()
    subjects_by_cluster = [set(list_subjects(cluster.members)) for cluster in controls.clusters]

    def compare_subject(group: Group, member: SubjectFit, peer_indices: list[int]) -> Comparison:
        centroids = compute_centroids(
            [controls.members[index].weights for index in peer_indices],
            [controls.labels[index] for index in peer_indices],
        )
        peers = {controls.members[index].key.subject for index in peer_indices}
        sizes = [len(subjects & peers) for subjects in subjects_by_cluster]
        clusters = [
            cluster
            for cluster, size in enumerate(sizes)
            if size >= (1 if cluster in common_clusters else _MIN_RARE_CLUSTER_SIZE)
        ]
        reference = centroids[clusters]
        rare_indices = [
            index for index, cluster in enumerate(clusters) if cluster not in common_clusters
        ]
        changes = [
            replace(change, references=tuple(clusters[index] for index in change.references))
            for change in classify_modules(member.weights, reference, min_cosine, rare_indices)
        ]
        walk_dmc = compute_walk_dmc(member.one_synergy_vaf, control_vafs)
        return Comparison(group.name, member, changes, reference, walk_dmc)

    comparisons = [
        compare_subject(patients, member, control_indices) for member in patients.members
    ]
    for member in controls.members:
        peer_indices = [
            index
            for index in control_indices
            if controls.members[index].key.subject != member.key.subject
        ]
        if any(np.isin(controls.labels[index], common_clusters).any() for index in peer_indices):
            comparisons.append(compare_subject(controls, member, peer_indices))
    return comparisons


def compare_change_rates(comparisons: Sequence[Comparison], control_group: str) -> list[ChangeRate]:
    """Set each patient's rates of merging and fractionation beside the controls' own.

    Parameters
    ----------
    comparisons
        The result of `compare_with_controls`.
    control_group
        The name of the controls' group.
    """
    controls = [item for item in comparisons if item.group == control_group]
    patients = [item for item in comparisons if item.group != control_group]
    if not controls:
        return []

    def compute_rates(items: Sequence[Comparison], kind: str) -> Floats:
        rates = np.array([item.get_change_rate(kind) for item in items])
        return average_by_subject(rates, [item.member for item in items]).round(_RATE_DECIMALS)

    results = []
    subjects = list_subjects([item.member for item in patients])
    for kind in TESTED_CHANGES:
        control_rates = compute_rates(controls, kind)
        for subject, rate in zip(subjects, compute_rates(patients, kind).tolist(), strict=True):
            count = int((control_rates >= rate).sum())
            results.append(
                ChangeRate(
                    subject, kind, rate, float(control_rates.mean()), count, len(control_rates)
                )
            )
    return results


def compute_walk_dmc(one_synergy_vaf: float, control_vafs: Sequence[float]) -> float:
    """Return 100, minus 10 per standard deviation by which a VAF exceeds the controls' mean.

    Parameters
    ----------
    one_synergy_vaf
        The subject's VAF at rank 1.
    control_vafs
        That of each control. The result is NaN unless at least two differ.

    Examples
    --------
    >>> round(compute_walk_dmc(0.8, [0.6, 0.7, 0.65]))
    70
    """
    deviation = float(np.std(control_vafs, ddof=1)) if len(control_vafs) > 1 else 0.0
    if not deviation:
        return np.nan
    return 100 + 10 * (float(np.mean(control_vafs)) - one_synergy_vaf) / deviation


def classify_modules(
    modules: Floats, reference: Floats, min_cosine: float, rare_indices: Collection[int] = ()
) -> list[ModuleChange]:
    """Classify each module as preserved, merged, fractionated or new.

    A merged module is a non-negative mixture of reference modules, and fractionation is the
    reverse. A module that matches a different one cannot be a component: otherwise any overlap
    between two modules would count as merging.

    Parameters
    ----------
    modules
        The subject's modules, shape (module, muscle).
    reference
        The reference modules, shape (reference module, muscle).
    min_cosine
        The cosine from which two modules, or a module and a mixture, match.
    rare_indices
        Reference modules that many healthy subjects lack. They neither merge nor fractionate.

    Examples
    --------
    >>> changes = classify_modules(np.array([[1.0, 1, 0], [0, 0, 1]]), np.eye(3), 0.8)
    >>> [change.kind for change in changes]
    ['merged', 'preserved']
    """
    modules, reference = modules / compute_norms(modules), reference / compute_norms(reference)
    reference_by_module = {
        int(module_index): int(reference_index)
        for module_index, reference_index, cosine in zip(
            *match_modules(modules, reference), strict=True
        )
        if cosine >= min_cosine
    }
    module_by_reference = {value: key for key, value in reference_by_module.items()}

    # A candidate is (cosine, kind, module indices, reference indices).
    candidates = [
        (cosine, "merged", [target_index], component_indices)
        for cosine, target_index, component_indices in _find_mixtures(
            modules, reference, reference_by_module, rare_indices
        )
    ]
    candidates += [
        (cosine, "fractionated", component_indices, [target_index])
        for cosine, target_index, component_indices in _find_mixtures(
            reference, modules, module_by_reference, ()
        )
        if target_index not in rare_indices
    ]
    change_by_module: dict[int, ModuleChange] = {}
    for cosine, kind, module_indices, reference_indices in sorted(candidates, reverse=True):
        if cosine >= min_cosine and change_by_module.keys().isdisjoint(module_indices):
            for index in module_indices:
                change_by_module[index] = ModuleChange(
                    index, kind, tuple(reference_indices), cosine
                )

    for index, cosines in enumerate(modules @ reference.T):
        if index not in change_by_module:
            kind = "preserved" if index in reference_by_module else "new"
            reference_index = reference_by_module.get(index, int(cosines.argmax()))
            change_by_module[index] = ModuleChange(
                index, kind, (reference_index,), float(cosines[reference_index])
            )
    return [change_by_module[index] for index in range(len(modules))]


def _find_mixtures(
    targets: Floats,
    components: Floats,
    component_by_target: Mapping[int, int],
    excluded_indices: Collection[int],
) -> Iterator[tuple[float, int, list[int]]]:
    """Yield each target that a mixture of components fits far better than any one component.

    An item is (cosine, target index, component indices). All rows have unit norm.
    """
    for target_index, target in enumerate(targets):
        matched_elsewhere = {
            component for other, component in component_by_target.items() if other != target_index
        }
        candidate_indices = sorted(
            set(range(len(components))) - matched_elsewhere - set(excluded_indices)
        )
        if len(candidate_indices) < 2:
            continue
        weights, _ = scipy.optimize.nnls(components[candidate_indices].T, target)
        component_indices = [
            index
            for index, weight in zip(candidate_indices, weights, strict=True)
            if weight > _MIN_COMPONENT_WEIGHT
        ]
        if len(component_indices) < 2:
            continue
        _, residual_norm = scipy.optimize.nnls(components[component_indices].T, target)
        single_squared_error = 1 - (components @ target).max() ** 2
        if residual_norm**2 < _MAX_RESIDUAL_RATIO * single_squared_error:
            yield float(np.sqrt(1 - residual_norm**2)), target_index, component_indices
