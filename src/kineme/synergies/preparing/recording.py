"""Processing of one recording: channel selection, envelopes, events and resampled epochs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.emg.manifest import ManifestEntry, SensorAssignment
from kineme.io.emg.reader import join_trials, read_trial_signals
from kineme.io.emg.signals import (
    Channel,
    Emg,
    MinMaxTrace,
    are_rectified,
    compute_min_max_trace,
)
from kineme.progress import ignore_progress
from kineme.runtime.parallel import map_in_threads
from kineme.synergies.preparing.epochs import Epoch, resample_epochs
from kineme.synergies.preparing.filtering import compute_envelope
from kineme.synergies.preparing.muscles import select_muscles
from kineme.synergies.preparing.quality import (
    QualityIssue,
    check_channels,
    get_volts_per_unit,
)
from kineme.synergies.preparing.segmentation import EventTable, get_common_span, segment_recording
from kineme.synergies.preparing.settings import Settings

_CLOSE_UP_S = 12.0
"""The length of the close-up of a recording that is over twice as long: about ten gait cycles."""
_CLOSE_UP_LEAD_S = 1
"""How long before the first usable epoch the close-up starts."""


@dataclass(frozen=True, eq=False)
class SignalView:
    """A time span of a recording, reduced for the quality page.

    Attributes
    ----------
    raw_traces, envelope_traces
        One trace per selected channel, including dead channels.
    """

    raw_traces: list[MinMaxTrace]
    envelope_traces: list[MinMaxTrace]


@dataclass(frozen=True, eq=False)
class ProcessedRecording:
    """The result for one recording. It holds no full-rate signal of a file, to limit memory.

    Envelope values are in volts where the unit is known.

    Attributes
    ----------
    entry
        The recording, with its subject, condition and exclusions.
    rate_hz
        The highest sampling rate among `muscles`.
    muscles
        The names of the channels that were not dropped.
    min_values, max_values
        The range of each muscle's envelope over the whole recording, shape (muscle,).
    epochs
        All epochs, including dropped ones. Empty for a reference contraction.
    values
        The envelopes of `valid_epochs`, shape (muscle, epoch, time), not yet normalised.
    event_origin
        Where the events came from, as a phrase of the methods paragraph.
    was_rectified
        Whether the input was already rectified.
    findings
        The channels and epochs that were dropped or flagged.
    notes
        Other messages about this recording.
    views
        The whole recording, followed by a close-up if it is long.
    amplitudes
        The size of each selected channel, also of a dead one, relative to the median, by name.
    left_out
        The reason why each channel that is not a muscle of the study was left out, by name.
    trial_count
        The number of trials that the file stores. `epochs` and `views` place them end to end.
    """

    entry: ManifestEntry
    rate_hz: float
    muscles: list[str]
    min_values: Floats
    max_values: Floats
    epochs: list[Epoch]
    values: Floats
    event_origin: str
    was_rectified: bool
    findings: list[QualityIssue]
    notes: list[str]
    views: list[SignalView]
    amplitudes: dict[str, float]
    left_out: dict[str, str]
    trial_count: int

    @property
    def valid_epochs(self) -> list[Epoch]:
        """The epochs that were not dropped."""
        return [epoch for epoch in self.epochs if not epoch.drop_reason]


def read_subject_trials(
    entry: ManifestEntry, settings: Settings
) -> list[tuple[ManifestEntry, tuple[Emg, ...]]]:
    """Read the trials of `entry` under `settings`, and return an entry and trials per subject."""
    trials = entry.recording
    if isinstance(trials, Path):
        trials = read_trial_signals(trials, settings.rate_hz, axes=settings.axes or None)
    elif isinstance(trials, Emg):
        trials = (trials,)
    subjects = dict.fromkeys(trial.trial.subject for trial in trials)
    if len(subjects) == 1:
        return [(entry, trials)]
    # The name that the file was given becomes the session, so that two files are never pooled.
    key = entry.subject_key._replace(session=entry.subject_key.session or entry.subject_key.subject)
    return [
        (
            replace(entry, subject_key=key._replace(subject=subject)),
            tuple(trial for trial in trials if trial.trial.subject == subject),
        )
        for subject in subjects
    ]


def process_recording(
    entry: ManifestEntry,
    trials: Sequence[Emg],
    settings: Settings,
    sensors: Sequence[SensorAssignment],
    event_table: EventTable | None,
) -> ProcessedRecording:
    """Compute and check the envelopes of one recording, and resample its epochs.

    Parameters
    ----------
    entry
        The recording, with its subject and exclusions.
    trials
        Its signals, from `read_subject_trials`. Each trial is filtered separately.
    settings
        The filters and the definition of an epoch.
    sensors
        The study's map from sensors to muscles. If not empty, it also selects the channels.
    event_table
        Events that take precedence over all other sources, or None.

    Raises
    ------
    InputError
        If the recording has no active channel or no usable events.
    """
    selection = select_muscles(trials, entry, sensors, settings)
    raw_trials = [
        Emg(tuple(replace(c, start_s=c.start_s - settings.delay_s) for c in trial.channels))
        for trial in selection.trials
    ]
    channels = _join_channels(raw_trials)
    notes = [*dict.fromkeys(note for trial in trials for note in trial.notes), *selection.notes]
    is_rectified = are_rectified(channels)
    if is_rectified:
        notes.append("The signals are rectified already, so they were only smoothed.")
    filter_channel = partial(compute_envelope, settings=settings, rectified=is_rectified)
    envelope_trials = [
        Emg(tuple(map_in_threads(filter_channel, trial.channels, "", ignore_progress)))
        for trial in raw_trials
    ]
    envelopes = _join_channels(envelope_trials)

    channel_issues, amplitudes = check_channels(channels, envelopes, settings.notch_hz)
    issues = selection.issues + channel_issues
    dropped_names = {issue.item for issue in channel_issues if issue.dropped}
    active_envelopes = [envelope for envelope in envelopes if envelope.name not in dropped_names]
    if not active_envelopes:
        raise InputError("has no channel with any activity", "Exclude this recording.")
    muscles = [envelope.name for envelope in active_envelopes]
    scales = np.array([get_volts_per_unit(envelope) for envelope in active_envelopes])

    epochs: list[Epoch] = []
    event_origin, values = "", np.empty((len(muscles), 0))
    if not entry.is_reference:
        active_trials = [
            [envelope for envelope in trial.channels if envelope.name in muscles]
            for trial in envelope_trials
        ]
        segmentation = segment_recording(trials, active_trials, entry, settings, event_table)
        event_origin = segmentation.origin
        notes += segmentation.notes
        epochs = _join_epochs(segmentation.epochs_by_trial, envelope_trials)
        blocks = [
            _resample_trial(trial, muscles, usable, settings)
            for trial, trial_epochs in zip(active_trials, segmentation.epochs_by_trial, strict=True)
            if (usable := [epoch for epoch in trial_epochs if not epoch.drop_reason])
        ]
        if blocks:
            values = scales[:, None, None] * concatenate_epochs(blocks)
    issues += [
        QualityIssue(f"{settings.epoch_name} {epoch.number}", "events", epoch.drop_reason, True)
        for epoch in epochs
        if epoch.drop_reason
    ]
    valid_epochs = [epoch for epoch in epochs if not epoch.drop_reason]
    return ProcessedRecording(
        entry=entry,
        rate_hz=max(envelope.rate_hz for envelope in active_envelopes),
        muscles=muscles,
        min_values=scales * [np.fmin.reduce(envelope.values) for envelope in active_envelopes],
        max_values=scales * [np.fmax.reduce(envelope.values) for envelope in active_envelopes],
        epochs=epochs,
        values=values,
        event_origin=event_origin,
        was_rectified=is_rectified,
        findings=issues,
        notes=notes,
        views=_build_views(channels, envelopes, get_common_span(active_envelopes), valid_epochs),
        amplitudes=amplitudes,
        left_out=selection.left_out,
        trial_count=len(trials),
    )


def concatenate_epochs(blocks: Sequence[Floats]) -> Floats:
    """Join `blocks` of shape (muscle, epoch, time) along epochs, padding short ones with NaN."""
    point_count = max(block.shape[2] for block in blocks)
    padded = [
        np.pad(block, ((0, 0), (0, 0), (0, point_count - block.shape[2])), constant_values=np.nan)
        for block in blocks
    ]
    return np.concatenate(padded, axis=1)


def _resample_trial(
    envelopes: Sequence[Channel],
    muscles: Sequence[str],
    epochs: Sequence[Epoch],
    settings: Settings,
) -> Floats:
    """Return shape (muscle, epoch, time), with NaN for `muscles` that `envelopes` lack."""
    rows = {envelope.name: resample_epochs(envelope, epochs, settings) for envelope in envelopes}
    missing_row = np.full_like(rows[envelopes[0].name], np.nan)
    return np.array([rows.get(name, missing_row) for name in muscles])


def _join_channels(trials: Sequence[Emg]) -> tuple[Channel, ...]:
    """Place the trials that have channels end to end."""
    return join_trials([trial for trial in trials if trial.channels]).channels


def _join_epochs(epochs_by_trial: Sequence[list[Epoch]], trials: Sequence[Emg]) -> list[Epoch]:
    """Move the epochs of each trial to the clock of `_join_channels`."""
    pairs = [pair for pair in zip(epochs_by_trial, trials, strict=True) if pair[1].channels]
    if len(pairs) == 1:
        return pairs[0][0]
    joined, offset_s = [], 0.0
    for epochs, trial in pairs:
        shift_s = offset_s - trial.channels[0].start_s
        for epoch in epochs:
            boundaries_s = tuple(time_s + shift_s for time_s in epoch.boundaries_s)
            joined.append(replace(epoch, boundaries_s=boundaries_s))
        offset_s += trial.channels[0].duration_s
    return joined


def _build_views(
    channels: Sequence[Channel],
    envelopes: Sequence[Channel],
    span_s: tuple[float, float],
    valid_epochs: Sequence[Epoch],
) -> list[SignalView]:
    """Return a view of the whole recording and, if it is long, a close-up of the first epochs."""
    view_spans_s: list[tuple[float, float] | None] = [None]
    if span_s[1] - span_s[0] > 2 * _CLOSE_UP_S:
        start_s = span_s[0]
        if valid_epochs:
            start_s = max(start_s, valid_epochs[0].boundaries_s[0] - _CLOSE_UP_LEAD_S)
        view_spans_s.append((start_s, start_s + _CLOSE_UP_S))
    return [
        SignalView(
            [compute_min_max_trace(channel, view_span_s) for channel in channels],
            [
                compute_min_max_trace(envelope, view_span_s, remove_mean=False)
                for envelope in envelopes
            ],
        )
        for view_span_s in view_spans_s
    ]
