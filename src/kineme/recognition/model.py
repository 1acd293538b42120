"""The trained model and its predictions, on plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self, TypeAlias

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.frames.motion import (
    MIN_CHANGE_COUNT,
    MULTIPLE_SUBJECTS_WARNING,
    NO_PERSON_WARNING,
)
from kineme.io.clips import Clip, batch_by_recording
from kineme.io.dataset import Label
from kineme.io.recordings import Box
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import ClassifierOutput, gather_rows, promote_to_float32
from kineme.recognition.adapters.scaling import (
    CLIP_BATCH_SIZE,
    MAX_DENSE_CLIPS,
    get_reference_indices,
    split_into_batches,
)
from kineme.recognition.extraction import (
    BatchResult,
    extract_features_batch,
    stack_features,
)
from kineme.recognition.labels import (
    ClassLabel,
    normalize_name,
    select_best_class,
    sum_by_label,
)
from kineme.recognition.pipeline import ClipFeatures, Pipeline
from kineme.recognition.training_set import ClassStatistics, TrainingSet
from kineme.runtime.blas import limit_blas_threads
from kineme.runtime.parallel import map_in_threads

# Programs read these from JSON and CSV output, so their text is part of the interface.
NO_MOTION_WARNING = "nothing moves in this clip"
UNKNOWN_CLASS_WARNING = "this movement is unlike any that was taught"

_SCORING_BATCH_SIZE = 50
"""How many clips one thread classifies at a time."""
_MIN_REQUESTED_LABEL_PROBABILITY = 0.05
"""Below this, a clip gets a warning that it shows another exercise than the requested one."""
_MIN_PROBABILITY = 1e-300
"""Keeps the grade probabilities defined within a label whose probability underflows."""
_LOST_FRACTION, _TRACKED_FRACTION = 0.2, 0.9
"""Between these fractions of tracked frames, probabilities go from nearly uniform to unchanged."""
_MIN_EVIDENCE_WEIGHT = 0.05
"""Keeps the order of the classes in a clip without a person."""

_References: TypeAlias = dict[str, tuple[Floats, Floats]]
"""The features of some training clips and their squared norms, by descriptor name."""


@dataclass(frozen=True)
class Prediction:
    """The result for one clip.

    Parameters
    ----------
    label
        The requested label, or else the most probable one, even if `known` is false.
    grade
        The most probable grade of `label`, or None if it has no grades.
    confidence
        The joint probability of `label` and `grade`. If the label was requested, the probability
        of `grade` given that label.
    known
        False if the result is unreliable.
    probabilities
        The probability of each label.
    grade_probabilities
        The probability of each grade, given `label`.
    warnings
        Why `known` is false.
    """

    label: Label
    grade: Label | None
    confidence: float
    known: bool
    probabilities: dict[Label, float]
    grade_probabilities: dict[Label, float]
    warnings: list[str]


@dataclass(frozen=True)
class Model:
    """A trained classifier of clips.

    Parameters
    ----------
    pipeline
        Extracts the features of a clip. Its recipe holds the adapter.
    training_set
        The features and metadata of the training clips.
    classes
        The classes, in the order of the adapter's output.
    adapter_state
        The arrays that the adapter learned.
    seed
        The seed of the fit, which `update_model` reuses.
    recipe_reason
        Why the recipe `default` selected this model's recipe. It is not saved.
    outlier_names
        The `Example.name` of each newly added clip that is unlike its class. They are not saved.
    """

    pipeline: Pipeline
    training_set: TrainingSet
    classes: list[ClassLabel]
    adapter_state: dict[str, Array]
    seed: int
    recipe_reason: str = ""
    outlier_names: tuple[str, ...] = ()

    @property
    def labels(self) -> list[Label]:
        """The unique labels, in the order of `classes`."""
        return list(dict.fromkeys(label for label, _ in self.classes))

    @property
    def is_graded(self) -> bool:
        """Whether any class has a grade."""
        return any(grade is not None for _, grade in self.classes)

    @property
    def reference_indices(self) -> Integers:
        """The training records that a new clip is compared with."""
        return np.arange(len(self.training_set.records))[get_reference_indices(self.adapter_state)]

    def with_sensor(self, sensor: tuple[int, int] | None) -> Self:
        """Return the model with `sensor` as its default (width, height), or unchanged for None."""
        if sensor in (None, self.pipeline.sensor):
            return self
        return replace(self, pipeline=replace(self.pipeline, sensor=sensor))

    def with_box(self, box: Box) -> Self:
        """Return the model with the subject of every clip in `box`, in that clip's pixels."""
        return replace(self, pipeline=replace(self.pipeline, box=box, box_frame_size=None))

    def get_label_index(self, label: Label | None) -> int | None:
        """Return the index of `label` in `labels`, ignoring letter case, or None for None.

        Raises
        ------
        InputError
            If the model has no such label.
        """
        if label is None:
            return None
        normalized_labels = [normalize_name(model_label) for model_label in self.labels]
        if normalize_name(label) not in normalized_labels:
            raise InputError(
                f"{label!r} is not a label of the model",
                f"Use one of {', '.join(map(str, self.labels))}.",
            )
        return normalized_labels.index(normalize_name(label))

    def predict_batch(
        self,
        clips: Sequence[Clip],
        labels: Sequence[Label | None] | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> BatchResult[Prediction]:
        """Predict any number of clips, holding the features of one batch in memory at a time.

        Parameters
        ----------
        clips
            The clips to classify.
        labels
            For each clip, the label to grade within, or None to predict the label too.
        progress
            Called after each clip is read.
        """
        labels = labels or [None] * len(clips)
        outcomes: list[tuple[int, Prediction | InputError]] = []

        def report_overall_progress(stage: str, done: int, total: int) -> None:
            progress(stage, len(outcomes) + done, len(clips))

        # Templates serve only training clips, and would add a third to the time of a long clip.
        pipeline = replace(self.pipeline, recipe=replace(self.pipeline.recipe, templates={}))
        for indices in batch_by_recording(clips, CLIP_BATCH_SIZE):
            batch_clips = [clips[index] for index in indices]
            batch_labels = [labels[index] for index in indices]
            features = extract_features_batch(
                pipeline, batch_clips, report_overall_progress, indices
            )
            predictions = self.predict_from_features(batch_clips, features, batch_labels)
            outcomes.extend(zip(indices, predictions.get_outcomes(), strict=True))
        return BatchResult.from_outcomes(outcomes)

    def predict_from_features(
        self,
        clips: Sequence[Clip],
        features: BatchResult[ClipFeatures],
        labels: Sequence[Label | None],
    ) -> BatchResult[Prediction]:
        """Predict clips whose features are already extracted.

        Parameters
        ----------
        clips
            The clips, whose paths name the errors of invalid `labels`.
        features
            The features of `clips`. Its errors carry over to the result.
        labels
            As in `predict_batch`.
        """
        errors = dict(features.errors)
        label_indices: dict[int, int | None] = {}
        for index, (clip, label) in enumerate(zip(clips, labels, strict=True)):
            try:
                label_indices[index] = self.get_label_index(label)
            except InputError as error:
                errors[index] = InputError(error.cause, error.remedy, clip.path)
        indices = [index for index in features.values if index not in errors]
        batches = [
            indices[start : start + _SCORING_BATCH_SIZE]
            for start in range(0, len(indices), _SCORING_BATCH_SIZE)
        ]
        predict = partial(self._predict_indices, features.values, label_indices)
        predictions = chain.from_iterable(map_in_threads(predict, batches, "", ignore_progress))
        return BatchResult(
            dict(zip(indices, predictions, strict=True)), dict(sorted(errors.items()))
        )

    def compute_distances(self, features: Sequence[ClipFeatures]) -> Floats:
        """Return the squared distances (descriptors, clips, reference clips) of `features`.

        The reference clips are those at `reference_indices`.
        """
        queries = stack_features(features)
        indices = self.reference_indices
        if len(indices) <= MAX_DENSE_CLIPS:
            return _compute_reference_distances(queries, self._references)
        # A float32 copy of all the references would triple the memory of the model.
        batches = [
            _compute_reference_distances(queries, self._gather_references(batch))
            for batch in split_into_batches(indices)
        ]
        return np.concatenate(batches, axis=2)

    @limit_blas_threads()
    def predict_scores(self, features: Sequence[ClipFeatures]) -> ClassifierOutput:
        """Return the adapter's output for the `features` of some clips."""
        adapter = self.pipeline.recipe.adapter
        return adapter.predict_scores(self.adapter_state, self.compute_distances(features))

    def build_prediction(
        self,
        class_probabilities: Floats,
        is_in_distribution: bool,
        features: ClipFeatures,
        label_index: int | None,
    ) -> Prediction:
        """Select the label, grade and warnings of one clip.

        Parameters
        ----------
        class_probabilities
            The clip's row of `ClassifierOutput.probabilities`, with shape (classes,).
        is_in_distribution
            Whether the clip reaches the open-set threshold.
        features
            The clip's features, for their scene diagnostics.
        label_index
            The index in `labels` of the label to grade within, or None to predict it.
        """
        statistics = self._class_statistics
        is_still = features.scene.change_count < MIN_CHANGE_COUNT
        is_label_requested = label_index is not None
        class_probabilities = np.maximum(class_probabilities, _MIN_PROBABILITY)
        class_probabilities = discount_lost_frames(class_probabilities, features.tracked_fraction)
        if is_still and label_index is not None:
            class_probabilities = self._select_stillest_grade(class_probabilities, label_index)
        label_probabilities = sum_by_label(class_probabilities[None], self.classes)[0]
        best_label_index = int(label_probabilities.argmax())
        if label_index is None:
            label_index = best_label_index
        label_probability = label_probabilities[label_index]
        class_index = int(
            select_best_class(class_probabilities[None], self.classes, np.array([label_index]))[0]
        )
        label, grade = self.classes[class_index]
        confidence = class_probabilities[class_index]
        if is_label_requested:
            confidence = confidence / label_probability
        grade_probabilities = {
            class_label.grade: float(probability / label_probability)
            for class_label, probability in zip(self.classes, class_probabilities, strict=True)
            if class_label.label == label and class_label.grade is not None
        }

        warnings = list(features.scene.warnings)
        if MULTIPLE_SUBJECTS_WARNING in warnings and statistics.has_multiple_subjects[class_index]:
            # Normal for this class, as when its two hands move far apart.
            warnings.remove(MULTIPLE_SUBJECTS_WARNING)
        if is_still:
            if not statistics.is_rest(class_index) and NO_PERSON_WARNING not in warnings:
                warnings.append(NO_MOTION_WARNING)
        else:
            if not is_in_distribution:
                warnings.append(UNKNOWN_CLASS_WARNING)
            if is_label_requested and label_probability < _MIN_REQUESTED_LABEL_PROBABILITY:
                warnings.append(f"this looks more like {self.labels[best_label_index]}")
        return Prediction(
            label=label,
            grade=grade,
            confidence=float(confidence),
            known=not warnings,
            probabilities=dict(zip(self.labels, label_probabilities.tolist(), strict=True)),
            grade_probabilities=grade_probabilities,
            warnings=warnings,
        )

    def _predict_indices(
        self,
        features: dict[int, ClipFeatures],
        label_indices: dict[int, int | None],
        indices: list[int],
    ) -> list[Prediction]:
        output = self.predict_scores([features[index] for index in indices])
        rows = zip(indices, output.probabilities, output.is_in_distribution, strict=True)
        return [
            self.build_prediction(probabilities, is_accepted, features[index], label_indices[index])
            for index, probabilities, is_accepted in rows
        ]

    def _select_stillest_grade(self, class_probabilities: Floats, label_index: int) -> Floats:
        """Move all the probability of one label to its grades with the lowest median motion."""
        statistics = self._class_statistics
        is_in_label = statistics.label_indices == label_index
        min_motion = statistics.median_motions[is_in_label].min()
        is_stillest = is_in_label & (statistics.median_motions == min_motion)
        probabilities = np.where(is_in_label, 0.0, class_probabilities.astype(np.float64))
        probabilities[is_stillest] = class_probabilities[is_in_label].sum() / is_stillest.sum()
        return probabilities

    def _gather_references(self, indices: Integers) -> _References:
        references = {}
        for name, stored_values in self.training_set.descriptors.items():
            values = gather_rows(stored_values, indices)
            references[name] = values, np.vecdot(values, values)
        return references

    @cached_property
    def _references(self) -> _References:
        """All the references, which cost more to prepare than one query."""
        return self._gather_references(self.reference_indices)

    @cached_property
    def _class_statistics(self) -> ClassStatistics:
        return ClassStatistics.from_records(self.training_set.records, self.classes)


def _compute_reference_distances(queries: dict[str, Floats], references: _References) -> Floats:
    """Return the squared distances (descriptors, queries, references)."""
    distances = []
    for name, stored_values in queries.items():
        values = promote_to_float32(stored_values)
        reference_values, reference_norms = references[name]
        norms = np.vecdot(values, values)
        distances.append(norms[:, None] + reference_norms - 2 * values @ reference_values.T)
    return np.asarray(np.maximum(distances, 0), np.float32)


def discount_lost_frames(probabilities: Floats, tracked_fraction: Floats | float) -> Floats:
    """Mix class probabilities with the uniform distribution as far as the subject was lost.

    Parameters
    ----------
    probabilities
        Shape (..., classes).
    tracked_fraction
        The `ClipFeatures.tracked_fraction` of each clip, with shape (...).
    """
    fractions = np.asarray(tracked_fraction)[..., None]
    weight = np.interp(fractions, (_LOST_FRACTION, _TRACKED_FRACTION), (_MIN_EVIDENCE_WEIGHT, 1))
    return np.asarray(weight * probabilities + (1 - weight) / probabilities.shape[-1])
