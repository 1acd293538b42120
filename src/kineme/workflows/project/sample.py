"""A simulated project, with which every screen can be tried without a camera or files."""

import datetime
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kineme.errors import InputError
from kineme.io.envelopes import write_envelopes
from kineme.io.table import write_table
from kineme.io.targets import write_targets
from kineme.io.writers import open_video_writer
from kineme.progress import ProgressCallback, ignore_progress, raise_if_cancelled
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.keypoints import simulate_exercise
from kineme.simulate.reaching import simulate_reaching
from kineme.simulate.rendering import CameraView
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)
from kineme.workflows.project.layout import SAMPLE_VIDEO_NAME, JobOutcome, JobRequest, Project
from kineme.workflows.project.overview import get_project
from kineme.workflows.project.sessions import import_session
from kineme.workflows.synergy_walking import write_example_walk

_LABEL_BY_MOVEMENT = {"squat": "squat", "arms_up": "arms up", "wave_right": "wave"}
_FIGURE_COUNT, _CLIPS_PER_FIGURE = 3, 2
_RATE_HZ, _SIZE = 20, (384, 288)
_MOVEMENT_S = (1.6, 2.2)
_SESSION_EXTENTS = (0.55, 0.7, 0.9)
"""The depth of the squats in each weekly session, as a fraction of a full one."""


def create_sample(project: Project) -> JobRequest:
    """Return the job that fills an empty `project` with simulated clips, sessions and EMG."""
    return JobRequest("sample", "Simulating the sample project", partial(_write_sample, project))


def write_figure_video(
    path: Path, movements: Sequence[str], figure_index: int, variant_index: int = 0
) -> None:
    """Write a color video of a simulated figure that the pose networks can track.

    Parameters
    ----------
    path
        The MP4 file.
    movements
        Keys of `kineme.simulate.skeleton.MOVEMENTS`, performed in this order.
    figure_index
        Selects the body, the clothes, the room and the camera.
    variant_index
        Selects the pace and the style of the movements.
    """
    figure_rng = np.random.default_rng([0, figure_index])
    body, view = BodyProportions.draw_random(figure_rng), CameraView.draw_random(figure_rng)
    rng = np.random.default_rng([1, figure_index, variant_index])
    poses = [
        simulate_movement(MOVEMENTS[name], rng, rng.uniform(*_MOVEMENT_S), _RATE_HZ)
        for name in movements
    ]
    joints = compute_joint_positions(body, np.vstack(poses))
    with open_video_writer(path) as writer:
        for index, image in enumerate(render_color_frames(joints, body, view, _SIZE, figure_rng)):
            writer.write_image(index / _RATE_HZ, image)


def _write_sample(
    project: Project, progress: ProgressCallback, stop_event: threading.Event
) -> JobOutcome:
    """Cancelling is possible only before the first file, so that no sample is left half written."""
    raise_if_cancelled(stop_event)
    if not get_project(project)["is_empty"]:
        raise InputError("the project is not empty", "Open a new directory to try the sample.")
    rows = []
    for movement, label in _LABEL_BY_MOVEMENT.items():
        for figure_index, variant_index in np.ndindex(_FIGURE_COUNT, _CLIPS_PER_FIGURE):
            name = f"{movement}/figure{figure_index + 1}_{variant_index + 1}.mp4"
            write_figure_video(
                project.data_directory / name, [movement], figure_index, variant_index
            )
            rows.append((name, label, "", f"Figure {figure_index + 1}"))
            clip_count = len(_LABEL_BY_MOVEMENT) * _FIGURE_COUNT * _CLIPS_PER_FIGURE
            progress("filming", len(rows), clip_count)
    write_table(project.manifest_path, ["path", "label", "grade", "subject"], rows)
    write_figure_video(
        project.root / SAMPLE_VIDEO_NAME, ["squat"] * 4 + ["arms_up"] * 2, _FIGURE_COUNT
    )
    for index, extent in enumerate(_SESSION_EXTENTS):
        progress("measuring", index, len(_SESSION_EXTENTS))
        extents = extent + np.random.default_rng(index).normal(0, 0.03, 5)
        exercise = simulate_exercise("squat", 5, extent=extents.tolist(), camera=None, rate_hz=15)
        age = datetime.timedelta(weeks=len(_SESSION_EXTENTS) - index)
        settings = {"person": "Figure 1", "title": "Squats", "date": datetime.date.today() - age}
        import_session(project, exercise.keypoints, settings, ignore_progress, threading.Event())
    reaching = simulate_reaching()
    write_envelopes(project.emg_directory / "reaching.csv", reaching.envelopes)
    write_targets(project.emg_directory / "targets.csv", reaching.targets)
    write_example_walk(
        project.emg_directory / "walk.csv", project.emg_directory / "walk-events.csv"
    )
    return JobOutcome("The sample project is ready. Train it next.")
