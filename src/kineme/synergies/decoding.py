"""Task decoding (Delis et al. 2013): the condition of a trial, classified from its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.io.envelopes import DEFAULT_CONDITION
from kineme.progress import ProgressCallback
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import EnvelopeTensor, ScaledEnvelopes, format_names
from kineme.synergies.model_protocol import (
    Decomposition,
    Precision,
    Rank,
    SynergyModel,
    format_rank,
)

FOLD_COUNT = 5  # The conventional value.
MIN_TRIALS_PER_CONDITION = 3
"""One to hold out, and two for the variance within the condition."""
TIME_BIN_COUNT = 5
"""Coefficients that vary in time are averaged in this many bins, to bound the feature count."""

_DECODING_STARTS = 3


@dataclass(frozen=True)
class Decoding(Displayable):
    """Cross-validated classification of the trials' conditions.

    Attributes
    ----------
    model, rank
        The model, and the rank that `accuracy` and `confusion` refer to.
    conditions
        The conditions that had enough trials.
    confusion
        Trial counts, with a row per true and a column per predicted condition.
    ranks, accuracies
        The balanced accuracy at each rank that was fitted.
    """

    _plot_function = "kineme.report.synergies.score_figures:plot_decoding"

    model: str
    rank: Rank
    conditions: tuple[str, ...]
    confusion: tuple[tuple[int, ...], ...] = field(repr=False)
    ranks: tuple[Rank, ...]
    accuracies: tuple[float, ...]

    @property
    def accuracy(self) -> float:
        """The fraction of held-out trials classified correctly, averaged over the conditions."""
        return self.accuracies[self.ranks.index(self.rank)]

    @property
    def chance(self) -> float:
        """The expected `accuracy` of guessing."""
        return 1 / len(self.conditions)

    def summary(self) -> dict[str, Any]:
        """Return the scores as JSON values."""
        return {
            "accuracy": self.accuracy,
            "chance": self.chance,
            "conditions": self.conditions,
            "confusion": self.confusion,
            "ranks": self.ranks,
            "accuracies": self.accuracies,
        }

    def _build_display_table(self) -> DisplayTable:
        title = f"Decoding of {len(self.conditions)} conditions from the {self.model} model"
        rows = list(zip(map(format_rank, self.ranks), self.accuracies, strict=True))
        return DisplayTable(title, ("rank", "accuracy"), rows, [f"Chance is {self.chance:.3f}."])


def select_decodable_trials(tensor: EnvelopeTensor) -> EnvelopeTensor:
    """Return the non-empty trials of conditions that have enough. `notes` names only the others.

    Raises
    ------
    InputError
        If fewer than two conditions of `tensor` remain.
    """
    conditions, has_data = tensor.labels.conditions, ~tensor.missing_mask.all(axis=(0, 2))
    names, counts = np.unique(conditions[has_data], return_counts=True)
    decodable_names = names[counts >= MIN_TRIALS_PER_CONDITION]
    if len(decodable_names) < 2:
        raise InputError(
            f"decoding needs 2 conditions of at least {MIN_TRIALS_PER_CONDITION} trials, and the "
            f"envelopes have {len(decodable_names)}",
            "Give single trials instead of their means, with a `condition` column.",
            tensor.source,
        )
    notes = []
    if len(omitted := np.setdiff1d(conditions, decodable_names)):
        notes.append(
            f"Decoding leaves out the conditions with fewer than {MIN_TRIALS_PER_CONDITION} "
            f"trials: {format_names(omitted)}."
        )
    selected = tensor.select_trials(has_data & np.isin(conditions, decodable_names))
    return replace(selected, notes=tuple(notes))


def classify_trials(
    model: SynergyModel,
    tensor: EnvelopeTensor,
    ranks: Sequence[Rank],
    seed: int,
    progress: ProgressCallback,
) -> Array:
    """Predict each trial's condition, with modules and a classifier fitted to the other folds.

    Parameters
    ----------
    model
        The model to fit.
    tensor
        The result of `select_decodable_trials`.
    ranks
        The ranks to evaluate.
    seed
        The seed of the folds and the fits.
    progress
        Called after each fold.

    Returns
    -------
    Array
        Condition names, shape (rank, trial).
    """
    conditions = tensor.labels.conditions
    fold_indices = _assign_folds(conditions, np.random.default_rng(seed))
    # Imputation uses the condition means, which would give a trial's label away.
    labels = replace(tensor.labels, conditions=np.full(len(conditions), DEFAULT_CONDITION))
    unlabelled = replace(tensor, labels=labels)
    predicted = np.empty((len(ranks), len(conditions)), dtype=conditions.dtype)

    def classify_fold(fold_index: int) -> None:
        is_test = fold_indices == fold_index
        training = ScaledEnvelopes(unlabelled.select_trials(~is_test))
        test = ScaledEnvelopes(unlabelled.select_trials(is_test))
        for row, rank in enumerate(ranks):
            modules = model.fit(
                training, rank, starts=_DECODING_STARTS, seed=seed, precision=Precision.COARSE
            ).decomposition
            training_features, test_features = (
                _extract_features(model, model.project(data, rank, modules).decomposition)
                for data in (training, test)
            )
            predicted[row, is_test] = classify_features(
                training_features, conditions[~is_test], test_features
            )

    map_in_threads(classify_fold, range(FOLD_COUNT), f"Decoding {model.name}", progress)
    return predicted


def classify_features(training: Floats, labels: Array, test: Floats) -> Array:
    """Classify by linear discriminant analysis, with equal priors and Ledoit-Wolf shrinkage.

    scikit-learn's classifier estimates the shrinkage in each class, which fails with two trials.
    Here it is estimated from the pooled, standardized residuals.

    Parameters
    ----------
    training, test
        Shape (trial, feature).
    labels
        The class of each row of `training`.
    """
    from sklearn.covariance import ledoit_wolf  # Deferred: a plain fit does not need scikit-learn.

    classes, indices = np.unique(labels, return_inverse=True)
    deviations = training.std(axis=0)
    training, test = (x / np.where(deviations > 0, deviations, np.inf) for x in (training, test))
    means = np.array([training[indices == index].mean(axis=0) for index in range(len(classes))])
    covariance = ledoit_wolf(training - means[indices], assume_centered=True)[0]
    # The ridge, relative to a total variance of 1, keeps noise-free features invertible.
    weights = np.linalg.solve(covariance + 1e-6 * np.eye(len(covariance)), means.T)
    predicted: Array = classes[np.argmax(test @ weights - np.sum(means.T * weights, axis=0) / 2, 1)]
    return predicted


def compute_trial_scores(conditions: Array, predicted: Array) -> Floats:
    """Return (rank, trial) scores whose mean over trials is the balanced accuracy.

    Parameters
    ----------
    conditions
        The true conditions, shape (trial,).
    predicted
        The result of `classify_trials`.
    """
    _, indices, counts = np.unique(conditions, return_inverse=True, return_counts=True)
    scores: Floats = (predicted == conditions) * (counts.mean() / counts[indices])
    return scores


def build_decoding(
    model: str, rank: Rank, ranks: tuple[Rank, ...], tensor: EnvelopeTensor, predicted: Array
) -> Decoding:
    """Summarize the conditions `predicted` for `tensor` by `model` at `ranks`, including `rank`."""
    conditions, names = tensor.labels.conditions, tensor.labels.get_unique_conditions()
    selected = predicted[ranks.index(rank)]
    confusion = tuple(
        tuple(np.sum(selected[conditions == name, None] == names, axis=0).tolist())
        for name in names
    )
    accuracies = compute_trial_scores(conditions, predicted).mean(axis=1)
    return Decoding(model, rank, tuple(names), confusion, ranks, tuple(accuracies.tolist()))


def _assign_folds(conditions: Array, rng: np.random.Generator) -> Integers:
    """Return each trial's fold, dealing the shuffled trials of each condition in turn."""
    fold_indices = np.empty(len(conditions), dtype=int)
    order = np.lexsort([rng.random(len(conditions)), conditions])
    fold_indices[order] = np.arange(len(conditions)) % FOLD_COUNT
    return fold_indices


def _extract_features(model: SynergyModel, decomposition: Decomposition) -> Floats:
    """Return the coefficients and any delays of each trial, as shape (trial, feature)."""
    coefficients = decomposition.coefficients
    if model.coefficient_dims[-1] == "time":
        bins = np.array_split(coefficients, min(TIME_BIN_COUNT, coefficients.shape[-1]), axis=-1)
        coefficients = np.stack([values.mean(axis=-1) for values in bins], axis=-1)
    features = coefficients.reshape(len(coefficients), -1)
    return features if decomposition.delays is None else np.hstack([features, decomposition.delays])
