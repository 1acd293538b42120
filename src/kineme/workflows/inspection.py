"""The inspection job: summarize a recording of any kind, and optionally write a preview."""

import math
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kineme.io.emg.reader import is_emg_file, join_trials, read_emg_trials, summarize_trials
from kineme.io.files import list_clip_files, validate_output_path
from kineme.io.inspection import (
    Thumbnails,
    extract_event_thumbnails,
    extract_video_thumbnails,
    select_thumbnail_times,
    summarize_emg,
    summarize_recording,
)
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import RecordingKind
from kineme.io.trc import read_trc
from kineme.pose.networks import NetworksUnavailableError, ensure_networks
from kineme.progress import ProgressCallback, ignore_progress, make_cancellable

_MAX_TRACKED_S, _TRACKED_WINDOW_S = 20.0, 1.0
"""A longer video is tracked for only this long from each thumbnail, which bounds the time."""
_CANVAS_SIDE_PX = 320


@dataclass(frozen=True)
class InspectionResult:
    """The result of `inspect_file`.

    Attributes
    ----------
    summary
        A JSON-serializable dictionary, from `summarize_recording` or `summarize_emg`. Its "kind"
        is "video", "events", "keypoints" or "emg", and its "notes" list the assumptions made.
    preview_path
        The PNG file that was written, or None.
    """

    summary: dict[str, Any]
    preview_path: Path | None


def inspect_file(
    path: Path,
    *,
    preview_path: Path | None = None,
    sensor: tuple[int, int] | None = None,
    axes: str | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    stop_event: threading.Event | None = None,
) -> InspectionResult:
    """Read a whole recording and report how it was interpreted.

    Parameters
    ----------
    path
        A video, event, keypoint or EMG file, or a directory of numbered images.
    preview_path
        Where to write a PNG preview, or None for no preview. That of a video shows the tracked
        skeleton, for which the pose networks are downloaded unless they are installed.
    sensor
        (width, height) in pixels, used only for events that declare no size.
    axes
        The order of the axes of an EMG array, such as "time,muscle,trial". By default inferred.
    force
        Whether an existing file at `preview_path` may be replaced. An input never is.
    progress
        Called before and after each step, and after each decoded video frame.
    stop_event
        Cancels the job at the next progress report once it is set.

    Raises
    ------
    InputError
        If the file is unreadable, or `preview_path` may not be written.
    JobCancelledError
        If `stop_event` is set before the preview is started.
    """
    report_progress = make_cancellable(progress, stop_event)
    if preview_path:
        validate_output_path(preview_path, list_clip_files(path), force=force)

    report_progress("Reading", 0, 1)
    trials = read_emg_trials(path, need_rate=False, axes=axes) if axes or is_emg_file(path) else ()
    emg = join_trials(trials) if trials else None
    if emg is None:
        summary = summarize_recording(path, sensor, progress=report_progress)
    else:
        summary = summarize_emg(emg) | summarize_trials(trials)
    report_progress("Reading", 1, 1)

    if preview_path:
        # This import loads matplotlib.
        from kineme.report.previews import write_clip_preview, write_emg_preview

        report_progress("Drawing", 0, 1)
        if emg is None:
            thumbnails = _create_thumbnails(path, summary, sensor, report_progress)
            write_clip_preview(thumbnails, path.name, preview_path)
        else:
            write_emg_preview(emg, path.name, preview_path)
        progress("Drawing", 1, 1)  # Not cancellable: the file has been written.
    return InspectionResult(summary, preview_path)


def _create_thumbnails(
    path: Path, summary: dict[str, Any], sensor: tuple[int, int] | None, progress: ProgressCallback
) -> Thumbnails:
    """Sample images of a recording, and add a note to `summary` if a video has no skeleton."""
    times_s = select_thumbnail_times(summary)
    if summary["kind"] == RecordingKind.EVENTS:
        return extract_event_thumbnails(path, times_s, sensor)
    if summary["kind"] == RecordingKind.KEYPOINTS:
        return _draw_keypoints(read_trc(path), times_s)
    try:
        ensure_networks(progress)
    except NetworksUnavailableError as error:
        summary["notes"].append(f"The preview has no skeleton: {error}")
        return extract_video_thumbnails(path, times_s)
    from kineme.pose.drawing import draw_skeleton

    if summary["duration_s"] <= _MAX_TRACKED_S:
        tracks = [_track_interval(path, 0, math.inf, progress)] * len(times_s)
    else:
        tracks = [_track_interval(path, t, t + _TRACKED_WINDOW_S, progress) for t in times_s]
    pose_by_time = {}
    for time_s, track in zip(times_s, tracks, strict=True):
        assert track.image_px is not None
        index = np.abs(track.times_s - time_s).argmin()
        pose_by_time[float(track.times_s[index])] = track.image_px[index], track.visibility[index]
    if not any(track.is_tracked.any() for track in tracks):
        summary["notes"].append("No person was found in it.")
    thumbnails = extract_video_thumbnails(path, list(pose_by_time))
    images = [image[..., None].repeat(3, axis=2) for image in thumbnails.images]
    for image, (image_px, visibility) in zip(images, pose_by_time.values(), strict=False):
        draw_skeleton(image, image_px, visibility, thumbnails.size)
    return replace(thumbnails, images=images)


def _track_interval(
    path: Path, start_s: float, end_s: float, progress: ProgressCallback
) -> Keypoints:
    from kineme.io.video.reader import iter_frames
    from kineme.pose.video import KeypointCollector

    collector = KeypointCollector(hands="none")
    for count, frame in enumerate(iter_frames(path, start_s, end_s, math.inf), 1):
        collector.push_frame(frame)
        progress("Tracking", count, max(count, frame.expected_count))
    return collector.finish()


def _draw_keypoints(keypoints: Keypoints, times_s: list[float]) -> Thumbnails:
    """Draw the poses nearest to `times_s` along the z axis, each centered, at one scale."""
    from kineme.pose.drawing import draw_skeleton

    tracked = keypoints.select_frames(keypoints.is_tracked)
    elapsed_s = tracked.times_s - keypoints.times_s[0]
    indices = np.unique([np.abs(elapsed_s - time_s).argmin() for time_s in times_s])
    points_m = tracked.world_m[indices, :, :2]
    points_m -= (np.nanmin(points_m, 1, keepdims=True) + np.nanmax(points_m, 1, keepdims=True)) / 2
    radius_m = max(float(np.nanmax(points_m)), 1e-3)
    points_px = _CANVAS_SIDE_PX * (0.5 + 0.45 * points_m / radius_m)
    images = np.full((len(indices), _CANVAS_SIDE_PX, _CANVAS_SIDE_PX, 3), 235, np.uint8)
    for image, image_px, index in zip(images, points_px, indices, strict=True):
        draw_skeleton(image, image_px, tracked.visibility[index])
    return Thumbnails(list(images), elapsed_s[indices].tolist(), None)
