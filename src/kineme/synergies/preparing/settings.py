"""The settings that convert raw EMG to envelopes, and their presets."""

import math
from dataclasses import dataclass, replace
from typing import Any

from kineme.errors import InputError
from kineme.parts import stored_keys

NORMALISATIONS = ("range", "peak", "variance", "reference", "none")

_VALID_RANGES = {
    "high_pass_hz": (0, math.inf),
    "low_pass_hz": (0.1, math.inf),
    "samples": (4, 10_000),
    "order": (1, 10),
    "notch_hz": (0, math.inf),
    "delay_s": (-2, 2),
    "before_s": (0, 10),
    "duration_s": (0, 100),
    "window_s": (0, 3600),
}
"""Inclusive limits by field. They are wide, and catch typing errors and wrong units."""


@stored_keys(
    cyclic="cyclic",
    high_pass_hz="high_pass_hz",
    low_pass_hz="low_pass_hz",
    samples="samples",
    normalise="normalise",
    average="average",
    order="order",
    notch_hz="notch_hz",
    delay_s="delay_s",
    before_s="before_s",
    duration_s="duration_s",
    subtract_tonic="subtract_tonic",
    keep_outliers="keep_outliers",
    event_names="event_names",
    trigger="trigger",
    onsets_from="onsets_from",
    channels="channels",
    rate_hz="rate_hz",
    axes="axes",
    cycles_from="cycles_from",
    continuous="continuous",
    window_s="window_s",
    epoch_mean="epoch_mean",
)
@dataclass(frozen=True)
class Settings:
    """The settings of `prepare`. An epoch is one cycle, one trial or one window.

    Attributes
    ----------
    cyclic
        Whether each epoch ends where the next begins, as gait cycles do.
    high_pass_hz
        The cut-off before rectification. 0 disables the filter.
    low_pass_hz
        The cut-off of the filter that smooths the rectified signal.
    samples
        Points per cycle, divided equally between its two phases; per movement; or, if
        `continuous`, per second.
    normalise
        The amplitude normalisation, one of `NORMALISATIONS`.
    average
        Whether to replace the epochs of each condition with their mean.
    order
        The order of both Butterworth filters.
    notch_hz
        The mains frequency to remove, with its harmonics. 0 disables the filter.
    delay_s
        The latency of the EMG relative to the events and the trigger.
    before_s
        The time to include before each onset. Not for cycles.
    duration_s
        The time from onset to the end of a trial. 0 uses the end events. Not for cycles.
    subtract_tonic
        Whether to subtract a ramp between the levels before and after a trial. Not for cycles.
    keep_outliers
        Whether to keep artefacts, and cycles of outlying duration.
    event_names
        The label of the start event, and optionally of the event that ends stance or movement.
        Empty recognises the common labels.
    trigger
        The channel whose pulses start the epochs.
    onsets_from
        The muscle whose bursts start the epochs, or "*" for the sum of all muscles.
    channels
        Names or glob patterns of the channels to use. Empty detects the EMG channels.
    rate_hz
        The sampling rate, for files that do not state one.
    axes
        The order of the axes of an array, such as "time,muscle,trial". Empty infers it.
    cycles_from
        The kinematic channel, such as a goniometer, whose minima start the cycles.
    continuous
        Whether to ignore events, and keep each recording whole or cut it into windows.
    window_s
        The duration of those windows. 0 keeps each recording whole.
    epoch_mean
        Whether to reduce each epoch to its mean over time, as for isometric tasks.

    Raises
    ------
    InputError
        If a value is out of range, or two settings conflict.
    """

    cyclic: bool
    high_pass_hz: float
    low_pass_hz: float
    samples: int
    normalise: str
    average: bool
    order: int = 4
    notch_hz: float = 0.0
    delay_s: float = 0.0
    before_s: float = 0.0
    duration_s: float = 0.0
    subtract_tonic: bool = False
    keep_outliers: bool = False
    event_names: tuple[str, ...] = ()
    trigger: str = ""
    onsets_from: str = ""
    channels: tuple[str, ...] = ()
    rate_hz: float | None = None
    axes: str = ""
    cycles_from: str = ""
    continuous: bool = False
    window_s: float = 0.0
    epoch_mean: bool = False

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _VALID_RANGES.items():
            _validate_range(name, getattr(self, name), minimum, maximum)
        if self.normalise not in NORMALISATIONS:
            remedy = f"Choose from {', '.join(NORMALISATIONS)}."
            raise InputError(f"there is no normalisation {self.normalise!r}", remedy)
        if len(self.event_names) > 2:
            raise InputError(
                f"`event_names=` has {len(self.event_names)} names but the maximum is 2",
                "Name the start event, and the event that ends stance or movement.",
            )
        if (self.cyclic or self.continuous) and (
            self.before_s or self.duration_s or self.subtract_tonic
        ):
            cause = "`before_s=`, `duration_s=` and `subtract_tonic=` apply only to trials"
            raise InputError(cause, "Use `preset='reach'`.")
        if self.window_s and not self.continuous:
            cause = f"`window_s={self.window_s:g}` does not apply to {self.epoch_name}s"
            raise InputError(cause, "Use `preset='continuous'`.")
        if 0 < self.window_s * self.samples < 2:
            cause = f"`window_s={self.window_s:g}` is under 2 points at `samples={self.samples}`"
            raise InputError(cause, "Give a longer window, or more points per second.")
        self._validate_event_sources()

    def _validate_event_sources(self) -> None:
        """Raise `InputError` if the settings that define the epochs conflict."""
        sources = [
            f"`{name}={getattr(self, name)!r}`"
            for name in ("trigger", "onsets_from", "cycles_from")
            if getattr(self, name)
        ]
        if self.continuous and (sources or self.event_names):
            cause = f"`preset='continuous'` uses no events, so {[*sources, '`event_names=`'][0]}"
            raise InputError(f"{cause} does not apply", "Omit it, or use another preset.")
        if len(sources) > 1:
            cause = f"{sources[0]} and {sources[1]} both define the {self.epoch_name}s"
            raise InputError(cause, "Pass only one of them.")
        if self.cycles_from and not self.cyclic:
            raise InputError(f"{sources[0]} defines cycles, not trials", "Use `preset='gait'`.")

    @property
    def epoch_name(self) -> str:
        """The word for an epoch in messages: "cycle", "trial", "window" or "recording"."""
        if self.continuous:
            return "window" if self.window_s else "recording"
        return "cycle" if self.cyclic else "trial"


def _validate_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `InputError` unless the setting `name` lies within the inclusive limits."""
    if minimum <= value <= maximum:
        return
    remedy = f"Give {minimum} or more." if maximum == math.inf else f"Give {minimum} to {maximum}."
    if name.endswith("_s"):
        remedy += " Times are in seconds, not milliseconds."
    raise InputError(f"`{name}={value:g}` is out of range", remedy)


PRESETS = {
    # The filters, points and normalisation of the R package musclesyneRgies (Santuz).
    "gait": Settings(
        cyclic=True,
        high_pass_hz=50.0,
        low_pass_hz=20.0,
        samples=200,
        normalise="range",
        average=False,
    ),
    # Conventional cut-offs for surface EMG of the arm.
    "reach": Settings(
        cyclic=False,
        high_pass_hz=20.0,
        low_pass_hz=10.0,
        samples=100,
        normalise="peak",
        average=True,
    ),
    "continuous": Settings(
        cyclic=False,
        continuous=True,
        high_pass_hz=20.0,
        low_pass_hz=10.0,
        samples=100,
        normalise="peak",
        average=False,
    ),
}


def build_settings(preset: str, **overrides: Any) -> Settings:
    """Return the settings of a preset with some fields replaced.

    Parameters
    ----------
    preset
        A key of `PRESETS`.
    **overrides
        Fields of `Settings`. None keeps the preset's value.
    """
    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}", f"Choose from {', '.join(PRESETS)}.")
    provided = {name: value for name, value in overrides.items() if value is not None}
    return replace(PRESETS[preset], **provided)
