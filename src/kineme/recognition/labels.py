"""Class labels and grades: validation, ordering and integer encoding.

A class is a label, or for graded exercises a pair of label and grade.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.errors import InputError
from kineme.io.dataset import Example, Label

_GRADE_SCALES = (
    ("none", "partial", "half", "full", "complete"),
    ("bad", "poor", "fair", "good", "excellent"),
    ("none", "low", "medium", "high"),
    ("none", "normal", "mild", "moderate", "severe"),
)
"""The ordinal scales whose words are recognized as grades, each in ascending order."""
_ZERO_WIDTH_SPACES = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


class ClassLabel(NamedTuple):
    """The identity of one class.

    Parameters
    ----------
    label
        The movement or exercise.
    grade
        How well it is performed, or None if the label has no grades.
    """

    label: Label
    grade: Label | None

    def __str__(self) -> str:
        return str(self.label) if self.grade is None else f"{self.label} / {self.grade}"


def normalize_name(name: object) -> str:
    """Return `name` as text in which letter case and invisible differences do not matter."""
    return _normalize_spacing(str(name)).casefold()


def unify_spellings(
    examples: Sequence[Example], known_classes: Iterable[ClassLabel] = ()
) -> list[Example]:
    """Give one spelling to labels, and to grades, that look alike.

    They may differ in the kind and number of spaces, in zero-width characters, or in how accents
    are encoded. A name that has no such variant is unchanged.

    Parameters
    ----------
    examples
        Labelled clips.
    known_classes
        Classes whose spelling takes precedence. Otherwise the plainest spelling does.
    """
    names = {name for example in examples for name in (example.label, example.grade)}
    texts = sorted(
        (name for name in names if isinstance(name, str)),
        key=lambda text: (text != _normalize_spacing(text), text),
    )
    known_texts = [name for names in known_classes for name in names if isinstance(name, str)]
    spellings = {_normalize_spacing(text): text for text in reversed(known_texts + texts)}

    def respell(name: Label | None) -> Label | None:
        return spellings[_normalize_spacing(name)] if isinstance(name, str) else name

    return [
        replace(example, label=respell(example.label), grade=respell(example.grade))
        for example in examples
    ]


def encode_labels(names: Sequence[object]) -> Integers:
    """Return an integer from 0 for each of `names`, equal where `normalize_name` is equal."""
    return np.unique([normalize_name(name) for name in names], return_inverse=True)[1]


def get_example_classes(examples: Iterable[Example]) -> list[ClassLabel]:
    """Return the class of each of `examples` that has a label."""
    return [
        ClassLabel(example.label, example.grade)
        for example in examples
        if example.label is not None
    ]


def get_unique_classes(classes: Iterable[ClassLabel]) -> list[ClassLabel]:
    """Validate the classes of a data set, and return each once, sorted by label and grade.

    Parameters
    ----------
    classes
        The class of each clip.

    Raises
    ------
    InputError
        If labels mix text and numbers, two names differ only in case or spacing, a label is
        graded in only some clips, or there is no class.
    """
    unique_classes = set(classes)
    _validate_classes(unique_classes)
    grades = sort_grades(grade for _, grade in unique_classes) or []

    def get_sort_key(class_label: ClassLabel) -> tuple[Label, int, str]:
        label, grade = class_label
        return label, grades.index(grade) if grade in grades else -1, str(class_label)

    return sorted(unique_classes, key=get_sort_key)


def sort_grades(grades: Iterable[Label | None]) -> list[Label] | None:
    """Return the unique grades in ascending order, or None if they have no known order.

    Parameters
    ----------
    grades
        Numbers, or words from one of the recognized scales. None is ignored.

    Examples
    --------
    >>> sort_grades(["Full", "none", "partial"]), sort_grades(["10", "2"]), sort_grades("ab")
    (['none', 'partial', 'Full'], ['2', '10'], None)
    """
    unique_grades = {grade for grade in grades if grade is not None}
    for scale in _GRADE_SCALES:
        if all(str(grade).casefold() in scale for grade in unique_grades):
            return sorted(
                unique_grades, key=lambda grade: (scale.index(str(grade).casefold()), str(grade))
            )
    try:
        return sorted(unique_grades, key=lambda grade: (float(grade), str(grade)))
    except ValueError:
        return None


def get_class_indices(
    clip_classes: Iterable[ClassLabel], classes: Sequence[ClassLabel]
) -> Integers:
    """Return the index in `classes` of each of `clip_classes`, with shape (clips,)."""
    index_by_class = {class_label: index for index, class_label in enumerate(classes)}
    return np.array([index_by_class[class_label] for class_label in clip_classes])


def get_label_indices(classes: Sequence[ClassLabel]) -> Integers:
    """Return the index of the label of each of `classes`, in order of first appearance."""
    index_by_label: dict[Label, int] = {}
    return np.array([index_by_label.setdefault(label, len(index_by_label)) for label, _ in classes])


def sum_by_label(probabilities: Floats, classes: Sequence[ClassLabel]) -> Floats:
    """Sum class probabilities over the grades of each label, giving shape (clips, labels).

    Parameters
    ----------
    probabilities
        Shape (clips, classes).
    classes
        The class of each column.
    """
    label_indices = get_label_indices(classes)
    sums = np.zeros((len(probabilities), label_indices.max() + 1))
    np.add.at(sums.T, label_indices, probabilities.T)
    return sums


def select_best_class(
    probabilities: Floats, classes: Sequence[ClassLabel], label_indices: Integers | None = None
) -> Integers:
    """Return the class index of the most probable grade within one label, for each clip.

    Parameters
    ----------
    probabilities
        Shape (clips, classes).
    classes
        The class of each column.
    label_indices
        The label to select within, with shape (clips,). By default, the most probable label.
    """
    if label_indices is None:
        label_indices = sum_by_label(probabilities, classes).argmax(axis=1)
    is_within_label = get_label_indices(classes) == label_indices[:, None]
    return np.asarray(np.where(is_within_label, probabilities, -1).argmax(axis=1))


def _validate_classes(classes: set[ClassLabel]) -> None:
    labels = {label for label, _ in classes}
    text_labels = {label for label in labels if isinstance(label, str)}
    if text_labels and text_labels != labels:
        text_label, numeric_label = min(text_labels), min(labels - text_labels, key=str)
        raise InputError(
            f"the labels mix text and numbers, such as {text_label!r} and {numeric_label!r}",
            "Use one or the other throughout.",
        )
    _reject_ambiguous_names(labels)
    _reject_ambiguous_names({grade for _, grade in classes if grade is not None})
    graded_labels = {label for label, grade in classes if grade is not None}
    ungraded_labels = {label for label, grade in classes if grade is None}
    if partly_graded_labels := graded_labels & ungraded_labels:
        raise InputError(
            f"only some clips of {min(partly_graded_labels, key=str)!r} have a grade",
            "Grade all or none of them.",
        )
    if not classes:
        raise InputError("there is no class", "Give each clip a label.")


def _normalize_spacing(text: str) -> str:
    """Compose accents, drop zero-width spaces, and make each run of whitespace one plain space."""
    visible_text = unicodedata.normalize("NFC", text).translate(_ZERO_WIDTH_SPACES)
    return " ".join(visible_text.split())


def _reject_ambiguous_names(names: set[Label]) -> None:
    """Raise `InputError` if two of `names` are equal after normalization."""
    name_by_normalized: dict[str, Label] = {}
    for name in sorted(names, key=repr):
        first_name = name_by_normalized.setdefault(normalize_name(name), name)
        if first_name != name:
            raise InputError(
                f"{first_name!r} and {name!r} would be two classes", "Spell them alike."
            )
