"""Streaming recognition: `Watcher` takes frames or events, and returns completed movements."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from kineme.arrays import Bytes
from kineme.errors import InputError
from kineme.frames.localization import validate_locator
from kineme.io.dataset import Label
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import Box, Events, RecordingKind
from kineme.io.subjects import parse_side
from kineme.recognition.live.classifier import SegmentClassifier, SegmentResult
from kineme.recognition.live.timeline import Activity, Interval, Timeline
from kineme.recognition.model import Model
from kineme.recognition.serialization import load_model
from kineme.segmentation.proposals import MotionMinimumSegmenter, list_candidates
from kineme.segmentation.samples import Obstacle, StreamSample
from kineme.segmentation.sampling import (
    SamplingOptions,
    StreamChunk,
    StreamResampler,
    get_chunk_size,
    simulate_moving_square,
)

if TYPE_CHECKING:
    from kineme.recognition.recognizer import Recognizer
    from kineme.segmentation.subject import SubjectTracker

_FINAL_SILENCE_S = 1.0
"""The silence appended to a stream, which is enough to confirm a last boundary."""
_REST_SAMPLE_COUNT, _REST_ENERGY_RATIO = 3, 0.005
"""A movement has come to rest after so many samples below this fraction of its peak energy."""
_MAX_OVERSAMPLED_HISTORY_S = 30.0
"""With a longer history, video is kept at 15 Hz instead of 30 Hz, to bound the memory."""


@dataclass(frozen=True)
class Movement:
    """A recognized movement. Times are in seconds since the first frame or event.

    Parameters
    ----------
    start_s, end_s
        When its motion begins and ends.
    label
        The predicted label.
    grade
        The predicted grade, or None if the label has no grades.
    confidence
        The probability of the class, times the probability that the movement is in-distribution.
    count
        The number of movements with this label so far, including this one.
    reported_s
        The stream time at which it was detected.
    """

    start_s: float
    end_s: float
    label: Label
    grade: Label | None
    confidence: float
    count: int
    reported_s: float


@dataclass(frozen=True)
class WatcherState:
    """What a `Watcher` makes of the latest frame or event.

    Parameters
    ----------
    activity
        "counted" for a second after a movement, "moving" while one may be in progress, "unknown
        movement" once motion has matched nothing, "at rest" or "not assessable".
    obstacle
        The cause if `activity` is "not assessable", and otherwise None.
    keypoints
        One frame of the subject's keypoints, if the model uses them and the subject is seen.
    counts
        The number of movements so far, by label.
    """

    activity: Activity
    obstacle: Obstacle | None
    keypoints: Keypoints | None
    counts: Mapping[Label, int]

    def format_text(self) -> str:
        """Return one line with the counts, and the activity or its obstacle."""
        counts = [f"{label} {count}" for label, count in self.counts.items()]
        return "  |  ".join([*counts, self.obstacle or self.activity])


class Watcher:
    """Detects and classifies movements in `Video` or `Events` that arrive in chunks of any size.

    Call `push` with each chunk, `silent_for` while none arrives, and `finish` after the last.

    Parameters
    ----------
    model
        A fitted `Recognizer`, a `Model`, or the path of a model file.
    min_confidence
        Movements with a lower confidence, from 0 to 1, are not reported.
    side
        "left" mirrors the stream.
    locate
        A box around the subject, as "X,Y,W,H" or four numbers, in pixels. By default, the model's
        own box if it has one for this aspect ratio.
    keypoints
        The subject of the whole video on its clock, if it is already tracked.

    Attributes
    ----------
    model
        The `Model` in use.
    counts
        The number of movements so far, by label.

    Raises
    ------
    InputError
        If `model` is not trained, or another argument is invalid.
    """

    def __init__(
        self,
        model: "Recognizer | Model | str | os.PathLike[str]",
        *,
        min_confidence: float = 0.0,
        side: str | None = None,
        locate: str | Sequence[float] | None = None,
        keypoints: Keypoints | None = None,
    ) -> None:
        if not 0 <= min_confidence <= 1:
            cause = f"min_confidence is {min_confidence}, which is not a probability"
            raise InputError(cause, "Pass a value from 0 to 1, such as `min_confidence=0.5`.")
        self._min_confidence = min_confidence
        self._side = parse_side(str(side or "")) or None
        self._box = None if locate is None else Box.parse(locate)
        self.model = _resolve_model(model)
        self.counts: Counter[Label] = Counter()
        if self.model.pipeline.recipe.tracking is None:
            validate_locator(self.model.pipeline.locator, self.model.pipeline.kind)
        self._classifier = SegmentClassifier(self.model, self._side)
        self._segmenter = self._classifier.create_segmenter()
        self._timeline = Timeline()
        self._resampler: StreamResampler | None = None
        self._tracker: SubjectTracker | None = None
        self._tracked_keypoints = keypoints
        self._size = (0, 0)
        self._keypoints: Keypoints | None = None
        self._has_dropped_events = False
        self._energies: deque[float] = deque(maxlen=_REST_SAMPLE_COUNT)
        self._pending: SegmentResult | None = None
        self._end_s = 0.0  # Of the pending movement so far, or else of the last one.
        self._start_s = 0.0

    @property
    def time_s(self) -> float:
        """The stream time processed so far, in seconds since the first frame or event."""
        return 0.0 if self._resampler is None else self._resampler.time_s

    @property
    def is_moving(self) -> bool:
        """Whether a movement appears to be in progress."""
        return self._segmenter.is_moving

    @property
    def state(self) -> WatcherState:
        """The activity, the subject's keypoints and the counts after the latest chunk."""
        activity, obstacle = self._timeline.get_current_activity(self._classifier.max_duration_s)
        return WatcherState(activity, obstacle, self._keypoints, dict(self.counts))

    @property
    def intervals(self) -> list[Interval]:
        """What happened at each time so far, without gaps. The last seconds may be revised."""
        return self._timeline.get_intervals()

    def needs_frame(self, time_s: float) -> bool:
        """Return whether a frame with the timestamp `time_s` would be used, or may be skipped."""
        return self._resampler is None or self._resampler.needs_frame(time_s)

    def push(self, chunk: StreamChunk) -> list[Movement]:
        """Process a chunk, and return the movements that end within it.

        Parameters
        ----------
        chunk
            The next frames or events, or `Keypoints` for a model that needs nothing else. All
            chunks share one size and one clock, but video that starts again at time 0 follows the
            previous chunk. A video's own `keypoints` are used in place of tracking.

        Raises
        ------
        InputError
            If the chunk's kind differs from the model's, or its size from that of earlier chunks.
        """
        self._validate_kind(chunk)
        if isinstance(chunk, Events):
            if not len(chunk.t_us):
                return []
            if not chunk.sensor and self.model.pipeline.sensor:
                chunk = chunk.with_sensor(self.model.pipeline.sensor)
        if self._resampler is None:
            self._resampler = self._create_resampler(chunk)
        movements = self._process_samples(self._resampler.push(chunk))
        self._has_dropped_events = False
        return movements

    def mark_dropped_events(self) -> None:
        """Declare that the gap before the next chunk is lost input, and not a lack of motion."""
        self._has_dropped_events = True

    def silent_for(self, duration_s: float) -> list[Movement]:
        """Advance the clock while the source sends nothing, and return the movements that end.

        Parameters
        ----------
        duration_s
            The time since the last chunk, in seconds. It is not added to that of earlier calls.
        """
        if self._resampler is None:
            return []
        return self._process_samples(self._resampler.silent_for(duration_s))

    def finish(self) -> list[Movement]:
        """Return the movements that the end of the stream completes."""
        if self._resampler is None:
            return []
        self._timeline.close(self._resampler.end_s)
        return self.silent_for(_FINAL_SILENCE_S)

    def warm_up(self) -> None:
        """Load the compiled code now, so that a live source's first movement is not delayed."""
        pipeline = self.model.pipeline
        if pipeline.kind == RecordingKind.KEYPOINTS:
            return
        recording = simulate_moving_square(pipeline.kind)
        samples = list(StreamResampler(recording, SamplingOptions()).push(recording))
        for candidate in list_candidates(MotionMinimumSegmenter(2 * _FINAL_SILENCE_S), samples):
            candidate.compute_sequence()
        self._classifier.warm_up(recording)

    def _validate_kind(self, chunk: StreamChunk) -> None:
        pipeline = self.model.pipeline
        kind = RecordingKind.EVENTS if isinstance(chunk, Events) else RecordingKind.VIDEO
        if isinstance(chunk, Keypoints):
            kind = RecordingKind.KEYPOINTS
        needs_only_keypoints = not pipeline.recipe.uses_motion and kind != RecordingKind.EVENTS
        if kind != pipeline.kind and not needs_only_keypoints:
            cause = f"is {kind}, but the model was trained on {pipeline.kind}"
            raise InputError(cause, f"Use a model for {kind}.")

    def _create_resampler(self, first_chunk: StreamChunk) -> StreamResampler:
        """Fix the frame size and the subject's box."""
        pipeline = self.model.pipeline
        if not isinstance(first_chunk, Keypoints):
            self._size = get_chunk_size(first_chunk)
            self._box = self._box or pipeline.get_box(self._size)
        is_history_short = self._classifier.max_duration_s <= _MAX_OVERSAMPLED_HISTORY_S
        frames_per_sample = 2 if is_history_short and pipeline.recipe.uses_motion else 1
        options = SamplingOptions(
            box=self._box,
            frames_per_sample=frames_per_sample,
            measures_motion=pipeline.recipe.tracking is None,
            tracker=self._track_subject if pipeline.recipe.tracking else None,
            tracking_interval=frames_per_sample,
            keypoints=self._tracked_keypoints,
        )
        return StreamResampler(first_chunk, options)

    def _track_subject(self, time_s: float, image: Bytes) -> Keypoints:
        """Implement `FrameTracker`. The networks are loaded only once a frame needs them."""
        from kineme.segmentation.subject import SubjectTracker

        tracking = self.model.pipeline.recipe.tracking
        assert tracking is not None
        self._tracker = self._tracker or SubjectTracker(self._size, self._box, tracking.hands)
        self._tracker.discard_poses(time_s)
        return self._tracker.track_frame(time_s, image)

    def _process_samples(self, samples: Iterable[StreamSample]) -> list[Movement]:
        """Segment and classify `samples`, and commit each segment that is reported."""
        movements = []
        for sample in samples:
            if self._has_dropped_events and not sample.event_batches:
                sample = replace(sample, obstacle=Obstacle.EVENTS_DROPPED)
            self._keypoints = sample.keypoints
            candidates = self._segmenter.push(sample)
            is_moving = self._segmenter.is_moving and not self._classifier.is_negligible(sample)
            self._timeline.add_sample(sample.time_s, is_moving, sample.obstacle)
            self._energies.append(sample.energy)
            result = self._classifier.classify_candidates(candidates, self._box)
            if result and result.obstacle is not None:
                segment = result.segment
                self._timeline.add_obstacle(segment.start_s, segment.end_s, result.obstacle)
            elif result and self._classifier.is_continuation(result.segment, self._end_s):
                self._segmenter.accept(result.segment)
            elif result and result.prediction.confidence >= self._min_confidence:
                if self._pending is not None:
                    self._end_s = max(self._start_s, min(self._end_s, result.segment.start_s))
                    movements.append(self._report_movement(self._pending, sample.time_s))
                self._accept_segment(result)
            elif (
                self._pending
                and sample.energy > _REST_ENERGY_RATIO * self._pending.segment.amplitude
            ):
                self._end_s = sample.time_s
            if self._pending and self._has_ended(self._pending, sample.time_s):
                movements.append(self._report_movement(self._pending, sample.time_s))
        return movements

    def _accept_segment(self, result: SegmentResult) -> None:
        """Make `result` the pending movement. Its first stroke may be enough to recognize it."""
        self._segmenter.accept(result.segment)
        self._classifier.accept(result)
        self._start_s = min(max(self._end_s, result.segment.start_s), result.segment.end_s)
        self._pending, self._end_s = result, result.segment.end_s

    def _has_ended(self, pending: SegmentResult, time_s: float) -> bool:
        """Return whether a movement has come to rest, or has lasted as long as its class does."""
        is_at_rest = max(self._energies) <= _REST_ENERGY_RATIO * pending.segment.amplitude
        return is_at_rest or time_s >= pending.expected_end_s

    def _report_movement(self, pending: SegmentResult, reported_s: float) -> Movement:
        """Add the pending movement to `counts` and the timeline, and convert it to a `Movement`."""
        prediction, self._pending = pending.prediction, None
        self.counts[prediction.label] += 1
        self._timeline.add_movement(self._start_s, self._end_s)
        return Movement(
            start_s=round(self._start_s, 3),
            end_s=round(self._end_s, 3),
            label=prediction.label,
            grade=prediction.grade,
            confidence=prediction.confidence,
            count=self.counts[prediction.label],
            reported_s=round(reported_s, 3),
        )


class LabelSummary(NamedTuple):
    """The movements of one label.

    Parameters
    ----------
    label
        The label.
    repetition_count
        The number of its movements.
    grade_counts
        That number by grade. It is empty if the label has no grades.
    median_duration_s
        Their median duration, in seconds.
    """

    label: Label
    repetition_count: int
    grade_counts: Counter[Label]
    median_duration_s: float


def summarize_movements(movements: Sequence[Movement]) -> list[LabelSummary]:
    """Group `movements` by label, in the order in which the labels first occur."""
    movements_by_label: dict[Label, list[Movement]] = {}
    for movement in movements:
        movements_by_label.setdefault(movement.label, []).append(movement)
    return [
        LabelSummary(
            label,
            len(group),
            Counter(movement.grade for movement in group if movement.grade is not None),
            median(movement.end_s - movement.start_s for movement in group),
        )
        for label, group in movements_by_label.items()
    ]


def _resolve_model(model: "Recognizer | Model | str | os.PathLike[str]") -> Model:
    """Return the `Model` that `model` is, holds or names."""
    if isinstance(model, str | os.PathLike):
        return load_model(Path(model))
    if isinstance(model, Model):
        return model
    if not hasattr(model, "model_"):
        raise InputError(
            f"model is a {type(model).__name__} that holds no trained model",
            "Pass a Recognizer after `fit`, or the path of a model file.",
        )
    return model.model_.with_sensor(model.sensor)
