"""The cache and the cluster, for jobs on whole video files."""

import json
import shutil
import stat
import threading
import time

import numpy as np
import pytest

from kineme import Clip, InputError, measure_movement, spread, track_keypoints
from kineme.io.dataset import Example
from kineme.io.recordings import RecordingKind
from kineme.io.writers import write_video
from kineme.pose import video_jobs
from kineme.pose.tracking import PoseTracker
from kineme.pose.video_jobs import JobResult, run_video_job
from kineme.progress import JobCancelledError, ignore_progress, make_cancellable
from kineme.recognition.extraction import extract_features_batch
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import DEFAULT, POSE
from kineme.recognition.selection import build_pipeline
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    rng, body = np.random.default_rng(0), BodyProportions()
    joints = compute_joint_positions(body, simulate_movement(MOVEMENTS["wave_right"], rng, 1, 8))
    frames = render_color_frames(joints, body, CameraView(0.7, (0.5, 0.55)), (320, 240), rng)
    path = tmp_path_factory.mktemp("video") / "patient_smith.mp4"
    write_video(path, frames, 8)
    return path


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(video_jobs, "is_source_unchanged", lambda: True)
    return tmp_path / "cache"


def assert_keypoints_equal(actual, expected):
    assert actual.size == expected.size
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), values, strict=True)


def test_second_run_tracks_nothing(video_path, cache_directory, tmp_path, monkeypatch, run_cli):
    with spread(jobs=1):
        expected = track_keypoints(video_path)
    measurement = measure_movement(video_path)
    assert expected.is_tracked.all()
    monkeypatch.delattr(PoseTracker, "push")
    renamed_path = shutil.copy(video_path, tmp_path / "renamed.mp4")
    assert_keypoints_equal(track_keypoints(renamed_path), expected)
    repeated = measure_movement(renamed_path)
    assert_keypoints_equal(repeated.keypoints, measurement.keypoints)
    assert (repeated.segments, repeated.warnings) == (measurement.segments, measurement.warnings)
    for path in cache_directory.glob("*/**/*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or (b"smith" not in path.read_bytes() and path.stat().st_size < 40_000)
    assert json.loads(run_cli("cache", "--json").out)["videos"] == 2
    run_cli("cache", "clear")
    assert not list(cache_directory.rglob("*.entry"))


@pytest.mark.usefixtures("cache_directory")
def test_second_training_does_not_look_for_a_person_again(video_path, monkeypatch):
    def select_recipe(clip):
        return build_pipeline(DEFAULT, [Example(clip, "wave")], None, None, ignore_progress)[1]

    assert select_recipe(Clip(video_path)) == "the clips show a person"
    monkeypatch.delattr(PoseTracker, "push")
    assert select_recipe(Clip(video_path)) == "the clips show a person"
    with pytest.raises(AttributeError, match="push"):
        select_recipe(Clip(video_path, start_s=0.3))


@pytest.mark.usefixtures("cache_directory")
def test_job_runs_again_unless_its_complete_result_still_applies(tmp_path):
    path, calls = tmp_path / "video.mp4", []

    def job(path, rate_hz, progress, is_cacheable=True, new_content=None):
        calls.append(rate_hz)
        if new_content:
            path.write_bytes(new_content)
        return JobResult({}, {}, is_cacheable)

    def count_calls(content, rate_hz, **local_arguments):
        calls.clear()
        path.write_bytes(content)
        run_video_job(job, path, {"rate_hz": rate_hz}, **local_arguments)
        return len(calls)

    assert [count_calls(b"a", 1), count_calls(b"a", 1)] == [1, 0]
    assert [count_calls(b"a", 2), count_calls(b"b", 1)] == [1, 1]
    assert [count_calls(b"c", 1, is_cacheable=False), count_calls(b"c", 1)] == [1, 1]
    assert [count_calls(b"d", 1, new_content=b"longer"), count_calls(b"d", 1)] == [1, 1]


def test_offline_worker_gets_networks_from_client(video_path, empty_cluster, tmp_path, monkeypatch):
    expected = track_keypoints(video_path)
    pipeline = Pipeline.from_recipe(POSE, RecordingKind.VIDEO, None, None)
    expected_features = pipeline.extract_features(Clip(video_path))
    with monkeypatch.context() as worker_environment:
        worker_environment.setenv("KINEME_NETWORKS", str(tmp_path / "networks"))
        worker_environment.setenv("PIP_NO_INDEX", "1")
        empty_cluster.start_workers(1)
    monkeypatch.delattr(PoseTracker, "push")
    with spread(scheduler=empty_cluster.address):
        batch = extract_features_batch(pipeline, [Clip(video_path)], ignore_progress)
        assert_keypoints_equal(track_keypoints(video_path), expected)
        (tmp_path / "corrupt.mp4").write_bytes(b"not a video")
        with pytest.raises(InputError, match=r"corrupt\.mp4: is truncated"):
            track_keypoints(tmp_path / "corrupt.mp4")
        stop_event = threading.Event()
        progress = make_cancellable(ignore_progress, stop_event)
        stop_event.set()
        with pytest.raises(JobCancelledError):
            run_video_job(lambda path, progress: time.sleep(60), video_path, {}, progress)
    np.testing.assert_equal(batch.values[0].descriptors, expected_features.descriptors)
    assert not (tmp_path / "networks").exists()
