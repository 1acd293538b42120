"""The input files of a simulated walking study, for the EMG tutorial."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from kineme.arrays import Floats
from kineme.io.emg.signals import Emg
from kineme.io.files import validate_output_path
from kineme.io.table import write_table
from kineme.simulate.raw_emg import (
    LEG_MUSCLES,
    PATIENT_WALKS,
    WALKING_MODULES,
    WALKING_PEAKS,
    simulate_walk,
)

_CYCLE_COUNT = 8
_SENSOR_NAMES = [f"EMG {number}" for number in range(1, len(LEG_MUSCLES) + 1)]


def write_walking_study(
    output_directory: str | PathLike[str], *, controls: int = 6, seed: int = 0
) -> None:
    """Write raw EMG and events per subject, a manifest per group, and a map of sensors to muscles.

    Parameters
    ----------
    output_directory
        Receives raw/, controls.csv, patients.csv and muscles.csv.
    controls
        The number of controls. There are always three patients: intact, merged and fractionated.
    seed
        The subjects are simulated with consecutive seeds from `seed + 1`.

    Raises
    ------
    InputError
        If `output_directory` already has a muscles.csv.
    """
    directory = Path(output_directory)
    validate_output_path(directory / "muscles.csv", force=False)
    control_walks = {
        f"C{number}": (WALKING_MODULES, WALKING_PEAKS) for number in range(1, controls + 1)
    }
    walks_by_group: dict[str, Mapping[str, tuple[Floats, Sequence[float]]]] = {
        "controls": control_walks,
        "patients": PATIENT_WALKS,
    }
    for group_name, walks in walks_by_group.items():
        manifest_rows = []
        for subject, (modules, peaks) in walks.items():
            seed += 1
            recording = simulate_walk(modules, peaks, cycles=_CYCLE_COUNT, seed=seed).recording
            signals_path, events_path = f"raw/{subject}.csv", f"raw/{subject}_events.csv"
            _write_recording(recording, directory / signals_path, directory / events_path)
            manifest_rows.append((signals_path, subject, events_path))
        write_table(directory / f"{group_name}.csv", ["path", "subject", "events"], manifest_rows)
    sensor_rows = zip(_SENSOR_NAMES, LEG_MUSCLES, strict=True)
    write_table(directory / "muscles.csv", ["sensor", "muscle"], sensor_rows)


def write_example_walk(signals_path: Path, events_path: Path) -> None:
    """Write one healthy walk as raw EMG at `signals_path`, and its events at `events_path`."""
    recording = simulate_walk(WALKING_MODULES, WALKING_PEAKS, cycles=_CYCLE_COUNT).recording
    _write_recording(recording, signals_path, events_path, LEG_MUSCLES)


def _write_recording(
    recording: Emg, signals_path: Path, events_path: Path, names: Sequence[str] = _SENSOR_NAMES
) -> None:
    """Write the channels under `names`, and the events, as two CSV files."""
    values = np.column_stack([channel.values for channel in recording.channels]).round(1)
    times_s = (np.arange(len(values)) / recording.channels[0].rate_hz).round(6)
    header = ["time (s)", *(f"{name} (uV)" for name in names)]
    write_table(signals_path, header, np.column_stack([times_s, values]).tolist())
    event_rows = [(round(event.time_s, 3), event.label) for event in recording.events]
    write_table(events_path, ["time", "event"], event_rows)
