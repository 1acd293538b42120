"""The validated muscle x trial x time tensor that all synergy computations take as input."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
import scipy
import xarray as xr

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.envelopes import (
    DEFAULT_CONDITION,
    ENVELOPE_DIMS,
    as_envelopes,
    get_reading_notes,
    label_envelopes,
)
from kineme.synergies.compression import CompressedArray
from kineme.synergies.metrics import Scorer

if TYPE_CHECKING:
    import pandas as pd

# Fractions of the energy (sum of squares) that may lie below zero. Raw EMG has 0.5 there and
# filter ripple well under 0.01, so both thresholds lie between those.
_MAX_NEGATIVE_FRACTION_OVERALL = 0.05
_MAX_NEGATIVE_FRACTION_PER_MUSCLE = 0.25
# Fraction of the median muscle's energy below which a zero-mean channel is taken for a
# disconnected electrode, not for raw EMG.
_DISCONNECTED_ENERGY_FRACTION = 0.05
# Fraction of a muscle's peak that its envelope may stay below zero for _DIP_SAMPLES samples. A
# heuristic for filter ripple. Averaging over the samples separates a dip from white noise.
_MAX_DIP_FRACTION, _DIP_SAMPLES = 0.05, 5
# Consecutive increments of exactly 1 that identify a column as a row counter.
_MIN_ROW_COUNTER_STEPS = 10


@dataclass(frozen=True, eq=False)
class TensorCoordinates:
    """Axis labels of a muscle x trial x time tensor.

    Attributes
    ----------
    muscles
        Muscle names, shape (muscle,).
    trials
        Trial identifiers, shape (trial,).
    conditions
        The condition name of each trial, shape (trial,).
    time
        Sample times in the unit of the input, shape (time,).
    """

    muscles: Array
    trials: Array
    conditions: Array
    time: Array

    def label_array(self, values: Floats) -> xr.DataArray:
        """Attach these coordinates to `values`, of shape (muscle, trial, time)."""
        return label_envelopes(values, self.muscles, self.conditions, self.time, self.trials)

    def describe_size(self) -> str:
        """Return the numbers of channels, trials, samples and conditions, as a phrase."""
        sizes = {
            "channel": len(self.muscles),
            "trial": len(self.trials),
            "sample": len(self.time),
            "condition": len(self.get_unique_conditions()),
        }
        counts = (f"{size} {noun}{'s' * (size != 1)}" for noun, size in sizes.items())
        return "{}, {} of {}, {}".format(*counts)

    def get_unique_conditions(self) -> list[str]:
        """Return the condition names in order of first appearance."""
        return list(dict.fromkeys(self.conditions.tolist()))

    def compute_condition_means(self, values: Floats) -> Floats:
        """Average the trials of each condition, ignoring missing entries.

        Parameters
        ----------
        values
            Shape (trial, ...).

        Returns
        -------
        Floats
            Shape (condition, ...), in the order of `get_unique_conditions`.
        """
        return np.array(
            [
                compute_observed_mean(values[self.conditions == condition], axis=0)[0]
                for condition in self.get_unique_conditions()
            ]
        )


@dataclass(frozen=True, eq=False)
class EnvelopeTensor:
    """EMG envelopes as a plain array with labels, as `validate_envelopes` returns them.

    Attributes
    ----------
    values
        Shape (muscle, trial, time), with NaN for missing entries.
    labels
        The coordinates of the three axes.
    notes
        What validation changed or detected, for the user.
    source
        The file that the envelopes were read from, for error messages.
    is_signed
        Whether `values` holds negative values.
    channel_scales
        What each muscle was divided by, shape (muscle,), if it was normalized.
    """

    values: Floats
    labels: TensorCoordinates
    notes: tuple[str, ...] = ()
    source: str | None = None
    is_signed: bool = False
    channel_scales: Floats | None = None

    @cached_property
    def missing_mask(self) -> Array:
        """True at each missing entry, shape (muscle, trial, time)."""
        return np.isnan(self.values)

    @cached_property
    def imputed_values(self) -> Floats:
        """`values` with mean imputation.

        A missing entry takes the first of these that exists: the mean over the trials of its
        condition, the mean over all trials, the mean of its muscle, zero.
        """
        if not self.missing_mask.any():
            return self.values
        conditions = self.labels.get_unique_conditions()
        condition_indices = [conditions.index(name) for name in self.labels.conditions.tolist()]
        imputed = self.values
        for means in (
            self.average_by_condition().values[:, condition_indices],
            compute_observed_mean(self.values, axis=1),
            compute_observed_mean(self.values, axis=(1, 2)),
        ):
            imputed = np.where(np.isnan(imputed), means, imputed)
        return np.ascontiguousarray(np.nan_to_num(imputed))

    def clip_estimate(self, estimate: Floats) -> Floats:
        """Clip `estimate` of these envelopes at zero, unless they are signed."""
        return estimate if self.is_signed else np.maximum(0, estimate)

    def average_by_condition(self) -> "EnvelopeTensor":
        """Return a tensor with one mean trial per condition."""
        means = self.labels.compute_condition_means(self.values.swapaxes(0, 1)).swapaxes(0, 1)
        conditions = np.array(self.labels.get_unique_conditions())
        trials = np.arange(1, len(conditions) + 1)
        labels = replace(self.labels, trials=trials, conditions=conditions)
        return replace(self, values=np.ascontiguousarray(means), labels=labels)

    def select_trials(self, selection: Array) -> "EnvelopeTensor":
        """Return the trials in `selection`, a boolean mask or an array of indices."""
        labels = replace(
            self.labels,
            trials=self.labels.trials[selection],
            conditions=self.labels.conditions[selection],
        )
        return replace(self, values=np.ascontiguousarray(self.values[:, selection]), labels=labels)

    def select_muscles(self, muscles: Array) -> "EnvelopeTensor":
        """Return the muscles named in `muscles`, in that order.

        Raises
        ------
        InputError
            If the tensor lacks any of them.
        """
        index_by_name = {name: index for index, name in enumerate(self.labels.muscles.tolist())}
        absent_names = [name for name in muscles.tolist() if name not in index_by_name]
        if absent_names:
            raise InputError(
                f"the envelopes lack the muscles {', '.join(absent_names)}",
                "Use the muscle names of the fit, with blank cells for a muscle not recorded.",
                self.source,
            )
        values = self.values[[index_by_name[name] for name in muscles.tolist()]]
        return replace(self, values=values, labels=replace(self.labels, muscles=muscles))


EnvelopesLike: TypeAlias = Union[xr.DataArray, Floats, "pd.DataFrame", EnvelopeTensor]
"""Envelopes of shape (muscle, trial, time) or (muscle, time), or a table. NaN is missing."""


class ScaledEnvelopes:
    """The input of a solver, computed once and shared by the fits of all ranks.

    Dividing by the mean absolute value makes a fit independent of the unit of the envelopes.

    Parameters
    ----------
    tensor
        The envelopes in their original unit.

    Attributes
    ----------
    scale
        Mean absolute value of the imputed envelopes, in the original unit; 1 if they are all zero.
    values
        The imputed envelopes divided by `scale`, shape (muscle, trial, time).
    total_squares
        Sum of squares of the observed `values` about their mean; 1 if they are constant.
    scorer
        Scores reconstructions in the original unit.
    compression_cache
        The compressions of `values` that the solver has made so far.
    """

    def __init__(self, tensor: EnvelopeTensor) -> None:
        self.tensor = tensor
        self.scorer = Scorer(tensor.values)
        self.scale = float(np.abs(tensor.imputed_values).mean()) or 1.0
        self.values: Floats = tensor.imputed_values / self.scale
        self.total_squares = self.scorer.total_squares / self.scale**2 or 1.0
        self.compression_cache: dict[Hashable, CompressedArray] = {}


def compute_observed_mean(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """Average the entries that are not NaN, keeping dimensions.

    Unlike `numpy.nanmean`, an all-NaN slice gives NaN without a warning.

    Parameters
    ----------
    values
        Any shape.
    axis
        The axis or axes to average over.
    """
    counts = np.sum(~np.isnan(values), axis, keepdims=True)
    mean: Floats = np.nansum(values, axis, keepdims=True) / np.where(counts, counts, np.nan)
    return mean


def format_names(names: Array | list[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `names` with commas, and count the others.

    Examples
    --------
    >>> format_names(["biceps", "triceps", "deltoid"], max_count=2)
    'biceps, triceps and 1 more'
    """
    text = ", ".join(map(str, names[:max_count]))
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def validate_envelopes(
    emg: EnvelopesLike,
    *,
    signed: bool = False,
    clip_negative: bool = False,
    axes: str | None = None,
) -> EnvelopeTensor:
    """Convert envelopes to a tensor that the models can be fitted to.

    Filter ripple below zero is clipped, and a muscle stuck at a constant level becomes missing.
    Both, and any missing entries, are reported in `notes`.

    Parameters
    ----------
    emg
        The envelopes, which are not modified. An `EnvelopeTensor` is returned as it is, unless it
        is signed and `signed` is False.
    signed
        Whether to keep negative values.
    clip_negative, axes
        As in `fit`.

    Raises
    ------
    InputError
        If `emg` has the wrong axes, infinite values, a row counter, no activity, or more negative
        values than `signed` and `clip_negative` allow.
    """
    if isinstance(emg, EnvelopeTensor):
        if signed or not emg.is_signed:
            return emg
        tensor = replace(emg, values=emg.values.copy())
    else:
        tensor = convert_to_tensor(emg, axes, signed=signed)
    muscle_rows = tensor.values.reshape(len(tensor.values), -1)  # A view: writes change `tensor`.
    minima, maxima = np.fmin.reduce(muscle_rows, axis=1), np.fmax.reduce(muscle_rows, axis=1)
    _reject_muscles(
        tensor, np.isinf(minima) | np.isinf(maxima), "infinite values", "Leave those cells blank."
    )
    _reject_row_counters(tensor)

    notes = list(tensor.notes)
    is_signed = signed and bool((minima < 0).any())
    if (minima < 0).any() and not signed:
        notes.append(_clip_negative_values(tensor, minima, maxima, is_forced=clip_negative))
        minima, maxima = np.maximum(minima, 0), np.maximum(maxima, 0)

    is_active = maxima > minima
    if not is_active.any():
        cause = "no muscle has any activity: every one is constant or missing"
        raise InputError(cause, "Check the export.", tensor.source)
    if not is_active.all():
        names = format_names(tensor.labels.muscles[~is_active])
        notes.append(f"Dead muscles (constant or missing throughout) get no weight: {names}.")
        # A constant non-zero level would otherwise be fitted with a module of its own.
        muscle_rows[~is_active & (maxima != 0)] = np.nan
    tensor = replace(tensor, is_signed=is_signed)
    return replace(tensor, notes=tuple(dict.fromkeys([*notes, *_describe_missing_entries(tensor)])))


def convert_to_tensor(
    emg: "xr.DataArray | Floats | pd.DataFrame", axes: str | None = None, *, signed: bool = False
) -> EnvelopeTensor:
    """Copy envelopes into a tensor, without checking their values.

    Parameters
    ----------
    emg
        Shape (muscle, trial, time) or (muscle, time). The axes of an xarray are identified by
        name, in any order, and `condition` may stand for `trial`. Absent labels are numbered.
        A DataFrame is read like a table.
    axes
        As in `fit`.
    signed
        Whether to keep columns that are not muscles, such as joint angles.

    Raises
    ------
    InputError
        If `emg` has other axes, or is empty.
    """
    if not isinstance(emg, xr.DataArray):
        emg = as_envelopes(emg, axes=axes, muscles_only=not signed)
    coordinates = {
        str(name): np.atleast_1d(axis.values) for name, axis in emg.coords.variables.items()
    }
    dims = ["trial" if dim == "condition" else dim for dim in emg.dims]
    if set(dims) not in (set(ENVELOPE_DIMS), {"muscle", "time"}, {"muscle", "trial"}):
        cause = f"the envelopes have the dimensions {', '.join(map(str, emg.dims))}"
        raise InputError(cause, "Name them muscle, trial and time.")
    order = [dims.index(dim) for dim in ENVELOPE_DIMS if dim in dims]
    values: Floats = np.array(emg.values.transpose(order), dtype=float, order="C")
    if values.ndim == 2:
        values = values[:, None] if "time" in dims else values[:, :, None]
    if values.ndim != 3 or values.size == 0:
        cause = f"the envelopes have the shape {values.shape}"
        raise InputError(cause, "Pass a non-empty array of muscle x trial x time.")

    muscle_count, trial_count, sample_count = values.shape
    default_muscles = np.array([f"m{index + 1}" for index in range(muscle_count)])
    conditions = np.broadcast_to(coordinates.get("condition", DEFAULT_CONDITION), trial_count)
    labels = TensorCoordinates(
        muscles=coordinates.get("muscle", default_muscles).astype(str),
        trials=coordinates.get("trial", np.arange(1, trial_count + 1)),
        conditions=conditions.astype(str),
        time=coordinates.get("time", np.arange(sample_count)),
    )
    return EnvelopeTensor(values, labels, get_reading_notes(emg), emg.encoding.get("source"))


def _reject_row_counters(tensor: EnvelopeTensor) -> None:
    """Raise for each muscle that increases by exactly 1 per sample in the first trial."""
    increments = np.diff(tensor.values[:, 0])
    if increments.shape[1] >= _MIN_ROW_COUNTER_STEPS:
        _reject_muscles(
            tensor,
            (increments == 1).all(axis=1),
            "a count of rows, and no muscle activity,",
            "Remove that column, or name it with `exclude=` when reading the table.",
        )


def _clip_negative_values(
    tensor: EnvelopeTensor, minima: Floats, maxima: Floats, *, is_forced: bool
) -> str:
    """Set negative values to zero in place and return a note, or raise if they exceed ripple."""
    # A weak muscle is judged against the median peak, because its noise barely affects a fit.
    peaks = np.fmax(maxima, np.nanmedian(maxima)).clip(np.finfo(np.float32).tiny)
    if not is_forced:
        _reject_raw_emg(tensor)
        window = min(_DIP_SAMPLES, tensor.values.shape[2])
        dips = (
            -scipy.ndimage.uniform_filter1d(np.nan_to_num(tensor.values), window).min(axis=(1, 2))
            / peaks
        )
        _reject_muscles(
            tensor,
            dips > _MAX_DIP_FRACTION,
            f"negative values of up to {min(1, dips.max()):.0%} of the peak, more than the "
            f"{_MAX_DIP_FRACTION:.0%} of filter ripple,",
            "Fit signed data with `model='mixed-matrix'`, or set them to zero with "
            "`clip_negative=True`.",
        )
    depth = min(1, np.nanmax(-minima / peaks))
    note = (
        f"{np.sum(tensor.values < 0)} negative values, of up to {depth:.1%} of the peak, were set "
        f"to zero in {format_names(tensor.labels.muscles[minima < 0])}."
    )
    np.maximum(tensor.values, 0, out=tensor.values)
    return note


def _reject_raw_emg(tensor: EnvelopeTensor) -> None:
    """Raise for each muscle that has more negative energy than filter ripple explains."""
    energy = np.nansum(tensor.values**2, axis=(1, 2))
    negative_energy = np.nansum(np.minimum(tensor.values, 0) ** 2, axis=(1, 2))
    is_connected = energy > _DISCONNECTED_ENERGY_FRACTION * np.median(energy)
    is_raw = is_connected & (negative_energy > _MAX_NEGATIVE_FRACTION_PER_MUSCLE * energy)
    if negative_energy.sum() > _MAX_NEGATIVE_FRACTION_OVERALL * energy.sum():
        is_raw |= negative_energy > _MAX_NEGATIVE_FRACTION_OVERALL * energy
    _reject_muscles(
        tensor,
        is_raw,
        "negative values far beyond filter ripple, as in raw EMG,",
        "Use rectified, smoothed envelopes, such as `prepare` makes, and do not centre them. "
        "Fit phasic EMG or joint angles with `model='mixed-matrix'`.",
    )


def _reject_muscles(tensor: EnvelopeTensor, muscle_mask: Array, defect: str, remedy: str) -> None:
    """Raise an error that names the muscles in `muscle_mask`, if there are any."""
    if muscle_mask.any():
        cause = f"found {defect} in {format_names(tensor.labels.muscles[muscle_mask])}"
        raise InputError(cause, remedy, tensor.source)


def _describe_missing_entries(tensor: EnvelopeTensor) -> list[str]:
    """Return notes on the number of missing entries and on empty trials."""
    missing_mask = tensor.missing_mask
    if not missing_mask.any():
        return []
    notes = [
        f"{missing_mask.sum()} entries ({missing_mask.mean():.1%}) are missing, and are not scored."
    ]
    is_empty_trial = missing_mask.all(axis=(0, 2))
    if is_empty_trial.any():
        notes.append(
            f"Trials with no data: {format_names(tensor.labels.trials[is_empty_trial])}. Their "
            "coefficients are those of the mean of their condition, or else of all trials."
        )
    return notes
