"""The table of envelopes: which columns are muscles, and which rows form each subject's trials."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError
from kineme.io.column_names import is_summary_label, split_unit, split_words
from kineme.io.emg.names import is_muscle_name
from kineme.io.emg.selection import LABEL_REASON, RAMP_REASON, find_non_emg_reason
from kineme.io.emg.signals import compute_peak, is_ramp
from kineme.io.emg.time_base import is_time_column
from kineme.io.limits import MAX_MAGNITUDE
from kineme.io.subjects import SubjectKey, format_subject_names
from kineme.io.table import MissingHeaderError, Table, read_table

DEFAULT_CONDITION = "all"
"""The condition of every trial in a table without a `condition` column."""
LABEL_COLUMNS = ("subject", "session", "side", "condition", "trial")
"""The columns of an envelope table, other than `time`, that are not muscles."""

_OPTIONAL_LABELS = ("session", "side")
"""The label columns that may be blank in some rows."""
_TIME_SUBSTITUTE = re.compile(
    r"(norm(ali[sz]ed)?|percent(age)?|pct)(of)?(time|(gait)?(cycle)?|movement|stance)"
    r"|(gait)?cycle(percent|pct)|time(norm(ali[sz]ed)?|percent|pct|points?|index|step)"
    r"|(sample|frame|point)s?(no|number|index)?"
)
CONDITION_SUBSTITUTES = ("target", "direction", "task", "posture", "label")
"""In a table with one row per trial, the first of these stands in for `condition`."""
_KINEMATIC_WORD = re.compile(
    r"flexion|extension|dorsiflexion|abduction|adduction|rotation|elevation|inclination|deg"
    r"|[av][xyz]|cm|mm|hz|kg|rpm|bpm|power|cadence|duration|weight|height|age|score|error"
)
_NUMBER_START = re.compile(r"[-+.,]?\d")

# Heuristic thresholds.
_MAX_PEAK_RATIO = 10
"""A column whose peak is this many times that of most others would dominate any fit."""
_MIN_SCALE_COLUMNS = 4
_RAMP_PROBE_ROWS = 10_000
_MIN_SERIES_ROWS, _MAX_SERIES_ROUGHNESS = 10, 0.1
"""Rows without times are samples if a label spans this many, and neighbours are this alike."""


@dataclass(frozen=True)
class ColumnChoice:
    """The user's choice of the columns that are signals.

    Parameters
    ----------
    exclude, include, muscles_only
        As in `kineme.io.envelopes.read_envelopes`.
    """

    exclude: Sequence[str] = ()
    include: Sequence[str] = ()
    muscles_only: bool = True


class SubjectTrials(NamedTuple):
    """One subject's envelopes, as the arguments of `kineme.io.envelopes.label_envelopes`."""

    values: Floats
    muscles: list[str]
    conditions: list[str]
    time: Floats
    trials: list[str] | None


def read_envelope_table(path: Path, choice: ColumnChoice) -> Table:
    """Read the table at `path`, whose header has a column of times or else only names."""
    selected_names = [name.casefold() for name in (*choice.exclude, *choice.include)]
    text_columns = [*LABEL_COLUMNS, *(name.casefold() for name in choice.exclude)]

    def has_time(titles: list[str]) -> bool:
        return any(map(is_time_title, titles))

    def has_only_names(titles: list[str]) -> bool:
        return sum(map(bool, titles)) > 1 and not any(map(_NUMBER_START.match, titles))

    def read_with(is_header: Callable[[list[str]], bool]) -> Table:
        return read_table(
            path,
            ["time and one per muscle"],
            text_columns,
            is_header=is_header,
            standard_names=LABEL_COLUMNS,
            retained_titles=selected_names,
        )

    try:
        return read_with(has_time)
    except MissingHeaderError:
        return read_with(has_only_names)


class EnvelopeTable:
    """An envelope table, parsed once for all of its subjects.

    Parameters
    ----------
    table
        A row per sample or per trial, and a column per signal.
    choice
        The columns to exclude or include.
    left_out
        The signals of the source that `table` already lacks, with the reasons.

    Attributes
    ----------
    rows_by_subject
        The row indices of each subject, by display name.
    key_by_subject
        The subject, session and side that each display name stands for.
    left_out
        The reason why each column that is neither a label nor a signal was left out, by name.
    notes
        Messages for the user about how the table was read.
    """

    def __init__(self, table: Table, choice: ColumnChoice, left_out: Mapping[str, str]) -> None:
        for verb, names in (("exclude", choice.exclude), ("include", choice.include)):
            for name in names:
                if name not in table:
                    cause = f"has no column {name!r} to {verb}"
                    raise InputError(cause, "Check its spelling.", table.path)
        self.notes, self.left_out = (
            list(table.notes),
            {**left_out, **dict.fromkeys(choice.exclude, "excluded")},
        )
        selected_names = {name.casefold() for name in (*choice.exclude, *choice.include)}
        free_names = [name for name in table.columns if name.casefold() not in selected_names]
        time_name = _find_time_column(table, free_names)
        label_names = {
            name: name for name in map(str.casefold, free_names) if name in LABEL_COLUMNS
        }
        if time_name is None:
            table = self._prepare_untimed_table(table, free_names, label_names)
        else:
            # A whole trial may be named mean, but a single row is a spreadsheet's summary.
            table, notes = drop_summary_rows(table, label_names.get("condition", ""), max_count=1)
            self.notes += notes
        if time_name and time_name.casefold() != "time":
            self.notes.append(f"Column {time_name!r} was read as time.")
        self._table = table

        self._other_columns: dict[str, Array] = {}
        self._muscles: dict[str, Floats] = {}
        self._peaks: dict[str, float] = {}
        self._select_muscles(choice, [time_name or "", *label_names.values(), *choice.exclude])
        *subject_labels, self._conditions, self._trial_names = (
            _read_labels(table, label_names.get(name, "")) for name in LABEL_COLUMNS
        )
        self._has_row_per_trial = False
        if time_name is None:
            self._time = self._number_samples(
                [*subject_labels, self._conditions, self._trial_names]
            )
        else:
            self._time = table.parse_numbers(time_name)
        has_time = np.isfinite(self._time)
        if not has_time.all():
            raise table.make_row_error(int(has_time.argmin()), "has no time", "Fill it in.")

        codes, keys = _encode_labels(subject_labels)
        subject_keys = [SubjectKey(*key) for key in keys]
        subject_names = format_subject_names(subject_keys)
        self.key_by_subject = dict(zip(subject_names, subject_keys, strict=True))
        row_groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        self.rows_by_subject = dict(zip(subject_names, row_groups, strict=True))

    def _prepare_untimed_table(
        self, table: Table, free_names: list[str], label_names: dict[str, str]
    ) -> Table:
        """Add any substitute for `condition` to `label_names`, and drop rows such as Mean."""
        for name in free_names:
            if (
                "condition" not in label_names
                and split_unit(name)[0].casefold() in CONDITION_SUBSTITUTES
            ):
                label_names["condition"] = name
                self.notes.append(f"Column {name!r} was read as condition.")
        for name in label_names.values():
            table, notes = drop_summary_rows(table, name)
            self.notes += notes
        return table

    def _select_muscles(self, choice: ColumnChoice, reserved_names: list[str]) -> None:
        """Divide the remaining columns between `_muscles` and `_other_columns`."""
        table, included_keys = self._table, {name.casefold() for name in choice.include}
        reserved_keys = {name.casefold() for name in reserved_names}
        non_muscle_reasons = {}
        for name in table.columns:
            if name.casefold() in reserved_keys:
                continue
            if table.is_text_column(name):
                self._other_columns[name] = np.array(table.get_strings(name))
                self.left_out[name] = "text"
                continue
            self._muscles[name] = values = table.parse_numbers(name)
            self._peaks[name] = compute_peak(values)
            if MAX_MAGNITUDE < self._peaks[name] < np.inf:
                row = int(np.nanargmax(np.abs(values)))
                cause = f"{values[row]:g} in column {name!r} is too large for a measurement"
                raise table.make_row_error(row, cause, "Leave a missing value blank.")
            if name.casefold() in included_keys:
                continue
            reason = _find_non_muscle_reason(name, table.get_unit(name))
            probe = values[:_RAMP_PROBE_ROWS]
            may_be_ramp = reason != LABEL_REASON and not is_muscle_name(name)
            if may_be_ramp and (is_time_title(name) or is_ramp(probe[np.isfinite(probe)])):
                reason = RAMP_REASON
            if reason in (LABEL_REASON, RAMP_REASON):
                self._leave_out(name, reason)
            elif reason and choice.muscles_only:
                non_muscle_reasons[name] = reason
        if not self._muscles:
            raise InputError("has no muscle columns", "Add one column per muscle.", table.path)
        if len(non_muscle_reasons) == len(self._muscles):
            self.notes.append("No column is named like a muscle, so all signals are used.")
        elif choice.muscles_only:
            for name, reason in non_muscle_reasons.items():
                self._leave_out(name, reason)
            self._reject_dominant_columns(included_keys)
        if self.left_out:
            listing = "; ".join(f"{name} ({reason})" for name, reason in self.left_out.items())
            self.notes.append(f"Columns left out: {listing}.")

    def _leave_out(self, name: str, reason: str) -> None:
        self._other_columns[name], self.left_out[name] = self._muscles.pop(name), reason

    def _reject_dominant_columns(self, included_keys: set[str]) -> None:
        """Reject a few columns on a much larger scale, unless they are named like muscles."""
        peaks = {name: self._peaks[name] for name in self._muscles}
        names = sorted(
            (name for name in peaks if 0 < peaks[name] < np.inf),
            key=peaks.__getitem__,
            reverse=True,
        )
        for count in range(1, (len(names) + 2) // 3 if len(names) >= _MIN_SCALE_COLUMNS else 0):
            ratio = peaks[names[count - 1]] / peaks[names[count]]
            for name in names[:count] if ratio >= _MAX_PEAK_RATIO else ():
                if name.casefold() not in included_keys and not is_muscle_name(name):
                    cause = (
                        f"column {name!r} peaks at {peaks[name]:.3g} and most others below "
                        f"{peaks[names[count]]:.3g}, so it may not be a muscle"
                    )
                    remedy = "Leave it out with `exclude=NAME`, or keep it with `include=NAME`."
                    raise InputError(cause, remedy, self._table.path)

    def _number_samples(self, labels: list[Array]) -> Floats:
        """Return each row's index in its trial, for a table without times."""
        codes, _ = _encode_labels(labels)
        starts_run = np.r_[True, np.diff(codes) != 0]
        run_starts, run_indices = np.flatnonzero(starts_run), np.cumsum(starts_run) - 1
        mean_run_length = len(codes) / len(run_starts)
        is_series = False
        if mean_run_length >= _MIN_SERIES_ROWS:
            values = np.nan_to_num(np.array(list(self._muscles.values())), posinf=0, neginf=0)
            means = np.add.reduceat(values, run_starts, axis=1) / np.bincount(run_indices)
            steps = np.diff(values)[:, ~starts_run[1:]]
            variance = np.mean((values - means[:, run_indices]) ** 2)
            is_series = (
                bool(self._trial_names[0])
                or np.mean(steps**2) < 2 * _MAX_SERIES_ROUGHNESS * variance
            )
        self._has_row_per_trial = not is_series
        if is_series:
            self.notes.append("There is no time column: the rows are successive samples.")
            return np.asarray(np.arange(len(codes)) - run_starts[run_indices], float)
        self.notes.append(
            "There is no time column: each row is a trial, with one value per muscle."
        )
        return np.zeros(len(codes))

    def build_trials(self, subject: str, sample_count: int | None) -> SubjectTrials:
        """Return the trials of `subject`, resampled to `sample_count` points if it is given."""
        trials = self._split_trials(self.rows_by_subject[subject])
        if self._has_row_per_trial:
            sample_count = None
        else:
            self._validate_lengths(trials, require_equal=sample_count is None)
            self._reject_unknown_labels(trials)
        columns = self._muscles.values()
        if sample_count is None:
            row_indices, time = np.array(trials), self._time[trials[0]]
            values = np.array([column[row_indices] for column in columns])
        else:
            time = np.linspace(0, 100, sample_count)
            values = np.array(
                [
                    [_resample_trial(column[rows], self._time[rows], time) for rows in trials]
                    for column in columns
                ]
            )
        first_rows = [rows[0] for rows in trials]
        conditions = [
            condition or DEFAULT_CONDITION for condition in self._conditions[first_rows].tolist()
        ]
        trial_names = self._trial_names[first_rows].tolist() if self._trial_names[0] else None
        return SubjectTrials(values, list(self._muscles), conditions, time, trial_names)

    def _split_trials(self, rows: Integers) -> list[Integers]:
        """Split one subject's row indices where a label changes or time does not increase."""
        if self._has_row_per_trial:
            return list(rows[:, None])
        codes, _ = _encode_labels([self._conditions[rows], self._trial_names[rows]])
        if np.count_nonzero(np.diff(codes)) > len(rows) / 2:  # Sorted by time, not by trial.
            order = np.argsort(codes, kind="stable")
            rows, codes = rows[order], codes[order]
        signals = np.array([column[rows[-2:]] for column in (self._time, *self._muscles.values())])
        if len(rows) > 2 and codes[-1] == codes[-2] and (signals[:, 0] == signals[:, 1]).all():
            rows, codes = rows[:-1], codes[:-1]  # OpenSim writes the last row twice.
        starts_trial = (np.diff(codes) != 0) | (np.diff(self._time[rows]) <= 0)
        return np.split(rows, np.flatnonzero(starts_trial) + 1)

    def _validate_lengths(self, trials: list[Integers], *, require_equal: bool) -> None:
        modal_length = Counter(map(len, trials)).most_common(1)[0][0]
        for rows in trials:
            if len(rows) == 1:
                cause = "time does not rise from here, or a label changes: a trial of one sample"
                remedy = (
                    "Sort each trial by time, remove repeated rows, and spell its labels alike."
                )
                raise self._table.make_row_error(rows[0], cause, remedy)
            if require_equal and len(rows) != modal_length:
                condition = self._conditions[rows[0]]
                trial = f"this one of condition {condition!r}" if condition else "this one"
                cause = (
                    f"trials have unequal lengths: {trial} has {len(rows)} samples, "
                    f"and others have {modal_length}"
                )
                remedy = (
                    "Restore any lost rows, or resample all trials to one length with `samples=N`."
                )
                raise self._table.make_row_error(rows[0], cause, remedy)

    def _reject_unknown_labels(self, trials: list[Integers]) -> None:
        """Reject a column such as `participant`: ignoring it would silently pool subjects."""
        for name, cells in (self._other_columns | self._muscles).items():
            is_constant_per_trial = all((cells[rows] == cells[rows[0]]).all() for rows in trials)
            if is_constant_per_trial and len({cells[rows[0]] for rows in trials}) > 1:
                cause = f"column {name!r} tells trials apart, and is not one that kineme knows"
                remedy = (
                    f"Rename it to one of {', '.join(LABEL_COLUMNS)}, or leave it out with "
                    "`exclude=NAME`."
                )
                raise InputError(cause, remedy, self._table.path)


def _read_labels(table: Table, name: str) -> Array:
    """Return a label column as an array of strings; raise `InputError` if it is partly blank."""
    if not name:
        return np.zeros(len(table.line_numbers), "U1")  # Compares faster than objects.
    labels = np.fromiter(table.get_strings(name), object, len(table.line_numbers))
    is_blank = labels == ""
    if is_blank.any() and not is_blank.all() and name not in _OPTIONAL_LABELS:
        row = int(is_blank.argmax())
        raise table.make_row_error(row, f"has no {name}", f"Give every row its {name}.")
    return labels


def _encode_labels(columns: Sequence[Array]) -> tuple[Integers, list[tuple[str, ...]]]:
    """Return an integer code for each row's combination of labels, and the labels of each code."""
    starts_run = np.r_[True, np.any([column[1:] != column[:-1] for column in columns], axis=0)]
    code_by_labels: dict[tuple[str, ...], int] = {}
    run_codes = [
        code_by_labels.setdefault(labels, len(code_by_labels))
        for labels in zip(*(column[starts_run].tolist() for column in columns), strict=True)
    ]
    return np.array(run_codes)[np.cumsum(starts_run) - 1], list(code_by_labels)


def _resample_trial(values: Floats, time: Floats, percentages: Floats) -> Floats:
    """Interpolate `values` linearly at `percentages` of the trial's duration."""
    return np.asarray(np.interp(time[0] + percentages / 100 * (time[-1] - time[0]), time, values))


def drop_summary_rows(
    table: Table, name: str, max_count: float = np.inf
) -> tuple[Table, list[str]]:
    """Remove the rows with a label such as Total, and return the table with any note.

    Parameters
    ----------
    table
        The table.
    name
        The column of labels.
    max_count
        A label that more rows have is not a summary.
    """
    labels = table.get_strings(name)
    summary_labels = [
        label
        for label in sorted(set(labels))
        if is_summary_label(label) and labels.count(label) <= max_count
    ]
    if not summary_labels:
        return table, []
    is_data_row = [label not in summary_labels for label in labels]
    if not any(is_data_row):
        return table, []
    note = f"Rows left out, as summaries: {', '.join(summary_labels)}."
    return table.select_rows(is_data_row), [note]


def is_time_title(title: str) -> bool:
    """Return whether `title` denotes time, a percentage of the cycle, or a sample number."""
    key = "".join(split_words(title.replace("%", " percent ")))
    return is_time_column(*split_unit(title)) or bool(_TIME_SUBSTITUTE.fullmatch(key))


def _find_time_column(table: Table, names: Sequence[str]) -> str | None:
    """Return the column among `names` that is most clearly time, or None."""

    def rank_title(name: str) -> tuple[bool, bool]:
        return name.casefold() != "time", not is_time_column(*split_unit(name))

    for name in sorted(filter(is_time_title, names), key=rank_title):
        if name.casefold() == "time":
            return name
        # A duration or a reaction time in seconds is not the time axis: it does not rise steadily.
        if not table.is_text_column(name):
            steps = np.diff(table.parse_numbers(name))
            if len(steps) and 3 * np.count_nonzero(steps > 0) >= 2 * len(steps):
                return name
    return None


def _find_non_muscle_reason(title: str, unit: str) -> str | None:
    """Return why the `title` or `unit` of a column rules out a muscle, or None."""
    if reason := find_non_emg_reason(split_unit(title)[0] if unit else title, unit):
        return reason
    is_emg = "emg" in title.casefold() or is_muscle_name(title)
    if not is_emg and any(map(_KINEMATIC_WORD.fullmatch, split_words(title))):
        return "not EMG: named as another quantity"
    return None
