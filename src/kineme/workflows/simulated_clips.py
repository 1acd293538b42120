"""Video and event files of simulated people, for the demo, the tutorial and the tests."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kineme.errors import InputError
from kineme.io.manifest import MANIFEST_NAME
from kineme.io.recordings import RecordingKind
from kineme.io.table import write_table
from kineme.io.writers import write_events, write_video
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import map_in_threads
from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)


class _Camera(NamedTuple):
    rate_hz: int
    size: tuple[int, int]  # Width and height, in pixels.
    suffix: str


_CAMERAS = {
    RecordingKind.VIDEO: _Camera(25, (192, 144), ".mp4"),
    RecordingKind.EVENTS: _Camera(80, (128, 128), ".npz"),
}
_EXTENT_BY_GRADE = {"none": 0.0, "partial": 0.5, "full": 1.0}
_SUBJECT_DURATION_RANGE_S = (2.2, 3.4)
"""Range of a subject's mean duration of one movement."""
_DURATION_FACTOR_RANGE = (0.9, 1.1)
"""Range of one movement's duration, relative to the subject's mean."""


def write_gesture_study(folder: str | PathLike[str], kind: str = "video") -> None:
    """Write the clips of the recognition tutorial. Subjects 0 to 4 are for training; 5 is new.

    Parameters
    ----------
    folder
        The output directory, which must not exist.
    kind
        "video" or "events".
    """
    directory = Path(folder)
    if directory.exists():
        raise InputError("already exists", "Choose another directory.", directory)
    gestures = ["wave_left", "wave_right", "circle_clockwise"]
    training_subjects, new_subject = range(5), 5
    write_simulated_clips(directory / "taught", kind, training_subjects, movements=gestures)
    write_simulated_clips(directory / "squats", kind, training_subjects, movements=["squat"])
    write_simulated_clips(directory / "new", kind, [new_subject], movements=[*gestures, "squat"])
    write_simulated_clips(
        directory / "graded",
        kind,
        training_subjects,
        movements=["arms_up"],
        grades=_EXTENT_BY_GRADE,
    )
    partial_extent = _EXTENT_BY_GRADE["partial"]
    _write_recording(directory / "visit", kind, new_subject, ["arms_up"], extent=partial_extent)
    _write_recording(directory / "session", kind, new_subject, ["squat"] * 3 + ["wave_left"] * 2)


def write_simulated_clips(
    directory: Path,
    kind: RecordingKind | str,
    subject_indices: Sequence[int],
    *,
    movements: Sequence[str] = tuple(MOVEMENTS),
    grades: Mapping[str, float] | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Write one clip per movement, subject and grade, and a manifest of them.

    Parameters
    ----------
    directory
        The output directory. Clips are named MOVEMENT/figureN or MOVEMENT/GRADE/figureN.
    kind
        Whether to write video or event files.
    subject_indices
        Each index selects a subject, with a fixed body, speed, camera view and background.
    movements
        Keys of `kineme.simulate.skeleton.MOVEMENTS`.
    grades
        The fraction of the full range of motion, by grade. None writes ungraded, full movements.
    seed
        Seed of the subjects and their movements.
    progress
        Called after each clip.
    """
    extent_by_grade = grades or {"": 1.0}

    def write_clip(clip: tuple[str, int, str]) -> list[str]:
        """Write one clip, and return its row of the manifest."""
        movement, subject_index, grade = clip
        subject = f"figure{subject_index}"
        path = _write_recording(
            directory / movement / grade / subject,
            kind,
            subject_index,
            [movement],
            extent=extent_by_grade[grade],
            seed=seed,
        )
        row = [path.relative_to(directory).as_posix(), movement, subject]
        return [*row, grade] if grades else row

    clips = [
        (movement, subject_index, grade)
        for movement in movements
        for subject_index in subject_indices
        for grade in extent_by_grade
    ]
    rows = map_in_threads(write_clip, clips, f"simulating {kind}", progress)
    header = ["path", "label", "subject"]
    if grades:
        header.append("grade")
    write_table(directory / MANIFEST_NAME, header, rows)


def _write_recording(
    path_without_suffix: Path,
    kind: RecordingKind | str,
    subject_index: int,
    movements: Sequence[str],
    *,
    extent: float = 1.0,
    seed: int = 0,
) -> Path:
    """Write one recording of `movements` in sequence, and return its path."""
    camera = _CAMERAS[RecordingKind(kind)]
    subject_rng = np.random.default_rng([seed, subject_index])
    body = BodyProportions.draw_random(subject_rng)
    view = CameraView.draw_random(subject_rng)
    mean_duration_s = subject_rng.uniform(*_SUBJECT_DURATION_RANGE_S)

    clip_rng = np.random.default_rng([seed, subject_index, 1 + list(MOVEMENTS).index(movements[0])])
    poses = []
    for name in movements:
        duration_s = mean_duration_s * clip_rng.uniform(*_DURATION_FACTOR_RANGE)
        poses.append(
            simulate_movement(MOVEMENTS[name], clip_rng, duration_s, camera.rate_hz, extent)
        )
    joints = compute_joint_positions(body, np.vstack(poses))
    frames = render_frames(joints, body, view, camera.size, subject_rng)

    path = path_without_suffix.with_suffix(camera.suffix)
    if kind == RecordingKind.VIDEO:
        write_video(path, frames, camera.rate_hz)
    else:
        write_events(path, simulate_events(frames, camera.rate_hz, clip_rng))
    return path
