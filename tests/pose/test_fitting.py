from dataclasses import replace

import numpy as np
import pytest

from kineme.errors import InputError
from kineme.io.keypoints import KEYPOINT_INDEX, get_keypoint_indices
from kineme.pose import fitting
from kineme.pose.fit_terms import FITTED_KEYPOINTS, Observations, build_terms
from kineme.pose.fitting import fit_skeleton
from kineme.pose.kinematics import compute_angles
from kineme.pose.least_squares import Term, solve_trajectories
from kineme.simulate.keypoints import Camera, simulate_exercise

LEG_ANGLES = [f"{side}_{joint}_flexion" for side in ("left", "right") for joint in ("knee", "hip")]


def simulate_biased_squat(repetition_count=1, azimuth_deg=40):
    """Return a squat whose 3D keypoints have the network's faults: flattened depth, and noise."""
    exercise = simulate_exercise(
        "squat", repetition_count, rate_hz=15, camera=Camera(azimuth_deg, 10), noise_m=0.008
    )
    world_m = exercise.keypoints.world_m * [1, 1, 0.6]
    world_m[:, get_keypoint_indices("knee"), 2] -= 0.08
    return replace(exercise.keypoints, world_m=world_m), exercise.angles_deg


def compute_leg_error(keypoints, expected_deg):
    angles = compute_angles(keypoints)
    return np.mean([np.abs(angles[name] - expected_deg[name]) for name in LEG_ANGLES])


def test_solver_matches_dense_linear_least_squares():
    rng = np.random.default_rng(0)
    targets, gradients = rng.normal(0, 0.01, (7, 4)), rng.normal(0, 30, (7, 4, 3, 3))
    indices = np.array([[0, 1, 3], [1, 2, 5], [0, 0, 4], [1, 3, 4]])
    matrix = np.zeros((7, 4, 18, 3))
    for frame, row, column in np.ndindex(7, 4, 3):
        matrix[frame, row, 2 * frame + indices[row, column]] += gradients[frame, row, column]
    matrix = np.column_stack([matrix.reshape(28, -1), np.ones(28)])

    def build_linear_terms(points, parameters):
        residuals = (matrix @ np.append(points, parameters)).reshape(7, 4) - targets
        anchor_indices, anchor_gradients = np.repeat([[0], [1]], 3, 0), np.tile(np.eye(3), (2, 1))
        return [
            Term(residuals, 1.0, indices, gradients, np.zeros((4, 1), int), 1.0),
            Term(points.reshape(9, 6), 50.0, anchor_indices, anchor_gradients[:, None]),
        ]

    solution = solve_trajectories(build_linear_terms, np.zeros((9, 2, 3)), np.zeros(1), np.ones(1))
    prior = np.diag([50.0**2] * 54 + [1.0])
    expected = np.linalg.solve(matrix.T @ matrix + prior, matrix.T @ targets.ravel())
    np.testing.assert_allclose(np.append(*solution), expected, atol=1e-6)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    points_m = rng.normal(0, 0.3, (12, len(FITTED_KEYPOINTS), 3)) + np.array([0, 0, 4])
    rays = points_m[..., :2] / 4
    observations = Observations.from_rays(
        np.cumsum(rng.uniform(0.05, 0.1, 12)), rays, points_m[::-1], np.ones(rays.shape[:2])
    )
    lengths_m, step_m = observations.estimate_bone_lengths(), rng.normal(0, 1e-7, points_m.shape)
    terms, moved_terms = (
        build_terms(observations, p, lengths_m) for p in (points_m, points_m + step_m)
    )
    for term, moved_term in zip(terms, moved_terms, strict=True):
        offsets = len(FITTED_KEYPOINTS) * np.arange(len(term.residuals))[:, None, None]
        steps_m = step_m.reshape(-1, 3)[offsets + term.point_indices]
        expected = moved_term.residuals - term.residuals
        actual = (term.gradients * steps_m).sum(axis=(2, 3))
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max() + 1e-15)


@pytest.mark.parametrize("azimuth_deg", [40, -130])
def test_fit_corrects_biased_depth_and_keeps_bone_lengths(azimuth_deg):
    keypoints, expected_deg = simulate_biased_squat(azimuth_deg=azimuth_deg)
    fitted = fit_skeleton(keypoints).keypoints
    assert compute_leg_error(fitted, expected_deg) < 0.6 * compute_leg_error(
        keypoints, expected_deg
    )
    knees_m, ankles_m = (fitted.world_m[:, get_keypoint_indices(n)] for n in ("knee", "ankle"))
    assert np.linalg.norm(knees_m - ankles_m, axis=2).std() < 0.003
    assert np.ptp(ankles_m, axis=0).max() < 0.03


def test_fit_commutes_with_mirroring():
    keypoints, _ = simulate_biased_squat()
    np.testing.assert_allclose(
        fit_skeleton(keypoints.mirror()).keypoints.world_m,
        fit_skeleton(keypoints).keypoints.mirror().world_m,
        atol=1e-4,
    )


def test_chunks_agree_with_one_solve(monkeypatch):
    keypoints, _ = simulate_biased_squat(4)
    expected_deg = compute_angles(fit_skeleton(keypoints).keypoints)
    monkeypatch.setattr(fitting, "_CHUNK_FRAME_COUNT", 72)
    assert compute_leg_error(fit_skeleton(keypoints).keypoints, expected_deg) < 1


def test_untracked_frames_and_hidden_joints_stay_empty():
    keypoints, _ = simulate_biased_squat()
    keypoints.world_m[5:9] = keypoints.image_px[5:9] = np.nan
    keypoints.visibility[20:30, KEYPOINT_INDEX["right_wrist"]] = 0.1
    keypoints.hand_visibility[:, 0] = 0
    angles = compute_angles(fit_skeleton(keypoints).keypoints)
    assert np.flatnonzero(np.isnan(angles["left_knee_flexion"])).tolist() == [*range(5, 9)]
    missing_frames = np.flatnonzero(np.isnan(angles["right_elbow_flexion"]))
    assert missing_frames.tolist() == [*range(5, 9), *range(20, 30)]
    assert np.isnan(angles["left_forearm_rotation"]).all()


def test_forearm_rotation_comes_from_the_hand_network():
    exercise = simulate_exercise("forearm_rotation", 1, rate_hz=15, noise_m=0.008)
    exercise.keypoints.world_m[:, get_keypoint_indices("index", "pinky")] = 0
    angle_deg = compute_angles(fit_skeleton(exercise.keypoints).keypoints)["right_forearm_rotation"]
    assert np.abs(angle_deg - exercise.angles_deg["right_forearm_rotation"]).mean() < 5


def test_lying_subject_is_not_turned_upright():
    fit = fit_skeleton(simulate_exercise("plank", 1, rate_hz=10, noise_m=0.008).keypoints)
    assert fit.is_vertical_assumed
    assert compute_angles(fit.keypoints)["trunk_inclination"].mean() == pytest.approx(82, abs=3)


def test_noisy_markers_are_filtered():
    exercise = simulate_exercise("squat", 1, rate_hz=100, camera=None, noise_m=0.005)
    errors_deg = [
        compute_leg_error(keypoints, exercise.angles_deg)
        for keypoints in (fit_skeleton(exercise.keypoints).keypoints, exercise.keypoints)
    ]
    assert errors_deg[0] < 0.5 * errors_deg[1]


def test_recording_without_a_person_is_rejected():
    keypoints, _ = simulate_biased_squat()
    keypoints.world_m[2:] = np.nan
    with pytest.raises(InputError, match="person in 2 of 46 frames"):
        fit_skeleton(keypoints)
