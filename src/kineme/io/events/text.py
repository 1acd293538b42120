"""Event-camera recordings as text: one event per line, below any title or header."""

import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kineme.errors import InputError
from kineme.io.events.common import release_pages
from kineme.io.events.tabular import (
    convert_named_columns,
    convert_unnamed_columns,
    match_event_columns,
)
from kineme.io.limits import MAX_EVENT_FILE_BYTES, validate_event_count
from kineme.io.numeric_parser import parse_cells, parse_columns
from kineme.io.recordings import Events
from kineme.io.table_buffer import TableBuffer, open_table_buffer
from kineme.io.table_layout import (
    COMMENT_PREFIX,
    THOUSANDS_REMEDY,
    TableLayout,
    find_ambiguous_columns,
    find_numeric_rows,
    is_column_numbering,
)

_EVENT_COLUMN_COUNT = 4
_BOOLEANS = ("true", "false")
_SENSOR_SIZE = re.compile(
    r"(?:(?:geometry|sensor|resolution)\D{0,10}|^)(\d{2,5}) *[x, ] *(\d{2,5})\W*$",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_HEADER_CHARACTERS = 400
"""Per line. It bounds the time that the header patterns spend backtracking."""


def contains_text_events(path: Path) -> bool:
    """Return whether the text file at `path` holds events, as opposed to notes.

    It is True for a file that cannot be opened, so that `read_text_events` reports the cause.
    """
    try:
        return _find_events(open_table_buffer(path, MAX_EVENT_FILE_BYTES)) is not None
    except InputError:
        return True


def read_text_events(path: Path) -> Events:
    """Read the events in the text file at `path`, and the sensor size if a line above states it.

    Raises
    ------
    InputError
        If there are no events, a line is malformed, or the columns cannot be identified.
    """
    return _parse_events(open_table_buffer(path, MAX_EVENT_FILE_BYTES))


def iter_text_events(path: Path, batch_bytes: int) -> Iterator[Events]:
    """Yield the events at `path` in parts of `batch_bytes` or more, each parsed like a file."""
    buffer = open_table_buffer(path, MAX_EVENT_FILE_BYTES)
    location = _find_events(buffer)
    if location is None or not isinstance(buffer.content, mmap.mmap):
        return
    start = buffer.get_line_offset(location[0].first_line_index)
    header, size = buffer.content[:start], len(buffer.content)
    while start < size:
        stop = buffer.content.find(b"\n", start + batch_bytes) + 1
        stop = stop if 0 < stop < size - batch_bytes else size
        yield _parse_events(TableBuffer(path, header + buffer.content[start:stop]))
        release_pages(buffer.content)
        start = stop


def _parse_events(buffer: TableBuffer) -> Events:
    location = _find_events(buffer)
    if location is None:
        raise InputError("holds no events", "Write one event per line, as t x y p.")
    layout, first_event = location
    column_count = len(first_event)
    names = _append_time_unit(_find_column_names(layout, column_count), layout)
    # A lower estimate of the count, which allows for lines twice as long as the first.
    validate_event_count(len(buffer.content) // (2 * len(" ".join(first_event))))
    if any(cell.casefold() in _BOOLEANS for cell in first_event):
        content = buffer.content[:].lower().replace(b"true", b"1").replace(b"false", b"0")
        buffer = TableBuffer(buffer.path, content)
    parsed = parse_columns(
        buffer, layout.first_line_index, layout.delimiter, len(names) or column_count
    )

    if event_names := match_event_columns(names):
        column_indices = [names.index(name) for name in event_names]
    else:
        column_indices = list(range(column_count))
    columns = [parsed.values[index] for index in column_indices]
    malformed_line = _find_malformed_event(layout, column_count) or parsed.overlong_line
    incomplete_rows = np.flatnonzero(np.isnan(sum(columns)))
    if not malformed_line and len(incomplete_rows):
        malformed_line = int(parsed.line_numbers[incomplete_rows[0]])
    if malformed_line:
        remedy = "Repair that line, or export the file again."
        raise InputError(f"line {malformed_line} is not an event like the others", remedy)
    if find_ambiguous_columns(parsed.decimal_marks, layout.delimiter)[column_indices].any():
        raise InputError("has commas that may mark thousands", THOUSANDS_REMEDY)

    if event_names:
        events = convert_named_columns(dict(zip(event_names, columns, strict=True)))
    else:
        events = convert_unnamed_columns(columns)
    events = replace(events, is_truncated=parsed.is_truncated)
    size = _SENSOR_SIZE.search("\n".join(_get_header_lines(layout)))
    return events.with_sensor((int(size[1]), int(size[2]))) if size else events


def _find_events(buffer: TableBuffer) -> tuple[TableLayout, list[str]] | None:
    """Return the layout and the cells of the first event: a row below a header, or all numbers."""
    layout = find_numeric_rows(buffer, _EVENT_COLUMN_COUNT)
    if layout is None:
        return None
    has_header = any(map(_is_event_header, _get_header_lines(layout)))
    for _, cells in layout.iter_rows(layout.first_line_index):
        while not cells[-1]:  # A trailing delimiter adds no column.
            cells.pop()
        if has_header or _count_numbers(cells) >= max(_EVENT_COLUMN_COUNT, sum(map(bool, cells))):
            return layout, cells
    return None


def _find_malformed_event(layout: TableLayout, column_count: int) -> int:
    """Return the first 1-based line of the preamble that is a malformed event, or 0."""
    lines, follows_header = _get_header_lines(layout), False
    for line_index, cells in layout.iter_rows(0, layout.first_line_index):
        line = lines[line_index]
        if not COMMENT_PREFIX.match(line) and not is_column_numbering(cells):
            has_digits = len(re.findall(r"\d+", line)) >= _EVENT_COLUMN_COUNT - 1
            if _count_numbers(cells) >= column_count - 1 or (follows_header and has_digits):
                return line_index + 1
        follows_header = _is_event_header(line)
    return 0


def _find_column_names(layout: TableLayout, column_count: int) -> list[str]:
    """Return the names in the last header line that names t, x, y and p, or an empty list."""
    for line in reversed(_get_header_lines(layout)):
        names = _split_names(line, layout.delimiter)
        if len(names) > column_count and COMMENT_PREFIX.match(line):
            # A sentence, as v2e writes: "# Format is time (float s), x, y, polarity (0=off, 1=on)".
            names = sorted(match_event_columns(names) or (), key=names.index)
            names += [""] * (column_count - len(names))
        if len(names) == column_count - 1:
            names.insert(0, "")  # R writes no name for its column of row names.
        if len(names) >= column_count and match_event_columns(names):
            return names
    return []


def _append_time_unit(names: list[str], layout: TableLayout) -> list[str]:
    """Add the unit that a row of units gives for the time column to its name, as in `t_ms`."""
    event_names = match_event_columns(names)
    for _, cells in layout.iter_rows(0, layout.first_line_index):
        if event_names and (index := names.index(event_names[0])) < len(cells):
            new_names = names.copy()
            new_names[index] += f"_{cells[index].strip('[]() ')}"
            if match_event_columns(new_names):
                return new_names
    return names


def _split_names(line: str, delimiter: str) -> list[str]:
    """Split a header, which may be a comment with its own delimiter. `t (ms)` becomes `t_ms`."""
    line = re.sub(r" *[(\[](\w+)[)\]]", r"_\1", line.lstrip("#% "))
    if delimiter == " " or delimiter not in line:
        return re.findall(r'[^\s,;|"]+', line)
    return [name.strip(' "') for name in line.rstrip(f" {delimiter}").split(delimiter)]


def _is_event_header(line: str) -> bool:
    return match_event_columns(_split_names(line, " ")) is not None


def _get_header_lines(layout: TableLayout) -> list[str]:
    lines = layout.buffer.head_lines[: layout.first_line_index]
    return [line[:_MAX_HEADER_CHARACTERS] for line in lines]


def _count_numbers(cells: Sequence[str]) -> int:
    """Count the cells that hold a number or a boolean."""
    boolean_count = sum(cell.casefold() in _BOOLEANS for cell in cells)
    return int(parse_cells(cells).is_number.sum()) + boolean_count
