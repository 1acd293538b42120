"""Feature extraction from one recording in memory, and from a batch of clips."""

from dataclasses import replace

import numpy as np
import pytest

from kineme import Clip, Events, InputError
from kineme.io.recordings import RecordingKind
from kineme.progress import ignore_progress
from kineme.recognition.extraction import BatchResult, extract_features_batch, name_error_sources
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION


def get_clip_path(simulated_clips, kind):
    return min(simulated_clips.glob(f"{kind}/new/wave_left/*"))


@pytest.mark.parametrize(
    ("kind", "has_sensor", "sensor"),
    [
        (RecordingKind.VIDEO, True, None),
        (RecordingKind.EVENTS, True, None),
        (RecordingKind.EVENTS, False, None),
        (RecordingKind.EVENTS, False, (346, 260)),
    ],
)
def test_recording_features_equal_clip_features_without_a_digest(
    simulated_clips, monkeypatch, kind, has_sensor, sensor
):
    pipeline = Pipeline.from_recipe(MOTION, kind, None, sensor)
    recording = Clip(get_clip_path(simulated_clips, kind)).read()
    if not has_sensor:
        recording = Events.from_arrays(recording.t_us, recording.x, recording.y, recording.p)
    expected = pipeline.extract_features(Clip(recording, side="left"))
    monkeypatch.setattr(Clip, "compute_recording_id", None)
    actual = pipeline.extract_recording_features(recording, side="left")
    assert replace(actual, descriptors={}) == replace(
        expected, descriptors={}, templates={}, recording_id=""
    )
    for name, values in expected.descriptors.items():
        np.testing.assert_array_equal(actual.descriptors[name], values, strict=True)


def test_batch_returns_features_and_errors_separately_in_input_order(simulated_clips, tmp_path):
    pipeline = Pipeline.from_recipe(MOTION, RecordingKind.EVENTS, None, None)
    path, missing_path = get_clip_path(simulated_clips, "events"), tmp_path / "missing.npz"
    video = Clip(get_clip_path(simulated_clips, "video")).read()
    clips = [Clip(path), Clip(missing_path), Clip(video), Clip(path, end_s=1)]
    batch = extract_features_batch(pipeline, clips, ignore_progress)
    assert list(batch.values) == [0, 3]
    assert [(i, e.source) for i, e in batch.errors.items()] == [(1, missing_path), (2, "clip 2")]
    assert batch.values[0].scene.change_count > batch.values[3].scene.change_count


def test_naming_error_sources_does_not_mutate_the_errors(tmp_path):
    error = InputError("is invalid", "Repair it.")
    batch = name_error_sources(BatchResult({}, {0: error}), [Clip(tmp_path / "a.mp4")])
    assert (batch.errors[0].source, error.source) == (tmp_path / "a.mp4", None)


def test_prediction_uses_the_entries_of_training_but_not_the_reverse(
    simulated_clips, tmp_path, monkeypatch
):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path))
    monkeypatch.setattr("kineme.recognition.feature_cache.is_source_unchanged", lambda: True)
    training = Pipeline.from_recipe(MOTION, RecordingKind.EVENTS, None, None)
    prediction = replace(training, recipe=replace(training.recipe, templates={}))

    def get_template_names(pipeline):
        clips = [Clip(get_clip_path(simulated_clips, "events"))]
        return list(extract_features_batch(pipeline, clips, ignore_progress).values[0].templates)

    assert get_template_names(prediction) == []
    assert get_template_names(training) == list(MOTION.templates)
    monkeypatch.delattr(Pipeline, "process_clip")
    assert get_template_names(prediction) == []
    assert get_template_names(training) == list(MOTION.templates)
