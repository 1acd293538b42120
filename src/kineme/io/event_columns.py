"""Columns of events: validation, outliers, and the sensor size that they imply."""

import numpy as np

from kineme.arrays import Array, Integers
from kineme.errors import InputError
from kineme.io.limits import MAX_SENSOR_SIDE

COMMON_SENSORS = (
    (128, 128), (240, 180), (304, 240), (320, 240), (320, 320), (346, 260), (640, 480), (1280, 720)
)  # fmt: skip
"""(width, height) of commercial event sensors, smallest first."""

# Heuristics. An outlier is one of at most 3 events that lie far from
# the rest, in a recording with enough events for "the rest" to be well defined.
_MAX_OUTLIER_COUNT = 3
_MIN_EVENTS_FOR_OUTLIER_CHECK = 30 * _MAX_OUTLIER_COUNT
_MIN_OUTLIER_GAP_S = 10.0
_MIN_OUTLIER_COORDINATE = 2 * COMMON_SENSORS[0][0]


def infer_sensor_size(extent: tuple[int, int]) -> tuple[int, int]:
    """Return the smallest of `COMMON_SENSORS` that contains `extent`, or else `extent` itself.

    Rounding up to a common size gives all clips from one camera the same scale.

    Parameters
    ----------
    extent
        (width, height) that the events cover, in pixels.
    """
    for width, height in COMMON_SENSORS:
        if width >= extent[0] and height >= extent[1]:
            return width, height
    return extent


def validate_event_columns(columns: dict[str, Array]) -> None:
    """Raise `InputError` unless the `columns` t, x, y and p have one length and valid values."""
    if any(column.ndim != 1 or column.shape != columns["t"].shape for column in columns.values()):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise InputError(
            f"t, x, y and p differ in length or are not one-dimensional (shapes: {shapes})",
            "Give one value per event in each.",
        )
    if len(columns["t"]) == 0:
        raise InputError("contains no events", "Record or export it again.")
    for name, column in columns.items():
        dtype_kind = column.dtype.kind
        if not (dtype_kind in "biu" or (dtype_kind == "f" and np.isfinite(column).all())):
            raise InputError(f"{name} contains values that are not numbers", "Export it again.")
    for name in ("x", "y"):
        minimum, maximum = columns[name].min(), columns[name].max()
        if minimum < 0 or maximum >= MAX_SENSOR_SIDE:
            raise InputError(
                f"has {name} coordinates from {minimum} to {maximum}, "
                f"and the valid range is 0 to {MAX_SENSOR_SIDE - 1}",
                "Check the order of its columns, or export it again.",
            )
    minimum, maximum = columns["p"].min(), columns["p"].max()
    if minimum < -1 or maximum > 1:
        raise InputError(
            f"has polarities from {minimum} to {maximum}, and the valid range is -1 to 1",
            "Check the order of its columns.",
        )


def reject_timestamp_outliers(t_us: Integers) -> None:
    """Raise `InputError` if a few of the sorted `t_us` lie far before or after the others."""
    if len(t_us) < _MIN_EVENTS_FOR_OUTLIER_CHECK:
        return
    indices = [0, _MAX_OUTLIER_COUNT, -1 - _MAX_OUTLIER_COUNT, -1]
    first_s, inner_first_s, inner_last_s, last_s = t_us[indices] / 1e6
    gap_s = max(inner_first_s - first_s, last_s - inner_last_s)
    if gap_s > max(_MIN_OUTLIER_GAP_S, inner_last_s - inner_first_s):
        raise InputError(
            f"has an outlier timestamp, {gap_s:.0f} s from the other events",
            "Remove that event, or export the file again.",
        )


def reject_coordinate_outliers(x: Integers, y: Integers) -> None:
    """Raise `InputError` if a few of the coordinates `x` and `y` would double the sensor size."""
    if len(x) < _MIN_EVENTS_FOR_OUTLIER_CHECK:
        return
    for name, column in (("x", x), ("y", y)):
        maximum = int(column.max())
        if (
            maximum >= _MIN_OUTLIER_COORDINATE
            and np.count_nonzero(column > maximum // 2) <= _MAX_OUTLIER_COUNT
        ):
            raise InputError(
                f"has an outlier coordinate, {name} = {maximum}, and declares no sensor size",
                "Remove that event, or give the size with `sensor=`.",
            )
