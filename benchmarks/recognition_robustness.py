"""The default recipe on unknown classes and disturbed clips, at 5 training clips per class.

    python benchmarks/recognition_robustness.py DATA

DATA holds the directories signs, actions, rehab, gestures and waves. Reading waves needs the extra
`events`.
"""

import os
import sys
from functools import partial
from pathlib import Path

import disturbances
import numpy as np

from kineme import Clip, evaluate, read_dataset
from kineme.io.recordings import RecordingKind
from kineme.recognition.adapters.base import compute_squared_distances
from kineme.recognition.extraction import stack_features
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

SHOTS = 5
OPEN_SET_DRAW_COUNT = 120
ACCURACY_DRAW_COUNT = 24


def fit_and_predict(evaluation, train, test, test_distances):
    """Train on undisturbed clips. Return the class of each output column, and the output."""
    present_classes, classes = np.unique(evaluation.true_classes[train], return_inverse=True)
    distances = evaluation.distances[:, train[:, None], train]
    groups = evaluation.splits.groups[train]
    state = MOTION.adapter.fit(distances, classes, groups, 0, groups_are_subjects=True)
    output = MOTION.adapter.predict_scores(state, test_distances[:, test[:, None], train])
    return present_classes, output


def measure_open_set_rates(evaluation, rng):
    """Return the acceptance rate of trained classes, and the rejection rate of unknown ones."""
    true_classes, class_count = evaluation.true_classes, len(evaluation.classes)
    is_accepted, is_unknown = [], []
    splits = evaluation.splits.draw_splits(true_classes, SHOTS, OPEN_SET_DRAW_COUNT, 0)
    for split_train, test in splits:
        unknown_classes = rng.permutation(class_count)[: class_count // 3]
        train = split_train[~np.isin(true_classes[split_train], unknown_classes)]
        _, output = fit_and_predict(evaluation, train, test, evaluation.distances)
        is_accepted.extend(output.is_in_distribution)
        is_unknown.extend(np.isin(true_classes[test], unknown_classes))
    is_accepted, is_unknown = np.array(is_accepted), np.array(is_unknown)
    return is_accepted[~is_unknown].mean(), 1 - is_accepted[is_unknown].mean()


def measure_accuracy(evaluation, test_distances):
    """Return the accuracy, given the distances from disturbed clips to undisturbed ones."""
    true_classes, is_correct = evaluation.true_classes, []
    for train, test in evaluation.splits.draw_splits(true_classes, SHOTS, ACCURACY_DRAW_COUNT, 0):
        present_classes, output = fit_and_predict(evaluation, train, test, test_distances)
        predicted_classes = present_classes[output.probabilities.argmax(axis=1)]
        is_correct.extend(predicted_classes == true_classes[test])
    return np.mean(is_correct)


def measure_disturbed_accuracies(data, evaluation, transforms, rng):
    pipeline = Pipeline.from_recipe(MOTION, data.examples[0].clip.kind, None, None)
    features_by_name = {name: [] for name in transforms}
    for example in data.examples:
        recording = pipeline.read_clip(example.clip)
        for name, transform in transforms.items():
            clip = Clip(transform(recording, rng))
            features_by_name[name].append(pipeline.extract_features(clip))
    clean_features = stack_features(features_by_name["clean"])
    accuracies = {}
    for name, features in features_by_name.items():
        distances = compute_squared_distances(stack_features(features), clean_features)
        accuracies[name] = measure_accuracy(evaluation, distances)
    return accuracies


def measure_warning_rates(data, rng):
    """Return the fraction of every fifth clip that gets a scene warning, by disturbance."""
    pipeline = Pipeline.from_recipe(MOTION, RecordingKind.VIDEO, None, None)
    clips = [example.clip for example in data.examples]
    transforms = {
        "original": lambda video: video,
        "camera shake": lambda video: disturbances.add_camera_shake(video, rng),
        "second subject": lambda video: disturbances.add_second_subject(
            video, clips[rng.integers(len(clips))].read()
        ),
    }
    has_warning = {name: [] for name in transforms}
    for clip in clips[::5]:
        video = clip.read()
        for name, transform in transforms.items():
            scene = pipeline.extract_features(Clip(transform(video))).scene
            has_warning[name].append(bool(scene.warnings))
    return {name: np.mean(flags) for name, flags in has_warning.items()}


def format_percentages(fractions):
    return ", ".join(f"{name} {100 * fraction:.1f}" for name, fraction in fractions.items())


def main(data_directory):
    rng = np.random.default_rng(0)
    wave_events = Clip(data_directory / "waves/faint_2.aedat4").read()
    noise = disturbances.extract_background_noise(wave_events)
    transforms = {
        "clean": lambda recording, _: recording,
        "40% dropped": disturbances.drop_frames,
        "noise and hot pixels": partial(disturbances.add_sensor_noise, noise=noise),
        "other speed": disturbances.scale_time,
        "other position": disturbances.pad_randomly,
    }
    for name in ("signs", "actions"):
        data = read_dataset(data_directory / name)
        evaluation = evaluate(data, recipe="motion")
        acceptance_rate, rejection_rate = measure_open_set_rates(evaluation, rng)
        rates = {"trained and accepted": acceptance_rate, "unknown and rejected": rejection_rate}
        print(name, format_percentages(rates))
        video_transforms = {"grain": disturbances.add_grain} if name == "actions" else {}
        accuracies = measure_disturbed_accuracies(
            data, evaluation, transforms | video_transforms, rng
        )
        print(name, format_percentages(accuracies), flush=True)
    for name in ("actions", "rehab", "gestures"):
        warning_rates = measure_warning_rates(read_dataset(data_directory / name), rng)
        print(name, "warnings:", format_percentages(warning_rates))


if __name__ == "__main__":
    os.environ["KINEME_CACHE"] = "off"
    main(Path(sys.argv[1]))
