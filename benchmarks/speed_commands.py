"""Time each command on a small and a ten times larger input, first with an empty cache and again.

python benchmarks/speed_commands.py [WORD...] [--inputs DIRECTORY]

Times are CPU seconds of the whole process, with its loops compiled. WORD selects rows.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from speed_inputs import COLOR, DVS, write_clips

from kineme import Clip, measure_movement, write_trc
from kineme.io.table import write_table
from kineme.io.writers import write_events
from kineme.simulate.keypoints import simulate_exercise

KINEME_COMMAND = Path(sys.executable).with_name("kineme")
COMMANDS = {
    "inspect a video of 3 or 30 s": "inspect squats.mp4 --preview out.png",
    "inspect events of 3 or 30 s": "inspect squats.npz --preview out.png",
    "inspect 5 or 50 repetitions in a TRC file": "inspect squats.trc --preview out.png",
    "train on 24 or 240 event clips": "train events -o events.kineme",
    "predict those": "predict events.kineme events",
    "train with pose on 3 or 30 clips of 1 s": "train video.csv -o video.kineme",
    "predict those clips": "predict video.kineme video.csv",
    "train on 6 or 60 TRC files": "train keypoints -o keypoints.kineme",
    "count in a video of 3 or 30 s": "count squats.mp4",
    "measure that video": "measure squats.mp4 -o out",
    "measure 5 or 50 repetitions in a TRC file": "measure squats.trc -o out",
    "progress over 3 or 30 sessions": "progress SESSIONS -o out.html",
    "analyze the direction module on 50 or 500 clips": "modules analyze direction --clips CLIPS",
}


def write_inputs(root, scale):
    """Return a directory of the files in `COMMANDS`. Every clip differs, so that none is cached."""
    directory = root / f"commands-{scale}"
    if (directory / "video.csv").exists():
        return directory
    COLOR.write_clip(directory / "squats.mp4", "squat", 0, scale)
    DVS.write_clip(directory / "squats.npz", "squat", 0, scale)
    write_trc(
        directory / "squats.trc", simulate_exercise("squat", 5 * scale, camera=None).keypoints
    )
    for index, path in enumerate(sorted(write_clips(root, DVS, 24).glob("*.npz")) * scale):
        events, label = Clip(path).read(), f"label{int(path.stem) % 6}"
        shifted_events = replace(events, t_us=events.t_us + index)
        write_events(directory / "events" / label / f"{index}.npz", shifted_events)
    for index in range(6 * scale):
        name = ("squat", "shoulder_flexion")[index % 2]
        keypoints = simulate_exercise(name, 1, camera=None, noise_m=0.005, seed=index).keypoints
        write_trc(directory / "keypoints" / name / f"{index}.trc", keypoints)
    session = directory / "sessions" / "0"
    measure_movement(simulate_exercise(camera=None, noise_m=0.002).keypoints, session, force=True)
    for index in range(1, 3 * scale):
        shutil.copytree(session, session.with_name(str(index)), dirs_exist_ok=True)
    rows = [("squats.mp4", f"phase{i % 3}", i, i + 1) for i in range(3 * scale)]
    write_table(directory / "video.csv", ["path", "label", "start", "end"], rows)
    return directory


def measure_command(arguments, directory, cache_directory):
    """Return the CPU seconds of one command, with those of its workers."""
    environment = os.environ | {"KINEME_CACHE": str(cache_directory)}
    start = os.times()
    command = [KINEME_COMMAND, *arguments, "--force"]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    end = os.times()
    return end.children_user + end.children_system - start.children_user - start.children_system


def print_command_table(root, words=()):
    print("| Command | Small: first, again | Ten times larger: first, again |\n| --- | --- | --- |")
    directories = {scale: write_inputs(root, scale) for scale in (1, 10)}
    for title, command in COMMANDS.items():
        if words and not any(word in title for word in words):
            continue
        cells = []
        for scale, directory in directories.items():
            sessions = " ".join(f"sessions/{index}" for index in range(3 * scale))
            arguments = command.replace("SESSIONS", sessions).replace("CLIPS", str(50 * scale))
            with tempfile.TemporaryDirectory() as cache_directory:
                run = partial(measure_command, arguments.split(), directory, cache_directory)
                if scale == 1 and not command.startswith("modules"):
                    measure_command(arguments.split(), directory, "off")  # Compiles.
                is_cached = command.startswith(("train", "predict", "count", "measure squats.mp4"))
                cells.append(", ".join(f"{run():.1f}" for _ in range(1 + is_cached)))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--inputs", type=Path, help="keeps the simulated files for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_command_table((options.inputs or Path(temporary_directory)).absolute(), options.words)
