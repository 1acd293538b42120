"""The live job: watching a source with a model.

Setting `stop_event` ends the stream between two chunks, after which the job writes all its outputs.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from kineme.errors import InputError, attach_error_source
from kineme.io.files import validate_output_path
from kineme.io.formats import KEYPOINT_SUFFIXES
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import Events, RecordingKind
from kineme.io.streams import StreamReader, open_source
from kineme.io.trc import read_trc
from kineme.io.video.color import ColorConverter
from kineme.io.video.decoding import DecodedFrame
from kineme.io.writers import CsvAppender, VideoWriter, open_video_writer
from kineme.progress import ProgressCallback, ignore_progress, raise_if_cancelled
from kineme.recognition.live.timeline import Interval
from kineme.recognition.live.watcher import Movement, Watcher, WatcherState
from kineme.recognition.serialization import load_model

STREAM_STAGE = "reading the source"
"""The progress stage of the stream. Its steps are seconds, and its unknown total is given as 0."""

_CSV_HEADER = ["start_s", "end_s", "duration_s", "label", "grade", "confidence", "count"]
_MIN_EVENT_STREAM_S = 0.5
"""A whole event stream that is shorter cannot hold a movement, so its time unit is suspect."""


@dataclass(frozen=True)
class StreamStatus:
    """The state of a live job after one chunk or one interval of silence.

    Parameters
    ----------
    time_s
        The stream time, in seconds since the first frame or event.
    state
        The activity, the subject's keypoints and the counts.
    dropped_count
        The frames or events dropped so far, because processing was too slow.
    new_movements
        The movements that ended since the previous status.
    """

    time_s: float
    state: WatcherState
    dropped_count: int
    new_movements: Sequence[Movement]


@dataclass(frozen=True)
class WatchResult:
    """The result of `watch_source`.

    Parameters
    ----------
    movements
        All movements, in time order.
    intervals
        What happened at each time, from 0 to `duration_s` without gaps.
    duration_s
        The stream time that was processed, in seconds.
    dropped_count
        The frames or events dropped, because processing was too slow.
    notes
        Sentences on assumptions, on dropped input, and on why the stream ended early.
    error
        The error of the source or of an output that ended the stream early, if any. The other
        outputs cover the time before it.
    """

    movements: list[Movement]
    intervals: list[Interval]
    duration_s: float
    dropped_count: int
    notes: list[str]
    error: InputError | None


def watch_source(
    model_path: Path,
    address: str,
    *,
    csv_path: Path | None = None,
    report_path: Path | None = None,
    video_path: Path | None = None,
    min_confidence: float = 0.0,
    side: str | None = None,
    locate: str | Sequence[float] | None = None,
    sensor: tuple[int, int] | None = None,
    keypoints: Keypoints | None = None,
    force: bool = False,
    on_status: Callable[[StreamStatus], None] | None = None,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> WatchResult:
    """Detect, classify and count the movements in a long recording or a live source.

    Parameters
    ----------
    model_path
        The model file.
    address
        The source, as for `kineme.io.streams.open_source`, or a TRC file.
    csv_path
        A table to write, with a row appended as each movement ends.
    report_path
        An HTML report to write at the end.
    video_path
        An MP4 copy of the video with the counts and the skeleton, written frame by frame.
    min_confidence, side, locate
        As for `Watcher`.
    sensor
        The width and height, in pixels, for events that declare none.
    keypoints
        The subject of a video file, if it is already tracked.
    force
        Whether existing outputs may be replaced. An input never is.
    on_status
        Called after each chunk, and about 20 times per second during silence.
    progress
        Called with `STREAM_STAGE`, and then before the report is written.
    stop_event
        Ends the stream once it is set.

    Raises
    ------
    InputError
        If an argument is invalid, or the source fails before its first chunk.
    JobCancelledError
        If `stop_event` is set before the stream starts.
    """
    model = load_model(model_path).with_sensor(sensor)
    watcher = Watcher(
        model, min_confidence=min_confidence, side=side, locate=locate, keypoints=keypoints
    )
    feeder = _Feeder(watcher, address, stop_event)
    validate_outputs([csv_path, report_path, video_path], [model_path, feeder.path], force)
    if video_path is not None and feeder.kind != RecordingKind.VIDEO:
        remedy = "Request no labelled video."
        raise InputError(f"is {feeder.kind}, which have no frames to label", remedy, feeder.name)
    if feeder.path is None:
        watcher.warm_up()
    raise_if_cancelled(stop_event)

    table = None if csv_path is None else CsvAppender(csv_path, _CSV_HEADER)
    movements: list[Movement] = []
    output_error = None
    try:
        with ExitStack() as stack:
            writer, converter = None, ColorConverter()
            for frame, new_movements in feeder:
                movements += new_movements
                progress(STREAM_STAGE, int(watcher.time_s), 0)
                if on_status is not None:
                    state, dropped_count = watcher.state, feeder.dropped_count
                    on_status(StreamStatus(watcher.time_s, state, dropped_count, new_movements))
                if table is not None and new_movements:
                    table.append_rows([_format_csv_row(movement) for movement in new_movements])
                if video_path is not None and frame is not None:
                    writer = writer or stack.enter_context(
                        open_video_writer(video_path, durable=True)
                    )
                    _write_annotated_frame(writer, converter, frame, watcher.state)
            if table is not None:
                table.append_rows([])  # A session without movements still gets its header.
    except InputError as error:
        if error.source is None or error.source not in (csv_path, video_path):
            raise
        output_error = error

    intervals = watcher.intervals
    duration_s, notes = intervals[-1].end_s if intervals else 0.0, feeder.build_notes()
    if output_error is not None:
        notes.append(f"It stopped early, at {duration_s:.0f} s, as an output could not be written.")
    if report_path is not None:
        from kineme.report.live import write_session_report

        progress("writing the report", 0, 1)
        try:
            write_session_report(report_path, movements, intervals, feeder.name, duration_s, notes)
        except InputError as error:
            output_error = output_error or error
    first_error = output_error or feeder.error
    return WatchResult(movements, intervals, duration_s, feeder.dropped_count, notes, first_error)


class _Feeder:
    """Feeds a source to a watcher.

    Iterating yields each video frame, or else None, with the movements that it completes. Then
    `error` is the failure that ended the source after its first chunk, if any.
    """

    def __init__(self, watcher: Watcher, address: str, stop_event: threading.Event | None) -> None:
        self.error: InputError | None = None
        self._watcher = watcher
        self._reader: StreamReader | None = None
        self._source_notes: Sequence[str] = ()
        self._end_s = 0.0
        self.path: Path | None = Path(address)
        self.name, self.kind = self.path.name, RecordingKind.KEYPOINTS
        if "://" in address or self.path.suffix.lower() not in KEYPOINT_SUFFIXES:
            source = open_source(address, watcher.model.pipeline.sensor)
            self._reader = StreamReader(source, stop_event)
            self.path, self.name, self.kind = source.path, source.name, source.kind

    @property
    def dropped_count(self) -> int:
        return 0 if self._reader is None else self._reader.dropped_count

    def __iter__(self) -> Iterator[tuple[DecodedFrame | None, list[Movement]]]:
        with attach_error_source(self.path or self.name):
            if self._reader is None:
                assert self.path is not None
                yield None, self._watcher.push(read_trc(self.path))
            else:
                yield from self._iter_stream(self._reader)
            yield None, self._watcher.finish()

    def build_notes(self) -> list[str]:
        """Describe what was assumed about the source, and the input that was not processed."""
        notes = [note for note in self._source_notes if "milliseconds" in note]
        if self.dropped_count:
            unit = "frames" if self.kind == RecordingKind.VIDEO else "events"
            notes.append(f"Dropped {unit}, to keep up: {self.dropped_count}.")
        if self.error is not None:
            notes.append(f"The source failed at {self._end_s:.0f} s.")
        elif self._reader is not None and self._reader.was_stopped:
            notes.append(f"It was stopped early, at {self._end_s:.0f} s, before the source ended.")
        return notes

    def _iter_stream(
        self, reader: StreamReader
    ) -> Iterator[tuple[DecodedFrame | None, list[Movement]]]:
        dropped_count = 0
        for item in reader:
            if isinstance(item, Events):
                self._source_notes = self._source_notes or item.notes
                if reader.dropped_count > dropped_count:
                    dropped_count = reader.dropped_count
                    self._watcher.mark_dropped_events()
            try:
                if isinstance(item, float):
                    movements = self._watcher.silent_for(item)
                else:
                    movements = self._watcher.push(item)
            except InputError as error:
                if not self._end_s:
                    raise
                self.error = InputError(error.cause, error.remedy, self.path or self.name)
                return
            self._end_s = self._watcher.time_s
            yield item if isinstance(item, DecodedFrame) else None, movements
        self.error = reader.error
        is_complete = self.error is None and not reader.was_stopped
        if is_complete and self.kind == RecordingKind.EVENTS and self._end_s < _MIN_EVENT_STREAM_S:
            raise InputError(
                f"lasts under {_MIN_EVENT_STREAM_S} s, which is too short for a movement",
                "If it is longer, give its times in whole microseconds or in decimal seconds.",
            )


def _write_annotated_frame(
    writer: VideoWriter, converter: ColorConverter, frame: DecodedFrame, state: WatcherState
) -> None:
    """Append `frame` with the skeleton, the counts and the activity of `state`."""
    from kineme.report.annotation import annotate_image

    image = annotate_image(converter.convert(frame), state.format_text(), state.keypoints)
    writer.write_image(frame.time_s, image)


def validate_outputs(
    output_paths: Sequence[Path | None], input_paths: Sequence[Path | None], force: bool
) -> None:
    """Check that a job's outputs may be written, and are distinct.

    Parameters
    ----------
    output_paths, input_paths
        The files that the job writes and reads. None is skipped.
    force
        Whether existing outputs may be replaced.
    """
    resolved_paths = set()
    for path in filter(None, output_paths):
        validate_output_path(path, filter(None, input_paths), force=force)
        if path.resolve() in resolved_paths:
            raise InputError("is given for two outputs", "Give each output its own name.", path)
        resolved_paths.add(path.resolve())


def _format_csv_row(movement: Movement) -> list[object]:
    """Return the cells of `movement` in the order of `_CSV_HEADER`."""
    return [
        movement.start_s,
        movement.end_s,
        round(movement.end_s - movement.start_s, 3),
        movement.label,
        movement.grade,
        round(movement.confidence, 3),
        movement.count,
    ]
