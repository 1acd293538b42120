"""Acceptance of candidate segments: is one of them a complete movement of a trained class?

The segments that best match a training example are brought to that example's pace and classified.
One is accepted if its open-set score exceeds the penalty of the match. The constants were chosen on
the development data.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kineme.arrays import Floats
from kineme.frames.motion import (
    MIN_CHANGE_COUNT,
    MOVING_CAMERA_WARNING,
    MULTIPLE_SUBJECTS_WARNING,
    NO_PERSON_WARNING,
    TOO_DARK_WARNING,
    MotionTiming,
)
from kineme.io.limits import MAX_CLIP_S, MIN_CLIP_S
from kineme.io.recordings import AnyRecording, Box, Recording
from kineme.recognition.labels import ClassLabel
from kineme.recognition.live.matching import ExampleMatcher
from kineme.recognition.live.open_set import OpenSetScorer
from kineme.recognition.model import Model, Prediction
from kineme.recognition.pipeline import PERSON_LOST_WARNING
from kineme.runtime.blas import limit_blas_threads
from kineme.segmentation.proposals import (
    CandidateSegment,
    MotionMinimumSegmenter,
    Segmenter,
    TurningPointSegmenter,
)
from kineme.segmentation.samples import Obstacle, Retiming, StreamSample, build_recording
from kineme.segmentation.sequences import STEP_COUNT
from kineme.segmentation.warping import compute_warped_distances

_MAX_PENALTY = 0.3
"""A segment with a higher penalty is rejected without being classified."""
_MAX_ATTEMPT_COUNT, _MAX_RANK_GAP = 2, 0.18
"""How many segments of one boundary are classified, and how far behind the first they may rank."""
_START_MOTION_WEIGHT = 0.27
"""Motion just before a segment lowers its rank. It is no evidence against a trained class."""
_MIN_SCORE = -0.06
"""The least open-set score, less the penalty, of an accepted segment."""
_PACE_UPDATE_RATE = 0.25
"""The weight of each counted movement in the expected pace."""
_RETIMING_STEP = math.log(2) / 3
"""Durations are corrected by whole steps of this log ratio. Less is normal among training clips."""
_PACE_BIAS = 0.2
"""The log ratio by which the pace seems too fast, as first strokes are accepted for the whole."""
_EXPECTED_END_FRACTION = 0.95
"""Of its class's duration at the expected pace: how long a movement that goes on is waited for."""
_MAX_LOOP_COUNT = 4
_MAX_PADDING_S = 1.5
"""The most idle time that is added on each side of a segment."""
_NEGLIGIBLE_ENERGY_RATIO = 0.02
"""Of the peak energy of the faintest class. Less is sway, and not unknown movement."""
_LOGISTIC_SLOPE, _LOGISTIC_MIDPOINT = 8, -0.15
"""The logistic function from a score to the probability that a movement is of a trained class."""

_OBSTACLE_BY_WARNING = {
    TOO_DARK_WARNING: Obstacle.TOO_DARK,
    NO_PERSON_WARNING: Obstacle.NOBODY_IN_VIEW,
    PERSON_LOST_WARNING: Obstacle.SUBJECT_LOST,
    MOVING_CAMERA_WARNING: Obstacle.CAMERA_MOVES,
    MULTIPLE_SUBJECTS_WARNING: Obstacle.SECOND_MOVER,
}


class SegmentResult(NamedTuple):
    """A segment that is a movement, or that could not be assessed.

    Parameters
    ----------
    segment
        The candidate.
    prediction
        Its class. The confidence includes the probability that the movement is in-distribution.
    obstacle
        None if the segment is accepted, and otherwise why `prediction` is unreliable.
    log_duration_ratio
        The logarithm of the segment's duration over that of its class.
    expected_end_s
        The stream time at which a movement of its class would end.
    """

    segment: CandidateSegment
    prediction: Prediction
    obstacle: Obstacle | None = None
    log_duration_ratio: float = 0.0
    expected_end_s: float = 0.0


class SegmentClassifier:
    """Selects and classifies candidate segments. It follows the pace, so use one per stream.

    Parameters
    ----------
    model
        The trained model.
    side
        "left" mirrors every segment.

    Attributes
    ----------
    max_duration_s
        The duration of the longest segment worth proposing.

    Raises
    ------
    InputError
        If none of the model's training clips shows movement.
    """

    def __init__(self, model: Model, side: str | None) -> None:
        self._model, self._side = model, side
        self._matcher = ExampleMatcher(model, side)
        self._scorer = OpenSetScorer(model)
        self.max_duration_s = self._matcher.max_duration_s
        records = model.training_set.records
        timings = [item.timing for item in records if item.target_class in self._matcher.classes]
        self._median_timing = MotionTiming(*np.median(timings, axis=0).tolist())
        self._min_energy = 0.0
        if not self._matcher.uses_keypoints:
            self._min_energy = _NEGLIGIBLE_ENERGY_RATIO * float(self._matcher.amplitudes.min())
        self._log_pace = 0.0

    def create_segmenter(self) -> Segmenter:
        """Return a new source of the candidates that this classifier takes."""
        if self._matcher.uses_keypoints:
            return TurningPointSegmenter(self.max_duration_s)
        return MotionMinimumSegmenter(self.max_duration_s)

    def is_negligible(self, sample: StreamSample) -> bool:
        """Return whether the motion of `sample` is far fainter than any trained movement."""
        return sample.energy < self._min_energy

    def is_continuation(self, segment: CandidateSegment, counted_until_s: float) -> bool:
        """Return whether `segment` is a later stroke of the movement that was counted last.

        A model without templates may accept each stroke as a whole movement. With templates, an
        accepted segment is whole, so one that lies mostly before `counted_until_s` is a fast one.
        """
        midpoint_s = (segment.core_start_s + segment.core_end_s) / 2
        return not self._matcher.has_templates and midpoint_s < counted_until_s

    def warm_up(self, recording: Recording) -> None:
        """Run the compiled code of every step on `recording`, which need show nobody."""
        sequences = np.zeros((1, STEP_COUNT, 1), np.float32)
        compute_warped_distances(sequences, sequences)
        self._model.pipeline.extract_recording_features(recording, box=Box(0, 0, *recording.size))

    @limit_blas_threads()
    def classify_candidates(
        self, candidates: Sequence[CandidateSegment], box: Box | None
    ) -> SegmentResult | None:
        """Return the candidate that is a movement or has an obstacle, or None if all are unknown.

        Parameters
        ----------
        candidates
            Alternative segments from one `Segmenter.push`. It may be empty.
        box
            The subject's box, in source pixels.
        """
        if not candidates:
            return None
        penalties, log_ratios = self._matcher.match_segments(candidates, self._log_pace)
        best_penalties = penalties.min(axis=1)
        ranks = best_penalties + [_START_MOTION_WEIGHT * c.start_motion_ratio for c in candidates]
        for row in np.argsort(ranks, kind="stable")[:_MAX_ATTEMPT_COUNT].tolist():
            if best_penalties[row] > _MAX_PENALTY or ranks[row] > ranks.min() + _MAX_RANK_GAP:
                continue
            segment = candidates[row]
            if result := self._classify_segment(segment, penalties[row], log_ratios[row], box):
                return result
        return None

    def accept(self, result: SegmentResult) -> None:
        """Update the expected pace with a `result` that was counted."""
        self._log_pace += _PACE_UPDATE_RATE * (result.log_duration_ratio - self._log_pace)

    def _classify_segment(
        self, segment: CandidateSegment, penalties: Floats, log_ratios: Floats, box: Box | None
    ) -> SegmentResult | None:
        """Classify one segment, given its row of `Matches`."""
        matched_index = int(penalties.argmin())
        recording = self._build_recording(segment, matched_index, log_ratios[matched_index])
        if recording is None or not MIN_CLIP_S <= recording.duration_s <= MAX_CLIP_S:
            return None
        pipeline = self._model.pipeline
        features = pipeline.extract_recording_features(recording, side=self._side, box=box)
        if features.scene.change_count < MIN_CHANGE_COUNT:
            return None
        distances = self._model.compute_distances([features])
        output = pipeline.recipe.adapter.predict_scores(self._model.adapter_state, distances)
        prediction = self._model.build_prediction(output.probabilities[0], True, features, None)
        if not prediction.known:
            obstacle = _OBSTACLE_BY_WARNING.get(prediction.warnings[0])
            return SegmentResult(segment, prediction, obstacle) if obstacle else None
        predicted_class = ClassLabel(prediction.label, prediction.grade)
        if predicted_class not in self._matcher.classes:
            return None
        index = self._matcher.classes.index(predicted_class)
        is_whole_body = bool(self._matcher.is_whole_body[index])
        score = self._scorer.compute_score(output, distances, is_whole_body=is_whole_body)
        score -= float(penalties[index])
        if score < _MIN_SCORE or penalties[index] > _MAX_PENALTY:
            return None
        probability = 1 / (1 + math.exp(-_LOGISTIC_SLOPE * (score - _LOGISTIC_MIDPOINT)))
        prediction = replace(prediction, confidence=prediction.confidence * probability)
        pace = math.exp(max(self._log_pace, min(0, self._log_pace + _PACE_BIAS)))
        duration_s = _EXPECTED_END_FRACTION * pace * float(self._matcher.motion_durations_s[index])
        expected_end_s = segment.core_start_s + duration_s
        return SegmentResult(segment, prediction, None, float(log_ratios[index]), expected_end_s)

    def _build_recording(
        self, segment: CandidateSegment, class_index: int, log_ratio: float
    ) -> AnyRecording | None:
        """Give `segment` the pace, repetitions and idle time of a class. None if it is empty."""
        factor = math.exp(-_RETIMING_STEP * math.trunc(log_ratio / _RETIMING_STEP))
        loop_count = min(_MAX_LOOP_COUNT, round(self._matcher.repetition_counts[class_index]))
        # Whatever lies further from the movement than the training clips reach would mislead.
        timing = self._median_timing
        first_s = segment.core_start_s - timing.before_s / factor
        last_s = segment.core_end_s + timing.after_s / factor
        samples = [item for item in segment.samples if first_s <= item.time_s <= last_s]
        if not any(item.frames or item.event_batches or item.keypoints for item in samples):
            return None
        before_s = timing.before_s - factor * (segment.core_start_s - samples[0].time_s)
        after_s = timing.after_s - factor * (samples[-1].time_s - segment.core_end_s)
        before_s, after_s = (min(time_s, _MAX_PADDING_S) for time_s in (before_s, after_s))
        retiming = Retiming(factor, max(1, loop_count), max(0, before_s), max(0, after_s))
        return build_recording(samples, retiming)
