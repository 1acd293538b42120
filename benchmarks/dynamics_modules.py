"""Continuity of the direction ring, and the time of an analysis.

    python benchmarks/dynamics_modules.py [DATA]

Times are CPU seconds, warm. Set OMP_NUM_THREADS=1 for one thread. DATA is one data set of clips.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from kineme.dynamics.analysis import analyze
from kineme.dynamics.stepping import SETTLING_FRAMES
from kineme.modules.module import shipped
from kineme.modules.tasks import TASKS
from kineme.simulate.stimuli import DIRECTION_COUNT


def print_ring_continuity():
    """On a continuous ring, a bar between two trained directions puts the state between them."""
    module, class_spacing_deg = shipped("direction"), 360 / DIRECTION_COUNT
    class_phasors = np.exp(2j * np.pi * np.arange(DIRECTION_COUNT) / DIRECTION_COUNT)
    ring_plane = class_phasors @ module.readouts["direction"]
    for offset_deg in (0, 5, 10, 15):
        stimuli = TASKS["direction"].stimuli(
            np.random.default_rng(0), 200, 30, hold=1e6, blank=0, offset_deg=offset_deg
        )
        state_phasors = module.compute_states(stimuli.frames) @ ring_plane
        rotation = np.exp(-1j * np.radians(class_spacing_deg * stimuli.targets["direction"]))
        angles_deg = np.angle(state_phasors * rotation, deg=True)[:, SETTLING_FRAMES:]
        lower, median, upper = np.percentile(angles_deg, [25, 50, 75])
        is_between = np.abs(angles_deg - class_spacing_deg / 2) < class_spacing_deg / 4
        print(
            f"bar {offset_deg}° off its class: state at {median:.1f}° ({lower:.1f} to {upper:.1f}),"
            f" {is_between.mean():.0%} in the middle half of the gap"
        )


def get_child_cpu_time_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_analyze_command(*arguments):
    """Return the CPU seconds of `kineme modules analyze` with a report."""
    start_time_s = get_child_cpu_time_s()
    with tempfile.TemporaryDirectory() as directory:
        command = [Path(sys.executable).with_name("kineme"), "modules", "analyze", *arguments]
        command += ["--report", f"{directory}/page.html"]
        subprocess.run(command, check=True, capture_output=True)
    return get_child_cpu_time_s() - start_time_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    data = parser.parse_args().data
    print_ring_continuity()
    for name in ("direction", "velocity", "salience"):
        start_time_s = time.process_time()
        analyze(shipped(name))
        function_s, command_s = time.process_time() - start_time_s, time_analyze_command(name)
        print(f"{name}: analyze() {function_s:.0f} s, command with a page {command_s:.0f} s")
    if data:
        command_s = time_analyze_command("direction", "--data", data)
        print(f"direction with {data.name}: {command_s:.0f} s")


if __name__ == "__main__":
    main()
