"""Removing everything that a project holds about one person."""

import shutil
import threading
from functools import partial

from kineme.io.clips import Clip
from kineme.io.takes import TAKES_DIRECTORY_NAME, list_take_files
from kineme.progress import ProgressCallback, raise_if_cancelled
from kineme.workflows.project.catalog import list_people, read_catalog
from kineme.workflows.project.examples import (
    clear_undo_history,
    is_project_clip,
    remove_subject_clips,
)
from kineme.workflows.project.layout import JobOutcome, JobRequest, Project
from kineme.workflows.project.previews import remove_previews
from kineme.workflows.project.sessions import find_person_directory, remove_session_directory
from kineme.workflows.project.training import train_model
from kineme.workflows.project.uploads import list_pending_files
from kineme.workflows.recognition import remove_training_clips


def remove_person(project: Project, name: str) -> JobRequest:
    """Return the job that deletes the clips, takes and sessions of the person `name`.

    Every model file in the project is fitted again without those clips, or deleted if no other
    clip remains. The undo history is emptied, because it may hold clips of this person.
    """
    return JobRequest("example", f"Removing {name}", partial(_run_removal_job, project, name))


def _run_removal_job(
    project: Project, name: str, progress: ProgressCallback, stop_event: threading.Event
) -> JobOutcome:
    raise_if_cancelled(stop_event)
    catalog = read_catalog(project)
    if catalog.error:
        raise catalog.error
    clips = []
    if manifest := catalog.manifest:  # An excluded clip may be in an older model.
        rows = zip(manifest.clip_paths, manifest.table.get_strings("subject"), strict=True)
        paths = {path for path, subject in rows if subject == name}
        clips = [Clip(path) for path in paths if is_project_clip(project, path)]
    # Models first: they recognize a clip by the content of its file.
    model_paths = [path for path in project.root.rglob("*.kineme") if project.contains(path)]
    for index, model_path in enumerate(model_paths):
        progress("updating models", index, len(model_paths))
        remove_training_clips(model_path, clips)
    with project.lock:
        remove_subject_clips(project, name)
        _remove_takes(project, name)
        if directory := find_person_directory(project, name):
            remove_session_directory(project, directory)
        for pending in list_pending_files(project):
            if name in (pending.settings.get("subject"), pending.settings.get("person")):
                pending.discard()
        clear_undo_history(project)
        remove_previews(project)
        project.write_state("people", [other for other in list_people(project) if other != name])
    if project.read_state("training"):
        # The model may also hold clips of this person that were removed after it was trained.
        project.model_path.unlink(missing_ok=True)
        project.write_state("training", None)
        if read_catalog(project).usable_entries:
            train_model(project).run(progress, stop_event)
    return JobOutcome(f"{name} was removed.")


def _remove_takes(project: Project, name: str) -> None:
    """Delete the takes of `name` that no clip needs, and any clips that a killed job left."""
    catalog, directory = read_catalog(project), project.data_directory
    remaining_takes = {entry.take for entry in catalog.entries.values()}
    take_paths = [
        path
        for path in list_take_files(directory, name)
        if path.stem.removesuffix("_clips") not in remaining_takes
    ]
    take_names = {path.stem for path in take_paths}
    listed_paths = set(catalog.manifest.clip_paths if catalog.manifest else ())
    for path in list(directory.rglob("*_take*_[0-9]*")):
        if path.name.rpartition("_")[0] in take_names and path not in listed_paths:
            project.require_inside(path).unlink()
    for staging_directory in list(directory.glob(f"{TAKES_DIRECTORY_NAME}/.*/")):
        shutil.rmtree(project.require_inside(staging_directory), ignore_errors=True)
    for path in take_paths:
        project.require_inside(path).unlink()
