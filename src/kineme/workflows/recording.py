"""The jobs that add training clips to a data directory: from a source, or from a saved take."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.recordings import Box, RecordingKind
from kineme.io.streams import open_source
from kineme.io.takes import RecordingSession, open_take_writer
from kineme.progress import ProgressCallback, ignore_progress, raise_if_cancelled
from kineme.report.contact_sheet import write_contact_sheet
from kineme.segmentation.counter import RepetitionCounter
from kineme.segmentation.counting import Repetition
from kineme.workflows.counting import CountStatus, count_stream

_MARGIN_S = 0.3
"""The time in rest that a clip includes before and after its repetition."""


@dataclass(frozen=True)
class RecordResult:
    """The result of `record_take`.

    Parameters
    ----------
    take_path
        The uncut take.
    clip_paths
        One clip per repetition.
    intervals_s
        The start and end of each clip within the take, in seconds.
    sheet_path
        A PNG image with a row of frames from each clip, or None if none was written.
    warnings
        As for `kineme.count`.
    error
        The error that ended the stream early, or one that says that no repetition was detected.
    """

    take_path: Path
    clip_paths: list[Path]
    intervals_s: list[tuple[float, float]]
    sheet_path: Path | None
    warnings: list[str]
    error: InputError | None


def record_take(
    label: str,
    source: str | os.PathLike[str],
    data_directory: str | os.PathLike[str],
    *,
    subject: str | None = None,
    grade: str | None = None,
    one_way: bool = False,
    locate: Box | Sequence[float] | str | None = None,
    sensor: tuple[int, int] | None = None,
    on_status: Callable[[CountStatus], None] | None = None,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> RecordResult:
    """Record repetitions of a movement, and add one clip for each to a data directory.

    Parameters
    ----------
    label
        The movement that is repeated.
    source
        A video or event file, which is left as it is, or a live address, as for
        `kineme.io.streams.open_source`.
    data_directory
        Where the take, the clips and the manifest are stored. No recording is replaced.
    subject
        The person who moves.
    grade
        The grade of every repetition.
    one_way
        Whether a clip leaves out the way back to the first pose, where a rest precedes that.
    locate
        X, Y, width and height in pixels around the subject. The manifest lists it as `box`.
    sensor, on_status
        As for `kineme.count`.
    progress
        Called with `STREAM_STAGE`, and then before the clips are written.
    stop_event
        Ends the take once it is set.

    Raises
    ------
    InputError
        If an argument is invalid, or the source fails before its first chunk.
    JobCancelledError
        If `stop_event` is set before the stream starts.
    """
    box = None if locate is None else Box.parse(locate)
    session = RecordingSession(Path(data_directory), label, grade, subject, box)
    stream = open_source(os.fspath(source), sensor)
    counter = RepetitionCounter(box, expects_movement=True, one_way=one_way)
    raise_if_cancelled(stop_event)

    if stream.kind == RecordingKind.VIDEO:
        suffix = ".mp4"
    else:
        suffix = ".dat" if stream.path is None else stream.path.suffix
    with session.create_take(suffix) as take_path, open_take_writer(stream, take_path) as write:
        result = count_stream(stream, counter, write, on_status, progress, stop_event)

    if not result.repetitions:
        remedy = "Check that the movement is in view, and repeat it at least three times."
        error = result.error or InputError("shows no repetition", remedy, stream.name)
        return RecordResult(take_path, [], [], None, result.warnings, error)
    progress("writing the clips", 0, 1)
    intervals_s = compute_clip_intervals(result.repetitions)
    clip_paths = session.add_clips(take_path, intervals_s, sensor)
    sheet_path, warnings = take_path.with_name(f"{take_path.stem}_clips.png"), result.warnings
    try:
        write_contact_sheet(sheet_path, clip_paths)
    except InputError as error:
        # The clips are in the manifest, and an error would prompt the user to add them again.
        sheet_path.unlink(missing_ok=True)
        warnings = [*warnings, f"There is no contact sheet: {error}"]
        return RecordResult(take_path, clip_paths, intervals_s, None, warnings, result.error)
    return RecordResult(take_path, clip_paths, intervals_s, sheet_path, warnings, result.error)


def add_whole_clip(
    label: str,
    path: str | os.PathLike[str],
    data_directory: str | os.PathLike[str],
    *,
    subject: str | None = None,
    grade: str | None = None,
    sensor: tuple[int, int] | None = None,
) -> Path:
    """Add a copy of a file to a data directory as one clip, without its metadata, and return it.

    Parameters
    ----------
    label, data_directory, subject, grade, sensor
        As for `record_take`.
    path
        A video or event file.
    """
    session = RecordingSession(Path(data_directory), label, grade, subject)
    Clip(Path(path)).read(sensor)  # Raises if training could not use it.
    with session.create_take(".reserved") as take_path:
        return session.add_clips(take_path, [(0, math.inf)], sensor, Path(path))[0]


def compute_clip_intervals(repetitions: Sequence[Repetition]) -> list[tuple[float, float]]:
    """Return the limits of `repetitions` in seconds, with margins that meet at most halfway."""
    midpoints_s = [(first.end_s + second.start_s) / 2 for first, second in pairwise(repetitions)]
    return [
        (max(lower_s, repetition.start_s - _MARGIN_S), min(upper_s, repetition.end_s + _MARGIN_S))
        for repetition, (lower_s, upper_s) in zip(
            repetitions, pairwise([0.0, *midpoints_s, math.inf]), strict=False
        )
    ]
