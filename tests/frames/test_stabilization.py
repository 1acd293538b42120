"""Camera motion: removed when it is known to be there, and not found when it is not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from kineme import Video
from kineme.frames.stabilization import Stabilizer, stabilize_video
from kineme.io.keypoints import Keypoints

WIDTH, HEIGHT, RATE_HZ = 400, 240, 15
TIMES_S = np.arange(30) / RATE_HZ


def make_texture(seed, width=WIDTH):
    cells = np.random.default_rng(seed).integers(40, 220, (HEIGHT // 12, width // 12), np.uint8)
    return cv2.resize(cells, (width, HEIGHT), interpolation=cv2.INTER_CUBIC)


def make_shake(time_s):
    """Return the map (2, 3) from the scene to the image: 2% of the width, and a degree."""
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), np.sin(7 * time_s), 1)
    matrix[:, 2] += 0.02 * WIDTH * np.sin(np.array([9, 5]) * time_s)
    return matrix


def warp_frame(frame, matrix):
    return cv2.warpAffine(frame, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)


def make_moving_patch(background, rows, columns):
    """Return frames in which a texture pans within a rectangle of `background`."""
    frames = np.tile(background, (len(TIMES_S), 1, 1))
    for index, frame in enumerate(frames):
        frame[rows, columns] = np.roll(make_texture(1), 3 * index, axis=1)[rows, columns]
    return frames


def test_shake_is_removed_from_frames_and_keypoints():
    steady = make_moving_patch(make_texture(0), slice(40, 240), slice(120, 260))
    matrices = np.array([make_shake(time_s) for time_s in TIMES_S])
    shaken = Video.from_array(list(map(warp_frame, steady, matrices)), RATE_HZ)
    # The source is twice the size of its frames, and is tracked in every third.
    image_px = np.tile(2 * (matrices[::3] @ [150, 60, 1])[:, None], (1, 33, 1))
    size = 2 * WIDTH, 2 * HEIGHT
    keypoints = Keypoints(TIMES_S[::3], np.zeros((10, 33, 3)), np.ones((10, 33)), image_px, size)
    original_frames = shaken.frames.copy()

    result = stabilize_video(replace(shaken, size=size, keypoints=keypoints))
    assert np.abs(shaken.frames.astype(int) - steady).mean() > 20
    assert np.abs(result.frames.astype(int) - steady).mean() < 2
    assert np.abs(result.keypoints.image_px - [300, 120]).max() < 1
    np.testing.assert_array_equal(shaken.frames, original_frames)


@pytest.mark.parametrize(
    "frames",
    [
        make_moving_patch(make_texture(0), slice(30, 210), slice(50, 350)),
        make_moving_patch(np.full((HEIGHT, WIDTH), 180, np.uint8), slice(None), slice(90, 300)),
        (make_texture(0) * (1 + 0.15 * np.sin(9 * TIMES_S))[:, None, None]).astype(np.uint8),
        np.random.default_rng(0).integers(256, size=(9, HEIGHT, WIDTH), dtype=np.uint8),
        np.random.default_rng(0).integers(256, size=(9, 8, 11), dtype=np.uint8),
    ],
    ids=["large television", "large subject before a plain wall", "flicker", "noise", "tiny"],
)
def test_static_camera_leaves_video_unchanged(frames):
    video = Video.from_array(frames, RATE_HZ)
    assert stabilize_video(video) is video


def test_stream_is_corrected_only_from_when_camera_moves():
    stabilizer, background = Stabilizer(), make_texture(0)
    for time_s in TIMES_S:
        assert stabilizer.push(time_s, background) is background
    for time_s in TIMES_S:
        frame = warp_frame(background, make_shake(time_s))
        frame[5:20, 5:60] = make_texture(2)[5:20, 5:60]  # A logo, which does not move.
        stabilizer.push(2 + time_s, frame)
        corners = [[0, WIDTH], [0, HEIGHT], [1, 1]]
        assert np.abs((stabilizer.transform - make_shake(time_s)) @ corners).max() < 0.6


def test_output_follows_long_pan_and_then_rests():
    stabilizer, panorama = Stabilizer(), make_texture(0, 3 * WIDTH)
    outputs = [
        stabilizer.push(index / RATE_HZ, panorama[:, 10 * min(index, 50) :][:, :WIDTH])
        for index in range(120)
    ]
    assert abs(stabilizer.transform[0, 2]) < 0.1 * WIDTH
    np.testing.assert_array_equal(outputs[-1], outputs[-2])
