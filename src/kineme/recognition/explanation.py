"""The evidence behind a prediction: the nearest clip, motion maps and probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.io.clips import Clip, SharedReader
from kineme.io.dataset import Label
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.base import promote_to_float32
from kineme.recognition.adapters.ridge import KernelRidge, compute_kernel
from kineme.recognition.comparison import BodyComparison, compare_bodies
from kineme.recognition.descriptors import TILE_RUN, FieldHistogram, Occupancy
from kineme.recognition.extraction import BatchResult, map_clips, name_error_sources
from kineme.recognition.model import Model, Prediction
from kineme.recognition.module_outputs import SALIENCE_RUN, ModuleOutputs
from kineme.recognition.motion_field import get_direction_vectors
from kineme.recognition.pipeline import ClipFeatures, Pipeline
from kineme.recognition.training_set import TrainingRecord
from kineme.simulate.stimuli import DIRECTION_COUNT

_PHASE_COUNT = 3
"""The number of phases, of equal total motion, in which a motion field is drawn."""
_MIN_TRACE_MOTION_FRACTION = 0.1
"""The focus trace omits frames with less than this fraction of the peak motion."""


@dataclass(frozen=True)
class ActivityMap:
    """Where, and in which direction, a clip moves.

    Parameters
    ----------
    activity
        The amount of motion, with shape (phases, rows, columns).
    directions
        The summed motion vectors as (right, up), with shape (phases, rows, columns, 2). None if
        the map has no directions.
    """

    activity: Floats
    directions: Floats | None


@dataclass(frozen=True)
class Explanation:
    """A prediction and its evidence.

    Parameters
    ----------
    prediction
        The result for the clip.
    motion_map
        The clip's motion. None if the recipe runs neither the tile nor the salience module.
    focus_trace
        The focus of motion over time as (x, y) in cells of `motion_map`, with shape (frames, 2).
    descriptor_probabilities
        The probabilities from each descriptor alone, with shape (descriptors, classes).
    nearest_record
        The nearest training clip among `Model.reference_indices`.
    descriptor_maps
        One descriptor as a map: of this clip, then of the nearest. Empty if none is spatial.
    body
        The comparison with the nearest training clip by body part. None without a tracked person.
    """

    prediction: Prediction
    motion_map: ActivityMap | None
    focus_trace: Floats
    descriptor_probabilities: Floats
    nearest_record: TrainingRecord
    descriptor_maps: list[ActivityMap]
    body: BodyComparison | None


class _ClipEvidence(NamedTuple):
    """What an explanation retains from the single pass over a clip."""

    features: ClipFeatures
    motion_map: ActivityMap | None
    focus_trace: Floats


def explain_predictions(
    model: Model,
    clips: Sequence[Clip],
    labels: Sequence[Label | None],
    progress: ProgressCallback = ignore_progress,
) -> BatchResult[Explanation]:
    """Predict and explain clips, with one pass of the pipeline over each.

    An explanation needs the module outputs, which neither the cache nor a cluster worker returns,
    so every clip is processed locally.

    Parameters
    ----------
    model
        The trained model.
    clips, labels, progress
        As in `Model.predict_batch`.
    """
    pipeline = model.pipeline
    pipeline.prepare_networks(clips, progress)
    evidence = map_clips(partial(_extract_evidence, pipeline), clips, pipeline, progress)
    features = BatchResult(
        {index: clip.features for index, clip in evidence.values.items()}, evidence.errors
    )
    predictions = model.predict_from_features(clips, name_error_sources(features, clips), labels)
    explanations = {
        index: _build_explanation(model, prediction, evidence.values[index])
        for index, prediction in predictions.values.items()
    }
    return BatchResult(explanations, predictions.errors)


def _extract_evidence(pipeline: Pipeline, clip: Clip, reader: SharedReader) -> _ClipEvidence:
    features, outputs = pipeline.process_clip(clip, reader)
    if outputs and TILE_RUN in pipeline.recipe.runs:
        return _ClipEvidence(features, *_summarize_motion_field(outputs))
    if outputs and SALIENCE_RUN in pipeline.recipe.runs:
        return _ClipEvidence(features, *_summarize_salience(outputs))
    return _ClipEvidence(features, None, np.empty((0, 2)))


def _build_explanation(
    model: Model, prediction: Prediction, evidence: _ClipEvidence
) -> Explanation:
    distances = model.compute_distances([evidence.features])
    output = model.pipeline.recipe.adapter.predict_scores(model.adapter_state, distances)
    nearest_index = _find_nearest_record(model, distances)
    return Explanation(
        prediction=prediction,
        motion_map=evidence.motion_map,
        focus_trace=evidence.focus_trace,
        descriptor_probabilities=output.descriptor_probabilities[:, 0],
        nearest_record=model.training_set.records[nearest_index],
        descriptor_maps=_build_descriptor_maps(model, evidence.features, nearest_index),
        body=compare_bodies(model, evidence.features, nearest_index),
    )


def _find_nearest_record(model: Model, distances: Floats) -> int:
    """Return the index of the nearest training record, by the model's kernel if it has one."""
    if isinstance(model.pipeline.recipe.adapter, KernelRidge):
        similarities = compute_kernel(model.adapter_state, distances)
    else:
        similarities = -(distances / (distances.mean(axis=2, keepdims=True) + 1e-9)).mean(axis=0)
    return int(model.reference_indices[similarities.argmax()])


def _build_descriptor_maps(
    model: Model, features: ClipFeatures, record_index: int
) -> list[ActivityMap]:
    """Return the first spatial descriptor as maps, of `features` and of one training record."""
    for name, descriptor in model.pipeline.recipe.descriptors.items():
        clip_map = _convert_to_map(descriptor, features.descriptors[name])
        record_map = _convert_to_map(descriptor, model.training_set.descriptors[name][record_index])
        if clip_map and record_map:
            return [clip_map, record_map]
    return []


def _convert_to_map(descriptor: object, stored_values: Floats) -> ActivityMap | None:
    """Reshape a feature vector to a map, or return None if `descriptor` is not drawn as one."""
    values = promote_to_float32(stored_values)
    if isinstance(descriptor, FieldHistogram) and descriptor.channel == "direction":
        # The features are the square roots of the histogram.
        shape = (descriptor.phase_count, descriptor.grid_size, -1, DIRECTION_COUNT)
        histogram = np.square(values).reshape(shape)
        directions = histogram @ get_direction_vectors(DIRECTION_COUNT)
        return ActivityMap(histogram.sum(axis=-1), directions)
    if isinstance(descriptor, Occupancy):
        return ActivityMap(values.reshape(1, round(np.sqrt(len(values))), -1), None)
    return None


def _summarize_motion_field(outputs: ModuleOutputs) -> tuple[ActivityMap, Floats]:
    """Return the tile module's field summed by phase, and its centroid in each active frame."""
    field = outputs.get_motion_field(TILE_RUN)
    magnitude = field.motion_magnitude
    frame_motion = field.sum_by_frame(magnitude)
    elapsed_motion = frame_motion.cumsum() - frame_motion / 2
    phases = _PHASE_COUNT * elapsed_motion / (frame_motion.sum() + 1e-6)
    phase_indices = phases.astype(int).clip(0, _PHASE_COUNT - 1)
    # The three channels are the magnitude, and its rightward and upward components.
    channels = np.c_[np.ones_like(field.active_pixel_count), field.mean_direction]
    dense_motion = field.to_dense(channels * magnitude[:, None])
    phase_sums = np.tensordot(np.eye(_PHASE_COUNT)[phase_indices].T, dense_motion, 1)
    is_active = frame_motion > _MIN_TRACE_MOTION_FRACTION * frame_motion.max(initial=0)
    moments = np.c_[
        field.sum_by_frame(magnitude * field.column), field.sum_by_frame(magnitude * field.row)
    ]
    centroids = moments[is_active] / frame_motion[is_active, None]
    return ActivityMap(phase_sums[..., 0], phase_sums[..., 1:]), centroids


def _summarize_salience(outputs: ModuleOutputs) -> tuple[ActivityMap, Floats]:
    """Return the sum of the frames, and the salience module's position in each non-empty one."""
    frames = outputs.get_frames(SALIENCE_RUN.view)
    positions = np.stack(
        [outputs.get_probabilities(SALIENCE_RUN, axis).argmax(axis=1) for axis in "xy"], axis=1
    )
    activity = frames.sum(axis=0, dtype=np.float32)[None]
    return ActivityMap(activity, None), positions[frames.any(axis=(1, 2))].astype(float)
