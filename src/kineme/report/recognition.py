"""The HTML pages of recognition: the evaluation report and the explanation of predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from kineme.arrays import Floats
from kineme.recognition.ablation import Ablation
from kineme.recognition.comparison import MIN_DIFFERENCE_DEG, BodyComparison
from kineme.recognition.evaluation import Evaluation, Result
from kineme.recognition.explanation import ActivityMap, Explanation
from kineme.recognition.model import Model
from kineme.report.html import COLORS, embed_figure, shorten_label, use_figure_style, write_page

_MAX_EXPLAINED_CLASSES = 8
"""The number of rows in the heat map of descriptor probabilities."""
_MAX_ANNOTATED_CLASSES = 30
"""A confusion matrix with more classes has no room for numbers in its cells."""
_MIN_ARROW_FRACTION = 0.04
"""A cell with less than this fraction of the peak activity gets no arrow."""
_BONE_LENGTHS = np.array([1.0, 0.58, 0.52, 0.85, 0.85, 0.36])
"""Typical adult lengths of the bones of `KeyPostures`, in torso lengths."""
_POSTURE_TITLES = ("start", "halfway", "furthest", "end")


def write_evaluation_report(
    path: Path,
    evaluation: Evaluation,
    results: Sequence[Result],
    ablation: Ablation,
    *,
    title: str = "kineme evaluation",
    notice: str | None = None,
) -> None:
    """Write a self-contained page with the accuracy, confusion matrix and ablations.

    Parameters
    ----------
    path
        The HTML file to write.
    evaluation
        The data set, recipe and splits.
    results
        One result per number of shots. The details on the page are those of the last.
    ablation
        The result of `run_ablation` for the same numbers of shots.
    title
        The page's title.
    notice
        A highlighted paragraph at the top of the page.
    """
    chance_accuracy = 1 / len(evaluation.classes)
    class_names = [str(class_label) for class_label in evaluation.classes]
    with use_figure_style():
        figures = {
            "curve": _plot_accuracy_curves({evaluation.recipe.name: results}, chance_accuracy),
            "confusion": _plot_confusion_matrix(results[-1], class_names),
            "single": _plot_accuracy_bars(ablation.single_accuracies),
            "cumulative": _plot_accuracy_bars(ablation.cumulative_accuracies),
            "adapters": _plot_accuracy_curves(ablation.adapter_results, chance_accuracy),
        }
        images = {name: embed_figure(figure) for name, figure in figures.items()}
    write_page(
        path,
        "evaluation.html",
        title=title,
        notice=notice,
        evaluation=evaluation,
        results=results,
        ablation=ablation,
        images=images,
    )


def write_explanation_report(
    path: Path, model: Model, named_explanations: Sequence[tuple[str, Explanation]]
) -> None:
    """Write a self-contained page with the evidence for each prediction.

    Parameters
    ----------
    path
        The HTML file to write.
    model
        The model that made the predictions.
    named_explanations
        The display name and the explanation of each clip.
    """
    clips = []
    with use_figure_style():
        for name, explanation in named_explanations:
            figures = {"probabilities": _plot_descriptor_probabilities(model, explanation)}
            if explanation.body:
                figures["skeletons"] = _plot_skeletons(explanation.body)
            if explanation.motion_map:
                figures["motion"] = _plot_motion(explanation.motion_map, explanation.focus_trace)
            if explanation.descriptor_maps:
                figures["comparison"] = _plot_comparison(explanation.descriptor_maps)
            images = {key: embed_figure(figure) for key, figure in figures.items()}
            clips.append((name, explanation, images))
    write_page(path, "explanation.html", clips=clips, min_difference_deg=MIN_DIFFERENCE_DEG)


def _plot_accuracy_curves(curves: Mapping[str, Sequence[Result]], chance_accuracy: float) -> Figure:
    figure = Figure(figsize=(5.5, 3))
    axes = figure.subplots()
    for index, (name, results) in enumerate(curves.items()):
        positions = np.arange(len(results))
        accuracies = [100 * result.accuracy for result in results]
        deviations = [100 * result.sd for result in results]
        offset = 0.06 * (index - (len(curves) - 1) / 2)  # Keeps the error bars apart.
        axes.errorbar(positions + offset, accuracies, deviations, marker="o", capsize=3, label=name)
        axes.set_xticks(positions, [str(result.shots or "all") for result in results])
    axes.axhline(100 * chance_accuracy, color="grey", linestyle=":", label="chance")
    axes.set(xlabel="training clips per class", ylabel="accuracy (%)", ylim=(0, 103))
    figure.legend(loc="outside right center")
    return figure


def _plot_confusion_matrix(result: Result, class_names: Sequence[str]) -> Figure:
    row_totals = np.maximum(result.confusion.sum(axis=1, keepdims=True), 1)
    percentages = 100 * result.confusion / row_totals
    side_inches = min(12.0, 3.5 + 0.2 * len(class_names))
    figure = Figure(figsize=(side_inches + 0.8, side_inches))
    axes = figure.subplots()
    image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    tick_labels = [shorten_label(name, 30) for name in class_names]
    axes.set_xticks(range(len(class_names)), tick_labels, rotation=90)
    axes.set_yticks(range(len(class_names)), tick_labels)
    axes.set(xlabel="predicted", ylabel="true")
    if len(class_names) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(percentages >= 0.5):
            _annotate_cell(axes, row, column, percentages[row, column])
    figure.colorbar(image, shrink=0.6, label="% of the true class")
    return figure


def _plot_accuracy_bars(accuracies: Mapping[str, float]) -> Figure:
    figure = Figure(figsize=(5.5, 0.7 + 0.24 * len(accuracies)))
    axes = figure.subplots()
    bars = axes.barh(range(len(accuracies)), [100 * accuracy for accuracy in accuracies.values()])
    axes.set_yticks(range(len(accuracies)), [shorten_label(name, 40) for name in accuracies])
    axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="accuracy (%)", xlim=(0, 106))
    return figure


def _plot_skeletons(body: BodyComparison) -> Figure:
    """Plot the key postures of a clip above those of its nearest training clip."""
    figure = Figure(figsize=(7, 4.2))
    axes_grid = figure.subplots(2, len(_POSTURE_TITLES), sharex=True, sharey=True)
    x_variance, _, z_variance = body.postures.var(axis=1).sum(axis=(0, 1, 2))
    is_side_view = z_variance > 3 * x_variance
    differing_joints = {(joint.side, joint.joint) for joint in body.joints if joint.differs}
    for row_axes, postures in zip(axes_grid, body.postures, strict=True):
        for axes, bones in zip(row_axes, postures, strict=True):
            _draw_skeleton(axes, bones[..., [2 if is_side_view else 0, 1]], differing_joints)
    for axes, title in zip(axes_grid[0], _POSTURE_TITLES, strict=True):
        axes.set_title(title)
    axes_grid[0, 0].set_ylabel("this clip")
    axes_grid[1, 0].set_ylabel("training example")
    if is_side_view:
        figure.supxlabel("turned by 90°, since the movement is mainly in depth", size="medium")
    return figure


def _draw_skeleton(axes: Axes, bones: Floats, differing_joints: set[tuple[str, str]]) -> None:
    """Draw projected unit `bones` (side, bone, 2) with the hips at the origin."""
    vectors = bones * _BONE_LENGTHS[:, None] * [1, -1]
    neck = vectors[:, 0].mean(axis=0)
    axes.add_patch(Circle(tuple(1.35 * neck), 0.2, color=COLORS[0]))
    for side, side_vectors in zip(("left", "right"), vectors, strict=True):
        _, upper_arm, forearm, thigh, shank, clavicle = side_vectors
        shoulder, hip = neck + clavicle, 0.55 * clavicle
        elbow, knee = shoulder + upper_arm, hip + thigh
        segments = {
            ("", "trunk"): [neck, shoulder, hip, (0, 0)],
            (side, "shoulder"): [shoulder, elbow],
            (side, "elbow"): [elbow, elbow + forearm],
            (side, "hip"): [hip, knee],
            (side, "knee"): [knee, knee + shank],
        }
        for joint, points in segments.items():
            color = COLORS[1] if joint in differing_joints else COLORS[0]
            alpha = 0.55 if side == "left" else 1
            axes.plot(*np.transpose(points), color=color, alpha=alpha, linewidth=3, marker=".")
    axes.set(xlim=(-1.9, 1.9), ylim=(-1.9, 2.3), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _plot_motion(motion_map: ActivityMap, focus_trace: Floats) -> Figure:
    """Plot one panel per phase, and a last panel with the focus trace over their sum."""
    phase_count = len(motion_map.activity)
    figure = Figure(figsize=(2.3 * (phase_count + 1), 2.6))
    *phase_axes, trace_axes = figure.subplots(1, phase_count + 1)
    for phase, axes in enumerate(phase_axes):
        _draw_activity(axes, motion_map, phase)
        title = f"motion, phase {phase + 1} of {phase_count}" if phase_count > 1 else "motion"
        axes.set_title(title)
    _draw_activity(trace_axes, ActivityMap(motion_map.activity.sum(axis=0)[None], None), 0)
    trace_axes.plot(*focus_trace.T, color=COLORS[0], linewidth=0.8)
    trace_axes.scatter(*focus_trace.T, c=np.arange(len(focus_trace)), s=9, zorder=3)
    trace_axes.set_title("salience, purple to yellow")
    return figure


def _plot_comparison(descriptor_maps: Sequence[ActivityMap]) -> Figure:
    """Plot the phases of a clip above those of its nearest training clip."""
    phase_count = len(descriptor_maps[0].activity)
    figure = Figure(figsize=(0.6 + 1.4 * phase_count, 3))
    axes_grid = figure.subplots(2, phase_count, squeeze=False)
    titles = ("this clip", "training clip")
    for row_axes, activity_map, title in zip(axes_grid, descriptor_maps, titles, strict=True):
        row_axes[0].set_ylabel(title)
        for phase, axes in enumerate(row_axes):
            _draw_activity(axes, activity_map, phase)
    return figure


def _plot_descriptor_probabilities(model: Model, explanation: Explanation) -> Figure:
    """Plot a heat map of the most probable classes against the descriptors."""
    mean_probabilities = explanation.descriptor_probabilities.mean(axis=0)
    class_indices = np.argsort(-mean_probabilities, kind="stable")[:_MAX_EXPLAINED_CLASSES]
    probabilities = explanation.descriptor_probabilities[:, class_indices].T
    descriptor_names = list(model.pipeline.recipe.descriptors)
    class_names = [shorten_label(model.classes[index], 40) for index in class_indices]
    figure = Figure(
        figsize=(2.5 + min(8, 0.5 * len(descriptor_names)), 1.6 + 0.28 * len(class_names))
    )
    axes = figure.subplots()
    axes.imshow(probabilities, "Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(descriptor_names)), descriptor_names, rotation=45, ha="right")
    axes.set_yticks(range(len(class_names)), class_names)
    for (row, column), probability in np.ndenumerate(probabilities):
        _annotate_cell(axes, row, column, 100 * float(probability))
    return figure


def _draw_activity(axes: Axes, activity_map: ActivityMap, phase: int) -> None:
    """Draw one phase in gray on a square-root scale, with arrows if it has directions."""
    activity = activity_map.activity[phase]
    peak = max(float(activity_map.activity.max()), 1e-9)
    axes.imshow(np.sqrt(activity / peak), "Greys", vmin=0, vmax=1.6)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    if activity_map.directions is None:
        return
    rows, columns = np.nonzero(activity > _MIN_ARROW_FRACTION * peak)
    directions = activity_map.directions[phase, rows, columns]
    arrows = directions / np.sqrt(peak * activity[rows, columns, None])
    scale = activity.shape[1] ** 0.6
    axes.quiver(columns, rows, *arrows.T, color=COLORS[1], scale=scale, width=0.06 / scale)


def _annotate_cell(axes: Axes, row: int, column: int, percentage: float) -> None:
    """Write `percentage` in a heat map cell, in a color that contrasts with the cell."""
    color = "white" if percentage > 55 else "black"
    axes.text(column, row, f"{percentage:.0f}", ha="center", va="center", size=7, color=color)
