"""Optional steps between validation and fitting: cutting windows, and scaling channels."""

import re
from dataclasses import replace

import numpy as np

from kineme.errors import InputError
from kineme.synergies.envelopes import EnvelopeTensor, TensorCoordinates, format_names

# Ratio between the peaks of two groups of channels from which they are taken to differ in unit, as
# do normalized EMG (1) and joint angles (tens of degrees). A heuristic.
_UNIT_RATIO = 10
# Joint angles share a unit, however little some joints move.
_ANGLE_NAME = re.compile(
    "angle|flexion|extension|duction|elevation|inclination|rotation|tilt|lean|valgus", re.IGNORECASE
)


def cut_windows(tensor: EnvelopeTensor, window: float | None) -> EnvelopeTensor:
    """Cut each trial into consecutive windows, which become trials of its condition.

    Parameters
    ----------
    tensor
        The envelopes, sampled at a constant rate.
    window
        The duration of a window in the unit of the time axis, or None to return `tensor`.

    Raises
    ------
    InputError
        If `window` is under two samples, or longer than a trial.
    """
    if window is None:
        return tensor
    labels, (muscle_count, _, sample_count) = tensor.labels, tensor.values.shape
    interval = float(np.ptp(labels.time)) / max(1, sample_count - 1) or 1.0
    if not 1.5 <= window / interval < sample_count + 0.5:
        raise InputError(
            f"`window={window:g}` is not between two samples ({2 * interval:g}) and the duration "
            f"of a trial ({sample_count * interval:g})",
            "Give it in the unit of the time column.",
            tensor.source,
        )
    length = round(window / interval)
    count, remainder = divmod(sample_count, length)
    values = tensor.values[:, :, : count * length].reshape(muscle_count, -1, length)
    note = f"Each recording was cut into {count} windows of {length} samples"
    note += f", leaving out its last {remainder} samples." if remainder else "."
    window_labels = TensorCoordinates(
        muscles=labels.muscles,
        trials=np.arange(1, values.shape[1] + 1),
        conditions=labels.conditions.repeat(count),
        time=labels.time[:length] - labels.time[0],
    )
    values = np.ascontiguousarray(values)
    return replace(tensor, values=values, labels=window_labels, notes=(*tensor.notes, note))


def normalise_channels(tensor: EnvelopeTensor, normalise: str | None) -> EnvelopeTensor:
    """Apply the option `normalise` of `fit` to `tensor`, unless it is already normalized.

    Raises
    ------
    InputError
        If `normalise` is unknown, or is None for signed channels that appear to differ in unit.
    """
    if normalise not in (None, "none", "peak"):
        raise InputError(f"`normalise={normalise!r}` is unknown", "Choose peak or none.")
    if normalise == "none" or tensor.channel_scales is not None:
        return tensor
    if normalise is None and not tensor.is_signed:
        return tensor
    peaks = np.nan_to_num(np.fmax.reduce(np.abs(tensor.values), axis=(1, 2)))
    if normalise == "peak":
        scales = np.where(peaks > 0, peaks, 1.0)
        note = "Each channel was divided by its largest absolute value over all trials."
        values = tensor.values / scales[:, None, None]
        return replace(tensor, values=values, channel_scales=scales, notes=(*tensor.notes, note))
    if all(map(_ANGLE_NAME.search, tensor.labels.muscles)):
        return tensor
    ascending = np.sort(peaks[peaks > 0])[1:]  # A single small channel is a poor electrode.
    ratios = ascending[1:] / ascending[:-1]
    if ratios.max(initial=0) >= _UNIT_RATIO:
        small_names = tensor.labels.muscles[peaks <= ascending[ratios.argmax()]]
        raise InputError(
            f"{format_names(small_names)} are at least {ratios.max():.0f} times smaller than the "
            "other channels, as if in another unit, and would barely affect the fit",
            "Pass `normalise='peak'` to weight all channels alike, or `normalise='none'`.",
            tensor.source,
        )
    return tensor
