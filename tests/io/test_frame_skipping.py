"""Frames that nothing uses are left undecoded, and that changes no result."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from kineme import Clip
from kineme.frames.binning import bin_video
from kineme.io.recordings import Box, RecordingKind
from kineme.io.video import reader
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

PERIODS_S = 0.1, 1 / 15


def write_moving_square(path, times_ms, camera_speed_px=0):
    texture = gaussian_filter(np.random.default_rng(0).normal(128, 300, (96, 400)), 2).clip(0, 255)
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 30, {"bf": "3", "b_strategy": "0"})
        stream.width, stream.height, stream.codec_context.time_base = 128, 96, Fraction(1, 1000)
        for index, time_ms in enumerate(times_ms):
            image = texture[:, index * camera_speed_px :][:, :128].astype(np.uint8)
            image[30:50, 10 + index : 30 + index] = 255
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts, frame.time_base = int(time_ms), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_every_frame(path, *interval):
    return reader.read_video(path, *interval, on_frame=lambda frame: None)


@pytest.mark.parametrize("interval", [(), (0.37, 0.93)])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("intervals_ms", [[33, 33, 34], [40], [17, 16, 17], [30, 30, 90, 10, 25]])
def test_samples_equal_those_of_every_frame(tmp_path, intervals_ms, suffix, interval):
    path = write_moving_square(tmp_path / f"a{suffix}", np.resize(intervals_ms, 62).cumsum())
    expected = read_every_frame(path, *interval)
    np.testing.assert_array_equal(reader.read_video(path, *interval).frames, expected.frames)
    video = reader.read_video(path, *interval, sample_periods_s=PERIODS_S)
    assert len(video.frames) < len(expected.frames)
    assert video.duration_s == expected.duration_s
    for period_s in PERIODS_S:
        samples = [bin_video(v, Box(0, 0, 128, 96), 64, period_s) for v in (video, expected)]
        np.testing.assert_array_equal(*samples)


@pytest.mark.parametrize("max_frame_count", [50, 20])
def test_long_clip_is_reduced_as_when_every_frame_is_decoded(
    tmp_path, monkeypatch, max_frame_count
):
    path = write_moving_square(tmp_path / "a.mp4", np.arange(62) * 40)
    monkeypatch.setattr(reader, "MAX_CLIP_BYTES", max_frame_count * 128 * 96)
    expected, video = read_every_frame(path), reader.read_video(path, sample_periods_s=PERIODS_S)
    np.testing.assert_array_equal(video.times_s, expected.times_s)
    np.testing.assert_array_equal(video.frames, expected.frames)


@pytest.mark.parametrize("camera_speed_px", [0, 2])
def test_descriptors_equal_those_of_every_frame(tmp_path, camera_speed_px):
    path = write_moving_square(tmp_path / "a.mp4", np.arange(40) * 100 // 3, camera_speed_px)
    pipeline = Pipeline.from_recipe(replace(MOTION, templates={}), RecordingKind.VIDEO, None, None)
    expected = pipeline.extract_recording_features(read_every_frame(path))
    features = pipeline.extract_features(Clip(path))
    np.testing.assert_equal(features.descriptors, expected.descriptors)
    assert features.scene == expected.scene
