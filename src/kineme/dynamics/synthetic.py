"""All measures of one module on its synthetic stimuli (sections 4.1 and 4.2)."""

from dataclasses import dataclass

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.dynamics.fixed_points import FixedPoints, fixed_points
from kineme.dynamics.manifold import Manifold, compute_norms, fit_manifold
from kineme.dynamics.perturbations import (
    RELAXATION_STEPS,
    FlowField,
    Recovery,
    RestoringForce,
    draw_perturbations,
    flow_field,
    recovery,
    restoring,
    shift_alignment,
)
from kineme.dynamics.probes import get_probe
from kineme.dynamics.relaxation import Relaxation, relaxation
from kineme.dynamics.stepping import (
    Step,
    Targets,
    compute_accuracy,
    compute_position_error_px,
    compute_settled_mask,
    compute_target_mask,
    make_zero_state,
    predict_classes,
    repeat_frames,
    run,
    step_of,
)
from kineme.dynamics.topology import Topology, topology
from kineme.modules.module import Module
from kineme.modules.tasks import Task
from kineme.simulate.stimuli import Stimuli

# The conditions of the stability experiments. They are keys of the JSON output.
CONTINUED_MOTION = "continued motion"
FROZEN_FRAME = "frozen frame"
NO_INPUT = "no input"
RADIAL_PERTURBATION = "a push along the state"

WARM_UP_FRAMES = 20
"""Frames that bring a state onto the manifold before it is perturbed."""
RESPONSE_FRAMES = 30
"""Frames for which a state is followed after the warm-up."""
_RELATIVE_PERTURBATION_NORM = 0.5
"""The norm of a perturbation divided by the norm of its state."""

# Sample sizes. They bound the time of an analysis and the size of its page.
DEFAULT_CLIP_COUNT = 500
_MAX_PERTURBED_CLIPS = 200
_PLOTTED_STATE_COUNT = 1500
_HOMOLOGY_STATE_COUNT = 200
_FLOW_FIELD_STATE_COUNT = 8
_FROZEN_SEARCH_COUNT = 8
_NO_INPUT_SEARCH_COUNT = 2


@dataclass(frozen=True)
class ProbeStimuli:
    """The synthetic clips of one analysis.

    Attributes
    ----------
    changing
        Clips as in pretraining, in which the class changes.
    steady
        Clips in which the class is constant.
    stability
        Steady clips of `WARM_UP_FRAMES + RESPONSE_FRAMES` frames, for the stability experiments.
    """

    changing: Stimuli
    steady: Stimuli
    stability: Stimuli


@dataclass(frozen=True)
class ReadoutScores:
    """The scores of a module on one set of frames.

    Attributes
    ----------
    accuracy
        The fraction of correct frames, by readout.
    position_error_px
        The mean position error, or None if the module has no readouts "x" and "y".
    """

    accuracy: dict[str, float]
    position_error_px: float | None


@dataclass(frozen=True)
class Stability:
    """The perturbation experiments of section 4.2. Each mapping is by condition.

    Attributes
    ----------
    recovery
        The decay of perturbations of half a state's norm.
    relaxation
        The movement of unperturbed states.
    restoring
        The restoring force after perturbations of up to a state's whole norm.
    flow_field
        The flow under the class of the first ridge point.
    fixed_points
        The fixed points under constant input.
    fixed_point_ridge_distances
        The distance of each fixed point from the ridge, in radii.
    """

    recovery: dict[str, Recovery]
    relaxation: dict[str, Relaxation]
    restoring: dict[str, RestoringForce]
    flow_field: FlowField
    fixed_points: dict[str, FixedPoints]
    fixed_point_ridge_distances: dict[str, Floats]


@dataclass(frozen=True)
class SyntheticAnalysis:
    """The results of one module on its synthetic stimuli.

    Attributes
    ----------
    module
        The analyzed module.
    steady_scores, changing_scores, settled_scores
        On all frames of steady clips, all frames of changing clips, and their settled frames.
    manifold
        The manifold of the states under changing clips.
    sample_points
        A random sample (count, 3) of those states, in the first three components.
    sample_classes
        The target classes (count) of that sample, by readout.
    topology
        The shape of the manifold.
    stability
        The perturbation experiments.
    shift_alignment
        For each readout, the tangent cosine (shifts) at each input shift of one class.
    """

    module: Module
    steady_scores: ReadoutScores
    changing_scores: ReadoutScores
    settled_scores: ReadoutScores
    manifold: Manifold
    sample_points: Floats
    sample_classes: dict[str, Integers]
    topology: Topology
    stability: Stability
    shift_alignment: dict[str, Floats]


def generate_probe_stimuli(
    task: Task, clip_count: int = DEFAULT_CLIP_COUNT, seed: int = 0
) -> ProbeStimuli:
    """Generate clips of a task that did not occur in pretraining.

    Parameters
    ----------
    task
        The pretraining task.
    clip_count
        Number of changing clips, and of steady clips.
    seed
        Seed of the stimuli.
    """
    rng = np.random.default_rng([seed, 10])  # Pretraining uses [seed, 1] and [seed, 2].
    steady_keywords = get_probe(task).steady_keywords
    return ProbeStimuli(
        changing=task.stimuli(rng, clip_count, task.length),
        steady=task.stimuli(rng, clip_count, task.length, **steady_keywords),
        stability=task.stimuli(
            rng,
            min(clip_count, _MAX_PERTURBED_CLIPS),
            WARM_UP_FRAMES + RESPONSE_FRAMES,
            **steady_keywords,
        ),
    )


def analyze_synthetic(
    module: Module, task: Task, stimuli: ProbeStimuli, seed: int = 0
) -> SyntheticAnalysis:
    """Measure the accuracy, manifold, topology and stability of a module.

    Parameters
    ----------
    module
        The module, trained or not.
    task
        Its pretraining task.
    stimuli
        Clips of that task, from `generate_probe_stimuli`.
    seed
        Seed of the samples and perturbations.
    """
    targets, steady_targets = stimuli.changing.targets, stimuli.steady.targets
    settled_mask = compute_settled_mask(targets)
    states = module.compute_states(stimuli.changing.frames)
    manifold = fit_manifold(states, targets)
    predictions = predict_classes(module, states)
    steady_predictions = predict_classes(module, module.compute_states(stimuli.steady.frames))

    # Both samples are pairs of clip indices and frame indices.
    rng = np.random.default_rng([seed, 11])
    plotted_indices = tuple(rng.integers(states.shape[:2], size=(_PLOTTED_STATE_COUNT, 2)).T)
    homology_indices = tuple(rng.permutation(np.argwhere(settled_mask))[:_HOMOLOGY_STATE_COUNT].T)
    circular_readouts = {
        name: task.readouts[name].classes for name in targets if task.readouts[name].turn == 1
    }
    return SyntheticAnalysis(
        module=module,
        steady_scores=_score_readouts(
            steady_predictions, steady_targets, compute_target_mask(steady_targets)
        ),
        changing_scores=_score_readouts(predictions, targets, compute_target_mask(targets)),
        settled_scores=_score_readouts(predictions, targets, settled_mask),
        manifold=manifold,
        sample_points=manifold.project_states(states[plotted_indices]),
        sample_classes={name: classes[plotted_indices] for name, classes in targets.items()},
        topology=topology(manifold, states[homology_indices]),
        stability=_measure_stability(
            step_of(module), manifold, stimuli.stability, make_zero_state(module), seed
        ),
        shift_alignment=shift_alignment(manifold, states, targets, circular_readouts),
    )


def _score_readouts(predictions: Targets, targets: Targets, mask: Array) -> ReadoutScores:
    return ReadoutScores(
        compute_accuracy(predictions, targets, mask),
        compute_position_error_px(predictions, targets, mask),
    )


def _measure_stability(
    step: Step, manifold: Manifold, stimuli: Stimuli, start: Floats, seed: int
) -> Stability:
    """Warm states up on the steady `stimuli`, then follow them with and without perturbations."""
    has_target = compute_target_mask(stimuli.targets)[:, WARM_UP_FRAMES - 1]
    has_target |= ~has_target.any()  # If no clip has a target in that frame, all are used.
    frames = stimuli.frames[has_target, : WARM_UP_FRAMES + RESPONSE_FRAMES]
    states = run(step, frames[:, :WARM_UP_FRAMES], start)[:, -1]
    moving_frames = frames[:, WARM_UP_FRAMES:]
    last_frames = frames[:, WARM_UP_FRAMES - 1]
    empty_frames = np.zeros_like(last_frames)
    active_inputs = {
        CONTINUED_MOTION: moving_frames,
        FROZEN_FRAME: repeat_frames(last_frames, RESPONSE_FRAMES),
    }
    all_inputs = active_inputs | {NO_INPUT: repeat_frames(empty_frames, RESPONSE_FRAMES)}

    rng = np.random.default_rng([seed, 5])
    perturbations = draw_perturbations(states, _RELATIVE_PERTURBATION_NORM, rng)
    recoveries = {
        name: recovery(step, states, inputs, perturbations)
        for name, inputs in active_inputs.items()
    }
    radial_perturbations = _RELATIVE_PERTURBATION_NORM * states  # Equation 16.
    recoveries[RADIAL_PERTURBATION] = recovery(step, states, moving_frames, radial_perturbations)

    relative_norms = rng.uniform(0, 2 * _RELATIVE_PERTURBATION_NORM, len(states))
    perturbed_states = states + draw_perturbations(states, relative_norms, rng)
    restoring_forces = {
        name: restoring(step, manifold, perturbed_states, inputs[:, :RELAXATION_STEPS])
        for name, inputs in active_inputs.items()
    }

    first_point_distances = compute_norms(states - manifold.ridge.points[0])
    flow_indices = np.argsort(first_point_distances)[:_FLOW_FIELD_STATE_COUNT]
    flow_frames = moving_frames[flow_indices, :RELAXATION_STEPS]

    searches = {
        FROZEN_FRAME: fixed_points(
            step, states[:_FROZEN_SEARCH_COUNT], last_frames[:_FROZEN_SEARCH_COUNT]
        ),
        NO_INPUT: fixed_points(
            step, states[:_NO_INPUT_SEARCH_COUNT], empty_frames[:_NO_INPUT_SEARCH_COUNT]
        ),
    }
    return Stability(
        recovery=recoveries,
        relaxation={
            name: relaxation(step, manifold, states, inputs) for name, inputs in all_inputs.items()
        },
        restoring=restoring_forces,
        flow_field=flow_field(step, manifold, states[flow_indices], flow_frames),
        fixed_points=searches,
        fixed_point_ridge_distances={
            name: manifold.compute_ridge_distances(points.states)
            for name, points in searches.items()
        },
    )
