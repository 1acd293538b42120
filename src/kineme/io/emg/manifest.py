"""The tables that describe an EMG study: its recordings, its sensors and its events."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.io.column_names import FALSE_CELLS, TRUE_CELLS, split_time_title, split_unit
from kineme.io.emg.names import (
    END_ROLE,
    START_ROLE,
    classify_event,
    map_event_roles,
    simplify_name,
)
from kineme.io.emg.reader import ARRAY_SUFFIXES, is_emg_file
from kineme.io.emg.signals import MAX_FILE_BYTES, Emg, Event
from kineme.io.emg.time_base import is_time_column
from kineme.io.envelope_table import DEFAULT_CONDITION
from kineme.io.files import resolve_manifest_path
from kineme.io.manifest_columns import (
    describe_unused_columns,
    find_included_rows,
    find_omitted_rows,
    parse_seconds,
)
from kineme.io.subjects import SubjectKey, parse_side
from kineme.io.table import Table, read_table
from kineme.io.table_buffer import open_table_buffer

NoteCallback: TypeAlias = Callable[[str], object]
"""Receives each message for the user about how a table was read."""

_MANIFEST_COLUMNS = [
    "path",
    "subject",
    "session",
    "side",
    "condition",
    "events",
    "exclude",
    "include",
]
_REFERENCE_CONDITIONS = ("mvc", "mvic", "reference")

# The values of a manifest's `exclude` column. Any other value lists muscles and epochs.
_EXCLUDE_ALL = (*TRUE_CELLS, "all", "exclude", "excluded", "bad", "skip", "reject", "rejected")
_EPOCH_RANGE = re.compile(r"(?:cycle|trial)s?\s*(\d{1,6})(?:\s*-\s*(\d{1,6}))?", re.IGNORECASE)

# The accepted names of an event table's columns, in order of precedence.
_LABEL_COLUMNS = (
    "label",
    "event",
    "name",
    "trial_type",
    "event name",
    "event_name",
    "event_type",
    "type",
)
_SIDE_COLUMNS = ("side", "context", "foot")
_CONDITION_COLUMNS = ("condition", "target", "direction", "task")
_TRIAL_COLUMNS = ("block", "trial")
_DURATION_NAMES = ("duration", "dur", "length")


@dataclass(frozen=True, eq=False)
class ManifestEntry:
    """One recording of a study.

    Parameters
    ----------
    recording
        A file, or a recording in memory, or its trials.
    subject_key
        The subject, session and side.
    condition
        The experimental condition, or empty.
    events_path
        A table of events for this recording, if there is one.
    is_excluded
        Whether the whole recording is excluded.
    excluded_muscles
        The names of the muscles or channels to exclude.
    excluded_epochs
        The 1-based numbers of the cycles or trials to exclude.
    fallback_condition
        The condition of an epoch for which neither `condition` nor its events give one.
    """

    recording: Path | Emg | tuple[Emg, ...]
    subject_key: SubjectKey = field(default_factory=SubjectKey)
    condition: str = ""
    events_path: Path | None = None
    is_excluded: bool = False
    excluded_muscles: tuple[str, ...] = ()
    excluded_epochs: tuple[int, ...] = ()
    fallback_condition: str = DEFAULT_CONDITION

    @property
    def path(self) -> Path | None:
        """The file of the recording, if it has one."""
        recording = self.recording[0] if isinstance(self.recording, tuple) else self.recording
        return recording if isinstance(recording, Path) else recording.source

    @property
    def name(self) -> str:
        """The file name, for messages."""
        return self.path.name if self.path else "recording"

    @property
    def is_reference(self) -> bool:
        """Whether it is a reference contraction for amplitude normalization."""
        return self.condition.casefold() in _REFERENCE_CONDITIONS


@dataclass(frozen=True)
class SensorAssignment:
    """The muscle that a channel records.

    Parameters
    ----------
    channel
        A channel name or pattern, as in `match_channels`.
    muscle
        The name of the muscle.
    subject
        The subject to which the assignment applies, or empty for all.
    side
        "left", "right" or empty.
    """

    channel: str
    muscle: str
    subject: str = ""
    side: str = ""


def ignore_note(note: str) -> None:
    """Discard `note`. This is the default `NoteCallback`."""


def read_emg_manifest(
    path: Path, on_note: NoteCallback = ignore_note
) -> list[ManifestEntry] | None:
    """Read the manifest at `path`. Return None if the file is not a manifest.

    The columns are `path`, and optionally `subject`, `session`, `side`, `condition`, `events`,
    and `exclude` or `include`. File paths are relative to the manifest. `on_note` is told of
    columns that were renamed or not used.

    Raises
    ------
    InputError
        If a row is incomplete, repeats another, or names a file that does not exist.
    """
    if path.suffix.lower() in ARRAY_SUFFIXES or is_emg_file(path):
        return None
    if not re.search(
        "path|file", " ".join(open_table_buffer(path, MAX_FILE_BYTES).head_lines).casefold()
    ):
        return None
    table = read_table(path, ["path"], standard_names=_MANIFEST_COLUMNS)
    for note in describe_unused_columns(table, _MANIFEST_COLUMNS, _MANIFEST_COLUMNS):
        on_note(note)
    is_omitted = find_omitted_rows(table)
    names = ("path", "subject", "session", "condition", "events", "exclude")
    columns = {
        name: table.get_paths(name) if name in ("path", "events") else table.get_strings(name)
        for name in names
    }
    required_names = ["path", *(name for name in ("subject", "condition") if any(columns[name]))]
    entries, seen_keys = [], set()
    for row, side in enumerate(_parse_sides(table)):
        for name in required_names:
            if not columns[name][row]:
                raise table.make_row_error(row, f"has no {name}", f"Give every row its {name}.")
        file, subject, session, condition, events, exclude = (columns[name][row] for name in names)
        recording = resolve_manifest_path(path, file)
        is_excluded = is_omitted[row] or exclude.casefold() in _EXCLUDE_ALL
        if not is_excluded:
            if not recording.is_file():
                remedy = "Give it relative to the manifest."
                raise table.make_row_error(row, f"there is no file {file!r}", remedy)
            key = (recording.resolve(), side, condition, events)
            if key in seen_keys:
                remedy = "List each recording once for each side."
                raise table.make_row_error(row, f"repeats {file!r}", remedy)
            seen_keys.add(key)
        entries.append(
            ManifestEntry(
                recording,
                SubjectKey(subject, session, side),
                condition,
                resolve_manifest_path(path, events) if events else None,
                is_excluded,
                *_parse_exclusions(exclude),
            )
        )
    return entries


def read_sensor_assignments(path: str | PathLike[str]) -> list[SensorAssignment]:
    """Read the table at `path` that assigns sensors to muscles.

    The columns are `sensor` (or `channel`) and `muscle`, and optionally `subject` and `side`.
    """
    table = read_table(
        Path(path),
        ["sensor", "muscle"],
        is_header=lambda names: "muscle" in names and ("sensor" in names or "channel" in names),
        standard_names=["subject", "side"],
    )
    rows = zip(
        _get_first_column(table, ("sensor", "channel")),
        table.get_strings("muscle"),
        table.get_strings("subject"),
        _parse_sides(table),
        strict=True,
    )
    assignments = [
        SensorAssignment(channel, muscle, subject, side)
        for channel, muscle, subject, side in rows
        if channel and muscle
    ]
    if not assignments:
        raise InputError("gives no sensor a muscle", "Fill in both columns.", path)
    return assignments


def read_event_table(
    path: str | PathLike[str], names: Sequence[str] = (), on_note: NoteCallback = ignore_note
) -> dict[str, tuple[Event, ...]]:
    """Read a table of events.

    Parameters
    ----------
    path
        A table with one row per epoch (`touchdown,liftoff`) or one row per event (`time,label`).
    names
        The names of the start event and the end event, if they are not conventional ones.
    on_note
        Called with each message about columns that were renamed or not used.

    Returns
    -------
    The events in order of time, by the value in the `path` column, or under "" if there is none.
    """
    role_by_name = map_event_roles(names)

    def get_role(title: str) -> str | None:
        name = _strip_time_suffix(title)
        role = role_by_name.get(simplify_name(name)) or role_by_name.get(simplify_name(title))
        return role or classify_event(name)[0]

    def is_header(titles: list[str]) -> bool:
        return any(get_role(title) == START_ROLE or _is_time_title(title) for title in titles)

    header_forms = ["touchdown, liftoff; or onset, end; or time, label"]
    table = read_table(
        Path(path),
        header_forms,
        is_header=is_header,
        standard_names=["path", "side", "condition", "exclude", "include"],
    )
    _reject_excluded_rows(table)
    role_by_title = {title: role for title in table.columns if (role := get_role(title))}
    row_labels = _get_first_column(table, _LABEL_COLUMNS)
    row_count = len(row_labels)
    # In `onset,label`, the labels name events if any has a role, and otherwise conditions.
    has_row_per_epoch = START_ROLE in role_by_title.values() and (
        len(role_by_title) > 1 or not any(map(get_role, set(row_labels)))
    )
    if has_row_per_epoch:
        conditions = _get_first_column(table, (*_CONDITION_COLUMNS, "label", "trial_type"))
        times_s = {title: parse_seconds(table, title) for title in role_by_title}
        _validate_event_order(table, role_by_title, times_s)
        used_names = [*times_s, "label", "trial_type"]
        duration_titles = [
            title for title in table.columns if _strip_time_suffix(title) in _DURATION_NAMES
        ]
        if END_ROLE not in role_by_title.values() and duration_titles:
            times_s["end"] = next(iter(times_s.values())) + parse_seconds(table, duration_titles[0])
            used_names.append(duration_titles[0])
        labels = {title: [_strip_time_suffix(title)] * row_count for title in times_s}
    else:
        conditions = _get_first_column(table, _CONDITION_COLUMNS)
        title = next(name for name in table.columns if get_role(name) or _is_time_title(name))
        times_s = {title: parse_seconds(table, title)}
        used_names = [title, *_LABEL_COLUMNS]
        labels = {title: row_labels if any(row_labels) else ["onset"] * row_count}

    used_names += [
        *_SIDE_COLUMNS,
        *_CONDITION_COLUMNS,
        *_TRIAL_COLUMNS,
        "path",
        "exclude",
        "include",
    ]
    for note in describe_unused_columns(table, used_names, ["condition", "duration"]):
        on_note(note)
    sides, files = _get_first_column(table, _SIDE_COLUMNS), table.get_paths("path")
    trials = _get_first_column(table, _TRIAL_COLUMNS)
    events_by_file: dict[str, set[Event]] = {}
    for title, column in times_s.items():
        for row in np.flatnonzero(np.isfinite(column)):
            event = Event(
                float(column[row]), labels[title][row], sides[row], conditions[row], trials[row]
            )
            events_by_file.setdefault(files[row].replace("\\", "/"), set()).add(event)
    if not events_by_file:
        raise InputError("holds no times", "Fill in the times of the events.", path)
    return {file: tuple(sorted(events)) for file, events in events_by_file.items()}


def _get_first_column(table: Table, names: Sequence[str]) -> list[str]:
    """Return the first of the columns `names` that the table has, or blanks."""
    return table.get_strings(next((name for name in names if name in table), ""))


def _parse_sides(table: Table) -> list[str]:
    sides = []
    for row, cell in enumerate(table.get_strings("side")):
        try:
            sides.append(parse_side(cell))
        except InputError as error:
            raise table.make_row_error(row, error.cause, error.remedy) from None
    return sides


def _parse_exclusions(cell: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Parse a cell such as `TA, cycles 2-3` into muscle names and epoch numbers."""
    if cell.casefold() in (*_EXCLUDE_ALL, *FALSE_CELLS):
        return (), ()
    muscles: list[str] = []
    epochs: list[int] = []
    for item in filter(None, map(str.strip, re.split(r"[;,|]", cell))):
        if match := _EPOCH_RANGE.fullmatch(item):
            epochs += range(int(match[1]), int(match[2] or match[1]) + 1)
        else:
            muscles.append(item)
    return tuple(muscles), tuple(epochs)


def _is_time_title(title: str) -> bool:
    return is_time_column(*split_unit(title))


def _strip_time_suffix(title: str) -> str:
    """Return the event name in a column title: `onset` for `Onset time (ms)`."""
    return split_time_title(title)[0]


def _reject_excluded_rows(table: Table) -> None:
    """Raise `InputError` if an `exclude` or `include` column rules out an event."""
    is_included = find_included_rows(table)
    if all(is_included):
        return
    # Without its start event, a gait cycle would silently merge with the one before it.
    cause = "excludes an event, which would join the cycles on either side of it"
    remedy = (
        "Delete that column, and write `cycle N` or `trial N` in the manifest's `exclude` column."
    )
    raise table.make_row_error(is_included.index(False), cause, remedy)


def _validate_event_order(
    table: Table, role_by_title: dict[str, str], times_s: dict[str, Floats]
) -> None:
    """Raise `InputError` if the table has one start and one end column, and an end is not later."""
    title_by_role = {role: title for title, role in role_by_title.items()}
    if len(role_by_title) != 2 or len(title_by_role) != 2:
        return
    start, end = title_by_role[START_ROLE], title_by_role[END_ROLE]
    is_reversed = times_s[end] <= times_s[start]
    if is_reversed.any():
        row = int(is_reversed.argmax())
        cause = (
            f"the events are out of order: {end!r} at {times_s[end][row]:g} s does not come after "
            f"{start!r} at {times_s[start][row]:g} s"
        )
        raise table.make_row_error(row, cause, "Correct the times, or swap the column names.")
