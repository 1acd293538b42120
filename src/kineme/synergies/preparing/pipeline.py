"""`prepare`: the raw recordings of a study to envelopes per subject."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from kineme.errors import InputError, attach_error_source
from kineme.io.emg.manifest import (
    ManifestEntry,
    SensorAssignment,
    read_event_table,
    read_sensor_assignments,
)
from kineme.io.emg.names import simplify_name
from kineme.io.emg.reader import read_trial_signals
from kineme.io.emg.signals import Emg, Event
from kineme.io.envelopes import DEFAULT_CONDITION
from kineme.io.subjects import SubjectKey, format_subject_names
from kineme.progress import ProgressCallback, ignore_progress
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.display import Displayable, DisplayTable
from kineme.synergies.preparing.description import describe_inputs, format_methods
from kineme.synergies.preparing.inputs import (
    RecordingInput,
    find_case_variants,
    is_trial_data,
    resolve_inputs,
)
from kineme.synergies.preparing.normalization import build_subject_envelopes, drop_dead_muscles
from kineme.synergies.preparing.recording import (
    ProcessedRecording,
    process_recording,
    read_subject_trials,
)
from kineme.synergies.preparing.segmentation import EventTable
from kineme.synergies.preparing.settings import Settings, build_settings

_MAX_CONCURRENT_FILE_BYTES = 2**24
"""Files below this size are processed concurrently. A heuristic that bounds memory."""
_MAX_REASONS_IN_MESSAGE = 3


@dataclass(frozen=True, eq=False)
class Prepared(Displayable):
    """The result of `prepare`.

    Attributes
    ----------
    envelopes_by_subject
        An array of dimensions (muscle, trial, time) per subject, session and side.
    takes
        The result for each recording, with its `findings`.
    preset
        The name of the preset.
    settings
        The preset with the caller's changes.
    notes
        Messages about the study as a whole.
    excluded_count
        The number of recordings that a manifest excludes.
    """

    _plot_function = "kineme.report.synergies.envelope_figure:plot_prepared"

    envelopes_by_subject: dict[SubjectKey, xr.DataArray]
    takes: list[ProcessedRecording]
    preset: str
    settings: Settings
    notes: list[str]
    excluded_count: int

    @property
    def people(self) -> dict[str, xr.DataArray]:
        """The envelopes by subject name, as `cohort` takes them."""
        names = format_subject_names(list(self.envelopes_by_subject))
        return dict(zip(names, self.envelopes_by_subject.values(), strict=True))

    @property
    def envelopes(self) -> xr.DataArray:
        """The envelopes of the only subject. With several subjects, this raises `InputError`."""
        subject_count = len(self.envelopes_by_subject)
        if subject_count > 1:
            raise InputError(f"there are {subject_count} people", "Take one from `people`.")
        return next(iter(self.envelopes_by_subject.values()))

    @property
    def methods(self) -> str:
        """The processing steps, as a paragraph for the methods section of a paper."""
        return format_methods(self.settings, self.takes, self.excluded_count)

    def describe_inputs(self) -> list[str]:
        """Return lines on the subjects, files and channels that were used and left out."""
        return describe_inputs(self.takes)

    def _build_display_table(self) -> DisplayTable:
        name = self.settings.epoch_name
        header = ("recording", "subject", "muscles", f"{name}s kept", "dropped", "flagged")
        rows = [
            (
                recording.entry.name,
                "/".join(filter(None, recording.entry.subject_key)) or None,
                len(recording.muscles),
                f"{len(recording.valid_epochs)} of {len(recording.epochs)}",
                "; ".join(issue.item for issue in recording.findings if issue.dropped) or None,
                sum(not issue.dropped for issue in recording.findings),
            )
            for recording in self.takes
        ]
        return DisplayTable("Prepared EMG", header, rows, [*self.notes, self.methods])


def prepare(
    recordings: RecordingInput | Sequence[RecordingInput] | Any,
    preset: str = "gait",
    *,
    events: str | PathLike[str] | Sequence[Event] | None = None,
    muscles: str | PathLike[str] | Mapping[str, str] | None = None,
    references: Sequence[str | PathLike[str]] = (),
    subject: str | None = None,
    side: str | None = None,
    progress: ProgressCallback = ignore_progress,
    **changes: Any,
) -> Prepared:
    """Filter, rectify, smooth, segment and normalise raw EMG.

    Each muscle has one scale over all conditions of a subject, session and side, so differences
    in amplitude between conditions are preserved.

    Parameters
    ----------
    recordings
        Paths of recordings or manifests, or `Emg` objects. Without `subject`, each recording
        outside a manifest is a separate subject. Or one recording's trials in memory: an array, a
        DataFrame, or a list or a mapping of those.
    preset
        "gait" keeps single cycles, "reach" averages the trials of each condition, and "continuous"
        keeps whole recordings or their windows.
    events
        The path of a table of events, or the events, for recordings that hold none.
    muscles
        The path of a table of `sensor` and `muscle`, or such a mapping. It selects and names the
        channels.
    references
        Files of reference contractions. They make "reference" the default normalisation.
    subject
        The subject of all recordings that do not name one. Each file is then a condition.
    side
        "left" or "right": whose events and muscles to use.
    progress
        Called as recordings complete.
    **changes
        Fields of `Settings` that override the preset. None keeps the preset's value.

    Raises
    ------
    InputError
        If a setting or an input is invalid, or no cycle or trial is usable.

    Examples
    --------
    >>> from kineme.simulate.raw_emg import simulate_walk
    >>> prepare(simulate_walk(cycles=4).recording).envelopes.shape
    (10, 4, 200)
    """
    if references and not changes.get("normalise"):
        changes["normalise"] = "reference"
    settings = build_settings(preset, **changes)
    if settings.continuous and events is not None:
        raise InputError(
            "`preset='continuous'` uses no `events=`", "Omit them, or use another preset."
        )
    if is_trial_data(recordings):
        trials: Any = recordings
        if not (isinstance(trials, list | tuple) and isinstance(trials[0], Emg)):
            trials = read_trial_signals(trials, settings.rate_hz, axes=settings.axes or None)
        recordings = ManifestEntry(tuple(trials), SubjectKey(subject or ""))
    notes: list[str] = []
    all_entries = resolve_inputs(recordings, references, subject, side, notes.append)
    entries, selection_notes = _select_entries(all_entries, settings)
    notes += selection_notes
    sensors = _load_sensors(muscles)
    table_notes: set[str] = set()
    load_event_table = cache(
        lambda path: read_event_table(path, settings.event_names, table_notes.add)
    )
    shared_table: EventTable | None = None
    if isinstance(events, str | PathLike):
        shared_table = load_event_table(Path(events))
    elif events is not None:
        shared_table = {"": tuple(events)}
    if shared_table is not None:
        _validate_shared_table(shared_table, entries)

    def process_entry(entry: ManifestEntry) -> list[ProcessedRecording]:
        with attach_error_source(entry.path):
            table = load_event_table(entry.events_path) if entry.events_path else shared_table
            return [
                process_recording(subject_entry, subject_trials, settings, sensors, table)
                for subject_entry, subject_trials in read_subject_trials(entry, settings)
            ]

    if all(map(_is_small_file, entries)):
        results = map_in_threads(process_entry, entries, "Preparing", progress)
    else:
        # One recording at a time bounds memory. Its channels are filtered in parallel.
        results = []
        for entry in entries:
            results.append(process_entry(entry))
            progress("Preparing", len(results), len(entries))

    processed = _drop_dead_muscles_by_subject([item for result in results for item in result])
    if changes.get("average") is None and _are_unlabelled_trials(processed):
        settings = replace(settings, average=False)  # Each may be another movement.
    notes += sorted(table_notes)
    notes += [
        f"{recording.entry.name} has no usable {settings.epoch_name}."
        for recording in processed
        if not recording.entry.is_reference and not recording.valid_epochs
    ]
    envelopes = _combine_by_subject(processed, settings)
    if (
        settings.continuous
        and not settings.epoch_mean
        and any(emg[:, :, -1].isnull().all("muscle").any() for emg in envelopes.values())
    ):
        notes.append("A subject's shorter recordings are padded with blanks to the longest one.")
    excluded_count = sum(entry.is_excluded for entry in all_entries)
    return Prepared(envelopes, processed, preset, settings, notes, excluded_count)


def _drop_dead_muscles_by_subject(recordings: list[ProcessedRecording]) -> list[ProcessedRecording]:
    """Apply `drop_dead_muscles` to the usable recordings of each subject, keeping their order."""
    by_subject: dict[SubjectKey, list[ProcessedRecording]] = {}
    for recording in recordings:
        if recording.valid_epochs:
            by_subject.setdefault(recording.entry.subject_key, []).append(recording)
    replacements = {
        recording: replacement
        for group in by_subject.values()
        for recording, replacement in zip(group, drop_dead_muscles(group), strict=True)
    }
    return [replacements.get(recording, recording) for recording in recordings]


def _are_unlabelled_trials(recordings: Sequence[ProcessedRecording]) -> bool:
    """Return whether every epoch is from a file of several trials, and has no condition."""
    return all(
        recording.trial_count > 1
        and (epoch.condition or recording.entry.condition or recording.entry.fallback_condition)
        == DEFAULT_CONDITION
        for recording in recordings
        for epoch in recording.valid_epochs
    )


def _select_entries(
    entries: list[ManifestEntry], settings: Settings
) -> tuple[list[ManifestEntry], list[str]]:
    """Remove excluded recordings and unused reference contractions. Return the rest, and notes."""
    notes = [f"{entry.name} is excluded by the manifest." for entry in entries if entry.is_excluded]
    if settings.normalise != "reference" and any(entry.is_reference for entry in entries):
        notes.append("The reference contractions are used only by the normalisation 'reference'.")
        entries = [entry for entry in entries if not entry.is_reference]
    entries = [entry for entry in entries if not entry.is_excluded]
    return entries, notes + find_case_variants(entries)


def _load_sensors(
    muscles: str | PathLike[str] | Mapping[str, str] | None,
) -> list[SensorAssignment]:
    """Convert the `muscles` argument of `prepare` to sensor assignments."""
    if isinstance(muscles, Mapping):
        return [SensorAssignment(channel, muscle) for channel, muscle in muscles.items()]
    return read_sensor_assignments(muscles) if muscles else []


def _validate_shared_table(event_table: EventTable, entries: Sequence[ManifestEntry]) -> None:
    """Raise `InputError` if a table without a path column would apply to several recordings."""
    recordings = {
        entry.recording for entry in entries if not (entry.events_path or entry.is_reference)
    }
    if list(event_table) == [""] and len(recordings) > 1:
        remedy = "Add a `path` column to it, or an `events` column to the manifest."
        raise InputError(f"one table of events cannot serve {len(recordings)} recordings", remedy)


def _is_small_file(entry: ManifestEntry) -> bool:
    """Return whether `entry` is a file that may be processed concurrently with others."""
    path = entry.recording
    if not isinstance(path, Path) or not path.is_file():
        return False
    return path.stat().st_size < _MAX_CONCURRENT_FILE_BYTES


def _combine_by_subject(
    recordings: Sequence[ProcessedRecording], settings: Settings
) -> dict[SubjectKey, xr.DataArray]:
    """Return the normalised envelopes of each subject that has a valid epoch."""
    references = [recording for recording in recordings if recording.entry.is_reference]
    movements = [recording for recording in recordings if not recording.entry.is_reference]
    _validate_epochs(movements, settings)
    usable = [recording for recording in movements if recording.valid_epochs]
    name_by_key: dict[str, str] = {}
    recordings_by_subject: dict[SubjectKey, list[ProcessedRecording]] = {}
    for recording in usable:
        recordings_by_subject.setdefault(recording.entry.subject_key, []).append(recording)
        for name in recording.muscles:
            name_by_key.setdefault(simplify_name(name), name)  # The first spelling applies to all.
    envelopes_by_subject = {}
    for subject_key, subject_recordings in recordings_by_subject.items():
        reference_keys = (subject_key, subject_key._replace(side=""))
        subject_references = [
            reference for reference in references if reference.entry.subject_key in reference_keys
        ]
        envelopes_by_subject[subject_key] = build_subject_envelopes(
            subject_recordings, subject_references, name_by_key, settings
        )
        envelopes_by_subject[subject_key].encoding["subject_key"] = subject_key
    return envelopes_by_subject


def _validate_epochs(recordings: Sequence[ProcessedRecording], settings: Settings) -> None:
    """Raise `InputError` unless there are valid epochs, all with the same number of phases."""
    usable = [recording for recording in recordings if recording.valid_epochs]
    if not usable:
        reasons = {
            epoch.drop_reason or "" for recording in recordings for epoch in recording.epochs
        }
        summary = "; ".join(sorted(reasons)[:_MAX_REASONS_IN_MESSAGE])
        raise InputError(
            f"no {settings.epoch_name} is left: "
            f"{summary or 'the events mark none from start to end'}",
            "Check the events.",
            recordings[0].entry.path if len(recordings) == 1 else None,
        )
    boundary_count = len(usable[0].valid_epochs[0].boundaries_s)
    for recording in usable:
        if any(len(epoch.boundaries_s) != boundary_count for epoch in recording.valid_epochs):
            raise InputError(
                f"only some cycles of this and {usable[0].entry.name} mark the end of stance",
                "Add those events, or name only the start event with `event_names=`.",
                recording.entry.path,
            )
