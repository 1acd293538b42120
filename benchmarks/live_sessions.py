"""Counts on uncut videos, with a model from `record`: python live_sessions.py DATA [VARIANT]...

The model is trained on the two home videos. The variants are those of `VARIANTS`.
"""

import csv
import math
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from kineme import Video, Watcher, read_dataset
from kineme.io.frame_arrays import ArrayColorSource
from kineme.io.video.color import ColorConverter
from kineme.io.video.reader import iter_frames
from kineme.recognition.fitting import train_model
from kineme.recognition.live.timeline import summarize_intervals
from kineme.recognition.recipes import DEFAULT
from kineme.workflows.recording import record_take

TRAINING_VIDEOS = {"home_squat.mp4": "squat", "home_push_up.mp4": "push_up"}
SHAKE_FRACTION = 0.012
"""The amplitude of the camera's shift, over the width."""
SHAKE_DEGREES = 1.0


def train_on_home_videos(sessions_directory):
    with tempfile.TemporaryDirectory() as data_directory:
        for name, label in TRAINING_VIDEOS.items():
            record_take(label, sessions_directory / name, data_directory)
        return train_model(read_dataset(data_directory).examples, DEFAULT)[0]


def read_images(path):
    """Yield the time and the RGB image of each frame."""
    converter = ColorConverter()
    for frame in iter_frames(path, 0, math.inf, math.inf):
        yield frame.time_s, converter.convert(frame)


def shake_images(path):
    for time_s, image in read_images(path):
        height, width = image.shape[:2]
        x, y, angle = np.sin(2 * np.pi * time_s * np.array([[1.1, 1.7, 0.8], [3.1, 2.3, 2.9]])).T
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), SHAKE_DEGREES * angle.mean(), 1)
        matrix[:, 2] += SHAKE_FRACTION * width * np.array([x.mean(), y.mean()])
        yield time_s, cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def change_speed(path, speed):
    return ((time_s / speed, image) for time_s, image in read_images(path))


def add_second_mover(path):
    """Put someone who does jumping jacks beside the scene, at 60% of its height."""
    others = [
        cv2.resize(image[:, 240:720], (288, 324))
        for _, image in read_images(path.with_name("jumping_jack.mp4"))
    ]
    for time_s, image in read_images(path):
        panel = np.full((len(image), 288, 3), 128, np.uint8)
        panel[-324:] = others[round(24 * time_s) % len(others)]
        yield time_s, np.hstack([image, panel])


VARIANTS = {
    "unchanged": read_images,
    "shaken": shake_images,
    "slow": lambda path: change_speed(path, 0.5),
    "fast": lambda path: change_speed(path, 1.8),
    "second": add_second_mover,
}


def watch_images(watcher, timed_images):
    """Push one frame at a time, and return the movements."""
    movements = []
    for time_s, image in timed_images:
        if watcher.needs_frame(time_s):
            gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[None]
            color = ArrayColorSource(image[None], rate_hz=1)
            video = Video(gray, np.array([time_s]), image.shape[1::-1], True, color)
            movements += watcher.push(video)
    return movements + watcher.finish()


def main(data_directory, variant_names):
    directory = data_directory / "sessions"
    model = train_on_home_videos(directory)
    rows = list(csv.DictReader((directory / "counts.csv").read_text().splitlines()))
    for variant_name in variant_names:
        for row in rows:
            if variant_name != "unchanged" and row["path"] not in TRAINING_VIDEOS:
                continue
            watcher, start_s = Watcher(model), time.process_time()
            watch_images(watcher, VARIANTS[variant_name](directory / row["path"]))
            times_s = summarize_intervals(watcher.intervals)
            print(
                f"{row['path']}, {variant_name}: {dict(watcher.counts)}, true {row['label']} "
                f"{row['count']}; { {name: round(value, 1) for name, value in times_s.items()} }; "
                f"{time.process_time() - start_s:.0f} s of CPU",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or VARIANTS)
