"""The geometry of reach targets, and the interpolation baselines that use no modules.

In every function, `known` and `new` are target coordinates of shape (target, coordinate), in any
unit. Interpolation weights have the shape (new target, known target).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import xlogy

from kineme.arrays import Array, Floats

# Ratio of two coordinates' ranges beyond which they are assumed to have different units.
_MAX_ASPECT_RATIO = 3
# Allowance for rounded coordinates in a file, in median distances between neighbours.
_POSITION_TOLERANCE = 0.02
# The widest gap in a ring that counts as interpolation, in median gaps: one missing target.
_MAX_RING_GAP = 2.1


class CurveOffsets(NamedTuple):
    """Positions along a line or a circle.

    Attributes
    ----------
    offsets
        Signed offset from each new to each known target, shape (new target, known target): in
        radians on a circle, and in median neighbour distances on a line.
    is_circle
        False for a line.
    """

    offsets: Floats
    is_circle: bool


def standardize_targets(known: Floats, new: Floats) -> tuple[Floats, Floats]:
    """Centre `known` and `new` on the former, in median distances between known neighbours.

    The aspect ratio is preserved, except that a coordinate whose range is under a third of the
    widest is rescaled to a third. A constant coordinate becomes 0.
    """
    ranges = np.ptp(known, axis=0)
    scale = np.where(ranges > 1e-9 * ranges.max(), _MAX_ASPECT_RATIO * ranges, np.inf)
    scale = np.minimum(scale, ranges.max())
    neighbor_distances = np.sort(
        scipy.spatial.distance.cdist(known / scale, known / scale), axis=1
    )[:, 1]
    scale *= np.median(neighbor_distances)
    center = known.mean(axis=0)
    return (known - center) / scale, (new - center) / scale


def find_curve_offsets(known: Floats, new: Floats) -> CurveOffsets | None:
    """Locate `known` and `new` on one line or circle, or return None if none contains them all."""
    known, new = standardize_targets(known, new)
    known_count = len(known)
    principal_axes = np.linalg.svd(known, full_matrices=False)[2]
    points = np.vstack([known, new])
    for dimension_count in (1, 2):
        axes = principal_axes[:dimension_count]
        projected = points @ axes.T
        if np.abs(projected @ axes - points).max() > _POSITION_TOLERANCE:
            continue
        if dimension_count == 1:
            return CurveOffsets(projected[:known_count, 0] - projected[known_count:], False)
        # Algebraic circle fit: |x|² = 2 x . center + constant.
        design = np.column_stack([2 * projected, np.ones(len(projected))])
        center = np.linalg.lstsq(design, np.sum(projected**2, axis=1))[0][:2]
        phasors = (projected - center) @ np.array([1, 1j])
        radius_tolerance = 2 * _POSITION_TOLERANCE * min(3, abs(phasors[0]))
        if known_count > 3 and np.ptp(np.abs(phasors)) < radius_tolerance:
            return CurveOffsets(np.angle(phasors[:known_count] / phasors[known_count:, None]), True)
    return None


def compute_target_distances(known: Floats, new: Floats) -> Floats:
    """Compute the distance from each of `new` to the nearest of `known`, in standardized units."""
    distances: Floats = scipy.spatial.distance.cdist(*standardize_targets(known, new)).min(axis=0)
    return distances


def detect_extrapolation(known: Floats, new: Floats) -> Array:
    """Flag each of `new` that lies outside `known`, or in a hole such as a ring's centre.

    A point on a ring between two neighbouring targets lies just outside their convex hull, but
    counts as interpolation.
    """
    _, hull_points = standardize_targets(known, compute_convex_weights(known, new) @ known)
    _, points = standardize_targets(known, new)
    is_outside = np.linalg.norm(points - hull_points, axis=1) > _POSITION_TOLERANCE
    for index in np.flatnonzero(is_outside):
        curve = find_curve_offsets(known, new[[index]])
        if curve is not None and curve.is_circle:
            angles = np.sort(curve.offsets[0] % (2 * np.pi))
            enclosing_gap = 2 * np.pi - angles[-1] + angles[0]
            is_outside[index] = enclosing_gap > _MAX_RING_GAP * np.median(np.diff(angles))
    is_remote = compute_target_distances(known, new) > 1 + _POSITION_TOLERANCE
    flags: Array = is_outside | is_remote
    return flags


def compute_mean_weights(known: Floats, new: Floats) -> Floats:
    """Weight all of `known` equally, for each of `new`."""
    return np.full((len(new), len(known)), 1 / len(known))


def compute_convex_weights(known: Floats, new: Floats) -> Floats:
    """Compute the weights of piecewise-linear interpolation from `known` to `new`.

    These are the barycentric weights of the Delaunay triangulation: the convex combination that
    gives the point from the nearest targets. A point outside the hull takes the weights of the
    nearest point inside, so a gap in a ring is the mean of its two neighbours.
    """
    known, new = standardize_targets(known, new)
    known_count = len(known)
    rows = []
    for offsets in known - new[:, None]:
        offsets /= max(1, np.linalg.norm(offsets, axis=1).min())
        # The factors order the objectives by priority.
        system = np.vstack(
            [
                1e6 * np.ones(known_count),  # The weights sum to 1.
                1e3 * offsets.T,  # They reproduce the point.
                np.sum(offsets**2, axis=1),  # They prefer near targets.
                0.1 * np.eye(known_count),  # They split ties evenly.
            ]
        )
        right_hand_side = np.zeros(len(system))
        right_hand_side[0] = 1e6
        weights, _ = scipy.optimize.nnls(system, right_hand_side, maxiter=50 * known_count)
        rows.append(weights / weights.sum())
    return np.array(rows)


def compute_smooth_weights(known: Floats, new: Floats) -> Floats:
    """Interpolate from `known` to `new`: cubic on a ring or a line, else a thin-plate spline."""
    rows = []
    for point in new[:, None]:
        curve = find_curve_offsets(known, point)
        if curve is None:
            rows.append(_compute_thin_plate_weights(known, point))
        else:
            rows.append(_compute_cubic_weights(curve.offsets[0]))
    return np.array(rows)


def _compute_cubic_weights(offsets: Floats) -> Floats:
    """Return the weights at offset 0 of the cubic through the four nearest targets."""
    # A cubic diverges beyond its last point, so extrapolation uses the line through two.
    point_count = 4 if offsets.min() < 0 < offsets.max() else 2
    nearest_indices = np.argsort(np.abs(offsets), kind="stable")[:point_count]
    weights = np.zeros(len(offsets))
    weights[nearest_indices] = np.linalg.pinv(np.vander(offsets[nearest_indices]))[-1]
    return weights


def _compute_thin_plate_weights(known: Floats, point: Floats) -> Floats:
    """Return the weights at `point` (1, coordinate) of a thin-plate spline with a linear term."""
    points = np.vstack(standardize_targets(known, point))
    distances = scipy.spatial.distance.cdist(points, points[:-1])
    basis = np.column_stack([xlogy(distances**2, distances), np.ones(len(points)), points])
    polynomial = basis[:-1, len(known) :]
    system = np.vstack([basis[:-1], np.pad(polynomial.T, ((0, 0), (0, polynomial.shape[1])))])
    weights: Floats = np.linalg.lstsq(system, basis[-1])[0][: len(known)]
    return weights


BASELINES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mean": compute_mean_weights,
    "linear": compute_convex_weights,
    "smooth": compute_smooth_weights,
}
"""The weight function of each baseline, which is applied to the envelopes themselves."""
