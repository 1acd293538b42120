"""Fixed points of a network under constant frames, and the spectra of their Jacobians."""

from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats
from kineme.dynamics.manifold import compute_norms
from kineme.dynamics.stepping import Step, repeat_frames, run

_ITERATION_COUNT = 200
"""Steps of the network before Newton's method takes over."""
_MAX_NEWTON_STEPS = 8
_NEWTON_DAMPING = 1e-6
"""Keeps the Newton system solvable on a line of fixed points, where it is singular."""
_RELATIVE_TOLERANCE = 1e-4
"""A state is fixed if one step moves it by at most this fraction of the mean initial norm."""
_DIFFERENCE_STEP = 1e-2
"""Large enough for single precision, and small relative to a unit's range of about 1."""


@dataclass(frozen=True)
class FixedPoints:
    """The result of several fixed-point searches.

    Attributes
    ----------
    states
        The fixed points (converged searches, units).
    eigenvalues
        The eigenvalues (converged searches, units) of the Jacobian at each, which may be complex.
    converged
        Whether each search (searches) reached a fixed point.
    """

    states: Floats
    eigenvalues: Array
    converged: Array

    @property
    def spectral_radii(self) -> Floats:
        """The largest eigenvalue modulus per point. Below 1 it attracts; near 1, only slowly."""
        return np.asarray(np.abs(self.eigenvalues).max(axis=1))


def jacobian(step: Step, state: Floats, frame: Array) -> Floats:
    """Compute the Jacobian of a step function by central differences.

    Parameters
    ----------
    step
        The network's step function.
    state
        The state (units) at which to differentiate.
    frame
        One input frame.

    Returns
    -------
    Shape (units, units). Row i, column j is the derivative of next unit i by current unit j.
    """
    offsets = _DIFFERENCE_STEP * np.eye(len(state), dtype=state.dtype)
    frames = np.broadcast_to(frame, (len(state), *frame.shape))
    differences = np.asarray(step(state + offsets, frames) - step(state - offsets, frames))
    return differences.T / (2 * _DIFFERENCE_STEP)


def fixed_points(step: Step, starts: Floats, frames: Array) -> FixedPoints:
    """Search for one fixed point from each initial state.

    Iteration finds the attracting points. Where it does not converge, Newton's method continues
    from the mean of the orbit's second half, and can also find repelling points.

    Parameters
    ----------
    step
        The network's step function.
    starts
        The initial states (searches, units).
    frames
        The constant input frame of each search, of shape (searches, ...).
    """
    orbits = run(step, repeat_frames(frames, _ITERATION_COUNT), starts)
    points = orbits[:, -1].copy()
    tolerance = _RELATIVE_TOLERANCE * max(1.0, float(compute_norms(starts).mean()))
    for index in np.flatnonzero(~_is_fixed(step, points, frames, tolerance)):
        orbit_center = orbits[index, _ITERATION_COUNT // 2 :].mean(axis=0)
        points[index] = _run_newton(step, orbit_center, frames[index], tolerance)
    converged = _is_fixed(step, points, frames, tolerance)
    states = points[converged]
    eigenvalues = [
        np.linalg.eigvals(jacobian(step, state, frame))
        for state, frame in zip(states, frames[converged], strict=True)
    ]
    return FixedPoints(states, np.reshape(eigenvalues, states.shape), converged)


def _is_fixed(step: Step, states: Floats, frames: Array, tolerance: float) -> Array:
    """Return whether one step moves each state (count, units) by at most `tolerance`."""
    return np.asarray(compute_norms(step(states, frames) - states) <= tolerance)


def _run_newton(step: Step, state: Floats, frame: Array, tolerance: float) -> Floats:
    """Solve `step(state, frame) = state` from `state` (units), and return the last iterate."""
    identity = np.eye(len(state))
    for _ in range(_MAX_NEWTON_STEPS):
        residual = step(state[None], frame[None])[0] - state
        if compute_norms(residual) <= tolerance:
            break
        system = identity - jacobian(step, state, frame) + _NEWTON_DAMPING * identity
        state = (state + np.linalg.solve(system, residual)).astype(state.dtype)
    return state
