"""Accuracy and speed from raw EMG to a cohort: python benchmarks/emg.py DATA [PART...]

DATA holds gait/ and formats/emg/. Times are warm CPU times on one thread.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import ezc3d
import numpy as np
import pandas as pd
from scipy import signal
from sklearn.decomposition import NMF
from threadpoolctl import threadpool_limits

from kineme import synergies
from kineme.cli.main import main
from kineme.simulate.raw_emg import PATIENT_WALKS, simulate_walk
from kineme.simulate.reaching import make_ring_targets, simulate_reaching

os.environ["NUMBA_NUM_THREADS"] = os.environ["LOKY_MAX_CPU_COUNT"] = "1"


def measure_cpu_s(job, repeats=1):
    times = []
    for _ in range(repeats):
        start_s = time.process_time()
        job()
        times.append(time.process_time() - start_s)
    return min(times)


def run_command(*arguments):
    captured_output = io.StringIO()
    with contextlib.redirect_stdout(captured_output), contextlib.redirect_stderr(captured_output):
        try:
            main(["synergies", *map(str, arguments), "--force"])
        except SystemExit as exit_request:
            if exit_request.code:
                raise RuntimeError(captured_output.getvalue()) from None


def measure_accuracy(data_directory, output_directory):
    gait = data_directory / "gait"
    envelopes = synergies.prepare(gait / "raw.csv", events=gait / "cycles.csv").envelopes[:, 1:4]
    reference = synergies.read_envelopes(gait / "reference_envelopes.csv")
    correlations = [
        np.corrcoef(a.ravel(), b.ravel())[0, 1]
        for a, b in zip(envelopes.values, reference.values, strict=True)
    ]
    print(f"envelopes: min r {min(correlations):.8f}")
    people = synergies.read_people([gait / "people"])
    study = synergies.cohort(people)
    weights = pd.read_csv(gait / "reference_weights.csv", index_col="person")[study.muscles]
    cosines = np.concatenate(
        [
            synergies.match_modules(member.weights, weights.loc[member.name])[2]
            for member in study.groups[0].members
        ]
    )
    print(f"weights: median cosine {np.median(cosines):.4f}, min {cosines.min():.3f}")
    for cluster in study.groups[0].clusters:
        strongest_muscles = [study.muscles[n] for n in np.argsort(-cluster.weights.mean)[:4]]
        centre = f"centre {cluster.centre.mean:.0f}%"
        print(f"  {len(cluster.modules)} people, {centre}: {strongest_muscles}")
    controls = synergies.cohort({"any": people["ID0001"] / 2}, people).comparisons[1:]
    kinds = Counter(change.kind for comparison in controls for change in comparison.changes)
    print(f"each healthy person against the other 14: {dict(kinds)}")


def measure_change_detection(data_directory, output_directory):
    def simulate_subject(seed, *walk):
        return synergies.prepare(simulate_walk(*walk, seed=seed).recording).envelopes

    for control_count in (1, 6):
        correct_counts = Counter()
        for seed in range(0, 400, 20):
            patients = {
                n: simulate_subject(seed + k, *walk)
                for k, (n, walk) in enumerate(PATIENT_WALKS.items())
            }
            reference = {str(n): simulate_subject(seed + 5 + n) for n in range(control_count)}
            for comparison in synergies.cohort(patients, reference, starts=3).comparisons[:3]:
                detected_counts = (
                    comparison.count_changes("merged"),
                    comparison.count_changes("fractionated"),
                )
                expected_counts = {"intact": (0, 0), "merged": (1, 0), "fractionated": (0, 2)}
                correct_counts[comparison.member.name] += (
                    detected_counts == expected_counts[comparison.member.name]
                )
        print(f"correct of 20, against {control_count} controls: {dict(correct_counts)}")


def time_cohort(data_directory, output_directory):
    people = synergies.read_people([data_directory / "gait/people"])

    def run_sklearn_sweeps():
        for emg in people.values():
            for rank, start in np.ndindex(10, 10):
                NMF(rank + 1, init="random", random_state=start).fit(emg.values[:, 0])

    run_cohort_command = partial(
        run_command, "cohort", data_directory / "gait/people", "-o", output_directory
    )
    run_cohort_command()
    command_s, library_s, peer_s = (
        measure_cpu_s(run_cohort_command, 3),
        measure_cpu_s(partial(synergies.cohort, people), 3),
        measure_cpu_s(run_sklearn_sweeps),
    )
    print(
        f"cohort: scikit-learn {peer_s:.2f} s; "
        f"command {command_s:.2f} s = {command_s / peer_s:.3f}x; "
        f"library {library_s:.2f} s = {library_s / peer_s:.3f}x"
    )


def filter_with_pandas_and_scipy(path):
    values = pd.read_csv(path).to_numpy()[:, 1:].T
    high = signal.butter(4, 50, "highpass", fs=2000, output="sos")
    low = signal.butter(4, 20, fs=2000, output="sos")
    return [signal.sosfiltfilt(low, np.abs(signal.sosfiltfilt(high, row))) for row in values]


def time_prepare(data_directory, output_directory):
    """A simulated minute of 16 channels at 2 kHz, written once and 60 times over."""
    walks = [simulate_walk(cycles=60, rate_hz=2000, seed=0).recording] * 2
    values = np.array([c.values for walk in walks for c in walk.channels])[:16, :120_000].T
    rows = [",".join(f"{value:.3f}" for value in row) for row in values.tolist()]
    raw, events = output_directory / "raw.csv", output_directory / "events.csv"
    for minutes in (1, 60):
        with raw.open("w") as file:
            file.write(",".join(["time", *(f"EMG{n}" for n in range(16))]) + "\n")
            for first in range(0, minutes * len(rows), len(rows)):
                file.writelines(f"{n / 2000:.4f},{row}\n" for n, row in enumerate(rows, first))
        touchdowns_s = np.arange(1, 60 * minutes - 2, 1.1)
        pd.DataFrame({"touchdown": touchdowns_s, "liftoff": touchdowns_s + 0.68}).to_csv(
            events, index=False
        )
        repeats = 3 if minutes == 1 else 1
        command_s, library_s, peer_s = (
            measure_cpu_s(job, repeats)
            for job in (
                partial(
                    run_command,
                    "prepare",
                    raw,
                    "--events",
                    events,
                    "-o",
                    output_directory / "out.csv",
                ),
                partial(synergies.prepare, raw, events=events),
                partial(filter_with_pandas_and_scipy, raw),
            )
        )
        print(
            f"{minutes} min ({raw.stat().st_size / 1e6:.0f} MB): pandas and scipy {peer_s:.2f} s; "
            f"command {command_s:.2f} s = {command_s / peer_s:.2f}x; library {library_s:.2f} s = "
            f"{library_s / peer_s:.2f}x",
            flush=True,
        )


def time_reading(data_directory, output_directory):
    table, formats = output_directory / "envelopes.csv", data_directory / "formats/emg"
    large = simulate_reaching(
        make_ring_targets(10), muscles=32, repeats=50, samples=200, modules=5, noise=0.3
    )
    synergies.write_envelopes(table, large.envelopes.round(6))
    for path, kineme_reader, peer_reader in (
        (table, synergies.read_envelopes, pd.read_csv),
        (formats / "vicon_nexus.csv", synergies.read_emg, partial(pd.read_csv, skiprows=4)),
        (formats / "vicon.c3d", synergies.read_emg, ezc3d.c3d),
    ):
        kineme_s, peer_s = (
            measure_cpu_s(partial(read, str(path)), 5) for read in (kineme_reader, peer_reader)
        )
        print(f"{path.name}: {kineme_s:.3f} s = {kineme_s / peer_s:.2f}x the time of the peer")


PARTS = {
    "accuracy": measure_accuracy,
    "changes": measure_change_detection,
    "reading": time_reading,
    "cohort": time_cohort,
    "prepare": time_prepare,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](arguments.data, Path(directory))
