"""File system access: path validation, text decoding, atomic writes and directory listings."""

import functools
import math
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kineme.errors import InputError, translate_write_errors
from kineme.io.output_locks import make_temporary_path, reserve_output
from kineme.io.replacement import replace_or_defer

MAX_TEXT_BYTES = 2**30
"""Size limit of a text file, which is read into memory whole."""

_SIGNATURE_BYTES = 8192
_MAX_NAME_LENGTH, _MAX_PATH_LENGTH = 255, 4096
"""The limits of common file systems."""
_TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Metadata that Windows, macOS and Synology drives add to directories, in lower case.
_SYSTEM_FILE_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_NUMBERED_IMAGE_NAME = re.compile(r"\D*\d.*\.(?:bmp|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE)


def validate_input_file(path: Path, max_bytes: int | None = None) -> None:
    """Check that a file can be read.

    Parameters
    ----------
    path
        The input file.
    max_bytes
        Maximum file size, or None for no limit.

    Raises
    ------
    InputError
        If the file is missing, unreadable, empty or larger than `max_bytes`.
    """
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
        cause = (
            "is not a file" if os.path.exists(path) else "no such file"  # noqa: PTH110
        )
        raise InputError(cause, "Check the path.", path)
    try:
        with path.open("rb") as file:
            size_bytes = file.seek(0, os.SEEK_END)
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise InputError(cause, "Check its permissions.", path) from error
    if size_bytes == 0:
        raise InputError("the file is empty", "Copy or export it again.", path)
    if max_bytes is not None and size_bytes > max_bytes:
        cause = f"has {size_bytes:,} bytes, and is larger than the limit of {max_bytes >> 20} MiB"
        raise InputError(cause, "Split it into parts.", path)


def read_first_bytes(path: Path) -> bytes:
    """Read the first 8 KiB of a file, to identify its format.

    Parameters
    ----------
    path
        Any path. If it cannot be read as a file, the result is empty; its reader reports the cause.
    """
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_SIGNATURE_BYTES)
    except OSError:
        return b""


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, UTF-16 or Windows-1252.

    Parameters
    ----------
    path
        A file of at most `MAX_TEXT_BYTES`.
    """
    validate_input_file(path, MAX_TEXT_BYTES)
    return decode_text(path.read_bytes(), path, _TEXT_ENCODINGS)


def decode_text(content: bytes, path: Path | None, encodings: list[str]) -> str:
    """Decode bytes with the best of the candidate encodings. Valid UTF-8 takes precedence.

    Parameters
    ----------
    content
        The encoded text.
    path
        The file to name in an error.
    encodings
        Names of Python codecs. Without this restriction, charset-normalizer garbles short Western
        text such as "µV".

    Raises
    ------
    InputError
        If none of `encodings` can decode `content`.
    """
    import charset_normalizer  # Deferred, because every command imports this module.

    matches = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=math.inf)
    # The library's own ranking reads a single UTF-8 minus sign as three Windows-1252 letters.
    best = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if best is None:
        raise InputError("is not text in a known encoding", "Save it as CSV in UTF-8.", path)
    return str(best)


def validate_output_path(path: Path, inputs: Iterable[Path] = (), *, force: bool) -> None:
    """Check, before a job starts, that it may write a file, and reserve it.

    Parameters
    ----------
    path
        The output file.
    inputs
        The job's input files, which are never replaced.
    force
        Whether an existing file that is not an input may be replaced.

    Raises
    ------
    InputError
        If `path` is a directory, is one of `inputs`, or exists while `force` is False. Within
        `hold_reservations`, also if it cannot be written or another job has reserved it.
    """
    input_paths = list(inputs)
    validate_replacement(path, input_paths, force=force)
    reserve_output(path)
    validate_replacement(path, [], force=force)  # Another job may have ended in between.


def validate_replacement(path: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Check `path`, `inputs` and `force` like `validate_output_path`, and reserve nothing."""
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        return
    if not path.is_file():
        raise InputError("is not a file", "Give a file name.", path)
    if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
        raise InputError("is an input of this command", "Give the output another name.", path)
    if not force:
        raise InputError("already exists", "Choose another name, or pass `force=True`.", path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    Parameters
    ----------
    path
        The output file. Parent directories are created, a symbolic link is followed, and an
        existing file keeps its permissions.

    Yields
    ------
    An empty file in the same directory, with the same suffix. It is removed if the block raises.

    Raises
    ------
    InputError
        In place of any `OSError`, including one that the block raises.
    """
    target_path = Path(os.path.realpath(path))
    temporary_path = make_temporary_path(target_path)
    with translate_write_errors(path):
        try:
            target_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch()
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            replace_or_defer(temporary_path, target_path)
        except BaseException:
            with suppress(OSError):
                temporary_path.unlink()
            raise


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically.

    Parameters
    ----------
    path
        The output file, which is replaced if it exists.
    content
        The complete content of the file.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def list_directory(directory: Path) -> list[Path]:
    """List the entries of a directory in sorted order, without hidden and system files.

    Parameters
    ----------
    directory
        The directory to list. Subdirectories are not searched.
    """
    return [directory / name for name in _list_visible_names(directory)]


def find_entry(directory: Path, name: str) -> Path | None:
    """Find a file or subdirectory by name, ignoring case. Return None if there is none.

    Parameters
    ----------
    directory
        The directory to search.
    name
        The name, in lower case.
    """
    entry_names = (entry for entry in _list_visible_names(directory) if entry.casefold() == name)
    return next((directory / entry_name for entry_name in entry_names), None)


def _list_visible_names(directory: Path) -> list[str]:
    try:
        names = sorted(os.listdir(directory), key=os.path.normcase)  # noqa: PTH208  (5x faster)
    except OSError as error:
        cause = f"cannot be listed ({error.strerror})"
        raise InputError(cause, "Check its permissions.", directory) from error
    return [
        name
        for name in names
        # Microsoft Office keeps ~$NAME beside a file that is open.
        if not name.startswith((".", "~$")) and name.casefold() not in _SYSTEM_FILE_NAMES
    ]


def resolve_links(paths: Iterable[Path]) -> list[str]:
    """Return `os.path.realpath` of each of `paths`, resolving each directory only once."""
    resolve_directory = functools.cache(os.path.realpath)
    real_paths = []
    for path in map(str, paths):
        directory, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):  # noqa: PTH114
            real_paths.append(os.path.realpath(path))
        else:
            real_paths.append(os.path.join(resolve_directory(directory), name))  # noqa: PTH118
    return real_paths


def list_clip_files(clip_path: Path) -> list[Path]:
    """List the files that a clip consists of.

    Parameters
    ----------
    clip_path
        A file, or a directory of numbered images.

    Returns
    -------
    The file itself, or the images in frame order.
    """
    if clip_path.is_dir():
        return select_numbered_images(list_directory(clip_path))
    return [clip_path]


def select_numbered_images(paths: Iterable[Path]) -> list[Path]:
    """Select the image files that have a number in their name, and sort them by those numbers.

    Parameters
    ----------
    paths
        Candidate paths. Only their names are examined.

    Examples
    --------
    >>> paths = map(Path, ["f10.PNG", "f9.png", "cover.png"])
    >>> [path.name for path in select_numbered_images(paths)]
    ['f9.png', 'f10.PNG']
    """
    images = [path for path in paths if _NUMBERED_IMAGE_NAME.fullmatch(path.name)]
    return sorted(
        images, key=lambda path: [int(digits) for digits in re.findall(r"\d+", path.stem)]
    )


def resolve_manifest_path(manifest_path: Path, name: str) -> Path:
    """Return the path of a file that a manifest lists.

    Files copied from macOS have decomposed accents (Unicode NFD) in their names, so that form is
    used if only it exists.

    Parameters
    ----------
    manifest_path
        The manifest file.
    name
        An absolute path, or one relative to the manifest, with slashes or backslashes.
    """
    name = name.replace("\\", "/")
    if len(name) > _MAX_PATH_LENGTH or max(map(len, name.split("/"))) > _MAX_NAME_LENGTH:
        cause = f"lists {name[:60]!r}..., which is too long for a path"
        raise InputError(cause, "Look for a stray quote or a shifted column.", manifest_path)
    path = manifest_path.parent / name
    if (decomposed_name := unicodedata.normalize("NFD", name)) != name and not path.exists():
        decomposed_path = manifest_path.parent / decomposed_name
        return decomposed_path if decomposed_path.exists() else path
    return path
