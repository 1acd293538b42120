"""`count_repetitions` on simulated keypoints with known repetitions."""

from dataclasses import replace

import numpy as np
import pytest

from kineme.io.keypoints import Keypoints
from kineme.segmentation.counting import WINDOW_S, count_repetitions
from kineme.simulate.keypoints import simulate_exercise

JITTER_M = 0.015


def simulate_repetitions(name, count, **options):
    return simulate_exercise(name, count, **{"rate_hz": 15, "noise_m": JITTER_M} | options)


def get_limits(repetitions):
    return np.array([(repetition.start_s, repetition.end_s) for repetition in repetitions])


def join_with_rests(parts, rest_s):
    """Concatenate 15 Hz motion capture, with a slow change of pose between the parts."""
    positions = [parts[0].world_m]
    for part in parts[1:]:
        positions += [np.linspace(positions[-1][-1], part.world_m[0], 15 * rest_s), part.world_m]
    world_m = np.concatenate(positions)
    return Keypoints(np.arange(len(world_m)) / 15, world_m, np.ones(world_m.shape[:2]))


@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("squat", 6, {"rest_s": 0}),
        ("squat", 5, {"movement_s": 1, "rest_s": 3}),
        ("squat", 4, {"extent": [1, 0.5, 0.8, 0.4]}),
        ("push_up", 5, {}),
        ("shoulder_abduction", 3, {"hold_s": 3, "camera": None}),
        ("elbow_flexion", 2, {"movement_s": 5}),
        ("knee_flexion", 1, {}),
    ],
)
def test_repetitions_start_and_end_at_the_rest_pose(name, count, options):
    exercise = simulate_repetitions(name, count, **options)
    repetitions = count_repetitions(exercise.keypoints)
    tolerance_s = 0.2 * options.get("movement_s", 2)
    assert get_limits(repetitions) == pytest.approx(np.array(exercise.intervals_s), abs=tolerance_s)
    assert {repetition.set for repetition in repetitions} == {1}


def test_plank_has_no_repetitions():
    assert count_repetitions(simulate_repetitions("plank", 10).keypoints) == []


def test_untracked_subject_has_no_repetitions():
    keypoints = simulate_repetitions("squat", 3).keypoints
    assert count_repetitions(replace(keypoints, world_m=keypoints.world_m * np.nan)) == []


@pytest.mark.parametrize("second_name", ["squat", "shoulder_abduction"])
def test_rest_separates_sets(second_name):
    parts = [
        simulate_repetitions(name, count, camera=None, noise_m=0.002).keypoints
        for name, count in (("squat", 4), (second_name, 3))
    ]
    repetitions = count_repetitions(join_with_rests(parts, 12))
    assert [repetition.set for repetition in repetitions] == [1] * 4 + [2] * 3


def test_recording_cut_in_the_middle_of_a_squat_starts_standing():
    exercise = simulate_repetitions("squat", 4, rest_s=0)
    bottom_s = np.mean(exercise.intervals_s[0])
    repetitions = count_repetitions(exercise.keypoints.select_interval(bottom_s, np.inf))
    expected = np.array(exercise.intervals_s[1:]) - bottom_s
    assert get_limits(repetitions) == pytest.approx(expected, abs=0.4)


def test_windows_neither_lose_nor_repeat_a_repetition():
    exercise = simulate_repetitions("squat", 70, rate_hz=8)
    assert exercise.keypoints.duration_s > 2 * WINDOW_S
    repetitions = count_repetitions(exercise.keypoints)
    assert get_limits(repetitions) == pytest.approx(np.array(exercise.intervals_s), abs=0.4)
    assert repetitions[-1].set == 1
