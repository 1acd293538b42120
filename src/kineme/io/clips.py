"""`Clip`, a reference to an interval of a recording, and `SharedReader`, which reads many clips.

The decoders are imported on first use, so this module loads neither PyAV nor numba.
"""

import hashlib
import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kineme.arrays import Array
from kineme.errors import InputError, capture_input_error
from kineme.io.events import read_events
from kineme.io.files import list_clip_files, validate_input_file
from kineme.io.formats import (
    EVENT_SUFFIXES,
    KEYPOINT_SUFFIXES,
    VIDEO_SUFFIXES,
    detect_recording_kind,
)
from kineme.io.frame_arrays import ArrayColorSource
from kineme.io.keypoints import Keypoints
from kineme.io.limits import MAX_CLIP_S, MAX_EVENT_FILE_BYTES, MIN_CLIP_S, validate_duration
from kineme.io.recordings import AnyRecording, Box, Events, RecordingKind, Video
from kineme.io.subjects import parse_side

if TYPE_CHECKING:
    from kineme.io.video.decoding import DecodedFrame

FrameCallback: TypeAlias = Callable[["DecodedFrame"], None]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Clip:
    """A recording or an interval of one, in a file or in memory. Construction reads no file.

    Attributes
    ----------
    source
        A file, a directory of numbered images, a `Video`, `Events` or `Keypoints`. A string is
        converted to a path, and an array as in `as_clip`.
    start_s, end_s
        The interval, in seconds from the first frame or event. `end_s` is exclusive.
    box
        The region that contains the subject, in any form that `Box.parse` accepts.
    side
        "left" or "right". A left-sided clip is mirrored to match right-sided ones.
    rate_hz
        Frame rate of an image sequence or array file, which has no timestamps. 30 by default.
    own_clock
        For events: interpret `start_s` and `end_s` on the clock of their timestamps.
    """

    source: Path | AnyRecording
    start_s: float = 0.0
    end_s: float = math.inf
    box: Box | None = None
    side: str | None = None
    rate_hz: float | None = None
    own_clock: bool = False

    def __post_init__(self) -> None:
        """Validate the fields and convert them to their annotated types."""
        # Assign through `vars`, because the dataclass is frozen.
        vars(self).update(
            side=parse_side(str(self.side or "")) or None,
            box=None if self.box is None else Box.parse(self.box),
            end_s=math.inf if self.end_s is None else self.end_s,
            source=_convert_source(self.source),
        )

    @property
    def path(self) -> Path | None:
        """The source path, or None for an in-memory recording."""
        return self.source if isinstance(self.source, Path) else None

    @property
    def has_interval(self) -> bool:
        """Whether `start_s` or `end_s` differs from its default."""
        return self.start_s > 0 or self.end_s < math.inf

    @property
    def is_self_contained(self) -> bool:
        """Whether the source is a file or directory that holds the whole recording itself.

        A file with an unknown suffix, such as a playlist, may refer to other files.
        """
        suffixes = (*VIDEO_SUFFIXES, *EVENT_SUFFIXES, *KEYPOINT_SUFFIXES)
        return self._get_file_format() in ("images", *suffixes)

    @cached_property
    def kind(self) -> RecordingKind:
        """Whether the source contains video, events or keypoints."""
        if isinstance(self.source, Path):
            return detect_recording_kind(self.source)
        if isinstance(self.source, Keypoints):
            return RecordingKind.KEYPOINTS
        return RecordingKind.EVENTS if isinstance(self.source, Events) else RecordingKind.VIDEO

    def read(
        self,
        sensor: tuple[int, int] | None = None,
        on_frame: FrameCallback | None = None,
        sample_periods_s: Sequence[float] = (),
    ) -> AnyRecording:
        """Read the clip's interval. `box` and `side` are not applied.

        Parameters
        ----------
        sensor
            (width, height) in pixels, used only for events that declare no size.
        on_frame
            Called with each frame of a video file as it is decoded, in color.
        sample_periods_s
            The only periods at which the caller samples a video file, as in `read_video`.

        Raises
        ------
        InputError
            If the source is unreadable, or the interval's duration is outside the clip limits.
        """
        if self.kind == RecordingKind.EVENTS:
            return self.select_events(self.read_all_events(sensor))
        recording: AnyRecording
        if not isinstance(self.source, Path):
            recording = self.source.select_interval(self.start_s, self.end_s)
        elif self.kind == RecordingKind.KEYPOINTS:
            from kineme.io.trc import read_trc

            recording = read_trc(self.source).select_interval(self.start_s, self.end_s)
        else:
            from kineme.io.video.reader import read_video

            recording = read_video(
                self.source, self.start_s, self.end_s, self.rate_hz, on_frame, sample_periods_s
            )
        _validate_clip_duration(recording)
        return recording

    def read_all_events(self, sensor: tuple[int, int] | None) -> Events:
        """Read the whole event recording, which all clips with this source can share.

        Parameters
        ----------
        sensor
            (width, height) in pixels, used only if the source declares no size.
        """
        events = read_events(self.source) if isinstance(self.source, Path) else self.source
        assert isinstance(events, Events)
        if sensor and not events.sensor:
            events = events.with_sensor(sensor)
        if not self.own_clock:
            events.reject_outliers()
        return events

    def select_events(self, recording: Events) -> Events:
        """Return the clip's interval of a whole event recording.

        Parameters
        ----------
        recording
            The result of `read_all_events`.

        Raises
        ------
        InputError
            If the interval reaches the end of a truncated file, or its duration is outside the
            clip limits.
        """
        events = recording
        if self.has_interval:
            events = recording.select_interval(self.start_s, self.end_s, own_clock=self.own_clock)
        if events.is_truncated:
            raise InputError(
                f"is truncated after {recording.duration_s:.3f} s",
                "Copy it again, or give an earlier `end` in a manifest.",
            )
        _validate_clip_duration(events)
        return events

    def get_settings(self) -> list[object]:
        """Return all that `read` depends on apart from the content, for the key of a cache."""
        values = [getattr(self, field.name) for field in fields(self) if field.name != "source"]
        return [self._get_file_format(), *values]

    def _get_file_format(self) -> str:
        """Return what of the path selects the reader: "images" for a directory, or the suffix."""
        if self.path is None:
            return ""
        return "images" if self.path.is_dir() else self.path.suffix.lower()

    def compute_recording_id(self) -> str:
        """Return the first 32 hex digits of the SHA-256 of the whole recording's content.

        The ID is independent of the file name and the interval. Model files store it, so the
        hashed bytes must not change between releases.
        """
        digest = hashlib.sha256()
        if isinstance(self.source, Path):
            for path in list_clip_files(self.source):
                validate_input_file(path)
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
        else:
            for value in vars(self.source).values():
                if isinstance(value, np.ndarray):
                    digest.update(np.ascontiguousarray(value).data)
        return digest.hexdigest()[:32]

    def compute_tracking_digest(self) -> str:
        """Return a digest of what the tracker sees of an in-memory video beyond its gray levels.

        With the recording ID, it identifies the input of tracking. It is "" for any other source.
        """
        if not isinstance(video := self.source, Video) or not (video.color or video.keypoints):
            return ""
        digest = hashlib.sha256()
        if video.keypoints is not None:
            digest.update(Clip(video.keypoints).compute_recording_id().encode())
        elif isinstance(video.color, ArrayColorSource):
            for frame in video.color.frames:
                digest.update(np.ascontiguousarray(frame).data)
        else:
            for image in video.iter_color_frames(range(len(video.times_s))):
                digest.update(image.data)
        return digest.hexdigest()[:32]


ClipLike: TypeAlias = Clip | AnyRecording | str | os.PathLike[str] | Array


def as_clip(clip: ClipLike) -> Clip:
    """Return `clip` if it is a `Clip`, otherwise a `Clip` of the whole source.

    Parameters
    ----------
    clip
        A `Clip`, path, `Video`, `Events`, `Keypoints` or array. An array with three or more axes
        is video at 30 frames per second, and any other array is a table of events.
    """
    return clip if isinstance(clip, Clip) else Clip(_convert_source(clip))


def _convert_source(source: object) -> Path | AnyRecording:
    """Convert any accepted clip source to a path or an in-memory recording."""
    if isinstance(source, Events | Video | Keypoints):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, np.ndarray):
        if source.ndim > 2:
            return Video.from_array(source)
        from kineme.io.events.tabular import convert_array_to_events

        return convert_array_to_events(source)
    raise InputError(
        f"a value of type {type(source).__name__} is not a clip",
        "Give a path, Events.from_arrays(t, x, y, p) or Video.from_array(frames, rate_hz).",
    )


def _validate_clip_duration(recording: AnyRecording) -> None:
    """Raise `InputError` unless the duration is between `MIN_CLIP_S` and `MAX_CLIP_S`."""
    validate_duration(recording.duration_s, MAX_CLIP_S)
    if recording.duration_s < MIN_CLIP_S:
        cause = f"lasts only {recording.duration_s:.3g} s, and a clip needs {MIN_CLIP_S} s"
        remedy = "Record for longer."
        if isinstance(recording, Events):
            remedy += " If a table's timestamps are in milliseconds, name their column `t_ms`."
        raise InputError(cause, remedy)


class LoadedClip(NamedTuple):
    """A clip as read by `SharedReader`.

    Attributes
    ----------
    recording
        The clip's interval. Events always have `sensor` set.
    recording_id
        See `Clip.compute_recording_id`.
    event_extent
        (width, height) covered by the events of the whole recording, if the sensor size had to be
        inferred from it. Otherwise None.
    """

    recording: AnyRecording
    recording_id: str
    event_extent: tuple[int, int] | None


class _SourceIdentity(NamedTuple):
    """A recording ID, and the (size, mtime) of each source file just before it was hashed."""

    recording_id: str
    file_stats: list[tuple[int, int]]


class _SharedData(NamedTuple):
    """What the clips of one recording share. Both are None for video, which is decoded per clip."""

    events: Events | None
    event_extent: tuple[int, int] | None


class SharedReader:
    """A thread-safe reader that hashes each recording once, and decodes each event file once.

    Call `read_clip` or `release_clip` exactly once per clip. A recording's events are freed after
    its last clip, so processing clips in `group_by_recording` order keeps few of them in memory.

    Parameters
    ----------
    clips
        All clips that will be read or released.
    sensor
        (width, height) in pixels, used only for events that declare no size.
    """

    def __init__(self, clips: Sequence[Clip], sensor: tuple[int, int] | None) -> None:
        self._sensor = sensor
        self._pending_counts = Counter(map(_get_recording_key, clips))
        self._locks = {key: threading.Lock() for key in self._pending_counts}
        self._identities: dict[Hashable, _SourceIdentity | InputError] = {}
        self._shared_data: dict[Hashable, _SharedData | InputError] = {}

    def get_recording_id(self, clip: Clip) -> str:
        """Return the cached result of `clip.compute_recording_id()`, without releasing the clip.

        Parameters
        ----------
        clip
            One of the reader's clips.
        """
        return self._get_or_load(self._identities, _identify_source, clip).recording_id

    def read_clip(
        self,
        clip: Clip,
        on_frame: FrameCallback | None = None,
        sample_periods_s: Sequence[float] = (),
    ) -> LoadedClip:
        """Read a clip, and release it whether or not that succeeds. A video may be read again.

        Parameters
        ----------
        clip
            One of the reader's clips.
        on_frame, sample_periods_s
            As in `Clip.read`.

        Raises
        ------
        InputError
            As `Clip.read`, or if the source changed between hashing and reading.
        """
        try:
            identity = self._get_or_load(self._identities, _identify_source, clip)
            shared = self._get_or_load(self._shared_data, self._load_shared_data, clip)
        finally:
            self.release_clip(clip)
        events = shared.events
        recording = (
            clip.read(None, on_frame, sample_periods_s)
            if events is None
            else clip.select_events(events)
        )
        if clip.path and isinstance(recording, Video):
            recording = replace(recording, expendable=True)
        if read_file_stats(clip.path) != identity.file_stats:
            # The recording ID would identify different content from what was decoded.
            raise InputError("changed while it was read", "Wait until it is fully written.")
        return LoadedClip(recording, identity.recording_id, shared.event_extent)

    def release_clip(self, clip: Clip) -> None:
        """Mark a clip as done without reading it, for example after a cache hit.

        Parameters
        ----------
        clip
            One of the reader's clips.
        """
        key = _get_recording_key(clip)
        with self._locks[key]:
            self._pending_counts[key] -= 1
            if self._pending_counts[key] == 0:
                self._shared_data.pop(key, None)

    def _get_or_load(
        self, cache: dict[Hashable, _Value | InputError], load: Callable[[Clip], _Value], clip: Clip
    ) -> _Value:
        """Call `load` once per recording, and cache its result or its `InputError`."""
        key = _get_recording_key(clip)
        with self._locks[key]:
            if key not in cache:
                cache[key] = capture_input_error(lambda: load(clip))
            result = cache[key]
        if isinstance(result, InputError):
            # Raise a copy, so that clips share neither a traceback nor later changes to `source`.
            raise InputError(result.cause, result.remedy, result.source)
        return result

    def _load_shared_data(self, clip: Clip) -> _SharedData:
        """Read the whole recording if it is events, inferring the sensor size if necessary."""
        if clip.kind != RecordingKind.EVENTS:
            return _SharedData(None, None)
        events = clip.read_all_events(self._sensor)
        if events.sensor:
            return _SharedData(events, None)
        return _SharedData(events.with_sensor(events.size), events.extent)


def group_by_recording(clips: Sequence[Clip]) -> list[list[int]]:
    """Return one list of indices into `clips` per recording, in order of first appearance.

    Parameters
    ----------
    clips
        The clips to group.
    """
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, clip in enumerate(clips):
        indices_by_key.setdefault(_get_recording_key(clip), []).append(index)
    return list(indices_by_key.values())


def batch_by_recording(clips: Sequence[Clip], batch_size: int) -> list[list[int]]:
    """Split the indices of `clips` into batches, keeping the clips of a recording together.

    Parameters
    ----------
    clips
        The clips to batch.
    batch_size
        Maximum number of clips per batch. Only a single recording with more clips exceeds it.
    """
    batches: list[list[int]] = []
    for indices in group_by_recording(clips):
        if not batches or len(batches[-1]) + len(indices) > batch_size:
            batches.append([])
        batches[-1] += indices
    return batches


def _get_recording_key(clip: Clip) -> Hashable:
    """Return a key that is equal for clips whose `read_all_events` gives the same result."""
    return clip.source, clip.own_clock


def _identify_source(clip: Clip) -> _SourceIdentity:
    """Hash the clip's source. An oversized event file is rejected before it is hashed."""
    if clip.path and clip.kind == RecordingKind.EVENTS:
        validate_input_file(clip.path, MAX_EVENT_FILE_BYTES)
    file_stats = read_file_stats(clip.path)
    return _SourceIdentity(clip.compute_recording_id(), file_stats)


def read_file_stats(path: Path | None) -> list[tuple[int, int]]:
    """Return (size in bytes, mtime in ns) for each file of the clip at `path`, or []."""
    if path is None:
        return []
    try:
        stats = [file.stat() for file in list_clip_files(path)]
    except (OSError, ValueError):
        return []  # Reading the clip reports the cause.
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]
