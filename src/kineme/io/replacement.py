"""Replacement of several files as a unit, so that the outputs of two runs never mix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from kineme.errors import InputError, translate_write_errors
from kineme.io.output_locks import make_temporary_path

_deferred_targets: ContextVar[dict[Path, Path] | None] = ContextVar("deferred", default=None)
"""The target of each temporary file that was written in the enclosing `replace_together` block."""


@contextmanager
def replace_together() -> Iterator[None]:
    """Defer the renames of this thread's `write_atomically` calls until the block succeeds.

    Outputs that describe each other are then all replaced or, as on a full disk, all kept.
    """
    target_by_new_path: dict[Path, Path] = {}
    token = _deferred_targets.set(target_by_new_path)
    try:
        yield
        old_paths = filter(Path.exists, list(target_by_new_path.values())[1:])
        replace_files({path: make_temporary_path(path) for path in old_paths}, target_by_new_path)
    finally:
        _deferred_targets.reset(token)
        for new_path in target_by_new_path:
            new_path.unlink(missing_ok=True)


def replace_or_defer(new_path: Path, target_path: Path) -> None:
    """Rename `new_path` to `target_path`, now or at the end of a `replace_together` block."""
    if (target_by_new_path := _deferred_targets.get()) is None:
        new_path.replace(target_path)
    else:
        target_by_new_path[new_path] = target_path


def replace_files(
    backup_by_old_path: Mapping[Path, Path], target_by_new_path: Mapping[Path, Path]
) -> None:
    """Move old files aside, move new files in, and delete the old ones.

    An interrupt is re-raised after the last rename.

    Parameters
    ----------
    backup_by_old_path
        An unused path for each file to remove, in the order of removal.
    target_by_new_path
        The final path of each new file, in the order of arrival.

    Raises
    ------
    InputError
        If a file cannot be moved, as on Windows while a spreadsheet has it open. The old files are
        restored, unless a new one has already arrived.
    """

    def move_remaining_files() -> None:
        for old_path, backup_path in pending_backups.copy().items():
            with translate_write_errors(old_path), suppress(FileNotFoundError):
                old_path.replace(backup_path)
            del pending_backups[old_path]
        for new_path in filter(Path.exists, target_by_new_path):
            with translate_write_errors(target_by_new_path[new_path]):
                new_path.replace(target_by_new_path[new_path])

    pending_backups = dict(backup_by_old_path)
    try:
        move_remaining_files()
    except InputError:
        if all(map(Path.exists, target_by_new_path)):
            for old_path, backup_path in reversed(list(backup_by_old_path.items())):
                if backup_path.exists():
                    backup_path.replace(old_path)
        raise
    except (KeyboardInterrupt, SystemExit):
        move_remaining_files()
        raise
    finally:
        for backup_path in backup_by_old_path.values():
            backup_path.unlink(missing_ok=True)
