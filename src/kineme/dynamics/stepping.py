"""Running a recurrent network through its step function, and scoring its readouts.

Every analysis takes a pure step function, `(states, frames) -> states`, so it applies to any
recurrent network.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.modules.module import Module
from kineme.simulate.stimuli import NOTHING, SIZE

Step: TypeAlias = Callable[[Floats, Array], Floats]
"""Maps states (streams, units) and one frame per stream (streams, ...) to the next states."""

FramePredictor: TypeAlias = Callable[[Array], dict[str, Integers]]
"""Maps frames (clips, time, ...) to the predicted classes (clips, time) of each readout."""

Targets: TypeAlias = Mapping[str, Integers]
"""The classes (clips, time) of each readout. `NOTHING` marks a frame without a target."""

SETTLING_FRAMES = 2
"""Frames after a change of class that are not settled: motion is visible only across frames."""

POSITION_READOUTS = ("x", "y")
"""Readouts with these names are pixel coordinates, which drift, and not classes, which jump."""

_CLIP_BATCH_SIZE = 32
"""Clips per call of the step function. It affects only speed and memory."""


def step_of(module: Module) -> Step:
    """Return the step function of a module.

    Parameters
    ----------
    module
        The module. Its step takes binary frames (streams, rows, columns).
    """
    return lambda states, frames: module.compute_states(frames[:, None], states)[:, 0]


def make_zero_state(module: Module) -> Floats:
    """Return the state (units) in which a module starts each clip.

    Parameters
    ----------
    module
        The module.
    """
    return np.zeros(len(module.recurrent_weights), np.float32)


def make_frame_predictor(module: Module) -> FramePredictor:
    """Return a function that predicts the class of each frame, for each readout of a module.

    Parameters
    ----------
    module
        The module. Each clip starts from the zero state.
    """
    return lambda frames: predict_classes(module, module.compute_states(frames))


def predict_classes(module: Module, states: Floats) -> dict[str, Integers]:
    """Return the most probable class (...) of each state, by readout.

    Parameters
    ----------
    module
        The module whose readouts are applied.
    states
        Shape (..., units).
    """
    return {
        name: module.compute_probabilities(states, name).argmax(axis=-1) for name in module.readouts
    }


def run(step: Step, frames: Array, start: Floats) -> Floats:
    """Apply a step function to a sequence of frames.

    Parameters
    ----------
    step
        The network's step function.
    frames
        Inputs, of shape (streams, time, ...).
    start
        The initial state: one for all streams (units), or one per stream (streams, units).

    Returns
    -------
    The state after each frame, of shape (streams, time, units), in the dtype of `start`.

    Examples
    --------
    >>> run(lambda state, frame: state / 2 + frame, np.ones((1, 3, 1)), np.zeros(1)).ravel()
    array([1.  , 1.5 , 1.75])
    """
    stream_count, frame_count = frames.shape[:2]
    unit_count = start.shape[-1]
    state = np.broadcast_to(start, (stream_count, unit_count))
    states = np.empty((stream_count, frame_count, unit_count), start.dtype)
    for frame_index in range(frame_count):
        state = step(state, frames[:, frame_index])
        states[:, frame_index] = state
    return states


def run_clips(
    step: Step,
    clips: Sequence[Array],
    start: Floats,
    transform: Callable[[Floats], Floats] = np.array,
) -> list[Floats]:
    """Apply a step function to clips of different lengths, in zero-padded batches.

    Parameters
    ----------
    step
        The network's step function.
    clips
        The frames (time, ...) of each clip.
    start
        The initial state (units).
    transform
        Applied to the states (time, units) of each clip, so that only its result stays in memory.

    Returns
    -------
    The transformed states, in the order of `clips`.
    """
    results: dict[int, Floats] = {}
    indices_by_length = sorted(range(len(clips)), key=lambda index: len(clips[index]))
    for offset in range(0, len(clips), _CLIP_BATCH_SIZE):
        batch_indices = indices_by_length[offset : offset + _CLIP_BATCH_SIZE]
        longest_clip = clips[batch_indices[-1]]
        frames = np.zeros((len(batch_indices), *longest_clip.shape), clips[0].dtype)
        for row, index in enumerate(batch_indices):
            frames[row, : len(clips[index])] = clips[index]
        for index, states in zip(batch_indices, run(step, frames, start), strict=True):
            results[index] = transform(states[: len(clips[index])])
    return [results[index] for index in range(len(clips))]


def repeat_frames(frames: Array, step_count: int) -> Array:
    """Return a read-only view (streams, step_count, ...) in which each stream's frame is constant.

    Parameters
    ----------
    frames
        One frame per stream, of shape (streams, ...).
    step_count
        Length of the time axis.
    """
    return np.broadcast_to(frames[:, None], (len(frames), step_count, *frames.shape[1:]))


def compute_target_mask(targets: Targets) -> Array:
    """Return a mask (clips, time) of the frames in which every readout has a target.

    Parameters
    ----------
    targets
        The classes (clips, time) of each readout.
    """
    return np.asarray(np.all([classes != NOTHING for classes in targets.values()], axis=0))


def compute_settled_mask(targets: Targets) -> Array:
    """Return a mask (clips, time) of the frames that have targets and are settled.

    The first `SETTLING_FRAMES` of a clip, and those after a change of class, are not settled. A
    change of position does not count as a change of class.

    Parameters
    ----------
    targets
        The classes (clips, time) of each readout.

    Examples
    --------
    >>> compute_settled_mask({"a": np.array([[4, 4, 4, 7, 7, 7, -1]])}).astype(int).tolist()
    [[0, 0, 1, 0, 0, 1, 0]]
    """
    mask = compute_target_mask(targets)
    mask[:, :SETTLING_FRAMES] = False
    for name in targets.keys() - POSITION_READOUTS:
        for lag in range(1, SETTLING_FRAMES + 1):
            mask[:, lag:] &= targets[name][:, lag:] == targets[name][:, :-lag]
    return mask


def compute_accuracy(predictions: Targets, targets: Targets, mask: Array) -> dict[str, float]:
    """Return the fraction of correct frames, by readout. The result is empty if `mask` is.

    Parameters
    ----------
    predictions, targets
        The predicted and the true classes (clips, time) of each readout.
    mask
        The frames (clips, time) to score.
    """
    if not mask.any():
        return {}
    return {name: float((predictions[name] == targets[name])[mask].mean()) for name in targets}


def compute_position_error_px(predictions: Targets, targets: Targets, mask: Array) -> float | None:
    """Return the mean distance between predicted and true positions, on a frame that wraps around.

    Parameters
    ----------
    predictions, targets
        The predicted and the true classes (clips, time) of each readout.
    mask
        The frames (clips, time) to score.

    Returns
    -------
    The distance in pixels, or None if `targets` lacks "x" or "y", or `mask` is empty.
    """
    if not set(POSITION_READOUTS) <= set(targets) or not mask.any():
        return None
    x_error, y_error = (
        wrap_difference(predictions[name] - targets[name], SIZE) for name in POSITION_READOUTS
    )
    return float(np.hypot(x_error, y_error)[mask].mean())


def wrap_difference(difference: Array, class_count: int) -> Array:
    """Return the shortest signed difference between classes that lie on a circle.

    Parameters
    ----------
    difference
        Differences of class indices, of any shape.
    class_count
        Number of classes on the circle.

    Examples
    --------
    >>> wrap_difference(np.array([11, -11, 2]), 12).tolist()
    [-1, 1, 2]
    """
    return np.asarray((difference + class_count // 2) % class_count - class_count // 2)
