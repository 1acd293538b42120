"""The page and the video banner of a repetition count."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from kineme.report.html import embed_figure, use_figure_style, write_page
from kineme.segmentation.counting import Repetition, RepetitionCount


def write_count_report(path: Path, result: RepetitionCount, source_name: str) -> None:
    """Write an HTML page with the sets, a timeline and each repetition, and no camera pixels.

    Parameters
    ----------
    path
        The file to create or replace.
    result
        The count.
    source_name
        The name of the source, without a directory or credentials.
    """
    with use_figure_style():
        figure = Figure((9, 2.6))
        axes = figure.subplots()
        for repetitions in result.sets:
            starts_s = [repetition.start_s for repetition in repetitions]
            durations_s = [repetition.end_s - repetition.start_s for repetition in repetitions]
            axes.bar(starts_s, durations_s, durations_s, align="edge", edgecolor="white", lw=0.5)
        axes.set(xlim=(0, max(result.duration_s, 1)), xlabel="time (s)", ylabel="duration (s)")
        image = embed_figure(figure)
    median_durations_s = [median(r.end_s - r.start_s for r in members) for members in result.sets]
    write_page(
        path,
        "count.html",
        result=result,
        source_name=source_name,
        image=image,
        median_durations_s=median_durations_s,
    )


def format_count(repetitions: Sequence[Repetition]) -> str:
    """Return the text of the banner, given the `repetitions` that are complete."""
    text = f"Repetitions: {len(repetitions)}"
    if repetitions and (set_number := repetitions[-1].set) > 1:
        text += f"    set {set_number}: {sum(r.set == set_number for r in repetitions)}"
    return text
