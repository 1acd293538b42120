"""The account of a stream's time: counted, at rest, unknown movement, or not assessable."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from kineme.segmentation.samples import SAMPLE_PERIOD_S, Obstacle

# These durations are conventional values.
_MIN_UNKNOWN_S = 0.5
"""Less motion than this, such as the tail of a counted movement, is part of a rest."""
_MAX_PAUSE_S = 0.8
"""A shorter rest between two intervals of unknown movement is part of them."""
_OUTCOME_DISPLAY_S = 1.0
"""How long after its end a movement's outcome remains the current activity."""


class Activity(StrEnum):
    """What happens in a stream. The values are shown to users. No `Interval` is `MOVING`."""

    COUNTED = "counted"
    REST = "at rest"
    UNKNOWN = "unknown movement"
    NOT_ASSESSABLE = "not assessable"
    MOVING = "moving"


class Interval(NamedTuple):
    """A part of a stream.

    Parameters
    ----------
    start_s, end_s
        Its limits, in seconds since the first frame or event.
    activity
        What happened in it.
    obstacle
        The cause if `activity` is "not assessable", and otherwise None.
    """

    start_s: float
    end_s: float
    activity: Activity
    obstacle: Obstacle | None = None

    @property
    def description(self) -> str:
        """The activity, and its cause if it has one."""
        return f"{self.activity} ({self.obstacle})" if self.obstacle else str(self.activity)


class Timeline:
    """Contiguous intervals from time 0. Motion is unknown until it is counted."""

    def __init__(self) -> None:
        self._intervals: list[Interval] = []
        self._end_s = math.inf

    def add_sample(self, time_s: float, is_moving: bool, obstacle: Obstacle | None) -> None:
        """Record the state up to `time_s`.

        Parameters
        ----------
        time_s
            If it is not after the last, a late frame corrects what was recorded as missing.
        is_moving
            Whether the subject moves.
        obstacle
            Why the sample cannot be assessed, if it cannot.
        """
        last_s = self._intervals[-1].end_s if self._intervals else 0.0
        if time_s > self._end_s or time_s <= 0:
            return
        activity = Activity.UNKNOWN if is_moving else Activity.REST
        activity = Activity.NOT_ASSESSABLE if obstacle else activity
        start_s = last_s if time_s > last_s else max(0, time_s - SAMPLE_PERIOD_S)
        self._overwrite(Interval(start_s, time_s, activity, obstacle), is_last=True)

    def add_movement(self, start_s: float, end_s: float) -> None:
        """Record that the time from `start_s` to `end_s` was counted."""
        self._overwrite(Interval(start_s, min(end_s, self._end_s), Activity.COUNTED))

    def add_obstacle(self, start_s: float, end_s: float, obstacle: Obstacle) -> None:
        """Record that `obstacle` spoiled the movement from `start_s` to `end_s`."""
        end_s = min(end_s, self._end_s)
        self._overwrite(Interval(start_s, end_s, Activity.NOT_ASSESSABLE, obstacle))

    def close(self, end_s: float) -> None:
        """Extend the last interval to `end_s`, and ignore any later time."""
        self._end_s = end_s
        if self._intervals:
            self._intervals[-1] = self._intervals[-1]._replace(end_s=end_s)

    def get_intervals(self) -> list[Interval]:
        """Return the intervals so far, without brief pauses and brief unknown motion."""
        return _simplify_intervals(self._intervals)

    def get_current_activity(self, max_movement_s: float) -> tuple[Activity, Obstacle | None]:
        """Return what to show now. Motion is unknown once it stops or exceeds `max_movement_s`."""
        if not self._intervals:
            return Activity.REST, None
        last = self._intervals[-1]
        if last.obstacle is not None:
            return last.activity, last.obstacle
        history_count = round(max_movement_s / _MIN_UNKNOWN_S)
        intervals = _simplify_intervals(self._intervals[-history_count:])
        for interval in reversed(intervals):
            age_s = last.end_s - interval.end_s
            if interval.activity == Activity.UNKNOWN and age_s < _MAX_PAUSE_S + _OUTCOME_DISPLAY_S:
                is_open = age_s < _MAX_PAUSE_S and last.end_s - interval.start_s < max_movement_s
                return Activity.MOVING if is_open else Activity.UNKNOWN, None
            if interval.activity != Activity.REST and age_s < _OUTCOME_DISPLAY_S:
                return interval.activity, interval.obstacle
        return Activity.MOVING if last.activity == Activity.UNKNOWN else Activity.REST, None

    def _overwrite(self, new: Interval, *, is_last: bool = False) -> None:
        """Replace what `new` covers, and all that follows if `is_last`. Only the end is visited."""
        replaced: list[Interval] = []
        while self._intervals and self._intervals[-1].end_s > new.start_s:
            replaced.insert(0, self._intervals.pop())
        before = [old._replace(end_s=new.start_s) for old in replaced[:1]]
        after = [old._replace(start_s=max(old.start_s, new.end_s)) for old in replaced]
        for interval in (*before, new, *([] if is_last else after)):
            _append_interval(self._intervals, interval)


def summarize_intervals(intervals: Sequence[Interval]) -> dict[str, float]:
    """Return the total seconds by `Interval.description`. The three assessed ones are always in."""
    totals_s = dict.fromkeys(map(str, (Activity.COUNTED, Activity.REST, Activity.UNKNOWN)), 0.0)
    for interval in intervals:
        total_s = totals_s.get(interval.description, 0.0)
        totals_s[interval.description] = total_s + interval.end_s - interval.start_s
    return totals_s


def _append_interval(intervals: list[Interval], new: Interval) -> None:
    """Append `new` unless it is empty, merging it with a last interval of the same description."""
    if new.end_s <= new.start_s:
        return
    if intervals and intervals[-1][2:] == new[2:]:
        new = new._replace(start_s=intervals.pop().start_s)
    intervals.append(new)


def _simplify_intervals(intervals: Sequence[Interval]) -> list[Interval]:
    """Bridge the pauses within unknown movement, and then turn what is still brief into rest."""
    bridged: list[Interval] = []
    for interval in intervals:
        activities = [item.activity for item in (*bridged[-2:], interval)]
        is_pause = activities == [Activity.UNKNOWN, Activity.REST, Activity.UNKNOWN]
        if is_pause and interval.start_s - bridged[-1].start_s < _MAX_PAUSE_S:
            interval = interval._replace(start_s=bridged.pop().start_s)
        _append_interval(bridged, interval)
    simplified: list[Interval] = []
    for interval in bridged:
        is_brief = interval.end_s - interval.start_s < _MIN_UNKNOWN_S
        if is_brief and interval.activity == Activity.UNKNOWN:
            interval = interval._replace(activity=Activity.REST)
        _append_interval(simplified, interval)
    return simplified
