"""Comparisons of patients with controls, and of sides or sessions, with the subject as the unit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Floats
from kineme.synergies.cohorts.clustering import Group
from kineme.synergies.cohorts.comparison import TESTED_CHANGES, Comparison
from kineme.synergies.cohorts.permutation import (
    Effect,
    compute_p_values,
    compute_paired_statistics,
    compute_welch_statistics,
    draw_group_labels,
    draw_signs,
    estimate_group_effect,
    estimate_paired_effect,
)
from kineme.synergies.cohorts.subjects import (
    SubjectFit,
    average_by_subject,
    build_subject_mask,
    unwrap_phase,
)

MIN_TESTED_SUBJECTS = 3
"""A test needs this many subjects in each group, or this many pairs. Fewer give no usable SD."""

_EARLY_SESSION = re.compile("pre|before|baseline", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Outcome:
    """One measure of every fit in a cohort, in the order of the groups and their members.

    Attributes
    ----------
    family
        The set of tests that are corrected together.
    measure
        Its name in tables.
    values
        Shape (fit,), with NaN where a fit lacks the measure. Or shape (fit, fit) for a similarity,
        of which a subject's value is the mean with the other subjects of the last group.
    cluster
        The number of the cluster that it describes, if any.
    """

    family: str
    measure: str
    values: Floats
    cluster: int | None = None


@dataclass(frozen=True, eq=False)
class ContrastTest:
    """The comparison of one measure between two groups, or between two sides or sessions.

    Attributes
    ----------
    group
        The group of the first sample, or of both if they are paired.
    first, second
        The names of the samples. Differences are `first` minus `second`.
    is_paired
        Whether both samples are of the same subjects.
    family, measure, cluster
        As in `Outcome`.
    first_values, second_values
        One value per subject who has the measure.
    effect
        The difference of the means, and its standardized size.
    p, p_corrected
        The two-sided permutation p-value, and the same corrected within `family`.
    """

    group: str
    first: str
    second: str
    is_paired: bool
    family: str
    measure: str
    cluster: int | None
    first_values: Floats
    second_values: Floats
    effect: Effect
    p: float
    p_corrected: float

    @property
    def contrast(self) -> str:
        """The two samples, as in "patients - controls" or "controls: left - right"."""
        return f"{f'{self.group}: ' * self.is_paired}{self.first} - {self.second}"


@dataclass(frozen=True, eq=False)
class _Sample:
    """The data of one test, and its statistic under every relabelling."""

    outcome: Outcome
    first: Floats
    second: Floats
    statistics: Floats


def collect_outcomes(
    groups: Sequence[Group], comparisons: Sequence[Comparison], similarity: Floats, *, cyclic: bool
) -> list[Outcome]:
    """Gather the measures that a cohort tests.

    Parameters
    ----------
    groups
        The groups, with any controls last.
    comparisons
        From `compare_with_controls`, or empty.
    similarity
        The mean cosine of matched modules, shape (fit, fit).
    cyclic
        Whether centres of activity lie on a circle.
    """
    members = [member for group in groups for member in group.members]
    outcomes = [
        Outcome("complexity", "rank", np.array([float(len(item.weights)) for item in members])),
        Outcome(
            "complexity", "one_synergy_vaf", np.array([item.one_synergy_vaf for item in members])
        ),
    ]

    def align_values(value_by_member: dict[SubjectFit, float]) -> Floats:
        return np.array([value_by_member.get(member, np.nan) for member in members])

    if comparisons:
        values = align_values({item.member: item.walk_dmc for item in comparisons})
        outcomes.append(Outcome("complexity", "walk_dmc", values))
        for kind in TESTED_CHANGES:
            values = align_values({item.member: item.get_change_rate(kind) for item in comparisons})
            outcomes.append(Outcome("changes", f"{kind}_rate", values))
    outcomes.append(Outcome("similarity", "similarity", similarity))
    if any(len(member.envelopes.labels.time) == 1 for member in members):
        return outcomes
    modules_by_number: dict[int, list[tuple[SubjectFit, int]]] = {}
    for group in groups:
        for cluster in group.clusters:
            modules_by_number.setdefault(cluster.number, []).extend(cluster.modules)
    for number, modules in sorted(modules_by_number.items()):
        centres = align_values({member: member.centres[index] for member, index in modules})
        if cyclic:
            centres[np.isfinite(centres)] = unwrap_phase(centres[np.isfinite(centres)])
        widths = align_values({member: member.widths[index] for member, index in modules})
        outcomes += [
            Outcome("centre", "centre", centres, number),
            Outcome("width", "width", widths, number),
        ]
    return outcomes


def compare_groups(
    groups: Sequence[Group], outcomes: Sequence[Outcome], seed: int
) -> list[ContrastTest]:
    """Test the first of two groups against the second, by relabelling whole subjects.

    Parameters
    ----------
    groups
        The patients and the controls.
    outcomes
        From `collect_outcomes`. Those that too few subjects have are skipped.
    seed
        The seed of the relabellings.
    """
    counts = [len(group.subjects) for group in groups]
    if len(groups) < 2 or min(counts) < MIN_TESTED_SUBJECTS:
        return []
    labels, samples = draw_group_labels(counts[0], counts[1], seed), []
    for outcome in outcomes:
        values = _average_within_groups(outcome.values, groups)
        if values.ndim == 2:
            # Who the controls are changes with the labels, so each relabelling has its own values.
            pair_values = _average_within_groups(values.T, groups) * (1 - np.eye(len(values)))
            is_control = 1 - labels
            values = is_control @ pair_values / (counts[1] - is_control)
        first, second = np.split(np.atleast_2d(values)[0], [counts[0]])
        first, second = first[np.isfinite(first)], second[np.isfinite(second)]
        if min(len(first), len(second)) >= MIN_TESTED_SUBJECTS:
            samples.append(
                _Sample(outcome, first, second, compute_welch_statistics(values, labels))
            )
    return _build_tests(groups[0].name, groups[0].name, groups[1].name, samples, is_paired=False)


def compare_within_subjects(
    groups: Sequence[Group], outcomes: Sequence[Outcome], seed: int
) -> list[ContrastTest]:
    """In each group, test left against right and each session against the first, by sign flips.

    Parameters
    ----------
    groups, outcomes, seed
        As in `compare_groups`. There may be a single group.
    """
    tests, start = [], 0
    for group in groups:
        rows = slice(start, start + len(group.members))
        start = rows.stop
        for first_name, second_name, levels in _iterate_level_pairs(group.members):
            signs, samples = draw_signs(len(group.subjects), seed), []
            for outcome in outcomes:
                values = outcome.values[rows]
                if values.ndim == 2:
                    values = _average_reference_similarity(values, group, groups[-1])
                first, second = (
                    average_by_subject(np.where(levels == name, values, np.nan), group.members)
                    for name in (first_name, second_name)
                )
                if (is_pair := np.isfinite(first - second)).sum() >= MIN_TESTED_SUBJECTS:
                    statistics = compute_paired_statistics(first - second, signs)
                    samples.append(_Sample(outcome, first[is_pair], second[is_pair], statistics))
            tests += _build_tests(group.name, first_name, second_name, samples, is_paired=True)
    return tests


def _average_within_groups(values: Floats, groups: Sequence[Group]) -> Floats:
    """Reduce the first axis of `values` from the fits of all `groups` to their subjects."""
    blocks = np.split(values, np.cumsum([len(group.members) for group in groups])[:-1])
    return np.concatenate(
        [
            average_by_subject(block, group.members)
            for block, group in zip(blocks, groups, strict=True)
        ]
    )


def _average_reference_similarity(similarity: Floats, group: Group, reference: Group) -> Floats:
    """Return the mean similarity of each fit of `group` to the other subjects of `reference`."""
    columns = average_by_subject(similarity[:, -len(reference.members) :].T, reference.members)
    if group is reference and len(columns) > 1:
        return np.asarray(columns.mean(axis=0, where=~build_subject_mask(group.members)))
    return np.asarray(columns.mean(axis=0))


def _iterate_level_pairs(members: Sequence[SubjectFit]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield the two levels of each paired contrast, and the level of each of `members`."""
    sides = np.array([member.key.side for member in members])
    if {"left", "right"} <= set(sides.tolist()):
        yield "left", "right", sides

    def get_session_order(session: str) -> tuple[bool, str]:
        return not _EARLY_SESSION.match(session), re.sub(
            r"\d+", lambda match: match[0].zfill(9), session
        )

    sessions = np.array([member.key.session for member in members])
    names = sorted(set(sessions.tolist()) - {""}, key=get_session_order)
    for name in names[1:]:
        yield name, names[0], sessions


def _build_tests(
    group: str, first: str, second: str, samples: Sequence[_Sample], *, is_paired: bool
) -> list[ContrastTest]:
    """Return a test for each of `samples`, by family, with p-values corrected in each family."""
    tests = []
    for family in dict.fromkeys(sample.outcome.family for sample in samples):
        family_samples = [sample for sample in samples if sample.outcome.family == family]
        p_values = compute_p_values([sample.statistics for sample in family_samples])
        for sample, p, p_corrected in zip(family_samples, *p_values, strict=True):
            effect = (
                estimate_paired_effect(sample.first - sample.second)
                if is_paired
                else estimate_group_effect(sample.first, sample.second)
            )
            tests.append(
                ContrastTest(
                    group,
                    first,
                    second,
                    is_paired,
                    family,
                    sample.outcome.measure,
                    sample.outcome.cluster,
                    sample.first,
                    sample.second,
                    effect,
                    float(p),
                    float(p_corrected),
                )
            )
    return tests
