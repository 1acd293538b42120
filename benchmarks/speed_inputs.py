"""Simulated clips for the speed benchmark. No default and no loop was tuned on them."""

import shutil
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from kineme.io.recordings import RecordingKind
from kineme.io.table import write_table
from kineme.io.writers import write_events, write_video
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

SEED = 4711
MOVEMENT_DURATION_S = 3
NOISE_MARGIN_PX = 64
"""Each frame takes its noise from a random offset in an image that is larger by this margin."""


@dataclass(frozen=True)
class Camera:
    """A simulated sensor. `noise_sd` is in gray levels; noise-free video decodes far faster."""

    kind: RecordingKind
    size: tuple[int, int]
    rate_hz: int = 30
    noise_sd: float = 2.0
    has_color: bool = False

    def write_clip(self, path, movement, subject_index, repetition_count):
        rng = np.random.default_rng([SEED, subject_index, list(MOVEMENTS).index(movement)])
        body, view = BodyProportions.draw_random(rng), CameraView.draw_random(rng)
        poses = [
            simulate_movement(MOVEMENTS[movement], rng, MOVEMENT_DURATION_S, self.rate_hz)
            for _ in range(repetition_count)
        ]
        joints = compute_joint_positions(body, np.vstack(poses))
        if self.has_color:
            frames = render_color_frames(joints, body, view, self.size, rng)
            write_video(path, frames, self.rate_hz)
            return
        frames = render_frames(joints, body, view, self.size, rng)
        if self.kind is RecordingKind.EVENTS:
            write_events(path, simulate_events(frames, self.rate_hz, rng))
            return
        height, width = frames.shape[1:]
        texture = gaussian_filter(rng.normal(0, 40, (height, width)), 2).astype(np.float32)
        noise_shape = (height + NOISE_MARGIN_PX, width + NOISE_MARGIN_PX)
        noise = rng.normal(0, self.noise_sd, noise_shape).astype(np.float32)
        for frame in frames:
            y, x = rng.integers(NOISE_MARGIN_PX, size=2)
            frame[...] = (frame + texture + noise[y : y + height, x : x + width]).clip(0, 255)
        write_video(path, frames, self.rate_hz)


VGA = Camera(RecordingKind.VIDEO, (640, 480))
NOISE_FREE_VGA = Camera(RecordingKind.VIDEO, (640, 480), noise_sd=0)
LOW_RESOLUTION = Camera(RecordingKind.VIDEO, (192, 144))
FULL_HD = Camera(RecordingKind.VIDEO, (1920, 1080))
COLOR = Camera(RecordingKind.VIDEO, (480, 360), noise_sd=0, has_color=True)
DVS = Camera(RecordingKind.EVENTS, (128, 128), rate_hz=80)


def write_clips(root, camera, clip_count, duration_s=MOVEMENT_DURATION_S):
    """Return a data set directory that cycles through the movements. An existing one is reused."""
    width, height = camera.size
    settings = f"{width}x{height}-{camera.noise_sd:g}-{clip_count}x{duration_s}s"
    directory = root / f"{camera.kind}-{settings}"
    if not (directory / "clips.csv").exists():
        suffix = ".npz" if camera.kind is RecordingKind.EVENTS else ".mp4"
        rows = []
        for index in range(clip_count):
            subject_index, movement_index = divmod(index, len(MOVEMENTS))
            path, movement = directory / f"{index}{suffix}", list(MOVEMENTS)[movement_index]
            camera.write_clip(path, movement, subject_index, duration_s // MOVEMENT_DURATION_S)
            rows.append((path.name, movement, f"figure{subject_index}"))
        write_table(directory / "clips.csv", ["path", "label", "subject"], rows)
    return directory


def copy_clips(directory, clip_count):
    """Return a directory of `clip_count` copies. With the cache off, each is processed in full."""
    paths = sorted(directory.glob("[0-9]*"))
    output_directory = directory.with_name(f"{directory.name}-{clip_count}")
    output_directory.mkdir(exist_ok=True)
    for index in range(clip_count):
        source = paths[index % len(paths)]
        shutil.copyfile(source, output_directory / f"{index}{source.suffix}")
    return output_directory
