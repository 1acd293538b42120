"""The measuring jobs: one recording to angles and repetitions, and several to progress."""

import datetime
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kineme.errors import InputError, attach_error_source
from kineme.io.clips import Clip
from kineme.io.files import validate_output_path
from kineme.io.formats import detect_recording_kind
from kineme.io.keypoints import (
    MIN_VISIBILITY,
    Keypoints,
    get_keypoint_indices,
    pack_keypoints,
    unpack_keypoints,
)
from kineme.io.output_directory import REPORT_FILE_NAME, stage_directory, validate_output_directory
from kineme.io.recordings import Box, RecordingKind, Video
from kineme.io.table import write_table
from kineme.io.trc import read_trc, write_trc
from kineme.pose.exercises import Segment
from kineme.pose.measurement import DEFAULT_TITLE, Measurement
from kineme.pose.sessions import Trend, compute_trends
from kineme.pose.video_jobs import JobResult, run_video_job
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable, raise_if_cancelled
from kineme.report.measurement.tables import TABLE_BUILDERS

if TYPE_CHECKING:
    from kineme.pose.fitting import SkeletonFit
    from kineme.recognition.model import Model
    from kineme.segmentation.counting import Repetition

MEASUREMENT_FILE_NAME = "measurement.safetensors"
"""The file from which `read_measurement` restores a result. It marks a directory as one."""
TRC_FILE_NAME = "keypoints.trc"
DEFAULT_RATE_HZ = 15.0
"""On the recordings with motion capture, this is as accurate as 30 Hz, at half the cost."""
MAX_DURATION_S = 7200.0
"""The longest video. A design choice, which bounds the time of the job and the size of a report."""

_OUTPUT_NAMES = (MEASUREMENT_FILE_NAME, *TABLE_BUILDERS, TRC_FILE_NAME, REPORT_FILE_NAME)
_MIN_RATE_HZ = 5.0
"""Below this frame rate, the peak of a repetition falls between frames."""
_MIN_SEEN_FRACTION = 0.9
_PEAK_IMAGE_SIDE_PX = 360

Source = str | PathLike[str] | Video | Keypoints


@dataclass(frozen=True)
class ProgressResult:
    """The result of `compare_sessions`.

    Parameters
    ----------
    sessions, session_names
        The measurements in time order, and the date or else the directory name of each.
    trends
        Each measure of each exercise, over those sessions.
    warnings
        What makes the sessions less comparable.
    """

    sessions: list[Measurement]
    session_names: list[str]
    trends: list[Trend]
    warnings: list[str]


class _Analysis(NamedTuple):
    """What is found without a model: the subject as tracked and as fitted, and its repetitions."""

    tracked: Keypoints
    fitted: Keypoints
    segments: list[Segment]
    warnings: list[str]


def measure_movement(
    source: Source,
    output_directory: str | PathLike[str] | None = None,
    *,
    model: str | PathLike[str] | None = None,
    box: Box | Sequence[float] | str | None = None,
    title: str = DEFAULT_TITLE,
    date: datetime.date | str | None = None,
    rate_hz: float = DEFAULT_RATE_HZ,
    show_frames: bool = False,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> Measurement:
    """Measure the joint angles, repetitions and held positions in one recording.

    The keypoints and repetitions of a video file are cached, and come from the cluster within
    `spread(scheduler=)`.

    Parameters
    ----------
    source
        A video file, a TRC file, a `Video` or `Keypoints`.
    output_directory
        Where to write the tables, the TRC file and the report. None writes nothing.
    model
        A model file that names and grades the repetitions.
    box
        X, Y, width and height in pixels around the subject. By default, the subject is the
        largest person who moves.
    title, date
        The heading of the report. A date as text is written YYYY-MM-DD.
    rate_hz
        The greatest number of video frames per second to measure.
    show_frames
        Whether the report shows the video at each peak. `source` must then be a video file.
    force
        Whether earlier results may be replaced. An input never is.
    progress
        Called with the frames done in each stage.
    stop_event
        Cancels the job once it is set, before anything is written.

    Raises
    ------
    InputError
        If an argument is invalid, or the recording shows no person.
    JobCancelledError
        If `stop_event` is set.
    """
    progress = make_cancellable(progress, stop_event)
    path = None if isinstance(source, Video | Keypoints) else Path(source)
    session_date, subject_box = _parse_date(date), None if box is None else Box.parse(box)
    with attach_error_source(path):
        _validate_arguments(source, subject_box, rate_hz, show_frames)
    loaded_model = None if model is None else _load_model(Path(model))
    if output_directory is not None:
        input_paths = [Path(input_path) for input_path in (path, model) if input_path is not None]
        _list_old_outputs(Path(output_directory))
        validate_output_directory(Path(output_directory), _OUTPUT_NAMES, input_paths, force=force)
    with attach_error_source(path):
        analysis = _analyze_source(source, subject_box, rate_hz, progress)
        segments, warnings = list[Segment](), list[str]()
        if model is not None and path and _detect_kind(path) == RecordingKind.VIDEO:
            segments, warnings = _watch_video(
                Path(model), path, analysis.tracked, subject_box, progress, stop_event
            )
        if not segments:
            segments = analysis.segments
            if loaded_model is not None:
                clip = Clip(
                    source if isinstance(source, Video | Keypoints) else Path(source),
                    box=subject_box,
                )
                segments, warnings = _label_segments(loaded_model, clip, segments, progress)
    warnings += analysis.warnings
    measurement = Measurement(
        analysis.fitted, segments, title, session_date, path.name if path else "", warnings
    )
    if output_directory is not None:
        peak_images = _read_peak_images(path, measurement) if show_frames and path else {}
        progress("writing", 0, 1)
        _write_measurement(Path(output_directory), measurement, peak_images)
    return measurement


def read_measurement(directory: str | PathLike[str]) -> Measurement:
    """Restore the result of `measure_movement` from its output `directory`."""
    path = Path(directory, MEASUREMENT_FILE_NAME)
    if not path.is_file():
        cause = f"has no {MEASUREMENT_FILE_NAME}" if path.parent.is_dir() else "is not a directory"
        raise InputError(cause, "Give the output directory of a measurement.", directory)
    return Measurement.load(path)


def compare_sessions(
    directories: Iterable[str | PathLike[str]],
    report_path: str | PathLike[str] | None = None,
    *,
    title: str = "Progress",
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> ProgressResult:
    """Follow one person's measurements over time.

    Parameters
    ----------
    directories
        Output directories of `measure_movement`. They are sorted by date if each has one.
    report_path
        The HTML page to write, or None.
    title
        Its heading.
    force
        Whether an existing page may be replaced. The files of a session never are.
    progress
        Called with the sessions read.
    stop_event
        Cancels the job once it is set.
    """
    progress = make_cancellable(progress, stop_event)
    paths = list(dict.fromkeys(Path(directory).resolve() for directory in directories))
    if not paths:
        raise InputError("directories is empty", "Give the output directory of each session.")
    if report_path is not None:
        input_paths = [path / name for path in paths for name in _OUTPUT_NAMES]
        validate_output_path(Path(report_path), input_paths, force=force)
    named_sessions: list[tuple[str, Measurement]] = []
    for path in paths:
        progress("reading sessions", len(named_sessions), len(paths))
        session = read_measurement(path)
        named_sessions.append((str(session.date or path.name), session))
    dated_count = sum(session.date is not None for _, session in named_sessions)
    if dated_count == len(paths):
        named_sessions.sort(key=lambda named_session: named_session[0])
    names, sessions = [name for name, _ in named_sessions], [item for _, item in named_sessions]
    warnings = []
    if dated_count < len(paths) > 1:
        warnings.append("Not every session has a date, so they are in the order given.")
    if len({(session.is_from_video, session.uncertain_side) for session in sessions}) > 1:
        warnings.append(
            "The sessions were not all recorded from the same direction or in the same way, which"
            " can change an angle by more than the measurement error."
        )
    result = ProgressResult(sessions, names, compute_trends(sessions), warnings)
    if report_path is not None:
        from kineme.report.measurement.pages import write_progress_page

        write_progress_page(Path(report_path), title, sessions, names, result.trends, warnings)
    return result


def _parse_date(date: datetime.date | str | None) -> datetime.date | None:
    if isinstance(date, datetime.datetime):
        return date.date()
    try:
        return datetime.date.fromisoformat(date.strip()) if isinstance(date, str) else date
    except ValueError:
        cause = f"the date {date!r} is not a valid YYYY-MM-DD"
        raise InputError(cause, "Write it as in `date='2025-03-31'`.") from None


def _validate_arguments(source: Source, box: Box | None, rate_hz: float, show_frames: bool) -> None:
    is_file = not isinstance(source, Video | Keypoints)
    kind = _detect_kind(source)
    if kind == RecordingKind.EVENTS:
        raise InputError(
            "is not a video or a TRC file", "Give one of those. Events show no joints."
        )
    if not _MIN_RATE_HZ <= rate_hz < math.inf:
        cause = f"the rate is {rate_hz} Hz, and the minimum is {_MIN_RATE_HZ:g}"
        raise InputError(cause, f"Pass `rate_hz={DEFAULT_RATE_HZ:g}`.")
    if box is not None and kind != RecordingKind.VIDEO:
        raise InputError("is keypoints, which are of one person already", "Leave out `box=`.")
    if show_frames and not (is_file and kind == RecordingKind.VIDEO):
        raise InputError("is not a video file, so it has no frames", "Leave out `show_frames=`.")


def _detect_kind(source: Source) -> RecordingKind:
    if isinstance(source, Video | Keypoints):
        return RecordingKind.VIDEO if isinstance(source, Video) else RecordingKind.KEYPOINTS
    return detect_recording_kind(Path(source))


def _list_old_outputs(directory: Path) -> list[str]:
    """Return the files of an earlier measurement. Raise if another file has such a name."""
    names = [name for name in _OUTPUT_NAMES if os.path.lexists(directory / name)]
    if names and MEASUREMENT_FILE_NAME not in names:
        cause = "has the name of a result, and is not part of a measurement"
        raise InputError(cause, "Move it, or choose another directory.", directory / names[0])
    return names


def _analyze_source(
    source: Source, box: Box | None, rate_hz: float, progress: ProgressCallback
) -> _Analysis:
    if isinstance(source, Video):
        return _analyze_video(source, box, rate_hz, progress)
    if _detect_kind(source) == RecordingKind.KEYPOINTS:
        from kineme.segmentation.counting import count_repetitions

        keypoints = source if isinstance(source, Keypoints) else read_trc(source)
        return _analyze_keypoints(keypoints, count_repetitions, progress)
    assert not isinstance(source, Keypoints)
    settings = {"box": box, "rate_hz": float(rate_hz)}
    header, arrays, _ = run_video_job(_analyze_video_file, Path(source), settings, progress)
    return _Analysis(
        unpack_keypoints(arrays, "tracked."),
        unpack_keypoints(arrays, "fitted."),
        [Segment(*fields) for fields in header["segments"]],
        header["warnings"],
    )


def _analyze_video_file(
    path: Path, box: Box | None, rate_hz: float, progress: ProgressCallback
) -> JobResult:
    tracked, fitted, segments, warnings = _analyze_video(path, box, rate_hz, progress)
    arrays = pack_keypoints(tracked, "tracked.") | pack_keypoints(fitted, "fitted.")
    return JobResult({"segments": segments, "warnings": warnings}, arrays)


def _analyze_video(
    source: Path | Video, box: Box | None, rate_hz: float, progress: ProgressCallback
) -> _Analysis:
    """Track the subject and follow the image motion, in one pass over the frames."""
    from kineme.io.video.reader import iter_frames
    from kineme.pose.networks import ensure_networks
    from kineme.pose.video import KeypointCollector
    from kineme.segmentation.counter import RepetitionCounter

    video = source if isinstance(source, Video) else None
    frames = () if isinstance(source, Video) else iter_frames(source, 0, math.inf, MAX_DURATION_S)
    ensure_networks(progress)
    collector, counter = KeypointCollector(box, rate_hz), RepetitionCounter(box, track=False)
    if video is not None:
        counter.push(video)
    for frame_count, frame in enumerate(frames, start=1):
        counter.push(frame)
        collector.push_frame(frame)
        progress("tracking", frame_count, max(frame_count, frame.expected_count))
    tracked = collector.finish(video, progress)
    return _analyze_keypoints(
        tracked, lambda subject: counter.finish(subject).repetitions, progress
    )


def _analyze_keypoints(
    tracked: Keypoints,
    find_repetitions: Callable[[Keypoints], list["Repetition"]],
    progress: ProgressCallback,
) -> _Analysis:
    from kineme.pose.fitting import fit_skeleton

    keypoints = replace(tracked, times_s=tracked.times_s - tracked.times_s[0])
    fit = fit_skeleton(keypoints, progress)
    segments = [Segment(r.start_s, r.end_s, r.set) for r in find_repetitions(keypoints)]
    return _Analysis(tracked, fit.keypoints, segments, _list_warnings(fit))


def _load_model(path: Path) -> "Model":
    from kineme.recognition.serialization import load_model

    return load_model(path)


def _label_segments(
    model: "Model", clip: Clip, segments: Sequence[Segment], progress: ProgressCallback
) -> tuple[list[Segment], list[str]]:
    """Return `segments` of `clip`, with a label and grade where `model` knows them, and notes."""
    clips = [replace(clip, start_s=segment.start_s, end_s=segment.end_s) for segment in segments]
    predictions = model.predict_batch(clips, progress=progress)
    if predictions.errors and not predictions.values:
        raise next(iter(predictions.errors.values()))
    labeled = list(segments)
    for index, prediction in predictions.values.items():
        if prediction.known:
            grade = None if prediction.grade is None else str(prediction.grade)
            labeled[index] = segments[index]._replace(label=str(prediction.label), grade=grade)
    unknown_count = sum(segment.label is None for segment in labeled)
    note = f"The model did not recognize {unknown_count} of {len(segments)} repetitions."
    return labeled, [note] if unknown_count else []


def _watch_video(
    model_path: Path,
    path: Path,
    keypoints: Keypoints,
    box: Box | None,
    progress: ProgressCallback,
    stop_event: threading.Event | None,
) -> tuple[list[Segment], list[str]]:
    """Return the movements that the model accepts, and its notes. A new label begins a new set."""
    from kineme.workflows.live import watch_source

    result = watch_source(
        model_path,
        str(path.absolute()),
        locate=box,
        keypoints=keypoints,
        progress=progress,
        stop_event=stop_event,
    )
    raise_if_cancelled(stop_event)
    if result.error is not None:
        raise result.error
    segments: list[Segment] = []
    for movement in result.movements:
        label, grade = str(movement.label), None if movement.grade is None else str(movement.grade)
        set_number = segments[-1].set + (segments[-1].label != label) if segments else 1
        segments.append(Segment(movement.start_s, movement.end_s, set_number, label, grade))
    return segments, list(result.notes)


def _list_warnings(fit: "SkeletonFit") -> list[str]:
    """Return what was not seen, and what was assumed in its place."""
    keypoints, warnings = fit.keypoints, []
    is_seen = keypoints.visibility >= MIN_VISIBILITY
    is_present = is_seen.any(axis=1)
    if is_present.mean() < _MIN_SEEN_FRACTION:
        warnings.append(f"The person was seen in only {is_present.mean():.0%} of the frames.")
    hidden_parts = [
        part
        for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        if is_seen[:, get_keypoint_indices(part)].any(axis=1).sum() <= is_present.sum() / 2
    ]
    if hidden_parts:
        names = ", ".join(f"{part}s" for part in hidden_parts)
        warnings.append(f"Mostly out of view: {names}. The angles that need them are empty.")
    if keypoints.image_px is None:
        depths_m = keypoints.world_m[..., 2].T
        if not any(np.ptp(row[np.isfinite(row)]) for row in depths_m if np.isfinite(row).any()):
            warnings.append(
                "The keypoints never move in depth, as in a file from a 2D tracker. Only a movement"
                " in the plane of the image is measured correctly."
            )
    elif "hip" in hidden_parts and "elbow" not in hidden_parts:
        warnings.append("The shoulder angles rest on an estimate of where the trunk points.")
    elif fit.is_vertical_assumed:
        warnings.append(
            "The person never stood upright in view, so the trunk angles assume a level camera."
        )
    return warnings


def _read_peak_images(path: Path, measurement: Measurement) -> dict[int, bytes]:
    """Return the frame at each repetition's peak as JPEG, with the skeleton drawn on it."""
    import cv2

    from kineme.io.video.color import ColorConverter
    from kineme.io.video.reader import iter_frames
    from kineme.pose.drawing import draw_skeleton

    keypoints, converter, images = measurement.keypoints, ColorConverter(), {}
    assert keypoints.image_px is not None
    for _, repetition in measurement.list_repetitions():
        if math.isnan(repetition.peak_s):
            continue
        frame = next(iter_frames(path, max(0, repetition.peak_s - 1e-3), math.inf, math.inf))
        image = converter.convert(frame)
        scale = min(1.0, _PEAK_IMAGE_SIDE_PX / max(image.shape))
        image = np.asarray(
            cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        )
        index = np.searchsorted(keypoints.times_s, repetition.peak_s)
        draw_skeleton(image, keypoints.image_px[index], keypoints.visibility[index], keypoints.size)
        images[repetition.number] = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
    return images


def _write_measurement(
    directory: Path, measurement: Measurement, peak_images: dict[int, bytes]
) -> None:
    """Write every file aside, and move them in together, so that two results never mix."""
    from kineme.report.measurement.pages import write_measurement_page

    with stage_directory(
        directory, lambda _: _list_old_outputs(directory), MEASUREMENT_FILE_NAME
    ) as staging_directory:
        write_measurement_page(staging_directory / REPORT_FILE_NAME, measurement, peak_images)
        for name, build_table in TABLE_BUILDERS.items():
            write_table(staging_directory / name, *build_table(measurement))
        write_trc(staging_directory / TRC_FILE_NAME, measurement.keypoints)
        measurement.save(staging_directory / MEASUREMENT_FILE_NAME)
