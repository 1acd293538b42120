"""How settled states evolve when the input continues, freezes or ends (equation 20, figure 3a)."""

from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats
from kineme.dynamics.manifold import Manifold, compute_norms
from kineme.dynamics.stepping import Step, run


@dataclass(frozen=True)
class Relaxation:
    """Means over the states after each step, in radii. Each attribute has shape (time).

    Attributes
    ----------
    displacement
        The distance from the initial state.
    speed
        The length of the step.
    spread
        The distance from the mean of the states. It falls to 0 if all decay to one baseline.
    ridge_distance
        The distance from the ridge.
    """

    displacement: Floats
    speed: Floats
    spread: Floats
    ridge_distance: Floats


def relaxation(step: Step, manifold: Manifold, states: Floats, frames: Array) -> Relaxation:
    """Run states forward without a perturbation, and measure their movement at each step.

    Parameters
    ----------
    step
        The network's step function.
    manifold
        The result of `fit_manifold`.
    states
        The initial states (count, units).
    frames
        The inputs that follow, of shape (count, time, ...).
    """

    def compute_mean_norm(vectors: Floats) -> Floats:
        return np.asarray(compute_norms(vectors).mean(axis=0) / manifold.radius)

    trajectories = run(step, frames, states)
    return Relaxation(
        displacement=compute_mean_norm(trajectories - states[:, None]),
        speed=compute_mean_norm(np.diff(trajectories, axis=1, prepend=states[:, None])),
        spread=compute_mean_norm(trajectories - trajectories.mean(axis=0)),
        ridge_distance=compute_mean_norm(manifold.ridge.compute_offsets(trajectories)),
    )
