"""Calibration of class scores to probabilities, from out-of-fold scores and a prior."""

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.modules.module import softmax
from kineme.recognition.adapters.base import compute_balanced_weights

_MAX_NEWTON_ITERATIONS = 20
_NEWTON_TOLERANCE = 1e-3
"""Newton's method stops once no slope or offset changes by this much."""
_MAX_LOG_RATIO = 4.0
"""The bound on the natural logarithm of the temperature over its prior, in either direction."""
_BISECTION_ITERATIONS = 14
"""Narrows that logarithm to 0.0005."""
_LOG_PRIOR_PRECISION = 4
"""The inverse variance of that logarithm's normal prior: a standard deviation of 0.5."""


def fit_temperature(scores: Floats, classes: Integers, prior: float) -> float:
    """Return the factor on `scores` whose softmax makes `classes` most probable.

    The factor is an inverse temperature. It has a log-normal prior, so that it stays finite when
    a few clips are all classified correctly. Classes are weighted equally.

    Parameters
    ----------
    scores
        Out-of-fold scores, with shape (clips, classes).
    classes
        The true class index of each clip, with shape (clips,).
    prior
        The median of the prior, which is returned if there are no clips.
    """
    if not len(classes):
        return prior
    clip_weights = compute_balanced_weights(classes)
    margins = scores - scores.max(axis=1, keepdims=True)
    true_margins = margins[np.arange(len(classes)), classes]
    # Bisect on the sign of the log-posterior's derivative.
    lower, upper = -_MAX_LOG_RATIO, _MAX_LOG_RATIO
    for _ in range(_BISECTION_ITERATIONS):
        log_ratio = (lower + upper) / 2
        factor = prior * np.exp(log_ratio)
        expected_margins = (softmax(factor * margins) * margins).sum(axis=1)
        likelihood_slope = factor * (clip_weights @ (true_margins - expected_margins))
        if likelihood_slope > _LOG_PRIOR_PRECISION * log_ratio:
            lower = log_ratio
        else:
            upper = log_ratio
    return float(prior * np.exp((lower + upper) / 2))


def fit_platt_scaling(
    scores: Floats, classes: Integers, prior_slope: float, prior_strength: float
) -> tuple[Floats, Floats]:
    """Fit the paper's equation 13 by Newton's method on its equation 14.

    A few clips cannot determine two parameters per class, so a normal prior centers each class on
    a zero offset and on the common slope from `fit_temperature`.

    Parameters
    ----------
    scores
        Out-of-fold scores, with shape (clips, classes).
    classes
        The true class index of each clip, with shape (clips,).
    prior_slope
        The prior of the common slope, and every slope if there are no clips.
    prior_strength
        The inverse variance of the normal prior.

    Returns
    -------
    slopes, offsets
        A and B of equation 13, each with shape (classes,).
    """
    class_count = scores.shape[1]
    common_slope = fit_temperature(scores, classes, prior_slope)
    if not len(classes):
        return np.full(class_count, common_slope), np.zeros(class_count)
    # Most scores are near -1, so without centering a slope would also act as an offset.
    mean_score = scores.mean()
    # The parameter vector is all slopes followed by all offsets.
    design = np.hstack([scores - mean_score, np.ones_like(scores)])
    prior = np.concatenate([np.full(class_count, common_slope), np.zeros(class_count)])
    targets = np.eye(class_count)[classes]
    clip_weights = compute_balanced_weights(classes)[:, None]
    same_class_mask = np.tile(np.eye(class_count), (2, 2))
    parameters = prior.copy()
    for _ in range(_MAX_NEWTON_ITERATIONS):
        slopes, offsets = parameters[:class_count], parameters[class_count:]
        probabilities = softmax(design[:, :class_count] * slopes + offsets)
        residuals = np.tile(clip_weights * (probabilities - targets), 2)
        gradient = (design * residuals).sum(axis=0) + prior_strength * (parameters - prior)
        expected_design = design * np.tile(probabilities, 2)
        weighted_design = (clip_weights * expected_design).T
        hessian = weighted_design @ design * same_class_mask - weighted_design @ expected_design
        step = np.linalg.solve(hessian + prior_strength * np.eye(2 * class_count), gradient)
        step_size = np.abs(step).max()
        parameters -= step / max(1.0, step_size)
        if step_size < _NEWTON_TOLERANCE:
            break
    slopes, offsets = parameters[:class_count], parameters[class_count:]
    return slopes, offsets - slopes * mean_score
