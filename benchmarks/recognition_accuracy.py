"""Accuracy of the recipes and their peers, with leave-one-subject-out cross-validation.

    pip install -r benchmarks/requirements-recognition.txt
    python benchmarks/recognition_accuracy.py DATA [--landmarks DIRECTORY] [--person]

DATA holds the directories signs, actions, rehab and gestures. pose_landmarks.py writes DIRECTORY.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from recognition_peers import (
    build_untrained_recipe,
    compute_optical_flow_descriptors,
    compute_pose_descriptors,
)

from kineme import evaluate, read_dataset
from kineme.recognition.adapters.base import compute_squared_distances
from kineme.recognition.adapters.svm import SvmFusion
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

FUSION_VARIANTS = {
    "paper, static": SvmFusion("static"),
    "paper, from zero": SvmFusion(prior_count=1e-9),
}


def print_accuracy(dataset_name, method, evaluation):
    """Print the accuracy at 1, 5 and all clips per class, and the calibration error at 5."""
    results = [evaluation.result(shots) for shots in (1, 5, None)]
    accuracies = " / ".join(f"{100 * result.accuracy:.1f}" for result in results)
    calibration_error = results[1].calibration_error
    print(
        f"{dataset_name:9}{method:20}{accuracies}   calibration {calibration_error:.3f}", flush=True
    )


def replace_descriptors(evaluation, clip_descriptors):
    """Return `evaluation` on other features, given as one dictionary per clip."""
    features = {
        name: np.array([descriptors[name] for descriptors in clip_descriptors], np.float32)
        for name in clip_descriptors[0]
    }
    recipe = replace(evaluation.recipe, descriptors=dict.fromkeys(features))
    distances = compute_squared_distances(features, features)
    priors = recipe.build_kernel_priors(features)
    return replace(evaluation, recipe=recipe, distances=distances, priors=priors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--landmarks", type=Path)
    parser.add_argument("--person", action="store_true", help="needs the pose networks")
    arguments = parser.parse_args()
    for name in ("signs", "actions", "rehab", "gestures"):
        data = read_dataset(arguments.data / name)
        default = evaluate(data, recipe="motion")
        print_accuracy(name, "motion", default)
        if arguments.person and name == "gestures":
            print_accuracy(name, "motion, person", evaluate(data, recipe="motion", locate="person"))
        paper = evaluate(data, recipe="paper")
        print_accuracy(name, "paper", paper)
        for method, adapter in FUSION_VARIANTS.items():
            recipe = replace(paper.recipe, adapter=adapter)
            print_accuracy(name, method, replace(paper, recipe=recipe))
        print_accuracy(name, "untrained cell", evaluate(data, recipe=build_untrained_recipe()))
        pipeline = Pipeline.from_recipe(MOTION, data.examples[0].clip.kind, None, None)
        flows = [compute_optical_flow_descriptors(pipeline, e.clip) for e in data.examples]
        print_accuracy(name, "optical flow", replace_descriptors(default, flows))
        if arguments.landmarks and (arguments.landmarks / f"{name}.npz").exists():
            landmarks = np.load(arguments.landmarks / f"{name}.npz")
            poses = [compute_pose_descriptors(landmarks[e.name]) for e in data.examples]
            print_accuracy(name, "MediaPipe Pose", replace_descriptors(default, poses))


if __name__ == "__main__":
    os.environ["KINEME_CACHE"] = "off"
    main()
