"""Summaries of video, event, keypoint and EMG files, and thumbnails of recordings.

A summary is a JSON-serializable dictionary. Its keys are public: docs/files.md lists them.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kineme.arrays import Bytes
from kineme.errors import InputError, attach_error_source
from kineme.io.clips import Clip
from kineme.io.emg import Emg
from kineme.io.emg.reader import join_trials, read_emg_trials, summarize_trials
from kineme.io.emg.selection import AMBIGUOUS_REASON
from kineme.io.emg.signals import is_valid_rate
from kineme.io.formats import (
    EventFormat,
    detect_event_format,
    detect_recording_kind,
    is_frame_array,
)
from kineme.io.keypoints import KEYPOINT_NAMES, Keypoints
from kineme.io.limits import MAX_CLIP_S, MAX_RECORDING_S, MIN_CLIP_S, validate_duration
from kineme.io.recordings import Events, RecordingKind
from kineme.io.trc import read_trc
from kineme.progress import ProgressCallback, ignore_progress

THUMBNAIL_COUNT = 8
# Display choices for event thumbnails: the longest accumulation time, and the longest side.
_MAX_EXPOSURE_US = 50_000
_MAX_THUMBNAIL_SIDE = 320


def summarize_recording(
    path: Path,
    sensor: tuple[int, int] | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Read a whole recording, which may be longer than a clip, and summarize it.

    Parameters
    ----------
    path
        A video, event or keypoint file, or a directory of numbered images.
    sensor
        (width, height) in pixels, used only for events that declare no size.
    progress
        Called after each decoded video frame. The total is an estimate.

    Returns
    -------
    `kind`, `duration_s` and `notes`. For video also `width`, `height`, `frames` and `rate_hz`; for
    events `format`, `width`, `height`, `size_stated`, `events` and `partial`; for keypoints
    `frames`, `rate_hz` and `keypoints`.

    Raises
    ------
    InputError
        If the recording is unreadable, or longer than `MAX_RECORDING_S`.
    """
    with attach_error_source(path):
        kind = detect_recording_kind(path)
        if kind == RecordingKind.EVENTS:
            summary = _summarize_events(path, sensor)
        elif kind == RecordingKind.KEYPOINTS:
            summary = _summarize_keypoints(read_trc(path))
        else:
            summary = _summarize_video(path, progress)
        validate_duration(summary["duration_s"], MAX_RECORDING_S)
    if summary["duration_s"] > MAX_CLIP_S:
        summary["notes"].append(
            f"It is too long for one clip (over {MAX_CLIP_S:g} s): split it with a manifest."
        )
    if summary["duration_s"] < MIN_CLIP_S:
        summary["notes"].append(f"It is too short for a clip (under {MIN_CLIP_S:g} s).")
    return summary


def _summarize_events(path: Path, sensor: tuple[int, int] | None) -> dict[str, Any]:
    """Summarize an event file. A truncated file is summarized up to where it ends."""
    events = Clip(path).read_all_events(sensor)
    notes = list(events.notes)
    if events.is_truncated:
        notes.insert(0, "It is truncated or corrupt, and only the part before that was read.")
    if not events.sensor:
        extent_width, extent_height = events.extent
        notes.append(
            f"It declares no size, and its events span {extent_width}x{extent_height}. "
            "Give the size with `sensor=`."
        )
    width, height = events.size
    return {
        "kind": RecordingKind.EVENTS,
        "format": detect_event_format(path) or EventFormat.TEXT,
        "duration_s": events.duration_s,
        "width": width,
        "height": height,
        "size_stated": events.sensor is not None,
        "events": len(events.t_us),
        "partial": events.is_truncated,
        "notes": notes,
    }


def _summarize_keypoints(keypoints: Keypoints) -> dict[str, Any]:
    """Summarize keypoints, and list those that have a position in any frame."""
    is_present = np.isfinite(keypoints.world_m).any(axis=(0, 2))
    frame_count, duration_s = len(keypoints.times_s), keypoints.duration_s
    return {
        "kind": RecordingKind.KEYPOINTS,
        "duration_s": round(duration_s, 6),
        "frames": frame_count,
        "rate_hz": round((frame_count - 1) / duration_s, 3) if duration_s else None,
        "keypoints": [KEYPOINT_NAMES[index] for index in np.flatnonzero(is_present)],
        "notes": [],
    }


def _summarize_video(path: Path, progress: ProgressCallback) -> dict[str, Any]:
    """Summarize a video by decoding every frame. The duration includes the last frame's period."""
    from kineme.io.video.reader import iter_frames

    times_s = []
    for frame in iter_frames(path, 0, math.inf, MAX_RECORDING_S):
        times_s.append(frame.time_s)
        progress("Decoding", len(times_s), max(len(times_s), frame.expected_count))
    if times_s[-1] <= times_s[0]:
        raise InputError(
            "is a still image, not a video",
            "Give a video, a directory of numbered images, or an event file.",
        )
    rate_hz = (len(times_s) - 1) / (times_s[-1] - times_s[0])
    notes = []
    if path.is_dir() or is_frame_array(path):
        notes.append("It declares no frame rate; a manifest's `fps` column can give one.")
    width, height = frame.orientation.size
    return {
        "kind": RecordingKind.VIDEO,
        "duration_s": round(len(times_s) / rate_hz, 6),
        "width": width,
        "height": height,
        "frames": len(times_s),
        "rate_hz": round(rate_hz, 3),
        "notes": notes,
    }


def summarize_emg(recording: Path | Emg) -> dict[str, Any]:
    """Summarize the channels and events of an EMG recording.

    Parameters
    ----------
    recording
        An EMG file, or its content. The sampling rate may be unknown.

    Returns
    -------
    A summary whose `rate_hz` is the most common rate among the channels. It and `duration_s` are
    None if no channel has a rate.
    """
    if not isinstance(emg := recording, Emg):
        trials = read_emg_trials(emg, need_rate=False)
        return summarize_emg(join_trials(trials)) | summarize_trials(trials)
    timed_channels = [channel for channel in emg.channels if is_valid_rate(channel.rate_hz)]
    rates_hz = {channel.name: round(channel.rate_hz, 4) for channel in timed_channels}
    nan_counts = {channel.name: int(np.isnan(channel.values).sum()) for channel in emg.channels}
    notes = list(emg.notes)
    duration_s = rate_hz = None
    if timed_channels:
        duration_s = round(max(channel.duration_s for channel in timed_channels), 6)
        rate_hz, _ = Counter(rates_hz.values()).most_common(1)[0]
    else:
        cause = emg.rate_error.cause if emg.rate_error else "the file does not declare it"
        notes.append(f"The sampling rate is unknown: {cause}. Preparing it needs `rate_hz=`.")
    return {
        "kind": "emg",
        "format": emg.format,
        "duration_s": duration_s,
        "start_s": round(min(channel.start_s for channel in emg.channels), 6),
        "rate_hz": rate_hz,
        "samples": max(len(channel.values) for channel in emg.channels),
        "channels": [channel.name for channel in emg.channels],
        "units": {channel.name: channel.unit for channel in emg.channels if channel.unit},
        "rates_hz": rates_hz,
        "missing_samples": {name: count for name, count in nan_counts.items() if count},
        "ambiguous": [
            name for name, reason in emg.left_out.items() if reason.startswith(AMBIGUOUS_REASON)
        ],
        "left_out": dict(emg.left_out),
        "events": [
            {"time_s": round(event.time_s, 6), "label": event.label, "context": event.context}
            for event in emg.events
        ],
        "notes": notes,
    }


@dataclass(frozen=True)
class Thumbnails:
    """Images sampled at equal intervals from a recording.

    Attributes
    ----------
    images
        Upright uint8 images, gray (rows, columns) or RGB (rows, columns, 3). Events are drawn on
        gray: white for brighter, and black for darker.
    times_s
        Time of each image, in seconds from the start of the recording.
    size
        (width, height) of the source in pixels. The images may be smaller. None if the
        source has no pixels.
    """

    images: list[Bytes]
    times_s: list[float]
    size: tuple[int, int] | None


def select_thumbnail_times(summary: Mapping[str, Any]) -> list[float]:
    """Return `THUMBNAIL_COUNT` equally spaced times in seconds, from a recording's `summary`."""
    last_time_s = summary["duration_s"]
    if summary["kind"] == RecordingKind.VIDEO:
        last_time_s -= 1 / summary["rate_hz"]
    return list(np.linspace(0, last_time_s, THUMBNAIL_COUNT, endpoint=False).tolist())


def extract_event_thumbnails(
    path: Path, times_s: Sequence[float], sensor: tuple[int, int] | None
) -> Thumbnails:
    """Draw the events that follow each of `times_s`. See `summarize_recording` for the rest."""
    with attach_error_source(path):
        events = Clip(path).read_all_events(sensor)
    exposure_us = min(_MAX_EXPOSURE_US, math.ceil(events.duration_s * 1e6 / len(times_s)) + 1)
    images = [render_events(events, time_s, exposure_us) for time_s in times_s]
    return Thumbnails(images, list(times_s), events.size)


def extract_video_thumbnails(path: Path, times_s: Sequence[float]) -> Thumbnails:
    """Decode the first frame of `path` at or after each of `times_s`, without duplicates."""
    from kineme.io.video.grayscale import GrayscaleConverter
    from kineme.io.video.reader import iter_frames

    images_by_time = {}
    with attach_error_source(path):
        for time_s in times_s:
            frame = next(iter_frames(path, time_s, math.inf, math.inf))
            images_by_time[frame.time_s] = GrayscaleConverter(frame.orientation)(frame.image)
    return Thumbnails(list(images_by_time.values()), list(images_by_time), frame.orientation.size)


def render_events(events: Events, start_s: float, exposure_us: int) -> Bytes:
    """Draw the `events` of `exposure_us` microseconds from `start_s` seconds after the first.

    A cell shows the sign of its net polarity, since a magnitude would let hot pixels dominate.
    """
    start_us = events.t_us[0] + round(start_s * 1e6)
    window = slice(*np.searchsorted(events.t_us, [start_us, start_us + exposure_us]))
    width, height = events.size
    cell_size = math.ceil(max(width, height) / _MAX_THUMBNAIL_SIDE)
    net_polarity = np.zeros((math.ceil(height / cell_size), math.ceil(width / cell_size)), np.int64)
    cells = (events.y[window] // cell_size, events.x[window] // cell_size)
    np.add.at(net_polarity, cells, 2 * events.p[window].astype(int) - 1)
    return np.asarray(128 + 127 * np.sign(net_polarity), np.uint8)
