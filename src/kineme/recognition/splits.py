"""Training and test splits in which no subject or recording is on both sides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kineme.arrays import Array, Integers
from kineme.errors import InputError
from kineme.io.dataset import Example
from kineme.recognition.labels import encode_labels, normalize_name

# Both are conventional fold counts for cross-validation.
_MAX_SUBJECT_FOLD_COUNT = 10
_RECORDING_FOLD_COUNT = 5

Split: TypeAlias = tuple[Integers, Integers]
"""The indices of the training clips, and those of the test clips."""


@dataclass(frozen=True)
class Splits:
    """The folds of an evaluation.

    Parameters
    ----------
    folds
        The training and test indices of each fold.
    groups
        Shape (clips,). Clips of one subject or recording have the same value.
    description
        How the clips were split, for the user.
    holds_out_subjects
        Whether it is known that no test subject is also a training subject.
    """

    folds: Sequence[Split]
    groups: Integers
    description: str
    holds_out_subjects: bool

    def draw_splits(
        self, classes: Integers, shots: int | None, min_count: int, seed: int
    ) -> Sequence[Split]:
        """Subsample the training side of each fold, equally often.

        Parameters
        ----------
        classes
            The class index of each clip, with shape (clips,).
        shots
            The maximum number of training clips per class. None returns `folds` unchanged.
        min_count
            The minimum number of splits to draw, over all folds.
        seed
            The seed of the subsampling.
        """
        if shots is None:
            return self.folds
        rng = np.random.default_rng([seed, shots])
        draws_per_fold = math.ceil(min_count / len(self.folds))
        return [
            (_take_per_class(rng.permutation(train), classes, shots), test)
            for train, test in self.folds
            for _ in range(draws_per_fold)
        ]


def plan_cross_validation(
    examples: Sequence[Example], recording_ids: Sequence[str], classes: Integers, seed: int
) -> Splits:
    """Hold out whole subjects if there are several, and whole recordings otherwise.

    Parameters
    ----------
    examples
        The clips, with their subjects where known.
    recording_ids
        The digest of each clip's recording.
    classes
        The class index of each clip, with shape (clips,).
    seed
        The seed of the assignment of groups to folds.

    Raises
    ------
    InputError
        If all clips come from one recording.
    """
    groups = _get_groups(examples, recording_ids)
    subject_count = len({_get_subject(example) for example in examples} - {None})
    holds_out_subjects = subject_count > 1 and groups.max() > 0
    if not holds_out_subjects:
        groups = encode_labels(recording_ids)
    if groups.max() == 0:
        raise InputError(
            f"all {len(examples)} clips are cut from one recording",
            "Add a second recording, so that one can be held out.",
        )
    max_fold_count = _MAX_SUBJECT_FOLD_COUNT if holds_out_subjects else _RECORDING_FOLD_COUNT
    clip_folds = assign_grouped_folds(classes, groups, max_fold_count, seed)
    folds = [
        (np.flatnonzero(clip_folds != fold), np.flatnonzero(clip_folds == fold))
        for fold in np.unique(clip_folds)
    ]
    description = _describe_cross_validation(len(folds), subject_count, holds_out_subjects)
    return Splits(folds, groups, description, holds_out_subjects)


def plan_test_split(
    examples: Sequence[Example],
    recording_ids: Sequence[str],
    is_test: Array,
    *,
    is_official: bool = False,
) -> Splits:
    """Build the single fold of a fixed test set.

    Parameters
    ----------
    examples
        The training and test clips, with their subjects where known.
    recording_ids
        The digest of each clip's recording.
    is_test
        Boolean, with shape (clips,). True for the clips of the test set.
    is_official
        Whether the data set's authors defined the split. It changes only the description.

    Raises
    ------
    InputError
        If either side is empty, or a recording is on both.
    """
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(train) or not len(test):
        empty_side = "test" if len(train) else "training"
        raise InputError(f"the {empty_side} set has no usable clip", "Repair its clips.")
    training_by_recording = {recording_ids[index]: examples[index] for index in train.tolist()}
    for index in test.tolist():
        if duplicate := training_by_recording.get(recording_ids[index]):
            raise InputError(
                f"is the same recording as {duplicate.clip.path or duplicate.name}, "
                "which is in the training set",
                "Remove it from the training set or the test set.",
                examples[index].clip.path or examples[index].name,
            )
    training_subjects = {_get_subject(examples[index]) for index in train.tolist()}
    test_subjects = {_get_subject(examples[index]) for index in test.tolist()}
    has_unknown_subject = None in training_subjects | test_subjects
    shared_subjects = training_subjects & test_subjects
    description = f"the {'official' if is_official else 'given'} test set, "
    if has_unknown_subject:
        description += "whose subjects are not known, so they may also be in the training set"
    elif shared_subjects:
        description += (
            f"in which {len(shared_subjects)} of {len(test_subjects)} subjects are also in the "
            "training set, so it is optimistic"
        )
    else:
        description += f"of {len(test_subjects)} other subjects"
    holds_out_subjects = not has_unknown_subject and not shared_subjects
    groups = _get_groups(examples, recording_ids)
    return Splits([(train, test)], groups, description, holds_out_subjects)


def merge_groups(*groupings: Integers) -> Integers:
    """Return the connected components of clips that share a group in any grouping.

    Parameters
    ----------
    *groupings
        Each has shape (clips,), and holds non-negative group indices.

    Examples
    --------
    >>> merge_groups(np.array([0, 0, 1, 2]), np.array([5, 6, 6, 7])).tolist()
    [0, 0, 0, 1]
    """
    components = np.arange(len(groupings[0]))
    while True:
        previous_components = components
        for groups in groupings:
            min_component = np.full(groups.max() + 1, len(components))
            np.minimum.at(min_component, groups, components)
            components = min_component[groups]
        if np.array_equal(components, previous_components):
            return np.unique(components, return_inverse=True)[1]


def assign_grouped_folds(
    classes: Integers, groups: Integers, fold_count: int, seed: int
) -> Integers:
    """Return the fold of each clip, keeping groups whole and balancing the classes.

    Parameters
    ----------
    classes
        The class index of each clip, with shape (clips,).
    groups
        The group of each clip, with shape (clips,).
    fold_count
        The maximum number of folds. With no more groups than that, each group is a fold.
    seed
        The seed of the order among groups of equal size.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    if groups.max() < fold_count:
        return groups
    group_class_counts = _count_classes(groups, classes)
    permutation = np.random.default_rng(seed).permutation(len(group_class_counts))
    group_sizes = group_class_counts[permutation].sum(axis=1)
    fold_class_counts = np.zeros((fold_count, group_class_counts.shape[1]))
    fold_by_group = np.empty(len(group_class_counts), np.intp)
    # Greedy, largest group first: each goes to the fold with the fewest clips of its classes,
    # and among those to the smallest.
    for group in permutation[np.argsort(-group_sizes, kind="stable")]:
        class_overlap = fold_class_counts @ group_class_counts[group]
        fold = np.lexsort([fold_class_counts.sum(axis=1), class_overlap])[0]
        fold_by_group[group] = fold
        fold_class_counts[fold] += group_class_counts[group]
    return fold_by_group[groups]


def assign_validation_folds(
    classes: Integers, groups: Integers, fold_count: int, seed: int
) -> Integers:
    """Return the fold of each training clip, for out-of-fold scores.

    A clip gets -1, and is never held out, if its fold holds every clip of its class. Groups stay
    whole unless that would give -1 to half of the clips or more. If every group is -1, so is
    every fold.

    Parameters
    ----------
    classes, groups, fold_count, seed
        As in `assign_grouped_folds`.
    """
    if (groups < 0).all():
        return np.full(len(classes), -1)
    for grouping in (groups, np.arange(len(classes))):
        folds = assign_grouped_folds(classes, grouping, fold_count, seed)
        class_counts = _count_classes(folds, classes)
        can_hold_out = class_counts[folds, classes] < class_counts.sum(axis=0)[classes]
        if can_hold_out.mean() > 0.5:
            break
    return np.where(can_hold_out, folds, -1)


def _describe_cross_validation(
    fold_count: int, subject_count: int, holds_out_subjects: bool
) -> str:
    if holds_out_subjects and fold_count == subject_count:
        return f"each of {subject_count} subjects left out in turn"
    if holds_out_subjects:
        return f"{subject_count} subjects left out in {fold_count} groups"
    if subject_count == 0:
        reason = "subjects are not known"
    elif subject_count == 1:
        reason = "there is one subject"
    else:
        reason = "subjects share recordings"
    return (
        f"{fold_count} folds of whole recordings; {reason}, so the same subjects may be in the "
        "training and test sets, and accuracy on new subjects will be lower"
    )


def _count_classes(groups: Integers, classes: Integers) -> Array:
    """Return the number of clips in each group and class, with shape (groups, classes)."""
    counts = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    return counts


def _get_subject(example: Example) -> str | None:
    return None if example.subject is None else normalize_name(example.subject)


def _get_groups(examples: Sequence[Example], recording_ids: Sequence[str]) -> Integers:
    """Group the clips that share a subject or a recording."""
    subjects = [
        recording_id if example.subject is None else example.subject
        for example, recording_id in zip(examples, recording_ids, strict=True)
    ]
    return merge_groups(encode_labels(subjects), encode_labels(recording_ids))


def _take_per_class(indices: Integers, classes: Integers, count: int) -> Integers:
    """Return the first `count` of `indices` in each class."""
    return np.concatenate(
        [indices[classes[indices] == class_index][:count] for class_index in np.unique(classes)]
    )
