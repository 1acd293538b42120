"""Intervals, rotation and limits of video that kineme itself wrote."""

import io

import av
import numpy as np
import pytest

from kineme import Clip, InputError
from kineme.io.inspection import summarize_recording
from kineme.io.timestamps import FrameSelector
from kineme.io.video import reader
from kineme.io.writers import write_video


@pytest.fixture
def frames():
    """A bright square in the top left that moves right, on noise that compresses poorly."""
    frames = np.random.default_rng(0).integers(20, 60, (40, 48, 112), dtype=np.uint8)
    for index, frame in enumerate(frames):
        frame[4:12, 2 * index : 2 * index + 8] = 230
    return frames


def locate_square(frame):
    rows, columns = np.nonzero(frame > 150)
    return round(columns.mean() - 3.5), round(rows.mean() - 3.5)


def test_read_returns_frames_times_and_size(tmp_path, frames):
    write_video(tmp_path / "a.mp4", frames, 20)
    video = Clip(tmp_path / "a.mp4").read()
    assert video.size == (112, 48)
    np.testing.assert_allclose(video.times_s, np.arange(40) / 20)
    assert locate_square(video.frames[10]) == (20, 4)
    summary = summarize_recording(tmp_path / "a.mp4")
    assert (summary["frames"], summary["duration_s"], summary["width"]) == (40, 2.0, 112)


def test_read_returns_only_clip_interval(tmp_path, frames):
    write_video(tmp_path / "a.mp4", frames, 20)
    video = Clip(tmp_path / "a.mp4", 1.0, 1.5).read()
    assert [locate_square(frame)[0] for frame in video.frames] == list(range(40, 60, 2))
    with pytest.raises(InputError, match="no frames from 5"):
        Clip(tmp_path / "a.mp4", 5.0).read()


def test_display_rotation_is_applied(tmp_path, frames):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("h264", 20)
        stream.width, stream.height = 48, 112
        stream.set_display_rotation(-90)
        for frame in np.rot90(frames, axes=(1, 2)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "gray")))
        container.mux(stream.encode())
    video = Clip(tmp_path / "a.mp4").read()
    assert video.size == (112, 48)
    assert locate_square(video.frames[10]) == (20, 4)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.75])
def test_truncated_video_raises(tmp_path, frames, suffix, fraction):
    path = tmp_path / f"a{suffix}"
    write_video(path, np.tile(frames, (3, 1, 1)), 20)
    assert len(Clip(path).read().frames) == 120
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError):
        Clip(path).read()


def test_duration_limit_applies_to_interval_not_recording(tmp_path, frames):
    write_video(tmp_path / "a.mp4", np.tile(frames[:, :16, :16], (8, 1, 1)), 1)
    with pytest.raises(InputError, match="limit"):
        Clip(tmp_path / "a.mp4").read()
    assert len(Clip(tmp_path / "a.mp4", 305, 310).read().frames) == 5


@pytest.mark.parametrize(("rate_hz", "step"), [(30, 1), (40, 1), (50, 2), (60, 2), (120, 3)])
def test_fast_video_is_thinned_evenly(tmp_path, frames, rate_hz, step):
    write_video(tmp_path / "a.mkv", frames, rate_hz)  # Matroska rounds times to milliseconds.
    video = Clip(tmp_path / "a.mkv").read()
    assert [locate_square(frame)[0] for frame in video.frames] == list(range(0, 80, 2 * step))


@pytest.mark.parametrize("rate_hz", [12, 15, 24, 25, 29.97, 60])
def test_frame_selector_reaches_requested_rate(rate_hz):
    selector = FrameSelector(10)
    assert sum(map(selector.is_due, np.arange(0, 10, 1 / rate_hz))) in (100, 101)


def test_long_clip_is_thinned_and_shrunk_to_memory_limit(tmp_path, frames, monkeypatch):
    np.save(tmp_path / "a.npy", frames)
    monkeypatch.setattr(reader, "MAX_CLIP_BYTES", frames.nbytes // 4)
    video = Clip(tmp_path / "a.npy").read()
    assert video.size == (112, 48)
    np.testing.assert_allclose(video.times_s, np.arange(20) / 15)
    np.testing.assert_allclose(
        video.frames, frames[::2].reshape(20, 24, 2, 56, 2).mean((2, 4)), atol=0.5
    )


def test_avi_with_unfinished_header_is_read_whole(tmp_path, frames):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    pipe = Pipe()
    with av.open(pipe, "w", "avi") as container:
        stream = container.add_stream("mjpeg", 20, width=112, height=48, pix_fmt="yuvj420p")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
    assert pipe.getvalue().startswith(b"RIFF\xff\xff\xff\xff")
    (tmp_path / "a.avi").write_bytes(pipe.getvalue())
    assert summarize_recording(tmp_path / "a.avi")["frames"] == 40
    assert locate_square(Clip(tmp_path / "a.avi", 1, 1.5).read().frames[0]) == (40, 4)


def test_image_directory_keeps_color(tmp_path):
    import cv2

    images = np.random.default_rng(0).integers(256, size=(5, 12, 18, 3), dtype=np.uint8)
    for index, image in enumerate(images):
        cv2.imwrite(tmp_path / f"{index}.png", image[..., ::-1])
    video = Clip(tmp_path, 0.1, rate_hz=10).read()
    np.testing.assert_array_equal(list(video.iter_color_frames([0, 3])), images[[1, 4]])
