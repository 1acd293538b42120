"""Errors that the user can correct, and helpers that raise and annotate them.

A message names a Python parameter in backticks with an equals sign, as in `skip_bad=True`. The
command line replaces that form with the corresponding option.
"""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TypeVar

Result = TypeVar("Result")

_MAX_TEXT_LENGTH = 2000
"""About a screen of text. A message may quote a cell of a damaged file, which has no limit."""


class InputError(ValueError):
    """Invalid input: a file, an array or an argument.

    Parameters
    ----------
    cause
        What is wrong, with the offending value. It follows `source` in the message.
    remedy
        What to do about it, as one or more sentences.
    source
        The file or clip that holds the invalid input, if there is one.
    """

    def __init__(self, cause: str, remedy: str, source: str | PathLike[str] | None = None) -> None:
        cause, remedy = _shorten_text(cause), _shorten_text(remedy)
        super().__init__(cause, remedy, source)
        self.cause, self.remedy, self.source = cause, remedy, source

    def __str__(self) -> str:
        prefix = "" if self.source is None else f"{self.source}: "
        return f"{prefix}{self.cause.rstrip('.')}. {self.remedy}"


class BadClipsError(InputError):
    """The errors of all unusable clips in a data set, reported together.

    Parameters
    ----------
    errors
        One error per clip.
    """

    def __init__(self, errors: Sequence[InputError]) -> None:
        clip_count = "1 clip" if len(errors) == 1 else f"{len(errors)} clips"
        remedy = "Repair or remove them, or pass `skip_bad=True`."
        super().__init__(f"{clip_count} cannot be used", remedy)
        self.errors = list(errors)
        self.args = (self.errors,)  # Unpickling calls the constructor with `args`.

    def __str__(self) -> str:
        return "\n".join([f"{self.cause}:", *(f"  {error}" for error in self.errors), self.remedy])


def make_missing_extra_error(extra: str, job: str) -> InputError:
    """Build the error for an optional dependency that is not installed.

    The remedy lists the extra's packages, because an installed wheel has no source directory.

    Parameters
    ----------
    extra
        The name of the extra in pyproject.toml.
    job
        What needs it, as the subject of a sentence, such as "reading HDF5".
    """
    from importlib.metadata import requires

    requirements = (line.partition(";") for line in requires("kineme") or [])
    packages = " ".join(f'"{name}"' for name, _, marker in requirements if extra in marker)
    remedy = f'Run `pip install {packages}`, or in a clone `pip install ".[{extra}]"`.'
    return InputError(f"{job} needs the extra `{extra}`", remedy)


def require_extra(extra: str, job: str, *packages: str) -> None:
    """Raise `InputError` unless an extra is installed, without importing its packages.

    Parameters
    ----------
    extra, job
        As in `make_missing_extra_error`.
    *packages
        The top-level modules that must be importable.
    """
    if not all(map(importlib.util.find_spec, packages)):
        raise make_missing_extra_error(extra, job)


@contextmanager
def attach_error_source(source: str | PathLike[str] | None) -> Iterator[None]:
    """Set `source` on any `InputError` that is raised in the block and has no source yet."""
    try:
        yield
    except InputError as error:
        error.source = error.source or source
        raise


@contextmanager
def translate_write_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Raise an `InputError` that names the output `path` in place of any `OSError`."""
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({error.strerror or error})"
        remedy = "Check the free space and permissions, and close any program that has it open."
        raise InputError(cause, remedy, path) from error


def capture_input_error(function: Callable[[], Result]) -> Result | InputError:
    """Call `function`, and return its result or a copy of the `InputError` that it raised.

    The copy has no traceback, so it keeps no decoded frames alive.
    """
    try:
        return function()
    except InputError as error:
        return InputError(error.cause, error.remedy, error.source)


def _shorten_text(text: str) -> str:
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    return f"{text[: _MAX_TEXT_LENGTH // 4]} ... {text[-_MAX_TEXT_LENGTH // 4 :]}"
