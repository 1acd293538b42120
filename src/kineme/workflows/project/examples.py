"""Adding, editing and removing the examples of a project, with undo.

An edit changes only its own row of the manifest. A removed clip's file waits in the undo history.
"""

import math
import os
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.dataset import read_dataset
from kineme.io.files import resolve_links, write_bytes
from kineme.io.formats import is_image_sequence
from kineme.io.manifest import Manifest
from kineme.io.manifest_editing import ManifestEditor, extend_manifest, read_manifest_rows
from kineme.io.table import write_table
from kineme.progress import ProgressCallback, make_cancellable
from kineme.workflows.project.catalog import (
    list_movements,
    list_people,
    match_existing_name,
    read_catalog,
)
from kineme.workflows.project.layout import JobOutcome, Project, validate_name

MAX_UNDO_COUNT = 50


def add_movement(project: Project, name: str, grades: Sequence[str] = ()) -> None:
    """Add the movement `name` with `grades`, or add `grades` to it if it exists."""
    with project.lock:
        movements = list_movements(project)
        name = match_existing_name(validate_name(name, "movement"), list(movements))
        existing_grades = movements.setdefault(name, [])
        for grade in grades:
            grade = match_existing_name(validate_name(grade, "grade"), existing_grades)
            if grade not in existing_grades:
                existing_grades.append(grade)
        project.write_state("movements", movements)


def remove_movement(project: Project, name: str) -> None:
    """Remove the movement `name`. One that has clips stays listed."""
    with project.lock:
        movements = list_movements(project)
        movements.pop(name, None)
        project.write_state("movements", movements)


def add_person(project: Project, name: str) -> str:
    """Add the person `name`, and return the spelling under which the project knows them."""
    with project.lock:
        people = list_people(project)
        name = match_existing_name(validate_name(name, "person"), people)
        project.write_state("people", sorted({*people, name}))
        return name


def import_example(
    project: Project,
    path: Path,
    settings: Mapping[str, Any],
    progress: ProgressCallback,
    stop_event: threading.Event,
) -> JobOutcome:
    """Add a recording to the examples.

    Parameters
    ----------
    project
        The project.
    path
        A video or event file.
    settings
        Its "label", and optionally "grade" and "subject". With "split" it is cut into repetitions.
    progress, stop_event
        As in every job.
    """
    from kineme.workflows.recording import add_whole_clip, record_take

    directory, label = project.data_directory, settings["label"]
    for subdirectory in (*directory.glob("*/"), *directory.glob("*/*/")):
        project.require_inside(subdirectory)
    subject = add_person(project, settings["subject"]) if settings.get("subject") else None
    annotations: dict[str, Any] = {"subject": subject, "grade": settings.get("grade") or None}
    if not settings.get("split"):
        add_whole_clip(label, path, directory, **annotations)
        return JobOutcome(f"Added 1 clip to {label}.")
    progress = make_cancellable(progress, stop_event)
    result = record_take(label, path, directory, progress=progress, **annotations)
    if result.error and isinstance(result.error.__cause__, OSError):
        raise result.error  # The take is incomplete, so `path` must be kept.
    if clip_count := len(result.clip_paths):
        added = f"Added {clip_count} {'clip' if clip_count == 1 else 'clips'} to {label}."
        return JobOutcome(" ".join([added, *result.warnings]))
    add_whole_clip(label, path, directory, **annotations)
    result.take_path.unlink(missing_ok=True)
    return JobOutcome(f"Nothing repeats in it, so it was added to {label} whole. Check that clip.")


def edit_clip(
    project: Project,
    clip_id: str,
    label: str,
    start_s: float,
    end_s: float | None,
    grade: str | None = None,
    subject: str | None = None,
) -> None:
    """Relabel or trim a clip. Its file is not changed.

    Parameters
    ----------
    project, clip_id
        The project and one of its clips.
    label, grade, subject
        The new annotations.
    start_s, end_s
        The new interval, in seconds from the start of the file. An `end_s` of None is its end.
    """
    with _lock_manifest(project) as manifest:
        entry = read_catalog(project).get_entry(clip_id)
        example, stop_s = entry.example, math.inf if end_s is None else end_s
        annotations = {
            "label": validate_name(label, "movement"),
            "grade": validate_name(grade, "grade") if grade else "",
            "subject": add_person(project, subject) if subject else "",
        }
        cells = {
            column: cell
            for column, cell in annotations.items()
            if cell != str(getattr(example, column) or "")
        }
        editor = ManifestEditor(manifest)
        editor.update_row(entry.row_index, cells)
        if is_trimmed := (start_s, stop_s) != (example.clip.start_s, example.clip.end_s):
            if entry.unavailable_reason:
                raise InputError(entry.unavailable_reason, "Copy its file into the project.")
            if not 0 <= start_s < stop_s:
                cause = f"{start_s:g} to {stop_s:g} s is not an interval"
                raise InputError(cause, "Give a start that is before the end.")
            Clip(example.clip.source, start_s, stop_s, rate_hz=example.clip.rate_hz).read()
            editor.set_interval(entry.row_index, start_s, stop_s)
        if cells or is_trimmed:
            _save_edit(project, "the trim" if is_trimmed else "the relabelling", editor)


def remove_clip(project: Project, clip_id: str) -> None:
    """Remove the clip `clip_id` from the manifest, and its file unless another row uses that."""
    with _lock_manifest(project) as manifest:
        _remove_rows(project, manifest, {read_catalog(project).get_entry(clip_id).row_index})


def remove_subject_clips(project: Project, subject: str) -> None:
    """Remove every row of `subject`, including the excluded ones, as `remove_clip` would."""
    if read_catalog(project).manifest is not None:
        with _lock_manifest(project) as manifest:
            subjects = manifest.table.get_strings("subject")
            if row_indices := {index for index, name in enumerate(subjects) if name == subject}:
                _remove_rows(project, manifest, row_indices)


def is_project_clip(project: Project, path: Path) -> bool:
    """Return whether `path` is a clip in `project`. An excluded row may hold any path, or none."""
    if not (os.path.exists(path) and project.contains(path) and project.contains(path.parent)):  # noqa: PTH110
        return False
    return is_image_sequence(path) if path.is_dir() else True


def undo_edit(project: Project) -> None:
    """Undo the latest edit. Clips that were added since then stay."""
    with _lock_manifest(project) as manifest:
        history = project.read_state("undo")
        if not history:
            return
        edit = history.pop()
        directory = _get_undo_directory(project, edit)
        path_by_backup = {
            directory / str(index): project.require_inside(project.root / name)
            for index, name in enumerate(edit["files"])
            if os.path.lexists(directory / str(index))
        }
        content = _build_reverted_manifest(manifest.path, directory)
        if content is None or any(map(os.path.lexists, path_by_backup.values())):
            project.write_state("undo", [])
            raise InputError(
                "the clips have changed in another way since this edit, so it cannot be undone",
                f"Any removed files are in {project.get_relative_name(directory)}.",
            )
        for backup_path, path in path_by_backup.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            backup_path.rename(path)
        write_bytes(manifest.path, content)
        project.write_state("undo", history)
        shutil.rmtree(directory)


def clear_undo_history(project: Project) -> None:
    """Delete the undo history, with the files of removed clips."""
    project.write_state("undo", [])
    shutil.rmtree(project.require_inside(project.state_directory / "undo"), ignore_errors=True)


def write_initial_manifest(project: Project) -> None:
    """List the clips of a project's label directories in a new manifest."""
    rows = [
        (
            example.clip.path.relative_to(project.data_directory).as_posix(),
            example.label,
            example.grade or "",
        )
        for example in read_dataset(project.data_directory).examples
        if example.clip.path
    ]
    write_table(project.manifest_path, ["path", "label", "grade"], rows)


@contextmanager
def _lock_manifest(project: Project) -> Iterator[Manifest]:
    """Exclude other requests and `kineme record`, and yield the manifest, creating it if needed."""
    from kineme.io.takes import lock_data_directory

    with project.lock, lock_data_directory(project.data_directory):
        if not project.manifest_path.exists() and read_catalog(project).entries:
            write_initial_manifest(project)
        catalog = read_catalog(project)
        if catalog.manifest is None:
            raise catalog.error or InputError("the project has no clips", "Reload the page.")
        yield catalog.manifest


def _remove_rows(project: Project, manifest: Manifest, row_indices: set[int]) -> None:
    """Remove rows as one edit, with the files in the project that no other row needs."""
    project.write_state("movements", list_movements(project))  # An emptied movement stays.
    real_paths = resolve_links(manifest.clip_paths)
    used_paths = {path for index, path in enumerate(real_paths) if index not in row_indices}
    used_paths |= set(map(os.path.dirname, used_paths))  # A row may name one image of a sequence.
    unused_paths = {
        path.parent.resolve() / path.name
        for index in row_indices
        if real_paths[index] not in used_paths
        and is_project_clip(project, path := manifest.clip_paths[index])
    }
    editor = ManifestEditor(manifest)
    editor.remove_rows(row_indices)
    _save_edit(project, "the removal", editor, sorted(unused_paths))


def _build_reverted_manifest(path: Path, undo_directory: Path) -> bytes | None:
    """Return the manifest before an edit, with any rows added since. None if more has changed."""
    old_path, new_path = undo_directory / "old", undo_directory / "new"
    content, old_content, new_content = (p.read_bytes() for p in (path, old_path, new_path))
    if content in (old_content, new_content):  # It is the old one if the edit was interrupted.
        return old_content
    rows, new_rows = read_manifest_rows(path), read_manifest_rows(new_path)
    added_rows = rows[len(new_rows) :]
    if rows[: len(new_rows)] == new_rows and (
        content.startswith(new_content) or content == extend_manifest(new_path, added_rows)
    ):
        return extend_manifest(old_path, added_rows)
    return None


def _save_edit(
    project: Project, description: str, editor: ManifestEditor, paths: Sequence[Path] = ()
) -> None:
    """Record an edit in the undo history, then save it, and move `paths` to the history."""
    manifest_path, content = project.manifest_path, editor.encode()
    files = [project.get_relative_name(path) for path in paths]
    edit = {"id": str(time.time_ns()), "description": description, "files": files}
    directory, old_history = _get_undo_directory(project, edit), project.read_state("undo") or []
    history = [*old_history, edit]
    try:
        write_bytes(directory / "old", manifest_path.read_bytes())
        write_bytes(directory / "new", content)
        Manifest(directory / "new").build_examples()
        project.write_state("undo", history[-MAX_UNDO_COUNT:])
        write_bytes(manifest_path, content)
    except InputError as error:
        shutil.rmtree(directory, ignore_errors=True)
        if project.read_state("undo") == history[-MAX_UNDO_COUNT:]:
            project.write_state("undo", old_history)
        error.source = manifest_path
        raise
    for index, path in enumerate(paths):
        path.rename(directory / str(index))
        with suppress(OSError):  # Fails unless the label's directory is now empty.
            path.parent.rmdir()
    for expired_edit in history[:-MAX_UNDO_COUNT]:
        shutil.rmtree(_get_undo_directory(project, expired_edit), ignore_errors=True)


def _get_undo_directory(project: Project, edit: Mapping[str, Any]) -> Path:
    return project.resolve_path(edit["id"], project.state_directory / "undo")
