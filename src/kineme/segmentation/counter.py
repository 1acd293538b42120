"""The repetition counter for streams of frames or events, of any length."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import Box, Events, RecordingKind
from kineme.pose.networks import NetworksUnavailableError
from kineme.pose.tracking import Pose
from kineme.runtime.parallel import cores
from kineme.segmentation.counting import WINDOW_S, RepetitionCount, WindowedCounter
from kineme.segmentation.motion_signal import FRAMES_PER_SAMPLE, STABILIZED_SIDE_PX, MotionGrid
from kineme.segmentation.samples import SAMPLE_PERIOD_S, Obstacle, StreamSample
from kineme.segmentation.sampling import (
    SamplingOptions,
    StreamChunk,
    StreamResampler,
    get_chunk_size,
    simulate_moving_square,
)
from kineme.segmentation.subject import SubjectTracker
from kineme.segmentation.window_signals import ImageMotion

_TRACKING_INTERVAL = 3
"""Of the frames at 30 Hz, every third is tracked."""
_MIN_WARNING_S = 1.0
"""A shorter total of unusable video is not reported."""
_MIN_UPDATE_INTERVAL_S, _UPDATE_INTERVAL_RATIO = 0.5, 0.04
"""A live count is renewed this often, or after this fraction of the time that it analyzes."""

_NO_PERSON_WARNING = (
    "No person was seen for {:.0f} of {:.0f} s, in which only image motion was used."
)
_WARNING_BY_OBSTACLE = {
    Obstacle.TOO_DARK: "The video is too dark to assess for {:.0f} s.",
    Obstacle.FRAMES_DROPPED: "The video has no frames for {:.0f} s.",
    Obstacle.NOBODY_IN_VIEW: _NO_PERSON_WARNING,
    Obstacle.SUBJECT_LOST: _NO_PERSON_WARNING,
}


class RepetitionCounter:
    """Counts repetitions in chunks of video or events as they arrive, in constant memory.

    Parameters
    ----------
    box
        X, Y, width and height in pixels around the subject. By default, the subject is the largest
        person who moves or, without a person, whatever repeats.
    track
        Whether to track a person. If False, all analysis waits for `finish`, which can be given
        the keypoints, and memory grows by about 10 MB a minute.
    expects_movement, one_way
        As for `kineme.segmentation.counting.WindowedCounter`.

    Attributes
    ----------
    network_error
        Why no person can be tracked, if that is so.
    """

    def __init__(
        self,
        box: Box | Sequence[float] | str | None = None,
        *,
        track: bool = True,
        expects_movement: bool = False,
        one_way: bool = False,
    ) -> None:
        self.network_error: NetworksUnavailableError | None = None
        self._box = None if box is None else Box.parse(box)
        self._tracks = track
        self._windows = WindowedCounter(expects_movement=expects_movement, one_way=one_way)
        self._resampler: StreamResampler | None = None
        self._grid: MotionGrid | None = None
        self._tracker: SubjectTracker | None = None
        self._is_events = False
        self._samples: list[StreamSample] = []
        self._motion_blocks: list[tuple[Floats, Floats]] = []
        self._durations_s_by_warning: dict[str, float] = defaultdict(float)
        self._last_sample_s = 0.0
        self._live_count = RepetitionCount([], [], 0.0)

    @property
    def time_s(self) -> float:
        """The time so far, in seconds since the first frame or event."""
        return 0.0 if self._resampler is None else self._resampler.end_s

    @property
    def pose(self) -> Pose | None:
        """The subject in the latest tracked frame, or None if nobody was seen in it."""
        return None if self._tracker is None else self._tracker.pose

    def push(self, chunk: StreamChunk) -> None:
        """Add the next `chunk`. If its clock has restarted, it follows the previous one directly.

        Raises
        ------
        InputError
            If the box lies outside the frame, or the kind or size of the chunks changes.
        """
        self._resampler = self._resampler or self._start_stream(chunk)
        self._process_samples(self._resampler.push(chunk))

    def warm_up(self, kind: RecordingKind) -> None:
        """Load the networks and compiled code for `kind`, before a live source starts."""
        counter = RepetitionCounter(track=self._tracks, expects_movement=True)
        for _ in range(3):
            counter.push(simulate_moving_square(kind))
        counter.finish()

    def silent_for(self, duration_s: float) -> None:
        """Let `duration_s` seconds pass since the last chunk, in which a sensor sent no events."""
        if self._resampler is not None and self._is_events:
            self._process_samples(self._resampler.silent_for(duration_s))

    def get_live_count(self) -> RepetitionCount:
        """Return the count so far, which later chunks may revise. It may be called for each chunk.

        It is renewed every 0.5 s of the stream at first, and at least every 2.5 s.
        """
        interval_s = _UPDATE_INTERVAL_RATIO * (self.time_s - self._windows.start_s)
        if self.time_s - self._live_count.duration_s >= max(_MIN_UPDATE_INTERVAL_S, interval_s):
            self._live_count = self._count_repetitions(self._get_keypoints())
        return self._live_count

    def finish(self, keypoints: Keypoints | None = None) -> RepetitionCount:
        """Return the final count.

        Parameters
        ----------
        keypoints
            With `track=False`, the subject, with times in seconds since the first frame.
        """
        self.silent_for(SAMPLE_PERIOD_S)
        return self._count_repetitions(keypoints or self._get_keypoints())

    def _start_stream(self, first_chunk: StreamChunk) -> StreamResampler:
        size, self._is_events = get_chunk_size(first_chunk), isinstance(first_chunk, Events)
        if self._tracks and not self._is_events:
            try:
                self._tracker = SubjectTracker(size, self._box, "none", is_threaded=cores() > 1)
            except NetworksUnavailableError as error:
                self.network_error = error
        options = SamplingOptions(
            box=self._box,
            frames_per_sample=FRAMES_PER_SAMPLE,
            box_side_px=STABILIZED_SIDE_PX,
            tracker=None if self._tracker is None else self._tracker.track_frame,
            tracking_interval=_TRACKING_INTERVAL,
        )
        resampler = StreamResampler(first_chunk, options)
        self._grid = MotionGrid(size, resampler.box, is_events=self._is_events)
        return resampler

    def _process_samples(self, samples: Iterable[StreamSample]) -> None:
        """Run the module on each complete block, and decide each complete window."""
        assert self._grid is not None
        for sample in samples:
            if warning := _WARNING_BY_OBSTACLE.get(sample.obstacle):  # type: ignore[arg-type]
                self._durations_s_by_warning[warning] += sample.time_s - self._last_sample_s
            self._last_sample_s = sample.time_s
            self._grid.push_sample(sample)
            self._samples.append(replace(sample, frames=(), event_batches=(), keypoints=None))
            if self._grid.is_block_complete:
                self._motion_blocks.append(self._grid.take_displacements())
            if self._tracks and sample.time_s > self._windows.start_s + WINDOW_S:
                self._advance_windows(self._get_keypoints())
                self._discard_data(self._windows.start_s)

    def _discard_data(self, end_s: float) -> None:
        self._motion_blocks = [block for block in self._motion_blocks if block[0][-1] > end_s]
        self._samples = [sample for sample in self._samples if sample.time_s > end_s]
        if self._tracker is not None:
            self._tracker.discard_poses(end_s)

    def _advance_windows(self, keypoints: Keypoints | None) -> ImageMotion | None:
        """Decide the complete windows, skip those without data, and return the buffered motion."""
        if self._grid is None:
            return None
        if len((block := self._grid.take_displacements())[0]):
            self._motion_blocks.append(block)
        times_s, displacements = map(
            np.concatenate, zip(*self._motion_blocks or [block], strict=True)
        )
        motion = ImageMotion(times_s, displacements, self._grid.cell_centers_px, self._samples)
        while self._last_sample_s > self._windows.start_s + WINDOW_S:
            self._windows.advance_window(keypoints, motion)
            next_s = times_s[times_s > self._windows.start_s].min(initial=self._last_sample_s)
            if next_s > self._windows.start_s + WINDOW_S:
                self._windows.start_s = math.floor(next_s - WINDOW_S / 4)
        return motion

    def _get_keypoints(self) -> Keypoints | None:
        return None if self._tracker is None else self._tracker.get_keypoints()

    def _count_repetitions(self, keypoints: Keypoints | None) -> RepetitionCount:
        motion = self._advance_windows(keypoints)
        repetitions = self._windows.get_repetitions(keypoints, motion, self.time_s)
        warnings = [
            warning.format(duration_s, self.time_s)
            for warning, duration_s in self._durations_s_by_warning.items()
            if duration_s >= _MIN_WARNING_S
        ]
        if self.network_error is not None:
            warnings.insert(0, f"Only image motion was used, as {self.network_error}")
        return RepetitionCount.from_repetitions(repetitions, self.time_s, warnings)
