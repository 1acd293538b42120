"""Simulated continuous recordings with known movements, and models trained on other subjects."""

from types import SimpleNamespace

import numpy as np
import pytest

from kineme import Video, read_dataset
from kineme.io.writers import write_events, write_video
from kineme.recognition.fitting import train_model
from kineme.recognition.recipes import MOTION
from kineme.recognition.serialization import save_model
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

MOVEMENT_S = 2.8
SCHEDULE = [("wave_left", 1.0), ("wave_left", 0.0), ("wave_left", 0.0), ("circle_clockwise", 1.5)]
"""Each movement's label, and the seconds of rest before it."""


def _simulate_session(kind, schedule, walk_s=0):
    """Return the `recording` of an unseen subject, with its true `labels` and `intervals_s`.

    The subject first walks away from the camera for `walk_s` seconds, and back at the end.
    """
    rate_hz, size = (25, (192, 144)) if kind == "video" else (80, (128, 128))
    rng, poses, intervals_s = np.random.default_rng(7), [], []
    for label, rest_s in schedule:
        movement_poses = simulate_movement(MOVEMENTS[label], rng, MOVEMENT_S, rate_hz)
        poses += [poses[-1] if poses else movement_poses[0]] * round(rest_s * rate_hz)
        start_s = walk_s + len(poses) / rate_hz
        intervals_s.append((start_s, start_s + MOVEMENT_S))
        poses += list(movement_poses)
    if walk_s:
        poses += [poses[-1]] * rate_hz
    body, walk_frame_count = BodyProportions.draw_random(rng), walk_s * rate_hz
    proximity = np.pad(np.zeros(len(poses)), walk_frame_count, "linear_ramp", end_values=1)
    padded_poses = np.pad(poses, [(walk_frame_count, walk_frame_count), (0, 0)], "edge")
    joints = compute_joint_positions(body, padded_poses) + proximity[:, None, None] * [0.3, 0, 1.5]
    frames = render_frames(joints, body, CameraView(), size, rng)
    if kind == "video":
        recording = Video.from_array(frames, rate_hz)
    else:
        recording = simulate_events(frames, rate_hz, rng)
    labels = [label for label, _ in schedule]
    return SimpleNamespace(recording=recording, labels=labels, intervals_s=intervals_s)


@pytest.fixture(scope="session")
def simulate_session():
    return _simulate_session


@pytest.fixture(scope="session")
def live_sessions(simulated_clips, tmp_path_factory):
    """By kind, a session of `SCHEDULE` that also has a `path`, a `model` and a `model_path`."""
    directory, sessions = tmp_path_factory.mktemp("live_sessions"), {}
    for kind in ("video", "events"):
        sessions[kind] = session = _simulate_session(kind, SCHEDULE)
        if kind == "video":
            session.path = directory / "long.mp4"
            write_video(session.path, session.recording.frames, 25)
        else:
            session.path = directory / "long.npz"
            write_events(session.path, session.recording)
        examples = read_dataset(simulated_clips / kind / "taught").examples
        session.model, _ = train_model(examples, MOTION)
        session.model_path = directory / f"{kind}.kineme"
        save_model(session.model, session.model_path)
    return sessions
