"""Accuracy and speed of the repetition counter: `python benchmarks/counting.py DATA [PART...]`.

DATA holds the directories counting, sessions, actions, signs and gestures. The parts are quva,
sessions, disturbed, takes and unrepeated.
"""

import csv
import math
import sys
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from live_recordings import Segment, concatenate_clips, match_segments

from kineme import Video, read_dataset
from kineme.io.video.color import ColorConverter
from kineme.io.video.reader import iter_frames
from kineme.segmentation.counter import RepetitionCounter
from kineme.workflows.recording import compute_clip_intervals

WIDTH_PX = 640
SHAKE_PX = 8
SIGN_SENSOR = 128, 128
SUBJECT_OFFSETS = {"actions": [0], "signs": [0, 3]}
"""Each offset gives one take per label, by another subject."""


def count_chunks(chunks, **options):
    counter = RepetitionCounter(**options)
    for chunk in chunks:
        counter.push(chunk)
    return counter.finish()


def read_counts(directory):
    with (directory / "counts.csv").open() as file:
        return list(csv.DictReader(file))


def decode_frames(path):
    return iter_frames(path, 0, math.inf, math.inf)


def iter_images(path):
    converter = ColorConverter()
    for frame in decode_frames(path):
        image = converter.convert(frame)
        yield frame.time_s, cv2.resize(image, None, fx=(s := WIDTH_PX / image.shape[1]), fy=s)


def make_chunk(time_s, image):
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[None]
    return Video(gray, np.array([time_s]), image.shape[1::-1], color=StillColor(image))


class StillColor:
    def __init__(self, image):
        self.image = image

    def iter_images(self, times_s):
        return iter([self.image])


def measure_quva(data):
    """Compare counts, and cycle lengths and ends where the count is exact, with the labels."""
    errors, expected_counts, boundary_errors, phase_free_errors = [], [], [], []
    for row in read_counts(data / "counting"):
        path = data / "counting" / row["path"]
        repetitions = count_chunks(decode_frames(path)).repetitions
        expected_counts.append(int(row["count"]))
        errors.append(len(repetitions) - expected_counts[-1])
        if errors[-1]:
            print(f"  {path.stem}: {len(repetitions)}, labelled {row['count']}")
            continue
        times_s = [frame.time_s for frame in decode_frames(path)]
        frames = np.array(row["cycle_end_frames"].split(), int)
        ends_s = np.interp(frames, np.arange(len(times_s)), times_s)
        offsets = ([r.end_s for r in repetitions] - ends_s) / np.median(np.diff(ends_s))
        boundary_errors.append(np.abs(offsets).mean())
        phase_free_errors.append(np.abs(offsets - np.median(offsets)).mean())
    errors = np.abs(errors)
    print(
        f"mean relative error {np.mean(errors / expected_counts):.3f}, within one "
        f"{np.mean(errors <= 1):.1%}, exact {np.mean(errors == 0):.1%}; boundary error in cycles "
        f"{np.mean(boundary_errors):.2f}, less a constant offset {np.mean(phase_free_errors):.2f}"
    )


def measure_sessions(data):
    for row in read_counts(data / "sessions"):
        clocks = time.process_time, time.thread_time
        starts_s = [clock() for clock in clocks]
        result = count_chunks(decode_frames(data / "sessions" / row["path"]))
        total_s, main_s = (clock() - s for clock, s in zip(clocks, starts_s, strict=True))
        speeds = result.duration_s / np.array([total_s, max(main_s, total_s - main_s)])
        print(
            f"{row['path']}: {result.count} of {row['count']}; times real time, by CPU time "
            f"{speeds[0]:.1f}, and by that of the busier thread {speeds[1]:.1f}"
        )


def shake(images):
    rng, offset = np.random.default_rng(0), np.zeros(3)
    for time_s, image in images:
        offset = 0.9 * offset + rng.normal(0, SHAKE_PX * math.sqrt(1 - 0.9**2), 3)
        size = image.shape[1::-1]
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), offset[2] / SHAKE_PX, 1.08)
        matrix[:, 2] += offset[:2]
        yield time_s, cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT)


def add_mover(images, path):
    """Paste the middle of another video, at 60% of the height, into the bottom right corner."""
    crops = [image[:, 220:420] for _, image in iter_images(path)]
    for index, (time_s, image) in enumerate(images):
        crop = cv2.resize(crops[index % len(crops)], None, fx=0.6, fy=0.6)
        image[-crop.shape[0] :, -crop.shape[1] :] = crop
        yield time_s, image


def measure_disturbed(data):
    other_path = data / "sessions" / "jumping_jack.mp4"
    disturbances = {
        "shaken": shake,
        "1.8 times the speed": lambda images: ((t / 1.8, image) for t, image in images),
        "half the speed": lambda images: ((t * 2, image) for t, image in images),
        "second mover": lambda images: add_mover(images, other_path),
    }
    for row in read_counts(data / "sessions")[:2]:
        for name, disturb in disturbances.items():
            images = disturb(iter_images(data / "sessions" / row["path"]))
            result = count_chunks(make_chunk(*item) for item in images)
            print(f"{row['path']}, {name}: {result.count} of {row['count']}")


def measure_takes(data):
    """Join one subject's clips of each label, and cut them again as `record` does."""
    for name, options in {"actions": {}, "signs": {"one_way": True}}.items():
        examples, rng = read_dataset(data / name).examples, np.random.default_rng(0)
        subjects = sorted({example.subject for example in examples})
        true_count = clip_count = correct_count = 0
        labels = sorted({example.label for example in examples})
        for offset, (index, label) in product(SUBJECT_OFFSETS[name], enumerate(labels)):
            key = label, subjects[(index + offset) % len(subjects)]
            clips = [
                (e.clip.read(SIGN_SENSOR), None) for e in examples if (e.label, e.subject) == key
            ]
            true_segments = []
            chunks = concatenate_clips(clips, rng, true_segments)
            result = count_chunks(chunks, track=False, expects_movement=True, **options)
            segments = [Segment(*pair, None) for pair in compute_clip_intervals(result.repetitions)]
            true_count, clip_count = true_count + len(clips), clip_count + len(segments)
            correct_count += len({truth for _, truth in match_segments(segments, true_segments)})
        print(f"{name}: {correct_count} of {true_count} cut, {clip_count - correct_count} wrong")


def measure_unrepeated(data):
    """Count in clips of no movement or any movement, and in four different movements joined."""
    examples = read_dataset(data / "gestures").examples
    paths = [example.clip.path for example in examples if example.label in ("static", "random")]
    counts = [count_chunks(decode_frames(path)).count for path in paths[::2]]
    print(f"static and random gestures: {np.bincount(counts)} clips count 0, 1, ...")
    counts, rng = [], np.random.default_rng(0)
    for name in ("actions", "signs") * 6:
        examples = read_dataset(data / name).examples
        subject = rng.choice([example.subject for example in examples])
        by_label = {e.label: e.clip for e in examples if e.subject == subject}
        clips = [
            (by_label[key].read(SIGN_SENSOR), None) for key in rng.permutation([*by_label])[:4]
        ]
        counts.append(count_chunks(concatenate_clips(clips, rng, []), track=False).count)
    print(f"four different actions or signs: {np.bincount(counts)} recordings count 0, 1, ...")


PARTS = {
    "quva": measure_quva,
    "sessions": measure_sessions,
    "disturbed": measure_disturbed,
    "takes": measure_takes,
    "unrepeated": measure_unrepeated,
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
