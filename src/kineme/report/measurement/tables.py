"""The CSV tables and the JSON summary of a measurement. docs/files.md lists their columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from kineme.pose.exercises import get_angle_names
from kineme.pose.kinematics import ANGLE_NAMES
from kineme.pose.measurement import REPETITION_COLUMNS, Measurement, describe_repetition
from kineme.pose.sessions import Trend

Table: TypeAlias = tuple[Sequence[str], Iterable[Sequence[object]]]
"""A header and its rows."""

_REDUNDANT_JOINTS = ("hip_flexion", "shoulder_elevation", "trunk_inclination")
"""Each is determined by two signed components, which the time-normalized table has instead."""
_MIN_NORMALIZED_RANGE_DEG = 5.0
"""An angle that never moves this far is noise, and is left out of the time-normalized table."""


def build_angle_table(measurement: Measurement) -> Table:
    """Return the table of `measurement` with a row per frame and a column per angle."""
    angles_deg = np.column_stack([measurement.angles_deg[name] for name in ANGLE_NAMES])
    rows = (
        [round(time_s, 4), *(round_value(value, 2) for value in values_deg.tolist())]
        for time_s, values_deg in zip(measurement.times_s.tolist(), angles_deg, strict=True)
    )
    return ["time", *ANGLE_NAMES], rows


def build_repetition_table(measurement: Measurement) -> Table:
    """Return the table of `measurement` with a row per repetition."""
    records = _list_repetition_records(measurement)
    return list(records[0] if records else REPETITION_COLUMNS), [[*r.values()] for r in records]


def build_tidy_table(measurement: Measurement) -> Table:
    """Return the table of `measurement` with a row per repetition and angle."""
    rows = (
        [repetition.number, exercise.name, name, *(round_value(value, 2) for value in measures[:3])]
        for exercise, repetition in measurement.list_repetitions()
        for name, measures in repetition.angles.items()
    )
    return ["repetition", "exercise", "angle", "start_deg", "peak_deg", "range_deg"], rows


def build_hold_table(measurement: Measurement) -> Table:
    """Return the table of `measurement` with a row per held position, and its mean angles."""
    rows = (
        [number, *(round_value(value, 2) for value in (hold.start_s, hold.end_s, hold.duration_s)),
         *(round_value(hold.mean_deg.get(name, math.nan), 2) for name in ANGLE_NAMES)]
        for number, hold in enumerate(measurement.holds, start=1)
    )  # fmt: skip
    return ["hold", "start_s", "end_s", "duration_s", *ANGLE_NAMES], rows


def build_normalized_table(measurement: Measurement) -> Table:
    """Return the repetitions of `measurement` as trials, with angles relative to the start."""
    pairs = measurement.list_repetitions()
    names = []
    for name in ANGLE_NAMES:
        ranges_deg = [item.angles[name].range_deg for _, item in pairs if name in item.angles]
        is_moving = max(ranges_deg, default=0) >= _MIN_NORMALIZED_RANGE_DEG
        if is_moving and len(ranges_deg) >= len(pairs) / 2 and not name.endswith(_REDUNDANT_JOINTS):
            names.append(name)

    def iter_rows() -> Iterator[list[object]]:
        for exercise, repetition in pairs:
            curves = {name: item.curve_deg for name, item in repetition.angles.items()}
            condition = " ".join(filter(None, [exercise.name, repetition.segment.grade]))
            for percent in range(101 if curves.keys() & names else 0):
                changes_deg = [
                    round_value(curves[name][percent] - curves[name][0], 2)
                    if name in curves
                    else None
                    for name in names
                ]
                yield [condition, repetition.number, percent / 100, *changes_deg]

    return ["condition", "trial", "time", *names], iter_rows()


TABLE_BUILDERS = {
    "angles.csv": build_angle_table,
    "repetitions.csv": build_repetition_table,
    "repetition_angles.csv": build_tidy_table,
    "holds.csv": build_hold_table,
    "time_normalized.csv": build_normalized_table,
}


def summarize_measurement(measurement: Measurement) -> dict[str, Any]:
    """Return `measurement` as JSON values, without its curves. What was not measured is None."""
    hold_header, hold_rows = build_hold_table(measurement)
    return {
        "title": measurement.title,
        "date": measurement.date and measurement.date.isoformat(),
        "duration_s": round_value(measurement.keypoints.duration_s),
        "seen_fraction": round_value(measurement.seen_fraction),
        "uncertain_side": measurement.uncertain_side,
        "count": len(measurement.segments),
        "exercises": [
            {"name": exercise.name, "count": len(exercise.repetitions), "joints": exercise.joints}
            for exercise in measurement.exercises
        ],
        "repetitions": _list_repetition_records(measurement),
        "holds": [dict(zip(hold_header, row, strict=True)) for row in hold_rows],
        "warnings": list(measurement.warnings),
    }


def summarize_trend(trend: Trend) -> dict[str, Any]:
    """Return `trend` as JSON values. What was not measured is None."""
    return {
        "exercise": trend.exercise,
        "measure": trend.measure,
        "unit": trend.unit,
        "means": [round_value(mean) for mean in trend.means],
        "counts": [len(values) for values in trend.values],
        "change": round_value(trend.change),
        "spread": round_value(trend.spread),
        "verdict": trend.verdict.value,
    }


def round_value(value: float, digit_count: int = 3) -> float | None:
    """Round `value` to `digit_count` decimals. NaN becomes None: null in JSON, empty in CSV."""
    return None if math.isnan(value) else round(float(value), digit_count) + 0.0


def _list_repetition_records(measurement: Measurement) -> list[dict[str, object]]:
    """Return `REPETITION_COLUMNS`, and the peak and range of every exercise's main joints."""
    joints = dict.fromkeys(joint for exercise in measurement.exercises for joint in exercise.joints)
    records = []
    for exercise, repetition in measurement.list_repetitions():
        record: dict[str, object] = {
            column: round_value(value) if isinstance(value, float) else value
            for column, value in describe_repetition(exercise, repetition).items()
        }
        for name in (name for joint in joints for name in get_angle_names(joint)):
            measures = repetition.angles.get(name)
            record[f"{name}_peak_deg"] = measures and round_value(measures.peak_deg, 2)
            record[f"{name}_range_deg"] = measures and round_value(measures.range_deg, 2)
        records.append(record)
    return records
