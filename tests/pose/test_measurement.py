import numpy as np
import pytest

from kineme.io.keypoints import KEYPOINT_INDEX
from kineme.pose.exercises import Segment
from kineme.pose.fitting import fit_skeleton
from kineme.pose.measurement import Measurement
from kineme.pose.sessions import Verdict, compute_trends
from kineme.pose.timing import compute_timing
from kineme.report.measurement.summary import describe_measurement
from kineme.simulate.keypoints import Camera, simulate_exercise, simulate_keypoints


def measure_exercise(name, repetition_count=3, **options):
    exercise = simulate_exercise(name, repetition_count, **{"camera": None} | options)
    segments = [Segment(*interval_s) for interval_s in exercise.intervals_s]
    return Measurement(fit_skeleton(exercise.keypoints).keypoints, segments)


def measure_sets(*peaks_by_set):
    """Measure two repetitions of 2 s for each dict of peak angles, as separate sets."""
    times_s = np.arange(0, 4 * len(peaks_by_set) + 0.01, 0.05)
    angles_deg = {}
    for index, peaks_deg in enumerate(peaks_by_set):
        activation = np.sin(np.pi * times_s / 2) ** 2 * (times_s // 4 == index)
        for name, peak_deg in peaks_deg.items():
            angles_deg[name] = angles_deg.get(name, 0) + peak_deg * activation
    segments = [Segment(2 * i, 2 * i + 2, i // 2 + 1) for i in range(2 * len(peaks_by_set))]
    return Measurement(simulate_keypoints(times_s, angles_deg, camera=None), segments)


@pytest.mark.parametrize(
    ("name", "expected_name", "angle", "start_deg", "peak_deg", "side"),
    [
        ("squat", "knee flexion", "left_knee_flexion", 0, 100, "both"),
        ("knee_flexion", "knee flexion", "right_knee_flexion", 0, 90, "right"),
        ("hip_abduction", "hip abduction", "right_hip_abduction", 0, 35, "right"),
        ("shoulder_flexion", "shoulder flexion", "right_shoulder_elevation", 0, 90, "right"),
        ("overhead_flexion", "shoulder flexion", "right_shoulder_elevation", 90, 170, "right"),
        ("shoulder_abduction", "shoulder abduction", "right_shoulder_elevation", 0, 90, "right"),
        ("forearm_rotation", "forearm rotation", "right_forearm_rotation", 10, 170, "right"),
        ("side_lean", "trunk side lean", "trunk_side_lean", 0, 25, ""),
        ("push_up", "elbow flexion", "left_shoulder_elevation", 70, 15, "both"),
    ],
)
def test_exercise_is_named_and_measured(name, expected_name, angle, start_deg, peak_deg, side):
    (exercise,) = measure_exercise(name).exercises
    assert exercise.name == expected_name
    for repetition in exercise.repetitions:
        expected = (start_deg, peak_deg, abs(peak_deg - start_deg))
        assert repetition.angles[angle][:3] == pytest.approx(expected, abs=0.1)
        assert repetition.side == side


@pytest.mark.parametrize("hold_s", [0, 1.5])
def test_timing_of_a_minimum_jerk_movement_matches_its_closed_form(hold_s):
    timing = measure_exercise("knee_flexion", hold_s=hold_s).exercises[0].repetitions[1].timing
    # The speed is below 5% of its peak for the first and last 5.9% of the duration.
    assert timing[:3] == pytest.approx((0.88, hold_s + 0.12, 0.88), abs=0.03)
    assert timing.peak_velocity_deg_s == pytest.approx(1.875 * 90, rel=0.01)
    assert timing.smoothness == pytest.approx(-1.40, abs=0.03)


@pytest.mark.parametrize(
    ("order", "expected_counts"), [("kkkkss", [4, 2]), ("kksssskk", [4, 4]), ("kkskkk", [6])]
)
def test_set_is_split_where_another_exercise_follows_without_a_rest(order, expected_counts):
    times_s = np.arange(0, 2 * len(order), 0.05)
    is_knee = np.array(list(order))[(times_s // 2).astype(int)] == "k"
    curve_deg = 90 * np.sin(np.pi * times_s / 2) ** 2
    angles_deg = {
        "left_knee_flexion": curve_deg * is_knee,
        "left_shoulder_flexion": curve_deg * ~is_knee,
    }
    segments = [Segment(2 * index, 2 * index + 2) for index in range(len(order))]
    measurement = Measurement(simulate_keypoints(times_s, angles_deg, camera=None), segments)
    assert [len(exercise.repetitions) for exercise in measurement.exercises] == expected_counts


def test_jitter_of_video_is_not_read_as_speed():
    options = {"camera": Camera(), "noise_m": 0.008, "rate_hz": 15, "movement_s": 3}
    (exercise,) = measure_exercise("shoulder_flexion", extent=0.5, **options).exercises
    timings = np.mean([repetition.timing for repetition in exercise.repetitions], axis=0)
    assert timings[3] == pytest.approx(1.875 * 45 / 1.5, rel=0.12)
    assert timings[4] > -1.6


def test_timing_separates_the_phases_and_detects_hesitation():
    times_s = np.arange(0, 5, 1 / 30)
    phase = np.interp(times_s, [0.5, 1.5, 2, 4.5], [0, 1, 1, 0])
    fluent = compute_timing(times_s, 40 - 40 * np.cos(np.pi * phase))
    hesitant = compute_timing(
        times_s, 40 - 40 * np.cos(np.pi * phase + 0.2 * np.sin(6 * np.pi * phase))
    )
    assert fluent[:3] == pytest.approx((1, 0.5, 2.5), abs=0.1)
    assert hesitant.smoothness < fluent.smoothness - 0.3
    assert np.isnan(compute_timing(times_s, 3 * phase).out_s)


def test_asymmetry_and_trunk_compensation():
    peaks_deg = {"left_shoulder_abduction": 60, "right_shoulder_abduction": 90}
    measurement = measure_sets(peaks_deg | {"trunk_side_lean": 12, "trunk_inclination": -5})
    repetition = measurement.exercises[0].repetitions[0]
    assert repetition.left_right_difference_deg == pytest.approx(-30)
    assert repetition.trunk_compensation_deg == pytest.approx(13)
    assert "The left side moved 30° less." in describe_measurement(measurement)[0]


def test_sets_are_grouped_by_movement_whichever_side_moves():
    arm_raises, knee_bends = measure_sets(
        {"left_shoulder_flexion": 50}, {"left_knee_flexion": 70}, {"right_shoulder_flexion": 110}
    ).exercises
    assert (arm_raises.name, knee_bends.name) == ("shoulder flexion", "knee flexion")
    numbers = [item.number for item in arm_raises.select_repetitions("right_shoulder_elevation")]
    assert numbers == [5, 6]


def test_joint_hidden_at_its_peak_is_not_measured():
    measurement = measure_exercise("squat")
    measurement.keypoints.visibility[110:130, KEYPOINT_INDEX["left_ankle"]] = 0
    repetitions = measurement.exercises[0].repetitions
    assert ["left_knee_flexion" in item.angles for item in repetitions] == [True, False, True]
    assert np.isnan(repetitions[1].left_right_difference_deg)


@pytest.mark.parametrize(("azimuth_deg", "side"), [(50, "right"), (-120, "left"), (5, None)])
def test_far_side_is_less_certain(azimuth_deg, side):
    assert measure_exercise("squat", 1, camera=Camera(azimuth_deg)).uncertain_side == side


def test_plank_gives_its_duration_and_angles_without_the_standing_around_it():
    times_s = np.arange(0, 30, 0.1)
    activation = np.interp(times_s, [5, 6, 22, 23], [0, 1, 1, 0])
    angles_deg = {"trunk_inclination": 80 * activation, "left_elbow_flexion": 90 * activation}
    (hold,) = Measurement(simulate_keypoints(times_s, angles_deg, camera=None), []).holds
    assert (hold.start_s, hold.duration_s) == pytest.approx((6, 16), abs=0.4)
    assert hold.mean_deg["left_elbow_flexion"] == pytest.approx(90, abs=0.5)


@pytest.mark.parametrize(
    ("extents", "camera", "change_deg", "verdict"),
    [
        ([0.88, 0.9, 0.92], None, 36, Verdict.CHANGED),
        ([0.5, 0.52, 0.54], None, 1.8, Verdict.WITHIN_SPREAD),
        ([0.53, 0.55, 0.57], None, 4.5, Verdict.CHANGED),
        ([0.53, 0.55, 0.57], Camera(), 4.5, Verdict.WITHIN_ERROR),
    ],
)
def test_change_is_judged_against_spread_and_error(extents, camera, change_deg, verdict):
    sessions = [
        measure_exercise("knee_flexion", extent=[0.48, 0.5, 0.52], camera=camera),
        measure_exercise("shoulder_abduction"),
        measure_exercise("knee_flexion", extent=extents, camera=camera),
    ]
    trends = {(trend.exercise, trend.measure): trend for trend in compute_trends(sessions)}
    trend = trends["knee flexion", "right knee flexion, peak"]
    assert (trend.change, trend.spread) == pytest.approx((change_deg, 3.6), abs=0.01)
    assert trend.verdict == verdict
    assert trends["shoulder abduction", "time out"].verdict == Verdict.ONE_SESSION
