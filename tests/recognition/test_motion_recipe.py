"""The invariances of the default recipe, its grading, and when a prediction is not `known`."""

from dataclasses import replace

import numpy as np
import pytest

from kineme import Clip, Events, Recognizer, Video
from kineme.io.recordings import Box
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

GESTURES = ["wave_left", "wave_right", "circle_clockwise", "circle_anticlockwise"]
EXERCISES = {
    "abduction": [{"right_arm_raise": 160, "right_arm_plane": 88}],
    "kick": [{"right_leg_raise": 70, "right_leg_plane": 85}],
}
EXTENT_BY_GRADE = {"none": 0.08, "partial": 0.5, "full": 1.0}
STILL_VIDEO = Video.from_array(
    np.random.default_rng(0).normal(120, 2, (40, 120, 160)).astype("u1"), 15
)
NEW_SUBJECT = 11


def simulate_video(
    movement, subject, *, view=None, duration_s=2.6, extent=1.0, delay_frames=0, rate_hz=20
):
    rng = np.random.default_rng(subject)
    body, random_view = BodyProportions.draw_random(rng), CameraView.draw_random(rng)
    poses = simulate_movement((MOVEMENTS | EXERCISES)[movement], rng, duration_s, rate_hz, extent)
    joints = compute_joint_positions(body, np.pad(poses, [(delay_frames, 0), (0, 0)], "edge"))
    frames = render_frames(joints, body, view or random_view, (208, 156), rng)
    return Video.from_array(frames, rate_hz)


def concatenate_horizontally(left, right):
    return Video.from_array(np.dstack([left.frames, right.frames]), 20)


def train_on_gestures(simulate_recording):
    pairs = [(movement, subject) for movement in GESTURES for subject in range(5)]
    recordings = [simulate_recording(*pair) for pair in pairs]
    return Recognizer("motion").fit(recordings, *zip(*pairs, strict=True))


@pytest.fixture(scope="module")
def gesture_model():
    return train_on_gestures(simulate_video)


@pytest.fixture(scope="module")
def graded_model():
    rows = [
        (label, subject, grade)
        for label in EXERCISES
        for subject in range(4)
        for grade in EXTENT_BY_GRADE
    ]
    clips = [
        simulate_video(label, subject, extent=EXTENT_BY_GRADE[grade])
        for label, subject, grade in rows
    ]
    return Recognizer("motion").fit(clips, *zip(*rows, strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"view": CameraView(0.35, (0.2, 0.7))},
        {"view": CameraView(0.4, (0.8, 0.35))},
        {"duration_s": 1.6},
        {"duration_s": 5.0},
        {"delay_frames": 60},
    ],
    ids=["far left", "far right", "fast", "slow", "late"],
)
def test_label_is_invariant_to_position_scale_speed_and_onset(gesture_model, options):
    clips = [simulate_video(label, NEW_SUBJECT, **options) for label in GESTURES]
    assert list(gesture_model.predict(clips)) == GESTURES


def test_label_is_invariant_to_sensor_noise_and_hot_pixels():
    rng = np.random.default_rng(0)

    def simulate_event_clip(movement, subject, noise_hz=0.0):
        frames = simulate_video(movement, subject, rate_hz=60).frames
        return simulate_events(frames, 60, rng, noise_hz)

    def add_hot_pixel(events):
        t_us = np.arange(0, events.t_us[-1], 2000)
        hot_columns = (t_us, np.full_like(t_us, 5), np.full_like(t_us, 9), t_us % 3 > 0)
        pairs = zip((events.t_us, events.x, events.y, events.p), hot_columns, strict=True)
        return Events.from_arrays(*map(np.concatenate, pairs), events.size)

    clips = [add_hot_pixel(simulate_event_clip(label, NEW_SUBJECT, 0.15)) for label in GESTURES]
    assert list(train_on_gestures(simulate_event_clip).predict(clips)) == GESTURES


def test_unknown_class_and_still_clip_are_not_known(gesture_model):
    clips = [simulate_video(label, subject) for label in GESTURES for subject in (11, 12, 13)]
    assert np.mean([prediction.known for prediction in gesture_model.recognize(clips)]) >= 0.75
    squat, still = gesture_model.recognize([simulate_video("squat", NEW_SUBJECT), STILL_VIDEO])
    assert (squat.known, still.known) == (False, False)
    assert "unlike any" in squat.warnings[0]
    assert still.warnings == ["nothing moves in this clip"]


def test_second_subject_gives_warning_unless_a_box_selects_one(gesture_model):
    video = concatenate_horizontally(
        simulate_video("wave_left", 11), simulate_video("circle_clockwise", 12)
    )
    boxes = [None, Box(0, 0, 208, 156), Box(208, 0, 208, 156)]
    both, left, right = gesture_model.recognize([Clip(video, box=box) for box in boxes])
    assert not both.known
    assert "second person" in both.warnings[0]
    assert (left.label, right.label) == ("wave_left", "circle_clockwise")
    assert not any("second person" in warning for warning in left.warnings + right.warnings)


@pytest.mark.parametrize("contrast", [1, 35], ids=["plain background", "textured background"])
def test_camera_motion_is_removed_or_else_gives_warning(gesture_model, contrast):
    video = simulate_video("wave_left", NEW_SUBJECT)
    blocks = np.random.default_rng(0).integers(0, contrast, (13, 16))
    background = np.kron(blocks, np.ones((12, 13))).astype("u1")
    frames = [
        np.roll(frame + background, round(6 * np.sin(index / 2)), 1)
        for index, frame in enumerate(video.frames)
    ]
    shaken = replace(video, frames=np.array(frames))
    (prediction,) = gesture_model.recognize([shaken])
    assert (prediction.label, prediction.known) == ("wave_left", True)
    pipeline = gesture_model.model_.pipeline
    unstabilized = replace(pipeline, recipe=replace(pipeline.recipe, stabilize=False))
    assert "camera moves" in unstabilized.extract_features(Clip(shaken)).scene.warnings[0]


def test_exposure_change_is_not_motion(gesture_model):
    video = simulate_video("wave_left", NEW_SUBJECT)
    gains = np.where(np.arange(len(video.frames)) < 20, 1, 0.8)
    frames = (video.frames * gains[:, None, None]).astype("u1")
    (prediction,) = gesture_model.recognize([replace(video, frames=frames)])
    assert (prediction.label, prediction.warnings) == ("wave_left", [])


def test_grade_follows_range_of_motion(graded_model):
    expected = [(label, grade) for label in EXERCISES for grade in EXTENT_BY_GRADE]
    predictions = graded_model.recognize(
        [
            simulate_video(label, NEW_SUBJECT, extent=EXTENT_BY_GRADE[grade])
            for label, grade in expected
        ]
    )
    assert [(prediction.label, prediction.grade) for prediction in predictions] == expected


def test_still_clip_is_graded_within_requested_label(graded_model):
    (prediction,) = graded_model.recognize([STILL_VIDEO], label="kick")
    assert (prediction.label, prediction.grade, prediction.known) == ("kick", "none", True)


def test_other_exercise_than_requested_gives_warning(graded_model):
    (prediction,) = graded_model.recognize([simulate_video("abduction", NEW_SUBJECT)], label="kick")
    assert (prediction.label, prediction.known) == ("kick", False)
    assert "this looks more like abduction" in prediction.warnings


def test_left_sided_clip_is_mirrored(graded_model):
    right = simulate_video("abduction", NEW_SUBJECT, extent=0.5)
    left = replace(right, frames=right.frames[..., ::-1].copy())
    expected, mirrored, unmirrored = graded_model.recognize([right, Clip(left, side="left"), left])
    assert mirrored.confidence == pytest.approx(expected.confidence, abs=0.01)
    assert (mirrored.known, unmirrored.known) == (True, False)


def test_dark_clip_or_empty_box_is_not_a_known_grade_of_none(graded_model):
    video = simulate_video("kick", NEW_SUBJECT)
    clips = [replace(video, frames=video.frames // 10), Clip(video, box=(0, 0, 20, 20))]
    dark, empty_box = graded_model.recognize(clips, label="Kick")
    assert (dark.known, empty_box.known) == (False, False)
    assert "too dark" in dark.warnings[0]
    assert "outside it" in empty_box.warnings[0]


def test_model_box_scales_with_resolution_and_is_ignored_at_another_aspect_ratio():
    clips = [simulate_video(label, 0) for label in GESTURES]
    model = Recognizer("motion", locate=(20, 0, 160, 156)).fit(clips, GESTURES)
    assert model.model_.pipeline.get_box((416, 312)) == (40, 0, 320, 312)
    video = simulate_video(GESTURES[2], 0)
    doubled = Video(video.frames.repeat(2, 1).repeat(2, 2), video.times_s, (416, 312))
    # The subject is outside the model's box in the wider frame.
    background = replace(video, frames=np.full_like(video.frames, video.frames[0, 0, 0]))
    wide = concatenate_horizontally(background, video)
    assert model.predict([doubled, wide]).tolist() == [GESTURES[2]] * 2


@pytest.mark.parametrize("subjects", [None, [0] * 12 + [1]], ids=["unknown", "nearly one"])
def test_threshold_from_one_subject_accepts_unseen_subject(subjects):
    rows = [
        (simulate_video(label, 0, duration_s=duration_s), label)
        for label in GESTURES
        for duration_s in (2.5, 2.6, 2.7)
    ]
    extra_clip = Clip(rows[0][0], end_s=2.3) if subjects is None else simulate_video(GESTURES[0], 1)
    rows.append((extra_clip, GESTURES[0]))
    model = Recognizer("motion").fit(*zip(*rows, strict=True), groups=subjects)
    predictions = model.recognize([simulate_video(label, NEW_SUBJECT) for label in GESTURES])
    assert all(prediction.known for prediction in predictions)


def test_threshold_from_similar_subjects_accepts_unseen_subject():
    rows = [
        (simulate_video(label, 0, duration_s=duration_s), label, duration_s)
        for label in GESTURES
        for duration_s in (2.5, 2.6, 2.7)
    ]
    model = Recognizer("motion").fit(*zip(*rows, strict=True))
    clips = [simulate_video(label, NEW_SUBJECT) for label in [*GESTURES[:2], "squat"]]
    assert [prediction.known for prediction in model.recognize(clips)] == [True, True, False]
