"""The types that every EMG reader returns, and operations on a channel's samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kineme.arrays import Array, Floats, Integers
from kineme.errors import InputError

MAX_FILE_BYTES = 8 * 2**30
MAX_CHANNELS = 4096
MIN_RATE_HZ, MAX_RATE_HZ = 1e-3, 1e6
VOLTS_PER_UNIT = {"v": 1.0, "volt": 1.0, "volts": 1.0, "mv": 1e-3, "uv": 1e-6, "μv": 1e-6}
"""Keyed by the case-folded unit. Case folding turns the micro sign into a Greek mu."""

# These bound the cost of computing statistics on a long channel.
_EXCERPT_COUNT, _EXCERPT_SAMPLES = 40, 5000
_QUANTILE_SAMPLES = 20_000
_MAX_TRACE_POINTS = 900

# Heuristic thresholds for an envelope, whose samples cluster just above zero.
_MAX_UNDERSHOOT = 0.05
"""How far the 1st percentile may lie below zero, as a fraction of the 99th."""
_MAX_BASELINE = 0.5
"""How far the 1st percentile may lie above zero, as a fraction of the 99th."""
_MAX_SPREAD_RATIO = 0.6
"""The spread below the median over the spread above it. Raw EMG is symmetric, with a ratio of 1."""

# Heuristic thresholds for a ramp: equal rises with few restarts, or jitter about a straight line.
_RAMP_PROBE_SAMPLES, _MIN_RAMP_RISES, _MIN_RISES_PER_RESTART = 256, 16, 3
_RAMP_STEP_TOLERANCE, _MIN_REGULAR_FRACTION = 0.1, 0.95
_MAX_RAMP_DEVIATION = 0.02
"""As a fraction of the total rise."""

# Heuristic thresholds for a dropout, which raw EMG is unlikely to meet by chance.
_MIN_ZERO_RUN_S, _MIN_HELD_RUN_S, _MIN_RUN_SAMPLES = 0.005, 0.05, 8
_MIN_EDGE_STEPS = 2.5
"""The jump into or out of a dropout, in quantization steps."""
_RAIL_MARGIN = 0.01
"""A run within this fraction of the range from the channel's minimum or maximum is clipping."""
_ASSUMED_RATE_HZ = 1000
"""Converts the durations above to samples if the sampling rate is unknown."""


@dataclass(frozen=True, eq=False)
class Channel:
    """One uniformly sampled signal.

    Parameters
    ----------
    name
        The name in the file.
    values
        Shape (sample,), in `unit`. NaN where a sample is missing.
    rate_hz
        The sampling rate, or NaN if the file does not state it.
    unit
        The unit as the file spells it, or empty.
    start_s
        The time of the first sample, on the same clock as the events.
    device
        The file's description of the device or transducer, or empty.
    non_emg_reason
        Why the file's header rules out that the channel is EMG, or empty.
    """

    name: str
    values: Floats
    rate_hz: float
    unit: str = ""
    start_s: float = 0.0
    device: str = ""
    non_emg_reason: str = ""

    @property
    def duration_s(self) -> float:
        """The number of samples divided by the sampling rate."""
        return len(self.values) / self.rate_hz

    @property
    def end_s(self) -> float:
        """The time one sampling period after the last sample."""
        return self.start_s + self.duration_s

    def get_excerpts(self) -> Floats:
        """Return shape (excerpt, sample): a short channel whole, or evenly spaced excerpts."""
        if len(self.values) <= _EXCERPT_COUNT * _EXCERPT_SAMPLES:
            return self.values[None]
        stride = len(self.values) // _EXCERPT_COUNT
        blocks = self.values[: stride * _EXCERPT_COUNT].reshape(_EXCERPT_COUNT, stride)
        return blocks[:, :_EXCERPT_SAMPLES]

    def get_finite_samples(self) -> Floats:
        """Return the samples of `get_excerpts` that are not missing, with shape (sample,)."""
        excerpts = self.get_excerpts()
        values: Floats = excerpts[np.isfinite(excerpts)]
        return values


@dataclass(frozen=True, order=True)
class Event:
    """A labelled instant in a recording, such as a foot strike.

    Parameters
    ----------
    time_s
        The time, on the same clock as `Channel.start_s`.
    label
        The name in the file.
    context
        The body side as the file spells it, such as Left, or empty.
    condition
        The experimental condition of the epoch that it belongs to, or empty.
    trial
        In a file of several trials, the name or the number of its trial. Empty for all trials.
    """

    time_s: float
    label: str
    context: str = ""
    condition: str = ""
    trial: str = ""


@dataclass(frozen=True)
class TrialLabels:
    """What a file with several trials states about one of them. Any field may be empty.

    Parameters
    ----------
    name
        The number or the field name of the trial.
    condition
        The experimental condition. Each distinct target is a condition.
    subject
        The subject, if the file names one.
    target
        The coordinates of the movement's target.
    """

    name: str = ""
    condition: str = ""
    subject: str = ""
    target: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Emg:
    """One recording, or one trial of a file with several.

    Parameters
    ----------
    channels
        The EMG channels. Before channel selection, every signal in the file.
    events
        The events, in order of time.
    format
        The name of the file format.
    notes
        Messages for the user about how the file was read.
    other_channels
        The channels that were not selected.
    left_out
        The reason why each of `other_channels` was not selected, by channel name.
    rate_error
        Why the sampling rate is unknown, if the file has times that do not determine it.
    source
        The file, if the recording was read from one.
    trial
        The labels of the trial, which are empty for a file with one recording.
    """

    channels: tuple[Channel, ...]
    events: tuple[Event, ...] = ()
    format: str = "arrays"
    notes: tuple[str, ...] = ()
    other_channels: tuple[Channel, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    rate_error: InputError | None = None
    source: Path | None = None
    trial: TrialLabels = TrialLabels()


@dataclass(frozen=True, eq=False)
class MinMaxTrace:
    """A channel decimated for plotting. It keeps the extremes of each time bin, and so any spike.

    Parameters
    ----------
    name
        The name of the channel.
    time_s
        Shape (bin,). The start of each bin, or its sample index if the sampling rate is unknown.
    min_values, max_values
        Shape (bin,), in the unit of the channel. NaN where all samples of a bin are missing.
    """

    name: str
    time_s: Floats
    min_values: Floats
    max_values: Floats

    def scale_to_height(self, height: float) -> tuple[Floats, Floats]:
        """Return `max_values` and `min_values`, scaled to a peak magnitude of `height`."""
        peak = np.nan_to_num(np.fmax(self.max_values, -self.min_values)).max(initial=0) or 1
        return height * self.max_values / peak, height * self.min_values / peak


def is_valid_rate(rate_hz: float) -> bool:
    """Return whether `rate_hz` is finite and from `MIN_RATE_HZ` to `MAX_RATE_HZ`."""
    return math.isfinite(rate_hz) and MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ


def make_corrupt_emg_error(path: Path, format_name: str, detail: object) -> InputError:
    """Build the error for a file that cannot be decoded.

    Parameters
    ----------
    path
        The file.
    format_name
        The expected format, as a noun phrase such as "a MATLAB file".
    detail
        What failed. It must not quote the file's content, which may identify a patient.
    """
    cause = f"is damaged, or is not {format_name} ({str(detail)[:120]})"
    return InputError(cause, "Copy or export it again.", path)


def compute_min_max_trace(
    channel: Channel, span_s: tuple[float, float] | None = None, *, remove_mean: bool = True
) -> MinMaxTrace:
    """Decimate a channel to at most 900 time bins.

    Parameters
    ----------
    channel
        The channel.
    span_s
        The start and end time of the part to decimate. By default, the whole channel.
    remove_mean
        Whether to subtract the mean of the channel.
    """
    rate_hz = channel.rate_hz if is_valid_rate(channel.rate_hz) else 1.0
    start, stop = 0, len(channel.values)
    if span_s:
        start, stop = (max(0, round((time_s - channel.start_s) * rate_hz)) for time_s in span_s)
    values = channel.values[start:stop]
    bin_starts = np.arange(0, len(values), 1 + len(values) // _MAX_TRACE_POINTS)
    finite_samples = channel.get_finite_samples()
    offset = finite_samples.mean() if remove_mean and len(finite_samples) else 0.0
    return MinMaxTrace(
        channel.name,
        channel.start_s + (start + bin_starts) / rate_hz,
        np.fmin.reduceat(values, bin_starts) - offset,
        np.fmax.reduceat(values, bin_starts) - offset,
    )


def find_runs(mask: Array) -> tuple[Integers, Integers]:
    """Return the start and stop indices of each run of True in a one-dimensional `mask`.

    Examples
    --------
    >>> find_runs(np.array([True, True, False, True]))
    (array([0, 3]), array([2, 4]))
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def are_rectified(channels: Sequence[Channel]) -> bool:
    """Return whether most `channels` have the amplitude distribution of an envelope."""
    return 2 * sum(map(_is_rectified, channels)) > len(channels)


def is_ramp(values: Floats) -> bool:
    """Return whether `values` are times or a counter, which may restart or repeat a value.

    Parameters
    ----------
    values
        Shape (sample,), without NaN.

    Examples
    --------
    >>> is_ramp(np.arange(100.0) % 16), is_ramp(np.sin(np.arange(100) / 50))
    (True, False)
    """
    for probe in (values[:_RAMP_PROBE_SAMPLES], values):  # The first usually rules it out.
        steps = np.diff(probe)
        rises = steps[steps > 0]
        if np.count_nonzero(steps < 0) * _MIN_RISES_PER_RESTART > len(rises) + 1:
            return False
    if len(rises) < _MIN_RAMP_RISES:
        return False
    median_rise = np.median(rises)
    is_regular = np.abs(rises - median_rise) <= _RAMP_STEP_TOLERANCE * median_rise
    has_restarts = bool((steps < -_RAMP_STEP_TOLERANCE * median_rise).any())
    if is_regular.mean() >= _MIN_REGULAR_FRACTION and (
        has_restarts or 2 * len(rises) >= len(steps)
    ):
        return True
    line = np.linspace(values[0], values[-1], len(values))
    return bool(np.abs(values - line).max() < _MAX_RAMP_DEVIATION * (values[-1] - values[0]))


def mark_dropouts(channel: Channel) -> Channel:
    """Set to NaN the samples that a wireless system lost and filled with zeros or the last value.

    Parameters
    ----------
    channel
        Raw EMG. An envelope can be constant without a dropout.

    Returns
    -------
    A new channel, or the same object if there is no dropout.
    """
    values = channel.values
    rate_hz = channel.rate_hz if is_valid_rate(channel.rate_hz) else _ASSUMED_RATE_HZ
    starts, stops = find_runs(values[1:] == values[:-1])
    lengths = stops + 1 - starts
    is_long = lengths >= max(_MIN_RUN_SAMPLES, _MIN_ZERO_RUN_S * rate_hz)
    if not is_long.any():
        return channel
    starts, lengths = starts[is_long], lengths[is_long]
    levels, steps = values[starts], np.abs(np.diff(values))
    low, high = np.nanmin(values), np.nanmax(values)
    margin = _RAIL_MARGIN * (high - low)
    is_within_range = (levels > low + margin) & (levels < high - margin)
    # Zero is also the lower rail of an unsigned converter, which then reaches the upper one too.
    is_zero = (levels == 0) & ~((low == 0) & (levels >= high - margin).any())
    is_held = is_within_range & (lengths >= _MIN_HELD_RUN_S * rate_hz)
    # A coarsely quantized signal can be constant by chance, but enters and leaves in small steps.
    quantization_step = steps.min(where=steps > 0, initial=np.inf)
    edge_indices = np.clip([starts - 1, starts + lengths - 1], 0, len(steps) - 1)
    has_jump = np.fmax(*steps[edge_indices]) > _MIN_EDGE_STEPS * quantization_step
    is_dropout = has_jump & (is_zero | is_held)
    if not is_dropout.any():
        return channel
    values = values.copy()
    for start, length in zip(starts[is_dropout], lengths[is_dropout], strict=True):
        values[start : start + length] = np.nan
    return replace(channel, values=values)


def _is_rectified(channel: Channel) -> bool:
    values = channel.get_finite_samples()
    if not len(values):
        return False
    subsample = values[:: 1 + len(values) // _QUANTILE_SAMPLES]
    low, median, high = np.quantile(subsample, [0.01, 0.5, 0.99])
    starts_near_zero = -_MAX_UNDERSHOOT * high <= low < _MAX_BASELINE * high
    return bool(starts_near_zero and median - low < _MAX_SPREAD_RATIO * (high - median))


def compute_peak(values: Floats) -> float:
    """Return the largest magnitude among `values`, ignoring NaN, or 0 if there is none."""
    return float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))
