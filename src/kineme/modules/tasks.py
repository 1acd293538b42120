"""Pretraining tasks: what a module learns, and how its performance is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.modules.module import Module
from kineme.modules.tile_stimuli import generate_tile_stimuli
from kineme.parts import stored_keys
from kineme.simulate.patches import PATCH_SPEEDS, generate_patch_stimuli
from kineme.simulate.stimuli import (
    DIRECTION_COUNT,
    NOTHING,
    SIZE,
    SPEED_COUNT,
    Stimuli,
    generate_direction_stimuli,
    generate_position_direction_stimuli,
    generate_salience_stimuli,
    generate_velocity_stimuli,
)

StimulusFunction: TypeAlias = Callable[[np.random.Generator, int, int], Stimuli]
"""Called with a random generator, a clip count and a frame count, it generates a batch of clips."""

BUNDLED_STIMULI: Mapping[str, Callable[..., Stimuli]] = {
    "direction_stimuli": generate_direction_stimuli,
    "velocity_stimuli": generate_velocity_stimuli,
    "salience_stimuli": generate_salience_stimuli,
    "position_direction_stimuli": generate_position_direction_stimuli,
    "patch_stimuli": generate_patch_stimuli,
    "tile_stimuli": generate_tile_stimuli,
}
"""kineme's stimulus functions, by the name that module files and checkpoints store.

The keys are part of those file formats, and never change.
"""


@stored_keys(classes="classes", gain="gain", turn="turn", concentration="concentration")
@dataclass(frozen=True)
class Readout:
    """A linear classifier of the state, whose classes are evenly spaced values of one quantity.

    Parameters
    ----------
    classes
        The number of classes.
    gain
        The initial scale: the logit of a class for a state that points along its class vector.
    turn
        The fraction of a full circle that the classes span: 1 for an angle, and about 0.5 for an
        ordered quantity.
    concentration
        Smooths the labels over neighboring classes, as a von Mises distribution on that circle with
        this concentration. None gives one-hot labels.
    """

    classes: int
    gain: float
    turn: float = 1.0
    concentration: float | None = None


@stored_keys(
    stimuli="stimuli",
    readouts="readouts",
    steps="steps",
    length="length",
    window="window",
    batch="batch",
    units="units",
    thinness="thinness",
    twins="twins",
    rest_after="rest_after",
    learning_rate="learning_rate",
    input_learning_rate="input_learning_rate",
    weight_decay="weight_decay",
    readout_scale="readout_scale",
    readout_decay="readout_decay",
    pool_size="pool_size",
    pool_epochs="pool_epochs",
    use_muon="use_muon",
    scene_fraction="scene_fraction",
    input_block_px="input_block_px",
    is_symmetric="is_symmetric",
)
@dataclass(frozen=True)
class Task:
    """The stimuli, readouts and hyperparameters for pretraining one module.

    Parameters
    ----------
    stimuli
        Called as `stimuli(rng, clip_count, frame_count)` to generate a batch of clips.
    readouts
        The readouts by name. The stimuli must have targets under the same names.
    steps
        The number of optimizer steps.
    length
        The number of frames per clip.
    window
        The number of frames per optimizer step, at which backpropagation is truncated.
    batch
        The number of clips per batch.
    units
        The size of the state, an even number.
    thinness
        The weight of the shaping loss, which pulls the states onto one circle per readout. At zero,
        training uses cross-entropy alone.
    twins
        The number of clips per batch that also run from a perturbed state in each window. A loss
        penalizes their distance from the unperturbed run.
    rest_after
        For a tiled module, the number of consecutive empty frames that resets the state to zero.
        None never resets it.
    learning_rate
        The peak learning rate of the recurrent and readout weights.
    input_learning_rate
        The peak learning rate of the input weights.
    weight_decay
        The decoupled weight decay of all weights.
    readout_scale
        The learning rate of the readouts, as a multiple of `learning_rate`.
    readout_decay
        The weight of an L2 penalty on the mean class vector of each readout.
    pool_size
        The number of clips that are generated at a time, on all cores, while the previous ones are
        trained on. None generates one batch at a time.
    pool_epochs
        The number of passes over those clips.
    use_muon
        Whether the input and recurrent weights are trained with Muon, and not with AdamW.
    scene_fraction
        The fraction of the training clips that are simulated scenes, and not `stimuli`. Scenes have
        whole frames, and the targets "direction", "speed", "x" and "y".
    input_block_px
        The side of the square blocks of pixels that share their input weights.
    is_symmetric
        Whether the units form eight groups, whose weights are the rotations and reflections of
        those of the first group.
    """

    stimuli: StimulusFunction
    readouts: Mapping[str, Readout]
    steps: int
    length: int
    window: int = 25
    batch: int = 64
    units: int = 512
    thinness: float = 12.0
    twins: int = 0
    rest_after: int | None = None
    learning_rate: float = 2e-3
    input_learning_rate: float = 6e-4
    weight_decay: float = 0.0
    readout_scale: float = 1.0
    readout_decay: float = 0.0
    pool_size: int | None = None
    pool_epochs: int = 1
    use_muon: bool = False
    scene_fraction: float = 0.0
    input_block_px: int = 1
    is_symmetric: bool = False


_POSITION_READOUTS = {axis: Readout(SIZE, gain=4, concentration=40) for axis in "xy"}
_DIRECTION_TASK = Task(
    generate_direction_stimuli,
    {"direction": Readout(DIRECTION_COUNT, gain=4, concentration=4)},
    steps=14_000,
    length=100,
    batch=32,
    thinness=3.0,
    learning_rate=6e-3,
    input_learning_rate=3e-3,
    weight_decay=0.03,
    readout_scale=0.3,
    pool_size=28_000,
    pool_epochs=4,
    use_muon=True,
    scene_fraction=0.78,
    input_block_px=2,
    is_symmetric=True,
)

TASKS = {
    "direction": _DIRECTION_TASK,
    "velocity": replace(
        _DIRECTION_TASK,
        stimuli=generate_velocity_stimuli,
        readouts={
            "speed": Readout(SPEED_COUNT, gain=4, turn=1 / 3, concentration=40),
            **_DIRECTION_TASK.readouts,
        },
        steps=6_000,
        length=50,
        thinness=4.0,
        pool_size=24_000,
        scene_fraction=0.6,
    ),
    "salience": replace(
        _DIRECTION_TASK,
        stimuli=generate_salience_stimuli,
        readouts=_POSITION_READOUTS,
        steps=2_000,
        length=50,
        thinness=12.0,
        pool_size=16_000,
        pool_epochs=2,
        scene_fraction=0.4,
    ),
    "tile": Task(
        generate_tile_stimuli,
        {
            "direction": Readout(DIRECTION_COUNT, gain=4, concentration=8),
            "speed": Readout(len(PATCH_SPEEDS), gain=4, turn=1 / 2, concentration=12),
            "part": Readout(4, gain=4, turn=1 / 2, concentration=5),
            "pointing": Readout(DIRECTION_COUNT, gain=4, concentration=5),
        },
        steps=9_000,
        length=20,
        window=20,
        batch=128,
        units=128,
        thinness=0.0,
        rest_after=2,
        learning_rate=7e-3,
        input_learning_rate=1e-2,
        weight_decay=0.02,
        readout_scale=0.25,
        pool_size=144_000,
        pool_epochs=4,
        use_muon=True,
        is_symmetric=True,
    ),
}
"""The tasks on which the bundled modules were pretrained, by module name."""

CONTROL_TASKS = {
    "position-direction": replace(
        _DIRECTION_TASK,
        stimuli=generate_position_direction_stimuli,
        readouts={**_DIRECTION_TASK.readouts, **_POSITION_READOUTS},
        steps=2_000,
        length=50,
        units=256,
        pool_size=8_000,
    )
}
"""The paper's control (A.8), which learns position and direction together. It is not bundled."""


def get_task_by_name(name: str) -> Task:
    """Return the task of the bundled module `name`.

    Raises
    ------
    InputError
        If `name` is not a key of `TASKS`.
    """
    if name not in TASKS:
        raise InputError(f"there is no module {name!r}", f"Use one of {', '.join(TASKS)}.")
    return TASKS[name]


def get_stimulus_name(function: Callable[..., Stimuli]) -> str:
    """Return the name under which module files and checkpoints record a stimulus function.

    Parameters
    ----------
    function
        A value of `BUNDLED_STIMULI` gives its key. Any other callable gives its `__name__` or, if
        it has none, the name of its class.

    Examples
    --------
    >>> get_stimulus_name(TASKS["tile"].stimuli)
    'tile_stimuli'
    """
    for stored_name, bundled_function in BUNDLED_STIMULI.items():
        if function is bundled_function:
            return stored_name
    return getattr(function, "__name__", type(function).__name__)


def evaluate_module(module: Module, stimuli: Stimuli) -> dict[str, float]:
    """Score a module on every frame that has a target.

    Parameters
    ----------
    module
        The module to score.
    stimuli
        Clips with targets for the module's readouts.

    Returns
    -------
    dict
        Per readout, "NAME accuracy" and "NAME error", the mean circular distance from the target
        in classes. "participation ratio" is that of all states.
    """
    states = module.compute_states(stimuli.frames)
    scores = {}
    for name, targets in stimuli.targets.items():
        class_count = len(module.readouts[name])
        predictions = module.compute_probabilities(states, name).argmax(axis=-1)
        offsets = (predictions - targets)[targets != NOTHING] % class_count
        scores[f"{name} accuracy"] = float((offsets == 0).mean())
        scores[f"{name} error"] = float(np.minimum(offsets, class_count - offsets).mean())
    scores["participation ratio"] = compute_participation_ratio(states)
    return scores


def compute_participation_ratio(states: Floats) -> float:
    """Return the effective dimensionality of `states` (..., units), by equation 22.

    Examples
    --------
    >>> angle = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    >>> round(compute_participation_ratio(np.c_[np.cos(angle), np.sin(angle), 0 * angle]), 6)
    2.0
    """
    covariance = np.cov(states.reshape(-1, states.shape[-1]), rowvar=False)
    return float(np.trace(covariance) ** 2 / np.square(covariance).sum())
