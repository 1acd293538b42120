"""Evaluation of a recipe on held-out subjects or recordings.

`evaluate` extracts the features and plans the splits once. `Evaluation.result` then trains and
tests on slices of the same distances.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.io.dataset import Dataset, Example
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import (
    Adapter,
    KernelPriors,
    LazyDistances,
    compute_squared_distances,
    select_distances,
)
from kineme.recognition.adapters.scaling import (
    CLIP_BATCH_SIZE,
    MAX_DENSE_CLIPS,
    fit_adapter,
    split_into_batches,
)
from kineme.recognition.extraction import (
    FeatureSet,
    build_feature_set,
    stack_features,
)
from kineme.recognition.labels import (
    ClassLabel,
    encode_labels,
    get_class_indices,
    get_example_classes,
    get_unique_classes,
    select_best_class,
    unify_spellings,
)
from kineme.recognition.metrics import GradeScores, compute_calibration_error, compute_grade_scores
from kineme.recognition.model import discount_lost_frames
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import Recipe, resolve_recipe
from kineme.recognition.selection import build_pipeline
from kineme.recognition.splits import Split, Splits, plan_cross_validation, plan_test_split
from kineme.recognition.training_set import compute_clip_id
from kineme.runtime.parallel import collect_with_progress, map_in_threads

_MAX_SCORED_PAIR_COUNT = 4_000_000
"""Pairs of a test and a training clip per batch. Their kernels take 32 MB per descriptor."""


class EvaluationPlan(NamedTuple):
    """The features, classes and splits of a data set.

    Parameters
    ----------
    feature_set
        The usable training and test clips with their features.
    classes
        The unique classes.
    true_classes
        The index in `classes` of each clip, with shape (clips,).
    splits
        The folds, as indices of the clips in `feature_set`.
    """

    feature_set: FeatureSet
    classes: list[ClassLabel]
    true_classes: Integers
    splits: Splits


class FoldPredictions(NamedTuple):
    """The predictions for the test clips of one split.

    Parameters
    ----------
    clip_indices
        The test clips, with shape (test clips,).
    probabilities
        Shape (test clips, classes).
    """

    clip_indices: Integers
    probabilities: Floats


class Misclassification(NamedTuple):
    """A clip that was misclassified in at least one split.

    Parameters
    ----------
    clip_index
        The clip.
    predicted_class
        The index of its most frequent incorrect prediction.
    error_count, test_count
        The number of splits that misclassified it, and the number that tested it.
    """

    clip_index: int
    predicted_class: int
    error_count: int
    test_count: int


@dataclass(frozen=True)
class Result:
    """The metrics for one number of training clips per class.

    Parameters
    ----------
    shots
        The number of training clips per class, or None for all clips.
    accuracy
        The fraction of all held-out predictions that are correct in both label and grade.
    sd
        The sample standard deviation of the accuracy over the splits.
    splits
        The number of splits.
    calibration_error
        The expected calibration error, in ten bins.
    grades
        The metrics of graded data, or None if no class has a grade.
    confusion
        Prediction counts, with shape (true class, predicted class).
    mistakes
        The misclassified clips, in descending order of error rate.
    """

    shots: int | None
    accuracy: float
    sd: float
    splits: int
    calibration_error: float
    grades: GradeScores | None
    confusion: Integers
    mistakes: list[Misclassification]


@dataclass(frozen=True)
class Evaluation:
    """A data set that is ready to be trained and tested on, for any number of shots.

    Parameters
    ----------
    recipe
        The recipe under evaluation.
    names
        The name of each clip.
    classes
        The unique classes.
    true_classes
        The index in `classes` of each clip, with shape (clips,).
    accepted_classes
        Boolean, with shape (clips, classes). A clip that is listed under several classes is
        correct as any of them.
    distances
        Squared distances, with shape (descriptors, clips, clips).
    splits
        The folds.
    notes
        Messages for the user.
    draws
        The minimum number of splits for a limited number of shots.
    seed
        The seed of the draws and of each fit.
    priors
        The priors of the recipe's descriptors.
    tracked_fractions
        The `ClipFeatures.tracked_fraction` of each clip, with shape (clips,).
    recipe_reason
        Why the recipe `default` selected `recipe`, or "" if there was no choice.
    """

    recipe: Recipe
    names: list[str]
    classes: list[ClassLabel]
    true_classes: Integers
    accepted_classes: Array
    distances: Floats | LazyDistances
    splits: Splits
    notes: list[str]
    draws: int
    seed: int
    priors: KernelPriors
    tracked_fractions: Floats
    recipe_reason: str

    def result(
        self,
        shots: int | None,
        progress: ProgressCallback = ignore_progress,
        *,
        adapter: Adapter | None = None,
        descriptors: Sequence[str] | None = None,
    ) -> Result:
        """Train and test on every split.

        Parameters
        ----------
        shots
            The number of training clips per class, or None for all.
        progress
            Called after each split.
        adapter
            An adapter to use in place of the recipe's.
        descriptors
            The names of the descriptors to use. By default, all of the recipe's.

        Raises
        ------
        InputError
            If `shots` is below 1, or `descriptors` has a name that the recipe lacks.
        """
        if shots is not None and shots < 1:
            raise InputError(f"shots is {shots}, but must be 1 or more", "Use None for all clips.")
        all_names = list(self.recipe.descriptors)
        if unknown_names := [name for name in descriptors or () if name not in all_names]:
            raise InputError(
                f"`descriptors=` has {unknown_names[0]!r}, which is not a descriptor of the recipe "
                f"{self.recipe.name}",
                f"Pass a list of any of {', '.join(map(repr, all_names))}.",
            )
        descriptor_indices = np.array([all_names.index(name) for name in descriptors or all_names])
        run_split = partial(self._run_split, adapter or self.recipe.adapter, descriptor_indices)
        splits = self.splits.draw_splits(self.true_classes, shots, self.draws, self.seed)
        stage = f"training on {shots or 'all'} per class"
        if max(len(train) for train, _ in splits) > CLIP_BATCH_SIZE:
            # BLAS already uses all cores for a fit this large, and several would exhaust memory.
            pending_predictions = (run_split(split) for split in splits)
            predictions = collect_with_progress(pending_predictions, len(splits), stage, progress)
        else:
            predictions = map_in_threads(run_split, splits, stage, progress)
        return self._aggregate_predictions(shots, predictions)

    def _run_split(
        self, adapter: Adapter, descriptor_indices: Integers, split: Split
    ) -> FoldPredictions:
        """Fit on the training side of `split`. Classes that it lacks get probability zero."""
        train, test = split
        present_classes, training_classes = np.unique(self.true_classes[train], return_inverse=True)
        probabilities = np.zeros((len(test), len(self.classes)))
        if len(present_classes) < 2:
            probabilities[:, present_classes] = 1
            return FoldPredictions(test, probabilities)

        get_distances = partial(select_distances, self.distances, descriptor_indices)
        state = fit_adapter(
            adapter,
            lambda rows, columns: get_distances(train[rows], train[columns]),
            training_classes,
            self.splits.groups[train],
            self.seed,
            groups_are_subjects=self.splits.holds_out_subjects,
            priors=self.priors.select_descriptors(descriptor_indices),
        )
        batch_size = max(1, _MAX_SCORED_PAIR_COUNT // len(train))
        probabilities[:, present_classes] = np.vstack(
            [
                adapter.predict_scores(state, get_distances(batch, train)).probabilities
                for batch in split_into_batches(test, batch_size)
            ]
        )
        probabilities[:, present_classes] = discount_lost_frames(
            probabilities[:, present_classes], self.tracked_fractions[test]
        )
        return FoldPredictions(test, probabilities)

    def _aggregate_predictions(self, shots: int | None, folds: Sequence[FoldPredictions]) -> Result:
        clip_indices = np.concatenate([fold.clip_indices for fold in folds])
        probabilities = np.concatenate([fold.probabilities for fold in folds])
        predicted_classes = select_best_class(probabilities, self.classes)
        is_correct = self.accepted_classes[clip_indices, predicted_classes]
        true_classes = np.where(is_correct, predicted_classes, self.true_classes[clip_indices])
        fold_boundaries = np.cumsum([len(fold.clip_indices) for fold in folds])[:-1]
        fold_accuracies = [values.mean() for values in np.split(is_correct, fold_boundaries)]
        confidence = probabilities[np.arange(len(clip_indices)), predicted_classes]
        confusion = np.zeros((len(self.classes), len(self.classes)), int)
        np.add.at(confusion, (true_classes, predicted_classes), 1)
        grade_scores = None
        if any(grade is not None for _, grade in self.classes):
            grade_scores = compute_grade_scores(probabilities, true_classes, self.classes)
        return Result(
            shots=shots,
            accuracy=float(is_correct.mean()),
            sd=float(np.std(fold_accuracies, ddof=1)) if len(folds) > 1 else 0.0,
            splits=len(folds),
            calibration_error=compute_calibration_error(confidence, is_correct),
            grades=grade_scores,
            confusion=confusion,
            mistakes=_list_misclassifications(clip_indices, predicted_classes, is_correct),
        )


def evaluate(
    data: Dataset,
    test: Dataset | None = None,
    *,
    recipe: str | Recipe = "default",
    locate: str | None = None,
    sensor: tuple[int, int] | None = None,
    draws: int = 24,
    seed: int = 0,
    skip_bad: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Extract the features of every clip once, and plan the splits.

    Parameters
    ----------
    data
        The labelled clips. Without `test` or an official split, they are cross-validated.
    test
        A fixed test set. If it has an official split, only its held-out side is used.
    recipe
        "default", "motion", "pose", "paper", or a custom `Recipe`.
    locate
        How to locate the subject: "motion", "person", "frame" or "X,Y,W,H". None uses the
        recipe's locator.
    sensor
        The (width, height), in pixels, for events that declare no sensor size.
    draws
        The minimum number of splits for a limited number of shots.
    seed
        The seed of every random step.
    skip_bad
        Whether to continue without unusable clips.
    progress
        Called after each clip is read.

    Returns
    -------
    evaluation
        Its `result(shots)` gives the metrics.

    Raises
    ------
    InputError
        As in `plan_evaluation`.
    """
    _validate_class_count(unify_spellings(data.examples))  # Fail before reading any clip.
    pipeline, reason, recipe_notes = build_pipeline(
        resolve_recipe(recipe), data.examples, locate, sensor, progress
    )
    plan = plan_evaluation(data, test, pipeline, seed, skip_bad, progress)
    descriptors = stack_features(plan.feature_set.features)
    distances: Floats | LazyDistances
    if len(plan.true_classes) > MAX_DENSE_CLIPS:
        distances = LazyDistances(descriptors)
    else:
        distances = compute_squared_distances(descriptors, descriptors)
    return Evaluation(
        recipe=pipeline.recipe,
        names=[example.name for example in plan.feature_set.examples],
        classes=plan.classes,
        true_classes=plan.true_classes,
        accepted_classes=_get_accepted_classes(plan),
        distances=distances,
        splits=plan.splits,
        notes=recipe_notes + plan.feature_set.notes,
        draws=draws,
        seed=seed,
        priors=pipeline.recipe.build_kernel_priors(descriptors),
        tracked_fractions=np.array([clip.tracked_fraction for clip in plan.feature_set.features]),
        recipe_reason=reason,
    )


def plan_evaluation(
    data: Dataset,
    test: Dataset | None,
    pipeline: Pipeline,
    seed: int,
    skip_bad: bool,
    progress: ProgressCallback,
) -> EvaluationPlan:
    """Extract the features of a data set with a given pipeline, and plan its splits.

    Parameters
    ----------
    data, test, seed, skip_bad, progress
        As in `evaluate`.
    pipeline
        The pipeline to run.

    Raises
    ------
    InputError
        If a clip is unusable, the classes are invalid, or no valid split exists.
    """
    official_test = (test or data).held_out
    test = official_test or test
    all_examples = unify_spellings(data.examples + (test.examples if test else []))
    _validate_class_count(all_examples[: len(data.examples)])  # Fail before reading any clip.
    feature_set = build_feature_set(all_examples, pipeline, skip_bad=skip_bad, progress=progress)
    examples = feature_set.examples
    clip_classes = get_example_classes(examples)
    classes = get_unique_classes(clip_classes)
    true_classes = get_class_indices(clip_classes, classes)
    recording_ids = [features.recording_id for features in feature_set.features]
    if test:
        test_ids = {id(example) for example in all_examples[len(data.examples) :]}
        is_test = np.array([id(example) in test_ids for example in examples])
        is_official = official_test is not None
        splits = plan_test_split(examples, recording_ids, is_test, is_official=is_official)
    else:
        splits = plan_cross_validation(examples, recording_ids, true_classes, seed)
    if untrained_indices := _find_untrained_classes(splits, true_classes):
        class_names = ", ".join(str(classes[index]) for index in untrained_indices)
        note = f"Counted wrong in splits that have no training clip of them: {class_names}."
        feature_set = replace(feature_set, notes=[*feature_set.notes, note])
    return EvaluationPlan(feature_set, classes, true_classes, splits)


def _validate_class_count(examples: Sequence[Example]) -> None:
    classes = get_unique_classes(get_example_classes(examples))
    if len(classes) < 2:
        raise InputError(
            f"there is only one class, {classes[0]}, and accuracy needs two",
            "Add clips of another movement or grade.",
        )


def _find_untrained_classes(splits: Splits, true_classes: Integers) -> list[int]:
    """Return the classes that a fold tests but does not train. Raise if that is always so."""
    untrained_classes: set[int] = set()
    has_trained_class = False
    for train, test in splits.folds:
        training_classes = set(true_classes[train].tolist())
        test_classes = set(true_classes[test].tolist())
        untrained_classes |= test_classes - training_classes
        if test_classes & training_classes:
            has_trained_class = True
    if not has_trained_class:
        raise InputError(
            "no class is in both the training set and the test set of any split",
            "Give each class clips from at least two subjects or recordings.",
        )
    return sorted(untrained_classes)


def _get_accepted_classes(plan: EvaluationPlan) -> Array:
    """Return the mask (clips, classes) of every class under which each clip is listed."""
    feature_set = plan.feature_set
    clip_ids = list(map(compute_clip_id, feature_set.examples, feature_set.features))
    unique_indices = encode_labels(clip_ids)
    is_accepted = np.zeros((unique_indices.max() + 1, len(plan.classes)), bool)
    is_accepted[unique_indices, plan.true_classes] = True
    return is_accepted[unique_indices]


def _list_misclassifications(
    clip_indices: Integers, predicted_classes: Integers, is_correct: Array
) -> list[Misclassification]:
    test_counts = Counter(clip_indices.tolist())
    error_counts: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for clip_index, predicted_class in zip(
        clip_indices[~is_correct].tolist(), predicted_classes[~is_correct].tolist(), strict=True
    ):
        error_counts[clip_index][predicted_class] += 1
    rows = [
        Misclassification(index, counts.most_common(1)[0][0], counts.total(), test_counts[index])
        for index, counts in error_counts.items()
    ]
    return sorted(rows, key=lambda row: (-row.error_count / row.test_count, row.clip_index))
