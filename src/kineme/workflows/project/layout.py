"""Where a project keeps its files, and the confinement of every path to that directory."""

import hashlib
import json
import os
import re
import shutil
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import filelock

from kineme.errors import InputError
from kineme.io.files import find_entry, list_directory, write_bytes
from kineme.io.manifest import MANIFEST_NAME, get_manifest_path
from kineme.progress import ProgressCallback

MAX_NAME_LENGTH = 60
SAMPLE_VIDEO_NAME = "sample-session.mp4"
_RESERVED_NAMES = {"clips", "emg", "sessions"}
_PARAMETER_REFERENCE = re.compile(r"`([a-z_]+)=([^`]*)`")


class JobOutcome(NamedTuple):
    """The `message` for the user, and the `item_id` of the session or result that was made."""

    message: str
    item_id: str | None = None


@dataclass(frozen=True)
class JobRequest:
    """Work that is too long for one request.

    Parameters
    ----------
    kind
        "example", "training", "session", "emg", "upload" or "sample".
    title
        What the page shows while it runs.
    run
        Does the work, with a progress callback and a stop event.
    discard
        Deletes the job's input after the user has cancelled it.
    """

    kind: str
    title: str
    run: Callable[[ProgressCallback, threading.Event], JobOutcome]
    discard: Callable[[], None] | None = None


class Project:
    """A directory of clips, a model, sessions and EMG, in the formats of the command line.

    Parameters
    ----------
    root
        The directory. If it is itself a data set, its clips stay where they are.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.lock = threading.RLock()
        """Held while the app's own state is read and then changed."""
        is_data_set = find_entry(self.root, MANIFEST_NAME) or (
            not (self.root / "clips").exists()
            and any(p.is_dir() and p.name not in _RESERVED_NAMES for p in list_directory(self.root))
            and _has_label_directories(self.root)
        )
        self.data_directory = self.root if is_data_set else self.resolve_path("clips")
        self.model_path = self.resolve_path("model.kineme")
        self.sessions_directory = self.resolve_path("sessions")
        self.emg_directory = self.resolve_path("emg")
        self.state_directory = self.require_inside(self.root / ".app")
        self.session_staging_directory = self.require_inside(self.state_directory / "session")
        self.trash_directory = self.require_inside(self.state_directory / "trash")

    @property
    def manifest_path(self) -> Path:
        """The table of clips, which need not exist yet."""
        return self.require_inside(get_manifest_path(self.data_directory))

    def contains(self, path: Path) -> bool:
        """Return whether `path` is in the project, once symbolic links are followed."""
        return path.resolve().is_relative_to(self.root)

    def require_inside(self, path: Path) -> Path:
        """Return `path`, or raise `InputError` if it leads out of the project."""
        if not self.contains(path):
            raise InputError("is outside the project", "Copy it into the project.", path.name)
        return path

    def resolve_path(self, name: str, parent: Path | None = None) -> Path:
        """Return the path for a `name` from a request, relative to `parent` or else to the root.

        Raises
        ------
        InputError
            If `name` is empty, absolute or hidden, or leads out of the project.
        """
        parts = PurePosixPath(name).parts
        if not parts or any(re.search(r"^[./]|[\\:\0]", part) for part in parts):
            raise InputError(f"{name!r} is not the name of a file in the project", "Rename it.")
        return self.require_inside((parent or self.root).joinpath(*parts))

    def get_relative_name(self, path: Path) -> str:
        """Return `path` as the page names it."""
        return path.relative_to(self.root).as_posix()

    def read_state(self, name: str) -> Any:
        """Return the app's own JSON document `name`, or None if it is absent or unreadable."""
        try:
            return json.loads((self.state_directory / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write_state(self, name: str, value: object) -> None:
        """Replace the app's own JSON document `name` with `value`."""
        path = self.require_inside(self.state_directory / f"{name}.json")
        write_bytes(path, json.dumps(value).encode())

    def compute_revision(self) -> str:
        """Return a digest that changes when the app or another program changes the project."""
        paths = [self.model_path, *self.state_directory.glob("*.json")]
        for directory in (self.sessions_directory, self.emg_directory):
            paths += [directory, *directory.glob("*/")]
        return _compute_stat_digest(paths) + self.compute_data_revision()

    def compute_data_revision(self) -> str:
        """Return a digest that changes with the manifest, or the files in a label's directory."""
        directory = self.data_directory
        return _compute_stat_digest([self.manifest_path, directory, *directory.glob("[!.]*/")])

    def describe_error(self, error: Exception) -> str:
        """Return a message for the page, without absolute paths or Python's notation."""
        if isinstance(error, InputError):
            text = str(error)
        elif isinstance(error, OSError):
            text = f"A file could not be used ({error.strerror}). Check the disk and try again."
        else:
            text = f"Something went wrong ({type(error).__name__}). The terminal has the details."
        return self.format_message(text)

    def format_message(self, text: str) -> str:
        """Shorten the paths in a library message `text`, and name parameters in plain words."""
        separator = re.escape(os.sep)
        pending_pattern = re.escape(str(self.state_directory / "pending"))
        text = re.sub(rf"{pending_pattern}{separator}[\w-]+{separator}", "", text)
        text = text.replace(f"{self.root}{os.sep}", "")
        return _PARAMETER_REFERENCE.sub(
            lambda match: f"the setting “{match[1].removesuffix('_hz').replace('_', ' ')}”", text
        )


@contextmanager
def open_project(root: Path) -> Iterator[Project]:
    """Create the project at `root` if need be, and hold it against a second server.

    Raises
    ------
    InputError
        If `root` cannot be written, or another server has it open.
    """
    with ExitStack() as stack:
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            project = Project(root)
            project.state_directory.mkdir(0o700, exist_ok=True)
            stack.enter_context(filelock.FileLock(project.state_directory / "lock", timeout=0))
        except filelock.Timeout as error:
            remedy = "Use the page that is open, or stop that one first."
            raise InputError("is already open in another kineme app", remedy, root) from error
        except OSError as error:
            cause = f"cannot be used as a project ({error.strerror})"
            raise InputError(cause, "Choose a directory that you can write to.", root) from error
        _remove_interrupted_writes(project)
        if project.data_directory == project.root and not project.manifest_path.exists():
            from kineme.workflows.project.examples import write_initial_manifest

            write_initial_manifest(project)  # Otherwise `sessions` would be read as a label.
        yield project


def validate_name(name: object, role: str) -> str:
    """Return `name` with its white space normalized. `role` says what it names, for the error."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).split())
    has_control_character = any(unicodedata.category(c) in ("Cc", "Cs") for c in text)
    if not 0 < len(text) <= MAX_NAME_LENGTH or has_control_character:
        cause = f"{text[:MAX_NAME_LENGTH]!r} cannot be the name of a {role}"
        raise InputError(cause, f"Use 1 to {MAX_NAME_LENGTH} ordinary characters.")
    return text


def choose_unused_path(directory: Path, stem: str, suffix: str = "") -> Path:
    """Return a path in `directory` that does not exist, numbering `stem` if it is taken."""
    path, number = directory / f"{stem}{suffix}", 1
    while os.path.lexists(path):
        number += 1
        path = directory / f"{stem}-{number}{suffix}"
    return path


def _remove_interrupted_writes(project: Project) -> None:
    """Delete what a killed server left in its own directory. It may show or name a person."""
    for directory in (project.session_staging_directory, project.trash_directory):
        shutil.rmtree(directory, ignore_errors=True)
    for path in project.state_directory.glob(".kineme-*"):
        with suppress(OSError):
            path.unlink()


def _compute_stat_digest(paths: list[Path]) -> str:
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps.append((str(path), status.st_mtime_ns, status.st_size, status.st_ino))
    return hashlib.sha256(ascii(sorted(stamps)).encode()).hexdigest()[:16]


def _has_label_directories(root: Path) -> bool:
    from kineme.io.dataset import read_dataset

    try:
        return bool(read_dataset(root).examples)
    except InputError:
        return False
