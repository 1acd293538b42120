"""EMG envelopes: their labelled array, and reading and writing their tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.emg.arrays import Axes, find_time_axis
from kineme.io.emg.reader import ARRAY_SUFFIXES, read_trial_signals
from kineme.io.envelope_sources import Targets, convert_data_frame, convert_trials
from kineme.io.envelope_table import DEFAULT_CONDITION as DEFAULT_CONDITION
from kineme.io.envelope_table import LABEL_COLUMNS as LABEL_COLUMNS
from kineme.io.envelope_table import (
    ColumnChoice,
    EnvelopeTable,
    read_envelope_table,
)
from kineme.io.files import list_directory, write_atomically
from kineme.io.subjects import SubjectKey, parse_subject_name
from kineme.io.table import format_csv
from kineme.io.table_buffer import WORKBOOK_SUFFIXES
from kineme.io.targets import label_targets

ENVELOPE_DIMS = ("muscle", "trial", "time")

_SUBJECT_COLUMNS = LABEL_COLUMNS[:3]
"""In the order of the fields of `SubjectKey`."""
_TARGET_PREFIX = "target_"
"""Precedes the name of a target's coordinate, among the coordinates along `trial`."""
_DIRECTORY_SUFFIXES = ((".csv", ".tsv"), (*ARRAY_SUFFIXES, *WORKBOOK_SUFFIXES, ".sto"), (".txt",))
"""A directory contributes the files of the first group that it has."""


def label_envelopes(
    values: Floats,
    muscles: Sequence[str] | Array,
    conditions: Sequence[str] | Array,
    time: Array,
    trials: Sequence[str] | Array | None = None,
) -> xr.DataArray:
    """Wrap envelopes in a labelled array.

    Parameters
    ----------
    values
        Shape (muscle, trial, time), with NaN for missing entries.
    muscles
        One name per muscle.
    conditions
        One label per trial.
    time
        Shape (time,), in any unit.
    trials
        One name per trial. By default the trials are numbered from 1.
    """
    coords = {
        "muscle": np.asarray(muscles),
        "trial": np.arange(1, len(conditions) + 1) if trials is None else np.asarray(trials),
        "condition": ("trial", np.asarray(conditions)),
        "time": time,
    }
    return xr.DataArray(values, coords, ENVELOPE_DIMS, name="envelope")


def read_envelopes(
    path: str | PathLike[str],
    *,
    subject: str | None = None,
    samples: int | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    axes: Axes = None,
    muscles_only: bool = True,
) -> xr.DataArray:
    """Read one subject's envelopes from a table, or from a MATLAB or NumPy file of trials.

    Parameters
    ----------
    path
        A table with `time`, one column per muscle, and optionally `LABEL_COLUMNS`. A trial starts
        where a label changes or `time` restarts. A blank cell is a missing entry. Without `time`,
        each row is a trial of one sample, unless the rows vary smoothly.
    subject
        The subject to read, if there are several. Where a subject has several sessions or sides,
        it names one of them too, as in "S01/before".
    samples
        The number of points, from 0 to 100% of its duration, to which each trial is resampled. By
        default the trials must have equal lengths.
    exclude
        The names of columns to ignore. Remarks, counters and times are always ignored.
    include
        The names of columns to keep as muscles, although they would be left out or queried.
    axes
        The order of the axes of an array, such as "time,muscle,trial". By default it is inferred.
    muscles_only
        Whether to leave out columns with the name or unit of another quantity, such as a speed.

    Returns
    -------
    Shape (muscle, trial, time), with a `condition` coordinate along `trial`. `get_reading_notes`,
    `get_left_out` and `get_trial_targets` tell how it was read.
    """
    source = _EnvelopeSource(Path(path), ColumnChoice(exclude, include, muscles_only), axes)
    return source.build_envelopes(source.choose_subject(subject), samples)


def as_envelopes(
    data: Any,
    *,
    axes: Axes = None,
    subject: str | None = None,
    samples: int | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    muscles_only: bool = True,
) -> xr.DataArray:
    """Convert envelopes in memory to the labelled array that `read_envelopes` returns.

    Parameters
    ----------
    data
        A DataFrame laid out like the table of `read_envelopes`; an array; or a list or mapping with
        a matrix or a DataFrame per trial. An array has the axes (muscle, trial, time) or (muscle,
        time), unless time clearly is another axis. A labelled array is returned as it is.
    axes, subject, samples, exclude, include, muscles_only
        As in `read_envelopes`.

    Examples
    --------
    >>> as_envelopes(np.ones((50, 3, 4)) * np.sin(np.arange(50))[:, None, None] ** 2,
    ...              axes="time,muscle,trial").shape
    (3, 4, 50)
    """
    if isinstance(data, xr.DataArray):
        return data
    is_labelled = isinstance(data, Mapping) or hasattr(data, "columns")
    if isinstance(data, list | tuple):
        is_labelled = any(isinstance(item, Mapping) or hasattr(item, "columns") for item in data)
        is_labelled = is_labelled or len({np.shape(item) for item in data}) > 1
    if not is_labelled:
        data = np.ma.filled(np.ma.asarray(data, dtype=float), np.nan)
        if not axes and (data.ndim not in (2, 3) or not data.size):
            cause = f"the envelopes have the shape {data.shape}"
            raise InputError(cause, "Pass a non-empty array of muscle x trial x time.")
        if not axes and not _has_time_elsewhere(data):
            values = data if data.ndim == 3 else data[:, None]
            muscles = [f"m{index + 1}" for index in range(len(values))]
            return label_envelopes(
                values, muscles, [DEFAULT_CONDITION] * values.shape[1], np.arange(values.shape[2])
            )
        axes = axes or ("time,muscle" if data.ndim == 2 else None)
    source = _EnvelopeSource(data, ColumnChoice(exclude, include, muscles_only), axes)
    return source.build_envelopes(source.choose_subject(subject), samples)


def get_reading_notes(array: xr.DataArray) -> tuple[str, ...]:
    """Return the messages for the user about how `array`, of envelopes or targets, was read."""
    return tuple(array.encoding.get("notes", ()))


def get_left_out(array: xr.DataArray) -> dict[str, str]:
    """Return the reason for each column of its source that `array` does not hold, by name."""
    return dict(array.encoding.get("left_out", {}))


def get_trial_targets(emg: xr.DataArray) -> xr.DataArray | None:
    """Return the targets that came with the trials of `emg`, as `read_targets` would, or None."""
    names = [str(name) for name in emg.coords if str(name).startswith(_TARGET_PREFIX)]
    if not names:
        return None
    positions = np.column_stack([emg[name].values for name in names])
    position_by_condition = dict(zip(emg["condition"].values.tolist(), positions, strict=True))
    return label_targets(
        np.array(list(position_by_condition.values())), list(position_by_condition)
    )


def read_people(
    paths: Iterable[str | PathLike[str]],
    *,
    samples: int | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    axes: Axes = None,
    muscles_only: bool = True,
) -> dict[str, xr.DataArray]:
    """Read the envelopes of every subject in several tables.

    Parameters
    ----------
    paths
        Files as in `read_envelopes`, or directories as in `list_envelope_files`.
    samples, exclude, include, axes, muscles_only
        As in `read_envelopes`.

    Returns
    -------
    The envelopes by subject name, sorted. Without a `subject` column the name is the file's. If
    names collide, all are prefixed with the file name and then with the directory name.
    `get_subject_key` tells which of them are sessions or sides of one subject.
    """
    envelopes, candidate_names = [], []
    paths = list(paths)
    files = list_envelope_files(paths)
    skipped_names = [
        file.name
        for path in map(Path, paths)
        if path.is_dir()
        for file in list_directory(path)
        if file not in files
    ]
    key_by_file = _infer_subject_keys(files)
    for path in files:
        source = _EnvelopeSource(path, ColumnChoice(exclude, include, muscles_only), axes)
        if skipped_names:
            source.notes.append(f"Files left out: {', '.join(skipped_names)}.")
        stem, directory = path.stem, path.resolve().parent.name
        for subject in source.subjects:
            names = [subject or stem, f"{stem}/{subject}", f"{directory}/{stem}/{subject}"]
            candidate_names.append([name.rstrip("/") for name in names])
            emg = source.build_envelopes(subject, samples)
            # What the table states takes precedence over what the path suggests.
            pairs = zip(emg.encoding["subject_key"], key_by_file[path], strict=True)
            emg.encoding["subject_key"] = SubjectKey(
                *(declared or inferred for declared, inferred in pairs)
            )
            envelopes.append(emg)
    for level in range(3):
        subject_names = [names[level] for names in candidate_names]
        if len(set(subject_names)) == len(subject_names):
            return dict(sorted(zip(subject_names, envelopes, strict=True)))
    cause = f"two tables have the same name, {Counter(subject_names).most_common(1)[0][0]!r}"
    raise InputError(cause, "Give each a `subject` column with different values.")


def get_subject_key(name: str, emg: object) -> SubjectKey:
    """Return whose envelopes `emg` are: as they were read or prepared, or else as `name` says."""
    key = emg.encoding.get("subject_key") if isinstance(emg, xr.DataArray) else None
    # A caller who has renamed the envelopes means the new name.
    if isinstance(key, SubjectKey) and key.subject and key.subject in name:
        return key
    return parse_subject_name(name)


def _infer_subject_keys(files: Sequence[Path]) -> dict[Path, SubjectKey]:
    """Infer each file's subject, session and side, as in pre/S01_left.csv or S01/pre.csv.

    If names repeat across directories, the level with more distinct names holds the subjects.
    """
    stems = [file.stem for file in files]
    directories = [file.resolve().parent.name for file in files]
    if len(set(stems)) == len(stems) or len(set(directories)) == 1:
        return {file: parse_subject_name(file.stem) for file in files}

    def count_subjects(names: Sequence[str]) -> int:
        return len({parse_subject_name(f"0/{name}").subject for name in names} - {"0"})

    if count_subjects(directories) > count_subjects(stems):
        stems, directories = directories, stems
    keys = {}
    for file, name, qualifier in zip(files, stems, directories, strict=True):
        key = parse_subject_name(f"{name}/{qualifier}")
        if key.subject == f"{name}/{qualifier}":
            key = parse_subject_name(name)
            key = key._replace(session=key.session or qualifier)
        keys[file] = key
    return keys


def list_envelope_files(paths: Iterable[str | PathLike[str]]) -> list[Path]:
    """Return `paths` without duplicates, with each directory replaced by its envelope files.

    Those are its CSV and TSV files; if it has none, its MATLAB, NumPy, workbook and OpenSim files;
    and otherwise its .txt files.
    """
    files: list[Path] = []
    for path in map(Path, paths):
        entries = list_directory(path) if path.is_dir() else []
        groups = (
            [file for file in entries if file.suffix.lower() in suffixes]
            for suffixes in _DIRECTORY_SUFFIXES
        )
        files += next(filter(None, groups), [path])
    return list({file.resolve(): file for file in files}.values())


def write_envelopes(path: str | PathLike[str], emg: xr.DataArray) -> None:
    """Write the table that `read_envelopes` reads, at full precision.

    Parameters
    ----------
    path
        The output file. An existing one is replaced.
    emg
        Shape (muscle, trial, time), as from `label_envelopes`.
    """
    write_subject_envelopes(path, {SubjectKey(): emg}, "%r")


def write_subject_envelopes(
    path: str | PathLike[str],
    envelopes: Mapping[SubjectKey, xr.DataArray],
    number_format: str = "%.6g",
) -> None:
    """Write the envelopes of several subjects as one table, atomically.

    Parameters
    ----------
    path
        The output file. An existing one is replaced.
    envelopes
        Shape (muscle, trial, time) for each subject. A muscle that a subject lacks is left blank.
        Trials of one sample are written without `time`.
    number_format
        The printf-style format of a value.
    """
    muscles = list(
        dict.fromkeys(name for emg in envelopes.values() for name in emg["muscle"].values.tolist())
    )
    key_indices = [
        index for index in range(len(_SUBJECT_COLUMNS)) if any(key[index] for key in envelopes)
    ]
    header = [*(_SUBJECT_COLUMNS[index] for index in key_indices), "condition", "trial"]
    has_time = any(emg.sizes["time"] > 1 for emg in envelopes.values())
    header += ["time"] * has_time
    value_formats = f",{number_format}" * len(muscles)
    with (
        write_atomically(Path(path)) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.write(format_csv([[*header, *muscles]]))
        for subject_key, emg in envelopes.items():
            emg = emg.reindex(muscle=muscles).transpose("trial", "time", "muscle")
            subject_cells = [subject_key[index] for index in key_indices]
            # One format operation per trial is much faster than csv.writer. @ marks the labels.
            template = "".join(
                f"@{time!r}{value_formats}\r\n" for time in emg["time"].values.tolist()
            )
            if not has_time:
                template = f"@{value_formats[1:]}\r\n"
            conditions, trials = emg["condition"].values.tolist(), emg["trial"].values.tolist()
            for condition, trial, values in zip(conditions, trials, emg.values, strict=True):
                labels = format_csv([[*subject_cells, condition, trial, ""]]).rstrip("\r\n")
                rows = (template % tuple(values.ravel().tolist())).replace("nan", "")
                file.write(rows.replace("@", labels))


def _has_time_elsewhere(values: Floats) -> bool:
    """Return whether the time axis of `values` is clearly not the last, and is the longest."""
    if values.shape[-1] in (1, max(values.shape)):
        return False
    return find_time_axis(values) == int(np.argmax(values.shape))


class _EnvelopeSource:
    """A file or data in memory, read once for all of its subjects."""

    def __init__(self, source: Any, choice: ColumnChoice, axes: Axes) -> None:
        self._path = source if isinstance(source, Path) else None
        self._targets: Targets = {}
        left_out: dict[str, str] = {}
        if hasattr(source, "columns"):
            table = convert_data_frame(source, choice, axes)
        elif self._path and self._path.suffix.lower() not in ARRAY_SUFFIXES:
            if axes:
                raise InputError(
                    "is a table, which has no axes to name", "Leave out `axes=`.", source
                )
            table = read_envelope_table(self._path, choice)
        else:
            trials = read_trial_signals(source, need_rate=False, axes=axes)
            table, self._targets, left_out = convert_trials(trials, choice)
        self._table = EnvelopeTable(table, choice, left_out)
        self.notes, self.subjects = self._table.notes, list(self._table.rows_by_subject)

    def choose_subject(self, subject: str | None) -> str:
        """Return `subject` or the only subject; raise `InputError` if neither exists."""
        subjects = sorted(self.subjects)
        if subject is None and len(subjects) == 1:
            return subjects[0]
        if subject is None or subject not in subjects:
            cause = f"has no subject {subject!r}" if subject else f"holds {len(subjects)} subjects"
            remedy = f"Choose one with `subject=`: {', '.join(subjects[:20])}."
            raise InputError(cause, remedy if subjects[0] else "Leave out `subject=`.", self._path)
        return subject

    def build_envelopes(self, subject: str, sample_count: int | None) -> xr.DataArray:
        """Return shape (muscle, trial, time), resampled to `sample_count` points if it is given."""
        trials = self._table.build_trials(subject, sample_count)
        emg = label_envelopes(*trials)
        if self._targets:
            positions = np.array([self._targets[condition] for condition in trials.conditions])
            targets = label_targets(positions, trials.conditions)
            for name, column in zip(targets["coordinate"].values, positions.T, strict=True):
                emg.coords[f"{_TARGET_PREFIX}{name}"] = "trial", column
        emg.encoding.update(notes=tuple(self.notes), left_out=dict(self._table.left_out))
        emg.encoding["subject_key"] = self._table.key_by_subject[subject]
        if subject:
            other_subjects = tuple(name for name in self.subjects if name != subject)
            emg.encoding.update(subject=subject, other_subjects=other_subjects)
        if self._path:
            emg.encoding["source"] = str(self._path)
        return emg
