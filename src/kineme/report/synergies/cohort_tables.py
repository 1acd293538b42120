"""A cohort as tidy tables. Modules and clusters are numbered from 1; None is a missing value."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from kineme.synergies.cohorts.clustering import UNCLUSTERED, Group
from kineme.synergies.cohorts.comparison import CHANGE_KINDS
from kineme.synergies.cohorts.statistics import Measure
from kineme.synergies.cohorts.study import PATIENTS, Cohort
from kineme.synergies.cohorts.subjects import ACTIVATION_POINT_COUNT
from kineme.synergies.model_protocol import format_rank

Row: TypeAlias = tuple[object, ...]
_NamedRows: TypeAlias = Iterator[tuple[str, Row]]
"""The file name of a table, and one of its rows without the `group` cell."""

_INTERVAL_COLUMNS = ("mean", "low", "high")
_CLUSTER_MEASURE_COLUMNS = (
    *("centre", "centre_low", "centre_high"),
    *("width", "width_low", "width_high"),
    *("similarity", "similarity_low", "similarity_high"),
)
_COLUMNS_AFTER_GROUP = {
    "people.csv": ("subject", "model", "rank", "r2", "vaf", "one_synergy_vaf", "agreement"),
    "modules.csv": ("subject", "module", "cluster", "centre", "width"),
    "weights.csv": ("subject", "module", "cluster", "muscle", "weight"),
    "activations.csv": ("subject", "module", "cluster", "percent", "activation"),
    "similarity.csv": ("subject", "other", "cosine", "chance"),
    "clusters.csv": ("cluster", "people", *_CLUSTER_MEASURE_COLUMNS, "chance"),
    "cluster_weights.csv": ("cluster", "muscle", *_INTERVAL_COLUMNS),
    "cluster_activations.csv": ("cluster", "percent", *_INTERVAL_COLUMNS),
    "reference.csv": ("subject", *CHANGE_KINDS, "reference_r2", "reference_vaf", "walk_dmc"),
    "changes.csv": ("subject", "module", "kind", "control_cluster", "cosine"),
    "change_rates.csv": ("subject", "kind", "rate", "control_rate", "controls_as_high", "p"),
    "tests.csv": (
        *("first", "second", "paired", "family", "measure", "cluster"),
        *("first_n", "second_n", "first_mean", "second_mean"),
        *("difference", "difference_low", "difference_high", "g", "g_low", "g_high"),
        *("p", "p_corrected"),
    ),
    "subjects.csv": ("name", "subject", "session", "side"),
    "scores.csv": ("measure", "method", "subject", "value"),
    "score_means.csv": ("measure", "method", *_INTERVAL_COLUMNS),
    "paired_differences.csv": ("measure", "method", "minus", *_INTERVAL_COLUMNS),
}
COHORT_TABLES = {name: ("group", *columns) for name, columns in _COLUMNS_AFTER_GROUP.items()}
"""The header of each table, by file name."""

_SUMMARY_TABLES = ("people", "clusters", "reference", "score_means", "tests", "change_rates")
_DECIMALS = 6
_PERCENT_AXIS = np.linspace(0, 100, ACTIVATION_POINT_COUNT).round(3).tolist()


def build_cohort_rows(cohort: Cohort) -> dict[str, list[Row]]:
    """Return the rows of each of `COHORT_TABLES` for `cohort`, by file name."""
    tables = _build_short_tables(cohort)
    for group in cohort.groups:
        tables["activations.csv"] += _build_activation_rows(group)
        tables["cluster_activations.csv"] += _build_cluster_activation_rows(group)
    return tables


def build_cohort_summary(cohort: Cohort) -> dict[str, Any]:
    """Return the main results of `cohort` as JSON values.

    The keys `people`, `clusters`, `reference`, `score_means`, `tests` and `change_rates` hold the
    rows of those tables, as objects. The other keys are `muscles`, `chance`, `notes` and `methods`.
    """
    tables = _build_short_tables(cohort)
    summary: dict[str, Any] = {}
    for name in _SUMMARY_TABLES:
        header, rows = COHORT_TABLES[f"{name}.csv"], tables[f"{name}.csv"]
        summary[name] = [dict(zip(header, row, strict=True)) for row in rows]
    return {
        **summary,
        "muscles": cohort.muscles,
        "chance": cohort.chance,
        "notes": cohort.notes,
        "methods": cohort.methods,
    }


def _build_short_tables(cohort: Cohort) -> dict[str, list[Row]]:
    """Return all tables, with the two long tables of activations left empty."""
    tables: dict[str, list[Row]] = {name: [] for name in COHORT_TABLES}
    for group in cohort.groups:
        named_rows = itertools.chain(
            _iterate_subject_rows(group, cohort),
            _iterate_cluster_rows(group, cohort),
            _iterate_comparison_rows(group, cohort),
            _iterate_test_rows(group, cohort),
            *(_iterate_score_rows(group, measure) for measure in cohort.measures[group.name]),
        )
        for name, row in named_rows:
            tables[name].append((group.name, *map(_round_cell, row)))
    return tables


def _iterate_subject_rows(group: Group, cohort: Cohort) -> _NamedRows:
    """Yield the rows on subjects, their modules and weights, and pairs of subjects."""
    for member, labels in zip(group.members, group.labels, strict=True):
        fit = member.fit
        yield "subjects.csv", (member.name, *member.key)
        scores = (fit.r2, fit.vaf, member.one_synergy_vaf, fit.agreement)
        yield "people.csv", (member.name, fit.model, format_rank(fit.rank), *scores)
        for index, label in enumerate(labels.tolist()):
            module_key = (member.name, index + 1, _get_cluster_number(label))
            yield "modules.csv", (*module_key, member.centres[index], member.widths[index])
            for muscle, weight in zip(cohort.muscles, member.weights[index].tolist(), strict=True):
                yield "weights.csv", (*module_key, muscle, weight)
    for first, second in itertools.combinations(range(len(group.members)), 2):
        names = (group.members[first].name, group.members[second].name)
        yield "similarity.csv", (*names, group.similarity[first, second], cohort.chance)


def _iterate_cluster_rows(group: Group, cohort: Cohort) -> _NamedRows:
    """Yield the rows on clusters and their mean weights."""
    for cluster in group.clusters:
        measures = (*cluster.centre, *cluster.width, *cluster.similarity)
        yield "clusters.csv", (cluster.number, cluster.subject_count, *measures, cohort.chance)
        for muscle, *interval in zip(cohort.muscles, *cluster.weights, strict=True):
            yield "cluster_weights.csv", (cluster.number, muscle, *interval)


def _iterate_comparison_rows(group: Group, cohort: Cohort) -> _NamedRows:
    """Yield the rows that compare the members of `group` with the controls."""
    for comparison in cohort.comparisons:
        if comparison.group != group.name:
            continue
        name = comparison.member.name
        counts = [comparison.count_changes(kind) for kind in CHANGE_KINDS]
        yield "reference.csv", (name, *counts, comparison.r2, comparison.vaf, comparison.walk_dmc)
        for change in comparison.changes:
            for cluster_index in change.references:
                row = (name, change.module + 1, change.kind, cluster_index + 1, change.cosine)
                yield "changes.csv", row


def _iterate_test_rows(group: Group, cohort: Cohort) -> _NamedRows:
    """Yield the rows of the tests whose first sample is of `group`, and the patients' rates."""
    for test in cohort.tests:
        if test.group == group.name:
            labels = (
                test.first,
                test.second,
                test.is_paired,
                test.family,
                test.measure,
                test.cluster,
            )
            samples = (test.first_values, test.second_values)
            summary = (*map(len, samples), *(values.mean() for values in samples))
            yield "tests.csv", (*labels, *summary, *test.effect, test.p, test.p_corrected)
    if group.name == PATIENTS:
        for item in cohort.change_rates:
            rates = (item.rate, item.control_rate, item.controls_as_high, item.p)
            yield "change_rates.csv", (item.subject, item.kind, *rates)


def _iterate_score_rows(group: Group, measure: Measure) -> _NamedRows:
    """Yield the rows of one measure: per method, per subject and per pair of methods."""
    for method in measure.methods:
        yield "score_means.csv", (measure.name, method, *measure.compute_mean(method))
        for subject, score in zip(group.subjects, measure.get_scores(method), strict=True):
            yield "scores.csv", (measure.name, method, subject, score)
    for pair in measure.get_method_pairs():
        yield "paired_differences.csv", (measure.name, *pair, *measure.compute_difference(*pair))


def _build_activation_rows(group: Group) -> list[Row]:
    """Return a row per subject, module and point. The table is long, so arrays are rounded."""
    rows: list[Row] = []
    for member, labels in zip(group.members, group.labels, strict=True):
        for index, label in enumerate(labels.tolist()):
            module_key = (group.name, member.name, index + 1, _get_cluster_number(label))
            activation = member.activations[index].round(_DECIMALS).tolist()
            rows += [module_key + point for point in zip(_PERCENT_AXIS, activation, strict=True)]
    return rows


def _build_cluster_activation_rows(group: Group) -> list[Row]:
    """Return a row per cluster and point."""
    return [
        (group.name, cluster.number, *map(_round_cell, point))
        for cluster in group.clusters
        for point in zip(_PERCENT_AXIS, *cluster.activation, strict=True)
    ]


def _get_cluster_number(label: int) -> int | None:
    """Convert a cluster label to a number from 1, or to None for `UNCLUSTERED`."""
    return None if label == UNCLUSTERED else label + 1


def _round_cell(value: object) -> object:
    """Round a float or a 0-d array, and convert NaN to None. Other values are unchanged."""
    if not isinstance(value, float | np.ndarray):
        return value
    if math.isnan(value):
        return None
    return round(float(value), _DECIMALS) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
