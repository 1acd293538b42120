"""One subject's recordings as one array: artefact removal, averaging and amplitude scaling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.emg.names import simplify_name
from kineme.io.envelopes import DEFAULT_CONDITION
from kineme.synergies.envelopes import EnvelopeTensor, TensorCoordinates, compute_observed_mean
from kineme.synergies.preparing.epochs import Epoch, build_time_axis
from kineme.synergies.preparing.quality import (
    ARTEFACT,
    DEAD,
    IDLE,
    MAX_WEAK_AMPLITUDE,
    QualityIssue,
    detect_artefacts,
    detect_outlier_trials,
    detect_spikes,
)
from kineme.synergies.preparing.recording import ProcessedRecording, concatenate_epochs
from kineme.synergies.preparing.settings import Settings

_MAX_PEAK_RATIO = 2.0
"""A recording's maximum is an artefact above this multiple of its epochs' peak. A heuristic."""
_MAX_NOISE_RATIO = 3.0
"""The variation in the size of one electrode's noise between recordings. A heuristic."""


class _Trial(NamedTuple):
    """The origin of one trial of the subject's array. `recording_number` counts from 1."""

    recording_number: int
    recording: ProcessedRecording
    epoch: Epoch


def build_subject_envelopes(
    recordings: Sequence[ProcessedRecording],
    references: Sequence[ProcessedRecording],
    name_by_key: Mapping[str, str],
    settings: Settings,
) -> xr.DataArray:
    """Concatenate the epochs of one subject, and normalise each muscle over all of them.

    Whatever this drops or flags is appended to the `findings` of its recording.

    Parameters
    ----------
    recordings
        The recordings of one subject, session and side. Each has at least one valid epoch.
    references
        The same subject's reference contractions.
    name_by_key
        The output name of each muscle, by the `simplify_name` of its name.
    settings
        The normalisation, and whether to average and to keep artefacts.

    Returns
    -------
    xr.DataArray
        Dimensions (muscle, trial, time). NaN where a recording lacks a muscle or has an artefact.

    Raises
    ------
    InputError
        If the normalisation is "reference" and a muscle has no reference contraction.
    """
    muscle_keys = list(
        dict.fromkeys(simplify_name(name) for recording in recordings for name in recording.muscles)
    )
    muscle_names = [name_by_key[key] for key in muscle_keys]
    trials = [
        _Trial(number, recording, epoch)
        for number, recording in enumerate(recordings, start=1)
        for epoch in recording.valid_epochs
    ]
    values = concatenate_epochs(
        [_align_muscles(recording, recording.values, muscle_keys) for recording in recordings]
    )
    has_multiple_conditions = len({recording.entry.condition for recording in recordings}) > 1
    conditions = np.array([_get_condition(trial, has_multiple_conditions) for trial in trials])
    # Unlabelled reaches may go to any target, so their amplitudes cannot be compared.
    is_comparable = ((conditions != DEFAULT_CONDITION) | settings.cyclic) & (
        not settings.continuous
    )
    _check_trials(values, trials, conditions, is_comparable, muscle_names, settings)

    if len(recordings) > 1:
        trial_ids = np.array([f"r{number}-{epoch.number}" for number, _, epoch in trials])
    else:
        trial_ids = np.array([trial.epoch.number for trial in trials])
    longest_epoch = max((trial.epoch for trial in trials), key=lambda epoch: epoch.duration_s)
    time_axis, output_values = build_time_axis(longest_epoch, settings), values
    if settings.epoch_mean:
        output_values = compute_observed_mean(values[:, :, time_axis >= 0], axis=2)
        time_axis = np.zeros(1)
    tensor = EnvelopeTensor(
        output_values, TensorCoordinates(np.array(muscle_names), trial_ids, conditions, time_axis)
    )
    if settings.average:
        if len(trials) > 1 and not settings.cyclic and (conditions == DEFAULT_CONDITION).all():
            note = f"The {len(trials)} trials have no condition, and became one mean."
            recordings[0].notes.append(note)
        tensor = tensor.average_by_condition()

    if settings.normalise == "reference":
        zero_levels: Floats = np.zeros(len(muscle_keys))
        unit_levels = _get_reference_peaks(references, muscle_keys, muscle_names, recordings[0])
    else:
        zero_levels, unit_levels = _compute_levels(
            settings.normalise, tensor.values, values, recordings, muscle_keys
        )
    scales = np.where(unit_levels > zero_levels, unit_levels - zero_levels, 1)
    normalised = (tensor.values - zero_levels[:, None, None]) / scales[:, None, None]
    return tensor.labels.label_array(normalised)


def drop_dead_muscles(recordings: Sequence[ProcessedRecording]) -> list[ProcessedRecording]:
    """Judge each electrode on all `recordings` of one subject, and drop it where it has only noise.

    A muscle may rest through one recording. Normalising one that never works would amplify noise.
    A weak channel also counts as noise if it is about as small as where it was dead or idle.
    """
    noise_levels: dict[str, dict[str, float]] = {DEAD: {}, IDLE: {}}
    for recording in recordings:
        for issue in recording.findings:
            if issue.kind in noise_levels and issue.item in recording.amplitudes:
                levels, key = noise_levels[issue.kind], simplify_name(issue.item)
                levels[key] = max(levels.get(key, 0), recording.amplitudes[issue.item])

    def matches_noise(recording: ProcessedRecording, name: str, kind: str) -> bool:
        limit = _MAX_NOISE_RATIO * noise_levels[kind].get(simplify_name(name), 0)
        return recording.amplitudes[name] < min(limit, MAX_WEAK_AMPLITUDE)

    active_keys = {
        simplify_name(name)
        for recording in recordings
        for name in recording.muscles
        if not any(issue.kind == IDLE and issue.item == name for issue in recording.findings)
        and not any(matches_noise(recording, name, kind) for kind in noise_levels)
    }
    results = []
    for recording in recordings:
        dead_names = [
            name
            for name in recording.muscles
            if simplify_name(name) not in active_keys or matches_noise(recording, name, DEAD)
        ]
        findings = [issue for issue in recording.findings if issue.item not in dead_names]
        reason = "weak, and never rises above its noise"
        findings += [QualityIssue(name, DEAD, reason, dropped=True) for name in dead_names]
        rows = [row for row, name in enumerate(recording.muscles) if name not in dead_names]
        results.append(
            replace(
                recording,
                muscles=[recording.muscles[row] for row in rows],
                min_values=recording.min_values[rows],
                max_values=recording.max_values[rows],
                values=recording.values[rows],
                findings=findings,
            )
        )
    return results


def _align_muscles(
    recording: ProcessedRecording, values: Floats, muscle_keys: Sequence[str]
) -> Floats:
    """Reorder the first axis of `values` from `recording.muscles` to `muscle_keys`, or fill NaN."""
    row_by_key = dict(zip(map(simplify_name, recording.muscles), values, strict=True))
    missing_row = np.full(values.shape[1:], np.nan)
    return np.array([row_by_key.get(key, missing_row) for key in muscle_keys])


def _get_condition(trial: _Trial, has_multiple_conditions: bool) -> str:
    """Combine the conditions of the manifest and of the event, as in "slow/left", where needed."""
    entry = trial.recording.entry
    event_condition = trial.epoch.condition
    has_both = entry.condition and event_condition and entry.condition != event_condition
    if has_both and has_multiple_conditions:
        return f"{entry.condition}/{event_condition}"
    return event_condition or entry.condition or entry.fallback_condition


def _check_trials(
    values: Floats,
    trials: Sequence[_Trial],
    conditions: Array,
    is_comparable: Array,
    muscle_names: Sequence[str],
    settings: Settings,
) -> None:
    """Record artefacts, spikes and outliers, and set dropped artefacts in `values` to NaN."""

    def record_issues(mask: Array, kind: str, reason: str, dropped: bool = False) -> None:
        for indices in np.argwhere(mask):  # (muscle, trial) or (trial,).
            trial = trials[indices[-1]]
            item = f"{settings.epoch_name} {trial.epoch.number}"
            if mask.ndim == 2:
                item = f"{muscle_names[indices[0]]} in {item}"
            trial.recording.findings.append(QualityIssue(item, kind, reason, dropped))

    is_artefact = detect_artefacts(values, conditions) & is_comparable
    reason = "its peak is over four times the usual one"
    record_issues(is_artefact, ARTEFACT, reason, dropped=not settings.keep_outliers)
    if not settings.keep_outliers:
        values[is_artefact] = np.nan
    is_spike = detect_spikes(values) & ~is_artefact
    record_issues(is_spike, "spike", "its peak is over eight times any other")
    is_outlier = detect_outlier_trials(values, conditions) & is_comparable
    record_issues(is_outlier, "outlying", "unlike the others of its condition")


def _compute_levels(
    normalisation: str,
    output_values: Floats,
    epoch_values: Floats,
    recordings: Sequence[ProcessedRecording],
    muscle_keys: Sequence[str],
) -> tuple[Floats, Floats]:
    """Return the level of each muscle that becomes 0, and the level that becomes 1.

    `output_values` is `epoch_values` after any averaging. Both are (muscle, trial, time).
    """
    zeros = np.zeros(len(muscle_keys))
    if normalisation == "peak":
        return zeros, np.fmax.reduce(output_values, (1, 2))
    if normalisation == "variance":
        squared_deviations = (output_values - compute_observed_mean(output_values, (1, 2))) ** 2
        return zeros, np.sqrt(compute_observed_mean(squared_deviations, (1, 2))).ravel()
    if normalisation == "range":
        minima = [np.fmin.reduce(output_values, (1, 2))]
        maxima = []
        for recording in recordings:
            minima.append(_align_muscles(recording, recording.min_values, muscle_keys))
            maxima.append(_align_muscles(recording, recording.max_values, muscle_keys))
        recording_peaks: Floats = np.fmax.reduce(maxima)
        epoch_peaks: Floats = np.fmax.reduce(epoch_values, (1, 2))
        is_artefact = recording_peaks > _MAX_PEAK_RATIO * epoch_peaks
        return np.fmin.reduce(minima), np.where(is_artefact, epoch_peaks, recording_peaks)
    return zeros, np.ones(len(muscle_keys))


def _get_reference_peaks(
    references: Sequence[ProcessedRecording],
    muscle_keys: Sequence[str],
    muscle_names: Sequence[str],
    recording: ProcessedRecording,
) -> Floats:
    """Return each muscle's peak over `references`. `recording` names the subject in errors."""
    peaks = np.full(len(muscle_keys), np.nan)
    for reference in references:
        peaks = np.fmax(peaks, _align_muscles(reference, reference.max_values, muscle_keys))
    missing_names = [name for name, peak in zip(muscle_names, peaks, strict=True) if not peak > 0]
    if missing_names:
        cause = f"there is no reference contraction of {', '.join(missing_names)}"
        if subject_name := " ".join(filter(None, recording.entry.subject_key)):
            cause += f" for {subject_name}"
        remedy = "Give its file with `references=`, or in the manifest with the condition `mvc`."
        raise InputError(cause, remedy)
    return peaks
