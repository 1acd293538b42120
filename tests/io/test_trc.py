import re

import numpy as np
import pytest

from kineme.errors import InputError
from kineme.io.keypoints import KEYPOINT_INDEX, get_keypoint_indices
from kineme.io.trc import read_trc, write_trc
from kineme.pose.kinematics import compute_angles
from kineme.simulate.keypoints import simulate_exercise

JOINT_NAMES = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle", "heel", "toe")
JOINT_INDICES = get_keypoint_indices(*JOINT_NAMES)


def simulate_markers(exercise="knee_flexion"):
    """Return the keypoints, and Pose2Sim's markers in meters with y up."""
    keypoints = simulate_exercise(exercise, 1, rate_hz=10, camera=None).keypoints
    markers = {
        side[0].upper() + name.title().replace("Toe", "BigToe"): (
            keypoints.world_m[:, KEYPOINT_INDEX[f"{side}_{name}"]] * [1, -1, -1]
        )
        for side in ("right", "left")
        for name in JOINT_NAMES
    }
    return keypoints, markers


def format_trc(markers, unit="m", rate_hz=10):
    rows = np.hstack(list(markers.values()))
    lines = [
        "PathFileType\t4\t(X/Y/Z)\tC:\\data\\trial.trc",
        "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits",
        f"{rate_hz}\t{rate_hz}\t{len(rows)}\t{len(markers)}\t{unit}",
        "Frame#\tTime\t" + "".join(f"{name}\t\t\t" for name in markers),
        "\t\t" + "\t".join(f"{axis}{i + 1}" for i in range(len(markers)) for axis in "XYZ"),
        "",
    ]
    for index, row in enumerate(rows):
        cells = ["" if np.isnan(value) else f"{value:.6f}" for value in row]
        lines.append("\t".join([str(index + 1), f"{index / rate_hz:.2f}", *cells]))
    return "\n".join(lines) + "\n"


def read_text_as_trc(tmp_path, text):
    path = tmp_path / "trial.trc"
    path.write_text(text, newline="")
    return read_trc(path)


def assert_same_joints(actual, expected):
    np.testing.assert_allclose(
        actual.world_m[:, JOINT_INDICES], expected.world_m[:, JOINT_INDICES], atol=1e-5
    )


@pytest.mark.parametrize("exercise", ["forearm_rotation", "push_up"])
def test_round_trip_keeps_positions_and_drops_unseen_keypoints(tmp_path, exercise):
    keypoints, _ = simulate_markers(exercise)
    keypoints.visibility[3:6, KEYPOINT_INDEX["left_wrist"]] = 0.3
    keypoints.visibility[:, KEYPOINT_INDEX["right_ear"]] = 0
    write_trc(tmp_path / "a.trc", keypoints)
    restored = read_trc(tmp_path / "a.trc")
    is_seen = keypoints.visibility == 1
    np.testing.assert_array_equal(restored.visibility, is_seen)
    np.testing.assert_allclose(restored.world_m[is_seen], keypoints.world_m[is_seen], atol=1e-5)
    np.testing.assert_allclose(restored.times_s, keypoints.times_s)


@pytest.mark.parametrize(
    ("unit", "matrix"),
    [
        ("m", np.eye(3)),
        ("mm", 1000 * np.eye(3)),
        ("mm", 1000 * np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])),
        ("cm", 100 * np.diag([1, -1, -1])),
    ],
    ids=["y up", "millimeters", "z up", "y down"],
)
def test_units_and_vertical_axis_are_converted(tmp_path, unit, matrix):
    keypoints, markers = simulate_markers()
    text = format_trc({name: positions @ matrix for name, positions in markers.items()}, unit)
    assert_same_joints(read_text_as_trc(tmp_path, text), keypoints)


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", ";").replace(".", ","),
        lambda text: text.replace("\t", ",").upper(),
        lambda text: "\ufeffTrial 3\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("\tR", "\tSubject 1:right_").replace("\tL", "\tSubject 1:left_"),
    ],
)
def test_resaved_file_gives_the_same_keypoints(tmp_path, convert):
    keypoints, markers = simulate_markers()
    assert_same_joints(read_text_as_trc(tmp_path, convert(format_trc(markers))), keypoints)


def test_opencap_anatomical_markers_replace_its_video_keypoints(tmp_path):
    keypoints, centers = simulate_markers()
    markers = {name: positions + 0.03 for name, positions in centers.items()}
    for side, prefix in (("R", "r"), ("L", "L")):
        markers[f"{side}HJC_study"] = centers[f"{side}Hip"]
        for name, center in (("shoulder", "Shoulder"), ("calc", "Heel"), ("toe", "BigToe")):
            markers[f"{prefix}_{name}_study"] = centers[side + center]
        for lateral in ("knee", "ankle", "lelbow", "lwrist"):
            joint = lateral.removeprefix("l")
            markers[f"{prefix}_{lateral}_study"] = centers[side + joint.title()] + [0.05, 0, 0]
            markers[f"{prefix}_m{joint}_study"] = centers[side + joint.title()] - [0.05, 0, 0]
    assert_same_joints(read_text_as_trc(tmp_path, format_trc(markers)), keypoints)


@pytest.mark.parametrize("facing", [1, -1])
def test_sports2d_pixels_give_sagittal_angles(tmp_path, facing):
    keypoints, markers = simulate_markers("squat")
    # Its file of pixels declares meters, has y down, and has zeros for z.
    to_pixels = 400 * np.array([[0, 0, 0], [0, -1, 0], [facing, 0, 0]])
    pixels = {name: positions @ to_pixels + [600, 900, 0] for name, positions in markers.items()}
    angles = compute_angles(read_text_as_trc(tmp_path, format_trc(pixels)))
    for name in ("left_knee_flexion", "right_hip_extension", "trunk_forward_lean"):
        np.testing.assert_allclose(angles[name], compute_angles(keypoints)[name], atol=0.01)


def test_blank_and_zero_markers_are_missing(tmp_path):
    _, markers = simulate_markers()
    markers["RKnee"][2], markers["LBigToe"][4] = np.nan, 0
    visibility = read_text_as_trc(tmp_path, format_trc(markers)).visibility[:, JOINT_INDICES]
    assert np.argwhere(visibility == 0).tolist() == [[2, 9], [4, 14]]


def test_rounded_times_are_restored_from_the_rate(tmp_path):
    keypoints = read_text_as_trc(tmp_path, format_trc(simulate_markers()[1], rate_hz=240))
    np.testing.assert_allclose(np.diff(keypoints.times_s), 1 / 240)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda text: text.replace("Frame#", "Row"), "no TRC header"),
        (lambda text: text[: text.index("\n1\t")], "no frames"),
        (lambda text: text[:-100], "ends within a row"),
        (lambda text: text.replace("\n3\t0.20", "\n3\tlate"), "line 9 .* not a number"),
        (lambda text: text.replace("\n3\t0.20", "\n1\t0.00"), "line 9: the time"),
        (lambda text: text.replace("LBigToe", ""), "line 5 has more cells than 15 markers"),
        (lambda text: re.sub(r"\t[-\d.]+\n", "\n", text), "'LBigToe' lacks"),
        (lambda text: text.replace("\tR", "\tM").replace("\tL", "\tN"), "no limb .*MShoulder"),
    ],
)
def test_malformed_file_names_the_cause(tmp_path, convert, message):
    with pytest.raises(InputError, match=f"trial.trc: .*{message}"):
        read_text_as_trc(tmp_path, convert(format_trc(simulate_markers()[1])))
