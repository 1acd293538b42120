"""Training and testing a deep baseline on the splits that `evaluate` uses. It needs PyTorch."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kineme.dynamics.real_clips import RealClips, read_real_clips
from kineme.errors import require_extra
from kineme.io.dataset import Dataset
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable

if TYPE_CHECKING:  # Imported at run time only after the check that PyTorch is installed.
    from kineme.training.baselines import Baseline


@dataclass(frozen=True)
class BaselineResult:
    """The accuracy of a baseline for one number of training clips.

    Attributes
    ----------
    shots
        Training clips per class, or None for all.
    accuracy
        The fraction of correct predictions, over the held-out clips of all splits.
    sd
        The sample standard deviation of the accuracy between splits, or 0 for one split.
    split_count
        The number of splits, each with its own training run.
    training_accuracy
        The accuracy on the training clips. A low value means that training stopped too soon.
    """

    shots: int | None
    accuracy: float
    sd: float
    split_count: int
    training_accuracy: float


@dataclass(frozen=True)
class BaselineEvaluation:
    """The result of `run_baseline`.

    Attributes
    ----------
    split_description
        How the clips were divided into training and test sets.
    results
        One result per number of shots.
    notes
        Messages for the user, such as the clips that were skipped.
    """

    split_description: str
    results: list[BaselineResult]
    notes: list[str]


def configure_baseline(
    name: str,
    *,
    width: int | None = None,
    frames: int | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
) -> "Baseline":
    """Return the settings of one of the paper's baselines. None keeps a setting's default.

    Parameters
    ----------
    name
        "rnn", "resnet10", "resnet50" or "vivit".
    width
        The network's units, channels or embedding size.
    frames
        The number of time bins that each clip is averaged into.
    epochs
        The number of passes over the training clips.
    learning_rate
        The initial learning rate.

    Raises
    ------
    InputError
        If PyTorch is not installed, `name` is unknown, or the network cannot have `width`.
    """
    require_extra("train", "a deep baseline", "torch")
    from kineme.training.baselines import get_baseline_by_name

    default = get_baseline_by_name(name)
    return replace(
        default,
        width=width or default.width,
        frames=frames or default.frames,
        epochs=epochs or default.epochs,
        learning_rate=learning_rate or default.learning_rate,
    )


def run_baseline(
    baseline: "Baseline",
    data: Dataset,
    test: Dataset | None = None,
    *,
    shots: Sequence[int | None] = (None,),
    folds: int | None = None,
    draws: int = 1,
    locate: str | None = None,
    sensor: tuple[int, int] | None = None,
    skip_bad: bool = False,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> BaselineEvaluation:
    """Read a data set, and evaluate a baseline on it for each number of shots.

    Parameters
    ----------
    baseline
        The network and its training settings, from `configure_baseline`.
    data, test, folds, locate, sensor, skip_bad
        As in `kineme.dynamics.real_clips.read_real_clips`.
    shots
        Numbers of training clips per class. None stands for all.
    draws
        Minimum number of random training sets for each number of shots.
    seed
        Seed of the splits and of the training.
    progress
        Called as each stage advances.
    stop_event
        Once set, the job raises `JobCancelledError`.
    """
    progress = make_cancellable(progress, stop_event)
    clips = read_real_clips(
        data,
        test,
        folds=folds,
        locate=locate,
        sensor=sensor,
        skip_bad=skip_bad,
        seed=seed,
        progress=progress,
    )
    results = [
        evaluate_baseline(baseline, clips, shot_count, draws=draws, seed=seed, progress=progress)
        for shot_count in shots
    ]
    return BaselineEvaluation(clips.splits.description, results, clips.notes)


def evaluate_baseline(
    baseline: "Baseline",
    clips: RealClips,
    shots: int | None,
    *,
    draws: int = 1,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> BaselineResult:
    """Train a baseline once per split, and test it on that split's held-out clips.

    Parameters
    ----------
    baseline
        The network and its training settings.
    clips
        The frames, classes and folds.
    shots
        Training clips per class, or None for all.
    draws
        Minimum number of random training sets, over all folds. It is ignored if `shots` is None.
    seed
        Seed of the training sets and of the training.
    progress
        Called during training, and after each split.
    """
    from kineme.training.baselines import train_baseline

    splits = clips.splits.draw_splits(clips.true_classes, shots, draws, seed)
    is_test_correct, is_training_correct = [], []
    for completed, (training_indices, test_indices) in enumerate(splits, 1):
        training_clips = [clips.frames[index] for index in training_indices]
        training_classes = clips.true_classes[training_indices]
        test_clips = [clips.frames[index] for index in test_indices]
        classify = train_baseline(
            baseline, training_clips, training_classes, seed=seed, progress=progress
        )
        is_test_correct.append(classify(test_clips) == clips.true_classes[test_indices])
        is_training_correct.append(classify(training_clips) == training_classes)
        progress(f"splits with {shots or 'all'} clips per class", completed, len(splits))
    split_accuracies = [is_correct.mean() for is_correct in is_test_correct]
    return BaselineResult(
        shots=shots,
        accuracy=float(np.concatenate(is_test_correct).mean()),
        sd=float(np.std(split_accuracies, ddof=1)) if len(splits) > 1 else 0.0,
        split_count=len(splits),
        training_accuracy=float(np.concatenate(is_training_correct).mean()),
    )
