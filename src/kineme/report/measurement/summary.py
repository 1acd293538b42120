"""A measurement in plain words, for the report and the terminal."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from kineme.pose.exercises import Exercise, get_angle_names
from kineme.pose.holds import Hold
from kineme.pose.measurement import Measurement

POSTURE_JOINTS = (
    "trunk_inclination", "hip_flexion", "knee_flexion", "shoulder_elevation", "elbow_flexion",
)  # fmt: skip
"""The joints that describe a recording or a held position when no exercise selects any."""
_MIN_REPORTED_HOLD_S = 0.5
_MIN_ERROR_DEG = 1.0
"""The resolution of the report, below which no difference is mentioned."""
_MIN_TREND_REPETITION_COUNT = 6
"""A decline compares the first three repetitions with the last three."""


def describe_measurement(measurement: Measurement) -> list[str]:
    """Return a paragraph per exercise and per held position of `measurement`."""
    paragraphs = [_describe_exercise(exercise, measurement) for exercise in measurement.exercises]
    paragraphs += map(_describe_hold, measurement.holds)
    return paragraphs or [_describe_extremes(measurement)]


def format_name(name: str) -> str:
    """Return the words of an angle's `name`."""
    return name.replace("_", " ")


def format_number(value: float | None, digit_count: int = 0) -> str:
    """Format `value` with `digit_count` decimals, or as a dash if it was not measured."""
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    return f"{round(value, digit_count) + 0.0:.{digit_count}f}"


def _describe_exercise(exercise: Exercise, measurement: Measurement) -> str:
    count = len(exercise.repetitions)
    grade_counts = Counter(
        item.segment.grade for item in exercise.repetitions if item.segment.grade
    )
    grades = ", ".join(f"{grade}: {number}" for grade, number in grade_counts.items())
    name = exercise.name if exercise.is_labeled else exercise.name.capitalize()
    sentences = [f"{name}: {count} repetition{'s' * (count != 1)}{f' ({grades})' * bool(grades)}."]
    if not exercise.joints:
        return f"{sentences[0]} No joint was in view for long enough to measure them."
    sentences += _describe_range(exercise, measurement)
    timings = [repetition.timing for repetition in exercise.repetitions]
    out_s, hold_s, back_s = (_compute_mean(timing[i] for timing in timings) for i in range(3))
    if not math.isnan(hold_s):
        hold = f", was held for {hold_s:.1f} s," if hold_s >= _MIN_REPORTED_HOLD_S else ""
        sentences.append(f"The movement took {out_s:.1f} s out{hold} and {back_s:.1f} s back.")
    trunk_deg = _compute_mean(item.trunk_compensation_deg for item in exercise.repetitions)
    if not math.isnan(trunk_deg) and not exercise.joints[0].startswith("trunk"):
        sentences.append(f"The trunk moved by {trunk_deg:.0f}°.")
    return " ".join(sentences)


def _describe_range(exercise: Exercise, measurement: Measurement) -> list[str]:
    """Return sentences on how far the first joint moved, and on how the sides compare."""
    error_deg = max(_MIN_ERROR_DEG, measurement.get_error_deg(exercise.joints[0]))
    moving_sides = {repetition.side for repetition in exercise.repetitions}
    sentences, mean_ranges_deg = [], []
    for angle in get_angle_names(exercise.joints[0]):
        side = angle.partition("_")[0]
        subject = f"{side} {exercise.movements[0]}".removeprefix("trunk ").capitalize()
        measures = [repetition.angles[angle] for repetition in exercise.select_repetitions(angle)]
        if not measures:
            sentences.append(f"The {side} side was not seen well enough to measure.")
            continue
        starts_deg, peaks_deg, ranges_deg = np.array([item[:3] for item in measures]).T
        if side != "trunk" and not moving_sides & {side, "both"}:
            sentences.append(f"The {side} side moved by {ranges_deg.mean():.0f}°.")
            continue
        if peaks_deg.min() < -error_deg and peaks_deg.max() > error_deg:
            sentences.append(
                f"{subject} reached {-peaks_deg[peaks_deg < 0].mean():.0f}° to the left and"
                f" {peaks_deg[peaks_deg > 0].mean():.0f}° to the right."
            )
            continue
        lowest, highest = format_number(peaks_deg.min()), format_number(peaks_deg.max())
        sentences.append(
            f"{subject} went from {format_number(starts_deg.mean())}° to"
            f" {format_number(peaks_deg.mean())}°"
            + f" on average (peaks {lowest}° to {highest}°)" * (lowest != highest)
            + "."
        )
        mean_ranges_deg.append(ranges_deg.mean())
        if len(measures) >= _MIN_TREND_REPETITION_COUNT:
            decline_deg = ranges_deg[:3].mean() - ranges_deg[-3:].mean()
            if decline_deg > max(error_deg, 0.1 * ranges_deg.mean()):
                sentences.append(f"Its range fell by {decline_deg:.0f}° from first to last.")
    if len(mean_ranges_deg) == 2:
        difference_deg = mean_ranges_deg[0] - mean_ranges_deg[1]
        # The difference of two ranges has four angles in it, whose errors add in quadrature.
        if abs(difference_deg) <= 2 * error_deg:
            sentences.append("Any difference between the sides is within the measurement error.")
        else:
            side = "left" if difference_deg < 0 else "right"
            sentences.append(f"The {side} side moved {abs(difference_deg):.0f}° less.")
    return sentences


def _describe_extremes(measurement: Measurement) -> str:
    """Describe a recording that has no repetition and no hold, by its two largest ranges."""
    extremes_deg = {
        name: (np.nanmin(values_deg), np.nanmax(values_deg))
        for joint in POSTURE_JOINTS
        for name in get_angle_names(joint)
        if np.isfinite(values_deg := measurement.angles_deg[name]).any()
    }
    sentences = ["No repetition and no held position was found."]
    for name in sorted(extremes_deg, key=lambda name: -np.ptp(extremes_deg[name]))[:2]:
        low_deg, high_deg = extremes_deg[name]
        subject = format_name(name).capitalize()
        sentences.append(f"{subject} stayed between {low_deg:.0f}° and {high_deg:.0f}°.")
    return " ".join(sentences)


def _describe_hold(hold: Hold) -> str:
    angles = []
    for joint in POSTURE_JOINTS:
        values = [
            f"{hold.mean_deg[name]:.0f}°" + f" {name.partition('_')[0]}" * (name != joint)
            for name in get_angle_names(joint)
            if name in hold.mean_deg
        ]
        if values:
            angles.append(f"{format_name(joint)} {' and '.join(values)}")
    duration = f"A position was held for {hold.duration_s:.0f} s, from {hold.start_s:.0f} s"
    return f"{duration}: {'; '.join(angles)}." if angles else f"{duration}."


def _compute_mean(values: Iterable[float]) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there is none."""
    present = [value for value in values if not math.isnan(value)]
    return sum(present) / len(present) if present else math.nan
