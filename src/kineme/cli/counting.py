"""The commands `kineme count` and `kineme record`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kineme.cli import clip_options
from kineme.cli.console import format_table, print_json, print_notes, print_stdout
from kineme.cli.live import LiveConsole, Source, open_live_console
from kineme.cli.options import AsJson, Force, Jobs, Scheduler
from kineme.runtime.parallel import spread

if TYPE_CHECKING:
    from kineme.workflows.counting import CountStatus

SubjectBox = Annotated[
    str | None, typer.Option(metavar="X,Y,W,H", help="The box around the subject, in pixels.")
]


def count(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            help="A video, event or TRC file, camera:0, a stream URL, event-camera, or - for "
            "piped events."
        ),
    ],
    locate: SubjectBox = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a CSV row per repetition.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page of the count.")] = None,
    video: Annotated[Path | None, typer.Option(help="Write an MP4 with the count on it.")] = None,
    sensor: clip_options.Sensor = None,
    force: Force = False,
    as_json: AsJson = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Count repetitions and sets, with no model. Ctrl-C ends a live source."""
    context.with_resource(spread(jobs, scheduler))
    from kineme.workflows import counting

    with open_live_console() as console:
        result = counting.count(
            source,
            locate=locate,
            csv_path=output,
            report_path=report,
            video_path=video,
            sensor=clip_options.parse_sensor_size(sensor),
            force=force,
            on_status=_make_status_printer(console, "counting"),
            progress=console.report_progress,
            stop_event=console.stop_event,
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_stdout(f"Repetitions in {result.duration_s:.0f} s: {result.count}.")
        rows = [
            [members[0].set, len(members), f"{members[0].start_s:.1f}", f"{members[-1].end_s:.1f}"]
            for members in result.sets
        ]
        if rows:
            print_stdout(format_table(["set", "repetitions", "start_s", "end_s"], rows))
        print_notes(result.warnings)
    if result.error is not None:
        raise result.error


def record(
    label: Annotated[str, typer.Argument(help="The movement that is repeated.")],
    source: Source = "camera:0",
    data: Annotated[Path, typer.Option("--data", "-o", help="The data directory.")] = Path("data"),
    subject: Annotated[str | None, typer.Option(help="Who is moving.")] = None,
    grade: Annotated[str | None, typer.Option(help="The grade of every repetition.")] = None,
    one_way: Annotated[
        bool, typer.Option("--one-way", help="End a clip at a rest, without the way back.")
    ] = False,
    locate: SubjectBox = None,
    sensor: clip_options.Sensor = None,
) -> None:
    """Split a take of several repetitions into training clips. Ctrl-C ends the take."""
    from kineme.workflows.recording import record_take

    with open_live_console() as console:
        result = record_take(
            label,
            source,
            data,
            subject=subject,
            grade=grade,
            one_way=one_way,
            locate=locate,
            sensor=clip_options.parse_sensor_size(sensor),
            on_status=_make_status_printer(console, f"recording {label}"),
            progress=console.report_progress,
            stop_event=console.stop_event,
        )
    print_stdout(f"The uncut take is {result.take_path}.")
    if result.clip_paths:
        rows = [
            [path, f"{start_s:.1f}", f"{end_s:.1f}"]
            for path, (start_s, end_s) in zip(result.clip_paths, result.intervals_s, strict=True)
        ]
        print_stdout(format_table(["clip", "start_s", "end_s"], rows))
    if result.sheet_path is not None:
        print_stdout(f"Review the clips in {result.sheet_path}.")
    print_notes(result.warnings)
    if result.error is not None:
        raise result.error


def _make_status_printer(console: LiveConsole, activity: str) -> Callable[["CountStatus"], None]:
    """Return a callback that shows the time, `activity` and any live count in the status line."""

    def print_status(status: "CountStatus") -> None:
        console.warn_of_drops(status.dropped_count)
        live_count = "" if status.count is None else f": {status.count}"
        console.show_status(f"{status.time_s:6.0f} s  {activity}{live_count}")

    return print_status
