"""The muscles of one recording: channel selection, names, exclusions and body side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kineme.errors import InputError
from kineme.io.emg.manifest import ManifestEntry, SensorAssignment
from kineme.io.emg.names import simplify_name, split_sides
from kineme.io.emg.reader import join_trials, select_emg, select_trial_emg
from kineme.io.emg.selection import AMBIGUOUS_REASON, EMPTY_REASON, match_channels, require_channels
from kineme.io.emg.signals import Channel, Emg
from kineme.io.envelopes import LABEL_COLUMNS
from kineme.synergies.envelopes import format_names
from kineme.synergies.preparing.quality import DEAD, QualityIssue
from kineme.synergies.preparing.settings import Settings

_MAX_CHANNELS_IN_MESSAGE = 40


@dataclass(frozen=True, eq=False)
class MuscleSelection:
    """The result of `select_muscles`.

    Attributes
    ----------
    trials
        For each trial, the channels that have samples in it, under their muscle names.
    issues
        The muscles that are absent, empty or excluded.
    left_out
        The reason why each other channel is not used, by name.
    notes
        Messages for the user.
    """

    trials: list[Emg]
    issues: list[QualityIssue]
    left_out: dict[str, str]
    notes: list[str]


def select_muscles(
    trials: Sequence[Emg],
    entry: ManifestEntry,
    sensors: Sequence[SensorAssignment],
    settings: Settings,
) -> MuscleSelection:
    """Select the same EMG channels in all trials of a recording, and name them after their muscles.

    Parameters
    ----------
    trials
        Every signal of each trial.
    entry
        The subject, the side and the exclusions.
    sensors
        The study's map from sensors to muscles. If not empty, it also selects the channels.
    settings
        The channels to use, and any channel that defines the epochs.

    Raises
    ------
    InputError
        If no channel is left, or two muscles have the same name.
    """
    left_out = {}
    if pattern := settings.trigger or settings.cycles_from:
        for channel in require_channels(trials[0], pattern):
            left_out[channel.name] = f"it defines the {settings.epoch_name}s"
    trials = [
        replace(trial, channels=tuple(c for c in trial.channels if c.name not in left_out))
        for trial in trials
    ]
    muscle_by_channel, issues = _assign_muscles(trials[0], entry, sensors)
    trials = select_trial_emg(trials, settings.channels or list(muscle_by_channel))
    emg = join_trials(trials)
    left_out |= {name: reason for name, reason in emg.left_out.items() if reason != EMPTY_REASON}
    empty_names = [
        muscle_by_channel.get(name, name) for name in emg.left_out if name not in left_out
    ]
    if empty_names:
        issues.append(
            QualityIssue(
                format_names(empty_names, len(empty_names)), DEAD, "constant or blank", True
            )
        )
    notes = []
    if names := [name for name, reason in left_out.items() if reason.startswith(AMBIGUOUS_REASON)]:
        notes.append(
            f"Left out as ambiguous: {format_names(names)}. "
            "Select the channels by name to use them."
        )

    renamed = [
        replace(channel, name=muscle_by_channel.get(channel.name, channel.name))
        for channel in emg.channels
    ]
    excluded_names = _find_excluded_muscles(entry, emg, renamed, muscle_by_channel)
    issues += [QualityIssue(name, "excluded", "by the manifest", True) for name in excluded_names]
    # Empty and excluded channels count here: only `RTIB` shows that `LTIB` names a side.
    muscle_sides = split_sides([*(channel.name for channel in renamed), *empty_names])
    side, named_sides = entry.subject_key.side, {name for _, name in muscle_sides} - {""}
    selects_side = side in named_sides and not settings.channels
    if selects_side and len(named_sides) > 1:
        notes.append(f"Only the muscles of the {side} side are used.")
    elif side and named_sides and side not in named_sides:
        notes.append(f"The side is {side}, but the channel names state only the other side.")

    selected = {}
    for channel, muscle, (stem, muscle_side) in zip(
        emg.channels, renamed, muscle_sides, strict=False
    ):
        if selects_side and muscle_side not in (side, ""):
            left_out[channel.name] = f"of the {muscle_side} side"
        elif muscle.name not in excluded_names:
            selected[channel.name] = replace(muscle, name=stem) if selects_side else muscle
    _validate_muscle_names(list(selected.values()))
    selected_trials = [
        Emg(
            tuple(
                replace(channel, name=selected[channel.name].name)
                for channel in trial.channels
                if channel.name in selected and np.isfinite(channel.values).any()
            )
        )
        for trial in trials
    ]
    return MuscleSelection(selected_trials, issues, left_out, notes)


def _assign_muscles(
    signals: Emg, entry: ManifestEntry, sensors: Sequence[SensorAssignment]
) -> tuple[dict[str, str], list[QualityIssue]]:
    """Return the muscle name by channel name, and an issue for each muscle without a channel.

    An assignment for this subject overrides a general one for the same sensor or muscle.
    """
    subject, side = entry.subject_key.subject, entry.subject_key.side
    applicable = [sensor for sensor in sensors if not side or sensor.side in (side, "")]
    specific = [sensor for sensor in applicable if sensor.subject and sensor.subject == subject]
    overridden_muscles = {sensor.muscle for sensor in specific}
    general = [
        sensor
        for sensor in applicable
        if not sensor.subject and sensor.muscle not in overridden_muscles
    ]
    muscle_by_channel = {}
    unmatched = []
    for sensor in (*general, *specific):
        matches = match_channels(signals.channels, sensor.channel)
        if len(matches) > 1:  # The name of a sensor also matches its accelerometer channels.
            matches = list(select_emg(replace(signals, channels=tuple(matches))).channels)
        if len(matches) > 1:
            raise InputError(
                f"the sensor {sensor.channel!r} may be {matches[0].name!r} or {matches[1].name!r}",
                "Give its whole name in the map of muscles.",
            )
        muscle = f"{sensor.muscle} {sensor.side}" if sensor.side and not side else sensor.muscle
        if matches:
            muscle_by_channel[matches[0].name] = muscle
        else:
            unmatched.append((muscle, sensor.channel))
    if sensors and not muscle_by_channel:
        names = ", ".join(channel.name for channel in signals.channels[:_MAX_CHANNELS_IN_MESSAGE])
        raise InputError("has none of the sensors in the map of muscles", f"It has: {names}.")
    issues = [
        QualityIssue(muscle, "absent", f"there is no sensor {channel_name!r}", dropped=True)
        for muscle, channel_name in unmatched
        if muscle not in muscle_by_channel.values()
    ]
    return muscle_by_channel, issues


def _find_excluded_muscles(
    entry: ManifestEntry,
    emg: Emg,
    renamed_channels: Sequence[Channel],
    muscle_by_channel: Mapping[str, str],
) -> list[str]:
    """Return the muscles that `entry` excludes, by muscle name or else by original channel name."""
    excluded_names = []
    for pattern in entry.excluded_muscles:
        matches = match_channels(renamed_channels, pattern) or [
            renamed
            for renamed, original in zip(renamed_channels, emg.channels, strict=True)
            if match_channels([original], pattern)
        ]
        if not (
            matches
            or match_channels(emg.other_channels, pattern)
            or pattern in muscle_by_channel.values()
        ):
            remedy = "Write yes, muscle names, or `cycle 3`, and separate them with semicolons."
            raise InputError(f"has no muscle {pattern!r} to exclude", remedy)
        excluded_names += [channel.name for channel in matches]
    return excluded_names


def _validate_muscle_names(channels: Sequence[Channel]) -> None:
    """Raise `InputError` unless there are channels, each with a distinct column name."""
    if not channels:
        raise InputError("has no channel left", "Exclude fewer, or exclude the whole recording.")
    names = [simplify_name(channel.name) for channel in channels]
    for channel, name in zip(channels, names, strict=True):
        if names.count(name) > 1 or name in ("time", *LABEL_COLUMNS):
            raise InputError(
                f"the muscle name {channel.name!r} is also the name of another column",
                "Give each muscle a distinct name with `muscles=`, or choose a side.",
            )
