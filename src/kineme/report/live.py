"""The HTML report of a live session."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from kineme.io.dataset import Label
from kineme.recognition.labels import sort_grades
from kineme.recognition.live.timeline import Activity, Interval, summarize_intervals
from kineme.recognition.live.watcher import Movement, summarize_movements
from kineme.report.html import COLORS, embed_figure, shorten_label, use_figure_style, write_page

_MAX_TICK_LABEL_LENGTH = 30
_COLOR_BY_ACTIVITY = {
    Activity.COUNTED: "#009e73",
    Activity.REST: "#bbbbbb",
    Activity.UNKNOWN: "#e69f00",
    Activity.NOT_ASSESSABLE: "#222222",
}


def write_session_report(
    path: Path,
    movements: Sequence[Movement],
    intervals: Sequence[Interval],
    source_name: str,
    duration_s: float,
    notes: Sequence[str],
) -> None:
    """Write an HTML page with counts, a timeline and a row per movement. It has no camera pixels.

    Parameters
    ----------
    path
        The file to create or replace.
    movements
        The session's movements, in time order.
    intervals
        What happened at each time of the session.
    source_name
        The source, as shown in the title.
    duration_s
        The length of the session, in seconds.
    notes
        Sentences to show above the results.
    """
    summaries = summarize_movements(movements)
    labels = [summary.label for summary in summaries]
    grades = list(dict.fromkeys(grade for item in movements if (grade := item.grade) is not None))
    grades = sort_grades(grades) or grades
    with use_figure_style():
        image = embed_figure(_plot_timeline(movements, intervals, labels, grades, duration_s))
    write_page(
        path,
        "session.html",
        source_name=source_name,
        duration_s=duration_s,
        notes=notes,
        movements=movements,
        summaries=summaries,
        time_by_description=summarize_intervals(intervals),
        uncounted=[
            interval
            for interval in intervals
            if interval.activity in (Activity.UNKNOWN, Activity.NOT_ASSESSABLE)
        ],
        grades=grades,
        image=image,
    )


def _plot_timeline(
    movements: Sequence[Movement],
    intervals: Sequence[Interval],
    labels: list[Label],
    grades: list[Label],
    duration_s: float,
) -> Figure:
    """Plot the intervals, and below them each movement and its duration, colored by grade."""
    descriptions = list(summarize_intervals(intervals))
    row_counts = [len(descriptions) + 1, *([len(labels) + 1, 6] if movements else [])]
    figure = Figure(figsize=(9, 0.6 + 0.28 * sum(row_counts)))
    all_axes = figure.subplots(
        len(row_counts), sharex=True, height_ratios=row_counts, squeeze=False
    )
    _plot_intervals(all_axes[0, 0], intervals, descriptions)
    all_axes[-1, 0].set(xlabel="time (s)", xlim=(0, max(1.0, duration_s)))
    if not movements:
        return figure

    *grade_colors, ungraded_color = COLORS
    color_by_grade = {
        grade: grade_colors[index % len(grade_colors)] for index, grade in enumerate(grades)
    }
    colors = [
        ungraded_color if movement.grade is None else color_by_grade[movement.grade]
        for movement in movements
    ]
    rows = [labels.index(movement.label) for movement in movements]
    starts_s = [movement.start_s for movement in movements]
    durations_s = [movement.end_s - movement.start_s for movement in movements]

    label_axes, duration_axes = all_axes[1:, 0]
    label_axes.barh(rows, width=durations_s, height=0.6, left=starts_s, color=colors)
    tick_labels = [shorten_label(label, _MAX_TICK_LABEL_LENGTH) for label in labels]
    label_axes.set_yticks(range(len(labels)), tick_labels)
    label_axes.invert_yaxis()
    duration_axes.bar(starts_s, height=durations_s, width=durations_s, align="edge", color=colors)
    duration_axes.set(ylabel="duration (s)")
    if grades:
        handles = [Patch(color=color_by_grade[grade]) for grade in grades]
        figure.legend(handles, map(shorten_label, grades), title="grade", loc="outside right upper")
    return figure


def _plot_intervals(axes: Axes, intervals: Sequence[Interval], descriptions: list[str]) -> None:
    """Draw each interval in the row of its description."""
    for row, description in enumerate(descriptions):
        group = [interval for interval in intervals if interval.description == description]
        spans = [(interval.start_s, interval.end_s - interval.start_s) for interval in group]
        if group:
            axes.broken_barh(spans, (row - 0.3, 0.6), color=_COLOR_BY_ACTIVITY[group[0].activity])
    axes.set_yticks(range(len(descriptions)), descriptions)
    axes.set_ylim(len(descriptions) - 0.5, -0.5)
