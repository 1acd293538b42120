"""All measures of modules on real clips (section 4.3, A.7, A.11)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.dynamics.clustering import Clustering, clustering
from kineme.dynamics.confinement import Confinement, confinement
from kineme.dynamics.corruption import CLEAN, CORRUPTIONS
from kineme.dynamics.decoding import (
    TIME_BIN_COUNT,
    DecoderTrainer,
    Robustness,
    compute_held_out_accuracy,
    iterate_corrupted_clips,
    svm_robustness,
    trajectories,
)
from kineme.dynamics.input_gap import InputGap, input_gap
from kineme.dynamics.real_clips import RealClips
from kineme.dynamics.stepping import make_frame_predictor, make_zero_state, run_clips, step_of
from kineme.dynamics.synthetic import SyntheticAnalysis
from kineme.dynamics.traces import SalienceTrace, salience_trace
from kineme.errors import InputError
from kineme.modules.module import shipped
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.descriptors import average_time_bins

# Names of a model and of the input sources. They are keys of the JSON output.
CNN_MODEL = "3D CNN"
REAL_SOURCE = "real clips"
SYNTHETIC_SOURCE = "pretraining stimuli"
SECOND_SYNTHETIC_SOURCE = "more of them"

# Sample sizes. They bound the time of an analysis and the size of its page.
_MAX_CONFINEMENT_CLIPS = 150
_MAX_CONFINEMENT_STEPS = 3000
_EXAMPLES_PER_CLASS = 3


@dataclass(frozen=True)
class TransferAnalysis:
    """The results of several models on one data set.

    Attributes
    ----------
    clips
        The data set.
    confinement
        By model, and then by input source.
    robustness
        Decoding accuracy under corruption, by model.
    input_gap
        The distance between the real clips and the pretraining stimuli.
    example_trajectories
        By class, the projected states (time, 3) of up to three clips, under the first model.
    example_traces
        By class, the traces of the same clips under the bundled salience module.
    clusterings
        By descriptor.
    """

    clips: RealClips
    confinement: dict[str, dict[str, Confinement]]
    robustness: dict[str, Robustness]
    input_gap: InputGap
    example_trajectories: list[list[Floats]]
    example_traces: list[list[SalienceTrace]]
    clusterings: dict[str, Clustering]


def analyze_transfer(
    models: Mapping[str, SyntheticAnalysis],
    clips: RealClips,
    synthetic_frames: Array,
    *,
    train_cnn: DecoderTrainer | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> TransferAnalysis:
    """Measure how modules that were pretrained on synthetic stimuli respond to real clips.

    Parameters
    ----------
    models
        Each module with its pretraining manifold, by name.
    clips
        The real clips.
    synthetic_frames
        New pretraining stimuli (clips, time, 42, 42), for comparison.
    train_cnn
        Trains a 3D CNN to compare with, once per fold. None omits it.
    seed
        Seed of the samples and corruptions.
    progress
        Called after each descriptor and each corruption.
    """
    clusterings = {}
    for name, features in clips.descriptors.items():
        clusterings[name] = clustering(features, clips.true_classes, seed)
        progress("clustering", len(clusterings), len(clips.descriptors))

    sources = {SYNTHETIC_SOURCE: list(synthetic_frames), REAL_SOURCE: clips.frames}
    confinements = {
        name: {
            source: measure_confinement(model, source_clips, seed)
            for source, source_clips in sources.items()
        }
        for name, model in models.items()
    }
    # The gap between two halves of the stimuli is the baseline for that of the real clips.
    gap_sources = {
        SYNTHETIC_SOURCE: list(synthetic_frames[::2]),
        SECOND_SYNTHETIC_SOURCE: list(synthetic_frames[1::2]),
        REAL_SOURCE: clips.frames,
    }
    examples = _sample_examples(clips, seed)
    first_model = next(iter(models.values()))
    step, start = step_of(first_model.module), make_zero_state(first_model.module)
    predict_position = make_frame_predictor(shipped("salience"))
    return TransferAnalysis(
        clips=clips,
        confinement=confinements,
        robustness=measure_robustness(
            models, clips, train_cnn=train_cnn, seed=seed, progress=progress
        ),
        input_gap=input_gap(gap_sources, seed),
        example_trajectories=[
            run_clips(step, class_clips, start, first_model.manifold.project_states)
            for class_clips in examples
        ],
        example_traces=[
            [salience_trace(predict_position, clip) for clip in class_clips]
            for class_clips in examples
        ],
        clusterings=clusterings,
    )


def measure_confinement(
    model: SyntheticAnalysis, clips: Sequence[Array], seed: int = 0
) -> Confinement:
    """Measure confinement over a sample of the steps between two frames that are not empty.

    Empty frames are excluded, because without input a state only decays.

    Parameters
    ----------
    model
        A module with its pretraining manifold.
    clips
        The binary frames (time, 42, 42) of each clip.
    seed
        Seed of the sample.

    Raises
    ------
    InputError
        If no sampled clip has two consecutive frames that are not empty.
    """
    rng = np.random.default_rng([seed, 13])
    sample = [clips[index] for index in rng.permutation(len(clips))[:_MAX_CONFINEMENT_CLIPS]]
    states = np.vstack(run_clips(step_of(model.module), sample, make_zero_state(model.module)))
    # The last frame of each clip counts as empty, so that no step spans two clips.
    is_active = np.concatenate([np.append(clip[:-1].any(axis=(1, 2)), False) for clip in sample])
    step_indices = np.flatnonzero(is_active[:-1] & is_active[1:])
    if not len(step_indices):
        raise InputError(
            f"none of {len(sample)} clips shows movement in two consecutive frames",
            "Check the region given with `locate=`.",
        )
    step_indices = rng.permutation(step_indices)[:_MAX_CONFINEMENT_STEPS]
    return confinement(model.manifold, states[step_indices], states[step_indices + 1], seed)


def measure_robustness(
    models: Mapping[str, SyntheticAnalysis],
    clips: RealClips,
    *,
    train_cnn: DecoderTrainer | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Robustness]:
    """Measure each model's decoding accuracy on the same corrupted clips and the same folds.

    Parameters
    ----------
    models
        Each module with its pretraining manifold, by name.
    clips
        The real clips.
    train_cnn
        Trains a 3D CNN on the clean frames, once per fold. None omits it.
    seed
        Seed of the corruptions.
    progress
        Called after each corruption.

    Returns
    -------
    The result of each of `models` and, under `CNN_MODEL`, that of the CNN.
    """
    features: dict[str, dict[str, Floats]] = {name: {} for name in models}
    binned_frames = {}
    corrupted_versions = iterate_corrupted_clips(clips.frames, seed)
    for completed, (corruption, corrupted_clips) in enumerate(corrupted_versions, 1):
        for name, model in models.items():
            step, start = step_of(model.module), make_zero_state(model.module)
            features[name][corruption] = trajectories(step, model.manifold, corrupted_clips, start)
        if train_cnn:
            binned_frames[corruption] = np.stack(
                [average_time_bins(clip, TIME_BIN_COUNT) for clip in corrupted_clips]
            )
        progress("corrupting clips", completed, len(CORRUPTIONS))

    true_classes, folds = clips.true_classes, clips.splits.folds
    results = {name: svm_robustness(features[name], true_classes, folds) for name in models}
    if train_cnn:
        accuracy = compute_held_out_accuracy(
            train_cnn, binned_frames[CLEAN], binned_frames, true_classes, folds
        )
        results[CNN_MODEL] = Robustness(trained_on_clean=accuracy)
    return results


def _sample_examples(clips: RealClips, seed: int) -> list[list[Bytes]]:
    """Return the frames of up to `_EXAMPLES_PER_CLASS` random clips of each class."""
    rng = np.random.default_rng([seed, 12])
    examples = []
    for class_index in range(len(clips.classes)):
        indices = rng.permutation(np.flatnonzero(clips.true_classes == class_index))
        examples.append([clips.frames[index] for index in indices[:_EXAMPLES_PER_CLASS]])
    return examples
