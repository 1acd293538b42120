"""Ablations: what each descriptor and each variant of the adapter adds to the accuracy."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kineme.errors import InputError
from kineme.io.dvs_gesture import DVS_GESTURE_LABELS
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import Adapter
from kineme.recognition.evaluation import Evaluation, Result

AccuracyTable: TypeAlias = dict[str, dict[str, float]]
"""Accuracies from 0 to 1, by row title and column title."""

# The rows and columns of the paper's tables.
_TABLE_1_DESCRIPTORS = {
    "Temporal Z": ("Z+", "Z-"),
    "Temporal Z + Spatial": ("Z+", "Z-", "SP"),
    "Temporal Z + Spatial + Salience": None,  # All descriptors.
}
_TABLE_1_GESTURE_PAIRS = ((4, 5), (1, 9))
_TABLE_5_SHOTS = (5, 10, 20, 50)


@dataclass(frozen=True)
class Ablation:
    """The contribution of each component of a recipe.

    Parameters
    ----------
    single_accuracies
        The accuracy of each descriptor alone, by name.
    cumulative_accuracies
        The accuracy after adding each set of `Recipe.ablation`, by title.
    adapter_results
        For each variant of the adapter, one result per number of shots.
    """

    single_accuracies: dict[str, float]
    cumulative_accuracies: dict[str, float]
    adapter_results: dict[str, list[Result]]


def run_ablation(
    evaluation: Evaluation,
    shots: Sequence[int | None],
    progress: ProgressCallback = ignore_progress,
) -> Ablation:
    """Evaluate subsets of the descriptors, and the variants of the adapter.

    Parameters
    ----------
    evaluation
        The data set and recipe.
    shots
        Numbers of training clips per class, with None for all. Adapters are compared at each,
        and descriptors at the last.
    progress
        Called after each configuration.
    """
    recipe = evaluation.recipe
    cumulative_names = itertools.accumulate(recipe.ablation.values())
    variants = recipe.adapter.get_variants()
    total = len(recipe.descriptors) + len(recipe.ablation) + len(variants) * len(shots)
    counter = itertools.count(1)

    def run_configuration(
        shot_count: int | None, adapter: Adapter | None = None, names: Sequence[str] | None = None
    ) -> Result:
        result = evaluation.result(shot_count, adapter=adapter, descriptors=names)
        progress("running ablations", next(counter), total)
        return result

    return Ablation(
        single_accuracies={
            name: run_configuration(shots[-1], names=[name]).accuracy for name in recipe.descriptors
        },
        cumulative_accuracies={
            title: run_configuration(shots[-1], names=names).accuracy
            for title, names in zip(recipe.ablation, cumulative_names, strict=True)
        },
        adapter_results={
            title: [run_configuration(shot_count, adapter) for shot_count in shots]
            for title, adapter in variants.items()
        },
    )


def compute_dvs_gesture_tables(
    evaluation: Evaluation, progress: ProgressCallback = ignore_progress
) -> dict[str, AccuracyTable]:
    """Compute kineme's rows of the paper's tables 1 (descriptors) and 5 (fusion).

    Parameters
    ----------
    evaluation
        An evaluation of the recipe `paper` on DVS128 Gesture.
    progress
        Called after each cell of table 5.

    Returns
    -------
    tables
        The tables under the keys "table_1" and "table_5".

    Raises
    ------
    InputError
        If either side of the split lacks a gesture that table 1 compares.
    """
    tasks = {f"All ({len(evaluation.classes)})": evaluation}
    for first, second in _TABLE_1_GESTURE_PAIRS:
        tasks[f"{first} vs. {second}"] = _select_gestures(evaluation, first, second)
    descriptor_table = {
        row: {title: task.result(None, descriptors=names).accuracy for title, task in tasks.items()}
        for row, names in _TABLE_1_DESCRIPTORS.items()
    }
    fusion_table: AccuracyTable = {}
    variants = evaluation.recipe.adapter.get_variants()
    cells = list(itertools.product(reversed(list(variants)), _TABLE_5_SHOTS))
    for done, (title, shots) in enumerate(cells, 1):
        result = evaluation.result(shots, adapter=variants[title])
        fusion_table.setdefault(title, {})[f"{shots} samples"] = result.accuracy
        progress("comparing fusions", done, len(cells))
    return {"table_1": descriptor_table, "table_5": fusion_table}


def _select_gestures(evaluation: Evaluation, *gesture_numbers: int) -> Evaluation:
    """Restrict training and testing to some gestures, numbered from 1 as in the data set."""
    labels = [DVS_GESTURE_LABELS[number - 1] for number in gesture_numbers]
    true_classes = evaluation.true_classes
    is_selected = np.array([label in labels for label, _ in evaluation.classes])[true_classes]
    folds = [
        (train[is_selected[train]], test[is_selected[test]])
        for train, test in evaluation.splits.folds
    ]
    if any(len(set(true_classes[side])) < len(labels) for fold in folds for side in fold):
        cause = f"one side of the split lacks {' or '.join(labels)}"
        raise InputError(cause, "Give the whole data set.")
    return replace(evaluation, splits=replace(evaluation.splits, folds=folds))
