"""The manifest of a dataset: a table with a row per clip.

`Manifest` alone interprets its header, so every command and the app read the same columns.
"""

import itertools
import math
import os
import re
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.examples import Dataset, Example, match_subject
from kineme.io.files import (
    find_entry,
    list_directory,
    read_first_bytes,
    resolve_links,
    resolve_manifest_path,
)
from kineme.io.formats import TEXT_SUFFIXES, is_clip_file, is_image_sequence
from kineme.io.manifest_columns import (
    describe_unused_columns,
    find_included_rows,
    find_interval_columns,
    parse_seconds,
)
from kineme.io.recordings import Box
from kineme.io.table import Table, read_table
from kineme.io.table_buffer import WORKBOOK_SUFFIXES

MANIFEST_NAME = "clips.csv"
"""A directory with a file of this name, in any letter case, is read through that manifest."""

_STANDARD_NAMES = ("path", "label", "grade", "subject", "side", "box", "fps", "exclude", "include")
"""The columns that may have another title, such as `participant` for `subject`."""
_MAX_DISPLAYED_NAMES = 5
_MAX_LABEL_DEPTH = 3
"""The directory levels of subject/label/grade."""


def get_manifest_path(directory: Path) -> Path:
    """Return the manifest of the data `directory`. Neither needs to exist."""
    existing_path = find_entry(directory, MANIFEST_NAME) if directory.is_dir() else None
    return existing_path or directory / MANIFEST_NAME


def is_manifest(path: Path) -> bool:
    """Return whether `path` is a workbook, or text with a column of paths (so not events)."""
    suffix = path.suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        return suffix in WORKBOOK_SUFFIXES
    first_bytes = read_first_bytes(path).replace(b"\0", b"")  # Makes UTF-16 match as ASCII.
    first_bytes = re.sub(rb"(?m)^[#%].*", b"", first_bytes)  # The comments above events.
    return (
        re.search(
            rb"\b(path|file|file.?(name|path)|clip|video)\b[\" ]*[,;\t|\r\n]",
            first_bytes,
            re.IGNORECASE,
        )
        is not None
    )


class Manifest:
    """The rows of a manifest, under the standard names of its columns. It may have no rows.

    Parameters
    ----------
    path
        A text table or a workbook.
    require_labels
        Whether every clip needs a label, and a subject if any has one.

    Attributes
    ----------
    table
        Every row, including the excluded ones. A row index refers to this table.
    """

    def __init__(self, path: Path, *, require_labels: bool = True) -> None:
        self.path, self._require_labels = path, require_labels
        required_names = ["path", "label"] if require_labels else ["path"]
        self.table = read_table(
            path, required_names, standard_names=_STANDARD_NAMES, allow_empty=True
        )

    @cached_property
    def interval_titles(self) -> dict[str, str]:
        """The titles of the columns for "start", and "end" or else "duration", where present."""
        return find_interval_columns(self.table)

    @cached_property
    def is_included(self) -> list[bool]:
        """Whether each row is in use, according to the columns `exclude` and `include`."""
        return find_included_rows(self.table)

    @cached_property
    def clip_paths(self) -> list[Path]:
        """The file of each row, including the excluded rows."""
        return [resolve_manifest_path(self.path, name) for name in self.table.get_paths("path")]

    def list_rows(self) -> list[dict[str, str]]:
        """Return the non-blank cells of each row, by case-folded column name."""
        columns = {name.casefold(): self.table.get_strings(name) for name in self.table.columns}
        columns["path"] = self.table.get_paths("path")
        return [
            {name: cell for name, cell in zip(columns, row, strict=True) if cell}
            for row in zip(*columns.values(), strict=True)
        ]

    def build_dataset(self, subject_from: str | None = None) -> Dataset:
        """Return the included rows as a dataset, with notes on what is not used.

        Parameters
        ----------
        subject_from
            As in `read_dataset`. It overrides the `subject` column.

        Raises
        ------
        InputError
            If no row is included, or an included row is invalid.
        """
        if not self.is_included:
            remedy = "Add the rows, or export it again."
            raise InputError("has a header and no rows", remedy, self.path)
        notes = self._describe_columns()
        if unlisted_names := self._find_unlisted_clips():
            notes.append(
                f"{self.path.name} does not list {len(unlisted_names)} of the clips beside it, "
                f"which are not used: {_format_names(unlisted_names)}. Add a row for each to use "
                "it."
            )
        if not any(self.is_included):
            raise InputError("excludes every clip", "Clear its `exclude` column.", self.path)
        rows = zip(self.table.line_numbers, self.is_included, strict=True)
        if excluded_lines := [str(line) for line, is_included in rows if not is_included]:
            notes.append(
                f"{self.path.name} excludes the clips on lines {_format_names(excluded_lines)}."
            )
        return Dataset(
            self.build_examples(subject_from),
            f"the manifest {self.path.name}",
            self.path,
            notes=tuple(notes),
            unlisted=tuple(unlisted_names),
        )

    def build_examples(self, subject_from: str | None = None) -> list[Example]:
        """Return an example per included row. `subject_from` is as in `build_dataset`."""
        table = self.table.select_rows(self.is_included)
        names = [name.replace("\\", "/") for name in table.get_paths("path")]
        labels, grades, subjects = map(table.get_strings, ("label", "grade", "subject"))
        require_subjects = self._require_labels and any(subjects) and subject_from is None
        rows = zip(self._build_clips(table), names, labels, grades, subjects, strict=True)
        examples = []
        for row_index, (clip, name, label, grade, subject) in enumerate(rows):
            if not name:
                raise table.make_row_error(row_index, "has no path", "Fill it in.")
            if self._require_labels and not label:
                raise table.make_row_error(row_index, "has no label", "Fill it in.")
            if require_subjects and not subject:
                cause = "has no subject, although other rows do"
                raise table.make_row_error(row_index, cause, "Fill it in.")
            if subject_from:
                subject, _ = match_subject(name, subject_from)
            annotations = (label or None, grade or None, subject or None)
            examples.append(Example(clip, _format_display_name(name, clip), *annotations))
        return examples

    def _build_clips(self, table: Table) -> list[Clip]:
        """Build a clip per included row from its path, interval, fps, side and box."""
        rates_hz = table.parse_numbers("fps")
        starts_s, ends_s, durations_s = (
            parse_seconds(table, self.interval_titles.get(role, ""), rates_hz)
            for role in ("start", "end", "duration")
        )
        starts_s = np.where(np.isnan(starts_s), 0.0, starts_s)
        ends_s = np.where(np.isnan(ends_s), starts_s + durations_s, ends_s)
        rows = zip(
            itertools.compress(self.clip_paths, self.is_included),
            starts_s.tolist(),
            np.where(np.isnan(ends_s), math.inf, ends_s).tolist(),
            rates_hz.tolist(),
            table.get_strings("side"),
            table.get_strings("box"),
            strict=True,
        )
        clips = []
        for row_index, (path, start_s, end_s, fps, side, box_text) in enumerate(rows):
            if not 0 <= start_s < end_s:
                cause = f"its start and end, {start_s:g} and {end_s:g} s, are not a valid interval"
                remedy = "Give both in seconds, with 0 <= start < end."
                raise table.make_row_error(row_index, cause, remedy)
            if fps <= 0 or fps == math.inf:
                cause = f"`fps` is {fps:g}, which is not a frame rate"
                raise table.make_row_error(row_index, cause, "Give a positive value such as 30.")
            rate_hz = None if math.isnan(fps) else fps
            try:
                box = Box.parse(box_text) if box_text else None
                clips.append(Clip(path, start_s, end_s, box, side, rate_hz))
            except InputError as error:
                raise table.make_row_error(row_index, error.cause, error.remedy) from error
        return clips

    def _describe_columns(self) -> list[str]:
        """Return notes on renamed and unused columns. Raise for a likely misspelling."""
        titles = self.interval_titles
        used_names = [*_STANDARD_NAMES, *titles.values(), "take"]
        optional_names = [*_STANDARD_NAMES, *(n for n in ("start", "end") if n not in titles)]
        return describe_unused_columns(self.table, used_names, optional_names) + [
            f"{self.path.name}: Column {title!r} was read as {name}."
            for name, title in titles.items()
            if title.casefold() != name
        ]

    def _find_unlisted_clips(self) -> list[str]:
        """Return the clips in the subdirectories of a data directory that its manifest omits."""
        if self.path.name.lower() != MANIFEST_NAME:
            return []  # Another manifest is a deliberate selection.
        root, listed_paths = self.path.parent, set(resolve_links(self.clip_paths))

        def list_unlisted_entries(directory: Path) -> list[Path]:
            paths = list_directory(directory) if os.access(directory, os.R_OK) else []
            pairs = zip(paths, resolve_links(paths), strict=True)
            return [path for path, real_path in pairs if real_path not in listed_paths]

        clip_paths = []
        directories = [path for path in list_unlisted_entries(root) if path.is_dir()]
        for depth in range(_MAX_LABEL_DEPTH + 1):
            paths = []
            for directory in directories:
                if os.access(directory, os.R_OK) and is_image_sequence(directory):
                    clip_paths.append(directory)
                elif depth < _MAX_LABEL_DEPTH:
                    paths += list_unlisted_entries(directory)
            directories = [path for path in paths if path.is_dir()]
            clip_paths += [path for path in paths if not path.is_dir() and is_clip_file(path)]
        return sorted(path.relative_to(root).as_posix() for path in clip_paths)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_DISPLAYED_NAMES
    return ", ".join(names[:_MAX_DISPLAYED_NAMES]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def _format_display_name(name: str, clip: Clip) -> str:
    """Return a manifest's path and start time. A path outside its directory is cut to its name."""
    path = PureWindowsPath(name)  # Recognizes both POSIX roots and drive letters.
    display_name = path.name if path.anchor or ".." in path.parts else path.as_posix()
    if clip.has_interval:
        display_name += f" from {clip.start_s:g} s"
    return display_name
