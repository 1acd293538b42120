"""The clips, movements and people of a project, as the data set and the app's state list them."""

import functools
import hashlib
import os
import re
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kineme.errors import InputError
from kineme.io.dataset import Dataset, Example, read_dataset
from kineme.io.files import list_clip_files, list_directory, resolve_links
from kineme.io.manifest import Manifest
from kineme.workflows.project.layout import Project

_RECORDED_CLIP_NAME = re.compile(r"(.+_take\d+)_\d+\.\w+")
_CATALOG_LOCK = threading.Lock()
"""After a change, concurrent requests wait for one reading of the clips and share it."""


class ClipEntry(NamedTuple):
    """One clip of a project.

    Parameters
    ----------
    id
        Identifies the file and the interval, so that it outlasts a change of label.
    row_index
        Its row in the manifest.
    example
        The clip and its annotations.
    take
        The name of the recording that it was cut from.
    unavailable_reason
        Why the app cannot use it, or "".
    """

    id: str
    row_index: int
    example: Example
    take: str
    unavailable_reason: str


@dataclass(frozen=True)
class Catalog:
    """The clips of a project.

    Parameters
    ----------
    entries, notes
        The included clips by id, and messages for the user about how they were read.
    error
        Why they cannot be read, if they cannot.
    manifest
        The manifest, if there is a readable one.
    """

    entries: dict[str, ClipEntry] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: InputError | None = None
    manifest: Manifest | None = None

    @property
    def usable_entries(self) -> list[ClipEntry]:
        """The clips that exist within the project."""
        return [entry for entry in self.entries.values() if not entry.unavailable_reason]

    @property
    def has_subjects(self) -> bool:
        """Whether clips name their subject. Either all do or none does."""
        return all(entry.example.subject is not None for entry in self.entries.values())

    def get_entry(self, clip_id: str) -> ClipEntry:
        """Return the clip `clip_id`, or raise `InputError` if it has changed or is gone."""
        if clip_id not in self.entries:
            raise InputError("this clip was changed or removed elsewhere", "Open it again.")
        return self.entries[clip_id]

    def compute_digest(self) -> str:
        """Return a digest of everything that training depends on."""
        rows = sorted(
            ascii((entry.id, entry.example.label, entry.example.grade, entry.example.subject))
            for entry in self.usable_entries
        )
        return hashlib.sha256("".join(rows).encode()).hexdigest()


def read_catalog(project: Project) -> Catalog:
    """List the clips of `project`. The result is reused until its clips change."""
    with _CATALOG_LOCK:
        return _read_catalog(project, project.compute_data_revision())


def list_movements(project: Project) -> dict[str, list[str]]:
    """Return the grades of each movement, including those that were added but have no clip yet."""
    grades_by_movement: dict[str, list[str]] = project.read_state("movements") or {}
    for entry in read_catalog(project).entries.values():
        grades = grades_by_movement.setdefault(str(entry.example.label), [])
        if entry.example.grade is not None and str(entry.example.grade) not in grades:
            grades.append(str(entry.example.grade))
    return grades_by_movement


def list_people(project: Project) -> list[str]:
    """Return the people who were added, or who have a clip."""
    subjects = [entry.example.subject for entry in read_catalog(project).entries.values()]
    names = {*(project.read_state("people") or []), *map(str, filter(None, subjects))}
    return sorted(names, key=str.casefold)


def match_existing_name(name: str, existing_names: list[str]) -> str:
    """Return the one of `existing_names` that differs from `name` only in case, or else `name`."""
    return next((other for other in existing_names if other.casefold() == name.casefold()), name)


@functools.lru_cache(maxsize=1)
def _read_catalog(project: Project, revision: str) -> Catalog:
    try:
        manifest, dataset = _read_dataset(project)
    except InputError as error:
        return Catalog(error=error)
    if dataset is None:
        return Catalog(manifest=manifest)
    row_indices: Sequence[int] = range(len(dataset.examples))
    takes = [""] * len(row_indices)
    if manifest is not None:
        row_indices = [index for index, included in enumerate(manifest.is_included) if included]
        takes = manifest.table.get_strings("take")
    paths = [example.clip.path for example in dataset.examples if example.clip.path]
    root_prefix = os.path.join(project.root, "")  # noqa: PTH118
    entries, occurrence_counts = {}, Counter[str]()
    rows = zip(row_indices, dataset.examples, paths, resolve_links(paths), strict=True)
    for row_index, example, path, real_path in rows:
        relative_path = str(path).removeprefix(root_prefix)
        key = ascii((example.name, relative_path, example.clip.start_s, example.clip.end_s))
        occurrence_counts[key] += 1
        clip_id = hashlib.sha256(f"{key}{occurrence_counts[key]}".encode()).hexdigest()[:16]
        if not real_path.startswith(root_prefix):
            reason = "Outside the project"
        elif os.path.isdir(real_path):  # noqa: PTH112  (Path.is_dir raises on a long name)
            is_inside = all(map(project.contains, list_clip_files(path)))
            reason = "" if is_inside else "Outside the project"
        else:
            reason = "" if os.path.exists(real_path) else "File missing"  # noqa: PTH110
        take = takes[row_index] or _infer_take(path)
        entries[clip_id] = ClipEntry(clip_id, row_index, example, take, reason)
    return Catalog(entries, dataset.notes, manifest=manifest)


def _read_dataset(project: Project) -> tuple[Manifest | None, Dataset | None]:
    """Return the manifest if there is one, and the dataset if it has any clip."""
    directory, manifest_path = project.data_directory, project.manifest_path
    if manifest_path.exists():
        if not manifest_path.stat().st_size:
            return None, None
        manifest = Manifest(manifest_path)
        return manifest, manifest.build_dataset() if any(manifest.is_included) else None
    has_clips = any(map(list_directory, directory.glob("[!.]*/")))
    return None, read_dataset(directory) if has_clips else None


def _infer_take(path: Path) -> str:
    """Return the take that a recorded clip is named after, or else the path of the clip."""
    match = _RECORDED_CLIP_NAME.fullmatch(path.name)
    return match[1] if match else str(path)
