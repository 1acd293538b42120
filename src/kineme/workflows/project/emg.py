"""The EMG files of a project: what each holds, fitting synergies, and predicting new targets."""

import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError, capture_input_error
from kineme.io.emg import Channel, is_emg_file, read_emg_trials
from kineme.io.emg.manifest import read_event_table
from kineme.io.emg.signals import are_rectified, compute_min_max_trace, is_valid_rate
from kineme.io.envelopes import get_left_out, get_reading_notes, read_envelopes
from kineme.io.files import list_directory
from kineme.io.targets import read_targets
from kineme.progress import ProgressCallback
from kineme.synergies.models import MODELS
from kineme.synergies.prediction import TargetPredictor
from kineme.workflows.project.layout import JobOutcome, JobRequest, Project, choose_unused_path

_MAX_ANNOTATION_BYTES = 2**20
"""A larger file is not a table of events or targets, so it is not read to find out."""
_MAX_COORDINATE_COUNT = 3
"""A table with more values per condition is read as envelopes."""
_MAX_EVENT_COUNT = 1500
"""A narrow table with more numbers than this holds samples, not the times of events."""
_MAX_MARKED_EVENT_COUNT = 200
_MAX_UNDERSHOOT = 0.5
"""Raw EMG is about symmetric, so its minimum is beyond this fraction of its peak."""
_MAX_PREVIEW_TRIAL_COUNT = 8
_RESULT_SUFFIXES = (".html", ".json")


def import_emg_file(project: Project, path: Path) -> JobOutcome:
    """Move the uploaded file at `path` to the EMG files, under a name that is not taken."""
    project.emg_directory.mkdir(exist_ok=True)
    target_path = choose_unused_path(project.emg_directory, path.stem, path.suffix)
    path.rename(target_path)
    return JobOutcome(f"Added {target_path.name}.", target_path.name)


def remove_emg_file(project: Project, name: str) -> None:
    """Delete the EMG file `name`."""
    project.resolve_path(name, project.emg_directory).unlink(missing_ok=True)


def inspect_emg_file(project: Project, name: str) -> dict[str, Any]:
    """Return what the EMG file `name` holds, and the choices for fitting it, as JSON values."""
    path = project.resolve_path(name, project.emg_directory)
    kind_by_name = {
        other.name: _detect_annotation_kind(other, other.stat().st_mtime_ns)
        for other in list_directory(project.emg_directory)
        if other.is_file() and other.suffix not in _RESULT_SUFFIXES and project.contains(other)
    }
    record = {
        "name": name,
        "kind": kind_by_name.get(name) or "other",
        "description": "a table",
        "notes": [],
        "event_fractions": [],
        "event_files": [other for other, kind in kind_by_name.items() if kind == "events"],
        "target_files": [other for other, kind in kind_by_name.items() if kind == "targets"],
        "models": list(MODELS),
    }
    if not kind_by_name.get(name):
        record |= _describe_signals(path)
    record["notes"] = [project.format_message(note) for note in record["notes"]]
    return record


def fit_emg(
    project: Project,
    name: str,
    channels: Sequence[str],
    model: str,
    targets_name: str = "",
    preset: str = "",
    event_source: str = "",
    side: str = "",
    rate_hz: float | None = None,
    duration_s: float | None = None,
) -> JobRequest:
    """Return the job that fits a synergy model to an EMG file, after preparing it if it is raw.

    Parameters
    ----------
    project, name
        The project, and one of its EMG files.
    channels
        The muscles to use.
    model
        One of `synergies.MODELS`.
    targets_name
        A table of targets among the EMG files, or "".
    preset, side, rate_hz, duration_s
        As in `synergies.prepare`. A `preset` of "" means that the file holds envelopes.
    event_source
        "" for the file's own events, or "file:NAME", "trigger:CHANNEL" or "onsets:CHANNEL".
    """
    from kineme.workflows.emg import prepare_recordings
    from kineme.workflows.synergies import fit_synergies

    if len(channels) < 2 or model not in MODELS:
        raise InputError(f"{len(channels)} muscles cannot be fitted", "Choose at least two.")
    directory = project.emg_directory
    path = project.resolve_path(name, directory)
    targets_path = project.resolve_path(targets_name, directory) if targets_name else None
    source_type, _, source_name = event_source.partition(":")
    events_path = project.resolve_path(source_name, directory) if source_type == "file" else None

    def run_job(progress: ProgressCallback, stop_event: threading.Event) -> JobOutcome:
        inputs: dict[str, Any] = {"envelopes": name, "targets": targets_name, "quality": None}
        if preset:
            if not is_emg_file(path):  # A manifest could name files outside the project.
                raise InputError("is not a recording", "Choose another file.", path)
            paths = prepare_recordings(
                [path],
                choose_unused_path(directory, f"{path.stem}-envelopes", ".csv"),
                preset,
                events=events_path,
                side=side or None,
                channels=tuple(channels),
                rate_hz=rate_hz,
                duration_s=duration_s if preset != "gait" else None,
                trigger=source_name if source_type == "trigger" else None,
                onsets_from=source_name if source_type == "onsets" else None,
                force=True,
                progress=progress,
                stop_event=stop_event,
            ).paths
            inputs |= {"envelopes": paths.table.name, "quality": paths.page.name, "selection": {}}
        else:
            emg = read_envelopes(path)
            inputs["selection"] = {
                "exclude": [
                    muscle for muscle in emg.muscle.values.tolist() if muscle not in channels
                ],
                "include": [column for column in get_left_out(emg) if column in channels],
            }
        output_directory = choose_unused_path(directory, f"{path.stem}-{model}")
        fit_synergies(
            directory / inputs["envelopes"],
            targets_path,
            output_directory,
            models=[model],
            progress=progress,
            stop_event=stop_event,
            **inputs["selection"],
        )
        with project.lock:
            project.write_state(
                "emg", (project.read_state("emg") or {}) | {output_directory.name: inputs}
            )
        return JobOutcome("The synergies are fitted.", output_directory.name)

    return JobRequest("emg", f"Fitting {name}", run_job)


def read_emg_result(project: Project, name: str) -> dict[str, Any]:
    """Return the files of the result `name`, and its targets if it was fitted with some."""
    directory = project.resolve_path(name, project.emg_directory)
    inputs = (project.read_state("emg") or {}).get(name, {})
    quality_path, targets_path = (
        project.resolve_path(inputs[key], project.emg_directory) if inputs.get(key) else None
        for key in ("quality", "targets")
    )
    targets = read_targets(targets_path) if targets_path and targets_path.exists() else None
    table_paths = [path for path in list_directory(directory) if path.suffix == ".csv"]
    return {
        "name": name,
        "report_path": project.get_relative_name(directory / "report.html"),
        "quality_path": quality_path and project.get_relative_name(quality_path),
        "table_paths": [project.get_relative_name(path) for path in table_paths],
        "targets": None if targets is None else targets.values.tolist(),
        "coordinates": None if targets is None else targets.coordinate.values.tolist(),
    }


def predict_emg(project: Project, name: str, point: Sequence[float]) -> dict[str, Any]:
    """Return the envelopes that the data of the result `name` predict at the target `point`."""
    inputs = (project.read_state("emg") or {}).get(name, {})
    if not inputs.get("targets"):
        raise InputError(f"the result {name!r} has no targets", "Fit it with a table of targets.")
    paths = [
        project.resolve_path(inputs[key], project.emg_directory) for key in ("envelopes", "targets")
    ]
    selection = (tuple(inputs["selection"].get(key, ())) for key in ("exclude", "include"))
    stamps = tuple(path.stat().st_mtime_ns for path in paths)
    predictor, max_value = _build_predictor(paths[0], paths[1], *selection, stamps)
    prediction = predictor.predict(point)
    arrays = (prediction.envelopes, prediction.lower, prediction.upper)
    values, lower, upper = (array.values[:, 0].round(5).tolist() for array in arrays)
    position = ", ".join(f"{coordinate:.3g}" for coordinate in point)
    description = (
        f"At ({position}), with a 90% band. Recorded targets that were left out in turn were "
        f"predicted with R² {prediction.held_out_r2:.2f}."
    )
    if np.any(prediction.extrapolates):
        description += " This point is outside the recorded targets, so expect a larger error."
    return {
        "muscles": [
            {"name": muscle, "values": values[index], "lower": lower[index], "upper": upper[index]}
            for index, muscle in enumerate(prediction.envelopes.muscle.values.tolist())
        ],
        "max_value": max_value,
        "description": description,
    }


@functools.lru_cache(maxsize=2)
def _build_predictor(
    envelopes_path: Path,
    targets_path: Path,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
    stamps: tuple[int, ...],
) -> tuple[TargetPredictor, float]:
    from kineme.workflows.synergies import fit_predictor

    predictor, _ = fit_predictor(envelopes_path, targets_path, exclude=exclude, include=include)
    return predictor, float(predictor.predict(predictor.targets.values).upper.max())


@functools.lru_cache(maxsize=1024)
def _detect_annotation_kind(path: Path, modified_ns: int) -> str | None:
    """Return "events" or "targets" for such a table, and None for any other file."""
    if path.stat().st_size > _MAX_ANNOTATION_BYTES:
        return None
    targets = capture_input_error(lambda: read_targets(path))
    if not isinstance(targets, InputError) and targets.shape[1] <= _MAX_COORDINATE_COUNT:
        return "targets"
    envelopes = capture_input_error(lambda: read_envelopes(path))
    if not isinstance(envelopes, InputError) and len(envelopes) > _MAX_COORDINATE_COUNT:
        return None
    events = capture_input_error(lambda: read_event_table(path))
    if isinstance(events, InputError) or sum(map(len, events.values())) > _MAX_EVENT_COUNT:
        return None
    return "events"


def _describe_signals(path: Path) -> dict[str, Any]:
    """Read a file as envelopes if it has trials or is rectified, and otherwise as raw EMG."""
    envelopes = capture_input_error(lambda: read_envelopes(path))
    has_trials = not isinstance(envelopes, InputError) and envelopes.sizes["trial"] > 1
    if has_trials and not isinstance(envelopes, InputError):
        has_trials = bool(envelopes.min() > -_MAX_UNDERSHOOT * envelopes.max())
    if not has_trials:
        emg = capture_input_error(lambda: read_emg_trials(path, need_rate=False)[0])
        if isinstance(emg, InputError) and isinstance(envelopes, InputError):
            return {"description": f"{emg.cause}. {emg.remedy}"}
        if not isinstance(emg, InputError) and (
            isinstance(envelopes, InputError) or not are_rectified(emg.channels)
        ):
            first = emg.channels[0]
            has_rate = is_valid_rate(first.rate_hz)
            timing = f", {first.duration_s:.1f} s at {first.rate_hz:g} Hz" if has_rate else ""
            return {
                "kind": "raw",
                "description": f"{emg.format}{timing}",
                "notes": list(emg.notes),
                "channels": [
                    _describe_channel(channel, emg.left_out.get(channel.name))
                    for channel in (*emg.channels, *emg.other_channels)
                ],
                "needs_rate": not has_rate,
                "event_count": len(emg.events),
                "event_fractions": [
                    (event.time_s - first.start_s) / first.duration_s
                    for event in emg.events[: _MAX_MARKED_EVENT_COUNT if has_rate else 0]
                    if 0 <= event.time_s - first.start_s <= first.duration_s
                ],
                "default_model": "spatial",
            }
    assert not isinstance(envelopes, InputError)
    muscle_count, trial_count, sample_count = envelopes.shape
    trial_count_shown = max(_MAX_PREVIEW_TRIAL_COUNT, 200 // sample_count)
    values = envelopes.values[:, :trial_count_shown].reshape(muscle_count, -1)
    channels = [
        _build_channel_record(muscle, np.zeros_like(row), row, None)
        for muscle, row in zip(envelopes.muscle.values.tolist(), values, strict=True)
    ]
    channels += [
        _build_channel_record(column, np.zeros(2), np.zeros(2), reason)
        for column, reason in get_left_out(envelopes).items()
    ]
    return {
        "kind": "envelopes",
        "description": f"muscles: {muscle_count}, trials: {trial_count}, samples: {sample_count}",
        "notes": list(get_reading_notes(envelopes)),
        "channels": channels,
        "default_model": "cp" if has_trials and sample_count > 1 else "spatial",
    }


def _describe_channel(channel: Channel, reason: str | None) -> dict[str, Any]:
    trace = compute_min_max_trace(channel)
    return _build_channel_record(channel.name, trace.min_values, trace.max_values, reason)


def _build_channel_record(
    name: str, lower: Floats, upper: Floats, reason: str | None
) -> dict[str, Any]:
    """Scale a trace to a peak of 1000, as whole numbers. `reason` says why it was left out."""
    bounds = np.nan_to_num([lower, upper], posinf=0, neginf=0)
    scaled = (1000 * bounds / (np.abs(bounds).max(initial=0) or 1)).astype(int).tolist()
    return {
        "name": name,
        "lower": scaled[0],
        "upper": scaled[1],
        "is_selected": reason is None,
        "reason": reason,
    }
