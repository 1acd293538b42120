"""CPU time to read events, compared with peer libraries.

Usage: python benchmarks/reading.py DATA
DATA contains formats/events. The peers are GPL, so install requirements-reading.txt outside
kineme's environment and put them on PYTHONPATH.
"""

import sys
import tempfile
import time
from pathlib import Path

import expelliarmus
import faery
import numpy as np
import pandas as pd
import tonic

from kineme.frames.binning import bin_events
from kineme.io.events import read_events
from kineme.io.recordings import Box, Events

LARGE_EVENT_COUNT = 4_000_000


def measure_cpu_ms(function, *arguments):
    """Return the minimum CPU time of three runs after a warm-up run, in milliseconds."""
    durations_s = []
    for _ in range(4):
        start_s = time.process_time()
        function(*arguments)
        durations_s.append(time.process_time() - start_s)
    return 1000 * min(durations_s[1:])


def print_comparison(title, kineme_function, peers, *arguments):
    kineme_ms = measure_cpu_ms(kineme_function, *arguments)
    ratios = (
        f"{name} {measure_cpu_ms(peer, *arguments) / kineme_ms:.2f}x"
        for name, peer in peers.items()
    )
    print(f"{title:34} {kineme_ms:8.2f} ms   {', '.join(ratios)}")


def make_random_events(count, width, height):
    rng = np.random.default_rng(0)
    t_us = np.sort(rng.integers(4_000_000, size=count))
    return Events.from_arrays(t_us, *rng.integers([width, height, 2], size=(count, 3)).T)


def to_structured_array(events, dtype):
    return np.rec.fromarrays([events.t_us, events.x, events.y, events.p], dtype).view(np.ndarray)


def benchmark_binning(events):
    width, height = events.size
    table = to_structured_array(events, [("t", "i8"), ("x", "i2"), ("y", "i2"), ("p", "i2")])
    peer = tonic.transforms.ToFrame((width, height, 2), time_window=50_000, include_incomplete=True)
    print_comparison(
        f"{len(table):,} to frames, {width}x{height}",
        lambda: bin_events(events, Box(0, 0, width, height), width, 0.05),
        {"tonic": lambda: peer(table)},
    )


def read_with_faery(path):
    return np.concatenate(list(faery.events_stream_from_file(path)))


def benchmark_readers(sample_directory, temporary_directory):
    events = make_random_events(LARGE_EVENT_COUNT, 640, 480)
    stream = faery.events_stream_from_array(
        to_structured_array(events, faery.EVENTS_DTYPE), (640, 480)
    )
    for name, encoding in (("evt2.raw", "evt2"), ("evt3.raw", "evt3"), ("large.dat", "dat")):
        peers = {"faery": read_with_faery, "expelliarmus": expelliarmus.Wizard(encoding).read}
        if encoding == "dat":
            stream.to_file(temporary_directory / name)
            print_comparison("4,000,000 in DAT", read_events, peers, temporary_directory / name)
            continue
        print_comparison(name, read_events, peers, sample_directory / name)
        stream.to_file(temporary_directory / name, version=encoding)
        print_comparison(
            f"4,000,000 in {encoding.upper()}", read_events, peers, temporary_directory / name
        )
    print_comparison(
        "with_imu.aedat4",
        read_events,
        {"faery": read_with_faery},
        sample_directory / "with_imu.aedat4",
    )
    text_peers = {"pandas": lambda path: pd.read_csv(path, sep=" "), "numpy": np.loadtxt}
    print_comparison("slider.txt", read_events, text_peers, sample_directory / "slider.txt")


def main(data_directory):
    print("A ratio is the peer's time over kineme's.")
    benchmark_binning(read_events(data_directory / "formats/events/dvs128.aedat"))
    benchmark_binning(make_random_events(400_000, 128, 128))
    benchmark_binning(make_random_events(LARGE_EVENT_COUNT // 2, 640, 480))
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_readers(data_directory / "formats/events", Path(temporary_directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
