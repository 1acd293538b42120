"""The DVS128 Gesture dataset, as IBM or Tonic stores it."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kineme.errors import InputError
from kineme.io.clips import Clip
from kineme.io.examples import Dataset, Example, scan_clip_directory
from kineme.io.files import find_entry, read_text
from kineme.io.table import read_table

DVS_GESTURE_LABELS = (
    "hand_clapping", "right_hand_wave", "left_hand_wave", "right_arm_clockwise",
    "right_arm_counter_clockwise", "left_arm_clockwise", "left_arm_counter_clockwise",
    "arm_roll", "air_drums", "air_guitar", "other_gestures",
)  # fmt: skip
"""The labels of classes 1 to 11 of DVS128 Gesture (Amir et al. 2017)."""

_TONIC_TRAIN, _TONIC_TEST = "ibmgesturetrain", "ibmgesturetest"
TRAIN_LIST_NAME, _TEST_LIST_NAME = "trials_to_train.txt", "trials_to_test.txt"
_COLUMNS = ("class", "starttime_usec", "endtime_usec")
_OTHER_CLASS = 11
_REMEDY = "Unpack the dataset again."


class _GestureInterval(NamedTuple):
    """One row of a DVS128 Gesture label table. Times are on the camera's clock."""

    class_number: int
    start_s: float
    end_s: float
    is_end_corrected: bool


def read_dvs_gesture(root: Path, class_count: int) -> Dataset | None:
    """Return the official training set with the test set as `held_out`, or None for other data.

    Parameters
    ----------
    root
        The dataset's directory, its parent, or one of Tonic's two splits.
    class_count
        11 for all clips, or 10 to omit "other_gestures" and each recording's second arm roll.
    """
    is_tonic_split = root.resolve().name.lower() in (_TONIC_TRAIN, _TONIC_TEST)
    for directory in filter(None, (root, find_entry(root, "dvsgesture"))):
        if (directory / TRAIN_LIST_NAME).is_file():
            read_split: Callable[[Path, int], Dataset] = _read_ibm_split
            train_path, test_path = directory / TRAIN_LIST_NAME, directory / _TEST_LIST_NAME
            break
        if is_tonic_split or (train_directory := find_entry(directory, _TONIC_TRAIN)):
            read_split = _read_tonic_split
            train_path = root if is_tonic_split else train_directory or root
            test_path = find_entry(train_path.resolve().parent, _TONIC_TEST) or train_path
            break
    else:
        return None
    if class_count not in (10, 11):
        cause = f"has 10 or 11 classes, not {class_count}"
        raise InputError(cause, "Use `classes=10` or `classes=11`.", directory)
    train = read_split(train_path, class_count)
    if test_path.resolve() == train_path.resolve():
        return train
    test = read_split(test_path, class_count)
    note = f"The {len(test.examples)} clips of its official test set are never used for training."
    return replace(train, held_out=test, notes=(*train.notes, *test.notes, note))


def _read_tonic_split(directory: Path, class_count: int) -> Dataset:
    """Read a directory of `userNN_light/K.npy`, where K is the class from 0."""
    clip_names, ignored_names = scan_clip_directory(directory)
    examples = []
    for name in clip_names:
        match = re.fullmatch(r"(user\d+)\w*/(10|\d)\.npy", name)
        if match is None:
            ignored_names.append(name)
        elif int(match[2]) < class_count:
            label = DVS_GESTURE_LABELS[int(match[2])]
            examples.append(Example(Clip(directory / name), name, label, subject=match[1]))
    if not examples:
        raise InputError("has no clip such as user01_led/0.npy", _REMEDY, directory)
    layout = f"DVS128 Gesture's {directory.resolve().name}, as Tonic stores it"
    return Dataset(examples, layout, ignored=tuple(ignored_names))


def _read_ibm_split(list_path: Path, class_count: int) -> Dataset:
    """Read the recordings that `list_path` names, each with its own label table."""
    examples, notes, table_paths = [], [], []
    for name in dict.fromkeys(read_text(list_path).split()):
        match = re.fullmatch(r"(user\d+)\w*\.aedat", name)
        if match is None:
            cause = f"lists {name[:60]!r}, which is not the name of a recording"
            raise InputError(cause, _REMEDY, list_path)
        table_path = list_path.with_name(name.replace(".aedat", "_labels.csv"))
        table_paths.append(table_path)
        seen_classes = set()
        for class_number, start_s, end_s, is_end_corrected in _read_gesture_intervals(table_path):
            if is_end_corrected:
                notes.append(
                    f"{table_path.name}: class {class_number} was ended where the next begins."
                )
            is_extra = class_number == _OTHER_CLASS or class_number in seen_classes
            seen_classes.add(class_number)
            if class_count == 10 and is_extra:
                continue
            clip = Clip(list_path.with_name(name), start_s, end_s, own_clock=True)
            label = DVS_GESTURE_LABELS[class_number - 1]
            examples.append(Example(clip, f"{name} from {start_s:g} s", label, subject=match[1]))
    if not examples:
        raise InputError("lists no recording", _REMEDY, list_path)
    layout = f"DVS128 Gesture's {list_path.name}"
    return Dataset(examples, layout, notes=tuple(notes), other_files=(list_path, *table_paths))


def _read_gesture_intervals(path: Path) -> list[_GestureInterval]:
    """Read a label table. An impossible end time is replaced by the next gesture's start."""
    table = read_table(path, _COLUMNS)
    class_numbers, starts_us, ends_us = (table.parse_numbers(n).tolist() for n in _COLUMNS)
    valid_classes = range(1, len(DVS_GESTURE_LABELS) + 1)
    rows = zip(class_numbers, starts_us, ends_us, strict=True)
    intervals = []
    for row_index, (class_number, start_us, end_us) in enumerate(rows):
        next_start_us = min((other for other in starts_us if other > start_us), default=math.inf)
        is_end_corrected = not start_us < end_us <= next_start_us
        if is_end_corrected:
            end_us = next_start_us
        if class_number not in valid_classes or not 0 <= start_us < end_us < math.inf:
            cause = "is not a class from 1 to 11 with a start and an end"
            raise table.make_row_error(row_index, cause, _REMEDY)
        intervals.append(
            _GestureInterval(int(class_number), start_us / 1e6, end_us / 1e6, is_end_corrected)
        )
    return intervals
