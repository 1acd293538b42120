"""Measure how well the tracker keeps to its subject, its cost, and the stabilizer's error.

    python benchmarks/pose_tracking.py DATA [--step N]

DATA has the directories gestures, actions and counting. Each gesture clip is tracked alone, which
gives the reference, and again with a person from another clip composited in, or an occluder.
"""

import argparse
import math
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from kineme import Clip, Video
from kineme.frames.stabilization import Stabilizer, is_camera_moving
from kineme.io.keypoints import compute_torso_length_px, get_keypoint_indices
from kineme.pose import estimation
from kineme.pose.video import track_keypoints

RATE_HZ = 10
UPPER_BODY = get_keypoint_indices("nose", "shoulder")
MAX_ERROR_TORSOS = 0.35
call_counts = Counter()


def count_network_calls():
    run_network = estimation._run_network

    def run_and_count(name, pixels):
        call_counts[name] += 1
        return run_network(name, pixels)

    estimation._run_network = run_and_count


def read_frames(path, end_s=math.inf):
    """Return the RGB frames of a clip at `RATE_HZ`."""
    video = Clip(path, end_s=end_s).read()
    times_s = np.arange(0, video.duration_s, 1 / RATE_HZ)
    indices = np.unique(np.searchsorted(video.times_s, times_s - 0.02))
    return np.stack(list(video.iter_color_frames(indices)))


def track_frames(frames):
    return track_keypoints(Video.from_array(frames, RATE_HZ), hands="none")


def measure_torso_px(keypoints):
    return np.nanmedian(compute_torso_length_px(keypoints.image_px, keypoints.world_m))


def paste_person(frames, reference, other_frames, other, size_ratio, columns):
    """Paste the other clip's person over `frames`, at one of `columns` per frame."""
    output, scale = (
        frames.copy(),
        size_ratio * measure_torso_px(reference) / measure_torso_px(other),
    )
    x, y = np.nanmedian(other.image_px[:, UPPER_BODY], axis=(0, 1))
    row = np.nanmedian(reference.image_px[:, UPPER_BODY, 1])
    for index, column in enumerate(columns):
        source_index = np.flatnonzero(other.is_tracked)[index % other.is_tracked.sum()]
        mask = np.zeros(other_frames.shape[1:3], np.uint8)
        hull = cv2.convexHull(other.image_px[source_index].astype(np.int32))
        cv2.fillConvexPoly(mask, hull, 1)
        cv2.polylines(mask, [hull], True, 1, round(0.45 * measure_torso_px(other)))
        matrix = np.array([[scale, 0, column - scale * x], [0, scale, row - scale * y]])
        image, mask = (
            cv2.warpAffine(source, matrix, frames.shape[2:0:-1])
            for source in (other_frames[source_index], mask)
        )
        output[index][mask > 0] = image[mask > 0]
    return output


def iter_scenes(frames, reference, other_frames, other):
    """Yield the name and frames of each disturbed copy of a clip."""
    count, width = len(frames), frames.shape[2]
    subject_x, torso_px = np.nanmedian(reference.image_px[..., 0]), measure_torso_px(reference)
    side_x = width * (0.13 if subject_x > width / 2 else 0.87)
    people = frames, reference, other_frames, other
    yield "smaller person at the side", paste_person(*people, 0.65, [side_x] * count)
    yield "equal person at the side", paste_person(*people, 1.0, [side_x] * count)
    crossing_x = subject_x + (np.arange(count) - count / 2) * 4 * torso_px / RATE_HZ
    yield "larger person crosses in front", paste_person(*people, 1.3, crossing_x)
    hidden = frames.copy()
    left, right = (max(0, round(subject_x + sign * torso_px)) for sign in (-1, 1))
    hidden[count // 2 - 4 : count // 2 + 4, :, left:right] = 90
    yield "hidden for 0.8 s", hidden


def measure_stabilizer_error_px(video, rng):
    """Shake a video by 2% of its width and 0.7 degrees, and return the largest remaining offset."""
    height, width = video.frames.shape[1:]
    phases = 2 * np.pi * (video.times_s[:, None] * rng.uniform(0.4, 3, 3) + rng.random(3))
    matrices = [
        cv2.getRotationMatrix2D((width / 2, height / 2), 0.7 * roll, 1)
        + 0.02 * width * np.array([[0, 0, x], [0, 0, y]])
        for x, y, roll in np.sin(phases)
    ]
    frames = [
        cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
        for frame, matrix in zip(video.frames, matrices, strict=True)
    ]
    is_moving = is_camera_moving(Video(np.array(frames), video.times_s, video.size))
    stabilizer, errors_px = Stabilizer(is_moving=is_moving), []
    points = np.array([[0.15 * width, 0.85 * width], [0.2 * height, 0.8 * height], [1, 1]])
    first_points = np.vstack([matrices[0] @ points, [1, 1]])
    for time_s, frame, matrix in zip(video.times_s, frames, matrices, strict=True):
        stabilizer.push(time_s, frame)
        errors_px.append(np.hypot(*(stabilizer.transform @ first_points - matrix @ points)).max())
    return max(errors_px)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--step", type=int, default=19, help="use every N-th gesture clip")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    count_network_calls()
    totals = {}

    def track_and_count(name, frames):
        call_counts.clear()
        keypoints = track_frames(frames)
        total = totals.setdefault(name, Counter())
        total.update(call_counts, frames=len(frames), tracked=int(keypoints.is_tracked.sum()))
        return keypoints

    previous, errors_px, rng = None, [], np.random.default_rng(0)
    for path in sorted(arguments.data.glob("gestures/*/*.mp4"))[:: arguments.step]:
        errors_px.append(measure_stabilizer_error_px(Clip(path).read(), rng))
        frames = read_frames(path)
        reference = track_and_count("gestures alone", frames)
        for name, scene in iter_scenes(frames, reference, *previous) if previous else ():
            offsets_px = (track_and_count(name, scene).image_px - reference.image_px)[:, UPPER_BODY]
            errors = np.linalg.norm(offsets_px, axis=2).mean(axis=1) / measure_torso_px(reference)
            totals[name]["wrong"] += int((errors > MAX_ERROR_TORSOS).sum())
        previous = frames, reference
    for path in sorted(arguments.data.glob("counting/*.mp4")):
        track_and_count("counting, first 3 s", read_frames(path, 3))
    for path in sorted(arguments.data.glob("actions/*/*.mp4"))[::40]:
        track_and_count("depth video", read_frames(path))

    print(f"Stabilizer: median {np.median(errors_px):.1f} px, largest {max(errors_px):.1f} px")
    print("| video | frames | tracked | wrong position | body runs | detector runs |")
    for name, total in totals.items():
        shares = [total[key] / total["frames"] for key in ("tracked", "wrong", "body", "detector")]
        print(
            "| {} | {} | {:.0%} | {:.1%} | {:.2f} | {:.2f} |".format(name, total["frames"], *shares)
        )


if __name__ == "__main__":
    main()
