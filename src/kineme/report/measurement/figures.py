"""The figures of a measurement and of progress. Left is orange and right is blue in all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from kineme.io.keypoints import BONES, KEYPOINT_INDEX, MIN_VISIBILITY, Keypoints
from kineme.pose.exercises import Exercise, get_angle_names
from kineme.pose.measurement import Measurement
from kineme.pose.sessions import Trend
from kineme.report.html import COLORS, shorten_label
from kineme.report.measurement.summary import format_name

_SIDE_COLORS = {"left": COLORS[1], "right": COLORS[0]}
_NEUTRAL_COLOR, _BAND_COLOR = COLORS[-1], "#e8ebee"
_FIGURE_WIDTH_IN = 9.5
_MIN_AXIS_SPAN_DEG = 30.0
"""An axis spans at least this, so that noise does not look like movement."""
_MAX_NUMBERED_REPETITION_COUNT = 30
_MAX_LABELED_SESSION_COUNT = 15
"""More labels overlap in a panel of half the page's width."""


class SkeletonDrawing(NamedTuple):
    """A skeleton for an SVG element, in centimeters.

    Parameters
    ----------
    lines
        The color and the end points (x1, y1, x2, y2) of each bone that was seen.
    head
        The center (x, y) of the head, or None if it was not seen.
    """

    lines: list[tuple[str, int, int, int, int]]
    head: tuple[int, int] | None

    @property
    def half_side_cm(self) -> int:
        """Half the side of a square about the origin that holds the drawing, with a margin."""
        coordinates = [value for line in self.lines for value in line[1:]] + [*(self.head or ())]
        return 15 + max(map(abs, coordinates), default=0)


def plot_angle_curves(
    measurement: Measurement, joints: Sequence[str], start_s: float, end_s: float
) -> Figure:
    """Plot `joints` of `measurement` from `start_s` to `end_s`, with its repetitions shaded."""
    figure = Figure((_FIGURE_WIDTH_IN, 0.7 + 1.3 * len(joints)))
    rows = figure.subplots(len(joints), sharex=True, squeeze=False)[:, 0]
    frames = slice(*np.searchsorted(measurement.times_s, [start_s, end_s + 1e-6]))
    bands = [(*segment[:2], str(i)) for i, segment in enumerate(measurement.segments, start=1)]
    bands += [(hold.start_s, hold.end_s, "hold") for hold in measurement.holds]
    bands = [(max(a, start_s), min(b, end_s), t) for a, b, t in bands if a < end_s and b > start_s]
    for axes, joint in zip(rows, joints, strict=True):
        for name in get_angle_names(joint):
            values_deg = measurement.angles_deg[name][frames]
            style = _get_line_style(name, measurement.uncertain_side)
            axes.plot(measurement.times_s[frames], values_deg, linewidth=1.2, **style)
        axes.broken_barh(
            [(first_s, last_s - first_s) for first_s, last_s, _ in bands], (0, 1), zorder=0,
            transform=axes.get_xaxis_transform(), facecolor=_BAND_COLOR, edgecolor="white",
        )  # fmt: skip
        axes.set(xlim=(start_s, end_s), ylabel=format_name(joint).replace(" ", "\n", 1) + " (°)")
        _widen_axis(axes)
    for first_s, last_s, text in bands[:: 1 + len(bands) // _MAX_NUMBERED_REPETITION_COUNT]:
        transform = rows[0].get_xaxis_transform()
        rows[0].text((first_s + last_s) / 2, 1.03, text, ha="center", transform=transform)
    rows[-1].set_xlabel("time (s)")
    handles = {line.get_label(): line for axes in rows for line in axes.lines}
    figure.legend(handles.values(), handles, loc="outside upper right", ncols=3)
    return figure


def plot_overlaid_repetitions(exercise: Exercise, uncertain_side: str | None) -> Figure:
    """Plot the repetitions of `exercise` over each other. `uncertain_side` has dashed means."""
    figure = Figure((_FIGURE_WIDTH_IN * max(0.5, len(exercise.joints) / 4), 2.3))
    columns = figure.subplots(1, len(exercise.joints), squeeze=False)[0]
    for axes, joint in zip(columns, exercise.joints, strict=True):
        for name in get_angle_names(joint):
            if curves := [r.angles[name].curve_deg for r in exercise.select_repetitions(name)]:
                style = _get_line_style(name, uncertain_side)
                axes.plot(np.transpose(curves), color=style["color"], linewidth=0.6, alpha=0.35)
                axes.plot(np.mean(curves, axis=0), linewidth=2, **style)
        axes.set(title=f"{format_name(joint)} (°)", xlabel="repetition (%)", xlim=(0, 100))
        _widen_axis(axes)
    return figure


def plot_trends(trends: Sequence[Trend], session_names: Sequence[str]) -> Figure:
    """Plot each of `trends` over `session_names`, with the spread around its first mean."""
    column_count = min(len(trends), 4 if len(session_names) <= 6 else 2)
    row_count = -(-len(trends) // column_count)
    figure = Figure((_FIGURE_WIDTH_IN * min(1, len(trends) / 2), 0.7 + 1.7 * row_count))
    panels = figure.subplots(row_count, column_count, squeeze=False).ravel()
    positions = np.arange(len(session_names))
    ticks = positions[:: -(-len(positions) // _MAX_LABELED_SESSION_COUNT)]
    labels = [shorten_label(session_names[index], 16) for index in ticks]
    for index, (axes, trend) in enumerate(zip(panels, trends, strict=False)):
        color = _SIDE_COLORS.get(trend.measure.split()[0], _NEUTRAL_COLOR)
        is_measured = np.isfinite(trend.means)
        if np.isfinite(trend.spread):
            baseline = trend.means[is_measured][0]
            axes.axhspan(baseline - trend.spread, baseline + trend.spread, color=_BAND_COLOR)
        sessions = np.repeat(positions, [len(values) for values in trend.values])
        axes.plot(sessions, np.concatenate(trend.values), ".", color=color, alpha=0.35)
        axes.plot(positions[is_measured], trend.means[is_measured], "o-", color=color, markersize=4)
        axes.set_title(trend.measure + f" ({trend.unit})" * bool(trend.unit), fontsize=8.5)
        is_lowest = index // column_count == row_count - 1
        axes.set_xticks(ticks, labels if is_lowest else [], rotation=45, ha="right")
        axes.set_xlim(-0.4, len(positions) - 0.6)
        if trend.unit == "°":
            _widen_axis(axes)
    for axes in panels[len(trends) :]:
        axes.remove()
    return figure


def project_skeleton(keypoints: Keypoints, time_s: float, is_frontal: bool) -> SkeletonDrawing:
    """Draw the frame nearest to `time_s`, from the subject's right or, if `is_frontal`, the front.

    The drawing is centered on the origin, and `keypoints` must have y along gravity.
    """
    frame = int(np.abs(keypoints.times_s - time_s).argmin())
    is_seen = keypoints.visibility[frame] >= MIN_VISIBILITY
    points_m = {name: keypoints.world_m[frame, index] for name, index in KEYPOINT_INDEX.items()}
    across_m = [
        points_m[f"left_{name}"] - points_m[f"right_{name}"] for name in ("hip", "shoulder")
    ]
    left_x, _, left_z = np.nansum(across_m, axis=0)
    # A turn of 15° keeps the two sides apart in the side view.
    azimuth_rad = np.arctan2(left_z, left_x) - (0 if is_frontal else np.radians(75))
    projection = 100 * np.array([[np.cos(azimuth_rad), 0, np.sin(azimuth_rad)], [0, 1, 0]])
    points_cm = {
        name: projection @ point_m
        for name, point_m in points_m.items()
        if is_seen[KEYPOINT_INDEX[name]] and np.isfinite(point_m).all()
    }
    if not points_cm:
        return SkeletonDrawing([], None)
    center_cm = (np.min([*points_cm.values()], axis=0) + np.max([*points_cm.values()], axis=0)) / 2
    points = {name: (point - center_cm).round().astype(int) for name, point in points_cm.items()}
    lines = []
    for first, second in BONES:
        if first in points and second in points:
            side = first.partition("_")[0]
            color = _SIDE_COLORS[side] if second.startswith(side) else _NEUTRAL_COLOR
            (x1, y1), (x2, y2) = points[first].tolist(), points[second].tolist()
            lines.append((color, x1, y1, x2, y2))
    head = [points[name] for name in ("left_ear", "right_ear", "nose") if name in points]
    head_x, head_y = np.mean(head or [[0, 0]], axis=0)
    return SkeletonDrawing(lines, (round(head_x), round(head_y)) if head else None)


def _get_line_style(angle: str, uncertain_side: str | None) -> dict[str, Any]:
    side = angle.partition("_")[0]
    return {
        "color": _SIDE_COLORS.get(side, _NEUTRAL_COLOR),
        "linestyle": "--" if side == uncertain_side else "-",
        "label": side + " (less certain)" * (side == uncertain_side),
    }


def _widen_axis(axes: Any) -> None:
    """Extend the y axis of `axes` to `_MIN_AXIS_SPAN_DEG`."""
    low_deg, high_deg = axes.get_ylim()
    margin_deg = max(0, _MIN_AXIS_SPAN_DEG - (high_deg - low_deg)) / 2
    axes.set_ylim(low_deg - margin_deg, high_deg + margin_deg)
