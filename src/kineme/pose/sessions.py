"""One person's measurements over time, with each change set against the spread of repetitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from kineme.arrays import Floats
from kineme.pose.exercises import Exercise, get_angle_names, is_same_exercise
from kineme.pose.measurement import Measurement

HOLD_NAME = "held position"
_SPREAD_SD_COUNT = 2
"""The spread is this many standard deviations, within which 95% of repetitions fall."""
_MIN_CHANGE_BY_UNIT = {"°": 1.0, "s": 0.1, "°/s": 1.0, "": 0.05}
"""The resolution of the report. A smaller change is none, however alike the repetitions are."""


class Verdict(StrEnum):
    """How the change from the first session to the last compares with its uncertainty."""

    ONE_SESSION = "measured in one session only"
    UNKNOWN = "too few repetitions to tell"
    WITHIN_SPREAD = "within the spread"
    WITHIN_ERROR = "within the measurement error"
    CHANGED = "beyond the spread"


@dataclass(frozen=True, eq=False)
class Trend:
    """One measure of one exercise over the sessions.

    Parameters
    ----------
    exercise, measure
        Their names, such as "knee flexion" and "left knee flexion, peak".
    unit
        "°", "s", "°/s" or "".
    values
        For each session, the value in each repetition. It is empty if the session has none.
    error
        The error of the measuring method in `unit`, or 0 if it is unknown.
    """

    exercise: str
    measure: str
    unit: str
    values: list[Floats]
    error: float = 0.0

    @property
    def means(self) -> Floats:
        """The mean of each session, or NaN."""
        return np.array([values.mean() if len(values) else math.nan for values in self.values])

    @property
    def change(self) -> float:
        """The mean of the last session that has the measure less that of the first, or NaN."""
        means = self.means[np.isfinite(self.means)]
        return float(means[-1] - means[0]) if len(means) > 1 else math.nan

    @property
    def spread(self) -> float:
        """Twice the pooled standard deviation between the repetitions of a session, or NaN."""
        repeated = [values for values in self.values if len(values) > 1]
        if not repeated:
            return math.nan
        variances = [values.var(ddof=1) for values in repeated]
        weights = [len(values) - 1 for values in repeated]
        return _SPREAD_SD_COUNT * math.sqrt(np.average(variances, weights=weights))

    @property
    def verdict(self) -> Verdict:
        """The comparison of `change` with `spread` and `error`."""
        if math.isnan(self.change):
            return Verdict.ONE_SESSION
        if math.isnan(self.spread):
            return Verdict.UNKNOWN
        if abs(self.change) <= max(self.spread, _MIN_CHANGE_BY_UNIT[self.unit]):
            return Verdict.WITHIN_SPREAD
        return Verdict.WITHIN_ERROR if abs(self.change) <= self.error else Verdict.CHANGED


def compute_trends(sessions: Sequence[Measurement]) -> list[Trend]:
    """Follow each exercise through `sessions`, which are in time order.

    Exercises are matched by the model's label or, where one has none, by the joints that move.
    """
    series: list[dict[int, Exercise]] = []
    for index, session in enumerate(sessions):
        for exercise in session.exercises:
            matches = (s for s in series if index not in s and _is_match(s[max(s)], exercise))
            if (match := next(matches, None)) is None:
                series.append(match := {})
            match[index] = exercise
    trends: list[Trend] = []
    for exercise_by_index in series:
        # The latest session names the exercise and its joints, as its movement is the fullest.
        latest = exercise_by_index[max(exercise_by_index)]
        name = latest.name
        if any(trend.exercise == name for trend in trends):
            name += f", from session {min(exercise_by_index) + 1}"
        exercises = [exercise_by_index.get(index) for index in range(len(sessions))]
        measures = [{} if e is None else _collect_measures(e, latest) for e in exercises]
        for measure, unit in _collect_measures(latest, latest):
            values = [np.array(by_key.get((measure, unit), [])) for by_key in measures]
            values = [session_values[np.isfinite(session_values)] for session_values in values]
            if any(map(len, values)):
                error_deg = max(session.get_error_deg(measure) for session in sessions)
                trends.append(Trend(name, measure, unit, values, error_deg * (unit == "°")))
    if any(session.holds for session in sessions):
        durations_s = [np.sort([hold.duration_s for hold in s.holds])[-1:] for s in sessions]
        trends.append(Trend(HOLD_NAME, "longest hold", "s", durations_s))
    return trends


def _is_match(first: Exercise, second: Exercise) -> bool:
    if first.is_labeled and second.is_labeled:
        return first.name.casefold() == second.name.casefold()
    return bool(first.joints and second.joints) and is_same_exercise(first.profile, second.profile)


def _collect_measures(
    exercise: Exercise, reference: Exercise
) -> dict[tuple[str, str], list[float]]:
    """Return each repetition's value by (measure, unit), for two joints of `reference`."""
    measures: dict[tuple[str, str], list[float]] = {}
    for joint in reference.joints[:2]:
        for angle in get_angle_names(joint):
            angles = [repetition.angles[angle] for repetition in exercise.select_repetitions(angle)]
            measures[f"{angle.replace('_', ' ')}, peak", "°"] = [a.peak_deg for a in angles]
            measures[f"{angle.replace('_', ' ')}, range", "°"] = [a.range_deg for a in angles]
    timings = [repetition.timing for repetition in exercise.repetitions]
    return measures | {
        ("time out", "s"): [timing.out_s for timing in timings],
        ("hold time", "s"): [timing.hold_s for timing in timings],
        ("time back", "s"): [timing.back_s for timing in timings],
        ("peak velocity", "°/s"): [timing.peak_velocity_deg_s for timing in timings],
        ("smoothness", ""): [timing.smoothness for timing in timings],
        ("trunk movement", "°"): [item.trunk_compensation_deg for item in exercise.repetitions],
    }
