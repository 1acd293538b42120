"""The deep baselines, at reduced sizes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from kineme import InputError
from kineme.modules.tasks import Readout, Task
from kineme.simulate.stimuli import Stimuli
from kineme.training.baselines import BASELINES, train_baseline, train_frame_cnn

CLASSES = np.array([3, 7] * 6)


def generate_clips(seed):
    """Return noise, with a rectangle on the right for class 3 and on the left for class 7."""
    rng = np.random.default_rng(seed)
    clips = [(rng.random((rng.integers(5, 9), 42, 42)) < 0.02).astype(np.uint8) for _ in CLASSES]
    for clip, clip_class in zip(clips, CLASSES, strict=True):
        columns = slice(2, 20) if clip_class == 7 else slice(30, 36)
        clip[:, 5:35, columns] = 1
    return clips


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_classifies_unseen_clips(name):
    width = 4 if name.startswith("resnet") else 16
    small = replace(BASELINES[name], width=width, frames=2, epochs=18, batch=6, learning_rate=2e-3)
    classify_clips = train_baseline(small, generate_clips(0), CLASSES)
    assert (classify_clips(generate_clips(1)) == CLASSES).mean() > 0.9


@pytest.mark.parametrize(("name", "expected_millions"), [("resnet10", 14.4), ("resnet50", 46.2)])
def test_resnet_has_standard_parameter_count(name, expected_millions):
    with torch.device("meta"):
        network = BASELINES[name].build_network(10)
    parameter_count = sum(weights.numel() for weights in network.parameters())
    assert parameter_count / 1e6 == pytest.approx(expected_millions, abs=0.1)


def test_divergence_raises_input_error():
    unstable = replace(BASELINES["rnn"], width=4, frames=2, learning_rate=1e30)
    with pytest.raises(InputError, match="diverged"):
        train_baseline(unstable, generate_clips(0), CLASSES)


def test_vivit_rejects_width_not_divisible_by_head_count():
    with pytest.raises(InputError, match="multiple of 16"):
        replace(BASELINES["vivit"], width=40)


def test_frame_cnn_classifies_the_current_frame():
    def generate_flashes(rng, clip_count, frame_count):
        is_on = rng.integers(2, size=(clip_count, frame_count))
        frames = np.zeros((clip_count, frame_count, 42, 42), np.uint8)
        frames[is_on == 1, 10:20] = 1
        return Stimuli(frames, {"flash": is_on})

    task = Task(generate_flashes, {"flash": Readout(2, 1)}, steps=0, length=8)
    classify_frames = train_frame_cnn(task, steps=30)
    stimuli = generate_flashes(np.random.default_rng(9), 5, 12)
    assert (classify_frames(stimuli.frames)["flash"] == stimuli.targets["flash"]).mean() > 0.9
