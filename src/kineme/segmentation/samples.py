"""The fixed-rate samples of a stream, and their conversion back to a recording for a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import AnyRecording, Events, Video
from kineme.segmentation.flow import NO_FLOW

SAMPLE_PERIOD_S = 1 / 15


class Obstacle(StrEnum):
    """Why a part of a stream cannot be assessed. The values are shown to users."""

    TOO_DARK = "too dark"
    NOBODY_IN_VIEW = "nobody in view"
    SUBJECT_LOST = "subject lost"
    FRAMES_DROPPED = "frames dropped"
    EVENTS_DROPPED = "events dropped"
    CAMERA_MOVES = "camera moves or light flickers"
    SECOND_MOVER = "something else moves too"


class TimedFrame(NamedTuple):
    """Gray levels `pixels` (rows, columns), at `time_s` seconds since the first frame."""

    time_s: float
    pixels: Bytes


@dataclass(frozen=True)
class StreamSample:
    """One period of a stream. A sample of silence holds no input.

    Parameters
    ----------
    time_s
        Seconds since the first frame or event.
    source_size
        The width and height of the source, in pixels.
    energy
        The motion energy in the region of interest. It is 0 if motion is not measured.
    flow
        The result of `FlowEstimator.estimate_flow` there. It is empty if motion is not measured.
    frames
        For video, the frames that were kept since the previous sample.
    event_batches
        For events, all of those since the previous sample, as batches of t_us, x, y and p.
    keypoints
        One frame of the subject's keypoints at `time_s`, if the subject is tracked and was found.
    joint_positions
        The integral of `compute_planar_displacements` up to `time_s`, in meters, shape (channels,).
    obstacle
        Why the sample cannot be assessed, if it cannot.
    """

    time_s: float
    source_size: tuple[int, int]
    energy: float = 0.0
    flow: Floats = field(default_factory=lambda: NO_FLOW)
    frames: Sequence[TimedFrame] = ()
    event_batches: Sequence[Sequence[Array]] = ()
    keypoints: Keypoints | None = None
    joint_positions: Floats | None = None
    obstacle: Obstacle | None = None


class Retiming(NamedTuple):
    """How `build_recording` makes a movement resemble the training clips in time.

    Parameters
    ----------
    duration_factor
        The factor on every duration.
    loop_count
        How many times the movement is played.
    before_s, after_s
        The motionless time to add at the start and at the end, after that.
    """

    duration_factor: float
    loop_count: int
    before_s: float
    after_s: float


def build_recording(samples: Sequence[StreamSample], retiming: Retiming) -> AnyRecording:
    """Concatenate the input that samples hold.

    Parameters
    ----------
    samples
        Consecutive samples of one stream. At least one must hold input.
    retiming
        The changes to make to their timing.
    """
    size, start_s = samples[0].source_size, samples[0].time_s
    loop_s = samples[-1].time_s - start_s + SAMPLE_PERIOD_S

    def retime(times_s: Floats) -> Floats:
        loop_starts_s = loop_s * np.arange(retiming.loop_count)[:, None] - start_s
        scaled_s = retiming.duration_factor * (loop_starts_s + times_s).ravel()
        return np.asarray(retiming.before_s + scaled_s)

    if batches := [batch for sample in samples for batch in sample.event_batches]:
        t_us, *columns = map(np.concatenate, zip(*batches, strict=True))
        # The first and last events define the duration, so pad with shifted copies of them.
        times_s = np.pad(retime(t_us / 1e6), 1, "edge")
        times_s[[0, -1]] += -retiming.before_s, retiming.after_s
        x, y, p = (np.pad(np.tile(column, retiming.loop_count), 1, "edge") for column in columns)
        return Events((times_s * 1e6).astype(np.int64), x, y, p, size)

    keypoints = None
    if poses := [sample.keypoints for sample in samples if sample.keypoints is not None]:
        keypoints = concatenate_keypoints(poses)
        times_s = retime(keypoints.times_s)
        keypoints = concatenate_keypoints(poses * retiming.loop_count, times_s)
    frames = [frame for sample in samples for frame in sample.frames]
    if not frames:
        assert keypoints is not None
        return keypoints
    indices, times_s = _select_frames(retime(np.array([item.time_s for item in frames])), retiming)
    pixels = np.stack([frames[index % len(frames)].pixels for index in indices])
    return Video(pixels, times_s, size, expendable=True, keypoints=keypoints)


def concatenate_keypoints(parts: Sequence[Keypoints], times_s: Floats | None = None) -> Keypoints:
    """Join the frames of `parts`, which come from one source, with new `times_s` if given."""
    arrays = {
        item.name: np.concatenate([getattr(part, item.name) for part in parts])
        for item in fields(Keypoints)
        if isinstance(getattr(parts[0], item.name), np.ndarray)
    }
    return replace(parts[0], **arrays | ({} if times_s is None else {"times_s": times_s}))  # type: ignore[arg-type]


def _select_frames(times_s: Floats, retiming: Retiming) -> tuple[list[int], Floats]:
    """Return the indices and times of at most one frame per period, with the ends repeated."""
    grid_s = np.arange(times_s[0], times_s[-1] + SAMPLE_PERIOD_S / 2, SAMPLE_PERIOD_S)
    nearest = np.searchsorted((times_s[1:] + times_s[:-1]) / 2, grid_s)
    indices, grid_indices = np.unique(nearest, return_index=True)
    padding = [round(time_s / SAMPLE_PERIOD_S) for time_s in (retiming.before_s, retiming.after_s)]
    end_values = grid_indices[0] - padding[0], grid_indices[-1] + padding[1]
    grid_indices = np.pad(grid_indices, padding, "linear_ramp", end_values=end_values)
    return np.pad(indices, padding, "edge").tolist(), times_s[0] + SAMPLE_PERIOD_S * grid_indices
