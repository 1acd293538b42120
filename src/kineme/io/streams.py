"""Sequential sources (files, cameras, URLs and piped events), and their reading in real time."""

import math
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeAlias

from kineme.errors import InputError, attach_error_source
from kineme.io.cameras import read_camera, read_event_camera, read_video_url
from kineme.io.event_pipe import ASSUMED_MICROSECONDS_NOTE, read_piped_events
from kineme.io.events.batches import iter_event_batches
from kineme.io.formats import detect_recording_kind
from kineme.io.recordings import Events, RecordingKind
from kineme.io.video.decoding import DecodedFrame
from kineme.io.video.reader import iter_frames

Chunk: TypeAlias = DecodedFrame | Events
"""The unit that a source delivers: one video frame, or a batch of events."""

_EVENT_BATCH_SIZE = 100_000
_UNIT_PROBE_SPAN = 100_000
"""The span of whole-number timestamps from which their unit is inferred: 0.1 s, or else 100 s."""
_MAX_EVENTS_PER_PIXEL = 20
"""In that span. As microseconds, more would be 200 Hz from every pixel of the sensor."""


_MAX_BACKLOG_S = 1.0
_POLL_INTERVAL_S = 0.05
_MIN_SILENCE_S = 0.15
"""A source that delivers nothing for longer than this is silent."""


@dataclass(frozen=True)
class StreamSource:
    """A source of chunks that can be read once.

    Parameters
    ----------
    name
        A name that is safe to display: it holds no directory or credentials.
    kind
        Whether it delivers video or events.
    chunks
        A lazy iterator, which raises `InputError` if the source fails.
    path
        The file, or None for a live source.
    """

    name: str
    kind: RecordingKind
    chunks: Iterator[Chunk]
    path: Path | None = None

    @property
    def is_live(self) -> bool:
        """Whether the source produces data regardless of how fast it is read."""
        return self.path is None


def open_source(address: str, sensor: tuple[int, int] | None) -> StreamSource:
    """Resolve an address to a source. No data is read before the first chunk is requested.

    Parameters
    ----------
    address
        A file's path, a URL, "camera:N", "/dev/videoN", "event-camera", or "-" for events on
        standard input.
    sensor
        The width and height, in pixels, for events that declare none.
    """
    if address == "-":
        chunks = correct_millisecond_times(read_piped_events(sys.stdin.fileno(), sensor))
        return StreamSource("standard input", RecordingKind.EVENTS, chunks)
    if address == "event-camera":
        return StreamSource(address, RecordingKind.EVENTS, read_event_camera())
    if camera_match := re.fullmatch(r"(?:camera:|/dev/video)(.+)", address):
        return StreamSource(address, RecordingKind.VIDEO, read_camera(camera_match[1]))
    if "://" in address:
        return StreamSource(redact_url(address), RecordingKind.VIDEO, read_video_url(address))
    path = Path(address)
    if detect_recording_kind(path) == RecordingKind.EVENTS:
        chunks = correct_millisecond_times(_read_event_file(path, sensor))
        return StreamSource(path.name, RecordingKind.EVENTS, chunks, path)
    frames = iter_frames(path, 0, math.inf, math.inf)
    return StreamSource(path.name, RecordingKind.VIDEO, frames, path)


def redact_url(url: str) -> str:
    """Return only the scheme and host of `url`. Cameras put passwords in the path and query too.

    Examples
    --------
    >>> redact_url("rtsp://me:p@ss/w0rd@camera.local:554/live?key=1")
    'rtsp://camera.local:554'
    """
    scheme, _, remainder = url.partition("://")
    has_user_info = re.match(r"[^/?#]*:[^/?#\d]|[^/?#]*@", remainder)
    if "@" in remainder and not has_user_info:
        return f"{scheme}://"  # The text after the last @ may be part of a password in the query.
    host = re.split(r"[/?#]", remainder.rpartition("@")[2])[0]
    return f"{scheme}://{host}"


def correct_millisecond_times(batches: Iterator[Events]) -> Iterator[Events]:
    """Yield `batches`, rescaled if times that were assumed to be microseconds cannot be.

    They are taken as milliseconds if the whole stream would last under 0.1 s, or would begin with
    more events than a sensor produces. The first batches are held back until that is known.
    """
    held: list[Events] = []
    event_count, is_milliseconds = 0, True
    for batch in batches:
        held.append(batch)
        if ASSUMED_MICROSECONDS_NOTE not in held[0].notes:
            is_milliseconds = False
            break
        probe_count = int(batch.t_us.searchsorted(held[0].t_us[0] + _UNIT_PROBE_SPAN))
        event_count += probe_count
        if event_count > _MAX_EVENTS_PER_PIXEL * math.prod(batch.size):
            break
        if probe_count < len(batch.t_us):
            is_milliseconds = False
            break
    for batch in chain(held, batches):
        if is_milliseconds:
            note = "Its timestamps were assumed to be milliseconds."
            yield replace(batch, t_us=1000 * batch.t_us, notes=(note,))
        else:
            yield batch


class StreamReader:
    """Reads a source until it ends or fails, or a stop is requested.

    Iterating yields each chunk and, while a live source is silent, the seconds since its last chunk
    as a float. An `InputError` is raised only if the source delivered no chunk.

    Parameters
    ----------
    source
        The source. A live one is read on its own thread, and drops what waits too long.
    stop_event
        Ends the stream once it is set.

    Attributes
    ----------
    error
        The error that ended the stream after its first chunk, if any.
    was_stopped
        Whether `stop_event` ended the stream.
    """

    def __init__(self, source: StreamSource, stop_event: threading.Event | None = None) -> None:
        self.source = source
        self.error: InputError | None = None
        self.was_stopped = False
        self._stop_event = stop_event
        self._queue = ReadAheadQueue(source.chunks) if source.is_live else None

    @property
    def dropped_count(self) -> int:
        """The frames or events dropped so far."""
        return 0 if self._queue is None else self._queue.dropped_count

    def __iter__(self) -> Iterator[Chunk | float]:
        has_started = False
        try:
            with attach_error_source(self.source.path or self.source.name):
                for item in self._queue or self.source.chunks:
                    has_started = has_started or not isinstance(item, float)
                    yield item
                    if self._stop_event is not None and self._stop_event.is_set():
                        self.was_stopped = True
                        break
        except InputError as error:
            if not has_started:
                raise
            self.error = error
        if not has_started:
            raise InputError("sent no data", "Check that it is running.", self.source.name)


class _QueuedChunk(NamedTuple):
    """A chunk, and the `time.monotonic` value from which its waiting time is counted."""

    due_s: float
    chunk: Chunk


class ReadAheadQueue:
    """Reads a live source on its own thread, and drops old chunks if the consumer is too slow.

    Iterating yields each chunk and, during silence, the seconds since the last one as a float. An
    error of the source is raised after the chunks that preceded it. A source that runs ahead of the
    wall clock, such as a piped file, is paused and loses nothing.

    Parameters
    ----------
    chunks
        The source's chunks.
    max_backlog_s
        A chunk that has waited for longer than this many seconds is dropped.

    Attributes
    ----------
    dropped_count
        The frames or events dropped so far.
    """

    def __init__(self, chunks: Iterator[Chunk], max_backlog_s: float = _MAX_BACKLOG_S) -> None:
        self.dropped_count = 0
        self._chunks, self._max_backlog_s = chunks, max_backlog_s
        self._queue: deque[_QueuedChunk] = deque()
        self._condition = threading.Condition()
        self._has_ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Chunk | float]:
        threading.Thread(target=self._read_source, daemon=True).start()
        last_arrival_s = time.monotonic()
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._has_ended, _POLL_INTERVAL_S)
                entry = self._queue.popleft() if self._queue else None
                has_ended = self._has_ended
                self._condition.notify_all()
            if entry is not None:
                last_arrival_s = time.monotonic()
                yield entry.chunk
            elif self._error:
                raise self._error
            elif has_ended:
                return
            elif (silence_s := time.monotonic() - last_arrival_s) > _MIN_SILENCE_S:
                yield silence_s

    def _read_source(self) -> None:
        """Enqueue each chunk with the wall-clock time that its timestamp corresponds to."""
        clock_offset_s, request_s = None, time.monotonic()
        try:
            for chunk in self._chunks:
                now_s = time.monotonic()
                time_s = int(chunk.t_us[-1]) / 1e6 if isinstance(chunk, Events) else chunk.time_s
                # A source that blocked the read is not ahead, so resynchronize with it.
                if clock_offset_s is None or now_s - request_s > _MIN_SILENCE_S:
                    clock_offset_s = now_s - time_s
                self._enqueue_chunk(_QueuedChunk(max(now_s, clock_offset_s + time_s), chunk))
                request_s = time.monotonic()
        except Exception as error:
            self._error = error
        self._has_ended = True

    def _enqueue_chunk(self, entry: _QueuedChunk) -> None:
        """Wait while `entry` is far ahead of the clock, drop expired chunks, and append it."""
        with self._condition:
            while (
                self._queue
                and entry.due_s - time.monotonic() > self._max_backlog_s
                and not self._has_expired_chunk()
            ):
                self._condition.wait(_POLL_INTERVAL_S)
            while self._has_expired_chunk():
                chunk = self._queue.popleft().chunk
                self.dropped_count += len(chunk.t_us) if isinstance(chunk, Events) else 1
            self._queue.append(entry)
            self._condition.notify_all()

    def _has_expired_chunk(self) -> bool:
        """Return whether the oldest chunk has waited for longer than `max_backlog_s`."""
        return bool(self._queue) and time.monotonic() - self._queue[0].due_s > self._max_backlog_s


def _read_event_file(path: Path, sensor: tuple[int, int] | None) -> Iterator[Events]:
    """Yield an event file in batches that are small enough to stop between them."""
    for events in iter_event_batches(path, sensor):
        for start in range(0, len(events.t_us), _EVENT_BATCH_SIZE):
            batch = slice(start, start + _EVENT_BATCH_SIZE)
            columns = events.t_us[batch], events.x[batch], events.y[batch], events.p[batch]
            yield Events(*columns, events.size, events.notes)
