"""Model files that earlier releases wrote must open and give the same predictions."""

import json
from pathlib import Path

import numpy as np
import pytest

from kineme import Clip, Events, Recognizer, Video

MODEL_DIRECTORY = Path(__file__).parent / "stored_models"
EXPECTED_PROBABILITIES = json.loads((MODEL_DIRECTORY / "answers.json").read_text())


def simulate_moving_block(kind, x_speed, y_speed):
    """Return a recording of a block that translates at these speeds, in pixels per frame."""
    frames = np.full((24, 96, 128), 60, np.uint8)
    for frame_index, frame in enumerate(frames):
        x, y = 55 + x_speed * (frame_index - 12), 40 + y_speed * (frame_index - 12)
        frame[y : y + 18, x : x + 11] = 200
    if kind == "video":
        return Video.from_array(frames, 15)
    differences = np.diff(frames.astype(int), axis=0)
    t, y, x = np.nonzero(differences)
    return Events.from_arrays(t * 30_000, x, y, differences[t, y, x] > 0, (128, 96))


@pytest.mark.parametrize("name", EXPECTED_PROBABILITIES)
def test_stored_model_gives_recorded_predictions(name):
    recognizer = Recognizer.load(MODEL_DIRECTORY / f"{name}.kineme")
    kind = name.split("-")[1]
    diagonal, right, down = (
        simulate_moving_block(kind, *speeds) for speeds in [(2, 2), (3, 0), (0, 3)]
    )
    probabilities = recognizer.predict_proba([diagonal])[0]
    np.testing.assert_allclose(probabilities, EXPECTED_PROBABILITIES[name], atol=0.01)
    assert recognizer.predict([right, down]).tolist() == ["right", "down"]
    # A training clip must still give the stored features, whatever the defaults are now.
    features = recognizer.model_.pipeline.extract_features(Clip(right))
    assert recognizer.model_.compute_distances([features]).min(axis=2).max() < 0.01
