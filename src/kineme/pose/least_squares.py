"""Robust nonlinear least squares over point trajectories and a few shared parameters.

A residual involves the points of at most three consecutive frames, so the normal equations are
banded, with a dense border for the shared parameters. Time and memory are linear in the frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from kineme.arrays import Floats, Integers
from kineme.runtime.jit import jit_compile

_MAX_ITERATION_COUNT = 25
_MIN_RELATIVE_DECREASE = 1e-3
"""The relative decrease in cost below which the iteration stops."""
_INITIAL_DAMPING = 30.0
"""In 1/m²: the weight of a prior that holds a step to about 0.2 m."""
_ROBUST_SCALE = 2.0
"""The residual, in standard deviations, beyond which its cost grows linearly."""


@dataclass(frozen=True, eq=False)
class Term:
    """Residuals that are each a function of a few vectors, and of the shared parameters.

    Parameters
    ----------
    residuals
        In any unit, shape (frame, residual). Row `t` may involve frames `t` to `t + 2`.
    weights
        The reciprocal standard deviation of each residual, broadcastable to that shape.
    point_indices
        The points that each residual involves, shape (residual, point). They count from the first
        point of frame `t`, and continue into the following frames.
    gradients
        By those points' coordinates, broadcastable to (frame, residual, point, 3).
    parameter_indices, parameter_gradients
        The same for the shared parameters: (residual, parameter) and (frame, residual, parameter).
    """

    residuals: Floats
    weights: Floats | float
    point_indices: Integers
    gradients: Floats
    parameter_indices: Integers | None = None
    parameter_gradients: Floats | float = 0.0

    def compute_loss_ratios(self) -> Floats:
        """Return the pseudo-Huber loss of each residual, plus a constant, over that constant."""
        return np.asarray(np.sqrt(1 + (self.residuals * self.weights / _ROBUST_SCALE) ** 2))


TermBuilder: TypeAlias = Callable[[Floats, Floats], Sequence[Term]]
"""Evaluates all terms at the points (frame, point, 3) and the shared parameters (parameter,)."""


def solve_trajectories(
    build_terms: TermBuilder, points: Floats, parameters: Floats, parameter_sd: Floats | None
) -> tuple[Floats, Floats]:
    """Minimize the terms by the Levenberg-Marquardt method, and return points and parameters.

    Parameters
    ----------
    build_terms
        The problem.
    points
        The initial positions in meters, shape (frame, point, 3).
    parameters
        The initial values of the shared parameters, which are also the means of their priors.
    parameter_sd
        The standard deviations of those priors. None holds the parameters fixed.
    """
    prior_means, damping = parameters, _INITIAL_DAMPING
    precisions = np.zeros(len(parameters)) if parameter_sd is None else parameter_sd**-2.0

    def compute_cost(terms: Sequence[Term], parameters: Floats) -> float:
        loss = sum(float((term.compute_loss_ratios() - 1).sum()) for term in terms)
        return _ROBUST_SCALE**2 * loss + float(precisions @ (parameters - prior_means) ** 2) / 2

    terms = build_terms(points, parameters)
    cost = compute_cost(terms, parameters)
    for _ in range(_MAX_ITERATION_COUNT):
        band, border, corner = _build_normal_equations(terms, points, len(parameters))
        band[:, 0] += damping
        factor = cholesky_banded(band.T, lower=True, overwrite_ab=True, check_finite=False), True
        parameter_step = np.zeros(len(parameters))
        if parameter_sd is not None:
            schur = corner - border.T @ cho_solve_banded(factor, border, check_finite=False)
            gradient = schur[:-1, -1] + precisions * (parameters - prior_means)
            parameter_step = -np.linalg.solve(schur[:-1, :-1] + np.diag(precisions), gradient)
        step = -cho_solve_banded(factor, border @ np.append(parameter_step, 1), check_finite=False)
        candidate = points + step.reshape(points.shape), parameters + parameter_step
        candidate_terms = build_terms(*candidate)
        candidate_cost = compute_cost(candidate_terms, candidate[1])
        if not candidate_cost < cost:
            damping *= 10
            continue
        is_converged = cost - candidate_cost < _MIN_RELATIVE_DECREASE * cost
        (points, parameters), terms, cost = candidate, candidate_terms, candidate_cost
        damping /= 2
        if is_converged:
            break
    return points, parameters


def _build_normal_equations(
    terms: Sequence[Term], points: Floats, parameter_count: int
) -> tuple[Floats, Floats, Floats]:
    """Return J'J of the points in band storage, J' [K r], and [K r]' [K r].

    J and K are the weighted Jacobians by the points and by the parameters, and r the residuals.
    """
    point_count = points.shape[1]
    bandwidth = 3 * max(int(np.ptp(term.point_indices, axis=1).max()) + 1 for term in terms)
    band = np.zeros((points.size, min(bandwidth, points.size)))
    border = np.zeros((points.size, parameter_count + 1))
    corner = np.zeros((parameter_count + 1, parameter_count + 1))
    for term in terms:
        frame_count, residual_count = term.residuals.shape
        indices = term.parameter_indices
        indices = np.zeros((residual_count, 0), int) if indices is None else indices
        values = np.empty((frame_count, residual_count, indices.shape[1] + 1))
        values[..., :-1], values[..., -1] = term.parameter_gradients, term.residuals
        gradients = np.empty((frame_count, *term.point_indices.shape, 3))
        gradients[:] = term.gradients
        _accumulate(
            np.ascontiguousarray(term.weights**2 / term.compute_loss_ratios()),
            (3 * term.point_indices[..., None] + np.arange(3)).reshape(residual_count, -1),
            gradients.reshape(frame_count, residual_count, 3 * term.point_indices.shape[1]),
            np.column_stack([indices, np.full(residual_count, parameter_count)]),
            values, 3 * point_count, band, border, corner,
        )  # fmt: skip
    return band, border, corner


@jit_compile
def _accumulate(
    precisions: Floats,
    offsets: Integers,
    gradients: Floats,
    columns: Integers,
    values: Floats,
    frame_stride: int,
    band: Floats,
    border: Floats,
    corner: Floats,
) -> None:
    """Add the outer product of each residual's row of [J K r] to the normal equations."""
    for frame in range(precisions.shape[0]):
        for residual in range(precisions.shape[1]):
            precision = precisions[frame, residual]
            for i in range(offsets.shape[1]):
                weighted = precision * gradients[frame, residual, i]
                if weighted == 0:
                    continue
                row = frame * frame_stride + offsets[residual, i]
                for j in range(offsets.shape[1]):
                    distance = offsets[residual, j] - offsets[residual, i]
                    if distance >= 0:
                        band[row, distance] += weighted * gradients[frame, residual, j]
                for j in range(columns.shape[1]):
                    border[row, columns[residual, j]] += weighted * values[frame, residual, j]
            for i in range(columns.shape[1]):
                weighted = precision * values[frame, residual, i]
                for j in range(columns.shape[1]):
                    product = weighted * values[frame, residual, j]
                    corner[columns[residual, i], columns[residual, j]] += product
