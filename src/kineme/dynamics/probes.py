"""The stimuli that a module is probed with: its pretraining task, and variations of that task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kineme.dynamics.generalisation import Axis
from kineme.errors import InputError
from kineme.modules.module import Module
from kineme.modules.tasks import BUNDLED_STIMULI, Readout, Task
from kineme.simulate.stimuli import Stimuli


@dataclass(frozen=True)
class Probe:
    """How to vary one stimulus function. The defaults vary nothing.

    Attributes
    ----------
    steady_keywords
        Keyword arguments with which the class stays constant throughout a clip.
    axes
        The rows and columns of the generalisation map, or None for no map.
    """

    steady_keywords: Mapping[str, float] = field(default_factory=dict)
    axes: tuple[Axis, Axis] | None = None


_UNLIMITED_HOLD_FRAMES = 1e6
_STEADY_BAR_KEYWORDS = {"hold": _UNLIMITED_HOLD_FRAMES, "blank": 0.0}
# Each `trained` range is the default of that keyword in the stimulus function.
_SPEED_AXIS = Axis("pixels a frame", "speed", (0.25, 0.5, 1.5, 2.5, 3, 4, 5), (0.5, 2.5), True)
_HOLD_AXIS = Axis("frames between changes", "hold", (5, 10, 20, 40, 100), (40, 40))
_OFFSET_AXIS = Axis("pixels a frame off the class", "offset", (-0.4, -0.2, 0, 0.2, 0.4), (0, 0))
_DRIFT_AXIS = Axis("pixels a frame", "speed", (0, 0.5, 1, 2, 3, 4), (0, 1), True)
_SPREAD_AXIS = Axis("spread (px)", "spread", (1, 2, 5, 8, 10, 12), (2, 8), True)
# Keyed by function, because a user's function can have the name of a bundled one.
_PROBES: dict[Callable[..., Stimuli], Probe] = {
    BUNDLED_STIMULI["direction_stimuli"]: Probe(_STEADY_BAR_KEYWORDS, (_HOLD_AXIS, _SPEED_AXIS)),
    BUNDLED_STIMULI["velocity_stimuli"]: Probe(_STEADY_BAR_KEYWORDS, (_HOLD_AXIS, _OFFSET_AXIS)),
    BUNDLED_STIMULI["salience_stimuli"]: Probe({}, (_SPREAD_AXIS, _DRIFT_AXIS)),
    BUNDLED_STIMULI["position_direction_stimuli"]: Probe(
        {"hold": _UNLIMITED_HOLD_FRAMES}, (_HOLD_AXIS, _SPEED_AXIS)
    ),
}
_DEFAULT_CLIP_LENGTH = 50
"""Frames per clip, for a module whose settings state no length."""


def get_probe(task: Task) -> Probe:
    """Return the variations of a task's stimuli. There are none for a user's own function.

    Parameters
    ----------
    task
        The pretraining task.
    """
    return _PROBES.get(task.stimuli, Probe())


def reconstruct_task(module: Module, stimuli: Callable[..., Stimuli] | None = None) -> Task:
    """Rebuild the task that a module was pretrained on, from the module's settings.

    Parameters
    ----------
    module
        The module.
    stimuli
        The stimulus function. It is required unless the settings name a bundled one.

    Raises
    ------
    InputError
        If the stimulus function is unknown, or its targets differ from the module's readouts.
    """
    settings = module.settings
    stimuli_name = settings.get("stimuli")
    stimuli = stimuli or BUNDLED_STIMULI.get(str(stimuli_name))
    if stimuli is None:
        raise InputError(
            f"was pretrained on stimuli that kineme does not have ({stimuli_name or 'not stated'})",
            "Name their function, as FILE.py:FUNCTION, with `stimuli=`.",
        )
    _validate_stimuli(module, stimuli(np.random.default_rng(0), 2, 4))
    stored_readouts = settings.get("readouts", {})
    readouts = {
        name: Readout(**stored_readouts[name])
        if name in stored_readouts
        else Readout(classes=len(weights), gain=1.0)
        for name, weights in module.readouts.items()
    }
    return Task(
        stimuli,
        readouts,
        steps=settings.get("steps", 0),
        length=settings.get("length", _DEFAULT_CLIP_LENGTH),
        units=len(module.recurrent_weights),
        thinness=settings.get("thinness", 0.0),
        twins=settings.get("twins", 0),
        rest_after=settings.get("rest_after"),
    )


def _validate_stimuli(module: Module, sample: object) -> None:
    """Check that `sample` is a `Stimuli` with one target per readout of `module`."""
    if not isinstance(sample, Stimuli):
        remedy = "Return kineme.simulate.stimuli.Stimuli(frames, targets)."
        raise InputError(f"the stimulus function returns {type(sample).__name__}", remedy)
    if set(targets := sample.targets | sample.exact_targets) != set(module.readouts):
        target_names = ", ".join(sorted(targets))
        readout_names = ", ".join(sorted(module.readouts))
        raise InputError(
            f"the stimuli have targets {target_names}, and the module reads out {readout_names}",
            "Give the function that the module was pretrained on.",
        )
