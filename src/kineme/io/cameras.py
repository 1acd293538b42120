"""Live capture: webcams through FFmpeg's device drivers, video URLs, and event cameras."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import av
from av.container import InputContainer

from kineme.errors import InputError
from kineme.io.events.common import use_faery_decoders
from kineme.io.recordings import Events
from kineme.io.video.decoding import DecodedFrame, FrameOrientation

_STREAM_TIMEOUT_S = 10.0
_STREAM_PROBE_US = 200_000
"""How much of a stream FFmpeg analyzes before it delivers the first frame."""
_FALLBACK_RATE_HZ = 25
"""Assumed for a stream that has neither timestamps nor a frame rate."""
_RETRY_INTERVAL_S = 0.005
"""The wait before a driver that had no frame ready is asked again."""
_MACOS_RATES_HZ = ("30", "29.97", "25", "24", "20", "15", "60", "50", "10")
"""Tried in turn. avfoundation refuses any rate that is not the maximum of one of the camera's
modes, and most cameras do not offer its default of 29.97."""


def read_camera(camera: str) -> Iterator[DecodedFrame]:
    """Yield the frames of a webcam.

    Parameters
    ----------
    camera
        Its index, from 0, or on macOS and Windows its name.

    Raises
    ------
    InputError
        If it does not exist, cannot be opened, or stops sending.
    """
    if sys.platform == "darwin":
        attempts = [{"framerate": rate_hz} for rate_hz in _MACOS_RATES_HZ]
        yield from _read_frames(camera, "avfoundation", attempts)
    elif sys.platform == "win32":
        yield from _read_frames(f"video={_find_windows_camera(camera)}", "dshow", [{}])
    else:
        yield from _read_frames(f"/dev/video{camera}", "v4l2", [{}])


def read_video_url(url: str) -> Iterator[DecodedFrame]:
    """Yield the frames of the stream at `url`. No error message repeats the URL."""
    return _read_frames(url, None, [{}])


def read_event_camera() -> Iterator[Events]:
    """Yield the non-empty packets of the event camera that faery detects."""
    with use_faery_decoders("an event camera"):
        import faery  # type: ignore[import-untyped, unused-ignore]

    try:
        camera = faery.events_stream_from_camera()
    except ValueError:
        remedy = "Plug it in, and install neuromorphic-drivers or event-camera-drivers."
        raise InputError("no camera was found", remedy) from None
    for packet in filter(len, camera):
        t, x, y, p = (packet[name] for name in packet.dtype.names)
        yield Events.from_arrays(t, x, y, p, camera.dimensions(), us_per_unit=1)


def _find_windows_camera(camera: str) -> str:
    """Return dshow's unique name for an index or a display name, which may hold a colon."""
    try:
        devices = av.enumerate_input_devices("dshow")
    except av.FFmpegError:
        devices = []
    cameras = [device for device in devices if "video" in device.media_types]
    for index, device in enumerate(cameras):
        if camera in (str(index), device.description, device.name):
            return device.name
    choices = ", ".join(f"{index} ({device.description})" for index, device in enumerate(cameras))
    raise InputError("does not exist", f"Use one of {choices}." if choices else "Connect a camera.")


def _read_frames(
    address: str, driver: str | None, attempts: Sequence[Mapping[str, str]]
) -> Iterator[DecodedFrame]:
    """Open `address` with the first set of options that the input format `driver` accepts."""
    try:
        with _open_container(address, driver, attempts) as container:
            if not container.streams.video:
                raise InputError("sends no video", "Check the address.")
            stream, orientation = container.streams.video[0], None
            period_s, time_s = 1 / float(stream.guessed_rate or _FALLBACK_RATE_HZ), 0.0
            for frame in _decode_frames(container, stream):
                time_s = time_s + period_s if frame.pts is None else frame.time
                if orientation is None:
                    aspect_ratio = float(stream.sample_aspect_ratio or 1)
                    orientation = FrameOrientation.from_frame(frame, aspect_ratio)
                yield DecodedFrame(time_s, frame, orientation)
    except av.FFmpegError as error:
        # The exception is not chained, as its text holds the address and so any password.
        cause = f"cannot be read ({error.strerror})"
        raise InputError(cause, "Check the address, and that the camera is on.") from None
    except InputError:
        raise
    except ValueError:
        remedy = "Serve the camera as a stream with ffmpeg, and give that address."
        raise InputError("cannot be opened by this build of PyAV", remedy) from None


def _open_container(
    address: str, driver: str | None, attempts: Sequence[Mapping[str, str]]
) -> InputContainer:
    """Try each set of options in `attempts`, and raise the error of the last if all fail."""
    options, *remaining = attempts
    try:
        return av.open(
            address,
            format=driver,
            options={"analyzeduration": str(_STREAM_PROBE_US), **options},
            timeout=_STREAM_TIMEOUT_S,
            metadata_errors="ignore",
        )
    except av.FFmpegError:
        if not remaining:
            raise
    return _open_container(address, driver, remaining)


def _decode_frames(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Decode until the stream ends, and poll a driver that returns EAGAIN, as avfoundation does."""
    last_packet_s = time.monotonic()
    while True:
        try:
            for packet in container.demux(stream):
                # After packet loss, decoding recovers at the next key frame.
                with suppress(av.InvalidDataError):
                    yield from packet.decode()
                last_packet_s = time.monotonic()
            return
        except BlockingIOError:
            if time.monotonic() - last_packet_s > _STREAM_TIMEOUT_S:
                cause = f"sent no frame for {_STREAM_TIMEOUT_S:g} s"
                raise InputError(cause, "Check that the camera is on.") from None
            time.sleep(_RETRY_INTERVAL_S)
