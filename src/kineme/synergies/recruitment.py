"""Recruitment models (Salatiello and Giese 2024): from target coordinates to coefficients."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy
import xarray as xr

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.envelopes import DEFAULT_CONDITION
from kineme.io.targets import label_targets
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.interpolation import standardize_targets
from kineme.synergies.metrics import compute_r2
from kineme.synergies.regression import build_kernel_bank
from kineme.synergies.result import SynergyFit

TargetsLike: TypeAlias = xr.DataArray | Mapping[str, Sequence[float] | float]
"""A (condition, coordinate) array, or a mapping from condition name to coordinates."""

MAX_TARGETS = 200
"""Input limit, which bounds the time of leave-one-out evaluation."""
MIN_TRAINING_TARGETS = 3
"""Targets required to fit a recruitment model. Zero-shot evaluation needs one more."""

# The search grid of the RBF network, tuned on the development data and the simulator. Widths are in
# median distances between neighbouring targets, and ridges relative to a kernel variance of 1.
_RBF_WIDTHS = np.array([0.7, 1.0, 1.5, 2.2, 3.3, 5.0])
_RBF_RIDGES = np.array([1e-4, 1e-3, 1e-2, 1e-1])


@dataclass(frozen=True, eq=False)
class RecruitmentFit(Displayable):
    """How well one recruitment model explains the coefficients of one fit.

    Attributes
    ----------
    model
        The name of the synergy model.
    recruitment
        The name of the recruitment model.
    r2
        R² of `fitted` against `observed`.
    held_out_r2
        Leave-one-out R². Each target is held out of the recruitment model, but not of the modules.
    observed
        The mean coefficients of each condition, shape (condition, ...).
    fitted
        The recruitment model's values, of the same shape.
    """

    _plot_function = "kineme.report.synergies.score_figures:plot_recruitment_fit"

    model: str
    recruitment: str
    r2: float
    held_out_r2: float
    observed: Floats
    fitted: Floats

    def _build_display_table(self) -> DisplayTable:
        header = ("model", "recruitment", "R²", "held-out R²")
        row = (self.model, self.recruitment, self.r2, self.held_out_r2)
        return DisplayTable("Recruitment model", header, [row])


def _compute_linear_weights(known: Floats, values: Floats, new: Floats) -> Floats:
    """Return the (new, known) weights of least squares with an intercept."""
    center = known.mean(axis=0)
    weights: Floats = (new - center) @ np.linalg.pinv(known - center, rcond=1e-4) + 1 / len(known)
    return weights


def _compute_rbf_weights(known: Floats, values: Floats, new: Floats) -> Floats:
    """Return the weights of the Gaussian RBF network with the lowest leave-one-out error."""
    distances = scipy.spatial.distance.cdist(np.vstack([known, new]), known)
    kernels = np.exp(-0.5 * (distances / _RBF_WIDTHS[:, None, None]) ** 2)
    bank = build_kernel_bank(kernels, _RBF_RIDGES)
    # Applied to `values`, this gives the leave-one-out residuals in closed form.
    residual_maps = bank.precision / bank.precision.diagonal(0, 1, 2)[:, :, None]
    errors = np.sum(residual_maps @ (values @ values.T) * residual_maps, axis=(1, 2))
    weights: Floats = bank.weights[errors.argmin()]
    return weights


RECRUITMENTS: dict[str, tuple[Callable[[Floats, Floats, Floats], Floats], bool]] = {
    "linear": (_compute_linear_weights, False),
    "linear+interaction": (_compute_linear_weights, True),
    "rbf": (_compute_rbf_weights, False),
    "rbf+interaction": (_compute_rbf_weights, True),
}
"""Each recruitment model's weight function, and whether products of coordinates are inputs too."""


def predict_coefficients(
    recruitment: str, known: Floats, coefficients: Floats, new: Floats
) -> Floats:
    """Predict non-negative coefficients of shape (new target, ...).

    Parameters
    ----------
    recruitment
        A key of `RECRUITMENTS`.
    known
        The training targets, shape (known target, coordinate).
    coefficients
        Their coefficients, shape (known target, ...).
    new
        The targets to predict, shape (new target, coordinate).
    """
    compute_weights, has_interaction = RECRUITMENTS[recruitment]
    known_count = len(known)
    inputs = np.vstack(standardize_targets(known, new))
    if has_interaction:
        radius = np.linalg.norm(inputs[:known_count], axis=1).max()
        pairs = itertools.combinations(inputs.T, 2)
        inputs = np.column_stack([inputs, *(first * second / radius for first, second in pairs)])
    values = coefficients.reshape(known_count, -1)
    weights = compute_weights(inputs[:known_count], values, inputs[known_count:])
    return np.maximum(0, np.tensordot(weights, coefficients, 1))


def fit_recruitment(fit: SynergyFit, targets: TargetsLike) -> list[RecruitmentFit]:
    """Fit each of the four recruitment models to the mean coefficients of each condition.

    Parameters
    ----------
    fit
        A fit of envelopes with at least three conditions.
    targets
        The coordinates of each condition.
    """
    conditions = fit.labels.get_unique_conditions()
    known = select_targets(conditions, targets, min_count=MIN_TRAINING_TARGETS).values
    observed = fit.labels.compute_condition_means(fit.decomposition.coefficients)
    results = []
    for name in RECRUITMENTS:
        fitted = predict_coefficients(name, known, observed, known)
        held_out = np.concatenate(
            [
                predict_coefficients(name, known[~is_test], observed[~is_test], known[is_test])
                for is_test in np.eye(len(known), dtype=bool)
            ]
        )
        r2, held_out_r2 = compute_r2(observed, fitted), compute_r2(observed, held_out)
        results.append(RecruitmentFit(fit.model, name, r2, held_out_r2, observed, fitted))
    return results


def select_targets(conditions: Sequence[str], targets: TargetsLike, min_count: int) -> xr.DataArray:
    """Return the targets of `conditions`, in that order, as a (condition, coordinate) array.

    Parameters
    ----------
    conditions
        The condition names of the envelopes.
    targets
        The coordinates of at least these conditions. Letter case and number format may differ.
    min_count
        The minimum number of conditions.

    Raises
    ------
    InputError
        If a target is absent, duplicated or not finite, or their number is out of range.
    """
    if not isinstance(targets, xr.DataArray):
        points = [np.atleast_1d(np.asarray(point, dtype=float)) for point in targets.values()]
        if len({point.shape for point in points}) != 1:
            cause = f"the targets have {sorted({point.size for point in points})} coordinates"
            raise InputError(cause, "Give every target the same number of coordinates.")
        targets = label_targets(np.array(points), [str(name) for name in targets])
    source = targets.encoding.get("source")
    if list(conditions) == [DEFAULT_CONDITION]:
        raise InputError("the envelopes have no conditions", "Add a `condition` column.")

    target_names = targets["condition"].values.astype(str).tolist()
    rows = [_find_target_row(condition, target_names) for condition in conditions]
    unmatched = [repr(name) for name, row in zip(conditions, rows, strict=True) if row is None]
    if unmatched:
        cause = f"there is no target for condition {', '.join(unmatched[:10])}"
        raise InputError(cause, "Add a row for each condition of the envelopes.", source)
    if not min_count <= len(conditions) <= MAX_TARGETS:
        amount = "few" if len(conditions) < min_count else "many"
        cause = f"too {amount} targets: the envelopes have {len(conditions)}"
        raise InputError(cause, f"This needs {min_count} to {MAX_TARGETS}.", source)

    positions = targets.transpose("condition", "coordinate").values[np.array(rows)].astype(float)
    condition_by_position: dict[tuple[float, ...], str] = {}
    for condition, position in zip(conditions, positions.tolist(), strict=True):
        if not np.isfinite(position).all():
            cause = f"the target of condition {condition!r} has a coordinate that is not a number"
            raise InputError(cause, "Fill it in.", source)
        first_condition = condition_by_position.setdefault(tuple(position), condition)
        if first_condition != condition:
            cause = f"conditions {first_condition!r} and {condition!r} have the same target"
            remedy = "Give them one name, or add a coordinate that distinguishes them."
            raise InputError(cause, remedy, source)
    return label_targets(positions, conditions, targets["coordinate"].values.tolist())


def list_unused_targets(conditions: Sequence[str], targets: xr.DataArray) -> list[str]:
    """Return the names in `targets` that match none of `conditions`."""
    names = targets["condition"].values.astype(str).tolist()
    used_rows = {_find_target_row(condition, names) for condition in conditions}
    return [name for row, name in enumerate(names) if row not in used_rows]


def _find_target_row(condition: str, target_names: list[str]) -> int | None:
    """Return the index of the exact match, or else of the only match after normalization."""
    if condition in target_names:
        return target_names.index(condition)
    key = _normalize_condition(condition)
    rows = [row for row, name in enumerate(target_names) if _normalize_condition(name) == key]
    return rows[0] if len(rows) == 1 else None


def _normalize_condition(name: str) -> str | float:
    """Return a key that ignores letter case and number format: spreadsheets turn 045 into 45.0."""
    try:
        return float(name)
    except ValueError:
        return name.casefold()
