"""Containers, codecs, pixel formats, image sequences and arrays, both valid and truncated."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from kineme import Clip, InputError, Video
from kineme.io.clips import as_clip
from kineme.io.inspection import summarize_recording

FRAME_COUNT = 60
FRAMES = np.random.default_rng(0).integers(20, 60, (FRAME_COUNT, 48, 144), dtype=np.uint8)
for index, frame in enumerate(FRAMES):
    frame[4:12, 2 * index : 2 * index + 8] = 230
CONSTANT_RATE_MS = 50 * np.arange(FRAME_COUNT)
VARIABLE_RATE_MS = np.cumsum(np.tile([30, 40, 110], FRAME_COUNT // 3)) - 30


class UnseekableOutput:
    """An output in which the muxer cannot seek back to fill in lengths, as in live recording."""

    def __init__(self):
        self.content = b""

    def write(self, data):
        self.content += bytes(data)
        return len(data)


def encode_video(
    path,
    codec="h264",
    pixel_format="yuv420p",
    times_ms=CONSTANT_RATE_MS,
    audio_s=0,
    options=None,
    stream_format=None,
    frames=FRAMES,
    configure_stream=lambda stream: None,
):
    pipe = UnseekableOutput()
    with av.open(pipe if stream_format else path, "w", stream_format, options=options) as container:
        stream = container.add_stream(codec, 20, {"g": "12", "deadline": "realtime"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:], pixel_format
        stream.thread_count, stream.bit_rate = 1, 600_000
        if times_ms is VARIABLE_RATE_MS:
            stream.codec_context.time_base = Fraction(1, 1000)
        configure_stream(stream)
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio_s else None
        for image, time_ms in zip(frames, times_ms, strict=False):
            frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), "rgb24")
            frame.pts, frame.time_base = int(time_ms), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            silence = np.zeros((1, 8000 * audio_s), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio_stream.encode(samples), *audio_stream.encode()])
    if stream_format:
        path.write_bytes(pipe.content)
    return path


def get_frame_indices(video):
    """Identify each frame by the x position of its square, which must be at the top."""
    assert (video.frames[:, 16:] < 150).all()
    return [round((np.nonzero(frame > 150)[1].mean() - 3.5) / 2) for frame in video.frames]


FAST_START = {"movflags": "faststart"}
VARIANTS = {
    "plain.mp4": {"options": FAST_START},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "long_audio.mp4": {"audio_s": 6, "options": FAST_START},
    "long_audio.mkv": {"audio_s": 6},
    "offset.mp4": {"times_ms": CONSTANT_RATE_MS + 200_000, "options": FAST_START},
    "offset.mkv": {"times_ms": CONSTANT_RATE_MS + 200_000},
    "offset.ts": {"times_ms": CONSTANT_RATE_MS + 200_000},
    "variable_rate.mp4": {"times_ms": VARIABLE_RATE_MS, "options": FAST_START},
    "variable_rate.mkv": {"times_ms": VARIABLE_RATE_MS},
    "ten_bit.mov": {"pixel_format": "yuv420p10le"},
    "live.webm": {"codec": "libvpx", "stream_format": "webm"},
    "b_frames.avi": {},
    "camera.avi": {"codec": "mjpeg", "pixel_format": "yuvj422p"},
    "a.gif": {"codec": "gif", "pixel_format": "gray"},
    "a.flv": {},
    "a.wmv": {"codec": "wmv2"},
    "a.mpg": {"codec": "mpeg4"},
    "bare.h264": {},
}


@pytest.fixture(scope="module", params=VARIANTS)
def video_path(request, tmp_path_factory):
    return encode_video(tmp_path_factory.mktemp("video") / request.param, **VARIANTS[request.param])


def test_valid_file_returns_every_frame_with_its_timestamp(video_path):
    video = Clip(video_path).read()
    assert get_frame_indices(video) == list(range(FRAME_COUNT))
    times_ms = VARIABLE_RATE_MS if "variable_rate" in video_path.name else CONSTANT_RATE_MS
    np.testing.assert_allclose(video.times_s - video.times_s[0], times_ms / 1000, atol=1e-3)
    assert abs(np.median(video.frames[:, 16:]) - 40) < 3
    assert summarize_recording(video_path)["frames"] == FRAME_COUNT


@pytest.mark.parametrize("start_ms", [50, 1250, 2400])
def test_interval_starts_at_expected_frame(video_path, start_ms):
    times_ms = VARIABLE_RATE_MS if "variable_rate" in video_path.name else CONSTANT_RATE_MS
    expected = np.flatnonzero((times_ms >= start_ms) & (times_ms < start_ms + 500))
    assert get_frame_indices(
        Clip(video_path, start_ms / 1000, start_ms / 1000 + 0.5).read()
    ) == list(expected)


@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.61, 0.9])
def test_truncated_file_raises(video_path, tmp_path, fraction):
    content = video_path.read_bytes()
    (tmp_path / video_path.name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError):
        Clip(tmp_path / video_path.name).read()


def test_mp4_edit_list_excludes_trimmed_frames(tmp_path):
    path = encode_video(tmp_path / "a.mp4", times_ms=CONSTANT_RATE_MS - 500)
    content = bytearray(path.read_bytes())
    offset = content.index(b"elst") + 12
    content[offset : offset + 4] = (1500).to_bytes(4)
    path.write_bytes(content + b"a trailer that is not a box")
    assert get_frame_indices(Clip(path).read()) == list(range(10, 40))


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring_are_applied(tmp_path, degrees, mirrored):
    stored = np.rot90(FRAMES[:6, :, :: -1 if mirrored else 1], -degrees // 90, axes=(1, 2))

    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    video = Clip(
        encode_video(tmp_path / "a.mp4", frames=stored, configure_stream=set_rotation)
    ).read()
    assert (video.size, get_frame_indices(video)) == ((144, 48), list(range(6)))


def test_non_square_pixels_are_rescaled(tmp_path):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    video = Clip(
        encode_video(
            tmp_path / "a.mp4", frames=FRAMES[:6, :, ::2], configure_stream=set_pixel_aspect
        )
    ).read()
    assert (video.size, get_frame_indices(video)) == ((144, 48), list(range(6)))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p10le"])
def test_gray_levels_match_ffmpeg(tmp_path, pixel_format):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8), (4, 16, 256))
    with av.open(encode_video(tmp_path / "a.mkv", "ffv1", pixel_format, frames=ramp)) as container:
        expected = [frame.to_ndarray(format="gray") for frame in container.decode()]
    np.testing.assert_allclose(
        Clip(tmp_path / "a.mkv").read().frames, expected, atol="10" in pixel_format
    )


def test_portrait_4k_is_downscaled_and_reports_source_size(tmp_path):
    small = np.random.default_rng(0).integers(256, size=(3, 48, 27), dtype=np.uint8)
    large = small.repeat(80, axis=1).repeat(80, axis=2)
    video = Clip(encode_video(tmp_path / "a.avi", "mjpeg", "yuvj420p", frames=large)).read()
    assert (video.size, video.frames.shape) == ((2160, 3840), (3, 768, 432))
    np.testing.assert_allclose(video.frames[:, 5::16, 5::16], small, atol=2)


@pytest.mark.parametrize("suffix", ["PNG", "jpg", "tif"])
def test_image_sequence_is_read_in_numeric_order(tmp_path, suffix):
    for number, frame in enumerate(FRAMES[:12]):
        Image.fromarray(frame).save(tmp_path / f"é%d_{number + 3}.{suffix}")
    for name in (".DS_Store", "._1.png", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"\0")
    assert get_frame_indices(Clip(tmp_path).read()) == list(range(12))
    assert get_frame_indices(Clip(tmp_path, 0.5, 0.9, rate_hz=10).read()) == [5, 6, 7, 8]
    truncated_path = tmp_path / f"é%d_7.{suffix}"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    with pytest.raises(InputError, match="d_7"):
        Clip(tmp_path).read()


@pytest.mark.parametrize(
    "array",
    [FRAMES, FRAMES / 255, FRAMES.astype(int), np.stack([FRAMES] * 4, -1), FRAMES[..., None]],
    ids=["bytes", "fractions", "integers", "rgba", "one channel"],
)
def test_array_gives_same_frames_in_memory_and_from_file(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    for clip in (as_clip(array), Clip(tmp_path / "a.npy")):
        assert clip.kind == "video"
        np.testing.assert_array_equal(clip.read().frames, FRAMES)


@pytest.mark.parametrize("array", [FRAMES * np.nan, np.stack([FRAMES] * 3, 1), FRAMES[:0]])
def test_invalid_frame_array_raises(array):
    with pytest.raises(InputError):
        Video.from_array(array)
