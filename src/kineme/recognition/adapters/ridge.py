"""The default adapter: kernel ridge regression on a learned mixture of RBF kernels.

Each descriptor contributes one kernel. Out-of-fold scores calibrate the probabilities and set the
open-set threshold.

The kernels' widths and weights are learned from a sample of bounded size. The regression is exact.

A gate is a kernel of fixed width that multiplies the mixture. Clips that are far apart in a gate's
descriptor, such as a lying and a standing posture, are then dissimilar whatever else they share.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.modules.module import softmax
from kineme.parts import part, stored_keys
from kineme.progress import ProgressCallback, ignore_progress
from kineme.recognition.adapters import cholesky
from kineme.recognition.adapters.base import (
    Adapter,
    ClassifierOutput,
    DistanceFunction,
    KernelPriors,
    compute_balanced_weights,
    compute_mean_distances,
    select_distances,
)
from kineme.recognition.adapters.calibration import fit_temperature
from kineme.recognition.adapters.cholesky import InverseCholesky, invert_cholesky
from kineme.recognition.adapters.open_set import (
    NearestNeighbors,
    compute_open_set_scores,
    find_outliers,
    fit_threshold,
)
from kineme.recognition.adapters.scaling import select_sample, split_into_batches
from kineme.recognition.splits import assign_validation_folds

# Model files fix these two keys of the state.
_KERNEL_WEIGHTS_KEY = "trust"
_THRESHOLD_KEY = "least"
CALIBRATION_KEYS = ("temperature", _THRESHOLD_KEY)
"""The arrays of the state that are estimated from held-out clips."""
OUTLIER_INDICES_KEY = "outliers"
"""The key in the state of the training clips that are unlike their class, if there are any."""

# These constants were chosen on the development data.
_PRIOR_TEMPERATURE = 12.0
"""The factor on class scores before the softmax, if no clip can be held out."""
_GATE_TEMPERATURE_EXPONENT = 0.3
"""Gates shrink the scores of new clips, so that factor is divided by their mean to this power."""
_STREAM_THRESHOLD, _STREAM_SHRINKAGE = 1.0, 0.5
"""In a stream, a higher open-set threshold is moved by this fraction toward this one."""
_MAX_VALIDATION_FOLD_COUNT = 20

KERNEL_SAMPLE_SIZE = 800
"""The most clips that the kernel is learned from. benchmarks/recognition_sampling.py tests it."""
_KERNEL_TILE_SIZE = 100_000
"""Distances that are converted together, few enough to stay in the CPU cache."""
_MIN_PENALTY = 1e-3
"""Keeps the penalty of a very rare class above the rounding errors of float32."""


@part("kernel-ridge")
@stored_keys(
    gamma_scale="sharpness",
    ridge="ridge",
    weight_iterations="trust_steps",
    acceptance_rate="familiar",
)
@dataclass(frozen=True)
class KernelRidge:
    """Multiple-kernel ridge regression on centered one-hot targets.

    The defaults were chosen on the development data.

    Parameters
    ----------
    gamma_scale
        The gamma of each RBF kernel times the mean squared distance of its descriptor.
    ridge
        The strength of the L2 regularization.
    weight_iterations
        How many updates move the kernel weights toward the maximum marginal likelihood. Running to
        convergence would overfit a few clips.
    acceptance_rate
        The approximate fraction of new clips of trained classes that reach the open-set threshold.
    """

    gamma_scale: float = 1.2
    ridge: float = 0.02
    weight_iterations: int = 3
    acceptance_rate: float = 0.93

    def fit(
        self,
        distances: Floats,
        classes: Integers,
        groups: Integers,
        seed: int,
        *,
        groups_are_subjects: bool = False,
        priors: KernelPriors | None = None,
    ) -> dict[str, Array]:
        """Learn from the distances among all training clips. See `Adapter.fit`."""
        return self.fit_in_batches(
            partial(select_distances, distances, np.arange(len(distances))),
            classes,
            groups,
            seed,
            groups_are_subjects=groups_are_subjects,
            priors=priors,
        )

    def fit_in_batches(
        self,
        compute_distances: DistanceFunction,
        classes: Integers,
        groups: Integers,
        seed: int,
        *,
        groups_are_subjects: bool = False,
        priors: KernelPriors | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> dict[str, Array]:
        """Learn from batches of distances. See `BatchAdapter.fit_in_batches`."""
        sample = select_sample(classes, KERNEL_SAMPLE_SIZE, seed)
        sample_classes = np.unique(classes[sample], return_inverse=True)[1]
        state, kernel = self._fit_kernel(compute_distances(sample, sample), sample_classes, priors)

        def get_kernel(rows: Integers, columns: Integers) -> Floats:
            if len(sample) == len(classes):
                return kernel[rows].take(columns, axis=1)
            batches = split_into_batches(columns)
            return np.hstack([compute_kernel(state, compute_distances(rows, b)) for b in batches])

        # Outliers still take part in naming a clip, but not in deciding whether it is known. They
        # are ordered last, so that one factorization gives the fits with and without them.
        is_outlier = find_outliers(get_kernel, classes, seed)
        folds = assign_validation_folds(classes, groups, _MAX_VALIDATION_FOLD_COUNT, seed)
        inlier_folds = folds.copy()
        if is_outlier.any():
            inlier_folds[~is_outlier] = assign_validation_folds(
                classes[~is_outlier], groups[~is_outlier], _MAX_VALIDATION_FOLD_COUNT, seed
            )
        order = np.lexsort([folds, is_outlier])
        inliers = order[: np.count_nonzero(~is_outlier)]
        penalties, targets = self._compute_penalties(classes), _encode_targets(classes)
        neighbors = NearestNeighbors(classes[inliers], inlier_folds[inliers])
        with InverseCholesky() as factor:
            stop = 0
            for indices in (inliers, order[len(inliers) :]):
                for panel in split_into_batches(indices, cholesky.PANEL_SIZE):
                    start, stop = stop, stop + len(panel)
                    rows = get_kernel(panel, order[:stop])
                    if indices is inliers:
                        neighbors.add_rows(rows)
                    np.fill_diagonal(rows[:, start:], rows.diagonal(start) + penalties[panel])
                    factor.append_rows(rows)
                    if len(classes) > cholesky.PANEL_SIZE:
                        progress("comparing clips", stop, len(classes))
            weights, scores = solve_ridge(factor, targets[order], folds[order])
            state["weights"], inlier_scores = weights[np.argsort(order)], scores
            if is_outlier.any():
                weights, inlier_scores = solve_ridge(factor, targets[inliers], neighbors.folds)
                state["inlier_weights"] = weights[np.argsort(inliers)]
                state[OUTLIER_INDICES_KEY] = np.flatnonzero(is_outlier)
        is_held_out = folds[order] >= 0
        temperature = fit_temperature(
            scores[is_held_out], classes[order][is_held_out], float(state["temperature"])
        )
        state["temperature"] = np.array(temperature)
        subjects = groups[inliers] if groups_are_subjects else None
        threshold, offsets = fit_threshold(inlier_scores, neighbors, subjects, self.acceptance_rate)
        return state | {"class_offsets": offsets, _THRESHOLD_KEY: np.array(threshold)}

    def predict_scores(self, state: Mapping[str, Array], distances: Floats) -> ClassifierOutput:
        """Classify a batch of clips. See `Adapter.predict_scores`."""
        kernels = _compute_kernels(state, distances)
        kernel = np.tensordot(state[_KERNEL_WEIGHTS_KEY], kernels, 1)
        descriptor_scores = kernels @ state["weights"].astype(kernels.dtype)
        scores = inlier_scores = kernel @ state["weights"]
        if OUTLIER_INDICES_KEY in state:
            kernel = np.delete(kernel, state[OUTLIER_INDICES_KEY], axis=1)
            inlier_scores = kernel @ state["inlier_weights"]
        threshold = state[_THRESHOLD_KEY]
        offsets = state.get("class_offsets", np.zeros(scores.shape[1]))
        open_set_scores = compute_open_set_scores(inlier_scores, kernel.max(axis=1), offsets)
        return ClassifierOutput(
            probabilities=softmax(state["temperature"] * scores),
            descriptor_probabilities=softmax(state["temperature"] * descriptor_scores),
            acceptance_margin=open_set_scores - threshold,
            threshold_tolerance=_STREAM_SHRINKAGE * max(0.0, float(threshold) - _STREAM_THRESHOLD),
        )

    def get_variants(self) -> Mapping[str, Adapter]:
        """Return this adapter with prior and with learned kernel weights."""
        return {"prior weights": replace(self, weight_iterations=0), "learned weights": self}

    def _fit_kernel(
        self, distances: Floats, classes: Integers, priors: KernelPriors | None
    ) -> tuple[dict[str, Array], Floats]:
        """Return the state of the mixed kernel and the prior temperature, and the kernel."""
        mean_distances, iteration_count = compute_mean_distances(distances), self.weight_iterations
        targets = _encode_targets(classes)
        if targets.shape[1] == 1:
            iteration_count = 0
            if priors:
                mean_distances = np.maximum(mean_distances, priors.typical_distances)
        state: dict[str, Array] = {"gammas": self.gamma_scale / mean_distances}
        state["temperature"] = np.array(_PRIOR_TEMPERATURE)
        if priors and priors.gate_gammas.any():
            state["gate_gammas"] = priors.gate_gammas
            gates = np.exp(-np.tensordot(priors.gate_gammas, distances, 1))
            if (is_other_class := classes[:, None] != classes).any():
                state["temperature"] /= gates[is_other_class].mean() ** _GATE_TEMPERATURE_EXPONENT
        kernels = _compute_kernels(state, distances)
        penalty = np.diag(self._compute_penalties(classes))
        prior_weights = priors.weights if priors else np.ones(len(distances))
        weights = _fit_kernel_weights(kernels, targets, penalty, prior_weights, iteration_count)
        return state | {_KERNEL_WEIGHTS_KEY: weights}, np.tensordot(weights, kernels, 1)

    def _compute_penalties(self, classes: Integers) -> Floats:
        """Return what is added to the kernel's diagonal, which weights the classes equally."""
        penalties = self.ridge / compute_balanced_weights(classes)
        return penalties.clip(min(self.ridge, _MIN_PENALTY)).astype(np.float32)


def solve_ridge(factor: InverseCholesky, targets: Floats, folds: Integers) -> tuple[Floats, Floats]:
    """Solve kernel ridge regression, with out-of-fold scores in closed form.

    Parameters
    ----------
    factor
        Of the kernel with the penalties on its diagonal. Clips after `len(targets)` are ignored.
    targets
        Shape (clips, classes).
    folds
        The fold of each clip, with shape (clips,). A clip in fold -1 is never held out.

    Returns
    -------
    weights
        Shape (clips, classes). The scores are `kernel @ weights`.
    held_out_scores
        The scores of each clip from a fit without its fold, with shape (clips, classes). The rows
        of fold -1 are their targets.
    """
    weights = factor.solve(targets)
    held_out_scores = targets.copy()
    for fold in np.unique(folds[folds >= 0]):
        indices = np.flatnonzero(folds == fold)
        residuals = factor.solve_inverse_block(len(targets), indices, weights[indices])
        held_out_scores[indices] -= residuals
    return weights, held_out_scores


def _encode_targets(classes: Integers) -> Floats:
    """Return one-hot targets (clips, classes), shifted so that each row sums to zero.

    A single class has the target 1, so that its score falls to 0 away from the training clips.
    """
    class_count = classes.max() + 1
    if class_count == 1:
        return np.ones((len(classes), 1))
    return np.asarray(np.eye(class_count)[classes] - 1 / class_count)


def compute_kernel(state: Mapping[str, Array], distances: Floats) -> Floats:
    """Return the mixed kernel of a fitted `KernelRidge`: similarities from 0 to 1.

    Parameters
    ----------
    state
        The result of fitting.
    distances
        Squared distances, with shape (descriptors, rows, columns).
    """
    kernel = np.empty(distances.shape[1:], distances.dtype)
    step = max(1, _KERNEL_TILE_SIZE // distances[:, 0].size)
    for start in range(0, len(kernel), step):
        kernels = _compute_kernels(state, distances[:, start : start + step])
        kernel[start : start + step] = np.tensordot(state[_KERNEL_WEIGHTS_KEY], kernels, 1)
    return kernel


def _compute_kernels(state: Mapping[str, Array], distances: Floats) -> Floats:
    """Return the gated RBF kernel of each descriptor, in the shape of `distances`."""
    exponents = -state["gammas"][:, None, None] * distances
    if "gate_gammas" in state:
        exponents -= np.tensordot(state["gate_gammas"], distances, 1)
    return np.asarray(np.exp(exponents, out=exponents))


def _fit_kernel_weights(
    kernels: Floats, targets: Floats, penalty: Floats, prior_weights: Floats, iteration_count: int
) -> Floats:
    """Return kernel weights that sum to one, by multiplicative updates from `prior_weights`.

    Each update scales a weight by the square root of the ratio between the data-fit term and the
    complexity term in the gradient of the log marginal likelihood.
    """
    kernel_weights = (prior_weights / prior_weights.sum()).astype(np.float32)
    for _ in range(iteration_count):
        factor = invert_cholesky(np.tensordot(kernel_weights, kernels, 1) + penalty)
        inverse = factor.T @ factor
        dual_weights = inverse @ targets.astype(np.float32)
        data_fit = np.tensordot(kernels, dual_weights @ dual_weights.T, 2)
        complexity = np.tensordot(kernels, inverse, 2)
        kernel_weights *= np.sqrt(data_fit.clip(1e-6) / complexity.clip(1e-6))
        kernel_weights /= kernel_weights.sum()
    return np.asarray(kernel_weights)
