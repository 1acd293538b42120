"""Measure the figures of docs/measurements/speed.md.

    python benchmarks/measuring.py accuracy DATA/angles
    python benchmarks/measuring.py rendered
    python benchmarks/measuring.py speed DATA/angles/squat.mp4 [--minutes 10]

DATA/angles holds NAME.mp4 and NAME.csv, with `time` and angles from motion capture. `speed` loops
the video to the given length, and needs Linux to keep the command on one core.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from scipy.ndimage import gaussian_filter1d

from kineme.io.keypoints import KEYPOINT_INDEX, Keypoints
from kineme.io.recordings import Video
from kineme.pose.fitting import fit_skeleton
from kineme.pose.kinematics import SIDES, compute_angles
from kineme.pose.video import track_keypoints
from kineme.simulate import skeleton
from kineme.simulate.color_rendering import render_color_frames
from kineme.simulate.rendering import CameraView
from kineme.workflows.measurement import DEFAULT_RATE_HZ, measure_movement

RENDERED_MOVEMENTS = [
    skeleton.MOVEMENTS["squat"],
    [{"right_knee": 90}],
    [{"right_arm_raise": 95, "right_arm_plane": 0}],
    [{"right_arm_raise": 95, "right_arm_plane": 90}],
    [{"right_arm_raise": 165, "right_arm_plane": 10}],
]
RENDERED_JOINTS = (
    "knee_flexion", "hip_flexion", "shoulder_elevation", "elbow_flexion", "trunk_inclination",
)  # fmt: skip


def compute_network_angles(keypoints):
    """Return the angles of the network's own 3D keypoints, smoothed over about 0.1 s."""
    return compute_angles(replace(keypoints, world_m=gaussian_filter1d(keypoints.world_m, 0.75, 0)))


def print_accuracy(directory):
    for video_path in sorted(directory.glob("*.mp4")):
        truth = np.genfromtxt(video_path.with_suffix(".csv"), delimiter=",", names=True)
        measurement = measure_movement(video_path)
        network_deg = compute_network_angles(track_keypoints(video_path, rate_hz=DEFAULT_RATE_HZ))
        true_deg = {
            name: np.interp(measurement.times_s, truth["time"], truth[name])
            for name in truth.dtype.names[1:]
        }
        print(video_path.stem)
        for joints in (["knee", "hip"], ["knee"], ["hip"], ["elbow"]):
            names = [f"{side}_{joint}_flexion" for side in SIDES for joint in joints]
            fit_errors, network_errors = (
                np.abs([angles_deg[name] - true_deg[name] for name in names])
                for angles_deg in (measurement.angles_deg, network_deg)
            )
            print(
                f"  {' and '.join(joints)}: {np.nanmean(fit_errors):.1f}°, network"
                f" {np.nanmean(network_errors):.1f}°, {np.isfinite(fit_errors).mean():.0%} present,"
                f" by angle {np.nanmean(fit_errors, axis=1).round(1)}"
            )
        name = f"{'right' if measurement.uncertain_side == 'left' else 'left'}_knee_flexion"
        range_errors = []
        for _, repetition in measurement.list_repetitions():
            frames = slice(*np.searchsorted(truth["time"], repetition.segment[:2]))
            range_errors.append(repetition.angles[name].range_deg - np.ptp(truth[name][frames]))
        print(f"  error in the range of {name} per repetition: {np.round(range_errors, 1)}")


def print_rendered_accuracy():
    rng = np.random.default_rng(1)
    for yaw_deg in (0, 40, 75):
        errors = []
        for key_poses in 2 * RENDERED_MOVEMENTS:
            body = skeleton.BodyProportions.draw_random(rng)
            poses = skeleton.simulate_movement(key_poses, rng, 2.4, DEFAULT_RATE_HZ)
            joints = skeleton.compute_joint_positions(body, poses)
            view = CameraView(0.7, yaw_deg=yaw_deg * rng.choice([-1, 1]))
            frames = render_color_frames(joints, body, view, (400, 400), rng)
            video = Video.from_array(frames, DEFAULT_RATE_HZ)
            keypoints = track_keypoints(video, rate_hz=DEFAULT_RATE_HZ, hands="none")
            true_m = np.full(keypoints.world_m.shape, np.nan)
            for index, name in enumerate(skeleton.JOINT_NAMES):
                if name in KEYPOINT_INDEX:
                    true_m[:, KEYPOINT_INDEX[name]] = joints[:, index] * [1, -1, -1]
            true_deg = compute_angles(Keypoints(video.times_s, true_m, np.ones(true_m.shape[:2])))
            fitted_deg = compute_angles(fit_skeleton(keypoints).keypoints)
            errors.append([
                [np.nanmean([abs(angles[n] - true_deg[n]) for n in angles if n.endswith(joint)])
                 for joint in RENDERED_JOINTS]
                for angles in (fitted_deg, compute_network_angles(keypoints))
            ])  # fmt: skip
        cells = zip(RENDERED_JOINTS, *np.mean(errors, axis=0), strict=True)
        print(f"{yaw_deg}°:", ", ".join(f"{j} {fit:.0f}° ({raw:.0f}°)" for j, fit, raw in cells))


def write_looped_video(source_path, path, duration_s):
    """Repeat the packets of a video without decoding them, and return the duration in seconds."""
    with av.open(str(source_path)) as source, av.open(str(path), "w") as output:
        stream = source.streams.video[0]
        output_stream = output.add_stream_from_template(stream)
        for loop in itertools.count():
            if loop and loop * stream.duration * stream.time_base >= duration_s:
                return float(loop * stream.duration * stream.time_base)
            source.seek(0)
            for packet in source.demux(stream):
                if packet.dts is not None:
                    packet.pts += loop * stream.duration
                    packet.dts += loop * stream.duration
                    packet.stream = output_stream
                    output.mux(packet)
    return None


def print_speed(video_path, minutes):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as directory:
        looped_path = Path(directory, "looped.mp4")
        duration_s = write_looped_video(video_path, looped_path, 60 * minutes)
        command = [
            Path(sys.executable).with_name("kineme"),
            "measure",
            looped_path,
            "-o",
            directory,
        ]
        start_s = time.perf_counter()
        subprocess.run(command, check=True)
        wall_s = time.perf_counter() - start_s
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{duration_s:.0f} s of video: {duration_s / (usage.ru_utime + usage.ru_stime):.1f} times"
        f" real time by CPU time, {duration_s / wall_s:.1f} by wall time,"
        f" {usage.ru_maxrss / 1024:.0f} MiB at most"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=["accuracy", "rendered", "speed"])
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--minutes", type=float, default=0)
    arguments = parser.parse_args()
    if arguments.benchmark == "rendered":
        print_rendered_accuracy()
    elif arguments.path is None:
        parser.error(f"{arguments.benchmark} needs a path")
    elif arguments.benchmark == "accuracy":
        print_accuracy(arguments.path)
    else:
        print_speed(arguments.path, arguments.minutes)
