"""Splitting of named variables into trials: 3-D arrays, struct arrays, and a field per trial."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kineme.errors import InputError
from kineme.io.column_names import normalize_name, split_words
from kineme.io.emg.arrays import Axes, orient_array, parse_axes
from kineme.io.emg.names import is_muscle_name, split_side
from kineme.io.emg.signals import Emg, TrialLabels
from kineme.io.emg.variables import (
    SignalMatrix,
    Variables,
    convert_variables,
    count_signals,
    is_names_key,
    is_numeric_array,
    is_time_key,
    list_name_counts,
    normalize_key,
)

# The names of variables, case-folded and without underscores.
_CONDITION_KEY = re.compile(
    r"(conditions?|cond|tasks?|directions?|movements?|class)(names?|ids?|labels?)?"
)
_TARGET_KEY = re.compile(
    r"(targets?|targ|tgt)(pos(itions?)?|xyz?|ids?|index|idx|num(ber)?|names?)?"
)
_SUBJECT_KEY = re.compile(r"(subjects?|subj|participants?)(ids?|no|num(ber)?)?")
_SUBJECT_NAME = re.compile(r"(s|p|sub|subj|subject|participant|patient)s?\d+")
_TRIAL_WORD = re.compile(r"(trial|cycle|stride|rep|repetition|block|cond|condition|target|task)s?")
_SIGNAL_KIND = re.compile(
    r"emg|eeg|ecg|acc|gyr|imu|mag$|force|grf|torque|kin|angle|pos|vel|marker|raw|filt|rect$|env"
    r"|rms|norm|mean|std|sensor|chan|device|grid|analog|data|values|signal"
)
_MAX_TARGET_COORDINATES = 6


class _Trial(NamedTuple):
    variables: Variables
    labels: TrialLabels


def convert_to_trials(data: Any, axes: Axes = None) -> tuple[Emg, ...]:
    """Split variables into trials, each with every signal in `channels`.

    Parameters
    ----------
    data
        A mapping from names to variables, or one variable: an array or a list of arrays.
    axes
        The order of the axes of the array, or of each trial's matrix. By default it is inferred.

    Returns
    -------
    One recording per trial, with a note on how the trials were read. Without trials, one recording.

    Raises
    ------
    InputError
        If the axes are ambiguous or do not match `axes`.
    """
    variables = _normalize_variable(data if isinstance(data, Mapping) else {"emg": data})
    splitter = _TrialSplitter(parse_axes(axes))
    trials = list(splitter.iter_trials(_Trial(variables, TrialLabels())))
    if splitter.axes and not splitter.has_applied_axes:
        cause = f"has no array of EMG with the {len(splitter.axes)} axes that `axes=` names"
        raise InputError(cause, "Name each axis of one trial's matrix, or of the whole array.")
    recordings = []
    for trial in trials:
        emg = convert_variables(trial.variables)
        labels = _read_trial_labels(trial) if len(trials) > 1 else TrialLabels()
        recordings.append(replace(emg, trial=labels, notes=(*splitter.notes, *emg.notes)))
    return tuple(emg for emg in recordings if emg.channels) or tuple(recordings[:1])


class _TrialSplitter:
    """Replaces one collection of trials at a time by each of its elements, recursively."""

    def __init__(self, axes: tuple[str, ...]) -> None:
        self.axes = axes
        self.has_applied_axes = False
        self.notes: dict[str, None] = {}

    def iter_trials(self, trial: _Trial) -> Iterator[_Trial]:
        """Yield the trials within `trial`, or `trial` itself if it has none."""
        parts = self._split_struct(trial.variables, "", {})
        if parts is None:
            yield trial
            return
        for variables, labels in parts:
            outer = trial.labels
            labels = TrialLabels(
                "/".join(filter(None, (outer.name, labels.name))),
                "/".join(filter(None, (outer.condition, labels.condition))),
                labels.subject or outer.subject,
            )
            yield from self.iter_trials(_Trial(variables, labels))

    def _split_struct(self, struct: Variables, name: str, outer: Variables) -> list[_Trial] | None:
        """Return a copy of `struct` for each trial of its first collection, or None."""
        scope = outer | struct
        keys = sorted(struct, key=lambda key: "emg" not in key.casefold())
        if not _is_struct_array(struct) and (parts := self._split_fields(struct, name)) is not None:
            return parts
        if (parts := _split_lists(struct, name)) is not None:
            self.notes[f"Each of the {len(parts)} elements of {name or keys[0]} is a trial."] = None
            return parts
        for key in keys:
            value = struct[key]
            if isinstance(value, dict):
                if (parts := self._split_struct(value, key, scope)) is not None:
                    return [
                        _Trial(_select_trial(struct, index, len(parts)) | {key: variables}, labels)
                        for index, (variables, labels) in enumerate(parts)
                    ]
            elif self._needs_orientation(key, value, struct):
                return self._split_array(struct, key, scope)
        return None

    def _needs_orientation(self, key: str, value: Any, struct: Variables) -> bool:
        """Return whether a variable has trials, or is the matrix that `axes` describes."""
        if not is_numeric_array(value) or is_time_key(key) or _is_label_key(key):
            return False
        if any(isinstance(other, SignalMatrix) for other in struct.values()):
            return False
        has_emg = any(
            "emg" in name.casefold() and count_signals(name, struct[name]) for name in struct
        )
        if has_emg and "emg" not in key.casefold():  # Such as the positions of markers.
            return False
        is_largest = all(
            value.size >= other.size for other in filter(is_numeric_array, struct.values())
        )
        is_main = is_largest or "emg" in key.casefold()
        return is_main and (value.ndim > 2 or value.ndim == len(self.axes) > 0)

    def _split_array(self, struct: Variables, key: str, scope: Variables) -> list[_Trial]:
        """Split the array `struct[key]` along its trial axes."""
        lengths = {
            "time": {max(value.shape, default=0) for name, value in scope.items()
                     if is_time_key(name) and is_numeric_array(value)},
            "muscle": list_name_counts(scope),
            "trial": {length for name, value in scope.items() if _is_label_key(name)
                      for length in _get_lengths(value)},
        }  # fmt: skip
        values, description = orient_array(struct[key], key, self.axes, lengths)
        self.has_applied_axes = True
        if len(self.notes) < 2:  # Trials of different lengths would each add a note.
            self.notes[f"{key} was read as {description}."] = None
        others = [
            name for name, value in struct.items() if name != key and getattr(value, "ndim", 0) > 2
        ]
        if others:
            self.notes[f"Other arrays were not read: {', '.join(others)}."] = None
        condition_count, trial_count = values.shape[:2]
        parts = []
        for condition, index in np.ndindex(condition_count, trial_count):
            if condition_count > 1:
                variables = _select_trial(struct, condition, condition_count)
                has_labels = any(map(_is_label_key, struct))
                labels = TrialLabels(str(index + 1), "" if has_labels else str(condition + 1))
            else:
                variables = _select_trial(struct, index, trial_count)
                labels = TrialLabels(str(index + 1) if trial_count > 1 else "")
            parts.append(_Trial(variables | {key: SignalMatrix(values[condition, index])}, labels))
        return parts

    def _split_fields(self, struct: Variables, name: str) -> list[_Trial] | None:
        """Split a struct with a field per trial, or with a matrix of trials per muscle."""
        keys = [
            key
            for key, value in struct.items()
            if not _is_label_key(key) and _count_nested_signals(key, value) > 1
        ]
        numbered_keys = [key for key in keys if key[-1:].isdigit()]
        keys = numbered_keys if 2 * len(numbered_keys) > len(keys) > 2 else keys
        if len(keys) < 2:
            return None
        if all(is_numeric_array(struct[key]) and struct[key].ndim == 2 for key in keys) and (
            set(self.axes) == {"time", "trial"}
            or (not self.axes and 2 * sum(map(is_muscle_name, keys)) > len(keys))
        ):
            return self._split_muscle_fields(struct, keys)
        if not _are_trial_names(keys, name, struct[keys[0]]):
            return None
        displayed_keys = ", ".join(keys[:3]) + (
            f" and {len(keys) - 3} more" if len(keys) > 3 else ""
        )
        if _SUBJECT_NAME.fullmatch(normalize_key(keys[0])):
            self.notes[f"Each of {len(keys)} fields is a subject."] = None
        else:
            self.notes[f"The fields {displayed_keys} hold the trials."] = None
        rest = {key: value for key, value in struct.items() if key not in keys}
        stems = [_strip_trial_number(key) for key in keys]
        parts = []
        for index, (key, stem) in enumerate(zip(keys, stems, strict=True)):
            labels = TrialLabels(key, stem if len(set(stems)) > 1 else "")
            if _SUBJECT_NAME.fullmatch(normalize_key(key)):
                labels = TrialLabels(subject=key)
            elif len(set(stems)) == 1 and re.match("(?i)cond|targ|task|dir|speed", stem):
                labels = TrialLabels(key, key)
            field_name = "trial" if isinstance(struct[key], dict) else "emg"
            variables = _select_trial(rest, index, len(keys)) | {field_name: struct[key]}
            parts.append(_Trial(variables, labels))
        return parts

    def _split_muscle_fields(self, struct: Variables, keys: list[str]) -> list[_Trial]:
        """Split fields that each hold one muscle, with a row or a column per trial."""
        shapes = {struct[key].shape for key in keys}
        if len(shapes) > 1:
            raise InputError(
                f"the muscles {', '.join(keys)} differ in shape", "Give them one shape."
            )
        ((row_count, column_count),) = shapes
        axes = self.axes or (("time", "trial") if row_count > column_count else ("trial", "time"))
        arrays = {key: orient_array(struct[key], key, axes, {}) for key in keys}
        self.has_applied_axes = True
        values, description = arrays[keys[0]]
        self.notes[f"Each of the {len(keys)} fields is a muscle, with {description}."] = None
        trial_count = values.shape[1]
        return [
            _Trial(
                _select_trial(struct, index, trial_count)
                | {key: SignalMatrix(array.values[0, index]) for key, array in arrays.items()},
                TrialLabels(str(index + 1)),
            )
            for index in range(trial_count)
        ]


def _normalize_variable(value: Any) -> Any:
    """Convert mappings to dictionaries, and a list of structs to a struct of lists."""
    if hasattr(value, "columns"):  # A pandas DataFrame.
        return {str(name): value[name].to_numpy() for name in value.columns}
    if isinstance(value, Mapping):
        return {str(key): _normalize_variable(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items = [_normalize_variable(item) for item in value]
    if items and all(isinstance(item, dict) for item in items):
        keys = dict.fromkeys(key for item in items for key in item)
        return {key: [item.get(key) for item in items] for key in keys}
    return items


def _count_nested_signals(key: str, value: Any) -> int:
    """Like `count_signals`, but an array with more than two axes counts as several signals."""
    if isinstance(value, dict):
        return sum(_count_nested_signals(*item) for item in value.items())
    if isinstance(value, list):
        return sum(_count_nested_signals(key, item) for item in value)
    return (
        min(value.shape) + 1
        if is_numeric_array(value) and value.ndim > 2
        else count_signals(key, value)
    )


def _is_struct_array(struct: Variables) -> bool:
    """Tell a struct array from a struct with a cell array of trials per condition."""
    if not all(isinstance(value, list) and value for value in struct.values()):
        return False
    return any(
        _SIGNAL_KIND.search(normalize_key(key)) or _count_nested_signals(key, value[0]) < 2
        for key, value in struct.items()
    )


def _split_lists(struct: Variables, name: str) -> list[_Trial] | None:
    """Split a struct array or cell array whose elements are trials, not single channels."""
    counts = {
        key: count
        for key, value in struct.items()
        if isinstance(value, list)
        and len(value) > 1
        and (count := max(_count_nested_signals(key, item) for item in value))
    }
    if not counts:
        return None
    main_key = max(counts, key=lambda key: ("emg" in key.casefold(), counts[key]))
    trial_count = len(struct[main_key])
    has_channel_fields = sum(not _SIGNAL_KIND.search(normalize_key(key)) for key in counts) > 1
    has_channel_fields |= len({_strip_trial_number(key) for key in counts}) < len(counts)
    if counts[main_key] == 1 and not (has_channel_fields or _TRIAL_WORD.fullmatch(name.casefold())):
        return None
    is_struct_array = all(
        isinstance(value, list) and len(value) == trial_count for value in struct.values()
    )
    parts = []
    for index in range(trial_count):
        variables = _select_trial(struct, index, trial_count)
        for key, value in struct.items():
            # In a cell array's scope, a list of strings of the same length names the channels.
            if isinstance(value, list) and len(value) == trial_count:
                is_names = is_names_key(key) and counts[main_key] == trial_count
                if not (is_names and isinstance(value[0], str)) and (
                    is_struct_array or key in counts or is_time_key(key)
                ):
                    variables[key] = value[index]
        label = str(index + 1)
        is_subject = _SUBJECT_KEY.fullmatch(normalize_key(name))
        parts.append(
            _Trial(variables, TrialLabels(subject=label) if is_subject else TrialLabels(label))
        )
    return parts


def _are_trial_names(keys: Sequence[str], struct_name: str, example: Any) -> bool:
    """Return whether fields are named like trials, not like sensors or kinds of signal."""
    if _TRIAL_WORD.fullmatch(struct_name.casefold()) or all(
        _TRIAL_WORD.search(key.casefold()) and re.search(r"\d", key) for key in keys
    ):
        return True
    if all(split_side(key)[1] for key in keys) or any(map(is_muscle_name, keys)):
        return False
    if any(_SIGNAL_KIND.search(normalize_key(key)) for key in keys):
        # emg_walk and emg_run are trials, but emg and acc are not, nor emg_raw and emg_env.
        residues = [re.sub("emg|data", "", normalize_key(key)) for key in keys]
        return all(residues) and not any(map(_SIGNAL_KIND.search, residues))
    return not isinstance(example, dict) or any(
        _count_nested_signals(key, value) > (1 if _SIGNAL_KIND.search(normalize_key(key)) else 0)
        for key, value in example.items()
    )


def _strip_trial_number(key: str) -> str:
    """Return `walk` for `walk_03`, `walk3` or `emg_walk_trial3`."""
    stem = re.sub(r"(?i)[\W_]*(trial|rep)?[\W_]*\d+$", "", key)
    return re.sub(r"(?i)^emg[\W_]+", "", stem)


def _is_label_key(key: str) -> bool:
    key = normalize_key(key)
    return any(pattern.fullmatch(key) for pattern in (_CONDITION_KEY, _TARGET_KEY, _SUBJECT_KEY))


def _get_lengths(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else getattr(value, "shape", ())


def _select_trial(struct: Variables, index: int, trial_count: int) -> Variables:
    """Replace each variable that has one label per trial by the label of trial `index`."""
    selected = dict(struct)
    for key in filter(_is_label_key, struct):
        lengths = _get_lengths(struct[key])
        if trial_count > 1 and trial_count in lengths:
            value = struct[key]
            selected[key] = value[index] if lengths[0] == trial_count else value[..., index]
    return selected


def _read_trial_labels(trial: _Trial) -> TrialLabels:
    """Complete the labels of a trial from its variables for condition, target and subject."""

    def iter_values(struct: Variables, pattern: re.Pattern[str]) -> Iterator[Any]:
        for key, value in struct.items():
            if isinstance(value, dict):
                yield from iter_values(value, pattern)
            elif pattern.fullmatch("".join(split_words(key))):
                yield value

    def find_label(pattern: re.Pattern[str]) -> str:
        for value in iter_values(trial.variables, pattern):
            item = value.item() if getattr(value, "size", 0) == 1 else value
            if isinstance(item, str | int | float):
                return f"{item:.10g}" if isinstance(item, float) else normalize_name(str(item))
        return ""

    position = next(
        (
            tuple(value.astype(float).tolist())
            for value in filter(is_numeric_array, iter_values(trial.variables, _TARGET_KEY))
            if value.ndim == 1 and 1 < len(value) <= _MAX_TARGET_COORDINATES
        ),
        (),
    )
    target = find_label(_TARGET_KEY) or " ".join(
        f"{value + 0:.4g}" for value in np.round(position, 9)
    )
    labels = trial.labels
    condition = "/".join(filter(None, (find_label(_CONDITION_KEY) or labels.condition, target)))
    return TrialLabels(labels.name, condition, labels.subject or find_label(_SUBJECT_KEY), position)
