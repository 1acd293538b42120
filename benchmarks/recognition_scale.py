"""CPU time and peak memory of whole commands, at ten times the clips, duration and subjects.

    python benchmarks/recognition_scale.py [CLIPS,SECONDS,SUBJECTS ...]

The clips are simulated 64x64 event files, each a perturbed copy of one of a few hundred. Commands
run on one core. Each size starts with an empty temporary cache, so the first `train` extracts all
features and the later commands read them from the cache. The first size is the base of the
ratios in brackets. It needs Linux, and 250 kB of disk per clip.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from kineme.simulate.rendering import CameraView, render_frames, simulate_events
from kineme.simulate.skeleton import (
    MOVEMENTS,
    BodyProportions,
    compute_joint_positions,
    simulate_movement,
)

SIZES = ["200,3,10", "200,30,10", "200,3,100", "2000,3,10"]
WARM_UP_SIZE = "20,3,2"
BODY_COUNT = 20
MOVEMENT_DURATION_S = 3
RATE_HZ = 40
SENSOR = (64, 64)
COMMANDS = {
    "train": "train clips -o model",
    "again": "train clips -o model --force",
    "add 20": "train more --add-to model -o larger",
    "predict all": "predict model clips",
    "predict one": "predict model more/0.npz",
    "evaluate": "evaluate clips",
}
# The child reports its own peak, because the one from getrusage includes the parent's memory.
CHILD_SCRIPT = """
import atexit, kineme.cli.main
atexit.register(lambda: print(open("/proc/self/status").read()))
kineme.cli.main.main()
"""


def simulate_template(body_index, movement):
    rng = np.random.default_rng(body_index)
    body, view = BodyProportions.draw_random(rng), CameraView.draw_random(rng)
    poses = simulate_movement(MOVEMENTS[movement], rng, MOVEMENT_DURATION_S, RATE_HZ)
    frames = render_frames(compute_joint_positions(body, poses), body, view, SENSOR, rng)
    return simulate_events(frames, RATE_HZ, rng)


def write_clips(directory, templates, clip_count, duration_s, subject_count):
    """Write subsampled, time-scaled copies of `templates`, repeated to last `duration_s`."""
    rng, movements = np.random.default_rng(clip_count), list(MOVEMENTS)
    repeat_count = duration_s // MOVEMENT_DURATION_S
    offsets_us = MOVEMENT_DURATION_S * 10**6 * np.arange(repeat_count)
    rows = ["path,label,subject"]
    directory.mkdir()
    for index in range(clip_count):
        movement, subject = movements[index % len(movements)], index * subject_count // clip_count
        events = templates[subject % BODY_COUNT, movement]
        t_us = (events.t_us + offsets_us[:, None]).ravel()
        sample = np.flatnonzero(rng.random(len(t_us)) < 0.8)
        x, y, p = (
            np.tile(column, repeat_count)[sample] for column in (events.x, events.y, events.p)
        )
        t_us = np.sort(t_us[sample] * rng.uniform(0.85, 1.15)).astype(np.uint32)
        np.savez(directory / f"{index}.npz", t_us=t_us, x=x, y=y, p=p, sensor_size=SENSOR)
        rows.append(f"{index}.npz,{movement},p{subject}")
    (directory / "clips.csv").write_text("\n".join(rows))


def measure_command(directory, arguments):
    """Return the CPU time of one command in seconds, and its peak memory in megabytes."""
    options = ["--jobs", "1", "--sensor", "64x64"]
    command = [sys.executable, "-c", CHILD_SCRIPT, *arguments.split(), *options]
    environment = os.environ | {"KINEME_CACHE": str(directory)}
    start = os.times()
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    end = os.times()
    if process.returncode:
        sys.exit(process.stderr)
    cpu_s = end.children_user + end.children_system - start.children_user - start.children_system
    peak_kib = int(process.stdout.split("VmHWM:")[1].split()[0])
    return cpu_s, peak_kib * 1024 / 1e6


def main():
    templates = {
        (body_index, movement): simulate_template(body_index, movement)
        for body_index in range(BODY_COUNT)
        for movement in MOVEMENTS
    }
    print(f"{'clips,s,subjects':16}", *(f"{name:>25}" for name in COMMANDS), "   model", sep="")
    base_cpu_s = {}
    for size in [WARM_UP_SIZE, *(sys.argv[1:] or SIZES)]:
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            write_clips(directory / "clips", templates, *map(int, size.split(",")))
            write_clips(directory / "more", templates, 20, MOVEMENT_DURATION_S, 1)
            print(f"{size:16}", end="")
            for arguments in COMMANDS.values():
                cpu_s, peak_mb = measure_command(directory, arguments)
                ratio = (
                    1 if size == WARM_UP_SIZE else cpu_s / base_cpu_s.setdefault(arguments, cpu_s)
                )
                print(f"{cpu_s:7.1f} s ({ratio:4.1f}x) {peak_mb:4.0f} MB", end="", flush=True)
            print(f"{(directory / 'model').stat().st_size / 1e6:5.0f} MB")


if __name__ == "__main__":
    main()
