"""The figures of a cohort. A cluster has one number and one colour in all of them.

In every figure, a dot or a thin line is one subject, or one of a subject's sessions and sides.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure, FigureBase

from kineme.arrays import Floats
from kineme.report.html import shorten_label
from kineme.report.synergies.small_multiples import (
    get_color,
    label_columns,
    label_rows,
    shorten_labels,
)
from kineme.synergies.cohorts.clustering import Cluster, Group
from kineme.synergies.cohorts.comparison import CHANGE_KINDS, Comparison
from kineme.synergies.cohorts.contrasts import ContrastTest
from kineme.synergies.cohorts.statistics import ConfidenceInterval, Measure
from kineme.synergies.cohorts.study import Cohort
from kineme.synergies.cohorts.subjects import ACTIVATION_POINT_COUNT

_FIGURE_WIDTH_INCHES = 9.6
_ROW_FILL = 0.85
"""The height of a row's highest value, as a fraction of the row spacing."""
_SUBJECT_DOT_STYLE: dict[str, Any] = {
    "color": "#333333",
    "marker": ".",
    "markersize": 3,
    "linestyle": "",
    "alpha": 0.6,
}
_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "#888888", "linestyle": ":"}
_TITLE_BY_MEASURE = {"r2": "R² of the fit", "zero_shot_r2": "Zero-shot R²"}
"""The measures that get a figure."""
_BASELINE_METHOD = "baseline/smooth"
_LABEL_BY_MEASURE = {
    "rank": "rank",
    "one_synergy_vaf": "one-synergy VAF",
    "walk_dmc": "walk-DMC",
    "merged_rate": "merged modules (fraction)",
    "fractionated_rate": "fractionated modules (fraction)",
    "similarity": "similarity (cosine)",
    "centre": "centre of cluster {} (%)",
    "width": "width of cluster {} (%)",
}
_SIGNIFICANCE_LEVEL = 0.05


def plot_cohort(cohort: Cohort) -> Figure:
    """Plot the weights and activations of the clusters of every group of `cohort`."""
    heights = [_get_cluster_height(group) for group in cohort.groups]
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, sum(heights)))
    panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for panel, group in zip(panels, cohort.groups, strict=True):
        _draw_clusters(panel, group, cohort)
    return figure


def format_measure(test: ContrastTest) -> str:
    """Return the name of the measure of `test`, for a figure or a page."""
    return _LABEL_BY_MEASURE[test.measure].format(test.cluster)


def build_cohort_figures(cohort: Cohort) -> dict[str, Figure]:
    """Return all figures of `cohort`, by the stem of their file name."""
    figures = {"measures": _plot_cluster_measures(cohort)}
    if cohort.comparisons:
        figures["reference"] = _plot_comparisons(cohort.comparisons, cohort.groups)
    if cohort.tests:
        figures["effects"] = _plot_effects(cohort.tests)
    for group in cohort.groups:
        figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, _get_cluster_height(group)))
        _draw_clusters(figure, group, cohort)
        figures[f"clusters_{group.name}"] = figure
        for measure in cohort.measures[group.name]:
            if measure.name in _TITLE_BY_MEASURE:
                figures[f"{measure.name}_{group.name}"] = _plot_scores(measure, group.name)
    return figures


def _get_cluster_height(group: Group) -> float:
    """Return the height in inches that `_draw_clusters` needs."""
    return 1.7 + 0.85 * len(group.clusters)


def _draw_clusters(figure: FigureBase, group: Group, cohort: Cohort) -> None:
    """Draw one row per cluster: muscle weights on the left, activation on the right."""
    if not group.clusters:
        figure.text(0.5, 0.5, f"No module of the {group.name} matches a cluster.", ha="center")
        return
    weight_axes, activation_axes = figure.subplots(1, 2, width_ratios=[1.3, 1])
    _draw_weights(weight_axes, group.clusters, len(cohort.muscles))
    _draw_activations(activation_axes, group.clusters)
    row_labels = [
        f"{cluster.number} ({cluster.subject_count} of {len(group.subjects)})"
        for cluster in group.clusters
    ]
    label_rows(weight_axes, row_labels)
    label_columns(weight_axes, cohort.muscles)
    weight_axes.set(title=f"Muscle weights of the {group.name}", xlabel="muscle")
    weight_axes.set_ylabel("cluster (subjects who have it)")
    activation_axes.set(title="Activation", xlim=(0, 100), ylim=weight_axes.get_ylim(), yticks=[])
    activation_axes.set_xlabel("% of the cycle" if cohort.cyclic else "% of the trial")
    activation_axes.spines["left"].set_visible(False)


def _draw_weights(axes: Axes, clusters: Sequence[Cluster], muscle_count: int) -> None:
    """Draw mean weights as bars with whiskers, in a few collections for speed."""
    columns = np.arange(muscle_count)
    bars, bar_colors, whiskers, dots = [], [], [], []
    for row, cluster in enumerate(clusters):
        weights = np.array([member.weights[index] for member, index in cluster.modules])
        mean, low, high = _ROW_FILL * np.array(cluster.weights) / weights.max() - row
        for column in columns:
            left, right, top = column - 0.4, column + 0.4, mean[column]
            bars.append([(left, -row), (left, top), (right, top), (right, -row)])
            bar_colors.append(get_color(cluster.number - 1))
            whiskers.append([(column, low[column]), (column, high[column])])
        offsets = np.linspace(-0.3, 0.3, len(weights) + 2)[1:-1, None]
        heights = _ROW_FILL * weights / weights.max() - row
        dots.append([(columns + offsets).ravel(), heights.ravel()])
    axes.add_collection(PolyCollection(bars, facecolors=bar_colors, linewidths=0, alpha=0.75))
    axes.add_collection(LineCollection(whiskers, color="black", linewidths=1.2))
    axes.plot(*np.hstack(dots), **_SUBJECT_DOT_STYLE)


def _draw_activations(axes: Axes, clusters: Sequence[Cluster]) -> None:
    """Draw each cluster's mean activation and its interval over the subjects' curves."""
    percent = np.linspace(0, 100, ACTIVATION_POINT_COUNT)
    subject_curves = []
    for row, cluster in enumerate(clusters):
        subject_curves += [
            np.column_stack([percent, _ROW_FILL * member.activations[index] - row])
            for member, index in cluster.modules
        ]
        mean, low, high = _ROW_FILL * np.array(cluster.activation) - row
        axes.fill_between(
            percent, low, high, color=get_color(cluster.number - 1), alpha=0.35, linewidth=0
        )
        axes.plot(percent, mean, color=get_color(cluster.number - 1), linewidth=1.8)
    axes.add_collection(LineCollection(subject_curves, color="#bbbbbb", linewidths=0.5, zorder=0.5))


def _plot_cluster_measures(cohort: Cohort) -> Figure:
    """Plot the centre of activity, width and similarity of the clusters of all groups."""
    pairs = [(cluster, group.name) for group in cohort.groups for cluster in group.clusters]
    pairs.sort(key=lambda pair: pair[0].number)
    clusters = [cluster for cluster, _ in pairs]
    labels = [f"{name} {cluster.number}" for cluster, name in pairs]
    colors = [get_color(cluster.number - 1) for cluster in clusters]
    centres, widths = [], []
    for cluster in clusters:
        centres.append(np.array([member.centres[index] for member, index in cluster.modules]))
        widths.append(np.array([member.widths[index] for member, index in cluster.modules]))

    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 1.1 + 0.3 * len(clusters)))
    centre_axes, width_axes, similarity_axes = figure.subplots(1, 3)
    _draw_intervals(centre_axes, [cluster.centre for cluster in clusters], centres, colors)
    _draw_intervals(width_axes, [cluster.width for cluster in clusters], widths, colors)
    _draw_intervals(similarity_axes, [cluster.similarity for cluster in clusters], [], colors)
    similarity_axes.axvline(cohort.chance, **_REFERENCE_LINE_STYLE)
    centre_axes.set_yticks(-np.arange(len(clusters)), labels)
    centre_axes.set(xlabel="centre of activity (%)", xlim=(0, 100))
    width_axes.set(xlabel="width at half maximum (%)", xlim=(0, None))
    similarity_axes.set(xlabel="cosine between people (dotted: chance)", xlim=(None, 1.005))
    return figure


def _plot_effects(tests: Sequence[ContrastTest]) -> Figure:
    """Plot the effect size of each test with its interval, in a panel per contrast."""
    contrasts = list(dict.fromkeys(test.contrast for test in tests))
    rows = list(dict.fromkeys(map(format_measure, tests)))
    column_count = min(3, len(contrasts))
    row_count = -(-len(contrasts) // column_count)
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, row_count * (1.2 + 0.22 * len(rows))))
    for index, contrast in enumerate(contrasts):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        for test in (test for test in tests if test.contrast == contrast):
            position = -rows.index(format_measure(test))
            color = get_color(test.cluster - 1) if test.cluster else "black"
            fill = color if test.p_corrected <= _SIGNIFICANCE_LEVEL else "white"
            axes.plot([test.effect.size_low, test.effect.size_high], [position] * 2, color=color)
            axes.plot(test.effect.size, position, "o", color=color, markerfacecolor=fill)
        axes.axvline(0, **_REFERENCE_LINE_STYLE)
        axes.set_yticks(-np.arange(len(rows)), [""] * len(rows) if index % column_count else rows)
        axes.set(ylim=(0.4 - len(rows), 0.6), title=shorten_label(contrast, 40))
        axes.set_xlabel(f"Hedges' g (filled: corrected p ≤ {_SIGNIFICANCE_LEVEL})")
    return figure


def _plot_comparisons(comparisons: Sequence[Comparison], groups: Sequence[Group]) -> Figure:
    """Plot each subject's module changes, reconstruction R² and walk-DMC."""
    subject_count = len(comparisons)
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 1.4 + 0.22 * subject_count))
    change_axes, r2_axes, dmc_axes = figure.subplots(1, 3)
    positions, totals = -np.arange(subject_count), np.zeros(subject_count)
    kind_colors = ("#cccccc", "#332288", "#999933", "#882255")  # Not those of the clusters.
    for kind, color in zip(CHANGE_KINDS, kind_colors, strict=True):
        counts = np.array([comparison.count_changes(kind) for comparison in comparisons])
        change_axes.barh(positions, counts, left=totals, color=color, label=kind)
        totals += counts
    r2_values = np.array([comparison.r2 for comparison in comparisons])
    dmc_values = np.array([comparison.walk_dmc for comparison in comparisons])
    for group, marker in zip(groups, ("ko", "kx"), strict=True):
        mask = [comparison.group == group.name for comparison in comparisons]
        for axes, values in ((r2_axes, r2_values), (dmc_axes, dmc_values)):
            axes.plot(values[mask], positions[mask], marker, markersize=4, label=group.name)
    dmc_axes.axvspan(80, 120, color="#eef0f3", zorder=0)
    for axes in (change_axes, r2_axes, dmc_axes):
        axes.set(ylim=(0.4 - subject_count, 0.6), yticks=[])
    names = shorten_labels([comparison.member.name for comparison in comparisons])
    change_axes.set_yticks(positions, names, fontsize=8)
    change_axes.set(xlabel="modules", xticks=range(int(totals.max()) + 1))
    r2_axes.set_xlabel("R² from the controls' modules")
    dmc_axes.set_xlabel("walk-DMC (shaded: controls ± 2 SD)")
    kind_handles, _ = change_axes.get_legend_handles_labels()
    group_handles, _ = dmc_axes.get_legend_handles_labels()
    figure.legend(handles=[*kind_handles, *group_handles], loc="outside upper center", ncols=6)
    return figure


def _plot_scores(measure: Measure, group_name: str) -> Figure:
    """Plot each method's score, and its paired difference from the baseline or the first method."""
    methods = measure.methods
    baseline = _BASELINE_METHOD if _BASELINE_METHOD in methods else methods[0]
    families = [method.split("/")[0] for method in methods]
    unique_families = list(dict.fromkeys(families))
    colors = [get_color(unique_families.index(family)) for family in families]
    scores = [measure.get_scores(method) for method in methods]

    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 1.1 + 0.24 * len(methods)))
    score_axes, difference_axes = figure.subplots(1, 2)
    means = [measure.compute_mean(method) for method in methods]
    _draw_intervals(score_axes, means, scores, colors)
    mean_differences = [measure.compute_difference(method, baseline) for method in methods]
    differences = [method_scores - measure.get_scores(baseline) for method_scores in scores]
    _draw_intervals(difference_axes, mean_differences, differences, colors)
    difference_axes.axvline(0, **_REFERENCE_LINE_STYLE)
    score_axes.set_yticks(-np.arange(len(methods)), methods)
    score_axes.set_xlabel(f"{_TITLE_BY_MEASURE[measure.name]}, {group_name}")
    difference_axes.set_xlabel(f"paired difference from {baseline}")
    return figure


def _draw_intervals(
    axes: Axes,
    intervals: Sequence[ConfidenceInterval],
    subject_values: Sequence[Floats],
    colors: Sequence[str],
) -> None:
    """Draw one scalar interval per row, with any `subject_values` of that row as dots below it."""
    positions = -np.arange(len(intervals))
    mean, low, high = np.array(intervals).T
    if subject_values:
        heights = np.repeat(positions, [len(values) for values in subject_values]) - 0.25
        axes.plot(np.concatenate(subject_values), heights, **_SUBJECT_DOT_STYLE)
    axes.hlines(positions, low, high, list(colors), linewidth=2)
    axes.scatter(mean, positions, 22, colors, zorder=3)
    axes.set(ylim=(0.4 - len(intervals), 0.6), yticks=[])
