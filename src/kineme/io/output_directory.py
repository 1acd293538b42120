"""Output directories whose files are replaced together, so that two runs never mix."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kineme.errors import InputError, translate_write_errors
from kineme.io.files import validate_replacement
from kineme.io.output_locks import lock_output, make_temporary_path, reserve_output
from kineme.io.replacement import replace_files

REPORT_FILE_NAME = "report.html"
"""It is deleted first and written last, so a directory with a report holds a complete run."""


def validate_output_directory(
    directory: Path, names: Iterable[str], inputs: Iterable[Path], *, force: bool
) -> None:
    """Check, before a job starts, that it may write its results, and reserve the directory.

    Parameters
    ----------
    directory
        The output directory, which need not exist.
    names
        The files that the job may write or delete.
    inputs, force
        As in `validate_output_path`.
    """
    with translate_write_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise InputError("is not a directory", "Give a directory for the output.", directory)
    reserve_output(directory / REPORT_FILE_NAME)
    input_paths = list(inputs)
    for name in names:
        validate_replacement(directory / name, input_paths, force=force)


@contextmanager
def stage_directory(
    directory: Path,
    list_old_names: Callable[[Sequence[str]], Iterable[str]],
    marker_name: str | None = None,
) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the results in `directory` on success.

    If the block raises, `directory` keeps its earlier results. Otherwise all of those are deleted
    before the first new file is moved in, so even a killed process cannot leave files of two runs.

    Parameters
    ----------
    directory
        The output directory, which is created if necessary.
    list_old_names
        Given the names of the staged files, returns those of the earlier results.
    marker_name
        A file that identifies the others as results. It is never absent: its new version replaces
        the old one, before any other file is moved in.

    Raises
    ------
    InputError
        If another job is writing `directory`, or a write fails.
    """
    report_path = directory / REPORT_FILE_NAME
    with lock_output(report_path), translate_write_errors(directory):
        staging_directory = make_temporary_path(report_path).with_suffix("")
        staging_directory.mkdir(0o700)
        try:
            yield staging_directory
            names = sorted(
                (path.name for path in staging_directory.iterdir()),
                key=lambda name: (name != marker_name, name == REPORT_FILE_NAME),
            )
            old_names = sorted(list_old_names(names), key=lambda name: name != REPORT_FILE_NAME)
            for name in set(old_names) & set(names):
                shutil.copymode(directory / name, staging_directory / name)
            backup_by_old_path = {
                directory / name: staging_directory / f".{name}"
                for name in old_names
                if name != marker_name
            }
            replace_files(
                backup_by_old_path, {staging_directory / name: directory / name for name in names}
            )
        except InputError as error:
            if error.source is not None and Path(error.source).parent == staging_directory:
                error.source = directory / Path(error.source).name
            raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
