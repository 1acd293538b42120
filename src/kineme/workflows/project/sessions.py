"""Measured sessions. Each is an output directory of `measure`, at sessions/PERSON/NAME."""

import datetime
import functools
import re
import shutil
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.files import list_directory
from kineme.io.keypoints import MIN_VISIBILITY, Keypoints
from kineme.progress import ProgressCallback
from kineme.workflows.project.catalog import match_existing_name
from kineme.workflows.project.examples import add_person
from kineme.workflows.project.layout import JobOutcome, Project, choose_unused_path
from kineme.workflows.project.previews import remove_previews

if TYPE_CHECKING:
    from kineme.pose.measurement import Measurement

_VIDEO_STEM = "video"
_PROGRESS_FILE_NAME = "progress.html"
_MAX_PLAYBACK_FRAME_COUNT = 9000
"""Ten minutes at 15 Hz. A longer session is thinned for the page."""
_FRONT_VIEW_SIZE = (640, 480)


def list_sessions(project: Project) -> list[dict[str, Any]]:
    """Return the sessions of `project` as JSON values, the latest first."""
    records = []
    for path in project.sessions_directory.glob("[!.]*/[!.]*/measurement.safetensors"):
        if project.contains(path) and (record := _summarize_session(path, path.stat().st_mtime_ns)):
            records.append(record)
    return sorted(records, key=lambda record: (record["date"], record["id"]), reverse=True)


def import_session(
    project: Project,
    source: Path | Keypoints,
    settings: Mapping[str, Any],
    progress: ProgressCallback,
    stop_event: threading.Event,
) -> JobOutcome:
    """Measure a recording, and add it to the sessions.

    Parameters
    ----------
    project
        The project.
    source
        A video or a TRC file, or keypoints.
    settings
        The "person", and optionally a "title" and a "date". With "use_model" the project's model
        names the repetitions. A video is moved into the session unless "discard_video" is set.
    progress, stop_event
        As in every job.
    """
    from kineme.workflows.measurement import measure_movement

    person = add_person(project, settings["person"])
    staging_directory = project.session_staging_directory
    try:
        measurement = measure_movement(
            source,
            staging_directory,
            model=project.model_path if settings.get("use_model") else None,
            title=settings.get("title") or "Session",
            date=settings.get("date") or datetime.date.today(),
            progress=progress,
            stop_event=stop_event,
        )
        keeps_video = measurement.is_from_video and not settings.get("discard_video")
        if isinstance(source, Path) and keeps_video:
            shutil.copyfile(source, staging_directory / f"{_VIDEO_STEM}{source.suffix.lower()}")
        with project.lock:
            person_directory = _get_person_directory(project, person)
            person_directory.mkdir(parents=True, exist_ok=True)
            directory = choose_unused_path(person_directory, str(measurement.date))
            staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return JobOutcome(f"The session of {person} is measured.", _get_session_id(directory))


def read_session(project: Project, session_id: str) -> dict[str, Any]:
    """Return the curves, skeleton, repetitions and files of the session `session_id` as JSON."""
    from kineme.io.output_directory import REPORT_FILE_NAME
    from kineme.report.measurement.summary import describe_measurement
    from kineme.workflows.measurement import read_measurement

    directory = _get_session_directory(project, session_id)
    measurement = read_measurement(directory)
    frames = slice(None, None, 1 + len(measurement.times_s) // _MAX_PLAYBACK_FRAME_COUNT)
    file_paths = [p for p in list_directory(directory) if p.suffix in (".csv", ".trc", ".html")]
    columns, repetitions = _build_repetition_table(measurement)
    return {
        **_build_session_record(directory, measurement),
        "summary": describe_measurement(measurement),
        "notes": list(measurement.warnings),
        "has_video": find_session_video(project, session_id) is not None,
        "report_path": project.get_relative_name(directory / REPORT_FILE_NAME),
        "file_paths": [project.get_relative_name(path) for path in file_paths],
        "times_s": measurement.times_s[frames].round(3).tolist(),
        "joints": _build_joint_curves(measurement, frames),
        "skeleton": _build_skeleton(measurement.keypoints.select_frames(frames)),
        "columns": columns,
        "repetitions": repetitions,
    }


def remove_session(project: Project, session_id: str) -> None:
    """Delete the session `session_id`, with its video."""
    directory = _get_session_directory(project, session_id)
    if video_path := find_session_video(project, session_id):
        remove_previews(project, video_path)
    (directory.parent / _PROGRESS_FILE_NAME).unlink(missing_ok=True)
    remove_session_directory(project, directory)


def remove_session_directory(project: Project, directory: Path) -> None:
    """Delete `directory` of `project`, first moving it to where a killed server resumes that."""
    project.trash_directory.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(directory.rename(project.trash_directory / uuid.uuid4().hex))


def write_progress_report(project: Project, person: str) -> dict[str, str]:
    """Write the progress report over all sessions of `person`, and return its `report_path`."""
    from kineme.workflows.measurement import compare_sessions

    directories = [
        _get_session_directory(project, session["id"])
        for session in reversed(list_sessions(project))
        if session["person"] == person
    ]
    if not directories:
        raise InputError(f"{person!r} has no sessions", "Measure a video first.")
    path = project.require_inside(directories[0].parent / _PROGRESS_FILE_NAME)
    compare_sessions(directories, path, title=f"Progress of {person}", force=True)
    return {"person": person, "report_path": project.get_relative_name(path)}


def find_session_video(project: Project, session_id: str) -> Path | None:
    """Return the video of the session `session_id`, or None if it was not kept."""
    paths = _get_session_directory(project, session_id).glob(f"{_VIDEO_STEM}.*")
    return next(filter(project.contains, paths), None)


def find_person_directory(project: Project, person: str) -> Path | None:
    """Return the directory with the sessions of `person`, or None if there is none."""
    directory = _get_person_directory(project, person)
    return directory if directory.is_dir() else None


def _get_person_directory(project: Project, person: str) -> Path:
    """Percent-encode what a file name cannot hold, so that the name can be read back."""
    name = re.sub(r'[%/\\:*?"<>|]|^\.|\.$', lambda match: f"%{ord(match[0]):02X}", person)
    existing_names = [path.name for path in project.sessions_directory.glob("*/")]
    return project.resolve_path(
        match_existing_name(name, existing_names), project.sessions_directory
    )


def _get_session_id(directory: Path) -> str:
    return f"{directory.parent.name}/{directory.name}"


def _get_session_directory(project: Project, session_id: str) -> Path:
    directory = project.resolve_path(session_id, project.sessions_directory)
    if directory.parent.parent != project.sessions_directory or not directory.is_dir():
        raise InputError(f"there is no session {session_id!r}", "Choose another.")
    project.require_inside(directory / "measurement.safetensors")
    return directory


@functools.lru_cache(maxsize=4096)
def _summarize_session(path: Path, modified_ns: int) -> dict[str, Any] | None:
    from kineme.pose.measurement import Measurement

    try:
        return _build_session_record(path.parent, Measurement.load(path))
    except InputError:
        return None


def _build_session_record(directory: Path, measurement: "Measurement") -> dict[str, Any]:
    return {
        "id": _get_session_id(directory),
        "person": unquote(directory.parent.name),
        "title": measurement.title,
        "date": str(measurement.date or directory.name),
        "count": len(measurement.segments),
    }


def _build_joint_curves(measurement: "Measurement", frames: slice) -> list[dict[str, Any]]:
    """Group the angles by joint. The main joints of the exercises come first."""
    from kineme.report.measurement.summary import format_name

    main_joints = [joint for exercise in measurement.exercises for joint in exercise.joints]
    series_by_joint: dict[str, list[dict[str, Any]]] = {joint: [] for joint in main_joints}
    for name, values_deg in measurement.angles_deg.items():
        side, _, joint = name.partition("_")
        if side not in ("left", "right"):
            side, joint = "center", name
        if np.isfinite(values_deg).any():
            values = [None if np.isnan(x) else round(x, 1) for x in values_deg[frames].tolist()]
            series_by_joint.setdefault(joint, []).append({"side": side, "values_deg": values})
    return [
        {"name": format_name(joint).capitalize(), "series": series}
        for joint, series in series_by_joint.items()
        if series
    ]


def _build_skeleton(keypoints: Keypoints) -> dict[str, Any]:
    """Return the points over the video, or an orthographic view of keypoints that have none."""
    points_px, size = keypoints.image_px, keypoints.size
    if points_px is None:
        size, positions_m = _FRONT_VIEW_SIZE, keypoints.world_m[..., :2]
        low_m, high_m = np.nanmin(positions_m, axis=(0, 1)), np.nanmax(positions_m, axis=(0, 1))
        px_per_m = 0.85 * np.min(size / np.maximum(high_m - low_m, 0.1))
        points_px = (positions_m - (low_m + high_m) / 2) * px_per_m + np.divide(size, 2)
    points = list(map(encode_points, points_px, keypoints.visibility))
    return {"times_s": keypoints.times_s.round(3).tolist(), "points": points, "size": size}


def encode_points(points_px: Floats, visibility: Floats) -> list[list[int] | None]:
    """Return the `points_px` (33, 2) of one frame as JSON, with null where `visibility` is low."""
    is_seen = (visibility >= MIN_VISIBILITY) & np.isfinite(points_px).all(axis=1)
    points = np.nan_to_num(points_px).round().astype(int).tolist()
    return [point if seen else None for point, seen in zip(points, is_seen.tolist(), strict=True)]


def _build_repetition_table(measurement: "Measurement") -> tuple[list[str], list[dict[str, Any]]]:
    from kineme.report.measurement.summary import format_name, format_number

    columns = ["Exercise", "Joint", "Peak", "Range", "Out (s)", "Hold (s)", "Back (s)"]
    rows = []
    for exercise, repetition in measurement.list_repetitions():
        segment, joint = repetition.segment, next(iter(exercise.joints), "")
        side = repetition.side
        if side == "both":
            side = "right" if measurement.uncertain_side == "left" else "left"
        name = joint if joint in repetition.angles else f"{side}_{joint}"
        angle = repetition.angles.get(name)
        cells = [
            exercise.name + (f" ({segment.grade})" if segment.grade else ""),
            format_name(name) if angle else "",
            *((f"{angle.peak_deg:.0f}°", f"{angle.range_deg:.0f}°") if angle else ("", "")),
            *(format_number(duration_s, 1) for duration_s in repetition.timing[:3]),
        ]
        rows.append({"start_s": segment.start_s, "end_s": segment.end_s, "cells": cells})
    return columns, rows
