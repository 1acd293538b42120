"""Storage of takes (uncut recordings of a source), and of their clips in a data directory."""

import itertools
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np

from kineme.errors import InputError, translate_write_errors
from kineme.io.clips import Clip
from kineme.io.dataset import read_dataset, read_unlabelled
from kineme.io.files import find_entry, list_directory, write_bytes
from kineme.io.manifest import MANIFEST_NAME, get_manifest_path
from kineme.io.manifest_editing import extend_manifest, read_manifest_rows
from kineme.io.recordings import Box, Events, RecordingKind
from kineme.io.streams import Chunk, StreamSource
from kineme.io.video.reader import iter_frames
from kineme.io.writers import open_video_writer, write_events

TAKES_DIRECTORY_NAME = ".takes"
"""The directory is hidden, so that a take is never read as a clip."""

_LOCK_NAME = ".clips.lock"
_MAX_NAME_LENGTH = 60
_PRIVATE_FILE_MODE, _PRIVATE_DIRECTORY_MODE = 0o600, 0o700
_DAT_HEADER = "% Data file containing CD events.\n% Version 2\n% Width {}\n% Height {}\n\x0c\x08"
"""The header of a Prophesee DAT file. Its last two bytes are the type and size of an event."""


def lock_data_directory(directory: Path) -> filelock.BaseFileLock:
    """Return the lock that a process holds while it changes the manifest of `directory`."""
    return filelock.FileLock(directory / _LOCK_NAME)


def list_take_files(directory: Path, subject: str) -> list[Path]:
    """Return the takes and contact sheets of one subject, including takes that gave no clips.

    Parameters
    ----------
    directory
        The data directory.
    subject
        The person. The manifest says whose a take is; the name of the file does if it is unlisted.
    """
    manifest_path = find_entry(directory, MANIFEST_NAME)
    rows = read_manifest_rows(manifest_path) if manifest_path else []
    subject_by_take = {row["take"]: row["subject"] for row in rows}
    # A name that ends in _jo_anna is jo_anna's, and not anna's.
    subjects = sorted([subject, *subject_by_take.values()], key=len, reverse=True)
    paths = []
    for path in sorted((directory / TAKES_DIRECTORY_NAME).glob("*")):
        if match := re.fullmatch(r"((.+)_take\d+)(?:_clips)?", path.stem):
            named = (
                name for name in subjects if match[2].endswith(f"_{_sanitize_file_name(name)}")
            )
            if subject_by_take.get(match[1], next(named, None)) == subject:
                paths.append(path)
    return paths


@contextmanager
def open_take_writer(source: StreamSource, path: Path) -> Iterator[Callable[[Chunk], None]]:
    """Yield a function that appends a chunk to a take, which stays readable after a crash.

    Video is encoded as H.264, live events are written as DAT, and an event file is copied whole.

    Parameters
    ----------
    source
        The source of the chunks.
    path
        The file to write. An existing one keeps its permissions.
    """
    if source.kind == RecordingKind.VIDEO:
        with open_video_writer(path, durable=True) as writer:

            def write_frame(chunk: Chunk) -> None:
                assert not isinstance(chunk, Events)
                writer.write_frame(chunk)

            yield write_frame
    elif source.path is not None:
        with translate_write_errors(path):
            shutil.copyfile(source.path, path)
        yield lambda chunk: None
    else:
        with translate_write_errors(path), path.open("wb") as file:
            origin_us = last_us = 0

            def write_batch(chunk: Chunk) -> None:
                nonlocal origin_us, last_us
                assert isinstance(chunk, Events)
                if not file.tell():
                    file.write(_DAT_HEADER.format(*chunk.size).encode())
                    origin_us = int(chunk.t_us[0])
                elif chunk.t_us[0] - origin_us < last_us - 10**6:  # The clock has restarted.
                    origin_us = int(chunk.t_us[0]) - last_us
                t_us = np.maximum(chunk.t_us - origin_us, last_us)
                x, y, p = (column.astype(np.int64) for column in (chunk.x, chunk.y, chunk.p))
                file.write(np.c_[t_us, x | y << 14 | p << 28].astype("<u4").tobytes())
                file.flush()
                last_us = int(t_us[-1])

            yield write_batch


@dataclass(frozen=True)
class RecordingSession:
    """Adds takes of one class, and their clips, to a data directory without replacing any file.

    Several processes may do so at once. A clip is named after its take, as TAKE_01.mp4, and both
    are readable by their owner only.

    Parameters
    ----------
    directory
        The data directory. It need not exist yet.
    label, grade
        The class of every clip.
    subject
        The person who moves. Either all clips in the directory name one, or none does.
    box
        The region of the subject in every clip, if it must be given.

    Raises
    ------
    InputError
        If `label` is empty, or the directory or its manifest cannot take such clips.
    """

    directory: Path
    label: str
    grade: str | None
    subject: str | None
    box: Box | None = None

    def __post_init__(self) -> None:
        if not self.label.strip():
            raise InputError(f"the label {self.label!r} is empty", "Name the movement.")
        self._read_rows()
        extend_manifest(get_manifest_path(self.directory), [self._make_row("", "")])

    @contextmanager
    def create_take(self, suffix: str) -> Iterator[Path]:
        """Yield a new, empty take with `suffix`. It is removed if it is still empty afterwards."""
        takes_directory = self.directory / TAKES_DIRECTORY_NAME
        with translate_write_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
            takes_directory.mkdir(_PRIVATE_DIRECTORY_MODE, exist_ok=True)
            with lock_data_directory(self.directory):
                rows = self._read_rows()
                paths = [*takes_directory.iterdir(), *self._choose_clip_directory(rows).glob("*")]
                used_names = [path.name.casefold() for path in paths]
                used_names += [row.get("take", "").casefold() for row in rows]
                prefix = "_".join(
                    map(_sanitize_file_name, filter(None, (self.label, self.subject)))
                )
                stem = next(
                    stem
                    for stem in (f"{prefix}_take{number:03}" for number in itertools.count(1))
                    if not any(name.startswith(stem.casefold()) for name in used_names)
                )
                take_path = takes_directory / f"{stem}{suffix}"
                take_path.touch(_PRIVATE_FILE_MODE, exist_ok=False)
        try:
            yield take_path
        finally:
            if take_path.exists() and not take_path.stat().st_size:
                take_path.unlink()

    def add_clips(
        self,
        take_path: Path,
        intervals_s: Sequence[tuple[float, float]],
        sensor: tuple[int, int] | None,
        source_path: Path | None = None,
    ) -> list[Path]:
        """Write one clip per interval, and list them in the manifest: all of them, or none.

        Parameters
        ----------
        take_path
            The stored take, from `create_take`.
        intervals_s
            The start and end of each clip, in seconds since the start of the take.
        sensor
            The width and height, in pixels, for an event file that declares none.
        source_path
            The file to cut, if it is not the take.

        Returns
        -------
        The paths of the clips.
        """
        with (
            translate_write_errors(self.directory),
            tempfile.TemporaryDirectory(prefix=".", dir=take_path.parent) as staging_directory,
        ):
            staged_paths = _write_clips(
                source_path or take_path,
                intervals_s,
                Path(staging_directory, take_path.stem),
                sensor,
            )
            with lock_data_directory(self.directory):
                return self._commit_clips(staged_paths, take_path.stem)

    def _commit_clips(self, staged_paths: Sequence[Path], take_name: str) -> list[Path]:
        """Move clips into the directory and list them, and undo the move if that fails."""
        rows, manifest_path = self._read_rows(), get_manifest_path(self.directory)
        clip_directory = self._choose_clip_directory(rows)
        clip_paths = [clip_directory / path.name for path in staged_paths]
        # A new manifest would hide the clips in label directories, so it must list them.
        new_rows = [] if _has_content(manifest_path) else rows
        for path in clip_paths:
            new_rows.append(self._make_row(path.relative_to(self.directory).as_posix(), take_name))
        content = extend_manifest(manifest_path, new_rows)
        try:
            clip_directory.mkdir(parents=True, exist_ok=True)
            for staged_path, path in zip(staged_paths, clip_paths, strict=True):
                staged_path.chmod(_PRIVATE_FILE_MODE)
                shutil.move(staged_path, path)
            write_bytes(manifest_path, content)
        except BaseException:
            if not manifest_path.exists() or manifest_path.read_bytes() != content:
                for path in clip_paths:
                    path.unlink(missing_ok=True)
            raise
        return clip_paths

    def _make_row(self, relative_path: str, take_name: str) -> dict[str, str]:
        return {
            "path": relative_path,
            "label": self.label,
            "grade": self.grade or "",
            "subject": self.subject or "",
            "take": take_name,
            "box": " ".join(f"{value:g}" for value in self.box or ()),
        }

    def _choose_clip_directory(self, rows: Sequence[dict[str, str]]) -> Path:
        """Return label[/grade], with a subject directory where the existing `rows` have one."""
        names = [name for name in (self.label, self.grade) if name]
        for depth in (0, 1):
            parts = [
                (row["path"].split("/")[:-1][depth : depth + 1], row["subject"]) for row in rows
            ]
            is_subject_level = any(part == [subject] for part, subject in parts)
            if self.subject and is_subject_level:
                names.insert(depth, self.subject)
                break
        return self.directory.joinpath(*map(_sanitize_file_name, names))

    def _read_rows(self) -> list[dict[str, str]]:
        """Return a row per existing clip, after checking that `subject` is consistent with them."""
        if not self.directory.exists():
            return []
        if not self.directory.is_dir():
            raise InputError("is not a directory", "Give the data directory.", self.directory)
        if _has_content(manifest_path := get_manifest_path(self.directory)):
            rows = read_manifest_rows(manifest_path)
        else:
            rows = self._list_label_directories()
        has_subjects = any(row["subject"] for row in rows)
        if has_subjects and not self.subject:
            raise InputError("its clips name their subjects", "Pass `subject=`.", self.directory)
        if rows and self.subject and not has_subjects:
            remedy = f"Omit `subject=`, or fill in the subjects in {MANIFEST_NAME}."
            raise InputError("its clips name no subject", remedy, self.directory)
        return rows

    def _list_label_directories(self) -> list[dict[str, str]]:
        """Return a row per clip of a directory that has no manifest."""
        directories = [path for path in list_directory(self.directory) if path.is_dir()]
        if not any(
            path.is_file() for directory in directories for path in directory.rglob("[!.]*")
        ):
            return []
        names = [example.name for example in read_unlabelled(self.directory).examples]
        depth = self._find_subject_depth([name.split("/")[:-1] for name in names if "/" in name])
        pattern = None if depth is None else rf"^(?:[^/]+/){{{depth}}}([^/]+)/"
        return [
            {
                "path": example.name,
                "label": str(example.label),
                "grade": str(example.grade or ""),
                "subject": str(example.subject or ""),
            }
            for example in read_dataset(self.directory, pattern).examples
        ]

    def _find_subject_depth(self, directory_lists: Sequence[Sequence[str]]) -> int | None:
        """Return which level of the clips' directories names subjects, judging by the new class."""
        depth_count = min(map(len, directory_lists), default=0)
        if depth_count < 2:
            return None
        outer, inner = ({names[depth].casefold() for names in directory_lists} for depth in (0, 1))
        label, subject = (
            _sanitize_file_name(n or "").casefold() for n in (self.label, self.subject)
        )
        labels = {label, self.label.casefold()}
        if subject in inner and subject not in outer:
            return 1
        if subject in outer or (labels & inner and not labels & outer):
            return 0
        if depth_count == 2 and (self.grade or (labels & outer and not self.subject)):
            return None
        if self.subject:
            return 1 if labels & outer else 0
        example = "/".join(directory_lists[0])
        raise InputError(
            f"has directories such as {example}, which may be label/grade or subject/label",
            f"Pass `grade=` or `subject=`, or list its clips in {MANIFEST_NAME}.",
            self.directory,
        )


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _write_clips(
    take_path: Path,
    intervals_s: Sequence[tuple[float, float]],
    stem_path: Path,
    sensor: tuple[int, int] | None,
) -> list[Path]:
    """Write each interval of a take to `stem_path` with a number, and return the paths."""
    take, events = Clip(take_path), None
    if take.kind == RecordingKind.EVENTS:
        events = take.read_all_events(sensor)
        events = events.with_sensor(events.size)  # A clip alone might suggest a smaller sensor.
    suffix = ".mp4" if events is None else ".npz"
    paths = []
    for clip_number, (start_s, end_s) in enumerate(intervals_s, start=1):
        path = stem_path.with_name(f"{stem_path.name}_{clip_number:02}{suffix}")
        if events is None:
            with open_video_writer(path) as writer:
                for frame in iter_frames(take_path, start_s, end_s, math.inf):
                    writer.write_frame(frame)
        else:
            write_events(path, events.select_interval(start_s, end_s))
        paths.append(path)
    return paths


def _sanitize_file_name(text: str) -> str:
    """Replace the characters that are unsafe in a file name, and limit its length.

    >>> _sanitize_file_name("../arm raise")
    '_arm_raise'
    """
    return re.sub(r"[^\w-]+", "_", text)[:_MAX_NAME_LENGTH]
