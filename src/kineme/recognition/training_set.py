"""What a model retains of its training clips: enough to refit it, and no paths or names."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.frames.motion import MIN_CHANGE_COUNT, MULTIPLE_SUBJECTS_WARNING
from kineme.io.dataset import Example
from kineme.parts import stored_keys
from kineme.recognition.extraction import FeatureSet, stack_features, stack_templates
from kineme.recognition.labels import (
    ClassLabel,
    encode_labels,
    get_class_indices,
    get_label_indices,
    normalize_name,
)
from kineme.recognition.pipeline import ClipFeatures
from kineme.recognition.splits import merge_groups
from kineme.recognition.subject_codes import SubjectEncoder

_REST_FRACTION_OF_MEDIAN = 0.05
"""A class is a rest class below this fraction of the median motion of all classes."""
_REST_FRACTION_OF_LABEL = 0.25
"""A grade is a rest class below this fraction of the motion of its label's most active grade."""
_REST_GRADES = ("none", "0")


@stored_keys(
    clip_id="clip_id",
    recording_id="recording_id",
    subject_code="subject_code",
    motion="motion",
    has_multiple_subjects="two_movers",
    timing="timing",
    target_class="taught_as",
)
class TrainingRecord(NamedTuple):
    """The metadata of one training clip.

    Parameters
    ----------
    clip_id
        The result of `compute_clip_id`, which distinguishes the clips of one recording.
    recording_id
        The digest of the whole recording.
    subject_code
        The result of `SubjectEncoder.encode_name`, or None if the subject is unknown.
    motion
        The clip's `SceneDiagnostics.change_count`.
    has_multiple_subjects
        Whether the scene check detected a second moving region.
    timing
        The fields of `MotionTiming`, in seconds. Live recognition takes durations from them.
    target_class
        The label and grade of the clip.
    """

    clip_id: str
    recording_id: str
    subject_code: int | None
    motion: int
    has_multiple_subjects: bool
    timing: list[float]
    target_class: ClassLabel


@dataclass(frozen=True)
class TrainingSet:
    """Unique training clips in a canonical order, so that a model is independent of input order.

    Parameters
    ----------
    records
        The metadata of each clip, sorted by clip ID and class.
    descriptors
        The features by descriptor name, each with shape (records, features).
    templates
        The templates by name, each with shape (records, ...).
    subject_key_ids
        The `SubjectEncoder.key_id` of each key that made subject codes. It is empty for the unkeyed
        codes of formats 1 and 2.
    """

    records: list[TrainingRecord]
    descriptors: dict[str, Floats]
    templates: dict[str, Floats] = field(default_factory=dict)
    subject_key_ids: tuple[int, ...] = ()

    @classmethod
    def from_features(cls, feature_set: FeatureSet) -> Self:
        """Build a training set from the labelled clips of `feature_set`, dropping duplicates."""
        examples = feature_set.examples
        has_subjects = any(example.subject is not None for example in examples)
        encoder = SubjectEncoder.from_user_key() if has_subjects else None
        records = [
            _build_record(example, features, encoder)
            for example, features in zip(examples, feature_set.features, strict=True)
        ]
        indices = _get_canonical_indices(records)
        features = [feature_set.features[index] for index in indices]
        return cls(
            [records[index] for index in indices],
            stack_features(features),
            stack_templates(features),
            (encoder.key_id,) if encoder else (),
        )

    def __add__(self, other: Self) -> Self:
        first, second = self.with_keyed_codes(), other.with_keyed_codes()
        records = first.records + second.records
        indices = _get_canonical_indices(records)

        def join(arrays: dict[str, Floats], others: dict[str, Floats]) -> dict[str, Floats]:
            return {name: np.concatenate([arrays[name], others[name]])[indices] for name in arrays}

        return type(self)(
            [records[index] for index in indices],
            join(self.descriptors, other.descriptors),
            join(self.templates, other.templates),
            tuple(sorted({*first.subject_key_ids, *second.subject_key_ids})),
        )

    def select_records(self, indices: Sequence[int]) -> Self:
        """Return the training set of the records at `indices`, which are in ascending order."""
        return replace(
            self,
            records=[self.records[index] for index in indices],
            descriptors={name: values[indices] for name, values in self.descriptors.items()},
            templates={name: values[indices] for name, values in self.templates.items()},
        )

    @property
    def has_comparable_codes(self) -> bool:
        """Whether all subject codes have one key, so that a subject has only one code."""
        return len(self.subject_key_ids) < 2

    def with_keyed_codes(self) -> Self:
        """Return this set with any unkeyed subject codes, of formats 1 and 2, keyed."""
        if self.subject_key_ids or all(record.subject_code is None for record in self.records):
            return self
        encoder = SubjectEncoder.from_user_key()
        records = [
            record
            if record.subject_code is None
            else record._replace(subject_code=encoder.encode_name_hash(record.subject_code))
            for record in self.records
        ]
        return replace(self, records=records, subject_key_ids=(encoder.key_id,))

    def get_class_indices(self, classes: Sequence[ClassLabel]) -> Integers:
        """Return the index in `classes` of each record's class."""
        return get_class_indices((record.target_class for record in self.records), classes)

    def get_groups(self) -> Integers:
        """Return a group per record, which is equal for records of one subject or recording.

        The groups do not depend on the key of the subject codes. Without comparable codes, any
        split might have a subject on both sides, so every group is -1.
        """
        if not self.has_comparable_codes:
            return np.full(len(self.records), -1)
        subjects = [
            record.clip_id if record.subject_code is None else record.subject_code
            for record in self.records
        ]
        recording_ids = [record.recording_id for record in self.records]
        return merge_groups(encode_labels(subjects), encode_labels(recording_ids))


@dataclass(frozen=True)
class ClassStatistics:
    """Statistics of each class's training clips, which decide the warnings for a new clip.

    Parameters
    ----------
    classes
        The classes, in the order of the other fields.
    label_indices
        The index of each class's label.
    median_motions
        The median `TrainingRecord.motion` of each class.
    has_multiple_subjects
        Whether most clips of each class show a second moving region.
    """

    classes: Sequence[ClassLabel]
    label_indices: Integers
    median_motions: Floats
    has_multiple_subjects: list[bool]

    @classmethod
    def from_records(cls, records: Sequence[TrainingRecord], classes: Sequence[ClassLabel]) -> Self:
        """Compute the statistics of each of `classes` from the training `records`."""
        records_by_class: dict[ClassLabel, list[TrainingRecord]] = {key: [] for key in classes}
        for record in records:
            records_by_class[record.target_class].append(record)
        median_motions, has_multiple_subjects = [], []
        for class_records in records_by_class.values():
            median_motions.append(np.median([record.motion for record in class_records]))
            flagged_count = sum(record.has_multiple_subjects for record in class_records)
            has_multiple_subjects.append(2 * flagged_count > len(class_records))
        return cls(
            classes, get_label_indices(classes), np.array(median_motions), has_multiple_subjects
        )

    def is_rest(self, class_index: int) -> bool:
        """Return whether a clip without motion is a valid example of the class at `class_index`.

        That holds for a class with almost no motion, for a grade with far less motion than another
        of its label, and for the grade "none" or 0 unless it is the most active of its label.
        """
        is_same_label = self.label_indices == self.label_indices[class_index]
        max_label_motion = self.median_motions[is_same_label].max()
        threshold = max(
            MIN_CHANGE_COUNT,
            _REST_FRACTION_OF_MEDIAN * np.median(self.median_motions),
            _REST_FRACTION_OF_LABEL * max_label_motion,
        )
        grade = self.classes[class_index].grade
        if grade is not None and normalize_name(grade) in _REST_GRADES:
            threshold = max(threshold, max_label_motion)
        return bool(self.median_motions[class_index] < threshold)


def compute_clip_id(example: Example, features: ClipFeatures) -> str:
    """Return a digest of a clip's recording, interval, box and side.

    Model files store it and `update_model` compares it, so the hashed text must never change.

    Parameters
    ----------
    example
        Supplies the interval, box and side.
    features
        Supplies the digest of the recording.
    """
    clip = example.clip
    bounds = [float(value) for value in (clip.start_s, clip.end_s, *(clip.box or ()))]
    return _hash_text(f"{features.recording_id} {bounds} {clip.side == 'left'}")


def _build_record(
    example: Example, features: ClipFeatures, encoder: SubjectEncoder | None
) -> TrainingRecord:
    assert example.label is not None
    subject_code = None
    if encoder and example.subject is not None:
        subject_code = encoder.encode_name(example.subject)
    return TrainingRecord(
        clip_id=compute_clip_id(example, features),
        recording_id=features.recording_id,
        subject_code=subject_code,
        motion=features.scene.change_count,
        has_multiple_subjects=MULTIPLE_SUBJECTS_WARNING in features.scene.warnings,
        timing=list(features.scene.timing),
        target_class=ClassLabel(example.label, example.grade),
    )


def _get_canonical_indices(records: Sequence[TrainingRecord]) -> list[int]:
    """Return the first index of each pair of clip ID and class, sorted by that pair."""
    first_index_by_key: dict[tuple[str, str], int] = {}
    for index, record in enumerate(records):
        first_index_by_key.setdefault((record.clip_id, repr(record.target_class)), index)
    return [first_index_by_key[key] for key in sorted(first_index_by_key)]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
