"""The paper's adapter (appendix A.4): an SVM per descriptor, then static or Hebbian fusion.

A fit solves one problem per descriptor, class and fold: thousands of small problems. The overhead
of a scikit-learn call would exceed the cost of each, so the solver is compiled here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.modules.module import softmax
from kineme.parts import part, stored_keys
from kineme.recognition.adapters.base import (
    Adapter,
    ClassifierOutput,
    KernelPriors,
    compute_balanced_weights,
    compute_mean_distances,
)
from kineme.recognition.adapters.calibration import fit_platt_scaling, fit_temperature
from kineme.recognition.splits import assign_validation_folds
from kineme.runtime.jit import jit_compile

# Model files fix these keys of the state.
_SELECTED_DESCRIPTORS_KEY = "kept"
_FUSION_WEIGHTS_KEY = "mixing"
_PLATT_OFFSETS_KEY = "shifts"
_THRESHOLD_KEY = "least"

# Per clip, as in the paper's appendix A.4.
_HEBBIAN_LEARNING_RATE = 1e-3
_HEBBIAN_DECAY_RATE = 1e-5

_VALIDATION_FOLD_COUNT = 5
"""Each fold is 20% of the training clips, the size of the paper's validation set."""
_PRIOR_PLATT_SLOPE = 4.0
"""The factor on SVM decision values before the softmax, if no clip can be held out."""
_PRIOR_INDEPENDENT_DESCRIPTORS = 3
"""Before calibration, the fused descriptors count as at most this many independent ones."""
_ACCEPTANCE_RATE = 0.95
"""The fraction of held-out clips that reach the open-set threshold. A conventional value."""
_SMO_TOLERANCE = 1e-3
"""The largest violation of the optimality conditions at convergence, as in scikit-learn's SVC."""
_MAX_SMO_ITERATIONS_PER_CLIP = 1000


@part("svm-fusion")
@stored_keys(
    fusion="fusion",
    top_k="top_k",
    regularization_c="cost",
    gamma_scale="sharpness",
    platt_prior_strength="stiffness",
    prior_count="head_start",
)
@dataclass(frozen=True)
class SvmFusion:
    """One-vs-rest RBF SVMs with Platt scaling for each descriptor, and a fusion of the best.

    Parameters
    ----------
    fusion
        "static" multiplies the descriptors' probabilities. "hebbian" weights their logarithms
        with `compute_hebbian_weights`.
    top_k
        How many descriptors are fused, in order of out-of-fold accuracy.
    regularization_c
        The SVMs' C, for a clip of mean weight.
    gamma_scale
        The gamma of each RBF kernel times the mean squared distance of its descriptor.
    platt_prior_strength
        The `prior_strength` of `fit_platt_scaling`.
    prior_count
        As in `compute_hebbian_weights`.
    """

    fusion: Literal["static", "hebbian"] = "hebbian"
    top_k: int = 8
    regularization_c: float = 10.0
    gamma_scale: float = 1.0
    platt_prior_strength: float = 5.0
    prior_count: float = 50.0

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
        if not classes.any():
            raise InputError(
                "there is only one class, and an SVM needs two",
                "Add clips of another movement or grade, or use `recipe='default'`.",
            )
        gammas = self.gamma_scale / compute_mean_distances(distances)
        folds = assign_validation_folds(classes, groups, _VALIDATION_FOLD_COUNT, seed)
        held_out_classes = classes[folds >= 0]
        descriptor_fits = [
            self._fit_descriptor(np.exp(-gamma * descriptor_distances), classes, folds)
            for gamma, descriptor_distances in zip(gammas, distances, strict=True)
        ]
        weights, offsets, platt_slopes, platt_offsets, held_out_scores = map(
            np.array, zip(*descriptor_fits, strict=True)
        )
        probabilities = softmax(held_out_scores * platt_slopes[:, None] + platt_offsets[:, None])
        selected_indices = self._select_descriptors(probabilities, held_out_classes)
        fusion_weights = self._fit_fusion(probabilities, held_out_classes, selected_indices)
        threshold = -np.inf
        if len(held_out_classes):
            open_set_scores = _compute_open_set_scores(held_out_scores[selected_indices])
            threshold = float(np.quantile(open_set_scores, 1 - _ACCEPTANCE_RATE))
        return {
            "gammas": gammas,
            "weights": weights,
            "offsets": offsets,
            "slopes": platt_slopes,
            _PLATT_OFFSETS_KEY: platt_offsets,
            _SELECTED_DESCRIPTORS_KEY: selected_indices,
            _FUSION_WEIGHTS_KEY: fusion_weights,
            _THRESHOLD_KEY: np.array(threshold),
        }

    def predict_scores(self, state: Mapping[str, Array], distances: Floats) -> ClassifierOutput:
        """Classify a batch of clips. See `Adapter.predict_scores`."""
        kernels = np.exp(-state["gammas"][:, None, None] * distances)
        scores = kernels @ state["weights"] + state["offsets"][:, None]
        logits = scores * state["slopes"][:, None] + state[_PLATT_OFFSETS_KEY][:, None]
        descriptor_probabilities = softmax(logits)
        fused_scores = _fuse_probabilities(descriptor_probabilities, state[_FUSION_WEIGHTS_KEY])
        open_set_scores = _compute_open_set_scores(scores[state[_SELECTED_DESCRIPTORS_KEY]])
        return ClassifierOutput(
            probabilities=softmax(fused_scores),
            descriptor_probabilities=descriptor_probabilities,
            acceptance_margin=open_set_scores - state[_THRESHOLD_KEY],
        )

    def get_variants(self) -> Mapping[str, Adapter]:
        """Return this adapter with static and with Hebbian fusion."""
        return {
            "static fusion": replace(self, fusion="static"),
            "Hebbian fusion": replace(self, fusion="hebbian"),
        }

    def _fit_descriptor(
        self, kernel: Floats, classes: Integers, folds: Integers
    ) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return the SVM weights and offsets, Platt slopes and offsets, and out-of-fold scores."""
        clip_costs = self.regularization_c * compute_balanced_weights(classes)
        scores = np.zeros((len(classes), classes.max() + 1))
        for fold in np.unique(folds[folds >= 0]):
            is_in_fold = folds == fold
            weights, offsets = fit_one_vs_rest(kernel, classes, np.where(is_in_fold, 0, clip_costs))
            scores[is_in_fold] = kernel[is_in_fold] @ weights + offsets
        held_out_scores, held_out_classes = scores[folds >= 0], classes[folds >= 0]
        platt_slopes, platt_offsets = fit_platt_scaling(
            held_out_scores, held_out_classes, _PRIOR_PLATT_SLOPE, self.platt_prior_strength
        )
        weights, offsets = fit_one_vs_rest(kernel, classes, clip_costs)
        return weights, offsets, platt_slopes, platt_offsets, held_out_scores

    def _select_descriptors(self, probabilities: Floats, classes: Integers) -> Integers:
        """Return the `top_k` descriptors by balanced accuracy, or all if there are no clips."""
        if not len(classes):
            return np.arange(len(probabilities))
        is_correct = probabilities.argmax(axis=2) == classes
        weighted_correct_counts = is_correct @ compute_balanced_weights(classes)
        return np.argsort(-weighted_correct_counts, kind="stable")[: self.top_k]

    def _fit_fusion(
        self, probabilities: Floats, classes: Integers, selected_indices: Integers
    ) -> Floats:
        """Return calibrated weights (descriptors, classes, classes), zero where not selected."""
        descriptor_count, _, class_count = probabilities.shape
        fusion_weights = np.zeros((descriptor_count, class_count, class_count))
        if self.fusion == "hebbian":
            fusion_weights[selected_indices] = compute_hebbian_weights(
                probabilities[selected_indices], classes, self.prior_count
            )
        else:
            fusion_weights[selected_indices] = np.eye(class_count)
        # The descriptors are strongly correlated, so their uncalibrated product is overconfident.
        prior = min(1.0, _PRIOR_INDEPENDENT_DESCRIPTORS / len(selected_indices))
        fused_scores = _fuse_probabilities(probabilities, fusion_weights)
        return fusion_weights * fit_temperature(fused_scores, classes, prior)


def compute_hebbian_weights(probabilities: Floats, classes: Integers, prior_count: float) -> Floats:
    """Apply the paper's Hebbian update for every clip in order, in closed form.

    The weights of each descriptor and true class are then normalized to sum to one. Otherwise they
    would grow with the class's clip count and, since they multiply negative logarithms, penalize
    frequent classes.

    Parameters
    ----------
    probabilities
        Out-of-fold probabilities, with shape (descriptors, clips, classes).
    classes
        The true class index of each clip, with shape (clips,).
    prior_count
        The initial weights are those of static fusion, as if this many clips per class had been
        predicted correctly.

    Returns
    -------
    weights
        Shape (descriptors, predicted class, true class).
    """
    identity = np.eye(probabilities.shape[2])
    # The fraction that remains at the end: of the initial weights, then of each clip's update.
    decay_factors = (1 - _HEBBIAN_DECAY_RATE) ** np.arange(len(classes) + 1)[::-1]
    predicted_one_hot = identity[probabilities.argmax(axis=2)].transpose(0, 2, 1)
    updates = predicted_one_hot @ (identity[classes] * decay_factors[1:, None])
    weights = _HEBBIAN_LEARNING_RATE * (prior_count * decay_factors[0] * identity + updates)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def fit_one_vs_rest(kernel: Floats, classes: Integers, clip_costs: Floats) -> tuple[Floats, Floats]:
    """Fit one SVM per class on a precomputed kernel.

    Parameters
    ----------
    kernel
        Shape (clips, clips).
    classes
        The class index of each clip, with shape (clips,).
    clip_costs
        The C of each clip, with shape (clips,). Zero excludes a clip.

    Returns
    -------
    weights, offsets
        Shapes (clips, classes) and (classes,). The decision values are
        `kernel @ weights + offsets`.
    """
    weights = np.zeros((classes.max() + 1, len(classes)))
    offsets = [
        _solve_smo(kernel, classes == class_index, clip_costs, class_weights)
        for class_index, class_weights in enumerate(weights)
    ]
    return weights.T, np.array(offsets)


@jit_compile
def _solve_smo(kernel: Floats, is_positive: Array, clip_costs: Floats, weights: Floats) -> float:
    """Fill the signed dual `weights` of one SVM, which start at zero, and return its offset.

    This is sequential minimal optimization, with the second-order working set selection of Fan,
    Chen and Lin (2005). Each iteration moves weight from clip `j` to clip `i`.
    """
    clip_count = len(weights)
    residuals = np.empty(clip_count)
    lower_bounds, upper_bounds = np.zeros(clip_count), np.zeros(clip_count)
    for k in range(clip_count):
        if is_positive[k]:
            residuals[k], upper_bounds[k] = 1.0, clip_costs[k]
        else:
            residuals[k], lower_bounds[k] = -1.0, -clip_costs[k]
    max_residual = min_residual = 0.0
    for _ in range(_MAX_SMO_ITERATIONS_PER_CLIP * clip_count):
        i = j = 0
        max_residual, min_residual, best_gain = -np.inf, np.inf, 0.0
        for k in range(clip_count):
            if weights[k] < upper_bounds[k] and residuals[k] > max_residual:
                i, max_residual = k, residuals[k]
        for k in range(clip_count):
            if weights[k] > lower_bounds[k]:
                min_residual = min(min_residual, residuals[k])
                gap = max(max_residual - residuals[k], 0.0)
                curvature = max(kernel[i, i] + kernel[k, k] - 2 * kernel[i, k], 1e-9)
                if gap * gap > best_gain * curvature:
                    j, best_gain = k, gap * gap / curvature
        if max_residual - min_residual < _SMO_TOLERANCE:
            break
        step = min(
            best_gain / (max_residual - residuals[j]),
            upper_bounds[i] - weights[i],
            weights[j] - lower_bounds[j],
        )
        weights[i] += step
        weights[j] -= step
        for k in range(clip_count):
            residuals[k] -= step * (kernel[i, k] - kernel[j, k])
    return (max_residual + min_residual) / 2


def _fuse_probabilities(probabilities: Floats, fusion_weights: Floats) -> Floats:
    """Return the weighted sum of the descriptors' log-probabilities, as (clips, classes)."""
    return np.asarray((np.log(np.maximum(probabilities, 1e-12)) @ fusion_weights).sum(axis=0))


def _compute_open_set_scores(scores: Floats) -> Floats:
    """Return each clip's highest class score, after averaging `scores` over the descriptors."""
    return np.asarray(scores.mean(axis=0).max(axis=1))
