"""The summary of a project that the page renders."""

import math
from typing import Any

from kineme.io.files import list_directory
from kineme.io.keypoints import BONES, KEYPOINT_INDEX
from kineme.workflows.project.catalog import ClipEntry, list_movements, list_people, read_catalog
from kineme.workflows.project.layout import SAMPLE_VIDEO_NAME, Project
from kineme.workflows.project.previews import TRIM_MARGIN_S
from kineme.workflows.project.sessions import list_sessions
from kineme.workflows.project.uploads import MAX_UPLOAD_BYTES

_OUTLIER_REASON = "This clip is unlike the others of its movement. Check its label and its cut."


def get_project(project: Project) -> dict[str, Any]:
    """Return the clips, people, model, sessions and EMG files of `project`, as JSON values."""
    revision, catalog = project.compute_revision(), read_catalog(project)
    has_model = project.model_path.is_file()
    training = project.read_state("training") if has_model else None
    if training:
        training["is_outdated"] = training["digest"] != catalog.compute_digest()
    outlier_ids = set(training["outlier_ids"] if training else ())
    undo_history = project.read_state("undo")
    movements, sessions = list_movements(project), list_sessions(project)
    people = {*list_people(project), *(session["person"] for session in sessions)}
    emg_paths = list_directory(project.emg_directory) if project.emg_directory.is_dir() else []
    return {
        "revision": revision,
        "name": project.root.name,
        "is_empty": not (movements or sessions or emg_paths or has_model or catalog.error),
        "movements": [{"name": name, "grades": grades} for name, grades in movements.items()],
        "people": sorted(people, key=str.casefold),
        "needs_person": catalog.has_subjects,
        "clips": [_build_clip_record(e, e.id in outlier_ids) for e in catalog.entries.values()],
        "examples_error": catalog.error and project.describe_error(catalog.error),
        "notes": [project.format_message(note) for note in catalog.notes],
        "undo": undo_history[-1]["description"] if undo_history else None,
        "model_path": project.model_path.name if has_model else None,
        "training": training,
        "sessions": sessions,
        "emg_files": [
            p.name for p in emg_paths if p.is_file() and p.suffix not in (".html", ".json")
        ],
        "emg_results": [path.name for path in emg_paths if (path / "report.html").is_file()],
        "sample_video_path": SAMPLE_VIDEO_NAME
        if (project.root / SAMPLE_VIDEO_NAME).exists()
        else None,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "bones": [
            (KEYPOINT_INDEX[start], KEYPOINT_INDEX[end], _get_bone_side(start, end))
            for start, end in BONES
        ],
    }


def _build_clip_record(entry: ClipEntry, is_outlier: bool) -> dict[str, Any]:
    example, clip = entry.example, entry.example.clip
    flag, flag_reason = ("Unusual", _OUTLIER_REASON) if is_outlier else (None, None)
    if entry.unavailable_reason:
        flag = entry.unavailable_reason
        flag_reason = "The app cannot use it. Copy its file into the project."
    return {
        "id": entry.id,
        "name": example.name,
        "label": str(example.label),
        "grade": example.grade,
        "subject": example.subject,
        "start_s": clip.start_s,
        "end_s": clip.end_s if clip.end_s < math.inf else None,
        "source_offset_s": max(0.0, clip.start_s - TRIM_MARGIN_S),
        "is_available": not entry.unavailable_reason,
        "flag": flag,
        "flag_reason": flag_reason,
    }


def _get_bone_side(start: str, end: str) -> str:
    start_side, end_side = (name.partition("_")[0] for name in (start, end))
    return start_side if start_side == end_side else "center"
