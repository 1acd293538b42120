"""The job of counting repetitions without a model, in a recording or a live source."""

import math
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from kineme.errors import InputError, attach_error_source
from kineme.io.formats import KEYPOINT_SUFFIXES
from kineme.io.keypoints import Keypoints, pack_keypoints, unpack_keypoints
from kineme.io.recordings import Box, Events, RecordingKind, Video
from kineme.io.replacement import replace_together
from kineme.io.streams import Chunk, StreamReader, StreamSource, open_source
from kineme.io.table import write_table
from kineme.io.trc import read_trc
from kineme.io.video.color import ColorConverter
from kineme.io.video.decoding import DecodedFrame
from kineme.io.video.reader import iter_frames
from kineme.io.writers import VideoWriter, open_video_writer
from kineme.pose.tracking import stack_poses
from kineme.pose.video_jobs import JobResult, run_video_job
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable, raise_if_cancelled
from kineme.runtime.parallel import is_cluster_active
from kineme.segmentation.counter import RepetitionCounter
from kineme.segmentation.counting import Repetition, RepetitionCount, count_repetitions
from kineme.workflows.live import STREAM_STAGE, validate_outputs

CountSource: TypeAlias = str | os.PathLike[str] | Video | Events | Keypoints

_CSV_HEADER = ["repetition", "set", "start_s", "end_s", "duration_s"]


@dataclass(frozen=True)
class CountStatus:
    """The state of a job after one chunk or one interval of silence.

    Parameters
    ----------
    time_s
        The stream time, in seconds since the first frame or event.
    count
        The repetitions so far in a live source, which may still be revised. None for a file.
    dropped_count
        The frames or events dropped so far, because processing was too slow.
    """

    time_s: float
    count: int | None
    dropped_count: int


@dataclass(frozen=True)
class CountResult(RepetitionCount):
    """The result of `count`: a `RepetitionCount`, and how its source ended.

    Parameters
    ----------
    dropped_count
        The frames or events dropped, because processing was too slow.
    error
        The error that ended the stream early, if any. The count covers the time before it.
    """

    dropped_count: int = 0
    error: InputError | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the object that `count --json` prints."""
        return {
            "count": self.count,
            "repetitions": [
                {"start_s": repetition.start_s, "end_s": repetition.end_s, "set": repetition.set}
                for repetition in self.repetitions
            ],
            "warnings": self.warnings,
        }


def count(
    source: CountSource,
    *,
    locate: Box | Sequence[float] | str | None = None,
    csv_path: str | os.PathLike[str] | None = None,
    report_path: str | os.PathLike[str] | None = None,
    video_path: str | os.PathLike[str] | None = None,
    sensor: tuple[int, int] | None = None,
    force: bool = False,
    on_status: Callable[[CountStatus], None] | None = None,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> CountResult:
    """Count the repetitions of whatever movement repeats, without a trained model.

    The count of a video file is cached. Within `spread(scheduler=)`, a worker computes it.

    Parameters
    ----------
    source
        A `Video`, `Events` or `Keypoints`; a video, event or TRC file; or a live address, as for
        `kineme.io.streams.open_source`.
    locate
        X, Y, width and height in pixels around the subject. By default, the subject is the largest
        person who moves or, without a person, whatever repeats.
    csv_path
        A table to write, with a row per repetition.
    report_path
        An HTML report to write. It holds no camera pixels.
    video_path
        An MP4 copy of a video file or stream to write, with the skeleton and the count.
    sensor
        The width and height, in pixels, for events that declare none.
    force
        Whether existing outputs may be replaced. An input never is.
    on_status
        Called after each chunk, and about 20 times per second during silence.
    progress
        Called with `STREAM_STAGE` and the seconds so far, and before each output is written.
    stop_event
        Ends the stream once it is set. The time before is still counted.

    Raises
    ------
    InputError
        If an argument is invalid, or the source fails before its first chunk.
    JobCancelledError
        If `stop_event` is set before the stream starts.
    """
    csv_file, report_file, video_file = output_paths = [
        None if path is None else Path(path) for path in (csv_path, report_path, video_path)
    ]
    box = None if locate is None else Box.parse(locate)
    opened, name, input_paths = _open_count_source(source, sensor)
    validate_outputs(output_paths, input_paths, force)
    is_video_stream = isinstance(opened, StreamSource) and opened.kind == RecordingKind.VIDEO
    if video_file and not is_video_stream:
        raise InputError("is not a video file or stream", "Omit `video_path=`.", name)
    raise_if_cancelled(stop_event)

    counter, keypoints = RepetitionCounter(box), None
    if isinstance(opened, Keypoints):
        if locate is not None:
            raise InputError("is keypoints, which have one subject", "Omit `locate=`.", name)
        result = CountResult.from_repetitions(count_repetitions(opened), opened.duration_s)
    elif not isinstance(opened, StreamSource):
        counter.push(opened)
        result = CountResult(**vars(counter.finish()))
    elif is_video_stream and opened.path is not None:
        header, arrays, _ = run_video_job(
            _count_video_file,
            opened.path,
            {"box": box, "keeps_poses": video_file is not None},
            make_cancellable(progress, stop_event) if is_cluster_active() else progress,
            on_status=on_status,
            stop_event=stop_event,
        )
        repetitions = [Repetition(*fields) for fields in header["repetitions"]]
        result = replace(CountResult(**header), repetitions=repetitions)
        keypoints = unpack_keypoints(arrays) if arrays else None
    elif video_file is not None:
        with open_video_writer(video_file, durable=True) as writer:
            on_chunk = _make_live_annotator(writer, counter)
            result = count_stream(opened, counter, on_chunk, on_status, progress, stop_event)
    else:
        result = count_stream(opened, counter, None, on_status, progress, stop_event)

    with replace_together():
        if csv_file is not None:
            rows = [
                [number, r.set, r.start_s, r.end_s, round(r.end_s - r.start_s, 3)]
                for number, r in enumerate(result.repetitions, start=1)
            ]
            write_table(csv_file, _CSV_HEADER, rows)
        if report_file is not None:
            from kineme.report.counting import write_count_report

            progress("writing the report", 0, 1)
            write_count_report(report_file, result, name)
        if video_file is not None and keypoints is not None:
            progress("writing the video", 0, 1)
            _write_annotated_file(video_file, input_paths[0], keypoints, result)
    return result


def _count_video_file(
    path: Path,
    box: Box | None,
    keeps_poses: bool,
    progress: ProgressCallback,
    on_status: Callable[[CountStatus], None] | None = None,
    stop_event: threading.Event | None = None,
) -> JobResult:
    """Return the fields of a `CountResult` and, if `keeps_poses`, the subject in every frame."""
    counter, frames = RepetitionCounter(box), []

    def store_pose(frame: Chunk) -> None:
        assert isinstance(frame, DecodedFrame)
        frames.append((frame.time_s, counter.pose, frame.orientation.size))

    source, on_chunk = open_source(str(path.absolute()), None), store_pose if keeps_poses else None
    result = count_stream(source, counter, on_chunk, on_status, progress, stop_event)
    arrays = {}
    if frames:
        times_s, poses, sizes = zip(*frames, strict=True)
        arrays = pack_keypoints(stack_poses(times_s, poses, sizes[0]))
    was_stopped = stop_event is not None and stop_event.is_set()
    is_complete = not (was_stopped or result.error or counter.network_error)
    header = vars(result) | {"repetitions": list(map(astuple, result.repetitions))}
    return JobResult(header, arrays, is_complete)


def count_stream(
    source: StreamSource,
    counter: RepetitionCounter,
    on_chunk: Callable[[Chunk], None] | None,
    on_status: Callable[[CountStatus], None] | None,
    progress: ProgressCallback,
    stop_event: threading.Event | None,
) -> CountResult:
    """Feed a source to a counter until it ends or fails, or a stop is requested.

    Parameters
    ----------
    source, counter
        The stream, and a counter that has seen none of it.
    on_chunk
        Called with each chunk, once the counter has it.
    on_status, progress, stop_event
        As for `count`.
    """
    if source.is_live:
        counter.warm_up(source.kind)
    reader, notes = StreamReader(source, stop_event), dict[str, None]()
    for item in reader:
        if isinstance(item, float):
            counter.silent_for(item)
        else:
            with attach_error_source(source.path or source.name):
                counter.push(item)
            notes |= dict.fromkeys(item.notes if isinstance(item, Events) else ())
            if on_chunk is not None:
                on_chunk(item)
        progress(STREAM_STAGE, int(counter.time_s), 0)
        if on_status is not None:
            live_count = counter.get_live_count().count if source.is_live else None
            on_status(CountStatus(counter.time_s, live_count, reader.dropped_count))
    result = CountResult(
        **vars(counter.finish()), dropped_count=reader.dropped_count, error=reader.error
    )
    warnings = [*result.warnings, *notes]
    if reader.dropped_count:
        warnings.append(f"Frames or events dropped, to keep up: {reader.dropped_count}.")
    if reader.error is not None:
        warnings.append(f"The source failed after {counter.time_s:.0f} s.")
    elif reader.was_stopped and not source.is_live:
        warnings.append(f"Stopped after {counter.time_s:.0f} s, before the end of the file.")
    return replace(result, warnings=warnings)


def _open_count_source(
    source: CountSource, sensor: tuple[int, int] | None
) -> tuple[StreamSource | Video | Events | Keypoints, str, list[Path]]:
    """Return the stream or recording, a name that is safe to display, and its file if any."""
    if isinstance(source, Video | Events | Keypoints):
        return source, type(source).__name__.lower(), []
    address = os.fspath(source)
    if address.lower().endswith(KEYPOINT_SUFFIXES):
        return read_trc(Path(address)), Path(address).name, [Path(address)]
    stream = open_source(address, sensor)
    return stream, stream.name, [stream.path] if stream.path else []


def _make_live_annotator(
    writer: VideoWriter, counter: RepetitionCounter
) -> Callable[[Chunk], None]:
    """Return a function that writes each frame with the count at that time."""
    from kineme.report.annotation import annotate_image
    from kineme.report.counting import format_count

    converter = ColorConverter()

    def write_frame(frame: Chunk) -> None:
        assert isinstance(frame, DecodedFrame)
        text = format_count(counter.get_live_count().repetitions)
        pose = stack_poses([frame.time_s], [counter.pose], frame.orientation.size)
        writer.write_image(frame.time_s, annotate_image(converter.convert(frame), text, pose))

    return write_frame


def _write_annotated_file(
    path: Path, source_path: Path, keypoints: Keypoints, result: RepetitionCount
) -> None:
    """Decode the frames that `keypoints` cover again, and write them with the final count."""
    from kineme.report.annotation import annotate_image
    from kineme.report.counting import format_count

    converter, ends_s = ColorConverter(), [repetition.end_s for repetition in result.repetitions]
    frames = iter_frames(source_path, 0, math.inf, math.inf)
    with open_video_writer(path) as writer:
        for index, frame in zip(range(len(keypoints.times_s)), frames, strict=False):
            completed = result.repetitions[: bisect_right(ends_s, frame.time_s + 1e-3)]
            pose = keypoints.select_frames(slice(index, index + 1))
            text = format_count(completed)
            writer.write_image(frame.time_s, annotate_image(converter.convert(frame), text, pose))
