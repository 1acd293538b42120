"""Save MediaPipe Pose's landmarks for each clip of a data set, at up to 15 frames per second.

MediaPipe needs NumPy 1, so this runs in a separate environment:

    pip install mediapipe==0.10.21
    python benchmarks/pose_landmarks.py DATA/gestures landmarks/gestures.npz
"""

import csv
import sys
import time
from pathlib import Path

import cv2
import mediapipe
import numpy as np

MAX_RATE_HZ = 15


def detect_landmarks(path):
    """Return pixel positions (time, 33, xy) for the frames in which a person is detected."""
    video, landmarks, next_sample_s = cv2.VideoCapture(str(path)), [], 0.0
    with mediapipe.solutions.pose.Pose() as tracker:
        while (frame := video.read()[1]) is not None:
            if video.get(cv2.CAP_PROP_POS_MSEC) / 1000 < next_sample_s - 1e-3:
                continue
            next_sample_s += 1 / MAX_RATE_HZ
            if pose := tracker.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).pose_landmarks:
                height, width = frame.shape[:2]
                landmarks.append([(point.x * width, point.y * height) for point in pose.landmark])
    return np.reshape(landmarks, (-1, 33, 2))


if __name__ == "__main__":
    data_directory, output_path = map(Path, sys.argv[1:])
    with (data_directory / "clips.csv").open() as manifest:
        names = [row["path"] for row in csv.DictReader(manifest)]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(output_path, **{name: detect_landmarks(data_directory / name) for name in names})
    print(f"{time.process_time() / len(names):.2f} CPU seconds per clip")
