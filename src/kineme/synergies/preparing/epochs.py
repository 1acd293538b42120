"""Epochs (cycles, trials or windows): their boundaries, and their time normalisation."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kineme.arrays import Array, Floats
from kineme.errors import InputError
from kineme.io.emg.names import (
    END_ROLE,
    START_ROLE,
    classify_event,
    map_event_roles,
    simplify_name,
    split_side,
)
from kineme.io.emg.signals import Channel, Event
from kineme.synergies.preparing.settings import Settings

# The thresholds are heuristics. docs/methods.md states those that users need.
_BOUNDARY_TOLERANCE_S = 0.002
"""How far a boundary may lie outside the recording, to allow for rounded event times."""
_MAX_DURATION_RATIO = 1.5
"""A cycle that is longer or shorter than the median by more than this factor is dropped."""
_MIN_CYCLES_FOR_MEDIAN = 3
"""The number of cycles that a condition needs before durations are compared."""
_MAX_EVENT_SPACING_S = 100
"""A larger median spacing of start events suggests that their unit is not seconds."""
_TONIC_WINDOW_S = 0.2
"""The length of each window of tonic activity, and its distance from the movement."""
_TONIC_POINT_COUNT = 50
"""The number of points that are averaged in each such window."""
_MAX_LABELS_IN_MESSAGE = 12


@dataclass(frozen=True)
class Epoch:
    """One cycle, one trial or one window.

    Attributes
    ----------
    number
        Its position in the recording, from 1, counting dropped epochs.
    boundaries_s
        The start of each phase, then the end of the last phase. NaN for a missing event.
    condition
        The condition of its start event, if there is one.
    drop_reason
        Why the epoch is not used, or None if it is used.
    """

    number: int
    boundaries_s: tuple[float, ...]
    condition: str = ""
    drop_reason: str | None = None

    @property
    def duration_s(self) -> float:
        """The time from the first boundary to the last."""
        return self.boundaries_s[-1] - self.boundaries_s[0]


def build_epochs(
    events: Sequence[Event], side: str, span_s: tuple[float, float], settings: Settings
) -> list[Epoch]:
    """Return every epoch that the events define. An unusable one has a `drop_reason`.

    Parameters
    ----------
    events
        The events of one recording, in any order.
    side
        "left" or "right" to ignore the other side's events, or "" to use all.
    span_s
        The start and end time of the recording.
    settings
        The kind of epoch, and any event names, `before_s` and `duration_s`.

    Raises
    ------
    InputError
        If start events are absent, belong to both sides or lie outside `span_s`, or if trials
        have neither end events nor a duration.
    """
    start_events, end_times_s = _select_events(events, side, settings.event_names)
    start_times_s = np.array([event.time_s for event in start_events])
    _validate_event_times(start_times_s, span_s)
    has_end_events = len(end_times_s) > 0
    if not (settings.cyclic or settings.duration_s or has_end_events):
        remedy = "Add an `end` column, or give the length of a trial in seconds with `duration_s=`."
        raise InputError("the events do not say when a movement ends", remedy)

    next_start_times_s = [*start_times_s[1:], math.inf]
    if settings.cyclic:
        start_events = start_events[:-1]  # The last one only ends the previous cycle.
    epochs = []
    for index, event in enumerate(start_events):
        start_s, next_start_s = event.time_s, next_start_times_s[index]
        first_end, last_end = np.searchsorted(end_times_s, [start_s, next_start_s], "right")
        end_count = last_end - first_end
        end_s = float(end_times_s[first_end]) if end_count == 1 else math.nan
        if settings.cyclic:
            boundaries_s = [start_s, end_s] if has_end_events else [start_s]
            boundaries_s.append(next_start_s)
        else:
            boundaries_s = [start_s - settings.before_s] if settings.before_s else []
            boundaries_s.append(start_s)
            boundaries_s.append(start_s + settings.duration_s if settings.duration_s else end_s)
        drop_reason = None
        if not _is_within_span(boundaries_s, span_s):
            drop_reason = "it lies outside the recording"
        elif not (np.diff(boundaries_s) > 0).all():
            drop_reason = f"its events are out of order: {end_count} end events follow its start"
        epochs.append(Epoch(index + 1, tuple(boundaries_s), event.condition, drop_reason))
    return epochs


def build_windows(span_s: tuple[float, float], window_s: float) -> list[Epoch]:
    """Return the consecutive whole windows of `window_s` in `span_s`, or for 0 the span itself."""
    if not window_s:
        return [Epoch(1, span_s)]
    window_count = int((span_s[1] - span_s[0] + _BOUNDARY_TOLERANCE_S) / window_s)
    edges_s = (span_s[0] + window_s * np.arange(window_count + 1)).tolist()
    return [Epoch(number, pair) for number, pair in enumerate(itertools.pairwise(edges_s), start=1)]


def get_phase_sample_counts(epoch: Epoch, settings: Settings) -> list[int]:
    """Return the number of points in each phase of `epoch` under `settings`.

    The phases of a cycle take half of `settings.samples` each. The time before an onset takes an
    additional quarter.
    """
    if settings.continuous:
        return [max(1, round((settings.window_s or epoch.duration_s) * settings.samples))]
    if len(epoch.boundaries_s) == 2:
        return [settings.samples]
    if settings.cyclic:
        stance_count = settings.samples // 2
        return [stance_count, settings.samples - stance_count]
    return [settings.samples // 4, settings.samples]


def build_time_axis(epoch: Epoch, settings: Settings) -> Array:
    """Return the time coordinate of `epoch` after resampling under `settings`.

    The points of a cycle are numbered from 1. Those of a trial are in percent of the movement,
    and negative before onset. Those of continuous data are in seconds.
    """
    if settings.continuous:
        return (np.arange(*get_phase_sample_counts(epoch, settings)) / settings.samples).round(6)
    if settings.cyclic:
        return np.arange(1, settings.samples + 1)
    pre_onset_count = sum(get_phase_sample_counts(epoch, settings)) - settings.samples
    return (np.arange(-pre_onset_count, settings.samples) * 100 / (settings.samples - 1)).round(6)


def resample_epochs(envelope: Channel, epochs: Sequence[Epoch], settings: Settings) -> Floats:
    """Interpolate an envelope on a fixed number of points per phase.

    A phase runs from its boundary to one sample before the next boundary.

    Parameters
    ----------
    envelope
        The envelope of one muscle over the whole recording.
    epochs
        One or more usable epochs, with equal numbers of boundaries.
    settings
        The number of points, and whether to subtract tonic activity.

    Returns
    -------
    Floats
        Shape (epoch, time), in the unit of `envelope`.
    """
    boundaries_s = np.array([epoch.boundaries_s for epoch in epochs])
    boundaries = (boundaries_s - envelope.start_s) * envelope.rate_hz  # In samples.
    point_counts = get_phase_sample_counts(epochs[0], settings)
    phases = zip(itertools.pairwise(boundaries.T), point_counts, strict=True)
    positions = np.hstack(
        [
            np.linspace(start, np.maximum(start, stop - 1), point_count, axis=1)
            for (start, stop), point_count in phases
        ]
    )
    if settings.continuous:
        positions = boundaries[:, :1] + build_time_axis(epochs[0], settings) * envelope.rate_hz
    values = _interpolate_samples(envelope, positions)
    if not settings.subtract_tonic:
        return values

    onset, end = boundaries[:, -2:-1], boundaries[:, -1:]
    window = np.linspace(0, _TONIC_WINDOW_S * envelope.rate_hz, _TONIC_POINT_COUNT)
    # Muscles activate before the limb moves, so a gap of one window separates it from the movement.
    gap = window[-1]
    level_before = _interpolate_samples(envelope, onset - gap - window).mean(axis=1, keepdims=True)
    level_after = _interpolate_samples(envelope, end + gap + window).mean(axis=1, keepdims=True)
    movement_fraction = ((positions - onset) / (end - onset)).clip(0, 1)
    phasic: Floats = values - level_before - movement_fraction * (level_after - level_before)
    return np.maximum(phasic, 0)


def _interpolate_samples(channel: Channel, positions: Floats) -> Floats:
    """Interpolate linearly at fractional sample `positions`, clamped to the channel."""
    positions = positions.clip(0, len(channel.values) - 1)
    left_indices = np.minimum(positions.astype(np.int64), len(channel.values) - 2)
    left_values, right_values = channel.values[left_indices], channel.values[left_indices + 1]
    values: Floats = left_values + (positions - left_indices) * (right_values - left_values)
    return values


def _select_events(
    events: Sequence[Event], side: str, event_names: Sequence[str]
) -> tuple[list[Event], Floats]:
    """Return the start events and the end times of `side`, sorted and without duplicate times."""
    role_by_name = map_event_roles(event_names)
    events_by_role: dict[str, dict[float, Event]] = {START_ROLE: {}, END_ROLE: {}}
    event_sides = set()
    for event in sorted(events):
        role, event_side = classify_event(event.label, event.context)
        if role_by_name:
            full_name = simplify_name(event.label)
            name_without_side = simplify_name(split_side(event.label)[0])
            role = role_by_name.get(full_name) or role_by_name.get(name_without_side)
        if role and (not side or event_side in (side, "")):
            events_by_role[role][event.time_s] = event
            event_sides.add(event_side)
    if {"left", "right"} <= event_sides:
        remedy = "Pass `side='left'` or `side='right'`, or add a `side` column to the manifest."
        raise InputError("there are events of both sides", remedy)
    if not events_by_role[START_ROLE]:
        cause = "no event begins a cycle or a trial"
        if side:
            cause += f" on the {side}"
        labels = sorted({f"{event.context} {event.label}".strip() for event in events})
        label_list = ", ".join(labels[:_MAX_LABELS_IN_MESSAGE])
        raise InputError(cause, f"Name that event with `event_names=`. There are: {label_list}.")
    return list(events_by_role[START_ROLE].values()), np.array(list(events_by_role[END_ROLE]))


def _validate_event_times(start_times_s: Floats, span_s: tuple[float, float]) -> None:
    """Raise `InputError` if the start times are in another unit or on another clock."""

    def count_within_span(times_s: Floats) -> int:
        return int(np.sum((times_s >= span_s[0]) & (times_s <= span_s[1])))

    cause = (
        f"the events, from {start_times_s[0]:g} to {start_times_s[-1]:g}, lie outside the "
        f"recording, which runs from {span_s[0]:g} to {span_s[1]:g} s"
    )
    inside_count = count_within_span(start_times_s)
    spacing_s = np.median(np.diff(start_times_s)) if len(start_times_s) > 1 else math.inf
    fits_as_milliseconds = count_within_span(start_times_s / 1000) > 2 * inside_count
    if fits_as_milliseconds and spacing_s > _MAX_EVENT_SPACING_S:
        remedy = "Give them in seconds, or put the unit in the header, as in `onset (ms)`."
        raise InputError(f"{cause}: they look like milliseconds or sample numbers", remedy)
    if not inside_count:
        raise InputError(cause, "Give them in seconds, on the clock of the recording.")


def _is_within_span(boundaries_s: Sequence[float], span_s: tuple[float, float]) -> bool:
    """Return whether every boundary that is not NaN lies within the recording."""
    return bool(
        np.nanmin(boundaries_s) >= span_s[0] - _BOUNDARY_TOLERANCE_S
        and np.nanmax(boundaries_s) <= span_s[1] + _BOUNDARY_TOLERANCE_S
    )


def drop_duration_outliers(cycles: list[Epoch]) -> list[Epoch]:
    """Drop `cycles` far from their condition's median duration: missed events, or pauses."""
    durations_by_condition: dict[str, list[float]] = {}
    for cycle in cycles:
        if not cycle.drop_reason:
            durations_by_condition.setdefault(cycle.condition, []).append(cycle.duration_s)
    median_by_condition = {
        condition: float(np.median(durations_s))
        for condition, durations_s in durations_by_condition.items()
        if len(durations_s) >= _MIN_CYCLES_FOR_MEDIAN
    }

    def check_duration(cycle: Epoch) -> Epoch:
        median_s = median_by_condition.get(cycle.condition)
        if cycle.drop_reason or median_s is None:
            return cycle
        if abs(math.log(cycle.duration_s / median_s)) > math.log(_MAX_DURATION_RATIO):
            reason = f"it lasts {cycle.duration_s:.2f} s but the median is {median_s:.2f} s"
            return replace(cycle, drop_reason=reason)
        return cycle

    return [check_duration(cycle) for cycle in cycles]
