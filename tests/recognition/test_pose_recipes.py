"""The recipes `pose` and `default`, on simulated keypoints and on a figure that is tracked."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from safetensors import safe_open

from kineme import Clip, Events, Recognizer, Video
from kineme.errors import InputError
from kineme.io.trc import write_trc
from kineme.pose.networks import NETWORKS, NetworksUnavailableError
from kineme.recognition import selection
from kineme.recognition.explanation import explain_predictions
from kineme.recognition.pose_descriptors import _get_frequencies
from kineme.recognition.recipes import POSE, PoseTracking
from kineme.report.recognition import write_explanation_report
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.keypoints import Camera, simulate_exercise
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

EXERCISES = ["squat", "push_up", "shoulder_abduction", "elbow_flexion"]


@cache
def simulate_recording(name, seed=0, count=1, azimuth_deg=20, **settings):
    camera = None if azimuth_deg is None else Camera(azimuth_deg)
    settings = {"rate_hz": 15, "noise_m": 0.01} | settings
    return simulate_exercise(name, count, camera=camera, seed=seed, **settings).keypoints


def hide_frames(keypoints, fraction):
    is_hidden = np.arange(len(keypoints.times_s)) >= (1 - fraction) * len(keypoints.times_s)
    mask = np.where(is_hidden, np.nan, 1)[:, None, None]
    return replace(keypoints, world_m=keypoints.world_m * mask, image_px=keypoints.image_px * mask)


@pytest.fixture(scope="module")
def model():
    return Recognizer().fit([simulate_recording(name) for name in EXERCISES], EXERCISES)


@pytest.mark.parametrize(
    "settings",
    [{"azimuth_deg": 80}, {"azimuth_deg": -60}, {"count": 4}, {"movement_s": 3.5, "rate_hz": 30}],
)
def test_one_example_generalizes_to_viewpoint_repetitions_and_pace(model, settings):
    assert model.model_.pipeline.recipe.name == "pose"
    clips = [simulate_recording(name, 1, **settings) for name in EXERCISES]
    assert model.predict(clips).tolist() == EXERCISES


def test_partial_movement_keeps_its_label(model):
    clips = [simulate_recording(name, 1, extent=0.5) for name in EXERCISES]
    assert model.predict(clips).tolist() == EXERCISES


def test_clips_of_several_repetitions_train_as_they_are():
    model = Recognizer().fit([simulate_recording(name, count=5) for name in EXERCISES], EXERCISES)
    predictions = model.recognize([simulate_recording(name, 1) for name in EXERCISES])
    assert [(p.label, p.known) for p in predictions] == [(name, True) for name in EXERCISES]


def test_side_and_extent_are_distinguished():
    classes = [(side, extent) for side in ("left", "right") for extent in (0.4, 1.0)]
    training, test = (
        [
            simulate_recording("hip_abduction", seed, side=side, extent=extent)
            for side, extent in classes
        ]
        for seed in (0, 1)
    )
    sides, extents = zip(*classes, strict=True)
    model = Recognizer("pose").fit(training, sides, grades=extents)
    assert [(p.label, p.grade) for p in model.recognize(test)] == classes
    assert model.predict([Clip(test[1], side="left")]).tolist() == ["right"]


def test_trc_files_train_and_predict(tmp_path):
    paths = [tmp_path / f"{name}{seed}.trc" for seed in (0, 1) for name in EXERCISES]
    for path in paths:
        write_trc(path, simulate_recording(path.stem[:-1], int(path.stem[-1]), azimuth_deg=None))
    assert Recognizer().fit(paths[:4], EXERCISES).predict(paths[4:]).tolist() == EXERCISES


def test_lost_person_lowers_confidence_and_warns(model):
    squat = simulate_recording("squat", 1, count=3)
    whole, half, absent = model.recognize([hide_frames(squat, f) for f in (0, 0.5, 1)])
    assert (whole.known, half.known, absent.known) == (True, False, False)
    assert whole.confidence > 0.9 > 0.7 > half.confidence > 0.3 > absent.confidence
    assert "out of view" in half.warnings[0]
    assert absent.warnings == ["no person was found"]


@pytest.mark.parametrize("clip_count", [1, 4])
def test_model_of_one_exercise_rejects_others(clip_count):
    clips = [simulate_recording("squat", seed) for seed in range(clip_count)]
    model = Recognizer().fit(clips, ["squat"] * clip_count)
    predictions = model.recognize([simulate_recording(name, 9, extent=0.9) for name in EXERCISES])
    assert [prediction.known for prediction in predictions] == [True, False, False, False]


def test_wrong_clips_are_named_and_do_not_become_known():
    names = ["squat"] * 6 + ["push_up"] * 2 + ["shoulder_abduction"] * 4
    labels = ["squat"] * 8 + ["abduction"] * 4
    with pytest.warns(UserWarning, match=r"their class \(2\): clip 6, clip 7\."):
        model = Recognizer().fit(list(map(simulate_recording, names, range(12))), labels)
    squat, push_up = model.recognize(
        [simulate_recording("squat", 20), simulate_recording("push_up", 20)]
    )
    assert (squat.known, push_up.known) == (True, False)


def test_saved_model_has_network_digests_and_same_predictions(model, tmp_path):
    model.save(tmp_path / "model")
    with safe_open(tmp_path / "model", "np") as file:
        assert all(network.sha256 in json.dumps(file.metadata()) for network in NETWORKS.values())
    clips = [simulate_recording("squat", 1, extent=0.3)]
    assert Recognizer.load(tmp_path / "model").recognize(clips) == model.recognize(clips)


def test_model_rejects_other_networks():
    recipe = replace(POSE, tracking=PoseTracking(network_sha256={"body": "0" * 64}))
    model = Recognizer(recipe).fit([simulate_recording("squat")], ["squat"])
    with pytest.raises(InputError, match="body network with SHA-256 0000"):
        model.predict([Video.from_array(np.zeros((9, 24, 32), np.uint8))])


def test_random_frequencies_are_standard_normal_and_nested():
    frequencies = _get_frequencies(40)
    assert (frequencies.mean(), frequencies.std()) == pytest.approx((0, 1), abs=0.03)
    np.testing.assert_array_equal(_get_frequencies(3), frequencies[:3])


def test_explanation_names_the_joints_that_differ(model, tmp_path):
    clip = Clip(simulate_recording("shoulder_abduction", 1, extent=0.5))
    explanation = explain_predictions(model.model_, [clip], [None]).values[0]
    differing_names = [joint.name for joint in explanation.body.joints if joint.differs]
    assert differing_names
    assert all("shoulder elevation" in name for name in differing_names)
    write_explanation_report(tmp_path / "page.html", model.model_, [("clip", explanation)])
    first_screen = (tmp_path / "page.html").read_text().partition("<details>")[0]
    assert (first_screen.count("<img"), "SHA-256" in first_screen) == (1, False)


@cache
def render_video(movement, seed):
    rng, body = np.random.default_rng(seed), BodyProportions()
    positions = compute_joint_positions(body, simulate_movement(MOVEMENTS[movement], rng, 1.6, 10))
    return Video.from_array(render_color_frames(positions, body, CameraView(), (320, 240), rng), 10)


def test_default_adds_pose_for_a_person_and_refits_on_events(tmp_path):
    labels = ["wave_left", "squat"]
    Recognizer().fit([render_video(label, 0) for label in labels], labels).save(tmp_path / "model")
    model = Recognizer.load(tmp_path / "model")
    assert model.model_.pipeline.recipe.name == "motion+pose"
    assert model.predict([render_video(label, 1) for label in labels]).tolist() == labels
    times_us = np.arange(0, 500_000, 100)
    events = Events.from_arrays(
        times_us, times_us // 9000, times_us % 7, times_us % 3 > 0, (64, 48)
    )
    assert model.fit([events], ["right"]).model_.pipeline.recipe.name == "motion"
    with pytest.raises(InputError, match="pose needs video, but the clips are events"):
        Recognizer("pose").fit([events], ["right"])


@pytest.mark.parametrize(("background", "reason"), [(0, "depth video"), (90, "no person")])
def test_default_is_motion_without_a_person(background, reason):
    frames = np.full((10, 96, 128), background, np.uint8)
    for index, frame in enumerate(frames):
        frame[30:50, 10 * index : 10 * index + 12] = 200
    model = Recognizer().fit([Video.from_array(frames, 10)], ["right"]).model_
    assert (model.pipeline.recipe.name, reason in model.recipe_reason) == ("motion", True)


def test_default_warns_and_is_motion_when_offline(monkeypatch):
    def fail_download(progress):
        raise NetworksUnavailableError("the pose networks could not be downloaded", "Go online.")

    monkeypatch.setattr(selection, "ensure_networks", fail_download)
    with pytest.warns(UserWarning, match="Using the recipe motion.* could not be downloaded"):
        model = Recognizer().fit([render_video("squat", 0)], ["squat"])
    assert model.model_.pipeline.recipe.tracking is None
