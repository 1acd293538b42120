"""Prediction of the envelopes at unrecorded targets, and its leave-one-out (zero-shot) test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.envelopes import label_envelopes
from kineme.io.targets import label_targets
from kineme.progress import ProgressCallback, ignore_progress
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.envelopes import (
    EnvelopesLike,
    EnvelopeTensor,
    compute_observed_mean,
    validate_envelopes,
)
from kineme.synergies.fitting import FitOptions
from kineme.synergies.interpolation import compute_target_distances, detect_extrapolation
from kineme.synergies.methods import (
    DEFAULT_METHOD,
    MAX_FOLD_COUNT,
    METHODS,
    Predictor,
    accept_signed_data,
    group_targets,
    validate_methods,
)
from kineme.synergies.metrics import compute_r2
from kineme.synergies.model_protocol import Rank
from kineme.synergies.recruitment import MIN_TRAINING_TARGETS, TargetsLike, select_targets

COVERAGE = 0.9
"""The fraction of leave-one-out errors that the prediction band contains."""

# The error variance is smoothed over time with a Gaussian of the trial length divided by this.
_SMOOTHING_DIVISOR = 25
# Input limit on a coordinate, in the unit of the targets, which keeps distances from overflowing.
_MAX_COORDINATE = 1e12


@dataclass(frozen=True, eq=False)
class ZeroShot(Displayable):
    """The leave-one-out scores of one prediction method.

    Attributes
    ----------
    method
        The name of the method.
    r2
        R² pooled over the targets, about the grand mean.
    r2_by_condition
        R² of each condition about its own mean; NaN for a condition with no activity.
    predicted
        Shape (muscle, trial, time), with one trial per condition.
    """

    _plot_function = "kineme.report.synergies.score_figures:plot_zero_shot_by_condition"

    method: str
    r2: float
    r2_by_condition: dict[str, float]
    predicted: xr.DataArray = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Return the scores as JSON values, with None for NaN."""
        scores = {name: None if math.isnan(r2) else r2 for name, r2 in self.r2_by_condition.items()}
        return {"method": self.method, "r2": self.r2, "r2_by_condition": scores}

    def _build_display_table(self) -> DisplayTable:
        title = f"Zero-shot prediction by the method {self.method}: R² {self.r2:.3f}"
        return DisplayTable(title, ("condition", "R²"), list(self.r2_by_condition.items()))


@dataclass(frozen=True, eq=False)
class Prediction(Displayable):
    """Predicted envelopes at new targets.

    Attributes
    ----------
    envelopes
        Shape (muscle, trial, time), with one trial per new target.
    lower, upper
        A band of the same shape that contained 90% of the leave-one-out errors.
    at
        The new targets, shape (condition, coordinate).
    targets
        The recorded targets, shape (condition, coordinate).
    extrapolates
        Whether each new target lies outside the recorded ones.
    method
        The name of the method.
    held_out_r2
        The method's leave-one-out R² on the recorded targets.
    notes
        Warnings about the input, a poor held-out score and extrapolation.
    """

    _plot_function = "kineme.report.synergies.figures:plot_prediction"

    envelopes: xr.DataArray
    lower: xr.DataArray
    upper: xr.DataArray
    at: xr.DataArray
    targets: xr.DataArray
    extrapolates: tuple[bool, ...]
    method: str
    held_out_r2: float
    notes: tuple[str, ...]

    def summary(self) -> list[dict[str, Any]]:
        """Return one JSON object per new target."""
        shared = {"method": self.method, "held_out_r2": self.held_out_r2}
        return [
            {"at": point, "extrapolates": is_outside, **shared}
            for point, is_outside in zip(self.at.values.tolist(), self.extrapolates, strict=True)
        ]

    def _build_display_table(self) -> DisplayTable:
        title = f"Prediction by the method {self.method}: held-out R² {self.held_out_r2:.3f}"
        rows = list(zip(self.at["condition"].values, self.extrapolates, strict=True))
        return DisplayTable(title, ("target", "extrapolates"), rows, self.notes)


class TargetPredictor:
    """A method fitted once, which predicts each further target in milliseconds.

    Parameters
    ----------
    emg, targets, method, rank, seed, progress, **options
        As in `predict`.

    Attributes
    ----------
    targets
        The recorded targets, shape (condition, coordinate).
    method
        The name of the method.
    held_out_r2
        The method's leave-one-out R² on the recorded targets.
    notes
        Warnings about the input and about a poor held-out score.
    """

    def __init__(
        self,
        emg: EnvelopesLike,
        targets: TargetsLike,
        *,
        method: str = DEFAULT_METHOD,
        rank: Rank | str | None = None,
        seed: int = 0,
        progress: ProgressCallback = ignore_progress,
        **options: Unpack[FitOptions],
    ) -> None:
        means = _compute_mean_trials(emg, [method], options)
        conditions = means.labels.get_unique_conditions()
        self.targets = select_targets(conditions, targets, min_count=MIN_TRAINING_TARGETS)
        self.method = method
        known = self.targets.values
        self._predictor = Predictor(means, known, rank, seed, options)
        self._predictor.predict_envelopes(method, known[:1])  # Fits, so that `predict` only reads.

        indices = np.random.default_rng(seed).permutation(len(known))[:MAX_FOLD_COUNT]
        (held_out,) = self._predictor.predict_held_out(
            [method], list(indices[:, None]), "Measuring uncertainty", progress
        )
        observed = means.values[:, indices]
        self._half_width = _estimate_half_width(observed - held_out)
        self.held_out_r2 = compute_r2(observed, held_out)
        self.notes = means.notes
        if self.held_out_r2 <= 0:
            self.notes += (
                f"The prediction is unreliable: on recorded targets left out, R² is "
                f"{self.held_out_r2:.2f}, which is no better than a constant. Check that each "
                "condition has the right target, or record targets closer together.",
            )

    def predict(self, at: ArrayLike) -> Prediction:
        """Predict the envelopes at `at`: one new target, or a list of them."""
        known, coordinate_names = self.targets.values, self.targets["coordinate"].values.tolist()
        new, means = _parse_new_targets(at, coordinate_names), self._predictor.means
        values = self._predictor.predict_envelopes(self.method, new)
        is_extrapolated = detect_extrapolation(known, new)
        distances = compute_target_distances(known, new)
        band_scales = np.maximum(1, np.where(is_extrapolated, distances + 1, distances))
        half_width = self._half_width * band_scales[:, None]

        names = [" ".join(map("{}={:g}".format, coordinate_names, point)) for point in new]
        warnings = [
            f"Extrapolating: {name} lies outside the recorded targets, so the prediction is "
            "unreliable."
            for name, is_outside in zip(names, is_extrapolated, strict=True)
            if is_outside
        ]
        labels = means.labels
        envelopes, lower, upper = (
            label_envelopes(means.clip_estimate(array), labels.muscles, names, labels.time)
            for array in (values, values - half_width, values + half_width)
        )
        return Prediction(
            envelopes=envelopes,
            lower=lower,
            upper=upper,
            at=label_targets(new, names, coordinate_names),
            targets=self.targets,
            extrapolates=tuple(is_extrapolated.tolist()),
            method=self.method,
            held_out_r2=self.held_out_r2,
            notes=(*self.notes, *warnings),
        )


def zero_shot(
    emg: EnvelopesLike,
    targets: TargetsLike,
    *,
    methods: Sequence[str] = METHODS,
    rank: Rank | str | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[FitOptions],
) -> list[ZeroShot]:
    """Score prediction methods on the mean envelopes of each target, held out in turn.

    Modules, ranks and kernel widths are all estimated from the other targets only. With more than
    16 targets, several that lie far apart are held out together, in 16 folds.

    Parameters
    ----------
    emg
        Envelopes of shape (muscle, trial, time), with at least four conditions.
    targets
        The coordinates of each condition.
    methods
        Names from `METHODS`, or such as "time-varying/rbf". The result has one item for each.
    rank, **options
        As in `fit`. They apply to the methods named model/recruitment.
    seed
        The seed of every random step.
    progress
        Called after each fold.
    """
    means = _compute_mean_trials(emg, methods, options)
    conditions = means.labels.get_unique_conditions()
    known = select_targets(conditions, targets, min_count=MIN_TRAINING_TARGETS + 1).values
    predictor = Predictor(means, known, rank, seed, options)
    folds = group_targets(known)
    estimates = predictor.predict_held_out(methods, folds, "Leaving out targets", progress)
    estimates = estimates[:, :, np.argsort(np.concatenate(folds))]
    return [
        ZeroShot(
            method=method,
            r2=compute_r2(means.values, estimate),
            r2_by_condition={
                condition: compute_r2(means.values[:, index], estimate[:, index])
                for index, condition in enumerate(conditions)
            },
            predicted=means.labels.label_array(estimate),
        )
        for method, estimate in zip(methods, estimates, strict=True)
    ]


def predict(
    emg: EnvelopesLike,
    targets: TargetsLike,
    at: ArrayLike,
    *,
    method: str = DEFAULT_METHOD,
    rank: Rank | str | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
    **options: Unpack[FitOptions],
) -> Prediction:
    """Predict the envelopes at targets that were not recorded.

    For successive targets, fit a `TargetPredictor` once.

    Parameters
    ----------
    emg
        Envelopes of shape (muscle, trial, time), with at least three conditions.
    targets
        The coordinates of each condition.
    at
        One new target, such as (0.5, 0.2), or a list of them, in the unit of `targets`.
    method
        One of `METHODS`.
    rank, **options
        As in `fit`. They apply to the methods named model/recruitment.
    seed
        The seed of every random step.
    progress
        Called after each target that is held out to estimate the band.
    """
    predictor = TargetPredictor(
        emg, targets, method=method, rank=rank, seed=seed, progress=progress, **options
    )
    return predictor.predict(at)


def describe_folds(target_count: int) -> list[str]:
    """Return a note if `zero_shot` holds out several of `target_count` targets at once."""
    if target_count <= MAX_FOLD_COUNT:
        return []
    return [
        f"The {target_count} targets are held out in {MAX_FOLD_COUNT} folds of targets that lie "
        "far apart, and one at a time for the baselines."
    ]


def _compute_mean_trials(
    emg: EnvelopesLike, methods: Sequence[str], options: FitOptions
) -> EnvelopeTensor:
    """Validate `methods` and `emg`, and return one non-empty mean trial per condition."""
    validate_methods(methods)
    means = validate_envelopes(
        emg, signed=accept_signed_data(methods), clip_negative=options.get("clip_negative", False)
    ).average_by_condition()
    empty_conditions = means.labels.conditions[means.missing_mask.all(axis=(0, 2))].tolist()
    if empty_conditions:
        cause = f"condition {empty_conditions[0]!r} has no data"
        raise InputError(cause, "Remove its rows.", means.source)
    return means


def _parse_new_targets(at: ArrayLike, coordinate_names: list[str]) -> Floats:
    """Convert `at` to a finite array of shape (new target, coordinate)."""
    format_error = InputError(
        f"a target in `at=` does not have {len(coordinate_names)} numbers, one per coordinate",
        f"Give {','.join(coordinate_names)}, with decimal points.",
    )
    try:
        new = np.atleast_2d(np.asarray(at, dtype=float))
    except ValueError:
        raise format_error from None
    if new.shape[1:] != (len(coordinate_names),) or np.isnan(new).any():
        raise format_error
    out_of_range = new[np.abs(new) >= _MAX_COORDINATE]
    if out_of_range.size:
        raise InputError(
            f"the coordinate {out_of_range[0]:g} is not between -{_MAX_COORDINATE:g} and "
            f"{_MAX_COORDINATE:g}",
            "Give the new target in the unit of the recorded ones.",
        )
    return new


def _estimate_half_width(errors: Floats) -> Floats:
    """Return the smoothed RMS error (muscle, 1, time), scaled to contain `COVERAGE` of `errors`."""
    variance = np.nan_to_num(compute_observed_mean(errors**2, axis=1))
    rms_error = np.sqrt(
        scipy.ndimage.gaussian_filter1d(variance, errors.shape[2] / _SMOOTHING_DIVISOR, axis=2)
    )
    ratios = np.abs(errors) / np.where(rms_error > 0, rms_error, np.inf)
    half_width: Floats = rms_error * np.nanquantile(ratios, COVERAGE)
    return half_width
