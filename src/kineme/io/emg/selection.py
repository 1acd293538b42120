"""Selection of the EMG channels among force, inertial, switch and empty ones."""

import fnmatch
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kineme.errors import InputError
from kineme.io.column_names import is_emg_unit, split_words
from kineme.io.emg.names import is_muscle_name
from kineme.io.emg.signals import (
    VOLTS_PER_UNIT,
    Channel,
    Emg,
    are_rectified,
    is_ramp,
    is_valid_rate,
)

AMBIGUOUS_REASON = "ambiguous"
"""The prefix of the reason in `Emg.left_out` for a channel that may be EMG after all."""
EMPTY_REASON = "empty"
"""The reason in `Emg.left_out` for a channel that is constant or entirely missing."""
RAMP_REASON = "not EMG: a time ramp or a counter"
LABEL_REASON = "not EMG: named as a label"

_NON_EMG_WORDS = {
    "a force": r"[fm][xyz]|forces?|moment|torque|cop[xy]?|grf|load|pressure",
    "a motion sensor": r"acc(el[a-z]*)?[xyz]?|gyro[a-z]*|mag[xyz]|magnetometer|quat[a-z]*|pitch"
    r"|roll|yaw|angle|gonio[a-z]*|position|velocity|speed|[xyz]|angles|kinematics"
    r"|displacement|distance|imu",
    "a switch": r"trig|trigger|sync|synch|ttl|marker|markers|event|events|(foot)?switch|status"
    r"|stimulus|restimulus",
    "another biosignal": r"eeg|ecg|ekg|eog|resp|temperature|heart",
}
_KINEMATIC_ABBREVIATIONS = {"pos", "vel", "kin"}
"""These do not apply beside a muscle's name: in `Pos Delt`, pos is posterior."""
_LABEL_NAME = re.compile(
    r"(subject|session|trial|condition|label|class|target|(re)?repetition|(sub)?frame|index|idx"
    r"|sample|packet|package|seq|sequence|counter|count|row|cycle|id|no|num|number|n|unnamed)+"
)
"""Matches a whole name, since a muscle may be named after the index finger."""
_DECISIVE_WORD = re.compile("acc|gyro|trig|sync")
"""Excludes a channel even if its name also contains EMG."""
_GENERIC_NAME = re.compile(
    r"(voltage|electric|potential|analog(ue)?|channel|chan|ch|ai|adc|input|aux|column|nothing"
    r"|unused|spare|[\W\d_])*",
    re.IGNORECASE,
)
_MAX_SCORE = 3

# Raw EMG is uncorrelated with itself 5 ms later, whereas an angle or a switch has hardly changed.
_DECORRELATION_LAG_S, _DEFAULT_LAG_SAMPLES = 0.005, 5
_MIN_LAG_COUNT = 20
_MAX_SLOW_CHANGE = 0.1
"""The 90th percentile of a slow signal's change over that lag, in standard deviations."""


def match_channels(channels: Sequence[Channel], pattern: str) -> list[Channel]:
    """Return the channels that match a pattern, case-insensitively.

    Parameters
    ----------
    channels
        The candidates.
    pattern
        Tried in turn as a whole name, as a part of one (`Biceps` for `Biceps.EMG4`), and as a
        glob. The first form that matches any channel is used.
    """
    key = " ".join(pattern.split()).casefold()
    names = [channel.name.casefold() for channel in channels]
    for mask in (
        [name == key for name in names],
        [key in map(str.strip, re.split(r"[.:]", name)) for name in names],
        [fnmatch.fnmatchcase(name, key) for name in names],
    ):
        if any(mask):
            return list(itertools.compress(channels, mask))
    return []


def require_channels(emg: Emg, pattern: str) -> list[Channel]:
    """Apply `match_channels` with `pattern` to all channels of `emg`; raise if none matches."""
    channels = (*emg.channels, *emg.other_channels)
    matches = match_channels(channels, pattern)
    if not matches:
        names = ", ".join(channel.name for channel in channels[:80])
        raise InputError(f"has no channel {pattern!r}", f"Choose from: {names}.", emg.source)
    return matches


def select_channels(emg: Emg, patterns: Sequence[str] = ()) -> Emg:
    """Move the channels that are not EMG to `other_channels`, with their reasons in `left_out`.

    Parameters
    ----------
    emg
        A recording with every signal in `channels`.
    patterns
        The channels to select, as in `match_channels`. By default they are selected by unit, name
        and rate of change. An empty channel is never selected.

    Raises
    ------
    InputError
        If a pattern matches nothing, or no channel is selected.
    """
    requested = {channel for pattern in patterns for channel in require_channels(emg, pattern)}
    reasons: dict[Channel, str] = {}
    for channel in emg.channels:
        if patterns and channel not in requested:
            reasons[channel] = "not asked for"
        elif not patterns and (
            reason := channel.non_emg_reason or find_non_emg_reason(channel.name, channel.unit)
        ):
            reasons[channel] = reason
        elif not patterns and is_ramp(channel.get_finite_samples()):
            reasons[channel] = RAMP_REASON
        elif _is_empty(channel):
            reasons[channel] = EMPTY_REASON
    if not patterns:
        candidates = [channel for channel in emg.channels if channel not in reasons]
        reasons |= _find_ambiguous_channels(candidates)
    selected = tuple(channel for channel in emg.channels if channel not in reasons)
    rejected = tuple(channel for channel in emg.channels if channel in reasons)
    if not selected:
        summary = ", ".join(f"{channel.name} ({reasons[channel]})" for channel in rejected[:12])
        remedy = "Name the channels with `channels=`, or export the EMG too."
        raise InputError(f"has no channel that looks like EMG: {summary}", remedy, emg.source)
    reason_by_name = {channel.name: reasons[channel] for channel in rejected}
    return replace(emg, channels=selected, other_channels=rejected, left_out=reason_by_name)


def _is_empty(channel: Channel) -> bool:
    """Return whether no two samples differ. The excerpts usually settle it without a full pass."""
    for values in (channel.get_finite_samples(), channel.values):
        if len(values) and np.fmax.reduce(values) > np.fmin.reduce(values):
            return False
    return True


def find_non_emg_reason(name: str, unit: str) -> str | None:
    """Return why the `name` or the `unit` of a signal rules out EMG, or None."""
    if unit and not is_emg_unit(unit):
        return f"not EMG: its unit is {unit}"
    # In `EMG 3: ACC X`, the part before the colon names the sensor, not the signal.
    signal_name = re.split(r":(?! *\d+$)", name)[-1]
    signal_name = re.sub(r"(?i)^([fm])\d+([xyz])$", r"\1\2", signal_name)  # Cortex writes F1Z.
    words = split_words(re.sub(r"\d", " ", signal_name))
    signal_name = signal_name.casefold()
    if _LABEL_NAME.fullmatch("".join(words)) and words not in (["n"], ["no"]):
        return LABEL_REASON
    if _KINEMATIC_ABBREVIATIONS.intersection(words) and not (
        is_muscle_name(name) or "emg" in signal_name
    ):
        return "not EMG: named as a motion sensor"
    for kind, pattern in _NON_EMG_WORDS.items():
        matches = [word for word in words if re.fullmatch(pattern, word)]
        if matches and ("emg" not in signal_name or _DECISIVE_WORD.match(matches[0])):
            return f"not EMG: named as {kind}"
    return None


def _find_ambiguous_channels(candidates: list[Channel]) -> dict[Channel, str]:
    """Return a reason for each candidate that is less likely to be EMG than the best ones."""
    scores = {channel: _score_channel(channel) for channel in candidates}
    best_score = max(scores.values(), default=0)
    reasons = {
        channel: f"{AMBIGUOUS_REASON}: other channels are more clearly EMG"
        for channel in candidates
        if scores[channel] < best_score
    }
    if best_score < _MAX_SCORE:
        remaining = [channel for channel in candidates if channel not in reasons]
        slow = [channel for channel in remaining if _is_slow(channel)]
        if slow and 2 * len(slow) <= len(remaining) and not are_rectified(remaining):
            reasons |= dict.fromkeys(slow, f"{AMBIGUOUS_REASON}: it changes too slowly for raw EMG")
    return reasons


def _score_channel(channel: Channel) -> int:
    """Score the evidence that a channel is EMG, from 0 to `_MAX_SCORE`."""
    if "emg" in channel.name.casefold():
        return _MAX_SCORE
    score = 0 if _GENERIC_NAME.fullmatch(channel.name) else 2
    if "emg" in channel.device.casefold() or VOLTS_PER_UNIT.get(channel.unit.casefold(), 1) < 1:
        score += 1
    return score


def _is_slow(channel: Channel) -> bool:
    lag = _DEFAULT_LAG_SAMPLES
    if is_valid_rate(channel.rate_hz):
        lag = max(1, round(_DECORRELATION_LAG_S * channel.rate_hz))
    values = channel.get_finite_samples()
    if len(values) < _MIN_LAG_COUNT * lag:
        return False
    changes = np.abs(values[lag:] - values[:-lag])
    return bool(np.quantile(changes, 0.9) < _MAX_SLOW_CHANGE * values.std())
