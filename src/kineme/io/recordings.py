"""In-memory recordings of images (`Video` and `Events`), and rectangular regions of them (`Box`).

Both recording types use one convention: the origin is the top left pixel, x runs right, y runs
down, and sizes are (width, height).
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kineme.arrays import Bytes, Floats, Integers
from kineme.errors import InputError
from kineme.io.event_columns import (
    infer_sensor_size,
    reject_coordinate_outliers,
    reject_timestamp_outliers,
    validate_event_columns,
)
from kineme.io.frame_arrays import (
    MIN_IMAGE_SIDE,
    ArrayColorSource,
    iter_grayscale_frames,
    measure_white_level,
    validate_frames,
)
from kineme.io.keypoints import Keypoints
from kineme.io.limits import (
    MAX_SENSOR_SIDE,
    MIN_CLIP_S,
    make_empty_interval_error,
)
from kineme.io.timestamps import (
    MAX_TIMESTAMP_US,
    UNIT_NAMES,
    convert_to_microseconds,
    infer_time_unit,
    unwrap_timestamps,
    validate_timestamp_range,
)

DEFAULT_RATE_HZ = 30.0
"""Frame rate assumed for arrays and image sequences, which have no timestamps."""


class RecordingKind(StrEnum):
    """The type of a recording. The values appear in model files and JSON output."""

    VIDEO = "video"
    EVENTS = "events"
    KEYPOINTS = "keypoints"


class ColorSource(Protocol):
    """Gives a video's frames in color on request, so that they need not be held in memory."""

    def iter_images(self, times_s: Floats) -> Iterator[Bytes]:
        """Yield the upright RGB frame (rows, columns, 3) at each of the increasing `times_s`."""


@dataclass(frozen=True, eq=False)
class Video:
    """Upright grayscale video.

    Attributes
    ----------
    frames
        uint8, shape (time, rows, columns). They may be downscaled relative to `size`.
    times_s
        Increasing frame timestamps in seconds, shape (time,).
    size
        (width, height) of the source in pixels. Boxes are given in these coordinates.
    expendable
        Whether `frames` may be overwritten during preprocessing, which saves a copy.
    color
        Where the pose tracker gets these frames in color. Without it, the tracker sees `frames`.
    keypoints
        The tracked subject on the clock of `times_s`, once a caller has attached it.
    """

    frames: Bytes
    times_s: Floats
    size: tuple[int, int]
    expendable: bool = False
    color: ColorSource | None = None
    keypoints: Keypoints | None = None

    def __post_init__(self) -> None:
        """Reject arrays that the constructor cannot use as they are."""
        shape, dtype = np.shape(self.frames), getattr(self.frames, "dtype", None)
        if len(shape) != 3 or dtype != np.uint8:
            raise InputError(
                f"frames is {dtype or type(self.frames).__name__} of shape {shape}, but uint8 gray "
                "levels of shape (time, rows, columns) are expected",
                "Use Video.from_array(frames, rate_hz), which takes color frames too.",
            )
        if np.shape(self.times_s) != shape[:1]:
            cause = f"times_s has shape {np.shape(self.times_s)} but there are {shape[0]} frames"
            raise InputError(cause, "Give one time per frame.")

    @classmethod
    def from_array(cls, frames: ArrayLike, rate_hz: float = DEFAULT_RATE_HZ) -> Self:
        """Build a video from grayscale, RGB or RGBA frames at a constant rate.

        Parameters
        ----------
        frames
            Shape (time, rows, columns) or (time, rows, columns, channels), with values from 0 to
            1 or from 0 to 255.
        rate_hz
            Frames per second.

        Raises
        ------
        InputError
            If `rate_hz` is not positive and finite, or `frames` is not a valid video array.

        Examples
        --------
        >>> Video.from_array(np.zeros((5, 24, 32, 3), np.uint8), rate_hz=10).size
        (32, 24)
        """
        if not 0 < rate_hz < np.inf:
            raise InputError(
                f"rate_hz is {rate_hz}, which is not a frame rate",
                "Pass a positive, finite value such as 30.",
            )
        array = validate_frames(np.asarray(frames))
        frame_count, height, width = array.shape[:3]
        frame_dtype = (np.uint8, (height, width))
        grayscale_frames = iter_grayscale_frames(array, measure_white_level(array))
        grayscale = np.fromiter(grayscale_frames, frame_dtype, frame_count)
        color = ArrayColorSource(array, rate_hz) if array.shape[3:] >= (3,) else None
        return cls(grayscale, np.arange(frame_count) / rate_hz, (width, height), color=color)

    def iter_color_frames(self, indices: Sequence[int]) -> Iterator[Bytes]:
        """Iterate over the frames at the increasing `indices` as RGB, shape (rows, columns, 3)."""
        if self.color is not None:
            return self.color.iter_images(self.times_s[list(indices)])
        return (self.frames[index][..., None].repeat(3, axis=2) for index in indices)

    @property
    def duration_s(self) -> float:
        """Seconds from the first frame to the last."""
        return float(self.times_s[-1] - self.times_s[0])

    def select_interval(self, start_s: float, end_s: float) -> Self:
        """Return a view of the frames from `start_s` up to, but not including, `end_s`.

        Parameters
        ----------
        start_s, end_s
            Seconds from the first frame.

        Raises
        ------
        InputError
            If the interval contains no frame.
        """
        start, stop = np.searchsorted(self.times_s - self.times_s[0], [start_s, end_s])
        if start >= stop:
            raise make_empty_interval_error("frames", start_s, end_s, self.duration_s)
        frames, times_s = self.frames[start:stop], self.times_s[start:stop]
        keypoints = self.keypoints
        if keypoints is not None:
            is_inside = (keypoints.times_s >= times_s[0]) & (keypoints.times_s <= times_s[-1])
            keypoints = keypoints.select_frames(is_inside) if is_inside.any() else None
        return replace(self, frames=frames, times_s=times_s, expendable=False, keypoints=keypoints)


@dataclass(frozen=True, eq=False)
class Events:
    """The output of an event camera, in time order. Build one with `from_arrays`.

    Attributes
    ----------
    t_us
        int64 timestamps in microseconds, shape (events,).
    x, y
        int16 pixel column and row, shape (events,).
    p
        uint8 polarity, 1 for brighter and 0 for darker, shape (events,).
    sensor
        (width, height) in pixels, or None if the source does not declare it.
    notes
        Assumptions made while reading, as sentences for the user.
    is_truncated
        Whether the source file ends in the middle of an event or packet.
    """

    t_us: Integers
    x: Integers
    y: Integers
    p: Bytes
    sensor: tuple[int, int] | None = None
    notes: tuple[str, ...] = ()
    is_truncated: bool = False

    @classmethod
    def from_arrays(
        cls,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        p: ArrayLike,
        sensor: tuple[int, int] | None = None,
        *,
        us_per_unit: float | None = None,
    ) -> Self:
        """Validate event columns, undo counter wraps, and sort by time.

        Parameters
        ----------
        t
            Timestamps, shape (events,).
        x, y
            Pixel column and row, shape (events,).
        p
            Polarity as 0/1, -1/1 or boolean, shape (events,).
        sensor
            (width, height) in pixels, if known.
        us_per_unit
            Microseconds per unit of `t`. By default it is inferred: whole numbers are normally
            microseconds, and fractions seconds.

        Raises
        ------
        InputError
            If the columns are empty or differ in length, or a value is out of range.

        Examples
        --------
        >>> Events.from_arrays([0.5, 0.25], [3, 4], [1, 2], [-1, 1]).t_us.tolist()
        [250000, 500000]
        """
        t, x, y, p = (np.asarray(column) for column in (t, x, y, p))
        validate_event_columns({"t": t, "x": x, "y": y, "p": p})
        notes: tuple[str, ...] = ()
        if not us_per_unit:
            us_per_unit = infer_time_unit(t)
            notes = (f"Its timestamps were assumed to be {UNIT_NAMES[us_per_unit]}.",)
        t_us = convert_to_microseconds(t, us_per_unit)
        if (t_us[1:] < t_us[:-1]).any():
            t_us = unwrap_timestamps(t_us)
            order = np.argsort(t_us, kind="stable")
            t_us, x, y, p = t_us[order], x[order], y[order], p[order]
        validate_timestamp_range(float(t_us[0]), float(t_us[-1]))
        events = cls(
            t_us,
            np.ascontiguousarray(x, np.int16),
            np.ascontiguousarray(y, np.int16),
            np.ascontiguousarray(p) if p.dtype == np.uint8 else (p > 0).view(np.uint8),
            notes=notes,
        )
        return events if sensor is None else events.with_sensor(sensor)

    @property
    def duration_s(self) -> float:
        """Seconds from the first event to the last."""
        return float(self.t_us[-1] - self.t_us[0]) / 1e6

    @property
    def extent(self) -> tuple[int, int]:
        """(width, height) of the smallest sensor that contains every event."""
        return int(self.x.max()) + 1, int(self.y.max()) + 1

    @property
    def size(self) -> tuple[int, int]:
        """`sensor` if it is known, otherwise the size inferred from `extent`."""
        return self.sensor or infer_sensor_size(self.extent)

    def with_sensor(self, sensor: tuple[int, int]) -> Self:
        """Return the same events with `sensor` set.

        Parameters
        ----------
        sensor
            (width, height) in pixels.

        Raises
        ------
        InputError
            If `sensor` exceeds `MAX_SENSOR_SIDE`, or an event lies outside it.
        """
        width, height = sensor
        if max(sensor) > MAX_SENSOR_SIDE:
            raise InputError(
                f"the sensor size is {width}x{height}, "
                f"and the limit is {MAX_SENSOR_SIDE} pixels per side",
                "Check the size.",
            )
        extent_width, extent_height = self.extent
        if extent_width > width or extent_height > height:
            raise InputError(
                f"its events span {extent_width}x{extent_height} pixels, "
                f"which exceeds the {width}x{height} sensor",
                "If the file declares no size, give the correct one with `sensor=`.",
            )
        return replace(self, sensor=(int(width), int(height)))

    def select_interval(self, start_s: float, end_s: float, *, own_clock: bool = False) -> Self:
        """Return a view of the events from `start_s` up to, but not including, `end_s`.

        An interval inside the recording in which the sensor was silent is a valid clip without
        movement. It is represented by two placeholder events at pixel (0, 0), one at each end.

        Parameters
        ----------
        start_s, end_s
            Seconds from the first event.
        own_clock
            Interpret `start_s` and `end_s` on the clock of `t_us` instead.

        Raises
        ------
        InputError
            If the interval contains no event and is not inside the recording.
        """
        origin_us = 0 if own_clock else int(self.t_us[0])
        start_us = origin_us + round(min(start_s * 1e6, MAX_TIMESTAMP_US))
        end_us = origin_us + round(min(end_s * 1e6, MAX_TIMESTAMP_US))
        start, stop = np.searchsorted(self.t_us, [start_us, end_us]).tolist()
        active_us = np.ptp(self.t_us[start:stop]) if start < stop else 0
        if self.t_us[0] <= start_us < end_us <= self.t_us[-1] and active_us < MIN_CLIP_S * 1e6:
            coordinates = np.zeros(2, self.x.dtype)
            return replace(
                self,
                t_us=np.array([start_us, end_us]),
                x=coordinates,
                y=coordinates,
                p=np.zeros(2, np.uint8),
                is_truncated=False,
            )
        if start >= stop:
            raise make_empty_interval_error("events", start_s, end_s, self.duration_s)
        return replace(
            self,
            t_us=self.t_us[start:stop],
            x=self.x[start:stop],
            y=self.y[start:stop],
            p=self.p[start:stop],
            is_truncated=self.is_truncated and stop == len(self.t_us),
        )

    def reject_outliers(self) -> None:
        """Raise `InputError` if a few outliers would set the time origin or the sensor size."""
        reject_timestamp_outliers(self.t_us)
        if not self.sensor:
            reject_coordinate_outliers(self.x, self.y)


Recording: TypeAlias = Events | Video
"""A recording of images, which the motion modules can process."""
AnyRecording: TypeAlias = Events | Video | Keypoints


class Box(NamedTuple):
    """A rectangle, in pixels of the upright source.

    Attributes
    ----------
    x, y
        Position of the top left corner.
    width, height
        Size.
    """

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def parse(cls, value: str | Sequence[float]) -> Self:
        """Validate a box that a user provided.

        Parameters
        ----------
        value
            x, y, width and height, as four numbers or as text with any common separator.

        Raises
        ------
        InputError
            If `value` is not four numbers, or the width or height is below 8 pixels.

        Examples
        --------
        >>> Box.parse("10, 20, 300, 200")
        Box(x=10.0, y=20.0, width=300.0, height=200.0)
        """
        text = value if isinstance(value, str) else ",".join(f"{number:f}" for number in value)
        fields = re.split(r"[\s,;]+", text.strip(" ()[]"))
        is_numeric = all(re.fullmatch(r"-?\d{1,5}(\.\d*)?", field) for field in fields)
        if len(fields) != 4 or not is_numeric or min(map(float, fields[2:])) < MIN_IMAGE_SIDE:
            raise InputError(
                f"{text!r} is not a box",
                f"Give X,Y,W,H in pixels, with W and H at least {MIN_IMAGE_SIDE}.",
            )
        return cls(*map(float, fields))

    def to_square(self, margin: float = 0.0, min_side: float = 0.0) -> Self:
        """Return the enclosing square with the same center.

        Parameters
        ----------
        margin
            Fraction by which the side is enlarged.
        min_side
            Lower bound on the side, in pixels.
        """
        side = max(max(self.width, self.height) * (1 + margin), min_side)
        left, top = self.x + (self.width - side) / 2, self.y + (self.height - side) / 2
        return type(self)(left, top, side, side)
