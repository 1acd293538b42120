"""Time and memory of every EMG job at a typical size and at ten times it, on simulated input.

Usage: python benchmarks/synergies_scale.py [JOB...] [--keep DIRECTORY]

A command is a whole process: CPU time on one core, with its imports, tables and figures, and its
peak resident memory. The library call is warm, and reads the same files. Each is the minimum of
`--repeats` runs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from kineme import synergies
from kineme.io.inspection import summarize_emg
from kineme.io.table import write_table
from kineme.io.targets import write_targets
from kineme.simulate.raw_emg import LEG_MUSCLES, simulate_walk
from kineme.simulate.reaching import make_grid_targets, simulate_reaching

os.environ["NUMBA_NUM_THREADS"] = os.environ["LOKY_MAX_CPU_COUNT"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# A child's peak memory starts at its parent's, so a small process stands between the two.
MEASURING_PROGRAM = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""
KINEME_COMMAND = (sys.executable, "-c", "from kineme.cli.main import main; main()")


def write_raw_walks(directory, people=1, cycles=50):
    """A manifest of raw recordings: 10 muscles at 2 kHz, and about a second a cycle."""
    rows = [(f"raw{n}.csv", f"P{n}", f"events{n}.csv") for n in range(people)]
    for seed, (raw, _, events) in enumerate(rows):
        walk = simulate_walk(cycles=cycles, rate_hz=2000, seed=seed).recording
        values = [channel.values for channel in walk.channels]
        table = np.column_stack([np.arange(len(values[0])) / 2000, *values])
        np.savetxt(directory / raw, table, "%.4f", ",", header=",".join(["time", *LEG_MUSCLES]))
        write_table(
            directory / events, ["time", "event"], [(e.time_s, e.label) for e in walk.events]
        )
    write_table(directory / "study.csv", ["path", "subject", "events"], rows)


def write_reaches(directory, people=1, repeats=5, samples=100, layout=(3, 3)):
    for seed in range(people):
        simulation = simulate_reaching(
            make_grid_targets(*layout), repeats=repeats, samples=samples, seed=seed + 40
        )
        synergies.write_envelopes(directory / f"people/{seed}.csv", simulation.envelopes.round(6))
    write_targets(directory / "targets.csv", simulation.targets)


def write_gait_envelopes(directory, people=20, cycles=20):
    """Envelopes of patients, and of as many controls."""
    for seed in range(people):
        emg = synergies.prepare(simulate_walk(cycles=cycles, seed=seed).recording).envelopes
        group = "controls" if seed % 2 else "people"
        synergies.write_envelopes(directory / f"{group}/{seed}.csv", emg.round(6))


def read_first_subject():
    return synergies.read_envelopes("people/0.csv")


def read_study_targets():
    return synergies.read_targets("targets.csv")


LONGER = {"length": partial(write_raw_walks, cycles=500)}
LARGER = {
    "trials": partial(write_reaches, repeats=50),
    "samples": partial(write_reaches, samples=1000),
}
MORE_TARGETS = {**LARGER, "targets": partial(write_reaches, layout=(10, 9))}
# The command, the library call, the base input, and the inputs with ten times as much.
JOBS = {
    "inspect": (
        "inspect raw0.csv",
        lambda: summarize_emg(Path("raw0.csv")),
        write_raw_walks,
        LONGER,
    ),
    "prepare": (
        "synergies prepare study.csv -o out/envelopes.csv --force",
        lambda: synergies.prepare("study.csv"),
        partial(write_raw_walks, people=3),
        {
            "length": partial(write_raw_walks, people=3, cycles=500),
            "people": partial(write_raw_walks, people=30),
        },
    ),
    "fit": (
        "synergies fit people/0.csv",
        lambda: synergies.fit(read_first_subject()),
        write_reaches,
        LARGER,
    ),
    "fit-report": (
        "synergies fit people/0.csv --model all --targets targets.csv -o out --force",
        lambda: synergies.run_study(read_first_subject(), read_study_targets()),
        write_reaches,
        LARGER,
    ),
    "zero-shot": (
        "synergies zero-shot people/0.csv --targets targets.csv",
        lambda: synergies.zero_shot(read_first_subject(), read_study_targets()),
        write_reaches,
        MORE_TARGETS,
    ),
    "predict": (
        "synergies predict people/0.csv --targets targets.csv --at 0.5,0.4 -o out/new.csv --force",
        lambda: synergies.predict(read_first_subject(), read_study_targets(), (0.5, 0.4)),
        write_reaches,
        MORE_TARGETS,
    ),
    "cohort": (
        "synergies cohort people --reference controls -o out --force",
        lambda: synergies.cohort(*(synergies.read_people([f]) for f in ("people", "controls"))),
        write_gait_envelopes,
        {
            "trials": partial(write_gait_envelopes, cycles=200),
            "people": partial(write_gait_envelopes, people=200),
        },
    ),
}


def get_input_directory(root, write_input):
    """Each input is made once, however many jobs read it."""
    name = getattr(write_input, "func", write_input).__name__ + str(
        getattr(write_input, "keywords", "")
    )
    directory = root / "".join(filter(str.isalnum, name))
    if not directory.exists():
        directory.mkdir(parents=True)
        write_input(directory)
    return directory


def measure_process(command):
    run = subprocess.run(
        [sys.executable, "-c", MEASURING_PROGRAM, *KINEME_COMMAND, *command.split()],
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(run.stderr)
    return tuple(map(float, run.stdout.split()))


def measure_cpu_s(call):
    start_s = time.process_time()
    call()
    return time.process_time() - start_s


def measure_job(root, job, repeats):
    command, library_call, write_base_input, scaled_writers = JOBS[job]
    writer_by_size = {"usual": write_base_input}
    writer_by_size |= {f"10x {dimension}": writer for dimension, writer in scaled_writers.items()}
    base_costs = None
    for size, write_input in writer_by_size.items():
        os.chdir(get_input_directory(root, write_input))
        if base_costs is None:
            library_call()  # Warm up.
        command_s, memory_mb = min(measure_process(command) for _ in range(repeats))
        library_s = min(measure_cpu_s(library_call) for _ in range(repeats))
        costs = np.array([command_s, memory_mb, library_s])
        cells = [f"{command_s:.1f} s", f"{memory_mb:.0f} MB", f"{library_s:.2f} s"]
        if base_costs is None:
            base_costs = costs
        else:
            ratios = costs / base_costs
            cells = [f"{cell} ({ratio:.1f}x)" for cell, ratio in zip(cells, ratios, strict=True)]
        print(f"| {job} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--keep", type=Path, help="a directory in which the inputs outlast the run")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    print("| Job | Size | Command | Its memory | Library |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (arguments.keep or Path(temporary_directory)).resolve()
        for job in arguments.jobs or JOBS:
            measure_job(root, job, arguments.repeats)
