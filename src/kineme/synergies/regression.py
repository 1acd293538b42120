"""Kernel regression from target coordinates to synergy coefficients.

A few targets cannot identify one tuning curve, so the default regressor averages many Gaussian
processes by their marginal likelihood. They differ in kernel, width and noise, and in the link
from a smooth latent function to a coefficient: identity, square (sharp peaks) or rectification.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import softmax

from kineme.arrays import Array, Floats
from kineme.runtime.jit import jit_compile
from kineme.synergies.interpolation import standardize_targets

# All constants were tuned on the development data and the simulator. Widths are in median distances
# between neighbouring targets, ridges relative to a kernel variance of 1, and coefficient values
# relative to the peak of their module.
_SMOOTH_KERNEL_WIDTHS = np.array([1.0, 1.5, 2.2, 3.3, 5.0, 8.0])
_EXPONENTIAL_KERNEL_WIDTHS = np.array([0.3, 1.0, 3.0])
_RIDGES = np.array([0.001, 0.01, 0.05])
_BOX_COX_POWERS = (1.0, 0.5)
_BOX_COX_OFFSET = 0.02
_MAX_PREDICTION = 2.0
# The pooled log evidence of all modules is added to each module's with this weight.
_POOLED_EVIDENCE_WEIGHT = 3.0
_RECTIFIED_WIDTH, _RECTIFIED_RIDGE = 2.5, 0.01
# The rectified model's weight rises to its maximum within one target above this participation
# ratio. Below it, a broad latent function would oscillate around a narrow peak.
_MAX_RECTIFIED_WEIGHT, _MIN_PARTICIPATION_RATIO = 0.5, 2.5
# Fraction of a curve's peak below which a value is censored, and the passes that estimate those.
_CENSORING_THRESHOLD, _CENSORING_PASSES = 0.1, 30


@dataclass(frozen=True)
class KernelBank:
    """Kernel regressions with an unpenalized constant, as linear maps of the known values.

    Attributes
    ----------
    weights
        The prediction, shape (kernel, new target, known target).
    precision
        The inverse covariance with the constant projected out, shape (kernel, known, known).
    log_determinant
        The determinant term of the restricted log likelihood, shape (kernel,).
    """

    weights: Floats
    precision: Floats
    log_determinant: Floats


def build_kernel_bank(covariances: Floats, ridges: Floats) -> KernelBank:
    """Solve every combination of a covariance and a ridge.

    Parameters
    ----------
    covariances
        Shape (covariance, known + new target, known target).
    ridges
        Noise variances, shape (ridge,).
    """
    known_count = covariances.shape[2]
    noise = ridges[:, None, None] * np.eye(*covariances.shape[1:])
    covariances = (covariances[:, None] + noise).reshape(-1, *covariances.shape[1:])
    known_covariances, cross_covariances = (
        covariances[:, :known_count],
        covariances[:, known_count:],
    )
    inverse = np.linalg.inv(known_covariances)
    column_sums = inverse.sum(axis=1, keepdims=True)
    total = column_sums.sum(axis=2, keepdims=True)
    precision = inverse - column_sums.swapaxes(1, 2) * column_sums / total
    return KernelBank(
        weights=cross_covariances @ precision + column_sums / total,
        precision=precision,
        log_determinant=np.linalg.slogdet(known_covariances)[1] + np.log(total.ravel()),
    )


class GaussianProcessEnsemble:
    """Predict coefficients at new targets from those at known targets.

    Parameters
    ----------
    known_targets, new_targets
        Shape (target, coordinate), in any unit.
    """

    def __init__(self, known_targets: Floats, new_targets: Floats) -> None:
        known, new = standardize_targets(known_targets, new_targets)
        distances = scipy.spatial.distance.cdist(np.vstack([known, new]), known)[None]
        scaled = distances / _SMOOTH_KERNEL_WIDTHS[:, None, None]
        gaussian = np.exp(-0.5 * scaled**2)
        matern = (1 + np.sqrt(3) * scaled) * np.exp(-np.sqrt(3) * scaled)
        exponential = np.exp(-distances / _EXPONENTIAL_KERNEL_WIDTHS[:, None, None])
        self._bank = build_kernel_bank(np.concatenate([gaussian, matern, exponential]), _RIDGES)
        broad_gaussian = np.exp(-0.5 * (distances / _RECTIFIED_WIDTH) ** 2)
        self._rectified_bank = build_kernel_bank(broad_gaussian, np.array([_RECTIFIED_RIDGE]))

    def predict(self, coefficients: Floats) -> Floats:
        """Return the coefficients at the new targets, of shape (new target, module, feature).

        Parameters
        ----------
        coefficients
            Shape (known target, module, feature). A module's features share its kernel weights.
        """
        peaks = coefficients.max(axis=(0, 2), keepdims=True)
        values = coefficients / np.where(peaks > 0, peaks, 1)
        results = [_predict_box_cox(self._bank, values, power) for power in _BOX_COX_POWERS]
        predictions = np.concatenate([prediction for prediction, _ in results])
        log_evidence = np.concatenate([evidence for _, evidence in results])
        module_weights = _normalize_weights(coefficients.var(axis=0).sum(axis=1))
        log_evidence += _POOLED_EVIDENCE_WEIGHT * log_evidence @ module_weights[:, None]
        average = np.einsum("kr,kqrf->qrf", softmax(log_evidence, axis=0), predictions)

        excess_ratio = _compute_participation_ratio(coefficients) - _MIN_PARTICIPATION_RATIO
        rectified_weight = _MAX_RECTIFIED_WEIGHT * np.clip(excess_ratio, 0, 1)
        rectified = _predict_rectified(self._rectified_bank, values)
        predicted: Floats = peaks * (average + rectified_weight * (rectified - average))
        return predicted


def _compute_participation_ratio(coefficients: Floats) -> float:
    """Return the effective number of targets at which a coefficient is active, pooled over all."""
    modulation = coefficients - coefficients.min(axis=0)
    return float(np.sum(modulation.sum(axis=0) ** 2) / (np.sum(modulation**2) or 1))


def _predict_box_cox(bank: KernelBank, values: Floats, power: float) -> tuple[Floats, Floats]:
    """Return each kernel's prediction in a Box-Cox space, and its (kernel, module) log evidence."""
    shifted = values + _BOX_COX_OFFSET
    latent = shifted**power / power
    centered = latent - latent.mean(axis=0)
    mahalanobis = np.einsum("knrf,nrf->krf", np.tensordot(bank.precision, centered, 1), centered)
    log_jacobian = (power - 1) * np.log(shifted).mean(axis=0)
    # The signal variance is profiled out. The 1e-6 keeps a constant coefficient finite.
    log_evidence = (len(values) - 1) * (log_jacobian - np.log(mahalanobis + 1e-6) / 2)
    log_evidence -= bank.log_determinant[:, None, None] / 2
    feature_weights = _normalize_weights(np.sum(values**2, axis=0))
    predicted = np.maximum(0, power * np.tensordot(bank.weights, latent, 1)) ** (1 / power)
    return (
        np.clip(predicted - _BOX_COX_OFFSET, 0, _MAX_PREDICTION),
        np.sum(log_evidence * feature_weights, axis=2),
    )


def _predict_rectified(bank: KernelBank, values: Floats) -> Floats:
    """Predict with near-zero values as upper bounds on a latent function that may be negative."""
    curves = np.ascontiguousarray(values.reshape(len(values), -1).T)
    is_censored = curves < _CENSORING_THRESHOLD * curves.max(1, keepdims=True)
    latent = curves.copy()
    _estimate_censored_values(latent, curves, is_censored, bank.precision[0])
    predicted = np.tensordot(bank.weights[0], latent.T.reshape(values.shape), 1)
    return np.clip(predicted, 0, _MAX_PREDICTION)


@jit_compile
def _estimate_censored_values(
    latent: Floats, upper_bounds: Floats, is_censored: Array, precision: Floats
) -> None:
    """Run projected Gauss-Seidel on the censored entries of `latent` (curve, target), in place."""
    target_count = len(precision)
    for curve in range(len(latent)):
        for step in range(_CENSORING_PASSES * target_count):
            target = step % target_count
            if is_censored[curve, target]:
                gradient = 0.0
                for other in range(target_count):
                    gradient += precision[target, other] * latent[curve, other]
                conditional_mean = latent[curve, target] - gradient / precision[target, target]
                latent[curve, target] = min(upper_bounds[curve, target], conditional_mean)


def _normalize_weights(weights: Floats) -> Floats:
    """Scale the last axis to sum to 1. All-zero weights become uniform."""
    weights = weights + np.finfo(float).tiny
    fractions: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return fractions
