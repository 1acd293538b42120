"""Long recordings with known movements, for live_accuracy.py and live_speed.py."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kineme import Clip, Events, Video
from kineme.io.dataset import Example
from kineme.recognition.fitting import train_model
from kineme.recognition.labels import ClassLabel
from kineme.recognition.recipes import MOTION
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

MOTION_QUANTILES = [0.02, 0.98]
"""The fractions of the cumulative motion at which a movement starts and ends."""
NOISE_LEVEL = 10
"""Gray levels. A smaller change between frames is not motion."""
MAX_REST_S = 2
NO_REST_PROBABILITY = 0.2
MIN_INTERSECTION_OVER_UNION = 0.5


class Segment(NamedTuple):
    start_s: float
    end_s: float
    target_class: ClassLabel | None


def compute_motion_interval_s(recording):
    """Return the start and end of the movement in a clip, from its events or intensity changes."""
    if isinstance(recording, Events):
        return np.quantile(recording.t_us - recording.t_us[0], MOTION_QUANTILES) / 1e6
    changes = np.abs(np.diff(recording.frames[:, ::2, ::2].astype(np.int16), axis=0))
    cumulative = np.r_[0, changes.sum(axis=(1, 2), where=changes > NOISE_LEVEL).cumsum()]
    times_s = recording.times_s - recording.times_s[0]
    return np.interp(MOTION_QUANTILES, cumulative / cumulative[-1], times_s)


def draw_rest_s(rng):
    rest_s = rng.uniform(0, MAX_REST_S)
    return rest_s if rng.random() > NO_REST_PROBABILITY else 0.0


def concatenate_clips(labelled_clips, rng, true_segments, noise_hz=0.0):
    """Yield (recording, class) pairs as chunks of one stream, and append to `true_segments`.

    During a rest, video fades from one clip to the next, and events fall to `noise_hz` per pixel.
    """
    time_s, previous = 0.0, None
    for clip, target_class in labelled_clips:
        rest_s = draw_rest_s(rng)
        if isinstance(clip, Events):
            period_s = 0
            if previous is not None and rest_s > 0.01:
                yield simulate_event_noise(clip.size, time_s, rest_s, noise_hz, rng)
                time_s += rest_s
            yield replace(clip, t_us=clip.t_us - clip.t_us[0] + round(time_s * 1e6))
        else:
            period_s = np.median(np.diff(clip.times_s))
            if previous is not None and (frame_count := round(rest_s / period_s)):
                last_frame = previous.frames[-1].astype(np.float32)
                weights = np.linspace(0, 1, frame_count + 2, dtype=np.float32)[1:-1, None, None]
                frames = last_frame + weights * (clip.frames[0] - last_frame)
                times_s = time_s + period_s * np.arange(frame_count)
                yield Video((frames + 0.5).astype(np.uint8), times_s, clip.size)
                time_s += frame_count * period_s
            yield replace(clip, times_s=clip.times_s - clip.times_s[0] + time_s)
        true_segments.append(Segment(*(time_s + compute_motion_interval_s(clip)), target_class))
        time_s += clip.duration_s + period_s
        previous = clip


def simulate_session(kind, labels, rng, video_size=(192, 144)):
    """Return a continuous recording of a random figure's movements, and their true segments."""
    rate_hz, size = (25, video_size) if kind == "video" else (80, (128, 128))
    body, view = BodyProportions.draw_random(rng), CameraView.draw_random(rng)
    typical_duration_s = rng.uniform(2.2, 3.4)
    poses, true_segments = [], []
    for label in labels:
        rest_s = draw_rest_s(rng)
        duration_s = typical_duration_s * rng.uniform(0.85, 1.15)
        movement = simulate_movement(MOVEMENTS[label], rng, duration_s, rate_hz)
        if poses:
            poses += list(np.linspace(poses[-1], movement[0], round(rest_s * rate_hz)))
        path_length = np.r_[0, np.abs(np.diff(movement, axis=0)).sum(axis=1).cumsum()]
        edges = np.interp(MOTION_QUANTILES, path_length / path_length[-1], np.arange(len(movement)))
        true_segments.append(Segment(*(len(poses) + edges) / rate_hz, ClassLabel(label, None)))
        poses += list(movement)
    frames = render_frames(compute_joint_positions(body, np.array(poses)), body, view, size, rng)
    if kind == "video":
        return Video.from_array(frames, rate_hz), true_segments
    return simulate_events(frames, rate_hz, rng), true_segments


def train_figure_model(kind, rng):
    """Train on eight random figures per simulated movement."""
    examples = [
        Example(Clip(simulate_session(kind, [label], rng)[0]), "", label)
        for label in list(MOVEMENTS) * 8
    ]
    return train_model(examples, MOTION)[0]


def simulate_event_noise(size, start_s, duration_s, pixel_rate_hz, rng):
    """Return uniform Poisson noise, with at least one event."""
    count = 1 + rng.poisson(pixel_rate_hz * size[0] * size[1] * duration_s)
    t_us = (1e6 * (start_s + duration_s * np.sort(rng.random(count)))).astype(np.int64)
    x, y, p = (rng.integers(limit, size=count) for limit in (*size, 2))
    return Events.from_arrays(t_us, x, y, p, size, us_per_unit=1)


def match_segments(detections, true_segments):
    """Return the (detection, true segment) pairs that overlap by over half of their union."""
    pairs = []
    for truth in true_segments:
        for detection in detections:
            overlap_s = min(detection.end_s, truth.end_s) - max(detection.start_s, truth.start_s)
            union_s = max(detection.end_s, truth.end_s) - min(detection.start_s, truth.start_s)
            if overlap_s > MIN_INTERSECTION_OVER_UNION * union_s:
                pairs.append((detection, truth))
    return pairs
