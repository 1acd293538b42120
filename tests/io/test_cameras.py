"""Webcams on macOS and Windows, against mocks of FFmpeg's device drivers."""

import errno
from contextlib import nullcontext
from types import SimpleNamespace

import av
import pytest

from kineme import InputError
from kineme.io import cameras


def create_container(frame_count):
    """Like avfoundation, raise EAGAIN between frames. End after `frame_count`, unless it is 0."""
    frames = [av.VideoFrame(32, 24, "yuv420p") for _ in range(frame_count)]

    def demux(stream):
        if frames:
            yield SimpleNamespace(decode=lambda: [frames.pop()])
        if frames or not frame_count:
            raise av.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    stream = SimpleNamespace(guessed_rate=25, sample_aspect_ratio=None)
    return nullcontext(SimpleNamespace(streams=SimpleNamespace(video=[stream]), demux=demux))


def install_driver(monkeypatch, platform, open_device):
    monkeypatch.setattr(cameras, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(av, "open", open_device)


@pytest.mark.parametrize("offered_rate_hz", [30, 25, 15])
def test_macos_camera_opens_at_an_offered_rate_and_survives_eagain(monkeypatch, offered_rate_hz):
    def open_device(address, format, options, **_):
        assert (address, format) == ("0", "avfoundation")
        if abs(float(options.get("framerate", 29.97)) - offered_rate_hz) >= 0.01:
            raise av.error.OSError(errno.EIO, "Input/output error")
        return create_container(3)

    install_driver(monkeypatch, "darwin", open_device)
    assert len(list(cameras.read_camera("0"))) == 3


def test_camera_that_never_has_a_frame_times_out(monkeypatch):
    install_driver(monkeypatch, "darwin", lambda *_, **__: create_container(0))
    monkeypatch.setattr(cameras, "_STREAM_TIMEOUT_S", 0.02)
    with pytest.raises(InputError, match="sent no frame"):
        list(cameras.read_camera("0"))


@pytest.mark.parametrize("camera", ["1", "HD Camera (04f2:b75e)"])
def test_windows_camera_is_opened_by_its_unique_name(monkeypatch, camera):
    devices = [
        SimpleNamespace(name="@device_cm_0", description="Microphone", media_types=["audio"]),
        SimpleNamespace(name="@device_pnp_0", description="IR Camera", media_types=["video"]),
        SimpleNamespace(
            name="@device_pnp_1", description="HD Camera (04f2:b75e)", media_types=["video"]
        ),
    ]

    def open_device(address, format, **_):
        assert (address, format) == ("video=@device_pnp_1", "dshow")
        return create_container(1)

    install_driver(monkeypatch, "win32", open_device)
    monkeypatch.setattr(av, "enumerate_input_devices", lambda driver: devices)
    assert len(list(cameras.read_camera(camera))) == 1
    with pytest.raises(InputError, match=r"0 \(IR Camera\), 1 \(HD Camera"):
        list(cameras.read_camera("2"))
