"""The tracker with the real networks, on rendered figures whose joint positions are known."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from kineme import Clip, InputError, Video
from kineme.frames.localization import BodyLocator, PersonLocator, mask_outside_body
from kineme.frames.motion import NO_PERSON_WARNING, compute_motion_map
from kineme.io.keypoints import get_keypoint_indices
from kineme.io.recordings import Box
from kineme.pose import estimation
from kineme.pose.drawing import LEFT_COLOR, RIGHT_COLOR, draw_skeleton
from kineme.pose.video import KeypointCollector, track_keypoints
from kineme.simulate.color_rendering import Appearance, render_color_frames, render_room
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    JOINT_NAMES,
    MOVEMENTS,
    SIDES,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

SIZE, RATE_HZ = (400, 240), 10
NAMES = [f"{side}_{name}" for side in SIDES for name in ("shoulder", "wrist", "hip", "ankle")]
BLUE = Appearance(shirt=(40, 95, 180), trousers=(95, 80, 60))


class Scene(NamedTuple):
    frames: np.ndarray
    joints_px: np.ndarray


def render_person(
    column=0.5, height=0.65, *, extent=1.0, travel=0.0, duration_s=1.6, behind=None, seed=0
):
    """Render a figure that waves its right arm: in red, or in blue in front of `behind`."""
    rng, body = np.random.default_rng(seed), BodyProportions()
    poses = simulate_movement(MOVEMENTS["wave_right"], rng, duration_s, RATE_HZ, extent)
    joints = compute_joint_positions(body, poses)
    joints[..., 0] += np.linspace(-travel, travel, len(joints))[:, None]
    view = CameraView(height, (column, 0.55))
    appearance, background = (BLUE, behind.frames) if behind else (Appearance(), None)
    frames = render_color_frames(
        joints, body, view, SIZE, rng, appearance=appearance, background=background
    )
    return Scene(
        frames, view.project_joints(joints, SIZE)[:, list(map(JOINT_NAMES.index, NAMES)), :2]
    )


def track_frames(frames, **options):
    return track_keypoints(Video.from_array(frames, RATE_HZ), **{"hands": "none"} | options)


def measure_errors_px(keypoints, scene):
    """Return the mean joint error in each frame, or NaN where nobody was tracked."""
    offsets_px = keypoints.image_px[:, get_keypoint_indices(*NAMES)] - scene.joints_px
    return np.linalg.norm(offsets_px, axis=2).mean(axis=1)


@pytest.fixture(scope="module")
def scene():
    return render_person(0.42)


@pytest.fixture(scope="module")
def keypoints(scene):
    return track_frames(scene.frames, hands="raised")


@pytest.fixture
def call_counts(monkeypatch):
    counts, run_network = Counter(), estimation._run_network

    def run_and_count(name, pixels):
        counts[name] += 1
        return run_network(name, pixels)

    monkeypatch.setattr(estimation, "_run_network", run_and_count)
    return counts


def test_keypoints_match_rendered_joints(scene, keypoints):
    assert measure_errors_px(keypoints, scene).max() < 6
    right_wrist_m, left_wrist_m = keypoints.world_m[8, get_keypoint_indices("wrist")[::-1]]
    assert right_wrist_m[0] < -0.2 < 0.1 < left_wrist_m[0]
    assert right_wrist_m[1] < left_wrist_m[1] - 0.4


def test_only_raised_hand_is_estimated(keypoints):
    is_estimated = np.isfinite(keypoints.hands_m).all(axis=(2, 3))
    assert is_estimated[6:10, 1].all()
    assert not is_estimated[0].any()
    assert not is_estimated[:, 0].any()


def test_networks_run_only_on_selected_frames(scene, call_counts):
    keypoints = track_keypoints(Video.from_array(scene.frames, 30), hands="none")
    np.testing.assert_allclose(keypoints.times_s, np.arange(6) / 10)
    assert call_counts["body"] <= 6 + 5  # Confirming a detection takes up to three passes.
    assert call_counts["detector"] <= 4  # Two at the start, and two for the first motion.


def test_empty_room_gives_no_keypoints_and_few_searches(call_counts):
    rng = np.random.default_rng(0)
    frames = np.tile(render_room(SIZE, rng), (80, 1, 1, 1))
    keypoints = track_frames(frames)
    assert not keypoints.is_tracked.any()
    assert call_counts["detector"] <= 4
    video = replace(Video.from_array(frames, RATE_HZ), keypoints=keypoints)
    motion_map = compute_motion_map(video, Box(0, 0, *SIZE))
    assert BodyLocator().locate_subject(video, motion_map).warnings == (NO_PERSON_WARNING,)
    assert mask_outside_body(video) is video


def test_subject_is_missing_while_hidden_and_found_again(scene):
    frames = scene.frames.copy()
    frames[6:10, :, 100:240] = 90
    errors_px = measure_errors_px(track_frames(frames), scene)
    assert np.flatnonzero(np.isnan(errors_px)).tolist() == [6, 7, 8, 9]
    assert np.nanmax(errors_px) < 8


def test_subject_is_kept_when_larger_person_crosses_in_front():
    subject = render_person(duration_s=3)
    crossing = render_person(0.5, 0.85, extent=0, travel=1.8, duration_s=3, behind=subject)
    errors_px = measure_errors_px(track_frames(crossing.frames), subject)
    assert (errors_px[[*range(12), *range(18, 30)]] < 8).all()
    assert np.nanmax(errors_px) < 20


@pytest.mark.parametrize(
    ("height", "extent", "box", "is_other_expected"),
    [(0.45, 1, None, False), (0.8, 0, None, False), (0.45, 1, (260, 20, 130, 210), True)],
    ids=["smaller and moving", "larger and still", "in the box"],
)
def test_subject_is_largest_who_moves_or_in_box(scene, height, extent, box, is_other_expected):
    other = render_person(0.82, height, extent=extent, behind=scene, seed=1)
    keypoints = track_frames(other.frames, box=box)
    assert measure_errors_px(keypoints, other if is_other_expected else scene).max() < 8


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_array_file_keeps_color_and_is_decoded_once(scene, keypoints, tmp_path, dtype):
    path = tmp_path / "clip.npy"
    np.save(
        path, scene.frames[:3].astype(dtype) / dtype(255) if dtype != np.uint8 else scene.frames[:3]
    )
    collector = KeypointCollector()
    video = Clip(path, rate_hz=RATE_HZ).read(on_frame=collector.push_frame)
    np.testing.assert_array_equal(list(video.iter_color_frames([0, 2])), scene.frames[[0, 2]])
    path.unlink()
    np.testing.assert_array_equal(collector.finish(video).image_px, keypoints.image_px[:3])


def test_tracking_digest_depends_on_color(scene):
    video = Video.from_array(scene.frames)
    recolored = replace(video, color=Video.from_array(scene.frames[..., ::-1]).color)
    assert Clip(video).compute_recording_id() == Clip(recolored).compute_recording_id()
    assert Clip(video).compute_tracking_digest() != Clip(recolored).compute_tracking_digest()


def test_invalid_arguments_name_their_cause(scene):
    with pytest.raises(InputError, match="rate_hz is 0"):
        track_frames(scene.frames, rate_hz=0)
    with pytest.raises(InputError, match="hands is 'both'"):
        track_frames(scene.frames, hands="both")
    with pytest.raises(InputError, match=r"shape \(16, 240, 400, 3\).*Video.from_array"):
        Video(scene.frames, np.arange(16) / RATE_HZ, SIZE)


def test_locators_center_and_scale_box_on_body(scene, keypoints):
    video = Video.from_array(scene.frames[:4], RATE_HZ)
    motion_map, stature_px = compute_motion_map(video, Box(0, 0, *SIZE)), 0.65 * SIZE[1]
    body_box = BodyLocator().locate_subject(replace(video, keypoints=keypoints), motion_map).box
    assert body_box.x + body_box.width / 2 == pytest.approx(0.42 * SIZE[0], abs=4)
    assert body_box.width == pytest.approx(4.8 * 0.28 * stature_px, rel=0.12)
    person_box = PersonLocator().locate_subject(video, motion_map).box
    assert person_box.x + person_box.width / 2 == pytest.approx(0.42 * SIZE[0], abs=4)
    assert person_box.width == pytest.approx(1.3 * stature_px, rel=0.08)


def test_mask_keeps_subject_and_removes_other_person(scene, keypoints):
    other = render_person(0.82, 0.45, behind=scene)
    video = replace(Video.from_array(other.frames, RATE_HZ), keypoints=keypoints)
    masked = mask_outside_body(video).frames
    is_subject = (scene.frames != scene.frames[0]).any(axis=(0, 3))
    np.testing.assert_array_equal(masked[:, is_subject], video.frames[:, is_subject])
    assert not masked[:, (other.frames != scene.frames).any(axis=(0, 3))].any()
    assert video.frames.all()


def test_skeleton_is_drawn_to_scale_with_a_color_per_side(scene, keypoints):
    image = np.zeros((480, 800, 3), np.uint8)
    draw_skeleton(image, keypoints.image_px[8], keypoints.visibility[8], SIZE)
    for side, color in zip(SIDES, (LEFT_COLOR, RIGHT_COLOR), strict=True):
        shin_px = keypoints.image_px[8, get_keypoint_indices(f"{side}_knee", f"{side}_ankle")]
        column, row = shin_px.sum(axis=0).astype(int)
        assert tuple(image[row, column]) == color


def test_preview_shows_skeleton(scene, run_cli, tmp_path):
    from matplotlib.image import imread

    np.save(tmp_path / "clip.npy", scene.frames)
    result = run_cli("inspect", tmp_path / "clip.npy", "--preview", tmp_path / "preview.png")
    assert "No person" not in result.err
    red, _, blue = imread(tmp_path / "preview.png")[..., :3].T
    assert min((red - blue > 0.4).sum(), (blue - red > 0.3).sum()) > 100
