"""Held positions, such as a plank: intervals in which no large joint moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from kineme.arrays import Floats
from kineme.pose.kinematics import SIDES

_POSTURE_JOINTS = ("knee_flexion", "hip_flexion", "shoulder_elevation", "elbow_flexion")
_MAX_DEVIATION_DEG = 15.0
"""How far a joint may drift from its mean in a hold: twice the error of an angle."""
_MIN_POSTURE_DEG = 40.0
"""With every angle below this, the subject is merely standing."""
_MEDIAN_WINDOW_S, _MAX_GAP_S = 1.0, 1.0
_MIN_HOLD_S, _MIN_HOLD_BESIDE_REPETITIONS_S = 3.0, 10.0
"""The shortest hold. In a recording with repetitions, a short one is a pause between them."""


@dataclass(frozen=True)
class Hold:
    """A held position.

    Parameters
    ----------
    start_s, end_s
        Its limits, in seconds from the first frame.
    mean_deg, sd_deg
        The mean and standard deviation of each angle that was seen for at least half of it.
    """

    start_s: float
    end_s: float
    mean_deg: dict[str, float]
    sd_deg: dict[str, float]

    @property
    def duration_s(self) -> float:
        """The time for which the position was held."""
        return self.end_s - self.start_s


def find_holds(
    times_s: Floats, angles_deg: Mapping[str, Floats], excluded_s: Sequence[tuple[float, float]]
) -> list[Hold]:
    """Find the held positions in time order. Standing counts only if nothing else was found.

    Parameters
    ----------
    times_s
        The frame times, shape (time,).
    angles_deg
        The result of `compute_angles`.
    excluded_s
        The start and end of each repetition.
    """
    names = [f"{side}_{joint}" for joint in _POSTURE_JOINTS for side in SIDES]
    names.append("trunk_inclination")
    window = 2 * round(_MEDIAN_WINDOW_S / 2 / float(np.median(np.diff(times_s)))) + 1
    postures_deg = np.column_stack([angles_deg[name] for name in names])
    for column in postures_deg.T:
        if (is_seen := np.isfinite(column)).any():
            column[is_seen] = median_filter(column[is_seen], window, mode="nearest")
    for start_s, end_s in excluded_s:
        postures_deg[slice(*np.searchsorted(times_s, [start_s, end_s]))] = np.nan
    min_duration_s = _MIN_HOLD_BESIDE_REPETITIONS_S if excluded_s else _MIN_HOLD_S
    holds = []
    for first, last in _split_at_movements(times_s, postures_deg):
        if times_s[last] - times_s[first] >= min_duration_s:
            values = {name: angle[first : last + 1] for name, angle in angles_deg.items()}
            values = {name: v for name, v in values.items() if np.isfinite(v).mean() >= 0.5}
            mean_deg = {name: float(np.nanmean(v)) for name, v in values.items()}
            sd_deg = {name: float(np.nanstd(v)) for name, v in values.items()}
            holds.append(Hold(float(times_s[first]), float(times_s[last]), mean_deg, sd_deg))
    postural_holds = [
        hold for hold in holds if any(hold.mean_deg.get(n, 0) >= _MIN_POSTURE_DEG for n in names)
    ]
    return postural_holds if postural_holds or excluded_s else holds


def _split_at_movements(times_s: Floats, postures_deg: Floats) -> list[tuple[int, int]]:
    """Return the first and last frame of each run in which the posture stays near its mean."""
    runs: list[tuple[int, int]] = []
    sums_deg, counts = np.zeros((2, postures_deg.shape[1]))
    for index in np.flatnonzero(np.isfinite(postures_deg).any(axis=1)).tolist():
        posture_deg = postures_deg[index]
        has_moved = (np.abs(posture_deg * counts - sums_deg) > _MAX_DEVIATION_DEG * counts).any()
        if not runs or has_moved or times_s[index] - times_s[runs[-1][1]] > _MAX_GAP_S:
            runs.append((index, index))
            sums_deg, counts = np.zeros((2, len(posture_deg)))
        runs[-1] = (runs[-1][0], index)
        is_seen = np.isfinite(posture_deg)
        sums_deg += np.where(is_seen, posture_deg, 0)
        counts += is_seen
    return runs
