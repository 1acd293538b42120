"""Repetitions grouped into exercises, with the joints that move most and their measures."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats, normalize_vectors
from kineme.pose.kinematics import SIDES, TRUNK_ANGLES
from kineme.pose.timing import Timing, compute_timing

# The weight of a degree of each movement, in ranking the joints. The weights are design choices,
# in the order of the mass that moves: a squat is then about the knee, however far the arms swing.
_MOVEMENT_WEIGHTS = {
    "knee_flexion": 1.2, "hip_flexion": 0.9, "hip_abduction": 0.9, "ankle_flexion": 0.4,
    "shoulder_flexion": 0.7, "shoulder_abduction": 0.7, "elbow_flexion": 0.5,
    "forearm_rotation": 0.35, "trunk_inclination": 0.8, "trunk_side_lean": 1.2,
}  # fmt: skip
_MIN_PROFILE_SIMILARITY = 0.8
"""The cosine from which two profiles are one exercise. A squat and a knee bend have 0.77."""
_MAX_SPLIT_SIMILARITY, _MIN_SPLIT_COUNT = 0.5, 2
"""A set holds two exercises if its parts, of this many repetitions, are less similar than this."""
_MAX_JOINT_COUNT, _MIN_JOINT_FRACTION = 4, 0.2
"""A main joint has at least this fraction of the weighted range of the first."""
_MIN_ACTIVE_FRACTION = 0.5
"""A side takes part in a repetition if its range is this fraction of the other's."""
_MAX_ARM_RANGE_DEG = 35.0
"""While the arm moves further than this, a rotation of the forearm is incidental."""
_MAX_GAP_S = 0.35
"""An angle that is missing for longer is not measured, since its peak may have been missed."""
_MARGIN_FRACTION = 0.2
"""A repetition is extended by this much into the pauses beside it, to include its slow ends."""
_SAMPLE_COUNT = 101


class Segment(NamedTuple):
    """The interval of one repetition, as counted or recognized.

    Parameters
    ----------
    start_s, end_s
        Its limits, in seconds from the first frame.
    set
        The number of its set, from 1.
    label, grade
        What a model recognized, or None.
    """

    start_s: float
    end_s: float
    set: int = 1
    label: str | None = None
    grade: str | None = None


class AngleMeasures(NamedTuple):
    """One angle in one repetition.

    Parameters
    ----------
    start_deg, peak_deg
        The extreme from which the movement starts, and the one towards which it goes.
    range_deg
        The distance between them.
    curve_deg
        The angle at 101 equal steps from the start of the repetition to its end.
    """

    start_deg: float
    peak_deg: float
    range_deg: float
    curve_deg: Floats


@dataclass(frozen=True, eq=False)
class MeasuredRepetition:
    """One repetition. A value is NaN if the joints that it needs were not seen.

    Parameters
    ----------
    number
        Its position in the recording, from 1.
    segment
        Its interval, and its label and grade.
    side
        The side on which the exercise's first joint moved: "left", "right", "both" or "".
    angles
        The measures of each angle that was seen throughout.
    peak_s, timing
        The time of the peak, and the phases, of the first joint.
    left_right_difference_deg
        The range of the first joint on the left, less that on the right.
    trunk_compensation_deg
        The largest change in the direction of the trunk since the start.
    """

    number: int
    segment: Segment
    side: str
    angles: dict[str, AngleMeasures]
    peak_s: float
    timing: Timing
    left_right_difference_deg: float
    trunk_compensation_deg: float


@dataclass(frozen=True, eq=False)
class Exercise:
    """The repetitions of one movement.

    Parameters
    ----------
    name
        The model's label, or else the movement of the first joint, such as "shoulder abduction".
    joints
        The angles that move most, without their sides, the first one first. Empty if none was seen.
    movements
        The anatomical name of each one's movement, which tells flexion from abduction.
    profile
        The weighted range of each kind of movement, for `is_same_exercise`.
    repetitions
        In time order.
    """

    name: str
    joints: list[str]
    movements: list[str]
    profile: Floats
    repetitions: list[MeasuredRepetition]

    @property
    def is_labeled(self) -> bool:
        """Whether a model named it."""
        return self.repetitions[0].segment.label is not None

    def select_repetitions(self, angle: str) -> list[MeasuredRepetition]:
        """Return the repetitions that measure `angle`: those on its side, if there are any."""
        measured = [repetition for repetition in self.repetitions if angle in repetition.angles]
        sides = (angle.partition("_")[0], "both")
        return [repetition for repetition in measured if repetition.side in sides] or measured


def get_angle_names(joint: str) -> list[str]:
    """Return the left and the right angle of `joint`, or `joint` itself if it has no sides."""
    return [joint] if joint in TRUNK_ANGLES else [f"{side}_{joint}" for side in SIDES]


def is_same_exercise(first_profile: Floats, second_profile: Floats) -> bool:
    """Return whether two values of `Exercise.profile` move the same joints, by whatever amount."""
    norm = np.linalg.norm(first_profile) * np.linalg.norm(second_profile)
    return bool(first_profile @ second_profile >= _MIN_PROFILE_SIMILARITY * norm)


def measure_exercises(
    times_s: Floats,
    angles_deg: Mapping[str, Floats],
    segments: Sequence[Segment],
    uncertain_side: str | None,
    denoise: bool,
) -> list[Exercise]:
    """Group repetitions by label, or else by the joints that they move, and measure them.

    Parameters
    ----------
    times_s
        The frame times, shape (time,).
    angles_deg
        The result of `compute_angles`.
    segments
        The repetitions in time order.
    uncertain_side
        A side whose angles are not used for timing when both sides move.
    denoise
        As in `compute_timing`.
    """
    curves = [_cut_curves(times_s, angles_deg, segments, index) for index in range(len(segments))]
    profiles = np.array([_compute_profile(repetition_curves) for repetition_curves in curves])
    indices_by_key: dict[str | int, list[int]] = {}
    for index, segment in enumerate(segments):
        key = segment.set if segment.label is None else segment.label
        indices_by_key.setdefault(key, []).append(index)
    groups: list[list[int]] = []
    parts = [
        (key, part)
        for key, indices in indices_by_key.items()
        for part in (_split_set(indices, profiles) if isinstance(key, int) else [indices])
    ]
    for key, indices in parts:
        profile = np.median(profiles[indices], axis=0)
        for group in groups if isinstance(key, int) else []:
            is_unlabeled = segments[group[0]].label is None
            if is_unlabeled and is_same_exercise(profile, np.median(profiles[group], axis=0)):
                group += indices
                break
        else:
            groups.append(indices)
    exercises: list[Exercise] = []
    name_counts: Counter[str] = Counter()
    for indices in groups:
        group_curves = [curves[index] for index in indices]
        profile = np.median(profiles[indices], axis=0)
        signs = {
            joint: _find_direction(group_curves, joint) for joint in map(_get_joint, angles_deg)
        }
        joints, movements = _select_joints(profile, group_curves)
        repetitions = [
            _measure_repetition(
                i + 1, segments[i], curves[i], joints, signs, uncertain_side, denoise
            )
            for i in indices
        ]
        name = segments[indices[0]].label or next(iter(movements), "movement")
        name_counts[name] += 1
        name += f" ({name_counts[name]})" * (name_counts[name] > 1)
        exercises.append(Exercise(name, joints, movements, profile, repetitions))
    return exercises


class _Curves(NamedTuple):
    """The frames of one repetition, and the angles that were seen throughout them."""

    times_s: Floats
    angles_deg: Mapping[str, Floats]

    def compute_range(self, joint: str) -> float:
        """Return the range on the side that moves more, or 0 if neither was seen."""
        return max(float(np.ptp(self.angles_deg.get(name, 0.0))) for name in get_angle_names(joint))

    def compute_plane(self, joint: str) -> complex:
        """Return the direction in which "hip" or "shoulder" moves, as forward + 1j * outward."""
        elevation, forward, sign = ("hip_flexion", "hip_extension", -1)
        if joint == "shoulder":
            elevation, forward, sign = ("shoulder_elevation", "shoulder_flexion", 1)
        direction = 0j
        for side in SIDES:
            names = [f"{side}_{name}" for name in (elevation, forward, f"{joint}_abduction")]
            if all(name in self.angles_deg for name in names):
                elevation_deg, forward_deg, outward_deg = (self.angles_deg[n] for n in names)
                # A limb that points up or down has no plane, and one that rests says nothing.
                weights = np.sin(np.radians(elevation_deg)) ** 2 * np.ptp(elevation_deg) ** 2
                direction += weights @ np.exp(1j * np.arctan2(outward_deg, sign * forward_deg))
        return direction


def _split_set(indices: list[int], profiles: Floats) -> list[list[int]]:
    """Split the repetitions of a set wherever another exercise follows without a rest."""
    if len(indices) < 2 * _MIN_SPLIT_COUNT:
        return [indices]
    directions = normalize_vectors(profiles[indices], softness=1e-6)
    sums = directions.cumsum(axis=0)
    before = sums[_MIN_SPLIT_COUNT - 1 : -_MIN_SPLIT_COUNT]
    after = sums[-1] - before
    # The longer the two sums, the more alike are the repetitions on each side.
    offset = np.argmax(np.linalg.norm(before, axis=1) + np.linalg.norm(after, axis=1))
    count = _MIN_SPLIT_COUNT + int(offset)
    # The most similar neighbors decide, so that one misjudged repetition splits nothing off.
    neighbors = directions[count - _MIN_SPLIT_COUNT : count + _MIN_SPLIT_COUNT]
    similarity = (neighbors[:_MIN_SPLIT_COUNT] @ neighbors[_MIN_SPLIT_COUNT:].T).max()
    if similarity >= _MAX_SPLIT_SIMILARITY or not neighbors.any(axis=1).all():
        return [indices]
    return _split_set(indices[:count], profiles) + _split_set(indices[count:], profiles)


def _get_joint(angle: str) -> str:
    return angle if angle in TRUNK_ANGLES else angle.partition("_")[2]


def _cut_curves(
    times_s: Floats, angles_deg: Mapping[str, Floats], segments: Sequence[Segment], index: int
) -> _Curves:
    """Return the frames of a repetition and its margins. Short gaps are interpolated."""
    start_s, end_s = segments[index][:2]
    previous_end_s = segments[index - 1].end_s if index else -math.inf
    next_start_s = segments[index + 1].start_s if index + 1 < len(segments) else math.inf
    margin_s = _MARGIN_FRACTION * (end_s - start_s)
    start_s -= np.clip((start_s - previous_end_s) / 2, 0, margin_s)
    end_s += np.clip((next_start_s - end_s) / 2, 0, margin_s)
    frames = slice(np.searchsorted(times_s, start_s), np.searchsorted(times_s, end_s, "right"))
    window_s, seen_deg = times_s[frames], {}
    for name, values_deg in angles_deg.items():
        is_seen = np.isfinite(values_deg[frames])
        if is_seen.sum() >= max(3, len(is_seen) / 2):
            gaps_s = np.diff(window_s[is_seen], prepend=window_s[0], append=window_s[-1])
            if gaps_s.max() <= _MAX_GAP_S:
                seen_deg[name] = np.interp(window_s, window_s[is_seen], values_deg[frames][is_seen])
    return _Curves(window_s, seen_deg)


def _compute_profile(curves: _Curves) -> Floats:
    """Return the weighted range of each movement in `_MOVEMENT_WEIGHTS`."""
    ranges_deg = {joint: curves.compute_range(joint) for joint in _MOVEMENT_WEIGHTS}
    elevation_deg = curves.compute_range("shoulder_elevation")
    for joint, range_deg in (("hip", ranges_deg["hip_flexion"]), ("shoulder", elevation_deg)):
        plane_rad = np.angle(curves.compute_plane(joint))
        ranges_deg[f"{joint}_flexion"] = range_deg * abs(math.cos(plane_rad))
        ranges_deg[f"{joint}_abduction"] = range_deg * abs(math.sin(plane_rad))
    other_ranges_deg = [elevation_deg, ranges_deg["elbow_flexion"], ranges_deg["knee_flexion"]]
    if max(other_ranges_deg) > _MAX_ARM_RANGE_DEG:
        ranges_deg["forearm_rotation"] = 0
    return np.array([ranges_deg[joint] * weight for joint, weight in _MOVEMENT_WEIGHTS.items()])


def _find_direction(group_curves: Sequence[_Curves], joint: str) -> int:
    """Return 1 if `joint` mostly rises from the ends of the repetitions, or -1 if it falls."""
    excess_deg = sum(
        values.max() + values.min() - values[0] - values[-1]
        for curves in group_curves
        for name in get_angle_names(joint)
        if (values := curves.angles_deg.get(name)) is not None
    )
    return -1 if excess_deg < 0 else 1


def _select_joints(profile: Floats, group_curves: Sequence[_Curves]) -> tuple[list[str], list[str]]:
    """Return `Exercise.joints` and `Exercise.movements`."""
    scores = dict(zip(_MOVEMENT_WEIGHTS, profile.tolist(), strict=True))
    movements = {joint: joint.replace("_", " ") for joint in scores}
    for limb in ("hip", "shoulder"):
        plane_deg = abs(np.angle(sum(c.compute_plane(limb) for c in group_curves), deg=True))
        direction = "flexion" if plane_deg < 45 else "abduction" if plane_deg < 135 else "extension"
        joint = "shoulder_elevation" if limb == "shoulder" else f"hip_{direction}"
        scores[joint] = math.hypot(scores.pop(f"{limb}_flexion"), scores.pop(f"{limb}_abduction"))
        movements[joint] = f"{limb} {direction}"
    min_score = _MIN_JOINT_FRACTION * max(scores.values())
    joints = sorted((j for j in scores if scores[j] > min_score), key=lambda j: -scores[j])
    joints = joints[:_MAX_JOINT_COUNT]
    return joints, [movements[joint] for joint in joints]


def _measure_repetition(
    number: int,
    segment: Segment,
    curves: _Curves,
    joints: Sequence[str],
    signs: Mapping[str, int],
    uncertain_side: str | None,
    denoise: bool,
) -> MeasuredRepetition:
    """Measure every angle, and the timing of the first of `joints`."""
    # A side lean may alternate, so its direction is that of each repetition.
    signs = {**signs, "trunk_side_lean": _find_direction([curves], "trunk_side_lean")}
    sample_times_s = np.linspace(segment.start_s, segment.end_s, _SAMPLE_COUNT)
    angles = {}
    for name, values_deg in curves.angles_deg.items():
        extremes_deg = float(values_deg.min()), float(values_deg.max())
        start_deg, peak_deg = extremes_deg[:: signs[_get_joint(name)]]
        curve_deg = np.interp(sample_times_s, curves.times_s, values_deg)
        angles[name] = AngleMeasures(start_deg, peak_deg, abs(peak_deg - start_deg), curve_deg)
    names = get_angle_names(joints[0]) if joints else []
    ranges_deg = {name: angles[name].range_deg for name in names if name in angles}
    side, peak_s, timing = "", math.nan, Timing()
    if ranges_deg:
        min_range_deg = _MIN_ACTIVE_FRACTION * max(ranges_deg.values())
        active = [name for name, range_deg in ranges_deg.items() if range_deg >= min_range_deg]
        if joints[0] not in TRUNK_ANGLES:
            side = "both" if len(active) == 2 else active[0].partition("_")[0]
        timed = [name for name in active if name != f"{uncertain_side}_{joints[0]}"] or active
        signal_deg = signs[joints[0]] * np.mean([curves.angles_deg[name] for name in timed], axis=0)
        peak_s = float(curves.times_s[signal_deg.argmax()])
        timing = compute_timing(curves.times_s, signal_deg, denoise=denoise)
    difference_deg = compensation_deg = math.nan
    if len(ranges_deg) == 2:
        difference_deg = ranges_deg[names[0]] - ranges_deg[names[1]]
    if "trunk_side_lean" in angles:
        leans_deg = np.array([curves.angles_deg[name] for name in TRUNK_ANGLES[1:]])
        compensation_deg = float(np.hypot(*(leans_deg - leans_deg[:, :1])).max())
    return MeasuredRepetition(
        number, segment, side, angles, peak_s, timing, difference_deg, compensation_deg
    )
