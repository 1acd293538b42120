import json
import shutil
import threading

import numpy as np
import pandas as pd
import pytest

from kineme.io.archive import write_archive
from kineme.io.keypoints import get_keypoint_indices
from kineme.io.trc import read_trc, write_trc
from kineme.pose.kinematics import compute_angles
from kineme.progress import JobCancelledError
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.keypoints import simulate_exercise
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    ANGLE_NAMES,
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)
from kineme.workflows.measurement import measure_movement, read_measurement


def write_exercise(path, **options):
    exercise = simulate_exercise("shoulder_abduction", 4, side="left", camera=None, **options)
    exercise.keypoints.times_s[:] += 12.5
    write_trc(path, exercise.keypoints)
    return exercise


@pytest.fixture(scope="module")
def session_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("session")
    write_exercise(directory / "trial.trc", extent=[0.48, 0.5, 0.5, 0.52])
    measure_movement(directory / "trial.trc", directory / "result", date="2025-03-01")
    return directory / "result"


def test_measure_writes_known_angles_and_repetitions(run_cli, tmp_path):
    exercise = write_exercise(tmp_path / "trial.trc")
    output = tmp_path / "result"
    options = ["--title", "<b>Week 2</b>", "--date", "2025-03-08", "--json"]
    result = run_cli("measure", tmp_path / "trial.trc", "-o", output, *options)
    assert json.loads(result.out)["exercises"] == [
        {"name": "shoulder abduction", "count": 4, "joints": ["shoulder_elevation"]}
    ]
    angles = pd.read_csv(output / "angles.csv")
    expected_deg = exercise.angles_deg["left_shoulder_abduction"]
    np.testing.assert_allclose(angles["time"], np.arange(len(expected_deg)) / 30, atol=1e-4)
    np.testing.assert_allclose(angles["left_shoulder_elevation"], expected_deg, atol=0.02)
    exported_deg = compute_angles(read_trc(output / "keypoints.trc"))["left_shoulder_abduction"]
    np.testing.assert_allclose(exported_deg, expected_deg, atol=0.02)
    repetitions = pd.read_csv(output / "repetitions.csv")
    np.testing.assert_allclose(repetitions["left_shoulder_elevation_peak_deg"], 90, atol=0.1)
    np.testing.assert_allclose(repetitions["peak_s"], exercise.intervals_s.mean(axis=1), atol=0.05)
    page = (output / "report.html").read_text()
    for text in ("&lt;b&gt;Week 2", "2025-03-08", "from 0° to 90°", "not a validated medical"):
        assert text in page
    assert str(tmp_path) not in page


def test_measurement_is_read_back_as_xarray(session_directory):
    dataset = read_measurement(session_directory).to_xarray()
    peaks_deg = dataset["peak"].sel(angle="left_shoulder_abduction")
    np.testing.assert_allclose(peaks_deg, [43.2, 45, 45, 46.8], atol=0.1)
    assert dataset["angles"].dims == ("time", "angle")
    assert dataset["side"].values.tolist() == ["left"] * 4
    assert dataset.attrs["date"] == "2025-03-01"


def test_measurement_format_1_is_read(tmp_path):
    keypoints = simulate_exercise("knee_flexion", 1).keypoints
    header = {
        "title": "Knee", "date": "2025-03-01", "source_name": "a.mp4", "warnings": ["Dark."],
        "segments": [[0.5, 2.5, 1, "bend", "full"]], "size": [1280, 960],
    }  # fmt: skip
    names = ("times_s", "world_m", "visibility", "image_px")
    arrays = {name: getattr(keypoints, name) for name in names}
    write_archive(tmp_path / "measurement.safetensors", "measurement", 1, header, arrays)
    measurement = read_measurement(tmp_path)
    ((exercise, repetition),) = measurement.list_repetitions()
    assert (exercise.name, repetition.segment.grade) == ("bend", "full")
    assert repetition.angles["right_knee_flexion"].peak_deg == pytest.approx(90)
    assert (measurement.keypoints.size, measurement.warnings) == ((1280, 960), ["Dark."])


@pytest.mark.parametrize(
    ("parts", "frame_count", "expected_count"),
    [(("hip", "knee", "ankle"), 80, 3), (("shoulder", "elbow"), 80, 3), (("hip", "knee"), 3, 0)],
)
def test_partial_body_is_measured_as_far_as_it_goes(tmp_path, parts, frame_count, expected_count):
    name = "knee_flexion" if "knee" in parts else "shoulder_abduction"
    keypoints = simulate_exercise(name, 3, rate_hz=10, camera=None).keypoints
    keypoints.visibility[:] = np.isin(range(33), get_keypoint_indices(*parts))
    write_trc(tmp_path / "partial.trc", keypoints.select_frames(slice(frame_count)))
    measurement = measure_movement(tmp_path / "partial.trc", tmp_path)
    assert len(pd.read_csv(tmp_path / "repetitions.csv")) == expected_count
    assert pd.read_csv(tmp_path / "angles.csv")["trunk_inclination"].isna().all()
    assert measurement.warnings[0].startswith("Mostly out of view")


def test_video_is_measured_and_shown_only_on_request(run_cli, tmp_path):
    rng, body = np.random.default_rng(0), BodyProportions()
    poses = np.tile(simulate_movement(MOVEMENTS["squat"], rng, 2, 30)[::2], (3, 1))
    joints = compute_joint_positions(body, poses)
    frames = render_color_frames(joints, body, CameraView(0.75, yaw_deg=60), (320, 288), rng)
    np.save(tmp_path / "squats.npy", frames)
    arguments = ["measure", tmp_path / "squats.npy", "-o", tmp_path]
    assert run_cli(*arguments).code == 0
    assert "image/jpeg" not in (tmp_path / "report.html").read_text()
    measurement = read_measurement(tmp_path)
    true_deg = poses[:, ANGLE_NAMES.index("right_knee")]
    expected_deg = np.interp(measurement.times_s, np.arange(len(poses)) / 30, true_deg)
    assert np.abs(measurement.angles_deg["right_knee_flexion"] - expected_deg).mean() < 8
    assert run_cli(*arguments, "--force", "--show-frames").code == 0
    assert (tmp_path / "report.html").read_text().count("image/jpeg") == 3


def test_normalized_table_gives_kinematic_synergies(run_cli, tmp_path):
    exercise = simulate_exercise("push_up", 4, extent=[1, 0.8, 0.9, 0.7], camera=None)
    measure_movement(exercise.keypoints, tmp_path)
    table = pd.read_csv(tmp_path / "time_normalized.csv")
    assert table.groupby("trial").size().tolist() == [101] * 4
    assert table["left_shoulder_flexion"].min() == pytest.approx(-55, abs=2)
    options = ["--model", "mixed-matrix", "--rank", 1, "--json"]
    result = run_cli("synergies", "fit", tmp_path / "time_normalized.csv", *options)
    # Every angle follows one time course, so one signed synergy explains them all.
    assert json.loads(result.out)[0]["r2"] > 0.99


def test_model_names_and_grades_the_repetitions(run_cli, tmp_path):
    for label in ("shoulder_flexion", "shoulder_abduction"):
        for grade, extent in (("partial", 0.5), ("full", 1.0)):
            for seed in range(3):
                options = {"extent": extent + 0.04 * (seed - 1), "noise_m": 0.003, "seed": seed}
                exercise = simulate_exercise(label, 1, rest_s=0.1, camera=None, **options)
                write_trc(tmp_path / "clips" / label / grade / f"{seed}.trc", exercise.keypoints)
    assert run_cli("train", tmp_path / "clips", "-o", tmp_path / "arm.kineme").code == 0
    options = {"extent": [1, 1, 0.5], "noise_m": 0.003, "seed": 9, "camera": None}
    write_trc(
        tmp_path / "visit.trc", simulate_exercise("shoulder_abduction", 3, **options).keypoints
    )
    run_cli("measure", tmp_path / "visit.trc", "-o", tmp_path, "--model", tmp_path / "arm.kineme")
    table = pd.read_csv(tmp_path / "repetitions.csv")
    assert table["exercise"].tolist() == ["shoulder_abduction"] * 3
    assert table["grade"].tolist() == ["full", "full", "partial"]


def test_progress_sorts_sessions_by_date(run_cli, tmp_path, session_directory):
    write_exercise(tmp_path / "trial.trc", extent=[0.78, 0.8, 0.8, 0.82])
    measure_movement(tmp_path / "trial.trc", tmp_path / "later", date="2025-04-01")
    page_path = tmp_path / "progress.html"
    result = run_cli("progress", tmp_path / "later", session_directory, "-o", page_path, "--json")
    summary = json.loads(result.out)
    assert summary["sessions"] == ["2025-03-01", "2025-04-01"]
    assert summary["trends"][0]["means"] == pytest.approx([45, 72], abs=0.1)
    assert "left shoulder elevation, peak: up by 27°" in page_path.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("measure result/keypoints.trc -o result --force", "is an input"),
        ("measure trial.trc -o result", "--force"),
        ("measure trial.trc -o trial.trc", "not a directory"),
        ("measure missing.mp4 -o new", "no such file"),
        ("measure trial.trc -o new --date 03/04/2025", "YYYY-MM-DD"),
        ("measure trial.trc -o new --rate 0", "--rate 15"),
        ("measure trial.trc -o new --locate 0,0,9,9", "Leave out --locate"),
        ("measure trial.trc -o new --show-frames", "no frames"),
        ("progress . -o new", "has no measurement"),
        ("progress result -o result/report.html --force", "is an input"),
    ],
)
def test_bad_input_changes_nothing(
    run_cli, session_directory, tmp_path, monkeypatch, arguments, message
):
    shutil.copytree(session_directory.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def get_file_times():
        return {path: path.is_file() and path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    times_before = get_file_times()
    result = run_cli(*arguments.split())
    assert (result.code, message in result.err) == (2, True), result.err
    assert get_file_times() == times_before


def test_force_does_not_replace_a_file_of_the_user(run_cli, session_directory, tmp_path):
    (tmp_path / "angles.csv").write_text("goniometer")
    result = run_cli("measure", session_directory / "keypoints.trc", "-o", tmp_path, "--force")
    assert (result.code, (tmp_path / "angles.csv").read_text()) == (2, "goniometer")


def test_cancelled_job_writes_nothing(tmp_path):
    stop_event, keypoints = threading.Event(), simulate_exercise(noise_m=0.01, rate_hz=10).keypoints
    with pytest.raises(JobCancelledError):
        measure_movement(
            keypoints, tmp_path, progress=lambda *_: stop_event.set(), stop_event=stop_event
        )
    assert not list(tmp_path.iterdir())
