from dataclasses import replace

import numpy as np
import pytest

from kineme import evaluate, read_dataset
from kineme.dynamics.real_clips import read_real_clips
from kineme.io.recordings import RecordingKind
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import PAPER


@pytest.mark.parametrize("split", ["folds", "given", "official"])
def test_real_clips_have_frames_and_splits_of_evaluate(simulated_clips, split):
    training = read_dataset(simulated_clips / "events/taught")
    test = read_dataset(simulated_clips / "events/new")
    datasets = {
        "folds": [training],
        "given": [training, test],
        "official": [replace(training, held_out=test)],
    }[split]
    clips, expected = read_real_clips(*datasets), evaluate(*datasets, recipe="paper")
    assert clips.splits.description == expected.splits.description
    for shots in (1, None):
        np.testing.assert_equal(
            clips.splits.draw_splits(clips.true_classes, shots, 4, 0),
            expected.splits.draw_splits(expected.true_classes, shots, 4, 0),
        )
    pipeline = Pipeline.from_recipe(PAPER, RecordingKind.EVENTS, None, (128, 128))
    clip = training.examples[2].clip
    outputs, _ = pipeline.preprocess_clip(clip, pipeline.read_clip(clip))
    np.testing.assert_array_equal(clips.frames[2], outputs.get_frames("coarse"))
