"""EMG as named variables, as in a MATLAB workspace: its signals, with their rate, time and names.

A variable is an array, a string, a list (a cell array) or a dictionary (a struct). A struct array
is a dictionary of lists.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import split_words
from kineme.io.emg.signals import MAX_CHANNELS, Channel, Emg
from kineme.io.emg.time_base import (
    TimeBase,
    estimate_time_base,
    get_rate_error,
    is_time_column,
    parse_time_unit,
)

Variables: TypeAlias = dict[str, Any]

# The names of metadata variables, case-folded and without underscores.
_RATE_KEY = re.compile(r"(emg)?(fs|sr|srate|fsamp\w*|(sampl\w*)?(rate|freq|frequency))(emg)?(hz)?")
_NAMES_KEY = re.compile(
    r"\w*(labels?|names?|lst|list|channels|chans|muscles?|headers?|titles?|columns)|textdata"
)
_OTHER_NAMES_KEY = re.compile(r"subj|patient|particip|file|trial|cond|target|task|event|marker")
_UNITS_KEY = re.compile(r"(emg)?units?")
_TIME_KEY = re.compile(r"\w*times?(vec(tor)?|axis|stamps?)?|t(t|vec|axis|emg)")

_MIN_SIGNAL_SAMPLES = 32
"""A shorter array is metadata."""


@dataclass(frozen=True, eq=False)
class SignalMatrix:
    """A variable whose axes are already known.

    Parameters
    ----------
    values
        Shape (signal, sample), of any length.
    """

    values: Floats


def convert_variables(variables: Variables) -> Emg:
    """Return every numeric vector and matrix of one trial's `variables` as channels."""
    pairs = list(_iter_channels(variables, "", {}))
    channels, time_bases = tuple(pair[0] for pair in pairs), [pair[1] for pair in pairs]
    notes = tuple(dict.fromkeys(time_base.note for time_base in time_bases if time_base.note))
    return Emg(channels, notes=notes, rate_error=get_rate_error(time_bases))


def normalize_key(key: str) -> str:
    """Return the variable name `key` case-folded and without underscores."""
    return key.casefold().replace("_", "")


def is_time_key(key: str) -> bool:
    """Return whether the variable name `key` denotes a vector of times."""
    return is_time_column(key) or bool(_TIME_KEY.fullmatch(normalize_key(key)))


def is_names_key(key: str) -> bool:
    """Return whether the variable name `key` denotes the names of channels."""
    key = normalize_key(key)
    return bool(_NAMES_KEY.fullmatch(key)) and not _OTHER_NAMES_KEY.search(key)


def is_numeric_array(value: Any) -> bool:
    """Return whether `value` is an array of real numbers with at least one element."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 0


def list_name_counts(scope: Variables) -> set[int]:
    """Return the length of each list of channel names in `scope`."""
    return {
        len(value)
        for key, value in scope.items()
        if is_names_key(key)
        and isinstance(value, list | np.ndarray)
        and getattr(value, "ndim", 1) == 1
        and all(isinstance(item, str) for item in value)
    }


def count_signals(key: str, value: Any) -> int:
    """Return the number of signals in the variable `key`, whose `value` may be a struct."""
    if isinstance(value, dict):
        return sum(count_signals(*item) for item in value.items())
    if is_time_key(key) or _RATE_KEY.fullmatch(normalize_key(key)):
        return 0
    return len(_split_signals(value))


def _iter_channels(
    struct: Variables, struct_name: str, outer_scope: Variables
) -> Iterator[tuple[Channel, TimeBase]]:
    """Yield the channels of a struct recursively. Its metadata shadows that of outer structs."""
    scope = struct | {key: value for key, value in outer_scope.items() if key not in struct}
    for key, value in struct.items():
        if isinstance(value, dict):
            yield from _iter_channels(value, key, scope)
            continue
        if not count_signals(key, value):
            continue
        signals = _split_signals(value, list_name_counts(scope))
        if len(signals) > MAX_CHANNELS:
            cause = f"{key} has {len(signals)} channels, and the limit is {MAX_CHANNELS}"
            raise InputError(cause, "Save fewer.")
        base_name = struct_name if struct_name and key.casefold() in ("data", "values") else key
        sorted_scope = _sort_by_relevance(scope, key)
        names = _name_signals(sorted_scope, base_name, len(signals))
        units = _find_metadata(sorted_scope, _UNITS_KEY, len(signals), str)
        rates_hz = _find_metadata(sorted_scope, _RATE_KEY, len(signals), float)
        time_columns = {
            name: signal
            for name, signal in zip(names, signals, strict=True)
            if is_time_column(name)
        }
        for index, (name, signal) in enumerate(zip(names, signals, strict=True)):
            if name in time_columns:
                continue
            rate_hz = rates_hz[index] if rates_hz else math.nan
            time_base = _find_time_base(time_columns or sorted_scope, index, len(signal), rate_hz)
            values = np.where(np.isfinite(signal), signal, np.nan).astype(float, copy=False)
            channel = Channel(
                name,
                time_base.fill_gaps(values),
                time_base.rate_hz,
                units[index] if units else "",
                time_base.start_s,
                f"{struct_name} {key}",
            )
            yield channel, time_base


def _sort_by_relevance(scope: Variables, signal_key: str) -> Variables:
    """Put first the variables named after `signal_key`, and drop those of other signals."""

    def get_stem(key: str) -> str:
        return "".join(split_words(key)[:1])

    stem = get_stem(signal_key)
    other_stems = tuple(
        other_stem
        for key, value in scope.items()
        if len(other_stem := get_stem(key)) > 2
        and not stem.startswith(other_stem)
        and not isinstance(value, dict)
        and count_signals(key, value) > 1
    )
    keys = [key for key in scope if not normalize_key(key).startswith(other_stems)]
    keys.sort(key=lambda key: (stem not in key.casefold(), "emg" not in key.casefold()))
    return {key: scope[key] for key in keys}


def _split_signals(value: Any, name_counts: set[int] | None = None) -> list[Floats]:
    """Split a matrix or a cell array of vectors. Time is the longer axis, unless that has names."""
    if isinstance(value, SignalMatrix):
        return list(value.values)
    if isinstance(value, list):
        return [signal for item in value for signal in _split_signals(item)]
    if (
        not is_numeric_array(value)
        or value.ndim > 2
        or max(value.shape, default=0) < _MIN_SIGNAL_SAMPLES
    ):
        return []
    matrix = np.atleast_2d(value)
    if matrix.shape[0] > matrix.shape[1]:
        matrix = matrix.T
    if name_counts and 1 < len(matrix) not in name_counts and matrix.shape[1] in name_counts:
        matrix = matrix.T
    return list(matrix)


def _name_signals(scope: Variables, base_name: str, signal_count: int) -> list[str]:
    """Return the names in `scope`, or numbered ones. A single name may be the patient's."""
    if signal_count == 1:
        return [base_name]
    for key in filter(is_names_key, scope):
        names = _find_metadata({key: scope[key]}, _NAMES_KEY, signal_count, str)
        if len(set(names)) > 1:
            return [name.strip() for name in names]
    return [f"{base_name} {index + 1}" for index in range(signal_count)]


def _find_metadata(
    scope: Variables, key_pattern: re.Pattern[str], signal_count: int, item_type: type
) -> list[Any]:
    """Return one item per signal from the first matching variable, or []."""
    accepted_types = str if item_type is str else (int, float, np.number)
    for key, value in scope.items():
        if isinstance(value, dict) or not key_pattern.fullmatch(normalize_key(key)):
            continue
        if isinstance(value, np.ndarray):
            items = list(np.ravel(value))
        else:
            items = list(value) if isinstance(value, list) else [value]
        if len(items) == 1:
            items *= signal_count
        if len(items) == signal_count and all(isinstance(item, accepted_types) for item in items):
            return [item_type(item) for item in items]
    return []


def _find_time_base(
    scope: Variables, signal_index: int, sample_count: int, declared_rate_hz: float
) -> TimeBase:
    """Use a time variable of the signal's length or, failing that, the declared rate."""
    for key in filter(is_time_key, scope):
        value = scope[key]
        time_vectors = (
            [value] if is_numeric_array(value) and value.ndim == 1 else _split_signals(value)
        )
        if time_vectors and len(time_vectors[0]) == sample_count > 1:
            times = time_vectors[min(signal_index, len(time_vectors) - 1)].astype(float)
            time_base = estimate_time_base(times, parse_time_unit(key)[1], declared_rate_hz)
            if not time_base.rate_error or math.isnan(declared_rate_hz):
                return time_base
    return TimeBase(declared_rate_hz)
