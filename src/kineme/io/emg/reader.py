"""The entry point for reading EMG: format dispatch, sampling rates and channel names."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from kineme.errors import InputError, attach_error_source
from kineme.io.column_names import normalize_name
from kineme.io.emg.arrays import Axes
from kineme.io.emg.selection import select_channels
from kineme.io.emg.signals import (
    MAX_CHANNELS,
    MAX_FILE_BYTES,
    MAX_RATE_HZ,
    MIN_RATE_HZ,
    Channel,
    Emg,
    Event,
    are_rectified,
    compute_peak,
    is_valid_rate,
    make_corrupt_emg_error,
    mark_dropouts,
)
from kineme.io.emg.trials import convert_to_trials
from kineme.io.files import validate_input_file
from kineme.io.limits import MAX_MAGNITUDE
from kineme.io.table_buffer import WORKBOOK_SUFFIXES

ARRAY_SUFFIXES = (".mat", ".npy", ".npz")
"""The files that hold named arrays."""

_EMG_SUFFIXES = (".c3d", ".edf", ".bdf", ".mat", ".sto", ".mot", ".anc")
"""The suffixes that always denote EMG."""
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".asc", *WORKBOOK_SUFFIXES)
_RATE_TOLERANCE = 0.01
"""The relative difference allowed between `rate_hz` and the rate that a file states."""


def is_emg_file(path: Path) -> bool:
    """Return whether `path` is an EMG recording, and not camera events or a manifest.

    A table or a NumPy file is identified by its content, and any other file by its suffix.
    """
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        from kineme.io.emg.numpy_files import contains_emg_arrays

        return contains_emg_arrays(path)
    if suffix not in _TABLE_SUFFIXES:
        return suffix in _EMG_SUFFIXES
    from kineme.io.emg.text import contains_signals, detect_emg_layout

    try:
        return contains_signals(detect_emg_layout(path))
    except InputError:
        return suffix in WORKBOOK_SUFFIXES  # No other reader could report what is wrong with it.


def read_emg(
    path: str | PathLike[str],
    channels: Sequence[str] = (),
    rate_hz: float | None = None,
    *,
    need_rate: bool = True,
) -> Emg:
    """Read a recording, select its EMG channels, and set dropouts to NaN.

    Parameters
    ----------
    path
        A C3D, EDF, BDF, MATLAB or NumPy file, a workbook, or a text export.
    channels
        Names, parts of names or glob patterns of the channels to select. By default the EMG
        channels are detected.
    rate_hz
        The sampling rate, for a file that does not state it.
    need_rate
        Whether an unknown sampling rate is an error. If not, it is NaN.

    Raises
    ------
    InputError
        If the file is unreadable or has no EMG, or its rate is unknown or contradicts `rate_hz`.
        Also if it holds several trials, which `read_emg_trials` reads.
    """
    return select_emg(read_signals(path, rate_hz, need_rate=need_rate), channels)


def read_emg_trials(
    source: Any,
    channels: Sequence[str] = (),
    rate_hz: float | None = None,
    *,
    need_rate: bool = True,
    axes: Axes = None,
) -> tuple[Emg, ...]:
    """Read every trial of a file or an array, and select the same EMG channels in each.

    Parameters
    ----------
    source, axes
        As in `read_trial_signals`.
    channels, rate_hz, need_rate
        As in `read_emg`.

    Returns
    -------
    One recording per trial, labelled by its `trial`. A continuous recording is a single trial.
    """
    return select_trial_emg(
        read_trial_signals(source, rate_hz, need_rate=need_rate, axes=axes), channels
    )


def select_trial_emg(trials: Sequence[Emg], channels: Sequence[str] = ()) -> tuple[Emg, ...]:
    """Apply `select_emg` to several trials, choosing the channels from all of them together.

    Parameters
    ----------
    trials
        The result of `read_trial_signals`.
    channels
        As in `read_emg`.
    """
    if len(trials) == 1:
        return (select_emg(trials[0], channels),)
    left_out = select_channels(join_trials(trials), channels).left_out
    return tuple(
        _mark_all_dropouts(
            replace(
                trial,
                channels=tuple(
                    channel for channel in trial.channels if channel.name not in left_out
                ),
                other_channels=tuple(
                    channel for channel in trial.channels if channel.name in left_out
                ),
                left_out=left_out,
            )
        )
        for trial in trials
    )


def join_trials(trials: Sequence[Emg]) -> Emg:
    """Concatenate `trials` for display, with NaN where a trial lacks a channel."""
    if len(trials) == 1:
        return trials[0]
    channels_by_trial = [
        {channel.name: channel for channel in (*trial.channels, *trial.other_channels)}
        for trial in trials
    ]
    examples = {
        name: channel for channels in channels_by_trial for name, channel in channels.items()
    }
    lengths = [
        max(len(channel.values) for channel in channels.values()) for channels in channels_by_trial
    ]
    joined = [
        replace(
            example,
            values=np.concatenate(
                [
                    channels[name].values if name in channels else np.full(length, np.nan)
                    for channels, length in zip(channels_by_trial, lengths, strict=True)
                ]
            ),
            start_s=0.0,
        )
        for name, example in examples.items()
    ]
    events: list[Event] = []
    offset_s = 0.0
    for trial, channels in zip(trials, channels_by_trial, strict=True):
        first_channel = next(iter(channels.values()))
        if is_valid_rate(first_channel.rate_hz):
            shift_s = offset_s - first_channel.start_s
            events += [replace(event, time_s=event.time_s + shift_s) for event in trial.events]
            offset_s += first_channel.duration_s
    left_out = trials[0].left_out
    return replace(
        trials[0],
        channels=tuple(channel for channel in joined if channel.name not in left_out),
        other_channels=tuple(channel for channel in joined if channel.name in left_out),
        events=tuple(events),
        notes=tuple(dict.fromkeys(note for trial in trials for note in trial.notes)),
    )


def summarize_trials(trials: Sequence[Emg]) -> dict[str, Any]:
    """Return the keys that a summary gains for several `trials`: count, lengths and labels."""
    if len(trials) == 1:
        return {}
    lengths = [
        max((len(channel.values) for channel in trial.channels), default=0) for trial in trials
    ]
    return {
        "trials": len(trials),
        "samples_per_trial": sorted({min(lengths), max(lengths)}),
        "conditions": list(dict.fromkeys(filter(None, (emg.trial.condition for emg in trials)))),
        "subjects": list(dict.fromkeys(filter(None, (emg.trial.subject for emg in trials)))),
    }


def select_emg(signals: Emg, channels: Sequence[str] = ()) -> Emg:
    """Select the EMG in the result of `read_signals`, and set its dropouts to NaN.

    Parameters
    ----------
    signals
        A recording with every signal in `channels`.
    channels
        As in `read_emg`.
    """
    return _mark_all_dropouts(select_channels(signals, channels))


def _mark_all_dropouts(emg: Emg) -> Emg:
    marked_channels = tuple(map(mark_dropouts, emg.channels))
    # Channels compare by identity. A run of zeros in an envelope is rest, not a dropout.
    if marked_channels == emg.channels or are_rectified(emg.channels):
        return emg
    return replace(emg, channels=marked_channels)


def read_signals(
    path: str | PathLike[str], rate_hz: float | None = None, *, need_rate: bool = True
) -> Emg:
    """Read every signal of a file with one recording, and give each a unique name.

    Parameters
    ----------
    path, rate_hz, need_rate
        As in `read_emg`.
    """
    first_trial, *other_trials = read_trial_signals(path, rate_hz, need_rate=need_rate)
    if other_trials:
        cause = f"holds {1 + len(other_trials)} trials, where one recording is expected"
        raise InputError(cause, "Export one of them, or read all with `read_emg_trials`.", path)
    return first_trial


def read_trial_signals(
    source: Any, rate_hz: float | None = None, *, need_rate: bool = True, axes: Axes = None
) -> tuple[Emg, ...]:
    """Read every signal of every trial, and give each signal a unique name.

    Parameters
    ----------
    source
        A file as in `read_emg`, or data in memory: an array, a DataFrame with a column per channel,
        a list of either, or a mapping from names to any of these.
    rate_hz, need_rate
        As in `read_emg`.
    axes
        The order of the axes of an array, such as "time,muscle,trial". By default it is inferred.
    """
    if rate_hz is not None and not is_valid_rate(rate_hz):
        cause = (
            f"`rate_hz={rate_hz}` is not a sampling rate from {MIN_RATE_HZ} to {MAX_RATE_HZ:.0f}"
        )
        raise InputError(cause, "Give one in Hz, such as 2000.")
    if not isinstance(source, str | PathLike):
        trials = convert_to_trials(_split_data_frame(source), axes)
        return tuple(_complete_recording(emg, None, rate_hz, need_rate) for emg in trials)
    path = Path(source)
    validate_input_file(path, MAX_FILE_BYTES)
    with attach_error_source(path):
        trials = _read_file(path, axes)
    return tuple(_complete_recording(emg, path, rate_hz, need_rate) for emg in trials)


def _read_file(path: Path, axes: Axes) -> tuple[Emg, ...]:
    """Dispatch on the suffix. Each format's reader is imported on first use."""
    suffix = path.suffix.lower()
    if suffix == ".c3d":
        from kineme.io.emg.c3d import read_c3d

        return (read_c3d(path),)
    if suffix in (".edf", ".bdf"):
        from kineme.io.emg.edf import read_edf

        return (read_edf(path),)
    if suffix not in ARRAY_SUFFIXES:
        from kineme.io.emg.vendors import read_text_emg

        return read_text_emg(path)
    if suffix == ".mat":
        from kineme.io.emg.matlab import load_matlab_variables

        variables, format_name = load_matlab_variables(path), "MATLAB"
    else:
        from kineme.io.emg.numpy_files import load_numpy_variables

        variables, format_name = load_numpy_variables(path), "NumPy"
    if "datastart" in variables:
        from kineme.io.emg.labchart import convert_labchart_workspace

        try:
            return convert_labchart_workspace(variables)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            detail = "its variables do not agree"
            raise make_corrupt_emg_error(path, "a LabChart export", detail) from error
    return tuple(replace(emg, format=format_name) for emg in convert_to_trials(variables, axes))


def _split_data_frame(source: Any) -> Any:
    """Convert a DataFrame with columns for subject, condition or trial to one struct per trial."""
    if not hasattr(source, "columns"):
        return source
    if any(source.index.names):
        source = source.reset_index()
    labels = [
        name for name in source.columns if str(name).casefold() in ("subject", "condition", "trial")
    ]
    if not labels:
        return source
    return {
        "trials": [
            {str(name): rows[name].to_numpy() for name in rows.columns}
            | {str(name): label for name, label in zip(labels, key, strict=True)}
            for key, rows in source.groupby(labels, sort=False, dropna=False)
        ]
    }


def _complete_recording(emg: Emg, path: Path | None, rate_hz: float | None, need_rate: bool) -> Emg:
    """Check the number of signals and their rate, and make their names unique."""
    if not 0 < len(emg.channels) <= MAX_CHANNELS:
        remedy = f"Export 1 to {MAX_CHANNELS} analog channels, one per column."
        raise InputError(f"holds {len(emg.channels)} signals", remedy, path)

    file_rates_hz = [channel.rate_hz for channel in emg.channels if is_valid_rate(channel.rate_hz)]
    if rate_hz and file_rates_hz:
        if not any(math.isclose(rate_hz, rate, rel_tol=_RATE_TOLERANCE) for rate in file_rates_hz):
            cause = f"is sampled at {max(file_rates_hz):g} Hz, not at {rate_hz:g} Hz"
            raise InputError(cause, "Leave out `rate_hz=`.", path)
    elif need_rate and not rate_hz and not file_rates_hz:
        remedy = "Give it in Hz with `rate_hz=`, or add a `time` column in seconds."
        error = emg.rate_error or InputError("does not state its sampling rate", remedy)
        raise InputError(error.cause, error.remedy, path)
    channels = [_apply_default_rate(channel, rate_hz) for channel in emg.channels]
    notes = list(emg.notes)
    for index, channel in enumerate(channels):
        if MAX_MAGNITUDE < compute_peak(channel.values) < np.inf:
            values = np.where(np.abs(channel.values) > MAX_MAGNITUDE, np.nan, channel.values)
            channels[index] = replace(channel, values=values)
            notes.append(f"{channel.name}: values beyond {MAX_MAGNITUDE:g} are treated as missing.")
    return replace(emg, channels=_deduplicate_names(channels), notes=tuple(notes), source=path)


def _apply_default_rate(channel: Channel, rate_hz: float | None) -> Channel:
    """Give `rate_hz` to a channel without a rate, whose `start_s` is then still in samples."""
    if is_valid_rate(channel.rate_hz):
        return channel
    start_s = channel.start_s / rate_hz if rate_hz else 0.0
    return replace(channel, rate_hz=rate_hz or math.nan, start_s=start_s)


def _deduplicate_names(channels: list[Channel]) -> tuple[Channel, ...]:
    """Normalize the names, number the unnamed channels, and append #2, #3... to repeated names."""
    name_counts: Counter[str] = Counter()
    renamed_channels = []
    for index, channel in enumerate(channels):
        name = " ".join(normalize_name(channel.name).split())
        name = name or f"channel {index + 1}"
        name_counts[name.casefold()] += 1
        count = name_counts[name.casefold()]
        renamed_channels.append(replace(channel, name=name if count == 1 else f"{name} #{count}"))
    return tuple(renamed_channels)
