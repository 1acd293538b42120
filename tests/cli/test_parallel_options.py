"""The options --jobs and --scheduler, and feature extraction on a cluster."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kineme import Clip, InputError, read_dataset, spread
from kineme.io.events import read_events
from kineme.io.recordings import RecordingKind
from kineme.progress import ignore_progress
from kineme.recognition.extraction import extract_features_batch
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

CUSTOM_DESCRIPTOR_SOURCE = """
import os, time
from dataclasses import dataclass

@dataclass(frozen=True)
class ProcessId:
    runs = ()

    def compute_features(self, outputs):
        time.sleep(0.1)
        return [os.getpid()]
"""


def build_event_pipeline(recipe=MOTION):
    return Pipeline.from_recipe(recipe, RecordingKind.EVENTS, None, None)


def list_clips(directory):
    return [example.clip for example in read_dataset(directory).examples]


@pytest.mark.parametrize(("kind", "recipe"), [("video", "default"), ("events", "paper")])
def test_cluster_output_equals_single_core_output(
    run_cli, cluster, simulated_clips, tmp_path, monkeypatch, kind, recipe
):
    # The paths are relative, and the workers have another working directory.
    monkeypatch.chdir(simulated_clips / kind)
    outputs = {}
    for name, scheduler_options in {
        "local": [],
        "remote": ["--scheduler", cluster.address],
    }.items():
        model_path, options = tmp_path / name, [*scheduler_options, "--jobs", 1]
        assert run_cli("train", "taught", "-o", model_path, "--recipe", recipe, *options).code == 0
        prediction = run_cli("predict", model_path, "new", "missing.mp4", "--json", *options)
        evaluation = run_cli("evaluate", "taught", "--recipe", recipe, "--json", *options)
        assert (prediction.code, evaluation.code) == (2, 0)
        assert prediction.err.startswith("error: missing.mp4: no such file")
        outputs[name] = (prediction.out, prediction.err, evaluation.out, model_path.read_bytes())
    assert outputs["local"] == outputs["remote"]


def test_custom_descriptor_runs_on_workers_despite_loss_of_one(
    cluster, simulated_clips, monkeypatch
):
    (cluster.directory / "custom_descriptor.py").write_text(CUSTOM_DESCRIPTOR_SOURCE)
    monkeypatch.syspath_prepend(cluster.directory)
    custom = {"process": importlib.import_module("custom_descriptor").ProcessId()}
    pipeline = build_event_pipeline(replace(MOTION, descriptors=MOTION.descriptors | custom))
    clips = list_clips(simulated_clips / "events/taught")
    clips += [Clip(clip.read()) for clip in clips] + [replace(clips[0], start_s=0.3)]
    local = extract_features_batch(pipeline, clips, ignore_progress).values

    def kill_first_worker(stage, completed, total):
        if (stage, completed) == ("reading clips", 8):
            cluster.workers[0].kill()

    with spread(scheduler=cluster.address):
        remote = extract_features_batch(pipeline, clips, kill_first_worker).values
    assert cluster.workers[0].poll() is not None
    assert list(local) == list(remote) == list(range(len(clips)))
    process_ids = {features.descriptors["process"][0] for features in remote.values()}
    assert process_ids <= {worker.pid for worker in cluster.workers}
    for expected, actual in zip(local.values(), remote.values(), strict=True):
        no_arrays = {"descriptors": {}, "templates": {}}
        assert replace(actual, **no_arrays) == replace(expected, **no_arrays)
        np.testing.assert_equal(actual.templates, expected.templates)
        for name in MOTION.descriptors:
            np.testing.assert_array_equal(actual.descriptors[name], expected.descriptors[name])


def test_results_of_workers_are_cached_locally(cluster, simulated_clips, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path))
    pipeline, clips = build_event_pipeline(), list_clips(simulated_clips / "events/new")
    reports = []
    with spread(scheduler=cluster.address):
        extract_features_batch(pipeline, clips[:5], ignore_progress)
        result = extract_features_batch(pipeline, clips, lambda *report: reports.append(report))
    assert reports[-1] == ("reading clips", 3, 3)
    expected_ids = [clip.compute_recording_id() for clip in clips]
    assert [features.recording_id for features in result.values.values()] == expected_ids


def test_file_missing_on_worker_raises_instead_of_counting_as_bad_clip(
    cluster, simulated_clips, tmp_path
):
    path = shutil.copy(next(simulated_clips.glob("events/new/*/*")), tmp_path)
    clips = [Clip(path), Clip(path, end_s=1)]

    def remove_file(stage, completed, total):
        if stage == "reading clips":
            Path(path).unlink(missing_ok=True)

    with spread(scheduler=cluster.address), pytest.raises(InputError, match="does not have this"):
        extract_features_batch(build_event_pipeline(), clips, remove_file)


def test_recording_is_read_once_for_interleaved_clips(
    run_cli, simulated_clips, tmp_path, monkeypatch
):
    model_path, manifest_path = tmp_path / "model", tmp_path / "intervals.csv"
    assert run_cli("train", simulated_clips / "events/taught", "-o", model_path).code == 0
    paths, read_paths = sorted(simulated_clips.glob("events/new/*/*"))[:2], []
    rows = [f"{path},{start_s}" for start_s in (0, 0.1, 0.2) for path in paths]
    manifest_path.write_text("\n".join(["path,start", *rows]))

    def record_read(path):
        read_paths.append(path)
        return read_events(path)

    monkeypatch.setattr("kineme.io.clips.read_events", record_read)
    monkeypatch.setattr("kineme.recognition.model.CLIP_BATCH_SIZE", 2)
    for options in ([], ["--explain", tmp_path / "explanation.html"]):
        read_paths.clear()
        lines = run_cli("predict", model_path, manifest_path, "--json", *options).out.splitlines()
        assert [json.loads(line)["path"] for line in lines] == [*map(str, paths)] * 3
        assert sorted(read_paths) == paths


@pytest.mark.parametrize("options", [[], ["--jobs", "1"]])
def test_predicting_one_clip_imports_no_parallel_library(
    run_cli, simulated_clips, tmp_path, options
):
    assert run_cli("train", simulated_clips / "video/new", "-o", tmp_path / "model").code == 0
    script = """
import atexit, sys, kineme.cli.main
atexit.register(lambda: print(*sys.modules))
kineme.cli.main.main()
"""
    clip_path = next(simulated_clips.glob("video/new/*/*"))
    command = [sys.executable, "-c", script, "predict", tmp_path / "model", clip_path, *options]
    output = subprocess.check_output(command, env=os.environ | {"KINEME_CACHE": str(tmp_path)})
    assert not {b"joblib", b"dask", b"distributed"} & set(output.split())
