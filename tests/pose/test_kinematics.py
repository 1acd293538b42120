import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kineme.io.keypoints import KEYPOINT_INDEX, Keypoints
from kineme.pose.fitting import fit_skeleton
from kineme.pose.kinematics import ANGLE_NAMES, compute_angles
from kineme.simulate.keypoints import EXERCISES, Camera, simulate_exercise, simulate_keypoints

LIMB_RANGES_DEG = {
    "hip_flexion": (-25, 120), "hip_abduction": (-15, 40), "knee_flexion": (0, 140),
    "ankle_flexion": (-45, 30), "shoulder_flexion": (-45, 120), "shoulder_abduction": (-20, 120),
    "elbow_flexion": (0, 140), "forearm_rotation": (-10, 190),
}  # fmt: skip
postures = st.fixed_dictionaries(
    {
        f"{side}_{name}": st.floats(*limits)
        for side in ("left", "right")
        for name, limits in LIMB_RANGES_DEG.items()
    }
    | {"trunk_inclination": st.floats(0, 100)}
)


def compute_expected_angles(posture):
    """Return every angle of a posture that has no side lean."""
    expected = dict(posture, trunk_forward_lean=posture["trunk_inclination"], trunk_side_lean=0)
    for side in ("left", "right"):
        hip, shoulder = (
            [posture[f"{side}_{joint}_{plane}"] for plane in ("flexion", "abduction")]
            for joint in ("hip", "shoulder")
        )
        expected[f"{side}_hip_extension"] = -hip[0]
        expected[f"{side}_hip_flexion"] = np.hypot(*hip)
        expected[f"{side}_shoulder_elevation"] = np.hypot(*shoulder)
    return expected


def assert_angles_close(actual, expected, tolerance_deg):
    for name in ANGLE_NAMES:
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance_deg, err_msg=name)


@given(postures, st.floats(-180, 180))
def test_any_posture_is_recovered_from_any_direction(posture, azimuth_deg):
    keypoints = simulate_keypoints(np.zeros(1), posture, camera=Camera(azimuth_deg, distance_m=6))
    assert_angles_close(compute_angles(keypoints), compute_expected_angles(posture), 0.01)


@given(postures, st.floats(-30, 30))
def test_mirroring_swaps_left_and_right(posture, lean_deg):
    keypoints = simulate_keypoints(
        np.zeros(1), posture | {"trunk_side_lean": lean_deg}, camera=None
    )
    angles = compute_angles(keypoints)
    assert angles["trunk_side_lean"] == pytest.approx(lean_deg, abs=0.01)
    expected = {
        name.replace(*(("left", "right") if "left" in name else ("right", "left"))): values
        for name, values in angles.items()
    }
    expected["trunk_side_lean"] = -lean_deg
    assert_angles_close(compute_angles(keypoints.mirror()), expected, 0.01)


@pytest.mark.parametrize("camera", [Camera(10, 25), Camera(-90, -10), Camera(150, 35), None])
@pytest.mark.parametrize("name", sorted(EXERCISES.keys() - {"side_lean", "push_up", "plank"}))
def test_standing_exercise_is_within_half_a_degree_after_fitting(name, camera):
    exercise = simulate_exercise(name, 1, rate_hz=10, camera=camera)
    angles = compute_angles(fit_skeleton(exercise.keypoints).keypoints)
    assert_angles_close(angles, compute_expected_angles(exercise.angles_deg), 0.5)


def test_signs_match_a_pose_given_by_coordinates():
    # The subject faces the viewer, so x is the subject's left, y is down, and -z is forward.
    points = {
        "left_shoulder": (0.2, -0.5, 0), "right_shoulder": (-0.2, -0.5, 0),
        "left_hip": (0.1, 0, 0), "right_hip": (-0.1, 0, 0),
        "left_elbow": (0.5, -0.5, 0), "right_elbow": (-0.2, -0.2, 0),
        "right_wrist": (-0.2, -0.2, -0.3),
        "right_index": (-0.2, -0.23, -0.4), "right_pinky": (-0.2, -0.17, -0.4),
        "left_knee": (0.1, 0.3, 0.3), "left_ankle": (0.1, 0.3, 0.7),
        "right_knee": (-0.1, 0.4, 0), "right_ankle": (-0.1, 0.8, 0),
        "right_heel": (-0.1, 0.85, 0), "right_toe": (-0.1, 0.75, -0.1),
    }  # fmt: skip
    world_m = np.full((1, 33, 3), np.nan)
    world_m[0, [KEYPOINT_INDEX[name] for name in points]] = list(points.values())
    angles = compute_angles(Keypoints(np.zeros(1), world_m, np.isfinite(world_m[..., 0]) * 1.0))
    expected = {
        "left_shoulder_abduction": 90, "left_shoulder_flexion": 0, "right_elbow_flexion": 90,
        "right_forearm_rotation": 90, "left_hip_extension": 45, "left_knee_flexion": 45,
        "right_ankle_flexion": 45, "trunk_inclination": 0,
    }  # fmt: skip
    assert {name: angles[name][0] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert np.isnan(angles["left_elbow_flexion"])


def test_hidden_keypoint_empties_only_its_joints():
    keypoints = simulate_keypoints(np.zeros(1), {})
    keypoints.visibility[:, KEYPOINT_INDEX["left_ankle"]] = 0.4
    missing_names = [name for name, values in compute_angles(keypoints).items() if np.isnan(values)]
    assert missing_names == ["left_knee_flexion", "left_ankle_flexion"]
