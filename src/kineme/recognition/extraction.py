"""Feature extraction for many clips: from the cache, on local cores, or on a cluster."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from kineme.arrays import Floats
from kineme.errors import BadClipsError, InputError, capture_input_error
from kineme.io.clips import Clip, SharedReader, group_by_recording
from kineme.io.dataset import Example
from kineme.io.event_columns import infer_sensor_size
from kineme.io.recordings import RecordingKind
from kineme.pose.networks import export_networks, receive_networks
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters.scaling import validate_clip_count
from kineme.recognition.feature_cache import FeatureCache, has_only_bundled_parts, is_cacheable
from kineme.recognition.pipeline import ClipFeatures, Pipeline
from kineme.runtime.parallel import (
    ResultIterator,
    collect_with_progress,
    cores,
    is_cluster_active,
    iterate_results,
    map_in_threads,
)

Value = TypeVar("Value")

_READING_STAGE = "reading clips"
_MIN_RECORDINGS_PER_PROCESS = 8
"""Starting and ending a forked worker takes about as long as three event clips."""


@dataclass(frozen=True)
class BatchResult(Generic[Value]):
    """The results for a batch of clips, of which some may be unusable.

    Both fields are keyed by clip index, in ascending order. Each index is in exactly one of them.

    Parameters
    ----------
    values
        The result for each usable clip.
    errors
        The error of each unusable clip.
    """

    values: dict[int, Value]
    errors: dict[int, InputError]

    @classmethod
    def from_outcomes(cls, outcomes: Iterable[tuple[int, Value | InputError]]) -> Self:
        """Sort and partition `outcomes`, which pair each clip index with a value or an error."""
        values: dict[int, Value] = {}
        errors: dict[int, InputError] = {}
        for index, outcome in sorted(outcomes, key=lambda pair: pair[0]):
            if isinstance(outcome, InputError):
                errors[index] = outcome
            else:
                values[index] = outcome
        return cls(values, errors)

    def get_outcomes(self) -> list[Value | InputError]:
        """Return the value or the error of each clip, in index order."""
        outcomes: dict[int, Value | InputError] = {**self.values, **self.errors}
        return [outcomes[index] for index in sorted(outcomes)]


@dataclass(frozen=True)
class FeatureSet:
    """The features of a data set, all extracted with the same settings.

    Parameters
    ----------
    pipeline
        The pipeline, completed with the sensor size and box frame size of the data set.
    examples
        The usable examples.
    features
        The features of each of `examples`.
    errors
        The error of each example that was skipped.
    notes
        Messages for the user, which include one per error.
    """

    pipeline: Pipeline
    examples: list[Example]
    features: list[ClipFeatures]
    errors: list[InputError]
    notes: list[str]


def build_feature_set(
    examples: Sequence[Example], pipeline: Pipeline, *, skip_bad: bool, progress: ProgressCallback
) -> FeatureSet:
    """Extract the features of a data set for training or evaluation.

    Parameters
    ----------
    examples
        The clips, with their labels.
    pipeline
        The pipeline to run.
    skip_bad
        Whether to continue without unusable clips.
    progress
        Called after each clip.

    Raises
    ------
    BadClipsError
        If a clip is unusable and `skip_bad` is false, or if all are unusable.
    InputError
        If there are too many clips, or the pipeline's box applies to clips of different sizes.
    """
    validate_clip_count(pipeline.recipe.adapter, len(examples))
    batch = extract_features_batch(pipeline, [example.clip for example in examples], progress)
    errors = list(batch.errors.values())
    if errors and not (skip_bad and batch.values):
        raise BadClipsError(errors)
    notes = [f"Skipped {error}" for error in errors]
    usable_examples = [examples[index] for index in batch.values]
    for noun, get_name in (("classes", attrgetter("label")), ("subjects", attrgetter("subject"))):
        if lost_names := set(map(get_name, examples)) - {None, *map(get_name, usable_examples)}:
            notes.append(
                f"No clip remains of the {noun} {', '.join(sorted(map(str, lost_names)))}."
            )
    features = list(batch.values.values())
    if extents := [clip.event_extent for clip in features if clip.event_extent]:
        # A size inferred for each clip separately would scale the clips differently.
        widths, heights = zip(*extents, strict=True)
        width, height = infer_sensor_size((max(widths), max(heights)))
        pipeline = replace(pipeline, sensor=(width, height))
        notes.append(f"The files state no sensor size; using {width}x{height} (see `sensor=`).")
        features = _reextract_for_sensor(pipeline, usable_examples, features, progress)
    elif pipeline.kind == RecordingKind.EVENTS and pipeline.sensor is None:
        pipeline = replace(pipeline, sensor=max(clip.frame_size for clip in features))
    if pipeline.box:
        pipeline = _bind_box_frame_size(pipeline, usable_examples, features)
    return FeatureSet(pipeline, usable_examples, features, errors, notes)


def extract_features_batch(
    pipeline: Pipeline,
    clips: Sequence[Clip],
    progress: ProgressCallback,
    display_indices: Sequence[int] | None = None,
) -> BatchResult[ClipFeatures]:
    """Extract the features of many clips, reading each recording at most once.

    Features come from the cache where possible, and from the cluster within `spread(scheduler=)`.

    Parameters
    ----------
    pipeline
        The pipeline to run.
    clips
        The clips, in any order.
    progress
        Called after each clip.
    display_indices
        The index by which an error names each clip that has no path. By default, its index in
        `clips`.

    Raises
    ------
    InputError
        If the networks are unavailable, or a worker lacks a file. Errors of single clips are
        returned, not raised.
    """
    pipeline.prepare_networks(clips, progress)
    cache = FeatureCache.from_pipeline(pipeline) if any(map(is_cacheable, clips)) else None
    if is_cluster_active():
        batch = _extract_on_cluster(pipeline, cache, clips, progress)
    elif (process_count := _select_process_count(pipeline, clips)) > 1:
        batch = _extract_in_processes(pipeline, cache, clips, process_count, progress)
    else:
        batch = map_clips(partial(_extract_with_cache, pipeline, cache), clips, pipeline, progress)
    return name_error_sources(batch, clips, display_indices)


def map_clips(
    function: Callable[[Clip, SharedReader], Value],
    clips: Sequence[Clip],
    pipeline: Pipeline,
    progress: ProgressCallback,
    stage: str = _READING_STAGE,
) -> BatchResult[Value]:
    """Apply a function to each clip on local threads, one recording after another.

    Parameters
    ----------
    function
        Takes a clip and the reader that all clips share. It may raise `InputError`.
    clips
        The clips, in any order.
    pipeline
        Supplies the reader's default sensor size.
    progress
        Called after each clip.
    stage
        The stage name that `progress` receives.
    """
    reader = SharedReader(clips, pipeline.sensor)
    order = [index for indices in group_by_recording(clips) for index in indices]
    calls = [partial(function, clips[index], reader) for index in order]
    outcomes = map_in_threads(capture_input_error, calls, stage, progress)
    return BatchResult.from_outcomes(zip(order, outcomes, strict=True))


def name_error_sources(
    batch: BatchResult[Value], clips: Sequence[Clip], display_indices: Sequence[int] | None = None
) -> BatchResult[Value]:
    """Return a copy of a batch in which every error has a source.

    Parameters
    ----------
    batch
        The results for `clips`.
    clips, display_indices
        As in `extract_features_batch`.
    """
    errors = {}
    for index, error in batch.errors.items():
        display_index = index if display_indices is None else display_indices[index]
        source = error.source or clips[index].path or f"clip {display_index}"
        errors[index] = InputError(error.cause, error.remedy, source)
    return BatchResult(batch.values, errors)


def get_majority_kind(examples: Sequence[Example]) -> RecordingKind:
    """Return the most frequent kind of recording among `examples`.

    Raises
    ------
    InputError
        If `examples` is empty.
    """
    if not examples:
        raise InputError("there are no clips", "Give at least one clip.")
    kind, _ = Counter(example.clip.kind for example in examples).most_common(1)[0]
    return kind


def stack_features(features: Sequence[ClipFeatures]) -> dict[str, Floats]:
    """Stack the `features` of several clips into one (clips, features) array per descriptor."""
    names = features[0].descriptors
    return {name: np.stack([clip.descriptors[name] for clip in features]) for name in names}


def stack_templates(features: Sequence[ClipFeatures]) -> dict[str, Floats]:
    """Stack the templates of the `features` of several clips along a new first axis."""
    names = features[0].templates
    return {name: np.stack([clip.templates[name] for clip in features]) for name in names}


def _reextract_for_sensor(
    pipeline: Pipeline,
    examples: Sequence[Example],
    features: Sequence[ClipFeatures],
    progress: ProgressCallback,
) -> list[ClipFeatures]:
    """Return `features`, extracted again wherever another sensor size had been inferred."""
    stale_indices = [
        index
        for index, clip in enumerate(features)
        if clip.event_extent and clip.frame_size != pipeline.sensor
    ]
    stale_clips = [examples[index].clip for index in stale_indices]
    batch = extract_features_batch(pipeline, stale_clips, progress)
    if batch.errors:
        raise BadClipsError(list(batch.errors.values()))
    replacements = dict(zip(stale_indices, batch.values.values(), strict=True))
    return [replacements.get(index, clip) for index, clip in enumerate(features)]


def _bind_box_frame_size(
    pipeline: Pipeline, examples: Sequence[Example], features: Sequence[ClipFeatures]
) -> Pipeline:
    """Return `pipeline` with the common frame size of the clips that use its box."""
    sizes = {
        clip.frame_size
        for example, clip in zip(examples, features, strict=True)
        if not example.clip.box
    }
    if len(sizes) > 1:
        examples_text = " and ".join(f"{width}x{height}" for width, height in sorted(sizes)[:2])
        raise InputError(
            f"one box cannot fit clips of different sizes, such as {examples_text}",
            "Give each clip its own box, in a manifest.",
        )
    return replace(pipeline, box_frame_size=sizes.pop()) if sizes else pipeline


def _extract_with_cache(
    pipeline: Pipeline, cache: FeatureCache | None, clip: Clip, reader: SharedReader
) -> ClipFeatures:
    if features := _read_cache(cache, clip, reader):
        reader.release_clip(clip)
        return features
    features, _ = pipeline.process_clip(clip, reader)
    _write_cache(cache, clip, features)
    return features


def _read_cache(
    cache: FeatureCache | None, clip: Clip, reader: SharedReader
) -> ClipFeatures | None:
    if cache and is_cacheable(clip):
        return cache.get_features(clip, reader.get_recording_id(clip))
    return None


def _write_cache(cache: FeatureCache | None, clip: Clip, features: ClipFeatures) -> None:
    if cache and is_cacheable(clip):
        cache.put_features(clip, features)


def _select_process_count(pipeline: Pipeline, clips: Sequence[Clip]) -> int:
    """Return how many forked workers to use, or at most 1 where threads are as fast or safer."""
    if pipeline.kind == RecordingKind.VIDEO or len(clips) < 2 * _MIN_RECORDINGS_PER_PROCESS:
        return 1
    from kineme.runtime.processes import can_fork

    if not (can_fork() and has_only_bundled_parts(pipeline)):
        return 1
    return min(cores(), len(group_by_recording(clips)) // _MIN_RECORDINGS_PER_PROCESS)


def _extract_in_processes(
    pipeline: Pipeline,
    cache: FeatureCache | None,
    clips: Sequence[Clip],
    process_count: int,
    progress: ProgressCallback,
) -> BatchResult[ClipFeatures]:
    """Give each recording to a fork. Events and keypoints hold the GIL too long for threads."""
    from kineme.runtime.processes import iterate_in_forks

    reader = SharedReader(clips, pipeline.sensor)

    def extract_clips(indices: list[int]) -> list[tuple[int, ClipFeatures | InputError]]:
        extract = partial(_extract_with_cache, pipeline, cache, reader=reader)
        return [(index, capture_input_error(partial(extract, clips[index]))) for index in indices]

    def iterate_outcomes() -> ResultIterator[tuple[int, ClipFeatures | InputError]]:
        # The first recording loads or compiles the loops, once for all workers.
        first_group, *other_groups = group_by_recording(clips)
        yield from extract_clips(first_group)
        with closing(iterate_in_forks(extract_clips, other_groups, process_count)) as results:
            for outcomes in results:
                yield from outcomes

    return BatchResult.from_outcomes(
        collect_with_progress(iterate_outcomes(), len(clips), _READING_STAGE, progress)
    )


class _WorkerTask(NamedTuple):
    """The clips of one recording, the base of their relative path, and whether the file exists."""

    clips: list[Clip]
    working_directory: Path
    exists_on_client: bool


def _extract_on_cluster(
    pipeline: Pipeline,
    cache: FeatureCache | None,
    clips: Sequence[Clip],
    progress: ProgressCallback,
) -> BatchResult[ClipFeatures]:
    """Send the cache misses to workers. Only the client caches, so workers retain no clip data."""
    lookups = map_clips(partial(_read_cache, cache), clips, pipeline, progress, "checking clips")
    outcomes: dict[int, ClipFeatures | InputError] = dict(lookups.errors)
    outcomes.update((index, features) for index, features in lookups.values.items() if features)
    task_indices, tasks = [], []
    for recording_indices in group_by_recording(clips):
        if indices := [index for index in recording_indices if index not in outcomes]:
            task_clips = [clips[index] for index in indices]
            task_indices.append(indices)
            tasks.append(_WorkerTask(task_clips, Path.cwd(), _source_exists(task_clips[0])))

    def iterate_outcomes() -> ResultIterator[tuple[int, ClipFeatures | InputError]]:
        networks = export_networks() if pipeline.uses_networks else {}
        batches = iterate_results(partial(_run_worker_task, pipeline, networks), tasks)
        for indices, batch in zip(task_indices, batches, strict=True):
            for offset, features in batch.values.items():
                _write_cache(cache, clips[indices[offset]], features)
            yield from zip(indices, batch.get_outcomes(), strict=True)

    pending_count = len(clips) - len(outcomes)
    outcomes.update(
        collect_with_progress(iterate_outcomes(), pending_count, _READING_STAGE, progress)
    )
    return BatchResult.from_outcomes(outcomes.items())


def _run_worker_task(
    pipeline: Pipeline, networks: dict[str, bytes], task: _WorkerTask
) -> BatchResult[ClipFeatures]:
    """Extract the features of one recording's clips. Errors name the path as the client has it."""
    receive_networks(networks)
    pipeline.prepare_networks(task.clips)
    extract = partial(_extract_with_cache, pipeline, None)
    client_path = task.clips[0].path
    if client_path is None:
        return map_clips(extract, task.clips, pipeline, ignore_progress)
    worker_path = task.working_directory / client_path
    clips = [replace(clip, source=worker_path) for clip in task.clips]
    if task.exists_on_client and not _source_exists(clips[0]):
        # Raised, not returned: `skip_bad` must not drop a valid clip.
        raise InputError(
            "a worker of the cluster does not have this file",
            "Put the clips where every worker finds them under the same path.",
            worker_path,
        )
    batch = map_clips(extract, clips, pipeline, ignore_progress)
    errors = {}
    for index, error in batch.errors.items():
        source = error.source
        if source and Path(source).is_relative_to(worker_path):
            source = client_path / Path(source).relative_to(worker_path)
        errors[index] = InputError(error.cause, error.remedy, source)
    return BatchResult(batch.values, errors)


def _source_exists(clip: Clip) -> bool:
    return clip.path is None or os.path.exists(clip.path)  # noqa: PTH110  (Path.exists may raise)
