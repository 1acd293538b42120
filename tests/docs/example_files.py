"""The files that the docs' examples name, all simulated."""

import shutil
from pathlib import Path

import edfio
import ezc3d
import faery
import numpy as np

from kineme import Clip, synergies, write_trc
from kineme.io.targets import write_targets
from kineme.simulate.keypoints import simulate_exercise
from kineme.simulate.raw_emg import simulate_reaching_emg, simulate_walk
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.workflows.project.layout import SAMPLE_VIDEO_NAME
from kineme.workflows.project.sample import write_figure_video
from kineme.workflows.simulated_clips import write_gesture_study

NAME_BY_SOURCE = {
    "gestures/taught": "clips",
    "gestures/new/wave_left/figure5.mp4": "new.mp4",
    "gestures/session.mp4": "session.mp4",
}


def write_example_files(simulated_clips):
    """Write the files into the working directory."""
    write_gesture_study("gestures")
    for source, name in NAME_BY_SOURCE.items():
        shutil.move(source, name)
    shutil.rmtree("gestures")  # The manual's own example writes it.
    _write_aedat4("wave.aedat4", Clip(simulated_clips / "events/new/wave_left/figure3.npz").read())
    simulation = simulate_reaching(make_ring_targets(4), modules=2, muscles=5, samples=12)
    synergies.write_envelopes("envelopes.csv", simulation.envelopes)
    write_targets("targets.csv", simulation.targets)
    _write_c3d("walk.c3d", simulate_walk(cycles=3).recording)
    _write_edf("arm.edf", simulate_reaching_emg(simulation))
    write_figure_video(Path("squats.mp4"), ["squat"] * 2, figure_index=0)
    write_figure_video(Path("kineme-project", SAMPLE_VIDEO_NAME), ["squat"] * 3, figure_index=3)
    for name, extent in (("week1", 0.5), ("week5", 0.9)):
        exercise = simulate_exercise(
            "shoulder_abduction", 4, extent=extent, camera=None, noise_m=0.002
        )
        write_trc(f"{name}.trc", exercise.keypoints)


def _write_aedat4(path, events):
    rows = np.empty(len(events.x), faery.EVENTS_DTYPE)
    rows["t"], rows["x"], rows["y"], rows["on"] = events.t_us, events.x, events.y, events.p
    faery.events_stream_from_array(rows, dimensions=events.size).to_file(path)


def _write_c3d(path, emg):
    file, values = ezc3d.c3d(), np.array([channel.values for channel in emg.channels])
    file["parameters"]["POINT"]["RATE"]["value"] = [1000]
    file["parameters"]["ANALOG"]["RATE"]["value"] = [1000]
    file["parameters"]["ANALOG"]["LABELS"]["value"] = [f"EMG {n}" for n in range(len(values))]
    file["data"]["points"], file["data"]["analogs"] = np.ones((4, 0, values.shape[1])), values[None]
    for event in emg.events:
        file.add_event([0, event.time_s], "Left", event.label)
    file.write(path)


def _write_edf(path, emg):
    trigger = np.zeros(len(emg.channels[0].values))
    for event in emg.events:
        trigger[round(1000 * event.time_s) :][:20] = event.label == "onset"
    signals = {channel.name: channel.values for channel in emg.channels} | {"TTL": trigger}
    sample_count = len(trigger) // 1000 * 1000  # EDF stores whole records of one second.
    edf_signals = [
        edfio.EdfSignal(values[:sample_count], 1000, label=name[:16])
        for name, values in signals.items()
    ]
    edfio.Edf(edf_signals).write(path)
