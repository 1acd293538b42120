"""`Watcher` with a model of the recipe `pose`, on simulated keypoints."""

from dataclasses import replace

import numpy as np
import pytest

from kineme import Clip, Watcher
from kineme.io.dataset import Example
from kineme.recognition.fitting import train_model
from kineme.recognition.live.timeline import summarize_intervals
from kineme.recognition.recipes import POSE
from kineme.simulate.keypoints import Camera, simulate_exercise


def simulate_repetitions(name, repetition_count, seed, **options):
    camera = Camera(30 + 5 * seed, 0, 3)
    options = {"rate_hz": 15, "noise_m": 0.005, "camera": camera, "seed": seed} | options
    return simulate_exercise(name, repetition_count, **options)


def train_on_squats(repetition_count):
    clips = [
        Clip(simulate_repetitions("squat", repetition_count, seed).keypoints) for seed in range(4)
    ]
    return train_model([Example(clip, "", "squat") for clip in clips], POSE)[0]


def watch_keypoints(model, keypoints):
    watcher = Watcher(model)
    return watcher, watcher.push(keypoints) + watcher.finish()


@pytest.fixture(scope="module")
def squat_model():
    return train_on_squats(1)


@pytest.mark.parametrize(
    "options", [{"movement_s": 1, "rest_s": 0}, {"movement_s": 4.5}, {"hold_s": 2}], ids=str
)
def test_model_of_one_exercise_counts_at_any_pace(squat_model, options):
    truth = simulate_repetitions("squat", 4, seed=5, **options)
    _, movements = watch_keypoints(squat_model, truth.keypoints)
    intervals_s = [(movement.start_s, movement.end_s) for movement in movements]
    assert np.array(intervals_s) == pytest.approx(np.array(truth.intervals_s), abs=0.7)


@pytest.mark.parametrize("name", ["push_up", "shoulder_abduction", "side_lean"])
def test_other_exercise_is_unknown_movement(squat_model, name):
    watcher, movements = watch_keypoints(
        squat_model, simulate_repetitions(name, 3, seed=5).keypoints
    )
    assert movements == []
    assert summarize_intervals(watcher.intervals)["unknown movement"] > 4


def test_exercise_is_counted_from_another_viewpoint_and_with_less_depth(squat_model):
    truth = simulate_repetitions("squat", 3, seed=5, camera=Camera(-100, 15, 3), extent=0.7)
    assert len(watch_keypoints(squat_model, truth.keypoints)[1]) == 3


def test_half_repetition_does_not_count(squat_model):
    truth = simulate_repetitions("squat", 2, seed=5)
    keypoints = truth.keypoints.select_interval(0, np.mean(truth.intervals_s[1]))
    assert len(watch_keypoints(squat_model, keypoints)[1]) == 1


def test_training_clips_may_hold_several_repetitions():
    _, movements = watch_keypoints(
        train_on_squats(3), simulate_repetitions("squat", 5, seed=5).keypoints
    )
    assert len(movements) == 5


def test_missing_subject_is_not_assessable(squat_model):
    keypoints = simulate_repetitions("squat", 4, seed=5).keypoints
    is_hidden = (keypoints.times_s > 3)[:, None, None]
    keypoints = replace(keypoints, world_m=np.where(is_hidden, np.nan, keypoints.world_m))
    watcher, movements = watch_keypoints(squat_model, keypoints)
    times_s = summarize_intervals(watcher.intervals)
    assert len(movements) == 1
    assert times_s["not assessable (subject lost)"] == pytest.approx(5, abs=0.2)
    assert times_s["not assessable (nobody in view)"] == pytest.approx(
        keypoints.duration_s - 8, abs=0.2
    )
