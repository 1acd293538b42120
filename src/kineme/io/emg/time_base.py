"""Estimation of the sampling rate, the start time and any lost rows from a column of times."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kineme.arrays import Floats, Integers
from kineme.errors import InputError
from kineme.io.column_names import SECONDS_PER_UNIT

_TIME_NAME = re.compile(r"t|times?|time ?stamps?|zeit|temps|tiempo|tempo|.*time series|")

_MAX_PERIOD_S = 0.045
"""Times without a unit get the largest unit for which the sampling period is below this."""
_MAX_SLOW_PERIOD_S, _MIN_FAST_DURATION_S = 0.2, 1.0
"""Steps up to 0.2 are seconds too (5 Hz or more, as of joint angles), unless they would make at
least one second of milliseconds (5 kHz or more)."""
_UNIX_TIME_RANGE_S = (9e8, 4e9)
"""From 1998 to 2096. Times in this range, in any unit, are those of a computer's clock."""
_MAX_ARRIVAL_GAP_S = 0.25
"""A heuristic limit on the pause between packets that arrive at a computer without loss."""
_MEDIAN_STEP_COUNT = 100_000
_RATE_TOLERANCE = 0.01
"""The rate in the header is used if the estimate is within this fraction of it."""

# Heuristic thresholds that distinguish lost rows from rounded or jittered times.
_MAX_ROUNDING_DRIFT = 1.01
"""The deviation from uniform times that rounding explains, in sampling periods."""
_MIN_LOSS_DRIFT = 0.45
"""The deviation from uniform times that a lost row causes, in sampling periods."""
_GAP_PERIODS, _MAX_REGULAR_PERIODS = 1.9, 1.5
_MAX_GAP_FRACTION = 0.1
"""The fraction of steps that may be gaps."""
_MAX_JITTER_S = 0.025
_MAX_SAMPLES_PER_ROW = 10
"""Filling gaps may lengthen a channel by at most this factor, which bounds memory."""


@dataclass(frozen=True, eq=False)
class TimeBase:
    """How the rows of a table map to uniformly spaced samples.

    Parameters
    ----------
    rate_hz
        The sampling rate, or NaN if it is unknown.
    start_s
        The time of the first row. While the rate is unknown, it is in samples.
    sample_indices
        Shape (row,). The sample that each row holds, or None if no row was lost.
    note
        A message for the user about an assumption that was made.
    rate_error
        Why the times do not determine the rate, if they do not.
    """

    rate_hz: float = math.nan
    start_s: float = 0.0
    sample_indices: Integers | None = None
    note: str | None = None
    rate_error: InputError | None = None

    def fill_gaps(self, values: Floats) -> Floats:
        """Expand `values` from shape (row,) to (sample,), with NaN for lost rows."""
        if self.sample_indices is None:
            return values
        samples = np.full(self.sample_indices[-1] + 1, np.nan)
        samples[self.sample_indices] = values
        return samples


def parse_time_unit(name: str, unit: str = "") -> tuple[str, float | None]:
    """Find the unit of time of a column.

    Parameters
    ----------
    name
        The column name, which may end with a unit.
    unit
        The unit that the header states separately, if any.

    Returns
    -------
    The case-folded name without the unit, and the seconds per unit or None.

    Examples
    --------
    >>> parse_time_unit("Onset_ms"), parse_time_unit("time", "s"), parse_time_unit("lift off")
    (('onset', 0.001), ('time', 1.0), ('lift off', None))
    """
    words = re.split(r"[\s_,]+", name.strip("#% ").casefold())
    # A short name such as `MS` is more likely a muscle than a unit.
    if not unit and words[-1] in SECONDS_PER_UNIT and (len(words) > 1 or len(words[0]) > 3):
        unit = words.pop()
    return " ".join(words), SECONDS_PER_UNIT.get(unit.casefold())


def is_time_column(name: str, unit: str = "") -> bool:
    """Return whether the `name` or the `unit` of a column denotes time."""
    base_name, seconds_per_unit = parse_time_unit(name, unit)
    return seconds_per_unit is not None or bool(base_name and _TIME_NAME.fullmatch(base_name))


@np.errstate(all="ignore")  # Absurd times give an invalid rate, which the reader rejects.
def estimate_time_base(
    times: Floats, seconds_per_unit: float | None, declared_rate_hz: float = math.nan
) -> TimeBase:
    """Estimate the time base of a table, allowing for rounded times and lost rows.

    Parameters
    ----------
    times
        Shape (row,).
    seconds_per_unit
        The unit of `times`, or None to infer it from the median step.
    declared_rate_hz
        The rate in the file's header, or NaN.

    Returns
    -------
    The time base. If the times do not determine a rate, its `rate_error` gives the cause.
    """
    steps = np.diff(times)
    if not (steps >= 0).all() or not steps.any():
        row = int(np.argmin(steps >= 0)) + 2 if len(steps) else 1
        cause = f"time is missing or does not rise at row {row} of the numbers"
        remedy = "Give one recording per file, with its rows in order of time."
        return TimeBase(rate_error=InputError(cause, remedy))
    leading_steps = steps[:_MEDIAN_STEP_COUNT] if steps[0] else steps
    median_step = float(np.median(leading_steps[leading_steps > 0]))

    note = None
    clock_unit_s = _find_unix_time_unit(float(times[0]), median_step)
    if seconds_per_unit is None and clock_unit_s is not None:
        seconds_per_unit = clock_unit_s
        if clock_unit_s < 1:
            times, note = times - times[0], "Times are Unix times, and count from the first row."
    if seconds_per_unit is None:
        if median_step == 1 and math.isnan(declared_rate_hz):
            cause = "time rises by 1 per row, which may be milliseconds or a count of samples"
            remedy = "Give the sampling rate with `rate_hz=`, or name the column `time (ms)`."
            return TimeBase(start_s=float(times[0]), rate_error=InputError(cause, remedy))
        if median_step == 1:
            seconds_per_unit = 1 / declared_rate_hz
        elif median_step < _MAX_PERIOD_S or (
            median_step <= _MAX_SLOW_PERIOD_S
            and (times[-1] - times[0]) * 1e-3 < _MIN_FAST_DURATION_S
            and not declared_rate_hz * _MAX_PERIOD_S > 1
        ):
            seconds_per_unit = 1.0
        elif median_step < _MAX_PERIOD_S * 1000:
            seconds_per_unit, note = 1e-3, "Times were read as milliseconds."
        else:
            seconds_per_unit, note = 1e-6, "Times were read as microseconds."

    try:
        sample_indices = _find_sample_indices(times, steps, median_step, seconds_per_unit)
    except InputError as error:
        if clock_unit_s is None or steps.max() * seconds_per_unit > _MAX_ARRIVAL_GAP_S:
            return TimeBase(rate_error=error)
        sample_indices, note = None, "Times are those of arrival, so only their mean rate is used."
    period_count = len(steps)
    if sample_indices is not None:
        period_count = int(sample_indices[-1])
        note = f"{period_count - len(steps)} lost rows are treated as missing."
    period_s = (times[-1] - times[0]) / period_count * seconds_per_unit
    rate_hz = float(f"{1 / period_s:.9g}")
    if abs(declared_rate_hz / rate_hz - 1) < _RATE_TOLERANCE:
        rate_hz = declared_rate_hz
    return TimeBase(rate_hz, float(times[0] * seconds_per_unit), sample_indices, note)


def get_rate_error(time_bases: Iterable[TimeBase], path: Path | None = None) -> InputError | None:
    """Return the first `rate_error` among `time_bases`, with `path` as its source."""
    for time_base in time_bases:
        if error := time_base.rate_error:
            return InputError(error.cause, error.remedy, path)
    return None


def _find_unix_time_unit(first_time: float, median_step: float) -> float | None:
    """Return the seconds per unit for which times are Unix times of a sampled signal, or None."""
    earliest_s, latest_s = _UNIX_TIME_RANGE_S
    for unit_s in (1.0, 1e-3, 1e-6, 1e-9):
        if (
            earliest_s < first_time * unit_s < latest_s
            and median_step * unit_s < _MAX_ARRIVAL_GAP_S
        ):
            return unit_s
    return None


def _find_sample_indices(
    times: Floats, steps: Floats, median_step: float, seconds_per_unit: float
) -> Integers | None:
    """Return the sample index of each row, or None if the times are uniform up to jitter."""
    drift = np.abs(times - np.linspace(times[0], times[-1], len(times))).max()
    has_gap = steps.max() > _GAP_PERIODS * median_step and steps.min() > 0
    if drift <= _MAX_ROUNDING_DRIFT * median_step and not has_gap:
        return None
    period_counts = np.rint(steps / steps[steps < _MAX_REGULAR_PERIODS * median_step].mean())
    if period_counts.sum() > _MAX_SAMPLES_PER_ROW * len(times):
        cause = f"time jumps at row {int(steps.argmax()) + 2} of the numbers"
        raise InputError(cause, "Correct that time, or split the file there.")
    has_few_gaps = period_counts.min() >= 1 and np.mean(period_counts > 1) < _MAX_GAP_FRACTION
    if has_few_gaps and drift > _MIN_LOSS_DRIFT * median_step:
        return np.concatenate([[0], np.cumsum(period_counts)]).astype(np.int64)
    if drift * seconds_per_unit < _MAX_JITTER_S:
        return None
    raise InputError("the times are unevenly spaced", "Resample them, or pass `rate_hz=`.")
