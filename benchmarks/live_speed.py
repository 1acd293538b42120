"""CPU time, memory and false triggers: python live_speed.py DATA [speed|pose|hour|rest]..."""

import itertools
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from live_recordings import (
    concatenate_clips,
    simulate_event_noise,
    simulate_session,
    train_figure_model,
)
from live_sessions import read_images, train_on_home_videos
from speed_rows import decode_video, measure_cpu_times

from kineme import Video, Watcher, read_dataset
from kineme.io.writers import open_video_writer, write_video
from kineme.recognition.fitting import train_model
from kineme.recognition.recipes import MOTION
from kineme.recognition.serialization import save_model
from kineme.simulate.rendering import simulate_events
from kineme.simulate.skeleton import MOVEMENTS
from kineme.workflows.live import watch_source

EVENT_FIELDS = ("t_us", "x", "y", "p")


def train_without_last_subject(directory, test_clip_count):
    """Return a model of one clip per label and subject, and clips of the held-out subject."""
    all_examples = read_dataset(directory).examples
    examples = {(example.label, example.subject): example for example in all_examples}.values()
    last_subject = max(example.subject for example in examples)
    training_examples = [example for example in examples if example.subject != last_subject]
    model, _ = train_model(training_examples, MOTION)
    test_clips = [example.clip for example in examples if example.subject == last_subject]
    return model, [(model.pipeline.read_clip(clip), None) for clip in test_clips[:test_clip_count]]


def measure_speed(data_directory, rng):
    """Time enlarged actions on a textured background and the figure, with and without noise."""
    action_model, clips = train_without_last_subject(data_directory / "actions", 8)
    small_frames = np.concatenate([chunk.frames for chunk in concatenate_clips(clips, rng, [])])
    background = rng.integers(20, 60, (120, 160), np.uint8).repeat(4, 0).repeat(4, 1)
    action_frames = np.maximum(small_frames.repeat(2, 1).repeat(2, 2), background).clip(0, 240)
    figure_frames = simulate_session("video", list(MOVEMENTS) * 2, rng, (640, 480))[0].frames
    for title, model, frames, rate_hz in (
        ("actions", action_model, action_frames, 30),
        ("figure", train_figure_model("video", rng), figure_frames, 25),
    ):
        for noise_level_count in (1, 8):
            noise = rng.integers(0, noise_level_count, (37, 480, 640), np.uint8)
            with tempfile.TemporaryDirectory() as temporary_directory:
                path = Path(temporary_directory) / "long.mp4"
                write_video(path, frames + noise[np.arange(len(frames)) % len(noise)], rate_hz)
                print(f"{title}, {noise_level_count} noise levels: {time_watching(path, model)}")


def time_watching(path, model):
    """Describe the CPU time of watching a file, relative to only decoding it."""
    model_path = path.with_suffix(".kineme")
    save_model(model, model_path)

    def count_movements(path):
        return len(watch_source(model_path, str(path)).movements)

    decode_s, watch_s = measure_cpu_times([path], decode_video, count_movements)
    return (
        f"{count_movements(path)} movements in {watch_s:.2f} s, {watch_s / decode_s:.1f}x decoding"
    )


def measure_pose_speed(data_directory, rng):
    """Time the squats at 640x480 and 30 Hz, with a model that tracks the subject."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        path, model_path = (Path(temporary_directory, name) for name in ("a.mp4", "a.kineme"))
        save_model(train_on_home_videos(data_directory / "sessions"), model_path)
        with open_video_writer(path) as writer:
            for time_s, image in read_images(data_directory / "sessions" / "home_squat.mp4"):
                writer.write_image(time_s, cv2.resize(image[:, 120:840], (640, 480)))
        start_s = time.process_time()
        result = watch_source(model_path, str(path))
        core_fraction = (time.process_time() - start_s) / result.duration_s
    print(f"with pose: {len(result.movements)} movements, {core_fraction:.0%} of one core")


def measure_memory(data_directory, rng):
    """Sample the resident memory while watching an hour's event file, with a sign every 20 s."""
    model, clips = train_without_last_subject(data_directory / "signs", 15)
    chunks = [
        replace(clip, t_us=clip.t_us - clip.t_us[0] + start_s * 10**6)
        for start_s, (clip, _) in zip(range(0, 3600, 20), itertools.cycle(clips))
    ]
    columns = [np.concatenate([getattr(item, name) for item in chunks]) for name in EVENT_FIELDS]
    resident_mib = {}

    def sample_memory(status):
        page_count = int(Path("/proc/self/statm").read_text().split()[1])
        resident_mib[int(status.time_s // 600)] = page_count * resource.getpagesize() // 2**20

    with tempfile.TemporaryDirectory() as temporary_directory:
        path, model_path = (Path(temporary_directory, name) for name in ("a.npz", "a.kineme"))
        save_model(model, model_path)
        np.savez(path, sensor_size=chunks[0].size, **dict(zip(EVENT_FIELDS, columns, strict=True)))
        del chunks, columns
        result = watch_source(model_path, str(path), on_status=sample_memory)
    print(f"resident MiB every ten minutes: {list(resident_mib.values())}")
    print(f"{len(result.movements)} movements")


def measure_false_triggers(data_directory, rng):
    """Watch ten minutes of a motionless person with noise, and ten with 20% flicker as well."""
    video_model, [(clip, _)] = train_without_last_subject(data_directory / "rehab", 1)
    event_model, _ = train_without_last_subject(data_directory / "signs", 0)
    noise = rng.normal(0, 5, (41, *clip.frames[0].shape)).astype(np.float32)
    for flicker in (0, 0.2):
        video_watcher, event_watcher = Watcher(video_model), Watcher(event_model)
        for start_s in range(0, 600, 2):
            times_s = start_s + np.arange(30) / 15
            gain = np.float32(1 + flicker * np.sin(rng.uniform(5, 40) * times_s))[:, None, None]
            frames = clip.frames[0] * gain + noise[rng.integers(len(noise), size=30)]
            frames = frames.clip(0, 255).astype(np.uint8)
            video_watcher.push(Video(frames, times_s, clip.size))
            events = simulate_event_noise((128, 128), start_s, 2, 2.0, rng)
            if flicker:
                events = simulate_events(frames[:, 56:184, 96:224], 15, rng, 2.0)
                events.t_us[:] += start_s * 10**6
            event_watcher.push(events)
        video_count, event_count = video_watcher.counts.total(), event_watcher.counts.total()
        print(f"flicker {flicker}: {video_count} movements in video, {event_count} in events")


MEASUREMENTS = {
    "speed": measure_speed,
    "pose": measure_pose_speed,
    "hour": measure_memory,
    "rest": measure_false_triggers,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or MEASUREMENTS:
        MEASUREMENTS[name](Path(sys.argv[1]), np.random.default_rng(0))
