"""The epochs of one recording: the choice among its sources of events, and its exclusions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import TypeAlias

from kineme.errors import InputError
from kineme.io.emg.manifest import ManifestEntry
from kineme.io.emg.names import START_ROLE, classify_event, simplify_name
from kineme.io.emg.selection import require_channels
from kineme.io.emg.signals import Channel, Emg, Event
from kineme.synergies.preparing.epochs import (
    Epoch,
    build_epochs,
    build_windows,
    drop_duration_outliers,
)
from kineme.synergies.preparing.onsets import (
    ONSET_LABEL,
    ONSET_THRESHOLD,
    detect_kinematic_cycles,
    detect_onsets,
    detect_trigger_events,
)
from kineme.synergies.preparing.settings import Settings

EventTable: TypeAlias = Mapping[str, Sequence[Event]]
"""Events by recording path, from `read_event_table`. The only key is "" if it has no paths."""

_MAX_STORED_CYCLE_S = 2.0
"""A longer stored trial is not taken for one cycle: it would hold several strides. A heuristic."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The result of `segment_recording`.

    Attributes
    ----------
    epochs_by_trial
        The epochs of each stored trial, on its own clock. They are numbered through all trials.
    origin
        Where the events came from, as a phrase of the methods paragraph.
    notes
        Messages for the user.
    """

    epochs_by_trial: list[list[Epoch]]
    origin: str
    notes: list[str]


def get_common_span(channels: Sequence[Channel]) -> tuple[float, float]:
    """Return the start and the end, in seconds, of the time that all `channels` cover."""
    return max(channel.start_s for channel in channels), min(channel.end_s for channel in channels)


def segment_recording(
    trials: Sequence[Emg],
    envelopes: Sequence[Sequence[Channel]],
    entry: ManifestEntry,
    settings: Settings,
    event_table: EventTable | None,
) -> Segmentation:
    """Find the epochs in each trial of a recording.

    A stored trial whose events are unusable is left out with a note, if another one is usable.

    Parameters
    ----------
    trials
        Every signal of each trial. A continuous recording is one trial.
    envelopes
        The envelopes of each trial's active muscles.
    entry
        The side and the excluded epochs.
    settings
        The definition of an epoch.
    event_table
        Events that take precedence over all other sources, or None.

    Raises
    ------
    InputError
        If no trial has usable events.
    """
    notes: list[str] = []
    events_by_trial: Sequence[Sequence[Event] | None] = [None] * len(trials)
    if event_table is not None and not settings.continuous:
        events_by_trial = _distribute_events(
            _get_table_events(entry, event_table), trials, settings, notes
        )
    # Where other trials have start events, a trial without them is incomplete, not one epoch.
    uses_file_events = any(
        settings.event_names or settings.cyclic or classify_event(event.label)[0] == START_ROLE
        for trial in trials
        for event in trial.events
    )
    epochs: list[Epoch] = []
    counts, errors, origin = [], [], ""
    for number, (trial, channels, events) in enumerate(
        zip(trials, envelopes, events_by_trial, strict=True), 1
    ):
        try:
            trial_epochs, origin = _segment_trial(
                trial,
                channels,
                events,
                entry.subject_key.side,
                settings,
                uses_file_events=uses_file_events,
                is_stored_trial=len(trials) > 1,
            )
        except InputError as error:
            errors.append(error)
            notes.append(
                f"Stored trial {trial.trial.name or number!r} is left out: it has no usable "
                "events or signals."
            )
            trial_epochs = []
        counts.append(len(trial_epochs))
        for epoch in trial_epochs:
            condition = epoch.condition or trial.trial.condition
            epochs.append(replace(epoch, number=len(epochs) + 1, condition=condition))
    if len(errors) == len(trials):
        raise errors[0]
    if settings.cyclic and not settings.keep_outliers:
        epochs = drop_duration_outliers(epochs)
    remaining = iter(_drop_excluded_epochs(epochs, entry, settings))
    return Segmentation(
        [[next(remaining) for _ in range(count)] for count in counts], origin, notes
    )


def _segment_trial(
    trial: Emg,
    envelopes: Sequence[Channel],
    events: Sequence[Event] | None,
    side: str,
    settings: Settings,
    *,
    uses_file_events: bool,
    is_stored_trial: bool,
) -> tuple[list[Epoch], str]:
    """Return the epochs from the first available source, and a phrase that names the source."""
    if not envelopes:
        raise InputError("has no channel with any activity", "Exclude this recording.")
    span_s = get_common_span(envelopes)
    duration_s = span_s[1] - span_s[0]
    if settings.continuous:
        if not (windows := build_windows(span_s, settings.window_s)):
            cause = f"lasts {duration_s:g} s, which is less than `window_s={settings.window_s:g}`"
            raise InputError(cause, "Give a shorter window, in seconds.")
        return windows, ""
    needs_onset = settings.before_s or settings.duration_s or settings.subtract_tonic
    is_too_long = settings.cyclic and duration_s > _MAX_STORED_CYCLE_S
    if events is not None:
        origin = "at the listed events"
    elif settings.trigger:
        events = detect_trigger_events(require_channels(trial, settings.trigger)[0])
        origin = "on a trigger channel"
    elif settings.cycles_from:
        channel = require_channels(trial, settings.cycles_from)[0]
        events, origin = detect_kinematic_cycles(channel), f"at the minima of {channel.name}"
    elif settings.onsets_from:
        events, origin = _detect_burst_events(envelopes, settings)
    elif uses_file_events:
        events, origin = trial.events, "at the events in each file"
    elif is_stored_trial and not (needs_onset or is_too_long or settings.event_names):
        return [Epoch(1, span_s)], "as stored in each file"
    elif settings.event_names or settings.cyclic:
        raise InputError(
            "has no events",
            "Give a table with `events=`, a channel with `trigger=` or `cycles_from=`, or a muscle "
            "with `onsets_from=`. For data without cycles, use `preset='continuous'` or "
            "`preset='reach'`.",
        )
    else:
        events, origin = _detect_burst_events(envelopes, settings)
    return build_epochs(events, side, span_s, settings), origin


def _detect_burst_events(
    envelopes: Sequence[Channel], settings: Settings
) -> tuple[list[Event], str]:
    """Return the events of the EMG bursts, and a phrase that names the muscles."""
    onset_envelopes = require_channels(Emg(tuple(envelopes)), settings.onsets_from or "*")
    events = detect_onsets(onset_envelopes)
    if settings.cyclic:  # The end of a burst is not the end of stance.
        events = [event for event in events if event.label == ONSET_LABEL]
    name = onset_envelopes[0].name if len(onset_envelopes) == 1 else "the summed envelopes"
    return events, f"at the onsets of {name} ({ONSET_THRESHOLD:.0%} of the way from rest to peak)"


def _distribute_events(
    events: Sequence[Event], trials: Sequence[Emg], settings: Settings, notes: list[str]
) -> list[Sequence[Event]]:
    """Return the listed events of each stored trial, and append to `notes` if they are shared."""
    if len(trials) == 1:
        return [events]
    remedy = "Add a column `trial` to the events, and count time as each trial does."
    if not any(event.trial for event in events):
        end_s = min(get_common_span(trial.channels)[1] for trial in trials)
        if settings.cyclic or max(event.time_s for event in events) > end_s:
            cause = f"holds {len(trials)} trials, and the events do not say to which they belong"
            raise InputError(cause, remedy)
        notes.append(f"The listed events were applied to each of its {len(trials)} trials.")
        return [events] * len(trials)
    index_by_key = {str(index + 1): index for index in range(len(trials))}
    index_by_key |= {simplify_name(trial.trial.name): index for index, trial in enumerate(trials)}
    events_by_trial: list[list[Event]] = [[] for _ in trials]
    for event in events:
        if not event.trial or simplify_name(event.trial) not in index_by_key:
            cause = f"holds {len(trials)} trials, and none is the events' trial {event.trial!r}"
            raise InputError(
                cause, f"Name each event's trial, or number it from 1 to {len(trials)}."
            )
        events_by_trial[index_by_key[simplify_name(event.trial)]].append(event)
    return list(events_by_trial)


def _get_table_events(entry: ManifestEntry, event_table: EventTable) -> Sequence[Event]:
    """Return the events under the longest key that ends the path of `entry`, or is its stem."""
    if list(event_table) == [""]:
        return event_table[""]
    path = PurePosixPath(entry.path.resolve().as_posix() if entry.path else entry.name)
    keys = [key for key in event_table if key and str(path).endswith("/" + key.lstrip("./"))]
    keys = keys or [key for key in event_table if key == path.stem]
    if not keys:
        raise InputError("is not in the table of events", "Add its rows, with its name in `path`.")
    return event_table[max(keys, key=len)]


def _drop_excluded_epochs(
    epochs: list[Epoch], entry: ManifestEntry, settings: Settings
) -> list[Epoch]:
    """Set the `drop_reason` of each epoch that the manifest excludes."""
    max_number = max(entry.excluded_epochs, default=0)
    if max_number > len(epochs):
        raise InputError(
            f"has {len(epochs)} {settings.epoch_name}s, and the manifest excludes number "
            f"{max_number}",
            "Correct the manifest.",
        )
    return [
        replace(epoch, drop_reason="the manifest excludes it")
        if epoch.number in entry.excluded_epochs
        else epoch
        for epoch in epochs
    ]
