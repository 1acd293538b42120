"""Training of a model: from new clips, with more clips, or without some recordings."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kineme.frames.motion import (
    MOVING_CAMERA_WARNING,
    MULTIPLE_SUBJECTS_WARNING,
    NO_PERSON_WARNING,
)
from kineme.io.dataset import Example
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import LazyDistances
from kineme.recognition.adapters.ridge import CALIBRATION_KEYS, OUTLIER_INDICES_KEY
from kineme.recognition.adapters.scaling import (
    fit_adapter,
    validate_clip_count,
)
from kineme.recognition.extraction import (
    build_feature_set,
)
from kineme.recognition.labels import (
    get_example_classes,
    get_unique_classes,
    unify_spellings,
)
from kineme.recognition.model import Model
from kineme.recognition.pipeline import PERSON_LOST_WARNING, Pipeline
from kineme.recognition.recipes import Recipe
from kineme.recognition.selection import build_pipeline
from kineme.recognition.training_set import TrainingSet, compute_clip_id

_TRAINING_WARNINGS = (
    MULTIPLE_SUBJECTS_WARNING,
    MOVING_CAMERA_WARNING,
    NO_PERSON_WARNING,
    PERSON_LOST_WARNING,
)


def train_model(
    examples: Sequence[Example],
    recipe: Recipe,
    *,
    locate: str | Sequence[float] | None = None,
    sensor: tuple[int, int] | None = None,
    seed: int = 0,
    skip_bad: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> tuple[Model, list[str]]:
    """Train a new model.

    Parameters
    ----------
    examples
        Labelled clips of one class or more.
    recipe
        The alignment, descriptors and adapter.
    locate, sensor
        As in `Pipeline.from_recipe`.
    seed
        The seed of the validation folds, and of the sample that the kernel is learned from.
    skip_bad
        Whether to continue without unusable clips.
    progress
        Called after each clip is read.

    Returns
    -------
    model
        The trained model.
    notes
        Messages for the user about skipped, repeated and suspect clips.

    Raises
    ------
    InputError
        If the classes are invalid, or as in `build_feature_set`.
    """
    examples = unify_spellings(examples)
    get_unique_classes(get_example_classes(examples))  # Fail before reading any clip.
    pipeline, reason, recipe_notes = build_pipeline(recipe, examples, locate, sensor, progress)
    model, notes = _train_on_examples(pipeline, None, examples, seed, skip_bad, progress)
    return replace(model, recipe_reason=reason), recipe_notes + notes


def update_model(
    model: Model,
    examples: Sequence[Example],
    *,
    skip_bad: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> tuple[Model, list[str]]:
    """Return the model and notes that `train_model` would give for the old and new clips together.

    Parameters
    ----------
    model
        The model to extend. It is not modified, and its clips' files are not needed.
    examples
        Labelled clips of existing or new classes.
    skip_bad, progress
        As in `train_model`.
    """
    clip_count = len(model.training_set.records) + len(examples)
    validate_clip_count(model.pipeline.recipe.adapter, clip_count)
    examples = unify_spellings(examples, model.classes)
    new_model, notes = _train_on_examples(
        model.pipeline, model.training_set, examples, model.seed, skip_bad, progress
    )
    if not new_model.training_set.has_comparable_codes:
        notes.append(
            "The model's subject codes were made with another user's key, so its subjects cannot "
            "be matched with the new ones. Its confidence was not calibrated again."
        )
    return _keep_calibration(model, new_model), notes


def remove_recordings(model: Model, recording_ids: Collection[str]) -> Model | None:
    """Return `model` as if trained without some recordings, or None if no clip remains.

    Parameters
    ----------
    model
        The model. It is not modified.
    recording_ids
        Results of `Clip.compute_recording_id`. Every clip cut from one of them is removed.
    """
    records = model.training_set.records
    indices = [i for i, record in enumerate(records) if record.recording_id not in recording_ids]
    if not indices:
        return None
    training_set = model.training_set.select_records(indices)
    return _keep_calibration(model, _fit_model(model.pipeline, training_set, model.seed))


def _keep_calibration(previous_model: Model, model: Model) -> Model:
    """Return `model`, with the previous calibration if it could hold out no subject."""
    if model.training_set.has_comparable_codes:
        return model
    state = previous_model.adapter_state
    calibration = {key: state[key] for key in CALIBRATION_KEYS if key in state}
    return replace(model, adapter_state=model.adapter_state | calibration)


def _train_on_examples(
    pipeline: Pipeline,
    previous_set: TrainingSet | None,
    examples: Sequence[Example],
    seed: int,
    skip_bad: bool,
    progress: ProgressCallback,
) -> tuple[Model, list[str]]:
    pipeline, training_set, name_by_clip_id, notes = _build_training_set(
        pipeline, previous_set, examples, skip_bad, progress
    )
    model = _fit_model(pipeline, training_set, seed, progress)
    outliers = [training_set.records[i] for i in model.adapter_state.get(OUTLIER_INDICES_KEY, ())]
    names = sorted({name_by_clip_id[r.clip_id] for r in outliers if r.clip_id in name_by_clip_id})
    if names:
        notes.append(
            f"Unlike the other clips of their class ({len(names)}): {', '.join(names)}. They do "
            "not widen what counts as known. Remove them if they are wrong, or add more like them."
        )
    return replace(model, outlier_names=tuple(names)), notes


def _fit_model(
    pipeline: Pipeline,
    training_set: TrainingSet,
    seed: int,
    progress: ProgressCallback = ignore_progress,
) -> Model:
    records = training_set.records
    classes = get_unique_classes(record.target_class for record in records)
    distances = LazyDistances(training_set.descriptors)
    descriptor_indices = np.arange(len(training_set.descriptors))
    adapter_state = fit_adapter(
        pipeline.recipe.adapter,
        lambda rows, columns: distances[np.ix_(descriptor_indices, rows, columns)],
        training_set.get_class_indices(classes),
        training_set.get_groups(),
        seed,
        groups_are_subjects=all(record.subject_code is not None for record in records),
        priors=pipeline.recipe.build_kernel_priors(training_set.descriptors),
        progress=progress,
    )
    return Model(pipeline, training_set, classes, adapter_state, seed)


def _build_training_set(
    pipeline: Pipeline,
    previous_set: TrainingSet | None,
    examples: Sequence[Example],
    skip_bad: bool,
    progress: ProgressCallback,
) -> tuple[Pipeline, TrainingSet, dict[str, str], list[str]]:
    """Extract and merge features. On return their per-clip copies are freed, before the fit."""
    feature_set = build_feature_set(examples, pipeline, skip_bad=skip_bad, progress=progress)
    training_set = TrainingSet.from_features(feature_set)
    input_count = len(feature_set.examples)
    if previous_set:
        training_set = previous_set + training_set
        input_count += len(previous_set.records)
    notes = list(feature_set.notes)
    for warning in _TRAINING_WARNINGS:
        pairs = zip(feature_set.examples, feature_set.features, strict=True)
        if names := [example.name for example, clip in pairs if warning in clip.scene.warnings]:
            notes.append(f"In {len(names)} of the clips, such as {names[0]}, {warning}.")
    records = training_set.records
    if duplicate_count := input_count - len(records):
        notes.append(f"Clips skipped as already in the training set: {duplicate_count}.")
    if shared_count := len(records) - len({record.clip_id for record in records}):
        notes.append(f"Clips listed under more than one class: {shared_count}.")
    name_by_clip_id = {
        compute_clip_id(example, features): example.name
        for example, features in zip(feature_set.examples, feature_set.features, strict=True)
    }
    return feature_set.pipeline, training_set, name_by_clip_id, notes
