"""The files in the output directory of a study or a cohort, and their safe replacement.

An earlier result is identified by both name and content, so a user's own file is never replaced.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from kineme.errors import InputError
from kineme.io import output_directory
from kineme.io.files import write_bytes
from kineme.io.output_directory import REPORT_FILE_NAME
from kineme.io.table import format_csv, write_table
from kineme.report.html import SVG_CREATOR
from kineme.report.synergies import cohort_tables, tables
from kineme.report.synergies.tables import Rows
from kineme.synergies.cohorts.study import CONTROLS, PATIENTS, PEOPLE
from kineme.synergies.models import MODELS
from kineme.synergies.result import ARCHIVE_KIND

_METHODS_FILE_NAME = "methods.txt"
_METHODS_HEADING = "Methods, as computed by kineme"
_STUDY_FIGURES = [
    *(f"{kind}_{model}" for kind in ("modules", "decoding") for model in MODELS),
    *("ranks", "reconstruction", "gains", "recruitment", "zero_shot", "held_out"),
]
_COHORT_FIGURES = [
    "measures",
    "effects",
    "reference",
    *(
        f"{kind}_{group}"
        for kind in ("clusters", "r2", "zero_shot_r2")
        for group in (PEOPLE, PATIENTS, CONTROLS)
    ),
]
STUDY_FILES = [
    REPORT_FILE_NAME,
    _METHODS_FILE_NAME,
    *tables.TABLES,
    *(f"{model}.synergies" for model in MODELS),
    *(stem + suffix for stem in _STUDY_FIGURES for suffix in (".svg", ".pdf")),
]
COHORT_FILES = [
    REPORT_FILE_NAME,
    _METHODS_FILE_NAME,
    *cohort_tables.COHORT_TABLES,
    *(stem + suffix for stem in _COHORT_FIGURES for suffix in (".svg", ".pdf")),
]

_SIGNATURE_BYTES = 1024
_SIGNATURE_BY_SUFFIX = {
    ".html": 'initial-scale=1">\n<title>Muscle synergies',
    ".pdf": f"/Creator ({SVG_CREATOR})",
    ".svg": f"<dc:title>{SVG_CREATOR}</dc:title>",
    ".synergies": ARCHIVE_KIND,
    ".txt": _METHODS_HEADING,
}
"""Text in a file that kineme wrote: within `_SIGNATURE_BYTES` of its start, or anywhere in a PDF.
The signature of a table is its header row."""


def validate_output_directory(
    directory: Path, inputs: Iterable[Path], names: Iterable[str] = STUDY_FILES, *, force: bool
) -> None:
    """Raise `InputError`, before any computation, if results cannot be written to `directory`.

    Parameters
    ----------
    directory
        The output directory, which need not exist.
    inputs
        The input files of the job, which are never replaced.
    names
        The names of the files that the job may write.
    force
        Whether earlier results may be replaced.
    """
    names = [*names, *_list_result_names(directory)]
    output_directory.validate_output_directory(directory, names, inputs, force=force)
    reject_foreign_files(directory, [REPORT_FILE_NAME])


def stage_results(directory: Path) -> AbstractContextManager[Path]:
    """Like `stage_directory`, replacing any study or cohort in `directory` and no other file."""

    def list_old_names(new_names: Sequence[str]) -> list[str]:
        reject_foreign_files(directory, new_names)
        return _list_result_names(directory, new_names)

    return output_directory.stage_directory(directory, list_old_names)


def reject_foreign_files(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if one of `names` exists in `directory` and kineme did not write it."""
    for path in (directory / name for name in names):
        if path.exists() and not _is_result_file(path):
            cause = "has the name of a result, and is not one that kineme wrote"
            raise InputError(cause, "Move it, or choose another directory.", path)


def _list_result_names(directory: Path, extra_names: Iterable[str] = ()) -> list[str]:
    """Return the files that have the name and the signature of a result."""
    names = dict.fromkeys([*STUDY_FILES, *COHORT_FILES, *extra_names])
    return [name for name in names if _is_result_file(directory / name)]


def _is_result_file(path: Path) -> bool:
    """Return whether `path` is readable and has the signature of its kind of result."""
    header = (tables.TABLES | cohort_tables.COHORT_TABLES).get(path.name)
    signature = _SIGNATURE_BY_SUFFIX.get(path.suffix)
    if header is not None:
        signature = format_csv([header]).replace("\r", "")
    with suppress(OSError), path.open("rb") as file:
        content = file.read(-1 if path.suffix == ".pdf" else _SIGNATURE_BYTES)
        # Carriage returns are ignored, because Git may have converted the line endings.
        return signature is not None and signature.encode() in content.replace(b"\r", b"")
    return False


def write_methods(directory: Path, paragraph: str) -> None:
    """Write `paragraph` to methods.txt in `directory`."""
    write_bytes(directory / _METHODS_FILE_NAME, f"{_METHODS_HEADING}\n\n{paragraph}\n".encode())


def write_tables(
    directory: Path, headers: Mapping[str, Sequence[str]], rows_by_name: Mapping[str, Rows]
) -> list[str]:
    """Write the tables that have rows, and return their file names.

    Parameters
    ----------
    directory
        The output directory.
    headers
        The header row of each table, by file name.
    rows_by_name
        The rows of each table, by file name.
    """
    nonempty_names = [name for name, rows in rows_by_name.items() if rows]
    reject_foreign_files(directory, nonempty_names)
    for name in nonempty_names:
        write_table(directory / name, headers[name], rows_by_name[name])
    return nonempty_names
