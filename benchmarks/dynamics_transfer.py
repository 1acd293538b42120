"""Transfer of the modules, their controls and a 3D CNN: python benchmarks/dynamics_transfer.py DATA

DATA holds the sets signs, actions and rehab. Two controls are pretrained on the same clouds for
the same steps, one on position and direction and one on direction alone, and saved in --controls.
Intervals are Wilson's at 95% over the test clips, or Student's over the test subjects.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from kineme import read_dataset
from kineme.cli.console import format_table
from kineme.dynamics.analysis import make_cnn_trainer
from kineme.dynamics.corruption import CLEAN, CORRUPTIONS
from kineme.dynamics.decoding import svm_robustness, trajectories
from kineme.dynamics.manifold import fit_manifold
from kineme.dynamics.real_clips import read_real_clips
from kineme.dynamics.stepping import make_zero_state, step_of
from kineme.dynamics.synthetic import analyze_synthetic, generate_probe_stimuli
from kineme.dynamics.transfer import measure_confinement, measure_robustness
from kineme.io.recordings import RecordingKind
from kineme.modules.module import Module, shipped
from kineme.modules.tasks import CONTROL_TASKS, TASKS
from kineme.simulate.stimuli import Stimuli
from kineme.training.initialization import initialize_module
from kineme.training.pretrain import pretrain
from kineme.workflows.simulated_clips import write_simulated_clips

ENTANGLED_TASK = CONTROL_TASKS["position-direction"]
SIMULATED_SUBJECT_COUNT = 64
"""The first half train, and the others test."""
UNTRAINED_SEED_COUNT = 5
MAX_CNN_CLIP_COUNT = 200
"""On all of signs, the CNN takes minutes per fold. baselines.py compares with it there."""


def generate_direction_clouds(rng, clip_count, length):
    """Generate the entangled task's stimuli without their position targets."""
    stimuli = ENTANGLED_TASK.stimuli(rng, clip_count, length)
    return Stimuli(stimuli.frames, {"direction": stimuli.targets["direction"]})


DIRECTION_ONLY_TASK = replace(
    ENTANGLED_TASK,
    stimuli=generate_direction_clouds,
    readouts={"direction": ENTANGLED_TASK.readouts["direction"]},
)


def load_or_pretrain(path, task):
    if not path.exists():
        pretrain(task).save(path)
    return Module.load(path)


def analyze_models(controls_directory):
    modules = {name: (shipped(name), TASKS[name]) for name in ("direction", "velocity", "salience")}
    modules["untrained"] = initialize_module(TASKS["direction"]), TASKS["direction"]
    controls = {"position-direction": ENTANGLED_TASK, "direction-alone": DIRECTION_ONLY_TASK}
    for name, task in controls.items():
        modules[name] = load_or_pretrain(controls_directory / f"{name}.safetensors", task), task
    return {
        name: analyze_synthetic(module, task, generate_probe_stimuli(task))
        for name, (module, task) in modules.items()
    }


def select_classes(directory, classes):
    """Return the clips whose label, or pair of label and grade, is one of `classes`."""
    data = read_dataset(directory)
    examples = [
        example
        for example in data.examples
        if example.label in classes or (example.label, example.grade) in classes
    ]
    return replace(data, examples=examples)


def iterate_problems(data_directory, temporary_directory):
    circles, waves = ("circle_clockwise", "circle_anticlockwise"), ("wave_left", "wave_right")
    directories = temporary_directory / "training", temporary_directory / "test"
    halves = np.split(np.arange(SIMULATED_SUBJECT_COUNT), 2)
    for directory, subjects in zip(directories, halves, strict=True):
        write_simulated_clips(
            directory, RecordingKind.EVENTS, subjects.tolist(), movements=circles + waves
        )
    abductions = [("shoulder_abduction", grade) for grade in ("none", "full")]
    problems = {
        "simulated circles": (directories, circles),
        "simulated waves": (directories, waves),
        "actions, circles": ([data_directory / "actions"], ["action09", "action10"]),
        "actions, swipes": ([data_directory / "actions"], ["action01", "action02"]),
        "rehab, none or full": ([data_directory / "rehab"], abductions),
    }
    for title, (paths, classes) in problems.items():
        yield title, read_real_clips(*(select_classes(path, classes) for path in paths))
    yield "signs", read_real_clips(read_dataset(data_directory / "signs"))


def measure_subject_accuracies(module, manifold, clips):
    """Return the accuracy in percent on each fold of the clean clips."""
    features = {
        CLEAN: trajectories(step_of(module), manifold, clips.frames, make_zero_state(module))
    }
    results = (svm_robustness(features, clips.true_classes, [fold]) for fold in clips.splits.folds)
    return np.array([100 * result.trained_on_clean[CLEAN] for result in results])


def print_gain_over_untrained(model, clips):
    """Compare the direction module with the mean of several untrained ones, subject by subject."""
    task, untrained_accuracies = TASKS["direction"], []
    stimuli = generate_probe_stimuli(task).changing
    for seed in range(UNTRAINED_SEED_COUNT):
        module = initialize_module(task, seed)
        manifold = fit_manifold(module.compute_states(stimuli.frames), stimuli.targets)
        untrained_accuracies.append(measure_subject_accuracies(module, manifold, clips))
    trained = measure_subject_accuracies(model.module, model.manifold, clips)
    untrained = np.mean(untrained_accuracies, axis=0)
    low, high = stats.ttest_rel(trained, untrained).confidence_interval()
    print(f"By subject: direction {trained.round()}, untrained {untrained.round()}")
    print(f"Untrained, by seed: {np.mean(untrained_accuracies, axis=1).round(1)}")
    print(f"Gain: {np.mean(trained - untrained):.1f} points ({low:.1f} to {high:.1f})")


def format_interval(accuracy, clip_count):
    low, high = stats.binomtest(round(accuracy * clip_count), clip_count).proportion_ci(
        method="wilson"
    )
    return f"{100 * low:.0f} to {100 * high:.0f}"


def measure_transfer_table(models, clips, test_count):
    """Each cell is the accuracy after training on clean clips / on the same corruption."""
    rows = []
    train_cnn = make_cnn_trainer() if len(clips.frames) <= MAX_CNN_CLIP_COUNT else None
    for name, robustness in measure_robustness(models, clips, train_cnn=train_cnn).items():
        accuracies = [robustness.trained_on_clean]
        if robustness.trained_on_corrupted:
            accuracies.append(robustness.trained_on_corrupted)
        cells = [
            "/".join(f"{100 * accuracy[corruption]:.0f}" for accuracy in accuracies)
            for corruption in CORRUPTIONS
        ]
        alignment = "-"
        if name in models:
            confinement = measure_confinement(models[name], clips.frames)
            chance = np.median(confinement.chance_alignment)
            alignment = f"{np.median(confinement.alignment):.2f} ({chance:.2f})"
        interval = format_interval(robustness.trained_on_clean[CLEAN], test_count)
        rows.append([name, *cells, interval, alignment])
    return format_table(["", *CORRUPTIONS, "interval of clean", "tangent cosine (chance)"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--controls", type=Path, default=Path("controls"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    models = analyze_models(arguments.controls)
    for name, model in models.items():
        accuracy = {key: round(value, 3) for key, value in model.settled_scores.accuracy.items()}
        print(f"{name}: participation ratio {model.manifold.participation_ratio:.2f}, {accuracy}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for title, clips in iterate_problems(arguments.data, Path(temporary_directory)):
            test_count = sum(len(test_indices) for _, test_indices in clips.splits.folds)
            counts = f"{test_count} of {len(clips.true_classes)} clips tested"
            print(f"\n{title}: {counts}, {clips.splits.description}")
            print(measure_transfer_table(models, clips, test_count), flush=True)
        print_gain_over_untrained(models["direction"], clips)


if __name__ == "__main__":
    os.environ["KINEME_CACHE"] = "off"
    main()
