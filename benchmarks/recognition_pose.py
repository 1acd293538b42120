"""The recipes on camera video: accuracy, calibration, a shaking camera and a second person.

    python benchmarks/recognition_pose.py DATA

DATA holds the directories gestures and exercises. Each subject is left out in turn.
"""

import argparse
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from kineme import Clip, Video, evaluate, read_dataset
from kineme.progress import ignore_progress
from kineme.recognition.adapters.base import compute_squared_distances
from kineme.recognition.extraction import extract_features_batch, stack_features
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import DEFAULT, POSE
from kineme.runtime.parallel import map_in_threads

DISTURBED_CLIP_STRIDE = 5
SHAKE_FRACTION_OF_WIDTH = 0.02
BYSTANDER_SCALE = 0.75


def print_accuracy(title, evaluation, descriptors=None):
    results = [evaluation.result(shots, descriptors=descriptors) for shots in (1, 5, None)]
    accuracies = " / ".join(f"{100 * result.accuracy:.1f}" for result in results)
    errors = " / ".join(f"{result.calibration_error:.3f}" for result in results)
    print(f"{title:24}{accuracies}   calibration {errors}", flush=True)


def read_color_frames(clip):
    """Return RGB frames (time, rows, columns, 3) and their mean rate in Hz."""
    video = clip.read()
    frames = np.array(list(video.iter_color_frames(list(range(len(video.times_s))))))
    return frames, (len(frames) - 1) / np.ptp(video.times_s)


def shake_camera(example, examples, rng):
    """Translate each frame by a sum of sinusoids of 0.5 to 3 Hz, with a peak of 2% of the width."""
    frames, rate_hz = read_color_frames(example.clip)
    height, width = frames.shape[1:3]
    times_s = np.arange(len(frames))[:, None, None] / rate_hz
    cycles = rng.uniform(0.5, 3, (2, 3)) * times_s + rng.random((2, 3))
    shifts = np.sin(2 * np.pi * cycles).sum(axis=2)
    shifts *= SHAKE_FRACTION_OF_WIDTH * width / np.abs(shifts).max(axis=0)
    for frame, shift in zip(frames, shifts, strict=True):
        matrix = np.c_[np.eye(2), shift]
        frame[:] = cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    return Video.from_array(frames, rate_hz)


def add_bystander(example, examples, rng):
    """Append the middle of another subject's clip at the same distance, scaled down, on a side."""
    frames, rate_hz = read_color_frames(example.clip)
    candidates = [
        other
        for other in examples
        if other.subject != example.subject
        and other.label not in (example.label, "static")
        and other.name.split("_")[-1] == example.name.split("_")[-1]
    ]
    other_frames, _ = read_color_frames(candidates[rng.integers(len(candidates))].clip)
    height, width = frames.shape[1:3]
    strip_height, strip_width = round(BYSTANDER_SCALE * height), round(BYSTANDER_SCALE * width / 2)
    strips = np.full((len(frames), height, strip_width, 3), 128, np.uint8)
    for index, strip in enumerate(strips):
        middle = other_frames[index * len(other_frames) // len(frames), :, width // 4 : -width // 4]
        strip[-strip_height:] = cv2.resize(middle, (strip_width, strip_height))
    parts = [frames, strips] if rng.integers(2) else [strips, frames]
    return Video.from_array(np.concatenate(parts, axis=2), rate_hz)


def extract_disturbed_features(pipeline, disturb, examples, index):
    video = disturb(examples[index], examples, np.random.default_rng(index))
    return pipeline.extract_features(Clip(video))


def score_clips(evaluation, distances, clip_indices, shots):
    """Return the accuracy on some clips, given their `distances` to all undisturbed clips."""
    classes, adapter, is_correct = evaluation.true_classes, evaluation.recipe.adapter, []
    for train, test in evaluation.splits.draw_splits(classes, shots, evaluation.draws, 0):
        rows = np.flatnonzero(np.isin(clip_indices, test))
        state = adapter.fit(
            evaluation.distances[:, train[:, None], train],
            classes[train],
            evaluation.splits.groups[train],
            0,
            groups_are_subjects=True,
            priors=evaluation.priors,
        )
        output = adapter.predict_scores(state, distances[:, rows[:, None], train])
        is_correct += list(output.probabilities.argmax(axis=1) == classes[clip_indices[rows]])
    return 100 * np.mean(is_correct)


def print_disturbed_accuracy(evaluation, examples):
    pipeline = Pipeline.from_recipe(DEFAULT, "video", None, None)
    batch = extract_features_batch(pipeline, [e.clip for e in examples], ignore_progress)
    references = stack_features(list(batch.values.values()))
    indices = np.arange(0, len(examples), DISTURBED_CLIP_STRIDE)
    for title, disturb in [("steady", None), ("shaken", shake_camera), ("joined", add_bystander)]:
        distances = evaluation.distances[:, indices]
        if disturb:
            extract = partial(extract_disturbed_features, pipeline, disturb, examples)
            features = map_in_threads(extract, indices.tolist(), title, ignore_progress)
            distances = compute_squared_distances(stack_features(features), references)
        accuracies = [score_clips(evaluation, distances, indices, shots) for shots in (5, None)]
        print(
            f"{len(indices)} clips, {title:14}{accuracies[0]:.1f} / {accuracies[1]:.1f}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    directory = parser.parse_args().data
    for name in ("exercises", "gestures"):
        data = read_dataset(directory / name)
        default = evaluate(data)
        print_accuracy(f"{name}, {default.recipe.name}", default)
        print_accuracy(f"{name}, pose", default, list(POSE.descriptors))
        print_accuracy(f"{name}, motion", evaluate(data, recipe="motion"))
    print_disturbed_accuracy(default, data.examples)


if __name__ == "__main__":
    main()
