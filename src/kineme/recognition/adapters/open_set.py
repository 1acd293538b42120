"""How `KernelRidge` tells clips of its classes from others: outliers, a score and its threshold.

The open-set score of a clip is its highest class score plus its highest kernel value to a training
clip. The threshold comes from the scores of held-out training clips.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.recognition.adapters.scaling import select_sample, split_into_batches

# These constants were chosen on the development data. Thresholds are open-set scores.
_PRIOR_THRESHOLD = 0.55
"""The threshold if no clip can be held out, in the limit of many classes."""
_MAX_THRESHOLD_WITHIN_SUBJECT = 0.7
"""The typical score of an unseen subject. Folds that share a subject would give far more."""
_FOLD_BIAS = 0.2
"""Divided by the fold count, the fraction of clips by which out-of-fold scores are pessimistic."""
_MAX_THRESHOLD_ACROSS_SUBJECTS = 1.25
"""Set after three similar subjects gave a threshold that rejected most clips of a fourth."""
_CLASS_OFFSET_GAIN = 0.8
"""How far the threshold follows the similarity that is usual within the predicted class."""
_MIN_OUTLIER_CLASS_SIZE = 4
_MAX_OUTLIER_SIMILARITY, _MAX_OUTLIER_SIMILARITY_RATIO = 0.45, 0.6
"""An outlier's similarity to its class is below both: the second is relative to the median's."""
_MAX_OUTLIER_REFERENCE_COUNT = 200
"""The most clips of its class that a clip is compared with, to estimate a quantile."""

_KernelFunction: TypeAlias = Callable[[Integers, Integers], Floats]
"""Maps two arrays of clip indices to the mixed kernel (first, second)."""


class NearestNeighbors:
    """Each clip's highest kernel value to a clip of another fold: of any class, and of its own.

    Parameters
    ----------
    classes, folds
        The class index and the validation fold of each clip, with shape (clips,).
    """

    def __init__(self, classes: Integers, folds: Integers) -> None:
        self.classes, self.folds = classes, folds
        self.similarities, self.class_similarities = np.zeros((2, len(classes)), np.float32)

    def add_rows(self, rows: Floats) -> None:
        """Update the maxima from `rows` of the kernel, as in `InverseCholesky.append_rows`."""
        start, stop = rows.shape[1] - len(rows), rows.shape[1]
        out_of_fold = rows * (self.folds[start:stop, None] != self.folds[:stop])
        same_class = out_of_fold * (self.classes[start:stop, None] == self.classes[:stop])
        for maxima, values in (
            (self.similarities, out_of_fold),
            (self.class_similarities, same_class),
        ):
            maxima[start:stop] = values.max(axis=1)
            np.maximum(maxima[:stop], values.max(axis=0), out=maxima[:stop])


def find_outliers(get_kernel: _KernelFunction, classes: Integers, seed: int) -> Array:
    """Return which training clips are unlike the rest of their class, with shape (clips,).

    A clip's similarity to its class is its kernel value to the clip that ranks at a third of the
    class. A few wrong clips that resemble each other are thus found, and a second style is not.

    Parameters
    ----------
    get_kernel
        Gives the kernel between two arrays of clip indices.
    classes
        The class index of each clip, with shape (clips,).
    seed
        The seed of the sample that stands for a large class.
    """
    is_outlier = np.zeros(len(classes), bool)
    for class_index in np.flatnonzero(np.bincount(classes) >= _MIN_OUTLIER_CLASS_SIZE):
        indices = np.flatnonzero(classes == class_index)
        references = indices[select_sample(classes[indices], _MAX_OUTLIER_REFERENCE_COUNT, seed)]
        rank = -1 - len(references) // 3  # Rank -1 is the clip itself.
        batches = split_into_batches(indices)
        similarities = np.hstack([np.sort(get_kernel(b, references))[:, rank] for b in batches])
        is_outlier[indices] = similarities < min(
            _MAX_OUTLIER_SIMILARITY, _MAX_OUTLIER_SIMILARITY_RATIO * float(np.median(similarities))
        )
    return is_outlier


def fit_threshold(
    held_out_scores: Floats,
    neighbors: NearestNeighbors,
    subjects: Integers | None,
    acceptance_rate: float,
) -> tuple[float, Floats]:
    """Estimate the open-set threshold.

    Parameters
    ----------
    held_out_scores
        The class scores of each clip from a fit without its fold, with shape (clips, classes).
    neighbors
        Of the same clips.
    subjects
        The subject of each clip, with shape (clips,), or None if they are unknown.
    acceptance_rate
        As in `KernelRidge`.

    Returns
    -------
    threshold, class_offsets
        The offsets have shape (classes,).
    """
    is_held_out, class_count = neighbors.folds >= 0, held_out_scores.shape[1]
    folds = neighbors.folds[is_held_out]
    offsets = _compute_class_offsets(
        neighbors.class_similarities[is_held_out], neighbors.classes[is_held_out], class_count
    )
    scores = compute_open_set_scores(held_out_scores, neighbors.similarities, offsets)
    threshold = _estimate_threshold(scores[is_held_out], folds, class_count, acceptance_rate)
    if subjects is not None and _are_groups_whole(subjects[is_held_out], folds):
        return min(threshold, _MAX_THRESHOLD_ACROSS_SUBJECTS), offsets
    return min(threshold, _MAX_THRESHOLD_WITHIN_SUBJECT), offsets


def _estimate_threshold(
    open_set_scores: Floats, folds: Integers, class_count: int, acceptance_rate: float
) -> float:
    """Return the open-set score that a fraction `acceptance_rate` of new clips would reach."""
    if not len(open_set_scores):
        if class_count == 1:
            return _MAX_THRESHOLD_WITHIN_SUBJECT
        # The centered targets, and so the scores, are smaller with few classes.
        return float(_PRIOR_THRESHOLD * (1 - 1 / class_count) ** 1.5)
    # Each fold was scored by a model trained without it, which scores below the final model.
    accepted_fraction = acceptance_rate - _FOLD_BIAS / len(np.unique(folds))
    return float(np.quantile(open_set_scores, 1 - accepted_fraction))


def _compute_class_offsets(similarities: Floats, classes: Integers, class_count: int) -> Floats:
    """Return centered offsets per class, from held-out clips' similarities to their own class."""
    counts = np.bincount(classes, minlength=class_count)
    means = np.bincount(classes, similarities, class_count) / counts.clip(1)
    overall_mean = means.sum() / max(1, np.count_nonzero(counts))
    return np.asarray(_CLASS_OFFSET_GAIN * (means - overall_mean) * (counts > 0))


def compute_open_set_scores(scores: Floats, similarities: Floats, class_offsets: Floats) -> Floats:
    """Return each clip's highest class score, less that class's offset, plus its similarity.

    Parameters
    ----------
    scores
        Shape (clips, classes).
    similarities
        The highest kernel value of each clip to a training clip, with shape (clips,).
    class_offsets
        From `fit_threshold`.
    """
    return np.asarray(scores.max(axis=1) - class_offsets[scores.argmax(axis=1)] + similarities)


def _are_groups_whole(groups: Integers, folds: Integers) -> bool:
    """Return whether each group lies within one fold."""
    group_fold_pairs = set(zip(groups.tolist(), folds.tolist(), strict=True))
    return len(group_fold_pairs) == len(set(groups.tolist()))
