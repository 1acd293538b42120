"""Resampling of a stream's chunks to 15 Hz, so that no later step depends on the chunk size.

It is the first step of counting, recording and watching alike. It keeps the stream's clock, removes
camera motion or hot pixels, measures the motion, and has the subject tracked.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from kineme.arrays import Array, Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.frames.denoising import HotPixelFilter
from kineme.frames.stabilization import Stabilizer
from kineme.io.downsampling import compute_block_means
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import (
    DEFAULT_RATE_HZ,
    AnyRecording,
    Box,
    Events,
    Recording,
    RecordingKind,
    Video,
)
from kineme.runtime.jit import jit_compile
from kineme.segmentation.energy import MotionEnergyEstimator, compute_change_map, compute_event_map
from kineme.segmentation.flow import FlowEstimator
from kineme.segmentation.pose_signal import JointPath
from kineme.segmentation.samples import SAMPLE_PERIOD_S, Obstacle, StreamSample, TimedFrame

if TYPE_CHECKING:
    from kineme.io.video.decoding import DecodedFrame

StreamChunk: TypeAlias = "AnyRecording | DecodedFrame"
"""The next part of a stream."""
FrameTracker: TypeAlias = Callable[[float, Bytes], Keypoints]
"""Takes a stream time and an RGB image, and returns one frame of the subject's keypoints."""

_SAMPLE_PERIOD_US = round(SAMPLE_PERIOD_S * 1e6)
_IMAGE_SIDE = 80
"""The approximate number of cells along the longer side of the image in which motion is found."""
_MAX_FRAME_SHORT_SIDE = 480
"""Pixels. Larger frames are reduced to this size or less, as those of video files are."""
_MIN_INTENSITY_CHANGE = 4.0
"""The gray levels by which a video cell must change. Tuned on the development data."""
_MIN_PEAK_INTENSITY = 40
"""Gray levels. A frame whose brightest cell is darker is too dark, as a clip would be."""
_EARLY_FRAME_TOLERANCE = 0.26
"""Periods by which a frame may precede its sample. Just over a quarter, to absorb jitter."""
_MAX_MISSING_SAMPLES = 5
"""A longer gap between video frames is filled with samples that cannot be assessed."""
_MAX_SILENT_SAMPLES = 1000
"""The rest of a longer gap is skipped, since no segment can span this many samples."""
_CLOCK_RESET_S = 1.0
"""A timestamp that decreases by more than this means that the clock wrapped or restarted."""
_LOST_SUBJECT_S = 5.0
"""After this long without the subject, nobody counts as in view."""


@dataclass(frozen=True)
class SamplingOptions:
    """What a `StreamResampler` extracts.

    Parameters
    ----------
    box
        The region of interest, in source pixels. By default, the whole frame.
    frames_per_sample
        The most video frames to keep per period. With 2, a fast movement can be slowed down.
    box_side_px
        If given, frames are reduced until the longer side of `box` is less than twice this.
    is_preprocessed
        Whether noise and camera motion have been removed already.
    measures_motion
        Whether video is stabilized, and its samples hold `energy` and `flow`. If not, they hold
        `joint_positions`.
    tracker
        If given, video samples hold keypoints. It is not called if there are keypoints already:
        those of a `Video`, or `keypoints`.
    tracking_interval
        The tracker takes every so many of the frames that are kept.
    keypoints
        The subject of the whole stream, on the clock of its frames.
    """

    box: Box | None = None
    frames_per_sample: int = 1
    box_side_px: int | None = None
    is_preprocessed: bool = False
    measures_motion: bool = True
    tracker: FrameTracker | None = None
    tracking_interval: int = 1
    keypoints: Keypoints | None = None


class StreamResampler:
    """Converts chunks of any size to one `StreamSample` per period.

    The methods return lazy iterators. Exhaust each one before the next call.

    Parameters
    ----------
    first_chunk
        Gives the kind and the size of the stream. It must still be pushed.
    options
        What to extract.

    Attributes
    ----------
    time_s
        The time of the latest sample, in seconds since the first frame or event.
    box
        The part of the region of interest that lies within the frame, in source pixels.

    Raises
    ------
    InputError
        If the box lies outside the frame.
    """

    def __init__(self, first_chunk: StreamChunk, options: SamplingOptions) -> None:
        self.time_s = 0.0
        width, height = size = get_chunk_size(first_chunk)
        requested = options.box or Box(0, 0, width, height)
        left, top = max(0, requested.x), max(0, requested.y)
        right = min(width, requested.x + requested.width)
        bottom = min(height, requested.y + requested.height)
        self.box = box = Box(left, top, right - left, bottom - top)
        if width and (box.width < requested.width / 2 or box.height < requested.height / 2):
            box_text = ",".join(f"{value:g}" for value in requested)
            raise InputError(
                f"the box {box_text} lies outside its {width}x{height} frame",
                "Give a box for this recording with `locate=`.",
            )
        self._sampler: _Sampler
        if isinstance(first_chunk, Events):
            self._sampler = _EventSampler(size, box, options)
        else:
            self._sampler = _FrameSampler(size, box, options)

    @property
    def input_time_s(self) -> float:
        """The time of the latest frame or event, in seconds since the first."""
        return self._sampler.input_time_s

    @property
    def end_s(self) -> float:
        """The time that the stream has reached, by its input or by silence."""
        return max(self.time_s, self.input_time_s)

    def needs_frame(self, time_s: float) -> bool:
        """Return whether a frame with the timestamp `time_s` would be used, or may be skipped."""
        return not isinstance(self._sampler, _FrameSampler) or self._sampler.needs_frame(time_s)

    def push(self, chunk: StreamChunk) -> Iterator[StreamSample]:
        """Return the samples that a chunk completes.

        Parameters
        ----------
        chunk
            The next frames or events. All chunks share one kind and one size. A chunk whose clock
            has restarted follows the previous one directly.

        Raises
        ------
        InputError
            If the kind or the size changes.
        """
        if isinstance(chunk, Events) != isinstance(self._sampler, _EventSampler):
            raise InputError("its chunks mix video and events", "Use one kind throughout.")
        return self._track_time(self._sampler.sample_chunk(chunk))

    def silent_for(self, duration_s: float) -> Iterator[StreamSample]:
        """Return the samples that cover `duration_s` seconds without input since the last chunk."""
        return self._track_time(self._sampler.sample_silence(self.input_time_s + duration_s))

    def _track_time(self, samples: Iterable[StreamSample]) -> Iterator[StreamSample]:
        """Yield `samples`, keeping `time_s` up to date."""
        for sample in samples:
            self.time_s = sample.time_s
            yield sample


def get_chunk_size(chunk: StreamChunk) -> tuple[int, int]:
    """Return the (width, height) of the source of `chunk` in pixels, or (0, 0) if it has none."""
    if isinstance(chunk, Video | Events | Keypoints):
        return chunk.size or (0, 0)
    return chunk.orientation.size


def simulate_moving_square(kind: RecordingKind) -> Recording:
    """Return a short video or event recording that runs every compiled loop, for a warm-up."""
    frames = np.zeros((12, 48, 64), np.uint8)
    for index, frame in enumerate(frames):
        frame[8:24, 2 * index : 2 * index + 16] = 200
    if kind == RecordingKind.VIDEO:
        return Video.from_array(frames, 1 / SAMPLE_PERIOD_S)
    frame_indices, y, x = np.nonzero(frames)
    return Events.from_arrays(frame_indices * SAMPLE_PERIOD_S, x, y, frame_indices % 2, (64, 48))


class _FrameColors(NamedTuple):
    """The `ColorSource` of one decoded frame."""

    convert_frame: Callable[[], Bytes]

    def iter_images(self, times_s: Floats) -> Iterator[Bytes]:
        yield self.convert_frame()


class _Sampler(ABC):
    """The resampling state of one stream. `input_time_s` is the time of the latest input used."""

    _silence_obstacle: Obstacle | None = None

    def __init__(self, size: tuple[int, int], options: SamplingOptions) -> None:
        self.input_time_s = 0.0
        self._size, self._options = size, options
        self._sample_index = -1
        self._last_image: Array | None = None
        self._energy_estimator, self._flow_estimator = MotionEnergyEstimator(), FlowEstimator()

    @abstractmethod
    def sample_chunk(self, chunk: Any) -> Iterator[StreamSample]:
        """Yield the samples that `chunk` completes."""

    def sample_silence(self, end_s: float) -> Iterator[StreamSample]:
        """Yield a motionless sample for each period up to `end_s`."""
        end_index = math.floor(end_s / SAMPLE_PERIOD_S + 1e-6)
        last_index = min(end_index, self._sample_index + _MAX_SILENT_SAMPLES)
        for index in range(self._sample_index + 1, last_index + 1):
            self._energy_estimator.estimate_energy(0.0, 0)
            yield StreamSample(index * SAMPLE_PERIOD_S, self._size, obstacle=self._silence_obstacle)
        self._sample_index = max(self._sample_index, end_index)

    def _measure_motion(self, image: Array, min_change: float) -> dict[str, Any]:
        """Return a sample's `energy` and `flow`, and make `image` the reference for the next."""
        previous_image, self._last_image = self._last_image, image
        if previous_image is None:
            return {}
        change_map = flow_map = compute_change_map(previous_image, image, min_change)
        event_count = 0
        if image.ndim == 3:
            event_count = int((image - previous_image).sum())
            flow_map = compute_event_map(previous_image, image, min_change)
        energy = float(change_map.sum())
        if self._options.is_preprocessed:
            energy += event_count
        else:
            energy = self._energy_estimator.estimate_energy(energy, event_count)
        return {"energy": energy, "flow": self._flow_estimator.estimate_flow(flow_map)}


class _FrameSampler(_Sampler):
    """Makes a sample of the first frame of each period, from video or keypoints."""

    _silence_obstacle = Obstacle.FRAMES_DROPPED

    def __init__(self, size: tuple[int, int], box: Box, options: SamplingOptions) -> None:
        super().__init__(size, options)
        self._box = box
        is_stabilized = options.measures_motion and not options.is_preprocessed
        self._stabilizer = Stabilizer() if is_stabilized else None
        self._convert_frame: Callable[[DecodedFrame], Video] | None = None
        self._pose: Keypoints | None = None
        self._joint_path = JointPath()
        self._origin_s = self._source_time_s = math.nan
        self._frame_period_s = 1 / DEFAULT_RATE_HZ
        self._last_slot = -1
        self._last_tracked_s = -math.inf
        self._pending_frames: list[TimedFrame] = []

    def needs_frame(self, time_s: float) -> bool:
        """Return False only for a frame that continues the stream in a slot that has one."""
        is_continuous = 0 <= time_s - self._source_time_s < _CLOCK_RESET_S
        return not is_continuous or self._get_slot(time_s - self._origin_s) > self._last_slot

    def sample_chunk(self, chunk: "Video | Keypoints | DecodedFrame") -> Iterator[StreamSample]:
        width, height = get_chunk_size(chunk)
        if (width, height) != self._size:
            raise InputError(
                f"its frame size changes from {self._size[0]}x{self._size[1]} to {width}x{height}",
                "Use one frame size throughout.",
            )
        if not isinstance(chunk, Video | Keypoints):
            if not self.needs_frame(chunk.time_s):
                return
            self._convert_frame = self._convert_frame or self._create_converter(chunk)
            chunk = self._convert_frame(chunk)
        selections = list(self._select_frames(chunk.times_s))
        keypoints = chunk if isinstance(chunk, Keypoints) else chunk.keypoints
        keypoints, tracker = keypoints or self._options.keypoints, self._options.tracker
        tracked_rows = [row for row, *_, is_tracked in selections if is_tracked]
        if isinstance(chunk, Video) and tracker and keypoints is None and tracked_rows:
            images = chunk.iter_color_frames(tracked_rows)
        for row, time_s, index, is_tracked in selections:
            if index is not None and index - self._sample_index > _MAX_MISSING_SAMPLES:
                yield from self.sample_silence((index - 1) * SAMPLE_PERIOD_S)
            self.input_time_s = time_s
            if isinstance(chunk, Video):
                self._buffer_frame(time_s, chunk.frames[row], chunk.expendable)
            if is_tracked and tracker and keypoints is None:
                self._pose = tracker(time_s, next(images))
            elif is_tracked and tracker and keypoints:
                self._pose = _find_pose(keypoints, chunk.times_s[row])
            if index is not None:
                sample = self._sample_frames(index)
                yield self._attach_pose(sample) if tracker else sample

    def _create_converter(self, first_frame: "DecodedFrame") -> "Callable[[DecodedFrame], Video]":
        """Return a function from a frame to its gray levels, with the colors left for later."""
        from kineme.io.video.color import ColorConverter
        from kineme.io.video.grayscale import GrayscaleConverter

        convert_gray = GrayscaleConverter(first_frame.orientation, self._get_reduction(1.0))
        color_converter = ColorConverter()

        def convert_frame(frame: "DecodedFrame") -> Video:
            frames, times_s = convert_gray(frame.image)[None], np.array([frame.time_s])
            color = _FrameColors(partial(color_converter.convert, frame))
            return Video(frames, times_s, self._size, True, color)

        return convert_frame

    def _get_reduction(self, scale: float) -> int:
        """Return the block size for `box_side_px`, in a frame of `scale` times the source size."""
        side_px = self._options.box_side_px or math.inf
        return max(1, int(scale * max(self._box.width, self._box.height) / side_px))

    def _select_frames(self, times_s: Floats) -> Iterator[tuple[int, float, int | None, bool]]:
        """Yield each used frame's row, stream time, new sample index, and whether to track it."""
        if len(times_s) > 1:
            self._frame_period_s = float(times_s[1] - times_s[0])
        slot_count, interval = self._options.frames_per_sample, self._options.tracking_interval
        for row, source_time_s in enumerate(times_s.tolist()):
            step_s = source_time_s - self._source_time_s
            if math.isnan(step_s):
                self._origin_s = source_time_s
            elif step_s < -_CLOCK_RESET_S or (row == 0 and source_time_s == 0):
                # Each result of `Video.from_array` starts at 0.
                self._origin_s += step_s - self._frame_period_s
            self._source_time_s, time_s = source_time_s, source_time_s - self._origin_s
            if (slot := self._get_slot(time_s)) > self._last_slot:
                last_slot, self._last_slot = self._last_slot, slot
                index = slot // slot_count if slot // slot_count > last_slot // slot_count else None
                yield row, time_s, index, slot // interval > last_slot // interval

    def _get_slot(self, time_s: float) -> int:
        """Return the index of the fraction of a period that the stream time `time_s` is in."""
        periods = time_s / SAMPLE_PERIOD_S + _EARLY_FRAME_TOLERANCE
        return math.floor(periods * self._options.frames_per_sample)

    def _buffer_frame(self, time_s: float, frame: Bytes, is_expendable: bool) -> None:
        """Reduce and stabilize `frame`, and hold it for the next sample."""
        reduction = math.ceil(min(frame.shape) / _MAX_FRAME_SHORT_SIDE)
        reduction = max(reduction, self._get_reduction(frame.shape[1] / self._size[0]))
        if reduction > 1:
            frame = (compute_block_means(frame, reduction) + 0.5).astype(np.uint8)
        elif not is_expendable and not self._options.is_preprocessed:
            frame = frame.copy()
        if self._stabilizer is not None:
            frame = self._stabilizer.push(time_s, frame)
        self._pending_frames.append(TimedFrame(time_s, frame))

    def _sample_frames(self, index: int) -> StreamSample:
        """Move the pending frames into the sample at `index`."""
        frames, self._pending_frames = self._pending_frames, []
        self._sample_index = max(self._sample_index, index)
        if not frames:
            return StreamSample(index * SAMPLE_PERIOD_S, self._size)
        pixels = frames[-1].pixels
        slices = _get_box_slices(self._box, pixels.shape[1] / self._size[0])
        region = np.ascontiguousarray(pixels[slices])
        cell_size = max(1, min(round(max(region.shape) / _IMAGE_SIDE), min(region.shape) // 2))
        image = compute_block_means(region, cell_size)
        motion = {}
        if self._options.measures_motion:
            motion = self._measure_motion(image, _MIN_INTENSITY_CHANGE)
        obstacle = Obstacle.TOO_DARK if image.max() < _MIN_PEAK_INTENSITY else None
        time_s = index * SAMPLE_PERIOD_S
        return StreamSample(time_s, self._size, frames=frames, obstacle=obstacle, **motion)

    def _attach_pose(self, sample: StreamSample) -> StreamSample:
        """Return `sample` with the latest pose, or else with the reason for its absence."""
        if (pose := self._pose) is not None and pose.is_tracked[0]:
            self._last_tracked_s = sample.time_s
            pose = replace(pose, times_s=np.array([self.input_time_s]))
            if not self._options.measures_motion:
                self._joint_path.advance(pose)
            return replace(sample, keypoints=pose, joint_positions=self._joint_path.position)
        is_recent = sample.time_s - self._last_tracked_s < _LOST_SUBJECT_S
        obstacle = Obstacle.SUBJECT_LOST if is_recent else Obstacle.NOBODY_IN_VIEW
        position = self._joint_path.position
        return replace(sample, joint_positions=position, obstacle=sample.obstacle or obstacle)


class _EventSampler(_Sampler):
    """Collects the events of each period into the sample at the end of that period."""

    def __init__(self, size: tuple[int, int], box: Box, options: SamplingOptions) -> None:
        super().__init__(size, options)
        self._cell_size = max(2, round(max(box.width, box.height) / _IMAGE_SIDE))
        column_count, row_count = (length // self._cell_size + 1 for length in size)
        self._cumulative_counts = np.zeros((2, row_count, column_count), np.int32)
        self._box_slices = _get_box_slices(box, 1 / self._cell_size)
        self._hot_pixel_filter = None if options.is_preprocessed else HotPixelFilter(size)
        self._origin_us: int | None = None
        self._input_time_us = 0
        self._pending_batches: list[list[Array]] = []

    def sample_chunk(self, chunk: Events) -> Iterator[StreamSample]:
        if not len(chunk.t_us):
            return
        chunk.with_sensor(self._size)  # Raises if a coordinate is outside the sensor.
        first_us = int(chunk.t_us[0])
        if self._origin_us is None:
            self._origin_us = first_us
            yield self._sample_pending_events(0)
        elif first_us - self._origin_us < self._input_time_us - _CLOCK_RESET_S * 1e6:
            self._origin_us = first_us - self._input_time_us
        t_us = np.maximum(chunk.t_us - self._origin_us, self._input_time_us)
        is_valid = np.ones(len(t_us), bool)
        if self._hot_pixel_filter is not None:
            is_valid = self._hot_pixel_filter.compute_mask(replace(chunk, t_us=t_us))
        start = 0
        while start < len(t_us):
            period_index = int(t_us[start]) // _SAMPLE_PERIOD_US
            if period_index > self._input_time_us // _SAMPLE_PERIOD_US:
                yield from self.sample_silence(period_index * SAMPLE_PERIOD_S)
            stop = int(t_us.searchsorted((period_index + 1) * _SAMPLE_PERIOD_US))
            if (is_in_batch := is_valid[start:stop]).any():
                columns = t_us, chunk.x, chunk.y, chunk.p
                self._pending_batches.append([item[start:stop][is_in_batch] for item in columns])
            self._input_time_us, start = int(t_us[stop - 1]), stop
            self.input_time_s = self._input_time_us / 1e6

    def sample_silence(self, end_s: float) -> Iterator[StreamSample]:
        """Yield the pending events first, if their period is over by `end_s`."""
        index = self._input_time_us // _SAMPLE_PERIOD_US + 1
        if self._pending_batches and end_s / SAMPLE_PERIOD_S + 1e-6 >= index:
            yield self._sample_pending_events(index)
        yield from super().sample_silence(end_s)

    def _sample_pending_events(self, index: int) -> StreamSample:
        """Move the pending events into the sample at `index`."""
        batches, self._pending_batches = self._pending_batches, []
        for _, x, y, p in batches:
            _accumulate_events(x, y, p, self._cell_size, self._cumulative_counts)
        self._sample_index = index
        # An edge that crosses a cell fires a whole row of its pixels.
        image = self._cumulative_counts[:, *self._box_slices].copy()
        motion = self._measure_motion(image, min_change=float(self._cell_size))
        return StreamSample(index * SAMPLE_PERIOD_S, self._size, event_batches=batches, **motion)


def _find_pose(keypoints: Keypoints, time_s: float) -> Keypoints | None:
    """Return the frame of `keypoints` that is nearest to `time_s`, unless none is near."""
    first = max(0, int(keypoints.times_s.searchsorted(time_s)) - 1)
    offsets_s = np.abs(keypoints.times_s[first : first + 2] - time_s)
    row = first + int(offsets_s.argmin())
    is_near = offsets_s.min() <= _MAX_MISSING_SAMPLES * SAMPLE_PERIOD_S / 2
    return keypoints.select_frames(slice(row, row + 1)) if is_near else None


def _get_box_slices(box: Box, scale: float) -> tuple[slice, slice]:
    """Return the rows and columns of `box` in an image of `scale` times the source's size."""
    edges = box.y, box.y + box.height, box.x, box.x + box.width
    top, bottom, left, right = (max(0, round(scale * edge)) for edge in edges)
    return slice(top, bottom), slice(left, right)


@jit_compile
def _accumulate_events(x: Integers, y: Integers, p: Bytes, cell_size: int, counts: Array) -> None:
    """Add each event to its cell of `counts` (polarity, rows, columns)."""
    for event in range(len(x)):
        counts[1 if p[event] else 0, y[event] // cell_size, x[event] // cell_size] += 1
