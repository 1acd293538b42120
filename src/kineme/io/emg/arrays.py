"""The axes of an array of EMG: which one is time, which holds the muscles, and which the trials."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kineme.arrays import Array, Floats
from kineme.errors import InputError

Axes: TypeAlias = str | Sequence[str] | None
"""The name of each axis of an array, as a sequence or as text such as "time,muscle,trial"."""

_AXIS_NAMES = ("condition", "trial", "muscle", "time")
_AXIS_SYNONYMS = {"sample": "time", "channel": "muscle", "cycle": "trial", "repetition": "trial"}

# Heuristic thresholds. Roughness is 1 for independent samples, and about 0.01 for an envelope.
_MAX_TIME_ROUGHNESS, _MIN_TIME_ROUGHNESS_RATIO = 0.5, 3
_MIN_TIME_SAMPLES = 10
_MIN_RAW_SAMPLES, _MIN_RAW_LENGTH_RATIO = 200, 4
"""Raw EMG is not smooth, so its time axis must be this long, and this many times the others."""
_MIN_MUSCLE_ROUGHNESS_RATIO = 2
"""Muscles over trials: 2.7 on the development gait data, and 1.6 on its reaching data."""
_MAX_TYPICAL_MUSCLES, _MIN_TYPICAL_TRIALS = 20, 40
_ELECTRODE_GRID_STEP = 32
"""An axis whose length is a multiple of this may be a high-density electrode grid."""
_MAX_PROBE_LENGTH = 2000


class OrientedArray(NamedTuple):
    """An array in the standard order of axes.

    Attributes
    ----------
    values
        Shape (condition, trial, muscle, time). An axis that the source lacks has length 1.
    description
        The axes of the source, such as "100 samples x 6 muscles x 8 trials".
    """

    values: Floats
    description: str


def parse_axes(axes: Axes) -> tuple[str, ...]:
    """Return the standard name of each axis in `axes`, or () for None.

    Examples
    --------
    >>> parse_axes("Samples x channels x trials")
    ('time', 'muscle', 'trial')
    """
    words = axes.replace(",", " ").split() if isinstance(axes, str) else axes or ()
    keys = [str(word).casefold().removesuffix("s") for word in words if word != "x"]
    names = tuple(_AXIS_SYNONYMS.get(key, key) for key in keys)
    if not set(names) <= set(_AXIS_NAMES) or len(set(names)) < len(names):
        remedy = f"Name each axis once, with {', '.join(_AXIS_NAMES)}: `axes='time,muscle,trial'`."
        raise InputError(f"{axes!r} is not an order of axes", remedy)
    return names


def orient_array(
    array: Array, name: str, axes: Sequence[str], lengths: Mapping[str, Collection[int]]
) -> OrientedArray:
    """Put the axes of an array in the standard order.

    Parameters
    ----------
    array
        Numbers with up to four axes.
    name
        The name of the array, for messages.
    axes
        The result of `parse_axes`. If it is empty, the three axes of `array` are inferred.
    lengths
        By axis name, the lengths of the accompanying lists of times, muscle names or targets.

    Raises
    ------
    InputError
        If `axes` does not match the array, or the axes cannot be told apart.
    """
    shape = " x ".join(map(str, array.shape))
    values = np.asarray(array, float)
    axes = axes or _infer_axes(values, lengths)
    if len(axes) != array.ndim:
        cause = f"has {array.ndim} axes, but `axes=` names {len(axes)}"
        if not axes:
            cause = "has axes that cannot be told apart by their lengths and smoothness"
        example = ",".join(("time", "muscle", "trial", "condition")[: array.ndim])
        raise InputError(
            f"{name} ({shape}) {cause}", f"Give their order, as in `axes='{example}'`."
        )
    description = " x ".join(
        f"{length} {'sample' if axis == 'time' else axis}{'s' * (length != 1)}"
        for length, axis in zip(array.shape, axes, strict=True)
    )
    all_axes = [*axes, *(axis for axis in _AXIS_NAMES if axis not in axes)]
    values = values.reshape(*values.shape, *[1] * (len(all_axes) - len(axes)))
    return OrientedArray(values.transpose(list(map(all_axes.index, _AXIS_NAMES))), description)


def find_time_axis(values: Floats) -> int | None:
    """Return the index of the only axis of `values` that is smooth or very long, or None."""
    *shorter_lengths, max_length = sorted(values.shape)
    if max_length >= max(_MIN_RAW_SAMPLES, _MIN_RAW_LENGTH_RATIO * max(shorter_lengths)):
        long_axis = values.shape.index(max_length)
    else:
        long_axis = None
    roughness = compute_roughness(values)
    roughness[np.array(values.shape) < _MIN_TIME_SAMPLES] = np.inf
    first, second = np.argsort(roughness)[:2]
    if roughness[first] < min(_MAX_TIME_ROUGHNESS, roughness[second] / _MIN_TIME_ROUGHNESS_RATIO):
        return int(first)
    return long_axis


def compute_roughness(values: Floats) -> Floats:
    """Return, per axis of `values`, the mean squared step along it over twice the variance."""
    probe = values[(slice(_MAX_PROBE_LENGTH),) * values.ndim]
    probe = np.where(np.isfinite(probe), probe, np.nan)

    def compute_mean_square(array: Floats) -> float:
        finite = array[np.isfinite(array)]
        return float(np.mean(finite**2)) if len(finite) else np.inf

    finite = probe[np.isfinite(probe)]
    variance = float(finite.var()) if len(finite) else 0.0
    steps = [compute_mean_square(np.diff(probe, axis=axis)) for axis in range(probe.ndim)]
    return np.array(steps) / (2 * variance) if variance else np.full(probe.ndim, np.inf)


def _infer_axes(values: Floats, lengths: Mapping[str, Collection[int]]) -> tuple[str, ...]:
    """Name three axes by the accompanying lists and then by their content, or return ()."""
    if values.ndim != 3:
        return ()
    name_by_axis: dict[int, str] = {}
    for name in ("time", "muscle", "trial"):
        matches = [
            axis
            for axis, length in enumerate(values.shape)
            if axis not in name_by_axis and length in lengths.get(name, ())
        ]
        if len(matches) == 1:
            name_by_axis[matches[0]] = name
    if len(name_by_axis) < 2 and "time" not in name_by_axis.values():
        time_axis = find_time_axis(values)
        if time_axis is None or time_axis in name_by_axis:
            return ()
        name_by_axis[time_axis] = "time"
    if len(name_by_axis) < 2:
        trial_axis = _find_trial_axis(values, *sorted({0, 1, 2} - name_by_axis.keys()))
        if trial_axis is None:
            return ()
        name_by_axis[trial_axis] = "trial"
    last_name = min({"time", "muscle", "trial"} - set(name_by_axis.values()), default="")
    return tuple(name_by_axis.get(axis, last_name) for axis in range(3))


def _find_trial_axis(values: Floats, first: int, second: int) -> int | None:
    """Choose between two axes: successive trials are more alike than muscles, or more numerous."""
    roughness, votes = compute_roughness(values), set()
    for trial_axis, muscle_axis in ((first, second), (second, first)):
        trial_count, muscle_count = values.shape[trial_axis], values.shape[muscle_axis]
        if trial_count == 1:
            return trial_axis
        is_numerous = trial_count >= _MIN_TYPICAL_TRIALS and muscle_count <= _MAX_TYPICAL_MUSCLES
        if is_numerous and trial_count % _ELECTRODE_GRID_STEP:
            votes.add(trial_axis)
        is_smoother = _MIN_MUSCLE_ROUGHNESS_RATIO * roughness[trial_axis] < roughness[muscle_axis]
        if is_smoother and (is_numerous or trial_count % _ELECTRODE_GRID_STEP):
            votes.add(trial_axis)
    return votes.pop() if len(votes) == 1 else None
