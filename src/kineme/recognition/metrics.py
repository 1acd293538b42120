"""Metrics of held-out predictions: grading accuracy, weighted kappa and calibration error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.recognition.labels import ClassLabel, get_label_indices, select_best_class, sort_grades


@dataclass(frozen=True)
class GradeScores:
    """The metrics of the paper's table 2. Accuracies are fractions from 0 to 1.

    The field names are also keys of the JSON output.

    Parameters
    ----------
    exercise_accuracy
        The accuracy of the label alone.
    grade_accuracy
        The accuracy of the grade, predicted within the true label, over the graded clips.
    grade_accuracy_by_exercise
        The same, for each graded label.
    weighted_kappa
        Cohen's kappa of the grades with quadratic weights. None if the grades have no known order.
    """

    exercise_accuracy: float
    grade_accuracy: float
    grade_accuracy_by_exercise: dict[str, float]
    weighted_kappa: float | None


def compute_grade_scores(
    probabilities: Floats, true_classes: Integers, classes: Sequence[ClassLabel]
) -> GradeScores:
    """Score the labels and the grades of a set of predictions separately.

    Parameters
    ----------
    probabilities
        Shape (clips, classes).
    true_classes
        The true class index of each clip, with shape (clips,).
    classes
        The class of each column.
    """
    label_indices = get_label_indices(classes)
    true_labels = label_indices[true_classes]
    predicted_labels = label_indices[select_best_class(probabilities, classes)]
    is_graded = np.array([grade is not None for _, grade in classes])[true_classes]
    classes_within_label = select_best_class(probabilities, classes, true_labels)
    is_correct = classes_within_label == true_classes
    accuracy_by_label = {
        str(classes[index].label): float(is_correct[true_labels == label_indices[index]].mean())
        for index in np.unique(true_classes[is_graded])
    }
    weighted_kappa = None
    sorted_grades = sort_grades(grade for _, grade in classes)
    if sorted_grades and is_graded.any():
        ranks = np.array(
            [0 if grade is None else sorted_grades.index(grade) for _, grade in classes]
        )
        weighted_kappa = compute_weighted_kappa(
            ranks[true_classes[is_graded]], ranks[classes_within_label[is_graded]]
        )
    return GradeScores(
        exercise_accuracy=float((predicted_labels == true_labels).mean()),
        grade_accuracy=float(is_correct[is_graded].mean()) if is_graded.any() else 0.0,
        grade_accuracy_by_exercise=accuracy_by_label,
        weighted_kappa=weighted_kappa,
    )


def compute_weighted_kappa(true_ranks: Integers, predicted_ranks: Integers) -> float | None:
    """Return Cohen's kappa with quadratic weights, or None if all ranks are equal.

    Parameters
    ----------
    true_ranks, predicted_ranks
        Positions on an ordinal scale, each with shape (clips,).
    """
    mean_difference = true_ranks.mean() - predicted_ranks.mean()
    chance_disagreement = true_ranks.var() + predicted_ranks.var() + mean_difference**2
    if not chance_disagreement:
        return None
    return float(1 - np.square(true_ranks - predicted_ranks).mean() / chance_disagreement)


def compute_calibration_error(confidence: Floats, is_correct: Array, bin_count: int = 10) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy.

    Parameters
    ----------
    confidence
        The probability of each predicted class, with shape (clips,).
    is_correct
        Whether each prediction is correct, with shape (clips,).
    bin_count
        The number of confidence bins, which have equal width.

    Examples
    --------
    >>> round(compute_calibration_error(np.full(4, 0.95), np.array([1, 1, 1, 0])), 3)
    0.2
    """
    bin_indices = np.minimum((confidence * bin_count).astype(int), bin_count - 1)
    bin_gaps = np.bincount(bin_indices, confidence - is_correct)
    return float(np.abs(bin_gaps).sum() / len(is_correct))
