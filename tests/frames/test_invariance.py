"""Aligned frames and labels must not depend on the sensor size or the frame rate."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from kineme import Recognizer, read_dataset
from kineme.io.clips import Clip
from kineme.io.writers import write_video
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import RECIPES
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)


def render_movement(movement, rate_hz, size, duration_s):
    rng = np.random.default_rng(7)
    body = BodyProportions.draw_random(rng)
    poses = simulate_movement(MOVEMENTS[movement], rng, duration_s, rate_hz)
    return render_frames(
        compute_joint_positions(body, poses), body, CameraView(), size, np.random.default_rng(1)
    )


def train_recognizer(directory):
    examples = read_dataset(directory).examples
    return Recognizer().fit(
        [example.clip for example in examples], [example.label for example in examples]
    )


@pytest.fixture(scope="module")
def circle_events():
    """Clockwise on a small sensor, clockwise on a large one, and anticlockwise on a small one."""

    def record_events(movement, size):
        return simulate_events(
            render_movement(movement, 50, size, 1.6), 50, np.random.default_rng(0)
        )

    small, large = (128, 128), (1280, 720)
    return [
        record_events("circle_clockwise", small),
        record_events("circle_clockwise", large),
        record_events("circle_anticlockwise", small),
    ]


@pytest.mark.parametrize(
    ("recipe", "locate", "view"),
    [("default", None, "changes"), ("paper", None, "coarse")],
)
def test_small_and_large_sensors_give_similar_frames(circle_events, recipe, locate, view):
    pipeline = Pipeline.from_recipe(RECIPES[recipe], "events", locate, None)
    frames = [
        pipeline.preprocess_clip(Clip(events), events)[0].get_frames(view)
        for events in circle_events
    ]
    blurred = [gaussian_filter(f.astype(float), f.shape[-1] / 32, axes=(-2, -1)) for f in frames]
    _, same_correlation, other_correlation = np.corrcoef([array.ravel() for array in blurred])[0]
    assert same_correlation > max(0.75, other_correlation + 0.2)


def test_model_trained_on_small_sensor_classifies_large_sensor(simulated_clips, circle_events):
    model = train_recognizer(simulated_clips / "events" / "taught")
    assert list(model.predict(circle_events)) == ["circle_clockwise"] * 2 + ["circle_anticlockwise"]


def test_label_is_same_at_15_and_60_hz(simulated_clips, tmp_path):
    model = train_recognizer(simulated_clips / "video" / "taught")
    for movement in model.classes_:
        paths = {rate_hz: tmp_path / f"{rate_hz}.mp4" for rate_hz in (15, 60)}
        for rate_hz, path in paths.items():
            write_video(path, render_movement(movement, rate_hz, (192, 144), 2.8), rate_hz)
        assert list(model.predict(list(paths.values()))) == [movement, movement]
