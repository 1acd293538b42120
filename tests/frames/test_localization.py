"""Locators."""

import numpy as np
import pytest
from scipy.ndimage import convolve

from kineme import Video
from kineme.frames.localization import MotionLocator
from kineme.frames.motion import _remove_isolated_cells, compute_motion_map
from kineme.io.recordings import Box

FULL_FRAME = Box(0, 0, 320, 200)


def make_flickering_video(*boxes):
    frames = np.full((20, 200, 320), 90, np.uint8)
    for x, y, width, height in boxes:
        frames[::2, y : y + height, x : x + width] = 200
    return Video.from_array(frames, 10)


def run_locator(locator, video, region=FULL_FRAME):
    return locator.locate_subject(video, compute_motion_map(video, region))


def test_motion_locator_centers_box_on_motion():
    locator = MotionLocator(trim_fraction=0.001, margin_fraction=0, min_size_fraction=0)
    box, _ = run_locator(locator, make_flickering_video((200, 40, 40, 80)))
    assert box == pytest.approx((180, 40, 80, 80), abs=1)


def test_isolated_cells_are_removed_within_each_frame():
    mask = np.random.default_rng(0).random((6, 7, 11)) < 0.2
    counts = convolve(mask.astype(int), np.ones((1, 3, 3), int), mode="constant")
    np.testing.assert_array_equal(_remove_isolated_cells(mask), mask & (counts > 1))
