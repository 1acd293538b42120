"""The response of a network to perturbed states and to shifted inputs (A.5)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats
from kineme.dynamics.manifold import (
    MIN_NORM,
    Manifold,
    compute_cosines,
    compute_norms,
    normalize_vectors,
)
from kineme.dynamics.stepping import (
    SETTLING_FRAMES,
    Step,
    Targets,
    compute_settled_mask,
    run,
    wrap_difference,
)

RECOVERY_THRESHOLD = 0.1
"""A state has recovered when at most this fraction of its perturbation remains."""
RELAXATION_STEPS = 10
"""Steps over which the update of equation 20 is averaged, and at which recovery is reported."""
_FLOW_GRID_SIZE = 11
"""Points along each axis of a flow field."""
_FLOW_GRID_EXTENT = 2
"""Half the width of a flow field, in standard deviations of the first component."""
_SHIFT_STEPS = 2 * SETTLING_FRAMES
"""Frames over which the response to an input shift is measured."""


@dataclass(frozen=True)
class Recovery:
    """The decay of perturbations.

    Attributes
    ----------
    remaining
        The distance (perturbations, steps) between the perturbed and the unperturbed trajectory, as
        a fraction of the perturbation's norm.
    """

    remaining: Floats

    @property
    def steps(self) -> int | None:
        """The step, from 1, from which the mean of `remaining` stays at most 0.1. None if never."""
        unrecovered_indices = np.flatnonzero(self.remaining.mean(axis=0) > RECOVERY_THRESHOLD)
        first_recovered_index = int(unrecovered_indices[-1]) + 1 if len(unrecovered_indices) else 0
        if first_recovered_index == self.remaining.shape[1]:
            return None
        return first_recovered_index + 1

    @property
    def recovered_fraction(self) -> float:
        """The fraction of single perturbations of which at most 0.1 remains at step 10."""
        return float((self.remaining[:, RELAXATION_STEPS - 1] <= RECOVERY_THRESHOLD).mean())


@dataclass(frozen=True)
class RestoringForce:
    """The mean update of each perturbed state. Each attribute has shape (count).

    Attributes
    ----------
    distance
        The initial distance from the ridge, in radii.
    speed
        The norm of the mean update (equation 20), in radii per step.
    angle_deg
        The angle between the update and the outward direction (equation 21). At 180, the update
        points straight at the ridge.
    """

    distance: Floats
    speed: Floats
    angle_deg: Floats

    @property
    def correlation(self) -> float:
        """Pearson's correlation of speed with distance. It is near 1 for a linear force."""
        centered_distance = self.distance - self.distance.mean()
        return float(compute_cosines(centered_distance, self.speed - self.speed.mean()))


@dataclass(frozen=True)
class FlowField:
    """The flow in the plane of the first two principal components.

    Attributes
    ----------
    points
        The grid points (count, 2).
    updates
        The mean update per step (count, 2) from each point (equation 20).
    unperturbed_mean
        The mean (2) of the states before they were moved to the grid.
    """

    points: Floats
    updates: Floats
    unperturbed_mean: Floats


def draw_perturbations(
    states: Floats, relative_norm: float | Floats, rng: np.random.Generator
) -> Floats:
    """Draw one perturbation (count, units) per state, in a uniformly random direction.

    Parameters
    ----------
    states
        Shape (count, units).
    relative_norm
        The perturbation's norm divided by its state's norm: a scalar, or one value per state.
    rng
        Draws the directions.
    """
    directions = normalize_vectors(rng.standard_normal(states.shape))
    return np.asarray(directions * (relative_norm * compute_norms(states))[:, None], states.dtype)


def recovery(step: Step, states: Floats, frames: Array, perturbations: Floats) -> Recovery:
    """Compare the trajectories of states with and without a perturbation.

    Parameters
    ----------
    step
        The network's step function.
    states
        The unperturbed states (count, units).
    frames
        The inputs that follow, of shape (count, time, ...).
    perturbations
        The vectors (count, units) that are added to `states`.
    """
    differences = run(step, frames, states + perturbations) - run(step, frames, states)
    initial_norms = compute_norms(perturbations).clip(MIN_NORM)
    return Recovery(compute_norms(differences) / initial_norms[:, None])


def restoring(
    step: Step, manifold: Manifold, perturbed_states: Floats, frames: Array
) -> RestoringForce:
    """Measure how fast, and in which direction, perturbed states move (equations 20 and 21).

    Parameters
    ----------
    step
        The network's step function.
    manifold
        The result of `fit_manifold`.
    perturbed_states
        The initial states (count, units).
    frames
        The inputs (count, time, ...). The update is averaged over all their steps.
    """
    outward = manifold.ridge.compute_offsets(perturbed_states)
    updates = (run(step, frames, perturbed_states)[:, -1] - perturbed_states) / frames.shape[1]
    return RestoringForce(
        distance=compute_norms(outward) / manifold.radius,
        speed=compute_norms(updates) / manifold.radius,
        angle_deg=np.degrees(np.arccos(compute_cosines(updates, outward))),
    )


def flow_field(step: Step, manifold: Manifold, states: Floats, frames: Array) -> FlowField:
    """Move states to each point of a grid in the first two components, and measure their update.

    Parameters
    ----------
    step
        The network's step function.
    manifold
        The result of `fit_manifold`.
    states
        States (count, units) of one class. Their other components are left unchanged.
    frames
        The inputs that follow, of shape (count, time, ...).
    """
    coordinates = np.linspace(-_FLOW_GRID_EXTENT, _FLOW_GRID_EXTENT, _FLOW_GRID_SIZE)
    coordinates = coordinates * np.sqrt(manifold.spectrum[0])
    points = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
    initial_points = manifold.project_states(states)[:, :2]
    updates = []
    for point in points:
        moved_states = (states + (point - initial_points) @ manifold.axes[:2]).astype(states.dtype)
        final_points = manifold.project_states(run(step, frames, moved_states)[:, -1])[:, :2]
        updates.append((final_points.mean(axis=0) - point) / frames.shape[1])
    return FlowField(points, np.array(updates), initial_points.mean(axis=0))


def shift_alignment(
    manifold: Manifold, states: Floats, targets: Targets, circular_readouts: Mapping[str, int]
) -> dict[str, Floats]:
    """Measure whether states move along the ridge when a single target shifts by one class.

    The movement is the change of state over four frames, between two settled frames. The ridge's
    tangent is the chord between the mean states of the two classes.

    Parameters
    ----------
    manifold
        The result of `fit_manifold`.
    states
        Shape (clips, time, units).
    targets
        The classes (clips, time) of each readout.
    circular_readouts
        The class count of each readout whose last class is adjacent to its first.

    Returns
    -------
    For each readout, the cosine (shifts) between movement and tangent at each of its shifts.
    """
    before, after = np.s_[:, :-_SHIFT_STEPS], np.s_[:, _SHIFT_STEPS:]
    shifts = {name: classes[after] - classes[before] for name, classes in targets.items()}
    for name, class_count in circular_readouts.items():
        shifts[name] = wrap_difference(shifts[name], class_count)
    settled_mask = compute_settled_mask(targets)
    total_shifts = np.abs(list(shifts.values())).sum(axis=0)
    is_single_shift = settled_mask[before] & settled_mask[after] & (total_shifts == 1)
    cosines = {}
    for name, curve in manifold.curves.items():
        mask = is_single_shift & (shifts[name] != 0)
        start_points = curve.points[curve.find_class_points(targets[name][before][mask])]
        end_points = curve.points[curve.find_class_points(targets[name][after][mask])]
        movements = states[after][mask] - states[before][mask]
        cosines[name] = compute_cosines(movements, end_points - start_points)
    return cosines
