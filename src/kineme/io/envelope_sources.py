"""Conversion of DataFrames, and of trials read from arrays, to the table of envelopes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import find_standard_name, normalize_name
from kineme.io.emg.arrays import Axes, parse_axes
from kineme.io.emg.signals import Emg, is_valid_rate
from kineme.io.envelope_table import (
    CONDITION_SUBSTITUTES,
    DEFAULT_CONDITION,
    LABEL_COLUMNS,
    ColumnChoice,
    is_time_title,
)
from kineme.io.table import Table, standardize_names

Targets: TypeAlias = dict[str, tuple[float, ...]]
"""The coordinates of the target of each condition."""

_Columns: TypeAlias = dict[str, Sequence[str] | Floats]


def convert_data_frame(frame: Any, choice: ColumnChoice, axes: Axes) -> Table:
    """Convert a pandas DataFrame with a column, or else a row, per muscle.

    Parameters
    ----------
    frame
        The data. A named index counts as columns, and an unnamed one of fractions as time.
        Without times or labels, the rows are the samples of one trial.
    choice
        The columns that the user named, which keep their titles.
    axes
        "muscle,time" for a row per muscle. By default that is assumed only if the columns are
        numbered, and either the rows have names or there are more columns than rows.
    """
    if not frame.size:
        raise InputError(f"the DataFrame has the shape {frame.shape}", "Pass one with data.")
    has_named_rows = frame.index.nlevels == 1 and frame.index.dtype.kind not in "iufm"
    is_wide = frame.columns.dtype.kind in "iuf" and (has_named_rows or frame.shape[1] > len(frame))
    axis_names = parse_axes(axes)
    if axis_names[0] == "muscle" if axis_names else is_wide:
        frame = frame.T
    if frame.columns.dtype.kind in "iuf":
        frame = frame.set_axis([f"m{index + 1}" for index in range(frame.shape[1])], axis=1)
    if frame.index.dtype.kind == "m":
        frame = frame.set_axis(frame.index.total_seconds())
    keys = [str(name).casefold() for name in frame.columns]
    has_labels = has_named_rows or any(
        dtype.kind not in "iuf"
        or find_standard_name(key, LABEL_COLUMNS)
        or key in CONDITION_SUBSTITUTES
        or is_time_title(key)
        for key, dtype in zip(keys, frame.dtypes, strict=True)
    )
    if not any(frame.index.names) and "time" not in keys:
        if frame.index.dtype.kind == "f":
            frame = frame.rename_axis("time")
        elif "time" in axis_names or is_wide or not (axis_names or has_labels):
            frame = frame.assign(time=np.arange(len(frame)))
    if any(frame.index.names):
        frame = frame.reset_index(
            [name for name in frame.index.names if name not in (None, *frame.columns)]
        )
    selected_keys = [name.casefold() for name in (*choice.exclude, *choice.include)]
    titles = [normalize_name(str(name)) for name in frame.columns]
    names, notes = standardize_names(titles, LABEL_COLUMNS, None, selected_keys)
    columns: _Columns = {}
    for name, (_, series) in zip(names, frame.items(), strict=True):
        if series.dtype.kind in "iuf" and name.casefold() not in LABEL_COLUMNS:
            columns[name] = series.to_numpy(float, na_value=np.nan)
        else:
            cells = zip(series.tolist(), series.isna().tolist(), strict=True)
            columns[name] = ["" if is_missing else str(cell) for cell, is_missing in cells]
    return Table(None, columns, range(1, len(frame) + 1), ",", notes=tuple(notes), row_noun="row")


def convert_trials(
    trials: Sequence[Emg], choice: ColumnChoice
) -> tuple[Table, Targets, dict[str, str]]:
    """Stack trials as the rows of a table.

    Parameters
    ----------
    trials
        The result of `read_trial_signals`.
    choice
        With `muscles_only`, only the signals of a variable named EMG are kept, if there is one.

    Returns
    -------
    The table, the targets if every condition has one, and the reason for each signal that it lacks.
    """
    channels = {channel.name: channel for emg in trials for channel in emg.channels}
    selected_keys = {name.casefold() for name in (*choice.exclude, *choice.include)}
    emg_names = {name for name, channel in channels.items() if "emg" in channel.device.casefold()}
    left_out = {
        name: "not in the EMG variable"
        for name in channels
        if emg_names
        and name not in emg_names
        and name.casefold() not in selected_keys
        and choice.muscles_only
    }
    signals = [
        {channel.name: channel for channel in emg.channels if channel.name not in left_out}
        for emg in trials
    ]
    lengths, times = [], []
    for trial_signals in signals:
        counts = Counter(len(channel.values) for channel in trial_signals.values())
        length = counts.most_common(1)[0][0] if counts else 0
        lengths.append(length)
        times.append(np.arange(length, dtype=float))
        for name, channel in trial_signals.items():
            if len(channel.values) != length:
                left_out[name] = (
                    f"it has {len(channel.values)} samples, and the others have {length}"
                )
            elif is_valid_rate(channel.rate_hz):
                times[-1] = channel.start_s + np.arange(length) / channel.rate_hz

    def repeat_labels(labels: Sequence[str]) -> list[str]:
        repeated: list[str] = np.repeat(np.array(labels, dtype=object), lengths).tolist()
        return repeated

    conditions = [emg.trial.condition or DEFAULT_CONDITION for emg in trials]
    columns: _Columns = {
        "subject": repeat_labels([emg.trial.subject for emg in trials]),
        "condition": repeat_labels(conditions),
        "trial": repeat_labels(
            [emg.trial.name or str(index + 1) for index, emg in enumerate(trials)]
        ),
    }
    if max(lengths) > 1:
        columns["time"] = np.concatenate(times)
    for name in channels:
        if name not in left_out:
            parts = zip(signals, lengths, strict=True)
            columns[name] = np.concatenate(
                [
                    part[name].values if name in part else np.full(length, np.nan)
                    for part, length in parts
                ]
            )
    targets = {
        condition: emg.trial.target for condition, emg in zip(conditions, trials, strict=True)
    }
    has_targets = len({len(target) for target in targets.values()}) == 1 and all(targets.values())
    notes = tuple(dict.fromkeys(note for emg in trials for note in emg.notes))
    table = Table(
        trials[0].source, columns, range(1, sum(lengths) + 1), ",", notes=notes, row_noun="sample"
    )
    return table, targets if has_targets else {}, left_out
