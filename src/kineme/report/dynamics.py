"""The HTML page of a module's analysis, and its figures. No figure shows camera pixels."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from scipy.cluster.hierarchy import dendrogram

from kineme.arrays import Floats
from kineme.dynamics.analysis import TRAINED_MODEL, UNTRAINED_MODEL, Analysis
from kineme.dynamics.clustering import Clustering
from kineme.dynamics.fixed_points import FixedPoints
from kineme.dynamics.generalisation import POSITION_ERROR, Generalisation
from kineme.dynamics.perturbations import RECOVERY_THRESHOLD, Recovery
from kineme.dynamics.summary import summary
from kineme.dynamics.synthetic import CONTINUED_MOTION, SyntheticAnalysis
from kineme.dynamics.topology import MIN_PERSISTENCE
from kineme.dynamics.transfer import REAL_SOURCE, TransferAnalysis
from kineme.report.dynamics_tables import build_analysis_tables
from kineme.report.html import embed_figure, shorten_label, use_figure_style, write_page
from kineme.simulate.stimuli import SIZE

_PLOTTED_COMPONENT_COUNT = 12
_PLOTTED_BAR_COUNT = 6
"""The longest bars that are drawn of each persistence barcode."""
_MAX_CLASS_PANELS = 30
_MAX_COLORED_ERROR_PX = 6
"""The end of the color scale in a map of position errors."""


def write_analysis_report(path: Path, name: str, analysis: Analysis) -> None:
    """Write an analysis as one self-contained HTML page.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    name
        The module's name, for the title.
    analysis
        The result of `kineme.dynamics.analysis.analyze`.
    """
    trained, transfer = analysis.synthetic[TRAINED_MODEL], analysis.transfer
    clustering_images = {}
    with use_figure_style():
        figures = {
            "shape": _plot_shape(analysis.synthetic),
            "perturbations": _plot_perturbations(trained, analysis.synthetic[UNTRAINED_MODEL]),
            "relaxation": _plot_relaxation(trained),
        }
        if analysis.generalisation:
            figures["maps"] = _plot_score_maps(analysis.generalisation)
        if transfer:
            figures["transfer"] = _plot_transfer(transfer)
            figures["trajectories"] = _plot_trajectories(transfer, _project_ridge(trained))
            figures["traces"] = _plot_salience_traces(transfer)
            class_names = [str(class_label) for class_label in transfer.clips.classes]
            for descriptor, clustering in transfer.clusterings.items():
                figure = _plot_clustering(descriptor, clustering, class_names)
                clustering_images[descriptor] = embed_figure(figure)
        images = {title: embed_figure(figure) for title, figure in figures.items()}
    analysis_summary = summary(analysis)
    write_page(
        path,
        "dynamics.html",
        name=name,
        task=analysis.task,
        summary=analysis_summary,
        tables=build_analysis_tables(analysis_summary),
        images=images,
        clustering_images=clustering_images,
        max_class_panels=_MAX_CLASS_PANELS,
        views={model: _build_view_data(result) for model, result in analysis.synthetic.items()},
        readouts={
            readout_name: {"classCount": readout.classes, "circleFraction": readout.turn}
            for readout_name, readout in analysis.task.readouts.items()
        },
    )


def _build_view_data(result: SyntheticAnalysis) -> dict[str, object]:
    """Return the JSON values that manifold_viewer.js draws."""
    ridge_classes = result.manifold.ridge.classes
    return {
        "points": result.sample_points.astype(float).round(2).tolist(),
        "pointClasses": {name: classes.tolist() for name, classes in result.sample_classes.items()},
        "ridge": _project_ridge(result).astype(float).round(2).tolist(),
        "ridgeClasses": {name: classes.tolist() for name, classes in ridge_classes.items()},
        "isClosed": result.topology.is_closed,
    }


def _project_ridge(result: SyntheticAnalysis) -> Floats:
    """Return the ridge points (points, 3) in the first principal components."""
    return result.manifold.project_states(result.manifold.ridge.points)


# Figures of synthetic stimuli.


def _plot_shape(results: Mapping[str, SyntheticAnalysis]) -> Figure:
    """Plot each model's variance spectrum, and the persistence of its loops and voids."""
    figure = Figure(figsize=(10, 2.7))
    spectrum_axes, ridge_axes, states_axes = figure.subplots(1, 3)
    bar_width, void_offset = 0.4, _PLOTTED_BAR_COUNT + 2
    for model_index, (model, result) in enumerate(results.items()):
        spectrum = result.manifold.spectrum
        percentages = 100 * spectrum[:_PLOTTED_COMPONENT_COUNT] / spectrum.sum()
        components = np.arange(len(percentages)) + 1
        spectrum_axes.plot(components, percentages, "o-", label=model, markersize=4)
        topology = result.topology
        for axes, holes in ((ridge_axes, topology.ridge), (states_axes, topology.states)):
            for offset, bars in ((0, holes.loop_bars), (void_offset, holes.void_bars)):
                persistences = np.diff(bars[:_PLOTTED_BAR_COUNT]).ravel()
                positions = offset + np.arange(len(persistences)) + bar_width * model_index
                axes.bar(positions, persistences, bar_width, color=f"C{model_index}")
    spectrum_axes.set(xlabel="component", ylabel="variance (%)", title="Spectrum")
    spectrum_axes.legend()
    group_center = (_PLOTTED_BAR_COUNT - 1 + bar_width) / 2
    for axes, title in ((ridge_axes, "the ridge"), (states_axes, "single states")):
        axes.axhline(MIN_PERSISTENCE, color="grey", linestyle=":")
        axes.set_xticks([group_center, void_offset + group_center], ["loops", "voids"])
        axes.set(title=f"Holes of {title}", ylabel="persistence (radii)")
        axes.set_xlim(-1, void_offset + _PLOTTED_BAR_COUNT)
    return figure


def _plot_perturbations(trained: SyntheticAnalysis, untrained: SyntheticAnalysis) -> Figure:
    """Plot recovery, flow, restoring force, input shifts and Jacobian spectra in six panels."""
    stability = trained.stability
    figure = Figure(figsize=(10, 6.4))
    top_row, bottom_row = figure.subplots(2, 3)
    recovery_axes, flow_axes, force_axes = top_row
    angle_axes, shift_axes, eigenvalue_axes = bottom_row

    untrained_recovery = untrained.stability.recovery[CONTINUED_MOTION]
    _draw_recovery(recovery_axes, {**stability.recovery, UNTRAINED_MODEL: untrained_recovery})

    field, ridge = stability.flow_field, _project_ridge(trained)
    flow_axes.quiver(*field.points.T, *field.updates.T, angles="xy", color="grey")
    flow_axes.plot(*ridge[:, :2].T, ".", markersize=8 if len(ridge) < 30 else 3)
    flow_axes.plot(*field.unperturbed_mean, "*", markersize=12)
    flow_axes.set(xlabel="component 1", ylabel="component 2", title="Flow under one class (star)")

    for condition, force in stability.restoring.items():
        force_axes.plot(force.distance, force.speed, ".", markersize=3, label=condition)
        angle_axes.hist(force.angle_deg, np.arange(0, 181, 5), alpha=0.6, label=condition)
    force_axes.set(xlabel="distance from the ridge", ylabel="mean speed", title="Restoring force")
    angle_axes.set(
        xlabel="angle to outward (degrees)", ylabel="perturbations", title="Direction of return"
    )

    for readout, cosines in trained.shift_alignment.items():
        label = f"{readout} ({len(cosines)})"
        shift_axes.hist(cosines, np.linspace(-1, 1, 41), alpha=0.6, label=label)
    shift_axes.set(
        xlabel="cosine with the tangent", ylabel="shifts", title="Input shifts of one class"
    )

    _draw_eigenvalues(eigenvalue_axes, stability.fixed_points)
    for axes in (force_axes, angle_axes, shift_axes, eigenvalue_axes):
        axes.legend(fontsize=7, markerscale=3, loc="upper left", frameon=axes is eigenvalue_axes)
    return figure


def _draw_recovery(axes: Axes, recoveries: Mapping[str, Recovery]) -> None:
    for (name, recovery), color in zip(recoveries.items(), ("C0", "C1", "C3", "C6"), strict=True):
        axes.semilogy([1, *recovery.remaining.mean(axis=0).clip(1e-4)], label=name, color=color)
    axes.axhline(RECOVERY_THRESHOLD, color="grey", linestyle=":")
    axes.set(xlabel="steps", ylabel="remaining perturbation", title="Recovery", ylim=(1e-3, 12))
    axes.set_yticks([1e-3, 1e-2, 0.1, 1], ["0.1%", "1%", "10%", "100%"])
    axes.legend(fontsize=7, loc="upper right")


def _draw_eigenvalues(axes: Axes, fixed_points: Mapping[str, FixedPoints]) -> None:
    for color_index, (condition, points) in enumerate(fixed_points.items(), 1):
        values, color = points.eigenvalues.ravel(), f"C{color_index}"
        axes.plot(
            values.real, values.imag, ".", ms=2, label=condition, color=color, rasterized=True
        )
    axes.add_patch(Circle((0, 0), 1, fill=False, color="grey", linestyle=":"))
    axes.set(xlabel="real", ylabel="imaginary", title="Jacobians at fixed points")
    axes.set_aspect("equal", "datalim")


def _plot_relaxation(result: SyntheticAnalysis) -> Figure:
    figure = Figure(figsize=(10, 2.5))
    panels = figure.subplots(1, 4)
    for condition, relaxation in result.stability.relaxation.items():
        curves = {
            "Distance from the start": relaxation.displacement,
            "Speed": relaxation.speed,
            "Spread of the states": relaxation.spread,
            "Distance from the ridge": relaxation.ridge_distance,
        }
        for axes, (title, curve) in zip(panels, curves.items(), strict=True):
            axes.plot(np.arange(len(curve)) + 1, curve, label=condition)
            axes.set_title(title)
    for axes in panels:
        axes.set(xlabel="steps", ylim=(0, None))
    panels[0].set_ylabel("radii")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _plot_score_maps(result: Generalisation) -> Figure:
    """Plot one row per map, with a red box around the conditions of pretraining."""
    figure = Figure(figsize=(9, 2.6 * len(result.maps)))
    panel_rows = figure.subplots(len(result.maps), 2, squeeze=False)
    trained_rows = np.flatnonzero(result.rows.trained_mask).tolist()
    trained_columns = np.flatnonzero(result.columns.trained_mask).tolist()
    box_corner = (trained_columns[0] - 0.5, trained_rows[0] - 0.5)
    box_width = trained_columns[-1] - trained_columns[0] + 1
    box_height = trained_rows[-1] - trained_rows[0] + 1
    for score_map, panels in zip(result.maps, panel_rows, strict=True):
        is_error = score_map.measure == POSITION_ERROR
        measure = score_map.measure if is_error else f"{score_map.measure} (%)"
        grids = {"all frames": score_map.all_frames, "settled": score_map.settled}
        for axes, (frames, grid) in zip(panels, grids.items(), strict=True):
            _draw_score_grid(axes, grid, is_error=is_error)
            axes.add_patch(Rectangle(box_corner, box_width, box_height, fill=False, ec="red", lw=2))
            for plot_axis, axis in ((axes.xaxis, result.columns), (axes.yaxis, result.rows)):
                tick_labels = [f"{value:g}" for value in axis.values]
                plot_axis.set_ticks(range(len(tick_labels)), tick_labels)
                plot_axis.set_label_text(axis.title)
            axes.set_title(f"{score_map.model}: {measure}, {frames}")
    return figure


def _draw_score_grid(axes: Axes, grid: Floats, *, is_error: bool) -> None:
    """Draw an annotated heat map of errors in pixels or of accuracies. Brighter is better."""
    if is_error:
        values, max_value, colormap, decimals = grid, _MAX_COLORED_ERROR_PX, "viridis_r", 1
    else:
        values, max_value, colormap, decimals = 100 * grid, 100, "viridis", 0
    axes.imshow(values, colormap, vmin=0, vmax=max_value, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        is_bright = (value > max_value / 2) != is_error
        color = "black" if is_bright else "white"
        axes.text(column, row, f"{value:.{decimals}f}", ha="center", va="center", color=color)


# Figures of real clips.


def _plot_transfer(result: TransferAnalysis) -> Figure:
    """Plot the input gap, confinement, alignment and decoding accuracy."""
    figure = Figure(figsize=(10, 6))
    top_row, bottom_row = figure.subplots(2, 3)
    input_axes, distance_axes, alignment_axes = top_row
    clean_axes, corrupted_axes, legend_axes = bottom_row

    source_points = result.input_gap.points.items()
    for (source, points), color in zip(source_points, ("C0", "C5", "C1"), strict=True):
        input_axes.plot(*points[:, :2].T, ".", markersize=3, label=source, color=color)
    input_axes.set(xlabel="component 1", ylabel="component 2", title="Inputs")

    confinements, cosine_bins = result.confinement[TRAINED_MODEL], np.linspace(0, 1, 41)
    for source, values in confinements.items():
        distance_axes.hist(values.ridge_distances, 40, density=True, alpha=0.6, label=source)
        alignment_axes.hist(values.alignment, cosine_bins, density=True, alpha=0.6, label=source)
    chance = confinements[REAL_SOURCE].chance_alignment
    alignment_axes.hist(
        chance, cosine_bins, density=True, histtype="step", color="k", label="real, by chance"
    )
    distance_axes.set(xlabel="distance from the ridge (radii)", title="Confinement")
    alignment_axes.set(xlabel="cosine with the tangent space", title="Alignment")
    for axes in (distance_axes, alignment_axes):
        axes.set_ylabel("density")
    for axes in top_row:
        axes.legend(fontsize=7, markerscale=2)

    _draw_decoding_accuracy(clean_axes, corrupted_axes, result)
    legend_axes.legend(*clean_axes.get_legend_handles_labels(), loc="center left")
    legend_axes.set_axis_off()
    return figure


def _draw_decoding_accuracy(
    clean_axes: Axes, corrupted_axes: Axes, result: TransferAnalysis
) -> None:
    """Draw a group of bars per corruption, with one bar per model."""
    bar_width = 0.27
    for model_index, (model, robustness) in enumerate(result.robustness.items()):
        offset = bar_width * (model_index - (len(result.robustness) - 1) / 2)
        for axes, accuracies in (
            (clean_axes, robustness.trained_on_clean),
            (corrupted_axes, robustness.trained_on_corrupted or {}),
        ):
            percentages = [100 * accuracy for accuracy in accuracies.values()]
            axes.bar(np.arange(len(percentages)) + offset, percentages, bar_width, label=model)
    corruptions = result.robustness[TRAINED_MODEL].trained_on_clean
    tick_labels = [corruption.replace(" ", "\n") for corruption in corruptions]
    for axes, training in ((clean_axes, "clean clips"), (corrupted_axes, "the same corruption")):
        axes.axhline(100 / len(result.clips.classes), color="grey", linestyle=":", label="chance")
        axes.set_xticks(range(len(tick_labels)), tick_labels, size=8)
        axes.set(ylabel="held-out accuracy (%)", ylim=(0, 100), title=f"Trained on {training}")


def _plot_trajectories(result: TransferAnalysis, ridge: Floats) -> Figure:
    """Plot the example clips of each class over the projected `ridge` (points, 3)."""
    figure, panels = _create_class_panels(result)
    for axes, trajectories in zip(panels, result.example_trajectories, strict=False):
        axes.plot(*ridge[:, :2].T, ".", color="lightgrey", markersize=4)
        for trajectory in trajectories:
            axes.plot(*trajectory[:, :2].T, linewidth=0.7)
    return figure


def _plot_salience_traces(result: TransferAnalysis) -> Figure:
    figure, panels = _create_class_panels(result)
    for axes, traces in zip(panels, result.example_traces, strict=False):
        for index, trace in enumerate(traces):
            axes.plot(*trace.centroid.T, ".", color="lightgrey", markersize=3, zorder=1)
            axes.plot(*trace.focus.T, linewidth=0.7, color=f"C{index}")
            axes.plot(*trace.focus[-1:].T, "*", color=f"C{index}")
        axes.set(xlim=(0, SIZE), ylim=(SIZE, 0))
    return figure


def _create_class_panels(result: TransferAnalysis) -> tuple[Figure, list[Axes]]:
    """Create a titled square panel for each of the first `_MAX_CLASS_PANELS` classes."""
    names = [str(class_label) for class_label in result.clips.classes[:_MAX_CLASS_PANELS]]
    column_count = min(len(names), 6 if len(names) > 15 else 5)
    row_count = math.ceil(len(names) / column_count)
    row_height_in = 2.8 if column_count < 4 else 2.05
    figure = Figure(figsize=(min(10, 2.6 * column_count), row_height_in * row_count))
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    panels = list(grid.flat)
    for axes, name in zip(panels, names, strict=False):
        axes.set_title(textwrap.fill(shorten_label(name, 48), 26), size=8)
        axes.set(xticks=[], yticks=[], box_aspect=1)
        axes.spines[:].set(visible=True, color="lightgrey")
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    return figure, panels[: len(names)]


def _plot_clustering(descriptor: str, result: Clustering, class_names: list[str]) -> Figure:
    """Plot the distance matrix, the t-SNE embedding and the dendrogram of one descriptor."""
    figure = Figure(figsize=(10, max(2.8, 0.13 * min(len(class_names), 2 * _MAX_CLASS_PANELS))))
    matrix_axes, embedding_axes, tree_axes = figure.subplots(1, 3, width_ratios=(1, 1, 1.1))
    colors = _get_class_colors(len(class_names))

    max_distance = np.percentile(result.distances, 97)  # Outliers would darken the rest.
    matrix_axes.imshow(result.distances, "magma", vmax=max_distance, interpolation="none")
    matrix_axes.set(
        title=f"{descriptor}: distances", xticks=[], yticks=[], xlabel="clips, in order of class"
    )

    embedding_axes.scatter(*result.embedding.T, 14, colors[result.sample_classes])
    embedding_axes.set(title="t-SNE", xticks=[], yticks=[])

    leaves = dendrogram(
        result.linkage, ax=tree_axes, orientation="right", link_color_func=lambda _: "grey"
    )["leaves"]
    leaf_positions = tree_axes.get_yticks()
    leaf_labels = [shorten_label(class_names[index], 40) for index in leaves]
    tree_axes.scatter(np.zeros(len(leaves)), leaf_positions, 25, colors[leaves], clip_on=False)
    tree_axes.set_yticks(leaf_positions, leaf_labels, size=7)
    tree_axes.set(title=f"Class means (adjusted Rand {result.adjusted_rand_index:.2f})", xticks=[])
    return figure


def _get_class_colors(class_count: int) -> Floats:
    """Return RGBA colors (classes, 4), from a qualitative colormap if one is large enough."""
    if class_count <= 20:
        colormap = matplotlib.colormaps["tab10" if class_count <= 10 else "tab20"]
        return np.asarray(colormap(range(class_count)))
    return np.asarray(matplotlib.colormaps["turbo"](np.linspace(0, 1, class_count)))
