"""Comparison of candidate segments with the training examples, which is cheap and comes first.

A penalty is on the scale of a classifier's `acceptance_margin`, from which it is subtracted. The
weights were chosen on the development data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.frames.motion import MIN_CHANGE_COUNT, MotionTiming
from kineme.recognition.labels import ClassLabel
from kineme.recognition.model import Model
from kineme.segmentation.proposals import MIN_STROKE_M, CandidateSegment
from kineme.segmentation.sequences import (
    compute_arm_shares,
    compute_end_distances,
    mirror_flow_sequences,
    mirror_path_sequences,
)
from kineme.segmentation.templates import MotionTemplate, PoseTemplate, Templates
from kineme.segmentation.warping import compute_warped_distances

_MAX_TEMPLATE_COUNT, _MIN_TEMPLATES_PER_CLASS = 600, 4
"""A larger model is represented by an even sample of each class."""

_TYPICAL_FLOW_DISTANCE, _FLOW_WEIGHT = 0.089, 0.25
"""The warped distance to the nearest example that has no penalty, and the penalty per log ratio."""
_NEUTRAL_BODY_DISTANCE, _NEUTRAL_ARM_DISTANCE, _PATH_WEIGHT = 0.6, 0.1, 0.9
"""The distances between keypoint paths that have no penalty, and the penalty per unit. A similar
path of the whole body is strong evidence. One of the arms is not, as most gestures raise them."""
_MAX_WHOLE_BODY_ARM_SHARE = 0.5
_END_DISTANCE_WEIGHT = 1.2
"""On the squared difference of `compute_end_distances`. Half a repetition is far from a whole."""
_MIN_AMPLITUDE_RATIO, _AMPLITUDE_WEIGHT = 0.5, 0.6
"""Keypoints that move less than this fraction of their class are penalized per log ratio."""
_END_MOTION_WEIGHT = 0.3
_PACE_TOLERANCE = 0.2
"""The log ratio by which a duration may differ from the expected one without a penalty."""
_SHORTNESS_WEIGHT, _SLOWNESS_WEIGHT, _MAX_PACE_PENALTY = 0.3, 0.25, 0.2
_MAX_DURATION_RATIO = 3.0
"""A segment may last from a third of its class's duration to three times that."""
_MAX_HOLD_S = 3.0
"""The time by which it may last longer still."""
_MAX_HISTORY_S = 60.0


class Matches(NamedTuple):
    """The result of `ExampleMatcher.match_segments`. Both arrays have shape (segments, classes).

    Parameters
    ----------
    penalties
        The evidence against a segment being one whole repetition of a class. It is about 0 for a
        typical one, and infinite if the duration rules it out.
    log_duration_ratios
        The logarithm of the segment's duration over the class's.
    """

    penalties: Floats
    log_duration_ratios: Floats


class ExampleMatcher:
    """Matches segments to the templates of a model's training clips, by time warping.

    For a model that was stored without templates, only durations and boundaries are compared.

    Parameters
    ----------
    model
        The trained model.
    side
        "left" mirrors the stream.

    Attributes
    ----------
    classes
        The classes that show movement.
    durations_s, amplitudes, repetition_counts
        The medians of those fields of `Templates`, shape (classes,). Without templates, the
        durations are those of the clips' motion, and the amplitudes are 0.
    motion_durations_s
        The median time of one repetition with its faint beginning and end, shape (classes,).
    is_whole_body
        Whether keypoints show that a class moves mainly more than the arms, shape (classes,).
    uses_keypoints
        Whether segments must come from keypoints.
    has_templates
        Whether the model has templates.

    Raises
    ------
    InputError
        If none of the model's training clips shows movement.
    """

    def __init__(self, model: Model, side: str | None) -> None:
        records, recipe = model.training_set.records, model.pipeline.recipe
        self.uses_keypoints = recipe.tracking is not None
        template_type = PoseTemplate if self.uses_keypoints else MotionTemplate
        names = [name for name, item in recipe.templates.items() if isinstance(item, template_type)]
        self.has_templates = bool(names)
        is_moving = np.array([record.motion >= MIN_CHANGE_COUNT for record in records])
        durations_s = np.array([MotionTiming(*record.timing).moving_s for record in records])
        if names:
            templates = Templates.from_stored(model.training_set.templates[names[0]])
            is_moving &= templates.amplitudes >= (MIN_STROKE_M if self.uses_keypoints else 0)
        else:
            zeros = np.zeros(len(records))
            templates = Templates(zeros, durations_s, zeros, zeros + 1)
        if not is_moving.any():
            raise InputError(
                f"none of the model's {len(records)} training clips shows movement",
                "Train it on movements.",
            )
        rows_by_class: dict[ClassLabel, list[int]] = {}
        for row in np.flatnonzero(is_moving).tolist():
            rows_by_class.setdefault(records[row].target_class, []).append(row)
        self.classes = list(rows_by_class)
        self.durations_s, self.amplitudes, self.repetition_counts, self.motion_durations_s = (
            np.array([np.median(values[rows]) for rows in rows_by_class.values()])
            for values in (*templates[1:], durations_s / templates.repetition_counts)
        )

        self.is_whole_body = np.zeros(len(self.classes), bool)
        if names and self.uses_keypoints:
            arm_shares = compute_arm_shares(templates.sequences)
            medians = [np.median(arm_shares[rows]) for rows in rows_by_class.values()]
            self.is_whole_body = np.less(medians, _MAX_WHOLE_BODY_ARM_SHARE)

        max_count = max(_MIN_TEMPLATES_PER_CLASS, _MAX_TEMPLATE_COUNT // len(self.classes))
        groups = [rows[:: -(-len(rows) // max_count)] for rows in rows_by_class.values()]
        self._class_starts = np.cumsum([0, *map(len, groups[:-1])])
        self._sequences = templates.sequences[np.concatenate(groups)]
        if side == "left" and names and not self.uses_keypoints:
            self._sequences = mirror_flow_sequences(self._sequences)

    @property
    def max_duration_s(self) -> float:
        """The duration of the longest segment worth proposing."""
        return min(
            _MAX_HISTORY_S, _MAX_DURATION_RATIO * float(self.durations_s.max()) + _MAX_HOLD_S
        )

    def match_segments(self, segments: Sequence[CandidateSegment], log_pace: float) -> Matches:
        """Compare segments with every class.

        Parameters
        ----------
        segments
            At least one segment.
        log_pace
            The logarithm of the expected duration of a movement over that of its class.
        """
        durations_s = np.array(
            [[item.core_s if self.has_templates else item.duration_s] for item in segments]
        )
        log_ratios = np.log(np.maximum(durations_s, 1e-3) / np.maximum(self.durations_s, 1e-3))
        shortness = np.maximum(0, log_pace - log_ratios - _PACE_TOLERANCE)
        slowness = np.maximum(0, log_ratios - log_pace - _PACE_TOLERANCE)
        penalties = _SHORTNESS_WEIGHT * shortness + _SLOWNESS_WEIGHT * slowness
        is_too_short = durations_s < self.durations_s / _MAX_DURATION_RATIO
        is_too_long = durations_s > _MAX_DURATION_RATIO * self.durations_s + _MAX_HOLD_S
        is_possible = ~(is_too_short | is_too_long)
        if self.has_templates and (rows := np.flatnonzero(is_possible.any(axis=1)).tolist()):
            penalties = np.minimum(penalties, _MAX_PACE_PENALTY)
            penalties[rows] += self._compare_shapes([segments[row] for row in rows])
        penalties += [[_END_MOTION_WEIGHT * segment.end_motion_ratio] for segment in segments]
        return Matches(np.where(is_possible, penalties, np.inf), log_ratios)

    def _compare_shapes(self, segments: Sequence[CandidateSegment]) -> Floats:
        """Return the penalties (segments, classes) for the distance to each nearest example."""
        queries = np.array([segment.sequence for segment in segments])
        distances = compute_warped_distances(queries, self._sequences)
        if not self.uses_keypoints:
            distances = np.minimum.reduceat(distances, self._class_starts, axis=1)
            # A near-copy of an example is no better evidence than a good match.
            ratios = np.maximum(distances / _TYPICAL_FLOW_DISTANCE, 0.25)
            return np.asarray(_FLOW_WEIGHT * np.log(ratios))
        # The pose descriptors take either side, and a side view may be from either side too.
        mirrored = compute_warped_distances(mirror_path_sequences(queries), self._sequences)
        neutral_distances = np.interp(
            compute_arm_shares(self._sequences),
            [0, 1],
            [_NEUTRAL_BODY_DISTANCE, _NEUTRAL_ARM_DISTANCE],
        )
        end_differences = np.subtract.outer(*map(compute_end_distances, (queries, self._sequences)))
        penalties = _PATH_WEIGHT * (np.minimum(distances, mirrored) - neutral_distances)
        penalties += _END_DISTANCE_WEIGHT * end_differences**2
        shape_penalties = np.minimum.reduceat(penalties, self._class_starts, axis=1)
        amplitudes = np.array([[segment.amplitude + 1e-6] for segment in segments])
        smallness = np.maximum(0, np.log(_MIN_AMPLITUDE_RATIO * self.amplitudes / amplitudes))
        return np.asarray(shape_penalties + _AMPLITUDE_WEIGHT * smallness)
