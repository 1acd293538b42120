"""Transforms that degrade a recording, for recognition_robustness.py."""

from dataclasses import replace

import numpy as np

from kineme import Events, Video

NOISE_SENSOR_SIDE = 128
"""The width and height of the DVS128 that recorded the noise, in pixels."""
HOT_PIXEL_COUNT = 10
HOT_PIXEL_RATE_RANGE_HZ = (50, 150)


def get_columns(events):
    return events.t_us, events.x, events.y, events.p


def drop_frames(recording, rng, fraction=0.4, period_us=33_333):
    """Drop a `fraction` of the frames or, for events, of the intervals of `period_us`."""
    if isinstance(recording, Video):
        mask = rng.random(len(recording.frames)) >= fraction
        return replace(recording, frames=recording.frames[mask], times_s=recording.times_s[mask])
    frame_indices = (recording.t_us - recording.t_us[0]) // period_us
    mask = (rng.random(frame_indices[-1] + 1) >= fraction)[frame_indices]
    return Events.from_arrays(*(column[mask] for column in get_columns(recording)), recording.size)


def extract_background_noise(wave):
    """Fill a sensor with real noise, from the right half of a wave, which the hand never enters."""
    half_width = NOISE_SENSOR_SIDE // 2
    t, x, y, p = (column[wave.x >= half_width] for column in get_columns(wave))
    t = t - t[0]
    return Events.from_arrays(
        np.r_[t, t[-1] - t], np.r_[x, x - half_width], np.r_[y, y], np.r_[p, p]
    )


def add_sensor_noise(recording, rng, noise):
    """Add the `noise` events and hot pixels. In video, an event saturates a pixel for one frame."""
    duration_us = int(recording.duration_s * 1e6)
    noise_t = (noise.t_us + rng.integers(noise.t_us[-1])) % noise.t_us[-1]
    hot_pixels = rng.integers(NOISE_SENSOR_SIDE, size=(HOT_PIXEL_COUNT, 2))
    hot_rates_hz = rng.uniform(*HOT_PIXEL_RATE_RANGE_HZ, HOT_PIXEL_COUNT)
    hot_x, hot_y = np.repeat(hot_pixels, rng.poisson(hot_rates_hz * recording.duration_s), axis=0).T
    t = np.r_[noise_t, rng.integers(duration_us, size=len(hot_x))]
    x, y = np.r_[noise.x, hot_x], np.r_[noise.y, hot_y]
    p = np.r_[noise.p, rng.integers(2, size=len(hot_x))]
    t, x, y, p = (column[t < duration_us] for column in (t, x, y, p))
    if isinstance(recording, Video):
        frames = recording.frames.copy()
        frame_count, height, width = frames.shape
        rows, columns = y * height // NOISE_SENSOR_SIDE, x * width // NOISE_SENSOR_SIDE
        frames[t * frame_count // duration_us, rows, columns] = np.where(p, 255, 0)
        return replace(recording, frames=frames)
    signal = (recording.t_us - recording.t_us[0], recording.x, recording.y, recording.p)
    columns = map(np.concatenate, zip(signal, (t, x, y, p), strict=True))
    return Events.from_arrays(*columns, recording.size)


def add_grain(video, rng, noise_sd=8):
    """Add Gaussian noise of `noise_sd` gray levels, as from a webcam in dim light."""
    pattern_count = 8
    grain = rng.normal(0, noise_sd, (pattern_count, *video.frames.shape[1:])).astype(np.int16)
    frames = video.frames + grain[np.arange(len(video.frames)) % pattern_count]
    return replace(video, frames=frames.clip(0, 255).astype(np.uint8))


def scale_time(recording, rng):
    """Make the movement up to 40% faster or slower."""
    factor = 1.4 ** rng.uniform(-1, 1)
    if isinstance(recording, Video):
        return replace(recording, times_s=recording.times_s * factor)
    return replace(recording, t_us=(recording.t_us * factor).astype(np.int64))


def pad_randomly(recording, rng):
    """Put the recording at a random position in a frame 1.5 times as wide and high."""
    width, height = recording.size
    left, top = rng.integers(width // 2), rng.integers(height // 2)
    size = (width + width // 2, height + height // 2)
    if isinstance(recording, Video):
        margins = [(0, 0), (top, height // 2 - top), (left, width // 2 - left)]
        return Video(np.pad(recording.frames, margins), recording.times_s, size)
    return Events.from_arrays(
        recording.t_us, recording.x + left, recording.y + top, recording.p, size
    )


def add_camera_shake(video, rng, amplitude_fraction=0.012):
    """Translate the frames sinusoidally, by `amplitude_fraction` of their width."""
    _, height, width = video.frames.shape
    phases = video.times_s[:, None] * rng.uniform(2, 6, 2) + rng.uniform(0, 6, 2)
    shifts = np.rint(amplitude_fraction * width * np.sin(phases)).astype(int)
    margin = np.abs(shifts).max()
    padded_frames = np.pad(video.frames, [(0, 0), (margin, margin), (margin, margin)], "edge")
    frames = [
        frame[y : y + height, x : x + width]
        for frame, (x, y) in zip(padded_frames, shifts + margin, strict=True)
    ]
    return replace(video, frames=np.array(frames))


def add_second_subject(video, other_video):
    """Concatenate the central 60% of two videos horizontally, at the duration of the first."""
    width = video.frames.shape[2]
    center = slice(width // 5, width - width // 5)
    other_indices = np.linspace(0, len(other_video.frames) - 1, len(video.frames)).astype(int)
    frames = np.dstack([video.frames[..., center], other_video.frames[other_indices][..., center]])
    return Video(frames, video.times_s, (frames.shape[2], frames.shape[1]))
