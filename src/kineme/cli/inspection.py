"""The command `kineme inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from kineme.cli import clip_options
from kineme.cli.console import print_json, print_stderr, print_stdout, show_progress
from kineme.cli.options import AsJson, Force


def inspect(
    file: Annotated[
        Path, typer.Argument(help="Video, events, TRC, EMG, or a directory of images.")
    ],
    preview: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Plot the file as it was interpreted.")
    ] = None,
    sensor: clip_options.Sensor = None,
    axes: Annotated[
        str | None,
        typer.Option(help="Order of the axes of an EMG array, such as time,muscle,trial."),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Summarize a video, event, keypoint or EMG file."""
    from kineme.workflows.inspection import inspect_file

    sensor_size = clip_options.parse_sensor_size(sensor)
    with show_progress() as progress:
        result = inspect_file(
            file,
            preview_path=preview,
            sensor=sensor_size,
            axes=axes,
            force=force,
            progress=progress,
        )
    if as_json:
        print_json(result.summary)
    else:
        for key, value in result.summary.items():
            if key != "notes" and (text := _format_value(value)):
                print_stdout(f"{key}: {text}")
    for note in result.summary["notes"]:
        print_stderr(note)
    if result.preview_path:
        print_stderr(f"Wrote {result.preview_path}.")


def _format_value(value: object) -> str:
    """Format a summary value. A mapping gets a line per distinct value, a table a line per row."""
    if isinstance(value, dict):
        names_by_value: dict[str, list[str]] = {}
        for name, item in value.items():
            names_by_value.setdefault(str(item), []).append(name)
        return "".join(f"\n  {item}: {', '.join(names)}" for item, names in names_by_value.items())
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "".join(f"\n  {' '.join(map(str, row.values())).strip()}" for row in value)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "unknown" if value is None else str(value)
