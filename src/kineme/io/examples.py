"""Annotated clips, and what every dataset layout needs to list them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.files import list_clip_files, list_directory
from kineme.io.formats import is_clip_file, is_image_sequence

Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Example:
    """A clip and its annotations.

    Attributes
    ----------
    clip
        The clip.
    name
        Display name. It is never an absolute path, so it is safe to include in reports.
    label
        The movement, or None for an unlabelled clip.
    grade
        How well the movement was performed, or None.
    subject
        Who performed it, or None.
    """

    clip: Clip
    name: str
    label: Label | None = None
    grade: Label | None = None
    subject: Label | None = None


@dataclass(frozen=True)
class Dataset:
    """A list of examples, and how it was obtained.

    Attributes
    ----------
    examples
        The examples.
    layout
        A phrase for the user that describes the source, such as "the manifest clips.csv".
    manifest
        Path of the manifest, if there is one.
    ignored
        Relative paths of the files that are not clips.
    held_out
        The test set of an official split. `examples` contains none of it.
    notes
        Sentences for the user about corrections and exclusions.
    other_files
        Annotation files other than the manifest that were read.
    unlisted
        Relative paths of the clips beside `clips.csv` that it omits. A note names them too.
    """

    examples: list[Example]
    layout: str
    manifest: Path | None = None
    ignored: tuple[str, ...] = ()
    held_out: "Dataset | None" = None
    notes: tuple[str, ...] = ()
    other_files: tuple[Path, ...] = ()
    unlisted: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        """Every input file, including those of `held_out`. No output may overwrite one."""
        paths = [self.manifest, *self.other_files]
        paths += [example.clip.path for example in self.examples]
        files = [file for path in paths if path for file in list_clip_files(path)]
        if self.held_out:
            files += self.held_out.files
        return files


def scan_clip_directory(root: Path) -> tuple[list[str], list[str]]:
    """Return the sorted relative paths of all clips under `root`, and of all other files."""
    clip_names: list[str] = []
    other_names: list[str] = []
    queue, visited = [root], set()
    for directory in queue:  # Breadth first: the loop appends to `queue`.
        if directory.resolve() in visited:  # Symbolic links can form cycles.
            continue
        visited.add(directory.resolve())
        for path in list_directory(directory):
            name = path.relative_to(root).as_posix()
            if path.is_dir():
                if is_image_sequence(path):
                    clip_names.append(name)
                else:
                    queue.append(path)
            elif is_clip_file(path):
                clip_names.append(name)
            else:
                other_names.append(name)
    if not clip_names:
        raise InputError("contains no video or event files", "Check the path.", root)
    return sorted(clip_names), sorted(other_names)


def match_subject(relative_path: str, pattern: str) -> tuple[str, int]:
    """Return the subject that `pattern` finds in `relative_path`, and its directory depth."""
    try:
        match = re.search(pattern, relative_path)
    except re.error as error:
        raise InputError(
            f"{pattern} is not a valid regular expression ({error})",
            r"Change `subject_from=`, for example to '(s\d+)'.",
        ) from error
    group = 1 if match and match.re.groups else 0
    if not match or not match[group]:
        raise InputError(f"has no match for {pattern}", "Change `subject_from=`.", relative_path)
    return match[group], relative_path.count("/", 0, match.start(group))
