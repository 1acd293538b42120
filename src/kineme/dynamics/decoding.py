"""Classifying clean and corrupted real clips from three principal components (A.7)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.svm import SVC

from kineme.arrays import Array, Floats, Integers
from kineme.dynamics.corruption import CLEAN, CORRUPTIONS
from kineme.dynamics.manifold import Manifold
from kineme.dynamics.stepping import Step, run_clips
from kineme.recognition.descriptors import average_time_bins
from kineme.recognition.splits import Split

TIME_BIN_COUNT = 16
"""Every decoder sees a clip as its means over this many equal time bins."""

Decoder: TypeAlias = Callable[[Array], Integers]
"""Maps features (clips, ...) to predicted class indices (clips)."""
DecoderTrainer: TypeAlias = Callable[[Array, Integers], Decoder]
"""Trains a decoder on features (clips, ...) and their class indices (clips)."""


@dataclass(frozen=True)
class Robustness:
    """The held-out accuracy of a decoder, from 0 to 1, by corruption of the test clips.

    Attributes
    ----------
    trained_on_clean
        After training on clean clips.
    trained_on_corrupted
        After training on clips with the same corruption. None if that was not measured.
    """

    trained_on_clean: dict[str, float]
    trained_on_corrupted: dict[str, float] | None = None


def iterate_corrupted_clips(
    clips: Sequence[Array], seed: int = 0
) -> Iterator[tuple[str, list[Array]]]:
    """Yield the name of each corruption with the corrupted clips.

    They are generated one corruption at a time, because insertion makes clips five times as long.

    Parameters
    ----------
    clips
        The frames (time, ...) of each clip.
    seed
        Seed of the corruptions.
    """
    rng = np.random.default_rng([seed, 6])
    for name, corrupt in CORRUPTIONS.items():
        yield name, [corrupt(clip, rng) for clip in clips]


def trajectories(step: Step, manifold: Manifold, clips: Sequence[Array], start: Floats) -> Floats:
    """Project each clip's states onto the manifold's components, and average them in time bins.

    Parameters
    ----------
    step
        The network's step function.
    manifold
        The manifold of the network's states under its pretraining stimuli.
    clips
        The frames (time, ...) of each clip.
    start
        The initial state (units).

    Returns
    -------
    Shape (clips, 16, 3).
    """
    projections = run_clips(step, clips, start, manifold.project_states)
    return np.stack([average_time_bins(projection, TIME_BIN_COUNT) for projection in projections])


def compute_held_out_accuracy(
    train_decoder: DecoderTrainer,
    training_features: Array,
    test_features: Mapping[str, Array],
    true_classes: Integers,
    folds: Sequence[Split],
) -> dict[str, float]:
    """Train one decoder per fold, and test it on several versions of the held-out clips.

    Parameters
    ----------
    train_decoder
        Called once per fold.
    training_features
        The features (clips, ...) of all clips. Each fold trains on its own training rows.
    test_features
        The features (clips, ...) of all clips, by corruption.
    true_classes
        The class index (clips) of each clip.
    folds
        Pairs of training indices and test indices.

    Returns
    -------
    The fraction of correct predictions over all folds, by corruption.
    """
    is_correct: dict[str, list[Array]] = {name: [] for name in test_features}
    for train_indices, test_indices in folds:
        decode = train_decoder(training_features[train_indices], true_classes[train_indices])
        for name, features in test_features.items():
            is_correct[name].append(decode(features[test_indices]) == true_classes[test_indices])
    return {name: float(np.concatenate(masks).mean()) for name, masks in is_correct.items()}


def svm_robustness(
    features_by_corruption: Mapping[str, Array], true_classes: Integers, folds: Sequence[Split]
) -> Robustness:
    """Measure the held-out accuracy of an RBF support vector machine under each corruption.

    Parameters
    ----------
    features_by_corruption
        The features (clips, ...) of all clips, by corruption. It must have the key "clean".
    true_classes
        The class index (clips) of each clip.
    folds
        Pairs of training indices and test indices.
    """
    trained_on_clean = compute_held_out_accuracy(
        _train_svm, features_by_corruption[CLEAN], features_by_corruption, true_classes, folds
    )
    trained_on_corrupted: dict[str, float] = {}
    for name, features in features_by_corruption.items():
        trained_on_corrupted |= compute_held_out_accuracy(
            _train_svm, features, {name: features}, true_classes, folds
        )
    return Robustness(trained_on_clean, trained_on_corrupted)


def _train_svm(features: Array, classes: Integers) -> Decoder:
    """Train scikit-learn's default SVC, or a constant decoder if there is only one class."""
    if len(np.unique(classes)) == 1:
        return lambda test_features: np.full(len(test_features), classes[0])
    svm = SVC().fit(features.reshape(len(features), -1), classes)

    def predict_classes(test_features: Array) -> Integers:
        return np.asarray(svm.predict(test_features.reshape(len(test_features), -1)))

    return predict_classes
