"""The commands `kineme measure` and `kineme progress`."""

from pathlib import Path
from typing import Annotated

import typer

from kineme.cli.console import (
    format_table,
    print_json,
    print_notes,
    print_stderr,
    print_stdout,
    show_progress,
)
from kineme.cli.options import AsJson, Force, Jobs, Scheduler
from kineme.runtime.parallel import spread


def measure(
    context: typer.Context,
    source: Annotated[
        Path, typer.Argument(metavar="VIDEO_OR_KEYPOINTS", help="A video, or a TRC file.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Write the results here.")
    ],
    model: Annotated[
        Path | None, typer.Option(help="Name and grade the repetitions with this model.")
    ] = None,
    locate: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Measure the person in this box.")
    ] = None,
    title: Annotated[str, typer.Option(help="The title of the report.")] = "Movement measurement",
    date: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The date of the session.")
    ] = None,
    rate: Annotated[
        float, typer.Option(metavar="HZ", help="Measure at most this many video frames a second.")
    ] = 15.0,
    show_frames: Annotated[
        bool, typer.Option("--show-frames", help="Show the video at each peak in the report.")
    ] = False,
    force: Force = False,
    as_json: AsJson = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Measure joint angles and each repetition in a video or a TRC file, and write a report."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.io.output_directory import REPORT_FILE_NAME
    from kineme.report.measurement.summary import describe_measurement
    from kineme.report.measurement.tables import summarize_measurement
    from kineme.workflows.measurement import measure_movement

    with show_progress() as report_progress:
        measurement = measure_movement(
            source,
            output,
            model=model,
            box=locate,
            title=title,
            date=date,
            rate_hz=rate,
            show_frames=show_frames,
            force=force,
            progress=report_progress,
        )
    if as_json:
        print_json(summarize_measurement(measurement))
    else:
        print_stdout("\n".join(describe_measurement(measurement)))
        if measurement.uncertain_side:
            print_notes([f"The {measurement.uncertain_side} side is less certain."])
        print_notes(measurement.warnings)
    print_stderr(f"Wrote {output / REPORT_FILE_NAME}.")


def progress(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="One person's results of `measure`.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.html", help="Write the page here.")
    ],
    title: Annotated[str, typer.Option(help="The title of the page.")] = "Progress",
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show one person's sessions over time, each change against the spread between repetitions."""
    from kineme.report.measurement.summary import format_number
    from kineme.report.measurement.tables import summarize_trend
    from kineme.workflows.measurement import compare_sessions

    with show_progress() as report_progress:
        result = compare_sessions(
            directories, output, title=title, force=force, progress=report_progress
        )
    if as_json:
        trends = [summarize_trend(trend) for trend in result.trends]
        print_json(
            {"sessions": result.session_names, "trends": trends, "warnings": result.warnings}
        )
    else:
        rows = [
            [trend.exercise, trend.measure, format_number(trend.change, 1),
             format_number(trend.spread, 1), trend.unit, trend.verdict]
            for trend in result.trends
        ]  # fmt: skip
        print_stdout(format_table(["exercise", "measure", "change", "spread", "unit", ""], rows))
        print_notes(result.warnings)
    print_stderr(f"Wrote {output}.")
