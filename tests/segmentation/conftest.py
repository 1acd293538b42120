"""Small recordings of a textured disk that moves a known number of times."""

import numpy as np
import pytest

from kineme import Video
from kineme.simulate.rendering import simulate_events

RATE_HZ, SIZE = 20, (96, 64)


def _render_disks(*paths):
    """Return frames with a disk on each of `paths`, an array (time, xy), over a textured wall."""
    rows, columns = np.mgrid[: SIZE[1], : SIZE[0]]
    wall = 70 + 25 * np.random.default_rng(0).random((8, 12)).repeat(8, 0).repeat(8, 1)
    frames = np.tile(wall, (len(paths[0]), 1, 1))
    for path in paths:
        x, y = columns - path[:, :1, None], rows - path[:, 1:, None]
        opacity = np.clip(8 - np.hypot(x, y), 0, 1)
        frames += opacity * (190 + 40 * np.sin(x / 1.5) * np.cos(y / 2) - frames)
    return frames.astype(np.uint8)


def _make_lifts(count, x=30, period_s=1.5, rest_s=0.5):
    """Return a path that rises and falls `count` times, each after a rest, and rests again."""
    rest, angles = (
        np.zeros(round(rest_s * RATE_HZ)),
        np.linspace(0, 2 * np.pi, round(period_s * RATE_HZ)),
    )
    heights = np.r_[np.tile(np.r_[rest, 1 - np.cos(angles)], count), rest]
    return np.c_[x + 3 * heights, 48 - 15 * heights]


@pytest.fixture(scope="session")
def render_disks():
    return _render_disks


@pytest.fixture(scope="session")
def make_lifts():
    return _make_lifts


@pytest.fixture(scope="session")
def lifts():
    """By kind, four lifts of 1.5 s that start at 0.5, 2.5, 4.5 and 6.5 s."""
    frames = _render_disks(_make_lifts(4))
    events = simulate_events(frames, RATE_HZ, np.random.default_rng(0))
    return {"video": Video.from_array(frames, RATE_HZ), "events": events}


@pytest.fixture
def no_person(monkeypatch):
    """Skip the pose networks, which find nobody in these recordings."""
    monkeypatch.setattr("kineme.segmentation.subject.ensure_networks", lambda: None)
    monkeypatch.setattr("kineme.pose.tracking.detect_people", lambda *_: [])
