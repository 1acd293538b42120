"""Exclusive access to an output path, and removal of the temporary files of a killed writer.

The lock file and the temporary files of an output are hidden siblings with a common prefix.
"""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from kineme.errors import InputError, translate_write_errors

_reservations: ContextVar[tuple[ExitStack, set[Path]] | None] = ContextVar(
    "reservations", default=None
)
"""The locks and the resolved paths of the enclosing `hold_reservations` block."""


def make_temporary_path(path: Path) -> Path:
    """Return an unused, hidden path with the directory and the suffix of the output `path`."""
    return path.with_name(f"{_get_sibling_prefix(path)}-{uuid.uuid4().hex[:16]}{path.suffix}")


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Exclude other writers of an output, and delete the temporary files that killed ones left.

    Parameters
    ----------
    path
        The output file. Missing parent directories are created, and removed if they stay empty.

    Raises
    ------
    InputError
        If another job holds the lock, or the directory cannot be written.
    """
    import filelock  # Deferred, because it imports asyncio.

    target_path, reservations = Path(os.path.realpath(path)), _reservations.get()
    if reservations is not None and target_path in reservations[1]:
        yield
        return
    prefix = _get_sibling_prefix(target_path)
    lock_path = target_path.with_name(f"{prefix}.lock")
    with ExitStack() as stack:
        with translate_write_errors(path):
            for directory in reversed(target_path.parents):
                if not directory.exists():
                    directory.mkdir(exist_ok=True)
                    stack.callback(_remove_empty_directory, directory)
            try:
                stack.enter_context(filelock.FileLock(lock_path, timeout=0))
            except filelock.Timeout:
                remedy = "Wait until that one ends, or choose another output."
                raise InputError("is being written by another kineme job", remedy, path) from None
        stack.callback(_remove_path, lock_path)
        for stale_path in target_path.parent.glob(f"{prefix}-*"):
            _remove_path(stale_path)
        yield


@contextmanager
def hold_reservations() -> Iterator[None]:
    """Keep the locks that `reserve_output` takes in the block, until the block ends."""
    with ExitStack() as stack:
        stack.callback(_reservations.reset, _reservations.set((stack, set())))
        yield


def reserve_output(path: Path) -> None:
    """Lock the output `path` for the enclosing `hold_reservations` block, if there is one."""
    if (reservations := _reservations.get()) is not None:
        stack, reserved_paths = reservations
        stack.enter_context(lock_output(path))
        reserved_paths.add(Path(os.path.realpath(path)))


def _get_sibling_prefix(path: Path) -> str:
    """Return a prefix of fixed length, since the name of `path` may be as long as is allowed."""
    return f".kineme-{zlib.crc32(os.fsencode(path.name)):08x}"


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
