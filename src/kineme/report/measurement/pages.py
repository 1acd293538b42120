"""The clinician's report of a measurement, and the page of progress over several."""

import base64
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kineme.pose.exercises import Exercise, get_angle_names
from kineme.pose.measurement import ARM_ERROR_DEG, LEG_ERROR_DEG, Measurement
from kineme.pose.sessions import Trend, Verdict
from kineme.report.html import embed_figure, use_figure_style, write_page
from kineme.report.measurement import figures
from kineme.report.measurement.summary import (
    POSTURE_JOINTS,
    describe_measurement,
    format_name,
    format_number,
)

_MAX_CURVE_S = 120.0
"""The longest interval in one figure. A page's width then gives a repetition about 4 mm."""
_MAX_CURVE_JOINT_COUNT = 6
_FRONTAL_MOVEMENTS = ("abduction", "side lean", "rotation")


def write_measurement_page(
    path: Path, measurement: Measurement, peak_images: Mapping[int, bytes]
) -> None:
    """Write the report of a measurement.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    measurement
        The result to show.
    peak_images
        JPEG images by repetition number, which replace the drawings of the skeleton.
    """
    is_seen = {name: np.isfinite(values) for name, values in measurement.angles_deg.items()}
    joints = [joint for exercise in measurement.exercises for joint in exercise.joints] or [
        joint for joint in POSTURE_JOINTS if any(is_seen[n].any() for n in get_angle_names(joint))
    ]
    joints = list(dict.fromkeys(joints))[:_MAX_CURVE_JOINT_COUNT]
    duration_s = measurement.keypoints.duration_s
    limits_s = np.linspace(0, duration_s, math.ceil(duration_s / _MAX_CURVE_S) + 1)
    with use_figure_style():
        curves = [
            embed_figure(figures.plot_angle_curves(measurement, joints, start_s, end_s))
            for start_s, end_s in zip(limits_s, limits_s[1:] if joints else [], strict=False)
        ]
        sections = [
            _build_section(item, measurement, peak_images) for item in measurement.exercises
        ]
    hold_drawings = [
        figures.project_skeleton(measurement.keypoints, (hold.start_s + hold.end_s) / 2, False)
        for hold in measurement.holds
    ]
    write_page(
        path,
        "measurement.html",
        measurement=measurement,
        paragraphs=describe_measurement(measurement),
        curves=curves,
        sections=sections,
        holds=list(zip(measurement.holds, hold_drawings, strict=True)),
        hold_angles=[name for joint in POSTURE_JOINTS for name in get_angle_names(joint)],
        seen_percent={name: 100 * float(mask.mean()) for name, mask in is_seen.items()},
        leg_error_deg=LEG_ERROR_DEG,
        arm_error_deg=ARM_ERROR_DEG,
        format_name=format_name,
        format_number=format_number,
    )


def write_progress_page(
    path: Path,
    title: str,
    sessions: Sequence[Measurement],
    session_names: Sequence[str],
    trends: Sequence[Trend],
    warnings: Sequence[str],
) -> None:
    """Write the page of one person's progress.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    title
        The heading.
    sessions, session_names
        The measurements in time order, and a short name for each.
    trends
        The result of `compute_trends`.
    warnings
        Sentences to show above the results.
    """
    trends_by_exercise: dict[str, list[Trend]] = {}
    for trend in trends:
        trends_by_exercise.setdefault(trend.exercise, []).append(trend)
    with use_figure_style():
        images = {
            exercise: embed_figure(figures.plot_trends(exercise_trends, session_names))
            for exercise, exercise_trends in trends_by_exercise.items()
        }
    write_page(
        path,
        "progress.html",
        title=title,
        sessions=list(zip(session_names, sessions, strict=True)),
        trends_by_exercise=trends_by_exercise,
        images=images,
        warnings=warnings,
        changed=Verdict.CHANGED,
        unknown=(Verdict.ONE_SESSION, Verdict.UNKNOWN),
        digit_counts={"°": 0, "°/s": 0, "s": 1, "": 2},
        is_from_video=any(session.is_from_video for session in sessions),
        leg_error_deg=LEG_ERROR_DEG,
        arm_error_deg=ARM_ERROR_DEG,
        format_number=format_number,
    )


def _build_section(
    exercise: Exercise, measurement: Measurement, peak_images: Mapping[int, bytes]
) -> dict[str, Any]:
    """Return the template's variables for one exercise."""
    rows = []
    for name in (name for joint in exercise.joints for name in get_angle_names(joint)):
        values_deg = np.array([r.angles[name][:3] for r in exercise.select_repetitions(name)])
        means_deg = values_deg.mean(axis=0) if len(values_deg) else np.full(3, np.nan)
        sd_deg = values_deg.std(axis=0, ddof=1) if len(values_deg) > 1 else None
        rows.append({"name": name, "count": len(values_deg), "means": means_deg, "sd": sd_deg})
    is_frontal = any(movement.endswith(_FRONTAL_MOVEMENTS) for movement in exercise.movements[:1])
    peaks = [
        {
            "repetition": repetition,
            "drawing": figures.project_skeleton(
                measurement.keypoints, repetition.peak_s, is_frontal
            ),
            "jpeg": base64.b64encode(peak_images.get(repetition.number, b"")).decode(),
        }
        for repetition in exercise.repetitions
        if not math.isnan(repetition.peak_s)
    ]
    overlay = None
    if exercise.joints:
        overlay = embed_figure(
            figures.plot_overlaid_repetitions(exercise, measurement.uncertain_side)
        )
    return {
        "exercise": exercise,
        "angle_names": [name for joint in exercise.joints[:1] for name in get_angle_names(joint)],
        "rows": rows,
        "overlay": overlay,
        "peaks": peaks,
        "is_frontal": is_frontal,
        "has_images": bool(peak_images),
        "is_graded": any(repetition.segment.grade for repetition in exercise.repetitions),
    }
